"""The smallest push that `sense` finds nine times in ten on measured arms, and its false alarms, against release 0.2.0.

TORQLINE_TEST_DATA=FOLDER python benchmarks/pushes.py [--quick]

Each release calibrates the arm itself, with no options: the TX40 on 0.1–5 s, and the Kinova on runs 1–3. The rest of
the TX40's log and the Kinova's run 4 judge. Release 0.2.0 needs free motion, and gets the calibration; on the Kinova,
also each run alone.

A push is a force at the tool, in a random direction at a random time. It lasts 0.5 s, of which it rises and falls
for 0.1 s each. Its Jᵀ f is taken off the measured torques, and the motion stays as it was. Each push is bisected for
the size from which a contact overlaps it. False alarms are the contacts in the judging log without any push.
An arm that never stands still is "at rest" in its slowest tenth.
"""

import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from long_log import ROOT, release_source

LENGTH, RAMP, APART = 0.5, 0.1, 1.0  # s; the last is between the starts of two pushes
SMALLEST, LARGEST, HALVINGS = 2.0, 512.0, 7  # N; that resolves 4%
STILL = 0.05  # rad/s


def saved(path, *logs):
    """The logs in one file, with gaps between."""
    starts = np.cumsum([0.0, *(np.ptp(x["t"]) + 5 for x in logs)])
    logs = [x | {"t": x["t"] - x["t"][0] + start} for x, start in zip(logs, starts, strict=False)]
    np.savez(path, **{name: np.concatenate([x[name] for x in logs]) for name in logs[0]})
    return path, starts


def tx40(data):
    """The model, the tool, the logs to fit and the log to judge."""
    table = np.loadtxt(data / "tx40/log.csv", delimiter=",", skiprows=1)
    parts = table[(table[:, 0] >= 0.1) & (table[:, 0] < 5)], table[table[:, 0] >= 5]
    fitted, judged = ({"t": x[:, 0], "q": x[:, 1:7], "tau": x[:, 7:13]} for x in parts)
    return data / "tx40/tx40.urdf", "tool0", [fitted], judged


def kinova(data):
    def run(number):
        t, q, v, tau = (
            np.loadtxt(data / f"kinova/{x}_downsampled_{number}.csv") for x in ("t", "q", "q_d", "tau")
        )
        return {"t": t, "q": np.unwrap(q, axis=0), "v": v, "tau": tau}

    return data / "kinova/kinova.urdf", "end_effector_link", [run(1), run(2), run(3)], run(4)


def pushes(t, q, count):
    """For each of `count` copies of the log: the starts (2,) and directions (2, 3), at rest and in motion."""
    rng, starts = np.random.default_rng(0), np.arange(0.2, t[-1] - LENGTH - 0.2, 0.01)
    grid = np.arange(0, t[-1], 0.05)
    speeds = np.abs(np.gradient(np.column_stack([np.interp(grid, t, x) for x in q.T]), grid, axis=0)).max(
        axis=1
    )
    peaks = np.array([speeds[(grid >= x) & (grid <= x + LENGTH)].max() for x in starts])
    is_whole = np.array(
        [
            np.diff(
                t[(t >= x - 0.2) & (t <= x + LENGTH + 0.2)], prepend=x - 0.2, append=x + LENGTH + 0.2
            ).max()
            < 0.1
            for x in starts
        ]
    )
    resting = peaks <= max(STILL, np.quantile(peaks, 0.1))
    times = []
    for first in rng.choice(starts[resting & is_whole], count):
        times.append([first, rng.choice(starts[~resting & is_whole & (np.abs(starts - first) > APART)])])
    directions = rng.normal(size=(count, 2, 3))
    return (
        np.array(times),
        directions / np.linalg.norm(directions, axis=2, keepdims=True),
        peaks[resting].max(),
    )


def measure(arm, is_old, count, folder):
    """Runs in a process of its own, for either release."""
    import torqline as tq

    warnings.simplefilter("ignore")
    model, tool, fitted, log = arm(Path(os.environ["TORQLINE_TEST_DATA"]))
    paths = [saved(folder / f"run{k + 1}.npz", x)[0] for k, x in enumerate(fitted)]
    tq.identify(tq.load(model), paths).save(folder / "fitted.toml")
    robot, t = tq.load(folder / "fitted.toml"), log["t"] - log["t"][0]
    times, directions, speed = pushes(t, log["q"], count)
    shapes = np.clip(np.minimum(t - times[..., None], times[..., None] + LENGTH - t) / RAMP, 0, 1)
    torques = np.einsum("cpn,cpi,nij->cpnj", shapes, directions, robot.jacobian(log["q"], tool)[:, :3])
    frees = {"no free motion": None}
    if is_old:
        frees = {"the calibration": saved(folder / "all.npz", *fitted)[0]}
        frees |= {x.stem: x for x in paths if len(paths) > 1}
    for name, free in frees.items():
        clean = tq.sense(robot, saved(folder / "log.npz", log)[0], tool, free=free)
        low, high = np.full(times.shape, SMALLEST), np.full(times.shape, LARGEST)
        for _ in range(HALVINGS):
            sizes = np.sqrt(low * high)
            copies = (log | {"tau": log["tau"] - x} for x in np.einsum("cp,cpnj->cnj", sizes, torques))
            path, offsets = saved(folder / "log.npz", *copies)
            events = tq.sense(robot, path, tool, free=free).events
            spans, starts = (
                np.reshape([(x.start, x.end) for x in events], (-1, 2, 1, 1)),
                times + offsets[:-1, None],
            )
            found = ((spans[:, 0] < starts + LENGTH) & (spans[:, 1] > starts)).any(axis=0)
            low, high = np.where(found, low, sizes), np.where(found, sizes, high)
        at_rest, moving = np.quantile(high, 0.9, axis=0, method="inverted_cdf")
        cells = (
            arm.__name__,
            "0.2.0" if is_old else "this",
            name,
            f"{at_rest:.0f} N (below {speed:.2f} rad/s)",
        )
        print(
            "|", " | ".join(cells), f"| {moving:.0f} N | {len(clean.events)} in {t[-1]:.0f} s |", flush=True
        )


def main(folder):
    count = 10 if "--quick" in sys.argv else 40
    if sys.argv[1:2] == ["--measure"]:
        return measure({"tx40": tx40, "kinova": kinova}[sys.argv[2]], sys.argv[3] == "old", count, folder)
    if "TORQLINE_TEST_DATA" not in os.environ:
        return print("Skipped: TORQLINE_TEST_DATA names no folder of measured logs.")
    print(
        "| Arm | Release | Thresholds from | At rest | In motion | False alarms |\n|---|---|---|---|---|---|",
        flush=True,
    )
    sources = {"new": ROOT / "src", "old": release_source(folder)}
    for arm in ("tx40", "kinova"):
        for release, source in sources.items():
            command = [sys.executable, __file__, "--measure", arm, release, *sys.argv[1:]]
            subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(source)})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
