"""The search for joint positions that reach a target: compiled steps from the start, then from seeds around it."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np

from torqline._backends.call import checked_dtype
from torqline._base.arrays import as_rows, check_out, leading_shape
from torqline._base.errors import TorqlineError, TorqlineWarning, in_words, listed
from torqline._base.labels import in_order
from torqline._base.numbers import Array, as_floats, positive
from torqline._dynamics.reaching import UNBOUNDED, reaching_step
from torqline._model.limits import Limits
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Mechanism
from torqline._robot.surroundings import check_frame
from torqline._trace.traced import Traced, is_traced, scalars

_ROUNDS = (8, 16, 40)  # of steps. Rows that have arrived drop out after each.
_RESTARTS = ((4, 0.1), (8, 0.3), (16, 1.0), (32, 1.0), (64, 1.0))  # seeds, and their spread over the travel
_PULLS = (0.5, 0.5, 0.5, 0.25, 0.25, 0.1)  # shares of the way back to the start
_MOST_ENTRIES = 100_000  # of q, in the rows that are stepped together
_TURN = 2 * math.pi


class _Search:
    """Its arrays have one row for each target."""

    def __init__(
        self, mechanism: Mechanism, step: Function, frame: str, bounds: Array, tolerance: float
    ) -> None:
        self._call, self._bounds, self._tolerance = call_of(step), bounds, tolerance
        tree = mechanism.tree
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
        for steps in _ROUNDS:
            states, misses = self._call.scan(
                steps, q[left], targets[None, left], *self._bounds[:, None, None]
            )
            q[left], miss[left] = states[-2], misses[-1]
            left = left[misses[-2:].max(axis=0) > self._tolerance]  # one step more takes it to rounding
            if not len(left):
                break
        return q, miss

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
        best = (
            np.arange(rows),
            np.where(good, np.square(q - start[:, None]).sum(axis=2), np.inf).argmin(axis=1),
        )
        return q[best], miss[best]

    def _pieces(self, rows: Any, tries: int) -> list[Any]:
        most = max(_MOST_ENTRIES // (tries * len(self._moves)), 1)
        return [rows[first : first + most] for first in range(0, len(rows), most)]

    def _seeds(self, start: Array, tries: int, spread: float) -> Array:
        """The same for a row whatever its batch, so that the answer is too."""
        lower, upper = self._bounds
        travel = upper - lower
        reach = (
            spread
            * self._moves
            * np.where(self._turns | (travel > UNBOUNDED / 2), travel.clip(0, _TURN), travel)
        )
        low, high = np.maximum(start - reach, lower)[:, None], np.minimum(start + reach, upper)[:, None]
        return np.asarray(low + (high - low) * np.random.default_rng(tries).random((tries, len(reach))))

    def run(self, targets: Array, start: Array) -> tuple[Array, Array]:
        """The best q of each row, and its miss. Both are NaN where an input is not finite."""
        usable = np.flatnonzero(np.isfinite(targets).all(axis=1) & np.isfinite(start).all(axis=1))
        start = np.clip(start, *self._bounds)
        q, miss = np.full(start.shape, np.nan), np.full(len(start), np.nan)
        for rows in self._pieces(usable, 1):
            q[rows], miss[rows] = self._best(start[rows, None], targets[rows], start[rows])
        left = stuck = np.flatnonzero(miss > self._tolerance)
        for tries, spread in _RESTARTS if len(stuck) else ():
            for rows in self._pieces(left, tries):
                seeds = np.concatenate([q[rows, None], self._seeds(start[rows], tries, spread)], axis=1)
                q[rows], miss[rows] = self._best(seeds, targets[rows], start[rows])
            left = left[miss[left] > self._tolerance]
        # A seed leaves its mark on the joints that the target does not fix. Draw them back to the start.
        for rows in self._pieces(stuck[miss[stuck] <= self._tolerance], 2):
            for pull in _PULLS:
                seeds = np.stack([q[rows], q[rows] + pull * (start[rows] - q[rows])], axis=1)
                q[rows], miss[rows] = self._best(seeds, targets[rows], start[rows])
        return q, miss


def _target_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if shape[-1:] != (3,) and shape[-2:] != (4, 4):
        raise TorqlineError(f"pose has shape {shape}, but must be a pose (..., 4, 4) or a point (..., 3).")
    return (3,) if shape[-1] == 3 else (4, 4)


def _warn(miss: Array, tolerance: float, frame: str, nearest: bool) -> None:
    failed = ~(miss <= tolerance)
    places = [str(x[0] if len(x) == 1 else tuple(x)) for x in np.argwhere(failed).tolist()]
    which = f"{len(places):,} of {miss.size:,} targets, in row{'s' * (len(places) > 1)} {in_words(places)}"
    known = miss[failed & np.isfinite(miss)]
    cause = f"It misses by up to {known.max():.2g} (m and rad)" if known.size else "An input is not finite"
    result = "the closest that was found" if nearest else "NaN; nearest=True gives the closest that was found"
    warnings.warn(
        f"frame {frame!r} does not reach {which if miss.ndim else 'the target'}. {cause}. There, q is {result}.",
        TorqlineWarning,
        stacklevel=4,
    )


def inverse_kinematics(
    mechanism: Mechanism,
    limits: Limits,
    pose: Any,
    frame: str,
    start: Any,
    tolerance: float,
    nearest: bool,
    out: Any,
    dtype: Any,
) -> Any:
    """See `Robot.inverse_kinematics`."""
    names, traced = mechanism.model.position_names, is_traced([pose, start])
    frame, tolerance = check_frame(mechanism.tree, frame), positive("tolerance", tolerance)
    if backwards := [names[i] for i in np.flatnonzero(limits.lower > limits.upper)]:
        raise TorqlineError(
            f"the lower limit of {listed(backwards)} is above the upper one. Correct the file."
        )
    pose = Traced(scalars(pose)) if traced else as_floats("pose", pose)
    shape, size = _target_shape(pose.shape), (len(names),)
    inputs = {"start": size, "pose": shape, "lower": size, "upper": size}
    step = mechanism.compile(reaching_step, inputs, [size, ()], frame=frame)
    bounds = np.clip([limits.lower, limits.upper], -UNBOUNDED, UNBOUNDED)
    if traced:  # compiled code can neither choose rows nor warn, so it takes every step from the start alone
        states, misses = step.rollout(sum(_ROUNDS))(
            np.clip(Traced(scalars(start)), *bounds), pose, *bounds, out=out
        )
        return (
            states[..., -1, :]
            if nearest
            else np.where(misses[..., -1:] <= tolerance, states[..., -2, :], np.nan)
        )

    start = as_floats("start", as_rows("start", in_order("start", start, names), size))
    leading = leading_shape({"pose": pose, "start": start}, [len(shape), 1])
    result_shape, dtype = leading + size, checked_dtype(dtype)
    (result,) = (
        [np.empty(result_shape, dtype)] if out is None else check_out(out, [result_shape], dtype, False)
    )
    step(start, pose, *bounds)  # raises for a target that is no pose, and for a zero quaternion
    targets, start = (
        np.broadcast_to(x, leading + own).reshape(-1, math.prod(own))
        for x, own in ((pose, shape), (start, size))
    )
    q, miss = _Search(mechanism, step, frame, bounds, tolerance).run(targets, start)
    if not (reached := miss <= tolerance).all():
        _warn(miss.reshape(leading), tolerance, frame, nearest)
    result[...] = (q if nearest else np.where(reached[:, None], q, np.nan)).reshape(result_shape)
    return result
