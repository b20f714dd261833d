"""The ways to get a `Robot`: from a file, from a DH table, or as a planar arm."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from torqline._base import units
from torqline._base.errors import Diagnostic, TorqlineError, listed, located
from torqline._base.files import PathLike
from torqline._base.numbers import boolean
from torqline._base.options import option
from torqline._base.units import shown
from torqline._formats.robots.dh import CONVENTIONS, add_dh_chain
from torqline._formats.robots.draft import Closures, Draft
from torqline._formats.robots.fields import Section, is_list, read_position
from torqline._formats.robots.markup import parse_xml
from torqline._formats.robots.sources import check_regular, find_source, read_text
from torqline._model.checks import checked
from torqline._model.model import Joint, Model, Shapes, chain_to
from torqline._robot.robot import Robot

if TYPE_CHECKING:
    from mujoco import MjModel, MjSpec
    from numpy.typing import ArrayLike

MAX_EXTENDS = 20
_CAUSES_SHOWN = 5


def load(
    path_or_builtin_name: PathLike | MjModel | MjSpec,
    floating: bool = False,
    gravity: ArrayLike | None = None,
    joints: Sequence[str] | Mapping[str, object] | None = None,
    mimic: bool = True,
    *,
    packages: Mapping[str, PathLike] | None = None,
    arguments: Mapping[str, object] | None = None,
    loops: bool = True,
    springs: bool = True,
    strict: bool = True,
) -> Robot:
    """A robot from a URDF, xacro, MJCF, SDF, TOML or DH CSV file, or a built-in.

    Args:
        path_or_builtin_name: a path; "two-link", "puma560", "ur5e", "panda", "scara", "delta" or "space-arm";
            URDF, MJCF or SDF text; or MuJoCo's `MjModel` or `MjSpec`.
        floating: set the base free. A file that states a floating base has one either way.
        gravity: (3,), in m/s² and world axes. The default is the file's, or else (0, 0, −9.81).
        joints: a list of the joints that move, in the order of q; the rest are locked at zero. Or a dict such as
            {"finger": 0.02, "wrist": "90 deg"}, which locks those joints there and lets the rest move. To do both,
            give the joints that move the position None.
        mimic: if false, each mimic joint gets a coordinate of its own.
        packages: for xacro's `$(find NAME)` and SDF's `model://NAME`, the folder of each that is not near the file.
        arguments: values for the xacro file's arguments. An xacro file is code: load only those you trust.
        loops: if false, leave out the file's loops and couplings, so that q is all the joints of the open tree.
        springs: if false, leave out its springs.
        strict: if false, load a file without any force or limit that it declares and Torqline cannot apply.
            No verdict on such a robot is a pass.

    Raises `TorqlineError` for a broken file, and gives a `TorqlineWarning` for each doubt about the model.
    """
    draft = read_draft(
        path_or_builtin_name, packages=packages, arguments=arguments, loops=loops, springs=springs
    )
    with located(source := _source_name(path_or_builtin_name)):
        if boolean("strict", strict) and draft.left_out:
            fix = f"To load the robot without that, use {option('strict', False)}. No verdict on it is then a pass."
            raise TorqlineError(_causes(draft.left_out), code="left-out", fix=fix)
        draft.floating |= bool(floating)
        if not mimic:
            draft.joints = {name: replace(joint, mimic=None) for name, joint in draft.joints.items()}
        model = _finished(draft, gravity, joints, strict)
    return _robot(model, source)


def from_dh(
    rows: Sequence[Mapping[str, object]],
    *,
    convention: Literal["standard", "modified"] = "standard",
    gravity: ArrayLike | None = None,
    name: str = "arm",
) -> Robot:
    """A serial arm from Denavit-Hartenberg rows, with a frame `tool` at the last DH frame.

    Each row is a dict with the keys of a robot file's `[[dh]]`: `a`, `d` (m), `alpha`, `theta` (rad), `mass`
    (kg), `com` (m) and `inertia` (kg·m², about `com`) in the link's DH frame, `type`, limits and so on.
    Text such as "90 deg" works too. The joint's position adds to `theta`, or to `d` if it is prismatic;
    with `flip` true it is subtracted.
    In the modified (Craig's) convention, row i holds a and alpha of link i − 1.
    """
    if not is_list(rows) or not all(isinstance(row, Mapping) for row in rows):
        raise TorqlineError(
            "rows: expected a list with a dict for each joint, such as {'d': 0.3, 'alpha': '90 deg', "
            "'mass': 2.0}. Bare numbers are not read, because DH tables differ in the order of their columns."
        )
    return _arm(str(name), rows, convention, gravity)


def planar_arm(
    lengths: Sequence[float], masses: Sequence[float], *, gravity: ArrayLike = (0.0, -9.81, 0.0)
) -> Robot:
    """An arm of uniform rods in the x–y plane, along +x at q = 0, with a frame `tool` at its tip.

    `lengths` (m) and `masses` (kg) have one entry for each link. Gravity is in m/s².
    """
    if not (is_list(lengths) and is_list(masses) and len(lengths) == len(masses) > 0):
        raise TorqlineError("lengths and masses must be lists with one entry for each link.")
    rows: list[dict[str, object]] = []
    reach = 0.0
    for number, (stated_length, stated_mass) in enumerate(zip(lengths, masses, strict=True), start=1):
        rod = Section({"length": stated_length, "mass": stated_mass}, f"link {number}", ", ")
        length, mass = rod.amount("length", units.LENGTH), rod.amount("mass", units.MASS)
        moment = mass * length**2 / 12
        rows.append({"a": reach, "mass": mass, "com": (length / 2, 0, 0), "inertia": (0, moment, moment)})
        reach = length
    return _arm("planar-arm", rows, "modified", gravity, reach)


def _arm(name: str, rows: object, convention: str, gravity: ArrayLike | None, reach: float = 0.0) -> Robot:
    draft = Draft(name)
    add_dh_chain(draft, Section({"DH": rows}).rows("DH"), convention, tool=reach)
    return _robot(_finished(draft, gravity), name)


def joints_from_text(text: str) -> list[str] | dict[str, str | None]:
    """`joints`, from the command line's `a,b,c=90deg`."""
    entries = [[part.strip() for part in entry.split("=", 1)] for entry in text.split(",")]
    names = [entry[0] for entry in entries]
    if "=" not in text or len(set(names)) < len(names):  # as a list, a repeated name gets its error
        return names
    return {name: position[0] if position else None for name, *position in entries}


def _robot(model: Model, source: str) -> Robot:
    for doubt in model.doubts:
        doubt.at(source).warn()
    return Robot(model)


def _causes(left_out: Sequence[str]) -> str:
    more = len(left_out) - _CAUSES_SHOWN
    return " Also, ".join(left_out[:_CAUSES_SHOWN]) + f" There are {more:,} more such causes." * (more > 0)


def _finished(draft: Draft, gravity: ArrayLike | None, joints: Any = None, strict: bool = True) -> Model:
    """The checked model, with its loops closed and its joints chosen."""
    if gravity is not None:
        draft.gravity = Section({"gravity": gravity}).vector("gravity", units.ACCELERATION, draft.gravity)
    if isinstance(joints, Collection):  # a loose object that the user names is wanted
        draft.props = [x for x in draft.props if x not in joints]
    model, closures, rest = draft.model(), draft.closures, joints
    # To lock a joint that no motor drives changes the mechanism, so that is done before the loops are closed.
    if closures and hasattr(joints, "items"):
        passive = {x: at for x, at in joints.items() if at is not None and x not in (closures.actuated or ())}
        rest = {x: at for x, at in joints.items() if x not in passive} or None
        model = _with_joints(model, passive) if passive else model
    try:
        model = closures.closed(model) if closures else model
    except TorqlineError as error:
        if strict:
            fix = f"To load the open tree, use {option('loops', False)}."
            raise TorqlineError(error.diagnostic, fix=fix) from None
        draft.leave_out(f"no loop is closed: {error}", code=error.code)
        return _finished(replace(draft, closures=Closures()), gravity, joints)
    model = checked(model if rest is None else _with_joints(model, rest))
    if not model.left_out:
        return model
    doubt = Diagnostic("left-out", _causes(model.left_out), "That is left out, so no verdict is a pass.")
    return replace(model, doubts=(*model.doubts, doubt))


def _with_joints(model: Model, joints: Any) -> Model:
    """A joint with a position is locked there. One in a list, or with the position None, moves.

    The joints that are not named are locked at zero if any is named to move. Otherwise they move.
    """
    if isinstance(joints, str | set | frozenset) or not isinstance(joints, Iterable):
        raise TorqlineError(
            "joints: expected a list of the joints that move, in order, or a dict of the positions at which "
            f"to lock joints, not {units.shown(joints)}."
        )
    if not hasattr(joints, "items"):  # a pandas Series has them too
        return model.with_joints(_with_base(model, list(joints)))
    section = Section(dict(joints.items()), "joints")
    moving = [name for name, position in section.values.items() if position is None]
    locked = [model.independent_joint(name) for name in section.values if name not in moving]
    positions = {joint.name: read_position(section, joint) for joint in locked}
    if outside := [joint.name for joint in locked if _is_outside(joint, positions[joint.name][0])]:
        cause = f"the position at which {listed(outside)} is locked is outside its limits."
        model = replace(model, doubts=(*model.doubts, Diagnostic("locked-outside", cause, "Check the unit.")))
    moving = moving or [joint.name for joint in model.named_joints if joint.name not in positions]
    return model.with_joints(_with_base(model, moving, positions), positions)


def _with_base(model: Model, moving: list[str], locked: Container[str] = ()) -> list[str]:
    """A robot that is picked out of a scene keeps its floating base, as it does alone."""
    carriers = {joint.child: joint for joint in model.joints}
    free = [x for x in model.named_joints if x.kind == "floating" and x.parent not in model.body_of]
    links = [joint.child for joint in model.joints if joint.name in moving] if free else []
    above = {joint.name for link in links for joint in chain_to(link, carriers)}
    return [
        x.name for x in free if x.name in above and x.name not in moving and x.name not in locked
    ] + moving


def _is_outside(joint: Joint, position: float) -> bool:
    slack = 1e-3  # files round their limits
    below = joint.lower is not None and position < joint.lower - slack
    return below or (joint.upper is not None and position > joint.upper + slack)


# From a path, a built-in's name or a file's text to a draft, whatever the format.


@dataclass(frozen=True)
class _Request:
    """What the caller, and the files that extend this one, ask of a file."""

    packages: Mapping[str, Path]
    arguments: Mapping[str, object]
    parts: frozenset[str]  # "loops" and "springs", unless the caller leaves them out
    replaced: frozenset[str] = frozenset()  # those of a URDF, MJCF or SDF file, by the files that extend it
    inherited: frozenset[str] = frozenset()  # those that any of these files keeps all the same
    extending: tuple[Path, ...] = ()  # these files
    convention: str = ""  # what the last of them states, for a DH table

    def shapes(self, source: str) -> Shapes:
        folders = {name: os.path.abspath(x) for name, x in self.packages.items()}
        return source, folders, {k: x if isinstance(x, bool) else str(x) for k, x in self.arguments.items()}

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
    if not (isinstance(source, str | os.PathLike) or _is_mujocos(source)):
        wanted = "the path of a robot file, a built-in's name, an MjModel or an MjSpec"
        raise TorqlineError(f"expected {wanted}, not {shown(source)}.")
    folders = Section.of({} if packages is None else packages, "packages").values
    if not all(isinstance(folder, str | os.PathLike) for folder in folders.values()):
        raise TorqlineError("packages: expected a folder for each package, as in {'arm': 'src/arm'}.")
    request = _Request(
        {name: Path(folder) for name, folder in folders.items()},
        Section.of({} if arguments is None else arguments, "arguments").values,
        frozenset(name for name in ("loops", "springs") if boolean(name, parts.get(name, True))),
    )
    with located(_source_name(source) or "''"):
        if _is_mujocos(source):
            from torqline._formats.robots.mjcf.reader import read_mujoco

            request.refuse_arguments()
            return read_mujoco(source, "loops" in request.parts, "springs" in request.parts)
        if _is_text(source):
            return _read_xml(Path("robot text"), str(source).lstrip("\ufeff"), "robot", request)
        return _read(find_source(os.fsdecode(source), Path()), request)


def _source_name(source: PathLike) -> str:
    """What messages call the source."""
    if _is_mujocos(source):
        return f"the {type(source).__name__}"
    return "the robot's text" if _is_text(source) else os.fsdecode(source)


def _is_mujocos(source: object) -> bool:
    mujoco = sys.modules.get("mujoco")
    return mujoco is not None and isinstance(source, mujoco.MjModel | mujoco.MjSpec)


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
    if suffix in (".urdf", ".xml", ".xacro", ".mjcf", ".sdf", ".world"):
        cause = f"expected XML, but the file starts with {shown(text.lstrip()[:40])}."
        raise TorqlineError(cause, code="bad-syntax", fix="Remove that.")
    from torqline._formats.robots.dh_csv import read_dh_csv

    return read_dh_csv(text, name, request.convention)


def _read_toml(path: Path, text: str, name: str, request: _Request) -> Draft:
    from torqline._formats.robots.toml_reader import own_parts, parse_toml, read_toml

    file, base = parse_toml(text), Draft(name)
    stated = file.table("packages")
    folders = {key: path.parent / os.path.expanduser(stated.text(key)) for key in stated.values}
    arguments = {**file.table("arguments").values, **request.arguments}
    request = replace(request, packages={**folders, **request.packages}, arguments=arguments)
    if "shapes" in file:
        base.shapes = request.shapes(os.path.abspath(path.parent / os.path.expanduser(file.text("shapes"))))
    elif "extends" in file:
        source = file.text("extends")
        of_base = _Request(
            request.packages,
            request.arguments,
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
    if ".xacro" in path.name.lower():  # no other file is expanded, since that runs its code
        from torqline._formats.robots.xacro_files import expanded

        root, doubts = expanded(path, text, request.packages, request.arguments)
    else:
        request.refuse_arguments()
        root, doubts = parse_xml(text), []
    if root.tag == "robot":
        from torqline._formats.robots.declarations import Declarations
        from torqline._formats.robots.urdf import read_urdf
        from torqline._formats.robots.urdf_extensions import read_extensions
        from torqline._formats.robots.yaml_loops import read_yaml_loops, yaml_beside

        draft = read_urdf(root, name)
        draft.doubts[:0], draft.rigid_by_default = doubts, True
        read_extensions(root, Declarations(draft, loops, springs))
        if loops and (beside := yaml_beside(path)):
            read_yaml_loops(beside, draft)
    elif root.tag == "mujoco":
        from torqline._formats.robots.mjcf.reader import read_mjcf

        draft = read_mjcf(path, text, root, name, loops, springs)
    elif root.tag in ("sdf", "gazebo"):
        from torqline._formats.robots.sdf.reader import Reader

        draft = Reader(path, root, request.packages).read(loops, springs)
        draft.doubts[:0] = doubts
    else:
        fix = "Give URDF (<robot>), MJCF (<mujoco>) or SDF (<sdf>); convert other formats to one of these."
        raise TorqlineError(f"the root element is <{root.tag}>.", code="not-a-robot", fix=fix)
    draft.closures.of_markup = {*draft.closures.loops, *draft.closures.couplings}
    draft.shapes = request.shapes(os.path.abspath(path) if os.path.isfile(path) else text)
    return replace(draft, markup=(path, root, request.packages))
