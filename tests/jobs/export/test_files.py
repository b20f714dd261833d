"""The files as C: what they need, how they compile, and what a robot file can do to them."""

import ctypes
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.c_code import STRICT, Library, run, self_test
from support.cli import torqline
from support.diagnostics import refused
from support.robots import random_inertia, random_model, screw_arm

import torqline as tq
from torqline._model.model import Joint, Link, Mimic, Model


@pytest.fixture(scope="module")
def arm():
    return tq.load("two-link")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_command_writes_the_promised_function(tmp_path):
    done = torqline("export", "panda", "-o", tmp_path / "new" / "c", "--name", "arm")
    files = contents(tmp_path / "new" / "c")
    assert set(files) == {"arm.h", "arm.c", "arm_self_test.c"} and "arm_inverse_dynamics" in done.stdout
    header = files["arm.h"].decode("ascii")
    assert (
        "int arm_inverse_dynamics(const double *q, const double *v, const double *a, double *tau);" in header
    )
    assert re.findall(r'q\[(\d)\].*"panda_joint(\d)": rad, N m', header) == [
        (f"{i}", f"{i + 1}") for i in range(7)
    ]
    assert re.search('#define ARM_MODEL_HASH "[0-9a-f]{64}"', header)


def test_the_command_passes_every_option_on(tmp_path, arm):
    flags = "--also jacobian,mass-matrix --also observer_step --runtime wrench,gravity --wrench-axes local"
    more = "--frame link1 --float32 --no-libm --friction --payload 2@tool --json"
    summary = torqline("export", "two-link", "-o", tmp_path / "cli", *flags.split(), *more.split()).json
    options = {"wrench_axes": "local", "frame": "link1", "float32": True, "libm": False, "friction": True}
    also, runtime = ["observer_step", "mass_matrix", "jacobian"], ["gravity", "wrench"]
    tq.export_c(arm.with_payload("tool", 2), tmp_path / "api", also=also, runtime=runtime, **options)
    assert contents(tmp_path / "cli") == contents(tmp_path / "api")
    assert 0 < summary["functions"]["inverse_dynamics"]["relative_error"] < 1e-6


def test_the_command_reports_float32s_error(tmp_path):
    error = tq.export_c(tq.load("puma560"), tmp_path, float32=True).functions["inverse_dynamics"].error
    assert f"{error:.1e}" in torqline("export", "puma560", "-o", tmp_path, "--float32").stdout
    assert f"{error:.1e}" in (tmp_path / "puma560.h").read_text()


def test_the_same_input_gives_the_same_bytes_in_any_process(tmp_path):
    for seed in "12":
        command = [sys.executable, "-m", "torqline", "export", "ur5e", "--also", "all", "--float32"]
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([*command, "-o", tmp_path / seed], env=environment, check=True, capture_output=True)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


def test_the_hash_follows_the_model_and_not_the_options(tmp_path, arm):
    others = (
        arm.with_payload("tool", 1e-9),
        arm.with_gravity([0, -9.8, 0]),
        tq.load("two-link", joints=["joint2", "joint1"]),
    )
    hashes = [tq.export_c(robot, tmp_path).model_hash for robot in (arm, *others)]
    assert (
        len(set(hashes)) == 4 and tq.export_c(arm, tmp_path, name="x", float32=True).model_hash == hashes[0]
    )


@pytest.mark.parametrize(("libm", "allowed"), [(True, {"sin", "cos", "sincos"}), (False, set())])
def test_it_needs_only_sin_and_cos_and_has_no_mutable_data(tmp_path, libm, allowed):
    robot = tq.Robot(random_model(np.random.default_rng(0), 1, ("spherical",)))
    export = tq.export_c(robot, tmp_path, name="arm", also="all", frame="tool", libm=libm)
    flags = ["-std=c99", "-O2", "-fno-stack-protector", "-Wvla", *STRICT, *([] if libm else ["-nostdinc"])]
    run("gcc", *flags, "-c", export.source, "-o", tmp_path / "arm.o")
    symbols = [line.split()[-2:] for line in run("nm", tmp_path / "arm.o").splitlines()]
    assert {name for kind, name in symbols if kind == "U"} <= allowed
    assert {kind for kind, _ in symbols} <= set("UTtr")
    assert {name for kind, name in symbols if kind == "T"} == {f"arm_{name}" for name in export.functions}
    loops = re.findall(r"\b(?:for|while|do|goto)\b.*", re.sub(r"/\*.*?\*/", "", export.source.read_text()))
    assert loops and all(re.fullmatch(r"for \((int|long) i = 0; i < \w+; \+\+i\) \{", loop) for loop in loops)


@pytest.mark.parametrize("float32", [False, True])
def test_it_compiles_as_cpp_and_links_into_cpp(tmp_path, arm, float32):
    export = tq.export_c(arm, tmp_path, also="all", runtime="all", float32=float32, libm=float32)
    assert "self-test passed" in self_test(export, compiler=("g++", "-std=c++11", "-x", "c++"))
    run("gcc", "-c", export.source, "-o", tmp_path / "arm.o")
    run("g++", *STRICT, export.self_test, tmp_path / "arm.o", "-o", tmp_path / "mixed")
    assert "self-test passed" in run(tmp_path / "mixed")


def test_two_exports_share_a_translation_unit_without_stdio(tmp_path, arm):
    for name in ("left", "right"):
        tq.export_c(arm, tmp_path, name=name, float32=name == "left", libm=False)
    included = "".join(f'#include "{x}.c"\n#include "{x}_self_test.c"\n' for x in ("left", "right"))
    (tmp_path / "both.c").write_text(
        included + "int main(void) { return left_self_test() + right_self_test(); }\n"
    )
    quiet = "-DLEFT_SELF_TEST_NO_MAIN", "-DRIGHT_SELF_TEST_NO_MAIN", "-nostdinc"
    run("gcc", "-std=c99", *STRICT, *quiet, tmp_path / "both.c", "-o", tmp_path / "both")
    assert run(tmp_path / "both") == ""


@pytest.mark.parametrize("float32", [False, True])
def test_the_self_test_allows_for_fused_products(tmp_path, float32):
    export = tq.export_c(tq.load("ur5e"), tmp_path, also="forward_dynamics", float32=float32)
    assert "self-test passed" in self_test(export, "-O2", "-march=native", "-ffp-contract=fast")


@pytest.mark.parametrize(
    "fault", [r"tau[0] = 1.0001f * \1;", r"tau[0] = (\1) / (q_0 - q_0) * 0.0f;", r"(void)(\1);"]
)
def test_the_self_test_fails_on_a_wrong_result_a_nan_or_none(tmp_path, arm, fault):
    export = tq.export_c(arm, tmp_path, also="jacobian", float32=True)
    export.source.write_text(re.sub(r"tau\[0\] = (.*);", fault, export.source.read_text()))
    printed = self_test(export, status=1)
    assert re.search("inverse_dynamics +FAIL\njacobian +pass", printed) and "FAILED" in printed


def test_the_result_may_overwrite_an_input(tmp_path):
    robot = tq.load("ur5e")
    function, state = Library(tq.export_c(robot, tmp_path)).native.ur5e_inverse_dynamics, np.ones((3, 6))
    for which in range(3):
        arrays = state.copy()
        function(*(ctypes.c_void_p(row.ctypes.data) for row in (*arrays, arrays[which])))
        np.testing.assert_allclose(arrays[which], robot.inverse_dynamics(*state), atol=1e-12)


def test_a_function_that_ignores_its_inputs_compiles(tmp_path):
    turntable = tq.planar_arm([1.0], [1.0], gravity=[0, 0, 0])
    assert self_test(tq.export_c(turntable, tmp_path, also="all", float32=True)).count(" pass, ") == 7


@pytest.mark.parametrize(
    "text",
    [
        "*/ oops /*",
        "a\n#error oops\n",
        "end\\",
        "*??/\n/ oops",
        '"%s%n',
        "関節\u202e\udc80",
        "9",
        "x" * 300,
        "math",
        "",
    ],
)
def test_names_from_the_robot_file_stay_inside_comments(tmp_path, text):
    rod = random_inertia(np.random.default_rng(0))
    links = (Link("root"), Link("first", rod), Link(text, rod))
    joints = (
        Joint(text, "revolute", "root", "first"),
        Joint(f"{text}{text}2", "revolute", "first", text, mimic=Mimic(text)),
    )
    export = tq.export_c(
        tq.Robot(Model(text, links, joints)), tmp_path, runtime="payload", frame=text or None
    )
    assert re.fullmatch("[a-z][a-z0-9_]{0,31}", export.name) and export.header.read_bytes().isascii()
    assert "oops" not in run("gcc", "-std=c99", "-E", "-P", export.header).replace(export.name, "")
    run("gcc", "-std=c99", *STRICT, "-fsyntax-only", f"-I{tmp_path}", export.source, export.self_test)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"name": "my-arm"}, "bad-name"),
        ({"name": "../arm"}, "bad-name"),
        ({"name": "arm\n"}, "bad-name"),
        ({"name": "arm_"}, "bad-name"),
        ({"name": "a" * 33}, "bad-name"),
        ({"name": "math"}, "bad-name"),
        ({"also": ["mass_matirx"]}, "unknown-name"),
        ({"also": 3}, "unknown-name"),
        ({"runtime": "friction"}, "unknown-name"),
        ({"also": "jacobian", "frame": "tol"}, "unknown-name"),
        ({"frame": "tool"}, "unused-option"),
        ({"runtime": "wrench", "wrench_axes": "body"}, "unknown-name"),
        ({"wrench_axes": "local"}, "unused-option"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, arm, options, code):
    with refused(code):
        tq.export_c(arm, tmp_path / "out", **options)
    assert not contents(tmp_path)


def test_only_an_earlier_export_is_replaced(tmp_path, arm):
    first = tq.export_c(arm, tmp_path, name="arm").source.read_bytes()
    assert tq.export_c(arm, tmp_path, name="arm", float32=True).source.read_bytes() != first
    (tmp_path / "arm.c").write_text("/* a month of my own work */")
    before = contents(tmp_path)
    assert torqline("export", "ur5e", "-o", tmp_path, "--name", "arm", status=2).codes == ["not-an-export"]
    assert contents(tmp_path) == before


def test_places_that_cannot_take_three_files(tmp_path):
    (tmp_path / "file").write_text("x")
    for place in ("-", "", tmp_path / "file", tmp_path / "file" / "c"):
        done = torqline("export", "two-link", "-o", place, status=2)
        assert str(place) in done.stderr and done.codes == ["unwritable-file"] * isinstance(place, Path)


def test_robots_that_cannot_be_exported_so(tmp_path):
    with refused("too-large", 128, 129):
        tq.export_c(tq.planar_arm([0.1] * 129, [1.0] * 129), tmp_path)
    body = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>'
    limb = '<link name="{0}">{1}</link><joint name="{0}" type="continuous">'
    limb += '<parent link="r"/><child link="{0}"/></joint>'
    fork = tq.load(
        f'<robot name="fork"><link name="r"/>{limb.format("a", body)}{limb.format("b", body)}</robot>'
    )
    with pytest.raises(tq.TorqlineError, match="frame="):
        tq.export_c(fork, tmp_path, also="jacobian")


def test_a_helical_joint_after_many_turns(tmp_path):
    robot = screw_arm(tmp_path, 0.02, overhang=0.05)
    export = tq.export_c(robot, tmp_path, also="all")
    assert re.search(r'"screw": rad, N m; helical.* 0.02 m', export.header.read_text())
    c, q, rest = Library(export), [0.3, 1.0, 94.0, -50.0], np.zeros(4)
    assert c("gravity_torque", q) == pytest.approx([0, 0, 2 * 9.81 * 0.02 / (2 * np.pi), 0])
    assert c("inverse_dynamics", q, rest + 1, rest + 2) == pytest.approx(
        robot.inverse_dynamics(q, rest + 1, rest + 2)
    )
    assert "self-test passed" in self_test(export)


def test_the_result_has_the_commands_json(tmp_path, arm):
    summary = torqline("export", "two-link", "-o", tmp_path, "--json").json
    result = tq.export_c(arm, tmp_path)
    assert json.loads(json.dumps(result.to_dict())) | {"warnings": []} == summary
    assert summary["header"] == str(result.header) and str(result.source) in str(result)
