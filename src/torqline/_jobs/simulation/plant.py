"""What the simulator works out once about a plant: its torque limits, and how stiff its friction is.

With D the matrix of viscous friction, a speed decays as exp(−λ t), where λ is an eigenvalue of M⁻¹ D.
An explicit step h follows this only if h λ is below about 1, and diverges above 2.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from torqline._base.errors import Diagnostic
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._dynamics.dynamics import Dynamics
from torqline._model.coordinates import coordinates
from torqline._model.random_states import Sampler
from torqline._motion.trajectory import Trajectory
from torqline._robot.arguments import whole_position
from torqline._robot.mechanism import Mechanism
from torqline._robot.robot import Robot, mechanism_of
from torqline._trace.faults import with_fault
from torqline._trace.scalar import Vector

_POSES = 32
_UNSTABLE = 2.0  # h λ


class Plant:
    """It must not refer to the robot or its mechanism, or they would never be freed. So methods take the robot.

    `inertias`, (runs, 10 · bodies), replace the robot's own.
    """

    def __init__(self, mechanism: Mechanism) -> None:
        self._model, laws, own = mechanism.model, mechanism.dynamics.friction_laws, mechanism.tree.frictions
        axes = coordinates(self._model)
        self.effort_bounds = np.array([axis.effort_bounds for axis in axes]).T.copy()
        self.has_motor = np.array([axis.joint not in self._model.free_joints for axis in axes])
        steep = (i for i, law in enumerate(laws) if law.is_dry or law.power_law)
        self.sticking = tuple(i for i in steep if i >= len(own) or own[i])
        # The directions of tendons and of a loop's passive joints change with the pose. These are the neutral ones.
        (*directions, _), _ = with_fault(mechanism.dynamics.friction_directions, self._model.neutral)
        rows = np.array(directions, float)
        self.damping = rows.T * [law.viscous for law in laws] @ rows
        self._anywhere: tuple[float, float] | None = None  # `_fastest` at random poses
        self._implicit: tuple[float, Robot] | None = None  # the last one made, with its step

    def with_implicit_friction(self, step: float) -> Robot:
        """Backward Euler on viscous friction solves (M + h D) a = τ − bias. So each shaft gains the inertia h b."""
        model, last = self._model, self._implicit
        if last is None or last[0] != step:
            joints = tuple(replace(x, armature=x.armature + step * x.viscous) for x in model.joints)
            gears = (replace(x.gear, inertia=x.gear.inertia + step * x.viscous) for x in model.drives)
            drives = tuple(replace(x, gear=gear) for x, gear in zip(model.drives, gears, strict=True))
            tendons = tuple(replace(x, armature=x.armature + step * x.viscous) for x in model.tendons)
            last = self._implicit = step, Robot(replace(model, joints=joints, drives=drives, tendons=tendons))
        return last[1]

    @cached_property
    def _random_poses(self) -> Array:
        return Sampler(self._model, _POSES).positions()

    def decay_rate(
        self, robot: Robot, starts: Array, motion: Trajectory | None, inertias: Array | None
    ) -> float:
        """The largest λ, 1/s, at the starts and along the motion. With none, the robot may go anywhere."""
        if motion is None and inertias is None:
            self._anywhere = self._anywhere or self._fastest(robot, self._random_poses, None)
            return max(self._anywhere, self._fastest(robot, _some(starts), None))[1]
        poses = self._random_poses if motion is None else whole_position(robot, _some(motion.q))
        return self._fastest(robot, np.vstack([_some(starts), poses]), inertias)[1]

    def warn_if_unstable(self, robot: Robot, q: Array, step: float, inertias: Array | None) -> None:
        """A run can reach poses that were not expected. `q` is (ticks, runs, nq)."""
        poses = _some(q.reshape(-1, q.shape[-1]))
        rate = self._fastest(robot, poses[np.isfinite(poses).all(axis=1)], inertias)[1]
        if rate * step > _UNSTABLE:
            cause = f"the run reached poses where viscous friction is too stiff for steps of {step:g} s."
            shorter = option("step", float(f"{0.5 / rate:.1g}"))
            fix = f"Its motion there is wrong. Give {shorter} or less, or state the rotors' inertia."
            Diagnostic("stiff-friction", cause, fix).warn()

    def _fastest(self, robot: Robot, poses: Array, inertias: Array | None) -> tuple[float, float]:
        """Σ λ² and the largest λ, where that sum is largest. The sum is far cheaper to find than each λ."""
        if self._model.closure:  # the run itself names a pose that cannot be assembled
            poses = np.vstack([poses[robot.assembly_margin(poses) > 0], robot.neutral])
        try:
            if inertias is None:
                decays, squares = self._decays(robot.mass_matrix(poses))
            else:
                shapes = {"q": (robot.nq,), "inertias": inertias.shape[1:]}
                mass_matrix = mechanism_of(robot).compile(_mass_matrix, shapes, [self.damping.shape])
                stiffest = self._decays(mass_matrix(poses[0], inertias))[1].argmax()
                decays, squares = self._decays(mass_matrix(poses, inertias[stiffest]))
            return squares.max(), float(np.linalg.eigvals(decays[squares.argmax()]).real.max())
        except np.linalg.LinAlgError:  # the run itself names the joint that has no mass
            return 0.0, 0.0

    def _decays(self, masses: Array) -> tuple[Array, Array]:
        """M⁻¹ D and Σ λ², for each M."""
        decays = np.linalg.solve(masses, np.broadcast_to(self.damping, masses.shape))
        return decays, np.einsum("nij,nji->n", decays, decays)


_PLANTS: WeakKeyDictionary[Mechanism, Plant] = WeakKeyDictionary()


def plant_of(robot: Robot) -> Plant:
    mechanism = mechanism_of(robot)
    return _PLANTS.get(mechanism) or _PLANTS.setdefault(mechanism, Plant(mechanism))


def _mass_matrix(dynamics: Dynamics, q: Vector, inertias: Vector) -> list[Vector]:
    return [dynamics.with_inertias(inertias).mass_matrix(q)]


def _some(rows: Array) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(len(rows), _POSES)).astype(int)])
