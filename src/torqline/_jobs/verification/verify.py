"""Checks a robot's compiled dynamics against Lagrange's equations."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array, boolean
from torqline._base.options import option
from torqline._jobs.left_out import left_out
from torqline._jobs.poses import assembled
from torqline._jobs.verification.lagrange import (
    ClosedLagrangian,
    Equations,
    Lagrangian,
    sliding_friction,
    times,
)
from torqline._model.loops import ROUGHLY_CLOSED
from torqline._model.random_states import Sampler
from torqline._report.page import Page
from torqline._report.result import Result
from torqline._report.tables import Mark, Status, Table, number_text
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, model_of

_MOST_SAMPLES = 100_000
_USUAL_SAMPLES = 100
_USUAL_WORK = 1e7  # in states · axes³: a few seconds
_ENTRIES_AT_ONCE = 250_000  # of each kind of matrix
_LABELS = {
    "inverse_dynamics": "torque",
    "mass_matrix": "mass matrix M",
    "coriolis_torque": "Coriolis torque C v",
    "gravity_torque": "gravity torque g",
    "with_friction": "torque with sliding friction",
    "loop_closure": "gap in a loop",
}


@dataclass(frozen=True)
class Difference:
    """The largest difference between the two methods in one quantity, and where it is."""

    absolute: float  # in the quantity's SI unit
    relative: float  # over the largest torque; for the mass matrix, over its largest entry
    joint: str


@dataclass(frozen=True)
class Verification(Result):
    """`differences` has the keys "inverse_dynamics", "mass_matrix", "coriolis_torque" and "gravity_torque".

    Those are without friction. If the model has any, there is also "with_friction". A robot with loops has
    "loop_closure": the widest gap that the passive joints' positions leave, in m or rad, and its loop.
    The times are seconds a state for the torques, in a batch, without compiling.
    """

    samples: int
    tolerance: float
    differences: Mapping[str, Difference]
    newton_euler_time: float
    lagrange_time: float
    unknowns: tuple[str, ...] = ()  # any of them rules out a pass
    robot: str = ""  # its name

    @property
    def largest_difference(self) -> float:
        """The largest relative difference; infinite if either method gave NaN."""
        return max(difference.relative for difference in self.differences.values())

    @property
    def passed(self) -> bool:
        """Whether all are within `tolerance`, and nothing is unknown."""
        return self.largest_difference <= self.tolerance and not self.unknowns

    def _failed(self) -> bool:
        return not self.passed

    def _page(self) -> Page:
        good: Status = "info" if self.unknowns else "pass"
        rows, findings = [], list(self.unknowns)
        for name, x in self.differences.items():
            share = Mark(f"{x.relative:.1e}", good if x.relative <= self.tolerance else "fail")
            rows.append((_LABELS[name], f"{x.absolute:.1e}", share, x.joint))
            if name == "loop_closure" and self.tolerance < x.relative < ROUGHLY_CLOSED:
                cause = f"Loop {x.joint!r} cannot close exactly, as where a planar loop has 1.5708 for π/2."
                fix = f"Write its angles exactly, or raise {option('tolerance')}."
                findings.append(Diagnostic("inexact-loop", cause, fix))
        micros = (number_text(x * 1e6, 3) for x in (self.newton_euler_time, self.lagrange_time))
        note = "Time a state: Newton-Euler {} µs, Lagrange {} µs.".format(*micros)
        title = f"Newton-Euler against Lagrange in {self.samples:,} random states"
        agree = self.largest_difference <= self.tolerance
        return Page(
            title=f"Verification of {self.robot or 'a robot'}",
            verdict=f"{'No pass. ' * bool(self.unknowns)}The methods {'agree' if agree else 'DISAGREE'}: the largest "
            f"relative difference is {self.largest_difference:.1e}, and the tolerance {self.tolerance:g}.",
            status=good if agree else "fail",
            findings=findings,
            tables=[Table(title, ("quantity", "difference (SI)", "relative", "at joint"), rows, note)],
            assumptions=["Both methods read the same model, so this does not check the robot's file."],
        )

    def _values(self) -> dict[str, Any]:
        return {"passed": self.passed, "largest_difference": self.largest_difference} | asdict(self)


def verify(
    robot: Robot,
    *,
    samples: int | None = None,
    seed: int = 0,
    tolerance: float = 1e-11,
    friction: bool = True,
) -> Verification:
    """Compares the robot's torques, M, C v and g with those of the Lagrangian method, in random states.

    Both read the same model, so this checks the computation and not the robot file.

    Args:
        samples: how many states. The default is 100, or fewer beyond 46 joints. They lie within ±π rad and ±1 m
            whatever the limits, with v up to 2 and a up to 8.
        seed: picks the states.
        tolerance: the largest relative difference that passes.
        friction: whether to compare the torques with sliding friction too.

    Raises `TorqlineError` for a robot with more than 200 joint axes.
    """
    _check_arguments(robot, samples, seed, tolerance)
    model, friction = model_of(robot), boolean("friction", friction)
    lagrangian = ClosedLagrangian(model) if model.closure else Lagrangian(model)
    if samples is None:
        samples = max(2, min(_USUAL_SAMPLES, int(_USUAL_WORK / lagrangian.axes**3)))
    # Draw as for a tree, then move each pose to where the loops close.
    sampler = Sampler(replace(model, closure=None), int(samples), int(seed))
    states = assembled(robot, sampler.positions()), sampler.velocities(), sampler.accelerations()

    robot.inverse_dynamics(*states, friction=False)  # compiles
    start = time.perf_counter()
    torques = robot.inverse_dynamics(*states, friction=False)
    newton_euler_time, lagrange_time = time.perf_counter() - start, 0.0

    gaps: dict[str, Array] = {}
    largest_torque = largest_inertia = 0.0
    length = max(1, _ENTRIES_AT_ONCE // lagrangian.axes**2)
    for first in range(0, samples, length):
        q, v, a, ours = (array[first : first + length] for array in (*states, torques))
        start = time.perf_counter()
        terms, losses = _terms(robot, lagrangian, q, v)
        theirs = terms.torque(v, a)
        lagrange_time += time.perf_counter() - start
        errors = {
            "inverse_dynamics": ours - theirs,
            "mass_matrix": robot.mass_matrix(q) - terms.mass,
            "coriolis_torque": times(robot.coriolis_matrix(q, v) - terms.coriolis, v),
            "gravity_torque": robot.gravity_torque(q) - terms.gravity,
        }
        if friction and model.has_friction:
            whole = theirs + losses + sliding_friction(model, v, a, theirs + losses)
            errors["with_friction"] = robot.inverse_dynamics(q, v, a, friction=True) - whole
            largest_torque = max(largest_torque, float(np.abs(whole).max()))
        for name, error in errors.items():
            gaps[name] = np.maximum(gaps.get(name, 0.0), np.abs(error).reshape(-1, robot.nv).max(axis=0))
        largest_torque = max(largest_torque, float(np.abs(theirs).max()))
        largest_inertia = max(largest_inertia, float(np.abs(terms.mass).max()))

    differences = {
        name: _difference(robot, gap, largest_inertia if name == "mass_matrix" else largest_torque)
        for name, gap in gaps.items()
    }
    if isinstance(lagrangian, ClosedLagrangian):
        open_by = lagrangian.gaps(np.hstack([states[0], robot.passive_motion(states[0]).q]))
        widest = list(open_by)[int(np.argmax(list(open_by.values())))]
        gap = open_by[widest]
        differences["loop_closure"] = Difference(gap, gap if math.isfinite(gap) else math.inf, widest)
    each, unknowns = (newton_euler_time / samples, lagrange_time / samples), tuple(left_out(robot))
    return Verification(int(samples), float(tolerance), differences, *each, unknowns, robot.name)


def _terms(
    robot: Robot, lagrangian: Lagrangian | ClosedLagrangian, q: Array, v: Array
) -> tuple[Equations, Array]:
    """Lagrange's, and the friction of the tendons and the passive joints."""
    if isinstance(lagrangian, Lagrangian):
        return lagrangian.terms(q, v), lagrangian.tendon_friction(q, v)
    passive = robot.passive_motion(q, v, 0 * v)
    by_axis = robot.passive_motion(q[:, None], np.eye(robot.nv), np.zeros(robot.nv)).v
    return lagrangian.terms(np.hstack([q, passive.q]), v, by_axis.swapaxes(-1, -2), passive.a)


def _difference(robot: Robot, by_joint: Array, scale: float) -> Difference:
    worst = int(np.argmax(by_joint))
    gap = float(by_joint[worst])
    relative = 0.0 if gap == 0 else gap / scale if scale and math.isfinite(gap) else math.inf
    return Difference(gap, relative, model_of(robot).velocity_names[worst])


def _check_arguments(robot: object, samples: object, seed: object, tolerance: object) -> None:
    checked_robot(robot)
    if samples is not None and not (isinstance(samples, Integral) and 0 < int(samples) <= _MOST_SAMPLES):
        raise TorqlineError(f"samples is {samples!r}. Give a whole number from 1 to {_MOST_SAMPLES:,}.")
    if not isinstance(seed, Integral):
        raise TorqlineError(f"seed is {seed!r}, but must be a whole number.")
    if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise TorqlineError(f"tolerance is {tolerance!r}, but must be a number from 0 up, such as 1e-11.")
