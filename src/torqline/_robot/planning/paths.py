"""Lines and arcs of the tool, and the paths of the joints that follow them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._robot.planning.tool import TOLERANCE, Tool, place_text

_ZERO = 1e-9  # m or rad
_KNOTS = 16  # in each step of the integrator
_STEPS: dict[str, Any] = {"first_step": 0.25, "max_step": 0.25, "rtol": 1e-7, "atol": 1e-7}
_LEAST_SAMPLES, _MOST_SAMPLES = 64, 100_000  # along a joint move, in the search for a singularity
_OVERRUN = 1e-3  # rad or m past a limit, at which the integration stops
_LEAST_CONDITIONING = 2e-4
_MOST_GAIN = 50.0  # the joints' speed over the tool's, both scaled. A wrist has it 1.6° from its singularity.
_MOST_DRIFT = 0.5  # rad in the null space that a move undoes, to repeat an earlier posture
_LONGEST_STEP = 0.3  # rad between knots; more is a jump to another solution
_ELBOW = "the arm would have to change its elbow, wrist or shoulder to the other side"


@dataclass(frozen=True)
class ToolPath:
    """What a line or an arc does to the tool's task as s goes from 0 to 1.

    The origin moves by s · shift + (cos s φ − 1) · radius + sin s φ · tangent, with φ the `sweep`.
    The axes turn by s · turn, a rotation vector in the world.
    """

    start: Array  # the task at s = 0
    turn: Array
    shift: Array
    radius: Array
    tangent: Array
    sweep: float = 0.0

    def applied(self, task: Array, s: Array, ds: Array, dds: Array) -> Array:
        """The task and its two rates, (3, N, 1 + k, 3), moved along the path."""
        s, ds, dds = s[:, None], ds[:, None], dds[:, None]
        cos, sin = np.cos(s * self.sweep), np.sin(s * self.sweep)
        outward = cos * self.radius + sin * self.tangent
        slope = self.shift + self.sweep * (cos * self.tangent - sin * self.radius)
        result = task.copy()
        result[0, :, 0] += s * self.shift + outward - self.radius
        result[1, :, 0] += ds * slope
        result[2, :, 0] += dds * slope - (ds * self.sweep) ** 2 * outward
        if angle := float(np.linalg.norm(self.turn)):
            s, ds, dds = (angle * x[:, None] for x in (s, ds, dds))
            x, y, z = self.turn / angle
            cross = np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]])  # c @ cross = axis × c
            axes = task[:, :, 1:]
            c, dc, ddc = axes + np.sin(s) * (axes @ cross) + (1 - np.cos(s)) * (axes @ cross @ cross)
            spun = c @ cross
            ddc = ddc + 2 * ds * (dc @ cross) + dds * spun + ds * ds * (spun @ cross)
            result[:, :, 1:] = c, dc + ds * spun, ddc
        return result

    def at(self, s: Array) -> Array:
        """The task and its two derivatives by s."""
        task = np.zeros((3, len(s), *self.start.shape))
        task[0] = self.start
        return self.applied(task, s, np.ones_like(s), np.zeros_like(s))


def tool_path(tool: Tool, start: Array, end: Array, via: Array | None) -> ToolPath | None:
    """From one pose to another, on a line or on the circle through `via`. None if the tool is already there."""
    from scipy.spatial.transform import Rotation

    turn, zero = np.zeros(3), np.zeros(3)
    if tool.constrain == "pose":
        turn = Rotation.from_matrix(end[:3, :3] @ start[:3, :3].T).as_rotvec()
    elif tool.constrain == "axis":
        normal = np.cross(start[:3, 2], end[:3, 2])
        sine = float(np.linalg.norm(normal))
        axis = normal / sine if sine > _ZERO else start[:3, 0]
        turn = math.atan2(sine, start[:3, 2] @ end[:3, 2]) * axis
    chord = end[:3, 3] - start[:3, 3]
    if via is None:
        is_still = np.abs(tool.task(end) - tool.task(start)).max() <= _ZERO
        return None if is_still else ToolPath(tool.task(start), turn, chord, zero, zero)
    side = via - start[:3, 3]
    normal = np.cross(side, chord)
    if (area := np.linalg.norm(normal)) <= 1e-6 * np.max([side @ side, chord @ chord, _ZERO]):
        cause = "an arc's start, via and end lie on one line, or two are the same."
        raise TorqlineError(cause, code="flat-arc", fix="Move via; a whole circle takes two arcs.")
    radius = np.cross(normal, (chord @ chord) * side - (side @ side) * chord) / (-2 * area * area)
    tangent = np.cross(normal / area, radius)
    sweep = math.atan2((radius + chord) @ tangent, (radius + chord) @ radius) % math.tau
    return ToolPath(tool.task(start), turn, zero, radius, tangent, sweep)


def joint_move_end(tool: Tool, start: Array, target: Array, earlier: Sequence[Array]) -> Array:
    """The nearest position at the pose `target` that a straight move of the joints reaches without a singularity.

    One of the `earlier` positions is taken again if it is near that one, so that a cycle closes.
    """
    for many in (False, True):
        for end in tool.solutions(target, start, many=many):
            samples = np.clip(np.abs(end - start).max() / _LONGEST_STEP, _LEAST_SAMPLES, _MOST_SAMPLES)
            if not tool.crossings(np.linspace(start, end, int(samples))).any():
                same = _repeated(tool, [start, *earlier], end)
                return np.asarray(end if same is None else same)
    cause = f"to reach {place_text(target[:3, 3])} within the joints' limits, {_ELBOW}."
    fix = "Start on the other side, or give the waypoint as the joints' position."
    raise TorqlineError(cause, code="other-branch", fix=fix)


def joint_path(
    tool: Tool, path: ToolPath, start: Array, target: Array, end: Array | None, earlier: Sequence[Array]
) -> tuple[Callable[[Array, int], Array], Array]:
    """q(s) along the tool's path to the pose `target`, and q(1). Redundant joints move as little as they can.

    It arrives at the position `end` if one is given. Otherwise it repeats one of the `earlier` ones that has the
    same task and is near, so that a cycle closes.
    """
    from scipy.interpolate import make_interp_spline

    s, q = _integrated(tool, path, start)
    x, slope, _ = path.at(s)
    if s[-1] == 1:
        q = tool.corrected(q, x)
    if fault := _fault(tool, s, q, x, slope):
        tool.solutions(target, q[-1])  # an end that is out of reach is the simpler cause to report
        raise fault

    if (goal := _repeated(tool, earlier, q[-1]) if end is None else end) is not None:
        steered = tool.corrected(q + s[:, None] * (goal - q[-1]), x)
        if not _fault(tool, s, steered, x, slope):
            q = steered
        elif end is not None:
            joint = int(np.abs((end - q[-1]) / tool.units).argmax())
            found, wanted = (tool.position_text(joint, x[joint]) for x in (q[-1], end))
            cause = f"the tool arrives with {tool.names[joint]!r} at {found}, not at {wanted}: {_ELBOW}"
            raise TorqlineError(
                f"{cause}, or make a whole turn.", code="other-branch", fix='Use move = "joint".'
            )
    return make_interp_spline(s, q, k=5), q[-1]


def _repeated(tool: Tool, earlier: Sequence[Array], q: Array) -> Array | None:
    """The first earlier position with the same task as q, from which it has only drifted."""
    known = np.array(earlier)
    drift = np.abs((known - q) / tool.units)
    same = tool.miss(known, tool.task(tool.pose(q[None]))) <= 10 * _ZERO
    same &= (drift.max(axis=1) < _MOST_DRIFT) & ~drift[:, ~tool.moving].any(axis=1)
    return known[same.argmax()] if same.any() else None


def _integrated(tool: Tool, path: ToolPath, start: Array) -> tuple[Array, Array]:
    """Knots of dq/ds = J⁺ dx/ds. They end early at a singularity, or past a limit."""
    from scipy.integrate import solve_ivp

    def slope(s: float, q: Array) -> Array:
        if not len(tool.assembling(q[None])):
            return np.full_like(q, np.nan)  # the integrator then takes a shorter step
        return np.asarray(tool.velocity(q[None], path.at(np.array([s]))[1])[0])

    def margin(s: float, q: Array) -> float:
        room = float(np.minimum(q - tool.lower, tool.upper - q).min()) + _OVERRUN
        return min(room, 2 - float(_singularity(tool, q[None], path.at(np.array([s]))[1])[0]))

    if margin(0, start) <= 0:
        return np.zeros(1), start[None]
    vars(margin)["terminal"] = True
    found: Any = solve_ivp(slope, (0, 1), start, "DOP853", dense_output=True, events=margin, **_STEPS)
    ends = found.t
    if len(ends) < 2:
        return np.zeros(1), start[None]
    # Knots that are close together would make the spline rough.
    if len(ends) > 2 and ends[-1] - ends[-2] < (ends[-2] - ends[-3]) / 2:
        ends = np.delete(ends, -2)
    s = np.interp(np.arange(_KNOTS * (len(ends) - 1) + 1) / _KNOTS, np.arange(len(ends)), ends)
    return s, found.sol(s).T


def _singularity(tool: Tool, q: Array, slope: Array) -> Array:
    """(N,): above 1 at or near a singularity, where this slope of the task needs very fast joints."""
    joints, task = (np.linalg.norm(x, axis=1) for x in (tool.step(q, slope) / tool.units, tool.scaled(slope)))
    nearness = np.maximum(joints / task / _MOST_GAIN, _LEAST_CONDITIONING / (tool.conditioning(q) + 1e-300))
    return np.asarray(nearness / tool.gearing)


def _fault(tool: Tool, s: Array, q: Array, x: Array, slope: Array) -> TorqlineError | None:
    """The first cause for which the arm cannot follow the knots."""
    lost, outside = tool.miss(q, x) > TOLERANCE, tool.outside(q)
    steps = np.abs(np.diff(q, axis=0, prepend=q[:1]) / tool.units).max(axis=1)
    singular = (_singularity(tool, q, slope) > 1) | tool.crossings(q) | (steps > _LONGEST_STEP * tool.gearing)
    singular[-1] |= s[-1] < 1
    if not len(bad := np.flatnonzero(lost | singular | outside.any(axis=1))):
        return None
    if outside[knot := bad[0]].any():
        joint = int(outside[knot].argmax())
        limit = tool.position_text(joint, np.clip(q[knot], tool.lower, tool.upper)[joint])
        code, cause = "past-limit", f"{tool.names[joint]!r} passes its limit of {limit}."
        fix = "Move the path, or start from another posture."
    elif singular[knot]:
        code, cause = (
            "singular-path",
            "the arm nears a singularity: stretched, folded or with two axes in line.",
        )
        fix = 'Move the path away from there, or use move = "joint".'
    else:
        code, cause = "too-few-joints", f"the arm lacks the freedom to keep {tool.frame!r} on the path."
        fix = (
            'Use constrain = "axis" or "point", keep the path in the plane of the arm, or use move = "joint".'
        )
    where = f"{s[knot]:.0%} of the way there, at {place_text(x[knot, 0])}" if knot else "at the move's start"
    return TorqlineError(f"{where}, {cause}", code=code, fix=fix)
