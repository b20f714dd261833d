"""Random programs in NumPy's style, which write in place through views and meet zeros, ties and infinities.

All that a later line can read is rounded correctly, so it has the same bits however it is run. Sums of many terms and
transcendental functions only end a chain: their last digits would move a value off a tie.
"""

import operator

import numpy as np

VALUES = [0.0, -0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 1.5, 0.3, np.inf, -np.inf, np.nan]

# NumPy leaves open which of two zeros is the larger. Adding 0 hides its choice.
EXACT = [
    lambda np, a, b: a + b,
    lambda np, a, b: a - b,
    lambda np, a, b: -a - b,
    lambda np, a, b: a * b,
    lambda np, a, b: a / b,
    lambda np, a, b: a * a - b * b,
    lambda np, a, b: 1 / (b - a),
    lambda np, a, b: (0 - a) * 3,
    lambda np, a, b: 2 / np.abs(a),
    lambda np, a, b: np.abs(a) ** 2 - b,
    lambda np, a, b: np.sqrt(a),
    lambda np, a, b: np.maximum(a, b) + 0,
    lambda np, a, b: np.minimum(a, b) + 0,
    lambda np, a, b: np.maximum(a, 0) + np.minimum(1, b) + 0,
    lambda np, a, b: np.fmax(a, b) - np.fmin(b, a * 2) + 0,
    lambda np, a, b: np.clip(a, -1, 1),
    lambda np, a, b: np.clip(a, -0.5, b) + 0,
    lambda np, a, b: (a.max() + 0) * b,
    lambda np, a, b: np.stack([a, b, -a]).min(axis=0) + 0,
    lambda np, a, b: np.where(a < b, a, -b),
    lambda np, a, b: np.where((a >= b) | ~(a != 1), 0, b),
    lambda np, a, b: ((a == b) ^ np.isinf(a)) * b,
    lambda np, a, b: -(a > b).astype(int) / b,
    lambda np, a, b: np.sign(a) * b,
    lambda np, a, b: np.floor(a) + np.ceil(b),
    lambda np, a, b: np.trunc(a) * np.round(b),
    lambda np, a, b: a % b,
    lambda np, a, b: a // b,
    lambda np, a, b: np.cumsum(a),
    lambda np, a, b: np.diff(a, prepend=b[:1]),
    lambda np, a, b: np.cross(a, b),
    lambda np, a, b: np.roll(a, 1) * np.heaviside(b, 0.5),
]
_UFUNCS = "sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh exp expm1 log log1p cbrt"
ROUNDED = [
    *(lambda np, a, b, name=name: getattr(np, name)(np.clip(a, -30, 30)) for name in _UFUNCS.split()),
    lambda np, a, b: np.arctan2(a, b),
    lambda np, a, b: np.hypot(a, b),
    lambda np, a, b: np.logaddexp(a, b),
    lambda np, a, b: a**3 * b**-2,
    lambda np, a, b: np.abs(a) ** b,
    lambda np, a, b: np.linalg.norm(a) * b,
    lambda np, a, b: np.linalg.norm(a, np.inf) * b,
    lambda np, a, b: (-np.abs(a)).sum() * b,
    lambda np, a, b: (np.abs(a) @ -np.abs(b)) * b,
    lambda np, a, b: (-np.abs(a)).mean() * a.prod() * b,
    lambda np, a, b: np.interp(a, np.array([-1.0, 0, 2]), b),
]
# Of a 3 × 3 array.
VIEWS = [
    lambda m: m[0],
    lambda m: m[:, 1],
    lambda m: m.T[2],
    lambda m: m[1, ::-1],
    lambda m: m.ravel()[::4],
    lambda m: m.reshape(-1)[1:4],
    lambda m: np.flip(m, 0)[0],
    lambda m: np.split(m, 3)[1][0],
    lambda m: np.einsum("ii->i", m),
    lambda m: next(iter(m)),
]


def _shift(target, a, change):
    target[1:] = change(target[1:], a[:-1])


def _one_by_one(target, a, change):
    for i, entry in enumerate(a):
        target[2 - i] = change(target[2 - i], entry)


def _through_no_axes(target, a, change):
    change(target[1:2].reshape(()), a[0])
    change(target[..., 2], a[1])


def _masked(target, a, change):
    target[a > 0] = a[1]


# Each is a write in place, and the same as steps that set some places from (the target, a, the change).
WRITES = [
    (lambda target, a, change: change(target, a), [(slice(None), lambda t, a, f: f(t, a))]),
    (_shift, [(slice(1, None), lambda t, a, f: f(t[1:], a[:-1]))]),
    (_one_by_one, [(2 - i, lambda t, a, f, i=i: f(t[2 - i], a[i])) for i in range(3)]),
    (_through_no_axes, [(1 + i, lambda t, a, f, i=i: f(t[1 + i], a[i])) for i in range(2)]),
    (_masked, [(slice(None), lambda t, a, f: t.__array_namespace__().where(a > 0, a[1], t))]),
]


class InPlace:
    """The 3 × 3 array that a program writes to."""

    def __init__(self, start):
        self.whole = start.copy()

    def view(self, view):
        return view(self.whole)

    def read(self, value):
        return value

    def write(self, write, view, value, change):
        write[0](view(self.whole), value, change)


class Functional:
    """The same for JAX, where a view is a list of places."""

    def __init__(self, start):
        self.whole = start

    def view(self, view):
        return view(np.arange(9).reshape(3, 3))

    def read(self, value):
        return self.whole.ravel()[value] if isinstance(value, np.ndarray) else value

    def write(self, write, view, value, change):
        places = self.view(view)
        for index, new in write[1]:
            entries = new(self.read(places), self.read(value), change)
            self.whole = self.whole.ravel().at[places[index]].set(entries).reshape(3, 3)


def program(seed, np_like=np, memory=InPlace):
    """A function from (3, 3) to rows of three: first the exact ones, then four that are rounded."""

    def function(x):
        rng, m = np.random.default_rng(seed), memory(x)

        def pick(options):
            return options[rng.integers(len(options))]

        def result(rules):
            return pick(rules)(np_like, m.read(pick(values)), m.read(pick(values)))

        values = [m.view(pick(VIEWS)) for _ in range(3)]
        for _ in range(8):
            values.append(result(EXACT))
            if rng.random() < 0.4:
                m.write(
                    pick(WRITES),
                    pick(VIEWS),
                    pick(values),
                    pick([operator.iadd, operator.isub, operator.imul]),
                )
        return np_like.stack([*m.whole, *values[3:], *(result(ROUNDED) for _ in range(4))])

    return function


def arguments(seed, rows):
    """Every other row is finite."""
    rng = np.random.default_rng(seed)
    found = rng.choice(VALUES, (rows, 3, 3))
    found[::2] = rng.choice(VALUES[:-3], found[::2].shape)
    return found
