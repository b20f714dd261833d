"""JointState topics of ROS 1 and ROS 2 bags, through `rosbags`."""

import glob
import tempfile
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._base.options import option
from torqline._formats.logs.messages import Message
from torqline._formats.logs.text import read_as
from torqline._formats.robots.sources import missing_extra
from torqline._log.findings import Findings

_JOINT_STATE = "sensor_msgs/msg/JointState"
_ZSTD = b"\x28\xb5\x2f\xfd"
_PROBED = 2000  # messages of each topic that tell which joints it has


class Bag:
    """`suffix` is the one that the file's content calls for; empty for a ROS 2 bag's folder."""

    def __init__(self, path: Path, suffix: str, topic: str | None, joints: Collection[str]) -> None:
        try:
            from rosbags.typesys import Stores, get_typestore
        except ImportError:
            raise missing_extra("a ROS bag", "rosbags", "ros") from None
        self._path, self._suffix = path, suffix
        # JointState has never changed, and older ROS 2 bags carry no definitions.
        store = get_typestore(Stores.ROS1_NOETIC if suffix == ".bag" else Stores.LATEST)
        self._decode: Callable[[bytes, str], Any] = (
            store.deserialize_ros1 if suffix == ".bag" else store.deserialize_cdr
        )
        self._topics = self._chosen(topic, joints)
        self.kind = f"ROS {1 if suffix == '.bag' else 2} bag, {' and '.join(self._topics)}"

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        from rosbags import rosbag1, rosbag2

        with read_as("a ROS bag"):
            if self._suffix == ".bag":
                with rosbag1.Reader(self._path) as reader:
                    yield reader
            elif self._suffix in ("", self._path.suffix):
                with rosbag2.Reader(self._path) as reader2:
                    yield reader2
            else:
                with tempfile.TemporaryDirectory() as folder:  # rosbags goes by the name
                    link = Path(folder, "bag" + self._suffix)
                    link.symlink_to(self._path.absolute())
                    with rosbag2.Reader(link) as reader2:
                        yield reader2

    def _chosen(self, topic: str | None, joints: Collection[str]) -> list[str]:
        with self._opened() as reader:
            others = sorted({x.topic for x in reader.connections})
            topics = sorted({x.topic for x in reader.connections if x.msgtype == _JOINT_STATE and x.msgcount})
        if not topics:
            raise TorqlineError(
                f"the bag has no JointState messages. Its topics are: {listed(others, 16) or 'none'}. "
                "Record /joint_states.",
                code="no-rows",
            )
        if topic is not None:
            by_name = {name.strip("/"): name for name in topics}
            for part in topic.split(","):
                if part.strip(" /") not in by_name:
                    raise TorqlineError(unknown_name("JointState topic", part, topics))
            return sorted({by_name[part.strip(" /")] for part in topic.split(",")})
        if len(topics) == 1:
            return topics
        held = {}
        for name in topics:
            with closing(self._messages([name])) as messages:
                held[name] = {x for one in islice(messages, _PROBED) for x in one.names if x in joints}
        useful = [name for name in topics if held[name]]
        if not useful or sum(map(len, held.values())) > len(set().union(*held.values())):
            what = "have the same joints" if useful else "name none of the robot's joints"
            raise TorqlineError(
                f"the topics {listed(useful or topics)} {what}.",
                code="ambiguous",
                fix=f"Choose with {option('topic', 'NAME')}.",
            )
        return useful

    def messages(self, findings: Findings) -> Iterator[Message]:
        stem, _, number = self._path.stem.rpartition("_")
        numbered = self._path.parent.glob(f"{glob.escape(stem)}_[0-9]*{self._suffix}")
        if self._suffix not in ("", ".bag") and number.isdigit() and (others := set(numbered) - {self._path}):
            cause = f"{min(others).name!r} may hold more of this bag. It is not read without metadata.yaml."
            findings.add("partial-bag", cause, "Run `ros2 bag reindex` on the folder.")
        return self._messages(self._topics)

    def _messages(self, topics: Collection[str]) -> Generator[Message, None, None]:
        with self._opened() as reader:
            connections = [x for x in reader.connections if x.topic in topics and x.msgtype == _JOINT_STATE]
            total = sum(x.msgcount for x in connections) or 1
            for number, (_, received, raw) in enumerate(reader.messages(connections), start=1):
                if raw[:4] == _ZSTD and self._suffix != ".bag":
                    raise TorqlineError(
                        "its messages are compressed. Keep it beside its bag's metadata.yaml.",
                        code="unreadable-file",
                    )
                state = self._decode(raw, _JOINT_STATE)
                stamp = int(state.header.stamp.sec) * 10**9 + int(state.header.stamp.nanosec)
                values = (state.position, state.velocity, (), state.effort)
                yield Message(number, stamp, int(received), tuple(state.name), values, min(number / total, 1))
