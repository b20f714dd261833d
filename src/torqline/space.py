"""An arm on a free-floating spacecraft: no thrusters, and no gravity, whatever the robot's own.

Each function takes a robot with a floating base. To control or simulate one, use `torqline.control` and
`torqline.simulate`, which leave a floating base unactuated.
"""

from torqline._jobs.space.capture import Capture, capture
from torqline._jobs.space.drift import FreeMotion, free_motion
from torqline._jobs.space.recoil import (
    Recoil,
    generalized_jacobian,
    holding_wrench,
    reaction_null_space,
    reactionless_motion,
    recoil,
)
from torqline._jobs.space.wheels import HeldAttitude, hold_attitude

__all__ = [
    "Capture",
    "FreeMotion",
    "HeldAttitude",
    "Recoil",
    "capture",
    "free_motion",
    "generalized_jacobian",
    "hold_attitude",
    "holding_wrench",
    "reaction_null_space",
    "reactionless_motion",
    "recoil",
]
