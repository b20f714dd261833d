"""Finding the dead, stuck, clipped, reversed, lagging, spiked and missing torques."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.channels import faults
from torqline._jobs.channels.channels import Channels, Unusable
from torqline._jobs.channels.comparison import FEWEST_ROWS, PLAUSIBLE, Comparison, drive_columns
from torqline._jobs.channels.delay import find_delays
from torqline._jobs.channels.faults import ChannelFault
from torqline._jobs.channels.screen import Screen, Stretch, screened
from torqline._jobs.measurements import Sample, Span, excerpt_rows, root_mean_square, without_drives
from torqline._log.log import Log
from torqline._log.runs import Indices
from torqline._log.storage import stored
from torqline._log.windows import Window, rows_between, walk, windows
from torqline._model.coordinates import BASE_AXES, coordinates
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench

_LOADED = 0.25  # of the largest rigid-body torque


def checked_channels(
    robot: Robot,
    log: Log,
    motion: Trajectory,
    *,
    trusted: bool | None = None,
    wrenches: Sequence[Wrench] | None = None,
    loads: Array | None = None,
    quiet: Span = (-math.inf, math.inf),
) -> Channels:
    """The faults of the torques in `motion`, which is the log or a part of it.

    Args:
        trusted: accept any sign and any scale. None in a job that has no `trust_torques`.
        wrenches: steady loads that are known to act.
        loads: (N, nv), the torque of those that change from row to row; NaN where it is unknown.
        quiet: a span without contact. Delays are looked for there.
    """
    return _Check(robot, log, motion, trusted, wrenches, loads).channels(quiet)


@dataclass
class _Check:
    """The arguments of `checked_channels`, and what its steps share."""

    _stated: Robot
    _log: Log
    _motion: Trajectory
    _trusted: bool | None
    _wrenches: Sequence[Wrench] | None
    _given_loads: Array | None

    def __post_init__(self) -> None:
        robot, motion = self._stated, self._motion
        assert motion.tau is not None
        self._robot = without_drives(robot) if motion.tau_past_gear else robot
        self._names, self._tau = model_of(robot).velocity_names, motion.tau
        self._joints = range(BASE_AXES if robot.floating else 0, robot.nv)
        self._floors = self._small_torques()
        self._found: list[tuple[str, Diagnostic]] = []
        self._sample = Sample.of(robot, motion)
        self._screens = dict(zip(self._joints, walk(self._screen, self._joints), strict=True))

    def _screen(self, joint: int) -> Screen:
        def models() -> list[Array]:
            return [x[:, joint] for x in self._whole_models]

        columns = self._motion.t, self._tau[:, joint], self._motion.v[:, joint]
        return screened(*columns, models, self._floors[joint], self._log.chunk_rows)

    @cached_property
    def _whole_models(self) -> list[Array]:
        """The model's torque in every row, and that without acceleration."""

        def models(window: Window) -> list[Array]:
            part, loads = self._motion[window.core], self._loads(window.core)
            return [self._model(part.q, part.v, a, loads) for a in (part.a, np.zeros_like(part.a))]

        return stored(map(models, windows(self._motion.t, self._log.chunk_rows)))

    def _loads(self, rows: slice | Indices) -> Array:
        """(rows, nv), or zeros of the shape (rows, 1). An unknown load is taken to explain the torque."""
        motion = self._motion
        if self._given_loads is None:
            return np.zeros((len(motion.t[rows]), 1))
        loads = self._given_loads[rows]
        if not np.isnan(loads).any():
            return loads
        explaining = self._tau[rows] - self._model(motion.q[rows], motion.v[rows], motion.a[rows])
        return np.where(np.isnan(loads), np.nan_to_num(explaining), loads)

    def _model(self, q: Array, v: Array, a: Array, *loads: Array) -> Array:
        return sum(loads, self._robot.inverse_dynamics(q, v, a, self._wrenches, friction=False))

    def _small_torques(self) -> Array:
        """(nv,): a few percent of what the joint, and the strongest like it, need at random states."""
        robot = self._robot
        step, v, a = np.random.default_rng(0).normal(size=(3, 64, robot.nv))
        q = np.tile(robot.neutral, (64, 1))
        slides = np.array([axis.slides for axis in coordinates(model_of(robot))])
        q = step * np.where(slides, 0.2, 1.0) if robot.nq == robot.nv else q
        usual = root_mean_square(self._model(q, v, a))
        strongest = np.where(slides, usual[slides].max(initial=0), usual[~slides].max(initial=0))
        return np.asarray(0.05 * usual + 0.02 * strongest)

    def channels(self, quiet: Span) -> Channels:
        unusable = [Unusable()] * self._robot.nv
        for joint, comparison in self._comparisons().items():
            unusable[joint] = self._screened(joint, comparison)
        zeros = np.zeros(self._robot.nv)
        channels = Channels(self._log.name, self._robot, (), tuple(unusable), (), (), zeros, None)
        self._mask(channels)
        if not max(np.nan_to_num(np.abs(x)).max() for x in (self._sample.tau, *self._sample.state)) < 1e15:
            cause, fix = "it holds values above 1e15.", "Check its columns and units."
            raise TorqlineError(cause, code="bad-number", fix=fix, place=self._log.name)

        comparisons = self._comparisons()
        ratios = self._loaded_ratios(comparisons)
        refusal = self._refusal(ratios, comparisons)
        if refusal is None:
            # Friction that drives every joint means a guiding hand or a compensation, and not a reversed sign.
            friction = sum(x.friction for x in comparisons.values() if x.friction and x.follows_model)
            for joint, comparison in comparisons.items():
                if self._is_wrong(joint, comparison, ratios.get(self._names[joint], 1.0), friction > 0.1):
                    unusable[joint] = Unusable(whole=True)
            ratios = {name: x for name, x in ratios.items() if not unusable[self._names.index(name)].whole}
        channels = replace(channels, unusable=tuple(unusable))
        self._mask(channels)
        if not np.nan_to_num(self._sample.tau).any():
            refusal = faults.nothing_measured(self._names)
            self._found.clear()
            channels = replace(channels, unusable=(Unusable(whole=True),) * self._robot.nv)
        measured = [joint for joint in self._joints if not np.isnan(self._sample.tau[:, joint]).all()]
        lost = [x[:2] for joint in measured for x in self._screens[joint].flats + self._screens[joint].holes]
        gaps = np.array(self._motion.gaps, np.intp)
        lost += zip(self._motion.t[gaps[gaps > 0] - 1], self._motion.t[gaps[gaps > 0]], strict=True)
        channels = replace(
            channels,
            robot=self._sensed_robot(),
            faults=(*filter(None, [refusal]), *faults.grouped(self._found, len(self._joints))),
            unmeasured=tuple(self._names[joint] for joint in self._joints if joint not in measured),
            unknown=merged(lost),
            ratio=next(iter(ratios.values()), None),
        )
        return channels if refusal else channels.with_delays(self._delays(channels, quiet))

    def _mask(self, channels: Channels) -> None:
        self._sample.tau[:] = channels.masked(self._sample.t, self._sample.tau)

    def _comparisons(self) -> dict[int, Comparison]:
        (q, v, a), tau, moves = self._sample.state, self._sample.tau, self._sample.moves
        loads = self._loads(self._sample.picked)
        models = (self._model(q, *rates, loads) for rates in ((v, a), (v, 0 * a), (0 * v, 0 * a)))
        table = np.array([tau, *models, v, a])
        found = {}
        for k in self._joints:
            measured, model, bias, gravity, v, a = table[:, ~np.isnan(tau[:, k]), k]
            found[k] = Comparison(measured, model, bias, gravity, v, a, bool(moves[k]), self._floors[k])
        return found

    def _report(self, joint: int, text: Diagnostic) -> None:
        self._found.append((self._names[joint], text))

    def _screened(self, joint: int, raw: Comparison) -> Unusable:
        """Reports what the channel's own values show, and returns the rows that it spoils."""
        screen = self._screens[joint]
        if screen.low > screen.high and not len(raw.measured):
            self._report(joint, faults.absent())
            return Unusable()
        # Long runs of zeros are left out one by one, unless little else remains.
        zeros = raw.share_at(0.0)
        in_runs = _within(screen.flats).rows(self._sample.t, self._sample.tau[:, joint])
        beyond_runs = self._sample.tau[~in_runs, joint]
        if zeros > 0.9 or (zeros > 0.5 and np.mean(beyond_runs[~np.isnan(beyond_runs)] == 0) > 0.5):
            evidence = "it reads exactly zero " + ("throughout" if zeros == 1 else "in most rows")
            self._report(joint, faults.dead(evidence))
            return Unusable(whole=True)
        if raw.is_constant and screen.low == screen.high:
            self._report(joint, faults.constant(screen.low))
            return Unusable(whole=True)

        kinds: dict[str, list[Stretch]] = {"spiked": screen.spikes, "missing": screen.holes}
        for flat in screen.flats:
            is_final = len(screen.flats) == 1 and flat.end == self._motion.t[-1]
            at_extreme = flat.value in (screen.low, screen.high) and not is_final
            kind = "dead" if flat.value == 0 else "clipped" if at_extreme else "stuck"
            kinds.setdefault(kind, []).append(flat)
        for kind, found in kinds.items():
            if found:
                self._report(joint, faults.in_stretches(kind, found))
        levels = {flat.value for flat in kinds.get("clipped", ())}
        return replace(_within(screen.spikes + screen.flats), levels=tuple(levels))

    def _loaded_ratios(self, comparisons: dict[int, Comparison]) -> dict[str, float]:
        """Measured over modelled torque on the most loaded joints, the most loaded first."""
        found = sorted((*x.load_and_ratio, self._names[k]) for k, x in comparisons.items())[::-1]
        least = max(_LOADED * found[0][0], 1e-9) if found else 0.0
        return {name: ratio for load, ratio, name in found if load > least and not math.isnan(ratio)}

    def _refusal(self, ratios: dict[str, float], comparisons: dict[int, Comparison]) -> ChannelFault | None:
        """The fault of a log whose loaded joints have the wrong sign or scale."""
        low, high = PLAUSIBLE
        if self._trusted or not ratios:
            return None
        every = {self._names[k]: x.load_and_ratio[1] for k, x in comparisons.items()}
        if flipped := {name: x for name, x in ratios.items() if x < -low}:
            return faults.reversed_signs(flipped, everywhere=not any(x > 0 for x in every.values()))
        lighter = [low <= x <= high for name, x in every.items() if name not in ratios]
        # If a loaded joint is right, or most of the lighter ones are, the fault is in single channels.
        if any(low <= x <= high for x in ratios.values()) or sum(lighter) > len(lighter) / 2:
            return None
        has_constants = any(drive.motor.torque_constant for drive in model_of(self._robot).drives)
        return faults.out_of_scale(ratios, has_constants, self._motion.tau_from_current)

    def _is_wrong(self, joint: int, comparison: Comparison, ratio: float, others_resist: bool) -> bool:
        """Reports how one channel disagrees with the model. Returns whether to leave it out."""
        name, can_trust = self._names[joint], self._trusted is not None
        if self._trusted:
            return False
        if comparison.is_noise:
            self._report(joint, faults.dead("it holds only noise"))
            return True
        if others_resist and comparison.friction < -1.5 and not comparison.follows_model:
            self._report(joint, faults.reversed_channel(name, "its friction drives the joint", can_trust))
            return True
        if comparison.mirrors_model:
            self._report(joint, faults.reversed_channel(name, "it mirrors the model", can_trust))
            return True
        if len(comparison.v) >= FEWEST_ROWS and not PLAUSIBLE[0] <= ratio <= PLAUSIBLE[1]:
            self._report(joint, faults.odd_scale(name, ratio))
        return False

    def _sensed_robot(self) -> Robot:
        """Past the gear, the robot's friction counts only if the torques show it, as after a fit to such logs."""
        if self._robot is self._stated:
            return self._robot
        (q, v, a), unloaded = self._sample.state, self._sample.tau - self._loads(self._sample.picked)
        robots = self._stated, self._robot
        models = (x.inverse_dynamics(q, v, a, self._wrenches, friction=True) for x in robots)
        errors = [np.nansum(np.abs(x - unloaded)) for x in models]
        return self._stated if errors[0] < 0.8 * errors[1] else self._robot

    def _regressors(self, q: Array, v: Array, a: Array, loads: Array) -> Iterator[Array]:
        """For each entry of τ, the few columns that explain most of it even if the model is rough."""
        model, gravity = self._model(q, v, a, loads), self._model(q, 0 * v, 0 * a)
        for k in range(self._robot.nv):
            yield np.column_stack([model[:, k], gravity[:, k], drive_columns(v[:, k], a[:, k])])

    def _delays(self, channels: Channels, quiet: Span) -> Array:
        motion, rows = self._motion, excerpt_rows(self._motion.t, self._log.rate)
        rows = rows[rows_between(motion.t[rows], *quiet)]
        t, state = motion.t[rows], [motion.q[rows], motion.v[rows], motion.a[rows], self._loads(rows)]
        return find_delays(t, state, channels.masked(t, self._tau[rows]), self._regressors)


def _within(stretches: Sequence[Stretch]) -> Unusable:
    return Unusable(spans=np.array(merged(x[:2] for x in stretches))) if stretches else Unusable()


def merged(spans: Iterable[Sequence[float]]) -> tuple[Span, ...]:
    """Sorted, with those that overlap joined."""
    joined: list[Span] = []
    for start, end in sorted(map(tuple, spans)):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], float(end))
        else:
            joined.append((float(start), float(end)))
    return tuple(joined)
