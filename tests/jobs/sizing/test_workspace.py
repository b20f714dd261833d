"""The worst case anywhere in reach: against closed forms, and against many random states."""

import itertools
import math

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has, refused

import torqline as tq
from torqline._jobs.sizing import payload_diagram, selection  # only to make the searches shorter

pytestmark = pytest.mark.filterwarnings("ignore:illustrative")

G = 9.81
HANGING = tq.motions.waypoints([[-1.6, 0], [-1.5, 0], [-1.6, 0]], durations=1.0, rate=100)
LIMITS = "[joints.joint1]\neffort_limit = 100\n[joints.joint2]\neffort_limit = 30\n"


@pytest.fixture(autouse=True)
def fewer_samples(monkeypatch):
    monkeypatch.setattr(selection, "THOROUGH", selection.THOROUGH._replace(samples=2**14))
    monkeypatch.setattr(payload_diagram, "_OFFSETS", 2)


@pytest.fixture
def arm(tmp_path):
    def write(more=""):
        (tmp_path / "arm.toml").write_text(f'format = 1\nextends = "two-link"\n{more}', encoding="utf-8")
        return tmp_path / "arm.toml"

    return write


def holding(sizing):
    return [x.holding_torque for x in sizing.workspace.joints.values()]


def test_two_link_holds_most_when_level():
    sizing = tq.size(tq.load("two-link").with_payload("tool", 3), workspace=True)
    np.testing.assert_allclose(holding(sizing), [G * (2 + 3 * 2), G * (0.5 + 3)], rtol=1e-12)
    first, second = sizing.workspace.joints["joint1"].holding_pose
    assert abs(math.sin(first)) < 1e-5 and abs(second) < 1e-5
    assert sizing.verdict == "not checked" and sizing.torque.shape == (0, 2)
    assert math.isnan(sizing.joints["joint1"].rms_torque)


def test_joint_limits_bound_the_search(arm):
    robot = tq.load(arm('[joints.joint1]\ntype = "revolute"\nlower = 0.5\nupper = 2'))
    sizing = tq.size(robot, workspace=True)
    np.testing.assert_allclose(holding(sizing), [G * (1.5 * math.cos(0.5) + 0.5), G * 0.5], rtol=1e-12)


def test_a_level_two_link_at_stated_rates():
    """τ₂ = (1/3 + c/2) a₁ + a₂/3 + s v₁²/2, and τ₁ = (5/3 + c) a₁ + (1/3 + c/2) a₂ − s (v₁ v₂ + v₂²/2)."""
    v, a = 2.0, 5.0
    robot = tq.load("two-link").with_gravity([0, 0, -G])
    joints = tq.size(robot, max_velocity=v, max_acceleration=a).workspace.joints
    exact = [2 * a + 1.5 * math.hypot(a, v * v), 2 * a / 3 + math.hypot(a, v * v) / 2]
    np.testing.assert_allclose([x.peak_torque for x in joints.values()], exact, rtol=1e-10)
    for index, x in enumerate(joints.values()):
        assert abs(robot.inverse_dynamics(x.q, x.v, x.a)[index]) == pytest.approx(exact[index])


@pytest.mark.parametrize("name", ["ur5e", "panda", "puma560"])
def test_no_random_state_is_worse(name):
    robot = tq.load(name).with_payload("tool", 30, [0.05, 0, 0.1])  # too much, so no diagram is worked out
    found = tq.size(robot, max_velocity=1.5, max_acceleration=4).workspace.joints.values()
    random, limits = np.random.default_rng(1), robot.limits
    q = random.uniform(limits.lower.clip(-7), limits.upper.clip(max=7), (100_000, robot.nq))
    v, a = (x * random.choice([-1.0, 1.0], q.shape) for x in (1.5, 4))
    for rates, field in (((0 * v, 0 * a), "holding_torque"), ((v, a), "peak_torque")):
        best = np.abs(robot.inverse_dynamics(q, *rates, friction=True)).max(axis=0)
        assert (np.array([getattr(x, field) for x in found]) >= best - 1e-9).all()
    for x in found:
        assert (limits.lower <= x.q).all() and (x.q <= limits.upper).all()


def test_the_payload_diagram_of_two_link(arm):
    sizing = tq.size(tq.load(arm(LIMITS)), workspace=True, safety_factor=1.25, payload_com=[0, 0.3, 0])
    diagram = sizing.workspace.payload_diagram
    offsets, shoulder, elbow = diagram.offsets, 80 / G, 24 / G
    along = np.minimum((shoulder - 2) / (2 + offsets), (elbow - 0.5) / (1 + offsets))
    np.testing.assert_allclose(diagram.masses["x"], along, rtol=1e-9)
    np.testing.assert_allclose(diagram.masses["z"], along[0], rtol=1e-9)
    # Across the link, the elbow holds g |(0.5 + m, m y)|.
    sideways = diagram.masses["y"]
    np.testing.assert_allclose(np.hypot(0.5 + sideways, sideways * offsets), elbow, rtol=1e-9)
    assert set(diagram.limited_by["y"]) == {"joint2"}
    assert math.hypot(0.5 + sizing.max_payload, 0.3 * sizing.max_payload) == pytest.approx(elbow, rel=2e-4)


def test_the_diagram_is_the_edge_between_pass_and_fail(arm, monkeypatch):
    motor = "{ rotor_inertia = 1e-4, peak_torque = 1.2, continuous_torque = 0.6 }"
    gear = "{ efficiency = 0.7, tilting_moment = 45 }"
    robot = tq.load(
        arm("".join(f"[drives.joint{k}]\nratio = 100\nmotor = {motor}\ngear = {gear}\n" for k in (1, 2)))
    )
    robot, rates = robot.with_gravity([0, -8, -3]), {"max_velocity": 1, "max_acceleration": 2}
    diagram = tq.size(robot, **rates).workspace.payload_diagram
    monkeypatch.setattr("torqline._jobs.sizing.size._payload_frame", lambda *_: None)  # spares the diagrams
    for axis, (factor, verdict) in itertools.product("xz", ((0.999, "pass"), (1.002, "fail"))):
        mass, com = factor * diagram.masses[axis][-1], diagram.offsets[-1] * (np.array(list("xyz")) == axis)
        loaded = (robot.with_payload("tool", mass, side * com) for side in (1, -1))
        verdicts = {tq.size(x, **rates).verdict for x in loaded}
        assert ("fail" if "fail" in verdicts else "pass") == verdict


def test_a_plain_sizing_tells_and_still_passes(arm, tmp_path):
    (tmp_path / "motion.toml").write_text(
        "format = 1\n[[waypoints]]\nposition = [-1.6, 0]\n[[waypoints]]\nposition = [-1.5, 0]\nduration = 1",
        encoding="utf-8",
    )
    files = arm("[joints.joint1]\neffort_limit = 10"), tmp_path / "motion.toml"
    result = torqline("size", *files, "--json").json
    assert result["verdict"] == "pass" and has(result["diagnostics"], "cannot-hold", "19.6", "--workspace")
    result = torqline("size", *files, "--workspace", "--json", status=1).json
    assert result["binding"]["name"] == "holding_joint_torque" and result["workspace"]["required"]
    assert result["max_speedup"] is None


def test_drives_chosen_for_the_workspace_hold_it():
    robot = tq.load("two-link")
    plain = tq.size(robot, HANGING, catalogue="illustrative")
    assert (plain.verdict, plain.workspace.verdict) == ("pass", "fail")
    for motion in (HANGING, None):
        chosen = tq.size(robot, motion, catalogue="illustrative", workspace=True)
        assert (chosen.verdict, chosen.workspace.verdict) == ("pass", "pass")
        # The elbow's drive loads the shoulder.
        assert holding(chosen)[0] == pytest.approx(G * (2 + chosen.drives["joint2"].mass))
        level = tq.Trajectory([0], *np.zeros((3, 1, 2)))
        assert tq.size(chosen.robot, level).checks[0].demand == pytest.approx(holding(chosen)[0])


def test_steady_wrenches_and_the_heaviest_payload_go_everywhere():
    rows = HANGING.t, HANGING.q, HANGING.v, HANGING.a
    motion = tq.Trajectory(*rows, payload=2.0 * (HANGING.t > 1), payload_frame="tool")
    sizing = tq.size(tq.load("two-link"), motion, workspace=True, wrenches=[tq.Wrench("tool", [0, -5, 0])])
    assert holding(sizing)[0] == pytest.approx(G * (2 + 4) + 10)
    assert sizing.torque == pytest.approx(
        tq.load("two-link").torques_along(motion, [tq.Wrench("tool", [0, -5, 0])])
    )


def test_a_coupled_motor_meets_its_own_worst_pose(arm):
    """Joint 2's motor is at the base, so the first motor holds τ₁ − τ₂ = 1.5 g cos q₁."""
    drives = """
    [drives.first]
    ratios = { joint1 = 1 }
    motor.continuous_torque = 15
    [drives.second]
    ratios = { joint1 = 1, joint2 = 1 }
    motor.continuous_torque = 15
    """
    sizing = tq.size(tq.load(arm(drives)), workspace=True)
    demands = [x.checks["holding_motor_rms_torque"].demand for x in sizing.drives.values()]
    np.testing.assert_allclose(demands, [1.5 * G, 0.5 * G], rtol=1e-10)


def test_poses_that_cannot_be_assembled_are_left_out(tmp_path):
    limits = "".join(f'[joints.shoulder{k}]\nlower = "-170 deg"\nupper = "170 deg"\n' for k in (1, 2, 3))
    (tmp_path / "delta.toml").write_text(f'format = 1\nextends = "delta"\n{limits}', encoding="utf-8")
    robot = tq.load(tmp_path / "delta.toml").with_payload("tool", 50)
    q = np.random.default_rng(2).uniform(robot.limits.lower, robot.limits.upper, (3000, 3))
    margins = robot.assembly_margin(q)
    assert (margins == 0).any()
    sizing, rest = tq.size(robot, workspace=True), np.zeros((1, 3))
    best = np.abs(robot.inverse_dynamics(q[margins > 0.1], rest, rest, friction=True)).max(axis=0)
    assert (best <= holding(sizing)).all() and np.isfinite(holding(sizing)).all()


def test_the_command_needs_no_motion(arm, tmp_path):
    page, plot = tmp_path / "page.html", tmp_path / "plot.svg"
    rates = "--max-velocity", "90deg/s", "--max-acceleration", "1,2"
    text = torqline("size", arm(LIMITS), *rates, "--report", page, "--plot", plot).stdout
    assert "Moving, anywhere in reach" in text and "1.57 rad/s" in text and "RMS" not in text
    assert "Payload diagram at tool" in plot.read_text(encoding="utf-8")
    assert page.read_text(encoding="utf-8").count("<figure>") == 3


@pytest.mark.parametrize(
    ("arguments", "code", "name"),
    [
        ([], "no-motion", "--workspace"),
        (["--max-velocity", "1"], "no-limit", "--max-acceleration"),
        (["--max-velocity", "1,2,3"], None, "--max-velocity"),
        (["--max-velocity", "-1", "--max-acceleration", "1"], "bad-number", "--max-velocity"),
        (["--max-velocity", "1m/s"], None, "joint1"),
        (["--workspace", "--life", "100"], "no-motion", "--life"),
        (["--workspace", "--span", "1:2"], "no-motion", "--span"),
        (["--workspace", "--floating"], "no-workspace", "two-link"),
    ],
)
def test_bad_input_is_named(arguments, code, name):
    run = torqline("size", "two-link", *arguments, status=2)
    assert name in run.stderr and code in (None, *run.codes)


def test_a_slide_needs_its_travel(arm):
    with refused("no-workspace", "joint2"):
        tq.size(tq.load(arm('[joints.joint2]\ntype = "prismatic"')), workspace=True)


def test_a_ball_joint_is_turned_every_way(arm):
    sizing = tq.size(tq.load(arm('[joints.joint2]\ntype = "spherical"')), workspace=True)
    np.testing.assert_allclose(holding(sizing), [2 * G, 0, G / 2, G / 2], rtol=1e-10)
    assert np.linalg.norm(sizing.workspace.joints["joint1"].holding_pose[1:]) == pytest.approx(1)


def test_a_passive_joint_gives_no_torque(tmp_path):
    text = 'format = 1\nextends = "delta"\nactuated = ["shoulder1", "shoulder2"]'
    (tmp_path / "delta.toml").write_text(text, encoding="utf-8")
    robot = tq.load(tmp_path / "delta.toml")
    sizing = tq.size(robot, tq.Trajectory([0], [robot.neutral], *np.zeros((2, 1, 3))))
    assert sizing.verdict == "not checked" and has(sizing.unknowns, "undriven-joint", "swing1")
    with refused("no-workspace", "swing1"):
        tq.size(robot, workspace=True)


def carrying(*payloads):
    """HANGING, with each of these (10,) for an equal time."""
    rows = np.array(payloads, float)[np.arange(len(HANGING)) * len(payloads) // len(HANGING)]
    return tq.Trajectory(HANGING.t, HANGING.q, HANGING.v, HANGING.a, payload=rows, payload_frame="tool")


def test_an_arm_that_is_balanced_with_its_part_must_hold_without_it(arm):
    balanced = arm("[links.link2]\nmass = 2\ncom = [-1, 0, 0]\n[joints.joint2]\neffort_limit = 10")
    sizing = tq.size(tq.load(balanced), carrying([2, *[0] * 9], [0] * 10), workspace=True)
    assert holding(sizing)[1] == pytest.approx(2 * G)
    assert (sizing.verdict, sizing.binding.name) == ("fail", "holding_joint_torque")


def test_a_light_part_far_out_can_be_worse_than_a_heavy_one():
    far = [1, 2, 0, 0, 0, 0, 4, 0, 0, 4]  # 1 kg at 2 m
    sizing = tq.size(tq.load("two-link"), carrying([2, *[0] * 9], far, [0] * 10), workspace=True)
    assert holding(sizing)[1] == pytest.approx(G * (0.5 + 3))


def test_a_slide_without_a_motion_has_forces_and_no_life(tmp_path):
    (lift := tmp_path / "lift.toml").write_text(
        """format = 1
        links.slide.mass = 4
        drives.z.screw = { lead = "10 mm", dynamic_load = 3400 }
        [joints.z]
        type = "prismatic"
        parent = "base"
        child = "slide"
        axis = [0, 0, 1]
        lower = 0
        upper = 1
        effort_limit = 59.2401""",
        encoding="utf-8",
    )
    shown = " ".join(torqline("size", lift, "--max-velocity", 0.5, "--max-acceleration", 5).stdout.split())
    assert "workspace joint force of z" in shown and "joint torque" not in shown
    assert "L10" not in shown and "carry no more" in shown
