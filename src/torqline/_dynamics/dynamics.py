"""Every algorithm of one robot behind one immutable object, on sequences of generic scalars."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

from torqline._base.errors import TorqlineError
from torqline._dynamics import assembly, kinematics, load_friction, rnea, springs, tendons
from torqline._dynamics.articulated import solve_articulated
from torqline._dynamics.drivetrain import (
    friction_slopes,
    friction_torques,
    matrix_entries,
    read_frictions,
    rotor_torques,
)
from torqline._dynamics.frames import Kinematics
from torqline._dynamics.friction import Friction
from torqline._dynamics.inertia import PARAMETERS_PER_BODY, SpatialInertia, moved
from torqline._dynamics.inverse_mass import InverseMass, pivots
from torqline._dynamics.matrices import matrix_factors
from torqline._dynamics.paths import Entry, Row
from torqline._dynamics.regressor import regressor_factors
from torqline._dynamics.regrouping import regrouped
from torqline._dynamics.spatial import ZERO, ZERO_SPATIAL, Placement, Spatial, Vec
from torqline._dynamics.surroundings import STILL, Applied, Mount
from torqline._dynamics.tendons import Tendons
from torqline._dynamics.tree import Tree
from torqline._model.springs import Tendon
from torqline._trace.faults import report
from torqline._trace.integrators import stepped
from torqline._trace.matrices import Matrix, mirrored, solve_symmetric, summed, symmetric_times, transposed
from torqline._trace.scalar import RECORDER, Scalar, Vector, dot, is_zero
from torqline._trace.tape import Tape


def _identity(size: int) -> Matrix:
    return summed(size, size, [[assembly.entries((i, i, 1.0) for i in range(size))]])[0]


def posed(q: Vector) -> Vector:
    """q, for friction that depends on it."""
    if not len(q):
        raise TorqlineError(
            "this robot has friction in passive joints or tendons, so its friction depends on its pose. Pass q= too."
        )
    return q


@dataclass(frozen=True, eq=False)
class Dynamics(Kinematics):
    """A tree with its parameters. Matrices are sequences of rows.

    A method's positional arguments are vectors of scalars, and its options are keywords. A singular mass matrix or
    a zero quaternion is reported as one of `tree.faults`.
    """

    gravity: Vec
    masses: tuple[SpatialInertia, ...]  # of each body, in its own frame
    rotors: tuple[Scalar, ...]  # the inertia on each of `tree.rotors`
    frictions: tuple[Friction, ...]  # on each of `tree.frictions`
    tendon_frictions: tuple[Friction, ...]  # on each of `tree.tendons`

    @staticmethod
    def of(tree: Tree, parameters: Vector) -> Dynamics:
        """From one flat list: each body's `moments`, each rotor's inertia, then each `Friction`."""
        flat = iter(parameters)
        masses = tuple(SpatialInertia.from_moments([*islice(flat, PARAMETERS_PER_BODY)]) for _ in tree.bodies)
        rotors = tuple(islice(flat, len(tree.rotors)))
        return Dynamics(
            tree, tree.gravity, masses, rotors, read_frictions(tree, flat), tendons.friction_laws(tree)
        )

    def with_mass(self, frame: str, mass: SpatialInertia) -> Dynamics:
        _, index, placement = self.tree.frame_named[frame]
        masses = list(self.masses)
        masses[index] += moved(mass, placement)
        return replace(self, masses=tuple(masses))

    def with_friction_states(self, states: Vector) -> Dynamics:
        """With Dahl's state on each of `tree.stateful`, in place of the sliding value."""
        frictions = list(self.frictions)
        for source, state in zip(self.tree.stateful, states, strict=True):
            frictions[source] = frictions[source]._replace(state=state)
        return replace(self, frictions=tuple(frictions))

    @cached_property
    def _lean_masses(self) -> Sequence[SpatialInertia]:
        """Masses that give the same joint torques with less arithmetic. A tape would regroup them in each call."""
        return self.masses if isinstance(RECORDER.get(), Tape) else regrouped(self.tree, self.masses)

    @property
    def _rest(self) -> list[Scalar]:
        return [0.0] * self.tree.nv

    def _tendons(self, placements: Sequence[Placement], friction: bool = False) -> Tendons:
        return Tendons(self.tree, placements, self.tendon_frictions if friction else ())

    def _pulls(
        self, placements: Sequence[Placement], q: Vector, v: Vector, a: Vector, friction: bool
    ) -> Iterable[tuple[int, Spatial]]:
        """The wrenches of the tendons and, given q, of the springs."""
        sprung = springs.wrenches(self.tree, q, placements) if len(q) else ()
        return [*sprung, *self._tendons(placements, friction).wrenches(v, a)]

    def _external(
        self,
        placements: Sequence[Placement],
        wrenches: Sequence[Applied],
        mount: Mount,
        pulls: Iterable[tuple[int, Spatial]] = (),
    ) -> dict[int, Spatial]:
        """The sum of the wrenches on each body that has any, in its frame."""
        external: dict[int, Spatial] = {}
        for index, pull in pulls:
            external[index] = external.get(index, ZERO_SPATIAL) + pull
        for applied in wrenches:
            (_, index, placement), wrench = applied.place(self.tree), applied.wrench
            if applied.axes == "world":
                path = [placements[body] for body in reversed(list(self.tree.ancestry(index)))]
                for link in (mount.orientation, *path):
                    wrench = kinematics.in_child_axes(link, wrench)
                placement = placement._replace(rotations=())
            external[index] = rnea.inward(external.get(index, ZERO_SPATIAL), placement, wrench)
        return external

    def _rigid(
        self,
        placements: Sequence[Placement],
        v: Vector,
        a: Vector,
        wrenches: Sequence[Applied],
        mount: Mount,
        gravity: Vec,
        q: Vector = (),
        friction: bool = False,
    ) -> list[Scalar]:
        root = mount.lifted(gravity)
        external = self._external(placements, wrenches, mount, self._pulls(placements, q, v, a, friction))
        through = rnea.joint_wrenches(self.tree, self._lean_masses, placements, v, a, root, external)
        return rnea.joint_torques(self.tree, through)

    def rigid_torques(
        self,
        q: Vector,
        v: Vector,
        a: Vector,
        *,
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> list[Scalar]:
        """Inverse dynamics without rotors and friction: the load on the gears.

        Tendons and the passive joints of loops are part of that load, and so is their friction if it is asked for.
        """
        return self._rigid(self._placements(q), v, a, wrenches, mount, self.gravity, q, friction)

    def _torques(
        self,
        placements: Sequence[Placement],
        v: Vector,
        a: Vector,
        wrenches: Sequence[Applied],
        mount: Mount,
        gravity: Vec,
        friction: bool = False,
        q: Vector = (),
    ) -> list[Scalar]:
        rigid = self._rigid(placements, v, a, wrenches, mount, gravity, q, friction)
        rotors = rotor_torques(self.tree, self.rotors, a)
        losses = self._own_friction(v, rigid) if friction else self._rest
        return [x + y + z for x, y, z in zip(rigid, rotors, losses, strict=True)]

    def inverse_dynamics(
        self,
        q: Vector,
        v: Vector,
        a: Vector,
        *,
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> list[Scalar]:
        return self._torques(self._placements(q), v, a, wrenches, mount, self.gravity, friction, q)

    def gravity_torque(self, q: Vector) -> list[Scalar]:
        return self.inverse_dynamics(q, self._rest, self._rest)

    def spring_torque(self, q: Vector) -> list[Scalar]:
        rest = self._rest
        return self._rigid(self._placements(q), rest, rest, (), STILL, ZERO, q) if self.tree.springs else rest

    def tendon_lengths(self, q: Vector, measured: Sequence[Tendon]) -> list[Scalar]:
        placements = self._placements(q)
        return [tendons.length(self.tree, tendon, q, placements) for tendon in measured]

    @property
    def friction_laws(self) -> tuple[Friction, ...]:
        """`frictions`, then those of the passive joints of loops, then those of the tendons."""
        return (*self.frictions, *self.tendon_frictions)

    def with_friction_laws(self, laws: Sequence[Friction]) -> Dynamics:
        own = len(self.frictions)
        return replace(self, frictions=tuple(laws[:own]), tendon_frictions=tuple(laws[own:]))

    def friction_directions(self, q: Vector) -> list[list[Scalar]]:
        """For each of `friction_laws`, the row that gives its speed from v."""
        rows = [*map(dict, self.tree.frictions), *self._passive_directions(q)]
        return [[row.get(j, 0.0) for j in range(self.tree.nv)] for row in rows]

    def _passive_directions(self, q: Vector) -> list[Row]:
        return [path.slopes for path in self._tendons(self._placements(q)).paths] if self.tree.tendons else []

    def _own_friction(self, v: Vector, load: Vector) -> list[Scalar]:
        return friction_torques(self.tree, self.frictions, v, load)

    def _passive_friction(self, q: Vector, v: Vector) -> list[Scalar]:
        """That which is part of the load on the gears."""
        spatial = any(tendon.frames for tendon in self.tree.tendons)
        return self._tendons(self._placements(posed(q)) if spatial else (), True).friction_torques(v)

    def friction_torque(self, v: Vector, load: Vector = (), q: Vector = ()) -> list[Scalar]:
        """`load` is the joints' torque without rotors and friction. Only passive joints and tendons may need q."""
        passive = self._passive_friction(q, v)
        return stepped(passive, self._own_friction(v, stepped(passive, load or self._rest, 1.0)), 1.0)

    def torque_terms(
        self,
        q: Vector,
        v: Vector,
        a: Vector,
        *,
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> tuple[list[Scalar], ...]:
        """Inertial, Coriolis, gravity, friction, external and spring: one pass each, the other causes left at zero."""
        placements, rest = self._placements(q), self._rest
        held = Mount(mount.orientation)
        accelerating = mount._replace(motion=mount.motion._replace(omega=ZERO))
        turning = mount._replace(motion=rnea.Motion(mount.motion.omega, ZERO, ZERO))
        loaded = friction and self.tree.loaded
        load = self._rigid(placements, v, a, wrenches, mount, self.gravity, q) if loaded else rest
        return (
            self._torques(placements, rest, a, (), accelerating, ZERO),
            self._torques(placements, v, rest, (), turning, ZERO),
            self._torques(placements, rest, rest, (), held, self.gravity),
            self.friction_torque(v, load, q) if friction else rest,
            self._rigid(placements, rest, rest, wrenches, held, ZERO) if wrenches else rest,
            self.spring_torque(q),
        )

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
        """Through each listed body's joint in its link's frame, and of the mount on the root."""
        placements = self._placements(q)
        root = mount.lifted(self.gravity)
        external = self._external(placements, wrenches, mount, self._pulls(placements, q, v, a, friction))
        loads = rnea.joint_wrenches(self.tree, self.masses, placements, v, a, root, external)
        in_links = (self.tree.bodies[i].link.wrench_to_child(loads[i]) for i in self.tree.listed)
        return [load.entries for load in in_links], loads[0].entries

    def loop_loads(self, q: Vector, v: Vector, a: Vector, **options: Any) -> Matrix:
        """Through each cut joint. A tree has none."""
        return []

    def passive_motion(self, q: Vector, v: Vector = (), a: Vector = ()) -> list[Vector]:
        """Of the joints that follow from loops."""
        return [[], [], []]

    def forward_dynamics(
        self,
        q: Vector,
        v: Vector,
        tau: Vector,
        *,
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> list[Scalar]:
        """a = M⁻¹ (τ − ID(q, v, 0))"""
        if friction and self.tree.loaded:
            return self._under_load(q, v, tau, wrenches, mount)[0]
        sweep = Dynamics._net if self.tree.coupled else Dynamics._articulated
        found = self.swept(sweep, q, v, tau, wrenches, mount, friction)
        return self.solve(self.mass_matrix(q), [found])[0] if self.tree.coupled else list(found)

    def _net(
        self,
        q: Vector,
        v: Vector,
        tau: Vector,
        wrenches: Sequence[Applied],
        mount: Mount,
        friction: bool,
        placements: Sequence[Placement] = (),
    ) -> list[Scalar]:
        placements = placements or self._placements(q)
        return stepped(
            tau, self._torques(placements, v, self._rest, wrenches, mount, self.gravity, friction, q), -1.0
        )

    def _articulated(
        self, q: Vector, v: Vector, tau: Vector, wrenches: Sequence[Applied], mount: Mount, friction: bool
    ) -> list[Scalar]:
        placements = self._placements(q)
        net = self._net(q, v, tau, wrenches, mount, friction, placements)
        a, fault = solve_articulated(self.tree, self._lean_masses, self.masses, self.rotors, placements, net)
        report(fault, self.tree.faults)
        return a

    def _under_load(
        self, q: Vector, v: Vector, tau: Vector, wrenches: Sequence[Applied], mount: Mount
    ) -> tuple[list[Scalar], load_friction.LoadFeedback]:
        """Forward dynamics with friction that grows with load."""
        left = stepped(tau, friction_torques(self.tree, self.frictions, v, self._rest), -1.0)
        net = stepped(
            left, self.rigid_torques(q, v, self._rest, wrenches=wrenches, mount=mount, friction=True), -1.0
        )
        a, *responses = self.solve(self.mass_matrix(q), [net, *load_friction.directions(self.tree)])
        feedback = load_friction.LoadFeedback(self.tree, self.rotors, responses)
        return feedback.acceleration(
            load_friction.load_gains(self.tree, self.frictions, v), left, a
        ), feedback

    def _solved(self, mass_matrix: Matrix, rights: Sequence[Matrix], invert: bool = False) -> list[Matrix]:
        solutions, fault = solve_symmetric(mass_matrix, rights, invert)
        report(fault, self.tree.faults)
        return solutions

    def solve(self, mass_matrix: Matrix, columns: Sequence[Vector]) -> list[list[Scalar]]:
        """M⁻¹ times each column."""
        return list(map(list, transposed(self._solved(mass_matrix, [transposed(columns)])[0])))

    def swept(self, sweep: Callable[..., Any], *arguments: Any) -> Any:
        """`sweep(self, *arguments)`. Where only the matrices need a tape, it stays unrolled, as one of its steps."""
        if not (isinstance(tape := RECORDER.get(), Tape) and tape.short_sweeps) or self.tree.loops:
            return sweep(self, *arguments)

        def on_symbols(variables: Vector, parameters: tuple[Any, ...], *given: Any) -> Any:
            dynamics = Dynamics(self.tree.given(variables), *parameters)
            vars(dynamics)["_lean_masses"] = dynamics.masses
            return sweep(dynamics, *given)

        parameters = self.gravity, self.masses, self.rotors, self.frictions, self.tendon_frictions
        return tape.whole(on_symbols, self.tree.variables, parameters, *arguments)

    def _factors(
        self,
        names: tuple[str, ...],
        q: Vector,
        v: Vector,
        a: Vector,
        wrenches: Sequence[Applied],
        mount: Mount,
    ) -> tuple[Any, list[Matrix]]:
        """Those of each matrix, and the Jacobian of each wrench that is in world axes."""
        tree, placements, rest = self.tree, self._placements(q), self._rest
        root = mount.lifted(self.gravity if "dq" in names else ZERO)
        external = self._external(placements, wrenches, mount)
        # Only on a mount that turns does it matter where the robot stands.
        turning = not all(map(is_zero, (*root.omega, *root.alpha)))
        poses = kinematics.world_poses(tree, placements if turning else kinematics.centred(tree, placements))
        factors = matrix_factors(names, tree, self._lean_masses, poses, v or rest, a or rest, root, external)
        return factors, [
            kinematics.jacobian(tree, poses, x.place(tree)) for x in wrenches if x.axes == "world"
        ]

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
        """Any of "mass", "coriolis", "dq" (∂τ/∂q) and "dv" (∂τ/∂v), each times its sign."""
        tree, in_world = self.tree, [applied for applied in wrenches if applied.axes == "world"]
        factors, jacobians = self.swept(Dynamics._factors, tuple(signs), q, v, a, wrenches, mount)
        sums = {
            name: assembly.square(tree, own, signs[name]) for name, own in zip(signs, factors, strict=True)
        }
        if "mass" in signs:
            sums["mass"].append(assembly.entries(matrix_entries(tree.rotors, self.rotors)))
        if "dq" in signs and tree.springs:
            sums["dq"].append(assembly.entries(springs.stiffness(tree, q, self._placements(q)), signs["dq"]))
        if friction:
            sums["dv"].append(assembly.entries(friction_slopes(tree, self.frictions, v), signs["dv"]))
        for name, entries in self._tendon_entries(signs, q, v, a, friction) if tree.tendons else ():
            sums[name].append(assembly.entries(entries, signs[name]))
        for applied, jacobian in zip(in_world, jacobians, strict=True):
            wrench = kinematics.in_child_axes(mount.orientation, applied.wrench * signs["dq"])
            sums["dq"].append(assembly.unturned(jacobian, wrench))
        matrices = summed(tree.nv, tree.nv, list(sums.values()))
        return [mirrored(x) if name == "mass" else x for name, x in zip(signs, matrices, strict=True)]

    def _tendon_entries(
        self, names: Container[str], q: Vector, v: Vector, a: Vector, friction: bool
    ) -> Iterator[tuple[str, Iterable[Entry]]]:
        own = self._tendons(self._placements(q), friction)
        if "mass" in names:
            yield "mass", own.mass()
        if "coriolis" in names:
            yield "coriolis", own.coriolis(v)
        if "dq" in names:
            yield from (x for x in zip(("dq", "dv"), own.partials(q, v, a), strict=True) if x[0] in names)

    def net_partials(
        self, q: Vector, v: Vector, a: Vector, wrenches: Sequence[Applied] = (), friction: bool = False
    ) -> list[Matrix]:
        """−∂τ/∂q and −∂τ/∂v, without the friction that grows with load."""
        return self._matrices({"dq": -1.0, "dv": -1.0}, q, v, a, wrenches, STILL, friction)

    def net_stiffness(self, q: Vector, a: Vector, wrenches: Sequence[Applied] = ()) -> Matrix:
        """−∂τ/∂q at rest."""
        return self._matrices({"dq": -1.0}, q, self._rest, a, wrenches)[0]

    def mass_matrix(self, q: Vector) -> Matrix:
        return self._matrices({"mass": 1.0}, q)[0]

    def _pivots(self, q: Vector) -> Any:
        return pivots(self.tree, self.masses, self.rotors, self._centred_poses(q))

    def _inverse_mass(self, q: Vector) -> InverseMass | None:
        """Where it is quicker than to factor M."""
        if isinstance(tape := RECORDER.get(), Tape) and not self.tree.coupled:
            return InverseMass(tape, self.tree, self.swept(Dynamics._pivots, q))
        return None

    def inverse_mass_matrix(self, q: Vector) -> Matrix:
        if inverse := self._inverse_mass(q):
            return inverse.matrix()
        return self._solved(self.mass_matrix(q), [], invert=True)[0]

    def coriolis_matrix(self, q: Vector, v: Vector) -> Matrix:
        return self._matrices({"coriolis": 1.0}, q, v)[0]

    def inverse_dynamics_derivatives(
        self,
        q: Vector,
        v: Vector,
        a: Vector,
        *,
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> list[Matrix]:
        dq, dv, mass = self._matrices({"dq": 1.0, "dv": 1.0, "mass": 1.0}, q, v, a, wrenches, mount, friction)
        if not (friction and self.tree.loaded):
            return [dq, dv, mass]
        load = self.rigid_torques(q, v, a, wrenches=wrenches, mount=mount, friction=True)
        slopes = load_friction.Slopes(self.tree, self.frictions, v, load)
        return [*slopes.partials(dq, dv), slopes.added(mass, matrix_entries(self.tree.rotors, self.rotors))]

    def forward_dynamics_derivatives(
        self,
        q: Vector,
        v: Vector,
        tau: Vector,
        *,
        wrenches: Sequence[Applied] = (),
        mount: Mount = STILL,
        friction: bool = False,
    ) -> list[Matrix]:
        """∂a/∂q = −M⁻¹ ∂τ/∂q, ∂a/∂v = −M⁻¹ ∂τ/∂v and ∂a/∂τ = M⁻¹."""
        # The solve takes each of 3 nv columns through every axis's ancestors. Say so before any work is unrolled.
        tree, feedback = self.tree, None
        if not tree.coupled:
            depths = (len(tree.bodies[i].velocities) for x in tree.axes for i in tree.ancestry(x.body))
            RECORDER.get().expect(3 * tree.nv * sum(depths))
        if friction and self.tree.loaded:
            a, feedback = self._under_load(q, v, tau, wrenches, mount)
        elif inverse := self._inverse_mass(q):
            by_torque = inverse.matrix()
            net = self.swept(Dynamics._net, q, v, tau, wrenches, mount, friction)
            a = list(symmetric_times(by_torque, net))
            rights: Any = self._matrices({"dq": -1.0, "dv": -1.0}, q, v, a, wrenches, mount, friction)
            return [*map(inverse.solve, rights), by_torque]
        else:
            a = self.forward_dynamics(q, v, tau, wrenches=wrenches, mount=mount, friction=friction)
        *partials, mass = self._matrices(
            {"dq": -1.0, "dv": -1.0, "mass": 1.0}, q, v, a, wrenches, mount, friction
        )
        if feedback:
            load = self.rigid_torques(q, v, a, wrenches=wrenches, mount=mount, friction=True)
            slopes = load_friction.Slopes(self.tree, self.frictions, v, load)
            rights = [*slopes.partials(partials[0], partials[1], -1.0), _identity(len(a))]
            pairs = zip(rights, self._solved(mass, rights), strict=True)
            return [feedback.derivative(slopes.values, *pair) for pair in pairs]
        return self._solved(mass, partials, invert=True)

    def regressor(self, q: Vector, v: Vector, a: Vector) -> Matrix:
        factors = regressor_factors(self.tree, self._placements(q), v, a, self.gravity)
        columns = PARAMETERS_PER_BODY * len(self.tree.listed)
        return summed(self.tree.nv, columns, [[assembly.regressor(self.tree, *factors)]])[0]

    def kinetic_energy(self, q: Vector, v: Vector) -> Scalar:
        placements, rotors = self._placements(q), dot(v, rotor_torques(self.tree, self.rotors, v))
        bodies = kinematics.kinetic_energy(self.masses, kinematics.body_velocities(self.tree, placements, v))
        return bodies + rotors * 0.5 + self._tendons(placements).kinetic_energy(v)

    def potential_energy(self, q: Vector) -> Scalar:
        placements = self._placements(q)
        first = kinematics.mass_and_first_moment(self.masses, kinematics.world_poses(self.tree, placements))[
            1
        ]
        return springs.energy(self.tree, q, placements) - dot(self.gravity, first)

    def center_of_mass(self, q: Vector) -> Vector:
        return kinematics.center_of_mass(self.masses, self._poses(q))

    def center_of_mass_jacobian(self, q: Vector) -> Matrix:
        return kinematics.center_of_mass_jacobian(self.tree, self.masses, self._centred_poses(q))

    def _relative_poses(self, placements: Sequence[Placement]) -> list[Placement]:
        """Centred if the robot is one piece. Several must keep their distances."""
        is_one = sum(not body.parent for body in self.tree.bodies[1:]) == 1
        return kinematics.world_poses(
            self.tree, kinematics.centred(self.tree, placements) if is_one else placements
        )

    def momentum(self, q: Vector, v: Vector) -> Vector:
        placements = self._placements(q)
        velocities = kinematics.body_velocities(self.tree, placements, v)
        return kinematics.momentum(self.masses, self._relative_poses(placements), velocities).entries

    def momentum_matrix(self, q: Vector) -> Matrix:
        return kinematics.momentum_matrix(self.tree, self.masses, self._relative_poses(self._placements(q)))
