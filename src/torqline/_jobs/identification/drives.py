"""Rotor inertia, friction and offsets as unknowns, and their way back into a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.friction import OPTIONAL_TERMS, Friction
from torqline._model.drives import Drive
from torqline._model.model import Joint, Model
from torqline._model.transmission import direction

Owner = Literal["joint", "drive", "candidate"]
Part = TypeVar("Part", Joint, Drive)

TERMS = ("rotor_inertia", "viscous", "coulomb", "torque_offset")
MOST_LOAD_COEFFICIENT = 0.45  # so that a joint and its drive together stay below 1
_JOINT_FIELDS = ("armature", *TERMS[1:])
_COLUMN = {name: k for k, name in enumerate((*TERMS[1:], *OPTIONAL_TERMS))}  # in `Friction.regressor`
_DRY = ("coulomb", "load_coefficient", "stribeck")
_SIGNS = ("+", 1.0), ("-", -1.0)


class Term(NamedTuple):
    """One unknown of a shaft. `shape` has the shape numbers of its column."""

    name: str  # one of TERMS or of OPTIONAL_TERMS
    nominal: float = 0.0
    shape: Friction = Friction()


@dataclass(frozen=True, eq=False)
class Shaft:
    """A shaft with inertia and friction. Its speed is direction · v.

    It is a joint with its own drives, or a motor that joints share. A candidate is a shared motor that the robot
    file does not state, and that the data may reveal.
    """

    name: str
    owner: Owner
    direction: Array  # (nv,)
    terms: tuple[Term, ...]  # the first three TERMS, or all four on a joint; then the optional ones
    load: Array | None = None  # (nv,): its load is this times the joints' rigid-body torques
    gains: Mapping[str, float] = field(default_factory=dict)  # of the optional terms, as in `FrictionTerm`

    @property
    def nominal(self) -> Array:
        return np.array([term.nominal for term in self.terms])

    @property
    def signed(self) -> np.ndarray:
        """Which terms may be negative."""
        return np.array([term.name == "torque_offset" for term in self.terms])

    @property
    def parameter_names(self) -> list[str]:
        """A drive is often named after a joint, so its terms are marked as the motor's."""
        mark = "" if self.owner == "joint" else "motor_"
        return [f"{self.name}.{mark}{term.name}" for term in self.terms]

    @property
    def displacements(self) -> list[float]:
        """Those of the Dahl states that its terms need."""
        return sorted({float(term.shape.dahl_displacement) for term in self.terms} - {0.0})

    def columns(self, v: Array, a: Array, rigid: Array | None = None, states: Array | None = None) -> Array:
        """(N, terms): the shaft's torque for one unit of each term. The joints get `direction` times that.

        `rigid` is the joints' rigid-body torque, and `states` has a column for each of `displacements`.
        """
        speed: Any = v @ self.direction
        load: Any = 0.0 if rigid is None or self.load is None else rigid @ self.load
        z = dict(zip(self.displacements, () if states is None else states.T, strict=False))
        sliding = np.sign(speed)
        # A dry term is its level times z, so the levels serve every Dahl state.
        levels = cache(lambda shape: shape._replace(state=1.0).regressor(speed, load))
        columns = np.empty((len(self.terms), len(v)))
        for column, (name, _, shape) in zip(columns, self.terms, strict=True):
            if name == "rotor_inertia":
                column[:] = a @ self.direction
            else:
                column[:] = levels(shape._replace(dahl_displacement=0.0))[_COLUMN[name]]
            if name in _DRY:
                column *= z.get(float(shape.dahl_displacement), sliding)
        return columns.T

    def law(self, values: Sequence[float]) -> Friction:
        """Its friction, where its terms have these values."""
        fields: dict[str, Any] = {}
        for (name, _, shape), value in zip(self.terms[1:], values[1:], strict=True):
            if value:
                fields |= {x: getattr(shape, x) for x in shape.extras} | {name.removeprefix("torque_"): value}
        return Friction(**fields)


def _plain(values: Sequence[float]) -> tuple[Term, ...]:
    return tuple(map(Term, TERMS, values))


def shafts(model: Model) -> list[Shaft]:
    """Those of every single-axis joint, then of every drive that turns with several joints."""
    found = []
    for joint in (x for x in model.named_joints if x.type.single_axis):
        terms = _plain(_totals(joint, _own(model, joint)))
        found.append(Shaft(joint.name, "joint", direction(model, [(joint.name, 1.0)]), terms))
    for drive in (x for x in model.drives if len(x.ratios) > 1):
        terms = _plain((drive.inertia, drive.viscous, drive.coulomb))
        found.append(Shaft(drive.name, "drive", direction(model, drive.ratios), terms))
    return found


def stiction(model: Model, fitted: bool) -> np.ndarray:
    """(nv,): which joints have Coulomb friction; or, if it is `fitted`, may turn out to."""
    found = np.zeros(len(model.velocity_names), bool)
    for shaft in shafts(model):
        found |= (shaft.direction != 0) & (fitted or shaft.nominal[2] > 0)
    return found


def candidates(model: Model) -> list[Shaft]:
    """The sum and the difference of neighbouring wrist joints, if the file states no shared motor."""
    if any(len(drive.ratios) > 1 for drive in model.drives):
        return []
    carrier: dict[str, Joint | None] = {}
    for joint in model.joints:
        carrier[joint.child] = carrier.get(joint.parent) if joint.kind == "fixed" else joint
    turning = {x.name: x for x in model.named_joints if x.type.periodic}
    before = {x.name: y.name for x in turning.values() if (y := carrier.get(x.parent)) and y.name in turning}
    last = [name for name in before if name not in before.values()]
    wrists = dict.fromkeys([*last, *(before[name] for name in last if before[name] in before)])
    pairs = {f"{before[x]}{mark}{x}": [(before[x], 1.0), (x, sign)] for x in wrists for mark, sign in _SIGNS}
    return [Shaft(name, "candidate", direction(model, x), _plain((0.0,) * 3)) for name, x in pairs.items()]


def _own(model: Model, joint: Joint) -> list[Drive]:
    return [drive for drive in model.drives if [name for name, _ in drive.ratios] == [joint.name]]


def _reflected(drive: Drive) -> Array:
    ratio = drive.ratios[0][1]
    return np.array([drive.inertia * ratio**2, *Friction.of(drive).reflected(ratio)[:3]])


def _totals(joint: Joint, own: Sequence[Drive]) -> tuple[float, ...]:
    stated = np.array([getattr(joint, name) for name in _JOINT_FIELDS])
    return tuple(sum(map(_reflected, own), stated).tolist())


def with_shafts(model: Model, values: Mapping[Shaft, Sequence[float]]) -> Model:
    """The model with these totals on its shafts. Candidates become drives."""
    joints, drives = dict(model.joint_named), {drive.name: drive for drive in model.drives}
    for shaft, totals in values.items():
        law = shaft.law(totals)
        if shaft.owner == "joint":
            joint = joints[shaft.name]
            joint, own = _shared_out(joint, _own(model, joint), np.array(totals[:4]))
            # Dahl's state acts on the dry friction of one part, so a law with extras has it all on the joint.
            joints[joint.name] = _with_extras(joint, law, law.coulomb if law.extras else joint.coulomb)
            drives |= {x.name: _with_extras(x, Friction(), 0.0 if law.extras else x.coulomb) for x in own}
        else:
            ratios = tuple(
                x for x in zip(model.velocity_names, shaft.direction.tolist(), strict=True) if x[1]
            )
            drive = drives[shaft.name] if shaft.owner == "drive" else Drive(shaft.name, ratios)
            drives[shaft.name] = _with_extras(_with_terms(drive, *totals[:3]), law, law.coulomb)
    return replace(model, joints=tuple(joints.values()), drives=tuple(drives.values()))


def _with_extras(part: Part, law: Friction, coulomb: Any) -> Part:
    fields: dict[str, Any] = {name: float(getattr(law, name)) for name in Friction._fields[3:-1]}
    return replace(part, coulomb=float(coulomb), **fields)


def with_drives_of(model: Model, stated: Model) -> Model:
    """`model`, with the rotor inertia and the friction of `stated` added to its own."""
    joints = []
    for x in model.joints:
        y = stated.joint_named[x.name]
        sums = {name: getattr(x, name) + getattr(y, name) for name in _JOINT_FIELDS[:3]}
        joints.append(replace(y, **sums, torque_offset=x.torque_offset))
    drives = {drive.name: drive for drive in model.drives}
    for old in stated.drives:
        new = drives[old.name]
        sums = {name: getattr(new, name) + getattr(old, name) for name in ("inertia", "viscous", "coulomb")}
        drives[old.name] = _with_terms(old, **sums)
    return replace(model, joints=tuple(joints), drives=tuple(drives.values()))


def _shared_out(joint: Joint, own: Sequence[Drive], totals: Array) -> tuple[Joint, list[Drive]]:
    """Added inertia goes to the joint's motor, if it has just one, and added friction to the joint.

    Where the total is less than what was stated, every part of it shrinks alike.
    """
    stated = np.array(_totals(joint, own))
    kept = np.divide(totals, stated, out=np.ones(len(TERMS)), where=(stated > totals) & (totals >= 0))
    added = np.maximum(totals - stated, 0.0)
    to_motor = added[0] if len(own) == 1 else 0.0
    added[0] -= to_motor
    values = np.array([getattr(joint, name) for name in _JOINT_FIELDS]) * kept + added
    values[3] = totals[3]  # an offset may have either sign
    drives = []
    for x in own:
        inertia = x.inertia * kept[0] + to_motor / x.ratios[0][1] ** 2
        drives.append(_with_terms(x, inertia, x.viscous * kept[1], x.coulomb * kept[2]))
    return replace(joint, **dict(zip(_JOINT_FIELDS, values.tolist(), strict=True))), drives


def _with_terms(drive: Drive, inertia: float, viscous: float, coulomb: float) -> Drive:
    if drive.feed:  # a screw's or a pulley's stays as stated
        inertia = max(0.0, inertia - (drive.inertia - drive.motor.rotor_inertia - drive.gear.inertia))
    in_gear = float(min(drive.gear.inertia, inertia))
    motor = replace(drive.motor, rotor_inertia=float(inertia) - in_gear)
    gear = replace(drive.gear, inertia=in_gear)
    return replace(drive, motor=motor, gear=gear, viscous=float(viscous), coulomb=float(coulomb))
