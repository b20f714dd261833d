"""Maps, dense products and long arrays stay loops: against NumPy, complex steps, and the size of their code."""

import pickle
import tracemalloc

import numpy as np
import pytest
from support.diagnostics import refused

import torqline as tq
from torqline._backends.llvm import jit
from torqline._backends.llvm.rows import Layout
from torqline._robot.function import call_of

ROBOT = tq.load("two-link")
MODES = ("forward", "reverse")


def draw(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape)


def assert_close(found, expected, tolerance=1e-10):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, tolerance, tolerance, equal_nan=False)


def slope(function, x, direction):
    return np.imag(function(x + 1e-30j * direction)) * 1e30


def check(function, plain=None, **shapes):
    """The values in one row and in a batch, and a gradient and its own derivative along random directions."""
    plain, compiled = plain or function, tq.compile(function, **shapes)
    rows = [draw(9, *shape) for shape in compiled.inputs.values()]
    expected = np.array([plain(*row) for row in zip(*rows, strict=True)])
    assert_close(compiled(*rows), expected)
    assert_close(compiled(*(x[0] for x in rows)), expected[0])
    weights, given = draw(*expected.shape[1:]), dict(zip(shapes, (x[0] for x in rows), strict=True))
    cost = tq.compile(lambda **named: np.sum(weights * compiled(**named)), **shapes)
    found = cost.gradient(*shapes)(**given)
    for name, gradient in zip(shapes, found if len(shapes) > 1 else [found], strict=True):
        direction = draw(2, *gradient.shape)[1]
        rate = slope(lambda x, name=name: plain(**given | {name: x}), given[name], direction)
        assert_close(np.sum(gradient * direction), np.sum(weights * rate))
    return compiled


def code_length(function):
    target = jit.host() or pytest.skip("nothing is compiled")
    layouts = [Layout(8)] * len(function.inputs)
    text = call_of(function).kernel.module(target, target.lanes(8, False), layouts).text
    return sum(len(line) for line in text.splitlines() if "internal constant" not in line)


def network(count):
    first, second, bias = draw(count, 40), draw(3, count), draw(count)
    return tq.compile(lambda x: second @ np.tanh(first @ x + bias), x=40)


def nodes(count):
    return tq.compile(lambda q, v: np.sum(ROBOT.forward_dynamics(q, v, -v) ** 2), q=(count, 2), v=(count, 2))


@pytest.mark.parametrize(
    "make",
    [
        network,
        lambda count: network(count).jacobian("x"),
        lambda count: tq.compile(lambda x, w: np.sum(np.tanh(w @ x)), x=16, w=(count, 16)).gradient("w"),
        nodes,
        lambda count: nodes(count).gradient("q"),
        lambda count: tq.compile(lambda x, u: np.sin(x + u), x=2, u=2).rollout(count, each="u"),
        lambda count: tq.compile(lambda x: np.sin(x) * x, x=16 * count),
    ],
)
def test_the_code_does_not_grow_with_the_count(make):
    assert code_length(make(512)) < 1.05 * code_length(make(256))


@pytest.mark.parametrize(
    ("rows", "inner", "columns"), [(67, 45, 1), (1, 45, 67), (33, 31, 3), (13, 17, 37), (46, 1, 46)]
)
def test_products_of_any_shape(rows, inner, columns):
    left, right = draw(rows, inner), draw(inner, columns)
    check(lambda a, b: -a @ b, a=left.shape, b=right.shape)
    check(lambda a, b: (b.T @ a.T).T + a @ right + left @ b, a=left.shape, b=right.shape)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: np.dot(a, b[0]),
        lambda a, b: np.dot(b[0, 0], b[:, :, ::-1]),
        lambda a, b: np.inner(a[::2, :], b),
        lambda a, b: np.outer(a[:3], b[0, :2]),
        lambda a, b: a[:, :12] @ b[:, :12],
        lambda a, b: b @ b.swapaxes(1, 2),
        lambda a, b: np.einsum("ij,kjl->lik", a, b),
        lambda a, b: np.einsum("kij,kjl->kil", b, b),
        lambda a, b: np.einsum(a, [0, 1], b, [2, 1, 30]) + np.einsum(a, [0, 1], b, [2, 1, 3], [0, 2, 3]),
        lambda a, b: np.tensordot(b, a, ([2, 1], [0, 1])) + np.tensordot(b, a),
        lambda a, b: np.linalg.multi_dot([a, b[0], b[1], a[0]]),
    ],
)
def test_every_spelling_of_a_product(function):
    a, b = draw(20, 20), draw(5, 20, 20)
    assert_close(tq.compile(function, a=a.shape, b=b.shape)(a, b), function(a, b))


def test_a_matrix_in_any_layout_and_precision():
    layer = tq.compile(lambda w, x: w @ x, w=(48, 45), x=45)
    w, x = draw(260, 48 * 45).astype(np.float32).reshape(260, 48, 45), draw(260, 45)
    expected = np.einsum("nij,nj->ni", w.astype(float), x)
    assert_close(layer(w, x), expected)
    assert_close(layer(w, x, dtype=np.float32), expected, 1e-5)
    assert_close(layer(w[0], x), x @ w[0].T.astype(float))


def test_a_constant_matrix_is_frozen():
    w, x = draw(60, 50), draw(50)
    compiled, expected = tq.compile(lambda x: np.dot(w, x) + w @ x, x=50), 2 * w @ x
    w[:] = 0
    assert_close(compiled(x), expected)


def test_two_layers_of_full_size():
    first, second, bias, x = draw(512, 256) / 8, draw(10, 512), draw(512), draw(256)
    compiled = check(lambda x: second @ np.tanh(first @ x + bias), x=256)
    expected = second / np.cosh(first @ x + bias) ** 2 @ first
    for mode in MODES:
        assert_close(pickle.loads(pickle.dumps(compiled.jacobian("x", mode=mode)))(x), expected)


def node(x, k):
    return np.concatenate([np.sin(x * k[0]) * np.exp(x[::-1] * k[1]) / (2 + x @ x), k[:1], x[:1]]) ** 3


def test_a_function_on_many_rows():
    one = tq.compile(node, x=4, k=2)

    def plain(x, k):
        return np.tanh(np.stack([node(row, k**2) for row in x]))

    compiled = check(lambda x, k: np.tanh(one(x, k**2)), plain, x=(61, 4), k=2)
    x, k, direction = draw(61, 4), draw(2), draw(2, 61, 4)[1]
    for mode in MODES:
        by_x, by_k = pickle.loads(pickle.dumps(compiled)).jacobian("x", "k", mode=mode)(x, k)
        assert_close(np.tensordot(by_x, direction), slope(lambda x: plain(x, k), x, direction))
        assert_close(by_k[..., 1], slope(lambda k: plain(x, k), k, np.array([0, 1])))


@pytest.mark.parametrize("second", MODES)
def test_second_derivatives_by_what_all_rows_and_steps_share(second):
    def step(x, k):
        return x + 0.1 * node(x, k)[:4]

    one = tq.compile(step, x=4, k=2)
    looped = tq.compile(lambda x, k: np.sum(one.rollout(3)(one(x, k), k)[:, -1] ** 2), x=(61, 4), k=2)
    unrolled = tq.compile(lambda x, k: np.sum(step(step(step(step(x, k), k), k), k) ** 2), x=4, k=2)
    x, k = draw(61, 4), draw(2)
    assert_close(
        looped.gradient("k").jacobian("k", mode=second)(x, k), unrolled.hessian("k")(x, k).sum(axis=0)
    )


def test_a_network_in_a_rollout_and_on_many_rows():
    def policy(x, w):
        return x + 0.1 * np.tanh(np.tanh(w @ x) @ w)

    def plain(x, w):
        return np.stack([policy(policy(row, w), w) for row in x])

    rollout = tq.compile(policy, x=40, w=(60, 40)).rollout(2)
    check(lambda x, w: rollout(x, w)[:, -1], plain, x=(5, 40), w=(60, 40))


def test_a_robots_method_on_many_nodes():
    q, v = draw(30, 2), draw(2, 30, 2)[1]
    compiled = tq.compile(lambda q, v: ROBOT.forward_dynamics(q, v, [1.0, 2.0]), q=(30, 2), v=(30, 2))
    assert_close(compiled(q, v), ROBOT.forward_dynamics(q, v, [1, 2]))
    blocks = ROBOT.forward_dynamics_derivatives(q, v, [1, 2]).dv
    assert_close(compiled.jacobian("v")(q, v), np.einsum("nij,nm->nimj", blocks, np.eye(30)))


@pytest.mark.parametrize("mode", MODES)
def test_no_nan_comes_from_rows_or_entries_that_a_where_leaves_out(mode):
    root = tq.compile(lambda x, k: k * np.sqrt(x) * np.cos(x) ** 2, x=8, k=())

    def guarded(x, k):
        return np.where(x > 0, root(np.sqrt(x), k), 0)

    x = draw(40, 8)
    y = np.sqrt(np.maximum(x, 1e-9))
    by_k = np.where(x > 0, np.sqrt(y) * np.cos(y) ** 2, 0)
    by_x = 2 * by_k * (0.5 / y - 2 * np.tan(y)) * 0.5 / y
    found = tq.compile(lambda x, k: guarded(x, k).sum(), x=x.shape, k=()).jacobian("k", "x", mode=mode)(x, 2)
    assert_close(found[0], by_k.sum())
    assert_close(found[1], by_x)
    found = tq.compile(lambda x, k: guarded(x, k).sum(axis=1), x=x.shape, k=()).jacobian("x", mode=mode)(x, 2)
    assert_close(found.sum(axis=0), by_x)


def test_a_fault_in_any_row_is_reported():
    inverse = tq.compile(lambda m: np.linalg.inv(m), m=(3, 3))
    total, m = tq.compile(lambda m: inverse(m).sum(), m=(41, 3, 3)), draw(41, 3, 3)
    assert_close(total(m), np.linalg.inv(m).sum(), 1e-9)
    m[17] = 1
    for function in (total, total.gradient("m")):
        with refused("singular-matrix", "test_loops.py"):
            function(m)


def test_arithmetic_on_long_arrays():
    scales = draw(1500)

    def function(x):
        y = np.tanh(scales * x - scales[::-1]) / np.sqrt(x @ x)
        return np.concatenate([-y * y.sum(), np.cos(x).reshape(50, 30).sum(axis=0) - y[:30]])

    check(function, x=1500)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.outer(x, x),
        lambda x: x[:, None] * x,
        lambda x: x[:, None] @ x[None],
        lambda x: np.kron(x, x),
        lambda x: np.einsum("i,j", x, x),
        lambda x: np.einsum("i,j,k->", x, x, 0 * x),
        lambda x: np.tensordot(x, x, 0),
        lambda x: np.where(x[:, None] > 0, x, 0),
        lambda x: np.diag(x),
        lambda x: np.tile(x, (20_000, 1)),
        lambda x: np.repeat(x, 20_000),
        lambda x: np.broadcast_to(x, (20_000, 20_000)).copy(),
        lambda x: np.zeros((20_000, 20_000), like=x),
        lambda x: np.full_like(x, 1.0, shape=(20_000, 20_000)),
        lambda x: np.eye(20_000, like=x),
        lambda x: np.stack([x] * 20_000),
        lambda x: ROBOT.gravity_torque(x.reshape(-1, 1, 2), inertias=x.reshape(-1, 2, 10)),
    ],
)
def test_a_huge_array_is_refused_before_it_is_made(function):
    tracemalloc.start()
    try:
        with refused("too-large"):
            tq.compile(function, x=20_000)
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_a_huge_jacobian_is_refused_before_any_pass():
    with refused("too-large", "25,000,000"):
        tq.compile(lambda x: np.sin(x), x=5000).jacobian("x")


@pytest.mark.parametrize("mode", MODES)
def test_an_infinite_slope_spoils_only_its_own_entries_of_a_long_jacobian(mode):
    weights, x = draw(64, 40), np.arange(40.0)
    function = tq.compile(lambda x: np.concatenate([np.sqrt(x), weights @ x]), x=40)
    with np.errstate(divide="ignore"):
        assert_close(function.jacobian("x", mode=mode)(x), np.vstack([np.diag(0.5 / np.sqrt(x)), weights]))


def test_arithmetic_on_a_huge_array_leaves_no_node_for_each_entry(monkeypatch):
    monkeypatch.setattr("torqline._trace.program.MOST_NODES", 2000)
    w, k = draw(160, 128), draw(128)
    decay = tq.compile(lambda w: np.sum((k * w) ** 2), w=w.shape)
    value, gradient = decay.gradient("w", value=True)(w)
    assert_close(value, np.sum((k * w) ** 2))
    assert_close(gradient, 2 * k * k * w)


def test_a_big_product_has_numpys_signs_of_zero():
    x, y = np.zeros(50), -np.ones(50)
    for function in (np.outer, lambda x, y: x[:, None] @ y[None], lambda x, y: np.tile(x, (50, 1)) @ y):
        found = tq.compile(lambda x, y, function=function: function(x, y), x=50, y=50)(x, y)
        assert np.array_equal(np.signbit(found), np.signbit(function(x, y)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("rows", [3, 300])
def test_where_guards_a_derivative_across_a_product_of_any_size(rows, mode):
    table, data, weights = draw(8, 8), draw(rows, 8) + 2, draw(8)
    valid = np.arange(rows) % 3 > 0
    data[~valid] = -1

    def loss(w, data):
        found = np.sqrt(data * w[0] ** 2) @ table @ w
        return np.where(data[:, 0] > 0, found, 0).sum()

    found = tq.compile(loss, w=8, data=data.shape).jacobian("w", mode=mode)(weights, data)
    assert_close(found, [slope(lambda w: loss(w, data[valid]), weights, x) for x in np.eye(8)])


@pytest.mark.parametrize("mode", MODES)
def test_where_guards_a_derivative_across_the_steps_of_a_rollout(mode):
    def slope_of(function, x):
        return tq.compile(function, x=np.shape(x)).jacobian("x", mode=mode)(x)

    falling = tq.compile(lambda x: x * np.sqrt(x) - 7, x=()).rollout(5)  # 4, 1, -6, NaN, NaN
    assert_close(slope_of(lambda x: falling(x)[:2].sum(), 4.0), 3 + 3 * 1.5)
    assert_close(slope_of(lambda x: np.where(falling(x) > 0, falling(x), 0).sum(), 4.0), 3)
    reset = tq.compile(lambda x: np.sqrt(np.where(x > 0, x, 9.0)) - 2, x=()).rollout(3)
    assert_close(slope_of(lambda x: reset(np.sqrt(x))[-1], -1.0), 0)
    adding = tq.compile(lambda x, u: x + np.where(u > 0, u, 0), x=(), u=()).rollout(2, each="u")
    assert_close(slope_of(lambda x: adding(0.0, np.sqrt(x))[-1], [4.0, -1.0]), [0.25, 0])


@pytest.mark.parametrize("shape", [(300,), (5, 300)])
def test_a_long_maximum_and_running_sum(shape):
    x = np.round(draw(*shape), 1)  # with ties

    def function(x):
        return x.max(-1), x.T.min(0, keepdims=True), x.T.cumsum(0), x.cumsum()

    compiled = tq.compile(function, x=shape)
    for given in (x, np.where(x == 0.5, np.nan, x)):
        for found, expected in zip(compiled(given), function(given), strict=True):
            np.testing.assert_array_equal(found, expected)
    ties = x == x.max(-1, keepdims=True)
    found = tq.compile(lambda x: x.max(-1).sum() + x.cumsum(-1).sum(), x=shape).gradient("x")(x)
    assert_close(found, ties / ties.sum(-1, keepdims=True) + np.arange(300, 0, -1))
