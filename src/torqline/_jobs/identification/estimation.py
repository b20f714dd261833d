"""Weighted least squares with a Gaussian prior about the nominal model. Cross-validation sets its width.

Only the fitted rows are used here: the folds are stretches of them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from torqline._base.numbers import Array
from torqline._jobs.identification.consistency import PhysicalBounds, nearest_consistent
from torqline._jobs.identification.dataset import Mask
from torqline._jobs.identification.drives import Shaft
from torqline._jobs.identification.equations import NormalEquations
from torqline._robot.robot import model_of

_WIDTHS = (10.0, 3.0, 1.0, 0.3, 0.1, 0.03)  # factors on the links' prior standard deviation, widest first
_MOST_INFORMATION = 1e11  # on one unknown; beyond it, rounding would swamp the prior
_COUPLING_GAIN = 0.7  # a shared motor must cut its joints' squared error to this share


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
    noise: Array  # covariance if the residual were white noise
    replicates: Array  # (folds, size), scaled so that their Gram matrix is the jackknife covariance
    weights: Array  # (nv,) of the joints' equations
    precision: Array  # (size,) of the prior, as it was used

    def uncertainty(self, rows: Array) -> Array:
        """The standard uncertainty of rows · z. The jackknife sees the model's own errors, which are not white."""
        scatter = np.maximum(_variance(rows, self.noise), np.sum((rows @ self.replicates.T) ** 2, axis=-1))
        return np.asarray(np.sqrt(_variance(rows, self.unexcited) + scatter))

    def prior_uncertainty(self, rows: Array) -> Array:
        """The standard uncertainty of rows · z before any data."""
        return np.asarray(np.sqrt(rows**2 @ self.prior))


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
    replicates = problem.left_out(free, width)
    replicates = (replicates - replicates.mean(axis=0)) * np.sqrt(1 - 1 / len(replicates))
    shafts = [shaft for shaft in unknowns.shafts if shaft not in absent]
    noise = covariance - unexcited
    weights = problem.weights
    return Solution(z, best, free, shafts, ruled_out, prior, unexcited, noise, replicates, weights, used)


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
