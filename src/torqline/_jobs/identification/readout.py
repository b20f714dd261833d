"""A solution as the numbers that users see."""

from __future__ import annotations

from typing import Any

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.identification.base import stands_alone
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
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.identification.validation import Validation
from torqline._model.geometry import vector3
from torqline._robot.robot import Robot, model_of

Base = dict[str, BaseParameter]

# A value is determined if its uncertainty is below this share of it, or is negligible beside its
# prior scale. The scale of a drive term is the value that would give all of the torque.
_RELATIVE = 1 / 3
_NEGLIGIBLE, _NEGLIGIBLE_OFFSET = 0.02, 0.1  # the scale of an offset is a fifth as large
_MASS_RELATIVE, _MASS_NEGLIGIBLE = 0.1, 0.01


def _estimates(unknowns: Unknowns, solution: Solution, base: Base, shaft: Shaft) -> dict[str, Any]:
    """The fields of a JointFit or a DriveFit that describe the shaft."""
    uncertainties = solution.uncertainty(unknowns.basis[unknowns.place[shaft]])
    values, scales = unknowns.values(shaft, solution.z), unknowns.scales[shaft]
    negligible = np.where(shaft.signed, _NEGLIGIBLE_OFFSET, _NEGLIGIBLE) * scales
    enough = np.maximum(_RELATIVE * np.minimum(np.abs(values), scales), negligible)
    names = zip(shaft.terms, shaft.parameter_names, strict=True)
    determined = (uncertainties < enough) & [
        x.name not in TERMS or stands_alone(name, base) for x, name in names
    ]
    rows = zip(
        values.tolist(), uncertainties.tolist(), shaft.nominal.tolist(), determined.tolist(), strict=True
    )
    found = {term.name: Estimate(*row) for term, row in zip(shaft.terms, rows, strict=True)}
    law = shaft.law(values.tolist())
    kept = (
        FrictionTerm(
            name, found.get(coefficient or ""), getattr(law, shape) if shape else None, shaft.gains[name]
        )
        for name, (coefficient, shape) in CHOICES.items()
        if (coefficient or shape) in law.extras
    )
    return {name: found[name] for name in TERMS if name in found} | {"friction_terms": tuple(kept)}


def joint_fits(
    unknowns: Unknowns, solution: Solution, base: Base, validation: Validation, delays: Array
) -> dict[str, JointFit]:
    terms = {x.name: _estimates(unknowns, solution, base, x) for x in solution.shafts if x.owner == "joint"}
    errors = np.transpose([validation.measured, validation.before, validation.after, validation.fit_error])
    usage = np.transpose([validation.shares, validation.overall, delays, validation.noise])
    keys = ["rms_measured", "error_before", "error_after", "fit_error"]
    keys += ["share_used", "error_all_rows", "delay", "noise"]
    rows = zip(model_of(unknowns.robot).velocity_names, np.hstack([errors, usage]).tolist(), strict=True)
    return {
        name: JointFit(**dict(zip(keys, row, strict=True)), **terms.get(name, dict.fromkeys(TERMS)))
        for name, row in rows
    }


def coupled_drive_fits(
    unknowns: Unknowns, solution: Solution, base: Base, fitted: Robot
) -> dict[str, DriveFit]:
    ratios = {drive.name: dict(drive.ratios) for drive in model_of(fitted).drives}
    return {
        shaft.name: DriveFit(ratios[shaft.name], **_estimates(unknowns, solution, base, shaft))
        for shaft in solution.shafts
        if shaft.owner != "joint"
    }


def payload_fit(unknowns: Unknowns, solution: Solution) -> PayloadFit:
    body, load = unknowns.bodies[0], unknowns.payload_inertia(solution.z)
    moments = np.eye(4, unknowns.size) * body.scale[:4, None]
    uncertainty = float(solution.uncertainty(moments[0]))
    enough = max(_MASS_RELATIVE * min(load.mass, body.mass_scale), _MASS_NEGLIGIBLE * body.mass_scale)
    # c = h / m, so δc = (δh − c δm) / m.
    shifts = solution.uncertainty((moments[1:] - np.outer(load.com, moments[0])) / load.mass)
    mass = Estimate(load.mass, uncertainty, 0.0, uncertainty < enough)
    return PayloadFit(body.name, mass, load.com, vector3(shifts), load.about_com)
