"""Stiff viscous friction: a light body with much damping stops in less time than a usual step takes.

With D the matrix of viscous friction, a speed decays as exp(−λ t), where λ is an eigenvalue of M⁻¹ D.
An explicit step h follows this only if h λ is below about 1, and diverges above 2.
"""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineWarning
from torqline._base.numbers import Array
from torqline._dynamics.drivetrain import matrix_entries
from torqline._dynamics.dynamics import Dynamics
from torqline._model.random_states import Sampler
from torqline._robot.arguments import whole_position
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.scalar import Vector
from torqline._trajectory.trajectory import Trajectory

_POSES = 32
_UNSTABLE = 2.0  # h λ


class Stiffness:
    """The viscous friction of a plant. `inertias`, (runs, 10 · bodies), replace the plant's own."""

    def __init__(self, plant: Robot, inertias: Array | None) -> None:
        self._plant, self._inertias = plant, inertias
        mechanism = mechanism_of(plant)
        viscous = [friction.viscous for friction in mechanism.dynamics.frictions]
        self._damping = np.zeros((plant.nv, plant.nv))
        for row, column, value in matrix_entries(mechanism.tree.frictions, viscous):
            self._damping[row, column] += value

    def expected_rate(self, starts: Array, motion: Trajectory | None) -> float:
        """The largest λ, 1/s, at the starts and along the motion. With none, the robot may go anywhere."""
        if not self._damping.any():
            return 0.0
        if motion is None:
            poses = Sampler(model_of(self._plant), _POSES).positions()
        else:
            poses = whole_position(self._plant, _some(motion.q))
        return self._largest_rate(np.vstack([_some(starts), poses]))

    def warn_if_unstable(self, q: Array, step: float) -> None:
        """A run can reach poses that were not expected. `q` is (ticks, runs, nq)."""
        if not self._damping.any():
            return
        poses = _some(q.reshape(-1, q.shape[-1]))
        rate = self._largest_rate(poses[np.isfinite(poses).all(axis=1)])
        if rate * step > _UNSTABLE:
            warnings.warn(
                f"the run reached poses where viscous friction is too stiff for steps of {step:g} s, so its "
                f"motion there is wrong. Give a step of {0.5 / rate:.1g} s or less, or state the rotors' inertia.",
                TorqlineWarning,
                stacklevel=3,
            )

    def _largest_rate(self, poses: Array) -> float:
        try:
            if self._inertias is None:
                return self._stiffest(self._plant.mass_matrix(poses))[1]
            shapes = {"q": (self._plant.nq,), "inertias": self._inertias.shape[1:]}
            mass_matrix = mechanism_of(self._plant).compile(_mass_matrix, shapes, [self._damping.shape])
            run, _ = self._stiffest(mass_matrix(poses[0], self._inertias))
            return self._stiffest(mass_matrix(poses, self._inertias[run]))[1]
        except np.linalg.LinAlgError:  # the run itself names the joint that has no mass
            return 0.0

    def _stiffest(self, masses: Array) -> tuple[int, float]:
        """Which of these matrices gives the largest λ, and that λ."""
        decays = np.linalg.solve(masses, self._damping)
        index = int(np.einsum("nij,nji->n", decays, decays).argmax())  # Σ λ² is cheaper than each λ
        return index, float(np.linalg.eigvals(decays[index]).real.max())


def suited_step(rate: float, integrator: str) -> float:
    """The step with which the decay is right to about 2% of its size, or better."""
    return (0.5 if integrator == "rk4" else 0.125) / rate


def with_implicit_friction(plant: Robot, step: float) -> Robot:
    """Backward Euler on viscous friction solves (M + h D) a = τ − bias. So each shaft gains the inertia h b."""
    model = model_of(plant)
    joints = tuple(replace(x, armature=x.armature + step * x.viscous) for x in model.joints)
    drives = tuple(
        replace(x, gear=replace(x.gear, inertia=x.gear.inertia + step * x.viscous)) for x in model.drives
    )
    return Robot(replace(model, joints=joints, drives=drives))


def _mass_matrix(dynamics: Dynamics, q: Vector, inertias: Vector) -> list[Vector]:
    return [dynamics.with_inertias(inertias).mass_matrix(q)]


def _some(rows: Array) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(len(rows), _POSES)).astype(int)])
