"""Least squares over the models that could exist, by a barrier method (Boyd and Vandenberghe, chapter 11).

Each body's pseudo-inertia must be positive definite, and rotor inertia and friction must not be negative.
Bounds alone would let a link be pressed into a needle for any small gain. So a link's pseudo-inertia P also costs
its entropic divergence from the nominal P₀: Σ k (λ − 1 − ln λ), over the eigenvalues λ of P₀⁻¹ P.
The problem is convex, so the answer does not depend on where the search starts.
"""

from __future__ import annotations

import numpy as np
from scipy.linalg import block_diag, cholesky, qr_multiply, solve_triangular

from torqline._base.numbers import Array
from torqline._jobs.identification.bodies import SIZE, UNIT_PSEUDO_INERTIAS, pseudo_inertia
from torqline._jobs.identification.dataset import Mask
from torqline._jobs.identification.drives import MOST_LOAD_COEFFICIENT
from torqline._jobs.identification.unknowns import Unknowns

_MARGIN = 1e-7  # keeps a body possible after its numbers are rounded
_FINAL_BARRIER = 1e-8  # in units of χ², so far below anything that the data could tell
_SHRINK = 0.05
_GROWTH = 0.1  # k where λ > 1, against 1 below. It is small, since a tool may be missing from the model
_THINNEST = 0.01  # the least eigenvalue of P₀ in units of z, for a rod, a point or an impossible body
_NEWTON_STEPS = 50


class PhysicalBounds:
    """The constraints on the free entries of z. Bodies are always free, and come first."""

    def __init__(self, unknowns: Unknowns, free: Mask) -> None:
        bodies = unknowns.bodies
        self._inertial = unknowns.inertial
        origins = np.reshape([pseudo_inertia(x.origin) for x in bodies], (-1, 4, 4))
        values, vectors = np.linalg.eigh(origins)
        whiten = (
            vectors / np.sqrt(np.maximum(values, _THINNEST))[:, None]
        )  # in these axes, P₀ is the identity
        self._origins = whiten.swapaxes(1, 2) @ (origins - _MARGIN * np.eye(4)) @ whiten
        self._units = whiten.swapaxes(1, 2)[:, None] @ UNIT_PSEUDO_INERTIAS @ whiten[:, None]
        self._costs = np.array([1.0, _GROWTH]) * (not unknowns.payload)  # a payload has no nominal shape
        blocks = [body.bounds() for body in bodies]
        inside = [body.interior() for body in bodies]
        for shaft in (x for x in unknowns.shafts if free[unknowns.place[x]].all()):
            # Rows for term ≥ 0, and for a load coefficient below its most.
            units, scales = np.eye(len(shaft.terms)), unknowns.scales[shaft]
            signs, loads = units[~shaft.signed], units[[x.name == "load_coefficient" for x in shaft.terms]]
            slack, most = signs @ (shaft.nominal / scales), loads @ (MOST_LOAD_COEFFICIENT / scales)
            blocks.append((np.vstack([signs, -loads]), np.append(slack, most)))
            inside.append(0.1 * signs.sum(axis=0) - signs.T @ np.minimum(slack, 0))
        self._rows: Array = block_diag(*(rows for rows, _ in blocks))
        self._offsets = np.concatenate([offsets for _, offsets in blocks])
        self.inside = np.concatenate(inside)

    def _pseudo_inertias(self, z: Array) -> Array:
        changes = np.einsum("bp,bpij->bij", z[: self._inertial].reshape(-1, SIZE), self._units)
        return np.asarray(self._origins + changes)

    def cost(self, z: Array, weight: float) -> float:
        """The divergence, less weight · Σ ln of every slack and eigenvalue. It is infinite outside."""
        values = np.linalg.eigvalsh(self._pseudo_inertias(z))
        if (slacks := np.append(values, self._rows @ z + self._offsets)).min() <= 0:
            return np.inf
        divergence = np.where(values < 1, *self._costs) * (values - 1 - np.log(values))
        return float(divergence.sum() - weight * np.log(slacks).sum())

    def linearised(self, z: Array, weight: float) -> tuple[Array, Array]:
        """B and c such that the cost's gradient is −Bᵀc and its Hessian BᵀB."""
        values, vectors = np.linalg.eigh(self._pseudo_inertias(z))
        whiten = (vectors / np.sqrt(np.abs(values))[:, None, :])[:, None]
        # Across two eigenvectors, the curvature is the divided difference of k (1/λ − 1).
        k, gaps = np.where(values < 1, *self._costs), np.abs(1 / values - 1) + 1e-12
        roots = np.sqrt(
            weight + ((k * gaps)[:, None] + (k * gaps)[..., None]) / (gaps[:, None] + gaps[..., None])
        )
        cones = (roots[:, None] * (whiten.swapaxes(-1, -2) @ self._units @ whiten)).reshape(-1, SIZE, 16)
        matrices = block_diag(*cones.swapaxes(-1, -2), np.empty((0, len(z) - self._inertial)))
        rows = np.sqrt(weight) * self._rows / (self._rows @ z + self._offsets)[:, None]
        pulls = (weight + k * (1 - values))[:, None] * np.eye(4) / roots
        return np.vstack([matrices, rows]), np.append(pulls, np.full(len(rows), np.sqrt(weight)))


def nearest_consistent(precision: Array, best: Array, bounds: PhysicalBounds) -> Array:
    """The z within bounds that makes ½ (z − best)ᵀ precision (z − best) + the divergence least."""
    if bounds.cost(best, 0.0) < _GROWTH:
        return best
    root, z = cholesky(precision), bounds.inside
    weight = float(np.sum((root @ (z - best)) ** 2)) / len(z)
    while weight > _FINAL_BARRIER:
        weight *= _SHRINK
        z, settled = _centred(root, best, bounds, z, weight)
        if not settled:  # rounding has taken over
            break
    return z


def _centred(root: Array, best: Array, bounds: PhysicalBounds, z: Array, weight: float) -> tuple[Array, bool]:
    """Newton's method on ½ |root (z − best)|² + cost, in square-root form."""
    for _ in range(_NEWTON_STEPS):
        rows, targets = bounds.linearised(z, weight)
        residual, cost = root @ (z - best), bounds.cost(z, weight)
        projected, triangle = qr_multiply(np.vstack([root, rows]), np.append(-residual, targets))
        decrement = projected @ projected
        if decrement < 0.05 * weight:
            return z, True
        step = solve_triangular(triangle, projected)
        shift = root @ step
        for length in 0.6 ** np.arange(40):
            change = length * (residual @ shift + length / 2 * (shift @ shift))
            if change + bounds.cost(z + length * step, weight) - cost < -0.01 * length * decrement:
                z = z + length * step
                break
        else:
            return z, False
    return z, True
