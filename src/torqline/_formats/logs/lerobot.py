"""What a LeRobot data set adds to its Parquet files: names for the entries of its lists, and episodes."""

import json
from contextlib import suppress
from pathlib import Path

import polars as pl

from torqline._base.files import note_read

_PAUSE = 10.0  # s between episodes, at least


def feature_names(path: Path) -> dict[str, list[str]]:
    """By column, from meta/info.json. The file lies in data/chunk-000, or in a folder nearer to meta."""
    for folder in path.absolute().parents[:3]:
        with suppress(OSError, ValueError, LookupError, AttributeError, TypeError, RecursionError):
            features = json.loads((info := folder / "meta" / "info.json").read_bytes())["features"]
            note_read(info)
            return {column: _names(feature.get("names")) for column, feature in features.items()}
    return {}


def _names(names: object) -> list[str]:
    """A list; or one list under a key such as "motors"; or one list in a list."""
    inner = list(names.values()) if isinstance(names, dict) else names
    if isinstance(inner, list) and len(inner) == 1 and isinstance(inner[0], list):
        inner = inner[0]
    return inner if isinstance(inner, list) and all(isinstance(name, str) for name in inner) else []


def episodes_in_turn(scan: pl.LazyFrame) -> pl.LazyFrame:
    """Each episode's time starts at zero. They are laid end to end, with a gap between them."""
    if not {"episode_index", "timestamp", "observation.state"} <= set(scan.collect_schema()):
        return scan
    time, episode = pl.col("timestamp").cast(pl.Float64), pl.col("episode_index")
    first, longest = scan.select(episode.min(), time.max().ceil()).collect().row(0)
    return scan.with_columns(time + (episode - first) * (longest + _PAUSE))
