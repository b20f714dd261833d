"""Finding a robot file and getting its text."""

import difflib
import os
from pathlib import Path

from torqline._base.errors import TorqlineError
from torqline._base.files import note_read
from torqline._formats.encodings import NARROW, WIDE, decoded

MAX_FILE_BYTES = 32_000_000

_BUILTINS = Path(__file__).with_name("builtin")
_KINDS = "a URDF, xacro, MJCF, TOML or DH CSV file"
_ARCHIVE = b"PK\x03\x04"


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _BUILTINS.glob("*.toml"))


def missing_extra(what: str, package: str, extra: str) -> TorqlineError:
    fix = f'Install it with: pip install ".[{extra}]" (in the Torqline checkout).'
    return TorqlineError(f"reading {what} needs the {package} package.", code="missing-extra", fix=fix)


def _unreadable(cause: str, fix: str) -> TorqlineError:
    return TorqlineError(cause, code="unreadable-file", fix=fix)


def find_source(source: str, folder: Path) -> Path:
    """A built-in's file, or `source` taken from `folder`. A built-in's name wins; `./name` is the file."""
    names = builtin_names()
    if source in names:
        return _BUILTINS / f"{source}.toml"
    path = folder / os.path.expanduser(source)
    if source and os.path.exists(path):
        return path
    try:
        neighbours = [os.path.join(os.path.dirname(source), name) for name in os.listdir(path.parent)]
    except (OSError, ValueError):
        neighbours = []
    near = difflib.get_close_matches(source.lower(), names, n=1)
    near = near or difflib.get_close_matches(source, neighbours, n=1, cutoff=0.85)
    hint = f"Did you mean {near[0]!r}? " if near else ""
    raise _unreadable("no such file or built-in robot.", f"{hint}Give {_KINDS}, or {', '.join(names)}.")


def check_regular(path: Path) -> None:
    """For a path that a robot file names. Opening a pipe or a device could wait for ever."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise _unreadable(f"{path.name!r} is a pipe or a device.", "Save its text to a file, and name that.")


def read_text(path: Path) -> str:
    """The file's text with \\n line ends, from UTF-8, UTF-16 or Windows' Western encoding."""
    if os.path.isdir(path):
        raise _unreadable("this is a folder.", "Give the robot file inside it.")
    note_read(path)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _unreadable(f"cannot be read ({error.strerror}).", "Check its path and permissions.") from None
    if len(data) > MAX_FILE_BYTES:
        cause = f"larger than the limit of {MAX_FILE_BYTES // 10**6} MB for a robot file."
        raise TorqlineError(cause, code="too-large", fix="Check that this is the robot, not a log or a mesh.")
    if data.startswith(_ARCHIVE):
        raise _unreadable("this is a workbook or a zip archive.", "Unpack it, or save it as CSV.")
    text = decoded(data, NARROW + WIDE)
    if "\0" in text:
        raise _unreadable("not a text file.", f"Give {_KINDS}, saved as UTF-8.")
    if not text.strip():
        raise _unreadable("the file is empty.", "Check that it was saved or copied whole.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
