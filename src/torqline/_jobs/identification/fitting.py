"""The whole fit. The torque is not linear in its delay, gravity, the torque constants or the friction laws.

Those are fitted first, on an excerpt of the fitted rows, with all the linear unknowns free. An error in one biases
the others, so they are fitted in turn. The linear fit of all the rows then takes them as given.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import null_space

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._dynamics.dynamics import Dynamics
from torqline._jobs.channels.delay import probe_rows
from torqline._jobs.identification.bodies import SIZE, payload_body
from torqline._jobs.identification.dataset import BANDWIDTH, FOLDS, Dataset, Mask, TrialLog
from torqline._jobs.identification.laws import with_chosen_laws
from torqline._jobs.identification.least_squares import (
    NormalEquations,
    Prediction,
    Solution,
    bin_means,
    estimate,
)
from torqline._jobs.identification.results import Estimate
from torqline._jobs.identification.tuning import PROBED_VALUES, best_bandwidth, tuned
from torqline._jobs.identification.unknowns import Unknowns
from torqline._model.drives import Drive
from torqline._model.model import Model
from torqline._model.transmission import load_shares, transmission
from torqline._robot.function import call_of
from torqline._robot.robot import Robot, mechanism_of, model_of
from torqline._trace.integrators import stepped
from torqline._trace.scalar import Vector

_FEWEST_SAMPLES, _FEWEST_ROWS, _MOST_ROWS = 10, 100, 800
_LEAST_TILT = np.radians(0.5)
_TILT_GAIN = 0.5  # a tilt must cut the squared error to this share, in the geometric mean over the joints
_ROWS_A_SAMPLE = 4  # the model's errors are not white, so a row counts for less than one sample

_PRIOR, _PRIOR_OF_GUESS = 0.3, 1.0  # the standard deviation of e
_TURN = 0.3  # rad, that of a turn of gravity
# A factor is used if it is this sure; or roughly known, where the constant is clearly wrong or only a guess.
_DETERMINED, _ROUGH = 0.03, 0.15
_BIN = 0.04  # s; rows are averaged over this time
_BINNED_VALUES = 2_000_000  # of one log's regressor
_FEWEST_BINS = 25


class Tilt(NamedTuple):
    """Gravity as the torques show it."""

    gravity: Array  # (3,) m/s², in world axes
    angle: float  # rad, from the nominal gravity

    @classmethod
    def between(cls, nominal: Array, direction: Array) -> Tilt:
        """Gravity keeps its nominal size."""
        gravity = direction * np.linalg.norm(nominal) / (np.linalg.norm(direction) or 1.0)
        return cls(gravity, float(np.arctan2(np.linalg.norm(np.cross(gravity, nominal)), gravity @ nominal)))


class Fit(NamedTuple):
    """The linear solution, and all that it took as given."""

    unknowns: Unknowns
    data: Dataset
    solution: Solution
    tilt: Tilt | None
    factors: dict[str, Estimate] | None  # by drive: true over logged torque
    bandwidth: float  # Hz, of the fit's own low-pass. Its errors are judged below that of `data`


def fit(level: Unknowns, data: Dataset, *, choose: bool, may_tilt: bool, own_bandwidth: bool) -> Fit:
    """`level` has the robot file's gravity and plain friction. Unless `may_tilt`, a tilt is only reported."""
    reported = data.bandwidth  # no choice moves the band in which errors are reported
    # What the reader's cutoff loses shows only above it.
    data = tuned(level, replace(data, bandwidth=BANDWIDTH if own_bandwidth else reported))
    raised = min(data.cutoff or 0.0, data.bandwidth)
    unknowns, data, factors = level, replace(data, bandwidth=max(reported, raised)), None
    tilt: Tilt | None = None
    shown: Tilt | None = None  # the tilt that stands out by itself
    nominal = np.array(model_of(level.robot).gravity)
    may_tilt = may_tilt and bool(nominal.any()) and not level.robot.floating
    has_payload = any(x.payload for x in data.trials)

    def under(tilt: Tilt | None, given: Unknowns) -> Unknowns:
        gravity = tilt.gravity if tilt and may_tilt else nominal
        if np.array_equal(gravity, model_of(given.robot).gravity):
            return given
        robot, bearing = (x.with_gravity(gravity) for x in (given.robot, given.bearing))
        return Unknowns(robot, given.bodies, given.shafts, given.sizes, bearing=bearing)

    for again in (False, True):
        shown = shown or _find_tilt(level, data)
        tilt = (tilt or shown) if shown else None
        # Wrong constants can hide a tilt, so gravity is free until they are roughly known.
        tilted = may_tilt and (bool(shown) or (has_payload and not again))
        if has_payload or again:
            data, factors, gravity = _recalibrated(under(tilt, unknowns), data, tilted=tilted, final=again)
            tilt = Tilt.between(nominal, gravity) if tilted else tilt
        unknowns, solved = with_chosen_laws(under(tilt, level), data, choose=choose)
        if not has_payload and not (tilted and any(x.gains for x in unknowns.shafts)):
            break
    bandwidth = best_bandwidth(unknowns, data) if own_bandwidth else data.bandwidth
    judged = replace(data, bandwidth=reported)
    if solved and bandwidth == data.bandwidth:  # the excerpt had every row
        return Fit(unknowns, judged, solved, tilt, factors, bandwidth)
    equations = NormalEquations(unknowns, replace(data, bandwidth=bandwidth))
    if (samples := equations.samples.max()) < _FEWEST_SAMPLES:
        cause = f"too little motion: only {samples:.0f} independent samples below {data.bandwidth:g} Hz."
        fix = "Record for longer, or raise the bandwidth."
        raise TorqlineError(cause, code="too-short", fix=fix, place="; ".join(x.text for x in data.fitted))
    return Fit(unknowns, judged, estimate(equations, data.torque), tilt, factors, bandwidth)


def _find_tilt(unknowns: Unknowns, data: Dataset) -> Tilt | None:
    """None unless another direction of gravity explains the torques far better.

    τ = τ₀ + A z + Σₖ δgₖ (Gₖ + Bₖ z), where Gₖ + Bₖ z is the torque of a unit gravity along axis k.
    """
    robot, inertial = unknowns.robot, unknowns.inertial
    nominal = np.array(model_of(robot).gravity)
    if robot.floating or data.on_feet or not nominal.any():
        return None
    motions = (x.excerpt_motion(x.fitted) for x in data.trials if not x.payload)
    series = [np.concatenate(x) for x in zip(*((x.q, x.v, x.a, x.tau) for x in motions if x), strict=True)]
    if not series:
        return None
    rows = probe_rows(
        np.ones(len(series[0]), bool), min(PROBED_VALUES // (robot.nv * unknowns.size), _MOST_ROWS)
    )
    q, v, a, tau = (x[rows] for x in series)
    usable = ~np.isnan(tau) & ~(data.stiction & ((np.abs(v) < 0.05 * data.sample.top_speed) | ~data.moves))
    joints = usable.sum(axis=0) >= _FEWEST_ROWS / 2
    if len(q) < _FEWEST_ROWS or not joints.any():
        return None
    usable &= joints
    torque = robot.inverse_dynamics(q, v, a, friction=model_of(robot).has_friction)  # one kernel fewer
    residual, level_columns = np.where(usable, tau - torque, 0.0), unknowns.columns(q, v, a) @ unknowns.basis
    unit_torques, unit_columns = _under_unit_gravities(robot, q)
    unit_columns = unit_columns[..., unknowns.inertial_columns] @ unknowns.basis[:inertial, :inertial]
    size = np.sqrt(np.mean(np.where(usable, tau, 0.0) ** 2, axis=0))
    least_error = (1e-3 * size + 1e-4 * size.max()) ** 2 + 1e-30

    def solve(gravity: Array, width: float = 0.0) -> tuple[Array, Array]:
        """Gauss-Newton steps, with a prior of this `width` on each. Returns gravity, and each joint's squared error."""
        z, errors = np.zeros(unknowns.size), _mean_squares(residual, usable) + least_error
        for _ in range(12 if width else 3):
            slopes = np.moveaxis(unit_torques + unit_columns @ z[:inertial], 0, -1)
            columns = np.concatenate([level_columns, width * slopes], axis=-1)
            columns[..., :inertial] += np.tensordot(gravity - nominal, unit_columns, 1)
            target = residual - np.tensordot(gravity - nominal, unit_torques, 1)
            weights = usable / np.sqrt(_ROWS_A_SAMPLE * errors)
            table = (columns * weights[..., None]).reshape(-1, columns.shape[-1])
            x = np.linalg.solve(
                table.T @ table + np.eye(table.shape[1]), table.T @ (target * weights).ravel()
            )
            z, gravity = x[:-3], gravity + width * x[-3:]
            errors = _mean_squares(target - columns @ x, usable) + least_error
            if width and np.linalg.norm(x[-3:]) < 1e-3:
                break
        return gravity, errors

    tilt = Tilt.between(nominal, solve(nominal, float(np.linalg.norm(nominal)))[0])
    if tilt.angle <= _LEAST_TILT:
        return None
    level_errors, errors = (solve(x)[1][joints] for x in (nominal, tilt.gravity))
    # Light joints, such as a wrist, hardly show a tilt. So each joint counts by its error.
    gain = np.exp(np.average(np.log(errors / level_errors), weights=np.sqrt(level_errors)))
    return tilt if gain < _TILT_GAIN else None


def _mean_squares(values: Array, usable: Mask) -> Array:
    """Of the usable cells of each column."""
    return np.asarray(np.sum(usable * values**2, axis=0) / np.maximum(usable.sum(axis=0), 1))


def _holding(dynamics: Dynamics, q: Vector) -> list[Any]:
    rest = [0.0] * dynamics.tree.nv
    weight = stepped(dynamics.gravity_torque(q), dynamics.spring_torque(q), -1.0)
    return [weight, dynamics.regressor(q, rest, rest)]


def _under_unit_gravities(robot: Robot, q: Array) -> tuple[Array, Array]:
    """The weight's torques (3, N, nv) and their regressor, for a gravity of 1 along each axis.

    Gravity is compiled into a kernel. For these few rows, plain NumPy is much quicker than three compilations.
    """
    shapes = [(robot.nv,), (robot.nv, 10 * len(robot.body_names))]
    torques, columns = (np.empty((3, len(q), *shape)) for shape in shapes)
    for axis, *outputs in zip(np.eye(3), torques, columns, strict=True):
        call = call_of(mechanism_of(robot.with_gravity(axis)).compile(_holding, {"q": (robot.nq,)}, shapes))
        call.kernel.run_plain(call.parameters, [q], [x.reshape(len(q), -1) for x in outputs])
    return torques, columns


def motors(model: Model) -> list[Drive]:
    """The stated drives, and one for each single-axis joint that has none."""
    driven = {name for drive in model.drives for name, _ in drive.ratios}
    bare = (x.name for x in model.named_joints if x.type.single_axis and x.name not in driven)
    return [*model.drives, *(Drive(name, ((name, 1.0),)) for name in bare)]


def _recalibrated(
    unknowns: Unknowns, data: Dataset, *, tilted: bool, final: bool
) -> tuple[Dataset, dict[str, Estimate] | None, Array]:
    """The data with its torques corrected, each drive's true over logged torque, and gravity's direction.

    Without a known payload there are no such factors. Gravity turns only if the base is `tilted`.
    In the `final` round, a factor that is not sure is not applied.

    After Gautier and Briot, IROS 2011. Torques alone cannot tell a weak motor from a heavy arm, so a run with a
    known mass sets the scale:

        logged τ = G (τ₀ + A z + P p),    G = 1 + Σ e r sᵀ

    Each drive logs 1 + e times its true torque; r is its row of the transmission, and s its share of the load.
    p is the payload's centre and inertia. The logged torque stays on the left, so its noise does not bias e.
    A wrong constant or friction law also biases a tilt, which is why gravity can turn in the same fit.
    """
    robot, model = unknowns.robot, model_of(unknowns.robot)
    known = next((x.payload for x in data.trials if x.payload), None)
    payload, drives = None, motors(model) if known else []
    if known:
        body = replace(payload_body(robot, known[0]), mass_scale=known[1].mass)
        payload = Unknowns(robot, [body], [], unknowns.sizes, payload=True)
    ratios = transmission(model, drives, robot.nv)
    shares = load_shares(model, drives) if drives else ratios
    gravity = np.array(model.gravity)
    turns = _TURN * np.linalg.norm(gravity) * null_space(gravity[None]).T[: 2 * tilted]
    turned, parts = [robot.with_gravity(x) for x in turns], []
    for trial in data.fitted:
        own = list(_binned(unknowns, payload, turned, data, trial))
        if known and sum(np.sum(~np.isnan(x[0]).all(axis=1)) for x in own) < _FEWEST_BINS:
            cause, fix = "too little motion to fit torque constants.", "Record for longer."
            raise TorqlineError(cause, code="too-short", fix=fix, place=trial.text)
        parts += own
    tau, tables, folds, poses = (np.concatenate(x) for x in zip(*parts, strict=True))
    prior = _PRIOR_OF_GUESS if data.guessed else _PRIOR
    fitted, spread = _solve(tau, tables, [folds, _regions(poses)], prior * ratios, shares)
    first = len(fitted) - len(drives)
    gravity = gravity + fitted[first - len(turns) : first] @ turns
    if not (known and payload):
        return data, None, gravity

    excess, spread = prior * fitted[first:], prior * spread[first:]
    is_wrong = (np.abs(excess) > 2 * spread) | data.guessed | (not final)
    sure = (spread < np.where(is_wrong, _ROUGH, _DETERMINED) * (1 + excess)) & (excess > -0.9)
    correction = np.linalg.inv(np.eye(robot.nv) + ratios.T * (excess * sure) @ shares).astype(float)
    correction[np.abs(correction) < 1e-9] = 0.0
    load = known[0], payload.payload_inertia(np.append(1.0, fitted[unknowns.size :][: SIZE - 1]))
    trials = (replace(x, correction=correction, payload=x.payload and load) for x in data.trials)
    factors = {
        drive.name: Estimate(float(1 / (1 + e)), float(s / (1 + e) ** 2), 1.0, bool(determined))
        for drive, e, s, determined in zip(drives, excess, spread, sure, strict=True)
    }
    return replace(data, trials=tuple(trials)), factors, gravity


def _weight_torques(robot: Robot, q: Array) -> Array:
    """(N, nv): the part of the holding torque that is in proportion to gravity."""
    rest = np.zeros((len(q), robot.nv))
    holding = robot.inverse_dynamics(q, rest, rest, friction=False)
    return holding - robot.spring_torque(q) if model_of(robot).springs else holding


def _binned(
    unknowns: Unknowns, payload: Unknowns | None, turned: list[Robot], data: Dataset, trial: TrialLog
) -> Iterator[tuple[Array, Array, np.ndarray, Array]]:
    """Means over short bins of the logged torque and of [A P τ₀]; and each bin's fold and pose.

    The table is (bins, 1 + turns, nv, columns): as it is, then what the gravity of each `turned` robot adds.
    """
    values = len(trial.excerpt[0]) * unknowns.robot.nv * unknowns.size
    per_bin = max(1, round(_BIN * trial.excerpt_rate), values // _BINNED_VALUES)
    prediction, length = Prediction(unknowns, trial), per_bin * (1 + 1000 // per_bin)

    def table(robot: Robot, state: tuple[Array, Array, Array], nominal: Array, shafts: Array) -> Array:
        links = bin_means(unknowns.rigid_columns(*state, robot), per_bin)
        nominal, shafts = bin_means(nominal, per_bin), bin_means(shafts, per_bin)
        parts = [np.concatenate([links, shafts[:, None] * unknowns.spread], axis=-1) @ unknowns.basis]
        if payload:
            load = bin_means(payload.rigid_columns(*state, robot), per_bin) @ payload.basis
            parts.append(load[..., 1:] * bool(trial.payload))
            if trial.payload:  # τ₀ is to have only its mass
                nominal -= parts[1] @ (trial.payload[1].parameters() / payload.bodies[0].scale)[1:]
        return np.concatenate([*parts, nominal[..., None]], axis=-1)

    loaded = [trial.carrying(x) for x in turned]
    for piece in replace(trial, correction=None).excerpt_pieces:
        assert piece.tau is not None
        tau = np.where(data.sticking(piece), np.nan, piece.tau)
        states = prediction.states(piece)
        for start in range(0, len(piece), length):
            rows = piece[start : start + length]
            nominal, shafts = prediction.along(rows, [x[start : start + length] for x in states])
            still = rows.q, 0 * rows.v, 0 * rows.v
            tables = [table(unknowns.robot, (rows.q, rows.v, rows.a), nominal, shafts)]
            tables += [table(x, still, _weight_torques(x, rows.q), 0 * shafts) for x in loaded]
            folds = np.searchsorted(trial.fold_starts, bin_means(rows.t, per_bin))
            logged, poses = (bin_means(x, per_bin) for x in (tau[start : start + length], rows.q))
            yield logged, np.stack(tables, axis=1), folds, poses


def _regions(poses: Array) -> np.ndarray:
    """A fold for each row, such that like poses share one. Each fold is halved across its longest extent."""
    folds = np.zeros(len(poses), int)
    for count in 2 ** np.arange(FOLDS.bit_length() - 1):
        for rows in filter(len, [np.flatnonzero(folds == k) for k in range(count)]):
            centred = poses[rows] - poses[rows].mean(axis=0)
            along = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -1]
            folds[rows] += count * (along > np.median(along))
    return folds


def _correlation_lengths(residual: Array) -> Array:
    """For each column, the rows that count as one independent sample: 1 + 2 Σ ρ, up to the first negative ρ."""
    power = np.abs(np.fft.rfft(residual, 2 * len(residual), axis=0)) ** 2
    covariance = np.fft.irfft(power, axis=0)[: len(residual)]
    total = np.sum(covariance * np.logical_and.accumulate(covariance > 0), axis=0)
    return np.asarray(np.maximum(2 * total / (covariance[0] + 1e-300) - 1, 1.0))


def _solve(
    tau: Array, tables: Array, foldings: list[np.ndarray], ratios: Array, shares: Array
) -> tuple[Array, Array]:
    """Gauss-Newton steps on [z, p, turns, e], each in units of its prior. Returns them, and their uncertainties.

    `ratios` are times the prior of e. Each of `foldings` gives every bin a fold, for a jackknife.
    """
    usable, linear = ~np.isnan(tau), tables.shape[-1] - 1
    first = linear + tables.shape[1] - 1
    tau = np.nan_to_num(tau)
    sizes = _mean_squares(tau, usable)
    x, errors = np.zeros(first + len(ratios)), 0.01 * sizes
    for _ in range(15):
        gain = np.eye(tau.shape[1]) + ratios.T * x[first:] @ shares
        point = np.append(x[:linear], 1.0)
        columns = np.einsum("k,nkjc->njc", np.append(1.0, x[linear:first]), tables)
        true, turning = columns @ point, (tables[:, 1:] @ point).swapaxes(-1, -2)
        slopes = gain @ np.concatenate([columns[..., :-1], turning], axis=-1)
        slopes = np.concatenate([slopes, (true @ shares.T)[:, None] * ratios.T], axis=-1)
        target = tau - true @ gain.T + slopes @ x
        weights = usable / np.sqrt(errors + 1e-6 * sizes + 1e-9 * sizes.max() + 1e-300)
        table = np.concatenate([slopes, target[..., None]], axis=-1) * weights[..., None]
        total = _normal(table) + np.eye(len(x), len(x) + 1)
        last, x = x, np.linalg.solve(total[:, :-1], total[:, -1])
        residual = usable * (target - slopes @ x)
        errors = _mean_squares(residual, usable) * _correlation_lengths(residual)
        if np.abs(x - last)[linear:].max() < 1e-4:
            break
    # Folds in time show drift. Folds of like poses show the model's own errors, which a repeated motion only repeats.
    variance = np.diagonal(np.linalg.inv(total[:, :-1]))
    for folds in foldings:
        rest = np.array([total - _normal(table[folds == k]) for k in range(FOLDS)])
        replicates = np.linalg.solve(rest[..., :-1], rest[..., -1:])[..., 0]
        variance = np.maximum(variance, (FOLDS - 1) * replicates.var(axis=0))
    return x, np.sqrt(variance)


def _normal(table: Array) -> Array:
    """Aᵀ [A y], of a table [A y] with any leading axes."""
    rows = table.reshape(-1, table.shape[-1])
    return np.asarray((rows.T @ rows)[:-1])


def with_constants(model: Model, factors: Mapping[str, Estimate]) -> Model:
    """The model with each stated torque constant times its factor, where that is determined."""

    def corrected(drive: Drive) -> Drive:
        factor, constant = factors.get(drive.name), drive.motor.torque_constant
        if not (factor and factor.determined and constant):
            return drive
        return replace(drive, motor=replace(drive.motor, torque_constant=constant * factor.value))

    return replace(model, drives=tuple(map(corrected, model.drives)))
