"""Conversions between a robot's arrays and those of a MuJoCo model."""
