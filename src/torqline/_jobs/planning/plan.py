"""A motion file or a log as rows to play, checked against the robot's limits."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import Diagnostic, TorqlineError, unknown_name
from torqline._base.numbers import boolean
from torqline._base.options import option
from torqline._formats.logs.motion_file import stated_frame
from torqline._formats.logs.stream import LogSource
from torqline._jobs import evidence
from torqline._jobs.frictionless import with_friction_if
from torqline._jobs.left_out import left_out
from torqline._jobs.opening import files_of, opened
from torqline._jobs.planning.result import Plan
from torqline._jobs.space import wheels
from torqline._jobs.space.drift import set_free
from torqline._jobs.space.recoil import recoil
from torqline._jobs.timing.demands import LoadedRobot
from torqline._jobs.timing.fastest import as_motion, nearest_limits, retimed
from torqline._jobs.torques.doubted_rows import deciding_doubts
from torqline._limits.checks import withheld
from torqline._limits.duty import checked_terms
from torqline._limits.evaluator import Evaluator
from torqline._limits.piece import Gearing, Piece
from torqline._log.log import Log
from torqline._model.model import Model, tip_frame
from torqline._motion.profiles import DEFAULT_RATE
from torqline._report.checks import maybe_exceeded
from torqline._robot.arguments import checked_robot
from torqline._robot.assembling import check_assembly
from torqline._robot.planning.waypoints import check_joints, grounded
from torqline._robot.robot import Robot, model_of


def plan(
    robot: Robot,
    motion: LogSource | ArrayLike,
    *,
    frame: str | None = None,
    fastest: bool = False,
    continuous: bool = False,
    tolerance: float | None = None,
    safety_factor: float = 1.0,
    ambient: float = 25.0,
    hold_attitude: Sequence[str] | None = None,
    friction: bool = True,
    **reading: Any,
) -> Plan:
    """A motion's rows and peaks, and whether it stays within the robot's limits. To make one, see `motions.plan`.

    Args:
        motion: a Trajectory, or the path of a motion file or a log.
        frame: the tool's, to report on. The default is the motion file's, or the tip.
        fastest: keep the path, and take the least time, as `motions.fastest` does. It also takes `continuous`,
            `tolerance`, a file with no times, and an array of points.
        safety_factor: multiplies every torque before it is checked; at least 1.
        ambient: °C around the motors.
        hold_attitude: the joints, such as reaction wheels, that move so that a free base does not turn.
        friction: False leaves out the model's friction.
        reading: `span`, as in `torques`; and the keywords of `read_log`, for a path.
            `rate` is also that of the fastest rows.
    """
    robot, terms = with_friction_if(friction, checked_robot(robot)), checked_terms(safety_factor, ambient)
    if not boolean("fastest", fastest) and (boolean("continuous", continuous) or tolerance is not None):
        given = option("continuous", True) if continuous else option("tolerance")
        raise TorqlineError(f"{given} needs {option('fastest', True)}. Add it, or leave this out.")
    if fastest and hold_attitude is not None:
        raise TorqlineError(
            f"{option('fastest', True)} needs a fixed base, and {option('hold_attitude')} a free one. Keep one."
        )
    check_joints(model_of(robot))
    is_file = isinstance(
        next(iter(motion), "") if isinstance(motion, list | tuple) else motion, str | os.PathLike
    )
    source: Any = as_motion(motion) if fastest and not (is_file or isinstance(motion, Log)) else motion
    frame = _frame(model_of(robot), frame, source)
    rate = reading.pop("rate", None) if fastest and not is_file else reading.get("rate")
    log = opened(source, robot, reading, joints_only=hold_attitude is not None, as_path=fastest)
    # The timing of a path is dropped, so its rates need no check.
    rows, state, more = log.motion if fastest else log.read(), dict[str, Any](), dict[str, Any]()
    if fastest:
        for finding in log.findings if is_file else ():
            finding.at(log.name).warn()
        loaded = LoadedRobot(robot, safety_factor, ambient)
        rows, path = retimed(loaded, rows, rate or max(log.rate, DEFAULT_RATE), continuous, tolerance)
        spans = nearest_limits(robot, rows, safety_factor=safety_factor, ambient=ambient)
        more = {"spans": spans, "cycle_checks": loaded.on_drives(rows), "tolerance": path.tolerance}
        more |= {"corners": path.corners, "duration_before": log.motion.duration if path.has_times else None}
    elif hold_attitude is not None:
        names = [hold_attitude] if isinstance(hold_attitude, str) else list(hold_attitude)
        held = wheels.hold_attitude(robot, rows, names)
        speeds, torques = (np.abs(x).max(axis=0).tolist() for x in (held.wheel_speed, held.wheel_torque))
        peaks = zip(names, speeds, torques, strict=True)
        more = {"wheels": [{"name": x, "peak_speed": speed, "peak_torque": tau} for x, speed, tau in peaks]}
        robot, rows = set_free(robot, None), held.motion
        free = recoil(robot, rows.q, rows.v, rows.a)
        state = {"q": free.q, "v": free.v, "a": free.a}
    # A controller joins sparse rows, and the limits hold between them too.
    checked = log.interpolated() if log.sparse and not more else rows
    check_assembly(robot, checked, 0)
    piece, evaluator = Piece.of(Gearing(robot), checked, **state), Evaluator(terms)
    evaluator.add(piece, evidence.residuals(piece, checked, evidence.as_logged(checked)))
    if evidence.decides(evaluator.checks()):
        sifted = evidence.sifted(checked, evidence.channels_of(robot, log, checked))
        evaluator = Evaluator(terms)
        evaluator.add(piece, evidence.residuals(piece, checked, sifted))
    unknowns = [*left_out(robot), *evaluator.unknowns, *maybe_exceeded(evaluator.checks())]
    doubts = [] if more else [*deciding_doubts(Gearing(robot), rows, terms)]
    if not fastest and (log.faults or any(rows.gaps)):
        cause = "The rows have gaps or failed their check, so the motion is not known: see the warnings."
        doubts.append(Diagnostic("faulty-motion", cause, severity="unknown"))
    return Plan(
        # The rows of a held attitude are the joints' alone, so the tool's motion is that on the base.
        robot=Robot(grounded(model_of(robot))) if state else robot,
        motion=rows,
        frame=frame,
        checks=withheld(evaluator.checks()) if unknowns else evaluator.checks(),
        unknowns=[*unknowns, *doubts],
        _understood=log.summary,
        _files=files_of(motion),
        _notes=[x.at(log.name) for x in (log.findings if fastest and is_file else log.notes)],
        **more,
    )


def _frame(model: Model, asked: str | None, motion: LogSource) -> str | None:
    if asked is not None and asked not in model.link_named:
        raise TorqlineError(unknown_name("frame", asked, model.link_named))
    with suppress(TorqlineError):
        return (
            asked
            or (isinstance(motion, str | os.PathLike) and stated_frame(os.fspath(motion)))
            or tip_frame(model)
        )
    return None
