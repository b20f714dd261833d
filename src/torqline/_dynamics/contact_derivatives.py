"""The derivatives of forward dynamics with contacts, and of impacts, by the implicit function theorem.

With r = τ + Jᵀ f − ID(q, v, a) and c = J a + J̇ v + damping · J v, and their partials ∂r and ∂c at fixed a and f:

    da = A ∂r + Fᵀ ∂c        df = F ∂r + N ∂c        N = −G⁺        F = N J M⁻¹        A = M⁻¹ + Fᵀ J M⁻¹

Each foot's f and c are taken in axes that turn with it. Where contacts are redundant, the null space of G turns as
well, which adds two terms (Golub and Pereyra, 1973).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torqline._dynamics import kinematics
from torqline._dynamics.closed import Assembled, ClosedDynamics
from torqline._dynamics.contacts import Foot, Held, by_foot, held_rows, placed, slip
from torqline._dynamics.drivetrain import friction_slopes
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.inertia import SpatialInertia
from torqline._dynamics.load_friction import LoadFeedback
from torqline._dynamics.matrices import axis_rates
from torqline._dynamics.spatial import ZERO, ZERO_SPATIAL, Placement, Spatial, Vec
from torqline._dynamics.surroundings import Applied
from torqline._trace.faults import with_fault
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, mirrored, multiplied, transposed
from torqline._trace.scalar import INLINE, RECORDER, Scalar, Vector, dot, reciprocal, recording_by, sqrt


def _diagonal(entries: Vector) -> Matrix:
    return [[x if i == j else 0.0 for j in range(len(entries))] for i, x in enumerate(entries)]


def _rotation(dynamics: Dynamics, q: Vector, foot: Foot) -> Placement:
    return Placement((placed(dynamics, q, foot.frame)[0],))


def _may_be_redundant(dynamics: Dynamics, feet: Sequence[Foot]) -> bool:
    """Whether J lacks rank at a pose chosen at random, with the points anywhere or on their last joints."""
    tree, rng = dynamics.tree, np.random.default_rng(0)
    if tree.loops:
        return True
    q, places = rng.normal(size=tree.nq).tolist(), [tree.frame_named[x.frame].placement for x in feet]

    def rows(points: Sequence[Vec]) -> list[Vector]:
        moved = (foot._replace(point=x) for foot, x in zip(feet, points, strict=True))
        return [row for foot in moved for row in held_rows(dynamics, q, foot)]

    anywhere = [Vec(*x) for x in rng.normal(size=(len(feet), 3)).tolist()]
    with recording_by(INLINE):
        choices = anywhere, [ZERO] * len(feet), [x.to_child(-x.translation) for x in places]
        jacobians = [with_fault(rows, points)[0][:-1] for points in choices]
    return any(np.linalg.matrix_rank(x, 1e-6) < len(x) for x in jacobians)


def _slip_partials(
    dynamics: Dynamics, q: Vector, v: Vector, a: Vector, feet: Sequence[Foot], damping: Scalar
) -> list[Matrix]:
    """∂c/∂q and ∂c/∂v, of c in each foot's axes, and then turned to the world's."""
    if isinstance(dynamics, ClosedDynamics):
        return _closed_slip_partials(dynamics, q, v, a, feet, damping)
    tree = dynamics.tree
    poses = kinematics.world_poses(tree, kinematics.centred(tree, tree.placements(q)))
    dq, dv = list[Vector](), list[Vector]()
    for foot in feet:
        frame, velocity, acceleration, path = tree.frame_named[foot.frame], ZERO_SPATIAL, ZERO_SPATIAL, []
        for index in reversed(list(tree.ancestry(frame.body))):
            body = tree.bodies[index]
            columns = kinematics.world_axes(body.type, poses[index], ZERO)
            velocity, acceleration, axes = axis_rates(
                velocity, acceleration, columns, body.rates(v), body.rates(a)
            )
            path += [(j, axis, body.multiplier) for j, axis in zip(body.velocities, axes, strict=True)]
        pose = kinematics.frame_pose(poses, frame)
        at_point = Placement((), pose.translation + pose.to_parent(foot.point)).motion_to_child
        linear, omega = at_point(velocity)
        by_q, by_v = [ZERO_SPATIAL] * tree.nv, [ZERO_SPATIAL] * tree.nv
        for j, (s, psi_dot, psi_ddot, s_dot), multiplier in path:
            # The foot's spatial velocity V changes by `moving`, and its acceleration by `rate` − V × `moving`.
            for own, rate, moving in ((by_q, psi_ddot, psi_dot), (by_v, psi_dot + s_dot, s)):
                carried = Spatial(moving.angular.cross(linear + linear), moving.angular.cross(omega))
                own[j] += (at_point(rate + moving * damping) + carried) * multiplier
        dq += transposed(list(map(foot.held, by_q)))
        dv += transposed(list(map(foot.held, by_v)))
    return [dq, dv]


def _closed_slip_partials(
    dynamics: ClosedDynamics, q: Vector, v: Vector, a: Vector, feet: Sequence[Foot], damping: Scalar
) -> list[Matrix]:
    def slips(own: ClosedDynamics, pose: Assembled, v: Vector, constants: Any) -> Vector:
        a, feet, turns, damping = constants
        motion, found = pose.motion(v, a), list[Scalar]()
        for foot, turn in zip(feet, turns, strict=True):
            found += foot.held(kinematics.in_parent_axes(turn, slip(own.cut, *motion, foot, damping)))
        return found

    return [*dynamics.partials(slips, q, v, (a, feet, [_rotation(dynamics, q, x) for x in feet], damping))]


def _applied(dynamics: Dynamics, q: Vector, feet: Sequence[Foot], forces: Vector) -> list[Applied]:
    """As wrenches that turn with the feet."""
    pairs = zip(feet, by_foot(feet, forces), strict=True)
    local = ((foot, kinematics.in_child_axes(_rotation(dynamics, q, foot), x)) for foot, x in pairs)
    return [Applied(foot.frame, "local", (*x.entries, *foot.point)) for foot, x in local]


def _at_rest(dynamics: Dynamics, q: Vector, a: Vector, wrenches: Sequence[Applied]) -> Matrix:
    """∂(Jᵀ f − M a)/∂q"""
    tree, rest = dynamics.tree, [0.0] * len(a)
    weightless = replace(dynamics, gravity=ZERO)
    found = weightless.net_partials(q, rest, a, wrenches)[0]
    if not (tree.springs or tree.loops):
        return found
    springs = replace(weightless, masses=(SpatialInertia(),) * len(tree.bodies)).net_partials(q, rest, rest)
    return multiplied((_diagonal([-1.0] * len(a)), springs[0]), plus=found)


class _Solved(NamedTuple):
    """What the derivatives need of a `Held` robot and its solution, as plain scalars. All is at the upright pose."""

    upright: Vector
    gravity: Vec
    a: Vector
    forces: Vector
    world_forces: Matrix
    applied: Sequence[Applied]
    to_world: Matrix  # from the rows of J to six entries for each foot
    turning: Matrix  # what the forces in the world gain as the feet turn with q
    rows: Matrix  # J
    responses: Matrix  # J M⁻¹
    delassus: Matrix
    switches: Vector
    shrunk: Matrix  # E = √ε (G + ε)⁻¹ √ε
    scales: Vector  # 1 / √ε, or 0 for a foot that is off
    slips: Vector  # c, which is not zero where redundant contacts contradict each other
    partials: Sequence[Matrix]  # ∂c/∂q and ∂c/∂v


def _solved(held: Held, found: Vector, drifts: Vector, partials: Sequence[Matrix]) -> _Solved:
    dynamics, feet, q, size = held.dynamics, held.feet, held.upright, held.dynamics.tree.nv
    a, forces, turning = found[:size], found[size:], list[Vector]()
    world = held.in_world(forces)
    for foot, (force, moment) in zip(feet, map(Spatial.of, world), strict=True):
        axes = (held.turn.to_parent(Vec(*x[3:])) for x in transposed(dynamics.jacobian(q, frame=foot.frame)))
        turning += transposed([(*x.cross(force), *x.cross(moment)) for x in axes])
    roots, inverse = list(map(sqrt, held.least_norm.damping)), held.least_norm.damped_inverse()
    count = range(len(roots))
    return _Solved(
        q,
        held.turn.to_child(dynamics.gravity),
        a,
        forces,
        world,
        _applied(dynamics, q, feet, forces),
        transposed([[x for own in held.in_world(x) for x in own] for x in _diagonal([1.0] * len(forces))]),
        turning,
        held.rows,
        held.responses,
        [[held.delassus[max(i, j)][min(i, j)] for j in count] for i in count],
        held.switches,
        mirrored([[inverse[i][j] * (roots[i] * roots[j]) for j in count] for i in count]),
        [reciprocal(x) * on for x, on in zip(roots, held.switches, strict=True)],
        [(dot(row, a) + x) * on for row, x, on in zip(held.rows, drifts, held.switches, strict=True)],
        partials,
    )


class _Sensitivity:
    """A, F and N, and their products with the partials."""

    def __init__(self, dynamics: Dynamics, feet: Sequence[Foot], solved: _Solved) -> None:
        self._dynamics, self._feet, self._solved = dynamics, feet, solved
        self._is_redundant = _may_be_redundant(dynamics, feet)
        self._n = self._minus_inverse()
        by_torque = multiplied((self._n, solved.responses))
        self._by_slip = transposed(by_torque)
        inverse = dynamics.inverse_mass_matrix(solved.upright)
        self.a_by_torque = mirrored(multiplied((self._by_slip, solved.responses), plus=inverse))
        self._f, self.forces_by_torque = by_torque, multiplied((solved.to_world, by_torque))
        self._forces_by_slip = multiplied((solved.to_world, self._n))

    def _minus_inverse(self) -> Matrix:
        """The steps of `LeastNorm` as a matrix: G⁺ = (E + E² + E² (E + E² − 4 E³)) / ε."""
        e, scales = self._solved.shrunk, self._solved.scales
        ones = [1.0] * len(e)
        square = mirrored(multiplied((e, e)))
        both = multiplied((_diagonal(ones), square), plus=e)
        tail = mirrored(multiplied((multiplied((_diagonal([-4.0] * len(e)), e)), square), plus=both))
        total = mirrored(multiplied((square, tail), plus=both))
        half = transposed(multiplied((_diagonal(scales), total)))
        found = mirrored(multiplied((_diagonal([-x for x in scales]), half)))
        if not self._is_redundant:
            return found
        # G⁺ G G⁺ drops the rounding that 1 / ε has magnified in the null space.
        minus = multiplied((_diagonal([-1.0] * len(e)), found))
        return mirrored(multiplied((multiplied((minus, self._solved.delassus)), found)))

    def along(self, net: Matrix, slips: Matrix, a: Matrix = (), forces: Matrix = ()) -> list[Matrix]:
        """da, and df in the world, from ∂r and ∂c. They are added to `a` and `forces`."""
        sides = (self.a_by_torque, self._by_slip, a), (self.forces_by_torque, self._forces_by_slip, forces)
        return [multiplied(*[(x, net)] * bool(net), (y, slips), plus=plus) for x, y, plus in sides]

    def along_q(self, net: Matrix, slips: Matrix) -> list[Matrix]:
        solved, feet, q = self._solved, self._feet, self._solved.upright
        forces, rest = solved.turning, [0.0] * len(net)
        if self._is_redundant:  # df gains (1 − G⁺ G) ∂J M⁻¹ Jᵀ G⁺ f − G⁺ G⁺ J M⁻¹ ∂Jᵀ c
            sweep = self._dynamics.swept
            missed = _at_rest(self._dynamics, q, rest, sweep(_applied, q, feet, solved.slips))
            slips = multiplied((multiplied((_diagonal([-1.0] * len(slips)), self._f)), missed), plus=slips)
            (y,) = multiplied(([[-x for x in solved.forces]], self._f))
            turned = sweep(_slip_partials, q, rest, y, feet, 0.0)[0]
            null = multiplied((self._n, solved.delassus), plus=_diagonal(solved.switches))
            forces = multiplied((multiplied((solved.to_world, null)), turned), plus=forces)
        return self.along(net, slips, forces=forces)


def _moving(
    dynamics: Dynamics,
    q: Vector,
    v: Vector,
    tau: Vector,
    damping: Scalar,
    feet: Sequence[Foot],
    base: str,
    wrenches: Sequence[Applied],
    friction: bool,
) -> tuple[_Solved, Vector, Matrix]:
    held, size = Held(dynamics, q, feet, base), len(v)
    found, slopes, units = held.motion(q, v, tau, damping, wrenches, friction)
    partials = _slip_partials(dynamics, held.upright, v, found[:size], feet, damping)
    units = [[*x[:size], *(y for own in held.in_world(x[size:]) for y in own)] for x in units]
    return _solved(held, found, held.drifts(v, damping), partials), slopes, units


def _expect(size: int, feet: Sequence[Foot]) -> None:
    RECORDER.get().expect(size * size * (size + sum(len(x.held(ZERO_SPATIAL)) for x in feet)))


def forward_dynamics_derivatives(
    dynamics: Dynamics,
    q: Vector,
    v: Vector,
    tau: Vector,
    damping: Scalar,
    feet: Sequence[Foot],
    base: str,
    wrenches: Sequence[Applied],
    friction: bool,
) -> list[Any]:
    """Those of a in q, v and τ, those of the wrenches, and then a and the wrenches."""
    tree, size = dynamics.tree, len(v)
    _expect(size, feet)
    solved, slopes, units = dynamics.swept(_moving, q, v, tau, damping, feet, base, wrenches, friction)
    # Unless something else ties the robot to the world, only gravity tells how its base is turned.
    is_free = base and not (wrenches or tree.springs or tree.tendons or tree.loops)
    own, pose = (replace(dynamics, gravity=solved.gravity), solved.upright) if is_free else (dynamics, q)
    net = own.net_partials(pose, v, solved.a, [*wrenches, *solved.applied], friction)
    linear = _Sensitivity(dynamics, feet, solved)
    pairs = [
        linear.along_q(net[0], solved.partials[0]),
        linear.along(net[1], solved.partials[1]),
        [linear.a_by_torque, linear.forces_by_torque],
    ]
    if slopes:
        by_speed = [[0.0] * size for _ in v]
        for row, column, slope in friction_slopes(tree, dynamics.frictions, v):
            by_speed[row][column] -= slope
        feedback = LoadFeedback(tree, dynamics.rotors, units)
        torques = _diagonal([0.0] * size), by_speed, _diagonal([1.0] * size)
        stacked = (feedback.derivative(slopes, x, [*a, *f]) for x, (a, f) in zip(torques, pairs, strict=True))
        pairs = [[x[:size], x[size:]] for x in stacked]
    return [*(x[0] for x in pairs), *(x[1] for x in pairs), solved.a, solved.world_forces]


def _striking(
    dynamics: Dynamics, q: Vector, v: Vector, restitution: Scalar, feet: Sequence[Foot], base: str
) -> tuple[_Solved, Vector]:
    """a stands for v⁺ − v, and c is J (v⁺ + e v)."""
    held, gain = Held(dynamics, q, feet, base), 1.0 + restitution
    found = held.struck(v, restitution)
    change, by_v = found[: len(v)], [[x * gain for x in row] for row in held.rows]
    by_q = _slip_partials(dynamics, held.upright, [0.0] * len(v), stepped(change, v, gain), feet, 0.0)[0]
    return _solved(held, found, [dot(row, v) for row in by_v], [by_q, by_v]), stepped(v, change, 1.0)


def impact_derivatives(
    dynamics: Dynamics, q: Vector, v: Vector, restitution: Scalar, feet: Sequence[Foot], base: str
) -> list[Any]:
    """Those of v⁺ in q and v, those of the impulses, and then v⁺ and the impulses."""
    _expect(len(v), feet)
    solved, after = dynamics.swept(_striking, q, v, restitution, feet, base)
    linear = _Sensitivity(dynamics, feet, solved)
    by_q = linear.along_q(_at_rest(dynamics, solved.upright, solved.a, solved.applied), solved.partials[0])
    by_v = linear.along((), solved.partials[1], a=_diagonal([1.0] * len(v)))
    return [by_q[0], by_v[0], by_q[1], by_v[1], after, solved.world_forces]
