"""From the motors' side of the gears to the joints': q = R⁻¹ θ + zero offsets, and τ = Rᵀ τ_motor."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._log.samples import Axes, LogAxis, Samples
from torqline._model.drives import Drive
from torqline._model.model import Joint, Model
from torqline._model.transmission import transmission


class Transmission:
    """The drives of these joints. A joint that has none counts as its own motor."""

    def __init__(self, model: Model, joints: Sequence[Joint]) -> None:
        self.joints = joints
        self.locked_axes = Axes.of_joints([x for x in model.locked if x.type.single_axis])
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
        is_direct = all([ratio for _, ratio in drive.ratios] == [1.0] for drive in drives)
        self.geared = not is_direct or any(
            joint.zero_offset for joint in joints
        )  # whether the two sides differ
        self.stated = bool(stated) or self.geared
        self._constants = np.array([drive.motor.torque_constant or np.nan for drive in drives])
        measures = {x.name: x.measure for x in self.joint_axes.velocities}
        motors = tuple(
            LogAxis(d.name, "angle" if d in stated else measures[d.name], True, (homes[d.name],))
            for d in drives
        )
        currents = (
            () if np.isnan(self._constants).all() else tuple(replace(x, measure="angle") for x in motors)
        )
        self.joint_axes = replace(self.joint_axes, currents=currents)
        self._motor_axes = Axes(motors, motors, currents)

    def axes(self, motor_side: bool) -> Axes:
        if not motor_side:
            return self.joint_axes
        if not self.stated:
            cause = "a motor-side log needs the gear ratios, and the robot has none."
            fix = "State them under [transmission] in a robot file that extends this one."
        elif wide := [joint for joint in self.joints if not joint.type.single_axis]:
            cause = f"a motor-side log cannot tell how the {wide[0].kind} joint {wide[0].name!r} moves."
            fix = "Give a joint-side log."
        elif np.linalg.matrix_rank(self.matrix) < len(self.joints):
            cause = (
                "the motors' angles do not fix the joints' positions: the transmission matrix is singular."
            )
            fix = "Check its rows in the robot file."
        else:
            return self._motor_axes
        raise TorqlineError(cause, code="no-transmission", fix=fix)

    def to_joints(self, block: Samples, motor_side: bool, has_currents: bool) -> Samples:
        if block.tau.shape[1] and (motor_side or has_currents):
            torques = block.tau * self._constants if has_currents else block.tau
            block = replace(block, tau=_product(self.matrix.T, torques))
        if not motor_side:
            return block
        inverse = np.asarray(np.linalg.pinv(self.matrix), np.float64)
        inverse[np.abs(inverse) < 1e-13 * np.abs(inverse).max(axis=1, keepdims=True)] = 0
        q, v, a = (_product(inverse, x) for x in (block.q, block.v, block.a))
        return replace(block, q=q + np.array([joint.zero_offset for joint in self.joints]), v=v, a=a)


def _product(matrix: Array, rows: Array) -> Array:
    """rows · matrixᵀ, in which an empty cell spoils only what depends on it."""
    result = np.full((len(rows), len(matrix)), np.nan, order="F")
    for i, weights in enumerate(matrix):
        if len(used := np.flatnonzero(weights)):
            result[:, i] = sum(weights[j] * rows[:, j] for j in used)
    return result
