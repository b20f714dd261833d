"""The logs reduced to normal equations, whose size does not depend on the number of rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from torqline._base.numbers import Array
from torqline._jobs.identification.recordings import FOLDS, Mask, Recording, Survey
from torqline._jobs.identification.unknowns import Unknowns
from torqline._trajectory.filters import Signal, low_pass_stream
from torqline._trajectory.trajectory import Trajectory

_BLOCK_VALUES = 1_500_000  # of the regressor at a time
_BINS_PER_PERIOD = 8  # of the bandwidth


class Equations:
    """For each joint and fold, [A y]ᵀ [A y], where A z = y is the torque that the nominal model misses.

    Both sides pass through the same linear filters, so the equation still holds after them.

    Attributes:
        samples: (nv,) how many independent values the filtered torque holds.
        rows: (nv,) how many filtered rows were summed, each counted by how much of it was usable.
    """

    def __init__(self, unknowns: Unknowns, survey: Survey, stiction: Mask, bandwidth: float) -> None:
        """`stiction` marks the joints with Coulomb friction. Their torque at rest is not predictable."""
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
        per_bin = max(1, int(recording.log.rate / (_BINS_PER_PERIOD * self._bandwidth)))
        length = per_bin * (1 + _BLOCK_VALUES // (per_bin * nv * 10 * len(unknowns.robot.body_names)))
        for piece, follows in recording.pieces(recording.fitted):
            assert piece.tau is not None
            residual = piece.tau - unknowns.robot.inverse_dynamics(piece.q, piece.v, piece.a, friction=True)
            resting = self._survey.resting(unknowns.robot, piece) | ~self._survey.moves
            usable = ~np.isnan(residual) & ~(self._stiction & resting)
            residual[~usable] = 0.0
            self.samples += usable.sum(axis=0) * min(1.0, 2 * self._bandwidth / recording.log.rate)
            for start in range(0, len(piece), length):
                rows = slice(start, start + length)
                t, table = self._means(piece[rows], residual[rows], usable[rows], per_bin)
                yield t, table, () if follows or start else (0,)

    def _means(self, block: Trajectory, residual: Array, usable: Mask, per_bin: int) -> tuple[Array, Array]:
        unknowns, (count, nv) = self.unknowns, usable.shape
        bins = np.arange(count) // per_bin
        filled = np.bincount(bins)
        weights = (usable / filled[bins, None]).ravel()
        # Row (joint, bin) of `means` averages the rows (sample, joint) of that bin.
        targets = (np.arange(nv) * len(filled) + bins[:, None]).ravel()
        means = csr_array((weights, (targets, np.arange(count * nv))), shape=(nv * len(filled), count * nv))
        sources = np.arange(count).repeat(nv)
        by_sample = csr_array((weights, (targets, sources)), shape=(means.shape[0], count))
        rigid = unknowns.rigid_columns(block.q, block.v, block.a).reshape(count * nv, unknowns.inertial)
        shafts = (
            by_sample @ unknowns.shaft_columns(block.v, block.a) * unknowns.spread.repeat(len(filled), axis=0)
        )
        ends = means @ np.column_stack([residual.ravel(), np.ones(count * nv)])
        whole = np.hstack([np.asarray(x) for x in (means @ rigid, shafts, ends)]).reshape(nv, len(filled), -1)
        table = np.hstack(
            [whole[joint][:, [*support, -2, -1]] for joint, support in enumerate(unknowns.supports)]
        )
        return block.t[0] + np.bincount(bins, block.t - block.t[0]) / filled, table

    def normal(self, weights: Array) -> Array:
        """(folds, size + 1, size + 1): the weighted sum over the joints, with y last."""
        size = self.unknowns.size
        total = np.zeros((FOLDS, size + 1, size + 1))
        for weight, sums, support in zip(weights, self._sums, self.unknowns.supports, strict=True):
            places = np.append(support, size)
            total[:, places[:, None], places] += weight * sums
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
