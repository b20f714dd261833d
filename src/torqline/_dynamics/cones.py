"""The least forces in friction cones that add up to a given wrench, over generic scalars.

Minimise ½ Σ |fᵢ|² subject to A f = b and fᵢ ∈ Kᵢ. The multiplier λ of the six equations is a twist. With yᵢ the
velocity that it gives point i, the optimum is fᵢ = Π(yᵢ), the projection on the cone. So there are six unknowns,
however many points there are. Each joint without a motor adds an equation, and its rate to λ.

The cones are soft: fᵢ = Π(yᵢ) + δ (yᵢ − Π(yᵢ)), which puts a penalty of about 1 / δ on the distance from them. δ = 1
ignores them. As δ falls, the forces go to the optimum or, if there is none, to those that leave the cones least.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import sub
from typing import NamedTuple

from torqline._dynamics.contacts import TINY, Damped, LeastNorm, uniform_damping
from torqline._dynamics.spatial import IDENTITY, ZERO, ZERO_MATRIX, Mat, Spatial, Vec, outer
from torqline._trace.scalar import Scalar, Vector, dot, maximum, minimum, reciprocal, select, sqrt, step

_HARDEST = 1e-10  # the last δ
_HARDENING = 0.1
_SEARCHES = 5


class Cone(NamedTuple):
    """At a point, about the ground's unit normal. `cos` and `sin` are of the half angle, atan μ."""

    on: Scalar
    place: Vec  # from the centroid of the points that are on
    normal: Vec
    cos: Scalar
    sin: Scalar
    axes: tuple[Vec, ...] = ()  # the point's velocity at a unit rate of each joint without a motor
    floats: bool = True  # λ starts with the twist of a floating base

    @staticmethod
    def of(entries: Vector, floats: bool) -> Cone:
        place, normal, *axes = (Vec(*entries[i : i + 3]) for i in range(3, len(entries), 3))
        return Cone(entries[0], place, normal, entries[1], entries[2], tuple(axes), floats)

    @property
    def entries(self) -> Vector:
        return (self.on, self.cos, self.sin, *(x for v in (self.place, self.normal, *self.axes) for x in v))

    def velocity(self, twist: Vector) -> Vec:
        """Aᵢᵀ λ"""
        base = Spatial.of(twist[:6]) if self.floats else Spatial(ZERO, ZERO)
        rates = zip(self.axes, twist[6 * self.floats :], strict=True)
        carried = base.linear + base.angular.cross(self.place)
        velocity: Vec = sum((axis * rate for axis, rate in rates), carried) * self.on
        return velocity

    def wrench(self, force: Vec) -> Vector:
        """Aᵢ f"""
        on_base = (*force, *self.place.cross(force)) if self.floats else ()
        return (*on_base, *(dot(axis, force) for axis in self.axes))


def cone_entries(axes: int) -> int:
    return 9 + 3 * axes


def difference(first: Vector, second: Vector) -> Vector:
    return list(map(sub, first, second))


class _Projection(NamedTuple):
    force: Vec  # Π(y)
    inside: Scalar  # 1 where y is in the cone
    edge: Vec  # the unit vector along the cone's side, if Π(y) lies there; else zero
    around: Vec  # the unit vector around the normal
    shrink: Scalar  # how far Π(y) moves in that direction, over how far y does


def _projection(cone: Cone, y: Vec) -> _Projection:
    height = dot(y, cone.normal)
    across = y - cone.normal * height
    radius = sqrt(dot(across, across) + TINY)
    inverse = reciprocal(radius)
    outward = across * inverse
    length = cone.cos * height + cone.sin * radius
    inside = select(cone.cos * radius, cone.sin * height, 1.0, 0.0)
    on_side = select(0.0, length, 1.0 - inside, 0.0)
    edge = cone.normal * (cone.cos * on_side) + outward * (cone.sin * on_side)
    shrink = cone.sin * length * inverse * on_side
    return _Projection(y * inside + edge * length, inside, edge, cone.normal.cross(outward), shrink)


@step
def soft_force(cone: Cone, y: Vec, softness: Scalar) -> Vec:
    force: Vec = _projection(cone, y).force * (1.0 - softness) + y * softness
    return force


@step
def distance(cone: Cone, force: Vec) -> Scalar:
    """From the cone."""
    outside = force - _projection(cone, force).force
    return sqrt(dot(outside, outside))


def total(cones: Sequence[Cone], forces: Sequence[Vec]) -> Vector:
    """A f"""
    return [sum(parts, 0.0) for parts in zip(*map(Cone.wrench, cones, forces), strict=True)]


def spread(cones: Sequence[Cone], wrench: Vector) -> Vector:
    """(A Aᵀ)⁺ b: the twist of the least forces if there were no cones.

    For a base alone, A Aᵀ is the spatial inertia of a unit mass at each point. About their centroid it has two blocks.
    """
    if cones[0].axes:
        gram = _gram(cones, [Mat(*(x * cone.on for x in IDENTITY)) for cone in cones])
        return LeastNorm(gram, uniform_damping(gram)).solve(wrench)
    force, moment = Spatial.of(wrench)
    count = maximum(sum((cone.on for cone in cones), 0.0), 1.0)
    second = sum((outer(cone.place, cone.place * cone.on) for cone in cones), ZERO_MATRIX)
    inertia = [[second.trace() * float(i == j) - second[i][j] for j in range(i + 1)] for i in range(3)]
    # Points that all coincide bear no moment. What is left of their inertia is rounding.
    moment = moment * select(1e-18, second.trace(), 1.0, 0.0)
    return (*(force * reciprocal(count)), *LeastNorm(inertia, uniform_damping(inertia)).solve(moment))


def _gram(cones: Sequence[Cone], weights: Sequence[Mat]) -> list[list[Scalar]]:
    """The lower triangle of Σ Aᵢ Wᵢ Aᵢᵀ."""
    lower = [[0.0] * (i + 1) for i in range(6 * cones[0].floats + len(cones[0].axes))]
    for cone, weight in zip(cones, weights, strict=True):
        for i, column in enumerate(zip(*map(cone.wrench, weight), strict=True)):
            lower[i] = [x + y for x, y in zip(lower[i], cone.wrench(Vec(*column)), strict=False)]
    return lower


def _hessian(cones: Sequence[Cone], twist: Vector, softness: Scalar) -> list[list[Scalar]]:
    """The lower triangle of ∂(A f)/∂λ."""
    slopes = []
    for cone in cones:
        found = _projection(cone, cone.velocity(twist))
        hard = (1.0 - softness) * cone.on
        even = found.inside * hard + softness * cone.on
        slope = outer(found.edge, found.edge * hard) + outer(
            found.around, found.around * (found.shrink * hard)
        )
        slopes.append((slope + Mat(*(unit * even for unit in IDENTITY))).mirrored())
    return _gram(cones, slopes)


def newton_step(
    cones: Sequence[Cone], wrench: Vector, twist: Vector, softness: Scalar
) -> tuple[Vector, Scalar]:
    """One step towards A f(λ) = b. Gives the next λ and δ, and 1 if the ones given were the answer already."""
    starts = [cone.velocity(twist) for cone in cones]
    forces = [soft_force(cone, y, softness) for cone, y in zip(cones, starts, strict=True)]
    missing = difference(wrench, total(cones, forces))
    hessian = _hessian(cones, twist, softness)
    direction = Damped(hessian, uniform_damping(hessian, 1e-15)).solve(missing)
    rates = [cone.velocity(direction) for cone in cones]
    goal, decrement = dot(wrench, direction), dot(missing, direction)

    def slope(length: Scalar) -> Scalar:
        """Of the dual function along the step. It falls from `decrement`, and the best length is its zero."""
        each = zip(cones, starts, rates, strict=True)
        return goal - sum((dot(soft_force(x, y + rate * length, softness), rate) for x, y, rate in each), 0.0)

    # A step is at most 1 / δ too long, so the bracket is halved on a logarithmic scale. A secant ends the search.
    low, at_low, high, at_high = 0.0, decrement, 1.0, slope(1.0)
    for _ in range(_SEARCHES):
        middle = sqrt(maximum(low, softness * high) * high)
        value = slope(middle)
        low, at_low = select(value, 0.0, low, middle), select(value, 0.0, at_low, value)
        high, at_high = select(value, 0.0, middle, high), select(value, 0.0, value, at_high)
    share = minimum(maximum(at_low * reciprocal(maximum(at_low - at_high, TINY)), 0.0), 1.0)
    length = select(at_high, 0.0, low + (high - low) * share, high)

    size, speed = _squared(forces), _squared(starts)
    outside = _squared([y - force for y, force in zip(starts, forces, strict=True)]) * softness * softness
    is_hard = select(_HARDEST * 2.0, softness, select(size * 1e-20, outside, 0.0, 1.0), 1.0)
    done = select(size * 1e-22 + speed * 1e-28, dot(missing, missing), 0.0, is_hard)
    # δ falls whenever the step has nearly got there.
    harder = select(decrement, size * 0.1, maximum(softness * _HARDENING, _HARDEST), softness)
    moved = [x + change * length for x, change in zip(twist, direction, strict=True)]
    pairs = zip((*twist, softness), (*moved, harder), strict=True)
    return [select(0.5, done, old, new) for old, new in pairs], done


def _squared(vectors: Sequence[Vec]) -> Scalar:
    return sum((dot(x, x) for x in vectors), 0.0)


def centred(cones: Sequence[Cone]) -> tuple[list[Cone], Vec]:
    """The cones with their places from their centroid, and the centroid."""
    count = maximum(sum((cone.on for cone in cones), 0.0), 1.0)
    centroid = sum((cone.place * cone.on for cone in cones), ZERO) * reciprocal(count)
    return [cone._replace(place=cone.place - centroid) for cone in cones], centroid
