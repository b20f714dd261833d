"""MJCF to a draft, from the arrays of the model that MuJoCo compiles.

A hinge's or a slide's position is MuJoCo's `qpos`, `ref` included. Quaternions become xyzw, and a free
joint's linear velocity and force are in its body's axes, as for any floating joint.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.units import LARGEST
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.markup import Element
from torqline._formats.robots.mjcf.actuators import Actuators
from torqline._formats.robots.mjcf.compiling import all_elements, compiled, compiled_spec, whole_copy
from torqline._formats.robots.mjcf.constraints import add_equalities, add_springs, add_tendons, loose_objects
from torqline._formats.robots.mjcf.objects import is_disabled, name_of
from torqline._formats.robots.mjcf.tree import Reader
from torqline._formats.robots.mjcf.unmodelled import leave_out_compiled, leave_out_forces, leave_out_markup
from torqline._model.geometry import ZERO3, vector3

_MUST_BE_FINITE = (
    *("body_pos", "body_quat", "body_ipos", "body_iquat", "body_mass", "body_inertia"),
    *("jnt_pos", "jnt_axis", "qpos0", "dof_armature", "dof_damping", "dof_frictionloss"),
    *("actuator_gear", "actuator_armature", "actuator_damping", "site_pos", "site_quat"),
    *("geom_pos", "geom_quat"),
    *("tendon_armature", "tendon_damping", "tendon_frictionloss", "wrap_prm"),
)
_FINITE_IN_SPRINGS = ("jnt_stiffness", "qpos_spring", "tendon_stiffness", "tendon_lengthspring")
_FINITE_IN_LOOPS = ("eq_data", "key_qpos")


def read_mjcf(path: Path, text: str, root: Element, default_name: str, loops: bool, springs: bool) -> Draft:
    draft = _read(compiled(path, text, root), root.get("model") or default_name, loops, springs)
    leave_out_markup(all_elements(path, root), draft)
    return draft


def read_mujoco(source: Any, loops: bool, springs: bool) -> Draft:
    """From an `MjSpec`, or an `MjModel` as it stands now. Neither is changed."""
    import mujoco

    model = compiled_spec(lambda: whole_copy(source)) if isinstance(source, mujoco.MjSpec) else source
    draft = _read(model, model.names.partition(b"\0")[0].decode(errors="replace") or "robot", loops, springs)
    leave_out_compiled(model, draft)
    draft.closures.of_markup = {*draft.closures.loops, *draft.closures.couplings}
    return draft


def _read(model: Any, name: str, loops: bool, springs: bool) -> Draft:
    keys = (*_MUST_BE_FINITE, *_FINITE_IN_SPRINGS * springs, *_FINITE_IN_LOOPS * loops)
    for key, values in (("gravity", model.opt.gravity), *((x, getattr(model, x)) for x in keys)):
        if not (np.abs(values) < LARGEST).all():
            raise TorqlineError(f"the compiled model's {key} is not finite. Check it.", code="bad-number")
    gravity = ZERO3 if is_disabled(model, "GRAVITY") else vector3(model.opt.gravity)
    draft = Draft(name, gravity=gravity)
    reader = Reader(model, draft)
    reader.read_tree()
    draft.keyframes = {name_of(model, "key", n): reader.positions(x) for n, x in enumerate(model.key_qpos)}
    draft.props = [reader.joints[x] for x in loose_objects(model)]
    add_tendons(reader, loops)
    if springs and not is_disabled(model, "SPRING"):
        add_springs(reader)
    if loops:
        add_equalities(reader)
    Actuators(reader).read()
    reader.add_markers()
    leave_out_forces(model, draft, springs)
    return draft
