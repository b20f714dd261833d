"""The report: one self-contained, printable HTML page. Every string is shown as text, never as markup."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources

import jinja2
from matplotlib.figure import Figure

from torqline._base.files import PathLike, replacing
from torqline._base.version import __version__
from torqline._report.plots import svg
from torqline._report.tables import Status, Table, cell_text, printable


@dataclass(frozen=True, kw_only=True)
class Page:
    """Its parts in the order of reading. Empty parts are left out."""

    title: str
    verdict: str  # one sentence
    status: Status = "info"
    findings: Sequence[str] = ()  # sentences under the verdict
    warnings: Sequence[str] = ()
    plots: Mapping[str, Figure] = field(default_factory=dict)  # by caption
    tables: Sequence[Table] = ()
    inputs: Mapping[str, str] = field(default_factory=dict)  # by label
    assumptions: Sequence[str] = ()

    def html(self) -> str:
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters["cell"] = cell_text
        template = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
        images = {caption: base64.b64encode(svg(figure)).decode() for caption, figure in self.plots.items()}
        html = environment.from_string(template).render(page=self, images=images, version=__version__)
        return printable(html)

    def save(self, path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
        """An earlier file is replaced only by a whole one."""
        text = self.html()
        with replacing(path, inputs) as temporary:
            temporary.write_text(text, encoding="utf-8")
