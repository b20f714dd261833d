"""A message names an option as its caller would write it, and only one that exists."""

import ast
import inspect
import re
from collections import defaultdict
from pathlib import Path

import pytest
from support.cli import COMMANDS, torqline

import torqline as tq
from torqline._base import options
from torqline._cli import running
from torqline._cli.help import USUAL

SOURCE = Path(tq.__file__).parent
LIBRARY = {x: ast.parse(x.read_text(encoding="utf-8")) for x in SOURCE.rglob("*.py") if "_cli" not in x.parts}
OF_OTHER_PROGRAMS = {"--full-length"}  # ros2 topic echo
# These take something else in one command or more, which then declares its own.
OWN_MEANING = {"--output", "--frame", "--friction", "--tolerance", "--wrench", "--duration"}


def calls(node, name):
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") == name


def seen_from_python(tree):
    """Its nodes, but for docstrings and the half of `either` that is for a command."""
    nodes = list(ast.walk(tree))
    hidden = {x.value for x in nodes if isinstance(x, ast.Expr)}
    hidden |= {part for x in nodes if calls(x, "either") for part in ast.walk(x.args[1])}
    return [x for x in nodes if x not in hidden]


def test_python_gets_a_keyword_and_a_command_its_flag():
    pytest.importorskip("mujoco")
    text = (
        '<mujoco><option density="1"/><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>'
    )
    with pytest.raises(tq.TorqlineError, match=r"load\(strict=False\)") as caught:
        tq.load(text)
    assert "--" not in str(caught.value)
    message = torqline("info", text, status=2).stderr
    assert "--no-strict" in message and "strict=" not in message


def test_each_option_that_a_message_names_is_a_keyword_and_a_flag():
    named = [x.args[0] for tree in LIBRARY.values() for x in seen_from_python(tree) if calls(x, "option")]
    keywords = {x.value for x in named if isinstance(x, ast.Constant)}
    public = [
        getattr(module, name) for module in (tq, tq.motions, tq.space, tq.control) for name in module.__all__
    ]
    functions = [x.__init__ if inspect.isclass(x) else x for x in public]
    existing = {name for x in functions if inspect.isfunction(x) for name in inspect.signature(x).parameters}
    assert len(keywords) > 10 and keywords <= existing
    for keyword, owner in options.OWNERS.items():
        assert keyword in inspect.signature(getattr(tq, owner)).parameters
    flags = {flag for name in COMMANDS for x in running.parser(name).params for flag in x.opts}
    token = options.FLAGS.set(running.FLAG_NAMES)
    spelt = [{options.option(keyword), options.option(keyword, False)} for keyword in keywords]
    options.FLAGS.reset(token)
    assert [x for x in spelt if not x & flags] == []


def test_no_message_of_the_library_spells_a_flag():
    found = []
    for path, tree in LIBRARY.items():
        for text in (x for x in seen_from_python(tree) if isinstance(x, ast.Constant)):
            flags = set(re.findall(r"(?<![\w!-])--[a-z][a-z-]*", str(text.value))) - OF_OTHER_PROGRAMS
            found += [f"{path.relative_to(SOURCE)}:{text.lineno} {flag}" for flag in flags]
    assert found == []


def test_each_flag_is_declared_once():
    """A second declaration shows as a second text in the help."""
    declared = defaultdict(set)
    for name in COMMANDS:
        for x in running.parser(name).params:
            if x.opts[-1].startswith("--"):
                declared[x.opts[-1]].add((x.help, x.metavar, x.multiple))
    assert {flag for flag, forms in declared.items() if len(forms) > 1} <= OWN_MEANING


@pytest.mark.parametrize("name", COMMANDS)
def test_the_first_screen_of_help_has_the_usual_job(name):
    lines = torqline(name, "--help").stdout.splitlines()
    assert f"torqline {name} {USUAL[name]}".strip() in "\n".join(lines[:12])
    command = running.parser(name)
    assert command.make_context(name, USUAL[name].split()).args == []
