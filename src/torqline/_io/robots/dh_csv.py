"""A DH table saved from a spreadsheet, with units in its header, to a draft."""

import csv
import difflib
import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from torqline._base import units
from torqline._base.errors import TorqlineError
from torqline._base.located import located
from torqline._base.units import has_unit, shown
from torqline._io.robots.dh import add_dh_chain, add_tool, conventions_agree
from torqline._io.robots.draft import Draft, check_joint_count
from torqline._io.robots.fields import MOMENT_KEYS, SETTING_KEYS, Section
from torqline._model.model import Mimic

_COM_KEYS = ("com_x", "com_y", "com_z")
_SETTINGS = [key for key in SETTING_KEYS if key != "effort_range"]  # a cell holds one value
_TEXT_KEYS = ("joint", "link", "type", "convention")
COLUMNS = (*_TEXT_KEYS, "a", "alpha", "d", "theta", "mass", *_COM_KEYS, *MOMENT_KEYS, *_SETTINGS)

# Headings in lower case, without spaces and underscores. "" is a column that is passed over.
_HEADINGS = {key.replace("_", ""): key for key in COLUMNS} | {
    **dict.fromkeys(("name", "jointname", "axis"), "joint"),
    **dict.fromkeys(("θ", "offset", "thetaoffset", "θoffset", "jointangle"), "theta"),
    **dict.fromkeys(("α", "twist", "linktwist"), "alpha"),
    **dict.fromkeys(("", "i", "j", "#", "no", "index"), ""),
    **dict.fromkeys(("note", "notes", "comment", "comments", "description"), ""),
    **{f"{prefix}{x}": f"com_{x}" for prefix in ("c", "r", "cg", "cog") for x in "xyz"},
    **{"m": "mass", "linkmass": "mass", "r": "a", "linklength": "a", "linkoffset": "d"},
    **{"jointtype": "type", "linkname": "link"},
}
_HEADING = re.compile(r"(?P<name>.*?)\s*(?:[(\[](?P<unit>.*)[)\]]|\s(?:in|/)\s(?P<worded>.*))?", re.DOTALL)
_PREVIOUS = re.compile(r"[\s_]*[({\[]?\s*[ijn]\s*[-−–]\s*1\s*[)}\]]?", re.IGNORECASE)
_INDEX = re.compile(
    r"^(a|d|α|θ|alpha|theta|m|joint|link)(?:[_ ]?\{?[ij]\}?|\([ij]\))(?=$|[\s(\[])", re.IGNORECASE
)
_VARIABLE = re.compile(
    r"(?:^|(?P<sign>[-+−–]))\s*(?P<symbol>q|θ|ϑ|theta|d)"
    r"[_ ]?[({]?(?P<index>[\d₀-₉]{0,9})[)}]?"  # q2, q_2, q(2), q_{2}, θ₂
    r"(?:\(t\))?\s*\*?\s*(?=$|[-+−–])",
    re.IGNORECASE,
)
_DIMENSIONS = {
    **dict.fromkeys(("a", "d", *_COM_KEYS), units.LENGTH),
    **dict.fromkeys(("alpha", "theta"), units.ANGLE),
    **dict.fromkeys(MOMENT_KEYS, units.INERTIA),
    "mass": units.MASS,
}
_KINDS = {"r": "revolute", "p": "prismatic", "f": "fixed"}
_CONVENTIONS = {"standard": "standard|classic|classical", "modified": "modified|craig|mdh"}
# The word must stand alone or beside "DH": a title may also say "last modified by Craig".
_CLAIM = r"\b(?:{0})(?:['’]s)?[^\w\n]*(?:d-?h|denavit|convention)"
_CLAIM += r"|(?:^|dh|hartenberg|convention)[^\w\n]*(?:{0})[^\w\n]*$"
_NO_JOINT = re.compile(r"#(?!\d|[A-Z/0]+[!?]|N/A)|(?i:totals?|sum):?$")  # a comment, or a row of sums
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class _Column:
    heading: str
    key: str | None  # None if the heading is not known
    unit: str
    of_previous_link: bool


class _Variable(NamedTuple):
    """A joint's position, written in a cell as in `pi/2 - q2`."""

    name: str  # empty if it has no number
    slides: bool
    flipped: bool


def read_dh_csv(text: str, name: str, convention: str = "") -> Draft:
    """`convention` is the one that a robot file states for the table that it extends."""
    draft = Draft(name)
    separator, titles, columns, lines = _split(text)
    check_joint_count(len(lines) - 1)
    _check_columns(columns, draft)
    decimal_comma = _has_decimal_commas(columns, lines, separator)
    read = [_cells(number, cells, columns, decimal_comma) for number, cells in lines]
    claims = [row.pop("convention", "") for row, _ in read]
    variables = [variable for _, variable in read]
    # Where variables are written, a row without one is fixed.
    default = "fixed" if any(variables) else "revolute"
    rows = [
        Section(_dh_row(row, variable, default, number), f"line {number}", ", ")
        for (number, _), (row, variable) in zip(lines, read, strict=True)
    ]
    add_tool(draft, add_dh_chain(draft, rows, _convention(titles, columns, claims, convention, rows)))
    untyped = [
        x.place for x, (row, variable) in zip(rows, read, strict=True) if not (variable or row.get("type"))
    ]
    if untyped and any(variables) and all(variable.slides for variable in variables if variable):
        draft.doubts.append(f"{untyped[0]} has no variable, so it is fixed. Add a column 'type' to be sure.")
    _couple(rows, variables, draft)
    return draft


def _couple(rows: list[Section], variables: list[_Variable | None], draft: Draft) -> None:
    """Rows with the same variable move together."""
    leaders: dict[str, str] = {}
    for number, (row, variable) in enumerate(zip(rows, variables, strict=True), start=1):
        name = row.text("joint", f"joint{number}")
        if variable and variable.name and (leader := leaders.setdefault(variable.name, name)) != name:
            draft.joints[name] = replace(draft.joints[name], mimic=Mimic(leader))
            draft.doubts.append(
                f"{row.place} repeats the variable {variable.name}, so {name!r} mimics {leader!r}."
            )


def _split(text: str) -> tuple[str, str, list[_Column], list[tuple[int, list[str]]]]:
    """The separator, the text above the header, the columns, and the rows with their line numbers."""
    lines = text.split("\n")
    for number, line in enumerate(lines[:100], start=1):
        for separator in "\t;,|":
            columns = [_column(cell) for _, cells in _rows([line[:10_000]], separator, 0) for cell in cells]
            if len({"a", "alpha", "d"} & {column.key for column in columns}) >= 2:
                rows = _rows(lines[number:], separator, number)
                if rows and _is_units(rows[0][1], columns):
                    stated = [*rows.pop(0)[1], *[""] * len(columns)]
                    columns = [_column(c.heading, unit) for c, unit in zip(columns, stated, strict=False)]
                rows = [(n, cells) for n, cells in rows if not _NO_JOINT.match(next(filter(None, cells)))]
                return separator, "\n".join(line[:300] for line in lines[: number - 1]), columns, rows
    raise TorqlineError(
        "this is not URDF, xacro, MJCF or a TOML robot file, and it has no header of a DH table, such as: "
        "a (mm), alpha (deg), d (mm), theta (deg), mass (kg). Check that it is the robot, not the log."
    )


def _rows(lines: list[str], separator: str, before: int) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(before + reader.line_num, [" ".join(cell.split()) for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise TorqlineError(
            f"line {before + reader.line_num}: broken CSV ({error}). Check its quotes."
        ) from None
    return [(number, cells) for number, cells in rows if any(cells)]


def _is_units(cells: list[str], columns: list[_Column]) -> bool:
    lengths = [
        units.narrow(cell).lower()
        for cell, column in zip(cells, columns, strict=False)
        if column.key in ("a", "d")
    ]
    return bool(lengths) and all(re.fullmatch(r"[(\[]?(?:[cm]?m|in|inch|ft)[)\]]?", x) for x in lengths)


def _column(heading: str, unit_below: str = "") -> _Column:
    text, previous = _PREVIOUS.subn(
        "", unicodedata.normalize("NFKC", units.narrow(heading[:200])).lstrip("# ")
    )
    match = _HEADING.fullmatch(_INDEX.sub(r"\1", text))
    assert match  # every part of the pattern is optional
    name, unit = match["name"], match["unit"] or match["worded"] or units.narrow(unit_below).strip("()[]-")
    key = _HEADINGS.get(_normalized(name))
    if key is None and not unit:  # as in a_mm or ixx_kg_m2
        for gap in reversed(list(re.finditer(r"[\s_/]", name))):
            if (known := _HEADINGS.get(_normalized(name[: gap.start()]))) and known not in _TEXT_KEYS:
                key, unit = known, name[gap.end() :]
                break
    return _Column(heading, key, unit, bool(previous))


def _normalized(name: str) -> str:
    return re.sub(r"[\s_.:*-]", "", name.lower())


def _check_columns(columns: list[_Column], draft: Draft) -> None:
    keys = [column.key for column in columns]
    for column in columns:
        if column.key is None:
            near = difflib.get_close_matches(_normalized(column.heading.partition("(")[0]), COLUMNS, 1, 0.7)
            if near and near[0] not in keys:
                raise TorqlineError(f"unknown column {column.heading!r}. Did you mean {near[0]!r}?")
            draft.doubts.append(f"column {column.heading!r} is ignored. Those read are {', '.join(COLUMNS)}.")
        elif column.key and keys.count(column.key) > 1:
            raise TorqlineError(
                f"more than one column gives {column.key!r}, {column.heading!r} among them. Keep one."
            )
        elif column.key in _DIMENSIONS and units.is_unit(column.unit):  # also if each cell has its own
            with located(f"column {column.heading!r}"):
                _DIMENSIONS[column.key].factor(column.unit)
    for group in (("a", "alpha", "d"), _COM_KEYS, MOMENT_KEYS[:3]):
        missing = [key for key in group if key not in keys]
        if 0 < len(missing) < len(group):
            raise TorqlineError(
                f"there is no column {missing[0]!r}. A table needs all of {', '.join(group)}."
            )
    if "mass" in keys and _COM_KEYS[0] not in keys:
        draft.doubts.append(
            "there are no columns com_x, com_y, com_z, so each mass is at its DH frame's origin."
        )


def _has_decimal_commas(columns: list[_Column], lines: list[tuple[int, list[str]]], separator: str) -> bool:
    """Refuses a table in which a comma or a point may be a thousands mark."""
    marked: dict[str, list[tuple[int, str]]] = {",": [], ".": []}
    for number, cells in lines:
        for column, cell in zip(columns, cells, strict=False):
            if column.key and column.key not in _TEXT_KEYS:
                for mark in set(re.findall(r"([.,])\d", cell)):
                    marked[mark].append((number, cell))
    if marked[","] and marked["."]:
        (first, comma), (second, point) = marked[","][0], marked["."][0]
        raise TorqlineError(
            f"line {first} has {shown(comma)} and line {second} has {shown(point)}. "
            "Write all decimals with the same mark, and no thousands mark."
        )
    foreign = marked["." if separator == ";" else ","]
    if foreign and all(_GROUPED.fullmatch(cell) for _, cell in foreign):
        raise TorqlineError(
            f"line {foreign[0][0]}: {foreign[0][1]!r} may have a thousands mark or a decimal one. "
            "Remove the mark, or add a fourth decimal."
        )
    return bool(marked[","])


def _cells(
    number: int, cells: list[str], columns: list[_Column], decimal_comma: bool
) -> tuple[dict[str, str], _Variable | None]:
    """The row's text by key, each number with its column's unit, and the variable that was in it."""
    last = max(place for place, column in enumerate(columns) if column.heading)
    if any(cells[last + 1 :]):
        raise TorqlineError(
            f"line {number} has more cells than the header. Give each column a heading, "
            "and write decimals with a point if commas part the cells."
        )
    row: dict[str, str] = {}
    variable = None
    for column, cell in zip(columns, [*cells, *[""] * len(columns)], strict=False):
        if not column.key:
            continue
        if column.key not in _TEXT_KEYS and cell:
            cell = cell.replace(",", ".") if decimal_comma else cell
            if column.key in ("theta", "d") and (match := _VARIABLE.search(cell)):
                if variable:
                    raise TorqlineError(
                        f"line {number} has a variable in both d and theta. Write the constant one as a number."
                    )
                name = (
                    unicodedata.normalize("NFKC", match["symbol"] + match["index"]) if match["index"] else ""
                )
                variable = _Variable(name, column.key == "d", flipped=match["sign"] not in (None, "+"))
                cell = (cell[: match.start()] + cell[match.end() :]).strip().replace("–", "-") or "0"
            if not has_unit(cell):
                cell = f"{cell} {column.unit}".strip()
        row[column.key] = cell
    return row, variable


def _dh_row(row: dict[str, str], variable: _Variable | None, default: str, number: int) -> dict[str, Any]:
    """The keys of a robot file's [[dh]]. `default` is the type of a row that does not show its own."""
    if variable:
        default = "prismatic" if variable.slides else "revolute"
    kind = row.get("type", "").lower()
    kind = _KINDS.get(kind, kind) or default
    if variable and kind == "fixed":
        raise TorqlineError(f"line {number}: the joint is fixed, but has a variable. Remove one of the two.")
    if variable and variable.slides != (kind == "prismatic"):
        raise TorqlineError(f"line {number}: the joint is {kind}, but its variable is in the other column.")
    for key, cell in row.items():
        optional = key in (*_TEXT_KEYS, *SETTING_KEYS) or (kind == "fixed" and key not in ("a", "alpha", "d"))
        if not cell and not optional:
            raise TorqlineError(
                f"line {number}: the cell of {key!r} is empty. Write its value, even if it is 0."
            )
    values: dict[str, Any] = {key: cell for key, cell in row.items() if cell}
    values |= {"type": kind, "flip": bool(variable and variable.flipped)}
    for key in ("joint", "link"):
        if values.get(key, "").isdecimal():
            values[key] = key + values[key]
    if any(key in values for key in _COM_KEYS):
        values["com"] = [values.pop(key, 0) for key in _COM_KEYS]
    if any(key in values for key in MOMENT_KEYS):
        values["inertia"] = {key: values.pop(key, 0) for key in MOMENT_KEYS}
    return values


def _convention(
    titles: str, columns: list[_Column], cells: list[str], given: str, rows: list[Section]
) -> str:
    text = "\n".join([titles.replace("_", " "), *{cell[:300] for cell in cells}]).lower()
    stated = {name for name, words in _CONVENTIONS.items() if re.search(_CLAIM.format(words), text, re.M)}
    if any(column.of_previous_link for column in columns if column.key in ("a", "alpha")):
        stated.add("modified")
    fix = 'Above the header, write one line: "standard DH" or "modified DH".'
    if len(stated) > 1:
        raise TorqlineError(f"the table claims both the standard and the modified DH convention. {fix}")
    if given and stated - {given}:
        raise TorqlineError(f"the table says {stated.pop()} DH, and dh_convention says {given}. Correct one.")
    if not (given or stated or conventions_agree(rows)):
        raise TorqlineError(
            "the DH convention is not stated, and the two give different robots. Is it the standard one, or the "
            f"modified (Craig's), in which row i holds a and alpha of link i − 1? {fix} A robot file that extends "
            'the table may state dh_convention = "standard" or "modified" instead.'
        )
    return stated.pop() if stated else given or "standard"
