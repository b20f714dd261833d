"""The release."""

import time

__version__ = "0.3.0"
IMPORTED_AT = time.time()  # source that changes after this is not the source that runs
