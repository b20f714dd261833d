"""Errors for what cannot be compiled. Each names the line of the user's function.

The function could catch one, and go on along a path that it never takes on plain arrays. So each is also kept, and
raised again when the function ends.
"""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from torqline._base.errors import TorqlineError
from torqline._trace.program import TooManyNodesError

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

SUPPORTED = (
    "Use arithmetic, slices, @, the usual ufuncs, np.where, np.clip, np.stack, np.sum or np.linalg.solve"
)
FIXES = {
    **dict.fromkeys(
        ("pinv", "lstsq"),
        "Solve damped normal equations, as in J.T @ np.linalg.solve(J @ J.T + 1e-9 * np.eye(6), x)",
    ),
    **dict.fromkeys(
        ("argmax", "argmin", "sort", "argsort", "nonzero", "select", "where", "median"),
        "Choose with np.where(condition, a, b), np.maximum and np.minimum",
    ),
    **dict.fromkeys(("allclose", "array_equal"), "Write np.all(np.isclose(a, b)), inside np.where"),
}

_LIBRARIES = ("torqline", "numpy", "scipy", "functools", "copy", "contextlib")
# How Python, NumPy and SciPy complain of a traced value, or of an array of them.
_COMPLAINTS = re.compile(
    r"Traced|Symbol|dtype\('O'\)|object arrays|type object|loop of ufunc|not supported for the input types"
    r"|destination is read-only|output array is read-only"
    r"|valid indices|used as indices|has no attribute '(arctan2|hypot|fmod|logical_xor)'"
)


class UntraceableError(TorqlineError):
    """A user's function did what cannot be compiled."""


_KEPT: ContextVar[list[TorqlineError]] = ContextVar("refusals")


def refusal(cause: str, fix: str = SUPPORTED) -> UntraceableError:
    error = UntraceableError(f"{users_line()}: {cause}. {fix}.", code="untraceable")
    _KEPT.get([]).append(error)
    return error


def recording(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Marks work that a user's function sets off. It runs unwatched, and a graph that grows too large is refused."""

    @wraps(function)
    def run(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Result:
        if watched := sys.gettrace() is _watcher:
            sys.settrace(None)
        try:
            return function(*arguments, **named)
        except TooManyNodesError as error:
            _KEPT.get([]).append(error)
            raise
        finally:
            if watched:
                sys.settrace(_watcher)

    return run


@contextmanager
def refusing() -> Iterator[None]:
    """Around a user's function."""
    errors: list[TorqlineError] = []
    token, tracer = _KEPT.set(errors), sys.gettrace()
    try:
        yield
    except Exception as error:
        if refused := _as_refusal(error):
            raise refused from None
        if not errors or error in errors:
            raise
    finally:
        _KEPT.reset(token)
        if sys.gettrace() is _watcher:
            sys.settrace(tracer)
    if errors:
        raise errors[0] from None


def watch_for_complaints() -> None:
    """Traced values are going into a plain array of objects, which NumPy or SciPy may reject without calling us.

    From here on, Python's hook for debuggers shows us each error that reaches the user's code, unless one has it.
    """
    if sys.gettrace() is None and _KEPT.get(None) is not None:
        for frame, _ in walk_stack(sys._getframe()):  # noqa: SLF001
            if frame.f_globals.get("__name__") == "torqline._trace.tracing":
                break
            frame.f_trace = _watcher(frame, "call", None)
        sys.settrace(_watcher)


def called_by_us() -> bool:
    """Whether the function that asks was called from Torqline's code."""
    return _package(sys._getframe(2)) == "torqline"  # noqa: SLF001


def _watcher(frame: FrameType, event: str, details: Any) -> Any:
    if event == "exception" and (refused := _as_refusal(details[1].with_traceback(details[2]))):
        _KEPT.get([]).append(refused)
    frame.f_trace_lines = False
    return None if _package(frame) in _LIBRARIES else _watcher


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


def users_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
    """The file, number and text of the first line outside the libraries. By default, of those that are running."""
    for frame, number in walk_stack(sys._getframe()) if frames is None else frames:  # noqa: SLF001
        if _package(frame) not in _LIBRARIES:
            text = linecache.getline(frame.f_code.co_filename, number, frame.f_globals).strip()
            return f"{frame.f_code.co_filename}, line {number}" + (f" (`{text}`)" if text else "")
    return "in the compiled function"


def _as_refusal(error: BaseException) -> UntraceableError | None:
    """For an error that tracing caused. None for one that the function would raise on plain arrays too."""
    if isinstance(error, UntraceableError):
        return None
    line = users_line(reversed(list(walk_tb(error.__traceback__))))
    inner = error.__context__
    while inner and not isinstance(inner, UntraceableError):
        inner = inner.__cause__ or inner.__context__
    if inner and isinstance(error, TorqlineError):
        return UntraceableError(
            f"{line}: this takes only plain numbers. Of Torqline, a robot's dynamics and compiled functions take "
            "traced values. For a payload that varies, pass overrides= or inertias= to the method.",
            code="untraceable",
        )
    if isinstance(error.__cause__, UntraceableError):  # NumPy wraps what a conversion raises
        return error.__cause__
    if isinstance(error, TorqlineError) or not _COMPLAINTS.search(str(error)):
        return None
    fix = (
        "Choose between values with np.where, not with a traced index or mask"
        if isinstance(error, IndexError)
        else "Call NumPy's own functions, and build their arrays with np.stack or np.array(values, like=x), "
        "where x is traced"
    )
    return UntraceableError(
        f"{line}: this cannot take a traced value ({str(error).rstrip('.')}). {fix}.", code="untraceable"
    )
