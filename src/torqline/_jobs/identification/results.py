"""What `identify` returns, and its tables. SI units; for a sliding joint, read N for N·m and m for rad."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike
from torqline._base.options import either
from torqline._jobs.identification.drives import TERMS
from torqline._jobs.identification.validation import Validation
from torqline._model.coordinates import coordinates
from torqline._model.geometry import Matrix3, Vector3
from torqline._report.page import Page
from torqline._report.result import Figures, Result
from torqline._report.tables import Cell, Mark, Table, number_text, percent_text
from torqline._robot.robot import Robot, model_of

_TERM_HEADINGS = ("rotor inertia", "viscous", "Coulomb", "offset")
_ERROR_HEADINGS = ("measured", "error before", "error after", "of measured", "noise", "on fitted data")
_TERMS_SHOWN = 4
# Of each kind of parameter, on a turning shaft. A sliding one has N for N·m, and m for rad.
_UNITS = {"mass": "kg", "mc": "kg·m", "I": "kg·m²", "rotor": "kg·m²", "viscous": "N·m·s/rad"}
_LAWS = {
    "load": ("load", "{} of the load", ""),
    "power_law": ("power law", "{} N·m at 1 rad/s", "exponent {}"),
    "stribeck": ("Stribeck", "{} N·m", "speed {} rad/s"),
    "dahl": ("Dahl", "", "displacement {} rad"),
}
_ASSUMPTIONS = (
    "Links are rigid, the geometry is right, and nothing touches the robot.",
    "Friction is viscous · speed + Coulomb · sign(speed) + offset, and any terms listed as chosen. It does not change "
    "with temperature.",
    "A joint with dry friction is left out of the fit while it rests. It is then left out of the errors too, unless "
    "Dahl's state predicts its friction.",
    "The noise is the white part of the torque signal, after the low-pass.",
    "± is one standard deviation: from the errors and their correlation in time or, if larger, from refitting "
    "without each eighth of the data. An error that is the same throughout, such as a wrong torque constant, "
    "is not in it.",
)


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
    delay: float = 0.0  # s by which its torque lags: taken out, and kept as the robot's `torque_delay`
    noise: float = math.nan  # the white noise of its torque after the low-pass: no model's error is less
    friction_terms: tuple[FrictionTerm, ...] = ()


@dataclass(frozen=True)
class DriveFit:
    """A motor that turns with several joints, at its shaft."""

    ratios: dict[str, float]  # by joint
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
class Identification(Result):
    """The result of `identify`. Its JSON has these fields, `warnings`, `diagnostics` and `channel_faults`."""

    verdict: Literal["good", "poor"]
    summary: str  # the verdict as a sentence
    findings: tuple[str, ...]  # Diagnostics: why a fit is poor, faulty torques, what the motion did not show
    joints: dict[str, JointFit]  # by the name of each entry of v
    coupled_drives: dict[str, DriveFit]  # the motors that turn with several joints
    payload: PayloadFit | None  # None unless one was asked for
    base_parameters: dict[str, BaseParameter] = field(repr=False)
    physically_consistent: bool  # false only if a body that was not fitted is impossible
    fitted_on: tuple[str, ...]  # each log's name and seconds
    validated_on: tuple[str, ...]
    bandwidth: float  # Hz, below which the errors are judged
    robot: Robot = field(repr=False)  # the fitted one; in JSON, its name
    _validation: Validation = field(repr=False)
    _inputs: tuple[PathLike, ...] = field(repr=False)
    tilt: float = 0.0  # rad between the robot file's gravity and that which the torques show; 0 for none
    torque_factors: dict[str, Estimate] | None = None  # by drive: true over logged torque. It needs `loaded`
    torque_constants: dict[str, Estimate] | None = None  # N·m/A, by drive, if those logs hold currents
    cutoff: float | None = None  # Hz, behind the first log's derived rates
    fit_bandwidth: float | None = None  # Hz, below which the torques were fitted
    _logs: tuple[str, ...] = field(default=(), repr=False)  # what was understood of each
    _warnings: tuple[str, ...] = field(default=(), repr=False)  # of the logs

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

    def _page(self) -> Page:
        consistency = (
            "Every mass is positive, every inertia is one that a body can have, and no friction is negative."
            if self.physically_consistent
            else "What was fitted is physically possible, but the robot file holds an inertia that is not."
        )
        return Page(
            title=f"Identification of {self.robot.name}",
            verdict=self.summary,
            status="pass" if self.verdict == "good" else "fail",
            findings=self.findings,
            warnings=self._warnings,
            tables=[_error_table(self), *(x for x in _estimate_tables(self) if x.rows)],
            details=[_base_table(self)],
            inputs={"Logs": "\n".join(self._logs)},
            assumptions=[*_ASSUMPTIONS, consistency],
        )

    def _figures(self) -> Figures:
        return self._validation.figures(self.robot, self.bandwidth, [x.noise for x in self.joints.values()])

    def _failed(self) -> bool:
        return self.verdict == "poor"

    def _values(self) -> dict[str, Any]:
        faults = self._validation.channel_faults
        values = {x.name: getattr(self, x.name) for x in fields(self) if not x.name.startswith("_")}
        more = {"channel_faults": faults, "warnings": [x.text for x in faults]}
        return values | {"robot": self.robot.name} | more


def check_robot_file_name(path: PathLike) -> None:
    if not os.fspath(path).lower().endswith(".toml"):
        fix = f"Give a name that ends in .toml, or use {either('save_urdf', '--urdf')}."
        raise TorqlineError("the fitted robot is a TOML file.", fix=fix, place=path)


def _with_uncertainty(value: float, uncertainty: float) -> str:
    """Rounded where the uncertainty's second figure stands, and to no more than five figures."""
    size = max(uncertainty, 1e-3 * abs(value), 1e-30)
    places = max(0, 1 - int(np.floor(np.log10(size))))
    if places > 7:
        return f"{value:.3g} ± {uncertainty:.1g}"
    return f"{round(value, places) + 0.0:.{places}f} ± {max(uncertainty, 10.0**-places):.{places}f}"


def _cell(estimate: Estimate | None, form: str = "{}") -> Cell:
    if estimate is None:
        return None
    text = form.format(_with_uncertainty(estimate.value, estimate.uncertainty))
    return text if estimate.determined else Mark(f"{text} ?", "warn")


def _table(title: str, header: Sequence[str], rows: Sequence[Sequence[Cell]], note: str = "") -> Table:
    if any(isinstance(x, Mark) for row in rows for x in row):
        note = f"{note} ? marks a value that the log does not determine.".lstrip()
    return Table(title, header, rows, note)


def _error_table(result: Identification) -> Table:
    rows: list[list[Cell]] = []
    for axis, x in zip(coordinates(model_of(result.robot)), result.joints.values(), strict=True):
        share = percent_text(x.error_after / x.rms_measured if x.rms_measured else None)
        errors = x.rms_measured, x.error_before, x.error_after, share, x.noise, x.fit_error
        rows.append([axis.name, axis.effort_unit, *errors, percent_text(x.share_used), x.error_all_rows])
    header = "joint", "unit", *_ERROR_HEADINGS, "rows used", "on all rows"
    note = f"Fitted on {'; '.join(result.fitted_on)}.\nValidated on {'; '.join(result.validated_on)}."
    return Table(f"RMS torque on the validation data, below {result.bandwidth:g} Hz", header, rows, note)


def _estimate_tables(result: Identification) -> Iterator[Table]:
    rows: list[list[Cell]]
    if payload := result.payload:
        rows = [["mass (kg)", _cell(payload.mass)]]
        if payload.mass.value > 3 * payload.mass.uncertainty:
            centre = zip("xyz", payload.com, payload.com_uncertainty, strict=True)
            rows += [[f"centre {name} (m)", _with_uncertainty(x, error)] for name, x, error in centre]
        yield _table(f"Payload, in the frame {payload.frame}", ("", "value"), rows)

    rows = [[name, *(_cell(getattr(x, k)) for k in TERMS)] for name, x in result.joints.items() if x.viscous]
    note = "In kg·m², N·m·s/rad and N·m; on a sliding joint, kg, N·s/m and N."
    yield _table("Drives, at the joint", ("joint", *_TERM_HEADINGS), rows, note)

    laws, rows = {name: x.friction_terms for name, x in result.joints.items()}, []
    for name, drive in result.coupled_drives.items():
        turns = " ".join(f"{ratio:+g}·{joint}" for joint, ratio in drive.ratios.items())
        rows.append([name, turns, *(_cell(getattr(drive, k)) for k in TERMS[:3])])
        laws[f"{name} (motor)"] = drive.friction_terms
    header = "drive", "turns with", *_TERM_HEADINGS[:3]
    yield _table("Coupled drives, at the motor", header, rows, "In kg·m², N·m·s/rad and N·m.")

    rows = [_law_row(result, name, x) for name, terms in laws.items() for x in terms]
    header = "drive", "term", "coefficient", "shape", "gain"
    note = "The gain is the cut in RMS error on held-out folds, with the other terms kept."
    yield _table("Friction terms chosen by cross-validation", header, rows, note)

    rows = [[name, _cell(x)] for name, x in (result.torque_factors or {}).items()]
    note = "A ratio, with no unit. It also multiplies the torque constant."
    if constants := result.torque_constants:
        rows = [[name, x.nominal, _cell(x)] for name, x in constants.items()]
        note = "In N·m/A, at the motor; at the joint, where the robot file has no gear ratio."
    columns = ("stated", "fitted") if constants else ("true torque over logged",)
    yield _table("Torque constants", ("drive", *columns), rows, note)


def _in_units_of(result: Identification, joint: str, text: str) -> str:
    if any(x.name == joint and x.slides for x in coordinates(model_of(result.robot))):
        return text.replace("N·m", "N").replace("rad", "m").replace("kg·m²", "kg")
    return text


def _law_row(result: Identification, drive: str, term: FrictionTerm) -> list[Cell]:
    name, coefficient, shape = (_in_units_of(result, drive, x) for x in _LAWS[term.name])
    shape = shape.format(number_text(term.shape, 2))
    return [drive, name, _cell(term.coefficient, coefficient), shape or None, percent_text(term.gain)]


def _base_table(result: Identification) -> Table:
    def row(name: str, x: BaseParameter) -> list[Cell]:
        owner, _, term = name.rpartition(".")
        kind = term.removeprefix("motor_")
        unit = next((y for start, y in _UNITS.items() if kind.startswith(start)), "N·m")
        unit = _in_units_of(result, owner, unit) if term in TERMS else unit
        others = [f"{factor:.3g}·{other}" for other, factor in list(x.terms.items())[1:]]
        if len(others) > _TERMS_SHOWN:
            others[_TERMS_SHOWN:] = [f"and {len(others) - _TERMS_SHOWN} more"]
        nominal = 0.0 if abs(x.nominal) < 1e-12 else x.nominal
        return [name, unit, nominal, _cell(x), f"with {', '.join(others)}" if others else ""]

    rows = [row(*item) for item in result.base_parameters.items()]
    note = "Torques reveal only these sums, not each link's own mass. They are about each link's origin."
    return _table("Base parameters", ("parameter", "unit", "nominal", "fitted", "includes"), rows, note)
