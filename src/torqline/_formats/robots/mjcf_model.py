"""Names, flags and tendons' paths in a compiled MuJoCo model."""

from typing import Any

import numpy as np

from torqline._model.geometry import Transform
from torqline._model.loops import Weights, summed

# The values of mjtJoint, mjtTrn and mjtWrap.
FREE, BALL, SLIDE, HINGE = range(4)
ON_JOINT, ON_TENDON, ON_CONTACTS = (0, 1), 3, 5
WRAP_JOINT, WRAP_SITE = 1, 3


def name_of(model: Any, kind: str, number: int) -> str:
    """The name of a body, joint, tendon, equality or actuator; without one, its kind and number."""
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


def is_disabled(model: Any, *flags: str) -> bool:
    import mujoco

    return any(model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{x}")) for x in flags)


def friction(model: Any, damping: float, frictionloss: float) -> dict[str, Any]:
    """`viscous` and `coulomb`, unless a flag turns them off."""
    return {
        "viscous": 0.0 if is_disabled(model, "DAMPER") else float(damping),
        "coulomb": 0.0 if is_disabled(model, "FRICTIONLOSS", "CONSTRAINT") else float(frictionloss),
    }


def placement(position: Any, wxyz: Any = (1.0, 0.0, 0.0, 0.0)) -> Transform:
    w, x, y, z = map(float, wxyz)
    return Transform.from_quaternion((x, y, z, w), position)


def wraps(model: Any, tendon: int, kind: int) -> list[tuple[int, float]]:
    """Each object that the tendon passes, with its coefficient. Empty unless all are of this kind."""
    first = model.tendon_adr[tendon]
    own = range(first, first + model.tendon_num[tendon])
    uniform = all(model.wrap_type[x] == kind for x in own)
    return [(int(model.wrap_objid[x]), float(model.wrap_prm[x])) for x in own] if uniform else []


def fixed_tendon(model: Any, tendon: int) -> Weights:
    """Empty for a spatial one."""
    return summed((name_of(model, "joint", joint), x) for joint, x in wraps(model, tendon, WRAP_JOINT))
