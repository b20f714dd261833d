"""Choosing drives from a catalogue, and the `size` command."""

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has

import torqline as tq

G = 9.81
OUTSTRETCHED = tq.Trajectory([0, 1], *np.zeros((3, 2, 2)))
HEADER = "name,ratio,mass,peak_torque\n"
MOTION = "format = 1\nrate = 200\nduration = 4\n[[sinusoids]]\namplitude = 0.5\nfrequency = 0.5\n"

pytestmark = pytest.mark.filterwarnings("ignore:illustrative")


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return name

    return write


def chosen(sizing):
    return [(drive.motor.name, drive.gear.name) for drive in sizing.drives.values()]


def test_an_outer_drives_mass_loads_the_inner_joint(write):
    # Bare, the joints hold 19.62 and 4.9 N·m. The elbow's drive adds 4.9 to the first: too much for "medium".
    parts = write("parts.csv", HEADER + "huge,,9,99\nlarge,,2,25\nmedium,,1,20\nsmall,,0.5,5\ntiny,,0.1,4\n")
    sizing = tq.size(tq.load("two-link"), OUTSTRETCHED, catalogue=parts)
    assert chosen(sizing) == [("large", ""), ("small", "")]
    assert sizing.joints["joint1"].peak_torque == pytest.approx(2.5 * G)
    assert sizing.mount_force == pytest.approx(4.5 * G)
    assert sizing.verdict == "pass"


def test_the_pair_is_the_lightest_not_each_part(write):
    rows = "weak,,0.1,0.3\nstrong,,1,3\nlow,10,0.1,50\nhigh,100,0.5,50\nfragile,100,0.05,4\n"
    sizing = tq.size(tq.load("two-link"), OUTSTRETCHED, catalogue=write("parts.csv", HEADER + rows))
    assert chosen(sizing) == [("weak", "high")] * 2
    doubled = tq.size(tq.load("two-link"), OUTSTRETCHED, catalogue="parts.csv", safety_factor=1.5)
    assert chosen(doubled) == [("strong", "high"), ("weak", "high")]


def test_when_nothing_passes_the_nearest_miss_is_shown(write):
    parts = write("parts.csv", HEADER + "small,,0.5,5\nmedium,,1,20\n")
    sizing = tq.size(tq.load("two-link"), OUTSTRETCHED, catalogue=parts)
    assert chosen(sizing) == [("medium", ""), ("small", "")]
    assert [joint.verdict for joint in sizing.joints.values()] == ["fail", "pass"]


@pytest.mark.parametrize(
    ("limit", "motor", "verdict"), [(99, "light", "pass"), (25, "slim", "pass"), (1, "light", "fail")]
)
def test_a_rotor_must_not_overload_its_joint(write, limit, motor, verdict):
    robot = tq.load(
        write("arm.toml", f'format = 1\nextends = "two-link"\n[joints.joint1]\neffort_limit = {limit}')
    )
    parts = write("parts.csv", "name,mass,peak_torque,inertia\nlight,0,99,10\nslim,0.01,99,0.1\n")
    starting = tq.Trajectory([0], [[0, 0]], [[0, 0]], [[1, 0]])  # 22.3 N·m, and the rotor's share
    sizing = tq.size(robot, starting, catalogue=parts)
    assert (chosen(sizing)[0][0], sizing.verdict) == (motor, verdict)


def test_a_coupling_its_signs_and_its_friction_survive_the_choice(write):
    more = "[transmission]\nmatrix = [[-40, 0], [30, 30]]\n[drives.joint2]\nviscous = 0.001\ncoulomb = 0.02\n"
    robot = tq.load(write("arm.toml", 'format = 1\nextends = "two-link"\n' + more))
    parts = write("parts.csv", HEADER + "motor,,0,9\ngear,100,0,99\n")
    motion = tq.read_log(write("motion.toml", MOTION), robot)
    before, after = tq.size(robot, motion), tq.size(robot, motion, catalogue=parts)
    np.testing.assert_allclose(after.torque, before.torque, atol=1e-10)
    speeds = np.column_stack([drive.speed for drive in after.drives.values()])
    np.testing.assert_allclose(speeds, motion.v @ np.array([[-100, 0], [100, 100]]).T, atol=1e-10)


def test_the_sized_robot_loads_back_and_sizing_it_again_adds_nothing(write):
    options = write("motion.toml", MOTION), "--life", "5000", "--json"
    first = torqline("size", "two-link", *options, "--catalogue", "illustrative", "-o", "sized.toml").json
    checked = torqline("size", "sized.toml", *options).json
    again = torqline("size", "sized.toml", *options, "--catalogue", "illustrative").json
    assert first["verdict"] == "pass" and has(first["diagnostics"], "invented-parts")
    for result in (checked, again):
        for name, drive in first["drives"].items():
            assert result["drives"][name]["gear"] == drive["gear"]
            assert result["drives"][name]["rms_torque"] == pytest.approx(drive["rms_torque"])


def test_the_headroom_is_real(write):
    sized = tq.size(tq.load("two-link"), write("motion.toml", MOTION), catalogue="illustrative")
    for margin, verdict in ((1.0, "pass"), (1.001, "fail")):
        laden = sized.robot.with_payload("tool", margin * sized.max_payload)
        assert tq.size(laden, "motion.toml").verdict == verdict
        pace = margin * sized.max_speedup
        faster = tq.motions.sinusoids([0.5, 0.5], 0.5 * pace, 4 / pace, rate=200 * pace)
        assert tq.size(sized.robot, faster).verdict == verdict


def test_the_json_opens_each_joint_with_its_peak_and_rms(cases):
    result = torqline("size", cases / "robots/clean.urdf", cases / "logs/clean.csv", "--json").json
    expected = np.loadtxt(cases / "logs/expected_torques.csv", delimiter=",", skiprows=1)
    assert list(result["joints"]["shoulder"])[:2] == ["peak_torque", "rms_torque"]
    assert result["joints"]["shoulder"]["peak_torque"] == pytest.approx(np.abs(expected[:, 1]).max())
    assert not {"t", "torque", "speed"} & result.keys()


def test_a_failure_exits_1_names_the_limit_and_still_writes_the_report(write, tmp_path):
    motor = '{ name = "<i>M</i>", continuous_torque = 0.01, max_speed = 900 }'
    drive = f"[drives.joint2]\nratio = 50\nmotor = {motor}"
    files = write("arm.toml", 'format = 1\nextends = "two-link"\n' + drive), write("motion.toml", MOTION)
    run = torqline("size", *files, "--report", "page.html", "--plot", "plot.png", status=1)
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    for text in (run.stdout, page):
        assert "motor RMS torque of joint2" in text
    assert has(torqline("size", *files, "--json", status=1).json["diagnostics"], "unstated-limit", "voltage")
    assert page.count("<figure>") == 4 and "<i>" not in page
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_robot_without_limits_does_not_pass(write):
    run = torqline("size", "two-link", write("motion.toml", MOTION), "--report", "page.html")
    assert "Pass" not in run.stdout and tq.size(tq.load("two-link"), "motion.toml").verdict == "not checked"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-o", "motion.toml"], "motion.toml"),
        (["-o", "out.csv"], ".toml"),
        (["--safety-factor", "0"], "safety factor"),
        (["--payload-com", "1,2"], "--payload-com"),
    ],
)
def test_bad_options(write, options, words):
    assert words in torqline("size", "two-link", write("motion.toml", MOTION), *options, status=2).stderr
