"""The table of limits, its one evaluator, and the loads that they read."""
