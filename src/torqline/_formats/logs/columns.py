"""Choosing, among a table's columns, the one for each axis and quantity."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from torqline._base.errors import TorqlineError, listed, unknown_name
from torqline._formats.logs.headers import Heading, HeadingReader, time_heading, words
from torqline._formats.logs.mapping import Chosen, mapped_columns, named_columns
from torqline._log.table import QUANTITIES, Axes, Axis

_MAPPING_HINT = "--column 'position=NAME,NAME,...' (in the robot's order) or --column JOINT.position=NAME"


def choose_columns(
    names: Sequence[str],
    axes: Axes,
    mapping: Mapping[str, str],
    *,
    topic: str | None,
    motor_side: bool,
    numbered_order: Sequence[str] = (),
) -> Chosen:
    """Every position, and whatever else the table holds of the same source.

    `mapping` is the user's, and wins. `numbered_order` names the axes in the order of numbered columns, if that
    is not the robot's.
    """
    reader = HeadingReader(axes)
    given, dropped = mapped_columns(names, axes, mapping, reader)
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
    for quantity in (*QUANTITIES, "current"):
        wanted = [a for a in axes.of(quantity) if (quantity, a.name) not in {*given, *dropped}]
        if not wanted:
            continue
        ordered = sorted(axes.of(quantity), key=lambda axis: order.get(axis.name, -1))
        groups = _groups([h for h in headings if h.quantity == quantity], ordered)
        if quantity == "position":
            group = _positions(groups, wanted, names, headings, motor_side)
            position = group[wanted[0].name][0]
        else:
            group = _beside_positions(groups, wanted, position, motor_side)
        chosen |= {(quantity, a.name): _best(group[a.name]) for a in wanted if a.name in group}
    return chosen


Group = dict[str, list[Heading]]  # the headings of one source, by axis


def _groups(headings: Sequence[Heading], axes: Sequence[Axis]) -> list[Group]:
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


def _numbered(headings: Sequence[Heading], axes: Sequence[Axis], base_named: bool) -> list[Heading]:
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
    groups: Sequence[Group],
    wanted: Sequence[Axis],
    names: Sequence[str],
    headings: Sequence[Heading],
    motor_side: bool,
) -> Group:
    def rank(group: Group) -> tuple[bool, bool, bool, bool]:
        first = _first(group)
        has_source = bool(first.source) or _has_topic(first)
        return first.desired, first.motor != motor_side, first.number is not None, has_source

    whole = sorted((group for group in groups if all(axis.name in group for axis in wanted)), key=rank)
    if not whole:
        whole = _joined_topics(groups, wanted)
    if not whole:
        raise _missing(groups, wanted, names, headings)
    if len(whole) > 1 and rank(whole[0]) == rank(whole[1]):
        rivals = [group[wanted[0].name][0].text for group in whole if rank(group) == rank(whole[0])]
        raise TorqlineError(
            f"the positions come more than once: {listed(rivals)}. "
            f"Choose with --topic and the start of the names, or with {_MAPPING_HINT}."
        )
    first = _first(whole[0])
    from_ros = "joint_state" in first.text or any(re.search(r"(?i)\bnames?[\W_]*\d", name) for name in names)
    if first.number is not None and from_ros:
        raise TorqlineError(
            f"columns such as {first.text!r} follow the order of a ROS message, which is often not the robot's. "
            f"Give the order with {_MAPPING_HINT}, or read the bag itself."
        )
    return whole[0]


def _joined_topics(groups: Sequence[Group], wanted: Sequence[Axis]) -> list[Group]:
    """An arm and its gripper may each have a topic."""
    topics = [group for group in groups if _has_topic(_first(group)) and not _first(group).desired]
    joined = {name: headings for group in topics for name, headings in group.items()}
    apart = len(joined) == sum(map(len, topics))
    return [joined] if apart and all(axis.name in joined for axis in wanted) else []


def _beside_positions(
    groups: Sequence[Group], wanted: Sequence[Axis], position: Heading, motor_side: bool
) -> Group:
    """Rates go with the positions: measured with measured, desired with desired. Efforts must be measured."""
    usable = []
    for group in groups:
        first = _first(group)
        follows_desired = position.desired and first.quantity in ("velocity", "acceleration")
        if first.desired != follows_desired:
            continue
        same_source = first.source == position.source
        other_joints_topic = (
            _has_topic(first) and first.axis is not None and position.axis not in (None, *group)
        )
        if same_source or not first.source or other_joints_topic:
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
        raise TorqlineError(
            f"{ours} could be any of the columns {listed([h.text for h in best])}. "
            f"Choose with --column {ours}=NAME, or by its place, as in --column {ours}={best[0].column + 1}."
        )
    return best[0]


def _missing(
    groups: Sequence[Group], wanted: Sequence[Axis], names: Sequence[str], headings: Sequence[Heading]
) -> TorqlineError:
    best = max(groups, key=len, default={})
    absent = [axis for axis in wanted if axis.name not in best]
    message = f"no position column for {listed([axis.name for axis in absent])}. "
    numbers = {h.number for h in headings if h.quantity == "position" and h.number is not None}
    if not best and numbers:
        message += f"The log has {len(numbers)} numbered positions, and the robot {len(wanted)}. "
    if any(names):
        message += f"The log's columns are {listed(filter(None, names), 16)}. Name them with {_MAPPING_HINT}"
    else:
        message += f"The log's {len(names)} columns have no headings. Number them from 1, as in "
        message += f"--column time=1 --column position={'2' if len(wanted) == 1 else f'2-{len(wanted) + 1}'}"
    if headings and not best and not numbers:
        message += "; or, if another file holds the positions, give both"
    if best or numbers:
        movable = any(axis.single for axis in absent)
        logged = f" {','.join(best)}" if best and all(axis.single for axis in wanted) else ""
        message += (
            f"; or lock the other joints with --joints{logged}" if movable else "; or keep the base fixed"
        )
    return TorqlineError(message + ".")


def _in_topic(name: str, topic: str) -> bool:
    starts = (re.escape(part.strip().strip("/")) for part in topic.split(","))
    return bool(re.match(rf"/?({'|'.join(starts)})(?![^\W_])", name))


def choose_time(names: Sequence[str], theirs: str | None, taken: set[int]) -> tuple[list[int], str]:
    """The time's column, followed by its nanoseconds if they stand apart, and its unit as written."""
    if theirs is not None:
        columns, unit = named_columns(names, theirs) if theirs.strip() else ([], "")
        if len(columns) > 2:
            raise TorqlineError(f"--column time={theirs} names {len(columns)} columns. Name one.")
        own = time_heading(f"time {names[columns[0]]}") if columns else None
        return columns, "s" if len(columns) == 2 else unit or (own[1] if own else "")
    found = [(*x, i) for i, name in enumerate(names) if i not in taken and (x := time_heading(name))]
    if not found:
        return [], ""
    rank, unit, column = min(found, key=lambda x: (x[0], x[2]))
    rivals = [i for other, _, i in found if other == rank and i != column]
    is_seconds, has_other_words = re.search(r"(?i)secs?$", names[column]), rank[0]
    if is_seconds and len(rivals) == 1 and re.search(r"(?i)n(ano)?secs?$", names[rivals[0]]):
        return [column, rivals[0]], "s"
    if rivals and (has_other_words or names[rivals[0]] == names[column]):
        choices = listed([names[i] for i in (column, *rivals)])
        raise TorqlineError(f"the time could be any of {choices}. Choose with --column time=NAME.")
    return [column], unit
