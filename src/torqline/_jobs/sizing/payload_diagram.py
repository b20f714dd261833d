"""The largest payload that a robot can take anywhere in its workspace, against the payload's offset.

Each torque and inertia is linear in the payload's mass m: y = y₀ + m y₁. So in one state a bound b allows
m = (b − y₀) / y₁, and the search is for the state with the largest 1 / m.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from torqline._base.numbers import Array
from torqline._jobs.sizing.headroom import Trial, find_threshold
from torqline._jobs.sizing.results import PayloadDiagram
from torqline._jobs.sizing.search import Box, Indices, best_samples, maxima
from torqline._jobs.sizing.workspace import Reach, tilting_moments
from torqline._limits.checks import Check
from torqline._limits.duty import Duty
from torqline._limits.piece import Piece
from torqline._model.geometry import Inertia, vector3
from torqline._motion.trajectory import Trajectory
from torqline._robot.along import inertias_along
from torqline._robot.robot import Robot, model_of

_SAMPLES, _CLIMBS = 4096, 3  # for each centre of mass
_OFFSETS = 10
_LONGEST = 0.35  # of the reach, before it is rounded up
_NEGLIGIBLE = 1e-12  # 1 / kg; a part that a payload loads less than this sets no limit
_STRONGEST = 1e12  # N·m or N; a drive that gives this much has no limit


def payload_diagram(reach: Reach, frame: str, com: Array) -> tuple[PayloadDiagram, list[Array]]:
    """The robot must pass as it is. Also returned are the poses and states that bound a payload centred at `com`."""
    offsets = _offsets(reach, frame)
    along = np.einsum("ij,s,k->iskj", np.eye(3), [1.0, -1.0], offsets[1:])
    centres = np.vstack([com, np.zeros(3), along.reshape(-1, 3)])
    robot, region = reach.gearing.robot, reach.extremes.region
    loaded = _with_one_kilogram(robot, frame, centres)
    inertias = np.array([_capacity(reach, k, "inertia") for k in range(len(reach.gearing.drives))])
    cases = [(region.poses, reach.extremes.poses, _bounds(reach, "holding"), inertias)]
    if reach.extremes.states is not None:
        cases.append((region.states, reach.extremes.states, _bounds(reach, "moving"), inertias + math.inf))
    found = [_worst(reach, loaded, *case) for case in cases]

    parts = [x.name for x in reach.gearing.loaded] + 2 * [x.name for x in reach.gearing.drives]
    loads = np.max([x for _, x in found], axis=0)  # (parts, centres), in 1 / kg
    either_way = loads[:, 2:].reshape(len(parts), 3, 2, -1).max(axis=2)
    masses, limited_by = {}, {}
    for index, axis in enumerate("xyz"):
        curve = np.column_stack([loads[:, 1], either_way[:, index]])
        masses[axis] = np.array([1 / x if x > _NEGLIGIBLE else math.inf for x in curve.max(axis=0)])
        binds = zip(curve.argmax(axis=0), masses[axis], strict=True)
        limited_by[axis] = tuple(parts[part] if mass < math.inf else None for part, mass in binds)
    return PayloadDiagram(frame, offsets, masses, limited_by), [points[0] for points, _ in found]


def curves(diagram: PayloadDiagram) -> dict[str, str]:
    """The label of each distinct curve, and the one of its axes that allows least."""
    masses, groups = diagram.masses, dict[str, list[str]]()
    for axis in masses:
        same = (x for x in groups if np.allclose(masses[axis], masses[x], rtol=1e-3))
        groups.setdefault(next(same, axis), []).append(axis)
    labelled = {"any axis" if len(axes) == 3 else " or ".join(axes): axes for axes in groups.values()}
    return {f"along {text}": min(axes, key=lambda x: masses[x].sum()) for text, axes in labelled.items()}


def _with_one_kilogram(robot: Robot, frame: str, centres: Array) -> Array:
    """(centres, bodies, 10)."""
    model = model_of(robot)
    if frame not in model.body_of:
        return np.tile(robot.inertial_parameters, (len(centres), 1, 1))
    payloads = [Inertia(1.0, vector3(centre)).parameters() for centre in centres]
    rows = np.arange(len(centres))
    motion = Trajectory(rows, rows, rows, rows, payload=payloads, payload_frame=frame)
    return np.asarray(inertias_along(model, motion))


def _offsets(reach: Reach, frame: str) -> Array:
    """Round steps from zero, to about a third of the arm's length."""
    robot, box = reach.gearing.robot, reach.extremes.region.poses
    poses = box.sample(np.random.default_rng(0), _SAMPLES)
    poses = np.vstack([reach.extremes.poses, poses[box.admits(poses)] if box.admits else poses])
    span = robot.pose(poses, frame)[:, :3, 3] - robot.pose(poses, robot.body_names[0])[:, :3, 3]
    least = _LONGEST * (float(np.linalg.norm(span, axis=1).max()) or 1.0) / _OFFSETS
    decade = 10.0 ** math.floor(math.log10(least))
    step = min(x for x in (1, 2, 2.5, 4, 5, 10) if x * decade >= least * (1 - 1e-9)) * decade
    return np.round(step * np.arange(_OFFSETS + 1), 12)


def _bounds(reach: Reach, case: str) -> Array:
    """(2, joints and drives, 1): the lowest and the highest torque of each joint, and then of each gear's output."""
    joints = np.array([axis.effort_bounds for axis in reach.gearing.loaded]) / reach.terms.safety_factor
    gears = [_capacity(reach, index, case) for index in range(len(reach.gearing.drives))]
    return np.asarray(np.vstack([joints, np.outer(gears, [-1.0, 1.0])]).T[..., None])


def _capacity(reach: Reach, index: int, case: str) -> float:
    """The most that a drive takes at its output: "holding" without end, "moving" at full rates, or of "inertia"."""
    drive, held, rates = reach.gearing.drives[index], reach.held(index), reach.extremes.region.rates

    def giving(torque: float, speed: float = 0.0, acceleration: float = 0.0) -> Duty:
        values = np.array([[torque], [speed], [acceleration]])
        return replace(held, torque=values[0], load=values[0], speed=values[1], acceleration=values[2])

    def checks(torque: float) -> list[Check]:
        if case != "moving":
            still = giving(torque) if case == "holding" else replace(held, inertia=torque)
            return list(reach.sized_on(drive, index, still, None).checks.values())
        assert rates is not None
        driving = replace(giving(torque, *rates @ np.abs(reach.gearing.matrix[index])), shares=np.zeros(1))
        return list(reach.sized_on(drive, index, held, driving).checks.values())

    unloaded = Trial(0.0, checks(0.0))
    if unloaded.failure:
        return 0.0
    return find_threshold(checks, unloaded, abs(float(held.torque[0])) + 1.0, _STRONGEST)[0] or 0.0


def _worst(
    reach: Reach, loaded: Array, box: Box, seeds: Array, bounds: Array, inertias: Array
) -> tuple[Array, Array]:
    """For each of the `loaded` inertias: the worst point (centres, d), and there 1 / m (parts, centres)."""
    region, gearing, count = reach.extremes.region, reach.gearing, len(loaded)
    own = gearing.robot.inertial_parameters

    def torques(piece: Piece) -> Array:
        return np.vstack([*piece.torques.values(), *(duty.torque for duty in piece.duties)])

    def loads(points: Array, which: Indices) -> Array:
        empty, laden = region.piece(gearing, points), region.piece(gearing, points, loaded[which])
        bare = torques(empty)
        added = torques(laden) - bare
        room = np.where(added > 0, bounds[1] - bare, bare - bounds[0])
        found = np.abs(added) / np.maximum(room, 1e-12)
        if moments := tilting_moments(empty):  # its square is M₀² + b m + c m², so m = ±1 give b and c
            more, less = map(tilting_moments, (laden, region.piece(gearing, points, 2 * own - loaded[which])))
            for k, moment in moments.items():
                most = (gearing.drives[k].gear.tilting_moment or math.inf) / reach.terms.safety_factor
                b, c = (more[k] ** 2 - less[k] ** 2) / 2, (more[k] ** 2 + less[k] ** 2) / 2 - moment**2
                room, row = np.maximum(most**2 - moment**2, 1e-12), len(gearing.loaded) + k
                per_kilogram = (b + np.sqrt(b * b + 4 * c.clip(min=0) * room)) / (2 * room)
                found[row] = np.maximum(found[row], per_kilogram)
        heavier = np.zeros((len(inertias), len(points)))
        if np.isfinite(inertias).any():
            bare = empty.load_inertias()
            heavier = ((laden.load_inertias() - bare) / np.maximum(inertias - bare, 1e-12)).T
        return np.vstack([found, heavier])

    def each(points: Array, centres: Indices) -> Array:
        """(parts, centres, N)"""
        found = loads(np.tile(points, (len(centres), 1)), np.repeat(centres, len(points)))
        return found.reshape(-1, len(centres), len(points))

    # First search each part alone, at the longest offsets. In one search, the worst part would hide the others.
    ends = np.r_[0, 1 + _OFFSETS : count : _OFFSETS]
    some = np.vstack([seeds, box.sample(np.random.default_rng(0), 64)])
    is_loaded = box.values(lambda x: each(x, ends), some).max(axis=(1, 2)) > _NEGLIGIBLE
    if not len(parts := np.flatnonzero(is_loaded)):
        return np.tile(seeds[0], (count, 1)), np.zeros((len(is_loaded), count))

    def at_ends(points: Array) -> Array:
        return each(points, ends)[parts].reshape(-1, len(points))

    def of_one(points: Array, which: Indices) -> Array:
        part, end = np.divmod(which, len(ends))
        return np.asarray(loads(points, ends[end])[parts[part], np.arange(len(points))])

    def best(points: Array, heights: Array) -> Array:
        return np.asarray(points[np.argsort(-heights, axis=1)[:, :_CLIMBS]])

    starts = np.hstack([best_samples(at_ends, box, _SAMPLES, _CLIMBS), best(seeds, at_ends(seeds))])
    points, _ = maxima(of_one, box, starts)
    starts = best(points, each(points, np.arange(count)).max(axis=0))
    points, _ = maxima(lambda x, which: loads(x, which).max(axis=0), box, starts)
    return points, loads(points, np.arange(count))
