"""The mass of an SDF link, as stated or from its collision shapes, and the sizes of those shapes."""

import math
from dataclasses import replace

import numpy as np

from torqline._formats.robots.draft import Draft
from torqline._formats.robots.gazebo import pose_of
from torqline._formats.robots.markup import Element, is_set
from torqline._formats.robots.sdf.frames import Frames, Part
from torqline._model.geometry import ZERO3, Inertia, matrix3

_WATER = 1000.0  # kg/m³, the default density
_MOMENTS = {"ixx": 1.0, "ixy": 0.0, "ixz": 0.0, "iyy": 1.0, "iyz": 0.0, "izz": 1.0}
_DEFAULT_SIZES = {
    "box": {"size": "1 1 1"},
    "capsule": {"radius": "0.5", "length": "1"},
    "cone": {"radius": "1", "length": "1"},
    "cylinder": {"radius": "1", "length": "1"},
    "ellipsoid": {"radii": "1 1 1"},
    "sphere": {"radius": "1"},
}


def sized(shape: Element) -> Element:
    """With its sizes as attributes, as in URDF."""
    stated = {key: x for key, x in shape.flattened().attributes.items() if x}
    return replace(shape, attributes=_DEFAULT_SIZES.get(shape.tag, {}) | stated)


def inertia_of(link: Part, frames: Frames, draft: Draft) -> tuple[Inertia, bool]:
    """In the link's frame; and whether a mass or a moment is SDF's default of 1."""
    inertial = link.element.part("inertial")
    given, moments = inertial.flattened(), inertial.part("inertia").flattened()
    if (mass := given.number("mass", 1.0)) < 0:
        raise inertial.error(f"the mass is negative ({mass:g}).", "Give it in kg.", "out-of-range")
    if is_set(inertial.get("auto")):
        body = _from_collisions(link, given.number("density", _WATER), frames, draft)
        scale = mass / body.mass if given.get("mass") and body.mass else 1.0
        return Inertia(scale * body.mass, body.com, matrix3(np.multiply(scale, body.about_com))), False
    if frames.within(link, inertial) != pose_of(inertial):
        cause = "the pose of an <inertial> names another frame, but SDF always takes it in the link's."
        raise inertial.error(cause, "Give it in the link's frame.", "ambiguous")
    xx, xy, xz, yy, yz, zz = (moments.number(key, default) for key, default in _MOMENTS.items())
    body = Inertia(mass, ZERO3, matrix3([xx, xy, xz, xy, yy, yz, xz, yz, zz]))
    return body.moved(pose_of(inertial)), not all(
        [given.get("mass"), *map(moments.get, ("ixx", "iyy", "izz"))]
    )


def _from_collisions(link: Part, density: float, frames: Frames, draft: Draft) -> Inertia:
    if not link.element.all("collision"):
        cause = "the inertia is automatic, but the link has no <collision>."
        raise link.element.error(cause, "Add one, or state the inertia.", "missing-key")
    total = Inertia()
    for collision in link.element.all("collision"):
        shape = next(iter(collision.part("geometry").children), collision)
        if shape.tag in _DEFAULT_SIZES:
            solid = _solid(sized(shape), collision.flattened().number("density", density))
            total += solid.moved(frames.within(link, collision))
        else:
            cause = f"the automatic inertia of a <{shape.tag}> is not computed."
            draft.leave_out(cause, "State the link's mass and inertia, or use simple shapes.", shape.place)
    return total


def _solid(shape: Element, density: float) -> Inertia:
    """Uniform, along z, and centred on half its length. Its moments follow from the means of x², y² and z²."""
    keys = _DEFAULT_SIZES[shape.tag].items()
    sizes = np.array([x for key, default in keys for x in shape.numbers(key, len(default.split()))])
    if min(*sizes, density) <= 0:
        raise shape.error(
            f"the size and density of this <{shape.tag}> must be positive.", code="out-of-range"
        )
    r, h, centre = sizes[0], sizes[-1], 0.0
    if shape.tag == "box":
        volume, squares = sizes.prod(), sizes**2 / 12
    elif shape.tag in ("sphere", "ellipsoid"):
        radii = np.broadcast_to(sizes, 3)
        volume, squares = 4 / 3 * math.pi * radii.prod(), radii**2 / 5
    elif shape.tag == "cone":  # its tip is at +z
        volume, squares, centre = math.pi * r**2 * h / 3, np.array([r**2, r**2, h**2 / 4]) * 3 / 20, -h / 4
    else:  # a cylinder, with a capsule's two hemispheres
        tube, caps = math.pi * r**2 * h, 4 / 3 * math.pi * r**3 * (shape.tag == "capsule")
        of_tube, of_caps = np.array([r**2 / 4, r**2 / 4, h**2 / 12]), np.full(3, r**2 / 5)
        of_caps[2] += h**2 / 4 + 3 * h * r / 8
        volume, squares = tube + caps, (tube * of_tube + caps * of_caps) / (tube + caps)
    mass = float(density * volume)
    return Inertia(mass, (0.0, 0.0, float(centre)), matrix3(np.diag(mass * (squares.sum() - squares))))
