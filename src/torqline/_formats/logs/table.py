"""Any table with headings, whatever its file format, as a recording."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import polars as pl
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError, listed
from torqline._base.numbers import Array
from torqline._base.units import case_hint, unit_key
from torqline._formats.logs.clock import Clock
from torqline._formats.logs.columns import choose_columns, choose_time
from torqline._formats.logs.drives import Transmission
from torqline._formats.logs.headers import FACTORS, TICKS_PER_SECOND, cleaned, words
from torqline._formats.logs.locked import check_locked, locked_columns
from torqline._formats.logs.mapping import Chosen
from torqline._formats.logs.options import TIME_UNITS, LogOptions
from torqline._formats.logs.payloads import payload_in_table
from torqline._formats.logs.recording import Recording
from torqline._formats.logs.signals import claimed
from torqline._formats.table_reader import Locate, numbers
from torqline._log.findings import Findings
from torqline._log.table import QUANTITIES, Axes, Axis, Block
from torqline._model.model import Model

_PLURALS = {name: name.replace("y", "ie") + "s" for name in (*QUANTITIES, "current")}
_SI = {
    "angle": ("rad", "rad/s", "rad/s²", "N·m", "A"),
    "length": ("m", "m/s", "m/s²", "N", "A"),
    "number": ("",),
}
_TAU_J = re.compile(r"tau_J(\[\d\]|_\d|0)$")  # Franka's sensors, which sit between the gear and the link
_DEGREES = ("deg", "deg/s", "deg/s²")


@dataclass(frozen=True)
class Cells:
    """Consecutive rows of the columns that were asked for, by column number."""

    columns: dict[int, pl.Series]
    places: NDArray[np.int64]
    done: float
    decimal_comma: bool = False
    broken: Sequence[tuple[int, str]] = ()  # the place and the fault of each row that could not be read


@dataclass(frozen=True)
class TableSource:
    """`read(columns, clock, findings)` gives the rows. `clock` is the time's column, whose digits all count."""

    kind: str
    names: Sequence[str]
    read: Callable[[Sequence[int], int | None, Findings], Iterator[Cells]]
    place: str = "line"


def table_recording(
    table: TableSource, model: Model, transmission: Transmission, options: LogOptions
) -> Recording:
    headings = [cleaned(name) for name in table.names]
    taken = claimed(headings, options.signals) if options.signals else ()
    names = ["" if column in taken else name for column, name in enumerate(headings)]
    vendor = _vendor(names)
    mapping = dict(options.columns or {})
    if vendor == "libfranka" and "duration" in names[:1]:
        mapping.setdefault("time", "duration")
    # A controller numbers its joints from the base, whatever order the user has asked for.
    order = [joint.name for joint in model.joints] if vendor else []
    axes, chosen, motor_side = _side(names, transmission, mapping, options, order)
    chosen = _without_other_side(chosen, transmission, motor_side)
    # Efforts are read rather than currents, unless the user has named only the currents.
    named = {ours.rpartition(".")[2] for ours, theirs in mapping.items() if theirs.strip()}
    has_efforts = any(quantity == "effort" for quantity, _ in chosen) and (
        "effort" in named or "current" not in named
    )
    chosen = {key: x for key, x in chosen.items() if key[0] != ("current" if has_efforts else "effort")}

    clocks, unit = choose_time(names, mapping.get("time"), {heading.column for heading in chosen.values()})
    if not clocks and options.rate is None:
        raise TorqlineError(
            "there is no time column. Give the rows a second with --rate HZ (--log-rate in `simulate`), "
            "or name the column with --column time=NAME."
        )
    ticks = _ticks(unit, options.time_unit or ("ms" if vendor == "libfranka" and not unit else None))
    degrees = False if vendor and options.degrees is None else options.degrees
    units, unlabelled = _units(chosen, axes, degrees, options.currents)
    slots = {
        (quantity, axis.name): (axes.span(quantity).start + i, _factors(quantity, axis, options.currents))
        for quantity in _PLURALS
        for i, axis in enumerate(axes.of(quantity))
    }
    last = max((quantity for quantity, _ in chosen), key=list(_PLURALS).index)
    width = max(axes.span(last).stop, axes.span("acceleration").stop)
    understood = ["", *_described(chosen, units, axes)]
    has_currents = sum("current" in words(name) for name in names) >= len(axes.velocities)
    if has_currents and not has_efforts and not transmission.has_constants:
        understood.append("currents not used (the robot has no torque constants)")

    payload, parameters = payload_in_table(model, table.names)
    wanted = sorted({*clocks, *parameters, *(heading.column for heading in chosen.values())})
    if unused := [name for column, name in enumerate(names) if name and column not in wanted]:
        understood.append(f"not used: {listed(unused, 2)}")
    spare = [] if motor_side else [x for x in enumerate(names) if x[0] not in wanted]
    locked = locked_columns(transmission.locked_axes, spare)
    wanted = sorted({*wanted, *(heading.column for _, heading in locked)})

    def timed(columns: Sequence[int], findings: Findings) -> Iterator[tuple[Array, Cells, Locate]]:
        clock = Clock(names[clocks[0]] or f"column {clocks[0] + 1}", ticks) if clocks else None
        count, start = 0, None
        for cells in _read_ahead(table.read(columns, clocks[0] if clocks else None, findings)):

            def locate(row: int, cells: Cells = cells) -> str:
                return f"{table.place} {cells.places[row]}"

            if clock is None:
                t = (count + np.arange(len(cells.places))) / (options.rate or 1.0)
                count += len(t)
                understood[0] = "no time column"
            else:
                t = clock.seconds(cells.columns[clocks[0]], cells.decimal_comma, locate)
                for column in clocks[1:]:
                    t = t + numbers(cells.columns[column], False, names[column], locate) / 1e9
                if clock.calendar and not np.isnan(t).all():
                    start = t[np.isnan(t).argmin()] if start is None else start
                    t = t - start
                understood[0] = _described_time(clock)
                recording.unlabelled_time, recording.dated = clock.unit_guessed, clock.recent
            if cells.broken or options.span:
                cells = _spared(cells, t, options.span, clocks)
            yield t, cells, locate

    def other_rows(columns: Sequence[int]) -> Iterator[tuple[Array, dict[int, pl.Series], bool, Locate]]:
        start, end = options.span or (-np.inf, np.inf)
        for t, cells, locate in timed(sorted({*clocks, *columns}), Findings()):
            near = np.where((t >= start - 1) & (t <= end + 1), t, np.nan)
            yield near, cells.columns, cells.decimal_comma, locate

    def blocks(findings: Findings) -> Iterator[Block]:
        if clocks and options.rate is not None:
            findings.add(
                "unused-option",
                "the rate is not used, as the log has times. To replace them, add --column time=",
            )
        if not model.floating_base and (base := [x for x in unused if x.endswith(".qw.position")]):
            findings.add(
                "unused-base", f"{base[0]!r} is not used, as the base is fixed. Add --floating if it moves."
            )
        for heading in chosen.values():
            if heading.warning:
                findings.add("column-order", heading.warning)
        for t, cells, locate in timed(wanted, findings):
            values = np.empty((len(t), width), order="F")
            values[:, sorted(set(range(width)) - {slots[key][0] for key in chosen})] = np.nan
            for key, heading in chosen.items():
                slot, factors = slots[key]
                read = numbers(cells.columns[heading.column], cells.decimal_comma, heading.text, locate)
                np.multiply(read, factors.get(unit_key(units[key]), 1.0), out=values[:, slot])
            for axis, heading in locked:
                with suppress(TorqlineError):  # text in a column that is not used is no fault
                    read = numbers(cells.columns[heading.column], cells.decimal_comma, heading.text, locate)
                    check_locked(
                        findings, axis, transmission.locked_at[axis.name], read, heading.unit, options.degrees
                    )
            if payload:
                carried = np.zeros((len(t), 10))
                for column, slot in parameters.items():
                    read = numbers(cells.columns[column], cells.decimal_comma, names[column], locate)
                    carried[:, slot] = read
                payload.add(t, carried)
            yield Block(t, values, cells.places, cells.done)

    recording = Recording(
        kind=f"{vendor} log" if vendor else table.kind,
        understood=understood,
        blocks=blocks,
        axes=axes,
        place=table.place,
        motor_side=motor_side,
        effort_from_current=last == "current" or any(heading.from_current for heading in chosen.values()),
        effort_past_gear=any(_TAU_J.search(heading.text) for heading in chosen.values()),
        unlabelled_angles=unlabelled,
        payload=payload,
        other_columns=(headings, other_rows),
    )
    return recording


def _spared(cells: Cells, t: Array, span: tuple[float, float] | None, clocks: Sequence[int]) -> Cells:
    """Raises for a broken row in the span. Outside the span, a cell that is no number counts as empty."""
    start, end = span or (-np.inf, np.inf)
    for place, fault in cells.broken:
        row = int(np.searchsorted(cells.places, place))
        beside = t[max(row - 1, 0) : row + 1]
        if not ((beside < start).all() or (beside > end).all()):
            raise TorqlineError(fault)
    outside, columns = pl.Series((t < start) | (t > end)), dict(cells.columns)
    for i in columns.keys() - clocks if outside.any() else ():
        try:
            numbers(columns[i], cells.decimal_comma, "", str)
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
    if {"actual q 0", "target q 0"} & spelled:
        return "UR RTDE"
    return ""


def _side(
    names: Sequence[str],
    transmission: Transmission,
    mapping: dict[str, str],
    options: LogOptions,
    order: Sequence[str],
) -> tuple[Axes, Chosen, bool]:
    def choose(motor_side: bool) -> tuple[Axes, Chosen, bool]:
        axes = transmission.motor_axes if motor_side else transmission.joint_axes
        chosen = choose_columns(
            names, axes, mapping, topic=options.topic, motor_side=motor_side, numbered_order=order
        )
        return axes, chosen, motor_side

    if options.side is not None or not transmission.geared:
        return choose(options.side == "motor")
    try:
        found = choose(False)
    except TorqlineError as error:
        # Columns that bear the drives' own names say which side they are from.
        try:
            found = choose(True)
        except TorqlineError:
            raise error from None
        if any(heading.number is not None for heading in found[1].values()):
            raise
        return found
    if _is_motor_side(found[1]):
        raise TorqlineError(
            f"columns such as {next(iter(found[1].values())).text!r} may be from either side of the gears. "
            "Say which with --side motor or --side joint."
        )
    return found


def _is_motor_side(chosen: Chosen) -> bool:
    return any(heading.motor for heading in chosen.values() if heading.quantity == "position")


def _without_other_side(chosen: Chosen, transmission: Transmission, motor_side: bool) -> Chosen:
    """Beside the joints' positions, a geared motor's speed or torque is not the joint's."""
    if motor_side or not transmission.geared or _is_motor_side(chosen):
        return chosen
    return {key: heading for key, heading in chosen.items() if not heading.motor or key[0] == "current"}


def _ticks(written: str, asked: str | None) -> float | None:
    if not written:
        return TIME_UNITS[asked] if asked else None
    ticks = TICKS_PER_SECOND.get(unit_key(written))
    if asked and ticks not in (None, TIME_UNITS[asked]):
        raise TorqlineError(
            f"the heading gives the time in {written}, but --time-unit says {asked}. Drop it."
        )
    if not asked and ticks is None:
        raise TorqlineError(f"the time's unit {written!r} is unknown. Give --time-unit s, ms, us or ns.")
    return TIME_UNITS[asked] if asked else ticks


def _factors(quantity: str, axis: Axis, currents: bool) -> dict[str, float]:
    return FACTORS[("current", "angle") if currents and quantity == "effort" else (quantity, axis.measure)]


def _units(
    chosen: Chosen, axes: Axes, degrees: bool | None, currents: bool
) -> tuple[dict[tuple[str, str], str], frozenset[str]]:
    """The unit of each column, and the axes whose positions are only assumed to be in radians."""
    units, unlabelled, labelled = {}, [], []
    for quantity in _PLURALS:
        order = list(_PLURALS).index(quantity)
        for axis in axes.of(quantity):
            if not (heading := chosen.get((quantity, axis.name))):
                continue
            factors, unit = _factors(quantity, axis, currents), heading.unit
            is_angle = axis.measure == "angle" and order < len(_DEGREES)
            defaults = _DEGREES if is_angle and degrees else _SI[axis.measure]
            default = "A" if currents and quantity == "effort" else defaults[order]
            if unit and unit_key(unit) not in factors:
                is_current = quantity == "effort" and unit_key(unit) in FACTORS["current", "angle"]
                fix = (
                    "For currents, give --currents"
                    if is_current
                    else f"Correct the heading, or convert it to {default or 'a plain number'}"
                )
                raise TorqlineError(
                    f"column {heading.text!r}: {unit!r} is not a unit that is read for the {quantity} of "
                    f"{axis.name!r}.{case_hint(unit)} {fix}."
                )
            if is_angle and "deg" in unit_key(unit):
                labelled.append(heading)
            elif is_angle and not unit and degrees is None:
                unlabelled.append(heading)
            units[quantity, axis.name] = unit or default
    if labelled and unlabelled:
        raise TorqlineError(
            f"{labelled[0].text!r} is in degrees, but {unlabelled[0].text!r} has no unit. "
            "Say which it is with --degrees or --radians."
        )
    return units, frozenset(str(heading.axis) for heading in unlabelled if heading.quantity == "position")


def _described(chosen: Chosen, units: dict[tuple[str, str], str], axes: Axes) -> Iterator[str]:
    for quantity, plural in _PLURALS.items():
        headings = [chosen[quantity, a.name] for a in axes.of(quantity) if (quantity, a.name) in chosen]
        if not headings:
            continue
        ends = [repr(heading.text) for heading in (headings[0], headings[-1])]
        columns = " … ".join(ends) if len(headings) > 2 else listed([heading.text for heading in headings])
        if all(heading.text.lower() == f"{heading.axis}.{quantity}".lower() for heading in headings):
            columns = ""
        elif quantity == "position" and headings[-1].number is not None and len(headings) > 1:
            columns += f" as {headings[0].axis}{' …' if len(headings) > 2 else ','} {headings[-1].axis}"
        count = len(axes.of(quantity))
        share = f" of {len(headings)} of {count} axes" if len(headings) < count else ""
        written = dict.fromkeys(filter(None, (units[quantity, str(heading.axis)] for heading in headings)))
        desired = "desired " * headings[0].desired
        yield f"{desired}{plural}{share} {columns}".strip() + f" in {', '.join(written)}" * bool(written)


def _described_time(clock: Clock) -> str:
    unit = next(name for name, ticks in TICKS_PER_SECOND.items() if ticks == (clock.ticks or 1.0))
    heading = "" if clock.heading.lower() == "time" else f" {clock.heading!r}"
    how = "by the calendar, counted from the first row" if clock.calendar else f"in {unit}"
    return f"time{heading} {how}"
