"""A solution as the numbers that users see."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import numpy as np

from torqline._jobs.identification.bodies import NAMES, carried
from torqline._jobs.identification.dataset import Dataset
from torqline._jobs.identification.drives import TERMS, Shaft
from torqline._jobs.identification.estimation import Solution
from torqline._jobs.identification.laws import CHOICES
from torqline._jobs.identification.results import (
    BaseParameter,
    DriveFit,
    Estimate,
    FrictionTerm,
    JointFit,
    PayloadFit,
)
from torqline._jobs.identification.unknowns import Unknowns, independent_columns
from torqline._jobs.identification.validation import Errors
from torqline._model.geometry import vector3
from torqline._robot.robot import Robot, model_of

Base = dict[str, BaseParameter]

# A value is determined if its uncertainty is below this share of it, or is negligible beside its
# prior scale. The scale of a drive term is the value that would give all of the torque.
_RELATIVE = 1 / 3
_NEGLIGIBLE, _NEGLIGIBLE_OFFSET = 0.02, 0.1  # the scale of an offset is a fifth as large
_MASS_RELATIVE, _MASS_NEGLIGIBLE = 0.1, 0.01

_RANK_TOLERANCE = 1e-3  # so that a right angle written as 1.5708 adds no parameter
_DETERMINED = 0.5  # the uncertainty after the fit, over that before it
# Pivoting prefers these, so masses regroup into moments and inertias, as is the custom.
_PREFERENCE = dict.fromkeys(NAMES[1:4], 0.5) | {"mass": 0.2, "Iyy": 0.7, "rotor_inertia": 0.3}
_PREFERENCE["motor_rotor_inertia"] = 0.3


def stands_alone(name: str, base: Base) -> bool:
    """Whether some motion could tell this parameter from every other."""
    return name in base and len(base[name].terms) == 1


def base_parameters(unknowns: Unknowns, solution: Solution) -> Base:
    """The sums of parameters that joint torques can reveal. Each is named after its leading term.

    Inertial parameters are in their link's frame, about its origin.
    """
    owners = ["payload" if unknowns.payload else body.name for body in unknowns.bodies]
    names = [f"{owner}.{term}" for owner in owners for term in NAMES]
    names += [name for shaft in solution.shafts for name in shaft.parameter_names]
    links = (carried(x.centre) @ x.nominal for x in unknowns.bodies)
    nominal = np.concatenate([*links, *(x.nominal for x in solution.shafts)])
    preference = np.array([_PREFERENCE.get(name.rpartition(".")[2], 1.0) for name in names])
    preference *= np.linspace(1, 0.9, len(names))
    generic = unknowns.generic_columns.reshape(-1, unknowns.size)[:, solution.free]
    leaders, grouping = independent_columns(generic, preference, _RANK_TOLERANCE)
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


def _estimates(unknowns: Unknowns, solution: Solution, base: Base, shaft: Shaft) -> dict[str, Any]:
    """The fields of a JointFit or a DriveFit that describe the shaft."""
    uncertainties = solution.uncertainty(unknowns.basis[unknowns.place[shaft]])
    values, scales = unknowns.values(shaft, solution.z), unknowns.scales[shaft]
    negligible = np.where(shaft.signed, _NEGLIGIBLE_OFFSET, _NEGLIGIBLE) * scales
    enough = np.maximum(_RELATIVE * np.minimum(np.abs(values), scales), negligible)
    found = {}
    for k, (term, name) in enumerate(zip(shaft.terms, shaft.parameter_names, strict=True)):
        alone = term.name not in TERMS or stands_alone(name, base)
        value, uncertainty, sure = float(values[k]), float(uncertainties[k]), uncertainties[k] < enough[k]
        found[term.name] = Estimate(value, uncertainty, float(term.nominal), alone and bool(sure))
    law = shaft.law(values.tolist())
    kept = []
    for name, (coefficient, shape) in CHOICES.items():
        if (coefficient or shape) in law.extras:
            size = getattr(law, shape) if shape else None
            kept.append(FrictionTerm(name, found.get(coefficient or ""), size, shaft.gains[name]))
    return {name: found[name] for name in TERMS if name in found} | {"friction_terms": tuple(kept)}


def shaft_fits(
    unknowns: Unknowns, solution: Solution, base: Base, errors: Errors, data: Dataset, fitted: Robot
) -> tuple[dict[str, JointFit], dict[str, DriveFit]]:
    """Of every entry of τ, and of every coupled drive."""
    model, joints = model_of(fitted), {}
    columns = errors._asdict() | {"delay": data.trials[0].channels.delays}
    terms = {x.name: _estimates(unknowns, solution, base, x) for x in solution.shafts if x.owner == "joint"}
    for k, name in enumerate(model.velocity_names):
        figures: Any = {x.name: float(columns[x.name][k]) for x in fields(JointFit) if x.name in columns}
        joints[name] = JointFit(**figures, **terms.get(name, dict.fromkeys(TERMS)))
    ratios = {drive.name: dict(drive.ratios) for drive in model.drives}
    coupled = (x for x in solution.shafts if x.owner != "joint")
    estimates = {x.name: _estimates(unknowns, solution, base, x) for x in coupled}
    return joints, {name: DriveFit(ratios[name], **x) for name, x in estimates.items()}


def payload_fit(unknowns: Unknowns, solution: Solution) -> PayloadFit:
    body, load = unknowns.bodies[0], unknowns.payload_inertia(solution.z)
    moments = np.eye(4, unknowns.size) * body.scale[:4, None]
    uncertainty = float(solution.uncertainty(moments[0]))
    enough = max(_MASS_RELATIVE * min(load.mass, body.mass_scale), _MASS_NEGLIGIBLE * body.mass_scale)
    # c = h / m, so δc = (δh − c δm) / m.
    shifts = solution.uncertainty((moments[1:] - np.outer(load.com, moments[0])) / load.mass)
    mass = Estimate(load.mass, uncertainty, 0.0, uncertainty < enough)
    return PayloadFit(body.name, mass, load.com, vector3(shifts), load.about_com)
