"""The logs reduced to normal equations, whose size does not depend on the number of rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from torqline._base.numbers import Array
from torqline._jobs.identification.prediction import Prediction
from torqline._jobs.identification.recordings import FOLDS, Mask, Recording, Survey
from torqline._jobs.identification.unknowns import Unknowns
from torqline._log.filters import low_pass
from torqline._log.smoothing import MEMORY
from torqline._log.windows import walk, windows
from torqline._motion.trajectory import Trajectory

_CACHED_VALUES = 150_000  # of the regressor at a time, so that they stay in the cache
_WINDOW_VALUES, _FEWEST_BINS = 1_000_000, 512  # of the binned table at a time
_BINS_PER_PERIOD = 8  # of the bandwidth


def bin_means(values: Array, per_bin: int) -> Array:
    """The mean of each `per_bin` rows, and of those left at the end."""
    edges = np.append(np.arange(0, len(values), per_bin), len(values))
    filled = np.diff(edges)
    means = csr_array((1 / filled.repeat(filled), np.arange(len(values)), edges))
    return np.asarray(means @ values.reshape(len(values), -1)).reshape(len(filled), *values.shape[1:])


def _in_bins(values: NDArray[Any], per_bin: int) -> NDArray[Any]:
    """(bins, per_bin, ...). Zeros fill up the last bin."""
    if missing := -len(values) % per_bin:
        values = np.concatenate([values, np.zeros((missing, *values.shape[1:]), values.dtype)])
    return values.reshape(len(values) // per_bin, per_bin, *values.shape[1:])


class Equations:
    """For each joint and fold, [A y]ᵀ [A y], where A z = y is the torque that the nominal model misses.

    Both sides pass through the same linear filters, so the equation still holds after them.

    Attributes:
        samples: (nv,) how many independent values the filtered torque holds.
        rows: (nv,) how many filtered rows were summed, each counted by how much of it was usable.
    """

    def __init__(
        self, unknowns: Unknowns, survey: Survey, stiction: Mask, bandwidth: float, *, excerpt: bool = False
    ) -> None:
        """`stiction` marks the joints that are left out while they rest. With `excerpt`, only those rows count."""
        self._excerpt = excerpt
        self.unknowns = unknowns
        self.samples, self.rows = np.zeros(unknowns.robot.nv), np.zeros(unknowns.robot.nv)
        self._survey, self._stiction, self._bandwidth = survey, stiction, bandwidth
        self._sums = [np.zeros((FOLDS, len(support) + 1, len(support) + 1)) for support in unknowns.supports]
        for recording in survey.recordings:
            if recording.span is not None:
                self._add(recording)
        for sums, support in zip(self._sums, unknowns.supports, strict=True):
            basis = np.eye(len(support) + 1)
            basis[:-1, :-1] = unknowns.basis[np.ix_(support, support)]
            sums[:] = basis.T @ sums @ basis

    def _add(self, recording: Recording) -> None:
        rate = recording.excerpt_rate if self._excerpt else recording.log.rate
        per_bin = max(1, int(rate / (_BINS_PER_PERIOD * self._bandwidth)))
        prediction, supports = Prediction(self.unknowns, recording), self.unknowns.supports
        ends = list(accumulate((len(support) + 2 for support in supports), initial=0))
        size = min(max(_WINDOW_VALUES // ends[-1], _FEWEST_BINS), 1 + recording.log.chunk_rows // per_bin)

        def stretches() -> Iterator[tuple[Trajectory, list[Array], slice]]:
            for piece in recording.excerpt_pieces if self._excerpt else recording.pieces:
                states = prediction.states(piece)
                for window in windows(piece.t[::per_bin], size, seconds=MEMORY / self._bandwidth, rows=8):
                    rows = slice(window.rows.start * per_bin, window.rows.stop * per_bin)
                    yield piece[rows], [x[rows] for x in states], window.inner

        def filtered(stretch: tuple[Trajectory, list[Array], slice]) -> tuple[Array, Array, Array]:
            """The times and the table of the bins in the core, and how many usable rows those hold."""
            rows, states, core = stretch
            assert rows.tau is not None
            resting = self._survey.resting(self.unknowns.robot, rows) | ~self._survey.moves
            usable = ~np.isnan(rows.tau) & ~(self._stiction & resting)
            nominal, shafts = prediction.along(rows, states)
            t = rows.t[0] + bin_means(rows.t - rows.t[0], per_bin)
            table = self._means(rows, shafts, np.where(usable, rows.tau - nominal, 0.0), usable, per_bin)
            count = np.einsum("ij->j", usable[core.start * per_bin : core.stop * per_bin], dtype=float)
            return t[core], low_pass(t, table, self._bandwidth)[core], count

        for t, table, count in walk(filtered, stretches()):
            self.samples += count * min(1.0, 2 * self._bandwidth / rate)
            cuts = [0, *np.searchsorted(t, recording.fold_starts), len(t)]
            for joint, (first, last) in enumerate(pairwise(ends)):
                self.rows[joint] += np.sum(table[:, last - 1] ** 2)
                for fold in np.flatnonzero(np.diff(cuts)):
                    block = table[cuts[fold] : cuts[fold + 1], first : last - 1]
                    self._sums[joint][fold] += block.T @ block
            if not self._excerpt:
                recording.log.advance(int(np.searchsorted(recording.log.motion.t, t[-1])))

    def _means(self, rows: Trajectory, shafts: Array, residual: Array, usable: Mask, per_bin: int) -> Array:
        """Joint by joint, the means of [columns, y, 1] over short bins, with unusable rows taken as zero."""
        unknowns, (count, nv) = self.unknowns, usable.shape
        bins = -(-count // per_bin)
        weights = (
            _in_bins(usable, per_bin) / np.minimum(count - per_bin * np.arange(bins), per_bin)[:, None, None]
        )
        weights = np.ascontiguousarray(weights.swapaxes(1, 2))  # (bins, nv, per_bin)
        rigid = np.empty((bins, nv, 1, unknowns.inertial))
        step = 1 + _CACHED_VALUES // (per_bin * nv * 10 * len(unknowns.robot.body_names))
        for first in range(0, bins if unknowns.inertial else 0, step):
            some, part = slice(first, first + step), slice(first * per_bin, (first + step) * per_bin)
            columns = _in_bins(unknowns.rigid_columns(rows.q[part], rows.v[part], rows.a[part]), per_bin)
            np.matmul(weights[some, :, None], columns.swapaxes(1, 2), out=rigid[some])
        parts, residuals = [], np.einsum("bjr,brj->bj", weights, _in_bins(residual, per_bin))
        for joint, support in enumerate(unknowns.supports):
            own = support[support >= unknowns.inertial] - unknowns.inertial
            drives = np.einsum("br,brk->bk", weights[:, joint], _in_bins(shafts[:, own], per_bin))
            parts += [
                rigid[:, joint, 0].take(support[support < unknowns.inertial], axis=1),
                drives * unknowns.spread[joint, own],
                residuals[:, joint, None],
                weights[:, joint].sum(axis=1, keepdims=True),
            ]
        return np.hstack(parts)

    def normal(self, weights: Array, chosen: np.ndarray | None = None) -> Array:
        """(folds, n + 1, n + 1): the weighted sum over the joints, for all unknowns or the `chosen`. y is last."""
        size = self.unknowns.size
        order = np.append(np.arange(size) if chosen is None else chosen, size)
        place = np.full(size + 1, -1)
        place[order] = np.arange(len(order))
        total = np.zeros((FOLDS, len(order), len(order)))
        for weight, sums, support in zip(weights, self._sums, self.unknowns.supports, strict=True):
            if weight:
                places = place[np.append(support, size)]
                kept = np.flatnonzero(places >= 0)
                total[:, places[kept, None], places[kept]] += weight * sums[:, kept[:, None], kept]
        return total

    def squared_error(self, z: Array) -> Array:
        """(folds, nv): the residual sum of squares. `z` is one vector, or one for each fold."""
        each = np.broadcast_to(z, (FOLDS, self.unknowns.size))
        errors = []
        for sums, support in zip(self._sums, self.unknowns.supports, strict=True):
            vector = np.column_stack([each[:, support], -np.ones(FOLDS)])
            errors.append(np.einsum("fi,fij,fj->f", vector, sums, vector))
        return np.asarray(np.maximum(errors, 0.0).T)

    def leverage(self, covariance: Array) -> Array:
        """(nv,): tr(covariance · AᵀA). Times the joint's weight, the degrees of freedom that it uses."""
        pairs = zip(self._sums, self.unknowns.supports, strict=True)
        return np.array(
            [
                np.sum(covariance[np.ix_(support, support)] * sums.sum(axis=0)[:-1, :-1])
                for sums, support in pairs
            ]
        )
