"""What a robot's links look like. The viewer alone reads this: loading for dynamics opens no such mesh."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import trimesh

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._formats.robots.loading import read_draft
from torqline._formats.robots.markup import Element
from torqline._formats.robots.mjcf.compiling import compiled
from torqline._formats.robots.mjcf.objects import name_of
from torqline._formats.robots.sdf.links import sized
from torqline._formats.robots.sdf.reader import Reader
from torqline._formats.robots.sources import check_regular, find_model, find_package, read_text
from torqline._model.geometry import Transform, Vector3, vector3
from torqline._model.model import Model

_GREY: Vector3 = (0.72, 0.74, 0.77)
_MESH_SUFFIXES = (".stl", ".dae", ".obj", ".ply", ".glb", ".gltf", ".off")
_NOT_FOUND = "not found"
_MJCF_GROUPS_SHOWN = 3  # as in MuJoCo's own viewer

logging.getLogger("trimesh").addHandler(logging.NullHandler())


class Visual(NamedTuple):
    """Triangles in a link's frame, in m, with a colour from 0 to 1."""

    link: str
    vertices: Array
    faces: Array
    colour: Vector3


def shapes_of(model: Model) -> tuple[list[Visual], list[Diagnostic]]:
    """Those of the URDF, MJCF or SDF file behind the model, and a warning for each cause that leaves some out."""
    if not model.shapes:
        return [], []
    source, packages, arguments = model.shapes
    left_out: dict[str, str] = {}  # the cause, by the name of the mesh
    try:
        check_regular(Path(source))
        draft = read_draft(source, packages=packages, arguments=arguments, loops=False, springs=False)
        if not draft.markup:
            raise TorqlineError("it is no URDF, xacro, MJCF or SDF file.", place=source)
        path, root, folders = draft.markup
        if root.tag == "mujoco":
            shapes = _mjcf_shapes(path, read_text(path) if os.path.isabs(source) else source, root, left_out)
        else:
            shapes = (_Urdf if root.tag == "robot" else _Sdf)(path, root, folders, left_out).shapes
    except TorqlineError as error:
        cause = f"the links' shapes are not shown: {error.diagnostic.place}: {error.diagnostic.cause}"
        return [], [
            Diagnostic("missing-shapes", cause, "Put that file back, or name it by `shapes` in the TOML.")
        ]
    causes = dict.fromkeys(left_out.values())
    return shapes, [_not_shown([x for x, why in left_out.items() if why == cause], cause) for cause in causes]


def _not_shown(names: list[str], cause: str) -> Diagnostic:
    """Every name is whole, and the folder that they share is said once."""
    shared = os.path.commonprefix(names).rpartition("/")[0] if names[1:] else ""  # noqa: RUF071
    text = ", ".join(repr(x.removeprefix(f"{shared}/") if shared else x) for x in names)
    text = f"not shown: {text}{f' in {shared}' * bool(shared)}: {cause}."
    if cause != _NOT_FOUND:
        return Diagnostic("unreadable-mesh", text)
    package = re.search(r"(?:package|model)://([^/]+)", " ".join(names))
    fix = (
        f"Say where the package is, by loading with {option('packages', {package[1]: 'DIR'})}."
        if package
        else ""
    )
    return Diagnostic("missing-mesh", text, fix)


def _placed(link: str, mesh: Any, placement: Transform, colour: Any) -> Visual:
    vertices = mesh.vertices @ np.transpose(placement.rotation) + placement.translation
    if not (len(mesh.faces) and np.isfinite(vertices).all()):
        raise ValueError("it has no triangles, or some are not finite")
    return Visual(link, vertices, mesh.faces, vector3(np.clip(colour[:3], 0, 1)))


class _Urdf:
    """A link shows its visuals; if none can be shown, its collision shapes."""

    def __init__(self, path: Path, root: Element, packages: Mapping[str, Path], left_out: dict[str, str]):
        self.path, self.left_out, self.shapes = Path(os.path.abspath(path)), left_out, list[Visual]()
        self.packages: dict[str, Path | None] = dict(packages)
        materials = (x for x in root.descendants() if x.tag == "material" and x.all("color"))
        self.materials = {x.attributes.get("name"): x for x in materials}
        for name, link in self.links(root):
            self.shapes += list(self.read(name, link, "visual")) or self.read(name, link, "collision")

    def links(self, root: Element) -> Iterator[tuple[str, Element]]:
        return ((link.get("name"), link) for link in root.all("link"))

    def read(self, name: str, link: Element, tag: str) -> Iterator[Visual]:
        for element in link.all(tag):
            for form in map(self.form, element.part("geometry").children):
                try:
                    origin, colour = self.origin(element), self.colour(element)
                    for mesh in self.meshes(form):
                        material = getattr(mesh.visual, "material", None)
                        own = colour if material is None else np.asarray(material.main_color) / 255
                        yield _placed(name, mesh, origin, own)
                except ValueError as error:
                    self.left_out[form.get("filename") or f"<{form.tag}> of {form.place}"] = str(error)

    def form(self, element: Element) -> Element:
        return element

    def origin(self, element: Element) -> Transform:
        origin = element.part("origin")
        xyz = _numbers(origin, "xyz", 3, "0 0 0")
        if "quat_xyzw" in origin.attributes and "rpy" not in origin.attributes:
            return Transform.from_quaternion(_numbers(origin, "quat_xyzw", 4), xyz)
        return Transform.from_xyz_rpy(xyz, _numbers(origin, "rpy", 3, "0 0 0"))

    def colour(self, element: Element) -> list[float] | Vector3:
        for material in element.all("material"):
            stated = self.materials.get(material.attributes.get("name"), material)
            for color in material.all("color") or stated.all("color"):
                return _numbers(color, "rgba", 4)
        return _GREY

    def meshes(self, form: Element) -> list[Any]:
        if form.tag == "mesh":
            scale = np.diag([*_numbers(form, "scale", 3, "1 1 1"), 1.0])
            return [x.apply_transform(scale) for x in _load(self.find(form.attributes.get("filename", "")))]
        if form.tag == "box":
            return [trimesh.creation.box(_numbers(form, "size", 3))]
        if form.tag not in ("sphere", "cylinder", "capsule"):
            raise ValueError("not a shape that can be shown")
        length = 0.0 if form.tag == "sphere" else _numbers(form, "length", 1)[0]
        return [_round_shape(form.tag, _numbers(form, "radius", 1)[0], length)]

    def find(self, name: str) -> Path:
        """Only ever a file on this machine."""
        for path in self.candidates(name.replace("\\", "/")):
            if os.path.isfile(path):
                return path
        raise ValueError(_NOT_FOUND)

    def candidates(self, name: str) -> Iterator[Path]:
        scheme, _, rest = name.rpartition("://")
        if scheme in ("package", "model"):
            package, _, rest = rest.partition("/")
            if package not in self.packages:
                try:
                    self.packages[package] = (find_model if scheme == "model" else find_package)(
                        package, self.path
                    )
                except TorqlineError as error:
                    raise ValueError(str(error).rstrip(".")) from None
            if folder := self.packages[package]:
                yield folder / rest
        elif scheme not in ("", "file"):
            raise ValueError("an address, and nothing is downloaded")
        # A package that was copied under another name still has its meshes beside or above the file.
        for folder in self.path.parents[:3]:
            yield from (folder / rest, folder / unquote(rest))


class _Sdf(_Urdf):
    """Its shapes are URDF's and two more, with elements for attributes."""

    def links(self, root: Element) -> Iterator[tuple[str, Element]]:
        self.reader = Reader(self.path, root, {name: x for name, x in self.packages.items() if x})
        for link in self.reader.tree.links:
            self.link, self.path = link, link.scope.path  # an included model's meshes are beside its own file
            yield self.reader.names[link.name], link.element

    def form(self, element: Element) -> Element:
        form = sized(element)
        form.attributes["filename"] = form.get("uri")
        return form

    def origin(self, element: Element) -> Transform:
        try:
            return self.reader.frames.within(self.link, element)
        except TorqlineError as error:
            raise ValueError(error.diagnostic.cause.rstrip(".")) from None

    def colour(self, element: Element) -> list[float] | Vector3:
        material = element.part("material").flattened()
        key = next((x for x in ("diffuse", "ambient") if material.get(x)), "")
        return _numbers(material, key, 3 if len(material.get(key).split()) == 3 else 4) if key else _GREY

    def meshes(self, form: Element) -> list[Any]:
        if form.tag == "ellipsoid":
            return [_round_shape("sphere", 1.0, 0.0).apply_scale(_numbers(form, "radii", 3))]
        if form.tag == "cone":
            radius, length = (_numbers(form, key, 1)[0] for key in ("radius", "length"))
            return [trimesh.creation.cone(radius, length).apply_translation((0, 0, -length / 2))]
        if "submesh" in form.attributes:
            raise ValueError("a <submesh> is not read")
        return [] if form.tag in ("plane", "heightmap", "empty") else super().meshes(form)


def _numbers(element: Element, key: str, count: int, default: str = "") -> list[float]:
    try:
        values = [float(word) for word in (element.attributes.get(key, "").strip() or default).split()]
    except ValueError:
        values = []
    if len(values) != count or not np.isfinite(values).all():
        raise ValueError(f"{key} in <{element.tag}> is not {count} finite number{'s' * (count > 1)}")
    return values


def _round_shape(kind: str, radius: float, length: float) -> Any:
    """Centred, and along z. A capsule's length is between the centres of its caps."""
    if kind == "cylinder":
        return trimesh.creation.cylinder(radius, length)
    if kind == "capsule":
        return trimesh.creation.capsule(length, radius, count=(16, 16))
    return trimesh.creation.icosphere(2, radius)


def _load(path: Path) -> list[Any]:
    """The file's meshes, in m. Only COLLADA states a unit that ROS uses."""
    if path.suffix.lower() not in _MESH_SUFFIXES:
        raise ValueError(f"only {', '.join(_MESH_SUFFIXES)} are read")
    try:
        scene = trimesh.load(path, force="scene", process=False)
        meshes = [x for x in scene.dump() if isinstance(x, trimesh.Trimesh) and len(x.faces)]
        for mesh in meshes:
            if path.suffix.lower() == ".dae" and mesh.units:
                mesh.convert_units("meters")
    except Exception as error:  # each format's parser fails in its own way
        raise ValueError(f"cannot be read ({type(error).__name__})") from None
    if not meshes:
        raise ValueError("it has no triangles")
    return meshes


def _mjcf_shapes(path: Path, text: str, root: Element, left_out: dict[str, str]) -> list[Visual]:
    """MuJoCo places and scales the meshes. If it cannot read them all, it is given fewer."""
    shapes = []

    def every(spec: Any) -> dict[str, str]:
        return {mesh.name or Path(mesh.file).stem: mesh.file for mesh in spec.meshes}

    def present(spec: Any) -> list[str]:
        files = every(spec)
        missing = {x for x in files.values() if x and not os.path.isfile(path.parent / spec.meshdir / x)}
        left_out.update(dict.fromkeys(sorted(missing), _NOT_FOUND))
        return [name for name, file in files.items() if file not in missing]

    try:
        model = compiled(path, text, root, every)
    except TorqlineError:
        try:
            model = compiled(path, text, root, present)
        except TorqlineError as error:
            left_out["the meshes"] = str(error).partition(". ")[0]
            model = compiled(path, text, root)
    for geom in np.flatnonzero(model.geom_group < _MJCF_GROUPS_SHOWN).tolist():
        material = model.geom_matid[geom]
        rgba = model.geom_rgba[geom] if material < 0 else model.mat_rgba[material]
        if rgba[3] and (mesh := _mjcf_mesh(model, geom)) is not None:
            quaternion = np.roll(model.geom_quat[geom], -1).tolist()
            body = name_of(model, "body", int(model.geom_bodyid[geom]))
            shapes.append(
                _placed(body, mesh, Transform.from_quaternion(quaternion, model.geom_pos[geom]), rgba)
            )
    return shapes


def _mjcf_mesh(model: Any, geom: int) -> Any:
    """None for the ground: a plane or a height field."""
    import mujoco

    kind = mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower()
    size, mesh = model.geom_size[geom], model.geom_dataid[geom]
    if kind == "mesh":
        vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        faces = model.mesh_face[model.mesh_faceadr[mesh] :][: model.mesh_facenum[mesh]]
        return trimesh.Trimesh(vertices, faces.copy(), process=False)
    if kind == "box":
        return trimesh.creation.box(2 * size)
    if kind == "ellipsoid":
        return _round_shape("sphere", 1.0, 0.0).apply_scale(size)
    return _round_shape(kind, size[0], 2 * size[1]) if kind in ("sphere", "cylinder", "capsule") else None
