"""Forward dynamics and impacts with points and frames that the surroundings hold still. It uses only public methods."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from torqline._dynamics import load_friction
from torqline._dynamics.drivetrain import friction_torques
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.kinematics import in_parent_axes
from torqline._dynamics.spatial import ZERO_SPATIAL, Mat, Placement, Spatial, Vec
from torqline._dynamics.surroundings import Applied
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, mirrored, multiplied, transposed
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

    def held(self, vector: Spatial) -> Vector:
        """The entries that it holds."""
        return vector.entries if self.size else vector.linear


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

    def matrix(self, switches: Vector) -> Matrix:
        """The same steps for all b at once: G⁺ = (E + E² + E² (E + E² − 4 E³)) / ε, with E = √ε (G + ε)⁻¹ √ε.

        Each row and column is multiplied by its switch.
        """
        roots, size = list(map(sqrt, self.damping)), range(len(self.damping))
        columns = [Damped.solve(self, [roots[i] if i == j else 0.0 for j in size]) for i in size]
        e = mirrored([[x * root for x, root in zip(column, roots, strict=True)] for column in columns])
        square = multiplied((e, e), symmetric=True)
        both = [stepped(*rows, 1.0) for rows in zip(e, square, strict=True)]
        cube = multiplied((e, square), symmetric=True)
        tail = [stepped(*rows, -4.0) for rows in zip(both, cube, strict=True)]
        total = multiplied((square, tail), plus=both, symmetric=True)
        scales = [reciprocal(x) * on for x, on in zip(roots, switches, strict=True)]
        return mirrored([[total[i][j] * (scales[i] * scales[j]) for j in size] for i in size])


def held_rows(dynamics: Dynamics, q: Vector, foot: Foot) -> list[Vector]:
    """The rows of J that a foot holds, in world axes: three for a point, six for a flat foot."""
    arm = placed(dynamics, q, foot.frame)[0].apply(foot.point)
    columns = map(Spatial.of, transposed(dynamics.jacobian(q, frame=foot.frame)))
    return transposed([foot.held(Spatial(x.linear + x.angular.cross(arm), x.angular)) for x in columns])


def slip(dynamics: Dynamics, q: Vector, v: Vector, a: Vector, foot: Foot, damping: Scalar) -> Spatial:
    """J a + J̇ v + damping · J v at a foot's point, in its frame's axes."""
    linear, omega = Spatial.of(dynamics.frame_velocity(q, v, frame=foot.frame, axes="local"))
    acceleration, alpha = Spatial.of(dynamics.frame_acceleration(q, v, a, frame=foot.frame, axes="local"))
    swept = omega.cross(foot.point)
    at_point = Spatial(acceleration + alpha.cross(foot.point) + omega.cross(swept), alpha)
    total: Spatial = at_point + Spatial(linear + swept, omega) * damping
    return total


def by_foot(feet: Sequence[Foot], entries: Vector) -> list[Spatial]:
    """From one entry for each row of J."""
    remaining = iter(entries)
    return [Spatial.of([next(remaining) if k < 3 or x.size else 0.0 for k in range(6)]) for x in feet]


class Held:
    """A robot on its feet, in one pose. A foot that is off has zeros in the Delassus matrix G = J M⁻¹ Jᵀ.

    `base` is the frame of a floating base, or empty. M and J are cheapest in its axes, where its pose drops out. So
    all is found at the pose `upright`, and `turn` takes it to the world. `solved` or `respond` comes before any solve.
    """

    def __init__(self, dynamics: Dynamics, q: Vector, feet: Sequence[Foot], base: str) -> None:
        self.dynamics, self.feet, self.upright, self.turn = dynamics, feet, q, Placement()
        if base:
            self.upright = [*[0.0] * 6, 1.0, *q[7:]]
            world, own = (placed(dynamics, x, base)[0] for x in (q, self.upright))
            self.turn = Placement((Placement((world, own.transposed())).matrix(),))
        self.rows = [row for foot in feet for row in held_rows(dynamics, self.upright, foot)]
        self.switches = [foot.on for foot in feet for _ in foot.held(ZERO_SPATIAL)]
        self.responses: Matrix = ()  # J M⁻¹
        self.delassus: Matrix = ()
        self.inverse: Matrix = ()  # G⁺, if it is at hand

    def solved(self, torques: Matrix) -> Matrix:
        """M⁻¹ times each. It also does what `respond` does."""
        return self.respond(
            self.dynamics.solve(self.dynamics.mass_matrix(self.upright), [*self.rows, *torques])
        )

    def respond(self, solved: Matrix) -> Matrix:
        """Takes J M⁻¹ from the first rows, and returns the others."""
        self.responses, switches = solved[: len(self.rows)], self.switches
        self.delassus = [
            [dot(row, self.responses[j]) * (switches[i] * switches[j]) for j in range(i + 1)]
            for i, row in enumerate(self.rows)
        ]
        return solved[len(self.rows) :]

    @cached_property
    def least_norm(self) -> LeastNorm:
        return LeastNorm(self.delassus)

    def constrained(self, free: Vector, drifts: Vector) -> list[Scalar]:
        """a and then f, from G f = −(J a_free + drift)."""
        triples = zip(self.rows, drifts, self.switches, strict=True)
        wanted = [-(dot(row, free) + x) * on for row, x, on in triples]
        forces = [dot(row, wanted) for row in self.inverse] or self.least_norm.solve(wanted)
        pairs = zip(free, transposed(self.responses), strict=True)
        return [*(x + dot(column, forces) for x, column in pairs), *forces]

    def drifts(self, v: Vector, damping: Scalar) -> list[Scalar]:
        """J̇ v + damping · J v"""
        dynamics, q, found = self.dynamics, self.upright, list[Scalar]()
        for foot in self.feet:
            local = slip(dynamics, q, v, [0.0] * len(v), foot, damping)
            found += foot.held(in_parent_axes(Placement((placed(dynamics, q, foot.frame)[0],)), local))
        return found

    def torques(
        self, q: Vector, v: Vector, tau: Vector, wrenches: Sequence[Applied], friction: bool
    ) -> Matrix:
        """τ − h. Then a unit torque on each shaft whose friction grows with load, which h leaves out."""
        dynamics, rest = self.dynamics, [0.0] * len(v)
        if not (friction and dynamics.tree.loaded):
            return [
                stepped(
                    tau, dynamics.inverse_dynamics(q, v, rest, wrenches=wrenches, friction=friction), -1.0
                )
            ]
        rigid = dynamics.rigid_torques(q, v, rest, wrenches=wrenches, friction=True)
        return [stepped(self._left(v, tau), rigid, -1.0), *load_friction.directions(dynamics.tree)]

    def _left(self, v: Vector, tau: Vector) -> Vector:
        """τ less the friction at no load."""
        return stepped(
            tau, friction_torques(self.dynamics.tree, self.dynamics.frictions, v, [0.0] * len(v)), -1.0
        )

    def motion(
        self, v: Vector, tau: Vector, solved: Matrix, drifts: Vector
    ) -> tuple[list[Scalar], Vector, Matrix]:
        """a and then f, from M⁻¹ times the `torques`. With loaded shafts, also K and the response to each."""
        dynamics, tree, (free, *shafts) = self.dynamics, self.dynamics.tree, solved
        found = self.constrained(free, drifts)
        if not shafts:
            return found, (), ()
        # a and f are linear in each shaft's friction, which grows with the load that they cause.
        units = [self.constrained(x, [0.0] * len(self.rows)) for x in shafts]
        feedback = load_friction.LoadFeedback(tree, dynamics.rotors, units)
        gains = load_friction.load_gains(tree, dynamics.frictions, v)
        slopes, loads = feedback.settled(gains, self._left(v, tau), found)
        return feedback.slowed(found, slopes, loads), slopes, units

    def struck(self, v: Vector, restitution: Scalar) -> list[Scalar]:
        """v⁺ − v and then Λ, from M (v⁺ − v) = Jᵀ Λ and J v⁺ = −e J v."""
        return self.constrained([0.0] * len(v), [dot(row, v) * (1.0 + restitution) for row in self.rows])

    def in_world(self, forces: Vector) -> Matrix:
        """Each foot's wrench."""
        return [in_parent_axes(self.turn, wrench).entries for wrench in by_foot(self.feet, forces)]


def forward_dynamics(
    dynamics: Dynamics,
    q: Vector,
    v: Vector,
    tau: Vector,
    damping: Scalar,
    feet: Sequence[Foot],
    base: str,
    wrenches: Sequence[Applied],
    friction: bool,
) -> tuple[Vector, Matrix]:
    """a and each foot's wrench, from M a + h = τ + Jᵀ f and J a + J̇ v = −damping · J v."""
    held = Held(dynamics, q, feet, base)
    solved = held.solved(held.torques(q, v, tau, wrenches, friction))
    found = held.motion(v, tau, solved, held.drifts(v, damping))[0]
    return found[: len(v)], held.in_world(found[len(v) :])


def impact(
    dynamics: Dynamics, q: Vector, v: Vector, restitution: Scalar, feet: Sequence[Foot], base: str
) -> tuple[Vector, Matrix]:
    """The velocity just after, and each foot's impulse."""
    held = Held(dynamics, q, feet, base)
    held.solved([])
    found = held.struck(v, restitution)
    return stepped(v, found[: len(v)], 1.0), held.in_world(found[len(v) :])
