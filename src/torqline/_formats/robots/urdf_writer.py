"""A copy of a URDF file with other inertias. Every byte but those of their numbers stays as it is."""

from __future__ import annotations

import codecs
import html
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from torqline._base.errors import TorqlineError, listed, located
from torqline._base.files import PathLike, replacing
from torqline._formats.encodings import WIDE, encoding_of
from torqline._formats.robots.loading import MAX_EXTENDS, read_draft
from torqline._formats.robots.sources import find_source, read_text
from torqline._formats.robots.toml_reader import parse_toml
from torqline._formats.robots.yaml_loops import yaml_beside
from torqline._model.geometry import Inertia
from torqline._model.model import Model
from torqline._robot.inertias import inertial_parameters

_MARKUP = re.compile(
    r"<!--.*?-->|<!\[CDATA\[.*?]]>|<\?.*?\?>|<(/?)([^\s<>/!]+)((?:[^<>\"']|\"[^\"]*\"|'[^']*')*)>", re.DOTALL
)
_ATTRIBUTE = re.compile(r"""([^\s=<>]+)\s*=\s*(["'])(.*?)\2""", re.DOTALL)
_MOMENTS = {"ixx": (0, 0), "ixy": (0, 1), "ixz": (0, 2), "iyy": (1, 1), "iyz": (1, 2), "izz": (2, 2)}
_KEPT_SHARES = (1.0, 0.5, 0.25, 0.1, 0.01, 0.0)  # of the welded links' inertias, the first that can be

Edit = tuple[int, int, str]  # text[start:end] becomes this


@dataclass
class _Tag:
    name: str
    start: int
    end: int  # of the opening tag
    children: list[_Tag] = field(default_factory=list)

    def child(self, name: str) -> _Tag | None:
        return next((x for x in self.children if x.name == name), None)


def urdf_behind(source: PathLike) -> Path:
    """The URDF file that a robot file is, or extends."""
    with located(os.fspath(source)):
        path = find_source(os.fspath(source), Path())
        for _ in range(MAX_EXTENDS):
            if path.suffix.lower() == ".toml" and "extends" in (file := parse_toml(read_text(path))):
                path = find_source(file.text("extends"), path.parent)
        text = read_text(path)
        root = _tags(text).child("robot") if text.lstrip().startswith("<") else None
        is_xacro = root and any(x.name.startswith("xacro:") for x in root.children)
        if not root or is_xacro or ".xacro" in path.name.lower():
            cause = "this is no plain URDF file and extends none, so there is none to copy with new inertias."
            raise TorqlineError(cause, fix="Expand an xacro file first, and name the URDF that it gives.")
    return path


def write_inertias(model: Model, source: PathLike, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Writes to `path` the URDF behind `source`, with the moving bodies of `model`, and any YAML of its loops."""
    urdf = urdf_behind(source)
    data = urdf.read_bytes()
    encoding = encoding_of(data)
    if encoding in ("utf-16", "utf-32"):  # with the byte order named, the mark stays part of the text
        encoding += "-le" if data.startswith(codecs.BOM_UTF16_LE) else "-be"
    errors = "surrogatepass" if encoding.startswith(WIDE) else "surrogateescape"
    text = data.decode(encoding, errors)
    with located(urdf):
        text = _edited(text, _changed_links(model, read_draft(urdf, loops=False, springs=False).links))
    read = [urdf, source, *inputs]
    with replacing(path, read) as temporary:
        temporary.write_bytes(text.encode(encoding, errors))
        if model.closure and (loops := yaml_beside(urdf)):
            _copy_loops(loops, Path(path), read)


def _copy_loops(loops: Path, urdf: Path, inputs: list[PathLike]) -> None:
    """Without its YAML file, the copy would load as an open tree."""
    target = yaml_beside(urdf) or urdf.with_suffix(".yaml")
    if not target.exists():
        with replacing(target, inputs) as temporary:
            temporary.write_bytes(loops.read_bytes())
    elif target.read_bytes() != loops.read_bytes():
        cause = f"the copy needs this name for the loops of {loops.name}."
        raise TorqlineError(cause, code="unwritable-file", fix="Choose another name.", place=target)


def _changed_links(model: Model, stated: Mapping[str, Inertia]) -> dict[str, Inertia]:
    """Each body's own link takes up its change. Links welded to it keep their inertias, if the rest can exist."""
    bodies = [joint.child for joint in model.moving_joints]
    # The cross of a universal joint has no mass, and is no link of the file.
    if missing := [x for x in bodies if x not in stated and model.link_named[x].inertia != Inertia()]:
        raise TorqlineError(f"it has no link {listed(missing)}. Name the URDF that the robot came from.")
    old = {x.name: stated.get(x.name, Inertia()) for x in model.links}
    totals = inertial_parameters(model)
    before = inertial_parameters(model.with_link_inertias(old))
    changed = {}
    for index, (body, total) in enumerate(zip(bodies, totals, strict=True)):
        if np.allclose(total, before[index], rtol=1e-12, atol=1e-15):
            continue
        welded = before[index] - old[body].parameters()
        share = next((x for x in _KEPT_SHARES if _can_exist(total - x * welded)), 0.0)
        changed[body] = Inertia.from_parameters(total - share * welded)
        for name, home in model.body_of.items():
            if home == index and name != body and share < 1 and old[name] != Inertia():
                changed[name] = Inertia.from_parameters(share * old[name].parameters())
    return changed


def _can_exist(parameters: np.ndarray) -> bool:
    if parameters[0] <= 0:
        return False
    low, middle, high = np.linalg.eigvalsh(Inertia.from_parameters(parameters).about_com)
    return bool(low + middle >= high * (1 - 1e-9))


def _tags(text: str) -> _Tag:
    """The document. Comments and the like are skipped."""
    stack = [_Tag("", 0, 0)]
    for match in _MARKUP.finditer(text):
        if match[1]:
            del stack[max(1, len(stack) - 1) :]
        elif match[2]:
            stack[-1].children.append(tag := _Tag(match[2], *match.span()))
            stack += [] if match[3].endswith("/") else [tag]
    return stack[0]


def _edited(text: str, inertias: Mapping[str, Inertia]) -> str:
    waiting = dict(inertias)
    edits: list[Edit] = []
    for link in (x for robot in _tags(text).children for x in robot.children if x.name == "link"):
        names = (x[3] for x in _ATTRIBUTE.finditer(text, link.start, link.end) if x[1] == "name")
        if inertia := waiting.pop(html.unescape(next(names, "")), None):
            edits += _link_edits(text, link, inertia)
    if waiting:
        raise TorqlineError(f"link {listed(waiting)} is not written out. Save it as plain URDF in UTF-8.")
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _link_edits(text: str, link: _Tag, inertia: Inertia) -> Iterator[Edit]:
    wanted = {
        "origin": {"xyz": " ".join(repr(x + 0.0) for x in inertia.com), "rpy": "0 0 0"},
        "mass": {"value": repr(inertia.mass)},
        "inertia": {key: repr(inertia.about_com[i][j] + 0.0) for key, (i, j) in _MOMENTS.items()},
    }
    inertial, missing = link.child("inertial"), ""
    for name, values in wanted.items():
        if tag := inertial and inertial.child(name):
            yield from _attribute_edits(text, tag, values)
        else:
            missing += f"<{name}{_attributes(values)}/>"
    if missing:
        parent, inner = (inertial, missing) if inertial else (link, f"<inertial>{missing}</inertial>")
        if text[parent.end - 2] == "/":  # <link/> becomes <link>…</link>
            yield parent.end - 2, parent.end, f">{inner}</{parent.name}>"
        else:
            yield parent.end, parent.end, inner


def _attribute_edits(text: str, tag: _Tag, values: Mapping[str, str]) -> Iterator[Edit]:
    found = {x[1]: x.span(3) for x in _ATTRIBUTE.finditer(text, tag.start, tag.end)}
    for key, value in {**values, "quat_xyzw": "0 0 0 1"}.items():
        if key in found:
            yield *found[key], value
    # A missing rpy is zero already.
    if added := {key: value for key, value in values.items() if key not in found and key != "rpy"}:
        place = tag.start + 1 + len(tag.name)
        yield place, place, _attributes(added)


def _attributes(values: Mapping[str, str]) -> str:
    return "".join(f' {key}="{value}"' for key, value in values.items())
