"""What a job returns. Its text, its JSON, its plot and its report all follow from one `Page` and its figures."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.files import PathLike, replacing
from torqline._report.tables import check_report_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from torqline._report.page import Page

Figures = Iterator[tuple[str, "Figure"]]  # each plot after its caption


class Result(ABC):
    """`print(result)` gives the verdict in words, and the findings."""

    # A subclass may have `verdict` ("pass", "fail" or "not checked") and `unknowns` (what was to be settled and was
    # not). They are not declared here, so they may be fields or properties, and a result without limits has neither.

    @abstractmethod
    def _page(self) -> Page:
        """The verdict, the findings and the tables, without the plots."""

    def _figures(self) -> Figures:
        """The plots of the report."""
        return iter(())

    def _figure(self) -> Figure:
        for _, figure in self._figures():
            return figure
        raise TorqlineError("this result has no plot. Print it, or write its report.", code="no-plot")

    def _failed(self) -> bool:
        """Whether a command that judges this result exits with 1."""
        return getattr(self, "verdict", None) == "fail" or bool(getattr(self, "unknowns", ()))

    @abstractmethod
    def _values(self) -> dict[str, Any]:
        """The job's own entries of the JSON."""

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The findings, warnings and unknowns, each with its code."""
        page = self._page()
        every = dict.fromkeys([*getattr(self, "unknowns", ()), *page.findings, *page.warnings])
        return [x for x in every if isinstance(x, Diagnostic)]

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with `--json`, in plain lists and numbers. One that is not finite is None."""
        return dict(_plain(self._values() | {"diagnostics": [vars(x) for x in self.diagnostics]}))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out what is only cached."""
        kind = type(self)
        return {
            k: x for k, x in vars(self).items() if not isinstance(getattr(kind, k, None), cached_property)
        }

    def __str__(self) -> str:
        page = self._page()
        return "\n".join(filter(None, [page.verdict, *page.findings]))

    def plot(self, path: PathLike | None = None) -> Figure:
        """The main plot, as a Matplotlib figure. With a path, it is also written as PNG, SVG or PDF."""
        from torqline._report.plots import save

        figure = self._figure()
        if path is not None:
            save(figure, path)
        return figure

    def report(
        self, path: PathLike, *, inputs: Mapping[str, str] | None = None, warnings: Sequence[str] = ()
    ) -> None:
        """Writes one self-contained, printable HTML page. `inputs`, by label, and `warnings` are added to it."""
        check_report_name(path)
        page = self._page()
        html = replace(
            page,
            findings=[text.replace("`", "") for text in page.findings],
            warnings=list(dict.fromkeys([*page.warnings, *warnings])),
            plots=dict(self._figures()),
            inputs={**page.inputs, **(inputs or {})},
        ).html()
        with replacing(path) as temporary:
            temporary.write_text(html, encoding="utf-8")


def by_name(names: Iterable[str], columns: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Columns with one entry for each name, as the JSON has them: a row under each name."""
    return {name: {key: column[k] for key, column in columns.items()} for k, name in enumerate(names)}


def _plain(value: Any) -> Any:
    """As JSON can hold it: dataclasses and arrays are unpacked, and NaN and infinity become None."""
    if is_dataclass(value):
        return {f.name: _plain(getattr(value, f.name)) for f in fields(value) if not f.name.startswith("_")}
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
