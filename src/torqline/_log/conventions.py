"""From another tool's order of a quaternion, and its axes for a base's rates, to ours."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._log.completion import filled
from torqline._log.consistency import pose_agreements
from torqline._log.imu import frames_on_base
from torqline._log.runs import gap_rows
from torqline._log.samples import Samples
from torqline._log.windows import BLOCK_ROWS
from torqline._model.model import Joint, Model
from torqline._motion.rates import product, rotated, spans

# Whether the linear and the angular rates are in the world's axes.
BASE_AXES = {"local": (False, False), "mujoco": (True, False), "world": (True, True)}
_CLEAR = 5.0  # times by which one reading of the columns must fit better than another
_FITS, _LEAST_MISMATCH = 0.2, 0.02  # a misfit; and m/s or rad/s


@dataclass(frozen=True)
class Convention:
    """What a log's columns for a floating joint mean. The defaults are ours."""

    name: str = ""
    order: str | None = "xyzw"  # of its quaternions; None if nothing states it
    rpy: bool = False  # the base's orientation was read from roll, pitch and yaw
    world: tuple[bool, bool] = (False, False)  # as in BASE_AXES
    at_com: bool = False  # the linear velocity is that of the base's centre of mass
    has_position: bool = True
    imu: bool = False  # there is no pose, and the rates are a gyroscope's and an accelerometer's

    def __str__(self) -> str:
        parts = {
            self.name: True,
            f"quaternions as {self.order}": not self.rpy,
            "roll, pitch and yaw about the world's x, y and z in turn": self.rpy,
            f"the base's {'' if self.world[1] else 'linear '}velocity in world axes": self.world[0],
            "at its centre of mass": self.at_com,
            "its position integrated": not self.has_position,
        }
        return ", ".join(text for text, holds in parts.items() if text and holds)


def quaternions_of(rpy: Array) -> Array:
    """(N, 4), of Rz(yaw) Ry(pitch) Rx(roll)."""
    x, y, z = (
        np.column_stack([np.outer(np.sin(h), e), np.cos(h)])
        for h, e in zip(rpy.T / 2, np.eye(3), strict=True)
    )
    return product(z, product(y, x))


def in_own_convention(
    samples: Samples, model: Model, joints: Sequence[Joint], given: Convention
) -> tuple[Samples, Convention]:
    """With the convention that was used. The rates settle an order that is not stated, if they can."""
    if given.imu or not any(joint.type.has_quaternion for joint in joints):
        return samples, given
    head = samples[:BLOCK_ROWS]
    head = head[np.diff(head.t, prepend=-np.inf) > 0]

    def misfits(convention: Convention, part: str | None = None) -> float:
        """The worst of the rates against the poses; zero where they have too little to show."""
        x = next(_converted([head], model, joints, convention))
        q, v = filled(x.t, x.q, straight=True), filled(x.t, x.v, straight=True)
        found = (
            y
            for (_, own), y in pose_agreements(joints, x.t, q, v, gap_rows(x.t)).items()
            if part in (None, own)
        )
        return max((float(y.misfit[0]) for y in found if y.worst[0] > _LEAST_MISMATCH), default=0.0)

    if given.order is None:
        turning = {
            order: min(
                misfits(replace(given, order=order, world=x), "angular") for x in {given.world, (True, True)}
            )
            for order in ("xyzw", "wxyz")
        }
        best, other = sorted(turning, key=turning.__getitem__)
        quaternions = [q.stop - 4 + i for x, q, _ in spans(joints) if x.type.has_quaternion for i in range(3)]
        # (0, 0, 0, 1) is level in both orders.
        is_level = not any(np.nan_to_num(x.q[:, quaternions]).any() for x in samples.blocks())
        if not is_level and not turning[best] < _FITS < turning[other] / _CLEAR * 2:
            raise TorqlineError(
                "the entries of a quaternion are numbered, and nothing tells whether w comes first or last.",
                code="unknown-quaternion-order",
                fix=f"Give {option('quaternion', 'wxyz')} for MuJoCo, Drake, Unitree and Isaac Lab 2, or "
                f"{option('quaternion', 'xyzw')} for Torqline, Pinocchio, ROS, PyBullet and Isaac Lab 3.",
            )
        given = replace(given, order="xyzw" if is_level else best)
    if given.has_position and (stated := misfits(given)) > _FITS / _CLEAR:
        for name, world in BASE_AXES.items():
            if world != given.world and misfits(replace(given, world=world)) < min(stated / _CLEAR, _FITS):
                raise TorqlineError(
                    "the base's velocities are not the rates of its poses, but they would be in other axes.",
                    code="rate-mismatch",
                    fix=f"Give {option('base_axes', name)}.",
                )
    if given == Convention():
        return samples, given
    return Samples.joined(_converted(samples.blocks(), model, joints, given)), given


def _converted(
    blocks: Iterator[Samples] | list[Samples], model: Model, joints: Sequence[Joint], given: Convention
) -> Iterator[Samples]:
    place = np.zeros(3)
    before: Array | None = None  # the last row's time
    for block in blocks:
        q, v, a = (np.array(x) for x in (block.q, block.v, block.a))
        for joint, of_q, of_v in (x for x in spans(joints) if x[0].type.has_quaternion):
            pose, twist, rate = q[:, of_q], v[:, of_v], a[:, of_v]
            if given.order == "wxyz":
                pose[:, -4:] = np.roll(pose[:, -4:], -1, axis=1)
            if joint.kind != "floating":
                continue
            turn = filled(block.t, pose[:, 3:], straight=True)
            turn = turn / np.linalg.norm(turn, axis=1, keepdims=True)
            for part, is_in_world in zip((slice(3), slice(3, 6)), given.world, strict=True):
                for x in (twist, rate) if is_in_world else ():
                    x[:, part] = rotated(turn * (-1, -1, -1, 1), x[:, part])
            if given.world[0]:  # d/dt (Rᵀ ṗ) = Rᵀ p̈ − ω × Rᵀ ṗ
                rate[:, :3] -= np.cross(twist[:, 3:], twist[:, :3])
            for x in (twist, rate) if given.at_com and joint == model.floating_base else ():
                x[:, :3] -= np.cross(x[:, 3:], _centre_of_base(model))
            if not given.has_position and joint == model.floating_base:
                steps = np.diff(block.t, prepend=block.t[:1] if before is None else before)
                velocity = rotated(turn, filled(block.t, twist[:, :3], straight=True))
                moves = np.nan_to_num(velocity) * steps[:, None]
                places = place + np.cumsum(moves, axis=0)
                pose[:, :3], place, before = places - moves / 2 + 0 * velocity, places[-1], block.t[-1:]
        yield replace(block, q=q, v=v, a=a)


def _centre_of_base(model: Model) -> Array:
    inertias = [model.link_named[name].inertia.moved(pose) for name, pose in frames_on_base(model).items()]
    return np.array(sum(inertias[1:], inertias[0]).com)
