"""What `size` returns. SI units; for a sliding joint, read N for N·m and m for rad."""

import math
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._jobs.sizing.supply import Supply
from torqline._jobs.torques.balance import Balance
from torqline._model.drives import Feed, Gear, Motor
from torqline._robot.robot import Robot
from torqline._trajectory.tally import LIMIT_ROUNDING

Verdict = Literal["pass", "fail", "not checked"]
Flags = NDArray[np.bool_]
RPM = 60 / math.tau  # in one rad/s
# A check of the workspace has one of these before its name: for standing still, or for any state.
HOLDING, WORKSPACE = "holding_", "workspace_"


@dataclass(frozen=True)
class Check:
    """One limit of a joint or a drive, against what the motion asks, the safety factor included."""

    part: str  # the joint's or the drive's name
    name: str
    unit: str
    demand: float | None  # None if it cannot be worked out from what is stated
    limit: float | None  # None if not stated
    usage: float | None = field(init=False)  # demand over limit: above 1 fails
    verdict: Verdict = field(init=False)
    required: bool = False  # then there is no pass unless it could be made

    def __post_init__(self) -> None:
        usage, verdict = None, "not checked"
        if self.demand == math.inf:  # no limit could meet it, stated or not
            usage, verdict = math.inf, "fail"
        elif self.demand is not None and self.limit is not None:
            usage = self.demand / self.limit if self.limit > 0 else math.inf
            verdict = "pass" if usage <= 1 + LIMIT_ROUNDING else "fail"
        object.__setattr__(self, "usage", usage)
        object.__setattr__(self, "verdict", verdict)

    def __str__(self) -> str:
        return f"{self.name.replace('_', ' ')} of {self.part}"

    @property
    def kind(self) -> str:
        """The name without the prefix of a workspace check."""
        return self.name.removeprefix(HOLDING).removeprefix(WORKSPACE)


def limit_text(name: str, slides: bool = False) -> str:
    if slides:
        name = name.replace("joint_torque", "joint_force")
    if name == HOLDING + "motor_rms_torque":
        return "holding motor torque"
    return name.replace("_", " ").replace("rms", "RMS")


def is_unknown(check: Check) -> bool:
    """Whether a limit is stated that could not be checked. For a life, the limit is what the gear gives."""
    if check.required:
        return check.usage is None
    if check.unit == "h":
        return check.demand is not None and check.limit is None
    return check.limit is not None and check.demand is None


def binding(checks: Iterable[Check]) -> Check | None:
    """The check that is nearest to its limit, or farthest beyond it."""
    made = (check for check in checks if check.usage is not None)
    return max(made, key=lambda check: (check.verdict == "fail", check.usage), default=None)


def verdict_of(checks: Iterable[Check], *, complete: bool = True) -> Verdict:
    """A sizing that is not `complete` can fail, but cannot pass."""
    checks = list(checks)
    worst, complete = binding(checks), complete and not any(map(is_unknown, checks))
    return worst.verdict if worst and (complete or worst.verdict == "fail") else "not checked"


def withheld(result: Any) -> Any:
    """A copy of a result in which every "pass", down to each check, is "not checked"."""
    if isinstance(result, dict):
        return {name: withheld(x) for name, x in result.items()}
    if isinstance(result, list):
        return [withheld(x) for x in result]
    if not hasattr(result, "verdict"):
        return result
    changed = copy(result)
    vars(changed).update(
        withheld(vars(result)), verdict="fail" if result.verdict == "fail" else "not checked"
    )
    return changed


@dataclass(frozen=True)
class JointSizing:
    """What the motion asks of one joint, with friction and rotor inertia, and without the safety factor.

    Without a motion, the peaks are the workspace's, and the figures that need a cycle are NaN.
    """

    peak_torque: float  # N·m
    rms_torque: float  # weighted by time
    cubic_mean_torque: float  # weighted by travel
    holding_torque: float  # the most that it takes to stand still anywhere on the path
    peak_speed: float  # rad/s
    mean_speed: float  # of its magnitude
    peak_acceleration: float  # rad/s²
    peak_power: float  # W, delivered
    peak_braking_power: float  # W, absorbed
    energy: float  # J, delivered over the motion
    braking_energy: float  # J, absorbed
    radial_force: float | None  # N; peak bearing loads, None on a joint of several axes
    axial_force: float | None  # N
    tilting_moment: float | None  # N·m
    verdict: Verdict  # of its own limits and those of every drive that moves it
    binding: Check | None
    checks: dict[str, Check]  # its own limits, and those of the joints that mimic it


@dataclass(frozen=True, eq=False)
class DriveSizing:
    """What the motion asks of one motor and its gear, without the safety factor."""

    joints: tuple[str, ...]
    ratio: float
    motor: Motor
    gear: Gear
    mass: float | None  # kg, motor and gear
    peak_torque: float  # N·m at the motor
    rms_torque: float
    peak_speed: float  # rad/s at the motor
    mean_speed: float
    peak_current: float | None  # A
    rms_current: float | None
    voltage: float | None  # V, the least supply that runs the motion, with the winding cold or settled
    temperature: float | None  # °C of the winding once settled; infinite if it never settles
    inertia_ratio: float | None  # the largest along the path
    gear_peak_torque: float  # N·m at the gear's output
    gear_mean_torque: float  # weighted by travel, to the gear's life exponent
    gear_life: float | None  # h, L10
    verdict: Verdict
    binding: Check | None
    checks: dict[str, Check]
    torque: Array = field(repr=False)  # (N,) at the motor
    speed: Array = field(repr=False)
    feed: Feed | None = None  # the screw, belt or rack of a linear axis
    figures: dict[str, float] = field(default_factory=dict)  # of the feed, stops, the bearing and the winding
    winding: tuple[Array, Array] | None = field(default=None, repr=False)  # s into the cycle, and °C


def with_checks(drive: DriveSizing, checks: dict[str, Check]) -> DriveSizing:
    return replace(
        drive, checks=checks, verdict=verdict_of(checks.values()), binding=binding(checks.values())
    )


@dataclass(frozen=True, eq=False)
class WorstCase:
    """The most that one joint must give anywhere in the workspace, without the safety factor."""

    holding_torque: float  # N·m, to stand still
    holding_pose: Array  # (nq,) that takes it
    peak_torque: float | None  # N·m at the stated rates, with friction and rotor inertia; None without them
    q: Array | None  # (nq,); with `v` and `a` (nv,), the state that takes it
    v: Array | None
    a: Array | None


@dataclass(frozen=True, eq=False)
class PayloadDiagram:
    """The point mass that can still be added anywhere in the workspace, against its offset from a frame."""

    frame: str
    offsets: Array  # (K,) m
    masses: dict[str, Array]  # (K,) kg for an offset along each of the frame's "x", "y" and "z", either way
    limited_by: dict[str, tuple[str | None, ...]]  # for each mass, the joint or drive that then binds


@dataclass(frozen=True, eq=False)
class Workspace:
    """The worst case over every pose within the joints' limits. Collisions are not considered."""

    required: bool  # whether its checks count in the sizing's verdict
    verdict: Verdict
    binding: Check | None
    joints: dict[str, WorstCase]
    checks: list[Check]
    max_velocity: Array | None  # (nv,) of every joint at once; None where only holding is checked
    max_acceleration: Array | None
    payload_diagram: PayloadDiagram | None  # None unless it is required and passes
    samples: int  # random states, before the best were refined


class Path(NamedTuple):
    """Rows of the motion to draw. Each stands for a stretch, and is its nearest to a limit."""

    t: Array  # (K,)
    q: Array  # (K, nq)
    usage: Array  # (K,) of that limit; NaN where there is none
    limits: list[tuple[str, str] | None]  # (K,) its part and its name
    breaks: Flags  # the rows to which no line should lead


@dataclass(frozen=True, eq=False)
class Sizing:
    """The result of `size`. A verdict of "pass" speaks only for the limits that were stated.

    The series of a long log file are maps of temporary files. Without a motion they are empty.
    """

    verdict: Verdict
    binding: Check | None
    joints: dict[str, JointSizing]
    drives: dict[str, DriveSizing]
    max_payload: float | None  # kg more at `payload_frame`; None if unknown, infinite if nothing binds
    max_payload_limit: Check | None
    payload_frame: str | None
    max_speedup: float | None  # the factor on the pace: below 1, the motion must slow down
    max_speedup_limit: Check | None
    mount_force: float | None  # N, peak; None on a floating base
    mount_moment: float | None  # N·m
    duration: float  # s
    safety_factor: float
    ambient: float  # °C
    robot: Robot = field(repr=False)  # as sized: with the drives chosen from a catalogue, and their mass
    t: Array = field(repr=False)  # (N,)
    torque: Array = field(repr=False)  # (N, joints)
    speed: Array = field(repr=False)  # (N, joints)
    unknowns: tuple[str, ...] = ()  # what was to be settled and was not; any of them rules out a pass
    supply: Supply | None = None  # None if some motor's electrical power is unknown
    workspace: Workspace | None = (
        None  # None if the robot floats, or if nothing asks for it and it has no limits
    )
    friction: bool = True  # whether the model's friction was counted. `robot` keeps it either way
    _balance: Balance | None = field(default=None, repr=False)
    _path: Path | None = field(default=None, repr=False)

    @property
    def checks(self) -> list[Check]:
        """Those of every joint, then those of every drive."""
        parts: list[JointSizing | DriveSizing] = [*self.joints.values(), *self.drives.values()]
        return [check for part in parts for check in part.checks.values()]
