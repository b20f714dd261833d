"""Every snippet of the manual runs and prints what the page says, every example runs, and every link leads somewhere.

A page states what is printed in a comment, `print(x)  # prints [1.5 2.25]; any remark`, or in a block marked
`output` after a python or sh block. Its words and numbers must be printed in that order with none between, but
`...` skips any. Punctuation and line breaks do not count, and a number must be right to the digits stated.
"""

import os
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="([^"]+)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
PRINT = re.compile(r"^( *)(print\(.*?)(?:  # prints ([^;\n]*).*)?$", re.MULTILINE)
NUMBER = re.compile(r"-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?")
TOKEN = re.compile(rf"\.\.\.|{NUMBER.pattern}|\w+")


def _run(arguments, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "MPLBACKEND": "agg"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def _same(stated, printed):
    if not (NUMBER.fullmatch(stated) and NUMBER.fullmatch(printed)):
        return stated == printed
    figure, value = (Decimal(x.replace(",", "")) for x in (stated, printed))
    return abs(figure - value) <= Decimal("0.5").scaleb(figure.as_tuple().exponent)


def _agrees(stated, printed):
    tokens = TOKEN.findall(printed)
    places = {0}  # where in `tokens` the next stated token may be
    for word in TOKEN.findall(stated):
        if word == "...":
            places = set(range(min(places, default=len(tokens) + 1), len(tokens) + 1))
        else:
            places = {n + 1 for n in places if n < len(tokens) and _same(word, tokens[n])}
    return len(tokens) in places


def _program(text):
    """A page as one program, and what it says is printed. Claim n is printed between <claim n> and </claim n>."""
    program, claims = ["import pathlib as _pathlib, subprocess as _subprocess"], []

    def marked(code, claim, indent=""):
        claims.append(claim)
        return f"{indent}print('<claim {len(claims)}>')\n{code}\n{indent}print('</claim {len(claims)}>')"

    def marked_print(line):
        assert line[3], f"add a comment '# prints ...' to this line, or an output block below it: {line[2]}"
        return marked(line[1] + line[2], line[3], line[1])

    blocks = BLOCK.findall(text)
    for (language, title, code), following in zip(blocks, [*blocks, ("", "", "")][1:], strict=True):
        if title:
            program.append(f"_file = _pathlib.Path({title!r})")
            program.append(f"_file.parent.mkdir(parents=True, exist_ok=True); _file.write_text({code!r})")
        elif language in ("python", "sh"):
            if language == "sh":
                code = f"_subprocess.run(['bash', '-eo', 'pipefail', '-c', {code!r}], stderr=1, check=True)"
            has_output = following[0] == "output"
            program.append(marked(code, following[2]) if has_output else PRINT.sub(marked_print, code))
        assert following[0] != "output" or language in ("python", "sh"), "an output block follows no snippet"
    return "\n".join(program), claims


def _check(text, folder):
    program, claims = _program(text)
    (folder / "snippets.py").write_text(program)
    output = _run(["-u", "snippets.py"], folder)
    for number, claim in enumerate(claims, start=1):
        printed = "".join(re.findall(f"<claim {number}>(.*?)</claim {number}>", output, re.DOTALL))
        assert _agrees(claim, printed), f"the page says:\n{claim}\nbut the snippet prints:{printed}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(page, tmp_path):
    """In order and in one folder: titled blocks are written as files, and python and sh blocks are run."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    _check(page.read_text(), tmp_path)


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
        _check(f"```{snippet}\n```\n", tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


@pytest.mark.parametrize("example", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_example(example, tmp_path):
    assert _run([example, tmp_path], tmp_path) or any(tmp_path.iterdir())
