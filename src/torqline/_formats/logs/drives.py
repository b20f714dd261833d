"""From the motors' side of the gears to the joints': q = R⁻¹ θ + zero offsets, and τ = Rᵀ τ_motor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._log.table import Axes, Axis
from torqline._model.drives import Drive
from torqline._model.model import Joint, Model
from torqline._model.transmission import transmission


class Transmission:
    """The drives of these joints. A joint that has none counts as its own motor."""

    def __init__(self, model: Model, joints: Sequence[Joint]) -> None:
        self.joints = joints
        self.locked_axes = Axes.of_joints([x for x in model.locked if len(x.position_names) == 1])
        self.locked_at = defaultdict(float, model.locked_positions)
        self.joint_axes = Axes.of_joints(joints)
        index = {axis.name: i for i, axis in enumerate(self.joint_axes.velocities) if axis.single}
        stated = [drive for drive in model.drives if all(name in index for name, _ in drive.ratios)]
        driven = {name for drive in stated for name, _ in drive.ratios}
        drives = stated + [Drive(name, ((name, 1.0),)) for name in index if name not in driven]
        homes = {d.name: d.ratios[0][0] if len(d.ratios) == 1 else d.name for d in drives}
        if all(home in index for home in homes.values()):
            drives.sort(key=lambda drive: index[homes[drive.name]])
        # A log may list a coupled drive's current under a joint: the first of its joints that is still free.
        for drive in (d for d in drives if homes[d.name] not in index):
            free = (name for name in index if name in dict(drive.ratios) and name not in homes.values())
            homes[drive.name] = next(free, drive.name)

        self.matrix = transmission(model, drives, len(self.joint_axes.velocities))
        # Whether the two sides differ at all.
        self.geared = any(joint.zero_offset for joint in joints) or any(
            [ratio for _, ratio in drive.ratios] != [1.0] for drive in drives
        )
        self.stated = bool(stated) or self.geared
        self._constants = np.array([drive.motor.torque_constant or np.nan for drive in drives])
        motors = tuple(
            Axis(
                d.name,
                "angle" if d in stated else self.joint_axes.velocities[index[d.name]].measure,
                aliases=(homes[d.name],),
            )
            for d in drives
        )
        currents = tuple(replace(x, measure="angle") for x in motors) if self.has_constants else ()
        self.joint_axes = replace(self.joint_axes, currents=currents)
        self._motor_axes = Axes(motors, motors, currents)

    @property
    def has_constants(self) -> bool:
        return not np.isnan(self._constants).all()

    @property
    def motor_axes(self) -> Axes:
        if not self.stated:
            raise TorqlineError(
                "a motor-side log needs the gear ratios, and the robot has none. "
                "State them under [transmission] in a robot file that extends this one."
            )
        if wide := [joint for joint in self.joints if len(joint.position_names) > 1]:
            raise TorqlineError(
                f"a motor-side log cannot tell how the {wide[0].kind} joint {wide[0].name!r} moves. "
                "Give a joint-side log."
            )
        if np.linalg.matrix_rank(self.matrix) < len(self.joints):
            raise TorqlineError(
                "the motors' angles do not fix the joints' positions: the transmission matrix is singular. "
                "Check its rows in the robot file."
            )
        return self._motor_axes

    def to_joints(self, values: Array, axes: Axes, motor_side: bool) -> Array:
        """A block's values as the joints' q, v, a and, if it has efforts or currents, tau."""
        q, v, a, tau = axes.split(values)
        currents = values[:, axes.span("current")]
        if not motor_side and not currents.size:
            return values
        if motor_side:
            inverse = np.asarray(np.linalg.pinv(self.matrix), np.float64)
            inverse[np.abs(inverse) < 1e-13 * np.abs(inverse).max(axis=1, keepdims=True)] = 0
            q, v, a = (_product(inverse, x) for x in (q, v, a))
            q += [joint.zero_offset for joint in self.joints]
        if currents.size:
            tau = _product(self.matrix.T, currents * self._constants)
        elif tau.size:
            tau = _product(self.matrix.T, tau)
        return np.asfortranarray(np.hstack([q, v, a, tau]))


def _product(matrix: Array, rows: Array) -> Array:
    """rows · matrixᵀ, in which an empty cell spoils only what depends on it."""
    result = np.full((len(rows), len(matrix)), np.nan, order="F")
    for i, weights in enumerate(matrix):
        if len(used := np.flatnonzero(weights)):
            result[:, i] = sum(weights[j] * rows[:, j] for j in used)
    return result
