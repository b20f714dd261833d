"""External torques, wrenches and contacts, from joint torques alone."""
