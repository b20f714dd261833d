"""A log in one file for each quantity, named by the files alone."""

import numpy as np
import pytest

import torqline as tq

T = np.arange(200)[:, None] / 100
PARTS = {"t": T, "q": np.sin(T * [1, 2]), "dq": np.cos(T * [1, 2]) * [1, 2], "tau": T * [3, 4]}


def read(folder, changed, form):
    for name, values in PARTS.items():
        text = "".join(",".join(map(repr, row)) + "\n" for row in values.tolist())
        (folder / f"{name}.csv").write_text(form(text) if name == changed else text)
    return tq.read_log([folder / f"{name}.csv" for name in PARTS], tq.load("two-link"))


@pytest.mark.parametrize("changed", PARTS)
@pytest.mark.parametrize(
    "form", ["Robot export\n{}".format, "sep=,\n{}".format, lambda text: text.replace("\n", ",\n")]
)
def test_a_title_or_a_trailing_separator_changes_nothing(tmp_path, changed, form):
    motion = read(tmp_path, changed, form)
    assert all(map(np.array_equal, (motion.q, motion.v, motion.tau), list(PARTS.values())[1:]))


@pytest.mark.parametrize("changed", ["dq", "tau"])
def test_a_file_whose_headings_name_no_joint_is_refused_and_not_dropped(tmp_path, changed):
    with pytest.raises(tq.TorqlineError, match=f"{changed}.csv"):
        read(tmp_path, changed, "Operator,Sam\n{}".format)
