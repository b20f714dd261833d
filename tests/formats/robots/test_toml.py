import math
from dataclasses import replace

import numpy as np
import pytest
from support.robot_files import assert_same_model, refusal, relative_error, saved
from support.robots import random_model

import torqline as tq
from torqline._base import units
from torqline._formats.robots.reading import read_model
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
    text = (
        f"format = 1\nextends = '{cases / 'robots/impossible_inertia.urdf'}'\nlinks.upper.inertia = [1, 2, 2]"
    )
    assert read_model(saved(tmp_path / "arm.toml", text)).doubts == ()
    text = 'format = 1\nextends = "puma560"\nlinks.link3.inertia = [1, 2, 9]'
    assert "'link3': the inertia is impossible" in read_model(saved(tmp_path / "arm.toml", text)).doubts[0]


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
    ("text", "words"),
    [
        ("gravty = [0, 0, 1]", "unknown key 'gravty'. Did you mean 'gravity'?"),
        ("gravity = 9.81", "gravity: expected a list of 3 values"),
        ("joints.elbow.damping = 1", "joints.elbow: unknown key 'damping'. Did you mean 'viscous'?"),
        ("joints.elbw.viscous = 1", "Did you mean 'elbow'?"),
        ("[[joints]]\nname = 'elbow'", "write each one as [joints.NAME]"),
        ("[payloads]\nmass = 1", "write each one as [[payloads]]"),
        ("[[payloads]]\nframe = 'for'\nmass = 1", "payloads row 1, frame: unknown frame 'for'"),
        ("links.fore.mass = '2,5'", "links.fore.mass: '2,5' has a comma"),
        ("links.fore.mass = 2,5", "line 3"),
        ("links.fore.mass = '2 mm'", "'mm' is not a unit of this value"),
        ("links.fore.mass = -1", "must be zero or more"),
        ("links.fore.mass = nan", "not a finite number"),
        ("links.fore.mass = true", "not a number"),
        ("links.fore.inertia = [1, 0, 0, 1, 0, 1]", "tools disagree on its order"),
        ("links.fore.inertia = [[1, 1, 0], [0, 1, 0], [0, 0, 1]]", "not symmetric"),
        ("joints.elbow.rpy = [90, 0, 0]", 'For degrees, write "90 deg"'),
        ("joints.elbow.axis = [0, 0, 0]", "the axis has no length"),
        ("joints.elbow.parent = 'uper'", "'uper'"),
        ("joint_order = ['elbow']", "leaves out 'shoulder'"),
        ("drives.elbow.motor.mass = 1", "'ratio' is missing"),
        ("drives.elbow = { ratio = 0 }", "the ratio is zero"),
        ("drives.elbow = { ratio = 5, motor = 'm' }", "unknown motor 'm'"),
        ("drives.elbow = { ratio = 5, gear.efficiency = 80 }", "cannot be above 1"),
        ("transmission.matrix = [[1, 0, 0], [0, 1, 0]]", "expected 2 rows (drives) of 2 ratios"),
        ("arguments.side = 'left'", "only xacro files take arguments"),
    ],
)
def test_mistake_is_named(text, words, extending):
    assert words in refusal(extending(text))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('name = "arm"', "'format' is missing"),
        ("format = 2\nnovelty = 1", "Upgrade Torqline"),
        ('format = "1"', "is not a format"),
        ('format = 1\nextends = "arm.toml"', "extend each other in a loop"),
        ('format = 1\nextends = "gone.urdf"', "extends gone.urdf: no such file"),
        ("format = 1\n[[dh]]\nmass = 1", "the DH convention is not stated"),
        ("format = 1", "there are no links"),
    ],
)
def test_bad_start_is_named(text, words, tmp_path):
    assert words in refusal(saved(tmp_path / "arm.toml", text))


@pytest.mark.parametrize(
    ("text", "dimension", "value"),
    [
        ("-3pi/4", units.ANGLE, -0.75 * math.pi),
        ("−90°", units.ANGLE, -math.pi / 2),
        ("1/12", units.INERTIA, 1 / 12),
        ("181 gcm²", units.INERTIA, 1.81e-5),
        ("2 N·m", units.TORQUE, 2),
        ("1 lbf ft", units.TORQUE, 1.3558179483314),
        ("60 RPM", units.ANGULAR_SPEED, math.tau),
        ("1e3mm", units.LENGTH, 1),
    ],
)
def test_quantities(text, dimension, value):
    assert units.quantity(text, dimension) == pytest.approx(value, rel=1e-13)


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
    assert ["is negative" in doubt for doubt in again.doubts] == [True, True]


def test_writing_loses_nothing(tmp_path):
    model, path = read_model("two-link"), saved(tmp_path / "robot.toml", "earlier")
    with pytest.raises(tq.TorqlineError, match="also an input"):
        write_model(model, path, [path])
    with pytest.raises(tq.TorqlineError, match=r"cannot be written as a robot file: links\.link1\.mass"):
        write_model(model.with_link_inertias({"link1": Inertia(math.nan)}), path)
    assert path.read_text() == "earlier"
