"""Which joint of a MuJoCo model each of a robot's is, and the check that the two move alike."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._formats.robots.mjcf.objects import BALL, FREE, HINGE, SLIDE, name_of, qpos_addresses
from torqline._model.geometry import Transform
from torqline._model.model import Joint, Model

_KINDS = {"floating": FREE, "spherical": BALL, "prismatic": SLIDE, "revolute": HINGE, "continuous": HINGE}
_MOST_APART, _MOST_TURNED = 0.02, 0.05  # m and rad. Two files of one robot differ by less
_LOAD_IT = "Load the robot from this model, with torqline.load(model)."


class Place(NamedTuple):
    """Where a joint's entries of q are in `qpos`, and its entries of v in `qvel`."""

    joint: str
    qpos: tuple[int, ...]
    dofs: tuple[int, ...]


class Layout(NamedTuple):
    places: tuple[Place, ...]  # those of the independent joints come first, in the order of q
    rest: tuple[float, ...]  # `qpos0`, with each locked joint where it is locked
    nv: int


def matched(robot: Model, model: Any, prefix: str) -> dict[str, int]:
    """The number of each moving joint. Only passive and mimic joints may be missing."""
    numbers = {name_of(model, "joint", x): x for x in range(model.njnt)}
    bodies = {name_of(model, "body", x): x for x in range(model.nbody)}
    found: dict[str, int] = {}
    for joint in sorted(robot.moving_joints, key=lambda x: x is robot.floating_base):
        own = [numbers[prefix + joint.name]] if prefix + joint.name in numbers else []
        # A joint without a name is known by its body, since its number depends on the scene.
        in_body = np.flatnonzero(model.jnt_bodyid == bodies.get(prefix + joint.child)).tolist()
        nameless = [x for x in in_body[-1:] if not model.joint(x).name or model.jnt_type[x] == FREE]
        choices = [*(x for x in own if model.joint(x).name), *nameless, *own]
        if joint is robot.floating_base and found:
            roots = model.body_rootid[model.jnt_bodyid[list(found.values())]]
            choices = np.flatnonzero(np.isin(model.jnt_bodyid, roots)).tolist()
        if same := [x for x in choices if model.jnt_type[x] == _KINDS.get(joint.kind)]:
            found[joint.name] = same[0]
        elif joint in robot.independent_joints:
            raise _missing(robot, joint, prefix, list(numbers))
    if len(set(found.values())) < len(found):
        raise TorqlineError(
            "some joints have no names, and cannot be told apart.", code="other-robot", fix=_LOAD_IT
        )
    _check_carriers(robot, model, prefix, found)
    return found


def _missing(robot: Model, joint: Joint, prefix: str, names: Sequence[str]) -> TorqlineError:
    if joint is robot.floating_base:
        fix = "Give its base a <freejoint>, or load the robot without floating=True."
        return TorqlineError("the robot floats, but in the model it does not.", code="other-robot", fix=fix)
    if prefix + joint.name in names:
        cause = f"the robot's joint {joint.name!r} is {joint.kind}, but the model's is not."
        return TorqlineError(cause, code="other-robot", fix=_LOAD_IT)
    prefixes = [x.removesuffix(joint.name) for x in names if x.endswith(joint.name)]
    fix = f"Or give prefix={prefixes[0]!r}." if prefixes else "Or lock it, with joints= of torqline.load."
    return TorqlineError(unknown_name("joint", prefix + joint.name, names), fix=fix, place="the model")


def _check_carriers(robot: Model, model: Any, prefix: str, found: Mapping[str, int]) -> None:
    """A joint of the model that carries the robot must be one of its own, if only a locked one."""
    own, known = set(found.values()), {prefix + name for name in robot.joint_named}
    carriers = set[int]()
    for dof in model.jnt_dofadr[list(own)]:
        while dof >= 0 and dof not in carriers:
            carriers.add(dof)
            dof = model.dof_parentid[dof]
    for joint in sorted({int(model.dof_jntid[x]) for x in carriers} - own):
        if model.jnt_type[joint] == FREE:
            fix = "Load it with floating=True."
            raise TorqlineError(
                "the robot is fixed, but in the model it floats.", code="other-robot", fix=fix
            )
        if (name := name_of(model, "joint", joint)) not in known:
            cause = f"the model's joint {name!r} carries the robot, which has no such joint."
            raise TorqlineError(cause, code="other-robot", fix=_LOAD_IT)


def layout_of(robot: Model, model: Any, prefix: str, found: Mapping[str, int]) -> Layout:
    places = []
    for joint in (x for x in robot.moving_joints if x.name in found):
        first = int(model.jnt_dofadr[found[joint.name]])
        dofs = tuple(range(first, first + len(joint.velocity_names)))
        places.append(Place(joint.name, qpos_addresses(model, found[joint.name]), dofs))
    rest, locked = model.qpos0.tolist(), dict(robot.locked_positions)
    for number in np.flatnonzero(model.jnt_type != FREE).tolist():
        name, addresses = name_of(model, "joint", number).removeprefix(prefix), qpos_addresses(model, number)
        if name in robot.joint_named and robot.joint_named[name].kind == "fixed":
            names = [f"{name}.q{x}" for x in "xyzw"] if addresses[1:] else [name]
            for address, entry in zip(addresses, names, strict=True):
                rest[address] = locked.get(entry, rest[address] if addresses[1:] else 0.0)
    return Layout(tuple(places), tuple(rest), int(model.nv))


def check_alike(robot: Model, model: Any, layout: Layout) -> None:
    """In one pose, each joint's axis must be in the same place. A name alone says nothing of signs and zeros."""
    import mujoco

    data, random, positions = mujoco.MjData(model), np.random.default_rng(0), {}
    data.qpos = layout.rest
    for name, addresses, _ in layout.places:
        data.qpos[list(addresses)] = positions[name] = random.uniform(0.3, 0.9, len(addresses))
    mujoco.mj_kinematics(model, data)
    poses = {robot.links[0].name: Transform()}
    for joint in robot.joints:
        moved = joint.motion(*positions[joint.name].tolist()) if joint.name in positions else Transform()
        poses[joint.child] = poses[joint.parent] @ joint.origin @ moved
    gaps = {
        name: _gap(robot.joint_named[name], poses, model, data, model.dof_jntid[dofs[0]])
        for name, _, dofs in layout.places
    }
    if unlike := [
        name for name, (x, angle) in gaps.items() if not (x <= _MOST_APART and angle <= _MOST_TURNED)
    ]:
        distance, angle = gaps[unlike[0]]
        raise TorqlineError(
            f"at the same positions, the robot and the model have joint {listed(unlike, 3)} in different places: the "
            f"first by {distance:.3f} m and {math.degrees(angle):.0f}°. A sign, a zero, a length or the mount differs.",
            code="other-robot",
            fix=f"{_LOAD_IT} If the difference is meant, give check=False.",
        )


def _gap(
    joint: Joint, poses: Mapping[str, Transform], model: Any, data: Any, number: int
) -> tuple[float, float]:
    """In m and rad. A hinge may be anywhere along its axis, and a slide anywhere at all."""
    pose = poses[joint.child]
    shift, rotation = data.xanchor[number] - pose.translation, np.array(pose.rotation)
    if joint.type.single_axis:
        shift = np.cross(shift, data.xaxis[number]) * (not joint.type.slides)
        cosine = data.xaxis[number] @ rotation @ joint.axis
    else:
        cosine = (data.xmat[model.jnt_bodyid[number]] @ rotation.ravel() - 1) / 2
    return float(np.linalg.norm(shift)), float(np.arccos(np.clip(cosine, -1, 1)))
