"""The worst torque of a UR5e on one cycle, over its manufacturing tolerances. The tolerances are illustrative.

A thousand arms go through the whole cycle in one call. Usage: tolerances.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import torqline as tq

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
ARMS, SHOULDER, LINKS = 1000, 1, [f"link{i}" for i in range(1, 7)]

robot, rng = tq.load("ur5e").with_payload("tool", 3.0), np.random.default_rng(0)
pick, place = [0, -1.2, 1.4, -1.8, -1.57, 0], [1.5, -0.5, 0.6, -1.6, -1.57, 1]
cycle = tq.motions.waypoints([pick, place, pick], durations=1.2, rate=100)

tolerances = {}
for joint, link in zip(robot.joint_names, LINKS, strict=True):
    tolerances |= {f"joints.{joint}.xyz": 0.5e-3, f"joints.{joint}.rpy": np.radians(0.1)}
    tolerances |= {
        f"links.{link}.mass": 0.05 * robot.parameter(f"links.{link}.mass"),
        f"links.{link}.com": 5e-3,
    }

# Each value has the leading axes (arms, 1), which broadcast against the cycle's rows.
arms = {}
for key, tolerance in tolerances.items():
    nominal = robot.parameter(key)
    arms[key] = nominal + rng.uniform(-tolerance, tolerance, (ARMS, 1, *nominal.shape))
torques = robot.inverse_dynamics(cycle.q, cycle.v, cycle.a, overrides=arms)
drawn = robot.inverse_dynamics(cycle.q, cycle.v, cycle.a)

peaks, drawn_peaks = abs(torques).max(axis=1), abs(drawn).max(axis=0)
for name, own, worst in zip(robot.joint_names, drawn_peaks, peaks.max(axis=0), strict=True):
    print(f"{name:<20} as drawn {own:6.2f} N·m, worst of {ARMS:,} {worst:6.2f} N·m")

figure = Figure(figsize=(10, 4), layout="constrained")
along, spread = figure.subplots(1, 2, width_ratios=(3, 2))
shoulder = torques[..., SHOULDER]
along.fill_between(cycle.t, shoulder.min(axis=0), shoulder.max(axis=0), alpha=0.3, label=f"{ARMS:,} arms")
along.plot(cycle.t, drawn[:, SHOULDER], color="k", label="as drawn")
along.set(title="The shoulder's torque, with 3 kg at the tool", xlabel="time (s)", ylabel="torque (N·m)")
along.legend(frameon=False)
spread.hist(peaks[:, SHOULDER], bins=30, alpha=0.6)
spread.axvline(drawn_peaks[SHOULDER], color="k")
spread.set(title="Its peak", xlabel="torque (N·m)", ylabel="arms")
figure.savefig(folder / "tolerances.png", dpi=130)
