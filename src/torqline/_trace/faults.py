"""Faults: conditions that make a row meaningless, such as a singular matrix.

Compiled code cannot raise. So a function's faults become one more output: 0, or a code that has a message.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from torqline._base.errors import Diagnostic
from torqline._trace.scalar import Scalar, is_zero, maximum, select


@dataclass(frozen=True, eq=False)
class Causes:
    """The codes 1 to `count`, and the message of each."""

    count: int
    explain: Callable[[int], str]


def cause(code: str, text: str) -> Diagnostic:
    """What `Causes.explain` returns."""
    return Diagnostic(code, text, severity="error")


class _Collector:
    """Gives each `Causes` a range of codes of its own, in the order in which they report."""

    def __init__(self) -> None:
        self.fault: Scalar = 0.0
        self.count = 0
        self.offsets: dict[Causes, int] = {}


_COLLECTOR: ContextVar[_Collector] = ContextVar("faults")


def report(code: Scalar, causes: Causes) -> None:
    """Adds a fault to those of the function that is running. The largest code is kept."""
    if is_zero(code):
        return
    collector = _COLLECTOR.get()
    if causes not in collector.offsets:
        collector.offsets[causes] = collector.count
        collector.count += causes.count
    if offset := collector.offsets[causes]:
        code = select(0.0, code, code + float(offset), 0.0)
    collector.fault = maximum(collector.fault, code)


def with_fault(function: Callable[..., Any], *arguments: Any) -> tuple[list[Any], Causes]:
    """The function's outputs followed by its fault, and what the fault's codes mean."""
    collector = _Collector()
    token = _COLLECTOR.set(collector)
    try:
        outputs = function(*arguments)
    finally:
        _COLLECTOR.reset(token)
    offsets = collector.offsets

    def explain(code: int) -> str:
        causes = next(causes for causes, offset in offsets.items() if code <= offset + causes.count)
        return causes.explain(code - offsets[causes])

    return [*outputs, collector.fault], Causes(collector.count, explain)
