"""Calls made from a call, such as its derivatives. They can be derived from again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextvars import Context
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from torqline._backends import cache
from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._backends.llvm import jit
from torqline._backends.waiting import compiling
from torqline._trace import transforms
from torqline._trace.definition import Definition
from torqline._trace.program import Played, Program
from torqline._trace.tracing import program_of

_DERIVED: WeakKeyDictionary[Call, dict[Hashable, Call]] = WeakKeyDictionary()


class _Recipe(Played):
    """A transform and its arguments. These are the key of its code, so it is run only if that has to be made."""

    def __init__(self, transform: Callable[..., Definition], arguments: tuple[Any, ...]) -> None:
        self._transform, self._arguments = transform, arguments

    @cached_property
    def _made(self) -> Definition:
        with compiling():
            return Context().run(self._transform, *self._arguments)  # as in `cache.kept`

    @property
    def program(self) -> Program:  # type: ignore[override]
        return program_of(self._made, ())

    def shapes(self) -> Definition:
        """All of the definition but its function."""
        return replace(self._made, function=tuple)


def derived(call: Call, transform: Callable[..., Definition], *options: Any, result: Any = None) -> Call:
    """The call of `transform(definition, parameters, *options)`. What that refuses is refused here."""
    return made(transform, call.definition, call.parameters, *options, result=result)


def made(transform: Callable[..., Definition], *arguments: Any, result: Any = None) -> Call:
    """The call of `transform(*arguments)`, which is not run if its code is on disk."""
    recipe = _Recipe(transform, arguments)
    return Call(Kernel(replace(cache.kept(recipe.shapes), function=recipe)), (), result)


def _shared(call: Call, transform: Callable[..., Definition], wanted: Sequence[int]) -> Call:
    """All frameworks share its code."""
    with jit.LOCK:
        known, key = _DERIVED.setdefault(call, {}), (transform, *wanted)
        if key not in known:
            names = list(call.definition.inputs)
            known[key] = derived(call, transform, [names[i] for i in wanted], result=tuple)
        return known[key]


def pulled_back(call: Call, wanted: Sequence[int]) -> Call:
    """From the inputs and a cotangent of each output, to the cotangents of the inputs at the `wanted` places."""
    return _shared(call, transforms.pulled_back, wanted)


def pushed_forward(call: Call, wanted: Sequence[int]) -> Call:
    """From the inputs and tangents of those at the `wanted` places, to the tangent of each output."""
    return _shared(call, transforms.pushed_forward, wanted)
