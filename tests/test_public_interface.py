"""Every public name resolves and is documented, and importing the package does next to nothing."""

import inspect
from importlib import import_module

import pytest
from support.processes import run_python

import torqline as tq


@pytest.mark.parametrize("module", [tq, tq.control, tq.motions, tq.space], ids=lambda x: x.__name__)
def test_every_public_name_resolves_and_is_documented(module):
    assert [name for name in module.__all__ if not inspect.getdoc(getattr(module, name))] == []


def test_importing_is_light_and_leaves_the_import_system_alone():
    output = run_python("""
        import sys
        finders, before = list(sys.meta_path), set(sys.modules)
        import torqline
        assert sys.meta_path == finders
        print(*(x for x in sorted(set(sys.modules) - before) if x.split(".")[0] not in sys.stdlib_module_names))
    """)
    assert output.split() == [
        "torqline",
        "torqline._base",
        "torqline._base.pickles",
        "torqline._base.version",
    ]


def test_a_module_that_does_not_exist_is_not_imported():
    with pytest.raises(ModuleNotFoundError):
        import_module("torqline._sizing.no.such.thing")
