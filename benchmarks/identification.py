"""Identification and sensing on long logs of a UR5e, as whole processes; and one step of the live observer.

python benchmarks/identification.py [--quick]

The logs are CSV at 1 kHz with noisy positions and torques only, so velocities and accelerations are derived.
The true robot has friction, rotor inertia and a payload; each fit must find them before its time is shown.
"""

import os
import sys
import tempfile
from pathlib import Path

from long_log import helper, measured, python

QUICK = "--quick" in sys.argv
ROWS = 10_000 if QUICK else 1_000_000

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

# These run as processes of their own: a child's peak memory counts its parent's, so this one must stay small.
WRITE = """
import sys
import numpy as np
import torqline as tq
from torqline._io.tables import own_columns, table_writer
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

CHECK = """
import sys
import torqline as tq
from common import check_equal, random_states

true, fitted = map(tq.load, sys.argv[1:])
states = random_states(true, 1000)
check_equal(*(robot.inverse_dynamics(*states) for robot in (fitted, true)), 0.02)
"""


def observer_steps():
    """Seconds a tick: ours, and the textbook observer on Pinocchio's M, C and g."""
    import numpy as np
    import pinocchio as pin
    from common import check_equal, load_both, random_states, seconds

    import torqline as tq

    robot, model = load_both("UR5")
    data, dt, gain = model.createData(), 0.001, 100.0
    q, _, tau = (x[0] for x in random_states(robot, 1))
    v, estimate, integral = np.zeros((3, robot.nv))

    def textbook(q, v, tau):
        nonlocal estimate, integral
        drift = pin.computeCoriolisMatrix(model, data, q, v).T @ v - pin.computeGeneralizedGravity(
            model, data, q
        )
        integral = integral + (tau + drift + estimate) * dt
        estimate = gain * (pin.crba(model, data, q) @ v - integral)
        return estimate

    ours = tq.MomentumObserver(robot, dt, gain=gain, thresholds=5.0).step
    check_equal(*([step(q, v, tau) for _ in range(500)][-1] for step in (ours, textbook)))
    names = {"ours": ours, "textbook": textbook, "q": q, "v": v, "tau": tau}
    return seconds(["ours(q, v, tau)", "textbook(q, v, tau)"], names, 1 if QUICK else 15)


def main(folder):
    true, log, fitted = (Path(folder, name) for name in ("true.toml", "log.csv", "fitted.toml"))
    true.write_text(TRUE_ROBOT)
    results = []
    for rows in (ROWS, 4 * ROWS):
        helper(WRITE, true, log, rows)
        results.append(
            ("identify", rows, measured(python("-m", "torqline", "identify", "ur5e", log, "-o", fitted)))
        )
        helper(CHECK, true, fitted)
        results.append(
            ("sense", rows, measured(python("-m", "torqline", "sense", fitted, log, "--thresholds", 20)))
        )

    from common import duration, print_machine, print_table

    print_machine()
    print_table(
        f"UR5e, from CSV, whole process, {len(os.sched_getaffinity(0))} cores",
        ("Command", "Rows", "Wall time", "CPU time", "Peak memory"),
        [
            (command, f"{rows:,}", duration(wall), duration(cpu), f"{peak / 1e6:.0f} MB")
            for command, rows, (wall, cpu, peak) in sorted(results)
        ],
    )
    times = map(duration, observer_steps())
    print_table("UR5, one step of a momentum observer", ("Torqline", "Python on Pinocchio"), [tuple(times)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
