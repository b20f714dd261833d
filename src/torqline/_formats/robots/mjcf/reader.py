"""MJCF to a draft, from the arrays of the model that MuJoCo compiles.

A hinge's or a slide's position is MuJoCo's `qpos`, `ref` included. Quaternions become xyzw, and a free
joint's linear velocity and force are in its body's axes, as for any floating joint.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.units import LARGEST
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.markup import Element
from torqline._formats.robots.mjcf.actuators import Actuators
from torqline._formats.robots.mjcf.compiling import all_elements, compiled
from torqline._formats.robots.mjcf.constraints import add_equalities, add_springs, add_tendons
from torqline._formats.robots.mjcf.objects import (
    is_disabled,
)
from torqline._formats.robots.mjcf.tree import Reader
from torqline._formats.robots.mjcf.unmodelled import leave_out_forces, leave_out_markup
from torqline._model.geometry import ZERO3, vector3

_MUST_BE_FINITE = (
    *("body_pos", "body_quat", "body_ipos", "body_iquat", "body_mass", "body_inertia"),
    *("jnt_pos", "jnt_axis", "qpos0", "dof_armature", "dof_damping", "dof_frictionloss"),
    *("actuator_gear", "actuator_armature", "actuator_damping", "site_pos", "site_quat"),
    *("tendon_armature", "tendon_damping", "tendon_frictionloss", "wrap_prm"),
)
_FINITE_IN_SPRINGS = ("jnt_stiffness", "qpos_spring", "tendon_stiffness", "tendon_lengthspring")
_FINITE_IN_LOOPS = ("eq_data", "key_qpos")


def read_mjcf(path: Path, text: str, root: Element, default_name: str, loops: bool, springs: bool) -> Draft:
    model = compiled(path, text, root)
    keys = (*_MUST_BE_FINITE, *_FINITE_IN_SPRINGS * springs, *_FINITE_IN_LOOPS * loops)
    for key, values in (("gravity", model.opt.gravity), *((x, getattr(model, x)) for x in keys)):
        if not (np.abs(values) < LARGEST).all():
            raise TorqlineError(f"the compiled model's {key} is not finite. Check it.", code="bad-number")
    gravity = ZERO3 if is_disabled(model, "GRAVITY") else vector3(model.opt.gravity)
    draft = Draft(root.get("model") or default_name, gravity=gravity)
    reader = Reader(model, draft)
    reader.read_tree()
    add_tendons(reader, loops)
    if springs and not is_disabled(model, "SPRING"):
        add_springs(reader)
    if loops:
        add_equalities(reader)
    Actuators(reader).read()
    leave_out_forces(model, draft, springs)
    leave_out_markup(all_elements(path, root), draft)
    return draft
