"""An arm with every term of friction and a coupled wrist, and its friction by formulas written out here."""

import numpy as np

import torqline as tq

ARM = """format = 1
dh_convention = "standard"
[[dh]]
alpha = "90 deg"
d = 0.3
mass = 4
inertia = [0.05, 0.05, 0.03]
armature = 0.3
[[dh]]
a = 0.5
mass = 3
com = [-0.25, 0, 0.02]
inertia = [0.01, 0.07, 0.07]
[[dh]]
a = 0.4
mass = 2
com = [-0.2, 0.01, 0]
inertia = [0.01, 0.03, 0.03]
armature = 0.02
[drives.elbow]
joint = "joint2"
ratio = -50
motor = { rotor_inertia = 2e-4 }
[drives.wrist]
ratios = { joint2 = 20, joint3 = 30 }
motor = { rotor_inertia = 1e-4 }
"""
KEYS = "viscous coulomb load_coefficient power_law power_exponent stribeck stribeck_speed dahl_displacement"
LAWS = {
    "joints.joint1": (0.5, 1.0, 0.1, 0.8, 0.4, 0.6, 0.3, 0.01),
    "drives.elbow": (3e-4, 0.02, 0.25, 0.004, 0.5, -0.01, 10.0, 0.2),
    "drives.wrist": (2e-4, 0.01, 0.15, 0.002, 0.7, 0.008, 8.0, 0.3),
}
RATIOS = np.array([[1.0, 0, 0], [0, -50, 0], [0, 20, 30]])
ROTORS = np.diag([0.3, 0, 0.02]) + RATIOS.T @ np.diag([0, 2e-4, 1e-4]) @ RATIOS
B, C, MU, P, ALPHA, S, WS, THETA = np.transpose(list(LAWS.values()))


def geared_arm(folder):
    tables = (
        f"[{part}]\n" + "".join(f"{key} = {x}\n" for key, x in zip(KEYS.split(), law, strict=True))
        for part, law in LAWS.items()
    )
    (folder / "bare.toml").write_text(ARM)
    (folder / "arm.toml").write_text('format = 1\nextends = "bare.toml"\n' + "".join(tables))
    return tq.load(folder / "arm.toml")


def motor_friction(v, a, without, z=None):
    """At each of the three shafts. `without` is the joints' torque without friction."""
    w, load = v @ RATIOS.T, (without - a @ ROTORS) @ np.linalg.inv(RATIOS)
    dry = C + MU * np.abs(load) + S * np.exp(-((w / WS) ** 2))
    return dry * (np.sign(w) if z is None else z) + B * w + P * np.sign(w) * np.abs(w) ** ALPHA


def dahl_states(t, v, fine=40):
    """By many small trapezoid steps of ż = (w − |w| z) / θ₀, from the sliding value."""
    times = np.interp(np.arange((len(t) - 1) * fine + 1) / fine, np.arange(len(t)), t)
    middles, steps = (times[1:] + times[:-1]) / 2, np.diff(times)[:, None]
    travel = np.column_stack([np.interp(middles, t, w) for w in RATIOS @ v.T]) * steps / THETA
    keeps, gains = (2 - abs(travel)) / (2 + abs(travel)), 2 * travel / (2 + abs(travel))
    states = [np.sign(RATIOS @ v[0])]
    for keep, gain in zip(keeps, gains, strict=True):
        states.append(states[-1] * keep + gain)
    return np.array(states[::fine])


def stop_and_go(rate=200):
    """Out, a pause, part of the way back, and a pause."""
    t = np.arange(3 * rate + 1) / rate
    q, v, a = np.tile([0.2, 0.5, -0.9], (len(t), 1)), np.zeros((len(t), 3)), np.zeros((len(t), 3))
    for start, way in ((0.25, [0.5, 0.4, -0.7]), (1.75, [-0.3, -0.5, 0.2])):
        x = np.clip(t - start, 0, 1)[:, None]
        q += way * (10 * x**3 - 15 * x**4 + 6 * x**5)
        v += way * (30 * x**2 * (1 - x) ** 2)
        a += way * (60 * x * (1 - x) * (1 - 2 * x))
    return tq.Trajectory(t, q, v, a)


def true_torques(robot, motion, wrenches=None):
    without = robot.inverse_dynamics(motion.q, motion.v, motion.a, wrenches, friction=False)
    z = dahl_states(motion.t, motion.v, 10)
    return without + motor_friction(motion.v, motion.a, without, z) @ RATIOS
