"""A Panda swings 3 kg round a ball, at its torque limits. Usage: reach_round_obstacle.py [OUTPUT_FOLDER]"""

import sys
from pathlib import Path

import numpy as np

import torqline as tq

arm = tq.load("panda").with_payload("tool", 3.0)
home, goal, ball = [0, -0.785, 0, -2.356, 0, 1.571, 0.785], [0.4, 0.45, 0.4], [0.4, 0.22, 0.43]


def tool(q):
    return arm.pose(q, "tool")[..., :3, 3]


def clear(q):  # of the ball, by 12 cm from its centre
    return np.linalg.norm(tool(q) - ball, axis=-1) - 0.12


plan = tq.control.OptimalControl(
    arm,
    steps=40,
    dt=0.015,
    running=lambda q, v, tau: (30 * (tool(q) - goal), 0.3 * v, 0.03 * tau),
    terminal=lambda q, v: (300 * (tool(q) - goal), 3 * v),
    constraints=clear,
).solve(home)
plan.plot(Path(sys.argv[1] if len(sys.argv) > 1 else ".") / "reach_round_obstacle.png")

miss, gap = np.linalg.norm(tool(plan.q[-1]) - goal), clear(plan.q).min()
used = abs(plan.tau).max(axis=0) / arm.limits.effort
print(f"{plan} The tool clears the ball by {1e3 * gap:.3f} mm, and ends {1e3 * miss:.2f} mm from the goal.")
print("The peak torques, in % of the limits:", (100 * used).round(1))
assert plan.converged and miss < 1e-3 and abs(gap) < 1e-5 and 0.9999 < used.max() <= 1
