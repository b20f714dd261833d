import itertools
import math

import numpy as np
import pytest
from support.diagnostics import refused, warned
from support.robot_files import (
    assert_doubts,
    assert_refused,
    assert_same_model,
    edited,
    read_model,
    refusal,
    relative_error,
    saved,
)

import torqline as tq

HEADER = "type,a (mm),alpha (deg),d (mm),theta (deg),mass (kg),com_x (mm),com_y (mm),com_z (mm),ixx,iyy,izz"
ROWS = "R,50,90,162.5,-90,3.5,-10,20,0,0.02,0.03,0.04\nP,0,-45,400,0,1.25,0,5,-200,0.05,0.05,0.01\n"
TABLE = f"standard DH\n{HEADER}\n{ROWS}"
SAME_ROWS = [
    {"a": 0.05, "alpha": math.pi / 2, "d": 0.1625, "theta": -math.pi / 2, "mass": 3.5}
    | {"com": (-0.01, 0.02, 0), "inertia": (0.02, 0.03, 0.04)},
    {"type": "prismatic", "alpha": "-45 deg", "d": 0.4, "mass": 1.25}
    | {"com": (0, 0.005, -0.2), "inertia": (0.05, 0.05, 0.01)},
]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("convention", ["standard", "modified"])
def test_random_table_matches_robotics_toolbox(convention):
    import roboticstoolbox as rtb

    rng, rows, links = np.random.default_rng(2), [], []
    suffix = "DH" if convention == "standard" else "MDH"
    for kind in ("revolute", "revolute", "prismatic", "revolute"):
        a, alpha, d, theta = rng.uniform(-1, 1, 4)
        mass, com, inertia = rng.uniform(1, 3), rng.uniform(-0.3, 0.3, 3), rng.uniform(0.1, 0.2, 3)
        geometry = {"type": kind, "a": a, "alpha": alpha, "d": d, "theta": theta}
        rows.append(geometry | {"mass": mass, "com": com, "inertia": inertia})
        place = {"d": d, "offset": theta} if kind == "revolute" else {"theta": theta, "offset": d}
        links.append(getattr(rtb, kind.title() + suffix)(a=a, alpha=alpha, m=mass, r=com, I=inertia, **place))
    robot, reference = tq.from_dh(rows, convention=convention), rtb.DHRobot(links)
    q, v, a = rng.uniform(-1, 1, (3, 10, 4))
    np.testing.assert_allclose(robot.pose(q[0], "tool"), reference.fkine(q[0]).A, atol=1e-12)
    assert relative_error(robot.inverse_dynamics(q, v, a), reference.rne(q, v, a)) < 1e-12


def test_a_row_without_a_variable_is_fixed(cases):
    robot = tq.load(cases / "faults/dh_fixed_row.csv")
    assert robot.joint_names == ("joint2", "joint3")
    assert robot.gravity_torque([0, 0]) == pytest.approx([0, -9.81 * 0.2])


def one_row(tmp_path, d, theta, more=""):
    return saved(
        tmp_path / "a.csv", f"modified DH\nalpha,a,d,theta,mass,cx,cy,cz\n1,0.2,{d},{theta},1,0.1,0,0\n{more}"
    )


@pytest.mark.parametrize(
    ("d", "theta", "at_one"),
    [
        (0, "pi/2 - q2", (0, math.pi / 2 - 1)),
        (0, "-q2 + pi/2", (0, math.pi / 2 - 1)),
        (0, "−θ₂", (0, -1)),
        (0, "-90 deg - q_{2}", (0, -math.pi / 2 - 1)),
        (0, "q(1) – 0.5", (0, 0.5)),
        ("0.3 - d3*", 0.5, (-0.7, 0.5)),
        ("q1(t) + 1e-1", 0, (1.1, 0)),
    ],
)
def test_a_variable_keeps_its_sign(d, theta, at_one, tmp_path):
    row = {"alpha": 1, "a": 0.2, "d": at_one[0], "theta": at_one[1], "mass": 1}
    expected = tq.from_dh([row], convention="modified").pose([0], "tool")
    np.testing.assert_allclose(tq.load(one_row(tmp_path, d, theta)).pose([1], "tool"), expected, atol=1e-14)


def test_rows_with_one_variable_move_together(tmp_path):
    with warned("assumed", "line 4", "q1"):
        robot = tq.load(one_row(tmp_path, 0, "q1", "0,0.5,0,-q1,1,0,0,0"))
    np.testing.assert_allclose(robot.pose([0.7], "tool")[:3, :3], robot.pose([0], "tool")[:3, :3], atol=1e-14)


def test_unclear_variables_are_not_guessed(tmp_path):
    assert_refused(one_row(tmp_path, "d1", "q1"), "conflict", "line 3")
    for cell in ("2*q1", "q1 - q2", "-(q1 + 1)"):
        assert_refused(one_row(tmp_path, 0, cell), "bad-number", "line 3, theta")
    assert_doubts(one_row(tmp_path, "d1", 0, "0,0.5,0,0,1,0,0,0"), ("assumed", "line 4"))


def with_header(header):
    return lambda text: edited(text, HEADER[: HEADER.index(",mass")], header)


RESPELLINGS = {
    "as it is": lambda text: text,
    "european": lambda text: text.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "unicode text": lambda text: text.replace(",", "\t").encode("utf-16"),
    "quoted decimal commas": lambda text: "\n".join(
        ",".join(f'"{cell.replace(".", ",")}"' for cell in line.split(",")) for line in text.splitlines()
    ),
    "padding": lambda text: "\n".join(f",{line.replace(',', ' , ')},,\n,,," for line in text.splitlines()),
    "capitals": lambda text: text.upper(),
    "title case": lambda text: edited(text, HEADER, HEADER.replace("_", " ").title()),
    "greek": with_header("Joint type,aᵢ [mm],αᵢ [°],dᵢ [mm],θᵢ [°]"),
    "full-width brackets": with_header("type,a（mm）,alpha【deg】,d［mm］,theta（deg）"),
    "indices": with_header("type,a_i (mm),alpha(i) (deg),di (mm),theta_{i} (deg)"),
    "suffixes": with_header("type,a_mm,alpha_deg,d mm,offset / deg"),
    "units in words": with_header("type,a in mm,alpha in degrees,d in mm,theta in degrees"),
    "units in a row": lambda text: edited(
        text, HEADER, "type,a,alpha,d,theta,m,cx,cy,cz,Ixx,Iyy,Izz\n,mm,deg,mm,deg,kg,mm,mm,mm,kg m^2,,"
    ),
    "units in cells": lambda text: edited(text, "50,90,162.5,-90", "5 cm,pi/2,0.1625 m,−90°"),
    "spaces part thousands": lambda text: edited(text, "400", "400 000 um"),
    "joint variables": lambda text: edited(edited(text, "-90", "q1 - 90"), "P,0,-45,400", ",0,-45,400 + d2"),
    "numbered rows": lambda text: edited(
        edited(edited(text, "type", "Joint,type"), "R,", "1,R,"), "P,", "2,P,"
    ),
    "worded rows": lambda text: edited(
        edited(edited(text, "type", "i,type"), "R,", "Joint 1,R,"), "P,", "Joint 2,P,"
    ),
    "a row of sums": lambda text: f"{text}Total,50,45,562.5,-90,4.75,-10,25,-200,0.07,0.08,0.05",
    "a comment like the header": lambda text: f"# give these, a, alpha, d\n{text}",
    "comments": lambda text: f"# {text}# the end\n",
}


@pytest.mark.parametrize("respell", RESPELLINGS.values(), ids=RESPELLINGS)
def test_csv_gives_the_same_model_as_python(respell, tmp_path):
    model = read_model(saved(tmp_path / "arm.csv", respell(TABLE)))
    assert_same_model(model, tq.from_dh(SAME_ROWS), ignoring=())


@pytest.mark.parametrize(
    "text",
    [
        edited(TABLE, "standard DH", "convention,modified,,"),
        edited(TABLE, "standard DH", "My arm (Craig's convention)"),
        with_header("type,A(I-1) (MM),alpha_{i-1} (deg),d (mm),theta (deg)")(f"{HEADER}\n{ROWS}"),
        f"{HEADER},convention\n" + ROWS.replace("\n", ",modified\n"),
    ],
)
def test_ways_to_state_the_modified_convention(text, tmp_path):
    expected = tq.from_dh(SAME_ROWS, convention="modified")
    assert_same_model(read_model(saved(tmp_path / "arm.csv", text)), expected, ignoring=())


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        ("izz", "izz,colour", "unused-column", "colour"),
        ("a (mm),alpha (deg),d (mm)", "a,alpha (deg),d", "likely-millimetres", "link2"),
    ],
)
def test_doubtful_table(old, new, code, named, tmp_path):
    assert_doubts(saved(tmp_path / "arm.csv", edited(TABLE, old, new)), (code, named))


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        ("alpha (deg)", "alpha", "likely-degrees", "line 3, alpha"),
        ("standard DH\n", "", "ambiguous", "modified DH"),
        ("standard DH", "DH table, last modified by Craig", "ambiguous", "modified DH"),
        ("a (mm)", "a (Mm)", "bad-unit", "'Mm'"),
        ("theta (deg)", "theta (deg/s)", "bad-unit", "theta (deg/s)"),
        ("theta", "thta", "unknown-name", "'theta'"),
        ("(kg)", "(N)", "bad-unit", "'N'"),
        ("com_z (mm)", "notes", "missing-column", "com_z"),
        ("3.5", "", "bad-number", "'mass'"),
        ("3.5", "L1", "bad-number", "line 3, mass"),
        ("-90", "90-", "bad-number", "90-"),
        ("P,", "#REF!,", "unknown-name", "#ref!"),
        ("162.5", "d1", "conflict", "line 3"),
        ("standard", "modified DH or standard", "conflict", ""),
        (ROWS, "", "no-links", ""),
    ],
)
def test_broken_table(old, new, code, named, tmp_path):
    assert_refused(saved(tmp_path / "arm.csv", edited(TABLE, old, new)), code, named)


@pytest.mark.parametrize("kind", ["revolute", "prismatic", "fixed"])
def test_the_convention_is_asked_for_only_where_it_matters(kind, tmp_path):
    for a, alpha, d, theta in itertools.product([0, 0.3], [0, 1.1, math.pi], [0, 0.2], [0, 0.6]):
        rows = [
            {"mass": 1, "d": 0.1},
            {"type": kind, "a": a, "alpha": alpha, "d": d, "theta": theta, "mass": 2},
        ]
        rows = [row | {"com": [0.1, 0.2, 0.3]} for row in rows]
        robots = [tq.from_dh(rows, convention=x) for x in ("standard", "modified")]
        poses = [x.pose([0.7] * x.nq, x.frame_names[-1]) for x in robots]
        text = "type,a,alpha,d,theta,mass,com_x,com_y,com_z\nR,0,0,0.1,0,1,0.1,0.2,0.3\n"
        path = saved(tmp_path / "arm.csv", f"{text}{kind},{a},{alpha},{d},{theta},2,0.1,0.2,0.3")
        if np.allclose(*poses):
            assert_same_model(read_model(path), robots[0], ignoring=())
        else:
            assert_refused(path, "ambiguous")


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (edited(TABLE, "izz", "izz,m"), "'mass'"),
        (edited(TABLE, "3.5", "3,5"), "line 3"),
        (edited(TABLE, "400", '"1,400"'), "'1,400'"),
        ('a (mm),alpha,d,mass\n"1,200",0,0,2', "'1,200'"),
    ],
    ids=["two columns", "a cell too many", "thousands", "thousands alone"],
)
def test_what_no_table_may_hold_is_refused(text, named, tmp_path):
    assert named in refusal(saved(tmp_path / "arm.csv", text))


def test_a_log_is_not_a_robot(cases):
    assert_refused(cases / "logs/clean.csv", "not-a-robot")


@pytest.mark.parametrize(
    ("make", "code", "named"),
    [
        (lambda: tq.from_dh([[0, 0, 1, 0]]), "bad-input", "rows"),
        (lambda: tq.from_dh([{"mass": 1}], convention="craig"), "unknown-name", "craig"),
        (lambda: tq.from_dh([{"m": 1}]), "unknown-name", "'mass'"),
        (lambda: tq.from_dh([{"a": 1}]), "no-mass", ""),
        (lambda: tq.planar_arm([1, 2], [1]), "bad-input", "lengths"),
        (lambda: tq.planar_arm([1, -2], [1, 1]), "out-of-range", "link 2, length"),
    ],
)
def test_bad_python_table(make, code, named):
    with refused(code, named):
        make()


def test_a_robot_file_settles_the_convention_of_the_table_that_it_extends(tmp_path):
    saved(tmp_path / "arm.csv", f"{HEADER}\n{ROWS}")
    text = 'format = 1\nextends = "arm.csv"\n'
    assert_refused(saved(tmp_path / "arm.toml", text), "ambiguous", "dh_convention")
    text += 'dh_convention = "modified"'
    expected = tq.from_dh(SAME_ROWS, convention="modified")
    assert_same_model(read_model(saved(tmp_path / "arm.toml", text)), expected, ignoring=())
    saved(tmp_path / "arm.csv", TABLE)
    assert_refused(tmp_path / "arm.toml", "conflict", "dh_convention")
    assert_refused(
        saved(tmp_path / "arm.toml", edited(text, "arm.csv", "ur5e")), "no-effect", "dh_convention"
    )
