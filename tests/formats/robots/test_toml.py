import math
from dataclasses import replace

import numpy as np
import pytest
from support.diagnostics import refused
from support.robot_files import (
    assert_doubts,
    assert_refused,
    assert_same_model,
    read_model,
    relative_error,
    saved,
)
from support.robots import random_model

import torqline as tq
from torqline._formats.robots.sources import builtin_names
from torqline._formats.robots.toml_writer import write_model
from torqline._model.drives import Drive, Motor
from torqline._model.geometry import Inertia, Transform
from torqline._model.model import Joint, Link, Model


@pytest.fixture
def extending(tmp_path, clean):
    """Saves a robot file that extends the clean URDF."""
    saved(tmp_path / "arm.urdf", clean)
    return lambda text: saved(tmp_path / "arm.toml", f'format = 1\nextends = "arm.urdf"\n{text}')


def test_an_empty_extension_changes_nothing(extending, tmp_path):
    assert_same_model(read_model(extending("")), read_model(tmp_path / "arm.urdf"), ignoring=())


def test_payload_mount_and_rotor_give_the_torques_that_they_should(extending, tmp_path):
    robot = tq.load(
        extending(
            'mount.rpy = ["180 deg", 0, 0]\n'
            '[[payloads]]\nframe = "fore"\nmass = 2\ncom = ["300 mm", 0, 0.1]\n'
            '[drives.elbow]\nratio = -50\nmotor.rotor_inertia = "1 kg cm^2"'
        )
    )
    plain = tq.load(tmp_path / "arm.urdf", gravity=(0, 0, 9.81)).with_payload("fore", 2, (0.3, 0, 0.1))
    q, v, a = np.random.default_rng(0).normal(size=(3, 5, 2))
    expected = plain.inverse_dynamics(q, v, a) + a * [0, 50**2 * 1e-4]
    assert relative_error(robot.inverse_dynamics(q, v, a), expected) < 1e-13


def test_a_massless_urdf_can_be_given_its_masses(cases, tmp_path):
    text = f"format = 1\nextends = '{cases / 'robots/no_mass_anywhere.urdf'}'\nlinks.fore.mass = 2"
    assert read_model(saved(tmp_path / "arm.toml", text)).link_named["fore"].inertia.mass == 2


def test_a_corrected_inertia_lifts_the_doubt_and_a_spoilt_one_brings_it_back(cases, tmp_path):
    text = f"format = 1\nextends = '{cases / 'robots/impossible_inertia.urdf'}'\nlinks.upper.inertia = [0.1, 0.2, 0.2]"
    assert read_model(saved(tmp_path / "arm.toml", text)).doubts == ()
    text = 'format = 1\nextends = "puma560"\nlinks.link3.inertia = [1, 2, 9]'
    assert_doubts(saved(tmp_path / "arm.toml", text), ("impossible-inertia", "link3"))


def test_a_diagonal_transmission_names_its_drives_after_the_joints(extending):
    model = read_model(extending('[transmission]\nmatrix = [32, -48]\nzero_offsets = [0, "90 deg"]'))
    assert model.drives == (Drive("shoulder", (("shoulder", 32),)), Drive("elbow", (("elbow", -48),)))
    assert model.joint_named["elbow"].zero_offset == math.pi / 2


def test_fixing_a_joint_drops_its_drive(tmp_path):
    model = read_model(
        saved(tmp_path / "a.toml", 'format = 1\nextends = "puma560"\njoints.joint6.type = "fixed"')
    )
    assert len(model.velocity_names) == len(model.drives) == 5


def test_a_floating_base_can_be_held(tmp_path):
    model = read_model(saved(tmp_path / "a.toml", 'format = 1\nextends = "space-arm"\nfloating = false'))
    assert len(model.velocity_names) == 7


@pytest.mark.parametrize(
    ("text", "code", "named"),
    [
        ("gravty = [0, 0, 1]", "unknown-name", "'gravity'"),
        ("gravity = 9.81", "bad-input", "gravity"),
        ("joints.elbow.damping = 1", "unknown-name", "'viscous'"),
        ("joints.elbw.viscous = 1", "unknown-name", "'elbow'"),
        ("[[joints]]\nname = 'elbow'", "bad-input", "[joints.NAME]"),
        ("[payloads]\nmass = 1", "bad-input", "[[payloads]]"),
        ("[[payloads]]\nframe = 'for'\nmass = 1", "unknown-name", "payloads row 1, frame"),
        ("links.fore.mass = '2,5'", "bad-number", "links.fore.mass: '2,5'"),
        ("links.fore.mass = 2,5", "bad-syntax", "line 3"),
        ("links.fore.mass = '2 mm'", "bad-unit", "'mm'"),
        ("links.fore.mass = -1", "out-of-range", "links.fore.mass"),
        ("links.fore.mass = nan", "bad-number", "nan"),
        ("links.fore.mass = true", "bad-number", "True"),
        ("links.fore.inertia = [1, 0, 0, 1, 0, 1]", "bad-input", "links.fore.inertia"),
        ("links.fore.inertia = [[1, 1, 0], [0, 1, 0], [0, 0, 1]]", "bad-input", "links.fore.inertia"),
        ("joints.elbow.rpy = [90, 0, 0]", "likely-degrees", '"90 deg"'),
        ("joints.elbow.axis = [0, 0, 0]", "zero-axis", "joints.elbow.axis"),
        ("joints.elbow.parent = 'uper'", "not-a-tree", "'uper'"),
        ("joint_order = ['elbow']", "bad-input", "'shoulder'"),
        ("drives.elbow.motor.mass = 1", "missing-key", "'ratio'"),
        ("drives.elbow = { ratio = 0 }", "bad-input", "drives.elbow"),
        ("drives.elbow = { ratio = 5, motor = 'm' }", "unknown-name", "[motors.NAME]"),
        ("drives.elbow = { ratio = 5, gear.efficiency = 80 }", "out-of-range", "gear.efficiency"),
        ("transmission.matrix = [[1, 0, 0], [0, 1, 0]]", "bad-input", "transmission.matrix"),
        ("arguments.side = 'left'", "no-effect", "'side'"),
    ],
)
def test_mistake_is_named(text, code, named, extending):
    assert_refused(extending(text), code, named)


@pytest.mark.parametrize(
    ("text", "code", "named"),
    [
        ('name = "arm"', "missing-key", "format = 1"),
        ("format = 2\nnovelty = 1", "newer-format", "2"),
        ('format = "1"', "bad-input", "'1'"),
        ('format = 1\nextends = "arm.toml"', "too-large", "arm.toml"),
        ('format = 1\nextends = "gone.urdf"', "unreadable-file", "extends gone.urdf"),
        ("format = 1\n[[dh]]\nmass = 1", "missing-key", "dh_convention"),
        ("format = 1", "no-links", ""),
    ],
)
def test_bad_start_is_named(text, code, named, tmp_path):
    assert_refused(saved(tmp_path / "arm.toml", text), code, named)


def written_and_read(model, folder):
    write_model(model, folder / "robot.toml")
    return read_model(folder / "robot.toml")


@pytest.mark.parametrize("name", builtin_names())
def test_builtins_are_written_and_read_back(name, tmp_path):
    model = read_model(name)
    assert_same_model(written_and_read(model, tmp_path), model, ignoring=())


@pytest.mark.parametrize("seed", range(12))
def test_random_trees_are_written_and_read_back(seed, tmp_path):
    rng = np.random.default_rng(seed)
    model = random_model(
        rng, 8, kinds=("fixed", "revolute", "continuous", "prismatic", "spherical", "planar", "floating")
    )
    again = written_and_read(model, tmp_path)
    assert again.velocity_names == model.velocity_names
    assert_same_model(*(comparable(x) for x in (again, model)), ignoring=("doubts", "order"))


def comparable(model):
    """In the order of their names, and without what a joint's type makes meaningless."""
    joints = [replace(x, axis=(0, 0, 1)) if x.kind in ("spherical", "floating") else x for x in model.joints]
    joints = [Joint(x.name, x.kind, x.parent, x.child, x.origin) if x.kind == "fixed" else x for x in joints]
    by_name = {"key": lambda part: part.name}
    return replace(model, links=sorted(model.links, **by_name), joints=sorted(joints, **by_name))


@pytest.mark.parametrize("pitch", [math.pi / 2, -math.pi / 2, math.pi / 2 - 1e-9, 1.5708])
def test_odd_names_gimbal_lock_and_a_poor_fit_are_written_and_read_back(pitch, tmp_path):
    name = 'a "b".c\\\n[é]'
    origin = Transform.from_xyz_rpy((1e-20, 0, 3), (0.3, pitch, -2))
    joint = Joint(name, "revolute", "0", name, origin, armature=-0.1, viscous=-1, zero_offset=1e17)
    drive = Drive(name, ((name, -1 / 3),), Motor(name, rotor_inertia=-1e-6), coulomb=-0.2)
    model = Model(name, (Link("0"), Link(name, Inertia(1.0))), (joint,), drives=(drive,))
    again = written_and_read(model, tmp_path)
    assert_same_model(again, model)
    assert [doubt.code for doubt in again.doubts] == ["negative-friction", "negative-rotor"] * 2


def test_writing_loses_nothing(tmp_path):
    model, path = read_model("two-link"), saved(tmp_path / "robot.toml", "earlier")
    with refused("output-is-input", path):
        write_model(model, path, [path])
    with refused("bad-number", "links.link1.mass"):
        write_model(model.with_link_inertias({"link1": Inertia(math.nan)}), path)
    assert path.read_text() == "earlier"
