"""Runs the compiled step through time: many steps at once, or one by one around a Python controller."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torqline._base.arrays import allocate
from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, finite, real_array
from torqline._dynamics.drivetrain import sliding_states
from torqline._jobs.simulation.clock import Clock, Load
from torqline._jobs.simulation.step import ClosedLoop
from torqline._robot.arguments import by_axis, joined
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Mechanism
from torqline._robot.robot import Robot, mechanism_of

RUNAWAY = 1e6  # rad/s or m/s
TORQUES = "the array of torques"
_RECORDED = ("q", "v", "a", "tau", "command")
_MOST_STEPS_AT_ONCE = 2048
_MOST_ENTRIES_AT_ONCE = 2**22


def _step(*arguments: Any, system: ClosedLoop) -> Any:
    return system.step(*arguments)


def _sensed(*arguments: Any, system: ClosedLoop) -> Any:
    return system.sensed(*arguments)


@dataclass(frozen=True, kw_only=True)
class Loop:
    """Arrays are (ticks or fewer, runs or 1, entries), as `Call.scan_into` takes them."""

    plant: Robot
    mechanism: Mechanism  # of the plant; it keeps the code
    model: Robot | None  # of a built-in controller
    function: Callable[..., Any] | None  # a Python controller
    system: ClosedLoop
    clock: Clock
    batch: tuple[int, ...]
    given: Mapping[str, Array]  # the step's inputs, less the state, the clock, the noise and the wrenches
    loads: Sequence[tuple[Load, Array]]
    spread: Array  # of the noise on the joints' positions, then on their velocities
    rng: np.random.Generator

    def run(self, q0: Array, v0: Array) -> tuple[dict[str, Array], Array]:
        """From (runs or 1, entries): q, v, a, tau and command at each tick, and each run's first bad tick."""
        system, clock, runs = self.system, self.clock, math.prod(self.batch)
        step, ends = self._step(), np.full(runs, clock.ticks)
        stride = _MOST_ENTRIES_AT_ONCE // (runs * sum(system.state.values()))
        stride = max(1, min(_MOST_STEPS_AT_ONCE, stride, clock.steps))
        record = self._allocated(_RECORDED, clock.ticks, runs)
        # Where each step is a tick, the kernel writes straight into the record.
        unrecorded = [x for x in system.outputs if clock.substeps > 1 or x not in record]
        scratch = self._allocated(unrecorded, stride, runs)
        state = self._first_state(q0, v0)
        asked = np.zeros((1, runs, system.nv))  # by a Python controller, at the last tick
        for first in range(0, clock.steps, stride):
            steps = np.arange(first, min(first + stride, clock.steps))
            rows = slice(-first % clock.substeps, len(steps), clock.substeps)
            ticks = slice(-(-first // clock.substeps), int(steps[-1]) // clock.substeps + 1)
            arrays = {x: scratch[x] if x in scratch else record[x][first:] for x in system.outputs}
            for name, values in state.items():
                arrays[name][0] = values
            inputs = self._inputs(steps, rows, runs) | {name: arrays[name] for name in state}
            outputs = [x[name in state :][: len(steps)] for name, x in arrays.items()]
            if self.function:
                fault = self._step_by_step(step, steps, inputs | {"torque": asked}, outputs)
            else:
                fault = call_of(step).scan_into([inputs[name] for name in system.inputs], outputs)
            for name in record.keys() & scratch.keys():
                record[name][ticks] = scratch[name][rows]
            if fault and not first:
                self._name_fault(step, inputs, 0)
            if fault and self.mechanism.tree.loops:  # a pose that cannot be assembled gives NaN
                row = int(np.isnan(arrays["v"][1 : len(steps) + 1]).any(axis=(1, 2)).argmax())
                self._name_fault(step, inputs, row, steps[row] * clock.step)
            if fault and system.compiled:
                for tick, row in enumerate(range(len(steps))[rows], ticks.start):
                    self._name_fault(step, inputs, row, tick / clock.rate, _is_sound(record["v"][tick]))
            if not arrays["alarm"][rows].max(initial=0.0) < RUNAWAY**2:
                ends = np.minimum(ends, self._first_bad_ticks(record, ticks))
            if (ends < clock.ticks).all():
                break
            state = {name: arrays[name][len(steps)] for name in state}
        record = {name: x[: max(1, ends.max())] for name, x in record.items()}
        for run in np.flatnonzero(ends < ends.max()):
            for kept in record.values():
                kept[ends[run] :, run] = np.nan
        return record, ends

    def _step(self) -> Function:
        system, others = self.system, [mechanism_of(self.model)] if self.model else []
        outputs = list(_shapes(system.outputs).values())
        return self.mechanism.compile(_step, _shapes(system.inputs), outputs, others, system=system)

    def _allocated(self, names: Sequence[str], steps: int, runs: int) -> dict[str, Array]:
        """For some outputs, with one row more for the state before the first step."""
        shapes = [(steps + 1, runs, self.system.outputs[x]) for x in names]
        return dict(zip(names, allocate(shapes, np.dtype(float)), strict=True))

    def _first_state(self, q: Array, v: Array) -> dict[str, Array]:
        """Until the delay has passed, the sensors show the start. Dahl's state starts as the sign of the speed."""
        system = self.system
        if "memory" not in system.state:
            return {"q": q, "v": v}
        states = sliding_states(self.mechanism.tree, list(v.T)) if system.friction_states else []
        parts = [np.zeros(sum(system.memory[:2])), *(np.reshape(x, (-1, 1)) for x in states)]
        return {"q": q, "v": v, "memory": joined(*parts, *[q, v] * system.delay)}

    def _inputs(self, steps: Any, rows: slice, runs: int) -> dict[str, Array]:
        """For these steps, of which `rows` begin with a tick."""
        clock, ticks = self.clock, steps // self.clock.substeps

        def of_steps(x: Array) -> Array:
            if len(x) == 1 or clock.substeps == 1:
                return x[min(steps[0], len(x) - 1) : steps[-1] + 1]
            return np.asarray(x.take(ticks, axis=0, mode="clip"))

        inputs = {name: of_steps(x) for name, x in self.given.items()}
        inputs["seconds"], inputs["noise"] = np.full((1, 1, 1), clock.step), self.spread
        if not self.system.torques:
            inputs["clock"] = np.zeros((len(steps), 1, 2))
            inputs["clock"][rows, 0, 0], inputs["clock"][:, 0, 1] = 1.0, ticks / clock.rate
        if (self.function or not self.system.torques) and self.spread.any():
            noise = inputs["noise"] = np.zeros((len(steps), runs, self.spread.shape[2]))
            noise[rows] = self.spread * self.rng.standard_normal(noise[rows].shape)
        for i, (load, values) in enumerate(self.loads):
            inputs[f"wrenches[{i}]"] = load.during(steps * clock.step, clock.step, values)
        return inputs

    def _first_bad_ticks(self, record: Mapping[str, Array], ticks: slice) -> Array:
        """Of each run. A command that is not finite, at a state that is sound, is the controller's error."""
        if "torque" in self.given:
            finite(TORQUES, self.given["torque"])
        sound = _is_sound(record["v"][ticks])
        if self.system.compiled:
            wrong = np.logical_and.accumulate(sound) & ~np.isfinite(record["command"][ticks]).all(axis=2)
            if wrong.any():
                raise _not_finite((ticks.start + wrong.any(axis=1).argmax()) / self.clock.rate)
        bad = ~(sound & np.isfinite(record["a"][ticks]).all(axis=2))
        return np.where(bad.any(axis=0), ticks.start + bad.argmax(axis=0), self.clock.ticks)

    def _name_fault(
        self, step: Function, inputs: Mapping[str, Array], row: int, t: float = 0.0, runs: Any = slice(None)
    ) -> None:
        """Takes one step again, by the call that raises a fault such as a singular matrix or a zero quaternion."""
        found = (inputs[name][min(row, len(inputs[name]) - 1)] for name in self.system.inputs)
        given = [np.broadcast_to(x, (math.prod(self.batch), x.shape[1]))[runs] for x in found]
        try:
            step(*(x[0] if len(x) == 1 else x for x in given))
        except TorqlineError as error:
            raise _at(t, error) from None

    def _step_by_step(
        self, advance: Function, steps: Any, inputs: Mapping[str, Array], outputs: Sequence[Array]
    ) -> float:
        """As `Call.scan_into`, with the controller called at each tick. It is not called once all runs diverge."""
        system, clock, runs = self.system, self.clock, math.prod(self.batch)
        shapes = _shapes({"noise": self.spread.shape[2]} | system.state)
        sense = self.mechanism.compile(_sensed, shapes, [(system.nq,), (system.nv,)], system=system)
        # One run goes as plain vectors, which the compiled entry takes without any Python.
        run = 0 if runs == 1 else slice(None)
        torque = inputs["torque"][0, run]  # `whole` has a view of it
        whole = {
            name: np.broadcast_to(x[: len(steps)], (len(steps), runs, x.shape[-1]))[:, run]
            for name, x in inputs.items()
        }
        each = zip(
            steps.tolist(),
            zip(*(whole[name] for name in shapes), strict=True),
            zip(*(whole[name] for name in system.inputs), strict=True),
            zip(*(x[:, run] for x in outputs), strict=True),
            strict=True,
        )
        for step, seen, given, out in each:
            if step % clock.substeps == 0:
                sound = _is_sound(given[1])
                if not sound.any():
                    for output in outputs:
                        output[step - steps[0] :] = np.nan
                    break
                q, v = sense(*seen)
                self._ask(step // clock.substeps / clock.rate, q, v, torque, sound)
            try:
                advance(*given, out=out)
            except TorqlineError as error:
                raise _at(step * clock.step, error) from None
        return 0.0  # a fault has been raised

    def _ask(self, t: float, q: Array, v: Array, torque: Array, sound: Any) -> None:
        """Writes the Python controller's command into `torque`."""
        assert self.function is not None
        answer = self.function(t, q.reshape(*self.batch, -1), v.reshape(*self.batch, -1))
        name = "the controller's torque"
        if type(answer) is not np.ndarray and answer is not None:
            answer = by_axis(self.plant, name, answer)
        command = real_array(name, () if answer is None else answer)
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
            raise _not_finite(t)


def _shapes(sizes: Mapping[str, int]) -> dict[str, tuple[int]]:
    return {name: (size,) for name, size in sizes.items()}


def _is_sound(v: Array) -> Any:
    return (np.abs(v) < RUNAWAY).all(axis=-1)


def _at(t: float, error: TorqlineError) -> TorqlineError:
    return TorqlineError(error.diagnostic.at(f"at {t:g} s")) if t else error


def _not_finite(t: float) -> TorqlineError:
    return TorqlineError(f"at {t:g} s the controller returned NaN or infinity. Check it.", code="bad-number")
