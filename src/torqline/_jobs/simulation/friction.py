"""The friction that is too steep for an explicit step: the dry terms, with or without Dahl's state, and the power law.

A sign(v) would chatter, and let a joint creep that should stick. So each source's effort f is found for the speed
at the end of the step, and held through it. With R the sources' directions, that speed is h R (v / h + a − M⁻¹ Rᵀ f).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from torqline._dynamics.drivetrain import friction_loads, friction_torques, rotor_torques
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.friction import Friction, magnitude
from torqline._trace.integrators import stepped
from torqline._trace.operations import apply
from torqline._trace.scalar import Scalar, Vector, dot, is_zero, maximum, reciprocal, select, sign

_SWEEPS = 12  # each step starts from the last one's answer
_NEWTON_STEPS = 3
_STILL = 1e-15  # rad/s or m/s


class Held(NamedTuple):
    efforts: Vector  # of each source
    net: Vector  # the joints' torque, less those efforts
    a: Vector


def clipped(x: Scalar, lowest: Scalar, highest: Scalar) -> Scalar:
    return select(highest, x, highest, select(x, lowest, lowest, x))


def smooth(plant: Dynamics) -> Dynamics:
    """With only the friction that the integrator takes."""
    return plant.with_friction_laws([Friction(x.viscous, offset=x.offset) for x in plant.friction_laws])


def held_friction(
    plant: Dynamics, sources: Sequence[int], q: Vector, v: Vector, last: Held, seconds: Scalar
) -> Held:
    """By projected Gauss-Seidel. `last` has the last step's efforts, and the torque and acceleration without any."""
    tree, laws, efforts = plant.tree, [plant.friction_laws[source] for source in sources], list(last.efforts)
    directions = list(map(plant.friction_directions(q).__getitem__, sources))
    responses = plant.solve(plant.mass_matrix(q), directions)
    matrix = [[dot(direction, response) for response in responses] for direction in directions]
    to_stop = stepped(last.a, v, reciprocal(seconds))
    wanted, speeds = ([dot(direction, x) for direction in directions] for x in (to_stop, v))
    inverses = [reciprocal(row[i]) for i, row in enumerate(matrix)]

    def loads(torques: Vector, a: Vector) -> Vector:
        """The load of each source: the torque less the rotors' share."""
        found = friction_loads(tree, stepped(torques, rotor_torques(tree, plant.rotors, a), -1.0))
        return [found[source] if source < len(found) else 0.0 for source in sources]

    free_loads = loads(
        stepped(last.net, friction_torques(tree, smooth(plant).frictions, v, [0.0] * tree.nv), -1.0), last.a
    )
    # The friction of a passive joint is itself part of the load.
    taken = [
        x if source < len(tree.frictions) else [0.0] * tree.nv
        for source, x in zip(sources, directions, strict=True)
    ]
    reliefs = list(zip(*map(loads, taken, responses), strict=True))
    unloaded = [law.dry_level(speed) for law, speed in zip(laws, speeds, strict=True)]
    shares = [1.0] * len(laws)
    for sweep in range(_SWEEPS):
        for i, (law, row) in enumerate(zip(laws, matrix, strict=True)):
            stopping = efforts[i] + (wanted[i] - dot(row, efforts)) * inverses[i]
            level = unloaded[i] + law.load_coefficient * magnitude(free_loads[i] - dot(reliefs[i], efforts))
            mobility = seconds * row[i]  # the speed that one unit of effort takes away
            if not is_zero(law.power_law) and sweep in (0, _SWEEPS // 2):
                excess = stopping - _dry(law, level, stopping, mobility * shares[i] * seconds)
                shares[i] = _share_left(law, magnitude(excess) * mobility, mobility)
            dry = _dry(law, level, stopping, mobility * shares[i] * seconds)
            efforts[i] = dry + (stopping - dry) * (1.0 - shares[i])
    net, a = last.net, last.a
    for effort, direction, response in zip(efforts, directions, responses, strict=True):
        net, a = stepped(net, direction, -effort), stepped(a, response, -effort)
    return Held(efforts, net, a)


def _dry(law: Friction, level: Scalar, stopping: Scalar, compliance: Scalar) -> Scalar:
    """The effort that stops the shaft, up to `level`. With Dahl's state, a spring takes the place of the stop.

    `compliance` is the travel in one step that one unit of effort takes away.
    """
    if law.state is None:
        return clipped(stopping, -level, level)
    now = level * law.state
    slope = level * (1.0 - law.state * sign(stopping - now)) * reciprocal(law.dahl_displacement)
    stiffness = slope * compliance
    return clipped(now + (stopping - now) * stiffness * reciprocal(1.0 + stiffness), -level, level)


def _share_left(law: Friction, speed: Scalar, mobility: Scalar) -> Scalar:
    """The share w / speed that the power law leaves: w + mobility · p · w^α = speed, by Newton's method on log w."""
    left = speed = maximum(speed, _STILL)
    for _ in range(_NEWTON_STEPS):
        taken = mobility * law.power_law * apply("pow", left, law.power_exponent)
        flatness = (left + taken) * reciprocal(left + law.power_exponent * taken)
        left = maximum(left * apply("pow", speed * reciprocal(left + taken), flatness), _STILL * _STILL)
    return left * reciprocal(speed)
