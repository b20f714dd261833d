"""The robot in Viser's scene. Nodes are named by number, so no name in a robot file can move one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.spatial.transform import Rotation

from torqline._base.errors import Diagnostic, listed
from torqline._base.numbers import Array
from torqline._jobs.viewing.usage import BOX, DOUBTED, INK, UNKNOWN, colour_of
from torqline._model.checks import HEAVIEST_DUMMY, inertia_doubts
from torqline._model.geometry import Inertia, Transform
from torqline._model.model import Joint
from torqline._report.tables import printable
from torqline._robot.function import compile
from torqline._robot.robot import Robot, model_of

if TYPE_CHECKING:
    from torqline._jobs.viewing.shapes import Visual

LAYERS = "Meshes", "Frames", "Centres of mass", "Inertia boxes", "Joints", "Names"
MESHES, FRAMES, CENTRES, BOXES, JOINTS, NAMES = LAYERS
_MOST_LABELS = 5  # on links in doubt
_FIELD = np.radians(40)  # of view
_STICK, _GRID = (150, 156, 164), (225, 228, 232)
_CORNERS = np.array([[x, y, z] for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (-0.5, 0.5)])
_EDGES = _CORNERS[[(i, i | bit) for i in range(8) for bit in (1, 2, 4) if not i & bit]]


def inertia_box(inertia: Inertia) -> tuple[Array, Array]:
    """The uniform box with this mass and inertia: its sides (m), and its axes as columns.

    I₁ = m (s₂² + s₃²) / 12, so s₁² = 6 (I₂ + I₃ − I₁) / m. Where that is negative, its size is drawn.
    """
    moments, axes = np.linalg.eigh(inertia.about_com)
    squares = 6 * (moments.sum() - 2 * moments) / inertia.mass
    return np.sqrt(abs(squares)), axes * np.linalg.det(axes)


def _placed(rotation: Any, translation: Any) -> dict[str, Array]:
    return {"wxyz": np.roll(Rotation.from_matrix(rotation).as_quat(), 1), "position": np.array(translation)}


class Scene:
    """Each moving body is a node that `Robot.pose` places. Links that are welded to it hang below it."""

    def __init__(self, api: Any, robot: Robot, shapes: Sequence[Visual], poses: Array) -> None:
        """`poses` (N, nq) are what the view must have room for. The first is the one that it opens with."""
        self.api, model = api, model_of(robot)
        self.layers: dict[str, list[Any]] = {name: [] for name in LAYERS}
        self.markers: dict[str, Any] = {}
        self.doubts = {name: code for code, _, name in inertia_doubts(model)}
        self.notes: list[Diagnostic] = []
        for code in dict.fromkeys(self.doubts.values()):
            links = listed(name for name, x in self.doubts.items() if x == code)
            self.notes.append(Diagnostic(code, f"In pink, for {code.replace('-', ' ')}: {links}."))
        by_link = {link.name: [x for x in shapes if x.link == link.name] for link in model.links}

        # For each link: the body that carries it, or None for the world, and its place in that body.
        carriers: dict[str, tuple[str | None, Transform]] = {model.links[0].name: (None, Transform())}
        for joint in model.joints:
            body, place = carriers[joint.parent]
            welded = joint.kind == "fixed"
            carriers[joint.child] = (body, place @ joint.origin) if welded else (joint.child, Transform())
        # One kernel for all bodies shares the chain's products, and closes each loop once.
        names = robot.body_names
        self._poses = compile(lambda q: np.stack([robot.pose(q, name) for name in names]), q=robot.nq)
        moving = dict(zip(names, np.stack([self._poses(q) for q in poses], axis=1), strict=True))
        points = []
        for link in model.links:
            body, place = carriers[link.name]
            if body is None and robot.floating:
                continue
            corners = [_box_corners(x.vertices) for x in by_link[link.name]]
            spots = np.vstack([np.zeros(3), link.inertia.com, *corners])
            spots = spots @ np.transpose(place.rotation) + place.translation
            frames = np.broadcast_to(np.eye(4), (len(poses), 4, 4)) if body is None else moving[body]
            points.append(spots @ frames[:, :3, :3].swapaxes(1, 2) + frames[:, None, :3, 3])
        cloud = np.concatenate(points, axis=1)
        self.bounds = np.array([cloud.min(axis=(0, 1)), cloud.max(axis=(0, 1))])
        self.radius = float(np.linalg.norm(cloud - self.bounds.mean(axis=0), axis=2).max())
        self.size = float(np.linalg.norm(np.ptp(cloud[0], axis=0))) or 1.0  # m; marks are drawn to this scale
        lengthwise = np.linalg.eigh(np.cov(cloud[0, :, :2].T))[1][:, 1]
        self.heading = float(np.arctan2(lengthwise[1], lengthwise[0]) + np.pi / 2) % np.pi - np.pi / 2

        self.bodies = {name: api.add_frame(f"/body{k}", show_axes=False) for k, name in enumerate(moving)}
        heaviest, nodes = max(link.inertia.mass for link in model.links), {}
        for number, link in enumerate(model.links):
            body, place = carriers[link.name]
            nodes[link.name] = node = f"{'' if body is None else self.bodies[body].name}/link{number}"
            api.add_frame(node, show_axes=False, **_placed(place.rotation, place.translation))
            self._add_link(node, link.name, by_link[link.name])
            if link.inertia.mass > 0:
                self._add_mass(node, link.name, link.inertia, heaviest)
        for number, joint in enumerate(model.joints):
            stick = np.array([[(0, 0, 0), joint.origin.translation]])
            if stick.any() and not by_link[joint.parent]:  # in place of a mesh
                node = f"{nodes[joint.parent]}/stick{number}"
                api.add_line_segments(node, stick, _STICK, thickness=self.size / 90)
            if joint.kind != "fixed" and joint is not model.floating_base:
                self._add_joint(f"{nodes[joint.child]}/joint", joint, joint in model.named_joints)
        self._add_room(min(0.0, cloud[0, :, 2].min()))

    def _add_room(self, floor: float) -> None:
        """The ground, and plain light: it keeps the joints' colours near the legend's, and is quick without a GPU."""
        step = 10.0 ** np.floor(np.log10(self.size / 2))
        width = 2 * step * np.ceil((np.abs(self.bounds[:, :2]).max() + self.size / 4) / step)
        lines = {"cell_size": step, "section_size": step, "cell_color": _GRID, "section_color": _GRID}
        self.api.add_grid("/ground", width, width, shadow_opacity=0.0, position=(0, 0, floor), **lines)
        self.api.configure_environment_map(None)
        self.api.configure_default_lights(cast_shadow=False)
        self.api.add_light_ambient("/light", intensity=1.6)

    def _add_link(self, node: str, name: str, shapes: Sequence[Visual]) -> None:
        api, length = self.api, 0.07 * self.size
        self.layers[FRAMES].append(api.add_frame(f"{node}/axes", axes_length=length, axes_radius=length / 35))
        self.layers[NAMES].append(api.add_label(f"{node}/name", printable(name), visible=False))
        for k, x in enumerate(shapes):
            colour = DOUBTED if name in self.doubts else tuple(round(255 * part) for part in x.colour)
            mesh = api.add_mesh_simple(
                f"{node}/mesh{k}", x.vertices, x.faces, color=colour, flat_shading=True
            )
            self.layers[MESHES].append(mesh)

    def _add_mass(self, node: str, name: str, inertia: Inertia, heaviest: float) -> None:
        radius = 0.016 * self.size * max(0.3, (inertia.mass / heaviest) ** (1 / 3))
        ball = self.api.add_icosphere(f"{node}/centre", radius, INK, subdivisions=2, position=inertia.com)
        self.layers[CENTRES].append(ball)
        sides, axes = inertia_box(inertia)
        colour, width = (DOUBTED, 0.008) if name in self.doubts else (BOX, 0.003)
        if name in list(self.doubts)[:_MOST_LABELS]:
            text = printable(f"{name}: its box is {sides[0]:.3g} m long")
            label = self.api.add_label(f"{node}/doubt", text, position=inertia.com, anchor="bottom-center")
            self.layers[BOXES].append(label)
        if name in self.doubts:  # or else its edges may all lie outside the picture
            sides = sides / max(1.0, 2.5 * sides.max() / self.size)
        elif inertia.mass <= HEAVIEST_DUMMY and sides.max() > self.size / 4:  # a bare frame's made-up inertia
            return
        if sides.any():
            look = {"thickness": width * self.size, **_placed(axes, inertia.com)}
            self.layers[BOXES].append(
                self.api.add_line_segments(f"{node}/edges", _EDGES * sides, colour, **look)
            )

    def _add_joint(self, node: str, joint: Joint, leads: bool) -> None:
        """A drum about a turning axis, a rod along a sliding or helical one, and a ball for the rest."""
        look, unit = {"color": UNKNOWN, "wireframe": True}, (0.03 if leads else 0.015) * self.size
        if joint.type.single_axis:
            radius, height = (unit, 2.2 * unit) if joint.type.periodic else (0.5 * unit, 5 * unit)
            place = _placed(Rotation.align_vectors([joint.axis], [(0, 0, 1)])[0].as_matrix(), (0, 0, 0))
            marker = self.api.add_cylinder(node, radius, height, radial_segments=16, **look, **place)
        else:
            marker = self.api.add_icosphere(node, unit, subdivisions=1, **look)
        self.markers[joint.name] = marker
        self.layers[JOINTS].append(marker)

    def aim(self, camera: Any) -> None:
        """From the side, nearly at right angles to the robot's length, and far enough to see every pose."""
        centre, side = self.bounds.mean(axis=0), self.heading - np.radians(65)
        distance = max(self.radius, self.size / 2) / np.sin(_FIELD / 2)
        camera.look_at, camera.fov = centre, _FIELD
        camera.position = centre + distance * np.array([np.cos(side), np.sin(side), 0.4])

    def set(self, layer: str, key: str, value: object) -> None:
        for handle in self.layers[layer]:
            setattr(handle, key, value)

    def place(self, q: Array) -> None:
        for body, pose in zip(self.bodies.values(), self._poses(q), strict=True):
            for key, value in _placed(pose[:3, :3], pose[:3, 3]).items():
                setattr(body, key, value)

    def colour(self, shares: Mapping[str, float]) -> None:
        """A joint whose share is unknown is a grey wire frame."""
        for name, share in shares.items():
            self.markers[name].color = colour_of(share)
            self.markers[name].wireframe = bool(np.isnan(share))


def _box_corners(vertices: Array) -> Array:
    low, high = vertices.min(axis=0), vertices.max(axis=0)
    return np.asarray((low + high) / 2 + _CORNERS * (high - low))
