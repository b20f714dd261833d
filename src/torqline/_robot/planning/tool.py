"""The tool's task: its position and as many of its axes as are prescribed, against the joints.

A task x is (..., 1 + k, 3): the frame's origin, then k of its axes, in the world. Errors in it are plain differences,
so one least-squares step serves arms with fewer joints than the task has entries, as many, or more.
"""

from __future__ import annotations

import warnings

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError, TorqlineWarning
from torqline._base.numbers import Array
from torqline._robot.robot import Robot, model_of

# The columns of the pose that each prescribes.
CONSTRAINTS = {"pose": [3, 0, 1, 2], "axis": [3, 2], "point": [3]}
TOLERANCE = 1e-5  # m, and about rad; by which the tool may miss a target, so that π may be typed as 3.14159

_CROSS = np.cross(np.eye(3), np.eye(3)[:, None]).transpose(0, 2, 1).reshape(3, 9)  # c @ this is ω ↦ ω × c
_SAMPLES = 8  # random positions, from which the rank is found
_LIMIT_ZONE = 0.15  # the share of a joint's travel in which it is driven away from a limit
_LIMIT_GAIN = 20.0
_SEEDS = 32
_NEWTON_STEPS = 12


class Tool:
    """Its q, v and a are (N, joints)."""

    def __init__(self, robot: Robot, frame: str, constrain: str | None, near: Array, turned: bool) -> None:
        """Without `constrain`, the orientation is prescribed if it is ever `turned`, or if the arm can hold it."""
        self.robot, self.frame, self.names, self.turned = robot, frame, robot.joint_names, turned
        self.lower, self.upper, model = robot.limits.lower, robot.limits.upper, model_of(robot)
        self.slides, self.periodic = np.array(
            [(x.type.slides, x.type.periodic) for x in model.named_joints]
        ).T
        spread = np.random.default_rng(0).uniform(-1, 1, (_SAMPLES, len(near))) * np.where(
            self.slides, 0.01, 0.3
        )
        samples = self.assembling(np.vstack([near + spread, near + spread / 10, robot.neutral]))
        jacobians = robot.jacobian(samples, frame)
        lever = np.linalg.norm(jacobians[:, :3, self.periodic], axis=1).max(initial=0.0)
        self._length = float(lever) if lever > 1e-6 else 1.0
        self.units = np.where(self.slides, self._length, 1.0)  # of the joints, so that all is about 1
        # A helical joint turns this many radians to move the tool by the arm's length.
        self.gearing = max([1.0, *(self._length / abs(x.type.pitch) for x in model.joints if x.type.pitch)])
        if constrain is None:
            whole, linear, angular = (_rank(x) for x in (jacobians, jacobians[:, :3], jacobians[:, 3:]))
            holds = whole == linear + angular
            constrain = "axis" if whole == 5 and not holds else "pose" if holds or turned else "point"
        self.constrain, self._columns = constrain, CONSTRAINTS[constrain]
        jacobians = self.jacobian(samples)
        self.rank = _rank(jacobians)  # the freedoms that the joints have in the task, away from singularities
        self.moving = np.abs(jacobians).max(axis=(0, 1)) > 1e-9  # the joints that change the task

    def assembling(self, q: Array) -> Array:
        """The rows in which the robot's loops close."""
        return np.asarray(q[np.isfinite(q).all(axis=1) & (self.robot.assembly_margin(q) > 0)])

    def pose(self, q: Array) -> Array:
        return self.robot.pose(q, self.frame)

    def rates(self, q: Array, v: Array, a: Array) -> tuple[Array, Array]:
        """The frame's velocity and acceleration, each (N, 6)."""
        return self.robot.frame_velocity(q, v, self.frame), self.robot.frame_acceleration(q, v, a, self.frame)

    def task(self, pose: Array) -> Array:
        return np.swapaxes(pose[..., :3, self._columns], -1, -2)

    def scaled(self, x: Array) -> Array:
        """A change of the task as (N, 3 + 3 k), with lengths in units of the arm's."""
        return np.hstack([x[:, 0] / self._length, x[:, 1:].reshape(len(x), 3 * x.shape[1] - 3)])

    def jacobian(self, q: Array) -> Array:
        """From q / units to the scaled task. An axis c moves at ω × c."""
        frame, axes = self.robot.jacobian(q, self.frame) * self.units, self.task(self.pose(q))[:, 1:]
        turns = (axes @ _CROSS).reshape(len(q), 3 * axes.shape[1], 3) @ frame[:, 3:]
        return np.concatenate([frame[:, :3] / self._length, turns], axis=1)

    def miss(self, q: Array, x: Array) -> Array:
        """(N,): the farthest that the origin, or the tip of an axis, is from its place."""
        distances = np.linalg.norm(x - self.task(self.pose(q)), axis=2)
        return np.asarray(np.nan_to_num(distances.max(axis=1), nan=np.inf))

    def directions(self, q: Array) -> Array:
        """(N, joints, rank): the motions of the joints that change the task, at right angles to those that do not."""
        return np.eye(self.rank)[None] if self.rank == len(self.names) else self._row_space(self.jacobian(q))

    def _row_space(self, jacobian: Array) -> Array:
        return np.asarray(np.linalg.eigh(np.swapaxes(jacobian, 1, 2) @ jacobian)[1][:, :, -self.rank :])

    def step(self, q: Array, change: Array, directions: Array | None = None) -> Array:
        """The change of q, along the directions, that best gives this small change of the task."""
        jacobian = self.jacobian(q)
        directions = self._row_space(jacobian) if directions is None else directions
        matrix = jacobian @ directions
        transposed = np.swapaxes(matrix, 1, 2)
        normal = transposed @ matrix + 1e-15 * np.eye(self.rank)
        amounts = np.linalg.solve(normal, transposed @ self.scaled(change)[:, :, None])
        return np.asarray((directions @ amounts)[:, :, 0] * self.units)

    def velocity(self, q: Array, rate: Array) -> Array:
        """The least v that gives the task this rate. Redundant joints also move others away from their limits."""
        v = self.step(q, rate)
        if self.rank >= self.moving.sum():
            return v
        zone = np.clip(_LIMIT_ZONE * (self.upper - self.lower), 1e-9, 1.0)
        low, high = np.clip(1 - np.array([q - self.lower, self.upper - q]) / zone, 0, 1.5)
        speed = np.linalg.norm(self.scaled(rate), axis=1)[:, None]
        if not (away := _LIMIT_GAIN * (low**3 - high**3) * self.moving * speed).any():
            return v
        # Only its part in the null space is added.
        directions = self.directions(q)
        in_task = (directions @ (away[:, None] @ directions).swapaxes(1, 2))[:, :, 0]
        return np.asarray(v + (away - in_task) * self.units)

    def corrected(self, q: Array, x: Array, directions: Array | None = None) -> Array:
        """Newton's method, from positions that nearly have the task x."""
        directions = self.directions(q) if directions is None else directions
        for _ in range(_NEWTON_STEPS):
            step = self.step(q, x - self.task(self.pose(q)), directions)
            q = q + step
            if not np.abs(step).max() > 1e-9:
                break
        return q

    def exact(self, state: Array, wanted: Array, anchors: Array) -> Array:
        """The q, v and a near `state` that give the task and its two rates, `wanted`.

        They differ from it only along the directions at `anchors`. If those are constant, then v and a are the exact
        rates of q, in the joints that the task leaves free as well.
        """
        directions = self.directions(anchors)
        q = self.corrected(state[0], wanted[0], directions)
        axes = self.task(self.pose(q))[:, 1:]
        velocity = self.rates(q, state[1], state[2])[0][:, None]
        found = np.concatenate([velocity[..., :3], np.cross(velocity[..., 3:], axes)], axis=1)
        v = state[1] + self.step(q, wanted[1] - found, directions)
        velocity, acceleration = (x[:, None] for x in self.rates(q, v, state[2]))
        spin = velocity[..., 3:]  # c̈ = α × c + ω × (ω × c)
        turning = np.cross(acceleration[..., 3:], axes) + np.cross(spin, np.cross(spin, axes))
        found = np.concatenate([acceleration[..., :3], turning], axis=1)
        return np.stack([q, v, state[2] + self.step(q, wanted[2] - found, directions)])

    def conditioning(self, q: Array) -> Array:
        """(N,): the least singular value over the largest. It is 0 at a singularity."""
        values = np.linalg.svd(self.jacobian(q), compute_uv=False)
        return np.asarray(values[:, self.rank - 1] / np.maximum(values[:, 0], 1e-300))

    def crossings(self, q: Array) -> NDArray[np.bool_]:
        """(N,): whether a singularity lies between each of these close positions and the one before it."""
        regular = np.flatnonzero(self.conditioning(q) * self.gearing > 1e-6)
        jacobians = self.jacobian(q[regular])
        left, _, right = np.linalg.svd(jacobians[:-1], full_matrices=False)
        # Each Jacobian in the singular vectors of the one before. The determinant changes sign at a singularity.
        across = left[:, :, : self.rank].swapaxes(1, 2) @ jacobians[1:] @ right[:, : self.rank].swapaxes(1, 2)
        return np.asarray(np.isin(np.arange(len(q)), regular[1:][np.linalg.det(across) < 0]))

    def outside(self, q: Array) -> NDArray[np.bool_]:
        """(N, joints): where a joint is beyond its limits."""
        return (q < self.lower - 1e-9) | (q > self.upper + 1e-9)

    def solutions(self, target: Array, near: Array, *, many: bool = False) -> Array:
        """Positions within the limits that reach a pose or a point, the nearest first. Raises if there is none."""
        spins = self.constrain == "axis" and target.ndim == 2
        seeds = np.tile(near, (_SEEDS if many or spins else 1, 1))
        if many:
            seeds += np.random.default_rng(1).uniform(-np.pi, np.pi, seeds.shape) * (
                self.moving & ~self.slides
            )
        seeds = np.where(self.robot.assembly_margin(seeds)[:, None] > 0, seeds, self.robot.neutral)
        goal = target[:3, 3] if target.ndim == 2 and self.constrain == "point" else target
        if spins:  # the turn about the axis is free, so each seed gets another
            turns = np.exp(2j * np.pi * np.arange(_SEEDS) / _SEEDS)[:, None]
            goal, axes = np.tile(target, (_SEEDS, 1, 1)), turns * (target[:3, 0] + 1j * target[:3, 1])
            goal[:, :3, 0], goal[:, :3, 1] = axes.real, axes.imag
        q = self._nearest(goal, seeds)
        if spins:
            closer = self.corrected(q, x := self.task(target[None]))
            is_better = (self.miss(closer, x) < TOLERANCE) & ~self.outside(closer).any(axis=1)
            q = np.where(is_better[:, None], closer, q)
        if target.ndim == 1:
            miss = np.linalg.norm(self.pose(q)[:, :3, 3] - target, axis=1)
        else:
            miss = self.miss(q, self.task(target[None]))
        if not (miss <= TOLERANCE).any():
            raise self._out_of_reach(q[None, np.nan_to_num(miss, nan=np.inf).argmin()], target)
        q = q[miss <= TOLERANCE]
        # Take off whole turns, where that keeps the limits and the pose.
        turned = q - np.round((q - near) / (2 * np.pi)) * 2 * np.pi * self.periodic
        turned = np.where(self.outside(turned), q, turned)
        q = np.where(np.abs(self.pose(turned) - self.pose(q)).max(axis=(1, 2))[:, None] < 1e-9, turned, q)
        return np.asarray(q[np.argsort(np.linalg.norm((q - near) / self.units, axis=1), kind="stable")])

    def _nearest(self, goal: Array, seeds: Array) -> Array:
        with warnings.catch_warnings(action="ignore", category=TorqlineWarning):
            return self.robot.inverse_kinematics(goal, self.frame, seeds, tolerance=1e-9, nearest=True)

    def _out_of_reach(self, closest: Array, target: Array) -> TorqlineError:
        point = target[:3, 3] if target.ndim == 2 else target
        code, cause = (
            "unreachable-orientation",
            f"can be reached by {self.frame!r}, but not in that orientation",
        )
        fix = 'Give it another rpy, or free the orientation with constrain = "axis" or "point".'
        if not self.turned:
            cause = (
                f"can be reached by {self.frame!r}, but not in the orientation that it has on the way there"
            )
            fix = fix.replace("another", "an")
        at_point = self._nearest(point, closest)
        if (gap := float(np.linalg.norm(self.pose(at_point)[0, :3, 3] - point))) > TOLERANCE:
            closest, code, fix = at_point, "out-of-reach", "Move the waypoint."
            cause = f"is out of the reach of {self.frame!r}, by about {float(f'{1e3 * gap:.1g}'):g} mm"
        held = np.flatnonzero(np.minimum(closest[0] - self.lower, self.upper - closest[0]) < 1e-6)
        limit = f", with {self.names[held[0]]!r} at its limit" if len(held) else ""
        return TorqlineError(f"{place_text(point)} {cause}{limit}.", code=code, fix=fix)

    def position_text(self, joint: int, value: float) -> str:
        return f"{1e3 * value:.4g} mm" if self.slides[joint] else f"{float(f'{np.degrees(value):.4g}'):g}°"


def place_text(point: Array) -> str:
    return "({:g}, {:g}, {:g}) m".format(*(np.round(point, 4) + 0.0))


def _rank(matrices: Array) -> int:
    return int(np.max(np.linalg.matrix_rank(matrices, tol=1e-7)))
