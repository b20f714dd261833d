"""Writing files so that nothing is lost."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from torqline._base.errors import TorqlineError

PathLike = str | os.PathLike[str]

_read: ContextVar[list[str] | None] = ContextVar("files_read", default=None)


@contextmanager
def protecting_what_is_read() -> Iterator[None]:
    """Inside, each file given to `note_read` counts as an input: those that another file includes, too."""
    token = _read.set([])
    try:
        yield
    finally:
        _read.reset(token)


def note_read(path: PathLike) -> None:
    if (paths := _read.get()) is not None:
        paths.append(os.path.abspath(path))


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuses an output that is one of the inputs, or that has nowhere to go. Call it before long work."""
    if os.path.isdir(path):
        raise TorqlineError(f"{path}: this is a folder. Give a file name for the output.")
    if not os.path.isdir(Path(path).parent):
        raise TorqlineError(f"{path}: the folder {Path(path).parent} does not exist. Create it first.")
    inputs = [*inputs, *(_read.get() or ())]
    if os.path.exists(path) and any(os.path.exists(x) and os.path.samefile(path, x) for x in inputs):
        raise TorqlineError(f"{path}: this is also an input, and would be overwritten. Choose another name.")


@contextmanager
def replacing(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which takes the place of `path` if the block succeeds."""
    check_output(path, inputs)
    if os.path.exists(path) and not os.path.isfile(path):
        # A device or a pipe holds nothing to lose, and must not be renamed over.
        yield Path(path)
        return
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{target.stem[:100]}.{os.urandom(4).hex()}{target.suffix}")
    try:
        yield temporary
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        cause = error.strerror or error
        raise TorqlineError(
            f"{path}: cannot be written ({cause}). Any earlier file is unchanged. "
            "Check the free space and the folder's permissions."
        ) from error
    finally:
        temporary.unlink(missing_ok=True)
