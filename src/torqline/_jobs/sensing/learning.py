"""Learning the size of the model's error from motion without contact.

The observer's error on a joint has the variance σ² = Σ cₖ xₖ, where the terms xₖ are squares that depend on the state.
The cₖ ≥ 0 are fitted by maximum likelihood. The margin, in units of σ, then follows from the rate of false alarms.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._jobs.measurements import excerpt_rows, root_mean_square
from torqline._jobs.sensing.estimates import LEAST_THRESHOLD, judged_rows, observed
from torqline._jobs.sensing.observer import Detector, creep_speeds
from torqline._jobs.sensing.stored import checksums
from torqline._log.runs import gap_rows
from torqline._model.errors import TERMS, ErrorModel, JointError
from torqline._motion.trajectory import Trajectory, unchecked
from torqline._robot.robot import Robot, model_of

_ALARM_PERIOD = 3600.0  # s between false alarms
_GAINS = (100.0, 50.0, 25.0)  # 1/s
_BRIEF_PUSH = 0.1  # s; the gain is chosen to find a push this short
_NEGLIGIBLE = 0.005  # of the largest RMS torque; no lag is accepted to cut an error that is below this
_SLACK = 1.1  # a quicker observer is worth thresholds that are this much higher
_FITTED_ROWS, _FEWEST_ROWS, _ITERATIONS = 2048, 20, 40
_EVEN_SHARE = 0.3  # of the usual variance, spread over all terms, so that none is ruled out in new states
_OUTLIER = 6.0  # standard deviations; a larger error counts as this in the fit
_BLOCK = 0.25  # s; peaks that are further apart count as independent
_USUAL_MARGIN = 5.0


class FreeMotion(NamedTuple):
    """A log without contact. Its torques are cleaned, and NaN where they are not to count."""

    robot: Robot  # as it was in this log
    motion: Trajectory
    # From times to the rows that the robot was not fitted to, and to those that it was. Only these count.
    held: Callable[[Array], NDArray[np.bool_]] | None = None
    fitted: Callable[[Array], NDArray[np.bool_]] | None = None


class _Rows(NamedTuple):
    """What the observer gave at one gain. The error is NaN where it is unknown."""

    error: Array  # (N, nv)
    excess: Array  # (N, nv), beyond the band of static friction
    band: Array  # (N, nv), its half width
    terms: Array  # (N, terms, nv)
    held: NDArray[np.bool_]  # (N,)


def learnt_errors(
    logs: Sequence[FreeMotion], gain: float | None = None, drift: float = 0.0
) -> ErrorModel | None:
    """Of the first log's robot; None if too few torques were measured. `drift` is a share of the friction that may
    change after these logs.
    """
    if not logs:
        return None
    robot, logs = logs[0].robot, [x._replace(motion=_excerpt(x)) for x in logs]
    period = float(np.median(np.concatenate([np.diff(x.motion.t) for x in logs])))
    speeds = np.abs(np.vstack([x.motion.v for x in logs]))
    top = np.maximum(np.quantile(speeds, 0.995, axis=0), 5 * creep_speeds(robot))
    torque = root_mean_square(np.vstack([x.motion.tau for x in logs if x.motion.tau is not None]))
    least = max(LEAST_THRESHOLD * torque.max(), 1e-9) / _USUAL_MARGIN

    fits = []
    for candidate in _GAINS if gain is None else (gain,):
        rows = _Rows(
            *map(np.concatenate, zip(*(_observe(x, candidate, period, top) for x in logs), strict=True))
        )
        joints = np.flatnonzero((~np.isnan(rows.error)).sum(axis=0) >= _FEWEST_ROWS)
        if not len(joints):
            return None
        rows = _Rows._make([*(x[..., joints] for x in rows[:-1]), rows.held])
        weights = _weights(rows, creep_speeds(robot)[joints], least)
        usual = np.sqrt(np.exp(np.log(_variance(rows, weights)).mean()))
        usual = np.hypot(usual, _NEGLIGIBLE * torque.max())
        fits.append((usual / -np.expm1(-candidate * _BRIEF_PUSH), candidate, rows, weights))
    _, gain, rows, weights = next(x for x in fits if x[0] <= _SLACK * min(y[0] for y in fits))

    # The model fits the rows that it was fitted to better than it will fit others.
    weights *= (
        np.maximum(root_mean_square((rows.error / np.sqrt(_variance(rows, weights)))[rows.held]), 1) ** 2
    )
    crossings = np.maximum((rows.error[1:] * rows.error[:-1] < 0).sum(axis=0), 8)
    margin = _margin(np.nan_to_num(rows.excess) / np.sqrt(_variance(rows, weights)), crossings.sum(), period)
    # A variance from n independent errors is itself unsure. This is Student's quantile, to first order in 1 / n.
    weights *= 1 + _USUAL_MARGIN**2 / (2 * crossings)
    weights[TERMS.index("friction")] += (drift / margin) ** 2
    names, sums = model_of(robot).velocity_names, checksums(robot)
    found = (
        JointError(names[k], sums[names[k]], *(float(f"{x:.4g}") for x in (top[k], *np.sqrt(column))))
        for k, column in zip(joints, weights.T, strict=True)
    )
    return ErrorModel(
        tuple(found), gain, round(margin, 2), float(f"{period:.4g}"), logs[0].motion.tau_past_gear
    )


def _excerpt(log: FreeMotion) -> Trajectory:
    """A bounded number of rows, in unbroken runs. Those at the unsure ends of the log have no torque."""
    motion = log.motion
    assert motion.tau is not None
    rows = excerpt_rows(motion.t, 1 / float(np.median(np.diff(motion.t[:4096]))))
    if log.held and log.fitted:
        rows = rows[log.held(motion.t[rows]) | log.fitted(motion.t[rows])]
    t, q, v, a, tau = (x[rows] for x in (motion.t, motion.q, motion.v, motion.a, motion.tau))
    sure = np.concatenate(
        [judged_rows(motion, x, t[(rows >= x.start) & (rows < x.stop)]) for x in motion.segments]
    )
    gaps = {*gap_rows(t).tolist(), *np.searchsorted(rows, motion.gaps).tolist()} - {0, len(rows)}
    arrays = {"t": t, "q": q, "v": v, "a": a, "tau": np.where(sure[:, None], tau, np.nan)}
    return unchecked(**vars(motion) | arrays | {"gaps": tuple(sorted(gaps))})


def _observe(log: FreeMotion, gain: float, period: float, top: Array) -> _Rows:
    names, t = model_of(log.robot).velocity_names, log.motion.t
    blank = tuple(JointError(name, top_speed=x) for name, x in zip(names, top.tolist(), strict=True))
    detector = Detector(log.robot, gain, errors=ErrorModel(blank, gain, period=period))
    *_, states, unmeasured = zip(*observed(detector, log.motion, "the free motion"), strict=True)
    parts = detector.parts(np.concatenate(states))
    error = np.where(np.concatenate(unmeasured), np.nan, parts.estimate)
    held = log.held(t) if log.held else np.zeros(len(t), bool)
    terms = parts.terms.reshape(len(t), len(TERMS), -1)
    return _Rows(error, parts.excess + 0 * error, (parts.upper - parts.lower) / 2, terms, held)


def _variance(rows: _Rows, weights: Array) -> Array:
    return np.asarray(np.einsum("nkj,kj->nj", rows.terms, weights))


def _weights(rows: _Rows, creep: Array, least: float) -> Array:
    """(terms, joints): the cₖ. No standard deviation is below `least`."""
    weights, (usual, overspeed) = np.zeros(rows.terms.shape[1:]), np.zeros((2, len(creep)))
    for k, column in enumerate(rows.error.T):
        known = np.flatnonzero(~np.isnan(column))
        known = known[:: 1 + len(known) // _FITTED_ROWS]
        squares, terms = column[known] ** 2 + least**2, rows.terms[known, :, k]
        # A term that stayed small says nothing of its weight. It is taken to have had this size throughout, so
        # that the error grows at a plausible rate once it is larger.
        sizes = dict.fromkeys(("gravity", "friction", "inertia"), 5 * np.sqrt(squares.mean()))
        sizes |= {
            "speed": 5 * creep[k],
            "acceleration": 25 * creep[k],
            "jerk": 25 * creep[k],
            "arm_speed": 1.0,
        }
        added = np.maximum(np.array([sizes.get(x, 0.0) for x in TERMS]) ** 2 - terms.mean(axis=0), 0)
        # The band has a weight only in the fit. In use, it is added to the threshold whole.
        columns = np.column_stack([terms + added, rows.band[known, k] ** 2])
        means = columns.mean(axis=0)
        seen = means > np.append(np.zeros(len(TERMS) - 1), [1e-3, 1e-3 * least**2])
        columns = columns / np.where(seen, means, np.inf)
        shares = _likeliest(squares, columns)
        usual[k], overspeed[k] = np.median(columns[:, :-2] @ shares[:-2]), means[-2] * seen[-2]
        shares[:-2] += _EVEN_SHARE * usual[k] / (len(TERMS) - 1)
        shares *= np.minimum(squares / (columns @ shares), _OUTLIER**2).mean()
        weights[:, k] = (shares / np.where(seen, means, np.inf))[:-1]
        weights[0, k] = max(weights[0, k] + weights[:, k] @ added, least**2)
    if overspeed.any():  # what some drives did over their limits is expected of all
        weights[-1] = np.maximum(weights[-1], usual * np.average(weights[-1] / usual, weights=overspeed))
    return weights


def _likeliest(squares: Array, columns: Array) -> Array:
    """The c ≥ 0 that make errors likeliest, if normal with the variance columns · c. By majorisation."""
    shares = np.full(columns.shape[1], squares.mean() / columns.shape[1])
    for _ in range(_ITERATIONS):
        inverse = 1 / (columns @ shares)
        ratios = np.minimum(squares * inverse, _OUTLIER**2)
        shares *= np.sqrt((ratios * inverse) @ columns / (inverse @ columns + 1e-300))
    return shares


def _margin(scores: Array, crossings: int, period: float) -> float:
    """The level that `scores` (N, joints), in standard deviations, pass once in `_ALARM_PERIOD`.

    By Rice's formula, a normal error passes ±z at its rate of zero crossings times exp(−z² / 2). Real errors have
    longer tails, so that exponential law is also fitted to the highest peaks. The higher level counts.
    """
    repeats = _ALARM_PERIOD / (len(scores) * period)
    normal = 2 * np.log(max(crossings * repeats, np.e))
    starts = np.arange(0, len(scores), max(1, round(_BLOCK / period)))
    peaks = np.sort(np.maximum.reduceat(scores.max(axis=1), starts))[::-1] ** 2
    if (count := min(len(peaks) // 4, 20)) < 3:
        return float(np.sqrt(max(normal, peaks[0])))
    slope = np.minimum(peaks[:count], peaks[1]).mean() - peaks[count]  # one stray peak does not set it
    return float(np.sqrt(max(normal, peaks[count] + slope * np.log(count * repeats))))
