"""Stiff viscous friction: a light body with much damping stops in less time than a usual step takes.

With D the matrix of viscous friction, a speed decays as exp(−λ t), where λ is an eigenvalue of M⁻¹ D.
An explicit step h follows this only if h λ is below about 1, and diverges above 2.
"""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from torqline._base.errors import TorqlineWarning
from torqline._base.numbers import Array
from torqline._dynamics.dynamics import Dynamics
from torqline._model.random_states import Sampler
from torqline._motion.trajectory import Trajectory
from torqline._robot.arguments import whole_position
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.scalar import Vector

_POSES = 32
_UNSTABLE = 2.0  # h λ


class _Decay(NamedTuple):
    """At the stiffest of some mass matrices."""

    squares: float  # Σ λ², which is cheaper than each λ
    rate: float  # the largest λ
    place: int


class Stiffness:
    """The viscous friction of a plant, which each method takes. `inertias`, (runs, 10 · bodies), replace its own."""

    def __init__(self, damping: Array) -> None:
        self._damping = damping
        self._random_poses: Array | None = None
        self._anywhere: _Decay | None = None  # at those poses, with the plant's own inertias

    @classmethod
    def of(cls, directions: Sequence[Vector], viscous: Vector) -> Stiffness | None:
        """None if there is no such friction."""
        rows = np.array(directions, float)
        damping = rows.T * viscous @ rows
        return cls(damping) if damping.any() else None

    def expected_rate(
        self, plant: Robot, starts: Array, motion: Trajectory | None, inertias: Array | None
    ) -> float:
        """The largest λ, 1/s, at the starts and along the motion. With none, the robot may go anywhere."""
        if motion is not None:
            poses = whole_position(plant, _some(motion.q))
        else:
            if self._random_poses is None:
                self._random_poses = Sampler(model_of(plant), _POSES).positions()
            poses = self._random_poses
            if inertias is None:
                self._anywhere = self._anywhere or self._fastest(plant, poses, None)
                return max(self._anywhere, self._fastest(plant, _some(starts), None)).rate
        return self._fastest(plant, np.vstack([_some(starts), poses]), inertias).rate

    def warn_if_unstable(self, plant: Robot, q: Array, step: float, inertias: Array | None) -> None:
        """A run can reach poses that were not expected. `q` is (ticks, runs, nq)."""
        poses = _some(q.reshape(-1, q.shape[-1]))
        rate = self._fastest(plant, poses[np.isfinite(poses).all(axis=1)], inertias).rate
        if rate * step > _UNSTABLE:
            warnings.warn(
                f"the run reached poses where viscous friction is too stiff for steps of {step:g} s, so its "
                f"motion there is wrong. Give a step of {0.5 / rate:.1g} s or less, or state the rotors' inertia.",
                TorqlineWarning,
                stacklevel=3,
            )

    def _fastest(self, plant: Robot, poses: Array, inertias: Array | None) -> _Decay:
        if model_of(plant).closure:  # the run itself names a pose that cannot be assembled
            poses = np.vstack([poses[plant.assembly_margin(poses) > 0], plant.neutral])
        try:
            if inertias is None:
                return self._stiffest(plant.mass_matrix(poses))
            shapes = {"q": (plant.nq,), "inertias": inertias.shape[1:]}
            mass_matrix = mechanism_of(plant).compile(_mass_matrix, shapes, [self._damping.shape])
            run = self._stiffest(mass_matrix(poses[0], inertias)).place
            return self._stiffest(mass_matrix(poses, inertias[run]))
        except np.linalg.LinAlgError:  # the run itself names the joint that has no mass
            return _Decay(0.0, 0.0, 0)

    def _stiffest(self, masses: Array) -> _Decay:
        decays = np.linalg.solve(masses, np.broadcast_to(self._damping, masses.shape))
        squares = np.einsum("nij,nji->n", decays, decays)
        index = int(squares.argmax())
        return _Decay(squares[index], float(np.linalg.eigvals(decays[index]).real.max()), index)


def suited_step(rate: float, integrator: str) -> float:
    """The step with which the decay is right to about 2% of its size, or better."""
    return (0.5 if integrator == "rk4" else 0.125) / rate


def _mass_matrix(dynamics: Dynamics, q: Vector, inertias: Vector) -> list[Vector]:
    return [dynamics.with_inertias(inertias).mass_matrix(q)]


def _some(rows: Array) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(len(rows), _POSES)).astype(int)])
