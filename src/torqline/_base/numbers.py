"""Checks of the numbers and arrays that callers pass."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from torqline._base.errors import TorqlineError

Array = NDArray[np.float64]

_PLAIN = frozenset({float, int, np.float64})
_FRAMEWORKS = (
    ("torch", "torch", ("Tensor",)),
    ("jax", "jax.core", ("Tracer",)),
    ("casadi", "casadi", ("SX", "MX")),
)
_SMALLEST, _LARGEST = 1e-12, 1e12


def as_floats(name: str, value: object, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Real numbers as an array, copied only if need be. A masked entry becomes NaN."""
    try:
        array = np.asarray(_unmasked(name, value))
        if array.dtype.kind not in "biufO" or value is None:
            raise TypeError("text" if array.dtype.kind in "SU" else "None" if value is None else array.dtype)
        return array.astype(dtype, copy=False)
    except (TypeError, ValueError, OverflowError, RecursionError) as error:
        raise TorqlineError(
            f"{name} must be real numbers in rows of equal length (got: {error}).", code="bad-number"
        ) from None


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


def framework_of(value: object) -> str:
    """ "torch" for a tensor, "jax" for a tracer, "casadi" for a symbol, and "" for all else."""
    for library, holder, kinds in _FRAMEWORKS:
        module = sys.modules.get(holder)
        if module is not None and isinstance(value, tuple(getattr(module, kind, ()) for kind in kinds)):
            return library
    return ""


def under_torch_compile() -> bool:
    return "torch._dynamo" in sys.modules and bool(sys.modules["torch"].compiler.is_dynamo_compiling())


def symbolic_library(value: Any) -> str:
    """The framework of a value that would lose its gradient or its meaning as a NumPy array, or else ""."""
    library = framework_of(value)
    if library != "torch" or value.requires_grad or value.device.type != "cpu":
        return library
    torch = sys.modules["torch"]
    try:
        value.data_ptr()
    except RuntimeError:  # under vmap or another of torch.func's transforms
        return library
    return "" if torch.autograd.forward_ad.unpack_dual(value).tangent is None else library


def belongs_to_framework(value: object) -> bool:
    """Whether it is or holds a tensor, a tracer or a symbol that NumPy could not take without loss."""
    if isinstance(value, list | tuple):
        return not _PLAIN.issuperset(map(type, value)) and any(map(belongs_to_framework, value))
    return bool(symbolic_library(value))


def real_array(name: str, value: object) -> Array:
    """A C-contiguous float64 copy."""
    return np.array(as_floats(name, value), order="C")


def finite(name: str, value: object, *shapes: tuple[int, ...]) -> Array:
    """A float64 copy without NaN or infinity, of one of these shapes if any is given."""
    array = real_array(name, value)
    if shapes and array.shape not in shapes:
        wanted = " or ".join(f"of shape {shape}" if shape else "one number" for shape in shapes)
        raise TorqlineError(f"{name} has shape {array.shape}, but must be {wanted}.", code="bad-shape")
    if not np.isfinite(array).all():
        raise TorqlineError(f"{name} holds NaN or infinity. Give finite numbers.", code="bad-number")
    return array


def boolean(name: str, value: object) -> bool:
    """True or False. A number such as 0.3 would be meant as an amount, so only 0 and 1 pass."""
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TorqlineError(
            f"{name} is {value!r}, but it only turns something on or off. Give True or False."
        )
    return bool(value)


def positive(name: str, value: object, unit: str = "", *, zero: bool = False) -> float:
    """One number above zero; with `zero`, that too."""
    try:
        array = as_floats(name, value)
    except TorqlineError:
        array = np.array(np.nan)
    if array.ndim or isinstance(value, bool) or not (0 if zero else _SMALLEST) <= array < _LARGEST:
        wanted = ("of 0 or more" if zero else "above zero") + (f", in {unit}" if unit else "")
        raise TorqlineError(f"{name} is {value!r}. Give one finite number {wanted}.", code="bad-number")
    return float(array)


def whole(name: str, value: object, most: int = 10**6) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 1 <= int(value) <= most:
        raise TorqlineError(
            f"{name} is {value!r}. Give a whole number from 1 to {most:,}.", code="bad-number"
        )
    return int(value)


def generator(seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise TorqlineError(f"seed is {seed!r}. Give a whole number of 0 or more.") from None
