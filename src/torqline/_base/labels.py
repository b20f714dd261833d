"""Arrays whose columns have names, as pandas and Polars give them, put in the robot's order."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from torqline._base.errors import TorqlineError, listed
from torqline._base.numbers import as_floats


def in_order(name: str, value: Any, names: Sequence[str]) -> Any:
    """`value` with its last axis in the order of `names`, if its labels hold them. Other labels say nothing."""
    labels = getattr(value, "columns", None)
    labels = getattr(value, "index", None) if labels is None else labels
    if labels is None or callable(labels) or len(labels) != len(names):
        return value
    order = order_of(name, texts(labels), names)
    return value if order is None else as_floats(name, value)[..., order]


def texts(labels: Iterable[object]) -> tuple[str, ...]:
    """The levels of a label are joined. A number is a place, not a name, so it gives no text."""
    return tuple(
        " ".join(map(str, x)) if isinstance(x, tuple) else x if isinstance(x, str) else "" for x in labels
    )


def order_of(name: str, labels: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """The place of each of `names` among as many labels. None if nothing has to move."""
    found = [_name_in(label, names) for label in labels]
    if all(own in (None, wanted) for own, wanted in zip(found, names, strict=True)):
        return None
    if missing := [wanted for wanted in names if wanted not in found]:
        raise TorqlineError(
            f"{name} is labelled {listed(labels)}, but has no label for {listed(missing)}. Correct the "
            "labels, or pass a plain array in the order of robot.joint_names."
        )
    return [found.index(wanted) for wanted in names]


def _name_in(label: str, names: Sequence[str]) -> str | None:
    """The longest name that is the label or whole words of it, as "elbow" in "elbow.position" or "q_elbow"."""
    whole = (x for x in names if x in label and re.search(rf"(?<![^\W_]){re.escape(x)}(?![^\W_])", label))
    return max(whole, key=len, default=None)
