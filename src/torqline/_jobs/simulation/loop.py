"""A run through time: its ticks, steps and wrenches, and the compiled step, alone or around a controller."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.interleave import Turns, interleave
from torqline._base.arrays import allocate
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array, finite, positive, real_array
from torqline._dynamics.drivetrain import sliding_states
from torqline._dynamics.tree import Tree
from torqline._jobs.simulation.predictive import Predicting
from torqline._jobs.simulation.step import ClosedLoop
from torqline._robot.arguments import by_axis, joined
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Mechanism
from torqline._robot.robot import Robot, mechanism_of
from torqline._robot.surroundings import Wrench

Scheduled = Wrench | tuple[float, float, Wrench] | Callable[[Array], Wrench]

_USUAL_STEP = 1e-3  # s
_MOST_STEPS = 10**10
_FINEST_SPLIT = 20  # how much shorter the step may get, to fit a delay
_STIFF_SPLIT = 32  # how much shorter the usual step may get, for stiff friction
_ROUNDING = 1e-6  # of a tick or a step

RUNAWAY = 1e6  # rad/s or m/s
TORQUES = "the array of torques"
_RECORDED = ("q", "v", "a", "tau", "command")
_MOST_STEPS_AT_ONCE = 2048
_MOST_ENTRIES_AT_ONCE = 2**22
_MOST_SOLVES_AT_ONCE = 2048  # so that Ctrl-C is heard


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
            raise TorqlineError(unknown_name("frame", wrench.frame, robot.frame_names))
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


def _step(*arguments: Any, system: ClosedLoop) -> Any:
    return system.step(*arguments)


def _sensed(*arguments: Any, system: ClosedLoop) -> Any:
    return system.sensed(*arguments)


@dataclass(frozen=True, kw_only=True)
class Loop:
    """Arrays are (ticks or fewer, runs or 1, entries), as `Call.scan_into` takes them."""

    plant: Robot
    mechanism: Mechanism  # of the plant; it keeps the code
    tree: Tree  # of the plant, with any overrides as arrays
    model: Robot | None  # of a built-in controller
    function: Callable[..., Any] | None  # a Python controller
    predicting: Predicting | None
    system: ClosedLoop
    clock: Clock
    batch: tuple[int, ...]
    given: Mapping[str, Array]  # the step's inputs, less the state, the clock and the noise
    loads: Mapping[str, Load]  # by their names in `given`
    spread: Array  # of the noise on the joints' positions, then on their velocities
    rng: np.random.Generator

    def run(self, q0: Array, v0: Array) -> tuple[dict[str, Array], Array]:
        """From (runs or 1, entries): q, v, a, tau and command at each tick, and each run's first bad tick."""
        system, clock, runs = self.system, self.clock, math.prod(self.batch)
        shapes = _shapes(system.inputs), list(_shapes(system.outputs).values())
        others = [mechanism_of(self.model)] if self.model else []
        step, ends = self.mechanism.compile(_step, *shapes, others, system=system), np.full(runs, clock.ticks)
        stride = _MOST_ENTRIES_AT_ONCE // (runs * sum(system.state.values()))
        if self.predicting:
            stride = min(stride, _MOST_SOLVES_AT_ONCE * clock.substeps // runs)
        stride = max(1, min(_MOST_STEPS_AT_ONCE, stride, clock.steps))
        record = self._allocated(_RECORDED, clock.ticks, runs)
        # Where each step is a tick, the kernel writes straight into the record.
        unrecorded = [x for x in system.outputs if clock.substeps > 1 or x not in record]
        scratch = self._allocated(unrecorded, stride, runs)
        state = self._first_state(q0, v0)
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
                fault = self._step_by_step(step, steps, inputs, outputs)
            elif self.predicting:
                fault = self._interleaved(step, steps, rows, ticks, inputs, outputs)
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
            if self.predicting:
                self.predicting.check(ticks, _is_sound(record["v"][ticks]) & (ends == clock.ticks))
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

    def _allocated(self, names: Sequence[str], steps: int, runs: int) -> dict[str, Array]:
        """For some outputs, with one row more for the state before the first step."""
        shapes = [(steps + 1, runs, self.system.outputs[x]) for x in names]
        return dict(zip(names, allocate(shapes, np.dtype(float)), strict=True))

    def _first_state(self, q: Array, v: Array) -> dict[str, Array]:
        """Until the delay has passed, the sensors show the start. Dahl's state starts as the sign of the speed."""
        system = self.system
        if "memory" not in system.state:
            return {"q": q, "v": v}
        states = sliding_states(self.tree, list(v.T)) if system.friction_states else []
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
        if self.system.controls:
            inputs["clock"] = np.zeros((len(steps), 1, 2))
            inputs["clock"][rows, 0, 0], inputs["clock"][:, 0, 1] = 1.0, ticks / clock.rate
        if (self.function or self.predicting or self.system.controls) and self.spread.any():
            noise = inputs["noise"] = np.zeros((len(steps), runs, self.spread.shape[2]))
            noise[rows] = self.spread * self.rng.standard_normal(noise[rows].shape)
        for name, load in self.loads.items():
            inputs[name] = load.during(steps * clock.step, clock.step, inputs[name])
        return inputs

    def _first_bad_ticks(self, record: Mapping[str, Array], ticks: slice) -> Array:
        """Of each run. A command that is not finite, at a state that is sound, is the controller's error."""
        if not (self.function or self.system.controls):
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

    def _sensors(self) -> Function:
        """From the noise and the state, to the q and v that the controller sees."""
        system = self.system
        shapes = _shapes({"noise": self.spread.shape[2]} | system.state)
        return self.mechanism.compile(_sensed, shapes, [(system.nq,), (system.nv,)], system=system)

    def _interleaved(
        self,
        advance: Function,
        steps: Any,
        rows: slice,
        ticks: slice,
        inputs: Mapping[str, Array],
        outputs: Sequence[Array],
    ) -> float:
        """As `Call.scan_into`, with the sensors and the predictive controller before each step among `rows`."""
        assert self.predicting is not None
        sense, runs = self._sensors(), math.prod(self.batch)
        q, v = (np.empty((1, runs, *shape)) for shape in sense.outputs)
        seen = [x[rows] if len(x) > 1 else x for x in map(inputs.__getitem__, sense.inputs)]
        kernels = [
            Turns(call_of(sense), steps[rows], seen, [q, v]),
            self.predicting.turns(ticks, steps[rows], q, v, inputs["torque"]),
            Turns(call_of(advance), steps, [inputs[name] for name in self.system.inputs], outputs),
        ]
        return interleave(kernels, runs)

    def _step_by_step(
        self, advance: Function, steps: Any, inputs: Mapping[str, Array], outputs: Sequence[Array]
    ) -> float:
        """As `Call.scan_into`, with the controller called at each tick. It is not called once all runs diverge."""
        system, clock, runs = self.system, self.clock, math.prod(self.batch)
        sense = self._sensors()
        # One run goes as plain vectors, which the compiled entry takes without any Python.
        run = 0 if runs == 1 else slice(None)
        torque = inputs["torque"][0, run]  # `whole` has a view of it
        whole = {
            name: np.broadcast_to(x[: len(steps)], (len(steps), runs, x.shape[-1]))[:, run]
            for name, x in inputs.items()
        }
        each = zip(
            steps.tolist(),
            zip(*(whole[name] for name in sense.inputs), strict=True),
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
