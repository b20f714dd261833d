"""Inverse dynamics of a robot on its feet: what the base and the joints without motors need, and the verdict."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from torqline._dynamics.cones import Cone, centred, difference, distance, soft_force, spread, total
from torqline._dynamics.contacts import TINY, Foot, placed
from torqline._dynamics.drivetrain import friction_torques, rotor_torques
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.friction import magnitude
from torqline._dynamics.spatial import Mat, Spatial, Vec
from torqline._dynamics.surroundings import Applied
from torqline._trace.integrators import stepped
from torqline._trace.scalar import Scalar, Vector, dot, maximum, minimum, reciprocal, select, sqrt

CORNERS = ((1.0, 1.0), (1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0))
_MOST_FRICTION = 1e12  # stands for infinity


class Undriven(NamedTuple):
    """The entries of τ that the contacts must bring to zero."""

    frame: str  # of the trunk
    floats: bool  # the first six are among them
    columns: tuple[int, ...]  # the others
    slides: tuple[bool, ...]  # for each of those

    @property
    def size(self) -> int:
        return 6 * self.floats + len(self.columns)


class Stance(NamedTuple):
    tau: Vector
    forces: Sequence[Vector]  # of each foot, about its point
    flags: Vector  # 1 or 0: whether it is feasible; whether each foot slips; whether each foot tips
    measures: (
        Vector  # the largest distance from a cone, and the forces' norm, over the load; 1 if they balance
    )
    problem: Vector  # for `cones.newton_step`: the twist without cones, the wrench, and each cone


def _length(vector: Vector) -> Scalar:
    return sqrt(dot(vector, vector))


def _over(value: Scalar, limit: Scalar) -> Scalar:
    return select(limit, value, 1.0, 0.0)


def _corners(foot: Foot, rotation: Mat) -> list[Vec]:
    """From the foot's point, in world axes. Cones at a rectangle's corners make the cone of the whole sole."""
    if not foot.size:
        return [Vec(0.0, 0.0, 0.0)]
    return [rotation.apply(Vec(foot.size[0] * (x / 2), foot.size[1] * (y / 2), 0.0)) for x, y in CORNERS]


def _axes(
    dynamics: Dynamics, q: Vector, frame: str, columns: Sequence[int], arms: Sequence[Vec]
) -> list[tuple[Vec, ...]]:
    """For each arm from the frame's origin: the velocity of its end at a unit rate of each column."""
    rows = dynamics.jacobian(q, frame=frame) if columns else ()
    twists = [Spatial.of([row[j] for row in rows]) for j in columns]
    return [tuple(x.linear + x.angular.cross(arm) for x in twists) for arm in arms]


def _failures(foot: Foot, cones: Sequence[Cone], forces: Sequence[Vec], slack: Scalar) -> tuple[Scalar, ...]:
    """The largest distance from a cone; whether the foot slips; whether it tips or would have to pull."""
    pressures = [dot(force, foot.normal) for force in forces]
    pressure, outside = sum(pressures, 0.0), 0.0
    for cone, force in zip(cones, forces, strict=True):
        outside = maximum(distance(cone, force), outside)
    # The centre of pressure is Σ pᵢ cornerᵢ / Σ pᵢ, and an edge is at ±1.
    beyond = -pressure
    for side in zip(*CORNERS, strict=True) if foot.size else ():
        moment = dot(side, pressures)
        beyond = maximum(beyond, maximum(moment, -moment) - pressure)
    fails = _over(outside, slack)
    tips = fails * _over(beyond, slack * 0.5)
    shear = _length(sum(forces[1:], forces[0]) - foot.normal * pressure)
    slides = _over(pressure, 0.0) * _over(shear * cones[0].cos - pressure * cones[0].sin, slack)
    return outside, fails * maximum(1.0 - tips, slides), tips


def _idle_loads(
    dynamics: Dynamics, state: Sequence[Vector], rigid: Vector, columns: Sequence[int]
) -> dict[int, Scalar]:
    """For each column, the load T at which its torque τ(T) = T + μ z |T| + c is zero.

    τ is straight on each side of T = 0, so the secant through 0 and −c finds it.
    """
    tree, (_, v, a) = dynamics.tree, state

    def torques(loads: dict[int, Scalar]) -> list[Scalar]:
        load = [loads.get(j, x) for j, x in enumerate(rigid)]
        own = stepped(load, rotor_torques(tree, dynamics.rotors, a), 1.0)
        return stepped(own, friction_torques(tree, dynamics.frictions, v, load), 1.0)

    c = torques(dict.fromkeys(columns, 0.0))
    left = torques({j: -c[j] for j in columns})
    return {j: -c[j] * magnitude(c[j]) * reciprocal(magnitude(c[j] - left[j]) + TINY) for j in columns}


def stance(
    dynamics: Dynamics,
    state: Sequence[Vector],
    feet: Sequence[Foot],
    undriven: Undriven,
    multiplier: Vector,
    tolerance: Scalar,
    wrenches: Sequence[Applied] = (),
    **options: Any,
) -> Stance:
    """`state` is q, v and a. `multiplier` is λ and δ of `cones`; zeros give the least forces without cones."""
    rotation, origin = placed(dynamics, state[0], undriven.frame)
    arms, cones = [], []
    for foot in feet:
        turned, place = placed(dynamics, state[0], foot.frame)
        centre = place - origin + turned.apply(foot.point)
        friction = minimum(foot.friction, _MOST_FRICTION)
        cos = reciprocal(sqrt(friction * friction + 1.0))
        arms.append(_corners(foot, turned))
        ends = [turned.apply(foot.point) + arm for arm in arms[-1]]
        cones += [
            Cone(foot.on, centre + arm, foot.normal, cos, friction * cos, axes, undriven.floats)
            for arm, axes in zip(
                arms[-1], _axes(dynamics, state[0], foot.frame, undriven.columns, ends), strict=True
            )
        ]
    cones, centroid = centred(cones)

    own = dynamics.inverse_dynamics(*state, wrenches=wrenches, **options)
    needed = [own[j] for j in undriven.columns]
    if options["friction"] and dynamics.tree.loaded and undriven.columns:
        rigid = dynamics.rigid_torques(*state, wrenches=wrenches, **options)
        needed = [rigid[j] - x for j, x in _idle_loads(dynamics, state, rigid, undriven.columns).items()]
    if undriven.floats:
        force, moment = map(rotation.apply, Spatial.of(own[:6]))
        needed = [*force, *(moment - centroid.cross(force)), *needed]
    # Fewer than three points in a triangle cannot give every moment. The cones are asked for the rest.
    free = spread(cones, needed)
    possible = total(cones, [cone.velocity(free) for cone in cones])

    *twist, softness = multiplier
    forces = [soft_force(cone, cone.velocity(twist), softness) * cone.on for cone in cones]
    rest = spread(cones, difference(possible, total(cones, forces)))
    forces = [force + cone.velocity(rest) for cone, force in zip(cones, forces, strict=True)]

    masses = dynamics.masses[1:]
    mass = sum((x.total for x in masses), 0.0)
    gyration = sum((x.second.trace() for x in masses), 0.0) * reciprocal(mass)
    reach = sqrt(dot(centroid, centroid) + gyration + 1e-12)

    def size(wrench: Vector) -> Scalar:
        slides = (*[True] * 3, *[False] * 3) * undriven.floats + undriven.slides
        return _length([x if own else x * reciprocal(reach) for x, own in zip(wrench, slides, strict=True)])

    load = maximum(size(needed), mass * _length(dynamics.gravity)) + 1e-12
    slack = load * tolerance
    lacking = size(difference(needed, possible))
    balanced = select(lacking, slack, 1.0, 0.0)

    on_feet, applied, slips, tips, worst = [], list(wrenches), [], [], 0.0
    remaining = zip(cones, forces, strict=True)
    for foot, own_arms in zip(feet, arms, strict=True):
        own_cones, own_forces = zip(*islice(remaining, len(own_arms)), strict=True)
        parts = [Spatial(force, arm.cross(force)) for arm, force in zip(own_arms, own_forces, strict=True)]
        on_feet.append(sum(parts[1:], parts[0]).entries)
        applied.append(Applied(foot.frame, "world", (*on_feet[-1], *foot.point)))
        outside, slipping, tipping = _failures(foot, own_cones, own_forces, slack)
        worst = maximum(outside, worst)
        slips.append(slipping)
        tips.append(maximum(tipping, foot.on * _over(lacking, slack)))

    feasible = select(worst, slack, balanced, 0.0)
    tau = dynamics.inverse_dynamics(*state, wrenches=applied, **options)
    # On the base, what is left is rounding, unless the feet cannot give the wrench.
    missing = select(lacking, load * 1e-10, 0.0, 1.0)
    norm = _length([x for force in forces for x in force])
    return Stance(
        [x * missing if undriven.floats and j < 6 else x for j, x in enumerate(tau)],
        on_feet,
        [feasible, *slips, *tips],
        [worst * reciprocal(load), norm * reciprocal(load), balanced],
        [*free, *possible, *(x for cone in cones for x in cone.entries)],
    )
