"""Model-predictive path integral control (MPPI): a UR5e takes its tool round a ball to a goal.

On each tick, 1,024 noisy plans of 32 steps run in one native call. The plans are then averaged, the cheap ones
counting most.

Usage: mppi.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import torqline as tq

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
ROLLOUTS, STEPS, PERIOD, KNOTS = 1024, 32, 0.02, 5
TEMPERATURE = 0.1  # as a share of how far the median cost is above the least

arm = tq.load("ur5e")
start = np.array([-0.9, -1.1, 1.6, -2.0, -1.57, 0.0])
goal = arm.pose(start + np.array([1.8, 0, 0, 0, 0, 0]), "tool")[:3, 3]
ball, radius = (arm.pose(start, "tool")[:3, 3] + goal) / 2 * [1.2, 1.2, 1], 0.18
inertia = arm.mass_matrix(start).diagonal()


def drive(q, v, effort):
    """The drives carry the arm's weight, and damp it. The plan gives the rest."""
    torque = arm.gravity_torque(q) + inertia * (effort - 4 * v)
    return np.clip(torque, -arm.limits.effort, arm.limits.effort)


def step(q, v, effort):
    """Semi-implicit Euler. It returns the next state, then the tool's position and the cost there."""
    v = v + PERIOD * arm.forward_dynamics(q, v, drive(q, v, effort))
    q = q + PERIOD * v
    tool = arm.pose(q, "tool")[:3, 3]
    intrusion = np.maximum(radius + 0.03 - np.linalg.norm(tool - ball), 0)
    return q, v, tool, np.linalg.norm(tool - goal) + 100 * intrusion + 0.01 * v @ v


rollout = tq.compile(step, q=6, v=6, effort=6).rollout(STEPS, state=("q", "v"), each="effort")

# The noise is smooth: it is drawn at a few knots, and joined by straight lines.
rng = np.random.default_rng(0)
lines = np.array([np.interp(np.linspace(0, KNOTS - 1, STEPS), range(KNOTS), x) for x in np.eye(KNOTS)]).T
plan, samples = np.zeros((STEPS, 6)), []


def mppi(t, q, v):
    spread = 0.05 + 3 * np.linalg.norm(arm.pose(q, "tool")[:3, 3] - goal)
    efforts = plan + lines @ rng.normal(0, spread, (ROLLOUTS, KNOTS, 6))
    _, _, paths, costs = rollout(q, v, efforts)
    excess = costs.sum(axis=1) - costs.sum(axis=1).min()
    weights = np.exp(-excess / (TEMPERATURE * np.median(excess)))
    best = np.tensordot(weights / weights.sum(), efforts, 1)
    plan[:-1] = best[1:]
    samples.append(paths[:60].copy())
    return drive(q, v, best[0])


run = tq.simulate(arm, mppi, duration=2, q0=start, rate=1 / PERIOD)
tool = arm.pose(run.q, "tool")[:, :3, 3]
distance, clearance = np.linalg.norm(tool - goal, axis=1), np.linalg.norm(tool - ball, axis=1) - radius
print(f"The tool ends {1e3 * distance[-1]:.1f} mm from the goal.")
print(f"It clears the ball by {1e3 * clearance.min():.0f} mm.")

figure = Figure(figsize=(12, 4), layout="constrained")
above, gaps, torques = figure.subplots(1, 3)
above.add_patch(Circle(ball[:2], radius, color="0.85", label="ball"))
above.plot(*samples[15].T[:2], color="C1", alpha=0.3, linewidth=0.7)[0].set_label("some plans at 0.3 s")
above.plot(*tool.T[:2], color="C0", linewidth=2, label="tool")
above.plot(*goal[:2], "k*", markersize=10, label="goal")
above.set(title="seen from above", xlabel="x (m)", ylabel="y (m)")
above.set_aspect("equal", adjustable="datalim")
gaps.plot(run.t, np.transpose([distance, clearance]), label=["to the goal", "to the ball"])
gaps.set(title="the tool's distance", xlabel="time (s)", ylabel="m", ylim=(0, None))
torques.plot(run.t, run.tau[:, :3], label=arm.joint_names[:3])
torques.set(title="torque of the first three joints", xlabel="time (s)", ylabel="N·m")
for panel in (above, gaps, torques):
    panel.legend(frameon=False, fontsize=8)
figure.savefig(folder / "mppi.png")
