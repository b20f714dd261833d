"""What Torqline raises, warns and notes, and the lists of names in its messages."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

Severity = Literal["note", "warning", "unknown", "error"]
BAD_INPUT = "bad-input"  # the code of an error that has none of its own
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_NAMES_SHOWN = 30
_NAMES_LISTED = 8


class Diagnostic(str):
    """A message, as the text "place: cause fix". Programs should read its `code`, since the words may change.

    Attributes:
        code: what kind of thing is wrong, such as "sparse-rows".
        severity: a "note" only informs. After a "warning" the input was still used. An "unknown" rules out a pass.
            After an "error" there is no result.
        place: the file, line, joint or argument that it is about, or "".
        cause: what is wrong.
        fix: what to do about it, or "". It names a keyword in Python, and a flag in a command.
    """

    __module__ = "torqline"  # pickles name it there
    code: str
    severity: Severity
    place: str
    cause: str
    fix: str

    def __new__(
        cls, code: str, cause: str, fix: str = "", place: object = "", severity: Severity = "warning"
    ) -> Diagnostic:
        self = super().__new__(cls, f"{place}: " * bool(place) + " ".join(filter(None, (str(cause), fix))))
        vars(self).update(code=code, cause=str(cause), fix=fix, place=str(place), severity=severity)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Diagnostic, (self.code, self.cause, self.fix, self.place, self.severity)

    def at(self, place: object) -> Diagnostic:
        """The same, with `place` in front of its own."""
        within = f"{place}: {self.place}" if self.place else place
        return Diagnostic(self.code, self.cause, self.fix, within, self.severity)

    def warn(self) -> None:
        """Gives it as a `TorqlineWarning`, from the line that called Torqline."""
        level, frame = 2, sys._getframe(1)  # noqa: SLF001
        while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, functools.__file__)):
            level, frame = level + 1, frame.f_back
        warnings.warn(TorqlineWarning(self), stacklevel=level)


class _Diagnosed(Exception):
    _severity: Severity

    def __init__(
        self, message: str = "", *, code: str = BAD_INPUT, fix: str = "", place: object = ""
    ) -> None:
        if not isinstance(message, Diagnostic):
            message = Diagnostic(code, message, fix, severity=self._severity)
        elif fix:  # one more, from a caller that knows more
            fix = f"{message.fix} {fix}".lstrip()
            message = Diagnostic(message.code, message.cause, fix, message.place, message.severity)
        super().__init__(message.at(place) if place else message)

    @property
    def diagnostic(self) -> Diagnostic:
        """Its code, place, cause and fix."""
        diagnostic: Diagnostic = self.args[0]
        return diagnostic

    @property
    def code(self) -> str:
        """What kind of thing is wrong."""
        return self.diagnostic.code


class TorqlineError(_Diagnosed):
    """Base of every error that Torqline raises. The message gives the place, the cause and the fix."""

    _severity = "error"


class TorqlineWarning(_Diagnosed, UserWarning):
    """Base of every warning that Torqline gives: the input was used, but deserves a look."""

    _severity = "warning"


@contextmanager
def located(place: object) -> Iterator[None]:
    """Puts `place` in front of any error raised inside."""
    try:
        yield
    except TorqlineError as error:
        raise TorqlineError(error.diagnostic.at(place)) from error.__cause__


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> str:
    """The error of a name that is not among `valid`, with the nearest one and the choices."""
    choices = list(valid)
    import difflib

    near = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    shown = ", ".join(choices[:_NAMES_SHOWN]) or "none"
    more = f" and {len(choices) - _NAMES_SHOWN} more" if len(choices) > _NAMES_SHOWN else ""
    cause, fix = f"unknown {kind} {name!r}.", f"{hint} Choose from: {shown}{more}.".lstrip()
    return Diagnostic("unknown-name", cause, fix, severity="error")


def listed(names: Iterable[str], most: int = _NAMES_LISTED) -> str:
    """Names from a file, quoted: 'a', 'b' and 3 more."""
    every = list(names)
    shown = ", ".join(repr(name if len(name) <= 60 else name[:57] + "...") for name in every[:most])
    return shown + (f" and {len(every) - most} more" if len(every) > most else "")


def in_words(entries: Iterable[str]) -> str:
    """As in a sentence: a, b and c."""
    every = list(entries)
    if len(every) > _NAMES_LISTED:
        every[_NAMES_LISTED - 1 :] = [f"{len(every) - _NAMES_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(every[:-1]), *every[-1:]]))
