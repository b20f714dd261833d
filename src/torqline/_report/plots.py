"""The one plot style. Figures are plain objects: nothing here touches pyplot or opens a window.

`joint_plot` draws series with a panel for each joint. For anything else, take axes from `panels`, draw with
`draw` or with Matplotlib, and add a `legend`. Pass text as it is: `save` and `svg` keep it literal.
"""

import io
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from torqline._base.files import PathLike, replacing
from torqline._base.numbers import Array
from torqline._report.outline import Outline
from torqline._report.tables import check_plot_name, printable

# Okabe and Ito's colours, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f6a00")
INK, GREY, RED = "#1c2430", "#9aa3ad", "#c0392b"
MAX_PANELS = 36

_WIDTH = 10.0  # inches
_LONGEST_TEXT = 110


def panels(
    count: int, title: str = "", *, columns: int | None = None, share_x: bool = True, height: float = 2.2
) -> tuple[Figure, list[Axes]]:
    """A figure of `count` styled axes, row by row, each `height` inches tall. Shared x axes stay aligned."""
    columns = columns or (1 if count <= 3 else 2 if count <= 10 else 3 if count <= 21 else 4)
    rows = math.ceil(count / columns)
    size = (_WIDTH, max(3.6, rows * height * (1.0 if columns <= 2 else 0.65) + 0.7))
    figure = Figure(figsize=size, layout="constrained", facecolor="white")
    if title:
        figure.suptitle(title, fontsize=12, fontweight="bold", color=INK)
    axes: list[Axes] = []
    for place in range(count):
        panel = figure.add_subplot(rows, columns, place + 1, sharex=axes[0] if axes and share_x else None)
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.spines[["left", "bottom"]].set_color(GREY)
        panel.tick_params(labelsize=8, color=GREY, labelcolor=INK)
        panel.tick_params(labelbottom=not share_x or place + columns >= count)
        for axis in (panel.xaxis, panel.yaxis):
            axis.get_offset_text().set(fontsize=8, color=INK)
        panel.grid(color="#e4e7eb", linewidth=0.6)
        panel.set_axisbelow(True)
        panel.margins(x=0)
        axes.append(panel)
    return figure, axes


def label(panel: Axes, title: str = "", *, x: str = "", y: str = "") -> None:
    """Names a panel and its axes in the house sizes."""
    panel.set_title(_shortened(title, 44), loc="left", fontsize=9, fontweight="bold", color=INK)
    panel.set_xlabel(x, fontsize=9, color=INK)
    panel.set_ylabel(y, fontsize=9, color=INK)


def draw(panel: Axes, x: Array, y: Array, label: str = "", **style: Any) -> None:
    """One line, thinned if long. `style` goes to Matplotlib's `plot`."""
    outline = Outline.of(np.asarray(x, dtype=float), np.asarray(y, dtype=float))
    _line(panel, *outline.column(0), label, style)


def _line(panel: Axes, x: Array, y: Array, label: str, style: dict[str, Any]) -> None:
    defaults: dict[str, Any] = {"linewidth": 1.1, "marker": "o" if len(x) == 1 else ""}
    panel.plot(x, y, label=label, **(defaults | style))


def legend(figure: Figure, columns: int | None = None) -> None:
    """One legend under the figure, with each label of its panels once."""
    entries = {
        text: handle
        for panel in figure.axes
        for handle, text in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    if entries:
        columns = columns or (len(entries) if len(entries) <= 8 else 5)
        figure.legend(
            entries.values(), entries, loc="outside lower center", ncols=columns, frameon=False, fontsize=9
        )


def joint_plot(
    names: Sequence[str],
    series: Mapping[str, Outline | tuple[Array, Array]],
    *,
    units: str | Sequence[str],
    title: str = "",
    limits: Sequence[float | None] | None = None,
    styles: Mapping[str, Mapping[str, Any]] | None = None,
    x_label: str = "time (s)",
) -> Figure:
    """A panel for each name, with its column of every series: an Outline, or (t, (samples, names)).

    `limits` are drawn at ± their value where the data comes near. `styles` are Matplotlib's, by label.
    Of more than MAX_PANELS joints, those with the largest values in the first series are shown.
    """
    outlines = {text: s if isinstance(s, Outline) else Outline.of(*s) for text, s in series.items()}
    peaks = [np.nan_to_num(np.abs(outline.y)).max(axis=0, initial=0.0) for outline in outlines.values()]
    shown = np.sort(np.argsort(-peaks[0], kind="stable")[:MAX_PANELS])
    if len(shown) < len(names):
        title = f"{title} (the largest {len(shown)} of {len(names)})".strip()
    drawn = [k for k in shown if not all(np.isnan(x.y[:, k]).all() for x in outlines.values())]
    shown = np.array(drawn) if drawn else shown  # an axis with no values gets no panel
    figure, axes = panels(len(shown), title)
    for panel, joint in zip(axes, shown, strict=True):
        for (text, outline), colour in zip(outlines.items(), COLOURS * len(outlines), strict=False):
            if not np.isnan(outline.y[:, joint]).all():
                style = {"color": colour, **(styles or {}).get(text, {})}
                _line(panel, *outline.column(joint), text, style)
        frame_values(panel, limits[joint] if limits is not None else None)
        unit = units if isinstance(units, str) else units[joint]
        is_lowest = panel.xaxis.get_major_ticks()[0].label1.get_visible()
        label(panel, names[joint], x=x_label if is_lowest else "", y=unit)
    if len(outlines) > 1 or limits is not None:
        legend(figure)
    return figure


def frame_values(panel: Axes, limit: float | None) -> None:
    """Draws the limits that the data nears, and keeps rounding noise from filling a panel."""
    low, high = panel.get_ylim()
    if high - low < 1e-9 * max(1.0, abs(high)):
        panel.set_ylim(low - 1e-3, high + 1e-3)
    for sign, reach in ((1, high), (-1, -low)):
        if limit and reach > 0.6 * limit:
            panel.axhline(sign * limit, color=RED, linestyle="--", linewidth=0.9, label="limit")


def save(figure: Figure, path: PathLike) -> None:
    """Writes the format that the name ends in. An earlier file is replaced only by a whole one."""
    check_plot_name(path)
    content = _rendered(figure, os.fspath(path).rpartition(".")[2].lower())
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def svg(figure: Figure) -> bytes:
    return _rendered(figure, "svg")


def _rendered(figure: Figure, kind: str) -> bytes:
    drawn = io.BytesIO()
    # In SVG, text stays text, so a browser supplies the scripts that Matplotlib's font lacks.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "torqline", "text.usetex": False}
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        _make_literal(figure)
        figure.savefig(drawn, format=kind, dpi=130, metadata=undated)
    return drawn.getvalue()


def _make_literal(figure: Figure) -> None:
    for panel in figure.axes:
        panel.get_xticklabels(), panel.get_yticklabels()  # fills in the names of categories
    for text in figure.findobj(Text):
        words = text.get_text()
        text.set_usetex(False)
        if not words.startswith("$\\mathdefault{"):  # as Matplotlib writes the ticks of a log axis
            text.set_text("\n".join(_shortened(x, _LONGEST_TEXT) for x in printable(words).split("\n")))
            if "$" in words:
                text.set_parse_math(False)


def _shortened(text: str, length: int) -> str:
    """Cut in the middle: long names tend to differ at their ends."""
    return text if len(text) <= length else f"{text[: length // 2 - 1]}…{text[-(length // 2) :]}"
