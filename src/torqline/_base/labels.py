"""Arrays whose columns have names, as pandas and Polars give them, put in the robot's order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from torqline._base.errors import TorqlineError, listed
from torqline._base.numbers import as_floats


def in_order(name: str, value: Any, names: Sequence[str]) -> Any:
    """`value` with its last axis in the order of `names`, if its labels hold them. Other labels say nothing."""
    if _is_labelled_rows(value):
        return [in_order(name, row, names) for row in value]
    if len(labels := labels_of(value)) != len(names) or not (order := order_of(name, labels, names)):
        return value
    return as_floats(name, value)[..., order]


def labels_of(value: Any) -> tuple[str, ...]:
    """Those of the last axis, if it has any. Levels are joined. A number is a place, not a name, and gives ""."""
    if _is_labelled_rows(value):
        return shared_labels(*value)
    if (labels := _axis(value)) is None:
        return ()
    return tuple(
        " ".join(map(str, x)) if isinstance(x, tuple) else x if isinstance(x, str) else "" for x in labels
    )


def shared_labels(*values: Any) -> tuple[str, ...]:
    """The labels of values that are combined entry by entry, before any robot gives an order."""
    first, *others = dict.fromkeys(filter(any, map(labels_of, values))) or [()]
    for other in others:
        if any(order_of("a value", x, y) for x, y in ((first, other), (other, first)) if len(x) == len(y)):
            raise TorqlineError(
                f"some values are labelled {listed(first)}, and others {listed(other)}. Give all in one order.",
                code="bad-labels",
            )
    return first


def _axis(value: Any) -> Any:
    labels = getattr(value, "columns", None)
    labels = getattr(value, "index", None) if labels is None else labels
    return None if callable(labels) else labels


def _is_labelled_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) > 0 and _axis(value[0]) is not None


def order_of(name: str, labels: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """The place of each of `names` among as many labels. None if nothing has to move."""
    found = [_name_in(label, names) for label in labels]
    if all(own in (None, wanted) for own, wanted in zip(found, names, strict=True)):
        return None
    if missing := [wanted for wanted in names if wanted not in found]:
        raise TorqlineError(
            f"{name} is labelled {listed(labels)}, but has no label for {listed(missing)}. Correct the "
            "labels, or pass a plain array in the order of robot.joint_names.",
            code="bad-labels",
        )
    return [found.index(wanted) for wanted in names]


def _name_in(label: str, names: Sequence[str]) -> str | None:
    """The longest name that is the label or whole words of it, as "elbow" in "elbow.position" or "q_elbow"."""
    whole = (x for x in names if x in label and re.search(rf"(?<![^\W_]){re.escape(x)}(?![^\W_])", label))
    return max(whole, key=len, default=None)
