"""Contacts: the stretches in which an estimate is over its threshold."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.sensing.estimates import Estimates
from torqline._jobs.sensing.touched import Instant, LinkFinder
from torqline._jobs.sensing.wrenches import force_size
from torqline._log.windows import windows
from torqline._motion.trajectory import Trajectory

RELEASE = 0.7  # of the threshold: a contact lasts until every joint is below this
_QUIET = 0.05  # s; a shorter pause does not end a contact


@dataclass(frozen=True)
class Contact:
    """One contact. Forces are NaN where the Jacobian cannot observe them."""

    start: float  # s, when it was detected
    end: float  # s
    joints: tuple[str, ...]  # those that passed their thresholds
    peak_level: float  # the largest estimate over its threshold
    peak_force: float  # N
    wrench: tuple[float, ...]  # (6,) N and N·m: the mean, weighted toward the contact's height
    link: str | None = None  # that was touched; None if the torques do not tell
    links: tuple[str, ...] = ()  # those that it can be on; empty if even that is unknown


def contact_rows(motion: Trajectory, level: Array) -> list[slice]:
    """Each contact starts where `level` (N,) reaches 1. A gap ends it, and so does a pause below RELEASE."""
    t = motion.t
    found: list[slice] = []
    last = -1  # the last row at RELEASE or above
    for segment in motion.segments:
        is_open = False  # whether that row is in a contact
        for _, core in windows(t, within=segment):
            active = core.start + np.flatnonzero(level[core] >= RELEASE)
            before = np.append(last, active[:-1])[: len(active)]
            pauses = np.flatnonzero((active - before > 1) & (t[active] - t[before] > _QUIET))
            for count, rows in enumerate(np.split(active, pauses)):
                is_open = is_open and not count
                if not is_open and len(over := rows[level[rows] >= 1]):
                    found.append(slice(over[0], None))
                    is_open = True
                if is_open and len(rows):
                    found[-1] = slice(found[-1].start, rows[-1] + 1)
            last = active[-1] if len(active) else last
    return found


def contact_in(
    rows: slice,
    estimates: Estimates,
    thresholds: Array,
    names: Sequence[str],
    finder: LinkFinder,
) -> Contact:
    """Rows below RELEASE do not count. The others count by their level squared, so that rise and decay weigh little."""
    t, top, force = estimates.motion.t, (0.0, 0), np.nan
    (peaks, mean_shares), (sums, observed), weight = np.zeros((2, len(names))), np.zeros((2, 6)), 0.0
    for _, core in windows(t, within=rows):
        shares = np.nan_to_num(estimates.excess(core) / thresholds)
        level = shares.max(axis=1)
        top = max(top, (level.max(), -core.start - int(level.argmax())))
        active = level >= RELEASE
        shares, weights, values = shares[active], level[active] ** 2, estimates.wrench[core][active]
        peaks = np.maximum(peaks, shares.max(axis=0, initial=0))
        force = np.fmax.reduce(force_size(values), initial=force)
        mean_shares += weights @ shares
        sums += weights @ np.nan_to_num(values)
        observed += weights @ ~np.isnan(values)
        weight += weights.sum()
    row = -top[1]
    lower, upper = estimates.lower[row], estimates.upper[row]
    torque, blind = estimates.observer[row] - (upper + lower) / 2, thresholds + (upper - lower) / 2
    links = finder.links(mean_shares / weight, Instant(estimates.motion.q[row], torque, blind))
    return Contact(
        float(t[rows.start]),
        float(t[rows.stop - 1]),
        tuple(name for name, peak in zip(names, peaks, strict=True) if peak >= 1),
        float(peaks.max()),
        float(force),
        tuple(np.divide(sums, observed, out=np.full(6, np.nan), where=observed > weight / 2).tolist()),
        links[0] if len(links) == 1 else None,
        links,
    )
