"""`torqline info`: what was understood of a robot."""

import warnings

from torqline._cli.common import Json, Report, RobotOptions, check_outputs, warn
from torqline._cli.emit import emit


def command(robot: RobotOptions, *, report: Report = None, json: Json = False) -> None:
    """Show a robot's tree, masses, limits, drives, loops and springs, and every doubt about its file."""
    from torqline._jobs.info import info

    check_outputs([robot.source], report=report, json=json)
    with warnings.catch_warnings(record=True) as given:
        result = info(arm := robot.load())
    for warning in given:
        if not str(warning.message).endswith(result.doubts):  # the result shows those
            warn(getattr(warning.message, "diagnostic", str(warning.message)))
    emit(result, report=report, json=json, inputs=robot.describe(arm), judge=False)
