"""The plots of a sizing: torque-speed envelopes, the usage of each limit, and the joint torques."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from torqline._base.numbers import Array
from torqline._jobs.sizing.results import DriveSizing, JointSizing, Sizing
from torqline._limits.checks import RPM, Check, binding, limit_text
from torqline._limits.motor import motor_constants, winding_resistances
from torqline._log.windows import windows
from torqline._model.coordinates import coordinates
from torqline._model.drives import Motor
from torqline._report.outline import Outline, extreme_rows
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
from torqline._report.tables import share_cell
from torqline._robot.robot import model_of

_Parts = list[tuple[str, JointSizing | DriveSizing]]

_MOST_ENVELOPES, _MOST_ROWS = 12, 80
_STRETCHES = 2000  # of a cycle; the extremes of each are drawn
_PEAK_AREA, _CONTINUOUS_AREA = "#fdf1dc", "#d9efe1"
_SHORT = {
    "workspace": "reach:",
    "holding": "holding:",
    "temperature": "temp.",
    "acceleration": "accel.",
    "deceleration": "decel.",
}
_WASHES = {"pass": "#d9efe1", "warn": "#fbe3a8", "fail": "#f3b5ae"}


def torques(sizing: Sizing) -> Figure:
    axes = coordinates(model_of(sizing.robot), base=False)
    outline = Outline(len(axes))
    for _, core in windows(sizing.t):
        outline.add(sizing.t[core], sizing.torque[core])
    return joint_plot(
        list(sizing.joints),
        {"torque": outline},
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
        label(
            panel,
            name + (f", up to {motor.max_temperature:g} °C" if motor.max_temperature else ""),
            x="time (s)",
            y="°C",
        )
    return figure


def envelopes(sizing: Sizing) -> Figure:
    """A panel for each drive, at its motor; and one for each joint that has no drive."""
    driven = {name for drive in sizing.drives.values() for name in drive.joints}
    parts: _Parts = list(sizing.drives.items())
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
        panel.plot(
            scale * speed, highest, color=RED, linewidth=0.9, linestyle="--", label="voltage limit, hot"
        )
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
        points = np.column_stack(
            [np.abs(speed), np.where(speed == 0, np.abs(torque), torque * np.sign(speed))]
        )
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
    headings = [
        "\n".join(_SHORT.get(word, word) for word in limit_text(kind, slides).split()) for kind in kinds
    ]
    panel.set_xticks(range(len(kinds)), headings)
    panel.set_yticks(range(len(rows)), list(rows))
    panel.set(xlim=(-0.5, max(len(kinds), 6) - 0.5), ylim=(len(rows) - 0.5, -0.5))
    panel.xaxis.tick_top()
    panel.tick_params(length=0, labelsize=9 if len(kinds) <= 13 else 7)
    panel.spines[:].set_visible(False)
    panel.grid(False)
    return figure
