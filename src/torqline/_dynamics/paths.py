"""A length L(q) and its derivatives, over generic scalars: that of a spring, a tendon or a rod."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise, product
from typing import NamedTuple

from torqline._dynamics.joints import joint_motion
from torqline._dynamics.kinematics import world_axes
from torqline._dynamics.rnea import inward
from torqline._dynamics.spatial import ZERO_SPATIAL, Placement, Spatial, Vec, compose
from torqline._dynamics.tree import Frame, Tree
from torqline._model.loops import Weights
from torqline._trace.scalar import Scalar, Vector, dot, reciprocal, sqrt

_NO_LENGTH = 1e-30  # m²; keeps the direction finite where two ends meet

Row = dict[int, Scalar]  # of a sparse matrix, by column
Entry = tuple[int, int, Scalar]  # row, column and value


def collected(terms: Iterable[tuple[int, Scalar]]) -> Row:
    """The sum of the terms in each column."""
    row: Row = {}
    for column, term in terms:
        row[column] = row.get(column, 0.0) + term
    return row


class _End(NamedTuple):
    """One end of a straight run, in the frame of the last body that carries both ends."""

    frame: Frame
    poses: dict[int, Placement]  # of that body, then of those out to this end
    point: Vec

    def axes(self, tree: Tree) -> list[tuple[int, int, Spatial]]:
        """(body, column, motion): how each entry of v on the way moves this point."""
        return [
            (index, column, axis * tree.bodies[index].multiplier)
            for index, pose in list(self.poses.items())[1:]
            for column, axis in zip(
                tree.bodies[index].velocities,
                world_axes(tree.bodies[index].type, pose, self.point),
                strict=True,
            )
        ]


class _Run(NamedTuple):
    """A straight part of a path."""

    ends: tuple[_End, _End]
    length: Scalar
    direction: Vec  # from the first end to the second

    @staticmethod
    def between(tree: Tree, placements: Sequence[Placement], names: tuple[str, str]) -> _Run:
        frames = [tree.frame_named[name] for name in names]
        paths = [[*tree.ancestry(frame.body), 0] for frame in frames]
        shared, ends = max(set(paths[0]) & set(paths[1])), []
        for frame, path in zip(frames, paths, strict=True):
            poses = {shared: Placement()}
            for index in reversed(path[: path.index(shared)]):
                poses[index] = compose(poses[tree.bodies[index].parent], placements[index])
            ends.append(_End(frame, poses, compose(poses[frame.body], frame.placement).translation))
        span = ends[1].point - ends[0].point
        length = sqrt(dot(span, span) + _NO_LENGTH)
        return _Run((ends[0], ends[1]), length, span * reciprocal(length))

    def forces(self, tension: Scalar) -> Iterator[tuple[Frame, Vec]]:
        """At each end, in its body's axes."""
        for end, pull in zip(self.ends, (tension, -tension), strict=True):
            yield end.frame, end.poses[end.frame.body].to_child(self.direction * pull)

    def slopes(self, tree: Tree) -> Iterator[tuple[int, Scalar]]:
        """∂L/∂qᵢ = u · cᵢ, where u is the direction and cᵢ the velocity of the second end against the first."""
        for end, sign in zip(self.ends, (-1.0, 1.0), strict=True):
            yield from ((i, dot(self.direction, axis.linear) * sign) for _, i, axis in end.axes(tree))

    def curvature(self, tree: Tree) -> Iterator[Entry]:
        """∂²L/∂qⱼ∂qᵢ = cᵢᵀ (1 − u uᵀ) cⱼ / L + u · ∂cᵢ/∂qⱼ. The inner of two axes turns the outer one's c."""
        u, across = self.direction, []
        for end, sign in zip(self.ends, (-1.0, 1.0), strict=True):
            axes = end.axes(tree)
            across += [(i, (x.linear - u * dot(u, x.linear)) * sign) for _, i, x in axes]
            for (body_i, i, axis_i), (body_j, j, axis_j) in product(axes, axes):
                inner, outer = (axis_j, axis_i) if body_j <= body_i else (axis_i, axis_j)
                yield i, j, dot(u, inner.angular.cross(outer.linear)) * sign
        inverse = reciprocal(self.length)
        yield from ((i, j, dot(x, y) * inverse) for (i, x), (j, y) in product(across, across))


class Path:
    """Σ ratio · position over `joints`, plus the straight runs between the origins of `frames`, in one pose."""

    def __init__(
        self, tree: Tree, joints: Weights, frames: Sequence[str], placements: Sequence[Placement]
    ) -> None:
        self._tree, self._placements = tree, placements
        self._joints = [(tree.index_of[name], ratio) for name, ratio in joints]
        self.runs = [_Run.between(tree, placements, names) for names in pairwise(frames)]

    def length(self, q: Vector) -> Scalar:
        along = sum((self._tree.bodies[i].position(q)[0] * ratio for i, ratio in self._joints), 0.0)
        return sum((run.length for run in self.runs), along)

    @cached_property
    def slopes(self) -> Row:
        """∇L"""
        bodies = [(self._tree.bodies[index], ratio) for index, ratio in self._joints]
        own = [(body.velocities[0], ratio * body.multiplier) for body, ratio in bodies]
        return collected([*own, *(slope for run in self.runs for slope in run.slopes(self._tree))])

    def curvature(self) -> Iterator[Entry]:
        """∇²L"""
        return (entry for run in self.runs for entry in run.curvature(self._tree))

    def slope_rates(self, v: Vector) -> Row:
        """∇²L v"""
        return collected((i, x * v[j]) for i, j, x in self.curvature())

    def rate(self, v: Vector) -> Scalar:
        return sum((x * v[i] for i, x in self.slopes.items()), 0.0)

    def acceleration(self, v: Vector, a: Vector) -> Scalar:
        """L̈ = ∇L · a + vᵀ ∇²L v"""
        return sum((x * v[i] for i, x in self.slope_rates(v).items()), self.rate(a))

    def wrenches(self, *tensions: Scalar) -> Iterator[tuple[int, Spatial]]:
        """On each body that it touches, in that body's frame. A spherical joint takes three tensions."""
        for index, ratio in self._joints:
            body = self._tree.bodies[index]
            on_parent = joint_motion(body.type, [tension * ratio for tension in tensions])
            yield index, on_parent * -1.0
            yield body.parent, inward(ZERO_SPATIAL, self._placements[index], on_parent)
        for frame, force in (pair for run in self.runs for pair in run.forces(tensions[0])):
            yield frame.body, Spatial(force, frame.placement.translation.cross(force))
