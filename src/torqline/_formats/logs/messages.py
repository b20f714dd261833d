"""Messages that name their joints, as ROS's JointState does, as a log."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._base.units import LARGEST
from torqline._formats.logs.headers import is_left_out
from torqline._formats.logs.options import column_option
from torqline._formats.logs.reader import LogReader, Reading
from torqline._log.samples import QUANTITIES, Axes, Samples

BLOCK_MESSAGES = 32_768

_HEAD = 200  # messages that tell whether the headers are stamped
_LATEST_MESSAGE = 2.0  # s by which one publisher's stamps may trail another's


class Message(NamedTuple):
    place: int  # its line or its number
    stamp: int  # ns, from its header
    received: int | None  # ns
    names: tuple[str, ...]
    values: tuple[Sequence[float], ...]  # positions, velocities, accelerations, efforts; each may be empty
    done: float


class MessageReader(LogReader):
    """`counted` is what the messages' places count. `planned` ones are the points of a JointTrajectory."""

    def __init__(
        self,
        kind: str,
        messages: Iterator[Message],
        reading: Reading,
        counted: str = "line",
        planned: bool = False,
    ) -> None:
        super().__init__(reading)
        options = self.options
        self.kind, self._messages, self._counted, self.motor_side = (
            kind,
            messages,
            counted,
            options.side == "motor",
        )
        self.axes = reading.transmission.axes(self.motor_side)
        self.planned = self.is_spline = planned
        self.slack = 0.0 if planned else _LATEST_MESSAGE
        if options.degrees is None and not planned:
            self.unlabelled_angles = frozenset(axis.name for axis in self.axes.positions)
        mapping = {ours: x for ours, x in (options.columns or {}).items() if not is_left_out(ours, x)}
        self._ignored = {key for key in (*QUANTITIES[1:], "time") if mapping.get(key) == ""}
        self._names = _Names(self.axes, {ours: x for ours, x in mapping.items() if ours not in self._ignored})
        self.understood = ["", f"joints by name, in {'degrees' if options.degrees else 'SI units'}"]

    def blocks(self) -> Iterator[Samples]:
        ours = (message for message in self._messages if any(self._names.of(message.names)))
        head = list(islice(ours, _HEAD))
        stamped = self.planned or _is_stamped(head)
        by_rate = "time" in self._ignored or (not stamped and head[0].received is None)
        if by_rate and self.options.rate is None:
            fix = f"Give their rate with {option('rate', 'HZ')}."
            raise TorqlineError("the messages have no time stamps to go by.", code="no-time", fix=fix)
        clock = f"{'header stamps' if stamped else 'receive times'}, counted from the first"
        self.understood[0] = "no stamps" if by_rate else f"time from {'the start' if self.planned else clock}"

        def nanoseconds(message: Message) -> int:
            return message.stamp if stamped else message.received or 0

        origin = 0 if self.planned else min(map(nanoseconds, head), default=0)
        rest, count, seen = chain(head, ours), 0, np.zeros(len(self.axes.positions), bool)
        while batch := list(islice(rest, BLOCK_MESSAGES)):
            if by_rate:
                t = (count + np.arange(len(batch))) / (self.options.rate or 1.0)
            else:
                t = np.array([(nanoseconds(x) - origin) / 10**9 for x in batch])
            count += len(batch)
            alike: dict[tuple[str, ...], list[int]] = {}
            for row, message in enumerate(batch):
                alike.setdefault(message.names, []).append(row)
            q, v, a, tau = (self._values(batch, alike, which) for which in range(len(QUANTITIES)))
            seen |= ~np.isnan(q).all(axis=0)
            for axis in () if self.motor_side else self.reading.transmission.locked_axes.positions:
                pairs = (x for message in batch for x in zip(message.names, message.values[0], strict=False))
                self.reading.check_locked(axis, [position for name, position in pairs if name == axis.name])
            yield Samples(t, np.array([message.place for message in batch]), q, v, a, tau, self._counted)
            self.reading.progress(batch[-1].done)
        if absent := [axis.name for axis, known in zip(self.axes.positions, seen, strict=True) if not known]:
            met, match = listed(self._names.met, 16) or "nothing", column_option("OURS", "THEIRS")
            cause = f"no message has a position for {listed(absent)}. They name {met}."
            fix = f"Match names with {match}, or lock the other joints with {option('joints')}."
            raise TorqlineError(cause, code="missing-column", fix=fix)

    def _values(self, batch: Sequence[Message], alike: dict[tuple[str, ...], list[int]], which: int) -> Array:
        """One quantity of these messages. `alike` has their rows, by their lists of names."""
        quantity, axes = QUANTITIES[which], self.axes.of(QUANTITIES[which])
        values = np.full((len(batch), len(axes)), np.nan)
        for names, group in () if quantity in self._ignored else alike.items():
            rows = [i for i in group if len(batch[i].values[which])]
            if odd := [batch[i] for i in rows if len(batch[i].values[which]) != len(names)]:
                raise TorqlineError(
                    f"{len(names)} joints are named, but the {quantity} list has {len(odd[0].values[which])} values.",
                    code="bad-row",
                    fix=f"Correct the message, or ignore the list with {column_option(quantity, '')}",
                    place=f"{self._counted} {odd[0].place}",
                )
            ours = self._names.of(names)
            entries = {column: ours.index(axis.name) for column, axis in enumerate(axes) if axis.name in ours}
            if rows and entries:
                given = np.array([batch[i].values[which] for i in rows])
                values[np.ix_(rows, list(entries))] = given[:, list(entries.values())]
        if len(huge := np.argwhere(np.abs(values) >= LARGEST)):
            cause = f"{values[tuple(huge[0])]:g} is not a finite number below {LARGEST:g}."
            place = f"{self._counted} {batch[huge[0, 0]].place}"
            raise TorqlineError(cause, code="bad-number", fix="Correct or remove the message.", place=place)
        if self.options.degrees and quantity != "effort":
            values *= [math.pi / 180 if axis.measure == "angle" else 1 for axis in axes]
        return values


def _is_stamped(head: Sequence[Message]) -> bool:
    """Whether the headers hold times. A simulation's start at zero; those that nobody fills in stay at zero."""
    stamps = [message.stamp for message in head]
    moving = [i for i, stamp in enumerate(stamps) if stamp]
    if len(stamps) > 1 and len(set(stamps)) == 1:
        return False
    return not moving or max(stamps) < 10**15 or len(moving) == len(stamps)


class _Names:
    """The robot's axis for each name in a message."""

    def __init__(self, axes: Axes, mapping: dict[str, str]) -> None:
        valid = {axis.name: None for axis in (*axes.positions, *axes.velocities)}
        renamed: dict[str, str] = {}
        for ours, theirs in mapping.items():
            if ours == "position" and len(theirs.split(",")) == len(axes.positions):
                renamed |= {x.strip(): a.name for x, a in zip(theirs.split(","), axes.positions, strict=True)}
            elif (name := ours if ours in valid else ours.removesuffix(".position")) in valid:
                renamed[theirs] = name
            else:
                cause = f"messages are matched by joint, as in {column_option('elbow', 'arm_2')}."
                fix = unknown_name("joint", ours, valid)
                if ours.endswith("current"):
                    fix = f"If their efforts are currents, give {option('currents', True)}."
                raise TorqlineError(cause, code="unknown-name", fix=fix)
        spellings = {x: axis.name for axis in axes.positions for x in axis.aliases} | {x: x for x in valid}
        self._spellings = {x: name for x, name in spellings.items() if name not in renamed.values()} | renamed
        self._any_case = {x.casefold(): name for x, name in self._spellings.items()}
        self.met: dict[str, None] = {}
        self.of = lru_cache(10_000)(self._matched)

    def _matched(self, names: tuple[str, ...]) -> list[str | None]:
        self.met |= dict.fromkeys(names if len(self.met) < 1000 else ())
        ours = [self._spellings.get(name) or self._any_case.get(name.casefold()) for name in names]
        if twice := [name for name in ours if name and ours.count(name) > 1]:
            raise TorqlineError(
                f"a message names the joint {twice[0]!r} twice. Correct its publisher.", code="bad-row"
            )
        return ours
