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
from torqline._model.model import Model
from torqline._model.tip import tip_frame
from torqline._motion.planned import joint_limit
from torqline._motion.profiles import DEFAULT_RATE, Move, Profile, even_spans, pause, planned_move
from torqline._motion.trajectory import Trajectory
from torqline._robot.arguments import jointed
from torqline._robot.inertias import payload_inertia
from torqline._robot.planning.paths import followed, joint_move_end, stroke_to
from torqline._robot.planning.timing import LIMITS, Leg, states, time_legs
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
    planner = Planner(model_of(jointed(robot)), points, frame, near, constrain, robot)
    return planner.motion(
        settings, None if duration is None else positive("duration", duration), positive("rate", rate)
    )


def check_joints(model: Model) -> None:
    if wide := [joint for joint in model.named_joints if len(joint.position_names) > 1]:
        raise TorqlineError(
            f"a planned motion moves joints with one axis, but {wide[0].name!r} is {wide[0].kind}. "
            f"Lock it with {option('joints')}, or give a log."
        )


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
            raise TorqlineError(f"frame: {unknown_name('moving frame', frame, model.body_of)}")
        if constrain is not None and constrain not in tuple(CONSTRAINTS):
            raise TorqlineError(f"constrain: {unknown_name('constraint', constrain, CONSTRAINTS)}")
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
        """Made only for a motion that speaks of the tool."""
        turned = any(x.rpy is not None or x.pose is not None for x in self._points.values())
        near = self._visited[0] if self._visited else self._near
        robot = self._robot if self._robot and not self._robot.floating else Robot(grounded(self._model))
        return Tool(robot, self.frame, self._constrain, near, turned)

    def motion(self, settings: Mapping[str, Any], duration: float | None, rate: float) -> Trajectory:
        legs = [
            leg
            for leg in self._legs(settings, duration is not None)
            if leg.limits is not None or leg.move.profile.duration > 0
        ]
        tool = self.tool if any(leg.limits is not None for leg in legs) else None
        time_legs(tool, legs, self._names, duration)
        t, spans = even_spans([leg.move for leg in legs], rate)
        state, carried = states(tool, legs, spans), dict[str, Any]()
        if any(leg.payload.any() for leg in legs):
            carried = {"payload": np.zeros((len(t), 10)), "payload_frame": self.frame}
            for leg, span in zip(legs, spans, strict=True):
                carried["payload"][span.rows] = leg.payload
        return Trajectory(t, *state, **carried)

    def _legs(self, settings: Mapping[str, Any], shared: bool) -> list[Leg]:
        points = list(self._points.values())
        legs, payload, blend = list[Leg](), np.zeros(10), 0.0
        for number, (place, own) in enumerate(self._points.items()):
            point = replace(own, **{name: x for name, x in settings.items() if getattr(own, name) is None})
            with located(place):
                rest = positive("pause", point.pause, zero=True)
                after = payload if point.payload is None else _payload(point.payload)
                stops = number in (0, len(points) - 1) or rest > 0 or (after != payload).any()
                if stops and own.blend:
                    raise TorqlineError(
                        "the tool stops at the first and the last waypoint, for a pause, and to change its payload. "
                        "Remove the blend."
                    )
                if own.via is not None and own.move not in (None, "arc"):
                    raise TorqlineError("via belongs to an arc. Remove it, or change the move.")
                if own.ramp is not None and point.profile in (None, "quintic"):
                    raise TorqlineError('ramp shapes no quintic. Add the profile "trapezoidal" or "s-curve".')
                before, blend = (
                    blend,
                    0.0 if stops or point.blend is None else positive("blend", point.blend, zero=True),
                )
                if number:
                    legs.append(self._leg(place, point, payload, before, bool(shared or before or blend)))
                else:
                    self._visited.append(self._first(own))
            legs.append(
                Leg(place, pause(self._visited[-1], rest), after if after[0] >= payload[0] else payload)
            )
            payload = after
        return legs

    def _position(self, name: str, given: Any, before: Array) -> Array:
        if isinstance(given, Mapping):
            if unknown := [joint for joint in given if joint not in self._names]:
                raise TorqlineError(f"{name}: {unknown_name('joint', unknown[0], self._names)}")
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
        if extra := [
            x
            for x in ("duration", "via", "offset", *SETTINGS)
            if getattr(point, x) is not None and x != "blend"
        ]:
            raise TorqlineError(f"{extra[0]} {AT_THE_START}")
        if point.position is not None:
            if self._has_near:
                raise TorqlineError(
                    "its position leaves nothing for 'near' to choose. Remove one of the two."
                )
            return self._position("position", point.position, self._near)
        target = self._target(point, self._near)
        is_point = point.rpy is None and point.pose is None
        return np.asarray(self.tool.solutions(target[:3, 3] if is_point else target, self._near)[0])

    def _leg(self, place: str, point: Waypoint, payload: Array, blend: float, coupled: bool) -> Leg:
        """The move from the last position. It is `coupled` if its timing depends on that of others."""
        _check_target(point)
        start, kind = self._visited[-1], _kind(point)
        end = None if point.position is None else self._position("position", point.position, start)
        stroke = curve = None
        if kind != "joint":
            target = self._target(point, start) if end is None else self.tool.pose(end[None])[0]
            via = None if point.via is None else _point("via", point.via)
            if stroke := stroke_to(self.tool, self.tool.pose(start[None])[0], target, via):
                curve, end = followed(self.tool, stroke, start, target, end, self._visited)
            elif (
                end is not None
                and self.tool.miss(np.linspace(start, end, 9), self.tool.task(target[None])).max() > 1e-9
            ):
                raise TorqlineError('the tool is there already, in another posture. Use move = "joint".')
        elif end is None:
            end = joint_move_end(self.tool, start, self._target(point, start), self._visited)
        end = start if end is None else end
        self._visited.append(end)

        profile = "quintic" if point.profile is None else point.profile
        duration = None if point.duration is None else positive("duration", point.duration)
        ramp = None if point.ramp is None else positive("ramp", point.ramp)
        limits, move = self._limits(point), Move(start, end - start, Profile(0.0), curve)
        leg = Leg(place, move, payload, stroke, profile, ramp, duration, blend)
        if move.moves and (coupled or curve or np.isfinite(limits[:, -2:]).any()):
            return replace(leg, limits=limits)
        return replace(
            leg, move=planned_move(start, end, profile, duration, list(limits[:, :-2]), ramp), blend=0.0
        )

    def _limits(self, point: Waypoint) -> Array:
        def limit(name: str | None, size: int) -> Array:
            value = getattr(point, name or "", None)
            return joint_limit(
                str(name), in_order(str(name), value, self._names) if size > 1 else value, size
            )

        sizes = len(self._names), 1, 1
        return np.array([np.concatenate(list(map(limit, row, sizes))) for row in LIMITS])


def _check_target(point: Waypoint) -> None:
    given = [
        name for name in ("position", "pose", "xyz", "offset", "rpy") if getattr(point, name) is not None
    ]
    if not given:
        raise TorqlineError("the key 'position' is missing. Add it, or the tool's xyz.")
    if len(given) > 1 and given not in (["xyz", "rpy"], ["offset", "rpy"]):
        raise TorqlineError(f"{given[0]} and {given[1]} both say where to go. Keep one.")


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
