"""A robot under a controller, stepped through time."""
