"""A job's notes and progress. A command shows them on standard error. In Python they are dropped."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import Any

TERMINAL: ContextVar[Any] = ContextVar("terminal", default=None)  # `_cli.terminal`, while a command runs


def note(text: str) -> None:
    """Says what was understood or written."""
    if terminal := TERMINAL.get():
        terminal.note(text)


def progress(label: str, total: float | None = 1.0) -> AbstractContextManager[Callable[[float], None]]:
    """A bar. It yields a function to call with how much of `total` is done."""
    terminal = TERMINAL.get()
    return terminal.progress(label, total) if terminal else nullcontext(lambda done: None)
