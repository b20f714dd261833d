"""Rotor inertia and friction. Each acts along a coupling r: its speed is r · v, its torque r times a scalar."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

from torqline._base.errors import TorqlineError
from torqline._dynamics.friction import Friction, dahl_step, scaled
from torqline._dynamics.tree import Body, Coupling, FrictionForm, Tree
from torqline._model.drives import Drive
from torqline._model.model import Model
from torqline._model.transmission import direction, load_shares
from torqline._trace.scalar import Scalar, Vector, as_scalar, is_zero, maximum, reciprocal, sign, step


class Source(NamedTuple):
    """A shaft with friction."""

    coupling: Coupling
    law: Friction
    load: Coupling = ()

    @property
    def form(self) -> FrictionForm:
        return FrictionForm(self.law.extras, () if is_zero(self.law.load_coefficient) else self.load)

    @property
    def parameters(self) -> list[float]:
        """As `read_frictions` takes them."""
        return [*map(float, self.law[:3]), *(float(getattr(self.law, name)) for name in self.law.extras)]


def read_frictions(tree: Tree, parameters: Iterator[Scalar]) -> tuple[Friction, ...]:
    """Each source has viscous, coulomb and offset, then its extras."""
    names = (("viscous", "coulomb", "offset", *form.extras) for form in tree.friction_forms)
    return tuple(Friction(**{name: next(parameters) for name in own}) for own in names)


def _coupling(row: Iterable[float]) -> Coupling:
    return tuple((i, float(weight)) for i, weight in enumerate(row) if weight)


class _Varying(tuple[tuple[int, Scalar], ...]):
    """A coupling whose weights are no constants. It equals no other."""

    __hash__, __eq__ = object.__hash__, object.__eq__


def _geared(model: Model, drive: Drive) -> Coupling:
    """Its row of the transmission."""
    row: dict[int, Scalar] = {}
    for joint, ratio in drive.ratios:
        for column, weight in _coupling(direction(model, [(joint, 1.0)])):
            row[column] = row.get(column, 0.0) + ratio * weight
    pairs = ((column, row[column]) for column in sorted(row) if not is_zero(row[column]))
    return tuple(pairs) if _is_constant(drive) else _Varying(pairs)


def _is_constant(drive: Drive) -> bool:
    return all(isinstance(ratio, int | float) for _, ratio in drive.ratios)


def _spinning(drive: Drive) -> Scalar:
    """`Drive.inertia`, for any ratios."""
    if _is_constant(drive) or not drive.feed:
        return drive.inertia
    square = reduce(maximum, (ratio * ratio for _, ratio in drive.ratios)) * drive.feed.radius**2
    return replace(drive, feed=None).inertia + scaled(
        as_scalar(drive.feed.turning_inertia), reciprocal(square)
    )


def _loads(model: Model) -> Iterable[Coupling]:
    """Of each drive. One whose ratio varies must have its joint to itself, and then bears all of its load."""
    if all(is_zero(as_scalar(drive.load_coefficient)) for drive in model.drives):
        return [()] * len(model.drives)
    drives = [x if _is_constant(x) else replace(x, ratios=((x.ratios[0][0], 1.0),)) for x in model.drives]
    return map(_coupling, load_shares(model, drives))


def _shafts(model: Model, bodies: Sequence[Body]) -> Iterator[tuple[float, Source]]:
    """The inertia and the friction of each joint's axis, then of each drive. Passive joints have theirs apart."""
    body_of, nv = {body.joint: body for body in bodies}, len(model.velocity_names)
    for joint in model.moving_joints:
        body, law = body_of[joint.name], Friction.of(joint)
        for i in body.velocities if body.velocities[0] < nv else ():
            yield (
                as_scalar(joint.armature),
                Source(((i, body.multiplier),), law, ((i, 1 / (body.multiplier or 1.0)),)),
            )
    for drive, load in zip(model.drives, _loads(model), strict=True):
        yield as_scalar(_spinning(drive)), Source(_geared(model, drive), Friction.of(drive), load)


def drivetrain(model: Model, bodies: Sequence[Body]) -> tuple[dict[Coupling, float], list[Source]]:
    """The model's rotor inertias by coupling, and its sources of friction."""
    rotors: dict[Coupling, float] = {}
    plain: dict[Coupling, Friction] = {}  # laws without extras add up to one law
    others: list[Source] = []
    for inertia, (coupling, law, load) in _shafts(model, bodies):
        if len(coupling) == 1:  # reflect it to the joint, so that a gear ratio is data, not code
            column, ratio = coupling[0]
            coupling, inertia, law = ((column, 1.0),), scaled(inertia, ratio * ratio), law.reflected(ratio)
            if isinstance(ratio, float):
                load = tuple((i, 1.0 if abs(x * ratio - 1) < 1e-12 else x * ratio) for i, x in load)
            else:
                load = ((column, 1.0),)
        if not is_zero(inertia):
            rotors[coupling] = rotors.get(coupling, 0.0) + inertia
        if law.extras:
            others.append(Source(coupling, law, load))
        elif not all(map(is_zero, law[:3])):
            plain[coupling] = Friction(*map(add, plain.get(coupling, Friction())[:3], law[:3]))
    return rotors, [*(Source(*pair) for pair in plain.items()), *others]


def passive_drivetrain(model: Model, bodies: Sequence[Body]) -> tuple[dict[Coupling, float], list[Source]]:
    """The same for the joints that follow from the loops, in the coordinates of the cut tree."""
    nv, (rotors, sources) = len(model.velocity_names), drivetrain(replace(model.cut, drives=()), bodies)
    sources = [source for source in sources if source.coupling[0][0] >= nv]
    for source in sources:
        if {"load_coefficient", "dahl_displacement"}.intersection(source.law.extras):
            raise TorqlineError(
                f"joint {model.cut.velocity_names[source.coupling[0][0]]!r} follows from the loops, so its friction "
                "can have no load_coefficient or dahl_displacement. Leave them out."
            )
    return {coupling: x for coupling, x in rotors.items() if coupling[0][0] >= nv}, sources


def along(coupling: Coupling, v: Sequence[Scalar]) -> Scalar:
    """r · v"""
    return sum((v[column] * weight for column, weight in coupling), 0.0)


def _spread(nv: int, couplings: Sequence[Coupling], efforts: Sequence[Scalar]) -> list[Scalar]:
    torques = [0.0] * nv
    for coupling, effort in zip(couplings, efforts, strict=True):
        for column, weight in coupling:
            torques[column] = torques[column] + effort * weight
    return torques


def rotor_torques(tree: Tree, inertias: Sequence[Scalar], a: Sequence[Scalar]) -> list[Scalar]:
    """Σ J r (r · a)"""
    efforts = [inertia * along(rotor, a) for rotor, inertia in zip(tree.rotors, inertias, strict=True)]
    return _spread(tree.nv, tree.rotors, efforts)


def friction_loads(tree: Tree, rigid: Vector) -> list[Scalar]:
    """The load on each source, from the joints' torques without rotors and friction. Zero where it does not count."""
    return [along(form.load, rigid) for form in tree.friction_forms]


@step
def _effort(names: tuple[str, ...], values: tuple[Scalar, ...], speed: Scalar, load: Scalar) -> Scalar:
    return Friction(**dict(zip(names, values, strict=True))).torque(speed, load)


def _present(law: Friction) -> tuple[tuple[str, ...], tuple[Scalar, ...]]:
    """The names and values of its fields. A step takes every float as data, so absent terms must stay out."""
    pairs = zip(law._fields[:-1], law, strict=False)
    fields = {name: x for name, x in pairs if not is_zero(x)} | {"state": law.state}
    return tuple(fields), tuple(fields.values())


def friction_torques(tree: Tree, frictions: Sequence[Friction], v: Vector, rigid: Vector) -> list[Scalar]:
    """Σ r friction(r · v, load)"""
    sources = zip(frictions, tree.frictions, friction_loads(tree, rigid), strict=True)
    efforts = [_effort(*_present(law), along(coupling, v), load) for law, coupling, load in sources]
    return _spread(tree.nv, tree.frictions, efforts)


def matrix_entries(
    couplings: Sequence[Coupling], gains: Sequence[Scalar]
) -> Iterator[tuple[int, int, Scalar]]:
    """(row, column, value) of Σ gain · r rᵀ: the rotors' share of M, or friction's of ∂τ/∂v."""
    for coupling, gain in zip(couplings, gains, strict=True):
        for row, left in coupling:
            for column, right in coupling:
                yield row, column, gain * (left * right)


def friction_slopes(
    tree: Tree, frictions: Sequence[Friction], v: Vector
) -> Iterator[tuple[int, int, Scalar]]:
    """The entries of ∂friction/∂v, with the loads held."""
    pairs = zip(frictions, tree.frictions, strict=True)
    return matrix_entries(tree.frictions, [law.speed_slope(along(coupling, v)) for law, coupling in pairs])


def sliding_states(tree: Tree, v: Vector) -> list[Scalar]:
    """Dahl's states of shafts that have moved this way for long."""
    return [sign(along(tree.frictions[source], v)) for source in tree.stateful]


def advanced_states(
    tree: Tree, frictions: Sequence[Friction], states: Vector, last_v: Vector, v: Vector, dt: Scalar
) -> list[Scalar]:
    """Dahl's states after `dt`, in which the velocity went from `last_v` to `v`."""
    shafts = [(tree.frictions[source], frictions[source].dahl_displacement) for source in tree.stateful]
    return [
        dahl_step(state, along(coupling, last_v), along(coupling, v), dt, displacement)
        for state, (coupling, displacement) in zip(states, shafts, strict=True)
    ]
