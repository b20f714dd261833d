"""Lagrange's equations of a closed chain, from those of its cut tree. It shares no code with `_dynamics`.

The loops ask K ẋ = 0. With ẋ = G v, where K G = 0 and so K Ġ = −K̇ G:

    M = Gᵀ M G        C = Gᵀ (C G + M Ġ)        g = Gᵀ g

The passive joints' positions are given, and `gaps` says how well they close the loops. The loops say nothing of an
idle spin, so its rate is given too.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.verification.lagrange import STEP, Complex, Equations, Lagrangian
from torqline._model.geometry import Transform, matrix3
from torqline._model.loops import JointCoupling
from torqline._model.model import Model


class ClosedLagrangian:
    """x is q, then the passive joints' positions."""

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

    def tendon_friction(self, x: Array, v: Array, tie: Array) -> Array:
        return np.asarray((self._tree.tendon_friction(x, (tie @ v[..., None])[..., 0])[:, None] @ tie)[:, 0])

    def motions(self, x: Array, v: Array, guess: Array, bias: Array) -> tuple[Array, Array]:
        """G and Ġ, (states, axes of the cut tree, nv).

        `guess` is the passive joints' rows of G, and `bias` those of Ġ v. Only their idle parts count.
        """
        nv, rank = self._nv, guess.shape[1] - len(self._closure.idle)
        tie = np.tile(np.eye(len(self._cut.velocity_names), nv), (len(x), 1, 1))
        constraints, rate = self._constraints(x, np.zeros(tie.shape[:2])).real, np.zeros_like(tie)
        left, values, right = np.linalg.svd(constraints[..., nv:])  # redundant rows do no harm
        inverse = _transposed(left[..., :rank] / values[:, None, :rank] @ right[:, :rank])
        idle = _transposed(right[:, rank:]) @ right[:, rank:]
        tie[:, nv:] = idle @ guess - inverse @ constraints[..., :nv]
        changes = self._constraints(x, (tie @ v[..., None])[..., 0]).imag / STEP
        rate[:, nv:] = idle @ bias[..., None] @ np.linalg.pinv(v[..., None]) - inverse @ changes @ tie
        return tie, rate

    def terms(self, x: Array, v: Array, tie: Array, rate: Array) -> Equations:
        (mass, coriolis, gravity), back = self._tree.terms(x, (tie @ v[..., None])[..., 0]), _transposed(tie)
        return Equations(
            back @ mass @ tie, back @ (coriolis @ tie + mass @ rate), (back @ gravity[..., None])[..., 0]
        )

    def gaps(self, x: Array) -> dict[str, float]:
        """The most by which each loop or coupling is open, in m or rad."""
        rest = np.zeros((len(x), len(self._cut.velocity_names)))
        frames, gaps = self._tree.frames(x, rest, self._frames), {}
        for loop in self._closure.loops:
            apart = (frames[loop.frames[0]][0] - frames[loop.frames[1]][0]).real[:, :3]
            held = {"ball": np.zeros((3, 0)), "hinge": np.array(loop.axis)[:, None], "weld": np.eye(3)}
            gaps[loop.name] = float(
                np.abs(np.dstack([apart[..., 3:], apart[..., :3] @ held[loop.kind]])).max()
            )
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
