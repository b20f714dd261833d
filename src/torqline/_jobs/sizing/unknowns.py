"""What a sizing was to settle and could not. Each is a sentence, and any of them rules out a pass."""

from collections.abc import Sequence

from torqline._jobs.sizing.cycle import Cycle, gear_outputs
from torqline._jobs.sizing.results import is_unknown, limit_text
from torqline._robot.robot import model_of
from torqline._trajectory.trajectory import Trajectory

_LONGEST_GAP = 0.1  # s; a longer one can hide a whole start or stop
_TORQUE_CHECKS = ("motor_peak_torque", "motor_rms_torque")
_NEEDS = {
    "gear_life": "State rated_life, rated_torque and rated_speed.",
    "voltage": "State the motor's resistance and torque_constant, or leave out its voltage.",
    "temperature_rise": "State the motor's thermal_resistance, resistance and torque_constant, or leave out its "
    "max_temperature.",
    "inertia_ratio": "State the motor's rotor_inertia, or leave out its max_inertia_ratio.",
    "joint_jerk": "Give a motion of more than one row.",
}


def of_motion(motion: Trajectory, faults: Sequence[str]) -> list[str]:
    """`faults` are those that the reader found in the rows."""
    unknowns = [f"The motion is not known: {fault}" for fault in faults]
    gaps = [(motion.t[row] - motion.t[row - 1], motion.t[row - 1]) for row in motion.gaps if row]
    seconds, start = max(gaps, default=(0.0, 0.0))
    if seconds > _LONGEST_GAP:
        unknowns.append(
            f"The motion is unknown for {seconds:.3g} s from {start - motion.t[0]:.4g} s after its start. "
            "Give a whole cycle that has no gap."
        )
    return unknowns


def of_choice(cycle: Cycle) -> list[str]:
    """With a catalogue, every axis is to end with a motor whose torque was checked."""
    rated = [any(x.checks[name].usage is not None for name in _TORQUE_CHECKS) for x in cycle.drives]
    matrix = gear_outputs(model_of(cycle.robot))[rated]
    left = [axis.joint for axis, column in zip(cycle.axes, matrix.T, strict=True) if not column.any()]
    unknowns = []
    if sliding := [joint.name for joint in left if joint.kind == "prismatic"]:
        unknowns.append(
            f"No drive is chosen for {', '.join(sliding)}. A sliding joint needs its screw or belt: state its "
            "drive's ratio in rad/m, such as 628.3 for a lead of 10 mm."
        )
    if others := {joint.name: None for joint in left if joint.kind != "prismatic"}:
        unknowns.append(f"No drive is chosen for {', '.join(others)}. Model each axis as a joint of its own.")
    return unknowns


def of_limits(cycle: Cycle) -> list[str]:
    """Every stated limit must be checked. Where a life is asked for, every gear must state one."""
    unknowns = []
    for name, fix in _NEEDS.items():
        if parts := [x.part for x in cycle.checks if x.name == name and is_unknown(x)]:
            unknowns.append(f"The {limit_text(name)} of {', '.join(parts)} is unknown. {fix}")
    if cycle.terms.life and not cycle.drives:
        unknowns.append("The gear life is unknown: the robot states no gears.")
    return unknowns
