"""Checks of the numbers and arrays that callers pass."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from torqline._base.errors import TorqlineError

Array = NDArray[np.float64]

_PLAIN = frozenset({float, int, np.float64})
_SMALLEST, _LARGEST = 1e-12, 1e12


def as_floats(name: str, value: object, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Real numbers as an array, copied only if need be. A masked entry becomes NaN."""
    try:
        array = np.asarray(_unmasked(name, value))
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError("text" if array.dtype.kind in "SU" else "None" if value is None else array.dtype)
        return array.astype(dtype, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise TorqlineError(f"{name} must be real numbers in rows of equal length (got: {error}).") from None


def _unmasked(name: str, value: Any) -> Any:
    """At any depth, masks become NaN, and symbols are refused: NumPy would drop the one and make NaN of the other."""
    if isinstance(value, list | tuple):
        return value if _PLAIN.issuperset(map(type, value)) else [_unmasked(name, item) for item in value]
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask"):
            return np.where(value.mask, np.nan, np.asarray(value))
        return _unmasked(name, value.tolist()) if value.dtype.kind == "O" and value.size else value
    if library := symbolic_library(value):
        raise TorqlineError(
            f"{name} is a {type(value).__name__} that {library} follows, and this takes only plain numbers. "
            f"Use the robot or the function that .to_{library}() gives."
        )
    return value


def symbolic_library(value: object) -> str:
    """ "torch", "jax" or "casadi" for a value that would lose its gradient or its meaning as a NumPy array."""
    library, kinds = type(value).__module__.partition(".")[0], {kind.__name__ for kind in type(value).__mro__}
    if library == "casadi" and kinds & {"SX", "MX"}:
        return library
    if library == "jax" and "Tracer" in kinds:
        return library
    return "torch" if "Tensor" in kinds and getattr(value, "requires_grad", False) else ""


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
