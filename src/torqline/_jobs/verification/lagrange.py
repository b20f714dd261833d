"""Lagrange's equations from a robot's energies: the independent check on Newton-Euler.

    M = Σ links (m Jvᵀ Jv + Jωᵀ I Jω) + rotors      C = Christoffel symbols of M, times v      g = ∂V/∂x

It works link by link, in world axes, on the model as it was read, and shares no code with `_dynamics`.
Derivatives are complex steps, f′ = Im f(x + ih) / h, which are exact to rounding.

The coordinates x are a chart about the present position: each joint moves on by exp(Σ xⱼ Eⱼ), where Eⱼ is the
unit motion of its axis j. At x = 0, ẋ = v and ẍ = a, for spherical, planar and floating joints too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.verification.springs import spring_energy
from torqline._model.loops import Weights
from torqline._model.model import Joint, Model

MAX_AXES = 200  # the work grows as n³: a state takes seconds here

Complex = NDArray[np.complex128]

STEP = 1e-30
_ENTRIES_AT_ONCE = 100_000  # of the Jacobians, so that they stay in the cache


class Equations(NamedTuple):
    """M and C, (states, nv, nv), and g, (states, nv)."""

    mass: Array
    coriolis: Array
    gravity: Array

    def torque(self, v: Array, a: Array) -> Array:
        torque: Array = (self.mass @ a[..., None] + self.coriolis @ v[..., None])[..., 0] + self.gravity
        return torque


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
            cause = (
                f"the Lagrangian method takes up to {MAX_AXES} joint axes, and this robot has {self.axes:,}."
            )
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
            slopes[rows, :, axes] = links.mass_times(rates[rows, :, None])[..., 0].imag / STEP
            gravity[rows, axes] = (links.potential + self._spring_energy(q[rows], steps, posture)).imag / STEP

        # Cᵢⱼ = Σₖ ½ (∂Mᵢⱼ/∂xₖ + ∂Mᵢₖ/∂xⱼ − ∂Mⱼₖ/∂xᵢ) vₖ
        coriolis = (mass.imag / STEP + slopes - slopes.swapaxes(-1, -2)) / 2
        return Equations(tie.T @ (mass.real + self._rotors()) @ tie, tie.T @ coriolis @ tie, gravity @ tie)

    def tendon_friction(self, q: Array, v: Array) -> Array:
        """(states, nv)"""
        total = np.zeros_like(v)
        for tendon in (x for x in self._model.tendons if x.has_friction):
            slopes = self.length(q, v, tendon.joints, tendon.frames)[1].real
            rate = np.sum(slopes * v, axis=1, keepdims=True)
            total += slopes * (tendon.viscous * rate + tendon.coulomb * np.sign(rate))
        return total

    def position(self, joint: str, q: Array) -> Array:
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
            length = length + ratio * (self.position(name, q) + 1j * STEP * rates[:, self._axes[name]])[:, 0]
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
        x, total = 1j * STEP * directions, np.zeros(len(q), complex)
        for spring in self._model.springs:
            lengths = np.zeros((len(q), 1), complex)
            for name, ratio in spring.joints:
                position = self.position(name, q)
                if position.shape[1] == 4:  # a step changes ½ θ² as if it added to the rotation vector
                    position = Rotation.from_quat(position).as_rotvec()
                lengths = lengths + ratio * (position + x[:, self._axes[name]])
            lengths = lengths + self._length(posture, (), spring.frames)[0][:, None]
            total += spring_energy(spring, lengths).sum(axis=1)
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
        position = self.position(joint.name, q)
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
        """The links in the states `rows`, at x = i h · directions. Equations in h² vanish in rounding."""
        x = 1j * STEP * directions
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


# Where a 4×4 unit motion [[ω]×, u; 0, 0] holds ω.
_SPIN_ROWS, _SPIN_COLUMNS = (2, 0, 1), (1, 2, 0)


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
