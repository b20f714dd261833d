"""The transmission R, which ties the motors to the joints: motor speeds = R v, and τ = Rᵀ motor torques."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._model.drives import Drive, Feed
from torqline._model.loops import JointCoupling, Weights
from torqline._model.model import Joint, Model


def stroke_of(joint: Joint) -> float | None:
    """The travel between a sliding joint's limits, in m."""
    return None if joint.lower is None or joint.upper is None else joint.upper - joint.lower


def gear_ratios(drive: Drive, feed: Feed, sliding: set[str]) -> Weights:
    return tuple((x, float(f"{i * feed.radius:.14g}") if x in sliding else i) for x, i in drive.ratios)


def stated_ratios(model: Model, drive: Drive) -> Weights:
    """The drive's ratios as a robot file gives them: without its feed."""
    sliding = {joint.name for joint in model.joints if joint.type.slides}
    return gear_ratios(drive, drive.feed, sliding) if drive.feed else drive.ratios


def direction(model: Model, ratios: Sequence[tuple[str, float]]) -> Array:
    """(nv,): the row of R for the speed Σ ratio · joint speed. A mimic joint counts toward its leader."""
    row = np.zeros(len(model.velocity_names))
    for name, ratio in ratios:
        rule = model.joint_named[name].rule
        row[model.velocity_names.index(rule.leader)] += ratio * rule.multiplier
    return row


def _matrix(rows: Sequence[Weights], names: Sequence[str]) -> Array:
    return np.reshape([[dict(row).get(x, 0.0) for x in names] for row in rows], (len(rows), len(names)))


def untied(joints: Iterable[str], couplings: Iterable[JointCoupling]) -> list[str]:
    """These joints, less each that the couplings tie to earlier ones."""
    # Only the rank matters, so a polynomial counts as a line. Its slope is e, which no file has by chance.
    rows = [
        (*x.weights, *((name, np.e * w) for name, w in x.leader_weights)) for x in couplings if not x.frames
    ]
    names, chosen = list({name: None for row in rows for name, _ in row}), []
    for name in dict.fromkeys(joints):
        more = [*rows, ((name, 1.0),)]
        if name not in names:
            chosen.append(name)
        elif np.linalg.matrix_rank(_matrix(more, names)) > np.linalg.matrix_rank(_matrix(rows, names)):
            rows = more
            chosen.append(name)
    return chosen


def reduced(ratios: Weights, couplings: Iterable[JointCoupling], kept: Sequence[str]) -> Weights | None:
    """The same speed in terms of the joints `kept`, by the linear couplings. None if they do not give it."""
    if all(name in kept for name, _ in ratios):
        return ratios
    rows = [x.weights for x in couplings if x.is_linear]
    others = list({name: None for row in (ratios, *rows) for name, _ in row if name not in kept})
    # Take from r the sum of the couplings' rows that cancels its other joints.
    sums = _matrix([ratios], others) @ np.linalg.pinv(_matrix(rows, others))
    names = [*kept, *others]
    left = (_matrix([ratios], names) - sums @ _matrix(rows, names))[0].tolist()
    noise = 1e-9 * max(abs(ratio) for _, ratio in ratios)
    found = tuple((name, float(f"{x:.14g}")) for name, x in zip(names, left, strict=True) if abs(x) > noise)
    return found if all(name in kept for name, _ in found) else None


def reduced_drives(model: Model) -> Model:
    """The closed model, with each drive geared to its coordinates where linear couplings allow."""
    assert model.closure
    kept = [x.name for x in model.moving_joints if x.rule.leader in model.order]
    drives = []
    for drive in model.drives:
        if not (ratios := reduced(drive.ratios, model.closure.couplings, kept)):
            passive = next(name for name, _ in drive.ratios if name not in kept)
            cause = f"drive {drive.name!r} turns the joint {passive!r}, which follows from the loops."
            raise TorqlineError(cause, code="dependent-joint", fix="Name that joint as actuated.")
        drives.append(replace(drive, ratios=ratios))
    return replace(model, drives=tuple(drives))


def transmission(model: Model, drives: Sequence[Drive], axes: int) -> Array:
    """R, (drives, axes), for the last `axes` entries of v: all of them, or those after a floating base."""
    base = len(model.velocity_names) - axes
    return np.reshape([direction(model, drive.ratios)[base:] for drive in drives], (len(drives), axes))


def load_shares(model: Model, drives: Sequence[Drive]) -> Array:
    """(drives, nv): each motor's load for the joints' torques τ. It is R⁻ᵀ, since τ = Rᵀ loads.

    Where the drives are too few, the joints nearest the base count as having motors of their own.
    Where they are too many, they share the load with the least squares of torque.
    """
    nv = len(model.velocity_names)
    rows = transmission(model, drives, nv)
    tied = np.flatnonzero(rows.any(axis=0))
    square = rows[:, tied]
    for unit in np.eye(len(tied)):
        rank = np.linalg.matrix_rank(square)
        if rank == len(tied):
            break
        if np.linalg.matrix_rank(more := np.vstack([square, unit])) > rank:
            square = more
    shares = np.zeros_like(rows)
    shares[:, tied] = np.linalg.pinv(square.T)[: len(drives)]
    # What is only rounding must be zero, or it would cost operations.
    return np.where(np.abs(shares) > 1e-9 * np.abs(shares).max(axis=1, keepdims=True), shares, 0.0)
