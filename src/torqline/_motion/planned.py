"""Waypoints and sinusoids as trajectories with exact rates."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, located
from torqline._base.labels import labels_of, shared_labels
from torqline._base.numbers import Array, positive, real_array
from torqline._base.units import LARGEST
from torqline._motion.profiles import DEFAULT_RATE, pause, planned_move, sample_times, sampled
from torqline._motion.trajectory import Trajectory


def waypoints(
    positions: ArrayLike,
    durations: ArrayLike | None = None,
    *,
    profile: Literal["quintic", "trapezoidal", "s-curve"] = "quintic",
    max_velocity: ArrayLike | None = None,
    max_acceleration: ArrayLike | None = None,
    max_jerk: ArrayLike | None = None,
    ramp: float | None = None,
    pauses: ArrayLike = 0.0,
    rate: float = DEFAULT_RATE,
) -> Trajectory:
    """Straight moves in joint space that stop at each waypoint. All joints start and arrive together.

    Args:
        positions: (waypoints, joints), in rad or m.
        durations: s; one for all moves, or one for each. Without it, each move is as fast as the limits allow.
        profile: "quintic" has continuous acceleration; "trapezoidal" has ramps of constant acceleration;
            "s-curve" builds those up at a constant jerk.
        max_velocity, max_acceleration, max_jerk: one for all joints, or one for each; inf for none.
        ramp: the share of a trapezoid or an s-curve spent speeding up, at most 0.5. By default, that which
            `max_acceleration` gives, or else 0.25.
        pauses: s of rest; one for after every move, one for each move, or one for each waypoint.
        rate: rows a second. It rises a little where that lands the last row on the end.
    """
    points = _finite("positions", positions)
    if points.ndim != 2 or not points.size:
        raise TorqlineError(
            f"positions has shape {points.shape}. Give one row a waypoint and one column a joint, "
            "as in [[0, 0], [1.2, -0.5]]."
        )
    count, joints = points.shape
    times = [None] * (count - 1) if durations is None else _each("durations", durations, count - 1, "move")
    limits = (
        joint_limit("max_velocity", max_velocity, joints),
        joint_limit("max_acceleration", max_acceleration, joints),
        joint_limit("max_jerk", max_jerk, joints),
    )
    rests = _finite("pauses", pauses)
    if rests.shape != (count,):
        rests = np.append(0.0, _each("pauses", pauses, count - 1, "move", zero=True))
    if (rests < 0).any():
        raise TorqlineError("pauses must be zero or more.")
    if ramp is not None:
        ramp = positive("ramp", ramp)
        if profile == "quintic":
            raise TorqlineError(
                "ramp shapes only trapezoidal moves. Add profile='trapezoidal', or remove it."
            )

    moves = [pause(points[0], rests[0])]
    for number, (start, end, time) in enumerate(zip(points, points[1:], times, strict=False), start=1):
        with located(f"the move to positions[{number}]"):
            moves.append(planned_move(start, end, profile, time, limits, ramp))
        moves.append(pause(end, rests[number]))
    motion, labels = sampled(moves, positive("rate", rate)), labels_of(positions)
    shared_labels(positions, max_velocity, max_acceleration, max_jerk)  # refuses two orders
    return replace(motion, _labels=(labels,) * 4) if any(labels) else motion


def sinusoids(
    amplitude: ArrayLike,
    frequency: ArrayLike,
    duration: float,
    *,
    phase: ArrayLike = 0.0,
    center: ArrayLike = 0.0,
    rate: float = DEFAULT_RATE,
) -> Trajectory:
    """q = center + Σ amplitude · sin(2π · frequency · t + phase), for t from 0 to `duration` seconds.

    `amplitude` (rad or m), `frequency` (Hz) and `phase` (rad) broadcast to (joints,) for one sinusoid a joint,
    or to (terms, joints) for a sum. `center` is one position for all joints, or one for each.
    """
    given = _finite("amplitude", amplitude), _finite("frequency", frequency), _finite("phase", phase)
    middle = _finite("center", center)
    try:
        *waves, _ = np.broadcast_arrays(*map(np.atleast_2d, given), middle)
        if waves[0].ndim != 2 or not waves[0].size or middle.ndim > 1:
            raise ValueError
    except ValueError:
        shapes = ", ".join(str(x.shape) for x in (*given, middle))
        raise TorqlineError(
            f"amplitude, frequency, phase and center have shapes {shapes}. Give each one number, or one a "
            "joint; for a sum of sinusoids, give the first three one row a term."
        ) from None
    rate = positive("rate", rate)
    if 2 * (fastest := np.abs(waves[1][waves[0] != 0]).max(initial=0)) >= rate:
        raise TorqlineError(
            f"a rate of {rate:g} Hz cannot show a sinusoid of {fastest:g} Hz. Raise the rate.",
            code="low-rate",
        )
    t = sample_times(positive("duration", duration), rate, waves[0].shape[1])
    q, v, a = np.zeros((3, len(t), waves[0].shape[1]))
    for size, hertz, shift in zip(*waves, strict=True):
        omega = math.tau * hertz
        angle = omega * t[:, None] + shift
        sine = size * np.sin(angle)
        q += sine
        v += size * omega * np.cos(angle)
        a -= omega * omega * sine
    # A plain list beside labelled values has no known order. The rates then get no labels, so `matched` refuses it.
    by_joint = center, amplitude, frequency, phase
    labels = shared_labels(*by_joint)
    plain = any(np.diff(np.atleast_1d(x)).any() and not any(labels_of(x)) for x in by_joint)
    return Trajectory(t, q + middle, v, a, _labels=[labels] + [() if plain else labels] * 3)


def _finite(name: str, values: ArrayLike) -> Array:
    array = real_array(name, values)
    if not (np.abs(array) < LARGEST).all():
        raise TorqlineError(f"{name} must hold finite numbers, below {LARGEST:g}.")
    return array


def _each(name: str, values: ArrayLike, count: int, what: str, *, zero: bool = False) -> Array:
    array = _finite(name, values)
    if array.shape not in ((), (count,)):
        raise TorqlineError(f"{name} has shape {array.shape}. Give one number, or {count}: one a {what}.")
    if not (array >= (0 if zero else 1 / LARGEST)).all():
        raise TorqlineError(f"{name} must be {'zero or more' if zero else 'above zero'}.")
    return np.broadcast_to(array, count)


def joint_limit(name: str, values: ArrayLike | None, joints: int) -> Array:
    array = real_array(name, math.inf if values is None else values)
    return np.where(
        array == math.inf, math.inf, _each(name, np.where(array == math.inf, 1, array), joints, "joint")
    )
