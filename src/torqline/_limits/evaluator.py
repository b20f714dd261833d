"""The one evaluator of the table: checks over a motion that comes in pieces, and demands row by row."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torqline._base.numbers import Array
from torqline._limits.checks import Check, beyond, usage
from torqline._limits.duty import Duty, Terms
from torqline._limits.loads import DriveLoad, JointLoad, PartLoad, TendonLoad, ToolLoad
from torqline._limits.motor import settled_rise
from torqline._limits.piece import UNBOUNDED, Piece
from torqline._limits.reductions import Bound, Peak, Scope
from torqline._limits.table import (
    DRIVE_LIMITS,
    EFFORT_UNITS,
    JOINT_LIMITS,
    SPEED_UNITS,
    TENDON_LIMITS,
    TOOL_LIMITS,
    Limit,
)
from torqline._model.coordinates import Coordinate

_Parts = Iterator[tuple[PartLoad, Sequence[Limit[Any]]]]


def _bound(limit: Limit[Any], load: PartLoad) -> Bound:
    bound = limit.bound(load)
    return None if bound == UNBOUNDED else bound


class Readings:
    """One part against its rows of the table. In the scope of a cycle, rows without a bound are read too."""

    def __init__(self, load: PartLoad, limits: Sequence[Limit[Any]], terms: Terms, scope: Scope) -> None:
        self._factor, self._is_cycle = terms.safety_factor, scope == Scope.CYCLE
        rows = {x.name.format_map(load.words): x for x in limits if x.reduction.scope <= scope}
        self._required = [name for name in load.unknown if self._is_cycle or name in rows]
        every = self._is_cycle and isinstance(load, DriveLoad)
        self._rows = {
            name: (x, x.reduction())
            for name, x in rows.items()
            if every or (self._is_cycle and x.expected(load)) or _bound(x, load) is not None
        }
        self.add(load)

    def add(self, load: PartLoad) -> None:
        """The next rows."""
        self.load = load
        for limit, reduction in self._rows.values():
            values = limit.demand(load) if load.knows_torque or limit.unit in SPEED_UNITS else None
            for series in values if isinstance(values, list) else [values]:
                if series is not None:
                    reduction.add(np.asarray(series), load)

    @property
    def figures(self) -> dict[str, float]:
        """Each demand that is known, without the safety factor on torques. Indexing gives NaN for the others."""
        known = {name: x.value for name, (_, x) in self._rows.items() if x.value is not None}
        return defaultdict(lambda: math.nan, known)

    def checks(self) -> dict[str, Check]:
        load, checks = self.load, {}
        load.figures = self.figures
        for name, (limit, reduction) in self._rows.items():
            bound, unit = _bound(limit, load), limit.unit.format_map(load.words)
            if bound is not None or limit.expected(load):
                factor = self._factor if unit in EFFORT_UNITS else 1.0
                if check := reduction.check(load.name, name, unit, factor, bound):
                    checks[name] = replace(check, cautious=True) if limit.cautious(load) else check
        for name in self._required:
            checks[name] = replace(checks.get(name, Check(load.name, name, "", None, None)), required=True)
        return checks


def _joints(piece: Piece, terms: Terms) -> _Parts:
    """Each axis, then the passive and the mimic joints, then the tendons and the tool."""
    for axis in (*piece.gearing.axes, *piece.gearing.followers):
        yield JointLoad(piece, axis, terms), JOINT_LIMITS
    for index, tendon in enumerate(piece.gearing.tendons):
        yield TendonLoad(piece, tendon, index, terms), TENDON_LIMITS
    if piece.tool_limits is not None:
        yield ToolLoad(piece, piece.tool_limits), TOOL_LIMITS


def _drives(piece: Piece, terms: Terms, *, cold: bool, duties: Sequence[Duty] = ()) -> _Parts:
    """With `cold`, a winding that has thermal data is at the ambient. The others are as hot as they may be."""
    for index, (drive, duty) in enumerate(zip(piece.gearing.drives, duties or piece.duties, strict=True)):
        rises = {terms.safety_factor: settled_rise(drive.motor, 0.0, terms.ambient)} if cold else {}
        yield (
            DriveLoad(drive, piece.gearing, index, duty, terms, rises, None if duties else lambda: piece),
            DRIVE_LIMITS,
        )


class Evaluator:
    """Give it the pieces of one motion in order. In the scope of a cycle it leaves the drives to `size_drive`."""

    def __init__(self, terms: Terms, pieces: Iterable[Piece] = (), scope: Scope = Scope.MOTION) -> None:
        self._terms, self._scope = terms, scope
        self._parts: dict[str, list[Readings]] = {}  # by case; the model's own is ""
        self.unknowns: list[str] = []
        for piece in pieces:
            self.add(piece)

    def add(self, piece: Piece, cases: Mapping[str, Array] | None = None) -> None:
        """`cases` are other torques to check, (N, axes) above the model's. With any or none, `preloaded` is one."""
        terms, gearing = self._terms, piece.gearing
        parts, has_drives = {"": [*_joints(piece, terms)]}, self._scope < Scope.CYCLE and gearing.has_ratings
        if has_drives:
            self.unknowns = gearing.faults
            parts[""] += _drives(piece, terms, cold=True)
        rows = [x for x in JOINT_LIMITS if x.unit == "{effort}" and x.reduction.scope == Scope.INSTANT]
        for case, added in () if cases is None else {**cases, **piece.preloaded}.items():
            parts[case] = [
                (JointLoad(piece, x, terms, y), rows) for x, y in zip(gearing.axes, added.T, strict=True)
            ]
            parts[case] += (
                _drives(piece, terms, cold=True, duties=piece.duties_with(added)) if has_drives else ()
            )
        for case, loads in parts.items():
            if case not in self._parts:
                self._parts[case] = [Readings(*part, terms, self._scope) for part in loads]
                continue
            for readings, (load, _) in zip(self._parts[case], loads, strict=True):
                load.before, readings.load.before = readings.load, None
                readings.add(load)

    def checks(self) -> list[Check]:
        cases = {case: [y for x in parts for y in x.checks().values()] for case, parts in self._parts.items()}
        own = cases.pop("", [])
        return [*own, *beyond(own, cases)]

    @property
    def owners(self) -> dict[str, str | None]:
        """The axis under which each joint's checks are listed."""
        return {x.load.name: x.load.owner for x in self._parts.get("", ()) if x.load.owner}


def torque_check(axis: Coordinate, torque: Array, name: str = "joint_torque") -> Check:
    """Of torques that no piece holds. They include the safety factor."""
    reduction = Peak()
    reduction.add(torque)
    check = reduction.check(axis.name, name, axis.effort_unit, 1.0, axis.effort_bounds)
    assert check
    return check


class Demand(NamedTuple):
    """One limit along some rows: lowest ≤ values ≤ highest."""

    part: str
    name: str
    unit: str
    owner: str | None  # the axis that a joint is or mimics; None for a drive or the tool
    values: Array  # (N,), signed, and with the safety factor
    lowest: float
    highest: float

    @property
    def usage(self) -> Array:
        return usage(self.values, self.lowest, self.highest)

    @property
    def peak_usage(self) -> float:
        least, most = float(self.values.min()), float(self.values.max())
        if self.lowest < min(least, 0) and max(most, 0) < self.highest:  # the usual case needs no arrays
            return max(least / self.lowest, most / self.highest)
        return float(usage(np.array([least, most]), self.lowest, self.highest).max())


def demands(
    piece: Piece, terms: Terms, also: Collection[str] = (), but: Collection[str] = (), *, drives: bool = True
) -> list[Demand]:
    """Each stated limit that holds at an instant, `but` some, and `also` some that may have no bound."""
    found = []
    rated = _drives(piece, terms, cold=False) if drives and (also or piece.gearing.has_ratings) else ()
    for load, limits in (*_joints(piece, terms), *rated):
        for limit in (x for x in limits if x.reduction.scope == Scope.INSTANT and x.name not in but):
            bound = _bound(limit, load) or (UNBOUNDED if limit.name in also else None)
            if bound is not None and isinstance(values := limit.demand(load), np.ndarray):
                name, unit = (text.format_map(load.words) for text in (limit.name, limit.unit))
                values = terms.safety_factor * values if unit in EFFORT_UNITS else values
                ends = bound if isinstance(bound, tuple) else (-bound, bound)
                found.append(Demand(load.name, name, unit, load.owner, values, *ends))
    return found
