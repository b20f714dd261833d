"""A quadruped trots in MuJoCo under whole-body MPC: forward, then round a bend.

The gait says when each foot is down, and the solver finds where. Usage: trot_in_mujoco.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import mujoco
import numpy as np
from matplotlib.figure import Figure

import torqline as tq

FEET = ["FL_foot", "FR_foot", "RL_foot", "RR_foot"]  # geoms
PHASES = np.array([0, 0.5, 0.5, 0])  # of the stride. Diagonal feet move together.
STRIDE, LIFT, RADIUS = 0.4, 0.06, 0.02  # s; m that a foot rises; m of its sphere
SPEED, TURN = 0.6, 0.8  # m/s and rad/s
STEPS, DT, RATE, DURATION = 16, 0.02, 250, 8

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
model = mujoco.MjModel.from_xml_path(str(Path(__file__).with_name("quadruped.xml")))
robot = tq.load(model)
sim = tq.MuJoCoAdapter(robot, model)
home = robot.keyframes["home"]


def errors(q, v, twist, heights):
    """The trunk is level and at its height, the legs are near home, and the feet and the trunk move as told."""
    trunk = robot.pose(q, "trunk")
    return np.concatenate(
        [
            30 * trunk[2, :2],
            50 * (q[2:3] - home[2]),
            2 * (q[7:] - home[7:]),
            0.1 * v[6:],
            200 * (robot.pose(q, FEET)[:, 2, 3] - heights),
            [10, 10, 2, 1, 1, 5] * (v[:6] - twist),
        ]
    )


def gait(now):
    """At each node from now: the trunk's velocity in its own axes, the feet's heights, and which of them are down."""

    def swing(t):  # from 0 to 1 while a foot is up. All are down for the first half stride.
        strides = t[:, None] / STRIDE - 0.5
        return np.maximum(0, 2 * ((strides + PHASES) % 1) - 1) * (strides > 0)

    t, twist = now + DT * np.arange(STEPS + 1), np.zeros((STEPS + 1, 6))
    twist[:, 0], twist[:, 5] = np.interp(t, [0.4, 1.4], [0, SPEED]), np.interp(t, [3, 3.5], [0, TURN])
    heights = RADIUS + LIFT * np.sin(np.pi * swing(t)) ** 2
    return {"twist": twist, "heights": heights, "active": swing(t + DT / 2) == 0}


problem = tq.control.OptimalControl(
    robot,
    steps=STEPS,
    dt=DT,
    running=lambda q, v, tau, twist, heights: (errors(q, v, twist, heights), 0.05 * tau),
    terminal=lambda q, v, twist, heights: 0.2 * errors(q, v, twist, heights),
    contacts=[tq.Contact(foot, friction=0.6) for foot in FEET],
    parameters={"twist": 6, "heights": 4},
    each=["twist", "heights"],
)
mpc = problem.controller(rate=RATE)
mpc.start(home, **gait(0))

data, wrench = mujoco.MjData(model), np.zeros(6)
data.qpos, data.qvel = sim.mujoco_state(home, np.zeros(robot.nv))
t, log, felt = np.arange(DURATION * RATE) / RATE, [], np.zeros((DURATION * RATE, 4))
for tick, now in enumerate(t):
    (q, v), told = sim.state(data.qpos, data.qvel), gait(now)
    data.ctrl = sim.controls(mpc.torque(q, v, **told))
    mujoco.mj_step(model, data, round(1 / (RATE * model.opt.timestep)))
    log.append((q, v, told["twist"][0], told["active"][0], mpc.plan.forces[0, :, 2], mpc.status))
    for number, foot in enumerate(data.contact.geom2):
        mujoco.mj_contactForce(model, data, number, wrench)
        felt[tick, FEET.index(model.geom(foot).name)] = wrench[0]
q, v, twist, active, planned, status = map(np.array, zip(*log, strict=True))

speed, turn = v[t > 4][:, [0, 5]].mean(axis=0)
tilt = np.degrees(np.arccos(robot.pose(q, "trunk")[:, 2, 2].min()))
sag, on_time = abs(q[:, 2] - home[2]).max(), np.mean((felt > 0) == active)
print(f"In the bend it makes {speed:.2f} m/s and {turn:.2f} rad/s, of {SPEED} and {TURN}.")
print(f"The trunk keeps within {1e3 * sag:.0f} mm of its height, and {tilt:.1f}° of level.")
print(f"The feet are up or down as the gait says for {on_time:.0%} of the time.")
np.testing.assert_allclose([speed, turn], [SPEED, TURN], rtol=0.1)
assert sag < 0.015 and tilt < 2 and on_time > 0.85 and "fallback" not in status

figure = Figure(figsize=(11, 5), layout="constrained")
figure.suptitle("A quadruped trots in MuJoCo")
panels = figure.subplot_mosaic("ab;ac", width_ratios=(2, 3))
above, speeds, ground = panels.values()
above.plot(*q[:, :2].T, "k", label="trunk")
for k, foot in enumerate(FEET):
    lifts = np.flatnonzero(np.diff(1 * active[:, k]) < 0)
    above.plot(*robot.pose(q[lifts], foot)[:, :2, 3].T, ".", label=foot[:2])
above.set(title="The path, and the footprints", xlabel="x (m)", ylabel="y (m)", aspect="equal")
above.legend(frameon=False)
speeds.set_prop_cycle(color=["tab:purple", "tab:cyan"])
speeds.plot(t, v[:, [0, 5]], label=["forward (m/s)", "turning (rad/s)"])
speeds.plot(t, twist[:, [0, 5]], "k--", linewidth=0.7)[0].set_label("commanded")
speeds.set(title="The trunk's speed", xlabel="time (s)")
last = t > DURATION - 2 * STRIDE
ground.plot(t[last], felt[last, :2], label=["FL", "FR"])
ground.plot(t[last], planned[last, :2], "k--", linewidth=0.7)[0].set_label("planned")
ground.set(title="The ground's upward force on the front feet", xlabel="time (s)", ylabel="force (N)")
for panel in (speeds, ground):
    panel.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
for panel in panels.values():
    panel.grid(alpha=0.3)
figure.savefig(folder / "trot_in_mujoco.png", dpi=130)
