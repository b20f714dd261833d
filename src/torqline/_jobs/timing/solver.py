"""A path's fastest rows: checked against the full model, and slowed for heat where the cycle is to repeat."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.sizing.headroom import Trial, find_threshold, refine_threshold
from torqline._jobs.timing.demands import CONTINUOUS, LoadedRobot
from torqline._jobs.timing.path import JointPath, state, timed
from torqline._jobs.timing.speeds import Speeds, refuse_overload
from torqline._limits.checks import Check, limit_text
from torqline._limits.evaluator import Demand
from torqline._limits.table import SPEED_UNITS, TILTING
from torqline._motion.trajectory import Trajectory, payload_at
from torqline._robot.robot import Robot, model_of

_BENDING_JERK = 0.5  # the share of a jerk limit that the path's own bends may take
_GENTLEST = 1e-4  # of a motor's swing of torque in the fastest motion
_FIRST_PACE = 0.9997  # leaves room for what neither the nodes nor their midpoints show
_LOCAL_EXCESS = 1.002  # above this usage between two nodes, that step is slowed, and not the whole motion
_MOST_TIGHTENINGS = 4
_MOST_PACE = 1e4
_MOST_TRIES = 100


class Retiming:
    def __init__(self, loaded: LoadedRobot, motion: Trajectory, path: JointPath, rate: float) -> None:
        self._loaded, self._motion, self._path, self._rate = loaded, motion, path, rate
        self._pace = _FIRST_PACE
        self._jerk_limits = _jerk_limits(loaded.robot)
        # At a steady speed the jerk is q‴ ṡ³.
        bending = (np.abs(path.nodes[3]) / self._jerk_limits).max(axis=0) / _BENDING_JERK
        ceiling = np.maximum(bending, 1e-40) ** (-2 / 3)
        self._speeds = Speeds(path, self._demands_at(path.nodes, path.times), ceiling, rate)
        self._slides = {x.name for x in loaded.gearing.axes if x.slides}
        refuse_overload(self._speeds.rest, path, path.times, self._slides)
        self._warn_of_unknown_limits()

    def _warn_of_unknown_limits(self) -> None:
        gearing, rest = self._loaded.gearing, self._speeds.rest
        stated = [x for x in rest if x.name != TILTING and min(-x.lowest, x.highest) < np.inf]
        known = {(x.owner or x.part, x.unit in SPEED_UNITS) for x in stated}
        moves = np.abs(self._path.nodes[1]).max(axis=1) > 1e-9
        for is_speed, what in ((False, "torque or acceleration"), (True, "speed")):
            limited = np.array([(x.name, is_speed) in known for x in gearing.model.drives], bool)
            driven = gearing.matrix[limited].any(axis=0)
            names = (gearing.axes[k].name for k in np.flatnonzero(moves & ~driven))
            if unlimited := ", ".join(x for x in names if (x, is_speed) not in known):
                cause = f"no limit of {what} is known for {unlimited}, so the timing may ask too much there."
                Diagnostic("no-limit", cause, "State one in the robot file.").warn()

    def within(self, budgets: dict[int, float], ceiling: Array | float = np.inf) -> Trajectory:
        """The rows are checked against the full model, and slowed as a whole if the grid or a ramp left an excess."""
        (x, excess), ramp = self._squared_speeds(budgets, ceiling), 0.0
        pace = self._pace / min(excess, 1.1)
        for _ in range(_MOST_TRIES):
            t, q, v, a, before = timed(self._path, x, self._rate, pace, ramp)
            steps = np.abs(np.diff(a.T, prepend=0.0)).max(axis=1, keepdims=True)
            rows = Trajectory(t, q, v, a, **payload_at(self._motion, before))
            jerk = max(float((steps / self._jerk_limits).max() / t[1]), self._loaded.tool_jerk(rows))
            if jerk > 1 and not ramp:
                ramp = jerk * t[1] / (1 - _BENDING_JERK / 2)
                continue
            limits = self._loaded.in_poses_of(rows)(q, v, a)
            if (worst := max(jerk, *(limit.peak_usage for limit in limits))) <= 1:
                return rows
            if (resting := ~(v.any(axis=1) | a.any(axis=1))).any():
                at_rest = [y._replace(values=y.values[resting]) for y in limits]
                refuse_overload(at_rest, self._path, before[resting], self._slides)
            pace /= min(worst, 1.1) + 1e-5
        fix = "The path may be too rough: smooth it."
        raise TorqlineError("no timing within the limits was found.", code="no-timing", fix=fix)

    def _squared_speeds(self, budgets: dict[int, float], ceiling: Array | float) -> tuple[Array, float]:
        """x at the nodes, and the largest usage halfway between them, at least 1."""
        path = self._path
        steps = np.flatnonzero(np.diff(path.s))
        s, times = ((y[steps] + y[steps + 1]) / 2 for y in (path.s, path.times))
        halfway = path.at(s)
        demands = self._demands_at(halfway, times)
        for _ in range(_MOST_TIGHTENINGS):
            x = self._speeds.solve(budgets, ceiling)
            u = np.diff(x)[steps] / np.diff(path.s)[steps] / 2
            limits = demands(*state(halfway, np.sqrt((x[steps] + x[steps + 1]) / 2), u))
            if (excess := max(1.0, *(limit.peak_usage for limit in limits))) < _LOCAL_EXCESS:
                break
            self._speeds.tighten(steps, np.array([limit.usage for limit in limits]))
        return x, excess

    def _demands_at(self, derivatives: tuple[Array, ...], times: Array) -> Callable[..., list[Demand]]:
        """For the places of the path that the given motion passed at `times`."""
        columns = (x.T for x in derivatives[:3])
        rows = Trajectory(np.arange(len(times)), *columns, **payload_at(self._motion, times))
        return self._loaded.in_poses_of(rows, linear=True)

    def continuous(self) -> Trajectory:
        """Each drive that overheats gets a budget: how far its torque may move from its value at rest."""
        budgets: dict[int, float] = {}
        motions: dict[float, Trajectory] = {}
        robot, rest = self._loaded.robot, self._speeds.rest

        def checks(motion: Trajectory) -> list[Check]:
            return [x for x in self._loaded.on_drives(motion) if x.name in CONTINUOUS]

        def at_budget(column: int, budget: float) -> list[Check]:
            motions[budget] = self.within(budgets | {column: budget})
            return [x for x in checks(motions[budget]) if x.part == rest[column].part]

        motion = self.within(budgets)
        if not any(x.usage is not None for x in checks(motion)):
            cause = f"{robot.name} states no continuous rating, so nothing is known of how hot it runs."
            fix = "Give its motors a continuous_torque, or thermal data."
            raise TorqlineError(cause, code="no-limit", fix=fix)
        for _ in range(_MOST_TRIES):
            if not (worst := Trial(0.0, checks(motion)).failure):
                # Without a max_temperature, only the whole cycle tells how hot a winding is, and so its voltage.
                voltages = [x for x in self._loaded.on_drives(motion) if x.name == "voltage"]
                if not (worst := Trial(0.0, voltages).failure):
                    return motion
                self._pace /= min(worst.usage or 1.1, 1.1) ** 0.5 + 1e-3
                motion = self.within(budgets)
                continue
            column = [(x.part, x.name) for x in rest].index((worst.part, "motor_peak_torque"))
            limits = self._loaded.in_poses_of(motion, linear=True)(motion.q, motion.v, motion.a)
            swing = budgets.get(column, float(sum(np.abs(x[column].values).max() for x in (limits, rest))))
            trials = partial(at_budget, column)
            fails = passes = Trial(swing, [worst])
            while passes.failure:
                if passes.value < _GENTLEST * swing:
                    return self._as_given(worst)
                fails, passes = passes, Trial(passes.value / 3, trials(passes.value / 3))
            budgets[column] = refine_threshold(trials, passes, fails)[0] or passes.value
            motion = motions[budgets[column]]
            motions.clear()
        raise TorqlineError(
            "no timing was found that keeps all drives cool.", code="no-timing", fix="Add a pause."
        )

    def _as_given(self, hot: Check) -> Trajectory:
        """Speeds up the given timing. It may stay cool where no budget does, by staying long in light poses."""
        given = np.square(np.gradient(self._path.s) / np.gradient(self._path.times).clip(min=1e-12))

        def at_pace(pace: float) -> list[Check]:
            checks = self._loaded.on_drives(self.within({}, pace * pace * given))
            # A long burst is only a doubt, which `size` reports. It is no reason to refuse the given timing.
            return [x for x in checks if x.name in {*CONTINUOUS, "voltage"} - {"motor_burst_torque"}]

        if (first := Trial(1.0, at_pace(1.0))).failure:
            raise TorqlineError(
                f"no timing was found that keeps {hot.part} within its limit of {limit_text(hot.name)}: holding the "
                "robot along this path is too much for it.",
                code="no-timing",
                fix="Add a pause in a lighter pose, or a larger drive.",
            )
        pace = min(find_threshold(at_pace, first, 2.0, _MOST_PACE)[0] or 1.0, _MOST_PACE)
        return self.within({}, pace * pace * given)


def _jerk_limits(robot: Robot) -> Array:
    """(nv, 1). A mimic joint narrows its leader's."""
    limits = dict.fromkeys(robot.joint_names, np.inf)
    for joint in model_of(robot).moving_joints:
        rule = joint.rule
        if joint.jerk_limit and rule.multiplier and rule.leader in limits:
            limits[rule.leader] = min(limits[rule.leader], joint.jerk_limit / abs(rule.multiplier))
    return np.array(list(limits.values()))[:, None]
