"""How long each move takes, and how far it overlaps the last, within the limits of the joints and the tool."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from torqline._base.errors import TorqlineError, located
from torqline._base.numbers import Array
from torqline._motion.profiles import Move, Span, added_up, shaped, spans_of, start_times, too_short
from torqline._robot.planning.paths import Stroke
from torqline._robot.planning.tool import Tool

# The limits' names, by the order of the rate: on the joints, on the tool's origin and on its turning.
LIMITS = (
    ("max_velocity", "max_tool_speed", "max_tool_angular_speed"),
    ("max_acceleration", "max_tool_acceleration", "max_tool_angular_acceleration"),
    ("max_jerk", "max_tool_jerk", None),
)

_ALONG = np.linspace(0, 1, 129)  # the values of s at which a path is measured
_ROOTS = np.array([1, 1 / 2, 1 / 3])  # a rate of order n falls with the nth power of the time
_FOR_CURVES = 0.9  # the share of an acceleration or a jerk that a path's own bending may take
_SLACK, _MARGIN = 1e-5, 1e-3  # of a limit: rounding; and a peak between the instants that are looked at
_ROUNDS = 4
_LEVER = 0.1  # m; at which a turn counts as travel, when moves share a duration
_MOST_ROWS = 50_000  # that are solved together


@dataclass
class Leg:
    """A move or a pause, with what is asked of it."""

    place: str  # the waypoint that it leads to
    move: Move
    payload: Array  # (10,)
    stroke: Stroke | None = None
    profile: str = "quintic"
    ramp: float | None = None
    duration: float | None = None
    blend: float = 0.0  # m, around the waypoint at which it starts
    limits: Array | None = None  # (3, joints + 2), laid out as LIMITS; None if the move is timed already
    bounds: Array = field(default_factory=lambda: np.zeros(3))  # as `shaped` takes them
    distance: Array | None = None  # that the tool has covered at _ALONG

    @property
    def is_free(self) -> bool:
        return self.duration is None and self.move.moves

    def last(self, seconds: float) -> None:
        self.move = replace(self.move, profile=replace(self.move.profile, duration=seconds))


def states(tool: Tool | None, legs: Sequence[Leg], spans: Sequence[Span]) -> Array:
    """q, v and a, (3, N, joints). The joints' paths add up; where only lines and arcs run, the tool's do."""
    state = added_up([leg.move for leg in legs], spans)
    strokes = [leg.stroke for leg in legs if leg.stroke]
    if tool is None or not strokes:
        return state
    wanted, anchors = np.zeros((3, state.shape[1], *strokes[0].start.shape)), state[0].copy()
    guided = np.ones(state.shape[1], bool)
    for leg, (rows, shared, progress) in zip(legs, spans, strict=True):
        if leg.stroke is None:
            guided[rows] = False
            continue
        anchors[rows.start : rows.start + shared] = leg.move.start
        wanted[0, rows.start + shared : rows.stop] = leg.stroke.start
        wanted[:, rows] = leg.stroke.applied(wanted[:, rows], *progress)
    solved = np.flatnonzero(guided)
    for first in range(0, len(solved), _MOST_ROWS):
        some = solved[first : first + _MOST_ROWS]
        state[:, some] = tool.exact(state[:, some], wanted[:, some], anchors[some])
    for leg, span in zip(legs, spans, strict=True):
        blend = np.arange(span.rows.start, span.rows.start + span.shared)
        if len(blend := blend[guided[blend]]):
            q = state[0, blend]
            if (
                tool.miss(q, wanted[0, blend]).max() > 1e-4
                or tool.outside(q).any()
                or tool.crossings(q).any()
            ):
                raise TorqlineError(
                    f"{leg.place}: the blend into this move meets a singularity or a joint's limit. Make it smaller."
                )
    return state


def _rates(tool: Tool | None, state: Array) -> Array:
    """The velocities and accelerations of the joints, then of the tool: (2, N, joints + 6)."""
    return np.concatenate(
        [state[1:], np.zeros((2, state.shape[1], 6)) if tool is None else tool.rates(*state)], axis=2
    )


def _sizes(rates: Array) -> Array:
    """(..., joints + 2), as the limits are laid out."""
    of_tool = np.linalg.norm(rates[..., -6:].reshape(*rates.shape[:-1], 2, 3), axis=-1)
    return np.concatenate([np.abs(rates[..., :-6]), of_tool], axis=-1)


def _survey(tool: Tool | None, leg: Leg) -> float:
    """Sets the leg's distances and first bounds from its path. Returns its size in m, to share a duration by."""
    span = Span(slice(0, len(_ALONG)), 0, (_ALONG, np.ones_like(_ALONG), np.zeros_like(_ALONG)))
    rates = _rates(tool, states(tool, [leg], [span]))
    slope, bend, twist = _sizes(np.stack([*rates, np.gradient(rates[1], _ALONG, axis=0)]))
    leg.distance = np.append(0, np.cumsum(slope[1:, -2] + slope[:-1, -2])) * _ALONG[1] / 2
    if leg.limits is not None:
        # ẋ = x′ ṡ, ẍ = x′ s̈ + x″ ṡ², and the jerk is x′ s⃛ + 3 x″ ṡ s̈ + x‴ ṡ³.
        steepest = slope.max(axis=0)
        leg.bounds = (np.where(steepest > 1e-9, steepest, 0.0) / leg.limits).max(axis=1)
        curved = np.array([(bend / leg.limits[1]).max(), (twist / leg.limits[2]).max()]) / _FOR_CURVES
        leg.bounds[0] = max(leg.bounds[0], *(curved * (curved > 1e-9)) ** _ROOTS[1:])
    return max(
        float(leg.distance[-1]),
        _LEVER * float(slope[:, -1].mean()),
        _LEVER**2 * float(slope.mean(axis=0).max()),
    )


def _shape(leg: Leg) -> None:
    with located(leg.place):
        leg.move = replace(leg.move, profile=shaped(leg.profile, leg.duration, leg.bounds.tolist(), leg.ramp))
    if leg.duration is not None:
        leg.last(leg.duration)


def _seconds_within(leg: Leg, radius: float, *, at_end: bool) -> float:
    """How long the tool is within this distance of one end of its path, while it speeds up or slows down there."""
    profile = leg.move.profile
    if leg.distance is None:
        return 0.0
    t = np.linspace(0, profile.duration * (profile.ramp or 0.5), 257)
    s = profile.at(t)[0]  # the profile is symmetric
    covered = np.interp(s, _ALONG, leg.distance[-1] - leg.distance[::-1] if at_end else leg.distance)
    return float(np.interp(radius, covered, t)) if covered[-1] > radius else float(t[-1])


def _overlap(legs: Sequence[Leg]) -> float:
    """Overlaps each move with the last as far as its blend allows. Returns the duration of all."""
    for before, leg in pairwise(legs):
        if leg.blend:
            seconds = min(
                _seconds_within(before, leg.blend, at_end=True), _seconds_within(leg, leg.blend, at_end=False)
            )
            leg.move = replace(leg.move, overlap=seconds)
    return float(start_times([leg.move for leg in legs])[-1])


def _shares(tool: Tool | None, chain: Sequence[Leg]) -> Array:
    """(legs, 3, joints + 2): the peaks in each leg, over its limits. In a blend the looser limit of the two holds."""
    _overlap(chain)
    moves = [leg.move for leg in chain]
    h = 1e-5 * min(move.profile.duration for move in moves)  # for the jerk, as a difference
    eighths = [np.append(x.profile.corners, np.linspace(0, x.profile.duration, 9)) for x in moves]
    cuts = np.unique(
        np.concatenate([start + x for start, x in zip(start_times(moves), eighths, strict=False)])
    )
    wide = np.diff(cuts) > 100 * h
    t = np.linspace(cuts[:-1][wide] + h, cuts[1:][wide] - 2 * h, 16, axis=1).ravel()
    spans = spans_of(moves, t)
    rates = _rates(tool, states(tool, chain, spans))
    limits = np.zeros((len(t), 3, rates.shape[2] - 4))
    for leg, span in zip(chain, spans, strict=True):
        limits[span.rows] = np.maximum(limits[span.rows], math.inf if leg.limits is None else leg.limits)
    later = (
        _rates(tool, states(tool, chain, spans_of(moves, t + h)))
        if np.isfinite(limits[:, 2]).any()
        else rates
    )
    shares = _sizes(np.stack([*rates, (later[1] - rates[1]) / h], axis=1)) / limits
    return np.array([shares[span.rows].max(axis=0) for span in spans])


def _fit(tool: Tool | None, chain: Sequence[Leg]) -> None:
    """Slows blended moves until they keep their limits: first the rate that is too high, then the whole move."""
    free = [leg for leg in chain if leg.is_free]
    for attempt in range(3 * _ROUNDS if free else 0):
        shares = _shares(tool, chain).max(axis=2)
        stretch = float((shares**_ROOTS).max())
        if 0 < stretch < 0.99 and len(free) == len(chain):  # a bound held only for the worst of the path
            for leg in free:
                leg.last(leg.move.profile.duration * stretch * (1 + _MARGIN))
        if shares.max() <= 1 + _SLACK:
            return
        for leg, share in zip(chain, shares, strict=True):
            if attempt < _ROUNDS:
                leg.bounds = leg.bounds * np.where(share > 1 + _SLACK, share * (1 + _MARGIN), 1.0)
                _shape(leg)
            elif leg.is_free:
                leg.last(leg.move.profile.duration * stretch * (1 + _MARGIN))


def _check(tool: Tool | None, chain: Sequence[Leg], names: Sequence[str]) -> None:
    shares = _shares(tool, chain)
    if shares.max() > 1 + _MARGIN:
        fixed = np.array([not leg.is_free for leg in chain])[:, None, None]
        index, order, column = np.unravel_index((shares + 1e-9 * fixed).argmax(), shares.shape)
        limit = LIMITS[order][max(column - len(names) + 1, 0)]
        joint = f" of {names[column]!r}" if column < len(names) else ""
        raise TorqlineError(
            f"{chain[index].place}: in {chain[index].move.profile.duration:.4g} s the move needs "
            f"{shares.max():.4g} times the {limit}{joint}. Lengthen the duration, leave it out, or raise the limit."
        )


def _fill(legs: Sequence[Leg], duration: float, limited: bool) -> None:
    """Stretches the moves that have no duration alike, so that all take this long."""
    from scipy.optimize import brentq

    free = [(leg, leg.move.profile.duration) for leg in legs if leg.is_free]

    def excess(stretch: float) -> float:
        for leg, seconds in free:
            leg.last(seconds * stretch)
        return _overlap(legs) - duration

    least = 1.0 if limited else 1e-9
    if abs(over := excess(least)) <= 1e-9 * duration:
        return
    if over > 0 and limited:
        raise too_short(over + duration, duration, "motion")
    if over > 0 or not free:
        raise TorqlineError(
            f"the pauses and the moves with a duration of their own take {over + duration:.6g} s, and the whole "
            f"motion is to take {duration:g} s. Change one of them."
        )
    most = 2 * duration / max(seconds for _, seconds in free)
    excess(brentq(excess, least, most, xtol=1e-300, rtol=1e-14))


def time_legs(tool: Tool | None, legs: Sequence[Leg], names: Sequence[str], duration: float | None) -> None:
    """Gives each leg's move its profile and its overlap. `duration` is that of them all."""
    chains: list[list[Leg]] = []
    sizes = {}
    for before, leg in zip([None, *legs], legs, strict=False):
        if leg.limits is not None:
            sizes[id(leg)] = _survey(tool, leg)
            _shape(leg)
            if leg.blend and chains and chains[-1][-1] is before:
                chains[-1].append(leg)
            else:
                chains.append([leg])
    free = [leg for leg in legs if leg.is_free]
    unset = [leg for leg in free if not leg.move.profile.duration]
    if unset and (duration is None or len(unset) < len(free)):
        raise TorqlineError(
            f"{unset[0].place}: nothing sets the speed. Give a duration, or a limit on what moves, such as "
            "max_tool_speed, max_tool_angular_speed or max_velocity."
        )
    for leg in unset:  # so that all have the same peak acceleration
        leg.last(math.sqrt(sizes[id(leg)]))
    chains = [chain for chain in chains if any(leg.bounds.any() for leg in chain)]
    for chain in [] if unset else chains:
        _fit(tool, chain)
    _overlap(legs)
    if duration is not None:
        with located("duration"):
            _fill(legs, duration, limited=bool(free) and not unset)
    for chain in chains:
        if not all(leg.is_free for leg in chain):
            _check(tool, chain, names)
