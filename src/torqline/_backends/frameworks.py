"""Finds the back end of PyTorch, JAX or CasADi. None of them is imported before it is asked for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from torqline._backends.request import Request
from torqline._base.errors import TorqlineError


class Framework:
    """`_backends/NAME/run.py` has `run(call, values, dtype)`, which returns a value for each of the call's outputs."""

    def __init__(self, name: str) -> None:
        if find_spec(name) is None:
            raise TorqlineError(
                f'to_{name}() needs the package {name}. In Torqline\'s folder, run: pip install ".[{name}]"',
                code="missing-extra",
            )
        self.name = name
        self.backend = import_module(f"torqline._backends.{name}.run")
        self._run: Callable[..., Sequence[Any]] = self.backend.run

    def caller(
        self, resolve: Callable[[Any, dict[str, Any]], Request]
    ) -> Callable[[Any, dict[str, Any]], Any]:
        """Answers what `resolve` asks for. A back end's `Compilable` hides that work from its compiler."""

        def call(subject: Any, options: dict[str, Any]) -> Any:
            return self.answer(resolve(subject, options))

        return self.backend.Compilable(call) if hasattr(self.backend, "Compilable") else call

    def answer(self, request: Request) -> Any:
        if request.out is not None:
            raise TorqlineError(f"out= is for NumPy arrays. After to_{self.name}(), use the result.")
        outputs, kind = self._run(request.call, request.values, request.dtype), request.call.result
        if kind is None:
            return outputs[0]
        return tuple(outputs) if kind is tuple else kind(*outputs)
