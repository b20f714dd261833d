"""Every algorithm of one robot behind one object, on sequences of generic scalars.

`Robot` compiles functions of a `Dynamics`. So do the simulator and the C export.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from torqline._dynamics import assembly, joints, kinematics, rnea
from torqline._dynamics.articulated import SINGULAR_SHARE, solve_articulated, solve_symmetric
from torqline._dynamics.assembly import Matrix
from torqline._dynamics.drivetrain import Friction, friction_torques, matrix_entries, rotor_torques
from torqline._dynamics.mass import PARAMETERS_PER_BODY, Mass, moved
from torqline._dynamics.matrices import Factors, matrix_factors
from torqline._dynamics.regressor import regressor_factors
from torqline._dynamics.regrouping import regrouped
from torqline._dynamics.spatial import ZERO, ZERO_SIX, Placement, Six, Vec, dot, mirrored, quaternion_rotation
from torqline._dynamics.tree import Tree
from torqline._trace.scalar import Scalar, Vector, maximum, select, step

_SMALLEST_SQUARED_NORM = 1e-24


class Applied(NamedTuple):
    """A wrench of the surroundings on the robot, at a frame's origin, in "world" or "local" axes."""

    frame: str
    axes: str
    wrench: Vector


class Mount(NamedTuple):
    """The orientation of the root in the world, and its motion in its own axes, gravity aside."""

    orientation: Placement = Placement()
    motion: rnea.Motion = rnea.Motion(ZERO, ZERO, ZERO)

    @staticmethod
    def of(entries: Vector, axes: str) -> Mount:
        """From a quaternion, ω, ω̇ and an acceleration, the last three in "world" or "local" axes."""
        orientation = Placement((quaternion_rotation(entries[:4]),))
        vectors = [Vec(*entries[start : start + 3]) for start in (4, 7, 10)]
        return Mount(
            orientation, rnea.Motion(*(map(orientation.to_child, vectors) if axes == "world" else vectors))
        )


STILL = Mount()


@step
def _into_child(placement: Placement, wrench: Six) -> Six:
    return Six(*map(placement.to_child, wrench))


class Dynamics:
    """A tree with its inertias and frictions. Matrices are lists of rows.

    `fault` collects what made a result meaningless: 0 for nothing; k from 1 to nv if M is singular at entry
    k − 1 of v; nv + b if the quaternion of body b is zero.
    """

    def __init__(self, tree: Tree, parameters: Vector, regroup: bool = True) -> None:
        """`parameters`: each body's `Mass.moments`, each rotor's inertia, then each slider's `Friction`."""
        self.tree = tree
        self.gravity = tree.gravity
        self.fault: Scalar = 0.0
        self.singular_share = SINGULAR_SHARE  # float32 needs a larger one
        self._regroup = regroup
        rotors = PARAMETERS_PER_BODY * len(tree.bodies)
        sliders = rotors + len(tree.rotors)
        starts = range(0, rotors, PARAMETERS_PER_BODY)
        self.masses = [Mass.from_moments(parameters[i : i + PARAMETERS_PER_BODY]) for i in starts]
        self.rotors = parameters[rotors:sliders]
        self.frictions = [Friction(*parameters[i : i + 3]) for i in range(sliders, len(parameters), 3)]

    def set_inertias(self, parameters: Vector) -> None:
        """Replaces the moving bodies' masses by `Robot.inertial_parameters`, flattened. Call it first."""
        for block, index in enumerate(self.tree.listed):
            own = parameters[PARAMETERS_PER_BODY * block : PARAMETERS_PER_BODY * (block + 1)]
            self.masses[index] = moved(Mass.from_parameters(own), self.tree.bodies[index].link)

    def add_payload(self, frame: str, payload: Vector) -> None:
        """Adds [m, cx, cy, cz, Ixx, Ixy, Iyy, Ixz, Iyz, Izz] in a frame, with I about c. Call it first."""
        _, index, placement = self.tree.frame_named[frame]
        central = Mass.from_parameters((payload[0], *ZERO, *payload[4:]))
        self.masses[index] += moved(moved(central, Placement((), Vec(*payload[1:4]))), placement)

    @cached_property
    def _lean_masses(self) -> list[Mass]:
        """Masses that give the same joint torques with less arithmetic."""
        return regrouped(self.tree, self.masses) if self._regroup else self.masses

    @property
    def _rest(self) -> list[Scalar]:
        return [0.0] * self.tree.nv

    def _report(self, fault: Scalar) -> None:
        self.fault = maximum(self.fault, fault)

    def _check_quaternions(self, q: Vector) -> None:
        for index, body in enumerate(self.tree.bodies):
            if body.kind in joints.WITH_QUATERNION:
                quaternion = body.position(q)[-4:]
                code = float(self.tree.nv + index)
                self._report(select(dot(quaternion, quaternion), _SMALLEST_SQUARED_NORM, code, 0.0))

    def _placements(self, q: Vector) -> list[Placement]:
        self._check_quaternions(q)
        return self.tree.placements(q)

    def _joint_wrenches(
        self,
        masses: Sequence[Mass],
        placements: Sequence[Placement],
        v: Vector,
        a: Vector,
        wrenches: Sequence[Applied],
        mount: Mount,
        gravity: Vec,
    ) -> list[Six]:
        external: dict[int, Six] = {}
        for name, axes, entries in wrenches:
            _, index, placement = self.tree.frame_named[name]
            wrench = Six.of(entries)
            if axes == "world":
                path = [placements[body] for body in reversed(list(self.tree.ancestry(index)))]
                for link in (mount.orientation, *path):
                    wrench = _into_child(link, wrench)
                placement = placement._replace(rotations=())
            external[index] = rnea.inward(external.get(index, ZERO_SIX), placement, wrench)
        lift = mount.motion.acceleration - mount.orientation.to_child(gravity)
        root = mount.motion._replace(acceleration=lift)
        return rnea.joint_wrenches(self.tree, masses, placements, v, a, root, external)

    def _torques(
        self,
        placements: Sequence[Placement],
        v: Vector,
        a: Vector,
        wrenches: Sequence[Applied],
        mount: Mount,
        gravity: Vec,
        friction: bool = False,
    ) -> list[Scalar]:
        through = self._joint_wrenches(self._lean_masses, placements, v, a, wrenches, mount, gravity)
        rigid, rotors = rnea.joint_torques(self.tree, through), rotor_torques(self.tree, self.rotors, a)
        losses = self.friction_torque(v) if friction else self._rest
        return [x + y + z for x, y, z in zip(rigid, rotors, losses, strict=True)]

    def inverse_dynamics(
        self,
        q: Vector,
        v: Vector,
        a: Vector,
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> list[Scalar]:
        return self._torques(self._placements(q), v, a, wrenches, mount, self.gravity, friction)

    def gravity_torque(self, q: Vector) -> list[Scalar]:
        return self.inverse_dynamics(q, self._rest, self._rest)

    def friction_torque(self, v: Vector) -> list[Scalar]:
        return friction_torques(self.tree, self.frictions, v)

    def torque_terms(
        self, q: Vector, v: Vector, a: Vector, wrenches: Sequence[Applied], mount: Mount, friction: bool
    ) -> tuple[list[Scalar], ...]:
        """Inertial, Coriolis, gravity, friction and external: one pass each, the other causes left at zero."""
        placements, rest = self._placements(q), self._rest
        held = Mount(mount.orientation)
        accelerating = mount._replace(motion=mount.motion._replace(omega=ZERO))
        turning = mount._replace(motion=rnea.Motion(mount.motion.omega, ZERO, ZERO))
        return (
            self._torques(placements, rest, a, (), accelerating, ZERO),
            self._torques(placements, v, rest, (), turning, ZERO),
            self._torques(placements, rest, rest, (), held, self.gravity),
            self.friction_torque(v) if friction else rest,
            self._torques(placements, rest, rest, wrenches, held, ZERO) if wrenches else rest,
        )

    def joint_loads(
        self, q: Vector, v: Vector, a: Vector, wrenches: Sequence[Applied], mount: Mount
    ) -> tuple[list[Vector], Vector]:
        """Through each listed body's joint in its link's frame, and of the mount on the root."""
        loads = self._joint_wrenches(self.masses, self._placements(q), v, a, wrenches, mount, self.gravity)
        in_links = (self.tree.bodies[i].link.wrench_to_child(loads[i]) for i in self.tree.listed)
        return [load.entries for load in in_links], loads[0].entries

    def forward_dynamics(
        self,
        q: Vector,
        v: Vector,
        tau: Vector,
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> list[Scalar]:
        """a = M⁻¹ (τ − ID(q, v, 0))"""
        placements = self._placements(q)
        bias = self._torques(placements, v, self._rest, wrenches, mount, self.gravity, friction)
        net = [torque - needed for torque, needed in zip(tau, bias, strict=True)]
        if self.tree.coupled:
            return self.solve(self.mass_matrix(q), [net])[0]
        a, fault = solve_articulated(
            self.tree, self._lean_masses, self.masses, self.rotors, placements, net, self.singular_share
        )
        self._report(fault)
        return a

    def solve(self, mass_matrix: Matrix, columns: Sequence[Vector]) -> list[list[Scalar]]:
        """M⁻¹ times each column."""
        solutions, fault = solve_symmetric(mass_matrix, columns, self.singular_share)
        self._report(fault)
        return solutions

    def factors(
        self, names: tuple[str, ...], q: Vector, v: Vector = (), a: Vector = ()
    ) -> list[tuple[Factors, ...]]:
        placements = self._placements(q)
        return matrix_factors(
            names, self.tree, self._lean_masses, placements, v or self._rest, a or self._rest
        )

    def drive_entries(self, name: str, friction: bool) -> list[tuple[int, int, Scalar]]:
        """What rotors and viscous friction add to a matrix, as (row, column, value)."""
        if name == "mass":
            return list(matrix_entries(self.tree.rotors, self.rotors))
        if name == "dv" and friction:
            return list(matrix_entries(self.tree.sliders, [source.viscous for source in self.frictions]))
        return []

    def matrices(
        self, names: tuple[str, ...], q: Vector, v: Vector = (), a: Vector = (), friction: bool = False
    ) -> list[Matrix]:
        """Any of "mass", "coriolis", "dq" (∂τ/∂q) and "dv" (∂τ/∂v)."""
        results: list[Matrix] = []
        for name, factors in zip(names, self.factors(names, q, v, a), strict=True):
            matrix = assembly.square(self.tree, factors)
            for row, column, value in self.drive_entries(name, friction):
                matrix[row][column] = matrix[row][column] + value
            results.append(mirrored(matrix) if name == "mass" else matrix)
        return results

    def mass_matrix(self, q: Vector) -> Matrix:
        return self.matrices(("mass",), q)[0]

    def forward_dynamics_derivatives(self, q: Vector, v: Vector, tau: Vector, friction: bool) -> list[Matrix]:
        """∂a/∂q = −M⁻¹ ∂τ/∂q, ∂a/∂v = −M⁻¹ ∂τ/∂v and ∂a/∂τ = M⁻¹."""
        a = self.forward_dynamics(q, v, tau, friction=friction)
        *partials, mass = self.matrices(("dq", "dv", "mass"), q, v, a, friction)
        size = range(self.tree.nv)
        inverse = mirrored(self.solve(mass, [[float(i == j) for j in size] for i in size]))
        columns = [list(zip(*partial, strict=True)) for partial in partials]
        return [
            *([[-dot(row, column) for column in matrix] for row in inverse] for matrix in columns),
            inverse,
        ]

    def regressor_factors(
        self, q: Vector, v: Vector, a: Vector
    ) -> tuple[list[joints.Scalars], list[tuple[joints.Scalars, ...]]]:
        return regressor_factors(self.tree, self._placements(q), v, a)

    def regressor(self, q: Vector, v: Vector, a: Vector) -> Matrix:
        return assembly.regressor(self.tree, *self.regressor_factors(q, v, a))

    def _poses(self, q: Vector) -> list[Placement]:
        return kinematics.world_poses(self.tree, self._placements(q))

    def pose(self, q: Vector, frame: str) -> Matrix:
        pose = kinematics.frame_pose(self._poses(q), self.tree.frame_named[frame])
        rows = [[*row, shift] for row, shift in zip(pose.matrix(), pose.translation, strict=True)]
        return [*rows, [0.0, 0.0, 0.0, 1.0]]

    def jacobian(self, q: Vector, frame: str) -> Matrix:
        poses = kinematics.world_poses(self.tree, kinematics.centred(self.tree, self._placements(q)))
        return kinematics.jacobian(self.tree, poses, self.tree.frame_named[frame])

    def kinetic_energy(self, q: Vector, v: Vector) -> Scalar:
        velocities = kinematics.body_velocities(self.tree, self._placements(q), v)
        rotors = dot(v, rotor_torques(self.tree, self.rotors, v))
        return kinematics.kinetic_energy(self.masses, velocities) + rotors * 0.5

    def potential_energy(self, q: Vector) -> Scalar:
        return -dot(self.gravity, kinematics.mass_and_first_moment(self.masses, self._poses(q))[1])

    def center_of_mass(self, q: Vector) -> Vector:
        return kinematics.center_of_mass(self.masses, self._poses(q))

    def momentum(self, q: Vector, v: Vector) -> Vector:
        placements = self._placements(q)
        velocities = kinematics.body_velocities(self.tree, placements, v)
        if sum(not body.parent for body in self.tree.bodies[1:]) == 1:
            placements = kinematics.centred(self.tree, placements)
        return kinematics.momentum(
            self.masses, kinematics.world_poses(self.tree, placements), velocities
        ).entries

    def position_rate(self, q: Vector, v: Vector) -> list[Scalar]:
        """dq/dt, entry by entry."""
        bodies = self.tree.independent
        return [x for b in bodies for x in joints.position_rate(b.kind, b.position(q), b.rates(v))]

    def integrate(self, q: Vector, v: Vector, dt: Scalar) -> list[Scalar]:
        self._check_quaternions(q)
        return [
            x for b in self.tree.independent for x in joints.advance(b.kind, b.position(q), b.rates(v), dt)
        ]

    def difference(self, start: Vector, end: Vector) -> list[Scalar]:
        self._check_quaternions(start)
        self._check_quaternions(end)
        bodies = self.tree.independent
        return [x for b in bodies for x in joints.displacement(b.kind, b.position(start), b.position(end))]
