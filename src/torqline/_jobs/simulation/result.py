"""The result of `simulate`: its arrays, its verdict and its report."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import Diagnostic, TorqlineError, in_words
from torqline._base.files import PathLike
from torqline._base.numbers import Array
from torqline._jobs.control.cartesian import CartesianController
from torqline._jobs.control.controllers import Controller
from torqline._jobs.frictionless import with_friction_if
from torqline._jobs.left_out import left_out
from torqline._jobs.space.drift import drift
from torqline._limits.checks import Check, RangeCheck, Verdict, verdict_of, withheld
from torqline._limits.duty import Terms
from torqline._limits.evaluator import Evaluator
from torqline._limits.piece import Gearing, Piece
from torqline._limits.table import SPEED_UNITS, TILTING
from torqline._model.coordinates import Coordinate, coordinates
from torqline._motion.trajectory import Trajectory
from torqline._report.checks import rounded
from torqline._report.page import Page
from torqline._report.result import Figures, Result, by_name
from torqline._report.tables import Cell, Mark, Status, Table
from torqline._report.verdict import judged
from torqline._robot.arguments import joined, joint_sizes
from torqline._robot.robot import Robot, model_of

# A planned motion may touch a limit, and no controller follows it exactly. So a run may pass one by this much.
_POSITION_MARGIN, _SPEED_MARGIN = 1e-6, 1e-3  # rad or m; share of the limit
_MOST_JOINTS_DRAWN = 12
_ASSUMPTIONS = (
    "Links and gears are rigid, and each drive gives at once the torque that it is asked for.",
    "Each torque is held until the next tick.",
    "Errors and limits are those of the true state at the ticks, not of what the sensors show.",
    "There are no contacts, and no stops. Only the joints' torque limits act; the other limits are checked.",
)


class RunSettings(NamedTuple):
    """What the verdict and the report need of the arguments of `simulate`."""

    integrator: str = ""
    friction: bool = True
    tolerance: float | None = None
    has_loads: bool = False  # wrenches, a payload or inertias, which `robot` does not hold
    described: tuple[tuple[str, str], ...] = ()  # rows for the inputs of a report
    model: Robot | None = None  # of a predictive controller
    varying: tuple[tuple[str, Array], ...] = ()  # the overrides that differ between runs, each (runs, …)


def fell_back(fallbacks: Any) -> list[Diagnostic]:
    """One diagnostic, or none if no tick did."""
    if not (count := int(np.sum(fallbacks))):
        return []
    where = f", in {np.count_nonzero(fallbacks)} of {np.size(fallbacks)} rollouts" * (np.ndim(fallbacks) > 0)
    cause = (
        f"The controller fell back to its last plan's feedback on {count:,} tick{'s' * (count > 1)}{where}."
    )
    return [
        Diagnostic("fallback", cause, "Check that the parameters are finite, and the constraints can be met.")
    ]


def _shown_unit(axis: Coordinate) -> tuple[str, float]:
    """The unit in which an error is shown, and how many of it are one m or rad."""
    return ("mm", 1e3) if axis.slides else ("deg", math.degrees(1))


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Result):
    """One row for each of N ticks. The leading axes (...) are those of a batch of rollouts.

    The verdict is of all rollouts. The table, the plot and the JSON show the worst one.

    Attributes:
        robot: the plant, with the overrides that all rollouts share.
        t: (N,) s, from 0.
        q: (..., N, nq), and v (..., N, nv): the true state, without noise or delay.
        a: (..., N, nv) the acceleration just after the tick.
        tau: (..., N, nv) the torque applied from the tick on; zero for a floating base without thrusters.
        command: (..., N, nv) the same before the torque limits.
        q_desired: (N, joint positions), or None without a motion.
        step: s, of the physics.
        diverged_at: (...,) s, or NaN where the run stayed sound. Rows from then on are NaN, or, once every
            rollout has diverged, left out.
        controller: the built-in controller, if it was one.
        fallbacks: (...,) the ticks on which a predictive controller fell back to its last plan's feedback.
    """

    robot: Robot
    t: Array
    q: Array
    v: Array
    a: Array
    tau: Array
    command: Array
    q_desired: Array | None
    step: float
    diverged_at: Array
    controller: Controller | None = None
    fallbacks: Any = 0
    _settings: RunSettings = RunSettings()  # noqa: RUF009

    def __repr__(self) -> str:
        batch = f"{self.q.shape[:-2]} rollouts of " if self.q.ndim > 2 else ""
        ending = ", diverged" if self.diverged.any() else ""
        return f"<Simulation of {self.robot.name!r}: {batch}{len(self.t)} ticks, {self.t[-1]:g} s{ending}>"

    @property
    def diverged(self) -> NDArray[np.bool_]:
        """(...,): whether a speed passed 10⁶, or a value was no longer finite."""
        return ~np.isnan(self.diverged_at)

    @cached_property
    def error(self) -> Array:
        """(..., N, joint axes): desired less actual position, in rad or m."""
        if self.q_desired is None:
            raise TorqlineError("this run had no motion to follow, so it has no error. Pass motion=.")
        positions, axes = joint_sizes(self.robot)
        if positions == axes:
            return self.q_desired - self.q[..., -axes:]
        return self.robot.difference(self.q, joined(self.q[..., :-positions], self.q_desired))[..., -axes:]

    @property
    def max_error(self) -> Array:
        """(..., joint axes); infinite for a run that diverged."""
        return np.where(self.diverged[..., None], np.inf, np.abs(self.error).max(axis=-2))

    @property
    def rms_error(self) -> Array:
        """(..., joint axes); infinite for a run that diverged."""
        return np.where(self.diverged[..., None], np.inf, np.sqrt(np.square(self.error).mean(axis=-2)))

    @property
    def saturation_time(self) -> Array:
        """(..., joint axes): the seconds for which a torque limit cut the command."""
        cut = (np.abs(self.command) > np.abs(self.tau))[..., :-1, -joint_sizes(self.robot)[1] :]
        return np.asarray((cut * np.diff(self.t)[:, None]).sum(axis=-2))

    @cached_property
    def checks(self) -> list[Check]:
        """The robot's limits but those on heat, life and stops; and `max_error`."""
        checks = [self._with_margin(x) for x in self._evaluator.checks()]
        if (tolerance := self._settings.tolerance) is not None:
            errors = self.max_error.reshape(-1, len(self._axes)).max(axis=0).tolist()
            for axis, error in zip(self._axes, errors, strict=True):
                unit = "m" if axis.slides else "rad"
                checks.append(Check(axis.name, "tracking_error", unit, error, tolerance))
        return list(withheld(checks)) if self.unknowns else checks

    @cached_property
    def unknowns(self) -> list[str]:
        """What the robot's file leaves unsettled. Any of them rules out a pass."""
        model = self.controller.robot if self.controller else self._settings.model or self.robot
        return [*(left_out(self.robot) or left_out(model)), *self._evaluator.unknowns, *self._unjudged()]

    def _unjudged(self) -> Iterator[str]:
        """The loads on drives, and the travel of loops and tendons, are found with the robot's own numbers."""
        model = model_of(self.robot)
        keys = [key for key, _ in self._settings.varying if key.startswith(("joints.", "frames.", "drives."))]
        if keys and (model.drives or model.closure or any(x.is_limited for x in model.tendons)):
            cause = f"The limits were judged without the overrides of {in_words(keys)}, which differ between runs."
            yield Diagnostic("varying-overrides", cause, "Simulate the run that matters alone.")

    @cached_property
    def verdict(self) -> Verdict:
        """A run fails if it diverges, or if any of `checks` does. A clipped torque keeps to its limit."""
        return "fail" if self.diverged.any() else verdict_of(self.checks, complete=not self.unknowns)

    def _failed(self) -> bool:
        """The limits decide the exit status only if a check was asked for."""
        return bool(self.diverged.any()) or (self._settings.tolerance is not None and super()._failed())

    def trajectory(self, *rollout: int) -> Trajectory:
        """The run as a log, for `size`, `identify` or `sense`. In a batch, give the rollout's index."""
        if len(rollout) != self.q.ndim - 2:
            raise TorqlineError(
                f"the batch has shape {self.q.shape[:-2]}. Give an index for each of its axes."
            )
        rows = ~(self.t >= self.diverged_at[rollout])
        return Trajectory(self.t[rows], *(x[rollout][rows] for x in (self.q, self.v, self.a, self.tau)))

    def save(self, path: PathLike) -> None:
        """Writes a log as CSV, TSV or Parquet: time, position, velocity, acceleration, effort and error."""
        from torqline._formats.tables import own_columns, table_writer

        if self.q.ndim > 2:
            raise TorqlineError("a batch is not one log. Take each rollout with `trajectory`.")
        columns = own_columns(model_of(self.robot), "position", "velocity", "acceleration", "effort")
        errors = [] if self.q_desired is None else [self.error]
        with table_writer(
            path, ["time", *columns, *(f"{x.name}.error" for x in self._axes if errors)]
        ) as table:
            table.write(self.t, self.q, self.v, self.a, self.tau, *errors)

    def animate(self, path: PathLike) -> None:
        """Writes a GIF of a stick figure over the desired pose. A run of over 8 s is sped up to fit."""
        from torqline._jobs.simulation.animation import save_animation

        save_animation(path, self._worst.robot, self._worst.t, self._worst.q, self._worst.q_desired)

    @cached_property
    def _axes(self) -> list[Coordinate]:
        return coordinates(model_of(self.robot), base=False)

    @cached_property
    def _evaluator(self) -> Evaluator:
        gearing = Gearing(with_friction_if(self._settings.friction, self.robot))
        evaluator = Evaluator(Terms())
        for index in np.ndindex(self.diverged.shape):
            if not self.diverged[index]:
                rows = Trajectory(self.t, self.q[index], self.v[index], self.a[index], gaps=[0])
                evaluator.add(Piece.of(gearing, rows, known_torque=self.tau[index]))
        return evaluator

    def _with_margin(self, check: Check) -> Check:
        if isinstance(check, RangeCheck):
            return replace(check, noise=_POSITION_MARGIN)
        if check.unit in SPEED_UNITS and 1 < (check.usage or 0.0) <= 1 + _SPEED_MARGIN:
            return replace(check, demand=check.limit)
        # Every other limit follows from the joints' motion and torques. A bearing's load does not.
        return replace(check, demand=None) if check.name == TILTING and self._settings.has_loads else check

    @cached_property
    def _worst(self) -> Simulation:
        """A rollout that diverged, or else that with the largest error. Without a motion, the most saturated one."""
        if self.q.ndim == 2:
            return self
        scores = (self.saturation_time if self.q_desired is None else self.max_error).max(axis=-1)
        index = np.unravel_index(np.where(self.diverged, np.inf, scores).argmax(), scores.shape)
        rows = slice(max(1, int(np.sum(~(self.t >= self.diverged_at[index])))))
        arrays = {name: getattr(self, name)[index][rows] for name in ("q", "v", "a", "tau", "command")}
        desired = None if self.q_desired is None else self.q_desired[rows]
        run = np.ravel_multi_index(index, scores.shape)
        shape = {key: x[run] for key, x in self._settings.varying if key.endswith((".xyz", ".rpy", ".axis"))}
        arrays["robot"] = self.robot.with_overrides(shape) if shape else self.robot
        return replace(self, t=self.t[rows], q_desired=desired, diverged_at=self.diverged_at[index], **arrays)

    @cached_property
    def _joints(self) -> dict[str, Any]:
        """Each figure of the JSON's `joints`, by axis."""
        run, columns = self._worst, {}
        if run.q_desired is not None:
            columns = {"max_error": run.max_error, "rms_error": run.rms_error}
        peaks = np.abs([run.tau, run.command]).max(axis=1)[:, -len(self._axes) :]
        columns |= {"saturation_time": run.saturation_time, "peak_torque": peaks[0], "peak_command": peaks[1]}
        return columns | {"effort_limit": [axis.effort_limit for axis in self._axes]}

    def _frame_error(self, controller: CartesianController) -> Array:
        """The largest distance (m) and angle (rad) between the controlled frame and its desired pose."""
        run, model, frame = self._worst, controller.robot, controller.frame
        if run.diverged or run.q_desired is None:
            return np.full(2, np.inf)
        plant = run.robot if frame in run.robot.frame_names else model
        error = plant.pose_error(run.q, model.pose(run.q_desired, frame), frame)
        return np.asarray(np.linalg.norm(error.reshape(-1, 2, 3), axis=2).max(axis=0))

    def _base_drift(self) -> list[Array]:
        """The base's travel and its rotation vector, at the end."""
        return [x[0] for x in drift(self._worst.robot, self._worst.q[0], self._worst.q[-1:])]

    def _headline(self) -> str:
        run = self._worst
        if run.diverged:
            return f"Fail. The run diverged at {run.diverged_at:g} s, and was stopped."
        if run.q_desired is None:
            return ""
        row, k = np.unravel_index(np.abs(run.error).argmax(), run.error.shape)
        axis = self._axes[k]
        error = rounded(run.max_error[k] * _shown_unit(axis)[1]) + (" mm" if axis.slides else "°")
        return f"The largest error is {error}, on {axis.name} at {run.t[row]:g} s."

    def _findings(self) -> Iterator[str]:
        yield from fell_back(self.fallbacks)
        longest = self.saturation_time.reshape(-1, len(self._axes)).max(axis=0)  # of any rollout
        times = zip(self._axes, longest, strict=True)
        if cut := in_words(f"{axis.name} for {seconds:g} s" for axis, seconds in times if seconds):
            yield Diagnostic("saturated", f"The torque was at its limit on {cut}.")
        if isinstance(self.controller, CartesianController):
            distance, angle = self._frame_error(self.controller)
            turn = f" and {rounded(math.degrees(angle))}°" * self.controller.orientation
            cause = f"The frame {self.controller.frame!r} was at most {rounded(distance * 1e3)} mm{turn} off its path."
            yield Diagnostic("frame-error", cause, severity="note")
        if self.robot.floating:
            travel, angle = np.linalg.norm(self._base_drift(), axis=1)
            cause = f"The base ended {rounded(travel)} m from its start, turned by {rounded(math.degrees(angle))}°."
            yield Diagnostic("base-drift", cause, severity="note")

    def _values(self) -> dict[str, Any]:
        run, controller, columns = self._worst, self.controller, self._joints
        values: dict[str, Any] = {"robot": (controller or self).robot.name}
        if controller:
            values |= {"controller": controller.name, "rate": controller.rate}
            gains = {"kp": controller.kp, "kd": controller.kd}
            if isinstance(controller, CartesianController):
                distance, angle = self._frame_error(controller)
                errors = {"max_position_error": distance, "max_orientation_error": angle}
                values["task"] = {"frame": controller.frame, **gains, **errors}
                gains = {"kp": controller.null_kp, "kd": controller.null_kd}
            columns = columns | {name: x for name, x in gains.items() if x.ndim == 1}
        if self._settings.model:
            values["fallbacks"] = int(np.sum(self.fallbacks))
        if self.robot.floating:
            values["base"] = dict(zip(("position_drift", "attitude_drift"), self._base_drift(), strict=True))
        return values | {
            "integrator": self._settings.integrator,
            "friction": self._settings.friction,
            "step": self.step,
            "rows": len(self.t),
            "duration": self.t[-1],
            "diverged_at": run.diverged_at,
            "joints": by_name((x.name for x in self._axes), columns),
            "verdict": self.verdict,
            "passed": not super()._failed(),
            "checks": self.checks,
            "unknowns": self.unknowns,
            "findings": self._page().findings,
        }

    def _page(self) -> Page:
        rows: list[list[Cell]] = []
        errors = [self._joints[x] for x in ("max_error", "rms_error") if x in self._joints]
        for k, axis in enumerate(self._axes):
            (unit, scale), seconds = _shown_unit(axis), self._joints["saturation_time"][k]
            tracking = [*(x[k] * scale for x in errors), unit] if errors else []
            torques = [self._joints["peak_torque"][k], axis.effort_limit, axis.effort_unit]
            rows.append([axis.name, *tracking, *torques, Mark(f"{seconds:.3f}", "warn") if seconds else "0"])
        header = ["joint", *["largest error", "RMS error", "unit"] * bool(errors)]
        header += ["peak torque", "limit", "unit", "saturated (s)"]
        title = f"Tracking over {len(self.t):,} ticks, {self.t[-1]:g} s"
        title += f", in the worst of {self.diverged.size:,} rollouts" * (self.q.ndim > 2)
        page = Page(
            title=f"Simulation of {self.robot.name}",
            verdict=self._headline(),
            tables=[Table(title, header, rows)],
            inputs=self._inputs(),
            assumptions=_ASSUMPTIONS,
        )
        if self.diverged.any():
            return replace(page, status="fail")
        status: Status = "warn" if self.saturation_time.any() or np.any(self.fallbacks) else "info"
        page = replace(page, status=status, findings=list(self._findings()))
        return judged(page, self.robot, self.verdict, self.checks, self.unknowns)

    def _inputs(self) -> dict[str, str]:
        settings, rows = self._settings, {}
        if x := self.controller:
            looks_ahead = x.look_ahead and x.name != "pd-gravity"
            extras = {"look-ahead": looks_ahead, "friction compensation": x.friction}
            rows["Controller"] = ", ".join([f"{x.name} at {x.rate:g} Hz", *filter(extras.get, extras)])
            gains = {"kp": x.kp, "kd": x.kd}
            if isinstance(x, CartesianController):
                rows["Task"] = f"the {'pose' if x.orientation else 'position'} of {x.frame}"
                gains |= {"kp of the posture": x.null_kp, "kd of the posture": x.null_kd}
            for label, values in gains.items():
                rows[label] = ", ".join(f"{y:.4g}" for y in values.ravel()[: 50 if np.ptp(values) else 1])
        friction = "included" if settings.friction else "left out"
        rows["Friction"] = friction if model_of(self.robot).has_friction else "none stated"
        rows |= {"Integrator": settings.integrator, "Step": f"{self.step:g} s", **dict(settings.described)}
        return {label: text for label, text in rows.items() if text}

    def _figures(self) -> Figures:
        """A row for each joint: desired against actual, the error, and the torque. Then a floating base."""
        from torqline._report import plots
        from torqline._report.plots import COLOURS, INK, draw, label

        run, robot, axes, names = self._worst, self.robot, self._axes, model_of(self.robot).position_names
        follows = run.q_desired is not None
        errors = run.error if follows else run.v[:, -len(axes) :]  # without a motion, the speed is shown
        shown = np.sort(np.argsort(-np.abs(errors).max(axis=0), kind="stable")[:_MOST_JOINTS_DRAWN])
        title = f"{'Tracking by' if follows else 'Motion of'} {robot.name}"
        if len(shown) < len(axes):
            title += f" (the {len(shown)} joints of {len(axes)} with the largest peaks)"
        rows = len(shown) + robot.floating
        drawn, panels = plots.panels(3 * rows, title, columns=3, height=3.2 if rows <= 3 else 2.0)
        travelled = robot.difference(robot.neutral, run.q) if robot.nq != robot.nv else run.q
        for row, index in enumerate(shown):
            axis, (position, error, torque) = axes[index], panels[3 * row : 3 * row + 3]
            (unit, scale), column = _shown_unit(axis), index - len(axes)
            q = run.q[:, names.index(axis.name)] if axis.name in names else travelled[:, column]
            actual, lag = scale * q, scale * errors[:, index]
            if follows:
                draw(position, run.t, actual + lag, "desired", color=COLOURS[1], linewidth=2.8)
            draw(position, run.t, actual, "actual", color=COLOURS[0])
            if np.ptp(position.get_ylim()) < 1:  # a joint that stands still
                position.set_ylim(actual[0] - 1, actual[0] + 1)
            draw(error, run.t, lag, color=COLOURS[0])
            draw(torque, run.t, run.tau[:, column], color=COLOURS[0])
            plots.frame_values(torque, axis.effort_limit)
            label(position, axis.name, y=unit)
            label(error, "error" if follows else "speed", y=unit if follows else f"{unit}/s")
            label(torque, "force" if axis.slides else "torque", y=axis.effort_unit)
        if robot.floating:
            travel, turn = drift(robot, run.q[0], run.q)
            series = (("base: travel", "mm", travel * 1e3), ("turn", "deg", np.degrees(turn)))
            spin = ("angular velocity", "deg/s", np.degrees(run.v[:, 3:6]))
            for panel, (name, unit, values) in zip(panels[-3:], (*series, spin), strict=True):
                for letter, component, colour in zip("xyz", values.T, COLOURS[2:], strict=False):
                    draw(panel, run.t, component, letter, color=colour)
                label(panel, name, y=unit)
        for panel in panels:
            panel.ticklabel_format(axis="y", useOffset=False, scilimits=(-6, 6))
            panel.yaxis.get_offset_text().set(fontsize=8, horizontalalignment="right")
        for panel in panels[-3:]:
            panel.set_xlabel("time (s)", fontsize=9, color=INK)
        plots.legend(drawn)
        yield "Desired and actual position, their difference, and the torque applied.", drawn
