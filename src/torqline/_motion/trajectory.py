"""A sampled motion."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from torqline._base.errors import TorqlineError
from torqline._base.labels import labels_of, order_of
from torqline._base.numbers import Array, real_array
from torqline._base.options import either, option
from torqline._base.pickles import reduced

TOOL_RATES = ("speed", "acceleration", "jerk", "angular_speed", "angular_acceleration")
# How much higher an acceleration may be: (cause, column, times, amounts). Columns count from the end, so a base may be
# left out. `_jobs/torques/doubted_rows.py` lists the causes.
Doubt = tuple[str, int, Array, Array]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Trajectory:
    """A motion sampled at N instants, in SI units and radians. Its arrays are read-only copies.

    Attributes:
        t: (N,) seconds, strictly increasing; the steps may be uneven.
        q: (N, nq) positions.
        v, a: (N, nv) velocities and accelerations.
        tau: (N, nv) measured torques, NaN where one was not measured; or None.
        gaps: the rows that follow a hole in the recording. Nothing is known between such a row and the last.
        cutoff: Hz, of the zero-phase low-pass behind the derived values; None if nothing was smoothed.
        derived: which of "v" and "a" were computed, for any joint, rather than given. Also "pose" for a base
            that only an IMU describes: it has its tilt, and stays at the origin with no velocity.
        tau_from_current: whether `tau` is motor current times a torque constant.
        tau_past_gear: whether `tau` was measured past the gear, so that it lacks rotor inertia and drive friction.
        payload: (N, 10) what the robot carries in each row, beside its own mass, as `Robot.inertial_parameters`
            in `payload_frame`; or None. It may be given as (N,) kg, at that frame's origin.
        payload_frame: the frame that holds the payload; None without one.

    The arrays keep the order of the columns given. If those were labelled with joints' names, as in a pandas or
    Polars table, whatever takes the motion matches them to its robot by name. A motion from `read_log`, and its
    slices, also remember the log's faults that the rows no longer show, such as a jump. Jobs treat them as the file's.
    A planned motion remembers its limits on the tool. `motion[i:j]` gives those rows, and `len(motion)` is N.
    """

    t: Array
    q: Array
    v: Array
    a: Array
    tau: Array | None
    gaps: tuple[int, ...]
    cutoff: float | None
    derived: tuple[str, ...]
    tau_from_current: bool
    tau_past_gear: bool = False
    payload: Array | None = None
    payload_frame: str | None = None
    _faults: tuple[str, ...] = ()  # found in reading
    _doubts: tuple[Doubt, ...] = ()
    _labels: tuple[tuple[str, ...], ...] = ()  # of the columns of q, v, a and tau
    # (N, 5), as TOOL_RATES: what its plan allows the tool in each row. NaN if it never limits that rate.
    _tool_limits: Array | None = None
    _tool: str = ""  # that frame
    _tau_of_motors: bool = (
        False  # whether `tau` is the motors' torques times the ratios, and so has the gears' losses
    )

    def __init__(
        self,
        t: ArrayLike,
        q: ArrayLike,
        v: ArrayLike,
        a: ArrayLike,
        tau: ArrayLike | None = None,
        *,
        gaps: Sequence[int] = (),
        cutoff: float | None = None,
        derived: Sequence[str] = (),
        tau_from_current: bool = False,
        tau_past_gear: bool = False,
        payload: ArrayLike | None = None,
        payload_frame: str | None = None,
        _faults: Sequence[str] = (),  # these are here so that dataclasses.replace keeps them
        _doubts: Sequence[Doubt] = (),
        _labels: Sequence[tuple[str, ...]] = (),
        _tool_limits: Array | None = None,
        _tool: str = "",
        _tau_of_motors: bool = False,
    ) -> None:
        times = checked_times(t)
        positions = checked_rows("q", q, len(times))
        velocities = checked_rows("v", v, len(times))
        shape = velocities.shape
        if not 0 <= positions.shape[1] - shape[1] <= positions.shape[1] // 4:  # one more for each quaternion
            raise TorqlineError(
                f"q has {positions.shape[1]} columns and v has {shape[1]}. Give each one column a joint."
            )
        if not all(isinstance(row, int | np.integer) and 0 <= row < len(times) for row in gaps):
            raise TorqlineError(f"gaps must be row numbers below {len(times)}, not {gaps!r}.")
        labels = tuple(
            labels_of(x) or old if x is not None and np.ndim(x) == 2 else ()
            for x, old in zip((q, v, a, tau), _labels or [()] * 4, strict=True)
        )
        _freeze(
            self,
            t=times,
            q=positions,
            v=velocities,
            a=checked_rows("a", a, *shape),
            tau=None if tau is None else checked_rows("tau", tau, *shape, holes=True),
            gaps=tuple(sorted({int(row) for row in gaps})),
            cutoff=cutoff,
            derived=tuple(derived),
            tau_from_current=tau_from_current,
            tau_past_gear=tau_past_gear,
            payload=None if payload is None else checked_payload(payload, payload_frame, len(times)),
            payload_frame=None if payload is None else payload_frame,
            _faults=tuple(_faults),
            _doubts=tuple(_doubts),
            _labels=labels if any(map(any, labels)) else (),
            _tool_limits=_tool_limits if _tool_limits is None or len(_tool_limits) == len(times) else None,
            _tool=_tool,
            _tau_of_motors=_tau_of_motors,
        )

    def __reduce__(self) -> str | tuple[Any, ...]:
        if type(self) is not Trajectory:  # a user's subclass keeps its class
            return object.__new__, (type(self),), vars(self)
        return reduced("Trajectory", **vars(self))

    def __setstate__(self, fields: dict[str, Any]) -> None:
        _freeze(self, **fields)

    def __len__(self) -> int:
        return len(self.t)

    def __getitem__(self, rows: slice) -> Trajectory:
        if not isinstance(rows, slice) or not (kept := range(len(self))[rows]) or kept.step < 0:
            raise TorqlineError(f"index a Trajectory with a forward slice that holds a row, not {rows!r}.")
        inside = self.gaps[bisect_left(self.gaps, kept.start) : bisect_right(self.gaps, kept[-1])]
        gaps = {-((kept.start - row) // kept.step) for row in inside}
        arrays = {name: x[rows] for name, x in vars(self).items() if isinstance(x, np.ndarray)}
        return unchecked(**vars(self) | arrays | {"gaps": tuple(sorted(gaps))})

    def __repr__(self) -> str:
        torques = "" if self.tau is None else ", with torques"
        torques += "" if self.payload is None else ", with a payload"
        return f"<Trajectory: {len(self)} rows, {self.v.shape[1]} axes, {self.duration:g} s{torques}>"

    @property
    def duration(self) -> float:
        """Seconds from the first row to the last."""
        return float(self.t[-1] - self.t[0])

    @property
    def segments(self) -> tuple[slice, ...]:
        """The runs of rows between gaps."""
        return tuple(slice(*run) for run in pairwise(sorted({0, *self.gaps, len(self)})))


def unchecked(**fields: Any) -> Trajectory:
    """A Trajectory from all of its fields, with no check and no copy."""
    return _freeze(object.__new__(Trajectory), **fields)


def _freeze(motion: Trajectory, **fields: Any) -> Trajectory:
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        object.__setattr__(motion, name, value)
    return motion


def matched(motion: Trajectory, positions: Sequence[str], velocities: Sequence[str]) -> Trajectory:
    """The motion with its labelled columns in the order of these names. It may lack the first, those of a base."""
    fields, moved, plain = dict(vars(motion)), [], []
    for name, labels in zip(("q", "v", "a", "tau"), fields.pop("_labels", ()), strict=False):
        if (array := fields[name]) is None:
            continue
        names = (positions if name == "q" else velocities)[-array.shape[1] :]
        if len(labels) == len(names) == array.shape[1] and (order := order_of(name, labels, names)):
            fields[name] = array.take(order, axis=1)
            moved.append(name)
        elif not any(labels) and np.diff(array).any():  # equal columns need no order
            plain.append(name)
    if moved and plain:
        raise TorqlineError(
            f"the motion's {moved[0]} is labelled in another order than the robot's joints, and its {plain[0]} has "
            "no labels, so its order is unknown. Label both, or give both in the order of robot.joint_names.",
            code="ambiguous",
        )
    return unchecked(**fields) if moved else motion


def payload_at(motion: Trajectory, t: Array) -> dict[str, Any]:
    """The keywords that give the payload and the tool's limits to other rows, at the times `t` of this motion.

    Each is held from its row until the next one.
    """
    found: dict[str, Any] = {}
    for name, frame in (("payload", "payload_frame"), ("_tool_limits", "_tool")):
        if (values := getattr(motion, name)) is not None:
            rows = np.maximum(np.searchsorted(motion.t, t, side="right") - 1, 0)
            found |= {name: values[rows], frame: getattr(motion, frame)}
    return found


def payload_changes(payload: Array) -> NDArray[np.intp]:
    """The first row, and each in which the payload differs from the last."""
    return np.flatnonzero(np.diff(payload, axis=0, prepend=np.nan).any(axis=1))


def refuse_payload(motion: Trajectory, job: str) -> None:
    """For a job that cannot follow a payload, and would otherwise leave it out."""
    if motion.payload is not None and motion.payload.any():
        raise TorqlineError(
            f"the motion carries a payload of its own, which {job} cannot follow. Take it out of the motion, and "
            f"give it to the robot for the whole time, with {either('Robot.with_payload', option('payload'))}.",
            code="changing-payload",
        )


def checked_payload(payload: ArrayLike, frame: object, rows: int) -> Array:
    if not isinstance(frame, str):
        raise TorqlineError("a payload needs the name of the frame that holds it. Give payload_frame.")
    array = checked_rows("payload", payload, rows)
    if array.shape[1] not in (1, 10):
        raise TorqlineError(f"payload has shape {array.shape}, but must be ({rows},) in kg, or ({rows}, 10).")
    if len(bad := np.flatnonzero(array[:, 0] < 0)):
        raise TorqlineError(f"payload[{bad[0]}] has a mass of {array[bad[0], 0]:g} kg. Give 0 or more.")
    return np.pad(array, ((0, 0), (0, 10 - array.shape[1])))


def checked_times(t: ArrayLike) -> Array:
    times = real_array("t", t)
    if times.ndim != 1 or not len(times):
        raise TorqlineError(f"t has shape {times.shape}. Give one time a row: shape (N,), with N at least 1.")
    if not np.isfinite(times).all():
        raise TorqlineError(f"t[{np.isfinite(times).argmin()}] is not finite. Remove that row.")
    if len(stalls := np.flatnonzero(np.diff(times) <= 0)):
        row = stalls[0] + 1
        raise TorqlineError(
            f"t must increase, but t[{row}] = {times[row]:g} follows {times[row - 1]:g}. "
            "Sort the rows and remove repeated times.",
            code="time-goes-back",
        )
    return times


def checked_rows(
    name: str, values: ArrayLike, rows: int, columns: int | None = None, *, holes: bool = False
) -> Array:
    """`values` as (rows, columns); one axis may come as (rows,). With `holes`, NaN is allowed."""
    array = real_array(name, values)
    given = array.shape
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2 or len(array) != rows or not array.size or columns not in (None, array.shape[1]):
        hint = " Transpose it." if len(given) == 2 and given[1] == rows != given[0] else ""
        raise TorqlineError(
            f"{name} has shape {given}, but must be ({rows}, {columns or 'joints'}): one row a time.{hint}"
        )
    if (bad := np.isinf(array) if holes else ~np.isfinite(array)).any():
        row, column = np.argwhere(bad)[0]
        raise TorqlineError(f"{name}[{row}, {column}] is {array[row, column]}. Remove or correct that row.")
    return array
