"""Putting a recording's rows in order: increasing times, one row for each, and angles that do not jump."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._io.logs.recording import Block, Findings, Recording
from torqline._model.model import Joint
from torqline._trajectory.rates import quaternion_spans, spans

LATEST_MESSAGE = 2.0  # s by which one publisher's stamps may trail another's

_MOST_HELD = 1_000_000  # rows
_RESTAMP = "To go by the rows alone, give --column time= --rate HZ."


def in_order(blocks: Iterable[Block], recording: Recording, findings: Findings) -> Iterator[Block]:
    """Blocks with strictly increasing times. Rows that share a time become one."""
    slack = LATEST_MESSAGE if recording.several_publishers else 0.0
    held: Block | None = None
    latest, rows, conflicts = -math.inf, 0, 0

    def merged(block: Block) -> Block:
        nonlocal rows, conflicts
        block, count = _merged(block, recording.place, findings)
        rows, conflicts = rows + len(block.t), conflicts + count
        return block

    for block in blocks:
        block = _filled_rows(block, recording.place, findings)
        if not len(block.t):
            continue
        before = np.maximum.accumulate(np.append(latest, block.t))
        if (back := block.t < before[:-1] - slack).any():
            row = back.argmax()
            raise TorqlineError(
                f"{recording.place} {block.places[row]}: time goes back from {before[row]:.9g} s to "
                f"{block.t[row]:.9g} s. Sort the rows, or split the log there if it holds two runs."
            )
        late = block.t < before[:-1]
        findings.add("sorted in {count} message{s} that came late.", late.sum())
        latest = before[-1]
        if held is not None and (slack or block.t[0] == held.t[-1]):
            block = held.then(block)
        elif held is not None:
            yield merged(held)
        if late.any():
            block = block.rows(np.argsort(block.t, kind="stable"))
        # Messages may still come late, so the last ones wait. A table's block waits whole, to save a copy.
        ready = int(np.searchsorted(block.t, latest - slack)) if slack or len(block.t) > _MOST_HELD else 0
        if ready:
            yield merged(block.rows(slice(ready)))
        held = block.rows(slice(ready, None))
        if len(held.t) > _MOST_HELD:
            raise TorqlineError(f"time stands still at {latest:.9g} s. {_RESTAMP}")
    if held is None:
        raise TorqlineError(
            "there are no rows with a time and a joint's position. Check that the file is whole."
        )
    last = merged(held)
    if conflicts > 2 * rows:
        raise TorqlineError(
            f"{rows + conflicts:,} different rows share {rows:,} times: the clock is too coarse, or was saved with "
            f"too few digits. {_RESTAMP}"
        )
    yield last


def _filled_rows(block: Block, place: str, findings: Findings) -> Block:
    """Without the rows that say nothing of the joints, as other topics' rows do, or that have no time."""
    no_time, empty = np.isnan(block.t), np.isnan(block.values[:, 0])
    if empty.any():
        empty = np.asarray(np.isnan(block.values).all(axis=1))
    if not (no_time.any() or empty.any()):
        return block
    lost = no_time & ~empty
    findings.add(
        "left out {count} row{s} with no time, first {first}.",
        lost.sum(),
        f"{place} {block.places[lost.argmax()]}",
    )
    return block.rows(~(no_time | empty))


def _merged(block: Block, place: str, findings: Findings) -> tuple[Block, int]:
    """Each column's first value at each time, and how many rows had other values."""
    repeats = np.flatnonzero(np.diff(block.t) == 0) + 1
    if not len(repeats):
        return block, 0
    firsts = np.delete(np.arange(len(block.t)), repeats)
    known = ~np.isnan(block.values)
    index = np.arange(len(block.t))[:, None]
    sources = np.minimum.reduceat(np.where(known, index, len(index)), firsts)
    padded = np.vstack([block.values, np.full(known.shape[1], np.nan)])
    values = np.asfortranarray(np.take_along_axis(padded, sources, axis=0))
    group = np.searchsorted(firsts, repeats) - 1
    # Rows that only complete one another, as partial messages do, are no fault.
    again = known[repeats] & (sources[group] != index[repeats])
    twice = again.any(axis=1)
    findings.add(
        "{count} row{s} repeated an earlier time, first {first}; the earlier values are kept.",
        twice.sum(),
        f"{place} {block.places[repeats[twice.argmax()]]}",
    )
    conflicts = (again & (block.values[repeats] != values[group])).any(axis=1).sum()
    return Block(block.t[firsts], values, block.places[firsts], block.done), int(conflicts)


class Unwrapper:
    """Takes whole turns out of angles, and changes of sign out of quaternions, block after block, in place."""

    def __init__(self, joints: Sequence[Joint], findings: Findings) -> None:
        self._angles = [
            (joint, q.stop - 1)
            for joint, q, _ in spans(joints)
            if joint.kind in ("continuous", "revolute", "planar")
        ]
        self._quaternions = quaternion_spans(joints)
        self._findings = findings
        self._last: dict[int, tuple[float, float, float]] = {}  # time, angle as logged, turns added
        self._attitudes: dict[int, Array] = {}

    def unwrap(self, block: Block) -> None:
        for joint, column in self._angles:
            self._unwrap(joint, column, block.t, block.values[:, column])
        for span in self._quaternions:
            rows = np.flatnonzero(~np.isnan(block.values[:, span]).any(axis=1))
            if len(rows):
                r = block.values[rows, span]
                before = np.vstack([self._attitudes.get(span.start, r[0]), r[:-1]])
                r *= np.cumprod(np.where(np.sum(before * r, axis=1) < 0, -1, 1))[:, None]
                block.values[rows, span], self._attitudes[span.start] = r, r[-1]

    def _unwrap(self, joint: Joint, column: int, t: Array, angles: Array) -> None:
        known = ~np.isnan(angles)
        times, logged = (t, angles) if known.all() else (t[known], angles[known])
        if not len(logged):
            return
        time, angle, turns = self._last.get(column, (times[0], logged[0], 0.0))
        if not turns and max(logged.max(), angle) - min(logged.min(), angle) <= math.pi:
            self._last[column] = (times[-1], logged[-1], 0.0)
            return
        steps = np.diff(logged, prepend=angle)
        rows = np.flatnonzero(np.abs(steps) > math.pi)
        # Angles beyond a turn were not wrapped, and rows far apart may be a real move.
        # A joint with end stops must jump by nearly a whole turn.
        rows = rows[np.maximum(np.abs(logged[rows]), np.abs(logged[rows] - steps[rows])) < math.tau + 0.01]
        if len(rows):
            pause = np.diff(times, prepend=time)[rows]
            whole = np.abs(np.abs(steps[rows]) - math.tau) < 1
            rows = rows[(pause <= 0.1) & whole if joint.kind == "revolute" else pause <= 0.5]
        added = np.zeros(len(logged) if len(rows) else 1)
        added[rows] = -np.round(steps[rows] / math.tau)
        added = turns + np.cumsum(added)
        self._last[column] = (times[-1], logged[-1], added[-1])
        if len(rows) and joint.kind == "revolute":
            self._findings.add(
                "{first} jumped by a whole turn, though it is not continuous; it is unwrapped.",
                first=f"{joint.name!r} at {times[rows[0]]:g} s",
            )
        if added.any():
            angles[known] += math.tau * added
