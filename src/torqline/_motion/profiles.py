"""Planned motions with exact rates: sinusoids, and rest-to-rest moves along paths q(s), with s from 0 to 1.

Moves that overlap in time add up, which blends them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, located, unknown_name
from torqline._base.labels import labels_of, shared_labels
from torqline._base.numbers import Array, positive, real_array
from torqline._base.units import LARGEST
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
    cause = f"within its limits the {what} takes {shortest:.6g} s, not {duration:g} s."
    fix = "Lengthen the duration, leave it out, or raise the limits."
    return TorqlineError(cause, code="short-duration", fix=fix)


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
    stops = [*alone[1:], len(t)]
    return [
        Span(slice(first, stop), own - first, move.profile.at(t[first:stop] - start, margin))
        for move, start, first, own, stop in zip(moves, starts, firsts, alone, stops, strict=True)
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
        cause = f"at {rate:g} Hz a move's peak acceleration would fall between the rows."
        fix = f"Raise the rate to {np.ceil(needed):g} Hz or more, or slow the move."
        raise TorqlineError(cause, code="low-rate", fix=fix)
    return t, spans_of(moves, t, 1e-6 / rate)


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
    stated = {"max_velocity": max_velocity, "max_acceleration": max_acceleration, "max_jerk": max_jerk}
    limits = [joint_limit(name, limit, joints) for name, limit in stated.items()]
    rests = _finite("pauses", pauses)
    if rests.shape != (count,):
        rests = np.append(0.0, _each("pauses", pauses, count - 1, "move", zero=True))
    if (rests < 0).any():
        raise TorqlineError("pauses must be zero or more.")
    ramp = None if ramp is None else positive("ramp", ramp)
    if ramp and profile == "quintic":
        raise TorqlineError("ramp shapes only trapezoidal moves. Add profile='trapezoidal', or remove it.")

    moves = [pause(points[0], rests[0])]
    for number, (start, end, time) in enumerate(zip(points, points[1:], times, strict=False), start=1):
        with located(f"the move to positions[{number}]"):
            moves.append(planned_move(start, end, profile, time, limits, ramp))
        moves.append(pause(end, rests[number]))
    moves = [move for move in moves if move.profile.duration > 0]
    t, spans = even_spans(moves, positive("rate", rate))
    shared_labels(positions, *stated.values())  # refuses two orders
    return Trajectory(t, *added_up(moves, spans), _labels=[labels_of(positions)] * 4)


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
        cause = f"a rate of {rate:g} Hz cannot show a sinusoid of {fastest:g} Hz."
        raise TorqlineError(cause, code="low-rate", fix="Raise the rate.")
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
    """(joints,), above zero; inf where there is none."""
    array = real_array(name, math.inf if values is None else values)
    is_free = array == math.inf
    return np.where(is_free, math.inf, _each(name, np.where(is_free, 1, array), joints, "joint"))
