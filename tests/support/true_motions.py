"""True motions with stops, impacts, ringing and dwells, as encoders log them. Torqline makes none of them.

The robot has two joints on one base, each with 1 kg·m² about a vertical axis, so a torque equals its acceleration.
"""

import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.integrate import cumulative_trapezoid

import torqline as tq

FINE = 24_000  # Hz, of the true motion
EVENTS = ("stop", "impact", "ringing", "trapezoid")
ROBOT = """
format = 1
[links.base]
[links.a]
mass = 1
inertia = [0.6, 0.7, 1]
[links.b]
mass = 1
inertia = [0.6, 0.7, 1]
[joints.first]
type = "continuous"
parent = "base"
child = "a"
axis = [0, 0, 1]
effort_limit = {}
[joints.second]
type = "continuous"
parent = "base"
child = "b"
axis = [0, 0, 1]
effort_limit = {}
"""


@dataclass
class Logged:
    t: np.ndarray
    q: np.ndarray
    count: float  # rad
    peak: np.ndarray  # of each joint's true acceleration
    event: str | None

    @property
    def proven(self):
        """The least peak of each joint's acceleration: a second difference is its mean, give or take two counts."""
        step, best = self.t[1] - self.t[0], np.zeros(2)
        for k in np.unique(np.geomspace(1, 0.5 / step, 40).astype(int)):
            second = np.abs(self.q[2 * k :] - 2 * self.q[k:-k] + self.q[: -2 * k]).max(axis=0)
            best = np.maximum(best, (second - 2 * self.count) / (k * step) ** 2)
        return best


def _between(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def _pulse(t, start, width):
    """Half a sine, of area 1."""
    return np.sin(np.pi * np.clip((t - start) / width, 0, 1)) * np.pi / 2 / width


def _moves(t, rng):
    """The acceleration of smooth moves from rest to rest, with dwells between them."""
    a, start = np.zeros(len(t)), rng.uniform(0.2, 1)
    while start + (seconds := rng.uniform(0.8, 2.5)) < t[-1] - 0.2:
        u = np.clip((t - start) / seconds, 0, 1)
        a += rng.choice([-1, 1]) * rng.uniform(0.3, 1.2) * 60 * u * (1 - u) * (1 - 2 * u) / seconds**2
        start += seconds + _between(rng, 0.05, 6)
    return a


def _event(kind, t, rng):
    at, speed = rng.uniform(2, t[-1] - 2), rng.choice([-1, 1]) * rng.uniform(0.3, 2)
    if kind == "stop":
        return speed * (_pulse(t, at - 1.5, 1.2) - _pulse(t, at, _between(rng, 0.002, 0.15)))
    if kind == "impact":  # it bounces back, and then slows down
        kept = rng.uniform(0.1, 0.8)
        hit = (1 + kept) * _pulse(t, at, _between(rng, 0.001, 0.03))
        return speed * (_pulse(t, at - 1.5, 1.2) - hit + kept * _pulse(t, at + 0.2, 1))
    if kind == "trapezoid":
        ramp = _between(rng, 0.03, 0.4)
        return speed / ramp * (1.0 * (abs(t - at + 0.6) < ramp / 2) - (abs(t - at - 0.6) < ramp / 2))
    omega, lasting = 2 * np.pi * _between(rng, 4, 80), _between(rng, 0.05, 0.8)
    envelope = np.exp(-(((t - at) / lasting) ** 2)) * _between(rng, 10, 200) / omega**2
    return np.gradient(np.gradient(envelope * np.sin(omega * (t - at)), t[1]), t[1])


def logged(seed, rough, noise=0.0):
    """A log at 30 Hz to 2 kHz, with 12 to 20 bits a turn. With `rough`, its first joint has one brief event.

    `noise` is in counts, and is added before the rounding.
    """
    rng = np.random.default_rng([seed, rough])
    t = np.arange(int(_between(rng, 5, 30) * FINE)) / FINE
    a = np.column_stack([_moves(t, rng) for _ in range(2)])
    if event := EVENTS[rng.integers(len(EVENTS))] if rough else None:
        a[:, 0] = a[:, 0] * rng.choice([0, 0.3, 1]) + _event(event, t, rng)
    v = cumulative_trapezoid(a, dx=1 / FINE, axis=0, initial=0)
    q = cumulative_trapezoid(v, dx=1 / FINE, axis=0, initial=0) + rng.uniform(-1, 1, 2)
    stride, count = round(FINE / _between(rng, 30, 2000)), 2 * np.pi / 2 ** rng.integers(12, 21)
    return Logged(
        t[::stride],
        np.round(rng.normal(q[::stride] / count, noise)) * count,
        count,
        np.abs(a).max(axis=0),
        event,
    )


def verdict(folder, seed, rough, noise=0.0):
    """Of `size`. The rows of a rough motion prove 110% to 150% of a limit, and a smooth one needs 40% to 70%."""
    log, rng = logged(seed, rough, noise), np.random.default_rng(seed)
    limits = log.peak / rng.uniform(0.4, 0.7, 2)
    if rough:
        limits[0] = max(log.proven[0], 1e-3) / rng.uniform(1.1, 1.5)
    (folder / "robot.toml").write_text(ROBOT.format(*limits))
    np.savez(folder / "log.npz", t=log.t, q=log.q)
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        found = tq.size(tq.load(folder / "robot.toml"), folder / "log.npz").verdict
    return "proves nothing" if rough and log.proven[0] < 1e-3 else found


if __name__ == "__main__":  # the figures in docs/sampling.md
    with tempfile.TemporaryDirectory() as scratch:
        for name, *kind in (("Rough", True), ("Smooth", False), ("Smooth, with noise", False, 0.25)):
            print(name, dict(Counter(verdict(Path(scratch), 90_000 + seed, *kind) for seed in range(400))))
