"""The forces that MuJoCo would apply to a compiled model, and that Torqline leaves out."""

from typing import Any

import numpy as np

from torqline._base.errors import listed


def name_of(model: Any, kind: str, number: int) -> str:
    """The name of a body, joint, tendon or equality; without one, its kind and number."""
    import mujoco

    code = getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}")
    name: str = mujoco.mj_id2name(model, code, number) or ""
    if not name:
        name = f"{kind}{number}"
        while mujoco.mj_name2id(model, code, name) >= 0:
            name += "_"
    return name


def is_disabled(model: Any, *flags: str) -> bool:
    import mujoco

    return any(model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{x}")) for x in flags)


def left_out(model: Any) -> list[str]:
    """One doubt that names them all, if there are any."""
    import mujoco

    def named(what: str, kind: str, chosen: Any) -> str:
        names = {name_of(model, kind, int(number)): None for number in np.flatnonzero(chosen)}
        return f"{what} ({listed(names)})" if names else ""

    springs = (model.jnt_stiffness != 0) | model.jnt_stiffnesspoly.any(axis=1)
    nonlinear = model.dof_dampingpoly.any() or model.actuator_dampingpoly.any()
    active = model.eq_active0.astype(bool) & (not is_disabled(model, "EQUALITY", "CONSTRAINT"))
    couplings = model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)
    forces = (
        "contacts" if _has_contacts(model) else "",
        named("joint springs", "joint", springs & (not is_disabled(model, "SPRING"))),
        "nonlinear damping" if nonlinear and not is_disabled(model, "DAMPER") else "",
        named("tendons", "tendon", np.ones(model.ntendon)),
        "fluid forces" if model.opt.density or model.opt.viscosity else "",
        named("gravity compensation", "body", model.body_gravcomp),
        named("equality constraints between joints", "equality", active & couplings),
        named("closed loops and other equality constraints", "equality", active & ~couplings),
        "flexes" if model.nflex else "",
        "plugins" if (model.body_plugin >= 0).any() else "",
    )
    doubts = []
    if any(forces):
        doubts.append(f"these forces of the MuJoCo model are left out: {'; '.join(filter(None, forces))}.")
    free = model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)
    driven = (model.dof_armature + model.dof_frictionloss)[model.jnt_dofadr] != 0
    if joints := named("free joints", "joint", free & driven):
        doubts.append(f"the armature and friction of {joints} act along the body's axes, not the world's.")
    return doubts


def _has_contacts(model: Any) -> bool:
    """Whether any two geoms may collide, by MuJoCo's filters."""
    if is_disabled(model, "CONTACT", "CONSTRAINT"):
        return False
    if model.npair:
        return True
    welds = model.body_weldid[model.geom_bodyid]
    parents = model.body_weldid[model.body_parentid[welds]]
    parents = np.where((parents == 0) | is_disabled(model, "FILTERPARENT"), -1, parents)
    for geom in np.flatnonzero(model.geom_contype):
        matching = (model.geom_conaffinity & model.geom_contype[geom]) != 0
        if (matching & (welds != welds[geom]) & (welds != parents[geom]) & (parents != welds[geom])).any():
            return True
    return False
