"""JointTrajectory and JointState messages in YAML or JSON, as ROS prints or saves them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import takewhile
from typing import Any

from torqline._base.errors import TorqlineError
from torqline._formats.encodings import decoded
from torqline._formats.logs.messages import Message, MessageReader
from torqline._formats.logs.plans import payload_in_comments
from torqline._formats.logs.reader import Reading
from torqline._formats.logs.text import TextFile
from torqline._log.findings import Findings

_DEEPEST = 30
_RATES = ("positions", "velocities", "accelerations")
_LOST = "A message was lost"
# What the echo commands print between the messages. The notice of a loss ends in "count: 1---".
_NOTICE = re.compile(rf"(?m)^(?:{_LOST}|[ \t]*total count|WARNING: |Could not determine|\^C).*$")
_PLAN = re.compile(r"""(^[ \t-]*|[{,]\s*)["']?(joint_names|time_from_start)["']?[ \t]*:""", re.MULTILINE)


class _Map(dict[str, Any]):
    def __init__(self, line: int) -> None:
        self.line = line


def _bad(line: int, cause: str, fix: str = "Correct it.") -> TorqlineError:
    return TorqlineError(cause, code="bad-row", fix=fix, place=f"line {line}")


def yaml_reader(file: TextFile, reading: Reading) -> MessageReader | None:
    """None for any other kind of text."""
    top = file.head[:20_000]
    if _PLAN.search(top) and re.search(r"""\bpoints["']?[ \t]*:""", top):
        plan = MessageReader(
            "JointTrajectory", _trajectory_points(file, reading.options.as_path), reading, planned=True
        )
        plan.payload = payload_in_comments(reading.model, file)
        return plan
    if all(re.search(rf"^{key}:", top, re.MULTILINE) for key in ("header", "name", "position")):
        return MessageReader("JointState YAML", _joint_states(file, reading.findings), reading)
    return None


def _trajectory_points(file: TextFile, as_path: bool) -> Iterator[Message]:
    """A point's `effort` is a command, not a measurement, and is not read."""
    text = _NOTICE.sub("", "".join(decoded(block) for block, _ in file.blocks()))
    plans = [plan for document in _documents(text, 1) for plan in _plans(document, set(), 0)]
    if len(plans) != 1:
        cause = f"there are {len(plans)} trajectories with 'joint_names' and 'points'."
        raise TorqlineError(cause, code="ambiguous", fix="Keep one in the file.")
    names = _names(plans[0], "joint_names")
    for point in plans[0]["points"]:
        if as_path and isinstance(point, _Map):
            point.setdefault("time_from_start", "0")
        if not isinstance(point, _Map) or "time_from_start" not in point:
            line = getattr(point, "line", plans[0].line)
            raise _bad(line, "each point needs 'positions' and 'time_from_start'.", "Add them.")
        if unknown := point.keys() - {*_RATES, "effort", "time_from_start"}:
            fix = f"Use {', '.join(_RATES)} and time_from_start."
            raise _bad(point.line, f"a point has no key {min(unknown)!r}.", fix)
        values = tuple(_numbers(point, key) for key in _RATES)
        yield Message(point.line, _nanoseconds(point, "time_from_start"), None, names, (*values, ()), 1.0)


def _joint_states(file: TextFile, findings: Findings) -> Iterator[Message]:
    keys: set[str] = set()  # of the message before
    for line, text, closed, done in _echoed(file, findings):
        try:
            (message,) = list(_documents(text, line)) or [None]
            if not isinstance(message, _Map) or not {"name", "position"} <= message.keys():
                cause = "left out {count} part{s} of the file that hold no whole message."
                findings.add("other-text", cause, count=bool(message))
                continue
            header, names = message.get("header"), _names(message, "name")
            stamp = _nanoseconds(header, "stamp") if isinstance(header, _Map) and "stamp" in header else 0
            q, v, tau = (_numbers(message, key) for key in ("position", "velocity", "effort"))
            is_whole = keys <= message.keys() and {len(q), len(v), len(tau)} <= {0, len(names)}
        except TorqlineError:
            if closed or not keys:
                raise
            is_whole = False
        # Without its line end, the last number may have lost digits.
        if not closed and keys and not (is_whole and text.endswith(("\n", "]"))):
            findings.add("cut-short", f"the last message, from line {line}, is cut short; it is left out.")
            continue
        keys = set(message or ())
        yield Message(line, stamp, None, names, (q, v, (), tau), done)


def _echoed(file: TextFile, findings: Findings) -> Iterator[tuple[int, str, bool, float]]:
    """Each message's first line, its text, whether `---` follows it, and the share of the file that is done."""
    line, rest = 1, ""
    for block, done in file.blocks():
        rest += decoded(block)
        cause = "ROS printed {count} notice{s} of lost messages."
        findings.add("lost-messages", cause, count=rest.count(_LOST))
        *texts, rest = re.split(r"(?m)^(?:---|\.\.\.)(?=\s|$)\r?\n?", _NOTICE.sub("", rest))
        for text in texts:
            yield line, text, True, done
            line += text.count("\n") + 1
    if rest.strip():
        yield line, rest, False, 1.0


def _plans(node: Any, seen: set[int], depth: int) -> Iterator[_Map]:
    """MoveIt and action goals wrap the trajectory in other messages."""
    if id(node) in seen or depth > _DEEPEST or not isinstance(node, dict | list):
        return
    seen.add(id(node))
    if isinstance(node, _Map) and "joint_names" in node and isinstance(node.get("points"), list):
        if node["points"] and not (isinstance(node["points"][0], dict) and "transforms" in node["points"][0]):
            yield node
    else:
        for child in node.values() if isinstance(node, dict) else node:
            yield from _plans(child, seen, depth + 1)


def _names(message: _Map, key: str) -> tuple[str, ...]:
    names = message[key]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise _bad(message.line, f"{key!r} must be a list of the joints' names.")
    return tuple(names)


def _numbers(message: _Map, key: str) -> list[float]:
    values = message.get(key) or []
    if values in ("null", "~", "None"):
        return []
    try:
        if not isinstance(values, list):
            raise TypeError
        return [float(value.lower().replace(".nan", "nan").replace(".inf", "inf")) for value in values]
    except (ValueError, TypeError, AttributeError):
        raise _bad(message.line, f"{key!r} must be a list of numbers, such as [0.5, -1.2].") from None


def _nanoseconds(message: _Map, key: str) -> int:
    stamp = message[key]
    parts = stamp if isinstance(stamp, dict) else {"sec": stamp}
    weights = {"sec": 10**9, "secs": 10**9, "nanosec": 1, "nanosecs": 1, "nsec": 1, "nsecs": 1}
    with suppress(ArithmeticError, KeyError, ValueError):
        total = sum(Decimal(x if isinstance(x, str) else "") * weights[name] for name, x in parts.items())
        if -(10**25) < total < 10**25:
            return round(total)
    raise _bad(message.line, f"{key!r} must be seconds, or sec and nanosec (secs and nsecs in ROS 1).")


def _documents(text: str, first_line: int) -> Iterator[Any]:
    """Each document as lists, maps and text.

    They are built from the parser's events: `yaml.load` keeps no lines, and deep nesting overflows its C stack.
    """
    import yaml

    events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
    anchors: dict[str | None, Any] = {}

    def built(event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return anchors.get(event.anchor)
        node = event.value if isinstance(event, yaml.ScalarEvent) else collection(event, depth + 1)
        anchors[event.anchor] = node
        return node

    def collection(start: Any, depth: int) -> _Map | list[Any]:
        line = first_line + start.start_mark.line
        if depth >= _DEEPEST:
            raise _bad(line, f"nested over {_DEEPEST} deep.", "Check the brackets.")
        inside: Iterator[Any] = takewhile(
            lambda event: not isinstance(event, yaml.CollectionEndEvent), events
        )
        if isinstance(start, yaml.SequenceStartEvent):
            return [built(event, depth) for event in inside]
        node = _Map(line)
        for event in inside:
            if not isinstance(key := built(event, depth), str) or key in node:
                cause = "each key must be a name, and appear once."
                raise _bad(first_line + event.start_mark.line, cause, "Check the dashes before points.")
            node[key] = built(next(events), depth)
        return node

    try:
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                yield built(event, 0)
                anchors.clear()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "it cannot be parsed")
        line = first_line + (mark.line if mark else 0)
        raise _bad(line, f"broken YAML ({cause}).", "Check the indentation and brackets.") from None
