"""A quadruped that trots in MuJoCo, with an IMU that is off its centre and turned, and all that it could log."""

from functools import cache
from types import SimpleNamespace

import mujoco
import numpy as np

LEGS = {"FR": (0.2, -0.1), "FL": (0.2, 0.1), "RR": (-0.2, -0.1), "RL": (-0.2, 0.1)}
JOINTS = [f"{leg}_{part}" for leg in LEGS for part in ("hip", "thigh", "calf")]
TRUNK_COM = (0.03, 0.0, 0.02)
_LEG = """<body name="{0}_shoulder" pos="{1} {2} 0"><joint name="{0}_hip" axis="1 0 0"/><geom size="0.04" mass="0.5"/>
  <body name="{0}_upper"><joint name="{0}_thigh"/><geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.02" mass="0.8"/>
    <body name="{0}_lower" pos="0 0 -0.2"><joint name="{0}_calf"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.2" size="0.01" mass="0.2"/>
      <geom pos="0 0 -0.2" size="0.002" mass="0" contype="1"/><site name="{0}_foot" pos="0 0 -0.2" size="0.02"/>
</body></body></body>"""


def quadruped(trunk=6.0, damping=0.0):
    return f"""<mujoco model="trotter"><option timestep="0.001" tolerance="0"/>
<default><joint axis="0 1 0" armature="0.01" damping="{damping}"/>
  <geom contype="0" conaffinity="0" solref="0.03 1"/></default>
<worldbody><geom type="plane" size="9 9 1" conaffinity="1"/>
  <body name="trunk"><freejoint name="base"/>
    <inertial pos="{" ".join(map(str, TRUNK_COM))}" mass="{trunk}" diaginertia="0.04 0.12 0.14"/>
    <site name="imu" pos="0.08 -0.05 0.04" euler="180 0 90"/>
    {"".join(_LEG.format(leg, *place) for leg, place in LEGS.items())}
</body></worldbody>
<actuator>{"".join(f'<motor joint="{name}"/>' for name in JOINTS)}</actuator>
<sensor><accelerometer site="imu"/><gyro site="imu"/>{"".join(f'<touch site="{x}_foot"/>' for x in LEGS)}</sensor>
</mujoco>"""


@cache
def trot(seconds=6.0, trunk=6.0, damping=0.0):
    """500 rows a second. `needed` is what the motors and the ground give together, and `ground` the latter's force."""
    model = mujoco.MjModel.from_xml_string(quadruped(trunk, damping))
    data, rows = mujoco.MjData(model), []
    data.qpos[:] = [0, 0, 0.28, np.cos(0.6), 0, 0, np.sin(0.6), *[0, 0.8, -1.6] * 4]
    for step in range(round(1000 * (seconds + 0.5))):
        t, phase = data.time, 2 * np.pi * (2.5 * data.time + np.array([0, 0.5, 0.5, 0]))
        ramp = min(t, 1)
        lift, stride = ramp * 0.18 * np.maximum(np.sin(phase), 0) ** 2, ramp * 0.03 * np.cos(phase)
        sway, bend = (
            ramp * 0.03 * np.sin(1.7 * t + np.array([0, 0, 2, 2])),
            0.8 + 0.1 * np.sin(2.3 * t) + lift,
        )
        target = np.column_stack([sway, bend + stride, -2 * bend]).ravel()
        data.ctrl[:] = 120 * (target - data.qpos[7:]) - 2 * data.qvel[6:]
        mujoco.mj_forward(model, data)
        if step >= 500 and step % 2 == 0:
            needed, ground = data.qfrc_actuator + data.qfrc_constraint, data.qfrc_constraint[:3]
            row = [t], data.qpos, data.qvel, data.qacc, data.qfrc_actuator, data.sensordata, needed, ground
            rows.append([np.array(x) for x in row])
        mujoco.mj_step(model, data)
    t, qpos, qvel, qacc, tau, sensors, needed, ground = map(np.array, zip(*rows, strict=True))
    felt, gyro, touch = np.hsplit(sensors, [3, 6])
    found = {"qpos": qpos, "qvel": qvel, "qacc": qacc, "tau": tau, "needed": needed, "ground": ground}
    return SimpleNamespace(t=t[:, 0], felt=felt, gyro=gyro, touch=touch, **found)


def sensor_columns(run):
    """By heading: what a real robot would log."""
    columns = {"time": run.t}
    for quantity, values in (("pos", run.qpos[:, 7:]), ("vel", run.qvel[:, 6:]), ("torque", run.tau[:, 6:])):
        columns |= {f"{name}_{quantity}": x for name, x in zip(JOINTS, values.T, strict=True)}
    for sensor, values in (("acc", run.felt), ("gyro", run.gyro)):
        columns |= {f"imu_{sensor}_{axis}": x for axis, x in zip("xyz", values.T, strict=True)}
    return columns | {f"{leg}_force": x for leg, x in zip(LEGS, run.touch.T, strict=True)}
