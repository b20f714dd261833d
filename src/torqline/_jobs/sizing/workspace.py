"""The workspace's part in a sizing: in the choice of drives, and in the result."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.sizing.catalogue import Catalogue
from torqline._jobs.sizing.cycle import Cycle
from torqline._jobs.sizing.reach import AGAIN, QUICK, THOROUGH, Reach, find_extremes
from torqline._jobs.sizing.region import Region
from torqline._jobs.sizing.results import PayloadDiagram, Workspace, WorstCase
from torqline._jobs.sizing.selection import with_chosen_drives
from torqline._limits.checks import HOLDING, binding, verdict_of

_MOST_AXES, _MOST_AXES_UNASKED = 100, 40  # the work grows with their cube
_ROUNDS = 3


def over_the_workspace(cycle: Cycle, region: Region, catalogue: Catalogue | None) -> Cycle:
    """The cycle with the worst states of the region, and with the drives that a catalogue has for both."""
    if len(cycle.axes) > _MOST_AXES:
        raise TorqlineError(
            f"a workspace is searched for up to {_MOST_AXES} axes, and {cycle.robot.name} has {len(cycle.axes)}. "
            f"Lock the others with {option('joints')}."
        )
    extremes = find_extremes(cycle.robot, region, cycle.terms, AGAIN if catalogue else THOROUGH)
    if not catalogue:
        return replace(cycle, extremes=extremes)
    # The drives' own mass moves the worst states. A choice stands once it does as well at its own.
    for attempt in range(_ROUNDS):
        chosen = with_chosen_drives(replace(cycle, extremes=extremes), catalogue)
        extremes = find_extremes(chosen.robot, region, cycle.terms, AGAIN if attempt else THOROUGH, extremes)
        expected, chosen = _failures(chosen), replace(chosen, extremes=extremes)
        if _failures(chosen) <= expected:
            break
    return chosen


def _failures(cycle: Cycle) -> set[str]:
    assert cycle.reach
    return {check.part for check in cycle.reach.checks if check.verdict == "fail"}


def quick_search(cycle: Cycle, region: Region) -> Workspace | None:
    """A short search of the holding torques, for a sizing that did not ask for its workspace."""
    is_loose = cycle.robot.floating or cycle.gearing.model.free_joints
    if is_loose or len(cycle.axes) > _MOST_AXES_UNASKED or binding(cycle.checks) is None:
        return None
    try:
        extremes = find_extremes(cycle.robot, region, cycle.terms, QUICK)
    except TorqlineError:  # what was not asked for must not stop the rest
        return None
    return summary(Reach(cycle.robot, extremes, cycle.terms), None, required=False)


def summary(reach: Reach, diagram: PayloadDiagram | None, *, required: bool) -> Workspace:
    holding, moving, rates = reach.holding, reach.moving, reach.extremes.region.rates
    noise = 1e-12 * np.abs(holding.torque).max()
    joints = {}
    for index, axis in enumerate(reach.gearing.axes):
        row = np.abs(holding.torque[:, index]).argmax()
        torque = abs(float(holding.torque[row, index]))
        worst = WorstCase(
            torque if torque > noise else 0.0, _unit(reach, holding.q[row]), None, None, None, None
        )
        if moving:
            row = np.abs(moving.torque[:, index]).argmax()
            state = {"q": _unit(reach, moving.q[row]), "v": moving.v[row], "a": moving.a[row]}
            worst = replace(worst, peak_torque=abs(float(moving.torque[row, index])), **state)
        joints[axis.name] = worst
    checks = [x for x in reach.checks if required or x.name.startswith(HOLDING)]
    return Workspace(
        required=required,
        verdict=verdict_of(checks),
        binding=binding(checks),
        joints=joints,
        checks=checks,
        max_velocity=None if rates is None else rates[0],
        max_acceleration=None if rates is None else rates[1],
        payload_diagram=diagram,
        samples=reach.extremes.samples,
    )


def _unit(reach: Reach, q: Array) -> Array:
    """The pose, with quaternions of unit length."""
    model, q = reach.gearing.model, q.copy()
    for joint in model.independent_joints:
        if joint.type.has_quaternion:
            first = model.position_names.index(joint.position_names[0])
            q[first : first + 4] /= math.hypot(*q[first : first + 4])
    return q
