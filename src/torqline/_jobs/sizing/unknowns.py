"""What a sizing was to settle and could not. Each is a sentence, and any of them rules out a pass."""

from torqline._jobs.sizing.cycle import Cycle
from torqline._limits.checks import is_unknown, limit_text
from torqline._model.drives import FEED_KINDS

_TORQUE_CHECKS = ("motor_peak_torque", "motor_rms_torque")
_NEEDS = {
    "gear_life": "State rated_life, rated_torque and rated_speed.",
    "voltage": "State the motor's resistance and torque_constant, or leave out its voltage.",
    "temperature_rise": "State the motor's thermal_resistance, resistance and torque_constant, or leave out its "
    "max_temperature.",
    "inertia_ratio": "State the motor's rotor_inertia, or leave out its max_inertia_ratio.",
    "joint_jerk": "Give a motion of more than one row.",
    "screw_life": "State the screw's dynamic_load.",
    "screw_length": "Give the joint its lower and upper limits, so that the screw can be cut to length.",
    "gear_stop_torque": "State the gear's momentary_torque.",
    **{f"{kind}_stop_force": f"State the {kind}'s static_load." for kind in FEED_KINDS},
    "gear_tilting_moment": "State the gear's tilting_moment. It is checked only on a gear that turns one joint.",
}
_FROM_THE_MAKER = "The part's source lacks it: ask the maker, and state it."


def of_choice(cycle: Cycle) -> list[str]:
    """With a catalogue, every axis is to end with a motor whose torque was checked."""
    rated = [
        any(x.kind in _TORQUE_CHECKS and x.usage is not None for x in drive.checks.values())
        for drive in cycle.drives
    ]
    matrix = cycle.gearing.matrix[rated]
    left = [axis.joint for axis, column in zip(cycle.axes, matrix.T, strict=True) if not column.any()]
    left = [joint for joint in left if joint.name not in cycle.undriven]
    unknowns = []
    if sliding := [joint.name for joint in left if joint.type.slides]:
        unknowns.append(
            f"No drive is chosen for {', '.join(sliding)}. A sliding joint needs its screw or belt: give a "
            "catalogue that has some long enough, such as makers or illustrative-linear, or state one on its "
            'drive, as screw = { lead = "10 mm" }.'
        )
    if others := {joint.name: None for joint in left if not joint.type.slides}:
        unknowns.append(f"No drive is chosen for {', '.join(others)}. Model each axis as a joint of its own.")
    return unknowns


def of_limits(cycle: Cycle) -> list[str]:
    """Every stated limit must be checked. Where a life or a stop is asked for, every gear must state its own."""
    parts: dict[str, dict[str, None]] = {kind: {} for kind in _NEEDS}
    for check in filter(is_unknown, cycle.checks):
        parts.setdefault(check.kind, {})[check.part] = None
    unknowns = [
        f"The {limit_text(kind)} of {', '.join(names)} is unknown. {_NEEDS.get(kind, _FROM_THE_MAKER)}"
        for kind, names in parts.items()
        if names
    ]
    for asked, what in ((cycle.terms.life, "gear life"), (cycle.terms.stop_time, "emergency stop's load")):
        if asked and not cycle.drives:
            unknowns.append(f"The {what} is unknown: the robot states no gears.")
    return unknowns
