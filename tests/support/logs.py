"""A known motion of the two-joint case robot, and ways to write it down."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np

import torqline as tq

CASES = Path(__file__).parents[1] / "cases"
JOINTS = ("shoulder", "elbow")
OWN = ["time", *(f"{j}.{x}" for x in ("position", "velocity", "acceleration") for j in JOINTS)]


@cache
def arm():
    return tq.load(CASES / "robots" / "clean.urdf")


def arm_with(folder, toml):
    """The case robot, changed by the lines of a robot file."""
    path = folder / "arm.toml"
    path.write_text(f"format = 1\nextends = '{CASES / 'robots' / 'clean.urdf'}'\n{toml}")
    return tq.load(path)


def state(t):
    """q, v and a in closed form."""
    omega = np.array([2.0, 3.0])
    angle = omega * np.asarray(t)[:, None] + [0.3, 1.0]
    size = np.array([0.8, 0.5])
    return size * np.sin(angle), size * omega * np.cos(angle), -size * omega**2 * np.sin(angle)


T = np.arange(101) / 100
Q, V, A = state(T)


def lines(names, *blocks, separator=","):
    """A heading and rows. A block is an array of numbers, in which NaN gives an empty cell, or a list of text."""
    columns = [c for x in blocks for c in ([x] if isinstance(x, list) else np.atleast_2d(x.T).tolist())]
    rows = [separator.join("" if x != x else str(x) for x in row) for row in zip(*columns, strict=True)]
    return [separator.join(names), *rows] if names else rows


def write(folder, content, name="log.csv"):
    if isinstance(content, list):
        content = "\n".join(content) + "\n"
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path, robot=None, **options):
    """A log that must need no warning."""
    with warnings.catch_warnings(action="error", category=tq.TorqlineWarning):
        return tq.read_log(path, robot or arm(), **options)


def read_noted(path, robot=None, **options):
    """The log, and the diagnostics of its warnings."""
    with warnings.catch_warnings(record=True, action="always", category=tq.TorqlineWarning) as caught:
        motion = tq.read_log(path, robot or arm(), **options)
    return motion, [x.message.diagnostic for x in caught if isinstance(x.message, tq.TorqlineWarning)]


def faults_in(notes):
    """The codes of the notes that rule out a pass."""
    return [note.code for note in notes if note.severity == "unknown"]


def small_blocks(monkeypatch, text=700, rows=30):
    """Makes a short file take the way of a long one: blocks of so many bytes of text, or so many rows."""
    monkeypatch.setattr("torqline._formats.logs.text.BLOCK_BYTES", text)
    monkeypatch.setattr("torqline._formats.logs.binary.BLOCK_ROWS", rows)
    monkeypatch.setattr("torqline._formats.logs.messages.BLOCK_MESSAGES", rows)


def assert_known(motion, t=T, tolerance=1e-3, start=0.0):
    """The motion is `state` at these times; derived rates may be off by `tolerance`."""
    np.testing.assert_allclose(motion.t - start, t, rtol=0, atol=1e-9)
    for found, true, allowed in zip((motion.q, motion.v, motion.a), state(t), (1e-3, 0.1, 1), strict=True):
        np.testing.assert_allclose(found, true, rtol=0, atol=max(allowed * tolerance, 1e-10))


def write_bag(path, storage, messages, compression=None):
    """`messages` are (topic, receive ns, header ns, names, positions, velocities, efforts)."""
    from rosbags import rosbag1, rosbag2
    from rosbags.typesys import Stores, get_typestore

    ros1 = storage == "ros1"
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.LATEST)
    encode = store.serialize_ros1 if ros1 else store.serialize_cdr
    kind, text = "sensor_msgs/msg/JointState", "std_msgs/msg/String"
    if ros1:
        writer = rosbag1.Writer(path)
    else:
        writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage.upper()])
    if compression:
        writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        chatter = writer.add_connection("/chatter", text, typestore=store)
        writer.write(chatter, 1, encode(store.types[text]("hello"), text))
        connections = {}
        for topic, received, stamp, names, *arrays in sorted(messages, key=lambda message: message[1]):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            time = store.types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9))
            header = store.types["std_msgs/msg/Header"](*[0] * ros1, time, "")
            message = store.types[kind](header, list(names), *(np.array(x, float) for x in arrays))
            writer.write(connections[topic], received, encode(message, kind))
    return path
