"""A run's time: controller ticks, the physics steps within them, and the wrenches scheduled on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array, finite, positive, real_array
from torqline._robot.arguments import joined
from torqline._robot.robot import Robot
from torqline._robot.surroundings import Wrench

Scheduled = Wrench | tuple[float, float, Wrench] | Callable[[Array], Wrench]

_USUAL_STEP = 1e-3  # s
_MOST_STEPS = 10**10
_FINEST_SPLIT = 20  # how much shorter the step may get, to fit a delay
_STIFF_SPLIT = 32  # how much shorter the usual step may get, for stiff friction
_ROUNDING = 1e-6  # of a tick or a step


class Clock(NamedTuple):
    rate: float  # ticks a second
    ticks: int  # the first at 0, the last at the end
    substeps: int  # steps a tick
    delay: int  # steps

    @classmethod
    def of(cls, rate: float, duration: float, step: float | None, delay: float) -> Clock:
        longest = _USUAL_STEP if step is None else positive("step", step)
        delay = positive("delay", delay, zero=True)
        fewest = max(1, math.ceil(1 / (rate * longest) - _ROUNDING))
        ticks = math.floor(duration * rate + _ROUNDING) + 1
        if ticks < 2:
            raise TorqlineError(
                f"the run of {duration:g} s is shorter than one tick at {rate:g} Hz. Give a longer duration."
            )
        if ticks * fewest > _MOST_STEPS:
            raise TorqlineError(
                f"{duration:g} s in steps of {1 / (rate * fewest):g} s is too many steps. Shorten the run, or "
                "lengthen the step.",
                code="too-large",
            )
        for substeps in range(fewest, min(_FINEST_SPLIT * fewest, fewest + 1000) + 1):
            late = delay * rate * substeps
            if abs(late - round(late)) < _ROUNDING:
                return cls(rate, ticks, substeps, round(late))
        raise TorqlineError(
            f"a delay of {delay:g} s is no whole number of physics steps. Round it to a multiple of "
            f"{1 / (rate * fewest):g} s, or give a step that divides both it and the period."
        )

    def shortened(self, step: float, most_delay: int) -> Clock:
        """With each step split to be `step` or less, but not so finely that the run would be very slow."""
        shortest = min(_USUAL_STEP, 1 / self.rate) / _STIFF_SPLIT
        split = math.ceil(self.step / max(step, shortest) - _ROUNDING)
        split = max(1, min(split, most_delay // self.delay) if self.delay else split)
        return self._replace(substeps=split * self.substeps, delay=split * self.delay)

    @property
    def step(self) -> float:
        return 1 / (self.rate * self.substeps)

    @property
    def steps(self) -> int:
        """One more than the run lasts, which gives the torque and the acceleration at its end."""
        return (self.ticks - 1) * self.substeps + 1


class Load:
    """One entry of `wrenches`: steady, between two times, or a function of time."""

    def __init__(self, entry: object, robot: Robot, duration: float) -> None:
        self._span = -math.inf, math.inf
        self._function = entry if callable(entry) else None
        if isinstance(entry, tuple | list) and len(entry) == 3:
            span, entry = real_array("a wrench's start and end", entry[:2]), entry[2]
            if span.shape != (2,) or not span[0] < span[1]:
                raise TorqlineError(
                    f"a wrench acts from {span[0]} to {span[1]} s. It must end after it starts."
                )
            if span[0] >= duration or span[1] <= 0:
                raise TorqlineError(
                    f"a wrench from {span[0]:g} s to {span[1]:g} s would never act: the run lasts from 0 to "
                    f"{duration:g} s. Count its times from the start of the run, or give a longer duration."
                )
            self._span = span[0], span[1]
        wrench = _wrench(self._function(np.zeros(1)) if self._function else entry)
        if wrench.frame not in robot.frame_names:
            raise TorqlineError(unknown_name("frame", wrench.frame, robot.frame_names), code="unknown-name")
        self.place = wrench.frame, wrench.axes
        entries = _entries(wrench)
        self.values = np.zeros(entries.shape[-1]) if self._function else entries  # by rollout

    def during(self, starts: Array, seconds: float, values: Array) -> Array:
        """(steps or 1, runs or 1, entries): the mean over each step. `values` is (1, runs or 1, entries)."""
        if self._function is None and self._span == (-math.inf, math.inf):
            return values
        if self._function is None:
            (start, end), ends = self._span, starts + seconds
            shares = (np.minimum(ends, end) - np.maximum(starts, start)) / seconds
            shares = np.where(shares < _ROUNDING, 0.0, shares.clip(max=1.0))[:, None, None]
            return np.asarray(np.where(np.arange(values.shape[2]) < 6, shares, 1.0) * values)
        wrench = _wrench(self._function(starts + seconds / 2))
        entries = _entries(wrench)
        is_alike = (wrench.frame, wrench.axes) == self.place and entries.shape[-1] == values.shape[2]
        if not is_alike or entries.shape[:-1] not in ((), starts.shape):
            raise TorqlineError(
                "a function in wrenches takes N times, and must return a Wrench with one frame and axes, whose "
                "force and moment are (N, 3)."
            )
        return np.broadcast_to(entries, (len(starts), values.shape[2]))[:, None]


def _wrench(entry: object) -> Wrench:
    if not isinstance(entry, Wrench):
        raise TorqlineError(
            "wrenches must be a list, each entry a Wrench, a tuple (start, end, Wrench), or a function from "
            f"times to a Wrench. Found: {type(entry).__name__}."
        )
    return entry


def _entries(wrench: Wrench) -> Array:
    """The force, the moment and, if it has one, the point."""
    parts = [wrench.force, wrench.moment] + [wrench.point] * (wrench.point is not None)
    return joined(*(np.zeros(3) if x is None else finite("a wrench", x) for x in parts))
