"""From the rows as they were recorded to a motion: true samples, one row a time, every rate, and the gaps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from operator import add
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._log.completion import complete, filled, spectra
from torqline._log.consistency import Agreement, agreement
from torqline._log.cutoff import Spectrum, best_cutoff
from torqline._log.events import Events, Rule
from torqline._log.findings import Findings
from torqline._log.ordering import one_row_a_time
from torqline._log.recovery import recovered
from torqline._log.runs import column_groups, gap_rows
from torqline._log.samples import Samples
from torqline._log.smoothing import MEMORY
from torqline._log.storage import chosen_rows, stored
from torqline._log.windows import BLOCK_ROWS, Window, is_blank, largest, rows_between, walk, windows
from torqline._model.model import Joint
from torqline._motion.rates import single_axes
from torqline._motion.trajectory import Doubt, Trajectory, unchecked

LAG_REPAIR = "lagging velocities left out"  # the only repair that leaves the positions alone

_LONGEST_LAG = 0.02  # s by which logged velocities may trail the positions; also a step and a half
_OVERLAP_SAMPLES = 40  # of each column: enough for a stencil, and for judging the gaps beside it
_LONGEST_OVERLAP = 50_000  # rows
_QUANTITIES = ("q", "v", "a", "tau")


class Coverage(NamedTuple):
    """Which cells of a log hold values."""

    present: dict[str, NDArray[np.bool_]]  # for each column of q, v, a and tau: whether it has any
    lacking: list[str]  # the quantities with an empty cell
    spacing: int  # the most rows from one value of a column to its next

    @property
    def derived(self) -> tuple[str, ...]:
        """Which of "v" and "a" some joint lacks altogether."""
        return tuple(name for name in ("v", "a") if not self.present[name].all())


def typical_rate(t: Array) -> tuple[float, bool]:
    """Rows a second at the start of the log, and whether the steps there are uneven."""
    steps = np.diff(t[:BLOCK_ROWS])
    if not len(steps):
        return 1.0, False
    step = max(float(np.median(steps)), float(np.mean(steps)) / 2)
    if len(steps) > 100:  # jitter skews the median, and gaps the mean
        step = float(np.mean(steps[steps <= 5 * np.quantile(steps, 0.95)]))
    return 1 / step, bool(np.quantile(np.abs(steps - step), 0.9) > 0.05 * step)


def cleaned(
    logged: Samples, joints: Sequence[Joint], planned: bool, findings: Findings
) -> tuple[Samples, Coverage]:
    """The true samples, one row for each time. Velocities that lag the positions are left out."""
    as_logged = _coverage(logged)
    _count_empty_cells(logged, as_logged, findings)

    def mended(samples: Samples, found: Findings) -> tuple[Samples, Coverage]:
        samples = one_row_a_time(samples if planned else recovered(samples, joints, found), found)
        return samples, as_logged if samples is logged else _coverage(samples)

    found = Findings()
    result, cells = mended(logged, found)
    if not planned and cells.lacking and cells.present["v"].any() and (lag := _velocity_lag(result, joints)):
        found = Findings()
        found.mended[LAG_REPAIR] = None
        cause = (
            f"the logged velocities {'lag' if lag > 0 else 'lead'} the positions by {1e3 * abs(lag):.0f} ms"
        )
        found.add(
            "lagging-velocity", f"{cause}, as after a filter. They are left out, and derived ones are used."
        )
        kept = np.ones(logged.v.shape[1])
        kept[single_axes(joints)[2]] = np.nan
        (v,) = stored([block.v * kept] for block in logged.blocks())
        result, cells = mended(replace(logged, v=v), found)
    findings.include(found)
    if not cells.present["q"].all():
        name = [x for joint in joints for x in joint.position_names][cells.present["q"].argmin()]
        fix = f"Fill them in, or lock the joint with {option('joints')}."
        raise TorqlineError(f"every position of {name!r} is empty.", code="missing-column", fix=fix)
    return result, cells


def _count_empty_cells(samples: Samples, cells: Coverage, findings: Findings) -> None:
    """Of q, v and a. The jobs report missing torques."""
    names = [name for name in cells.lacking if name != "tau" and cells.present[name].any()]
    for block in samples.blocks() if names else ():
        empty = np.vstack([np.isnan(getattr(block, name).T[cells.present[name]]) for name in names])
        starts = np.flatnonzero(
            np.diff(block.t, prepend=-np.inf)
        )  # rows that share a time complete each other
        holes = np.logical_and.reduceat(empty, starts, axis=1).any(axis=0)
        cause = f"{{count}} row{{s}} had empty cells, first at {block.t[starts[holes.argmax()]]:.9g} s"
        findings.add(
            "empty-cells", f"{cause}; they are filled in from the rows around them.", count=holes.sum()
        )


def _coverage(samples: Samples) -> Coverage:
    present = {name: np.zeros(getattr(samples, name).shape[1], bool) for name in _QUANTITIES}
    lacking, spacing = set(), 1
    for window in windows(samples.t):
        for name in _QUANTITIES:
            values = getattr(samples, name)[window.core]
            if not (blank := values.size and is_blank(values)) and not np.isnan(values).any():
                present[name][:] = True
                continue
            lacking.add(name)
            for rows, columns in () if blank else column_groups(values):
                present[name][columns] = True
                spacing = max(spacing, int(np.diff(rows, prepend=-1, append=len(values)).max()))
    return Coverage(present, [name for name in _QUANTITIES if name in lacking], spacing)


def _velocity_lag(samples: Samples, joints: Sequence[Joint]) -> float:
    """Seconds by which the logged velocities trail the positions; zero if that is too little to matter."""
    _, of_q, of_v = single_axes(joints)

    def compared(window: Window) -> Agreement:
        t, q, v = samples.t[window.core], samples.q[window.core][:, of_q], samples.v[window.core][:, of_v]
        return agreement(t, filled(t, q, straight=True), filled(t, v, straight=True), gap_rows(t))

    lags = reduce(add, walk(compared, windows(samples.t))).lag
    lags = lags[np.abs(lags) > max(_LONGEST_LAG, 1.5 / typical_rate(samples.t)[0])]
    return float(np.median(lags)) if len(lags) else 0.0


def automatic_cutoff(
    samples: Samples, joints: Sequence[Joint], wanted: float
) -> tuple[float | None, float | None]:
    """The log's own, and that raised towards `wanted`."""

    def of(window: Window) -> list[tuple[object, Spectrum]]:
        return list(spectra(joints, *(x[window.core] for x in (samples.t, samples.q, samples.v, samples.a))))

    return best_cutoff(chain.from_iterable(walk(of, windows(samples.t))), wanted)


def completed(
    samples: Samples,
    cells: Coverage,
    joints: Sequence[Joint],
    findings: Findings,
    *,
    cutoff: float | None,
    own_cutoff: float | None,
    rule: Rule,
    span: tuple[float, float] | None,
    has_gaps: bool,
    size: int = BLOCK_ROWS,
) -> Trajectory:
    """The rows in `span`, with their empty cells filled in. Rows whose motion cannot be told are left out.

    `rule` says what becomes of a brief event. `own_cutoff` is the automatic one, before it was raised.
    `has_gaps` says whether a long step is a gap. In a planned motion it is not.
    """
    lacking = [name for name in cells.lacking if name != "tau" or cells.present["tau"].any()]

    found: dict[tuple[float, float], Events] = {}  # by the first and the last time of each window's core

    def fill(window: Window) -> list[NDArray[Any]]:
        t, q, v, a, tau = (x[window.rows] for x in (samples.t, samples.q, samples.v, samples.a, samples.tau))
        after_gap, usable = np.zeros(len(t), bool), np.ones(len(t), bool)
        for rows, _ in column_groups(q) if has_gaps else ():
            after_gap[rows[gap_rows(t[rows])]] = True
        whole = {"tau": filled(t, tau, straight=True)} if "tau" in lacking else {}
        if {"q", "v", "a"} & {*lacking}:
            whole["q"], whole["v"], whole["a"] = state = complete(
                joints, t, q, v, a, cutoff, events := Events(rule, own_cutoff)
            )
            found[t[window.inner][0], t[window.inner][-1]] = events
            if not all(np.isfinite(x).all() for x in state):
                usable[:] = np.isfinite(np.hstack(state)).all(axis=1)
        after_gap[1:] |= ~usable[:-1]
        return [x[window.inner] for x in (usable, after_gap, *(whole[name] for name in lacking))]

    overlap = min(_OVERLAP_SAMPLES * cells.spacing, _LONGEST_OVERLAP)
    seconds = MEMORY / cutoff if cutoff else 0.0
    usable, after_gap, *arrays = stored(walk(fill, windows(samples.t, size, seconds=seconds, rows=overlap)))
    names = ["t", "q", "v", "a", *["tau"] * bool(cells.present["tau"].any())]
    whole = vars(samples) | dict(zip(lacking, arrays, strict=True))
    rows = rows_between(samples.t, *span) if span else slice(None)
    usable, after_gap, *arrays = (x[rows] for x in (usable, after_gap, *(whole[name] for name in names)))
    if not usable.any():
        raise TorqlineError(
            "no row has every joint's position, velocity and acceleration, and there are too few rows in a "
            "run to derive them.",
            code="too-few-samples",
            fix="Give at least three rows with no gap between them, or give the rates.",
        )
    if not usable.all():
        cause = "left out {count} row{s} where a joint has too few samples to tell its motion"
        first = f"{arrays[0][usable.argmin()]:.9g} s"
        findings.add(
            "too-few-samples", f"{cause}, first at {first}.", count=len(usable) - np.count_nonzero(usable)
        )
        after_gap, *arrays = chosen_rows([after_gap, *arrays], usable)
    t, gaps = arrays[0], tuple((np.flatnonzero(after_gap[1:]) + 1).tolist())
    if gaps:
        cause = f"{{count}} gap{{s}} in time, first from {t[gaps[0] - 1]:.9g} s to {t[gaps[0]]:.9g} s"
        findings.add("gap", f"{cause}; nothing is differentiated across a gap.", count=len(gaps))
    fields: dict[str, Any] = {"tau": None, **dict(zip(names, arrays, strict=True))}
    parts = [(max(start, t[0]), min(end, t[-1]), found[start, end]) for start, end in sorted(found)]
    peaks = [x for start, end, events in parts for x in events.unresolved if start <= x[0] <= end]
    _report(peaks, t, arrays[3], joints, findings)
    doubts = [
        (cause, column, times[own], changes[own])
        for start, end, events in parts
        for cause, column, times, changes in events.doubts
        if (own := (start <= times) & (times <= end)).any()
    ]
    doubts += _strays(findings.strays, t, arrays[1], joints)
    fields["_doubts"] = tuple((cause, column - arrays[3].shape[1], *rest) for cause, column, *rest in doubts)
    return unchecked(**fields, gaps=gaps, cutoff=cutoff, derived=cells.derived, tau_from_current=False)


def _report(
    events: list[tuple[float, int, float]], t: Array, a: Array, joints: Sequence[Joint], findings: Findings
) -> None:
    """The largest of the peaks that the rows cannot resolve, if it is large for its joint and for the robot."""
    if not events:
        return
    peaks = largest(np.array([largest(np.abs(a[window.core])) for window in windows(t)]))
    least = np.maximum(0.3 * peaks, 0.1 * peaks.max())
    if events := [x for x in events if abs(x[2]) > least[x[1]]]:
        time, column, size = max(events, key=lambda x: abs(x[2]))
        name = [x for joint in joints for x in joint.velocity_names][column]
        findings.add(
            "unresolved-event",
            f"at {time:.9g} s, {name!r} has a peak of acceleration that is too brief for the rows: a stop, an impact, "
            f"ringing or a bad row. They show {abs(size):.3g}, and the true peak may be far higher.",
            f"Log it faster or more finely, or leave the place out with {option('span')}. If it is noise, give a "
            f"lower {option('cutoff')}.",
            fault=True,
        )


def _strays(
    logged: list[tuple[Array, Array]], t: Array, q: Array, joints: Sequence[Joint]
) -> Iterator[Doubt]:
    """What each stray row, as it was logged, would add to the accelerations: −2 (its offset) / step²."""
    _, of_q, of_v = single_axes(joints)
    columns = np.arange(sum(len(x.velocity_names) for x in joints))[of_v].tolist()
    for times, positions in logged:
        inner = (times > t[0]) & (times < t[-1])
        rows = np.minimum(np.searchsorted(t, times[inner]), len(t) - 2)
        changes = -8 * (positions[inner] - q[rows])[:, of_q].T / (t[rows + 1] - t[rows - 1]) ** 2
        yield from (("mended", k, t[rows], x) for k, x in zip(columns, np.nan_to_num(changes), strict=True))
