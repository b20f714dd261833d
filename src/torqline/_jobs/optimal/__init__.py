"""Optimal control: a plan over a horizon, and the controller that makes it again on each tick."""
