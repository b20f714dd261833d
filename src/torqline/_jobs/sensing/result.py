"""The result of `sense`: its arrays, its tables and its plots."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from torqline._base.files import PathLike
from torqline._base.numbers import Array
from torqline._jobs.sensing.events import ContactEvent
from torqline._jobs.sensing.wrenches import COMPONENTS
from torqline._limits.checks import Verdict
from torqline._log.windows import windows
from torqline._report.outline import Outline
from torqline._report.page import Page
from torqline._report.result import Figures, Result
from torqline._report.tables import Cell, Table
from torqline._robot.robot import Robot

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONTACTS_SHOWN = 50
_BLOCK_ROWS, _SHADED_ROWS = 16_384, 1500
_HEADER = ("joint", "unit", "observer peak", "observer RMS", "residual peak", "residual RMS", "threshold")
_IN_JSON = ("summary", "findings", "frame", "force_only", "tare", "unknown", "unknowns", "events", "verdict")


class SensingDetails(NamedTuple):
    """What only the JSON and the report show."""

    values: Mapping[str, Any] = {}
    inputs: Mapping[str, str] = {}
    band: tuple[Array, ...] = ()  # (N, nv) each: the two edges of what static friction explains
    thresholds: Array | None = None  # (N, nv), beyond that band


def hardest_first(events: Iterable[ContactEvent]) -> list[ContactEvent]:
    """By their force. Those with no force at the frame come last, by their level."""
    return sorted(events, key=lambda x: (-np.nan_to_num(x.peak_force, nan=-1.0), -x.peak_level))


def force_text(force: float, uncertainty: float) -> str:
    """In N, to the uncertainty's second figure."""
    if not 0 < uncertainty < np.inf:
        return f"{force:.3g}"
    places = max(0, 1 - int(np.floor(np.log10(uncertainty))))
    return f"{force:.{places}f} ± {uncertainty:.{places}f}"


def place(contact: ContactEvent) -> str | None:
    """The link, or a choice of two. A longer list tells too little."""
    return " or ".join(contact.links) if 0 < len(contact.links) <= 2 else None


@dataclass(frozen=True, eq=False)
class Sensing(Result):
    """What `sense` returns. Torques and wrenches are those of the surroundings on the robot.

    Attributes:
        summary: what was seen, and what is unknown.
        findings: how far to trust it, as `Diagnostic`s.
        events: the contacts; None without thresholds or an error model.
        thresholds: (nv,) N·m or N: those given; or, from free motion, constant ones for a live observer with the
            gain given, or else 100. Contacts are then judged by the error model, which is finer.
        robot: with the error model that was used, for a live observer or another log; None if none was.
        gain: the observer's, 1/s.
        t: (N,) s. This and the other arrays along the log are read-only.
        residual: (N, nv) inverse dynamics less the measured torque. It has no lag, but the accelerations' noise.
        observer: (N, nv) by the momentum observer, which needs no accelerations. It starts from zero.
        wrench: (N, 6) at `frame`, from the observer; NaN where not observable.
        wrench_uncertainty: (N, 6) its standard deviations; None without an error model.
        unknown: the spans (s) in which torques or a part of the robot are lacking, so that a contact may be missed.
        tare: (nv,) taken out of the estimates; NaN where a joint was not tared.
        level: (N,) the largest share of a threshold. A contact starts at 1. NaN where no joint has a torque.
        verdict: "fail" with a contact, "pass" if one is ruled out, and else "not checked".
        unknowns: why a contact may be missed.
    """

    summary: str
    findings: tuple[str, ...]
    events: tuple[ContactEvent, ...] | None
    thresholds: Array | None
    frame: str
    force_only: bool
    t: Array = field(repr=False)
    residual: Array = field(repr=False)
    observer: Array = field(repr=False)
    wrench: Array = field(repr=False)
    unknown: tuple[tuple[float, float], ...] = ()
    tare: Array | None = None
    level: Array | None = field(default=None, repr=False)
    verdict: Verdict = "not checked"
    unknowns: tuple[str, ...] = ()
    _details: SensingDetails = field(default=SensingDetails(), repr=False)
    wrench_uncertainty: Array | None = field(default=None, repr=False)
    robot: Robot | None = field(default=None, repr=False)
    gain: float = 100.0

    @property
    def observable(self) -> NDArray[np.bool_]:
        """(N, 6): which components of `wrench` the Jacobian can observe."""
        return ~np.isnan(self.wrench)

    def save(self, path: PathLike) -> None:
        """Writes the rows as CSV, TSV or Parquet: time, residual, observer, wrench, contact level and uncertainty."""
        from torqline._formats.tables import table_writer

        names = self._joints or range(1, self.observer.shape[1] + 1)
        columns = ["time", *(f"{name}.{method}" for method in ("residual", "observer") for name in names)]
        columns += [f"{self.frame}.{x}" for x in COMPONENTS] + ["contact_level"] * (self.level is not None)
        columns += [
            f"{self.frame}.{x}_uncertainty" for x in COMPONENTS if self.wrench_uncertainty is not None
        ]
        every = self.t, self.residual, self.observer, self.wrench, self.level, self.wrench_uncertainty
        series = [x for x in every if x is not None]
        with table_writer(path, columns) as table:
            for _, core in windows(self.t, _BLOCK_ROWS):
                table.write(*(x[core] for x in series))

    @property
    def _joints(self) -> Mapping[str, Mapping[str, Any]]:
        return dict(self._details.values.get("joints", {}))

    @property
    def _where(self) -> str:
        axes = self._details.values.get("axes")
        return f"{self.frame}, in {axes} axes" if axes else self.frame

    def _failed(self) -> bool:
        """A contact is a result, and no failure. The command fails only if it cannot tell."""
        return self.events == () and bool(self.unknowns)

    def _values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _IN_JSON} | dict(self._details.values)

    def _page(self) -> Page:
        rows = [[name, *[*x.values()][:5], [*x.values()][-1]] for name, x in self._joints.items()]
        note = "The thresholds follow the state. These are their medians." * (self.robot is not None)
        torques = Table("External joint torques", _HEADER, rows, note)
        has_doubts = self.events is not None or self.unknowns or self._details.values.get("channel_faults")
        return Page(
            title=f"External forces on {self._details.values.get('robot', 'the robot')}",
            verdict=self.summary,
            status="pass" if self.verdict == "pass" else "warn" if has_doubts else "info",
            findings=self.findings,
            tables=[torques, self._contacts(self.events)] if self.events else [torques],
            inputs=self._details.inputs,
            assumptions=[
                "All that the model lacks, such as friction or a payload, shows as external torque.",
                f"The wrench assumes that all contact is on the body of {self.frame}. Contacts elsewhere are still "
                "detected, but their wrench means nothing.",
                "± is one standard deviation, by the error model. The joints' errors are taken as independent.",
                "The observer lags by 1 / gain, and understates shorter impacts. The residual does not lag, but "
                "carries the noise of the accelerations.",
            ],
        )

    def _contacts(self, events: tuple[ContactEvent, ...]) -> Table:
        size, rows = 3 if self.force_only else 6, list[list[Cell]]()
        for x in sorted(hardest_first(events)[:_CONTACTS_SHOWN], key=lambda x: x.start):
            times, wrench = [f"{x.start:.3f}", f"{x.end:.3f}"], np.round(x.wrench[:size], 6).tolist()
            force = None if np.isnan(x.peak_force) else force_text(x.peak_force, x.force_uncertainty)
            rows.append(
                [*times, force, *(wrench if x.at_frame else [None] * size), ", ".join(x.joints), place(x)]
            )
        title = "Contacts" if len(rows) == len(events) else f"The {len(rows)} hardest contacts"
        note = f"The mean wrench at {self._where}, in N and N·m. A dash is what the torques do not tell."
        header = ["start (s)", "end (s)", "peak force", *COMPONENTS[:size], "joints", "link"]
        return Table(title, header, rows, note)

    def _figures(self) -> Figures:
        caption = "The wrench of the surroundings on the robot. A line breaks where it is not observable."
        caption += " The shade is two standard deviations." * (self.wrench_uncertainty is not None)
        yield caption, self._wrench_figure()
        if self._joints:
            caption = "The external torque on each joint. Thresholds widen where the model is less sure."
            yield caption, self._torque_figure()

    def _wrench_figure(self) -> Figure:
        from torqline._report.plots import COLOURS, GREY, INK, RED, draw, label, legend, panels

        parts = [("force", "N"), ("moment", "N·m")][: 1 if self.force_only else 2]
        figure, axes = panels(len(parts) + (self.level is not None), f"Wrench at {self._where}")
        for index, (part, unit) in enumerate(parts):
            for k, name in enumerate("xyz"):
                draw(axes[index], self.t, self.wrench[:, 3 * index + k], name, color=COLOURS[k])
                if (spread := self.wrench_uncertainty) is not None:
                    rows = np.s_[:: 1 + len(self.t) // _SHADED_ROWS]
                    middle, reach = self.wrench[rows, 3 * index + k], 2 * spread[rows, 3 * index + k]
                    shade: dict[str, Any] = {"color": COLOURS[k], "alpha": 0.15, "linewidth": 0}
                    axes[index].fill_between(self.t[rows], middle - reach, middle + reach, **shade)
            label(axes[index], part, y=unit)
        if self.level is not None:
            draw(axes[-1], self.t, self.level, color=INK)
            axes[-1].axhline(1.0, color=RED, linestyle="--", linewidth=0.9, label="threshold")
            label(axes[-1], "contact level", y="of threshold")
        contacts, unknown = [(x.start, x.end) for x in self.events or ()], self.unknown[:_CONTACTS_SHOWN]
        for name, spans, colour, alpha in (("contact", contacts, RED, 0.1), ("unknown", unknown, GREY, 0.3)):
            bars = [(start, end - start) for start, end in spans]
            style: dict[str, Any] = {"color": colour, "alpha": alpha, "zorder": 0, "label": name}
            for panel in axes if bars else ():
                panel.broken_barh(bars, (0, 1), transform=panel.get_xaxis_transform(), **style)
        axes[-1].set_xlabel("time (s)", fontsize=9, color=INK)
        legend(figure)
        return figure

    def _torque_figure(self) -> Figure:
        from torqline._report.plots import COLOURS, GREY, RED, joint_plot

        series = {name: Outline.of(self.t, getattr(self, name)) for name in ("residual", "observer")}
        styles: dict[str, Any] = {
            "residual": {"color": GREY, "linewidth": 0.6},
            "observer": {"color": COLOURS[0]},
        }
        thresholds = self.thresholds if self._details.thresholds is None else self._details.thresholds
        if thresholds is not None:
            margins = np.broadcast_to(thresholds, self.observer.shape)
            # Matplotlib leaves a label that starts with "_" out of the legend.
            for name, edge, sign in zip(
                ("_threshold", "threshold"), self._details.band, (-1, 1), strict=True
            ):
                series[name], styles[name] = Outline(edge.shape[1]), {"color": RED, "linewidth": 0.7}
                for _, core in windows(self.t):
                    line = edge[core] + sign * margins[core]
                    series[name].add(self.t[core], np.where(np.isinf(line), np.nan, line))
        units = [joint["unit"] for joint in self._joints.values()]
        return joint_plot([*self._joints], series, units=units, title="External joint torques", styles=styles)
