"""The same kernels on other processors, and with no compiler at all."""

import platform
import shutil
import subprocess

import numpy as np
import pytest
from support.kernels import ROWS, compile_for, module_of, relative_error, torque_case
from support.processes import run_python

import torqline as tq
from torqline._backends.llvm import jit
from torqline._backends.llvm.target import Target

AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16)
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")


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
@pytest.mark.parametrize("level", ["avx512", "avx2", "sse2", "plain"])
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


DRIVER = """
#include <stdio.h>
#include <stdlib.h>
double kernel(void **, long *, void *, long, long);
int main(void) {
    long header[6]; /* bytes of the table, rows, and bytes a row of q, v, a and tau */
    void *arrays[5];
    if (!fread(header, sizeof header, 1, stdin)) return 2;
    for (int i = 0; i < 5; i++) {
        long size = i ? header[1] * header[i + 1] : header[0];
        arrays[i] = aligned_alloc(64, (size + 63) / 64 * 64);
        if (i < 4 && !fread(arrays[i], size, 1, stdin)) return 2;
    }
    double fault = kernel(arrays + 1, header + 2, arrays[0], 0, header[1]);
    return !fwrite(arrays[4], header[5], header[1], stdout) || fault != 0;
}
"""


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-10), ("f4", 1e-4)])
def test_aarch64_under_emulation(tmp_path, batch, dtype, tolerance):
    compiler, emulator = shutil.which("aarch64-linux-gnu-gcc"), shutil.which("qemu-aarch64")
    if not (compiler and emulator):
        pytest.skip("needs aarch64-linux-gnu-gcc and qemu-aarch64 (Debian: gcc-aarch64-linux-gnu, qemu-user)")
    robot, state, tau = torque_case(6)
    code, table = compile_for(AARCH64, robot, "inverse_dynamics", dtype, batch)
    (tmp_path / "kernel.o").write_bytes(code)
    (tmp_path / "driver.c").write_text(DRIVER)
    subprocess.run(
        [compiler, "-static", "driver.c", "kernel.o", "-lm", "-o", "driver"], cwd=tmp_path, check=True
    )
    header = np.array([table.nbytes, ROWS, *(x.shape[1] * table.itemsize for x in (*state, tau))])
    request = b"".join(x.tobytes() for x in (header, table, *(x.astype(dtype) for x in state)))
    answer = subprocess.run(
        [emulator, "driver"], cwd=tmp_path, input=request, capture_output=True, check=True
    )
    assert relative_error(np.frombuffer(answer.stdout, dtype), tau) < tolerance


def test_without_executable_memory_one_warning_and_the_same_torques():
    output = run_python("""
        import warnings, llvmlite.binding, torqline as tq

        def refuse():
            raise PermissionError(13, "cannot allocate executable memory")

        llvmlite.binding.check_jit_execution = refuse
        llvmlite.binding.create_mcjit_compiler = None
        with warnings.catch_warnings(record=True, action="always") as caught:
            robot = tq.load("two-link")
            robot.mass_matrix([[0, 0]] * 9)
            print(*robot.inverse_dynamics([0.3, -0.7], [1, -2], [0.5, 4]).round(10))
        print(*(warning.category.__name__ for warning in caught))
    """)
    assert output.split() == ["22.6543527479", "5.8869058788", "TorqlineWarning"]


def test_a_library_call_imports_only_numpy_and_llvmlite():
    output = run_python("""
        import sys
        before = set(sys.modules)
        import torqline
        assert "numpy" not in sys.modules
        torqline.load("panda").inverse_dynamics([0] * 7, [0] * 7, [0] * 7)
        names = {name.split(".")[0] for name in set(sys.modules) - before}
        print(*sorted(name for name in names - sys.stdlib_module_names if name[0] != "_"))
    """)
    assert output.split() == ["llvmlite", "numpy", "torqline"]
