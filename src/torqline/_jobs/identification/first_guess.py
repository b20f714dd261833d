"""Rough torque constants for a robot that states none, from which the fit of the true ones starts."""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.channels.delay import drive_columns
from torqline._jobs.identification.dataset import Split, mixed
from torqline._jobs.identification.fitting import motors
from torqline._jobs.measurements import Sample, with_torques
from torqline._log.storage import stored
from torqline._log.windows import windows
from torqline._model.transmission import load_shares, transmission
from torqline._robot.robot import Robot, model_of

_EXPLAINED = 0.5  # of what friction and rotor inertia leave of a current, for the masses to give its constant


def with_constants_of(robot: Robot, constants: Array | float) -> Robot:
    """One for each of its `motors`. A joint with no drive gets a direct one, so that its constant is at the joint."""
    drives = motors(model_of(robot))
    pairs = zip(drives, np.broadcast_to(constants, len(drives)).tolist(), strict=True)
    stated = (replace(x, motor=replace(x.motor, torque_constant=k)) for x, k in pairs)
    return Robot(replace(model_of(robot), drives=tuple(stated)))


def with_guessed_constants(robot: Robot, splits: Sequence[Split]) -> tuple[Robot, list[Split]]:
    """The logs were read with constants of one. Each current is fitted to the nominal load and a drive's terms.

    A motor whose load hardly shows gets the size of the one before it, and the sign that makes its friction resist.
    """
    model = model_of(robot)
    ratios, shares = transmission(model, model.drives, robot.nv), load_shares(model, model.drives)
    tables = []
    for split in (x for x in splits if x.span):
        sample = Sample.of(robot, split.log.motion, split.parts(split.fitted))
        load = split.carrying(robot).inverse_dynamics(*sample.state, friction=False)
        currents = mixed(sample.tau, shares)
        tables.append([currents, load @ shares.T, *(x @ ratios.T for x in sample.state[1:])])
    constants, signs = np.full((2, len(model.drives)), np.nan)
    for k, table in enumerate(np.concatenate(tables, axis=1).transpose(2, 0, 1)):
        current, load, v, a = table[:, ~np.isnan(table[0])]
        drive, series = (
            np.column_stack([drive_columns(v, a), np.ones_like(v)]),
            np.column_stack([current, load]),
        )
        fitted = np.linalg.lstsq(drive, series, rcond=None)[0]
        current, load = (series - drive @ fitted).T
        signs[k] = np.sign(v @ drive[:, 1:3] @ fitted[1:3, 0]) or 1.0
        if (current @ load) ** 2 > _EXPLAINED * (current @ current) * (load @ load) > 0:
            constants[k] = (load @ load) / (current @ load)
    size = next((abs(x) for x in constants if not np.isnan(x)), 1.0)
    for k, constant in enumerate(constants):
        constants[k] = signs[k] * size if np.isnan(constant) else constant
        size = abs(constants[k])
    correction = ratios.T * constants @ shares

    def scaled(split: Split) -> Split:
        log, tau = copy(split.log), split.log.motion.tau
        assert tau is not None
        blocks = ([mixed(tau[core], correction)] for _, core in windows(log.motion.t))
        log.motion = with_torques(log.motion, *stored(blocks))
        return replace(split, log=log)

    return with_constants_of(robot, constants), list(map(scaled, splits))
