"""What Torqline raises and warns, and the lists of names in its messages."""

import difflib
from collections.abc import Iterable

_NAMES_SHOWN = 30
_NAMES_LISTED = 8


class TorqlineError(Exception):
    """Base of every error that Torqline raises. The message gives the place, the cause and the fix."""


class TorqlineWarning(UserWarning):
    """Base of every warning that Torqline gives: the input was used, but deserves a look."""


def unknown_name(kind: str, name: object, valid: Iterable[str]) -> str:
    """A message for a name that is not among `valid`, with the nearest one and the choices."""
    choices = list(valid)
    near = difflib.get_close_matches(str(name), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    shown = ", ".join(choices[:_NAMES_SHOWN]) or "none"
    more = f" and {len(choices) - _NAMES_SHOWN} more" if len(choices) > _NAMES_SHOWN else ""
    return f"unknown {kind} {name!r}.{hint} Choose from: {shown}{more}."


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
