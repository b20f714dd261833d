"""`Waypoint` and `plan`: a task's waypoints, checked, solved for the joints and sampled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, located, unknown_name
from torqline._base.labels import in_order
from torqline._base.numbers import Array, finite, positive
from torqline._base.options import option
from torqline._model.geometry import Transform
from torqline._model.model import Model, tip_frame
from torqline._motion.profiles import (
    DEFAULT_RATE,
    Move,
    Profile,
    even_spans,
    joint_limit,
    pause,
    planned_move,
)
from torqline._motion.trajectory import TOOL_RATES, Trajectory
from torqline._robot.arguments import jointed
from torqline._robot.inertias import payload_inertia
from torqline._robot.planning.paths import joint_move_end, joint_path, tool_path
from torqline._robot.planning.timing import LIMITS, Segment, set_timing, states
from torqline._robot.planning.tool import CONSTRAINTS, Tool
from torqline._robot.robot import Robot, model_of

MOVES = ("joint", "line", "arc")
SETTINGS = ("move", "blend", "profile", "ramp", *(name for row in LIMITS for name in row if name))
AT_THE_START = (
    "describes the move to a waypoint, and the motion starts at this one. "
    "Put it on the next waypoint, or use 'pause' to rest here."
)

_FARTHEST = 1e6  # m or rad


@dataclass(frozen=True, eq=False)
class Waypoint:
    """Where a planned motion goes next, and how it gets there. In SI units, and in the world's frame.

    Attributes:
        xyz: (3,) the tool's place.
        rpy: (3,) its orientation, as in URDF. Without it, the tool keeps the one that it has.
        pose: (4, 4), in place of `xyz` and `rpy`.
        offset: (3,) from the last waypoint, in place of `xyz`.
        position: the joints' positions, in place of all those; or some of them, in a dictionary by name.
        move: "line", "arc" or "joint". By default an arc if there is a `via`, a joint move to a `position`,
            and otherwise a line.
        via: (3,) a point on the arc.
        blend: m. Within this distance of the waypoint the tool may leave its path, and so need not stop.
        duration: s for the move. Without it, the move is as fast as its limits allow.
        pause: s of rest at the waypoint.
        payload: what the tool carries from here on: kg, or (mass, com, inertia) as for `Robot.with_payload`.
            It is picked up on arriving. 0 puts it down, on leaving.
        profile, ramp, max_velocity, max_acceleration, max_jerk: as for `waypoints`.
        max_tool_speed, max_tool_acceleration, max_tool_jerk: of the tool's origin, whatever the direction.
        max_tool_angular_speed, max_tool_angular_acceleration: of its turning.
    """

    xyz: ArrayLike | None = None
    rpy: ArrayLike | None = None
    _: KW_ONLY
    pose: ArrayLike | None = None
    offset: ArrayLike | None = None
    position: ArrayLike | Mapping[str, float] | None = None
    move: Literal["joint", "line", "arc"] | None = None
    via: ArrayLike | None = None
    blend: float | None = None
    duration: float | None = None
    pause: float = 0.0
    payload: float | tuple[Any, ...] | None = None
    profile: Literal["quintic", "trapezoidal", "s-curve"] | None = None
    ramp: float | None = None
    max_velocity: ArrayLike | None = None
    max_acceleration: ArrayLike | None = None
    max_jerk: ArrayLike | None = None
    max_tool_speed: float | None = None
    max_tool_acceleration: float | None = None
    max_tool_jerk: float | None = None
    max_tool_angular_speed: float | None = None
    max_tool_angular_acceleration: float | None = None


def plan(
    robot: Robot,
    waypoints: Sequence[Waypoint],
    *,
    frame: str | None = None,
    near: ArrayLike | Mapping[str, float] | None = None,
    constrain: Literal["pose", "axis", "point"] | None = None,
    duration: float | None = None,
    rate: float = DEFAULT_RATE,
    **settings: Any,
) -> Trajectory:
    """The joints' motion through a task's waypoints, with exact rates and with the payload of each row.

    A waypoint that is out of reach, or a move that meets a joint's limit or a singularity, or that would change
    the elbow, raises a `TorqlineError` that names the waypoint.

    Args:
        frame: the tool's; by default the arm's tip.
        near: joint positions near which the first waypoint is solved. They choose the elbow.
        constrain: what of the tool is prescribed: its whole "pose", its origin and its z "axis", or its origin
            alone, a "point". By default, as much as the arm can hold.
        duration: s for the whole motion, pauses included. The moves with no duration of their own share the rest.
        rate: rows a second. It rises a little where that lands the last row on the end.
        settings: `move`, `blend`, `profile`, `ramp` or any limit of `Waypoint`, for those that do not give their own.
    """
    if unknown := [name for name in settings if name not in SETTINGS]:
        raise TorqlineError(unknown_name("setting", unknown[0], SETTINGS))
    if not isinstance(waypoints, Sequence) or not all(isinstance(x, Waypoint) for x in waypoints):
        raise TorqlineError("waypoints must be a list of Waypoint, as in [Waypoint([0.4, 0, 0.2]), ...].")
    points = {f"waypoints[{number}]": point for number, point in enumerate(waypoints)}
    duration = None if duration is None else positive("duration", duration)
    planner = Planner(model_of(jointed(robot)), points, frame, near, constrain, robot)
    return planner.motion(settings, duration, positive("rate", rate))


def check_joints(model: Model) -> None:
    if wide := [joint for joint in model.named_joints if len(joint.position_names) > 1]:
        cause = f"a planned motion moves joints with one axis, but {wide[0].name!r} is {wide[0].kind}."
        raise TorqlineError(cause, fix=f"Lock it with {option('joints')}, or give a log.")


def grounded(model: Model) -> Model:
    """With a floating base welded at the origin."""
    if not (base := model.floating_base):
        return model
    joints = tuple(replace(x, kind="fixed") if x is base else x for x in model.joints)
    return replace(model, joints=joints, order=tuple(x.name for x in model.named_joints))


class Planner:
    """`points` are the waypoints, by the names that errors give them."""

    def __init__(
        self,
        model: Model,
        points: Mapping[str, Waypoint],
        frame: str | None,
        near: Any,
        constrain: str | None,
        robot: Robot | None = None,
    ) -> None:
        check_joints(model)
        if frame is not None and (not isinstance(frame, str) or frame not in model.body_of):
            raise TorqlineError(unknown_name("moving frame", frame, model.body_of), place="frame")
        if constrain is not None and constrain not in tuple(CONSTRAINTS):
            raise TorqlineError(unknown_name("constraint", constrain, CONSTRAINTS), place="constrain")
        self._model, self._points, self._robot = model, points, robot
        self._frame, self._constrain = frame, constrain
        self._names = [joint.name for joint in model.named_joints]
        self._has_near, self._visited = near is not None, list[Array]()
        home = np.array(model.neutral)[len(model.neutral) - len(self._names) :]
        self._near = self._position("near", {} if near is None else near, home)

    @cached_property
    def frame(self) -> str:
        return self._frame or tip_frame(self._model, "Name the tool's with frame.")

    @cached_property
    def tool(self) -> Tool:
        """Made only for a motion that involves the tool."""
        turned = any(x.rpy is not None or x.pose is not None for x in self._points.values())
        near = self._visited[0] if self._visited else self._near
        robot = self._robot if self._robot and not self._robot.floating else Robot(grounded(self._model))
        return Tool(robot, self.frame, self._constrain, near, turned)

    def motion(self, settings: Mapping[str, Any], duration: float | None, rate: float) -> Trajectory:
        try:
            every = self._segments(settings, duration is not None)
        except TorqlineError as error:
            # Five joints hold a tilted axis only in the arm's plane. One that nobody asked for is let go.
            lacks_freedom = error.code in ("unreachable-orientation", "too-few-joints")
            if not lacks_freedom or self._constrain or self.tool.turned or self.tool.constrain != "axis":
                raise
            self._constrain, self._visited = "point", []
            del self.tool
            every = self._segments(settings, duration is not None)
        segments = [x for x in every if x.limits is not None or x.move.profile.duration > 0]
        tool = self.tool if any(segment.limits is not None for segment in segments) else None
        set_timing(tool, segments, self._names, duration)
        t, spans = even_spans([segment.move for segment in segments], rate)
        state, carried = states(tool, segments, spans), dict[str, Any]()
        if any(segment.payload.any() for segment in segments):
            carried = {"payload": np.zeros((len(t), 10)), "payload_frame": self.frame}
            for segment, span in zip(segments, spans, strict=True):
                carried["payload"][span.rows] = segment.payload
        limits = np.zeros((len(t), len(TOOL_RATES)))
        for segment, span in zip(segments, spans, strict=True):  # in a blend, the looser limit holds
            own = np.inf if segment.limits is None else segment.limits[:, -2:].T.ravel()[:-1]
            limits[span.rows] = np.maximum(limits[span.rows], own)
        if (stated := np.isfinite(limits).any(axis=0)).any():
            limits[~state[1:].any(axis=(0, 2))] = limits.min(axis=0)  # the next move starts in such a row
            carried |= {"_tool_limits": np.where(stated, limits, np.nan), "_tool": self.frame}
        return Trajectory(t, *state, **carried)

    def _segments(self, settings: Mapping[str, Any], shared: bool) -> list[Segment]:
        points = list(self._points.values())
        segments, payload, blend = list[Segment](), np.zeros(10), 0.0
        for number, (place, own) in enumerate(self._points.items()):
            point = replace(own, **{name: x for name, x in settings.items() if getattr(own, name) is None})
            with located(place):
                rest = positive("pause", point.pause, zero=True)
                after = payload if point.payload is None else _payload(point.payload)
                stops = number in (0, len(points) - 1) or rest > 0 or (after != payload).any()
                if stops and own.blend:
                    cause = (
                        "the tool stops at the first and the last waypoint, for a pause, and for a payload."
                    )
                    raise TorqlineError(cause, code="bad-blend", fix="Remove the blend.")
                if own.via is not None and own.move not in (None, "arc"):
                    raise TorqlineError("via belongs to an arc. Remove it, or change the move.")
                if own.ramp is not None and point.profile in (None, "quintic"):
                    raise TorqlineError('ramp shapes no quintic. Add the profile "trapezoidal" or "s-curve".')
                before = blend
                blend = 0.0 if stops or point.blend is None else positive("blend", point.blend, zero=True)
                if number:
                    segments.append(
                        self._segment(place, point, payload, before, bool(shared or before or blend))
                    )
                else:
                    self._visited.append(self._first(own))
            heavier = after if after[0] >= payload[0] else payload
            segments.append(Segment(place, pause(self._visited[-1], rest), heavier))
            payload = after
        return segments

    def _position(self, name: str, given: Any, before: Array) -> Array:
        if isinstance(given, Mapping):
            if unknown := [joint for joint in given if joint not in self._names]:
                raise TorqlineError(unknown_name("joint", unknown[0], self._names), place=name)
            given = [given.get(joint, x) for joint, x in zip(self._names, before, strict=True)]
        return finite(name, in_order(name, given, self._names), before.shape)

    def _target(self, point: Waypoint, last: Array) -> Array:
        """The pose that a waypoint of the tool stands for, after the position `last`."""
        pose: Array = self.tool.pose(last[None])[0]
        if point.pose is not None:
            pose = finite("pose", point.pose, (4, 4))
            rotation = pose[:3, :3]
            if np.abs(rotation.T @ rotation - np.eye(3)).max() > 1e-6 or np.linalg.det(rotation) < 0:
                raise TorqlineError("pose does not hold a rotation. Give a homogeneous transform.")
        if point.rpy is not None:
            pose[:3, :3] = Transform.from_xyz_rpy(rpy=finite("rpy", point.rpy, (3,))).rotation
        if point.xyz is not None:
            pose[:3, 3] = _point("xyz", point.xyz)
        if point.offset is not None:
            pose[:3, 3] += _point("offset", point.offset)
        return pose

    def _first(self, point: Waypoint) -> Array:
        _check_target(point)
        for name in ("duration", "via", "offset", *SETTINGS):
            if getattr(point, name) is not None and name != "blend":
                raise TorqlineError(f"{name} {AT_THE_START}")
        if point.position is not None:
            if self._has_near:
                raise TorqlineError("its position leaves nothing for 'near' to choose. Remove one of them.")
            return self._position("position", point.position, self._near)
        target = self._target(point, self._near)
        is_point = point.rpy is None and point.pose is None
        return np.asarray(self.tool.solutions(target[:3, 3] if is_point else target, self._near)[0])

    def _segment(self, place: str, point: Waypoint, payload: Array, blend: float, coupled: bool) -> Segment:
        """The move from the last position. It is `coupled` if its timing depends on that of others."""
        _check_target(point)
        start, kind = self._visited[-1], _kind(point)
        end = None if point.position is None else self._position("position", point.position, start)
        path = curve = None
        if kind != "joint":
            target = self._target(point, start) if end is None else self.tool.pose(end[None])[0]
            via = None if point.via is None else _point("via", point.via)
            if path := tool_path(self.tool, self.tool.pose(start[None])[0], target, via):
                curve, end = joint_path(self.tool, path, start, target, end, self._visited)
            elif end is not None:
                on_the_way = self.tool.miss(np.linspace(start, end, 9), self.tool.task(target[None]))
                if on_the_way.max() > 1e-9:
                    cause = "the tool is there already, in another posture."
                    raise TorqlineError(cause, code="other-branch", fix='Use move = "joint".')
        elif end is None:
            end = joint_move_end(self.tool, start, self._target(point, start), self._visited)
        end = start if end is None else end
        self._visited.append(end)

        profile = "quintic" if point.profile is None else point.profile
        duration = None if point.duration is None else positive("duration", point.duration)
        ramp = None if point.ramp is None else positive("ramp", point.ramp)
        limits, move = self._limits(point), Move(start, end - start, Profile(0.0), curve)
        segment = Segment(place, move, payload, path, profile, ramp, duration, blend)
        if move.moves and (coupled or curve or np.isfinite(limits[:, -2:]).any()):
            return replace(segment, limits=limits)
        move = planned_move(start, end, profile, duration, list(limits[:, :-2]), ramp)
        return replace(segment, move=move, blend=0.0)

    def _limits(self, point: Waypoint) -> Array:
        """(3, joints + 2), laid out as LIMITS."""
        rows = []
        for of_joints, *of_tool in LIMITS:
            given = in_order(of_joints, getattr(point, of_joints), self._names)
            parts = [joint_limit(x, getattr(point, x, None), 1) for x in of_tool]
            rows.append(np.concatenate([joint_limit(of_joints, given, len(self._names)), *parts]))
        return np.array(rows)


def _check_target(point: Waypoint) -> None:
    given = [x for x in ("position", "pose", "xyz", "offset", "rpy") if getattr(point, x) is not None]
    if not given:
        raise TorqlineError("the key 'position' is missing. Add it, or the tool's xyz.")
    if len(given) > 1 and given not in (["xyz", "rpy"], ["offset", "rpy"]):
        raise TorqlineError(
            f"{given[0]} and {given[1]} both say where to go.", code="ambiguous", fix="Keep one."
        )


def _kind(point: Waypoint) -> str:
    if point.move is not None and point.move not in MOVES:
        raise TorqlineError(unknown_name("move", point.move, MOVES))
    if point.move == "arc" and point.via is None:
        raise TorqlineError("an arc needs a point to pass through. Add via.")
    return "arc" if point.via is not None else point.move or ("line" if point.position is None else "joint")


def _point(name: str, value: ArrayLike) -> Array:
    point = finite(name, value, (3,))
    if np.abs(point).max() > _FARTHEST:
        raise TorqlineError(f"{name} is over {_FARTHEST:g} m away. Give it in metres.")
    return point


def _payload(given: Any) -> Array:
    parts = given if isinstance(given, tuple) and 1 <= len(given) <= 3 else (given,)
    return payload_inertia(*parts).parameters()
