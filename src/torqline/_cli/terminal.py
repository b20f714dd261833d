"""What commands print. Results go to standard output; notes, warnings and progress to standard error."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

from torqline._base.errors import BAD_INPUT, Diagnostic, TorqlineWarning
from torqline._report.tables import Mark, Table, cell_text, printable

_STYLES = {"pass": "green", "fail": "bold red", "warn": "yellow", "info": ""}


@dataclass
class _Run:
    warnings: list[Diagnostic] = field(default_factory=list)
    output_is_taken: bool = False
    bars: Any = None  # Rich's, while a job shows its progress


_current = _Run()


@contextmanager
def one_run() -> Iterator[None]:
    """One run of a command: warnings are printed once each, without a source line, and remembered."""
    global _current
    _current = _Run()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(
                encoding=None if os.getenv("PYTHONIOENCODING") else "utf-8", errors="backslashreplace"
            )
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
    settings: Any = {
        "encoding": sys.stdout.encoding,
        "errors": sys.stdout.errors,
        "buffering": 1,
        "closefd": False,
    }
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


@contextmanager
def progress(description: str, total: float | None = 1.0) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with how much of `total` is done. Draws only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich import progress as bars
    from rich.console import Console

    with ExitStack() as stack:
        if not _current.bars:  # a bar inside another joins it
            label = bars.TextColumn("{task.description}", markup=False)
            columns = (label, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeElapsedColumn())
            shown = bars.Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            _current.bars = stack.enter_context(shown)
            stack.callback(setattr, _current, "bars", None)
        task = _current.bars.add_task(printable(description), total=total)
        stack.callback(_current.bars.remove_task, task)
        yield lambda done: _current.bars.update(task, completed=done)
