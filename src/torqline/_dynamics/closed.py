"""The dynamics of a robot with loops, from those of the tree that is left when they are cut.

The tree's coordinates x are the robot's own, q, then the passive ones. With ẋ = G v and ẍ = G a + g, where K G = 0
and K g = −K̇ ẋ, the torques are τ = Gᵀ ID(x, ẋ, ẍ) (Featherstone 2008, chapter 8).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, reduce
from itertools import islice
from typing import Any

from torqline._dynamics.constraints import Constraint, Normal, stacked_rows, times
from torqline._dynamics.drivetrain import (
    friction_slopes,
    matrix_entries,
    read_frictions,
    rotor_torques,
)
from torqline._dynamics.dynamics import Dynamics, posed
from torqline._dynamics.friction import Friction
from torqline._dynamics.inertia import PARAMETERS_PER_BODY, SpatialInertia, moved
from torqline._dynamics.linkage import assembled, linkages
from torqline._dynamics.paths import Row
from torqline._dynamics.spatial import IDENTITY, Mat, Placement, Vec, outer
from torqline._dynamics.surroundings import STILL, Applied, Mount
from torqline._dynamics.tree import Loops, Tree
from torqline._model.loops import Spin
from torqline._model.springs import Tendon
from torqline._trace.derivatives import pushed_forward
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, mirrored, transposed
from torqline._trace.program import split
from torqline._trace.scalar import Scalar, Vector, dot, is_zero, minimum


class Assembled:
    """The cut tree in one pose."""

    def __init__(self, loops: Loops, x: Vector) -> None:
        self.x, self._loops, self._linkages = x, loops, linkages(loops)[0]

    @cached_property
    def _systems(self) -> list[tuple[list[Row], Normal]]:
        """K and its factors, for each linkage."""
        jacobians = [stacked_rows(linkage.parts, self.x).jacobian for linkage in self._linkages]
        return [(own, linkage.normal(own)) for linkage, own in zip(self._linkages, jacobians, strict=True)]

    @cached_property
    def rows(self) -> list[Row]:
        """G"""
        rows: list[Row] = [{j: 1.0} if j < self._loops.nv else {} for j in range(self._loops.cut.nv)]
        for linkage, (jacobian, normal) in zip(self._linkages, self._systems, strict=True):
            for j in linkage.given:
                for i, rate in normal.cancelling([row.get(j, 0.0) for row in jacobian]).items():
                    if not is_zero(rate):
                        rows[i][j] = rate
        return rows

    def velocity(self, v: Vector) -> list[Scalar]:
        return [times(row, v) for row in self.rows]

    def motion(self, v: Vector, a: Vector) -> tuple[Vector, Vector, Vector]:
        """x, ẋ and ẍ."""
        rates, known = self.velocity(v), [*a, *[0.0] * (len(self.rows) - len(a))]
        found = list(known)
        for linkage, (_, normal) in zip(self._linkages, self._systems, strict=True):
            errors = [x for part in linkage.parts for x in part.accelerations(self.x, rates, known)]
            for i, acceleration in normal.cancelling(errors).items():
                found[i] = acceleration
        return self.x, rates, found

    def project(self, torques: Vector) -> list[Scalar]:
        """Gᵀ times the tree's torques. Also a row of one of its Jacobians, times G."""
        found = [0.0] * self._loops.nv
        for row, torque in zip(self.rows, torques, strict=True):
            for j, rate in row.items():
                found[j] = found[j] + rate * torque
        return found

    def congruent(self, matrix: Matrix) -> list[Vector]:
        """Gᵀ A G"""
        return transposed([self.project(column) for column in transposed(list(map(self.project, matrix)))])

    def reactions(self, torques: Vector) -> dict[Constraint, list[Applied]]:
        """The least λ for which Kᵀ λ gives the passive joints the torques that they need, as wrenches."""
        found = {}
        for linkage, (jacobian, normal) in zip(self._linkages, self._systems, strict=True):
            weights = normal.divided(dict(enumerate(torques)))
            multipliers = (sum((x * weights.get(j, 0.0) for j, x in row.items()), 0.0) for row in jacobian)
            for part in linkage.parts:
                found[part] = part.wrenches(self.x, list(islice(multipliers, part.size)))
        return found


def _without_spin(mass: SpatialInertia, spin: Spin, link: Placement) -> SpatialInertia:
    """Less its inertia about the axis of an idle spin. Nothing turns it about that axis, whatever its joints do."""
    axis, point = link.to_parent(Vec(*spin.axis)), link.translation + link.to_parent(Vec(*spin.point))
    second = moved(mass, Placement((), -point)).second
    inertia = second.trace() - dot(axis, second.apply(axis))
    # The tensor loses inertia · u uᵀ, and K = tr(I) / 2 − I.
    change = outer(axis, axis * inertia) + Mat(*(row * (inertia * -0.5) for row in IDENTITY))
    return mass + SpatialInertia(second=change)


@dataclass(frozen=True, eq=False)
class ClosedDynamics(Dynamics):
    """`rotors` and `frictions` are those of the robot's own coordinates. The passive joints' load the gears."""

    passive_rotors: tuple[Scalar, ...]  # on each of the cut tree's `rotors`
    passive_frictions: tuple[Friction, ...]

    @staticmethod
    def of(tree: Tree, parameters: Vector) -> ClosedDynamics:
        """As for a tree, then the passive joints' rotors and frictions."""
        assert tree.loops is not None
        flat, cut = iter(parameters), tree.loops.cut
        own = Dynamics.of(tree, flat)  # type: ignore[arg-type]
        passive = tuple(islice(flat, len(cut.rotors))), read_frictions(cut, flat)
        return ClosedDynamics(
            tree, own.gravity, own.masses, own.rotors, own.frictions, own.tendon_frictions, *passive
        )

    @property
    def _loops(self) -> Loops:
        assert self.tree.loops is not None
        return self.tree.loops

    @cached_property
    def cut(self) -> Dynamics:
        masses = list(self.masses)
        for spin in self._loops.closure.spins:
            _, index, link = self.tree.frame_named[spin.link]
            masses[index] = _without_spin(masses[index], spin, link)
        shafts = self.passive_rotors, self.passive_frictions, self.tendon_frictions
        return Dynamics(self._loops.cut, self.gravity, tuple(masses), *shafts)

    def assembled(self, q: Vector) -> Assembled:
        return Assembled(self._loops, assembled(self._loops, q))

    def _placements(self, q: Vector) -> list[Placement]:
        return self.cut._placements(self.assembled(q).x)  # noqa: SLF001

    def passive_motion(self, q: Vector, v: Vector = (), a: Vector = ()) -> list[Vector]:
        x, rates, accelerations = self.assembled(q).motion(v or self._rest, a or self._rest)
        return [x[len(q) :], rates[self.tree.nv :], accelerations[self.tree.nv :]]

    def assembly_margin(self, q: Vector) -> Scalar:
        x = [*q, *self._loops.home[len(q) :]]
        return reduce(minimum, (linkage.margin(x) for linkage in linkages(self._loops)[0]), 1.0)

    def jacobian(self, q: Vector, **options: Any) -> Matrix:
        pose = self.assembled(q)
        return list(map(pose.project, self.cut.jacobian(pose.x, **options)))

    def frame_velocity(self, q: Vector, v: Vector, **options: Any) -> Vector:
        pose = self.assembled(q)
        return self.cut.frame_velocity(pose.x, pose.velocity(v), **options)

    def frame_acceleration(self, q: Vector, v: Vector, a: Vector, **options: Any) -> Vector:
        return self.cut.frame_acceleration(*self.assembled(q).motion(v, a), **options)

    def rigid_torques(self, q: Vector, v: Vector, a: Vector, **options: Any) -> list[Scalar]:
        pose = self.assembled(q)
        return pose.project(self.cut.inverse_dynamics(*pose.motion(v, a), **options))

    def inverse_dynamics(self, q: Vector, v: Vector, a: Vector, **options: Any) -> list[Scalar]:
        load = self.rigid_torques(q, v, a, **options)
        torques = stepped(load, rotor_torques(self.tree, self.rotors, a), 1.0)
        return stepped(torques, self._own_friction(v, load), 1.0) if options.get("friction") else torques

    def spring_torque(self, q: Vector) -> list[Scalar]:
        pose = self.assembled(q)
        return pose.project(self.cut.spring_torque(pose.x))

    def tendon_lengths(self, q: Vector, measured: Sequence[Tendon]) -> list[Scalar]:
        return self.cut.tendon_lengths(self.assembled(q).x, measured)

    @property
    def friction_laws(self) -> tuple[Friction, ...]:
        return (*self.frictions, *self.passive_frictions, *self.tendon_frictions)

    def with_friction_laws(self, laws: Sequence[Friction]) -> Dynamics:
        own, passive, tendons = map(
            tuple, split(laws, (len(self.frictions), len(self.passive_frictions), len(laws)))
        )
        return replace(self, frictions=own, passive_frictions=passive, tendon_frictions=tendons)

    def _passive_directions(self, q: Vector) -> list[Row]:
        if not self.cut.friction_laws:
            return []
        pose = self.assembled(q)
        return [dict(enumerate(pose.project(row))) for row in self.cut.friction_directions(pose.x)]

    def _passive_friction(self, q: Vector, v: Vector) -> list[Scalar]:
        if not self.cut.friction_laws:
            return self._rest
        closure, spatial = self._loops.closure, any(tendon.frames for tendon in self.tree.tendons)
        is_geared = not (closure.loops or spatial) and all(
            x.is_linear for x in closure.couplings
        )  # G is constant
        pose = Assembled(self._loops, self._loops.home) if is_geared else self.assembled(posed(q))
        return pose.project(self.cut.friction_torque(pose.velocity(v), q=pose.x))

    def torque_terms(
        self, q: Vector, v: Vector, a: Vector, *, mount: Mount = STILL, **options: Any
    ) -> tuple[list[Scalar], ...]:
        pose, rest = self.assembled(q), self._rest
        # The passive joints accelerate even at a steady v. That share counts as Coriolis.
        x, rates, bias = pose.motion(v, rest)
        terms = self.cut.torque_terms(x, rates, pose.velocity(a), mount=mount, **options)
        still = [0.0] * len(rates)
        swung = self.cut._torques(self.cut._placements(x), still, bias, (), STILL, Vec(0.0, 0.0, 0.0))  # noqa: SLF001
        inertial, coriolis, gravity, friction, external, spring = map(
            pose.project, (terms[0], stepped(terms[1], swung, 1.0), *terms[2:])
        )
        if options.get("friction"):
            causes = zip(inertial, coriolis, gravity, friction, external, spring, strict=True)
            load = [sum(parts, 0.0) for parts in causes]
            friction = stepped(friction, self._own_friction(v, load), 1.0)
        return (
            stepped(inertial, rotor_torques(self.tree, self.rotors, a), 1.0),
            coriolis,
            gravity,
            friction,
            external,
            spring,
        )

    def _reactions(
        self, q: Vector, v: Vector, a: Vector, **options: Any
    ) -> tuple[tuple[Vector, Vector, Vector], dict[Constraint, list[Applied]]]:
        pose = self.assembled(q)
        motion = pose.motion(v, a)
        return motion, pose.reactions(self.cut.inverse_dynamics(*motion, **options))

    def loop_loads(self, q: Vector, v: Vector, a: Vector, **options: Any) -> Matrix:
        _, reactions = self._reactions(q, v, a, **options)
        cuts = linkages(self._loops)[1][: len(self._loops.closure.loops)]
        return [reactions[cut][1].entries if cut in reactions else [0.0] * 6 for cut in cuts]

    def joint_loads(
        self,
        q: Vector,
        v: Vector,
        a: Vector,
        *,
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> tuple[list[Vector], Vector]:
        motion, reactions = self._reactions(q, v, a, wrenches=wrenches, mount=mount, friction=friction)
        every = [*wrenches, *(wrench for pair in reactions.values() for wrench in pair)]
        return self.cut.joint_loads(*motion, wrenches=every, mount=mount, friction=friction)

    def forward_dynamics(self, q: Vector, v: Vector, tau: Vector, **options: Any) -> list[Scalar]:
        if options.get("friction") and self.tree.loaded:
            return super().forward_dynamics(q, v, tau, **options)
        net = stepped(tau, self.inverse_dynamics(q, v, self._rest, **options), -1.0)
        return self.solve(self.mass_matrix(q), [net])[0]

    def mass_matrix(self, q: Vector) -> Matrix:
        pose = self.assembled(q)
        matrix = list(map(list, pose.congruent(self.cut.mass_matrix(pose.x))))
        for row, column, inertia in matrix_entries(self.tree.rotors, self.rotors):
            matrix[row][column] += inertia
        return mirrored(matrix)

    def coriolis_matrix(self, q: Vector, v: Vector) -> Matrix:
        """Gᵀ (C G + M Ġ)"""
        pose, loops, columns = self.assembled(q), self._loops, range(len(v))
        rates = pose.velocity(v)

        def dense(variables: Vector, x: Vector) -> Vector:
            rows = Assembled(loops._replace(cut=loops.cut.given(variables)), x).rows
            return [row.get(j, 0.0) for j in columns for row in rows]

        (changes,) = pushed_forward(
            dense, loops.cut.variables, pose.x, [self.cut.position_rate(pose.x, rates)]
        )
        mass = self.cut.mass_matrix(pose.x)
        pushes = (changes[j * len(rates) : (j + 1) * len(rates)] for j in columns)
        extra = transposed([pose.project([dot(row, push) for row in mass]) for push in pushes])
        own = pose.congruent(self.cut.coriolis_matrix(pose.x, rates))
        return [stepped(*pair, 1.0) for pair in zip(own, extra, strict=True)]

    def partials(
        self, function: Callable[..., Vector], q: Vector, v: Vector, constants: Any
    ) -> list[list[list[Scalar]]]:
        """The Jacobians of `function(dynamics, pose, v, constants)` in q and in v."""
        pose, size = self.assembled(q), self._loops.cut.nq

        def of_state(held: Any, state: Vector) -> Vector:
            dynamics = ClosedDynamics(self.tree.given(held[2]), *held[0])
            return function(dynamics, Assembled(dynamics._loops, state[:size]), state[size:], held[1])

        units = [[float(i == j) for i in range(len(v))] for j in range(len(v))]
        tangents = [
            *([*self.cut.position_rate(pose.x, pose.velocity(unit)), *self._rest] for unit in units),
            *([*[0.0] * size, *unit] for unit in units),
        ]
        own = [getattr(self, field.name) for field in fields(self)[1:]]
        columns = pushed_forward(of_state, (own, constants, self.tree.variables), [*pose.x, *v], tangents)
        return [list(map(list, transposed(half))) for half in (columns[: len(v)], columns[len(v) :])]

    def _matrices(
        self,
        signs: dict[str, float],
        q: Vector,
        v: Vector = (),
        a: Vector = (),
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> list[Matrix]:
        """Any of "dq", "dv" and "mass", each times its sign. The partials are by automatic differentiation."""

        def torques(dynamics: ClosedDynamics, pose: Assembled, v: Vector, constants: Any) -> Vector:
            a, wrenches, mount = constants
            motion = pose.motion(v, a)
            return pose.project(
                dynamics.cut.inverse_dynamics(*motion, wrenches=wrenches, mount=mount, friction=friction)
            )

        dq, dv = self.partials(torques, q, v, (a, wrenches, mount))
        for row, column, slope in friction_slopes(self.tree, self.frictions, v) if friction else ():
            dv[row][column] += slope
        found = {"dq": dq, "dv": dv, "mass": self.mass_matrix(q) if "mass" in signs else ()}
        return [[[x * sign for x in row] for row in found[name]] for name, sign in signs.items()]

    def regressor(self, q: Vector, v: Vector, a: Vector) -> Matrix:
        pose = self.assembled(q)
        columns: list[Vector] = list(map(pose.project, transposed(self.cut.regressor(*pose.motion(v, a)))))
        for spin in self._loops.closure.spins:
            first = PARAMETERS_PER_BODY * self.tree.listed.index(self.tree.frame_named[spin.link].body)
            block = transposed(columns[first : first + PARAMETERS_PER_BODY])
            for k in range(PARAMETERS_PER_BODY):
                unit = SpatialInertia.from_parameters([float(i == k) for i in range(PARAMETERS_PER_BODY)])
                columns[first + k] = [
                    dot(row, _without_spin(unit, spin, Placement()).parameters) for row in block
                ]
        return transposed(columns)

    def kinetic_energy(self, q: Vector, v: Vector) -> Scalar:
        pose, rotors = self.assembled(q), dot(v, rotor_torques(self.tree, self.rotors, v))
        return self.cut.kinetic_energy(pose.x, pose.velocity(v)) + rotors * 0.5

    def potential_energy(self, q: Vector) -> Scalar:
        return self.cut.potential_energy(self.assembled(q).x)

    def center_of_mass_jacobian(self, q: Vector) -> Matrix:
        pose = self.assembled(q)
        return list(map(pose.project, self.cut.center_of_mass_jacobian(pose.x)))

    def momentum_matrix(self, q: Vector) -> Matrix:
        pose = self.assembled(q)
        return list(map(pose.project, self.cut.momentum_matrix(pose.x)))

    def momentum(self, q: Vector, v: Vector) -> Vector:
        pose = self.assembled(q)
        return self.cut.momentum(pose.x, pose.velocity(v))
