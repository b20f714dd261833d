"""Messages that name their joints, as ROS's JointState does: from bags, and as the echo commands print them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain, combinations, islice
from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._base.units import LARGEST
from torqline._formats.logs.columns import is_left_out
from torqline._formats.logs.options import IMU_COLUMNS, column_option
from torqline._formats.logs.reader import LogReader, Reading
from torqline._formats.logs.text import TextFile
from torqline._formats.table_reader import EMPTY
from torqline._log.findings import Findings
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
        super().__init__(kind, reading)
        self._messages, self._counted, options = messages, counted, reading.options
        self.planned = self.is_spline = planned
        self.slack = 0.0 if planned else _LATEST_MESSAGE
        if options.degrees is None and not planned:
            self.unlabelled_angles = frozenset(axis.name for axis in self.axes.positions)
        mapping = {
            ours: x
            for ours, x in options.mapping.items()
            if not is_left_out(ours, x) and ours not in IMU_COLUMNS
        }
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
        lateness = sorted((x.received or 0) - nanoseconds(x) for x in head)[len(head) // 2] if head else 0
        self._clock = None if by_rate else (stamped, origin, lateness)
        rest, count, seen = chain(head, ours), 0, np.zeros(len(self.axes.positions), bool)
        seen[:7] = self.convention.imu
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
        if (
            seen.any()
            and not seen[:7].any()
            and self.reading.model.floating_base in self.reading.transmission.joints
        ):
            fix = "Record its sensor_msgs/Imu in a bag, or keep the base fixed."
            raise TorqlineError("no message tells how the base moves.", code="missing-column", fix=fix)
        if absent := [axis.name for axis, known in zip(self.axes.positions, seen, strict=True) if not known]:
            met, match = listed(self._names.met, 16) or "nothing", column_option("OURS", "THEIRS")
            cause = f"no message has a position for {listed(absent)}. They name {met}."
            fix = f"Match names with {match}, or lock the other joints with {option('joints')}."
            raise TorqlineError(cause, code="missing-column", fix=fix)

    def clock(self, stamp: int, received: int) -> float:
        """The time of another topic's message. One with no stamp is taken to come as late as the joints' do."""
        if self._clock is None:
            raise TorqlineError(
                "other topics need the joints' time stamps.", code="no-time", fix="Keep those."
            )
        stamped, origin, lateness = self._clock
        return ((stamp if stamped and stamp else received - lateness) - origin) / 10**9

    def _values(self, batch: Sequence[Message], alike: dict[tuple[str, ...], list[int]], which: int) -> Array:
        """One quantity of these messages. `alike` has their rows, by their lists of names."""
        quantity, axes = QUANTITIES[which], self.axes.of(QUANTITIES[which])
        values = np.full((len(batch), len(axes)), np.nan)
        imu = tuple(axis.name for axis in self.axes.velocities[: 6 * self.convention.imu])
        for names, group in (x for x in alike.items() if quantity not in self._ignored or x[0] == imu):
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
            values *= [
                math.pi / 180 if axis.measure == "angle" and axis.name not in imu else 1 for axis in axes
            ]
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
            cause = f"a message names the joint {twice[0]!r} twice."
            raise TorqlineError(cause, code="bad-row", fix="Correct its publisher.")
        return ours


# `rostopic echo -p` and `ros2 topic echo --csv`. Each line carries its own names.

_LISTS = ("position", "velocity", "effort")
_ROS1_HEADER = re.compile(
    r"""^["\s]*%?time["\s]*([,;\t])["\s]*field\.header\.seq.*field\.name0.*""", re.M | re.I
)
_ROS2_LINE = re.compile(r"""^["\s]*\d+["\s]*([,;\t])["\s]*\d{1,9}["\s]*\1[^,;\t\n]*\1["\s]*[^\W\d]""")
_STARTS_WITH_DIGIT = re.compile(r'["\s]*\d')
_NUMBER = re.compile(r"[-+−]?([\d.,]+([eE][-+]?\d+)?|nan|inf)", re.I)


def echo_reader(file: TextFile, reading: Reading) -> MessageReader | None:
    """None for any other kind of text."""
    if match := _ROS1_HEADER.search(file.head):
        fields = [x for x in _LISTS if f"field.{x}0" in match[0].lower()]
        return MessageReader("rostopic echo", _echoed(file, match[1], fields, reading.findings), reading)
    # Above the first message there may be warnings, but not headings.
    for line in file.head.split("\n")[:20]:
        if len(re.findall(r"(?:^|[,;\t]) ?\"?[^\W\d]", line)) > 4 and not _STARTS_WITH_DIGIT.match(line):
            break
        if match := _ROS2_LINE.match(line):
            names, rest = _names(_cells(line, match[1])[3:])
            if names and len(rest) >= len(names):
                messages = _echoed(file, match[1], None, reading.findings)
                return MessageReader("ros2 topic echo", messages, reading)
    return None


def _cells(line: str, separator: str) -> list[str]:
    cells = line.split(separator)
    return [cell.strip().strip('"') for cell in cells] if " " in line or '"' in line else cells


def _number(cell: str) -> float:
    return math.nan if cell.lower() in EMPTY else float(cell.replace(",", ".").replace("−", "-"))


def _names(cells: Sequence[str]) -> tuple[tuple[str, ...], Sequence[str]]:
    """The cells before the first value, and the rest."""
    values = (i for i, cell in enumerate(cells) if cell.lower() in EMPTY or _NUMBER.fullmatch(cell))
    count = next(values, len(cells))
    return tuple(cells[:count]), cells[count:]


def _not_a_message(line: int, cause: str) -> TorqlineError:
    cause = f"line {line} is not a JointState message: {cause}."
    return TorqlineError(cause, code="bad-row", fix="Correct or remove it.")


def _echoed(
    file: TextFile, separator: str, fields: list[str] | None, findings: Findings
) -> Iterator[Message]:
    """`fields` are the lists in ROS 1's header line; None for ROS 2. Only the last message may be broken."""
    start, started = 3 if fields is None else 4, False  # the names start after the stamp and the frame
    fault: tuple[int, str] | None = None
    first_of_width: dict[int, tuple[int, tuple[str, ...]]] = {}  # its line and its names
    for number, line, done in file.lines():
        cells = _cells(line, separator)
        is_filler = "field." in line or not any(cells)
        if not _STARTS_WITH_DIGIT.match(line) and (len(cells) < 5 or not started or is_filler):
            cause = f"left out {{count}} line{{s}} of other text, first line {number}."
            findings.add("other-text", cause, count=started and not is_filler)
            continue
        if fault:
            raise _not_a_message(*fault)
        started = True
        try:
            if len(cells) <= start or not all(x.isdigit() and len(x) < 25 for x in cells[: start - 1]):
                raise ValueError("its time stamp is not in whole numbers; a spreadsheet may have rounded it")
            names, rest = _names(cells[start:])
            if any("..." in cell for cell in (cells[-1], *names[-1:])):
                raise ValueError("its lists are cut off; echo with --full-length")
            # Text in the first position looks like one more name, and would shift every value.
            first = first_of_width.setdefault(len(cells), (number, names))
            (_, fewer), (longer, more) = sorted([first, (number, names)], key=lambda x: len(x[1]))
            if len(more) > len(fewer) > 0 and more[: len(fewer)] == fewer:
                raise _not_a_message(longer, f"no number in {more[len(fewer)]!r}")
            if fields is None:
                stamp, received = int(cells[0]) * 10**9 + int(cells[1]), None
                lists = _ros2_lists(rest, len(names))
            else:
                stamp, received = int(cells[2]), int(cells[0])
                lists = _ros1_lists(rest, len(names), fields, number, findings)
            if lists is None:
                raise ValueError(f"its values do not make lists of {len(names)}, one for each name")
            values = tuple([*map(_number, lists.get(x, ()))] for x in QUANTITIES)
            yield Message(number, stamp, received, names, values, done)
        except ValueError as error:
            fault = (number, str(error).replace("could not convert string to float:", "no number in"))
    if fault:
        findings.add("cut-short", f"the last message, in line {fault[0]}, is not whole; it is left out.")


def _ros2_lists(cells: Sequence[str], count: int) -> dict[str, Sequence[str]] | None:
    """An empty list is one empty cell. None if the cells make no lists of `count`."""
    lists: dict[str, Sequence[str]] = {}
    for field in _LISTS:
        lists[field], cells = (cells[:count], cells[count:]) if cells and cells[0] else ((), cells[1:])
    # An empty first value looks like an empty list. A later list then ends in an empty cell.
    shifted = any(not one and other and not other[-1] for one, other in combinations(lists.values(), 2))
    return None if shifted or any(cells) or any(len(x) not in (0, count) for x in lists.values()) else lists


def _ros1_lists(
    cells: Sequence[str], count: int, fields: Sequence[str], line: int, findings: Findings
) -> dict[str, Sequence[str]] | None:
    """An empty list leaves no trace, so the second of two is known only by the header's `fields`."""
    while cells and not cells[-1]:
        cells = cells[:-1]
    found, odd = divmod(len(cells), count) if count else (0, len(cells))
    if odd or found > 3:
        return None
    if found == 3:
        fields = _LISTS
    elif found != len(fields):
        fields = ["position"] if found and "position" in fields else []
        cause = f"in {{count}} message{{s}}, first in line {line}, a list could be velocities or efforts"
        findings.add("unknown-list", f"{cause}; it is not used.", count=found == 2)
    return {field: cells[i * count : (i + 1) * count] for i, field in enumerate(fields)}
