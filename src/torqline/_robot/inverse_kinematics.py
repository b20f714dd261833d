"""The search for joint positions that reach a target: compiled steps from the start, then from seeds around it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._backends.call import Call, checked_dtype
from torqline._base.arrays import as_rows, check_out, leading_shape
from torqline._base.errors import Diagnostic, TorqlineError, in_words, listed
from torqline._base.labels import in_order
from torqline._base.numbers import Array, as_floats, boolean, positive
from torqline._dynamics.reaching import UNBOUNDED, arm_length, reaching_step
from torqline._model.limits import Limits
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Mechanism
from torqline._robot.methods import request
from torqline._robot.overrides import Overrides, checked_overrides, overrides_of
from torqline._robot.surroundings import check_frame
from torqline._trace.program import is_traced
from torqline._trace.scalar import Vector

if TYPE_CHECKING:
    from torqline._dynamics.dynamics import Dynamics

_ROUNDS = (8, 16, 40)  # of steps. Rows that have arrived drop out after each.
_HELICAL_ROUNDS = (8,) * 8  # before those, if a joint is helical. Whole turns are added after each round.
_RESTARTS = ((4, 0.1), (8, 0.3), (16, 1.0), (32, 1.0), (64, 1.0))  # seeds, and their spread over the travel
_RETURNS = (0.5, 0.5, 0.5, 0.25, 0.25, 0.1)  # shares of the way back to the start
_MOST_ENTRIES = 100_000  # of q, in the rows that are stepped together
_TURN = 2 * math.pi


class _PoseSearch:
    """Its arrays have one row for each target. The values of any overrides follow the target in its row."""

    def __init__(
        self,
        mechanism: Mechanism,
        step: Function,
        frame: str,
        bounds: Array,
        tolerance: float,
        overrides: Overrides,
    ):
        self._overrides, self._size = overrides, math.prod(step.inputs["pose"])
        self._call, self._bounds, self._tolerance = call_of(step), bounds, tolerance
        self._mechanism, self._frame, tree, names = (
            mechanism,
            frame,
            mechanism.tree,
            mechanism.model.position_names,
        )
        # Each row of `_screws` is the change of q that turns a helical joint once.
        rules = (x.rule for x in mechanism.model.joints if x.type.pitch)
        screws = {names.index(x.leader): x.multiplier for x in rules if x.leader in names and x.multiplier}
        self._screws = np.eye(tree.nq)[list(screws)] * _TURN / np.abs([*screws.values()])[:, None]
        self.calls = [self._call]  # all that it may run
        for name, options in (("pose", {"frame": frame}), ("assembly_margin", {})) if screws else ():
            self.calls.append(
                request(mechanism, name, options | {"overrides": dict.fromkeys(overrides.keys)}).call
            )
        self._moves, self._turns = np.zeros(tree.nq, bool), np.ones(tree.nq, bool)
        if tree.loops:  # any joint may move the frame, and a whole turn may leave its assembly
            self._moves, self._turns = ~self._moves, ~self._turns
            return
        for index in tree.ancestry(tree.frame_named[frame].body):
            self._moves[tree.bodies[index].positions] = True
        for body in tree.bodies[1:]:  # a whole turn must leave the mimic joints as they were too
            self._turns[body.positions] &= body.type.periodic and body.multiplier % 1 == 0

    def _descend(self, seeds: Array, targets: Array) -> tuple[Array, Array]:
        """Where each seed leads, and how far that is from its target."""
        q, miss, left = seeds.copy(), np.empty(len(seeds)), np.arange(len(seeds))
        bounds = self._bounds[:, None, None]
        for steps in _HELICAL_ROUNDS + _ROUNDS if len(self._screws) else _ROUNDS:
            pose, *values = np.split(
                targets[None, left], np.cumsum([self._size, *self._overrides.sizes])[:-1], axis=2
            )
            states, misses = self._call.scan(steps, q[left], pose, *bounds, *values)
            q[left], miss[left] = states[-2], misses[-1]
            left = left[misses[-2:].max(axis=0) > self._tolerance]  # one step more takes it to rounding
            if not len(left):
                break
            if len(self._screws) and steps < _ROUNDS[-1]:
                q[left] = self._screwed(q[left], targets[left])
        return q, miss

    def _screwed(self, q: Array, targets: Array) -> Array:
        """With the whole turns of the helical joints that bring the frame nearest, by least squares.

        Damped steps would take thousands to go that far, and a target's orientation would stop them at each turn.
        """

        targets, values = np.hsplit(targets, [self._size])

        def call(method: str, q: Array, **arguments: Any) -> Any:
            overrides = self._overrides.split(values if q.ndim == 2 else values[:, None])
            return request(self._mechanism, method, {"q": q, "overrides": overrides, **arguments}).run()

        def assembled(x: Array, otherwise: Array) -> Array:
            return np.where(call("assembly_margin", q=x)[..., None] > 0, x, otherwise)

        # The task's change for one turn of each screw, and for a small step of each joint.
        start, count = assembled(q, np.array(self._mechanism.model.neutral))[:, None], len(self._screws)
        steps = np.vstack([np.zeros(q.shape[1]), self._screws, 1e-6 * np.eye(q.shape[1])])
        poses = call("pose", q=assembled(start + steps, start), frame=self._frame)
        tasks = poses[..., :3, 3] if targets.shape[1] == 3 else poses.reshape(*poses.shape[:2], 16)
        changes = tasks[:, 1:] - tasks[:, :1]
        # With these weights the screws do all that they can, and the other joints the rest.
        weights = np.where(np.arange(len(steps) - 1) < count, 1.0, 0.1)
        weights = weights / (np.linalg.norm(changes, axis=2) + 1e-10)
        inverse = np.linalg.pinv(changes * weights[..., None], 1e-3)
        turns = ((targets[:, None] - tasks[:, :1]) @ inverse)[:, 0, :count] * weights[:, :count]
        axes, period = self._screws.argmax(axis=1), self._screws.max(axis=1)
        fewest, most = np.trunc((self._bounds[:, None, axes] - q[:, axes]) / period)
        return assembled(q + np.clip(np.round(turns), fewest, most) @ self._screws, q)

    def _unwound(self, q: Array, start: Array) -> Array:
        """Less the whole turns that bring it nearer to the start, as far as the limits allow."""
        fewest, most = (self._bounds[:, None, None] - q) / _TURN
        turns = np.clip(np.round((start - q) / _TURN), np.ceil(fewest), np.floor(most))
        return np.asarray(np.clip(q + _TURN * turns * self._turns, *self._bounds))

    def _best(self, seeds: Array, targets: Array, start: Array) -> tuple[Array, Array]:
        """From seeds (rows, tries, nq): of those that arrive the nearest to the start, or else the least miss."""
        rows, tries, size = seeds.shape
        q, miss = self._descend(seeds.reshape(-1, size), targets.repeat(tries, axis=0))
        q, miss = self._unwound(q.reshape(seeds.shape), start[:, None]), miss.reshape(rows, tries)
        # Misses that differ by less than the tolerance count as equal.
        least = miss.min(axis=1, keepdims=True)
        good = miss <= np.where(least <= self._tolerance, 0.0, least) + self._tolerance
        distances = np.where(good, np.square(q - start[:, None]).sum(axis=2), np.inf)
        best = np.arange(rows), distances.argmin(axis=1)
        return q[best], miss[best]

    def _batches(self, rows: Any, tries: int) -> list[Any]:
        most = max(_MOST_ENTRIES // (tries * len(self._moves)), 1)
        return [rows[first : first + most] for first in range(0, len(rows), most)]

    def _seeds(self, start: Array, tries: int, spread: float) -> Array:
        """The same for a row whatever its batch, so that the answer is too."""
        lower, upper = self._bounds
        is_endless = self._turns | (upper - lower > UNBOUNDED / 2)
        reach = spread * self._moves * np.clip(upper - lower, 0, np.where(is_endless, _TURN, np.inf))
        low, high = np.maximum(start - reach, lower)[:, None], np.minimum(start + reach, upper)[:, None]
        return np.asarray(low + (high - low) * np.random.default_rng(tries).random((tries, len(reach))))

    def run(self, targets: Array, start: Array) -> tuple[Array, Array]:
        """The best q of each row, and its miss. Both are NaN where an input is not finite."""
        for call in self.calls:
            call.prepare()
        usable = np.flatnonzero(
            np.isfinite(targets[:, : self._size]).all(axis=1) & np.isfinite(start).all(axis=1)
        )
        start = np.clip(start, *self._bounds)
        q, miss = np.full(start.shape, np.nan), np.full(len(start), np.nan)
        for rows in self._batches(usable, 1):
            q[rows], miss[rows] = self._best(start[rows, None], targets[rows], start[rows])
        left = stuck = np.flatnonzero(miss > self._tolerance)
        for tries, spread in _RESTARTS if len(stuck) else ():
            for rows in self._batches(left, tries):
                seeds = np.concatenate([q[rows, None], self._seeds(start[rows], tries, spread)], axis=1)
                q[rows], miss[rows] = self._best(seeds, targets[rows], start[rows])
            left = left[miss[left] > self._tolerance]
        # The joints that the target leaves free are still at their seeds. Move them back toward the start.
        for rows in self._batches(stuck[miss[stuck] <= self._tolerance], 2):
            for pull in _RETURNS:
                seeds = np.stack([q[rows], q[rows] + pull * (start[rows] - q[rows])], axis=1)
                q[rows], miss[rows] = self._best(seeds, targets[rows], start[rows])
        return q, miss


def _warn(miss: Array, tolerance: float, frame: str, nearest: bool) -> None:
    failed = ~(miss <= tolerance)
    places = [str(x[0] if len(x) == 1 else tuple(x)) for x in np.argwhere(failed).tolist()]
    which = f"{len(places):,} of {miss.size:,} targets, in row{'s' * (len(places) > 1)} {in_words(places)}"
    known = miss[failed & np.isfinite(miss)]
    cause = f"It misses by up to {known.max():.2g} (m and rad)" if known.size else "An input is not finite"
    result = (
        "the closest that was found." if nearest else "NaN; nearest=True gives the closest that was found."
    )
    cause = f"frame {frame!r} does not reach {which if miss.ndim else 'the target'}. {cause}."
    Diagnostic("out-of-reach", cause, f"There, q is {result}").warn()


def _reaching(dynamics: Dynamics, *inputs: Vector, frame: str, overrides: Overrides) -> Any:
    length = arm_length(dynamics.tree, dynamics.tree.frame_named[frame])
    return reaching_step(overrides.applied(dynamics, inputs[4:]), *inputs[:4], frame=frame, length=length)


def _step(mechanism: Mechanism, frame: str, target: tuple[int, ...], overrides: Overrides) -> Function:
    size = (mechanism.tree.nq,)
    inputs = {"start": size, "pose": target, "lower": size, "upper": size} | overrides.inputs
    return mechanism.compile(_reaching, inputs, [size, ()], frame=frame, overrides=overrides)


def search_calls(mechanism: Mechanism, arguments: Mapping[str, Any]) -> list[Call]:
    """All that `inverse_kinematics` may run for this kind of `pose`, or for both kinds if there is none."""
    frame, given = check_frame(mechanism.tree, arguments["frame"]), np.shape(arguments["pose"])
    shapes = [(3,)] * (given[-1:] in ((), (3,))) + [(4, 4)] * (given[-1:] != (3,))
    named = overrides_of(mechanism, checked_overrides(arguments["overrides"]))
    searches = (
        _PoseSearch(mechanism, _step(mechanism, frame, x, named), frame, np.empty(0), 0.0, named)
        for x in shapes
    )
    return [call for search in searches for call in search.calls]


def inverse_kinematics(mechanism: Mechanism, limits: Limits, arguments: Mapping[str, Any]) -> Any:
    """`arguments` are those of the robot's method."""
    pose: Any
    pose, start, out = arguments["pose"], arguments["start"], arguments["out"]
    frame, nearest = check_frame(mechanism.tree, arguments["frame"]), boolean("nearest", arguments["nearest"])
    tolerance = positive("tolerance", arguments["tolerance"])
    overrides = checked_overrides(arguments["overrides"])
    named, values = overrides_of(mechanism, overrides), list(overrides.values())
    names, traced = mechanism.model.position_names, is_traced([pose, start, *values])
    if backwards := [names[i] for i in np.flatnonzero(limits.lower > limits.upper)]:
        raise TorqlineError(f"the lower limit of {listed(backwards)} is above the upper. Correct the file.")
    if traced:
        from torqline._trace.traced import Traced, scalars
    pose = Traced(scalars(pose)) if traced else as_floats("pose", pose)
    shape, size = (3,) if pose.shape[-1:] == (3,) else (4, 4), (len(names),)
    if pose.shape[-len(shape) :] != shape:
        cause = f"pose has shape {pose.shape}, but must be a pose (..., 4, 4) or a point (..., 3)."
        raise TorqlineError(cause, code="bad-shape")
    step = _step(mechanism, frame, shape, named)
    bounds = np.clip([limits.lower, limits.upper], -UNBOUNDED, UNBOUNDED)
    if traced:  # compiled code can neither choose rows nor warn, so it takes every step from the start alone
        start = np.clip(Traced(scalars(start)), *bounds)
        states, misses = step.rollout(sum(_ROUNDS))(start, pose, *bounds, *values, out=out)
        if nearest:
            return states[..., -1, :]
        return np.where(misses[..., -1:] <= tolerance, states[..., -2, :], np.nan)

    start = as_floats("start", as_rows("start", in_order("start", start, names), size))
    numbers = named.arrays(values)
    leading = leading_shape({"pose": pose, "start": start, **numbers}, [len(shape), 1, *[1] * len(numbers)])
    result_shape, dtype = leading + size, checked_dtype(arguments["dtype"])
    result = np.empty(result_shape, dtype) if out is None else check_out(out, [result_shape], dtype, False)[0]
    step(start, pose, *bounds, *values)  # raises for a target that is no pose, and for a zero quaternion
    parts = [pose.reshape(*pose.shape[: -len(shape)], math.prod(shape)), *numbers.values()]
    targets = np.hstack([np.broadcast_to(x, leading + x.shape[-1:]).reshape(-1, x.shape[-1]) for x in parts])
    start = np.broadcast_to(start, result_shape).reshape(-1, *size)
    q, miss = _PoseSearch(mechanism, step, frame, bounds, tolerance, named).run(targets, start)
    if not (reached := miss <= tolerance).all():
        _warn(miss.reshape(leading), tolerance, frame, nearest)
    result[...] = (q if nearest else np.where(reached[:, None], q, np.nan)).reshape(result_shape)
    return result
