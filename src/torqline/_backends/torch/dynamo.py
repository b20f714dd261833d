"""Keeps torch.compile out of the Python that finds a kernel, which would break its graph.

Dynamo sees one function of tensors and constants. The stage after it runs that function, and records the operator.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

from torqline._backends.llvm.entry import Bundle
from torqline._backends.torch.tensors import dtype_and_device

_BY_TOKEN: WeakValueDictionary[str, Compilable] = WeakValueDictionary()


class Compilable:
    """Acts as `function`. Dynamo guards on the token, so another robot gets another graph."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.token = function, uuid.uuid4().hex
        _BY_TOKEN[self.token] = self

    def __call__(self, subject: Any, options: dict[str, Any]) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return _in_graph(self.token, _packed((subject, options)), options.get("dtype"))
        return self.function(subject, options)


def _packed(value: Any) -> tuple[str, Any]:
    """As tuples, tensors and constants, which are all that a graph can hold."""
    if isinstance(value, Bundle):
        return type(value).__name__, _packed({name: getattr(value, name) for name in value.__match_args__})  # type: ignore[attr-defined]
    if isinstance(value, dict):
        return "dict", tuple((name, _packed(x)) for name, x in value.items() if name != "self")
    if isinstance(value, list | tuple):
        return "list", tuple(_packed(x) for x in value)
    return ("array", torch.as_tensor(value)) if isinstance(value, np.ndarray) else ("same", value)


def _tensors(packed: Any) -> list[torch.Tensor]:
    """Those that the user gave as tensors."""
    if isinstance(packed, tuple):
        return [] if packed[:1] == ("array",) else [x for entry in packed for x in _tensors(entry)]
    return [packed] if isinstance(packed, torch.Tensor) else []


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _in_graph(token: str, arguments: tuple[str, Any], dtype: Any) -> Any:
    # Dynamo holds NumPy's arrays as tensors. They have no say in the dtype or the device.
    dtype, device = dtype_and_device(_tensors(arguments), dtype)

    def unpacked(kind: str, value: Any) -> Any:
        if kind == "same":
            return value
        if kind == "array":
            return value.to(device, dtype)
        if kind == "list":
            return [unpacked(*x) for x in value]
        if kind == "dict":
            return {name: unpacked(*x) for name, x in value}
        return next(x for x in Bundle.__subclasses__() if x.__name__ == kind)(**unpacked(*value))

    return _BY_TOKEN[token].function(*unpacked(*arguments))
