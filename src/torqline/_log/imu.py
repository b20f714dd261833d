"""A floating base's motion from an IMU.

Joint torques depend on the base only through ω, ω̇ and its acceleration less gravity, which is what an accelerometer
reads. So the base is kept at the origin, with no velocity and no heading. Its tilt matters only to friction cones.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._log.findings import Findings
from torqline._log.samples import Samples
from torqline._log.smoothing import MEMORY, low_pass
from torqline._log.storage import stored
from torqline._log.windows import Window, walk, windows
from torqline._model.geometry import Transform
from torqline._model.model import Model
from torqline._motion.rates import product, rotated
from torqline._motion.trajectory import Trajectory, unchecked

_AVERAGED = 2.0  # s on each side of a row, twice over; the mean acceleration in that time counts as zero
_GRAVITIES = (0.7, 1.4)  # that an accelerometer may read on average
_FASTEST, _USUAL = 35.0, 6.0  # rad/s, beyond a gyroscope's range; and beyond a trunk's mean rate


def frames_on_base(model: Model) -> dict[str, Transform]:
    """The poses of the frames that are welded to the floating base."""
    assert model.floating_base
    poses = {model.floating_base.child: Transform()}
    for joint in model.joints:
        if joint.kind == "fixed" and joint.parent in poses:
            poses[joint.child] = poses[joint.parent] @ joint.origin
    return poses


def is_turned(model: Model) -> bool:
    """Whether the IMU's axes differ from the base's."""
    return not np.allclose(frames_on_base(model)[imu_frame(model, None)].rotation, np.eye(3))


def imu_frame(model: Model, asked: str | None) -> str:
    """The frame that was asked for; or else the one that is named as an IMU; or else the base's."""
    poses = frames_on_base(model)
    if asked is not None and asked not in model.link_named:
        raise TorqlineError(unknown_name("frame", asked, poses), place=option("imu"))
    named = [asked] if asked else [x for x in model.link_named if re.search(r"(?i)(?<![a-z])imu", x)]
    fix = f"Name the frame of the IMU on the base with {option('imu', 'FRAME')}."
    if len({poses.get(x) for x in named}) > 1:
        raise TorqlineError(f"the IMU could be at any of {listed(named)}.", code="ambiguous", fix=fix)
    if named and named[0] not in poses:
        raise TorqlineError(f"a joint lies between the base and {named[0]!r}.", code="imu-off-base", fix=fix)
    return next(iter(named or poses))


def at_rest_in_place(block: Samples) -> Samples:
    """With a stand-in for the base's pose and velocity. It is empty where a sensor is, so no rate is derived there."""
    q, v = np.array(block.q), np.array(block.v)
    q[:, :3] = v[:, :3] = 0 * block.a[:, :3]
    q[:, 3:7] = 0 * v[:, 3:6].sum(axis=1, keepdims=True) + (0, 0, 0, 1)
    return replace(block, q=q, v=v)


def with_base_from_imu(
    motion: Trajectory, model: Model, frame: str, findings: Findings, *, is_stated: bool
) -> Trajectory:
    """In `motion`, the base's rates are still the IMU's readings. `is_stated` says that the user named its frame."""
    mount, gravity = frames_on_base(model)[frame], np.array(model.gravity)
    assert model.floating_base
    gravity = gravity @ np.array(model.floating_base.origin.rotation)
    rotation, lever, size = np.array(mount.rotation), np.array(mount.translation), np.linalg.norm(gravity)
    upward = -gravity / size if size else np.array([0.0, 0.0, 1.0])

    def state(window: Window) -> list[Array]:
        rows = motion[window.rows]
        q, v, a = (np.array(x) for x in (rows.q, rows.v, rows.a))
        # The accelerometer gets the low-pass of the rates that were derived, or the two would not balance.
        felt = low_pass(rows.t, a[:, :3], rows.cutoff, rows.gaps) if rows.cutoff else a[:, :3]
        felt, omega, alpha = (x @ rotation.T for x in (felt, v[:, 3:6], a[:, 3:6]))
        felt = felt - np.cross(alpha, lever) - np.cross(omega, np.cross(omega, lever))
        up = np.vstack([_mean_in_space(rows.t[x], omega[x], felt[x]) for x in rows.segments])
        q[:, 3:7] = _turn_onto(up, upward)
        v[:, 3:6], a[:, 3:6] = omega, alpha
        a[:, :3] = felt + rotated(q[:, 3:7] * (-1, -1, -1, 1), np.broadcast_to(gravity, felt.shape))
        measures = np.column_stack([np.linalg.norm(up, axis=1), up @ upward, np.linalg.norm(omega, axis=1)])
        return [x[window.inner] for x in (q, v, a, measures)]

    reach = 2 * _AVERAGED + (MEMORY / motion.cutoff if motion.cutoff else 0.0)
    q, v, a, measures = stored(walk(state, windows(motion.t, seconds=reach, rows=8)))
    felt, upright, turning = measures.mean(axis=0)
    if turning > _USUAL or measures[:, 2].max() > _FASTEST:
        cause = f"the gyroscope reads up to {measures[:, 2].max():.3g} rad/s, which looks like degrees."
        findings.add("unknown-angle-unit", cause, "If so, write [deg/s] in its headings.", fault=True)
    elif size and not _GRAVITIES[0] < felt / size < _GRAVITIES[1]:
        raise TorqlineError(
            f"the accelerometer reads {felt:.3g} m/s² on average, and gravity is {size:.3g}.",
            code="implausible-imu",
            fix=f"It must include gravity. If it is in g, write [g] in its headings, or give "
            f"{option('scale', {'acceleration': 9.81})}. Check the gyroscope's unit too.",
        )
    elif size and upright < felt / 2 and not is_stated:
        cause = f"by the accelerometer, the base is tilted by {np.degrees(np.arccos(upright / felt)):.0f}° on average."
        fix = f"Name the IMU's frame with {option('imu', 'FRAME')}, or confirm that it is {frame!r}."
        findings.add("implausible-imu", cause, fix, fault=True)
    return unchecked(**vars(motion) | {"q": q, "v": v, "a": a, "derived": (*motion.derived, "pose")})


def _mean_in_space(t: Array, omega: Array, vectors: Array) -> Array:
    """The running mean of the body's `vectors`, taken in axes that the gyroscope holds still, and turned back."""
    if len(t) < 2:
        return vectors
    steps = np.diff(t)[:, None]
    half = np.vstack([np.zeros(3), (omega[1:] + omega[:-1]) * steps / 4])
    angle = np.linalg.norm(half, axis=1, keepdims=True)
    turns = np.hstack([half * np.sinc(angle / np.pi), np.cos(angle)])
    for shift in 2 ** np.arange((len(t) - 1).bit_length()):  # all the products up to each row, by doubling
        turns[shift:] = product(turns[:-shift], turns[shift:])
    means, ends = rotated(turns, vectors), np.clip([t - _AVERAGED, t + _AVERAGED], t[0], t[-1])
    for _ in range(2):
        areas = np.vstack([np.zeros(3), np.cumsum((means[1:] + means[:-1]) * steps / 2, axis=0)])
        means = np.transpose(
            [np.diff(np.interp(ends, t, x), axis=0)[0] / (ends[1] - ends[0]) for x in areas.T]
        )
    return rotated(turns * (-1, -1, -1, 1), means)


def _turn_onto(vectors: Array, unit: Array) -> Array:
    """The quaternion of the least turn that takes each vector along `unit`."""
    turns = np.column_stack([np.cross(vectors, unit), np.linalg.norm(vectors, axis=1) + vectors @ unit])
    opposite = np.linalg.norm(turns, axis=1) <= 1e-9 * np.linalg.norm(vectors, axis=1)
    turns[opposite] = np.append(np.cross(unit, np.eye(3)[np.abs(unit).argmin()]), 0.0)
    return np.asarray(turns / np.linalg.norm(turns, axis=1, keepdims=True))
