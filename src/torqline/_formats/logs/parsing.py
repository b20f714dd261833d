"""A file to a `Log`: it is recognised by its content, parsed once, and then cleaned and completed."""

import difflib
import math
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from torqline._base.errors import TorqlineError, listed, located, unknown_name
from torqline._base.files import note_read
from torqline._base.options import option
from torqline._formats.logs.bags import ZSTD, bag_reader
from torqline._formats.logs.base_columns import unused_base
from torqline._formats.logs.binary import Workbook, binary_table, columnar_table
from torqline._formats.logs.joins import SplitLog, grouped, joined, tables_in
from torqline._formats.logs.members import bag_folder, lerobot_files, members
from torqline._formats.logs.messages import echo_reader
from torqline._formats.logs.options import LogOptions, column_option
from torqline._formats.logs.reader import LogReader, Reading, Transmission, check_plausible
from torqline._formats.logs.ros_yaml import yaml_reader
from torqline._formats.logs.sheet import delimited_table
from torqline._formats.logs.table import TableReader
from torqline._formats.logs.text import TextFile, first_bytes, read_as
from torqline._formats.robots.sources import read_text
from torqline._log import ordering
from torqline._log.conventions import BASE_AXES, Convention, in_own_convention
from torqline._log.imu import at_rest_in_place, imu_frame, with_base_from_imu
from torqline._log.log import Log
from torqline._log.preparation import LAG_REPAIR, automatic_cutoff, cleaned, completed, typical_rate
from torqline._log.samples import Samples
from torqline._log.storage import no_room, stored
from torqline._log.turns import turned_into_limits, unwrapped
from torqline._log.windows import windows
from torqline._model.model import Joint, Model
from torqline._motion.trajectory import Trajectory, payload_at, unchecked

_BAGS = {b"#ROSBAG V": ".bag", b"\x89MCAP": ".mcap", b"SQLite format 3": ".db3"}
_MOTION_FILE = re.compile(r"^[ \t]*(format *= *\d+\s*(#.*)?$|\[\[(waypoint|sinusoid))", re.MULTILINE)
_FEW = 20  # points, between which even a whole turn is a move
_DENSE = 60.0  # Hz; a plan with more points a second needs no interpolation


def parsed(
    name: str,
    model: Model,
    joints: Sequence[Joint],
    options: LogOptions,
    chunk_rows: int,
    progress: Callable[[float], None],
) -> Log:
    if not joints:
        raise TorqlineError(f"{model.name} has no joint that a log could move. Check the robot file.")
    reader = _reader_of(name, Reading(name, model, Transmission(model, joints), options, progress))
    # A spline needs its points outside the span too. `Log.between` cuts it.
    findings, span = reader.findings, None if reader.is_spline else options.span
    given = reader.convention
    imu = imu_frame(model, options.imu or reader.imu_frame) if given.imu else None
    if (
        reader.signals
        and not model.floating_base
        and (base := unused_base(reader.signals.names, model, options.mapping))
    ):
        fix = f"Give {option('floating', True)} if it moves."
        findings.add("unused-base", f"{base!r} is not used, as the base is fixed.", fix)
    samples = _samples(reader, span)
    if options.as_path and (path := _path(name, samples, reader, joints)):
        return path
    samples = ordering.in_order(samples, reader.slack, findings)
    if not reader.planned:
        samples = turned_into_limits(samples, joints, findings)
    check_plausible(samples, reader)
    given = replace(given, world=BASE_AXES[options.base_axes]) if options.base_axes else given
    samples, used = in_own_convention(unwrapped(samples, joints, findings), model, joints, given)
    reader.understood += [f"the IMU at {imu!r}"] if imu else [str(used)] * (given != Convention())
    samples, cells = cleaned(samples, joints, reader.planned, findings)

    (rate, uneven), own_cutoff, cutoff = typical_rate(samples.t), None, None
    if cells.derived and options.cutoff is not None:
        cutoff = float(options.cutoff) or None
    elif cells.derived:
        least = max(x.least_cutoff for x in joints) if cells.present["tau"].any() else 0.0
        own_cutoff, cutoff = automatic_cutoff(samples, joints, min(least, 0.4 * rate))
    if options.cutoff and cutoff and 2 * cutoff >= rate:
        cause = f"a cutoff of {cutoff:g} Hz needs over twice that rate, and the log has {rate:.4g} Hz."
        raise TorqlineError(
            cause, code="low-rate", fix=f"Lower it, or give {option('cutoff', 0)} for no smoothing."
        )
    if span and any(joint.dahl_displacement for joint in joints):
        span = (-math.inf, span[1])  # the margin before it sets the state of Dahl's friction
    has_gaps = not reader.planned or bool(cells.derived)
    is_spline = reader.is_spline and "v" not in cells.derived and rate < _DENSE
    repairs = len(findings.mended.keys() - {LAG_REPAIR})
    is_sound = repairs < 2 and not (findings.slips or imu)  # or else what is still rough is no event
    motion = completed(
        samples,
        cells,
        joints,
        findings,
        cutoff=cutoff,
        own_cutoff=own_cutoff,
        rule="ignore" if is_spline else "keep" if options.cutoff is None and is_sound else "doubt",
        span=None if imu else span,  # the tilt is a mean over some seconds
        has_gaps=has_gaps,
        size=chunk_rows,
    )
    if imu:
        motion = with_base_from_imu(motion, model, imu, findings, is_stated=bool(options.imu))
    fields = vars(motion) | {
        "tau_from_current": motion.tau is not None and reader.effort_from_current,
        "tau_past_gear": motion.tau is not None and reader.effort_past_gear,
        "_tau_of_motors": reader.motor_side,
        **(payload_at(reader.plan, motion.t) if reader.plan else {}),
    }
    if payload := reader.payload:
        (fields["payload"],) = stored([payload.at(motion.t[window.core])] for window in windows(motion.t))
        fields["payload_frame"] = payload.frame
    log = Log(unchecked(**fields), joints, name, "", rate, list(findings), repairs)
    log.automatic_cutoff, log.signals, log.chunk_rows = options.cutoff is None, reader.signals, chunk_rows
    log.is_spline = is_spline
    log.summary = f"{name}: {'; '.join(_understood(log, reader, uneven))}"
    return log


def _path(name: str, samples: Samples, reader: LogReader, joints: Sequence[Joint]) -> Log | None:
    """The points of a table or a JointTrajectory, in their order and unmended. None for a recording."""
    t, steps, rates = samples.t, np.diff(samples.t), {"v": samples.v, "a": samples.a}
    has_times = reader.has_times and bool((steps >= 0).all()) and t[-1] > t[0]
    has_v = has_times and not np.isnan(samples.v).any()
    if len(empty := np.flatnonzero(np.isnan(samples.q).any(axis=1))) and not reader.has_times:
        cause = "a position is empty, and there are no times to fill it in by."
        raise TorqlineError(cause, code="bad-row", fix="Correct the row.", place=samples.place(empty[0]))
    is_recording = reader.has_times and (len(empty) or not np.isnan(samples.tau).all())
    needs_order = (has_v or reader.payload) and (steps <= 0).any()
    if is_recording or needs_order or not (reader.is_spline or isinstance(reader, TableReader)):
        return None
    count, reader.unlabelled_time = np.arange(len(t), dtype=float), False
    samples = replace(samples, t=t + 1e-6 * count * (not steps.all()) if has_times else count)
    if has_times and not reader.planned and len(t) > _FEW:
        samples = unwrapped(turned_into_limits(samples, joints, reader.findings), joints, reader.findings)
    check_plausible(samples, reader)
    lacking = ["t"] * (not has_times) + [x for x, y in rates.items() if not has_v or np.isnan(y).any()]
    v, a = (np.zeros(y.shape) if x in lacking else y for x, y in rates.items())
    payload, frame = (reader.payload.at(t), reader.payload.frame) if reader.payload else (None, None)
    motion = Trajectory(samples.t, samples.q, v, a, derived=lacking, payload=payload, payload_frame=frame)
    summary = "; ".join([reader.kind, *reader.understood, f"a path of {len(t):,} points"])
    log = Log(motion, joints, name, f"{name}: {summary}", typical_rate(samples.t)[0], list(reader.findings))
    log.is_spline = reader.is_spline and has_v and log.rate < _DENSE
    return log


def _samples(reader: LogReader, span: tuple[float, float] | None) -> Samples:
    """The whole file or its span, on the joints' side of the gears."""
    to_joints, blocks = reader.reading.transmission.to_joints, reader.adjusted_blocks()
    if reader.convention.imu:
        blocks = map(at_rest_in_place, blocks)
    if span:
        blocks = ordering.near_span(blocks, *span)
    blocks = (ordering.without_empty_rows(block, reader.findings) for block in blocks)
    blocks = (to_joints(block, reader.motor_side, reader.has_currents) for block in blocks if len(block.t))
    if first := next(blocks, None):
        samples = Samples.joined(chain([first], blocks))
        if len((samples := ordering.with_sound_margins(samples, *span) if span else samples).t):
            return samples
    cause = "there are no rows with a time and a joint's position."
    raise TorqlineError(cause, code="no-rows", fix="Check that the file is whole.")


def _understood(log: Log, reader: LogReader, uneven: bool) -> Iterator[str]:
    motion = log.motion
    yield from (reader.kind, *["motor side"] * reader.motor_side, *reader.understood)
    if motion.payload_frame:
        yield f"a payload at {motion.payload_frame!r}"
    if motion.tau_past_gear:
        yield "torques measured past the gear"
    yield f"about {float(f'{log.rate:.3g}'):g} Hz" if uneven else f"{log.rate:.5g} Hz"
    yield from reader.findings.mended
    if motion.derived:
        what = " and ".join(
            {"v": "velocities", "a": "accelerations"}[x] for x in motion.derived if x != "pose"
        )
        chosen = f" (automatic; {option('cutoff')} sets it)" * log.automatic_cutoff
        how = f"with a cutoff of {motion.cutoff:g} Hz{chosen}" if motion.cutoff else "without smoothing"
        yield f"{what} derived {how}"
    elif reader.options.cutoff:
        yield "nothing to derive, so the cutoff is not used"
    if log.is_spline:
        yield "between the points, the motion is a trajectory controller's spline"


def _reader_of(name: str, reading: Reading) -> LogReader:
    """`name` is a file, a folder, a pipe, - for standard input, or a `SplitLog`."""
    if isinstance(name, SplitLog):
        if not (whole := joined(tables_in(name.files), reading.options)):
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
    with ExitStack() as scratch:
        try:
            folder = tempfile.TemporaryDirectory(prefix="torqline-", ignore_cleanup_errors=True)
        except OSError as error:
            raise no_room(error) from None
        copy = Path(scratch.enter_context(folder), "pipe")
        with (
            read_as("a stream"),
            open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-") as pipe,
            open(copy, "wb") as file,  # closed before it is read, as Windows demands
        ):
            shutil.copyfileobj(pipe, file)
        note_read(copy, is_copy=True)
        reader = _recognised(copy, reading)
        weakref.finalize(reader, scratch.pop_all().close)  # its signals are read later
    return reader


def _recognised(path: Path, reading: Reading) -> LogReader:
    if folder := bag_folder(path):
        return bag_reader(folder, "", reading)
    if files := lerobot_files(path):
        return TableReader(columnar_table(files, "LeRobot data set"), reading)
    if path.is_dir():
        return _reader_of(_log_in(path), reading)
    start = first_bytes(path)
    for magic, suffix in _BAGS.items():
        if start.startswith(magic):
            return bag_reader(path, suffix, reading)
    if start.startswith(ZSTD):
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
    if messages := yaml_reader(file, reading) or echo_reader(file, reading):
        return messages
    if path.suffix.lower() in (".yaml", ".yml", ".json") and ":" in top.partition("\n")[0] + top[:200]:
        raise _not_a_log("this is no JointTrajectory.", "It needs the keys 'joint_names' and 'points'.")
    return TableReader(delimited_table(file), reading)


def _log_in(folder: Path) -> str:
    """The only log in a folder, or else the only one that is split by quantity."""
    logs: list[str] = grouped([str(path) for path in members(folder)])
    split = [log for log in logs if isinstance(log, SplitLog)]
    if len(split or logs) == 1:
        return (split or logs)[0]
    if not logs:
        raise _not_a_log("this folder holds no log, nor a ROS 2 bag's metadata.yaml.", "Give a file in it.")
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
        if len(tables) > 1 and (whole := joined(tables, reading.options)):
            return TableReader(whole[1], reading)
    if len(logs) > 1:
        fix = f"Choose with {option('sheet', 'NAME')}."
        raise TorqlineError(f"the sheets {listed(logs)} each hold a log.", code="ambiguous", fix=fix)
    if logs:
        return logs.popitem()[1]
    if not errors:
        raise _not_a_log("the workbook has no sheet.", "Save it again.")
    raise TorqlineError(" ".join(map(str, errors[:3])), code=errors[0].code)
