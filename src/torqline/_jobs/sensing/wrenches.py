"""From external joint torques to the wrench at a frame: τ = Jᵀ w, solved as far as J allows."""

from __future__ import annotations

from functools import cache, partial, reduce
from itertools import combinations
from typing import Any

import numpy as np

from torqline._backends.call import Call
from torqline._backends.kernel import Kernel
from torqline._base.errors import TorqlineError, unknown_name
from torqline._base.numbers import Array
from torqline._jobs.poses import assembled
from torqline._model.coordinates import coordinates
from torqline._robot.robot import Robot, model_of
from torqline._trace.definition import Definition
from torqline._trace.matrices import solve_symmetric, transposed
from torqline._trace.scalar import Scalar, Vector, dot, maximum, reciprocal, select, sqrt

COMPONENTS = ("fx", "fy", "fz", "mx", "my", "mz")

_WEAKEST = 0.02  # of J's largest singular value; weaker directions would multiply noise by over 50
_LEAK = 0.05  # how much of an unobserved wrench may show in a component that counts as observed
_DIAGONAL, _MOST_SWEEPS = 1e-22, 12  # five or six sweeps are usual
_FEWEST_ROWS = 16  # in a sweep of a batch. Fewer would have a second kernel compiled.


class WrenchSolver:
    """`force_only` takes the moment about the frame's origin to be zero. None means: if under six axes move it."""

    def __init__(self, robot: Robot, frame: str, axes: str, force_only: bool | None) -> None:
        if axes not in ("world", "local"):
            raise TorqlineError(unknown_name("axes", axes, ("world", "local")))
        poses = robot.integrate(robot.neutral, np.random.default_rng(0).normal(size=(32, robot.nv)), 2.0)
        jacobians = robot.jacobian(assembled(robot, poses), frame)
        carriers = np.abs(jacobians).max(axis=(0, 1)) > 1e-12
        if not carriers.any():
            raise TorqlineError(f"no joint moves the frame {frame!r}. Name another.", code="fixed-frame")
        self.robot, self.frame, self.axes = robot, frame, axes
        self.force_only = bool(carriers.sum() < 6 if force_only is None else force_only)
        # A typical lever arm puts forces and moments, and sliding and turning joints, on one scale.
        every = coordinates(model_of(robot))
        slides = np.array([x.slides for x in every])
        levers = np.linalg.norm(jacobians[:, :3], axis=1).mean(axis=0)
        turning = levers[carriers & ~slides]
        lever = float(turning.mean()) if turning.size and turning.mean() > 1e-6 else 1.0
        self._wrench_scale = np.repeat([1.0, lever], 3)[: 3 if self.force_only else 6]
        # A screw feels a force through its lead, which is far shorter than a link. So it keeps its own lever.
        is_screw = np.array([x.joint.type.pitch is not None for x in every]) & (levers > 1e-6)
        self._torque_scale = 1 / np.where(slides, 1.0, np.where(is_screw & self.force_only, levers, lever))

    def solve(self, q: Array, torque: Array, noise: Array | None = None) -> Array:
        """(N, 6) from (N, nq) and (N, nv), NaN where a component is not observed. NaN torques are left out.

        Where joints outnumber the unknowns, each counts by the inverse of its `noise` (nv,).
        """
        weights = np.ones(self.robot.nv) if noise is None else 1 / (noise * self._torque_scale)
        return self._solved(q, torque, np.maximum(weights / (weights.max() or 1.0), 1e-3), False)[0]

    def with_uncertainty(self, q: Array, torque: Array, deviations: Array) -> tuple[Array, Array]:
        """As `solve`, and the wrench's standard deviations, given those (N, nv) of independent errors in `torque`."""
        scaled = np.where(np.isnan(torque), 0.0, deviations * self._torque_scale)
        largest = np.maximum(reduce(np.maximum, scaled.T), 1e-300)[:, None]
        wrench, variances = self._solved(q, torque, 1 / np.maximum(scaled / largest, 1e-3), True)
        return wrench, np.sqrt(variances) * largest

    def _solved(self, q: Array, torque: Array, weights: Array, with_variances: bool) -> list[Array]:
        jacobian = self.robot.jacobian(q, self.frame)
        if self.axes == "local":
            back = self.robot.pose(q, self.frame)[:, None, :3, :3].swapaxes(-1, -2)
            jacobian = (back @ jacobian.reshape(len(q), 2, 3, -1)).reshape(jacobian.shape)
        size, known = len(self._wrench_scale), ~np.isnan(torque)
        kernels = _kernels(size, self.robot.nv)
        scales = self._wrench_scale, self._torque_scale * known, weights**2
        system, normal, right, doubtful = kernels[0].run([jacobian, np.where(known, torque, 0.0), *scales])
        # Only a row near a singularity needs its eigenvectors. In the other rows, V = 1 gives the same solution.
        rows = np.flatnonzero(doubtful)
        part = system[rows]
        for _ in range(_MOST_SWEEPS if len(rows) else 0):
            if len(rows) < _FEWEST_ROWS <= len(q):
                rows, part = np.resize(rows, _FEWEST_ROWS), np.resize(part, (_FEWEST_ROWS, part.shape[1]))
            part, rest = kernels[1].run([part])
            if (unfinished := rest > _DIAGONAL).mean() < 0.5:  # go on with these alone
                system[rows] = part
                rows, part = rows[unfinished], part[unfinished]
            if not len(rows):
                break
        system[rows] = part
        leaks, *results = kernels[2 + with_variances].run([system, normal, right])
        found = list(np.full((len(results), len(q), 6), np.nan))
        for power, (whole, scaled) in enumerate(zip(found, results, strict=True), 1):
            whole[:, :size] = np.where(leaks < _LEAK**2, scaled * self._wrench_scale**power, np.nan)
        return found


@cache
def _kernels(size: int, nv: int) -> list[Call]:
    """LAPACK takes microseconds for the eigenvectors of one small matrix. Jacobi's method works on many at once."""
    half = size * (size + 1) // 2
    system = (half + size * size,)  # the lower half of Vᵀ J Jᵀ V, and then Vᵀ
    given = {"jacobian": (6, nv), "torque": (nv,), "rows": (size,), "columns": (nv,), "weights": (nv,)}
    solved = {"system": system, "normal": (half,), "right": (size,)}
    definitions = (
        Definition(_products, given, [system, (half,), (size,), ()]),
        Definition(partial(_sweep, size), {"system": system}, [system, ()]),
        *(Definition(partial(_solution, x), solved, [(size,)] * (2 + x)) for x in (False, True)),
    )
    return [Call(Kernel(x)) for x in definitions]


def _lower(size: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(size) for j in range(i + 1)]


def _symmetric(half: Vector, size: int) -> list[list[Scalar]]:
    entries = dict(zip(_lower(size), half, strict=False))
    return [[entries[max(i, j), min(i, j)] for j in range(size)] for i in range(size)]


def _rows(flat: Vector, count: int) -> list[Vector]:
    return [flat[k * len(flat) // count : (k + 1) * len(flat) // count] for k in range(count)]


def _times(x: Vector, y: Vector) -> list[Scalar]:
    return [a * b for a, b in zip(x, y, strict=True)]


def _products(
    _: Vector, jacobian: Vector, torque: Vector, rows: Vector, columns: Vector, weights: Vector
) -> list[Any]:
    """J Jᵀ with V = 1, then J W Jᵀ and J W τ, for the scaled J and τ. Last is zero if J surely hides no direction."""
    scaled = [[x * k for x in _times(row, columns)] for row, k in zip(_rows(jacobian, 6), rows, strict=False)]
    weighted, pairs = [_times(row, weights) for row in scaled], _lower(len(rows))
    system = [dot(scaled[i], scaled[j]) for i, j in pairs] + np.eye(len(rows)).ravel().tolist()
    right = [dot(row, _times(torque, columns)) for row in weighted]
    # The Frobenius norm is at least the largest eigenvalue. All exceed a bound if J Jᵀ less it has positive pivots.
    gram = _symmetric(system, len(rows))
    bound = maximum(_WEAKEST**2 * sqrt(sum((dot(row, row) for row in gram), 0.0)), 1e-20)
    shifted = [[x - bound * float(i == j) for j, x in enumerate(row)] for i, row in enumerate(gram)]
    return [system, [dot(weighted[i], scaled[j]) for i, j in pairs], right, [solve_symmetric(shifted, [])[1]]]


def _sweep(size: int, _: Vector, system: Vector) -> list[Any]:
    """One plane rotation for each entry off the diagonal. Also returns what is left there, over the trace, squared."""
    a, vectors = _symmetric(system, size), _rows(system[-size * size :], size)
    # Rotations that share no row come together, so that the processor overlaps them.
    for p, q in sorted(combinations(range(size), 2), key=lambda pair: sum(pair) % size):
        gap, twice = a[q][q] - a[p][p], 2.0 * a[p][q]
        root = sqrt(gap * gap + twice * twice + 1e-100)
        root = select(gap, 0.0, -root, root)
        scale = reciprocal(sqrt((root + gap) * (root + gap) + twice * twice))  # tan θ = twice / (root + gap)
        cosine, sine, shift = (root + gap) * scale, twice * scale, (root - gap) * 0.5
        a[p][p], a[q][q], a[p][q], a[q][p] = a[p][p] - shift, a[q][q] + shift, 0.0, 0.0
        for k in sorted(set(range(size)) - {p, q}):
            x, y = a[k][p], a[k][q]
            a[k][p] = a[p][k] = cosine * x - sine * y
            a[k][q] = a[q][k] = sine * x + cosine * y
        pairs = list(zip(vectors[p], vectors[q], strict=True))
        vectors[p] = [cosine * x - sine * y for x, y in pairs]
        vectors[q] = [sine * x + cosine * y for x, y in pairs]
    rest = [a[i][j] for i, j in combinations(range(size), 2)]
    trace = sum((a[i][i] for i in range(size)), 1e-30)
    following = [a[i][j] for i, j in _lower(size)] + [x for vector in vectors for x in vector]
    return [following, [dot(rest, rest) * reciprocal(trace * trace)]]


def _solution(with_variances: bool, _: Vector, system: Vector, normal: Vector, right: Vector) -> list[Any]:
    """How much of each component lies in directions that J hides; the least-squares wrench in the others; and the
    diagonal of its covariance.
    """
    size = len(right)
    squares = [row[i] for i, row in enumerate(_symmetric(system, size))]
    least = maximum(_WEAKEST**2 * reduce(maximum, squares), 1e-20)
    hidden, vectors = [select(least, x, 0.0, 1.0) for x in squares], _rows(system[-size * size :], size)
    seen = [[x * (1.0 - hide) for x in vector] for vector, hide in zip(vectors, hidden, strict=True)]
    turned = [[dot(row, vector) for row in _symmetric(normal, size)] for vector in seen]
    reduced = _symmetric([dot(seen[i], turned[j]) + hidden[i] * float(i == j) for i, j in _lower(size)], size)
    rights = [[[dot(vector, right)] for vector in seen], *[seen] * with_variances]
    (amounts, *spread), _fault = solve_symmetric(reduced, rights)
    components = transposed(vectors)
    wrench = [dot(x, [y for (y,) in amounts]) for x in components]
    variances = ([dot(x, y) for x, y in zip(components, transposed(z), strict=True)] for z in spread)
    return [[dot(_times(x, x), hidden) for x in components], wrench, *variances]


def force_size(wrench: Array) -> Array:
    """The length of the observed part of the force; NaN if there is none."""
    force = wrench[..., :3]
    known = ~np.isnan(force)
    force = np.where(known, force, 0.0)
    return np.where(np.einsum("...i->...", known), np.sqrt(np.einsum("...i,...i->...", force, force)), np.nan)
