"""Torque constants, from a run with a known payload beside one without (after Gautier and Briot, IROS 2011).

Torques alone cannot tell a weak motor from a heavy arm. The known mass sets the scale:

    logged τ = G (τ₀ + A z + P p),    G = 1 + Σ e r sᵀ

Each drive logs 1 + e times its true torque; r is its row of the transmission, and s its share of the load.
p is the payload's centre and inertia. The logged torque stays on the left, so its noise does not bias e.

On a tilted base, a wrong constant or friction law also biases the tilt. So gravity can turn in the same fit.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.linalg import null_space

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.identification.bodies import SIZE, payload_body
from torqline._jobs.identification.dataset import FOLDS, Dataset, TrialLog
from torqline._jobs.identification.equations import Prediction, bin_means
from torqline._jobs.identification.results import Estimate
from torqline._jobs.identification.unknowns import Unknowns
from torqline._model.drives import Drive
from torqline._model.model import Model
from torqline._model.transmission import load_shares, transmission
from torqline._robot.robot import Robot, model_of

_PRIOR = 0.3  # the standard deviation of e
_TURN = 0.3  # rad, that of a turn of gravity
_DETERMINED = 0.03  # a factor that is less sure is not used
_BIN = 0.04  # s; rows are averaged over this time
_MOST_VALUES = 2_000_000  # of one log's regressor
_FEWEST_BINS = 25


def motors(model: Model) -> list[Drive]:
    """The stated drives, and one for each single-axis joint that has none."""
    driven = {name for drive in model.drives for name, _ in drive.ratios}
    bare = (x.name for x in model.named_joints if x.type.single_axis and x.name not in driven)
    return [*model.drives, *(Drive(name, ((name, 1.0),)) for name in bare)]


def recalibrated(
    unknowns: Unknowns, data: Dataset, *, tilted: bool, final: bool
) -> tuple[Dataset, dict[str, Estimate] | None, Array]:
    """The data with its torques corrected, each drive's true over logged torque, and gravity.

    Without a known payload there are no such factors. Gravity turns only if the base is `tilted`.
    In the `final` round, a factor that is not sure is not applied.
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
    for trial in (x for x in data.trials if x.span):
        own = list(_binned(unknowns, payload, turned, data, trial))
        if known and sum(np.sum(~np.isnan(x[0]).all(axis=1)) for x in own) < _FEWEST_BINS:
            cause, fix = "too little motion to fit torque constants.", "Record for longer."
            raise TorqlineError(cause, code="too-short", fix=fix, place=trial.fitted_text)
        parts += own
    tau, tables, folds = (np.concatenate(x) for x in zip(*parts, strict=True))
    fitted, spread = _solve(tau, tables, folds, ratios, shares)
    first = len(fitted) - len(drives)
    found = gravity + fitted[first - len(turns) : first] @ turns
    gravity = found * np.linalg.norm(gravity) / (np.linalg.norm(found) or 1.0)
    if not (known and payload):
        return data, None, gravity

    excess, spread = _PRIOR * fitted[first:], _PRIOR * spread[first:]
    sure = (spread < (_DETERMINED if final else _PRIOR / 2) * (1 + excess)) & (excess > -0.9)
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
) -> Iterator[tuple[Array, Array, np.ndarray]]:
    """Means over short bins of the logged torque and of [A P τ₀]; and each bin's fold.

    The table is (bins, 1 + turns, nv, columns): as it is, then what the gravity of each `turned` robot adds.
    """
    values = len(trial.excerpt[0]) * unknowns.robot.nv * unknowns.size
    per_bin = max(1, round(_BIN * trial.excerpt_rate), values // _MOST_VALUES)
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
            yield bin_means(tau[start : start + length], per_bin), np.stack(tables, axis=1), folds


def _solve(tau: Array, tables: Array, folds: np.ndarray, ratios: Array, shares: Array) -> tuple[Array, Array]:
    """Gauss-Newton steps on [z, p, turns, e], each in units of its prior. Returns them, and their uncertainties."""
    usable, linear = ~np.isnan(tau), tables.shape[-1] - 1
    first = linear + tables.shape[1] - 1
    tau, counts = np.nan_to_num(tau), np.maximum(usable.sum(axis=0), 1)
    sizes = np.sum(tau**2, axis=0) / counts
    x, errors = np.zeros(first + len(ratios)), 0.01 * sizes
    for _ in range(15):
        gain = np.eye(tau.shape[1]) + ratios.T * (_PRIOR * x[first:]) @ shares
        point = np.append(x[:linear], 1.0)
        columns = np.einsum("k,nkjc->njc", np.append(1.0, x[linear:first]), tables)
        true, turning = columns @ point, (tables[:, 1:] @ point).swapaxes(-1, -2)
        slopes = gain @ np.concatenate([columns[..., :-1], turning], axis=-1)
        slopes = np.concatenate([slopes, _PRIOR * (true @ shares.T)[:, None] * ratios.T], axis=-1)
        target = tau - true @ gain.T + slopes @ x
        weights = usable / np.sqrt(errors + 1e-6 * sizes + 1e-9 * sizes.max() + 1e-300)
        table = np.concatenate([slopes, target[..., None]], axis=-1) * weights[..., None]
        blocks = (table[folds == k].reshape(-1, len(x) + 1) for k in range(FOLDS))
        sums = np.array([(block.T @ block)[:-1] for block in blocks])
        total = sums.sum(axis=0) + np.eye(len(x), len(x) + 1)
        last, x = x, np.linalg.solve(total[:, :-1], total[:, -1])
        errors = np.sum(usable * (target - slopes @ x) ** 2, axis=0) / counts
        if np.abs(x - last)[linear:].max() < 1e-4:
            break
    # The jackknife sees the model's own errors, which are not white.
    replicates = np.linalg.solve((total - sums)[..., :-1], (total - sums)[..., -1:])[..., 0]
    variance = np.maximum(np.diagonal(np.linalg.inv(total[:, :-1])), (FOLDS - 1) * replicates.var(axis=0))
    return x, np.sqrt(variance)


def with_constants(model: Model, factors: Mapping[str, Estimate]) -> Model:
    """The model with each stated torque constant times its factor, where that is determined."""

    def corrected(drive: Drive) -> Drive:
        factor, constant = factors.get(drive.name), drive.motor.torque_constant
        if not (factor and factor.determined and constant):
            return drive
        return replace(drive, motor=replace(drive.motor, torque_constant=constant * factor.value))

    return replace(model, drives=tuple(map(corrected, model.drives)))
