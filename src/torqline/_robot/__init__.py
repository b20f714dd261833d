"""`Robot` and `Function`: where the dynamics meets the back ends."""
