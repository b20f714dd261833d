"""Checks what a caller passes, chooses the precision, and binds the primitive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from torqline._backends.call import Call, checked_dtype
from torqline._backends.jax.primitive import Work, bind
from torqline._base.arrays import as_rows, leading_shape
from torqline._base.errors import TorqlineError
from torqline._base.labels import in_order
from torqline._base.numbers import as_floats


def _array(name: str, value: Any, labels: Sequence[str]) -> Any:
    """JAX's own if it is or holds one, or else NumPy's."""
    if not any(isinstance(x, jax.Array) for x in jax.tree.leaves(value)):
        return as_floats(name, in_order(name, value, labels))
    try:
        array = jnp.asarray(value)
    except (TypeError, ValueError) as error:
        raise TorqlineError(
            f"{name} must be real numbers in rows of equal length (got: {error}).", code="bad-number"
        ) from None
    if jnp.iscomplexobj(array):
        raise TorqlineError(f"{name} must be real numbers (got: {array.dtype}).", code="bad-number")
    return array


def _precision(names: Sequence[str], values: Sequence[Any], arrays: Sequence[Any], dtype: Any) -> Any:
    """By JAX's rules, but never under float32. Lists, and the NumPy parts of a wrench or a base, have no say."""
    widest = jax.dtypes.canonicalize_dtype(np.float64)
    if dtype is not None:
        if checked_dtype(np.dtype(dtype) if dtype in (jnp.float32, jnp.float64) else dtype) == np.float32:
            return np.float32
        if widest != np.float64:
            raise TorqlineError(
                'dtype is float64, which JAX needs enabled: jax.config.update("jax_enable_x64", True).'
            )
        return widest
    typed = [x for x in arrays if isinstance(x, jax.Array) and not jax.typeof(x).weak_type]
    typed += [
        x for name, x in zip(names, values, strict=True) if isinstance(x, np.ndarray) and "." not in name
    ]
    sizes = [x.dtype.itemsize for x in typed if jnp.issubdtype(x.dtype, jnp.floating)]
    return np.float32 if max(sizes, default=8) < 8 else widest


def run(call: Call, values: Sequence[Any], dtype: Any) -> list[Any]:
    shapes, labels = call.definition.inputs, call.definition.labels
    arrays = [_array(name, x, labels.get(name, ())) for name, x in zip(shapes, values, strict=True)]
    outlines = {
        name: as_rows(name, np.broadcast_to(0.0, x.shape), shape)
        for (name, shape), x in zip(shapes.items(), arrays, strict=True)
    }
    leading_shape(outlines, list(map(len, shapes.values())))
    precision = _precision(list(shapes), values, arrays, dtype)
    return bind(Work(call), [jnp.asarray(x, precision) for x in arrays])
