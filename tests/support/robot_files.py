"""Reading robot files given as text, and comparing the models."""

import dataclasses
import warnings

import numpy as np
import pytest
from support.diagnostics import has

import torqline as tq
from torqline._robot.robot import model_of


def saved(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def edited(text, old, new):
    """`text` with its first `old` replaced, which must be there."""
    assert old in text
    return text.replace(old, new, 1)


def read_model(*source, **options):
    """The model behind `tq.load`. It holds the doubts, so their warnings are not given."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tq.TorqlineWarning)
        return model_of(tq.load(*source, **options))


def refusal(path, **options):
    """The diagnostic with which the file is refused, less the path that its place must start with."""
    with pytest.raises(tq.TorqlineError) as caught:
        read_model(path, **options)
    assert str(caught.value).startswith(f"{path}: ")
    place = caught.value.diagnostic.place.removeprefix(str(path)).removeprefix(": ")
    return tq.Diagnostic(**vars(caught.value.diagnostic) | {"place": place})


def assert_refused(path, code, *names, **options):
    found = refusal(path, **options)
    assert has([found], code, *names), f"{found} [{found.code}]"


def assert_doubts(source, *expected, **options):
    """The robot has just these doubts, each a code and names that it holds."""
    doubts = read_model(source, **options).doubts
    assert [x.code for x in doubts] == [code for code, *_ in expected], doubts
    assert all(has([x], *one) for x, one in zip(doubts, expected, strict=True)), doubts


def assert_same_model(actual, expected, ignoring=("doubts",)):
    """Equal in every field, and in every number to rounding. A robot stands for its model."""
    actual, expected = (model_of(x) if isinstance(x, tq.Robot) else x for x in (actual, expected))
    first, second = (dict(_leaves(dataclasses.asdict(model), ())) for model in (actual, expected))
    for key in first.keys() | second.keys():
        if key[0] not in (*ignoring, "rigid_by_default", "shapes"):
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
