"""An SDF file's models, with those that it includes: each link, joint and frame, its pose, and what carries it."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from torqline._base.errors import TorqlineError, located, unknown_name
from torqline._formats.robots.gazebo import pose_of, relative_to
from torqline._formats.robots.markup import MAX_ELEMENTS, XACRO_FIX, Element, is_set, parse_xml
from torqline._formats.robots.sources import check_regular, find_model, package_option, read_text
from torqline._model.geometry import Transform, matrix3, vector3

MAX_MODEL_NESTING = 50
_ELEMENTS_AN_INCLUDE = 50  # what each counts for, beside the elements of its file
_SCENERY = re.compile(r"(?i)/(sun|ground(_| |%20)plane)/?$")


@dataclass(frozen=True)
class Scope:
    """Where an element was written, and so what its names mean."""

    path: Path
    version: tuple[int, ...]
    prefix: str = ""  # "outer::inner::", and empty in the world
    model: str = ""  # the scoped name of the frame that `__model__` means
    is_static: bool = False
    depth: int = 0


@dataclass(eq=False)
class Part:
    """A link, joint, frame or model, or the world. Each is a frame."""

    name: str  # scoped
    element: Element
    scope: Scope
    relative_to: str = "world"  # the frame in which its pose is given
    attached_to: str = "world"  # the frame with which it moves, unless it is a link
    placement: Transform = Transform()  # a model's frame, in the frame that its pose places


class Frames:
    """All the parts of the document `root`, by their scoped names and in the order of the text."""

    def __init__(self, path: Path, root: Element, packages: Mapping[str, Path]) -> None:
        self.packages, scope = packages, Scope(Path(os.path.abspath(path)), _version(root))
        if len(worlds := root.all("world")) > 1:
            raise worlds[1].error("there are several worlds.", "Keep one in the file.", "ambiguous")
        self.world = Part("", worlds[0] if worlds else root, scope)
        self.parts = {"": self.world}
        self.joints: dict[str, Part] = {}  # before SDF 1.7, one may have a link's name
        self.models = [(replace(self.world.element), scope)]  # the world and each model, with its scope
        self.not_found: list[TorqlineError] = []  # the world's includes. Most are scenery
        self._files: dict[tuple[str, Path], tuple[Path, Element, int]] = {}
        self._elements = 0
        self._poses = {self.world: Transform()}
        self._links = {self.world: self.world}
        self._add_contents(self.world.element, scope)

    def find(self, name: str, scope: Scope, where: Element) -> Part:
        """Gazebo Classic also lets a scoped name start at an outer model."""
        if name in ("__model__", "world"):
            return self.parts[scope.model] if name == "__model__" else self.world
        prefix, name = scope.prefix, name.removesuffix("::__model__")
        while not (part := self.parts.get(prefix + name) or self.joints.get(prefix + name)):
            if not prefix or "::" not in name:
                names = (x for x in (*self.parts, *self.joints) if x and x.startswith(scope.prefix))
                raise where.error(unknown_name("frame", name, (x.removeprefix(scope.prefix) for x in names)))
            prefix = "".join(prefix[:-2].rpartition("::")[:2])
        return part

    def named(self, part: Part, tag: str) -> Part:
        """The frame that a child element names, such as a joint's <parent>."""
        return self.find(_text(part.element, tag), part.scope, part.element.part(tag))

    def link_of(self, part: Part) -> Part:
        """The link, or the world, with which the frame moves."""
        *chain, link = self._chain(part, "attached_to", self._links)
        self._links |= dict.fromkeys(chain, self._links[link])
        return self._links[link]

    def between(self, first: Part, second: Part) -> Transform:
        """The second frame in the first, as the file draws them. Zeros and ones stay exact, to be compiled away."""
        pose = self._pose(first, self._poses).inverse() @ self._pose(second, self._poses)
        entries = np.array([*pose.rotation, pose.translation])
        entries = np.where(np.abs(entries - entries.round()) < 1e-14, entries.round(), entries) + 0.0
        return Transform(matrix3(entries[:3]), vector3(entries[3]))

    def within(self, link: Part, element: Element) -> Transform:
        """The pose of a link's visual, collision or inertial, in the link's frame."""
        name = relative_to(element)
        base = self.between(link, self.find(name, link.scope, element)) if name else Transform()
        return base @ pose_of(element)

    def _pose(self, part: Part, known: dict[Part, Transform]) -> Transform:
        *chain, base = self._chain(part, "relative_to", known)
        pose = known[base]
        for each in reversed(chain):
            known[each] = pose = pose @ pose_of(each.element) @ each.placement
        return pose

    def _chain(self, part: Part, key: str, known: Container[Part]) -> list[Part]:
        """The frames that `key` leads through, up to a known one."""
        chain = {part: None}
        while part not in known:
            part = self.find(getattr(part, key), part.scope, part.element)
            if part in chain:
                cause = f"the {key} of {part.element.get('name', 'world')!r} leads back to itself."
                raise part.element.error(cause, "End the chain at a link.", "not-a-tree")
            chain[part] = None
        return list(chain)

    def _add(self, element: Element, scope: Scope, base: str, attached_to: str, name: str = "") -> Part:
        name = scope.prefix + (name or element.required("name")).removesuffix("::__model__")
        parts = self.joints if element.tag.endswith("joint") else self.parts
        if name in parts:
            cause = f"a second {element.tag} is named {element.get('name')!r}."
            raise element.error(cause, "Rename one.", "duplicate-name")
        if scope.version >= (1, 7) and element.part("pose").get("frame"):
            raise element.error("<pose frame> is ignored since SDF 1.7.", "Write relative_to.", "ambiguous")
        parts[name] = Part(name, element, scope, relative_to(element) or base, attached_to)
        return parts[name]

    def _add_contents(self, model: Element, scope: Scope) -> tuple[list[str], list[str]]:
        """Returns the names of its links and of its models."""
        links, models = list[str](), list[str]()
        for element in model.children:
            if element.tag.startswith("xacro:"):
                raise element.error(f"<{element.tag}> is not expanded.", XACRO_FIX, "unexpanded-xacro")
            if element.tag == "link":
                links.append(element.required("name"))
                if links[-1] != "world":  # files that began as URDF have such a link
                    link = self._add(element, scope, "__model__", "")
                    self._links[link] = link
            elif element.tag in ("joint", "drake:joint"):
                child = _text(element, element.tag.replace("joint", "child"))
                self._add(element, scope, child, child)
            elif element.tag == "frame":
                carrier = element.get("attached_to") or "__model__"
                self._add(element, scope, carrier, carrier)
            elif element.tag == "model":
                self._add_model(element, scope, scope)
                models.append(element.get("name"))
            elif element.tag == "include" and (found := self._included(element, scope)):
                is_merged = is_set(element.get("merge"))
                own_links, own_models = self._add_model(found[0], scope, found[1], is_merged)
                links += own_links if is_merged else []
                models += own_models if is_merged else [found[0].get("name")]
        return links, models

    def _add_model(
        self, model: Element, outer: Scope, file: Scope, is_merged: bool = False
    ) -> tuple[list[str], list[str]]:
        """A merged model has a frame, but its parts are named and held as if they were the outer model's."""
        if outer.depth >= MAX_MODEL_NESTING:
            cause = f"the models include each other in a loop, or more than {MAX_MODEL_NESTING} deep."
            raise model.error(cause, "Check each <include>.", "too-large")
        name = f"_merged__{model.required('name')}__model__" if is_merged else model.required("name")
        part, own = self._add(model, outer, "__model__", "world", name), "" if is_merged else f"{name}::"
        is_static = outer.is_static or (is_set(model.part("static").text) and not is_merged)
        inner = Scope(file.path, file.version, outer.prefix + own, part.name, is_static, outer.depth + 1)
        self.models.append((replace(model), inner))  # a copy, since a file may be included twice
        links, models = self._add_contents(model, inner)
        if canonical := model.get("canonical_link") or next(iter([*links, *models]), ""):
            part.attached_to = canonical if canonical == "world" else own + canonical
        if frame := model.get("placement_frame"):
            part.placement = self._pose(self.find(frame, inner, model), {part: Transform()}).inverse()
        return links, models

    def _included(self, include: Element, scope: Scope) -> tuple[Element, Scope] | None:
        """The model, as the <include> changes it. None for a light, an actor, or a world's model that is missing."""
        key = (uri := _text(include, "uri"), scope.path)
        if key not in self._files:
            if not (path := self._find_file(uri, scope.path)):
                fix = f"Give its folder with {package_option(_split(uri)[0])}." if _split(uri)[0] else ""
                cause = f"the included {uri!r} is not found{', and nothing is downloaded' * ('http' in uri)}."
                error = include.error(cause, fix or "Check the path.", "missing-package")
                if scope.prefix:
                    raise error
                self.not_found += [] if _SCENERY.search(uri) else [error]
                return None
            with located(f"{include.place}: included file {path}"):
                self._files[key] = _parsed(path)
        path, root, size = self._files[key]
        self._elements += size + _ELEMENTS_AN_INCLUDE
        if self._elements > MAX_ELEMENTS:
            raise include.error(
                f"includes pass the limit of {MAX_ELEMENTS:,} XML elements.", code="too-large"
            )
        if root.all("light") or root.all("actor"):
            return None
        if len(root.all("model")) != 1:
            raise include.error(f"the included {uri!r} must hold one <model>.", code="not-a-robot")
        model, given = root.part("model"), {x: include.part(x).text for x in ("name", "placement_frame")}
        changes = [x for x in include.children if x.tag not in ("uri", *given, "namespace")]
        replaced = {x.tag for x in changes} & {"pose", "static"}
        children = [*(x for x in model.children if x.tag not in replaced), *changes]
        attributes = model.attributes | {key: x for key, x in given.items() if x}
        model = replace(include, tag="model", attributes=attributes, children=children)
        return model, Scope(path, _version(root))

    def _find_file(self, uri: str, near: Path) -> Path | None:
        name, rest = _split(uri)
        if name:
            places = (find_model(name, x) for x in dict.fromkeys((self.world.scope.path, near)))
            folder = self.packages.get(name) or next(filter(None, places), None)
            path = folder and Path(os.path.abspath(folder / rest))
        else:
            path = near.parent / rest if os.path.exists(near.parent / rest) else find_model(rest, near)
        if path and os.path.isfile(config := path / "model.config"):  # it may list a file for each version
            with located(config):
                files = parse_xml(read_text(config)).all("sdf")
            path /= max(files, key=_numbers_of_version).text if files else ""
        if path and os.path.isdir(path):
            path /= "model.sdf"
        return path if path and os.path.exists(path) else None


def _split(uri: str) -> tuple[str, str]:
    """A model's or package's name, if the address has one, and a path. Fuel's are .../models/NAME."""
    match = re.match(r"(?:model://|package://|https?://.*/models/)([^/]+)/?(.*)", uri)
    if not match:
        return "", uri.removeprefix("file://")
    return match[1], "" if uri.startswith("http") else match[2]


def _parsed(path: Path) -> tuple[Path, Element, int]:
    """With the number of its elements."""
    check_regular(path)
    root = parse_xml(read_text(path))
    if root.tag not in ("sdf", "gazebo"):
        raise root.error(f"the root element is <{root.tag}>.", "Convert it with gz sdf -p.", "not-a-robot")
    elements = root.descendants()
    for element in elements:
        element.file = f"{path.parent.name}/{path.name}"
    return path, root, len(elements)


def _text(element: Element, tag: str) -> str:
    if not (text := element.part(tag).text):
        raise element.error(f"<{element.tag}> has no <{tag}>.", f"Add <{tag}>...</{tag}>.", "missing-key")
    return text


def _numbers_of_version(element: Element) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", element.get("version"))))


def _version(root: Element) -> tuple[int, ...]:
    """It is needed, since the frame of a joint's axis changed in 1.5."""
    if not (version := _numbers_of_version(root)):
        raise root.error(f"<{root.tag}> has no version.", 'Add one, such as version="1.9".', "missing-key")
    if version < (1, 2):
        raise root.error(
            "SDF before 1.2 is not read.", "Convert it with Gazebo Classic's gz sdf -p.", "not-a-robot"
        )
    return version
