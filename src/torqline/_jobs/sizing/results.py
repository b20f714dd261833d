"""What `size` returns. SI units; for a sliding joint, read N for N·m and m for rad."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._jobs.sizing.supply import Supply
from torqline._jobs.torques.balance import Balance
from torqline._limits.checks import Check, Verdict, binding, verdict_of
from torqline._model.drives import Feed, Gear, Motor
from torqline._robot.robot import Robot

Flags = NDArray[np.bool_]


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
    stop_torque: float | None = None  # N·m, the peak in a stop of `stop_time`
    stop_distance: float | None = None  # rad, the longest run-on in it
    braking_distance: float | None = None  # rad, the longest after a cut of the power; None without a brake
    braking_time: float | None = None  # s, likewise


@dataclass(frozen=True, eq=False)
class DriveSizing:
    """What the motion asks of one motor and its gear, without the safety factor. An unknown torque is NaN."""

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
    every = checks.values()
    return replace(drive, checks=checks, verdict=verdict_of(every), binding=binding(every))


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
    workspace: Workspace | None = None  # None if the robot floats, or has no limits and it is not asked for
    friction: bool = True  # whether the model's friction was counted. `robot` keeps it either way
    _balance: Balance | None = field(default=None, repr=False)
    _path: Path | None = field(default=None, repr=False)
    passive_checks: tuple[Check, ...] = ()  # of the tendons, and of the joints that follow from the loops
    min_stop_time: float | None = None  # s; if `stop_time` overloads a part, the shortest stop that does not

    @property
    def checks(self) -> list[Check]:
        """Those of every joint, then those of every drive, then the passive ones."""
        parts: list[JointSizing | DriveSizing] = [*self.joints.values(), *self.drives.values()]
        return [*(check for part in parts for check in part.checks.values()), *self.passive_checks]
