"""A robot's dynamics, or a compiled function, as C."""
