"""Logs whose torques are Pinocchio's, with a friction law that is written out here."""

from functools import cache

import numpy as np
import pinocchio as pin
from support.recordings import wandering
from support.robots import pinocchio_model

import torqline as tq


def rigid(robot, q, v, a):
    model = pinocchio_model(robot)
    data = model.createData()
    return np.array([pin.rnea(model, data, *row).copy() for row in zip(q, v, a, strict=True)])


def friction(position, speed, load, terms):
    z = np.sign(speed)
    if "dahl" in terms:
        for k, travel in enumerate(np.diff(position), start=1):
            z[k] = np.sign(travel) + (z[k - 1] - np.sign(travel)) * np.exp(-abs(travel) / 2e-3)
    level = (
        1.5
        + 0.12 * np.abs(load) * ("load" in terms)
        + 1.2 * np.exp(-((speed / 0.15) ** 2)) * ("stribeck" in terms)
    )
    return level * z + 0.8 * speed + 2.0 * np.sign(speed) * np.abs(speed) ** 0.45 * ("power_law" in terms)


def logged(robot, seed, terms, noise=0.05, motion=None):
    """`terms` has those of each joint."""
    rng = np.random.default_rng(seed)
    t, q, v, a = motion or wandering(robot, rng, seconds=12.0, rate=150.0)
    tau = rigid(robot, q, v, a)
    tau += np.transpose([friction(*x) for x in zip(q.T, v.T, tau.T, terms, strict=True)])
    return tq.Trajectory(t, q, v, a, tau + noise * rng.normal(size=tau.shape))


@cache
def two_link():
    return tq.load("two-link")
