"""Each measured torque beside the model's, on a sample of rows: whether it is alive, and its sign and scale."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.friction import Friction

PLAUSIBLE = (0.4, 8.0)  # measured over modelled torque; a payload can add much, but weight is seldom missing
FEWEST_ROWS = 20  # in motion; at rest, three rows tell
_FEWEST_REVERSALS = 3


def drive_columns(v: Array, a: Array) -> Array:
    """(N, 3): what rotor inertia, viscous friction and Coulomb friction add to one joint's torque."""
    return np.column_stack([a, *Friction().regressor(v)[:2]])


def turns_often(v: Array) -> bool:
    """Whether a joint reverses a few times. Otherwise a payload or a push can mimic any sign or delay."""
    fast = v[np.abs(v) > 0.2 * np.abs(v).max(initial=0)]
    return bool(np.count_nonzero(np.diff(np.sign(fast))) >= _FEWEST_REVERSALS)


@dataclass(frozen=True)
class Comparison:
    """One joint. The arrays are (N,), on rows that have a measured torque."""

    measured: Array
    model: Array  # without friction
    bias: Array  # the model's torque without acceleration
    gravity: Array
    v: Array
    a: Array
    moves: bool
    floor: float  # a torque that is small for this joint

    @cached_property
    def _drive(self) -> Array:
        return drive_columns(self.v, self.a)

    def share_at(self, value: float) -> float:
        """The share of the rows that read `value` exactly, among those that the model says cannot."""
        if not len(self.v):
            return 0.0
        if self.moves:
            rows = np.abs(self.v) > 0.05 * np.quantile(np.abs(self.v), 0.99)
            rows &= np.abs(self.model - value) > 1e-4 * self.floor
        else:
            rows = np.abs(self.gravity - value) > self.floor
        is_passive = np.linalg.norm(self.model - value) < np.linalg.norm(self.bias - value) / 2
        return 0.0 if is_passive or rows.sum() < 3 else float(np.mean(self.measured[rows] == value))

    @property
    def is_constant(self) -> bool:
        """Whether it never changes, though the joint moves and the model's torque does change."""
        if not self.moves or len(self.v) < FEWEST_ROWS or np.ptp(self.measured):
            return False
        least = max(1e-3 * abs(self.measured[0]), 1e-4 * self.floor, np.ptp(self.bias) / 2)
        return bool(np.ptp(self.model) > least)

    @property
    def is_noise(self) -> bool:
        """Whether it does not follow the motion, though the model's torque varies far more than it does."""
        if not self.moves or len(self.v) < 10 * FEWEST_ROWS or np.std(self.model) < np.std(self.bias) / 2:
            return False
        spread = np.std(self.measured)
        # Noise in derived accelerations spreads the model's torque too, but not the bias.
        if not 0 < 2 * spread < min(np.std(self.model), np.std(self.bias)):
            return False
        columns = np.column_stack([self.model, self.gravity, self._drive])
        return bool(np.std(_residual(self.measured, columns - columns.mean(axis=0))) > 0.97 * spread)

    @cached_property
    def _turns_often(self) -> bool:
        return self.moves and turns_often(self.v)

    @cached_property
    def friction(self) -> float:
        """The spread of the torque that goes with the speed, over the scatter. Negative if it drives the joint."""
        if not self._turns_often or len(self.v) < 10 * FEWEST_ROWS:
            return 0.0
        columns = np.column_stack([self._drive, self.model, self.gravity, np.ones_like(self.a)])
        factors = np.linalg.lstsq(columns, self.measured, rcond=None)[0]
        friction = columns[:, 1:3] @ factors[1:3]
        scatter = max(np.std(self.measured - columns @ factors), 0.2 * np.std(self.measured), 1e-30)
        return float(np.sign(friction @ self.v) * np.std(friction) / scatter)

    @property
    def follows_model(self) -> bool:
        """Whether it correlates with the model's torque, once a drive's terms are set aside."""
        others = np.column_stack([self._drive, np.ones_like(self.a)])
        model, measured = (_residual(x, others) for x in (self.model, self.measured))
        return bool(model @ measured > 0.5 * np.linalg.norm(model) * np.linalg.norm(measured))

    @property
    def mirrors_model(self) -> bool:
        """Whether it is about minus the model's torque, with no friction that is the right way round."""
        if not self._turns_often or self.friction >= 0.5 or not self.load_and_ratio[1] < 0:
            return False
        model, measured = (_residual(x, self._drive) for x in (self.model, self.measured))
        noise = np.diff(self.measured, 2) / math.sqrt(6)
        return bool(np.mean((measured + model) ** 2) - np.mean(noise**2) < 0.04 * np.mean(model**2))

    @cached_property
    def load_and_ratio(self) -> tuple[float, float]:
        """The model's RMS torque, and measured over modelled torque, once a drive's terms are set aside.

        On weak evidence, a plausible ratio counts as 1 and any other as NaN. A ratio looks small from noise
        in `a` alone, and from slight errors in the model where gravity and inertia cancel, as in a free swing.
        """
        count = len(self.v)
        if count < (FEWEST_ROWS if self.moves else 3):
            return 0.0, math.nan
        series = np.column_stack([self.model, self.gravity, self.measured])
        if count >= FEWEST_ROWS:
            series = _residual(series, self._drive)
        model, gravity, measured = series.T
        load = float(np.linalg.norm(model))
        if load <= 1e-6 * np.linalg.norm(self.model):
            return 0.0, math.nan
        ratio = float(model @ measured) / load**2
        scatter = np.linalg.norm(measured - ratio * model) / load
        gravity_share = np.linalg.norm(gravity) / load
        conclusive = (scatter < abs(ratio) or gravity_share > 0.8) and gravity_share < 1.5
        if not conclusive or scatter >= abs(1 - ratio) / 2:
            ratio = 1.0 if PLAUSIBLE[0] <= ratio <= PLAUSIBLE[1] else math.nan
        return load / math.sqrt(count), ratio


def _residual(values: Array, columns: Array) -> Array:
    return np.asarray(values - columns @ np.linalg.lstsq(columns, values, rcond=None)[0])
