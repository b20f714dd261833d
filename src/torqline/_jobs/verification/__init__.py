"""The check against Lagrange's equations."""
