"""Options as their caller writes them: as a keyword in Python, or as a flag of a command."""

import math
import re
from collections.abc import Mapping, Sequence
from contextvars import ContextVar

from torqline._base.errors import TorqlineError

# While a command runs: the flag of each keyword that has another name there.
FLAGS: ContextVar[Mapping[str, str] | None] = ContextVar("flags", default=None)

# These belong to one function, which the message then names. A job takes what that function returns.
OWNERS = {
    **dict.fromkeys(
        ("floating", "gravity", "joints", "mimic", "loops", "strict", "packages", "arguments"), "load"
    ),
    **dict.fromkeys(
        ("cutoff", "rate", "degrees", "time_unit", "columns", "topic", "sheet", "side", "scale", "currents"),
        "read_log",
    ),
    **dict.fromkeys(("torque_at", "quaternion", "base_axes", "imu", "percent"), "read_log"),
}


def either(in_python: str, in_command: str) -> str:
    """For advice that is more than one option."""
    return in_python if FLAGS.get() is None else in_command


def option(keyword: str, value: object = ...) -> str:
    """As `load(floating=True)` or `--floating`. Text in capitals, such as "HZ", stands for a value."""
    if (flags := FLAGS.get()) is None:
        text = f"{keyword}={_in_python(value)}"
        if keyword in OWNERS:
            return f"{OWNERS[keyword]}({text})"
        return f"`{keyword}=`" if value is ... else text
    flag = "--" + flags.get(keyword, keyword.replace("_", "-"))
    if value is False:
        return "--" + flags.get(f"no {keyword}", f"no{flag[1:]}")
    if isinstance(value, Mapping):
        return " ".join(f"{flag} {key}={x}" for key, x in value.items())
    if isinstance(value, list):
        return f"{flag} {','.join(value)}"
    return flag if value is True or value is ... else f"{flag} {value}"


def _in_python(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_in_python(key)}: {_in_python(x)}" for key, x in value.items()) + "}"
    return "..." if value is ... else value if isinstance(value, str) and value.isupper() else repr(value)


def numbers(text: str, place: str, form: str, counts: Sequence[int] = ()) -> list[float]:
    """Finite numbers parted by commas or spaces. `form` tells the user what the option at `place` takes."""
    try:
        values = [float(word) for word in re.split(r"\s*,\s*|\s+", text.strip("()[] ").replace("−", "-"))]
    except ValueError:
        values = []
    if not values or not all(map(math.isfinite, values)) or (counts and len(values) not in counts):
        raise TorqlineError(f"cannot read {text!r}.", code="bad-number", fix=f"Give {form}.", place=place)
    return values
