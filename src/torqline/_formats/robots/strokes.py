"""How long and how short a spring gets while the joints keep to their limits."""

import math
from itertools import pairwise

import numpy as np

from torqline._model.geometry import Transform
from torqline._model.model import Joint, Mimic, Model
from torqline._model.springs import Spring

_POSES = 200


def length_range(model: Model, spring: Spring) -> tuple[float, float] | None:
    """From sampled poses. None where the limits do not tell, as for a joint that follows from a loop."""
    carrier = {joint.child: joint for joint in model.joints}
    paths: list[list[Joint]] = []
    for link in spring.frames:
        paths.append([])
        while link in carrier:
            paths[-1].insert(0, carrier[link])
            link = carrier[link].parent
    paths = [[x for x in path if not all(x in other for other in paths)] for path in paths]
    joints = [*(x for path in paths for x in path), *(model.joint_named[name] for name, _ in spring.joints)]
    rules = {x.name: x.mimic or Mimic(x.name) for x in joints if x.kind != "fixed"}
    leaders = [model.joint_named[name] for name in dict.fromkeys(rule.leader for rule in rules.values())]
    ranges = list(map(_range, leaders))
    if not np.isfinite(ranges).all() or any(x in model.dependent_joints for x in leaders):
        return None
    shares = np.random.default_rng(0).uniform(-0.1, 1.1, (_POSES, len(leaders))).clip(0, 1)  # ends too
    lengths = []
    for row in shares.tolist():
        q = {
            x.name: low + share * (high - low)
            for x, (low, high), share in zip(leaders, ranges, row, strict=True)
        }
        at = {name: rule.multiplier * q[rule.leader] + rule.offset for name, rule in rules.items()}
        points = []
        for path in paths:
            pose = Transform()
            for joint in path:
                pose = (
                    pose @ joint.origin @ (joint.motion(at[joint.name]) if joint.name in at else Transform())
                )
            points.append(pose.translation)
        lengths.append(
            sum(math.dist(*x) for x in pairwise(points)) + sum(x * at[name] for name, x in spring.joints)
        )
    return min(lengths), max(lengths)


def _range(joint: Joint) -> tuple[float, float]:
    if joint.kind == "continuous":
        return -math.pi, math.pi
    if not joint.type.single_axis or joint.lower is None or joint.upper is None:
        return -math.inf, math.inf
    return joint.lower, joint.upper
