"""The motion between sparse rows, as ROS's joint trajectory controller makes it."""

from collections.abc import Sequence

import numpy as np

from torqline._model.model import Joint
from torqline._motion.profiles import MAX_CELLS
from torqline._motion.rates import single_axes
from torqline._motion.sampling import sample
from torqline._motion.trajectory import Trajectory, payload_at, unchecked

_STEP = 0.002  # s between the new rows
_MOST_PIECES = 64  # of one interval; a quintic's peaks are then found to 0.2%
_JUST_BEFORE = 1e-6  # of an interval


def interpolated(motion: Trajectory, joints: Sequence[Joint]) -> Trajectory:
    """Cubics join the rows if they give q and v. Quintics join them otherwise. Gaps stay empty."""
    t, steps = motion.t, np.diff(motion.t)
    joined = np.flatnonzero(~np.isin(np.arange(1, len(t)), motion.gaps))
    most = np.clip(MAX_CELLS // motion.q.size, 2, _MOST_PIECES)
    pieces = np.clip(np.ceil(steps[joined] / _STEP), 1, most).astype(np.intp)
    left = np.repeat(joined, pieces)
    firsts = np.repeat(np.cumsum(pieces) - pieces, pieces)
    shares = (np.arange(len(left)) - firsts) / np.repeat(pieces, pieces)
    knots = _cubic_knots(motion, joints, joined) if motion.derived == ("a",) else motion
    times = np.union1d(knots.t, t[left] + shares * steps[left])
    q, v, a = sample(knots, times, joints)
    tau = None if motion.tau is None else np.transpose([np.interp(times, t, x) for x in motion.tau.T])
    gaps = tuple(np.searchsorted(times, t[list(motion.gaps)]).tolist())
    rows = {"t": times, "q": q, "v": v, "a": a, "tau": tau, "gaps": gaps}
    return unchecked(**vars(motion) | rows | payload_at(motion, times))


def _cubic_knots(motion: Trajectory, joints: Sequence[Joint], left: np.ndarray) -> Trajectory:
    """The rows with their cubics' accelerations. These step at each row, so one more row stands just before it."""
    _, of_q, of_v = single_axes(joints)
    h = np.diff(motion.t)[left, None]
    slope = np.diff(motion.q[:, of_q], axis=0)[left] / h
    v0, v1 = motion.v[left][:, of_v], motion.v[left + 1][:, of_v]
    leaving, arriving = (6 * slope - 4 * v0 - 2 * v1) / h, (2 * v0 + 4 * v1 - 6 * slope) / h
    a, columns = motion.a.copy(), np.arange(motion.a.shape[1])[of_v]
    a[np.ix_(left + 1, columns)] = arriving
    q_before, v_before, a_before = motion.q[left + 1], motion.v[left + 1], a[left + 1]
    a[np.ix_(left, columns)] = leaving
    early = _JUST_BEFORE * h
    q_before[:, of_q] -= early * (v1 - early * arriving / 2)
    v_before[:, of_v] -= early * arriving
    t = np.insert(motion.t, left + 1, motion.t[left + 1] - early[:, 0])
    pairs = (motion.q, q_before), (motion.v, v_before), (a, a_before)
    return Trajectory(t, *(np.insert(x, left + 1, before, axis=0) for x, before in pairs))
