"""A job's motion, opened together with what carries and loads the robot along it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.files import PathLike
from torqline._base.numbers import Array, positive, real_array
from torqline._base.options import option
from torqline._formats.logs.base_columns import foot_sensors
from torqline._formats.logs.options import checked_span
from torqline._formats.logs.stream import LogSource
from torqline._jobs.opening import opened
from torqline._jobs.torques import specs
from torqline._jobs.torques.squeeze import with_squeeze
from torqline._jobs.torques.support import TOLERANCE, WRENCH_AXES, Reading, Support, held, is_steady
from torqline._log.log import Log
from torqline._robot.contacts import Contact, checked_contacts
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench


def opened_with_support(
    motion: LogSource | Sequence[PathLike],
    robot: Robot,
    reading: Mapping[str, Any],
    *,
    free_floating: bool = False,
    wrenches: Sequence[Wrench] | None = None,
    contacts: Sequence[Contact] | Sequence[str] | None = None,
    active: ArrayLike | None = None,
    undriven: Sequence[str] = (),
    measured_wrenches: Sequence[str] = (),
    contact_tolerance: float | None = None,
    cut: bool = True,
) -> tuple[Log, Support | None]:
    """As `opened`, with the keywords of `torques`. The support is None without contacts and measured wrenches."""
    if contacts is None:
        needing = {"active": active, "undriven": undriven or None, "contact_tolerance": contact_tolerance}
        for name in (name for name, x in needing.items() if x is not None):
            raise TorqlineError(
                f"{option(name)} is of the contacts. Add {option('contacts')}, or leave it out."
            )
    elif not (robot.floating or undriven):
        raise TorqlineError(
            f"a fixed base carries the robot alone, so it takes no contacts. Add {option('floating', True)}, name the "
            f"joints of a planar base with {option('undriven')}, or give the load with {option('wrenches')}."
        )
    if free_floating and (contacts is not None or measured_wrenches):
        raise TorqlineError(
            f"nothing touches a free-floating robot. To give it contacts or loads, use {option('floating', True)}."
        )
    texts = _several(contacts) if any(isinstance(x, str) for x in _several(contacts)) else ()
    if texts and active is not None:
        raise TorqlineError("contacts given as text are switched by the log's columns. Leave out active.")
    feet = [specs.parsed("contacts", x, robot) for x in texts]
    sensors = [specs.parsed("measured_wrenches", x, robot) for x in _several(measured_wrenches or [])]
    signals = [name for x in feet for name in x.columns(["contact"])]
    signals += [name for x in sensors for name in x.columns(WRENCH_AXES)]

    # An array has a row for each of the whole motion's, so then all of a file is read.
    span = checked_span(reading.get("span"))
    whole: dict[str, Any] = {} if active is None and all(map(is_steady, wrenches or ())) else {"span": None}
    log = opened(motion, robot, {**reading, **whole}, joints_only=free_floating, signals=signals, cut=False)
    support, from_imu = None, "pose" in log.motion.derived
    if contacts is not None or sensors:
        is_text = bool(texts) or contacts is None
        found, switches, has_sensors = (
            specs.contacts_in(log, robot, feet)
            if is_text
            else (*_given(contacts, active, log.motion.t), False)
        )
        tolerance = TOLERANCE if contact_tolerance is None else contact_tolerance
        tolerance = positive(option("contact_tolerance"), tolerance)
        support = Support(
            found,
            switches,
            specs.wrenches_in(log, sensors),
            tolerance,
            _several(undriven),
            from_imu,
            from_imu or has_sensors,
        )
        if from_imu and any(x.in_world for x in support.measured):
            cause = "a load at a point of the world needs the base's place, which an IMU does not give."
            raise TorqlineError(
                cause, code="missing-column", fix="Give its point in the frame, with :point=."
            )
        if (
            len(found) > 1
            and log.motion.tau is not None
            and not log.sparse
            and all(map(is_steady, wrenches or ()))
        ):
            support = with_squeeze(support, robot, log.motion, wrenches)
    elif robot.floating and robot.gravity.any() and not wrenches:
        refuse_unnamed_feet(robot, log)
        Diagnostic(
            "no-support",
            "nothing carries this floating robot, so its weight is on the base and not in its legs.",
            f"If it stands, name its feet with {option('contacts')}, or give {option('measured_wrenches')}.",
        ).warn()
    return log.between(*span) if cut and reading.get("span") is not None else log, support


def refuse_unnamed_feet(robot: Robot, log: Log) -> None:
    """For a job that was given no contacts."""
    if (
        "pose" in log.motion.derived
        and log.signals
        and (feet := foot_sensors(model_of(robot), log.signals.names))
    ):
        cause = f"it has loads on the feet, such as {feet[0]!r}, but nothing is named that carries the robot."
        fix = f"Name its feet with {option('contacts', 'FEET')}."
        raise TorqlineError(cause, code="no-support", fix=fix, place=log.name)


def _several(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _given(contacts: object, active: ArrayLike | None, t: Array) -> tuple[Sequence[Contact], Reading | None]:
    """`active` is (N, k) or (k,), for a motion whose times are `t`."""
    feet = checked_contacts(contacts)
    if any(np.ndim(x.friction) or max(map(np.ndim, (x.point, x.normal, x.size))) > 1 for x in feet):  # type: ignore[arg-type]
        raise TorqlineError("along a motion, give each Contact one friction, size, normal and point.")
    if active is None:
        return feet, None
    flags, shape = real_array("active", active), (len(t), len(feet))
    if flags.shape not in (shape, shape[1:]):
        raise TorqlineError(
            f"active has shape {flags.shape}, but must be {shape}: a row for each of the motion's, "
            "and a column for each contact."
        )
    return feet, held(t, np.broadcast_to(flags, shape))
