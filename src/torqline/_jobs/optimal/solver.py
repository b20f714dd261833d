"""The solver: multiple shooting, with Newton's steps by a Riccati sweep, and a line search along each.

Nodes share the vector lanes wherever they are independent. Only the sweeps go from one node to the next.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple, TypeVar

from torqline._jobs.optimal import newton
from torqline._jobs.optimal.formulation import Formulation
from torqline._jobs.optimal.newton import TINY, Bounds, Change, Model, Node, Weights, largest, total
from torqline._jobs.optimal.stage import MARGIN, Given, Point, Stage
from torqline._trace.graph import flattened
from torqline._trace.integrators import stepped
from torqline._trace.iteration import along, each, quietly, rebuilt, until
from torqline._trace.matrices import Matrix
from torqline._trace.scalar import Scalar, Vector, dot, maximum, minimum, polynomial, reciprocal, select

_Found = TypeVar("_Found")

# Whatever has the unit of a cost is a share of the cost, so no weight of the user's changes the steps.
_FIRST_BARRIER = 0.1  # for all sides together
_SOFTNESS = 1e-6
_LEAST_METRIC = 1e-3
_FIRST_SLACK = 0.1  # of a side's scale, at least
_TO_BOUNDARY = 0.99  # no slack and no dual falls by more than this share of itself
_MOST_TRIALS = 10
_USUAL_ITERATIONS = 20
_ROUNDING = 1e-12
_CLOSED = 1e-9  # a gap, in rad and rad/s


class Worth(NamedTuple):
    cost: Scalar  # NaN where the dynamics or the user's functions fail
    missed: Scalar  # the most by which a side is, in its scale


class Iterate(NamedTuple):
    nodes: list[Node]
    worth: Worth
    barrier: Scalar
    damping: Scalar
    floor: Scalar  # is added to the cost wherever a share of that is taken
    count: Scalar = 0.0
    converged: Scalar = 0.0
    step: Scalar = 0.0  # the length of the last; 0 if none was found
    stiffness: Scalar = 0.0  # what the last would cost at a length of 1 rad


class Solution(NamedTuple):
    last: Iterate
    gains: list[Matrix]  # δu from (δx, 1)
    outputs: list[Matrix]  # ∂y/∂z


class _Search(NamedTuple):
    """What a line search reads."""

    start: Iterate
    paths: Sequence[Any]  # each node's z; or its gains and its gap, if the dynamics is not linear
    changes: Sequence[Change]
    given: Sequence[Given]
    model: Model
    dual_step: Scalar


def _evaluated(
    stage: Stage, point: Point, y: Vector | None, given: Given
) -> tuple[Vector, Vector, Vector, Worth]:
    """y, the residuals and the rows' values, and the margins."""
    y, spoilt = quietly(stage.outputs, point, given) if y is None else (y, 0.0)
    outer, more = quietly(stage.outer, point, y, given)
    margins, cost = newton.margins(stage, outer), dot(outer.residuals, outer.residuals) * 0.5 + spoilt + more
    cost = select(dot(outer.values, outer.values), math.inf, cost, math.nan)
    return y, [*outer.residuals, *outer.values], margins, Worth(cost, largest(-c for c in margins))


def _summed(parts: Sequence[Worth]) -> Worth:
    return Worth(total(x.cost for x in parts), largest(x.missed for x in parts))


def _all(*tests: tuple[Scalar, Scalar]) -> Scalar:
    """1 if in each pair the first is less, else 0."""
    return reduce(lambda met, test: select(test[0], test[1], met, 0.0), tests, 1.0)


def _between(low: Scalar, value: Scalar, high: Scalar) -> Scalar:
    """`low` if the value is NaN."""
    return minimum(high, maximum(low, value))


class Solver:
    def __init__(self, form: Formulation) -> None:
        self.form, self.stage, self.last = form, Stage(form, False), Stage(form, True)
        self._share = 1 / max(1, form.steps * len(self.stage.sides) + len(self.last.sides))  # of each side
        self._is_linear = form.is_inverse and all(
            x.type.single_axis for x in self.stage.dynamics.tree.independent
        )

    def over(self, function: Callable[..., _Found], *columns: Sequence[Any]) -> list[_Found]:
        """`function(stage, *entries)` at each node."""
        *rows, last = zip(*columns, strict=True)
        return [*each(lambda row: function(self.stage, *row), rows), function(self.last, *last)]

    def started(
        self,
        points: Sequence[Point],
        given: Sequence[Given],
        known: Sequence[Sequence[Vector]],
        barrier: Scalar = 0.0,
        damping: Scalar = 0.0,
    ) -> Iterate:
        """At these points. The damping, and the slacks and duals that are `known`, count if there is a barrier."""
        found = self.over(lambda stage, point, given: _evaluated(stage, point, None, given), points, given)
        worth, warm = _summed([x[-1] for x in found]), barrier
        floor = worth.cost * 1e-14 + 1e-12
        barrier = select(0.0, warm, warm, (worth.cost + floor) * (_FIRST_BARRIER * self._share))

        def centred(_: Stage, margins: Vector, known: Sequence[Vector]) -> tuple[Vector, Vector]:
            slacks, duals = [], []
            for c, s, dual in zip(margins, *known, strict=True):
                slacks.append(
                    maximum(maximum(c, -c), select(0.0, warm, minimum(s, _FIRST_SLACK), _FIRST_SLACK))
                )
                centre = barrier * reciprocal(slacks[-1])
                duals.append(select(0.0, warm, maximum(dual, centre * 0.1), centre))
            return slacks, duals

        pairs = self.over(centred, [x[2] for x in found], known)
        nodes = [Node(point, x[0], *pair) for point, x, pair in zip(points, found, pairs, strict=True)]
        return Iterate(nodes, worth, barrier, select(0.0, warm, damping, 1.0), floor)

    def solved(self, start: Iterate, given: Sequence[Given], most: Scalar, tolerance: Scalar) -> Solution:
        def iteration(state: Iterate, fixed: Any) -> tuple[Iterate, Any, Scalar]:
            given, most, tolerance = fixed
            state, *found = self._iteration(state, given, tolerance)
            return (
                state,
                found,
                _all((state.count, most), (state.converged, 1.0), (state.worth.cost, math.inf)),
            )

        last, found = until(iteration, start, (given, most, tolerance), _USUAL_ITERATIONS)
        return Solution(last, *found)

    def _iteration(self, start: Iterate, given: Sequence[Given], tolerance: Scalar) -> Solution:
        nodes, scale = start.nodes, start.worth.cost + start.floor
        # Where the cost is still near zero, a constraint must yet be stiff enough to move the robot.
        softness = reciprocal(maximum(scale, start.stiffness * 1e-7)) * _SOFTNESS
        weights = Weights(start.barrier, softness, start.damping, scale * _LEAST_METRIC)
        following = [*(x.point[:2] for x in nodes[1:]), ()]
        *linear, last = self.over(partial(newton.linearised, weights=weights), nodes, following, given)
        gains = along(newton.riccati, last.hessian, [x[:2] for x in reversed(linear)])[1][::-1]
        matrices = [(own, x.dynamics, x.outputs) for own, x in zip(gains, linear, strict=True)]
        unmoved: Vector = [0.0] * len(last.hessian)
        states, tangents = along(newton.forward, unmoved, matrices)
        tangents, gaps = [*tangents, states[-1]], [[row[-1] for row in x.dynamics] for x in linear]
        columns = nodes, tangents, [*gaps, []], [x.curvature for x in (*linear, last)], given
        changes, models, bounds = zip(
            *self.over(partial(newton.direction, weights=weights), *columns), strict=True
        )
        model: Model = rebuilt(models[0], map(total, zip(*map(flattened, models), strict=True)))
        *falls, gap = Bounds(*map(largest, zip(*bounds, strict=True)))

        longest, dual_step = (reciprocal(maximum(x * (1 / _TO_BOUNDARY), 1.0)) for x in falls)
        paths = tangents if self._is_linear else list(zip(gains, gaps, strict=True))
        search = _Search(start, paths, changes, given, model, dual_step)
        nodes, worth, step, bend = until(self._trial, (longest, 0.0), search, 1)[1]

        # The barrier keeps in step with the fall that is left, so it neither jams the steps nor holds them back.
        least, wanted = scale * tolerance * self._share, minimum(model.decrement * 0.1, scale) * self._share
        fall = select(minimum(step, dual_step), 1.0, 0.1, 0.01)  # further after a whole step
        barrier = maximum(least, _between(start.barrier * fall, wanted, start.barrier * 10.0))
        # The damping stands in for the curvature that the step met, and the model lacked.
        damping = select(0.0, step, bend * reciprocal(model.length + TINY), start.damping * 100.0 + 1.0)
        damping = _between(maximum(start.damping * 0.2, 1e-8), damping, 1e6)
        # Damping alone must not make the fall that is left look small, so that is judged by the true curvature.
        curvature = model.decrement - start.damping * model.length + bend
        left = model.decrement * maximum(
            1.0, minimum(1e6, model.decrement * reciprocal(maximum(TINY, curvature)))
        )
        is_stationary = _all(
            (select(model.decrement, scale * _ROUNDING * 10.0, 0.0, left), scale * tolerance),
            (start.barrier, least * 10.0),
            (falls[1], 1.0),  # a dual that would turn negative holds the step at a bound it should leave
        )
        converged = _all(
            (0.0, select(worth.cost, start.floor * tolerance, 1.0, is_stationary)),  # no cost is below zero
            (worth.missed, MARGIN),
            (gap * (1.0 - step) * (1.0 - step), _CLOSED**2),
            (worth.cost, math.inf),
        )
        stiffness = model.cost[1] * reciprocal(model.motion + TINY)
        end = Iterate(
            nodes, worth, barrier, damping, start.floor, start.count + 1.0, converged, step, stiffness
        )
        return Solution(end, gains, [x.outputs for x in linear])

    def _trial(self, state: Any, search: _Search) -> tuple[Any, Any, Scalar]:
        """Takes a step if what the model left out of the Lagrangian spares a tenth of the fall that it promised.

        The cost itself may rise, less with each iteration. In a narrow, curved valley the next step undoes that.
        """
        (step, trials), start, model = state, search.start, search.model
        nodes, parts, lagrangians = zip(*self._stepped(search, step), strict=True)
        worth, error = _summed(parts), total(lagrangians) - polynomial(step, model.lagrangian)
        noise = (start.worth.cost + start.floor) * _ROUNDING
        allowed = step * (1.0 - step * 0.5) * model.decrement * 0.9 + noise
        rise = start.worth.cost * 4.0 * reciprocal(1.0 + start.count * start.count * 0.01)
        taken = _all(
            (error, allowed), (worth.cost, polynomial(step, [start.worth.cost, *model.cost]) + allowed + rise)
        )
        bend = 2.0 * (error - noise) * reciprocal(step * step + TINY)
        best = model.decrement * reciprocal(model.decrement + maximum(0.0, bend))
        shorter = select(trials, _MOST_TRIALS - 1.0, _between(step * 0.1, best, step * 0.5), 0.0)
        return (shorter, trials + 1.0), (list(nodes), worth, step, bend), _all((0.0, step), (taken, 1.0))

    def _stepped(self, search: _Search, step: Scalar) -> list[tuple[Node, Worth, Scalar]]:
        """The nodes after a step of this length, each with its share of the Lagrangian. Each gap shrinks by as much."""
        stage, size, nodes, paths = self.stage, 2 * self.stage.nv, search.start.nodes, search.paths

        def rolled(state: Sequence[Vector], row: Any, step: Scalar) -> tuple[Any, Any]:
            """Under the step's feedback, as in differential dynamic programming."""
            point, (gains, gap), given = row
            point = Point(
                *state, stepped(point.u, newton.applied(gains, [*stage.error(point, state), step]), 1.0)
            )  # type: ignore[call-arg]
            y, spoilt = quietly(stage.outputs, point, given)
            y = [y[0] + spoilt, *y[1:]]
            return stage.moved(stage.advanced(point, y), gap, step - 1.0), (point, y)

        if not self._is_linear:
            rows = [(x.point, *more) for x, *more in zip(nodes, paths, search.given, strict=False)]
            states, paths = along(lambda *x: quietly(rolled, *x)[0], nodes[0].point[:2], rows, step)
            paths = [*paths, (Point(*states[-1], []), [])]

        def tried(
            stage: Stage, node: Node, path: Any, change: Change, given: Given
        ) -> tuple[Node, Worth, Scalar]:
            if self._is_linear:
                u = stepped(node.point.u, path[size : size + stage.nu], step)
                path = Point(*stage.moved(node.point, path[:size], step), u), None
            y, values, margins, worth = _evaluated(stage, *path, given)  # type: ignore[call-arg]
            slacks = list(map(maximum, stepped(node.slacks, change.slacks, step), margins))
            duals = stepped(node.duals, change.duals, search.dual_step)
            return Node(path[0], y, slacks, duals), worth, dot(change.multipliers, values)

        return self.over(tried, nodes, paths, search.changes, search.given)
