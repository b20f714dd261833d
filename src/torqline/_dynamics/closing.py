"""From a tree and its loops to a closed model: a first assembly, the idle spins, and the robot's coordinates."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from torqline._base.errors import TorqlineError, in_words, unknown_name
from torqline._base.numbers import Array
from torqline._dynamics import joints
from torqline._dynamics.alignment import build_tree
from torqline._dynamics.constraints import constraints, size_of, stacked_rows
from torqline._dynamics.spins import Mask, idle_spins, null_space
from torqline._dynamics.tree import Tree
from torqline._model.loops import CLOSED, ROUGHLY_CLOSED, Closure, JointCoupling, Loop
from torqline._model.model import Model
from torqline._model.transmission import reduced_drives, untied
from torqline._trace.program import joined

_ITERATIONS, _SEEDS = 60, 32
_LONGEST_STEP = 0.5  # rad
_NEAR = 0.3  # rad. A guess that is this near to an assembly is not near to another.
_NUDGE = 0.05  # rad, to a pose that shares no special property with the first
_GOOD_COORDINATE = 0.3  # of the best one's share in the free motions

Start = Mapping[str, float | Sequence[float]]


class _Search:
    """Poses of the cut tree are rows of arrays. Slides are measured in the size of the loops."""

    def __init__(self, tree: Tree, closure: Closure, home: Sequence[float] = ()) -> None:
        self.tree, self.parts = tree, constraints(tree, closure, home)
        self.slack = closure.slack
        axes = [axis for body in tree.independent for axis in body.type.free]
        self.units = np.where(np.less(axes, 3), size_of(self.parts), 1.0)
        self.tied = np.isin(range(tree.nv), [column for part in self.parts for column in part.columns])

    def rows(self, x: Array) -> tuple[Array, Array]:
        """φ (poses, rows) and K (poses, rows, nv)."""
        found = stacked_rows(self.parts, x[0].tolist() if len(x) == 1 else list(x.T), far=True)
        errors, jacobian = (np.zeros((len(x), len(found.errors), *more)) for more in ((), (self.tree.nv,)))
        for i, (error, row) in enumerate(zip(*found, strict=True)):
            errors[:, i] = error
            for j, entry in row.items():
                jacobian[:, i, j] = entry * self.units[j]
        return errors, jacobian

    def jacobian(self, x: Array) -> Array:
        return np.asarray(self.rows(x[None])[1][0])

    def moved(self, x: Array, steps: Array) -> Array:
        q, v = list(x.T), list((steps * self.units).T)
        bodies = self.tree.independent
        return np.transpose(joined(joints.advance(b.type, b.position(q), b.rates(v), 1.0) for b in bodies))

    def distance(self, start: Array, x: Array) -> float:
        bodies = self.tree.independent
        first, last = start.tolist(), x.tolist()
        rates = joined(joints.displacement(b.type, b.position(first), b.position(last)) for b in bodies)
        return float(np.linalg.norm(rates / self.units))

    def closed(self, x: Array, movable: Mask) -> list[Array]:
        """Where damped least squares leads from each pose, if that closes the loops."""
        for _ in range(_ITERATIONS):
            errors, jacobian = self.rows(x)
            own, steps = np.nan_to_num(jacobian[..., movable]), np.zeros((len(x), len(movable)))
            squares, vectors = np.linalg.eigh(own.swapaxes(1, 2) @ own)
            damping = 0.05 * np.square(errors).sum(axis=1, keepdims=True)
            gains = (squares > (self.slack / 10) ** 2) / (np.abs(squares) + damping + 1e-30)
            slopes = errors[:, None] @ own @ vectors
            steps[:, movable] = -(vectors @ (slopes * gains[:, None]).swapaxes(1, 2))[..., 0]
            sizes = np.abs(steps).max(axis=1, keepdims=True)
            x = self.moved(x, steps * _LONGEST_STEP / np.maximum(sizes, _LONGEST_STEP))
            if sizes.max() < 1e-10:
                break
        return list(x[(np.abs(errors).max(axis=1) < self.slack) & (sizes[:, 0] < 1e-5)])

    def unwound(self, x: Array, start: Array) -> Array:
        """With each revolute joint within half a turn of the start, unless a coupling counts its turns."""
        counted = {j for part in self.parts for j in (part.columns - part.spatial) | part.leaders}
        counted |= {body.velocities[0] for body in self.tree.bodies[1:] if body.multiplier % 1}
        turning = [
            b.positions[0]
            for b in self.tree.independent
            if b.type.periodic and b.velocities[0] not in counted
        ]
        x = x.copy()
        x[turning] -= 2 * math.pi * np.round((x - start)[turning] / (2 * math.pi))
        return x

    def rank(self, matrix: Array) -> int:
        return len(matrix.T) - len(null_space(matrix, self.slack).T)

    def nudged(self, x: Array) -> Array:
        """A pose near by, in which the loops are closed too."""
        free = null_space(self.jacobian(x), self.slack)
        step = free @ free.T @ _draws(1, self.tree.nv)[0] * self.tied
        step *= _NUDGE / max(np.abs(step).max(), 1e-9)
        return next(iter(self.closed(self.moved(x[None], step[None]), self.tied)), x)


def _draws(rows: int, columns: int) -> Array:
    """Within ±1, and the same everywhere."""
    draw = random.Random(0).uniform
    return np.array([[draw(-1, 1) for _ in range(columns)] for _ in range(rows)])


def _check_names(model: Model, closure: Closure) -> None:
    names = [x.name for x in closure.loops] + [x.name for x in closure.couplings]
    for kind, listed in (("loop", names), ("actuated joint", closure.actuated)):
        if twice := [name for name in listed if listed.count(name) > 1]:
            raise TorqlineError(f"the {kind} {twice[0]!r} is named twice. Name each once.")
    for loop in closure.loops:
        for frame in loop.frames:
            if frame not in model.link_named:
                raise TorqlineError(
                    unknown_name("frame", frame, model.link_named), place=f"loop {loop.name!r}"
                )
        if len({model.body_of.get(frame) for frame in loop.frames}) == 1:
            raise TorqlineError(
                f"loop {loop.name!r}: no joint moves {loop.frames[0]!r} against {loop.frames[1]!r}. Name a frame "
                "on each side of the cut.",
                code="rigid-loop",
            )
    axes = [joint.name for joint in model.moving_joints if joint.type.single_axis]
    for coupling in closure.couplings:
        for name, _ in (*coupling.weights, *coupling.leader_weights):
            if name not in axes:
                raise TorqlineError(
                    unknown_name("joint with one axis", name, axes), place=f"coupling {coupling.name!r}"
                )
        if coupling.frames and len({model.body_of.get(frame) for frame in coupling.frames}) == 1:
            raise TorqlineError(
                f"coupling {coupling.name!r}: its frames are all on one body, so it ties no joint. Check them.",
                code="rigid-loop",
            )
        if not (coupling.frames or coupling.polynomial or any(weight for _, weight in coupling.weights)):
            raise TorqlineError(
                f"coupling {coupling.name!r} ties no joint. Give one a weight other than zero."
            )


def _guess(model: Model, tree: Tree, start: Start) -> Array:
    x = np.array(model.neutral)
    for name, value in start.items():
        body = tree.bodies[tree.index_of[model.independent_joint(name).name]]
        entries = np.ravel(value).astype(float)
        if len(entries) != len(body.positions) or not np.isfinite(entries).all():
            raise TorqlineError(
                f"the start of joint {name!r} must be {len(body.positions)} finite number(s)."
            )
        if body.type.has_quaternion:
            if not entries[-4:].any():
                raise TorqlineError(
                    f"the start of joint {name!r} has a quaternion of zero. At rest it is (0, 0, 0, 1)."
                )
            entries[-4:] /= np.linalg.norm(entries[-4:])
        x[body.positions] = entries
    return x


def _assemblies(model: Model, search: _Search, guess: Array, passive: Mask) -> list[Array]:
    """Those within the limits first, and the nearest first. The actuated joints move only if they must."""

    def rank(x: Array) -> tuple[bool, float]:
        limited = (
            j
            for j in model.independent_joints
            if j.lower is not None and j.upper is not None and j.lower < j.upper
        )
        at = dict(zip(model.position_names, x, strict=True))
        outside = any(not j.lower <= at.get(j.name, j.lower) <= j.upper for j in limited)  # type: ignore[operator]
        return outside, round(search.distance(guess, x), 6)

    spreads = np.linspace(0.1, math.pi, _SEEDS)[:, None]
    for movable in (passive, search.tied):
        found = search.closed(guess[None], movable)
        if not found or search.distance(guess, found[0]) > _NEAR:
            seeds = search.moved(
                np.tile(guess, (_SEEDS, 1)), _draws(_SEEDS, len(movable)) * spreads * movable
            )
            found += search.closed(seeds, movable)
        if found:
            return sorted((search.unwound(x, guess) for x in found), key=rank)
    errors = [(np.abs(part.rows(guess.tolist(), True).errors).max(), part.label) for part in search.parts]
    raise TorqlineError(
        f"no pose was found that closes {in_words([label for error, label in errors if error > search.slack])}. Check "
        "the frames and the lengths of the links, or give a start near an assembled pose.",
        code="cannot-assemble",
    )


def _labels(search: _Search, matrix: Array, other: Array) -> str:
    """The constraints that have a part in the dependencies of `matrix`'s rows which `other` lacks."""
    shares = [np.square(null_space(x.T, search.slack)).sum(axis=1) for x in (matrix, other)]
    owners = [part.label for part in search.parts for _ in range(part.size)]
    found = (label for label, own, theirs in zip(owners, *shares, strict=True) if own > theirs + 1e-3)
    return in_words(list(dict.fromkeys(found)) or list(dict.fromkeys(owners)))


def _regular(search: _Search, found: Sequence[Array], passive: Mask) -> tuple[Array, Array]:
    """The first assembly that is not singular, and a pose near it."""
    for x in found:
        near = search.nudged(x)
        here, there = search.jacobian(x), search.jacobian(near)
        if search.rank(here) >= search.rank(there) and search.rank(here[:, passive]) >= search.rank(
            there[:, passive]
        ):
            return x, near
    raise TorqlineError(
        f"{_labels(search, here[:, passive], there[:, passive])} is singular at the start, so it is unclear which "
        "assembly is meant. Give a start away from that pose: [assembly] in TOML, or the keyframe 'home' in MJCF.",
        code="singular-pose",
    )


def _free_joints(search: _Search, x: Array, passive: Mask) -> Iterator[str]:
    """Joints to measure the freedoms that are left, of those that do well: with a spring, or else near the root."""
    tree, jacobian = search.tree, search.jacobian(x)
    passive, sprung = passive.copy(), {name for spring in tree.springs for name, _ in spring.joints}
    while (motions := null_space(jacobian[:, passive], search.slack)).size:
        shares = np.zeros((tree.nv, motions.shape[1]))
        shares[passive] = motions
        # A joint will do if all its axes are free.
        scores = {
            body: np.linalg.eigvalsh(shares[body.velocities] @ shares[body.velocities].T)[0].clip(0) ** 0.5
            for body in sorted(tree.independent, key=lambda body: body.joint not in sprung)
        }
        if (best := max(scores.values())) < CLOSED:
            name = max(tree.independent, key=lambda body: np.abs(shares[body.velocities]).max()).joint
            raise TorqlineError(
                f"joint {name!r} is free to move about some of its axes, and that moves mass. Write it as joints "
                "of one axis each. A rod that only spins must be symmetric about the line through its ends."
            )
        body = next(body for body, score in scores.items() if score >= _GOOD_COORDINATE * best)
        passive[body.velocities] = False
        yield body.joint


def closed(
    model: Model,
    loops: Sequence[Loop],
    couplings: Sequence[JointCoupling] = (),
    actuated: Sequence[str] | None = None,
    start: Start | None = None,
) -> Model:
    """The tree with its loops closed, in the assembly nearest to `start`, whose missing joints are at zero.

    The default for `actuated` is the joints that have drives, or else any that will do as coordinates.
    """
    model, base = replace(model, closure=None, order=()), model.floating_base
    if actuated is None:
        driven = (model.joint_named[name] for drive in model.drives for name, _ in drive.ratios)
        actuated = untied([x.mimic.leader if x.mimic else x.name for x in driven], couplings) or None
    named = [x.name for x in map(model.independent_joint, actuated or ()) if x != base]
    closure = Closure(tuple(loops), tuple(couplings), tuple(named))
    if not loops and not couplings:
        raise TorqlineError(
            "there is no loop or coupling to close, so no joint can follow the actuated ones."
        )
    _check_names(model, closure)
    with np.errstate(all="ignore"):
        order, closure = _with_least_slack(model, closure, start or {})
    if actuated is None:
        closure = replace(closure, actuated=order[bool(base) :])
    return reduced_drives(replace(model, order=order, closure=closure))


def _with_least_slack(model: Model, closure: Closure, start: Start) -> tuple[tuple[str, ...], Closure]:
    """A planar loop whose axes are a little off would lock, or not close. With more slack, it stays planar."""
    rough = replace(closure, slack=ROUGHLY_CLOSED)
    try:
        order, exact, nearly_redundant = _coordinates(model, closure, start)
    except TorqlineError:
        with suppress(TorqlineError):
            if closure.loops:
                return _coordinates(model, rough, start)[:2]
        raise
    with suppress(TorqlineError):
        if nearly_redundant and closure.loops:
            return _coordinates(model, rough, start)[:2]
    return order, exact


def _coordinates(model: Model, closure: Closure, start: Start) -> tuple[tuple[str, ...], Closure, bool]:
    """The model's `order`, its whole closure, and whether a constraint is all but redundant."""
    given = [*([model.floating_base.name] if model.floating_base else []), *closure.actuated]
    tree = build_tree(model)
    search, unnamed = _Search(tree, closure), np.ones(tree.nv, bool)
    unnamed[joined(tree.bodies[tree.index_of[name]].velocities for name in given)] = False
    passive = unnamed & search.tied
    x, near = _regular(search, _assemblies(model, search, _guess(model, tree, start), passive), passive)
    jacobian = search.jacobian(x)
    if excess := search.rank(jacobian) - search.rank(jacobian[:, passive]):
        raise TorqlineError(
            f"{_labels(search, jacobian[:, passive], jacobian)} leaves the actuated joints {excess} freedom(s) "
            f"too few to move each on its own. Name fewer of {in_words(given)} as actuated. If the loop is "
            "planar, check that its axes are parallel to within a tenth of a degree.",
            code="over-actuated",
        )
    poses = [(pose.tolist(), search.jacobian(pose) / search.units) for pose in (x, near)]
    idle, spins = idle_spins(model, tree, closure, poses, passive)
    home = tuple(zip(model.position_names, x.tolist(), strict=True))
    closure = replace(closure, home=home, idle=idle, spins=spins)
    free = set(_free_joints(_Search(tree, closure, x.tolist()), x, unnamed))
    order = (*given, *(joint.name for joint in model.independent_joints if joint.name in free))
    if not order:
        raise TorqlineError(f"with {in_words([x.label for x in search.parts])} closed, nothing can move.")
    sizes = np.linalg.svd(jacobian, compute_uv=False)
    return order, closure, bool(((sizes > CLOSED / 10) & (sizes < ROUGHLY_CLOSED)).any())


def constraint_rank(model: Model) -> tuple[int, int]:
    """How many equations the loops and couplings are, and how many of those are independent."""
    assert model.closure is not None
    loops = build_tree(model).loops
    assert loops is not None
    search = _Search(loops.cut, replace(model.closure, idle=()))
    jacobian = search.jacobian(np.array(loops.home))
    return len(jacobian), search.rank(jacobian)
