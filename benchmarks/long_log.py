"""`torques`, `size`, `identify` and `sense` on long CSV logs, as whole processes, against release 0.2.0.

python benchmarks/long_log.py [--quick] [--rounds N] [--rows N ...] [--commands NAME ...]

`torques` and `size` read q, v and a of an xArm7. `identify` and `sense` read noisy positions and torques of a UR5e
with friction, rotor inertia and a payload. The torques and the fit are checked before their times are shown. The first
length also runs in pandas and Pinocchio, and is the only one that is repeated. Memory is the peak of what the system
cannot reclaim (RssAnon, so Linux only). Ten million rows take about 20 GB in the temporary folder (TMPDIR).
"""

import argparse
import io
import os
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RELEASE = "b3a5135"  # 0.2.0
COMMANDS = ("torques", "size", "identify", "sense")

# These run as processes of their own, so that this one stays small.
WRITE = """
import sys
import numpy as np
from common import URDFS, load_both
from torqline._formats.tables import own_columns, table_writer
from torqline._robot.robot import model_of

path, rows, noisy = sys.argv[1], int(sys.argv[2]), sys.argv[3] == "measured"
robot, _ = load_both("xArm7")
quantities = ["position"] if noisy else ["position", "velocity", "acceleration"]
rng = np.random.default_rng(0)
omega, phase = rng.uniform(1, 4, 7), rng.uniform(0, 6, 7)
middle = np.array([(joint.lower + joint.upper) / 2 for joint in model_of(robot).named_joints])
with table_writer(path, ["time", *own_columns(model_of(robot), *quantities)]) as table:
    for start in range(0, rows, 100_000):
        t = np.arange(start, min(start + 100_000, rows)) / 1000
        sine, cosine = (0.6 * wave(omega * t[:, None] + phase) for wave in (np.sin, np.cos))
        if noisy:
            table.write(t, middle + sine + rng.normal(0, 1e-5, sine.shape))
        else:
            table.write(t, middle + sine, omega * cosine, -omega**2 * sine)
print(URDFS["xArm7"])
"""

TRUE_ROBOT = """
format = 1
extends = "ur5e"
payloads = [{ frame = "tool", mass = 2.0, com = [0, 0, 0.05], inertia = [0.004, 0.004, 0.003] }]

[joints]
shoulder_pan_joint = { armature = 1.5, viscous = 12, coulomb = 7 }
shoulder_lift_joint = { armature = 1.5, viscous = 12, coulomb = 8 }
elbow_joint = { armature = 1.5, viscous = 10, coulomb = 6 }
wrist_1_joint = { armature = 0.2, viscous = 2, coulomb = 1.5 }
wrist_2_joint = { armature = 0.2, viscous = 2, coulomb = 1.5 }
wrist_3_joint = { armature = 0.2, viscous = 2, coulomb = 1.5 }
"""

WRITE_MEASURED = """
import sys
import numpy as np
import torqline as tq
from torqline._formats.tables import own_columns, table_writer
from torqline._robot.robot import model_of

robot, path, rows = tq.load(sys.argv[1]), sys.argv[2], int(sys.argv[3])
rng = np.random.default_rng(0)
omega, phase = rng.uniform(0.5, 4, (3, 1, 6)), rng.uniform(0, 6, (3, 1, 6))
with table_writer(path, ["time", *own_columns(model_of(robot), "position", "effort")]) as table:
    for start in range(0, rows, 100_000):
        t = np.arange(start, min(start + 100_000, rows)) / 1000
        wave = 0.5 * np.exp(1j * (omega * t[:, None] + phase)) / omega
        q, v, a = (np.sum(wave * (1j * omega) ** order, axis=0).real for order in range(3))
        tau = robot.inverse_dynamics(q, v, a)
        table.write(t, q + rng.normal(0, 1e-5, q.shape), tau + rng.normal(0, 0.5, q.shape))
"""

PEER = """
import sys
import numpy as np
import pandas as pd
import pinocchio as pin

urdf, log, output = sys.argv[1:]
model = pin.buildModelFromUrdf(urdf)
data, joints = model.createData(), list(model.names)[1:]
frame = pd.read_csv(log)
q, v, a = (
    np.ascontiguousarray(frame[[f"{joint}.{quantity}" for joint in joints]])
    for quantity in ("position", "velocity", "acceleration")
)
tau = np.empty_like(v)
for row in range(len(frame)):
    tau[row] = pin.rnea(model, data, q[row], v[row], a[row])
result = pd.DataFrame(tau, columns=[f"{joint}.effort" for joint in joints])
result.insert(0, "time", frame["time"])
result.to_csv(output, index=False)
"""

CHECK_TABLES = """
import sys
import polars as pl
from common import check_equal

ours, theirs = map(pl.scan_csv, sys.argv[1:])
for name in theirs.collect_schema():
    check_equal(*(x.select(name).collect() for x in (ours, theirs)), 1e-9)
"""


CHECK_FIT = """
import sys
import torqline as tq
from common import check_equal, random_states

true, fitted = map(tq.load, sys.argv[1:])
states = random_states(true, 1000)
check_equal(*(robot.inverse_dynamics(*states) for robot in (fitted, true)), 0.02)
"""


def python(*arguments):
    return [sys.executable, *map(str, arguments)]


def helper(script, *arguments):
    command = python("-c", script, *arguments)
    return subprocess.run(
        command, cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def measured(command, source=ROOT / "src"):
    """Wall seconds, CPU seconds and peak anonymous bytes of a whole process. A failed verdict is no error."""
    with tempfile.TemporaryFile() as messages:
        start, peak = time.perf_counter(), 0
        environment = os.environ | {"PYTHONPATH": str(source), "TORQLINE_CACHE": "off"}  # a first run
        process = subprocess.Popen(command, stdout=messages, stderr=messages, env=environment)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            sizes = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max([peak, *(1024 * int(size) for size in sizes)])
            time.sleep(0.01)
        wall, (_, status, usage) = time.perf_counter() - start, ended
        process.returncode = os.waitstatus_to_exitcode(status)
        messages.seek(0)
        if process.returncode not in (0, 1) or b"Traceback" in messages.read():
            messages.seek(0)
            sys.exit(messages.read().decode())
    return wall, usage.ru_utime + usage.ru_stime, peak


def medians(runs):
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def compared(folder, rows, commands, rounds, with_peer):
    """For each command, its medians in the release, in this tree, and perhaps in the peer. They take turns."""
    sources = {"old": folder / "release/src", "new": ROOT / "src"}
    log, true = folder / "log.csv", folder / "true.toml"
    true.write_text(TRUE_ROBOT)

    def in_turn(*arguments, output=None, more=(), new_flags=()):
        runs = [
            (
                python(
                    "-m", "torqline", *arguments, *(["-o", folder / f"{name}.{output}"] if output else [])
                ),
                source,
            )
            for name, source in sources.items()
        ]
        runs[1][0].extend(new_flags)
        turns = [[measured(*run) for run in (*runs, *more)] for _ in range(rounds)]
        return [medians(column) for column in zip(*turns, strict=True)]

    if {"torques", "size"} & commands:
        urdf = helper(WRITE, log, rows, "exact").strip()
    if "torques" in commands:
        peer = [[python("-c", PEER, urdf, log, folder / "peer.csv")]] * with_peer
        times = in_turn("torques", urdf, log, output="csv", more=peer, new_flags=["--no-friction"])
        for other in ["old.csv", *["peer.csv"] * with_peer]:
            helper(CHECK_TABLES, folder / "new.csv", folder / other)
        yield "torques", times
    if "size" in commands:
        yield "size", in_turn("size", urdf, log)
    if {"identify", "sense"} & commands:
        helper(WRITE_MEASURED, true, log, rows)
    if "identify" in commands:
        times = in_turn("identify", "ur5e", log, output="toml")
        helper(CHECK_FIT, true, folder / "new.toml")
        yield "identify", times
    if "sense" in commands:
        yield "sense", in_turn("sense", true, log, "--thresholds", 20)


def release_source(folder):
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "release")
    return folder / "release/src"


def main(folder):
    parser = argparse.ArgumentParser()
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS)
    options = parser.parse_args()
    release_source(folder)
    # Both sides import from bytecode, as after `pip install`, even where the environment keeps none.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    commands = set(options.commands)
    results = [(10_000, *result) for result in compared(folder, 10_000, commands, 1, True)]
    if not options.quick:  # then that run only wrote the bytecode
        results = [
            (rows, *result)
            for k, rows in enumerate(options.rows)
            for result in compared(folder, rows, commands, 1 if k else options.rounds, not k)
        ]

    from common import duration, print_machine, print_table

    print_machine()
    print_table(
        f"From CSV, whole process, {len(os.sched_getaffinity(0))} cores",
        ("Command", "Rows", "Program", "Wall time", "CPU time", "Peak memory", "Speed against 0.2.0"),
        [
            (
                command,
                f"{rows:,}",
                program,
                duration(wall),
                duration(cpu),
                f"{peak / 1e6:.0f} MB",
                f"{times[0][0] / wall:.2f}×",
            )
            for rows, command, times in results
            for program, (wall, cpu, peak) in zip(
                ("0.2.0", "This tree", "pandas and Pinocchio"), times, strict=False
            )
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
