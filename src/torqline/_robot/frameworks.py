"""A robot whose methods take and give the values of PyTorch, JAX or CasADi."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from torqline._backends.frameworks import Framework
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import symbolic_library
from torqline._robot.mechanism import Mechanism
from torqline._robot.methods import METHODS, Methods, input_shapes, request

_INSTEAD = {
    "with_inertial_parameters": "Pass inertias= to a method such as inverse_dynamics.",
    **dict.fromkeys(
        ("with_payload", "with_gravity", "with_overrides"),
        "Pass overrides= or inertias= to a method such as inverse_dynamics.",
    ),
}

# The same methods as plain functions, which torch.compile can follow.
_PlainMethods: Any = type(
    "Methods", (Methods,), {x: getattr(Methods, x) for x in dir(Methods) if x[0] != "_"}
)


class FrameworkRobot(_PlainMethods):  # type: ignore[misc]
    """Get one from `Robot.to_torch`, `to_jax` or `to_casadi`. Attributes and with_… methods are the robot's."""

    def __init__(self, robot: Any, mechanism: Mechanism, framework: str) -> None:
        self._robot, self._compiler, self._framework = robot, mechanism, Framework(framework)
        self._answer = self._framework.caller(partial(request, mechanism))

    def _run(self, name: str, arguments: dict[str, Any]) -> Any:
        return self._answer(name, arguments)

    def __repr__(self) -> str:
        return f"{self._robot!r}.to_{self._framework.name}()"

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr(self._robot, f"to_{self._framework.name}"), ()

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(name for name in dir(self._robot) if name[0] != "_")})

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._robot, name)
        return self._on_numbers(name, found) if callable(found) and not name.startswith("to_") else found

    def _on_numbers(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        """A method that is not compiled. A robot that it returns stays in this framework."""

        @wraps(method)
        def called(*arguments: Any, **keywords: Any) -> Any:
            if any(map(symbolic_library, (*arguments, *keywords.values()))):
                cause = f"{name} is not differentiable, and takes only plain numbers."
                fix = _INSTEAD.get(name, "Call it outside the traced function.")
                raise TorqlineError(cause, code="untraceable", fix=fix)
            result = method(*arguments, **keywords)
            is_robot = isinstance(result, type(self._robot))
            return getattr(result, f"to_{self._framework.name}")() if is_robot else result

        return called


class CasadiRobot(FrameworkRobot):
    def function(self, method: str, **options: Any) -> Any:
        """A method as a `casadi.Function` of its arrays. `options` are its other arguments, such as `frame="tool"`."""
        if not isinstance(method, str) or method not in METHODS:
            raise TorqlineError(unknown_name("method", method, METHODS))
        backend = self._framework.backend
        inputs = backend.symbols(input_shapes(self._compiler.tree, method))
        return backend.function(method, inputs, getattr(self, method)(**inputs, **options))
