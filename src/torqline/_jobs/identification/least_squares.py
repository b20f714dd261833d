"""Weighted least squares with a Gaussian prior about the nominal model, whose width cross-validation sets.

The fitted rows are reduced to normal equations, whose size does not depend on their number. The folds are stretches
of those rows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, cho_factor, cho_solve
from scipy.sparse import csr_array

from torqline._base.console import progress
from torqline._base.numbers import Array
from torqline._jobs.identification.consistency import PhysicalBounds, nearest_consistent
from torqline._jobs.identification.dataset import FOLDS, Dataset, Mask, TrialLog
from torqline._jobs.identification.drives import Shaft
from torqline._jobs.identification.feet import Feet
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.measurements import dahl_states, without_drives
from torqline._log.smoothing import MEMORY, low_pass
from torqline._log.storage import stored
from torqline._log.windows import walk, windows
from torqline._motion.trajectory import Trajectory
from torqline._robot.along import FrictionAlong
from torqline._robot.dahl import DahlStates
from torqline._robot.robot import mechanism_of, model_of

_CACHED_VALUES = 150_000  # of the regressor at a time, so that they stay in the cache
_WINDOW_VALUES, _FEWEST_BINS = 1_000_000, 512  # of the binned table at a time
_BINS_PER_PERIOD = 8  # of the bandwidth

_WIDTHS = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)  # factors on the links' prior standard deviation, widest first
_MOST_INFORMATION = 1e11  # on one unknown; beyond it, rounding would swamp the prior
_COUPLING_GAIN = 0.7  # a shared motor must cut its joints' squared error to this share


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


class Prediction:
    """The nominal torque and the shafts' columns along one log. Dahl's states pass from each row to the next."""

    def __init__(self, unknowns: Unknowns, trial: TrialLog) -> None:
        self._unknowns, self._robot = unknowns, trial.carrying(unknowns.robot)
        self._bearing = trial.carrying(unknowns.bearing) if unknowns.feels_load else None
        self._rigid = self._bearing and without_drives(self._bearing)
        has_friction = model_of(unknowns.unfitted).has_friction
        self._unfitted = mechanism_of(unknowns.unfitted) if has_friction else None
        # Rotor inertia is in the robot's inverse dynamics already.
        stated = [x.nominal * (x.name != "rotor_inertia") for shaft in unknowns.shafts for x in shaft.terms]
        self._stated = (unknowns.spread * stated).T

    def states(self, piece: Trajectory) -> list[Array]:
        """Dahl's states along an unbroken run: of each shaft, and last of the friction that is not fitted."""

        def of(shaft: Shaft) -> Array:
            dahl, count = DahlStates(shaft.displacements), len(shaft.displacements)
            if not count:
                return np.empty((len(piece), 0))
            blocks = (piece[core] for _, core in windows(piece.t))
            speeds = ((x.t, np.repeat(x.v @ shaft.direction[:, None], count, axis=1)) for x in blocks)
            return stored([dahl.along(*x)] for x in speeds)[0]

        return [*map(of, self._unknowns.shafts), dahl_states(self._unknowns.unfitted, piece)]

    def along(self, rows: Trajectory, states: Sequence[Array]) -> tuple[Array, Array]:
        """The torque (N, nv) where z is zero, and the columns (N, shaft terms) for `Unknowns.spread`."""
        q, v, a = rows.q, rows.v, rows.a
        rigid = self._rigid.inverse_dynamics(q, v, a, friction=False) if self._rigid else None
        pairs = zip(self._unknowns.shafts, states, strict=False)
        columns = np.vstack([np.empty((0, len(q))), *(x.columns(v, a, rigid, z).T for x, z in pairs)]).T
        torque = self._robot.inverse_dynamics(q, v, a, friction=False)
        if self._unfitted:
            borne = self._bearing.inverse_dynamics(q, v, a, friction=False) if self._bearing else torque
            torque = torque + FrictionAlong(self._unfitted).at_states(v, a, borne, states[-1], q)
        return torque + columns @ self._stated if self._stated.any() else torque, columns


class NormalEquations:
    """For each joint and fold, [A y]ᵀ [A y], where A z = y is the torque that the nominal model misses.

    Both sides pass through the same linear filters, so the equation still holds after them.

    Attributes:
        samples: (nv,) how many independent values the filtered torque holds.
        rows: (nv,) how many filtered rows were summed, each counted by how much of it was usable.
    """

    def __init__(self, unknowns: Unknowns, data: Dataset, *, excerpt: bool = False) -> None:
        """With `excerpt`, only the rows of each log's excerpt count."""
        self.unknowns, self._data, self._excerpt = unknowns, data, excerpt
        self.samples, self.rows = np.zeros((2, unknowns.robot.nv))
        nv, self._supports = unknowns.robot.nv, unknowns.supports
        if data.on_feet:  # the projection mixes all the joints' equations
            self._supports, self._drives = (
                [np.arange(unknowns.size)] * nv,
                [np.arange(unknowns.spread.shape[1])] * nv,
            )
            bases = [(np.arange(unknowns.inertial), np.eye(unknowns.inertial))] * nv
        else:
            bases = [unknowns.rigid_basis(joint) for joint in range(nv)]
            self._drives = [np.flatnonzero(row) for row in unknowns.spread]
        self._rigid, groupings = zip(*bases, strict=True)
        widths = [len(x) + len(y) + 1 for x, y in zip(self._rigid, self._drives, strict=True)]
        self._sums = [np.zeros((FOLDS, width, width)) for width in widths]
        for trial in data.fitted:
            self._add(trial)
        # From the columns that were summed to those of z.
        for joint, (grouping, support) in enumerate(zip(groupings, self._supports, strict=True)):
            lift = block_diag(grouping, np.eye(len(self._drives[joint]) + 1))
            lift[:, :-1] = lift[:, :-1] @ unknowns.basis[np.ix_(support, support)]
            self._sums[joint] = lift.T @ self._sums[joint] @ lift

    def _add(self, trial: TrialLog) -> None:
        rate = trial.excerpt_rate if self._excerpt else trial.log.rate
        bandwidth, prediction = self._data.bandwidth, Prediction(self.unknowns, trial)
        per_bin = max(1, int(rate / (_BINS_PER_PERIOD * bandwidth)))
        ends = list(accumulate((sums.shape[1] + 1 for sums in self._sums), initial=0))
        size = min(max(_WINDOW_VALUES // ends[-1], _FEWEST_BINS), 1 + trial.log.chunk_rows // per_bin)

        def stretches() -> Iterator[tuple[Trajectory, list[Array], slice]]:
            for piece in trial.excerpt_pieces if self._excerpt else trial.pieces:
                states = prediction.states(piece)
                for window in windows(piece.t[::per_bin], size, seconds=MEMORY / bandwidth, rows=8):
                    rows = slice(window.rows.start * per_bin, window.rows.stop * per_bin)
                    yield piece[rows], [x[rows] for x in states], window.inner

        def filtered(stretch: tuple[Trajectory, list[Array], slice]) -> tuple[Array, Array, Array]:
            """The times and the table of the bins in the core, and how many usable rows those hold."""
            rows, states, core = stretch
            assert rows.tau is not None
            tau = trial.feet.measured(rows.tau) if trial.feet else rows.tau
            usable = ~np.isnan(tau) & ~self._data.sticking(rows)
            nominal, shafts = prediction.along(rows, states)
            t = rows.t[0] + bin_means(rows.t - rows.t[0], per_bin)
            residual = np.where(usable, tau - nominal, 0.0)
            if trial.feet:
                table, shares = self._projected_means(trial.feet, rows, shafts, residual, usable, per_bin)
            else:
                table, shares = self._means(rows, shafts, residual, usable, per_bin), usable.astype(float)
            count = np.einsum("ij->j", shares[core.start * per_bin : core.stop * per_bin])
            return t[core], low_pass(t, table, bandwidth)[core], count

        times = trial.log.motion.t
        with progress(f"Fitting {trial.log.name}", times[-1] - times[0]) as advance:
            for t, table, count in walk(filtered, stretches()):
                self.samples += count * min(1.0, 2 * bandwidth / rate)
                cuts = [0, *np.searchsorted(t, trial.fold_starts), len(t)]
                for joint, (first, last) in enumerate(pairwise(ends)):
                    self.rows[joint] += np.sum(table[:, last - 1] ** 2)
                    for fold in np.flatnonzero(np.diff(cuts)):
                        block = table[cuts[fold] : cuts[fold + 1], first : last - 1]
                        self._sums[joint][fold] += block.T @ block
                advance(t[-1] - times[0])

    def _means(self, rows: Trajectory, shafts: Array, residual: Array, usable: Mask, per_bin: int) -> Array:
        """Joint by joint, the means of [columns, y, 1] over short bins, with unusable rows taken as zero."""
        unknowns, (count, nv) = self.unknowns, usable.shape
        bins = -(-count // per_bin)
        filled = np.minimum(count - per_bin * np.arange(bins), per_bin)[:, None, None]
        # (bins, nv, per_bin)
        weights = np.ascontiguousarray((_in_bins(usable, per_bin) / filled).swapaxes(1, 2))
        rigid = np.empty((bins, nv, 1, unknowns.inertial))
        step = 1 + _CACHED_VALUES // (per_bin * nv * 10 * len(unknowns.robot.body_names))
        for first in range(0, bins if unknowns.inertial else 0, step):
            some, part = slice(first, first + step), slice(first * per_bin, (first + step) * per_bin)
            columns = _in_bins(unknowns.rigid_columns(rows.q[part], rows.v[part], rows.a[part]), per_bin)
            np.matmul(weights[some, :, None], columns.swapaxes(1, 2), out=rigid[some])
        parts = []
        for joint, own in enumerate(self._drives):
            series, used = np.zeros((len(own) + 2, bins * per_bin)), usable[:, joint].astype(float)
            for k, column in enumerate([*shafts.T[own], residual[:, joint], used]):
                np.multiply(column, used, out=series[k, :count])
            means = (series.reshape(-1, per_bin) @ np.ones(per_bin)).reshape(-1, bins).T / filled[:, 0]
            means[:, :-2] *= unknowns.spread[joint, own]
            parts += [rigid[:, joint, 0].take(self._rigid[joint], axis=1), means]
        return np.hstack(parts)

    def _projected_means(
        self, feet: Feet, rows: Trajectory, shafts: Array, residual: Array, usable: Mask, per_bin: int
    ) -> tuple[Array, Array]:
        """As `_means`, of what the contact forces cannot explain. Also the share of each equation that is left."""
        unknowns, tables, shares = self.unknowns, [], []
        step = per_bin * (1 + _WINDOW_VALUES // (per_bin * usable.shape[1] * unknowns.size))
        for part in (slice(first, first + step) for first in range(0, len(rows), step)):
            x = rows[part]
            projection = feet.projection(x.t, x.q, ~usable[part])
            shares.append(np.einsum("njj->nj", projection))
            columns = unknowns.rigid_columns(x.q, x.v, x.a), shafts[part, None] * unknowns.spread
            table = projection @ np.concatenate([*columns, residual[part, :, None]], axis=2)
            tables.append(bin_means(np.concatenate([table, shares[-1][..., None]], axis=2), per_bin))
        return np.vstack(tables).reshape(-1, usable.shape[1] * (unknowns.size + 2)), np.vstack(shares)

    def normal(self, weights: Array, chosen: np.ndarray | None = None) -> Array:
        """(folds, n + 1, n + 1): the weighted sum over the joints, for all unknowns or the `chosen`. y is last."""
        size = self.unknowns.size
        order = np.append(np.arange(size) if chosen is None else chosen, size)
        place = np.full(size + 1, -1)
        place[order] = np.arange(len(order))
        total = np.zeros((FOLDS, len(order), len(order)))
        for weight, sums, support in zip(weights, self._sums, self._supports, strict=True):
            if weight:
                places = place[np.append(support, size)]
                kept = np.flatnonzero(places >= 0)
                total[:, places[kept, None], places[kept]] += weight * sums[:, kept[:, None], kept]
        return total

    def squared_error(self, z: Array) -> Array:
        """(folds, nv): the residual sum of squares. `z` is one vector, or one for each fold."""
        each = np.broadcast_to(z, (FOLDS, self.unknowns.size))
        errors = []
        for sums, support in zip(self._sums, self._supports, strict=True):
            vector = np.column_stack([each[:, support], -np.ones(FOLDS)])
            errors.append(np.einsum("fi,fij,fj->f", vector, sums, vector))
        return np.asarray(np.maximum(errors, 0.0).T)

    def correlation(self, z: Array, left_out: Array, covariance: Array, weights: Array) -> Array:
        """(nv,): by how many times each joint's errors scatter the fit more than white noise would; at least 1.

        The fold k pulls on the fit by Aₖᵀ rₖ. With the residual r of `z` that is too small, and with that of the fit
        that `left_out` the fold too large, so their product is taken.
        """
        pulls = []
        for sums, support in zip(self._sums, self._supports, strict=True):
            inner, outer = (
                np.einsum("fij,fj->fi", sums[:, :-1, :-1], x[:, support]) - sums[:, :-1, -1]
                for x in np.broadcast_arrays(z, left_out)
            )
            pulls.append(np.sum(inner @ covariance[np.ix_(support, support)] * outer))
        return np.asarray(np.maximum(weights * pulls / np.maximum(self.leverage(covariance), 1e-300), 1.0))

    def leverage(self, covariance: Array) -> Array:
        """(nv,): tr(covariance · AᵀA). Times the joint's weight, the degrees of freedom that it uses."""
        pairs = zip(self._sums, self._supports, strict=True)
        return np.array([np.sum(covariance[np.ix_(k, k)] * sums.sum(axis=0)[:-1, :-1]) for sums, k in pairs])


@dataclass(frozen=True, eq=False)
class Solution:
    """z and its covariances, over all unknowns. Those that were not free are zero."""

    z: Array
    unconstrained: Array
    free: Mask
    shafts: list[Shaft]  # those that are part of the model
    ruled_out: list[Shaft]  # candidates that the data asks for, but that stated drives rule out
    prior: Array  # (size,) variances
    unexcited: Array  # covariance from what the motion left unexcited
    noise: Array  # covariance from the residual, with each joint's correlation in time
    replicates: Array  # (folds, size), scaled so that their Gram matrix is the jackknife covariance
    weights: Array  # (nv,) of the joints' equations
    precision: Array  # (size,) of the prior, as it was used

    def uncertainty(self, rows: Array) -> Array:
        """The standard uncertainty of rows · z. The jackknife sees errors that bear on these rows alone."""
        scatter = np.maximum(_variance(rows, self.noise), np.sum((rows @ self.replicates.T) ** 2, axis=-1))
        return np.asarray(np.sqrt(_variance(rows, self.unexcited) + scatter))


def _variance(rows: Array, covariance: Array) -> Array:
    return np.asarray(np.maximum(np.sum(rows @ covariance * rows, axis=-1), 0.0))


class _Problem:
    """The equations at one set of joint weights."""

    def __init__(self, equations: NormalEquations, torque: Array) -> None:
        self.equations, self.unknowns = equations, equations.unknowns
        self._least_error = equations.rows * (1e-4 * torque + 1e-5 * torque.max()) ** 2
        self.weigh(np.zeros(self.unknowns.size))

    def weigh(self, z: Array, used: Array | float = 0.0) -> None:
        """A joint's weight is 1 / variance = (independent samples − degrees of freedom) / squared error."""
        samples = self.equations.samples
        squared_error = np.maximum(self.equations.squared_error(z).sum(axis=0), self._least_error)
        self.weights = np.maximum(samples - used, 0.1 * samples) / np.maximum(squared_error, 1e-300)
        self.folds = self.equations.normal(self.weights)
        excess = max(1.0, np.diagonal(self.folds.sum(axis=0))[:-1].max() / _MOST_INFORMATION)
        self.weights, self.folds = self.weights / excess, self.folds / excess
        self.total = self.folds.sum(axis=0)

    def reweight(self, free: Mask, width: float) -> None:
        for _ in range(4):
            used = self.weights * self.equations.leverage(self.covariance(free, width))
            self.weigh(self.solve(self.total, free, width), used)

    def prior(self, width: float) -> Array:
        return np.where(np.arange(self.unknowns.size) < self.unknowns.inertial, width**2, 1.0)

    def precision(self, normal: Array, free: Mask, width: float) -> Array:
        return np.asarray((normal[:-1, :-1] + np.diag(1 / self.prior(width)))[np.ix_(free, free)])

    def solve(self, normal: Array, free: Mask, width: float) -> Array:
        z = np.zeros(len(free))
        z[free] = cho_solve(cho_factor(self.precision(normal, free, width)), normal[:-1, -1][free])
        return z

    def covariance(self, free: Mask, width: float) -> Array:
        covariance = np.zeros((len(free), len(free)))
        factor = cho_factor(self.precision(self.total, free, width))
        covariance[np.ix_(free, free)] = cho_solve(factor, np.eye(free.sum()))
        return covariance

    def left_out(self, free: Mask, width: float) -> Array:
        """(folds, size): the fit without each fold."""
        return np.array([self.solve(self.total - fold, free, width) for fold in self.folds])

    def test_error(self, free: Mask, width: float) -> Array:
        """(folds, nv): each fold, as the others predict it."""
        return self.equations.squared_error(self.left_out(free, width))


def estimate(equations: NormalEquations, torque: Array) -> Solution:
    """`torque` (nv,) is the RMS of what was measured."""
    unknowns, problem = equations.unknowns, _Problem(equations, torque)
    links = bool(unknowns.bodies) and not unknowns.payload
    width = _WIDTHS[0] if links else 1.0
    absent = [shaft for shaft in unknowns.shafts if shaft.owner == "candidate" and not shaft.gains]
    problem.reweight(unknowns.without(absent), width)
    ruled_out = _reveal_couplings(problem, absent, width)
    free = unknowns.without(absent)
    if links:
        width = _narrowest_width(problem, free)
        problem.reweight(free, width)

    bounds, z = PhysicalBounds(unknowns, free), np.zeros(unknowns.size)
    for _ in range(2):  # the bounds can raise a joint's error, and so lower its weight
        best = problem.solve(problem.total, free, width)
        z[free] = nearest_consistent(problem.precision(problem.total, free, width), best[free], bounds)
        before = problem.weights
        problem.weigh(z, before * equations.leverage(problem.covariance(free, width)))
        if (problem.weights >= 0.8 * before).all():
            break

    # A narrow prior may predict well, but it must not shrink the reported uncertainty.
    used, width = 1 / problem.prior(width), max(width, 1.0)
    prior, covariance = problem.prior(width), problem.covariance(free, width)
    unexcited = covariance / prior @ covariance
    replicates, weights = problem.left_out(free, width), problem.weights
    correlation = equations.correlation(
        problem.solve(problem.total, free, width), replicates, covariance, weights
    )
    noise = covariance @ equations.normal(weights * correlation).sum(axis=0)[:-1, :-1] @ covariance
    replicates = (replicates - replicates.mean(axis=0)) * np.sqrt(1 - 1 / len(replicates))
    shafts = [shaft for shaft in unknowns.shafts if shaft not in absent]
    return Solution(z, best, free, shafts, ruled_out, prior, unexcited, noise, replicates, weights, used)


def held_out_errors(fitted: NormalEquations, judged: NormalEquations, torque: Array) -> Array:
    """(nv,): the mean squared error on the folds of `judged`, each predicted from the other folds of `fitted`."""
    problem, free = _Problem(fitted, torque), np.ones(fitted.unknowns.size, bool)
    for _ in range(2):
        problem.weigh(problem.solve(problem.total, free, _WIDTHS[1]))
    errors = judged.squared_error(problem.left_out(free, _WIDTHS[1])).sum(axis=0)
    return np.asarray(errors / np.maximum(judged.rows, 1) + (1e-4 * torque) ** 2)


def _narrowest_width(problem: _Problem, free: Mask) -> float:
    """The narrowest prior that predicts left-out folds within one standard error of the best."""
    losses = np.array([problem.test_error(free, width) @ problem.weights for width in _WIDTHS])
    excess = losses - losses[losses.sum(axis=1).argmin()]
    as_good = excess.mean(axis=1) <= excess.std(axis=1, ddof=1) / np.sqrt(excess.shape[1])
    return _WIDTHS[np.flatnonzero(as_good)[-1]]


def _reveal_couplings(problem: _Problem, absent: list[Shaft], width: float) -> list[Shaft]:
    """Takes out of `absent` the shared motors that the data shows. Returns those that stated drives rule out."""
    unknowns, model = problem.unknowns, model_of(problem.unknowns.robot)
    driven = np.isin(model.velocity_names, [name for drive in model.drives for name, _ in drive.ratios])
    ruled_out: list[Shaft] = []
    while untried := [shaft for shaft in absent if shaft not in ruled_out]:
        baseline = problem.test_error(unknowns.without(absent), width)
        shares = {}
        for shaft in untried:
            free, joints = unknowns.without([x for x in absent if x is not shaft]), shaft.direction != 0
            weights = problem.weights * joints
            tested, before = problem.test_error(free, width) @ weights, baseline @ weights
            terms = problem.solve(problem.total, free, width)[unknowns.place[shaft]]
            # It must help in most folds, and its friction or inertia must be positive.
            if np.mean(tested < before) > 0.7 and terms.max() > max(0.02, -2 * terms.min()):
                shares[shaft] = tested.sum() / before.sum()
        found = min(shares, key=shares.__getitem__, default=None)
        if found is None or shares[found] > _COUPLING_GAIN:
            break
        if found.direction[driven].any():
            ruled_out.append(found)
        else:
            absent.remove(found)
            problem.reweight(unknowns.without(absent), width)
    return ruled_out
