"""Calibrating a robot's model from logs."""
