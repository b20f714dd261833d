"""Small robots and motions for the tests of drives."""

import math

import numpy as np
from scipy.integrate import cumulative_trapezoid

import torqline as tq

RPM = math.tau / 60


def load(folder, text, **options):
    path = folder / "robot.toml"
    path.write_text("format = 1\n" + text, encoding="utf-8")
    return tq.load(path, **options)


def slide(folder, mass, more="", *, upright=False):
    """A mass on the joint "axis". `more` goes on in the joint's table."""
    joint = (
        f'type = "prismatic"\nparent = "base"\nchild = "table"\naxis = {[0, 0, 1] if upright else [1, 0, 0]}'
    )
    return load(folder, f"[links.table]\nmass = {mass}\n[joints.axis]\n{joint}\n{more}")


def phases(*steps):
    """One joint through (seconds, starting speed, acceleration) in turn, sampled unevenly up to each edge."""
    fraction = np.linspace(1e-9, 1 - 1e-9, 40) ** np.linspace(2, 1, 40)
    starts = np.cumsum([0, *(step[0] for step in steps)])
    t = np.concatenate([start + step[0] * fraction for start, step in zip(starts, steps, strict=False)])
    v = np.concatenate([speed + rate * seconds * fraction for seconds, speed, rate in steps])
    t, rows = np.unique(t, return_index=True)
    q = cumulative_trapezoid(v[rows], t, initial=0)
    return tq.Trajectory(t, q, v[rows], np.repeat([step[2] for step in steps], 40)[rows])


def winding_rise(folder, motor, seconds, torques):
    """K through a cycle in which a direct drive with this `motor` gives each torque for its seconds."""
    disc = "links.disc = { mass = 1, inertia = [1, 1, 1] }\n"
    disc += '[joints.axis]\ntype = "continuous"\nparent = "base"\nchild = "disc"\naxis = [0, 0, 1]\n'
    speeds = np.cumsum([0, *np.multiply(seconds, torques)])
    robot = load(folder, f"{disc}[drives.axis]\nratio = 1\nmotor = {{ {motor} }}")
    drive = tq.size(robot, phases(*zip(seconds, speeds, torques, strict=False))).drives["axis"]
    return np.array([drive.temperature] if drive.winding is None else drive.winding[1]) - 25
