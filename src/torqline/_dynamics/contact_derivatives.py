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
from torqline._dynamics.contacts import Foot, Held, by_foot, forward_dynamics, held_rows, impact, placed, slip
from torqline._dynamics.drivetrain import friction_slopes
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.inertia import SpatialInertia
from torqline._dynamics.load_friction import LoadFeedback
from torqline._dynamics.matrices import axis_rates
from torqline._dynamics.spatial import IDENTITY, ZERO, ZERO_SPATIAL, Placement, Spatial, Vec
from torqline._dynamics.surroundings import Applied
from torqline._dynamics.tree import variables_in
from torqline._trace.faults import with_fault
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, beside, first_rows, multiplied, stored, transposed, with_zeros
from torqline._trace.program import joined, split
from torqline._trace.scalar import INLINE, RECORDER, Scalar, Vector, dot, recording_by


def _diagonal(entries: Vector) -> Matrix:
    return [[x if i == j else 0.0 for j in range(len(entries))] for i, x in enumerate(entries)]


def _rotation(dynamics: Dynamics, q: Vector, foot: Foot) -> Placement:
    return Placement((placed(dynamics, q, foot.frame)[0],))


def _may_be_redundant(dynamics: Dynamics, feet: Sequence[Foot]) -> bool:
    """Whether J lacks rank at a pose chosen at random, with the points anywhere or on their last joints."""
    tree, rng = dynamics.tree, np.random.default_rng(0)
    if tree.loops or (tree.is_overridden and variables_in((tree.bodies, tree.frames))):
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
    found = weightless.net_stiffness(q, a, wrenches)
    if not (tree.springs or tree.loops):
        return found
    springs = replace(weightless, masses=(SpatialInertia(),) * len(tree.bodies)).net_stiffness(q, rest)
    return multiplied((_diagonal([-1.0] * len(a)), springs), plus=found)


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
    delassus: Matrix
    switches: Vector
    by_slip: Matrix  # N
    slips: Vector  # c, which is not zero where redundant contacts contradict each other
    partials: Sequence[Matrix]  # ∂c/∂q and ∂c/∂v


def _full(lower: Matrix) -> Matrix:
    return [[lower[max(i, j)][min(i, j)] for j in range(len(lower))] for i in range(len(lower))]


def _rights(
    dynamics: Dynamics, q: Vector, feet: Sequence[Foot], base: str, *more: Any
) -> tuple[Vector, Matrix]:
    """The upright pose. Then J, and the torques if `more` has the arguments for them."""
    held = Held(dynamics, q, feet, base)
    return held.upright, [*held.rows, *(held.torques(q, *more) if more else ())]


def _responses(dynamics: Dynamics, *arguments: Any) -> tuple[Matrix, Matrix]:
    """M⁻¹, and its product with each of the `_rights`."""
    upright, rights = dynamics.swept(_rights, *arguments)
    inverse = dynamics.inverse_mass_matrix(upright)
    return inverse, multiplied((rights, inverse))


def _held(
    dynamics: Dynamics, q: Vector, feet: Sequence[Foot], base: str, responses: Matrix
) -> tuple[Held, Matrix, Matrix]:
    """Also the responses that are not to J, and G⁺."""
    held = Held(dynamics, q, feet, base)
    others, inverse = held.respond(responses), held.least_norm.matrix(held.switches)
    if _may_be_redundant(dynamics, feet):
        # G⁺ G G⁺ drops the rounding that 1 / ε has magnified in the null space.
        inverse = multiplied((multiplied((inverse, _full(held.delassus))), inverse), symmetric=True)
    else:
        held.inverse = inverse
    return held, others, inverse


def _solved(
    held: Held, inverse: Matrix, found: Vector, drifts: Vector, partials: Sequence[Matrix]
) -> _Solved:
    dynamics, feet, q, size = held.dynamics, held.feet, held.upright, held.dynamics.tree.nv
    a, forces, turning = found[:size], found[size:], list[Vector]()
    world = held.in_world(forces)
    for foot, (force, moment) in zip(feet, map(Spatial.of, world), strict=True):
        axes = (held.turn.to_parent(Vec(*x[3:])) for x in transposed(dynamics.jacobian(q, frame=foot.frame)))
        turning += transposed([(*x.cross(force), *x.cross(moment)) for x in axes])
    return _Solved(
        q,
        held.turn.to_child(dynamics.gravity),
        a,
        forces,
        world,
        _applied(dynamics, q, feet, forces),
        transposed([[x for own in held.in_world(x) for x in own] for x in _diagonal([1.0] * len(forces))]),
        turning,
        _full(held.delassus),
        held.switches,
        [[-x for x in row] for row in inverse],
        [(dot(row, a) + x) * on for row, x, on in zip(held.rows, drifts, held.switches, strict=True)],
        partials,
    )


class _Sensitivity:
    """A, F and N, and their products with the partials."""

    def __init__(
        self, dynamics: Dynamics, feet: Sequence[Foot], solved: _Solved, inverse: Matrix, responses: Matrix
    ) -> None:
        """`responses` begin with J M⁻¹."""
        self._dynamics, self._feet, self._solved = dynamics, feet, solved
        responses = first_rows(responses, len(solved.forces))
        self._f = multiplied((by_slip := stored(solved.by_slip), responses))
        by_torque = multiplied((transposed(self._f), responses), plus=inverse, symmetric=True)
        self.by_torque = [by_torque, multiplied((solved.to_world, self._f))]  # of a, and of f in the world
        # Row k of each is what entry k of ∂r, or of ∂c, does to a and f. A product with these skips a tree's zeros.
        self._of_net = beside(by_torque, transposed(self.by_torque[1]))
        self._of_slips = beside(self._f, transposed(multiplied((solved.to_world, by_slip))))

    def along(self, net: Matrix, slips: Matrix, a: Matrix = (), forces: Matrix = ()) -> list[Matrix]:
        """da and df from ∂r, which may be empty, and ∂c. They are added to `a` and `forces`."""
        size, zeros = len(self._of_net), [[0.0] * len(self._of_net)]
        known = transposed([*(a or zeros * size), *(forces or zeros * len(self._solved.turning))])
        terms = [(transposed(x), y) for x, y in ((net, self._of_net), (slips, self._of_slips)) if x]
        found = transposed(multiplied(*terms, plus=known))
        return [found[:size], found[size:]]

    def along_q(self, net: Matrix) -> list[Matrix]:
        slips, turning = self._solved.partials[0], self._solved.turning
        if _may_be_redundant(self._dynamics, self._feet):
            slips, turning = self._with_null_space(slips, turning)
        return self.along(with_zeros(net), slips, forces=turning)

    def _with_null_space(self, by_q: Matrix, turning: Matrix) -> tuple[Matrix, Matrix]:
        """df gains (1 − G⁺ G) ∂J M⁻¹ Jᵀ G⁺ f − G⁺ G⁺ J M⁻¹ ∂Jᵀ c. The second term goes through ∂c/∂q."""
        solved, feet, q, sweep = self._solved, self._feet, self._solved.upright, self._dynamics.swept
        rest = [0.0] * len(solved.a)
        missed = _at_rest(self._dynamics, q, rest, sweep(_applied, q, feet, [-x for x in solved.slips]))
        (y,) = multiplied(([[-x for x in solved.forces]], self._f))
        turned = sweep(_slip_partials, q, rest, y, feet, 0.0)[0]
        null = multiplied((solved.by_slip, solved.delassus), plus=_diagonal(solved.switches))
        return (
            multiplied((self._f, missed), plus=by_q),
            multiplied((multiplied((solved.to_world, null)), turned), plus=turning),
        )


def _moving(
    dynamics: Dynamics,
    q: Vector,
    v: Vector,
    tau: Vector,
    damping: Scalar,
    feet: Sequence[Foot],
    base: str,
    responses: Matrix,
) -> tuple[_Solved, Matrix, Vector, Matrix]:
    """Also damping · J in its first three columns, and the rest of `Held.motion`."""
    (held, free, inverse), size = _held(dynamics, q, feet, base, responses), len(v)
    drifts = held.drifts(v, damping)
    found, slopes, units = held.motion(v, tau, free, drifts)
    partials = _slip_partials(dynamics, held.upright, v, found[:size], feet, damping)
    units = [[*x[:size], *(y for own in held.in_world(x[size:]) for y in own)] for x in units]
    return (
        _solved(held, inverse, found, drifts, partials),
        [[x * damping for x in row[:3]] for row in held.rows],
        slopes,
        units,
    )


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
    inverse, responses = _responses(dynamics, q, feet, base, v, tau, wrenches, friction)
    solved, damped, slopes, units = dynamics.swept(_moving, q, v, tau, damping, feet, base, list(responses))
    # Unless something else ties the robot to the world, only gravity tells how its base is turned.
    is_free = base and not (wrenches or tree.springs or tree.tendons or tree.loops)
    own, pose = (replace(dynamics, gravity=solved.gravity), solved.upright) if is_free else (dynamics, q)
    net = own.net_partials(pose, v, solved.a, [*wrenches, *solved.applied], friction)
    linear = _Sensitivity(dynamics, feet, solved, inverse, responses)
    by_v, a_by_v = solved.partials[1], [[0.0] * size for _ in v]
    rubs = friction and any(j < 6 for source in tree.frictions for j, _ in source)
    net[1] = with_zeros(net[1])
    if is_free and not rubs:
        # Nor does its linear velocity matter, but to the damping. In the base's axes, a only loses ω × v.
        net[1] = [[0.0, 0.0, 0.0, *row[3:]] for row in net[1]]
        by_v = [[*own, *row[3:]] for own, row in zip(damped, by_v, strict=True)]
        for i, axis in enumerate(IDENTITY):
            a_by_v[i][:3] = Vec(*v[3:6]).cross(axis)
    pairs = [linear.along_q(net[0]), linear.along(net[1], by_v, a_by_v), linear.by_torque]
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
    dynamics: Dynamics,
    q: Vector,
    v: Vector,
    restitution: Scalar,
    feet: Sequence[Foot],
    base: str,
    responses: Matrix,
) -> tuple[_Solved, Vector]:
    """a stands for v⁺ − v, and c is J (v⁺ + e v)."""
    (held, _, inverse), gain = _held(dynamics, q, feet, base, responses), 1.0 + restitution
    found = held.struck(v, restitution)
    change, by_v = found[: len(v)], [[x * gain for x in row] for row in held.rows]
    by_q = _slip_partials(dynamics, held.upright, [0.0] * len(v), stepped(change, v, gain), feet, 0.0)[0]
    return _solved(held, inverse, found, [dot(row, v) for row in by_v], [by_q, by_v]), stepped(v, change, 1.0)


def impact_derivatives(
    dynamics: Dynamics, q: Vector, v: Vector, restitution: Scalar, feet: Sequence[Foot], base: str
) -> list[Any]:
    """Those of v⁺ in q and v, those of the impulses, and then v⁺ and the impulses."""
    _expect(len(v), feet)
    inverse, responses = _responses(dynamics, q, feet, base)
    solved, after = dynamics.swept(_striking, q, v, restitution, feet, base, list(responses))
    linear = _Sensitivity(dynamics, feet, solved, inverse, responses)
    by_q = linear.along_q(_at_rest(dynamics, solved.upright, solved.a, solved.applied))
    by_v = linear.along((), solved.partials[1], _diagonal([1.0] * len(v)))
    return [by_q[0], by_v[0], by_q[1], by_v[1], after, solved.world_forces]


class _Step:
    """The feet's share of a step of Newton's method, whose matrix is that of `held`. Forces turn with their feet."""

    def __init__(self, held: Held, q: Vector, feet: Sequence[Foot], fixed_q: Vector, forces: Vector) -> None:
        dynamics, self._held, self._q, self._feet = held.dynamics, held, q, feet
        pairs = zip(feet, split(forces, [6] * len(feet)), strict=True)
        own = joined(foot.held(Spatial.of(x)) for foot, x in pairs)
        self.applied = _applied(dynamics, fixed_q, feet, own)
        self._axes = [_rotation(dynamics, held.upright, foot) for foot in feet]

    def slips(self, dynamics: Dynamics, v: Vector, a: Vector, damping: Scalar) -> list[Scalar]:
        """c, along the rows of `held`."""
        return joined(
            foot.held(kinematics.in_parent_axes(axes, slip(dynamics, self._q, v, a, foot, damping)))
            for foot, axes in zip(self._feet, self._axes, strict=True)
        )

    def in_world(self, forces: Vector) -> Matrix:
        local = map(kinematics.in_child_axes, self._axes, by_foot(self._feet, forces))
        turns = (_rotation(self._held.dynamics, self._q, foot) for foot in self._feet)
        return [x.entries for x in map(kinematics.in_parent_axes, turns, local)]


def forward_newton(a: Vector, forces: Vector, fixed: Sequence[Any], varied: Sequence[Any]) -> Sequence[Any]:
    """`fixed` and `varied` are arguments of `forward_dynamics`. The residuals at one are added to the other."""
    dynamics0, q0, v0, tau0, damping0, feet0, base, wrenches0, friction = fixed
    dynamics, q, v, tau, damping, feet, _, wrenches, _ = varied
    if _may_be_redundant(dynamics, feet):  # the equations alone do not fix the forces
        return forward_dynamics(*varied)
    held = Held(dynamics0, q0, feet0, base)
    step = _Step(held, q, feet, q0, forces)
    needed = dynamics.inverse_dynamics(q, v, a, wrenches=[*wrenches, *step.applied], friction=friction)
    torques = stepped(tau0, stepped(tau, needed, -1.0), 1.0)
    drifts = stepped(held.drifts(v0, damping0), step.slips(dynamics, v, a, damping), 1.0)
    free = held.solved(held.torques(q0, v0, torques, wrenches0, friction))
    found = held.motion(v0, torques, free, drifts)[0]
    return found[: len(v)], step.in_world(found[len(v) :])


def impact_newton(
    after: Vector, impulses: Vector, fixed: Sequence[Any], varied: Sequence[Any]
) -> Sequence[Any]:
    """The same for `impact`."""
    (dynamics0, q0, v0, restitution0, feet0, base), (dynamics, q, v, restitution, feet, _) = fixed, varied
    if _may_be_redundant(dynamics, feet):
        return impact(*varied)
    held, rest = Held(dynamics0, q0, feet0, base), [0.0] * len(v)
    step, weightless = _Step(held, q, feet, q0, impulses), replace(dynamics, gravity=ZERO)
    needed = weightless.inverse_dynamics(q, rest, stepped(after, v, -1.0), wrenches=step.applied)
    (free,) = held.solved([stepped(dynamics.spring_torque(q), needed, -1.0)])
    slips = step.slips(dynamics, rest, stepped(after, v, restitution), 0.0)
    found = stepped(held.struck(v0, restitution0), held.constrained(free, slips), 1.0)
    return stepped(v0, found[: len(v)], 1.0), step.in_world(found[len(v) :])
