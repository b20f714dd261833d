"""The self-test's vectors: random arguments, what the functions must give, and the error of float32."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.c.dialect import Dialect
from torqline._backends.c.writer import Routine, evaluate
from torqline._base.arrays import as_rows
from torqline._base.errors import Diagnostic, TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._jobs.export.functions import Options
from torqline._jobs.sensing.observer import learnt_size
from torqline._model.random_states import Sampler
from torqline._robot.arguments import joint_sizes
from torqline._robot.function import Function
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.faults import report, with_fault

_CASES = 8  # in the self-test
_MOST_TESTED, _MOST_TRIED = (
    50_000,
    2_000_000,
)  # numbers in all cases, and in all rows; a big function gets fewer
MEASURED_STATES = 1000

_EXACT = Dialect("exact")
_TICK = 2.0**-10  # s
_MARGIN = 4  # over the measured error, for fused products and other libraries' sines
_LEAST_SINGLE_TOLERANCE, _DOUBLE_TOLERANCE, _SOLVED_TOLERANCE = 2e-6, 1e-12, 1e-8  # of the largest result
_SOLVING = ("forward_dynamics", "computed_torque", "evaluate")  # these may solve with a matrix
_NOTABLE_ERROR = 1e-3
_LARGEST = 1e25  # the self-test takes 1e30 for a result that was never written
_PERTURBATION = 1e-13  # of each input; it shows how far other rounding could move the results
_STEADY = 1e-6  # of the largest result; a case that moves more lies on a jump, or near a pole


class Reference(NamedTuple):
    """One function's test: each row of `cases` is its inputs, then its outputs. Errors are in SI units."""

    cases: Array
    tolerance: float
    largest: float
    error: float | None  # of float32 against float64


def robot_references(
    robot: Robot, routines: Sequence[Routine], dialect: Dialect, options: Options
) -> list[Reference]:
    """The first routine is inverse dynamics."""
    given = _random_arguments(robot, routines[0], MEASURED_STATES if dialect.single else 4 * _CASES, options)
    return [_robot_reference(robot, x, [given[name] for name in x.inputs], dialect) for x in routines]


def _random_arguments(
    robot: Robot, inverse_dynamics: Routine, rows: int, options: Options
) -> dict[str, Array]:
    """Every argument by name, (rows, size), exact in float32."""
    sampler, (positions, axes) = Sampler(model_of(robot), rows), joint_sizes(robot)
    draw, mass = sampler.uniform, max(robot.mass, 1e-3)
    q, v, a = sampler.positions(), sampler.velocities(), sampler.accelerations()
    load = draw(1, 0, mass / 10)
    spread = draw(6, -0.001, 0.001) + np.array([0.01, 0, 0.01, 0, 0, 0.01])
    last_q = q + draw(robot.nq, -_TICK, _TICK)
    given = {
        "q": q,
        "v": v,
        "a": a,
        "payload": np.hstack([load, draw(3, -0.1, 0.1), load * spread]),
        "gravity": draw(3, -8, 8),
        "wrench": np.hstack([draw(3, -mass, mass), draw(3, -mass / 10, mass / 10)]),
        "q_desired": q[:, robot.nq - positions :] + draw(positions, -0.02, 0.02),
        "v_desired": v[:, robot.nv - axes :] + draw(axes, -0.1, 0.1),
        "a_desired": a[:, robot.nv - axes :],
        "kp": draw(axes, 50, 150),
        "kd": draw(axes, 10, 30),
        "ahead": draw(1, 0, _TICK),
        "dt": np.full((rows, 1), _TICK),
        "gain": draw(1, 20, 200),
    }
    estimate, dahl = draw(robot.nv, -mass, mass), draw(len(mechanism_of(robot).tree.stateful), -1, 1)
    given["memory"] = np.hstack([v - a * _TICK, dahl, np.ones((rows, 1))])
    given["state"] = np.hstack([estimate, last_q, given["memory"]])
    for name, key in zip(options.names, options.overrides.keys, strict=True):
        own = np.clip(robot.parameter(key), -_LARGEST, _LARGEST).ravel()
        given[name] = own * (1 + draw(len(own), -0.01, 0.01)) + draw(len(own), 1e-4, 1e-3) * (own == 0)
    more = learnt_size(mechanism_of(robot).tree) - given["state"].shape[1]
    given["detector"] = np.pad(given["state"], ((0, 0), (0, more)))
    with np.errstate(over="ignore"):
        inputs = [given[x] for x in inverse_dynamics.inputs]
        given["tau"] = evaluate(inverse_dynamics.trace, inputs, _EXACT)[0]
        return {name: array.astype(np.float32).astype(float) for name, array in given.items()}


def _results(routine: Routine, inputs: Sequence[Array], dialect: Dialect) -> tuple[Array, Array, str]:
    """(rows, all outputs), NaN where there is a fault; each row's fault; and the cause of one, if there is any."""

    def run() -> list[Array]:
        *outputs, fault = evaluate(routine.trace, inputs, dialect)  # its loops report their own
        report(fault[:, 0], routine.causes)
        return outputs

    (*outputs, faults), causes = with_fault(run)
    cause = causes.explain(int(faults.max())) if faults.any() else ""
    return np.where(faults[:, None] == 0, np.hstack(outputs), np.nan), faults, cause


def _robot_reference(robot: Robot, routine: Routine, inputs: list[Array], dialect: Dialect) -> Reference:
    expected, faults, cause = exact = _results(routine, inputs, _EXACT)
    found, more, other = _results(routine, inputs, dialect) if dialect.single else exact
    if not (usable := np.maximum(faults, more) == 0).all():
        cause = f"{routine.name} fails in {1 - usable.mean():.1%} of random states: {other or cause}"
        fix = "In float32, an inertia under a millionth of those around it counts as none." * dialect.single
        if usable.mean() < 0.5:
            raise TorqlineError(cause, code="no-answer", fix=fix)
        Diagnostic("no-answer", cause, fix).warn()
    cases, expected, found = np.hstack([*inputs, expected])[usable], expected[usable], found[usable]
    if not (np.isfinite(cases).all() and np.isfinite(found).all()):
        cause = f"{robot.name}: {routine.name} overflows in ordinary states."
        raise TorqlineError(cause, code="overflow", fix="Check that the masses and lengths are in kg and m.")
    largest = float(np.abs(expected).max())
    if dialect.single:
        return _single_reference(routine.name, cases, np.abs(found - expected).max(axis=1), largest)
    share = _SOLVED_TOLERANCE if routine.tape or routine.name in _SOLVING else _DOUBLE_TOLERANCE
    return Reference(cases[:_CASES], share * largest, largest, None)


def function_reference(function: Function, routine: Routine, dialect: Dialect, examples: Any) -> Reference:
    """For a user's function. Its domain is not known, so only the rows with finite and steady results are used."""
    rng = np.random.default_rng(0)
    inputs = _example_rows(function, {} if examples is None else examples, rng, dialect)
    perturbed = [x * (1 + _PERTURBATION * rng.uniform(-1, 1, x.shape)) for x in inputs]
    expected, _, fault = _results(routine, inputs, _EXACT)
    cases, sizes = np.hstack([*inputs, expected]), np.abs(expected).max(axis=1)
    with np.errstate(all="ignore"):
        moved = np.abs(_results(routine, perturbed, _EXACT)[0] - expected).max(axis=1)
        found = expected if dialect.libm and not dialect.single else _results(routine, inputs, dialect)[0]
        errors = np.abs(found - expected).max(axis=1)
    usable = (np.abs(cases) < _LARGEST).all(axis=1) & np.isfinite(errors)
    usable &= moved <= _STEADY * sizes[usable].max(initial=0)
    if not usable.any():
        cause = "the self-test needs arguments with finite results, away from any jump, and found none."
        cause += f" One fails so: {fault}" if fault else ""
        fix = f"Give typical values, as in examples={{{next(iter(function.inputs))!r}: ...}}."
        raise TorqlineError(cause, code="no-answer", fix=fix)
    if dialect.single:
        return _single_reference(routine.name, cases[usable], errors[usable], float(sizes[usable].max()))
    chosen = np.flatnonzero(usable)[: _cases(cases)]
    largest = float(sizes[chosen].max())
    return Reference(cases[chosen], max(10 * moved[chosen].max(), _DOUBLE_TOLERANCE * largest), largest, None)


def _cases(rows: Array) -> int:
    return min(max(_MOST_TESTED // rows.shape[1], 1), _CASES)


def _example_rows(
    function: Function, examples: Any, rng: np.random.Generator, dialect: Dialect
) -> list[Array]:
    """(rows, size) for each. Random ones lie within ±1, and every other row is positive, for roots and logarithms."""
    if not isinstance(examples, Mapping):
        raise TorqlineError("examples must be a dict from the name of an argument to its values.")
    for name in examples:
        if name not in function.inputs:
            raise TorqlineError(unknown_name("argument", name, function.inputs))
    arguments, size = [], sum(map(math.prod, [*function.inputs.values(), *function.outputs]))
    count = min(max(_MOST_TRIED // size, _CASES), 16 * _CASES)
    for name, shape in function.inputs.items():
        rows = rng.uniform(-1, 1, (count, math.prod(shape)))
        rows[1::2] = np.abs(rows[1::2])
        if name in examples:
            given = as_rows(name, examples[name], shape)
            if not given.size:
                raise TorqlineError(f"the examples of {name} have no rows. Give one or more.")
            rows = np.resize(given, rows.shape)
        with np.errstate(over="ignore"):
            arguments.append(rows.astype(dialect.dtype).astype(float))
    return arguments


def _single_reference(name: str, cases: Array, errors: Array, largest: float) -> Reference:
    """`errors` are those of float32 in each case."""
    if (error := float(errors.max())) > _NOTABLE_ERROR * largest:
        cause = f"in float32, {name} is off by up to {error / largest:.1e} of its largest result."
        Diagnostic("float32-error", cause, "Export it in double if that is too much.").warn()
    # One nearly singular state must not make the test of the others loose.
    usual = max(errors[:_CASES].max(), np.quantile(errors, 0.9))
    tolerance = max(_MARGIN * min(error, _MARGIN * usual), _LEAST_SINGLE_TOLERANCE * largest)
    return Reference(cases[: _cases(cases)], tolerance, largest, error)
