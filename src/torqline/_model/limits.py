"""The limits of a robot's joints, as arrays in the order of q and v."""

import math
from typing import NamedTuple

import numpy as np

from torqline._base.numbers import Array
from torqline._model.coordinates import coordinates
from torqline._model.model import Model


class Limits(NamedTuple):
    """In SI units, and infinite where unknown. `lower` and `upper` are (nq,), and the rest (nv,).

    `velocity`, `acceleration` and `effort` hold in both directions. Where the two directions of an effort differ,
    `effort_lower` and `effort_upper` give each.
    """

    lower: Array
    upper: Array
    velocity: Array
    acceleration: Array
    effort: Array
    effort_lower: Array
    effort_upper: Array


def limits_of(model: Model) -> Limits:
    """A mimic joint narrows its leader's travel, velocity and acceleration. The arrays are read-only."""
    in_q, in_v = ({name: i for i, name in enumerate(x)} for x in (model.position_names, model.velocity_names))
    lower, upper = np.full(len(in_q), -math.inf), np.full(len(in_q), math.inf)
    velocity, acceleration = np.full((2, len(in_v)), math.inf)
    for joint in model.moving_joints:
        rule = joint.rule
        if not joint.type.single_axis or not rule.multiplier or rule.leader not in in_q:
            continue
        i, j, gain = in_q[rule.leader], in_v[rule.leader], abs(rule.multiplier)
        # leader = (q − offset) / multiplier, so a negative multiplier swaps the two ends
        low = ((-math.inf if joint.lower is None else joint.lower) - rule.offset) / rule.multiplier
        high = ((math.inf if joint.upper is None else joint.upper) - rule.offset) / rule.multiplier
        low, high = (low, high) if rule.multiplier > 0 else (high, low)
        low, high = max(low, lower[i]), min(high, upper[i])
        # Many grippers' files copy the leader's range to a finger that turns the other way, which leaves no travel.
        if low < high or not joint.mimic:
            lower[i], upper[i] = low, high
        rate = min(joint.acceleration_limit or math.inf, joint.deceleration_limit or math.inf)
        velocity[j] = min(velocity[j], (joint.velocity_limit or math.inf) / gain)
        acceleration[j] = min(acceleration[j], rate / gain)
    least, most = np.transpose([x.effort_bounds for x in coordinates(model)]).astype(float)
    effort = np.maximum(np.minimum(-least, most), 0.0) + 0.0
    limits = Limits(lower, upper, velocity, acceleration, effort, least, most)
    for array in limits:
        array.flags.writeable = False
    return limits
