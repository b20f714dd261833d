"""The same kernels on other processors, and with no compiler at all."""

import platform

import numpy as np
import pytest
from support.kernels import module_of, torque_case
from support.processes import run_python

import torqline as tq
from torqline._backends.llvm import jit
from torqline._backends.llvm.target import Target

IS_X86 = platform.machine() == "x86_64"
on_x86 = pytest.mark.skipif(not IS_X86, reason="needs an x86-64 processor")


def _check(robot, state, tau):
    for rows in (0, slice(None)):
        q, v, a = (x[rows] for x in state)
        assert np.abs(robot.inverse_dynamics(q, v, a) - tau[rows]).max() < 1e-10 * np.abs(tau).max()
        assert (
            np.abs(robot.inverse_dynamics(q, v, a, dtype="float32") - tau[rows]).max()
            < 1e-4 * np.abs(tau).max()
        )
    assert np.abs(robot.forward_dynamics(q, v, tau) - a).max() < 1e-6
    assert np.abs(robot.difference(q, robot.integrate(q, v, 0.25))[6:] - v[6:] / 4).max() < 1e-10


@pytest.fixture
def choose_cpu(monkeypatch):
    def choose(level):
        monkeypatch.setenv("TORQLINE_CPU", level)
        jit.host.cache_clear()
        return jit.host()

    yield choose
    jit.host.cache_clear()


@pytest.mark.parametrize("joints", [6, 70])
@pytest.mark.parametrize("level", [*(jit.X86_LEVELS if IS_X86 else [""]), "plain"])
def test_each_level(level, joints, choose_cpu):
    try:
        choose_cpu(level)
    except tq.TorqlineError:
        pytest.skip(f"this processor lacks {level}")
    _check(*torque_case(joints))


@pytest.mark.parametrize("joints", [6, 70])
def test_512_bit_code_on_whatever_vectors_there_are(joints, monkeypatch):
    """LLVM splits the vectors, so this checks our wide shuffles even where AVX-512 is missing."""
    wide = jit.host()._replace(vector_bytes=64)
    monkeypatch.setattr(jit, "host", lambda: wide)
    monkeypatch.setattr(Target, "broadcasts_operands", True)
    _check(*torque_case(joints))


@on_x86
def test_avx512_code_compiles():
    target = jit.x86_target("avx512")
    module = module_of(target, tq.load("panda"), "inverse_dynamics", "f8", True)
    assert "<8 x double>" in module.text
    assert jit.object_code(module.text, target).startswith(b"\x7fELF")


def test_a_library_call_imports_only_what_it_needs():
    output = run_python("""
        import sys
        before = set(sys.modules)
        import torqline
        assert "numpy" not in sys.modules
        torqline.load("panda").inverse_dynamics([0] * 7, [0] * 7, [0] * 7)
        names = {name.split(".")[0] for name in set(sys.modules) - before}
        print(*sorted(name for name in names - sys.stdlib_module_names if name[0] != "_"))
    """)
    assert output.split() == ["llvmlite", "numpy", "platformdirs", "torqline"]
