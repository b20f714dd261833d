"""Which friction terms each drive gets, and their shape numbers, by cross-validation.

All of it works on the excerpt of the fitted rows, so its cost does not grow with the logs. Every term at every
shape of a grid is a column of one set of normal equations. A law is then a choice of columns.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from torqline._base.numbers import Array
from torqline._dynamics.friction import Friction
from torqline._jobs.identification.dataset import FOLDS, Dataset, Mask
from torqline._jobs.identification.drives import MOST_LOAD_COEFFICIENT, TERMS, Shaft, Term, with_shafts
from torqline._jobs.identification.least_squares import NormalEquations, Solution, estimate
from torqline._jobs.identification.unknowns import Unknowns
from torqline._model.transmission import load_shares
from torqline._robot.robot import model_of

Name = Literal["load", "power_law", "stribeck", "dahl"]

# The fields of each term's coefficient and shape number.
CHOICES: dict[Name, tuple[str | None, str | None]] = {
    "load": ("load_coefficient", None),
    "power_law": ("power_law", "power_exponent"),
    "stribeck": ("stribeck", "stribeck_speed"),
    "dahl": (None, "dahl_displacement"),
}
_STEPS = np.arange(-3, 4)  # of each grid, about its middle
_FINE_STEPS = np.array([-0.5, -0.2, -0.07, 0.0, 0.07, 0.2, 0.5])
_ROUNDS = 3
# The least cut in squared error, for each of CHOICES. A curve in speed can mimic other faults, so it needs more.
_LEAST_GAINS = np.array([0.05, 0.15, 0.2, 0.05])
_CHANCE_GAIN = 10.0  # over the number of samples. By chance, a needless term seldom cuts the error by more
_CLEAR = 1.5  # standard errors over the folds
_DAHL, _HARMLESS = list(CHOICES).index("dahl"), 1 / 3  # the losses on some folds, over the gain on all
_NEGLIGIBLE = 0.002  # of a joint's torque; no term is added for a smaller error
_LOAD_UNCERTAINTY = 0.06  # by the jackknife
_FEWEST_SAMPLES = 60
_SHAFTS_AT_ONCE = 8


def with_chosen_laws(unknowns: Unknowns, data: Dataset, *, choose: bool) -> tuple[Unknowns, Solution | None]:
    """The unknowns with each shaft's law, and with the loads of the fitted bodies.

    If the excerpt has every row, their solution may come with them.
    """
    choose = choose and bool(unknowns.shafts)
    if not choose and not unknowns.feels_load:
        return unknowns, None

    def solve(unknowns: Unknowns) -> Solution:
        return estimate(NormalEquations(unknowns, data, excerpt=True), data.torque)

    equations = NormalEquations(unknowns, data, excerpt=True)
    if equations.samples.max() < _FEWEST_SAMPLES:
        return unknowns, None
    solution = estimate(equations, data.torque)
    rests = _rests(data)
    if choose and (rests or not _is_noise(equations, solution, data)):
        for _ in range(_ROUNDS):  # each on finer grids, and with better loads
            shafts = _chosen(unknowns, solution, data, rests)
            if _optional(shafts) == _optional(unknowns.shafts):
                break
            unknowns = unknowns.with_shafts(shafts, solution.z)
            solution = solve(unknowns)
    if unknowns.feels_load:
        unknowns = unknowns.with_shafts(unknowns.shafts, solution.z)
        if not any(x.gains for x in unknowns.shafts):  # no round refined the loads, so refine them once
            unknowns = unknowns.with_shafts(unknowns.shafts, solve(unknowns).z)
        return unknowns, None
    return unknowns, solution if all(x.is_short for x in data.trials) else None


def _optional(shafts: Sequence[Shaft]) -> dict[str, tuple[Term, ...]]:
    return {x.name: x.terms for x in shafts if x.gains}


def _rests(data: Dataset) -> bool:
    """Whether a joint that moves also rests for a notable time."""
    pieces = (piece for x in data.trials for piece in x.excerpt_pieces)
    resting = np.vstack([data.resting(piece) for piece in pieces])
    return bool((resting.mean(axis=0)[data.moves] > 0.02).any())


def _is_noise(equations: NormalEquations, solution: Solution, data: Dataset) -> bool:
    """Whether the torques' noise is all the error on every joint, so that no term could help."""
    error = np.sqrt(equations.squared_error(solution.z).sum(axis=0) / np.maximum(equations.rows, 1))
    noise = data.noise
    at_noise = (0.8 * noise < error) & (error < 1.05 * noise)
    return bool((at_noise | (error <= 0.2 * _NEGLIGIBLE * data.torque)).all())


class _LawGrid:
    """Every law that one shaft may get. A choice has an index for each of CHOICES, where 0 leaves the term out."""

    def __init__(self, shaft: Shaft, top_speed: float) -> None:
        self._given = shaft
        shapes = {x: float(getattr(term.shape, x)) for term in shaft.terms for x in term.shape.extras}

        def values(field: str, middle: float, step: float) -> list[float]:
            """Steps in the logarithm; or finer ones about the shape that the shaft has."""
            steps = step * (_FINE_STEPS if field in shapes else _STEPS)
            return [0.0, *(shapes.get(field, middle) * np.exp(steps)).tolist()]

        # An exponent below 1 keeps the law from growing fast beyond the speeds seen.
        self._exponents = [x and min(max(x, 0.2), 0.9) for x in values("power_exponent", 0.4, 0.23)]
        self._speeds = values("stribeck_speed", 0.04 * top_speed, 0.65)
        self._displacements = values("dahl_displacement", 3e-4 * np.abs(shaft.direction).max(), 1.15)
        self.shape = (2, *[len(_STEPS) + 1] * 3)
        self.choice = tuple(n // 2 * (x in shaft.gains) for x, n in zip(CHOICES, self.shape, strict=True))

        # The place of each law's viscous, Coulomb, load, power-law and Stribeck terms; −1 where it has none.
        self._kept = [x for x in shaft.terms if x.name in ("rotor_inertia", "torque_offset")]
        terms = [Term("viscous"), *(self._power(k) for k in range(1, len(self._exponents)))]
        first, each = len(terms), len(self._speeds) + 1
        for dahl in range(len(self._displacements)):
            terms += self._dry(dahl, 1, range(1, len(self._speeds)))
        load, power, stribeck, dry = np.indices(self.shape)
        dry = first + each * dry
        optional = [np.where(k > 0, x + k, -1) for k, x in ((load, dry), (power, 0), (stribeck, dry + 1))]
        self.places = np.stack([0 * dry, dry, *optional], axis=-1)
        self.shaft = replace(shaft, terms=(*self._kept, *terms))
        self.first = len(self._kept)

    def _power(self, index: int) -> Term:
        return Term("power_law", shape=Friction(power_exponent=self._exponents[index]))

    def _dry(self, dahl: int, load: int, stribecks: Sequence[int]) -> list[Term]:
        shape = Friction(dahl_displacement=self._displacements[dahl])
        bells = (Term("stribeck", shape=shape._replace(stribeck_speed=self._speeds[k])) for k in stribecks)
        return [Term("coulomb", shape=shape), *[Term("load_coefficient", shape=shape)] * load, *bells]

    def chosen(self, gains: dict[str, float]) -> Shaft:
        load, power, stribeck, dahl = self.choice
        coulomb, *others = self._dry(dahl, load, [stribeck] * bool(stribeck))
        plain = [x._replace(shape=coulomb.shape) if x.name == "coulomb" else x for x in self._given.terms]
        terms = (*(x for x in plain if x.name in TERMS), *others, *[self._power(power)] * bool(power))
        return replace(self._given, terms=terms, gains=gains)


def with_loads(unknowns: Unknowns, solution: Solution) -> list[Shaft]:
    """The shafts of the solution, each with its share of the joints' torques."""
    model = with_shafts(model_of(unknowns.robot), {x: x.nominal.tolist() for x in solution.shafts})
    rows = load_shares(model, model.drives) if model.drives else ()
    shares = {drive.name: row for drive, row in zip(model.drives, rows, strict=True)}
    return [replace(x, load=x.direction if x.owner == "joint" else shares[x.name]) for x in solution.shafts]


def _chosen(unknowns: Unknowns, solution: Solution, data: Dataset, rests: bool) -> list[Shaft]:
    """All the shafts, each with the law that is best while the others keep theirs."""
    shafts, v = with_loads(unknowns, solution), data.sample.state[1]
    for start in range(0, len(shafts), _SHAFTS_AT_ONCE):
        batch = slice(start, start + _SHAFTS_AT_ONCE)
        speeds = (float(np.quantile(np.abs(v @ x.direction), 0.999)) or 1.0 for x in shafts[batch])
        grids = list(map(_LawGrid, shafts[batch], speeds))
        shafts[batch] = [grid.shaft for grid in grids]
        wide = unknowns.with_shafts(list(shafts), solution.z)
        equations = [NormalEquations(wide, data, excerpt=True)]
        if rests:  # Dahl's state shows most at rest
            all_rows = replace(data, stiction=np.zeros_like(data.stiction))
            equations.append(NormalEquations(wide, all_rows, excerpt=True))
        prior = np.append(solution.precision[: wide.inertial], np.ones(wide.size - wide.inertial))
        for index, grid in enumerate(grids):
            test = _CrossValidation(grid, grids, equations, solution.weights, prior, data.torque)
            grid.choice, gains = _best(test, grid.shape)
            shafts[start + index] = grid.chosen(gains)
    return shafts + [x for x in unknowns.shafts if x not in solution.shafts]


class _CrossValidation:
    """The held-out error of one shaft's laws, with all the other unknowns fitted anew for each law and fold.

    Laws are fitted on the rows in motion, the first of `equations`. They are judged on those and on all rows alike.
    """

    def __init__(
        self,
        grid: _LawGrid,
        grids: Sequence[_LawGrid],
        equations: Sequence[NormalEquations],
        weights: Array,
        prior: Array,
        torque: Array,
    ) -> None:
        unknowns, joints = equations[0].unknowns, grid.shaft.direction != 0
        free = np.ones(unknowns.size, bool)
        for other in grids:
            columns = np.arange(unknowns.size)[unknowns.place[other.shaft]][other.first :]
            free[columns] = False
            if other is grid:
                own = columns
            else:
                free[[columns[k] for k in other.places[other.choice] if k >= 0]] = True
        order, n = np.append(np.flatnonzero(free), own), int(free.sum())
        folds = equations[0].normal(weights, order)
        train = folds.sum(axis=0) - folds + np.diag(np.append(prior[order], 0.0))
        # The other unknowns are linear in the shaft's terms, so a Schur complement leaves a small problem.
        follow = -np.linalg.solve(train[:, :n, :n], train[:, :n, n:])
        lift = np.concatenate([follow, np.tile(np.eye(len(own) + 1), (FOLDS, 1, 1))], axis=1)
        self._train = train[:, n:] @ lift
        self._tests = [lift.swapaxes(-1, -2) @ x.normal(weights * joints, order) @ lift for x in equations]
        least = (_NEGLIGIBLE * torque) ** 2
        self._floors = [np.sum(weights * joints * x.rows * least) / FOLDS for x in equations]
        self._places, self._scales = grid.places, np.diagonal(unknowns.basis)[own]
        self.samples = float(equations[0].samples[joints].max())

    def losses(self, chosen: Mask) -> Array:
        """(laws, folds), as shares of the mean loss of the first, which must be the plain law."""
        places = self._places[chosen]
        index = np.column_stack([places, np.full(len(places), -1)])  # y is last
        cells = np.s_[:, index[:, :, None], index[:, None, :]]
        train, used = self._train[cells], np.repeat([places >= 0], FOLDS, axis=0)
        terms = np.zeros(used.shape)
        unsolved = np.ones(used.shape[:2], bool)
        # No term may be negative. The worst is set to zero, and the rest are fitted again.
        while unsolved.any():
            kept, system = used[unsolved], train[unsolved]
            matrix = np.where(kept[:, :, None] & kept[:, None], system[:, :-1, :-1], np.eye(kept.shape[1]))
            terms[unsolved] = np.linalg.solve(matrix, system[:, :-1, -1:] * kept[..., None])[..., 0]
            unsolved = terms.min(axis=-1) < 0
            used[unsolved, terms[unsolved].argmin(axis=-1)] = False
        vectors = np.concatenate([terms, -np.ones((*unsolved.shape, 1))], axis=-1)
        total = np.zeros(unsolved.shape)
        for test, floor in zip(self._tests, self._floors, strict=True):
            errors = np.einsum("fli,flij,flj->fl", vectors, test[cells], vectors).clip(0) + floor + 1e-300
            total += errors / errors[:, 0].mean() / len(self._tests)
        # A load term is multiplied by loads far beyond those seen, so its value must be well known and not too large.
        slopes = terms[..., 2] * self._scales[places[:, 2]]
        unsure = slopes.std(axis=0) * np.sqrt(FOLDS - 1) > _LOAD_UNCERTAINTY
        too_large = np.median(slopes, axis=0) > MOST_LOAD_COEFFICIENT
        return np.asarray(np.where(unsure | too_large, np.inf, total).T)


def _best(test: _CrossValidation, shape: tuple[int, ...]) -> tuple[tuple[int, ...], dict[str, float]]:
    """Starts from all terms, and drops the weakest until each one left clearly helps. Returns the choice and gains."""
    present, plain = np.indices(shape) > 0, (0,) * len(shape)
    if test.samples < _FEWEST_SAMPLES:
        return plain, {}
    least = np.maximum(_LEAST_GAINS, _CHANCE_GAIN / test.samples)
    if test.losses(present.sum(axis=0) <= 1).mean(axis=1).min() > 1 - least.min() / 2:
        return plain, {}
    losses = test.losses(np.ones(shape, bool)).reshape(*shape, FOLDS)

    def best(allowed: set[int]) -> tuple[int, ...]:
        barred = present[[k for k in range(len(shape)) if k not in allowed]].any(axis=0)
        index = np.where(barred, np.inf, losses.mean(axis=-1)).argmin()
        return tuple(map(int, np.unravel_index(index, shape)))

    terms = set(range(len(shape)))
    while True:
        choice, shares, unclear = best(terms), {}, []
        for term in terms:
            without = losses[best(terms - {term})]
            saved, shares[term] = without - losses[choice], losses[choice].mean() / without.mean()
            is_clear = saved.mean() >= _CLEAR * saved.std(ddof=1) / np.sqrt(FOLDS)
            # Rests often lie in a fold or two, where no gain can pass that test. Dahl's state adds no coefficient, so
            # it is enough that its gain far outweighs its losses.
            is_clear |= term == _DAHL and -saved.clip(max=0).sum() < _HARMLESS * saved.sum()
            if shares[term] > 1 - least[term] or not is_clear:
                unclear.append(term)
        if not unclear:
            return choice, {x: float(1 - np.sqrt(shares[k])) for k, x in enumerate(CHOICES) if k in terms}
        terms.remove(max(unclear, key=shares.__getitem__))
