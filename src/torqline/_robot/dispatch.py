"""Which kernel answers each method of `Robot`: its function of a `Dynamics`, and the shapes that go in and out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.call import Call
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.tree import Tree
from torqline._robot import large
from torqline._robot.compiled import Compiled
from torqline._robot.results import ForwardDerivatives, InverseDerivatives, JointLoads, TorqueTerms
from torqline._robot.surroundings import NOTHING, Layout, check_frame
from torqline._trace.scalar import Vector


class _Recipe(NamedTuple):
    inputs: str  # their names
    outputs: Sequence[tuple[int, ...]]
    function: Callable[..., Any] | None = None  # if it is not the method of `Dynamics` with the same name
    result: type[tuple[Any, ...]] = tuple
    surrounded: bool = False  # whether it takes wrenches and a mount


def _recipes(tree: Tree) -> dict[str, _Recipe]:
    vector, square, bodies = (tree.nv,), (tree.nv, tree.nv), len(tree.listed)
    return {
        "inverse_dynamics": _Recipe("q v a", [vector], surrounded=True),
        "forward_dynamics": _Recipe("q v tau", [vector], surrounded=True),
        "torque_terms": _Recipe("q v a", [vector] * 5, result=TorqueTerms, surrounded=True),
        "joint_loads": _Recipe("q v a", [(bodies, 6), (6,)], result=JointLoads, surrounded=True),
        "gravity_torque": _Recipe("q", [vector]),
        "friction_torque": _Recipe("v", [vector]),
        "mass_matrix": _Recipe("q", [square]),
        "coriolis_matrix": _Recipe("q v", [square], lambda d, q, v: d.matrices(("coriolis",), q, v)[0]),
        "inverse_dynamics_derivatives": _Recipe(
            "q v a",
            [square] * 3,
            lambda d, *rest: d.matrices(("dq", "dv", "mass"), *rest),
            InverseDerivatives,
        ),
        "forward_dynamics_derivatives": _Recipe("q v tau", [square] * 3, result=ForwardDerivatives),
        "regressor": _Recipe("q v a", [(tree.nv, 10 * bodies)]),
        "pose": _Recipe("q", [(4, 4)]),
        "jacobian": _Recipe("q", [(6, tree.nv)]),
        "integrate": _Recipe("q v dt", [(tree.nq,)], lambda d, q, v, dt: d.integrate(q, v, dt[0])),
        "difference": _Recipe("q_start q_end", [vector]),
        "kinetic_energy": _Recipe("q v", [()]),
        "potential_energy": _Recipe("q", [()]),
        "center_of_mass": _Recipe("q", [(3,)]),
        "momentum": _Recipe("q v", [(6,)]),
    }


class Dispatch(Compiled):
    @cached_property
    def _unrolls_matrices(self) -> bool:
        return large.unrolls_matrices(self._tree)

    def _call(
        self, name: str, option: bool | str | None = None, layout: Layout = NOTHING, single: bool = False
    ) -> Any:
        """The function that runs a method. `option` is its `friction` or `frame`; `single` asks for float32."""
        key = name, option, layout, single
        return (self._calls.get(key) or self._prepare(*key)).run

    def _call_at(self, name: str, frame: object) -> Any:
        return self._call(name, check_frame(self._tree, frame))

    def _prepare(self, name: str, option: bool | str | None, layout: Layout, single: bool) -> Call:
        tree, recipe = self._tree, _recipes(self._tree)[name]
        sizes = {
            x: tree.nq if x.startswith("q") else 1 if x == "dt" else tree.nv for x in recipe.inputs.split()
        }
        method = recipe.function or getattr(Dynamics, name)

        def function(dynamics: Dynamics, *inputs: Vector) -> Sequence[Any]:
            surroundings = layout.unpack(dynamics, inputs[len(sizes) :]) if recipe.surrounded else ()
            options = () if option is None else (option,)
            results = method(dynamics, *inputs[: len(sizes)], *surroundings, *options)
            return results if len(recipe.outputs) > 1 else [results]

        call = self._compile(
            (name, option, layout),
            function,
            sizes | layout.inputs(tree),
            recipe.outputs,
            result=recipe.result,
            dtype=np.float32 if single else np.float64,
        )
        is_default = not option and layout == NOTHING and not single and "dt" not in sizes
        # A subclass of Robot may have methods of its own, which must stay in the way.
        public = getattr(type(self), name) if is_default and type(self).__base__ is Dispatch else None
        return self._remember((name, option, layout, single), call, public)

    def _inputs_of_methods(self) -> dict[str, list[str]]:
        return {name: recipe.inputs.split() for name, recipe in _recipes(self._tree).items()}
