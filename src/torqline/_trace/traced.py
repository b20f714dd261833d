"""What a user's function sees in place of an array while it is traced."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from torqline._base.errors import TorqlineError
from torqline._base.numbers import as_floats
from torqline._trace import elementwise
from torqline._trace.array_functions import (
    CREATORS,
    FUNCTIONS,
    MOVING,
    MULTIPLYING,
    NUMPYS_OWN,
    SUMMING,
    Objects,
    each,
    objects,
    reduced,
)
from torqline._trace.elementwise import ARITHMETIC, COMPARISONS, LOGIC
from torqline._trace.faults import Causes, cause, report
from torqline._trace.graph import Symbol, flattened
from torqline._trace.kinks import recurved, size, unsigned
from torqline._trace.maps import HUGE, entrywise
from torqline._trace.products import is_a_sum
from torqline._trace.program import TracedValue, is_traced
from torqline._trace.refusals import (
    FIXES,
    SUPPORTED,
    called_by_us,
    recording,
    refusal,
    users_line,
    watch_for_complaints,
)
from torqline._trace.scalar import RECORDER, Scalar, select
from torqline._trace.sizes import check_result

_METHODS = """all any cumprod cumsum diagonal dot max mean min prod ravel repeat round squeeze std sum swapaxes
take trace var"""
_UFUNCS = ARITHMETIC | COMPARISONS | LOGIC
_DTYPES = {"b": np.dtype(bool), "i": np.dtype(int), "f": np.dtype(float)}
# The arrays that np.asarray has made of each recording's traced arrays, which writes must keep up to date.
_MIRRORS: weakref.WeakKeyDictionary[Any, list[tuple[Any, Traced]]] = weakref.WeakKeyDictionary()


class _NoLengthError(AttributeError, TypeError):
    """Of a number: `hasattr` expects the first kind, and `len` the second."""


def _refusing(what: str, fix: str) -> Any:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise refusal(what, fix)

    return refuse


class Traced(NDArrayOperatorsMixin, TracedValue):
    """An array of the scalars of the graph that is being recorded.

    All are floats. `kind` says what NumPy would hold: "f" for floats, "i" for whole numbers, "b" for 1 or 0.
    """

    __slots__ = ("_data", "_recorder", "is_number", "kind")

    def __init__(self, data: Objects, kind: str = "f", is_array: bool = False) -> None:
        """Without axes it is a number, which never changes in place, unless it `is_array`."""
        self._data, self._recorder, self.kind = objects(data), RECORDER.get(), kind
        self.is_number = not (self._data.ndim or is_array)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """To `isinstance` in all code but our own, it is what it stands for."""
        if called_by_us():
            return Traced
        return _DTYPES[self.kind].type if self.is_number else np.ndarray

    @property
    def entries(self) -> Objects:
        if RECORDER.get() is not self._recorder:
            raise refusal("this value was traced for another function", "Pass it in as an argument")
        return self._data.copy() if self.is_number else self._data

    shape = property(
        lambda self: self._data.shape, _refusing("a shape cannot be set in place", "Use reshape")
    )
    ndim = property(lambda self: self._data.ndim)
    size = property(lambda self: self._data.size)
    dtype = property(lambda self: _DTYPES[self.kind])
    real = property(lambda self: self)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))

    __bool__ = _refusing(
        "this branches on a traced value, which differs from row to row",
        "Write np.where(condition, a, b) for if and else, & | ~ for and, or and not, and np.maximum or np.minimum "
        "for max or min. Build arrays with np.stack, not np.array",
    )
    __float__ = __complex__ = item = _refusing(
        "a traced value cannot become a Python number, or go into a plain array",
        "Use np.sin and its kin, not math.sin. Build arrays with np.stack or np.concatenate, or fill one from "
        "np.zeros(shape, like=x), where x is traced",
    )
    __int__ = __index__ = __round__ = __trunc__ = _refusing(
        "a traced value cannot be a count or an index",
        "Choose between values with np.where, and round with np.round",
    )

    def __hash__(self) -> int:
        """NumPy's numbers can be keys. But this is no refusal yet, since a robot's method tries it too."""
        if self.is_number and not called_by_us():
            watch_for_complaints()
        raise TypeError(f"unhashable type: {'Traced' if self.is_number else 'array'!r}")

    def __repr__(self) -> str:
        return f"<traced array of shape {self.shape}>"

    def __format__(self, _: str) -> str:
        return repr(self)

    @property
    def __len__(self) -> Callable[[], int]:
        if self.is_number:
            raise _NoLengthError("a number has no len()")
        return self._data.__len__  # type: ignore[no-any-return]

    def __iter__(self) -> Iterator[Traced]:
        return map(self.__getitem__, range(len(self._data)))  # each entry is read when its turn comes

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """An array of traced numbers. Unless a copy was asked for, it is read-only, and follows each write here."""
        if is_users := not called_by_us():
            watch_for_complaints()
        array = np.empty_like(self.entries)
        self._mirror(array, bool(copy))
        if is_users and not copy and not self.is_number:
            _MIRRORS.setdefault(self._recorder, []).append((weakref.ref(array), self))
        return array

    def _mirror(self, array: Objects, writeable: bool = False) -> None:
        array.flags.writeable = True
        for index in np.ndindex(self.shape):
            array[index] = self[index]
        array.flags.writeable = writeable

    def __contains__(self, value: object) -> bool:
        return bool(self == value)

    def __getitem__(self, index: Any) -> Traced:
        part = self.entries[_plain_index(index)]
        return Traced(part, self.kind, isinstance(part, np.ndarray))  # x[..., 0] is a view, even with no axes

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.is_number:
            raise TypeError("a number does not support item assignment")
        given = _converted(value, self.kind)
        if isinstance(index, Traced) and index.kind == "b" and not given.ndim:
            if self.shape[: index.ndim] != index.shape:
                raise IndexError(f"a mask of shape {index.shape} does not fit an array of shape {self.shape}")
            mask = index.entries.reshape(index.shape + (1,) * (self.ndim - index.ndim))
            index, given = ..., objects(each(elementwise.where, mask, given, self.entries))
        # An array of objects would take a whole array as one entry.
        is_entry = not isinstance(self.entries[_plain_index(index)], np.ndarray)
        self.entries[index] = given.item() if is_entry else given
        mirrors = _MIRRORS.get(self._recorder, [])
        mirrors[:] = [(array, source) for array, source in mirrors if array() is not None or not source.ndim]
        for array, source in mirrors:
            if np.shares_memory(source.entries, self.entries):
                if array() is None:  # np.array([x[..., 0], …]) holds that view itself, and not its value
                    raise refusal("this may change a view that np.array has taken", "Use np.stack there")
                source._mirror(array())  # noqa: SLF001

    def __getattr__(self, name: str) -> Any:
        # On an array of objects, np.sin calls each one's .sin().
        if name in _METHODS.split() or (name in ARITHMETIC and self.is_number):
            return partial(getattr(np, name), self)
        if not name.startswith("_") and (
            hasattr(np.ndarray, name) or (self.is_number and hasattr(float, name))
        ):
            raise refusal(f"an array's {name} cannot be compiled", FIXES.get(name, SUPPORTED))
        raise AttributeError(f"an array has no attribute {name!r}")

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return np.clip(self, min, max, out=out)

    def conjugate(self) -> Traced:
        return self

    def _holding(self, data: Objects) -> Traced:
        return Traced(data, self.kind, not self.is_number)

    def copy(self, order: Any = "C") -> Traced:
        return self._holding(self.entries.copy(order))

    def __copy__(self) -> Traced:
        return self.copy("K")

    def __deepcopy__(self, _: object) -> Traced:
        return self.copy("K")

    def fill(self, value: Any) -> None:
        self[...] = value

    def reshape(self, *shape: Any, **named: Any) -> Traced:
        return self._holding(self.entries.reshape(*shape, **named))

    def transpose(self, *axes: Any) -> Traced:
        return self._holding(self.entries.transpose(*axes))

    def flatten(self, order: Any = "C") -> Traced:
        return self._holding(self.entries.flatten(order))

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        """The precision is that of the call, whatever is asked here."""
        kind = _kind_of_dtype(dtype)
        if kind == self.kind and not copy:
            return self
        return Traced(_converted(self, kind).copy("K"), kind, not self.is_number)

    def tolist(self) -> Any:
        return [x.tolist() for x in self] if self.ndim else self[()]

    @recording
    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **named: Any
    ) -> Any:
        name = ufunc.__name__
        if method != "__call__" or named or not (name in _UFUNCS or name in FUNCTIONS):
            used = name if method == "__call__" else f"{name}.{method}"
            options = "".join(f" with {x}=" for x in named)
            raise refusal(f"np.{used}{options} cannot be compiled", FIXES.get(name, SUPPORTED))
        result = _ufunc(ufunc, inputs)
        return result if out is None else _stored(result, out[0])

    @recording
    def __array_function__(self, function: Any, types: Any, arguments: Any, named: Any) -> Any:
        name, named = function.__name__, dict(named)
        out = named.pop("out", None)
        try:
            result = _array_function(function, arguments, named)
        except TypeError as error:
            raise refusal(f"np.{name} cannot be compiled with these arguments ({error})") from None
        return result if out is None else _stored(result, out)


def _ufunc(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Traced:
    name = ufunc.__name__
    if "raise" in np.geterr().values():
        raise refusal("compiled code cannot raise a FloatingPointError", "Test the result with np.isfinite")
    if name in ARITHMETIC and (numbers := _float_numbers(inputs)):
        return Traced(ARITHMETIC[name](*numbers))
    kinds = [_kind(x) for x in inputs]
    if name == "add" and kinds == ["b", "b"] and not any(map(np.ndim, inputs)):
        # NumPy makes True + True be True, but np.sum([True, True]) be 2. Here the two cannot be told apart.
        raise refusal(
            "this adds two comparisons", "Write a | b for either, or np.stack([a, b]).sum() to count"
        )
    if name == "reciprocal" and kinds != ["f"]:
        raise refusal("np.reciprocal cannot be compiled for whole numbers", "Write 1 / x")
    if name in LOGIC:
        if not name.startswith("logical") and set(kinds) != {"b"}:
            raise refusal(
                "& | ^ and ~ take only comparisons", "Put each in brackets, as in (x > 0) & (x < 1)"
            )
        return Traced(each(LOGIC[name], *(_converted(x, "b") for x in inputs)), "b")
    operands = [scalars(x) for x in inputs]
    by_entry = entrywise if max(x.size for x in operands) >= HUGE else each
    result = (
        by_entry(_UFUNCS[name], *operands)
        if name in _UFUNCS
        else _summed(_curved(FUNCTIONS[name](*operands), operands))
    )
    if name in COMPARISONS:
        return Traced(result, "b")
    if "f" in kinds:
        return Traced(result)
    kind = _kind_of_sample(ufunc(*map(_stand_in, inputs)))
    if kind == "i" and name in ("floor_divide", "remainder", "fmod"):  # of whole numbers, x // 0 is 0
        result = each(
            lambda x, divisor: elementwise.where(elementwise.truth(divisor), x, 0.0), result, operands[1]
        )
    if kind == "i" and name in ("multiply", "power", "square") and "b" not in kinds:
        _check_exact(result)
    return Traced(_of_kind(result, kind), kind)


def _check_exact(products: Objects) -> None:
    """Whole numbers are held as floats, which would round where NumPy's are exact or wrap around."""
    line = users_line()
    causes = Causes(1, lambda _: cause("too-large", "a whole number passed 2⁵³. Compute in floats.").at(line))
    for x in objects(products).flat:
        report(select(2.0**53, size(x), elementwise.less(size(x), np.inf), 0.0), causes)


def _curved(data: Objects, operands: Any) -> Objects:
    """The result of one of `MULTIPLYING`, with the curvature of products of lengths."""
    recorder: Any = RECORDER.get()
    if not recorder.graph.has_kinks:
        return data
    data = _tidy(data).copy("K")
    given = [x for one in flattened(operands) for x in objects(one).flat if type(x) is Symbol]
    data.flat = recurved(list(data.flat), given)
    return data


def _summed(data: Objects) -> Objects:
    """The result of one of `SUMMING`."""
    return each(lambda x: x if is_a_sum(x) else unsigned(_scalar(x)), data)


def _float_numbers(inputs: tuple[Any, ...]) -> list[Scalar]:
    """Their scalars if all are single floats, or else none. This short cut keeps a long loop quick to trace."""
    numbers = []
    for x in inputs:
        if type(x) is Traced and x.is_number and x.kind == "f":
            numbers.append(x.entries.item())
        elif type(x) is float or type(x) is int:
            numbers.append(float(x))
        else:
            return []
    return numbers


def _array_function(function: Callable[..., Any], arguments: Any, named: dict[str, Any]) -> Any:
    name = function.__name__
    if name in ("shape", "ndim", "size"):
        return function(*_unwrapped(arguments), **named)
    check_result(name, *arguments, **named)
    if name in ("all", "any"):
        combine = LOGIC["logical_and" if name == "all" else "logical_or"]
        array, *axis = arguments or [named.pop("a")]
        return Traced(reduced(combine, _converted(array, "b"), *axis, **named), "b")
    if name == "where" and len(arguments) == 3:
        condition, *sides = arguments
        result = each(elementwise.where, _converted(condition, "b"), *map(scalars, sides))
        return Traced(result, _kind_of_sample(np.where(True, *_stand_in(sides))), is_array=True)
    if name not in FUNCTIONS and name not in NUMPYS_OWN:
        raise refusal(f"np.{name} cannot be compiled", FIXES.get(name, SUPPORTED))
    if name not in CREATORS and _kind_of_dtype(named.get("dtype")) != "f":
        raise refusal(f"np.{name} cannot be compiled with this dtype", "Use .astype")
    if name == "full_like" and _kind(arguments[0]) == "i":
        raise refusal("np.full_like cannot be compiled for whole numbers", "Use .astype(float) first")
    options = {key: _unwrapped(x) for key, x in named.items() if key not in ("dtype", "like", "device")}
    given = _unwrapped(arguments)
    result = FUNCTIONS.get(name, function)(*given, **options)
    # A view stays a view, as that of np.einsum("ii->i", m) does.
    is_moved = name in MOVING or any(
        isinstance(x, np.ndarray) and np.may_share_memory(x, objects(result)) for x in given
    )
    if name in MULTIPLYING and not is_moved:
        result = _curved(result, [given, list(options.values())])

    def traced(data: Objects, sample: Any) -> Traced:
        kind = _kind_of_sample(sample)
        data = _tidy(data) if is_moved else _of_kind(_summed(data) if name in SUMMING else data, kind)
        return Traced(data, kind, isinstance(sample, np.ndarray))

    sample = _sample(function, arguments, named)
    return (
        type(result)(map(traced, result, sample))
        if isinstance(result, list | tuple)
        else traced(result, sample)
    )


def _sample(function: Callable[..., Any], arguments: Any, named: dict[str, Any]) -> Any:
    """NumPy's result for plain arrays, which tells the kind. Masks and floats do not add alike."""
    if function.__name__ in ("solve", "inv", "cholesky"):  # a matrix of ones is singular
        return 1.0
    if function.__name__ == "matrix_power":
        given = dict(zip("an", arguments, strict=False)) | named
        return function(np.eye(1, dtype=given["a"].dtype), given["n"])
    return function(*_stand_in(arguments), **{key: _stand_in(x) for key, x in named.items() if key != "like"})


def _stand_in(value: Any) -> Any:
    """With plain ones in place of what is traced."""
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_stand_in, value))
    if not is_traced(value):
        return value
    ones = np.ones(value.shape, _DTYPES[_kind(value)])
    return ones[()] if type(value) is Traced and value.is_number else ones


def _stored(result: Traced, out: Any) -> Traced:
    """For out= and for +=."""
    if not isinstance(out, Traced):
        raise refusal("a plain array cannot take a traced value in place", "Write x = x + y, not x += y")
    if out.is_number:
        return result
    if "bif".index(result.kind) > "bif".index(out.kind):
        raise refusal(
            f"an array of {out.dtype} cannot take {result.dtype} in place", "Use .astype(float) first"
        )
    out[...] = result
    return out


def _plain_index(index: Any) -> Any:
    if is_traced(index):
        raise refusal("a traced value cannot be an index or a mask", "Write np.where(mask, x, 0)")
    return index


def _unwrapped(value: Any) -> Any:
    """Traced arrays as object arrays, at any depth. The rest may be axes or indices, and stays as it is."""
    if isinstance(value, list | tuple):
        return (tuple if isinstance(value, tuple) else list)(map(_unwrapped, value))
    if is_traced(value):
        return scalars(value)
    return value.astype(float) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else value


def _kind_of_dtype(dtype: Any) -> str:
    """Narrow numbers would wrap around or overflow where ours do not."""
    if (dtype := np.dtype(dtype)) not in (bool, int, np.int64, float, np.float32, object):
        raise refusal(f"{dtype} cannot be compiled", "Use float, int or bool")
    return "f" if dtype.kind == "O" else str(dtype.kind)


def _kind_of_sample(sample: Any) -> str:
    """The sine of a comparison is a float16, which only rounds."""
    dtype = np.asarray(sample).dtype
    return "f" if dtype.kind == "f" else _kind_of_dtype(dtype)


def _kind(value: Any) -> str:
    if type(value) is Traced:
        return value.kind
    if type(value) is float:
        return "f"
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object):
        entries = value.flat if isinstance(value, np.ndarray) else value
        return max(map(_kind, entries), key="bif".index, default="f")
    return {"b": "b", "i": "i", "u": "i"}.get(np.asarray(value).dtype.kind, "f")


def _scalar(x: Any) -> Scalar:
    if isinstance(x, Traced | np.ndarray):  # NumPy puts one without axes into an object array whole
        if x.ndim:
            raise refusal("the entries of this array differ in shape", "Join them with np.hstack")
        return _scalar((x.entries if isinstance(x, Traced) else x)[()])
    return x if type(x) is Symbol else float(x)


def _tidy(data: Objects) -> Objects:
    """Only symbols and floats, where NumPy has left whole numbers. A view stays a view."""
    data = objects(data)
    if data.dtype == object and {Symbol, float}.issuperset(map(type, data.flat)):
        return data
    return objects(each(_scalar, data))


def _of_kind(data: Objects, kind: str) -> Objects:
    """A whole number has no −0."""
    data = _tidy(data)
    return data if kind == "f" else objects(each(elementwise.truth if kind == "b" else unsigned, data))


def scalars(value: Any) -> Objects:
    """Anything like an array, as an object array of symbols and floats."""
    if type(value) is Traced:
        return value.entries
    if type(value) in (float, int):
        return objects(float(value))
    if is_traced(value):
        return _tidy(np.array(value, dtype=object))
    if isinstance(value, np.matrix):
        raise refusal("np.matrix cannot be compiled", "Use np.asarray of it, and @ for its products")
    try:
        return as_floats("a value beside a traced one", value).astype(object)
    except TorqlineError as error:
        raise refusal(str(error).rstrip("."), "Use real numbers") from None


def _converted(value: Any, kind: str) -> Objects:
    """Its scalars, as an array of that kind would hold them."""
    data = scalars(value)
    if "bif".index(_kind(value)) <= "bif".index(kind):
        return data
    return _of_kind(data if kind == "b" else each(ARITHMETIC["trunc"], data), kind)
