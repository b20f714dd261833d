"""Random states of a robot, for checks."""

from __future__ import annotations

import math
import random

import numpy as np

from torqline._base.numbers import Array
from torqline._model.model import Model

_TOP_SPEED, _TOP_ACCELERATION = 2.0, 8.0
_NEAR_ANGLE, _NEAR_SLIDE = 0.15, 0.005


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
