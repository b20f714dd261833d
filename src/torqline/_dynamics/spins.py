"""Finds the idle spins of a closed chain: rods that can turn about their own axes while nothing else moves.

Nothing applies a torque about such an axis. So a rod that is symmetric about it, and starts without spin, moves the
rest of the robot exactly as a rod with no inertia about that axis would, whatever angle it stands at.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._dynamics.alignment import body_moments
from torqline._dynamics.inertia import SpatialInertia, moved
from torqline._dynamics.kinematics import body_velocities
from torqline._dynamics.spatial import Placement, Vec
from torqline._dynamics.tree import Frame, Tree
from torqline._model.geometry import vector3
from torqline._model.loops import CLOSED, Closure, Spin
from torqline._model.model import Model
from torqline._model.springs import Spring, Tendon

_LOPSIDED = (
    0.02  # the most that a rod's moments may stray from symmetry, and that its joints' crosses may weigh
)

Mask = NDArray[np.bool_]
Pose = tuple[Sequence[float], Array]  # x and K


def null_space(matrix: Array, slack: float) -> Array:
    """An orthonormal basis, as columns, for a matrix whose entries are about 1."""
    if not matrix.size:
        return np.eye(matrix.shape[1])
    _, values, right = np.linalg.svd(matrix)
    return np.asarray(right[np.count_nonzero(values > slack) :].T)


class _Bodies:
    def __init__(self, model: Model, tree: Tree, slack: float) -> None:
        self.tree, self.slack = tree, slack
        self.links = [model.links[0].name, *(model.joint_named[b.joint].child for b in tree.bodies[1:])]
        self._masses = [SpatialInertia.from_moments(row) for row in body_moments(model, tree).tolist()]
        self._children = [
            [i for i in tree.moving if tree.bodies[i].parent == k] for k in range(len(self.links))
        ]

    def _is_cross(self, index: int) -> bool:
        """Whether it only joins two revolute joints at one point, as in a universal joint."""
        own, children = self.tree.bodies[index], [self.tree.bodies[i] for i in self._children[index]]
        if [body.type.periodic for body in (own, *children)] != [True, True]:
            return False
        # Each joint's axis is z of its body's frame.
        origin = children[0].origin
        normal = np.cross((0, 0, 1), origin.to_parent(Vec(0.0, 0.0, 1.0)))
        return bool(np.linalg.norm(normal) > 0.1 and abs(normal @ origin.translation) < 1e-7)

    def inward(self, index: int) -> list[int]:
        """A body, and the crosses of the joint that carries it."""
        chain = [index]
        while len(chain) < 3 and self._is_cross(parent := self.tree.bodies[chain[-1]].parent):
            chain.append(parent)
        return chain

    def outward(self, index: int) -> Iterator[int]:
        """The bodies of the joints that it carries, crosses included."""
        for child in self._children[index]:
            chain = [child]
            while len(chain) < 3 and self._is_cross(chain[-1]):
                chain += self._children[chain[-1]]
            yield from chain

    def lines(self, pose: Pose, columns: list[int]) -> dict[int, Array] | None:
        """Each moving body's twist in its link's frame, if these joints have one free motion among them."""
        x, jacobian = pose
        if (free := null_space(jacobian[:, columns], self.slack)).shape[1] != 1:
            return None
        rates = np.zeros(self.tree.nv)
        rates[columns] = free[:, 0]
        twists = body_velocities(self.tree, self.tree.placements(x), rates.tolist())
        in_links = (
            np.array(b.link.motion_to_child(x).entries) for b, x in zip(self.tree.bodies, twists, strict=True)
        )
        return {index: twist for index, twist in enumerate(in_links) if np.abs(twist).max() > 10 * CLOSED}

    def about(self, index: int, point: Array) -> SpatialInertia:
        """Its mass in its link's axes, about a point of that frame."""
        link = self.tree.bodies[index].link
        back = Placement((link.matrix().transposed(),), -link.to_child(link.translation) - Vec(*point))
        return moved(self._masses[index], back)


def _line(twist: Array) -> tuple[Array, Array] | None:
    """The axis and the nearest point of the line that a twist turns about, unless it slides."""
    linear, angular = twist[:3], twist[3:]
    square = angular @ angular
    if square < CLOSED or abs(linear @ angular) > CLOSED * square:
        return None
    return angular / np.sqrt(square), np.cross(angular, linear) / square


def _is_symmetric(mass: SpatialInertia, axis: Array) -> bool:
    across, second = np.eye(3) - np.outer(axis, axis), np.array(mass.second, float)
    even = np.outer(axis, axis) * (axis @ second @ axis) + across * np.trace(across @ second) / 2
    size = np.trace(second)
    centred = np.square(across @ mass.first).sum() <= _LOPSIDED**2 * size * mass.total
    return bool(centred and np.abs(second - even).max() <= _LOPSIDED * size)


def _spins(bodies: _Bodies, rod: list[int], columns: list[int], poses: Sequence[Pose]) -> list[Spin]:
    """One for each body of a rod, or none if these joints do more than spin it."""
    first, second = (bodies.lines(pose, columns) for pose in poses)
    if not first or not second:
        return []
    spins, size = [], 0.0
    for index in rod:
        line, later = (_line(own.get(index, np.zeros(6))) for own in (first, second))
        if not line or not later:
            return []
        (axis, point), mass = line, bodies.about(index, line[1])
        strays = np.abs([np.cross(axis, later[0]), point - later[1]]).max()
        if strays > CLOSED or not _is_symmetric(mass, axis):
            return []
        carrier = bodies.tree.bodies[bodies.inward(index)[-1]].parent
        spins.append(Spin(bodies.links[index], bodies.links[carrier], vector3(axis), vector3(point)))
        size += mass.second.trace()
    crosses = {i for index in rod for i in (*bodies.inward(index), *bodies.outward(index))}
    for index in {*first, *second}.difference(rod):
        if index not in crosses or bodies.about(index, np.zeros(3)).second.trace() > _LOPSIDED * size + 1e-12:
            return []
    return spins


def _is_on_axis(tree: Tree, frame: Frame, spin: Spin) -> bool:
    """Whether the spin leaves a frame's origin where it is."""
    _, body, link = tree.frame_named[spin.link]
    lever = link.to_child(frame.placement.translation - link.translation) - Vec(*spin.point)
    return frame.body != body or bool(np.linalg.norm(np.cross(lever, spin.axis)) < CLOSED)


def idle_spins(
    model: Model, tree: Tree, closure: Closure, poses: Sequence[Pose], passive: Mask
) -> tuple[tuple[str, ...], tuple[Spin, ...]]:
    """`Closure.idle` and `Closure.spins`, from two assembled poses. Only the `passive` entries of ẋ may move."""
    bodies, idle, spins = _Bodies(model, tree, closure.slack), list[str](), list[Spin]()
    welds = [{tree.frame_named[x].body for x in loop.frames} for loop in closure.loops if loop.kind == "weld"]
    pulling: list[Spring | Tendon] = [*tree.springs, *tree.tendons]
    sprung = {name for part in pulling for name, _ in part.joints}
    anchors = [tree.frame_named[name] for part in pulling for name in part.frames]
    for index in reversed(tree.moving):
        # A rod that was cut in two is still one rod.
        rod = sorted({index}.union(*(pair for pair in welds if index in pair)), reverse=True)
        if not all(rod) or any(spin.link == bodies.links[i] for spin in spins for i in rod):
            continue
        around = [tree.bodies[k] for i in rod for k in (*bodies.inward(i), *bodies.outward(i))]
        columns = sorted(
            {j for body in around if body.joint not in sprung for j in body.velocities if passive[j]}
        )
        if columns and (found := _spins(bodies, rod, columns, poses)):
            if not all(_is_on_axis(tree, frame, spin) for frame in anchors for spin in found):
                continue
            idle.append(found[0].link)
            spins += found
    return tuple(idle), tuple(spins)
