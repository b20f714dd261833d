"""Sizing drives: what a motion and a workspace ask of each joint, motor and gear, and whether they can give it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.files import PathLike
from torqline._base.numbers import Array, boolean, real_array
from torqline._base.options import option
from torqline._formats.logs.options import checked_span
from torqline._formats.logs.stream import LogSource
from torqline._jobs import evidence
from torqline._jobs.frictionless import with_friction_if, with_friction_of
from torqline._jobs.left_out import left_out
from torqline._jobs.sizing.catalogue import read_catalogue
from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.sizing.figures import Figures
from torqline._jobs.sizing.headroom import max_payload, max_speedup, min_stop_time
from torqline._jobs.sizing.payload_diagram import payload_diagram
from torqline._jobs.sizing.report import SizingResult
from torqline._jobs.sizing.results import DriveSizing, JointSizing, Workspace
from torqline._jobs.sizing.selection import for_the_workspace, with_chosen_drives
from torqline._jobs.sizing.workspace import (
    QUICK,
    Reach,
    Region,
    check_searchable,
    find_extremes,
    stated_rates,
)
from torqline._jobs.space.drift import set_free
from torqline._jobs.torques.doubted_rows import deciding_doubts
from torqline._jobs.torques.loaded import opened_with_support
from torqline._jobs.torques.support import checked_wrenches
from torqline._limits.checks import binding, is_unknown, limit_text, verdict_of, withheld
from torqline._limits.duty import checked_terms
from torqline._limits.piece import varies
from torqline._limits.table import EFFORT_UNITS
from torqline._log.log import Log
from torqline._log.storage import stored
from torqline._model.drives import FEED_KINDS
from torqline._model.model import tip_frame
from torqline._motion.tally import POOR_MATCH
from torqline._motion.trajectory import Trajectory, refuse_payload
from torqline._report.checks import maybe_exceeded
from torqline._robot.arguments import checked_robot
from torqline._robot.assembling import check_assembly
from torqline._robot.contacts import Contact
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench

_PASSIVE = 0.01  # of the largest torque; so much on a passive joint may be the error of derived rates
_LONGEST_GAP = 0.1  # s; a longer one can hide a whole start or stop
_MOST_AXES_UNASKED = 40  # for the short search of a workspace
_NEEDS = {  # what to state, for each limit that cannot be checked
    "gear_life": "State rated_life, rated_torque and rated_speed.",
    "voltage": "State the motor's resistance and torque_constant, or leave out its voltage.",
    "temperature_rise": "State the motor's thermal_resistance, resistance and torque_constant, or leave out its "
    "max_temperature.",
    "inertia_ratio": "State the motor's rotor_inertia, or leave out its max_inertia_ratio.",
    "natural_frequency": "State the gear's torsional_stiffness, and the axial_stiffness of a screw, belt or rack.",
    "joint_jerk": "Give a motion of more than one row.",
    "screw_life": "State the screw's dynamic_load.",
    "screw_length": "Give the joint its lower and upper limits, so that the screw can be cut to length.",
    "gear_stop_torque": "State the gear's momentary_torque.",
    **{f"{kind}_stop_force": f"State the {kind}'s static_load." for kind in FEED_KINDS},
    "gear_tilting_moment": "State the gear's tilting_moment. It is checked only on a gear that turns one joint.",
}
_FROM_THE_MAKER = "The part's source lacks it: ask the maker, and state it."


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
    min_frequency: float | None = None,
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
        stop_time: s of an emergency stop from the worst instant, which every part and the travel must allow.
        workspace: the robot must also stand still, without end, in every pose within its limits. Without it, a short
            search still fills the result's `workspace`, which then plays no part in the verdict.
        max_velocity, max_acceleration: it must also reach these in every pose, on all joints at once and in the
            worst directions. Each is one number or (nv,). One that is left out or infinite is the joint's own
            limit. Either implies `workspace`.
        friction: False leaves out the model's friction. The gears' efficiency still counts.
        min_frequency: Hz that the links' first mode on the gears' stiffness must reach, all along the motion.
        reading: the keywords of `read_log`, for a path; and `span=(start, end)`, the seconds that are the cycle.

    Rotor inertia is always included. A limit that is not stated is reported as not checked.
    Sparse rows are interpolated. What was to be settled and was not is in `unknowns`, and rules out a pass.
    """
    stated, robot = model_of(checked_robot(robot)), with_friction_if(friction, robot)
    free_floating, workspace = boolean("free_floating", free_floating), boolean("workspace", workspace)
    terms = checked_terms(safety_factor, ambient, life, stop_time, min_frequency)
    parts = None if catalogue is None else read_catalogue(catalogue)
    if not robot.joint_names:
        raise TorqlineError(f"{robot.name} has no joint to size.")
    wrenches = checked_wrenches(robot, wrenches)
    if free_floating:
        robot = set_free(robot, wrenches)
    if workspace := workspace or max_velocity is not None or max_acceleration is not None:
        check_searchable(robot)
    elif motion is None:
        fix = f"Give a motion, {option('workspace', True)}, or both."
        raise TorqlineError("there is nothing to size for.", code="no-motion", fix=fix)
    touching: dict[str, Any] = {"contacts": contacts, "undriven": undriven}
    touching |= {"measured_wrenches": measured_wrenches, "contact_tolerance": contact_tolerance}
    given = touching | {"life": life, "stop_time": stop_time, "min_frequency": min_frequency}
    if motion is None and (unused := [*reading, *(name for name, x in given.items() if x)]):
        cause = f"without a motion, there is no use for {option(unused[0])}."
        raise TorqlineError(cause, code="no-motion", fix="Give one whole cycle, or leave it out.")
    rates = stated_rates(robot, max_velocity, max_acceleration)
    frame = _payload_frame(robot, payload_frame, payload_com)
    com = np.zeros(3) if payload_com is None else real_array("payload_com", payload_com).ravel()

    cycle, unknowns = Cycle(robot, None, terms, wrenches, free_floating=free_floating), left_out(robot)
    if motion is not None:
        options = {"free_floating": free_floating, "wrenches": wrenches, "active": active, **touching}
        log, support = opened_with_support(motion, robot, reading, cut=False, **options)
        t = log.motion.t
        if reading.get("span") is not None:
            log = log.between(*checked_span(reading["span"]))
        cycle = _along(replace(cycle, support=support), log, t)
        unknowns += _check_torques(cycle, workspace)
        cycle = _with_evidence(cycle, log, to_choose=bool(parts))
        unknowns += _unknown_rows(cycle, log)
    region = Region.of(robot, rates, wrenches, cycle.motion)
    if workspace:
        cycle = for_the_workspace(cycle, region, parts)
    elif parts:
        cycle = with_chosen_drives(cycle, parts)
    unknowns += _unknown_loads(cycle)
    if cycle.motion:
        unknowns += deciding_doubts(cycle.gearing, cycle.motion, cycle.terms, cycle.wrenches, cycle.support)
    motion_is_known = not unknowns

    diagram = None
    if cycle.reach and frame and verdict_of(cycle.reach.checks, complete=not stated.left_out) == "pass":
        diagram, worst = payload_diagram(cycle.reach, frame, com)
        cycle = replace(cycle, extremes=cycle.reach.extremes.with_points(worst))
    reach = cycle.reach.summary(diagram, required=True) if cycle.reach else _quick_search(cycle, region)

    unknowns += [*(_without_a_drive(cycle) if parts else ()), *cycle.gearing.faults, *_unknown_limits(cycle)]
    if stop_time and max_velocity is not None:
        cause = "The emergency stop is checked along the motion, and not at the workspace's speeds."
        unknowns.append(_unknown("unchecked-limit", cause, "Size a motion that reaches those speeds."))
    figures = Figures(cycle)
    unknowns += figures.unknowns
    speedup = (None, None) if unknowns else max_speedup(cycle)
    payload = max_payload(cycle, frame, com) if frame and not unknowns else (None, None)
    unknowns += maybe_exceeded(cycle.checks)  # a slower pace can settle these
    # The series of a long log stay in their files.
    kept: Any = np.array if isinstance(motion, Trajectory) or len(cycle.blocks) == 1 else np.asarray
    drives = {}
    for k, (drive, sized) in enumerate(zip(cycle.gearing.drives, cycle.drives, strict=True)):
        drives[drive.name] = replace(
            replace(sized, figures=sized.figures | figures.of_drive(k))
            if cycle.motion
            else _without_a_cycle(sized),
            verdict=verdict_of(sized.checks.values(), complete=motion_is_known),
            torque=kept(figures.motor_torque[:, k]),
            speed=kept(figures.motor_speed[:, k]),
        )
    sizing = SizingResult(
        verdict=verdict_of(cycle.checks, complete=not unknowns),
        binding=binding(cycle.checks),
        joints=_joints(cycle, figures, reach, motion_is_known),
        drives=drives,
        max_payload=payload[0],
        max_payload_limit=payload[1],
        payload_frame=frame,
        max_speedup=speedup[0],
        max_speedup_limit=speedup[1],
        mount_force=figures.mount[0],
        mount_moment=figures.mount[1],
        duration=cycle.duration,
        safety_factor=terms.safety_factor,
        ambient=terms.ambient,
        robot=cycle.robot if friction else Robot(with_friction_of(model_of(cycle.robot), stated)),
        friction=bool(friction),
        t=kept(cycle.motion.t if cycle.motion else []),
        torque=kept(figures.torque),
        speed=kept(figures.speed),
        unknowns=tuple(unknowns),
        supply=figures.supply,
        workspace=reach,
        _balance=cycle.balance,
        _path=figures.path,
        _chosen=bool(parts),
        _notes=tuple(x.at(log.name) for x in log.notes) if motion is not None else (),
        _free_floating=free_floating,
        _inputs={
            "Motion": log.summary if cycle.motion else "",
            "Catalogue": parts.name if parts else "",
            "Safety factor": f"{terms.safety_factor:g}",
            "Gear life asked for (L10)": "" if life is None else f"{life:,.0f} h",
            "Least natural frequency": "" if min_frequency is None else f"{min_frequency:g} Hz",
            "Emergency stop": "" if stop_time is None else f"{stop_time:g} s",
            "Centre of the largest payload (m)": ", ".join(f"{x:g}" for x in com) * (payload_com is not None),
        },
        passive_checks=tuple(cycle.joint_checks[None].values()),
        min_stop_time=min_stop_time(cycle) if motion_is_known else None,
    )
    return withheld(sizing) if stated.left_out else sizing


def _payload_frame(robot: Robot, frame: str | None, com: ArrayLike | None) -> str | None:
    if frame is None:
        try:
            frame = tip_frame(model_of(robot), fix=f"Name one with {option('payload_frame')}.")
        except TorqlineError as error:
            Diagnostic("no-tip", f"the largest payload is not computed: {error}").warn()
            return None
    robot.with_payload(frame, 1.0, com)  # refuses a bad frame or point before the long work
    return frame


def _along(cycle: Cycle, log: Log, t: Array) -> Cycle:
    """The cycle with the log's motion, checked. A wrench may have a row for each time `t` of the uncut log."""
    if cycle.support and cycle.support.contacts and cycle.terms.stop_time:
        cause = "an emergency stop is not worked out for a robot on contacts."
        raise TorqlineError(cause, fix=f"Leave out {option('stop_time')}.")
    motion = log.interpolated()
    if cycle.free_floating:
        refuse_payload(motion, option("free_floating", True))

    def filled(values: Array) -> Any:
        if len(values) == len(t) and (log.sparse or len(t) != len(motion)):
            return np.column_stack([np.interp(motion.t, t, x) for x in np.transpose(values)])
        if len(values) != len(motion):
            cause = f"a wrench has {len(values):,} rows, and the motion has {len(t):,}, so the shapes do not broadcast."
            raise TorqlineError(cause, fix="Give each the same number of rows, or a single one.")
        return values

    wrenches = [replace(x, **{k: filled(getattr(x, k)) for k in varies(x)}) for x in cycle.wrenches or ()]
    piece_rows = cycle.piece_rows if log.sparse else log.chunk_rows
    cycle = replace(cycle, motion=motion, wrenches=wrenches, piece_rows=piece_rows)
    for rows in cycle.blocks:
        before = motion.q[rows.start - 1] if rows.start else None
        check_assembly(cycle.robot, motion[rows], rows.start, before)
    if cycle.balance and cycle.balance.unknown_rows:
        fix = "Give a whole cycle in which every load is known."
        raise TorqlineError(str(cycle.balance.findings()[0]), code="unknown-load", fix=fix)
    return cycle


def _with_evidence(cycle: Cycle, log: Log, *, to_choose: bool) -> Cycle:
    """With the log's measured torques. They are sifted if they fail a check, or are to choose parts."""
    motion = cycle.motion
    if motion is None or motion.tau is None:
        return cycle

    def given(found: evidence.Evidence) -> Cycle:
        pieces = zip(cycle.blocks, cycle.pieces(), strict=True)
        arrays = stored([*evidence.residuals(piece, motion, found, rows).values()] for rows, piece in pieces)
        return replace(cycle, residuals=dict(zip(found, arrays, strict=True)))

    if not (to_choose or evidence.decides((logged := given(evidence.as_logged(motion))).checks)):
        return logged
    return given(evidence.sifted(motion, evidence.channels_of(cycle.robot, log, motion, cycle.wrenches)))


def _check_torques(cycle: Cycle, workspace: bool) -> Iterator[str]:
    """They must be finite. And a model that understates what a log measured would choose drives that are too small."""
    axes, motion = cycle.gearing.axes, cycle.motion
    assert motion is not None
    computed, measured = squares = np.zeros((2, len(axes)))  # the means, over the rows that were measured
    for rows, piece in zip(cycle.blocks, cycle.pieces(), strict=True):
        if not np.abs(piece.torque).max() < 1e100:
            fix = "Check the units of the motion, and the wrenches."
            raise TorqlineError("the torques are not finite.", code="not-finite", fix=fix)
        if motion.tau is not None and piece.timing and (shares := piece.timing.shares) is not None:
            tau = piece.of_joints(motion.tau[rows])
            both = np.where(np.isnan(tau), 0.0, [piece.torque, tau])
            squares += np.einsum("kij,kij,i->kj", both, both, shares)
    if names := ", ".join(axes[k].name for k in np.flatnonzero(computed < (1 - POOR_MATCH) ** 2 * measured)):
        cause = f"the model's torques, which are sized, are over {POOR_MATCH:.0%} below those measured on {names}."
        fix = "Fit its friction, rotor inertia and payload first, with torqline identify."
        Diagnostic("model-below-measured", cause, fix).warn()
        held = any(x.motor.brake_torque or x.gear.tilting_moment for x in cycle.gearing.drives)
        if held or workspace or cycle.terms.stop_time:
            cause = f"Stops, brakes, bearings and the workspace are checked on a model that is too light for {names}."
            yield _unknown("model-below-measured", cause, fix)


def _quick_search(cycle: Cycle, region: Region) -> Workspace | None:
    """A short search of the holding torques, for a sizing that did not ask for its workspace."""
    can_stand = not (cycle.robot.floating or cycle.gearing.model.free_joints)
    if can_stand and cycle.robot.nv <= _MOST_AXES_UNASKED and binding(cycle.checks):
        with suppress(TorqlineError):  # what was not asked for must not stop the rest
            extremes = find_extremes(cycle.robot, region, cycle.terms, QUICK)
            return Reach(cycle.robot, extremes, cycle.terms).summary(required=False)
    return None


def _unknown(code: str, cause: str, fix: str = "") -> Diagnostic:
    return Diagnostic(code, cause, fix, severity="unknown")


def _unknown_rows(cycle: Cycle, log: Log) -> Iterator[str]:
    for fault in log.faults:
        yield _unknown(getattr(fault, "code", "inconsistent-motion"), f"The motion is not known: {fault}")
    seconds, start = max(cycle.gaps, default=(0.0, 0.0))
    if seconds > _LONGEST_GAP:
        cause = f"The motion is unknown for {seconds:.3g} s from {start:.4g} s after its start."
        yield _unknown("gap", cause, "Give a whole cycle that has no gap.")


def _unknown_loads(cycle: Cycle) -> Iterator[str]:
    """The contacts must carry the robot, and a joint that has no motor must need no torque."""
    if cycle.balance and not cycle.balance.sound:
        yield from cycle.balance.findings()
    if free := {k: x for k, x in enumerate(cycle.gearing.axes) if x.joint.name in cycle.undriven}:
        peaks = np.max([np.abs(piece.torque).max(axis=0) for piece in cycle.pieces()], axis=0)
        fix = "Give a motion that the robot can make, such as one from torqline simulate."
        for k, axis in free.items():
            if peaks[k] > _PASSIVE * peaks.max():
                needs = f"The motion needs {peaks[k]:.3g} {axis.effort_unit}"
                yield _unknown("undriven-joint", f"{needs} on {axis.name}, which has no motor.", fix)


def _without_a_drive(cycle: Cycle) -> Iterator[str]:
    """With a catalogue, every axis is to end with a motor whose torque has a limit."""
    gearing = cycle.gearing
    rated = [bool(x.motor.peak_torque or x.motor.continuous_torque) for x in gearing.drives]
    left = [gearing.axes[k].joint for k in np.flatnonzero(~gearing.matrix[rated].any(axis=0))]
    fixes = {
        True: "A sliding joint needs its screw or belt: give a catalogue that has some long enough, such as "
        'illustrative-linear, or state one on its drive, as screw = { lead = "10 mm" }.',
        False: "Model each axis as a joint of its own, with a drive of its own.",
    }
    for slides, fix in fixes.items():
        if names := {x.name: None for x in left if x.type.slides == slides and x.name not in cycle.undriven}:
            unknown = _unknown("no-drive-chosen", f"No drive is chosen for {', '.join(names)}.", fix)
            unknown.warn()
            yield unknown


def _unknown_limits(cycle: Cycle) -> Iterator[str]:
    """Every stated limit must be checked. Where a life or a stop is asked for, every gear must state its own."""
    parts: dict[str, dict[str, None]] = {kind: {} for kind in _NEEDS}
    for check in filter(is_unknown, cycle.checks):
        if check.part not in cycle.gearing.undetermined and not check.exceeds:
            parts.setdefault(check.kind, {})[check.part] = None
    for kind, names in parts.items():
        if names:
            cause = f"The {limit_text(kind)} of {', '.join(names)} is unknown."
            yield _unknown("unchecked-limit", cause, _NEEDS.get(kind, _FROM_THE_MAKER))
    if cycle.terms.life and not cycle.drives:
        yield _unknown("unchecked-limit", "The gear life is unknown: the robot states no gears.")
    if cycle.terms.stop_time and not any("_stop_" in x.name and x.unit in EFFORT_UNITS for x in cycle.checks):
        yield _unknown(
            "unchecked-limit", "The emergency stop is not checked: the robot states no limit on its load."
        )
    axes = zip(cycle.gearing.axes, cycle.gearing.matrix.T, strict=True)
    if cycle.terms.min_frequency and (bare := ", ".join(x.name for x, ratios in axes if not ratios.any())):
        yield _unknown("unchecked-limit", f"The natural frequency is unknown: no drive holds {bare}.")


def _without_a_cycle(sized: DriveSizing) -> DriveSizing:
    """Means and lives are then unknown. The RMS torque and the temperature are those of holding the worst pose."""
    figures = {name: x for name, x in sized.figures.items() if name.startswith("peak")}
    return replace(sized, mean_speed=math.nan, gear_mean_torque=math.nan, gear_life=None, figures=figures)


def _joints(
    cycle: Cycle, figures: Figures, reach: Workspace | None, is_known: bool
) -> dict[str, JointSizing]:
    joints = {}
    for index, axis in enumerate(cycle.gearing.axes):
        values: dict[str, Any] = {x.name: math.nan for x in fields(JointSizing) if x.default is not None}
        if cycle.motion:
            values |= figures.of_joint(index)
        elif reach:
            worst = reach.joints[axis.name]
            rates = {"peak_speed": reach.max_velocity, "peak_acceleration": reach.max_acceleration}
            values |= {name: 0.0 if x is None else float(x[index]) for name, x in rates.items()}
            values["holding_torque"] = worst.holding_torque
            values["peak_torque"] = max(worst.holding_torque, worst.peak_torque or 0.0)
        own = cycle.joint_checks[axis.name]
        drives = (cycle.drives[row] for row in np.flatnonzero(cycle.gearing.matrix[:, index]))
        checks = [*own.values(), *(check for drive in drives for check in drive.checks.values())]
        values |= {
            "verdict": verdict_of(checks, complete=is_known),
            "binding": binding(checks),
            "checks": own,
        }
        joints[axis.name] = JointSizing(**values)
    return joints
