"""A DH table saved from a spreadsheet, with units in its header, to a draft."""

import difflib
import re
import unicodedata
from typing import Any, NamedTuple

from torqline._base import units
from torqline._base.errors import TorqlineError, located
from torqline._base.units import has_unit
from torqline._formats.robots.dh import add_dh_chain, conventions_agree
from torqline._formats.robots.draft import Draft, check_joint_count
from torqline._formats.robots.fields import Section
from torqline._formats.robots.keys import MOMENTS, SETTINGS, without
from torqline._formats.table_reader import Column, bare_unit, read_table
from torqline._model.model import Mimic

_COM_KEYS = ("com_x", "com_y", "com_z")
_SETTINGS = without(SETTINGS, "effort_range", "lead")  # a cell holds one value
_TEXT_KEYS = ("joint", "link", "type", "convention")
COLUMNS = (*_TEXT_KEYS, "a", "alpha", "d", "theta", "mass", *_COM_KEYS, *MOMENTS, *_SETTINGS)
_KNOWN = f"Those read are {', '.join(COLUMNS)}."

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
    **dict.fromkeys(MOMENTS, units.INERTIA),
    "mass": units.MASS,
}
_KINDS = {"r": "revolute", "p": "prismatic", "f": "fixed"}
_CONVENTIONS = {"standard": "standard|classic|classical", "modified": "modified|craig|mdh"}
# The word must stand alone or beside "DH": a title may also say "last modified by Craig".
_CLAIM = r"\b(?:{0})(?:['’]s)?[^\w\n]*(?:d-?h|denavit|convention)"
_CLAIM += r"|(?:^|dh|hartenberg|convention)[^\w\n]*(?:{0})[^\w\n]*$"


class _Variable(NamedTuple):
    """A joint's position, written in a cell as in `pi/2 - q2`."""

    name: str  # empty if it has no number
    slides: bool
    flipped: bool


def read_dh_csv(text: str, name: str, convention: str = "") -> Draft:
    """`convention` is the one that a robot file states for the table that it extends."""
    draft = Draft(name)
    table = read_table(text, _column, lambda keys: len({"a", "alpha", "d"} & keys) >= 2)
    if table is None:
        raise TorqlineError(
            "this is not URDF, xacro, MJCF, SDF or a TOML robot file, and it has no header of a DH table, such as: "
            "a (mm), alpha (deg), d (mm), theta (deg), mass (kg). Check that it is the robot, not the log.",
            code="not-a-robot",
        )
    check_joint_count(len(table.rows) - 1)
    columns, lines = table.columns, table.records()
    _check_columns(columns, draft)
    read = [_cells(number, cells, columns) for number, cells in lines.items()]
    claims = [row.pop("convention", "") for row, _ in read]
    variables = [variable for _, variable in read]
    # Where variables are written, a row without one is fixed.
    default = "fixed" if any(variables) else "revolute"
    rows = [
        Section(_dh_row(row, variable, default, number), f"line {number}", ", ")
        for number, (row, variable) in zip(lines, read, strict=True)
    ]
    add_dh_chain(draft, rows, _convention(table.titles, columns, claims, convention, rows))
    untyped = [n for n, (row, variable) in zip(lines, read, strict=True) if not (variable or row.get("type"))]
    if untyped and any(variables) and all(variable.slides for variable in variables if variable):
        draft.doubt("assumed", f"line {untyped[0]} has no variable, so it is fixed.", "Add a column 'type'.")
    # Rows with the same variable move together.
    leaders: dict[str, str] = {}
    for number, (row, variable) in enumerate(zip(rows, variables, strict=True), start=1):
        joint = row.text("joint", f"joint{number}")
        if variable and variable.name and (leader := leaders.setdefault(variable.name, joint)) != joint:
            draft.change(joint, mimic=Mimic(leader))
            draft.doubt("assumed", f"{row.place} repeats {variable.name}, so it mimics {leader!r}.")
    return draft


def _column(heading: str) -> Column:
    text = _INDEX.sub(r"\1", _PREVIOUS.sub("", _plain(heading)))
    for name, unit, bracketed in units.split_heading(text):
        key = _HEADINGS.get(_normalized(name))
        numeric = bool(key) and key not in _TEXT_KEYS
        if key is not None and (numeric or bracketed or not unit):
            unit = "mm" if unit == "Mm" and heading.istitle() else unit  # as in "Com X (Mm)"
            return Column(heading, key, bare_unit(unit), numeric)
    return Column(heading, None)


def _plain(heading: str) -> str:
    return unicodedata.normalize("NFKC", heading[:200].replace("º", "°")).lstrip("# ")


def _normalized(name: str) -> str:
    return re.sub(r"[\s_.:*-]", "", name.lower())


def _check_columns(columns: list[Column], draft: Draft) -> None:
    keys = [column.key for column in columns]
    for column in columns:
        if column.key is None:
            near = difflib.get_close_matches(_normalized(column.heading.partition("(")[0]), COLUMNS, 1, 0.7)
            if near and near[0] not in keys:
                fix = f"Did you mean {near[0]!r}?"
                raise TorqlineError(f"unknown column {column.heading!r}.", code="unknown-name", fix=fix)
            draft.doubt("unused-column", f"column {column.heading!r} is ignored.", _KNOWN)
        elif column.key in _DIMENSIONS and units.is_unit(column.unit):  # also if each cell has its own
            with located(f"column {column.heading!r}"):
                _DIMENSIONS[column.key].factor(column.unit)
    for group in (("a", "alpha", "d"), _COM_KEYS, MOMENTS[:3]):
        missing = [key for key in group if key not in keys]
        if 0 < len(missing) < len(group):
            fix = f"A table needs all of {', '.join(group)}."
            raise TorqlineError(f"there is no column {missing[0]!r}.", code="missing-column", fix=fix)
    if "mass" in keys and _COM_KEYS[0] not in keys:
        draft.doubt("assumed", "without com_x, com_y, com_z, each mass is at its frame's origin.")


def _cells(
    number: int, cells: dict[str, str], columns: list[Column]
) -> tuple[dict[str, str], _Variable | None]:
    """The row's text by key, each number with its column's unit, and the variable that was in it."""
    row: dict[str, str] = {}
    variable = None
    for column in columns:
        if not column.key:
            continue
        if (cell := cells.get(column.key, "")) and column.numeric:
            if column.key in ("theta", "d") and (match := _VARIABLE.search(cell)):
                if variable:
                    cause = f"line {number} has a variable in both d and theta."
                    raise TorqlineError(cause, code="conflict", fix="Write the constant one as a number.")
                name = match["index"] and unicodedata.normalize("NFKC", match["symbol"] + match["index"])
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
    if variable and (kind == "fixed" or variable.slides != (kind == "prismatic")):
        cause = f"line {number}: the joint is {kind}, but has a variable in {'d' if variable.slides else 'theta'}."
        raise TorqlineError(cause, code="conflict", fix="Correct one of the two.")
    for key, cell in row.items():
        optional = key in (*_TEXT_KEYS, *SETTINGS) or (kind == "fixed" and key not in ("a", "alpha", "d"))
        if not cell and not optional:
            cause = f"line {number}: the cell of {key!r} is empty."
            raise TorqlineError(cause, code="bad-number", fix="Write its value, even if it is 0.")
    values: dict[str, Any] = {key: cell for key, cell in row.items() if cell}
    values |= {"type": kind, "flip": bool(variable and variable.flipped)}
    for key in ("joint", "link"):
        if values.get(key, "").isdecimal():
            values[key] = key + values[key]
    if any(key in values for key in _COM_KEYS):
        values["com"] = [values.pop(key, 0) for key in _COM_KEYS]
    if any(key in values for key in MOMENTS):
        values["inertia"] = {key: values.pop(key, 0) for key in MOMENTS}
    return values


def _convention(titles: str, columns: list[Column], cells: list[str], given: str, rows: list[Section]) -> str:
    text = "\n".join([titles.replace("_", " "), *{cell[:300] for cell in cells}]).lower()
    stated = {name for name, words in _CONVENTIONS.items() if re.search(_CLAIM.format(words), text, re.M)}
    if any(_PREVIOUS.search(_plain(x.heading)) for x in columns if x.key in ("a", "alpha")):
        stated.add("modified")
    fix = 'Above the header, write one line: "standard DH" or "modified DH".'
    if len(stated) > 1:
        raise TorqlineError("the table claims both standard and modified DH.", code="conflict", fix=fix)
    if given and stated - {given}:
        cause = f"the table says {stated.pop()} DH, and dh_convention says {given}."
        raise TorqlineError(cause, code="conflict", fix="Correct one.")
    if not (given or stated or conventions_agree(rows)):
        raise TorqlineError(
            "the DH convention is not stated, and the two give different robots. Is it the standard one, or the "
            f"modified (Craig's), in which row i holds a and alpha of link i − 1? {fix} A robot file that extends "
            'the table may state dh_convention = "standard" or "modified" instead.',
            code="ambiguous",
        )
    return stated.pop() if stated else given or "standard"
