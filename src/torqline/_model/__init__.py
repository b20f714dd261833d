"""The frozen description of a robot: links, joints and drives."""
