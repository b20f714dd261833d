"""Recognising a log by its content, and handing it to its reader."""

import difflib
import os
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._base.files import note_read
from torqline._io.logs import bags, binary, ros_yaml
from torqline._io.logs.delimited import delimited_table
from torqline._io.logs.drives import Transmission
from torqline._io.logs.echo import echo_reader
from torqline._io.logs.messages import message_recording
from torqline._io.logs.motion_file import looks_like_motion_file, read_motion_file
from torqline._io.logs.options import LogOptions
from torqline._io.logs.recording import Axes, Block, Findings, Recording
from torqline._io.logs.table import table_recording
from torqline._io.logs.text import TextFile
from torqline._io.robots.sources import read_text
from torqline._model.model import Model

_ELSEWHERE = {
    b"MATLAB": "a MAT-file. Save it with writetable or parquetwrite",
    b"\x89HDF": "an HDF5 file. Save its arrays as Parquet or npz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or give the bag's folder",
}


def open_recording(name: str, model: Model, transmission: Transmission, options: LogOptions) -> Recording:
    """`name` is a file, a ROS 2 bag's folder, a pipe, or - for standard input."""
    path = Path(os.path.expanduser(name))
    if name not in ("-", "") and (os.path.isfile(path) or os.path.isdir(path)):
        return _recognised(path, model, transmission, options)
    if name != "-" and not (name and os.path.exists(name)):
        folder, neighbours = os.path.dirname(name), []
        with suppress(OSError, ValueError):
            neighbours = [os.path.join(folder, x) for x in os.listdir(folder or ".")]
        near = difflib.get_close_matches(name, neighbours, n=1, cutoff=0.8)
        raise TorqlineError("no such file." + (f" Did you mean {near[0]!r}?" if near else " Check the path."))
    if name != "-" and not Path(name).is_fifo():
        raise TorqlineError("this is a device, not a log. Give a file.")
    # A pipe can be read only once, and most logs take two passes.
    copy = tempfile.NamedTemporaryFile(prefix="torqline-")  # noqa: SIM115
    try:
        with (
            binary.reading("a stream"),
            open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as pipe,
        ):
            shutil.copyfileobj(pipe, copy)
            copy.flush()
        note_read(copy.name, is_copy=True)
        recording = _recognised(Path(copy.name), model, transmission, options)
    except BaseException:
        copy.close()
        raise
    weakref.finalize(recording, copy.close)
    return recording


def _recognised(path: Path, model: Model, transmission: Transmission, options: LogOptions) -> Recording:
    as_table = partial(table_recording, model=model, transmission=transmission, options=options)
    as_messages = partial(message_recording, transmission=transmission, options=options)

    def as_bag(where: Path, suffix: str) -> Recording:
        names = {axis.name for axis in transmission.joint_axes.positions} | {x.name for x in model.drives}
        names |= {x.strip() for theirs in (options.columns or {}).values() for x in theirs.split(",")}
        bag = bags.Bag(where, suffix, options.topic, names)
        return as_messages(bag.kind, bag.messages, place="message")

    if path.is_dir():
        if os.path.isfile(path / "metadata.yaml"):
            return as_bag(path, "")
        raise TorqlineError(
            "this is a folder, but not a ROS 2 bag: it has no metadata.yaml. Give a file in it."
        )
    try:
        with open(path, "rb") as raw:
            start = raw.read(16)
    except OSError as error:
        raise TorqlineError(f"cannot be read ({error.strerror}). Check its permissions.") from None

    for magic, suffix in bags.SUFFIXES.items():
        if start.startswith(magic):
            return as_bag(path, suffix)
    for magic, what in _ELSEWHERE.items():
        if start.startswith(magic) and (magic != b"MATLAB" or b"MAT-" in start):
            raise TorqlineError(f"this is {what}.")
    if start.startswith((b"PAR1", b"ARROW1")):
        return as_table(binary.columnar_table(path, "Parquet" if start.startswith(b"P") else "Arrow"))
    is_workbook = start.startswith(b"\xd0\xcf\x11\xe0")
    if start.startswith(b"PK\x03\x04"):
        with binary.reading("a zip archive"), zipfile.ZipFile(path) as archive:
            members = archive.namelist()
        is_workbook = bool({"[Content_Types].xml", "mimetype"} & set(members))
        if not is_workbook and not any(member.endswith(".npy") for member in members):
            raise TorqlineError("this is a zip archive. Unpack it, and give the log in it.")
    if is_workbook:
        return _best_sheet(binary.Workbook(path), model, transmission, options)
    if start.startswith((b"PK\x03\x04", b"\x93NUMPY")):
        return as_table(binary.numpy_table(path))

    file = TextFile(path)
    if "rosbag2_bagfile_information:" in file.head[:200] and path.name == "metadata.yaml":
        return as_bag(path.parent, "")
    if file.head.lstrip().startswith(("<?xml", "<robot", "<mujoco", "<!--")):
        raise TorqlineError("this is XML, not a log. Give the robot first, then the log.")
    top = file.head[:20_000]
    if path.suffix.lower() == ".toml" or looks_like_motion_file(top):
        return _planned(read_text(path), model, transmission, options)
    if ros_yaml.is_joint_trajectory(top):
        return as_messages("JointTrajectory", partial(ros_yaml.trajectory_points, file), planned=True)
    if ros_yaml.is_joint_states(top):
        return as_messages("JointState YAML", partial(ros_yaml.joint_states, file))
    if echo := echo_reader(file):
        return as_messages(echo.kind, echo.messages)
    if path.suffix.lower() in (".yaml", ".yml", ".json") and ":" in top.partition("\n")[0] + top[:200]:
        raise TorqlineError("this is no JointTrajectory: it needs the keys 'joint_names' and 'points'.")
    return as_table(delimited_table(file))


def _best_sheet(
    book: binary.Workbook, model: Model, transmission: Transmission, options: LogOptions
) -> Recording:
    if options.sheet is not None and options.sheet not in book.sheets:
        raise TorqlineError(unknown_name("sheet", options.sheet, book.sheets))
    logs, faults = {}, []
    for sheet in book.sheets if options.sheet is None else [options.sheet]:
        try:
            logs[sheet] = table_recording(book.table(sheet), model, transmission, options)
        except TorqlineError as error:
            faults.append(f"sheet {sheet!r}: {error}")
    if len(logs) > 1:
        raise TorqlineError(f"the sheets {listed(list(logs))} each hold a log. Choose with --sheet NAME.")
    if not logs:
        raise TorqlineError(" ".join(faults[:3]) or "the workbook has no sheet. Save it again.")
    return logs.popitem()[1]


def _planned(text: str, model: Model, transmission: Transmission, options: LogOptions) -> Recording:
    if options.side == "motor" or options.columns:
        raise TorqlineError("a motion file gives the joints by name. Drop --side and --column.")
    motion, words, stated = read_motion_file(text, model, options.rate, options.degrees)
    axes = Axes.of_joints(transmission.joints)
    parts = [motion.q, motion.v, motion.a]
    if still := len(axes.velocities) > motion.v.shape[1]:
        pose, rest = np.tile([0.0] * 6 + [1.0], (len(motion), 1)), np.zeros((len(motion), 6))
        parts = [pose, motion.q, rest, motion.v, rest, motion.a]

    def blocks(findings: Findings) -> Iterator[Block]:
        for start in range(0, len(motion), binary.BLOCK_ROWS):
            stop = min(start + binary.BLOCK_ROWS, len(motion))
            values = np.asfortranarray(np.hstack([part[start:stop] for part in parts]))
            yield Block(motion.t[start:stop], values, np.arange(start + 1, stop + 1), stop / len(motion))

    return Recording(
        kind="motion file",
        understood=[f"{words} over {motion.duration:.4g} s", *["the base at rest"] * still],
        blocks=blocks,
        axes=axes,
        place="sample",
        unlabelled_angles=frozenset() if stated else frozenset(axis.name for axis in axes.positions),
        planned=True,
    )
