"""A tape as the statements of one C function: calls of its routines, copies, products and `for` loops.

All work is on one array, `w`. A loop's body has the part of it that follows its outer tape's.
"""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from torqline._backends.c.dialect import Dialect
from torqline._base.errors import TorqlineError
from torqline._trace.graph import Trace
from torqline._trace.runs import FEW_RUNS, Run, runs
from torqline._trace.tape import (
    CLEAR,
    COMBINE,
    EXCHANGE,
    GATHER,
    TABLE,
    WORKSPACE,
    Again,
    Block,
    Do,
    Move,
    Multiply,
    Repeat,
    Tape,
)

_UPDATES = {
    "copy": "= x",
    "negate": "= -x",
    "add": "+= x",
    "raise": "= to[i * to_step] < x ? x : to[i * to_step]",
}


def _calls(tape: Tape, span: range) -> Iterator[tuple[int, list[int]]]:
    """Each routine or instruction on rows, with the numbers that follow it."""
    at = span.start
    while at < span.stop:
        number = tape.calls[at]
        lengths = {GATHER: 2 + tape.calls[at + 2], CLEAR: 2, COMBINE: 8, EXCHANGE: 5}
        length = lengths[number] if number < 0 else tape.routines[number].inputs[0] + 1
        yield number, tape.calls[at + 1 : at + 1 + length].tolist()
        at += 1 + length


def workspace(tape: Tape) -> int:
    """The numbers in `w`."""
    return tape.slots + max((workspace(x.body) for x in tape.items if isinstance(x, Repeat)), default=0)


def operation_counts(tape: Tape) -> Counter[str]:
    """How often each operation is done in one call."""
    counts, products, calls = Counter[str](), 0, Counter[int]()
    turns = [1]  # of each open loop, times those around it
    for item in tape.items:
        if isinstance(item, Do):
            turns.append(turns[-1] * item.turns)
        elif isinstance(item, Again):
            turns.pop()
        elif isinstance(item, Repeat):
            sums = Counter(add=sum(x.length for moves, how in item.stores if how == "add" for x in moves))
            for name, count in (operation_counts(item.body) + sums).items():
                counts[name] += turns[-1] * item.turns * count
        elif isinstance(item, Multiply):
            products += turns[-1] * int(np.prod(item.shape))
        elif isinstance(item, range):
            for number, given in _calls(tape, item):
                calls[number] += turns[-1] * (number >= 0)
                if number <= COMBINE:
                    products += turns[-1] * given[1] * {COMBINE: given[2], EXCHANGE: 12}[number]
    for number, times in (+calls).items():
        counts.update({name: times * x for name, x in tape.routines[number].operation_counts().items()})
    return counts + Counter(add=products, mul=products)


def listed(start: str, values: Iterable[object], end: str) -> list[str]:
    """Lines of values with commas between them."""
    lines = [start]
    for value in values:
        if len(lines[-1]) > 72:
            lines.append(" " * 7)
        lines[-1] += f"{' ' * (lines[-1] != start)}{value},"
    return [*lines[:-1], lines[-1].removesuffix(",") + end]


def _block(head: str, lines: Iterable[str]) -> list[str]:
    return [f"{head} {{".lstrip(), *(f"    {line}" for line in lines), "}"]


def _counting(name: str, count: int, lines: Iterable[str]) -> list[str]:
    return _block(f"for (long {name} = 0; {name} < {count}; ++{name})", lines)


class Statements:
    """`routine(trace)` names a function from one array to another, and `constant(value)` spells any number."""

    def __init__(
        self,
        tape: Tape,
        inputs: Sequence[str],
        dialect: Dialect,
        routine: Callable[[Trace], str],
        constant: Callable[[float], str],
    ) -> None:
        self._tape, self._inputs, self._dialect = tape, inputs, dialect
        self._routine, self._constant = routine, constant
        self.helpers: set[str] = set()

    def lines(self, outputs: Sequence[str]) -> list[str]:
        """Every input is read before any output is written."""
        tape, lines = self._tape, self._constants()
        for number, home in tape.homes.items():
            lines += self._copy([Run(home, 1, 0, 1, tape.inputs[number])], "w", self._inputs[number])
        lines += self._items(tape, 0, 0)
        for name, output in zip(outputs, tape.outputs, strict=False):
            assert not isinstance(output, Block)
            lines += self._copy(runs(range(len(output)), output), name, "w")
        return lines

    def _constants(self) -> list[str]:
        """C has no literal for what is not finite."""
        dialect, values, slots = (
            self._dialect,
            *map(np.array, zip(*self._tape.constants.items(), strict=True)),
        )
        matrices, lines = np.frombuffer(b"".join(self._tape.matrices)), []
        with np.errstate(over="ignore"):
            finite, fits = (np.isfinite(x.astype(dialect.dtype)) for x in (values, matrices))
        if not fits.all():
            cause = f"a constant matrix holds {matrices[~fits][0]}, which is no finite {dialect.real}."
            raise TorqlineError(cause, code="overflow", fix="Pass it as an argument.")
        for name, numbers in ("constants", values[finite]), ("matrices", matrices):
            start = f"static const {dialect.real} {name}[] = {{"
            lines += listed(start, map(dialect.literal, numbers), "};") if len(numbers) else []
        lines += self._copy(runs(slots[finite], range(finite.sum())), "w", "constants")
        return lines + [
            f"w[{i}] = {self._constant(x)};" for i, x in zip(slots[~finite], values[~finite], strict=True)
        ]

    def _items(self, tape: Tape, first: int, depth: int) -> list[str]:
        """The tape's slots begin at w[first]."""
        own, lines = f"w + {first}" if first else "w", []
        opened: list[int] = []
        for item in tape.items:
            if isinstance(item, Move):
                lines += self._copy(item.runs, own, own, how=item.how)
            elif isinstance(item, Multiply):
                left = {WORKSPACE: own, TABLE: "matrices"}.get(item.space) or self._inputs[item.space]
                places = f"{own} + {item.result}", f"{left} + {item.left}", f"{own} + {item.right}"
                lines.append(self._helper("multiply", *places, *item.shape, *item.strides))
            elif isinstance(item, Do):
                opened.append(len(lines))
            elif isinstance(item, Again):
                lines += _block(f"if (!(w[{first + item.going}] > 0))", ["break;"])
                start = opened.pop()
                lines[start:] = _block("for (;;)", lines[start:] + self._copy(item.runs, own, own))
            elif isinstance(item, Repeat):
                inner, turn = f"w + {first + tape.slots}", f"turn{depth}"
                body = self._copy(item.loads, inner, own, ("", turn))
                body += self._items(item.body, first + tape.slots, depth + 1)
                body += (
                    x
                    for moves, how in item.stores
                    for x in self._copy(moves, own, inner, (turn, ""), how=how)
                )
                lines += [*self._copy(item.once, inner, own), *_counting(turn, item.turns, body)]
            else:
                lines += (line for call in _calls(tape, item) for line in self._call(*call, first, own))
        return lines

    def _call(self, number: int, given: list[int], first: int, own: str) -> list[str]:
        if number == GATHER:
            return self._copy(runs(range(given[0], given[0] + given[1]), given[2:]), own, own)
        if number == CLEAR:
            return _counting("i", given[1], [f"w[{first + given[0]} + i] = {self._dialect.literal(0)};"])
        if number in (COMBINE, EXCHANGE):
            return [self._helper("combine" if number == COMBINE else "exchange", own, *given)]
        *operands, result = (first + x for x in given)
        name = self._routine(self._tape.routines[number])
        if operands == list(range(operands[0], operands[0] + len(operands))):
            return [f"{name}(w + {operands[0]}, w + {result});"]
        values = listed(f"const {self._dialect.real} given[] = {{", (f"w[{x}]" for x in operands), "};")
        return _block("", [*values, f"{name}(given, w + {result});"])

    def _helper(self, name: str, *arguments: object) -> str:
        self.helpers.add(name)
        return f"{self._dialect.prefix}_{name}({', '.join(map(str, arguments))});"

    def _copy(
        self, moves: Sequence[Run], to: str, of: str, turns: tuple[str, str] = ("", ""), how: str = "copy"
    ) -> list[str]:
        """`turns` names the counter by which each side shifts."""

        def copy(run: Sequence[object]) -> str:
            destination, source = (
                f"{base} + {first}" + f" + {turn} * {run[5]}" * bool(turn and run[5])
                for base, first, turn in zip((to, of), run[:4:2], turns, strict=True)
            )
            return self._helper(how, destination, run[1], source, run[3], run[4])

        if len(moves) <= FEW_RUNS:
            return list(map(copy, moves))
        rows = ("{" + ", ".join(map(str, run)) + "}" for run in moves)
        table = listed(f"static const long runs[][{len(Run._fields)}] = {{", rows, "};")
        each = copy([f"runs[i][{field}]" for field in range(len(Run._fields))])
        return _block(
            "", [*table, *_counting("i", len(moves), textwrap.wrap(each, 90, subsequent_indent=" " * 8))]
        )


def helpers(dialect: Dialect, used: Iterable[str]) -> list[str]:
    """The definitions of those that `Statements` calls."""
    real, name, zero = dialect.real, dialect.prefix, dialect.literal(0)
    texts = {
        kind: f"""\
static void {name}_{kind}({real} *to, long to_step, const {real} *from, long from_step, long count)
{{
    for (long i = 0; i < count; ++i) {{
        const {real} x = from[i * from_step];
        to[i * to_step] {update};
    }}
}}"""
        for kind, update in _UPDATES.items()
    }
    texts["multiply"] = f"""\
/* result = left right. Entry (i, k) of the left matrix is left[i down + k across]. */
static void {name}_multiply({real} *result, const {real} *left, const {real} *right,
        long rows, long inner, long columns, long down, long across)
{{
    const long whole = inner - inner % 4;
    const {real} zero = inner > 1 ? {zero} : -{zero}; /* one product keeps its sign */
    for (long i = 0; i < rows; ++i) {{
        for (long j = 0; j < columns; ++j) {{
            const {real} *a = left + i * down, *b = right + j;
            {real} s0 = zero, s1 = zero, s2 = zero, s3 = zero; /* so that no sum waits for the last */
            for (long k = 0; k < whole; k += 4) {{
                s0 += a[k * across] * b[k * columns];
                s1 += a[(k + 1) * across] * b[(k + 1) * columns];
                s2 += a[(k + 2) * across] * b[(k + 2) * columns];
                s3 += a[(k + 3) * across] * b[(k + 3) * columns];
            }}
            for (long k = whole; k < inner; ++k) {{
                s0 += a[k * across] * b[k * columns];
            }}
            result[i * columns + j] = (s0 + s1) + (s2 + s3);
        }}
    }}
}}"""
    texts["combine"] = f"""\
/* The row at `to` becomes w[scale] times itself, plus the sum of each factor times its row. */
static void {name}_combine({real} *w, long to, long length, long count,
        long factors, long factor_step, long rows, long row_step, long scale)
{{
    for (long i = 0; i < length; ++i) {{
        {real} sum = w[scale] * w[to + i];
        for (long k = 0; k < count; ++k) {{
            sum += w[factors + k * factor_step] * w[rows + k * row_step + i];
        }}
        w[to + i] = sum;
    }}
}}"""
    texts["exchange"] = f"""\
/* With 13 factors as (s, x, y), and six rows as V: row = s row + x V, then V += y row. */
static void {name}_exchange({real} *w, long row, long length, long rows, long row_step, long factors)
{{
    for (long i = 0; i < length; ++i) {{
        {real} sum = w[factors] * w[row + i];
        for (long k = 0; k < 6; ++k) {{
            sum += w[factors + 1 + k] * w[rows + k * row_step + i];
        }}
        w[row + i] = sum;
        for (long k = 0; k < 6; ++k) {{
            w[rows + k * row_step + i] += w[factors + 7 + k] * sum;
        }}
    }}
}}"""
    return [text for kind, text in texts.items() if kind in set(used)]
