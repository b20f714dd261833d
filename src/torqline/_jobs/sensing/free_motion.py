"""Thresholds from motion without contact, and slow drift: statistics that one disturbance does not move."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.channels.channels import Channels
from torqline._jobs.channels.check import merged
from torqline._jobs.measurements import Sample, Span
from torqline._motion.tally import Tally
from torqline._report.outline import Outline

# Free motion must stay below the level at which a contact is released, and so must hours of Gaussian noise.
_PEAK_MARGIN, _RMS_MARGIN = 1.5, 6.0
_OUTLIER = 4.0  # times the peak of all the rest
_MOST_DISTURBANCES = 3  # on a joint; what happens more often is part of the motion
_DRIFT_BLOCKS = 16


@dataclass(frozen=True)
class FreeMotion:
    """What a log without contact shows of the model's errors and the noise."""

    name: str
    thresholds: Array  # infinite on a joint with no torque there
    error: Array  # RMS of the estimate
    force: Tally  # of the force that those errors amount to
    sample: Sample
    disturbances: tuple[Span, ...]  # left out of the thresholds
    channels: Channels


def thresholds_from(estimates: Tally, floor: float) -> Array:
    thresholds = np.maximum(np.maximum(_PEAK_MARGIN * estimates.peak, _RMS_MARGIN * estimates.rms), floor)
    return np.where(np.isnan(thresholds), np.inf, thresholds)


def disturbances(estimates: Outline, seconds: float, floor: float) -> tuple[Span, ...]:
    """The few brief peaks that stand far above all the rest. Each takes `seconds` on either side."""
    found: list[Span] = []
    for t, sizes in zip(estimates.x.T, np.nan_to_num(np.abs(estimates.y.T)), strict=True):
        peaks = []
        for _ in range(min(_MOST_DISTURBANCES, int(np.ptp(t) / (6 * seconds)))):
            peaks.append((t[sizes.argmax()], sizes.max()))
            sizes[np.abs(t - peaks[-1][0]) <= seconds] = 0.0
        least = _OUTLIER * max(sizes.max(), floor)
        found += [(time - seconds, time + seconds) for time, size in peaks if size > least]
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
