"""All that compiled code calls is looked up before it runs, and macOS has it. No Mac is needed."""

import importlib.metadata
import re
import struct
from functools import cache

import pytest
from support.kernels import module_of
from support.results import chain

import torqline as tq
from torqline._backends.llvm import entry, entry_code, jit
from torqline._backends.llvm.rows import Layout
from torqline._backends.llvm.target import Target
from torqline._backends.llvm.unrolled import unrolled_module
from torqline._trace.definition import Definition
from torqline._trace.operations import OPERATIONS, apply

pytestmark = pytest.mark.external

MACOS = Target("arm64-apple-darwin23.0.0", "apple-m1", "", 16)
TARGETS = {
    "macOS": MACOS,
    "Windows": Target("x86_64-pc-windows-msvc-elf", "x86-64", "", 16),
    "aarch64": Target("aarch64-unknown-linux-gnu", "cortex-a72", "", 16),
}


def undefined_symbols(code):
    """Of a 64-bit Mach-O or ELF object, by their names in C."""

    def name(offset):
        return code[offset : code.index(0, offset)].decode()

    if code.startswith(b"\x7fELF"):
        (first,), (count,) = struct.unpack_from("<Q", code, 40), struct.unpack_from("<H", code, 60)
        sections = [struct.unpack_from("<4xI16xQQI", code, first + 64 * i) for i in range(count)]
        start, size, names = next((*x[1:3], sections[x[3]][1]) for x in sections if x[0] == 2)  # SHT_SYMTAB
        entries = struct.iter_unpack("<I2xH16x", code[start : start + size])
        return {name(names + offset) for offset, section in entries if offset and not section}
    place = 32
    while (command := struct.unpack_from("<6I", code, place))[0] != 2:  # LC_SYMTAB
        place += command[1]
    start, count, names = command[2:5]
    entries = struct.iter_unpack("<IB11x", code[start : start + 16 * count])
    return {name(names + offset).removeprefix("_") for offset, kind in entries if kind == 1}  # N_UNDF | N_EXT


def every_operation(_, x):
    counts = {name: operation.evaluate.nin for name, operation in OPERATIONS.items() if operation.function}
    return [[apply(name, *x[:count]) for name, count in (counts | {"sin": 2, "cos": 2}).items()]]


def modules(target):
    yield entry_code.entry_text(entry.addresses())
    count = 2 + sum(bool(x.function) for x in OPERATIONS.values())
    trace, _ = Definition(every_operation, {"x": (2,)}, [(count,)]).unrolled(())
    for size in (8, 4):
        for batch in (False, True):
            yield unrolled_module(trace, target, target.lanes(size, batch), [Layout(size)]).text
    yield module_of(target, chain(30), "inverse_dynamics", "f8", True).text  # a frame of several pages
    yield module_of(target, chain(70), "mass_matrix", "f8", True).text  # a tape, and runs of zeros
    yield module_of(target, tq.load("panda"), "regressor", "f4", False).text


@cache
def needed(target):
    found = set().union(*(undefined_symbols(jit.object_code(text, target)) for text in modules(target)))
    return found - {entry_code.PREFIX + name for name in entry.addresses()}  # it is given those


@pytest.mark.parametrize("system", TARGETS)
def test_each_symbol_is_looked_up_beforehand(system):
    print(sorted(needed(TARGETS[system])))
    assert {"malloc", "atan2f"} <= needed(TARGETS[system]) <= set(jit.symbols(TARGETS[system]))


def test_macos_exports_each_symbol():
    pytest.importorskip("ziglang")
    stub = importlib.metadata.distribution("ziglang").locate_file("ziglang/lib/libc/darwin/libSystem.tbd")
    exported = set()
    for libraries in re.finditer(r"- targets: +\[([^]]*)\]\s+symbols: +\[([^]]*)\]", stub.read_text()):
        if re.search(r"arm64e?-macos", libraries[1]):
            exported |= set(re.findall(r"(?<![\w$])_([\w$]+)", libraries[2]))
    assert set(jit.symbols(MACOS)) <= exported
    assert "sincos" not in exported  # as Linux calls it
