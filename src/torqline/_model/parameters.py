"""The numbers of a model, each by its key in a robot file, as in "joints.elbow.xyz"."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from torqline._model.drives import FRICTION_COEFFICIENTS, Drive
from torqline._model.geometry import Inertia
from torqline._model.model import Joint, Model
from torqline._model.schema import ANY, NOT_NEGATIVE, NOT_ZERO, Bounds, keys_in
from torqline._model.springs import Spring
from torqline._model.transmission import stated_ratios

FRICTION = (*FRICTION_COEFFICIENTS, "power_exponent", "stribeck_speed", "dahl_displacement")
_NO_EFFECT = "the dynamics does not use it"
_STRUCTURE = "the robot's code is built on it"
_SPINS = "it decides whether a rod of the loops spins idly"


class Parameter(NamedTuple):
    """`path` is its key in parts, since a name may hold dots. `refusal` says why it cannot be overridden."""

    path: tuple[str, ...]
    value: Any
    bounds: Bounds = ANY
    refusal: str = ""

    @property
    def key(self) -> str:
        return ".".join(self.path)

    @property
    def is_friction(self) -> bool:
        return len(self.path) == 3 and self.path[2] in (*FRICTION, "torque_offset")


def _fields(path: tuple[str, ...], part: Any, variable: Collection[str]) -> Iterator[Parameter]:
    """The single numbers that a part states."""
    for name, key in keys_in(part).items():
        if key.dimensions and (value := getattr(part, name)) is not None:
            yield Parameter((*path, name), value, key.bounds, "" if name in variable else _NO_EFFECT)


def _inertia(path: tuple[str, ...], inertia: Inertia, spins: bool) -> Iterator[Parameter]:
    yield Parameter((*path, "mass"), inertia.mass, NOT_NEGATIVE)
    yield Parameter((*path, "com"), inertia.com, refusal=_SPINS * spins)
    yield Parameter((*path, "inertia"), inertia.about_com, refusal=_SPINS * spins)


def _joint(joint: Joint, refusal: str) -> Iterator[Parameter]:
    kind, path = joint.type, ("joints", joint.name)
    for own in (path,) if kind.free else (path, ("frames", joint.child)):
        yield Parameter((*own, "xyz"), joint.origin.translation, refusal=refusal)
        yield Parameter((*own, "rpy"), joint.origin.rpy, refusal=refusal)
    if kind.has_axis:
        yield Parameter((*path, "axis"), joint.axis, refusal=refusal if kind.single_axis else _STRUCTURE)
    if kind.free:
        variable = (*FRICTION, "armature", "torque_offset")
        yield from (x for x in _fields(path, joint, variable) if x.path[-1] != "lead")
    if kind.pitch:
        yield Parameter((*path, "lead"), joint.lead, refusal=_STRUCTURE)
    for name in ("multiplier", "offset") if joint.mimic else ():
        yield Parameter((*path, "mimic", name), getattr(joint.mimic, name), refusal=_STRUCTURE)


def _drive(model: Model, drive: Drive) -> Iterator[Parameter]:
    path, ratios = ("drives", drive.name), stated_ratios(model, drive)
    if len(ratios) == 1:
        yield Parameter((*path, "ratio"), ratios[0][1], NOT_ZERO)
    else:
        yield from (Parameter((*path, "ratios", joint), ratio, NOT_ZERO) for joint, ratio in ratios)
    yield from (Parameter((*path, x), getattr(drive, x), keys_in(Joint)[x].bounds) for x in FRICTION)
    yield from _fields((*path, "motor"), drive.motor, ["rotor_inertia"])
    yield from _fields((*path, "gear"), drive.gear, ["inertia"])
    if drive.feed:
        yield from (x._replace(refusal=_STRUCTURE) for x in _fields((*path, drive.feed.kind), drive.feed, ()))


def _spring(model: Model, spring: Spring) -> Iterator[Parameter]:
    path, (low, high) = ("springs", spring.name), spring.rest
    if spring.gas:
        yield Parameter((*path, "length"), low)
        for x in _fields(path, spring.gas, ("force", "stroke")):
            yield x._replace(refusal=x.refusal and _STRUCTURE)
    elif spring.joints and not model.joint_named[spring.joints[0][0]].type.single_axis:
        yield Parameter((*path, "stiffness"), spring.stiffness, NOT_NEGATIVE)
    else:
        yield from _fields(path, spring, ("stiffness", "preload"))
        yield Parameter((*path, "rest"), low if low == high else spring.rest)


def _parameters(model: Model) -> Iterator[Parameter]:
    yield Parameter(("gravity",), model.gravity)
    rods = {model.body_of[spin.link] for spin in (model.closure.spins if model.closure else ())}
    spinning = {link for link, body in model.body_of.items() if body in rods}
    turned = {
        x for name, position in model.locked_positions if position for x in (name, name.rpartition(".")[0])
    }
    for joint in model.joints:
        spins = joint.parent in spinning or (joint.child in spinning and joint.kind != "spherical")
        locked = "the joint is locked away from zero, which is now part of its placement"
        yield from _joint(joint, _SPINS if spins else locked if joint.name in turned else "")
    for link in model.links:
        yield from _inertia(("links", link.name), link.inertia, link.name in spinning)
        yield from _inertia(("payloads", link.name), Inertia(), link.name in spinning)
    for drive in model.drives:
        yield from _drive(model, drive)
    for spring in model.springs:
        yield from _spring(model, spring)
    for tendon in model.tendons:
        on_ball = tendon.joints and not model.joint_named[tendon.joints[0][0]].type.single_axis
        yield from _fields(("tendons", tendon.name), tendon, () if on_ball else ("armature", *FRICTION))


def parameters_of(model: Model) -> dict[str, Parameter]:
    return {x.key: x for x in _parameters(model)}
