"""Writing files so that nothing is lost."""

import filecmp
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import count
from pathlib import Path

from torqline._base.errors import TorqlineError

PathLike = str | os.PathLike[str]

_read: ContextVar[dict[str, bool] | None] = ContextVar(
    "files_read", default=None
)  # with whether it is a copy


@contextmanager
def protecting_what_is_read() -> Iterator[None]:
    """Inside, each file given to `note_read` counts as an input: those that another file includes, too."""
    token = _read.set({})
    try:
        yield
    finally:
        _read.reset(token)


def note_read(path: PathLike, *, is_copy: bool = False) -> None:
    """`is_copy` marks a copy of a pipe: any file with the same content may have been its source."""
    if (paths := _read.get()) is not None:
        paths[os.path.abspath(path)] = is_copy


def same_file(first: PathLike | int, second: PathLike | int) -> bool:
    """By identity, whatever the links and names. A number is an open file: 0 is standard input."""
    try:
        one, other = os.stat(first), os.stat(second)
    except (OSError, ValueError):
        return False
    if one.st_ino:
        return os.path.samestat(one, other)
    # On Windows, pipes, devices and the files of some network drives all have the number 0.
    if isinstance(first, int) or isinstance(second, int):
        return stat.S_ISREG(one.st_mode) and one == other
    return Path(first).resolve() == Path(second).resolve()


def is_input(file: PathLike | int, inputs: Iterable[PathLike]) -> bool:
    """Whether this is one of the inputs, or any file read so far. The input "-" is standard input."""
    read = _read.get() or {}
    if not os.path.isfile(file):
        return False
    if any(same_file(file, 0 if x == "-" else os.path.expanduser(x)) for x in (*inputs, *read)):
        return True
    copies = (x for x, is_copy in read.items() if is_copy and os.path.exists(x))
    return not isinstance(file, int) and any(filecmp.cmp(file, x, shallow=False) for x in copies)


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuses an output that is one of the inputs, or that has nowhere to go. Call it before long work."""
    if os.path.isdir(path):
        raise TorqlineError(
            f"{path}: this is a folder. Give a file name for the output.", code="unwritable-file"
        )
    if not os.path.isdir(Path(path).parent):
        raise TorqlineError(
            f"{path}: the folder {Path(path).parent} does not exist. Create it first.", code="unwritable-file"
        )
    if is_input(path, inputs):
        raise TorqlineError(
            f"{path}: this is also an input, and would be overwritten. Choose another name.",
            code="output-is-input",
        )


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which takes the place of `path` if the block succeeds."""
    check_output(path, inputs)
    if os.path.exists(path) and not os.path.isfile(path):
        # A device or a pipe holds nothing to lose, and must not be renamed over.
        yield Path(path)
        return
    if (descriptor := _redirected(path)) is not None:
        with _appending(descriptor, Path(path).suffix) as temporary:
            yield temporary
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.stem[:100]}.{os.urandom(4).hex()}{target.suffix}")
    try:
        yield temporary
        if os.name != "nt" and target.exists():  # Windows could not remove a read-only temporary file
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        cause = error.strerror or error
        advice = "Check the free space and the folder's permissions."
        if os.name == "nt" and isinstance(error, PermissionError):
            advice = "Close it in any other program, and check that it is not read-only."
        raise TorqlineError(
            f"{path}: cannot be written ({cause}). Any earlier file is unchanged. {advice}",
            code="unwritable-file",
        ) from error
    finally:
        temporary.unlink(missing_ok=True)


def _redirected(path: PathLike) -> int | None:
    """The descriptor by which the shell has given us this file, as in `-o /dev/stdout >> all.txt`."""
    numbered = re.findall(r"^/(?:dev|proc/self)/fd/(\d+)$", os.path.abspath(path))
    return next((x for x in (*map(int, numbered), 1, 2) if same_file(path, x)), None)


@contextmanager
def _appending(descriptor: int, suffix: str) -> Iterator[Path]:
    """To open such a file by its name would empty it. So it is written through the shell's descriptor."""
    with tempfile.TemporaryDirectory(prefix="torqline-") as folder:
        yield (temporary := Path(folder, "output" + suffix))
        sys.stdout.flush()
        with open(temporary, "rb") as source, open(descriptor, "wb", closefd=False) as stream:
            shutil.copyfileobj(source, stream)


def copy_to_free_name(source: Path, wanted: Path) -> Path:
    """Copies a file to `wanted`. If that holds something else, it goes to NAME-2, NAME-3, and so on."""
    path, numbers = wanted, count(2)
    while os.path.lexists(path):
        with suppress(OSError):
            if filecmp.cmp(source, path, shallow=False):
                return path
        path = wanted.with_stem(f"{wanted.stem}-{next(numbers)}")
    with replacing(path) as temporary:
        shutil.copyfile(source, temporary)
    return path


def print_bytes(data: bytes) -> None:
    """Writes UTF-8 to standard output as it is, whatever the terminal's encoding and line ends."""
    if hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
    else:
        sys.stdout.write(data.decode())
