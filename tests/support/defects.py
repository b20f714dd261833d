"""Clean logs of the two-link arm, and the ways in which loggers spoil them."""

import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from support.logs import faults_in, read_noted

import torqline as tq


@cache
def two_link():
    return tq.load("two-link")


@dataclass
class Log:
    stamps: np.ndarray
    sampled: np.ndarray  # when each row's values were true
    step: float
    noise: float  # rad
    coarse: slice | np.ndarray | None = None  # the rows with four decimals
    zeros: np.ndarray | None = None  # the stamps of a second publisher's zeros


def held(log, rng):
    period = min(log.step * rng.uniform(1.1, 6), 1 / 15)
    return replace(log, sampled=np.floor(log.sampled / period + rng.random()) * period)


def skipped(log, rng):
    """The sensor is a little faster than the logger, so the age of its values varies."""
    period = log.step / rng.uniform(1.05, 4)
    return replace(log, sampled=np.floor(log.sampled / period + rng.random()) * period)


def stale(log, rng):
    sampled = log.sampled.copy()
    for row in rng.integers(5, len(sampled) - 8, rng.integers(1, 5)):
        sampled[row : row + rng.integers(1, 3)] = sampled[row - 1]
    return replace(log, sampled=sampled)


def rounded(log, rng):
    return replace(log, stamps=log.stamps.round(rng.choice([2, 3, 3, 4])))


def jitter(log, rng):
    delays = rng.exponential(log.step * rng.uniform(0.02, 0.4), len(log.stamps))
    return replace(log, stamps=np.maximum.accumulate(log.stamps + delays))


def bursts(log, rng):
    size, row = rng.integers(2, 13), np.arange(len(log.stamps))
    last = np.minimum(row // size * size + size - 1, row[-1])
    return replace(log, stamps=np.maximum.accumulate(log.stamps[last] + row % size * 5e-6))


def windows_clock(log, rng):
    return replace(log, stamps=np.floor(log.stamps * 64 + rng.random()) / 64)


def _other_stamps(log, rng):
    period = log.step * rng.uniform(2, 20)
    return np.arange(log.stamps[0] + period * rng.random(), log.stamps[-1], period)


def old_positions(log, rng):
    stamps = _other_stamps(log, rng)
    rows = np.searchsorted(log.stamps, stamps, "right")
    copied = log.sampled[np.maximum(rows - rng.integers(1, 6), 0)]
    return replace(
        log, stamps=np.insert(log.stamps, rows, stamps), sampled=np.insert(log.sampled, rows, copied)
    )


def zeros(log, rng):
    return replace(log, zeros=_other_stamps(log, rng))


def lost_rows(log, rng):
    kept = rng.random(len(log.stamps)) > 0.01
    return replace(log, stamps=log.stamps[kept], sampled=log.sampled[kept])


def few_decimals(log, rng):
    start = rng.integers(len(log.stamps) - 10)
    return replace(
        log, coarse=slice(start, start + 10) if start % 2 else rng.integers(len(log.stamps), size=10)
    )


# In the order in which they befall a sample, each with the codes that name it.
CLOCK = (
    "retimed",
    "repeated-time",
    "coarse-clock",
    "mistimed-samples",
    "position-jump",
    "noisy-acceleration",
)
STALE = ("held-values", "stray-rows")
DEFECTS = {
    held: STALE,
    skipped: CLOCK,
    stale: STALE,
    lost_rows: ("position-jump", "mistimed-samples", "gap"),
    old_positions: (*STALE, "second-publisher"),
    jitter: CLOCK,
    bursts: (*CLOCK, "sparse-rows"),
    rounded: CLOCK,
    windows_clock: CLOCK,
    zeros: (*STALE, "second-publisher"),
    few_decimals: ("stray-rows", "noisy-acceleration", "unresolved-event"),
}


def random_motion(rng):
    """A function of time that gives q, v and a: sinusoids, or moves with rests between them."""
    if rng.random() < 0.6:
        size, omega, phase = (rng.uniform(*ends, (2, 1, 2)) for ends in ((0.1, 0.4), (1, 4.5), (0, 7)))

        def state(t):
            angle = omega * t[:, None] + phase
            return [np.sum(size * omega**k * np.sin(angle + k * np.pi / 2), axis=0) for k in range(3)]

        return state
    start, travel, seconds = rng.uniform(-1, 1, 2), rng.uniform(-1.5, 1.5, (2, 1, 2)), rng.uniform(1.2, 1.6)

    def state(t):
        u = np.clip((t[:, None] - np.array([0.3, 2.2])[:, None, None]) / seconds, 0, 1)
        s = np.polynomial.Polynomial([0, 0, 0, 10, -15, 6])
        return [start * (k == 0) + np.sum(travel * s.deriv(k)(u), axis=0) / seconds**k for k in range(3)]

    return state


def trial(path, seed, count):
    """Spoils a log with `count` defects, and reads it: (defects, error of the peak torque, codes, those of faults)."""
    rng = np.random.default_rng([seed, count])
    rate, state = np.exp(rng.uniform(np.log(20), np.log(4000))), random_motion(rng)
    t = np.arange(int(4 * rate)) / rate
    log = Log(t, t, 1 / rate, rng.choice([0, 0, 1e-5, 1e-4]))
    defects = [list(DEFECTS)[i] for i in sorted(rng.choice(len(DEFECTS), count, replace=False))]
    for defect in defects:
        log = defect(log, rng)

    times, sample = np.unique(log.sampled, return_inverse=True)
    q, v, _ = state(times)
    table = np.c_[q + rng.normal(0, log.noise, q.shape), v + rng.normal(0, 30 * log.noise, q.shape)]
    table, stamps = table[sample].round(rng.choice([7, 15])), log.stamps
    if log.coarse is not None:
        table[log.coarse] = table[log.coarse].round(4)
    if log.zeros is not None:
        rows = np.searchsorted(stamps, log.zeros, "right")
        table, stamps = np.insert(table, rows, 0, axis=0), np.insert(stamps, rows, log.zeros)
    np.savez(path, t=stamps, q=table[:, :2], **({"v": table[:, 2:]} if rng.random() < 0.5 else {}))

    try:
        motion, notes = read_noted(path, two_link())
    except tq.TorqlineError as error:
        return defects, np.inf, [error.code], [error.code]
    peak = np.abs(two_link().inverse_dynamics(motion.q, motion.v, motion.a)).max()
    error = abs(peak / np.abs(two_link().inverse_dynamics(*state(t))).max() - 1)
    return defects, error, [note.code for note in notes], faults_in(notes)


def outcome(defects, error, notes, faults):
    if error <= 0.1:
        return "right, with a fault" if faults else "right"
    if not any(code in notes for defect in defects for code in DEFECTS[defect]):
        return "wrong, and no cause named"
    return "wrong, with a fault" if faults else "wrong, with only a warning"


if __name__ == "__main__":  # the table in docs/sampling.md
    with tempfile.TemporaryDirectory() as folder:
        for count, logs in enumerate((1000, 2000, 500, 500, 500)):
            trials = (trial(f"{folder}/log.npz", 30_000 + seed, count) for seed in range(logs))
            print(count, "defects:", dict(Counter(outcome(*x) for x in trials)))
