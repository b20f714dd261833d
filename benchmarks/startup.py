"""Whole processes, beside the same script on Pinocchio: on a second run, and with an empty cache.

python benchmarks/startup.py [--rounds N] [--release [FOLDER]] [--scripts NAME ...]

`--release` adds 0.2.0, from a folder of its source or else from this repository's history. Each script prints one
number, which must be the same in all. Pinocchio has no derivative of a controller, so it takes central differences.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import URDFS, check_equal, duration, example_urdf, print_machine, print_table
from long_log import ROOT, release_source

OURS = """
import numpy as np, torqline as tq
robot = tq.load({urdf!r}, floating={floating}{joints})
q, v = robot.integrate(robot.neutral, np.full(robot.nv, 0.3), 1.0), np.full(robot.nv, 0.5)
"""
THEIRS = """
import numpy as np, pinocchio as pin
model = pin.buildModelFromUrdf({urdf!r}, *[pin.JointModelFreeFlyer()] * {floating})
{locked}
data, axes = model.createData(), pin.LOCAL_WORLD_ALIGNED
q, v = pin.integrate(model, pin.neutral(model), np.full(model.nv, 0.3)), np.full(model.nv, 0.5)
"""
# The sum of squares does not depend on the order of the joints.
PRINT = "\nprint(sum(np.square(x).sum() for x in results))"
FRAMES = "frames = 'left_ankle_roll_link', 'right_ankle_roll_link', 'left_wrist_yaw_link', 'right_wrist_yaw_link'\n"
HOME = "q = np.array([0, -0.785, 0, -2.356, 0, 1.571, 0.785])\n"
TARGET = "target = np.array([[1.0, 0, 0, 0.4], [0, -0.8, -0.6, 0.1], [0, 0.6, -0.8, 0.4], [0, 0, 0, 1]])\n"
TICKS = Path(__file__).with_name("operational_space.py").read_text(encoding="utf-8")
TICKS = TICKS[TICKS.index("FRAME =") : TICKS.index("def main")]

# The robot, whether it floats, our script and Pinocchio's.
SCRIPTS = {
    "torques": (
        URDFS["UR5"],
        False,
        "results = [robot.inverse_dynamics(q, v, v)]",
        "results = [pin.rnea(model, data, q, v, v)]",
    ),
    "whole-body": (
        URDFS["G1"],
        True,
        FRAMES
        + """
results = [robot.inverse_dynamics(q, v, v), robot.mass_matrix(q), robot.center_of_mass_jacobian(q)]
for frame in frames:
    results += [robot.pose(q, frame), robot.jacobian(q, frame), robot.frame_acceleration(q, v, v, frame)]
""",
        FRAMES
        + """
mass = np.triu(pin.crba(model, data, q))
results = [pin.rnea(model, data, q, v, v).copy(), mass + np.triu(mass, 1).T, pin.jacobianCenterOfMass(model, data, q)]
for frame in map(model.getFrameId, frames):
    results.append(pin.computeFrameJacobian(model, data, q, frame, axes))
    pin.forwardKinematics(model, data, q, v, v)
    results.append(pin.updateFramePlacement(model, data, frame).homogeneous)
    results.append(pin.getFrameClassicalAcceleration(model, data, frame, axes).vector)
""",
    ),
    "derivatives": (
        URDFS["G1"],
        True,
        "results = [*robot.inverse_dynamics_derivatives(q, v, v), *robot.forward_dynamics_derivatives(q, v, v)]",
        """
results = [x.copy() for x in pin.computeRNEADerivatives(model, data, q, v, v)]
results += pin.computeABADerivatives(model, data, q, v, v)
""",
    ),
    "jacobian": (
        str(example_urdf("panda_description/urdf/panda.urdf")),
        False,
        HOME
        + TARGET
        + TICKS
        + "results = tq.compile(our_tick(robot), q=7, v=7, target=(4, 4)).jacobian('q', 'v')(q, v, target)",
        HOME
        + TARGET
        + TICKS
        + """
tick, x = their_tick(model, np.linalg.solve), np.concatenate([q, v])
results = [(tick(*np.split(x + h, 2), target) - tick(*np.split(x - h, 2), target)) / 2e-6 for h in 1e-6 * np.eye(14)]
""",
    ),
}
TITLES = {
    "torques": "UR5: `inverse_dynamics`",
    "whole-body": "G1: 15 whole-body calls",
    "derivatives": "G1: both `_derivatives` methods",
    "jacobian": "Panda: a compiled controller's Jacobian",
}


def programs(name):
    urdf, floating, ours, theirs = SCRIPTS[name]
    arm = name == "jacobian"  # without its fingers
    joints = f", joints={[f'panda_joint{i}' for i in range(1, 8)]}" * arm
    locked = "model = pin.buildReducedModel(model, [8, 9], pin.neutral(model))" * arm
    given = {"urdf": urdf, "floating": floating, "joints": joints, "locked": locked}
    return OURS.format(**given) + ours + PRINT, THEIRS.format(**given) + theirs + PRINT


def run(program, cache="off", source=ROOT / "src"):
    """Wall seconds, and the number that it printed."""
    environment = os.environ | {"PYTHONPATH": str(source), "TORQLINE_CACHE": str(cache)}
    command, start = [sys.executable, "-W", "ignore", "-c", program], time.perf_counter()
    printed = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start, float(printed)


def one_round(name, folder, release):
    """Pinocchio, an empty cache, a second run, and perhaps the release."""
    (ours, theirs), cache = programs(name), tempfile.mkdtemp(dir=folder)
    runs = [
        run(theirs),
        run(ours, cache),
        run(ours, cache),
        *([run(ours, source=release)] if release else []),
    ]
    times, results = zip(*runs, strict=True)
    check_equal(results, results[0], 1e-6)
    return times


def main(folder):
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--release", nargs="?", const=True)
    parser.add_argument("--scripts", nargs="+", choices=SCRIPTS, default=SCRIPTS)
    options = parser.parse_args()
    release = release_source(folder) if options.release is True else options.release
    # All import from bytecode, as after `pip install`. The round that writes it does not count.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    one_round("torques", folder, release)
    rows = []
    for name in options.scripts:
        rounds = [one_round(name, folder, release) for _ in range(options.rounds)]
        peer, cold, warm, *old = map(statistics.median, zip(*rounds, strict=True))
        rows.append([TITLES[name], duration(peer), duration(warm), f"{warm / peer:.2f}×", duration(cold)])
        rows[-1] += [text for x in old for text in (duration(x), f"{x / cold:.1f}×")]
    print_machine()
    header = ["Script", "Pinocchio", "Second run", "Against Pinocchio", "Empty cache"]
    print_table("Whole processes", header + ["0.2.0", "Gain when empty"] * bool(release), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
