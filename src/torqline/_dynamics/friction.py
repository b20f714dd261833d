"""The friction law of one shaft, for the dynamics, the simulator, sizing and identification alike.

    friction = (coulomb + μ |T| + stribeck · exp(−(w / wₛ)²)) z + viscous · w + power_law · sign(w) |w|^α + offset

w is the shaft's speed and T its rigid-body load. z is sign(w), or Dahl's state, between −1 and 1.
"""

from __future__ import annotations

from typing import NamedTuple

from torqline._model.drives import Drive
from torqline._model.model import Joint
from torqline._trace.operations import apply
from torqline._trace.scalar import Scalar, as_scalar, is_zero, maximum, reciprocal, select, sign

_STILL = 1e-30  # a speed below this is rest. It keeps |w|^α and its slope finite, in float32 too.

# Each optional coefficient, with the shape number that it needs.
OPTIONAL_TERMS = {"load_coefficient": None, "power_law": "power_exponent", "stribeck": "stribeck_speed"}


def magnitude(x: Scalar) -> Scalar:
    return x * sign(x)


def scaled(x: Scalar, factor: Scalar) -> Scalar:
    """An absent term stays absent, even where the factor is an array."""
    return 0.0 if is_zero(x) else x * factor


class Friction(NamedTuple):
    """A term whose number is the float 0.0 is absent, and costs no operation."""

    viscous: Scalar = 0.0
    coulomb: Scalar = 0.0
    offset: Scalar = 0.0
    load_coefficient: Scalar = 0.0  # μ
    power_law: Scalar = 0.0  # its torque at unit speed
    stribeck: Scalar = 0.0  # what it adds to `coulomb` at rest
    power_exponent: Scalar = 0.0  # α
    stribeck_speed: Scalar = 0.0  # wₛ
    dahl_displacement: Scalar = 0.0  # θ₀
    state: Scalar | None = None  # Dahl's z. Without one the shaft slides, and z = sign(w).

    @classmethod
    def of(cls, part: Joint | Drive) -> Friction:
        """The law that a joint or a drive states, without the shape numbers that have no effect."""
        stated = {name: as_scalar(getattr(part, name)) for name in ("viscous", "coulomb")}
        for name, shape in OPTIONAL_TERMS.items():
            if not is_zero(as_scalar(getattr(part, name))):
                stated |= {x: as_scalar(getattr(part, x)) for x in (name, shape) if x}
        law = cls(offset=as_scalar(part.torque_offset) if isinstance(part, Joint) else 0.0, **stated)
        return law._replace(dahl_displacement=as_scalar(part.dahl_displacement)) if law.is_dry else law

    @property
    def extras(self) -> tuple[str, ...]:
        """The numbers that it has beyond viscous, coulomb and offset."""
        return tuple(name for name in self._fields[3:-1] if not is_zero(getattr(self, name)))

    @property
    def is_dry(self) -> bool:
        """Whether any term goes with z."""
        return not all(is_zero(as_scalar(x)) for x in (self.coulomb, self.load_coefficient, self.stribeck))

    def direction(self, speed: Scalar) -> Scalar:
        """z"""
        return sign(speed) if self.state is None else self.state

    def _power(self, speed: Scalar, lowered_by: float = 0.0) -> Scalar:
        """|w|^α"""
        if is_zero(self.power_exponent):
            return 0.0
        return apply("pow", maximum(magnitude(speed), _STILL), self.power_exponent - lowered_by)

    def _bell(self, speed: Scalar) -> Scalar:
        """exp(−(w / wₛ)²)"""
        if is_zero(self.stribeck_speed):
            return 0.0
        relative = speed * reciprocal(self.stribeck_speed)
        return apply("exp", -relative * relative)

    def regressor(self, speed: Scalar, load: Scalar = 0.0) -> tuple[Scalar, ...]:
        """The torque for one unit of each of the first six fields. Only the shape numbers and the state count."""
        z = self.direction(speed)
        return speed, z, 1.0, magnitude(load) * z, sign(speed) * self._power(speed), self._bell(speed) * z

    def dry_level(self, speed: Scalar, load: Scalar = 0.0) -> Scalar:
        """What multiplies z. At rest, the shaft can hold any torque up to this."""
        level = self.coulomb + self.stribeck * self._bell(speed)
        return level if is_zero(self.load_coefficient) else level + self.load_coefficient * magnitude(load)

    def torque(self, speed: Scalar, load: Scalar = 0.0) -> Scalar:
        torque = self.viscous * speed + self.dry_level(speed, load) * self.direction(speed) + self.offset
        return torque + self.power_law * self._power(speed) * sign(speed)

    def speed_slope(self, speed: Scalar) -> Scalar:
        """∂torque/∂w, with z held. At rest the power law counts as flat, as the step of sign(w) does."""
        slope = self.viscous
        if not is_zero(self.power_law):
            steepness = self.power_law * self.power_exponent * self._power(speed, 1.0)
            slope = slope + select(_STILL, magnitude(speed), steepness, 0.0)
        if not is_zero(self.stribeck):
            fall = 2.0 * self.stribeck * reciprocal(self.stribeck_speed * self.stribeck_speed)
            slope = slope - fall * speed * self._bell(speed) * self.direction(speed)
        return slope

    def reflected(self, ratio: Scalar) -> Friction:
        """The same friction, seen from a shaft that turns `ratio` times slower."""
        if is_zero(ratio := as_scalar(ratio)):
            return Friction()
        if isinstance(ratio, float) and ratio == 1:
            return self._replace(state=None)
        size = magnitude(ratio)
        return Friction(
            scaled(self.viscous, ratio * ratio),
            scaled(self.coulomb, size),
            scaled(self.offset, ratio),
            self.load_coefficient,
            scaled(self.power_law, apply("pow", size, 1.0 + self.power_exponent)),
            scaled(self.stribeck, size),
            self.power_exponent,
            *(
                0.0 if is_zero(x) else apply("div", x, size)
                for x in (self.stribeck_speed, self.dahl_displacement)
            ),
        )

    def stated_on(self, part: Joint | Drive) -> dict[str, float]:
        """The fields that give a joint or a drive this law, for `dataclasses.replace`. A drive has no offset."""
        values = {name: float(getattr(self, name)) for name in self._fields[:-1]}
        offset = values.pop("offset")
        return values | {"torque_offset": offset} if isinstance(part, Joint) else values


def dahl_travel(state: Scalar, travel: Scalar) -> Scalar:
    """Dahl's state after moving one way by `travel` times θ₀. It solves dz/dθ = (sign(w) − z) / θ₀ exactly."""
    return state + (state - sign(travel)) * apply("expm1", -magnitude(travel))


def dahl_step(state: Scalar, last_speed: Scalar, speed: Scalar, dt: Scalar, displacement: Scalar) -> Scalar:
    """Dahl's state after `dt`, in which the speed changed at a steady rate. It may turn round on the way."""
    before, after = magnitude(last_speed), magnitude(speed)
    turn = before * reciprocal(maximum(before + after, _STILL))  # as a share of dt
    reverses = last_speed * speed
    out = select(reverses, 0.0, last_speed * turn, last_speed + speed)
    back = select(reverses, 0.0, speed * (1.0 - turn), 0.0)
    scale = dt * 0.5 * reciprocal(displacement)
    return dahl_travel(dahl_travel(state, out * scale), back * scale)
