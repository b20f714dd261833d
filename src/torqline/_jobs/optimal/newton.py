"""One Gauss-Newton step of a primal-dual interior point, node by node.

Each side c ≥ 0 has a slack s and a dual λ, with c = s and s λ = μ. The step on those equations adds to the cost

    ½ w (δc − target)²,  with  w = λ / (s + δ λ)  and  target = μ / λ + s + δ λ − c.

The tiny δ is a proximal term on λ. It moves no solution, and leads an infeasible problem to where it misses least.
A matrix over z = (δx, δu) has one more column, for the terms that are linear in it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from torqline._jobs.optimal.stage import Given, Outer, Point, Stage, plus, times
from torqline._trace.integrators import stepped
from torqline._trace.iteration import quietly
from torqline._trace.matrices import Matrix, transposed
from torqline._trace.scalar import Scalar, Vector, dot, maximum, reciprocal, select, sqrt

TINY = 1e-100
_LEAST_PIVOT = 1e-13  # as a share of its diagonal entry
_MOST_SERIAL = 200  # multiplications written out in the sweep; a loop fills its vectors with a row


class Node(NamedTuple):
    point: Point
    y: Vector
    slacks: Vector
    duals: Vector


class Weights(NamedTuple):
    """The same at every node."""

    barrier: Scalar  # μ
    softness: Scalar  # δ
    damping: Scalar  # Levenberg and Marquardt's, on δq
    least_metric: Scalar


class Curvature(NamedTuple):
    """What is added to the cost's Gauss-Newton Hessian."""

    metric: Vector  # on each δq², for a damping of 1
    bends: Vector  # on the square of each root's change


class Linear(NamedTuple):
    hessian: Matrix  # the rows of its upper triangle
    dynamics: Matrix  # the next δx from z, and the gap
    outputs: Matrix  # ∂y/∂z
    curvature: Curvature


class Change(NamedTuple):
    """Of a whole step at one node."""

    slacks: Vector
    duals: Vector
    multipliers: Vector  # of the residuals and the rows: what the step expects them to be, and −λ


class Model(NamedTuple):
    """What a step of length α expects. Each is a sum over the nodes."""

    cost: Sequence[Scalar]  # the coefficients of α and α²
    lagrangian: Sequence[Scalar]  # of 1, α and α², with the multipliers held
    decrement: Scalar  # δzᵀ H δz
    length: Scalar  # δq², in the metric
    motion: Scalar  # δq²


class Bounds(NamedTuple):
    """Each is the largest over the nodes."""

    slack_fall: Scalar  # in a whole step, as a share of the slack
    dual_fall: Scalar
    gap: Scalar  # its square


def total(values: Iterable[Scalar]) -> Scalar:
    return sum(values, 0.0)


def largest(values: Iterable[Scalar]) -> Scalar:
    """At least zero. NaN is passed over."""
    return reduce(maximum, values, 0.0)


def applied(matrix: Matrix, vector: Vector) -> list[Scalar]:
    return [dot(row, vector) for row in matrix]


def margins(stage: Stage, outer: Outer) -> list[Scalar]:
    """c of each side. One that is switched off is far from its bound."""
    return [
        select(0.0, outer.switches[x.row], outer.values[x.row] * x.slope + x.offset, 1.0) for x in stage.sides
    ]


def _upper(matrix: Matrix) -> list[Vector]:
    return [row[i:] for i, row in enumerate(matrix)]


def _whole(upper: Matrix) -> list[list[Scalar]]:
    return [[*(upper[j][i - j] for j in range(i)), *row] for i, row in enumerate(upper)]


def _pulls(stage: Stage, node: Node, outer: Outer, weights: Weights) -> list[tuple[Scalar, Scalar, Scalar]]:
    """c, w, and w · target, of each side."""
    pulls = []
    for side, c, s, dual in zip(stage.sides, margins(stage, outer), node.slacks, node.duals, strict=True):
        eased = s + weights.softness * side.softness * dual
        inverse = reciprocal(eased)
        pulls.append((c, dual * inverse, (weights.barrier + (eased - c) * dual) * inverse))
    return pulls


def linearised(
    stage: Stage, node: Node, following: Sequence[Vector], given: Given, weights: Weights
) -> Linear:
    """The Hessian is first found over (z, y), where it is sparse, and then taken through ∂y/∂z."""
    outputs, size = quietly(stage.derivatives, node.point, given)[0], 2 * stage.nv + stage.nu
    outer, rates = quietly(stage.rates, node.point, node.y, given, following)[0]
    columns, probes = rates[: size + stage.ny], rates[size + stage.ny :]
    by = Outer(*map(transposed, zip(*columns, strict=True)))

    stiffness, slopes, duals = ([0.0] * len(stage.rows) for _ in range(3))
    for side, (_, w, pull), dual in zip(
        stage.sides, _pulls(stage, node, outer, weights), node.duals, strict=True
    ):
        stiffness[side.row] += w * side.slope**2
        slopes[side.row] -= pull * side.slope
        duals[side.row] += dual * side.slope * outer.switches[side.row]
    residuals = [[*row, x] for row, x in zip(by.residuals, outer.residuals, strict=True)]
    limited = zip(by.values, outer.switches, stiffness, slopes, strict=True)
    bends = [maximum(0.0, dot(duals, x.values) * -2.0) for x in probes]
    weighted = [
        *residuals,
        *([*(x * (w * on) for x in row), slope * on] for row, on, w, slope in limited),
        *([*(x * bend for x in row), 0.0] for row, bend in zip(by.roots, bends, strict=True)),
    ]
    nothing = [0.0] * (len(columns) + 1)
    sparse = _whole(
        _upper(times(transposed([*by.residuals, *by.values, *by.roots, nothing[1:]]), [*weighted, nothing]))
    )

    # Gauss-Newton leaves out r · ∂²r/∂q², which for a joint that turns is up to |r| |∂r/∂q|.
    curved = [row for row in residuals if not all(isinstance(x, float) for x in row[: stage.nv])]
    *squares, square = (total(row[i] * row[i] for row in curved) for i in (*range(stage.nv), -1))
    metric = [sqrt(x * square) + weights.least_metric for x in squares]
    for i, x in enumerate(metric):
        sparse[i][i] += weights.damping * x

    def through(matrix: Matrix) -> Matrix:
        """From rows over (z, y, 1) to rows over (z, 1)."""
        own = [[*row[:size], row[-1]] for row in matrix]
        return (
            plus(own, times([row[size:-1] for row in matrix], [[*x, 0.0] for x in outputs]))
            if outputs
            else own
        )

    half = through(sparse)
    hessian = plus(half[:size], times(transposed(outputs), half[size:])) if outputs else half
    dynamics = through([[*row, x] for row, x in zip(by.gap, outer.gap, strict=True)])
    return Linear(_upper(hessian), dynamics, outputs, Curvature(metric, bends))


def _inverse_factor(matrix: Matrix) -> Matrix:
    """L⁻¹, where the matrix is L Lᵀ. A pivot that is lost in rounding is raised."""
    lower: list[list[Scalar]] = []
    inverse: list[list[Scalar]] = []
    for i, row in enumerate(matrix):
        own: list[Scalar] = []
        for j in range(i):
            own.append((row[j] - dot(own, lower[j])) * inverse[j][j])
        scale = reciprocal(sqrt(maximum(row[i] - dot(own, own), row[i] * _LEAST_PIVOT + TINY)))
        lower.append(own)
        before = (dot(own[j:], [x[j] for x in inverse[j:]]) * -scale for j in range(i))
        inverse.append([*before, scale, *[0.0] * (len(matrix) - i - 1)])
    return inverse


def riccati(value: Matrix, linear: Sequence[Matrix], _: object) -> tuple[Matrix, Matrix]:
    """From the next node's value function to this one's, and the gains that give δu from (δx, 1)."""
    (hessian, dynamics), size, value = linear, len(value), _whole(value)
    ahead = times([row[:-1] for row in value], dynamics)
    for row, own in zip(ahead, value, strict=True):
        row[-1] += own[-1]
    whole = _whole(plus(hessian, _upper(times(transposed(dynamics)[:-1], ahead))))
    of_states, of_controls = [[*row[:size], row[-1]] for row in whole], [row[size:-1] for row in whole[size:]]
    # With L⁻¹ of the controls' block, and S = L⁻¹ times their other columns: P = Hₓₓ − Sᵀ S, and K = −L⁻ᵀ S.
    inverse = _inverse_factor(of_controls)
    scaled = times(inverse, of_states[size:], _MOST_SERIAL)
    taken = times(transposed(scaled)[:size], scaled, _MOST_SERIAL)
    gains = times([[-x for x in row] for row in transposed(inverse)], scaled, _MOST_SERIAL)
    return _upper([stepped(*pair, -1.0) for pair in zip(of_states, taken, strict=False)]), gains


def forward(x: Vector, matrices: Sequence[Matrix], _: object) -> tuple[Vector, Vector]:
    """From δx to the next, and this node's z and δy. The matrices are the gains, the dynamics and the outputs."""
    z = [*x, *applied(matrices[0], [*x, 1.0])]
    return applied(matrices[1], [*z, 1.0]), [*z, *applied(matrices[2], z)]


def direction(
    stage: Stage,
    node: Node,
    tangent: Vector,
    gap: Vector,
    curvature: Curvature,
    given: Given,
    weights: Weights,
) -> tuple[Change, Model, Bounds]:
    """All else that follows from a node's z and δy."""
    tangents = [[*tangent, *[0.0] * stage.probes]]
    outer, (rate,) = quietly(stage.rates, node.point, node.y, given, (), tangents)[0]
    of_cost, of_roots = dot(rate.residuals, rate.residuals), dot(curvature.bends, [x * x for x in rate.roots])
    squares = [x * x for x in tangent[: stage.nv]]
    length = dot(curvature.metric, squares)
    decrement, of_rows = of_cost + of_roots + weights.damping * length, [0.0] * len(stage.rows)
    slacks, duals, falls = [], [], []
    for side, (c, w, pull), s, dual in zip(
        stage.sides, _pulls(stage, node, outer, weights), *node[2:], strict=True
    ):
        slope = outer.switches[side.row] * side.slope
        change = rate.values[side.row] * slope
        duals.append(pull - w * change - dual)
        slacks.append(c + change + weights.softness * side.softness * duals[-1] - s)
        inverse = reciprocal(s * dual)
        falls.append((-slacks[-1] * dual * inverse, -duals[-1] * s * inverse))
        of_rows[side.row] -= maximum(dual + duals[-1], 0.0) * slope
        decrement += w * change * change
    multipliers = [*stepped(outer.residuals, rate.residuals, 1.0), *of_rows]
    lagrangian = [*(dot(multipliers, [*x.residuals, *x.values]) for x in (outer, rate)), of_roots * 0.5]
    cost = [dot(outer.residuals, rate.residuals), of_cost * 0.5]
    model = Model(cost, lagrangian, decrement, length, total(squares))
    slack_fall, dual_fall = (largest(x[k] for x in falls) for k in (0, 1))
    return Change(slacks, duals, multipliers), model, Bounds(slack_fall, dual_fall, dot(gap, gap))
