"""A rigid body as ten unknowns: how far each may plausibly stray, and which values a real body can have."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._model.geometry import Inertia, Transform
from torqline._robot.robot import Robot, model_of

NAMES = ("mass", "mcx", "mcy", "mcz", "Ixx", "Ixy", "Iyy", "Ixz", "Iyz", "Izz")
SIZE = len(NAMES)

_LENGTH_POWERS = np.array([0, 1, 1, 1, 2, 2, 2, 2, 2, 2])
_LOWER = np.tril_indices(3)
_MASS_SCALE, _LEAST_SCALE = 0.3, 0.05  # of the body's own mass, and of the mean body's
_LEAST_MASS = 0.05  # of the nominal one
_SIZE_OF_TIP = 0.15  # of the arm's reach. It is large, since unknown tools sit at the tip


def pseudo_inertia(parameters: Array) -> Array:
    """∫ [x; 1] [x; 1]ᵀ dm, (4, 4). A body can exist just if it is positive semidefinite (Wensing et al. 2018)."""
    tensor = np.zeros((3, 3))
    tensor[_LOWER] = tensor.T[_LOWER] = parameters[4:]
    matrix = np.empty((4, 4))
    matrix[:3, :3] = np.trace(tensor) / 2 * np.eye(3) - tensor
    matrix[3, :3] = matrix[:3, 3] = parameters[1:4]
    matrix[3, 3] = parameters[0]
    return matrix


def _parameters(pseudo: Array) -> Array:
    tensor = np.trace(pseudo[:3, :3]) * np.eye(3) - pseudo[:3, :3]
    return np.concatenate([pseudo[3, 3:], pseudo[3, :3], tensor[_LOWER]])


UNIT_PSEUDO_INERTIAS = np.array([pseudo_inertia(unit) for unit in np.eye(SIZE)])


def carried(pose: Array) -> Array:
    """The (10, 10) map of inertial parameters from a frame into the one in which it has this (4, 4) pose."""
    return np.array([_parameters(pose @ unit @ pose.T) for unit in UNIT_PSEUDO_INERTIAS]).T


@dataclass(frozen=True, eq=False)
class UnknownBody:
    """Mass on one moving body, whose parameters about the frame `centre` are nominal + scale · z."""

    name: str
    index: int  # among `Robot.body_names`
    centre: Array  # (4, 4) in the body's link
    nominal: Array  # (10,) about `centre`
    mass_scale: float  # kg, the standard deviation of the prior
    size: float  # m
    radius: float  # m; its mass lies no farther from `centre`, in the mean square

    @cached_property
    def scale(self) -> Array:
        return np.asarray(self.mass_scale * self.size**_LENGTH_POWERS)

    @cached_property
    def basis(self) -> Array:
        """The change of the link's parameters for each unit of z."""
        return np.asarray(carried(self.centre) * self.scale)

    @property
    def origin(self) -> Array:
        """The nominal parameters in units of z."""
        return np.asarray(self.nominal / self.scale)

    def bounds(self) -> tuple[Array, Array]:
        """Rows G and offsets h of G z + h > 0: the body keeps some mass, and stays within its radius."""
        mass = np.eye(SIZE)[0]
        spread = np.trace(UNIT_PSEUDO_INERTIAS[:, :3, :3], axis1=1, axis2=2)
        rows = np.array([mass, mass * (self.radius / self.size) ** 2 - spread])
        return rows, rows @ self.origin - [_LEAST_MASS * self.origin[0], 0.0]

    def interior(self) -> Array:
        """A z that is well inside every bound."""
        mass = max(self.origin[0], 1.0)
        return np.asarray(_parameters(np.diag([0.3, 0.3, 0.3, 1.0]) * mass) - self.origin)


def link_bodies(robot: Robot) -> list[UnknownBody]:
    """Every moving body but those of `_kept_bodies`, centred on its nominal centre of mass."""
    lengths, reach = _lengths(robot)
    mean_mass = float(robot.inertial_parameters[:, 0].mean()) or 1.0
    bodies = []
    for index, (name, parameters) in enumerate(zip(robot.body_names, robot.inertial_parameters, strict=True)):
        inertia = Inertia.from_parameters(parameters)
        centre = np.eye(4)
        centre[:3, 3] = inertia.com
        gyration = np.sqrt(max(np.trace(inertia.about_com), 0) / 2 / inertia.mass) if inertia.mass else 0.0
        size = max(gyration, lengths[index] / 2 if lengths[index] >= 0 else _SIZE_OF_TIP * reach, reach / 20)
        nominal = Inertia(inertia.mass, about_com=inertia.about_com).parameters()
        mass_scale = _MASS_SCALE * inertia.mass + _LEAST_SCALE * mean_mass
        bodies.append(UnknownBody(name, index, centre, nominal, mass_scale, size, max(reach, 4 * size)))
    kept = _kept_bodies(robot)
    return [body for body in bodies if body.name not in kept]


def _kept_bodies(robot: Robot) -> list[str]:
    """The bodies of a loop that a fit must leave alone.

    A rod spins idly only while it is symmetric and its joints' crosses are light. A massless body in a loop only
    makes one joint out of several.
    """
    model = model_of(robot)
    if not model.closure:
        return []
    rods, passive = {spin.link for spin in model.closure.spins}, {x.child for x in model.dependent_joints}
    bodies = zip(robot.body_names, robot.inertial_parameters[:, 0], _lengths(robot)[0], strict=True)
    return [
        name
        for name, mass, length in bodies
        if name in rods or (name in passive and 0 <= length < 1e-7 and (rods or not mass))
    ]


def payload_body(robot: Robot, frame: str) -> UnknownBody:
    """An unknown mass at a frame. Its prior has a standard deviation of half the arm's mass."""
    if frame not in robot.frame_names:
        raise TorqlineError(unknown_name("frame", frame, robot.frame_names))
    index = model_of(robot).body_of.get(frame)
    if index is None:
        cause = f"frame {frame!r} does not move, so no joint feels a payload there."
        raise TorqlineError(cause, code="fixed-frame", fix="Name another.")
    carriers, place, link = {x.child: x for x in model_of(robot).joints}, Transform(), frame
    while carriers[link].kind == "fixed":
        place, link = carriers[link].origin @ place, carriers[link].parent
    reach = _lengths(robot)[1]
    mass_scale = robot.mass / 2 or 1.0
    centre = np.eye(4)
    centre[:3, :3], centre[:3, 3] = place.rotation, place.translation
    return UnknownBody(frame, index, centre, np.zeros(SIZE), mass_scale, _SIZE_OF_TIP * reach, reach)


def _lengths(robot: Robot) -> tuple[list[float], float]:
    """How far each body reaches to its farthest child, −1 if it has none; and the robot's reach, in m."""
    carriers, lengths = model_of(robot).body_of, [-1.0] * len(robot.body_names)
    placed: dict[str, Transform] = {}
    from_root: dict[str, float] = {}
    for joint in model_of(robot).joints:
        origin = placed.get(joint.parent, Transform()) @ joint.origin
        moves = joint.parent in carriers
        offset = float(np.linalg.norm(joint.origin.translation)) if moves else 0.0
        from_root[joint.child] = from_root.get(joint.parent, 0.0) + offset
        if joint.kind == "fixed":
            placed[joint.child] = origin
        elif moves:
            parent = carriers[joint.parent]
            lengths[parent] = max(lengths[parent], float(np.linalg.norm(origin.translation)))
    centres = (2 * np.linalg.norm(Inertia.from_parameters(x).com) for x in robot.inertial_parameters)
    return lengths, float(max(*from_root.values(), *centres, 0.05))
