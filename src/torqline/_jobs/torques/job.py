"""Joint torques along a log of any length, block by block, and their comparison with the measured ones."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs import evidence
from torqline._jobs.channels.check import ChannelCheck
from torqline._jobs.channels.faults import Channels
from torqline._jobs.frictionless import with_friction_if
from torqline._jobs.left_out import left_out
from torqline._jobs.measurements import dahl_states
from torqline._jobs.space.drift import BaseTracker
from torqline._jobs.torques.balance import Loads
from torqline._jobs.torques.doubted_rows import deciding_doubts
from torqline._jobs.torques.result import Torques
from torqline._jobs.torques.support import Support
from torqline._limits.checks import withheld
from torqline._limits.duty import Terms
from torqline._limits.evaluator import Evaluator
from torqline._limits.piece import FrictionMemory, Gearing, Piece
from torqline._log.log import Log
from torqline._log.storage import ArrayWriter
from torqline._log.windows import windows
from torqline._model.coordinates import BASE_AXES, Coordinate, coordinates
from torqline._motion.tally import Tally, seconds_of
from torqline._motion.trajectory import Trajectory, refuse_payload, unchecked
from torqline._report.checks import maybe_exceeded
from torqline._robot.along import FrictionAlong, inertias_along
from torqline._robot.assembling import check_assembly
from torqline._robot.results import TorqueTerms
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._robot.surroundings import Wrench

_IDLE = 0.01  # of the largest peak; a joint without a motor may need this much
_BASE_COLUMNS = (
    *(f"reaction.{axis}" for axis in ("fx", "fy", "fz", "mx", "my", "mz")),
    *(f"drift.{axis}" for axis in ("x", "y", "z", "rx", "ry", "rz")),
)


class _Block(NamedTuple):
    rows: slice
    motion: Trajectory  # with a free base's columns in front
    loads: Loads
    inertias: Array | None  # where the payload changes
    torques: dict[str, Array]  # "effort" and its terms, each (rows, axes)
    base: Array | None  # (rows, 12): a free base's reaction and drift


@dataclass(frozen=True, kw_only=True)
class TorqueJob:
    """The arguments of `torques`, checked."""

    robot: Robot
    log: Log
    span: slice  # the log's rows that are used
    friction: bool
    terms: bool
    wrenches: Sequence[Wrench] | None  # the steady ones
    support: Support
    free_floating: bool  # then the log holds the joints alone
    base_columns: bool

    @cached_property
    def _motion(self) -> Trajectory:
        return self.log.motion[self.span]

    @cached_property
    def _gearing(self) -> Gearing:
        return Gearing(with_friction_if(self.friction, self.robot))

    @cached_property
    def _axes(self) -> list[Coordinate]:
        return coordinates(model_of(self.robot), base=not self.free_floating)

    @property
    def _term_names(self) -> list[str]:
        springs = model_of(self.robot).springs
        return [x for x in TorqueTerms._fields if self.terms and (springs or x != "spring")]

    @property
    def columns(self) -> list[str]:
        """The table's headings."""
        joints = (f"{axis.name}.{x}" for x in ("effort", *self._term_names) for axis in self._axes)
        return ["time", *joints, *(_BASE_COLUMNS if self.base_columns else self.support.columns)]

    def run(self, write: Callable[..., None], advance: Callable[[float], None], keep_rows: bool) -> Torques:
        """One pass. `write` gets each block of the table, and `advance` the share that is done."""
        log, motion, balance = self.log, self._motion, self.support.balance()
        limits = Evaluator(Terms())
        tallies: dict[str, list[Tally]] = defaultdict(list)
        writers: dict[str, ArrayWriter] = defaultdict(ArrayWriter)
        for block in self._checked_blocks(limits, evidence.as_logged(motion)):
            t, loads, table = block.motion.t, block.loads, dict(block.torques)
            if more := [block.base] if block.base is not None and self.base_columns else loads.table:
                table["more"] = np.column_stack(more)
            write(t, *table.values())
            balance.add(t, loads)
            sizes = _magnitudes(block)
            self._tally(tallies, block, block.torques | sizes | _compared(block, block.motion.tau))
            for name, values in ((table | sizes if keep_rows else {}) | self._to_check(block)).items():
                writers[name].append(values)
            advance(block.rows.stop / len(motion))
        if balance.unknown_rows == len(motion):
            cause = "no row has a value for every contact flag and measured wrench."
            raise TorqlineError(cause, code="unknown-load", fix="Check their columns.", place=log.name)

        kept = {name: x.finish() for name, x in writers.items()}
        doubts = list(self._unknowns(Tally.pooled(tallies["effort"]).peak))
        doubts += deciding_doubts(self._gearing, motion, Terms(), self.wrenches, self.support)
        channels = self._check(kept, tallies) if motion.tau is not None else None
        if channels and channels.faults and evidence.decides(limits.checks()):
            deque(self._checked_blocks(limits := Evaluator(Terms()), evidence.sifted(motion, channels)), 0)
        return Torques(
            robot=self.robot,
            checks=withheld(limits.checks()) if left_out(self.robot) else limits.checks(),
            _name=log.name,
            _understood=log.summary,
            _axes=self._axes,
            _friction=self.friction,
            _columns=self.columns,
            _motion=log.read()[self.span] if keep_rows else None,
            _series=kept if keep_rows else {},
            _tallies={name: Tally.pooled(x) for name, x in tallies.items()},
            _gaps=sum(map(bool, motion.gaps)),
            _balance=balance if self.support.contacts or self.support.measured else None,
            _faults=channels.faults if channels else (),
            _unknowns=[*left_out(self.robot), *limits.unknowns, *doubts, *maybe_exceeded(limits.checks())],
            _warnings=[x.at(log.name) for x in log.notes],
        )

    def _checked_blocks(self, limits: Evaluator, found: evidence.Evidence) -> Iterator[_Block]:
        memory = FrictionMemory(self._gearing.robot)
        for block in self._blocks():
            known = {"wrenches": block.loads.wrenches, "inertias": block.inertias}
            piece = Piece.of(
                self._gearing, block.motion, memory, known_torque=block.torques["effort"], **known
            )
            limits.add(piece, evidence.residuals(piece, self._motion, found, block.rows))
            yield block

    def _blocks(self) -> Iterator[_Block]:
        robot, motion, states = self.robot, self._motion, np.empty((len(self._motion), 0))
        if self.friction:  # Dahl's states follow the rows before the span too
            states = dahl_states(robot, self.log.motion[: self.span.stop])[self.span]
        tracker = BaseTracker(robot, self.log.name, self.friction) if self.free_floating else None
        for _, rows in windows(motion.t):
            x, base = motion[rows], None
            before = motion.q[rows.start - 1] if rows.start else None
            check_assembly(robot, x, self.span.start + rows.start, before)
            if tracker:
                refuse_payload(x, option("free_floating", True))
                state, base = tracker.advance(x)
                tau = (
                    None if x.tau is None else np.pad(x.tau, ((0, 0), (BASE_AXES, 0)), constant_values=np.nan)
                )
                x = unchecked(**vars(x) | {"q": state.q, "v": state.v, "a": state.a, "tau": tau})
            inertias = inertias_along(model_of(robot), x)
            loads = self.support.loads(robot, x.t, x.q, x.v, x.a, self.wrenches, inertias, self.friction)
            yield _Block(rows, x, loads, inertias, self._torques(x, loads, inertias, states[rows]), base)

    def _torques(
        self, x: Trajectory, loads: Loads, inertias: Array | None, states: Array
    ) -> dict[str, Array]:
        """With Dahl's `states`, friction is added after the dynamics."""
        arguments, friction = (x.q, x.v, x.a, loads.wrenches), self.friction and not states.size
        if self.terms:
            terms = self.robot.torque_terms(*arguments, friction=friction, inertias=inertias)
            found = {"effort": terms.total} | {name: getattr(terms, name) for name in self._term_names}
        else:
            found = {"effort": self.robot.inverse_dynamics(*arguments, friction=friction, inertias=inertias)}
        if states.size:
            losses = FrictionAlong(mechanism_of(self.robot)).at_states(x.v, x.a, found["effort"], states, x.q)
            found |= {name: found[name] + losses for name in ("effort", "friction") if name in found}
        found["effort"] = total = np.asfortranarray(found["effort"])  # all that follows reads it by columns
        total[loads.unknown] = np.nan
        if not (finite := np.isfinite(total).all(axis=1) | loads.unknown).all():
            cause, fix = (
                f"the torques at {x.t[finite.argmin()]:g} s are not finite.",
                "Check the values and units there.",
            )
            raise TorqlineError(cause, code="not-finite", fix=fix, place=self.log.name)
        return {name: values[:, -len(self._axes) :] for name, values in found.items()}

    def _to_check(self, block: _Block) -> dict[str, Array]:
        """What the check of the measured torques needs of a block, beside the log."""
        x, found = block.motion, {}
        if x.tau is None:
            return {}
        if self.free_floating:
            found = {"q": x.q, "v": x.v, "a": x.a, "tau": x.tau}
        if self.support.contacts or self.support.measured or x.payload_frame:
            torques = partial(self.robot.inverse_dynamics, x.q, x.v, x.a, friction=False)
            found["loads"] = torques(block.loads.wrenches, inertias=block.inertias) - torques(self.wrenches)
        return found

    def _check(self, kept: dict[str, Array], tallies: dict[str, list[Tally]]) -> Channels:
        """The faults of the measured torques. With any, or past the gear, a second pass compares them anew."""
        state = {name: kept.pop(name) for name in ("q", "v", "a", "tau") if name in kept}
        motion, loads = unchecked(**vars(self._motion) | state), kept.pop("loads", None)
        channels = ChannelCheck(self.robot, self.log, motion, wrenches=self.wrenches, loads=loads).channels()
        tau = channels.cleaned(motion).tau
        assert tau is not None
        kept["measured"] = tau[:, -len(self._axes) :]
        if channels.alters or channels.robot is not self.robot:
            del tallies["measured"], tallies["error"]
            for block in replace(self, robot=channels.robot, terms=False)._blocks():  # noqa: SLF001
                self._tally(tallies, block, _compared(block, tau[block.rows]))
        return channels

    def _tally(self, tallies: dict[str, list[Tally]], block: _Block, series: dict[str, Array]) -> None:
        seconds = seconds_of(self._motion, block.rows)
        for name, values in series.items():
            tallies[name].append(Tally.of(block.motion.t, values, seconds))

    def _unknowns(self, peaks: Array) -> Iterator[Diagnostic]:
        """Why the rows may not be the whole motion, or one that the robot can make."""
        unknown = partial(Diagnostic, severity="unknown")
        if any(self._motion.gaps):
            yield unknown("gap", "The torques in the log's gaps are unknown.")
        if self.log.faults:
            yield unknown(
                "faulty-motion", "The motion failed its check, so the torques may be wrong: see the warnings."
            )
        elif self.log.sparse:
            yield unknown(
                "sparse-rows", "The rows are sparse, and only size and plan check the motion between them."
            )
        free = [*self.support.undriven, *(x.name for x in model_of(self.robot).free_joints)]
        needed = compress(self._axes, peaks > _IDLE * peaks.max())
        if names := [axis.name for axis in needed if axis.joint.name in free]:
            cause = f"The motion needs a torque at {in_words(names)}, where there is no motor."
            yield unknown("undriven-joint", cause, "The robot cannot follow it, or the model lacks a load.")


def _compared(block: _Block, tau: Array | None) -> dict[str, Array]:
    if tau is None:
        return {}
    computed = block.torques["effort"]
    measured = np.asfortranarray(tau[:, -computed.shape[1] :])
    return {"measured": measured, "error": computed - measured}


def _magnitudes(block: _Block) -> dict[str, Array]:
    """Of a free base's four vectors, or of each contact's force."""
    if block.base is not None:
        return {"base": np.linalg.norm(block.base.reshape(-1, 4, 3), axis=2)}
    solved = block.loads.solved
    return {"contact": np.linalg.norm(solved.forces[..., :3], axis=2)} if solved else {}
