"""A 2 kg rod that swings about y on a 100 kg base, with viscous and Coulomb friction, and its torque in closed form."""

import numpy as np

import torqline as tq

URDF = """<robot name="rod" xmlns:xacro="http://www.ros.org/wiki/xacro">
  <link name="world"/>
  <link name="base"><inertial><mass value="100"/>
    <inertia ixx="2" iyy="3" izz="4" ixy="0" ixz="0" iyz="0"/></inertial></link>
  <link name="rod"><inertial><origin xyz="0.5 0 0"/><mass value="2"/>
    <inertia ixx="0.01" iyy="0.1" izz="0.1" ixy="0" ixz="0" iyz="0"/></inertial></link>
  <link name="tool"/>
  <joint name="bolts" type="fixed"><parent link="world"/><child link="base"/></joint>
  <joint name="swing" type="revolute"><parent link="base"/><child link="rod"/><axis xyz="0 -1 0"/>
    <limit lower="-2" upper="2" effort="40" velocity="5"/><dynamics damping="3" friction="1.5"/></joint>
  <joint name="tip" type="fixed"><parent link="rod"/><child link="tool"/><origin xyz="1 0 0"/></joint>
</robot>"""


def rigid_torque(q, v, a):
    return 0.6 * np.asarray(a) + 9.81 * np.cos(q)


def torque(q, v, a):
    return rigid_torque(q, v, a) + 3 * np.asarray(v) + 1.5 * np.sign(v)


def onward(start=(0.0,), seconds=1.0):
    """A motion in which no joint ever stops."""
    t = np.arange(round(1000 * seconds) + 1) / 1000
    q, v, a = 0.3 * t + 0.02 * np.sin(4 * t), 0.3 + 0.08 * np.cos(4 * t), -0.32 * np.sin(4 * t)
    return tq.Trajectory(t, *(np.outer(x, np.ones(len(start))) + y for x, y in ((q, start), (v, 0), (a, 0))))


def write_log(path, names, motion):
    series = {"position": motion.q, "velocity": motion.v, "acceleration": motion.a, "effort": motion.tau}
    series = {kind: x for kind, x in series.items() if x is not None}
    header = ",".join(["time", *(f"{name}.{kind}" for kind in series for name in names)])
    np.savetxt(path, np.column_stack([motion.t, *series.values()]), delimiter=",", header=header, comments="")
    return path
