"""Recovering a log's true samples before anything is differentiated.

Cells that are no sample of the motion are emptied, to be filled in later from the rows around them. Wrong stamps
are replaced.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._log.consistency import LONG_STEP
from torqline._log.differences import interpolate
from torqline._log.findings import Findings
from torqline._log.noise import coarsest_count
from torqline._log.outliers import COUNTS, held_rows, outliers
from torqline._log.polling import sensor_times, slips
from torqline._log.retiming import mistimed, spread, steady_times
from torqline._log.runs import Indices, column_groups, in_bursts, mean_step
from torqline._log.samples import Samples
from torqline._log.windows import BLOCK_ROWS, walk, windows
from torqline._model.model import Joint

WINDOW_ROWS, OVERLAP_ROWS = BLOCK_ROWS, 2048

_FEWEST = 10  # rows
_SMALLEST_JUMP = 5e-4  # rad or m
_FAST, _BRIEF = 40.0, 0.005  # rad/s or m/s, over at least these seconds
_SLOW = 0.0125  # s a row; in a faster log, smoothing can take out small errors of time
_MOST_STRAYS = 0.4  # of the rows; with more, the rows that are kept may be the wrong ones
_GOLDEN_ANGLE = 2.4  # rad; no two of its multiples point the same way

# By code, each repair's words in the line on what was understood, and its warning.
_REPAIRS = {
    "held-values": (
        "held values left out",
        "{count} row{s} only repeated an earlier sample while the joints moved, first {first}: held or stale "
        "values, or a second publisher. They are filled in from the rows around them.",
    ),
    "stray-rows": (
        "stray rows left out",
        "{count} row{s} lay far off the motion, first {first}: glitches, stale values or a second publisher. "
        "They are filled in from the rows around them.",
    ),
    "retimed": (
        "stamps replaced by a steady clock",
        "{count} stamp{s} missed the time of sampling by over half a step, first {first}: a coarse clock, or "
        "rows received in bursts. A steady clock replaces the stamps.",
    ),
}


def recovered(samples: Samples, joints: Sequence[Joint], findings: Findings) -> Samples:
    """The true samples. `samples` is returned itself if nothing changes."""
    cores = [window.core for window in windows(samples.t, WINDOW_ROWS)]
    # A screw turns fast, so its speed is judged in metres.
    pitches = np.array([abs(joint.type.pitch or 1.0) for joint in joints for _ in joint.position_names])

    def mend(core: slice) -> tuple[Samples | None, Findings]:
        block, found = samples[core.start : core.stop + OVERLAP_ROWS], Findings()
        # With q, v and a all given, each row's torque stands alone. Its time only has to be its own.
        if any(np.isnan(x[0]).any() for x in (block.q, block.v, block.a)) or not np.diff(block.t).all():
            return _Repair(block, pitches).mend(core.stop - core.start, found), found
        return None, found

    def results() -> Iterator[Samples | None]:
        for mended, found in walk(mend, cores):
            findings.include(found)
            yield mended

    def blended(blocks: Iterable[Samples | None]) -> Iterator[Samples]:
        overlap = samples[:0]  # the last window's result for the rows that start this one
        for core, mended in zip(cores, blocks, strict=True):
            block = _faded(overlap, mended or samples[core.start : core.stop + OVERLAP_ROWS])
            overlap = block[core.stop - core.start :]
            yield block[: core.stop - core.start]

    for index, mended in enumerate(rest := results()):
        if mended:
            return Samples.joined(blended(chain([None] * index, [mended], rest)))
    return samples


def _faded(earlier: Samples, later: Samples) -> Samples:
    """`later`, blended with `earlier` where they overlap. A step in their clocks would become an acceleration."""
    u, t, values = np.linspace(0, 1, len(earlier.t)), later.t.copy(), later.stacked()
    share = 1 - u * u * (3 - 2 * u)
    t[: len(u)] += share * (earlier.t - t[: len(u)])
    values[: len(u)] += share[:, None] * (earlier.stacked() - values[: len(u)])
    return replace(later, t=t).unstacked(values)


class _Group:
    """Columns of q and v that have values in the same rows."""

    def __init__(self, values: Array, rows: Indices, columns: Indices, nq: int) -> None:
        self.rows, self.columns = rows, columns
        cells = values.T[columns]
        self.cells = (cells if len(rows) == len(values) else cells[:, rows]).T
        split = int(np.searchsorted(columns, nq))
        self.positions = self.cells[:, :split]
        self.parts = [part for part in (self.positions, self.cells[:, split:]) if part.size]

    def count(self, part: Array, step: float) -> float:
        """One count in this part. Many drives take the velocity from differences of their encoder."""
        if part is self.positions or not self.positions.size:
            return coarsest_count(part)
        return max(coarsest_count(part), coarsest_count(self.positions) / (2 * step))

    @cached_property
    def probes(self) -> list[Array]:
        """Each part, projected on a plane: (N, 2). A bad row shows there, and more joints cost no more."""
        return list(map(_projected, self.parts))


def _projected(part: Array) -> Array:
    angles = _GOLDEN_ANGLE * np.arange(part.shape[1]) + 1
    return np.asarray(np.einsum("kj,jn->kn", np.array([np.cos(angles), np.sin(angles)]), part.T).T)


class _Repair:
    def __init__(self, block: Samples, pitches: Array) -> None:
        self._block, self._t, self._pitches = block, block.t, pitches
        self._logged = self._values = block.stacked()
        self._nq, self._width = block.q.shape[1], block.q.shape[1] + block.v.shape[1]
        self._held, self._stray, self._jumps = np.zeros((3, len(block.t)), bool)
        self._groups = self._grouped()

    def mend(self, rows: int, findings: Findings) -> Samples | None:
        """The whole window, mended; None if it needs nothing. Only its first `rows` rows are reported."""
        block = self._block
        step = mean_step(block.t) if self._groups else 0.0
        if 0 < step <= 2 * LONG_STEP:
            self._drop_held(step)
            self._drop_strays(step)
            # Strays can hide among bunched stamps, and held values among strays.
            if self._stray.any() or in_bursts(block.t, step):
                self._drop_strays(step, by_row=True)
                self._drop_held(step)
            if self._retime():
                findings.mended[_REPAIRS["retimed"][0]] = None
                self._drop_strays(step)  # the smaller ones show only now
            if self._resample():
                findings.mended["samples moved to their stamps"] = None
            self._find_jumps()
            findings.slips = bool(self._jumps.sum() > 3) or self._slips()
            if _SLOW < step <= LONG_STEP and self._mistimed():
                findings.add(
                    "mistimed-samples",
                    "the positions were not sampled at their stamps, and no steady clock explains them: samples were "
                    "lost, or their age varies. The rates may be wrong.",
                    "Log each sample once, with the sensor's own stamp.",
                    fault=True,
                )

        # A row that still shares its stamp is merged later, and reported there.
        twins = np.append(False, np.diff(self._t) == 0)
        self._values[twins] = self._logged[twins]
        late = np.abs(self._t - block.t) > step / 2
        for (code, (words, cause)), found in zip(
            _REPAIRS.items(), (self._held, self._stray, late), strict=True
        ):
            if count := (found & ~twins)[:rows].sum():
                findings.mended[words] = None
                findings.add(
                    code,
                    cause.replace("{first}", block.place((found & ~twins).argmax())),
                    count=count,
                )
        findings.add(
            "position-jump",
            f"the positions jump {{count}} time{{s}}, first {block.place(self._jumps.argmax())}: "
            "rows were lost, or the stamps or an encoder slipped. The accelerations there may be wrong.",
            f"Correct the log, or avoid the place with {option('span')}.",
            count=self._jumps[:rows].sum(),
            fault=True,
        )
        if self._stray.mean() > _MOST_STRAYS:
            cause = "about half of the rows lay off the motion, as from a second publisher"
            fix = "Record one publisher alone."
            findings.add(
                "second-publisher", f"{cause}, so the wrong half may have been kept.", fix, fault=True
            )
        findings.strays += self._possible_strays(np.flatnonzero((self._stray & ~self._held & ~twins)[:rows]))
        changed = self._t is not block.t or self._values is not self._logged
        return replace(block, t=self._t).unstacked(self._values) if changed else None

    def _possible_strays(self, rows: Indices) -> list[tuple[Array, Array]]:
        """Those that the machine may have made. It cannot come back to the very digits of an earlier row."""
        q = self._logged[:, : self._nq]
        rows = rows[
            ~(q[np.maximum(rows[:, None] - np.arange(1, 8), 0)] == q[rows, None]).all(axis=2).any(axis=1)
        ]
        return [(self._t[rows], q[rows])] if len(rows) else []

    def _grouped(self) -> list[_Group]:
        groups = column_groups(self._values[:, : self._width])
        return [_Group(self._values, *group, self._nq) for group in groups if len(group[0]) >= _FEWEST]

    def _empty(self, cells: list[tuple[Indices, Indices]], marks: NDArray[np.bool_]) -> None:
        if any(len(rows) for rows, _ in cells):
            self._values = self._values.copy(order="F")
            for rows, columns in cells:
                self._values[np.ix_(rows, columns)], marks[rows] = np.nan, True
            self._groups = self._grouped()

    def _drop_held(self, step: float) -> None:
        whole_rows = [(x.rows[held_rows(x.parts[0], step, singly=True)], x.columns) for x in self._groups]
        self._empty(whole_rows, self._held)
        # Each joint may also have a sensor of its own.
        single_cells = [
            (x.rows[held_rows(x.cells[:, i, None], step, singly=False)], x.columns[i, None])
            for x in self._groups
            for i in range(len(x.columns))
        ]
        self._empty(single_cells, self._held)

    def _drop_strays(self, step: float, *, by_row: bool = False) -> None:
        t: Array = np.arange(len(self._t), dtype=np.float64) * step if by_row else spread(self._t)
        columns = np.arange(self._values.shape[1])
        strays = [
            (
                x.rows[
                    _beyond_rounding(
                        t[x.rows], probe, partial(x.count, part, step), 1e-9, 1 + (part is x.positions)
                    )
                ],
                columns,
            )
            for x in (self._groups if step <= LONG_STEP else ())
            for part, probe in zip(x.parts, x.probes, strict=True)
        ]
        self._empty(strays, self._stray)

    def _retime(self) -> bool:
        """Puts the rows on a steady clock, the logger's and then the sensor's, if that suits the motion."""
        if not self._groups:
            return False
        group = max(self._groups, key=lambda x: x.cells.size)
        self._t = steady_times(self._t, np.hstack(group.probes), group.rows)
        if group.positions.size:
            count = partial(coarsest_count, group.positions, 3)
            self._t = sensor_times(self._t, group.probes[0], group.rows, count)
        return self._t is not self._block.t

    def _resample(self) -> bool:
        """Columns that have only some of the rows may have a clock of their own. Their values move to the stamps."""
        t, moved = spread(self._t), False
        for group in (x for x in self._groups if len(x.rows) < len(t)):
            y, times = np.hstack(group.probes), t[group.rows]
            fresh = np.append(True, np.diff(y[:, 0]) != 0)  # a rest says nothing of the clock
            times[fresh] = steady_times(times[fresh], y[fresh], np.arange(fresh.sum()))
            if (times != t[group.rows]).any() and (np.diff(times) > 0).all():
                (values,) = interpolate(times, group.cells, t[group.rows], [0])
                self._values = self._values if moved else self._values.copy(order="F")
                self._values[np.ix_(group.rows, group.columns)], moved = values, True
        if moved:
            self._groups = self._grouped()
        return moved

    def _find_jumps(self) -> None:
        """A jump is an outlier among the slopes, or a step far too fast for a joint."""
        t = spread(self._t)
        for group in (x for x in self._groups if x.positions.size):
            times, moves = t[group.rows], np.diff(group.probes[0], axis=0)
            steps, step = np.diff(times), mean_step(times)
            pitches = self._pitches[group.columns[: group.positions.shape[1]]]
            travel = moves if (pitches == 1).all() else np.diff(_projected(group.positions * pitches), axis=0)
            speeds = np.abs(travel).sum(axis=1) / np.maximum(steps, max(step, _BRIEF))
            found = speeds > max(_FAST, 5 * float(speeds.mean()))
            if step <= LONG_STEP and len(group.parts) == 1:  # small ones matter only to derived velocities
                moves *= (step / steps)[:, None]
                middles: Array = np.asarray(times[1:] - steps / 2)
                small = _beyond_rounding(
                    middles, moves, partial(coarsest_count, group.positions), _SMALLEST_JUMP
                )
                found[2:-2] |= (small & (steps > step / 2))[2:-2]
            self._jumps[group.rows[1:][found & (steps < 5 * step)]] = True

    def _slips(self) -> bool:
        t, groups = spread(self._t), (x for x in self._groups if x.positions.size)
        return any(slips(t[x.rows], x.probes[0], partial(coarsest_count, x.positions, 3)) for x in groups)

    def _mistimed(self) -> bool:
        t, groups = spread(self._t), (x for x in self._groups if x.positions.size)
        # The rounding errors of n joints add up to √(n / 12) counts.
        floors = (
            (x, coarsest_count(x.positions) * np.sqrt(max(x.positions.shape[1], 2) / 8)) for x in groups
        )
        return any(mistimed(t[x.rows], x.probes[0], floor) for x, floor in floors)


def _beyond_rounding(
    t: Array, y: Array, count: Callable[[], float], floor: float, order: int = 2
) -> NDArray[np.bool_]:
    """The outliers of y that are larger than `floor`, and than a few counts. Most logs have none, and need no count."""
    found = outliers(t, y, floor, order)
    return outliers(t, y, max(floor, COUNTS / 2 * count()), order) if found.any() else found
