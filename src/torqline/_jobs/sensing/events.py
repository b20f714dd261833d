"""Contacts: the stretches in which an estimate is over its threshold, found chunk by chunk."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.sensing.touched import Instant, LinkFinder
from torqline._jobs.sensing.wrenches import force_size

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


class _Open:
    """A contact that may go on."""

    def __init__(self, start: float, joints: int) -> None:
        self.start = self.end = start
        self.peaks, self.peak_force = np.zeros(joints), np.nan
        self.sums, self.observed, self.weight = np.zeros(6), np.zeros(6), 0.0
        self.shares = np.zeros(joints)  # their weighted sum
        self.highest: Instant | None = None

    def add(self, t: Array, shares: Array, wrench: Array, rows: Instant) -> None:
        weights = shares.max(axis=1) ** 2  # so that the observer's rise and decay count for little
        self.end = float(t[-1])
        if shares.max() > self.peaks.max():
            self.highest = rows.rows(weights.argmax())
        self.shares += weights @ shares
        self.peaks = np.maximum(self.peaks, shares.max(axis=0))
        self.peak_force = np.fmax.reduce(force_size(wrench), initial=self.peak_force)
        self.sums += weights @ np.nan_to_num(wrench)
        self.observed += weights @ ~np.isnan(wrench)
        self.weight += weights.sum()

    def closed(self, names: Sequence[str], finder: LinkFinder) -> Contact:
        mostly_observed = self.observed > self.weight / 2
        mean = np.divide(self.sums, self.observed, out=np.full(6, np.nan), where=mostly_observed)
        joints = tuple(name for name, peak in zip(names, self.peaks, strict=True) if peak >= 1)
        peaks = float(self.peaks.max()), float(self.peak_force)
        links = finder.links(self.shares / self.weight, self.highest) if self.highest else ()
        link = links[0] if len(links) == 1 else None
        return Contact(self.start, self.end, joints, *peaks, tuple(mean.tolist()), link, links)


class ContactFinder:
    def __init__(self, names: Sequence[str], links: LinkFinder) -> None:
        self._names, self._links = names, links
        self._closed: list[Contact] = []
        self._open: _Open | None = None
        self._ended_active = False

    def add(self, t: Array, shares: Array, wrench: Array, instants: Instant, follows: bool) -> None:
        """One unbroken run: each estimate's size over its threshold (N, nv), and the wrench (N, 6)."""
        level = shares.max(axis=1)
        active = np.flatnonzero(level >= RELEASE)
        if self._open and not (follows and self._goes_on(t, active)):
            self._close()
        pauses = np.flatnonzero((np.diff(active) > 1) & (np.diff(t[active]) > _QUIET)) + 1
        for count, rows in enumerate(np.split(active, pauses)):
            if count:
                self._close()
            if not self._open:
                rows = rows[np.maximum.accumulate(level[rows] >= 1)]
            if len(rows):
                self._open = self._open or _Open(float(t[rows[0]]), len(self._names))
                self._open.add(t[rows], shares[rows], wrench[rows], instants.rows(rows))
        self._ended_active = bool(level[-1] >= RELEASE)

    def _goes_on(self, t: Array, active: np.ndarray) -> bool:
        assert self._open
        return (
            not len(active)
            or (self._ended_active and active[0] == 0)
            or t[active[0]] - self._open.end <= _QUIET
        )

    def _close(self) -> None:
        if self._open:
            self._closed.append(self._open.closed(self._names, self._links))
        self._open = None

    def finish(self) -> tuple[Contact, ...]:
        self._close()
        return tuple(self._closed)
