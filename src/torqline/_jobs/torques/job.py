"""Joint torques along a log of any length, chunk by chunk, with running statistics."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.channels.check import checked_channels
from torqline._jobs.frictionless import with_friction_if
from torqline._jobs.left_out import left_out
from torqline._jobs.measurements import dahl_states
from torqline._jobs.torques.balance import Balance, Loads
from torqline._limits.checks import Check, Verdict, binding, verdict_of, withheld
from torqline._limits.duty import Terms
from torqline._limits.evaluator import Evaluator
from torqline._limits.piece import FrictionMemory, Gearing, Piece
from torqline._log.storage import ArrayWriter
from torqline._log.windows import rows_between
from torqline._model.coordinates import BASE_AXES, Coordinate, coordinates
from torqline._motion.tally import Tally
from torqline._motion.trajectory import Trajectory, refuse_payload, unchecked
from torqline._report.outline import Outline
from torqline._robot.along import FrictionAlong, inertias_along
from torqline._robot.assembling import check_assembly
from torqline._robot.results import TorqueTerms
from torqline._robot.robot import mechanism_of, model_of

if TYPE_CHECKING:
    from torqline._jobs.channels.channels import Channels
    from torqline._jobs.channels.faults import ChannelFault
    from torqline._jobs.space.free_base import BaseTracker
    from torqline._jobs.space.recoil import Recoil
    from torqline._jobs.torques.support import Support
    from torqline._log.log import Log
    from torqline._robot.robot import Robot
    from torqline._robot.surroundings import Wrench

TERMS = TorqueTerms._fields
_IDLE = 0.01  # of the largest peak
BASE_COLUMNS = (
    *(f"reaction.{axis}" for axis in ("fx", "fy", "fz", "mx", "my", "mz")),
    *(f"drift.{axis}" for axis in ("x", "y", "z", "rx", "ry", "rz")),
)
# The magnitude of each three of those.
BASE_UNITS = {"reaction_force": "N", "reaction_moment": "N·m", "position_drift": "m", "attitude_drift": "rad"}


@dataclass(frozen=True, kw_only=True)
class TorqueJob:
    """What to compute, whichever the log."""

    robot: Robot
    friction: bool = True
    terms: bool = False
    wrenches: Sequence[Wrench] | None = None
    support: Support | None = None  # it reads the columns of the log that is run
    free_floating: bool = False  # then logs hold the joints alone
    base_columns: bool = False
    span: tuple[float, float] = (-math.inf, math.inf)  # s, on the log's clock

    @property
    def axes(self) -> list[Coordinate]:
        return coordinates(model_of(self.robot), base=not self.free_floating)

    @property
    def term_names(self) -> tuple[str, ...]:
        return () if not self.terms else TERMS if model_of(self.robot).springs else TERMS[:-1]

    @property
    def columns(self) -> list[str]:
        quantities = ("effort", *self.term_names)
        joints = (f"{axis.name}.{quantity}" for quantity in quantities for axis in self.axes)
        more = BASE_COLUMNS if self.base_columns else self.support.columns if self.support else ()
        return ["time", *joints, *more]

    def run(self, log: Log, writers: Sequence[Callable[..., None]], *, outline: bool) -> TorqueRecord:
        """One pass. The `writers` get each block of the table; with `outline`, enough is kept to draw it."""
        record = TorqueRecord(log.name, self.axes)
        gearing, limits = Gearing(with_friction_if(self.friction, self.robot)), Evaluator(Terms())
        memory = FrictionMemory(gearing.robot)
        tracker = self._tracker(log.name)
        record.balance = self.support.balance() if self.support else None
        loaded = bool(self.support or log.motion.payload_frame)
        applied, floating = ArrayWriter(), {name: ArrayWriter() for name in ("q", "v", "a", "tau")}
        span = self._rows_in_span(log)
        motion, states = log.motion[span], self._dahl_states(self.robot, log, span)
        for rows in self._chunks(log, span):
            chunk = motion[rows]
            check_assembly(
                self.robot, chunk, span.start + rows.start, motion.q[rows.start - 1] if rows.start else None
            )
            if tracker:
                refuse_payload(chunk, option("free_floating", True))
            state, base = tracker.advance(chunk) if tracker else (chunk, None)
            inertias = inertias_along(model_of(self.robot), chunk)
            loads = self._loads(chunk, inertias)
            series = self._torques(state, loads, inertias, states[rows])
            if not (finite := np.isfinite(series["total"]) | loads.unknown[:, None]).all():
                raise TorqlineError(
                    f"{log.name}: the torques at {chunk.t[finite.all(axis=1).argmin()]:g} s are not finite. "
                    "Check the values and units of the log there."
                )
            for write in writers:
                write(chunk.t, *series.values(), *([base] if self.base_columns else loads.table))
            given = {
                "q": state.q,
                "v": state.v,
                "a": state.a,
                "wrenches": loads.wrenches,
                "inertias": inertias,
            }
            limits.add(Piece.of(gearing, chunk, memory, **given, known_torque=series["total"]))
            if record.balance:
                record.balance.add(chunk.t, loads)
            if loads.solved:
                series["contact"] = np.linalg.norm(loads.solved.forces[..., :3], axis=2)
            if base is not None:
                series["base"] = np.linalg.norm(base.reshape(-1, len(BASE_UNITS), 3), axis=2)
            if chunk.tau is not None:
                series |= {"measured": chunk.tau, "error": series["total"] - chunk.tau}
                whole = _with_base(chunk, state) if tracker else chunk
                for name, writer in floating.items() if tracker else ():
                    writer.append(getattr(whole, name))
                if loaded:
                    applied.append(self._of_loads(whole, loads, inertias))
            record.add(chunk, series, outline)
        if record.balance and record.balance.unknown_rows == record.total.rows:
            raise TorqlineError(
                f"{log.name}: no row has a value for every contact flag and measured wrench. Check their columns."
            )
        record.motion_faults, record.unknowns = list(log.faults), [*left_out(self.robot), *limits.unknowns]
        record.understood, record.notes, record.is_sparse = (
            log.summary,
            [f"{log.name}: {x}" for x in log.notes],
            log.sparse,
        )
        record.checks = withheld(limits.checks()) if left_out(self.robot) else limits.checks()
        named = self.support.undriven if self.support else ()
        free, peaks = [*named, *(x.name for x in model_of(self.robot).free_joints)], record.total.peak
        record.undriven = {
            axis.name
            for axis, peak in zip(self.axes, peaks, strict=True)
            if axis.joint.name in free and peak > _IDLE * peaks.max()
        }
        if log.has_torque:
            motion = unchecked(**vars(motion) | {name: x.finish() for name, x in floating.items() if tracker})
            changing = applied.finish() if loaded else None
            channels = checked_channels(self.robot, log, motion, wrenches=self.wrenches, loads=changing)
            self._compare(record, log, span, motion, channels, outline)
        return record

    def _loads(self, chunk: Trajectory, inertias: Array | None) -> Loads:
        if self.support:
            return self.support.loads(
                self.robot, chunk.t, chunk.q, chunk.v, chunk.a, self.wrenches, inertias, self.friction
            )
        return Loads(list(self.wrenches or ()), np.ones(len(chunk), bool), np.zeros(len(chunk), bool))

    def _of_loads(self, chunk: Trajectory, loads: Loads, inertias: Array | None) -> Array:
        """The torque of all that changes from row to row: contacts, measured wrenches and the payload."""
        state, torques = (chunk.q, chunk.v, chunk.a), partial(self.robot.inverse_dynamics, friction=False)
        return torques(*state, loads.wrenches, inertias=inertias) - torques(*state, self.wrenches)

    def _compare(
        self,
        record: TorqueRecord,
        log: Log,
        span: slice,
        motion: Trajectory,
        channels: Channels,
        outline: bool,
    ) -> None:
        """If the measured torques have faults, or come from past the gear, a second pass compares them anew."""
        record.faults = list(channels.faults)
        if not channels.alters and channels.robot is self.robot:
            return
        for name in ("measured", "error"):
            del record.tallies[name]
            record.outlines.pop(name, None)
        motion, axes = channels.cleaned(motion), len(self.axes)
        states = self._dahl_states(channels.robot, log, span)
        for rows in self._chunks(log, span):
            x, sliding = motion[rows], self.friction and not states.size
            assert x.tau is not None
            inertias = inertias_along(model_of(self.robot), x)
            wrenches = self._loads(x, inertias).wrenches
            total = channels.robot.inverse_dynamics(
                x.q, x.v, x.a, wrenches, friction=sliding, inertias=inertias
            )
            if states.size:
                total += FrictionAlong(mechanism_of(channels.robot)).at_states(
                    x.v, x.a, total, states[rows], x.q
                )
            error = total - x.tau
            record.add(x, {"measured": x.tau[:, -axes:], "error": error[:, -axes:]}, outline)

    def _tracker(self, name: str) -> BaseTracker | None:
        if not self.free_floating:
            return None
        from torqline._jobs.space.free_base import BaseTracker

        return BaseTracker(self.robot, name, self.friction)

    def _dahl_states(self, robot: Robot, log: Log, span: slice) -> Array:
        """(rows in the span, stateful sources). They follow the rows before it, so the span does not change them."""
        motion = log.motion[: span.stop]
        return (dahl_states(robot, motion) if self.friction else np.empty((len(motion), 0)))[span]

    def _torques(
        self,
        state: Recoil | Trajectory,
        loads: Loads,
        inertias: Array | None,
        states: Array,
    ) -> dict[str, Array]:
        (q, v, a), sliding = (state.q, state.v, state.a), self.friction and not states.size
        if self.terms:
            parts = self.robot.torque_terms(q, v, a, loads.wrenches, friction=sliding, inertias=inertias)
            series = {name: getattr(parts, name) for name in ("total", *self.term_names)}
        else:
            series = {
                "total": self.robot.inverse_dynamics(
                    q, v, a, loads.wrenches, friction=sliding, inertias=inertias
                )
            }
        if states.size:
            losses = FrictionAlong(mechanism_of(self.robot)).at_states(v, a, series["total"], states, q)
            series |= {name: series[name] + losses for name in ("total", "friction") if name in series}
        series["total"] = np.asfortranarray(series["total"])  # all that follows reads it by columns
        series["total"][loads.unknown] = np.nan
        return {name: values[:, -len(self.axes) :] for name, values in series.items()}

    def _rows_in_span(self, log: Log) -> slice:
        t, (start, end) = log.motion.t, self.span
        if (rows := rows_between(t, start, end)).start >= rows.stop:
            raise TorqlineError(
                f"{log.name}: no row lies between {start:g} and {end:g} s. Choose a span within the log, "
                f"which runs from {t[0]:.13g} to {t[-1]:.13g} s."
            )
        return rows

    def _chunks(self, log: Log, span: slice) -> Iterator[slice]:
        """Counted from the start of the span."""
        for start in range(0, span.stop - span.start, log.chunk_rows):
            yield slice(start, start + log.chunk_rows)
            log.advance(span.start + start + log.chunk_rows)


def _with_base(chunk: Trajectory, state: Recoil | Trajectory) -> Trajectory:
    """A chunk of the joints alone, with the free base's columns in front. Nothing is measured on those."""
    assert chunk.tau is not None
    tau = np.pad(chunk.tau, ((0, 0), (BASE_AXES, 0)), constant_values=np.nan)
    return unchecked(**vars(chunk) | {"q": state.q, "v": state.v, "a": state.a, "tau": tau})


class TorqueRecord:
    """What is kept of a pass: the series "total", and any of the terms, "measured", "error", "base" and "contact"."""

    def __init__(self, name: str, axes: Sequence[Coordinate]) -> None:
        self.name, self.axes = name, axes
        self.tallies: dict[str, Tally] = {}
        self.outlines: dict[str, Outline] = {}
        self.faults: list[ChannelFault] = []  # of the measured torques
        self.motion_faults: list[str] = []
        self.unknowns: list[str] = []  # any of them rules out a pass
        self.undriven: set[str] = set()  # the joints that have no motor, and yet need a torque
        self.balance: Balance | None = None
        self.gaps = 0
        self.is_sparse = False  # then a controller's spline between the rows may ask more than they do
        self.checks: list[Check] = []
        self.understood, self.notes = "", list[str]()  # the log's summary, and its warnings

    @classmethod
    def pooled(cls, records: Sequence[TorqueRecord]) -> TorqueRecord:
        if len(records) == 1:
            return records[0]
        pool = cls(f"{len(records)} logs", records[0].axes)
        if balances := [record.balance for record in records if record.balance]:
            pool.balance = Balance.pooled(balances)
        for record in records:
            pool.faults += [replace(x, text=f"{record.name}: {x.text}") for x in record.faults]
            pool.motion_faults += record.motion_faults
            pool.unknowns = record.unknowns
            pool.undriven |= record.undriven
            pool.gaps += record.gaps
            pool.is_sparse |= record.is_sparse
            pool.notes += record.notes
            for name, tally in record.tallies.items():
                pool.tallies.setdefault(name, Tally(len(tally.peak))).merge(tally)
        for same in zip(*(x.checks for x in records), strict=True):
            pool.checks.append(
                max(same, key=lambda x: (x.verdict == "fail", x.usage is None, x.usage or 0.0))
            )
        pool.understood = "\n".join(x.understood for x in records)
        return pool

    def add(self, chunk: Trajectory, series: dict[str, Array], outline: bool) -> None:
        if "total" in series:
            self.gaps += sum(row > 0 or "total" in self.tallies for row in chunk.gaps)
        for name, values in series.items():
            self.tallies.setdefault(name, Tally(values.shape[1])).add(chunk.t, values, chunk.gaps)
            if outline and name != "error":
                self.outlines.setdefault(name, Outline(values.shape[1])).add(chunk.t, values, chunk.gaps)

    @property
    def total(self) -> Tally:
        return self.tallies["total"]

    @property
    def limit_shares(self) -> Array:
        """Each peak over its joint's effort limit; NaN where that is unknown."""
        shares = {x.part: x.usage for x in self.checks if x.name == "joint_torque"}
        return np.array([shares.get(axis.name) for axis in self.axes], float)

    @property
    def doubts(self) -> list[str]:
        """Why the computed torques may not be all that the motion needs."""
        gaps, balance = "gap" if self.gaps == 1 else f"{self.gaps:,} gaps", self.balance
        sentences = {
            f"The torques in the log's {gaps} are unknown.": self.gaps,
            "In some rows the loads, and so the torques, are unknown.": balance and balance.unknown_rows,
            "The contacts cannot carry the robot through this motion.": balance and balance.infeasible_rows,
            "The motion failed its check, so the torques may be wrong: see the warnings.": self.motion_faults,
            "The rows are sparse, and only size and plan check the motion between them.": self.is_sparse
            and not self.motion_faults,
        }
        return [*(text for text, holds in sentences.items() if holds), *self.unknowns]

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.checks, complete=not (self.doubts or self.undriven))

    @property
    def hardest_joint(self) -> int:
        """The joint nearest to its limit; without limits, the one with the largest peak."""
        shares = self.limit_shares
        return int(np.nanargmax(self.total.peak if np.isnan(shares).all() else shares))

    def rms(self, series: str) -> Array:
        return self.tallies[series].rms if series in self.tallies else np.full(len(self.axes), np.nan)


def hardest(records: Iterable[TorqueRecord]) -> TorqueRecord:
    """The record that comes nearest to a limit; without limits, the one with the largest peak."""
    return max(records, key=lambda x: (getattr(binding(x.checks), "usage", 0.0), x.total.peak.max()))
