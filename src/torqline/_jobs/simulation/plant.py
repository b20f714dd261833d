"""What the simulator works out about a plant once, and keeps for as long as the robot lives."""

from __future__ import annotations

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from torqline._jobs.simulation.stiffness import Stiffness
from torqline._model.coordinates import coordinates
from torqline._robot.mechanism import Mechanism
from torqline._robot.robot import Robot, mechanism_of
from torqline._trace.faults import with_fault


class Plant:
    """It must not refer to the robot or its mechanism, or they would never be freed."""

    def __init__(self, mechanism: Mechanism) -> None:
        self._model, sources = mechanism.model, mechanism.dynamics.friction_laws
        # Tendons and the passive joints of loops have theirs in the neutral pose.
        (*directions, _), _ = with_fault(mechanism.dynamics.friction_directions, self._model.neutral)
        self.effort_bounds = np.array([axis.effort_bounds for axis in coordinates(self._model)]).T.copy()
        self.has_motor = np.array(
            [axis.joint not in self._model.free_joints for axis in coordinates(self._model)]
        )
        own = mechanism.tree.frictions
        self.sticking = tuple(
            i
            for i, source in enumerate(sources)
            if (source.is_dry or source.power_law) and (i >= len(own) or own[i])
        )
        self.stiffness = Stiffness.of(directions, [source.viscous for source in sources])
        self._implicit: tuple[float, Robot] | None = None  # the last one made, with its step

    def with_implicit_friction(self, step: float) -> Robot:
        """Backward Euler on viscous friction solves (M + h D) a = τ − bias. So each shaft gains the inertia h b."""
        model, last = self._model, self._implicit
        if last is None or last[0] != step:
            joints = tuple(replace(x, armature=x.armature + step * x.viscous) for x in model.joints)
            drives = tuple(
                replace(x, gear=replace(x.gear, inertia=x.gear.inertia + step * x.viscous))
                for x in model.drives
            )
            tendons = tuple(replace(x, armature=x.armature + step * x.viscous) for x in model.tendons)
            last = self._implicit = step, Robot(replace(model, joints=joints, drives=drives, tendons=tendons))
        return last[1]


_PLANTS: WeakKeyDictionary[Mechanism, Plant] = WeakKeyDictionary()


def plant_of(robot: Robot) -> Plant:
    mechanism = mechanism_of(robot)
    return _PLANTS.get(mechanism) or _PLANTS.setdefault(mechanism, Plant(mechanism))
