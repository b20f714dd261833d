"""From the text of --contact and --measured-wrench, and a log's headings, to a `Support`."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Protocol

import numpy as np

from torqline._base.errors import TorqlineError, in_words, listed, unknown_name
from torqline._base.files import note_read
from torqline._base.numbers import Array, positive
from torqline._cli.common import numbers
from torqline._formats.logs.formats import tables_in
from torqline._formats.logs.parts import signals_beside
from torqline._formats.logs.signals import Signal, SignalReader, Signals
from torqline._jobs.torques.support import TOLERANCE, WRENCH_AXES, Measured, Reading, Support
from torqline._log.log import Log
from torqline._robot.contacts import Contact
from torqline._robot.robot import Robot

_CONTACT, _MEASURED = "--contact", "--measured-wrench"
_KEYS = {
    _CONTACT: ("friction", "size", "normal", "point", "on"),
    _MEASURED: ("columns", "file", "scale", "point", "origin", "cop", "local", "world"),
}
# The counts that each key takes, and its form.
_NUMBERS = {
    "friction": ((1,), "a coefficient, such as 0.7"),
    "size": ((2,), "LENGTH,WIDTH in m"),
    "normal": ((3,), "X,Y,Z"),
    "point": ((3,), "X,Y,Z in m"),
    "origin": ((3,), "X,Y,Z in m"),
    "scale": ((1, 3), "a factor, or one for each of x, y and z"),
}
_WRENCH_SLOTS = {3: [0, 1, 2], 4: [0, 1, 2, 5], 6: [0, 1, 2, 3, 4, 5]}  # four: with a plate's free moment
_KINDS = ("force",) * 3 + ("moment",) * 3


class Flags(Protocol):
    @property
    def contact(self) -> list[str] | None: ...
    @property
    def measured_wrench(self) -> list[str] | None: ...
    @property
    def contact_tolerance(self) -> float | None: ...
    @property
    def undriven(self) -> str | None: ...


@dataclass(frozen=True)
class Spec:
    """One use of a flag. With `auto`, its frames are all the robot's, and count if the log has their columns."""

    flag: str
    text: str
    frames: Sequence[str]
    auto: bool
    keys: dict[str, str]

    @property
    def columns(self) -> list[str]:
        if "file" in self.keys:
            return []
        given = [self.keys[key].partition(">")[0] for key in ("on", "columns", "cop") if key in self.keys]
        endings = ("contact",) if self.flag == _CONTACT else WRENCH_AXES
        return [*given, *(f"{frame}.{ending}" for frame in self.frames for ending in endings)]

    def numbers(self, key: str) -> Any:
        if key not in self.keys:
            return None
        if key == "friction" and self.keys[key].lower() in ("inf", "infinite"):
            return math.inf
        counts, form = _NUMBERS[key]
        values = numbers(re.sub("[x×]", ",", self.keys[key]), key, form, counts)
        return values[0] if key == "friction" else values


@contextmanager
def _in(flag: str, text: str) -> Iterator[None]:
    try:
        yield
    except TorqlineError as error:
        raise TorqlineError(f"{flag} {text}: {str(error).removeprefix('Contact.')}") from None


def _spec(flag: str, text: str, robot: Robot) -> Spec:
    head, *options = re.split(r":\s*(?=\w+\s*=|(?:local|world)(?::|$))", text)
    keys: dict[str, str] = {}
    for key, _, value in (option.partition("=") for option in options):
        if (key := key.strip()) not in _KEYS[flag]:
            raise TorqlineError(unknown_name("key", key, _KEYS[flag]))
        if key in keys:
            raise TorqlineError(f"{key} is given twice. Keep one.")
        keys[key] = value.strip()
    if head == "auto" and head not in robot.frame_names:
        if keys.keys() & {"on", "columns", "cop"}:
            raise TorqlineError("auto finds its own columns. To name them, name the frames too.")
        return Spec(flag, text, robot.frame_names, True, keys)
    frames = []
    for name in [head] if head in robot.frame_names else map(str.strip, head.split(",")):
        if not (found := [x for x in robot.frame_names if x == name or fnmatchcase(x, name)]):
            raise TorqlineError(unknown_name("frame", name, robot.frame_names))
        frames += found
    return Spec(flag, text, frames, False, keys)


def parsed(flags: Flags, robot: Robot) -> list[Spec]:
    specs = []
    for flag, texts in ((_CONTACT, flags.contact), (_MEASURED, flags.measured_wrench)):
        for text in texts or ():
            with _in(flag, text):
                specs.append(_spec(flag, text, robot))
    return specs


def _columns_of(log: Log) -> Signals:
    if log.signals is None:
        raise TorqlineError(
            f"{log.name} has no columns beside the joints'. Give a table, such as a CSV or Parquet file."
        )
    signals: Signals = log.signals
    return signals


def _table(name: str) -> Signals:
    if not os.path.isfile(path := os.path.expanduser(name)):
        raise TorqlineError(f"{name!r} is no file. Check the path.")
    note_read(path)
    return signals_beside(path, tables_in([path])[path])


def _counted(kinds: Mapping[int, Sequence[str]], wanted: str) -> Callable[[int], Sequence[str]]:
    def of(count: int) -> Sequence[str]:
        if count not in kinds:
            raise TorqlineError(f"that is {count} column{'s' * (count > 1)}. Give {wanted}.")
        return kinds[count]

    return of


def _switches(spec: Spec, log: Log) -> list[tuple[str, Signal | None, float]]:
    """Each frame, with its column if it has one, and the level above which it is on."""
    if "on" in spec.keys:
        names, _, level = spec.keys["on"].partition(">")
        above = numbers(level, "on", "COLUMNS>LEVEL, such as force*>20", (1,))[0] if level else 0.5
        count = len(spec.frames)
        kinds = _counted({count: ["flag"] * count}, f"one for each of {listed(spec.frames)}")
        signals = _columns_of(log).named(names, kinds)
        return [(frame, signal, above) for frame, signal in zip(spec.frames, signals, strict=True)]
    source = _columns_of(log) if spec.auto else log.signals
    found = [(x, source.own(f"{x}.contact", "flag") if source else None, 0.5) for x in spec.frames]
    if spec.auto and not (found := [x for x in found if x[1]]):
        raise TorqlineError(f"{log.name} has no column FRAME.contact. Name the frames in place of auto.")
    return found


def _sensors(spec: Spec, log: Log) -> Iterator[tuple[Measured, str]]:
    """Each wrench, with the words for it."""
    keys = spec.keys
    source = _table(keys["file"]) if "file" in keys else _columns_of(log)
    if len(places := keys.keys() & {"point", "origin", "cop"}) > 1:
        raise TorqlineError(f"{in_words(sorted(places))} each say where it acts. Keep one.")
    if "local" in keys and (clash := keys.keys() & {"origin", "cop", "world"}):
        raise TorqlineError(f"local and {min(clash)} contradict each other. Keep one.")
    if len(spec.frames) > 1 and keys.keys() & {"columns", "cop"}:
        raise TorqlineError(f"columns are of one frame. Give {_MEASURED} once for each.")
    frames = [x for x in spec.frames if not spec.auto or source.own(f"{x}.fx", "force")]
    if not frames:
        raise TorqlineError(
            f"{source.file} has no column FRAME.fx. Name the frame, and its columns with :columns=."
        )
    for frame in frames:
        if "columns" in keys:
            kinds = {count: [_KINDS[i] for i in slots] for count, slots in _WRENCH_SLOTS.items()}
            signals = source.named(keys["columns"], _counted(kinds, "FX,FY,FZ, then MZ or MX,MY,MZ if any"))
        else:
            signals = _own_wrench(source, frame)
        kinds = {2: ["length"] * 2, 3: ["length"] * 3}
        centre = source.named(keys["cop"], _counted(kinds, "X,Y or X,Y,Z")) if "cop" in keys else []
        about = f"{min(places)} {keys[min(places)]}" if places else "the frame's origin"
        yield (
            _measured(spec, frame, SignalReader(source, [*signals, *centre]), len(signals)),
            f"Measured on {frame}: {listed([x.heading for x in signals], 6)}{', no moment' * (len(signals) == 3)}; "
            f"from {source.file}, in {'its own' if 'local' in keys else 'world'} axes, at {about}.",
        )


def _own_wrench(source: Signals, frame: str) -> list[Signal]:
    names = [f"{frame}.{axis}" for axis in WRENCH_AXES]
    found = [source.own(name, kind) for name, kind in zip(names, _KINDS, strict=True)]
    if [i for i, signal in enumerate(found) if signal] not in _WRENCH_SLOTS.values():
        raise TorqlineError(
            f"{source.file} has no column {names[found.index(None)]!r}. Name them with :columns=FX,FY,FZ,MX,MY,MZ."
        )
    return [signal for signal in found if signal]


def _measured(spec: Spec, frame: str, reader: SignalReader, count: int) -> Measured:
    scale, origin = np.resize(spec.numbers("scale") or 1.0, 6), spec.numbers("origin")
    if not scale.all():
        raise TorqlineError("a scale of zero would leave the load out. Give another, such as -1.")

    def read(t: Array) -> Array:
        columns, values = reader.at(t), np.zeros((len(t), 9))
        values[:, _WRENCH_SLOTS[count]] = columns[:, :count]
        values[:, :6] *= scale
        values[:, 6:] = origin or 0.0
        values[:, 6 : 6 + columns.shape[1] - count] = columns[:, count:]
        return values

    in_world = origin is not None or "cop" in spec.keys
    return Measured(frame, read, "local" in spec.keys, in_world, spec.numbers("point"))


def support_in(log: Log, robot: Robot, flags: Flags) -> tuple[Support, list[str]]:
    """Also the lines on what was understood."""
    contacts: dict[object, Contact] = {}
    sensors: dict[str, Measured] = {}  # by the words for each
    switches, lines = [], []
    for spec in parsed(flags, robot):
        with _in(spec.flag, spec.text):
            if spec.flag == _MEASURED:
                for sensor, line in _sensors(spec, log):
                    _add_once(sensors, line, sensor)
                continue
            switches += (found := _switches(spec, log))
            given = {key: spec.numbers(key) for key in spec.keys if key != "on"}
            for frame, _, _ in found:
                foot = Contact(frame, **given)
                _add_once(contacts, (frame, *np.ravel(foot.point), *np.ravel(foot.normal)), foot)
        feet = (f"{x} {f'where {y.heading!r} > {level:g}' if y else 'always'}" for x, y, level in found)
        shape = "flat feet" if "size" in given else "points"
        lines.append(f"Contacts, as {shape} with a friction of {foot.friction:g}: {', '.join(feet)}.")
    asked = flags.contact_tolerance
    tolerance = TOLERANCE if asked is None else positive("--contact-tolerance", asked)
    undriven = [name.strip() for name in flags.undriven.split(",")] if flags.undriven else []
    support = Support([*contacts.values()], _active(log, switches), [*sensors.values()], tolerance, undriven)
    return support, [*lines, *sensors]


def _add_once(found: dict[Any, Any], key: object, load: Contact | Measured) -> None:
    if found.setdefault(key, load) is not load:
        raise TorqlineError(f"{load.frame} is given twice. Keep one.")


def _active(log: Log, switches: Sequence[tuple[str, Signal | None, float]]) -> Reading | None:
    logged = {i: (signal, level) for i, (_, signal, level) in enumerate(switches) if signal}
    if not logged:
        return None
    signals, levels = zip(*logged.values(), strict=True)
    reader = SignalReader(_columns_of(log), signals)

    def read(t: Array) -> Array:
        active, values = np.ones((len(t), len(switches))), reader.at(t)
        active[:, list(logged)] = np.where(np.isnan(values), np.nan, values > levels)
        return active

    return read
