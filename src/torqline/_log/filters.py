"""The zero-phase low-pass for signals that go with a motion, such as a regressor and measured torques."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from torqline._base.numbers import Array
from torqline._log.runs import column_groups
from torqline._log.smoothing import smooth


def low_pass(t: Array, values: Array, cutoff: float, gaps: Sequence[int] = ()) -> Array:
    """`values` (N, ...) with half their amplitude left at `cutoff` Hz, as after a fourth-order Butterworth filter
    run both ways. Nothing crosses a gap; NaN stays NaN; a cutoff above half the rate changes nothing.
    """
    table = np.asarray(values, np.float64).reshape(len(t), -1)
    result = None
    for start, stop in pairwise(sorted({0, *gaps, len(t)})):
        for rows, columns in column_groups(table[start:stop]):
            times = t[start + rows]
            if len(rows) < 2 or 2 * cutoff * np.median(np.diff(times)) >= 1:
                continue
            if len(rows) * len(columns) == table.size:
                return smooth(t, table, t, [0], cutoff)[0].reshape(values.shape)
            whole = len(rows) * len(columns) == table[start:stop].size
            cells = np.s_[start:stop, :] if whole else np.ix_(start + rows, columns)
            result = table.copy() if result is None else result
            result[cells] = smooth(times, table[cells], times, [0], cutoff)[0]
    return (table.copy() if result is None else result).reshape(values.shape)
