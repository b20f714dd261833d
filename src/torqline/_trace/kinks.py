"""Functions with a kink, on generic scalars: their values as in NumPy, and their derivatives at the kink itself.

A tie is split evenly. |x| and a length have the slope zero at zero, yet their smooth functions keep their curvature.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import reduce
from typing import Any

from torqline._trace.graph import Graph, Symbol
from torqline._trace.operations import OPERATIONS, Symbolic, apply
from torqline._trace.scalar import Scalar, Vector, is_zero, select, sincos, sqrt

_DEPTH = 5  # operations between a length and a product, up to which the product's curvature is found


def like(value: Scalar, model: Scalar) -> Scalar:
    """`value`, with the derivatives of `model`."""
    return apply("like", value, model)


def unsigned(x: Scalar) -> Scalar:
    """x + 0, which turns −0 into +0."""
    return apply("plus", x, 0.0)


def size(x: Scalar) -> Scalar:
    """|x|, but for the sign of a zero."""
    return select(x, 0.0, -x, x)


def absolute(x: Scalar) -> Scalar:
    return apply("kink", unsigned(size(x)), x)


def if_number(x: Scalar, value: Scalar, if_nan: Scalar) -> Scalar:
    return select(0.0, apply("at_most", x, x), value, if_nan)


def _extreme(a: Scalar, b: Scalar, larger: bool) -> Scalar:
    """NaN if either is. Of two zeros it takes the second, as NumPy does on x86."""
    if isinstance(a, Symbolic) and isinstance(b, float):  # a constant in front needs no test for NaN
        return _extreme(b, a, larger) if b else unsigned(_extreme(b, a, larger))
    return if_number(a, select(b, a, a, b) if larger else select(a, b, a, b), a)


def maximum(a: Scalar, b: Scalar) -> Scalar:
    return like(_extreme(a, b, True), select(a, b, b, select(b, a, a, 0.5 * a + 0.5 * b)))


def minimum(a: Scalar, b: Scalar) -> Scalar:
    return like(_extreme(a, b, False), select(a, b, a, select(b, a, b, 0.5 * a + 0.5 * b)))


def extreme_of(entries: Vector, larger: bool) -> Scalar:
    """Its derivative is the mean of those of the entries that reach it."""
    best = reduce(lambda a, b: _extreme(a, b, larger), entries)
    tests = [(x, best) if larger else (best, x) for x in entries]
    total = sum((select(*test, 0.0, x) for test, x in zip(tests, entries, strict=True)), 0.0)
    return like(best, total * apply("div", 1.0, sum((select(*test, 0.0, 1.0) for test in tests), 0.0)))


def length(square: Scalar) -> Scalar:
    """The root of a sum of squares."""
    root = sqrt(square)
    if isinstance(square, Symbol):
        square.graph.has_lengths = True
    return like(root, select(0.0, square, root, 0.0))


def root(x: Scalar) -> Scalar:
    is_length = isinstance(x, Symbol) and all(_are_squares(x.graph, x.reference))
    return length(x) if is_length else sqrt(x)


def _are_squares(graph: Graph, reference: int) -> Iterator[bool]:
    """For each term of a sum."""
    waiting, seen = [reference], {0}
    while waiting:
        if (reference := waiting.pop()) not in seen:
            seen.add(reference)
            operation, operands = graph.nodes[abs(reference)]
            if reference > 0 and operation in ("add", "plus"):
                waiting += operands
            else:
                yield reference > 0 and operation == "mul" and operands[0] == operands[1]


def _scalar(graph: Graph, reference: int) -> Scalar:
    operation, operands = graph.nodes[abs(reference)]
    if operation in ("zero", "constant"):
        return math.copysign(sum(operands), reference)
    return Symbol(graph, reference)


def _slopes(graph: Graph, reference: int, depth: int = _DEPTH) -> dict[int, Scalar]:
    """∂x/∂r, for each length r that a value x comes from in a few operations. The key is the reference of r²."""
    operation, operands = graph.nodes[abs(reference)]
    sign = math.copysign(1.0, reference)
    if operation == "like":
        inner, square = graph.nodes[abs(operands[0])]
        return {square[0]: sign} if inner == "sqrt" else _slopes(graph, int(sign) * operands[1], depth)
    rule: Any = operation in OPERATIONS and OPERATIONS[operation].partials
    if not depth or not (rule or operation == "select"):
        return {}
    found = [_slopes(graph, x, depth - 1) for x in (operands if rule else operands[2:])]
    slopes = {}
    for square in {key: None for own in found for key in own}:
        values, rates = [_scalar(graph, x) for x in operands], [own.get(square, 0.0) for own in found]
        if rule:
            partials = rule(Symbol(graph, abs(reference)), *values)
            slopes[square] = sign * sum(k * x for k, x in zip(rates, partials, strict=True) if not is_zero(k))
        else:
            slopes[square] = sign * select(values[0], values[1], *rates)
    return slopes


def _curved(value: Scalar, a: Scalar, b: Scalar, factor: Scalar) -> Scalar:
    """Where a length r is zero, adds to the derivatives the term of Taylor's series, factor · ∂a/∂r · ∂b/∂r · r².

    The chain rule loses it, since r has no slope there.
    """
    if type(a) is not Symbol or type(b) is not Symbol or not a.graph.has_lengths:
        return value
    graph, model = a.graph, value
    first = _slopes(graph, a.reference)
    for reference, slope in _slopes(graph, b.reference).items() if first else ():
        square = Symbol(graph, reference)
        if reference in first:
            model = model + select(0.0, square, 0.0, like(first[reference] * slope * factor, 0.0) * square)
    return value if model is value else like(value, model)


def multiply(a: Scalar, b: Scalar) -> Scalar:
    return _curved(a * b, a, b, 1.0)


def cosine(x: Scalar) -> Scalar:
    value = sincos(x)[1]
    return _curved(value, x, x, -0.5 * value)
