"""The pages and examples that need PyTorch, JAX or CasADi."""

import shutil

import pytest
from support.manual import FRAMEWORK_PAGES, ROOT, check_page, run_python

# An example that a page runs is checked there, against the page's figures.
TEXT = "".join(page.read_text() for page in FRAMEWORK_PAGES)
EXAMPLES = [
    x
    for x in sorted(ROOT.glob("examples/frameworks/*.py"))
    if f"python examples/frameworks/{x.name}" not in TEXT
]


@pytest.mark.parametrize("page", FRAMEWORK_PAGES, ids=lambda page: page.name)
def test_snippets(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    check_page(page.read_text(), tmp_path)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example(example, tmp_path):
    assert run_python([example, tmp_path], tmp_path)
