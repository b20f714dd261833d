"""Torqline's own motion file, format 1: waypoints or sinusoids, in TOML."""

import math
import os
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from torqline._base import units
from torqline._base.errors import TorqlineError, located, unknown_name
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._base.units import Dimension, has_unit, quantity
from torqline._formats.logs.reader import LogReader, Reading
from torqline._formats.robots.fields import INERTIA_KEYS, Section, is_list, read_inertia
from torqline._formats.robots.sources import read_text
from torqline._log.samples import Samples
from torqline._model.geometry import ZERO3, Inertia
from torqline._model.model import Joint, Model
from torqline._motion.profiles import DEFAULT_RATE, PROFILES, sinusoids
from torqline._motion.trajectory import Trajectory
from torqline._robot.planning.waypoints import MOVES, SETTINGS, Planner, Waypoint, check_joints

FORMAT = 1

SHARED_KEYS = ("format", "rate", "joints", "angle_unit")
WAYPOINT_FILE_KEYS = (*SHARED_KEYS, *SETTINGS, "frame", "near", "constrain", "duration", "waypoints")
WAYPOINT_KEYS = ("position", "xyz", "rpy", "offset", "via", "duration", "pause", "payload", *SETTINGS)
SINUSOID_FILE_KEYS = (*SHARED_KEYS, "duration", "center", "sinusoids")
SINUSOID_KEYS = ("amplitude", "frequency", "phase")

_FREQUENCY = Dimension("Hz", {"Hz": 1, "kHz": 1e3, "1/s": 1, "1/min": 1 / 60, "rad/s": 1 / math.tau})
# On a turning and on a sliding joint.
_POSITION = (units.ANGLE, units.LENGTH)
_VELOCITY = (units.ANGULAR_SPEED, units.SPEED)
_JOINT_LIMITS = {
    "max_velocity": _VELOCITY,
    "max_acceleration": (units.ANGULAR_ACCELERATION, units.ACCELERATION),
    "max_jerk": (units.ANGULAR_JERK, units.JERK),
}
_TOOL_LIMITS = {
    "max_tool_speed": units.SPEED,
    "max_tool_acceleration": units.ACCELERATION,
    "max_tool_jerk": units.JERK,
    "max_tool_angular_speed": units.ANGULAR_SPEED,
    "max_tool_angular_acceleration": units.ANGULAR_ACCELERATION,
}


class MotionFileReader(LogReader):
    planned = True

    def __init__(self, text: str, reading: Reading) -> None:
        options, model = reading.options, reading.model
        if options.side == "motor" or options.columns:
            raise TorqlineError(
                f"a motion file gives the joints by name. Drop {option('side')} and {option('columns')}."
            )
        super().__init__("motion file", reading)
        file = _parsed(text)
        check_joints(model)
        if not model.named_joints:
            raise TorqlineError("the robot has no joint for a motion file to move. Give a log of its base.")
        values = _JointValues(file, model.named_joints, options.degrees)
        rate = options.rate or file.amount("rate", _FREQUENCY, DEFAULT_RATE, zero=False)
        if "sinusoids" in file:
            self._motion, words = _sinusoids(file.allow(SINUSOID_FILE_KEYS), values, rate)
        else:
            self._motion, words = _waypoints(file.allow(WAYPOINT_FILE_KEYS), model, values, rate)
        self.unlabelled_angles = frozenset(values.assumed_radians)
        self.understood.append(f"{words} over {self._motion.duration:.4g} s")
        self.plan = self._motion

    def blocks(self) -> Iterator[Samples]:
        t, q, v, a = self._motion.t, self._motion.q, self._motion.v, self._motion.a
        if len(self.axes.velocities) > v.shape[1]:
            self.understood.append("the base at rest")
            q, v, a = (np.pad(x, ((0, 0), (columns, 0))) for x, columns in ((q, 7), (v, 6), (a, 6)))
            q[:, 6] = 1.0  # the quaternion's w
        return Samples(t, np.arange(1, len(t) + 1), q, v, a, v[:, :0], "sample").blocks()


def stated_frame(path: str) -> str | None:
    """The tool's frame, if this is a motion file that names one."""
    file = Path(path).expanduser()
    if file.suffix.lower() != ".toml" or not os.path.isfile(file):
        return None
    return _parsed(read_text(file)).text("frame") or None


def _parsed(text: str) -> Section:
    try:
        file = Section(tomllib.loads(text))
    except (ValueError, RecursionError) as error:
        raise TorqlineError(
            f'broken TOML: {error}. Values with units go in straight quotes, as in "90 deg"; decimals are '
            "written as 0.5; each key appears once in its table."
        ) from None
    if not {"waypoints", "sinusoids"} & file.values.keys():
        if {"dh", "links", "extends"} & file.values.keys():
            raise TorqlineError("this is a robot file, not a motion. Give the robot first, then the motion.")
        file.allow(dict.fromkeys((*WAYPOINT_FILE_KEYS, *SINUSOID_FILE_KEYS)))
        raise TorqlineError("nothing moves. Add [[waypoints]] or [[sinusoids]].")
    if {"waypoints", "sinusoids"} <= file.values.keys():
        raise TorqlineError("a motion file holds [[waypoints]] or [[sinusoids]], not both. Keep one kind.")
    version = file.values.get("format")
    if type(version) is int and version > FORMAT:
        raise TorqlineError(
            f"this is a format {version} file, and this Torqline reads up to format {FORMAT}. Upgrade Torqline."
        )
    if type(version) is not int or version < 1:
        raise TorqlineError(f"start a motion file with the line: format = {FORMAT}")
    return file


class _JointValues:
    """Reads one value a joint: from a list, a table by joint name, or one value for all."""

    def __init__(self, file: Section, joints: Sequence[Joint], degrees: bool | None) -> None:
        self.joints = joints
        self._index = {joint.name: i for i, joint in enumerate(joints)}
        self._listed = file.names("joints", "joint", self._index) or list(self._index)
        self._angle = None if degrees is None else units.ANGLE.factor("deg" if degrees else "rad")
        if "angle_unit" in file:
            self._angle = units.ANGLE.factor(file.name("angle_unit", "angle unit", ("rad", "deg")))
        self.assumed_radians: set[str] = set()  # the joints that were given an angle with no unit

    def read(
        self, table: Section, key: str, dimensions: tuple[Dimension, Dimension], default: Array | float
    ) -> Array:
        result = np.full(len(self.joints), default)
        if key not in table:
            return result
        given = table.values[key]
        if is_list(given):
            given = dict(zip(self._listed, table.items(key, len(self._listed)), strict=True))
        elif not isinstance(given, Mapping):
            given = dict.fromkeys(self._listed, given)
        for name, value in given.items():
            if name not in self._index:
                raise table.error(key, unknown_name("joint", name, self._index))
            with located(f"{table.at(key)}, {name}"):
                result[self._index[name]] = self._value(value, self.joints[self._index[name]], dimensions)
        return result

    def _value(self, value: object, joint: Joint, dimensions: tuple[Dimension, Dimension]) -> float:
        if dimensions is _VELOCITY and isinstance(value, str) and value.rstrip().endswith("%"):
            if joint.velocity_limit is None:
                raise TorqlineError("the robot states no velocity limit to take a share of. Give a speed.")
            return quantity(value, units.FRACTION) * joint.velocity_limit
        dimension = dimensions[joint.type.slides]
        number = self.number(value, dimension)
        if dimensions is _POSITION and number and self._angle is None and not has_unit(value):
            self.assumed_radians.add(joint.name)
        return number

    def named(self, table: Section, key: str) -> dict[str, float]:
        """The positions of those joints that are given one."""
        found = zip(self._index, self.read(table, key, _POSITION, math.nan).tolist(), strict=True)
        return {name: x for name, x in found if not math.isnan(x)}

    def number(self, value: object, dimension: Dimension) -> float:
        """A bare angle, or a rate of one, is in the file's unit."""
        is_bare_angle = dimension.unit.startswith("rad") and not has_unit(value)
        return quantity(value, dimension) * ((self._angle or 1.0) if is_bare_angle else 1.0)

    def angles(self, table: Section, key: str) -> list[float]:
        given = table.items(key, 3)
        if self._angle is None:  # then one that must be in degrees is refused
            return [Section({key: x}, table.place, table.separator).angle(key) for x in given]
        with located(table.at(key)):
            return [self.number(x, units.ANGLE) for x in given]


def _waypoints(file: Section, model: Model, values: _JointValues, rate: float) -> tuple[Trajectory, str]:
    rows = [row.allow(WAYPOINT_KEYS) for row in file.rows("waypoints")]
    points = {row.place: _waypoint(file, row, values) for row in rows}
    is_quintic = file.values.get("profile", "quintic") == "quintic"
    if "ramp" in file and is_quintic and any("profile" not in row for row in rows[1:]):
        raise file.error("ramp", 'this shapes only trapezoidal moves. Add profile = "trapezoidal".')
    frame, constrain = (file.text(key) or None for key in ("frame", "constrain"))
    near = values.named(file, "near") if "near" in file else None
    duration = file.amount("duration", units.SECONDS, zero=False) if "duration" in file else None
    planner = Planner(model, points, frame, near, constrain)
    return planner.motion(_settings(file, file, values), duration, rate), f"{len(points)} waypoints"


def _settings(file: Section, table: Section, values: _JointValues) -> dict[str, Any]:
    """What the file or one waypoint says of moves. A joint whose limit a waypoint does not name keeps the file's."""
    found: dict[str, Any] = {}
    for key, dimensions in _JOINT_LIMITS.items():
        if key in table:
            found[key] = values.read(table, key, dimensions, values.read(file, key, dimensions, math.inf))
    for key, dimension in _TOOL_LIMITS.items():
        if key in table:
            with located(table.at(key)):
                found[key] = values.number(table.values[key], dimension)
    if stopped := [key for key, limit in found.items() if not np.all(limit > 1 / units.LARGEST)]:
        raise table.error(stopped[0], "must be above zero.")
    for key, choices in (("profile", PROFILES), ("move", MOVES)):
        if key in table:
            found[key] = table.name(key, key, choices)
    if "blend" in table:
        found["blend"] = table.amount("blend", units.LENGTH)
    if "ramp" in table:
        found["ramp"] = table.number("ramp", units.FRACTION)
    return found


def _waypoint(file: Section, row: Section, values: _JointValues) -> Waypoint:
    found = _settings(file, row, values)
    found |= {key: row.vector(key, units.LENGTH, ZERO3) for key in ("xyz", "offset", "via") if key in row}
    if "position" in row:
        found["position"] = values.named(row, "position")
    if "rpy" in row:
        found["rpy"] = values.angles(row, "rpy")
    if "duration" in row:
        found["duration"] = row.amount("duration", units.SECONDS, zero=False)
    if isinstance(row.values.get("payload"), Mapping):
        table = row.table("payload").allow(INERTIA_KEYS)
        table.require("mass")
        found["payload"] = astuple(read_inertia(table, Inertia()))[: 3 if "inertia" in table else 2]
    elif "payload" in row:
        found["payload"] = row.amount("payload", units.MASS)
    return Waypoint(pause=row.amount("pause", units.SECONDS), **found)


def _sinusoids(file: Section, values: _JointValues, rate: float) -> tuple[Trajectory, str]:
    file.require("duration")
    terms = []
    for term in file.rows("sinusoids"):
        term.allow(SINUSOID_KEYS).require("amplitude", "frequency")
        amplitude = values.read(term, "amplitude", _POSITION, 0.0)
        frequency = values.read(term, "frequency", (_FREQUENCY, _FREQUENCY), 0.0)
        if len(still := np.flatnonzero((amplitude != 0) & (frequency <= 0))):
            raise term.error("frequency", f"give {values.joints[still[0]].name!r} a frequency above zero.")
        terms.append((amplitude, frequency, values.read(term, "phase", (units.ANGLE, units.ANGLE), 0.0)))
    if not terms:
        raise file.error("sinusoids", "the list is empty. Add a [[sinusoids]] table.")
    amplitudes, frequencies, phases = zip(*terms, strict=True)
    duration = file.amount("duration", units.SECONDS, zero=False)
    center = values.read(file, "center", _POSITION, 0.0)
    return sinusoids(amplitudes, frequencies, duration, phase=phases, center=center, rate=rate), "sinusoids"
