"""What commands print. Results go to standard output; notes, warnings and progress to standard error."""

import codecs
import io
import json
import math
import os
import re
import sys
import unicodedata
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

from torqline._base.errors import BAD_INPUT, Diagnostic, TorqlineWarning
from torqline._report.tables import Mark, Table, cell_text, printable

_STYLES = {"pass": "green", "fail": "bold red", "warn": "yellow", "info": ""}
_IN_ASCII = "torqline.ascii"
_SPELLINGS = dict.fromkeys("─−–—", "-") | {"·": "*", "×": "x", "°": "deg", "µ": "u", "²": "^2", "³": "^3"}
_SPELLINGS |= {"±": "+/-", "≤": "<=", "≥": ">=", "→": "->", "√": "sqrt"}


def _spelt(character: str) -> str:
    if character in _SPELLINGS:
        return _SPELLINGS[character]
    if greek := re.fullmatch(r"GREEK (SMALL|CAPITAL) LETTER (\w+)", unicodedata.name(character, "")):
        return greek[2].lower() if greek[1] == "SMALL" else greek[2].title()
    plain = unicodedata.normalize("NFKC", character)
    return plain if plain.isascii() else ascii(character)[1:-1]


def _in_ascii(error: UnicodeError) -> tuple[str, int]:
    """What a stream's encoding lacks is spelt out or escaped, and never lost as a question mark."""
    assert isinstance(error, UnicodeEncodeError)
    return "".join(map(_spelt, error.object[error.start : error.end])), error.end


codecs.register_error(_IN_ASCII, _in_ascii)


@dataclass
class _Run:
    warnings: list[Diagnostic] = field(default_factory=list)
    output_is_taken: bool = False


_current = _Run()


@contextmanager
def one_run() -> Iterator[None]:
    """One run of a command: warnings are printed once each, without a source line, and remembered."""
    global _current
    _current = _Run()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows gives a pipe or a file its old code page, which lacks most of Unicode.
            is_code_page = os.name == "nt" and not os.environ.get("PYTHONIOENCODING")
            stream.reconfigure(encoding="utf-8" if is_code_page else stream.encoding, errors=_IN_ASCII)
    with warnings.catch_warnings(), _buffered_output():
        warnings.simplefilter("always", TorqlineWarning)
        warnings.showwarning = lambda message, *_, **__: warn(getattr(message, "diagnostic", str(message)))
        yield


@contextmanager
def _buffered_output() -> Iterator[None]:
    """Under PYTHONUNBUFFERED, Python would silently drop the rest of a write that a full disk cuts short."""
    if not isinstance(getattr(sys.stdout, "buffer", None), io.FileIO):
        yield
        return
    settings: Any = {"encoding": sys.stdout.encoding, "errors": _IN_ASCII, "buffering": 1, "closefd": False}
    with open(sys.stdout.fileno(), "w", **settings) as stream, redirect_stdout(stream):
        yield


def reserve_standard_output() -> None:
    """Standard output will carry a file, so from now on results go to standard error."""
    _current.output_is_taken = True


def note(text: str) -> None:
    """A message for the user, on standard error."""
    with suppress(OSError):
        print(printable(text), file=sys.stderr)


def tell(label: str, diagnostic: Diagnostic) -> None:
    """An error or a warning, with its code at the end."""
    note(f"{label}: {diagnostic}" + f" [{diagnostic.code}]" * (diagnostic.code != BAD_INPUT))


def warn(text: str) -> None:
    if text not in _current.warnings:
        _current.warnings.append(TorqlineWarning(text).diagnostic)
        tell("warning", _current.warnings[-1])


def warnings_given() -> list[Diagnostic]:
    """Every warning of this run so far, for a report or a JSON summary."""
    return list(_current.warnings)


def show(*results: str | Table) -> None:
    """Prints lines of text and tables as they are: no markup, no wrapping, no number cut short."""
    stream = sys.stderr if _current.output_is_taken else sys.stdout
    for result in results:
        text = printable(result) if isinstance(result, str) else _rendered(result, stream.isatty())
        print(text, file=stream)


def _rendered(table: Table, in_colour: bool) -> str:
    from rich import box
    from rich.console import Console, detect_legacy_windows
    from rich.table import Table as Grid
    from rich.text import Text

    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for heading, numeric in zip(table.header, table.numeric_columns, strict=True):
        grid.add_column(Text(printable(heading)), justify="right" if numeric else "left")
    for row in table.rows:
        grid.add_row(*(Text(cell_text(x), _STYLES[x.status] if isinstance(x, Mark) else "") for x in row))
    drawn, in_colour = io.StringIO(), in_colour and not detect_legacy_windows()  # it would print the codes
    Console(file=drawn, width=100_000, force_terminal=in_colour, legacy_windows=False).print(grid)
    lines = [printable(table.title), *drawn.getvalue().splitlines(), printable(table.note)]
    return "\n".join(line.rstrip() for line in lines if line) + "\n"


def show_json(summary: object) -> None:
    """Prints strict JSON: dataclasses and arrays are unpacked, and NaN and infinity become null."""
    print(json.dumps(_plain(summary), indent=2, allow_nan=False))


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in fields(value) if not f.name.startswith("_")}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


@contextmanager
def progress(description: str, total: float | None = 1.0) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with how much of `total` is done. Draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import progress as bars
    from rich.console import Console

    label = bars.TextColumn("{task.description}", markup=False)
    columns = (label, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(printable(description), total=total)
        yield lambda done: bar.update(task, completed=done)
