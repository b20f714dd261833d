"""Finding a robot file or a ROS package, and getting a file's text."""

import difflib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from torqline._base.errors import TorqlineError
from torqline._base.files import note_read
from torqline._base.options import option
from torqline._formats.encodings import NARROW, WIDE, decoded

MAX_FILE_BYTES = 32_000_000

_BUILTINS = Path(__file__).with_name("builtin")
_KINDS = "a URDF, xacro, MJCF, SDF, TOML or DH CSV file"
_USD = (".usd", ".usda", ".usdc", ".usdz")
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
    if path.suffix.lower() in _USD or data.startswith((b"#usda", b"PXR-USDC")):
        fix = "Give the URDF or MJCF file from which it was imported, or export it as URDF from Isaac Sim."
        raise TorqlineError("this is a USD file, and USD is not read.", code="not-a-robot", fix=fix)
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


_NAME = re.compile(r"<name>\s*([^<\s]+)\s*</name>")
_WORKSPACE_DEPTH = 4
_MOST_FOLDERS = 5000
_MODEL_PATHS = ("GZ_SIM_RESOURCE_PATH", "IGN_GAZEBO_RESOURCE_PATH", "GAZEBO_MODEL_PATH", "SDF_PATH")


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


def find_model(name: str, near: Path) -> Path | None:
    """The folder of `model://name`: a package, or in a folder `models` above the file, or where Gazebo has it."""
    paths = (x for variable in _MODEL_PATHS for x in os.environ.get(variable, "").split(os.pathsep) if x)
    beside = (str(parent / "models") for parent in Path(os.path.abspath(near)).parents)
    folders = (Path(x, name) for x in (*beside, *paths, os.path.expanduser("~/.gazebo/models")))
    return find_package(name, near) or next(filter(os.path.isdir, folders), None)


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
