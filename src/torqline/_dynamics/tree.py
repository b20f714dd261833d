"""A robot as the algorithms see it: moving bodies only, each in a frame chosen to save arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torqline._dynamics.joints import Scalars, joint_angle, placed, sines_of
from torqline._dynamics.spatial import Placement, Vec
from torqline._model.joint_types import JointType
from torqline._model.loops import Closure
from torqline._model.springs import Gas, Spring, Tendon
from torqline._trace.faults import Causes, cause
from torqline._trace.operations import Symbolic
from torqline._trace.scalar import Scalar, Vector, as_scalar, is_zero

# A weighted sum of the entries of v: (index, weight) pairs.
Coupling = tuple[tuple[int, float], ...]

_SINES_TOGETHER = 8


class Body(NamedTuple):
    """A moving body and the joint that carries it."""

    joint: str
    type: JointType
    parent: int
    origin: Placement  # the joint's frame in the parent body's
    angle_offset: float  # added to a revolute joint's angle
    link: Placement  # the frame of the user's link, in this body's
    positions: range  # its entries of q: its leader's, for a mimic joint
    velocities: range
    multiplier: float = 1.0
    offset: float = 0.0

    def position(self, q: Sequence[Scalar]) -> Scalars:
        """The joint's own coordinates: G q + b."""
        return tuple(q[index] * self.multiplier + self.offset for index in self.positions)

    def rates(self, v: Sequence[Scalar]) -> Scalars:
        return tuple(v[index] * self.multiplier for index in self.velocities)


class Frame(NamedTuple):
    name: str
    body: int
    placement: Placement


class FrictionForm(NamedTuple):
    """What a source of friction has beyond viscous and Coulomb friction and an offset."""

    extras: tuple[str, ...] = ()  # fields of `Friction`
    load: Coupling = ()  # its load, from the joints' rigid-body torques; empty if that does not count


class Axis(NamedTuple):
    """One free axis of one joint, and its place in v."""

    body: int
    column: int
    multiplier: float


class Loops(NamedTuple):
    """What closes a robot's loops. The first `nv` entries of the cut tree's velocity are the robot's own."""

    cut: Tree  # with the rotors and friction of the passive joints alone
    nv: int
    closure: Closure
    home: tuple[float, ...]  # the cut tree's position
    travel: tuple[tuple[float, float], ...]  # the limits of each entry of q, infinite where unknown
    locked: tuple[tuple[str, float], ...]  # the positions of joints that have been locked
    nominal: Loops | None = None  # as they were before any override
    is_reshaped: bool = False  # whether a placement or an axis is overridden


@dataclass(frozen=True)
class Tree:
    """All about a robot that is compiled into its kernels. Body 0 is the fixed root; the rest are depth-first.

    With `loops`, the bodies are those of the cut tree, so the passive joints' entries lie beyond `nq` and `nv`.
    Its numbers are floats, unless it `is_overridden`.
    """

    bodies: tuple[Body, ...]
    frames: tuple[Frame, ...]
    listed: tuple[int, ...]  # the moving bodies, in the order that users see
    nq: int
    velocity_names: tuple[str, ...]
    gravity: Vec
    rotors: tuple[Coupling, ...] = ()  # the speed of each spinning inertia
    frictions: tuple[Coupling, ...] = ()  # the speed at each source of friction
    friction_forms: tuple[FrictionForm, ...] = ()
    springs: tuple[Spring, ...] = ()
    tendons: tuple[Tendon, ...] = ()  # those with inertia or friction
    loops: Loops | None = None
    is_overridden: bool = False

    def with_shafts(self, rotors: Iterable[Coupling], sources: Sequence[Any]) -> Tree:
        """From what `drivetrain` gives."""
        couplings, forms = tuple(x.coupling for x in sources), tuple(x.form for x in sources)
        return replace(self, rotors=tuple(rotors), frictions=couplings, friction_forms=forms)

    @cached_property
    def variables(self) -> tuple[Scalar, ...]:
        """Its numbers that are no constants. What records a function of the tree apart must pass them in."""
        return variables_in(self)

    def given(self, variables: Vector) -> Tree:
        """With other scalars for its `variables`."""
        others = dict(zip(map(id, self.variables), variables, strict=True))
        tree: Tree = _mapped(self, lambda x: others[id(x)]) if others else self
        return tree

    @cached_property
    def kept(self) -> dict[str, Any]:
        """For what follows from an overridden tree, and must not outlive it."""
        return {}

    @property
    def nv(self) -> int:
        return len(self.velocity_names)

    @cached_property
    def faults(self) -> Causes:
        """Code k from 1 to nv: M is singular at entry k − 1 of v. Code nv + b: the quaternion of body b is zero."""
        return Causes(self.nv + len(self.moving), self._explain)

    @property
    def locking_fault(self) -> float:
        """The last code: the friction that grows with load could not be solved for."""
        return float(self.nv + len(self.bodies))

    def _explain(self, code: int) -> str:
        if code == self.locking_fault:
            return cause(
                "self-locking",
                "the gears are so near to locking that no acceleration was found for this state. Check each "
                "load_coefficient: that of a usual gear is below 0.3.",
            )
        if code > self.nv:
            return cause(
                "zero-quaternion",
                f"the quaternion of joint {self.bodies[code - self.nv].joint!r} is zero, which is no rotation. "
                "Start from robot.neutral, where it is (0, 0, 0, 1).",
            )
        return cause(
            "singular-matrix",
            f"the mass matrix is singular at joint {self.velocity_names[code - 1]!r}: it moves no inertia of its "
            "own in this position, so its acceleration is undefined. Give its link mass and inertia, give the joint "
            "an armature, or lock it with joints=[...].",
        )

    @cached_property
    def loaded(self) -> tuple[int, ...]:
        """The sources of friction that grow with their load."""
        return tuple(i for i, form in enumerate(self.friction_forms) if form.load)

    @cached_property
    def stateful(self) -> tuple[int, ...]:
        """The sources of friction that have Dahl's state."""
        return tuple(i for i, form in enumerate(self.friction_forms) if "dahl_displacement" in form.extras)

    @cached_property
    def frame_named(self) -> dict[str, Frame]:
        return {frame.name: frame for frame in self.frames}

    @cached_property
    def index_of(self) -> dict[str, int]:
        """The body that each joint moves."""
        return {body.joint: index for index, body in enumerate(self.bodies)}

    @property
    def moving(self) -> range:
        return range(1, len(self.bodies))

    @cached_property
    def independent(self) -> tuple[Body, ...]:
        """The bodies whose joints own entries of q and v, in that order."""
        owners: dict[int, Body] = {}
        for index in self.listed:
            owners.setdefault(self.bodies[index].velocities.start, self.bodies[index])
        return tuple(body for first, body in owners.items() if first < self.nv)

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(
            Axis(index, column, body.multiplier)
            for index, body in enumerate(self.bodies)
            for column in body.velocities
        )

    @property
    def coupled(self) -> bool:
        """Whether mimic joints, loops, shared rotors or tendons tie joints together, or a screw ties two axes."""
        shared = any(len(rotor) > 1 for rotor in self.rotors) or any(
            not is_zero(as_scalar(x.armature)) for x in self.tendons
        )
        return shared or len(self.axes) > self.nv or any(body.type.pitch for body in self.bodies)

    def ancestry(self, index: int) -> Iterator[int]:
        """A body and the moving bodies that carry it, inward."""
        while index:
            yield index
            index = self.bodies[index].parent

    def walk(self) -> Iterator[tuple[int, bool]]:
        """(body, outward): each body on the way out, and again once all its children are done.

        Finishing one limb before the next keeps few values alive, and so few registers spill.
        """
        current = 0
        for index in (*self.moving, None):
            parent = self.bodies[index].parent if index else 0
            while current != parent:
                yield current, False
                current = self.bodies[current].parent
            if index:
                yield index, True
                current = index

    def placements(self, q: Sequence[Scalar]) -> list[Placement]:
        """Each body in its parent."""
        joints = [(b, own := b.position(q), joint_angle(b.type, own)) for b in self.bodies[1:]]
        angles = tuple((angle, b.angle_offset) for b, _, angle in joints if angle is not None)
        groups = range(0, len(angles), _SINES_TOGETHER)
        sines = iter([x for first in groups for x in sines_of(angles[first : first + _SINES_TOGETHER])])
        moved = (placed(b.type, b.origin, own, () if x is None else next(sines)) for b, own, x in joints)
        return [Placement(), *moved]


def _mapped(value: Any, change: Callable[[Scalar], Scalar]) -> Any:
    """A tree or a part of one, with each scalar changed that is no constant."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), [_mapped(x, change) for x in value])
    if isinstance(value, Spring | Gas | Tendon) or (isinstance(value, Tree) and value.is_overridden):
        return replace(value, **{x.name: _mapped(getattr(value, x.name), change) for x in fields(value)})
    return change(value) if isinstance(value, Symbolic | np.ndarray) else value


def variables_in(part: Any) -> tuple[Scalar, ...]:
    found: dict[int, Scalar] = {}
    _mapped(part, lambda x: found.setdefault(id(x), x))
    return tuple(found.values())
