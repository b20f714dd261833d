"""How the parts of a model are declared. A field that a robot file may state carries its `Key`.

That one declaration serves reading, writing, the columns of DH tables and catalogues, and the manual.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar, dataclass_transform

from torqline._base import units
from torqline._base.units import Dimension

T = TypeVar("T")

# Each is the dimension on a turning joint, then on a sliding one.
POSITION = units.ANGLE, units.LENGTH
VELOCITY = units.ANGULAR_SPEED, units.SPEED
ACCELERATION = units.ANGULAR_ACCELERATION, units.ACCELERATION
JERK = units.ANGULAR_JERK, units.JERK
EFFORT = units.TORQUE, units.FORCE
ARMATURE = units.INERTIA, units.MASS
VISCOUS = units.ANGULAR_DAMPING, units.DAMPING
_TWISTS = {**units.ANGLE.factors, "arcmin": units.ANGLE.factors["deg"] / 60}
STIFFNESS = (
    Dimension("N·m/rad", units.per(units.TORQUE.factors, _TWISTS)),
    Dimension("N/m", units.per(units.FORCE.factors, units.LENGTH.factors)),
)


class Bounds(NamedTuple):
    words: str  # as in "must be above zero"
    holds: Callable[[float], bool]


ANY = Bounds("", lambda _: True)
POSITIVE = Bounds("above zero", lambda x: x > 0)
NOT_NEGATIVE = Bounds("zero or more", lambda x: x >= 0)
NOT_ZERO = Bounds("other than zero", lambda x: x != 0)


def at_least(low: float) -> Bounds:
    return Bounds(f"{low:g} or more", lambda x: x >= low)


def between(low: float, high: float) -> Bounds:
    return Bounds(f"from {low:g} to {high:g}", lambda x: low <= x <= high)


class Key(NamedTuple):
    """One key of a robot file. Only a single number has `dimensions`: on a turning joint, then on a sliding one."""

    meaning: str
    dimensions: tuple[Dimension, ...] = ()
    bounds: Bounds = POSITIVE
    default: object = None


def key(
    dimension: Dimension | tuple[Dimension, ...], meaning: str, default: Any = None, bounds: Bounds = POSITIVE
) -> Any:
    """A field that a robot file may state. Its dimension is () if it is not a single number."""
    dimensions = (dimension,) if isinstance(dimension, Dimension) else dimension
    return field(default=default, metadata={"key": Key(meaning, dimensions, bounds, default)})


def keys_in(cls: Any) -> dict[str, Key]:
    return {x.name: x.metadata["key"] for x in fields(cls) if x.metadata}


def stated_keys(part: Any) -> dict[str, Any]:
    """What a file must state of it: the values that differ from their defaults."""
    return {name: x for name, key in keys_in(part).items() if (x := getattr(part, name)) != key.default}


@dataclass_transform(frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """A frozen dataclass with slots. Pickles hold its fields by position, so a new one goes last, with a default."""
    made: Any = dataclass(frozen=True, slots=True, eq=False, repr=False)(cls)
    # `dataclass` would compile each of these methods for each class, at every start of a program.
    names = made.__slots__
    values = attrgetter(*names)
    made.__eq__ = lambda self, other: values(self) == values(other) if type(other) is made else NotImplemented
    made.__hash__ = lambda self: hash(values(self))
    made.__repr__ = lambda self: f"{cls.__name__}({', '.join(f'{x}={getattr(self, x)!r}' for x in names)})"
    made.__setstate__ = lambda self, state: self.__init__(*state)
    return made  # type: ignore[no-any-return]
