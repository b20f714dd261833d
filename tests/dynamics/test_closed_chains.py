"""Closed chains against closed forms, equal trees, conservation laws and Pinocchio."""

import pickle
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.diagnostics import refused
from support.linkages import (
    bar,
    five_bar,
    four_bar,
    four_bar_angles,
    lagrange,
    loaded,
    loop,
    slender,
    slider_crank,
    states,
)
from support.overrides import drawn, restated

import torqline as tq

RSSR = """<mujoco><option jacobian="dense"><flag contact="disable"/></option><worldbody>
<body><joint name="crank" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 0.05 0 0" size="0.02"/>
<body name="rod" pos="0.05 0 0"><joint name="ball" type="ball"/>
<geom type="capsule" fromto="0 0 0 0.1 0.05 0.4" size="0.05"/></body></body>
<body name="rocker" pos="0.15 0.3 0.4"><joint name="rocker" axis="1 0 0"/>
<geom type="capsule" fromto="0 0 0 0 -0.25 0" size="0.02"/></body></worldbody>
<equality><connect body1="rod" body2="rocker" anchor="0.1 0.05 0.4"/></equality>
<actuator><motor joint="crank"/></actuator></mujoco>"""
TURNS = np.linspace(-20, 20, 801)


@pytest.fixture(scope="module")
def crank_rocker(tmp_path_factory):
    return loaded(tmp_path_factory.mktemp("four_bar"), four_bar())


@pytest.fixture(scope="module")
def delta():
    return tq.load("delta")


def test_a_slider_crank_has_its_closed_form(tmp_path):
    def bodies(theta):
        rod = -np.arcsin(np.sin(theta) / 3)
        x, z = 0.1 * np.cos(theta), 0.1 * np.sin(theta)
        return slender(1, 0.1, 0, 0, theta), slender(2, 0.3, x, z, rod), (3, 0, x + 0.3 * np.cos(rod), 0, 0)

    robot = loaded(tmp_path, slider_crank())
    assert (robot.joint_names, robot.passive_joint_names) == (("crank",), ("rod", "piston"))
    tau = robot.inverse_dynamics(TURNS[:, None], [7.0], [30.0])
    assert_allclose(tau[:, 0], lagrange(bodies, TURNS, 7.0, 30.0), atol=1e-10)


@pytest.mark.parametrize(("kind", "branch"), [("ball", 1), ("hinge", -1)])
def test_a_four_bar_has_its_closed_form_through_full_turns(tmp_path, kind, branch):
    def bodies(theta):
        coupler, rocker = four_bar_angles(theta, branch=branch)
        pin = 0.1 * np.cos(theta), 0.1 * np.sin(theta)
        return (
            slender(1, 0.1, 0, 0, theta),
            slender(2, 0.35, *pin, coupler),
            slender(1.5, 0.3, 0.4, 0, rocker),
        )

    robot = loaded(tmp_path, four_bar(kind=kind, start={"coupler": branch, "rocker": 1.9 * branch}))
    coupler, rocker = four_bar_angles(TURNS, branch=branch)
    # The coupler's angle on the crank winds on, with no step.
    assert_allclose(robot.passive_motion(TURNS[:, None]).q.T, [coupler - TURNS, rocker], atol=1e-12)
    tau = robot.inverse_dynamics(TURNS[:, None], [7.0], [30.0])
    assert_allclose(tau[:, 0], lagrange(bodies, TURNS, 7.0, 30.0), atol=1e-10)


def test_a_parallelogram_equals_its_mimic_model(tmp_path):
    rubbing = "viscous = 0.3\ncoulomb = 0.2\narmature = 0.01"
    text = four_bar(
        (0.3, 0.4, 0.3, 0.4), start={"crank": 1.5, "coupler": -1.5, "rocker": 1.5}, more=[rubbing] * 3
    )
    robot = loaded(tmp_path, text)
    tree = loaded(
        tmp_path,
        "format = 1\n"
        + bar("crank", "base", 0, 0.3, 1.0, rubbing)
        + bar(
            "coupler", "crank_bar", 0.3, 0.4, 2.0, rubbing + '\nmimic = { joint = "crank", multiplier = -1 }'
        )
        + bar("rocker", "base", 0.4, 0.3, 1.5, rubbing + '\nmimic = { joint = "crank" }'),
    )
    q, v, a = states(robot, 4, spread=1.4)
    around = {
        "wrenches": [tq.Wrench("coupler_end", force=[1, 2, 3], moment=[0.1, 0.2, 0.3])],
        "base": tq.BaseMotion([0.1, 0.2, 0.3, 0.9], [1, 2, 3], [3, 1, 2], [1, 0, 2]),
        "friction": True,
    }

    def everything(robot):
        def methods(q, v, a):
            return (
                robot.inverse_dynamics(q, v, a, **around),
                robot.forward_dynamics(q, v, a, **around),
                *robot.torque_terms(q, v, a, **around),
                *robot.forward_dynamics_derivatives(q, v, a, **around),
                robot.friction_torque(v, q=q),
                robot.regressor(q, v, a),
                robot.jacobian(q, "coupler_end", axes="local"),
                robot.frame_acceleration(q, v, a, "coupler_end"),
                robot.kinetic_energy(q, v) + robot.potential_energy(q),
                robot.center_of_mass_jacobian(q),
                robot.momentum(q, v),
            )

        return tq.compile(methods, q=1, v=1, a=1)(q, v, a)

    for ours, theirs in zip(everything(robot), everything(tree), strict=True):
        assert_allclose(ours, theirs, atol=1e-9)
    with refused("bad-input", "q="):
        robot.friction_torque(v)
    # Where it lies flat it could fold the other way.
    with refused("singular-pose", "row 1", "'pin'"):
        robot.pose([[1.0], [0.0]], "rocker_end")
    assert not robot.assembly_margin([[0.0], [-0.3], [3.5]]).any()


def test_the_deltas_power_is_the_rate_of_its_energy(delta):
    robot = delta.with_payload("tool", 1.0)
    q, v, a = states(robot, 50, spread=0.6)
    energy = tq.compile(lambda q, v: robot.kinetic_energy(q, v) + robot.potential_energy(q), q=3, v=3)
    by_q, by_v = energy.gradient("q", "v")(q, v)
    assert_allclose((robot.inverse_dynamics(q, v, a) * v).sum(1), (by_q * v + by_v * a).sum(1), atol=1e-11)


def test_a_row_is_the_same_alone_and_in_any_batch(crank_rocker):
    q = np.random.default_rng(1).uniform(-9, 9, (40, 1))
    batch = crank_rocker.inverse_dynamics(q, [1.0], [2.0])
    assert_allclose(batch, [crank_rocker.inverse_dynamics(row, [1.0], [2.0]) for row in q], atol=1e-13)
    assert np.array_equal(batch[::-1], crank_rocker.inverse_dynamics(q[::-1], [1.0], [2.0]))
    assert_allclose(crank_rocker.inverse_dynamics(q, [1.0], [2.0], dtype=np.float32), batch, atol=1e-4)
    q[3] = np.nan
    assert np.flatnonzero(np.isnan(crank_rocker.inverse_dynamics(q, [1.0], [2.0]))).tolist() == [3]


@pytest.mark.parametrize("seed", [0, 3, 5])
def test_any_four_bar_keeps_to_its_branch_or_refuses(tmp_path, seed):
    rng = np.random.default_rng(seed)
    while True:
        lengths = (*rng.uniform(0.1, 0.4, 3), 0.45)
        with np.errstate(invalid="ignore"):
            if np.isfinite(start := four_bar_angles(0.0, lengths)).all():
                break
    robot = loaded(tmp_path, four_bar(lengths, start={"coupler": start[0], "rocker": start[1]}))
    theta = np.linspace(-np.pi, np.pi, 601)
    with np.errstate(invalid="ignore"):
        coupler, rocker = four_bar_angles(theta, lengths)
    sound = robot.assembly_margin(theta[:, None]) > 0
    assert_allclose(robot.passive_motion(theta[sound, None]).q[:, 1], rocker[sound], atol=1e-9)
    assert sound[np.abs(np.sin(rocker - coupler)) > 0.1].all()


def test_a_pose_out_of_reach_names_the_loop_and_the_row(tmp_path):
    robot = loaded(tmp_path, slider_crank("piston", piston=0.3, crank=1.4, rod=-1.7))
    q = np.full((30, 1), 0.35)
    q[17] = 0.41
    with refused("cannot-assemble", "row 17", "'pin'"):
        robot.forward_dynamics(q, [0.0], [0.0])
    with refused("singular-pose", "'pin'"):
        robot.forward_dynamics([0.4], [0.0], [0.0])


@pytest.mark.parametrize(
    ("text", "code", "name"),
    [
        (slider_crank("piston"), "singular-pose", "pin"),
        (four_bar((0.3, 0.4, 0.3, 0.4), start={}), "singular-pose", "pin"),
        (four_bar((0.1, 0.1, 0.1, 0.4)), "cannot-assemble", "pin"),
        (four_bar(actuated=["crank", "rocker"]), "over-actuated", "rocker"),
        (four_bar() + loop("crank_end", "crank_bar", name="other"), "rigid-loop", "crank_end"),
        (
            four_bar(more=["", "", "coulomb = 1\ndahl_displacement = 0.001"]),
            "bad-input",
            "dahl_displacement",
        ),
    ],
    ids=["dead centre", "flat", "too short", "two motors", "one body", "Dahl"],
)
def test_a_linkage_that_cannot_work_is_refused(tmp_path, text, code, name):
    with refused(code, name):
        loaded(tmp_path, text)


def test_the_loads_in_the_cut_joint_balance_the_rocker(crank_rocker):
    q, v, a = states(crank_rocker, 8, spread=3)
    (force,) = crank_rocker.loop_loads(q, v, a).transpose(1, 2, 0)
    passive = crank_rocker.passive_motion(q, v, a)
    needed = 1.5 * 0.3**2 / 3 * passive.a[:, 1] + 1.5 * 9.81 * 0.15 * np.cos(passive.q[:, 1])
    assert_allclose(force[2] * 0.3, needed, atol=1e-11)
    assert_allclose(force[[1, 3, 4, 5]], 0, atol=1e-11)
    # With that force in place, only the crank's joint bears a torque about its axis.
    torques = -crank_rocker.joint_loads(q, v, a).joints[..., 4]
    assert_allclose(torques, crank_rocker.inverse_dynamics(q, v, a) * [1, 0, 0], atol=1e-11)


def test_a_passive_freedom_with_inertia_is_a_coordinate(tmp_path):
    robot = loaded(tmp_path, five_bar(["right"]))
    assert robot.joint_names == ("right", "left")
    both = loaded(tmp_path, five_bar(["right", "left"]))
    assert_allclose(*(x.gravity_torque([1.1, 2.0]) for x in (robot, both)), atol=1e-12)


def test_a_floating_linkage_has_consistent_matrices(tmp_path):
    base = "[links.base]\nmass = 5\ninertia = [0.1, 0.2, 0.2]\n"
    robot = loaded(tmp_path, four_bar() + base, floating=True)
    q, v, a = (x[0] for x in states(robot, 1))
    mass, coriolis = robot.mass_matrix(q), robot.coriolis_matrix(q, v)
    assert_allclose(
        mass @ a + coriolis @ v + robot.gravity_torque(q), robot.inverse_dynamics(q, v, a), atol=1e-11
    )
    later, earlier = (robot.mass_matrix(robot.integrate(q, v, h)) for h in (1e-6, -1e-6))
    assert_allclose((later - earlier) / 2e-6, coriolis + coriolis.T, atol=1e-8)


def test_locking_a_motor_leaves_the_rest_of_the_linkage(tmp_path):
    whole = loaded(tmp_path, five_bar(["left", "right"]))
    locked = loaded(tmp_path, five_bar(["left", "right"]), joints={"left": 2.2})
    assert_allclose(locked.gravity_torque([1.0]), whole.gravity_torque([2.2, 1.0])[1:], atol=1e-12)
    with refused("cannot-assemble", "left", "'pin'"):
        loaded(tmp_path, five_bar(["left", "right"]), joints={"left": 3.5})


def test_a_rod_between_ball_joints_spins_idly(tmp_path):
    """A spatial four-bar, against MuJoCo's tree with the constraint solved exactly and the rod's spin free."""
    mujoco = pytest.importorskip("mujoco")
    (path := tmp_path / "rssr.xml").write_text(RSSR, encoding="utf-8")
    robot = tq.load(path, loops=True)
    assert (robot.joint_names, robot.passive_joint_names) == (("crank",), ("ball", "rocker"))
    model = mujoco.MjModel.from_xml_string(RSSR)
    data, mass = mujoco.MjData(model), np.zeros((5, 5))
    for q in (-2.5, 1.0, 9.0):
        data.qpos = [q, *robot.passive_motion([q]).q[[3, 0, 1, 2, 4]]]
        mujoco.mj_forward(model, data)
        assert_allclose(data.efc_pos, 0, atol=1e-12)
        for row, unit in zip(mass, np.eye(5), strict=True):
            mujoco.mj_mulM(model, data, row, unit)
        rows = data.efc_J.reshape(3, 5)
        system = np.block([[mass, rows.T], [rows, np.zeros((3, 3))]])
        expected = np.linalg.solve(system, [*(2 * np.eye(5)[0] - data.qfrc_bias), 0, 0, 0])[0]
        assert_allclose(robot.forward_dynamics([q], [0.0], [2.0]), expected, rtol=1e-11)
    q, v, a = (x[0] for x in states(robot, 1))
    assert_allclose(
        robot.regressor(q, v, a) @ robot.inertial_parameters.ravel(), robot.inverse_dynamics(q, v, a)
    )


def test_overrides_beside_a_rod_that_spins_idly(tmp_path):
    (path := tmp_path / "rssr.xml").write_text(RSSR, encoding="utf-8")
    robot = tq.load(path, loops=True)
    rod, state = robot.joints["ball"].child, states(robot, 3)
    keys = ["joints.ball.xyz", "joints.rocker.xyz", f"links.{rod}.mass"]
    values = drawn(robot, keys, np.random.default_rng(0), spread=0.01)
    expected = restated(robot, values, tmp_path).inverse_dynamics(*state)
    assert_allclose(robot.inverse_dynamics(*state, overrides=values), expected, rtol=1e-9)
    with refused("cannot-override", rod):
        robot.inverse_dynamics(*state, overrides={f"links.{rod}.com": [0.1, 0.1, 0.1]})


def test_a_geared_crank_turns_without_end(tmp_path, crank_rocker):
    gear = '[[couplings]]\nname = "gear"\nweights = { motor = 1, crank = -50 }\n'
    robot = loaded(tmp_path, four_bar(actuated=["motor"]) + bar("motor", "base", 0, 0.1, 0) + gear)
    q = TURNS[:, None]
    assert_allclose(
        50 * robot.inverse_dynamics(50 * q, [50.0], [100.0]),
        crank_rocker.inverse_dynamics(q, [1.0], [2.0]),
        atol=1e-10,
    )


def test_second_derivatives_pass_through_the_assembly_and_pickle(crank_rocker):
    rocker = tq.compile(lambda q: crank_rocker.passive_motion(q).q[1], q=1)
    hessian = pickle.loads(pickle.dumps(rocker.hessian("q")))
    assert_allclose(hessian([2.0])[0, 0], crank_rocker.passive_motion([2.0], [1.0]).a[1], atol=1e-12)
    copy = pickle.loads(pickle.dumps(crank_rocker))
    assert copy.inverse_dynamics([2.0], [1.0], [0.0]) == crank_rocker.inverse_dynamics([2.0], [1.0], [0.0])


def constrained_acceleration(urdf, robot, q, v, tau):
    """Pinocchio's, on the whole tree. Its idle spins are free, and start at rest."""
    pin = pytest.importorskip("pinocchio")
    model = pin.buildModelFromUrdf(str(urdf))
    names = robot.joint_names + robot.passive_joint_names
    order = [model.joints[model.getJointId(name)].idx_v for name in names]
    passive = robot.passive_motion(q, v)
    x, rates, torques = np.zeros((3, model.nv))
    x[order], rates[order], torques[order[: robot.nv]] = [*q, *passive.q], [*v, *passive.v], tau
    cuts = []
    for cut in tq.info(robot).to_dict()["loops"]:
        frames = [model.frames[model.getFrameId(name, pin.FrameType.BODY)] for name in cut["frames"]]
        kind = pin.ContactType.CONTACT_6D if cut["type"] == "weld" else pin.ContactType.CONTACT_3D
        ends = (x for frame in frames for x in (frame.parentJoint, frame.placement))
        cuts.append(pin.RigidConstraintModel(kind, model, *ends, pin.ReferenceFrame.LOCAL))
    data, states = model.createData(), [cut.createData() for cut in cuts]
    rows = np.vstack(
        [
            pin.getConstraintJacobian(model, _at(pin, model, x), *pair)
            for pair in zip(cuts, states, strict=True)
        ]
    )
    _, values, right = np.linalg.svd(np.vstack([rows, np.eye(model.nv)[order[: robot.nv]]]))
    spins, mass = right[np.count_nonzero(values > 1e-6) :], pin.crba(model, model.createData(), x)
    rates -= spins.T @ np.linalg.solve(spins @ mass @ spins.T, spins @ mass @ rates)
    pin.initConstraintDynamics(model, data, cuts, states)
    settings = pin.ProximalSettings(1e-14, 1e-10, 50)
    return pin.constraintDynamics(model, data, x, rates, torques, cuts, states, settings)[order[: robot.nv]]


def _at(pin, model, x):
    data = model.createData()
    pin.computeJointJacobians(model, data, x)
    return data


@pytest.mark.parametrize(
    ("name", "idle"), [("5bar_linkage_iso3d", 0), ("5bar_linkage", 1), ("cassie_like", 2)]
)
def test_public_models_agree_with_pinocchio(measured, name, idle):
    urdf = measured / "loops" / f"{name}.urdf"
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        robot = tq.load(urdf, loops=True)
    assert (robot.nv, len(tq.info(robot).to_dict()["idle_spins"])) == (
        5 if name == "cassie_like" else 2,
        idle,
    )
    for q, v, tau in zip(*states(robot, 10), strict=True):
        expected = constrained_acceleration(urdf, robot, q, v, tau)
        assert_allclose(robot.forward_dynamics(q, v, tau), expected, rtol=1e-10, atol=1e-8)
