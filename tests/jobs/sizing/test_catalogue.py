"""Reading catalogues as spreadsheets save them."""

import math
import warnings
from dataclasses import asdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.diagnostics import refused, warned

import torqline as tq

HEADER = "type,name,ratio,mass (kg),inertia (kg cm^2),peak_torque (Nm),max_speed (rpm),efficiency\n"
CLEAN = HEADER + "motor,M1,,0.25,0.08,0.85,6000,\ngear,G1,100,1.4,1,1280,4500,0.75\n"
MOTOR = {"name": "M1", "rotor_inertia": 8e-6, "mass": 0.25, "peak_torque": 0.85, "max_speed": 200 * math.pi}
GEAR = {"name": "G1", "inertia": 1e-4, "efficiency": 0.75, "mass": 1.4, "peak_torque": 1280}
GEAR |= {"max_speed": 150 * math.pi, "life_exponent": 3}
# A gap leaves the motion unknown, which spares the searches for more payload and pace.
LEVEL = tq.Trajectory([0, 1], *np.zeros((3, 2, 2)), gaps=[1])

SPELLINGS = {
    "clean": CLEAN,
    "European": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and CRLF": CLEAN.replace(",", "\t").replace("\n", "\r\n"),
    "title and blank rows": "Our parts, 2026\n\n" + CLEAN.replace("\n", "\n,,,\n") + "# checked\n",
    "capitals": CLEAN.replace("peak_torque", "Peak Torque").replace("type", "TYPE").replace("motor", "Motor"),
    "units as suffixes": CLEAN.replace(" (kg cm^2)", "_kg_cm2")
    .replace(" (rpm)", "_rpm")
    .replace(" (kg)", " / kg"),
    "units in cells": CLEAN.replace("0.25", "250 g").replace("0.75", "75%").replace("100", "100:1"),
    "units on a second row": "type,name,ratio,mass,inertia,peak_torque,max_speed,efficiency\n"
    ",,,g,g·cm²,mNm,krpm,%\nmotor,M1,,250,80,850,6,\ngear,G1,100,1400,1000,1280000,4.5,75\n",
    "dashes on the row of units": "type,name,ratio,mass,inertia,peak_torque,max_speed,efficiency\n"
    "-,-,-,kg,kg cm^2,Nm,rpm,–\n" + CLEAN.removeprefix(HEADER),
    "a labelled row of units in brackets": "type,name,ratio,mass,inertia,peak_torque,max_speed,efficiency\n"
    "Unit,,:1,(kg),[kg cm^2],[Nm],(rpm),[-]\n" + CLEAN.removeprefix(HEADER),
    "dashes as units in the header": CLEAN.replace("ratio", "ratio [-]").replace("ency", "ency (-)"),
    "thousands marks": CLEAN.replace("6000", '"6,000"').replace("1280", '"1,280.0"').replace("4500", "4 500"),
    "dashes for empty": CLEAN.replace(",,", ",-,").replace(",\n", ",n/a\n"),
    "no type": "".join(line.partition(",")[2] for line in CLEAN.splitlines(keepends=True)),
    "a row of totals": CLEAN + "Total,,,1.65,1.08,1280.85,10500,0.75\n",
    "subtotals under the names": CLEAN.replace("gear,", ",Subtotal:,,0.25\ngear,") + ",SUM,,1.65,,,,\n",
    "turns a minute on a second row": CLEAN.replace(" (rpm)", "").replace("motor", ",,,,,,1/min,\nmotor"),
    "mega": CLEAN.replace("(Nm)", "(MNm)").replace("0.85", "0.85e-6").replace("1280", "1280000 mNm"),
    "repeated header": CLEAN.replace("gear,", HEADER + "gear,"),
}


@pytest.fixture
def read(tmp_path, two_link):
    """Gives the drive that is chosen for the elbow."""

    def read(*texts, encoding="utf-8"):
        paths = [tmp_path / f"parts{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode(encoding))
        return tq.size(two_link, LEVEL, catalogue=paths).drives["joint2"]

    return read


def assert_clean(drive):
    motor, gear = ({key: x for key, x in asdict(part).items() if x} for part in (drive.motor, drive.gear))
    assert (motor, drive.ratio, gear) == (pytest.approx(MOTOR), 100, pytest.approx(GEAR))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_respellings_give_the_same_parts(read, spelling, encoding):
    assert_clean(read(SPELLINGS[spelling], encoding=encoding))


@pytest.mark.parametrize(
    ("title", "hours"), [("rated_life (h)", 7000), ("L10 (h)", 7000), ("L50 (h)", 35000), ("Life L50", 35000)]
)
def test_a_life_is_kept_as_l10(read, title, hours):
    drive = read(f"name,ratio,mass,peak_torque,{title}\nM,,1,1,\nG,50,1,1,{hours}\n")
    assert drive.gear.rated_life == 7000


@pytest.mark.parametrize(("fits", "gear"), [("A", "a"), ("A B", "b"), ("", "b")])
def test_motors_and_gears_in_two_files_pair_by_their_labels(read, fits, gear):
    gears = "name,fits,ratio,mass,peak_torque\na,a,50,2,9\nb,B,50,1,9\n"
    drive = read(f"name,fits,mass,rated_torque\nM,{fits},1,2\n", gears)
    assert (drive.motor.continuous_torque, drive.gear.name) == (2, gear)


def test_a_name_may_begin_as_a_comment_does(read):
    assert read("name,mass,peak_torque\n# 1,0.1,99\n#2,0.2,99\nM3,0.3,99\n").motor.name == "#2"


def test_a_misspelt_column_is_named(read):
    with warned("unused-column", "max_sped"):
        read(CLEAN.replace("max_speed", "max_sped"))


def test_a_motors_length_and_diameter_are_only_unused_columns(read):
    with warned("unused-column", "diameter, length"):
        drive = read("name,ratio,mass,peak_torque,diameter,length (U)\nM,,1,2,60x60,3\nG,50,1,90,70,2\n")
    assert (drive.motor.name, drive.gear.name) == ("M", "G")


def test_the_shipped_catalogue_says_that_it_is_illustrative(two_link):
    with warned("invented-parts"):
        tq.size(two_link, LEVEL, catalogue="illustrative")


@pytest.mark.parametrize(
    ("text", "code", "names"),
    [
        ("", "unreadable-file", []),
        (HEADER, "no-parts", []),
        ("time,q1\n0,1\n", "no-header", []),
        (CLEAN.replace(" (rpm)", ""), "bad-unit", ["line 2: max_speed"]),
        (CLEAN.replace("(kg)", "(stone)"), "bad-unit", ["'stone'"]),
        (CLEAN.replace("0.25", "0,25"), "ragged-row", ["line 2"]),
        (CLEAN.replace("0.25", "light"), "bad-number", ["line 2: mass", "'light'"]),
        (CLEAN.replace("0.25", "-1"), "out-of-range", ["line 2: mass"]),
        (CLEAN.replace("0.25", ""), "missing-key", ["line 2", "mass"]),
        (CLEAN.replace("0.85", ""), "no-limit", ["line 2"]),
        (CLEAN.replace("0.75", "75"), "out-of-range", ["line 3: efficiency"]),
        (CLEAN.replace(",100,", ",,"), "missing-key", ["line 3", "ratio"]),
        (CLEAN.replace("M1,", "M1,9"), "bad-input", ["line 2", "ratio"]),
        (CLEAN.replace("motor", "brake"), "unknown-name", ["'brake'"]),
        (CLEAN.replace("efficiency", "weight"), "ambiguous", ["'mass'"]),
        (SPELLINGS["European"].replace("6000", "6.000"), "ambiguous", ["line 2: max_speed"]),
        ("name;mass (g);peak_torque\nM;1,250;2\n", "ambiguous", ["line 2: mass"]),
        ("name;mass (g);peak_torque\nM;1.250;2\n", "ambiguous", ["line 2: mass"]),
        ("name;mass (g);peak_torque\nM;1.250;2,5\nN;1;2.5\n", "ambiguous", ["line 2: mass"]),
        (CLEAN.replace("0.85", "#REF!"), "bad-number", ["line 2: peak_torque"]),
        (HEADER + CLEAN.splitlines()[2], "no-parts", []),
    ],
)
def test_a_broken_or_ambiguous_catalogue_is_refused(read, text, code, names):
    with refused(code, "parts0.csv", *names):
        read(text)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    text=st.sampled_from(list(SPELLINGS.values())),
    edits=st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 6), st.text('019.,;"e-/ ()\n%#π', max_size=5))
    ),
)
def test_a_damaged_catalogue_gives_only_our_error(tmp_path_factory, two_link, text, edits):
    for start, length, inserted in edits[:3]:
        text = text[:start] + inserted + text[start + length :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(text, encoding="utf-8")
    with warnings.catch_warnings(action="ignore"), pytest.raises(tq.TorqlineError) as caught:
        tq.size(two_link, catalogue=path)
    assert caught.value.code == "no-motion" or "damaged.csv" in str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("(Nm)", "(rpm)"),
        CLEAN.replace(" (Nm)", "_rpm"),
        CLEAN.replace(" (Nm)", "_N"),
        CLEAN.replace("(Nm)", "(MNM)"),
        CLEAN.replace(" (Nm)", "").replace("motor", ",,,,,rpm,,\nmotor"),
    ],
)
def test_a_heading_with_a_wrong_unit_is_refused(text, read):
    with refused("bad-unit", "column 'peak_torque"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(" (", "（").replace(")", "）").replace("（Nm）", "【N·m】"),
        CLEAN.replace("0.85", "０．８５").replace("gear", "ｇｅａｒ"),
        CLEAN.replace("(rpm)", "(1/min)").replace("4500", "4500 min⁻¹"),
    ],
)
def test_characters_beyond_western_code_pages(text, read):
    assert_clean(read(text))
