"""MuJoCo's models: MJCF files, and its own `MjSpec` and `MjModel`."""
