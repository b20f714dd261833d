"""The logs reduced to normal equations, whose size does not depend on the number of rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from torqline._base.numbers import Array
from torqline._jobs.identification.prediction import Prediction
from torqline._jobs.identification.recordings import FOLDS, Mask, Recording, Survey
from torqline._jobs.identification.unknowns import Unknowns
from torqline._log.filters import Signal, low_pass_stream

_BLOCK_VALUES = 1_500_000  # of the regressor at a time
_BINS_PER_PERIOD = 8  # of the bandwidth


def _averaging(count: int, per_bin: int, usable: Mask | bool = True) -> csr_array:
    """(bins, count): it takes the mean of each bin of rows."""
    edges = np.append(np.arange(0, count, per_bin), count)
    filled = np.diff(edges)
    return csr_array((usable / filled.repeat(filled), np.arange(count), edges))


def bin_means(values: Array, per_bin: int) -> Array:
    """The mean of each `per_bin` rows, and of those left at the end."""
    means = _averaging(len(values), per_bin) @ values.reshape(len(values), -1)
    return np.asarray(means).reshape(len(means), *values.shape[1:])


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
        """`stiction` marks the joints that are left out while they rest. With `excerpt`, no log is read."""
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
        starts = np.cumsum([0, *(len(support) + 2 for support in self.unknowns.supports)]).tolist()
        for t, table, _ in low_pass_stream(self._binned(recording), self._bandwidth):
            cuts = [0, *np.searchsorted(t, recording.fold_starts), len(t)]
            for joint, (first, last) in enumerate(pairwise(starts)):
                self.rows[joint] += np.sum(table[:, last - 1] ** 2)
                for fold, (start, stop) in enumerate(pairwise(cuts)):
                    block = np.ascontiguousarray(table[start:stop, first : last - 1])
                    self._sums[joint][fold] += block.T @ block

    def _binned(self, recording: Recording) -> Iterator[Signal]:
        """Joint by joint, the means of [columns, y, 1] over short bins, with unusable rows taken as zero."""
        unknowns, nv = self.unknowns, self.unknowns.robot.nv
        rate = recording.excerpt_rate if self._excerpt else recording.log.rate
        per_bin = max(1, int(rate / (_BINS_PER_PERIOD * self._bandwidth)))
        width = nv * 10 * len(unknowns.robot.body_names) + unknowns.spread.shape[1]
        length = per_bin * (1 + _BLOCK_VALUES // (per_bin * width))
        prediction = Prediction(unknowns, recording)
        for piece, follows in (recording.excerpt_pieces if self._excerpt else recording.pieces)(
            recording.fitted
        ):
            assert piece.tau is not None
            resting = self._survey.resting(unknowns.robot, piece) | ~self._survey.moves
            usable = ~np.isnan(piece.tau) & ~(self._stiction & resting)
            self.samples += usable.sum(axis=0) * min(1.0, 2 * self._bandwidth / rate)
            for start in range(0, len(piece), length):
                rows, gaps = slice(start, start + length), () if follows or start else (0,)
                block = piece[rows]
                nominal, shafts = prediction.along(block, gaps)
                residual = np.where(usable[rows], piece.tau[rows] - nominal, 0.0)
                rigid = unknowns.rigid_columns(block.q, block.v, block.a)
                t = block.t[0] + bin_means(block.t - block.t[0], per_bin)
                yield t, self._means(rigid, shafts, residual, usable[rows], per_bin), gaps

    def _means(self, rigid: Array, shafts: Array, residual: Array, usable: Mask, per_bin: int) -> Array:
        unknowns, parts = self.unknowns, []
        for joint, support in enumerate(unknowns.supports):
            means = _averaging(len(usable), per_bin, usable[:, joint])
            own = support[support >= unknowns.inertial] - unknowns.inertial
            parts += [
                (means @ rigid[:, joint])[:, support[support < unknowns.inertial]],
                means @ shafts[:, own] * unknowns.spread[joint, own],
                means @ np.column_stack([residual[:, joint], np.ones(len(usable))]),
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
