"""Simulates log.csv, the tutorial's recording: python make_log.py [FOLDER]

The simulated robot has what arm.urdf lacks: a gripper, rotors and friction. It tracks an exciting motion, and its
angles, speeds and torques are logged at 100 Hz with noise.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import torqline as tq

HERE = Path(__file__).resolve().parent
TRUTH = f"""
format = 1
extends = '{HERE / "arm.urdf"}'
payloads = [{{ frame = "tool", mass = 0.8, com = [0.04, 0, 0] }}]

[joints]
waist = {{ armature = 0.5, viscous = 3.0, coulomb = 2.5 }}
shoulder = {{ armature = 0.6, viscous = 4.0, coulomb = 3.0 }}
elbow = {{ armature = 0.2, viscous = 1.5, coulomb = 1.2 }}
"""

with tempfile.TemporaryDirectory() as folder:
    (Path(folder) / "truth.toml").write_text(TRUTH, encoding="utf-8")
    real = tq.load(Path(folder) / "truth.toml")
motion = tq.exciting_motion(tq.load(HERE / "arm.urdf"), duration=12, reach=0.9)
controller = tq.control.ComputedTorque(real, kp=900, kd=60)
run = tq.simulate(real, controller, motion)

rng = np.random.default_rng(0)
channels = {
    "position": (run.q, 2e-5, "%.5f"),
    "velocity": (run.v, 1e-3, "%.3f"),
    "effort": (run.tau, 0.15, "%.2f"),
}
np.savetxt(
    Path(sys.argv[1] if sys.argv[1:] else HERE) / "log.csv",
    np.column_stack([run.t, *(rng.normal(values, noise) for values, noise, _ in channels.values())])[::10],
    fmt=["%.2f", *(form for *_, form in channels.values() for _ in real.joint_names)],
    delimiter=",",
    header="# Simulated by make_log.py; no real robot was measured.\n"
    + ",".join(["time", *(f"{joint}.{name}" for name in channels for joint in real.joint_names)]),
    comments="",
    encoding="utf-8",
)
