"""torch.compile takes whole graphs that call Torqline, and gives what eager code gives."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import torqline as tq

ROBOT = tq.load("two-link")
MODEL = ROBOT.to_torch()


@pytest.fixture(autouse=True)
def _fresh_graphs():
    torch.compiler.reset()


def states(rows=5, dtype=torch.float64):
    generator = torch.Generator().manual_seed(rows)
    return [torch.randn(rows, 2, generator=generator, dtype=dtype, requires_grad=True) for _ in range(3)]


def check(function, compiled, *arguments):
    wanted = [x for x in arguments if isinstance(x, torch.Tensor) and x.requires_grad]
    results = [f(*arguments) for f in (compiled, function)]
    assert_close(*results)
    assert_close(*(torch.autograd.grad(x.square().sum(), wanted) for x in results))


def whole(function, backend="aot_eager"):
    return torch.compile(function, fullgraph=True, backend=backend)


def test_inductor_compiles_forward_and_backward():
    def loss(q, v, a):
        terms = MODEL.torque_terms(q.sin(), v, a)
        return terms.gravity * terms.coriolis + MODEL.kinetic_energy(q, v)[:, None] * a

    check(loss, whole(loss, "inductor"), *states(dtype=torch.float32))


def test_the_number_of_rows_and_plain_numbers_may_change():
    def step(q, v, a, dt):
        return MODEL.integrate(q, v + dt * MODEL.forward_dynamics(q, v, a), dt)

    compiled = whole(step)
    for rows, dt in ((5, 0.1), (7, 0.2), (9, 0.3)):
        check(step, compiled, *states(rows), dt)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])
def test_wrenches_arrays_and_lists(dtype):
    outside, gravity = tq.Wrench("tool", force=[1.0, 2.0, 3.0]), np.array([0.5, 0.0, 1.0])

    def loaded(q, v, a):
        pushes = [outside, tq.Wrench("tool", moment=a[:, :1].expand(-1, 3), point=[0.1, 0, 0], axes="local")]
        return MODEL.inverse_dynamics(q, v, [0.5, 1], pushes, tq.BaseMotion(linear_acceleration=gravity))

    check(loaded, whole(loaded), *states(dtype=dtype))


def test_a_compiled_function_by_name_and_under_transforms():
    power = tq.compile(lambda q, v: ROBOT.gravity_torque(q) @ v, q=2, v=2).to_torch()

    def named(q, v):
        return power(q, v=v)

    def gradients(q, v):
        return torch.func.vmap(torch.func.grad(named))(q, v)

    q, v, _ = states()
    check(named, whole(named), q, v)
    assert_close(whole(gradients)(q.detach(), v.detach()), gradients(q, v))


def test_another_robot_does_not_reuse_the_graph():
    def holding(model, q):
        return model.gravity_torque(q)

    compiled, (q, _, _) = whole(holding), states()
    for model in (MODEL, MODEL.with_payload("tool", 2.0), MODEL):
        check(holding, compiled, model, q)


def test_tracing_records_the_call_and_not_its_result():
    from torch.fx.experimental.proxy_tensor import make_fx

    q, other, _ = (x.detach() for x in states())
    assert_close(make_fx(lambda q: MODEL.gravity_torque(q))(q)(other), MODEL.gravity_torque(other))
    assert MODEL.mass_matrix(q.to("meta")).shape == (5, 2, 2)


def test_a_module_that_reads_the_robots_attributes():
    class Policy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.robot = MODEL

        def forward(self, state):
            q, v = state.split(self.robot.nq, 1)
            return self.robot.inverse_dynamics(q, v, self.robot.pose(q, "tool")[:, :2, 3], friction=True)

    policy = Policy()
    check(policy, whole(policy), torch.cat(states()[:2], 1))
