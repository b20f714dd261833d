"""Fits the payload of a two-link arm to its joint angles alone, by the gradient through a simulation.

Usage: fit_inertias.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import torqline as tq

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

robot = tq.load("two-link")
STEPS, DT, RUNS, NOISE = 50, 0.01, 32, 0.002  # noise in rad
TRUTH = {"mass (kg)": 0.8, "x (m)": 0.12, "y (m)": -0.06}
tool = np.linalg.inv(robot.pose(robot.neutral, robot.body_names[-1])) @ robot.pose(robot.neutral, "tool")


def inertias(payload):
    """The robot's inertial parameters, with a point mass at x and y in the tool's frame."""
    mass, x, y = payload
    r = tool[:3, :3] @ np.stack([x, y, 0]) + tool[:3, 3]
    tensor = mass * (r @ r * np.eye(3) - np.outer(r, r))
    added = np.hstack([mass, mass * r, tensor[np.tril_indices(3)]])
    return robot.inertial_parameters + np.outer([0, 1], added)


def step(q, v, tau, payload):
    v = v + DT * robot.forward_dynamics(q, v, tau, inertias=inertias(payload))
    return q + DT * v, v


simulate = tq.compile(step, q=2, v=2, tau=2, payload=3).rollout(STEPS, state=("q", "v"))


def misfit(payload, q, tau, measured):
    angles, _ = simulate(q, np.zeros(2), tau, payload)
    return np.mean((angles - measured) ** 2)


misfit_and_slope = tq.compile(misfit, payload=3, q=2, tau=2, measured=(STEPS, 2)).gradient(
    "payload", value=True
)

# The experiment: from rest, hold the torque that would balance the bare arm, plus a push. The angles are noisy.
rng = np.random.default_rng(0)
starts = rng.uniform(-np.pi, np.pi, (RUNS, 2))
torques = robot.gravity_torque(starts) + rng.normal(size=(RUNS, 2))
measured, _ = simulate(starts, np.zeros(2), torques, list(TRUTH.values()))
measured += NOISE * rng.normal(size=measured.shape)


def objective(payload):
    misfits, slopes = misfit_and_slope(payload, starts, torques, measured)  # all runs in one call
    return misfits.mean(), slopes.mean(axis=0)


path = [np.array([0.1, 0.0, 0.0])]
bounds = [(0, 5), (-0.5, 0.5), (-0.5, 0.5)]
minimize(objective, path[0], jac=True, bounds=bounds, tol=1e-12, callback=lambda x: path.append(x.copy()))
for (name, true), found in zip(TRUTH.items(), path[-1], strict=True):
    print(f"{name:<10} true {true:6.3f}   fitted {found:6.3f}")

figure = Figure(figsize=(12, 4), layout="constrained")
motion, errors, values = figure.subplots(1, 3)
t = DT * np.arange(1, STEPS + 1)
motion.plot(t, np.degrees(measured[0, :, 1]), ".", color="gray", label="measured")
for label, payload in (("first guess", path[0]), ("fitted", path[-1])):
    angles, _ = simulate(starts[0], np.zeros(2), torques[0], payload)
    motion.plot(t, np.degrees(angles[:, 1]), label=label)
motion.set(title=f"{robot.joint_names[1]}, in one of {RUNS} runs", xlabel="time (s)", ylabel="angle (deg)")
errors.semilogy([np.degrees(np.sqrt(objective(x)[0])) for x in path], "o-", label="fit")
errors.axhline(np.degrees(NOISE), color="gray", linestyle="--", label="noise")
errors.set(title="misfit", xlabel="iteration", ylabel="RMS error (deg)")
for (name, true), history in zip(TRUTH.items(), np.transpose(path), strict=True):
    (line,) = values.plot(history, label=name)
    values.axhline(true, color=line.get_color(), linestyle=":")
values.set(title="the payload (dotted: true)", xlabel="iteration")
for panel in (motion, errors, values):
    panel.legend(frameon=False)
figure.savefig(folder / "fit_inertias.png")
