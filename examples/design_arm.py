"""The link lengths and the counterweight that give a planar arm the least RMS torque on a Cartesian cycle.

The gradient goes through the arm's inverse kinematics and its dynamics. Usage: design_arm.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import torqline as tq

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
DENSITY, LEVER = 2.0, 0.2  # kg/m of the links; m from the shoulder back to the counterweight
START, BOUNDS = [0.6, 0.6, 0.0], [(0.42, 0.8), (0.42, 0.8), (0, 20)]  # any such arm reaches the whole cycle

robot = tq.load("two-link").with_payload("tool", 1.0)

# The tool goes round an ellipse in the vertical plane, in 1.5 s.
t, rate = np.linspace(0, 1.5, 151), 2 * np.pi / 1.5
offset = np.column_stack([0.12 * np.cos(rate * t), 0.25 * np.sin(rate * t)])
velocity = rate * np.column_stack([-0.12 * np.sin(rate * t), 0.25 * np.cos(rate * t)])
cycle = np.add([0.6, 0.1], offset), velocity, -(rate**2) * offset


def numbers(design):
    """Uniform rods, and a point mass behind the shoulder."""
    upper, fore, weight = design
    found = {"joints.joint2.xyz": [upper, 0, 0], "frames.tool.xyz": [fore, 0, 0]}
    for link, length in (("link1", upper), ("link2", fore)):
        found[f"links.{link}.mass"], found[f"links.{link}.com"] = DENSITY * length, [length / 2, 0, 0]
        found[f"links.{link}.inertia"] = np.diag([0, 1, 1]) * DENSITY * length**3 / 12
    return found | {"payloads.link1.mass": weight, "payloads.link1.com": [-LEVER, 0, 0]}


def joint_motion(design, point, velocity, acceleration):
    """With the elbow up."""
    upper, fore, own = design[0], design[1], numbers(design)
    elbow = -np.arccos((point @ point - upper**2 - fore**2) / (2 * upper * fore))
    lean = np.arctan2(fore * np.sin(elbow), upper + fore * np.cos(elbow))
    q = np.stack([np.arctan2(point[1], point[0]) - lean, elbow])
    jacobian = robot.jacobian(q, "tool", overrides=own)[:2]
    v = np.linalg.solve(jacobian, velocity)
    drift = robot.frame_acceleration(q, v, np.zeros(2), "tool", overrides=own)[:2]
    return q, v, np.linalg.solve(jacobian, acceleration - drift)


def squared_torque(design, point, velocity, acceleration):
    tau = robot.inverse_dynamics(
        *joint_motion(design, point, velocity, acceleration), overrides=numbers(design)
    )
    return tau @ tau


shapes = {"design": 3, "point": 2, "velocity": 2, "acceleration": 2}
cost = tq.compile(squared_torque, **shapes).gradient("design", value=True)
best = minimize(lambda x: [y[:-1].mean(axis=0) for y in cost(x, *cycle)], START, jac=True, bounds=BOUNDS).x

figure = Figure(figsize=(10, 4), layout="constrained")
side, torques = figure.subplots(1, 2, width_ratios=(2, 3))
side.plot(*cycle[0].T, color="0.6")
for name, design, colour in (("first guess", START, "C0"), ("best", best, "C1")):
    arm = robot.with_overrides(numbers(design))
    motion = tq.Trajectory(t, *tq.compile(joint_motion, **shapes)(design, *cycle))
    sized = np.hypot(*(x.rms_torque for x in tq.size(arm, motion).joints.values()))
    print(
        f"{name}: links of {design[0]:.3f} and {design[1]:.3f} m, and {design[2]:.1f} kg. RMS torque of both joints: "
        f"{np.sqrt(cost(design, *cycle)[0][:-1].mean()):.2f} N·m, and by size {sized:.2f} N·m"
    )
    side.plot(*arm.pose(motion.q[0], ["link1", "link2", "tool"])[:, :2, 3].T, "o-", color=colour)
    for tau, joint, style in zip(
        arm.torques_along(motion).T, ("shoulder", "elbow"), ("-", "--"), strict=True
    ):
        torques.plot(t, tau, style, color=colour, label=f"{name}: {joint}")
back = -LEVER * np.array([np.cos(motion.q[0, 0]), np.sin(motion.q[0, 0])])
side.plot([0, back[0]], [0, back[1]], "-s", color="C1", markersize=12, markevery=[1])
side.set(title="The arms and the cycle", xlabel="x (m)", ylabel="y (m)", aspect="equal")
torques.set(title="Their torques, with 1 kg at the tool", xlabel="time (s)", ylabel="torque (N·m)")
torques.grid(alpha=0.3)
figure.legend(loc="outside lower center", ncols=4, frameon=False)
figure.savefig(folder / "design_arm.png", dpi=130)
