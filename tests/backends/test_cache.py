"""Compiled code on disk: used when it is right, never when it is not, and no fault of it costs more than a compile."""

import ast
import os
import pickle
import shutil
import subprocess
import sys
import threading
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.diagnostics import refused
from support.processes import run_python

import torqline as tq
from torqline._backends import cache, fingerprint
from torqline._backends.llvm import jit, pieces
from torqline._robot.robot import mechanism_of, model_of
from torqline._trace.derivatives import SEEDS_VARY

on_posix = pytest.mark.skipif(os.name != "posix", reason="needs modes and owners")

# Each process prints its results, how many modules LLVM compiled, and whether any kernel was written as IR.
COUNTED = """
import sys, llvmlite.binding as llvm, numpy as np, torqline as tq
compiled, create_context = [], llvm.create_context
llvm.create_context = lambda: compiled.append(1) or create_context()
{}
print(repr(([float(x) for x in results], len(compiled), "torqline._backends.llvm.unrolled" in sys.modules)))
"""
ARM = """
robot = tq.load("two-link")
results = [*robot.inverse_dynamics([0.3, -0.7], [1, -2], [0.5, 4]), *robot.gravity_torque([0, 0])]
"""
TORQUES = pytest.approx([22.6543527479, 5.8869058788, 19.62, 4.905], abs=1e-9)


def run(folder, script=ARM, **environment):
    return ast.literal_eval(run_python(COUNTED.format(script), TORQLINE_CACHE=str(folder), **environment))


def files_in(folder):
    return {path: path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file()}


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("filled") / "made/on/demand"
    results, compiled, traced = run(folder)
    assert results == TORQUES and compiled and traced
    return folder


@pytest.fixture
def filled(first_run, tmp_path):
    return Path(shutil.copytree(first_run, tmp_path / "cache", copy_function=shutil.copy))


@pytest.fixture
def own_cache(tmp_path):
    """For this process. Not by `monkeypatch`, under which kernels are not kept."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORQLINE_CACHE", str(tmp_path / "cache"))
        yield tmp_path / "cache"


def test_a_second_run_traces_nothing_and_compiles_nothing(filled):
    before = files_in(filled)
    assert run(filled) == (TORQUES, 0, False)
    assert files_in(filled) == before


def test_a_second_run_imports_no_algorithm(filled):
    names = ["_dynamics.rnea", "_dynamics.contacts", "_dynamics.reaching", "_trace.lowering"]
    script = ARM + f"results = ['torqline.' + name in sys.modules for name in {names}]"
    assert run(filled, script)[0] == [False] * len(names)


def test_so_it_is_with_tapes_batches_derivatives_and_rollouts(tmp_path):
    script = """
chain, arm = tq.planar_arm([0.1] * 70, [1.0] * 70), tq.load("two-link")
step = tq.compile(lambda q, v: q + 0.1 * arm.forward_dynamics(q, v, v), q=2, v=2).rollout(3)
cost = tq.compile(lambda q, v: np.square(step(q, v)).sum(), q=2, v=2)
results = [chain.mass_matrix(np.ones(70))[69, 69], arm.gravity_torque(np.zeros((20, 2)))[19, 0]]
results += [*cost.gradient("q")([0.1, 0.2], [0.3, 0.4]), *step.jacobian("v")([0.1, 0.2], [0.3, 0.4]).flat]
"""
    results, *_ = run(tmp_path, script)
    assert results[1] == pytest.approx(19.62)
    assert run(tmp_path, "\n\n" + script) == (results, 0, False)


def cut(files):
    return [data[: len(data) * i // len(files)] for i, data in enumerate(files)]


def flipped(files):
    places = [np.random.default_rng(i).integers(len(data)) for i, data in enumerate(files)]
    return [data[:i] + bytes([data[i] ^ 4]) + data[i + 1 :] for data, i in zip(files, places, strict=True)]


def swapped(files):
    return [*files[1:], files[0]]


@pytest.mark.parametrize("damage", [cut, flipped, swapped])
def test_damaged_files_are_compiled_again_and_mended(filled, damage):
    files = files_in(filled)
    for path, data in zip(files, damage([*files.values()]), strict=True):
        path.write_bytes(data)
    assert run(filled) == (TORQUES, len(files) // 2, True)  # each is kept under its text too
    assert run(filled) == (TORQUES, 0, False)


def test_eight_processes_on_one_empty_cache(tmp_path, first_run):
    command, environment = (
        [sys.executable, "-c", COUNTED.format(ARM)],
        {"TORQLINE_CACHE": str(tmp_path / "a/b")},
    )
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen(command, env=os.environ | environment, **options) for _ in range(8)]
    assert [ast.literal_eval(x.communicate()[0])[0] for x in processes] == [TORQUES] * 8
    assert sorted(os.listdir(tmp_path / "a/b")) == sorted(os.listdir(first_run))
    assert run(tmp_path / "a/b") == (TORQUES, 0, False)


@on_posix
def test_a_full_disk_leaves_no_part_of_a_file(tmp_path):
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))"
    assert run(tmp_path, limit + ARM, PYTHONDONTWRITEBYTECODE="1")[0] == TORQUES
    assert not files_in(tmp_path)


@on_posix
def test_a_read_only_cache_still_serves(filled):
    # Modes do not stop root, so the folder is refused to it as the system would refuse it.
    script = f"""
def refuse(event, arguments):
    if event == "open" and str(arguments[0]).startswith({str(filled)!r}) and "x" in (arguments[1] or ""):
        raise PermissionError(13, "read-only")
    if event == "os.utime":
        raise PermissionError(13, "read-only")
sys.addaudithook(refuse)
{ARM}
assert abs(robot.potential_energy([np.pi / 2, 0]) - 19.62) < 1e-9
"""
    before = files_in(filled)
    filled.chmod(0o500)
    assert run(filled, script) == (TORQUES, 1, True)
    assert files_in(filled) == before
    filled.chmod(0o700)


@on_posix
@pytest.mark.parametrize("mode", [0o770, 0o1777])
def test_a_folder_that_others_can_write_is_neither_read_nor_written(own_cache, mode):
    key = b"k" * 32
    assert cache.under(key, lambda: "stored") == cache.under(key, lambda: "made") == "stored"
    own_cache.chmod(mode)
    before = files_in(own_cache)
    assert cache.under(key, lambda: "made") == "made"
    assert tq.compile(lambda x: 2 * x, x=())(4.0) == 8
    assert files_in(own_cache) == before


def of_another_user(path):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(path, 12345, -1)


def as_a_link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


@on_posix
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.chmod(0o666),
        of_another_user,
        lambda x: of_another_user(x.parent),
        as_a_link,
        lambda x: x.unlink() or os.mkfifo(x),
        lambda x: x.unlink() or x.mkdir(),
    ],
)
def test_only_plain_files_of_the_user_alone_are_read(own_cache, change):
    cache.under(b"k" * 32, lambda: "stored")
    change(*own_cache.iterdir())
    assert cache.under(b"k" * 32, lambda: "made") == "made"


@pytest.mark.parametrize("place", ["off", "OFF", "a_file", "a_file/below"])
def test_with_no_folder_nothing_is_written(place, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TORQLINE_CACHE", place)
    Path("a_file").write_text("mine")
    assert tq.compile(lambda x: 2 * x, x=())(4.0) == 8
    assert os.listdir() == ["a_file"] and Path("a_file").read_text() == "mine"


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG_CACHE_HOME")
def test_the_default_is_a_private_folder_in_the_users_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("TORQLINE_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    tq.compile(lambda x: 2 * x, x=())(4.0)
    assert files_in(tmp_path / "torqline") and (tmp_path / "torqline").stat().st_mode & 0o777 == 0o700


def test_the_least_used_code_makes_room_and_other_files_stay(own_cache, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 10_000)
    monkeypatch.setattr(cache, "_until_trim", 0)
    own_cache.mkdir(0o700)
    (own_cache / "notes.code").write_bytes(bytes(20_000))
    for i in range(30):
        assert cache.under(bytes(32), lambda i=i: f"made {i}") == "made 0"
        cache.under(bytes([i + 1] * 32), lambda: bytes(1000))
        os.utime(own_cache / f"{bytes([i + 1] * 32).hex()}.code", (i, i))
    sizes = {path.name[:2]: len(data) for path, data in files_in(own_cache).items()}
    assert sizes.pop("no") == 20_000
    assert 7_000 < sum(sizes.values()) <= 10_000 and {"00", "1e"} <= set(sizes) and "01" not in sizes


GAIN = 1.0


def test_what_a_function_captures_is_part_of_its_key(own_cache):
    gains, arm = np.ones(2), tq.load("two-link")
    q = np.array([0.3, -0.2])

    def law(q):
        return GAIN * gains * arm.gravity_torque(q) * q

    def check():
        compiled, steps = tq.compile(law, q=2), 1e-6 * np.eye(2)
        assert_allclose(compiled(q), law(q), rtol=1e-14)
        assert_allclose(compiled.jacobian("q")(q).T, (law(q + steps) - law(q - steps)) / 2e-6, rtol=1e-7)
        assert_allclose(compiled.rollout(2)(q)[1], law(law(q)), rtol=1e-12)

    check()
    gains[1] += 1e-12
    check()
    arm = arm.with_payload("tool", 1.0)
    check()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(globals(), "GAIN", 3.0)
        check()


def test_each_part_of_a_robot_and_of_a_call_is_in_its_key(own_cache):
    def torque(length=1.0, mass=2.0, gravity=9.81, **options):
        rod = tq.planar_arm([length], [mass], gravity=[0, -gravity, 0])
        return rod.inverse_dynamics([0.0], [0.0], [0.0], **options)[0]

    for value in (1.0, 1.0 + 1e-13, 0.5):
        push = [tq.Wrench("tool", [0, 1, 0])]
        assert torque(gravity=value) == pytest.approx(value, rel=1e-14)
        assert torque(mass=value) == pytest.approx(9.81 * value / 2, rel=1e-14)
        assert torque(length=value, wrenches=push) == pytest.approx(8.81 * value, rel=1e-14)
    assert torque(dtype=np.float32) == np.float32(9.81)


def scaled_by_a_global(_, q):
    return [[GAIN * q[0]]]


def test_a_function_that_is_not_ours_has_no_key_but_its_code(own_cache):
    for gain in (2.0, 3.0):
        mechanism = mechanism_of(tq.planar_arm([0.77], [1.0]))
        mechanism.kernels.clear()
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(globals(), "GAIN", gain)
            assert mechanism.compile(scaled_by_a_global, {"q": (1,)}, [()])([1.0]) == gain


def test_a_trace_that_is_under_way_does_not_shape_kept_code():
    context = copy_context()
    context.run(SEEDS_VARY.set, True)
    assert context.run(cache.kept, SEEDS_VARY.get) is False


def test_a_value_that_cannot_be_stored_or_loaded_costs_only_its_making(own_cache):
    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    deep = []
    for _ in range(100_000):
        deep = [deep]
    assert cache.under(b"a" * 32, lambda: deep) is deep
    cache.under(b"b" * 32, Unloadable)
    assert cache.under(b"b" * 32, lambda: 7) == 7


def test_values_that_compare_equal_have_different_keys():
    tree = mechanism_of(tq.load("two-link")).tree
    values = [0.0, -0.0, 0, False, "0", (0,), [0], np.zeros(1), np.zeros(1, "f4"), np.zeros((1, 1)), range(1)]
    values += [tree, replace(tree, gravity=tuple(tree.gravity)), jit.host(), jit.host()._replace(features="")]
    keys = [fingerprint.fingerprint(x) for x in values]
    assert None not in keys and len(set(keys)) == len(keys)
    assert fingerprint.fingerprint(pickle.loads(pickle.dumps(tree))) == fingerprint.fingerprint(tree)


@pytest.mark.parametrize(
    "change", ["sys.modules['llvmlite'].__version__ += '.1'", "llvm.get_host_cpu_name = lambda: 'generic'"]
)
def test_another_compiler_or_processor_shares_no_code(filled, change):
    count = len(files_in(filled))
    assert run(filled, change + ARM) == (TORQUES, count // 2, True)


def test_code_follows_the_source_even_if_that_changes_during_a_run(filled, tmp_path):
    shutil.copytree(Path(tq.__file__).parent, tmp_path / "torqline", copy_function=shutil.copy)
    path, copy = tmp_path / "torqline/_dynamics/dynamics.py", {"PYTHONPATH": str(tmp_path)}
    edit = "\nDynamics.gravity_torque = lambda self, q: [7.0, 8.0]\n"
    assert run(filled, **copy) == (TORQUES, 0, False)
    upgrade = (
        f"import torqline._dynamics.dynamics\nwith open({str(path)!r}, 'a') as file: file.write({edit!r})"
    )
    assert run(filled, upgrade + ARM, **copy) == (TORQUES, 0, True)
    assert run(filled, **copy)[0][2:] == [7, 8]


@on_posix
def test_code_follows_the_source_when_a_link_is_moved_to_an_older_copy(filled, tmp_path):
    shutil.copytree(Path(tq.__file__).parent, tmp_path / "other/torqline", copy_function=shutil.copy)
    with open(tmp_path / "other/torqline/_dynamics/dynamics.py", "a") as file:
        file.write("\nDynamics.gravity_torque = lambda self, q: [7.0, 8.0]\n")
    (link := tmp_path / "current").symlink_to(Path(tq.__file__).parents[1])
    move = f"import os, torqline._dynamics.dynamics; os.unlink({str(link)!r}); os.symlink('other', {str(link)!r})"
    assert run(filled, move + ARM, PYTHONPATH=str(link))[0] == TORQUES
    assert run(filled, PYTHONPATH=str(link))[0][2:] == [7, 8]


def test_a_fault_names_its_cause_and_the_present_line_from_kept_code(own_cache):
    first = tq.compile(lambda x: np.linalg.solve(x, x[0]), x=(2, 2))
    second = tq.compile(lambda x: np.linalg.solve(x, x[0]), x=(2, 2))
    line, counts = sys._getframe().f_lineno - 2, []  # noqa: SLF001
    for i, function in enumerate((first, second)):
        with refused("singular-matrix", str(line + i)):
            function(np.zeros((2, 2)))
        counts.append(len(files_in(own_cache)))
    assert counts[0] == counts[1]


@pytest.mark.parametrize("joints", [8, 70])
def test_code_in_pieces_gives_the_same_bits(joints, monkeypatch):
    robot, found = tq.planar_arm([0.123] * joints, [1.0] * joints), []
    q = np.random.default_rng(0).normal(size=(9, joints))
    for length in (10**9, 2000):
        monkeypatch.setattr(pieces, "_LENGTH", length)
        mechanism_of(robot).kernels.clear()
        fresh = tq.Robot(model_of(robot))
        found.append([fresh.inverse_dynamics(q, q, q), fresh.inverse_dynamics(q[0], q[0], q[0])])
    assert all(map(np.array_equal, *found))


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_wait_is_told_to_a_terminal_alone(is_terminal, own_cache, monkeypatch, capsys):
    monkeypatch.setattr("torqline._backends.waiting._PATIENCE", 0.0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)

    def slow(x):
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer):
                thread.join()
        return x

    tq.compile(slow, x=1)
    assert (str(own_cache) in capsys.readouterr().err) == is_terminal


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_makes_its_first_call():
    output = run_python("""
        import os, signal, threading
        import torqline as tq
        from torqline._robot import mechanism
        robot, moments = tq.load("two-link"), mechanism.body_moments
        inside, forked = threading.Event(), threading.Event()
        mechanism.body_moments = lambda *x: (inside.set(), forked.wait(), moments(*x))[2]
        threading.Thread(target=lambda: mechanism.Mechanism(robot._mechanism.model).parameters).start()
        inside.wait()
        child = os.fork()
        forked.set()
        signal.alarm(200)
        # In one write, so that the two processes cannot interleave.
        os.write(1, f"{robot.gravity_torque([0, 0])[0].round(9)} ".encode())
        os._exit(child and os.wait()[1])
    """)
    assert output.split() == ["19.62"] * 2


def test_no_value_causes_a_compile(monkeypatch):
    from support.legged import (
        GO2,
        PAWS,
        STANDING,
        floating,
    )  # Windows runs other tests here, without its robots

    dog, arm, a = floating(GO2), tq.planar_arm([0.41, 0.3, 0.2], [1.0] * 3), np.zeros(18)
    assert dog.contact_inverse_dynamics(STANDING, a, a, PAWS).feasible
    arm.inverse_kinematics(arm.pose([0.1] * 3, "tool"), "tool", [0.1] * 3)
    monkeypatch.setattr(jit, "object_code", None)
    found = [dog.contact_inverse_dynamics(STANDING, a, x * np.eye(18)[1], PAWS) for x in (2, 4, 20)]
    assert [x.feasible for x in found] == [True, True, False]
    with pytest.warns(tq.TorqlineWarning):
        assert np.isnan(
            arm.inverse_kinematics(arm.pose([0.1] * 3, "tool") + np.eye(4, k=3), "tool", a[:3])
        ).all()


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, lambda x: np.tile(x, 2)[:, :2], np.float32])
def test_the_search_for_a_faulty_row_compiles_nothing(layout, monkeypatch):
    solve = tq.compile(lambda x: np.linalg.solve(np.diag(x), np.ones(2)), x=2)
    solve(layout(np.ones((301, 2))))
    monkeypatch.setattr(jit, "object_code", None)
    for row in (0, 5, 150, 299):
        x = np.ones((301, 2))
        x[row, 1] = x[300, 0] = 0
        with pytest.raises(tq.TorqlineError, match=rf"row {row}\b"):
            solve(layout(x))


@pytest.mark.parametrize("friction", [True, False])
def test_warm_up_covers_torques_along(friction, tmp_path, monkeypatch):
    text = 'format = 1\nextends = "two-link"\n[joints.joint1]\ncoulomb = 2.0\ndahl_displacement = 0.001'
    (tmp_path / "dahl.toml").write_text(text)
    arm = (
        tq.load(tmp_path / "dahl.toml").with_gravity([0, 0, -3.0]).warm_up("torques_along", friction=friction)
    )
    monkeypatch.setattr(jit, "object_code", None)
    for rows in (3, 40):
        t, v = np.arange(rows) / 10, np.tile([1.0, 0], (rows, 1))
        tau = arm.torques_along(tq.Trajectory(t, t[:, None] * v, v, 0 * v), friction=friction)
        assert_allclose(tau, 2 * friction * v, atol=1e-9)


def test_warm_up_covers_the_methods_with_contacts_and_searches(tmp_path, monkeypatch):
    from support.legged import CRATE

    (tmp_path / "crate.urdf").write_text(CRATE.replace("0.5", "0.51"))
    crate, feet = tq.load(tmp_path / "crate.urdf", floating=True), [tq.Contact("bottom", size=(0.4, 0.2))]
    crate.warm_up("contact_forward_dynamics", contacts=feet).warm_up("inverse_kinematics", frame="lid")
    crate.warm_up("contact_inverse_dynamics", contacts=feet, undriven=["turn"])
    with refused("unknown-name", "frames"):
        crate.warm_up("pose", frames="lid")
    monkeypatch.setattr(jit, "object_code", None)
    for rows in ((), (40,)):
        q, a = crate.neutral, np.random.default_rng(0).normal(0, 9, (*rows, 7))
        assert np.isfinite(crate.contact_inverse_dynamics(q, a, a, feet, undriven=["turn"]).tau).all()
        assert_allclose(crate.contact_forward_dynamics(q, 0 * a, a, feet).a[..., :6], 0, atol=1e-9)
        assert np.isfinite(crate.inverse_kinematics(a[..., :3], "lid", q)).all()
