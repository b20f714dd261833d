"""Long series cut down for drawing, with every peak kept."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._log.windows import windows

_BUCKETS = 1000  # about a panel's width in pixels
_MOST_BREAKS = 100  # more would leave only dots


class Outline:
    """Takes a series chunk by chunk, and keeps the lowest and highest sample of each short stretch.

    Each column keeps its own samples, so `x` and `y` are both (kept, columns). A short series stays whole.
    """

    def __init__(self, columns: int) -> None:
        self.x: Array = np.empty((0, columns))
        self.y: Array = np.empty((0, columns))
        self.breaks: list[float] = []  # where a new run begins after a gap, in x
        self._stretch = 2
        self._seen = 0

    @classmethod
    def of(cls, x: Array, y: Array, gaps: Sequence[int] = ()) -> "Outline":
        """A whole series: `y` is (samples,) or (samples, columns). No line is drawn into the rows `gaps`."""
        columns = y[:, None] if y.ndim == 1 else y
        outline = cls(columns.shape[1])
        outline.breaks = x[list(gaps[:_MOST_BREAKS])].tolist()
        for _, rows in windows(x):
            outline.add(x[rows], columns[rows])
        return outline

    def column(self, index: int) -> tuple[Array, Array]:
        """One column's x and y, with a NaN in each gap so that no line is drawn across it."""
        x, y = self.x[:, index], self.y[:, index]
        rows = np.unique(np.searchsorted(x, self.breaks))
        return np.insert(x, rows, np.nan), np.insert(y, rows, np.nan)

    def add(self, x: Array, y: Array) -> None:
        """Appends `x` (samples,) and `y` (samples, columns)."""
        self._seen += len(x)
        while self._seen > 2 * _BUCKETS * self._stretch:
            self._stretch *= 2
            self.x, self.y = _extremes(self.x, self.y, 4)
        x, y = _extremes(np.broadcast_to(x[:, None], y.shape), y, self._stretch)
        self.x, self.y = np.concatenate([self.x, x]), np.concatenate([self.y, y])


def _extremes(x: Array, y: Array, stretch: int) -> tuple[Array, Array]:
    """The two extremes of every `stretch` rows, in their order."""
    if stretch == 2 or len(y) <= 2:
        return x, y
    rows = extreme_rows(y, stretch)
    return np.take_along_axis(x, rows, axis=0), np.take_along_axis(y, rows, axis=0)


def extreme_rows(y: Array, stretch: int) -> NDArray[np.intp]:
    """(kept, columns): where each column is lowest and highest in every `stretch` rows."""
    padded = np.pad(y.T, ((0, 0), (0, -len(y) % stretch)), mode="edge")
    low = high = np.ascontiguousarray(padded).reshape(y.shape[1], -1, stretch)
    if (missing := np.isnan(low)).any():
        low, high = np.where(missing, np.inf, low), np.where(missing, -np.inf, high)
    rows = np.sort(np.stack([low.argmin(axis=2), high.argmax(axis=2)], axis=2), axis=2)
    return np.asarray(rows + stretch * np.arange(low.shape[1])[:, None]).reshape(y.shape[1], -1).T
