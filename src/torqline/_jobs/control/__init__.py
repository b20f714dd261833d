"""Tracking controllers. The public names are in `torqline.control`."""
