"""Choosing, among a table's columns, the one for each axis and quantity: as the user names it, or by its heading."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from torqline._base.errors import TorqlineError, listed, located, unknown_name
from torqline._base.options import option
from torqline._formats.logs.headers import (
    Heading,
    HeadingReader,
    bracketed_unit,
    is_left_out,
    is_unit,
    time_heading,
    words,
)
from torqline._formats.logs.options import column_option
from torqline._log.samples import CHANNELS, Axes, LogAxis

Chosen = dict[tuple[str, str], Heading]  # by quantity and axis
Group = dict[str, list[Heading]]  # the headings of one source, by axis


def _how_to_name() -> str:
    return (
        f"{column_option('position', 'A,B,...')} (in the robot's order) or {column_option('elbow.position')}"
    )


def choose_columns(
    names: Sequence[str],
    axes: Axes,
    mapping: Mapping[str, str],
    topic: str | None,
    motor_side: bool,
    numbered_order: Sequence[str],
) -> Chosen:
    """Every position, and whatever else the table holds of the same source.

    `mapping` is the user's, and wins. `numbered_order` names the axes in the order of numbered columns, if that
    is not the robot's.
    """
    reader = HeadingReader(axes)
    given, dropped = _mapped_columns(names, axes, mapping, reader)
    taken = {heading.column for heading in given.values()}
    given = {key: heading for key, heading in given.items() if key not in dropped}
    headings = [
        heading
        for column, name in enumerate(names)
        if column not in taken and (topic is None or _in_topic(name, topic))
        if (heading := reader.read(column, name))
    ]
    if topic is not None and not headings and not given:
        topics = sorted({name.rsplit("/", 2)[0] for name in names if name.count("/") > 1})
        raise TorqlineError(unknown_name("topic", topic, topics))

    order = {name: i for i, name in enumerate(numbered_order)}
    chosen = dict(given)
    position = Heading(-1, "", "position")  # stands for positions that the user has named
    for quantity in CHANNELS:
        wanted = [a for a in axes.of(quantity) if (quantity, a.name) not in {*given, *dropped}]
        if not wanted:
            continue
        ordered = sorted(axes.of(quantity), key=lambda axis: order.get(axis.name, -1))
        groups = _groups([h for h in headings if h.quantity == quantity], ordered)
        if quantity == "position":
            if not (group := _positions(groups, wanted, names, motor_side)):
                raise _missing(groups, wanted, names, headings)
            position = group[wanted[0].name][0]
        else:
            group = _beside_positions(groups, wanted, position, motor_side)
        chosen |= {(quantity, a.name): _best(group[a.name]) for a in wanted if a.name in group}
    return chosen


def _groups(headings: Sequence[Heading], axes: Sequence[LogAxis]) -> list[Group]:
    by_source: dict[object, list[Heading]] = {}
    for heading in headings:
        by_source.setdefault((heading.source, heading.desired, heading.motor), []).append(heading)
    valid = {axis.name for axis in axes}
    groups = []
    for alike in by_source.values():
        group: Group = {}
        named = [heading for heading in alike if heading.axis in valid]
        if not any(axis.single and axis.name in {h.axis for h in named} for axis in axes):
            named += _numbered([heading for heading in alike if heading.axis is None], axes, bool(named))
        for heading in named:
            group.setdefault(str(heading.axis), []).append(heading)
        if group:
            groups.append(group)
    return groups


def _numbered(headings: Sequence[Heading], axes: Sequence[LogAxis], base_named: bool) -> list[Heading]:
    """Numbers stand for axes only if they run from 0 or 1 without a hole, and there are just enough."""
    singles = [axis for axis in axes if axis.single]
    if len(axes) == 1 and all(heading.number is None for heading in headings):
        return [replace(heading, axis=axes[0].name) for heading in headings if not heading.source]
    numbers = sorted({heading.number for heading in headings if heading.number is not None})
    # MuJoCo's qpos has the quaternion's w first, and its qvel is partly in world axes.
    whole = not base_named and not any({"qpos", "qvel", "qacc"} & set(words(h.text)) for h in headings)
    targets = axes if whole and len(numbers) == len(axes) else singles
    if numbers not in (list(range(len(targets))), list(range(1, len(targets) + 1))):
        return []
    return [replace(h, axis=targets[h.number - numbers[0]].name) for h in headings if h.number is not None]


def _first(group: Group) -> Heading:
    return next(iter(group.values()))[0]


def _has_topic(heading: Heading) -> bool:
    return heading.text.count("/") > 1


def _positions(
    groups: Sequence[Group], wanted: Sequence[LogAxis], names: Sequence[str], motor_side: bool
) -> Group:
    """The best group that has every axis; empty if there is none."""

    def rank(group: Group) -> tuple[bool, bool, bool, bool]:
        first = _first(group)
        has_source = bool(first.source) or _has_topic(first)
        return first.desired, first.motor != motor_side, first.number is not None, has_source

    whole = sorted((group for group in groups if all(axis.name in group for axis in wanted)), key=rank)
    if not (whole := whole or _joined_topics(groups, wanted)):
        return {}
    if len(whole) > 1 and rank(whole[0]) == rank(whole[1]):
        equals = [group[wanted[0].name][0].text for group in whole if rank(group) == rank(whole[0])]
        fix = f"Choose with {option('topic', 'NAME')} and the start of the names, or with {_how_to_name()}."
        raise TorqlineError(
            f"the positions come more than once: {listed(equals)}.", code="ambiguous", fix=fix
        )
    first = _first(whole[0])
    from_ros = "joint_state" in first.text or any(re.search(r"(?i)\bnames?[\W_]*\d", name) for name in names)
    if first.number is not None and from_ros:
        cause = f"columns such as {first.text!r} follow the order of a ROS message, which is often not the robot's."
        raise TorqlineError(
            cause, code="ambiguous", fix=f"Give the order with {_how_to_name()}, or read the bag itself."
        )
    return whole[0]


def _joined_topics(groups: Sequence[Group], wanted: Sequence[LogAxis]) -> list[Group]:
    """An arm and its gripper may each have a topic."""
    topics = [group for group in groups if _has_topic(_first(group)) and not _first(group).desired]
    joined = {name: headings for group in topics for name, headings in group.items()}
    apart = len(joined) == sum(map(len, topics))
    return [joined] if apart and all(axis.name in joined for axis in wanted) else []


def _beside_positions(
    groups: Sequence[Group], wanted: Sequence[LogAxis], position: Heading, motor_side: bool
) -> Group:
    """Rates go with the positions: measured with measured, desired with desired. Efforts must be measured."""
    usable = []
    for group in groups:
        first = _first(group)
        follows_desired = position.desired and first.quantity in ("velocity", "acceleration")
        if first.desired != follows_desired:
            continue
        same_source = first.source == position.source
        of_other_joints = _has_topic(first) and first.axis is not None and position.axis not in (None, *group)
        if same_source or not first.source or of_other_joints:
            other_side = first.motor != (motor_side or position.motor)
            usable.append(((other_side, not same_source), group))
    merged: Group = {}
    for _, group in sorted(usable, key=lambda pair: pair[0], reverse=True):
        merged |= group
    return {axis.name: merged[axis.name] for axis in wanted if axis.name in merged}


def _best(headings: Sequence[Heading]) -> Heading:
    best = [heading for heading in headings if heading.rank == min(h.rank for h in headings)]
    if len(best) > 1:
        ours = f"{best[0].axis}.{best[0].quantity}"
        cause = f"{ours} could be any of the columns {listed([h.text for h in best])}."
        fix = f"Choose with {column_option(ours)}, or by its place: {column_option(ours, str(best[0].column + 1))}."
        raise TorqlineError(cause, code="ambiguous", fix=fix)
    return best[0]


def _missing(
    groups: Sequence[Group], wanted: Sequence[LogAxis], names: Sequence[str], headings: Sequence[Heading]
) -> TorqlineError:
    best = max(groups, key=len, default={})
    absent = [axis for axis in wanted if axis.name not in best]
    cause = f"no position column for {listed([axis.name for axis in absent])}. "
    numbers = {h.number for h in headings if h.quantity == "position" and h.number is not None}
    if not best and numbers:
        cause += f"The log has {len(numbers)} numbered positions, and the robot {len(wanted)}. "
    if any(names):
        cause += f"The log's columns are {listed(filter(None, names), 16)}."
        fix = f"Name them with {_how_to_name()}"
    else:
        cause += f"The log's {len(names)} columns have no headings."
        places = {"time": "1", "position": "2" if len(wanted) == 1 else f"2-{len(wanted) + 1}"}
        fix = f"Number them from 1, as in {option('columns', places)}"
    if (best or numbers) and any(axis.single for axis in absent):
        logged = list(best) if best and all(axis.single for axis in wanted) else ...
        fix += f"; or lock the other joints with {option('joints', logged)}"
    elif best or numbers:
        fix += "; or keep the base fixed"
    elif headings:
        fix += "; or, if another file holds the positions, give both"
    return TorqlineError(cause, code="missing-column", fix=fix + ".")


def _in_topic(name: str, topic: str) -> bool:
    starts = (re.escape(part.strip().strip("/")) for part in topic.split(","))
    return bool(re.match(rf"/?({'|'.join(starts)})(?![^\W_])", name))


def choose_time(names: Sequence[str], theirs: str | None, taken: set[int]) -> tuple[list[int], str]:
    """The time's column, followed by its nanoseconds if they stand apart, and its unit as written."""
    if theirs is not None:
        with located(option("columns")):
            columns, unit = named_columns(names, theirs) if theirs.strip() else ([], "")
        if len(columns) > 2:
            raise TorqlineError(f"{column_option('time', theirs)} names {len(columns)} columns. Name one.")
        own = time_heading(f"time {names[columns[0]]}") if columns else None
        return columns, "s" if len(columns) == 2 else unit or (own[1] if own else "")
    found = [(*x, i) for i, name in enumerate(names) if i not in taken and (x := time_heading(name))]
    if not found:
        return [], ""
    rank, unit, column = min(found, key=lambda x: (x[0], x[2]))
    others = [i for other, _, i in found if other == rank and i != column]
    is_seconds, has_other_words = re.search(r"(?i)secs?$", names[column]), rank[0]
    if is_seconds and len(others) == 1 and re.search(r"(?i)n(ano)?secs?$", names[others[0]]):
        return [column, others[0]], "s"
    if others and (has_other_words or names[others[0]] == names[column]):
        choices = listed([names[i] for i in (column, *others)])
        raise TorqlineError(
            f"the time could be any of {choices}. Choose with {column_option('time')}.", code="ambiguous"
        )
    return [column], unit


def _mapped_columns(
    names: Sequence[str], axes: Axes, mapping: Mapping[str, str], reader: HeadingReader
) -> tuple[Chosen, set[tuple[str, str]]]:
    """The columns that the user named, and the things that the user wants ignored."""
    kinds = [quantity for quantity in CHANNELS if axes.of(quantity)]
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
            hint = "Currents need torque constants in the robot file." * ours.endswith("current")
            raise TorqlineError(
                unknown_name("name", ours, ["time", *targets]), fix=hint, place=option("columns")
            )
        quantity, group = targets[ours]
        if not theirs.strip() and quantity != "position":
            dropped |= {(quantity, axis) for axis in group}
            continue
        with located(option("columns")):
            columns, unit = named_columns(names, theirs)
        says = {column: reader.axis_in(names[column], quantity) for column in columns}
        columns, warning = _paired(names, columns, says, group, ours, theirs)
        for axis, column in zip(group, columns, strict=True):
            text = names[column] or f"column {column + 1}"
            own_unit = unit or _unit(reader, names[column], quantity)
            chosen[quantity, axis] = Heading(column, text, quantity, axis, None, own_unit, warning=warning)
    return chosen, dropped


def _paired(
    names: Sequence[str],
    columns: list[int],
    says: Mapping[int, str | None],
    axes: list[str],
    ours: str,
    theirs: str,
) -> tuple[list[int], str]:
    """A column for each axis, and a warning if that is a guess. `says` is the axis that each heading names.

    A list is taken in the user's order. A wildcard goes by the axes' names, and else by numbers in the headings.
    """
    parts, flag = theirs.split(","), column_option(ours, theirs)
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
            raise TorqlineError(
                f"{flag}: nothing in {headings} tells which is for {listed(left)}. {fix}", code="ambiguous"
            )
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
            raise TorqlineError(unknown_name("column", part.strip(), filter(None, names)))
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
