"""Planned motions, and the fastest timing of a path. Each is a `Trajectory` with exact rates."""

from torqline._jobs.timing.fastest import fastest, nearest_limits
from torqline._motion.profiles import sinusoids, waypoints
from torqline._robot.planning.waypoints import Waypoint, plan

__all__ = ["Waypoint", "fastest", "nearest_limits", "plan", "sinusoids", "waypoints"]
