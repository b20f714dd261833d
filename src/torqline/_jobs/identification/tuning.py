"""The torques' delay, the cutoff of derived rates, and the fit's bandwidth, each chosen by held-out error.

A choice is made on a bounded part of the fitted rows, and judged on folds that its fit has not seen. The judge's own
low-pass stays the same throughout, or the choice that hides the most would win.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.friction import Friction
from torqline._jobs.channels.delay import (
    LONGEST_DELAY,
    SHORTEST_DELAY,
    drive_columns,
    find_delays,
    stated_delays,
)
from torqline._jobs.identification import drives
from torqline._jobs.identification.dataset import BANDWIDTH, Dataset, TrialLog
from torqline._jobs.identification.least_squares import NormalEquations, held_out_errors
from torqline._jobs.identification.unknowns import Unknowns
from torqline._log.completion import derived_again
from torqline._log.runs import gap_rows
from torqline._log.storage import stored
from torqline._log.windows import rows_between, walk, windows
from torqline._motion.trajectory import unchecked
from torqline._robot.dahl import DahlStates
from torqline._robot.robot import model_of

PROBED_VALUES = 1_500_000  # of the regressor, in the search for a delay or a tilt
_MOST_ROWS, _FEWEST_SAMPLES = 16_384, 80  # of all the logs
_DISPLACEMENTS = (3e-4, 2e-3, 1e-2)  # rad
_FIRST_STEP = 0.02  # s
# A choice must cut the squared error to this share. Much can mimic a delay, and the fitted file keeps it.
_DELAY_GAIN, _FILTER_GAIN = 0.7, 0.97
_AT_NOISE = 1.1  # error over noise
_LOWEST = 2.0  # Hz
_MARGIN = 4.0  # periods of a cutoff, after which a row's influence is below 1e-4


class _Judge:
    """Compares the held-out errors of other settings with those of `data`."""

    def __init__(self, unknowns: Unknowns, data: Dataset) -> None:
        self.unknowns, self.data = unknowns, _bounded(data)
        self._equations = NormalEquations(unknowns, self.data, excerpt=True)
        self._joints = (self._equations.samples >= _FEWEST_SAMPLES) & data.moves & (data.torque > 0)
        self._errors = held_out_errors(self._equations, self._equations, data.torque)

    @property
    def has_room(self) -> bool:
        """Whether there are enough rows to judge, and more error in them than the torques' noise."""
        least = np.fmax(_AT_NOISE * self.data.noise, 1e-3 * self.data.torque)
        return bool((self._errors > least**2)[self._joints].any())

    def share(self, data: Dataset) -> float:
        """Of the squared error that is left, in the geometric mean over the joints."""
        equations = NormalEquations(self.unknowns, data, excerpt=True)
        judged = equations if data.bandwidth == self.data.bandwidth else self._equations
        if equations.samples.max() < _FEWEST_SAMPLES / 2 or (judged.rows < self._equations.rows / 2).any():
            return np.inf
        shares = held_out_errors(equations, judged, data.torque)[self._joints] / self._errors[self._joints]
        return float(np.exp(np.log(shares).mean()))


def _bounded(data: Dataset) -> Dataset:
    """With only the fitted logs, and every few seconds of their excerpts."""
    stride = -(-sum(len(x.excerpt[0]) for x in data.fitted) // _MOST_ROWS)

    def thinned(trial: TrialLog) -> TrialLog:
        length = min(round(2 * trial.excerpt_rate), len(trial.excerpt[0]) // (2 * stride) + 1)
        kept = np.arange(len(trial.excerpt[0])) // length % stride == 0
        return replace(trial, excerpt=[x[kept] for x in trial.excerpt], is_short=False)

    return replace(data, trials=tuple(map(thinned, data.fitted) if stride > 1 else data.fitted))


def tuned(unknowns: Unknowns, data: Dataset) -> Dataset:
    """With the best delays and cutoff."""
    if data.on_feet:
        return data
    # Friction and rotor inertia are free here even if the fit leaves them alone, or a delay would stand in for them.
    shafts = unknowns.shafts or drives.shafts(model_of(unknowns.robot))
    data, unknowns = _with_own_delays(unknowns, data), unknowns.with_shafts(shafts)
    judge = _Judge(unknowns, data)
    if not judge.has_room:
        return data
    if (delays := _best_delays(judge)) is not None:
        data = _with_delays(data, delays)
        judge = _Judge(unknowns, data)
    if cutoff := _best_cutoff(judge):
        trials = tuple(_with_cutoff(x, cutoff, whole=True) for x in data.trials)
        data = replace(data, trials=trials, cutoff=cutoff)
    return data


def best_bandwidth(unknowns: Unknowns, data: Dataset) -> float:
    """Hz. Flexing, ripple and noisy accelerations bias a fit most at high frequencies, so it may do better without."""
    if data.on_feet or not (judge := _Judge(unknowns, data)).has_room:
        return data.bandwidth
    lower = _octaves(data.bandwidth, 0.5, data.bandwidth)
    return _descent(lambda x: judge.share(replace(judge.data, bandwidth=x)), lower) or data.bandwidth


def _octaves(start: float, factor: float, highest: float) -> list[float]:
    steps = (float(f"{start * factor**k:.2g}") for k in range(1, 5))
    return [x for x in steps if _LOWEST <= x <= highest]


def _descent(share: Callable[[float], float], *ways: Sequence[float]) -> float | None:
    """Follows each way for as long as the error falls, until one clearly helps."""
    best, least = None, 1.0
    for way in ways:
        last = 1.0
        for x in way:
            if not (error := share(x)) < 0.995 * last:
                break
            last = error
            if error < _FILTER_GAIN * least:
                best, least = x, error
        if best:
            break
    return best


def _is_tunable(trial: TrialLog) -> bool:
    """Whether the reader chose the cutoff of some derived rates. A floating base's come from other sensors."""
    log = trial.log
    return log.automatic_cutoff and bool(log.motion.derived) and all(x.type.single_axis for x in log.joints)


def _best_cutoff(judge: _Judge) -> float | None:
    """The reader sees only the motion. The torques tell how much of that is real."""
    if not (logs := [x.log for x in judge.data.trials if _is_tunable(x)]):
        return None
    highest = min(2 * BANDWIDTH, *(0.4 * x.rate for x in logs))
    start = min(x.motion.cutoff or np.inf for x in logs)

    def share(cutoff: float) -> float:
        trials = tuple(_with_cutoff(x, cutoff, whole=False) for x in judge.data.trials)
        return judge.share(replace(judge.data, trials=trials))

    # Far above the bandwidth, one cutoff is much like another. So the way down starts below that.
    lower = _octaves(min(start, highest, BANDWIDTH * 1.4), 0.5, highest)
    return _descent(share, lower, _octaves(start, 2.0, highest))


def _with_cutoff(trial: TrialLog, cutoff: float, *, whole: bool) -> TrialLog:
    """With the rates of its excerpt derived anew; and those of all its rows, if `whole`."""
    if not _is_tunable(trial) or 2 * cutoff >= trial.log.rate:
        return trial
    log, motion, t = copy(trial.log), trial.log.motion, trial.excerpt[0]

    def rates(times: Array) -> list[Array]:
        x = motion[rows_between(motion.t, times[0] - _MARGIN / cutoff, times[-1] + _MARGIN / cutoff)]
        rows = np.searchsorted(x.t, times)
        return [y[rows] for y in derived_again(log.joints, x.t, x.q, x.v, x.a, motion.derived, cutoff)]

    if whole:
        v, a = stored(walk(rates, (motion.t[core] for _, core in windows(motion.t))))
        log.motion = unchecked(**vars(motion) | {"v": v, "a": a, "cutoff": cutoff})
        v, a = (x[np.searchsorted(motion.t, t)] for x in (v, a))
    else:
        runs = (rates(t[start:stop]) for start, stop in pairwise([0, *gap_rows(t), len(t)]))
        v, a = map(np.vstack, zip(*runs, strict=True))
    return replace(trial, log=log, excerpt=(t, trial.excerpt[1], v, a, trial.excerpt[4]))


def _with_delays(data: Dataset, delays: Array) -> Dataset:
    return replace(
        data, trials=tuple(replace(x, channels=x.channels.with_delays(delays)) for x in data.trials)
    )


def _best_delays(judge: _Judge) -> Array | None:
    """One more shift of all the torques, if that is clearly better.

    In one smooth motion, a joint's own parameters can absorb any delay. All joints and logs together cannot.
    """
    start = judge.data.delays

    @cache
    def share(shift: float) -> float:
        return judge.share(_with_delays(judge.data, start + shift)) if shift else 1.0

    shift, step = 0.0, _FIRST_STEP
    while step > 0.2 * _FIRST_STEP:
        best = min((shift, round(shift + step, 6), round(shift - step, 6)), key=share)
        if abs(best) > LONGEST_DELAY or (not best and min(share(step), share(-step)) == np.inf):
            return None
        if best != shift:
            shift = best
            continue
        # The parabola through the three says whether finer steps can gain enough.
        before, after = (share(round(shift + x, 6)) - share(shift) for x in (-step, step))
        if not share(shift) - (before - after) ** 2 / (8 * (before + after) + 1e-12) < _DELAY_GAIN:
            return None
        step /= 2
    shift += step * (before - after) / (before + after + 1e-12)
    if not share(shift) < _DELAY_GAIN:
        return None
    # Dahl's friction looks like a late sign(v). A true delay still shows beside it.
    dahl = [drives.Term("coulomb", shape=Friction(dahl_displacement=x)) for x in _DISPLACEMENTS]
    rich = judge.unknowns.with_shafts([replace(x, terms=(*x.terms, *dahl)) for x in judge.unknowns.shafts])
    delays = np.where(np.abs(start + shift) < SHORTEST_DELAY, 0.0, start + shift)
    return delays if _Judge(rich, judge.data).share(_with_delays(judge.data, delays)) < _DELAY_GAIN else None


def _with_own_delays(unknowns: Unknowns, data: Dataset) -> Dataset:
    """The channel check knows only the nominal model. The whole regressor finds smaller delays, more exactly.

    Logs that agree to within a row share one estimate.
    """
    robot, probes = unknowns.robot, PROBED_VALUES // (unknowns.robot.nv * unknowns.size)
    if probes < 4 * max(map(len, unknowns.supports)):
        return data

    def regressors(q: Array, v: Array, a: Array, dahl: Array) -> Iterator[Array]:
        columns = unknowns.columns(q, v, a)
        nominal = [robot.inverse_dynamics(q, x * v, x * a, friction=False) for x in (1, 0)]
        for k, support in enumerate(unknowns.supports):
            drive = drive_columns(v[:, k], a[:, k])
            yield np.column_stack([*(x[:, k] for x in nominal), drive, dahl[:, k], columns[:, k, support]])

    def refined(trial: TrialLog) -> TrialLog:
        t, *state, tau = trial.excerpt_rows(trial.main_rows)
        # The channel check may have found that this log lacks the robot file's delay.
        stated = stated_delays(model_of(robot)) * (trial.channels.delays != 0)
        search = tau, regressors, stated, max(probes, 200)
        delays = find_delays(t, [*state, np.empty((len(t), robot.nv, 0))], *search)
        # Dahl's friction looks like a late sign(v). A true delay still shows beside it.
        if (delays > stated).any():
            speeds = state[1].repeat(len(_DISPLACEMENTS), axis=1)
            dahl = DahlStates(_DISPLACEMENTS * robot.nv).along(t, speeds, gap_rows(t).tolist())
            state.append(dahl.reshape(len(t), robot.nv, -1))
            delays = np.where((delays > stated) & (find_delays(t, state, *search) == stated), stated, delays)
        return replace(trial, channels=trial.channels.with_delays(delays))

    data = replace(data, trials=tuple(map(refined, data.trials)))
    agree = all(np.abs(x.channels.delays - data.delays).max() < 1 / x.log.rate for x in data.trials)
    return _with_delays(data, data.delays) if agree else data
