"""A gas spring that halves the RMS torque of a PUMA 560's shoulder.

The spring's torque is in proportion to its force, so one least-squares fit over the cycle gives the best force.
Usage: balance_shoulder.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import torqline as tq

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
SHOULDER = 1

# The strut stands on the waist, below the shoulder, and pushes up on the upper arm.
ROBOT = """format = 1
extends = "puma560"
frames.foot = {{ parent = "link1", xyz = [0, "-400 mm", 0] }}
frames.lug = {{ parent = "link2", xyz = ["-332 mm", 0, 0] }}

[springs.balancer]
type = "gas"
frames = ["foot", "lug"]
length = "505 mm"
stroke = "210 mm"
force = {force:.0f}
progression = 1.3
"""


def balanced(force):
    path = folder / "balanced_puma.toml"
    path.write_text(ROBOT.format(force=force), encoding="utf-8")
    return tq.load(path).with_payload("tool", 2.0)


def rms(torque):
    return np.sqrt(np.mean(torque**2))


motion = tq.motions.sinusoids(
    amplitude=[0.9, 0.7, 0.6, 0.8, 0.8, 1.0], frequency=[0.25, 0.25, 0.5, 0.25, 0.5, 0.25], duration=4
)
bare = tq.load("puma560").with_payload("tool", 2.0)
before = bare.inverse_dynamics(motion.q, motion.v, motion.a)[:, SHOULDER]
per_newton = balanced(100).spring_torque(motion.q)[:, SHOULDER] / 100
force = -(before @ per_newton) / (per_newton @ per_newton)

terms = balanced(force).torque_terms(motion.q, motion.v, motion.a)
after, spring = terms.total[:, SHOULDER], terms.spring[:, SHOULDER]
print(
    f"A gas spring of {force:.0f} N takes the shoulder's RMS torque from {rms(before):.1f} to {rms(after):.1f} N·m,"
)
print(f"and its peak from {abs(before).max():.1f} to {abs(after).max():.1f} N·m.")

figure = Figure(figsize=(10, 4), layout="constrained")
cycle, sweep = figure.subplots(1, 2, width_ratios=(3, 2))
cycle.plot(motion.t, before, label=f"without: {rms(before):.1f} N·m RMS")
cycle.plot(motion.t, after, label=f"with the balancer: {rms(after):.1f} N·m RMS")
cycle.plot(motion.t, spring, "--", color="0.5", label="the spring's term")
cycle.set(title="The shoulder's torque, with 2 kg at the tool", xlabel="time (s)", ylabel="torque (N·m)")
forces = np.linspace(0, 2 * force, 101)
sweep.plot(forces, [rms(before + x * per_newton) for x in forces], color="0.3")
sweep.plot([0], [rms(before)], "o", [force], [rms(after)], "o")
sweep.set(title="Choosing the force", xlabel="force, extended (N)", ylabel="RMS torque (N·m)", ylim=0)
for panel in (cycle, sweep):
    panel.grid(alpha=0.3)
figure.legend(loc="outside lower center", ncols=3, frameon=False)
figure.savefig(folder / "balance_shoulder.png", dpi=130)
