"""From the speed at each node of a path to rows in time."""

from __future__ import annotations

import numpy as np
from scipy.interpolate import PPoly

from torqline._base.numbers import Array
from torqline._jobs.timing.path import Path, state
from torqline._motion.profiles import sample_times

_ROWS_IN_CACHE = 1024


def timed(path: Path, x: Array, rate: float, pace: float = 1.0, ramp: float = 0.0) -> tuple[Array, ...]:
    """t, q, v and a at `rate`, and when the given motion was at each row's place.

    s̈ is steady between nodes, where ṡ² = x. The moves, but not the pauses, run at `pace`. With a `ramp`, s(t) is
    averaged over so many seconds: the path and the pauses stay, and each step of s̈ becomes a ramp.
    """
    speed, steps, joins = pace * np.sqrt(x), np.diff(path.s), path.firsts[1:-1] - 1
    seconds = 2 * steps / np.maximum(speed[:-1] + speed[1:], 1e-300)
    push = np.diff(speed) / np.maximum(seconds, 1e-300)
    seconds[joins] = path.pauses[1:-1] + ramp
    # A first and a last piece at rest, which reach beyond the ends.
    breaks = np.concatenate([[-1.0 - ramp], np.cumsum(np.hstack([path.pauses[0], seconds, 1.0]))])
    pieces = np.zeros((3, len(x) + 1))
    pieces[0, 1:-1], pieces[1, 1:-1], pieces[2, 1:] = push / 2, speed[:-1], path.s
    progress = PPoly.construct_fast(pieces, breaks)
    t = sample_times(breaks[-2] + path.pauses[-1] + ramp, rate, path.cubics.shape[1])
    if ramp:
        area = progress.antiderivative()
        s, ds, dds = ((area(t, order) - area(t - ramp, order)) / ramp for order in range(3))
        resting = (ds == 0) | (ds < 1e-9 * speed.max()) & (dds == 0)
        s, ds = np.where(resting, progress(t), s), np.where(resting, 0.0, ds)
    else:
        at = np.append(t[:-1], t[-1] + 1e-9)  # the last row rests
        s, ds, dds = (progress(at, order) for order in range(3))
    now, then = np.hstack([0.0, breaks[1:-1], t[-1]]), np.hstack([path.span[0], path.times, path.span[1]])
    q, v, a = np.empty((3, len(t), path.cubics.shape[1]))
    for first in range(0, len(t), _ROWS_IN_CACHE):
        rows = slice(first, first + _ROWS_IN_CACHE)
        q[rows], v[rows], a[rows] = state(path.at(s[rows]), ds[rows], dds[rows])
    return t, q, v, a, np.interp(t - ramp / 2, now, then)
