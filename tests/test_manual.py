"""Every snippet of the manual runs and prints what the page says, every example runs, and every link leads somewhere.

A page states what is printed in a comment, `print(x)  # prints [1.5 2.25]; any remark`, or in a block marked
`output` after a python or sh block. Its words and numbers must be printed in that order with none between, but
`...` skips any. Punctuation and line breaks do not count, and a number must be right to the digits stated.
"""

import re
import runpy
import shutil

import pytest
from support.manual import BLOCK, FRAMEWORK_PAGES, PAGES, ROOT, check_page, run_python


def page_name(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


RUN_HERE = [
    x for x in PAGES if x not in FRAMEWORK_PAGES and re.search("```(python|sh)", x.read_text("utf-8"))
]


@pytest.mark.parametrize("page", RUN_HERE, ids=page_name)
def test_snippets(page, tmp_path):
    """In order and in one folder: titled blocks are written as files, and python and sh blocks are run."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    check_page(page.read_text("utf-8"), tmp_path)


@pytest.mark.parametrize(
    "snippet",
    [
        "python\nprint(19.62)  # prints 19.7",
        "python\nprint(19.62)  # prints -19.62",
        "python\nprint(1, 2)  # prints 1",
        "python\nprint('fail')  # prints pass",
        "python\nprint(1)",
        "python\nif False:\n    print(1)  # prints 1",
        "sh\necho a 2 b 3\n```\n```output\nb 3 ... a 2",
    ],
)
def test_a_wrong_or_unstated_figure_is_caught(snippet, tmp_path):
    with pytest.raises(AssertionError, match="prints"):
        check_page(f"```{snippet}\n```\n", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text("utf-8"))
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize(
    "example",
    sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("examples/tutorial/*.py")]),
    ids=lambda path: path.name,
)
def test_example(example, tmp_path):
    assert run_python([example, tmp_path], tmp_path) or any(tmp_path.iterdir())


def test_the_reference_describes_all_that_is_public():
    reference = runpy.run_path(str(ROOT / "docs/tools/reference.py"))
    text = "".join(reference["filled"](page.read_text("utf-8")) for page in PAGES)
    headings = {name.rpartition(".")[2] for name in re.findall(r"^::: (\S+)", text, re.MULTILINE)}
    assert {name.rpartition(".")[2] for name in reference["exported"]()} <= headings
