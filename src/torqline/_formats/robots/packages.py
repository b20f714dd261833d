"""Finding a ROS package's folder without ROS."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from torqline._base.errors import TorqlineError
from torqline._base.options import option

_NAME = re.compile(r"<name>\s*([^<\s]+)\s*</name>")
_WORKSPACE_DEPTH = 4
_MOST_FOLDERS = 5000


def find_package(name: str, near: Path) -> Path | None:
    """The package as seen from the file `near`: around that file, in its workspace, or where ROS has it."""
    parents = Path(os.path.abspath(near)).parents
    around = [folder for parent in parents for folder in (parent, parent / name)]
    for folder in around:
        if _package_name(folder) == name:
            return folder
    copies = [folder for folder, found in _workspace_packages(list(parents)) if found == name]
    if len(copies) > 1:
        cause = f"package {name!r} is in both {copies[0]} and {copies[1]}."
        raise TorqlineError(cause, code="ambiguous", fix=f"Choose one with {package_option(name)}.")
    bare = (folder for folder in around if folder.name == name)
    return next(filter(os.path.isdir, (*copies, *bare, *_installed(name))), None)


def package_option(name: str) -> str:
    return option("packages", {name: "DIR"})


def _package_name(folder: Path) -> str | None:
    if not os.path.isfile(folder / "package.xml"):
        return None
    try:
        with open(folder / "package.xml", encoding="utf-8", errors="replace") as manifest:
            match = _NAME.search(manifest.read(100_000))
    except (OSError, ValueError):
        return None
    return match[1] if match else None


def _workspace_packages(parents: list[Path]) -> Iterator[tuple[Path, str]]:
    """The packages below the nearest `src` folder, or else beside the file's own package."""
    own = [parent.parent for parent in parents if _package_name(parent)]
    waiting = [(folder, 0) for folder in [*(x for x in parents if x.name == "src"), *own][:1]]
    for folder, depth in waiting:
        if depth and (name := _package_name(folder)):
            yield folder, name
        elif depth < _WORKSPACE_DEPTH and len(waiting) < _MOST_FOLDERS:
            waiting += ((child, depth + 1) for child in _subfolders(folder))


def _subfolders(folder: Path) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            return sorted(Path(x.path) for x in entries if x.is_dir() and not x.name.startswith("."))
    except OSError:
        return []


def _installed(name: str) -> Iterator[Path]:
    for variable, below in (("AMENT_PREFIX_PATH", "share"), ("ROS_PACKAGE_PATH", "")):
        for prefix in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield Path(prefix, below, name)
