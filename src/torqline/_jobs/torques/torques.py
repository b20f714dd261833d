"""The main job as a function: from a robot and a motion to the joint torques, with their verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from torqline._base.console import progress
from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike
from torqline._base.numbers import Array, boolean
from torqline._base.options import option
from torqline._formats.logs.options import checked_span
from torqline._formats.logs.stream import LogSource
from torqline._formats.tables import table_writer
from torqline._jobs.opening import compiling_meanwhile, files_of
from torqline._jobs.space.drift import set_free
from torqline._jobs.torques.job import TorqueJob
from torqline._jobs.torques.loaded import opened_with_support
from torqline._jobs.torques.result import Torques
from torqline._jobs.torques.support import Support, as_measured, checked_wrenches, is_steady
from torqline._log.windows import rows_between
from torqline._robot.arguments import checked_robot
from torqline._robot.contacts import Contact
from torqline._robot.robot import Robot
from torqline._robot.surroundings import Wrench


def torques(
    robot: Robot,
    motion: LogSource | Sequence[PathLike],
    *,
    friction: bool = True,
    terms: bool = False,
    wrenches: Sequence[Wrench] | None = None,
    contacts: Sequence[Contact] | Sequence[str] | None = None,
    active: ArrayLike | None = None,
    undriven: Sequence[str] = (),
    measured_wrenches: Sequence[str] = (),
    contact_tolerance: float | None = None,
    span: tuple[float | None, float | None] | None = None,
    free_floating: bool = False,
    base_columns: bool = False,
    output: PathLike | None = None,
    keep_rows: bool = True,
    **reading: Any,
) -> Torques:
    """The joint torques that a robot needs along a motion, and whether the motion stays within its limits.

    Rotor inertia, springs and a payload that the motion carries are included. A log may be larger than memory.

    Args:
        motion: a Trajectory, or the path of a log or a motion file.
        friction: False leaves out the model's friction.
        terms: also give the inertial, Coriolis, gravity, friction, external and spring parts.
        wrenches: external loads. A force or moment is steady, or has a row for each of the motion's.
        contacts: what carries the robot. Each is a `Contact`, or each is text such as "*_foot:friction=0.7". Those
            given as text are switched by the log's columns.
        active: (N, k) or (k,): which `Contact`s touch in each of the motion's rows. The default is all.
        undriven: the joints without a motor, which the contacts must spare.
        measured_wrenches: loads from the log's columns, as text such as "tool:local".
        contact_tolerance: how far the contact forces may miss, over the robot's weight. The default is 0.001.
        span: use only these seconds, as (start, end) on the motion's clock. None leaves an end open.
        free_floating: the base floats without gravity and without thrusters; `motion` is the joints' alone.
        base_columns: add that base's reaction and drift to the table.
        output: write the table to this CSV, TSV or Parquet file while it is computed.
        keep_rows: False keeps only the summary, which is faster on a long log. There is then no plot.
        reading: the keywords of `read_log`, for a path.
    """
    robot, wrenches = checked_robot(robot), checked_wrenches(robot, wrenches) or []
    if boolean("free_floating", free_floating):
        robot = set_free(robot, wrenches)
    elif boolean("base_columns", base_columns):
        raise TorqlineError(
            f"{option('base_columns', True)} needs {option('free_floating', True)}. Add it, or leave this out."
        )
    friction = boolean("friction", friction)
    is_plain = files_of(motion) and not (terms or wrenches or contacts or measured_wrenches)
    kernels = [lambda q, v, a: robot.inverse_dynamics(q, v, a, friction=friction)] if is_plain else []
    with compiling_meanwhile(robot, *kernels):
        log, support = opened_with_support(
            motion,
            robot,
            reading | {"span": span},
            free_floating=free_floating,
            wrenches=wrenches,
            contacts=contacts,
            active=active,
            undriven=undriven,
            measured_wrenches=measured_wrenches,
            contact_tolerance=contact_tolerance,
            cut=False,
        )
    if (rows := rows_between(log.motion.t, *checked_span(span))).start >= rows.stop:
        raise log.empty_span(*checked_span(span))
    support, varying = (
        support or Support(),
        [as_measured(x, log.motion.t) for x in wrenches if not is_steady(x)],
    )
    job = TorqueJob(
        robot=robot,
        log=log,
        span=rows,
        friction=friction,
        terms=boolean("terms", terms),
        wrenches=list(filter(is_steady, wrenches)) or None,
        support=replace(support, measured=[*support.measured, *varying]),
        free_floating=free_floating,
        base_columns=base_columns,
    )
    with (
        _writing(output, job.columns, files_of(motion)) as write,
        progress(f"Computing {log.name}") as advance,
    ):
        return job.run(write, advance, boolean("keep_rows", keep_rows))


@contextmanager
def _writing(
    path: PathLike | None, columns: Sequence[str], inputs: Sequence[PathLike]
) -> Iterator[Callable[..., None]]:
    """Yields a function that writes a block of the table. A second thread does it, while the next is computed."""
    if path is None:
        yield lambda *blocks: None
        return
    with table_writer(path, columns, inputs) as table, ThreadPoolExecutor(1) as thread:
        pending = thread.submit(lambda: None)

        def hand_over(*blocks: Array) -> None:
            nonlocal pending
            pending.result()
            pending = thread.submit(table.write, *blocks)

        yield (
            table.write if path == "-" else hand_over
        )  # a thread that is stuck on a pipe would not heed Ctrl-C
        pending.result()
