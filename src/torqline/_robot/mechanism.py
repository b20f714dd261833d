"""A model as the compiler sees it: a tree, which is compiled in, and parameters, which are data."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate, pairwise
from types import FunctionType
from typing import TYPE_CHECKING, Any, ClassVar

from torqline._backends.call import Call
from torqline._backends.fingerprint import Sealed
from torqline._backends.kernel import Kernel
from torqline._backends.llvm import jit
from torqline._base.numbers import boolean
from torqline._dynamics.alignment import body_moments, build_tree
from torqline._dynamics.drivetrain import drivetrain, passive_drivetrain
from torqline._dynamics.tree import Tree
from torqline._model.model import Model
from torqline._model.parameters import Parameter, parameters_of
from torqline._robot.function import Function
from torqline._trace.definition import Definition, Shape
from torqline._trace.scalar import Vector

if TYPE_CHECKING:
    from torqline._dynamics.dynamics import Dynamics

_MOST_KEPT = 256  # bounds the memory of a program that tries many frames or options


class Kernels(dict[Hashable, Kernel]):
    """All the code for one tree. Robots that differ only in inertias and friction share it."""

    _by_tree: ClassVar[weakref.WeakValueDictionary[Tree, Kernels]] = weakref.WeakValueDictionary()
    _recent: ClassVar[deque[Kernels]] = deque(maxlen=4)  # so a robot unpickled for each task compiles once

    def __init__(self, tree: Tree) -> None:
        self.tree, self.sealed = tree, Sealed(tree)

    @classmethod
    def of(cls, tree: Tree) -> Kernels:
        kernels = cls._by_tree.setdefault(tree, cls(tree))
        if all(kernels is not other for other in tuple(cls._recent)):
            cls._recent.append(kernels)
        return kernels


def kept(table: dict[Hashable, Any], key: Hashable, make: Callable[[], Any]) -> Any:
    """The table's entry, made if it is not there. The oldest entry makes room."""
    if (value := table.get(key)) is None:
        with jit.LOCK:
            if len(table) >= _MOST_KEPT:
                del table[next(iter(table))]
            value = table.setdefault(key, make())
    return value


class Mechanism:
    """What the jobs need of a robot beyond its public methods. Get it from `mechanism_of`."""

    def __init__(self, model: Model, kernels: Kernels | None = None) -> None:
        self.model = model
        self.kernels = Kernels.of(build_tree(model)) if kernels is None else kernels
        self.tree = self.kernels.tree
        self._is_original = kernels is None  # a robot made from another must compile nothing
        self.functions: dict[Hashable, Any] = {}

    @cached_property
    def parameters(self) -> list[float]:
        """As `dynamics_of` takes them."""
        found: list[float] = body_moments(self.model, self.tree).ravel().tolist()
        for shafts in (drivetrain, passive_drivetrain) if self.tree.loops else (drivetrain,):
            rotors, frictions = shafts(self.model, self.tree.bodies)
            found += [*map(float, rotors.values()), *(x for source in frictions for x in source.parameters)]
        return found

    @cached_property
    def numbers(self) -> dict[str, Parameter]:
        """By their keys in a robot file."""
        return parameters_of(self.model)

    @property
    def dynamics(self) -> Dynamics:
        return dynamics_of(self.tree, self.parameters)

    def counts_friction(self, asked: object, overridden: bool = False) -> bool:
        """The `friction=` of a method, a controller or the C export.

        None is on, unless the robot is a bare URDF and none of its friction is `overridden`.
        """
        return overridden or not self.model.rigid_by_default if asked is None else boolean("friction", asked)

    def _labels(self, inputs: Mapping[str, Shape]) -> dict[str, Sequence[str]]:
        """Inputs named as q, v, a or tau are, such as q_desired, hold the last coordinates or all."""
        names = {"q": self.model.position_names} | dict.fromkeys(("v", "a", "tau"), self.model.velocity_names)
        kinds = {name: name.partition("_")[0] for name in inputs}
        return {name: names[kind][-inputs[name][0] :] for name, kind in kinds.items() if kind in names}

    def compile(
        self,
        function: Callable[..., Sequence[Any]],
        inputs: Mapping[str, Shape],
        outputs: Sequence[Shape],
        others: Sequence[Mechanism] = (),
        result: type[Any] | None = None,
        newton: Callable[..., Sequence[Any]] | None = None,
        /,
        **settings: Hashable,
    ) -> Function:
        """Compiles `function(dynamics, *dynamics_of_others, *inputs, **settings)`, which returns its outputs.

        Inputs are flat lists of generic scalars, and outputs are nested lists. The shapes are those of one row.

        The code is kept under the function and its settings, and shared with robots that differ only in inertias.
        So the function may close over nothing. Numbers that may change are best passed as inputs.
        `newton` is a `Definition`'s, with the dynamics and the settings of `function`.
        """
        if not isinstance(function, FunctionType) or function.__closure__:
            raise TypeError(
                f"{function} could hide values from its key. Pass them as settings of a plain function."
            )
        key = function, tuple(inputs.items()), tuple((name, type(x), x) for name, x in settings.items())

        def bound() -> Function:
            trees = [x.tree for x in (self, *others)]
            ends = list(accumulate((len(x.parameters) for x in (self, *others)), initial=0))
            sealed = [x.kernels.sealed for x in (self, *others)]
            traced = partial(_with_dynamics, partial(function, **settings), sealed, ends)
            bodies, labels = max(len(x.moving) for x in trees), self._labels(inputs)
            step = newton and partial(_with_dynamics, partial(newton, **settings), sealed, ends)
            definition = Definition(traced, dict(inputs), tuple(outputs), ends[-1], bodies, labels, step)
            kernel = kept(self.kernels, (key, *trees[1:]), lambda: Kernel(definition))
            parameters = [p for x in (self, *others) for p in x.parameters]
            return Function(Call(kernel, parameters, result, may_fold=self._is_original))

        found: Function = kept(self.functions, (key, *others), bound)
        return found


def dynamics_of(tree: Tree, parameters: Vector) -> Dynamics:
    from torqline._dynamics.dynamics import Dynamics  # code from the cache needs no algorithm

    if not tree.loops:
        return Dynamics.of(tree, parameters)
    from torqline._dynamics.closed import ClosedDynamics  # a tree should not wait for this import

    return ClosedDynamics.of(tree, parameters)


def _with_dynamics(
    function: Callable[..., Any],
    trees: Sequence[Sealed],
    ends: Sequence[int],
    values: Vector,
    *inputs: Vector,
) -> Any:
    parts = (values[start:stop] for start, stop in pairwise(ends))
    return function(*map(dynamics_of, (tree.value for tree in trees), parts), *inputs)
