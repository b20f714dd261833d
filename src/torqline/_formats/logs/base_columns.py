"""Other tools' headings for a floating base: MuJoCo's state vectors, Isaac Lab's names, an IMU, and foot sensors."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

from torqline._base.errors import TorqlineError, listed, located
from torqline._base.options import option
from torqline._formats.logs.columns import Heading, named_columns, unit_and_words, words
from torqline._formats.logs.options import IMU_COLUMNS, column_option
from torqline._log.conventions import Convention
from torqline._log.imu import is_turned
from torqline._model.model import Model

# By quantity and axis, as `choose_columns` gives them. None where the log has no column, and needs none.
Known = dict[tuple[str, str], Heading | None]
Vectors = dict[str, list[Heading]]  # by kind; each heading's `source` has the vector's words

_OWNERS = {"imu", "base", "body", "trunk", "torso", "pelvis", "root"}
_FILLERS = {"data", "raw", "sensor", "link", "field", "obs", "observation", "observations", "robot"}
# A vector's size, and the rest of its words. A last w or b is Isaac Lab's: world or body axes.
_KINDS = {
    "accelerometer": (3, r"(lin |linear )?(a|acc|accel|acceleration|accelerometer)( b)?"),
    "gyroscope": (3, r"(g|w|gyro?|gyroscope|omega|(ang|angular) (vel|velocity|rate))( b)?"),
    "position": (3, r"(pos|position)( w)?"),
    "quaternion": (4, r"(q|quat|quaternion|orientation)( w)?"),
    "rpy": (3, r"(orientation |attitude |euler )?(rpy|euler)"),
    "linear": (3, r"(com )?(lin |linear )?(v|vel|velocity)( [wb])?"),
    "angular": (3, r"(com )?(ang|angular) (vel|velocity) w|com ang vel b"),
    "pose": (7, r"pose w"),
    "twist": (6, r"(com )?vel w"),
    "state": (13, r"state w"),
}
_RPY = {"roll": "x", "pitch": "y", "yaw": "z"}
_PARTS: dict[str, dict[str, slice]] = {
    "pose": {"position": slice(3), "quaternion": slice(3, 7)},
    "twist": {"linear": slice(3), "angular": slice(3, 6)},
    "state": {
        "position": slice(3),
        "quaternion": slice(3, 7),
        "linear": slice(7, 10),
        "angular": slice(10, 13),
    },
}
# Words that run together, as in ax, BODYGYROZ or loadfl.
_FUSED = re.compile(
    rf"({'|'.join(sorted(_OWNERS))})?(a|g|w|q|v|acc|accel|gyro?)([xyzw])"
    r"|([flrh]{2})?(foot)?(load|force|contact)([flrh]{2})?"
)
_ISAAC = re.compile(r"root_\w+_[wb](?![a-z])")
_MUJOCO: dict[tuple[str, ...], str] = {
    ("qpos",): "position",
    ("qvel",): "velocity",
    ("qacc",): "acceleration",
}
_MUJOCO_FORCES = ("qfrc", "actuator")

_FEET = {"foot", "feet", "toe", "sole", "paw"}
_LOADS = {"force", "forces", "load", "contact", "touch", "grf", "pressure", "fz"}
_OF_SENSORS = _LOADS | _FILLERS | {"z", "normal", "wrench", "est", "leg", "n", "counts"}
_NO_LOADS = {
    "x",
    "y",
    "fx",
    "fy",
    "torque",
    "moment",
    "cop",
    "pos",
    "position",
    "des",
    "desired",
    "cmd",
    "target",
}


def other_columns(names: Sequence[str], model: Model, mapping: Mapping[str, str]) -> tuple[Known, Convention]:
    """The columns of a log that does not name its base as we do, and what they mean."""
    asks_for_imu = any(mapping.get(kind) for kind in IMU_COLUMNS)
    if not asks_for_imu and (known := _mujoco_columns(names, model)):
        return known, Convention("MuJoCo's qpos", order="wxyz", world=(True, False))
    if not (base := model.floating_base):
        return {}, Convention()
    found, q, v = vectors(names, model, mapping), base.position_names, base.velocity_names

    def put(kind: str, quantity: str, axes: Sequence[str]) -> Known:
        headings = found.get(kind, [None] * len(axes))
        return {
            (quantity, x): y and y._replace(quantity=quantity, axis=x)
            for x, y in zip(axes, headings, strict=True)
        }

    has_imu = found.keys() >= {*IMU_COLUMNS}
    turn = next((x for x in ("quaternion", "rpy") if x in found), None)
    # An IMU's orientation is the base's only if it lies along the base. Its readings serve in any frame.
    if turn and "imu" in found[turn][0].source and (has_imu or is_turned(model)):
        turn = None
    if turn and not asks_for_imu and ("position" in found or ("linear" in found and not has_imu)):
        angular = "angular" if "angular" in found else "gyroscope"
        if angular in found and "imu" in found[angular][0].source:  # it need not lie along the base
            del found[angular]
        known = put("position", "position", q[:3]) | {("position", q[6]): None}
        known |= put(turn, "position", q[3 : 3 + len(found[turn])])
        known |= put("linear", "velocity", v[:3]) | put(angular, "velocity", v[3:])
        linear, turning = (found[x][0].source if x in found else () for x in ("linear", angular))
        is_isaac = any(map(_ISAAC.search, names))
        return known, Convention(
            "Isaac Lab's names" if is_isaac else "",
            rpy=turn == "rpy",
            world=(linear[-1:] == ("w",), turning[-1:] == ("w",) and angular == "angular"),
            at_com="com" in linear or (is_isaac and "root" in linear and "link" not in linear),
            has_position="position" in found,
        )
    if not has_imu:
        return {}, Convention()
    known = put("gyroscope", "velocity", v[3:]) | put("accelerometer", "acceleration", v[:3])
    return dict.fromkeys(("position", x) for x in q) | known, Convention(imu=True)


def orientations(names: Sequence[str]) -> list[str]:
    """The first heading of each quaternion, and of each roll, pitch and yaw."""
    return [x[0].text for kind, x in _vectors(names) if kind in ("quaternion", "rpy")]


def check_joint_order(numbered: Sequence[Heading], names: Sequence[str], model: Model) -> None:
    """Isaac Lab numbers joints breadth first, or as its physics engine does. Only a chain has one order."""
    branches = len({model.body_of.get(joint.parent) for joint in model.moving_joints}) < len(
        model.moving_joints
    )
    if numbered and branches and any(map(_ISAAC.search, names)):
        cause = f"Isaac Lab numbers joints in an order of its own, so nothing tells which {numbered[0].text!r} is."
        fix = "Save its joint_names with them, or put the names in the headings."
        raise TorqlineError(cause, code="ambiguous", fix=fix)


def _mujoco_columns(names: Sequence[str], model: Model) -> Known:
    """qpos, qvel and qacc have every joint of the file, in its order: also those that are locked, or that follow."""
    locked = {joint.name: joint for joint in model.locked}
    joints = [x for joint in model.joints if (x := locked.get(joint.name, joint)).kind != "fixed"]
    series: dict[str, dict[int, Heading]] = {}
    for column, name in enumerate(names):
        *rest, last = words(name) or ("",)
        quantity = "effort" if tuple(rest[-2:]) == _MUJOCO_FORCES else _MUJOCO.get(tuple(rest[-1:]))
        if quantity and last.isdecimal() and _FILLERS.issuperset(rest[: -2 if quantity == "effort" else -1]):
            series.setdefault(quantity, {})[int(last)] = Heading(column, name, quantity, number=int(last))
    known: Known = {}
    for quantity, headings in series.items():
        axes = [y for x in joints for y in (x.position_names if quantity == "position" else x.velocity_names)]
        if len(headings) == len(axes) == max(headings) - min(headings) + 1:
            known |= {(quantity, x): headings[min(headings) + i]._replace(axis=x) for i, x in enumerate(axes)}
    for axis in model.floating_base.velocity_names if model.floating_base else ():
        known.pop(("effort", axis), None)  # no motor drives the base
    return known if any(quantity == "position" for quantity, _ in known) else {}


def vectors(names: Sequence[str], model: Model, mapping: Mapping[str, str]) -> Vectors:
    """The base's vectors that the headings name, or that `mapping` does. Lettered entries come as x, y, z, w."""
    found: dict[str, list[list[Heading]]] = {}
    joints = [_word_set(x.name) - {"joint"} for x in model.moving_joints]
    for kind, whole in _vectors(names):
        if kind == "rpy" and _word_set(whole[0].text) in joints:  # as torso_roll may be
            continue
        for part, entries in _PARTS.get(kind, {kind: slice(None)}).items():
            found.setdefault(part, []).append(whole[entries])
    for kind in mapping.keys() & IMU_COLUMNS:
        found.pop(kind, None)
        if mapping[kind].strip():
            with located(place := column_option(kind, mapping[kind])):
                columns, unit = named_columns(names, mapping[kind])
            if len(columns) != 3:
                raise TorqlineError(f"that is {len(columns)} columns.", fix="Name x, y and z.", place=place)
            texts = {i: names[i] or f"column {i + 1}" for i in columns}
            found[kind] = [
                [
                    Heading(i, x, "", unit=unit or unit_and_words(x)[0], source=(kind,))
                    for i, x in texts.items()
                ]
            ]
    if (
        len(several := found.get("accelerometer", [])) > 1
        and "gyroscope" in found
        and "position" not in found
    ):
        cause = f"the accelerometer could be any of {listed(x[0].text for x in several)}."
        fix = f"Choose with {' '.join(column_option(kind, 'X,Y,Z') for kind in IMU_COLUMNS)}."
        raise TorqlineError(cause, code="ambiguous", fix=fix)
    # An accelerometer goes with the gyroscope of the same IMU, and a pose with the base's own rates.
    of_imu = "position" not in found
    return {kind: min(x, key=lambda y: ("imu" in y[0].source) != of_imu) for kind, x in found.items()}


def _vectors(names: Sequence[str]) -> Iterator[tuple[str, list[Heading]]]:
    stems: dict[tuple[str, ...], dict[str, Heading]] = {}
    for column, name in enumerate(names):
        unit, spelled = _spelled(re.sub(r"^/\w+/(?=gyro|accel)", "", name))  # without a topic
        if spelled and spelled[-1] in _RPY:
            spelled = (*(x for x in spelled[:-1] if x != "rpy"), "rpy", _RPY[spelled[-1]])
        if len(spelled) > 1:
            number = int(spelled[-1]) if spelled[-1].isdecimal() else None
            heading = Heading(column, name, "", None, number, unit, spelled[:-1])
            stems.setdefault(spelled[:-1], {})[spelled[-1]] = heading
    for stem, entries in stems.items():
        own = stem[max((i for i, word in enumerate(stem) if word == "imu"), default=0) :]
        rest = " ".join(x for x in own if x not in _OWNERS | _FILLERS and (x != "state" or "imu" not in own))
        for kind, (size, pattern) in _KINDS.items():
            orders = "xyzw"[:size], *([str(i + first) for i in range(size)] for first in (0, 1))
            order = next((x for x in orders if len(x) == size and {*x} == entries.keys()), None)
            # Without an owner, pos_x may be the tool's, and acc_1 a joint's.
            is_sensor = kind in IMU_COLUMNS and (order == "xyz" or "gyro" in rest or rest == "accelerometer")
            if order and re.fullmatch(pattern, rest) and (is_sensor or stem == ("rpy",) or _OWNERS & {*own}):
                yield kind, [entries[x] for x in order]


def sensors_of(frames: Sequence[str], names: Sequence[str]) -> dict[str, list[int]]:
    """For each frame, the columns that name it and a load, as FR_Force and LoadFR do for FR_foot."""
    loads, found = _loads(names), {}
    for frame, telling in telling_words(frames).items():
        allowed = _word_set(frame) | _OF_SENSORS  # without a word for a foot, others may mean a joint
        columns = [i for i, x in loads.items() if telling and telling <= x and (x & _FEET or x <= allowed)]
        found[frame] = [i for i in columns if loads[i] & _LOADS == {"contact"}] or columns
    return found


def _loads(names: Sequence[str]) -> dict[int, set[str]]:
    """The words of the columns that may say how hard something is pressed."""
    return {i: x for i, name in enumerate(names) if _LOADS & (x := _word_set(name)) and not x & _NO_LOADS}


def telling_words(frames: Sequence[str]) -> dict[str, set[str]]:
    """What tells each frame from the others: FR, of FR_foot."""
    spelled = {frame: _word_set(frame) for frame in frames}
    shared = set.intersection(*spelled.values()) if len(spelled) > 1 else set()
    return {frame: x - shared - _FEET - _FILLERS or x for frame, x in spelled.items()}


def names_frame(name: str, telling: set[str]) -> bool:
    return telling <= _word_set(name)


def feet_of(model: Model) -> list[str]:
    """The frames that are named as feet, or else the ends of the limbs."""
    ends = [x for x in model.body_of if all(joint.parent != x for joint in model.joints)]
    return [x for x in model.body_of if _FEET & _word_set(x)] or ends


def foot_sensors(model: Model, names: Sequence[str], *, unplaced: bool = False) -> list[str]:
    """The headings of loads on the feet. The `unplaced` name no foot of the robot, as foot_force[2] does."""
    placed = {i for columns in sensors_of(feet_of(model), names).values() for i in columns}
    return [names[i] for i, x in _loads(names).items() if (not unplaced if i in placed else x & _FEET)]


def _spelled(name: str) -> tuple[str, tuple[str, ...]]:
    """The unit, and the other words."""
    unit, whole = unit_and_words(name)
    parts = (fused.groups() if (fused := _FUSED.fullmatch(word)) else [word] for word in whole)
    return unit, tuple(word for part in parts for word in part if word)


def _word_set(name: str) -> set[str]:
    return {*_spelled(name)[1]}


def unused_base(names: Sequence[str], model: Model, mapping: Mapping[str, str]) -> str:
    """For a fixed base: a heading that says that it moved, if any. It refuses the log of a robot on its feet."""
    own = [name for name in names if name.endswith(".qw.position") and name[:-9] not in model.position_names]
    try:
        found = vectors(names, model, mapping)
    except TorqlineError:  # several IMUs
        found = dict(_vectors(names))
    moving = [found[x][0] for x in ("quaternion", "rpy", "accelerometer") if x in found]
    has_feet = any(_FEET & _word_set(x) for x in model.body_of) if moving else False
    feet = foot_sensors(model, names) if found.keys() >= {*IMU_COLUMNS} else []
    # Two or three loads with no word for a foot may be those of hands or fingers.
    if len(feet) > (1 if has_feet or any(_FEET & _word_set(x) for x in feet) else 3):
        raise TorqlineError(
            f"the log has an IMU ({moving[-1].text!r}) and loads on the feet ({feet[0]!r}), but the base of "
            f"{model.name} is fixed, so its legs would carry no weight.",
            code="unused-base",
            fix=f"If it stands on them, give {option('floating', True)} {option('contacts', 'FEET')}. If it really "
            f"is bolted down, leave the IMU out with {column_option('accelerometer', '')}",
        )
    # An arm's IMU may be its tool's.
    return next(iter(own + [x.text for x in moving if has_feet or (_OWNERS - {"imu"}) & {*x.source}]), "")
