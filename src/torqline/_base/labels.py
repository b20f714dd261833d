"""Arrays whose columns have names, as pandas and Polars give them, put in the robot's order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from torqline._base.errors import TorqlineError, listed
from torqline._base.numbers import as_floats


def in_order(name: str, value: Any, names: Sequence[str]) -> Any:
    """`value` with its last axis in the order of `names`, if its labels hold them. Other labels say nothing."""
    labels = getattr(value, "columns", None)
    labels = getattr(value, "index", None) if labels is None else labels
    if labels is None or callable(labels) or len(labels) != len(names):
        return value
    found = [_name_in(" ".join(map(str, x)) if isinstance(x, tuple) else x, names) for x in labels]
    if all(own in (None, wanted) for own, wanted in zip(found, names, strict=True)):
        return value
    if missing := [wanted for wanted in names if wanted not in found]:
        raise TorqlineError(
            f"{name} is labelled {listed(map(str, labels))}, but has no label for {listed(missing)}. Correct the "
            "labels, or pass a plain array in the order of robot.joint_names."
        )
    return as_floats(name, value)[..., [found.index(wanted) for wanted in names]]


def _name_in(label: object, names: Sequence[str]) -> str | None:
    """The longest name that is the label or whole words of it, as "elbow" in "elbow.position" or "q_elbow"."""
    if not isinstance(label, str):
        return None
    whole = (x for x in names if x in label and re.search(rf"(?<![^\W_]){re.escape(x)}(?![^\W_])", label))
    return max(whole, key=len, default=None)
