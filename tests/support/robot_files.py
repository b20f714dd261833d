"""Reading robot files given as text, and comparing the models."""

import dataclasses

import numpy as np
import pytest

from torqline._base.errors import TorqlineError
from torqline._formats.robots.reading import read_model


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def edited(text, old, new):
    """`text` with its first `old` replaced, which must be there."""
    assert old in text
    return text.replace(old, new, 1)


def refusal(path, **options):
    """The message with which the file is refused, less the path that it must start with."""
    with pytest.raises(TorqlineError) as caught:
        read_model(path, **options)
    assert str(caught.value).startswith(f"{path}: ")
    return str(caught.value).removeprefix(f"{path}: ")


def assert_same_model(actual, expected, ignoring=("doubts",)):
    """Equal in every field, and in every number to rounding."""
    first, second = (dict(_leaves(dataclasses.asdict(model), ())) for model in (actual, expected))
    for key in first.keys() | second.keys():
        if key[0] not in (*ignoring, "rigid_by_default"):
            wanted = second.get(key, "absent")
            close = pytest.approx(wanted, rel=1e-13, abs=1e-14) if isinstance(wanted, float | int) else wanted
            assert first.get(key, "absent") == close, key


def _leaves(value, path):
    if isinstance(value, dict | tuple | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    else:
        yield path, value


def relative_error(actual, expected):
    return np.abs(np.subtract(actual, expected)).max() / np.abs(expected).max()
