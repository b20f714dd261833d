"""A free-floating arm meets the grapple point of a tumbling target, and keeps its base's attitude with no thruster.

The spacecraft and the target are illustrative. Usage: meet_tumbling_target.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.interpolate import CubicSpline
from scipy.spatial.transform import Rotation

import torqline as tq

CENTRE, HANDLE = np.array([1.6, 0.0, 3.3]), [0, 0.5, 0]  # m: the target's, and its grapple point from there
SPIN = np.radians([4, -3, 6])  # rad/s, about a principal axis
STEPS, DT = 60, 0.2

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
chaser = tq.load("space-arm")
start = np.append(chaser.neutral[:7], [0, -0.4, 0, 1.9, 0, 0.6, 0])

t = np.linspace(0, STEPS * DT, 1201)


def grapple(t):
    """Its position and velocity at these times."""
    lever = Rotation.from_rotvec(np.outer(t, SPIN)).apply(HANDLE)
    return np.hstack([CENTRE + lever, np.cross(SPIN, lever)])


def gripper(q, v):
    """Its position and velocity."""
    return np.concatenate(
        [chaser.pose(q, "tool")[..., :3, 3], chaser.frame_velocity(q, v, "tool")[..., :3]], axis=-1
    )


def tilt(q):
    """The base's turn from the start, as a rotation vector."""
    return chaser.difference(start, q)[..., 3:6]


problem = tq.control.OptimalControl(
    chaser,
    steps=STEPS,
    dt=DT,
    running=lambda q, v, a, keep: (keep * tilt(q), v[6:], 5 * a[6:]),
    terminal=lambda q, v, meet: 300 * (gripper(q, v) - meet),
    parameters={"meet": 6, "keep": ()},
)
plans = problem.solve(
    start, meet=grapple(t)[-1], keep=[0, 100]
)  # a batch: without the attitude's term, and with it
assert plans.converged.all()

figure = Figure(figsize=(9, 7), layout="constrained")
figure.suptitle("A space arm meets a tumbling target")
panels, turns = figure.subplots(3, sharex=True), []
for plan, name in zip(plans, ("Attitude free", "Attitude kept"), strict=True):
    # A plan's long steps keep the momentum only roughly, so the figures are from a simulation that follows its joints.
    spline = CubicSpline(plan.t, plan.q[:, 7:], bc_type=[(1, v) for v in plan.v[[0, -1], 6:]])
    joints = tq.Trajectory(t, spline(t), spline(t, 1), spline(t, 2))
    run = tq.simulate(chaser, tq.control.ComputedTorque(chaser, kp=100, kd=20, rate=100), joints, step=0.01)
    error = gripper(run.q, run.v) - grapple(run.t)
    apart, closing = 1e3 * np.linalg.norm(error.reshape(-1, 2, 3), axis=2).T
    turned = np.degrees(np.linalg.norm(tilt(run.q), axis=1))
    print(
        f"{name}: the base turns by {turned.max():.2f}° at most, "
        f"and the gripper arrives within {apart[-1]:.1f} mm and {closing[-1]:.1f} mm/s."
    )
    assert apart[-1] < 5 and closing[-1] < 2
    turns.append(turned.max())
    for panel, values in zip(panels, (apart, closing, turned), strict=True):
        panel.plot(run.t, values, label=name)
assert turns[0] > 5 and turns[1] < 0.5

labels = "to the grapple point (mm)", "relative speed (mm/s)", "the base's turn (deg)"
for panel, label in zip(panels, labels, strict=True):
    panel.set_ylabel(label)
    panel.grid(alpha=0.3)
panels[0].legend(frameon=False)
panels[-1].set_xlabel("time (s)")
figure.savefig(folder / "meet_tumbling_target.png")
