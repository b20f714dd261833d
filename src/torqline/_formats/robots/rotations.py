"""A rotation as robot files spell it."""

import math

from torqline._model.geometry import Matrix3, Vector3


def roll_pitch_yaw(rotation: Matrix3) -> Vector3:
    """The inverse of `Transform.from_xyz_rpy`, exact to rounding even at a pitch of ±90°."""
    (r00, r01, r02), (r10, r11, r12), (r20, _, _) = rotation
    level = math.hypot(r00, r10)
    yaw = math.atan2(r10, r00) if level > 1e-15 else 0.0
    sine, cosine = math.sin(yaw), math.cos(yaw)
    # The second row of Rz(−yaw) R is (0, cos roll, −sin roll), whatever error there is in yaw.
    roll = math.atan2(sine * r02 - cosine * r12, cosine * r11 - sine * r01)
    return roll, math.atan2(-r20, level), yaw
