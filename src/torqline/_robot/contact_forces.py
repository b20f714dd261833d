"""Inverse dynamics with contacts: one kernel for all rows, then Newton's steps on those that touch a cone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._backends.request import Request
from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array, positive
from torqline._base.options import option
from torqline._dynamics.cones import Cone, cone_entries, newton_step
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.stance import CORNERS, Undriven, stance
from torqline._model.coordinates import coordinates
from torqline._model.model import Joint, Model
from torqline._robot.contacts import ContactSetup, contact_request
from torqline._robot.function import Function, call_of
from torqline._robot.mechanism import Mechanism
from torqline._trace.definition import Definition, Shape
from torqline._trace.program import is_traced
from torqline._trace.scalar import Vector

_FIRST_SOFTNESS = 0.1
_INSIDE = 1e-12  # of the load
_MOST_STEPS = 200  # the usual row takes under 10 if it is feasible, and under 30 if not
_MOST_SQUEEZE = 10.0  # times the forces without cones


class ContactTorques(NamedTuple):
    """What `contact_inverse_dynamics` gives for k contacts.

    Where a row is not feasible, the forces still carry the robot, and leave their cones as little as they can.

    Attributes:
        tau: (..., nv). Zero on the base, but for any wrench that the contacts cannot give even if they could pull.
            A joint without a motor has the torque that it would need, which is zero in a feasible row.
        forces: (..., k, 6), on the robot at each contact's point, in N, N·m and world axes.
        feasible: (...,), whether forces within the cones carry the robot. False for a row with NaN.
        slips: (..., k), the contacts that need more friction.
        tips: (..., k), those that would have to pull, or whose centre of pressure leaves the sole, or about which
            the robot topples.
    """

    tau: Array
    forces: Array
    feasible: NDArray[np.bool_]
    slips: NDArray[np.bool_]
    tips: NDArray[np.bool_]


def _stance(dynamics: Dynamics, *inputs: Vector, setup: ContactSetup, undriven: Undriven) -> Sequence[Any]:
    *state, multiplier, (tolerance,) = inputs[:5]
    dynamics, feet, options = setup.unpack(dynamics, inputs[5:])
    return stance(dynamics, state, feet, undriven, multiplier, tolerance, **options)


def _step(_: Vector, multiplier: Vector, problem: Vector, *, floats: bool) -> Sequence[Any]:
    *twist, softness = multiplier
    size, each = len(twist), cone_entries(len(twist) - 6 * floats)
    cones = [Cone.of(problem[i : i + each], floats) for i in range(size, len(problem), each)]
    following, done = newton_step(cones, problem[:size], twist, softness)
    return following, [done]


@lru_cache(maxsize=16)
def _stepper(size: int, entries: int, floats: bool) -> Function:
    inputs = {"multiplier": (size + 1,), "problem": (entries,)}
    return Function(Call(Kernel(Definition(partial(_step, floats=floats), inputs, [(size + 1,), ()]))))


def _multipliers(problems: Array, step: Function, size: int) -> Array:
    """λ and δ for each row of `Stance.problem`."""
    found = np.column_stack([problems[:, :size], np.full(len(problems), _FIRST_SOFTNESS)])
    rows, current, problems = np.arange(len(found)), found.copy(), problems[:, size:].copy()
    for _ in range(_MOST_STEPS):
        current, done = step(current, problems)
        # A step leaves a finished row as it is, so rows are taken out only when that pays.
        if 3 * done.sum() >= len(rows):
            found[rows], left = current, done == 0
            rows, current, problems = rows[left], current[left], problems[left]
            if not len(rows):
                break
    found[rows] = current
    return found


def base_joints(model: Model, undriven: object) -> list[Joint]:
    """The joints between the world and the robot: its floating base, or else those named."""
    named = _named(model, undriven)
    if not (model.floating_base or named):
        raise TorqlineError(
            "a fixed base carries the robot alone, so its contact forces are not determined.",
            code="fixed-base",
            fix=f"Load it with {option('floating', True)}, name the joints of a planar base with "
            f"{option('undriven')}, or give the forces as wrenches.",
        )
    return [model.floating_base] if model.floating_base else named


def _named(model: Model, undriven: object) -> list[Joint]:
    names = [undriven] if isinstance(undriven, str) else undriven
    if not isinstance(names, list | tuple):
        raise TorqlineError(f"undriven is {undriven!r}. Give a list of the joints that have no motor.")
    return [model.independent_joint(name) for name in names]


def _undriven(model: Model, joints: Sequence[Joint]) -> Undriven:
    base = model.floating_base
    own = {j: x for j, x in enumerate(coordinates(model)) if x.joint in joints and x.joint != base}
    trunk = base or own[max(own)].joint
    return Undriven(trunk.child, base is not None, tuple(own), tuple(x.slides for x in own.values()))


class _Problem(NamedTuple):
    """The kernel that gives the forces, and the one of Newton's step."""

    request: Request
    step: Function
    size: int  # of λ


def _problems(mechanism: Mechanism, arguments: Mapping[str, Any]) -> list[_Problem]:
    """That of all the undriven joints; then that of the base alone, if they are more than the base."""
    model, names = mechanism.model, arguments["undriven"]
    base = _undriven(model, base_joints(model, names))
    every = _undriven(model, [*_named(model, names), *model.free_joints])
    return [
        _problem(mechanism, arguments, x) for x in ([every] if every.size == base.size else [every, base])
    ]


def contact_calls(mechanism: Mechanism, arguments: Mapping[str, Any]) -> list[Call]:
    """All that `contact_inverse_dynamics` may run."""
    return [call for x in _problems(mechanism, arguments) for call in (x.request.call, call_of(x.step))]


def contact_inverse_dynamics(mechanism: Mechanism, arguments: Mapping[str, Any]) -> ContactTorques:
    """`arguments` are those of the robot's method."""
    every, *base = problems = _problems(mechanism, arguments)
    found, balanced = _solved(every)
    for problem in problems:
        call_of(problem.step).prepare(balanced.size)
    if base:
        base[0].request.call.prepare(1, like=every.request.call)
    if not base or balanced.all():
        return found
    # No forces can zero those joints' torques. The feet then carry the base, and τ shows what the joints lack.
    held = _solved(*base)[0]._replace(feasible=found.feasible)
    rows = (balanced.reshape(balanced.shape + (1,) * (x.ndim - balanced.ndim)) for x in found)
    return ContactTorques._make(np.where(*x)[()] for x in zip(rows, found, held, strict=True))


def _problem(mechanism: Mechanism, arguments: Mapping[str, Any], undriven: Undriven) -> _Problem:
    tree, no_cones = mechanism.tree, np.zeros(undriven.size + 1)
    tolerance = positive("tolerance", arguments["tolerance"])

    def outputs(setup: ContactSetup) -> list[Shape]:
        count, points = len(setup.feet), sum(len(CORNERS) if flat else 1 for _, flat in setup.feet)
        problem = 2 * undriven.size + cone_entries(len(undriven.columns)) * points
        return [(tree.nv,), (count, 6), (1 + 2 * count,), (3,), (problem,)]

    inputs = {
        "q": (tree.nq,),
        "v": (tree.nv,),
        "a": (tree.nv,),
        "multiplier": no_cones.shape,
        "tolerance": (),
    }
    given = {**arguments, "multiplier": no_cones, "tolerance": tolerance}
    request = contact_request(mechanism, _stance, given, inputs, outputs, undriven=undriven)
    (entries,) = request.call.definition.outputs[-1]
    return _Problem(request, _stepper(undriven.size, entries - undriven.size, undriven.floats), undriven.size)


def _solved(problem: _Problem) -> tuple[ContactTorques, NDArray[np.bool_]]:
    """Also the rows that forces could balance if there were no cones."""
    request, size = problem.request, problem.size
    no_cones = np.zeros(size + 1)
    if is_traced(values := request.values):
        from torqline._trace.refusals import refusal

        cause = "contact_inverse_dynamics iterates until it is solved, so it cannot be in a compiled function"
        raise refusal(cause, "Call it outside, and pass its forces in")

    def run(multipliers: Array) -> Any:
        return request.call.run([*values[:3], multipliers, *values[4:]])

    tau, forces, flags, measures, problems = run(no_cones)
    if (pressing := measures[..., 0] > _INSIDE).any():
        multipliers, least = np.zeros((*pressing.shape, len(no_cones))), measures[..., 1]
        multipliers[pressing] = _multipliers(problems[pressing], problem.step, size)
        tau, forces, flags, measures, _ = run(multipliers)
        # Feet that press against each other can near their cones by huge forces. Those mean nothing: drop them.
        if (huge := pressing & (flags[..., 0] == 0) & ~(measures[..., 1] < _MOST_SQUEEZE * least)).any():
            multipliers[huge] = 0.0
            tau, forces, flags, *_ = run(multipliers)
    flags = flags > 0
    found = ContactTorques(tau.copy(), forces.copy(), flags[..., 0][()], *np.split(flags[..., 1:], 2, -1))
    return found, np.asarray(measures[..., 2] != 0)
