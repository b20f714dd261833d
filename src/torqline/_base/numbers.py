"""Checks of the numbers and arrays that callers pass."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from torqline._base.errors import TorqlineError

Array = NDArray[np.float64]

_SMALLEST, _LARGEST = 1e-12, 1e12


def as_floats(name: str, value: object, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Real numbers as an array, copied only if need be. A masked entry becomes NaN."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError("text" if array.dtype.kind in "SU" else "None" if value is None else array.dtype)
        array = array.astype(dtype, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise TorqlineError(f"{name} must be real numbers in rows of equal length (got: {error}).") from None
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        return np.where(value.mask, np.nan, array).astype(dtype, copy=False)
    return array


def real_array(name: str, value: object) -> Array:
    """A C-contiguous float64 copy."""
    return np.array(as_floats(name, value), order="C")


def finite(name: str, value: object, *shapes: tuple[int, ...]) -> Array:
    """A float64 copy without NaN or infinity, of one of these shapes if any is given."""
    array = real_array(name, value)
    if shapes and array.shape not in shapes:
        wanted = " or ".join(f"of shape {shape}" if shape else "one number" for shape in shapes)
        raise TorqlineError(f"{name} has shape {array.shape}, but must be {wanted}.")
    if not np.isfinite(array).all():
        raise TorqlineError(f"{name} holds NaN or infinity. Give finite numbers.")
    return array


def positive(name: str, value: object, unit: str = "", *, zero: bool = False) -> float:
    """One number above zero; with `zero`, that too."""
    try:
        array = as_floats(name, value)
    except TorqlineError:
        array = np.array(np.nan)
    if array.ndim or isinstance(value, bool) or not (0 if zero else _SMALLEST) <= array < _LARGEST:
        wanted = ("of 0 or more" if zero else "above zero") + (f", in {unit}" if unit else "")
        raise TorqlineError(f"{name} is {value!r}. Give one finite number {wanted}.")
    return float(array)
