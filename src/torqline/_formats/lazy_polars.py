"""Polars, imported on first use: that takes 0.2 s, and a planned motion never needs it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polars import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        import polars

        return getattr(polars, name)
