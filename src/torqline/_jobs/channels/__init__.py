"""The one check of each measured torque, shared by `torques`, `identify` and `sense`."""
