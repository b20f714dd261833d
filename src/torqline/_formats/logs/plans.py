"""Writing a motion as a table or as a ROS JointTrajectory, both of which the readers take back."""

import json
import re
from collections.abc import Iterable, Iterator

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike, replacing
from torqline._base.numbers import Array
from torqline._formats.logs.payloads import payload_columns, payload_comments
from torqline._formats.tables import own_columns, table_writer
from torqline._model.model import Model
from torqline._motion.trajectory import Trajectory

YAML = (".yaml", ".yml")


def write_table(model: Model, motion: Trajectory, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    columns = ["time", *own_columns(model, "position", "velocity", "acceleration")]
    blocks = [motion.t, motion.q, motion.v, motion.a]
    if motion.payload is not None:
        used = motion.payload.any(axis=0) | (np.arange(10) == 0)
        columns += np.array(payload_columns(motion.payload_frame))[used].tolist()
        blocks.append(motion.payload[:, used])
    with table_writer(path, columns, inputs) as table:
        table.write(*blocks)


def write_joint_trajectory(
    model: Model, motion: Trajectory, path: PathLike, inputs: Iterable[PathLike] = ()
) -> None:
    """A trajectory_msgs/JointTrajectory of ROS 2, with one point for each row. The joints must have one axis."""
    if motion.v[:, : -len(model.named_joints)].any():
        raise TorqlineError(f"{path}: a JointTrajectory cannot hold the base's motion. Write a table.")
    with replacing(path, inputs) as temporary, open(temporary, "w", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in _lines(model, motion))


def _lines(model: Model, motion: Trajectory) -> Iterator[str]:
    names = [joint.name for joint in model.named_joints]
    q, v, a = (x[:, -len(names) :] for x in (motion.q, motion.v, motion.a))
    yield f"joint_names: {json.dumps(names, ensure_ascii=False)}"
    yield "points:"
    comments = payload_comments(motion)
    for row, stamp in enumerate(np.rint((motion.t - motion.t[0]) * 1e9).astype(np.int64).tolist()):
        if row in comments:
            yield comments[row]
        yield f"- positions: {_numbers(q[row])}"
        yield f"  velocities: {_numbers(v[row])}"
        yield f"  accelerations: {_numbers(a[row])}"
        yield "  time_from_start: {{sec: {}, nanosec: {}}}".format(*divmod(stamp, 10**9))


def _numbers(values: Array) -> str:
    """YAML 1.1, which ROS reads, takes 1e-05 for text and 1.0e-05 for a number."""
    return re.sub(r"(?<![\d.])(\d)e", r"\1.0e", repr(values.tolist()))
