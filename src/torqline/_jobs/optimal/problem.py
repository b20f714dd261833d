"""An optimal control problem, from the user's functions to its compiled solver."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._backends.derived import made
from torqline._backends.llvm.entry import contents
from torqline._base.arrays import as_rows
from torqline._base.errors import TorqlineError, in_words, located, unknown_name
from torqline._base.numbers import Array, finite, positive, whole
from torqline._jobs.optimal.controller import PredictiveController
from torqline._jobs.optimal.formulation import ITERATIONS, OF_A_STEP, STATE, TOLERANCE, Formulation
from torqline._jobs.optimal.kernels import solve_definition
from torqline._jobs.optimal.limits import ratings_of
from torqline._jobs.optimal.plan import OptimalPlan, plan_of
from torqline._model.coordinates import coordinates
from torqline._robot import arguments
from torqline._robot.contacts import Contact, checked_contacts
from torqline._robot.function import Function, call_of, checked_shape, compile
from torqline._robot.overrides import Overrides, overrides_of, refusal
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import check_frame
from torqline._trace.definition import Shape

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

MOST_STEPS = 1000
_KEYWORDS = "guess", "iterations", "tolerance", "settings", "memory", "out", "dtype"  # of the calls
_RESERVED = *STATE, *OF_A_STEP, "t", "active", "overrides", *_KEYWORDS

Term = Callable[..., Any]


def _with_dict(function: Term, keys: Sequence[str]) -> Term:
    def called(**given: Any) -> Any:
        overrides = {key: given.pop(key) for key in keys}
        return function(**given, overrides=overrides)

    return called


def _overrides(robot: Robot, keys: object) -> Overrides:
    listed = [keys] if isinstance(keys, str) else keys
    if not isinstance(listed, list | tuple):
        raise TorqlineError(
            'overrides must be a list of keys, such as ["payloads.tool.mass"]. Give their values to solve.'
        )
    named = overrides_of(mechanism_of(robot), dict.fromkeys(listed))
    for key, path in zip(named.keys, named.paths, strict=True):
        if path[0] == "drives" and path[2] in ("ratio", "ratios"):
            raise refusal(key, "the limits of the problem are built on it", "Use robot.with_overrides.")
    return named


def _compiled(role: str, function: object, shapes: Mapping[str, Shape], keys: Sequence[str]) -> Function:
    """With those of the arguments that it names. `overrides` stands for all the `keys`, as a dict."""
    if not callable(function):
        raise TorqlineError(f"{role} is {function!r}. Give a function, such as lambda q, v: q - goal.")
    with located(role):
        if isinstance(function, Function):
            names = list(function.inputs)
        else:
            named = inspect.signature(function).parameters.values()
            names = [
                x.name
                for x in named
                if x.name in shapes or (x.default is x.empty and "VAR" not in x.kind.name)
            ]
            if keys and "overrides" in inspect.signature(function).parameters:
                names, function = [*(x for x in names if x != "overrides"), *keys], _with_dict(function, keys)
        for name in names:
            if name in OF_A_STEP and name not in shapes:
                where = "without contacts=" if "tau" in shapes else "at the last node"
                raise TorqlineError(f"there is no {name} {where}. Leave it out.", code="unknown-name")
            if name not in shapes:
                raise TorqlineError(
                    unknown_name("argument", name, shapes), fix="Declare your own in parameters=."
                )
        if not names:
            raise TorqlineError(f"it names no argument. Name those that it needs, from {in_words(shapes)}.")
        if not isinstance(function, Function):
            return compile(function, **{name: shapes[name] for name in names})
        if wrong := [name for name in names if function.inputs[name] != shapes[name]]:
            cause = f"it was compiled for {wrong[0]} of shape {function.inputs[wrong[0]]}, not {shapes[wrong[0]]}."
            raise TorqlineError(cause, code="bad-shape", fix="Give the Python function.")
        return function


def _named(constraints: Any) -> Mapping[str, object]:
    if isinstance(constraints, Mapping):
        return {str(name): x for name, x in constraints.items()}
    listed = (
        [] if constraints is None else constraints if isinstance(constraints, list | tuple) else [constraints]
    )
    names = [getattr(x, "__name__", "<").replace("<lambda>", "<") for x in listed]
    others = [f"constraints[{i}]" if len(listed) > 1 else "constraints" for i in range(len(listed))]
    pairs = zip(names, others, listed, strict=True)
    return {name if name != "<" and names.count(name) == 1 else other: x for name, other, x in pairs}


def _driven(robot: Robot, undriven: object) -> tuple[int, ...]:
    """The entries of v that have a motor."""
    model, names = model_of(robot), [undriven] if isinstance(undriven, str) else undriven
    if names is None:
        moved = {x.rule.leader for x in model.moving_joints if x.name not in model.undriven}
        moved.update(model.closure.actuated if model.closure else (), *(dict(x.ratios) for x in model.drives))
        names = [x for x in robot.joint_names if x not in moved]
    if not isinstance(names, list | tuple):
        raise TorqlineError(f"undriven is {undriven!r}. Give a list of the joints that have no motor.")
    if unknown := [x for x in names if x not in robot.joint_names]:
        raise TorqlineError(unknown_name("joint", unknown[0], robot.joint_names))
    limp = {*names, *(x.name for x in model.free_joints)}
    axes = list(enumerate(coordinates(model)))[robot.nv - arguments.joint_sizes(robot)[1] :]
    driven = tuple(i for i, x in axes if x.joint.name not in limp and x.effort_bounds != (0, 0))
    if not driven:
        raise TorqlineError(f"no joint of {robot.name} has a motor, so there is nothing to control.")
    return driven


class OptimalControl:
    """Finds the torques over a horizon that make a cost least, within the robot's limits and your constraints.

    The cost is ½ dt Σ |running|² over nodes 0 to N − 1, plus ½ |terminal|² at node N. A step is v += dt a, then
    q = integrate(q, v, dt). Write the functions for one node, as for `torqline.compile`. Each takes by name what it
    needs of `q`, `v`, `t`, `tau`, `a`, `forces`, `active` and your parameters, and returns an array or a tuple of them.

    Args:
        steps, dt: N, and the seconds of each step.
        running, terminal: residuals. The last node has no `tau`, `a` or `forces`.
        constraints: a function whose entries must all be 0 or more; or a list or a dict of them. One that takes `tau`,
            `a` or `forces` holds at nodes 0 to N − 1, and any other at nodes 1 to N.
        parameters: the shape of each, by name. Their values are given to `solve`, and need no new compile.
        overrides: keys of the robot's numbers, as in `Robot.parameter`, that are parameters too. Their values are
            given as `overrides=`, and a function of yours that names `overrides` gets them as a dict.
        each: the parameters that have a value for each node, on an axis of N + 1 before their own.
        contacts: they hold the robot, within their friction cones, in the steps in which `active` is 1.
        undriven: joints that have no motor; by default those that the robot's file says so of. Nor has a floating
            base one, or a passive freedom of loops.
        friction: whether the model's friction counts. By default it does, unless the robot is a bare URDF or xacro.
        smoothing: in rad/s or m/s. Dry friction turns round as tanh(speed / smoothing).
    """

    def __init__(
        self,
        robot: Robot,
        *,
        steps: int,
        dt: float,
        running: Term | None = None,
        terminal: Term | None = None,
        constraints: Term | Sequence[Term] | Mapping[str, Term] | None = None,
        parameters: Mapping[str, int | Sequence[int]] | None = None,
        each: str | Sequence[str] = (),
        contacts: Sequence[Contact] | None = None,
        undriven: Sequence[str] | None = None,
        friction: bool | None = None,
        smoothing: float = 0.05,
        overrides: str | Sequence[str] = (),
    ) -> None:
        self._arguments = {name: x for name, x in locals().items() if name != "self"}
        self.robot, self.steps = arguments.jointed(robot), whole("steps", steps, MOST_STEPS)
        self.dt, mechanism, model = positive("dt", dt, "s"), mechanism_of(robot), model_of(robot)
        if not isinstance(parameters or {}, Mapping):
            raise TorqlineError(
                f'parameters is {parameters!r}. Give the shape of each by name, as in {{"goal": 3}}.'
            )
        own = {name: checked_shape(name, x) for name, x in (parameters or {}).items()}
        if taken := [x for x in own if x in _RESERVED or not (isinstance(x, str) and x.isidentifier())]:
            raise TorqlineError(f"a parameter cannot be called {taken[0]!r}. Give it another name.")
        changed = _overrides(robot, overrides)
        if both := [x for x in own if x in changed.keys]:
            raise TorqlineError(f"{both[0]!r} is both a parameter and an override. Rename the parameter.")
        own = dict(zip(changed.keys, changed.shapes, strict=True)) | own
        each = (each,) if isinstance(each, str) else tuple(each)
        if unknown := [x for x in each if x not in own]:
            raise TorqlineError(unknown_name("parameter", unknown[0], own), place="each")
        if running is None and terminal is None:
            raise TorqlineError("the problem has no cost. Give running=, terminal= or both.")
        feet = []
        for contact in [] if contacts is None else checked_contacts(contacts):
            frame, flat, numbers = contents(contact)
            if numbers.ndim > 1:
                raise TorqlineError(f"the contact at {frame!r} has several rows. Give one.", code="bad-shape")
            feet.append((check_frame(mechanism.tree, frame), flat, tuple(numbers.tolist())))
        if feet:
            own["active"], each = (len(feet),), (*each, "active")

        axes, driven = arguments.joint_sizes(robot)[1], _driven(robot, undriven)
        state = {"q": (robot.nq,), "v": (robot.nv,), "t": (), **own}
        step = state | {"tau": (axes,), "a": (robot.nv,)} | ({"forces": (len(feet), 6)} if feet else {})
        each_step = None if running is None else _compiled("running", running, step, changed.keys)
        last = None if terminal is None else _compiled("terminal", terminal, state, changed.keys)
        named = {name: _compiled(name, x, step, changed.keys) for name, x in _named(constraints).items()}
        self._arguments |= {"running": each_step, "terminal": last, "constraints": named}
        rubs = mechanism.counts_friction(friction, changed.has_friction)
        rubs &= model.has_friction or changed.has_friction
        tree = changed.on_arrays(mechanism.dynamics).tree if changed else mechanism.tree
        if rubs and any(i not in driven for x in tree.friction_forms for i, _ in x.load):
            cause = "a joint without a motor has friction that grows with load, which a plan cannot follow."
            raise TorqlineError(
                cause, code="unsupported", fix="Take its load_coefficient out of the robot file."
            )
        self._form = Formulation(
            mechanism.kernels.sealed,
            mechanism.parameters,
            ratings_of(robot),
            self.steps,
            self.dt,
            call_of(each_step).definition if each_step else None,
            call_of(last).definition if last else None,
            {name: call_of(x).definition for name, x in named.items()},
            own,
            each,
            axes,
            driven,
            tuple(feet),
            model.floating_base.child if model.floating_base else "",
            positive("smoothing", smoothing, "rad/s") * rubs,
            changed,
        )

    def __getstate__(self) -> dict[str, Any]:
        return self._arguments

    def __setstate__(self, state: dict[str, Any]) -> None:
        OptimalControl.__init__(self, **state)

    def __repr__(self) -> str:
        return f"<OptimalControl of {self.robot.name!r}: {self.steps} steps of {self.dt:g} s>"

    @cached_property
    def _solver(self) -> Function:
        return Function(made(solve_definition, self._form))

    @cached_property
    def _no_guess(self) -> Array:
        return np.zeros(self._solver.inputs["guess"])

    def solve(
        self,
        q: ArrayLike,
        v: ArrayLike | None = None,
        *,
        guess: OptimalPlan | ArrayLike | None = None,
        iterations: int = ITERATIONS,
        tolerance: float = TOLERANCE,
        **parameters: Any,
    ) -> OptimalPlan:
        """The best plan from this state; at rest without `v`. Leading axes make a batch, which all cores solve.

        Args:
            guess: an earlier plan, or positions (N + 1, nq), to start the search from. By default it starts at `q`.
            iterations: the most that it may take.
            tolerance: it has converged when a step can lower the cost by no more than this share.
            parameters: a value for each, and a dict as `overrides` if the problem names any. With contacts, `active`
                (N + 1, contacts) is 1 where one is on in the step from that node; by default all are.
        """
        robot = self.robot
        start = finite("q", arguments.by_position(robot, "q", q))
        speed = np.zeros(robot.nv) if v is None else finite("v", arguments.by_axis(robot, "v", v))
        settings = [whole("iterations", iterations), positive("tolerance", tolerance), guess is not None]
        values = [finite(*x) for x in zip(self._form.shapes, self._form.values(parameters), strict=True)]
        rows = self._no_guess if guess is None else self._rows(guess)
        found = self._solver(start, speed, rows, np.array(settings), *values)
        return plan_of(robot, self._form, self._solver, found)

    def _rows(self, guess: OptimalPlan | ArrayLike) -> Array:
        """q, v and u at each node."""
        robot, form = self.robot, self._form
        given = guess.q if isinstance(guess, OptimalPlan) else arguments.by_position(robot, "guess", guess)
        q = as_rows("guess", finite("guess", given), (self.steps + 1, robot.nq))
        if isinstance(guess, OptimalPlan):
            v, u = (
                guess.v,
                guess.a if form.is_inverse else guess.tau[..., np.add(form.driven, form.axes - robot.nv)],
            )
        else:
            v = robot.difference(q[..., [0, *range(self.steps)], :], q) / self.dt
            u = np.diff(v, axis=-2)[..., form.driven] * (form.is_inverse / self.dt)
        return arguments.joined(q, v, u[..., [*range(self.steps), -1], :])

    def controller(self, rate: float = 1000.0, *, iterations: int = 2) -> PredictiveController:
        """Solves this problem again on each of `rate` ticks a second, by at most so many `iterations`."""
        return PredictiveController(self, rate, iterations)
