"""Errors, checks of numbers and arrays, units and safe files. Every layer may use them."""
