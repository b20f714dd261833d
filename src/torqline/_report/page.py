"""The report: one self-contained, printable HTML page. Every string is shown as text, never as markup."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import TYPE_CHECKING

from torqline._base.version import __version__
from torqline._report.tables import Status, Table, cell_text, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, kw_only=True)
class Page:
    """Its parts in the order of reading. Empty parts are left out. The terminal shows tables, verdict and findings."""

    title: str
    verdict: str = ""  # one sentence
    status: Status = "info"
    findings: Sequence[str] = ()  # sentences under the verdict
    warnings: Sequence[str] = ()
    plots: Mapping[str, Figure] = field(default_factory=dict)  # by caption
    tables: Sequence[Table] = ()
    leading: int = 0  # how many of them the page shows right under the verdict
    details: Sequence[Table] = ()  # too long for the terminal
    inputs: Mapping[str, str] = field(default_factory=dict)  # by label
    assumptions: Sequence[str] = ()

    def html(self) -> str:
        import jinja2  # a command that writes no page loads neither

        from torqline._report.plots import svg

        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters["cell"] = cell_text
        template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        images = {caption: base64.b64encode(svg(figure)).decode() for caption, figure in self.plots.items()}
        html = environment.from_string(template).render(page=self, images=images, version=__version__)
        return printable(html)
