"""From a path or a built-in's name to a checked model, whatever the format."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, located
from torqline._base.files import PathLike
from torqline._base.numbers import boolean
from torqline._base.options import option
from torqline._base.units import ACCELERATION, shown
from torqline._formats.robots.checks import checked
from torqline._formats.robots.closures import Closures, LoopError
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section
from torqline._formats.robots.locking import JointChoice, closed_with_joints
from torqline._formats.robots.markup import parse_xml
from torqline._formats.robots.sources import check_regular, find_source, read_text
from torqline._formats.robots.urdf import read_urdf
from torqline._formats.robots.urdf_loops import read_connections
from torqline._formats.robots.yaml_loops import read_yaml_loops, yaml_beside
from torqline._model.model import Model

MAX_EXTENDS = 20
_CAUSES_SHOWN = 5

_Arguments = Mapping[str, object]


class _Asked(NamedTuple):
    """The options that bear on how a file is read."""

    packages: Mapping[str, Path]
    arguments: _Arguments
    parts: frozenset[str]  # "loops" and "springs", unless the caller leaves them out
    replaced: frozenset[str] = frozenset()  # those of a URDF or MJCF file, by the files that extend it
    inherited: frozenset[str] = frozenset()  # those that any of these files keeps all the same

    def of_markup(self) -> tuple[bool, bool]:
        """Whether to read the loops, and the springs, of a URDF or MJCF file."""
        wanted = self.parts - (self.replaced - self.inherited)
        return "loops" in wanted, "springs" in wanted


def read_model(
    source: PathLike,
    floating: bool = False,
    gravity: ArrayLike | None = None,
    joints: JointChoice | None = None,
    mimic: bool = True,
    *,
    packages: Mapping[str, PathLike] | None = None,
    arguments: Mapping[str, object] | None = None,
    loops: bool = True,
    springs: bool = True,
    strict: bool = True,
) -> Model:
    """The checked model of a robot file, its text or a built-in. The options are those of `torqline.load`."""
    draft = read_draft(source, packages=packages, arguments=arguments, loops=loops, springs=springs)
    with located(source_name(source)):
        if boolean("strict", strict) and draft.left_out:
            raise TorqlineError(
                f"{_causes(draft.left_out)} To load the robot without that, use {option('strict', False)}. "
                "No verdict on it is then a pass."
            )
        try:
            model = finished(draft, floating, gravity, joints, mimic)
        except LoopError as error:
            if strict:
                raise TorqlineError(
                    error.diagnostic, fix=f"To load the open tree, use {option('loops', False)}."
                ) from None
            draft.closures, draft.left_out = Closures(), [*draft.left_out, f"no loop is closed: {error}"]
            model = finished(draft, floating, gravity, joints, mimic)
    doubts = (
        [f"{_causes(model.left_out)} That is left out, so no verdict is a pass."] if model.left_out else []
    )
    return replace(model, doubts=(*model.doubts, *doubts))


def read_draft(
    source: PathLike,
    *,
    packages: Mapping[str, PathLike] | None = None,
    arguments: _Arguments | None = None,
    loops: bool = True,
    springs: bool = True,
) -> Draft:
    """The robot as its files state it, before any option or check."""
    if not isinstance(source, str | os.PathLike):
        raise TorqlineError(f"expected the path of a robot file or a built-in's name, not {shown(source)}.")
    folders = Section.of({} if packages is None else packages, "packages").values
    if not all(isinstance(folder, str | os.PathLike) for folder in folders.values()):
        raise TorqlineError(
            "packages: expected a folder for each package name, as in {'my_robot': 'src/my_robot'}."
        )
    values = Section.of({} if arguments is None else arguments, "arguments").values
    paths = {key: Path(folder) for key, folder in folders.items()}
    parts = frozenset(name for name, x in (("loops", loops), ("springs", springs)) if boolean(name, x))
    asked = _Asked(paths, values, parts)
    with located(source_name(source) or "''"):
        if _is_text(source):
            _refuse_arguments(values)
            return _read_xml(Path("robot text"), str(source).lstrip("\ufeff"), "robot", asked)
        return _read(find_source(os.fsdecode(source), Path()), asked, ())


def _causes(left_out: Sequence[str]) -> str:
    more = len(left_out) - _CAUSES_SHOWN
    return " Also, ".join(left_out[:_CAUSES_SHOWN]) + f" There are {more:,} more such causes." * (more > 0)


def source_name(source: PathLike) -> str:
    """What messages call the source."""
    return "the robot's text" if _is_text(source) else os.fsdecode(source)


def _is_text(source: PathLike) -> bool:
    return isinstance(source, str) and source.lstrip("\ufeff").lstrip().startswith("<")


def finished(
    draft: Draft,
    floating: bool = False,
    gravity: ArrayLike | None = None,
    joints: JointChoice | None = None,
    mimic: bool = True,
) -> Model:
    """The draft with the caller's options applied, checked."""
    draft.floating |= bool(floating)
    if gravity is not None:
        draft.gravity = Section({"gravity": gravity}).vector("gravity", ACCELERATION, draft.gravity)
    if not mimic:
        draft.joints = {name: replace(x, mimic=None) if x.mimic else x for name, x in draft.joints.items()}
    return checked(closed_with_joints(draft.model(), draft.closures, joints))


def _read(path: Path, asked: _Asked, extending: tuple[Path, ...], convention: str = "") -> Draft:
    """`extending` are the files that led here through `extends`. `convention` is the last one's, for a DH table."""
    text = read_text(path)
    suffix, name = path.suffix.lower(), path.name.partition(".")[0] or "robot"
    is_xml = text.lstrip().startswith("<")
    is_toml = not is_xml and (suffix == ".toml" or re.search(r"^format *=", text, re.MULTILINE))
    if convention and (is_xml or is_toml):
        raise TorqlineError("this is no DH table in CSV, so dh_convention would do nothing. Remove it.")
    if is_xml and ".xacro" in path.name.lower():
        from torqline._formats.robots.xacro_files import read_xacro

        return _connected(read_xacro(path, text, name, asked.packages, asked.arguments), asked)
    if is_toml:
        return _read_toml(path, text, name, asked, extending)
    _refuse_arguments(asked.arguments)
    if is_xml:
        return _read_xml(path, text, name, asked)
    if suffix in (".urdf", ".xml", ".xacro", ".mjcf"):
        raise TorqlineError(
            f"expected XML, but the file starts with {shown(text.lstrip()[:40])}. Remove that."
        )
    from torqline._formats.robots.dh_csv import read_dh_csv

    return read_dh_csv(text, name, convention)


def _read_toml(path: Path, text: str, name: str, asked: _Asked, extending: tuple[Path, ...]) -> Draft:
    from torqline._formats.robots.dh import CONVENTIONS
    from torqline._formats.robots.toml_reader import own_parts, parse_toml, read_toml

    file, base = parse_toml(text), None
    if "extends" in file:
        source, stated = file.text("extends"), file.table("packages")
        folders = {key: path.parent / os.path.expanduser(stated.text(key)) for key in stated.values}
        values = {**file.table("arguments").values, **asked.arguments}
        inherited = asked.inherited.union(file.names("inherit", "part", ("loops", "springs")))
        replaced = asked.replaced.union(own_parts(file))
        convention = (
            file.name("dh_convention", "DH convention", CONVENTIONS) if "dh_convention" in file else ""
        )
        with located(f"extends {source}"):
            other, chain = find_source(source, path.parent), (*extending, path.resolve())
            if other.resolve() in chain or len(chain) > MAX_EXTENDS:
                raise TorqlineError(
                    f"the files extend each other in a loop, or more than {MAX_EXTENDS} deep. "
                    "End the chain with a file that describes the robot."
                )
            check_regular(other)
            of_base = _Asked({**folders, **asked.packages}, values, asked.parts, replaced, inherited)
            base = _read(other, of_base, chain, convention)
            base.tree()  # so that a fault of the base is reported against the base
        base.left_out = [f"in {source}, {cause}" for cause in base.left_out]
        base.rigid_by_default = False
        base.doubts = [f"in {source}, {doubt}" for doubt in base.doubts]
    else:
        _refuse_arguments(asked.arguments)
    return read_toml(file, base or Draft(name), asked.parts, asked.replaced - asked.inherited)


def _read_xml(path: Path, text: str, name: str, asked: _Asked) -> Draft:
    root = parse_xml(text)
    if root.tag == "robot":
        return _connected(replace(read_urdf(root, name), markup=(path, root, asked.packages)), asked)
    if root.tag == "mujoco":
        from torqline._formats.robots.mjcf import read_mjcf

        draft = read_mjcf(path, text, root, name, *asked.of_markup())
        draft.closures.mark_as_markup()
        return replace(draft, markup=(path, root, asked.packages))
    raise TorqlineError(
        f"the root element is <{root.tag}>. Give a URDF file (<robot>) or an MJCF file (<mujoco>); "
        "convert other formats to one of these."
    )


def _connected(draft: Draft, asked: _Asked) -> Draft:
    """A URDF's tree with the loops and springs that are asked for, from its own tags and from YAML beside it."""
    assert draft.markup
    path, root, _ = draft.markup
    draft.rigid_by_default = True
    loops, springs = asked.of_markup()
    read_connections(root, draft, loops, springs)
    if loops and (beside := yaml_beside(path)):
        read_yaml_loops(beside, draft)
    draft.closures.mark_as_markup()
    return draft


def _refuse_arguments(arguments: Mapping[str, object]) -> None:
    if arguments:
        raise TorqlineError(
            f"only xacro files take arguments, so {', '.join(map(repr, arguments))} would do nothing. "
            "Remove them, or give the .xacro file."
        )
