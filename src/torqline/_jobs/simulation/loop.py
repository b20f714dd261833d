"""Runs the compiled step through time: many steps at once, or one by one around a Python controller."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, real_array
from torqline._jobs.simulation.clock import Clock, Load
from torqline._jobs.simulation.step import ClosedLoop
from torqline._robot.function import Function, call_of
from torqline._robot.robot import mechanism_of

if TYPE_CHECKING:
    from torqline._robot.robot import Robot

RUNAWAY = 1e6  # rad/s or m/s
_MOST_STEPS_AT_ONCE = 2048
_MOST_ENTRIES_AT_ONCE = 2**22


def _step(*arguments: Any, system: ClosedLoop) -> Any:
    return system.step(*arguments)


def _sensed(*arguments: Any, system: ClosedLoop) -> Any:
    return system.sensed(*arguments)


@dataclass(frozen=True, kw_only=True)
class Loop:
    """Arrays are (ticks or 1, runs or 1, entries), as `Call.scan` takes them."""

    plant: Robot
    model: Robot | None  # of a built-in controller
    function: Callable[..., Any] | None  # a Python controller
    system: ClosedLoop
    clock: Clock
    batch: tuple[int, ...]
    given: Mapping[str, Array]  # the step's inputs, less the clock, the noise and the wrenches
    loads: Sequence[tuple[Load, Array]]
    spread: Array  # of the noise on the joints' positions, then on their velocities
    rng: np.random.Generator

    def run(self, state: Array) -> tuple[list[Array], Array]:
        """From `state` (runs, entries): q, v, command, a and tau at each tick, and each run's first bad tick."""
        system, clock, runs = self.system, self.clock, len(state)
        step = self._step()
        record = [np.empty((clock.ticks, runs, size)) for size in (system.nq, *[system.nv] * 4)]
        ends = np.full(runs, clock.ticks)
        stride = max(1, min(_MOST_STEPS_AT_ONCE, _MOST_ENTRIES_AT_ONCE // state.size))
        for first in range(0, clock.steps, stride):
            steps = np.arange(first, min(first + stride, clock.steps))
            rows = slice(-first % clock.substeps, len(steps), clock.substeps)
            ticks = slice(-(-first // clock.substeps), steps[-1] // clock.substeps + 1)
            inputs = self._inputs(steps, rows, runs)
            ordered = [inputs[name] for name in list(system.inputs)[1:]]
            if not first:  # `scan` would not tell of a singular mass matrix or a zero quaternion
                step(*(x[0] if runs == 1 else x for x in (state, *(x[0] for x in ordered))))
            if self.function:
                states, a, tau = self._step_by_step(step, steps, state, inputs)
            else:
                states, a, tau = call_of(step).scan(len(steps), state, *ordered)
            q, v, command = system.parts[:3]
            found = states[rows, :, q], states[rows, :, v], states[1:][rows, :, command], a[rows], tau[rows]
            for kept, values in zip(record, found, strict=True):
                kept[ticks] = values
            state, speeds, rates = states[-1], np.abs(record[1][ticks]), record[3][ticks]
            if not (speeds.max(initial=0.0) < RUNAWAY and np.isfinite(rates).all()):
                bad = ~((speeds < RUNAWAY) & np.isfinite(rates)).all(axis=2)
                ends = np.minimum(ends, np.where(bad.any(axis=0), ticks.start + bad.argmax(axis=0), ends))
                if (ends < clock.ticks).all():
                    break
        record = [kept[: max(1, ends.max())] for kept in record]
        for run in np.flatnonzero(ends < ends.max()):
            for kept in record:
                kept[ends[run] :, run] = np.nan
        return record, ends

    def _step(self) -> Function:
        system, others = self.system, [mechanism_of(self.model)] if self.model else []
        inputs = {name: (size,) for name, size in system.inputs.items()}
        outputs = [inputs["state"], (system.nv,), (system.nv,)]
        return mechanism_of(self.plant).compile(_step, inputs, outputs, others, system=system)

    def _inputs(self, steps: Any, rows: slice, runs: int) -> dict[str, Array]:
        """For these steps, of which `rows` begin with a tick."""
        clock = self.clock
        among = slice(steps[0], steps[-1] + 1) if clock.substeps == 1 else steps // clock.substeps
        inputs = {name: x if len(x) == 1 else x[among] for name, x in self.given.items()}
        inputs["clock"] = np.zeros((len(steps), 1, 2))
        inputs["clock"][:, 0, 0], inputs["clock"][rows, 0, 1] = clock.step, 1.0
        inputs["noise"] = self.spread
        if self.spread.any():
            noise = inputs["noise"] = np.zeros((len(steps), runs, self.spread.shape[2]))
            noise[rows] = self.spread * self.rng.standard_normal(noise[rows].shape)
        if self.loads:
            each = (load.during(steps * clock.step, clock.step, values) for load, values in self.loads)
            inputs["wrenches"] = np.concatenate(np.broadcast_arrays(*each), axis=2)
        return inputs

    def _step_by_step(
        self, advance: Callable[..., Any], steps: Any, state: Array, inputs: dict[str, Array]
    ) -> list[Array]:
        """As `Call.scan`, with the controller called at each tick. It is not called once all runs diverge."""
        system, clock, runs = self.system, self.clock, len(state)
        shapes = {"state": state.shape[1:], "noise": self.spread.shape[2:]}
        sense = mechanism_of(self.plant).compile(_sensed, shapes, [(system.nq,), (system.nv,)], system=system)
        results = [
            np.full((len(steps) + 1, runs, size), np.nan) for size in (state.shape[1], *[system.nv] * 2)
        ]
        results[0][0] = state
        # One run goes as plain vectors, which the compiled entry takes without any Python.
        run = 0 if runs == 1 else slice(None)
        states, a, tau = (x[:, run] for x in results)
        torque = np.zeros_like(a[0])
        whole = {name: np.broadcast_to(x, (len(steps), runs, x.shape[2])) for name, x in inputs.items()}
        whole["torque"] = np.broadcast_to(torque, (len(steps), runs, system.nv))  # a view, so it follows
        noise, *ordered = (whole[name][:, run] for name in ("noise", *list(system.inputs)[1:]))
        velocities = states[..., system.parts[1]]
        for row, step in enumerate(steps.tolist()):
            if step % clock.substeps == 0:
                sound = (np.abs(velocities[row]) < RUNAWAY).all(axis=-1)
                if not sound.any():
                    break
                q, v = sense(states[row], noise[row])
                self._ask(step // clock.substeps / clock.rate, q, v, torque, sound)
            states[row + 1], a[row], tau[row] = advance(states[row], *(x[row] for x in ordered))
        return [results[0], results[1][:-1], results[2][:-1]]

    def _ask(self, t: float, q: Array, v: Array, torque: Array, sound: Any) -> None:
        """Writes the Python controller's command into `torque`."""
        assert self.function is not None
        answer = self.function(t, q.reshape(*self.batch, -1), v.reshape(*self.batch, -1))
        command = real_array("the controller's torque", () if answer is None else answer)
        size = command.shape[-1] if command.ndim else 1
        destination = torque.reshape(*self.batch, -1)
        try:
            if size not in (self.system.nv, self.system.joint_axes):
                raise ValueError
            destination[..., :-size], destination[..., -size:] = 0.0, command
        except ValueError:
            found = "None" if answer is None else f"shape {command.shape}"
            raise TorqlineError(
                f"at {t:g} s the controller returned {found}. It must return one torque for each joint axis: "
                f"shape {(*self.batch, self.system.joint_axes)}."
            ) from None
        if not np.isfinite(command).all() and (sound & ~np.isfinite(torque).all(axis=-1)).any():
            raise TorqlineError(f"at {t:g} s the controller returned NaN or infinity. Check its arithmetic.")
