"""Base parameters: the combinations of parameters that joint torques can reveal at all."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from scipy.linalg import qr, solve_triangular

from torqline._base.numbers import Array
from torqline._jobs.identification.bodies import NAMES, carried
from torqline._jobs.identification.estimation import Solution
from torqline._jobs.identification.results import BaseParameter
from torqline._jobs.identification.unknowns import Unknowns

_RANK_TOLERANCE = 1e-3  # so that a right angle written as 1.5708 adds no parameter
_DETERMINED = 0.5  # the uncertainty after the fit, over that before it
# Pivoting prefers these, so masses regroup into moments and inertias, as is the custom.
_PREFERENCE = dict.fromkeys(NAMES[1:4], 0.5) | {"mass": 0.2, "Iyy": 0.7, "rotor_inertia": 0.3}
_PREFERENCE["motor_rotor_inertia"] = 0.3


def independent_columns(matrix: Array, preference: Array) -> tuple[np.ndarray, Array]:
    """By QR with column pivoting: columns that span the rest, and K with matrix = matrix[:, columns] · K."""
    norms = np.linalg.norm(matrix, axis=0)
    norms[norms < 1e-9 * norms.max()] = np.inf
    scale = preference / norms
    triangle, order = qr(matrix * scale, mode="r", pivoting=True)
    rank = int(np.sum(np.abs(np.diagonal(triangle)) > _RANK_TOLERANCE * preference.min()))
    grouping = np.zeros((rank, matrix.shape[1]))
    grouping[:, order] = solve_triangular(triangle[:rank, :rank], triangle[:rank])
    grouping[np.abs(grouping) < _RANK_TOLERANCE * preference.min()] = 0.0
    grouping = scale[order[:rank], None] * np.divide(grouping, scale, out=grouping, where=scale > 0)
    ranked = np.argsort(order[:rank])
    return order[:rank][ranked], grouping[ranked]


def stands_alone(name: str, base: Mapping[str, BaseParameter]) -> bool:
    """Whether some motion could tell this parameter from every other."""
    return name in base and len(base[name].terms) == 1


def base_parameters(unknowns: Unknowns, solution: Solution) -> dict[str, BaseParameter]:
    """Each is named after its leading term. Inertial parameters are in their link's frame, about its origin."""
    owners = ["payload" if unknowns.payload else body.name for body in unknowns.bodies]
    names = [f"{owner}.{term}" for owner in owners for term in NAMES]
    names += [name for shaft in solution.shafts for name in shaft.parameter_names]
    nominal = np.concatenate(
        [*(carried(x.centre) @ x.nominal for x in unknowns.bodies), *(x.nominal for x in solution.shafts)]
    )
    preference = np.array([_PREFERENCE.get(name.rpartition(".")[2], 1.0) for name in names])
    preference *= np.linspace(1, 0.9, len(names))
    generic = unknowns.generic_columns.reshape(-1, unknowns.size)[:, solution.free]
    leaders, grouping = independent_columns(generic, preference)
    rows = grouping @ unknowns.basis[solution.free]
    before, uncertainties = grouping @ nominal, solution.uncertainty(rows)
    determined = uncertainties < _DETERMINED * solution.prior_uncertainty(rows)
    return {
        names[leader]: BaseParameter(
            value=float(before[k] + rows[k] @ solution.z),
            uncertainty=float(uncertainties[k]),
            nominal=float(before[k]),
            determined=bool(determined[k]),
            terms={names[leader]: 1.0}
            | {names[i]: float(grouping[k, i]) for i in np.flatnonzero(grouping[k]) if i != leader},
        )
        for k, leader in enumerate(leaders)
    }
