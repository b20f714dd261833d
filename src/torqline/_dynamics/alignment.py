"""From a `Model` to a `Tree`: welded links merge, and each body gets the frame that costs least.

A joint's axis becomes z. A revolute body's frame is still free to spin about that axis and slide along it.
The spin makes its child's fixed rotation a single turn about x, as in a modified DH table. The slide zeroes one
component of its own offset. Unlike a DH table, neither is ill-conditioned when axes are nearly parallel.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._dynamics.drivetrain import drivetrain, passive_drivetrain
from torqline._dynamics.inertia import SpatialInertia, moved
from torqline._dynamics.spatial import IDENTITY, Mat, Placement, Turn, Vec
from torqline._dynamics.tree import Body, Frame, Loops, Tree
from torqline._model.geometry import Transform, Vector3
from torqline._model.joint_types import JointType
from torqline._model.limits import limits_of
from torqline._model.loops import Closure
from torqline._model.model import Joint, Model
from torqline._model.springs import Tendon
from torqline._trace.faults import with_fault
from torqline._trace.scalar import as_scalar, is_zero

_NOISE = 2e-15  # what rounding alone leaves of a zero; 1.5708 is not π/2
_MOST_BODIES_TO_SLIDE = 100  # slides add up along a chain, and only unrolled code gains from them


@dataclass
class _Part:
    """A moving body while its frame is being chosen. Transforms are 4×4."""

    joint: Joint
    parent: int
    origin: Array  # the joint, in the link frame of the parent body
    frame: Array  # the body's frame, in its own link frame
    children: list[int] = field(default_factory=list)

    @property
    def revolute(self) -> bool:
        return self.joint.type.periodic


def _rehomed(model: Model, closure: Closure) -> Closure:
    """Joints that were locked after the loops were closed take the passive ones along to where they stand."""
    from torqline._dynamics.linkage import assembled  # a tree should not wait for this import

    locked = {x.name: x for x in model.locked if x.position_names[0] in dict(closure.home)}
    if not locked:
        return closure
    joints = tuple(locked.get(x.name, x) for x in model.joints)
    free = replace(model, joints=joints, order=(*model.order, *locked), locked=(), drives=(), springs=())
    loops, stands = build_tree(free).loops, dict(model.locked_positions)
    assert loops is not None
    zeros = zip(free.position_names, replace(free, closure=None).neutral, strict=True)
    q = [*model.neutral, *(stands.get(*pair) for pair in list(zeros)[len(model.neutral) :])]
    with np.errstate(all="ignore"):
        (*x, fault), causes = with_fault(assembled, loops, q)
    if fault:
        raise TorqlineError(causes.explain(int(fault)), place=f"with {in_words(locked)} locked")
    return replace(closure, home=tuple(zip(free.cut.position_names, x, strict=True)))


def _with_loops(model: Model, closure: Closure) -> Tree:
    cut, nv = build_tree(model.cut), len(model.velocity_names)
    own, passive = (
        cut.with_shafts(*shafts(model, cut.bodies)) for shafts in (drivetrain, passive_drivetrain)
    )
    home = replace(model.cut, closure=_rehomed(model, closure)).neutral
    loops = Loops(
        passive,
        nv,
        closure,
        home,
        tuple(zip(*(x.tolist() for x in limits_of(model)[:2]), strict=True)),
        model.locked_positions,
    )
    return replace(own, nq=len(model.position_names), velocity_names=model.velocity_names, loops=loops)


def build_tree(model: Model) -> Tree:
    if model.closure:
        return _with_loops(model, model.closure)
    root = model.links[0].name
    parts = [_Part(Joint("", "fixed", root, root), 0, np.eye(4), np.eye(4))]
    homes = {root: (0, np.eye(4))}  # each link's body, and its place in that body's link frame
    for joint in model.joints:
        parent, parent_place = homes[joint.parent]
        origin = parent_place @ _matrix(joint.origin)
        if joint.kind == "fixed":
            homes[joint.child] = parent, origin
        else:
            homes[joint.child] = len(parts), np.eye(4)
            parts[parent].children.append(len(parts))
            free = joint.type.has_quaternion
            parts.append(_Part(joint, parent, origin, np.eye(4) if free else _z_along(joint.axis)))
    for part in parts:
        if part.revolute:
            _spin(part, [parts[child] for child in part.children])
            if len(part.children) <= 1 and len(parts) <= _MOST_BODIES_TO_SLIDE:
                _slide(part, parts[part.parent])

    inverses = np.linalg.inv([part.frame for part in parts])
    frames = {name: Frame(name, i, _placement(inverses[i] @ place)) for name, (i, place) in homes.items()}
    positions, velocities = _ranges(model)
    bodies = [Body("", JointType(), 0, Placement(), 0.0, Placement(), range(0), range(0))]
    for part in parts[1:]:
        joint, relative = part.joint, inverses[part.parent] @ part.origin @ part.frame
        placement, angle = _turns(relative) if part.revolute else (_placement(relative), 0.0)
        owner = joint.mimic.leader if joint.mimic else joint.name
        coupling = (float(joint.mimic.multiplier), float(joint.mimic.offset)) if joint.mimic else (1.0, 0.0)
        link = frames[joint.child].placement
        bodies.append(
            Body(
                joint.name,
                joint.type.without_range,
                part.parent,
                placement,
                angle,
                link,
                positions[owner],
                velocities[owner],
                *coupling,
            )
        )
    return Tree(
        bodies=tuple(bodies),
        frames=tuple(frames.values()),
        listed=tuple(homes[joint.child][0] for joint in model.moving_joints),
        nq=len(model.position_names),
        velocity_names=model.velocity_names,
        gravity=Vec(*map(float, model.gravity)),
        springs=model.springs,
        tendons=acting_tendons(model),
    ).with_shafts(*drivetrain(model, bodies))


def acting_tendons(model: Model) -> tuple[Tendon, ...]:
    """Those with inertia or friction."""
    return tuple(
        x for x in model.tendons if not all(is_zero(as_scalar(y)) for y in (x.armature, x.viscous, x.coulomb))
    )


def placement_of(transform: Transform) -> Placement:
    """Less its rounding noise."""
    return _placement(_matrix(transform))


def body_moments(model: Model, tree: Tree) -> Array:
    """Each body's `SpatialInertia.moments` in its own frame, welded links included: (bodies, 10), the root first."""
    inertias = [model.link_named[frame.name].inertia for frame in tree.frames]
    mass = np.array([inertia.mass for inertia in inertias], dtype=float)
    central = np.array([inertia.about_com for inertia in inertias], dtype=float)
    lower = central[:, *np.tril_indices(3)].T
    at_centre = SpatialInertia.from_parameters((mass, *np.zeros((3, len(mass))), *lower))
    in_link = moved(at_centre, Placement((), Vec(*np.array([inertia.com for inertia in inertias]).T)))
    in_body = moved(in_link, stacked([frame.placement for frame in tree.frames]))
    moments = np.zeros((len(tree.bodies), 10))
    np.add.at(moments, [frame.body for frame in tree.frames], np.array(in_body.moments).T)
    return moments


def stacked(placements: Sequence[Placement]) -> Placement:
    """Frames' placements as one whose scalars are arrays."""
    rotations = np.array([p.rotations[0] if p.rotations else IDENTITY for p in placements]).transpose(1, 2, 0)
    translation = Vec(*np.array([p.translation for p in placements]).T)
    return Placement((Mat(*(Vec(*row) for row in rotations)),), translation)


def _ranges(model: Model) -> tuple[dict[str, range], dict[str, range]]:
    positions, velocities, nq, nv = {}, {}, 0, 0
    for joint in model.independent_joints:
        positions[joint.name] = range(nq, nq := nq + len(joint.position_names))
        velocities[joint.name] = range(nv, nv := nv + len(joint.velocity_names))
    return positions, velocities


def _matrix(transform: Transform) -> Array:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = transform.rotation, transform.translation
    return matrix


def _z_along(axis: Vector3) -> Array:
    """The shortest rotation that takes z to the axis; for −z, half a turn about x."""
    x, y, z = axis
    across = math.hypot(x, y)
    u, v = (x / across, y / across) if across else (0.0, 1.0)
    drop = 1.0 - z
    rows = [[1 - drop * u * u, -drop * u * v, x, 0], [-drop * u * v, 1 - drop * v * v, y, 0], [-x, -y, z, 0]]
    return np.array([*rows, [0, 0, 0, 1]], dtype=float)


def _heading(axis: Array) -> tuple[float, float]:
    """sin and cos of the smallest turn about z that leaves the axis in the y-z plane."""
    x, y = axis[:2].tolist()
    if abs(x) < _NOISE:
        return 0.0, 1.0
    if abs(y) < _NOISE:
        return 1.0, 0.0
    across = math.copysign(math.hypot(x, y), y)
    return -x / across, y / across


def _spin(part: _Part, children: list[_Part]) -> None:
    child = next((child for child in children if child.revolute), None)
    if child:
        sin, cos = _heading(part.frame[:3, :3].T @ child.origin[:3, :3] @ child.joint.axis)
        part.frame[:3, :2] = part.frame[:3, :2] @ [[cos, -sin], [sin, cos]]


def _slide(part: _Part, parent: _Part) -> None:
    into_parent = parent.frame[:3, :3].T
    axis = into_parent @ part.origin[:3, :3] @ part.joint.axis
    offset = into_parent @ (part.origin[:3, 3] - parent.frame[:3, 3])
    along = np.argmax(np.abs(axis))
    part.frame[:3, 3] = np.multiply(part.joint.axis, -offset[along] / axis[along])


def _clean(value: float) -> float:
    """A sine or cosine, less its rounding noise."""
    nearest = float(round(value))
    return nearest if abs(value - nearest) < (_NOISE if nearest == 0 else _NOISE / 4) else value


def _translation(transform: Array) -> Vec:
    entries = transform[:3, 3].tolist()
    noise = _NOISE * max(0.1, *map(abs, entries))
    return Vec(*(0.0 if abs(entry) < noise else entry for entry in entries))


def _placement(transform: Array) -> Placement:
    rotation = Mat(*(Vec(*map(_clean, row)) for row in transform[:3, :3].tolist()))
    return Placement(() if rotation == IDENTITY else (rotation,), _translation(transform))


def _turns(transform: Array) -> tuple[Placement, float]:
    """A fixed rotation as Rz(γ) Rx(α) Rz(θ). The joint's own angle takes up θ for free."""
    heading = Turn("z", *_heading(transform[:3, 2]))
    x_axis, _, z_axis = (heading.transposed().apply(Vec(*column)) for column in transform[:3, :3].T.tolist())
    tilt = Turn("x", _clean(-z_axis.y), _clean(z_axis.z))
    x_axis = tilt.transposed().apply(x_axis)
    turns = tuple(turn for turn in (heading, tilt) if (turn.sin, turn.cos) != (0.0, 1.0))
    return Placement(turns, _translation(transform)), math.atan2(_clean(x_axis.y), _clean(x_axis.x))
