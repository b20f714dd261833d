"""The friction law part by part, each on its own shaft, in NumPy. It shares no code with `_dynamics`."""

from __future__ import annotations

import numpy as np

from torqline._base.numbers import Array
from torqline._model.drives import Drive
from torqline._model.model import Joint, Mimic, Model
from torqline._model.transmission import direction, load_shares


def _shafts(model: Model) -> list[tuple[Joint | Drive, Array, Array]]:
    """Each part, with the rows that give its speed from v and its load from the joints' torques."""
    shafts: list[tuple[Joint | Drive, Array, Array]] = []
    for joint in model.moving_joints:
        mimic = joint.mimic or Mimic(joint.name)
        if model.joint_named[mimic.leader] in model.dependent_joints:
            continue
        for name in model.joint_named[mimic.leader].velocity_names:
            unit = np.array([float(x == name) for x in model.velocity_names])
            shafts.append((joint, unit * mimic.multiplier, unit / (mimic.multiplier or 1.0)))
    if model.drives:
        shares = zip(model.drives, load_shares(model, model.drives), strict=True)
        shafts += [(drive, direction(model, drive.ratios), load) for drive, load in shares]
    return shafts


def passive_friction(model: Model, tie: Array, v: Array) -> Array:
    """(states, nv): what the passive joints of loops add. `tie` is G, from v to the cut tree's velocities."""
    rates, total = (tie @ v[..., None])[..., 0], np.zeros(tie.shape[:2])
    for part, row, _ in _shafts(model.cut):
        if row[v.shape[1] :].any():
            total += np.outer(_law(part, rates @ row, 0.0), row)
    return np.asarray((total[:, None] @ tie)[:, 0])


def _law(part: Joint | Drive, speed: Array, load: Array | float) -> Array:
    dry = (
        part.coulomb
        + part.load_coefficient * np.abs(load)
        + part.power_law * np.abs(speed) ** part.power_exponent
    )
    if part.stribeck:
        dry += part.stribeck * np.exp(-((speed / part.stribeck_speed) ** 2))
    offset = part.torque_offset if isinstance(part, Joint) else 0.0
    return np.asarray(dry * np.sign(speed) + part.viscous * speed + offset)


def sliding_friction(model: Model, v: Array, a: Array, without: Array) -> Array:
    """(states, nv). `without` is the torque of the bodies and the rotors."""
    shafts, rigid, total = _shafts(model), without.copy(), np.zeros_like(without)
    for part, row, _ in shafts:
        rigid -= (part.armature if isinstance(part, Joint) else part.inertia) * np.outer(a @ row, row)
    for part, row, load in shafts:
        total += np.outer(_law(part, v @ row, rigid @ load), row)
    return total
