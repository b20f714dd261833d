"""What is refused or doubted in a finished model, whatever file it came from."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineError, listed
from torqline._base.options import option
from torqline._formats.robots.strokes import length_range
from torqline._model.model import Model

_LONGEST_PLAUSIBLE = 30.0  # m, from one joint to the next or to a centre of mass
_WIDEST_PLAUSIBLE = 10.0  # m, radius of gyration


def checked(model: Model) -> Model:
    """The model with its doubts added; an error if nothing in it moves or has mass."""
    if not model.moving_joints:
        raise TorqlineError(
            "no joint moves, so there are no torques. Add a moving joint, "
            f"or set the base free with {option('floating', True)}."
        )
    moving = (model.link_named[name].inertia for name in model.body_of)
    if not any(inertia.mass or np.any(inertia.about_com) for inertia in moving):
        raise TorqlineError(
            "no moving link has mass, so every torque would be zero. Give the links their masses and "
            "inertias: in this file, or in a TOML robot file that extends it."
        )
    _check_load_coefficients(model)
    doubts = [
        f"{'links' if names[1:] else 'link'} {listed(names)}: {fault}. It is used as written."
        for fault, names in _inertia_faults(model).items()
    ]
    doubts += [*_unit_doubts(model), *_drive_doubts(model), *_stroke_doubts(model)]
    return replace(model, doubts=(*model.doubts, *doubts))


def _check_load_coefficients(model: Model) -> None:
    """Those of a joint, of its followers and of its motor add up."""
    on_joint: dict[str, float] = defaultdict(float)
    on_motor: dict[str, float] = defaultdict(float)
    for joint in model.moving_joints:
        on_joint[joint.mimic.leader if joint.mimic else joint.name] += joint.load_coefficient
    for drive in model.drives:
        for name, _ in drive.ratios:
            on_motor[name] = max(on_motor[name], drive.load_coefficient)
    if locked := [name for name, total in on_joint.items() if total + on_motor[name] >= 1]:
        raise TorqlineError(
            f"the load_coefficient of {listed(locked)} and that of its drive add up to 1 or more, which would "
            "lock the gear. State it once."
        )


def _inertia_faults(model: Model) -> dict[str, list[str]]:
    """The links whose inertia no real body could have, by what is wrong with it."""
    accepted = set(model.accepted_inertias)
    links = [link for link in model.links if link.name not in accepted]
    tensors = np.array([link.inertia.about_com for link in links]).reshape(-1, 3, 3)
    faults: dict[str, list[str]] = {}
    for link, (low, middle, high) in zip(links, np.linalg.eigvalsh(tensors).tolist(), strict=True):
        # Files round to a few digits, and a rod or a plate sits right on the limit.
        slack = 1e-4 * abs(high) + 1e-12
        mass = link.inertia.mass
        if low < -slack:
            fault = "the inertia is impossible, with a negative principal moment"
        elif low + middle < high - slack:
            fault = "the inertia is impossible, with one principal moment above the sum of the others"
        elif low == high == 1:
            fault = "the inertia is the identity matrix, which is usually a placeholder"
        elif mass == 0 and high > slack:
            fault = "there is inertia but no mass"
        elif high > mass * _WIDEST_PLAUSIBLE**2 + slack:
            fault = "the inertia is too large for the mass, as if it were not in kg·m²"
        else:
            continue
        faults.setdefault(fault, []).append(link.name)
    return faults


def _unit_doubts(model: Model) -> Iterator[str]:
    moving = {link.name: link for link in model.links if link.name in model.body_of}
    far = [
        joint.child
        for joint in model.joints
        if (joint.parent in moving and math.hypot(*joint.origin.translation) > _LONGEST_PLAUSIBLE)
        or (joint.child in moving and math.hypot(*moving[joint.child].inertia.com) > _LONGEST_PLAUSIBLE)
    ]
    if far:
        yield (
            f"the origin or centre of mass of {listed(far)} is over {_LONGEST_PLAUSIBLE:g} m away. "
            "Lengths are read as metres: check for millimetres."
        )
    ranges = [(j, j.lower, j.upper) for j in model.joints if j.lower is not None and j.upper is not None]
    degrees = [
        joint.name
        for joint, lower, upper in ranges
        if joint.kind == "revolute" and 45 <= upper - lower <= 720 and lower % 5 == upper % 5 == 0
    ]
    if degrees:
        yield f"the limits of {listed(degrees)} look like degrees, but are read as radians."
    if backwards := [joint.name for joint, lower, upper in ranges if lower > upper]:
        yield f"the lower limit of {listed(backwards)} is above the upper one."


def _stroke_doubts(model: Model) -> Iterator[str]:
    """A gas spring's end stops are not modelled, so the joints' limits should keep it off them."""
    for spring in model.springs:
        if (gas := spring.gas) and (span := length_range(model, spring)):
            low, high = sorted((spring.rest[0], spring.rest[0] + (gas.stroke if gas.pulls else -gas.stroke)))
            if max(low - span[0], span[1] - high) > 0.01 * gas.stroke:
                yield (
                    f"within the joints' limits, spring {spring.name!r} has lengths from {span[0]:.4g} to "
                    f"{span[1]:.4g}, outside its stroke of {low:.4g} to {high:.4g}. Its force is extrapolated "
                    "there. Check its length and stroke, and the limits."
                )


def _drive_doubts(model: Model) -> Iterator[str]:
    parts = model.shafts
    if negative := {part.name: None for part in parts if min(part.viscous, part.coulomb) < 0}:
        yield f"the friction of {listed(negative)} is negative, so it adds energy."
    dry = {
        x.name for x in parts if x.dahl_displacement and not (x.coulomb or x.load_coefficient or x.stribeck)
    }
    if dry:
        yield (
            f"the dahl_displacement of {listed(sorted(dry))} has no effect. State it in the same table as the "
            "coulomb, load_coefficient or stribeck that it is for."
        )
    if twice := [x.name for x in model.drives if x.load_coefficient and x.gear.efficiency < 1]:
        yield (
            f"{listed(twice)}: a load_coefficient and the gear's efficiency describe the same loss, and sizing "
            "counts both. Keep one."
        )
    rotors = [(x.name, x.armature) for x in model.moving_joints] + [(x.name, x.inertia) for x in model.drives]
    if negative := {name: None for name, inertia in rotors if inertia < 0}:
        yield f"the armature or rotor inertia of {listed(negative)} is negative."
    driven = Counter(drive.ratios[0][0] for drive in model.drives if len(drive.ratios) == 1)
    if twice := [name for name, count in driven.items() if count > 1]:
        yield (
            f"more than one drive turns {listed(twice)}, and all of them count. "
            "To change a drive of an extended file, use its name."
        )
