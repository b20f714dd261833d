"""Writing a motion as a table or as a ROS JointTrajectory, and reading its payload back from either."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._base.files import PathLike, replacing
from torqline._base.numbers import Array
from torqline._base.units import narrow
from torqline._formats.logs.text import TextFile
from torqline._formats.tables import own_columns, table_writer
from torqline._model.model import Model
from torqline._motion.trajectory import Trajectory, payload_changes

PARAMETERS = ("mass", "mx", "my", "mz", "ixx", "ixy", "iyy", "ixz", "iyz", "izz")

# A table holds the payload in such columns. A JointTrajectory has no field for it, and ROS refuses other keys,
# so there a comment stands before each point at which it changes.
_COLUMN = re.compile(rf"\s*payload\.(.+)\.({'|'.join(PARAMETERS)})\s*(?:[\[(](.*)[\])])?\s*", re.IGNORECASE)
_COMMENT = "# payload: "
_ROUNDING = 2e-9  # s; a stamp holds whole nanoseconds


def write_motion(model: Model, motion: Trajectory, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """A JointTrajectory if the name ends in .yaml, and else a table."""
    if not os.fspath(path).lower().endswith((".yaml", ".yml")):
        return write_table(model, motion, path, inputs)
    if motion.v[:, : -len(model.named_joints)].any():
        raise TorqlineError(f"{path}: a JointTrajectory cannot hold the base's motion. Write a table.")
    with replacing(path, inputs) as temporary, open(temporary, "w", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in _joint_trajectory(model, motion))


def write_table(model: Model, motion: Trajectory, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    columns = ["time", *own_columns(model, "position", "velocity", "acceleration")]
    blocks = [motion.t, motion.q, motion.v, motion.a]
    if motion.payload is not None:
        used = [i for i in range(len(PARAMETERS)) if i == 0 or motion.payload[:, i].any()]
        columns += [f"payload.{motion.payload_frame}.{PARAMETERS[i]}" for i in used]
        blocks.append(motion.payload[:, used])
    with table_writer(path, columns, inputs) as table:
        table.write(*blocks)


def _joint_trajectory(model: Model, motion: Trajectory) -> Iterator[str]:
    """The lines of ROS 2's message, with one point for each row. The joints must have one axis."""
    names = [joint.name for joint in model.named_joints]
    q, v, a = (x[:, -len(names) :] for x in (motion.q, motion.v, motion.a))
    yield f"joint_names: {json.dumps(names, ensure_ascii=False)}"
    yield "points:"
    t, payload = motion.t - motion.t[0], motion.payload
    changes = {} if payload is None else {row: payload[row].tolist() for row in payload_changes(payload)}
    for row, stamp in enumerate(np.rint(t * 1e9).astype(np.int64).tolist()):
        if row in changes:
            change = {"frame": motion.payload_frame, "time": t[row], "parameters": changes[row]}
            yield _COMMENT + json.dumps(change)
        yield f"- positions: {_numbers(q[row])}"
        yield f"  velocities: {_numbers(v[row])}"
        yield f"  accelerations: {_numbers(a[row])}"
        yield "  time_from_start: {{sec: {}, nanosec: {}}}".format(*divmod(stamp, 10**9))


def _numbers(values: Array) -> str:
    """YAML 1.1, which ROS reads, takes 1e-05 for text and 1.0e-05 for a number."""
    return re.sub(r"(?<![\d.])(\d)e", r"\1.0e", repr(values.tolist()))


class PayloadSchedule:
    """The payload at one frame against time. Only its changes are kept."""

    def __init__(self, model: Model, frame: str) -> None:
        if frame not in model.link_named:
            raise TorqlineError(unknown_name("frame", frame, model.link_named), place="the payload")
        self.frame = frame
        self._changes: list[Array] = []  # for each block of rows: the times, beside the parameters

    def add(self, t: Array, parameters: Array) -> None:
        """Takes rows, (N,) and (N, 10)."""
        rows = np.column_stack([t, parameters])[np.isfinite(t)]
        if len(bad := np.flatnonzero(~np.isfinite(rows).all(axis=1) | (rows[:, 1] < 0))):
            cause = f"the payload at {rows[bad[0], 0]:.9g} s is empty or negative."
            raise TorqlineError(cause, fix="Give 0 where nothing is carried.")
        if len(rows):
            rows = rows[np.argsort(rows[:, 0], kind="stable")]
            self._changes.append(rows[payload_changes(rows[:, 1:])])

    def at(self, t: Array) -> Array:
        """(N, 10), for rows at these times."""
        changes = np.concatenate(self._changes)
        changes = changes[np.argsort(changes[:, 0], kind="stable")]
        rows = np.maximum(np.searchsorted(changes[:, 0], t + _ROUNDING) - 1, 0)
        return changes[rows, 1:]


def payload_in_table(model: Model, names: Sequence[str]) -> tuple[PayloadSchedule | None, dict[int, int]]:
    """An empty schedule if the table has a payload, and the parameter in each of its columns. The rest are zero."""
    found = {column: match for column, name in enumerate(names) if (match := _COLUMN.fullmatch(narrow(name)))}
    if not found:
        return None, {}
    if odd := [x[0] for x in found.values() if x[3] and (x[2].lower(), x[3]) != ("mass", "kg")]:
        raise TorqlineError(
            f"column {odd[0]!r}: give it in SI, with no unit in the heading.", code="bad-unit"
        )
    spelled = {name.lower(): name for name in model.link_named}
    written = {match[1] for match in found.values()}
    frame, *others = sorted({x if x in model.link_named else spelled.get(x.lower(), x) for x in written})
    if others:
        raise TorqlineError(f"there are payloads at {listed([frame, *others])}. Keep those of one frame.")
    slots = {column: PARAMETERS.index(match[2].lower()) for column, match in found.items()}
    if 0 not in slots.values() or len(set(slots.values())) < len(slots):
        raise TorqlineError(f"a payload needs the column 'payload.{frame}.mass', and each other one once.")
    return PayloadSchedule(model, frame), slots


def payload_in_comments(model: Model, file: TextFile) -> PayloadSchedule | None:
    schedule = None
    for number, line, _ in file.lines():
        if line.lstrip().startswith(_COMMENT + "{"):
            try:
                change = json.loads(line.lstrip().removeprefix(_COMMENT))
                frame, row = change["frame"], np.array([change["time"], *change["parameters"]], float)
                schedule = schedule or PayloadSchedule(model, frame)
                if frame != schedule.frame or row.shape != (11,) or not np.isfinite(row[0]):
                    raise ValueError
            except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
                fix = "Write the file again with `torqline plan`."
                raise TorqlineError("the payload cannot be read.", fix=fix, place=f"line {number}") from None
            schedule.add(row[:1], row[None, 1:])
    return schedule
