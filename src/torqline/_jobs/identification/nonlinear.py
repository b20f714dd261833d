"""Gravity, torque constants and friction laws. An error in one biases the others, so they are fitted in turn."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from torqline._jobs.identification.constants import recalibrated
from torqline._jobs.identification.equations import Equations
from torqline._jobs.identification.estimation import Solution
from torqline._jobs.identification.laws import with_chosen_laws
from torqline._jobs.identification.preliminary import Tilt, find_tilt
from torqline._jobs.identification.recordings import Mask, Survey
from torqline._jobs.identification.results import Estimate
from torqline._jobs.identification.unknowns import Unknowns
from torqline._robot.robot import model_of


class NonlinearFit(NamedTuple):
    """What the main fit takes as given."""

    unknowns: Unknowns
    survey: Survey
    tilt: Tilt | None
    factors: dict[str, Estimate] | None
    solved: tuple[Equations, Solution] | None  # the main fit itself, if the excerpt had every row


def nonlinear_fit(
    level: Unknowns, survey: Survey, stiction: Mask, bandwidth: float, *, choose: bool, may_tilt: bool
) -> NonlinearFit:
    """`level` has the robot file's gravity and plain friction. Unless `may_tilt`, a tilt is only reported."""
    unknowns, factors = level, None
    tilt: Tilt | None = None
    shown: Tilt | None = None
    nominal = np.array(model_of(level.robot).gravity)
    may_tilt = may_tilt and bool(nominal.any()) and not level.robot.floating
    has_payload = any(x.payload for x in survey.recordings)

    def under(tilt: Tilt | None, given: Unknowns) -> Unknowns:
        gravity = tilt.gravity if tilt and may_tilt else nominal
        if np.array_equal(gravity, model_of(given.robot).gravity):
            return given
        robot, bearing = (x.with_gravity(gravity) for x in (given.robot, given.bearing))
        return Unknowns(robot, given.bodies, given.shafts, given.sizes, bearing=bearing)

    for again in (False, True):
        shown = shown or find_tilt(level, survey, stiction)
        tilt = (tilt or shown) if shown else None
        # Wrong constants can hide a tilt, so gravity is free until they are roughly known.
        tilted = may_tilt and (bool(shown) or (has_payload and not again))
        if has_payload or again:
            survey, factors, gravity = recalibrated(
                under(tilt, unknowns), survey, stiction, tilted=tilted, final=again
            )
            tilt = Tilt.between(nominal, gravity) if tilted else tilt
        unknowns, solved = with_chosen_laws(under(tilt, level), survey, stiction, bandwidth, choose=choose)
        if not has_payload and not (tilted and any(x.gains for x in unknowns.shafts)):
            break
    return NonlinearFit(unknowns, survey, tilt, factors, solved)
