"""Whatever release 0.1.0 stored opens whole, and today's pickles hold plain data."""

import copy
import io
import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from support.processes import run_python

import torqline as tq
from torqline._base import pickles
from torqline._robot.robot import model_of

KEPT = Path(__file__).parent / "cases/released-0.1.0"
EXPECTED = json.loads((KEPT / "expected.json").read_text())
MORE = json.loads((KEPT / "more/expected.json").read_text())
figures = runpy.run_path(str(KEPT / "more/make.py"))["figures"]


def unpickled(name):
    return pickle.loads((KEPT / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", EXPECTED["torques"])
def test_a_stored_robot_gives_its_torques(name):
    robot = unpickled("robot") if name == "robot.pickle" else tq.load(KEPT / name)
    motion = unpickled("trajectory")
    torques = robot.inverse_dynamics(motion.q[5], motion.v[5], motion.a[5], friction=True)
    assert torques == pytest.approx(EXPECTED["torques"][name], rel=1e-11)


def test_the_stored_motion_gives_its_torques():
    robot, expected = tq.load("ur5e"), EXPECTED["motion.toml"]
    motion = tq.read_log(KEPT / "motion.toml", robot)
    assert len(motion) == expected["rows"]
    peaks = abs(robot.inverse_dynamics(motion.q, motion.v, motion.a)).max(axis=0)
    assert peaks == pytest.approx(expected["peak_torques"], rel=1e-9)


def test_every_field_of_a_stored_robot_comes_back():
    assert model_of(unpickled("robot")).drives == model_of(tq.load(KEPT / "sized.toml")).drives
    tree = model_of(tq.load(Path(__file__).parent / "io/robots/format_1/extending.flat.toml"))
    assert model_of(unpickled("more/robot_protocol_0")) == tree
    assert "shoulder" in [joint.name for joint in model_of(unpickled("more/robot_floating_locked")).locked]


@pytest.mark.parametrize("name", MORE)
def test_a_stored_object_works_and_can_be_stored_again(name):
    again = pickle.loads(pickle.dumps(unpickled(f"more/{name}")))
    for stored in (unpickled(f"more/{name}"), again):
        assert figures(name, stored) == pytest.approx(MORE[name], rel=1e-9, abs=1e-12, nan_ok=True)


@pytest.mark.parametrize("name", ["robot", "trajectory", "more/verification", "more/simulation"])
def test_a_fresh_process_needs_no_import(name):
    code = f"import pickle; print(type(pickle.load(open({str(KEPT / name)!r} + '.pickle', 'rb'))).__name__)"
    assert run_python(code).strip() == Path(name).name.title()


def test_fields_are_restored_by_name_and_new_ones_take_their_defaults(monkeypatch):
    monkeypatch.setitem(pickles.FIRST_FIELDS, "Mimic", "offset leader")
    rule = object.__new__(pickles.first_class("torqline._model", "Mimic"))
    rule.__setstate__([0.5, "elbow"])
    assert repr(rule) == "Mimic(leader='elbow', multiplier=1.0, offset=0.5)"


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
    with pytest.raises(tq.TorqlineError, match="Upgrade Torqline"):
        pickle.loads(data)


class Labelled(tq.Trajectory):
    pass


def test_a_subclass_of_trajectory_keeps_its_class():
    assert type(copy.deepcopy(Labelled([0], [0], [0], [0]))) is Labelled
