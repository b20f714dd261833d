"""A compiled function gives what the same function gives on plain arrays."""

import copy
import itertools

import numpy as np
import pytest

import torqline as tq
from torqline._trace.elementwise import ARITHMETIC, COMPARISONS

ARM = tq.load("two-link")
W = np.random.default_rng(0).normal(size=(4, 3))


def assert_same(function, compiled, *batches, tolerance=1e-12):
    found = compiled(*batches)
    for row, arguments in enumerate(zip(*batches, strict=True)):
        with np.errstate(all="ignore"):
            expected = function(*(x.copy() for x in arguments))
        pairs = zip(found, expected, strict=True) if isinstance(found, tuple) else [(found, expected)]
        for ours, theirs in pairs:
            theirs = np.asarray(theirs, float)
            assert ours[row].shape == theirs.shape
            np.testing.assert_allclose(ours[row], theirs, tolerance, tolerance, err_msg=str(arguments))


def in_place(x, m):
    y = x.copy()
    head, first, view = y[:2], y[0], y[..., 2]
    head *= 2
    first += 1
    view += 1
    y[[0, 0]] += 1
    y[1:] = y[:-1]
    lower = np.tril(m)
    lower.T[2] = x
    lower.ravel()[1] = 5
    np.clip(y, -1, 1, out=y)
    return np.vstack([y, lower]) + first


def copies(x, m):
    shallow, deep = copy.copy(x), copy.deepcopy(x)
    shallow[0], deep[1] = 7, 8
    return np.stack([x, shallow, deep])


def masked(x, m):
    m, mask = m.copy(), np.zeros_like(x, dtype=bool)
    m[m > 1] = 1
    m[x < 0] = x[0]
    mask[0] = x[0]
    mask |= x > 0.5
    mask.ravel()[1] = True
    return m + mask


def filled(x, m):
    y, counts = np.zeros((2, 3), like=x), np.zeros_like(x, dtype=int)
    y[0], y[1, 1:] = x, 2
    counts[:] = 3 * x
    total = np.zeros((), like=x)
    np.add(x[0], 1, out=total)
    return y + counts + total


def without_axes(x, m):
    number, view, chosen = x[0], x[1:2].squeeze(), np.where(x[0] > 0, x[1], x[2])
    grown, same = number[None], chosen
    grown += 1
    view *= 3
    same += 1
    return x + number + chosen


def iterated(x, m):
    for i, entry in enumerate(x[:-1]):
        x[i + 1] += entry
    return x


def aliased(x, m):
    same, part, copied = np.asarray(x), np.asarray(m)[1], np.array(x)
    diagonal, turned = np.einsum("ii->i", m), np.zeros_like(m.T)
    x += 1
    diagonal *= 2
    turned.ravel()[0] = 1  # of a copy, since it is in Fortran's order
    return same + part + copied + turned


def asking(x, m):
    answers = [
        (np.isscalar(y), isinstance(y, np.ndarray), isinstance(y, float), hasattr(y, "__len__"))
        for y in (x, x[0], x.sum(), x[0] > 0)
    ]
    return x[0] * np.array(answers)


def catching_its_own_error(x, m):
    pair = np.array([x[0], 1])
    try:
        return pair * len(pair[0])
    except TypeError:
        return pair


def pushed(x, m):
    force = x.copy()
    wrench = tq.Wrench("tool", force, [m[0, 0], 1, m[..., 1, 1]])
    force *= 2
    m[1] = 0
    return ARM.inverse_dynamics(x[:2], x[1:], x[::2], [wrench])


IDIOMS = [
    without_axes,
    iterated,
    aliased,
    asking,
    catching_its_own_error,
    pushed,
    lambda x, m: np.cross([x[0], 1, 2], x) + np.diff(x, prepend=0) + np.clip(x, [x[1], 0, -1], None),
    lambda x, m: (3 * x).astype(int) // (m > 0) + (3 * x).astype(int) % (m > 0) + np.round(50 * x, -1),
    lambda x, m: np.linalg.matrix_power(m > 0, 2),
    lambda x, m: np.interp(x, [-1, 0, 1, 2], [np.inf, np.inf, 1, 2]) + np.interp(x, [0], [5]),
    lambda x, m: np.hypot(x * 1e300, 1e300) / 1e300 + np.hypot(x * 1e-300, 1e-300) * 1e300,
    in_place,
    copies,
    masked,
    filled,
    lambda x, m: np.tanh(W @ x + 1) @ W + np.maximum(x @ m.T, 0),
    lambda x, m: np.array([[np.cos(x[0]), -np.sin(x[0]), 0], [x[1], 1, 2]]) @ x,
    lambda x, m: np.array([x[0], 1, x[2]]) @ W.T + np.linalg.norm([x[0], x[1]]),
    lambda x, m: np.sqrt(np.array([x[0] ** 2, 4], like=x)),
    lambda x, m: [x[0], 2, x.sum()],
    lambda x, m: np.r_[x, 1.0, x[0]],
    lambda x, m: np.block([[m, x[:, None]], [np.zeros((1, 3)), 1]]),
    lambda x, m: np.concatenate([x, [0, 1], np.arange(2)], axis=0),
    lambda x, m: np.cross(x, [0, 0, 1]) + np.cross(m, x),
    lambda x, m: np.einsum("ij,j->i", m, x) + np.einsum("ii", m),
    lambda x, m: np.linalg.solve(m, x) + np.linalg.inv(m) + np.linalg.det(m),
    lambda x, m: np.linalg.solve(W.T @ W, x) + np.linalg.solve(m, np.array([1, 0, 0])),
    lambda x, m: np.linalg.solve(m * np.array([[1e-5], [1], [1e5]]), x * [1e-5, 1, 1e5]),
    lambda x, m: np.linalg.solve(np.array([[0, x[0]], [x[1], 0]], like=x), x[1:]),
    lambda x, m: np.linalg.det(W @ m @ W.T + np.eye(4)),
    lambda x, m: np.linalg.cholesky(m @ m.T + np.eye(3)) + np.linalg.matrix_power(m, 3),
    lambda x, m: np.linalg.norm(m, axis=1) + np.linalg.norm(x, 1) + np.linalg.norm(x, np.inf),
    lambda x, m: m.mean(axis=0, keepdims=True) + m.std(1, ddof=1) + x.var() + m.max(0) + x.min(),
    lambda x, m: np.clip(x, -1, [0, 1, 2]) + x.clip(max=0) + np.clip([0, 1, 2], x, None),
    lambda x, m: x**2 + x**-3 + 2**x + abs(x) ** 1.5 + x // 1 + 7 % x + 1 / x + x / 3,
    lambda x, m: np.stack([x > 0, x > -1]).sum(0) + np.cumsum(x > 0),
    lambda x, m: np.concatenate([x > 0, x > -1]) + np.tile(x < 1, 2),
    lambda x, m: (x > 0).copy() + (x > -1) * (x < 1) + np.where(x > 1, True, x < 0),
    lambda x, m: (m > 0) @ (x > 0),
    lambda x, m: np.diff(x > 0) + np.all(a=x > 0),
    lambda x, m: np.broadcast_arrays(x > 0, m)[0] + (m > -9),
    lambda x, m: np.where(~(x > 0) ^ (m[0] <= 0) & np.any(m > 1, axis=0), 1, x),
    lambda x, m: (3 * x).astype(int) / 2 + x.round(1) + np.isclose(x, x[0]) + np.where(x, 1, 2),
    lambda x, m: np.interp(x, [-1, 0, 0, 2], [0, 1, 3, 5]) + np.interp([0.5, 1, 9], [0, 1, 2], x),
    lambda x, m: np.polyval([1, 2, 3], x) + np.polyval(x, 2),
    lambda x, m: np.outer(x, x) + np.diag(x) + np.eye(3, like=x) + np.full(3, x[0], like=x),
    lambda x, m: np.hstack(np.split(m, 3)) + np.float32(0.1) * np.roll(m, 1).reshape(-1) + True,
    lambda x, m: sum(a * b for a, b in zip(x, m, strict=True)) + np.ones_like(x) + np.ones(3, like=x),
    lambda x, m: np.arctan2(x - x[0], m[0] * m[0] - np.maximum(m[0] * m[0], 1)),
]
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
    IDIOMS += [
        lambda x, m: np.linalg.cross(x, m[0]) + np.vecdot(m, x),
        lambda x, m: np.linalg.trace(np.stack([m, m @ m])),
        lambda x, m: np.linalg.diagonal(np.stack([m, m @ m])),
    ]


@pytest.mark.parametrize("function", IDIOMS)
def test_idioms(function):
    rng = np.random.default_rng(1)
    x, m = rng.normal(size=(3, 3)), rng.normal(size=(3, 3, 3))
    assert_same(function, tq.compile(function, x=3, m=(3, 3)), x, m, tolerance=1e-10)


EDGES = np.array([0, -0.0, 1, -1, 0.1, -0.3, 0.5, -2.5, 3, 1e-20, 1e20, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("name", [*ARITHMETIC, *COMPARISONS])
def test_ufuncs_at_their_edges(name):
    ufunc = getattr(np, name)
    columns = np.array(list(itertools.product(EDGES, repeat=ufunc.nin))).T
    if name in ("signbit", "copysign"):  # a NaN has no sign to rely on
        columns = columns[:, ~np.isnan(columns).any(axis=0)]
    with np.errstate(all="ignore"):
        expected = ufunc(*columns).astype(float)
    found = tq.compile(lambda x: ufunc(*x), x=ufunc.nin)(columns.T)
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-15 * (name in ("sin", "cos")))
    if name not in ("maximum", "minimum", "fmax", "fmin"):  # which zero these take depends on the processor
        np.testing.assert_array_equal(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


def test_a_speed_limiter_with_a_joint_at_rest():
    def limited(x):
        v = -3 * x
        return v * np.minimum(1, np.min(2 / np.abs(v)))

    compiled = tq.compile(limited, x=3)
    np.testing.assert_array_equal(compiled([1, 0, -4]), [-0.5, 0, 2])
    for mode in ("forward", "reverse"):
        slopes = compiled.jacobian("x", mode=mode)([1, 0, -4])
        np.testing.assert_allclose(slopes, [[-0.5, 0, -0.125], [0, -0.5, 0], [0, 0, 0]], atol=1e-15)


def test_a_damped_solve_in_float32_has_the_residual_of_a_plain_one():
    q = np.random.default_rng(0).uniform(-3, 3, (2000, 6))
    jacobians, x = tq.load("ur5e").jacobian(q, "tool").astype("f4"), np.ones(6)
    matrices = jacobians @ jacobians.swapaxes(1, 2) + 1e-9 * np.eye(6, dtype="f4")
    found = tq.compile(lambda m: np.linalg.solve(m, x), m=(6, 6))(matrices, dtype=np.float32)
    residual = np.linalg.norm(np.einsum("nij,nj->ni", matrices.astype(float), found) - x, axis=1)
    assert (residual < 3e-7 * np.linalg.norm(matrices, axis=(1, 2)) * np.linalg.norm(found, axis=1)).all()


def test_no_scale_of_rows_or_columns_makes_a_system_singular():
    rng = np.random.default_rng(0)
    rows, columns = 10.0 ** rng.integers(-40, 40, (2, 500, 4))
    matrices = rows[..., None] * rng.normal(size=(500, 4, 4)) * columns[:, None]
    found = tq.compile(lambda m, x: np.linalg.solve(m, x), m=(4, 4), x=4)(matrices, rows)
    np.testing.assert_allclose(found, np.linalg.solve(matrices, rows[..., None])[..., 0], 1e-8)


def test_the_angle_of_an_exact_zero_does_not_depend_on_the_order_of_a_difference():
    angles = tq.compile(
        lambda a, b: np.arctan2(np.stack([a - b, b - a]), [[-1], [a - b], [b - a]]), a=(), b=()
    )
    np.testing.assert_array_equal(angles(1.0, 1.0), [[np.pi, np.pi], [0, 0], [0, 0]])


UNARY = [np.sin, np.cos, np.tanh, np.abs, np.negative, np.arctan, np.sign, np.flip, np.cumsum]
BINARY = [
    np.add,
    np.subtract,
    np.multiply,
    np.maximum,
    np.minimum,
    np.hypot,
    np.logaddexp,
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.where(a < 0.3, np.sqrt(0.3 - a), b),
    lambda a, b: np.clip(a, -0.5, b**2),
    lambda a, b: np.cross(a, b + np.arange(3)),
    lambda a, b: a * np.linalg.norm(b) - a @ b,
]


def random_function(seed):
    def function(x, y):
        rng, values = np.random.default_rng(seed), [x, y, np.array([0.0, 1.0, -2.0])]
        for _ in range(10):
            a, b = (values[i] for i in rng.integers(len(values), size=2))
            values.append(BINARY[rng.integers(len(BINARY))](UNARY[rng.integers(len(UNARY))](a), b))
        return sum(values[3:])

    return function


@pytest.mark.parametrize("seed", range(12))
def test_random_expressions_and_their_derivatives(seed):
    function = random_function(seed)
    compiled = tq.compile(function, x=3, y=3)
    x, y = np.random.default_rng(seed).normal(size=(2, 19 if seed < 3 else 3, 3))
    assert_same(function, compiled, x, y)
    forward, reverse = (compiled.jacobian("x", mode=mode)(x[0], y[0]) for mode in ("forward", "reverse"))
    np.testing.assert_allclose(forward, reverse, 1e-11, 1e-11, equal_nan=False)
    with np.errstate(all="ignore"):
        slopes = [(function(x[0] + h, y[0]) - function(x[0] - h, y[0])) / 2e-6 for h in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(forward.T, slopes, 1e-6, 1e-6)
