"""Contacts and measured wrenches from text such as "*_foot:friction=0.7", and from a log's columns."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from torqline._base.console import note
from torqline._base.errors import TorqlineError, in_words, listed, located, unknown_name
from torqline._base.files import note_read
from torqline._base.numbers import Array
from torqline._base.options import numbers, option
from torqline._formats.logs import base_columns
from torqline._formats.logs.joins import Signal, SignalReader, Signals, signals_in
from torqline._jobs.torques.support import WRENCH_AXES, MeasuredWrench, Reading
from torqline._log.log import Log
from torqline._log.windows import windows
from torqline._model.model import Model
from torqline._robot.contacts import Contact
from torqline._robot.robot import Robot, model_of

_KEYS = {
    "contacts": ("friction", "size", "normal", "point", "on"),
    "measured_wrenches": ("columns", "file", "scale", "point", "origin", "cop", "local", "world"),
}
# The form of each key's numbers, and how many it takes.
_NUMBERS = {
    "friction": ("a coefficient, such as 0.7", (1,)),
    "size": ("LENGTH,WIDTH in m", (2,)),
    "normal": ("X,Y,Z", (3,)),
    "point": ("X,Y,Z in m", (3,)),
    "origin": ("X,Y,Z in m", (3,)),
    "scale": ("a factor, or one for each of x, y and z", (1, 3)),
}
# Which entries of a wrench 3, 4 or 6 columns are. The fourth of four is a force plate's free moment.
_SLOTS = {3: [0, 1, 2], 4: [0, 1, 2, 5], 6: [0, 1, 2, 3, 4, 5]}
_FLAG = 0.5  # the level for a column of 0 and 1
_LOADED = 0.05  # of the robot's weight; a foot that bears more is on the ground
_KINDS = ("force",) * 3 + ("moment",) * 3


@dataclass(frozen=True)
class Spec:
    """One FRAMES[:KEY=VALUE...]. With `auto`, a frame counts only if the log has its columns."""

    place: str  # the option as given, for messages
    frames: Sequence[str]
    auto: bool
    keys: dict[str, str]

    def columns(self, endings: Sequence[str]) -> list[str]:
        """The names or patterns of the log's columns that it may use."""
        if "file" in self.keys:
            return []
        given = [self.keys[key].partition(">")[0] for key in ("on", "columns", "cop") if key in self.keys]
        given = [x for x in given if x not in ("", "always")]
        return [*given, *(f"{frame}.{ending}" for frame in self.frames for ending in endings)]

    def value(self, key: str) -> Any:
        if key not in self.keys:
            return None
        if key == "friction" and self.keys[key].lower() in ("inf", "infinite"):
            return math.inf
        values = numbers(re.sub("[x×]", ",", self.keys[key]), key, *_NUMBERS[key])
        return values[0] if key == "friction" else values


def parsed(keyword: str, text: str, robot: Robot) -> Spec:
    with located(place := option(keyword, text)):
        if not isinstance(text, str):
            raise TorqlineError("give text of the form FRAMES[:KEY=VALUE...].")
        head, *options = re.split(r":\s*(?=\w+\s*=|(?:local|world)(?::|$))", text)
        keys: dict[str, str] = {}
        for key, _, value in (x.partition("=") for x in options):
            if (key := key.strip()) not in _KEYS[keyword]:
                raise TorqlineError(unknown_name("key", key, _KEYS[keyword]))
            if key in keys:
                raise TorqlineError(f"{key} is given twice. Keep one.")
            keys[key] = value.strip()
        if head == "auto" and head not in robot.frame_names:
            if keys.keys() & {"columns", "cop"} or keys.get("on", "").partition(">")[0]:
                raise TorqlineError("auto finds its own columns. To name them, name the frames too.")
            return Spec(place, robot.frame_names, True, keys)
        frames = []
        for name in [head] if head in robot.frame_names else map(str.strip, head.split(",")):
            if not (found := [x for x in robot.frame_names if x == name or fnmatchcase(x, name)]):
                raise TorqlineError(unknown_name("frame", name, robot.frame_names))
            frames += [x for x in found if x not in model_of(robot).markers] or found
        return Spec(place, frames, False, keys)


class _Switch(NamedTuple):
    """A contact is on where its column is above the level. Without a column, it is always on."""

    frame: str
    column: Signal | None
    level: float = _FLAG

    def __str__(self) -> str:
        return (
            f"{self.frame} {f'where {self.column.heading!r} > {self.level:g}' if self.column else 'always'}"
        )


def contacts_in(log: Log, robot: Robot, specs: Sequence[Spec]) -> tuple[list[Contact], Reading | None, bool]:
    """The contacts, and which of them are on at any time. None if all are always on. Last, whether sensors tell."""
    contacts: dict[object, Contact] = {}
    switches: list[_Switch] = []
    for spec in specs:
        with located(spec.place):
            switches += (found := _switches(spec, log, robot))
            given = {key: spec.value(key) for key in spec.keys if key != "on"}
            for switch in found:
                foot = Contact(switch.frame, **given)
                _add_once(contacts, (foot.frame, *np.ravel(foot.point), *np.ravel(foot.normal)), foot)
        shape = "flat feet" if "size" in given else "points"
        note(f"Contacts, as {shape} with a friction of {foot.friction:g}: {', '.join(map(str, found))}.")
    logged = {i: x.column for i, x in enumerate(switches) if x.column}
    if not logged:
        return [*contacts.values()], None, False
    reader, levels = SignalReader(_signals(log), [*logged.values()]), [switches[i].level for i in logged]

    def active(t: Array) -> Array:
        flags, values = np.ones((len(t), len(switches))), reader.at(t)
        flags[:, list(logged)] = np.where(np.isnan(values), np.nan, values > levels)
        return flags

    return [*contacts.values()], active, any(level != _FLAG for level in levels)


def _switches(spec: Spec, log: Log, robot: Robot) -> list[_Switch]:
    names, _, level = (x.strip() for x in spec.keys.get("on", "").partition(">"))
    above = numbers(level, "on", "COLUMNS>LEVEL, such as force*>20", (1,))[0] if level else None
    frames, count = spec.frames, len(spec.frames)
    if names == "always" or not (names or level or spec.auto or log.signals):
        return [_Switch(frame, None) for frame in frames]
    source = _signals(log)
    if names:
        columns = _named(source, names, {count: ["flag"] * count}, f"one for each of {listed(frames)}")
        telling = base_columns.telling_words(frames).values()
        own = [[x for x in columns if base_columns.names_frame(x.heading, words)] for words in telling]
        if re.search(r"[*?]", names) and all(len(x) == 1 for x in own):  # a pattern has no order of its own
            columns = [x for (x,) in own]
        return [
            _Switch(*pair, _FLAG if above is None else above) for pair in zip(frames, columns, strict=True)
        ]
    flags = {frame: x for frame in frames if (x := source.own(f"{frame}.contact", "flag"))}
    found = flags or _sensors(source, model_of(robot), None if spec.auto else frames)
    if (spec.auto or level) and not found:
        cause = f"{log.name} has no column FRAME.contact, and none that names a foot and its load."
        raise _missing(cause, "Name the frames, and their columns with :on=COLUMNS>LEVEL.")
    if above is None:
        above = _FLAG if flags or not found else _level(source, [*found.values()], log.motion.t)
    return [_Switch(frame, found.get(frame), above) for frame in (found if spec.auto else frames)]


def _sensors(source: Signals, model: Model, frames: Sequence[str] | None) -> dict[str, Signal]:
    """The column of each frame that has one. The default frames are the robot's feet."""
    frames = frames or base_columns.feet_of(model)
    found = base_columns.sensors_of(frames, source.names)
    several = next(([source.names[i] for i in x] for x in found.values() if len(x) > 1), None)
    unplaced = [] if any(found.values()) else base_columns.foot_sensors(model, source.names, unplaced=True)
    if doubtful := several or unplaced:
        raise TorqlineError(
            f"nothing tells which of {listed(doubtful)} is for which foot.",
            code="ambiguous",
            fix=f"Add :on=COLUMNS>LEVEL, with one for each of {listed(frames)} in this order; or :on=always.",
        )
    return {frame: Signal(x[0], source.names[x[0]], None) for frame, x in found.items() if x}


def _level(source: Signals, sensors: Sequence[Signal], t: Array) -> float:
    """In any unit, the feet's sensors sum to the robot's weight on average."""
    reader = SignalReader(source, sensors)
    weight = sum(np.nansum(reader.at(t[core])) for _, core in windows(t)) / len(t)
    if not weight > 0:
        cause = f"{listed(x.heading for x in sensors)} show no load on the feet."
        raise TorqlineError(
            cause, code="unknown-load", fix="Name other columns with :on=, or add :on=always."
        )
    return float(f"{_LOADED * weight:.2g}")


def wrenches_in(log: Log, specs: Sequence[Spec]) -> list[MeasuredWrench]:
    found: dict[str, MeasuredWrench] = {}  # by the words for each
    for spec in specs:
        with located(spec.place):
            for wrench, words in _measured(spec, log):
                _add_once(found, words, wrench)
                note(words)
    return [*found.values()]


def _measured(spec: Spec, log: Log) -> Iterator[tuple[MeasuredWrench, str]]:
    keys = spec.keys
    source = _file(keys["file"]) if "file" in keys else _signals(log)
    if len(places := keys.keys() & {"point", "origin", "cop"}) > 1:
        raise TorqlineError(f"{in_words(sorted(places))} each say where it acts. Keep one.")
    if "local" in keys and (clash := keys.keys() & {"origin", "cop", "world"}):
        raise TorqlineError(f"local and {min(clash)} contradict each other. Keep one.")
    if len(spec.frames) > 1 and keys.keys() & {"columns", "cop"}:
        raise TorqlineError("columns are of one frame. Give each frame its own entry.")
    if not (frames := [x for x in spec.frames if not spec.auto or source.own(f"{x}.fx", "force")]):
        raise _missing(
            f"{source.file} has no column FRAME.fx.", "Name the frame, and its columns with :columns=."
        )
    for frame in frames:
        if "columns" in keys:
            kinds = {count: [_KINDS[i] for i in slots] for count, slots in _SLOTS.items()}
            signals = _named(source, keys["columns"], kinds, "FX,FY,FZ, then MZ or MX,MY,MZ if any")
        else:
            signals = _own_columns(source, frame)
        kinds = {2: ["length"] * 2, 3: ["length"] * 3}
        centre = _named(source, keys["cop"], kinds, "X,Y or X,Y,Z") if "cop" in keys else []
        about = f"{min(places)} {keys[min(places)]}" if places else "the frame's origin"
        read = _wrench_reader(spec, SignalReader(source, [*signals, *centre]), len(signals))
        yield (
            MeasuredWrench(frame, read, "local" in keys, bool(places - {"point"}), spec.value("point")),
            f"Measured on {frame}: {listed([x.heading for x in signals], 6)}{', no moment' * (len(signals) == 3)}; "
            f"from {source.file}, in {'its own' if 'local' in keys else 'world'} axes, at {about}.",
        )


def _own_columns(source: Signals, frame: str) -> list[Signal]:
    names = [f"{frame}.{axis}" for axis in WRENCH_AXES]
    found = [source.own(name, kind) for name, kind in zip(names, _KINDS, strict=True)]
    if [i for i, signal in enumerate(found) if signal] not in _SLOTS.values():
        cause = f"{source.file} has no column {names[found.index(None)]!r}."
        raise _missing(cause, "Name them with :columns=FX,FY,FZ,MX,MY,MZ.")
    return [signal for signal in found if signal]


def _wrench_reader(spec: Spec, reader: SignalReader, count: int) -> Reading:
    """The reader's first `count` columns are the wrench. The others are its centre of pressure."""
    scale, origin = np.resize(spec.value("scale") or 1.0, 6), spec.value("origin")
    if not scale.all():
        raise TorqlineError("a scale of zero would leave the load out. Give another, such as -1.")

    def read(t: Array) -> Array:
        columns, values = reader.at(t), np.zeros((len(t), 9))
        values[:, _SLOTS[count]] = columns[:, :count]
        values[:, :6] *= scale
        values[:, 6:] = origin or 0.0
        values[:, 6 : 6 + columns.shape[1] - count] = columns[:, count:]
        return values

    return read


def _signals(log: Log) -> Signals:
    if not isinstance(log.signals, Signals):
        raise _missing(
            f"{log.name} has no columns beside the joints'.", "Give a table, such as CSV or Parquet."
        )
    return log.signals


def _file(name: str) -> Signals:
    if not os.path.isfile(path := os.path.expanduser(name)):
        raise TorqlineError(f"{name!r} is no file.", code="unreadable-file", fix="Check the path.")
    note_read(path)
    return signals_in(path)


def _named(source: Signals, names: str, kinds: Mapping[int, Sequence[str]], form: str) -> list[Signal]:
    """`kinds` has an entry for each count of columns that is allowed."""

    def kinds_of(count: int) -> Sequence[str]:
        if count not in kinds:
            raise TorqlineError(f"that is {count} column{'s' * (count > 1)}. Give {form}.")
        return kinds[count]

    return source.named(names, kinds_of)


def _missing(cause: str, fix: str) -> TorqlineError:
    return TorqlineError(cause, code="missing-column", fix=fix)


def _add_once(found: dict[Any, Any], key: object, load: Contact | MeasuredWrench) -> None:
    if found.setdefault(key, load) is not load:
        raise TorqlineError(f"{load.frame} is given twice. Keep one.")
