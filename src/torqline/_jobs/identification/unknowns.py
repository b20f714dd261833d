"""All that is fitted, as one vector z. Zero is the nominal model, and one is a plausible error in it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, qr, solve_triangular

from torqline._base.numbers import Array
from torqline._dynamics.friction import OPTIONAL_TERMS
from torqline._jobs.identification.bodies import SIZE, UnknownBody
from torqline._jobs.identification.drives import Shaft, with_shafts
from torqline._jobs.poses import assembled
from torqline._model.geometry import Inertia
from torqline._robot.robot import Robot, model_of

_LOAD_SCALE = 0.2
_LEAST_ACCELERATION, _LEAST_SPEED = 1.0, 0.3  # below these, noise could be fitted as any inertia or damping
_OFFSET_SCALE = 0.2  # of the joint's torque
_ROUNDING = 1e-10  # a column that others give to within this share is not summed on its own


class Unknowns:
    """Ten for each body, then the terms of each shaft. The torque changes by columns(q, v, a) · basis · z.

    `torque`, `speed` and `acceleration` are typical sizes, (nv,). With `payload`, the one body is new mass.
    Friction that grows with load is not linear in the bodies, so it takes its load from the robot `bearing`.
    """

    def __init__(
        self,
        robot: Robot,
        bodies: Sequence[UnknownBody],
        shafts: Sequence[Shaft],
        sizes: tuple[Array, Array, Array],
        *,
        payload: bool = False,
        bearing: Robot | None = None,
    ) -> None:
        self.sizes, self.bearing = sizes, bearing or robot
        self.robot, self.bodies, self.shafts, self.payload = robot, bodies, shafts, payload
        self.inertial = SIZE * len(bodies)
        counts = [SIZE] * len(bodies) + [len(shaft.nominal) for shaft in shafts]
        self.size = sum(counts)
        ends = np.cumsum(counts).tolist()
        parts: list[UnknownBody | Shaft] = [*bodies, *shafts]
        self.place = {x: slice(end - n, end) for x, end, n in zip(parts, ends, counts, strict=True)}
        self.scales = {shaft: _prior_scales(shaft, *sizes) for shaft in shafts}
        self.basis: Array = block_diag(*(x.basis for x in bodies), *map(np.diag, self.scales.values()))
        self.inertial_columns = [SIZE * body.index + k for body in bodies for k in range(SIZE)]

    def with_shafts(self, shafts: Sequence[Shaft], z: Array | None = None) -> Unknowns:
        """With other shafts; and with the loads of the bodies at z, if that is given."""
        bearing = self.bearing if z is None else self._with_bodies(z)
        return Unknowns(self.robot, self.bodies, shafts, self.sizes, payload=self.payload, bearing=bearing)

    @cached_property
    def unfitted(self) -> Robot:
        """The nominal robot with only the friction that is not fitted."""
        stated = {x: [x.terms[0].nominal] + [0.0] * (len(x.terms) - 1) for x in self.shafts}
        model = with_shafts(model_of(self.robot), {x: y for x, y in stated.items() if x.owner != "candidate"})
        return self.robot if model == model_of(self.robot) else Robot(model)

    def rigid_columns(self, q: Array, v: Array, a: Array, robot: Robot | None = None) -> Array:
        """(N, nv, 10 · bodies). Another `robot` may differ in its gravity."""
        if not self.bodies:
            return np.empty((*v.shape, 0))
        regressor = (robot or self.robot).regressor(q, v, a)
        return regressor if regressor.shape[-1] == self.inertial else regressor[..., self.inertial_columns]

    @cached_property
    def spread(self) -> Array:
        """(nv, shaft terms): what each joint gets of each column of the shafts."""
        directions = [shaft.direction for shaft in self.shafts for _ in shaft.nominal]
        return np.array(directions).reshape(-1, self.robot.nv).T

    def columns(self, q: Array, v: Array, a: Array) -> Array:
        """(N, nv, size), at single states: with no load, and with sliding friction."""
        drives = np.hstack([np.empty((len(v), 0)), *(x.columns(v, a) for x in self.shafts)])
        return np.concatenate([self.rigid_columns(q, v, a), drives[:, None] * self.spread], axis=2)

    def _random_states(self) -> tuple[Array, Array, Array]:
        """Enough to show all that any motion could."""
        random, robot = np.random.default_rng(0), self.robot
        count = 20 + 4 * (self.inertial + 4 * len(self.shafts)) // robot.nv
        step, v, a = random.normal(size=(3, count, robot.nv))
        return assembled(robot, robot.integrate(robot.neutral, step, 2.0)), 2 * v, 5 * a

    @cached_property
    def generic_columns(self) -> Array:
        """`columns` at random states. Those of the optional terms are zero: they are no base parameters."""
        plain = [term.name not in OPTIONAL_TERMS for shaft in self.shafts for term in shaft.terms]
        return np.asarray(self.columns(*self._random_states()) * ([True] * self.inertial + plain))

    @cached_property
    def _generic_rigid(self) -> Array:
        return self.rigid_columns(*self._random_states())

    @cached_property
    def supports(self) -> list[NDArray[np.intp]]:
        """For each entry of τ, the unknowns that reach it: whole bodies, and single terms of shafts."""
        bodies = self._generic_rigid.any(axis=0).reshape(self.robot.nv, len(self.bodies), SIZE).any(axis=2)
        return [np.flatnonzero(row) for row in np.hstack([np.repeat(bodies, SIZE, axis=1), self.spread])]

    def rigid_basis(self, joint: int) -> tuple[NDArray[np.intp], Array]:
        """Some of a joint's rigid columns, and the matrix K that gives all of its support from them.

        On an arm, about four columns in ten are sums of others. The random states cannot show that if they are
        few, or if loops keep them near one pose.
        """
        support = self.supports[joint][self.supports[joint] < self.inertial]
        if len(support) and not model_of(self.robot).closure:
            generic = self._generic_rigid[:, joint, support]
            chosen, grouping = independent_columns(generic, np.ones(len(support)), _ROUNDING)
            if len(chosen) < 0.8 * len(generic):
                return support[chosen], grouping
        return support, np.eye(len(support))

    @cached_property
    def feels_load(self) -> bool:
        """Whether any friction grows with load, fitted or not."""
        model = model_of(self.unfitted)
        fitted = (term.name == "load_coefficient" for shaft in self.shafts for term in shaft.terms)
        stated = [x.load_coefficient for x in model.joints] + [x.load_coefficient for x in model.drives]
        return any(fitted) or any(stated)

    def without(self, shafts: Sequence[Shaft]) -> NDArray[np.bool_]:
        """Which unknowns are left."""
        kept = np.ones(self.size, bool)
        for shaft in shafts:
            kept[self.place[shaft]] = False
        return kept

    def values(self, shaft: Shaft, z: Array) -> Array:
        values = np.array(shaft.nominal) + self.scales[shaft] * z[self.place[shaft]]
        # The solver stays just inside a bound. Put such a value on it.
        values[~shaft.signed & (values < 1e-7 * self.scales[shaft])] = 0.0
        return np.asarray(values)

    def payload_inertia(self, z: Array) -> Inertia:
        return Inertia.from_parameters(self.bodies[0].scale * z[:SIZE])

    def _with_bodies(self, z: Array) -> Robot:
        robot = self.robot
        if self.payload:
            load = self.payload_inertia(z)
            return robot.with_payload(self.bodies[0].name, load.mass, load.com, load.about_com)
        parameters = robot.inertial_parameters
        parameters.flat[self.inertial_columns] += (self.basis @ z)[: self.inertial]
        return robot.with_inertial_parameters(parameters) if self.bodies else robot

    def applied(self, z: Array, shafts: Sequence[Shaft]) -> Robot:
        """The robot with its bodies, and these shafts, at z."""
        robot = self._with_bodies(z)
        model = with_shafts(model_of(robot), {shaft: self.values(shaft, z).tolist() for shaft in shafts})
        if self.bodies and not self.payload:
            model = replace(model, doubts=(), accepted_inertias=())
        return Robot(replace(model, rigid_by_default=False))


def independent_columns(matrix: Array, preference: Array, tolerance: float) -> tuple[NDArray[np.intp], Array]:
    """By QR with column pivoting: columns that span the rest, and K with matrix = matrix[:, columns] · K."""
    norms, least = np.linalg.norm(matrix, axis=0), tolerance * preference.min()
    norms[norms < min(tolerance, 1e-9) * norms.max()] = np.inf
    scale = preference / norms
    triangle, order = qr(matrix * scale, mode="r", pivoting=True)
    rank = int(np.sum(np.abs(np.diagonal(triangle)) > least))
    grouping = np.zeros((rank, matrix.shape[1]))
    grouping[:, order] = solve_triangular(triangle[:rank, :rank], triangle[:rank])
    grouping[np.abs(grouping) < least] = 0.0
    grouping = scale[order[:rank], None] * np.divide(grouping, scale, out=grouping, where=scale > 0)
    ranked = np.argsort(order[:rank])
    return order[:rank][ranked], grouping[ranked]


def _prior_scales(shaft: Shaft, torque: Array, speed: Array, acceleration: Array) -> Array:
    """For each term, the value at which it alone would give about all of the torque."""
    turns = shaft.direction != 0
    ratios = np.abs(shaft.direction[turns])
    effort = float(np.max(np.maximum(torque[turns], 1e-3 * torque.max()) / ratios))
    rates = (np.maximum(acceleration, _LEAST_ACCELERATION), np.maximum(speed, _LEAST_SPEED))
    hard, fast = (float(np.linalg.norm(rate[turns] * ratios)) for rate in rates)
    special = {
        "rotor_inertia": effort / hard,
        "viscous": effort / fast,
        "torque_offset": _OFFSET_SCALE * effort,
        "load_coefficient": _LOAD_SCALE,
    }
    scales = [special.get(x.name, effort / fast ** float(x.shape.power_exponent)) for x in shaft.terms]
    return np.asarray(np.maximum(scales, np.abs(shaft.nominal)))
