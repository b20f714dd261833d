"""What a solve gives."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.optimal.formulation import Formulation
from torqline._model.coordinates import coordinates
from torqline._report.result import Figures, Result
from torqline._report.tables import Table
from torqline._robot.function import Function, call_of
from torqline._robot.robot import Robot, model_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from torqline._report.page import Page

_MET = 1e-6
_FORCE = "Contact force"


@dataclass(frozen=True, eq=False, repr=False)
class OptimalPlan(Result):
    """A motion over N steps of `dt`, and its torques. A batch has its axes in front, and `plan[i]` is one of it.

    Attributes:
        q, v: (N + 1, nq) and (N + 1, nv), at each node.
        a: (N, nv), through each step.
        tau: (N, joint axes), held through each step. It is within the joints' limits unless the cost is NaN.
        forces: (N, contacts, 6), on the robot, in N, N·m and world axes.
        gains: (N, joint axes, 2 nv). Near the plan, the best torque is tau + gains @ (δq, δv), where δq is
            `robot.difference(plan.q[k], q)`.
        cost: ½ dt Σ |running|² + ½ |terminal|².
        iterations: the Gauss-Newton steps that were taken.
        converged: whether the plan is a local optimum that keeps the dynamics, every limit and every constraint.
    """

    robot: Robot
    dt: float
    q: Array
    v: Array
    a: Array
    tau: Array
    forces: Array
    gains: Array
    cost: Any
    iterations: Any
    converged: Any
    _missed: Array
    _names: Sequence[str]
    _contacts: Sequence[str]

    @property
    def t(self) -> Array:
        """(N + 1,), in s from the start."""
        return np.arange(self.q.shape[-2], dtype=np.float64) * self.dt

    @property
    def violation(self) -> Any:
        """The most by which any limit, constraint or step of the dynamics is missed, in its own unit."""
        return self._missed.max(axis=-1)[()]

    @property
    def violations(self) -> dict[str, Any]:
        """The same for each that is missed by more than 1e-6, by name."""
        pairs = zip(self._names, np.moveaxis(self._missed, -1, 0), strict=True)
        return {name: x if x.ndim else float(x) for name, x in pairs if not (x <= _MET).all()}

    @property
    def verdict(self) -> str:
        """A pass if every plan converged."""
        return "pass" if np.all(self.converged) else "fail"

    def __getitem__(self, index: Any) -> OptimalPlan:
        if not np.ndim(self.cost):
            raise TypeError("this is one plan, not a batch. For a node, index its arrays: plan.tau[0].")
        index = tuple(
            np.broadcast_to(x, self.cost.shape)[index] for x in np.indices(self.cost.shape, sparse=True)
        )
        summary = np.stack([self.cost, self.iterations, self.converged], axis=-1)
        arrays = self.q, self.v, self.a, self.tau, self.forces, self.gains, summary, self._missed
        return _plan(self.robot, self.dt, self._names, self._contacts, [x[index] for x in arrays])

    def __repr__(self) -> str:
        return f"<OptimalPlan of {self.robot.name!r}: {self._page().verdict}>"

    def _page(self) -> Page:
        from torqline._report.page import Page

        if np.ndim(self.cost):
            verdict = f"{np.count_nonzero(self.converged):,} of {np.size(self.cost):,} plans converged."
        else:
            how = "Converged" if self.converged else "Not converged"
            plural = "s" * (self.iterations != 1)
            verdict = f"{how} after {self.iterations} iteration{plural}, at a cost of {self.cost:.6g}."
        findings = [
            Diagnostic("constraint-missed", f"{name} is missed by {np.nanmax(x):.3g}.", severity="error")
            for name, x in self.violations.items()
            if not np.isnan(x).all()
        ]
        if not np.isfinite(np.add(self.cost, self.violation)).all():
            cause = "The cost, a constraint or the dynamics gave NaN or infinity."
            fix = "Check that your functions and their derivatives are finite near the start, and that loops can close."
            findings.append(Diagnostic("bad-number", cause, fix, severity="error"))
        elif self.verdict == "fail":
            cause = "The problem may be infeasible." if findings else "The cost was still falling."
            fix = "Ease it, or go on from here with guess= or more iterations=."
            findings.append(Diagnostic("not-converged", cause, fix, severity="error"))
        status: Any = self.verdict
        return Page(
            title=f"Optimal plan of {self.robot.name}",
            verdict=verdict,
            status=status,
            findings=findings,
            tables=[] if np.ndim(self.cost) else self._tables(),
        )

    def _values(self) -> dict[str, Any]:
        figures = "verdict", "converged", "cost", "iterations", "violation", "violations"
        return {name: getattr(self, name) for name in (*figures, "t", "q", "v", "a", "tau", "forces")}

    def _figures(self) -> Figures:
        if not np.ndim(self.cost):
            yield "The plan", self._figure()

    def _series(self) -> list[tuple[str, Array, Array, list[str]]]:
        """The joints' speeds and torques at each node, with the limit that each is heading for, and their units."""
        limits, axes = self.robot.limits, coordinates(model_of(self.robot), base=False)
        own, tau = slice(-len(axes), None), _held(self.tau)
        efforts = np.where(tau < 0, -limits.effort_lower[own], limits.effort_upper[own])
        return [
            ("Speed", self.v[:, own], limits.velocity[own], [x.speed_unit for x in axes]),
            ("Torque", tau, np.where(efforts > 0, efforts, 1.0), [x.effort_unit for x in axes]),
        ]

    def _tables(self) -> list[Table]:
        names = [x.name for x in coordinates(model_of(self.robot), base=False)]
        header, columns = ["joint"], list[Any]([names])
        for title, values, limit, units in self._series():
            header += [f"peak {title.lower()} ({_listed(units)})", "% of the limit"]
            shares = 100 * abs(values) / np.where(np.isfinite(limit), limit, np.nan)
            columns += [abs(values).max(axis=0), np.fmax.reduce(shares)]
        tables = [Table("Joints", header, list(zip(*columns, strict=True)))]
        if self._contacts:
            sizes = np.linalg.norm(self.forces[..., :3], axis=-1)
            rows = list(zip(self._contacts, sizes.max(axis=0), sizes.mean(axis=0), strict=True))
            tables.append(Table("Contacts", ["contact", "peak force (N)", "mean force (N)"], rows))
        return tables

    def _others(self) -> Iterator[tuple[str, str, Sequence[str], Array]]:
        """A title, a unit, names, and their values at each node."""
        if model_of(self.robot).floating_base:
            from scipy.spatial.transform import Rotation

            yield "The base's travel, in world axes", "m", "xyz", self.q[:, :3] - self.q[0, :3]
            turn, known = np.full((len(self.q), 3), np.nan), np.isfinite(self.q[:, 3:7]).all(axis=1)
            poses = Rotation.from_quat(self.q[known, 3:7])
            turn[known] = (poses * poses[0].inv()).as_rotvec(degrees=True)
            yield "The base's turn, about world axes", "degrees", "xyz", turn
        if self._contacts:
            yield _FORCE, "N", self._contacts, _held(np.linalg.norm(self.forces[..., :3], axis=-1))

    def _figure(self) -> Figure:
        """Where every joint has a limit, each is drawn as a share of it."""
        from torqline._report import plots

        if np.ndim(self.cost):
            raise TorqlineError("a batch has no plot. Take one plan, as in plans[0].plot().", code="no-plot")
        model, others = model_of(self.robot), list(self._others())
        axes, title = coordinates(model, base=False), f"{self.robot.name}: {self._page().verdict}"
        figure, panels = plots.panels(3 + len(others), title, columns=1, height=1.8 if others else 2.2)

        def draw(panel: Axes, title: str, unit: str, names: Sequence[str], values: Array) -> None:
            for k, (name, column) in enumerate(zip(names, values.T, strict=True)):
                # Dashes keep both in sight where two lie together, as the forces on a pair of feet do.
                dashes = ("-", "--", ":", "-.")[(k * 2 // len(names) if title == _FORCE else k // 7) % 4]
                steps = "steps-post" if title in ("Torque", _FORCE) else "default"
                plots.draw(
                    panel, self.t, column, name, color=plots.COLOURS[k % 7], linestyle=dashes, drawstyle=steps
                )
            plots.label(panel, title, y=unit)

        names, places = [x.name for x in axes], dict(zip(model.position_names, self.q.T, strict=True))
        positions = np.transpose([places.get(x, self.t * np.nan) for x in names])
        draw(panels[0], "Position", _listed("m" if x.slides else "rad" for x in axes), names, positions)
        for panel, (title, values, limit, units) in zip(panels[1:], self._series(), strict=False):
            if np.isfinite(limit).all():
                draw(panel, title, "% of the limit", names, 100 * values / limit)
                plots.frame_values(panel, 100.0)
            else:
                draw(panel, title, _listed(units), names, values)
        plots.legend(figure, max(1, min(8, 100 // (max(map(len, names)) + 7))))
        for panel, other in zip(panels[3:], others, strict=True):
            draw(panel, *other)
            plots.frame_values(panel, None)
            panel.legend(loc="lower right", bbox_to_anchor=(1, 0.97), ncols=4, frameon=False, fontsize=8)
        panels[-1].set_xlabel("time (s)", fontsize=9, color=plots.INK)
        return figure


def _held(steps: Array) -> Array:
    """From a row for each step to one for each node."""
    return np.vstack([steps, steps[-1:]])


def _listed(units: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(units))


def _plan(
    robot: Robot, dt: float, names: Sequence[str], contacts: Sequence[str], arrays: Sequence[Array]
) -> OptimalPlan:
    q, v, a, tau, *forces, gains, summary, missed = arrays
    figures = summary[..., 0], summary[..., 1].astype(int), summary[..., 2] > 0
    cost, iterations, converged = (x if x.ndim else x.item() for x in figures)
    held = forces[0] if forces else np.zeros((*a.shape[:-1], 0, 6))
    return OptimalPlan(
        robot, dt, q, v, a, tau, held, gains, cost, iterations, converged, missed, names, contacts
    )


def plan_of(robot: Robot, form: Formulation, kernel: Function, arrays: Sequence[Array]) -> OptimalPlan:
    """From the arrays of `Formulation.plan_shapes`. An empty one may be left out."""
    return _plan(
        robot, form.dt, call_of(kernel).definition.labels["missed"], [x[0] for x in form.feet], arrays
    )
