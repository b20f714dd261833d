"""A predictive controller as C: its tick as one static function, three public ones round that, and its self-test."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.c.dialect import Dialect
from torqline._backends.c.looped import listed, workspace
from torqline._backends.c.writer import Routine, prototype
from torqline._base.errors import TorqlineError, in_words
from torqline._base.numbers import Array, finite
from torqline._jobs.export.functions import Argument, Options, c_names, function_routine, override_argument
from torqline._jobs.export.header import argument_notes, comment, label_notes, robot_notes
from torqline._jobs.optimal.controller import STATUSES, PredictiveController, tick_of
from torqline._jobs.optimal.formulation import FALLBACK, IMPROVING, ITERATIONS, TOLERANCE
from torqline._robot.function import call_of
from torqline._robot.robot import model_of

_OWN = ("memory", "q", "v", "settings", "tau", "status")
_PLAN = ("Q", "V", "A", "TAU", "FORCES", "GAINS", "SUMMARY", "MISSED")  # as in `Formulation.plan_shapes`
_CALLS, _START, _BLIND = 9, 1, (0, 5)  # of the self-test; which is `start`; and those in which q[0] is NaN
_PERTURBATION = 1e-12  # of the state; it shows how far other rounding could move the torques
_LEAST_TOLERANCE, _STEADY = 1e-7, 1e-4  # of the largest torque


class Recorded(NamedTuple):
    """A closed loop. Each row of `cases` is q, v, the torque and the status."""

    cases: Array
    parameters: list[Array]
    tolerance: float


class ControllerCode:
    """The parts of the three files."""

    def __init__(self, controller: PredictiveController, dialect: Dialect) -> None:
        self._controller, self._dialect = controller, dialect
        self._tick, self._settings, _, self._form = tick_of(controller)
        form = self._form
        self._parameters = c_names(
            [*_OWN, *(x.replace(".", "_") for x in form.shapes)], len(_OWN) + len(form.shapes), dialect.prefix
        )[len(_OWN) :]
        shapes = dict(zip(self._parameters, form.inputs.values(), strict=True))
        self.solver = function_routine(self._tick, dialect, None)[0]._replace(
            name="solve",
            inputs=("q", "v", "memory", "settings", *self._parameters),
            outputs=("tau", "status", "memory"),
            by_value=frozenset(name for name, x in shapes.items() if not x),
            is_step=True,
        )
        self._public = self.solver._replace(
            name="tick",
            inputs=("memory", "q", "v", *self._parameters),
            outputs=("memory", "tau"),
            is_step=False,
        )
        self._arguments = {
            "memory": Argument(self._tick.inputs["memory"][0], "the plan; keep it between calls"),
            "q": Argument(controller.robot.nq, "positions"),
            "v": Argument(controller.robot.nv, "velocities"),
            "tau": Argument(
                form.axes, "the joint torques to hold until the next tick: finite, and within limits"
            ),
        }
        for (name, shape), own in zip(shapes.items(), form.shapes, strict=True):
            notes = ["a row for each node"] * (own in form.each)
            notes += [f"{' x '.join(map(str, shape))}, row-major"] * (len(shape) > 1)
            notes += ["1 where a contact is on"] * (own == "active")
            self._arguments[name] = Argument(math.prod(shape), "; ".join(notes) or "a parameter")
            if own in form.overrides.keys:
                meaning = "; ".join([override_argument(own, ()).meaning, *notes])
                self._arguments[name] = Argument(math.prod(shape), meaning)

    def _entries(self) -> list[tuple[Routine, Any]]:
        """Each with its settings."""
        return [
            (self._public._replace(name="start"), (ITERATIONS, TOLERANCE)),
            (self._public, self._settings),
        ]

    def notes(self) -> list[str]:
        controller, model = self._controller, model_of(self._controller.robot)
        named = self._form.overrides
        assert self.solver.tape is not None
        sizes = 8 * self._arguments["memory"].size, 8 * workspace(self.solver.tape)
        return [
            f"Model predictive control at {controller.rate:g} Hz, over {self._form.steps} steps of "
            f"{self._form.dt:g} s.",
            "It takes {:,} bytes of memory for each controller, and {:,} of workspace.".format(*sizes),
            *robot_notes(
                model, Options(named.keys, "", "world", bool(self._form.smoothing), named), (), False
            ),
        ]

    def constants(self) -> dict[str, object]:
        robot, form = self._controller.robot, self._form
        starts = accumulate(map(math.prod, form.plan_shapes(0)), initial=0)
        return {
            "NQ": robot.nq,
            "NV": robot.nv,
            "RATE": self._dialect.literal(self._controller.rate),
            "STEPS": form.steps,
            **{f"{name.upper()}_SIZE": x.size for name, x in self._arguments.items()},
            **{name.upper().replace(" ", "_"): i for i, name in enumerate(STATUSES)},
            **{f"PLAN_{name}": x for name, x in zip(_PLAN, starts, strict=False)},
        }

    def declarations(self) -> list[str]:
        name, macro = self._dialect.prefix, self._dialect.prefix.upper()
        missed = call_of(self._tick).definition.labels["missed"]
        reset = [
            "Forgets the plan. Call it before the first tick, unless the memory is all zeros already.",
            "",
            f"The last plan that was solved is at memory + {macro}_PLAN_Q, _V, _A, _TAU, _FORCES and _GAINS, a row "
            "for each node. _SUMMARY has its cost, its iterations, and 1 if it converged. _MISSED has the most by "
            "which it misses each of these:",
            *label_notes(missed),
        ]
        tick = [
            f"One tick, of at most {self._controller.iterations} iterations. Call it {macro}_RATE times a second.",
            "",
            *argument_notes(self._public, self._arguments),
            "",
            "It returns what the torque is:",
            f"  {macro}_CONVERGED  the optimum",
            f"  {macro}_IMPROVING  the best so far",
            f"  {macro}_FALLBACK   the last plan's feedback, since the solve failed or an argument holds a NaN. "
            "Stop the robot if this lasts",
            f"  {macro}_NO_PLAN    not to be used: there was no plan to fall back on",
        ]
        start = [
            f"A whole solve: as {name}_tick, from no plan, by up to {ITERATIONS} iterations.",
            "No argument may lie in the memory.",
        ]
        return [
            f"{comment(reset)}\nvoid {name}_reset(double *memory);",
            *(
                f"{comment(notes)}\n{prototype(x, self._dialect)};"
                for notes, (x, _) in zip((start, tick), self._entries(), strict=True)
            ),
        ]

    def definitions(self) -> list[str]:
        dialect, name = self._dialect, self._dialect.prefix
        call = listed(f"{name}_solve(", [*self.solver.inputs, "tau", "&status"], ");")
        return [
            f"""\
void {name}_reset(double *memory)
{{
    for (long i = 0; i < {self._arguments["memory"].size}; ++i) {{
        memory[i] = {dialect.literal(0)};
    }}
}}""",
            *(
                "\n    ".join(
                    [
                        f"{prototype(x, dialect)}\n{{",
                        *listed("static const double settings[] = {", map(dialect.literal, settings), "};"),
                        "double status;",
                        *[f"{name}_reset(memory);"] * (x.name == "start"),
                        *call,
                        "return (int)status;\n}",
                    ]
                )
                for x, settings in self._entries()
            ),
        ]

    def recorded(self, examples: Any) -> Recorded:
        """A closed loop on the problem's own model, from the state and with the parameters in `examples`."""
        robot, form, period = self._controller.robot, self._form, 1 / self._controller.rate
        if not isinstance(examples, Mapping):
            raise TorqlineError("examples must be a dict from the name of an argument to its value.")
        if missing := [x for x in form.shapes if x not in examples and x != "active"]:
            fix = f"Give them, with a start, as in examples={{'q': ..., {missing[0]!r}: ...}}."
            raise TorqlineError(f"the self-test needs typical values of {in_words(missing)}.", fix=fix)
        given = {name: finite(name, x) for name, x in examples.items()}
        q, v = given.pop("q", robot.neutral), given.pop("v", np.zeros(robot.nv))
        values = form.values(given)
        form.check_single(q, v, values)
        accelerations = sum(map(math.prod, form.plan_shapes(0)[:2]))

        def loop(q: Array, v: Array) -> Array:
            memory, rows = np.zeros(self._tick.inputs["memory"]), []
            for k in range(_CALLS):
                seen = np.r_[math.nan, q[1:]] if k in _BLIND else q
                settings = np.array(self._entries()[k != _START][1], float)
                tau, status, memory = self._tick(seen, v, memory * (k != _START), settings, *values)
                rows.append(np.r_[q, v, tau, max(status, IMPROVING)])
                v = v + period * memory[accelerations:][: robot.nv]
                q = robot.integrate(q, v, period)
            return np.array(rows)

        cases, other = loop(q, v), loop(q * (1 + _PERTURBATION), v + _PERTURBATION)
        moved, largest = np.abs(cases - other).max(), np.abs(cases[:, -1 - form.axes : -1]).max()
        if (np.delete(cases[:, -1], _BLIND) >= FALLBACK).any() or not moved <= _STEADY * largest:
            cause = (
                "the self-test needs a start from which the solver finds a steady answer, and this is none."
            )
            fix = "Give a typical state and parameters, as in examples={'q': ...}."
            raise TorqlineError(cause, code="no-answer", fix=fix)
        return Recorded(cases, values, max(10 * moved, _LEAST_TOLERANCE * largest))

    def error_function(self, recorded: Recorded) -> str:
        dialect, name, macro = self._dialect, self._dialect.prefix, self._dialect.prefix.upper()
        nq, nv, axes = self._controller.robot.nq, self._controller.robot.nv, self._form.axes
        tables = [
            line
            for i, x in enumerate([recorded.cases, *recorded.parameters])
            for line in listed(
                f"static const double {f'given{i}' if i else 'cases'}[] = {{",
                map(dialect.literal, np.ravel(x).tolist()),
                "};",
            )
        ]
        passed = "".join(
            f"{'*' * (x in self.solver.by_value)}given{i}, " for i, x in enumerate(self._parameters, 1)
        )
        lines = "\n    ".join(tables)
        return f"""\
/*
 * Replays a closed loop: a tick with no plan, a start, and ticks of which one falls back. Each row of the cases is
 * q and v, then the expected torque and status. Rounding may decide between converged and improving.
 */
static double {name}_error_of_tick(void)
{{
    {lines}
    static double memory[{macro}_MEMORY_SIZE];
    volatile double zero = 0.0;
    double worst = 0.0;
    {name}_reset(memory);
    for (int k = 0; k < {_CALLS}; ++k) {{
        const double *row = cases + k * {recorded.cases.shape[1]};
        double q[{nq}], tau[{axes}] = {{1e30}};
        int status;
        for (int i = 0; i < {nq}; ++i) {{
            q[i] = i == 0 && ({" || ".join(f"k == {k}" for k in _BLIND)}) ? zero / zero : row[i];
        }}
        status = (k == {_START} ? {name}_start : {name}_tick)(memory, q, row + {nq}, {passed}tau);
        if ((status == {macro}_CONVERGED ? {macro}_IMPROVING : status) != (int)row[{nq + nv + axes}]) {{
            worst = 1e30;
        }}
        worst = {name}_worst(worst, tau, row + {nq + nv}, {axes});
    }}
    return worst;
}}"""
