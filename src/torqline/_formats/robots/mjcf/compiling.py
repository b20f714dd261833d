"""Compiling MJCF, within our limits and without the assets that dynamics does not need."""

from __future__ import annotations

import math
import os
import re
import threading
import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torqline._base.errors import TorqlineError, located
from torqline._base.files import note_read
from torqline._formats.robots.draft import check_joint_count
from torqline._formats.robots.markup import MAX_ELEMENTS, Element, parse_xml, tidied
from torqline._formats.robots.sources import check_regular, missing_extra, read_text

_NOT_A_NUMBER = re.compile(r"(?:[-+.\de]+\s+)*[-+]?nan(?:\s+[-+.\dena]+)*", re.IGNORECASE)
_WARNING_HOOK = threading.Lock()


def compiled(
    path: Path, text: str, root: Element, shown: Callable[[Any], Container[str]] = lambda _: ()
) -> Any:
    """The `mujoco.MjModel`. `shown` names the meshes of the `MjSpec` to keep though they give no mass."""
    try:
        import mujoco
    except ImportError:
        raise missing_extra("MJCF", "mujoco", "mjcf") from None

    all_elements(path, root)
    # MuJoCo picks its parser by the suffix, and reads only tidy UTF-8.
    alias = os.path.abspath(path.with_suffix(".xml"))
    return compiled_spec(
        lambda: mujoco.MjSpec.from_file(alias, include={alias: tidied(text).encode()}), shown
    )


def compiled_spec(new_spec: Callable[[], Any], shown: Callable[[Any], Container[str]] = lambda _: ()) -> Any:
    """`new_spec` gives an `MjSpec` that may be changed."""
    import mujoco

    try:
        with _quiet(mujoco):
            spec = new_spec()
            check_joint_count(len(spec.joints))
            _drop_assets(mujoco, spec, shown(spec))
            spec.memory = spec.nstack = spec.njmax = spec.nconmax = -1
            spec.compiler.LRopt.mode = mujoco.mjtLRMode.mjLRMODE_NONE
            return spec.compile()
    except (ValueError, RuntimeError, mujoco.FatalError, mujoco.UnexpectedError) as error:
        cause = " ".join(str(error).split()).removeprefix("Error: ").rstrip(".")
        fix = "Correct the model there."
        if re.search(r"(?i)opening file.*\.(stl|obj|msh)", cause):
            fix = "A body takes its mass from this mesh: supply the mesh, or give the body an <inertial>."
        raise TorqlineError(f"MuJoCo cannot compile it: {cause}.", code="mujoco-failed", fix=fix) from None


def whole_copy(spec: Any) -> Any:
    """MuJoCo's own copy silently drops whatever names an object that is not there."""
    copy = spec.copy()
    if any(len(getattr(copy, x)) != len(getattr(spec, x)) for x in ("actuators", "tendons", "equalities")):
        raise ValueError("an actuator, a tendon or an equality names an object that is not there")
    return copy


@contextmanager
def _quiet(mujoco: Any) -> Iterator[None]:
    """Keeps MuJoCo from printing its warnings, and from writing MUJOCO_LOG.TXT into the current folder."""
    with _WARNING_HOOK, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        earlier = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)
        try:
            yield
        finally:
            mujoco.set_mju_user_warning(earlier)


def all_elements(path: Path, root: Element) -> list[Element]:
    """Of the file and those it includes. It holds them to our limits, and refuses NaN, which MuJoCo takes as unset."""
    seen, total = {os.path.realpath(path)}, 0.0
    waiting = [(root, path, 1.0)]
    for element, file, copies in waiting:
        if element.tag in ("replicate", "composite", "flexcomp"):
            counts = re.findall(r"\d+", element.get("count"))[:3]
            copies *= math.prod(max(1.0, float(count)) for count in counts)
        total += copies
        if total > MAX_ELEMENTS:
            raise element.error(f"copies pass the limit of {MAX_ELEMENTS:,} XML elements.", code="too-large")
        for key, value in element.attributes.items():
            if key != "name" and "nan" in value.lower() and _NOT_A_NUMBER.fullmatch(value.strip()):
                raise element.error(f"<{element.tag}> {key} is NaN.", "Write the real value.", "bad-number")
        if element.tag in ("include", "model") and (name := element.get("file")):
            other = next(filter(os.path.isfile, (path.parent / name, file.parent / name)), None)
            if other and os.path.realpath(other) not in seen:
                seen.add(os.path.realpath(other))
                waiting.append((_included(other), other, copies))
            elif other and os.path.realpath(other) == os.path.realpath(path):
                raise element.error("the file includes itself.", f"Remove this <{element.tag}>.", "too-large")
        waiting += ((child, file, copies) for child in element.children)
    _check_named_files(path, [(element, file) for element, file, _ in waiting])
    return [element for element, _, _ in waiting]


def _check_named_files(path: Path, elements: list[tuple[Element, Path]]) -> None:
    """Refuses pipes among the files that MuJoCo may open, and notes the rest as inputs."""
    compilers = [element.attributes for element, _ in elements if element.tag == "compiler"]
    folders = {"", *(x.get(key, "") for x in compilers for key in ("meshdir", "assetdir"))}
    for element, file in elements:
        if name := element.get("file"):
            for other in {x.parent / folder / name for x in (path, file) for folder in folders}:
                with located(element.place):
                    check_regular(other)
                if os.path.isfile(other):
                    note_read(other)


def _included(path: Path) -> Element:
    if path.suffix.lower() in (".mjb", ".mjz", ".usd", ".usda", ".usdc", ".usdz"):
        return Element("", {}, 1)
    with located(f"included file {path}"):
        root = parse_xml(read_text(path))
    for element in root.descendants():
        element.file = path.name
    return root


def _drop_assets(mujoco: Any, spec: Any, shown: Container[str]) -> None:
    """Removes textures, skins, height fields and each mesh that gives no body its mass."""
    shapes = mujoco.mjtGeom
    for geom in spec.geoms:
        from_file = geom.meshname or geom.type in (shapes.mjGEOM_HFIELD, shapes.mjGEOM_SDF)
        if from_file and geom.meshname not in shown and not _gives_mass(mujoco, geom, spec.worldbody):
            # It stays, as a sphere, because pairs and sensors may name it.
            geom.type, geom.size, geom.meshname, geom.hfieldname = shapes.mjGEOM_SPHERE, (1e-3, 0, 0), "", ""
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for light in spec.lights:
        light.texture = ""
    meshes = {x.meshname for x in (*spec.geoms, *spec.sites)}
    fields = {geom.hfieldname for geom in spec.geoms}
    unneeded = [x for x in spec.meshes if (x.name or Path(x.file).stem) not in meshes]
    unneeded += [x for x in spec.hfields if (x.name or Path(x.file).stem) not in fields]
    for item in (*spec.sensors, *spec.skins, *spec.textures, *unneeded):
        spec.delete(item)


def _gives_mass(mujoco: Any, geom: Any, world: Any) -> bool:
    body, modes = geom.parent, mujoco.mjtInertiaFromGeom
    mode, (first, last) = body.compiler.inertiafromgeom, body.compiler.inertiagrouprange
    inferred = mode == modes.mjINERTIAFROMGEOM_TRUE or (
        mode == modes.mjINERTIAFROMGEOM_AUTO and not body.explicitinertial
    )
    weighs = geom.density if math.isnan(geom.mass) else geom.mass
    return bool(inferred and weighs and first <= geom.group <= last and body.name != world.name)
