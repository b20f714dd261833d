"""Messages that name their joints, as ROS's JointState does, to a recording."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._base.units import LARGEST
from torqline._formats.logs.channels import is_left_out
from torqline._formats.logs.drives import Transmission
from torqline._formats.logs.locked import check_locked
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.recording import Recording
from torqline._log.findings import Findings
from torqline._log.table import QUANTITIES, Axes, Block

BLOCK_MESSAGES = 32_768

_HEAD = 200  # messages that tell whether the headers are stamped


class Message(NamedTuple):
    place: int  # its line or its number
    stamp: int  # ns, from its header
    received: int | None  # ns
    names: tuple[str, ...]
    values: tuple[Sequence[float], ...]  # positions, velocities, accelerations, efforts; each may be empty
    done: float


def message_recording(
    kind: str,
    messages: Callable[[Findings], Iterator[Message]],
    transmission: Transmission,
    options: LogOptions,
    *,
    place: str = "line",
    planned: bool = False,
) -> Recording:
    motor_side = options.side == "motor"
    axes = transmission.motor_axes if motor_side else transmission.joint_axes
    axes = Axes(axes.positions, axes.velocities)
    mapping = {ours: x for ours, x in (options.columns or {}).items() if not is_left_out(ours, x)}
    ignored = {key for key in (*QUANTITIES[1:], "time") if mapping.get(key) == ""}
    if "time" in ignored and options.rate is None:
        raise TorqlineError("without its stamps the log has no time. Give --rate HZ.")
    slots = _Slots(axes, {ours: theirs for ours, theirs in mapping.items() if ours not in ignored})
    locked = () if motor_side else transmission.locked_axes.positions
    scale = np.ones(axes.span("effort").stop)
    for quantity in QUANTITIES[:3] if options.degrees else ():
        scale[axes.span(quantity)] = [math.pi / 180 if x.measure == "angle" else 1 for x in axes.of(quantity)]
    understood = ["", f"joints by name, in {'degrees' if options.degrees else 'SI units'}"]

    def blocks(findings: Findings) -> Iterator[Block]:
        ours = (message for message in messages(findings) if slots.has_any(message.names))
        head = list(islice(ours, _HEAD))
        stamped = planned or _is_stamped(head)
        if head and not stamped and "time" not in ignored and head[0].received is None and not options.rate:
            raise TorqlineError("the messages' headers have no time stamps. Give their rate with --rate HZ.")
        counted = "time" in ignored or (not stamped and bool(head) and head[0].received is None)
        if counted or planned:
            understood[0] = "no stamps" if counted else "time from the start"
        else:
            understood[0] = (
                f"time from {'header stamps' if stamped else 'receive times'}, counted from the first"
            )
        origin = 0 if planned else min((x.stamp if stamped else x.received or 0 for x in head), default=0)
        seen = np.zeros(len(axes.positions), bool)
        rest, count = chain(head, ours), 0
        while batch := list(islice(rest, BLOCK_MESSAGES)):
            if counted:
                t = (count + np.arange(len(batch))) / (options.rate or 1.0)
            else:
                t = np.array([((x.stamp if stamped else x.received or 0) - origin) / 10**9 for x in batch])
            count += len(batch)
            values = _table(batch, slots, len(scale), ignored, place) * scale
            seen |= ~np.isnan(values[:, axes.span("position")]).all(axis=0)
            for axis in locked:
                pairs = (x for message in batch for x in zip(message.names, message.values[0], strict=False))
                check_locked(
                    findings,
                    axis,
                    transmission.locked_at[axis.name],
                    [q for name, q in pairs if name == axis.name],
                    "",
                    options.degrees,
                )
            yield Block(t, values, np.array([message.place for message in batch]), batch[-1].done)
        if absent := [axis.name for axis, known in zip(axes.positions, seen, strict=True) if not known]:
            met = listed(list(slots.met), 16) or "nothing"
            raise TorqlineError(
                f"no message has a position for {listed(absent)}. They name {met}. "
                "Match names with --column OURS=THEIRS, or lock the other joints with --joints."
            )

    return Recording(
        kind=kind,
        understood=understood,
        blocks=blocks,
        axes=axes,
        place=place,
        motor_side=motor_side,
        unlabelled_angles=frozenset(
            x.name for x in axes.positions if options.degrees is None and not planned
        ),
        several_publishers=not planned,
        planned=planned,
        interpolated=planned,
    )


def _is_stamped(head: Sequence[Message]) -> bool:
    """Whether the headers hold times. A simulation's start at zero; those that nobody fills in stay at zero."""
    stamps = [message.stamp for message in head]
    moving = [i for i, stamp in enumerate(stamps) if stamp]
    if len(stamps) > 1 and len(set(stamps)) == 1:
        return False
    return not moving or max(stamps) < 10**15 or len(moving) == len(stamps)


class _Slots:
    """For each list of names, which entries of a message go to which columns of the table."""

    def __init__(self, axes: Axes, mapping: dict[str, str]) -> None:
        self._axes = axes
        valid = {axis.name: None for axis in (*axes.positions, *axes.velocities)}
        self._renamed: dict[str, str] = {}
        for ours, theirs in mapping.items():
            if ours == "position" and len(theirs.split(",")) == len(axes.positions):
                self._renamed |= {
                    x.strip(): a.name for x, a in zip(theirs.split(","), axes.positions, strict=True)
                }
            elif (name := ours if ours in valid else ours.removesuffix(".position")) in valid:
                self._renamed[theirs] = name
            else:
                cause = unknown_name("joint", ours, valid)
                if ours.endswith("current"):
                    cause = "If their efforts are currents, give --currents."
                raise TorqlineError(f"--column: messages are matched by joint, as in elbow=arm_2. {cause}")
        spellings = {x: axis.name for axis in axes.positions for x in axis.aliases} | {x: x for x in valid}
        self._spellings = {x: name for x, name in spellings.items() if name not in self._renamed.values()}
        self._spellings |= self._renamed
        self._any_case = {x.casefold(): name for x, name in self._spellings.items()}
        self._known: dict[tuple[str, ...], list[tuple[list[int], list[int]]]] = {}
        self.met: dict[str, None] = {}

    def has_any(self, names: tuple[str, ...]) -> bool:
        return any(entries for entries, _ in self.of(names))

    def of(self, names: tuple[str, ...]) -> list[tuple[list[int], list[int]]]:
        if names not in self._known:
            if len(self._known) > 10_000:
                self._known.clear()
            self.met |= dict.fromkeys(names if len(self.met) < 1000 else ())
            ours = [self._spellings.get(name) or self._any_case.get(name.casefold()) for name in names]
            if twice := [name for name in ours if name and ours.count(name) > 1]:
                raise TorqlineError(f"a message names the joint {twice[0]!r} twice. Correct its publisher.")
            self._known[names] = []
            for quantity in QUANTITIES:
                columns = {
                    x.name: i for i, x in enumerate(self._axes.of(quantity), self._axes.span(quantity).start)
                }
                entries = [i for i, name in enumerate(ours) if name in columns]
                self._known[names].append((entries, [columns[str(ours[i])] for i in entries]))
        return self._known[names]


def _table(batch: Sequence[Message], slots: _Slots, width: int, ignored: set[str], place: str) -> np.ndarray:
    values = np.full((len(batch), width), np.nan, order="F")
    alike: dict[tuple[str, ...], list[int]] = {}
    for row, message in enumerate(batch):
        alike.setdefault(message.names, []).append(row)
    for names, group in alike.items():
        for which, (entries, columns) in enumerate(slots.of(names)):
            rows = [] if QUANTITIES[which] in ignored else [i for i in group if len(batch[i].values[which])]
            if odd := [batch[i] for i in rows if len(batch[i].values[which]) != len(names)]:
                raise TorqlineError(
                    f"{place} {odd[0].place}: {len(names)} joints are named, but the {QUANTITIES[which]} list has "
                    f"{len(odd[0].values[which])} values. Correct the message, or ignore the list with "
                    f"--column {QUANTITIES[which]}="
                )
            if rows:
                values[np.ix_(rows, columns)] = np.array([batch[i].values[which] for i in rows])[:, entries]
    if len(huge := np.argwhere(np.abs(values) >= LARGEST)):
        row, column = huge[0]
        raise TorqlineError(
            f"{place} {batch[row].place}: {values[row, column]:g} is not a finite number below {LARGEST:g}. "
            "Correct or remove the message."
        )
    return values
