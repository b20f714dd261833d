"""What a column's heading says: "elbow pos [deg]", "/joint_states/elbow/velocity", "actual_qd_3"."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from torqline._base import units
from torqline._base.units import unit_key
from torqline._formats.logs.options import TIME_UNITS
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


_MEASURED = _set("actual observation observations act measured meas mes msr feedback fb fbk real ist")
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
    "time timestamp t stamp times timestamps stamps tout zeit temps tiempo tempo elapsed datetime ts clock "
    "uhrzeit zeitstempel date"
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
    ("acceleration", "length"): _by_key(units.LENGTH, *_PER_S2),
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
    "ft ms ma mn amp cm rev revs turn turns r/s u/s tr/s"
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


@dataclass(frozen=True)
class Heading:
    column: int
    text: str
    quantity: str
    axis: str | None = None  # if it names one
    number: int | None = None  # if it is numbered instead
    unit: str = ""  # as written
    source: Words = ()  # the words left over, such as a topic
    desired: bool = False
    motor: bool = False
    rank: Rank = Rank()  # noqa: RUF009
    from_current: bool = False
    warning: str = ""  # why it may be another axis's


class HeadingReader:
    """Reads headings against a robot's axes."""

    def __init__(self, axes: Axes) -> None:
        everything = (*axes.positions, *axes.velocities, *axes.currents)
        self._exact = {
            f"{axis.name}.{quantity}": (axis.name, quantity)
            for quantity in CHANNELS
            for axis in axes.of(quantity)
        }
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
    clocks = _CLOCKS.split()
    if not rest:
        return ((False, len(clocks)), unit) if unit_key(unit) in TIME_UNITS else None
    ranks = [clocks.index(word) for word in rest if word in clocks]
    others = [word for word in rest if word not in clocks and word not in ("from", "start", "header")]
    if not ranks or (others and not {"time", "times", "timestamp", "timestamps", "stamp"} & set(rest)):
        return None
    if {"cycle", "step", "delta", "execution", "period", "loop", "zone"} & set(others):
        return None
    return (bool(others), min(ranks)), unit
