"""The release."""

import os
import time

__version__ = "0.3.0"


def file_number() -> int:
    """Of this file, or −1. It changes if another copy of the package takes this one's place."""
    return os.stat(__file__).st_ino if __file__.endswith(".py") and os.path.exists(__file__) else -1


# Source that changes after this is not the source that runs, so the cache may not go by it.
IMPORTED_AT, IMPORTED_FROM = time.time(), file_number()
