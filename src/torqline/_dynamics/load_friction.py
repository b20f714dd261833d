"""Friction that grows with load, in forward dynamics and in derivatives.

The loads depend on the acceleration, and the acceleration on the friction. With R the speeds of the loaded
sources, L their loads, J the rotors' inertia and f = μ z |T| their friction:

    a = a₀ − M⁻¹ Rᵀ f        T = T₀ − G f        G = L (Rᵀ − J M⁻¹ Rᵀ)

a₀ and T₀ are what holds without f. Once the signs of T are known, f = K T with K = μ z sign(T), and all is linear.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from torqline._dynamics.drivetrain import along, friction_slopes, rotor_torques
from torqline._dynamics.friction import Friction, magnitude
from torqline._dynamics.tree import Tree
from torqline._trace.faults import report
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, transposed
from torqline._trace.operations import apply
from torqline._trace.scalar import RECORDER, Scalar, Vector, dot, reciprocal, select, sign, step

# Each step of Newton's method puts the signs right, or nearly. Three are enough for usual gears.
_NEWTON_STEPS = 5


@step
def _plus_few(x: tuple[Scalar, ...], y: tuple[Scalar, ...], factor: Scalar) -> tuple[Scalar, ...]:
    return tuple(stepped(x, y, factor))


def _plus(x: Vector, y: Vector, factor: Scalar) -> list[Scalar]:
    """x + factor · y. A few entries at a time, so that rows of all lengths share the code of a big robot."""
    pieces = ((tuple(x[i : i + 8]), tuple(y[i : i + 8])) for i in range(0, len(x), 8))
    return [entry for piece in pieces for entry in _plus_few(*piece, factor)]


def loads(tree: Tree, rigid: Vector) -> list[Scalar]:
    """L τ"""
    return [along(tree.friction_forms[source].load, rigid) for source in tree.loaded]


def directions(tree: Tree) -> list[list[Scalar]]:
    """R"""
    couplings = [dict(tree.frictions[source]) for source in tree.loaded]
    return [[weights.get(column, 0.0) for column in range(tree.nv)] for weights in couplings]


def load_gains(tree: Tree, frictions: Sequence[Friction], v: Vector) -> list[Scalar]:
    """μ z"""
    laws = [(frictions[source], along(tree.frictions[source], v)) for source in tree.loaded]
    return [law.load_coefficient * law.direction(speed) for law, speed in laws]


def signed(gains: Vector, loads: Vector) -> list[Scalar]:
    """K"""
    return [gain * sign(load) for gain, load in zip(gains, loads, strict=True)]


class Slopes:
    """K at one state, where the joints' rigid-body torques are `rigid`."""

    def __init__(self, tree: Tree, frictions: Sequence[Friction], v: Vector, rigid: Vector) -> None:
        self._tree, self._by_speed = tree, list(friction_slopes(tree, frictions, v))
        self.values = signed(load_gains(tree, frictions, v), loads(tree, rigid))

    def added(self, matrix: Matrix, beside: Iterable[tuple[int, int, Scalar]] = ()) -> Matrix:
        """X + Rᵀ K L (X − beside), for a derivative X of the torques. The entries `beside` load no gear."""
        rows, rigid = [list(row) for row in matrix], [list(row) for row in matrix]
        for row, column, value in beside:
            rigid[row][column] = rigid[row][column] - value
        by_source = transposed([loads(self._tree, column) for column in transposed(rigid)])
        for source, slope, load in zip(self._tree.loaded, self.values, by_source, strict=True):
            for row, weight in self._tree.frictions[source]:
                rows[row] = _plus(rows[row], load, slope * weight)
        return rows

    def partials(self, dq: Matrix, dv: Matrix, factor: float = 1.0) -> list[Matrix]:
        """∂τ/∂q and ∂τ/∂v, each times `factor`, from those that lack the load's friction."""
        return [self.added(dq), self.added(dv, ((i, j, x * factor) for i, j, x in self._by_speed))]


class LoadFeedback:
    """`responses` are the rows of R M⁻¹. With contacts, they are the accelerations that the contacts allow.

    The contacts' forces then follow the accelerations, in these and in all other vectors.
    """

    def __init__(self, tree: Tree, rotors: Vector, responses: Sequence[Vector]) -> None:
        self._tree, self._rotors, self._responses = tree, rotors, responses
        pairs = zip(directions(tree), responses, strict=True)
        self._feedback = transposed([self._loads(*pair) for pair in pairs])  # G

    def _loads(self, torque: Vector, a: Vector) -> list[Scalar]:
        """L (τ − J a)"""
        return loads(
            self._tree, _plus(torque, rotor_torques(self._tree, self._rotors, a[: len(torque)]), -1.0)
        )

    def _solved(self, slopes: Vector, rights: Sequence[Vector]) -> list[list[Scalar]]:
        """(1 + G K)⁻¹ times each vector, by Gauss. No pivot vanishes while every μ is below 1."""
        size = len(slopes)
        RECORDER.get().expect(size * size * (size + 2 * len(rights)))
        rows = [
            [
                *(x * slope + float(i == j) for j, (x, slope) in enumerate(zip(row, slopes, strict=True))),
                *ends,
            ]
            for i, (row, ends) in enumerate(zip(self._feedback, transposed(rights), strict=True))
        ]
        for k in range(size):
            inverse = reciprocal(rows[k][k])
            rows[k][k + 1 :] = [x * inverse for x in rows[k][k + 1 :]]
            for row in rows[k + 1 :]:
                row[k + 1 :] = _plus(row[k + 1 :], rows[k][k + 1 :], -row[k])
        for k in reversed(range(size)):
            for row in rows[:k]:
                row[size:] = _plus(row[size:], rows[k][size:], -row[k])
        return [list(column) for column in transposed([row[size:] for row in rows])]

    def slowed(self, a: Vector, slopes: Vector, loads: Vector) -> list[Scalar]:
        """a₀ − M⁻¹ Rᵀ K T"""
        efforts = [slope * load for slope, load in zip(slopes, loads, strict=True)]
        return _plus(a, [dot(efforts, column) for column in transposed(self._responses)], -1.0)

    def acceleration(self, gains: Vector, torque: Vector, a: Vector) -> list[Scalar]:
        """From a₀, and from the `torque` that is left for the bodies and rotors after all other friction."""
        return self.slowed(a, *self.settled(gains, torque, a))

    def settled(self, gains: Vector, torque: Vector, a: Vector) -> tuple[list[Scalar], list[Scalar]]:
        """K and T, for the arguments of `acceleration`."""
        found = free = self._loads(torque, a)
        steps = min(_NEWTON_STEPS, len(gains) ** 2)
        RECORDER.get().expect(steps * len(gains) ** 3)
        for _ in range(steps):
            slopes = signed(gains, found)
            (found,) = self._solved(slopes, [free])
        # The signs that were assumed must be those that came out, or the acceleration is wrong.
        pairs = zip(signed(gains, found), slopes, strict=True)
        sizes = list(map(magnitude, found))
        error = dot([magnitude(right - assumed) for right, assumed in pairs], sizes)
        rounding = 100.0 * apply("noise", error) * sum(sizes, 0.0)
        report(select(rounding, error, self._tree.locking_fault, 0.0), self._tree.faults)
        return slopes, found

    def derivative(self, slopes: Vector, right: Matrix, solved: Matrix) -> Matrix:
        """(∂τ/∂a)⁻¹ X, from X and M⁻¹ X."""
        columns = transposed(solved)
        found = self._solved(slopes, [self._loads(*x) for x in zip(transposed(right), columns, strict=True)])
        return transposed([self.slowed(a, slopes, x) for a, x in zip(columns, found, strict=True)])
