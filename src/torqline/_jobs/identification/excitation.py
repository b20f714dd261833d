"""A motion to record for identification: a Fourier series on each joint, within the robot's limits.

A random search makes log det(1 + information) large, the information being that on the very unknowns
of `identify`, in units of their prior scale.
"""

from __future__ import annotations

import math
import numbers

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import null_space

from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array, positive, real_array
from torqline._jobs.identification.bodies import link_bodies
from torqline._jobs.identification.drives import shafts
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.left_out import warn_if_left_out
from torqline._jobs.measurements import root_mean_square
from torqline._jobs.poses import LEAST_MARGIN
from torqline._limits.checks import usage
from torqline._model.limits import limits_of
from torqline._model.transmission import direction
from torqline._motion.trajectory import Trajectory
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, model_of

_LONGEST_PERIOD = 20.0  # s; a longer motion repeats
_TOP_FREQUENCY = 0.7  # Hz, well below the first resonance of most arms
_LIMIT_MARGIN = 0.05  # of a joint's range, kept clear at each end
_EFFORT_SHARE = 0.8
_TURNING, _SLIDING = (math.pi / 2, 2.0), (0.25, 0.5)  # the reach and the speed limit where none is stated
_TRIALS = 600
_MOST_VALUES = 50_000_000


def exciting_motion(
    robot: Robot,
    *,
    duration: float = 20.0,
    rate: float = 500.0,
    around: ArrayLike | None = None,
    reach: ArrayLike | None = None,
    speed: float = 0.5,
    seed: int = 0,
) -> Trajectory:
    """A smooth motion that shows much of the robot's dynamics. It starts and ends at rest, at `around`.

    It keeps within the stated position, speed and torque limits, and away from the loops' singular poses.
    It knows nothing of collisions: check it first.

    Args:
        duration: seconds.
        rate: rows a second.
        around: (nq,) the pose to move about; by default, the middle of each joint's range.
        reach: how far a joint may go from that pose, in rad or m: one number, or one a joint. Zero holds a
            joint still. By default, 90° or 0.25 m.
        speed: the share of each speed limit to use, up to 1.
        seed: another one gives another motion, such as one to validate on.
    """
    checked_robot(robot)
    if any(len(joint.velocity_names) > 1 for joint in model_of(robot).independent_joints):
        raise TorqlineError(
            "an exciting motion needs a fixed base and joints of one axis. Lock the rest with --joints."
        )
    closure = model_of(robot).closure
    if closure and (free := [name for name in robot.joint_names if name not in closure.actuated]):
        raise TorqlineError(
            f"no motor drives {in_words(free)}, so the robot cannot follow a planned motion. Lock that with --joints."
        )
    duration, rate = positive("the duration", duration, "s"), positive("the rate", rate, "Hz")
    if positive("the speed", speed, "shares of the limit") > 1:
        raise TorqlineError(f"the speed is {speed:g}. Give the share of the speed limits to use, up to 1.")
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise TorqlineError(f"the seed is {seed!r}. Give a whole number, 0 or more.")
    if duration < 2 or rate < 10 or duration * rate * robot.nv > _MOST_VALUES:
        raise TorqlineError(
            f"{duration:g} s at {rate:g} Hz will not do. Give at least 2 s and 10 Hz, and at most "
            f"{_MOST_VALUES // robot.nv:,} rows."
        )
    warn_if_left_out(robot)
    room = _Room(robot, around, reach, speed)
    period = duration / math.ceil(duration / _LONGEST_PERIOD)
    weights = _search(room, period, np.random.default_rng(seed))
    weights = room.within_efforts(_waves(np.linspace(0, period, 4001), period), weights)
    t = np.linspace(0, duration, round(duration * rate) + 1)
    blocks = [room.state(_waves(part, period), weights) for part in np.array_split(t, 1 + len(t) // 50_000)]
    return Trajectory(t, *np.concatenate(blocks, axis=1))


def _waves(t: Array, period: float) -> Array:
    """(3, N, shapes): the value and two derivatives of series that are zero in all three at t = 0."""
    omega = 2 * np.pi / period * np.arange(1, max(4, round(_TOP_FREQUENCY * period)) + 1)

    def series(times: Array) -> Array:
        phasors = np.exp(1j * np.outer(times, omega)) / omega  # each harmonic with the same speed
        orders = np.array([phasors * (1j * omega) ** order for order in range(3)])
        constant = np.broadcast_to(np.eye(3, 1)[:, None] / omega[0], (3, len(times), 1))
        return np.concatenate([constant, orders.real, orders.imag], axis=2)

    at_rest = null_space(series(np.zeros(1))[:, 0])
    return np.asarray(series(t) @ (at_rest @ at_rest.T))


class _Room:
    """What the joints may do."""

    def __init__(self, robot: Robot, around: ArrayLike | None, reach: ArrayLike | None, speed: float) -> None:
        model, self.robot = model_of(robot), robot
        self.names, self._passive_limits = model.velocity_names, limits_of(model.cut)
        usual = np.array(
            [_SLIDING if x.kind == "prismatic" else _TURNING for x in model.independent_joints]
        ).T
        lower, upper, speeds = np.full((3, robot.nv), np.inf) * [[-1], [1], [1]]
        for joint in model.moving_joints:
            if model.joint_named[joint.mimic.leader if joint.mimic else joint.name] in model.dependent_joints:
                continue
            row = direction(model, [(joint.name, 1.0)])
            index, offset = int(np.abs(row).argmax()), joint.mimic.offset if joint.mimic else 0.0
            if row[index]:
                ends = (
                    -np.inf if joint.lower is None else joint.lower,
                    np.inf if joint.upper is None else joint.upper,
                )
                low, high = ((end - offset) / row[index] for end in ends[:: int(np.sign(row[index]))])
                lower[index], upper[index] = max(lower[index], low), min(upper[index], high)
                speeds[index] = min(speeds[index], (joint.velocity_limit or np.inf) / abs(row[index]))
        for drive in model.drives:
            turns = np.abs(direction(model, drive.ratios))
            fastest = min(drive.motor.max_speed or np.inf, drive.gear.max_speed or np.inf)
            speeds[turns > 0] = np.minimum(speeds[turns > 0], fastest / (turns.sum() or 1.0))
        self.speeds = speed * np.where(np.isinf(speeds), usual[1], speeds)

        reaches = usual[0] if reach is None else self._each(reach, "reach")
        bounded = np.isfinite(upper - lower)
        middle = np.clip(0.0, lower + usual[0], upper - usual[0])
        middle[bounded] = (lower[bounded] + upper[bounded]) / 2
        if model.closure and not (bounded.all() and self._assembles(middle, 0 * middle)):
            middle = robot.neutral
        self.around = middle if around is None else self._each(around, "around")
        if (outside := (self.around < lower) | (self.around > upper)).any():
            k = outside.argmax()
            raise TorqlineError(
                f"{self.names[k]} would start at {self.around[k]:g}, outside its limits of {lower[k]:g} to "
                f"{upper[k]:g}. Give a pose within them, in rad and m."
            )
        if not self._assembles(self.around, 0 * middle):
            raise TorqlineError(
                "at the starting pose, a loop is open or nearly singular, or a passive joint is past its limits. "
                "Choose another with --around."
            )
        margin = _LIMIT_MARGIN * np.where(bounded, upper - lower, usual[0])
        self.below = np.clip(self.around - lower - margin, 0, reaches)
        self.above = np.clip(upper - margin - self.around, 0, reaches)
        if (reaches < 0).any() or not (self.below + self.above).any():
            raise TorqlineError(
                "the reach is negative, or leaves no joint any room. Give a reach above zero."
            )
        if (cramped := np.minimum(self.below, self.above) < 0.02 * (self.below + self.above)).any():
            raise TorqlineError(
                f"{self.names[cramped.argmax()]} would start too near its limit to swing both ways. Start it nearer "
                "the middle of its range, or hold it still with a reach of zero."
            )

    def _assembles(self, q: Array, v: Array) -> bool:
        """Whether the loops stay well clear of singular poses, and the passive joints within their limits."""
        model = model_of(self.robot)
        if not model.closure:
            return True
        if self.robot.assembly_margin(q).min() < LEAST_MARGIN:
            return False
        passive, limits = self.robot.passive_motion(q, v, 0 * v), self._passive_limits
        inside = (limits.lower[self.robot.nq :] <= passive.q) & (passive.q <= limits.upper[self.robot.nq :])
        return bool(inside.all() and (np.abs(passive.v) <= limits.velocity[self.robot.nv :]).all())

    def _each(self, values: ArrayLike, what: str) -> Array:
        array = real_array(what, values)
        if array.shape not in ((), (1,), (len(self.names),)) or not np.isfinite(array).all():
            raise TorqlineError(
                f"{what} must be one finite number, or {len(self.names)}: one for each joint."
            )
        return np.broadcast_to(array, len(self.names)).copy()

    def state(self, waves: Array, weights: Array) -> Array:
        """q, v and a, (3, N, nv)."""
        state = waves @ weights
        state[0] += self.around
        return state

    def filled(self, waves: Array, weights: Array) -> Array:
        """Each joint's weights scaled until its travel or speed meets a limit; then all, to what the loops allow."""
        q, v = waves[:2] @ weights
        needs = np.maximum([-q.min(axis=0), q.max(axis=0), np.abs(v).max(axis=0)], 1e-12)
        scales = 0.999 * np.min([self.below, self.above, self.speeds] / needs, axis=0)
        while not self._assembles(self.around + q * scales, v * scales):
            scales *= 0.9
        return np.asarray(weights * scales)

    def effort_shares(self, state: Array) -> Array:
        """Each joint's peak torque over its limit; zero without one."""
        q, v, a = state
        torques = self.robot.inverse_dynamics(q, v, a, friction=True)
        extremes = np.transpose([torques.min(axis=0), torques.max(axis=0)])
        pairs = zip(model_of(self.robot).independent_joints, extremes, strict=True)
        return np.nan_to_num([usage(x, *joint.effort_bounds).max() for joint, x in pairs], posinf=2.0)

    def within_efforts(self, waves: Array, weights: Array) -> Array:
        """The weights, filled and then shrunk until every torque is within its share of the limit."""
        weights = self.filled(waves, weights)
        for _ in range(30):
            shares = self.effort_shares(self.state(waves, weights))
            if shares.max() <= _EFFORT_SHARE:
                return weights
            weights = weights * 0.9
        raise TorqlineError(
            f"{self.names[shares.argmax()]} needs {shares.max():.0%} of its torque limit even to creep about the "
            f"starting pose, and the motion may use {_EFFORT_SHARE:.0%}. Choose a lighter pose with --around."
        )


def _search(room: _Room, period: float, random: np.random.Generator) -> Array:
    """The weights (shapes, nv) of the best motion found, changing one joint's at a time."""
    robot = room.robot
    waves = _waves(np.linspace(0, period, 160, endpoint=False), period)
    weights = random.normal(size=(waves.shape[2], robot.nv))
    q, v, a = room.state(waves, room.filled(waves, weights))
    torque = root_mean_square(robot.inverse_dynamics(q, v, a, friction=True))
    torque += 0.05 * torque.max() or 1.0
    sizes = torque, root_mean_square(v), root_mean_square(a)
    unknowns = Unknowns(robot, link_bodies(robot), shafts(model_of(robot)), sizes)
    noise = 0.05 * torque[:, None]

    def merit(trial: Array) -> float:
        state = room.state(waves, room.filled(waves, trial))
        rows = (unknowns.columns(*state) / noise).reshape(-1, unknowns.size)
        information = unknowns.basis.T @ (rows.T @ rows) @ unknowns.basis + np.eye(unknowns.size)
        # A motion that is too hard will be shrunk, and each parameter's information with it.
        overload = max(1.0, room.effort_shares(state).max() / _EFFORT_SHARE)
        return float(np.linalg.slogdet(information)[1]) - 3 * unknowns.size * math.log(overload)

    best = merit(weights)
    trials = max(robot.nv, round(_TRIALS * min(1.0, (100 / unknowns.size) ** 2)))
    for count in range(trials):
        trial = weights.copy()
        trial[:, count % robot.nv] += 0.8 * (1.15 - count / trials) * random.normal(size=len(trial))
        trial /= root_mean_square(trial)
        if (found := merit(trial)) > best:
            weights, best = trial, found
    return weights
