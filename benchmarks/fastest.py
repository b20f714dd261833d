"""The fastest timing of random paths, against toppra on Pinocchio. Both go from a path to rows at 1 kHz."""

import statistics
import sys
import tempfile
import warnings
from pathlib import Path

from common import duration, example_urdf, print_machine, print_table, seconds

import torqline as tq

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.toppra_peer import largest_share, random_path, toppra_timing, without_friction

ARMS = {
    "UR5": "ur_description/urdf/ur5_robot.urdf",
    "xArm7": "xarm_description/urdf/xarm7.urdf",
    "Z1": "z1_description/urdf/z1.urdf",
}
GRIDS = {"1,001 nodes": 1001, "301 nodes": 301, "its own grid": None}
PATHS = 10


def compare(robot, model, seed):
    """For us and for each of toppra's grids: the time to compute, the duration, and the largest share of a limit."""
    poses, motion = random_path(robot, seed)
    calls = [lambda: tq.motions.fastest(robot, motion)]
    calls += [lambda nodes=nodes: toppra_timing(model, poses, nodes) for nodes in GRIDS.values()]
    times = seconds([f"calls[{k}]()" for k in range(len(calls))], {"calls": calls}, rounds=3)
    fine = tq.motions.fastest(robot, motion, rate=10_000)
    timings = [(fine.t, fine.q, fine.v, fine.a), *(call() for call in calls[1:])]
    return [
        (time, t[-1], largest_share(model, *rows)) for time, (t, *rows) in zip(times, timings, strict=True)
    ]


def main():
    print_machine()
    # Random splines overshoot, and both sides keep the path.
    warnings.filterwarnings("ignore", ".*joint travel")
    rows = []
    for name, path in ARMS.items():
        with tempfile.TemporaryDirectory() as folder:
            robot, model = without_friction(example_urdf(path), Path(folder))
        ours, *theirs = zip(*(compare(robot, model, seed) for seed in range(100, 100 + PATHS)), strict=True)
        for label, runs in zip(("Torqline", *(f"toppra, {x}" for x in GRIDS)), (ours, *theirs), strict=True):
            longer = [run[1] / own[1] - 1 for run, own in zip(runs, ours, strict=True)]
            ratio = statistics.median(run[0] / own[0] for run, own in zip(runs, ours, strict=True))
            rows.append(
                [
                    name,
                    label,
                    duration(statistics.median(run[0] for run in runs)),
                    f"{ratio:.1f}×",
                    f"{min(longer):+.2%} to {max(longer):+.2%}",
                    f"{max(run[2] for run in runs):.2%}",
                ]
            )
    header = ["Arm", "By", "To compute", "Of ours", "Duration against ours", "Largest share of a limit"]
    print_table(f"{PATHS} random paths each; medians", header, rows)


if __name__ == "__main__":
    main()
