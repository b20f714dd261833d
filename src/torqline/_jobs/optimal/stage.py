"""One node of the horizon, over generic scalars: its dynamics, residuals and limits, and their derivatives.

The control u and the dynamics' outputs y are chosen to make the problem as nearly linear as it can be:

    every axis has a motor, and nothing touches   u = a,                      y = the torque without friction
    otherwise                                     u = that torque's entries,  y = a, then the contacts' forces

y has the robot's own analytic derivatives. All else is differentiated automatically, with y as one more input.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._dynamics import contact_derivatives, contacts
from torqline._dynamics.contacts import Foot, placed, switched_on
from torqline._dynamics.drivetrain import rotor_torques
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.overrides import changed_model
from torqline._dynamics.spatial import Spatial, Vec
from torqline._jobs.optimal import limits
from torqline._jobs.optimal.formulation import OF_A_STEP, STATE, Formulation
from torqline._jobs.optimal.limits import Row
from torqline._robot.mechanism import dynamics_of
from torqline._trace.definition import Definition
from torqline._trace.derivatives import Linearisation, has_steps
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, multiplied, transposed
from torqline._trace.products import Product
from torqline._trace.program import Program, joined, split
from torqline._trace.scalar import RECORDER, Scalar, Vector, is_zero, minimum, select
from torqline._trace.tracing import program_of

MARGIN = 1e-6  # of its scale. A constraint is met to within this, so a range is drawn in by as much.
_FAR = 1e12  # a constraint that is larger, or infinite, counts as this
_MOST_WRITTEN = 8000  # multiplications in a product that is written out


class Point(NamedTuple):
    """Where a node is. The last has no u."""

    q: Vector
    v: Vector
    u: Vector


class Given(NamedTuple):
    """What differs from node to node, and is not solved for."""

    t: Scalar
    parameters: Sequence[Vector]


class Side(NamedTuple):
    """One inequality: slope · (the value of a row) + offset ≥ 0, in units of the row's scale."""

    row: int
    slope: float
    offset: float
    softness: float


class Outer(NamedTuple):
    """What follows from a point and its y. The cost is half the residuals' square."""

    residuals: Vector
    values: Vector  # of the rows
    gap: Vector  # from the next node's state to where this one leads
    tau: Vector
    a: Vector
    forces: Vector
    switches: Vector  # of the rows
    roots: Vector  # what the constraints take the square of


def times(left: Matrix, right: Matrix, most: int = _MOST_WRITTEN) -> list[list[Scalar]]:
    """left · right. Zeros fold away, and a product of more than `most` multiplications is a loop."""
    counts = [sum(not is_zero(x) for x in row) for row in right]
    works = [count * sum(not is_zero(row[k]) for row in left) for k, count in enumerate(counts)]
    inner = [k for k, work in enumerate(works) if work]
    if sum(works) <= most:
        return list(map(list, multiplied((left, right)))) if left else []
    loop = Product((len(left), len(inner), len(right[0])))
    operands = [*(row[k] for row in left for k in inner), *joined(right[k] for k in inner)]
    return split(RECORDER.get().loop(loop.run, operands), [len(right[0])] * len(left))


def plus(left: Matrix, right: Matrix) -> list[list[Scalar]]:
    return [stepped(*pair, 1.0) for pair in zip(left, right, strict=True)]


def _units(size: int) -> list[list[float]]:
    units: list[list[float]] = np.eye(size).tolist()
    return units


def _is_of_a_step(function: Definition) -> bool:
    return any(x in function.inputs for x in OF_A_STEP)


def _squares(program: Program) -> int:
    nodes = map(program.trace.graph.nodes.__getitem__, program.nodes)
    return sum(x.operation == "mul" and x.operands[0] == x.operands[1] for x in nodes)


def _check_slopes(name: str, function: Definition) -> None:
    """A comparison gives 0 or 1, so as a constraint it would always be met."""
    if has_steps(
        program_of(function, ()), [k for k, x in enumerate(function.inputs) if x in STATE + OF_A_STEP]
    ):
        cause = "it gives a truth value or a step, which has no slope to follow."
        fix = "Give a margin that must be 0 or more: limit - x, not x <= limit."
        raise TorqlineError(cause, code="unsupported", place=name, fix=fix)


class Stage:
    """Derivatives are by z = (δq, δv, δu), with δq in the tangent space; then by y; then by the probes.

    A probe is a zero that is added to one square within a constraint. The derivative by it says how much that square
    bends the constraint, so a bound on a length or a cone is as easy as a residual.
    """

    def __init__(self, form: Formulation, is_last: bool) -> None:
        self.form, self.is_last, self.dynamics = form, is_last, dynamics_of(form.tree.value, form.parameters)
        self.nq, self.nv = self.dynamics.tree.nq, self.dynamics.tree.nv
        self.is_inverse = form.is_inverse
        self.nu = 0 if is_last else len(form.driven)
        self.ny = 0 if is_last else self.nv + sum(6 if flat else 3 for _, flat, _ in form.feet)
        self.rows: list[Row] = []
        self._sizes = [math.prod(x) for x in form.shapes.values()]
        self._constraints = {
            name: x for name, x in form.constraints.items() if not (is_last and _is_of_a_step(x))
        }
        for name, function in {} if is_last else form.constraints.items():
            _check_slopes(name, function)
        self.probes = sum(_squares(program_of(x, ())) for x in self._constraints.values())
        sizes = [self.nq, self.nv, self.nu, self.ny, self.probes, self.nq, self.nv, 1, *self._sizes]
        self._outer = Program(self._traced, sizes)
        self.sides = [
            Side(
                i,
                sign / row.scale,
                -sign * bound / row.scale - MARGIN * (0 < row.upper - row.lower < math.inf),
                row.softness,
            )
            for i, row in enumerate(self.rows)
            for sign, bound in ((1.0, row.lower), (-1.0, row.upper))
            if math.isfinite(bound)
        ]

    def _feet(self, parameters: Sequence[Vector]) -> list[Foot]:
        """Their schedule is the last parameter."""
        return [
            Foot(
                frame, switched_on(parameters[-1][k]), Vec(*x[:3]), x[3:5] if flat else (), Vec(*x[5:8]), x[8]
            )
            for k, (frame, flat, x) in enumerate(self.form.feet)
        ]

    def _numbers(self, parameters: Sequence[Vector]) -> Sequence[Vector]:
        """The values of the overrides."""
        return parameters[: len(self.form.overrides.keys)]

    def overridden(self, parameters: Sequence[Vector], dynamics: Dynamics | None = None) -> Dynamics:
        return self.form.overrides.applied(dynamics or self.dynamics, self._numbers(parameters))

    def _ratings(self, parameters: Sequence[Vector]) -> limits.Ratings:
        """With the drives' overridden inertia and friction."""
        ratings, named = self.form.ratings, self.form.overrides
        if not (named.model and ratings.drives):
            return ratings
        model = changed_model(named.model, dict(zip(named.paths, parameters, strict=False)))
        return ratings._replace(
            drives=[x._replace(drive=y) for x, y in zip(ratings.drives, model.drives, strict=True)]
        )

    def _friction(self, dynamics: Dynamics, q: Vector, v: Vector, load: Vector) -> Vector:
        if not (smoothing := self.form.smoothing):
            return [0.0] * self.nv
        laws = []
        for law, row in zip(dynamics.friction_laws, dynamics.friction_directions(q), strict=True):
            ratio = max((abs(x) for x in row if isinstance(x, float)), default=0.0) or 1.0
            laws.append(
                law._replace(
                    state=limits.smooth_sign(times([row], [[x] for x in v])[0][0], smoothing * ratio)
                )
            )
        return dynamics.with_friction_laws(laws).friction_torque(v, load, q)

    def _net(self, q: Vector, v: Vector, u: Vector, *parameters: Vector) -> list[Vector]:
        """The torque without friction on every axis. Where there is no motor, friction is all there is."""
        own = dict(zip(self.form.driven, u, strict=True))
        return [[own.get(i, -x) for i, x in enumerate(self._friction(self.overridden(parameters), q, v, ()))]]

    def advanced(self, point: Point, y: Vector) -> tuple[Vector, Vector]:
        """The next q and v, by semi-implicit Euler."""
        v = stepped(point.v, point.u if self.is_inverse else y[: self.nv], self.form.dt)
        return self.dynamics.integrate(point.q, v, self.form.dt), v

    def error(self, start: Sequence[Vector], end: Sequence[Vector]) -> list[Scalar]:
        """(δq, δv), from one state to another."""
        return [*self.dynamics.difference(start[0], end[0]), *stepped(end[1], start[1], -1.0)]

    def moved(self, state: Sequence[Vector], error: Vector, share: Scalar) -> tuple[Vector, Vector]:
        return self.dynamics.integrate(state[0], error[: self.nv], share), stepped(
            state[1], error[self.nv :], share
        )

    def _traced(self, q: Vector, v: Vector, u: Vector, y: Vector, *more: Vector) -> Outer:
        form, (probes, next_q, next_v, (t,), *parameters) = self.form, more
        dynamics = self.overridden(parameters)
        named: dict[str, Vector] = {
            "q": q,
            "v": v,
            "t": [t],
            **dict(zip(form.shapes, parameters, strict=True)),
        }
        # The first state is given, and need keep nothing.
        later = 1.0 if self.is_last else select(0.0, t, 1.0, 0.0)
        rows = [x._replace(on=later) for x in limits.state_rows(form.ratings, dynamics, q, v)]
        gap: Vector = []
        if not self.is_last:
            a, net = (u, y) if self.is_inverse else (y[: self.nv], self._net(q, v, u, *parameters)[0])
            load = stepped(net, rotor_torques(dynamics.tree, dynamics.rotors, a), -1.0)
            tau = stepped(net, self._friction(dynamics, q, v, load), 1.0)
            tau = [x if i in form.driven else 0.0 for i, x in enumerate(tau)]
            feet, forces = self._feet(parameters), iter(y[self.nv :])
            wrenches = [[next(forces) if k < 3 or x.size else 0.0 for k in range(6)] for x in feet]
            named |= {"tau": tau[-form.axes :], "a": a, "forces": joined(wrenches)}
            rows += limits.torque_rows(form.ratings, form.driven, tau, a)
            rows += limits.drive_rows(self._ratings(parameters), v, a, tau, load, form.smoothing)
            weight = sum(x.total for x in self.dynamics.masses[1:]) * 9.81
            for foot, wrench in zip(feet, wrenches, strict=True):
                rows += limits.cone_rows(foot, placed(dynamics, q, foot.frame)[0], Spatial.of(wrench), weight)
            gap = self.error((next_q, next_v), self.advanced(Point(q, v, u), y))

        roots: list[Scalar] = []

        def probed(a: Scalar, b: Scalar) -> Scalar:
            if a is not b or len(roots) == len(probes):
                return a * b
            roots.append(a)
            return a * a + probes[len(roots) - 1]

        def called(function: Definition | None, **rules: Any) -> list[Scalar]:
            if function is None:
                return []
            program = program_of(function, ())
            return joined(program.outputs(program.values([named[x] for x in function.inputs], rules)))

        for name, function in self._constraints.items():
            on, values = 1.0 if _is_of_a_step(function) else later, called(function, mul=probed)
            for i, value in enumerate(values):
                label = f"{name}[{i}]" if len(values) > 1 else name
                rows.append(Row(label, minimum(value, _FAR), 0.0, math.inf, on=on, softness=1.0))
        self.rows = [x._replace(value=0.0, on=1.0) for x in rows]
        residuals = (
            called(form.terminal) if self.is_last else [x * form.dt**0.5 for x in called(form.running)]
        )
        found = (named.get(name, []) for name in OF_A_STEP)
        return Outer(residuals, [x.value for x in rows], gap, *found, [x.on for x in rows], roots)  # type: ignore[call-arg]

    def _inputs(self, point: Point, y: Vector, given: Given, following: Sequence[Vector]) -> list[Vector]:
        return [*point, y, [0.0] * self.probes, *(following or point)[:2], [given.t], *given.parameters]

    def outer(self, point: Point, y: Vector, given: Given, following: Sequence[Vector] = ()) -> Outer:
        return Outer(*self._outer(*self._inputs(point, y, given, following)))

    def rates(
        self,
        point: Point,
        y: Vector,
        given: Given,
        following: Sequence[Vector],
        tangents: Iterable[Vector] = (),
    ) -> tuple[Outer, list[Outer]]:
        """`outer`, and its rate along each tangent. By default they are the unit ones."""
        inputs = self._inputs(point, y, given, following)
        outputs, found = self._pushed(self._outer, inputs, 5, tangents)
        return Outer(*outputs), [Outer(*split(x, map(len, outputs))) for x in found]

    def _pushed(
        self, program: Program, inputs: Sequence[Vector], count: int, tangents: Iterable[Vector] = ()
    ) -> tuple[list[list[Scalar]], list[list[Scalar]]]:
        """By the first so many inputs, of which the first is q."""
        entries = [(array, i) for array, x in enumerate(inputs[:count]) for i in range(len(x))]
        linear, nv = Linearisation(program, inputs, entries), self.nv
        rates = (
            [*self.dynamics.position_rate(inputs[0], x[:nv]), *x[nv:]]
            for x in tangents or _units(len(entries) - self.nq + nv)
        )
        return linear.outputs, list(map(linear.push_forward, rates))

    def _program(self, function: Callable[..., Sequence[Any]], *outputs: tuple[int, ...]) -> Program:
        """Of the dynamics, q, v, the third argument of the robot's method, and the parameters. It may become a tape."""
        form, tree = self.form, self.dynamics.tree
        inputs = {str(i): (x,) for i, x in enumerate([self.nq, self.nv, self.nv, *self._sizes])}

        def bound(parameters: Vector, *given: Vector) -> Sequence[Any]:
            return function(self.overridden(given[3:], dynamics_of(tree, parameters)), *given)

        return program_of(
            Definition(bound, inputs, outputs, len(form.parameters), len(tree.moving)), form.parameters
        )

    def _held(self, feet: Sequence[Foot], wrenches: Sequence[Any]) -> list[Any]:
        """The entries that each foot can have."""
        return [
            x for foot, wrench in zip(feet, wrenches, strict=True) for x in wrench[: 6 if foot.size else 3]
        ]

    @cached_property
    def _outputs(self) -> Program:
        def function(
            dynamics: Dynamics, q: Vector, v: Vector, third: Vector, *parameters: Vector
        ) -> list[Vector]:
            if not (feet := self._feet(parameters)):
                return [
                    (dynamics.inverse_dynamics if self.is_inverse else dynamics.forward_dynamics)(q, v, third)
                ]
            a, forces = contacts.forward_dynamics(
                dynamics, q, v, third, 1 / self.form.dt, feet, self.form.base, (), False
            )
            return [[*a, *self._held(feet, forces)]]

        return self._program(function, (self.ny,))

    @cached_property
    def _partials(self) -> Program:
        def function(
            dynamics: Dynamics, q: Vector, v: Vector, third: Vector, *parameters: Vector
        ) -> list[Matrix]:
            if self.is_inverse:
                return dynamics.inverse_dynamics_derivatives(q, v, third)
            if not (feet := self._feet(parameters)):
                return dynamics.forward_dynamics_derivatives(q, v, third)
            found = contact_derivatives.forward_dynamics_derivatives(
                dynamics, q, v, third, 1 / self.form.dt, feet, self.form.base, (), False
            )
            pairs = zip(found[:3], found[3:6], strict=True)
            return [[*a, *self._held(feet, split(forces, [6] * len(feet)))] for a, forces in pairs]

        return self._program(function, *[(self.ny, self.nv)] * 3)

    @cached_property
    def _net_program(self) -> Program:
        return Program(self._net, [self.nq, self.nv, self.nu, *self.form.overrides.sizes])

    def outputs(self, point: Point, given: Given) -> Vector:
        """y"""
        if self.is_last:
            return []
        third = point.u if self.is_inverse else self._net_program(*point, *self._numbers(given.parameters))[0]
        return self._outputs(point.q, point.v, third, *given.parameters)[0]

    def derivatives(self, point: Point, given: Given) -> Matrix:
        """∂y/∂z"""
        if self.is_last:
            return []
        nv, third = self.nv, point.u
        by_z: Matrix = _units(3 * nv)[2 * nv :]
        if not self.is_inverse:
            (third,), columns = self._pushed(self._net_program, [*point, *self._numbers(given.parameters)], 3)
            by_z = transposed(columns)
        dq, dv, by_third = (
            split(x, [nv] * self.ny) for x in self._partials(point.q, point.v, third, *given.parameters)
        )
        return plus([[*x, *y, *[0.0] * self.nu] for x, y in zip(dq, dv, strict=True)], times(by_third, by_z))
