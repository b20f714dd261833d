"""Logs with an IMU and foot sensors, against MuJoCo's own torques and parameters, and a measured Go1."""

import mujoco
import numpy as np
import polars as pl
import pytest
from support.cli import torqline
from support.diagnostics import has, refused
from support.trot import JOINTS, LEGS, TRUNK_COM, quadruped, sensor_columns, trot

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")
HEAVIER = {"trunk": 7.5, "damping": 0.1}


def load(folder, **changes):
    (folder / "robot.xml").write_text(quadruped(**changes))
    return tq.load(folder / "robot.xml")


def saved(folder, columns):
    pl.DataFrame(columns).write_parquet(folder / "log.parquet")
    return folder / "log.parquet"


def rms(values):
    return np.sqrt(np.mean(values**2, axis=0))


@pytest.fixture
def run():
    return trot(**HEAVIER)


@pytest.fixture
def robot(tmp_path):
    return load(tmp_path, **HEAVIER)


def test_a_turned_imu_off_the_centre_gives_mujocos_forces_and_tilt(tmp_path, robot, run):
    columns = sensor_columns(run)
    columns["imu_gyro_x"] = columns["imu_gyro_x"] + 0.005  # a bias
    motion = tq.read_log(saved(tmp_path, columns), robot, cutoff=0)
    error = robot.inverse_dynamics(motion.q, motion.v, motion.a, friction=True) - run.needed
    # Accelerations are derived, so they miss the impacts.
    assert (np.median(abs(error), axis=0)[6:] < 0.02 * rms(run.needed)[6:].max()).all()
    np.testing.assert_allclose(
        robot.inverse_dynamics(motion.q, motion.v, motion.a)[:, 2].mean(), run.ground[:, 2].mean(), rtol=0.01
    )
    true = np.c_[run.qpos[:, :3], run.qpos[:, [4, 5, 6, 3]], run.qpos[:, 7:]]
    up, true_up = (robot.pose(q, "trunk")[:, 2, :3] for q in (motion.q, true))
    assert np.degrees(np.linalg.norm(up - true_up, axis=1)).max() < 1.5


def test_the_feet_carry_what_mujocos_do(tmp_path, robot, run):
    result = tq.torques(robot, saved(tmp_path, sensor_columns(run)), contacts=["*_foot"])
    for leg, true in zip(LEGS, run.touch.T, strict=True):
        assert rms(result.table[f"{leg}_foot.fz"] - true) < 0.2 * rms(true)
    shares = rms(result.tau - run.tau)[6:] / rms(run.tau)[6:]
    assert (shares.reshape(4, 3) < [0.25, 0.1, 0.05]).all() and not has(result.diagnostics, "unseen-forces")
    support = result.to_dict()["support"]
    assert support["mean_ground_force"] == pytest.approx(run.ground[:, 2].mean(), rel=0.01)


@pytest.mark.parametrize("job", [tq.torques, tq.size])
def test_no_pass_rests_on_a_guess_of_the_forces_between_the_feet(tmp_path, run, job):
    """The least forces need under 6 N·m of a thigh, and MuJoCo's robot took over 7."""
    limited = quadruped(**HEAVIER).replace('_thigh"/><geom', '_thigh" actuatorfrcrange="-7 7"/><geom')
    (tmp_path / "robot.xml").write_text(limited)
    robot, columns = tq.load(tmp_path / "robot.xml"), sensor_columns(run)
    options = {"contacts": ["*_foot"], "contact_tolerance": 10.0}
    assert (
        abs(run.tau[:, 7::3]).max() > 7 and job(robot, saved(tmp_path, columns), **options).verdict == "fail"
    )
    for lost in (0.0, np.nan):
        log = saved(tmp_path, columns | {f"{name}_torque": lost * run.t for name in JOINTS})
        found = job(robot, log, **options)
        assert found.verdict == "not checked" and has(found.unknowns, "unseen-forces")


def test_foot_sensors_tell_a_recording_from_a_plan(tmp_path, robot, run):
    columns = {"time": run.t, **{f"qpos[{i}]": x for i, x in enumerate(run.qpos.T)}}
    for name, loads, is_plan in (("{}_force", run.touch, False), ("{}_foot.contact", run.touch > 6, True)):
        log = saved(tmp_path, columns | {name.format(x): y for x, y in zip(LEGS, loads.T, strict=True)})
        found = tq.torques(robot, log, contacts=["*_foot"], span=(1, 2)).unknowns
        assert bool(has(found, "unseen-forces")) != is_plan


def test_an_imus_own_orientation_is_named_as_unread(tmp_path, robot, run):
    columns = {name: x[:500] for name, x in sensor_columns(run).items()}
    true = tq.read_log(saved(tmp_path, columns), robot)
    columns |= {f"{name}[{i}]": np.zeros(500) for name in ("imu_state.rpy", "base_pos") for i in range(3)}
    np.testing.assert_array_equal(tq.read_log(log := saved(tmp_path, columns), robot).a, true.a)
    assert (
        "not from 'imu_state.rpy[0]'"
        in torqline("torques", tmp_path / "robot.xml", log, "--contact", "auto").stderr
    )


@pytest.mark.parametrize("heading", ["base_{}", "{} [deg]", "body_rpy_{}_deg"])
def test_roll_pitch_and_yaw_give_mujocos_orientation(tmp_path, robot, run, heading):
    from scipy.spatial.transform import Rotation

    true = Rotation.from_quat(run.qpos[:500, [4, 5, 6, 3]]) * Rotation.from_rotvec([0.3, 0.5, 0.1])
    angles = true.as_euler("xyz", degrees="deg" in heading)
    columns = {"time": run.t[:500], **dict(zip(JOINTS, run.qpos[:500, 7:].T, strict=True))}
    for i, name in enumerate(("roll", "pitch", "yaw")):
        columns |= {f"base_pos_{'xyz'[i]}": run.qpos[:500, i], heading.format(name): angles[:, i]}
    motion = tq.read_log(saved(tmp_path, columns), robot, cutoff=0, degrees=False)
    np.testing.assert_allclose(robot.pose(motion.q, "trunk")[:, :3, :3], true.as_matrix(), atol=1e-9)
    if "deg" not in heading:
        with refused("unknown-angle-unit"):
            tq.read_log(saved(tmp_path, columns | {"base_yaw": np.degrees(angles[:, 2])}), robot)


def test_loads_on_two_fingers_are_no_feet(tmp_path):
    fingers = "".join(
        f'<body name="{x}"><joint name="{x}_slide"/><geom size="0.1"/></body>' for x in ("left", "right")
    )
    (tmp_path / "hand.xml").write_text(f"<mujoco><worldbody>{fingers}</worldbody></mujoco>")
    names = ["left_slide", "right_slide", "left_load", "right_load", *(x + y for x in "ag" for y in "xyz")]
    log = saved(tmp_path, {"time": np.arange(50) / 100} | dict.fromkeys(names, np.zeros(50)))
    assert len(tq.read_log(log, tq.load(tmp_path / "hand.xml"))) == 50


@pytest.mark.parametrize(
    ("acc", "gyro", "foot", "contact"),
    [
        ("BaseA{}", "BaseW{}", "Load{}", "auto"),
        ("accel.{} [g]", "gyro.{} [deg/s]", "/visual/{}_foot_contact/the_force/wrench/force/z", "*_foot"),
        (
            "/imu/data/linear_acceleration/{}",
            "/imu/data/angular_velocity/{}",
            "cell_{}",
            "*_foot:on=cell_*>6.6",
        ),
        ("BODYACC{}", "bodygyro{}", "{}FORCE", "*_foot"),
        ("a{}", "g{}", "foot_force_{}", "*_foot:on=>6.6"),
    ],
)
def test_other_headings_give_the_same_torques(tmp_path, robot, run, acc, gyro, foot, contact):
    columns = {name: x[:500] for name, x in sensor_columns(run).items()}
    true = tq.torques(robot, saved(tmp_path, columns), contacts=["*_foot:on=>6.6"], cutoff=40).tau
    for axis in "xyz":
        columns[acc.format(axis)] = columns.pop(f"imu_acc_{axis}") / (9.80665 if "[g]" in acc else 1)
        columns[gyro.format(axis)] = columns.pop(f"imu_gyro_{axis}") * (180 / np.pi if "deg" in gyro else 1)
    columns |= {foot.format(leg): columns.pop(f"{leg}_force") for leg in sorted(LEGS)}
    contact += ":on=>6.6" * ("on=" not in contact)
    found = tq.torques(robot, saved(tmp_path, columns), contacts=[contact], cutoff=40, degrees=False)
    np.testing.assert_allclose(found.tau, true, atol=1e-6)


def test_what_is_doubtful_is_asked(tmp_path, robot, run):
    columns = {name: x[:500] for name, x in sensor_columns(run).items()}
    with refused("no-support", "FR_force"):
        tq.torques(robot, saved(tmp_path, columns))
    with refused("no-support"):
        tq.identify(robot, saved(tmp_path, columns))
    with refused("imu-off-base", "FR_foot"):
        tq.read_log(saved(tmp_path, columns), robot, imu="FR_foot")
    with refused("implausible-imu", "[g]"):
        tq.read_log(saved(tmp_path, columns), robot, scale={"acceleration": 1 / 9.81})
    for changed, code in (
        ({"imu_acc_z": -1}, "implausible-imu"),
        ({f"imu_gyro_{x}": 57.3 for x in "xyz"}, "unknown-angle-unit"),
    ):
        log = saved(tmp_path, columns | {name: columns[name] * x for name, x in changed.items()})
        found = tq.torques(robot, log, contacts=["*_foot"]).diagnostics
        assert has(found, code) and has(found, "faulty-motion")
    columns |= {f"foot_force_{i}": columns.pop(f"{leg}_force") for i, leg in enumerate(LEGS)}
    with refused("ambiguous", "foot_force_0"):
        tq.torques(robot, saved(tmp_path, columns), contacts=["*_foot"])


def test_rows_without_the_imu_are_a_gap(tmp_path, robot, run):
    columns = {name: np.array(x[:500]) for name, x in sensor_columns(run).items()}
    columns["imu_gyro_y"][200:300] = columns["imu_acc_x"][450:] = np.nan
    motion = tq.read_log(saved(tmp_path, columns), robot)
    assert motion.gaps == (200,) and len(motion) == 350


def test_a_standing_dog(cases):
    given = cases / "legged/dog.urdf", cases / "legged/standing_imu.csv"
    assert torqline("torques", *given, status=2).codes == ["unused-base"]
    bolted = torqline("torques", *given, "--column", "accelerometer=", "--json").json
    assert bolted["joints"]["rl_knee"]["peak_torque"] < 0.15
    standing = torqline("size", *given, "--floating", "--contact", "*_foot", "--json", status=1).json
    assert standing["verdict"] == "fail"
    assert standing["joints"]["rl_knee"]["peak_torque"] == pytest.approx(4.478, abs=1e-3)


@pytest.mark.parametrize("storage", ["ros1", "mcap"])
def test_a_bag_gives_what_the_table_does(tmp_path, robot, run, storage):
    from rosbags import rosbag1, rosbag2
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    ros1, path, count = storage == "ros1", tmp_path / "run", 400
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.LATEST)
    store.register(get_types_from_msg("\n".join(f"float64 {leg.lower()}" for leg in LEGS), "maker/msg/Feet"))
    kinds = {
        "/joints": "sensor_msgs/msg/JointState",
        "/imu": "sensor_msgs/msg/Imu",
        "/foot_force": "maker/msg/Feet",
    }
    encode, types, none = store.serialize_ros1 if ros1 else store.serialize_cdr, store.types, np.zeros(9)
    vector, level = types["geometry_msgs/msg/Vector3"], types["geometry_msgs/msg/Quaternion"](0, 0, 0, 0)
    with (
        rosbag1.Writer(path)
        if ros1
        else rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin.MCAP) as bag
    ):
        topics = [bag.add_connection(*x, typestore=store) for x in kinds.items()]
        for i in range(count):
            stamp = 1_700_000_000 * 10**9 + i * 2 * 10**6
            header = types["std_msgs/msg/Header"](
                *[0] * ros1, types["builtin_interfaces/msg/Time"](*divmod(stamp, 10**9)), "imu"
            )
            joints = header, JOINTS, run.qpos[i, 7:], run.qvel[i, 6:], run.tau[i, 6:]
            imu = header, level, none, vector(*run.gyro[i]), none, vector(*run.felt[i]), none
            for topic, values in zip(topics, (joints, imu, run.touch[i]), strict=True):
                bag.write(topic, stamp + 3 * 10**7, encode(types[topic.msgtype](*values), topic.msgtype))
    table = saved(
        tmp_path,
        {name: x[:count] for name, x in sensor_columns(run).items()} | {"time": np.arange(count) / 500},
    )
    found, true = (tq.torques(robot, log, contacts=["*_foot"], cutoff=40) for log in (path, table))
    np.testing.assert_allclose(found.tau, true.tau, atol=1e-6)


def test_a_makers_own_message_is_read_as_a_table(tmp_path, robot, run):
    from rosbags import rosbag2
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore

    store, kind = get_typestore(Stores.LATEST), "maker/msg/State"
    fields = "float64[12] angle", "float64[3] gyroscope", "float64[3] accelerometer", "float64[4] foot_force"
    store.register(get_types_from_msg("\n".join(fields), kind))
    with rosbag2.Writer(tmp_path / "run", version=9) as bag:
        topic = bag.add_connection("/state", kind, typestore=store)
        for i, values in enumerate(zip(run.qpos[:400, :6:-1], run.gyro, run.felt, run.touch, strict=False)):
            message = store.types[kind](*map(np.array, values))
            bag.write(topic, 1_700_000_000 * 10**9 + i * 2 * 10**6, store.serialize_cdr(message, kind))
    angles = {"position": ",".join(f"/state/angle[{11 - i}]" for i in range(12))}
    feet = ["*_foot:on=/state/foot_force*>6"]
    found = tq.torques(robot, tmp_path / "run", topic="/state", columns=angles, contacts=feet, cutoff=40)
    columns = {
        name: x[:400] for name, x in sensor_columns(run).items() if not name.endswith(("vel", "torque"))
    }
    table = saved(tmp_path, columns | {"time": np.arange(400) / 500})
    np.testing.assert_allclose(
        found.tau, tq.torques(robot, table, contacts=["*_foot:on=>6"], cutoff=40).tau, atol=1e-6
    )


def test_a_long_log_is_read_as_its_parts_are(tmp_path):
    """A trunk that rolls as it turns about the vertical, with its IMU 0.1 m from the axis of the roll."""
    (tmp_path / "robot.xml").write_text(
        quadruped().replace('pos="0.08 -0.05 0.04" euler="180 0 90"', 'pos="0 0 0.1"')
    )
    t = np.arange(75_000) / 500
    roll, rate, change = 0.3 * np.sin(t), 0.3 * np.cos(t), -0.3 * np.sin(t)
    up = np.c_[0 * t, np.sin(roll), np.cos(roll)]
    omega = 0.5 * up + np.outer(rate, [1, 0, 0])
    alpha = np.c_[change, 0.5 * rate * np.cos(roll), -0.5 * rate * np.sin(roll)]
    felt = 9.81 * up + np.cross(alpha, [0, 0, 0.1]) + np.cross(omega, np.cross(omega, [0, 0, 0.1]))
    columns = {"time": t} | dict.fromkeys(JOINTS, 0 * t)
    columns |= {
        f"{name}{axis}": x
        for name, y in (("a", felt), ("g", omega))
        for axis, x in zip("xyz", y.T, strict=True)
    }
    motion = tq.read_log(saved(tmp_path, columns), tq.load(tmp_path / "robot.xml"), cutoff=0)
    np.testing.assert_allclose(
        motion.q[:, 3:7], np.c_[np.sin(roll / 2), 0 * t, 0 * t, np.cos(roll / 2)], atol=1e-5
    )
    np.testing.assert_allclose(motion.a[:, :6], np.c_[0 * up, alpha], atol=1e-4)


def noisy(run):
    sizes, random = (
        {"pos": 1e-4, "vel": 0.01, "torque": 0.1, "acc": 0.1, "gyro": 0.005},
        np.random.default_rng(0),
    )
    return {
        name: x + sum(size for word, size in sizes.items() if word in name) * random.normal(size=len(x))
        for name, x in sensor_columns(run).items()
    }


def test_identify_weighs_a_load_on_the_trunk(tmp_path, run):
    load(tmp_path)
    given = (
        tmp_path / "robot.xml",
        saved(tmp_path, noisy(run)),
        "--only",
        "payload,drives",
        "--frame",
        "trunk",
    )
    fit = torqline("identify", *given, "--contact", "*_foot", "--json").json
    assert fit["payload"]["mass"]["value"] == pytest.approx(1.5, abs=0.1)
    np.testing.assert_allclose(fit["payload"]["com"], TRUNK_COM, atol=0.02)
    for name in JOINTS[2::3]:
        assert fit["joints"][name]["viscous"]["value"] == pytest.approx(0.1, abs=0.03)


def test_identify_fits_every_link_though_a_torque_is_lost(tmp_path, robot, run):
    log = saved(tmp_path, noisy(run))
    fit = tq.identify(load(tmp_path), log, contacts=["auto"], columns={"FL_hip.effort": ""})
    assert fit.verdict == "good" and fit.robot.mass == pytest.approx(robot.mass, rel=0.01)
    fit.report(tmp_path / "fit.html")


def test_contact_forces_hide_neither_a_wrong_sign_nor_a_wrong_scale(tmp_path, robot, run):
    log, options = saved(tmp_path, noisy(run)), {"contacts": ["*_foot"], "only": "drives", "span": (1, 3)}
    for channel in ("effort", "FR_hip.effort", "RL_thigh.effort", "FL_calf.effort"):
        with refused("torque-reversed", channel):
            tq.identify(robot, log, scale={channel: -1}, **options)
    with refused("torque-scale"):
        tq.identify(robot, log, scale={"effort": 0.1}, **options)


def test_identify_on_a_planar_base_that_no_motor_drives(tmp_path):
    """MuJoCo's trot, with the trunk held in a plane. The pose of the base is logged as three joints."""
    planar = (
        '<joint name="x" type="slide" axis="1 0 0" armature="0" damping="0"/>'
        '<joint name="z" type="slide" axis="0 0 1" armature="0" damping="0"/>'
        '<joint name="pitch" armature="0" damping="0"/>'
    )
    nominal, true = (quadruped(**x).replace('<freejoint name="base"/>', planar) for x in ({}, HEAVIER))
    model = mujoco.MjModel.from_xml_string(true)
    data, rows = mujoco.MjData(model), []
    data.qpos[:] = [0, 0.28, 0, *[0, 0.8, -1.6] * 4]
    for _ in range(4000):
        t = data.time
        lift = 0.18 * np.maximum(np.sin(2 * np.pi * (2.5 * t + np.array([0, 0.5, 0.5, 0]))), 0) ** 2
        bend = 0.8 + 0.1 * np.sin(2.3 * t) + lift
        data.ctrl[:] = 120 * (np.c_[0 * bend, bend, -2 * bend].ravel() - data.qpos[3:]) - 2 * data.qvel[3:]
        mujoco.mj_forward(model, data)
        rows.append(np.r_[t, data.qpos, data.qvel, data.ctrl, data.sensordata[6:]])
        mujoco.mj_step(model, data)
    base = ["x", "z", "pitch"]
    names = ["time", *(f"{x}.{y}" for y in ("position", "velocity") for x in base + JOINTS)]
    names += [*(f"{x}.effort" for x in JOINTS), *(f"{x}_force" for x in LEGS)]
    log = saved(tmp_path, dict(zip(names, np.transpose(rows[500:]), strict=True)))
    (tmp_path / "robot.xml").write_text(nominal)
    options = {"contacts": ["*_foot"], "undriven": base, "only": ["payload", "drives"], "frame": "trunk"}
    fit = tq.identify(tq.load(tmp_path / "robot.xml"), log, **options)
    assert not has(fit.diagnostics, "torque-missing")
    assert fit.verdict == "good" and fit.payload.mass.value == pytest.approx(1.5, abs=0.1)


def test_a_measured_go1_is_carried_by_its_feet(measured):
    robot = tq.load(measured / "go1/go1.urdf", floating=True)
    result = tq.torques(robot, measured / "go1/go1.csv", contacts=["*_foot"])
    assert result.to_dict()["support"]["mean_ground_force"] == pytest.approx(13.1 * 9.81, rel=0.05)
    assert 5 < result.tau[(result.t > 44) & (result.t < 45), 8::3].mean() < 6  # a standing calf
    assert min(result.table[f"{leg}_foot.fz"].min() for leg in LEGS) > -1
