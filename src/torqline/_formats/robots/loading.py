"""The ways to get a `Robot`: from a file, from a DH table, or as a planar arm."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Literal

from numpy.typing import ArrayLike

from torqline._base import units
from torqline._base.errors import TorqlineError, TorqlineWarning
from torqline._base.files import PathLike
from torqline._formats.robots.dh import add_dh_chain, add_tool
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section, is_list
from torqline._formats.robots.reading import finished, read_model, source_name
from torqline._model.model import Model
from torqline._robot.robot import Robot


def load(
    path_or_builtin_name: PathLike,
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
    """A robot from a URDF, xacro, MJCF, TOML or DH CSV file, or a built-in.

    Args:
        path_or_builtin_name: a path; "two-link", "puma560", "ur5e", "panda", "scara", "delta" or "space-arm"; or
            URDF or MJCF text.
        floating: set the base free. A file that states a floating base has one either way.
        gravity: (3,), in m/s² and world axes. The default is the file's, or else (0, 0, −9.81).
        joints: a list of the joints that move, in the order of q; the rest are locked at zero. Or a dict such as
            {"finger": 0.02, "wrist": "90 deg"}, which locks those joints there and lets the rest move. To do both,
            give the joints that move the position None.
        mimic: if false, each mimic joint gets a coordinate of its own.
        packages: for xacro's `$(find NAME)`, the folder of each package that is not near the file.
        arguments: values for the xacro file's arguments. An xacro file is code: load only those you trust.
        loops: if false, leave out the file's loops and couplings, so that q is all the joints of the open tree.
        springs: if false, leave out its springs.
        strict: if false, load a file without any force or limit that it declares and Torqline cannot apply.
            No verdict on such a robot is a pass.

    Raises `TorqlineError` for a broken file, and gives a `TorqlineWarning` for each doubt about the model.
    """
    model = read_model(
        path_or_builtin_name,
        floating,
        gravity,
        joints,
        mimic,
        packages=packages,
        arguments=arguments,
        loops=loops,
        springs=springs,
        strict=strict,
    )
    return _robot(model, source_name(path_or_builtin_name))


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
    draft = Draft(str(name))
    add_tool(draft, add_dh_chain(draft, Section({"DH": rows}).rows("DH"), convention))
    return _robot(finished(draft, gravity=gravity), draft.name)


def planar_arm(
    lengths: Sequence[float], masses: Sequence[float], *, gravity: ArrayLike = (0.0, -9.81, 0.0)
) -> Robot:
    """An arm of uniform rods in the x–y plane, along +x at q = 0, with a frame `tool` at its tip.

    `lengths` (m) and `masses` (kg) have one entry for each link. Gravity is in m/s².
    """
    if not (is_list(lengths) and is_list(masses) and len(lengths) == len(masses) > 0):
        raise TorqlineError(
            "lengths and masses must be two lists with one entry for each link, such as [1.0, 0.5]."
        )
    rows: list[dict[str, object]] = []
    reach = 0.0
    for number, (stated_length, stated_mass) in enumerate(zip(lengths, masses, strict=True), start=1):
        rod = Section({"length": stated_length, "mass": stated_mass}, f"link {number}", ", ")
        length, mass = rod.amount("length", units.LENGTH), rod.amount("mass", units.MASS)
        moment = mass * length**2 / 12
        rows.append({"a": reach, "mass": mass, "com": (length / 2, 0, 0), "inertia": (0, moment, moment)})
        reach = length
    draft = Draft("planar-arm")
    add_tool(draft, add_dh_chain(draft, Section({"DH": rows}).rows("DH"), "modified"), reach)
    return _robot(finished(draft, gravity=gravity), draft.name)


def _robot(model: Model, source: str) -> Robot:
    for doubt in model.doubts:
        warnings.warn(f"{source}: {doubt}", TorqlineWarning, stacklevel=3)
    return Robot(model)
