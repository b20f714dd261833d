"""One pass over a cycle for all that is reported and not checked: each joint's figures, and the series."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.sizing.results import Path
from torqline._limits.duty import motor_series
from torqline._limits.evaluator import demands
from torqline._limits.piece import Piece
from torqline._log.storage import stored
from torqline._model.model import Joint

_PATH_ROWS = 1500


class Figures:
    """Peaks and sums are (joint axes,), under the names of `JointSizing`. Without a motion, there are none."""

    def __init__(self, cycle: Cycle, *, in_memory: bool) -> None:
        """Without `in_memory`, long series stay in files."""
        self._cycle, self._in_memory = cycle, in_memory
        self._peaks: dict[str, Array] = defaultdict(lambda: np.zeros(len(cycle.axes)))
        self._sums: dict[str, Array] = defaultdict(lambda: np.zeros(len(cycle.axes)))
        self._mount = np.zeros(2)
        self._path: list[Path] = []
        blocks = (self._added(piece) for piece in cycle.pieces())
        series = [cycle.rows.motion.t, *stored(blocks)] if cycle.rows else [np.empty(0)] * 5
        self._series = dict(zip(("t", "torque", "speed", "motor torque", "motor speed"), series, strict=True))

    def _added(self, piece: Piece) -> list[Array]:
        """Returns the piece's rows of the series."""
        self._add(piece)
        self._add_loads(piece)
        self._add_path(piece)
        motors = [motor_series(*x) for x in zip(self._cycle.gearing.model.drives, piece.duties, strict=True)]
        return [piece.torque, piece.speed, *np.reshape(motors, (-1, 2, len(piece.q))).transpose(1, 2, 0)]

    def _add(self, piece: Piece) -> None:
        assert piece.timing and piece.timing.shares is not None and piece.timing.seconds is not None
        torque, speed, shares, seconds = piece.torque, piece.speed, piece.timing.shares, piece.timing.seconds
        delivered, absorbed = (np.maximum(sign * torque * speed, 0.0) for sign in (1, -1))
        peaks = {
            "peak_torque": torque,
            "holding_torque": piece.holding_torque,
            "peak_speed": speed,
            "peak_acceleration": piece.acceleration,
            "peak_power": delivered,
            "peak_braking_power": absorbed,
        }
        for name, values in peaks.items():
            self._peaks[name] = np.maximum(self._peaks[name], np.abs(values).max(axis=0))
        squares = torque * torque
        cubes = squares * np.abs(torque)
        sums = {
            "squares": (squares, shares),
            "cubes": (cubes, shares),
            "cubes by travel": (cubes * np.abs(speed), shares),
            "mean_speed": (np.abs(speed), shares),
            "energy": (delivered, seconds),
            "braking_energy": (absorbed, seconds),
        }
        for name, (values, weights) in sums.items():
            self._sums[name] += np.einsum("ij,i->j", values, weights)

    def _add_loads(self, piece: Piece) -> None:
        gearing, loads = piece.gearing, piece.joint_loads
        body = {joint.name: index for index, joint in enumerate(gearing.model.moving_joints)}
        peaks = np.transpose(
            [_bearing_loads(x.joint, loads.joints[:, body[x.joint.name]]) for x in gearing.axes]
        )
        for name, values in zip(("radial_force", "axial_force", "tilting_moment"), peaks, strict=True):
            self._peaks[name] = np.maximum(self._peaks[name], values)
        self._mount = np.maximum(self._mount, [_longest(loads.mount[:, :3]), _longest(loads.mount[:, 3:])])

    def _add_path(self, piece: Piece) -> None:
        assert piece.timing and self._cycle.rows
        count = len(piece.q)
        limits = demands(piece, self._cycle.terms)
        usage, nearest = np.full(count, -1.0), np.zeros(count, int)
        for index, limit in enumerate(limits):
            own = limit.usage
            nearest[own > usage] = index
            usage = np.maximum(usage, own)
        stretch = math.ceil(len(self._cycle.rows.motion) / _PATH_ROWS)
        stretches = np.pad(usage, (0, -count % stretch), constant_values=-2).reshape(-1, stretch)
        rows = stretches.argmax(axis=1) + stretch * np.arange(len(stretches))
        names = [(limits[k].part, limits[k].name) if limits else None for k in nearest[rows]]
        breaks = np.isin(np.arange(len(rows)), np.searchsorted(rows, piece.timing.gaps))
        shares = usage[rows] if limits else np.full(len(rows), math.nan)
        self._path.append(Path(piece.timing.t[rows], piece.q[rows], shares, names, breaks))

    @property
    def path(self) -> Path | None:
        if not self._path:
            return None
        t, q, usage, limits, breaks = zip(*self._path, strict=True)
        names = [name for part in limits for name in part]
        return Path(
            np.concatenate(t), np.concatenate(q), np.concatenate(usage), names, np.concatenate(breaks)
        )

    @property
    def mount(self) -> tuple[float | None, float | None]:
        """The peak force and moment on a fixed base."""
        if self._cycle.robot.floating or not self._cycle.rows:
            return None, None
        return float(self._mount[0]), float(self._mount[1])

    def series(self, name: str | tuple[str, str]) -> Array:
        """The series "t", "torque" or "speed"; or a motor's, as (its drive's name, "torque")."""
        rows, drives = self._cycle.rows, [drive.name for drive in self._cycle.gearing.model.drives]
        if isinstance(name, str):
            values = self._series[name]
        else:
            values = self._series[f"motor {name[1]}"][:, drives.index(name[0])] if rows else np.empty(0)
        return np.array(values) if self._in_memory or not rows or rows.is_whole else values

    def of_joint(self, index: int) -> dict[str, float | None]:
        sums = {name: float(values[index]) for name, values in self._sums.items()}
        squares, cubes, by_travel = (sums.pop(name) for name in ("squares", "cubes", "cubes by travel"))
        # With no travel, time is the weight.
        cubic_mean = math.cbrt(by_travel / sums["mean_speed"] if sums["mean_speed"] else cubes)
        peaks = {name: None if math.isnan(x[index]) else float(x[index]) for name, x in self._peaks.items()}
        return {**peaks, **sums, "rms_torque": math.sqrt(squares), "cubic_mean_torque": cubic_mean}


def _bearing_loads(joint: Joint, load: Array) -> tuple[float, float, float]:
    """Peak radial force, axial force and tilting moment. A slide's guide carries the whole moment."""
    if len(joint.velocity_names) > 1:
        return math.nan, math.nan, math.nan
    force, moment = load[:, :3], load[:, 3:]
    tilting = moment if joint.type.slides else np.cross(moment, joint.axis)
    return (
        _longest(np.cross(force, joint.axis)),
        float(np.abs(force @ np.array(joint.axis)).max()),
        _longest(tilting),
    )


def _longest(vectors: Array) -> float:
    return math.sqrt(np.einsum("ij,ij->i", vectors, vectors).max())
