"""Sizing drives: what a motion and a workspace ask of each joint, motor and gear, and whether they can give it."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, TorqlineWarning
from torqline._base.files import PathLike
from torqline._base.numbers import boolean
from torqline._base.options import option
from torqline._formats.logs.stream import LogSource
from torqline._jobs.frictionless import with_friction_if, with_friction_of
from torqline._jobs.left_out import left_out
from torqline._jobs.sizing import headroom, unknowns
from torqline._jobs.sizing.catalogue import read_catalogue
from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.sizing.figures import Figures
from torqline._jobs.sizing.payload_diagram import payload_diagram
from torqline._jobs.sizing.region import Region, check_bounded, stated_rates
from torqline._jobs.sizing.report import SizingResult
from torqline._jobs.sizing.results import DriveSizing, JointSizing, Workspace
from torqline._jobs.sizing.rows import Rows
from torqline._jobs.sizing.selection import with_chosen_drives
from torqline._jobs.sizing.supply import Supply, supply_of
from torqline._jobs.sizing.workspace import over_the_workspace, quick_search, summary
from torqline._jobs.space.free_base import set_free
from torqline._jobs.torques.loaded import opened_with_support
from torqline._jobs.torques.support import checked_wrenches
from torqline._limits.checks import binding, verdict_of, withheld
from torqline._limits.duty import checked_terms
from torqline._model.tip import tip_frame
from torqline._motion.tally import POOR_MATCH, Tally, time_weights
from torqline._motion.trajectory import Trajectory, refuse_payload
from torqline._robot.arguments import checked_robot
from torqline._robot.contacts import Contact
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench

_PASSIVE = 0.01  # of the largest torque; so much on a passive joint may be the error of derived rates


def size(
    robot: Robot,
    motion: LogSource | None = None,
    *,
    catalogue: PathLike | Sequence[PathLike] | None = None,
    safety_factor: float = 1.0,
    life: float | None = None,
    ambient: float = 25.0,
    payload_frame: str | None = None,
    payload_com: ArrayLike | None = None,
    wrenches: Sequence[Wrench] | None = None,
    free_floating: bool = False,
    contacts: Sequence[Contact] | Sequence[str] | None = None,
    active: ArrayLike | None = None,
    undriven: Sequence[str] = (),
    measured_wrenches: Sequence[str] = (),
    contact_tolerance: float | None = None,
    stop_time: float | None = None,
    workspace: bool = False,
    max_velocity: ArrayLike | None = None,
    max_acceleration: ArrayLike | None = None,
    friction: bool = True,
    **reading: Any,
) -> SizingResult:
    """Checks a robot's joints, motors and gears against a motion that repeats without end, its workspace, or both.

    Args:
        motion: one whole cycle, pauses included: a Trajectory, or a file that `read_log` takes, of any length.
        catalogue: CSV files of motors and gears, "makers" or "illustrative". The lightest pair that passes then
            replaces each joint's drive, and its mass is added to the robot.
        safety_factor: multiplies every torque before it is checked; at least 1.
        life: hours (L10) that each gear must last. Without it, the life is reported but not checked.
        ambient: °C around the motors.
        payload_frame, payload_com: where the largest payload would sit: a frame (default: the arm's tip),
            and a point in it, in m.
        wrenches: external loads, as `Robot.inverse_dynamics` takes them. Steady ones act in the workspace too.
        free_floating: the base floats without gravity and without thrusters; `motion` is the joints' alone.
        contacts, active, undriven, measured_wrenches, contact_tolerance: what carries the robot, as in `torques`.
            A motion that the contacts cannot carry does not pass.
        stop_time: s of an emergency stop from the worst instant, to check against the brakes and the gears.
        workspace: the robot must also stand still, for good, in every pose within its limits. Without it, a short
            search still fills the result's `workspace`, which then plays no part in the verdict.
        max_velocity, max_acceleration: it must also reach these in every pose, on all joints at once and in the
            worst directions. Each is one number or (nv,). One that is left out or infinite is the joint's own
            limit. Either implies `workspace`.
        friction: False leaves out the model's friction. The gears' efficiency still counts.
        reading: the keywords of `read_log`, for a path.

    Rotor inertia is always included. A limit that is not stated is reported as not checked.
    Sparse rows are interpolated. What was to be settled and was not is in `unknowns`, and rules out a pass.
    """
    stated, robot = model_of(checked_robot(robot)), with_friction_if(friction, robot)
    free_floating, workspace = boolean("free_floating", free_floating), boolean("workspace", workspace)
    terms = checked_terms(safety_factor, ambient, life, stop_time)
    files = [catalogue] if isinstance(catalogue, str | os.PathLike) else catalogue
    parts = None if files is None else read_catalogue(files)
    if not robot.joint_names:
        raise TorqlineError(f"{robot.name} has no joint to size.")
    wrenches = checked_wrenches(robot, wrenches)
    if free_floating:
        robot = set_free(robot, wrenches)
    if workspace := workspace or max_velocity is not None or max_acceleration is not None:
        check_bounded(robot)
    elif motion is None:
        raise TorqlineError(
            f"there is nothing to size for. Give a motion, {option('workspace', True)}, or both."
        )
    if motion is None and reading:
        raise TorqlineError(
            f"{next(iter(reading))} is no keyword of a sizing without a motion. Leave it out."
        )
    if motion is None and (
        life or stop_time or contacts or measured_wrenches or undriven or contact_tolerance
    ):
        raise TorqlineError(
            "a life, an emergency stop and contacts are worked out on a motion. Give one whole cycle."
        )
    rates = stated_rates(robot, max_velocity, max_acceleration)
    frame = _payload_frame(robot, payload_frame, payload_com)

    rows, support, unknown = None, None, left_out(robot)
    if motion is not None:
        stream, support = opened_with_support(
            motion,
            robot,
            reading,
            free_floating=free_floating,
            wrenches=wrenches,
            contacts=contacts,
            active=active,
            undriven=undriven,
            measured_wrenches=measured_wrenches,
            contact_tolerance=contact_tolerance,
        )
        if support and support.contacts and stop_time:
            raise TorqlineError(
                "an emergency stop is not worked out for a robot on contacts. Leave out the stop time."
            )
        rows = Rows.read(stream, wrenches)
        if free_floating:
            refuse_payload(rows.motion, option("free_floating", True))
        unknown += rows.unknowns(stream.faults)
    cycle = Cycle(robot, rows, terms, free_floating, support=support)
    _check_torques(cycle)
    if cycle.gearing.faults:
        raise TorqlineError(cycle.gearing.faults[0])
    region = Region.of(robot, rates, wrenches, rows)
    if workspace:
        cycle = over_the_workspace(cycle, region, parts)
    elif parts:
        cycle = with_chosen_drives(cycle, parts)

    if cycle.balance and not cycle.balance.sound:
        unknown += cycle.balance.findings()
    unknown += _unpowered(cycle)
    motion_is_known = not unknown

    diagram = None
    if cycle.reach and frame and verdict_of(cycle.reach.checks, complete=not stated.left_out) == "pass":
        com = np.zeros(3) if payload_com is None else np.asarray(payload_com, float)
        diagram, worst = payload_diagram(cycle.reach, frame, com)
        cycle = replace(cycle, extremes=cycle.reach.extremes.with_points(worst))
    reach = summary(cycle.reach, diagram, required=True) if cycle.reach else quick_search(cycle, region)

    for sentence in unknowns.of_choice(cycle) if parts else ():
        warnings.warn(sentence[0].lower() + sentence[1:], TorqlineWarning, stacklevel=2)
        unknown.append(sentence)
    unknown += unknowns.of_limits(cycle)

    payload, payload_limit, speedup, speedup_limit = None, None, None, None
    if not unknown:
        speedup, speedup_limit = headroom.max_speedup(cycle)
        if frame:
            payload, payload_limit = headroom.max_payload(cycle, frame, payload_com)
    figures = Figures(cycle, in_memory=isinstance(motion, Trajectory))
    sizing = SizingResult(
        verdict=verdict_of(cycle.checks, complete=not unknown),
        binding=binding(cycle.checks),
        joints=_joints(cycle, figures, reach, motion_is_known),
        drives=_drives(cycle, figures, motion_is_known),
        max_payload=payload,
        max_payload_limit=payload_limit,
        payload_frame=frame,
        max_speedup=speedup,
        max_speedup_limit=speedup_limit,
        mount_force=figures.mount[0],
        mount_moment=figures.mount[1],
        duration=float(rows.seconds) if rows else 0.0,
        safety_factor=terms.safety_factor,
        ambient=terms.ambient,
        robot=cycle.robot if friction else Robot(with_friction_of(model_of(cycle.robot), stated)),
        friction=bool(friction),
        t=figures.series("t"),
        torque=figures.series("torque").reshape(-1, len(cycle.axes)),
        speed=figures.series("speed").reshape(-1, len(cycle.axes)),
        unknowns=tuple(unknown),
        supply=_supply(cycle) if rows else None,
        workspace=reach,
        _balance=cycle.balance,
        _path=figures.path,
        _chosen=bool(parts),
        _free_floating=free_floating,
        passive_checks=tuple(cycle.passive_checks.values()),
    )
    return withheld(sizing) if stated.left_out else sizing


def _payload_frame(robot: Robot, frame: str | None, com: ArrayLike | None) -> str | None:
    if frame is None:
        try:
            frame = tip_frame(model_of(robot), fix=f"Name one with {option('payload_frame')}.")
        except TorqlineError as error:
            warnings.warn(f"the largest payload is not computed: {error}", TorqlineWarning, stacklevel=3)
            return None
    robot.with_payload(frame, 1.0, com)  # refuses a bad frame or point before the long work
    return frame


def _check_torques(cycle: Cycle) -> None:
    """They must be finite. And a model that understates what a log measured would choose drives that are too small."""
    if cycle.balance and cycle.balance.unknown_rows:
        raise TorqlineError(f"{cycle.balance.findings()[0]} Give a whole cycle in which every load is known.")
    computed, measured = [], []
    for (_, motion, _), piece in zip(cycle.rows or (), cycle.pieces(), strict=True):
        if not np.abs(piece.torque).max() < 1e100:
            raise TorqlineError(
                "the torques are not finite. Check the units of the motion, and the wrenches."
            )
        if motion.tau is not None:
            tau = piece.of_joints(motion.tau)
            seconds = time_weights(motion.t, motion.gaps)
            measured.append(Tally.of(motion.t, tau, seconds))
            computed.append(Tally.of(motion.t, np.where(np.isnan(tau), np.nan, piece.torque), seconds))
    if not measured:
        return
    low = Tally.pooled(computed).rms < (1 - POOR_MATCH) * Tally.pooled(measured).rms
    if names := [axis.name for axis, is_low in zip(cycle.axes, low, strict=True) if is_low]:
        warnings.warn(
            f"the model's torques, which are sized, are over {POOR_MATCH:.0%} below those measured on "
            f"{', '.join(names)}. Fit its friction, rotor inertia and payload first, with torqline identify.",
            TorqlineWarning,
            stacklevel=3,
        )


def _unpowered(cycle: Cycle) -> list[str]:
    """A possible motion asks nothing of a joint that has no motor."""
    free = [k for k, axis in enumerate(cycle.axes) if axis.joint.name in cycle.undriven]
    if not free:
        return []
    peaks = np.max([np.abs(piece.torque).max(axis=0) for piece in cycle.pieces()], axis=0)
    return [
        f"The motion needs {peaks[k]:.3g} {cycle.axes[k].effort_unit} on {cycle.axes[k].name}, which has no motor. "
        "Give a motion that the robot can make, such as one from torqline simulate."
        for k in free
        if peaks[k] > _PASSIVE * peaks.max()
    ]


def _supply(cycle: Cycle) -> Supply | None:
    temperatures, pieces = [x.temperature for x in cycle.drives], zip(*cycle.duties, strict=True)
    return supply_of(cycle.gearing.model.drives, temperatures, pieces, cycle.terms.ambient)


def _drives(cycle: Cycle, figures: Figures, motion_is_known: bool) -> dict[str, DriveSizing]:
    return {
        drive.name: replace(
            sized if cycle.rows else _without_a_cycle(sized),
            verdict=verdict_of(sized.checks.values(), complete=motion_is_known),
            torque=figures.series((drive.name, "torque")),
            speed=figures.series((drive.name, "speed")),
        )
        for drive, sized in zip(cycle.gearing.model.drives, cycle.drives, strict=True)
    }


def _without_a_cycle(sized: DriveSizing) -> DriveSizing:
    """Means and lives are then unknown. The RMS torque and the temperature are those of holding the worst pose."""
    figures = {name: x for name, x in sized.figures.items() if name.startswith("peak")}
    return replace(sized, mean_speed=math.nan, gear_mean_torque=math.nan, gear_life=None, figures=figures)


def _joints(
    cycle: Cycle, figures: Figures, reach: Workspace | None, motion_is_known: bool
) -> dict[str, JointSizing]:
    joints = {}
    for index, (axis, own) in enumerate(zip(cycle.axes, cycle.joint_checks, strict=True)):
        drives = (cycle.drives[row] for row in np.flatnonzero(cycle.gearing.matrix[:, index]))
        checks = [*own.values(), *(check for drive in drives for check in drive.checks.values())]
        values: dict[str, Any] = (
            figures.of_joint(index) if cycle.rows else _without_a_motion(reach, axis.name)
        )
        verdict = verdict_of(checks, complete=motion_is_known)
        joints[axis.name] = JointSizing(**values, verdict=verdict, binding=binding(checks), checks=own)
    return joints


def _without_a_motion(reach: Workspace | None, name: str) -> dict[str, float]:
    assert reach
    worst, index = reach.joints[name], list(reach.joints).index(name)
    rates = {"peak_speed": reach.max_velocity, "peak_acceleration": reach.max_acceleration}
    return {
        **{
            field.name: math.nan
            for field in fields(JointSizing)
            if field.name not in ("verdict", "binding", "checks")
        },
        **{name: 0.0 if x is None else float(x[index]) for name, x in rates.items()},
        "holding_torque": worst.holding_torque,
        "peak_torque": max(worst.holding_torque, worst.peak_torque or 0.0),
    }
