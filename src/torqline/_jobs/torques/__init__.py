"""Joint torques along a log."""
