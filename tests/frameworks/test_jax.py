"""The JAX back end on the CPU. Nothing here has run on a GPU: its route is that of the fallback, which is tested."""

import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pinocchio as pin
import pytest
from jax.test_util import check_grads
from support.diagnostics import warned
from support.frameworks import (
    METHODS,
    arguments_of,
    assert_close,
    reference,
    robot_and_reference,
    singular_inertias,
    states,
)

import torqline as tq
from torqline._backends.jax import handler, routes
from torqline._backends.jax.handler import Plan

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_num_cpu_devices", 2)

ROBOT, MODEL = robot_and_reference(False)
ARM = ROBOT.to_jax()


@pytest.fixture
def untried_ffi():
    routes.ffi_target.cache_clear()
    jax.clear_caches()
    yield
    routes.ffi_target.cache_clear()
    jax.clear_caches()


@pytest.mark.parametrize("floating", [False, True])
@pytest.mark.parametrize("method", ["inverse_dynamics", "forward_dynamics"])
def test_values_and_jacobians_are_pinocchios(method, floating):
    robot, model = robot_and_reference(floating)
    ours, (q, v, x) = robot.to_jax(), states(robot, 11)

    def stepped(step, v, x, q):
        return getattr(ours, method)(ours.integrate(q, step, 1.0), v, x)

    expected = [
        np.array(y)
        for y in zip(*(reference(model, method, *row) for row in zip(q, v, x, strict=True)), strict=True)
    ]
    assert_close(getattr(ours, method)(q, v, x), expected[0])
    for jacobian in (jax.jacfwd, jax.jacrev):
        found = jax.jit(jax.vmap(jacobian(stepped, (0, 1, 2))))(np.zeros_like(v), v, x, q)
        for block, wanted in zip(found, expected[1:], strict=True):
            assert_close(block, wanted)


def test_gradients_reach_wrenches_and_inertias_that_all_rows_share():
    (q, v, a), data = states(ROBOT, 11), MODEL.createData()

    def total(push, inertias):
        wrenches = [tq.Wrench("tool", force=push[:3], moment=[0.0, 0.0, push[3]])]
        return (v * ARM.inverse_dynamics(q, v, a, wrenches, inertias=inertias)).sum()

    by_push, by_inertias = jax.jit(jax.grad(total, (0, 1)))(jnp.ones(4), ROBOT.inertial_parameters)
    rows, tool = list(zip(q, v, a, strict=True)), MODEL.getFrameId("tool")
    twist = sum(
        pin.computeFrameJacobian(MODEL, data, x[0], tool, pin.LOCAL_WORLD_ALIGNED) @ x[1] for x in rows
    )
    assert_close(by_push, -twist[[0, 1, 2, 5]])
    assert_close(
        by_inertias.ravel(), sum(x[1] @ pin.computeJointTorqueRegressor(MODEL, data, *x) for x in rows)
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_what_numpy_does(method):
    arrays, options = arguments_of(ROBOT, method)
    found = jax.jit(lambda *x: getattr(ARM, method)(*x, **options))(*arrays)
    expected = getattr(ROBOT, method)(*arrays, **options)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for x, y in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert x.shape == y.shape
        assert_close(x, y)


@pytest.mark.parametrize("floating", [False, True])
def test_check_grads_to_second_order(floating):
    robot, _ = robot_and_reference(floating)
    method = robot.to_jax().inverse_dynamics if floating else ARM.forward_dynamics
    check_grads(method, states(robot), order=2, eps=1e-6)


def test_check_grads_by_wrench_base_and_inertias():
    q, v, a = states(ROBOT)

    def loads(force, spin, inertias):
        base = tq.BaseMotion(angular_velocity=spin)
        return ARM.joint_loads(q, v, a, [tq.Wrench("tool", force)], base, inertias=inertias)

    check_grads(loads, (v, a, ROBOT.inertial_parameters), order=2, eps=1e-6)


def test_the_hessian_of_kinetic_energy_is_the_mass_matrix():
    q, v, _ = states(ROBOT)
    assert_close(jax.hessian(ARM.kinetic_energy, 1)(q, v), reference(MODEL, "inverse_dynamics", q, v, v)[3])


def test_a_pull_back_can_be_transposed():
    q, v, a = states(ROBOT)
    _, pull = jax.vjp(lambda v: ARM.inverse_dynamics(q, v, a), v)
    assert_close(jax.linear_transpose(pull, a)((a,))[0], reference(MODEL, "inverse_dynamics", q, v, a)[2] @ a)


def test_a_gradient_through_scan_is_that_of_the_native_rollout():
    def step(robot, q, v, tau):
        v = v + 0.01 * robot.forward_dynamics(q, v, tau)
        return q + 0.01 * v, v

    def scanned(torques):
        (end, _), _ = jax.lax.scan(lambda x, tau: (step(ARM, *x, tau), None), (q, v), torques)
        return end.sum()

    (q, v, _), torques = states(ROBOT), states(ROBOT, 5)[2]
    rollout = tq.compile(lambda q, v, tau: step(ROBOT, q, v, tau), q=3, v=3, tau=3).rollout(
        5, state=("q", "v"), each="tau"
    )
    native = jax.grad(lambda x: rollout.to_jax()(q, v, tau=x)[0][-1].sum())(torques)
    assert_close(jax.jit(jax.grad(scanned))(torques), native)
    check_grads(scanned, (torques,), order=1, modes=["rev"])


@pytest.mark.parametrize("rows", [0, 1, 3, 4, 17, 100_003])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_any_number_of_rows(rows, dtype):
    q, v, a = (x.astype(dtype) for x in states(ROBOT, rows))
    shared = np.ones(3, dtype)
    found = ARM.inverse_dynamics(q, shared, a)
    assert (found.dtype, found.shape) == (dtype, v.shape)
    bound = 1e-4 if dtype is np.float32 else 1e-12
    np.testing.assert_allclose(found, ROBOT.inverse_dynamics(q, shared, a), atol=bound)


def test_vmap_and_leading_axes_mix():
    q, v, a = states(ROBOT, 5)
    inner = jax.vmap(ARM.inverse_dynamics, (1, None, None))
    found = jax.vmap(inner, (None, None, 0), 2)(q.T, v[:2], a)
    assert_close(found, ROBOT.inverse_dynamics(q[:, None, None], v[:2, None], a))
    gradient = jax.grad(lambda a: ARM.inverse_dynamics(q[:2], v[0], a[:, None]).sum())(a)
    assert_close(gradient, np.tile(ROBOT.mass_matrix(q[:2]).sum((0, 1)), (5, 1)))


def test_shard_map_sums_a_shared_gradient_over_the_devices():
    (q, v, _), mesh = states(ROBOT, 8), jax.sharding.Mesh(jax.devices()[:2], "rows")

    @jax.shard_map(mesh=mesh, in_specs=(jax.P(), jax.P("rows")), out_specs=jax.P())
    def energy(v, q):
        return jax.lax.psum(ARM.kinetic_energy(q, v).sum(), "rows")

    assert_close(jax.jit(jax.grad(energy))(v[0], q), ROBOT.mass_matrix(q).sum(0) @ v[0])


def test_the_precision_follows_the_arrays():
    single, weight = jnp.ones(3, jnp.float32), [tq.Wrench("tool", force=[0, 0, -1])]
    assert ARM.inverse_dynamics(single, [0, 0, 0], single, weight).dtype == np.float32
    assert ARM.integrate(single, single, 0.1).dtype == np.float32
    assert ARM.integrate(single, np.ones(3), 0.1).dtype == np.float64
    assert ARM.gravity_torque(jnp.ones(3, int)).dtype == np.float64
    assert ARM.gravity_torque(jnp.ones(3), dtype=jnp.float32).dtype == np.float32
    with jax.enable_x64(False):
        gradient = jax.grad(ARM.potential_energy)(np.ones(3))
        assert gradient.dtype == np.float32
        with pytest.raises(tq.TorqlineError, match="jax_enable_x64"):
            ARM.gravity_torque(single, dtype=np.float64)
    assert_close(gradient, ROBOT.gravity_torque(np.ones(3)), 1e-5)


def _check_singular_rows(rows, singular):
    q, v, tau = states(ROBOT, rows)
    inertias = np.tile(ROBOT.inertial_parameters, (rows, 1, 1))
    inertias[singular] = singular_inertias(ROBOT)
    found, pull = jax.vjp(lambda tau: ARM.forward_dynamics(q, v, tau, inertias=inertias), tau)
    sound = np.delete(np.arange(rows), singular)
    for result in map(np.asarray, (found, *pull(tau))):
        assert np.isnan(result[singular]).all()
        assert np.isfinite(result[sound]).all()
    np.testing.assert_allclose(found[sound], ROBOT.forward_dynamics(q, v, tau)[sound], rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(("rows", "singular"), [(1, [0]), (3, [1]), (19, [0, 9, 18])])
def test_a_singular_row_is_nan_and_the_others_are_right(rows, singular):
    _check_singular_rows(rows, singular)


def test_threads_share_a_batch(monkeypatch):
    monkeypatch.setattr(routes, "WORTH_SHARING", 1e-9)
    monkeypatch.setattr(routes, "thread_count", lambda: 3)
    text = jax.jit(ARM.forward_dynamics).lower(*states(ROBOT, 50_003)).as_text()
    words = re.search(r"plan = dense<\[(.*?)]", text)[1].split(", ")
    assert words[Plan._fields.index("helpers")] == "2"
    _check_singular_rows(50_003, [5, 25_000, 50_002])


def test_the_known_ffi_runs_no_python():
    text = jax.jit(ARM.gravity_torque).lower(np.ones(3)).as_text()
    assert "@torqline_" in text
    assert "callback" not in text


@pytest.mark.usefixtures("untried_ffi")
def test_a_newer_ffi_with_the_same_layout_is_used(monkeypatch):
    real = routes.ffi_version()
    monkeypatch.setattr(routes, "ffi_version", lambda: (0, 99))
    monkeypatch.setattr(routes, "handler_module", lambda _: handler.handler_module(real))
    test_the_known_ffi_runs_no_python()


@pytest.mark.usefixtures("untried_ffi")
@pytest.mark.parametrize("field", ["_ARGUMENTS", "_RESULTS", "_ATTRIBUTES", "_RANK"])
def test_an_ffi_with_another_layout_fails_its_trial(monkeypatch, field):
    monkeypatch.setattr(handler, field, getattr(handler, field) + 1)
    with warned("unknown-jax"):
        assert_close(ARM.gravity_torque(np.ones(3)), ROBOT.gravity_torque(np.ones(3)))


@pytest.mark.usefixtures("untried_ffi")
def test_a_version_that_xla_refuses_falls_back(monkeypatch):
    monkeypatch.setattr(routes, "ffi_version", lambda: (0, 99))
    with warned("unknown-jax", "(0.99)"):
        assert_close(ARM.gravity_torque(np.ones(3)), ROBOT.gravity_torque(np.ones(3)))


@pytest.mark.usefixtures("untried_ffi")
def test_another_major_version_falls_back_with_a_warning(monkeypatch):
    monkeypatch.setattr(routes, "ffi_version", lambda: (1, 0))
    q, v, a = states(ROBOT, 9)
    with warned("unknown-jax", "(1.0)"):
        assert_close(ARM.inverse_dynamics(q, v[0], a), ROBOT.inverse_dynamics(q, v[0], a))
    assert_close(jax.vmap(jax.grad(ARM.potential_energy))(q), ROBOT.gravity_torque(q))
    assert_close(ARM.gravity_torque(q.astype(np.float32)), ROBOT.gravity_torque(q), 1e-5)
    _check_singular_rows(9, [2, 8])


def test_a_function_pickles():
    function = pickle.loads(pickle.dumps(tq.compile(lambda x: x @ x, x=2).to_jax()))
    assert jax.grad(function)(jnp.ones(2)).tolist() == [2, 2]


def test_attributes_and_changed_robots():
    loaded = pickle.loads(pickle.dumps(ARM.with_payload("tool", 2.0)))
    assert (loaded.nv, loaded.joint_names) == (3, ROBOT.joint_names)
    expected = ROBOT.with_payload("tool", 2.0).gravity_torque(np.ones(3))
    assert_close(jax.grad(loaded.potential_energy)(np.ones(3)), expected)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (ROBOT.gravity_torque, r"\.to_jax\(\)"),
        (lambda q: ROBOT.gravity_torque([q[0], 0.0, 0.0]), r"\.to_jax\(\)"),
        (lambda q: ROBOT.inverse_dynamics(*np.ones((3, 3)), [tq.Wrench("tool", q)]), r"\.to_jax\(\)"),
        (lambda q: tq.compile(lambda x: x, x=3)(q), r"\.to_jax\(\)"),
        (lambda q: ARM.with_payload("tool", q[0]), "inertias="),
        (lambda q: ARM.gravity_torque(q[:2]), "must have 3 entries"),
        (lambda q: tq.Wrench("tool", q[:2]), "must have 3 entries"),
        (lambda q: ARM.kinetic_energy(jnp.stack([q, q]), np.ones((3, 3))), "do not broadcast"),
        (lambda q: ARM.gravity_torque(q * 1j), "real numbers"),
        (lambda q: ARM.gravity_torque(None), "real numbers"),
        (lambda q: ARM.gravity_torque(q, out=np.ones(3)), "use the result"),
    ],
)
def test_errors_name_the_fix(wrong, message):
    with pytest.raises(tq.TorqlineError, match=message):
        jax.jit(wrong)(np.ones(3))
