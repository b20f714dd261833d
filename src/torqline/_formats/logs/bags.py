"""ROS bags, through `rosbags`: their joint states, an IMU, and the numbers of any other topic."""

from __future__ import annotations

import glob
import math
import os
import tempfile
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import fields, is_dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._formats import lazy_polars as pl
from torqline._formats.logs.joins import Signals
from torqline._formats.logs.members import members
from torqline._formats.logs.messages import BLOCK_MESSAGES, Message, MessageReader
from torqline._formats.logs.reader import LogReader, Reading
from torqline._formats.logs.sheet import Cells, TableSource
from torqline._formats.logs.table import TableReader
from torqline._formats.logs.text import read_as
from torqline._formats.robots.sources import missing_extra
from torqline._log.conventions import Convention
from torqline._log.findings import Findings

ZSTD = b"\x28\xb5\x2f\xfd"
_JOINT_STATE = "sensor_msgs/msg/JointState"
_IMU = "sensor_msgs/msg/Imu"
_MCAP_END = b"\x89MCAP0\r\n"
_LONGEST_LIST = 64  # entries; a longer one is an image or a scan
_PROBED = 2000  # messages of each topic that tell which joints it has


def bag_reader(path: Path, suffix: str, reading: Reading) -> LogReader:
    """`suffix` is the one that the file's content calls for; empty for a ROS 2 bag's folder."""
    for file in [path] if suffix else members(path):
        if (suffix or file.suffix) == ".mcap":
            _check_whole(file)
    others = _OtherTopics(path, suffix)
    topics, imu = _chosen_topics(path, suffix, reading, others)
    stem, _, number = path.stem.rpartition("_")
    numbered = path.parent.glob(f"{glob.escape(stem)}_[0-9]*{suffix}")
    if suffix not in ("", ".bag") and number.isdigit() and (more := set(numbered) - {path}):
        cause = f"{min(more).name!r} may hold more of this bag. It is not read without metadata.yaml."
        reading.findings.add("partial-bag", cause, "Run `ros2 bag reindex` on the folder.")
    kind = f"ROS {1 if suffix == '.bag' else 2} bag, {' and '.join(topics + imu)}"
    if topics[0] in others.types:  # a maker's own message, such as Unitree's LowState
        return TableReader(TableSource(kind, ["time [ns]", *others.names], others.table), reading)
    base = reading.model.floating_base
    axes = base.velocity_names if base and imu else ()
    reader = MessageReader(kind, _bag_messages(path, suffix, topics + imu, axes), reading, "message")
    reader.signals = Signals(reading.name, others.names, lambda columns: others.rows(columns, reader.clock))
    if imu:
        frame = others.frames[imu[0]].strip("/")
        reader.convention, reader.imu_frame = (
            Convention(imu=True),
            frame if frame in reading.model.link_named else None,
        )
    return reader


def _check_whole(file: Path) -> None:
    with read_as("a ROS bag"), open(file, "rb") as bag:
        bag.seek(max(bag.seek(0, os.SEEK_END) - len(_MCAP_END), len(_MCAP_END)))
        if bag.read() != _MCAP_END:
            raise TorqlineError(
                f"{file.name!r} is cut short: it lacks an MCAP file's last index, as when the recorder is killed "
                "or a copy stops.",
                code="cut-short",
                fix=f"Copy it again, or save what is there with `mcap recover {file.name} -o whole.mcap`.",
            )


@contextmanager
def _opened_bag(path: Path, suffix: str) -> Iterator[tuple[Any, Callable[..., Any]]]:
    """The bag, and the function that decodes its messages."""
    try:
        from rosbags import rosbag1, rosbag2
        from rosbags.typesys import Stores, get_types_from_msg, get_typestore
    except ImportError:
        raise missing_extra("a ROS bag", "rosbags", "ros") from None
    with read_as("a ROS bag"), ExitStack() as stack:
        if suffix not in ("", ".bag", path.suffix):  # rosbags goes by the name
            link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "bag" + suffix)
            link.symlink_to(path.absolute())
            path = link
        bag: Any = stack.enter_context((rosbag1 if suffix == ".bag" else rosbag2).Reader(path))
        store = get_typestore(Stores.ROS1_NOETIC if suffix == ".bag" else Stores.LATEST)
        # The standard messages have never changed, and older ROS 2 bags carry no definitions.
        for x in bag.connections:
            with suppress(Exception):  # a topic that cannot be decoded only has no columns
                if x.msgtype not in store.types:
                    found = get_types_from_msg(getattr(x.msgdef, "data", x.msgdef), x.msgtype)
                    store.register({name: y for name, y in found.items() if name not in store.types})
        yield bag, store.deserialize_ros1 if suffix == ".bag" else store.deserialize_cdr


class _OtherTopics:
    """A column for each number in the first message of every topic but the joint states, as /imu/orientation/x."""

    def __init__(self, path: Path, suffix: str) -> None:
        self._path, self._suffix = path, suffix
        self.names: list[str] = []
        self.types: dict[str, str] = {}  # by topic
        self.frames: dict[str, str] = {}  # that the headers name
        self._topics: list[str] = []  # of each column
        with _opened_bag(path, suffix) as (bag, decode):
            for x in bag.connections:
                if x.msgtype != _JOINT_STATE and x.msgcount and x.topic not in self.types:
                    with suppress(Exception), closing(bag.messages([x])) as messages:
                        first = decode(next(messages)[2], x.msgtype)
                        self.names += (own := dict(_numbers(x.topic, first)))
                        self._topics += [x.topic] * len(own)
                        self.types[x.topic] = x.msgtype
                        self.frames[x.topic] = first.header.frame_id

    def _blocks(self, columns: Sequence[int]) -> Iterator[tuple[list[tuple[int, int]], Cells]]:
        """A row for each message, with its stamp and its receive time in ns."""
        topics, names, count = {self._topics[i] for i in columns}, [self.names[i] for i in columns], 0
        with _opened_bag(self._path, self._suffix) as (bag, decode):
            connections = [x for x in bag.connections if x.topic in topics]
            messages = bag.messages(connections) if connections else iter(())
            while batch := [
                (x, at, decode(raw, x.msgtype)) for x, at, raw in islice(messages, BLOCK_MESSAGES // 8)
            ]:
                rows = (dict(_numbers(x.topic, message)) for x, _, message in batch)
                values = np.array([[row.get(name, math.nan) for name in names] for row in rows])
                places, count = count + 1 + np.arange(len(batch)), count + len(batch)
                done = min(count / sum(x.msgcount for x in connections), 1)
                cells = Cells(
                    dict(zip(columns, map(pl.Series, values.T), strict=True)), places, "message", done
                )
                yield [(_stamp(message), int(at)) for _, at, message in batch], cells

    def rows(
        self, columns: Sequence[int], clock: Callable[[int, int], float]
    ) -> Iterator[tuple[Array, Cells]]:
        """On the clock of the joint states."""
        return ((np.array([clock(*x) for x in times]), cells) for times, cells in self._blocks(columns))

    def table(self, columns: Sequence[int], clock: int | None, findings: Findings) -> Iterator[Cells]:
        """With the receive time as column 0."""
        for times, cells in self._blocks([i - 1 for i in columns if i]):
            shifted = {i + 1: x for i, x in cells.columns.items()}
            yield replace(cells, columns={0: pl.Series([at for _, at in times]), **shifted})


def _numbers(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if is_dataclass(value):
        for field in (
            x.name for x in fields(value) if x.name not in ("header", "layout") and x.name[0].islower()
        ):
            yield from _numbers(f"{name}/{field}", getattr(value, field))
    elif isinstance(value, list | np.ndarray):
        for i, item in enumerate(value if len(value) <= _LONGEST_LIST else ()):
            yield from _numbers(f"{name}[{i}]", item)
    elif not isinstance(value, str):
        yield name, float(value)


def _stamp(message: Any) -> int:
    """ns; zero if it has no header."""
    stamp = getattr(getattr(message, "header", None), "stamp", None)
    return 0 if stamp is None else int(stamp.sec) * 10**9 + int(stamp.nanosec)


def _chosen_topics(
    path: Path, suffix: str, reading: Reading, others: _OtherTopics
) -> tuple[list[str], list[str]]:
    """Those of the joints; and that of the IMU, if the base floats and there is one."""
    asked = [part.strip(" /") for part in (reading.options.topic or "").split(",") if part.strip(" /")]
    imus = [name for name, kind in others.types.items() if kind == _IMU]
    named = [name for name in imus if name.strip("/") in asked]
    imus = (named or imus) if reading.model.floating_base in reading.transmission.joints else []
    if len(imus) > 1:
        fix = f"Choose with {option('topic', 'NAME')}."
        raise TorqlineError(f"the base's IMU could be any of {listed(imus)}.", code="ambiguous", fix=fix)
    asked = [x for x in asked if x not in {name.strip("/") for name in named}]
    own = [name for name in others.types if name.strip("/") in asked]
    return (
        (own, []) if own and len(own) == len(asked) else (_joint_topics(path, suffix, reading, asked), imus)
    )


def _joint_topics(path: Path, suffix: str, reading: Reading, asked: Sequence[str]) -> list[str]:
    """Those that the user names, or else all that have some of the robot's joints."""
    with _opened_bag(path, suffix) as (bag, _):
        others = sorted({x.topic for x in bag.connections})
        topics = sorted({x.topic for x in bag.connections if x.msgtype == _JOINT_STATE and x.msgcount})
    if not topics:
        cause = f"the bag has no JointState messages. Its topics are: {listed(others, 16) or 'none'}."
        raise TorqlineError(
            cause,
            code="no-rows",
            fix=f"Record /joint_states, or read a topic as a table with {option('topic', 'NAME')}.",
        )
    if asked:
        by_name = {name.strip("/"): name for name in topics}
        if unknown := [part for part in asked if part not in by_name]:
            raise TorqlineError(unknown_name("JointState topic", unknown[0], topics))
        return sorted({by_name[part] for part in asked})
    if len(topics) == 1:
        return topics
    joints = {x.name for x in reading.transmission.joint_axes.positions}
    joints |= {drive.name for drive in reading.model.drives}
    joints |= {x.strip() for theirs in reading.options.mapping.values() for x in theirs.split(",")}
    held = {}
    for name in topics:
        with closing(_bag_messages(path, suffix, [name])) as messages:
            held[name] = {x for one in islice(messages, _PROBED) for x in one.names if x in joints}
    useful = [name for name in topics if held[name]]
    if not useful or sum(map(len, held.values())) > len(set().union(*held.values())):
        what = "have the same joints" if useful else "name none of the robot's joints"
        fix = f"Choose with {option('topic', 'NAME')}."
        raise TorqlineError(f"the topics {listed(useful or topics)} {what}.", code="ambiguous", fix=fix)
    return useful


def _bag_messages(
    path: Path, suffix: str, topics: Collection[str], base: tuple[str, ...] = ()
) -> Generator[Message, None, None]:
    """An IMU's readings come as rates of the axes of the `base`."""
    with _opened_bag(path, suffix) as (bag, decode):
        connections = [x for x in bag.connections if x.topic in topics and x.msgtype in (_JOINT_STATE, _IMU)]
        total = sum(x.msgcount for x in connections) or 1
        for number, (source, received, raw) in enumerate(bag.messages(connections), start=1):
            if raw[:4] == ZSTD and suffix != ".bag":
                fix = "Keep it beside its bag's metadata.yaml."
                raise TorqlineError("its messages are compressed.", code="unreadable-file", fix=fix)
            state = decode(raw, source.msgtype)
            values: tuple[Sequence[float], ...]
            if source.msgtype == _IMU:
                omega, felt = ([x.x, x.y, x.z] for x in (state.angular_velocity, state.linear_acceleration))
                names, values = base, ((), [0.0] * 3 + omega, felt + [math.nan] * 3, ())
            else:
                names, values = tuple(state.name), (state.position, state.velocity, (), state.effort)
            yield Message(number, _stamp(state), int(received), names, values, min(number / total, 1))
