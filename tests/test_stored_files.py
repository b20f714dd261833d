"""Whatever a release stored opens whole, and today's pickles hold plain data."""

import copy
import dataclasses
import gzip
import io
import json
import pickle
import runpy
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from support.diagnostics import has, refused, warned
from support.processes import run_python

import torqline as tq
from torqline._base import pickles
from torqline._robot.robot import model_of

CASES = Path(__file__).parent / "cases"
FIRST, SECOND = CASES / "released-0.1.0", CASES / "released-0.2.0"
STATE = 0.1, -0.4, 0.7  # q, v and a on every axis, for the values of 0.2.0
figures = runpy.run_path(str(SECOND / "more/make.py"))["figures"]


def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def unpickled(name):
    return tq.unpickle(FIRST / f"{name}.pickle")


def plain_load(path):
    return pickle.loads(path.read_bytes())


@pytest.mark.parametrize("name", expected(FIRST)["torques"])
def test_a_robot_of_0_1_gives_its_torques(name):
    robot = unpickled("robot") if name == "robot.pickle" else tq.load(FIRST / name)
    motion = unpickled("trajectory")
    torques = robot.inverse_dynamics(motion.q[5], motion.v[5], motion.a[5], friction=True)
    assert torques == pytest.approx(expected(FIRST)["torques"][name], rel=1e-11)


def test_the_motion_of_0_1_gives_its_torques():
    robot, stated = tq.load("ur5e"), expected(FIRST)["motion.toml"]
    motion = tq.read_log(FIRST / "motion.toml", robot)
    assert len(motion) == stated["rows"]
    peaks = abs(robot.inverse_dynamics(motion.q, motion.v, motion.a)).max(axis=0)
    assert peaks == pytest.approx(stated["peak_torques"], rel=1e-9)


@pytest.mark.parametrize("name", expected(SECOND)["torques"])
def test_a_robot_of_0_2_gives_its_torques(name):
    if name == "own_spring.toml":
        pytest.importorskip("mujoco")
    for load in (tq.unpickle, plain_load) if name == "robot.pickle" else (tq.load,):
        robot = load(SECOND / name)
        torques = robot.inverse_dynamics(*(np.full(robot.nv, x) for x in STATE), friction=True)
        assert torques == pytest.approx(expected(SECOND)["torques"][name], rel=1e-11)


@pytest.mark.parametrize("load", [tq.unpickle, plain_load])
def test_the_motions_and_the_function_of_0_2_give_their_values(load):
    robot, stated = tq.load("scara"), expected(SECOND)
    for name, peaks in stated["peak torques of scara, with the payload"].items():
        motion = load(SECOND / name) if name.endswith(".pickle") else tq.read_log(SECOND / name, robot)
        assert abs(robot.torques_along(motion)).max(axis=0) == pytest.approx(peaks, rel=1e-9)
    q, _ = load(SECOND / "function.pickle")(*([x, x] for x in STATE))
    assert q[-1] == pytest.approx(stated["function.pickle, last q"], rel=1e-12)


def test_every_field_of_a_stored_robot_comes_back():
    assert model_of(unpickled("robot")).drives == model_of(tq.load(FIRST / "sized.toml")).drives
    tree = model_of(tq.load(Path(__file__).parent / "formats/robots/format_1/extending.flat.toml"))
    assert model_of(unpickled("more/robot_protocol_0")) == tree
    assert "shoulder" in [joint.name for joint in model_of(unpickled("more/robot_floating_locked")).locked]


def assert_whole(value):
    """Every field of today's classes is there, at any depth."""
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name) for field in dataclasses.fields(value)]
    elif hasattr(value, "_fields"):
        assert len(value) == len(value._fields)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            assert_whole(item)


MORE = [(tq.unpickle, folder, name) for folder in (FIRST, SECOND) for name in expected(folder / "more")]
# The terms of a robot with springs had a class of their own, which only `unpickle` knows.
MORE += [(plain_load, SECOND, name) for name in expected(SECOND / "more") if "sprung" not in name]


@pytest.mark.filterwarnings("ignore:this stored function")
@pytest.mark.parametrize(("load", "folder", "name"), MORE, ids=lambda x: getattr(x, "name", None))
def test_a_stored_object_works_and_can_be_stored_again(load, folder, name):
    if load is plain_load and name == "trajectory_protocol_5":
        pytest.importorskip(
            "numpy._core.numeric", reason="NumPy 1 cannot open NumPy 2's arrays of protocol 5"
        )
    stored = load(folder / f"more/{name}.pickle")
    data = pickle.dumps(stored)
    for x in (stored, pickle.loads(data), tq.unpickle(io.BytesIO(data))):
        assert_whole(x)
        stated = expected(folder / "more")[name]
        assert figures(name, x) == pytest.approx(stated, rel=1e-9, abs=1e-12, nan_ok=True)


def test_five_terms_become_six_and_a_spring_counts_once():
    terms = unpickled("more/terms")[0]
    assert type(terms).__name__ == "TorqueTerms"
    np.testing.assert_array_equal(terms.spring, [0.0, 0.0], strict=True)
    for protocol in (0, 4):
        terms = tq.unpickle(SECOND / f"more/sprung_terms_{protocol}.pickle")
        assert type(terms).__name__ == "TorqueTerms"
        assert [*terms.external, *terms.spring] == pytest.approx([0, 37 * STATE[0]])
        assert sum(terms) == pytest.approx(expected(SECOND)["torques"]["own_spring.toml"])
    with warned("older-format", "external"):
        tq.unpickle(SECOND / "more/sprung_function.pickle")


def test_a_part_that_was_stored_before_its_last_fields_gets_their_defaults():
    joint = model_of(tq.load("two-link")).joints[0]
    older = type(joint).__new__(type(joint))
    older.__setstate__(joint.__getstate__()[:-3])
    assert older == joint


def test_the_doubts_of_a_stored_robot_keep_their_codes(cases):
    with warned("ignored"):
        robot = tq.load(cases / "robots/misspelt_origin.urdf")
    assert has(tq.info(pickle.loads(pickle.dumps(robot))).diagnostics, "ignored", "orgin")


def test_only_a_new_pickle_knows_that_its_robot_is_a_bare_urdf(cases):
    robot = tq.load(cases / "robots/clean.urdf")
    assert model_of(pickle.loads(pickle.dumps(robot))).rigid_by_default
    for folder in (FIRST, SECOND):
        assert not model_of(tq.unpickle(folder / "robot.pickle")).rigid_by_default


@dataclasses.dataclass
class Study:
    runs: dict


def test_ours_open_inside_the_users_own_containers():
    # Protocol 0 is text that ends in a full stop, so an old pickle can stand in for an item of a new one.
    old = (FIRST / "more/robot_protocol_0.pickle").read_bytes().removesuffix(b".")
    outer = io.BytesIO()
    pickler = pickle.Pickler(outer, 0)
    pickler.fast = True  # no memo, whose numbers would clash with the old pickle's
    pickler.dump(Study(OrderedDict(first=["HERE", np.arange(3)])))
    study = tq.unpickle(io.BytesIO(outer.getvalue().replace(b"VHERE\n", old)))
    assert model_of(study.runs["first"][0]) == model_of(unpickled("more/robot_protocol_0"))
    assert study.runs["first"][1].tolist() == [0, 1, 2]


def test_a_file_may_hold_several_pickles(tmp_path):
    with gzip.open(tmp_path / "both.gz", "wb") as file:
        file.write((FIRST / "robot.pickle").read_bytes() + (SECOND / "trajectory.pickle").read_bytes())
    with gzip.open(tmp_path / "both.gz") as file:
        assert [type(tq.unpickle(file)) for _ in range(2)] == [tq.Robot, tq.Trajectory]


@pytest.mark.parametrize("name", ["robot", "trajectory", "more/verification", "more/simulation"])
def test_a_fresh_process_needs_no_other_import(name):
    code = f"import torqline; print(type(torqline.unpickle({str(FIRST / name)!r} + '.pickle')).__name__)"
    assert run_python(code).strip() == Path(name).name.title()


@pytest.mark.parametrize(
    ("data", "code", "named"),
    [
        (b"", "bad-syntax", ""),
        ((FIRST / "robot.pickle").read_bytes()[:3000], "bad-syntax", ""),
        (gzip.compress(b"N."), "bad-syntax", ""),
        (b"format = 1\n", "bad-syntax", ""),
        (b"cno_such_module\nStudy\n.", "unknown-name", "no_such_module"),
        (b"ctorqline._sizing.no.such\nThing\n.", "newer-format", "Thing"),
        (b"ctorqline._model\nThing\n.", "newer-format", "Thing"),
    ],
    ids=["empty", "cut short", "compressed", "text", "their class", "our module", "our class"],
)
def test_a_bad_file_is_named_with_its_fault(data, code, named, tmp_path):
    (tmp_path / "bad.pickle").write_bytes(data)
    with refused(code, "bad.pickle: ", named):
        tq.unpickle(tmp_path / "bad.pickle")


def test_what_is_no_binary_file_is_refused(tmp_path):
    for path in (tmp_path / "absent.pickle", tmp_path):
        with refused("unreadable-file", path):
            tq.unpickle(path)
    for other in (b"N.", io.StringIO("N."), None):
        with refused("bad-input", type(other).__name__):
            tq.unpickle(other)


def names_in(data):
    names = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Listing(io.BytesIO(data)).load()
    return {name for name in names if name.startswith("torqline")}


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_is_exact_and_has_one_name(protocol):
    robot, motion = unpickled("more/robot_floating_locked"), unpickled("more/trajectory_protocol_5")
    data = pickle.dumps((robot, motion), protocol)
    assert names_in(data) == {"torqline._unpickle"}
    same_robot, same_motion = pickle.loads(data)
    assert repr(model_of(same_robot)) == repr(model_of(robot))
    np.testing.assert_equal(vars(same_motion), vars(motion))
    assert not same_motion.q.flags.writeable


def test_version_1_keeps_its_meaning():
    links = [("Link", {"name": "base"}), ("Link", {"name": "car", "inertia": ("Inertia", {"mass": 2.0})})]
    joints = [("Joint", {"name": "lift", "kind": "prismatic", "parent": "base", "child": "car"})]
    model = "Model", {"name": "lift", "links": links, "joints": joints}
    assert tq._unpickle(1, ("Robot", {"model": model})).gravity_torque([0]) == pytest.approx([19.62])  # noqa: SLF001


def test_a_newer_pickle_asks_for_an_upgrade(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(pickles, "VERSION", pickles.VERSION + 1)
        data = pickle.dumps(tq.load("two-link"))
    for load in (pickle.load, tq.unpickle):
        with refused("newer-format"):
            load(io.BytesIO(data))


class Labelled(tq.Trajectory):
    pass


def test_a_subclass_of_trajectory_keeps_its_class():
    assert type(copy.deepcopy(Labelled([0], [0], [0], [0]))) is Labelled
