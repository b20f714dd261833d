"""`size` over a whole workspace, against ten million random poses; and `size` on a long log, for its memory.

python benchmarks/workspace.py [--quick]

Each time is that of a whole process, with its imports and its compiling. The long log takes about 1 GB in the
temporary folder (TMPDIR).
"""

import json
import sys
import tempfile
from pathlib import Path

from long_log import WRITE, helper, measured, python

QUICK = "--quick" in sys.argv
POSES = 100_000 if QUICK else 10_000_000
ROWS = (5_000, 80_000) if QUICK else (140_000, 420_000)
TARGET = 5.0  # s, for a six-joint arm
ARMS = ("ur5e",) if QUICK else ("ur5e", "puma560", "panda")
PAYLOAD = 1.0, (0.05, 0.0, 0.1)  # kg, and m in the tool's frame

# Run as a process of its own: a child's peak memory counts its parent's, so this one must stay small.
COMPARE = """
import json, sys
import numpy as np
import torqline as tq

name, poses, (mass, com) = sys.argv[1], int(sys.argv[2]), json.loads(sys.argv[3])
robot = tq.load(name).with_payload("tool", mass, com)
sizing = tq.size(robot, workspace=True, friction=False)  # as in gravity_torque
found = np.array([x.holding_torque for x in sizing.workspace.joints.values()])
rng, limits, best = np.random.default_rng(1), robot.limits, np.zeros(robot.nv)
for _ in range(poses // 100_000):
    q = rng.uniform(limits.lower.clip(-2 * np.pi), limits.upper.clip(max=2 * np.pi), (100_000, robot.nq))
    best = np.maximum(best, np.abs(robot.gravity_torque(q)).max(axis=0))
loaded = best > 1e-9 * best.max()
print(json.dumps((found[loaded] / best[loaded] - 1).tolist()))
"""

# A copy of the robot with limits that the log stays within, so that the payload and the pace are searched too.
ROBOT = """
format = 1
extends = {urdf}
[motors.servo]
peak_torque = 6
continuous_torque = 2
rotor_inertia = 1e-4
[drives]
""" + "".join(f'joint{k} = {{{{ ratio = 100, motor = "servo" }}}}\n' for k in range(1, 8))


def size(*arguments):
    return measured(python("-m", "torqline", "size", *arguments))


def workspaces():
    rows = []
    for name in ARMS:
        excess = json.loads(helper(COMPARE, name, POSES, json.dumps(PAYLOAD)))
        if min(excess) < -1e-12:
            raise AssertionError(
                f"a random pose of {name} is worse than the one found, by {-min(excess):.1e}"
            )
        loaded = name, "--payload", "{}@tool:{},{},{}".format(PAYLOAD[0], *PAYLOAD[1])
        still, moving = (
            size(*loaded, "--workspace"),
            size(*loaded, "--max-velocity", 1, "--max-acceleration", 2),
        )
        rows.append((name, still[0], moving[0], f"{min(excess):.1e} to {max(excess):.1e}"))
    return rows


def logs(folder):
    log, robot, rows = Path(folder, "log.parquet"), Path(folder, "arm.toml"), []
    for count in ROWS:
        log.unlink(missing_ok=True)
        urdf = helper(WRITE, log, count, "exact").strip()
        robot.write_text(ROBOT.format(urdf=json.dumps(urdf)), encoding="utf-8")
        rows.append(("check", count, size(robot, log)))
        rows.append(("choose from a catalogue", count, size(robot, log, "--catalogue", "illustrative")))
    return sorted(rows)


def main(folder):
    reaches, streams = workspaces(), logs(folder)

    from common import duration, print_machine, print_table

    print_machine()
    print_table(
        f"The workspace and its payload diagram, whole process (target: {TARGET:g} s for six joints)",
        (
            "Robot",
            "Holding",
            "Holding and moving",
            f"Holding torques over the best of {POSES:,} random poses",
        ),
        [(name, duration(still), duration(moving), excess) for name, still, moving, excess in reaches],
    )
    print_table(
        "xArm7 on a long log, with the largest payload and pace, whole process",
        ("Job", "Rows", "Wall time", "Peak memory"),
        [
            (job, f"{rows:,}", duration(wall), f"{peak / 1e6:.0f} MB")
            for job, rows, (wall, _, peak) in streams
        ],
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
