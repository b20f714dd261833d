"""Functions of generic scalars, recorded as graphs. Nothing here knows of robots."""
