"""Random values for a robot's keys, and the robot of a file that states them."""

import warnings

import numpy as np
import tomlkit

import torqline as tq
from torqline._formats.robots.toml_writer import write_model
from torqline._robot.robot import model_of


def drawn(robot, keys, rng, rows=None, spread=0.3):
    """Near the robot's own, with no zero and no right angle left."""
    values, leading = {}, () if rows is None else (rows,)
    for key in keys:
        own = robot.parameter(key)
        noise = rng.uniform(-spread, spread, leading + own.shape)
        if key.endswith(".inertia") and own.shape:
            values[key] = own + 0.1 * noise @ noise.swapaxes(-1, -2) + 0.01 * np.eye(3)
        elif own.shape:
            values[key] = own + noise
        else:
            values[key] = own * (1 + noise) if own else 0.3 * (spread + noise) + 0.01
    return values


def row_of(values, row):
    return {key: x[row] for key, x in values.items()}


def restated(robot, values, folder):
    """Loaded from a file that extends the robot's own."""
    write_model(model_of(robot), folder / "own.toml")
    file, payloads = {"format": 1, "extends": "own.toml"}, {}
    for key, value in values.items():
        *tables, last = key.split(".")
        table = file
        if tables[:1] == ["payloads"]:
            table, tables = payloads.setdefault(tables[1], {"frame": tables[1]}), []
        for name in tables:
            table = table.setdefault(name, {})
        table[last] = np.asarray(value).tolist()
    file |= {"payloads": list(payloads.values())} if payloads else {}
    (folder / "changed.toml").write_text(tomlkit.dumps(file), encoding="utf-8")
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        return tq.load(folder / "changed.toml")


def flat(result):
    return np.concatenate([np.ravel(x) for x in (result if isinstance(result, tuple) else [result])])


def assert_close(found, expected, tolerance=1e-10):
    found, expected = flat(found), flat(expected)
    assert np.abs(found - expected).max() <= tolerance * max(np.abs(expected).max(), 1e-3)
