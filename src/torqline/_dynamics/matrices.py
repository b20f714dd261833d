"""The mass and Coriolis matrices and the derivatives of inverse dynamics, from one O(n) sweep in world axes.

An entry is zero unless its two axes lie on one path to the root. Then it is the dot product of a short vector
of the outer axis with one of the inner axis. This file finds those vectors; `assembly` multiplies them out.

The derivatives follow Singh, Russell and Wensing (2022), the Coriolis matrix Echeandia and Wensing (2021).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from torqline._dynamics.inertia import SpatialInertia, moved
from torqline._dynamics.joints import Scalars
from torqline._dynamics.kinematics import world_axes
from torqline._dynamics.rnea import Motion
from torqline._dynamics.spatial import ZERO, ZERO_SPATIAL, Mat, Placement, Spatial, Vec, outer
from torqline._dynamics.tree import Tree
from torqline._trace.scalar import Scalar, step


class Factors(NamedTuple):
    """One axis's share of a matrix A. With axis j on the path from axis i to the root:

    A[i, j] = outer_row(i) · inner_column(j), and if their bodies differ, A[j, i] = axis(j) · outer_column(i).
    """

    outer_row: Scalars
    inner_column: Scalars
    axis: Scalars
    outer_column: Scalars


class AxisRates(NamedTuple):
    """S, and its rates as the parent body (ψ̇, ψ̈) and its own body (Ṡ) carry it along."""

    s: Spatial
    psi_dot: Spatial
    psi_ddot: Spatial
    s_dot: Spatial


class _Load(NamedTuple):
    """Of a body or a subtree: its mass, the wrench that moves it, ∫ ẋ dm and ∫ ẋ xᵀ dm."""

    mass: SpatialInertia
    wrench: Spatial
    momentum: Vec
    flow: Mat

    def coriolis(self, motion: Spatial) -> Spatial:
        """B · motion, where B + Bᵀ = İ and B v = v ×* I v. Only the motion's angular part counts."""
        omega = motion.angular
        return Spatial(omega.cross(self.momentum), self._spin().apply(omega))

    def coriolis_transposed(self, motion: Spatial) -> Vec:
        """The angular part of Bᵀ · motion; the linear part is zero."""
        return self.momentum.cross(motion.linear) + self._spin().transposed().apply(motion.angular)

    def _spin(self) -> Mat:
        x, y, z = self.flow
        return Mat(Vec(y.y + z.z, -x.y, -x.z), Vec(-y.x, x.x + z.z, -y.z), Vec(-z.x, -z.y, x.x + y.y))


@step
def axis_rates(
    velocity: Spatial, acceleration: Spatial, columns: tuple[Spatial, ...], v: Scalars, a: Scalars
) -> tuple[Spatial, Spatial, tuple[AxisRates, ...]]:
    """A body's spatial velocity and acceleration from its parent's, and its axes."""
    carried = [velocity.cross_motion(s) for s in columns]
    relative, own_acceleration = ZERO_SPATIAL, acceleration
    for s, psi_dot, speed, rate in zip(columns, carried, v, a, strict=True):
        relative = relative + s * speed
        own_acceleration = own_acceleration + s * rate + psi_dot * speed
    axes = tuple(
        AxisRates(
            s,
            psi_dot,
            acceleration.cross_motion(s) + velocity.cross_motion(psi_dot),
            psi_dot + relative.cross_motion(s) if len(columns) > 1 else psi_dot,
        )
        for s, psi_dot in zip(columns, carried, strict=True)
    )
    return velocity + relative, own_acceleration, axes


@step
def _load(mass: SpatialInertia, pose: Placement, velocity: Spatial, acceleration: Spatial) -> _Load:
    mass = moved(mass, pose)
    momentum = mass.momentum(velocity)
    flow = outer(velocity.linear, mass.first) + Mat(*map(velocity.angular.cross, mass.second)).transposed()
    return _Load(mass, mass.momentum(acceleration) + velocity.cross_wrench(momentum), momentum.linear, flow)


@step
def _combined(a: _Load, b: _Load) -> _Load:
    return _Load(a.mass + b.mass, a.wrench + b.wrench, a.momentum + b.momentum, a.flow + b.flow)


@step
def _factors(matrices: tuple[str, ...], axis: AxisRates, load: _Load) -> tuple[Factors, ...]:
    s, inertia = axis.s, load.mass.momentum
    momentum = inertia(s).entries  # Iᶜ S
    row = (*momentum, *load.coriolis_transposed(s))

    def pair(accelerating: Spatial, moving: Spatial, extra: Spatial = ZERO_SPATIAL) -> Factors:
        """Entries S_iᵀ (Iᶜ accelerating_j + Bᶜ moving_j), the composites being the outer axis's."""
        column = inertia(accelerating) + load.coriolis(moving) + extra
        return Factors(row, (*accelerating.entries, *moving.angular), s.entries, column.entries)

    known = {
        "mass": lambda: Factors(momentum, s.entries, s.entries, momentum),
        "coriolis": lambda: pair(axis.s_dot, s),
        "dq": lambda: pair(axis.psi_ddot, axis.psi_dot + axis.psi_dot, s.cross_wrench(load.wrench)),
        "dv": lambda: pair(axis.psi_dot + axis.s_dot, s + s),
    }
    return tuple(known[name]() for name in matrices)


def matrix_factors(
    matrices: tuple[str, ...],
    tree: Tree,
    masses: Sequence[SpatialInertia],
    poses: Sequence[Placement],
    v: Sequence[Scalar],
    a: Sequence[Scalar],
    root: Motion,
    external: Mapping[int, Spatial],
) -> list[tuple[Factors, ...]]:
    """For each matrix ("mass", "coriolis", "dq" or "dv"), the factors of each of `tree.axes`."""
    motions = {0: (Spatial(ZERO, root.omega), Spatial(root.acceleration, root.alpha))}
    axes: dict[int, tuple[AxisRates, ...]] = {}
    loads: dict[int, _Load] = {}
    factors: dict[int, list[tuple[Factors, ...]]] = {}
    for index, going_out in tree.walk():
        body = tree.bodies[index]
        if going_out:
            columns = world_axes(body.type, poses[index], ZERO)
            velocity, acceleration, axes[index] = axis_rates(
                *motions[body.parent], columns, body.rates(v), body.rates(a)
            )
            motions[index] = velocity, acceleration
            loads[index] = _load(masses[index], poses[index], velocity, acceleration)
            if index in external:  # as if it turned with the body
                loads[index] = loads[index]._replace(
                    wrench=loads[index].wrench - poses[index].wrench_to_parent(external[index])
                )
        else:
            load = loads.pop(index)
            factors[index] = [_factors(matrices, axis, load) for axis in axes.pop(index)]
            if body.parent:
                loads[body.parent] = _combined(loads[body.parent], load)
    return list(zip(*(entry for index in tree.moving for entry in factors[index]), strict=True))
