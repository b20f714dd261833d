"""A robot loaded with `strict=False` may lack a force or a limit that its file declares. Then no job may pass it."""

from torqline._base.errors import Diagnostic
from torqline._robot.robot import Robot, model_of


def left_out(robot: Robot) -> list[str]:
    """One diagnostic, or none if the model has all that its file declares."""
    if not (causes := model_of(robot).left_out):
        return []
    cause = f"A force or limit of the robot's file is left out, so nothing is sure: {causes[0]}"
    more = f"There are {len(causes) - 1:,} more: see torqline info." * (len(causes) > 1)
    return [Diagnostic("left-out", cause, more, severity="unknown")]


def warn_if_left_out(robot: Robot) -> None:
    """For a job that returns a motion within the limits, and no verdict."""
    for unknown in left_out(robot):
        Diagnostic("left-out", unknown).warn()
