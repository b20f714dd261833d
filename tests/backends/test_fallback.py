"""Where compiled code cannot be relied on: one warning with the true cause, and the right torques."""

import sys

import llvmlite.binding
import pytest
from support.diagnostics import warned
from support.friction import geared_arm
from support.processes import run_python

import torqline as tq
from torqline._backends.llvm import jit, sincos


def no_executable_memory(monkeypatch):
    def refuse():
        raise PermissionError(13, "cannot allocate executable memory")

    monkeypatch.setattr(llvmlite.binding, "check_jit_execution", refuse)
    monkeypatch.setattr(llvmlite.binding, "create_mcjit_compiler", None)
    return "allows no executable memory"


def a_missing_function(monkeypatch):
    monkeypatch.setattr(jit, "_C_LIBRARY", ("sin", "no_such_function"))
    monkeypatch.setattr(llvmlite.binding, "create_mcjit_compiler", None)
    return "C library lacks no_such_function,"


def wrong_arithmetic(monkeypatch):
    right = jit.object_code
    monkeypatch.setattr(jit, "object_code", lambda text, target: right(text.replace("fsub", "fadd"), target))
    return "failed its check"


def slightly_wrong_sines(monkeypatch):
    fit = sincos.APPROXIMATIONS[8]
    monkeypatch.setitem(sincos.APPROXIMATIONS, 8, fit._replace(pi=fit.pi[:1]))
    return "failed its check"


@pytest.mark.parametrize(
    "fault", [no_executable_memory, a_missing_function, wrong_arithmetic, slightly_wrong_sines]
)
def test_one_warning_and_the_same_torques(fault, monkeypatch, request):
    cause = fault(monkeypatch)
    jit.host.cache_clear()
    request.addfinalizer(jit.host.cache_clear)
    with warned("not-compiled", cause) as caught:
        robot = tq.load("two-link")
        robot.mass_matrix([[0, 0]] * 9)
        tau = robot.inverse_dynamics([0.3, -0.7], [1, -2], [0.5, 4])
    assert len(caught) == 1
    assert tau == pytest.approx([22.6543527479, 5.8869058788], abs=1e-10)


def test_overrides_without_a_compiler(monkeypatch, request, tmp_path):
    def results():
        robot = geared_arm(tmp_path).with_overrides(
            {f"drives.{x}.load_coefficient": 0 for x in ("elbow", "wrist")}
        )
        values = {
            "drives.wrist.ratios.joint3": [25, 35],
            "joints.joint3.coulomb": 0.0,
            "joints.joint2.rpy": [0, 1, 1],
        }
        run = tq.simulate(robot, overrides=values, duration=0.002, v0=[1, 1, -1], integrator="euler")
        return run.v[:, -1]

    expected, cause = results(), no_executable_memory(monkeypatch)
    jit.host.cache_clear()
    request.addfinalizer(jit.host.cache_clear)
    with warned("not-compiled", cause):
        assert results() == pytest.approx(expected, abs=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_when_linux_itself_refuses_executable_memory():
    output = run_python("""
        import ctypes, warnings
        import llvmlite.binding, torqline as tq
        PR_SET_MDWE, REFUSE_EXEC_GAIN = 65, 1
        if ctypes.CDLL(None).prctl(PR_SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0):
            raise SystemExit
        with warnings.catch_warnings(record=True, action="always") as caught:
            robot = tq.load("two-link")
            motion = tq.motions.sinusoids([0.5, 0.3], [0.5, 0.8], 0.05)
            run = tq.simulate(robot, tq.control.ComputedTorque(robot, kp=100, kd=20), motion)
            print(robot.gravity_torque([0, 0])[0].round(10), run.max_error.max() < 1e-6)
        print(*(warning.category.__name__ for warning in caught))
    """)
    if not output:
        pytest.skip("needs Linux 6.3 or later, to deny executable memory")
    assert output.split() == ["19.62", "True", "TorqlineWarning"]
