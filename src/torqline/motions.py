"""Planned motions, for a robot that has no log yet. Each is a `Trajectory` with exact rates."""

from torqline._trajectory.planned import sinusoids, waypoints

__all__ = ["sinusoids", "waypoints"]
