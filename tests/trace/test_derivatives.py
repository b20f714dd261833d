"""Derivatives and rollouts of plain functions, against complex steps and Python's loops."""

import numpy as np
import pytest
from support.diagnostics import refused

import torqline as tq
from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._robot.function import call_of
from torqline._trace.transforms import pulled_back, pushed_forward

MODES = ("forward", "reverse")


def complex_step(function, x):
    steps = 1e-30j * np.eye(x.size).reshape(-1, *x.shape)
    columns = np.stack([np.imag(function(x + step)) * 1e30 for step in steps], axis=-1)
    return columns.reshape(columns.shape[:-1] + x.shape)


def assert_close(found, expected, tolerance=1e-11):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, tolerance, tolerance, equal_nan=False)


def smooth(x):
    names = (
        "sin cos tan exp expm1 log log1p log2 log10 sqrt tanh sinh cosh arcsin arccos arctan arcsinh arctanh"
    )
    matrix = np.outer(x, x**2)[::-1] + np.diag(x)[::-1]
    parts = [getattr(np, name)(x[0] * x[1]) for name in names.split()]
    parts += [x[0] ** x[1], x[2] ** -2.5, x[0] / x[3], np.arccosh(1 + x[0]), np.linalg.det(matrix)]
    return np.concatenate([np.stack(parts), np.linalg.solve(matrix, x)])


@pytest.mark.parametrize("mode", MODES)
def test_against_complex_steps(mode):
    x = np.array([0.3, 0.7, 0.9, 0.4])
    value, jacobian = tq.compile(smooth, x=4).jacobian("x", mode=mode, value=True)(x)
    assert_close(value, smooth(x))
    assert_close(jacobian, complex_step(smooth, x))


def test_remainders_and_angles():
    jacobian = tq.compile(lambda x: np.stack([x[0] % x[1], np.arctan2(x[2], x[0])]), x=3).jacobian("x")
    assert_close(jacobian([-7.0, 2.0, 0.0]), [[1, 4, 0], [0, 0, -1 / 7]])


def test_hessian_of_rosenbrocks_function():
    cost = tq.compile(lambda x: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, x=2)
    assert_close(cost.hessian("x")([1.0, 1.0]), [[802, -400], [-400, 200]])


def test_several_results_and_names_come_result_by_result():
    blocks = tq.compile(lambda x, k: (k * x, x @ x), x=2, k=()).jacobian("k", "x")([1.0, 2.0], 3.0)
    for found, expected in zip(blocks, ([1, 2], 3 * np.eye(2), 0, [2, 4]), strict=True):
        assert_close(found, expected)


def guarded(x):
    root = np.sqrt(x)
    inner = np.where(x > 1, np.log(x - 1) * root, root**3)
    return np.where(x > 0, inner, x**2) + np.where(x <= 0, 0, root)


@pytest.mark.parametrize("second", MODES)
@pytest.mark.parametrize("first", MODES)
def test_no_nan_comes_from_the_unused_side_of_a_where(first, second):
    slope = tq.compile(guarded, x=()).jacobian("x", mode=first)
    x, r = np.array([-1, 0, 0.25, 2]), np.sqrt(2)
    assert_close(slope(x), [-2, 0, 1.75, r + 0.5 / r])
    assert_close(slope.jacobian("x", mode=second)(x), [2, 2, -0.5, -r + 1 / r - 0.125 / r])


@pytest.mark.parametrize("mode", MODES)
def test_a_length_has_no_slope_at_zero(mode):
    length = tq.compile(lambda x: np.linalg.norm(x) + abs(x[0]), x=2)
    assert_close(length.jacobian("x", mode=mode)(np.zeros(2)), [0, 0])


norm = np.linalg.norm
# Of two numbers, each with its gradient at zero and the diagonal of its Hessian there.
SMOOTH_AT_ZERO = [
    (lambda x: norm(x) ** 2 + 3 * norm(2 * x) * norm(2 * x), 0, 26),
    (lambda x: np.exp(-((norm(x) / 2) ** 2)) + np.cos(norm(x)) + 2 * np.log(np.cosh(norm(x))), 0, 0.5),
    (lambda x: np.hypot(*x) * np.sin(np.hypot(*x)) + np.sqrt(np.mean(x**2)) ** 2, 0, 3),
    (lambda x: np.minimum(norm(x), 1) ** 2, 0, 2),
    (lambda x: tq.compile(lambda r, y: r**2 + np.cos(r) + abs(y) ** 2, r=(), y=())(norm(x), x).sum(), 0, 4),
    (
        lambda x: abs(x) @ abs(x) + np.einsum("i,i", abs(x), abs(3 * x)) + np.prod(np.stack([norm(x)] * 2)),
        0,
        10,
    ),
    (
        lambda x: (abs(x) * abs(2 * x) + np.polyval([3, 0, 1], abs(x)) + np.sign(-2 * x) * abs(x)).sum(),
        -1,
        10,
    ),
    (lambda x: np.where(abs(x) < 1, 0.5 * abs(x) ** 2, abs(x) - 0.5).sum(), 0, 1),  # Huber's loss
    (lambda x: (np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))).sum(), 0.5, 0.25),  # softplus
    (lambda x: (np.where(x > 0, 1 / (1 + np.exp(-abs(x))), 1 - 1 / (1 + np.exp(-abs(x))))).sum(), 0.25, 0),
    (lambda x: (np.sign(x) * np.tanh(abs(x)) + np.copysign(np.sin(abs(x)), x)).sum(), 2, 0),
    (lambda x: (np.maximum(x, 0) + np.minimum(x, 0) + np.clip(x, 0, 1) + np.clip(x, -1, 0)).sum(), 2, 0),
]


@pytest.mark.parametrize(("function", "slope", "curvature"), SMOOTH_AT_ZERO)
def test_a_smooth_function_of_kinks_has_its_true_derivatives_at_zero(function, slope, curvature):
    for first, second in (MODES, MODES[::-1]):
        both = tq.compile(function, x=2).jacobian("x", mode=first).jacobian("x", mode=second, value=True)
        gradient, hessian = both(np.zeros(2))
        assert_close(gradient, [slope] * 2)
        assert_close(hessian, curvature * np.eye(2))


@pytest.mark.parametrize("mode", MODES)
def test_ties_are_split_evenly_and_a_singular_determinant_has_its_cofactors(mode):
    def tied(x):
        singular = np.diag(np.hstack([x[0], x[1] + 2, 3, 4]))
        return np.stack([x.max(), np.clip(x[0], 0, 1), abs(x[0]) ** 1.5, np.linalg.det(singular)])

    found = tq.compile(tied, x=3).jacobian("x", mode=mode)(np.zeros(3))
    assert_close(found, [[1 / 3] * 3, [0.5, 0, 0], [0, 0, 0], [24, 0, 0]])


def test_products_with_the_jacobian():
    call = call_of(tq.compile(lambda x, y: (x * y, np.sin(x).sum()), x=2, y=2))
    x, y, w = np.random.default_rng(0).normal(size=(3, 2))
    back, forth = (Call(Kernel(f(call.definition, (), ["x"]))) for f in (pulled_back, pushed_forward))
    assert_close(back.run([x, y, w, 2.0]), w * y + 2 * np.cos(x))
    assert_close(np.hstack(forth.run([x, y, w])), [*w * y, w @ np.cos(x)])


def swing(k, angle, push, rate):
    rate = rate + 0.1 * (push[0] * push[1] - k * np.sin(angle))
    return angle + 0.1 * rate, rate, rate @ rate + push @ push


def swung(k, angle, push, rate):
    rows = []
    for one in push:
        angle, rate, _ = row = swing(k, angle, one, rate)
        rows.append(row)
    return tuple(map(np.stack, zip(*rows, strict=True)))


def swing_case(steps):
    shapes = {"k": (), "angle": (2,), "push": (steps, 2), "rate": (2,)}
    step = tq.compile(swing, **shapes | {"push": 2})
    rng = np.random.default_rng(steps)
    given = {name: np.asarray(rng.normal(size=shape)) for name, shape in shapes.items()}
    return step.rollout(steps, state=("angle", "rate"), each="push"), shapes, given


@pytest.mark.parametrize("steps", [1, 5, 1000])
def test_a_rollout_is_the_plain_loop(steps):
    rollout, _, given = swing_case(steps)
    given["k"] = 0.0
    batch = rollout(**given | {"rate": np.tile(given["rate"], (17, 1))})
    for found, expected in zip(batch, swung(**given), strict=True):
        assert_close(found[-1], expected, 1e-9)


@pytest.mark.parametrize("mode", MODES)
def test_derivatives_through_a_rollout(mode):
    rollout, shapes, given = swing_case(4)

    def cost(run, **arguments):
        angles, _, efforts = run(**arguments)
        return efforts.sum() + angles[-1, 0] * angles[1, 1]

    compiled = tq.compile(lambda **arguments: cost(rollout, **arguments), **shapes)
    for name, found in zip(shapes, compiled.jacobian(*shapes, mode=mode)(**given), strict=True):
        assert_close(found, complex_step(lambda x, name=name: cost(swung, **given | {name: x}), given[name]))
    unrolled = tq.compile(lambda **arguments: cost(swung, **arguments), **shapes)
    assert_close(
        compiled.gradient("push").jacobian("k", mode=mode)(**given),
        unrolled.gradient("push").jacobian("k")(**given),
    )


def test_a_rollout_of_rollouts():
    inner = tq.compile(lambda x, k: k * x, x=(), k=()).rollout(3)
    outer = tq.compile(lambda x, k: inner(x, k)[-1], x=(), k=()).rollout(2)
    assert_close(outer(1.0, 2.0), [8, 64])
    assert_close(outer.jacobian("k", mode="reverse")(1.0, 2.0), [12, 192])


def test_a_fault_in_a_later_step_is_reported():
    step = tq.compile(lambda x: (x - 1, np.linalg.inv(np.diag(x))), x=1)
    assert_close(step.rollout(2)([2.0])[1], [[[0.5]], [[1]]])
    with refused("singular-matrix"):
        step.rollout(3)([2.0])


@pytest.mark.parametrize("hinged", [False, True])
def test_derivatives_through_a_rollout_with_choices_are_those_of_the_plain_loop(hinged):
    def step(x, u, k):
        return np.sin(x[::-1]) * np.maximum(k, 0.1) + np.clip(u, -0.5, 0.5) ** 2, x @ x

    def plain(x, u, k):
        found = []
        for row in u:
            found.append(step(x, row, k))
            x = found[-1][0]
        return map(np.stack, zip(*found, strict=True))

    def derivatives(run):
        def cost(x, u, k):
            states, sizes = run(x, u, k)
            return np.sum((np.maximum(states, 0.2) if hinged else states) ** 3) + sizes[1]

        function = tq.compile(cost, x=2, u=(4, 2), k=2)
        given = [0.7, -0.4], np.linspace(-0.8, 0.9, 8).reshape(4, 2), [1.3, -1.0]
        second = function.gradient("u").jacobian("x", "k", mode="reverse")
        return *function.gradient("x", "u", "k")(*given), *second(*given)

    rollout = tq.compile(step, x=2, u=2, k=2).rollout(4, each="u")
    for found, expected in zip(derivatives(rollout), derivatives(plain), strict=True):
        assert_close(found, expected)
