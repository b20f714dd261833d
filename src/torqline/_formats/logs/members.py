"""The files that make up a log: those of a ROS 2 bag or a LeRobot data set, or the tables in a folder."""

import os
import re
from contextlib import suppress
from pathlib import Path

from torqline._base.files import PathLike

_BAG_FILE = re.compile(r"metadata\.yaml|.*\.(db3|mcap)(\.zstd|-wal|-shm)?")
_LOG_FILE = re.compile(
    r"(?i)[^.].*\.(csv|tsv|txt|dat|log|parquet|pq|arrow|feather|np[yz]|mat|h5|hdf5|xlsx|bag|db3|mcap)(\.(gz|bz2|xz))?"
)


def bag_folder(path: Path) -> Path | None:
    """The ROS 2 bag that this folder is, or that this file belongs to."""
    folder = path if os.path.isdir(path) else Path(os.path.realpath(path)).parent
    if not os.path.isfile(folder / "metadata.yaml"):
        return None
    name = os.path.basename(os.path.realpath(path))
    with suppress(OSError):
        index = (folder / "metadata.yaml").read_text("utf-8", "replace")
        is_listed = name == "metadata.yaml" or re.search(rf"""[\s/'"]{re.escape(name)}['"]?$""", index, re.M)
        if "rosbag2_bagfile_information" in index and (folder == path or is_listed):
            return folder
    return None


def lerobot_files(folder: Path) -> list[Path]:
    """The tables of the LeRobot data set that this folder is, in the order of their episodes."""
    return sorted(folder.glob("data/*/*.parquet")) if os.path.isfile(folder / "meta" / "info.json") else []


def members(name: PathLike) -> list[Path]:
    """The files that are read for this name, if it is a folder or a part of a bag."""
    path = Path(os.path.expanduser(name))
    bag = bag_folder(path)
    with suppress(OSError, ValueError):
        pattern = _BAG_FILE if bag else _LOG_FILE
        return lerobot_files(path) or sorted(
            x for x in (bag or path).iterdir() if pattern.fullmatch(x.name) and x.is_file()
        )
    return []
