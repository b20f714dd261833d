"""What `identify` returns. SI units; for a sliding joint, read N for N·m and m for rad."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike
from torqline._model.geometry import Matrix3, Vector3
from torqline._robot.robot import model_of

if TYPE_CHECKING:
    from torqline._jobs.identification.validation import Validation
    from torqline._robot.robot import Robot


@dataclass(frozen=True)
class Estimate:
    """One fitted number."""

    value: float
    uncertainty: float  # one standard deviation
    nominal: float  # before the fit
    determined: bool  # if false, the log says too little: do not read `value` as a measurement


@dataclass(frozen=True)
class BaseParameter(Estimate):
    """A sum of parameters that torques can reveal, even where they cannot tell its terms apart."""

    terms: dict[str, float]  # the factor on each parameter


@dataclass(frozen=True)
class FrictionTerm:
    """A term beyond viscous and Coulomb friction that cross-validation kept."""

    name: Literal["load", "power_law", "stribeck", "dahl"]
    coefficient: Estimate | None  # μ; N·m at 1 rad/s; N·m. Dahl's state has none.
    shape: float | None  # none; the exponent; the Stribeck speed in rad/s; the displacement in rad
    gain: float  # the share by which it cut the RMS error on held-out blocks of the fitted rows


@dataclass(frozen=True)
class JointFit:
    """One joint. Torques are RMS values after the low-pass, NaN if none was measured in motion.

    The drive terms are at the joint, the joint's own motor included; None where they were not fitted.
    """

    rms_measured: float  # N·m, on the validation data
    error_before: float  # of the nominal model, on the validation data
    error_after: float  # of the fitted model, on the validation data
    fit_error: float  # of the fitted model, on the data that it was fitted to
    rotor_inertia: Estimate | None  # kg·m²
    viscous: Estimate | None  # N·m·s/rad
    coulomb: Estimate | None  # N·m
    torque_offset: Estimate | None  # N·m
    share_used: float = math.nan  # of the rows; the rest had no usable torque, or the joint rested
    error_all_rows: float = math.nan  # as `error_after`, but with the rows at rest
    delay: float = 0.0  # s by which its torque lags the motion, in the first log; it was taken out
    noise: float = math.nan  # the white noise of its torque after the low-pass: no model's error is less
    friction_terms: tuple[FrictionTerm, ...] = ()


@dataclass(frozen=True)
class DriveFit:
    """A motor that turns with several joints, at its shaft."""

    ratios: dict[str, float]
    rotor_inertia: Estimate
    viscous: Estimate
    coulomb: Estimate
    friction_terms: tuple[FrictionTerm, ...] = ()


@dataclass(frozen=True)
class PayloadFit:
    """What the robot carries beyond its nominal model, in the axes of `frame`."""

    frame: str
    mass: Estimate  # kg
    com: Vector3  # m
    com_uncertainty: Vector3
    inertia: Matrix3  # kg·m², about `com`


@dataclass(frozen=True, eq=False)
class Identification:
    """The result of `identify`."""

    verdict: Literal["good", "poor"]
    summary: str  # the verdict as a sentence
    findings: tuple[str, ...]  # why a fit is poor, and what the motion did not show
    joints: dict[str, JointFit]
    coupled_drives: dict[str, DriveFit]
    payload: PayloadFit | None
    base_parameters: dict[str, BaseParameter] = field(repr=False)
    physically_consistent: bool  # false only if a body that was not fitted is impossible
    fitted_on: tuple[str, ...]
    validated_on: tuple[str, ...]
    bandwidth: float  # Hz
    robot: Robot = field(repr=False)
    _validation: Validation = field(repr=False)
    _inputs: tuple[PathLike, ...] = field(repr=False)
    tilt: float = 0.0  # rad between the robot file's gravity and that which the torques show
    torque_factors: dict[str, Estimate] | None = None  # by drive: the true torque over the logged one

    def save(self, path: PathLike) -> None:
        """Writes `robot` as a self-contained TOML robot file."""
        from torqline._formats.robots.toml_writer import write_model

        check_robot_file_name(path)
        write_model(model_of(self.robot), path, self._inputs)

    def save_urdf(self, path: PathLike, source: PathLike) -> None:
        """Writes a copy of the URDF file `source`, or of the one that it extends, with the fitted inertias.

        All else in it stays byte for byte. Friction, rotor inertia, offsets and gravity are only in `save`'s file.
        """
        from torqline._formats.robots.urdf_writer import write_inertias

        write_inertias(model_of(self.robot), source, path, self._inputs)


def validation_of(result: Identification) -> Validation:
    """What the report draws. It is no part of the public result."""
    return result._validation  # noqa: SLF001


def check_robot_file_name(path: PathLike) -> None:
    if not os.fspath(path).lower().endswith(".toml"):
        raise TorqlineError(
            f"{path}: the fitted robot is a TOML file. Give a name that ends in .toml, or use --urdf."
        )
