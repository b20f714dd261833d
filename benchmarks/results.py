"""What the commands answer on many inputs, to hold a change against the code before it.

PYTHONPATH=OLD/src python benchmarks/results.py before.json [PATTERN]    # records
python benchmarks/results.py after.json [PATTERN] --against before.json  # records, and lists what differs

It keeps each command's status, text, messages, JSON and the means of its table. PATTERN picks commands. The measured
logs join in if TORQLINE_TEST_DATA names their folder.
"""

import argparse
import contextlib
import difflib
import io
import json
import math
import os
import re
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np

import torqline as tq
from torqline._cli.main import main

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = {
    "examples": ROOT / "examples",
    "cases": ROOT / "tests/cases",
    "data": os.getenv("TORQLINE_TEST_DATA"),
}
TIMES = re.compile(r"time$|_time\b|seconds_|wall|real_time")  # of the machine, and not of the robot

PAIRS = """
ur5e examples/pick_and_place.toml --payload 2
scara examples/scara_cycle.toml
puma560 cases/faults/nod.toml
cases/released-0.1.0/sized.toml examples/pick_and_place.toml
cases/released-0.2.0/sized.toml cases/released-0.2.0/motion.toml
cases/released-0.2.0/fitted.toml examples/tutorial/cycle.toml --payload 2
cases/faults/gantry.toml cases/faults/gantry_motion.toml
cases/faults/hot_winding.toml examples/sine_sweep.toml
cases/faults/stated_friction.toml cases/faults/sweep.toml
cases/faults/sprung.xml cases/faults/out_and_back.toml
cases/faults/differential.xml cases/faults/nod.toml
cases/faults/command_limits.urdf cases/faults/far.toml
delta cases/faults/nod.toml
"""
COMMANDS = """
size scara examples/scara_cycle.toml --catalogue illustrative --catalogue illustrative-linear --life 10000
size ur5e examples/pick_and_place.toml --payload 2 --catalogue illustrative --workspace
size cases/released-0.1.0/sized.toml examples/pick_and_place.toml --stop-time 0.3 --safety-factor 1.2
size cases/released-0.1.0/sized.toml --workspace --max-velocity 1 --max-acceleration 2
size space-arm cases/faults/nod.toml --free-floating
torques space-arm cases/faults/nod.toml --free-floating --base-columns
torques ur5e examples/pick_and_place.toml --terms --wrench tool:0,0,-20 --span 1:3
torques ur5e noisy.csv gaps.csv
plan cases/released-0.1.0/sized.toml examples/pick_and_place.toml --fastest --continuous
simulate two-link examples/sine_sweep.toml --duration 1
simulate puma560 cases/faults/nod.toml --duration 1 --controller pd-gravity
verify delta --samples 5
identify examples/tutorial/arm.urdf --excite motion.csv
sense ur5e pushed.csv --frame tool --free 0:2.5
sense ur5e pushed.csv --frame tool --gain 50
identify data/tx40/tx40.urdf data/tx40/log.csv
identify data/double_pendulum/double_pendulum.urdf data/double_pendulum/trajectory_01.csv data/double_pendulum/trajectory_04.csv
"""  # noqa: E501
MEASURED = """
examples/tutorial/arm.urdf examples/tutorial/log.csv
ur5e noisy.csv
ur5e gaps.csv
ur5e late.csv
ur5e long.csv
data/tx40/tx40.urdf data/tx40/log.csv
data/double_pendulum/double_pendulum.urdf data/double_pendulum/trajectory_05.csv
"""


def write_logs():
    """Of a UR5e with friction: noisy; with gaps, spikes and repeats; with late torques; long; and with a push."""
    robot, rng = tq.load("ur5e"), np.random.default_rng(0)
    omega, phase = rng.uniform(0.5, 4, (3, 1, 6)), rng.uniform(0, 6, (3, 1, 6))
    header = ",".join(
        ["time", *(f"{x}.{kind}" for kind in ("position", "effort") for x in robot.joint_names)]
    )
    for name, rows in (("noisy", 8000), ("gaps", 8000), ("late", 8000), ("pushed", 8000), ("long", 150_000)):
        t = np.arange(rows) / 1000
        wave = 0.5 * np.exp(1j * (omega * t[:, None] + phase)) / omega
        q, v, a = (np.sum(wave * (1j * omega) ** order, axis=0).real for order in range(3))
        push = tq.Wrench("tool", np.outer((t > 4) & (t < 5), [0, 40, -30]) * (name == "pushed"))
        tau = robot.inverse_dynamics(q, v, a, [push]) + (name != "pushed") * (2 * v + np.sign(v))
        tau = np.roll(tau, 30 * (name == "late"), axis=0)
        table = np.column_stack([t, q + rng.normal(0, 1e-5, q.shape), tau + rng.normal(0, 0.3, q.shape)])
        if name == "gaps":
            table[1500, 2] += 0.3
            table = np.insert(np.delete(table, np.s_[3000:3400], axis=0), 500, table[500], axis=0)
        np.savetxt(f"{name}.csv", table, "%.9g", ",", header=header, comments="")


def commands():
    logs = [f"cases/robots/clean.urdf cases/logs/{x.name}" for x in sorted(Path("cases/logs").iterdir())]
    robots = [x for kind in ("robots", "faults") for x in sorted(Path("cases", kind).iterdir())]
    lines = [f"info {x.as_posix()}" for x in robots if x.suffix in (".urdf", ".xml", ".xacro")]
    lines += [f"{job} {pair}" for pair in logs for job in ("torques", "size")]
    for pair in PAIRS.strip().splitlines():
        lines += [f"torques {pair}", f"size {pair}", f"plan {pair}", f"plan {pair} --fastest"]
    lines += [
        f"{job} {x}"
        for x in MEASURED.strip().splitlines()
        for job in ("torques", "size", "identify", "sense")
    ]
    return [x for x in lines + COMMANDS.strip().splitlines() if FOLDERS["data"] or "data/" not in x]


def run(arguments):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(arguments)
    return status, *(x.buffer.getvalue().decode() for x in (out, err))


def recorded(line):
    arguments, table = shlex.split(line), Path("table.csv")
    table.unlink(missing_ok=True)
    writes = arguments[0] in ("torques", "plan", "sense", "simulate") and "noisy.csv gaps" not in line
    status, text, messages = run(arguments + ["-o", str(table)] * writes)
    found = {"status": status, "text": text, "messages": messages}
    if arguments[0] in ("simulate", "verify"):  # their text has timings
        del found["text"]
    if status < 2:
        found["json"] = json.loads(run([*arguments, "--json"])[1])
    if table.exists():
        values = np.genfromtxt(table, delimiter=",", skip_header=1, ndmin=2)
        found["table"] = {"rows": len(values), "means": np.nan_to_num(np.abs(values)).mean(axis=0).tolist()}
    return found


def differences(old, new, place):
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (x for x in old | new if not TIMES.search(x) or x in ("peak_time", "stop_time")):
            yield from differences(old.get(key, "absent"), new.get(key, "absent"), f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif isinstance(old, float) and isinstance(new, float):
        if not math.isclose(old, new, rel_tol=1e-6, abs_tol=1e-9):
            yield f"{place}: {old:.8g} became {new:.8g}"
    elif isinstance(old, str) and isinstance(new, str) and "\n" in old:
        changes = difflib.unified_diff(old.splitlines(), new.splitlines(), n=0)
        yield from (f"{place}: {x}" for x in changes if not x.startswith(("@@", "---", "+++")))
    elif old != new:
        yield f"{place}: {old!r:.200} became {new!r:.200}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("record", type=Path)
    parser.add_argument("pattern", nargs="?", default="")
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, folder in FOLDERS.items():
            if folder:
                Path(name).symlink_to(folder)
        write_logs()
        results = {line: recorded(line) for line in commands() if re.search(options.pattern, line)}
    options.record.write_text(json.dumps(results, indent=1))
    before = json.loads(options.against.read_text()) if options.against else {}
    changed = {x: list(differences(before[x], results[x], "")) for x in results if x in before}
    for line, found in changed.items():
        if found:
            print(line, *found[:20], sep="\n    ")
    print(
        f"{len(results)} commands; {sum(map(bool, changed.values()))} of the {len(changed)} compared differ."
    )
    sys.exit(any(changed.values()))
