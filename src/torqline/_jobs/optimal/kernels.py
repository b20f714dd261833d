"""The two compiled functions of a problem: a whole solve, and a controller's tick."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from torqline._jobs.optimal.formulation import CONVERGED, FALLBACK, IMPROVING, NO_PLAN, Formulation
from torqline._jobs.optimal.newton import Node, total
from torqline._jobs.optimal.solver import Solution, Solver
from torqline._jobs.optimal.stage import Given, Point, Stage, times
from torqline._trace.definition import Definition, Shape
from torqline._trace.faults import with_fault
from torqline._trace.graph import flattened
from torqline._trace.integrators import stepped
from torqline._trace.iteration import along, each, quietly, rebuilt
from torqline._trace.matrices import Matrix, transposed
from torqline._trace.operations import apply
from torqline._trace.program import MAY_REROLL, Played, Program, split
from torqline._trace.scalar import Scalar, Vector, dot, maximum, minimum, select

_GAP = "dynamics"
_NUDGE = 1e-4  # rad or m


class _Step(NamedTuple):
    """One node of a plan."""

    q: Vector
    v: Vector
    a: Vector
    tau: Vector
    forces: Vector
    gains: Matrix


class _Plan(NamedTuple):
    steps: list[_Step]  # the last has only q and v
    summary: Vector  # the cost, the iterations, and 1 if it converged
    missed: Vector  # by how much, for each name

    def columns(self) -> list[Any]:
        return [*zip(*self.steps, strict=True), self.summary, self.missed]


def _definition(
    function: Callable[..., Sequence[Any]],
    inputs: Mapping[str, Shape],
    solver: Solver,
    outputs: Sequence[Shape],
) -> Definition:
    MAY_REROLL.set(False)  # a recipe has a context of its own
    program = Program(function, list(map(math.prod, inputs.values())))
    return Definition(
        Played(program), inputs, outputs, labels={"missed": _names(solver), **solver.form.labels}
    )


def _names(solver: Solver) -> list[str]:
    return list(dict.fromkeys([_GAP, *(row.name for x in (solver.stage, solver.last) for row in x.rows)]))


def _shapes(solver: Solver) -> list[Shape]:
    return solver.form.plan_shapes(len(_names(solver)))


def _given(form: Formulation, parameters: Sequence[Vector]) -> list[Given]:
    nodes = range(form.steps + 1)
    columns = [
        split(x, [math.prod(shape)] * len(nodes)) if name in form.each else [x] * len(nodes)
        for (name, shape), x in zip(form.shapes.items(), parameters, strict=True)
    ]
    return [Given(k * form.dt, [x[k] for x in columns]) for k in nodes]


def _chosen(flag: Scalar, first: Any, second: Any) -> Any:
    """Nested scalars: the first where the flag is above zero."""
    pairs = zip(flattened(first), flattened(second), strict=True)
    return rebuilt(first, (select(0.0, flag, *pair) for pair in pairs))


def _at_rest(stage: Stage, q: Vector) -> Point:
    """A little off the pose. From a symmetric one, such as a straight arm, no step would leave a saddle."""
    off = [_NUDGE * math.sin(i + 1.0) for i in range(stage.nv)]
    return Point(quietly(stage.dynamics.integrate, q, off, 1.0)[0], [0.0] * stage.nv, [0.0] * stage.nu)


def _blank(stage: Stage) -> list[Vector]:
    """Slacks and duals."""
    return [[1.0] * len(stage.sides)] * 2


def _clipped(form: Formulation, tau: Vector) -> list[Scalar]:
    limits = form.ratings.limits
    bounds = zip(
        limits.effort_lower[-form.axes :].tolist(), limits.effort_upper[-form.axes :].tolist(), strict=True
    )
    return [minimum(maximum(x, low), high) for x, (low, high) in zip(tau, bounds, strict=True)]


def _plan(solver: Solver, solution: Solution, given: Sequence[Given]) -> _Plan:
    names, last = _names(solver), solution.last

    def step(stage: Stage, node: Node, following: Point, given: Given, gains: Matrix, outputs: Matrix) -> Any:
        outer, columns = quietly(stage.rates, node.point, node.y, given, following)[0]
        missed: dict[str, list[Scalar]] = {name: [] for name in names} | {
            _GAP: [maximum(x, -x) for x in outer.gap]
        }
        for row, x, on in zip(stage.rows, outer.values, outer.switches, strict=True):
            beyond = [
                y
                for y, bound in ((row.lower - x, row.lower), (x - row.upper, row.upper))
                if math.isfinite(bound)
            ]
            missed[row.name] += [select(0.0, on, y, 0.0) for y in beyond]
        worst = [reduce(_larger, x, 0.0) for x in missed.values()]
        if stage.is_last:
            return _Step(*node.point[:2], [], [], [], []), worst
        size = 2 * stage.nv
        by_state = [
            *([float(i == j) for j in range(size)] for i in range(size)),
            *(row[:size] for row in gains),
        ]
        gains = times(
            transposed([x.tau for x in columns[: size + stage.nu + stage.ny]]),
            [*by_state, *times(outputs, by_state)],
        )
        return _Step(*node.point[:2], outer.a, _clipped(solver.form, outer.tau), outer.forces, gains), worst

    following = [*(x.point[:2] for x in last.nodes[1:]), ()]
    found = solver.over(step, last.nodes, following, given, [*solution.gains, []], [*solution.outputs, []])
    missed = along(
        lambda x, row, _: (list(map(_larger, x, row)), ()), found[-1][1], [x for _, x in found[:-1]]
    )[0][-1]
    return _Plan([x for x, _ in found], [last.worth.cost, last.count, last.converged], missed)


def _larger(a: Scalar, b: Scalar) -> Scalar:
    """NaN if either is."""
    return select(b, a, a, select(a, math.inf, b, a))


def solve_definition(form: Formulation) -> Definition:
    """The settings are the most iterations, the tolerance, and 1 if the guess counts."""
    solver = Solver(form)
    stage, stages = solver.stage, [solver.stage] * form.steps + [solver.last]
    sizes = stage.nq, stage.nv, stage.nu

    def solve(q: Vector, v: Vector, guess: Vector, settings: Vector, *parameters: Vector) -> list[Any]:
        (most, tolerance, guessed), given = settings, _given(form, parameters)
        stage.dynamics.check_quaternions(q)
        rows = [Point(*split(x, sizes)) for x in split(guess, [sum(sizes)] * len(stages))]
        points = each(lambda x: _chosen(guessed, x, _at_rest(stage, q)), rows)
        points[0], points[-1] = points[0]._replace(q=q, v=v), points[-1]._replace(u=[])
        solution = solver.solved(
            solver.started(points, given, list(map(_blank, stages))), given, most, tolerance
        )
        columns = zip(_plan(solver, solution, given).columns(), _shapes(solver), strict=True)
        return [x for x, shape in columns if math.prod(shape)]

    inputs = {
        "q": sizes[:1],
        "v": sizes[1:2],
        "guess": (len(stages), sum(sizes)),
        "settings": (3,),
        **form.inputs,
    }
    return _definition(solve, inputs, solver, list(filter(math.prod, _shapes(solver))))


class _Memory(NamedTuple):
    """What a controller keeps between its ticks. It starts as zeros."""

    plan: Sequence[Any]  # the `columns` of the last that was solved
    age: Scalar  # of that plan, in steps
    barrier: Scalar  # 0 if there is no plan
    damping: Scalar
    nodes: Sequence[Sequence[Any]]  # a point, its slacks and its duals, as they were at the last tick


def _nested(shape: Shape) -> Any:
    return [_nested(shape[1:]) for _ in range(shape[0])] if shape else 0.0


def _shifted(solver: Solver, nodes: Sequence[Any], steps: float) -> list[Any]:
    """So many steps later, between the nodes. What passes the horizon stays at its end."""
    stage, (whole, share), count = solver.stage, divmod(steps, 1.0), len(nodes) - 1
    # The last node has no control, and other sides.
    padded = [*nodes[:-1], (nodes[-1][0]._replace(u=nodes[-2][0].u), *nodes[-2][1:])]

    def between(pair: Sequence[Any]) -> Any:
        (start, *first), (end, *second) = pair
        u, *rest = (
            stepped(x, stepped(y, x, -1.0), share)
            for x, y in zip([start.u, *first], [end.u, *second], strict=True)
        )
        return Point(*stage.moved(start, stage.error(start, end), share), u), *rest

    pairs = [[padded[min(k + int(whole) + i, count)] for i in (0, 1)] for k in range(count)]
    return [*each(lambda pair: quietly(between, pair)[0], pairs), nodes[-1]]


def _feedback(solver: Solver, plan: Sequence[Any], age: Scalar, q: Vector, v: Vector) -> list[Scalar]:
    """The plan's torque so many steps after its start. Entries of the state that are unknown get no feedback."""
    stage, (qs, vs, _, taus, _, gains, *_) = solver.stage, plan
    age = minimum(age, float(len(taus)))
    place = minimum(apply("floor", age + 1e-9), len(taus) - 1.0)

    def torque(row: Sequence[Any]) -> Vector:
        k, start, end, tau, gains = row
        expected = stage.moved(start, stage.error(start, end), age - k)
        errors = [select(x * x, math.inf, x, 0.0) for x in stage.error(expected, (q, v))]
        return [
            select((place - k) * (place - k), 0.5, x + dot(y, errors), 0.0)
            for x, y in zip(tau, gains, strict=True)
        ]

    states = list(zip(qs, vs, strict=True))
    rows = list(zip(map(float, range(len(taus))), states, states[1:], taus, gains, strict=False))
    return [total(x) for x in zip(*each(lambda row: quietly(torque, row)[0], rows), strict=True)]


def tick_definition(form: Formulation, steps: float) -> Definition:
    """A tick comes so many `steps` after the last. The settings are the most iterations, and the tolerance.

    It gives the torque, its status and the next memory, which begins with the plan. It reports no fault.
    """
    solver = Solver(form)
    stage, stages = solver.stage, [solver.stage] * form.steps + [solver.last]
    blank = [(Point(*map(_nested, [(x.nq,), (x.nv,), (x.nu,)])), *_blank(x)) for x in stages]
    layout = _Memory(list(map(_nested, _shapes(solver))), 0.0, 0.0, 0.0, blank)

    def tick(q: Vector, v: Vector, kept: Vector, settings: Vector, *parameters: Vector) -> list[Any]:
        memory: _Memory = rebuilt(layout, iter(kept))
        age, given = memory.age + steps, _given(form, parameters)
        warm = select(age, float(form.steps), memory.barrier, 0.0)
        shifted = _shifted(solver, memory.nodes, steps)
        points = solver.over(lambda stage, x: _chosen(warm, x[0], _at_rest(stage, q)), shifted)
        points[0] = points[0]._replace(q=q, v=v)
        start = solver.started(points, given, [x[1:] for x in shifted], warm, memory.damping)
        solution = solver.solved(start, given, *settings)
        plan, last = _plan(solver, solution, given), solution.last
        first = plan.steps[0]
        size = last.worth.cost + total(dot(x, x) for x in (q, v, first.tau, *first.gains))
        solved = select(size, math.inf, last.converged + last.step, 0.0)

        def chosen(first: Sequence[Any], second: Sequence[Any]) -> list[Any]:
            """Rows of equal sizes."""
            return each(lambda x: _chosen(solved, *x), list(zip(first, second, strict=True)))

        nodes = solver.over(
            lambda _, x, old: _chosen(solved, (x.point, x.slacks, x.duals), old), last.nodes, shifted
        )
        columns = [chosen(x[: len(old)], old) for x, old in zip(plan.columns(), memory.plan, strict=True)]
        damping = select(last.damping, math.inf, last.damping, memory.damping)
        kept_age, barrier = _chosen(solved, [0.0, last.barrier], [age, memory.barrier])
        following = _Memory(columns, kept_age, barrier, damping, nodes)
        # With no plan at all, it holds the robot's weight if it can tell that.
        weight = (
            stage.overridden(given[0].parameters).gravity_torque(q) if form.is_inverse else [0.0] * form.axes
        )
        unplanned = [select(x * x, math.inf, x, 0.0) for x in weight]
        tau = _chosen(
            solved, first.tau, _chosen(memory.barrier, _feedback(solver, memory.plan, age, q, v), unplanned)
        )
        status = select(
            0.0,
            solved,
            select(0.0, last.converged, CONVERGED, IMPROVING),
            select(0.0, memory.barrier, FALLBACK, NO_PLAN),
        )
        return [_clipped(form, tau), status, following]

    size = sum(1 for _ in flattened(layout))
    inputs = {"q": (stage.nq,), "v": (stage.nv,), "memory": (size,), "settings": (2,), **form.inputs}
    return _definition(lambda *x: with_fault(tick, *x)[0][:-1], inputs, solver, [(form.axes,), (), (size,)])
