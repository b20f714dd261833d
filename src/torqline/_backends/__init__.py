"""Each back end turns a recorded function into something that runs. Nothing here knows of robots."""
