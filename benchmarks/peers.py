"""Other libraries' inverse dynamics. Each takes a URDF and joint names, and gives (one, many, order).

`one` and `many` take q, v and a with the joints in the peer's `order`. Without a batch routine, `many` loops.
"""

import os
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np


def _looped(one):
    def many(q, v, a):
        tau = np.empty_like(v)
        for row in range(len(q)):
            tau[row] = one(q[row], v[row], a[row])
        return tau

    return many


def _bare(urdf):
    """The URDF without meshes, which some peers would try to open."""
    root = ElementTree.parse(urdf).getroot()
    for parent in (root, *root.iter("link")):
        for child in list(parent):
            if child.tag not in ("link", "joint", "inertial"):
                parent.remove(child)
    return ElementTree.tostring(root, encoding="unicode")


def _depth_first(urdf, names):
    joints = ElementTree.parse(urdf).getroot().findall("joint")
    children = {joint.find("child").get("link") for joint in joints}
    waiting, order = [j for j in joints if j.find("parent").get("link") not in children], []
    while waiting:
        joint = waiting.pop(0)
        order.append(joint.get("name"))
        waiting[:0] = [j for j in joints if j.find("parent").get("link") == joint.find("child").get("link")]
    return [name for name in order if name in names]


def dynibo(urdf, names):
    from dynibo import Robot

    robot = Robot.from_urdf(urdf)
    joints = ElementTree.parse(urdf).getroot().findall("joint")
    child_of = {joint.get("name"): joint.find("child").get("link") for joint in joints}
    order = sorted(names, key=lambda name: robot.link_id(child_of[name]))
    return robot.inverse_dynamics, _looped(robot.inverse_dynamics), order


def mujoco(urdf, names):
    import mujoco

    model = mujoco.MjModel.from_xml_string(_bare(urdf))
    data = mujoco.MjData(model)
    qpos, qvel, qacc = data.qpos, data.qvel, data.qacc

    def one(q, v, a):
        qpos[:], qvel[:], qacc[:] = q, v, a
        tau = np.empty(model.nv)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_comVel(model, data)
        mujoco.mj_rne(model, data, 1, tau)
        return tau

    return one, _looped(one), [model.joint(index).name for index in range(model.njnt)]


def robotics_toolbox(urdf, names):
    import roboticstoolbox

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "robot.urdf"
        path.write_text(_bare(urdf))
        robot = roboticstoolbox.Robot.URDF(str(path))
    return robot.rne, robot.rne, _depth_first(urdf, names)


def frax_torques(urdf):
    """For one state, with its order of joints. Call it before importing JAX, which reads the settings once."""
    # The settings that frax recommends for a processor.
    os.environ["JAX_ENABLE_X64"] = "1"
    os.environ["XLA_FLAGS"] = (
        "--xla_cpu_multi_thread_eigen=false --xla_cpu_scheduler_type=CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"
    )
    import frax

    robot = frax.Robot(urdf)
    lift = np.array([0, 0, 9.81, 0, 0, 0])

    return lambda q, v, a: robot.rnea(q, v, a, lift, None), list(robot.joint_names)


def frax(urdf, names):
    torques, order = frax_torques(urdf)
    import jax

    one, many = jax.jit(torques), jax.jit(jax.vmap(torques))
    return lambda *x: np.asarray(one(*x)), lambda *x: np.asarray(many(*x)), order


GRAVITY = {"dynibo": 9.80665}  # m/s², where a peer does not take 9.81
PEERS = {"dynibo": dynibo, "MuJoCo": mujoco, "Robotics Toolbox": robotics_toolbox, "frax": frax}
