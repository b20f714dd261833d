"""Model predictive control: a problem that is solved again on each tick, from its last plan."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._backends.derived import made
from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array, positive, whole
from torqline._jobs.optimal.formulation import FALLBACK, ITERATIONS, NO_PLAN, TOLERANCE, Formulation
from torqline._jobs.optimal.kernels import tick_definition
from torqline._jobs.optimal.plan import OptimalPlan, plan_of
from torqline._robot.function import Function, call_of

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

STATUSES = ("converged", "improving", "fallback", "no plan")  # by the number that a tick gives


class PredictiveController:
    """Get one from `OptimalControl.controller`. It keeps its last plan, so each loop needs one of its own.

    The code is compiled here, so the first tick is as quick as the rest.

    Attributes:
        problem, robot, rate, iterations: as it was made.
    """

    def __init__(self, problem: Any, rate: float, iterations: int) -> None:
        self.problem, self.robot = problem, problem.robot
        self._form: Formulation = problem._form  # noqa: SLF001
        self.rate, self.iterations = positive("rate", rate, "Hz"), whole("iterations", iterations)
        if self.rate * problem.dt * problem.steps <= 1:
            cause = f"at {self.rate:g} Hz a tick outlasts the horizon of {problem.dt * problem.steps:g} s."
            raise TorqlineError(
                cause, code="bad-number", fix="Give the rate in ticks a second, or more steps."
            )
        self._tick = Function(made(tick_definition, self._form, 1 / (self.rate * problem.dt)))
        self._settings = np.array([self.iterations, TOLERANCE])
        self._memory, self._next = np.zeros((2, *self._tick.inputs["memory"]))
        self._status = np.array(NO_PLAN)
        given = np.full(self.robot.nq, math.nan), np.zeros(self.robot.nv), self._memory, self._settings
        self._tick(
            *given,
            *map(np.zeros, self._form.inputs.values()),
            out=(np.empty(self._form.axes), np.empty(()), self._next),
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts with no plan."""
        return {"problem": self.problem, "rate": self.rate, "iterations": self.iterations}

    def __setstate__(self, state: dict[str, Any]) -> None:
        PredictiveController.__init__(self, **state)

    def __repr__(self) -> str:
        return f"<PredictiveController of {self.robot.name!r} at {self.rate:g} Hz: {self.status}>"

    @property
    def status(self) -> str:
        """Of the last tick: "converged", "improving", "fallback" to the last plan's feedback, or "no plan"."""
        return STATUSES[int(self._status)]

    @property
    def plan(self) -> OptimalPlan | None:
        """A copy of the last one that was solved. It starts at the state of that tick."""
        if self._status == NO_PLAN:
            return None
        shapes = self._form.plan_shapes(len(call_of(self._tick).definition.labels["missed"]))
        parts = np.split(self._memory.copy(), list(accumulate(map(math.prod, shapes))))
        return plan_of(
            self.robot, self._form, self._tick, [x.reshape(y) for x, y in zip(parts, shapes, strict=False)]
        )

    def reset(self) -> None:
        """Forgets the plan."""
        self._memory[:], self._status[()] = 0.0, NO_PLAN

    def start(self, q: ArrayLike, v: ArrayLike | None = None, **parameters: Any) -> OptimalPlan:
        """Solves from nothing, with no bound on its time, so that the first tick starts from a good plan."""
        self.reset()
        speed = np.zeros(self.robot.nv) if v is None else v
        self._run(q, speed, parameters, np.array([ITERATIONS, TOLERANCE]), None)
        return self.plan  # type: ignore[return-value]

    def torque(self, q: ArrayLike, v: ArrayLike, *, out: Array | None = None, **parameters: Any) -> Array:
        """The joint torques to hold until the next tick, in N·m or N. They are finite, and within their limits.

        If the solve fails, or a state or a parameter is NaN, they are the last plan's, with its feedback on those
        entries of the state that are known. `status` then says so, and the first such tick in a row warns. With no
        plan to fall back on, that is an error.
        """
        return self._run(q, v, parameters, self._settings, out)

    def _run(self, q: Any, v: Any, parameters: dict[str, Any], settings: Array, out: Array | None) -> Array:
        before, tau = float(self._status), np.empty(self._form.axes) if out is None else out
        values = self._form.values(parameters)
        try:
            self._tick(q, v, self._memory, settings, *values, out=(tau, self._status, self._next))
        except TorqlineError:
            self._form.check_single(q, v, values)
            raise
        self._memory, self._next = self._next, self._memory
        if (status := float(self._status)) >= FALLBACK:
            named = {"q": q, "v": v, **dict(zip(self._form.shapes, values, strict=True))}
            unknown = [name for name, x in named.items() if not np.isfinite(np.asarray(x, float)).all()]
            cause = f"{unknown[0]} holds NaN or infinity" if unknown else "the solve failed"
            if status == NO_PLAN:
                fix = "Check the state, and that your functions and their derivatives are finite there."
                raise TorqlineError(
                    f"{cause}, and there is no plan to fall back on.", code="no-plan", fix=fix
                )
            if before != FALLBACK:
                fix = "If `status` stays at 'fallback', stop the robot."
                Diagnostic("fallback", f"{cause}, so the torque is the last plan's feedback.", fix).warn()
        return tau


def tick_of(controller: PredictiveController) -> tuple[Function, Array, Array, Formulation]:
    """The function that `tick_definition` describes; its settings and its present memory; and the problem."""
    return controller._tick, controller._settings, controller._memory, controller._form  # noqa: SLF001
