"""A long log of a 7-joint arm, CSV to CSV, as a whole process: `torqline torques` against pandas and Pinocchio.

python benchmarks/long_log.py [--quick]

The logs hold every digit of float64. The longest takes about 6 GB in the temporary folder (TMPDIR).
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

QUICK = "--quick" in sys.argv
ROWS, ROUNDS = (5_000, 1) if QUICK else (1_000_000, 3)

# Run as a process of its own: a child's peak memory counts its parent's, so this one must stay small.
WRITE = """
import sys
import numpy as np
from common import URDFS, load_both
from torqline._io.tables import own_columns, table_writer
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

CHECK = """
import sys
import polars as pl
from common import check_equal

ours, theirs = map(pl.read_csv, sys.argv[1:])
for name in theirs.columns:
    check_equal(ours[name], theirs[name], 1e-9)
"""


def python(*arguments):
    return [sys.executable, *map(str, arguments)]


def helper(script, *arguments):
    command = python("-c", script, *arguments)
    return subprocess.run(
        command, cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def measured(command):
    """Wall seconds, CPU seconds and peak bytes of a whole process."""
    with tempfile.TemporaryFile() as messages:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=messages, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            messages.seek(0)
            sys.exit(messages.read().decode())
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def medians(runs):
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def main(folder):
    # Both sides import from bytecode, as after `pip install`, even where the environment keeps none.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
    log, output, peer_output = (Path(folder, name) for name in ("log.csv", "ours.csv", "theirs.csv"))
    urdf = helper(WRITE, log, ROWS, "exact").strip()
    ours = python("-m", "torqline", "torques", urdf, log, "--no-friction", "-o", output)
    theirs = python("-c", PEER, urdf, log, peer_output)
    for command in (ours, theirs):
        measured(command)
    helper(CHECK, output, peer_output)

    turns = [(measured(ours), measured(theirs)) for _ in range(ROUNDS)]
    first, peer = map(medians, zip(*turns, strict=True))
    results = [("pandas and Pinocchio", "q, v, a", ROWS, peer), ("Torqline", "q, v, a", ROWS, first)]
    for kind, rows in (("exact", 10 * ROWS), ("measured", ROWS), ("measured", 10 * ROWS)):
        output.unlink()
        helper(WRITE, log, rows, kind)
        results.append(("Torqline", "q, v, a" if kind == "exact" else "noisy q", rows, measured(ours)))

    from common import duration, print_machine, print_table

    print_machine()
    print_table(
        f"xArm7, CSV to CSV, whole process, {len(os.sched_getaffinity(0))} cores",
        ("Program", "Log", "Rows", "Wall time", "CPU time", "Peak memory"),
        [
            (program, columns, f"{rows:,}", duration(wall), duration(cpu), f"{peak / 1e6:.0f} MB")
            for program, columns, rows, (wall, cpu, peak) in results
        ],
    )
    print(f"\nTorqline is {peer[0] / first[0]:.1f}× as fast.", end=" ")
    print(f"Ten times the rows take {results[2][3][0] / first[0]:.1f}× the time.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
