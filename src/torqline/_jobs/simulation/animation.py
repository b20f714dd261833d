"""A run as a stick figure, in a GIF: a line from each link's origin to the next, over the desired pose."""

from __future__ import annotations

import math
import warnings
from typing import Any

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from torqline._base.errors import TorqlineError
from torqline._base.files import PathLike, replacing
from torqline._base.numbers import Array
from torqline._report.plots import COLOURS, GREY, INK
from torqline._report.sticks import stick_figure, view_of
from torqline._report.tables import printable
from torqline._robot.arguments import joined
from torqline._robot.robot import Robot

_FRAME_SECONDS = 0.04
_MOST_FRAMES = 200  # a longer run is sped up


def check_animation_name(path: PathLike) -> None:
    if not str(path).lower().endswith(".gif"):
        raise TorqlineError(f"{path}: an animation is a GIF. Give a name that ends in .gif.")


def save_animation(path: PathLike, robot: Robot, t: Array, q: Array, q_desired: Array | None) -> None:
    """Of one rollout."""
    check_animation_name(path)
    count = min(_MOST_FRAMES, len(t), round(t[-1] / _FRAME_SECONDS) + 1)
    rows = np.linspace(0, len(t) - 1, count).round().astype(int)
    actual = wanted = q[rows]
    if q_desired is not None:
        wanted = joined(actual[:, : -q_desired.shape[1]], q_desired[rows])
    sticks, ghosts = np.split(stick_figure(robot, np.vstack([actual, wanted])), 2)
    view = view_of(sticks, robot.gravity)
    pictures = _pictures(printable(robot.name), t[rows], sticks @ view.T, ghosts @ view.T, view)
    milliseconds = max(1000 * _FRAME_SECONDS, min(1000 * t[min(1, len(t) - 1)], 1000))
    options: dict[str, Any] = {"duration": milliseconds, "loop": 0, "optimize": False}
    with replacing(path) as temporary:
        pictures[0].save(temporary, "GIF", save_all=True, append_images=pictures[1:], **options)


def _pictures(name: str, t: Array, sticks: Array, ghosts: Array, view: Array) -> list[Image.Image]:
    figure = Figure(figsize=(5, 5), dpi=100, facecolor="white")
    canvas, panel = FigureCanvasAgg(figure), figure.add_axes((0.02, 0.06, 0.86, 0.86))
    points = np.concatenate([sticks, ghosts]).reshape(-1, 2)
    middle, reach = (points.max(axis=0) + points.min(axis=0)) / 2, 0.56 * np.ptp(points, axis=0).max() or 1.0
    panel.set(xlim=middle[0] + [-reach, reach], ylim=middle[1] + [-reach, reach])
    panel.set_axis_off()
    # The world's axes, each of a round length, in the corner.
    length = 10.0 ** math.floor(math.log10(reach / 3))
    length *= max(factor for factor in (1, 2, 5) if factor * length <= reach / 2.99)
    corner = middle + reach * np.array([0.9, -0.9])
    for letter, arrow in zip("xyz", view.T * length, strict=True):
        if np.abs(arrow).max() > 0.01 * length:
            x, y = np.array([corner, corner + arrow]).T
            panel.plot(x, y, color=GREY, linewidth=1, clip_on=False)
            panel.text(x[1], y[1], f" {letter}", color=GREY, fontsize=8, verticalalignment="center")
    figure.text(0.98, 0.015, f"axes: {length:g} m", color=GREY, fontsize=8, horizontalalignment="right")
    figure.text(0.03, 0.95, name[:36], color=INK, fontweight="bold", parse_math=False, usetex=False)
    clock = figure.text(0.97, 0.95, "", color=INK, horizontalalignment="right", animated=True)
    rounded: dict[str, Any] = {"solid_capstyle": "round", "animated": True}
    (trail,) = panel.plot([], [], color=COLOURS[4], linewidth=1, **rounded)
    (ghost,) = panel.plot([], [], color=COLOURS[1], linewidth=5, alpha=0.6, label="desired", **rounded)
    (body,) = panel.plot([], [], "o-", color=COLOURS[0], linewidth=2, markersize=4, label="actual", **rounded)
    figure.legend(loc="lower left", ncols=2, frameon=False, fontsize=8)
    for handle in figure.legends[0].get_lines():
        handle.set_animated(False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        canvas.draw()  # type: ignore[no-untyped-call]
    background = canvas.copy_from_bbox(figure.bbox)  # type: ignore[no-untyped-call]

    def picture(frame: int) -> Image.Image:
        canvas.restore_region(background)  # type: ignore[no-untyped-call]
        trail.set_data(*sticks[: frame + 1, -1, 1].T)
        for line, ends in ((ghost, ghosts[frame]), (body, sticks[frame])):
            parted = np.pad(ends, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
            line.set_data(*parted.reshape(-1, 2).T)
        clock.set_text(f"{t[frame]:.2f} s")
        for artist in (trail, ghost, body, clock):
            figure.draw_artist(artist)
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]

    palette = picture(len(t) - 1).quantize(64, Image.Quantize.MAXCOVERAGE)
    return [picture(frame).quantize(palette=palette, dither=Image.Dither.NONE) for frame in range(len(t))]
