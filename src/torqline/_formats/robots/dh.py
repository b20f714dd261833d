"""Denavit-Hartenberg rows to links and joints."""

from collections.abc import Sequence

import numpy as np

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.units import LENGTH
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.fields import Section, read_inertia, read_settings
from torqline._formats.robots.keys import DH
from torqline._model.geometry import Inertia, Transform
from torqline._model.model import Joint

CONVENTIONS = ("standard", "modified")
_KINDS = ("revolute", "continuous", "prismatic", "fixed")


def add_dh_chain(draft: Draft, rows: Sequence[Section], convention: object, tool: float | None = 0.0) -> None:
    """Adds link `base`, a joint and a link for each row, and a frame `tool` that many metres along the last x axis.

    Row i's link is DH frame i. The joint's position adds to `theta`, or to `d` if it is prismatic.
    With `flip`, it is subtracted.
    """
    if not isinstance(convention, str) or convention not in CONVENTIONS:
        raise TorqlineError(unknown_name("DH convention", convention, CONVENTIONS))
    if not rows:
        raise TorqlineError("the DH table has no rows. Give one for each joint.", code="no-links")
    parent = "base"
    draft.links[parent] = Inertia()
    for number, row in enumerate(rows, start=1):
        row.allow(DH)
        name, link = row.text("joint", f"joint{number}"), row.text("link", f"link{number}")
        along_z, along_x = _screws(row)
        # A standard frame lies at the far end of its link, so the joint needs a frame of its own.
        child = f"{link}_axis" if convention == "standard" else link
        if name in draft.joints or link in draft.links or child in draft.links:
            raise row.error("", f"the name {name!r} or {link!r} is taken. Rename one.", "duplicate-name")
        origin = Transform(along_z.rotation) if convention == "standard" else along_x @ along_z
        axis = (0.0, 0.0, -1.0 if row.flag("flip", False) else 1.0)
        joint = Joint(name, row.name("type", "type", _KINDS, "revolute"), parent, child, origin, axis)
        draft.joints[name] = read_settings(row, joint)
        draft.links[child] = Inertia()
        if child != link:
            draft.weld(link, child, Transform(translation=along_z.translation) @ along_x)
        draft.links[link] = read_inertia(row, Inertia())
        parent = link
    if tool is not None and "tool" not in draft.links:  # a row may have taken that name
        draft.weld("tool", parent, Transform(translation=(tool, 0.0, 0.0)))


def conventions_agree(rows: Sequence[Section]) -> bool:
    """Whether both conventions give the same frames, and so the same torques, in every pose.

    A row is Z(q) X in the standard one and X Z(q) in the modified one, so they agree if the two screws commute.
    """
    for row in rows:
        along_z, along_x = _screws(row)
        joint = Joint("", row.name("type", "type", _KINDS, "revolute"), "", "")
        for moved in (along_z,) if joint.kind == "fixed" else (along_z, along_z @ joint.motion(1.0)):
            one, other = (np.c_[x.rotation, x.translation] for x in (moved @ along_x, along_x @ moved))
            if not np.allclose(one, other, rtol=0, atol=1e-12):
                return False
    return True


def _screws(row: Section) -> tuple[Transform, Transform]:
    """Along z by d and theta, and along x by a and alpha."""
    return (
        Transform.from_xyz_rpy((0, 0, row.number("d", LENGTH, 0.0)), (0, 0, row.angle("theta"))),
        Transform.from_xyz_rpy((row.number("a", LENGTH, 0.0), 0, 0), (row.angle("alpha"), 0, 0)),
    )
