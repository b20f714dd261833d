"""The assembly of loops: the passive joints' positions y for the robot's own, p.

Of the several assemblies, the one meant is reached by moving p in a straight line from the home pose. Each step
along that line is one of Newton's method, together with a stride along the tangent. A step that crosses a singular
pose is taken back. The work is the same for every row, so no row's answer depends on another's.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property, lru_cache, reduce

import numpy as np

from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._dynamics import joints
from torqline._dynamics.constraints import (
    Constraint,
    Coupled,
    Normal,
    Rows,
    constraints,
    size_of,
    stacked_rows,
)
from torqline._dynamics.paths import Row
from torqline._dynamics.tree import Body, Loops, Tree
from torqline._trace.faults import Causes, cause, report
from torqline._trace.graph import Graph
from torqline._trace.loops import Rollout
from torqline._trace.operations import apply
from torqline._trace.program import Program, joined, split
from torqline._trace.roots import Root
from torqline._trace.scalar import (
    INLINE,
    Scalar,
    Vector,
    maximum,
    minimum,
    reciprocal,
    recording_by,
    select,
    sqrt,
)

_STRIDE = 0.7  # rad: the most that any joint moves in a step
_LEAST_PIVOT = 1e-8  # of its value at home
_FEWEST_STEPS, _MOST_STEPS, _SPARE_STEPS = 14, 64, 4
_PATIENCE = 12  # steps to wait for one more trial to arrive
_TRIALS, _SHARE_SERVED = 256, 0.98  # random poses that set the number of steps; the rest are nearly singular
_PAST_LIMITS = 1.25  # they go this far towards the joints' limits
_SINGULAR, _OPEN = 1.0, 2.0
_TURN = 2 * math.pi


def _largest(values: Iterable[Scalar]) -> Scalar:
    return reduce(lambda most, x: maximum(maximum(most, x), -x), values, 0.0)


class Linkage:
    """Constraints that share passive joints. `inputs` and `unknowns` are the bodies whose joints they tie."""

    def __init__(self, loops: Loops, parts: Sequence[Constraint]) -> None:
        self.parts, self._home, self._travel = parts, list(loops.home), loops.travel
        self._cut, self._nominal = loops.cut, self
        tied = [b for b in loops.cut.independent if any(b.velocities[0] in x.columns for x in parts)]
        self.inputs = [body for body in tied if body.velocities[0] < loops.nv]
        self.unknowns = [body for body in tied if body.velocities[0] >= loops.nv]
        self._p, self._y = (joined(b.positions for b in own) for own in (self.inputs, self.unknowns))
        self.given, self._rates = (joined(b.velocities for b in own) for own in (self.inputs, self.unknowns))
        # Joints in few loops are eliminated first, which keeps the zeros.
        self._columns = sorted(self._rates, key=lambda j: (sum(j in x.columns for x in parts), -j))
        self._slack, length = loops.closure.slack, size_of(parts)
        curved = {j for x in parts for j in (*x.spatial, *x.leaders.intersection(self._rates))}
        self._is_explicit = curved.isdisjoint(self._rates)  # then K is constant in y
        self._weights = {  # a joint that only couplings tie may move any distance in one step
            j: (j in curved) * (1 / length if axis < 3 else 1.0)
            for body in tied
            for j, axis in zip(body.velocities, body.type.free, strict=True)
        }
        self.label = in_words([part.label for part in parts if part.label])
        self._faults = Causes(2, self._explain)
        if not self.unknowns:
            raise TorqlineError(
                f"{self.label} has no passive joint left to close it. Leave one of its joints out of `actuated`."
            )
        with recording_by(INLINE), np.errstate(all="ignore"):
            self._find_pattern()
            self._pivots = self.normal(
                stacked_rows(parts, self._home).jacobian
            ).pivots  # to measure others by

    def _explain(self, code: int) -> str:
        if code == _SINGULAR:
            return cause(
                "singular-pose",
                f"{self.label}: this pose is singular, so the actuated joints do not fix the passive ones. Keep "
                "the motion away from it.",
            )
        return cause(
            "cannot-assemble",
            f"{self.label} cannot be assembled in this pose: it is out of reach, or a singular pose lies at it or "
            "on the straight way to it from robot.neutral. Check the position, or start the assembly nearer to it.",
        )

    def _x(self, p: Vector, y: Vector) -> list[Scalar]:
        x: list[Scalar] = list(self._home)
        for index, value in zip([*self._p, *self._y], [*p, *y], strict=True):
            x[index] = value
        return x

    def _at_home(self, indices: Iterable[int]) -> list[float]:
        return [self._home[index] for index in indices]

    def normal(self, jacobian: Sequence[Row]) -> Normal:
        return Normal(jacobian, jacobian, self._columns)

    def _on(self, cut: Tree) -> Linkage:
        other = copy(self)
        vars(other).update(_cut=cut, parts=[part.on(cut) for part in self.parts])
        return other

    def _given(self, variables: Vector) -> Linkage:
        return self._on(self._cut.given(variables)) if variables else self

    def reshaped(self, cut: Tree) -> Linkage:
        """In a tree with other placements. The search starts from the same home, where the loops are now open."""
        other = self._on(cut)
        for name in ("_step", "_root"):
            vars(other).pop(name, None)
        with recording_by(INLINE):
            other._find_pattern()  # noqa: SLF001
        return other

    def _find_pattern(self) -> None:
        """Which entries of K vary."""
        graph, size = Graph(), len(self._home)
        symbols = [graph.leaf("input", 0, index) for index in range(size + len(self._cut.variables))]
        self._pattern = [
            {j: entry if isinstance(entry, float) else None for j, entry in row.items() if j in self._rates}
            for row in stacked_rows(self._given(symbols[size:]).parts, symbols[:size]).jacobian
        ]

    def _least(self, normal: Normal) -> Scalar:
        """The smallest pivot, as a share of its value at home."""
        return reduce(minimum, (x * (1 / own) for x, own in zip(normal.pivots, self._pivots, strict=True)))

    def _varying(self, jacobian: Sequence[Row]) -> list[Scalar]:
        pairs = zip(jacobian, self._pattern, strict=True)
        return [row.get(j, 0.0) for row, pattern in pairs for j, known in pattern.items() if known is None]

    def _filled(self, varying: Vector) -> list[Row]:
        entries = iter(varying)
        return [{j: next(entries) if x is None else x for j, x in row.items()} for row in self._pattern]

    def _size(self, rates: Mapping[int, Scalar]) -> Scalar:
        return _largest(rate * self._weights[j] for j, rate in rates.items() if self._weights[j])

    def _state(self, y: Vector) -> list[Scalar]:
        """The last good y and the share of the way that is left there, the step to try from it, and its K."""
        jacobian = stacked_rows(self._nominal.parts, self._home).jacobian
        return [*y, 1.0, *[0.0] * len(self._rates), 0.0, *self._varying(jacobian)]

    def _advance(self, state: Vector, _: Vector, line: Vector) -> list[Scalar]:
        """The next state, then a fault if the search were to end here. `line` is p, then the travel to it."""
        sizes = len(self._y), 1, len(self._rates), 1, len(state)
        last_y, (last_left,), last_move, (last_stride,), last_entries = split(state, sizes)
        target, travel = line[: len(self._p)], dict(zip(self.given, line[len(self._p) :], strict=True))
        y = _moved(self.unknowns, last_y, dict(zip(self._rates, last_move, strict=True)), 1.0)
        left = last_left - last_stride
        errors, jacobian = stacked_rows(self.parts, self._x(_moved(self.inputs, target, travel, -left), y))
        normal = Normal(self._filled(last_entries), jacobian, self._columns)
        correction = normal.cancelling(errors)
        tangent = normal.cancelling(
            [sum((row.get(j, 0.0) * travel[j] for j in travel), 0.0) for row in jacobian]
        )

        # The farther the loop is from closed, the shorter the stride.
        size, pace = self._size(correction), self._size(tangent | travel) + 1e-30
        stride = minimum(left, maximum(_STRIDE - 2.0 * size, 0.0) * reciprocal(pace))
        damping = _STRIDE * reciprocal(maximum(size, _STRIDE))
        move = [correction[j] * damping + tangent[j] * stride for j in self._rates]

        noise = apply("noise", errors[0] + left)
        crossed = self._least(normal), _LEAST_PIVOT + 100.0 * noise
        onward = [*y, left, *move, stride, *self._varying(jacobian)]
        back = [*last_y, last_left, *(x * 0.5 for x in last_move), last_stride * 0.5, *last_entries]

        gap = _largest(errors)
        failure = select(self._slack, gap + left * 0.01, _OPEN, _SINGULAR)
        settled = select(
            sqrt(noise), size + select(0.0, left, 1.0, 0.0), failure, select(self._slack, gap, _OPEN, 0.0)
        )
        return [
            *(select(*crossed, *pair) for pair in zip(back, onward, strict=True)),
            select(*crossed, failure, settled),
        ]

    @cached_property
    def _step(self) -> Program:
        """Of the state, and of the line followed by the tree's variables."""
        state, size = len(self._state(self._at_home(self._y))), len(self._p) + len(self.given)
        return Program(
            lambda state, line: [self._given(line[size:])._advance(state, (), line[:size])],  # noqa: SLF001
            [state, size + len(self._cut.variables)],
        )

    def _end(self, state: Vector) -> list[Scalar]:
        y, _, move = split(state, (len(self._y), 1, len(self._rates)))
        return _moved(self.unknowns, y, dict(zip(self._rates, move, strict=True)), 1.0)

    def _tried(self, travels: Array) -> tuple[Array, Array]:
        """For each row of travels from home: the steps that it takes, or infinity; and the y that it ends at."""
        travel = dict(zip(self.given, travels.T, strict=True))
        line = [*_moved(self.inputs, self._at_home(self._p), travel, 1.0), *travel.values()]
        state, steps = self._state(self._at_home(self._y)), np.full(len(travels), np.inf)
        for count in range(1, _MOST_STEPS + 1):
            *state, fault = self._step(state, line)[0]
            steps = np.where(fault == 0, np.minimum(steps, count), np.inf)
            arrived = steps[np.isfinite(steps)]
            if len(arrived) == len(steps) or count > arrived.max(initial=_FEWEST_STEPS) + _PATIENCE:
                break
        return steps, np.transpose([np.broadcast_to(y, len(travels)) for y in self._end(state)])

    def _periods(self) -> Iterator[tuple[int, float]]:
        """(column, travel) that might bring the linkage round: one turn of an input, or of a joint geared to it."""
        if any(part.leaders for part in self.parts):  # no polynomial has a period
            return
        couplings = [part.weights for part in self.parts if isinstance(part, Coupled)]
        for body in self.inputs:
            if self._weights[j := body.velocities[0]]:
                yield from [(j, _TURN)] * (body.type.periodic)
            elif body.type.single_axis:
                geared = (
                    (row[k], row[j]) for row in couplings if row.get(j) for k in row if self._weights[k]
                )
                yield from ((j, _TURN * abs(theirs / own)) for theirs, own in geared)

    @cached_property
    def _plan(self) -> tuple[int, dict[int, tuple[float, list[float]]]]:
        """The number of steps. Also, for each crank that turns full circles, its period and what that adds to y."""
        periods, draw = list(self._periods()), random.Random(0).uniform
        reach = {j: math.pi / (self._weights[j] or 1.0) for j in self.given} | {j: x / 2 for j, x in periods}
        spans = {j: (-x, x) for j, x in reach.items()}
        for body in self.inputs:
            span = [
                _PAST_LIMITS * (x - self._home[body.positions[0]]) for x in self._travel[body.positions[0]]
            ]
            if math.isfinite(sum(span)) and span[0] < span[1]:
                most = 2 * reach[body.velocities[0]]
                spans[body.velocities[0]] = max(span[0], -most), min(span[1], most)
        trials = [[draw(*span) for span in spans.values()] for _ in range(_TRIALS)]
        # Half of them are near home, where a machine of small travel works.
        travels = np.array(trials) * np.resize([1.0, 0.3], (_TRIALS, 1))
        turns = [
            [period * share * (j == k) for k in self.given] for j, period in periods for share in (0.5, -0.5)
        ]
        steps, ends = self._tried(np.array([*turns, *travels.tolist()]))
        served, cranks = steps[len(turns) :], {}
        needed = np.quantile(served[np.isfinite(served)], _SHARE_SERVED) if np.isfinite(served).any() else 0
        for i, (j, period) in enumerate(periods):
            # Half a turn either way must end in the same pose.
            if np.isfinite(most := steps[2 * i : 2 * i + 2].max()):
                needed = max(needed, most)
                if (shift := self._winding(ends[2 * i + 1], ends[2 * i])) is not None:
                    cranks[j] = period, shift
                    needed = max(needed, served[np.isfinite(served)].max(initial=0) * (len(self.given) == 1))
        return max(math.ceil(needed) + _SPARE_STEPS, _FEWEST_STEPS), cranks

    def _winding(self, start: Array, end: Array) -> list[float] | None:
        """end − start, if the two are the same pose but for whole turns."""
        shifts: list[float] = []
        sizes = [len(body.positions) for body in self.unknowns]
        for body, first, last in zip(self.unknowns, split(start, sizes), split(end, sizes), strict=True):
            rates = joints.displacement(body.type, tuple(first), tuple(last))
            shift = float(rates[0]) if len(first) == 1 else 0.0
            if self._weights[body.velocities[0]]:
                shift = _TURN * round(shift / _TURN) * (body.type.periodic)
            if _largest([rates[0] - shift, *rates[1:]]) > 1e-6:
                return None
            shifts += [shift] * len(first)
        return shifts

    @cached_property
    def _root(self) -> Root:
        with recording_by(INLINE), np.errstate(all="ignore"):
            steps, cranks = self._nominal._plan if self._p else (_FEWEST_STEPS, {})  # noqa: SLF001
            state = self._state(self._at_home(self._y))
        size, count = len(self._p), len(self._cut.variables)
        sizes = len(state), 0, size + len(self.given) + count
        steps += _SPARE_STEPS * (self is not self._nominal)
        rollout = Rollout(lambda state, _, line: self._step(state, line)[0], sizes, steps)

        def search(operands: Vector) -> list[Vector]:
            p, variables = operands[:size], operands[size:]
            x, y, travel = self._x(p, self._at_home(self._y)), self._at_home(self._y), dict[int, Scalar]()
            for body in self.inputs:
                rates = joints.displacement(body.type, body.position(self._home), body.position(x))
                travel |= zip(body.velocities, rates, strict=True)
            for j, (period, shift) in cranks.items():
                turns = apply("floor", travel[j] * (1 / period) + 0.5)
                travel[j] -= turns * period
                y = [own + turns * change for own, change in zip(y, shift, strict=True)]
            *last, fault = rollout.by_step(rollout(*y, *state[len(y) :], *p, *travel.values(), *variables))[
                -1
            ]
            unusable = select(0.0, fault, math.nan, 0.0)
            return [[*(own + unusable for own in self._end(last)), fault]]

        newton = Program(lambda *state: [self._newton(*state)], [len(self._y), size + count, size + count])
        return Root(Program(search, [size + count]), newton)

    def _rows(self, y: Vector, operands: Vector) -> Rows:
        """`operands` are p, then any variables of the tree."""
        size = len(self._p)
        return stacked_rows(self._given(operands[size:]).parts, self._x(operands[:size], y))

    def _newton(self, y: Vector, fixed: Vector, p: Vector) -> list[Scalar]:
        """y − K(y, fixed)⁺ φ(y, p)"""
        normal = self.normal(self._rows(y, fixed).jacobian)
        return _moved(self.unknowns, y, normal.cancelling(self._rows(y, p).errors), 1.0)

    def _found(self, x: Vector) -> Vector:
        p, y = [x[i] for i in self._p], self._at_home(self._y)
        if not p and self is self._nominal:
            return [*y, 0.0]
        return [*self._newton(y, p, p), 0.0] if self._is_explicit else self._root(*p, *self._cut.variables)

    def margin(self, x: Vector) -> Scalar:
        """1 at home, falling to 0 at a singular pose, and 0 where `assemble` fails."""
        *y, _ = self._found(x)
        least = self._least(
            self.normal(stacked_rows(self.parts, self._x([x[i] for i in self._p], y)).jacobian)
        )
        return select(0.0, least + y[0] * y[0], sqrt(least), 0.0)

    def assemble(self, x: list[Scalar]) -> None:
        """Fills in its unknowns. Where that fails, they are NaN and a fault is reported."""
        *y, fault = self._found(x)
        report(fault, self._faults)
        for index, value in zip(self._y, y, strict=True):
            x[index] = value


Linkages = tuple[tuple[Linkage, ...], tuple[Constraint, ...]]


def _moved(
    bodies: Sequence[Body], positions: Vector, rates: Mapping[int, Scalar], time: Scalar
) -> list[Scalar]:
    """The positions of these bodies' joints, after a time at these rates."""
    own = split(positions, (len(body.positions) for body in bodies))
    return joined(
        joints.advance(body.type, tuple(start), tuple(rates[j] for j in body.velocities), time)
        for body, start in zip(bodies, own, strict=True)
    )


def linkages(loops: Loops) -> Linkages:
    """The groups that can be assembled apart, and all the constraints in the closure's order."""
    groups, parts = found = _linkages(loops.nominal or loops)
    if loops.is_reshaped and "linkages" not in loops.cut.kept:
        own = tuple(group.reshaped(loops.cut) for group in groups)
        now = {
            x: y
            for pair in zip(groups, own, strict=True)
            for x, y in zip(*(z.parts for z in pair), strict=True)
        }
        loops.cut.kept["linkages"] = own, tuple(now.get(part, part) for part in parts)
    return loops.cut.kept["linkages"] if loops.is_reshaped else found


@lru_cache(maxsize=16)
def _linkages(loops: Loops) -> Linkages:
    with recording_by(INLINE):
        parts = constraints(loops.cut, loops.closure, loops.home, dict(loops.locked))
    groups: list[list[Constraint]] = []
    for part in filter(lambda part: part.columns, parts):
        passive = {column for column in part.columns if column >= loops.nv}
        met = [group for group in groups if any(passive & other.columns for other in group)]
        groups = [*(group for group in groups if group not in met), [*joined(met), part]]
    return tuple(Linkage(loops, sorted(group, key=parts.index)) for group in groups), tuple(parts)


def assembled(loops: Loops, q: Vector) -> list[Scalar]:
    """x: the robot's own position, then the passive joints'."""
    x = [*q, *loops.home[len(q) :]]
    for linkage in linkages(loops)[0]:
        linkage.assemble(x)
    return x
