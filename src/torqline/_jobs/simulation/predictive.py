"""A predictive controller in a run: its parameters through time, its memory, and the status of each tick.

Its tick stays a kernel of its own, the one that `torque` calls, and takes turns with the plant's steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from torqline._backends.interleave import Turns
from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError, in_words, unknown_name
from torqline._base.numbers import Array, finite, real_array
from torqline._jobs.control.controllers import targets_at
from torqline._jobs.optimal.controller import PredictiveController, tick_of
from torqline._jobs.optimal.formulation import FALLBACK, NO_PLAN
from torqline._jobs.simulation.step import TARGETS, input_name
from torqline._motion.trajectory import Trajectory
from torqline._robot.function import call_of
from torqline._robot.robot import model_of


class Predicting:
    """It works on a copy of the controller's memory. `motion` is of the joints."""

    def __init__(self, controller: PredictiveController, parameters: Any, motion: Trajectory | None) -> None:
        self._tick, self._settings, self._first_memory, form = tick_of(controller)
        self._form, self._rate = form, controller.rate
        if form.feet:
            fix = "Call the controller's `torque` in a simulator that has them, such as MuJoCo."
            raise TorqlineError(
                "the problem has contacts, and this simulator has none.", code="unsupported", fix=fix
            )
        if not isinstance(given := {} if parameters is None else parameters, Mapping):
            raise TorqlineError('parameters must map names to values, as in {"goal": [0.4, 0, 0.5]}.')
        if unknown := [x for x in given if x not in form.shapes]:
            raise TorqlineError(unknown_name("parameter", unknown[0], form.shapes), place="parameters")
        if motion is not None:
            joints = model_of(controller.robot).named_joints

            def target(index: int, t: Array) -> Array:
                return targets_at(motion, joints, t, 0.0)[index]

            given = {x: partial(target, i) for i, x in enumerate(TARGETS) if x in form.shapes} | dict(given)
        if missing := [x for x in form.shapes if x not in given]:
            raise TorqlineError(
                f"the problem takes {in_words(missing)}, but a motion gives only {in_words(TARGETS)}. Give a "
                f"value or a function of time, as in parameters={{{missing[0]!r}: ...}}."
            )
        self._functions: dict[str, Callable[[Array], Any]] = {x: y for x, y in given.items() if callable(y)}
        steady = {x: np.zeros(form.shapes[x]) if callable(y) else finite(x, y) for x, y in given.items()}
        self.steady: dict[str, Array] = {}  # (..., entries)
        for (name, shape), value in zip(form.inputs.items(), form.values(steady), strict=True):
            array = as_rows(name, value, shape)
            leading = array.shape[: array.ndim - len(shape)]
            self.steady[input_name(name)] = array.reshape(*leading, math.prod(shape))

    def begin(self, steady: Mapping[str, Array], ticks: int, runs: int) -> None:
        """`steady` holds each of its own, as (1, runs or 1, entries)."""
        self._steady, self._statuses = steady, np.zeros((ticks, runs, 1))
        self._memories = np.tile(self._first_memory, (2, runs, 1))  # each tick reads one and writes the other

    def turns(self, ticks: slice, times: Any, q: Array, v: Array, torque: Array) -> Turns:
        """For these ticks, from the sensors' `q` and `v` to the `torque`."""
        t, memories = np.arange(ticks.start, ticks.stop) / self._rate, self._memories
        memories = memories[::-1] if ticks.start % 2 else memories
        values = (
            self._sampled(x, t) if x in self._functions and len(t) else self._steady[input_name(x)]
            for x in self._form.shapes
        )
        inputs = [q, v, memories, self._settings[None, None], *values]
        return Turns(call_of(self._tick), times, inputs, [torque, self._statuses[ticks], memories[::-1]])

    def _sampled(self, name: str, t: Array) -> Array:
        """(ticks, 1, entries). One of `each` is taken at the time of every node."""
        form = self._form
        times = (t[:, None] + form.dt * np.arange(form.steps + 1 if name in form.each else 1)).ravel()
        values, shape = real_array(name, self._functions[name](times)), form.shapes[name]
        if values.shape != (len(times), *shape):
            raise TorqlineError(
                f"at {len(times)} times {name} has shape {values.shape}, but the problem needs "
                f"{(len(times), *shape)}.",
                code="bad-shape",
                fix="A function of time gives a row for each time, and a motion an entry for each joint.",
            )
        return values.reshape(len(t), 1, -1)

    def check(self, ticks: slice, sound: Any) -> None:
        """`sound` is (ticks, runs): where the plant has not diverged."""
        if (lost := (sound & (self._statuses[ticks, :, 0] == NO_PLAN)).any(axis=1)).any():
            raise TorqlineError(
                f"at {(ticks.start + lost.argmax()) / self._rate:g} s the solve failed, and there is no plan to "
                "fall back on.",
                code="no-plan",
                fix="Check the start and the parameters, and that your functions and their derivatives are finite.",
            )

    def fallbacks(self, ends: Array) -> Any:
        """(runs,): how many ticks fell back, before each run's first bad one."""
        before = np.arange(len(self._statuses))[:, None] < ends
        return (before & (self._statuses[..., 0] == FALLBACK)).sum(axis=0)
