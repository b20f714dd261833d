"""A Panda draws a circle under operational-space control, while its elbow swings in the null space.

The controller is written for one state in NumPy style, and compiled. Each of its three terms is switched off in
turn to show what it does. The four runs are one batch.

Usage: operational_space.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import torqline as tq

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

robot = tq.load("panda")
CENTRE, RADIUS, RATE = np.array([0.45, 0.0, 0.35]), 0.12, np.pi  # m, m, rad/s
DOWN = np.diag([1.0, -1.0, -1.0])
DT, STEPS = 0.001, 4000
STILL = np.zeros(7)


def circle(t):
    """The tool's pose, velocity and acceleration at a time."""
    out, along = (
        np.array([np.cos(RATE * t), np.sin(RATE * t), 0]),
        np.array([-np.sin(RATE * t), np.cos(RATE * t), 0]),
    )
    pose = np.vstack([np.column_stack([DOWN, CENTRE + RADIUS * out]), [0, 0, 0, 1]])
    no_turn = np.zeros(3)
    return pose, np.hstack([RADIUS * RATE * along, no_turn]), np.hstack([-RADIUS * RATE**2 * out, no_turn])


home = robot.inverse_kinematics(circle(0.0)[0], "tool", start=[0, -0.3, 0, -2.2, 0, 1.9, 0])


def tick(q, v, t, use):
    """τ = Jᵀ Λ (ẍ − J̇v) + (1 − Jᵀ Λ J M⁻¹) τ₀ + C v + g, with Λ = (J M⁻¹ Jᵀ)⁻¹. `use` weighs three terms."""
    pose, velocity, acceleration = circle(t)
    jacobian = robot.jacobian(q, "tool")
    mobility = jacobian @ robot.inverse_mass_matrix(q)
    wanted = use[0] * acceleration + 400 * robot.pose_error(q, pose, "tool") + 40 * (velocity - jacobian @ v)
    drift = use[1] * robot.frame_acceleration(q, v, STILL, "tool")
    swing = np.sin(0.5 * RATE * t) * np.array([0.6, 0, -0.6, 0, 0, 0, 0])
    posture = robot.mass_matrix(q) @ (50 * (home + swing - q) - 14 * v)
    force = np.linalg.solve(mobility @ jacobian.T, wanted - drift - use[2] * mobility @ posture)
    tau = jacobian.T @ force + posture + robot.inverse_dynamics(q, v, STILL)
    return np.clip(tau, -robot.limits.effort, robot.limits.effort)


controller = tq.compile(tick, q=7, v=7, t=(), use=3)
runs = {
    "all terms": [1, 1, 1],
    "no feedforward": [0, 1, 1],
    "no drift term": [1, 0, 1],
    "posture not projected": [1, 1, 0],
}
use, times = np.array([*runs.values()], dtype=float), DT * np.arange(STEPS)
q, v = np.tile(home, (len(runs), 1)), np.zeros((len(runs), 7))
positions, torques = np.empty((2, STEPS, len(runs), 7))
for step, t in enumerate(times):
    positions[step], torques[step] = q, controller(q, v, t, use)
    a = robot.forward_dynamics(q, v, torques[step])
    q, v = q + DT * v + DT**2 / 2 * a, v + DT * a

targets = tq.compile(lambda t: circle(t)[0], t=())(times)
errors = 1000 * np.linalg.norm(robot.pose_error(positions, targets[:, None], "tool")[..., :3], axis=-1)
for name, error in zip(runs, errors[times > 1].max(axis=0), strict=True):
    print(f"{name:<22} largest error after 1 s: {error:.3f} mm")

figure = Figure(figsize=(10, 7), layout="constrained")
(path, error), (joints, torque) = figure.subplots(2, 2)
tool = robot.pose(positions, "tool")[..., :2, 3]
for run, name in enumerate(runs):
    path.plot(*tool[:, run].T, linewidth=1, zorder=-run, label=name)
    error.semilogy(times, errors[:, run])
path.set(title="The tool, from above", xlabel="x (m)", ylabel="y (m)", aspect="equal")
error.set(title="Position error", xlabel="time (s)", ylabel="mm", ylim=(1e-3, 300))
for axes, values in ((joints, positions), (torque, torques)):
    axes.set_prop_cycle(color=["black", "purple", "brown", "hotpink", "gray", "olive", "c"])
    axes.plot(times, values[:, 0], label=[f"joint {n}" for n in range(1, 8)])
joints.set(title="Joint positions, with all terms", xlabel="time (s)", ylabel="rad")
torque.set(title="Joint torques, with all terms", xlabel="time (s)", ylabel="N·m")
figure.legend(handles=path.lines, loc="outside upper center", ncols=4, frameon=False)
figure.legend(handles=joints.lines, loc="outside lower center", ncols=7, frameon=False)
figure.savefig(folder / "operational_space.png")
