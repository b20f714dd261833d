"""What a controller is asked to follow at each tick, from a sampled motion."""

from collections.abc import Sequence

from torqline._base.numbers import Array
from torqline._model.model import Joint
from torqline._motion.sampling import sample
from torqline._motion.trajectory import Trajectory

Targets = tuple[Array, Array, Array]
SAME_TIME = 1e-9  # s


def targets_at(motion: Trajectory, joints: Sequence[Joint], t: Array, ahead: float) -> Targets:
    """q and v at `t` (N,) seconds into the motion, and a `ahead` later. Outside it, they rest at its ends."""
    if motion.t[0]:  # a clock that reads 1e9 s would round the times
        motion = Trajectory(motion.t - motion.t[0], motion.q, motion.v, motion.a, gaps=motion.gaps)
    q, v, a = sample(motion, t, joints)
    if ahead:
        a = sample(motion, t + ahead, joints)[2]
    outside = (t < -SAME_TIME) | (t > motion.duration + SAME_TIME)
    v[outside] = a[outside] = 0.0
    return q, v, a
