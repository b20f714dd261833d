"""What is refused or doubted in a finished model, wherever it came from."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError, listed
from torqline._base.options import option
from torqline._model.drives import Drive
from torqline._model.model import Joint, Model, chain_to, pose_along
from torqline._model.springs import Spring

_LONGEST_PLAUSIBLE = 30.0  # m, from one joint to the next or to a centre of mass
_WIDEST_PLAUSIBLE = 10.0  # m, radius of gyration
_LEAST_DENSITY = 1.0  # kg/m³, below that of air. An inertia in g·m² divides a density by 30,000
HEAVIEST_DUMMY, _SHORTEST_DOUBTED = 0.002, 0.3  # kg and m. Files give bare frames any small inertia
_STEEPEST_POWER = 3.0
_LEAST_SHAPE = 1e-12  # its reciprocal, squared, is still finite in float32
_POSES = 200  # at which a gas spring's length is sampled

# By code. Each is about the links, joints or drives that are listed in its place.
_DOUBTS = {
    "impossible-inertia": "the inertia is impossible. No principal moment can be negative, or above the sum of "
    "the other two. It is used as written.",
    "placeholder-inertia": "the inertia is the identity matrix, which is usually a placeholder.",
    "massless-inertia": "there is inertia but no mass. It is used as written.",
    "large-inertia": "the inertia is too large for the mass and the size, as if it were not in kg·m². It is used "
    "as written.",
    "likely-millimetres": f"the origin or centre of mass is over {_LONGEST_PLAUSIBLE:g} m away. Lengths are "
    "read as metres: check for millimetres.",
    "likely-degrees": "the limits look like degrees, but are read as radians.",
    "reversed-limits": "the lower limit is above the upper one.",
    "negative-friction": "the friction is negative, so it adds energy.",
    "no-effect": "the dahl_displacement has no effect. State it in the same table as the coulomb, "
    "load_coefficient or stribeck that it is for.",
    "loss-counted-twice": "a load_coefficient and the gear's efficiency describe the same loss, and sizing "
    "counts both. Keep one.",
    "negative-rotor": "the armature or rotor inertia is negative.",
    "several-drives": "more than one drive turns it, and all of them count. To change a drive of an extended "
    "file, use its name.",
}


def checked(model: Model) -> Model:
    """The model with its doubts added; an error if nothing in it moves or has mass."""
    if not model.moving_joints:
        fix = f"Add a moving joint, or set the base free with {option('floating', True)}."
        raise TorqlineError("no joint moves, so there are no torques.", code="nothing-moves", fix=fix)
    moving = (model.link_named[name].inertia for name in model.body_of)
    if not any(inertia.mass or np.any(inertia.about_com) for inertia in moving):
        fix = "Give the links their masses and inertias, here or in a TOML robot file that extends this."
        raise TorqlineError("no moving link has mass, so all torques would be zero.", code="no-mass", fix=fix)
    check_load_coefficients(model)
    return replace(model, doubts=(*model.doubts, *doubts_of(model)))


def doubts_of(model: Model) -> list[Diagnostic]:
    """Those that its numbers raise."""
    found: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for code, kind, name in (*inertia_doubts(model), *_unit_doubts(model), *_drive_doubts(model)):
        found[code, kind][name] = None
    doubts = [
        Diagnostic(code, _DOUBTS[code], place=f"{kind}{'s' * (len(names) > 1)} {listed(names)}")
        for (code, kind), names in found.items()
    ]
    return [*doubts, *_stroke_doubts(model)]


def friction_faults(shaft: Joint | Drive) -> Iterator[tuple[str, str]]:
    """A key and a cause, wherever its friction law is incomplete or an optional term could add energy."""
    if shaft.power_law and not 0 < shaft.power_exponent <= _STEEPEST_POWER:
        yield "power_law", f"this needs a power_exponent above 0 and up to {_STEEPEST_POWER:g}."
    if shaft.stribeck and shaft.stribeck_speed < _LEAST_SHAPE:
        yield "stribeck", "this needs a stribeck_speed above zero: the speed at which it fades."
    if shaft.stribeck < 0 and shaft.coulomb + shaft.stribeck < -1e-12 * abs(shaft.coulomb):
        yield "stribeck", "the friction at rest, coulomb + stribeck, is negative. Raise one."
    if 0 < shaft.dahl_displacement < _LEAST_SHAPE:
        yield "dahl_displacement", "this is too small to compute with. Write 0 for none."


def check_load_coefficients(model: Model) -> None:
    """Those of a joint, of its followers and of its motor add up."""
    on_joint: dict[str, float] = defaultdict(float)
    on_motor: dict[str, float] = defaultdict(float)
    for joint in model.moving_joints:
        on_joint[joint.rule.leader] += joint.load_coefficient
    for drive in model.drives:
        for name, _ in drive.ratios:
            on_motor[name] = max(on_motor[name], drive.load_coefficient)
    if locked := [name for name, total in on_joint.items() if total + on_motor[name] >= 1]:
        cause = f"the load_coefficient of {listed(locked)} and that of its drive add up to 1 or more."
        raise TorqlineError(cause, code="out-of-range", fix="That would lock the gear: state it once.")


def inertia_doubts(model: Model) -> Iterator[tuple[str, str, str]]:
    accepted = set(model.accepted_inertias)
    lengths = {name: 2 * math.hypot(*model.link_named[name].inertia.com) for name in model.body_of}
    for joint in (x for x in model.joints if x.parent in lengths):
        lengths[joint.parent] = max(lengths[joint.parent], math.hypot(*joint.origin.translation))
    lengths = lengths if any(lengths.values()) else {}  # a lone flywheel may have any size
    links = [link for link in model.links if link.name not in accepted]
    tensors = np.array([link.inertia.about_com for link in links]).reshape(-1, 3, 3)
    for link, (low, middle, high) in zip(links, np.linalg.eigvalsh(tensors).tolist(), strict=True):
        slack = 1e-4 * abs(high) + 1e-12  # files round to a few digits, and a rod or a plate is on the limit
        if low < -slack or low + middle < high - slack:
            yield "impossible-inertia", "link", link.name
        elif low == high == 1:
            yield "placeholder-inertia", "link", link.name
        elif high > link.inertia.mass * _WIDEST_PLAUSIBLE**2 + slack:
            yield "large-inertia" if link.inertia.mass else "massless-inertia", "link", link.name
        elif link.name in lengths and (mass := link.inertia.mass) > HEAVIEST_DUMMY:
            # The uniform box with this inertia is far longer than the link, and too light even if it is a thin one.
            sides = [math.sqrt(6 * abs(low + middle + high - 2 * x) / mass) for x in (low, middle, high)]
            volume = math.prod(max(x, sides[0] / 20) for x in sides)
            if sides[0] > max(3 * lengths[link.name], _SHORTEST_DOUBTED) and mass < _LEAST_DENSITY * volume:
                yield "large-inertia", "link", link.name


def _unit_doubts(model: Model) -> Iterator[tuple[str, str, str]]:
    for joint in model.joints:
        offsets = {
            joint.parent: joint.origin.translation,
            joint.child: model.link_named[joint.child].inertia.com,
        }
        if any(link in model.body_of and math.hypot(*x) > _LONGEST_PLAUSIBLE for link, x in offsets.items()):
            yield "likely-millimetres", "link", joint.child
        if (lower := joint.lower) is not None and (upper := joint.upper) is not None:
            if joint.type.periodic and 45 <= upper - lower <= 720 and lower % 5 == upper % 5 == 0:
                yield "likely-degrees", "joint", joint.name
            if lower > upper:
                yield "reversed-limits", "joint", joint.name


def _drive_doubts(model: Model) -> Iterator[tuple[str, str, str]]:
    for x in model.shafts:
        kind = type(x).__name__.lower()
        if min(x.viscous, x.coulomb) < 0:
            yield "negative-friction", kind, x.name
        if x.dahl_displacement and not (x.coulomb or x.load_coefficient or x.stribeck):
            yield "no-effect", kind, x.name
        if not isinstance(x, Joint) and x.load_coefficient and x.gear.efficiency < 1:
            yield "loss-counted-twice", kind, x.name
        if (x.armature if isinstance(x, Joint) else x.inertia) < 0:
            yield "negative-rotor", kind, x.name
    driven = Counter(drive.ratios[0][0] for drive in model.drives if len(drive.ratios) == 1)
    yield from (("several-drives", "joint", name) for name, count in driven.items() if count > 1)


def _stroke_doubts(model: Model) -> Iterator[Diagnostic]:
    """A gas spring's end stops are not modelled, so the joints' limits should keep it off them."""
    for spring in model.springs:
        if (gas := spring.gas) and (lengths := _lengths(model, spring)):
            low, high = sorted((spring.rest[0], spring.rest[0] + (gas.stroke if gas.pulls else -gas.stroke)))
            if max(low - min(lengths), max(lengths) - high) > 0.01 * gas.stroke:
                yield Diagnostic(
                    "past-stroke",
                    f"within the joints' limits, spring {spring.name!r} has lengths from {min(lengths):.4g} to "
                    f"{max(lengths):.4g}, outside its stroke of {low:.4g} to {high:.4g}.",
                    "Its force is extrapolated there. Check its length and stroke, and the limits.",
                )


def _lengths(model: Model, spring: Spring) -> list[float]:
    """At random poses within the limits. None where those do not tell, as for a joint that follows from a loop."""
    carriers = {joint.child: joint for joint in model.joints}
    paths = [chain_to(link, carriers) for link in spring.frames]
    paths = [[x for x in path if not all(x in other for other in paths)] for path in paths]
    joints = [*(x for path in paths for x in path), *(model.joint_named[name] for name, _ in spring.joints)]
    rules = {x.name: x.rule for x in joints if x.kind != "fixed"}
    leaders = {rule.leader: model.joint_named[rule.leader] for rule in rules.values()}
    ranges = [(-math.pi, math.pi) if x.kind == "continuous" else (x.lower, x.upper) for x in leaders.values()]
    low, high = np.array(ranges, dtype=float).reshape(-1, 2).T  # None becomes NaN
    if np.isnan(high - low).any() or any(x in model.dependent_joints for x in leaders.values()):
        return []
    shares = np.random.default_rng(0).uniform(-0.1, 1.1, (_POSES, len(leaders))).clip(0, 1)  # the ends too
    lengths = []
    for row in (low + shares * (high - low)).tolist():
        q = dict(zip(leaders, row, strict=True))
        at = {name: [rule.multiplier * q[rule.leader] + rule.offset] for name, rule in rules.items()}
        points = [pose_along(path, at).translation for path in paths]
        through_frames = sum(math.dist(*pair) for pair in pairwise(points))
        lengths.append(through_frames + sum(ratio * at[name][0] for name, ratio in spring.joints))
    return lengths
