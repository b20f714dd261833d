"""A solution as the numbers that users see."""

from __future__ import annotations

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.identification.base import stands_alone
from torqline._jobs.identification.drives import TERMS, Shaft
from torqline._jobs.identification.estimation import Solution
from torqline._jobs.identification.results import BaseParameter, DriveFit, Estimate, JointFit, PayloadFit
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.identification.validation import Validation
from torqline._model.geometry import vector3
from torqline._robot.robot import Robot, model_of

Base = dict[str, BaseParameter]

# A value is determined if its uncertainty is below this share of it, or is negligible beside its
# prior scale. The scale of a drive term is the value that would give all of the torque.
_RELATIVE = 1 / 3
_NEGLIGIBLE = np.array([0.02, 0.02, 0.02, 0.1])  # by term; the scale of an offset is a fifth as large
_MASS_RELATIVE, _MASS_NEGLIGIBLE = 0.1, 0.01


def _estimates(unknowns: Unknowns, solution: Solution, base: Base, shaft: Shaft) -> dict[str, Estimate]:
    uncertainties = solution.uncertainty(unknowns.basis[unknowns.place[shaft]])
    values, scales = unknowns.values(shaft, solution.z), unknowns.scales[shaft]
    enough = np.maximum(_RELATIVE * np.minimum(np.abs(values), scales), _NEGLIGIBLE[: len(scales)] * scales)
    determined = (uncertainties < enough) & [stands_alone(name, base) for name in shaft.parameter_names]
    rows = zip(values.tolist(), uncertainties.tolist(), shaft.nominal, determined.tolist(), strict=True)
    return {term: Estimate(*row) for term, row in zip(TERMS, rows, strict=False)}


def joint_fits(
    unknowns: Unknowns, solution: Solution, base: Base, validation: Validation, delays: Array
) -> dict[str, JointFit]:
    terms = {x.name: _estimates(unknowns, solution, base, x) for x in solution.shafts if x.owner == "joint"}
    errors = np.transpose([validation.measured, validation.before, validation.after, validation.fit_error])
    usage = np.transpose([validation.shares, validation.overall, delays]).tolist()
    return {
        name: JointFit(*row, *(terms.get(name, {}).get(term) for term in TERMS), *use)
        for name, row, use in zip(
            model_of(unknowns.robot).velocity_names, errors.tolist(), usage, strict=True
        )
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
