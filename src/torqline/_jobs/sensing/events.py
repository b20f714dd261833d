"""Contacts: the times at which an estimate is over its threshold, and the link that was touched."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.sensing.estimates import Estimates
from torqline._jobs.sensing.wrenches import force_size
from torqline._log.windows import windows
from torqline._model.coordinates import coordinates
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot, mechanism_of, model_of

_RELEASE = 0.7  # of the threshold: a contact lasts until every joint is below this
_SHORTEST_PAUSE = 0.05  # s; a shorter pause does not end a contact
_LOADED = 0.5  # of the threshold: a joint above this on average is loaded by the contact
_SURE = 2.0  # times the threshold: a joint surely detects a torque above this
_NEAR = 0.15  # of the longest lever: a force this near to the frame is at the frame
_LONG = 0.45  # of the longest lever: that of a joint of the arm, and not of the wrist
_CHANCE = 0.15  # a force that would have to miss such a joint more narrowly than this is not believed


@dataclass(frozen=True)
class ContactEvent:
    """One contact. Forces are NaN where the Jacobian cannot observe them."""

    start: float  # s, on the log's clock
    end: float  # s
    joints: tuple[str, ...]  # those that reached their thresholds
    peak_level: float  # the largest estimate over its threshold
    peak_force: float  # N; NaN unless the torques fit a contact at the frame
    wrench: tuple[float, ...]  # (6,) N and N·m: the mean, weighted by the square of the level
    link: str | None = None  # that was touched; None if the torques do not tell
    links: tuple[str, ...] = ()  # those that it can be on; empty if even that is unknown
    at_frame: bool = True  # whether the torques fit a contact at the frame. If not, `wrench` means nothing
    force_uncertainty: float = math.nan  # N, the RMS error of `peak_force`; NaN without an error model
    wrench_uncertainty: tuple[float, ...] = (math.nan,) * 6  # the standard deviations of `wrench`


Contact = ContactEvent  # its name in the pickles of 0.2.0


def contacts_in(estimates: Estimates) -> tuple[ContactEvent, ...]:
    return tuple(_contact(estimates, rows) for rows in _contact_rows(estimates.motion, estimates.level))


def _contact_rows(motion: Trajectory, level: Array) -> list[slice]:
    """Each contact starts where `level` (N,) reaches 1. A gap ends it, and so does a pause below the release level."""
    t = motion.t
    found: list[slice] = []
    last = -1  # the last row at or above the release level
    for segment in motion.segments:
        is_open = False  # whether that row is in a contact
        for _, core in windows(t, within=segment):
            active = core.start + np.flatnonzero(level[core] >= _RELEASE)
            before = np.append(last, active[:-1])[: len(active)]
            pauses = np.flatnonzero((active - before > 1) & (t[active] - t[before] > _SHORTEST_PAUSE))
            for count, rows in enumerate(np.split(active, pauses)):
                is_open = is_open and not count
                if not is_open and len(over := rows[level[rows] >= 1]):
                    found.append(slice(over[0], None))
                    is_open = True
                if is_open and len(rows):
                    found[-1] = slice(found[-1].start, rows[-1] + 1)
            last = active[-1] if len(active) else last
    return found


def _released(estimates: Estimates, rows: slice) -> slice:
    """Without the estimate's last decay. That has the rate K, so level · exp(K t / 2) peaks where it starts."""
    t = estimates.motion.t
    rows = slice(rows.start, rows.stop - int((estimates.level[rows][::-1] >= 1).argmax()))
    tail = slice(max(rows.start, int(np.searchsorted(t, t[rows.stop - 1] - 20 / estimates.gain))), rows.stop)
    scores = np.nan_to_num(estimates.level[tail]) * np.exp(estimates.gain / 2 * (t[tail] - t[rows.stop - 1]))
    return slice(rows.start, tail.start + int(scores.argmax()) + 1)


def _contact(estimates: Estimates, rows: slice) -> ContactEvent:
    """Each row above the release level has the weight level², so that the rise and the decay count little."""
    robot, frame, t = estimates.solver.robot, estimates.solver.frame, estimates.motion.t
    (peaks, shares_sum), (wrench_sum, spread_sum, observed) = np.zeros((2, robot.nv)), np.zeros((3, 6))
    total, surest, force, uncertainty = 0.0, -np.inf, np.nan, np.nan
    for _, core in windows(t, within=rows):
        active = core.start + np.flatnonzero(estimates.level[core] >= _RELEASE)
        weights, wrench = estimates.level[active] ** 2, estimates.wrench[active]
        spread = wrench * np.nan if estimates.uncertainty is None else estimates.uncertainty[active]
        shares = np.nan_to_num(estimates.excess(active) / estimates.thresholds[active])
        peaks = np.maximum(peaks, shares.max(axis=0, initial=0))
        # The peak is where the force is surely largest, and not where a singularity multiplies its error.
        sizes, errors = estimates.force[active], force_size(spread)
        bounds = np.nan_to_num(sizes - 2 * np.nan_to_num(errors), nan=-np.inf, neginf=-np.inf)
        if bounds.max(initial=-np.inf) > surest:
            surest, force, uncertainty = (x[bounds.argmax()] for x in (bounds, sizes, errors))
        shares_sum += weights @ shares
        wrench_sum += weights @ np.nan_to_num(wrench)
        spread_sum += weights @ np.where(np.isnan(wrench), 0.0, spread)
        observed += weights @ ~np.isnan(wrench)
        total += weights.sum()
    top = rows.start + int(np.nanargmax(estimates.level[rows]))
    q, lower, upper = estimates.motion.q[top], estimates.lower[top], estimates.upper[top]
    torque, least = (
        estimates.observer[top] - (upper + lower) / 2,
        estimates.thresholds[top] + (upper - lower) / 2,
    )
    loaded = set(np.flatnonzero(shares_sum / total >= _LOADED).tolist())
    links, body_of = _LinkFinder(robot, frame, q, torque, least).links(loaded), model_of(robot).body_of
    at_frame = not links or body_of[frame] in {body_of[x] for x in links}
    at_frame = at_frame and fits_frame(robot, frame, q, torque, least, estimates.force[top])
    observed[observed <= total / 2] = np.nan
    rows = _released(estimates, rows) if estimates.detector.errors else rows
    return ContactEvent(
        start=float(t[rows.start]),
        end=float(t[rows.stop - 1]),
        joints=tuple(x for x, peak in zip(model_of(robot).velocity_names, peaks, strict=True) if peak >= 1),
        peak_level=float(peaks.max()),
        peak_force=float(force) if at_frame else math.nan,
        wrench=tuple((wrench_sum / observed).tolist()),
        link=links[0] if len(links) == 1 else None,
        links=links,
        at_frame=at_frame,
        force_uncertainty=float(uncertainty) if at_frame else math.nan,
        wrench_uncertainty=tuple((spread_sum / observed).tolist()),
    )


def fits_frame(robot: Robot, frame: str, q: Array, torque: Array, least: Array, claimed: float) -> bool:
    """Whether external torques (nv,) fit a contact at the frame. `least` (nv,) are their tolerances.

    Six joints can explain any torques by some wrench, so that proves nothing. Either the frame's own joint feels the
    contact, or a force near the frame gives the torques. That force, or the `claimed` one (N) if it is larger, must
    not need the luck of passing through the axis of a joint of the arm beyond those that feel it.
    """
    tree, jacobian = mechanism_of(robot).tree, robot.jacobian(q, frame)
    known = np.isfinite(torque) & np.isfinite(least)
    felt, body = known & (np.abs(torque) >= least), tree.frame_named[frame].body
    if (felt & ~jacobian.any(axis=0)).any():
        return False
    if tree.loops or felt[tree.bodies[body].velocities].any() or not felt.any():
        return True
    turns = np.array([not x.slides for x in coordinates(model_of(robot))]) & jacobian.any(axis=0)
    levers = np.linalg.norm(jacobian[:3], axis=0) * turns
    slack = least
    for _ in range(2):
        system = (jacobian[:3, known] / slack[known]).T
        force = np.linalg.lstsq(system, torque[known] / slack[known], rcond=1e-3)[0]
        slack = least + _NEAR * levers.max() * np.linalg.norm(force) * turns
    if (np.abs(force @ jacobian[:3] - torque) > slack)[known].any():
        return False
    last = max(x.body for x in tree.axes if x.column is not None and felt[x.column])
    beyond = np.isin(range(robot.nv), [x.column for x in tree.axes if x.body > last])
    silent = known & beyond & (levers >= _LONG * levers.max())
    return not (least < _CHANCE * np.fmax(np.linalg.norm(force), claimed) * levers)[silent].any()


class _LinkFinder:
    """A contact loads the joints from the base to the touched link, and no others. So the last loaded joint moves
    that link, unless a force on a later link gives too little torque on the joints between.

    Args:
        frame: where contact is expected. What a force there can explain is not put on an earlier link.
        q, torque: the position and the external torque at the contact's peak.
        least: (nv,) the least torque that is detected there; NaN or infinite where none is.
    """

    def __init__(self, robot: Robot, frame: str, q: Array, torque: Array, least: Array) -> None:
        self._model, self._dynamics = model_of(robot), mechanism_of(robot).dynamics
        self._tree, self._frame, self._q = self._dynamics.tree, frame, q.tolist()
        self._torque, self._least = torque, np.nan_to_num(least, nan=np.inf, posinf=np.inf)

    def links(self, loaded: set[int]) -> tuple[str, ...]:
        """The links that the contact can be on, or none if unknown. `loaded` are entries of v."""
        tree = self._tree
        bodies = {axis.body for axis in tree.axes if axis.column in loaded}
        if tree.loops or not bodies:  # a force on one link of a loop loads the motors of all its branches
            return ()
        body = max(bodies)  # bodies are depth-first
        own = tree.bodies[body].velocities
        joints = [x for x in tree.independent if loaded.intersection(x.velocities)]
        if not bodies <= set(tree.ancestry(body)) or len(bodies) > len(joints):
            return ()  # several limbs, or joints that mimic each other
        if not (np.abs(self._torque[own]) >= self._least[own]).any():
            return ()
        later = (x for x in tree.moving if x > body and body in tree.ancestry(x))
        return tuple(map(self._name, [body, *(x for x in later if self._could_be_on(x, body))]))

    def _name(self, body: int) -> str:
        """The link that its joint moves. If that has no mass, as in a DH table, the heaviest one welded to it."""
        own = self._model.link_named[self._model.joint_named[self._tree.bodies[body].joint].child]
        welded = [self._model.link_named[frame.name] for frame in self._tree.frames if frame.body == body]
        return (own if own.inertia.mass else max([own, *welded], key=lambda link: link.inertia.mass)).name

    def _columns(self, body: int) -> set[int]:
        """The entries of v that move a body."""
        return {x for index in self._tree.ancestry(body) for x in self._tree.bodies[index].velocities}

    def _could_be_on(self, later: int, body: int) -> bool:
        """Whether a force on `later` can give the torques up to `body`, and stay undetected on the joints between."""
        least, near = self._least, sorted(self._columns(body))
        between = sorted(self._columns(later).difference(near))
        for jacobian, expected in self._places(later):
            fitted = [x for x in near + between * expected if np.isfinite(least[x])]
            matrix, torque = (jacobian[:, fitted] / least[fitted]).T, self._torque[fitted] / least[fitted]
            force = np.linalg.lstsq(matrix, torque, rcond=1e-3)[0]
            fits = not expected or (np.abs(matrix @ force - torque) < 1).all()
            if fits and (np.abs(force @ jacobian[:, between]) < _SURE * least[between]).all():
                return True
        return False

    def _places(self, body: int) -> Iterator[tuple[Array, bool]]:
        """The Jacobian (3, nv) of each likely point of contact on a body, and whether it is the expected one."""
        tree, model = self._tree, self._model
        link = model.joint_named[tree.bodies[body].joint].child
        ends = [model.joint_named[x.joint].child for x in tree.bodies[1:] if x.parent == body]
        ends = ends or [frame.name for frame in tree.frames if frame.body == body]

        def origin(frame: str) -> Array:
            return np.array(self._dynamics.pose(self._q, frame=frame))[:3, 3]

        jacobian: Array = np.array(self._dynamics.jacobian(self._q, frame=link))
        places = [((origin(end) - origin(link)) / 2, False) for end in ends if end != link or len(ends) == 1]
        if tree.frame_named[self._frame].body == body:
            places.append((origin(self._frame) - origin(link), True))
        for shift, expected in places:
            yield jacobian[:3] + np.cross(jacobian[3:].T, shift).T, expected
