"""Reading catalogues as spreadsheets save them."""

import math
import warnings
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torqline._base.errors import TorqlineError, TorqlineWarning
from torqline._jobs.sizing.catalogue import read_catalogue
from torqline._model.drives import Gear, Motor

HEADER = "type,name,ratio,mass (kg),inertia (kg cm^2),peak_torque (Nm),max_speed (rpm),efficiency\n"
CLEAN = HEADER + "motor,M1,,0.25,0.08,0.85,6000,\ngear,G1,100,1.4,1,1280,4500,0.75\n"
MOTOR = Motor("M1", 8e-6, 0.25, 0.85, max_speed=200 * math.pi)
GEAR = Gear("G1", 1e-4, 0.75, 1.4, peak_torque=1280, max_speed=150 * math.pi)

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
def read(tmp_path):
    def read(*texts, encoding="utf-8"):
        paths = [tmp_path / f"parts{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_bytes(text.encode(encoding))
        return list(read_catalogue(paths).pairs(1.0, Gear()))

    return read


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_respellings_give_the_same_parts(read, spelling, encoding):
    ((motor, ratio, gear),) = read(SPELLINGS[spelling], encoding=encoding)
    assert ratio == 100
    assert asdict(motor) == pytest.approx(asdict(MOTOR))
    assert asdict(gear) == pytest.approx(asdict(GEAR))


@pytest.mark.parametrize(
    ("title", "hours"), [("rated_life (h)", 7000), ("L10 (h)", 7000), ("L50 (h)", 35000), ("Life L50", 35000)]
)
def test_a_life_is_kept_as_l10(read, title, hours):
    ((_, _, gear),) = read(f"name,ratio,mass,peak_torque,{title}\nM,,1,1,\nG,50,1,1,{hours}\n")
    assert gear.rated_life == 7000


def test_motors_and_gears_in_two_files_pair_by_their_labels(read):
    motors = "name,fits,mass,rated_torque\nsmall,A,1,2\nlarge,A B,2,4\nany,,3,6\n"
    pairs = read(motors, "name,fits,ratio,mass,peak_torque\na,a,50,1,9\nb,B,50,1,9\n")
    names = [f"{motor.name}+{gear.name}" for motor, _, gear in pairs]
    assert names == ["small+a", "large+a", "large+b", "any+a", "any+b"]
    assert pairs[0][0].continuous_torque == 2


def test_a_misspelt_column_is_named(read):
    with pytest.warns(TorqlineWarning, match="not used: max_sped"):
        read(CLEAN.replace("max_speed", "max_sped"))


def test_the_shipped_catalogue_says_that_it_is_illustrative():
    with pytest.warns(TorqlineWarning, match="invented"):
        assert len(read_catalogue(["illustrative"]).offers) > 20


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "empty"),
        (HEADER, "no parts"),
        ("time,q1\n0,1\n", "no header"),
        (CLEAN.replace(" (rpm)", ""), "line 2: max_speed: the unit is not stated"),
        (CLEAN.replace("(kg)", "(stone)"), "'stone' is not a unit"),
        (CLEAN.replace("0.25", "0,25"), "line 2: .*9 cells under 8"),
        (CLEAN.replace("0.25", "light"), "line 2: mass: 'light' is not a number"),
        (CLEAN.replace("0.25", "-1"), "line 2: mass: must be zero or more"),
        (CLEAN.replace("0.25", ""), "line 2: this motor has no mass"),
        (CLEAN.replace("0.85", ""), "could not fail"),
        (CLEAN.replace("0.75", "75"), "line 3: efficiency"),
        (CLEAN.replace(",100,", ",,"), "this gear has no ratio"),
        (CLEAN.replace("M1,", "M1,9"), "two rows"),
        (CLEAN.replace("motor", "brake"), "unknown type 'brake'"),
        (CLEAN.replace("efficiency", "weight"), "more than one column gives 'mass'"),
        (SPELLINGS["European"].replace("6000", "6.000"), "two ways"),
        ("name;mass (g);peak_torque\nM;1,250;2\n", "line 2: mass: .*two ways"),
        ("name;mass (g);peak_torque\nM;1.250;2\n", "line 2: mass: .*two ways"),
        ("name;mass (g);peak_torque\nM;1.250;2,5\nN;1;2.5\n", "line 2: mass: .*two ways"),
        (CLEAN.replace("0.85", "#REF!"), "line 2: peak_torque: .*not a number"),
        (HEADER + CLEAN.splitlines()[2], "no motor"),
    ],
)
def test_a_broken_or_ambiguous_catalogue_is_refused(read, text, words):
    with pytest.raises(TorqlineError, match=rf"parts0\.csv: .*{words}"):
        read(text)


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    text=st.sampled_from(list(SPELLINGS.values())),
    edits=st.lists(
        st.tuples(st.integers(0, 200), st.integers(0, 6), st.text('019.,;"e-/ ()\n%#π', max_size=5))
    ),
)
def test_a_damaged_catalogue_gives_only_our_error(tmp_path_factory, text, edits):
    for start, length, inserted in edits[:3]:
        text = text[:start] + inserted + text[start + length :]
    path = tmp_path_factory.getbasetemp() / "damaged.csv"
    path.write_text(text, encoding="utf-8")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TorqlineWarning)
        try:
            assert all(offer.part.mass >= 0 for offer in read_catalogue([path]).offers)
        except TorqlineError as error:
            assert "damaged.csv" in str(error)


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
    with pytest.raises(TorqlineError, match=r"column 'peak_torque.*is not a unit"):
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
    ((motor, _, gear),) = read(text)
    assert (asdict(motor), asdict(gear)) == (pytest.approx(asdict(MOTOR)), pytest.approx(asdict(GEAR)))
