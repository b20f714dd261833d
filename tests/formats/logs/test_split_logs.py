"""A log with one file, or one sheet, for each quantity."""

import numpy as np
import pytest
import xlsxwriter
from support.cli import torqline
from support.diagnostics import has, refused
from support.logs import (
    CASES,
    JOINTS,
    Q,
    T,
    V,
    arm,
    assert_known,
    lines,
    read,
    read_noted,
    small_blocks,
    write,
)

import torqline as tq

ARM = CASES / "robots" / "clean.urdf"
TAU = np.c_[2 * T, 1 - T]
PARTS = {"position": Q, "velocity": V, "effort": TAU}


@pytest.fixture(autouse=True)
def blocks(monkeypatch):
    small_blocks(monkeypatch, 1500)


def saved(folder, name="run_{}.csv", heading="{joint}_{quantity}", parts=PARTS):
    paths = []
    for quantity, values in parts.items():
        names = ["t", *(heading.format(joint=joint, quantity=quantity) for joint in JOINTS)]
        paths.append(write(folder, lines(names, T, values), name.format(quantity, len(paths))))
    return paths


def assert_whole(motion):
    assert_known(motion)
    assert motion.derived == ("a",)
    np.testing.assert_allclose(motion.tau, TAU, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "heading"),
    [("run_{}.csv", "- {joint}_{quantity}"), ("{}.csv", "{joint}"), ("{1}.csv", "{joint}.{quantity}")],
)
def test_the_files_in_any_order_or_their_folder(tmp_path, name, heading):
    paths = saved(tmp_path, name, heading)
    write(tmp_path, "Recorded on Monday.", "LICENSE")
    for given in (paths, paths[::-1], tmp_path):
        assert_whole(read(given))


def test_files_without_headings_and_a_file_of_times(tmp_path):
    for name, values in {"t": T, "q": Q, "dq": V, "tau": TAU}.items():
        np.savetxt(tmp_path / f"{name}.txt", values)
    assert_whole(read(tmp_path))
    for rows in (TAU[:-1], np.r_[TAU, TAU]):
        np.savetxt(tmp_path / "tau.txt", rows)
        with refused("no-time", "tau.txt", f"{len(rows)} rows"):
            read(tmp_path)


def test_a_file_q_d_holds_rates_and_desired_positions_do_not_pass_as_them(tmp_path):
    for name, values in {"t": T, "q": Q, "q_d": V, "tau": TAU}.items():
        np.savetxt(tmp_path / f"{name}_thinned_1.csv", values)
    assert_whole(read(tmp_path))
    np.savetxt(tmp_path / "q_d_thinned_1.csv", Q)
    assert has(read_noted(tmp_path)[1], "rate-mismatch")


def test_other_times_are_interpolated_but_not_across_a_gap(tmp_path):
    t = np.delete(np.arange(-3, 260) / 250 + 1e-3, np.s_[100:150])
    position = write(tmp_path, lines(["t", *JOINTS], T + 1.7e9, Q), "position.csv")
    effort = write(tmp_path, lines(["t", *JOINTS], t + 1.7e9, np.c_[2 * t, 1 - t]), "effort.csv")
    motion, notes = read_noted([effort, position])
    assert has(notes, "other-times", "effort.csv") and np.isnan(motion.tau[40:58]).all()
    np.testing.assert_allclose(motion.tau[np.r_[:38, 60:101]], TAU[np.r_[:38, 60:101]], atol=1e-5)


@pytest.mark.parametrize(
    ("of_positions", "of_efforts", "options"),
    [
        (("t", 1), ("t [ms]", 1000), {}),
        (("t [ms]", 1000), ("t", 1), {}),
        (("t [ms]", 1000), ("t", 1000), {}),
        (("t", 1000), ("t [ms]", 1000), {"time_unit": "ms"}),
        (("t", 1000), ("t [s]", 1), {"time_unit": "ms"}),
    ],
)
def test_each_file_has_its_own_unit_of_time(tmp_path, of_positions, of_efforts, options):
    for name, (time, ticks), values in (("position", of_positions, Q), ("effort", of_efforts, TAU)):
        write(tmp_path, lines([time, *JOINTS], T * ticks, values), f"{name}.csv")
    motion, _ = read_noted(tmp_path, **options)
    np.testing.assert_allclose(motion.tau, TAU, atol=1e-9)


def test_a_fault_names_its_own_file(tmp_path):
    paths = saved(tmp_path)
    paths[2].write_text(paths[2].read_text().replace("0.5,1.0,", "0.5,oops,"))
    with refused("bad-number", "run_effort.csv: line 52", "oops"):
        read(paths)


def test_whole_logs_are_never_joined(tmp_path):
    bare = [write(tmp_path, lines(["t", *JOINTS], T, Q), name) for name in ("slow.csv", "high_speed.csv")]
    names = ["t", *JOINTS, "tau1", "tau2"]
    modes = [write(tmp_path, lines(names, T, Q, TAU), f"{x}_control.csv") for x in ("position", "torque")]
    for paths in (bare, modes, [bare[0], modes[1]]):
        with refused("several-logs"):
            read(paths)
    with refused("several-logs", "high_speed.csv"):
        read(tmp_path)


def test_commands_take_several_runs_and_keep_every_file(tmp_path):
    paths = sorted([*saved(tmp_path, "{}_1.csv"), *saved(tmp_path, "{}_2.csv")])
    assert len(torqline("torques", ARM, *paths, "--json").json["logs"]) == 2
    first = paths[::2]
    for command in ("torques", "sense"):
        assert "also an input" in torqline(command, ARM, *first, "-o", first[0], status=2).stderr
    assert "also an input" in torqline("torques", ARM, tmp_path, "-o", first[0], status=2).stderr


def test_a_sheet_for_each_quantity(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        for quantity, values in PARTS.items():
            sheet = book.add_worksheet(quantity)
            for number, row in enumerate([["t", *JOINTS], *np.c_[T, values].tolist()]):
                sheet.write_row(number, 0, row)
    assert_whole(read(tmp_path / "log.xlsx", arm()))


@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")
def test_tiago_as_it_was_saved(measured):
    folder = measured / "tiago"
    robot = tq.load(folder / "tiago_48_schunk.urdf", joints=[f"arm_{i}_joint" for i in range(1, 8)])
    efforts = np.loadtxt(folder / "tiago_effort.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(tq.read_log(folder, robot).tau, efforts[:, 2:])
