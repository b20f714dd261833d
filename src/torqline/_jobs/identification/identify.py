"""Calibrating a robot's model from logs of its motion and torques."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence

import numpy as np

from torqline._base.errors import TorqlineError, TorqlineWarning, unknown_name
from torqline._base.numbers import boolean, positive
from torqline._formats.logs.stream import LogSource
from torqline._jobs.identification import drives, findings
from torqline._jobs.identification.base import base_parameters
from torqline._jobs.identification.bodies import link_bodies, payload_body, pseudo_inertia
from torqline._jobs.identification.constants import with_constants
from torqline._jobs.identification.equations import Equations
from torqline._jobs.identification.estimation import estimate
from torqline._jobs.identification.laws import with_loads
from torqline._jobs.identification.nonlinear import nonlinear_fit
from torqline._jobs.identification.preliminary import with_refined_delays
from torqline._jobs.identification.readout import coupled_drive_fits, joint_fits, payload_fit
from torqline._jobs.identification.recordings import Mask, Recording, Survey, plan, survey
from torqline._jobs.identification.results import Identification
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.identification.validation import Validation
from torqline._jobs.left_out import left_out
from torqline._jobs.measurements import root_mean_square, without_drives
from torqline._model.tip import tip_frame
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, model_of

_PARTS = ("payload", "drives")
_BANDWIDTH = 20.0  # Hz
_FEWEST_SAMPLES, _MOST_UNKNOWNS = 10, 1000
_FRICTIONS = ("auto", "coulomb")


def identify(
    robot: Robot,
    logs: LogSource | Sequence[LogSource],
    *,
    span: tuple[float | None, float | None] | None = None,
    validate: LogSource | Sequence[LogSource] | tuple[float | None, float | None] | None = None,
    only: str | Sequence[str] | None = None,
    frame: str | None = None,
    bandwidth: float | None = None,
    trust_torques: bool = False,
    friction: str = "auto",
    loaded: LogSource | Sequence[LogSource] | None = None,
    known_mass: float | None = None,
) -> Identification:
    """Fits inertial parameters, rotor inertia, friction and torque offsets, and validates the result.

    Args:
        robot: the nominal model. The fit stays near it wherever the logs say little.
        logs: one or more logs with measured torques: paths or Trajectory objects.
        span: (start, end) in seconds: fit only these rows of each log. None leaves an end open.
        validate: other logs, each alone or as (log, span); or a span of the same ones, which is then never
            fitted. By default, a quarter of each log's motion is held back.
        only: "payload" for ten parameters at `frame`, "drives" for rotor inertia, friction and offsets, or a
            list of both. By default, the drives and every link.
        frame: where the payload sits; by default, the arm's tip.
        bandwidth: Hz, of the low-pass on both the model and the measured torques. By default 20, or the
            cutoff behind a log's derived rates if that is lower.
        trust_torques: accept torques that are far out of scale with the robot's masses.
        friction: "auto" adds the terms that cross-validation favours for each drive: load, power law,
            Stribeck and Dahl. "coulomb" keeps to viscous and Coulomb friction.
        loaded, known_mass: more logs, in which the robot also carries this many kg at `frame`. With them, the
            torque constants are fitted too.

    Faulty torques are left out, a delay is taken out, and a tilt of the base is fitted: `findings` names each.
    A poor fit is returned with `verdict == "poor"`, and gives a TorqlineWarning.
    """
    checked_robot(robot)
    parts = _parts(only)
    if friction not in _FRICTIONS:
        raise TorqlineError(f"friction: {unknown_name('choice', str(friction), _FRICTIONS)}")
    if (loaded is None) != (known_mass is None) or (loaded is not None and "payload" in parts):
        raise TorqlineError(
            "torque constants need both a log with a payload and its mass: --loaded LOG --known-mass KG "
            "(loaded=, known_mass=). To weigh an unknown payload, use --only payload without them."
        )
    bodies, carried = [] if parts else link_bodies(robot), None
    if "payload" in parts or loaded is not None:
        frame = tip_frame(model_of(robot), "Name the payload's with --frame.") if frame is None else frame
        body = payload_body(robot, frame)
        if loaded is None:
            bodies = [body]
        else:
            carried = loaded, frame, positive("the known mass", known_mass, "kg")
    elif frame is not None:
        raise TorqlineError(
            "the frame says where a payload sits, so it needs --only payload (only='payload'), or --loaded."
        )
    if bandwidth is not None:
        bandwidth = positive("the bandwidth", bandwidth, "Hz")
    recordings, stated = plan(robot, logs, span, validate, carried), robot
    if past_gear := _past_gear(recordings):
        robot = without_drives(stated)
    overview = survey(robot, recordings, boolean("trust_torques", trust_torques))
    bandwidth = bandwidth or min(_BANDWIDTH, *(x.log.motion.cutoff or np.inf for x in overview.recordings))

    shafts = _shafts(robot, overview) if "drives" in parts or not parts else []
    if not bodies and not shafts:
        raise TorqlineError(
            "no single-axis joint moves with its torque measured, so there is no drive to fit."
        )
    _, v, a = overview.sample.state
    sizes = overview.torque, root_mean_square(v), root_mean_square(a)
    unknowns = Unknowns(robot, bodies, shafts, sizes, payload="payload" in parts)
    if unknowns.size > _MOST_UNKNOWNS:
        raise TorqlineError(
            f"{robot.name} has {unknowns.size} parameters to fit, and the limit is {_MOST_UNKNOWNS}. Fit one limb "
            "at a time with --joints, or fewer parameters with --only."
        )
    stiction = _stiction(robot, fitted=bool(shafts))
    overview = with_refined_delays(unknowns, overview)
    # Past the gear, the drives' friction does not show.
    choose = friction == "auto" and not past_gear
    start = nonlinear_fit(unknowns, overview, stiction, bandwidth, choose=choose, may_tilt=not parts)
    unknowns, overview, tilt, factors, known = start
    equations = known[0] if known else Equations(unknowns, overview, stiction, bandwidth)
    fitted_on = tuple(x.fitted_text for x in overview.recordings if x.span)
    if equations.samples.max() < _FEWEST_SAMPLES:
        raise TorqlineError(
            f"{'; '.join(fitted_on)}: too little motion to fit, with {equations.samples.max():.0f} independent "
            f"samples below {bandwidth:g} Hz. Record for longer, or raise the bandwidth."
        )
    solution = known[1] if known else estimate(equations, overview.torque)
    fitted = unknowns.applied(solution.z, solution.shafts)

    laws = [x.law(unknowns.values(x, solution.z).tolist()) for x in solution.shafts]
    validation = Validation(
        robot,
        fitted,
        overview,
        stiction,
        bandwidth,
        list(zip(with_loads(unknowns, solution), laws, strict=True)),
    )
    payload = payload_fit(unknowns, solution) if unknowns.payload else None
    base = base_parameters(unknowns, solution)
    faults = findings.faults(unknowns, overview, validation, payload, tilt if parts else None)
    faults += findings.on_unknown_factors(factors)
    faults += left_out(stated)
    model = model_of(fitted) if robot is stated else drives.with_drives_of(model_of(fitted), model_of(stated))
    from_current = all(x.log.motion.tau_from_current for x in overview.recordings)
    if factors and from_current:
        model = with_constants(model, factors)
    result = Identification(
        verdict="poor" if faults else "good",
        summary=findings.summary(validation, bool(faults), payload) + findings.coverage(robot, validation),
        findings=(
            *faults,
            *findings.on_logs(overview, None if parts else tilt, robot is not stated),
            *findings.on_factors(model_of(robot), factors, from_current),
            *findings.remarks(unknowns, overview, solution, validation, base),
        ),
        joints=joint_fits(unknowns, solution, base, validation, overview.recordings[0].channels.delays),
        coupled_drives=coupled_drive_fits(unknowns, solution, base, fitted),
        payload=payload,
        base_parameters=base,
        physically_consistent=_consistent(fitted),
        fitted_on=fitted_on,
        validated_on=tuple(x.held_text for x in overview.recordings if x.held),
        bandwidth=float(bandwidth),
        robot=fitted if model is model_of(fitted) else Robot(model),
        torque_factors=factors,
        tilt=tilt.angle if tilt else 0.0,
        _validation=validation,
        _inputs=tuple(x.log.name for x in overview.recordings if os.path.exists(x.log.name)),
    )
    if faults:
        warnings.warn(result.summary, TorqlineWarning, stacklevel=2)
    return result


def _parts(only: str | Sequence[str] | None) -> list[str]:
    if only is None:
        return []
    parts = list(only) if isinstance(only, list | tuple) and only else [str(only)]
    for part in parts:
        if part not in _PARTS:
            raise TorqlineError(f"only: {unknown_name('part', part, _PARTS)}")
    return parts


def _past_gear(recordings: Sequence[Recording]) -> bool:
    names = {x.log.motion.tau_past_gear: x.log.name for x in recordings}
    if len(names) > 1:
        raise TorqlineError(
            f"{names[True]} has torques from past the gear, and {names[False]} from before it. No one model "
            "gives both. Fit them apart, or say where they were measured with --torque-at."
        )
    return True in names


def _shafts(robot: Robot, overview: Survey) -> list[drives.Shaft]:
    """The shafts that move while a torque of theirs is measured."""
    observed = overview.moves & (overview.torque > 0)
    stated = [x for x in drives.shafts(model_of(robot)) if observed[x.direction != 0].any()]
    return stated + [x for x in drives.candidates(model_of(robot)) if observed[x.direction != 0].all()]


def _stiction(robot: Robot, fitted: bool) -> Mask:
    """Which joints have Coulomb friction, or may turn out to."""
    stiction = np.zeros(robot.nv, bool)
    for shaft in drives.shafts(model_of(robot)):
        stiction |= (shaft.direction != 0) & (fitted or shaft.nominal[2] > 0)
    return stiction


def _consistent(robot: Robot) -> bool:
    spectra = np.linalg.eigvalsh([pseudo_inertia(x) for x in robot.inertial_parameters])
    return bool((spectra[:, 0] >= -1e-12 * spectra[:, -1]).all())
