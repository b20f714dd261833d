"""Choosing the lightest motor, gear and feed for each joint, from the tip inward."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torqline._base.errors import Diagnostic
from torqline._dynamics.friction import Friction
from torqline._jobs.sizing.catalogue import Catalogue
from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.sizing.workspace import MEDIUM, THOROUGH, Region, find_extremes
from torqline._limits.checks import failures
from torqline._limits.duty import compliance, gear_ratio
from torqline._model.drives import Drive, Feed, Gear, Motor
from torqline._model.geometry import Inertia
from torqline._model.model import Joint, Model
from torqline._model.transmission import stroke_of
from torqline._robot.robot import Robot

# One sweep settles a plain arm. Through a free base, a coupling or a mode, a choice can load an earlier one.
_SWEEPS = 8
_WORKSPACE_ROUNDS = 3
# A screw that is cut to length has this many diameters beyond its stroke, for the nut and the overrun.
_SPARE_DIAMETERS = 10
_USUAL_SUPPORTS = "fixed-supported"
ALWAYS_CARRIED = (
    10.0  # kg. A moving link may carry a drive of this mass, or of the whole robot's if that is more.
)


def for_the_workspace(cycle: Cycle, region: Region, catalogue: Catalogue | None) -> Cycle:
    """The cycle with the worst states of the region, and with the drives that a catalogue has for both."""

    def failing(cycle: Cycle) -> set[str]:
        return {check.part for check in failures(cycle.reach.checks if cycle.reach else ())}

    extremes = find_extremes(cycle.robot, region, cycle.terms, MEDIUM if catalogue else THOROUGH)
    if not catalogue:
        return replace(cycle, extremes=extremes)
    # The drives' own mass moves the worst states. So search again, until no other part fails at the new ones.
    for attempt in range(_WORKSPACE_ROUNDS):
        chosen = with_chosen_drives(replace(cycle, extremes=extremes), catalogue)
        extremes = find_extremes(chosen.robot, region, cycle.terms, MEDIUM if attempt else THOROUGH, extremes)
        expected, chosen = failing(chosen), replace(chosen, extremes=extremes)
        if failing(chosen) <= expected:
            break
    return chosen


def with_chosen_drives(cycle: Cycle, catalogue: Catalogue) -> Cycle:
    """The cycle of the robot that has the chosen drives, and carries their mass."""
    bare = _with_a_drive_on_each_joint(cycle, catalogue)
    candidates = [_candidates(bare, drive, catalogue) for drive in bare.drives]
    depth = {joint.name: index for index, joint in enumerate(bare.joints)}
    # A drive is bolted to the link before the first joint that it moves.
    mounts = {
        index: bare.joint_named[min((name for name, _ in drive.ratios), key=depth.__getitem__)]
        for index, drive in enumerate(bare.drives)
        if candidates[index] and drive.name not in cycle.gearing.undetermined
    }
    payload = cycle.motion.payload if cycle.motion else None
    heaviest = max(ALWAYS_CARRIED, cycle.robot.mass + (0.0 if payload is None else payload[:, 0].max()))
    for index in (index for index, joint in mounts.items() if joint.parent in bare.body_of):
        candidates[index] = [x for x in candidates[index] if _mass(x) <= heaviest] or candidates[index]
    # A joint's armature stands for the rotor that is being replaced.
    refitted = {name for index in mounts for name, _ in bare.drives[index].ratios}
    joints = (replace(joint, armature=0.0) if joint.name in refitted else joint for joint in bare.joints)
    bare = replace(bare, joints=tuple(joints))

    chosen: dict[int, Drive] = {}
    unproven: dict[int, Drive] = {}
    for _ in range(_SWEEPS):
        before = dict(chosen)
        for index in sorted(mounts, key=lambda index: -depth[mounts[index].name]):
            # The new rotors are left out: no gear's load depends on them, and the compiled code is then reused.
            loaded = replace(cycle, robot=Robot(_carrying(bare, chosen, mounts)))
            loaded.gearing.compliances |= {x.name: compliance(x) for x in chosen.values()}
            chosen[index], unproven[index] = _lightest(candidates[index], loaded, index)
        if chosen == before:
            break
    if lighter := [x for index, x in unproven.items() if _mass(x) < _mass(chosen[index])]:
        places: dict[str, list[str]] = {}
        for x in lighter:
            names = (part.name for part in (x.motor, x.gear, x.feed) if part and part.name and part.mass)
            places.setdefault(" + ".join(names), []).append(x.name)
        found = "; ".join(f"{parts} on {', '.join(names)}" for parts, names in places.items())
        cause = f"these are lighter and fail no check, but their sources lack figures: {found}."
        Diagnostic("lighter-unproven", cause, "Ask the maker, and state them in the catalogue.").warn()
    drives = tuple(chosen.get(index, drive) for index, drive in enumerate(bare.drives))
    model = replace(_carrying(bare, chosen, mounts), drives=drives, rigid_by_default=False)
    return replace(cycle, robot=Robot(model))


def _with_a_drive_on_each_joint(cycle: Cycle, catalogue: Catalogue) -> Model:
    """On each that the catalogue has parts for."""
    model, axes = cycle.gearing.model, cycle.gearing.axes
    served = cycle.undriven | {axes[k].name for k in cycle.gearing.matrix.nonzero()[1]}
    taken = {drive.name for drive in model.drives}
    new = (
        Drive(f"{joint.name} drive" if joint.name in taken else joint.name, ((joint.name, 1.0),))
        for joint in model.named_joints
        if joint.type.single_axis and joint.name not in served
    )
    return replace(model, drives=(*model.drives, *(x for x in new if _candidates(model, x, catalogue))))


def _carrying(bare: Model, chosen: dict[int, Drive], mounts: dict[int, Joint]) -> Model:
    inertias = {link.name: link.inertia for link in bare.links}
    for index, drive in chosen.items():
        # The links already hold the mass that the robot file states for the drive being replaced.
        if (extra := _mass(drive) - _mass(bare.drives[index])) > 0:
            inertias[mounts[index].parent] += Inertia(extra, mounts[index].origin.translation)
    return bare.with_link_inertias(inertias)


def _candidates(model: Model, present: Drive, catalogue: Catalogue) -> list[Drive]:
    """Lightest first. A slide keeps the screw or belt that it states, and the gear before it."""
    gear = replace(present.gear, mass=present.gear.mass or 0.0)
    is_rated = present.motor.peak_torque or present.motor.continuous_torque
    drives = []
    if not any(model.joint_named[name].type.slides for name, _ in present.ratios):
        drives = [_refitted(present, *pair) for pair in catalogue.pairs(gear_ratio(present), gear)]
    elif present.feed or (gear_ratio(present) != 1 and not is_rated):  # a ratio in rad/m stands for a feed
        pairs = catalogue.pairs(gear_ratio(present), gear, keep_gear=True)
        drives = [replace(present, motor=motor, gear=gear) for motor, _, _ in pairs]
    elif len(present.ratios) == 1 and not is_rated:
        stroke = stroke_of(model.joint_named[present.ratios[0][0]])
        drives = [
            _refitted(present, motor, ratio / feed.radius, gear, _cut(feed, stroke))
            for motor, ratio, gear, feed in catalogue.linear_axes()
            if feed.reaches(stroke)
        ]
    return sorted(drives, key=_mass)


def _cut(feed: Feed, stroke: float | None) -> Feed:
    """A screw that is on offer without a length is cut to the stroke, and gains the mass of its shaft."""
    if feed.kind != "screw" or feed.length or not feed.diameter:
        return feed
    if stroke is None:
        return replace(feed, unknown=f"{feed.unknown} length".strip())
    length = stroke + _SPARE_DIAMETERS * feed.diameter
    cut = replace(feed, length=length, supports=feed.supports or _USUAL_SUPPORTS)
    return replace(cut, mass=(feed.mass or 0.0) + cut.shaft_mass)


def _refitted(present: Drive, motor: Motor, ratio: float, gear: Gear, feed: Feed | None = None) -> Drive:
    """Keeps the coupling, the signs, and the friction at the joints. `ratio` includes the feed."""
    old = gear_ratio(present)
    ratios = tuple((name, value / old * ratio) for name, value in present.ratios)
    friction = Friction.of(present).reflected(old / ratio)
    return Drive(present.name, ratios, motor, gear, feed=feed, **friction.stated_on(present))


def _lightest(candidates: Sequence[Drive], cycle: Cycle, index: int) -> tuple[Drive, Drive]:
    """Of equally light pairs that pass, the one with most margin. If none passes, the nearest miss.

    With it, the choice if figures that are lacking were no drawback.
    """
    ranked: list[tuple[tuple[bool, bool, int, float, float], Drive]] = []
    lightest = math.inf  # of the pairs that have no drawback
    for drive in candidates:
        mass = round(_mass(drive), 12)
        if mass > lightest:
            break
        sized = cycle.sized(drive, index)
        usage = sized.binding.usage if sized.binding and sized.binding.usage is not None else math.inf
        if not sized.binding or sized.verdict == "fail":
            ranked.append(((True, False, False, usage, mass), drive))
            continue
        overloads_a_joint = cycle.overloads_a_joint(drive, index)
        lacks_figures = 2 * (sized.verdict != "pass") + (not _is_rated(drive.motor))
        ranked.append(((False, overloads_a_joint, lacks_figures, mass, usage), drive))
        if not (overloads_a_joint or lacks_figures):
            lightest = mass
    return min(ranked, key=lambda x: x[0])[1], min(ranked, key=lambda x: (x[0][:2], x[0][3:]))[1]


def _is_rated(motor: Motor) -> bool:
    """For peaks, for heat and for speed. An empty cell cannot fail, and must not win the choice by that."""
    for_heat, for_speed = (
        motor.continuous_torque or motor.thermal_resistance,
        motor.max_speed or motor.voltage,
    )
    return bool(motor.peak_torque and for_heat and for_speed)


def _mass(drive: Drive) -> float:
    return sum(part.mass or 0.0 for part in (drive.motor, drive.gear, drive.feed) if part)
