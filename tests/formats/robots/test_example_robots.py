"""Every URDF of example-robot-data, against Pinocchio's own reading of it."""

import warnings
from dataclasses import replace
from importlib.metadata import files

import numpy as np
import pinocchio as pin
import pytest
from support.diagnostics import has, refused
from support.robot_files import assert_doubts, assert_same_model, read_model, relative_error

import torqline as tq
from torqline._formats.robots.toml_writer import write_model
from torqline._model.geometry import matrix3

URDFS = {
    "/".join(file.parts[-3::2]): file.locate()
    for file in files("example-robot-data")
    if file.suffix == ".urdf"
}


def test_the_collection_is_there():
    assert len(URDFS) > 60


@pytest.mark.parametrize("name", sorted(URDFS))
def test_torques_match_pinocchio(name):
    path = str(URDFS[name])
    try:
        reference = pin.buildModelFromUrdf(path)
    except ValueError:
        with refused("no-links"):
            tq.load(path)
        return
    floating = reference.nv == 0  # a single rigid body
    if floating:
        reference = pin.buildModelFromUrdf(path, pin.JointModelFreeFlyer())
    # Pinocchio frees mimic joints, and orders siblings by name.
    joints = None if floating else list(reference.names)[1:]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tq.TorqlineWarning)
        robot = tq.load(path, floating=floating, joints=joints, mimic=False)

    rng = np.random.default_rng(0)
    step, v, a = rng.uniform(-2, 2, (3, robot.nv))
    q = pin.integrate(reference, pin.neutral(reference), step)
    expected = pin.rnea(reference, reference.createData(), q, v, a)
    error = relative_error(robot.inverse_dynamics(q if floating else step, v, a), expected)
    assert error < 1e-10
    # These state made-up inertias, such as 0.001 kg·m² for a finger of 9 g.
    assert name.startswith(("tiago", "baxter", "pr2", "simple_humanoid")) or not has(
        tq.info(robot).doubts, "large-inertia"
    )


@pytest.mark.parametrize(
    "name",
    [
        "panda_description/panda.urdf",
        "ur_description/ur5_robot.urdf",
        "solo_description/solo12.urdf",
        "two-link",
        "scara",
    ],
)
def test_any_one_inertia_in_the_wrong_unit_is_named(name, tmp_path):
    model = read_model(URDFS.get(name, name))
    for link in (x for x in model.links if x.name in model.body_of and np.any(x.inertia.about_com)):
        wrong = replace(link.inertia, about_com=matrix3(1000 * np.array(link.inertia.about_com)))
        write_model(model.with_link_inertias({link.name: wrong}), tmp_path / "robot.toml")
        assert_doubts(tmp_path / "robot.toml", ("large-inertia", f"link {link.name!r}"))


@pytest.mark.parametrize("name", ["go1_description/go1.urdf", "anymal_b_simple_description/anymal.urdf"])
def test_impossible_inertias_of_real_robots_are_doubted(name):
    assert_doubts(URDFS[name], ("impossible-inertia",))


@pytest.mark.parametrize("name", ["pr2_description/pr2.urdf", "panda_description/panda.urdf"])
@pytest.mark.parametrize("floating", [False, True])
def test_real_robots_are_written_and_read_back(name, floating, tmp_path):
    model = read_model(URDFS[name], floating)
    write_model(model, tmp_path / "robot.toml")
    assert_same_model(read_model(tmp_path / "robot.toml"), model, ignoring=("rigid_by_default",))
