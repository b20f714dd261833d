"""Checking and choosing motors and gears."""
