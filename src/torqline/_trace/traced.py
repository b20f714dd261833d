"""What a user's function sees in place of an array while it is traced."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from torqline._base.numbers import as_floats
from torqline._trace import elementwise
from torqline._trace.array_functions import (
    FIXES,
    FUNCTIONS,
    Objects,
    UntraceableError,
    each,
    objects,
    reduced,
)
from torqline._trace.elementwise import ARITHMETIC, COMPARISONS, LOGIC
from torqline._trace.graph import Symbol
from torqline._trace.program import Freezing
from torqline._trace.scalar import RECORDER, Scalar

_METHODS = """all any clip copy cumprod cumsum diagonal dot max mean min prod ravel repeat squeeze std sum swapaxes
take trace var"""
_SUPPORTED = "Use arithmetic, slices, @, the usual ufuncs, np.where, np.clip, np.concatenate, np.sum or np.linalg.solve"


def _refusal(cause: str, fix: str) -> Any:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise UntraceableError(cause, fix)

    return refuse


class Traced(NDArrayOperatorsMixin):
    """An array of the scalars of the graph that is being recorded. `boolean` ones hold 1 or 0."""

    __slots__ = ("_data", "_recorder", "boolean")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, data: Objects, boolean: bool = False) -> None:
        self._data, self._recorder, self.boolean = objects(data), RECORDER.get(), boolean

    @property
    def entries(self) -> Objects:
        if RECORDER.get() is not self._recorder:
            raise UntraceableError("this value was traced for another function", "Pass it in as an argument")
        return self._data

    shape = property(lambda self: self._data.shape)
    ndim = property(lambda self: self._data.ndim)
    size = property(lambda self: self._data.size)
    dtype = property(lambda self: np.dtype(bool if self.boolean else float))
    T = property(lambda self: Traced(self.entries.T, self.boolean))
    mT = property(lambda self: self.swapaxes(-1, -2))

    __bool__ = _refusal(
        "this branches on a traced value, which differs from row to row",
        "Write np.where(condition, a, b) for if and else, & | ~ for and, or and not, and np.maximum or np.minimum "
        "for max or min. Build arrays with np.stack, not np.array",
    )
    __float__ = __complex__ = item = _refusal(
        "a traced value cannot become a Python number, or go into a plain array",
        "Use np.sin and its kin, not math.sin. Build arrays with np.stack or np.concatenate, or fill one from "
        "np.zeros(shape, like=x), where x is traced",
    )
    __int__ = __index__ = __round__ = _refusal(
        "a traced value cannot be a count or an index",
        "Choose between values with np.where, and round with np.rint",
    )

    def __repr__(self) -> str:
        return f"<traced array of shape {self.shape}>"

    def __format__(self, _: str) -> str:
        return repr(self)

    def __len__(self) -> int:
        return len(self._data)

    def __iter__(self) -> Iterator[Traced]:
        return iter([self[i] for i in range(len(self))])

    def __getitem__(self, index: Any) -> Traced:
        if is_traced(index):
            raise UntraceableError(
                "a traced value cannot be an index or a mask", "Write np.where(mask, x, 0)"
            )
        return Traced(self.entries[index], self.boolean)

    def __setitem__(self, index: Any, value: Any) -> None:
        if (
            isinstance(index, Traced)
            and index.boolean
            and index.shape == self.shape
            and not scalars(value).ndim
        ):
            index, value = ..., np.where(index, value, self)
        given = scalars(value)
        self[index]  # refuses a traced index
        self.entries[index] = given if given.ndim else given[()]

    def __getattr__(self, name: str) -> Any:
        if (
            name in _METHODS.split() or name in ARITHMETIC
        ):  # on an array of objects, np.sin calls each one's .sin()
            return partial(getattr(np, name), self)
        if not name.startswith("_") and hasattr(np.ndarray, name):
            raise UntraceableError(f"an array's {name} cannot be compiled", FIXES.get(name, _SUPPORTED))
        raise AttributeError(name)

    def reshape(self, *shape: Any, **named: Any) -> Traced:
        return Traced(self.entries.reshape(*shape, **named), self.boolean)

    def transpose(self, *axes: Any) -> Traced:
        return Traced(self.entries.transpose(*axes), self.boolean)

    def flatten(self, order: Any = "C") -> Traced:
        return Traced(self.entries.flatten(order), self.boolean)

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        """The precision is that of the call, whatever is asked here."""
        if np.dtype(dtype).kind == "b":
            return Traced(_truths(self), boolean=True)
        return Traced(self.entries.copy()) if np.dtype(dtype).kind == "f" or self.boolean else np.trunc(self)

    def tolist(self) -> Any:
        return [x.tolist() for x in self] if self.ndim else self

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **named: Any
    ) -> Any:
        name = ufunc.__name__
        if name == "add" and all(getattr(x, "dtype", None) == np.dtype(bool) for x in inputs):
            name = "logical_or"
        rule = ARITHMETIC.get(name) or COMPARISONS.get(name) or LOGIC.get(name)
        if method != "__call__" or named or not (rule or name in FUNCTIONS):
            used = "".join(
                [f"np.{name}", f".{method}" * (method != "__call__"), *(f" with {x}=" for x in named)]
            )
            raise UntraceableError(f"{used} cannot be compiled", _SUPPORTED)
        operands = map(_truths if name in LOGIC else scalars, inputs)
        result = Traced(
            each(rule, *operands) if rule else FUNCTIONS[name](*operands),
            name in COMPARISONS or name in LOGIC,
        )
        if out is None or (isinstance(out[0], Traced) and not out[0].ndim):  # a number never changes in place
            return result
        if not isinstance(out[0], Traced):
            raise UntraceableError(
                "a plain array cannot take a traced value in place", "Write x = x + y, not x += y"
            )
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        name = function.__name__
        if name == "where" and len(arguments) == 3:
            return Traced(each(elementwise.where, _truths(arguments[0]), *map(scalars, arguments[1:])))
        if name in ("all", "any"):
            combine = LOGIC["logical_and" if name == "all" else "logical_or"]
            return Traced(reduced(combine, _truths(arguments[0]), *arguments[1:], **named), boolean=True)
        if name not in FUNCTIONS or named.get("out") is not None:
            raise UntraceableError(f"np.{name} cannot be compiled", FIXES.get(name, _SUPPORTED))
        named = {key: _unwrapped(x) for key, x in named.items() if key not in ("dtype", "like")}
        try:
            result = FUNCTIONS[name](*map(_unwrapped, arguments), **named)
        except TypeError as error:
            raise UntraceableError(
                f"np.{name} cannot be compiled with these arguments ({error})", _SUPPORTED
            ) from None
        if name in ("shape", "ndim", "size"):
            return result
        return type(result)(map(Traced, result)) if isinstance(result, list | tuple) else Traced(result)


def is_traced(value: object) -> bool:
    """Whether it is or holds a traced value."""
    if isinstance(value, Traced):
        return True
    if not isinstance(RECORDER.get(), Freezing):
        return False
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(map(is_traced, value.flat))
    return isinstance(value, list | tuple) and any(map(is_traced, value))


def _unwrapped(value: Any) -> Any:
    """Traced arrays as object arrays, at any depth. The rest may be axes or indices, and stays as it is."""
    if isinstance(value, list | tuple):
        return (
            type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else [*map(_unwrapped, value)]
        )
    if not is_traced(value):
        return value
    return scalars(value)


def _scalar(x: Any) -> Scalar:
    if isinstance(x, Traced | np.ndarray):  # NumPy puts one without axes into an object array whole
        return _scalar((x.entries if isinstance(x, Traced) else x)[()])
    return x if type(x) is Symbol else float(x)


def scalars(value: Any) -> Objects:
    """Anything like an array, as an object array of symbols and floats."""
    if isinstance(value, Traced):
        data = value.entries
        return data if all(type(x) in (Symbol, float) for x in data.flat) else objects(each(_scalar, data))
    if type(value) in (float, int):
        return objects(float(value))
    if is_traced(value):
        return objects(each(_scalar, np.array(value, dtype=object)))
    plain = as_floats("a value beside a traced one", value)
    RECORDER.get().expect(math.prod(plain.shape) // 100)
    return plain.astype(object)


def _truths(value: Any) -> Objects:
    known = isinstance(value, Traced) and value.boolean
    return scalars(value) if known else objects(each(elementwise.truth, scalars(value)))
