"""How the time for one state grows with the number of joints, and what a very large URDF costs to load.

python benchmarks/scaling.py [--quick] [PLOT.png]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pinocchio as pin
from common import check_equal, duration, print_machine, print_table, random_states, seconds
from matplotlib.figure import Figure

import torqline as tq
from torqline._jobs.verification.lagrange import MAX_AXES, Lagrangian
from torqline._robot.robot import model_of

QUICK = "--quick" in sys.argv
PLOT = next((word for word in sys.argv[1:] if word != "--quick"), "scaling.png")
SIZES = (2, 5, 70, 100) if QUICK else (2, 3, 5, 10, 20, 30, 50, 100, 150, 200, 500, 1000, 2000, 5000, 10_000)
LOADED = (100,) if QUICK else (1000, 10_000)
FIT_FROM, ROUNDS = (70, 1) if QUICK else (100, 7)
MOST_FOR_PINOCCHIO = 150  # the memory of its Data grows as n³: 1.7 GB at 300 joints
LIMITS = {1000: "3 s, 300 MB", 10_000: "20 s, 1,000 MB"}

# VmHWM, since a child's ru_maxrss starts from its parent's.
FRESH_PROCESS = """
import json, sys, torqline
robot = torqline.load(sys.argv[1])
torques = robot.inverse_dynamics([0.1] * robot.nq, [0.2] * robot.nv, [0.3] * robot.nv)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([int(peak.split()[1]) * 1024, torques.tolist()]))
"""


def write_chain(folder, joints):
    """A revolute chain with general origins, axes and inertias: nothing for the compiler to fold away."""
    rng = np.random.default_rng(joints)

    def three(scale):
        return " ".join(f"{x:.6f}" for x in rng.uniform(-scale, scale, 3))

    parts = ['<robot name="chain">', '<link name="link0"/>']
    for i in range(1, joints + 1):
        axis = rng.normal(size=3)
        parts += [
            f'<link name="link{i}"><inertial><origin xyz="{three(0.05)}" rpy="{three(3)}"/><mass value="1"/>'
            '<inertia ixx="0.002" iyy="0.003" izz="0.004" ixy="0" ixz="0" iyz="0"/></inertial></link>',
            f'<joint name="joint{i}" type="revolute"><parent link="link{i - 1}"/><child link="link{i}"/>'
            f'<origin xyz="{three(0.1)}" rpy="{three(3)}"/>'
            '<axis xyz="{} {} {}"/><limit lower="-4" upper="4" effort="1" velocity="1"/></joint>'.format(
                *axis / np.linalg.norm(axis)
            ),
        ]
    path = Path(folder) / f"chain{joints}.urdf"
    path.write_text("\n".join([*parts, "</robot>"]))
    return str(path)


def time_methods(path, joints):
    """Seconds for one call, by method."""
    robot = tq.load(path)
    rows = random_states(robot, 1)
    names = dict(zip("qva", (x[0] for x in rows), strict=True), robot=robot, pin=pin, rows=rows)
    torques = robot.inverse_dynamics(*rows)
    statements = {
        "Newton-Euler": "robot.inverse_dynamics(q, v, a)",
        "Forward dynamics": "robot.forward_dynamics(q, v, tau)",
    }
    names["tau"] = torques[0]
    check_equal(robot.inverse_dynamics(*rows[:2], robot.forward_dynamics(*rows[:2], torques)), torques, 1e-6)
    if joints <= MOST_FOR_PINOCCHIO:
        names["model"] = pin.buildModelFromUrdf(path)
        names["data"] = names["model"].createData()
        statements["Pinocchio's rnea"] = "pin.rnea(model, data, q, v, a)"
        check_equal(torques[0], eval(statements["Pinocchio's rnea"], names))
    times = dict(zip(statements, seconds(list(statements.values()), names, ROUNDS), strict=True))
    if joints <= MAX_AXES:
        lagrangian, repeats = Lagrangian(model_of(robot)), []
        for _ in range(1 if QUICK else 3):
            start = time.perf_counter()
            theirs = lagrangian.terms(*rows[:2]).torque(*rows[1:])
            repeats.append(time.perf_counter() - start)
        check_equal(torques, theirs, 1e-11)
        times["Lagrange"] = float(np.median(repeats))
    return times


def load_and_answer(path):
    """Seconds from starting Python to the first torques, and peak bytes."""
    start = time.perf_counter()
    run = subprocess.run(
        [sys.executable, "-c", FRESH_PROCESS, path], capture_output=True, text=True, check=True
    )
    elapsed = time.perf_counter() - start
    peak, torques = json.loads(run.stdout)
    assert np.isfinite(torques).all()
    return elapsed, peak


def exponent(by_size):
    fitted = {n: time for n, time in by_size.items() if n >= FIT_FROM}
    return np.polyfit(np.log(list(fitted)), np.log(list(fitted.values())), 1)[0], min(fitted), max(fitted)


print_machine()
with tempfile.TemporaryDirectory() as folder:
    loads = {n: load_and_answer(write_chain(folder, n)) for n in LOADED}
    timings = {n: time_methods(write_chain(folder, n), n) for n in SIZES}
methods = {name: {n: row[name] for n, row in timings.items() if name in row} for name in timings[2]}

print_table(
    "One call on a general revolute chain. Lagrange is vectorised NumPy; the others are compiled.",
    ["joints", *methods],
    [[f"{n:,}", *(duration(row[x]) if x in row else "-" for x in methods)] for n, row in timings.items()],
)
fits = {name: exponent(by_size) for name, by_size in methods.items()}
print_table(
    "The exponent k of time ∝ nᵏ",
    ["method", "k", "fitted over"],
    [[name, f"{k:.2f}", f"{low:,} to {high:,}"] for name, (k, low, high) in fits.items()],
)
print_table(
    "From starting Python to the first torques, each in a fresh process",
    ["joints", "time", "peak memory", "allowed"],
    [[f"{n:,}", duration(t), f"{peak / 1e6:.0f} MB", LIMITS.get(n, "-")] for n, (t, peak) in loads.items()],
)

figure = Figure(figsize=(8, 5), layout="constrained")
panel = figure.subplots()
for name, by_size in methods.items():
    panel.loglog(list(by_size), list(by_size.values()), "o-", label=f"{name}: k = {fits[name][0]:.2f}")
panel.set(xlabel="joints, n", ylabel="one call (s)", title=f"Time ∝ nᵏ, fitted from n = {FIT_FROM} up")
panel.grid(alpha=0.3)
panel.legend(frameon=False)
figure.savefig(PLOT, dpi=130)
print(f"\nWrote {PLOT}")
