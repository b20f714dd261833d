"""`torqline plan`, and motion files that speak of the tool."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from support.cli import torqline
from support.diagnostics import has, refused

import torqline as tq
from torqline.motions import Waypoint, plan

CYCLE = Path(__file__).parents[2] / "examples" / "scara_cycle.toml"
FAULTS = Path(__file__).parents[1] / "cases" / "faults"
scara = tq.load("scara")

EVERY_KEY = """\
format = 1
angle_unit = "deg"
frame = "quill"
constrain = "pose"
near = { elbow = -90 }
profile = "s-curve"
blend = "1 cm"
max_tool_speed = "400 mm/s"
max_tool_acceleration = 3
max_tool_jerk = "60 m/s^3"
max_tool_angular_speed = 90
max_tool_angular_acceleration = "9 rad/s^2"
max_jerk = { elbow = 9000 }

[[waypoints]]
xyz = [0.4, 0, 0.3]
rpy = [0, 0, 10]
payload = "1500 g"

[[waypoints]]
offset = [0, 0.1, 0]
via = [0.45, 0.05, 0.3]

[[waypoints]]
xyz = [0.3, 0.2, 0.25]
rpy = [0, 0, 40]
move = "joint"
pause = 0.1

[[waypoints]]
position = { z = 0 }
"""


@pytest.fixture(scope="module")
def cycle():
    return tq.read_log(CYCLE, scara)


def test_the_cycle_is_25_305_25_mm_there_and_back_in_a_second(cycle):
    places = scara.pose(cycle.q, "tool")[:, :3, 3]
    assert cycle.duration == pytest.approx(1, abs=1e-12) and len(cycle) == 1001
    np.testing.assert_allclose(np.ptp(places, axis=0), [0, 0.305, 0.025], atol=1e-10)
    np.testing.assert_allclose(cycle.q[-1], cycle.q[0], atol=1e-10)
    assert cycle.t[cycle.payload[:, 0] == 2][[0, -1]] == pytest.approx([0, 0.549])


def test_what_it_writes_reads_back_whole(cycle, tmp_path):
    files = [tmp_path / f"cycle.{suffix}" for suffix in ("csv", "parquet", "yaml")]
    outputs = [word for file in files for word in ("-o", file)]
    found = torqline("plan", "scara", CYCLE, *outputs, "--plot", tmp_path / "cycle.svg", "--json").json
    assert found["payloads"] == [{"mass": 2, "start": 0, "end": 0.55}]
    assert found["joints"][0]["peak_velocity"] == np.abs(cycle.v[:, 0]).max()
    assert "tool" in (tmp_path / "cycle.svg").read_text(encoding="utf-8")
    for file in files:
        back = tq.read_log(file, scara)
        assert back.payload_frame == "tool"
        for name in ("t", "q", "v", "a", "payload"):
            np.testing.assert_allclose(getattr(back, name), getattr(cycle, name), rtol=0, atol=1e-14)
    head = "".join(files[2].read_text(encoding="utf-8").splitlines(keepends=True)[:403])
    message = yaml.safe_load(head)
    assert list(message) == ["joint_names", "points"]
    assert [x["velocities"] for x in message["points"]] == cycle.v[:100].tolist()


def test_a_plan_saves_itself_but_not_over_its_source(cycle, tmp_path):
    tq.plan(scara, CYCLE).save(table := tmp_path / "cycle.csv")
    np.testing.assert_array_equal(tq.read_log(table, scara).q, cycle.q)
    with refused("output-is-input", table):
        tq.plan(scara, table).save(table)


def test_torques_carry_the_files_payload(cycle):
    peak = torqline("torques", "scara", CYCLE, "--json").json["joints"]["z"]["peak_torque"]
    assert peak == pytest.approx(3 * (9.81 + cycle.a[:, 2].max()), rel=1e-3)


def test_a_file_means_what_python_does(tmp_path):
    (file := tmp_path / "task.toml").write_text(EVERY_KEY, encoding="utf-8")
    points = [
        Waypoint([0.4, 0, 0.3], np.radians([0, 0, 10]), payload=1.5),
        Waypoint(offset=[0, 0.1, 0], via=[0.45, 0.05, 0.3]),
        Waypoint([0.3, 0.2, 0.25], np.radians([0, 0, 40]), move="joint", pause=0.1),
        Waypoint(position={"z": 0}),
    ]
    limits = {
        "speed": 0.4,
        "acceleration": 3,
        "jerk": 60,
        "angular_speed": np.pi / 2,
        "angular_acceleration": 9,
    }
    settings = {f"max_tool_{name}": x for name, x in limits.items()}
    settings |= {"max_jerk": np.radians([np.inf, 9000, np.inf, np.inf]), "profile": "s-curve", "blend": 0.01}
    expected = plan(scara, points, frame="quill", near={"elbow": -np.pi / 2}, **settings)
    found = tq.read_log(file, scara)
    np.testing.assert_allclose(found.q, expected.q, atol=1e-7)
    assert np.array_equal(found.payload, expected.payload)
    assert (
        torqline("plan", "scara", file, "--json").json["tool"]["frame"]
        == tq.plan(scara, file).frame
        == "quill"
    )


def test_a_motion_beyond_the_robots_limits_fails(tmp_path):
    (file := tmp_path / "fast.toml").write_text(CYCLE.read_text("utf-8").replace('"1 s"', "0.5"), "utf-8")
    checks = torqline("plan", "scara", file, "--json", status=1).json["checks"]
    assert ("shoulder", "joint_speed") in [(x["part"], x["name"]) for x in checks if x["verdict"] == "fail"]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"305 mm", 0]', "305, 0]", "waypoints row 3: (0.4, 304.8"),
        ('"90 deg"]', "90]", "waypoints row 3, rpy"),
        ('mass = "2 kg", ', "", "waypoints row 1, payload"),
        ("payload = 0", "payload = -1", "waypoints row 4, payload"),
        ("elbow =", "elbo =", "'elbo'"),
        ("blend =", "max_tool_speed = 0\nblend =", "max_tool_speed"),
    ],
)
def test_faults_name_the_row(tmp_path, old, new, words):
    (file := tmp_path / "bad.toml").write_text(CYCLE.read_text("utf-8").replace(old, new, 1), "utf-8")
    assert words in " ".join(
        torqline("plan", "scara", file, "-o", tmp_path / "a.csv", status=2).stderr.split()
    )
    assert not (tmp_path / "a.csv").exists()


def test_fastest_keeps_the_path_and_the_payload_and_reaches_a_limit(tmp_path):
    found = torqline("plan", "scara", CYCLE, "--fastest", "-o", tmp_path / "fast.csv", "--json").json
    fast = tq.read_log(tmp_path / "fast.csv", scara)
    assert fast.duration == found["duration"] < found["duration_before"] == 1
    assert max(span["usage"] for span in found["binding"]) == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(
        np.ptp(scara.pose(fast.q, "tool")[:, :3, 3], axis=0), [0, 0.305, 0.025], atol=1e-6
    )
    assert set(fast.payload[:, 0]) == {0, 2}
    assert "--fastest" in torqline("plan", "scara", CYCLE, "--continuous", status=2).stderr


def test_fastest_says_what_size_will_find_of_the_whole_cycle(tmp_path):
    (robot := tmp_path / "driven.toml").write_text(
        'format = 1\nextends = "scara"\n[drives.z]\nratio = 628\nmotor.continuous_torque = 0.06', "utf-8"
    )
    found = torqline("plan", robot, CYCLE, "--fastest", "--json").json
    assert [(x["part"], x["name"]) for x in found["exceeded"]] == [("z", "motor_rms_torque")]
    assert has(found["diagnostics"], "needs-rest", "--continuous")
    assert torqline("plan", robot, CYCLE, "--fastest", "--continuous", "--json").json["exceeded"] == []


def test_a_wheel_holds_the_attitude(tmp_path):
    """Two discs on one axis: the wheel takes up the momentum of the other."""
    (robot := tmp_path / "discs.toml").write_text(
        """format = 1
        [joints]
        disc = { type = "continuous", parent = "base", child = "disc", axis = [0, 0, 1] }
        wheel = { type = "continuous", parent = "base", child = "wheel", axis = [0, 0, 1] }
        [links]
        base = { mass = 9, com = [0, 0, 0], inertia = [1, 2, 2] }
        disc = { mass = 1, com = [0, 0, 0], inertia = [0.3, 0.3, 0.4] }
        wheel = { mass = 1, com = [0, 0, 0], inertia = [0.1, 0.1, 0.1] }""",
        encoding="utf-8",
    )
    (motion := tmp_path / "turn.toml").write_text(
        "format = 1\nrate = 100\nwaypoints = [{ position = 0 }, { position = [1, 0], duration = 1 }]", "utf-8"
    )
    run = torqline("plan", robot, motion, "--hold-attitude", "wheel", "-o", tmp_path / "held.yaml", "--json")
    assert run.json["wheels"][0]["peak_speed"] == pytest.approx(4 * 1.875)
    assert tq.read_log(tmp_path / "held.yaml", tq.load(robot)).q[-1] == pytest.approx([1, -4])


def test_five_joints_let_go_of_an_axis_that_nobody_asked_for():
    robot = tq.load(FAULTS / "five_axis.urdf")
    places = robot.pose(tq.read_log(FAULTS / "across.toml", robot).q, "tool")[:, :3, 3]
    np.testing.assert_allclose(np.ptp(places, axis=0), [0, 0.2, 0], atol=1e-8)
    with refused("unreachable-orientation"):
        points = [Waypoint([0.25, y, 0.05]) for y in (-0.1, 0.1)]
        plan(robot, points, near=[0, -0.6, 1.2, 0.2, 0], constrain="axis", duration=1)
