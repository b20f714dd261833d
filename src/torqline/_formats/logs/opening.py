"""Recognising a log by its content, and handing it to its reader."""

import difflib
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._base.files import note_read
from torqline._formats.logs import bags, binary, ros_yaml
from torqline._formats.logs.delimited import delimited_table
from torqline._formats.logs.drives import Transmission
from torqline._formats.logs.echo import echo_reader
from torqline._formats.logs.formats import SplitLog, binary_table, first_bytes, grouped, tables_in
from torqline._formats.logs.members import bag_folder, members
from torqline._formats.logs.messages import message_recording
from torqline._formats.logs.motion_file import looks_like_motion_file, read_motion_file
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.parts import joined
from torqline._formats.logs.payloads import PayloadSchedule, payload_in_comments
from torqline._formats.logs.recording import Recording
from torqline._formats.logs.table import table_recording
from torqline._formats.logs.text import TextFile
from torqline._formats.robots.sources import read_text
from torqline._log.findings import Findings
from torqline._log.table import Axes, Block
from torqline._model.model import Model


def open_recording(name: str, model: Model, transmission: Transmission, options: LogOptions) -> Recording:
    """`name` is a file, a folder, a pipe, - for standard input, or a `SplitLog`."""
    if isinstance(name, SplitLog):
        if not (whole := joined(tables_in(name.files), (options.columns or {}).get("time"))):
            raise TorqlineError(f"{listed(name.files)} do not hold one quantity each. Check --column time=")
        return table_recording(whole[1], model, transmission, options)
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
    # Recognising a format takes several looks at a file, and a pipe can be read only once.
    scratch = tempfile.TemporaryDirectory(prefix="torqline-", ignore_cleanup_errors=True)
    copy = Path(scratch.name, "pipe")
    try:
        with (
            binary.reading("a stream"),
            open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as pipe,
            open(copy, "wb") as file,  # closed before it is read, as Windows demands
        ):
            shutil.copyfileobj(pipe, file)
        note_read(copy, is_copy=True)
        recording = _recognised(copy, model, transmission, options)
    except BaseException:
        scratch.cleanup()
        raise
    weakref.finalize(recording, scratch.cleanup)
    return recording


def _recognised(path: Path, model: Model, transmission: Transmission, options: LogOptions) -> Recording:
    as_table = partial(table_recording, model=model, transmission=transmission, options=options)
    as_messages = partial(message_recording, transmission=transmission, options=options)

    def as_bag(where: Path, suffix: str) -> Recording:
        names = {axis.name for axis in transmission.joint_axes.positions} | {x.name for x in model.drives}
        names |= {x.strip() for theirs in (options.columns or {}).values() for x in theirs.split(",")}
        bag = bags.Bag(where, suffix, options.topic, names)
        return as_messages(bag.kind, bag.messages, place="message")

    if folder := bag_folder(path):
        return as_bag(folder, "")
    if path.is_dir():
        return open_recording(_log_in(path), model, transmission, options)
    start = first_bytes(path)
    for magic, suffix in bags.SUFFIXES.items():
        if start.startswith(magic):
            return as_bag(path, suffix)
    if start.startswith(bags.ZSTD):
        raise TorqlineError(
            "this is compressed with zstd. Unpack it, or keep it beside its bag's metadata.yaml."
        )
    if isinstance(table := binary_table(path), binary.Workbook):
        return _best_sheet(table, model, transmission, options)
    if table:
        return as_table(table)

    file = TextFile(path)
    if file.head.lstrip().startswith(("<?xml", "<robot", "<mujoco", "<!--")):
        raise TorqlineError("this is XML, not a log. Give the robot first, then the log.")
    top = file.head[:20_000]
    if path.suffix.lower() == ".toml" or looks_like_motion_file(top):
        return _planned(read_text(path), model, transmission, options)
    if ros_yaml.is_joint_trajectory(top):
        plan = as_messages("JointTrajectory", partial(ros_yaml.trajectory_points, file), planned=True)
        plan.payload = payload_in_comments(model, file)
        return plan
    if ros_yaml.is_joint_states(top):
        return as_messages("JointState YAML", partial(ros_yaml.joint_states, file))
    if echo := echo_reader(file):
        return as_messages(echo.kind, echo.messages)
    if path.suffix.lower() in (".yaml", ".yml", ".json") and ":" in top.partition("\n")[0] + top[:200]:
        raise TorqlineError("this is no JointTrajectory: it needs the keys 'joint_names' and 'points'.")
    return as_table(delimited_table(file))


def _log_in(folder: Path) -> str:
    """The only log in a folder, or else the only one that is split by quantity."""
    logs: list[str] = grouped([str(path) for path in members(folder)])
    split = [log for log in logs if isinstance(log, SplitLog)]
    if len(split or logs) == 1:
        return (split or logs)[0]
    found = (
        f"the logs {listed(map(os.path.basename, logs))}"
        if logs
        else "no log, and no metadata.yaml of a ROS 2 bag"
    )
    raise TorqlineError(f"this folder holds {found}. Give a file in it.")


def _best_sheet(
    book: binary.Workbook, model: Model, transmission: Transmission, options: LogOptions
) -> Recording:
    if options.sheet is not None and options.sheet not in book.sheets:
        raise TorqlineError(unknown_name("sheet", options.sheet, book.sheets))
    logs, tables, faults = {}, {}, []
    for sheet in book.sheets if options.sheet is None else [options.sheet]:
        try:
            tables[sheet] = book.table(sheet)
            logs[sheet] = table_recording(tables[sheet], model, transmission, options)
        except TorqlineError as error:
            faults.append(f"sheet {sheet!r}: {error}")
    with suppress(TorqlineError):
        if len(tables) > 1 and (whole := joined(tables, (options.columns or {}).get("time"))):
            return table_recording(whole[1], model, transmission, options)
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
        payload=PayloadSchedule.of(model, motion),
    )
