"""One pass over a cycle for all that is reported and not checked: the figures of joints and supply, and the series."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from torqline._base.errors import Diagnostic, in_words
from torqline._base.numbers import Array
from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.sizing.results import JointSizing, Path
from torqline._jobs.sizing.supply import Supply
from torqline._limits.duty import motor_series
from torqline._limits.evaluator import demands
from torqline._limits.motor import electrical_power
from torqline._limits.piece import Piece
from torqline._limits.table import TOOL_LIMITS
from torqline._log.storage import stored
from torqline._model.model import Joint

_PATH_ROWS = 1500
_OF_TOOL = [x.name for x in TOOL_LIMITS]  # a plan runs right up to these, which would hide the robot's own


class Figures:
    """The series are (N, axes) and (N, drives). Without a motion they are empty, and there are no figures."""

    def __init__(self, cycle: Cycle) -> None:
        self._cycle = cycle
        self._peaks: dict[str, Any] = defaultdict(float)
        self._sums: dict[str, Any] = defaultdict(float)
        self._path: list[Path] = []
        counts = [len(cycle.gearing.axes)] * 2 + [len(cycle.gearing.drives)] * 2
        series = stored(map(self._add, cycle.pieces())) or [np.empty((0, count)) for count in counts]
        self.torque, self.speed, self.motor_torque, self.motor_speed = series

    def _add(self, piece: Piece) -> list[Array]:
        """Returns the piece's rows of the series."""
        assert piece.timing
        torque, speed, shares, seconds = piece.torque, piece.speed, piece.timing.shares, piece.timing.seconds
        motors = [motor_series(*x) for x in zip(piece.gearing.drives, piece.duties, strict=True)]
        delivered, absorbed = (np.maximum(sign * torque * speed, 0.0) for sign in (1, -1))
        bearings = [_bearing_loads(x.joint, piece.wrench_through(x.joint)) for x in piece.gearing.axes]
        radial, axial, tilting = np.transpose(bearings)[:, None]
        mount, squares = piece.joint_loads.mount, torque * torque
        cubes = squares * np.abs(torque)
        peaks = {
            "peak_torque": torque,
            "holding_torque": piece.holding.torque,
            "peak_speed": speed,
            "peak_acceleration": piece.acceleration,
            "peak_power": delivered,
            "peak_braking_power": absorbed,
            "radial_force": radial,
            "axial_force": axial,
            "tilting_moment": tilting,
            "on mount": np.array([[_longest(mount[:, :3]), _longest(mount[:, 3:])]]),
        }
        sums: dict[str, tuple[Array, Any]] = {
            "mean_speed": (np.abs(speed), shares),
            "energy": (delivered, seconds),
            "braking_energy": (absorbed, seconds),
            "mean square": (squares, shares),
            "mean cube": (cubes, shares),
            "cubes by travel": (cubes * np.abs(speed), shares),
        }
        if stop := self._cycle.terms.stop_time:
            peaks["stop_torque"] = np.vstack([x.torque for x in piece.stopping(stop)])
            peaks["stop_distance"] = piece.of_joints(piece.run_on(stop))
        if piece.gearing.has_brakes:
            travel, times = np.where(piece.gearing.braked_shafts.any(axis=0), piece.power_cut, math.nan)
            peaks |= {"braking_distance": np.where(np.isinf(times), times, travel), "braking_time": times}
        if (bus := self._bus_power(motors)) is not None:
            peaks["bus power"] = flows = np.maximum([bus, -bus], 0.0).T  # drawn, and fed back
            sums |= {"bus energy": (flows, seconds), "bus mean": (bus[:, None], shares)}
        if any(piece.gearing.compliances.values()):
            peaks["period"] = piece.natural_periods()[None]
        for name, values in peaks.items():
            self._peaks[name] = np.maximum(self._peaks[name], np.abs(values).max(axis=0))
        for name, (values, weights) in sums.items():
            self._sums[name] += np.einsum("ij,i->j", values, weights)
        self._path.append(self._rows_to_draw(piece))
        at_motors = np.reshape(motors, (-1, 2, len(torque)))
        at_motors[[x.name in piece.gearing.undetermined for x in piece.gearing.drives], 0] = math.nan
        return [torque, speed, *at_motors.transpose(1, 2, 0)]

    def of_drive(self, index: int) -> dict[str, float]:
        period = self._peaks["period"][index] if "period" in self._peaks else 0.0
        is_known = period and [*self._cycle.gearing.compliances.values()][index]
        return {"natural_frequency": 1 / float(period)} if is_known else {}

    def _bus_power(self, motors: Sequence[tuple[Array, Array]]) -> Array | None:
        """(N,) W that all the motors draw. None if that of any is unknown."""
        ambient, powers = self._cycle.terms.ambient, []
        for drive, series in zip(self._cycle.drives, motors, strict=True):
            rise = None if drive.temperature is None else drive.temperature - ambient
            if (power := electrical_power(drive.motor, *series, ambient, rise)) is None:
                return None
            powers.append(power)
        return np.sum(powers, axis=0) if powers and not self._cycle.gearing.undetermined else None

    def _rows_to_draw(self, piece: Piece) -> Path:
        assert piece.timing and self._cycle.motion
        count, limits = len(piece.q), demands(piece, self._cycle.terms, but=_OF_TOOL)
        usage, nearest = np.full(count, -1.0), np.zeros(count, int)
        for index, limit in enumerate(limits):
            own = limit.usage
            nearest[own > usage] = index
            usage = np.maximum(usage, own)
        stretch = math.ceil(len(self._cycle.motion) / _PATH_ROWS)
        stretches = np.pad(usage, (0, -count % stretch), constant_values=-2).reshape(-1, stretch)
        rows = stretches.argmax(axis=1) + stretch * np.arange(len(stretches))
        names = [(limits[k].part, limits[k].name) if limits else None for k in nearest[rows]]
        breaks = np.isin(np.arange(len(rows)), np.searchsorted(rows, piece.timing.gaps))
        shares = usage[rows] if limits else np.full(len(rows), math.nan)
        return Path(piece.timing.t[rows], piece.q[rows], shares, names, breaks)

    @property
    def path(self) -> Path | None:
        if not self._path:
            return None
        t, q, usage, limits, breaks = zip(*self._path, strict=True)
        names = [name for part in limits for name in part]
        return Path(np.hstack(t), np.vstack(q), np.hstack(usage), names, np.hstack(breaks))

    @property
    def unknowns(self) -> list[Diagnostic]:
        times = zip(self._cycle.gearing.axes, self._peaks.get("braking_time", ()), strict=False)
        names = [axis.name for axis, seconds in times if seconds == math.inf]
        cause = f"After a cut of the power at some instant, the brakes do not slow {in_words(names)} down."
        return (
            [Diagnostic("brake-too-weak", cause, "Choose a stronger brake.", severity="unknown")]
            if names
            else []
        )

    @property
    def mount(self) -> Sequence[float | None]:
        """The peak force and moment on a fixed base."""
        is_mounted = self._cycle.motion and not self._cycle.robot.floating
        return self._peaks["on mount"].tolist() if is_mounted else [None, None]

    @property
    def supply(self) -> Supply | None:
        if "bus power" not in self._peaks:
            return None
        figures = np.hstack([self._sums["bus energy"], self._peaks["bus power"], self._sums["bus mean"]])
        return Supply(*figures.tolist())

    def of_joint(self, index: int) -> dict[str, float | None]:
        """Under the names of `JointSizing`."""
        totals = self._peaks | self._sums
        own = {x.name: float(totals[x.name][index]) for x in fields(JointSizing) if x.name in totals}
        square, cube, by_travel = (totals[x][index] for x in ("mean square", "mean cube", "cubes by travel"))
        # With no travel, time is the weight.
        own["cubic_mean_torque"] = math.cbrt(by_travel / own["mean_speed"] if own["mean_speed"] else cube)
        own["rms_torque"] = math.sqrt(square)
        return {name: None if math.isnan(x) else x for name, x in own.items()}


def _bearing_loads(joint: Joint, load: Array) -> tuple[float, float, float]:
    """Peak radial force, axial force and tilting moment. A slide's guide carries the whole moment."""
    if not joint.type.single_axis:
        return math.nan, math.nan, math.nan
    force, moment, axis = load[:, :3], load[:, 3:], np.array(joint.axis)
    crossed = np.cross(np.eye(3), axis)  # x @ crossed = x × axis
    tilting = moment if joint.type.slides else moment @ crossed
    return _longest(force @ crossed), float(np.abs(force @ axis).max()), _longest(tilting)


def _longest(vectors: Array) -> float:
    return math.sqrt(np.einsum("ij,ij->i", vectors, vectors).max())
