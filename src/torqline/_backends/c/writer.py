"""Writes traces as straight-line C99 and tapes as loops, and works out in NumPy what that C will give."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._backends.c import looped
from torqline._backends.c.dialect import Dialect, helpers, sincos_like_c
from torqline._base.errors import TorqlineError
from torqline._trace.faults import Causes
from torqline._trace.graph import LEAVES, Trace
from torqline._trace.interpreter import Interpreter, Rules
from torqline._trace.operations import OPERATIONS, ROUNDING_NOISE
from torqline._trace.program import Stretch
from torqline._trace.scalar import Recorder, recording_by
from torqline._trace.tape import Tape

WIDTH = 110
NAN_STATUS = 32767  # the most that any C's int holds
_LONGEST_INLINED = 38  # characters, so that a statement fits its line
_FARTHEST_INLINED = 30  # nodes; putting off older work would keep more values alive
_SUM, _PRODUCT, _ATOM = range(3)  # how tightly an expression binds


class Routine(NamedTuple):
    """A trace, and the names of its inputs and outputs. An output with an input's name is updated in place.

    The trace has one more output, its fault. Where that is above zero, or an input holds a NaN, every output is set
    to NaN. The function returns a status, which also tells of a NaN among its outputs.
    """

    name: str
    trace: Trace
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    by_value: frozenset[str] = frozenset()  # inputs of one number that are not passed as arrays
    tape: Tape | None = None  # the same work with loops, which is then what is written
    causes: Causes = Causes(0, str)  # of the trace's faults
    is_static: bool = False  # whether the tape's workspace is too big for the stack
    is_step: bool = False  # whether it is only a part of another function, with no checks and no status


def prototype(function: Routine, dialect: Dialect) -> str:
    def declared(name: str) -> str:
        if name in function.by_value:
            return f"{dialect.real}~{name}"
        return f"{'' if name in function.outputs else 'const~'}{dialect.real}~*{name}"

    listed = ", ".join(map(declared, dict.fromkeys(function.inputs + function.outputs)))
    head = f"{'static void' if function.is_step else 'int'} {dialect.prefix}_{function.name}("
    text = textwrap.fill(f"{head}{listed})", WIDTH - 1, subsequent_indent=" " * 8, break_long_words=False)
    return text.replace("~", " ")


def source(functions: Sequence[Routine], dialect: Dialect) -> str:
    """The definitions, after the helpers that they need."""
    file = _File(dialect)
    definitions = [_Body(x, file).text() if x.tape is None else file.with_loops(x, x.tape) for x in functions]
    shared = *helpers(dialect, file.helpers), *looped.helpers(dialect, file.helpers), *file.definitions
    return "\n\n".join([*shared, *definitions])


class _File:
    """What the functions of one file share."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self.helpers, self.definitions = dialect, set[str](), list[str]()
        self._names: dict[object, str] = {}

    def _name_of(self, trace: Trace) -> str:
        """Of a static function from one array to another."""
        if (key := (*trace.graph.nodes, trace.outputs)) not in self._names:
            name = self._names[key] = f"step{len(self._names)}"
            whole = trace._replace(outputs=(*trace.outputs, (0,)))
            self.definitions.append(_Body(Routine(name, whole, ("in",), ("out",), is_step=True), self).text())
        return f"{self.dialect.prefix}_{self._names[key]}"

    def constant(self, value: float) -> str:
        """C has no literal for NaN or for infinity, to which a double may round in float32."""
        with np.errstate(over="ignore"):
            if np.isfinite(self.dialect.dtype(value)):
                return self.dialect.literal(value)
        helper = "nan" if np.isnan(value) else "infinity"
        self.helpers.add(helper)
        return f"{'-' if value < 0 else ''}{self.dialect.prefix}_{helper}()"

    def with_loops(self, function: Routine, tape: Tape) -> str:
        inputs = [f"&{x}" if x in function.by_value else x for x in function.inputs]
        statements = looped.Statements(tape, inputs, self.dialect, self._name_of, self.constant)
        storage = f"{self.dialect.prefix.upper()}_STORAGE " * function.is_static
        lines = [
            f"{storage}{self.dialect.real} w[{looped.workspace(tape)}];",
            *(
                f"(void){x};"
                for i, x in enumerate(function.inputs)
                if function.is_step and i not in tape.homes
            ),
            *statements.lines(function.outputs),
        ]
        self.helpers |= statements.helpers
        return self.definition(function, lines, f"w[{tape.outputs[-1][0]}]")

    def definition(self, function: Routine, lines: Sequence[str], fault: str) -> str:
        """The function's statements between the checks of its inputs and of its outputs. `fault` may be empty."""
        prefix, sizes = self.dialect.prefix, list(map(len, function.trace.outputs))

        def has_nan(start: str, names: Sequence[str], counts: Sequence[int], end: str) -> list[str]:
            self.helpers.add("has_nan")
            calls = (
                f"{prefix}_has_nan({'&' * (x in function.by_value)}{x},~{n})"
                for x, n in zip(names, counts, strict=False)
            )
            wrapped = textwrap.wrap(
                start + " || ".join(calls) + end, WIDTH - 4, subsequent_indent=" " * 8, break_long_words=False
            )
            return [line.replace("~", " ") for line in wrapped]

        if not function.is_step:
            self.helpers.add("nan")
            test = f"{fault} > {self.dialect.literal(0)} || " * bool(fault)
            lines = [
                *has_nan("const int given_nan = ", function.inputs, function.trace.inputs, ";"),
                *lines,
                f"if ({test}given_nan) {{",
            ]
            for name, size in zip(function.outputs, sizes, strict=False):
                lines += [
                    f"    for (long i = 0; i < {size}; ++i) {{",
                    f"        {name}[i] = {prefix}_nan();",
                    "    }",
                ]
            status = f"given_nan ? {NAN_STATUS} : (int)({fault})" if fault else NAN_STATUS
            lines += [
                f"    return {status};",
                "}",
                *has_nan("return ", function.outputs, sizes, f" ? {NAN_STATUS} : 0;"),
            ]
        return "\n    ".join([f"{prototype(function, self.dialect)}\n{{", *lines]) + "\n}"


class _Body:
    """Each input is read once, and all before the first output is written, so arrays may overlap."""

    def __init__(self, function: Routine, file: _File) -> None:
        dialect = file.dialect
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
            if graph.nodes[index].operation not in LEAVES:
                kept = index in stores or index == abs(fault) or len(users[index]) > 1
                self._compute(index, may_inline=not kept and users[index][0] - index <= _FARTHEST_INLINED)
            ready += stores.get(index, ())
            if not self._unread:
                self._store(ready)
        for index in sorted(self._unread):
            self._operand(index)
        self._store(ready)
        code = self._operand(fault) if fault else ""
        return self._file.definition(function, self._lines, code)

    def _store(self, ready: list[tuple[str, int]]) -> None:
        self._lines += [f"{place} = {self._operand(reference)};" for place, reference in ready]
        ready.clear()

    def _define(self, name: str, text: str, kind: str = "") -> str:
        self._lines.append(f"const {kind or self._dialect.real} {name} = {text};")
        return name

    def _expression(self, index: int) -> tuple[str, int]:
        if index not in self._expressions:
            operation, operands = self._graph.nodes[index]
            if operation == "constant":
                text = self._file.constant(operands[0])
            else:
                text = self._function.inputs[operands[0]]
                if text not in self._function.by_value:
                    text = self._define(f"{text}_{operands[1]}", f"{text}[{operands[1]}]")
                self._unread.remove(index)
            self._expressions[index] = text, _ATOM
        return self._expressions[index]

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
        if operation in ("add", "plus"):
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


class _ByRules(Recorder):
    """Applies the same rules inside loops."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if isinstance(function, Stretch):
            return function.interpreter((), rules=self._rules, given=arguments)
        return function(*arguments)


def evaluate(trace: Trace, inputs: Sequence[NDArray[Any]], dialect: Dialect) -> list[NDArray[np.float64]]:
    """Each output (rows, size) for inputs (rows, size), rounded at each step as in C without fused products."""
    rules: dict[str, Any] = {name: operation.evaluate for name, operation in OPERATIONS.items()}
    rules |= {"constant": dialect.dtype, "zero": dialect.dtype}
    rules |= {name: lambda *x, i=i: sincos_like_c(dialect, *x)[i] for i, name in enumerate(("sin", "cos"))}
    columns: list[Any] = [np.ascontiguousarray(array.T, dtype=dialect.dtype) for array in inputs]
    with np.errstate(all="ignore"), recording_by(_ByRules(rules)):
        values = iter(
            Interpreter(trace.graph, [x for output in trace.outputs for x in output])((), columns, rules)
        )
    rows = len(inputs[0])
    return [
        np.array([np.broadcast_to(next(values), rows) for _ in output], float).T for output in trace.outputs
    ]
