"""A motion to record for identification: a Fourier series on each joint, within the robot's limits.

A random search makes log det(1 + information) large, the information being that on the very unknowns
of `identify`, in units of their prior scale.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import null_space

from torqline._base.errors import Diagnostic, TorqlineError, TorqlineWarning, in_words
from torqline._base.numbers import Array, generator, positive, real_array
from torqline._base.options import option
from torqline._jobs.identification.bodies import link_bodies
from torqline._jobs.identification.drives import shafts
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.left_out import left_out
from torqline._jobs.measurements import root_mean_square
from torqline._jobs.poses import LEAST_MARGIN
from torqline._limits.checks import Check, RangeCheck, binding, failures, verdict_of
from torqline._limits.duty import Terms
from torqline._limits.evaluator import Evaluator
from torqline._limits.piece import Gearing, Piece
from torqline._limits.table import SPEED_UNITS
from torqline._model.transmission import direction
from torqline._motion.trajectory import Trajectory
from torqline._report.checks import described, unchecked
from torqline._report.page import Page
from torqline._report.result import Figures, Result, by_name
from torqline._report.tables import Table, number_text
from torqline._report.verdict import judged
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, model_of

_LONGEST_PERIOD = 20.0  # s; a longer motion repeats
_TOP_FREQUENCY = 0.7  # Hz, well below the first resonance of most arms
_LIMIT_MARGIN = 0.05  # of a joint's range, kept clear at each end
_EFFORT_SHARE = 0.8
_BETWEEN_ROWS = 0.999  # of a limit, since a peak may lie between the rows that are checked
_TURNING, _SLIDING = (math.pi / 2, 2.0), (0.25, 0.5)  # the reach and the speed limit where none is stated
_TRIALS, _MOST_SHRINKS = 600, 60
_MOST_VALUES = 50_000_000
_COLLISIONS = Diagnostic("unchecked-collisions", "It knows nothing of collisions.", "Check it before a run.")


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

    It keeps to every stated limit that `plan` checks, of joints, tendons, motors and gears, and away from the
    loops' singular poses. It needs at most 80% of a torque limit, and stays 5% of a joint's range clear of its ends.
    It knows nothing of collisions: check it first. `plan(robot, motion)` gives its peaks and its plot.

    Args:
        duration: seconds. Beyond 20 s, the motion repeats.
        rate: rows a second.
        around: (nq,) the pose to move about; by default, the middle of each joint's range.
        reach: how far a joint may go from that pose, in rad or m: one number, or one a joint. Zero holds a
            joint still. By default, 90° or 0.25 m.
        speed: the share of each speed limit to use, up to 1. Where none is stated, it is 2 rad/s or 0.5 m/s.
        seed: another one gives another motion, such as one to validate on.
    """
    model, lock = model_of(checked_robot(robot)), option("joints")
    if not all(joint.type.single_axis for joint in model.independent_joints):
        cause = "an exciting motion needs a fixed base and joints of one axis."
        raise TorqlineError(cause, code="undriven-joint", fix=f"Lock the rest with {lock}.")
    if model.closure and (free := in_words(x for x in robot.joint_names if x not in model.closure.actuated)):
        cause = f"no motor drives {free}, so the robot cannot follow a planned motion."
        raise TorqlineError(cause, code="undriven-joint", fix=f"Lock that with {lock}.")
    duration, rate = positive("the duration", duration, "s"), positive("the rate", rate, "Hz")
    if positive("the speed", speed, "shares of the limit") > 1:
        raise TorqlineError(f"the speed is {speed:g}. Give the share of the speed limits to use, up to 1.")
    random = generator(seed)
    if duration < 2 or rate < 10 or duration * rate * robot.nv > _MOST_VALUES:
        raise TorqlineError(
            f"{duration:g} s at {rate:g} Hz will not do. Give at least 2 s and 10 Hz, and at most "
            f"{_MOST_VALUES // robot.nv:,} rows."
        )
    envelope = _Envelope(robot, around, reach, speed)
    period = duration / math.ceil(duration / _LONGEST_PERIOD)
    weights = envelope.within_limits(period, _search(envelope, period, random))
    t = np.linspace(0, duration, round(duration * rate) + 1)
    parts = np.array_split(t, 1 + len(t) // 50_000)
    blocks = [envelope.state(_waves(part, period), weights) for part in parts]
    motion = Trajectory(t, *np.concatenate(blocks, axis=1))
    for unknown in Excitation(robot, motion[:2]).unknowns:  # any rows show what cannot be checked
        TorqlineWarning(unknown).diagnostic.warn()
    return motion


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


class _Envelope:
    """What the joints may do. Each is scaled to its own limits, and the table of limits then checks the whole."""

    def __init__(self, robot: Robot, around: ArrayLike | None, reach: ArrayLike | None, speed: float) -> None:
        model, limits = model_of(robot), robot.limits
        self.robot, self.names = robot, model.velocity_names
        self._speed, self._gearing = speed, Gearing(robot)
        usual = np.transpose([_SLIDING if x.type.slides else _TURNING for x in model.independent_joints])
        lower, upper, speeds = limits.lower, limits.upper, limits.velocity.copy()
        for drive in model.drives:
            turns = np.abs(direction(model, drive.ratios))
            fastest = min(drive.motor.max_speed or np.inf, drive.gear.max_speed or np.inf)
            speeds[turns > 0] = np.minimum(speeds[turns > 0], fastest / (turns.sum() or 1.0))

        reaches = usual[0] if reach is None else self._each(reach, "reach")
        bounded = np.isfinite(upper - lower)
        middle = np.clip(0.0, lower + usual[0], upper - usual[0])
        middle[bounded] = (lower[bounded] + upper[bounded]) / 2
        if (model.closure and not bounded.all()) or self._blocked(middle[None]).any():
            middle = robot.neutral
        self.around = middle if around is None else self._each(around, "around")
        if (outside := (self.around < lower) | (self.around > upper)).any():
            k = outside.argmax()
            stated = f"outside its limits of {lower[k]:g} to {upper[k]:g}"
            raise _bad_start(f"{self.names[k]} would start at {self.around[k]:g}, {stated}.")
        margin = _LIMIT_MARGIN * np.where(bounded, upper - lower, usual[0])
        below = np.clip(self.around - lower - margin, 0, reaches)
        above = np.clip(upper - margin - self.around, 0, reaches)
        if (reaches < 0).any() or not (below + above).any():
            raise TorqlineError("the reach is negative, or leaves no joint any room. Give one above zero.")
        if (cramped := np.minimum(below, above) < 0.02 * (below + above)).any():
            name = self.names[cramped.argmax()]
            raise _bad_start(f"{name} would start too near a limit to swing. A reach of zero holds it still.")
        if self._blocked(self.around + 0.01 * np.vstack([0 * below, np.diag(above), -np.diag(below)])).any():
            raise _bad_start(
                "at the starting pose, a loop is open or nearly singular, or a passive joint or a tendon is at or "
                "past its limits."
            )
        speeds = speed * np.where(np.isinf(speeds), usual[1], speeds)
        self._bounds = np.array([below, above, speeds, limits.acceleration])

    def _blocked(self, q: Array) -> np.ndarray:
        """(nv,): the joints that take a loop near a singular pose, or a passive joint or a tendon out of range."""
        model, blocked = model_of(self.robot), np.zeros(self.robot.nv, bool)
        if model.closure and self.robot.assembly_margin(q).min() < LEAST_MARGIN:
            return ~blocked
        if self._gearing.tendons or any((x.lower, x.upper) != (None, None) for x in model.dependent_joints):
            tendons = {x.name: {name for name, _ in x.joints} for x in self._gearing.tendons}
            checks = self._checks(np.arange(len(q), dtype=float), np.array([q, 0 * q, 0 * q]))
            for check in (x for x in failures(checks) if isinstance(x, RangeCheck)):
                joints = tendons.get(check.part) if check.name == "tendon_range" else None
                blocked |= np.isin(self.names, list(joints)) if joints and joints <= set(self.names) else True
        return blocked

    def _checks(self, t: Array, state: Array) -> list[Check]:
        piece = Piece.of(self._gearing, Trajectory(t, *state))
        return Evaluator(Terms(safety_factor=1 / _EFFORT_SHARE), [piece]).checks()

    def _each(self, values: ArrayLike, what: str) -> Array:
        array = real_array(what, values)
        if array.shape not in ((), (1,), (len(self.names),)) or not np.isfinite(array).all():
            raise TorqlineError(f"{what} must be one finite number, or {len(self.names)}: one a joint.")
        return np.broadcast_to(array, len(self.names)).copy()

    def state(self, waves: Array, weights: Array) -> Array:
        """q, v and a, (3, N, nv)."""
        state = waves @ weights
        state[0] += self.around
        return state

    def filled(self, waves: Array, weights: Array) -> Array:
        """Each joint's weights, scaled until its travel, speed or acceleration meets a limit, or it is blocked."""
        q, v, a = waves @ weights
        needs = np.maximum([-q.min(axis=0), q.max(axis=0), *np.abs([v, a]).max(axis=1)], 1e-12)
        scales = np.min(self._bounds / needs, axis=0)
        while (blocked := self._blocked(self.around + q * scales)).any():
            scales[blocked] *= 0.9
        return np.asarray(weights * (_BETWEEN_ROWS * scales))

    def usage(self, t: Array, state: Array) -> tuple[float, Check | None]:
        """The largest use of a limit, over the share of it that the motion may use; and that limit's check."""

        def share(check: Check) -> float:
            return (check.usage or 0.0) / (self._speed if check.unit in SPEED_UNITS else 1.0)

        worst = max((x for x in self._checks(t, state) if binding([x])), key=share, default=None)
        return share(worst) if worst else 0.0, worst

    def within_limits(self, period: float, weights: Array) -> Array:
        """The weights, filled and then shrunk until the motion keeps to every limit."""
        t = np.linspace(0, period, 4001)
        waves = _waves(t, period)
        weights = self.filled(waves, weights)
        for _ in range(_MOST_SHRINKS):
            usage, worst = self.usage(t, self.state(waves, weights))
            if not worst or usage <= (1 + _BETWEEN_ROWS) / 2:
                return weights
            weights = weights * 0.9
        assert worst
        raise TorqlineError(
            f"even the smallest motion about the starting pose exceeds {described(worst)}. Torques count "
            f"{1 / _EFFORT_SHARE:g} times, so that some of each limit is spare.",
            code="infeasible",
            fix=f"Choose a lighter pose with {option('around')}.",
        )


def _bad_start(cause: str) -> TorqlineError:
    return TorqlineError(cause, code="bad-start", fix=f"Give another pose, in rad and m: {option('around')}.")


def _search(envelope: _Envelope, period: float, random: np.random.Generator) -> Array:
    """The weights (shapes, nv) of the best motion found, changing one joint's at a time."""
    robot = envelope.robot
    t = np.linspace(0, period, 160, endpoint=False)
    waves = _waves(t, period)
    weights = random.normal(size=(waves.shape[2], robot.nv))
    q, v, a = envelope.state(waves, envelope.filled(waves, weights))
    torque = root_mean_square(robot.inverse_dynamics(q, v, a, friction=True))
    torque += 0.05 * torque.max() or 1.0
    sizes = torque, root_mean_square(v), root_mean_square(a)
    unknowns = Unknowns(robot, link_bodies(robot), shafts(model_of(robot)), sizes)
    noise = 0.05 * torque[:, None]

    def merit(trial: Array, best: float = -np.inf) -> float:
        state = envelope.state(waves, envelope.filled(waves, trial))
        rows = (unknowns.columns(*state) / noise).reshape(-1, unknowns.size)
        information = unknowns.basis.T @ (rows.T @ rows) @ unknowns.basis + np.eye(unknowns.size)
        found = float(np.linalg.slogdet(information)[1])
        if found <= best:  # it has lost, whatever the limits say
            return found
        # A motion that is too hard will be shrunk, and each parameter's information with it.
        overload = max(1.0, np.nan_to_num(envelope.usage(t, state)[0], posinf=2.5))
        return found - 3 * unknowns.size * math.log(overload)

    best = merit(weights)
    trials = max(robot.nv, round(_TRIALS * min(1.0, (100 / unknowns.size) ** 2)))
    for count in range(trials):
        trial = weights.copy()
        trial[:, count % robot.nv] += 0.8 * (1.15 - count / trials) * random.normal(size=len(trial))
        trial /= root_mean_square(trial)
        if (found := merit(trial, best)) > best:
            weights, best = trial, found
    return weights


class Excitation(Result):
    """An exciting motion against the robot's limits, as the command shows it."""

    def __init__(self, robot: Robot, motion: Trajectory) -> None:
        self.robot, self.motion = robot, motion
        piece = Piece.of(Gearing(robot), motion)
        evaluator = Evaluator(Terms(), [piece])
        self.checks = evaluator.checks()
        self.unknowns = [*left_out(robot), *evaluator.unknowns, *unchecked(self.checks)]
        self.verdict = verdict_of(self.checks, complete=not self.unknowns)
        columns = {"start": motion.q[0], "lowest": motion.q.min(axis=0), "highest": motion.q.max(axis=0)}
        rates = {"peak_speed": motion.v, "peak_acceleration": motion.a, "peak_torque": piece.torque}
        self._columns = columns | {key: np.abs(values).max(axis=0) for key, values in rates.items()}

    def _page(self) -> Page:
        header = ["joint", *(key.replace("_", " ") for key in self._columns)]
        values = np.transpose(list(self._columns.values())).round(9).tolist()
        rows = [[name, *row] for name, row in zip(self.robot.joint_names, values, strict=True)]
        title = f"An exciting motion of {number_text(self.motion.duration)} s, in SI units and radians"
        tables = [Table(title, header, rows)]
        page = Page(title=f"An exciting motion for {self.robot.name}", findings=[_COLLISIONS], tables=tables)
        return judged(page, self.robot, self.verdict, self.checks, self.unknowns)

    def _figures(self) -> Figures:
        from torqline._report.plots import joint_plot

        units = [x.type.unit for x in model_of(self.robot).independent_joints]
        series, title = {"position": (self.motion.t, self.motion.q)}, self._page().title
        yield "Each joint's position.", joint_plot(self.robot.joint_names, series, units=units, title=title)

    def _values(self) -> dict[str, Any]:
        return {
            "robot": self.robot.name,
            "rows": len(self.motion),
            "duration": self.motion.duration,
            "joints": by_name(self.robot.joint_names, self._columns),
            "verdict": self.verdict,
            "unknowns": self.unknowns,
            "warnings": [_COLLISIONS],
        }
