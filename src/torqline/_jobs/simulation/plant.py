"""What the simulator works out once about a plant: its torque limits, and how stiff its friction is.

With D the matrix of viscous friction, a speed decays as exp(−λ t), where λ is an eigenvalue of M⁻¹ D.
An explicit step h follows this only if h λ is below about 1, and diverges above 2.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple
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
from torqline._robot.overrides import Overrides, overrides_of
from torqline._robot.robot import Robot, mechanism_of
from torqline._trace.faults import with_fault
from torqline._trace.scalar import is_zero

_POSES = 32
_UNSTABLE = 2.0  # h λ


class Numbers(NamedTuple):
    """The plant's overrides, with a value (runs or 1, entries) for each."""

    named: Overrides
    rows: Sequence[Array]

    def keywords(self, run: int | slice = slice(None)) -> dict[str, Any]:
        """For a method of the robot, in one run or in all."""
        parts = zip(self.named.keys, self.rows, self.named.shapes, strict=True)
        values = {key: x.reshape(len(x), *shape)[run if len(x) > 1 else 0] for key, x, shape in parts}
        return {"inertias": values.pop("inertias", None), "overrides": values}

    def with_implicit_friction(self, mechanism: Mechanism, step: float) -> Numbers:
        """Backward Euler on viscous friction solves (M + h D) a = τ − bias. So each shaft gains the inertia h b."""
        model, values = mechanism.model, dict(zip(self.named.keys, self.rows, strict=True))
        inertias = [values.pop("inertias")] if "inertias" in values else []

        def value(key: str) -> Array:
            return values.get(key, np.full((1, 1), mechanism.numbers[key].value))

        for table, parts, inertia in (
            ("joints", model.moving_joints, "armature"),
            ("drives", model.drives, "gear.inertia"),
            ("tendons", model.tendons, "armature"),
        ):
            for shaft in (f"{table}.{part.name}" for part in parts):
                if (viscous := value(f"{shaft}.viscous")).any():
                    values[f"{shaft}.{inertia}"] = value(f"{shaft}.{inertia}") + step * viscous
        return Numbers(overrides_of(mechanism, values, bool(inertias)), [*values.values(), *inertias])


class Plant:
    """It must not refer to the robot or its mechanism, or they would never be freed. So methods take the robot.

    `numbers` override the robot's own.
    """

    def __init__(self, mechanism: Mechanism, dynamics: Dynamics) -> None:
        self._model, self.tree, laws = mechanism.model, dynamics.tree, dynamics.friction_laws
        own = self.tree.frictions
        axes = coordinates(self._model)
        self.effort_bounds = np.array([axis.effort_bounds for axis in axes]).T.copy()
        self.has_motor = np.array([axis.joint not in self._model.free_joints for axis in axes])
        steep = (i for i, law in enumerate(laws) if law.is_dry or not is_zero(law.power_law))
        self.sticking = tuple(i for i in steep if i >= len(own) or own[i])
        # The directions of tendons and of a loop's passive joints change with the pose. These are the neutral ones.
        with np.errstate(all="ignore"):
            (*directions, _), _ = with_fault(dynamics.friction_directions, self._model.neutral)
        entries = [x for row, law in zip(directions, laws, strict=True) for x in (*row, law.viscous)]
        table = np.column_stack(np.broadcast_arrays(0.0, *entries))[:, 1:]
        rows, viscous = np.split(table.reshape(len(table), len(laws), len(axes) + 1), [-1], axis=2)
        self.damping = rows.swapaxes(1, 2) @ (viscous * rows)  # (runs or 1, nv, nv)
        self._anywhere: tuple[float, float] | None = None  # `_fastest` at random poses

    @cached_property
    def _random_poses(self) -> Array:
        return Sampler(self._model, _POSES).positions()

    def decay_rate(self, robot: Robot, starts: Array, motion: Trajectory | None, numbers: Numbers) -> float:
        """The largest λ, 1/s, at the starts and along the motion. With none, the robot may go anywhere."""
        if motion is None and not numbers.named:
            self._anywhere = self._anywhere or self._fastest(robot, self._random_poses, numbers)
            return max(self._anywhere, self._fastest(robot, _some(starts), numbers))[1]
        poses = self._random_poses if motion is None else whole_position(robot, _some(motion.q))
        return self._fastest(robot, np.vstack([_some(starts), poses]), numbers)[1]

    def warn_if_unstable(self, robot: Robot, q: Array, step: float, numbers: Numbers) -> None:
        """A run can reach poses that were not expected. `q` is (ticks, runs, nq)."""
        poses = _some(q.reshape(-1, q.shape[-1]))
        rate = self._fastest(robot, poses[np.isfinite(poses).all(axis=1)], numbers)[1]
        if rate * step > _UNSTABLE:
            cause = f"the run reached poses where viscous friction is too stiff for steps of {step:g} s."
            shorter = option("step", float(f"{0.5 / rate:.1g}"))
            fix = f"Its motion there is wrong. Give {shorter} or less, or state the rotors' inertia."
            Diagnostic("stiff-friction", cause, fix).warn()

    def _fastest(self, robot: Robot, poses: Array, numbers: Numbers) -> tuple[float, float]:
        """Σ λ² and the largest λ, where that sum is largest. The sum is far cheaper to find than each λ."""

        def assembled(poses: Array, run: int | slice) -> Any:
            """The run itself names a pose that cannot be assembled."""
            return robot.assembly_margin(poses, overrides=numbers.keywords(run)["overrides"]) > 0

        try:
            run = 0
            if any(len(x) > 1 for x in numbers.rows):  # the stiffest in one pose stands for all
                is_usable = len(poses) and (not self._model.closure or assembled(poses[0], slice(None)).all())
                masses = robot.mass_matrix(poses[0] if is_usable else robot.neutral, **numbers.keywords())
                run = int(_decays(masses, self.damping)[1].argmax())
            if self._model.closure:
                poses = np.vstack([poses, robot.neutral])
                poses = poses[assembled(poses, run)]
            if not len(poses):
                return 0.0, 0.0
            damping = self.damping[min(run, len(self.damping) - 1)]
            decays, squares = _decays(robot.mass_matrix(poses, **numbers.keywords(run)), damping)
            return squares.max(), float(np.linalg.eigvals(decays[squares.argmax()]).real.max())
        except np.linalg.LinAlgError:  # the run itself names the joint that has no mass
            return 0.0, 0.0


def _decays(masses: Array, damping: Array) -> tuple[Array, Array]:
    """M⁻¹ D and Σ λ², for each M."""
    decays: Any = np.linalg.solve(masses, np.broadcast_to(damping, masses.shape))
    return decays, np.einsum("nij,nji->n", decays, decays)


_PLANTS: WeakKeyDictionary[Mechanism, Plant] = WeakKeyDictionary()


def plant_of(robot: Robot, numbers: Numbers | None = None) -> Plant:
    mechanism = mechanism_of(robot)
    if numbers and numbers.named.model:  # they may reach its friction
        return Plant(mechanism, numbers.named.on_arrays(mechanism.dynamics, numbers.rows))
    return _PLANTS.get(mechanism) or _PLANTS.setdefault(mechanism, Plant(mechanism, mechanism.dynamics))


def _some(rows: Array) -> Array:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(len(rows), _POSES)).astype(int)])
