"""The constraints φ(x) = 0 that close a tree's loops, with K = ∂φ/∂x and φ̈, over generic scalars.

Every row is a pure number: an angle, or a distance over the size of its loop. Of the `columns` of K that a constraint
has, `spatial` are those that move its frames, and `leaders` those that go into a polynomial. It is linear in the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from itertools import pairwise
from typing import NamedTuple

from torqline._dynamics import rnea
from torqline._dynamics.joints import joint_placement, matrix_logarithm
from torqline._dynamics.kinematics import world_axes
from torqline._dynamics.paths import Path, Row, collected
from torqline._dynamics.spatial import IDENTITY, ZERO, ZERO_SPATIAL, Mat, Placement, Spatial, Vec, compose
from torqline._dynamics.surroundings import Applied
from torqline._dynamics.tree import Frame, Tree
from torqline._model.loops import Closure, JointCoupling, Loop, Spin
from torqline._trace.scalar import Scalar, Vector, dot, is_zero, reciprocal

_Pairs = tuple[
    tuple[Vec, Vec], ...
]  # the row Σ a · b, with each a fixed in one frame and each b in the other


class Rows(NamedTuple):
    """φ and K."""

    errors: list[Scalar]
    jacobian: list[Row]


class _End:
    """A frame, seen from a body that carries it."""

    def __init__(self, tree: Tree, frame: Frame, path: Sequence[int], x: Vector) -> None:
        self._frame, self._bodies = frame, [tree.bodies[index] for index in path]
        self._placements = [
            joint_placement(b.type, b.origin, b.angle_offset, b.position(x)) for b in self._bodies
        ]
        self._poses = [Placement()]
        for placement in self._placements:
            self._poses.append(compose(self._poses[-1], placement))
        self.pose = compose(self._poses[-1], frame.placement)

    def axes(self) -> Iterable[tuple[int, Spatial]]:
        """How each entry of ẋ moves the frame."""
        for body, pose in zip(self._bodies, self._poses[1:], strict=True):
            axes = world_axes(body.type, pose, self.pose.translation)
            yield from zip(body.velocities, (axis * body.multiplier for axis in axes), strict=True)

    def motion(self, v: Vector, a: Vector) -> rnea.Motion:
        motion = rnea.Motion(ZERO, ZERO, ZERO)
        for body, placement in zip(self._bodies, self._placements, strict=True):
            motion = rnea.outward(motion, placement, body.type, body.rates(v), body.rates(a))
        at_frame = motion.carried_to(self._frame.placement._replace(rotations=()))
        return rnea.Motion(*map(self._poses[-1].to_parent, at_frame))


class Cut:
    """Holds two frames together: their origins if `joined`, all their axes if `welded`, and the angles `pairs`."""

    def __init__(
        self,
        tree: Tree,
        label: str,
        frames: Sequence[str],
        pairs: tuple[_Pairs, ...] = (),
        joined: bool = False,
        welded: bool = False,
    ) -> None:
        self.label, self._tree, self._pairs, self._joined, self._welded = label, tree, pairs, joined, welded
        self.frames = [tree.frame_named[name] for name in frames]
        first, second = (set(tree.ancestry(frame.body)) for frame in self.frames)
        self._paths = sorted(first - second), sorted(second - first)
        bodies = [tree.bodies[index] for path in self._paths for index in path]
        self.columns = self.spatial = {column for body in bodies for column in body.velocities}
        self.leaders = set[int]()
        links = [*(body.origin for body in bodies), *(frame.placement for frame in self.frames)]
        self.size = 3 * joined + 3 * welded + len(pairs)
        self.length = sum(math.hypot(*link.translation) for link in links) / 4 or 1.0

    def on(self, tree: Tree) -> Cut:
        """In a tree with other placements. Its rows keep their scale."""
        other = copy(self)
        vars(other).update(_tree=tree, frames=[tree.frame_named[frame.name] for frame in self.frames])
        return other

    def _ends(self, x: Vector) -> tuple[_End, _End]:
        first, second = (_End(self._tree, *end, x) for end in zip(self.frames, self._paths, strict=True))
        return first, second

    def _turned(self, first: _End, second: _End) -> list[list[tuple[Vec, Vec]]]:
        return [[(first.pose.to_parent(a), second.pose.to_parent(b)) for a, b in row] for row in self._pairs]

    def _directions(self, first: _End, second: _End) -> list[Spatial]:
        """For each row, the wrench whose power on the frames' relative velocity is its rate."""
        return [
            *(Spatial(axis * (1 / self.length), ZERO) for axis in IDENTITY if self._joined),
            *(Spatial(ZERO, axis) for axis in IDENTITY if self._welded),
            *(Spatial(ZERO, sum((b.cross(a) for a, b in row), ZERO)) for row in self._turned(first, second)),
        ]

    def rows(self, x: Vector, far: bool = False) -> Rows:
        """With `far`, a weld's error is its rotation vector, which does not vanish at half a turn."""
        first, second = self._ends(x)
        errors: list[Scalar] = []
        if self._joined:
            errors += (second.pose.translation - first.pose.translation) * (1 / self.length)
        if self._welded and far:
            errors += matrix_logarithm(Mat(*map(first.pose.to_parent, second.pose.matrix())))
        elif self._welded:  # sin θ times the axis
            turns = (first.pose.to_parent(axis).cross(second.pose.to_parent(axis)) for axis in IDENTITY)
            errors += sum(turns, ZERO) * 0.5
        errors += (sum((dot(a, b) for a, b in row), 0.0) for row in self._turned(first, second))
        columns: dict[int, Spatial] = {}
        for end, sign in ((first, -1.0), (second, 1.0)):
            for column, axis in end.axes():
                columns[column] = columns.get(column, ZERO_SPATIAL) + axis * sign
        jacobian = [
            {column: dot(direction.entries, axis.entries) for column, axis in columns.items()}
            for direction in self._directions(first, second)
        ]
        return Rows(errors, jacobian)

    def accelerations(self, x: Vector, v: Vector, a: Vector) -> list[Scalar]:
        """φ̈ = K ẍ + K̇ ẋ"""
        ends = self._ends(x)
        first, second = (end.motion(v, a) for end in ends)
        relative = (*(second.acceleration - first.acceleration), *(second.alpha - first.alpha))
        found = [dot(direction.entries, relative) for direction in self._directions(*ends)]
        for i, row in enumerate(self._turned(*ends), len(found) - len(self._pairs)):
            rates = (second.omega.cross(q).cross(p) + q.cross(first.omega.cross(p)) for p, q in row)
            found[i] += dot(sum(rates, ZERO), second.omega - first.omega)
        return found

    def wrenches(self, x: Vector, multipliers: Vector) -> list[Applied]:
        """What the multipliers λ of its rows apply to the first frame, and to the second."""
        ends = self._ends(x)
        parts = (direction * own for direction, own in zip(self._directions(*ends), multipliers, strict=True))
        wrench = sum(parts, ZERO_SPATIAL)
        return [
            Applied(frame.name, "local", Spatial(*map(end.pose.to_child, wrench * sign)).entries)
            for frame, end, sign in zip(self.frames, ends, (-1.0, 1.0), strict=True)
        ]


class Coupled:
    """A coupling: φ = L − offset − p(x). A joint that has been locked stands at its entry of `locked`."""

    size = 1

    def __init__(self, tree: Tree, coupling: JointCoupling, locked: Mapping[str, float]) -> None:
        self.label, self._tree = f"coupling {coupling.name!r}", tree
        self._coupling = coupling = coupling.among(tree.index_of, locked)
        ends = (pair for frames in (coupling.frames, coupling.leader_frames) for pair in pairwise(frames))
        runs = [Cut(tree, "", pair) for pair in ends]
        self.length = max((run.length for run in runs), default=0.0)
        self.weights = Path(tree, coupling.weights, (), ()).slopes
        self.leaders = set(Path(tree, coupling.leader_weights, (), ()).slopes)
        self.spatial = {column for run in runs for column in run.columns}
        self.columns = {*self.weights, *self.leaders, *self.spatial}
        self._scale = 1 / max((abs(weight) for _, weight in coupling.weights), default=self.length or 1.0)

    def on(self, tree: Tree) -> Coupled:
        other = copy(self)
        vars(other)["_tree"] = tree
        return other

    def _paths(self, x: Vector) -> tuple[Path, Path, list[Scalar]]:
        """L, the leader, and offset + p with its first two derivatives."""
        tree, own = self._tree, self._coupling
        placements = tree.placements(x) if self.length else ()
        leader = Path(tree, own.leader_weights, own.leader_frames, placements)
        at, p = leader.length(x), [0.0] * 3
        for coefficient in reversed((own.offset, *own.polynomial)):  # Horner's rule
            p = [p[0] * at + coefficient, p[1] * at + p[0], p[2] * at + p[1] * 2.0]
        return Path(tree, own.weights, own.frames, placements), leader, p

    def rows(self, x: Vector, far: bool = False) -> Rows:
        follower, leader, (value, slope, _) = self._paths(x)
        row = collected([*follower.slopes.items(), *((j, -k * slope) for j, k in leader.slopes.items())])
        return Rows(
            [(follower.length(x) - value) * self._scale], [{j: k * self._scale for j, k in row.items()}]
        )

    def accelerations(self, x: Vector, v: Vector, a: Vector) -> list[Scalar]:
        """φ̈ = L̈ − p′ ẍ − p″ ẋ²"""
        follower, leader, (_, slope, curvature) = self._paths(x)
        led = leader.acceleration(v, a) * slope + leader.rate(v) * leader.rate(v) * curvature
        return [(follower.acceleration(v, a) - led) * self._scale]

    def wrenches(self, x: Vector, multipliers: Vector) -> list[Applied]:
        """What a rod or a cable applies to its frames. A coupling of joints acts through them, as a motor does."""
        follower, leader, (_, slope, _) = self._paths(x)
        tension = multipliers[0] * -self._scale
        return [
            Applied(frame.name, "local", Spatial(frame.placement.to_child(force), ZERO).entries)
            for path, own in ((follower, tension), (leader, -tension * slope))
            for run in path.runs
            for frame, force in run.forces(own)
        ]


Constraint = Cut | Coupled


def _across(axis: Vec) -> tuple[Vec, Vec]:
    """Two unit vectors at right angles to a unit axis and to each other."""
    first = axis.cross(min(IDENTITY, key=lambda unit: abs(dot(unit, axis))))
    first = first * (1 / math.hypot(*first))
    return first, axis.cross(first)


def _cut_joint(tree: Tree, loop: Loop) -> Cut:
    axis = Vec(*map(float, loop.axis))
    pairs = tuple(((normal, axis),) for normal in _across(axis)) if loop.kind == "hinge" else ()
    return Cut(tree, f"loop {loop.name!r}", loop.frames, pairs, joined=True, welded=loop.kind == "weld")


def _untwisted(tree: Tree, spin: Spin, home: Vector) -> Cut:
    """Lets a link swing from its place at `home`, but not twist about the axis of its spin."""
    frames = spin.carrier, spin.link
    first, second = (end.pose for end in Cut(tree, "", frames)._ends(home))  # noqa: SLF001
    x, y = _across(Vec(*spin.axis))
    x_home, y_home = (first.to_child(second.to_parent(axis)) * 0.5 for axis in (x, y))
    return Cut(tree, "", frames, (((y_home, x), (-x_home, y)),))


def constraints(
    tree: Tree, closure: Closure, home: Vector, locked: Mapping[str, float] | None = None
) -> list[Constraint]:
    """The loops, the couplings, then one for each idle spin. `tree` is the cut one."""
    return [
        *(_cut_joint(tree, loop) for loop in closure.loops),
        *(Coupled(tree, coupling, locked or {}) for coupling in closure.couplings),
        *(_untwisted(tree, spin, home) for spin in closure.spins if spin.link in closure.idle),
    ]


def size_of(parts: Iterable[Constraint]) -> float:
    """Of the largest loop, in m."""
    return max((part.length for part in parts), default=0.0) or 1.0


def stacked_rows(parts: Iterable[Constraint], x: Vector, far: bool = False) -> Rows:
    found = [part.rows(x, far) for part in parts]
    jacobian = [{j: k for j, k in row.items() if not is_zero(k)} for rows in found for row in rows.jacobian]
    return Rows([error for rows in found for error in rows.errors], jacobian)


def times(row: Mapping[int, Scalar], vector: Vector | Mapping[int, Scalar]) -> Scalar:
    return sum((entry * vector[column] for column, entry in row.items()), 0.0)


class Normal:
    """Solves K y = b for the unknown columns as Wᵀ K y = Wᵀ b, which redundant rows do not trouble.

    W is K itself, or K in a pose near by. Then no pivot is negative unless a singular pose lies between the two.
    The columns are eliminated in the order given.
    """

    def __init__(self, left: Sequence[Row], jacobian: Sequence[Row], columns: Sequence[int]) -> None:
        self._columns = columns
        self._left = {i: {k: row[i] for k, row in enumerate(left) if i in row} for i in columns}
        self._upper: dict[int, Row] = {i: {} for i in columns}
        for i, own in self._upper.items():
            for k, weight in self._left[i].items():
                own |= {j: own.get(j, 0.0) + weight * x for j, x in jacobian[k].items() if j in self._left}
        self._lower: dict[int, Row] = {i: {} for i in columns}
        self.pivots, self._inverses = list[Scalar](), dict[int, Scalar]()
        for place, k in enumerate(columns):
            self.pivots.append(self._upper[k].pop(k, 0.0))
            self._inverses[k] = reciprocal(self.pivots[-1])
            for i in columns[place + 1 :]:
                if k in (row := self._upper[i]):
                    factor = self._lower[i][k] = row.pop(k) * self._inverses[k]
                    row |= {j: row.get(j, 0.0) - factor * x for j, x in self._upper[k].items()}

    def divided(self, right: Mapping[int, Scalar]) -> Row:
        """(Wᵀ K)⁻¹ times a vector that has an entry for each column."""
        y: Row = {}
        for i in self._columns:
            y[i] = right[i] - times(self._lower[i], y)
        for i in reversed(self._columns):
            y[i] = (y[i] - times(self._upper[i], y)) * self._inverses[i]
        return y

    def cancelling(self, errors: Vector) -> Row:
        """The y for which K y = −errors."""
        return self.divided({i: -times(column, errors) for i, column in self._left.items()})
