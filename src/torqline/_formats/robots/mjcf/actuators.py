"""A compiled model's actuators: which joints they drive, and the torques that they can give."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from torqline._base.units import LARGEST
from torqline._formats.robots.mjcf.objects import (
    FREE,
    HINGE,
    ON_CONTACTS,
    ON_JOINT,
    ON_TENDON,
    SLIDE,
    gear_of,
    is_disabled,
    name_of,
)
from torqline._formats.robots.mjcf.tree import Reader
from torqline._model.drives import Drive, Motor
from torqline._model.loops import Weights
from torqline._model.model import unused
from torqline._model.transmission import reduced, untied

Range = tuple[float, float]

_UNLIMITED: Range = (-math.inf, math.inf)
# The values of mjtDyn. With none, or with a filter, the control itself is what the gain multiplies in the end.
_NO_DYNAMICS, _INTEGRATOR, _FILTER, _EXACT_FILTER = range(4)
_FIXED_GAIN, _CONTROLLER_GAINS, _AFFINE_BIAS, _SO3_BIAS = 0, (4, 5), 1, 4  # of mjtGain and mjtBias
_PRESSURE = 32  # of mjtCtrlInput
_GROUPS = range(31)  # those that can be disabled


class _Motor(NamedTuple):
    """All the enabled actuators of one hinge, slide or fixed tendon. Its speed is Σ ratio · joint speed."""

    name: str
    ratios: Weights
    force: Range
    speed: float | None
    tendon: int | None


class Actuators:
    """Read them last, for their limits pass through the couplings."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._model, self._draft = reader, reader.model, reader.draft
        self._couplings = list(reader.draft.closures.couplings.values())

    def read(self) -> None:
        reader, model, draft = self._reader, self._model, self._draft
        enabled = [x for x in range(model.nactuator) if is_enabled(model, x)]
        targets: dict[tuple[bool, int], list[int]] = {}
        for number in enabled:
            if self._has_a_known_law(number) and self._has_constant_ratios(number):
                on_tendon = bool(model.actuator_trntype[number] == ON_TENDON)
                targets.setdefault((on_tendon, int(model.actuator_trnid[number, 0])), []).append(number)
        moved = [name for x in enabled for name in self._joints(x)]
        actuated = untied(moved, self._couplings)
        # A file that drives no joint says nothing of its motors.
        hinged = (name for number, name in enumerate(reader.joints) if model.jnt_type[number] != FREE)
        draft.undriven = [name for name in hinged if moved and name not in moved]
        if draft.closures:
            draft.closures.actuate(actuated or None)
        drives = self._add_limits([self._motor(*target, own) for target, own in targets.items()], actuated)
        for tendon in range(model.ntendon):
            armature, damping = reader.reflected([ON_TENDON], tendon)
            armature, viscous = reader.checked_armature(tendon, armature), reader.friction(damping)[0]
            if tendon not in drives:
                reader.add_to_tendon(tendon, armature, viscous, 0.0)
                continue
            drive, square = draft.drives[drives[tendon]], self._gear(targets[True, tendon]) ** 2
            motor = replace(drive.motor, rotor_inertia=armature / square)
            draft.drives[drive.name] = replace(drive, motor=motor, viscous=viscous / square)

    def _joints(self, actuator: int) -> list[str]:
        model, target = self._model, self._model.actuator_trnid[actuator, 0]
        if model.actuator_trntype[actuator] == ON_TENDON:
            return [name for name, _ in self._reader.fixed_tendon(target)]
        on_joint = model.actuator_trntype[actuator] in ON_JOINT and model.jnt_type[target] != FREE
        return [self._reader.joints[target]] if on_joint else []

    def _leave_out(self, name: str, why: str, fix: str, what: str = "limit") -> None:
        self._draft.leave_out(f"the {what} of actuator {name!r} cannot be applied, because {why}.", fix)

    def _has_a_known_law(self, number: int) -> bool:
        """Whether it is a source of force or a controller. The others exert forces of their own."""
        model = self._model
        gain, bias = model.actuator_gaintype[number], model.actuator_biastype[number]
        is_known = gain in (_FIXED_GAIN, *_CONTROLLER_GAINS) and bias in (0, _AFFINE_BIAS, _SO3_BIAS)
        is_cylinder = model.actuator_ctrlspec[number] == _PRESSURE
        if is_known and not (is_cylinder and bias and model.actuator_biasprm[number, 1:3].any()):
            return True
        why = "it depends on the motion, as that of a muscle, a damper or a dcmotor does"
        fix = "Write it as a <motor>, and state its datasheet in a TOML robot file."
        self._leave_out(name_of(model, "actuator", number), why, fix, "force law")
        return False

    def _has_constant_ratios(self, number: int) -> bool:
        model = self._model
        kind, target = model.actuator_trntype[number], model.actuator_trnid[number, 0]
        if kind == ON_TENDON and self._reader.fixed_tendon(target):
            return True
        if kind in ON_JOINT and model.jnt_type[target] in (SLIDE, HINGE):
            return True
        is_limited = force_range(model, number) != _UNLIMITED or _speed_limit(model, number)
        is_limited = is_limited or (kind == ON_TENDON and model.tendon_actfrclimited[target])
        if is_limited and kind != ON_CONTACTS:
            why = "it drives no hinge, slide or fixed tendon"
            self._leave_out(name_of(model, "actuator", number), why, "Put it on one, or remove its ranges.")
        return False

    def _gear(self, actuators: Sequence[int]) -> float:
        return gear_of(self._model, actuators[0]) or 1.0

    def _motor(self, on_tendon: bool, target: int, actuators: Sequence[int]) -> _Motor:
        """At the shaft of the first of them."""
        model, gear = self._model, self._gear(actuators)
        name, gears = name_of(model, "actuator", actuators[0]), {x: gear_of(model, x) for x in actuators}
        force = _total(_scaled(force_range(model, x), own / gear) for x, own in gears.items())
        if not on_tendon:
            weights: Weights = ((self._reader.joints[target], 1.0),)
            force = _clamped(force, True, _scaled(joint_range(model, target), 1 / gear))
        else:
            weights = self._reader.fixed_tendon(target)
            if model.tendon_actfrclimited[target] and len(set(gears.values())) > 1:
                self._leave_out(name, "the actuators of its tendon differ in gear", "Give them one gear.")
            else:  # MuJoCo clamps the sum of their forces before the gears
                force = _clamped(force, model.tendon_actfrclimited[target], model.tendon_actfrcrange[target])
        speeds = [_speed_limit(model, x) * abs(gear / (own or math.inf)) for x, own in gears.items()]
        ratios = tuple((joint, weight * gear) for joint, weight in weights)
        return _Motor(name, ratios, force, _fastest(speeds), target if on_tendon else None)

    def _add_limits(self, motors: Sequence[_Motor], actuated: Sequence[str]) -> dict[int, str]:
        """A motor that turns one coordinate limits that joint, and the others are drives. Returns those on tendons."""
        model, draft = self._model, self._draft
        axes, ranges = draft.axes(), {x: joint_range(model, n) for n, x in enumerate(self._reader.joints)}
        kept = untied([*actuated, *axes], self._couplings)
        rows = [reduced(motor.ratios, self._couplings, kept) for motor in motors]
        shared = {name for row in rows if row and row[1:] for name, _ in row}
        alone, drives = dict[str, list[tuple[_Motor, float]]](), dict[int, str]()
        for motor, row in zip(motors, rows, strict=True):
            if row is None and (motor.force != _UNLIMITED or motor.speed):
                self._leave_out(motor.name, "its joint follows from a polynomial", "Put it on the leader.")
            elif row and row[0][0] not in shared:
                alone.setdefault(row[0][0], []).append((motor, row[0][1]))
            elif row:
                name = self._add_drive(motor._replace(ratios=row))
                drives |= {} if motor.tendon is None else {motor.tendon: name}
        for name, joint in axes.items():
            force = ranges[name]
            if own := alone.get(name):
                # The joints that its motors turn each pass on no more than their own range.
                turned = dict.fromkeys(x for motor, _ in own for x, _ in motor.ratios)
                gains = {x: dict(reduced(((x, 1.0),), self._couplings, kept) or ()) for x in turned}
                most = _total(_scaled(ranges[x], gain.get(name, 0.0)) for x, gain in gains.items())
                force = _clamped(_total(_scaled(x.force, ratio) for x, ratio in own), True, most)
                joint = replace(joint, velocity_limit=_fastest([(x.speed or 0.0) / abs(i) for x, i in own]))
            low, high = (x if abs(x) < LARGEST else math.copysign(math.inf, x) for x in force)
            draft.joints[name] = joint.with_effort_bounds(low, high) if low < high else joint
        return drives

    def _add_drive(self, motor: _Motor) -> str:
        name, (low, high) = unused(motor.name, self._draft.drives), motor.force
        if low != -high:
            why = "it shares its joints with a tendon, and its range is not the same both ways"
            self._leave_out(motor.name, why, "Make it so.")
        peak = high if low == -high and 0 < high < LARGEST else None
        self._draft.drives[name] = Drive(name, motor.ratios, Motor(peak_torque=peak, max_speed=motor.speed))
        self._draft.actuators.add(name)
        return name


def is_enabled(model: Any, actuator: int) -> bool:
    group = int(model.actuator_group[actuator])
    in_disabled_group = group in _GROUPS and model.opt.disableactuator & (1 << group)
    return not in_disabled_group and not is_disabled(model, "ACTUATION")


def force_range(model: Any, actuator: int) -> Range:
    """force = gain · input + bias, clamped. Only with a fixed gain and bias does the input limit it."""
    force = _UNLIMITED
    gain_type, bias_type = model.actuator_gaintype[actuator], model.actuator_biastype[actuator]
    bias, *feedback = model.actuator_biasprm[actuator, :3].tolist()
    has_fixed_bias = bias_type == 0 or (bias_type == _AFFINE_BIAS and not any(feedback))
    if gain_type == _FIXED_GAIN and has_fixed_bias and model.actuator_plugin[actuator] < 0:
        low, high = _scaled(input_range(model, actuator), model.actuator_gainprm[actuator, 0])
        force = (low + bias, high + bias) if bias_type else (low, high)
    return _clamped(force, model.actuator_forcelimited[actuator], model.actuator_forcerange[actuator])


def _speed_limit(model: Any, actuator: int) -> float:
    """The most that a velocity servo can be told to go at, both ways. Zero if there is no such limit."""
    bias, stiffness, damping = model.actuator_biasprm[actuator, :3].tolist()
    types = model.actuator_gaintype[actuator], model.actuator_biastype[actuator]
    if types != (_FIXED_GAIN, _AFFINE_BIAS) or stiffness or not damping:
        return 0.0
    low, high = _scaled(input_range(model, actuator), model.actuator_gainprm[actuator, 0])
    most: float = max(abs(low + bias), abs(high + bias)) / abs(damping)
    return most if most < LARGEST else 0.0


def _fastest(speeds: Sequence[float]) -> float | None:
    """Of several motors on one shaft. A zero is no limit, and then the shaft has none."""
    return max(speeds) if all(speeds) else None


def joint_range(model: Any, joint: int) -> Range:
    return _clamped(_UNLIMITED, model.jnt_actfrclimited[joint], model.jnt_actfrcrange[joint])


def _total(ranges: Iterable[Range]) -> Range:
    low, high = map(sum, zip(*ranges, strict=True))
    return low, high


def input_range(model: Any, actuator: int) -> Range:
    """Of the control, or of the activation if the actuator has one."""
    values, control = _UNLIMITED, model.actuator_ctrladr[actuator]
    follows_control = model.actuator_dyntype[actuator] in (_NO_DYNAMICS, _FILTER, _EXACT_FILTER)
    if follows_control and not is_disabled(model, "CLAMPCTRL"):
        values = _clamped(values, model.actuator_ctrllimited[control], model.actuator_ctrlrange[control])
    return _clamped(values, model.actuator_actlimited[actuator], model.actuator_actrange[actuator])


def _scaled(values: Range, factor: float) -> Range:
    low, high = sorted(float(factor) * value if factor else 0.0 for value in values)
    return low, high


def _clamped(values: Range, is_limited: bool, limits: Any) -> Range:
    low, high = np.clip(values, *limits).tolist() if is_limited else values
    return low, high
