"""The columns that the user names with --column: by heading, by wildcard or by place."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._formats.logs.channels import is_left_out
from torqline._formats.logs.headers import Heading, HeadingReader, bracketed_unit, is_unit, words
from torqline._log.table import QUANTITIES, Axes

Chosen = dict[tuple[str, str], Heading]  # by quantity and axis


def mapped_columns(
    names: Sequence[str], axes: Axes, mapping: Mapping[str, str], reader: HeadingReader
) -> tuple[Chosen, set[tuple[str, str]]]:
    """The columns that the user named, and the things that the user wants ignored."""
    kinds = [quantity for quantity in (*QUANTITIES, "current") if axes.of(quantity)]
    targets = {quantity: (quantity, [axis.name for axis in axes.of(quantity)]) for quantity in kinds}
    targets |= {axis.name: ("position", [axis.name]) for axis in axes.positions if axis.name not in targets}
    for kind in kinds:
        targets |= {f"{x}.{kind}": (kind, [a.name]) for a in axes.of(kind) for x in (*a.aliases, a.name)}
    chosen: Chosen = {}
    dropped: set[tuple[str, str]] = set()
    for ours, theirs in sorted(mapping.items(), key=lambda pair: pair[0] not in kinds):
        if ours == "time" or (ours not in targets and is_left_out(ours, theirs)):
            continue
        if ours not in targets:
            hint = " Currents need torque constants in the robot file." * ours.endswith("current")
            raise TorqlineError(f"--column: {unknown_name('name', ours, ['time', *targets])}{hint}")
        quantity, group = targets[ours]
        if not theirs.strip() and quantity != "position":
            dropped |= {(quantity, axis) for axis in group}
            continue
        columns, unit = named_columns(names, theirs)
        says = {column: reader.axis_in(names[column], quantity) for column in columns}
        columns, warning = _paired(names, columns, says, group, f"--column {ours}={theirs}")
        for axis, column in zip(group, columns, strict=True):
            text = names[column] or f"column {column + 1}"
            own_unit = unit or _unit(reader, names[column], quantity)
            chosen[quantity, axis] = Heading(column, text, quantity, axis, None, own_unit, warning=warning)
    return chosen, dropped


def _paired(
    names: Sequence[str], columns: list[int], says: Mapping[int, str | None], axes: list[str], flag: str
) -> tuple[list[int], str]:
    """A column for each axis, and a warning if that is a guess. `says` is the axis that each heading names.

    A list is taken in the user's order. A wildcard goes by the axes' names, and else by numbers in the headings.
    """
    parts = flag.partition("=")[2].split(",")
    is_wildcard = any(re.search(r"[*?]", part) and part.strip() not in names for part in parts)
    by_name = {axis: [i for i in columns if says[i] == axis] for axis in axes} if is_wildcard else {}
    named = {axis: found[0] for axis, found in by_name.items() if len(found) == 1}
    if len(named) == len(axes):
        return [named[axis] for axis in axes], ""
    if len(columns) != len(axes):
        raise TorqlineError(
            f"{flag} names {len(columns)} columns, but needs {len(axes)}: for {listed(axes)}."
        )

    rest, left = [i for i in columns if i not in named.values()], [x for x in axes if x not in named]
    paired = named | dict(zip(left, rest, strict=True))
    is_numbered = len({re.sub(r"\d+", "0", names[i]) for i in rest}) <= len(parts)
    warning, headings = "", listed([names[i] for i in rest])
    if is_wildcard and not is_numbered:
        fix = "List them in the robot's order in place of the wildcard."
        if rest != sorted(rest):
            raise TorqlineError(f"{flag}: nothing in {headings} tells which is for {listed(left)}. {fix}")
        warning = f"{flag}: {headings} name no joint, and are taken in this order for {listed(left)}. {fix}"
    elif crossed := [axis for axis in left if says[paired[axis]] in axes and says[paired[axis]] != axis]:
        warning = f"{flag} takes {names[paired[crossed[0]]]!r} for {crossed[0]!r}. Check the order."
    return [paired[axis] for axis in axes], warning


def _unit(reader: HeadingReader, name: str, quantity: str) -> str:
    heading = reader.read(0, f"{quantity} {name}")
    if heading is None or heading.quantity != quantity:
        heading = reader.read(0, f"{name} {quantity}")
    return heading.unit if heading else bracketed_unit(name)[0]


def named_columns(names: Sequence[str], theirs: str) -> tuple[list[int], str]:
    """The columns meant by names, patterns, places or ranges of places, and a unit in brackets after them."""
    theirs, unit = theirs.strip(), ""
    if not _matching(names, theirs) and (match := re.fullmatch(r"(.+?) *\[([^\[\]]+)\]", theirs)):
        theirs, unit = (match[1], match[2]) if is_unit(match[2]) else (theirs, "")
    columns = []
    for part in [theirs] if _matching(names, theirs) else theirs.split(","):
        if not (found := _matching(names, part.strip())):
            raise TorqlineError(f"--column: {unknown_name('column', part.strip(), filter(None, names))}")
        columns += found
    return columns, unit


def _matching(names: Sequence[str], part: str) -> list[int]:
    if not part:
        return []
    for spelled in (str, str.casefold, lambda name: re.sub(r"\s*[\[(]\D.*", "", name).casefold()):
        if found := [i for i, name in enumerate(names) if spelled(name) in (part, part.casefold())]:
            return found
    if match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part):
        first, last = int(match[1]), int(match[2] or match[1])
        return list(range(first - 1, last)) if 0 < first <= last <= len(names) else []
    pattern = part.replace("[", "[[]").casefold()
    found = [i for i, name in enumerate(names) if name and fnmatchcase(name.casefold(), pattern)]
    return sorted(found, key=lambda i: [x.zfill(9) if x.isdigit() else x for x in words(names[i])])
