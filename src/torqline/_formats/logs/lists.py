"""Text cells that hold a whole list, as pandas and Python's print write them: "[0.1, 0.2]"."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from torqline._base.errors import TorqlineError
from torqline._base.units import shown
from torqline._formats.logs.binary import JOINT_NAMES, item_headings
from torqline._formats.logs.sheet import LIST_MARKS, Row, list_items
from torqline._formats.logs.table import Cells, TableSource
from torqline._log.findings import Findings


def with_lists_spread(table: TableSource, rows: Sequence[Row]) -> TableSource:
    """The table with a further column for each entry of its lists. `rows` are its first rows of data."""
    samples: dict[int, list[str]] = {}  # the longest list of each column that holds lists
    for row in rows:
        for i, cell in enumerate(row[: len(table.names)]):
            if len(items := list_items(cell)) > len(samples.get(i, ())):
                samples[i] = items
    if not samples:
        return table
    key = next((i for i in samples if JOINT_NAMES.search(table.names[i])), None)
    joints = [] if key is None else samples[key]
    names = ["" if i in samples else name for i, name in enumerate(table.names)]
    sources = [(i, 0) for i in range(len(names))]  # the table's column, and the place in its list
    for i in sorted(samples.keys() - {key}):
        names += item_headings(table.names[i], len(samples[i]), joints)
        sources += [(i, k) for k in range(len(samples[i]))]

    def read(columns: Sequence[int], clock: int | None, findings: Findings) -> Iterator[Cells]:
        wanted = {sources[i][0] for i in columns}
        if key is not None and wanted & samples.keys():
            wanted.add(key)
        for cells in table.read(sorted(wanted), None if clock is None else sources[clock][0], findings):
            lists = {i: _split(cells.columns[i]) for i in wanted if i in samples}
            for i, entries in lists.items():
                if i == key:
                    odd = entries.list.join(",") != ",".join(joints)
                    cause = "has other names than the first row. Give each joint its own columns"
                else:
                    odd = ~entries.list.len().is_in([0, len(samples[i])])
                    cause = f"is not a list of {len(samples[i])}, as the others are. Correct it"
                if odd.any():
                    row = odd.arg_true()[0]
                    cell = f"{shown(cells.columns[i][row])} in column {table.names[i]!r}"
                    raise TorqlineError(f"{table.place} {cells.places[row]}: {cell} {cause}.")
            spread = {}
            for column in columns:
                i, k = sources[column]
                spread[column] = (
                    lists[i].list.get(k, null_on_oob=True) if column >= len(table.names) else cells.columns[i]
                )
            yield replace(cells, columns=spread)

    return replace(table, names=names, read=read)


def _split(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.replace_all(LIST_MARKS, " ").str.extract_all(r"\S+")
