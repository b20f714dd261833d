"""Joints locked at a position."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from support.cli import torqline
from support.robot_files import assert_doubts, assert_refused, assert_same_model, read_model, saved

import torqline as tq
from torqline._formats.robots.toml_writer import write_model
from torqline._robot.robot import model_of

EVERYTHING = Path(__file__).parent / "format_1/extending.toml"
pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")


@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.parametrize("axis", ["[1, 2, -2]", "[0, 0, -1]"])
def test_a_locked_robot_is_the_whole_one_at_rest_there(half, axis, tmp_path):
    """Between them, the halves lock every kind of joint, a leader with its follower, and the base."""
    planar = next(joint.name for joint in read_model(EVERYTHING).joints if joint.kind == "planar")
    path = saved(tmp_path / "a.toml", f"format = 1\nextends = '{EVERYTHING}'\njoints.{planar}.axis = {axis}")
    whole, rng = tq.load(path, floating=True), np.random.default_rng(half)
    model = model_of(whole)
    q = whole.integrate(whole.neutral, rng.normal(size=whole.nv), 0.5)
    values = dict(zip(model.position_names, q, strict=True))
    locked = {
        x.name: np.squeeze([values[n] for n in x.position_names]) for x in model.independent_joints[half::2]
    }
    part = tq.load(path, floating=True, joints={name: x.tolist() for name, x in locked.items()})

    names = model_of(part).position_names
    held = {name: x for name, x in values.items() if name not in names}
    followers = (x for x in model.joints if x.mimic and x.mimic.leader in held)
    held |= {x.name: x.mimic.position(held[x.mimic.leader]) for x in followers}
    assert dict(model_of(part).locked_positions) == held
    axes = [model.velocity_names.index(name) for name in model_of(part).velocity_names]
    v, a = np.zeros((2, whole.nv))
    v[axes], a[axes] = rng.normal(size=(2, part.nv))
    torques = part.inverse_dynamics([values[name] for name in names], v[axes], a[axes], friction=True)
    np.testing.assert_allclose(torques, whole.inverse_dynamics(q, v, a, friction=True)[axes], atol=1e-10)

    write_model(model_of(part), tmp_path / "part.toml")
    ignoring = ("doubts", "locked", "locked_positions")
    assert_same_model(read_model(tmp_path / "part.toml"), model_of(part), ignoring)
    assert dict(read_model(tmp_path / "part.toml").locked_positions) == held
    assert model_of(pickle.loads(pickle.dumps(part))).locked_positions == model_of(part).locked_positions


@pytest.mark.parametrize(
    ("text", "moving", "positions"),
    [
        ("joint3, joint1", "31", {}),
        ("joint2=90deg", "13456", {"joint2": np.pi / 2}),
        ("joint3,joint2 = -0.5,joint1", "31", {"joint2": -0.5}),
    ],
)
def test_which_joints_move(text, moving, positions):
    summary = torqline("info", "puma560", "--joints", text, "--json").json
    assert summary["joint_names"] == [f"joint{n}" for n in moving]
    assert {name: x for name, x in summary["locked"].items() if x} == pytest.approx(positions)


def test_a_dict_of_names_alone_is_a_list():
    assert tq.load("two-link", joints=dict.fromkeys(["joint2"])).joint_names == ("joint2",)


def test_a_shared_motor_keeps_the_angle_of_the_locked_joint(tmp_path):
    text = 'format = 1\nextends = "two-link"\n[transmission]\nmatrix = [[10, 0], [30, 20]]\nzero_offsets = [0.1, 0.2]'
    robot = tq.load(saved(tmp_path / "a.toml", text), joints={"joint1": 0.5})
    motor = 30 * (0.5 - 0.1) + 20 * (0.7 - 0.2)
    log = saved(
        tmp_path / "log.csv", "time,joint2.position\n" + "".join(f"{n / 100},{motor}\n" for n in range(9))
    )
    assert tq.read_log(log, robot, side="motor").q[0] == pytest.approx([0.7])


@pytest.mark.parametrize(
    ("joints", "code", "named"),
    [
        ({"joint1": 0, "joint2": 1}, "nothing-moves", ""),
        ({"joint11": 0}, "unknown-name", "'joint1'"),
        ({"joint1": "3 mm"}, "bad-unit", "joints.joint1"),
        ({"joint1": float("nan")}, "bad-number", "nan"),
        ({"joint1": True}, "bad-number", "True"),
        (["joint1", "joint1"], "duplicate-name", "joint1"),
    ],
)
def test_a_bad_choice_is_refused(joints, code, named):
    assert_refused("two-link", code, named, joints=joints)


def test_a_position_outside_the_limits_is_doubted():
    assert_doubts("puma560", ("locked-outside", "joint2"), joints={"joint2": 90})


def test_the_flag_refuses_two_positions_for_one_joint():
    assert torqline("info", "two-link", "--joints", "joint1=1,joint1=2", status=2).codes == ["duplicate-name"]
