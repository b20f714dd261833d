"""The part of `Robot` that turns functions of a `Dynamics` into kernels, and shares them between robots."""

from __future__ import annotations

import inspect
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, cached_property, partial
from types import MethodType
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._backends.llvm import jit
from torqline._base.errors import TorqlineError
from torqline._dynamics.alignment import body_moments, build_tree
from torqline._dynamics.drivetrain import drivetrain
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.tree import Tree
from torqline._model.model import MAX_JOINTS, Model
from torqline._trace.graph import Trace, trace
from torqline._trace.scalar import Scalar

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

MOST_UNROLLED_BODIES = 64  # beyond it, compiling takes seconds and the code outgrows the caches
_MOST_KERNELS = 256  # of one tree; a program that sweeps frames or layouts must not grow without end


class Kernels:
    """All the code for one tree. Robots that differ only in inertias and friction share it."""

    _by_tree: ClassVar[weakref.WeakValueDictionary[Tree, Kernels]] = weakref.WeakValueDictionary()
    _recent: ClassVar[deque[Kernels]] = deque(maxlen=4)  # so a robot unpickled for each task compiles once

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.looped = len(tree.moving) > MOST_UNROLLED_BODIES
        self.by_key: dict[Hashable, Kernel] = {}

    @classmethod
    def of(cls, tree: Tree) -> Kernels:
        kernels = cls._by_tree.setdefault(tree, cls(tree))
        if kernels not in tuple(cls._recent):
            cls._recent.append(kernels)
        return kernels


def _keep(table: dict[Hashable, Any], key: Hashable, value: object) -> None:
    if len(table) >= _MOST_KERNELS:
        del table[next(iter(table))]
    table[key] = value


def explain_fault(model: Model, tree: Tree, fault: int) -> str:
    """The message for a `Dynamics.fault`."""
    if fault > tree.nv:
        return (
            f"the quaternion of joint {tree.bodies[fault - tree.nv].joint!r} is zero, which is no rotation. "
            "Start from robot.neutral, where it is (0, 0, 0, 1)."
        )
    return (
        f"the mass matrix is singular at joint {model.velocity_names[fault - 1]!r}: it moves no inertia of its "
        "own in this position, so its acceleration is undefined. Give its link mass and inertia, give the joint "
        "an armature, or lock it with joints=[...]."
    )


@cache
def _documentation(method: Callable[..., Any]) -> str:
    """A method's docstring, headed by its signature as built-in functions state theirs."""
    parameters = list(inspect.signature(method).parameters.values())[1:]
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    return f"{method.__name__}{bare}\n--\n\n{inspect.getdoc(method)}"


class Compiled:
    def __init__(self, model: Model, kernels: Kernels | None = None) -> None:
        if not isinstance(model, Model):
            raise TorqlineError("a Robot is not made directly. Use torqline.load, from_dh or planar_arm.")
        if not 0 < len(model.moving_joints) <= MAX_JOINTS + bool(model.floating_base):
            raise TorqlineError(
                f"{model.name}: a robot needs 1 to {MAX_JOINTS:,} moving joints, and this one has "
                f"{len(model.moving_joints):,}."
            )
        kernels = kernels or Kernels.of(build_tree(model))
        self._model: Model
        self._kernels: Kernels
        self._tree: Tree
        self._calls: dict[Hashable, Call]
        vars(self).update(_model=model, _kernels=kernels, _tree=kernels.tree, _calls={})

    @cached_property
    def _parameters(self) -> list[float]:
        rotors, sliders = drivetrain(self._model, self._tree.bodies)
        moments: list[float] = body_moments(self._model, self._tree).ravel().tolist()
        return [
            *moments,
            *map(float, rotors.values()),
            *(float(x) for friction in sliders.values() for x in friction),
        ]

    def _compile(
        self,
        key: Hashable,
        function: Callable[..., Sequence[Any]],
        inputs: Mapping[str, int],
        outputs: Sequence[tuple[int, ...]],
        *,
        others: Sequence[Compiled] = (),
        result: type[tuple[Any, ...]] = tuple,
        dtype: DTypeLike = np.float64,
    ) -> Call:
        """Compiles `function(dynamics, *dynamics_of_others, *inputs)`, which returns a sequence of outputs.

        Inputs are lists of generic scalars, of the lengths in `inputs`; outputs are nested lists, of the shapes
        in `outputs`. `.run(*arrays)` of what is returned broadcasts over leading axes, in about 0.2 µs more than
        the arithmetic for plain float64 arrays; `.scan` feeds the first output back.

        The code is kept under `key`, and shared with robots that differ only in inertias. So the key must name
        all that the function closes over, and the function must not hold on to a robot. Numbers that may change
        are best passed as inputs.
        """
        robots = [self, *others]
        shared_key = key, *(other._tree for other in others)
        with jit.LOCK:
            kernel = self._kernels.by_key.get(shared_key)
            if kernel is None:
                shares = [
                    (robot._tree, len(robot._parameters), not robot._kernels.looped) for robot in robots
                ]
                looped = any(robot._kernels.looped for robot in robots)
                count = sum(share[1] for share in shares)
                kernel = Kernel(partial(_with_dynamics, function, shares), count, inputs, outputs, looped)
                _keep(self._kernels.by_key, shared_key, kernel)
        parameters = [x for robot in robots for x in robot._parameters] if others else self._parameters
        return Call(kernel, parameters, partial(explain_fault, self._model, self._tree), result, dtype)

    def _remember(self, key: Hashable, call: Call, method: Callable[..., Any] | None = None) -> Call:
        """Keeps a call. It also takes the place of `method` on this robot, so that no Python runs on the way in."""
        with jit.LOCK:
            _keep(self._calls, key, call)
        if method:
            takes_out = "out" in method.__code__.co_varnames
            entry = call.entry(MethodType(method, self), method.__name__, _documentation(method), takes_out)
            vars(self)[method.__name__] = entry
        return call

    def _trace(self, function: Callable[..., Sequence[Any]], inputs: Sequence[int]) -> Trace:
        """The graph of a function as `_compile` takes it, with this robot's inertias baked in and no fault."""
        return trace(lambda _, *arrays: function(Dynamics(self._tree, self._parameters), *arrays), 0, inputs)


def _with_dynamics(
    function: Callable[..., Sequence[Any]],
    shares: Sequence[tuple[Tree, int, bool]],
    parameters: Sequence[Scalar],
    *inputs: Sequence[Scalar],
) -> list[Any]:
    robots, first = [], 0
    for tree, count, regroup in shares:
        robots.append(Dynamics(tree, parameters[first : first + count], regroup))
        first += count
    outputs = function(*robots, *inputs)
    return [*outputs, robots[0].fault]
