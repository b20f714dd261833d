"""Text as R, pandas and Python's print write it."""

import numpy as np
import pandas as pd
import pytest
from support.diagnostics import refused
from support.logs import JOINTS, Q, T, V, assert_known, lines, read, write


@pytest.mark.parametrize(("separator", "form"), [(" ", '"{}"'), ("\t", '"row {}"'), (",", "{}"), (" ", "{}")])
def test_r_gives_its_row_names_no_heading(tmp_path, separator, form):
    names = [form.format(i + 1) for i in range(len(T))]
    heading = ['"times"', '"elbow"', '"shoulder"']
    assert_known(read(write(tmp_path, lines(heading, names, T, Q[:, ::-1], separator=separator))))


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    "form",
    [
        np.ndarray.tolist,
        list,
        tuple,
        np.array,
        lambda x: tuple(x.tolist()),
        lambda x: f"array('d', {x.tolist()})",
    ],
)
def test_a_list_in_each_cell(tmp_path, separator, form):
    columns = {"position": [form(q) for q in Q[:, ::-1]], "velocity": [form(v) for v in V[:, ::-1]]}
    frame = pd.DataFrame({"time": T, "name": [list(JOINTS[::-1])] * len(T), **columns, "effort": "[]"})
    frame.to_csv(tmp_path / "log.csv", sep=separator)
    motion = read(tmp_path / "log.csv")
    assert_known(motion)
    assert motion.derived == ("a",) and motion.tau is None


def test_lists_without_quotes(tmp_path):
    assert_known(
        read(write(tmp_path, lines(["t", "q", "dq"], T, *([str(x) for x in y.tolist()] for y in (Q, V)))))
    )


@pytest.mark.parametrize(
    ("column", "cell", "code"),
    [
        ("q", "[0.1]", "bad-row"),
        ("q", "[0.1, x]", "bad-number"),
        ("name", JOINTS[::-1], "bad-row"),
    ],
)
def test_a_bad_list_names_its_line(tmp_path, column, cell, code):
    columns = {"t": T, "name": [JOINTS] * len(T), "q": Q.tolist()}
    columns[column][50] = cell
    pd.DataFrame(columns).to_csv(tmp_path / "log.csv", index=False)
    with refused(code, "line 52"):
        read(tmp_path / "log.csv")
