"""Asserting on errors and warnings by their codes, and on the user's own names and values in them."""

from contextlib import contextmanager

import pytest

import torqline as tq


@contextmanager
def refused(code, *names):
    """The block raises the error of this code, whose message holds each of `names`."""
    with pytest.raises(tq.TorqlineError) as caught:
        yield caught
    assert caught.value.code == code, f"{caught.value} [{caught.value.code}]"
    assert all(str(name) in str(caught.value) for name in names), str(caught.value)


@contextmanager
def warned(code, *names):
    """The block gives a warning of this code, whose message holds each of `names`. It may give others too."""
    with pytest.warns(tq.TorqlineWarning) as caught:
        yield caught
    given = [x.message.diagnostic for x in caught if isinstance(x.message, tq.TorqlineWarning)]
    assert has(given, code, *names), [f"{x} [{x.code}]" for x in given]


def has(diagnostics, code, *names):
    """Whether one of them has this code, and holds each of `names`. They may be those of a command's JSON."""
    every = [tq.Diagnostic(**x) if isinstance(x, dict) else x for x in diagnostics]
    return any(getattr(x, "code", None) == code and all(str(name) in x for name in names) for x in every)
