"""What a robot tells of its tree, and states drawn within its limits."""

from __future__ import annotations

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._model.model import Model
from torqline._model.random_states import positions_within_limits, velocities_within_limits
from torqline._robot.results import JointInfo

if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_DRAWS, _SHRINK = 60, 0.9


def joint_table(model: Model) -> dict[str, JointInfo]:
    places, nq, nv = {}, 0, 0
    for joint in model.independent_joints:
        places[joint.name] = (
            slice(nq, nq := nq + len(joint.position_names)),
            slice(nv, nv := nv + len(joint.velocity_names)),
        )
    table = {}
    for joint in model.joints:
        body, origin = model.body_of.get(joint.parent), np.eye(4)
        origin[:3, :3], origin[:3, 3] = joint.origin.rotation, joint.origin.translation
        table[joint.name] = JointInfo(
            joint.kind,
            joint.parent,
            joint.child,
            None if body is None else model.moving_joints[body].name,
            origin,
            np.array(joint.axis, dtype=float) if joint.type.has_axis else None,
            *places.get(joint.name, (slice(0, 0), slice(0, 0))),
        )
    return table


def random_state(model: Model, margin: Callable[[Array], Array], rows: Any, seed: Any) -> tuple[Array, Array]:
    """A pose whose assembly `margin` is zero is drawn again, each time nearer to the neutral one."""
    if rows is not None and not (isinstance(rows, Integral) and int(rows) >= 0):
        raise TorqlineError(f"rows is {rows!r}. Give a whole number, or None for one state.")
    try:
        random, count = np.random.default_rng(seed), 1 if rows is None else int(rows)
    except (TypeError, ValueError):
        raise TorqlineError(f"seed is {seed!r}. Give a whole number of 0 or more, or a Generator.") from None
    q, v = positions_within_limits(model, count, random), velocities_within_limits(model, count, random)
    left = np.arange(count if model.closure else 0)
    for draw in range(_MOST_DRAWS):
        if not (len(left) and len(left := left[margin(q[left]) == 0])):
            return (q[0], v[0]) if rows is None else (q, v)
        q[left] = positions_within_limits(model, len(left), random, _SHRINK**draw)
    cause = "no pose was found within the limits in which the loops can be closed."
    raise TorqlineError(cause, code="cannot-assemble", fix="Check the limits against robot.neutral.")
