"""The delay of the measured torques behind the motion: how to find it, and how to take it out."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.friction import Friction
from torqline._log.completion import filled
from torqline._log.runs import gap_rows
from torqline._model.model import Model
from torqline._motion.rates import spans

# From rows of the state (q, v, a, ...), it gives (N, columns) for each joint.
Regressors = Callable[..., Iterable[Array]]

LONGEST_DELAY, SHORTEST_DELAY = 0.25, 0.002  # s
_PROBES, _FEWEST_PROBES, _FEWEST_COMPARED = 1500, 150, 20
_COMMON_GAIN, _OWN_GAIN = 0.7, 0.15  # a delay must cut the squared error to this share
_EXPLAINED = 0.9  # of a torque's variance, for its delay to mean anything
_FEWEST_REVERSALS = 3


def drive_columns(v: Array, a: Array) -> Array:
    """(N, 3): what rotor inertia, viscous friction and Coulomb friction add to one joint's torque."""
    return np.column_stack([a, *Friction().regressor(v)[:2]])


def turns_often(v: Array) -> bool:
    """Whether a joint reverses a few times. Otherwise a payload or a push can mimic any sign or delay."""
    fast = v[np.abs(v) > 0.2 * np.abs(v).max(initial=0)]
    return bool(np.count_nonzero(np.diff(np.sign(fast))) >= _FEWEST_REVERSALS)


def probe_rows(usable: np.ndarray, count: int) -> np.ndarray:
    """Some of the usable rows. They are drawn at random, so that they match no period of the motion."""
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(usable))[:count])


def stated_delays(model: Model) -> Array:
    """(nv,) seconds: each joint's `torque_delay`, which `identify` writes."""
    return np.array([x.torque_delay for x in model.independent_joints for _ in x.velocity_names])


def with_stated_delays(model: Model, delays: Array) -> Model:
    """A joint with several axes gets the delay of its first."""
    found = {x.name: round(float(delays[v][0]), 5) for x, _, v in spans(model.independent_joints)}
    found = {x.name: found[x.name] for x in model.named_joints}
    joints = tuple(replace(x, torque_delay=found.get(x.name, x.torque_delay)) for x in model.joints)
    return model if joints == model.joints else replace(model, joints=joints)


def find_delays(
    t: Array,
    state: Iterable[Array],
    tau: Array,
    regressors: Regressors,
    stated: Array,
    most_probes: int = _PROBES,
) -> Array:
    """(nv,) seconds by which each torque lags: as `stated`, unless the data clearly shows another delay."""
    more = _shifts(t, state, advanced(t, tau, stated) if stated.any() else tau, regressors, most_probes)
    return np.where((more != 0) & (np.abs(stated + more) < SHORTEST_DELAY), 0.0, stated + more)


def likeliest(t: Array, tau: Array, model: Array, candidates: Sequence[Array]) -> Array:
    """The first of these delays, unless another brings `tau` clearly nearer to the `model`'s torques.

    Nothing but an offset is fitted, so a log that is too short or too slow for `find_delays` can still tell.
    """
    residuals = np.array([advanced(t, tau, x) - model for x in candidates])
    known = ~np.isnan(residuals).any(axis=0)
    errors = np.ones((len(candidates), tau.shape[1]))
    for joint in np.flatnonzero(known.sum(axis=0) >= _FEWEST_COMPARED):
        errors[:, joint] = residuals[:, known[:, joint], joint].var(axis=1) + 1e-12
    best, least = candidates[0], errors[0]
    for delays, error in zip(candidates, errors, strict=True):
        differs = (delays != best) & (error != least)
        if differs.any() and np.log(error / least)[differs].mean() < np.log(_COMMON_GAIN):
            best, least = delays, error
    return best


def _shifts(t: Array, state: Iterable[Array], tau: Array, regressors: Regressors, most_probes: int) -> Array:
    """For each shift, the shifted torque is fitted by least squares. The shift with the least error wins."""
    delays = np.zeros(tau.shape[1])
    if len(t) < _FEWEST_PROBES:
        return delays
    step = float(np.median(np.diff(t)))
    reach = min(int(LONGEST_DELAY / step) + 1, len(t) // 8)
    unbroken = np.zeros(len(t), bool)
    unbroken[reach:-reach] = t[2 * reach :] - t[: -2 * reach] < 3 * reach * step
    rows = probe_rows(unbroken, min(most_probes, _PROBES))
    if len(rows) < _FEWEST_PROBES:
        return delays
    shifted = rows[:, None] + np.arange(-reach, reach + 1)
    seconds = np.mean(t[shifted] - t[rows, None], axis=0)
    torques = np.ascontiguousarray(filled(t, tau, straight=True).T)
    errors = {}
    q, v, *others = (x[rows] for x in state)
    for joint, columns in enumerate(regressors(q, v, *others)):
        if turns_often(v[:, joint]) and (error := _unexplained(torques[joint][shifted], columns)) is not None:
            errors[joint] = error
    errors = {joint: x for joint, x in errors.items() if x.min() < 1 - _EXPLAINED}
    common, delays[:] = _common_shift(list(errors.values()), seconds, quorum=min(2, len(delays)))
    for joint, error in errors.items():
        noise = _noise_share(torques[joint]) / error[common]  # no shift can remove this part of the error
        gain = min(_OWN_GAIN + (1 - _OWN_GAIN) * noise, _COMMON_GAIN)
        delays[joint] = _best_shift(error, seconds, common, gain, delays[joint])[1]
    return np.where(np.abs(delays) < SHORTEST_DELAY, 0.0, delays)


def _common_shift(errors: list[Array], seconds: Array, quorum: int) -> tuple[int, float]:
    """The shift that most joints agree on. A model's error can look like a delay, but only on single joints."""
    zero = len(seconds) // 2
    voters = np.array([x for x in errors if x.min() < _COMMON_GAIN * x[zero]])
    if len(voters) < quorum:
        return zero, 0.0
    best, delay = _best_shift(np.exp(np.log(voters).mean(axis=0)), seconds, zero, _COMMON_GAIN, 0.0)
    agreeing = np.sum(np.abs(voters.argmin(axis=1) - best) <= max(1, abs(best - zero) / 4))
    against = sum(x[zero] < _COMMON_GAIN * x[best] for x in errors)
    return (best, delay) if agreeing >= quorum and agreeing > max(len(voters) / 2, against) else (zero, 0.0)


def _unexplained(torques: Array, columns: Array) -> Array | None:
    """For each column of `torques`, the share of its variance that `columns` do not explain."""
    known = ~np.isnan(torques).any(axis=1)
    if known.sum() < max(_FEWEST_PROBES, 3 * columns.shape[1]):
        return None
    torques, columns = (x[known] - x[known].mean(axis=0) for x in (torques, columns))
    norms = np.linalg.norm(columns, axis=0)
    basis, sizes, _ = np.linalg.svd(columns / np.maximum(norms, 1e-9 * norms.max() + 1e-300), False)
    total = np.einsum("ij,ij->j", torques, torques)
    if not total.min() > 1e-12:
        return None
    explained = np.sum((basis[:, sizes > 1e-6].T @ torques) ** 2, axis=0)
    return np.asarray(1 + 1e-5 - explained / total)  # the floor keeps rounding errors from choosing a shift


def _noise_share(torque: Array) -> float:
    """The share of white noise in the variance. Its second difference has a median size of 1.65 σ."""
    torque = torque[~np.isnan(torque)]
    return float((np.median(np.abs(np.diff(torque, 2))) / 1.65) ** 2 / np.var(torque))


def _best_shift(errors: Array, seconds: Array, given: int, gain: float, delay: float) -> tuple[int, float]:
    """The index and the delay of the least error, if it is much better than the `given` one."""
    best = int(errors.argmin())
    if not 0 < best < len(errors) - 1 or errors[best] > gain * errors[given]:
        return given, delay
    before, least, after = errors[best - 1 : best + 2]
    vertex = best + (before - after) / (2 * (before - 2 * least + after))  # of the parabola through them
    return best, float(np.interp(vertex, np.arange(len(seconds)), seconds))


def advanced(t: Array, tau: Array, delays: Array) -> Array:
    """τ(t + delay) in each column; NaN where that falls in a gap or beyond an end."""
    result = np.array(tau)
    gaps = gap_rows(t)
    times = np.insert(t, gaps, (t[gaps - 1] + t[gaps]) / 2)
    known = np.insert(filled(t, tau, straight=True), gaps, np.nan, axis=0)
    for joint in np.flatnonzero(delays):
        result[:, joint] = np.interp(t + delays[joint], times, known[:, joint], np.nan, np.nan)
    return result
