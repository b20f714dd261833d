"""Numbers of a robot as arguments, against robots loaded with those numbers, and against Pinocchio."""

import inspect
import pickle
import sys
from dataclasses import replace

import numpy as np
import pinocchio as pin
import pytest
from support import linkages
from support.diagnostics import refused, warned
from support.drives import load
from support.friction import KEYS, geared_arm, stop_and_go
from support.overrides import assert_close, drawn, restated, row_of
from support.robots import (
    ALL_KINDS,
    example_urdf,
    pinocchio_model,
    pinocchio_position,
    random_model,
    random_state,
)
from support.springs import sprung_model

import torqline as tq
from torqline._model.springs import Tendon
from torqline._robot.function import call_of
from torqline._robot.methods import METHODS

INERTIA = ("mass", "com", "inertia")
pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")  # random numbers raise doubts


def shape_keys(robot):
    keys = [f"joints.{name}.{x}" for name in robot.joints for x in ("xyz", "rpy")]
    return keys + [f"joints.{name}.axis" for name, x in robot.joints.items() if x.v.stop - x.v.start == 1]


def body_keys(robot):
    return [*shape_keys(robot), *(f"links.{x}.{y}" for x in robot.frame_names for y in INERTIA), "gravity"]


def some(keys, rng, share):
    return [key for key in keys if rng.random() < share]


def plain(robot, method, state, **options):
    """Through `inspect`, so that any method can be called on one state."""
    q, v, a = state
    given = {"q": q, "v": v, "a": a, "tau": a, "q_start": q, "q_end": q[..., ::1], "dt": 0.1}
    given |= {"frame": robot.frame_names[-1], "target": np.eye(4)}
    names = inspect.signature(getattr(tq.Robot, method)).parameters
    return getattr(robot, method)(**{x: given[x] for x in names if x in given}, **options)


def check(robot, values, folder, methods, state, tolerance=1e-10):
    other = restated(robot, values, folder)
    for method in methods:
        assert_close(plain(robot, method, state, overrides=values), plain(other, method, state), tolerance)
    assert_close(
        robot.with_overrides(values).inverse_dynamics(*state), other.inverse_dynamics(*state), tolerance
    )


@pytest.mark.parametrize(("seed", "share"), [(0, 1.0), (1, 0.3), (2, 0.3), (3, 0.1), (4, 0.1), (5, 0.5)])
def test_a_batch_of_random_robots_equals_pinocchio(seed, share, tmp_path):
    rng = np.random.default_rng(seed)
    robot = tq.Robot(random_model(rng, 5, ALL_KINDS if seed % 2 else ALL_KINDS[:3], welds=0.6))
    values = drawn(robot, some(body_keys(robot), rng, share), rng, rows=9, spread=1.0)
    q, v, a = random_state(robot, rng, 9)
    tau, poses = robot.inverse_dynamics(q, v, a, overrides=values), robot.pose(q, "tool", overrides=values)
    for row in (0, 8):
        model = pinocchio_model(restated(robot, row_of(values, row), tmp_path))
        data, position = model.createData(), pinocchio_position(robot, q[row])
        assert_close(tau[row], pin.rnea(model, data, position, v[row], a[row]))
        pin.framesForwardKinematics(model, data, position)
        assert_close(poses[row], data.oMf[model.getFrameId("tool")].homogeneous)


def test_every_method_equals_that_of_a_loaded_robot(tmp_path):
    rng = np.random.default_rng(6)
    robot = tq.Robot(random_model(rng, 2, welds=1.0, drives=True))
    keys = [*body_keys(robot), "joints.j0.armature", "joints.j1.viscous", "joints.j1.torque_offset"]
    values = drawn(robot, [*keys, *(f"payloads.tool.{x}" for x in INERTIA)], rng)
    methods = [x for x in METHODS if x not in ("loop_loads", "passive_motion")]
    check(robot, values, tmp_path, methods, random_state(robot, rng))


def test_an_axis_may_point_anywhere(tmp_path):
    robot, state = tq.load("ur5e"), random_state(tq.load("ur5e"), np.random.default_rng(0))
    key = f"joints.{robot.joint_names[2]}.axis"
    for axis in (*np.eye(3), *-2 * np.eye(3), [1e-9, 0, -1]):
        check(robot, {key: np.array(axis, float)}, tmp_path, ["inverse_dynamics"], state)
    short, long = (robot.inverse_dynamics(*state, overrides={key: [x, 0, x]}) for x in (1.0, 1e200))
    np.testing.assert_allclose(long, short, atol=1e-12)
    with refused("zero-axis", key, "row 1"):
        robot.inverse_dynamics(*state, overrides={key: [[0, 0, 1], [0, 0, 0]]})


def test_contacts_and_wrenches(tmp_path):
    rng = np.random.default_rng(7)
    robot = tq.Robot(random_model(rng, 2, branching=0).with_floating_base())
    values = drawn(
        robot, ["joints.base.rpy", "joints.j1.xyz", "frames.tool.rpy", "links.l0.mass", "gravity"], rng
    )
    other, (q, v, a), feet = restated(robot, values, tmp_path), random_state(robot, rng), [tq.Contact("tool")]
    push = {"wrenches": [tq.Wrench("tool", [1.0, 2, 3], point=[0.1, 0, 0], axes="local")]}
    for method, arguments, options in (
        ("contact_forward_dynamics_derivatives", (q, v, a, feet), push),
        ("contact_inverse_dynamics", (q, v, a, feet), {}),
        ("impact", (q, v, feet), {}),
    ):
        found = getattr(robot, method)(*arguments, **options, overrides=values)
        assert_close(found[:2], getattr(other, method)(*arguments, **options)[:2], 1e-9)


def test_a_robot_on_a_tape(tmp_path):
    rng = np.random.default_rng(8)
    for joints, method in ((70, "inverse_dynamics"), (30, "forward_dynamics_derivatives")):
        robot = tq.Robot(random_model(rng, joints, branching=0.1))
        values = drawn(robot, some(body_keys(robot), rng, 0.03), rng)
        state = random_state(robot, rng)
        found = plain(robot, method, state, overrides=values)
        assert_close(found, plain(restated(robot, values, tmp_path), method, state), 1e-9)


@pytest.mark.parametrize(
    "keys",
    [
        [f"{part}.{x}" for part in ("joints.joint1", "drives.elbow", "drives.wrist") for x in KEYS.split()],
        ["joints.joint3.coulomb", "joints.joint3.load_coefficient", "joints.joint2.armature"],
        ["joints.joint2.stribeck", "joints.joint2.stribeck_speed", "drives.elbow.gear.inertia"],
    ],
)
def test_friction_that_the_file_has_or_lacks(keys, tmp_path):
    robot, rng = geared_arm(tmp_path), np.random.default_rng(9)
    methods = ["inverse_dynamics", "forward_dynamics", "inverse_dynamics_derivatives"]
    check(robot, drawn(robot, keys, rng), tmp_path, methods, random_state(robot, rng))


DRIVES = """format = 1
extends = "scara"
[drives.{0}]
joint = "{0}"
ratio = -40
motor = {{ rotor_inertia = 1e-4 }}
coulomb = 0.02
power_law = 0.003
power_exponent = 0.6
stribeck = 0.01
stribeck_speed = 20
load_coefficient = 0.1
[drives.{2}]
joint = "{2}"
ratio = 2
viscous = 1e-4
screw = {{ lead = 0.01, inertia = 2e-5 }}
"""


def test_a_ratio_scales_the_inertia_and_friction_behind_it(tmp_path):
    names, rng = tq.load("scara").joint_names, np.random.default_rng(10)
    robot = load(tmp_path, DRIVES.format(*names).removeprefix("format = 1\n"))
    keys = [f"drives.{names[0]}.ratio", f"drives.{names[2]}.ratio", f"drives.{names[0]}.motor.rotor_inertia"]
    assert [robot.parameter(key) for key in keys] == [-40, 2, 1e-4]
    check(
        robot,
        drawn(robot, keys, rng),
        tmp_path,
        ["inverse_dynamics", "forward_dynamics"],
        random_state(robot, rng),
    )


def test_the_ratios_of_a_coupled_drive(tmp_path):
    loaded, rng = geared_arm(tmp_path), np.random.default_rng(11)
    robot = loaded.with_overrides({f"drives.{x}.load_coefficient": 0 for x in ("elbow", "wrist")})
    values = drawn(robot, ["drives.wrist.ratios.joint2", "drives.wrist.ratios.joint3"], rng)
    state = random_state(robot, rng)
    check(robot, values, tmp_path, ["inverse_dynamics", "forward_dynamics_derivatives"], state)
    with refused("cannot-override", "drives.wrist.ratios.joint2"):
        loaded.inverse_dynamics(*state, overrides=values)


def test_named_friction_counts_in_a_bare_urdf():
    robot = tq.load(example_urdf("ur5"))
    q, v, a = random_state(robot, np.random.default_rng(0))
    values = {"joints.elbow_joint.viscous": 2.0}
    expected = robot.inverse_dynamics(q, v, a, friction=True) + 2 * v * (np.arange(6) == 2)
    assert_close(robot.inverse_dynamics(q, v, a, overrides=values), expected)
    assert_close(robot.with_overrides(values).inverse_dynamics(q, v, a), expected)


def test_springs_and_tendons(tmp_path):
    rng = np.random.default_rng(12)
    tendons = (
        Tendon("cable", frames=("root", "tool"), upper=99.0),
        Tendon("cord", frames=("l0", "l4"), viscous=0.2),
    )
    robot = tq.Robot(replace(sprung_model(rng), tendons=tendons))
    named = (
        "torsion.stiffness torsion.rest torsion.preload belt.rest rubber.stiffness strut.force strut.stroke"
    )
    keys = [f"springs.{x}" for x in f"{named} cylinder.length".split()]
    values = drawn(robot, [*keys, "tendons.cable.armature", "tendons.cord.coulomb", "frames.tool.xyz"], rng)
    methods, state = ["inverse_dynamics_derivatives", "potential_energy"], random_state(robot, rng)
    check(robot, values, tmp_path, methods, state)
    check(robot, {"springs.belt.rest": np.array([-np.inf, -9.0])}, tmp_path, methods[1:], state)


def test_the_lengths_of_a_four_bar(tmp_path):
    robot = linkages.loaded(tmp_path, linkages.four_bar(more=("", "viscous = 0.1", "")))
    lengths = np.array([0.1, 0.35, 0.3, 0.4]) * np.random.default_rng(0).uniform(0.9, 1.1, (20, 4))
    keys = "joints.coupler.xyz", "frames.coupler_end.xyz", "frames.rocker_end.xyz", "joints.rocker.xyz"
    values = {key: np.outer(x, [1, 0, 0]) for key, x in zip(keys, lengths.T, strict=True)}
    theta = np.linspace(-7, 7, 20)
    coupler, rocker = linkages.four_bar_angles(theta, lengths.T)
    assert_close(robot.passive_motion(theta[:, None], overrides=values).q, np.c_[coupler - theta, rocker])
    one = row_of(values, 0) | {
        "joints.rocker.coulomb": 0.3,
        "joints.rocker.armature": 0.01,
        "links.rocker_bar.mass": 3,
    }
    methods = ["inverse_dynamics", "inverse_dynamics_derivatives", "coriolis_matrix", "loop_loads"]
    check(robot, one, tmp_path, methods, np.array([[0.7], [1.3], [-0.4]]), 1e-9)
    with refused("cannot-assemble", "pin"):
        robot.gravity_torque([0.2], overrides={"joints.rocker.xyz": [2.0, 0, 0]})

    def swing(x):
        return robot.passive_motion([0.7], overrides={"frames.rocker_end.xyz": [x, 0, 0]}).q[1]

    exact = linkages.four_bar_angles(0.7, (0.1, 0.35, 0.32 + 1e-20j, 0.4))[1].imag * 1e20
    assert_close(tq.compile(swing, x=()).gradient("x")(0.32), exact)


@pytest.mark.parametrize("method", ["inverse_dynamics", "forward_dynamics"])
def test_gradients_equal_differences_on_pinocchio(method, tmp_path):
    rng = np.random.default_rng(13)
    robot = tq.Robot(random_model(rng, 3, welds=0.5, branching=0))
    keys = [*shape_keys(robot), "links.l1.mass", "links.l1.com", "joints.j0.armature", "gravity"]
    own = {key: robot.parameter(key) for key in keys}  # with their zeros and right angles
    own["joints.j0.armature"] = np.float64(0.1)
    ends, state = np.cumsum([x.size for x in own.values()]), random_state(robot, rng)

    def named(x):
        return {
            key: x[end - y.size : end].reshape(y.shape)
            for (key, y), end in zip(own.items(), ends, strict=True)
        }

    def theirs(x):
        model = pinocchio_model(restated(robot, named(x), tmp_path))
        return (pin.rnea if method == "inverse_dynamics" else pin.aba)(
            model, model.createData(), *state
        ).copy()

    start = np.concatenate([x.ravel() for x in own.values()])
    function = tq.compile(lambda x: getattr(robot, method)(*state, overrides=named(x)), x=len(start))
    slopes = function.jacobian("x")(start)
    for step in 1e-6 * rng.normal(size=(3, len(start))):
        assert_close(slopes @ step * 1e6, (theirs(start + step) - theirs(start - step)) * 5e5, 1e-7)


def test_a_rollout_takes_overrides():
    robot = tq.load("two-link")
    key = f"links.{robot.body_names[1]}.mass"

    def fall(q, v, mass):
        v = v + 0.01 * robot.forward_dynamics(q, v, [0, 0], overrides={key: mass})
        return q + 0.01 * v, v

    found, _ = tq.compile(fall, q=2, v=2, mass=()).rollout(20, state=("q", "v"))(
        [0.3, 0.2], [0, 0], [1.0, 4.0]
    )
    heavy, q, v = robot.with_overrides({key: 4}), np.array([0.3, 0.2]), np.zeros(2)
    for _ in range(20):
        v = v + 0.01 * heavy.forward_dynamics(q, v, [0, 0])
        q = q + 0.01 * v
    assert_close(found[1, -1], q)


def test_only_what_is_named_stops_being_folded():
    robot = tq.load("ur5e")

    def operations(**overrides):
        def torques(q, v, a, x):
            return robot.inverse_dynamics(q, v, a, overrides=dict.fromkeys(overrides.values(), x))

        call = call_of(tq.compile(torques, q=6, v=6, a=6, x=3))
        return call.definition.unrolled(call.parameters)[0].operation_counts().total()

    one = operations(key=f"joints.{robot.joint_names[4]}.xyz")
    assert operations() < one < 1.2 * operations()


def test_a_repeated_call_runs_no_python():
    robot, rng = tq.load("panda"), np.random.default_rng(0)
    keys, state = body_keys(robot), random_state(robot, rng)
    first, second, calls = drawn(robot, keys, rng), drawn(robot, keys, rng), []
    method = robot.gravity_torque
    method(state[0], overrides=first)
    sys.setprofile(lambda frame, event, _: calls.append(frame) if event == "call" else None)
    found = method(state[0], overrides=second)
    sys.setprofile(None)
    assert not calls
    assert_close(found, robot.with_overrides(second).gravity_torque(state[0]))
    assert_close(found, method(state[0], overrides=dict(reversed(second.items()))))


def test_keys_of_the_same_shape_share_no_code():
    robot = tq.load("ur5e")
    q, x = robot.random_state(seed=0)[0], np.array([0.1, 0.2, 0.3])
    link = robot.body_names[2]
    for own in (robot, robot.with_payload(link, 2.0), pickle.loads(pickle.dumps(robot))):
        for key in (
            f"joints.{robot.joint_names[1]}.xyz",
            f"joints.{robot.joint_names[2]}.xyz",
            f"links.{link}.com",
        ):
            for _ in range(2):
                assert_close(
                    own.gravity_torque(q, overrides={key: x}), own.with_overrides({key: x}).gravity_torque(q)
                )


def test_inertias_go_with_other_overrides():
    robot, rng = tq.load("ur5e"), np.random.default_rng(0)
    state, inertias = random_state(robot, rng), 1.5 * robot.inertial_parameters
    values = drawn(robot, [f"joints.{robot.joint_names[2]}.axis", "payloads.tool.mass"], rng)
    expected = robot.with_inertial_parameters(inertias).with_overrides(values).inverse_dynamics(*state)
    assert_close(robot.inverse_dynamics(*state, inertias=inertias, overrides=values), expected)
    with refused("cannot-override", "inertias"):
        robot.inverse_dynamics(
            *state, inertias=inertias, overrides={f"links.{robot.body_names[0]}.mass": 1.0}
        )


def test_what_cannot_be_honoured_is_refused(tmp_path):
    robot = geared_arm(tmp_path)
    limited, q = tq.load("ur5e"), np.zeros(3)
    limit = f"joints.{limited.joint_names[0]}.velocity_limit"
    assert limited.parameter(limit) == limited.limits.velocity[0]
    with refused("cannot-override", limit):
        limited.gravity_torque(np.zeros(6), overrides={limit: 1.0})
    for code, values, name in (
        ("unknown-name", {"joints.joint2.xzy": q}, "joints.joint2.xyz"),
        ("unknown-name", {"link.link2.mass": 1.0}, "links.link2.mass"),
        ("cannot-override", {"joints.joint2.power_law": 1.0}, "joints.joint2.power_exponent"),
        ("cannot-override", {"drives.elbow.gear.efficiency": 0.5}, "efficiency"),
        ("cannot-override", {"payloads.link3.com": q}, "payloads.link3.mass"),
        ("bad-number", {"joints.joint1.stribeck_speed": 0.0}, "stribeck_speed"),
        ("bad-shape", {"links.link2.inertia": q}, "links.link2.inertia"),
    ):
        with refused(code, name):
            robot.inverse_dynamics(q, q, q, overrides=values)
        with refused(code, name):
            robot.with_overrides(values)
    with pytest.raises(tq.TorqlineError, match="overrides"):
        robot.gravity_torque(q, overrides=[1.0])


def test_kept_overrides_are_refused_and_doubted_as_in_a_file(tmp_path):
    robot = geared_arm(tmp_path)
    for code, key, value, name in (
        ("bad-number", "links.link2.mass", -1, "links.link2.mass"),
        ("bad-number", "joints.joint1.power_exponent", 9, "power_exponent"),
        ("bad-number", "drives.elbow.coulomb", 0.005, "friction at rest"),
        ("out-of-range", "joints.joint2.load_coefficient", 0.9, "add up to 1"),
        ("zero-axis", "joints.joint2.axis", [0, 0, 0], "joints.joint2.axis"),
    ):
        with refused(code, name):
            robot.with_overrides({key: value})
    with warned("impossible-inertia", "link2"):
        doubted = robot.with_overrides({"links.link2.inertia": -np.eye(3)})
    assert tq.info(doubted).doubts
    assert not tq.info(doubted.with_overrides({"links.link2.inertia": 0.05 * np.eye(3)})).doubts
    without = {"joints.joint1.dahl_displacement": 0.0, "joints.joint2.power_exponent": 0.0}
    expected = restated(robot, without, tmp_path).torques_along(stop_and_go(20))
    assert_close(robot.with_overrides(without).torques_along(stop_and_go(20)), expected)


def test_a_dict_may_change_between_calls():
    robot, place = tq.load("two-link"), [1, 0, 0]
    values = {"joints.joint2.xyz": place}
    for length, mass in ((1, 2), (2, 3), (2.5, 4.0), (3.5, 5.0), (3, np.float32(6)), (3, np.array([7, 8]))):
        place[0], values["links.link2.mass"] = length, mass
        expected = 9.81 * (0.5 + np.asarray(mass, float) * (length + 0.5))
        assert_close(robot.gravity_torque(np.zeros(2), overrides=values)[..., 0], expected)


def test_inverse_kinematics_of_a_batch_of_robots():
    robot, rng = tq.load("ur5e"), np.random.default_rng(0)
    values = drawn(
        robot, [f"joints.{robot.joint_names[2]}.xyz", "frames.tool.rpy"], rng, rows=12, spread=0.05
    )
    q = rng.uniform(0.5, 1.2, (12, 6))
    found = robot.inverse_kinematics(
        robot.pose(q, "tool", overrides=values), "tool", q + 0.05, overrides=values
    )
    assert_close(found, q, 1e-7)


def test_torques_along_a_motion(tmp_path):
    motion, values = stop_and_go(), {"joints.joint1.dahl_displacement": 0.05, "links.link2.mass": 4.0}
    for robot in (geared_arm(tmp_path), tq.load(tmp_path / "bare.toml")):
        for own in (values, {"joints.joint2.viscous": 0.4}):
            expected = restated(robot, own, tmp_path).torques_along(motion)
            assert_close(robot.torques_along(motion, overrides=own), expected)
