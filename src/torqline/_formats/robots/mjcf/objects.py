"""The names, kinds and flags of the objects in a compiled model."""

from __future__ import annotations

from typing import Any

import numpy as np

from torqline._model.geometry import Transform

# The values of mjtJoint and mjtTrn.
FREE, BALL, SLIDE, HINGE = range(4)
ON_JOINT, ON_TENDON, ON_CONTACTS = (0, 1), 3, 5
_POSITION_ORDER = {FREE: (0, 1, 2, 4, 5, 6, 3), BALL: (1, 2, 3, 0)}  # w goes last


def name_of(model: Any, kind: str, number: int) -> str:
    """The name of a body, a joint, a key or the like; without one, its kind and number."""
    import mujoco

    code = getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}")
    name: str = mujoco.mj_id2name(model, code, int(number)) or ""
    if not name:
        name = f"{kind}{number}"
        while mujoco.mj_name2id(model, code, name) >= 0:
            name += "_"
    return name


def numbers_of(chosen: Any) -> list[int]:
    """Those of the objects whose entry is not zero."""
    return [int(number) for number in np.flatnonzero(chosen)]


def qpos_addresses(model: Any, joint: int) -> tuple[int, ...]:
    """Where each of the joint's entries of q is in `qpos`."""
    return tuple(
        int(model.jnt_qposadr[joint]) + x for x in _POSITION_ORDER.get(int(model.jnt_type[joint]), (0,))
    )


def is_disabled(model: Any, *flags: str) -> bool:
    import mujoco

    return any(model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{x}")) for x in flags)


def placement(position: Any, wxyz: Any = (1.0, 0.0, 0.0, 0.0)) -> Transform:
    w, x, y, z = map(float, wxyz)
    return Transform.from_quaternion((x, y, z, w), position)


def moments_of(model: Any, data: Any) -> Any:
    """(outputs, nv): the force on each dof for a unit force of each actuator, at `data.qpos`."""
    import mujoco

    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_tendon, mujoco.mj_transmission):
        stage(model, data)
    sparse = data.actuator_moment, data.moment_rownnz, data.moment_rowadr, data.moment_colind
    mujoco.mju_sparse2dense(moments := np.zeros((model.nout, model.nv)), *sparse)
    return moments


def gear_of(model: Any, actuator: int) -> float:
    return float(model.actuator_gear[model.actuator_outadr[actuator], 0])
