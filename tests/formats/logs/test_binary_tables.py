"""Parquet, Arrow, NumPy files and workbooks. Their names never say what they are."""

import json
import sys
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from support.diagnostics import refused
from support.logs import JOINTS, OWN, A, Q, T, V, assert_known, read, read_noted, small_blocks

TABLE = np.c_[T, Q, V, A]
STAMPS = [datetime(2024, 5, 17, 14) + timedelta(seconds=t) for t in T]
NANOSECONDS = 1_700_000_000_000_000_001 + 10**7 * np.arange(len(T))
FRAMES = {
    "columns": dict(zip(OWN, TABLE.T, strict=True)),
    "date-times": {"stamp": STAMPS, "q": Q},
    "durations": {"t": [stamp - STAMPS[0] for stamp in STAMPS], "q": Q.tolist()},
    "nanoseconds": {
        "timestamp": NANOSECONDS,
        "name": [["elbow", "shoulder"]] * len(T),
        "position": Q[:, ::-1].tolist(),
    },
    "structs": {"t": T, "position": [dict(zip(JOINTS, q, strict=True)) for q in Q.tolist()]},
}
ARRAYS = {
    "plain": {"t": T, "q": Q, "v": V, "a": A},
    "transposed": {"time": T[None], "q": Q.T, "qd": V.T.astype(">f8")},
    "named": {"t": T, "positions": Q[:, ::-1], "joint_names": JOINTS[::-1], "mass": 3.0, "info": {"a": 1}},
    "columns": dict(zip(OWN, TABLE.T, strict=True)),
    "records": {"log": np.rec.fromarrays(TABLE.T, names=OWN)},
}


@pytest.fixture(autouse=True)
def blocks(monkeypatch):
    small_blocks(monkeypatch)


@pytest.mark.parametrize("form", ["parquet", "ipc"])
@pytest.mark.parametrize("columns", FRAMES.values(), ids=FRAMES)
def test_columnar_files(tmp_path, form, columns):
    getattr(pl.DataFrame(columns), f"write_{form}")(tmp_path / "log[1]")
    assert_known(read(tmp_path / "log[1]"))


def test_a_footer_that_announces_a_huge_list_is_refused(tmp_path):
    footer = b"\x15\x02\x19\xfc\xff\xff\xff\xff\x07" + bytes(20)
    (tmp_path / "log").write_bytes(b"PAR1" + footer + len(footer).to_bytes(4, "little") + b"PAR1")
    with refused("unreadable-file"):
        read(tmp_path / "log")


def test_a_page_that_announces_too_many_values_is_refused(tmp_path):
    pl.DataFrame({"t": T[:30], "q": Q[:30]}).write_parquet(tmp_path / "log")
    data = (tmp_path / "log").read_bytes()
    # In the first page's header, 30 values become −30.
    (tmp_path / "log").write_bytes(data.replace(b"\x2c\x15\x3c", b"\x2c\x15\x3b", 1))
    with refused("unreadable-file"):
        read(tmp_path / "log")


def test_names_that_change_order_are_refused(tmp_path):
    names = [list(JOINTS)] * 100 + [list(JOINTS[::-1])]
    pl.DataFrame({"t": T, "name": names, "position": Q}).write_parquet(tmp_path / "log")
    with refused("bad-row", "'name'"):
        read(tmp_path / "log")


@pytest.mark.parametrize("arrays", ARRAYS.values(), ids=ARRAYS)
def test_npz(tmp_path, arrays):
    with open(tmp_path / "log", "wb") as file:
        np.savez_compressed(file, **arrays)
    assert_known(read(tmp_path / "log"))


def test_npy_needs_its_columns_named(tmp_path):
    np.save(tmp_path / "log.npy", TABLE)
    with refused("missing-column", "columns="):
        read(tmp_path / "log.npy")
    assert_known(read(tmp_path / "log.npy", columns={"time": "1", "position": "2-3"}))


def workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss.000"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return path


def test_a_workbook_keeps_every_digit_and_finds_its_sheet(tmp_path):
    rows = [["Pick cycle"], [], OWN, *TABLE.tolist()]
    rows[10][2] = repr(rows[10][2])
    assert_known(
        read(workbook(tmp_path / "log", {"Notes": [["hello"]], "Empty": [], "Run": rows})), tolerance=0
    )


def test_a_workbook_with_dates(tmp_path):
    rows = [["Time", *JOINTS], *([stamp, *q] for stamp, q in zip(STAMPS, Q.tolist(), strict=True))]
    assert_known(read(workbook(tmp_path / "log.xlsx", {"Run": rows})))


def test_a_workbook_with_two_logs_asks_for_the_sheet_and_names_a_bad_row(tmp_path):
    broken = [OWN, *TABLE.tolist()]
    broken[11][3] = "oops"
    path = workbook(tmp_path / "log.xlsx", {"Monday": broken, "Tuesday": [OWN, *TABLE.tolist()]})
    with refused("ambiguous", "Monday", "sheet="):
        read(path)
    with refused("bad-number", "row 12", "oops"):
        read(path, sheet="Monday")
    assert_known(read(path, sheet="Tuesday"))


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastexcel", None)
    with refused("missing-extra", "[excel]"):
        read(workbook(tmp_path / "log.xlsx", {"Run": [OWN]}))


def lerobot(folder, state, episodes=1):
    columns = {"action": Q + 1, "observation.state": state, "timestamp": T, "frame_index": np.arange(len(T))}
    frames = [pl.DataFrame(columns).with_columns(episode_index=7 + i) for i in range(episodes)]
    (path := folder / "data/chunk-000/file-000.parquet").parent.mkdir(parents=True)
    pl.concat(frames).write_parquet(path)
    return path


def test_lerobot_episodes_are_parted_by_a_gap(tmp_path):
    motion, _ = read_noted(lerobot(tmp_path, Q, episodes=2))
    assert motion.gaps == (len(T),)
    for rows in motion.segments:
        assert_known(motion[rows], start=motion.t[rows.start])


@pytest.mark.parametrize(
    "names", [["elbow.pos", "grip.pos", "shoulder.pos"], {"motors": ["elbow", "grip", "shoulder"]}]
)
def test_lerobot_names_its_entries_in_another_file(tmp_path, names):
    (tmp_path / "meta").mkdir()
    (tmp_path / "meta/info.json").write_text(
        json.dumps({"features": {"observation.state": {"names": names}}})
    )
    assert_known(read(lerobot(tmp_path, np.c_[Q[:, 1], T, Q[:, 0]])))
