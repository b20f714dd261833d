"""Whatever is done to a log, reading it gives a finite motion or a TorqlineError."""

import json
import os
import re
import warnings
from datetime import datetime, timedelta

import h5py
import numpy as np
import polars as pl
import pytest
import scipy.io
import xlsxwriter
import yaml
from support.logs import CASES, JOINTS, OWN, A, Q, T, V, arm, lines, write, write_bag

import torqline as tq

ROUNDS = int(os.environ.get("TORQLINE_MUTATIONS", 40))
TOKENS = [
    "",
    " ",
    "\n",
    "\r",
    "9" * 40,
    '"1 deg"',
    *["0", "-1", "nan", "inf", "1e308", "1e29", "1e-320", "1,5", "x", "true", "²", "٣", "\x00", '"', "#"],
]
TOKENS += ["[", "]", "[]", "{}", ",", ";", ":", "12:00", "*a", "elbow", "time", "[deg]"]
OPTIONS = [{}] * 8 + [
    {"cutoff": 5},
    {"rate": 50},
    {"degrees": True},
    {"time_unit": "ns"},
    {"topic": "/joint_states"},
]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    found = {path.stem: path.read_bytes() for path in (CASES / "logs").glob("[cns]*.csv")}
    table, start = np.c_[T, Q, V, A][:30], datetime(2024, 1, 2)
    stamps = [str(start + timedelta(seconds=t + 1e-3)) for t in T]
    found["dates"] = "\n".join(lines(OWN[:3], stamps, Q.round(4))).encode()
    points = [
        {"positions": row[1:3], "time_from_start": {"sec": 0, "nanosec": int(row[0] * 1e9)}}
        for row in table[:8].tolist()
    ]
    found["plan"] = json.dumps({"joint_names": JOINTS, "points": points}, indent=1).encode()
    found["sinusoids"] = (
        b"format = 1\nduration = 1\nrate = 50\n[[sinusoids]]\namplitude = [1, 0.5]\nfrequency = 2\nphase = 1\n"
    )
    found["waypoints"] = (
        b'format = 1\nrate = 100\nprofile = "trapezoidal"\nmax_acceleration = 9\n[[waypoints]]\nposition = [0, 0]\n'
        b'[[waypoints]]\nposition = {elbow = "20 deg"}\nmax_velocity = "50 %"\nduration = 1\nramp = 0.3\npause = 0.1\n'
    )
    pl.DataFrame(table, schema=OWN).write_parquet(folder / "parquet")
    scipy.io.savemat(folder / "matlab", {"t": T[:9], "q": Q[:9]}, appendmat=False, do_compression=True)
    with h5py.File(folder / "hdf5", "w") as file:
        file.update({"t": T[:9], "q": Q[:9]})
    found["lists"] = "\n".join(lines(["t", "q"], T, [f'"{q}"' for q in Q.round(4).tolist()])).encode()
    states = [
        {"header": {"stamp": i / 100}, "name": list(JOINTS), "position": Q[i].tolist()} for i in range(9)
    ]
    found["states"] = yaml.safe_dump_all(states).encode()
    np.savez(folder / "arrays.npz", t=T[:9], q=Q[:9])
    with xlsxwriter.Workbook(folder / "xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([OWN, *table.tolist()]):
            sheet.write_row(number, 0, row)
    sent = [("/js", 10**9 + i * 10**7, 10**9 + i * 10**7, JOINTS, Q[i], V[i], []) for i in range(30)]
    for storage in ("ros1", "sqlite3", "mcap"):
        write_bag(folder / storage, storage, sent)
    return found | {x.name: x.read_bytes() for x in folder.rglob("*") if x.is_file() and x.suffix != ".yaml"}


def mutated(data, rng):
    for _ in range(rng.integers(1, 4)):
        # Headings are short but decide the most, so half of the changes fall near the start.
        start = int(rng.integers(min(len(data), 200 if rng.random() < 0.5 else 10**9) + 1))
        kind, token = rng.integers(8), TOKENS[rng.integers(len(TOKENS))].encode()
        if kind == 0:
            data = data[:start]
        elif kind == 1:
            data = data[:start] + data[start + rng.integers(1, 80) :]
        elif kind == 2:
            data = data[:start] + data[max(start - rng.integers(1, 200), 0) :]
        elif kind == 3:
            data = data[:start] + token + data[start:]
        elif kind < 6:
            data = data[:start] + rng.bytes(1) + data[start + 1 :]
        else:
            data = data[:start] + re.sub(rb"[\w.-]+", lambda _, token=token: token, data[start:], count=1)
    return data


@pytest.mark.parametrize(
    "name",
    [
        *sorted(path.stem for path in (CASES / "logs").glob("[cns]*.csv")),
        *("dates", "plan", "sinusoids", "waypoints", "parquet", "arrays.npz", "xlsx", "matlab", "hdf5"),
        *("lists", "states", "ros1", "sqlite3.db3", "mcap.mcap"),
    ],
)
def test_mutated_logs(tmp_path, samples, name):
    for seed in range(ROUNDS):
        rng = np.random.default_rng([seed, *name.encode()])
        path = write(tmp_path, mutated(samples[name], rng), "log")
        try:
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                warnings.simplefilter("ignore", tq.TorqlineWarning)
                motion = tq.read_log(path, arm(), **OPTIONS[rng.integers(len(OPTIONS))])
        except tq.TorqlineError as error:
            assert error.diagnostic.place.startswith(str(path)) and "--column" not in str(error), seed
        else:
            assert np.isfinite(np.c_[motion.t, motion.q, motion.v, motion.a]).all(), seed
            assert (np.diff(motion.t) > 0).all(), seed
