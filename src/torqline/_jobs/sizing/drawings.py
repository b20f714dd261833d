"""The robot on its path and in its worst poses, and its payload diagram."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure

from torqline._base.numbers import Array
from torqline._jobs.sizing.results import Flags, Path, PayloadDiagram, Sizing
from torqline._jobs.sizing.workspace_report import curves
from torqline._limits.checks import limit_text
from torqline._model.coordinates import coordinates
from torqline._report.checks import rounded, rounded_down
from torqline._report.plots import COLOURS, GREY, INK, RED, label, legend, panels
from torqline._report.sticks import round_length, stick_figure, view_of
from torqline._report.tables import percent_text
from torqline._robot.robot import model_of

_SHARES = (0, 25, 50, 75, 90, 100)  # the edges of the colours, in per cent
_SHARE_COLOURS = ("#b9dcc8", "#6dbb93", "#1f8a5b", "#e3c23c", "#e98a15", RED)
_GHOSTS, _MOST_POSES = 5, 8
_USUAL_STEP = (
    0.03  # of the picture; rows that lie further apart, as those kept of a long log, are drawn as dots
)


def path(sizing: Sizing, rows: Path) -> Figure:
    """The path of the payload's frame, by how near the nearest limit is, and by which it is."""
    robot, checked = sizing.robot, not np.isnan(rows.usage).all()
    worst = int(np.nan_to_num(rows.usage).argmax())
    sticks = stick_figure(
        robot, rows.q[[worst, *np.linspace(0, len(rows.q) - 1, _GHOSTS + 1, dtype=int)[:-1]]]
    )
    if sizing.payload_frame:
        points = robot.pose(rows.q, sizing.payload_frame)[:, :3, 3]
    else:
        points = stick_figure(robot, rows.q)[:, -1, 1]
    view = view_of(np.vstack([sticks.reshape(-1, 3), points]), robot.gravity)
    sticks, points = sticks @ view.T, points @ view.T
    everything = np.vstack([sticks.reshape(-1, 2), points])

    figure, axes = panels(
        1 + checked, "The robot on its path", columns=1 + checked, share_x=False, height=4.0
    )
    for panel in axes:
        _stage(panel, everything, view)
        for ghost in sticks[1:]:
            _robot(panel, ghost, color="#dde1e6", linewidth=2)
        _robot(panel, sticks[0], color="#59636e", linewidth=2.5, marker="o", markersize=4, mfc="white")
    steps = np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1)
    joined = ~rows.breaks[1:] & (np.median(steps) < _USUAL_STEP * np.ptp(everything, axis=0).max())
    if not checked:
        _trail(axes[0], points, joined, np.ones(len(points), bool), COLOURS[0])
        return figure

    shades = np.digitize(100 * rows.usage, [*_SHARES[1:-1], 100 + 1e-7])
    for shade, colour in enumerate(_SHARE_COLOURS):
        _trail(axes[0], points, joined, shades == shade, colour)
    colours = ListedColormap(_SHARE_COLOURS)
    scale = LineCollection([], cmap=colours, norm=BoundaryNorm(_SHARES, colours.N, extend="max"))
    bar = figure.colorbar(scale, ax=axes, location="left", shrink=0.7, aspect=25, format="%d%%")
    bar.ax.tick_params(labelsize=8, length=0, labelcolor=INK)
    axes[0].plot(*points[worst], "o", markersize=10, mfc="none", mec=INK, zorder=6)
    label(axes[0], f"How near: at most {percent_text(rows.usage[worst])}, at {rounded(rows.t[worst])} s")

    common = [x for x, _ in Counter(rows.limits).most_common()]
    named = list(dict.fromkeys([rows.limits[worst], *common]))[: len(COLOURS)]
    if (others := np.array([x not in named for x in rows.limits])).any():
        _trail(axes[1], points, joined, others, GREY, "others")
    for limit, colour in zip(named, COLOURS, strict=False):
        assert limit
        own = np.array([x == limit for x in rows.limits])
        slides = any((x.part, x.name, x.unit) == (*limit, "N") for x in sizing.checks)
        _trail(axes[1], points, joined, own, colour, f"{limit_text(limit[1], slides)} of {limit[0]}")
    label(axes[1], "Which limit")
    legend(figure, columns=3)
    return figure


def _stage(panel: Axes, points: Array, view: Array) -> None:
    """Frames the points to scale, with the world's axes of a round length at its origin, if that is near."""
    low, high = points.min(axis=0), points.max(axis=0)
    size = float((high - low).max()) or 1.0
    length = round_length(size / 5)
    origin = np.zeros(2) if ((low - size < 0) & (high + size > 0)).all() else low
    for letter, arrow in zip("xyz", view.T * length, strict=True):
        if np.abs(arrow).max() > 0.01 * length:
            panel.plot(*np.transpose([origin, origin + arrow]), color=GREY, linewidth=0.8, zorder=1)
            text = f" {letter}" + f", {length:g} m" * bool(np.abs(arrow[0]) == np.abs(view[0] * length).max())
            x, y = origin + arrow
            panel.text(x, y, text, color=GREY, fontsize=8, va="center")
    panel.update_datalim([low, high])
    panel.margins(0.1)
    panel.set_aspect("equal", adjustable="datalim")
    panel.set(xticks=[], yticks=[])
    panel.spines[:].set_visible(False)


def _robot(panel: Axes, sticks: Array, **style: Any) -> None:
    parted = np.pad(sticks, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
    panel.plot(*parted.reshape(-1, 2).T, solid_capstyle="round", **style)


def _trail(panel: Axes, points: Array, joined: Flags, own: Flags, colour: str, text: str = "") -> None:
    """The `own` points, each with the line that leads to it, or as a dot if none does."""
    lined = own & np.append(False, joined & np.diff(points, axis=0).any(axis=1))
    ends = np.stack([np.roll(points, 1, axis=0)[lined], points[lined]], axis=1)
    _robot(panel, ends, color=colour, linewidth=3.5, zorder=4, label=text)
    alone = own & ~np.append(False, joined)
    panel.plot(*points[alone].T, ".", color=colour, markersize=6, zorder=4)


def worst_poses(sizing: Sizing) -> Figure | None:
    """The pose in which each joint gives the most. None if no joint gives anything."""
    assert sizing.workspace
    poses: dict[str, tuple[str, Array]] = {}
    for axis in coordinates(model_of(sizing.robot), base=False):
        worst = sizing.workspace.joints[axis.name]
        torque, q = (
            (worst.holding_torque, worst.holding_pose) if worst.q is None else (worst.peak_torque, worst.q)
        )
        if torque and len(poses) < _MOST_POSES:
            poses[axis.joint.child] = f"{axis.name}\n{rounded(torque)} {axis.effort_unit}", q
    if not poses:
        return None
    q = np.array([q for _, q in poses.values()])
    sticks = stick_figure(sizing.robot, q)
    view = view_of(sticks, sizing.robot.gravity)
    case = "holding" if sizing.workspace.max_velocity is None else "moving"
    columns = len(q) if len(q) <= 4 else -(-len(q) // 2)
    figure, axes = panels(
        len(q), f"The worst pose for each joint, {case}", columns=columns, share_x=False, height=2.6
    )
    for panel, (link, (title, pose)), own in zip(axes, poses.items(), sticks @ view.T, strict=True):
        _stage(panel, own.reshape(-1, 2), view)
        _robot(panel, own, color=COLOURS[0], linewidth=2.5, marker="o", markersize=4, mfc="white")
        panel.plot(*view @ sizing.robot.pose(pose, link)[:3, 3], "o", color=COLOURS[1], markersize=7)
        label(panel, title)
    return figure


def payload(diagram: PayloadDiagram) -> Figure:
    """As makers publish it: a load is allowed on or under the curve of its offset's direction."""
    figure, (panel,) = panels(1, f"Payload diagram at {diagram.frame}", height=3.6)
    offsets, top = 1e3 * diagram.offsets, 0.0
    for (text, axis), colour in zip(curves(diagram).items(), COLOURS, strict=False):
        masses = np.where(np.isfinite(diagram.masses[axis]), diagram.masses[axis], np.nan)
        parts = " and then ".join(x for x in dict.fromkeys(diagram.limited_by[axis]) if x)
        panel.plot(
            offsets,
            masses,
            "o-",
            color=colour,
            markersize=3.5,
            label=f"{text}, limited by {parts or 'nothing'}",
        )
        panel.fill_between(offsets, masses, color=colour, alpha=0.08, linewidth=0)
        top = max(top, float(np.nan_to_num(masses).max()))
    if (mass := float(diagram.masses["x"][0])) < np.inf:
        text = f"{rounded_down(mass)} kg"
        panel.annotate(text, (0, mass), (5, 6), textcoords="offset points", fontsize=9, color=INK)
    panel.set(xlim=(0, offsets[-1]), ylim=(0, 1.12 * top or 1.0))
    label(panel, x="offset of the centre of mass (mm)", y="payload that can be added (kg)")
    legend(figure, columns=1)
    return figure
