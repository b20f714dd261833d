"""Calibrates a UR5e's joint placements from positions of its tool, as a laser tracker measures them.

The measurements are simulated: a robot with errors of about 1.5 mm and 0.1°, and 20 µm of noise.
Usage: calibrate_placements.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import torqline as tq

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
NOISE, SPREAD, POSES = 20e-6, 1.5e-3, 60  # m; m or rad

robot, rng = tq.load("ur5e").with_frame("target", "tool", [0.05, 0, 0.1]), np.random.default_rng(0)
keys = [f"joints.{joint}.{x}" for joint in robot.joint_names for x in ("xyz", "rpy")]


def placements(errors):
    return {key: robot.parameter(key) + errors[i] for i, key in enumerate(keys)}


true = robot.with_overrides(placements(rng.normal(0, SPREAD, (len(keys), 3))))
q, unseen = robot.random_state(POSES, seed=1)[0], robot.random_state(500, seed=2)[0]
measured = true.pose(q, "target")[:, :3, 3] + rng.normal(0, NOISE, (POSES, 3))

position = tq.compile(
    lambda q, errors: robot.pose(q, "target", overrides=placements(errors))[:3, 3], q=6, errors=(len(keys), 3)
)
linearised = position.jacobian("errors", value=True)

# Gauss-Newton. Positions cannot tell all 36 numbers apart, so a prior keeps the others at the drawing's.
errors = np.zeros((len(keys), 3))
for _ in range(4):
    predicted, slopes = linearised(q, errors)
    matrix = np.vstack([slopes.reshape(-1, errors.size) / NOISE, np.eye(errors.size) / SPREAD])
    residuals = np.concatenate([(measured - predicted).ravel() / NOISE, -errors.ravel() / SPREAD])
    errors += np.linalg.lstsq(matrix, residuals, rcond=None)[0].reshape(errors.shape)

figure = Figure(figsize=(7, 4), layout="constrained")
panel = figure.subplots()
for name, model in (("as drawn", robot), ("calibrated", robot.with_overrides(placements(errors)))):
    misses = 1e3 * np.linalg.norm(
        (model.pose(unseen, "target") - true.pose(unseen, "target"))[:, :3, 3], axis=1
    )
    print(
        f"{name}: off by {misses.mean():.3f} mm on average in other poses, and {misses.max():.3f} mm at most"
    )
    panel.hist(misses, np.geomspace(1e-3, 30, 60), alpha=0.7, label=name)
panel.set(
    title=f"500 other poses, after measuring {POSES}",
    xlabel="the tool's error (mm)",
    ylabel="poses",
    xscale="log",
)
panel.legend(frameon=False)
figure.savefig(folder / "calibrate_placements.png", dpi=130)
