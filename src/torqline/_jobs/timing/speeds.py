"""The greatest speed at each node of a path, under limits that are only nearly linear in x = ṡ² and u = s̈.

Rigid-body torques are linear in them. Friction, a motor's back EMF and a gear's losses are not. So each demand is
replaced by the plane through its values at rest, at the hardest acceleration and at the hardest braking, and the
speeds are found again until they settle. The fastest motion uses just those extremes, where the plane is exact.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.timing.path import JointPath, state
from torqline._jobs.timing.reachability import UNBOUNDED, LinearLimits, greatest_squared_speeds
from torqline._limits.checks import limit_text
from torqline._limits.evaluator import Demand
from torqline._limits.table import SPEED_UNITS
from torqline._log.runs import Indices

_AT_REST = 1e-16  # x at rest. Above zero, so that dry friction has its sign.
_SETTLED = 2e-4  # of the room that a limit leaves
_MOST_ROUNDS = 40
_FEWEST_ROWS, _LEAST_RATE = 4, 100.0  # from rest to full speed, at this rate or more
_HARDEST = 1e4  # rad/s² or m/s², from rest


def refuse_overload(limits: Sequence[Demand], path: JointPath, times: Array, slides: Collection[str]) -> None:
    """For rows at rest or at a crawl. The given motion had their poses at `times`. `slides` are the linear joints."""
    for limit in limits:
        if limit.peak_usage > 1:
            usage = limit.usage
            value = limit.values[usage.argmax()]
            what = limit_text(limit.name.replace("_peak", ""), limit.part in slides)
            bound = limit.highest if value > limit.highest else limit.lowest
            raise TorqlineError(
                f"no timing is slow enough: {path.place(times[usage.argmax()])}, {limit.part} has a "
                f"{what} of {value:.4g} even at a crawl, and its limit is {bound:.4g}.",
                code="no-timing",
                fix="Lighten the load, or change the path.",
            )


class Speeds:
    """`demands` gives those of the path's nodes at (q, v, a). Each solution starts from the one before."""

    def __init__(
        self, path: JointPath, demands: Callable[..., list[Demand]], ceiling: Array, rate: float
    ) -> None:
        self._path, self._demands, nodes = path, demands, len(path.s)
        self.rest = demands(*state(path.nodes, np.full(nodes, _AT_REST**0.5), np.zeros(nodes)))
        self._margins = np.ones((len(self.rest), nodes))  # factors on each demand at each node
        # The rows must show each start and stop, however short the move is, or however light its joint.
        start, end = (path.s[rows].repeat(np.diff(path.firsts)) for rows in path.stops.reshape(2, -1))
        self._ramp = _FEWEST_ROWS / max(rate, _LEAST_RATE)
        self._to_stop = np.minimum(path.s - start, end - path.s)
        hardest = np.minimum((end - start) / self._ramp**2, _HARDEST)
        self._ceiling = np.minimum(ceiling, 2 * hardest * self._to_stop)
        self._steps = np.where(np.diff(path.s) > 0, np.diff(path.s), 1.0)  # a stop joins two moves
        self.x, self._braking, self._speeding = np.ones(nodes), -np.ones(nodes), np.ones(nodes)

    def tighten(self, steps: Indices, usages: Array) -> None:
        """Makes room at both ends of the steps along which the limits' `usages` (limits, steps) pass 1."""
        excess = np.ones_like(self._margins)
        excess[:, steps] = usages.clip(1.0, 1.1)
        self._margins *= np.maximum(excess, np.roll(excess, 1, axis=1))

    def solve(self, budgets: Mapping[int, float], ceiling: Array | float = UNBOUNDED) -> Array:
        """x ≤ `ceiling`, (N,). `budgets` bound how far demands, by their index in `rest`, may move from there."""
        columns = [
            k
            for k, limit in enumerate(self.rest)
            if limit.unit not in SPEED_UNITS and (k in budgets or min(-limit.lowest, limit.highest) < np.inf)
        ]
        if not columns:
            raise self._unbounded(0)

        ceiling = np.minimum(UNBOUNDED, ceiling)
        for limit, margin in zip(self.rest, self._margins, strict=True):
            if limit.unit in SPEED_UNITS:  # it grows as √x
                ceiling = np.minimum(ceiling, _AT_REST / np.maximum(np.square(margin * limit.usage), 1e-60))
        ceiling = np.minimum(
            np.minimum(ceiling, self._ceiling), 2 * np.sqrt(ceiling) / self._ramp * self._to_stop
        )

        def table(limits: Sequence[Demand]) -> Array:
            return np.array([limits[k].values for k in columns])

        rest, most = table(self.rest), np.array([[budgets.get(k, UNBOUNDED)] for k in columns])
        margins = self._margins[columns]
        low = ([[self.rest[k].lowest] for k in columns] / margins - rest).clip(-most, -1e-12)
        high = ([[self.rest[k].highest] for k in columns] / margins - rest).clip(1e-12, most)
        room, plane = np.minimum(-low, high), None
        for _ in range(_MOST_ROUNDS):
            x, us = np.maximum(self.x, _AT_REST), (self._braking, self._speeding)
            ends = [table(self._demands(*state(self._path.nodes, np.sqrt(x), u))) - rest for u in us]
            if plane and all(
                (np.abs(plane[0] * u + plane[1] * x - end) * (self.x > 0) <= _SETTLED * room).all()
                for u, end in zip(us, ends, strict=True)
            ):
                break
            a = (ends[1] - ends[0]) / (us[1] - us[0])
            # From rest the motion only speeds up, and to rest it only brakes.
            for side, stops in enumerate((self._path.firsts[1:] - 1, self._path.firsts[:-1])):
                a[:, stops] = ends[side][:, stops] / us[side][stops]
            b = (ends[0] - a * us[0]) * ((self.x > 0) / x)
            plane, flip = (a, b), a < 0
            limits = LinearLimits(
                np.abs(a), np.where(flip, -b, b), np.where(flip, -high, low), np.where(flip, -low, high)
            )
            self.x = greatest_squared_speeds(self._steps, limits, ceiling)
            braking, speeding = limits.accelerations(self.x)
            if (free := np.maximum(-braking, speeding) > 1e12).mean() > 0.02:
                raise self._unbounded(int(free.argmax()))
            # Where the two extremes meet, the plane still needs a slope.
            braking, speeding = braking.clip(-1e12, 1e12), speeding.clip(-1e12, 1e12)
            spread = 1e-3 * np.median(speeding - braking).clip(min=1e-6)
            self._braking, self._speeding = np.minimum(braking, speeding - spread), speeding
        return self.x

    def _unbounded(self, node: int) -> TorqlineError:
        cause = f"nothing limits the acceleration {self._path.place(self._path.times[node])}, so no timing is fastest."
        fix = "Give the joints that move there an effort_limit or an acceleration_limit, or their motors a peak_torque."
        return TorqlineError(cause, code="no-limit", fix=fix)
