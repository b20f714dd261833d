"""A robot's dynamics as C."""
