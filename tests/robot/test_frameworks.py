"""What holds with or without PyTorch, JAX and CasADi. Their own tests are in tests/frameworks."""

import sys

import pytest
from support.diagnostics import refused
from support.manual import run_python

import torqline as tq


@pytest.mark.parametrize("name", ["torch", "jax", "casadi"])
def test_a_missing_framework_names_its_extra(name, monkeypatch):
    monkeypatch.setitem(sys.modules, name, None)
    for owner in (tq.planar_arm([1.0], [1.0]), tq.compile(lambda x: x, x=1)):
        with refused("missing-extra", f".[{name}]"):
            getattr(owner, f"to_{name}")()


def test_no_framework_is_imported_unasked(tmp_path):
    program = """
import sys, torqline as tq
tq.planar_arm([1], [1]).inverse_dynamics([0], [0], [0], [tq.Wrench("tool", [0, 1, 0])])
print(sorted({"torch", "jax", "casadi"} & set(sys.modules)))
"""
    assert run_python(["-c", program], tmp_path).strip() == "[]"
