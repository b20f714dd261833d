"""Thresholds from motion without contact, and slow drift. One brief disturbance changes neither."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.channels.channels import Channels
from torqline._jobs.channels.check import merged
from torqline._jobs.measurements import Sample, Span, root_mean_square, span_text, tallied
from torqline._jobs.sensing.estimates import Estimates
from torqline._log.windows import rows_between
from torqline._motion.tally import Tally
from torqline._report.outline import Outline

# Free motion must stay below the level at which a contact is released, and so must hours of Gaussian noise.
_PEAK_MARGIN, _RMS_MARGIN = 1.5, 6.0
_LEAST_THRESHOLD = 1e-3  # of the largest RMS torque, for logs without noise
_SHORTEST, _SETTLING = 20.0, 8.0  # time constants of the observer: of free motion, and after a disturbance
_FEWEST_ROWS = 20
_BRIEF = 0.1  # s; the longest disturbance that is left out
_OUTLIER = 4.0  # times the peak of all the rest
_MOST_DISTURBANCES = 3  # on a joint; what happens more often is part of the motion
_DRIFT_BLOCKS = 16


class Baseline(NamedTuple):
    """What motion without contact shows of the model's errors and of the noise."""

    name: str
    thresholds: Array  # (nv,); infinite on a joint with no torque there
    error: Array  # (nv,) RMS of the estimate
    force: Tally  # of the force that these errors look like, N
    sample: Sample
    disturbances: tuple[Span, ...]  # left out of the thresholds
    channels: Channels


def learn(estimates: Estimates, span: Span) -> Baseline:
    """From the whole estimate, and not from its excess: the errors at a reversal reach a little beyond the band."""
    motion, name = estimates.motion, f"{estimates.log.name}, {span_text(span)}"
    rows = rows_between(motion.t, *span)
    skipped: tuple[Span, ...] = ()

    def undisturbed(series: Array) -> Tally:
        def values(part: slice) -> Array:
            copy = series[part].copy()
            for disturbance in skipped:
                copy[rows_between(motion.t[part], *disturbance)] = np.nan
            return copy

        return tallied(motion, values, rows)

    count, shortest = rows.stop - rows.start, _SHORTEST / estimates.gain
    if count < _FEWEST_ROWS or (tally := undisturbed(estimates.observer)).duration < shortest:
        cause = f"{count} rows are too few or too brief to learn thresholds from."
        fix = f"Give at least {_FEWEST_ROWS} rows and {shortest:.3g} s, and better a whole cycle of the task."
        raise TorqlineError(cause, code="too-few-rows", fix=fix, place=name)
    if np.isnan(tally.peak).all():
        raise TorqlineError("no torque was measured. Choose other motion.", code="no-torques", place=name)
    sample = Sample.of(estimates.solver.robot, motion, [rows])
    floor, reach = _LEAST_THRESHOLD * root_mean_square(sample.tau).max(), _SETTLING / estimates.gain + _BRIEF
    if skipped := _disturbances(Outline.of(motion.t[rows], estimates.observer[rows]), reach, floor):
        tally = undisturbed(estimates.observer)
    thresholds = np.maximum(np.maximum(_PEAK_MARGIN * tally.peak, _RMS_MARGIN * tally.rms), floor)
    thresholds[np.isnan(thresholds)] = np.inf
    force = undisturbed(estimates.force[:, None])
    return Baseline(name, thresholds, tally.rms, force, sample, skipped, estimates.channels)


def _disturbances(estimates: Outline, reach: float, floor: float) -> tuple[Span, ...]:
    """The few brief peaks that stand far above all the rest, each with `reach` seconds on both sides."""
    found: list[Span] = []
    for t, sizes in zip(estimates.x.T, np.nan_to_num(np.abs(estimates.y.T)), strict=True):
        peaks = []
        for _ in range(min(_MOST_DISTURBANCES, int(np.ptp(t) / (6 * reach)))):
            peaks.append((t[sizes.argmax()], sizes.max()))
            sizes[np.abs(t - peaks[-1][0]) <= reach] = 0.0
        least = _OUTLIER * max(sizes.max(), floor)
        found += [(time - reach, time + reach) for time, size in peaks if size > least]
    return merged(found)


def drift(estimates: Array, thresholds: Array) -> Array:
    """(nv,): how far each column of (N, nv) creeps one way over the log; zero if it does not, or too little.

    The medians of equal blocks must move in many small steps. A contact moves them in one or two.
    """
    found = np.zeros(len(thresholds))
    for joint, column in enumerate(estimates.T):
        known = column[~np.isnan(column)]
        if len(known) < 10 * _DRIFT_BLOCKS:
            continue
        steps = np.diff([np.median(block) for block in np.array_split(known, _DRIFT_BLOCKS)])
        total = steps.sum()
        if abs(total) > thresholds[joint] / 2:
            shares = steps / total
            if np.clip(shares, -0.2, 0.2).sum() > 0.7 and np.sum(shares < -0.05) <= 2:
                found[joint] = total
    return found
