"""From a path, a built-in's name or a file's text to a draft, whatever the format."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from torqline._base.errors import Diagnostic, TorqlineError, located
from torqline._base.files import PathLike
from torqline._base.numbers import boolean
from torqline._base.units import shown
from torqline._formats.robots.dh import CONVENTIONS
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section
from torqline._formats.robots.markup import Element, parse_xml
from torqline._formats.robots.sources import check_regular, find_source, read_text
from torqline._formats.robots.urdf import read_urdf
from torqline._formats.robots.urdf_loops import read_extensions
from torqline._formats.robots.yaml_loops import read_yaml_loops, yaml_beside

MAX_EXTENDS = 20


@dataclass(frozen=True)
class _Request:
    """What the caller, and the files that extend this one, ask of a file."""

    packages: Mapping[str, Path]
    arguments: Mapping[str, object]
    parts: frozenset[str]  # "loops" and "springs", unless the caller leaves them out
    replaced: frozenset[str] = frozenset()  # those of a URDF or MJCF file, by the files that extend it
    inherited: frozenset[str] = frozenset()  # those that any of these files keeps all the same
    extending: tuple[Path, ...] = ()  # these files
    convention: str = ""  # what the last of them states, for a DH table

    def refuse_arguments(self) -> None:
        if self.arguments:
            cause = f"only xacro files take arguments, so {shown(self.arguments)} would do nothing."
            raise TorqlineError(cause, code="no-effect", fix="Remove them, or give the .xacro file.")


def read_draft(
    source: PathLike,
    *,
    packages: Mapping[str, PathLike] | None = None,
    arguments: Mapping[str, object] | None = None,
    **parts: bool,
) -> Draft:
    """The robot as its files state it, before any check. `parts` say whether "loops" and "springs" are wanted."""
    if not isinstance(source, str | os.PathLike):
        raise TorqlineError(f"expected the path of a robot file or a built-in's name, not {shown(source)}.")
    folders = Section.of({} if packages is None else packages, "packages").values
    if not all(isinstance(folder, str | os.PathLike) for folder in folders.values()):
        raise TorqlineError("packages: expected a folder for each package, as in {'arm': 'src/arm'}.")
    request = _Request(
        {name: Path(folder) for name, folder in folders.items()},
        Section.of({} if arguments is None else arguments, "arguments").values,
        frozenset(name for name in ("loops", "springs") if boolean(name, parts.get(name, True))),
    )
    with located(source_name(source) or "''"):
        if _is_text(source):
            return _read_xml(Path("robot text"), str(source).lstrip("\ufeff"), "robot", request)
        return _read(find_source(os.fsdecode(source), Path()), request)


def source_name(source: PathLike) -> str:
    """What messages call the source."""
    return "the robot's text" if _is_text(source) else os.fsdecode(source)


def _is_text(source: PathLike) -> bool:
    return isinstance(source, str) and source.lstrip("\ufeff").lstrip().startswith("<")


def _read(path: Path, request: _Request) -> Draft:
    text = read_text(path)
    suffix, name = path.suffix.lower(), path.name.partition(".")[0] or "robot"
    is_xml = text.lstrip().startswith("<")
    if is_xml or suffix == ".toml" or re.search(r"^format *=", text, re.MULTILINE):
        if request.convention:
            cause = "this is no DH table in CSV, so dh_convention would do nothing."
            raise TorqlineError(cause, code="no-effect", fix="Remove it.")
        return (_read_xml if is_xml else _read_toml)(path, text, name, request)
    request.refuse_arguments()
    if suffix in (".urdf", ".xml", ".xacro", ".mjcf"):
        cause = f"expected XML, but the file starts with {shown(text.lstrip()[:40])}."
        raise TorqlineError(cause, code="bad-syntax", fix="Remove that.")
    from torqline._formats.robots.dh_csv import read_dh_csv

    return read_dh_csv(text, name, request.convention)


def _read_toml(path: Path, text: str, name: str, request: _Request) -> Draft:
    from torqline._formats.robots.toml_reader import own_parts, parse_toml, read_toml

    file, base = parse_toml(text), Draft(name)
    if "extends" in file:
        source, stated = file.text("extends"), file.table("packages")
        folders = {key: path.parent / os.path.expanduser(stated.text(key)) for key in stated.values}
        of_base = _Request(
            {**folders, **request.packages},
            {**file.table("arguments").values, **request.arguments},
            request.parts,
            request.replaced.union(own_parts(file)),
            request.inherited.union(file.names("inherit", "part", ("loops", "springs"))),
            (*request.extending, path.resolve()),
            file.name("dh_convention", "DH convention", CONVENTIONS) if "dh_convention" in file else "",
        )
        with located(f"extends {source}"):
            other = find_source(source, path.parent)
            if other.resolve() in of_base.extending or len(of_base.extending) > MAX_EXTENDS:
                cause = f"the files extend each other in a loop, or more than {MAX_EXTENDS} deep."
                raise TorqlineError(cause, code="too-large", fix="End with a file that describes the robot.")
            check_regular(other)
            base = _read(other, of_base)
            base.tree()  # so that a fault of the base is reported against the base
        base.doubts, base.left_out = ([x.at(source) for x in own] for own in (base.doubts, base.left_out))
        base.rigid_by_default = False
    else:
        request.refuse_arguments()
    return read_toml(file, base, request.parts, request.replaced - request.inherited)


def _read_xml(path: Path, text: str, name: str, request: _Request) -> Draft:
    wanted = request.parts - (request.replaced - request.inherited)
    loops, springs = "loops" in wanted, "springs" in wanted
    root, doubts = _parsed(path, text, request)
    if root.tag == "robot":
        draft = read_urdf(root, name)
        draft.doubts[:0], draft.rigid_by_default = doubts, True
        read_extensions(root, draft, loops, springs)
        if loops and (beside := yaml_beside(path)):
            read_yaml_loops(beside, draft)
    elif root.tag == "mujoco":
        from torqline._formats.robots.mjcf import read_mjcf

        draft = read_mjcf(path, text, root, name, loops, springs)
    else:
        fix = "Give a URDF file (<robot>) or an MJCF file (<mujoco>); convert other formats to one of these."
        raise TorqlineError(f"the root element is <{root.tag}>.", code="not-a-robot", fix=fix)
    draft.closures.of_markup = {*draft.closures.loops, *draft.closures.couplings}
    return replace(draft, markup=(path, root, request.packages))


def _parsed(path: Path, text: str, request: _Request) -> tuple[Element, list[Diagnostic]]:
    """The root element, and the doubts about it. Only a file with .xacro in its name is expanded."""
    if ".xacro" in path.name.lower():
        from torqline._formats.robots.xacro_files import expanded

        return expanded(path, text, request.packages, request.arguments)
    request.refuse_arguments()
    return parse_xml(text), []
