"""What the speed benchmarks share: the robots, the clock and the table."""

import importlib.metadata
import os
import platform
import statistics
import timeit
import warnings
from pathlib import Path

import numpy as np
import pinocchio as pin

import torqline as tq

os.environ["TORQLINE_CACHE"] = "off"  # so that each time with compiling in it is that of a first run


def example_urdf(path):
    package = importlib.metadata.distribution("example-robot-data")
    return Path(package.locate_file(f"cmeel.prefix/share/example-robot-data/robots/{path}"))


URDFS = {
    name: str(example_urdf(path))
    for name, path in {
        "UR5": "ur_description/urdf/ur5_robot.urdf",
        "xArm7": "xarm_description/urdf/xarm7.urdf",
        "G1": "g1_description/urdf/g1_29dof_rev_1_0.urdf",
    }.items()
}


def load_both(name):
    """Our robot and Pinocchio's model, with the same order of joints."""
    model = pin.buildModelFromUrdf(URDFS[name])
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        return tq.load(URDFS[name], joints=list(model.names)[1:]), model


def random_states(robot, rows):
    rng = np.random.default_rng(0)
    return rng.uniform(-np.pi, np.pi, (rows, robot.nq)), *rng.normal(size=(2, rows, robot.nv))


def check_equal(ours, theirs, tolerance=1e-10):
    error = np.abs(np.asarray(ours) - np.asarray(theirs)).max() / np.abs(theirs).max()
    if not error <= tolerance:
        raise AssertionError(f"the results differ by {error:.1e} of the largest")


def seconds(statements, names, rounds):
    """The median time of each statement. They take turns, so that a busy spell slows all of them."""
    timers = [timeit.Timer(statement, globals=names) for statement in statements]
    for timer in timers:
        timer.timeit(2)
    counts = [max(1, int(0.03 / (timer.timeit(3) / 3))) for timer in timers]
    times = [[timer.timeit(n) / n for timer, n in zip(timers, counts, strict=True)] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def duration(time):
    scale, unit = next(
        (s, u) for s, u in ((1, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")) if time * s >= 1 or s == 1e9
    )
    return f"{time * scale:.{0 if time * scale >= 100 else 1 if time * scale >= 10 else 2}f} {unit}"


def print_table(title, header, rows):
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_machine():
    from torqline._backends.llvm.jit import host

    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    processor = next(
        (x.split(":")[1].strip() for x in lines if x.startswith("model name")), platform.machine()
    )
    print(
        f"{processor} ({host().cpu}, {8 * host().vector_bytes}-bit vectors), Python {platform.python_version()}, "
        f"NumPy {np.__version__}, Pinocchio {pin.__version__}"
    )
