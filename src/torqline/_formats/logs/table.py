"""Any table with headings, whatever its file format, as a log."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, listed
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._base.units import case_hint, unit_key
from torqline._formats import lazy_polars as pl
from torqline._formats.logs.base_columns import (
    Known,
    check_joint_order,
    foot_sensors,
    orientations,
    other_columns,
)
from torqline._formats.logs.clock import TimeParser
from torqline._formats.logs.columns import (
    FACTORS,
    TICKS_PER_SECOND,
    Chosen,
    Heading,
    HeadingReader,
    choose_columns,
    choose_time,
    cleaned,
    words,
)
from torqline._formats.logs.joins import Signals, claimed
from torqline._formats.logs.options import ALL_TIME, IMU_COLUMNS, TIME_UNITS, column_option
from torqline._formats.logs.plans import payload_in_table
from torqline._formats.logs.reader import LogReader, Reading
from torqline._formats.logs.sheet import Cells, TableSource
from torqline._log.conventions import quaternions_of
from torqline._log.findings import Findings
from torqline._log.ordering import MARGIN
from torqline._log.samples import CHANNELS, LogAxis, Samples

# By measure, the unit of each channel whose heading has none.
_SI = {
    "angle": ("rad", "rad/s", "rad/s²", "N·m", "A"),
    "length": ("m", "m/s", "m/s²", "N", "A"),
    "number": ("",),
}
_DEGREES = ("deg", "deg/s", "deg/s²")
_TAU_J = re.compile(r"tau_J(\[\d\]|_\d|0)$")  # Franka's sensors, which sit between the gear and the link


class _Channel(NamedTuple):
    axis: int
    heading: Heading
    factor: float  # to SI units


class TableReader(LogReader):
    def __init__(self, table: TableSource, reading: Reading) -> None:
        options, headings = reading.options, [cleaned(name) for name in table.names]
        taken = claimed(headings, options.signals) if options.signals else ()
        names = ["" if column in taken else name for column, name in enumerate(headings)]
        vendor, mapping = _vendor(names), options.mapping
        super().__init__(f"{vendor} log" if vendor else table.kind, reading)
        self._table, self._names = table, names
        if vendor == "libfranka" and "duration" in names[:1]:
            mapping.setdefault("time", "duration")
        # A controller numbers its joints from the base, whatever order the user has asked for.
        chosen = self._choose(mapping, [joint.name for joint in reading.model.joints] if vendor else [])
        self.may_be_percent = "episode_index" in names
        # Efforts are read rather than currents, unless the user has named only the currents.
        named = {ours.rpartition(".")[2] for ours, theirs in mapping.items() if theirs.strip()}
        for quantity, label in table.parts:
            if quantity in CHANNELS[1:4] and not (
                quantity in mapping or any(x == quantity for x, _ in chosen)
            ):
                cause = f"{label!r} should hold the {quantity}, but none of its columns is a joint's."
                fix = "Head them with the joints' names, or give no headings."
                raise TorqlineError(cause, code="missing-column", fix=fix)
        has_efforts = any(x == "effort" for x, _ in chosen) and ("effort" in named or "current" not in named)
        chosen = {key: x for key, x in chosen.items() if key[0] != ("current" if has_efforts else "effort")}
        used = {heading.column for heading in chosen.values()}

        self._clocks, unit = choose_time(names, mapping.get("time"), used)
        self.has_times = bool(self._clocks or options.rate)
        if not (self.has_times or options.as_path):
            fix = f"Give the rows a second with {option('rate', 'HZ')}, or name it with {column_option('time')}."
            raise TorqlineError("there is no time column.", code="no-time", fix=fix)
        usual = "ms" if vendor == "libfranka" and not unit else None
        self._ticks = _ticks(unit, options.time_unit or usual)
        self._channels = self._with_units(chosen, bool(options.degrees) if vendor else options.degrees)
        self.has_currents = bool(self._channels["current"])
        self.effort_from_current = any(heading.from_current for heading in chosen.values())
        self.effort_past_gear = any(_TAU_J.search(heading.text) for heading in chosen.values())
        self.payload, self._parameters = payload_in_table(reading.model, table.names)
        self.signals = Signals(reading.name, headings, self._other_columns)

        used |= {*self._clocks, *self._parameters}
        self._unused = {column: name for column, name in enumerate(names) if name and column not in used}
        self._locked = [] if self.motor_side else self._locked_columns()
        self._wanted = sorted(used | {heading.column for _, heading in self._locked})
        self.understood = ["no time column", *filter(None, map(self._described, CHANNELS))]
        if self.convention.imu:
            sensors = (min(self._channels[quantity]).heading for quantity in ("acceleration", "velocity"))
            self.understood.append(f"IMU {' and '.join(f'{x.text!r} … in {x.unit}' for x in sensors)}")
            if unread := orientations(names):
                self.understood.append(f"the tilt from those, and not from {unread[0]!r} …")
        has_currents = sum("current" in words(name) for name in names) >= len(self.axes.velocities)
        if has_currents and not has_efforts and not self.axes.currents:
            self.understood.append("currents not used (the robot has no torque constants)")
        feet = foot_sensors(reading.model, names) if options.signals else ()
        if unused := [name for name in self._unused.values() if name not in feet]:
            self.understood.append(f"not used: {listed(unused, 2)}")

    def blocks(self) -> Iterator[Samples]:
        if self._clocks and self.options.rate is not None:
            fix = f"To replace them, add {column_option('time', '')}"
            self.findings.add("unused-option", "the rate is not used, as the log has times.", fix)
        if doubts := [
            x.heading.warning for group in self._channels.values() for x in group if x.heading.warning
        ]:
            self.findings.add("column-order", doubts[0])
        measured = "current" if self._channels["current"] else "effort"
        for t, cells in self._timed(self._wanted, self.findings):
            q, v, a, tau = (self._values(cells, quantity) for quantity in (*CHANNELS[:3], measured))
            if self.convention.rpy:
                q[:, 3:7] = self._orientation(q[:, 3:6])
            for axis, heading in self._locked:
                with suppress(TorqlineError):  # text in a column that is not used is no fault
                    self.reading.check_locked(axis, cells.numbers(heading.column, heading.text), heading.unit)
            if self.payload:
                carried = np.zeros((len(t), 10))
                for column, slot in self._parameters.items():
                    carried[:, slot] = cells.numbers(column, self._names[column])
                self.payload.add(t, carried)
            yield Samples(t, cells.places, q, v, a, tau, cells.counted)
            self.reading.progress(cells.done)

    def _orientation(self, rpy: Array) -> Array:
        if self.axes.positions[3].name in self.unlabelled_angles and (np.abs(rpy) > 1.01 * 2 * np.pi).any():
            cause = f"the base's roll, pitch or yaw reaches {np.nanmax(np.abs(rpy)):.4g}, and has no unit."
            fix = "Write [deg] or [rad] in the headings of all angles."
            raise TorqlineError(cause, code="unknown-angle-unit", fix=fix)
        return quaternions_of(rpy)

    def _values(self, cells: Cells, quantity: str) -> Array:
        rows, width = len(cells.places), len(self.axes.of(quantity))
        if not (channels := self._channels[quantity]):
            return np.broadcast_to(np.nan, (rows, 0 if quantity == "effort" else width))
        values = np.empty((rows, width))
        if len(channels) < width:
            values[:] = np.nan
        for axis, heading, factor in channels:
            np.multiply(cells.numbers(heading.column, heading.text), factor, out=values[:, axis])
        return values

    def _timed(self, columns: Sequence[int], findings: Findings) -> Iterator[tuple[Array, Cells]]:
        clock, clocks, count, start = TimeParser(self._ticks), self._clocks, 0, None
        for cells in _read_ahead(self._table.read(columns, clocks[0] if clocks else None, findings)):
            if clocks:
                t = clock.seconds(cells, clocks, self._names)
                if clock.calendar and not np.isnan(t).all():
                    start = t[np.isnan(t).argmin()] if start is None else start
                    t = t - start
                self.understood[0] = clock.described()
                self.unlabelled_time, self.dated = clock.unit_guessed, clock.dated
            else:
                t = (count + np.arange(len(cells.places))) / (self.options.rate or 1.0)
                count += len(t)
            if cells.broken or self.options.span:
                cells = _checked_in_span(cells, t, self.options.span or ALL_TIME, clocks)
            yield t, cells

    def _other_columns(self, columns: Sequence[int]) -> Iterator[tuple[Array, Cells]]:
        start, end = self.options.span or ALL_TIME
        for t, cells in self._timed(sorted({*self._clocks, *columns}), Findings()):
            yield np.where((t >= start - MARGIN) & (t <= end + MARGIN), t, np.nan), cells

    def _locked_columns(self) -> list[tuple[LogAxis, Heading]]:
        """The unused columns that name a locked joint's position."""
        locked = self.reading.transmission.locked_axes
        reader, axes = HeadingReader(locked), {axis.name: axis for axis in locked.positions}
        headings = (reader.read(*column) for column in self._unused.items()) if axes else ()
        return [(axes[x.axis], x) for x in headings if x and x.quantity == "position" and x.axis in axes]

    def _choose(self, mapping: dict[str, str], order: Sequence[str]) -> Chosen:
        """By our own headings, or else by another tool's. Sets `convention`."""
        model, names, known = self.reading.model, self._names, Known()
        try:
            if any(map(mapping.get, IMU_COLUMNS)) and model.floating_base in self.reading.transmission.joints:
                known, self.convention = other_columns(names, model, mapping)
            chosen = self._choose_side(mapping, order, known)
        except TorqlineError as error:
            if error.code != "missing-column":
                raise
            known, self.convention = other_columns(names, model, mapping)
            chosen = self._choose_side(mapping, order, known)
        if self.convention.imu:  # it stays, though the user leaves out the joints' rates
            chosen |= {key: heading for key, heading in known.items() if heading}
        numbered = {x.axis: x for x in chosen.values() if x.quantity == "position" and x.number is not None}
        if any(str(axis).endswith(".qw") for axis in numbered):
            stated = self.options.quaternion or ("wxyz" if self.convention.order == "wxyz" else None)
            self.convention = replace(self.convention, order=stated)
        check_joint_order(
            [numbered[x.name] for x in self.axes.positions if x.single and x.name in numbered], names, model
        )
        return chosen

    def _choose_side(self, mapping: dict[str, str], order: Sequence[str], known: Known) -> Chosen:
        """Sets `motor_side` and `axes`, and returns that side's columns."""
        transmission, side = self.reading.transmission, self.options.side

        def choose(motor_side: bool) -> Chosen:
            self.motor_side, self.axes = motor_side, transmission.axes(motor_side)
            return choose_columns(
                self._names, self.axes, mapping, self.options.topic, motor_side, order, known
            )

        try:
            chosen = choose(side == "motor")
        except TorqlineError:
            with suppress(TorqlineError):  # columns with the drives' own names say which side they are from
                chosen = choose(True) if side is None and transmission.geared else {}
                if chosen and all(heading.number is None for heading in chosen.values()):
                    return chosen
            raise
        if self.motor_side or not transmission.geared:
            return chosen
        if not any(heading.motor for heading in chosen.values() if heading.quantity == "position"):
            # Beside the joints' positions, a geared motor's speed or torque is not the joint's.
            return {key: x for key, x in chosen.items() if not x.motor or x.quantity == "current"}
        if side is None:
            cause = f"{next(iter(chosen.values())).text!r} may be from either side of the gears."
            fix = f"Say which with {option('side', 'motor')} or {option('side', 'joint')}."
            raise TorqlineError(cause, code="unknown-side", fix=fix)
        return chosen

    def _with_units(self, chosen: Chosen, degrees: bool | None) -> dict[str, list[_Channel]]:
        """By quantity, the headings, each with a unit that suits it. Sets `unlabelled_angles`."""
        channels: dict[str, list[_Channel]] = {quantity: [] for quantity in CHANNELS}
        unlabelled, labelled = [], []
        for (quantity, name), heading in chosen.items():
            number, axis = next((i, x) for i, x in enumerate(self.axes.of(quantity)) if x.name == name)
            is_current = self.options.currents and quantity == "effort"
            kind, measure = ("current", "angle") if is_current else (quantity, axis.measure)
            if self.convention.rpy and quantity == "position" and number in range(3, 6):
                measure = "angle"
            order, unit, factors = CHANNELS.index(kind), heading.unit, FACTORS[kind, measure]
            is_angle = measure == "angle" and order < len(_DEGREES)
            default = (_DEGREES if is_angle and degrees else _SI[measure])[order]
            if self.options.percent and axis.single and order < len(_DEGREES):
                if unit not in ("", "%"):
                    raise TorqlineError(
                        f"{heading.text!r} is in {unit}. Drop {option('percent', True)}.", code="bad-unit"
                    )
                channels[quantity].append(_Channel(number, heading._replace(unit="% of the travel"), 1.0))
                continue
            if unit and unit_key(unit) not in factors:
                fix = f"Correct the heading, or convert it to {default or 'a plain number'}."
                if quantity == "effort" and unit_key(unit) in FACTORS["current", "angle"]:
                    fix = f"For currents, give {option('currents', True)}."
                cause = f"{unit!r} is no unit that is read for the {quantity} of {name!r}.{case_hint(unit)}"
                raise TorqlineError(cause, code="bad-unit", fix=fix, place=f"column {heading.text!r}")
            if is_angle and "deg" in unit_key(unit):
                labelled.append(heading)
            elif is_angle and not unit and degrees is None:
                unlabelled.append(heading)
            factor = factors.get(unit_key(unit or default), 1.0)
            channels[quantity].append(_Channel(number, heading._replace(unit=unit or default), factor))
        if labelled and unlabelled:
            cause = f"{labelled[0].text!r} is in degrees, but {unlabelled[0].text!r} has no unit."
            fix = f"Say which it is with {option('degrees', True)} or {option('degrees', False)}."
            raise TorqlineError(cause, code="unknown-angle-unit", fix=fix)
        self.unlabelled_angles = frozenset(str(x.axis) for x in unlabelled if x.quantity == "position")
        return channels

    def _described(self, quantity: str) -> str:
        count, headings = len(self.axes.of(quantity)), [x.heading for x in sorted(self._channels[quantity])]
        if self.convention.imu and quantity != "current":  # its columns are described apart
            base = 7 if quantity == "position" else 6
            count, headings = (
                count - base,
                [x.heading for x in sorted(self._channels[quantity]) if x.axis >= base],
            )
        if not headings:
            return ""
        first, last = headings[0], headings[-1]
        columns = f"{first.text!r} … {last.text!r}" if len(headings) > 2 else listed(x.text for x in headings)
        if all(heading.text.lower() == f"{heading.axis}.{quantity}".lower() for heading in headings):
            columns = ""
        elif quantity == "position" and last.number is not None and len(headings) > 1:
            columns += f" as {first.axis}{' …' if len(headings) > 2 else ','} {last.axis}"
        plural = "desired " * first.desired + quantity.replace("y", "ie") + "s"
        share = f" of {len(headings)} of {count} axes" if len(headings) < count else ""
        units = ", ".join(dict.fromkeys(heading.unit for heading in headings if heading.unit))
        return f"{plural}{share} {columns}".strip() + f" in {units}" * bool(units)


def _checked_in_span(cells: Cells, t: Array, span: tuple[float, float], clocks: Sequence[int]) -> Cells:
    """Raises for a broken row in the span. Outside the span, a cell that is no number counts as empty."""
    start, end = span
    for place, error in cells.broken:
        row = int(np.searchsorted(cells.places, place))
        beside = t[max(row - 1, 0) : row + 1]
        if not ((beside < start).all() or (beside > end).all()):
            raise error
    outside, columns = pl.Series((t < start) | (t > end)), dict(cells.columns)
    for i in columns.keys() - clocks if outside.any() else ():
        try:
            cells.numbers(i, "")
        except TorqlineError:
            columns[i] = columns[i].set(outside, None)
    return replace(cells, columns=columns)


def _read_ahead(blocks: Iterator[Cells]) -> Iterator[Cells]:
    """Parses the next block while the caller works on this one. The first two blocks need no thread."""
    yield from islice(blocks, 2)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, None)
        while (cells := coming.result()) is not None:
            coming = pool.submit(next, blocks, None)
            yield cells


def _vendor(names: Sequence[str]) -> str:
    spelled = {" ".join(words(name)) for name in names}
    if "success rate" in spelled and {"state q 0", "q 0"} & spelled:
        return "libfranka"
    return "UR RTDE" if {"actual q 0", "target q 0"} & spelled else ""


def _ticks(written: str, asked: str | None) -> float | None:
    """Counts in a second, from the heading's unit and the user's."""
    ticks = TICKS_PER_SECOND.get(unit_key(written))
    if asked and ticks not in (None, TIME_UNITS[asked]):
        raise TorqlineError(f"the heading gives the time in {written}. Drop {option('time_unit', asked)}.")
    if written and not asked and ticks is None:
        fix = f"Give {option('time_unit', 'UNIT')}: s, ms, us or ns."
        raise TorqlineError(f"the time's unit {written!r} is unknown.", code="unknown-time-unit", fix=fix)
    return TIME_UNITS[asked] if asked else ticks
