"""Finding the dead, stuck, clipped, reversed, lagging, spiked and missing torques."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError, in_words
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._formats.logs.options import ALL_TIME
from torqline._jobs.channels.delay import drive_columns, find_delays, likeliest, stated_delays, turns_often
from torqline._jobs.channels.faults import ChannelFault, Channels, Unusable, grouped, masked
from torqline._jobs.channels.screen import Screen, Stretch, screened
from torqline._jobs.measurements import (
    Sample,
    Span,
    excerpt_rows,
    merged,
    root_mean_square,
    when,
    without_drives,
)
from torqline._log.log import Log
from torqline._log.runs import Indices
from torqline._log.storage import stored
from torqline._log.windows import Window, rows_between, walk, windows
from torqline._model.coordinates import BASE_AXES, coordinates
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot, model_of
from torqline._robot.surroundings import Wrench

_LOADED = 0.25  # of the largest rigid-body torque
_CHECK_SENSOR = "Check the sensor and its driver."
_NOTHING_MEASURED = Diagnostic(
    "torque-dead",
    "Nothing was measured: every torque is zero or empty, or is dead, so the driver did not report them.",
    "Record a log with measured torques.",
)

_PLAUSIBLE = (0.4, 8.0)  # measured over modelled torque; a payload can add much, but weight is seldom missing
_FEWEST_ROWS = 20  # in motion; at rest, three rows tell


class ChannelCheck:
    """Finds the faults of the torques in `motion`, which is the log or a part of it.

    Args:
        trusted: accept any sign and any scale. None in a job that has no `trust_torques`.
        wrenches: steady loads that are known to act.
        loads: (N, nv), the torque of those that change from row to row; NaN where it is unknown.
    """

    def __init__(
        self,
        robot: Robot,
        log: Log,
        motion: Trajectory,
        *,
        trusted: bool | None = None,
        wrenches: Sequence[Wrench] | None = None,
        loads: Array | None = None,
    ) -> None:
        assert motion.tau is not None
        self._stated, self._log, self._motion, self._tau = robot, log, motion, motion.tau
        self._trusted, self._wrenches, self._given_loads = trusted, wrenches, loads
        self._robot = without_drives(robot) if motion.tau_past_gear else robot
        self._names = model_of(robot).velocity_names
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

    def channels(self, quiet: Span = ALL_TIME) -> Channels:
        """Delays are the robot file's, unless `quiet`, a span without contact, clearly shows others."""
        robot, sample, names, t = self._robot, self._sample, self._names, self._motion.t
        unusable = [Unusable()] * robot.nv
        for joint, comparison in self._comparisons().items():
            unusable[joint] = self._screened(joint, comparison)
        sample.tau[:] = masked(unusable, sample.t, sample.tau)
        if not max(np.nan_to_num(np.abs(x)).max() for x in (sample.tau, *sample.state)) < 1e15:
            cause, fix = "it holds values above 1e15.", "Check its columns and units."
            raise TorqlineError(cause, code="bad-number", fix=fix, place=self._log.name)

        comparisons = self._comparisons()
        ratios = self._loaded_ratios(comparisons)
        refusal = None if self._trusted or not ratios else self._refusal(ratios, comparisons)
        if not (refusal or self._trusted):
            # Friction that drives every joint means a guiding hand or a compensation, and not a reversed sign.
            friction = sum(x.friction for x in comparisons.values() if x.friction and x.follows_model)
            for joint, comparison in comparisons.items():
                if self._is_wrong(joint, comparison, ratios.get(names[joint], 1.0), friction > 0.1):
                    unusable[joint], sample.tau[:, joint] = Unusable(whole=True), np.nan
                    ratios.pop(names[joint], None)
        if not np.nan_to_num(sample.tau).any():
            refusal, self._found = ChannelFault.of(_NOTHING_MEASURED, names, is_fatal=True), []
            unusable = [Unusable(whole=True)] * robot.nv

        measured = [joint for joint in self._joints if not np.isnan(sample.tau[:, joint]).all()]
        lost = [x[:2] for joint in measured for x in self._screens[joint].flats + self._screens[joint].holes]
        channels = Channels(
            name=self._log.name,
            robot=self._sensed_robot(),
            faults=(*filter(None, [refusal]), *grouped(self._found, len(self._joints))),
            unusable=tuple(unusable),
            unmeasured=tuple(names[joint] for joint in self._joints if joint not in measured),
            unknown=merged([*lost, *((t[row - 1], t[row]) for row in self._motion.gaps if row)]),
            delays=np.zeros(robot.nv),
            ratio=next(iter(ratios.values()), None),
        )
        if refusal:
            return channels
        rows = excerpt_rows(t, self._log.rate)
        rows = rows[rows_between(t[rows], *quiet)]
        state = [self._motion.q[rows], self._motion.v[rows], self._motion.a[rows], self._loads(rows)]
        tau = masked(unusable, t[rows], self._tau[rows])
        stated = stated_delays(model_of(self._stated))
        delays = find_delays(t[rows], state, tau, self._regressors, stated)
        if stated.any():
            # Free inertia and friction can mimic a delay, or hide one. So the model as it stands has the last word.
            q, v, a, loads = state
            model = channels.robot.inverse_dynamics(q, v, a, self._wrenches, friction=True) + loads
            delays = likeliest(t[rows], tau, model, [stated, delays, 0 * stated])
        return channels.with_delays(delays)

    def _comparisons(self) -> dict[int, _Comparison]:
        (q, v, a), tau, moves = self._sample.state, self._sample.tau, self._sample.moves
        loads = self._loads(self._sample.picked)
        models = (self._model(q, *rates, loads) for rates in ((v, a), (v, 0 * a), (0 * v, 0 * a)))
        table = np.array([tau, *models, v, a])
        found = {}
        for k in self._joints:
            measured, model, bias, gravity, v, a = table[:, ~np.isnan(tau[:, k]), k]
            found[k] = _Comparison(measured, model, bias, gravity, v, a, bool(moves[k]), self._floors[k])
        return found

    def _report(self, joint: int, code: str, cause: str, fix: str = "") -> None:
        """`cause` says what the torque does, as in "is dead". `grouped` puts the joints' names before it."""
        self._found.append((self._names[joint], Diagnostic(code, cause, fix)))

    def _screened(self, joint: int, raw: _Comparison) -> Unusable:
        """Reports what the channel's own values show, and returns the rows that it spoils."""
        screen = self._screens[joint]
        if screen.low > screen.high and not len(raw.measured):
            cause = "is missing throughout: it was not logged, was left out, or has no torque constant."
            self._report(joint, "torque-missing", cause)
            return Unusable()
        # Long runs of zeros are left out one by one, unless little else remains.
        zeros = raw.share_at(0.0)
        in_runs = _within(screen.flats).rows(self._sample.t, self._sample.tau[:, joint])
        beyond_runs = self._sample.tau[~in_runs, joint]
        if zeros > 0.9 or (zeros > 0.5 and np.mean(beyond_runs[~np.isnan(beyond_runs)] == 0) > 0.5):
            where = "throughout" if zeros == 1 else "in most rows"
            cause = f"is dead: it reads exactly zero {where}. It is left out."
            self._report(joint, "torque-dead", cause, _CHECK_SENSOR)
            return Unusable(whole=True)
        if raw.is_constant and screen.low == screen.high:
            cause = f"is stuck: it reads {screen.low:.4g} throughout. It is left out."
            self._report(joint, "torque-stuck", cause, _CHECK_SENSOR)
            return Unusable(whole=True)

        if screen.spikes:
            largest = max((x.value for x in screen.spikes), key=abs)
            cause = f"has spikes, of up to {largest:.4g}, {_left_out(screen.spikes)}"
            origin = "A glitch looks like this, and so does an impact that lasts only a row or two."
            self._report(joint, "torque-spiked", f"{cause} {origin}")
        if screen.holes:
            self._report(joint, "torque-missing", f"is missing {when(screen.holes)}, so it is unknown there.")
        # One flat run that lasts to the end is a sensor that stopped, even at an extreme.
        stopped = len(screen.flats) == 1 and screen.flats[0].end == self._motion.t[-1]
        levels = sorted(
            {x.value for x in screen.flats if x.value and not stopped} & {screen.low, screen.high}
        )
        if dead := [x for x in screen.flats if not x.value]:
            self._report(joint, "torque-dead", f"is dead at zero {_left_out(dead)}", _CHECK_SENSOR)
        if clipped := [x for x in screen.flats if x.value in levels]:
            cause = f"is clipped at {in_words(f'{x:.4g}' for x in levels)} {_left_out(clipped)}"
            self._report(joint, "torque-clipped", cause, "Widen the sensor's range, or move more gently.")
        if stuck := [x for x in screen.flats if x.value not in (0, *levels)]:
            level = f"{stuck[0].value:.4g}" if len(stuck) == 1 else "one value"
            self._report(joint, "torque-stuck", f"is stuck at {level} {_left_out(stuck)}", _CHECK_SENSOR)
        return replace(_within(screen.spikes + screen.flats), levels=tuple(levels))

    def _loaded_ratios(self, comparisons: dict[int, _Comparison]) -> dict[str, float]:
        """Measured over modelled torque on the most loaded joints, the most loaded first."""
        found = sorted((*x.load_and_ratio, self._names[k]) for k, x in comparisons.items())[::-1]
        least = max(_LOADED * found[0][0], 1e-9) if found else 0.0
        return {name: ratio for load, ratio, name in found if load > least and not math.isnan(ratio)}

    def _refusal(self, ratios: dict[str, float], comparisons: dict[int, _Comparison]) -> ChannelFault | None:
        """The fault of a log whose loaded joints have the wrong sign or scale."""
        low, high = _PLAUSIBLE
        every = {self._names[k]: x.load_and_ratio[1] for k, x in comparisons.items()}
        if flipped := {name: x for name, x in ratios.items() if x < -low}:
            return _reversed_signs(flipped, everywhere=not any(x > 0 for x in every.values()))
        lighter = [low <= x <= high for name, x in every.items() if name not in ratios]
        # If a loaded joint is right, or most of the lighter ones are, the fault is in single channels.
        if any(low <= x <= high for x in ratios.values()) or sum(lighter) > len(lighter) / 2:
            return None
        has_constants = any(drive.motor.torque_constant for drive in model_of(self._robot).drives)
        return _out_of_scale(ratios, has_constants, self._motion.tau_from_current)

    def _is_wrong(self, joint: int, comparison: _Comparison, ratio: float, others_resist: bool) -> bool:
        """Reports how one channel disagrees with the model. Returns whether to leave it out."""
        channel = f"{self._names[joint]}.effort"
        if comparison.is_noise:
            self._report(joint, "torque-dead", "is dead: it holds only noise. It is left out.", _CHECK_SENSOR)
            return True
        drives = others_resist and comparison.friction < -1.5 and not comparison.follows_model
        if drives or comparison.mirrors_model:
            evidence = "its friction drives the joint" if drives else "it mirrors the model"
            keep = f"; to keep it, {option('trust_torques', True)}" * (self._trusted is not None)
            fix = f"To flip it, pass {option('scale', {channel: -1})}{keep}."
            self._report(joint, "torque-reversed", f"looks reversed: {evidence}. It is left out.", fix)
            return True
        if len(comparison.v) >= _FEWEST_ROWS and not _PLAUSIBLE[0] <= ratio <= _PLAUSIBLE[1]:
            self._report(
                joint,
                "torque-scale",
                f"is {ratio:.2g} times what the masses need, unlike the others.",
                f"Unless a mass is wrong, check its unit. Correct it with {option('scale', {channel: 'FACTOR'})}, or "
                f"leave it out with {option('columns', {channel: ''})}",
            )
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


def usable_channels(
    robot: Robot,
    log: Log,
    motion: Trajectory,
    trusted: bool,
    quiet: Span = ALL_TIME,
    loads: Array | None = None,
) -> Channels:
    """For a job that needs the torques: it raises a fault that leaves none worth using."""
    channels = ChannelCheck(robot, log, motion, trusted=trusted, loads=loads).channels(quiet)
    if fault := next((x for x in channels.faults if x.is_fatal), None):
        cause, fix = fault.text.cause[0].lower() + fault.text.cause[1:], fault.text.fix
        if fault.kind != "dead":
            fix += f" If they are right as they stand, pass {option('trust_torques', True)}."
        raise TorqlineError(cause, code=fault.text.code, fix=fix, place=log.name)
    return channels


def _within(stretches: Sequence[Stretch]) -> Unusable:
    return Unusable(spans=np.array(merged(x[:2] for x in stretches))) if stretches else Unusable()


def _left_out(stretches: Sequence[Stretch]) -> str:
    return f"{when(stretches)}. Those rows are left out."


def _fatal(code: str, ratios: Mapping[str, float], cause: str, fix: str) -> ChannelFault:
    found = ", ".join(f"{x:.2g} times on {joint}" for joint, x in list(ratios.items())[:4])
    cause = f"The torques are out of scale with what the robot's masses need ({found}). {cause}"
    return ChannelFault.of(Diagnostic(code, cause, fix), ratios, is_fatal=True)


def _reversed_signs(ratios: Mapping[str, float], everywhere: bool) -> ChannelFault:
    channels = ["effort"] if everywhere else [f"{joint}.effort" for joint in ratios]
    cause = "Their sign looks reversed: a joint's torque is positive in the direction of its position."
    fix = f"Flip them with {option('scale', dict.fromkeys(channels, -1))}."
    fix += f" If the robot hangs upside down, say so with {option('gravity')}." * everywhere
    return _fatal("torque-reversed", ratios, cause, fix)


def _out_of_scale(ratios: Mapping[str, float], has_constants: bool, from_current: bool) -> ChannelFault:
    if from_current:
        fix = "Check the gear ratios and torque constants in the robot file."
        return _fatal("torque-scale", ratios, "They come from motor currents.", fix)
    cause = (
        "They look like motor currents, motor-side torques, another unit, or torques with gravity taken out."
    )
    first = "state the gear ratios and torque constants under [transmission] in the robot file, and "
    fix = (
        f"For currents, {'' if has_constants else first}pass {option('currents', True)}. For a whole log from the "
        f"motors' side, pass {option('side', 'motor')}; for another unit, {option('scale', {'effort': 'FACTOR'})}."
    )
    return _fatal("torque-scale", ratios, cause, fix)


@dataclass(frozen=True)
class _Comparison:
    """One joint's measured torque beside the model's. The arrays are (N,), on rows that have a measured torque."""

    measured: Array
    model: Array  # without friction
    bias: Array  # the model's torque without acceleration
    gravity: Array
    v: Array
    a: Array
    moves: bool
    floor: float  # a torque that is small for this joint

    @cached_property
    def _drive(self) -> Array:
        return drive_columns(self.v, self.a)

    def share_at(self, value: float) -> float:
        """The share of the rows that read `value` exactly, among those that the model says cannot."""
        if not len(self.v):
            return 0.0
        if self.moves:
            rows = np.abs(self.v) > 0.05 * np.quantile(np.abs(self.v), 0.99)
            rows &= np.abs(self.model - value) > 1e-4 * self.floor
        else:
            rows = np.abs(self.gravity - value) > self.floor
        is_passive = np.linalg.norm(self.model - value) < np.linalg.norm(self.bias - value) / 2
        return 0.0 if is_passive or rows.sum() < 3 else float(np.mean(self.measured[rows] == value))

    @property
    def is_constant(self) -> bool:
        """Whether it never changes, though the joint moves and the model's torque does change."""
        if not self.moves or len(self.v) < _FEWEST_ROWS or np.ptp(self.measured):
            return False
        least = max(1e-3 * abs(self.measured[0]), 1e-4 * self.floor, np.ptp(self.bias) / 2)
        return bool(np.ptp(self.model) > least)

    @property
    def is_noise(self) -> bool:
        """Whether it does not follow the motion, though the model's torque varies far more than it does."""
        if not self.moves or len(self.v) < 10 * _FEWEST_ROWS or np.std(self.model) < np.std(self.bias) / 2:
            return False
        spread = np.std(self.measured)
        # Noise in derived accelerations spreads the model's torque too, but not the bias.
        if not 0 < 2 * spread < min(np.std(self.model), np.std(self.bias)):
            return False
        columns = np.column_stack([self.model, self.gravity, self._drive])
        return bool(np.std(_residual(self.measured, columns - columns.mean(axis=0))) > 0.97 * spread)

    @cached_property
    def _turns_often(self) -> bool:
        return self.moves and turns_often(self.v)

    @cached_property
    def friction(self) -> float:
        """The spread of the torque that goes with the speed, over the scatter. Negative if it drives the joint."""
        if not self._turns_often or len(self.v) < 10 * _FEWEST_ROWS:
            return 0.0
        columns = np.column_stack([self._drive, self.model, self.gravity, np.ones_like(self.a)])
        factors = np.linalg.lstsq(columns, self.measured, rcond=None)[0]
        friction = columns[:, 1:3] @ factors[1:3]
        scatter = max(np.std(self.measured - columns @ factors), 0.2 * np.std(self.measured), 1e-30)
        return float(np.sign(friction @ self.v) * np.std(friction) / scatter)

    @property
    def follows_model(self) -> bool:
        """Whether it correlates with the model's torque, once a drive's terms are set aside."""
        others = np.column_stack([self._drive, np.ones_like(self.a)])
        model, measured = (_residual(x, others) for x in (self.model, self.measured))
        return bool(model @ measured > 0.5 * np.linalg.norm(model) * np.linalg.norm(measured))

    @property
    def mirrors_model(self) -> bool:
        """Whether it is about minus the model's torque, with no friction that is the right way round."""
        if not self._turns_often or self.friction >= 0.5 or not self.load_and_ratio[1] < 0:
            return False
        model, measured = (_residual(x, self._drive) for x in (self.model, self.measured))
        noise = np.diff(self.measured, 2) / math.sqrt(6)
        return bool(np.mean((measured + model) ** 2) - np.mean(noise**2) < 0.04 * np.mean(model**2))

    @cached_property
    def load_and_ratio(self) -> tuple[float, float]:
        """The model's RMS torque, and measured over modelled torque, once a drive's terms are set aside.

        On weak evidence, a plausible ratio counts as 1 and any other as NaN. A ratio looks small from noise
        in `a` alone, and from slight errors in the model where gravity and inertia cancel, as in a free swing.
        """
        count = len(self.v)
        if count < (_FEWEST_ROWS if self.moves else 3):
            return 0.0, math.nan
        series = np.column_stack([self.model, self.gravity, self.measured])
        if count >= _FEWEST_ROWS:
            series = _residual(series, self._drive)
        model, gravity, measured = series.T
        load = float(np.linalg.norm(model))
        if load <= 1e-6 * np.linalg.norm(self.model):
            return 0.0, math.nan
        ratio = float(model @ measured) / load**2
        scatter = np.linalg.norm(measured - ratio * model) / load
        gravity_share = np.linalg.norm(gravity) / load
        conclusive = (scatter < abs(ratio) or gravity_share > 0.8) and gravity_share < 1.5
        if not conclusive or scatter >= abs(1 - ratio) / 2:
            ratio = 1.0 if _PLAUSIBLE[0] <= ratio <= _PLAUSIBLE[1] else math.nan
        return load / math.sqrt(count), ratio


def _residual(values: Array, columns: Array) -> Array:
    return np.asarray(values - columns @ np.linalg.lstsq(columns, values, rcond=None)[0])
