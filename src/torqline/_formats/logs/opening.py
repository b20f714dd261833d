"""Recognising a log by its content, and handing it to its reader."""

import difflib
import os
import re
import shutil
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from torqline._base.errors import TorqlineError, listed, located, unknown_name
from torqline._base.files import note_read
from torqline._base.options import option
from torqline._formats.logs import ros_yaml
from torqline._formats.logs.binary import Workbook, binary_table
from torqline._formats.logs.delimited import delimited_table
from torqline._formats.logs.echo import echo_reader
from torqline._formats.logs.members import bag_folder, members
from torqline._formats.logs.messages import MessageReader
from torqline._formats.logs.options import column_option
from torqline._formats.logs.parts import SplitLog, grouped, joined, tables_in
from torqline._formats.logs.payloads import payload_in_comments
from torqline._formats.logs.reader import LogReader, Reading
from torqline._formats.logs.table import TableReader
from torqline._formats.logs.text import TextFile, first_bytes, read_as
from torqline._formats.robots.sources import read_text
from torqline._log.storage import no_room

_BAGS = {b"#ROSBAG V": ".bag", b"\x89MCAP": ".mcap", b"SQLite format 3": ".db3"}
_MOTION_FILE = re.compile(r"^[ \t]*(format *= *\d+\s*(#.*)?$|\[\[(waypoint|sinusoid))", re.MULTILINE)


def reader_of(name: str, reading: Reading) -> LogReader:
    """`name` is a file, a folder, a pipe, - for standard input, or a `SplitLog`."""
    if isinstance(name, SplitLog):
        if not (whole := joined(tables_in(name.files), (reading.options.columns or {}).get("time"))):
            raise TorqlineError(
                f"{listed(name.files)} do not hold one quantity each. Check {column_option('time')}."
            )
        return TableReader(whole[1], reading)
    path = Path(os.path.expanduser(name))
    if name not in ("-", "") and (os.path.isfile(path) or os.path.isdir(path)):
        return _recognised(path, reading)
    if name == "-" or (os.path.exists(name) and path.is_fifo()):
        return _piped(name, reading)
    if os.path.exists(name):
        raise _not_a_log("this is a device, not a log.", "Give a file.")
    folder, neighbours = os.path.dirname(name), []
    with suppress(OSError, ValueError):
        neighbours = [os.path.join(folder, x) for x in os.listdir(folder or ".")]
    near = difflib.get_close_matches(name, neighbours, n=1, cutoff=0.8)
    fix = f"Did you mean {near[0]!r}?" if near else "Check the path."
    raise TorqlineError("no such file.", code="unreadable-file", fix=fix)


def _not_a_log(cause: str, fix: str) -> TorqlineError:
    return TorqlineError(cause, code="not-a-log", fix=fix)


def _piped(name: str, reading: Reading) -> LogReader:
    """Recognising a format takes several looks at a file, and a pipe can be read only once. So it is copied."""
    try:
        scratch = tempfile.TemporaryDirectory(prefix="torqline-", ignore_cleanup_errors=True)
    except OSError as error:
        raise no_room(error) from None
    copy = Path(scratch.name, "pipe")
    try:
        with (
            read_as("a stream"),
            open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as pipe,
            open(copy, "wb") as file,  # closed before it is read, as Windows demands
        ):
            shutil.copyfileobj(pipe, file)
        note_read(copy, is_copy=True)
        reader = _recognised(copy, reading)
    except BaseException:
        scratch.cleanup()
        raise
    weakref.finalize(reader, scratch.cleanup)
    return reader


def _recognised(path: Path, reading: Reading) -> LogReader:
    if folder := bag_folder(path):
        return _bag(folder, "", reading)
    if path.is_dir():
        return reader_of(_log_in(path), reading)
    start = first_bytes(path)
    for magic, suffix in _BAGS.items():
        if start.startswith(magic):
            return _bag(path, suffix, reading)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        fix = "Unpack it, or keep it beside its bag's metadata.yaml."
        raise TorqlineError("this is compressed with zstd.", code="unreadable-file", fix=fix)
    if table := binary_table(path):
        return _best_sheet(table, reading) if isinstance(table, Workbook) else TableReader(table, reading)

    file = TextFile(path)
    if file.head.lstrip().startswith(("<?xml", "<robot", "<mujoco", "<!--")):
        raise _not_a_log("this is XML, not a log.", "Give the robot first, then the log.")
    top = file.head[:20_000]
    if path.suffix.lower() == ".toml" or _MOTION_FILE.search(top):
        from torqline._formats.logs.motion_file import MotionFileReader

        return MotionFileReader(read_text(path), reading)
    if ros_yaml.is_joint_trajectory(top):
        plan = MessageReader("JointTrajectory", ros_yaml.trajectory_points(file), reading, planned=True)
        plan.payload = payload_in_comments(reading.model, file)
        return plan
    if ros_yaml.is_joint_states(top):
        return MessageReader("JointState YAML", ros_yaml.joint_states(file, reading.findings), reading)
    if echo := echo_reader(file):
        return MessageReader(echo.kind, echo.messages(reading.findings), reading)
    if path.suffix.lower() in (".yaml", ".yml", ".json") and ":" in top.partition("\n")[0] + top[:200]:
        raise _not_a_log("this is no JointTrajectory.", "It needs the keys 'joint_names' and 'points'.")
    return TableReader(delimited_table(file), reading)


def _bag(path: Path, suffix: str, reading: Reading) -> LogReader:
    from torqline._formats.logs.bags import Bag

    names = {x.name for x in reading.transmission.joint_axes.positions} | {
        x.name for x in reading.model.drives
    }
    names |= {x.strip() for theirs in (reading.options.columns or {}).values() for x in theirs.split(",")}
    bag = Bag(path, suffix, reading.options.topic, names)
    return MessageReader(bag.kind, bag.messages(reading.findings), reading, "message")


def _log_in(folder: Path) -> str:
    """The only log in a folder, or else the only one that is split by quantity."""
    logs: list[str] = grouped([str(path) for path in members(folder)])
    split = [log for log in logs if isinstance(log, SplitLog)]
    if len(split or logs) == 1:
        return (split or logs)[0]
    if not logs:
        raise _not_a_log(
            "this folder holds no log, and no metadata.yaml of a ROS 2 bag.", "Give a file in it."
        )
    cause = f"this folder holds the logs {listed(map(os.path.basename, logs))}."
    raise TorqlineError(cause, code="several-logs", fix="Give a file in it.")


def _best_sheet(book: Workbook, reading: Reading) -> LogReader:
    asked = reading.options.sheet
    if asked is not None and asked not in book.sheets:
        raise TorqlineError(unknown_name("sheet", asked, book.sheets))
    logs, tables, errors = {}, {}, []
    for sheet in book.sheets if asked is None else [asked]:
        try:
            with located(f"sheet {sheet!r}"):
                tables[sheet] = book.table(sheet)
                logs[sheet] = TableReader(tables[sheet], reading)
        except TorqlineError as error:
            errors.append(error)
    with suppress(TorqlineError):
        if len(tables) > 1 and (whole := joined(tables, (reading.options.columns or {}).get("time"))):
            return TableReader(whole[1], reading)
    if len(logs) > 1:
        fix = f"Choose with {option('sheet', 'NAME')}."
        raise TorqlineError(f"the sheets {listed(logs)} each hold a log.", code="ambiguous", fix=fix)
    if logs:
        return logs.popitem()[1]
    if not errors:
        raise _not_a_log("the workbook has no sheet.", "Save it again.")
    raise TorqlineError(" ".join(map(str, errors[:3])), code=errors[0].code)
