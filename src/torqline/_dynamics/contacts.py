"""Forward dynamics with points and frames that the surroundings hold still. It uses only public methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from torqline._dynamics import load_friction
from torqline._dynamics.drivetrain import friction_torques
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.kinematics import in_parent_axes
from torqline._dynamics.spatial import ZERO, Mat, Placement, Spatial, Vec
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, transposed
from torqline._trace.operations import ROUNDING_NOISE, apply
from torqline._trace.scalar import Scalar, Vector, dot, maximum, minimum, reciprocal, select, sqrt

_REFINEMENTS = 4
_SHARE = 2e-9  # of the trace: the damping that covers float64's rounding
_MOST_SPREAD = 300.0  # the trace over a diagonal entry, up to which float32 damps all rows alike
TINY = 1e-30


class Foot(NamedTuple):
    """A contact. A point has no `size`."""

    frame: str
    on: Scalar  # 1 or 0
    point: Vec  # in the frame
    size: Vector  # along the frame's x and y
    normal: Vec  # of the ground, in world axes
    friction: Scalar


def switched_on(flag: Scalar) -> Scalar:
    """0 below a half, else 1. NaN stays NaN."""
    return select(flag, 0.5, 0.0, minimum(flag + 1.0, 1.0))


def placed(dynamics: Dynamics, q: Vector, frame: str) -> tuple[Mat, Vec]:
    """A frame's rotation and origin in the world."""
    rows = dynamics.pose(q, frame=frame)[:3]
    return Mat(*(Vec(*row[:3]) for row in rows)), Vec(*(row[3] for row in rows))


def uniform_damping(lower: Matrix, share: float = _SHARE) -> list[Scalar]:
    """This share of the trace, for each row."""
    return [sum((row[i] for i, row in enumerate(lower)), 0.0) * share + TINY] * len(lower)


class Damped:
    """G + diag(ε) = L D Lᵀ, for a positive semidefinite G given by its lower triangle."""

    def __init__(self, lower: Matrix, damping: Vector) -> None:
        self.damping = damping
        self._lower: list[Vector] = []
        self._inverses: list[Scalar] = []
        for i, row in enumerate(lower):
            scaled: list[Scalar] = []  # row i of L D
            for j in range(i):
                scaled.append(row[j] - dot(scaled, self._lower[j]))
            self._lower.append([x * inverse for x, inverse in zip(scaled, self._inverses, strict=True)])
            pivot = row[i] - dot(scaled, self._lower[i]) + damping[i]
            self._inverses.append(reciprocal(maximum(pivot, damping[i] * 0.5)))

    def condition(self, scales: Vector) -> Scalar:
        """rᵀ (G + ε)⁻¹ r, where rᵢ = ±scaleᵢ with the signs that make it grow, as in LINPACK's estimate."""
        y: list[Scalar] = []
        for row, scale in zip(self._lower, scales, strict=True):
            known = dot(row, y)
            y.append(select(known, 0.0, scale, -scale) - known)
        return dot([x * x for x in y], self._inverses)

    def solve(self, right: Vector) -> list[Scalar]:
        x: list[Scalar] = []
        for row, value in zip(self._lower, right, strict=True):
            x.append(value - dot(row, x))
        x = [value * inverse for value, inverse in zip(x, self._inverses, strict=True)]
        for i in reversed(range(len(x))):
            x[:i] = [value - factor * x[i] for value, factor in zip(x, self._lower[i], strict=False)]
        return x


def _damping(lower: Matrix) -> list[Scalar]:
    """Uniform in float64. In float32 redundant rows need far more, to cover their rounding, so only those get it.

    Even then no row gets much beside its own diagonal: a light foot's rotation would set the damping of the weight.
    """
    least, diagonal = uniform_damping(lower)[0], [row[i] for i, row in enumerate(lower)]
    noise = apply("noise", least)
    condition = Damped(lower, [least + x * noise for x in diagonal]).condition(list(map(sqrt, diagonal)))
    share = select(condition * noise, 0.1, 0.0, sqrt(noise) * 0.02)
    trace = sum(diagonal, 0.0)
    single = (maximum(least, minimum(trace, x * _MOST_SPREAD) * share) for x in diagonal)
    return [select(noise, ROUNDING_NOISE[4] / 2, least, x) for x in single]


class LeastNorm(Damped):
    """G⁺ b with no decision on the rank, by the proximal steps d₁ = (G + ε)⁻¹ b and dₖ₊₁ = ε (G + ε)⁻¹ dₖ.

    In the range of G they sum to the solution. Outside it they are all equal, so d₁ + … + dₙ − n dₙ₊₁ drops that part.
    """

    def __init__(self, lower: Matrix, damping: Vector = ()) -> None:
        super().__init__(lower, damping or _damping(lower))

    def solve(self, right: Vector) -> list[Scalar]:
        steps = [super().solve(right)]
        for _ in range(_REFINEMENTS):
            steps.append(super().solve([x * own for x, own in zip(steps[-1], self.damping, strict=True)]))
        return [sum((x - last for x in earlier), 0.0) for *earlier, last in zip(*steps, strict=True)]


def _held(dynamics: Dynamics, q: Vector, v: Vector, foot: Foot) -> tuple[list[Vector], Vector]:
    """The rows of J and of J̇ v that a foot holds at zero, in world axes: three for a point, six for a flat foot."""
    arm = placed(dynamics, q, foot.frame)[0].apply(foot.point)

    def at_point(entries: Vector, extra: Vec = ZERO) -> Vector:
        linear, angular = Spatial.of(entries)
        return (*(linear + angular.cross(arm) + extra), *(angular if foot.size else ()))

    omega = Spatial.of(dynamics.frame_velocity(q, v, frame=foot.frame)).angular
    drift = dynamics.frame_acceleration(q, v, [0.0] * len(v), frame=foot.frame)
    columns = map(at_point, transposed(dynamics.jacobian(q, frame=foot.frame)))
    return transposed(list(columns)), at_point(drift, omega.cross(omega.cross(arm)))


def forward_dynamics(
    dynamics: Dynamics, q: Vector, v: Vector, tau: Vector, feet: Sequence[Foot], base: str, **options: Any
) -> tuple[Vector, Matrix]:
    """a and each foot's wrench, from M a + h = τ + Jᵀ f and J a + J̇ v = 0. `options` are of inverse dynamics.

    `base` is the frame of a floating base, or empty. M and J are cheapest in its axes, where its pose drops out.
    """
    upright, turn = q, Placement()
    if base:
        upright = [*[0.0] * 6, 1.0, *q[7:]]
        turn = Placement((placed(dynamics, q, base)[0], placed(dynamics, upright, base)[0].transposed()))
    rows: list[Vector] = []
    drifts: list[Scalar] = []
    switches: list[Scalar] = []
    for foot in feet:
        own, drift = _held(dynamics, upright, v, foot)
        rows += own
        drifts += drift
        switches += [foot.on] * len(own)
    tree, rest = dynamics.tree, [0.0] * len(v)
    if loaded := options["friction"] and tree.loaded:
        left = stepped(tau, friction_torques(tree, dynamics.frictions, v, rest), -1.0)
        net = stepped(left, dynamics.rigid_torques(q, v, rest, **options), -1.0)
    else:
        net = stepped(tau, dynamics.inverse_dynamics(q, v, rest, **options), -1.0)
    shafts = load_friction.directions(tree) if loaded else []
    free, *solved = dynamics.solve(dynamics.mass_matrix(upright), [net, *rows, *shafts])
    responses, of_shafts = solved[: len(rows)], solved[len(rows) :]
    # A foot that is off has rows of zeros.
    delassus = [
        [dot(row, responses[j]) * (switches[i] * switches[j]) for j in range(i + 1)]
        for i, row in enumerate(rows)
    ]
    least_norm = LeastNorm(delassus)

    def constrained(free: Vector, drifts: Vector) -> tuple[list[Scalar], list[Scalar]]:
        """a and f, from (J M⁻¹ Jᵀ) f = −(J a_free + J̇ v)."""
        wanted = [-(dot(row, free) + x) * on for row, x, on in zip(rows, drifts, switches, strict=True)]
        forces = least_norm.solve(wanted)
        return [
            x + dot(column, forces) for x, column in zip(free, transposed(responses), strict=True)
        ], forces

    a, forces = constrained(free, drifts)
    if loaded:  # a and f are linear in each shaft's friction, which grows with the load that they cause
        units = [constrained(x, [0.0] * len(rows)) for x in of_shafts]
        feedback = load_friction.LoadFeedback(tree, dynamics.rotors, [x for x, _ in units])
        gains = load_friction.load_gains(tree, dynamics.frictions, v)
        for slope, load, unit in zip(*feedback.settled(gains, left, a), units, strict=True):
            a, forces = stepped(a, unit[0], -slope * load), stepped(forces, unit[1], -slope * load)
    remaining = iter(forces)
    wrenches = (Spatial.of([next(remaining) if k < 3 or x.size else 0.0 for k in range(6)]) for x in feet)
    return a, [in_parent_axes(turn, wrench).entries for wrench in wrenches]
