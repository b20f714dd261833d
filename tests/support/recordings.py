"""Logs with torques: a six-joint arm that MuJoCo simulates, and motions of any robot."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import mujoco
import numpy as np
import polars as pl

import torqline as tq
from torqline._formats.tables import own_columns
from torqline._robot.robot import model_of

STEP = 0.001
HOME = np.array([0.0, -0.9, 1.4, -0.5, 1.2, 0.0])
ARMATURE = (0.8, 0.8, 0.5, 0.1, 0.1, 0.1)
VISCOUS = (4.0, 4.0, 2.5, 0.8, 0.8, 0.5)
COULOMB = (2.0, 2.0, 1.5, 0.4, 0.4, 0.3)
PAYLOAD_COM = (0.02, -0.01, 0.06)
PUSH = np.array([12.0, 0.0, -16.0])  # 20 N
PUSH_SPAN = (2.0, 3.0)

_BODIES = (  # position, axis, mass, centre of mass, principal moments
    ("0 0 0.16", "0 0 1", 3.7, "0 0.01 0", "0.010 0.010 0.007"),
    ("0 0.13 0", "0 1 0", 8.4, "0.21 0 0", "0.015 0.13 0.13"),
    ("0.425 -0.12 0", "0 1 0", 2.3, "0.2 0 0", "0.004 0.03 0.03"),
    ("0.39 0 0", "0 1 0", 1.2, "0 0.1 0", "0.0026 0.0022 0.0026"),
    ("0 0.12 0", "0 0 1", 1.2, "0 0 -0.09", "0.0026 0.0026 0.0022"),
    ("0 0 -0.1", "0 1 0", 0.2, "0 0.07 0", "0.0001 0.00013 0.0001"),
)


def arm_mjcf(payload=0.0, drives=1.0):
    """`drives` scales the armature and the friction."""
    text = f'<mujoco model="arm"><compiler angle="radian"/><option timestep="{STEP}"/><worldbody>'
    for k, (position, axis, mass, com, moments) in enumerate(_BODIES):
        text += (
            f'<body name="link{k + 1}" pos="{position}"><inertial pos="{com}" mass="{mass}" '
            f'diaginertia="{moments}"/><joint name="joint{k + 1}" axis="{axis}" armature="{drives * ARMATURE[k]}" '
            f'damping="{drives * VISCOUS[k]}" frictionloss="{drives * COULOMB[k]}"/>'
        )
    com = " ".join(map(str, PAYLOAD_COM))
    load = f'<inertial pos="{com}" mass="{payload}" diaginertia="0.004 0.005 0.003"/>' * bool(payload)
    text += f'<body name="tool" pos="0 0.1 0" quat="1 -1 0 0">{load}</body>'
    return text + "</body>" * len(_BODIES) + "</worldbody></mujoco>"


def from_text(text, suffix=".toml"):
    with TemporaryDirectory() as folder:
        (path := Path(folder, f"arm{suffix}")).write_text(text)
        return tq.load(path)


def two_link_with(more="", **settings):
    """The built-in arm with these settings on both joints, and `more` of a robot file."""
    lines = "".join(f"{key} = {value!r}\n" for key, value in settings.items())
    return from_text(
        f"format = 1\nextends = 'two-link'\n[joints.joint1]\n{lines}[joints.joint2]\n{lines}{more}"
    )


@cache
def arm(drives=1.0):
    return from_text(arm_mjcf(drives=drives), ".xml")


@cache
def simulated(seed, seconds=5.0, payload=0.0, push=False, amplitude=0.4):
    """The arm follows sinusoids under PD control. Each row has the torque that is held until the next."""
    rng = np.random.default_rng(seed)
    model = mujoco.MjModel.from_xml_string(arm_mjcf(payload))
    data, tool = mujoco.MjData(model), model.body("tool").id
    t = np.arange(round(seconds / STEP)) * STEP
    omega, phase = 2 * np.pi * rng.uniform(0.25, 0.55, 6), rng.uniform(0, 2 * np.pi, 6)
    angles = omega * t[:, None] + phase
    goal, speed = HOME + amplitude * np.sin(angles), amplitude * omega * np.cos(angles)
    stiffness = np.array([900, 900, 500, 60, 60, 60])
    data.qpos[:], data.qvel[:] = goal[0], speed[0]
    mujoco.mj_forward(model, data)
    rows = np.empty((len(t), 3, 6))
    for k, time in enumerate(t):
        tau = data.qfrc_bias + stiffness * (goal[k] - data.qpos + (speed[k] - data.qvel) / 12)
        rows[k] = data.qpos, data.qvel, tau
        data.qfrc_applied[:] = tau
        if push and PUSH_SPAN[0] <= time < PUSH_SPAN[1]:
            mujoco.mj_applyFT(model, data, PUSH, np.zeros(3), data.xpos[tool], tool, data.qfrc_applied)
        mujoco.mj_step(model, data)
    noise = np.array([[2e-5] * 6, [1e-3] * 6, [0.5, 0.5, 0.5, 0.1, 0.1, 0.1]])
    q, v, tau = (rows + noise * rng.normal(size=rows.shape)).transpose(1, 0, 2)
    return {"t": t, "position": q, "velocity": v, "effort": tau}


def write_log(path, robot, t, **quantities):
    columns = {"time": t}
    for quantity, values in quantities.items():
        if values is not None:
            columns |= dict(zip(own_columns(model_of(robot), quantity), values.T, strict=True))
    pl.DataFrame(columns).write_csv(path)
    return path


def wandering(robot, rng, seconds=12.0, rate=200.0, moves=1.0):
    """(t, q, v, a) on random sinusoids, for joints of any kind. `moves` scales each joint's motion."""
    t = np.arange(round(seconds * rate)) / rate
    omega, phase = rng.uniform(0.7, 5, (3, 1, robot.nv)), rng.uniform(0, 7, (3, 1, robot.nv))
    wave = moves * np.exp(1j * (omega * t[:, None] + phase)) / omega
    offset, v, a = (np.sum(wave * (1j * omega) ** order, axis=0).real for order in range(3))
    if robot.nv == len(robot.joint_names):
        return t, offset + 0.3, v, a
    q = [robot.neutral]
    for middle in (v[1:] + v[:-1]) / 2:
        q.append(robot.integrate(q[-1], middle, 1 / rate))
    return t, np.array(q), v, a


def recorded(robot, rng, noise=0.0, wrenches=None, **motion):
    """A Trajectory with the robot's own torques, and noise in N·m."""
    t, q, v, a = wandering(robot, rng, **motion)
    tau = robot.inverse_dynamics(q, v, a, wrenches=wrenches, friction=True)
    return tq.Trajectory(t, q, v, a, tau + noise * rng.normal(size=tau.shape))


def with_torques(motion, tau):
    return tq.Trajectory(motion.t, motion.q, motion.v, motion.a, tau)
