"""Errors for what cannot be compiled. Each names the line of the user's function."""

from __future__ import annotations

import linecache
import re
import sys
from collections.abc import Iterable
from traceback import walk_stack, walk_tb
from types import FrameType

from torqline._base.errors import TorqlineError

SUPPORTED = (
    "Use arithmetic, slices, @, the usual ufuncs, np.where, np.clip, np.stack, np.sum or np.linalg.solve"
)
FIXES = {
    **dict.fromkeys(
        ("pinv", "lstsq"),
        "Solve damped normal equations, as in J.T @ np.linalg.solve(J @ J.T + 1e-9 * np.eye(6), x)",
    ),
    **dict.fromkeys(
        ("argmax", "argmin", "sort", "argsort", "nonzero", "select", "where", "copysign", "median"),
        "Choose with np.where(condition, a, b), np.maximum and np.minimum",
    ),
    **dict.fromkeys(("allclose", "array_equal"), "Write np.all(np.isclose(a, b)), inside np.where"),
}

_LIBRARIES = ("torqline", "numpy", "scipy", "functools", "copy")
# How Python, NumPy and SciPy complain of a traced value, or of an array of them.
_COMPLAINTS = re.compile(
    r"Traced|Symbol|dtype\('O'\)|object arrays|type object|loop of ufunc|not supported for the input types"
    r"|destination is read-only|output array is read-only"
    r"|valid indices|used as indices|has no attribute '(arctan2|hypot|fmod|logical_xor)'"
)


class UntraceableError(TorqlineError):
    """A user's function did what cannot be compiled."""


def refusal(cause: str, fix: str = SUPPORTED) -> UntraceableError:
    return UntraceableError(f"{users_line()}: {cause}. {fix}.", code="untraceable")


def users_line(frames: Iterable[tuple[FrameType, int]] | None = None) -> str:
    """The file, number and text of the first line outside the libraries. By default, of those that are running."""
    for frame, number in walk_stack(sys._getframe()) if frames is None else frames:  # noqa: SLF001
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            text = linecache.getline(frame.f_code.co_filename, number, frame.f_globals).strip()
            return f"{frame.f_code.co_filename}, line {number}" + (f" (`{text}`)" if text else "")
    return "in the compiled function"


def as_refusal(error: Exception) -> UntraceableError | None:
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
            "traced values. For a payload that varies, pass inertias= to the method.",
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
