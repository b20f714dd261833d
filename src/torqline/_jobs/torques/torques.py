"""The main job as a function: from a robot and a motion to the joint torques, with their verdict."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.files import PathLike
from torqline._base.numbers import Array, boolean
from torqline._formats.logs.stream import LogSource
from torqline._formats.tables import table_writer
from torqline._jobs.opening import checked_span, opened
from torqline._jobs.space.free_base import set_free
from torqline._jobs.torques.job import TorqueJob
from torqline._jobs.torques.report import Torques
from torqline._jobs.torques.support import Support, checked_wrenches, support_of, with_varying
from torqline._robot.arguments import checked_robot
from torqline._robot.contacts import Contact
from torqline._robot.robot import Robot
from torqline._robot.surroundings import Wrench

_KEPT = ("all", "plot", "summary")


def torques(
    robot: Robot,
    motion: LogSource | Sequence[PathLike],
    *,
    friction: bool = True,
    terms: bool = False,
    wrenches: Sequence[Wrench] | None = None,
    contacts: Sequence[Contact] | Support | None = None,
    active: ArrayLike | None = None,
    undriven: Sequence[str] = (),
    span: tuple[float | None, float | None] | None = None,
    free_floating: bool = False,
    base_columns: bool = False,
    output: PathLike | None = None,
    keep: Literal["all", "plot", "summary"] = "all",
    **reading: Any,
) -> Torques:
    """The joint torques that a robot needs along a motion, and whether the motion stays within its limits.

    Rotor inertia, springs and a payload that the motion carries are included.

    Args:
        motion: a Trajectory, or the path of a log or a motion file.
        friction: False leaves out the model's friction.
        terms: also give the inertial, Coriolis, gravity, friction, external and spring parts.
        wrenches: external loads. A force or moment is steady, or has a row for each of the motion's.
        contacts, active, undriven: what carries the robot, as `Robot.contact_inverse_dynamics` takes them. `active`
            has a row for each of the motion's.
        span: keep only these seconds, as (start, end) on the motion's clock. None leaves an end open.
        free_floating: the base floats without gravity and without thrusters; `motion` is the joints' alone.
        base_columns: add that base's reaction and drift to the table.
        output: write the table to this CSV, TSV or Parquet file while it is computed.
        keep: "plot" keeps no rows, so that a log of any length takes bounded memory. "summary" keeps no plot either.
        reading: the keywords of `read_log`, for a path.
    """
    robot, wrenches = checked_robot(robot), checked_wrenches(robot, wrenches)
    if keep not in _KEPT:
        raise TorqlineError(f"keep: {unknown_name('value', keep, _KEPT)}")
    if boolean("free_floating", free_floating):
        if contacts is not None:
            raise TorqlineError("nothing touches a free-floating robot. Leave out contacts or free_floating.")
        robot = set_free(robot, wrenches)
    elif boolean("base_columns", base_columns):
        raise TorqlineError("base_columns describes a free base. Add free_floating=True, or leave it out.")
    seconds = checked_span(span)
    log = opened(motion, robot, reading, joints_only=free_floating)
    support = support_of(contacts, active, undriven, log, robot.floating and not free_floating)
    support, wrenches = with_varying(support, wrenches, log)
    job = TorqueJob(
        robot=robot,
        friction=boolean("friction", friction),
        terms=boolean("terms", terms),
        wrenches=wrenches,
        support=support,
        free_floating=free_floating,
        base_columns=base_columns,
        span=seconds,
    )
    blocks: list[Array] = []
    writers: list[Callable[..., None]] = []
    if keep == "all":
        writers.append(lambda *columns: blocks.append(np.column_stack(columns)))
    with ExitStack() as stack:
        if output is not None:
            given = motion if isinstance(motion, list | tuple) else [motion]
            read = [x for x in given if isinstance(x, str | os.PathLike)]
            write = stack.enter_context(table_writer(output, job.columns, read)).write
            # A thread that is stuck on a pipe would not heed Ctrl-C.
            writers.append(write if output == "-" else stack.enter_context(_in_background(write)))
        record = job.run(log, writers, outline=keep != "summary")
    return Torques(job, [record], np.concatenate(blocks) if blocks else None)


@contextmanager
def _in_background(write: Callable[..., None]) -> Iterator[Callable[..., None]]:
    """`write` on a second thread, one block behind, so that the next block is read meanwhile."""
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(lambda: None)

        def hand_over(*blocks: Array) -> None:
            nonlocal pending
            pending.result()
            pending = thread.submit(write, *blocks)

        yield hand_over
        pending.result()
