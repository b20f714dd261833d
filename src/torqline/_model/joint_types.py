"""The table of joint types. Other code asks a type for these properties, and does not list types by name."""

from dataclasses import dataclass, replace
from functools import cached_property

# The entries of a twist, in a frame whose z is the joint's axis.
TWIST = ("vx", "vy", "vz", "wx", "wy", "wz")
_QUATERNION = ("qx", "qy", "qz", "qw")


@dataclass(frozen=True)
class JointType:
    """`free` is its motion subspace S: the entries of the child's twist that its velocities are."""

    free: tuple[int, ...] = ()
    positions: tuple[str, ...] = ()  # the suffixes of its entries of q, if it has several
    has_range: bool = False  # whether it takes a lower and an upper limit
    pitch: float | None = None  # m/rad: a helical joint slides along z by this much as it turns

    @cached_property
    def single_axis(self) -> bool:
        return len(self.free) == 1

    @property
    def has_quaternion(self) -> bool:
        """In its last four entries of q."""
        return self.positions[-4:] == _QUATERNION

    @property
    def has_axis(self) -> bool:
        """Whether a file gives it one. That of a planar joint is its normal."""
        return bool(self.free) and not self.has_quaternion

    @property
    def slides(self) -> bool:
        """Whether its position is one length."""
        return self.single_axis and self.free[0] < 3

    @property
    def periodic(self) -> bool:
        """Whether its position is one angle, of which a whole turn changes no pose."""
        return self.single_axis and not self.slides and not self.pitch

    @property
    def unit(self) -> str:
        """Of a single axis's position."""
        return "m" if self.slides else "rad"

    @property
    def velocities(self) -> tuple[str, ...]:
        """The suffixes of its entries of v, if it has several."""
        return () if self.single_axis else tuple(TWIST[entry] for entry in self.free)

    @cached_property
    def without_range(self) -> "JointType":
        """The same type without limits, which the dynamics ignores: revolute then equals continuous."""
        return replace(self, has_range=False)


JOINT_TYPES = {
    "fixed": JointType(),
    "revolute": JointType((5,), has_range=True),
    "continuous": JointType((5,)),
    "prismatic": JointType((2,), has_range=True),
    "helical": JointType((5,), has_range=True, pitch=0.0),
    "spherical": JointType((3, 4, 5), _QUATERNION),
    "planar": JointType((0, 1, 5), ("x", "y", "angle")),
    "floating": JointType((0, 1, 2, 3, 4, 5), ("x", "y", "z", *_QUATERNION)),
}
SPHERICAL, FLOATING = JOINT_TYPES["spherical"], JOINT_TYPES["floating"]
