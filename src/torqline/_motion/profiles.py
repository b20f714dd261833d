"""Rest-to-rest moves along paths q(s), with s from 0 to 1. Moves that overlap in time add up, which blends them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._motion.trajectory import Trajectory

PROFILES = ("quintic", "trapezoidal", "s-curve")
DEFAULT_RATE = 1000.0
MAX_CELLS = 20_000_000  # rows × joints of a planned motion, which is held in memory

_DEFAULT_RAMP = _DEFAULT_ROUNDING = 0.25
_QUINTIC_PEAKS = 15 / 8, 10 / math.sqrt(3), 60.0  # of s′, s″ and s‴ in unit time
_FEWEST_STEPS = 8  # in a move, or its peaks would fall between the rows
_SHARPEST = 1e-6  # a rounding below this is a corner


@dataclass(frozen=True)
class Profile:
    """s against time.

    `ramp` is the share of the move spent speeding up, and again slowing down; None for a quintic.
    `rounding` is the share of a ramp in which the acceleration builds up, and again dies away.
    """

    duration: float
    ramp: float | None = None
    rounding: float = 0.0

    def at(self, t: Array, margin: float = 0.0) -> tuple[Array, Array, Array]:
        """s, ṡ and s̈. Up to `margin` seconds before a corner, the acceleration is that which follows it."""
        u = np.clip(t / self.duration, 0, 1)
        if self.ramp is None:
            s, ds, dds = _quintic(u)
        elif self.rounding > _SHARPEST:
            s, ds, dds = _s_curve(u, self.ramp, self.ramp * self.rounding)
        else:
            s, ds, dds = _trapezoid(u, self.ramp, margin / self.duration)
        return s, ds / self.duration, dds / self.duration / self.duration

    @property
    def corners(self) -> Array:
        """The times at which the jerk steps."""
        rise = (self.ramp or 0.0) * np.array([0, self.rounding, 1 - self.rounding, 1])
        return np.append(rise * self.duration, (1 - rise) * self.duration)

    @property
    def needed_rate(self) -> float:
        """The rows a second that show the peak acceleration: one where it is level, or several on its way up."""
        share = (self.ramp or 1.0) * max(1 - 2 * self.rounding, self.rounding / 4)
        return max(_FEWEST_STEPS, 1 / share) / self.duration


@dataclass(frozen=True)
class Move:
    """Along q = start + s · travel, or along `curve`, which gives q(s) or its derivative of an order.

    It starts `overlap` seconds before the last move ends. At most two moves run at once.
    """

    start: Array
    travel: Array
    profile: Profile
    curve: Callable[[Array, int], Array] | None = None
    overlap: float = 0.0

    @property
    def moves(self) -> bool:
        return self.curve is not None or bool(self.travel.any())

    def displacement(self, s: Array, ds: Array, dds: Array) -> tuple[Array, Array, Array]:
        """q − start, v and a, from s and its rates, each (N,)."""
        ds, dds = ds[:, None], dds[:, None]
        if self.curve is None:
            return s[:, None] * self.travel, ds * self.travel, dds * self.travel
        q, slope, bend = (self.curve(s, order) for order in range(3))
        return q - self.start, ds * slope, dds * slope + ds * ds * bend


class Span(NamedTuple):
    """The rows in which one move runs, with its s, ṡ and s̈ there. It shares the first `shared` with the last move."""

    rows: slice
    shared: int
    progress: tuple[Array, Array, Array]


def pause(position: Array, duration: float) -> Move:
    return Move(position, np.zeros_like(position), Profile(duration))


def shaped(profile: str, duration: float | None, bounds: Sequence[float], ramp: float | None) -> Profile:
    """The profile of this duration, or the shortest within the bounds if that is longer.

    `bounds` are 1 / max ṡ, 1 / max s̈ and 1 / max s⃛; zero for none.
    """
    if not isinstance(profile, str) or profile not in PROFILES:
        raise TorqlineError(unknown_name("profile", profile, PROFILES))
    if ramp is not None and not 0 < ramp <= 0.5:
        raise TorqlineError(
            f"ramp is {ramp:g}. It is the share of a move spent speeding up: above 0, and at most 0.5."
        )
    inv_v, inv_a, inv_j = map(float, bounds)
    rounding = _DEFAULT_ROUNDING if profile == "s-curve" else 0.0
    if profile == "quintic":
        ramp, peaks = None, _QUINTIC_PEAKS
    elif inv_j and not rounding:
        raise TorqlineError('a trapezoidal move has no bound on its jerk. Choose the profile "s-curve".')
    else:
        if ramp is None and inv_j:
            ramp, rounding = _fastest_s_curve(inv_v, inv_a, inv_j)
        elif ramp is None and inv_a:
            # At full acceleration: ramp (1 − ramp) T² = mean.
            mean = inv_a / (1 - rounding)
            shortest = inv_v + mean / inv_v if inv_v * inv_v > mean else 2 * math.sqrt(mean)
            share = min(4 * mean / max(duration or 0.0, shortest) ** 2, 1.0)
            ramp = share / (2 + 2 * math.sqrt(1 - share))
        ramp = ramp or _DEFAULT_RAMP
        acceleration = 1 / (ramp * (1 - ramp) * (1 - rounding))
        peaks = 1 / (1 - ramp), acceleration, acceleration / (ramp * rounding) if inv_j else 0.0
    shortest = max(peaks[0] * inv_v, math.sqrt(peaks[1] * inv_a), math.cbrt(peaks[2] * inv_j))
    fits = duration is not None and duration >= shortest * (1 - 1e-9)
    return Profile(duration if duration is not None and fits else shortest, ramp, rounding)


def _fastest_s_curve(inv_v: float, inv_a: float, inv_j: float) -> tuple[float, float]:
    """The ramp and the rounding, for 1 / V, 1 / A and 1 / J. A ramp to the speed w takes w / A + A / J."""
    build = inv_j / inv_a if inv_a else math.inf  # s to reach full acceleration
    if build >= math.cbrt(inv_j / 2):
        speed = 1 / math.cbrt(4 * inv_j)
    else:
        speed = 2 / (build + math.sqrt(build * build + 4 * inv_a))
    speed = min(speed, 1 / inv_v) if inv_v else speed
    build = min(build, math.sqrt(speed * inv_j))
    rise = speed * inv_j / build + build
    return min(rise / (1 / speed + rise), 0.5), build / rise


def too_short(shortest: float, duration: float, what: str = "move") -> TorqlineError:
    return TorqlineError(
        f"within its limits the {what} takes {shortest:.6g} s, not {duration:g} s. "
        "Lengthen the duration, leave it out, or raise the limits.",
        code="short-duration",
    )


def planned_move(
    start: Array,
    end: Array,
    profile: str,
    duration: float | None,
    limits: Sequence[Array],
    ramp: float | None,
) -> Move:
    """The straight move of this duration, or else the fastest.

    `limits` are on the joints' velocity, acceleration and jerk. One that does not apply is inf.
    """
    travel = end - start
    bounds = [float(np.max(np.abs(travel) / limit)) for limit in limits]
    timing = shaped(profile, duration, bounds, ramp)
    if duration is None and travel.any() and not any(bounds):
        raise TorqlineError("nothing sets the speed. Give a duration, max_velocity or max_acceleration.")
    if duration is not None and timing.duration > duration:
        raise too_short(timing.duration, duration)
    return Move(start, travel, timing)


def sample_times(duration: float, rate: float, joints: int) -> Array:
    """Even steps from 0 to `duration`, at `rate` or just above it."""
    if not duration > 0:
        raise TorqlineError("the motion takes no time. Give it a move, a pause or a duration.")
    if not duration * rate * joints <= MAX_CELLS:
        raise TorqlineError(
            f"{duration:g} s at {rate:g} Hz is more than the {MAX_CELLS // joints:,} rows that a planned "
            "motion of this robot may have. Lower the rate, or plan one cycle of it.",
            code="too-large",
        )
    steps = max(math.ceil(duration * rate - 1e-6), 1)
    return np.arange(steps + 1) / (rate if abs(steps - duration * rate) < 1e-6 else steps / duration)


def start_times(moves: Sequence[Move]) -> Array:
    """When each move starts, and then when the last one ends."""
    ends = np.cumsum([0.0, *(move.profile.duration - move.overlap for move in moves)])
    return np.asarray(ends - np.array([*(move.overlap for move in moves), 0.0]))


def spans_of(moves: Sequence[Move], t: Array, margin: float = 0.0) -> list[Span]:
    """Of moves that all take time. A row up to `margin` seconds before a corner belongs to what follows it."""
    starts = start_times(moves)[:-1]
    firsts = np.searchsorted(t, starts - margin).tolist()
    alone = np.searchsorted(t, starts + np.array([move.overlap for move in moves]) - margin).tolist()
    return [
        Span(slice(first, stop), own - first, move.profile.at(t[first:stop] - start, margin))
        for move, start, first, own, stop in zip(
            moves, starts, firsts, alone, [*alone[1:], len(t)], strict=True
        )
    ]


def added_up(moves: Sequence[Move], spans: Sequence[Span]) -> Array:
    """q, v and a: (3, N, joints)."""
    state = np.zeros((3, spans[-1].rows.stop, len(moves[0].start)))
    for move, (rows, shared, progress) in zip(moves, spans, strict=True):
        state[0, rows.start + shared : rows.stop] = move.start
        state[:, rows] += move.displacement(*progress)
    return state


def even_spans(moves: Sequence[Move], rate: float) -> tuple[Array, list[Span]]:
    """The times of the rows at this rate, and the moves' spans in them."""
    t = sample_times(float(start_times(moves)[-1]), rate, len(moves[0].start) if moves else 1)
    needed = max((move.profile.needed_rate for move in moves if move.moves), default=0.0)
    if rate < needed * (1 - 1e-9):
        raise TorqlineError(
            f"at {rate:g} Hz a move's peak acceleration would fall between the rows. "
            f"Raise the rate to {np.ceil(needed):g} Hz or more, or slow the move.",
            code="low-rate",
        )
    return t, spans_of(moves, t, 1e-6 / rate)


def sampled(moves: Sequence[Move], rate: float) -> Trajectory:
    """The moves one after another. A row on a corner takes the acceleration that follows it."""
    moves = [move for move in moves if move.profile.duration > 0]
    t, spans = even_spans(moves, rate)
    return Trajectory(t, *added_up(moves, spans))


def _quintic(u: Array) -> tuple[Array, Array, Array]:
    """s = 10u³ − 15u⁴ + 6u⁵, the path of least jerk."""
    w = u * (1 - u)
    return u**3 * (10 - 15 * u + 6 * u * u), 30 * w * w, 60 * w * (1 - 2 * u)


def _trapezoid(u: Array, ramp: float, margin: float) -> tuple[Array, Array, Array]:
    peak = 1 / (ramp * (1 - ramp))
    rising, falling = np.minimum(u, ramp), np.maximum(u - (1 - ramp), 0)
    s = peak * (rising * (u - rising / 2) - falling * falling / 2)
    return s, peak * (rising - falling), peak * (1.0 * (u < ramp - margin) - (u >= 1 - ramp - margin))


def _s_curve(u: Array, ramp: float, build: float) -> tuple[Array, Array, Array]:
    """Seven phases of constant jerk. The second half mirrors the first."""
    late, half = u > 0.5, np.minimum(u, 1 - u)
    jerk = 1 / ((1 - ramp) * (ramp - build) * build)
    since = np.maximum(np.minimum(half, ramp)[:, None] - np.array([0, build, ramp - build]), 0)
    s, ds, dds = (since**n @ np.array([jerk, -jerk, -jerk]) / math.factorial(n) for n in (3, 2, 1))
    s = s + np.maximum(half - ramp, 0) / (1 - ramp)
    return np.where(late, 1 - s, s), ds, np.where(late, -dds, dds) * (half < ramp)
