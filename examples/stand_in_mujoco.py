"""A quadruped stands in MuJoCo under a compiled whole-body controller, and shifts its weight over each foot in turn.

It does the same at any heading. The adapter makes every conversion. Usage: stand_in_mujoco.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import mujoco
import numpy as np
from matplotlib.figure import Figure

import torqline as tq

FEET = ["FL_foot", "FR_foot", "RL_foot", "RR_foot"]  # geoms
HEADINGS = (0, 100, 215)  # degrees
CORNERS = 0.04 * np.array([[0, 0], [1, 1], [1, -1], [-1, -1], [-1, 1], [0, 0]])  # m, forward and left
STIFFNESS, DAMPING = 900.0, 60.0  # 1/s² and 1/s

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("quadruped.xml")))
robot = tq.load(model)
sim = tq.MuJoCoAdapter(robot, model)


def tick(qpos, qvel, target, target_rate):
    """The controls that take the trunk to a pose while the feet stay put, and the ground forces that they plan on."""
    q, v = sim.state(qpos, qvel)
    jacobian = robot.jacobian(q, FEET)[:, :3].reshape(12, -1)
    drift = robot.frame_acceleration(q, v, 0 * v, FEET)[:, :3].ravel()
    base, legs = jacobian[:, :6], jacobian[:, 6:]
    trunk = STIFFNESS * robot.pose_error(q, target, "trunk", axes="local") + DAMPING * (target_rate - v[:6])
    tau = robot.inverse_dynamics(q, v, np.concatenate([trunk, np.linalg.solve(legs, -base @ trunk - drift)]))
    forces = base @ np.linalg.solve(base.T @ base, tau[:6])  # the least that carry the trunk
    return sim.controls(tau - jacobian.T @ forces), forces.reshape(4, 3)


control = tq.compile(tick, qpos=model.nq, qvel=model.nv, target=(4, 4), target_rate=6)

# In the trunk's own axes: 0.8 s along a cycloid to each corner, and 0.2 s there.
t = np.arange(0, len(CORNERS) - 1, model.opt.timestep)
shift = np.zeros((len(t), robot.nv))
for second, stride in enumerate(np.diff(CORNERS, axis=0)):
    phase = np.clip((t - second) / 0.8, 0, 1)
    shift[:, :2] += np.outer(phase - np.sin(2 * np.pi * phase) / (2 * np.pi), stride)
rate = np.gradient(shift[:, :6], t, axis=0)


def stand(heading):
    """The feet's places, and for each step the trunk's place and the upward forces, as planned and as simulated."""
    start = robot.integrate(robot.keyframes["home"], np.eye(robot.nv)[5], np.radians(heading))
    targets = robot.pose(robot.integrate(start, shift, 1.0), "trunk")
    data, wrench = mujoco.MjData(model), np.zeros(6)
    data.qpos, data.qvel = sim.mujoco_state(start, np.zeros(robot.nv))
    path, planned, felt = np.zeros((len(t), 3)), *np.zeros((2, len(t), 4))
    for step in range(len(t)):
        data.ctrl, forces = control(data.qpos, data.qvel, targets[step], rate[step])
        mujoco.mj_step(model, data)
        path[step], planned[step] = data.body("trunk").xpos, forces[:, 2]
        for number, foot in enumerate(data.contact.geom2):
            mujoco.mj_contactForce(model, data, number, wrench)
            felt[step, FEET.index(model.geom(foot).name)] = wrench[0]
    error, gap = np.linalg.norm(path - targets[:, :3, 3], axis=1).max(), abs(planned - felt)[t > 0.2].max()
    print(
        f"At {heading:3}°, the trunk keeps within {1e3 * error:.1f} mm, and the feet within {gap:.1f} N of the plan."
    )
    assert error < 0.005
    assert gap < 0.01 * robot.mass * 9.81
    return robot.pose(start, FEET)[:, :2, 3], path, planned, felt


runs = [stand(heading) for heading in HEADINGS]

figure = Figure(figsize=(11, 4.4), layout="constrained")
figure.suptitle("A quadruped shifts its weight in MuJoCo")
above, ground = figure.subplots(1, 2, width_ratios=(2, 3))
for heading, (feet, path, *_), colour in zip(HEADINGS, runs, ("C4", "C5", "C9"), strict=True):
    above.plot(*path[:, :2].T, color=colour, label=f"{heading}°")
    above.plot(*feet[[0, 1, 3, 2, 0]].T, "o:", color=colour, linewidth=0.8)
above.set(title="The trunk's path, and the feet", xlabel="x (m)", ylabel="y (m)", aspect="equal")
above.legend(title="heading", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
*_, planned, felt = runs[-1]
ground.plot(t, felt, label=[foot[:2] for foot in FEET])
ground.plot(t, planned, "k--", linewidth=0.7)[0].set_label("planned")
ground.set(title=f"The ground's upward force, at {HEADINGS[-1]}°", xlabel="time (s)", ylabel="force (N)")
ground.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
for panel in (above, ground):
    panel.grid(alpha=0.3)
figure.savefig(folder / "stand_in_mujoco.png", dpi=130)
