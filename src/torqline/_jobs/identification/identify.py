"""Calibrating a robot's model from logs of its motion and torques."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from numpy.typing import ArrayLike

from torqline._base.errors import Diagnostic, TorqlineError, unknown_name
from torqline._base.numbers import boolean, positive
from torqline._base.options import option
from torqline._formats.logs.stream import LogSource
from torqline._jobs.identification import drives
from torqline._jobs.identification.assessment import Assessment
from torqline._jobs.identification.bodies import UnknownBody, link_bodies, payload_body
from torqline._jobs.identification.dataset import Dataset, Split, checked_dataset, split_logs
from torqline._jobs.identification.first_guess import with_constants_of, with_guessed_constants
from torqline._jobs.identification.fitting import fit
from torqline._jobs.identification.results import Identification
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.measurements import root_mean_square, without_drives
from torqline._jobs.opening import compiling_meanwhile
from torqline._jobs.sensing.learning import FreeMotion, learnt_errors
from torqline._jobs.sensing.stored import with_errors
from torqline._model.model import tip_frame
from torqline._robot.arguments import checked_robot
from torqline._robot.contacts import Contact
from torqline._robot.robot import Robot, model_of

_MOST_UNKNOWNS = 1000
_FRICTION_DRIFT = 0.1  # the share by which friction may differ on another day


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
    contacts: Sequence[Contact] | Sequence[str] | None = None,
    active: ArrayLike | None = None,
    undriven: Sequence[str] = (),
    **reading: Any,
) -> Identification:
    """Fits inertial parameters, rotor inertia, friction and torque offsets, and validates the result.

    Args:
        robot: the nominal model. The fit stays near it wherever the logs say little.
        logs: one or more logs with measured torques: paths or Trajectory objects.
        span: (start, end) in seconds: fit only these rows of each log. None leaves an end open.
        validate: other logs, each alone or as (log, span); or a span of the same ones, which is then never
            fitted. By default, the fourth and the last eighth of each log's time in motion.
        only: "payload" for ten parameters at `frame`, "drives" for rotor inertia, friction and offsets, or a
            list of both. By default, the drives and every link.
        frame: where the payload sits; by default, the arm's tip.
        bandwidth: Hz, of the low-pass on both the model and the measured torques. By default, errors are judged
            below 20 Hz or a log's lower cutoff, and the fit uses less of that band if held-out rows favour it.
        trust_torques: accept torques that are far out of scale with the robot's masses.
        friction: "auto" adds the terms that cross-validation favours for each drive: load, power law,
            Stribeck and Dahl. "coulomb" keeps to viscous and Coulomb friction.
        loaded, known_mass: more logs, in which the robot also carries this many kg at `frame`. With them, the
            torque constants are fitted too. The robot need not state any, nor its gear ratios.
        contacts, active, undriven: what carries the robot, as in `torques`. The fit then uses only what no
            contact force can explain, and keeps to viscous and Coulomb friction.
        reading: the keywords of `read_log`, for every log. The logs must then be paths.

    Faulty torques are left out, a delay is taken out and stored, the cutoff of derived rates is chosen unless it is
    given, and a tilt of the base is fitted: `findings` names each.
    A poor fit is returned with `verdict == "poor"`, and gives a TorqlineWarning.
    """
    stated = checked_robot(robot)
    parts = list(only) if isinstance(only, list | tuple) and only else [str(only)] * (only is not None)
    for part in parts:
        _check_choice("only", part, ("payload", "drives"))
    _check_choice("friction", str(friction), ("auto", "coulomb"))
    weighs = "payload" in parts
    payload, known = _payload(robot, frame, weighs, loaded, known_mass), None
    if payload and not weighs:
        known = loaded, payload[0].name, positive("the known mass", known_mass, "kg")
    bandwidth = None if bandwidth is None else positive("the bandwidth", bandwidth, "Hz")
    touching: dict[str, Any] = {"contacts": contacts, "active": active, "undriven": undriven or None}
    touching = {name: x for name, x in touching.items() if x is not None}
    if touching and known:
        raise TorqlineError(f"torque constants are not fitted on contacts. Leave out {option('loaded')}.")

    with compiling_meanwhile(
        stated,
        lambda q, v, a: [stated.inverse_dynamics(q, v, a, friction=x) for x in (False, True)],
        lambda q, v, _: stated.difference(q, stated.integrate(stated.neutral, v, 1.0)),
        lambda q, v, a: parts or 10 * len(stated.body_names) > _MOST_UNKNOWNS or stated.regressor(q, v, a),
    ):
        split = partial(split_logs, logs=logs, span=span, validate=validate, loaded=known, reading=reading)
        model = model_of(stated)
        may_guess = bool(known) and not any(x.motor.torque_constant for x in model.drives)
        may_guess &= bool(model.drives) or reading.get("side") != "motor"
        try:
            splits, guessed = split(stated, touching=touching), False
        except TorqlineError as error:
            if not may_guess or error.diagnostic.code not in ("no-transmission", "no-torques"):
                raise
            direct, guessed = with_constants_of(stated, 1.0), True  # the logs may hold currents
            robot, splits = with_guessed_constants(direct, split(direct, touching=touching))
            stated = robot
    if past_gear := _past_gear(splits):  # then nothing of the drives shows
        robot = without_drives(stated)
    data = checked_dataset(robot, splits, boolean("trust_torques", trust_torques), bandwidth)
    unknowns = _unknowns(data, parts, payload)
    data = replace(
        data, guessed=guessed, stiction=drives.stiction(model_of(robot), fitted=bool(unknowns.shafts))
    )
    if touching and unknowns.feels_load:
        cause = (
            "friction that grows with the load depends on the contact forces, which the fit does not know."
        )
        raise TorqlineError(cause, code="unsupported", fix="Take load_coefficient out of the robot file.")

    found = fit(
        unknowns,
        data,
        choose=friction == "auto" and not (past_gear or touching),
        may_tilt=not parts,
        own_bandwidth=bandwidth is None,
    )
    result = Assessment(found, stated, only=bool(parts)).result()
    # The error of the fitted robot, as the sensors see it, is what `sense` judges contacts against.
    sensed = result.robot if robot is stated else without_drives(result.robot)
    trials = [] if touching else sorted(found.data.trials, key=lambda x: x.payload is not None)
    free = [FreeMotion(x.carrying(sensed), x.motion, x.validating, x.fitted) for x in trials]
    result = replace(result, robot=with_errors(result.robot, learnt_errors(free, drift=_FRICTION_DRIFT)))
    if result.verdict == "poor":
        Diagnostic("poor-fit", result.summary).warn()
    return result


def _check_choice(keyword: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise TorqlineError(unknown_name("choice", value, choices), place=option(keyword))


def _payload(robot: Robot, frame: str | None, weighs: bool, log: object, mass: object) -> list[UnknownBody]:
    """The payload that is to be weighed or is known, if there is one."""
    weigh, loaded = option("only", "payload"), option("loaded", "LOG")
    if (log is None) != (mass is None) or (log is not None and weighs):
        raise TorqlineError(
            f"torque constants need both a log with a payload and its mass: {loaded} and "
            f"{option('known_mass', 'KG')}. To weigh an unknown payload, use {weigh} without them."
        )
    if weighs or log is not None:
        fix = f"Name the payload's with {option('frame')}."
        return [payload_body(robot, tip_frame(model_of(robot), fix) if frame is None else frame)]
    if frame is not None:
        raise TorqlineError(f"the frame says where a payload sits, so it needs {weigh}, or {loaded}.")
    return []


def _past_gear(splits: Sequence[Split]) -> bool:
    names = {x.log.motion.tau_past_gear: x.log.name for x in splits}
    if len(names) > 1:
        raise TorqlineError(
            f"{names[True]} has torques from past the gear, and {names[False]} from before it. No model gives both.",
            code="mixed-sensors",
            fix=f"Fit them apart, or say where they were measured with {option('torque_at')}.",
        )
    return True in names


def _unknowns(data: Dataset, parts: Sequence[str], payload: list[UnknownBody]) -> Unknowns:
    """A shaft is fitted only if it moves while a torque of its own is measured."""
    robot, observed, shafts = data.robot, data.moves & (data.torque > 0), []
    if "drives" in parts or not parts:
        shafts = [x for x in drives.shafts(model_of(robot)) if observed[x.direction != 0].any()]
        shafts += [x for x in drives.candidates(model_of(robot)) if observed[x.direction != 0].all()]
    bodies = payload if "payload" in parts else [] if parts else link_bodies(robot)
    if not bodies and not shafts:
        cause = "no single-axis joint moves with its torque measured, so there is no drive to fit."
        raise TorqlineError(cause, code="no-motion")
    _, v, a = data.sample.state
    sizes = data.torque, root_mean_square(v), root_mean_square(a)
    unknowns = Unknowns(robot, bodies, shafts, sizes, payload="payload" in parts)
    if unknowns.size > _MOST_UNKNOWNS:
        cause = f"{robot.name} has {unknowns.size} parameters to fit, and the limit is {_MOST_UNKNOWNS}."
        fix = f"Fit one limb at a time with {option('joints')}, or fewer parameters with {option('only')}."
        raise TorqlineError(cause, code="too-large", fix=fix)
    return unknowns
