"""What ties a compiled model's joints together: tendons, springs and equalities."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from torqline._formats.robots.mjcf.objects import (
    BALL,
    FREE,
    ON_JOINT,
    is_disabled,
    moments_of,
    numbers_of,
    placement,
)
from torqline._formats.robots.mjcf.tree import Reader
from torqline._model.loops import JointCoupling, Loop, Weights, polynomial_coupling, shifted
from torqline._model.model import unused
from torqline._model.springs import Spring, Tendon

_CONNECT, _WELD, _JOINT, _TENDON = range(4)  # of mjtEq
_SITE = 6  # of mjtObj
# A range with no more play than this, in rad at a hinge or else in m, is how files write a gear or a rod.
_PLAY = {"rad": 0.07, "m": 0.002}


def add_tendons(reader: Reader, loops: bool) -> None:
    """With the range of each ball joint, which is a limit on no one coordinate."""
    model = reader.model
    for number in range(model.ntendon):
        armature = reader.checked_armature(number, model.tendon_armature[number])
        friction = reader.friction(model.tendon_damping[number], model.tendon_frictionloss[number])
        reader.add_to_tendon(number, armature, *friction)
        if model.tendon_limited[number] and (path := reader.path(number, "range")):
            _add_range(reader, number, *path, loops and not is_disabled(model, "LIMIT", "CONSTRAINT"))
    for number in numbers_of(model.jnt_limited * (model.jnt_type == BALL)):
        name, upper = unused(joint := reader.joints[number], reader.tendons), model.jnt_range[number].max()
        reader.draft.tendons[name] = Tendon(name, ((joint, 1.0),), upper=float(upper))


def _add_range(reader: Reader, number: int, joints: Weights, frames: tuple[str, ...], may_tie: bool) -> None:
    model, draft = reader.model, reader.draft
    name, (low, high) = reader.tendons[number], model.tendon_range[number].tolist()
    play = max((abs(x) * _PLAY[draft.joints[joint].type.unit] for joint, x in joints), default=_PLAY["m"])
    driven = {reader.joints[x] for x in model.actuator_trnid[np.isin(model.actuator_trntype, ON_JOINT), 0]}
    if len(joints) == 1:
        joint = draft.joints[joints[0][0]]
        draft.joints[joint.name] = joint.with_travel(*sorted(end / joints[0][1] for end in (low, high)))
    elif may_tie and (frames or dict(joints).keys() - driven) and high - low <= play:
        if high - low > play / 4:
            draft.doubt("assumed", f"tendon {name!r} is taken as rigid, despite a play of {high - low:.3g}.")
        name = unused(name, reader.equalities)
        draft.closures.couplings[name] = JointCoupling(name, joints, (low + high) / 2, frames)
    else:
        old = draft.tendons.get(name, Tendon(name, joints, frames))
        draft.tendons[name] = replace(old, lower=low, upper=high)


def add_springs(reader: Reader) -> None:
    model, springs = reader.model, reader.draft.springs
    for number in numbers_of(model.jnt_stiffness * (model.jnt_type != FREE)):
        name, is_ball = reader.joints[number], model.jnt_type[number] == BALL
        rest = 0.0 if is_ball else float(model.qpos_spring[model.jnt_qposadr[number]])
        springs[name] = Spring(name, ((name, 1.0),), (), float(model.jnt_stiffness[number]), (rest, rest))
    for number in numbers_of(model.tendon_stiffness):
        if path := reader.path(number, "spring"):
            name = unused(reader.tendons[number], springs)
            low, high = model.tendon_lengthspring[number].tolist()
            springs[name] = Spring(name, *path, float(model.tendon_stiffness[number]), (low, high))


def loose_objects(model: Any) -> list[int]:
    """The free joints of the rigid bodies that no actuator, tendon or equality holds, if anything else moves."""
    import mujoco

    if model.ntree < 2 or not (free := numbers_of(model.jnt_type == FREE)):
        return []
    driven = moments_of(model, mujoco.MjData(model)).any(axis=0)
    bodies = [*model.jnt_bodyid[model.jnt_type != FREE], *model.dof_bodyid[driven]]
    bodies += [*model.dof_bodyid[model.ten_J_colind]]
    for number in numbers_of(model.eq_active0 * np.isin(model.eq_type, (_CONNECT, _WELD))):
        objects = [model.eq_obj1id[number], model.eq_obj2id[number]]
        bodies += [*model.site_bodyid[objects]] if model.eq_objtype[number] == _SITE else objects
    held = set(model.body_rootid[bodies])
    return [x for x in free if held and model.body_rootid[model.jnt_bodyid[x]] not in held]


def add_equalities(reader: Reader) -> None:
    """Those of flexes are left out with the flexes. The assembly is the keyframe "home", or else the drawn pose."""
    model, closures = reader.model, reader.draft.closures
    for number in numbers_of(model.eq_active0 * (not is_disabled(model, "EQUALITY", "CONSTRAINT"))):
        objects = [int(model.eq_obj1id[number]), int(model.eq_obj2id[number])]
        if model.eq_type[number] in (_CONNECT, _WELD):
            _add_loop(reader, number, objects)
        elif model.eq_type[number] in (_JOINT, _TENDON):
            _add_coupling(reader, number, objects)
    if closures:
        closures.assembly |= reader.draft.keyframes.get("home") or reader.positions(model.qpos0)


def _add_loop(reader: Reader, number: int, objects: list[int]) -> None:
    model, draft, name = reader.model, reader.draft, reader.equalities[number]
    data = model.eq_data[number]
    is_weld, on_sites = model.eq_type[number] == _WELD, model.eq_objtype[number] == _SITE
    bodies = model.site_bodyid[objects] if on_sites else objects
    if (model.body_mocapid[model.body_rootid[bodies]] >= 0).any():
        cause = f"equality {name!r} holds the robot to a mocap body, whose motion is unknown."
        draft.leave_out(cause, 'Give it active="false".')
    elif len(set(model.body_weldid[bodies])) == 2:
        if on_sites:
            first, second = map(reader.site_frame, objects)
        else:  # a weld holds its second body's anchor first, then the pose of that in its first body
            near, far = placement(data[:3]), placement(data[3:6], data[6:10] if is_weld else (1, 0, 0, 0))
            links = [reader.bodies[body] for body in objects]
            ends = zip(links, (far, near) if is_weld else (near, far), strict=True)
            first, second = (draft.new_frame(f"{name}_{link}", link, anchor) for link, anchor in ends)
        holds_rotation = is_weld and data[10] != 0  # torquescale
        draft.closures.loops[name] = Loop(name, (first, second), "weld" if holds_rotation else "ball")


def _add_coupling(reader: Reader, number: int, objects: list[int]) -> None:
    """y − y₀ = a₀ + a₁ (x − x₀) + … + a₄ (x − x₀)⁴. There may be no x."""
    model, name, couplings = reader.model, reader.equalities[number], reader.draft.closures.couplings

    def side(item: int) -> tuple[Weights, tuple[str, ...], float] | None:
        """Its joints, its frames, and its value in the pose that the file draws."""
        if item < 0:
            return (), (), 0.0
        if model.eq_type[number] == _JOINT:
            return ((reader.joints[item], 1.0),), (), float(model.qpos0[model.jnt_qposadr[item]])
        path = reader.path(item, "equality")
        return path and (*path, float(model.tendon_length0[item]))

    y, x = map(side, objects)
    if y and x:
        offset, *slopes = shifted(model.eq_data[number, :5].tolist(), -x[2])
        couplings[name] = polynomial_coupling(name, y[:2], x[:2], [offset + y[2], *slopes])
