"""Writes traces as straight-line C99, and works out in NumPy what that C will give."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._backends.c.dialect import Dialect, helpers, sincos_like_c
from torqline._base.errors import TorqlineError
from torqline._trace.faults import Causes
from torqline._trace.graph import LEAVES, Trace
from torqline._trace.interpreter import Interpreter
from torqline._trace.operations import OPERATIONS, ROUNDING_NOISE
from torqline._trace.program import Program, Result
from torqline._trace.roots import Root

WIDTH = 110
_LONGEST_INLINED = 38  # characters, so that a statement fits its line
_FARTHEST_INLINED = 30  # nodes; putting off older work would keep more values alive
_SUM, _PRODUCT, _ATOM = range(3)  # how tightly an expression binds


class Routine(NamedTuple):
    """A trace, and the names of its inputs and outputs. An output with an input's name is updated in place.

    The trace has one more output, its fault. Where that is above zero, every output is set to NaN.
    """

    name: str
    trace: Trace
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    by_value: frozenset[str] = frozenset()  # inputs of one number that are not passed as arrays
    returns_fault: bool = False
    rolled: Trace | None = None  # the same with each `Root` as one node, which is written as a loop
    causes: Causes = Causes(0, str)  # of its faults


def prototype(function: Routine, dialect: Dialect) -> str:
    def declared(name: str) -> str:
        if name in function.by_value:
            return f"{dialect.real}~{name}"
        return f"{'' if name in function.outputs else 'const~'}{dialect.real}~*{name}"

    listed = ", ".join(map(declared, dict.fromkeys(function.inputs + function.outputs)))
    head = f"{'int' if function.returns_fault else 'void'} {dialect.prefix}_{function.name}("
    text = textwrap.fill(f"{head}{listed})", WIDTH - 1, subsequent_indent=" " * 8, break_long_words=False)
    return text.replace("~", " ")


def source(functions: Sequence[Routine], dialect: Dialect) -> str:
    """The definitions, after the helpers that they need."""
    file = _File(dialect)
    definitions = [_Body(function, file).text() for function in functions]
    return "\n\n".join([*helpers(dialect, file.helpers), *file.definitions, *definitions])


class _File:
    """What the functions of one file share."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self.helpers, self.definitions = dialect, set[str](), list[str]()
        self._names: dict[Program, str] = {}

    def name_of(self, program: Program, kind: str) -> str:
        """Of a static function from one array to another."""
        if program not in self._names:
            name = self._names[program] = f"{kind}{len(self._names)}"
            self.definitions.append(
                "static " + _Body(Routine(name, program.trace, ("in",), ("out",)), self).text()
            )
        return f"{self.dialect.prefix}_{self._names[program]}"


class _Body:
    """Each input is read once, and all before the first output is written, so arrays may overlap."""

    def __init__(self, function: Routine, file: _File) -> None:
        function, dialect = function._replace(trace=function.rolled or function.trace), file.dialect
        self.helpers, self._file = file.helpers, file
        self._function = function
        self._dialect = dialect
        self._graph = function.trace.graph
        self._lines: list[str] = []
        self._expressions: dict[int, tuple[str, int]] = {0: (dialect.literal(0), _ATOM)}
        self._turns: dict[tuple[int, ...], str] = {}
        self._needed = function.trace.needed()
        self._unread = {index for index in self._needed if self._graph.nodes[index].operation == "input"}

    def text(self) -> str:
        function, graph = self._function, self._graph
        *outputs, (fault,) = function.trace.outputs
        read = {graph.nodes[index].operands[0] for index in self._unread}
        self._lines += [f"(void){name};" for array, name in enumerate(function.inputs) if array not in read]

        stores: dict[int, list[tuple[str, int]]] = defaultdict(list)
        for name, references in zip(function.outputs, outputs, strict=True):
            for entry, reference in enumerate(references):
                stores[abs(reference)].append((f"{name}[{entry}]", reference))
        users: dict[int, list[int]] = defaultdict(list)
        for index in self._needed:
            for operand in graph.operands(index):
                users[abs(operand)].append(index)

        ready: list[tuple[str, int]] = []
        for index in self._needed:
            if not isinstance(graph.nodes[index].operation, str):
                self._loop(index)
            elif graph.nodes[index].operation not in LEAVES:
                kept = index in stores or index == abs(fault) or len(users[index]) > 1
                self._compute(index, may_inline=not kept and users[index][0] - index <= _FARTHEST_INLINED)
            ready += stores.get(index, ())
            if not self._unread:
                self._store(ready)
        for index in sorted(self._unread):
            self._operand(index)
        self._store(ready)
        self._report(fault, outputs)
        return "\n    ".join([f"{prototype(function, self._dialect)}\n{{", *self._lines]) + "\n}"

    def _store(self, ready: list[tuple[str, int]]) -> None:
        self._lines += [f"{place} = {self._operand(reference)};" for place, reference in ready]
        ready.clear()

    def _report(self, fault: int, outputs: Sequence[Sequence[int]]) -> None:
        code = self._operand(fault)
        if fault:
            self.helpers.add("nan")
            self._lines.append(f"if ({code} > {self._operand(0)}) {{")
            for name, references in zip(self._function.outputs, outputs, strict=True):
                self._lines += [
                    f"    for (int i = 0; i < {len(references)}; ++i) {{",
                    f"        {name}[i] = {self._dialect.prefix}_nan();",
                    "    }",
                ]
            self._lines.append("}")
        if self._function.returns_fault:
            self._lines.append(f"return (int){code};" if fault else "return 0;")

    def _define(self, name: str, text: str, kind: str = "") -> str:
        self._lines.append(f"const {kind or self._dialect.real} {name} = {text};")
        return name

    def _expression(self, index: int) -> tuple[str, int]:
        if index not in self._expressions:
            operation, operands = self._graph.nodes[index]
            if operation == "constant":
                text = self._constant(operands[0])
            else:
                text = self._function.inputs[operands[0]]
                if text not in self._function.by_value:
                    text = self._define(f"{text}_{operands[1]}", f"{text}[{operands[1]}]")
                self._unread.remove(index)
            self._expressions[index] = text, _ATOM
        return self._expressions[index]

    def _constant(self, value: float) -> str:
        """C has no literal for NaN or for infinity, to which a double may round in float32."""
        with np.errstate(over="ignore"):
            if np.isfinite(self._dialect.dtype(value)):
                return self._dialect.literal(value)
        helper = "nan" if np.isnan(value) else "infinity"
        self.helpers.add(helper)
        return f"{self._dialect.prefix}_{helper}()"

    def _library_function(self, operation: str) -> str:
        dialect, name = self._dialect, OPERATIONS[operation].function
        if dialect.has_own(name):
            self.helpers.add(name)
            return f"{dialect.prefix}_{name}"
        if not dialect.libm:
            raise TorqlineError(
                f"this function needs {name}, which only the C maths library has. Export it with libm=True.",
                code="needs-libm",
            )
        self.helpers.add("libm")
        return f"{name}f" if dialect.single else name

    def _operand(self, reference: int, tightness: int = _SUM) -> str:
        """The text of a value, in brackets if it binds less tightly than its place demands."""
        text, own = self._expression(abs(reference))
        if own < (_ATOM if reference < 0 else tightness):
            text = f"({text})"
        return f"-{text}" if reference < 0 else text

    def _loop(self, index: int) -> None:
        """A root, the rollout inside it, of which only the last step counts, or a result of either."""
        operation: Any = self._graph.nodes[index].operation
        operands, real = self._graph.operands(index), self._dialect.real
        if isinstance(operation, Result):
            source: Any = self._graph.nodes[operands[0]].operation
            place = operation.place % (source.results // getattr(source, "steps", 1))
            self._expressions[index] = f"found{operands[0]}[{place}]", _ATOM
            return
        given, found = f"given{index}", f"found{index}"
        values = ", ".join(self._operand(x).replace(" ", "~") for x in operands)
        listed = textwrap.wrap(
            f"{real} {given}[] = {{{values}}};", WIDTH - 4, subsequent_indent=" " * 8, break_long_words=False
        )
        self._lines += [line.replace("~", " ") for line in listed]
        if isinstance(operation, Root):
            call = f"{self._file.name_of(operation.search, 'assemble')}({given}, {found});"
            self._lines += [f"{real} {found}[{operation.results}];", call]
            return
        self._lines += [
            f"{real} {found}[{operation.results // operation.steps}];",
            f"for (int step = 0; step < {operation.steps}; ++step) {{",
            f"    {self._file.name_of(operation.step, 'iterate')}({given}, {found});",
            f"    for (int i = 0; i < {operation.sizes[0]}; ++i) {{",
            f"        {given}[i] = {found}[i];",
            "    }",
            "}",
        ]

    def _compute(self, index: int, may_inline: bool) -> None:
        operation, operands = self._graph.nodes[index]
        operand, prefix = self._operand, self._dialect.prefix
        if operation in ("sin", "cos"):
            if operands not in self._turns:
                self.helpers.add("sincos")
                call = f"{prefix}_sincos({', '.join(map(operand, operands))})"
                self._turns[operands] = self._define(f"r{len(self._turns)}", call, f"{prefix}_turn")
            self._expressions[index] = f"{self._turns[operands]}.{operation[0]}", _ATOM
            return
        if operation == "add":
            first, second = operands
            if second > 0 and self._expression(second)[1] == _SUM:
                first, second = second, first
            text, own = (
                f"{operand(first)} {'-' if second < 0 else '+'} {operand(abs(second), _PRODUCT)}",
                _SUM,
            )
        elif operation == "at_most":
            truths = map(self._dialect.literal, (1, 0))
            text, own, may_inline = "{} <= {} ? {} : {}".format(*map(operand, operands), *truths), _SUM, False
        elif operation == "noise":
            text, own = self._dialect.literal(ROUNDING_NOISE[4 if self._dialect.single else 8]), _ATOM
        elif sign := OPERATIONS[operation].operator:
            text, own = f"{operand(operands[0], _PRODUCT)} {sign} {operand(operands[1], _ATOM)}", _PRODUCT
        elif operation == "select":
            text, own, may_inline = "{} < {} ? {} : {}".format(*map(operand, operands)), _SUM, False
        else:
            text, own = f"{self._library_function(operation)}({', '.join(map(operand, operands))})", _ATOM
        if not may_inline or len(text) > _LONGEST_INLINED:
            text, own = self._define(f"t{len(self._lines)}", text), _ATOM
        self._expressions[index] = text, own


def evaluate(trace: Trace, inputs: Sequence[NDArray[Any]], dialect: Dialect) -> list[NDArray[np.float64]]:
    """Each output (rows, size) for inputs (rows, size), rounded at each step as in C without fused products."""
    rules: dict[str, Any] = {name: operation.evaluate for name, operation in OPERATIONS.items()}
    rules |= {"constant": dialect.dtype, "zero": dialect.dtype}
    rules |= {name: lambda *x, i=i: sincos_like_c(dialect, *x)[i] for i, name in enumerate(("sin", "cos"))}
    columns: list[Any] = [np.ascontiguousarray(array.T, dtype=dialect.dtype) for array in inputs]
    with np.errstate(all="ignore"):
        values = iter(
            Interpreter(trace.graph, [x for output in trace.outputs for x in output])((), columns, rules)
        )
    rows = len(inputs[0])
    return [
        np.array([np.broadcast_to(next(values), rows) for _ in output], float).T for output in trace.outputs
    ]
