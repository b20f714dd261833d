"""The check that a motion stays within a robot's assembly, for jobs that take it in chunks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from torqline._base.errors import TorqlineError, located
from torqline._base.numbers import Array
from torqline._motion.trajectory import Trajectory
from torqline._robot.arguments import whole_position
from torqline._robot.robot import Robot, model_of

_NEAR = 0.2  # rad or m. Between rows that are nearer, the motion is taken to be straight.
_JUMP = 0.1  # of a passive joint, between two rows
_HALVINGS = 20


def check_assembly(robot: Robot, chunk: Trajectory, first: int, before: Array | None = None) -> None:
    """Raises with the time and the row in the whole motion, whose row `first` begins the chunk.

    A method's own error would count the rows of the chunk alone. `before` is the q of the row before the chunk.
    """
    if not model_of(robot).closure:
        return
    q = whole_position(robot, chunk.q)
    for row in np.flatnonzero((robot.assembly_margin(q) == 0) & np.isfinite(q).all(axis=1)):
        with located(f"row {first + row}, at {chunk.t[row]:.13g} s"):
            robot.passive_motion(q[row])
    q = np.vstack([q[0] if before is None else whole_position(robot, before), q])
    if (jump := _first_jump(robot, q, chunk.gaps)) is not None:
        raise TorqlineError(
            "the passive joints jump since the row before, so the motion passes a singular pose or leaves the "
            "assembly of robot.neutral.",
            code="assembly-jump",
            fix="Keep it away from that pose, or start the assembly nearer to it.",
            place=f"row {first + jump}, at {chunk.t[jump]:.13g} s",
        )


def _shape(robot: Robot, q: Array) -> Array:
    """The passive joints' positions, in a form that ignores quaternions' signs, and whole turns that wind no spring."""
    model = model_of(robot)
    joints, wound = model.dependent_joints, {name for spring in model.springs for name, _ in spring.joints}
    ends = np.cumsum([len(joint.position_names) for joint in joints])
    parts = []
    for joint, x in zip(joints, np.split(robot.passive_motion(q).q, ends, axis=1), strict=False):
        if x.shape[1] >= 4:
            parts += [x[:, :-4], x[:, -4:] * x[:, -1:], x[:, -4:-1] * x[:, [-3, -2, -4]]]
        else:
            turns = joint.type.periodic and joint.name not in wound
            parts += [np.cos(x), np.sin(x)] if turns else [x]
    return np.hstack(parts)


def _first_jump(robot: Robot, q: Array, gaps: Sequence[int]) -> int | None:
    """Rows are assembled apart, so two good ones may lie on either side of a singular pose.

    A large step of the passive joints is halved again and again. It is a jump if it does not shrink. Step k is from
    row k of `q` to the next, and those in `gaps` do not count.
    """
    if not np.isfinite(q).all():
        return None
    shape = _shape(robot, q)
    steps = np.abs(np.diff(shape, axis=0)).max(axis=1)
    rows = np.flatnonzero((steps > _JUMP) & (np.abs(np.diff(q, axis=0)).max(axis=1) < _NEAR))
    rows, jumps = np.setdiff1d(rows, gaps).astype(int), list[int]()
    ends, shapes = np.array([q[rows], q[rows + 1]]), np.array([shape[rows], shape[rows + 1]])
    for _ in range(_HALVINGS):
        if not len(rows):
            break
        middle = ends.mean(axis=0)
        refused = robot.assembly_margin(middle) == 0
        jumps += rows[refused].tolist()
        middle[refused] = ends[0, refused]
        shape = _shape(robot, middle)
        halves = np.abs(shapes - shape).max(axis=2)
        nearer = halves.argmin(axis=0), np.arange(len(rows))
        ends[nearer], shapes[nearer] = middle, shape
        left = ~refused & (halves.max(axis=0) > _JUMP)
        rows, ends, shapes = rows[left], ends[:, left], shapes[:, left]
    return min([*jumps, *rows.tolist()], default=None)
