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
from torqline._robot.planning.paths import ToolPath
from torqline._robot.planning.tool import Tool

# The limits' names, by the order of the rate: on the joints, on the tool's origin and on its turning.
LIMITS = (
    ("max_velocity", "max_tool_speed", "max_tool_angular_speed"),
    ("max_acceleration", "max_tool_acceleration", "max_tool_angular_acceleration"),
    ("max_jerk", "max_tool_jerk", ""),
)

_S = np.linspace(0, 1, 129)  # the values of s at which a path is measured
_ROOTS = np.array([1, 1 / 2, 1 / 3])  # a rate of order n falls with the nth power of the time
_CURVATURE_SHARE = 0.9  # the share of an acceleration or a jerk that a path's curvature may take
_ROUNDING, _MARGIN = 1e-5, 1e-3  # of a limit: rounding; and a peak between samples
_ROUNDS = 4
_LEVER = 0.1  # m; at which a turn counts as travel, when moves share a duration
_MOST_ROWS = 50_000  # that are solved together


@dataclass(eq=False)
class Segment:
    """A move or a pause, with what is asked of it."""

    place: str  # the waypoint that it leads to
    move: Move
    payload: Array  # (10,)
    path: ToolPath | None = None
    profile: str = "quintic"
    ramp: float | None = None
    duration: float | None = None
    blend: float = 0.0  # m, around the waypoint at which it starts
    limits: Array | None = None  # (3, joints + 2), laid out as LIMITS; None if the move is timed already
    bounds: Array = field(default_factory=lambda: np.zeros(3))  # as `shaped` takes them
    distance: Array | None = None  # that the tool has covered at _S

    @property
    def is_free(self) -> bool:
        return self.duration is None and self.move.moves

    def set_duration(self, seconds: float) -> None:
        self.move = replace(self.move, profile=replace(self.move.profile, duration=seconds))


def states(tool: Tool | None, segments: Sequence[Segment], spans: Sequence[Span]) -> Array:
    """q, v and a, (3, N, joints). The joints' paths add up; where only lines and arcs run, the tool's do."""
    state = added_up([segment.move for segment in segments], spans)
    paths = [segment.path for segment in segments if segment.path]
    if tool is None or not paths:
        return state
    wanted, anchors = np.zeros((3, state.shape[1], *paths[0].start.shape)), state[0].copy()
    guided = np.ones(state.shape[1], bool)
    for segment, (rows, shared, progress) in zip(segments, spans, strict=True):
        if segment.path is None:
            guided[rows] = False
            continue
        anchors[rows.start : rows.start + shared] = segment.move.start
        wanted[0, rows.start + shared : rows.stop] = segment.path.start
        wanted[:, rows] = segment.path.applied(wanted[:, rows], *progress)
    solved = np.flatnonzero(guided)
    for first in range(0, len(solved), _MOST_ROWS):
        some = solved[first : first + _MOST_ROWS]
        state[:, some] = tool.exact(state[:, some], wanted[:, some], anchors[some])
    for segment, span in zip(segments, spans, strict=True):
        blend = np.arange(span.rows.start, span.rows.start + span.shared)
        if len(blend := blend[guided[blend]]):
            q = state[0, blend]
            if (
                tool.miss(q, wanted[0, blend]).max() > 1e-4
                or tool.outside(q).any()
                or tool.crossings(q).any()
            ):
                cause = "the blend into this move meets a singularity or a joint's limit."
                raise TorqlineError(cause, code="bad-blend", fix="Make it smaller.", place=segment.place)
    return state


def _rates(tool: Tool | None, state: Array) -> Array:
    """The velocities and accelerations of the joints, then of the tool: (2, N, joints + 6)."""
    of_tool = np.zeros((2, state.shape[1], 6)) if tool is None else tool.rates(*state)
    return np.concatenate([state[1:], of_tool], axis=2)


def _sizes(rates: Array) -> Array:
    """(..., joints + 2), as the limits are laid out."""
    of_tool = np.linalg.norm(rates[..., -6:].reshape(*rates.shape[:-1], 2, 3), axis=-1)
    return np.concatenate([np.abs(rates[..., :-6]), of_tool], axis=-1)


def _measure(tool: Tool | None, segment: Segment) -> float:
    """Sets the segment's distances and first bounds from its path. Returns its size in m, to share a duration by."""
    span = Span(slice(0, len(_S)), 0, (_S, np.ones_like(_S), np.zeros_like(_S)))
    rates = _rates(tool, states(tool, [segment], [span]))
    slope, bend, twist = _sizes(np.stack([*rates, np.gradient(rates[1], _S, axis=0)]))
    segment.distance = np.append(0, np.cumsum(slope[1:, -2] + slope[:-1, -2])) * _S[1] / 2
    if segment.limits is not None:
        # ẋ = x′ ṡ, ẍ = x′ s̈ + x″ ṡ², and the jerk is x′ s⃛ + 3 x″ ṡ s̈ + x‴ ṡ³.
        steepest = slope.max(axis=0)
        segment.bounds = (np.where(steepest > 1e-9, steepest, 0.0) / segment.limits).max(axis=1)
        curved = (
            np.array([(bend / segment.limits[1]).max(), (twist / segment.limits[2]).max()]) / _CURVATURE_SHARE
        )
        segment.bounds[0] = max(segment.bounds[0], *(curved * (curved > 1e-9)) ** _ROOTS[1:])
    turn, joint_travel = slope[:, -1].mean(), slope.mean(axis=0).max()
    return float(max(segment.distance[-1], _LEVER * turn, _LEVER**2 * joint_travel))


def _shape(segment: Segment) -> None:
    with located(segment.place):
        profile = shaped(segment.profile, segment.duration, segment.bounds.tolist(), segment.ramp)
    segment.move = replace(segment.move, profile=profile)
    if segment.duration is not None:
        segment.set_duration(segment.duration)


def _seconds_within(segment: Segment, radius: float, *, at_end: bool) -> float:
    """How long the tool is within this distance of one end of its path, while it speeds up or slows down there."""
    profile = segment.move.profile
    if segment.distance is None:
        return 0.0
    t = np.linspace(0, profile.duration * (profile.ramp or 0.5), 257)
    s = profile.at(t)[0]  # the profile is symmetric
    covered = np.interp(s, _S, segment.distance[-1] - segment.distance[::-1] if at_end else segment.distance)
    return float(np.interp(radius, covered, t)) if covered[-1] > radius else float(t[-1])


def _overlap(segments: Sequence[Segment]) -> float:
    """Overlaps each move with the last as far as its blend allows. Returns the duration of all."""
    for before, segment in pairwise(segments):
        if segment.blend:
            leaving = _seconds_within(segment, segment.blend, at_end=False)
            arriving = _seconds_within(before, segment.blend, at_end=True)
            segment.move = replace(segment.move, overlap=min(arriving, leaving))
    return float(start_times([segment.move for segment in segments])[-1])


def _shares(tool: Tool | None, chain: Sequence[Segment]) -> Array:
    """(segments, 3, joints + 2): each one's peaks over its limits. In a blend the looser limit holds."""
    _overlap(chain)
    moves = [segment.move for segment in chain]
    h = 1e-5 * min(move.profile.duration for move in moves)  # for the jerk, as a difference
    eighths = [np.append(x.profile.corners, np.linspace(0, x.profile.duration, 9)) for x in moves]
    cuts = np.unique(np.concatenate(list(map(np.add, start_times(moves), eighths))))
    wide = np.diff(cuts) > 100 * h
    t = np.linspace(cuts[:-1][wide] + h, cuts[1:][wide] - 2 * h, 16, axis=1).ravel()
    spans = spans_of(moves, t)
    rates = _rates(tool, states(tool, chain, spans))
    limits = np.zeros((len(t), 3, rates.shape[2] - 4))
    for segment, span in zip(chain, spans, strict=True):
        limits[span.rows] = np.maximum(
            limits[span.rows], math.inf if segment.limits is None else segment.limits
        )
    limits_jerk = np.isfinite(limits[:, 2]).any()
    later = _rates(tool, states(tool, chain, spans_of(moves, t + h))) if limits_jerk else rates
    shares = _sizes(np.stack([*rates, (later[1] - rates[1]) / h], axis=1)) / limits
    return np.array([shares[span.rows].max(axis=0) for span in spans])


def _fit(tool: Tool | None, chain: Sequence[Segment]) -> None:
    """Slows blended moves until they keep their limits: first the rate that is too high, then the whole move."""
    free = [segment for segment in chain if segment.is_free]
    for attempt in range(3 * _ROUNDS if free else 0):
        shares = _shares(tool, chain).max(axis=2)
        stretch = float((shares**_ROOTS).max())
        if 0 < stretch < 0.99 and len(free) == len(chain):  # the bounds were for the worst point of the path
            for segment in free:
                segment.set_duration(segment.move.profile.duration * stretch * (1 + _MARGIN))
        if shares.max() <= 1 + _ROUNDING:
            return
        for segment, share in zip(chain, shares, strict=True):
            if attempt < _ROUNDS:
                segment.bounds = segment.bounds * np.where(share > 1 + _ROUNDING, share * (1 + _MARGIN), 1.0)
                _shape(segment)
            elif segment.is_free:
                segment.set_duration(segment.move.profile.duration * stretch * (1 + _MARGIN))


def _check(tool: Tool | None, chain: Sequence[Segment], names: Sequence[str]) -> None:
    shares = _shares(tool, chain)
    if shares.max() > 1 + _MARGIN:
        fixed = np.array([not segment.is_free for segment in chain])[:, None, None]
        index, order, column = np.unravel_index((shares + 1e-9 * fixed).argmax(), shares.shape)
        limit = LIMITS[order][max(column - len(names) + 1, 0)]
        joint = f" of {names[column]!r}" if column < len(names) else ""
        seconds, fix = (
            chain[index].move.profile.duration,
            "Lengthen the duration, leave it out, or raise the limit.",
        )
        cause = f"in {seconds:.4g} s the move needs {shares.max():.4g} times the {limit}{joint}."
        raise TorqlineError(cause, code="too-fast", fix=fix, place=chain[index].place)


def _stretch(segments: Sequence[Segment], duration: float, limited: bool) -> None:
    """Stretches the moves that have no duration alike, so that all take this long."""
    from scipy.optimize import brentq

    free = [(segment, segment.move.profile.duration) for segment in segments if segment.is_free]

    def excess(stretch: float) -> float:
        for segment, seconds in free:
            segment.set_duration(seconds * stretch)
        return _overlap(segments) - duration

    least = 1.0 if limited else 1e-9
    if abs(over := excess(least)) <= 1e-9 * duration:
        return
    if over > 0 and limited:
        raise too_short(over + duration, duration, "motion")
    if over > 0 or not free:
        cause = f"the pauses and the moves with a duration take {over + duration:.6g} s, not {duration:g} s."
        raise TorqlineError(cause, code="conflicting-durations", fix="Change one of the durations.")
    most = 2 * duration / max(seconds for _, seconds in free)
    excess(brentq(excess, least, most, xtol=1e-300, rtol=1e-14))


def set_timing(
    tool: Tool | None, segments: Sequence[Segment], names: Sequence[str], duration: float | None
) -> None:
    """Gives each segment's move its profile and its overlap. `duration` is that of them all."""
    chains: list[list[Segment]] = []
    sizes = {}
    for before, segment in zip([None, *segments], segments, strict=False):
        if segment.limits is not None:
            sizes[segment] = _measure(tool, segment)
            _shape(segment)
            if segment.blend and chains and chains[-1][-1] is before:
                chains[-1].append(segment)
            else:
                chains.append([segment])
    free = [segment for segment in segments if segment.is_free]
    unset = [segment for segment in free if not segment.move.profile.duration]
    if unset and (duration is None or len(unset) < len(free)):
        fix = "Give a duration, or a limit such as max_tool_speed, max_tool_angular_speed or max_velocity."
        raise TorqlineError("nothing sets the speed.", code="no-speed", fix=fix, place=unset[0].place)
    for segment in unset:  # so that all have the same peak acceleration
        segment.set_duration(math.sqrt(sizes[segment]))
    chains = [chain for chain in chains if any(segment.bounds.any() for segment in chain)]
    for chain in [] if unset else chains:
        _fit(tool, chain)
    _overlap(segments)
    if duration is not None:
        with located("duration"):
            _stretch(segments, duration, limited=bool(free) and not unset)
    for chain in chains:
        if not all(segment.is_free for segment in chain):
            _check(tool, chain, names)
