"""Filling in what a log lacks: empty cells, velocities and accelerations."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._log.cutoff import FEWEST_SAMPLES, Spectrum, spectrum_of
from torqline._log.differences import interpolate
from torqline._log.events import Events
from torqline._log.runs import runs
from torqline._log.smoothing import smooth
from torqline._log.windows import is_blank, largest
from torqline._model.model import Joint
from torqline._motion.rates import single_axes, spans, velocities


def complete(
    joints: Sequence[Joint], t: Array, q: Array, v: Array, a: Array, cutoff: float | None, events: Events
) -> tuple[Array, Array, Array]:
    """Replaces NaN. Each column is worked on at its own times, and never across one of its gaps.

    Given values stay as they are. A missing acceleration comes from the velocity if there is one.
    NaN stays where a joint has too few samples. Brief events are kept, and listed in `events`.
    """
    full_q, full_v, full_a = (filled(t, x) for x in (q, v, a))
    lacking, columns = _has_holes(full_a), np.arange(v.shape[1])
    axes, (_, of_q, of_v) = np.full(q.shape[1], -1), single_axes(joints)
    axes[of_q] = columns[of_v]
    if not is_blank(v) and (lacking & ~np.isnan(largest(v))).any():
        full_a = _either(full_a, *_derivatives(t, v, lacking, [1], cutoff, events, columns))
        for k in np.flatnonzero((axes >= 0) & lacking[axes]).tolist():
            state = np.array([q[:, k], full_v[:, axes[k]], full_a[:, axes[k]]])
            for rows, _ in runs(t, state.sum(axis=0)[:, None]):
                if len(rows) >= FEWEST_SAMPLES:
                    events.compare(int(axes[k]), t[rows], *state[:, rows])
    lacking = _has_holes(full_v) | _has_holes(full_a)
    if lacking.any():
        rates = _derivatives(t, q, _position_columns(joints, lacking), [1, 2], cutoff, events, axes)
        from_q = velocities(joints, full_q, *rates)
        full_v, full_a = _either(full_v, from_q[0]), _either(full_a, from_q[1])
    return full_q, full_v, full_a


def derived_again(
    joints: Sequence[Joint], t: Array, q: Array, v: Array, a: Array, derived: Sequence[str], cutoff: float
) -> tuple[Array, Array]:
    """v and a, with those named in `derived` at another cutoff. Runs that are too short keep what they had."""
    blank = np.full(v.shape, np.nan)
    _, new_v, new_a = complete(joints, t, q, blank if "v" in derived else v, blank, cutoff, Events("ignore"))
    return _either(new_v, v), _either(new_a, a)


def spectra(
    joints: Sequence[Joint], t: Array, q: Array, v: Array, a: Array
) -> Iterator[tuple[object, Spectrum]]:
    """Of each run that `complete` will differentiate, with a key for its columns."""
    no_v, no_a = (np.isnan(largest(x)) for x in (v, a))
    for y, wanted, order in ((q, _position_columns(joints, no_v), 2), (v, no_a & ~no_v, 1)):
        chosen = np.flatnonzero(wanted)
        for rows, columns in runs(t, y if wanted.all() else y[:, chosen]) if len(chosen) else ():
            if len(rows) >= FEWEST_SAMPLES:
                yield (order, *chosen[columns]), spectrum_of(t[rows], _cells(y, rows, chosen[columns]), order)


def filled(t: Array, y: Array, *, straight: bool = False) -> Array:
    """y with its empty cells interpolated, except in gaps and beyond the ends. `straight` suits rough signals."""
    if is_blank(y) or not (empty := np.isnan(y)).any():
        return y
    result = y.copy()
    for rows, columns in runs(t, y):
        holes = rows[0] + np.flatnonzero(empty[rows[0] : rows[-1], columns[0]])
        if len(holes):
            known = y[np.ix_(rows, columns)]
            result[np.ix_(holes, columns)] = (
                np.transpose([np.interp(t[holes], t[rows], column) for column in known.T])
                if straight
                else interpolate(t[rows], known, t[holes], [0])[0]
            )
    return result


def _has_holes(y: Array) -> NDArray[np.bool_]:
    return np.full(y.shape[1], True) if is_blank(y) else np.asarray(np.isnan(np.einsum("ij->j", y)))


def _derivatives(
    t: Array,
    y: Array,
    wanted: NDArray[np.bool_],
    orders: Sequence[int],
    cutoff: float | None,
    events: Events,
    axes: NDArray[np.intp],
) -> list[Array]:
    """Of the wanted columns, wherever a run is long enough; NaN elsewhere. `axes` are their columns of v, or −1."""
    results: list[Array] = []
    chosen = np.flatnonzero(wanted)
    for rows, group in runs(t, y if wanted.all() else y[:, chosen]):
        if len(rows) <= max(orders):
            continue
        columns, covered = chosen[group], slice(rows[0], rows[-1] + 1)
        times, known = t[rows], _cells(y, rows, columns)
        at = times if len(rows) == covered.stop - covered.start else t[covered]
        # A column sampled too slowly to hold anything above the cutoff needs no filter.
        local = cutoff if cutoff and 2 * cutoff * (times[-1] - times[0]) < len(rows) else None
        fit = (
            smooth(times, known, at, [0, *orders], local)
            if local
            else interpolate(times, known, at, [0, *orders])
        )
        for k in range(len(columns) if len(rows) >= FEWEST_SAMPLES else 0):
            own = [x[slice(None) if at is times else rows - rows[0], k] for x in fit]
            before = [] if at is times else [x.copy() for x in own]
            events.add(int(axes[columns[k]]), times, np.ascontiguousarray(known[:, k]), own, local)
            for whole, new, old in zip(fit, own, before, strict=False):  # and at the empty cells
                whole[:, k] += np.interp(at, times, new - old)
        found = fit[1:]
        if found[0].shape == y.shape:
            return found
        results = results or [np.full(y.shape, np.nan) for _ in orders]
        for result, values in zip(results, found, strict=True):
            result[covered, columns] = values
    return results or [np.full(y.shape, np.nan) for _ in orders]


def _cells(y: Array, rows: NDArray[np.intp], columns: NDArray[np.intp]) -> Array:
    if len(rows) * len(columns) == y.size:
        return y
    unbroken = rows[-1] - rows[0] + 1 == len(rows)
    return y[rows[0] : rows[-1] + 1, columns] if unbroken else y[np.ix_(rows, columns)]


def _either(given: Array, fallback: Array) -> Array:
    return fallback if is_blank(given) else np.where(np.isnan(given), fallback, given)


def _position_columns(joints: Sequence[Joint], of_v: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The columns of q that belong to the joints with any of these columns of v."""
    return np.concatenate([np.full(q.stop - q.start, of_v[v].any()) for _, q, v in spans(joints)])
