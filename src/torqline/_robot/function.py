"""The one kind of compiled function. `Robot`'s methods, the jobs and the C export all use it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torqline._backends.call import Call
from torqline._backends.request import Request, native


class Function:
    """A function of one row, compiled. Calls broadcast over leading axes, and take `out=` and `dtype=`."""

    __slots__ = ("__call__", "__weakref__", "_call")  # as a slot, a call runs no Python on its way in
    __call__: Callable[..., Any]

    def __init__(self, call: Call) -> None:
        self._call = call
        names = list(call.definition.inputs)

        def resolve(*values: object, out: object = None, dtype: object = None, **named: object) -> Request:
            if named or len(values) != len(names):
                values = _bound(names, values, named)
            return Request(
                call, {name: [value] for name, value in zip(names, values, strict=True)}, out, dtype
            )

        self.__call__ = native(
            lambda *values, **named: resolve(*values, **named).run(), resolve, names, "function"
        )


def _bound(names: list[str], values: tuple[object, ...], named: dict[str, object]) -> tuple[object, ...]:
    if len(values) > len(names) or set(named) != set(names[len(values) :]):
        raise TypeError(f"this function takes {', '.join(names)}: each once, by position or by name.")
    return (*values, *(named[name] for name in names[len(values) :]))


def call_of(function: Function) -> Call:
    """What is behind a function, for the jobs that repeat it through time or write it as C."""
    return function._call  # noqa: SLF001
