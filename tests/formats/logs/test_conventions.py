"""Other tools' columns for a floating base, against MuJoCo and SciPy; LeRobot's folders; and bags that were cut."""

import json

import mujoco
import numpy as np
import polars as pl
import pytest
from scipy.spatial.transform import Rotation
from support.cli import torqline
from support.diagnostics import has, refused
from support.logs import JOINTS, Q, T, arm_with, faults_in, lines, read, read_noted, write, write_bag

import torqline as tq

CENTRE = np.array([0.1, -0.05, 0.2])
TUMBLER = f"""<mujoco><default><geom contype="0" conaffinity="0"/></default><worldbody>
<body name="hull"><freejoint name="base"/>
  <inertial pos="{" ".join(map(str, CENTRE))}" mass="4" diaginertia="0.2 0.3 0.4"/>
  <body><joint name="left" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0.5 0 0" size="0.03"/></body>
  <body><joint name="right" axis="1 0 0"/><geom type="capsule" fromto="0 0 0 0 0.4 0" size="0.03"/></body>
</body></worldbody></mujoco>"""


def tumble(folder, text=TUMBLER):
    """The robot; and qpos, qvel, qacc and the applied forces of 1 s of flight."""
    model = mujoco.MjModel.from_xml_string(text)
    data, rows = mujoco.MjData(model), []
    data.qpos[3:7], data.qvel[:6] = np.array([4, 1, -2, 2]) / 5, [2, 1, 4, 1, -2, 1.5]
    for step in range(501):
        data.qfrc_applied[6:] = 0.3 * np.sin(5 * data.time + np.arange(model.nv - 6))
        mujoco.mj_forward(model, data)
        rows += [[np.array(x) for x in (data.qpos, data.qvel, data.qacc, data.qfrc_applied)]] * (
            step % 5 == 0
        )
        mujoco.mj_step(model, data)
    return tq.load(write(folder, text, "robot.xml")), *map(np.array, zip(*rows, strict=True))


def arrays(folder, **named):
    np.savez(folder / "log.npz", time=T, **named)
    return folder / "log.npz"


def ours(qpos, qvel):
    turn = Rotation.from_quat(qpos[:, [4, 5, 6, 3]])
    return np.c_[qpos[:, :3], qpos[:, [4, 5, 6, 3]], qpos[:, 7:]], np.c_[
        turn.inv().apply(qvel[:, :3]), qvel[:, 3:]
    ]


@pytest.mark.parametrize("second", ['axis="1 0 0"', 'type="ball"'])
def test_mujocos_vectors_give_its_torques(tmp_path, second):
    robot, qpos, qvel, qacc, tau = tumble(
        tmp_path, TUMBLER.replace('axis="1 0 0"', second).replace('0.03"', '0.2"')
    )
    motion = read(arrays(tmp_path, qpos=qpos, qvel=qvel, qacc=qacc, qfrc_actuator=tau), robot)
    np.testing.assert_allclose(robot.inverse_dynamics(motion.q, motion.v, motion.a), tau, atol=1e-6)
    np.testing.assert_array_equal(motion.tau[:, 6:], tau[:, 6:])
    derived = read(arrays(tmp_path, qpos=qpos), robot, cutoff=0)
    np.testing.assert_allclose(derived.v, motion.v, atol=0.03)


def test_qpos_keeps_the_files_order_when_joints_are_locked(tmp_path):
    _, qpos, *_ = tumble(tmp_path)
    robot = tq.load(tmp_path / "robot.xml", joints=["right"])
    np.testing.assert_array_equal(read_noted(arrays(tmp_path, qpos=qpos), robot)[0].q[:, 7], qpos[:, 8])


def test_a_numbered_quaternion_has_no_order(cases):
    robot, log = cases / "legged/flyer.xml", cases / "legged/hover_qpos.csv"
    assert torqline("torques", robot, log, status=2).codes == ["unknown-quaternion-order"]
    found = torqline("torques", robot, log, "--quaternion", "wxyz", "--json").json
    assert found["joints"]["tilt"]["peak_torque"] == pytest.approx(4.905)


def test_our_own_arrays_need_no_order_if_they_turn_or_are_level(tmp_path):
    robot, qpos, qvel, *_ = tumble(tmp_path)
    q, v = ours(qpos, qvel)
    np.testing.assert_array_equal(read(arrays(tmp_path, q=q, v=v), robot).q, q)
    q[:, 3:7] = 0, 0, 0, 1
    np.testing.assert_array_equal(read(arrays(tmp_path, q=q), robot).q, q)


@pytest.mark.parametrize("order", [[3, 4, 5, 6], [4, 5, 6, 3]], ids=["2", "3"])
@pytest.mark.parametrize("form", ["world", "body", "link", "state", "no position"])
def test_isaac_labs_names(tmp_path, order, form):
    robot, qpos, qvel, *_ = tumble(tmp_path)
    (q, v), turn = ours(qpos, qvel), Rotation.from_quat(qpos[:, [4, 5, 6, 3]])
    centre, omega = v[:, :3] + np.cross(v[:, 3:6], CENTRE), turn.apply(v[:, 3:6])
    pose = {"root_pos_w": qpos[:, :3], "root_quat_w": qpos[:, order]}
    named = {
        "world": pose | {"root_lin_vel_w": turn.apply(centre), "root_ang_vel_w": omega},
        "body": pose | {"root_lin_vel_b": centre, "root_ang_vel_b": v[:, 3:6]},
        "link": {
            "root_link_pose_w": np.hstack([*pose.values()]),
            "root_link_vel_w": np.c_[qvel[:, :3], omega],
        },
        "state": {"root_state_w": np.c_[np.hstack([*pose.values()]), turn.apply(centre), omega][:, None]},
        "no position": {"root_quat_w": qpos[:, order], "root_lin_vel_b": centre, "root_ang_vel_b": v[:, 3:6]},
    }[form]
    joints = {"joint_pos": q[:, :6:-1], "joint_vel": v[:, :5:-1], "applied_torque": Q}
    motion = read(arrays(tmp_path, **named, **joints, joint_names=["right", "left"]), robot)
    np.testing.assert_allclose(motion.v, v, atol=1e-12)
    np.testing.assert_allclose(motion.q, q, atol=0.05 if form == "no position" else 1e-12)
    np.testing.assert_array_equal(motion.tau[:, 6:], Q[:, ::-1])
    with refused("ambiguous", "joint_pos[0]"):
        read(arrays(tmp_path, **named, **joints), robot)


def test_isaac_labs_order_depends_on_its_version(tmp_path):
    robot, qpos, *_ = tumble(tmp_path)
    log = arrays(
        tmp_path, root_pos_w=qpos[:, :3], root_quat_w=qpos[:, 3:7], left=qpos[:, 7], right=qpos[:, 8]
    )
    with refused("unknown-quaternion-order"):
        read(log, robot)
    np.testing.assert_array_equal(read(log, robot, quaternion="wxyz").q[:, 6], qpos[:, 3])


def test_velocities_in_world_axes_are_not_taken_for_the_bodys(cases):
    robot, log = cases / "legged/flyer.xml", cases / "legged/cruise_qvel.csv"
    run = torqline("torques", robot, log, status=2)
    assert run.codes == ["rate-mismatch"] and "--base-axes mujoco" in run.stderr
    found = torqline("torques", robot, log, "--base-axes", "mujoco", "--json").json
    assert found["joints"]["tilt"]["peak_torque"] < 1e-3


@pytest.mark.parametrize("wrong", ["linear velocity", "angular velocity", "linear acceleration", None])
def test_a_bases_rates_are_checked_in_any_motion(tmp_path, wrong):
    robot, qpos, qvel, qacc, _ = tumble(tmp_path)
    true = read(arrays(tmp_path, qpos=qpos, qvel=qvel, qacc=qacc), robot)
    q, v, a = (np.array(x) for x in (true.q, true.v, true.a))
    q[::3, 3:7] *= -1
    v[:, :3] *= 2 if wrong == "linear velocity" else 1
    v[:, 3:6] *= -1 if wrong == "angular velocity" else 1
    a[:, :3] += np.cross(v[:, 3:6], v[:, :3]) * (wrong == "linear acceleration")
    with pytest.warns(tq.TorqlineWarning):
        found = tq.torques(robot, tq.Trajectory(T, q, v, a)).diagnostics
    assert has(found, "rate-mismatch", wrong or "") == has(found, "faulty-motion") == bool(wrong)


def test_a_lerobot_folder_is_read_and_its_unit_asked_for(tmp_path):
    robot = arm_with(
        tmp_path, "[joints.shoulder]\nlower = -1\nupper = 2\n[joints.elbow]\nlower = -2\nupper = 2"
    )
    for folder in ("meta", "data/chunk-000"):
        (tmp_path / "set" / folder).mkdir(parents=True)
    features = {"observation.state": {"names": [f"{name}.pos" for name in JOINTS]}}
    (tmp_path / "set/meta/info.json").write_text(json.dumps({"features": features}))
    for episode in range(2):
        table = pl.DataFrame({"observation.state": (Q - [0.5, 0]) / [0.015, 0.02], "timestamp": T})
        table.with_columns(episode_index=episode).write_parquet(
            tmp_path / f"set/data/chunk-000/{episode}.parquet"
        )
    with refused("unknown-angle-unit", "percent", "degrees"):
        read(tmp_path / "set", robot)
    motion, notes = read_noted(tmp_path / "set", robot, percent=True)
    np.testing.assert_allclose(motion.q, np.vstack([Q, Q]), atol=1e-12)
    assert motion.gaps == (len(T),) and not faults_in(notes)


@pytest.mark.parametrize("share", [0.1, 0.99])
def test_a_cut_mcap_bag_names_the_way_out(tmp_path, share):
    sent = [("/joint_states", i + 1, i + 1, JOINTS, q, [], []) for i, q in enumerate(Q)]
    (file,) = write_bag(tmp_path / "run", "mcap", sent).glob("*.mcap")
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    for log in (file.parent, write(tmp_path, file.read_bytes(), "alone.mcap")):
        with refused("cut-short", "mcap recover"):
            read(log)


@pytest.mark.parametrize("job", [tq.size, tq.plan])
def test_a_logs_notes_are_among_the_diagnostics(tmp_path, job):
    log = write(tmp_path, [*lines(["time", *JOINTS], T, Q), "Total,1,2"])
    with pytest.warns(tq.TorqlineWarning):
        assert has(job(arm_with(tmp_path, ""), log).diagnostics, "other-text", "log.csv")
