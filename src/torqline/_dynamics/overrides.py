"""A robot with some of its numbers replaced by generic scalars.

The scalars are put into a copy of the model. Then only what they reach is worked out again: frames keep their
alignment, and all other zeros and right angles stay folded.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from torqline._dynamics.alignment import acting_tendons, placement_of
from torqline._dynamics.drivetrain import drivetrain, passive_drivetrain
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.friction import magnitude
from torqline._dynamics.inertia import PARAMETERS_PER_BODY, SpatialInertia, moved
from torqline._dynamics.spatial import ZERO, Mat, Placement, Turn, Vec, compose
from torqline._dynamics.tendons import friction_laws
from torqline._dynamics.tree import Tree
from torqline._model.geometry import Inertia, Transform
from torqline._model.model import Link, Model
from torqline._trace.faults import Causes, cause, report
from torqline._trace.operations import apply
from torqline._trace.scalar import Scalar, Vector, dot, reciprocal, select, sincos, sqrt, step

Values = Mapping[tuple[str, ...], Vector]  # by `Parameter.path`, each flat

_ABOVE_ZERO = ("power_exponent", "stribeck_speed", "dahl_displacement", "stroke")
_TINY = 1e-12


def _require_above(value: Scalar, least: float, code: str, text: str) -> None:
    """NaN passes, and shows in the results."""
    report(apply("at_most", value, least), Causes(1, lambda _: cause(code, text)))


@step
def _rotation(rpy: Vec) -> Mat:
    """Rz(yaw) Ry(pitch) Rx(roll)"""
    sin, cos = sincos(rpy.y)
    pitch = Mat(Vec(cos, 0.0, sin), Vec(0.0, 1.0, 0.0), Vec(-sin, 0.0, cos))
    return Placement((Turn("z", *sincos(rpy.z)), pitch, Turn("x", *sincos(rpy.x)))).matrix()


def _inertia_with(inertia: Inertia, field: str, value: Any) -> Inertia:
    if field != "inertia":
        return replace(inertia, **{field: value})
    pairs = (zip(value[3 * i : 3 * i + 3], value[i::3], strict=True) for i in range(3))
    symmetric: Any = tuple(tuple(x if x is y else (x + y) * 0.5 for x, y in row) for row in pairs)
    return replace(inertia, about_com=symmetric)


def _changed(model: Model, part: Any, path: tuple[str, ...], entries: Vector) -> Any:
    key, (field, *inner) = ".".join(path), path[2:]
    value: Any = tuple(entries) if len(entries) > 1 else entries[0]
    match part, field:
        case Link(), _:
            return replace(part, inertia=_inertia_with(part.inertia, field, value))
        case _, "xyz":
            return replace(part, origin=Transform(part.origin.rotation, value))
        case _, "rpy":
            rotation: Any = tuple(map(tuple, _rotation(Vec(*value))))
            return replace(part, origin=Transform(rotation, part.origin.translation))
        case _, "axis":
            size = sum(map(magnitude, value), 0.0)
            _require_above(size, _TINY, "zero-axis", f"the override {key!r} is zero. Give a direction.")
            axis = Vec(*value) * reciprocal(size)  # so that its square cannot overflow
            return replace(part, axis=tuple(axis * reciprocal(sqrt(dot(axis, axis)))))
        case _, "ratio" | "ratios":  # beside a feed, it is the gear's own
            joint = inner[0] if inner else part.ratios[0][0]
            ratio = value * (
                1 / part.feed.radius if part.feed and model.joint_named[joint].type.slides else 1.0
            )
            return replace(part, ratios=tuple((x, ratio if x == joint else old) for x, old in part.ratios))
        case _, "motor" | "gear":
            return replace(part, **{field: replace(getattr(part, field), **{inner[0]: value})})
        case _, "rest" if len(entries) > 1:
            _require_above(value[1] - value[0], -_TINY, "bad-number", f"the override {key!r} must rise.")
            return replace(part, rest=value)
        case _, "rest" | "length":
            return replace(part, rest=(value, value))
        case _, "force" | "stroke":
            return replace(part, gas=replace(part.gas, **{field: value}))
    return replace(part, **{field: value})


def changed_model(model: Model, values: Values) -> Model:
    """With these values, but for payloads. What they leave alone is the very same object."""
    tables: dict[str, Any] = {}
    for path, entries in values.items():
        if path[0] in ("joints", "links", "drives", "springs", "tendons"):
            if path[0] not in tables:
                tables[path[0]] = {part.name: part for part in getattr(model, path[0])}
            tables[path[0]][path[1]] = _changed(model, tables[path[0]][path[1]], path, entries)
    tables = {name: tuple(parts.values()) for name, parts in tables.items()}
    return replace(model, **tables, gravity=tuple(values.get(("gravity",), model.gravity)))


def payloads(values: Values) -> dict[str, Inertia]:
    """By frame."""
    found: dict[str, Inertia] = {}
    for (table, *rest), entries in values.items():
        if table == "payloads":
            value = tuple(entries) if len(entries) > 1 else entries[0]
            found[rest[0]] = _inertia_with(found.get(rest[0], Inertia()), rest[1], value)
    return found


def _matrix(rows: Iterable[Iterable[Scalar]]) -> Mat:
    return Mat(*(Vec(*row) for row in rows))


@step
def _z_along(axis: Vec) -> Mat:
    """Axes whose z is this unit vector (Duff et al. 2017). No result depends on how they are turned about it."""
    x, y, z = axis
    side = select(z, 0.0, -1.0, 1.0)
    k = -reciprocal(side + z)
    return Mat(
        Vec(1.0 + side * x * x * k, side * x * y * k, -side * x), Vec(x * y * k, side + y * y * k, -y), axis
    )


def _placed(tree: Tree, old: Model, new: Model) -> tuple[Tree, set[int]]:
    """The tree with the new placements and axes, and the bodies in which a link has moved."""
    bodies, frames = list(tree.bodies), dict(tree.frame_named)
    turned: dict[str, bool] = {}  # for each link that has moved in its body
    for before, joint in zip(old.joints, new.joints, strict=True):
        origin, has_axis = joint.origin, joint.axis is not before.axis
        if origin is before.origin and joint.parent not in turned and not has_axis:
            continue
        (rotations, translation), frame = placement_of(before.origin), frames[joint.child]
        if turns := origin.rotation is not before.origin.rotation:
            rotations = (_matrix(origin.rotation),)
        if origin.translation is not before.origin.translation:
            translation = Vec(*origin.translation)
        place = compose(frames[joint.parent].placement, Placement(rotations, translation))
        turns = turns or has_axis or turned.get(joint.parent, False)
        if joint.kind == "fixed":
            own = place if turns else frame.placement._replace(translation=place.translation)
            frames[joint.child], turned[joint.child] = frame._replace(placement=own), turns
            continue
        body, link = bodies[frame.body], frame.placement
        if has_axis:
            link = Placement((_z_along(Vec(*joint.axis)),))
            frames[joint.child], turned[joint.child] = frame._replace(placement=link), True
        undone = tuple(rotation.transposed() for rotation in link.rotations)
        place = compose(place, Placement(undone, -link.to_child(link.translation)))
        if turns:
            bodies[frame.body] = body._replace(origin=place, angle_offset=0.0, link=link)
        else:
            bodies[frame.body] = body._replace(origin=body.origin._replace(translation=place.translation))
    placed = replace(tree, bodies=tuple(bodies), frames=tuple(frames.values()))
    return placed, {frames[link].body for link in turned}


@step
def _with_part(
    total: SpatialInertia, mass: Scalar, com: Vec, about_com: Mat, link: Placement
) -> SpatialInertia:
    (xx, xy, xz), (_, yy, yz), (_, _, zz) = about_com
    central = SpatialInertia.from_parameters((mass, *ZERO, xx, xy, yy, xz, yz, zz))
    return total + moved(central, link._replace(translation=link.translation + link.to_parent(com)))


@step
def _in_body(parameters: tuple[Scalar, ...], link: Placement) -> SpatialInertia:
    return moved(SpatialInertia.from_parameters(parameters), link)


def _masses(
    dynamics: Dynamics, tree: Tree, model: Model, stale: set[int], values: Values
) -> list[SpatialInertia]:
    masses = [SpatialInertia() if i in stale else mass for i, mass in enumerate(dynamics.masses)]

    def add(frame: str, inertia: Inertia) -> None:
        _, index, link = tree.frame_named[frame]
        numbers = (
            inertia.mass * 1.0,
            Vec(*inertia.com) * 1.0,
            _matrix(Vec(*x) * 1.0 for x in inertia.about_com),
        )
        masses[index] = _with_part(masses[index], *numbers, link)

    for frame in (x for x in tree.frames if x.body in stale):
        add(frame.name, model.link_named[frame.name].inertia)
    if inertias := values.get(("inertias",)):
        for block, index in enumerate(tree.listed):
            own = inertias[PARAMETERS_PER_BODY * block : PARAMETERS_PER_BODY * (block + 1)]
            masses[index] = _in_body(tuple(own), tree.bodies[index].link)
    for pair in payloads(values).items():
        add(*pair)
    return masses


def overridden(dynamics: Dynamics, model: Model | None, values: Values) -> Dynamics:
    """`model` is the one behind the dynamics. Gravity, payloads and `("inertias",)` need none."""
    tree, stale, changes = dynamics.tree, set[int](), dict[str, Any]()
    new = model and changed_model(model, values)
    if model and new:
        named = [path for path in values if path[1:]]
        for path in (x for x in named if x[2] in _ABOVE_ZERO):
            text = f"the override {'.'.join(path)!r} must be above zero."
            _require_above(values[path][0], 0.0, "bad-number", text)
        placed = [path for path in named if path[2] in ("xyz", "rpy", "axis")]
        if placed:
            tree, stale = _placed(tree, model, new)
        stale |= {tree.frame_named[path[1]].body for path in named if path[0] == "links"}
        tree = replace(tree, springs=new.springs, tendons=acting_tendons(new), is_overridden=True)
        changes["tendon_frictions"] = friction_laws(tree)
        loops, geared = tree.loops, any(x[0] in ("joints", "drives") and x not in placed for x in named)
        if loops:
            shared = ("bodies", "frames", "springs", "tendons", "is_overridden")
            cut = replace(loops.cut, **{name: getattr(tree, name) for name in shared})
            if geared:
                rotors, sources = passive_drivetrain(new, tree.bodies)
                cut = cut.with_shafts(rotors, sources)
                changes |= {
                    "passive_rotors": (*rotors.values(),),
                    "passive_frictions": (*(x.law for x in sources),),
                }
            tree = replace(tree, loops=loops._replace(cut=cut, nominal=loops, is_reshaped=bool(placed)))
        if geared:
            rotors, sources = drivetrain(new, tree.bodies)
            tree = tree.with_shafts(rotors, sources)
            changes |= {"rotors": (*rotors.values(),), "frictions": (*(x.law for x in sources),)}
    masses = tuple(_masses(dynamics, tree, new, stale, values))  # type: ignore[arg-type]
    gravity = Vec(*values.get(("gravity",), dynamics.gravity))
    return replace(dynamics, tree=tree, gravity=gravity, masses=masses, **changes)
