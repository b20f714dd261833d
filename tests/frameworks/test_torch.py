"""The PyTorch back end on the CPU."""

import copy
import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pinocchio as pin
import pytest
import torch
from support import frameworks
from support.diagnostics import refused
from support.frameworks import (
    METHODS,
    arguments_of,
    reference,
    robot_and_reference,
    singular_inertias,
    states,
)
from torch.func import grad, hessian, jacfwd, jacrev, vmap

import torqline as tq
from torqline._robot.function import call_of

ROBOT, MODEL = robot_and_reference(False)
ARM = ROBOT.to_torch()
SMALL = tq.load("two-link")


def assert_close(found, expected, *tolerance):
    expected = expected.numpy() if torch.is_tensor(expected) else expected
    frameworks.assert_close(found.numpy(), expected, *tolerance)


def tensors(*arrays, **options):
    return [torch.tensor(x, **options) for x in arrays]


@pytest.mark.parametrize("floating", [False, True])
@pytest.mark.parametrize("method", ["inverse_dynamics", "forward_dynamics"])
def test_values_and_jacobians_are_pinocchios(method, floating):
    robot, model = robot_and_reference(floating)
    ours, arrays = robot.to_torch(), states(robot, 11)
    q, v, x = tensors(*arrays)

    def stepped(step, v, x, q):
        return getattr(ours, method)(ours.integrate(q, step, 1.0), v, x)

    value, *blocks = zip(*(reference(model, method, *row) for row in zip(*arrays, strict=True)), strict=True)
    assert_close(getattr(ours, method)(q, v, x), value)
    for jacobian in (jacrev,) if floating else (jacrev, jacfwd):
        found = vmap(jacobian(stepped, (0, 1, 2)))(torch.zeros_like(v), v, x, q)
        for block, wanted in zip(found, blocks, strict=True):
            assert_close(block, wanted)


def test_gradients_reach_wrenches_and_inertias_that_all_rows_share():
    (q, v, a), data = states(ROBOT, 11), MODEL.createData()
    push, inertias = tensors(np.ones(4), ROBOT.inertial_parameters, requires_grad=True)
    wrenches = [tq.Wrench("tool", force=push[:3], moment=[0.0, 0.0, push[3]])]
    ARM.inverse_dynamics(q, v, a, wrenches, inertias=inertias).backward(torch.tensor(v))
    rows, tool = list(zip(q, v, a, strict=True)), MODEL.getFrameId("tool")
    twist = sum(
        pin.computeFrameJacobian(MODEL, data, x[0], tool, pin.LOCAL_WORLD_ALIGNED) @ x[1] for x in rows
    )
    assert_close(push.grad, -twist[[0, 1, 2, 5]])
    assert_close(
        inertias.grad.ravel(), sum(x[1] @ pin.computeJointTorqueRegressor(MODEL, data, *x) for x in rows)
    )


@pytest.mark.parametrize("method", ["inverse_dynamics", "forward_dynamics"])
def test_gradcheck_and_gradgradcheck(method):
    model, (q, v, x) = SMALL.to_torch(), states(SMALL, 2)
    given = tensors(
        q, v[0], x[:1], [1.0, -2.0, 0.5], SMALL.inertial_parameters, dtype=torch.float64, requires_grad=True
    )

    def function(q, v, x, force, inertias):
        return getattr(model, method)(q, v, x, [tq.Wrench("tool", force=force)], inertias=inertias)

    assert torch.autograd.gradcheck(function, given, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, given, check_batched_grad=True, fast_mode=True)


def test_second_derivatives_by_every_route():
    energy = tq.compile(lambda q: SMALL.kinetic_energy(q, np.sin(q)) + SMALL.potential_energy(q), q=2)
    function, (q,) = energy.to_torch(), tensors(states(SMALL)[0])
    for second in (
        hessian(function),
        jacrev(jacrev(function)),
        jacrev(jacfwd(function)),
        jacfwd(jacfwd(function)),
        lambda q: torch.autograd.functional.hessian(function, q, vectorize=True),
    ):
        assert_close(second(q), energy.hessian("q")(q.numpy()))
    assert torch.autograd.gradcheck(function, q.requires_grad_(), check_forward_ad=True)


@pytest.mark.parametrize("method", METHODS)
def test_every_method(method):
    arrays, options = arguments_of(SMALL, method)
    expected = getattr(SMALL, method)(*arrays, **options)
    found = getattr(SMALL.to_torch(), method)(*tensors(*arrays, requires_grad=True), **options)
    several = isinstance(expected, tuple)
    assert type(found) is (type(expected) if several else torch.Tensor)
    for x, y in zip(found, expected, strict=True) if several else [(found, expected)]:
        assert x.requires_grad
        assert x.shape == np.shape(y)
        assert_close(x.detach(), y)


def test_a_result_that_is_not_used_counts_as_zero():
    q, v, a = tensors(*states(ROBOT, 4), requires_grad=True)
    results = ARM.torque_terms(q, v, a).gravity, ARM.gravity_torque(q)
    assert_close(*(torch.autograd.grad(x.sum(), q)[0] for x in results))


def test_vmap_over_any_axis_with_broadcasting_inside():
    q, v, a = tensors(*states(ROBOT, 4))
    found = vmap(ARM.inverse_dynamics, (1, None, None))(q.T, v[:2], a[0])
    assert_close(found, ROBOT.inverse_dynamics(q[:, None], v[:2], a[0]))
    nested = vmap(vmap(ARM.kinetic_energy, (None, 0)), (0, None))(q, v[:3])
    assert_close(nested, ROBOT.kinetic_energy(q[:, None], v[:3]))
    momenta = vmap(grad(ARM.kinetic_energy, 1), (0, None))(q, v[0])
    assert_close(momenta, ROBOT.mass_matrix(q) @ v[0].numpy())


def test_gradients_through_a_rollout():
    rollout = tq.compile(lambda x, u: x + 0.1 * np.sin(x * u), x=2, u=2).rollout(6, each="u").to_torch()
    rng = np.random.default_rng(0)
    given = tensors(rng.normal(size=(3, 2)), rng.normal(size=(6, 2)), requires_grad=True)
    assert torch.autograd.gradcheck(rollout, given, fast_mode=True)


def test_the_dtype_is_that_of_the_tensors():
    q, v, a = states(ROBOT, 9)
    single, double = torch.tensor(q, dtype=torch.float32, requires_grad=True), torch.tensor(v)
    for given, options, dtype in (
        ((single, v, a.tolist()), {}, torch.float32),
        ((single, double, a), {}, torch.float64),
        ((q, double, a), {"dtype": torch.float32}, torch.float32),
        ((single, v, a), {"dtype": np.float64}, torch.float64),
        ((q, v, a), {}, torch.float64),
    ):
        found = ARM.inverse_dynamics(*given, **options)
        assert found.dtype is dtype
        assert_close(found.detach(), ROBOT.inverse_dynamics(q, v, a), 1e-5)
    gradients = [
        torch.autograd.grad(ARM.gravity_torque(x).sum(), single)[0] for x in (single, single.double())
    ]
    assert_close(*gradients, 1e-5)
    assert ARM.gravity_torque(single.bfloat16()).dtype is torch.float32
    assert_close(ARM.gravity_torque(torch.tensor([1, 0, 2])), ROBOT.gravity_torque([1, 0, 2]))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_nothing_is_copied(dtype):
    wide = torch.rand(50_000, 9, dtype=dtype)
    for given in (wide.split(3, 1), [x.contiguous() for x in wide.split(3, 1)]):
        ARM.inverse_dynamics(*given)
        tracemalloc.start()  # it sees NumPy's memory, and the profiler sees PyTorch's work
        with torch.autograd.profiler.profile() as profile:
            tau = ARM.inverse_dynamics(*given)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert tau.nbytes <= peak < 1.5 * tau.nbytes
        assert not {"aten::copy_", "aten::clone"} & {event.name for event in profile.function_events}


def test_results_may_be_changed_in_place_but_inputs_may_not():
    (q,) = tensors(states(ROBOT)[0], requires_grad=True)
    expected = torch.autograd.grad(2 * ARM.gravity_torque(q).sum(), q)[0]
    assert_close(torch.autograd.grad(ARM.gravity_torque(q).mul_(2).sum(), q)[0], expected)
    moved = q + 0.0
    tau = ARM.gravity_torque(moved)
    moved += 1.0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        tau.sum().backward()


def test_a_singular_row_raises():
    given, inertias = tensors(*states(ROBOT, 9)), torch.tensor(ROBOT.inertial_parameters).repeat(9, 1, 1)
    inertias[4] = torch.tensor(singular_inertias(ROBOT))

    def function(q, v, tau, inertias):
        return ARM.forward_dynamics(q, v, tau, inertias=inertias)

    for route in (function, function, vmap(function)):
        with refused("singular-matrix", "row 4"):
            route(*given, inertias)


def test_bad_input():
    q = torch.zeros(5, 3)
    for given, options, message in (
        ((q.T, q, q), {}, r"q has shape \(3, 5\).*Transpose"),
        ((q, q[0, 0], q), {}, r"v has shape \(\)"),
        ((q, q[:4], q), {}, r"do not broadcast: q \(5, 3\), v \(4, 3\)"),
        ((q, q, q.to("meta")), {}, "on cpu and meta"),
        ((q, q, q.to(torch.complex64)), {}, "a is a tensor of torch.complex64"),
        ((q, q, [q[:, 0], 0.0, 0.0]), {}, "a is a list with the shapes"),
        ((q, None, q), {}, "^v "),
        ((q, q, q), {"dtype": torch.float16}, "must be float64 or float32"),
        ((q, q, q), {"out": q}, "out= is for NumPy"),
    ):
        with pytest.raises(tq.TorqlineError, match=message):
            ARM.inverse_dynamics(*given, **options)
    assert ARM.inverse_dynamics(q[:0], q[0], q[0]).shape == (0, 3)


def test_a_plain_robot_names_to_torch():
    q = torch.zeros(2, 3)
    assert type(ROBOT.gravity_torque(q)) is np.ndarray
    for function in (vmap(ROBOT.gravity_torque), lambda q: ROBOT.gravity_torque(q.requires_grad_())):
        with pytest.raises(tq.TorqlineError, match=r"to_torch\(\)"):
            function(q)


def test_a_module_that_holds_a_robot_copies_and_pickles():
    module, q = torch.nn.Module(), torch.ones(2)
    module.robot = SMALL.to_torch()
    for other in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert torch.equal(other.robot.gravity_torque(q), module.robot.gravity_torque(q))


def test_a_module_that_holds_a_function_is_saved_and_copied(tmp_path):
    module, q = torch.nn.Module(), torch.ones(2, requires_grad=True)
    module.energy = tq.compile(lambda q: SMALL.potential_energy(q), q=2).to_torch()
    module.gravity = SMALL.to_torch().gravity_torque
    torch.save(module, tmp_path / "module.pt")
    for other in (torch.load(tmp_path / "module.pt", weights_only=False), copy.deepcopy(module)):
        assert_close(torch.autograd.grad(other.energy(q), q)[0], other.gravity(q).detach(), 1e-6)


def test_a_function_is_freed_after_use():
    function = tq.compile(lambda x: x * x, x=2)
    function.to_torch()(torch.ones(2, requires_grad=True)).sum().backward()
    call = weakref.ref(call_of(function))
    del function
    gc.collect()
    assert call() is None
