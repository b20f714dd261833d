"""Replays a graph on CasADi's scalars. A vector is a column, and an array of more axes is a matrix of its rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import casadi
import numpy as np

from torqline._backends.call import Call, checked_dtype
from torqline._base.errors import TorqlineError
from torqline._base.labels import in_order
from torqline._base.numbers import as_floats
from torqline._trace.definition import Shape
from torqline._trace.graph import Graph, Symbol
from torqline._trace.interpreter import Interpreter, Rules
from torqline._trace.operations import OPERATIONS, ROUNDING_NOISE
from torqline._trace.products import Product
from torqline._trace.program import Result, split
from torqline._trace.scalar import Recorder, Vector

_MATRICES = (casadi.SX, casadi.MX, casadi.DM)
_FUNCTIONS: WeakKeyDictionary[Call, Any] = WeakKeyDictionary()
_RULES: Rules = {
    **{name: getattr(casadi, x.function) for name, x in OPERATIONS.items() if x.function and name != "pow"},
    "zero": lambda: casadi.SX(0.0),
    "constant": casadi.SX,
    "plus": operator.add,
    "div": operator.truediv,
    "pow": operator.pow,
    "sin": lambda x, offset: casadi.sin(x + offset),
    "cos": lambda x, offset: casadi.cos(x + offset),
    "select": lambda a, b, if_less, otherwise: casadi.if_else(a < b, if_less, otherwise),
    "at_most": operator.le,
    "noise": lambda _: casadi.SX(ROUNDING_NOISE[8]),
}


def _matrix_shape(shape: Shape) -> tuple[int, int]:
    return (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (math.prod(shape), 1)


def symbols(shapes: Mapping[str, Shape]) -> dict[str, Any]:
    return {name: casadi.SX.sym(name, *_matrix_shape(shape)) for name, shape in shapes.items()}


class _KeepingProducts(Recorder):
    """CasADi writes out a product of matrices far sooner than we do."""

    def __init__(self) -> None:
        self.graph: Any = Graph()
        self.rules: dict[Any, Any] = dict(_RULES)

    def loop(self, loop: Any, operands: Vector) -> Vector:
        product, graph = loop.__self__, self.graph
        if not isinstance(product, Product):
            return list(loop(operands))
        if product not in self.rules:
            constant = None if product.constant is None else casadi.SX(casadi.DM(product.constant))
            self.rules[product] = partial(_multiplied, product.shape, constant)
        node = graph.node(product, tuple(map(graph.reference, operands)))
        return [Symbol(graph, graph.node(Result(i), (node,))) for i in range(product.results)]


def _multiplied(shape: Shape, constant: Any, *operands: Any) -> Any:
    (rows, inner, columns), size = shape, shape[1] * shape[2]
    left = casadi.reshape(casadi.vcat(operands[:-size]), inner, rows).T if constant is None else constant
    right = casadi.reshape(casadi.vcat(operands[-size:]), columns, inner).T
    return casadi.vertsplit(casadi.vec(casadi.mtimes(left, right).T))


def _replayed(call: Call) -> Any:
    recorder = _KeepingProducts()
    with np.errstate(all="ignore"):
        trace, _ = call.definition.unrolled(call.parameters, recorder.graph, recorder)
    inputs = list(symbols(call.definition.inputs).values())
    scalars = [casadi.vertsplit(casadi.vec(x.T)) for x in inputs]  # CasADi counts down the columns
    *entries, fault = Interpreter(trace.graph, list(chain(*trace.outputs)))((), scalars, recorder.rules)
    if not fault.is_zero():
        # As a factor, NaN reaches the derivatives too. But CasADi folds 0 · x to 0.
        poison = casadi.if_else(fault > 0, math.nan, 0.0)
        entries = [poison if x.is_zero() else x * (1 + poison) for x in entries]
    shapes = call.definition.outputs
    outputs = [
        casadi.reshape(casadi.vertcat(*flat), _matrix_shape(shape)[::-1]).T
        for flat, shape in zip(split(entries, map(math.prod, shapes)), shapes, strict=True)
    ]
    return casadi.Function("torqline", inputs, outputs, {"cse": True})


def _matrix(name: str, value: Any, shape: Shape, labels: Sequence[str]) -> Any:
    """CasADi itself would spread one number over a vector, and take a wide matrix as several calls."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = value.tolist()
    if isinstance(value, list | tuple) and any(isinstance(x, (*_MATRICES, list, tuple)) for x in value):
        value = casadi.vertcat(*(casadi.horzcat(*x) if isinstance(x, list | tuple) else x for x in value))
    if not isinstance(value, _MATRICES):
        value = as_floats(name, in_order(name, value, labels))
    given, wanted = tuple(value.shape), _matrix_shape(shape)
    if given not in (shape, wanted) and not (len(shape) < 2 and given == wanted[::-1]):
        raise TorqlineError(
            f"{name} has shape {given}, but must have {wanted}. CasADi takes one state at a time: for several, "
            "use .function(…).map(count), with a state in each column.",
            code="bad-shape",
        )
    return casadi.reshape(value, wanted) if isinstance(value, _MATRICES) else casadi.DM(value.reshape(wanted))


def run(call: Call, values: Sequence[Any], dtype: Any) -> list[Any]:
    if checked_dtype(dtype) != np.float64:
        raise TorqlineError("CasADi computes only in float64. Leave dtype out.")
    matrices = [
        _matrix(name, x, shape, call.definition.labels.get(name, ()))
        for (name, shape), x in zip(call.definition.inputs.items(), values, strict=True)
    ]
    if {casadi.SX, casadi.MX} <= set(map(type, matrices)):
        raise TorqlineError("the arguments mix SX and MX, which CasADi cannot join. Use one kind.")
    if call not in _FUNCTIONS:
        _FUNCTIONS[call] = _replayed(call)
    return list(_FUNCTIONS[call].call(matrices))


def function(name: str, inputs: Mapping[str, Any], result: Any) -> Any:
    """A `casadi.Function` of `symbols`. Its outputs are named as the result's fields are, or else o0, o1…"""
    outputs = list(result) if isinstance(result, tuple) else [result]
    names = getattr(result, "_fields", [f"o{i}" for i in range(len(outputs))])
    try:
        return casadi.Function(name, list(inputs.values()), outputs, list(inputs), list(names))
    except RuntimeError as error:
        raise TorqlineError(
            f"CasADi cannot make the function {name!r}. Its name must be a plain word, and its options may hold no "
            f"symbols: for those, call the method and make a casadi.Function of the result. CasADi says: {error}"
        ) from None
