"""Random states of a robot: within its limits for users, and the same everywhere for checks."""

from __future__ import annotations

import math
import random

import numpy as np

from torqline._base.numbers import Array
from torqline._model.limits import limits_of
from torqline._model.model import Model

_TOP_SPEED, _TOP_ACCELERATION = 2.0, 8.0
_NEAR_ANGLE, _NEAR_SLIDE = 0.15, 0.005


def positions_within_limits(
    model: Model, rows: int, random: np.random.Generator, share: float = 1.0
) -> Array:
    """(rows, nq), uniform over this share of each range, about the neutral pose.

    Without limits an entry spans 2π rad or 2 m, and a quaternion every orientation.
    """
    joints, limits = model.independent_joints, limits_of(model)
    slides = [x.type.slides or entry in ("x", "y", "z") for x in joints for entry in x.type.positions or [""]]
    span = np.where(slides, 2.0, math.tau)
    lower = np.where(np.isfinite(limits.lower), limits.lower, np.minimum(limits.upper - span, -span / 2))
    upper = np.where(np.isfinite(limits.upper), limits.upper, np.maximum(lower + span, span / 2))
    centre = np.clip(model.neutral, lower, upper)
    q: Array = centre + share * (lower + random.random((rows, len(span))) * (upper - lower) - centre)
    for joint, end in zip(joints, np.cumsum([len(x.position_names) for x in joints]), strict=True):
        if joint.type.has_quaternion:
            turn = share * random.normal(size=(rows, 4)) + (1 - share) * centre[end - 4 : end]
            q[:, end - 4 : end] = turn / np.linalg.norm(turn, axis=1, keepdims=True)
    return q


def velocities_within_limits(model: Model, rows: int, random: np.random.Generator) -> Array:
    """(rows, nv), uniform."""
    top = np.nan_to_num(limits_of(model).velocity, posinf=_TOP_SPEED)
    return np.asarray(random.uniform(-top, top, (rows, len(top))))


class Sampler:
    """Draws `rows` at a time. A seed gives the same numbers everywhere, and all are exact in float32."""

    def __init__(self, model: Model, rows: int, seed: int = 0) -> None:
        self._model = model
        self._rows = rows
        self._random = random.Random(seed)  # NumPy does not promise to keep its streams

    def uniform(self, columns: int, low: float, high: float) -> Array:
        """(rows, columns), in steps of about a 4,000th of the range."""
        shares = np.array([self._random.random() for _ in range(self._rows * columns)])
        step = 2.0 ** (math.frexp(high - low)[1] - 12)
        steps: Array = np.round((low + shares.reshape(self._rows, columns) * (high - low)) / step)
        return steps * step

    def positions(self) -> Array:
        """Within ±π rad and ±1 m, whatever the joints' limits. Quaternions are not of unit length.

        A robot with loops stays near its neutral pose, where they can be assembled.
        """
        if self._model.closure:
            slides = [x.type.slides for x in self._model.independent_joints for _ in x.position_names]
            reaches = np.where(slides, _NEAR_SLIDE, _NEAR_ANGLE)
            near = self._model.neutral + self.uniform(len(reaches), -1.0, 1.0) * reaches
            return np.asarray(near.astype(np.float32), dtype=float)
        columns = []
        for joint in self._model.independent_joints:
            reach = math.pi if joint.type.periodic else 1.0
            columns.append(self.uniform(len(joint.position_names), -reach, reach))
            if joint.kind == "planar":
                columns[-1][:, 2:] = self.uniform(1, -math.pi, math.pi)
        return np.hstack(columns)

    def velocities(self) -> Array:
        return self.uniform(len(self._model.velocity_names), -_TOP_SPEED, _TOP_SPEED)

    def accelerations(self) -> Array:
        return self.uniform(len(self._model.velocity_names), -_TOP_ACCELERATION, _TOP_ACCELERATION)
