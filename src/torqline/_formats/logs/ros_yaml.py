"""JointTrajectory and JointState messages in YAML or JSON, as ROS prints or saves them."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from torqline._base.errors import TorqlineError
from torqline._formats.encodings import decoded
from torqline._formats.logs.messages import Message
from torqline._formats.logs.text import TextFile
from torqline._log.findings import Findings

_DEEPEST = 30
_RATES = ("positions", "velocities", "accelerations")
_LOST = "A message was lost"
# What the echo commands print between the messages. The notice of a loss ends in "count: 1---".
_NOTICE = re.compile(rf"(?m)^(?:{_LOST}|[ \t]*total count|WARNING: |Could not determine|\^C).*$")
_PLAN = re.compile(r"""(^[ \t-]*|[{,]\s*)["']?(joint_names|time_from_start)["']?[ \t]*:""", re.MULTILINE)


class _Map(dict[str, Any]):
    line = 0


def _bad(line: int, cause: str, fix: str = "Correct it.") -> TorqlineError:
    return TorqlineError(cause, code="bad-row", fix=fix, place=f"line {line}")


def is_joint_trajectory(head: str) -> bool:
    return bool(_PLAN.search(head) and re.search(r"""\bpoints["']?[ \t]*:""", head))


def is_joint_states(head: str) -> bool:
    return all(re.search(rf"^{key}:", head, re.MULTILINE) for key in ("header", "name", "position"))


def trajectory_points(file: TextFile) -> Iterator[Message]:
    """A point's `effort` is a command, not a measurement, and is not read."""
    text = _NOTICE.sub("", "".join(decoded(block) for block, _ in file.blocks()))
    plans = [plan for document in _documents(text, 1) for plan in _plans(document, set(), 0)]
    if len(plans) != 1:
        raise TorqlineError(
            f"there are {len(plans)} trajectories with 'joint_names' and 'points'. Keep one in the file.",
            code="ambiguous",
        )
    names = _names(plans[0], "joint_names")
    for point in plans[0]["points"]:
        if not isinstance(point, _Map) or "time_from_start" not in point:
            line = getattr(point, "line", plans[0].line)
            raise _bad(line, "each point needs 'positions' and 'time_from_start'.", "Add them.")
        if unknown := point.keys() - {*_RATES, "effort", "time_from_start"}:
            fix = f"Use {', '.join(_RATES)} and time_from_start."
            raise _bad(point.line, f"a point has no key {min(unknown)!r}.", fix)
        values = tuple(_numbers(point, key) for key in _RATES)
        yield Message(point.line, _nanoseconds(point, "time_from_start"), None, names, (*values, ()), 1.0)


def joint_states(file: TextFile, findings: Findings) -> Iterator[Message]:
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
        findings.add(
            "lost-messages", "ROS printed {count} notice{s} of lost messages.", count=rest.count(_LOST)
        )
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
    try:
        total = sum(
            Decimal(value if isinstance(value, str) else "") * weights[x] for x, value in parts.items()
        )
        if -(10**25) < total < 10**25:
            return round(total)
    except (ArithmeticError, KeyError, ValueError):
        pass
    raise _bad(message.line, f"{key!r} must be seconds, or sec and nanosec (secs and nsecs in ROS 1).")


def _documents(text: str, first_line: int) -> Iterator[Any]:
    """Each document as lists, maps and text. Built from the parser's events, so no tag runs and nothing recurses."""
    import yaml

    anchors: dict[str, Any] = {}
    stack: list[tuple[Any, list[Any]]] = []  # each open collection, with the key that waits for its value
    try:
        for event in yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
            line = event.start_mark.line + first_line if event.start_mark else 0
            if isinstance(event, yaml.DocumentStartEvent):
                stack, anchors = [([], [])], {}
            elif isinstance(event, yaml.DocumentEndEvent):
                yield stack[0][0][0]
            elif isinstance(event, yaml.CollectionEndEvent):
                stack.pop()
            elif isinstance(event, yaml.NodeEvent):
                if isinstance(event, yaml.AliasEvent):
                    node = anchors.get(event.anchor or "")
                else:
                    node = event.value if isinstance(event, yaml.ScalarEvent) else []
                    if isinstance(event, yaml.MappingStartEvent):
                        node = _Map()
                        node.line = line
                    anchors[event.anchor or ""] = node
                _attach(node, *stack[-1], line)
                if isinstance(event, yaml.CollectionStartEvent):
                    stack.append((node, []))
                    if len(stack) > _DEEPEST:
                        raise _bad(line, f"nested over {_DEEPEST} deep.", "Check the brackets.")
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or getattr(error, "reason", "it cannot be parsed")
        line = first_line + (mark.line if mark else 0)
        raise _bad(line, f"broken YAML ({cause}).", "Check the indentation and brackets.") from None


def _attach(node: Any, parent: Any, waiting: list[Any], line: int) -> None:
    if isinstance(parent, list):
        parent.append(node)
    elif waiting:
        parent[waiting.pop()] = node
    elif not isinstance(node, str) or node in parent:
        raise _bad(line, "each key must be a name, and appear once.", "Check the dashes before points.")
    else:
        waiting.append(node)
