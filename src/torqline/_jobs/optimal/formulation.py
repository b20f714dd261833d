"""All that is compiled into an optimal control problem. It is the key of the solver's code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from torqline._backends.fingerprint import Sealed
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import real_array
from torqline._jobs.optimal.limits import Ratings
from torqline._robot.overrides import Overrides, checked_overrides
from torqline._trace.definition import Definition, Shape

ITERATIONS, TOLERANCE = 200, 1e-6  # by default
STATE = ("q", "v")
OF_A_STEP = ("tau", "a", "forces")  # the last node has none of these

# What a tick did.
CONVERGED, IMPROVING, FALLBACK, NO_PLAN = 0.0, 1.0, 2.0, 3.0


class Formulation(NamedTuple):
    """The user's functions are definitions, whose inputs are matched by name."""

    tree: Sealed
    parameters: Sequence[float]  # of the tree
    ratings: Ratings
    steps: int
    dt: float
    running: Definition | None
    terminal: Definition | None
    constraints: Mapping[str, Definition]
    shapes: Mapping[str, Shape]  # of the user's parameters, and of `active`, at one node
    each: tuple[str, ...]  # those of them that have a value for each node
    axes: int  # the last so many entries of v are the joints'
    driven: tuple[int, ...]  # the entries of v that have a motor
    feet: tuple[tuple[str, bool, tuple[float, ...]], ...]  # the frame, whether it is flat, and the numbers
    base: str  # the frame of a floating base, or empty
    smoothing: float  # rad/s or m/s, over which dry friction turns round; 0 leaves friction out
    overrides: Overrides  # their keys are the first of `shapes`

    @property
    def inputs(self) -> dict[str, Shape]:
        """The user's parameters, as the solver takes them."""
        return {name: (self.steps + 1,) * (name in self.each) + x for name, x in self.shapes.items()}

    @property
    def is_inverse(self) -> bool:
        """Whether any acceleration can be had, so that accelerations can be the controls."""
        return len(self.driven) == len(self.ratings.axes) and not self.feet

    @property
    def labels(self) -> dict[str, Sequence[str]]:
        return {"q": self.ratings.positions, "v": self.ratings.axes}

    def plan_shapes(self, names: int) -> list[Shape]:
        """q, v, a, tau, forces and gains; the cost, the iterations and 1 if it converged; what each name misses by."""
        steps, nq, nv = self.steps, len(self.ratings.positions), len(self.ratings.axes)
        of_steps = [(steps, nv), (steps, self.axes), (steps, len(self.feet), 6), (steps, self.axes, 2 * nv)]
        return [(steps + 1, nq), (steps + 1, nv), *of_steps, (3,), (names,)]

    def check_single(self, q: Any, v: Any, values: Sequence[Any]) -> None:
        """Refuses a batch. The `values` are those of the parameters."""
        shapes = {name: (len(x),) for name, x in self.labels.items()} | self.inputs
        for (name, shape), x in zip(shapes.items(), [q, v, *values], strict=True):
            if (given := real_array(name, x).shape) != shape:
                cause = f"{name} has shape {given}, but a controller takes one of shape {shape}."
                is_path = name in self.shapes and given == (self.steps + 1, *shape)
                fix = "For a value at each node, name it in each=." * is_path
                raise TorqlineError(cause, code="bad-shape", fix=fix) from None

    def values(self, given: Mapping[str, Any]) -> list[Any]:
        """In the solver's order. One of `each` may be the same at all nodes, and `active` may lack the last."""
        if "overrides" in given:
            given = {**given, **checked_overrides(given["overrides"])}
        if unknown := [x for x in given if x != "overrides" and x not in self.shapes]:
            raise TorqlineError(unknown_name("parameter", unknown[0], self.shapes))
        values = []
        for name, shape in self.shapes.items():
            if name not in given and name != "active":
                how = "it in overrides=" if name in self.overrides.keys else f"{name}="
                raise TorqlineError(
                    f"the parameter {name} has no value. Give {how}, of shape {self.inputs[name]}."
                )
            value = given[name] if name in given else np.ones(shape)
            if name in self.each:
                if np.shape(value) == shape:
                    value = np.broadcast_to(value, self.inputs[name])
                elif name == "active" and np.shape(value)[-2:] == (self.steps, *shape):
                    value = np.take(value, range(self.steps + 1), axis=-2, mode="clip")
            values.append(value)
        return values
