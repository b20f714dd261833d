"""Lagrange's equations from a robot's energies: the independent check on Newton-Euler.

    M = Σ links (m Jvᵀ Jv + Jωᵀ I Jω) + rotors      C = Christoffel symbols of M, times v      g = ∂V/∂x

It works link by link, in world axes, on the model as it was read, and shares no code with `_dynamics`.
Derivatives are complex steps, f′ = Im f(x + ih) / h, which are exact to rounding.

The coordinates x are a chart about the present position: each joint moves on by exp(Σ xⱼ Eⱼ), where Eⱼ is the
unit motion of its axis j. At x = 0, ẋ = v and ẍ = a, for spherical, planar and floating joints too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._model.drives import Drive
from torqline._model.geometry import Transform, matrix3
from torqline._model.loops import JointCoupling, Weights
from torqline._model.model import Joint, Model
from torqline._model.springs import Spring
from torqline._model.transmission import direction, load_shares

MAX_AXES = 200  # the work grows as n³: a state takes seconds here

Complex = NDArray[np.complex128]

_STEP = 1e-30
_ENTRIES_AT_ONCE = 100_000  # of the Jacobians, so that they stay in the cache
# Where a 4×4 unit motion [[ω]×, u; 0, 0] holds ω.
_SPIN_ROWS, _SPIN_COLUMNS = (2, 0, 1), (1, 2, 0)


def times(matrices: Array, vectors: Array) -> Array:
    """State by state."""
    return np.asarray((matrices @ vectors[..., None])[..., 0])


class Equations(NamedTuple):
    """M and C, (states, nv, nv), and g, (states, nv)."""

    mass: Array
    coriolis: Array
    gravity: Array

    def torque(self, v: Array, a: Array) -> Array:
        return times(self.mass, a) + times(self.coriolis, v) + self.gravity


class _Links(NamedTuple):
    """The moving links, in each of several states. A Jacobian is (Jv, Jω) at the centre of mass."""

    jacobian: Complex  # (rows, links, 6, axes)
    inertia: Complex  # (rows, links, 6, 6): mass, and inertia in world axes
    potential: Complex  # (rows,)
    tendons: Complex  # (rows or 1, axes, axes): their share of M

    def mass_times(self, rates: Array | None = None) -> Complex:
        """M, or M times (rows, axes, 1)."""
        rows, _, _, axes = self.jacobian.shape
        momenta = self.inertia @ (self.jacobian if rates is None else self.jacobian @ rates[:, None])
        transposed = self.jacobian.reshape(rows, -1, axes).swapaxes(-1, -2)
        links = transposed @ momenta.reshape(rows, -1, momenta.shape[-1])
        return np.asarray(links + (self.tendons if rates is None else self.tendons @ rates))


class _Posture(NamedTuple):
    """Each link's pose, and each axis's ω, u and pivot p as a column (rows, 3, axes), all in world axes."""

    poses: dict[str, Complex]
    spins: Complex
    slides: Complex
    pivots: Complex

    def jacobians(self, points: Complex, moved_by: NDArray[np.bool_]) -> Complex:
        """(rows, links, 6, axes) at points (rows, links, 3, 1). Column j is Jv = uⱼ + ωⱼ × (c − pⱼ) and Jω = ωⱼ."""
        spins, slides, pivots = (x[:, None] for x in (self.spins, self.slides, self.pivots))
        jacobian = np.empty((*points.shape[:2], 6, spins.shape[-1]), dtype=complex)
        jacobian[:, :, :3] = slides + np.cross(spins, points - pivots, axis=2)
        jacobian[:, :, 3:] = spins
        jacobian *= moved_by[:, None]
        return jacobian


class Lagrangian:
    """Every joint is first taken as free. Mimic joints are then tied on: with x = G q, M becomes Gᵀ M G."""

    def __init__(self, model: Model, in_place: bool = False) -> None:
        """A limb's place in the world changes only the rounding, so it is moved to the origin unless `in_place`."""
        self._model, self._in_place = model, in_place or bool(model.springs or model.tendons)
        self._axes = _spans({joint.name: len(joint.velocity_names) for joint in model.moving_joints})
        self.axes = sum(len(joint.velocity_names) for joint in model.moving_joints)
        if self.axes > MAX_AXES:
            cause = f"the Lagrangian method takes up to {MAX_AXES} joint axes, not {self.axes:,}."
            fix = f"Check some joints at a time, with {option('joints')}."
            raise TorqlineError(cause, code="too-large", fix=fix, place=model.name)
        self._positions = _spans({x.name: len(x.position_names) for x in model.independent_joints})
        self._motions = {joint.name: _unit_motions(joint) for joint in model.moving_joints}

        self._tie = np.eye(self.axes, len(model.velocity_names))  # G; the mimic joints' rows come last
        for joint in model.moving_joints:
            if joint.mimic:
                self._tie[self._axes[joint.name], self._axes[joint.mimic.leader]] = joint.mimic.multiplier

        self._moved_by = {model.links[0].name: np.zeros(self.axes, dtype=bool)}
        for joint in model.joints:
            self._moved_by[joint.child] = self._moved_by[joint.parent].copy()
            self._moved_by[joint.child][self._axes.get(joint.name, slice(0))] = True
        self._links = [link for link in model.links if self._moved_by[link.name].any()]

    def terms(self, q: Array, v: Array) -> Equations:
        """At each row of q (states, nq) and v (states, nv)."""
        states, size, tie = len(q), self.axes, self._tie
        rates = v @ tie.T
        placements = [self._placement(joint, q) for joint in self._model.joints]

        # One step along v gives M and Ṁ.
        mass = np.empty((states, size, size), dtype=complex)
        for rows in self._blocks(states):
            mass[rows] = self._links_in(self._stepped(placements, rows, rates[rows])).mass_times()

        # One step along each axis j gives ∂(M v)/∂xⱼ and ∂V/∂xⱼ.
        slopes, gravity = np.empty((states, size, size)), np.empty((states, size))
        for block in self._blocks(states * size):
            rows, axes = np.divmod(block, size)
            posture = self._stepped(placements, rows, steps := np.eye(size)[axes])
            links = self._links_in(posture)
            slopes[rows, :, axes] = links.mass_times(rates[rows, :, None])[..., 0].imag / _STEP
            gravity[rows, axes] = (
                links.potential + self._spring_energy(q[rows], steps, posture)
            ).imag / _STEP

        # Cᵢⱼ = Σₖ ½ (∂Mᵢⱼ/∂xₖ + ∂Mᵢₖ/∂xⱼ − ∂Mⱼₖ/∂xᵢ) vₖ
        coriolis = (mass.imag / _STEP + slopes - slopes.swapaxes(-1, -2)) / 2
        return Equations(tie.T @ (mass.real + self._rotors()) @ tie, tie.T @ coriolis @ tie, gravity @ tie)

    def tendon_friction(self, q: Array, v: Array) -> Array:
        """(states, nv)"""
        total = np.zeros_like(v)
        for tendon in (x for x in self._model.tendons if x.has_friction):
            slopes = self.length(q, v, tendon.joints, tendon.frames)[1].real
            rate = np.sum(slopes * v, axis=1, keepdims=True)
            total += slopes * (tendon.viscous * rate + tendon.coulomb * np.sign(rate))
        return total

    def _position(self, joint: str, q: Array) -> Array:
        """The joint's own coordinates in each state."""
        rule = self._model.joint_named[joint].mimic
        position = q[:, self._positions[rule.leader if rule else joint]]
        return rule.multiplier * position + rule.offset if rule else position

    def frames(self, q: Array, v: Array, names: Sequence[str]) -> dict[str, tuple[Complex, Complex]]:
        """Each frame's pose (states, 4, 4) and Jacobian (states, 6, nv), one complex step along v."""
        placements = [self._placement(joint, q) for joint in self._model.joints]
        posture, found = self._stepped(placements, np.arange(len(q)), v @ self._tie.T), {}
        for name in names:
            pose = np.broadcast_to(posture.poses[name], (len(q), 4, 4))
            jacobian = posture.jacobians(pose[:, None, :3, 3:], self._moved_by[name][None])[:, 0]
            found[name] = pose, jacobian @ self._tie
        return found

    def length(self, q: Array, v: Array, joints: Weights, frames: Sequence[str]) -> tuple[Complex, Complex]:
        """L (states,) and ∇L (states, nv) of Σ ratio · position and a path through frames, one complex step along v."""
        rates, placements = v @ self._tie.T, [self._placement(joint, q) for joint in self._model.joints]
        length, slopes = self._length(self._stepped(placements, np.arange(len(q)), rates), joints, frames)
        for name, ratio in joints:
            length = (
                length + ratio * (self._position(name, q) + 1j * _STEP * rates[:, self._axes[name]])[:, 0]
            )
        return length, slopes @ self._tie

    def _length(self, posture: _Posture, joints: Weights, frames: Sequence[str]) -> tuple[Complex, Complex]:
        """That of the path alone, and ∇L (rows, axes) with the joints too."""
        rows = len(posture.spins)
        length, slopes = np.zeros(rows, complex), np.zeros((rows, self.axes), complex)
        for name, ratio in joints:
            slopes[:, self._axes[name]] += ratio
        for ends in pairwise(frames):
            points = np.stack([np.broadcast_to(posture.poses[x][..., :3, 3:], (rows, 3, 1)) for x in ends], 1)
            jacobians = posture.jacobians(points, np.array([self._moved_by[x] for x in ends]))
            moves = np.diff(jacobians, axis=1)[:, 0, :3]
            span = np.diff(points, axis=1)[:, 0]
            size = np.sqrt(np.sum(span**2, axis=1))
            length, slopes = length + size[:, 0], slopes + np.sum(span * moves, axis=1) / size
        return length, slopes

    def _spring_energy(self, q: Array, directions: Array, posture: _Posture) -> Complex:
        x, total = 1j * _STEP * directions, np.zeros(len(q), complex)
        for spring in self._model.springs:
            lengths = np.zeros((len(q), 1), complex)
            for name, ratio in spring.joints:
                position = self._position(name, q)
                if position.shape[1] == 4:  # a step changes ½ θ² as if it added to the rotation vector
                    position = Rotation.from_quat(position).as_rotvec()
                lengths = lengths + ratio * (position + x[:, self._axes[name]])
            lengths = lengths + self._length(posture, (), spring.frames)[0][:, None]
            total += _energy(spring, lengths).sum(axis=1)
        return total

    def _blocks(self, count: int) -> Iterator[NDArray[np.intp]]:
        length = max(4, _ENTRIES_AT_ONCE // (6 * len(self._links) * self.axes))
        return (np.arange(start, min(start + length, count)) for start in range(0, count, length))

    def _rotors(self) -> Array:
        """The constant matrix of the rotors' energy, ½ Σ J (r · ẋ)²."""
        joints = self._model.moving_joints
        matrix: Array = np.diag([float(joint.armature) for joint in joints for _ in joint.velocity_names])
        for drive in self._model.drives:
            ratios = np.zeros(self.axes)
            for name, ratio in drive.ratios:
                ratios[self._axes[name].start] += ratio
            matrix += drive.inertia * np.outer(ratios, ratios)
        return matrix

    def _placement(self, joint: Joint, q: Array) -> Array:
        """The child link in its parent, (states, 4, 4)."""
        origin, own = np.eye(4), np.tile(np.eye(4), (len(q), 1, 1))
        origin[:3, :3] = joint.origin.rotation
        if self._in_place or self._moved_by[joint.parent].any():
            origin[:3, 3] = joint.origin.translation
        if joint.kind == "fixed":
            return origin @ own
        position = self._position(joint.name, q)
        if joint.type.has_quaternion:
            own[:, :3, :3] = Rotation.from_quat(position[:, -4:]).as_matrix()
            own[:, :3, 3] = position[:, :3] if joint.kind == "floating" else 0.0
        else:
            motions = self._motions[joint.name]
            turn = position @ motions[:, _SPIN_ROWS, _SPIN_COLUMNS]
            own[:, :3, :3] = Rotation.from_rotvec(turn).as_matrix()
            own[:, :3, 3] = position @ motions[:, :3, 3]
        return origin @ own

    def _stepped(self, placements: list[Array], rows: NDArray[np.intp], directions: Array) -> _Posture:
        """The links in the states `rows`, at x = i h · directions. Terms in h² vanish in rounding."""
        x = 1j * _STEP * directions
        poses: dict[str, Complex] = {self._model.links[0].name: np.eye(4, dtype=complex)}
        spins, slides, pivots = np.empty((3, len(rows), 3, self.axes), dtype=complex)
        for joint, placement in zip(self._model.joints, placements, strict=True):
            pose = poses[joint.parent] @ placement[rows]
            if joint.kind != "fixed":
                axes, motions = self._axes[joint.name], self._motions[joint.name]
                step = (x[:, axes] @ motions.reshape(-1, 16)).reshape(-1, 1, 4, 4)
                pose = pose + pose @ step[:, 0]
                # exp(−X) ∂exp(X)/∂xⱼ = Eⱼ + ½ (Eⱼ X − X Eⱼ) + …
                rates = motions + (motions @ step - step @ motions) / 2 if len(motions) > 1 else motions
                spins[..., axes] = pose[:, :3, :3] @ rates[..., _SPIN_ROWS, _SPIN_COLUMNS].swapaxes(-1, -2)
                slides[..., axes] = pose[:, :3, :3] @ rates[..., :3, 3].swapaxes(-1, -2)
                pivots[..., axes] = pose[:, :3, 3:]
            poses[joint.child] = pose
        return _Posture(poses, spins, slides, pivots)

    def _links_in(self, posture: _Posture) -> _Links:
        masses = np.array([link.inertia.mass for link in self._links])
        stacked = np.stack([posture.poses[link.name] for link in self._links], axis=1)
        coms = np.array([(*link.inertia.com, 1.0) for link in self._links])
        tensors = np.array([link.inertia.about_com for link in self._links])
        centres, turns = (stacked @ coms[..., None])[:, :, :3], stacked[..., :3, :3]
        inertia = np.zeros((len(stacked), len(masses), 6, 6), dtype=complex)
        inertia[..., :3, :3] = masses[:, None, None] * np.eye(3)
        inertia[..., 3:, 3:] = turns @ tensors @ turns.swapaxes(-1, -2)
        jacobian = posture.jacobians(centres, np.array([self._moved_by[link.name] for link in self._links]))
        tendons = np.zeros((1, self.axes, self.axes), complex)
        for tendon in (x for x in self._model.tendons if x.armature):  # its energy is ½ m (∇L · ẋ)²
            slopes = self._length(posture, tendon.joints, tendon.frames)[1]
            tendons = tendons + tendon.armature * slopes[:, :, None] * slopes[:, None]
        return _Links(jacobian, inertia, -centres[..., 0] @ np.array(self._model.gravity) @ masses, tendons)


def _unit_motions(joint: Joint) -> Array:
    """E for each of the joint's axes, (axes, 4, 4), in the child link's frame."""
    axis, none = np.array(joint.axis, dtype=float), np.zeros(3)
    if joint.type.slides:
        pairs = [(axis, none)]
    elif joint.kind == "planar":
        pairs = [*((direction, none) for direction in _in_plane(axis)), (none, axis)]
    elif joint.type.has_quaternion:
        pairs = [(unit, none) for unit in np.eye(3) if joint.kind == "floating"]
        pairs += [(none, unit) for unit in np.eye(3)]
    else:
        pairs = [(axis * (joint.type.pitch or 0.0), axis)]
    motions = np.zeros((len(pairs), 4, 4))
    for motion, (slide, spin) in zip(motions, pairs, strict=True):
        motion[:3, 3] = slide
        motion[_SPIN_ROWS, _SPIN_COLUMNS], motion[_SPIN_COLUMNS, _SPIN_ROWS] = spin, -spin
    return motions


def _in_plane(normal: Array) -> Array:
    """A planar joint's x and y, as rows: after the shortest turn from z to the normal (about x, for −z)."""
    pivot = np.cross((0.0, 0.0, 1.0), normal)
    sine = np.linalg.norm(pivot)
    about = pivot / sine if sine else np.array([1.0, 0.0, 0.0])
    return Rotation.from_rotvec(about * np.arctan2(sine, normal[2])).as_matrix().T[:2]


def _spans(sizes: dict[str, int]) -> dict[str, slice]:
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends, strict=True)}


def _energy(spring: Spring, length: Any) -> Any:
    """The work that brings the spring to each length, but for a constant."""
    low, high = spring.rest
    if not (gas := spring.gas):
        is_slack = (low < length.real) & (length.real < high)
        stretch = np.where(is_slack, 0, length - length.real.clip(low, high))
        return spring.stiffness * stretch**2 / 2 + spring.preload * length
    travel, n = (length - low) * (1 if gas.pulls else -1), gas.exponent
    if gas.progression == 1:
        return gas.force * travel
    # The gas is a column that the piston shortens, and force · columnⁿ is constant.
    longest = gas.stroke / (1 - gas.progression ** (-1 / n))
    beyond = np.where(travel.real > gas.stroke, travel - gas.stroke, 0)
    column = (longest - (travel - beyond)) / longest
    work = gas.force * longest * (-np.log(column) if n == 1 else column ** (1 - n) / (n - 1))
    return work + gas.force * gas.progression * beyond * (1 + n * beyond / (2 * (longest - gas.stroke)))


# The friction law part by part, each on its own shaft.


def _shafts(model: Model) -> list[tuple[Joint | Drive, Array, Array]]:
    """Each part, with the rows that give its speed from v and its load from the joints' torques."""
    shafts: list[tuple[Joint | Drive, Array, Array]] = []
    for joint in model.moving_joints:
        leader, gain = model.joint_named[joint.rule.leader], joint.rule.multiplier
        for name in () if leader in model.dependent_joints else leader.velocity_names:
            unit = np.array([float(x == name) for x in model.velocity_names])
            shafts.append((joint, unit * gain, unit / (gain or 1.0)))
    if model.drives:
        shares = zip(model.drives, load_shares(model, model.drives), strict=True)
        shafts += [(drive, direction(model, drive.ratios), load) for drive, load in shares]
    return shafts


def _law(part: Joint | Drive, speed: Array, load: Array | float) -> Array:
    dry = part.coulomb + part.load_coefficient * np.abs(load)
    dry = dry + part.power_law * np.abs(speed) ** part.power_exponent
    if part.stribeck:
        dry += part.stribeck * np.exp(-((speed / part.stribeck_speed) ** 2))
    offset = part.torque_offset if isinstance(part, Joint) else 0.0
    return np.asarray(dry * np.sign(speed) + part.viscous * speed + offset)


def sliding_friction(model: Model, v: Array, a: Array, without: Array) -> Array:
    """(states, nv). `without` is the torque of the bodies and the rotors."""
    shafts, rigid, total = _shafts(model), without.copy(), np.zeros_like(without)
    for part, row, _ in shafts:
        rigid -= (part.armature if isinstance(part, Joint) else part.inertia) * np.outer(a @ row, row)
    for part, row, load in shafts:
        total += np.outer(_law(part, v @ row, rigid @ load), row)
    return total


class ClosedLagrangian:
    """Lagrange's equations of a closed chain, from those of its cut tree. x is q, then the passive joints' positions.

    The loops ask K ẋ = 0. With ẋ = G v, where K G = 0 and so K Ġ = −K̇ G:

        M = Gᵀ M G        C = Gᵀ (C G + M Ġ)        g = Gᵀ g

    The passive joints' positions are given, and `gaps` says how well they close the loops. The loops say nothing of
    an idle spin, so its rate is given too.
    """

    def __init__(self, model: Model) -> None:
        assert model.closure
        self._cut, self._closure, self._nv = model.cut, model.closure, len(model.velocity_names)
        moving, locked = {joint.name for joint in model.moving_joints}, dict(model.locked_positions)
        self._couplings = [coupling.among(moving, locked) for coupling in model.closure.couplings]
        self._tree = Lagrangian(_without_spins(model), in_place=True)
        self._frames = [frame for loop in self._closure.loops for frame in loop.frames]
        self.axes = self._tree.axes

    def _constraints(self, x: Array, rates: Array) -> Complex:
        """K + i h K̇, (states, rows, axes of the cut tree)."""
        frames, rows = self._tree.frames(x, rates, self._frames), []
        for loop in self._closure.loops:
            (pose, first), (_, second) = (frames[name] for name in loop.frames)
            shift, turn = np.split(first - second, 2, axis=1)
            if loop.kind == "hinge":
                turn = np.cross((pose[:, :3, :3] @ np.array(loop.axis))[..., None], turn, axis=1)
            rows += [shift] if loop.kind == "ball" else [shift, turn]
        rows += [self._coupling(coupling, x, rates)[1][:, None] for coupling in self._couplings]
        return np.concatenate(rows, axis=1)

    def _coupling(self, coupling: JointCoupling, x: Array, rates: Array) -> tuple[Complex, Complex]:
        """φ = L − p(leader) and its row of K, one complex step along the rates."""
        length, slopes = self._tree.length(x, rates, coupling.weights, coupling.frames)
        leader, led = self._tree.length(x, rates, coupling.leader_weights, coupling.leader_frames)
        p = np.polynomial.Polynomial([coupling.offset, *coupling.polynomial])
        return length - p(leader), slopes - p.deriv()(leader)[:, None] * led

    def _motions(self, x: Array, v: Array, guess: Array, bias: Array) -> tuple[Array, Array]:
        """G and Ġ, (states, axes of the cut tree, nv)."""
        nv, rank = self._nv, guess.shape[1] - len(self._closure.idle)
        tie = np.tile(np.eye(len(self._cut.velocity_names), nv), (len(x), 1, 1))
        constraints, rate = self._constraints(x, np.zeros(tie.shape[:2])).real, np.zeros_like(tie)
        left, values, right = np.linalg.svd(constraints[..., nv:])  # redundant rows do no harm
        inverse = _transposed(left[..., :rank] / values[:, None, :rank] @ right[:, :rank])
        idle = _transposed(right[:, rank:]) @ right[:, rank:]
        tie[:, nv:] = idle @ guess - inverse @ constraints[..., :nv]
        changes = self._constraints(x, times(tie, v)).imag / _STEP
        rate[:, nv:] = idle @ bias[..., None] @ np.linalg.pinv(v[..., None]) - inverse @ changes @ tie
        return tie, rate

    def terms(self, x: Array, v: Array, guess: Array, bias: Array) -> tuple[Equations, Array]:
        """With the friction of the tendons and the passive joints, (states, nv).

        `guess` is the passive joints' rows of G, and `bias` those of Ġ v. Only their idle parts count.
        """
        tie, rate = self._motions(x, v, guess, bias)
        rates, back = times(tie, v), _transposed(tie)
        mass, coriolis, gravity = self._tree.terms(x, rates)
        friction = self._tree.tendon_friction(x, rates)
        for part, row, _ in _shafts(self._cut):
            if row[self._nv :].any():
                friction += np.outer(_law(part, rates @ row, 0.0), row)
        terms = Equations(back @ mass @ tie, back @ (coriolis @ tie + mass @ rate), times(back, gravity))
        return terms, times(back, friction)

    def gaps(self, x: Array) -> dict[str, float]:
        """The most by which each loop or coupling is open, in m or rad."""
        rest = np.zeros((len(x), len(self._cut.velocity_names)))
        frames, gaps = self._tree.frames(x, rest, self._frames), {}
        for loop in self._closure.loops:
            apart = (frames[loop.frames[0]][0] - frames[loop.frames[1]][0]).real[:, :3]
            held = {"ball": np.zeros((3, 0)), "hinge": np.array(loop.axis)[:, None], "weld": np.eye(3)}
            errors = np.dstack([apart[..., 3:], apart[..., :3] @ held[loop.kind]])
            gaps[loop.name] = float(np.abs(errors).max())
        for coupling in self._couplings:
            gaps[coupling.name] = float(np.abs(self._coupling(coupling, x, rest)[0]).max())
        return gaps


def _transposed(matrices: Array) -> Array:
    return matrices.swapaxes(-1, -2)


def _without_spins(model: Model) -> Model:
    """The cut tree, less each idle rod's inertia about its own line: no torque can turn it about that."""
    assert model.closure
    inertias = {}
    for spin in model.closure.spins:
        own = whole = model.link_named[spin.link].inertia
        axis, places = np.array(spin.axis), {spin.link: Transform()}
        for joint in model.joints:  # with the links welded to it
            if joint.kind == "fixed" and joint.parent in places:
                places[joint.child] = places[joint.parent] @ joint.origin
                whole += model.link_named[joint.child].inertia.moved(places[joint.child])
        lever = np.cross(axis, np.subtract(whole.com, spin.point))
        moment = axis @ np.array(whole.about_com) @ axis + whole.mass * lever @ lever
        inertias[spin.link] = replace(own, about_com=matrix3(own.about_com - moment * np.outer(axis, axis)))
    return model.cut.with_link_inertias(inertias)
