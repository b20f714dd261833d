"""What a heading such as "elbow pos [deg]" or "actual_qd_3" says, and which column holds each joint's channel."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from torqline._base import units
from torqline._base.errors import TorqlineError, listed, located, unknown_name
from torqline._base.options import option
from torqline._base.units import unit_key
from torqline._formats.logs.options import IMU_COLUMNS, TIME_UNITS, column_option
from torqline._log.samples import CHANNELS, Axes, LogAxis

Words = tuple[str, ...]

_ORDERS = CHANNELS[:3]
_WORDS = {
    "position": "position positions pos posn q qpos angle angles displacement winkel",
    "velocity": "velocity velocities vel velo speed speeds dq qd qdot qvel geschwindigkeit",
    "acceleration": "acceleration accelerations acc accel ddq qdd qddot qdotdot qacc beschleunigung",
    "effort": "effort efforts eff torque torques tau trq torq moment force τ drehmoment",
    "current": "current currents curr cur",
}
# A symbol loses to a word for the same thing: libfranka logs both q and theta, the motor's side of q.
_SYMBOLS = {
    "position": "theta th θ ang phi p",
    "velocity": "v dtheta thetadot omega ω w",
    "acceleration": "a ddtheta thetaddot alpha α",
}
_QUANTITY_OF = {w: name for group in (_WORDS, _SYMBOLS) for name, text in group.items() for w in text.split()}
_ALL_SYMBOLS = {word for text in _SYMBOLS.values() for word in text.split()}
_DOTS = {"dot": 1, "ddot": 2, "dotdot": 2}


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MEASURED = _set("actual observation observations act measured meas mes msr feedback fb fbk real ist applied")
_DESIRED = _set(
    "action target targets tgt desired des d c cmd command commands commanded ref reference setpoint set sp goal "
    "planned plan soll ff feedforward"
)
_MOTOR = _set("motor motors mot rotor")
_JOINT = _set("joint joints jnt j axis ax achse dof")
_FILLERS = _JOINT | _set(
    "signals state states field data value values of in m n angular linear raw filt filtered est estimated link"
)
_NOT_A_SOURCE = _FILLERS | _MEASURED | _DESIRED | _MOTOR
_OTHER_SIGNALS = _set(
    "error err limit lim max min ext external offset gain window temperature temp tcp tool ee cartesian "
    "cart pose std friction gravity inertial coriolis residual predicted"
)
_NOT_SI = _set("count counts cnt cts tick ticks pulse pulses steps inc increments pct percent permille")
_CLOCKS = (
    *("time", "timestamp", "t", "stamp", "times", "timestamps", "stamps", "tout", "zeit", "temps", "tiempo"),
    *("tempo", "elapsed", "datetime", "ts", "clock", "uhrzeit", "zeitstempel", "date"),
)


def _by_key(dimension: units.Dimension, *endings: str) -> dict[str, float]:
    return {key + ending: x for key, x in dimension.by_key.items() for ending in endings}


# Headings often leave out the slash, as in vel_rads or acc_mps2.
_PER_S, _PER_S2 = ("/s", "s", "ps"), ("/s2", "/ss", "s2", "ss", "ps2")
# For each quantity and measure, the factor to SI from each unit_key unit.
FACTORS: dict[tuple[str, str], dict[str, float]] = {
    ("position", "angle"): _by_key(units.ANGLE, "", "s"),
    ("position", "length"): units.LENGTH.by_key,
    ("position", "number"): {"1": 1.0},
    ("velocity", "angle"): _by_key(units.ANGLE, *_PER_S) | units.ANGULAR_SPEED.by_key,
    ("velocity", "length"): _by_key(units.LENGTH, *_PER_S) | units.SPEED.by_key,
    ("acceleration", "angle"): _by_key(units.ANGLE, *_PER_S2) | {f"rpm{x}": math.tau / 60 for x in _PER_S},
    ("acceleration", "length"): _by_key(units.LENGTH, *_PER_S2) | {"g": 9.80665},
    ("effort", "angle"): units.TORQUE.by_key,
    ("effort", "length"): units.FORCE.by_key,
    ("current", "angle"): {"a": 1.0, "amp": 1.0, "amps": 1.0, "ma": 1e-3},
}
TICKS_PER_SECOND = {**TIME_UNITS, "min": 1 / 60, "minutes": 1 / 60, "h": 1 / 3600}
_UNITS_OF = {
    quantity: {unit for (name, _), table in FACTORS.items() if name == quantity for unit in table} - {"1"}
    for quantity in CHANNELS
}
_ALL_UNITS = {*TICKS_PER_SECOND, *_NOT_SI, "%"}.union(*_UNITS_OF.values())
# Those that are units even where they do not suit the quantity. The rest may be other words, as "ft" for a sensor.
_SURE_UNITS = set[str]().union(*_UNITS_OF.values()) - _set(
    "g ft ms ma mn amp cm rev revs turn turns r/s u/s tr/s"
)
_BRACKETS = re.compile(r"[\[({<]([^\[\](){}<>]*)[\])}>]")


def is_unit(text: str) -> bool:
    return unit_key(text) in _ALL_UNITS


def is_left_out(ours: str, theirs: str) -> bool:
    """Whether this entry of `columns` leaves out a single channel, as {"elbow.effort": ""} does."""
    joint, _, quantity = ours.rpartition(".")
    return bool(joint) and quantity in CHANNELS[1:] and not theirs.strip()


def cleaned(heading: str) -> str:
    """Without the padding, and the apostrophe that keeps a spreadsheet from seeing a formula."""
    return " ".join(heading.replace("\ufeff", "").split()).removeprefix("'")


def words(text: str) -> Words:
    text = unicodedata.normalize("NFKC", text.replace("º", "°")).replace("°", " deg ")
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", text).casefold()
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"[0-9]+|[^\W0-9_]+|%", text))


class Rank(NamedTuple):
    """Of several headings for the same thing, the lowest rank wins. The first field counts the most."""

    not_own_name: bool = False  # anything but <joint>.<quantity>
    not_measured: bool = False  # no word such as "actual"
    no_quantity: bool = False  # the joint's name alone
    only_symbol: bool = False  # "p" rather than "pos"


class Heading(NamedTuple):
    column: int
    text: str
    quantity: str
    axis: str | None = None  # if it names one
    number: int | None = None  # if it is numbered instead
    unit: str = ""  # as written
    source: Words = ()  # the words left over, such as a topic
    desired: bool = False
    motor: bool = False
    rank: Rank = Rank()
    from_current: bool = False
    warning: str = ""  # why it may be another axis's


class HeadingReader:
    """Reads headings against a robot's axes."""

    def __init__(self, axes: Axes) -> None:
        everything = (*axes.positions, *axes.velocities, *axes.currents)
        self._exact = {f"{x.name}.{kind}": (x.name, kind) for kind in CHANNELS for x in axes.of(kind)}
        self._rates_only = {axis.name for axis in axes.velocities} - {axis.name for axis in axes.positions}
        self._names = _spellings(everything)
        self._drive_of = {alias: axis.name for axis in axes.currents for alias in axis.aliases}
        self._longest = max(map(len, self._names), default=0)

    def read(self, column: int, text: str) -> Heading | None:
        """None for a column that is nothing of a joint's."""
        if text in self._exact:
            name, kind = self._exact[text]
            return Heading(column, text, kind, name)
        unit, bracketed, rest = bracketed_unit(text)
        axis, rest = self._without_axis(rest)
        quantity, only_symbol, left = _quantity(rest)
        if _OTHER_SIGNALS.intersection(left):
            return None
        named = bool(quantity) or any(unit_key(unit) in known for known in _UNITS_OF.values())
        usual = "velocity" if axis in self._rates_only else "position"
        if not unit:
            # Where no joint is named, the 2 of vel_deg_s_2 is the joint's number.
            others = {x for x in _SURE_UNITS if axis or not x.endswith("2")}
            unit, left = _without_unit(left, _UNITS_OF[quantity or usual] | others | _NOT_SI | {"%"}, text)
        implied = [name for name, known in _UNITS_OF.items() if unit_key(unit) in known]
        is_kuka_axis = only_symbol and "a" in rest and quantity not in implied  # "A1 [deg]"
        if implied and (is_kuka_axis or not (quantity or usual in implied)):
            quantity = implied[0]  # the unit tells, as in "elbow [deg/s]"
        quantity = quantity or usual
        if axis and quantity == "current":
            axis = self._drive_of.get(axis, axis)
        digits = [i for i, word in enumerate(left) if word.isascii() and word.isdigit() and len(word) < 6]
        number = None
        if axis is None and digits:
            number, left = int(left[digits[-1]]), left[: digits[-1]] + left[digits[-1] + 1 :]
        source = tuple(word for word in left if word not in _NOT_A_SOURCE)
        if not unit and (unknown := [x for x in bracketed if set(words(x)) & set(source)]):
            unit, source = unknown[-1], tuple(w for w in source if w not in words(unknown[-1]))
        is_joint = axis or (number is not None and (_JOINT | _MOTOR) & set(left))
        if not named and (source or not is_joint):
            return None
        desired, motor = not _DESIRED.isdisjoint(left), not _MOTOR.isdisjoint(left)
        rank = Rank(True, _MEASURED.isdisjoint(left), not named, only_symbol)
        from_current = quantity == "effort" and "current" in rest and "as" in rest
        return Heading(column, text, quantity, axis, number, unit, source, desired, motor, rank, from_current)

    def axis_in(self, text: str, quantity: str) -> str | None:
        """The axis that a heading names, whatever else it says."""
        axis, _ = self._without_axis(words(text))
        return self._drive_of.get(axis, axis) if axis and quantity == "current" else axis

    def _without_axis(self, rest: Words) -> tuple[str | None, Words]:
        for length in range(min(self._longest, len(rest)), 0, -1):
            for start in range(len(rest) - length + 1):
                if name := self._names.get(rest[start : start + length]):
                    return name, rest[:start] + rest[start + length :]
        return None, rest


def _spellings(axes: Iterable[LogAxis]) -> dict[Words, str | None]:
    """The words that name each axis. Those that two axes share name neither."""
    spelled: dict[Words, str | None] = {}
    # Later rounds win: a full name over one without "joint", and then the axis's own name over an alias.
    for full, own in ((False, False), (False, True), (True, False), (True, True)):
        level: dict[Words, str | None] = {}
        for axis in axes:
            for name in (axis.name,) if own else axis.aliases:
                whole = words(name)
                short = whole[:-1] if whole[-1:] == ("joint",) else ()
                for key in (whole, words(name.lower())) if full else (short,):
                    level[key] = axis.name if level.get(key, axis.name) == axis.name else None
        spelled |= level
    return spelled


def bracketed_unit(text: str) -> tuple[str, list[str], Words]:
    """The unit in brackets or after a slash, what other brackets hold, and the words without the unit."""
    text = units.narrow(text[:500])
    found = list(_BRACKETS.finditer(text))
    for match in reversed([*found, *re.finditer(r"(?: /|,| in ) ?(.+)$", text)]):
        if is_unit(match[1]) or (match in found and (_is_compound(match[1]) or _is_garbled(match[1]))):
            return match[1].strip(), [], words(f"{text[: match.start()]} {text[match.end() :]}")
    return "", [match[1].strip() for match in found], words(text)


def unit_and_words(text: str) -> tuple[str, Words]:
    """The unit as written, in brackets or as the last words of gyro_x_deg_s; and the other words."""
    unit, _, rest = bracketed_unit(text)
    for start in range(max(len(rest) - 3, 1), 0 if unit else len(rest)):
        if rest[start - 1] in ("x", "y", "z", "roll", "pitch", "yaw") and is_unit(" ".join(rest[start:])):
            return " ".join(rest[start:]), rest[:start]
    return unit, rest


def _is_garbled(text: str) -> bool:
    """Whether it may be a unit whose ° or µ was lost, or was saved in a code page that is not read."""
    return len(text) <= 8 and bool(re.search(r"\?|[^\w\0-\x7f]", unit_key(text)))


def _is_compound(text: str) -> bool:
    """Whether it is made of units, as N/m and rad/ms are, though it is none that is read."""
    parts = [word for word in words(text) if not word.isdigit()]
    is_made_of_units = all(len(x) == 1 or is_unit(x) for x in parts)
    return len(parts) > 1 and "_" not in text and is_unit(parts[0]) and is_made_of_units


def _quantity(rest: Words) -> tuple[str, bool, Words]:
    """The quantity, whether only a symbol names it, and the other words."""
    found = [i for i, word in enumerate(rest) if word in _QUANTITY_OF]
    if not found:
        is_lerobot_state = {"observation", "state"} <= set(rest)
        return "position" if is_lerobot_state else "", is_lerobot_state, rest
    # "current position", "angle velocity", "current as torque": the last word that is no symbol counts.
    strong = [i for i in found if rest[i] not in _ALL_SYMBOLS]
    chosen = max(strong or found, key=lambda i: (_QUANTITY_OF[rest[i]] != "current", i))
    quantity = _QUANTITY_OF[rest[chosen]]
    dropped = {chosen, *(i for i in strong if _QUANTITY_OF[rest[i]] in ("current", "position"))}
    left = tuple(w for i, w in enumerate(rest) if i not in dropped and w not in (*_DOTS, "as"))
    if dots := sum(_DOTS.get(word, 0) for word in rest):
        order = _ORDERS.index(quantity) + dots if quantity in _ORDERS else len(_ORDERS)
        if order >= len(_ORDERS):
            return "", False, rest
        quantity = _ORDERS[order]
    return quantity, not strong, left


def quantity_in(name: str) -> tuple[str, Words]:
    """The quantity that a file's name gives in a word, if any, and its other words."""
    quantity, only_symbol, left = _quantity(words(name))
    return ("", words(name)) if only_symbol else (quantity, left)


def _without_unit(rest: Words, known: Iterable[str], text: str) -> tuple[str, Words]:
    """A unit spelled as words, as in vel_deg_s. "m", "in" and "a" alone are too likely to mean other things.

    Words are in lower case, so a unit whose capital M may matter is taken from the heading's `text`.
    """
    for length in (4, 3, 2, 1):
        for start in range(len(rest) - length, -1, -1):
            unit = " ".join(rest[start : start + length])
            if unit_key(unit) in known and unit not in ("m", "n", "in", "a") and not unit.startswith("in "):
                written = re.findall(r"(?i)(?<![^\W\d_])" + re.escape(unit).replace("\\ ", r"[\W_]*"), text)
                unit = next((x for x in written if units.case_hint(x)), unit)
                return unit, rest[:start] + rest[start + length :]
    return "", rest


def time_heading(text: str) -> tuple[tuple[bool, int], str] | None:
    """For a heading that may be the time: its rank and its unit as written. The lowest rank wins.

    The rank is whether other words stand in it, and then the place of its word in `_CLOCKS`.
    """
    unit, bracketed, rest = bracketed_unit(text)
    if not unit:
        unit, rest = _without_unit(rest, TICKS_PER_SECOND, text)
    if not unit and bracketed and not {"utc", "ss", "iso", "local", "unix", "epoch"} & set(rest):
        unit = bracketed[-1]
        rest = tuple(word for word in rest if word not in words(unit))
    rest = tuple(word for word in rest if word not in ("%", "in"))
    if not rest:
        return ((False, len(_CLOCKS)), unit) if unit_key(unit) in TIME_UNITS else None
    ranks = [_CLOCKS.index(word) for word in rest if word in _CLOCKS]
    others = [word for word in rest if word not in (*_CLOCKS, "from", "start", "header")]
    if not ranks or (others and not {"time", "times", "timestamp", "timestamps", "stamp"} & set(rest)):
        return None
    if {"cycle", "step", "delta", "execution", "period", "loop", "zone"} & set(others):
        return None
    return (bool(others), min(ranks)), unit


# Choosing the column for each axis and quantity: as the user names it, or by its heading

Chosen = dict[tuple[str, str], Heading]  # by quantity and axis
Group = dict[str, list[Heading]]  # the headings of one source, by axis


def _how_to_name() -> str:
    every, one = column_option("position", "A,B,..."), column_option("elbow.position")
    return f"{every} (in the robot's order) or {one}"


def choose_columns(
    names: Sequence[str],
    axes: Axes,
    mapping: Mapping[str, str],
    topic: str | None,
    motor_side: bool,
    numbered_order: Sequence[str],
    known: Mapping[tuple[str, str], Heading | None],
) -> Chosen:
    """Every position, and whatever else the table holds of the same source.

    `mapping` is the user's, and wins. `numbered_order` names the axes in the order of numbered columns, if that
    is not the robot's. `known` are the columns of another tool's convention, with None where none is needed.
    """
    reader = HeadingReader(axes)
    given, dropped = _mapped_columns(names, axes, mapping, reader)
    taken = {heading.column for heading in (*given.values(), *filter(None, known.values()))}
    ours = {(quantity, axis.name) for quantity in CHANNELS for axis in axes.of(quantity)}
    given = {key: x for key, x in {**known, **given}.items() if x and key in ours - dropped}
    dropped |= {key for key, heading in known.items() if heading is None}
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
        return [heading._replace(axis=axes[0].name) for heading in headings if not heading.source]
    numbers = sorted({heading.number for heading in headings if heading.number is not None})
    # MuJoCo's vectors have a layout of their own, which `base_columns.py` knows.
    whole = not base_named and not any({"qpos", "qvel", "qacc"} & set(words(h.text)) for h in headings)
    targets = axes if whole and len(numbers) == len(axes) else singles
    if numbers not in (list(range(len(targets))), list(range(1, len(targets) + 1))):
        return []
    return [h._replace(axis=targets[h.number - numbers[0]].name) for h in headings if h.number is not None]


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
        cause = f"the positions come more than once: {listed(equals)}."
        fix = f"Choose with {option('topic', 'NAME')} and the start of the names, or with {_how_to_name()}."
        raise TorqlineError(cause, code="ambiguous", fix=fix)
    first = _first(whole[0])
    from_ros = "joint_state" in first.text or any(re.search(r"(?i)\bnames?[\W_]*\d", name) for name in names)
    if first.number is not None and from_ros:
        cause = f"columns such as {first.text!r} follow the order of a ROS message, which is often not the robot's."
        fix = f"Give the order with {_how_to_name()}, or read the bag itself."
        raise TorqlineError(cause, code="ambiguous", fix=fix)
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
        fix += f"; or name an IMU's with {column_option('accelerometer', 'X,Y,Z')} and the same for gyroscope"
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
        cause = f"the time could be any of {listed([names[i] for i in (column, *others)])}."
        raise TorqlineError(cause, code="ambiguous", fix=f"Choose with {column_option('time')}.")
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
        if ours in ("time", *IMU_COLUMNS) or (ours not in targets and is_left_out(ours, theirs)):
            continue
        if ours not in targets:
            hint = "Currents need torque constants in the robot file." * ours.endswith("current")
            error = unknown_name("name", ours, ["time", *IMU_COLUMNS, *targets])
            raise TorqlineError(error, fix=hint, place=option("columns"))
        quantity, group = targets[ours]
        if not theirs.strip() and quantity != "position":
            dropped |= {(quantity, axis) for axis in group}
            continue
        with located(option("columns")):
            columns, unit = named_columns(names, theirs)
        singles = [axis.name for axis in axes.of(quantity) if axis.single]
        group = singles if ours == quantity and len(columns) == len(singles) else group  # without the base
        axis_of = {column: reader.axis_in(names[column], quantity) for column in columns}
        columns, warning = _paired(names, columns, axis_of, group, ours, theirs)
        for axis, column in zip(group, columns, strict=True):
            text = names[column] or f"column {column + 1}"
            own_unit = unit or _unit(reader, names[column], quantity)
            chosen[quantity, axis] = Heading(column, text, quantity, axis, None, own_unit, warning=warning)
    return chosen, dropped


def _paired(
    names: Sequence[str],
    columns: list[int],
    axis_of: Mapping[int, str | None],
    axes: list[str],
    ours: str,
    theirs: str,
) -> tuple[list[int], str]:
    """A column for each axis, and a warning if that is a guess. `axis_of` is the axis that each heading names.

    A list is taken in the user's order. A wildcard goes by the axes' names, and else by numbers in the headings.
    """
    parts, flag = theirs.split(","), column_option(ours, theirs)
    is_wildcard = any(re.search(r"[*?]", part) and part.strip() not in names for part in parts)
    by_name = {axis: [i for i in columns if axis_of[i] == axis] for axis in axes} if is_wildcard else {}
    named = {axis: found[0] for axis, found in by_name.items() if len(found) == 1}
    if len(named) == len(axes):
        return [named[axis] for axis in axes], ""
    if len(columns) != len(axes):
        raise TorqlineError(f"{flag} names {len(columns)} columns, not {len(axes)}: for {listed(axes)}.")

    rest, left = [i for i in columns if i not in named.values()], [x for x in axes if x not in named]
    paired = named | dict(zip(left, rest, strict=True))
    is_numbered = len({re.sub(r"\d+", "0", names[i]) for i in rest}) <= len(parts)
    warning, headings = "", listed([names[i] for i in rest])
    if is_wildcard and not is_numbered:
        fix = "List them in the robot's order in place of the wildcard."
        if rest != sorted(rest):
            cause = f"nothing in {headings} tells which is for {listed(left)}."
            raise TorqlineError(cause, code="ambiguous", fix=fix, place=flag)
        warning = f"{flag}: {headings} name no joint, and are taken in this order for {listed(left)}. {fix}"
    elif crossed := [
        axis for axis in left if axis_of[paired[axis]] in axes and axis_of[paired[axis]] != axis
    ]:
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
