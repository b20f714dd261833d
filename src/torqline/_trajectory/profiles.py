"""Rest-to-rest moves along straight lines in joint space: q = start + s(t) · travel, with s from 0 to 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._trajectory.trajectory import Trajectory

PROFILES = ("quintic", "trapezoidal")
DEFAULT_RATE = 1000.0
MAX_CELLS = 20_000_000  # rows × joints of a planned motion, which is held in memory

_DEFAULT_RAMP = 0.25
_QUINTIC_SPEED, _QUINTIC_ACCELERATION = 15 / 8, 10 / math.sqrt(3)  # the peaks of s′ and s″ in unit time
_FEWEST_STEPS = 8  # in a move, or its peaks would fall between the rows


@dataclass(frozen=True)
class Move:
    """`ramp` is the share of a trapezoidal move spent speeding up, and again slowing down; None for a quintic."""

    start: Array
    travel: Array
    duration: float
    ramp: float | None = None


def pause(position: Array, duration: float) -> Move:
    return Move(position, np.zeros_like(position), duration)


def planned_move(
    start: Array,
    end: Array,
    profile: str,
    duration: float | None,
    max_velocity: Array,
    max_acceleration: Array,
    ramp: float | None,
) -> Move:
    """The move of this duration, or else the fastest within the limits. A limit that does not apply is inf."""
    if not isinstance(profile, str) or profile not in PROFILES:
        raise TorqlineError(unknown_name("profile", profile, PROFILES))
    if ramp is not None and not 0 < ramp <= 0.5:
        raise TorqlineError(
            f"ramp is {ramp:g}. It is the share of a move spent speeding up: above 0, and at most 0.5."
        )
    travel = end - start
    # The limits on s: cruise = 1 / max s′, in s, and push = 1 / max s″, in s².
    cruise, push = (float(np.max(np.abs(travel) / limit)) for limit in (max_velocity, max_acceleration))
    if duration is None and travel.any() and not (cruise or push):
        raise TorqlineError("nothing sets the speed. Give a duration, max_velocity or max_acceleration.")

    if profile == "quintic":
        ramp, shortest = None, max(_QUINTIC_SPEED * cruise, math.sqrt(_QUINTIC_ACCELERATION * push))
    elif ramp is None and push:
        # At full acceleration: ramp (1 − ramp) T² = push.
        shortest = cruise + push / cruise if cruise * cruise > push else 2 * math.sqrt(push)
        share = min(4 * push / max(duration or 0.0, shortest) ** 2, 1.0)
        ramp = share / (2 + 2 * math.sqrt(1 - share))
    else:
        ramp = ramp or _DEFAULT_RAMP
        shortest = max(cruise / (1 - ramp), math.sqrt(push / (ramp * (1 - ramp))))
    if duration is not None and duration < shortest * (1 - 1e-9):
        raise TorqlineError(
            f"within its limits the move takes {shortest:.6g} s, not {duration:g} s. "
            "Lengthen the duration, leave it out, or raise the limits."
        )
    return Move(start, travel, shortest if duration is None else duration, ramp)


def sample_times(duration: float, rate: float, joints: int) -> Array:
    """Even steps from 0 to `duration`, at `rate` or just above it."""
    if not duration > 0:
        raise TorqlineError("the motion takes no time. Give it a move, a pause or a duration.")
    if not duration * rate * joints <= MAX_CELLS:
        raise TorqlineError(
            f"{duration:g} s at {rate:g} Hz is more than the {MAX_CELLS // joints:,} rows that a planned "
            "motion of this robot may have. Lower the rate, or plan one cycle of it."
        )
    steps = max(math.ceil(duration * rate - 1e-6), 1)
    return np.arange(steps + 1) / (rate if abs(steps - duration * rate) < 1e-6 else steps / duration)


def sampled(moves: Sequence[Move], rate: float) -> Trajectory:
    """The moves one after another. A row on a corner takes the acceleration that follows it."""
    moves = [move for move in moves if move.duration > 0]
    starts = np.cumsum([0.0, *(move.duration for move in moves)])
    t = sample_times(float(starts[-1]), rate, len(moves[0].start) if moves else 1)
    needed = max((_needed_rate(move) for move in moves if move.travel.any()), default=0.0)
    if rate < needed * (1 - 1e-9):
        raise TorqlineError(
            f"at {rate:g} Hz a move's peak acceleration would fall between the rows. "
            f"Raise the rate to {np.ceil(needed):g} Hz or more, or slow the move."
        )
    margin = 1e-6 / rate
    rows = [*np.searchsorted(t, starts[:-1] - margin), len(t)]
    q, v, a = np.empty((3, len(t), len(moves[0].start)))
    for move, start, first, stop in zip(moves, starts, rows, rows[1:], strict=False):
        u = np.clip((t[first:stop, None] - start) / move.duration, 0, 1)
        s, ds, dds = _quintic(u) if move.ramp is None else _trapezoid(u, move.ramp, margin / move.duration)
        q[first:stop] = move.start + s * move.travel
        v[first:stop] = ds * (move.travel / move.duration) + 0.0
        a[first:stop] = dds * (move.travel / move.duration / move.duration) + 0.0
    return Trajectory(t, q, v, a)


def _needed_rate(move: Move) -> float:
    return max(_FEWEST_STEPS, 1 / move.ramp if move.ramp else 0.0) / move.duration


def _quintic(u: Array) -> tuple[Array, Array, Array]:
    """s = 10u³ − 15u⁴ + 6u⁵, the path of least jerk."""
    w = u * (1 - u)
    return u**3 * (10 - 15 * u + 6 * u * u), 30 * w * w, 60 * w * (1 - 2 * u)


def _trapezoid(u: Array, ramp: float, margin: float) -> tuple[Array, Array, Array]:
    peak = 1 / (ramp * (1 - ramp))
    rising, falling = np.minimum(u, ramp), np.maximum(u - (1 - ramp), 0)
    s = peak * (rising * (u - rising / 2) - falling * falling / 2)
    return s, peak * (rising - falling), peak * (1.0 * (u < ramp - margin) - (u >= 1 - ramp - margin))
