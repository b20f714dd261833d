"""The plots of a sizing: envelopes, the usage of each limit, the robot on its path, and its payload diagram."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from torqline._base.numbers import Array
from torqline._jobs.sizing.payload_diagram import curves
from torqline._jobs.sizing.results import DriveSizing, Flags, JointSizing, Path, PayloadDiagram, Sizing
from torqline._limits.checks import RPM, Check, binding, limit_text
from torqline._limits.motor import motor_constants, winding_resistances
from torqline._log.windows import windows
from torqline._model.coordinates import coordinates
from torqline._model.drives import Motor
from torqline._report.checks import rounded, rounded_down
from torqline._report.outline import extreme_rows
from torqline._report.plots import (
    COLOURS,
    GREY,
    INK,
    MAX_PANELS,
    RED,
    draw,
    joint_plot,
    label,
    legend,
    panels,
)
from torqline._report.sticks import round_length, stick_figure, view_of
from torqline._report.tables import percent_text, share_cell
from torqline._robot.robot import model_of

_Parts = list[tuple[str, JointSizing | DriveSizing]]

_MOST_ENVELOPES, _MOST_ROWS = 12, 80
_STRETCHES = 2000  # of a cycle; the extremes of each are drawn
_PEAK_AREA, _CONTINUOUS_AREA = "#fdf1dc", "#d9efe1"
_SHORT = {"workspace": "reach:", "holding": "holding:"}
_SHORT |= {"temperature": "temp.", "acceleration": "accel.", "deceleration": "decel."}
_WASHES = {"pass": "#d9efe1", "warn": "#fbe3a8", "fail": "#f3b5ae"}
_SHARES = (0, 25, 50, 75, 90, 100)  # the edges of the path's colours, in per cent
_SHARE_COLOURS = ("#b9dcc8", "#6dbb93", "#1f8a5b", "#e3c23c", "#e98a15", RED)
_FAINT_POSES, _MOST_POSES = 5, 8
_LONGEST_STEP = 0.03  # of the picture; a path whose rows lie further apart is drawn as dots


def main_plot(sizing: Sizing) -> Figure:
    if sizing.workspace and sizing.workspace.payload_diagram:
        return payload(sizing.workspace.payload_diagram)
    return envelopes(sizing) if len(sizing.t) else worst_poses(sizing) or usage_map(sizing, workspace=True)


def every_plot(sizing: Sizing, rows: Path | None) -> Iterator[tuple[str, Figure | None]]:
    """After their captions, in the order of the report."""
    if rows:
        caption = "The path, by the nearest limit at each instant. The dark pose is the hardest."
        yield caption if sizing.binding else "The path, with some of the poses.", path(sizing, rows)
        if any(x.usage is not None and x.kind == x.name for x in sizing.checks):
            yield "How much of each limit the motion uses. A blank is not checked.", usage_map(sizing)
    if (reach := sizing.workspace) and reach.required:
        if reach.binding:
            yield "How much of each limit the worst state in reach uses.", usage_map(sizing, workspace=True)
        yield "The joint is marked. Other poses may be as bad.", worst_poses(sizing)
        if reach.payload_diagram:
            caption = "A mass on or under its curve can be added anywhere in reach. The axes are the frame's."
            yield caption, payload(reach.payload_diagram)
    if rows:
        caption = "The cycle over each torque-speed envelope. Above the axis it drives; below, it brakes."
        yield caption, envelopes(sizing)
        caption = f"Joint torques along the cycle, with {'friction and ' * sizing.friction}rotor inertia."
        yield caption, torques(sizing)
        yield "Each winding through a cycle that has repeated for long.", windings(sizing)


def torques(sizing: Sizing) -> Figure:
    axes = coordinates(model_of(sizing.robot), base=False)
    return joint_plot(
        list(sizing.joints),
        {"torque": (sizing.t, sizing.torque)},
        units=[axis.effort_unit for axis in axes],
        title="Joint torques and forces" if any(axis.slides for axis in axes) else "Joint torques",
        limits=[axis.effort_limit for axis in axes],
    )


def windings(sizing: Sizing) -> Figure | None:
    """Of the motors that state a thermal time constant."""
    drives = [(name, x.winding, x.motor) for name, x in sizing.drives.items() if x.winding][:MAX_PANELS]
    if not drives:
        return None
    figure, axes = panels(len(drives), "Winding temperatures", share_x=False)
    for panel, (name, winding, motor) in zip(axes, drives, strict=True):
        draw(panel, *winding)
        panel.ticklabel_format(useOffset=False)
        limit = f", up to {motor.max_temperature:g} °C" if motor.max_temperature else ""
        label(panel, name + limit, x="time (s)", y="°C")
    return figure


def envelopes(sizing: Sizing) -> Figure:
    """A panel for each drive whose torque is known, at its motor; and one for each other joint."""
    drives = {name: x for name, x in sizing.drives.items() if not np.isnan(x.peak_torque)}
    driven = {name for drive in drives.values() for name in drive.joints}
    parts: _Parts = list(drives.items())
    parts += [item for item in sizing.joints.items() if item[0] not in driven]
    factor, joints = sizing.safety_factor, coordinates(model_of(sizing.robot), base=False)
    title = f"Torque against speed{f', with the safety factor of {factor:g}' if factor != 1 else ''}"
    if len(parts) > _MOST_ENVELOPES:
        title += f" (the {_MOST_ENVELOPES} most used of {len(parts)})"
        parts = _most_used(parts, _MOST_ENVELOPES)
    columns = min(len(parts), 2 if len(parts) == 4 else 3)
    figure, axes = panels(len(parts), title, columns=columns, share_x=False, height=3.9)
    for panel, (name, part) in zip(axes, parts, strict=True):
        if isinstance(part, DriveSizing):
            rise = part.checks["temperature_rise"].demand
            resistances = winding_resistances(part.motor, sizing.ambient, None if rise == np.inf else rise)
            hot_motor = replace(part.motor, resistance=max(resistances, default=None))
            _envelope(panel, hot_motor, RPM, part.peak_speed, factor * part.peak_torque)
            _cycle(panel, part, part.speed, part.torque, (RPM, factor))
            heading = f"{name}: {part.motor.name}" if part.motor.name else name
            label(panel, heading, x="motor speed (rpm)", y="motor torque (N·m)")
        else:
            index = list(sizing.joints).index(name)
            effort, speed = part.checks["joint_torque"], part.checks["joint_speed"]
            limits = Motor(peak_torque=joints[index].effort_limit, max_speed=speed.limit)
            _envelope(panel, limits, 1.0, part.peak_speed, factor * part.peak_torque)
            _cycle(panel, part, sizing.speed[:, index], sizing.torque[:, index], (1.0, factor))
            quantity = "force" if joints[index].slides else "torque"
            label(panel, name, x=f"joint speed ({speed.unit})", y=f"joint {quantity} ({effort.unit})")
    legend(figure)
    return figure


def _most_used(parts: _Parts, count: int) -> _Parts:
    """Those nearest to a limit, in their order."""
    usages = [-(part.binding.usage or 0.0) if part.binding else 0.0 for _, part in parts]
    return [parts[index] for index in np.sort(np.argsort(usages, kind="stable")[:count])]


def _envelope(panel: Axes, motor: Motor, scale: float, top_speed: float, top_torque: float) -> None:
    """The torques allowed at each speed: within the ratings, and |n / k_n + R T / k_M| ≤ U."""
    constants = motor_constants(motor)
    no_load = constants[1] * motor.voltage if constants and motor.voltage and motor.resistance else None
    width = 1.06 * max(top_speed, motor.max_speed or no_load or 0.0) or 1.0
    height = 1.1 * max(top_torque, motor.peak_torque or motor.continuous_torque or 0.0, 1e-9)
    speed = np.linspace(0.0, motor.max_speed or width, 200)
    highest, lowest = np.full_like(speed, np.inf), np.full_like(speed, -np.inf)
    if constants and no_load and motor.resistance:
        slope = constants[0] / (constants[1] * motor.resistance)
        highest, lowest = slope * (no_load - speed), slope * (-no_load - speed)
        panel.plot(scale * speed, highest, "--", color=RED, linewidth=0.9, label="voltage limit, hot")
    areas = (
        (motor.peak_torque, _PEAK_AREA, "peak limit"),
        (motor.continuous_torque, _CONTINUOUS_AREA, "continuous limit"),
    )
    for rating, colour, text in areas:
        if rating:
            low = np.maximum(lowest, -rating)
            high = np.maximum(np.minimum(highest, rating), low)
            panel.fill_between(scale * speed, low, high, facecolor=colour, edgecolor=GREY, label=text, lw=0.6)
    if motor.max_speed and not (motor.peak_torque or motor.continuous_torque):
        panel.axvline(scale * motor.max_speed, color=RED, linewidth=0.9, linestyle=":", label="speed limit")
    panel.axhline(0.0, color=GREY, linewidth=0.6)
    panel.set(xlim=(-0.02 * scale * width, scale * width), ylim=(-height, height))


def _cycle(
    panel: Axes, part: JointSizing | DriveSizing, speeds: Array, torques: Array, scale: tuple[float, float]
) -> None:
    """Both directions folded into one: torque is positive where it drives the motion."""
    kept = []
    for _, core in windows(speeds):
        speed, torque = speeds[core], torques[core]
        driving = np.where(speed == 0, np.abs(torque), torque * np.sign(speed))
        points = np.column_stack([np.abs(speed), driving])
        kept.append(points[np.unique(extreme_rows(points, -(-len(speeds) // _STRETCHES)))] * scale)
    panel.plot(*np.vstack(kept).T, color=COLOURS[0], linewidth=1.0, label="cycle")
    mean = scale[0] * part.mean_speed, scale[1] * part.rms_torque
    panel.plot(*mean, "o", color=INK, mec="white", label="RMS torque at mean speed")


def usage_map(sizing: Sizing, *, workspace: bool = False) -> Figure:
    """A row for each joint or drive and a column for each kind of limit: those of the motion, or of the workspace."""
    parts: _Parts = [*sizing.joints.items(), *sizing.drives.items()]
    rows: dict[str, list[Check]] = {}
    for _, part in _most_used(parts, _MOST_ROWS):
        for check in part.checks.values():
            if check.usage is not None and workspace == (check.kind != check.name):
                rows.setdefault(check.part, []).append(check)
    used = {check.name for checks in rows.values() for check in checks}
    kinds = list(dict.fromkeys(check.name for check in sizing.checks if check.name in used))
    figure, (panel,) = panels(1, "Usage of each limit" + ", anywhere in reach" * workspace)
    figure.set_figheight(1.1 + 0.15 * workspace + 0.3 * len(rows))
    for y, checks in enumerate(rows.values()):
        for check in checks:
            x, cell = kinds.index(check.name), share_cell(check.usage)
            panel.add_patch(Rectangle((x - 0.48, y - 0.45), 0.96, 0.9, facecolor=_WASHES[cell.status]))
            weight = "bold" if check.usage == getattr(binding(checks), "usage", None) else "normal"
            panel.text(x, y, cell.text, ha="center", va="center", fontsize=9, color=INK, fontweight=weight)
    slides = all(x.unit == "N" for x in sizing.checks if x.kind == "joint_torque")
    headings = ["\n".join(_SHORT.get(x, x) for x in limit_text(kind, slides).split()) for kind in kinds]
    panel.set_xticks(range(len(kinds)), headings)
    panel.set_yticks(range(len(rows)), list(rows))
    panel.set(xlim=(-0.5, max(len(kinds), 6) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    panel.xaxis.tick_top()
    panel.tick_params(length=0, labelsize=9 if len(kinds) <= 13 else 7)
    panel.spines[:].set_visible(False)
    panel.grid(False)
    return figure


def path(sizing: Sizing, rows: Path) -> Figure:
    """The path of the payload's frame, by how near the nearest limit is, and by which it is."""
    robot, checked = sizing.robot, not np.isnan(rows.usage).all()
    worst = int(np.nan_to_num(rows.usage).argmax())
    spread = np.linspace(0, len(rows.q) - 1, _FAINT_POSES + 1, dtype=int)[:-1]
    sticks = stick_figure(robot, rows.q[[worst, *spread]])
    if sizing.payload_frame:
        points = robot.pose(rows.q, sizing.payload_frame)[:, :3, 3]
    else:
        points = stick_figure(robot, rows.q)[:, -1, 1]
    view = view_of(np.vstack([sticks.reshape(-1, 3), points]), robot.gravity)
    sticks, points = sticks @ view.T, points @ view.T
    everything = np.vstack([sticks.reshape(-1, 2), points])

    count = 1 + checked
    figure, axes = panels(count, "The robot on its path", columns=count, share_x=False, height=4.0)
    for panel in axes:
        _frame(panel, everything, view)
        for faint in sticks[1:]:
            _robot(panel, faint, color="#dde1e6", linewidth=2)
        _robot(panel, sticks[0], color="#59636e", linewidth=2.5, marker="o", markersize=4, mfc="white")
    steps = np.linalg.norm(np.diff(points, axis=0, prepend=points[:1]), axis=1)
    joined = ~rows.breaks[1:] & (np.median(steps) < _LONGEST_STEP * np.ptp(everything, axis=0).max())
    if not checked:
        _draw_rows(axes[0], points, joined, np.ones(len(points), bool), COLOURS[0])
        return figure

    shades = np.digitize(100 * rows.usage, [*_SHARES[1:-1], 100 + 1e-7])
    for shade, colour in enumerate(_SHARE_COLOURS):
        _draw_rows(axes[0], points, joined, shades == shade, colour)
    colours = ListedColormap(_SHARE_COLOURS)
    scale = LineCollection([], cmap=colours, norm=BoundaryNorm(_SHARES, colours.N, extend="max"))
    bar = figure.colorbar(scale, ax=axes, location="left", shrink=0.7, aspect=25, format="%d%%")
    bar.ax.tick_params(labelsize=8, length=0, labelcolor=INK)
    axes[0].plot(*points[worst], "o", markersize=10, mfc="none", mec=INK, zorder=6)
    label(axes[0], f"How near: at most {percent_text(rows.usage[worst])}, at {rounded(rows.t[worst])} s")

    common = [x for x, _ in Counter(rows.limits).most_common()]
    named = list(dict.fromkeys([rows.limits[worst], *common]))[: len(COLOURS)]
    if (others := np.array([x not in named for x in rows.limits])).any():
        _draw_rows(axes[1], points, joined, others, GREY, "others")
    for limit, colour in zip(named, COLOURS, strict=False):
        assert limit
        own = np.array([x == limit for x in rows.limits])
        slides = any((x.part, x.name, x.unit) == (*limit, "N") for x in sizing.checks)
        _draw_rows(axes[1], points, joined, own, colour, f"{limit_text(limit[1], slides)} of {limit[0]}")
    label(axes[1], "Which limit")
    legend(figure, columns=3)
    return figure


def _frame(panel: Axes, points: Array, view: Array) -> None:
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


def _draw_rows(panel: Axes, points: Array, joined: Flags, own: Flags, colour: str, text: str = "") -> None:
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
        held = worst.holding_torque, worst.holding_pose
        torque, q = held if worst.q is None else (worst.peak_torque, worst.q)
        if torque and len(poses) < _MOST_POSES:
            poses[axis.joint.child] = f"{axis.name}\n{rounded(torque)} {axis.effort_unit}", q
    if not poses:
        return None
    q = np.array([q for _, q in poses.values()])
    sticks = stick_figure(sizing.robot, q)
    view = view_of(sticks, sizing.robot.gravity)
    case = "holding" if sizing.workspace.max_velocity is None else "moving"
    title = f"The worst pose for each joint, {case}"
    columns = len(q) if len(q) <= 4 else -(-len(q) // 2)
    figure, axes = panels(len(q), title, columns=columns, share_x=False, height=2.6)
    for panel, (link, (title, pose)), own in zip(axes, poses.items(), sticks @ view.T, strict=True):
        _frame(panel, own.reshape(-1, 2), view)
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
        text = f"{text}, limited by {parts or 'nothing'}"
        panel.plot(offsets, masses, "o-", color=colour, markersize=3.5, label=text)
        panel.fill_between(offsets, masses, color=colour, alpha=0.08, linewidth=0)
        top = max(top, float(np.nan_to_num(masses).max()))
    if (mass := float(diagram.masses["x"][0])) < np.inf:
        text = f"{rounded_down(mass)} kg"
        panel.annotate(text, (0, mass), (5, 6), textcoords="offset points", fontsize=9, color=INK)
    panel.set(xlim=(0, offsets[-1]), ylim=(0, 1.12 * top or 1.0))
    label(panel, x="offset of the centre of mass (mm)", y="payload that can be added (kg)")
    legend(figure, columns=1)
    return figure
