"""Our controller on MuJoCo's plant, and our rollouts against its RK4."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

import torqline as tq

ARM = """
<mujoco>
  <option timestep="0.001" integrator="RK4" gravity="0 0 {gravity}"><flag contact="disable"/></option>
  <default><joint armature="0.02" damping="0.3"/><geom type="capsule" size="0.04"/></default>
  <worldbody><body name="base">{base}<geom type="box" size="0.3 0.2 0.1"/>
    <body pos="0.1 0 0.1"><joint name="yaw" axis="0 0 1"/><geom fromto="0 0 0 0.1 0 0.3"/>
      <body pos="0.1 0 0.3"><joint name="pitch" axis="0 1 0.2"/><geom fromto="0 0 0 0.4 0 0"/>
        <body pos="0.4 0 0"><joint name="reach" type="slide" axis="1 0 0"/><geom fromto="0 0 0 0.2 0.1 0"/>
          <body name="hand" pos="0.2 0.1 0"><joint name="roll" axis="1 0 0"/><geom fromto="0 0 0 0 0 0.2"/>
  </body></body></body></body></body></worldbody>
</mujoco>
"""


def load_both(folder, floating):
    path = folder / "arm.xml"
    path.write_text(ARM.format(base="<freejoint/>" * floating, gravity=0 if floating else -9.81))
    model = mujoco.MjModel.from_xml_path(str(path))
    return tq.load(path), model, mujoco.MjData(model)


def our_state(data):
    """MuJoCo's quaternion has w first, and its base's linear velocity is in world axes."""
    q, v = data.qpos.copy(), data.qvel.copy()
    if len(q) > len(v):
        rotation = np.zeros(9)
        mujoco.mju_quat2Mat(rotation, q[3:7])
        q[3:7], v[:3] = np.roll(q[3:7], -1), v[:3] @ rotation.reshape(3, 3)
    return q, v


@pytest.mark.parametrize("floating", [False, True])
def test_our_controller_tracks_on_mujoco(tmp_path, floating):
    robot, model, data = load_both(tmp_path, floating)
    motion = tq.motions.waypoints([[0, 0, 0, 0], [1, -0.8, 0.2, 2], [-0.5, 0.3, 0, 1]], durations=1)
    controller = tq.control.ComputedTorque(robot, kp=100, kd=20, friction=True)
    errors = []
    for target in zip(*controller.targets(motion, motion.t), strict=True):
        errors.append(target[0] - data.qpos[-4:])
        data.qfrc_applied[-4:] = controller.torque(*our_state(data), *target)
        mujoco.mj_step(model, data)
    assert np.abs(errors).max() < 1e-5
    assert_allclose(tq.simulate(robot, controller, motion, friction=True).error, errors, atol=1e-8)


@pytest.mark.parametrize("floating", [False, True])
def test_open_loop_rollouts_match_mujoco(tmp_path, floating):
    robot, model, data = load_both(tmp_path, floating)
    torques = np.random.default_rng(0).normal(size=(3, 10, 4)).repeat(100, axis=1)
    runs = tq.simulate(robot, torques, friction=True)
    for rollout, q, v in zip(torques, runs.q, runs.v, strict=True):
        mujoco.mj_resetData(model, data)
        states = []
        for data.qfrc_applied[-4:] in rollout:
            mujoco.mj_step(model, data)
            states.append(np.concatenate(our_state(data)))
        assert np.abs(q[-1, -4:]).max() > 0.1
        assert_allclose(np.hstack([q, v])[1:], states, atol=1e-11, rtol=0)
