"""CSV as people, loggers and spreadsheets save it."""

import bz2
import gzip
import lzma
from datetime import datetime, timedelta

import numpy as np
import pytest
from support.diagnostics import has, refused
from support.logs import (
    OWN,
    A,
    Q,
    T,
    V,
    assert_known,
    lines,
    read,
    read_noted,
    small_blocks,
    write,
)

ROWS = lines(OWN, T, Q, V, A)
TEXT = "\n".join(ROWS) + "\n"
EUROPEAN = [ROWS[0].replace(",", ";"), *(row.replace(",", ";").replace(".", ",") for row in ROWS[1:])]
POSITIONS = OWN[:3]


def quoted(row, separator=","):
    return ",".join(f'"{cell}"' for cell in row.split(separator))


RESPELLINGS = {
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", "|"),
    "spaces": TEXT.replace(",", " "),
    "spaces, and a note after a comma": [
        ROWS[0].replace(",", " ") + ",note",
        *(x.replace(",", " ") + ",ok" for x in ROWS[1:]),
    ],
    "spaces, and an empty cell before a comma": [
        "note," + ROWS[0].replace(",", " "),
        *("ok" * (i % 2) + "," + x.replace(",", " ") for i, x in enumerate(ROWS[1:])),
    ],
    "aligned": ["".join(cell.rjust(26) for cell in row.split(",")) for row in ROWS],
    "padded": TEXT.replace(",", " , "),
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old mac": TEXT.replace("\n", "\r"),
    "no last line end": TEXT[:-1],
    "utf-16": TEXT.replace(",", "\t").encode("utf-16"),
    "utf-16 unmarked": TEXT.encode("utf-16-be"),
    "cp1252": ("Zelle Süd, 20 °C\n" + TEXT).encode("cp1252"),
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(TEXT.encode()),
    "xz": lzma.compress(TEXT.encode()),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": [row.replace(";", "\t") for row in EUROPEAN],
    "quoted decimal commas": [quoted(row, ";") for row in EUROPEAN],
    "quoted": [quoted(row) for row in ROWS],
    "separator hint": ["sep=;", *EUROPEAN],
    "title and settings": ["Pick cycle,,,,,,", "Rate,100,,,,,", "Payload,2.5", "", *ROWS],
    "comments": ["# arm 4", "# " + ROWS[0], "# started", *ROWS[1:40], "# paused, 2 s", *ROWS[40:]],
    "blank rows": [*ROWS[:9], "", ",,,,,,", *ROWS[9:], "", ""],
    "repeated heading": [*ROWS[:50], ROWS[0], *ROWS[50:]],
    "trailing separators": [row + "," for row in ROWS],
    "trailing separators in the data": [ROWS[0], *(row + "," for row in ROWS[1:])],
    "index column": ["," + ROWS[0], *(f"{i},{row}" for i, row in enumerate(ROWS[1:]))],
    "notes": [ROWS[0] + ",note", *(row + (',"a, b\nc"' if i % 9 else "") for i, row in enumerate(ROWS[1:]))],
    "mostly text": [
        ROWS[0] + "".join(f",{x}" for x in "bcefghklrsuxyz" * 2),
        *(x + ",on" * 28 for x in ROWS[1:]),
    ],
    "unicode minus": TEXT.replace(",-", ",−"),
    "fortran": [
        ROWS[0],
        *(",".join(f"{float(x):.15e}".replace("e", "D") for x in r.split(",")) for r in ROWS[1:]),
    ],
    "power cut": TEXT + "\0" * 5,
    "units row": lines(
        OWN, *(["ms", *x] if i == 0 else ["", *x] for i, x in enumerate(np.c_[T * 1e3, Q, V, A].T.tolist()))
    ),
    "grouped headings": [
        ",shoulder,,,elbow,,",
        *lines(["time", *["pos", "vel", "acc"] * 2], T, *np.c_[Q, V, A].T[[0, 2, 4, 1, 3, 5]]),
    ],
}


@pytest.fixture(params=[None, 700], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param:
        small_blocks(monkeypatch, request.param)


@pytest.mark.parametrize("content", RESPELLINGS.values(), ids=RESPELLINGS)
def test_respellings_give_the_same_motion(tmp_path, blocks, content):
    assert_known(read(write(tmp_path, content, "log.dat")), tolerance=0)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S.%fZ",
        "%Y-%m-%dT%H:%M:%S.%f+02:00",
        "%d.%m.%Y %H:%M:%S,%f",
        "%d/%m/%Y %H:%M:%S.%f",
        "%m/%d/%Y %I:%M:%S.%f %p",
        "%d %b %Y %H:%M:%S.%f",
        "%H:%M:%S.%f",
        "%M:%S.%f",
    ],
)
def test_date_time_stamps_run_through_midnight(tmp_path, blocks, form):
    stamps = [(datetime(2024, 3, 1, 23, 59, 59, 500_000) + timedelta(seconds=t)).strftime(form) for t in T]
    assert_known(read(write(tmp_path, lines(POSITIONS, stamps, Q, separator=";"))))


@pytest.mark.parametrize(
    "spell",
    [
        lambda ns: f"{ns // 10**9}.{ns % 10**9:09}",
        lambda ns: f"{ns // 10**6}",
        lambda ns: f"{ns // 10**3}",
        lambda ns: f"{ns}",
    ],
)
def test_counts_since_1970_keep_every_digit(tmp_path, blocks, spell):
    stamps = [spell(1_700_000_000_123_000_000 + 10**7 * i) for i in range(len(T))]
    motion = read(write(tmp_path, lines(POSITIONS, stamps, Q)))
    assert motion.cutoff is None
    assert_known(motion)


def test_seconds_and_nanoseconds_in_two_columns(tmp_path):
    seconds, nanoseconds = np.divmod(1_700_000_000 * 10**9 + np.arange(len(T)) * 10**7, 10**9)
    rows = lines(["header.stamp.sec", "header.stamp.nanosec", *OWN[1:3]], seconds, nanoseconds, Q)
    assert_known(read(write(tmp_path, rows)))


def test_thousands_marks_are_read_only_where_they_are_certain(tmp_path):
    def european(values, digits):
        return [f"{x:,.{digits}f}".translate({44: ".", 46: ","}) for x in values]

    def log(digits):
        times = european(500 + T * 1e3, digits)
        return write(
            tmp_path, lines(["t [ms]", "q1", "q2"], times, *(european(q, 12) for q in Q.T), separator=";")
        )

    assert_known(read(log(1)), start=0.5)
    with refused("ambiguous", "line 52", "'1.000'"):
        read(log(0))


@pytest.mark.parametrize(
    ("row", "code"),
    [
        ("0.59,0.1,oops,0,0,0,0", "bad-number"),
        ("later,0.1,0,0,0,0,0", "bad-row"),
        ("0.59,inf,0,0,0,0,0", "bad-number"),
        ("0.59,0.1,0,0,0", "bad-row"),
        ("0,59,0,1,0,2,0,0,0", "bad-row"),
        ('0.59,"0.1,0,0,0,0,0', "bad-row"),
        ("0.2,0.1,0,0,0,0,0", "time-goes-back"),
    ],
)
def test_a_broken_row_is_named_by_its_line(tmp_path, blocks, row, code):
    with refused(code, "line 61"):
        read(write(tmp_path, [*ROWS[:60], row, *ROWS[61:]]))


@pytest.mark.parametrize(
    ("ending", "code"),
    [("1.01,0.3", "cut-short"), ("Mean,1,2,3,4,5,6\nEnd\n", "other-text")],
)
def test_an_ending_that_is_not_data_is_left_out_and_reported(tmp_path, blocks, ending, code):
    motion, notes = read_noted(write(tmp_path, TEXT + ending))
    assert_known(motion, tolerance=0)
    assert has(notes, code, "line 103")


def test_a_last_number_cut_in_half_is_reported(tmp_path):
    assert has(read_noted(write(tmp_path, TEXT[:-14]))[1], "cut-number")


@pytest.mark.parametrize(
    ("content", "code"),
    [
        ("", "no-rows"),
        (ROWS[:1], "no-rows"),
        (bytes(range(256)) * 4, "not-a-log"),
        ("<?xml version='1.0'?><robot/>", "not-a-log"),
        (gzip.compress(TEXT.encode())[:-200], "unreadable-file"),
        (ROWS[1:], "missing-column"),
    ],
    ids=["empty", "heading", "binary", "urdf", "cut gzip", "no heading"],
)
def test_files_that_hold_no_log(tmp_path, content, code):
    with refused(code):
        read(write(tmp_path, content))


def test_paths_that_are_no_log(tmp_path):
    write(tmp_path, ROWS)
    with refused("unreadable-file", "log.csv"):
        read(tmp_path / "lgo.csv")
    (tmp_path / "empty").mkdir()
    with refused("not-a-log"):
        read(tmp_path / "empty")
    with refused("bad-input"):
        read(np.zeros(3))


@pytest.mark.parametrize("bad", ["0.1,oops,0", "0.1,inf,0", "0.1,0", "0.1,0,0,0,0", "ERROR,1,2"])
def test_a_broken_line_counts_only_inside_the_span(tmp_path, bad):
    rows = lines(["t", "shoulder", "elbow"], T, Q)
    rows[11] = bad
    path = write(tmp_path, rows)
    assert_known(read_noted(path, span=(0.5, 0.9))[0], T[50:91])
    with refused("bad-number" if "oops" in bad or "inf" in bad else "bad-row", "line 12"):
        read(path, span=(0.05, 0.9))
