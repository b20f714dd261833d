"""Torqline's own motion file, format 1: waypoints or sinusoids, in TOML."""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence

import numpy as np

from torqline._base import units
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._base.units import Dimension, has_unit, quantity
from torqline._io.robots.fields import Section, is_list
from torqline._io.robots.sources import located
from torqline._model.model import Joint, Model
from torqline._trajectory.planned import sinusoids
from torqline._trajectory.profiles import DEFAULT_RATE, PROFILES, Move, pause, planned_move, sampled
from torqline._trajectory.trajectory import Trajectory

FORMAT = 1

MOVE_KEYS = ("profile", "max_velocity", "max_acceleration", "ramp")
SHARED_KEYS = ("format", "rate", "joints", "angle_unit")
WAYPOINT_FILE_KEYS = (*SHARED_KEYS, *MOVE_KEYS, "waypoints")
WAYPOINT_KEYS = ("position", "duration", "pause", *MOVE_KEYS)
SINUSOID_FILE_KEYS = (*SHARED_KEYS, "duration", "center", "sinusoids")
SINUSOID_KEYS = ("amplitude", "frequency", "phase")

_TIME = Dimension("s", {"s": 1, "ms": 1e-3, "min": 60})
_FREQUENCY = Dimension("Hz", {"Hz": 1, "kHz": 1e3, "rad/s": 1 / math.tau})
_ANGULAR_ACCELERATION = Dimension("rad/s²", {f"{name}/s^2": x for name, x in units.ANGLE.factors.items()})
# On a turning and on a sliding joint.
_POSITION = (units.ANGLE, units.LENGTH)
_VELOCITY = (units.ANGULAR_SPEED, units.SPEED)
_ACCELERATION = (_ANGULAR_ACCELERATION, units.ACCELERATION)


def looks_like_motion_file(text: str) -> bool:
    return bool(re.search(r"^[ \t]*(format *= *\d+\s*(#.*)?$|\[\[(waypoint|sinusoid))", text, re.MULTILINE))


def read_motion_file(
    text: str, model: Model, rate: float | None, degrees: bool | None
) -> tuple[Trajectory, str, bool]:
    """The motion of the named joints, a few words on it, and whether the unit of its angles was stated."""
    file = _parsed(text)
    if wide := [joint for joint in model.named_joints if len(joint.position_names) > 1]:
        raise TorqlineError(
            f"a motion file moves joints with one axis, but {wide[0].name!r} is {wide[0].kind}. "
            "Lock it with --joints, or give a log."
        )
    if not model.named_joints:
        raise TorqlineError("the robot has no joint for a motion file to move. Give a log of its base.")
    values = _JointValues(file, model.named_joints, degrees)
    rate = rate or file.amount("rate", _FREQUENCY, DEFAULT_RATE, zero=False)
    if "sinusoids" in file:
        motion, words = _sinusoids(file.allow(SINUSOID_FILE_KEYS), values, rate)
    else:
        motion, words = _waypoints(file.allow(WAYPOINT_FILE_KEYS), values, rate)
    return motion, words, not values.assumed_radians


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
        file.allow((*WAYPOINT_FILE_KEYS, *SINUSOID_FILE_KEYS[len(SHARED_KEYS) :]))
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
        self.assumed_radians = False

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
        dimension = dimensions[joint.kind == "prismatic"]
        number = quantity(value, dimension)
        if not dimension.unit.startswith("rad") or has_unit(value):
            return number
        self.assumed_radians |= self._angle is None and dimensions is _POSITION and number != 0
        return number * (self._angle or 1.0)


def _waypoints(file: Section, values: _JointValues, rate: float) -> tuple[Trajectory, str]:
    moves: list[Move] = []
    position = np.zeros(len(values.joints))
    points = file.rows("waypoints")
    for point in points:
        point.allow(WAYPOINT_KEYS).require("position")
        start, position = position, values.read(point, "position", _POSITION, position)
        if moves:
            moves.append(_move(file, point, values, start, position))
        elif extra := [key for key in ("duration", *MOVE_KEYS) if key in point]:
            raise point.error(
                extra[0],
                "this describes the move to a waypoint, and the motion starts at this one. "
                "Put it on the next waypoint, or use 'pause' to rest here.",
            )
        moves.append(pause(position, point.amount("pause", _TIME)))
    return sampled(moves, rate), f"{len(points)} waypoints"


def _move(file: Section, point: Section, values: _JointValues, start: Array, end: Array) -> Move:
    limits = []
    for key, dimensions in (("max_velocity", _VELOCITY), ("max_acceleration", _ACCELERATION)):
        limits.append(values.read(point, key, dimensions, values.read(file, key, dimensions, math.inf)))
        if not (limits[-1] > 1 / units.LARGEST).all():
            raise (point if key in point else file).error(key, "must be above zero.")
    profile = (point if "profile" in point else file).name("profile", "profile", PROFILES, PROFILES[0])
    ramped = point if "ramp" in point else file
    ramp = ramped.number("ramp", units.FRACTION) if "ramp" in ramped else None
    if ramp is not None and profile == "quintic" and (ramped is point or "profile" not in point):
        raise ramped.error("ramp", 'this shapes only trapezoidal moves. Add profile = "trapezoidal".')
    duration = point.amount("duration", _TIME, zero=False) if "duration" in point else None
    with located(point.place):
        return planned_move(start, end, profile, duration, limits[0], limits[1], ramp)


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
    duration, center = file.amount("duration", _TIME, zero=False), values.read(file, "center", _POSITION, 0.0)
    motion = sinusoids(amplitudes, frequencies, duration, phase=phases, center=center, rate=rate)
    return motion, "sinusoids"
