"""Least squares over the models that could exist, by a barrier method (Boyd and Vandenberghe, chapter 11).

Each body's pseudo-inertia must be positive definite, and rotor inertia and friction must not be negative.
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
_NEWTON_STEPS = 50


class PhysicalBounds:
    """The constraints on the free entries of z. Bodies are always free, and come first."""

    def __init__(self, unknowns: Unknowns, free: Mask) -> None:
        bodies = unknowns.bodies
        self._inertial = unknowns.inertial
        origins = np.reshape([pseudo_inertia(x.origin) for x in bodies], (-1, 4, 4))
        self._origins = origins - _MARGIN * np.eye(4)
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
        changes = np.tensordot(z[: self._inertial].reshape(-1, SIZE), UNIT_PSEUDO_INERTIAS, 1)
        return np.asarray(self._origins + changes)

    def barrier(self, z: Array) -> float:
        """−Σ log of every slack and eigenvalue; infinite outside."""
        slacks = np.append(np.linalg.eigvalsh(self._pseudo_inertias(z)), self._rows @ z + self._offsets)
        return float(-np.log(slacks).sum()) if slacks.min() > 0 else np.inf

    def linearised(self, z: Array) -> tuple[Array, Array]:
        """B and c such that the barrier's gradient is −Bᵀc and its Hessian BᵀB."""
        values, vectors = np.linalg.eigh(self._pseudo_inertias(z))
        whiten = (vectors / np.sqrt(np.abs(values))[:, None, :])[:, None]
        cones = (whiten.swapaxes(-1, -2) @ UNIT_PSEUDO_INERTIAS @ whiten).reshape(-1, SIZE, 16)
        matrices = block_diag(*cones.swapaxes(-1, -2), np.empty((0, len(z) - self._inertial)))
        rows = self._rows / (self._rows @ z + self._offsets)[:, None]
        identities = np.tile(np.eye(4).ravel(), len(cones))
        return np.vstack([matrices, rows]), np.append(identities, np.ones(len(rows)))


def nearest_consistent(precision: Array, best: Array, bounds: PhysicalBounds) -> Array:
    """The z within bounds that makes (z − best)ᵀ precision (z − best) least."""
    if np.isfinite(bounds.barrier(best)):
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
    """Newton's method on ½ |root (z − best)|² / weight + barrier, in square-root form."""
    scaled = root / np.sqrt(weight)
    for _ in range(_NEWTON_STEPS):
        rows, targets = bounds.linearised(z)
        residual, barrier = scaled @ (z - best), bounds.barrier(z)
        projected, triangle = qr_multiply(np.vstack([scaled, rows]), np.append(-residual, targets))
        decrement = projected @ projected
        if decrement < 0.05:
            return z, True
        step = solve_triangular(triangle, projected)
        shift = scaled @ step
        for length in 0.6 ** np.arange(40):
            change = length * (residual @ shift + length / 2 * (shift @ shift))
            if change + bounds.barrier(z + length * step) - barrier < -0.01 * length * decrement:
                z = z + length * step
                break
        else:
            return z, False
    return z, True
