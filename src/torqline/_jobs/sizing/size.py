"""Sizing drives: what a motion asks of each joint, motor and gear, and whether they can give it."""

from __future__ import annotations

import math
import numbers
import os
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, TorqlineWarning
from torqline._base.files import PathLike
from torqline._base.numbers import Array
from torqline._io.logs.stream import Log, LogStream, open_log
from torqline._jobs.sizing import headroom, unknowns
from torqline._jobs.sizing.catalogue import read_catalogue
from torqline._jobs.sizing.cycle import Cycle, gear_outputs
from torqline._jobs.sizing.duty import Terms, mean, peak, rms, travel_mean
from torqline._jobs.sizing.results import DriveSizing, JointSizing, Sizing, binding, verdict_of
from torqline._jobs.sizing.selection import with_chosen_drives
from torqline._jobs.space.free_base import set_free
from torqline._model.model import Joint
from torqline._model.tip import tip_frame
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench
from torqline._trajectory.tally import POOR_MATCH, Tally


def size(
    robot: Robot,
    motion: Log,
    *,
    catalogue: PathLike | Sequence[PathLike] | None = None,
    safety_factor: float = 1.0,
    life: float | None = None,
    ambient: float = 25.0,
    payload_frame: str | None = None,
    payload_com: ArrayLike | None = None,
    wrenches: Sequence[Wrench] | None = None,
    free_floating: bool = False,
) -> Sizing:
    """Checks a robot's joints, motors and gears against a motion that repeats without end.

    Args:
        motion: one whole cycle, pauses included: a Trajectory, or a file that `read_log` takes.
        catalogue: CSV files of motors and gears, or "illustrative". The lightest pair that passes then
            replaces each joint's drive, and its mass is added to the robot.
        safety_factor: multiplies every torque before it is checked; at least 1.
        life: hours (L10) that each gear must last. Without it, the life is reported but not checked.
        ambient: °C around the motors.
        payload_frame, payload_com: where the largest payload would sit: a frame (default: the arm's tip),
            and a point in it, in m.
        wrenches: external loads, as `Robot.inverse_dynamics` takes them.
        free_floating: the base floats without gravity and without thrusters; `motion` is the joints' alone.

    Friction and rotor inertia are always included. A limit that is not stated is reported as not checked.
    Sparse rows are interpolated. What was to be settled and was not is in `unknowns`, and rules out a pass.
    """
    checked_robot(robot)
    terms = Terms(
        _number("the safety factor", safety_factor, 1.0),
        _number("the ambient temperature (°C)", ambient, -200.0),
        None if life is None else _number("the life (h)", life, 0.0),
    )
    files = [catalogue] if isinstance(catalogue, str | os.PathLike) else catalogue
    parts = None if files is None else read_catalogue(files)
    if not robot.joint_names:
        raise TorqlineError(f"{robot.name} has no joint to size.")
    if free_floating:
        robot = set_free(robot, wrenches)
    frame = _payload_frame(robot, payload_frame, payload_com)
    stream = open_log(motion, robot, joints_only=free_floating)
    rows = stream.interpolated()
    unknown = unknowns.of_motion(rows, stream.faults)
    wrenches = _wrenches_at(rows.t, wrenches, stream)
    cycle = Cycle(robot, rows, terms, wrenches, free_floating)
    if not np.abs(cycle.torque).max() < 1e100:
        raise TorqlineError("the torques are not finite. Check the units of the motion, and the wrenches.")
    _check_transmission(cycle)
    _compare_with_measured(cycle)
    if parts:
        cycle = with_chosen_drives(cycle, parts)

    motion_is_known = not unknown
    for sentence in unknowns.of_choice(cycle) if parts else ():
        warnings.warn(sentence[0].lower() + sentence[1:], TorqlineWarning, stacklevel=2)
        unknown.append(sentence)
    unknown += unknowns.of_limits(cycle)

    payload, payload_limit, speedup, speedup_limit = None, None, None, None
    if not unknown:
        speedup, speedup_limit = headroom.max_speedup(cycle)
        if frame:
            payload, payload_limit = headroom.max_payload(cycle, frame, payload_com)
    loads = cycle.robot.joint_loads(*cycle.state, wrenches=wrenches)
    return Sizing(
        verdict=verdict_of(cycle.checks, complete=not unknown),
        binding=binding(cycle.checks),
        joints=_joints(cycle, loads.joints, motion_is_known),
        drives=_drives(cycle, motion_is_known),
        max_payload=payload,
        max_payload_limit=payload_limit,
        payload_frame=frame,
        max_speedup=speedup,
        max_speedup_limit=speedup_limit,
        mount_force=None if robot.floating else _longest(loads.mount[:, :3]),
        mount_moment=None if robot.floating else _longest(loads.mount[:, 3:]),
        duration=float(cycle.seconds.sum()),
        safety_factor=terms.safety_factor,
        ambient=terms.ambient,
        robot=cycle.robot,
        t=cycle.motion.t,
        torque=cycle.torque,
        speed=cycle.speed,
        unknowns=tuple(unknown),
    )


def _number(what: str, value: float, least: float) -> float:
    if not isinstance(value, numbers.Real) or not least <= float(value) < 1e12:
        raise TorqlineError(f"{what} is {value!r}. Give a finite number of at least {least:g}.")
    return float(value)


def _wrenches_at(t: Array, wrenches: Sequence[Wrench] | None, stream: LogStream) -> Sequence[Wrench] | None:
    """Where sparse rows were filled in, a wrench given for each of them is filled in linearly."""
    listed = [wrenches] if isinstance(wrenches, Wrench) else wrenches
    if not isinstance(listed, Sequence) or not all(isinstance(x, Wrench) for x in listed):
        return wrenches  # the dynamics refuses them

    def filled(values: ArrayLike | None) -> ArrayLike | None:
        if values is None or np.ndim(values) != 2 or np.shape(values)[0] in (1, len(t)):
            return values
        with warnings.catch_warnings(action="ignore"):  # the first pass gave those that apply
            given = stream.read().t
        if np.shape(values)[0] != len(given):
            return values
        return np.column_stack([np.interp(t, given, x) for x in np.transpose(values)])

    return [replace(x, force=filled(x.force), moment=filled(x.moment)) for x in listed]


def _payload_frame(robot: Robot, frame: str | None, com: ArrayLike | None) -> str | None:
    if frame is None:
        try:
            frame = tip_frame(model_of(robot), fix="Name one with payload_frame= (--payload-frame).")
        except TorqlineError as error:
            warnings.warn(f"the largest payload is not computed: {error}", TorqlineWarning, stacklevel=3)
            return None
    robot.with_payload(frame, 1.0, com)  # refuses a bad frame or point before the long work
    return frame


def _check_transmission(cycle: Cycle) -> None:
    """Coupled joints need as many motors as joints, or their torques do not settle those of the motors."""
    matrix = gear_outputs(model_of(cycle.robot))
    if not matrix.size:
        return
    reached = np.diag(np.linalg.pinv(matrix) @ matrix)
    short = [
        axis.name
        for axis, share, column in zip(cycle.axes, reached, matrix.T, strict=True)
        if column.any() and not math.isclose(share, 1.0, abs_tol=1e-9)
    ]
    if short:
        raise TorqlineError(
            f"the drives of {', '.join(short)} cannot move these joints independently, so the motors' "
            "torques are unknown. State a drive for each in the robot file."
        )


def _compare_with_measured(cycle: Cycle) -> None:
    """A model that understates what a log measured would choose drives that are too small."""
    if cycle.motion.tau is None:
        return
    computed, measured = Tally(len(cycle.axes)), Tally(len(cycle.axes))
    tau = cycle.motion.tau[:, -len(cycle.axes) :]
    measured.add(cycle.motion.t, tau, cycle.motion.gaps)
    computed.add(cycle.motion.t, np.where(np.isnan(tau), np.nan, cycle.torque), cycle.motion.gaps)
    low = computed.rms < (1 - POOR_MATCH) * measured.rms
    if names := [axis.name for axis, is_low in zip(cycle.axes, low, strict=True) if is_low]:
        warnings.warn(
            f"the model's torques, which are sized, are over {POOR_MATCH:.0%} below those measured on "
            f"{', '.join(names)}. Fit its friction, rotor inertia and payload first, with torqline identify.",
            TorqlineWarning,
            stacklevel=3,
        )


def _drives(cycle: Cycle, motion_is_known: bool) -> dict[str, DriveSizing]:
    return {
        drive.name: replace(sized, verdict=verdict_of(sized.checks.values(), complete=motion_is_known))
        for drive, sized in zip(model_of(cycle.robot).drives, cycle.drives, strict=True)
    }


def _joints(cycle: Cycle, loads: Array, motion_is_known: bool) -> dict[str, JointSizing]:
    model, q = model_of(cycle.robot), cycle.state[0]
    rest = np.zeros(cycle.robot.nv)
    holding = cycle.of_joints(cycle.robot.inverse_dynamics(q, rest, rest, wrenches=cycle.wrenches))
    body = {joint.name: index for index, joint in enumerate(model.moving_joints)}
    matrix = gear_outputs(model)
    joints = {}
    for index, (axis, own_checks) in enumerate(zip(cycle.axes, cycle.joint_checks, strict=True)):
        torque, speed = cycle.torque[:, index], cycle.speed[:, index]
        delivered, absorbed = (np.maximum(sign * torque * speed, 0.0) for sign in (1, -1))
        radial, axial, tilting = _bearing_loads(axis.joint, loads[:, body[axis.joint.name]])
        drives = (cycle.drives[row] for row in np.flatnonzero(matrix[:, index]))
        checks = [*own_checks.values(), *(check for drive in drives for check in drive.checks.values())]
        joints[axis.name] = JointSizing(
            peak_torque=peak(torque),
            rms_torque=rms(torque, cycle.shares),
            cubic_mean_torque=travel_mean(torque, speed, cycle.shares),
            holding_torque=peak(holding[:, index]),
            peak_speed=peak(speed),
            mean_speed=mean(np.abs(speed), cycle.shares),
            peak_acceleration=peak(cycle.acceleration[:, index]),
            peak_power=peak(delivered),
            peak_braking_power=peak(absorbed),
            energy=mean(delivered, cycle.seconds),
            braking_energy=mean(absorbed, cycle.seconds),
            radial_force=radial,
            axial_force=axial,
            tilting_moment=tilting,
            verdict=verdict_of(checks, complete=motion_is_known),
            binding=binding(checks),
            checks=own_checks,
        )
    return joints


def _bearing_loads(joint: Joint, load: Array) -> tuple[float | None, float | None, float | None]:
    """Peak radial force, axial force and tilting moment. A slide's guide carries the whole moment."""
    if len(joint.velocity_names) > 1:
        return None, None, None
    force, moment = load[:, :3], load[:, 3:]
    tilting = moment if joint.kind == "prismatic" else np.cross(moment, joint.axis)
    return _longest(np.cross(force, joint.axis)), peak(force @ np.array(joint.axis)), _longest(tilting)


def _longest(vectors: Array) -> float:
    return peak(np.linalg.norm(vectors, axis=-1))
