"""A robot as a stick figure, with a line from each link's origin to the next, and a view to draw it in."""

import itertools
import math
from typing import Any

import numpy as np

from torqline._base.numbers import Array
from torqline._model.geometry import Inertia
from torqline._robot.robot import Robot, mechanism_of, model_of

_AZIMUTH, _ELEVATION = math.radians(-55), math.radians(22)
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_EDGES = [(i, j) for i in range(8) for j in range(i) if (i ^ j).bit_count() == 1]


def _link_poses(dynamics: Any, q: Any) -> list[Any]:
    return [[dynamics.pose(q, frame=link)[:3] for link in dynamics.tree.frame_named]]


def stick_figure(robot: Robot, q: Array) -> Array:
    """(N, sticks, 2, 3): the ends of each stick in the world. The last stick ends at a tip."""
    model, links = model_of(robot), robot.frame_names
    found = mechanism_of(robot).compile(_link_poses, {"q": (robot.nq,)}, [(len(links), 3, 4)])(q)
    poses = dict(zip(links, found.swapaxes(0, 1), strict=True))

    def at(link: str, point: Any = (0.0, 0.0, 0.0)) -> Array:
        return np.asarray(poses[link] @ [*point, 1.0])

    sticks = []
    if model.floating_base:
        base = model.floating_base.child
        corners = _box(Inertia.from_parameters(robot.inertial_parameters[0]))
        sticks += [(at(base, corners[i]), at(base, corners[j])) for i, j in _EDGES]
    joints = [joint for joint in model.joints if joint.child not in model.markers]
    parents = {joint.parent for joint in joints}
    for joint in joints:
        if joint != model.floating_base:
            sticks.append((at(joint.parent), at(joint.child)))
        if joint.child not in parents and joint.kind != "fixed":  # no frame marks its end
            com = np.array(model.link_named[joint.child].inertia.com)
            sticks.append((at(joint.child), at(joint.child, 2 * com)))
    return np.array(sticks).transpose(2, 0, 1, 3)


def _box(inertia: Inertia) -> Array:
    """The corners of the uniform box with this inertia."""
    moments, axes = np.linalg.eigh(inertia.about_com)
    halves = np.sqrt((1.5 * (moments.sum() - 2 * moments) / (inertia.mass or 1.0)).clip(min=0))
    return np.asarray(inertia.com + (_CORNERS * halves) @ axes.T)


def view_of(sticks: Array, gravity: Array) -> Array:
    """(2, 3): the picture's right and up. A flat motion is seen head on, any other from above and aside."""
    extent = np.ptp(sticks.reshape(-1, 3), axis=0)
    up = int(np.abs(gravity).argmax()) if gravity.any() else 2
    axes = np.eye(3) * (-1.0 if gravity[up] > 0 else 1.0)
    flat = [axis for axis in (1, 2, 0) if extent[axis] <= 1e-9 * extent.max()]
    if flat:
        return axes[sorted({0, 1, 2} - {flat[0]}, key=lambda axis: axis == up)]
    first, second = axes[up - 2], np.cross(axes[up], axes[up - 2])
    toward = math.cos(_AZIMUTH) * first + math.sin(_AZIMUTH) * second
    return np.array(
        [np.cross(axes[up], toward), math.cos(_ELEVATION) * axes[up] - math.sin(_ELEVATION) * toward]
    )


def round_length(most: float) -> float:
    """The longest of 1, 2 or 5 times a power of ten that is at most this."""
    decade = 10.0 ** math.floor(math.log10(most))
    return decade * max(factor for factor in (1, 2, 5) if factor * decade <= 1.001 * most)
