"""Inverse dynamics against Pinocchio, and against each other peer that is installed.

python benchmarks/inverse_dynamics.py [--quick] [--no-peers]
"""

import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or Pinocchio's idle threads spin while ours work

import machine
import numpy as np
import pinocchio as pin
from common import URDFS, check_equal, duration, load_both, print_machine, print_table, random_states, seconds
from peers import GRAVITY, PEERS

import torqline as tq

QUICK = "--quick" in sys.argv
ROUNDS, LARGE = (1, 2_000) if QUICK else (25, 100_000)
C_LOOP = """
#include "arm.c"
void loop(long rows, const double *q, const double *v, const double *a, double *tau)
{
    for (long i = 0; i < rows; ++i) {
        arm_inverse_dynamics(q + i * ARM_NQ, v + i * ARM_NV, a + i * ARM_NV, tau + i * ARM_NV);
    }
}
"""


def against_pinocchio(name):
    robot, model = load_both(name)
    names = {
        "robot": robot,
        "pin": pin,
        "model": model,
        "data": model.createData(),
        "pool": pin.ModelPool(model, 2),
    }
    work = machine.multiply_adds(robot)
    for rows, threads in ((LARGE, 1), (LARGE, 2), (64, 1), (None, 1)):
        tq.set_threads(threads)
        q, v, a = random_states(robot, rows or 1)
        if rows:
            # The transposes are views in the column-major layout that Pinocchio wants, so it copies nothing.
            names |= {"q": q, "v": v, "a": a, "qt": q.T, "vt": v.T, "at": a.T}
            theirs = f"pin.rneaInParallel({threads}, pool, qt, vt, at)"
        else:
            names |= {"q": q[0], "v": v[0], "a": a[0]}
            theirs = "pin.rnea(model, data, q, v, a)"
        ours = "robot.inverse_dynamics(q, v, a)"
        check_equal(eval(ours, names), eval(theirs, names).T)
        our_time, their_time = seconds([ours, theirs], names, ROUNDS)
        arithmetic = work * len(q) / machine.multiply_adds_per_second(bool(rows)) / threads
        memory = machine.streaming_seconds(q, v, a) / threads if rows == LARGE else 0
        yield [
            name,
            f"{rows:,} states, {threads} thread{'s' * (threads > 1)}" if rows else "one call",
            duration(our_time),
            duration(their_time),
            f"{their_time / our_time:.1f}×",
            duration(arithmetic),
            duration(memory) if memory else "",
            f"{max(arithmetic, memory) / our_time:.0%}",
        ]


def threads_and_precision(name):
    robot, _ = load_both(name)
    row = [name]
    for rows in (LARGE, 10 * LARGE):
        state, jobs = random_states(robot, rows), 8 if rows == LARGE else 2
        with ThreadPoolExecutor(2) as pool:
            # What two cores give here: whole batches side by side, with nothing shared or handed over.
            names = {
                "tq": tq,
                "pool": pool,
                "work": lambda _, state=state: robot.inverse_dynamics(*state).size,
            }
            statements = [f"tq.set_threads({n}); work(0)" for n in (1, 2)]
            statements.append(f"tq.set_threads(1); list(pool.map(work, range({jobs})))")
            one, two, apart = seconds(statements, names, ROUNDS)
        row.append(f"{one / two:.2f}× ({one * jobs / apart:.2f}×)")
    tq.set_threads(1)
    state = random_states(robot, LARGE)
    names = {"robot": robot, "state": state, "narrow": [x.astype(np.float32) for x in state]}
    statements = ["robot.inverse_dynamics(*state)", "robot.inverse_dynamics(*narrow, dtype='float32')"]
    exact, rough = (eval(statement, names) for statement in statements)
    double, single = seconds(statements, names, ROUNDS)
    return [*row, f"{double / single:.2f}×", f"{np.abs(rough - exact).max() / np.abs(exact).max():.1e}"]


def layouts(name):
    """Our time on arrays as they often come, over that on plain ones."""
    robot, _ = load_both(name)
    tq.set_threads(1)
    state = random_states(robot, LARGE)
    states = {
        "plain": state,
        "slices": np.split(np.hstack(state), 3, axis=1),
        "fortran": [np.asfortranarray(x) for x in state],
        "narrow": [x.astype(np.float32) for x in state],
    }
    for given in states.values():
        check_equal(
            robot.inverse_dynamics(*given),
            robot.inverse_dynamics(*(np.array(x, float, order="C") for x in given)),
            0,
        )
    plain, *others = seconds(
        [f"robot.inverse_dynamics(*{x})" for x in states], states | {"robot": robot}, ROUNDS
    )
    return [name, *(f"{time / plain:.2f}" for time in others)]


def against_generated_c(name):
    """This robot's own C export, compiled for this processor with its loop over the rows."""
    robot, _ = load_both(name)
    tq.set_threads(1)
    state, out, row = random_states(robot, LARGE), np.zeros((LARGE, robot.nv)), [name]
    for libm in (True, False):
        with tempfile.TemporaryDirectory() as folder:
            tq.export_c(robot, folder, name="arm", libm=libm)
            Path(folder, "loop.c").write_text(C_LOOP)
            flags = ["-O3", "-march=native", "-shared", "-fPIC", "-fno-semantic-interposition"]
            subprocess.run(["gcc", *flags, "loop.c", "-o", "loop.so", "-lm"], cwd=folder, check=True)
            loop = ctypes.CDLL(str(Path(folder, "loop.so"))).loop
        arguments = [ctypes.c_long(LARGE), *(ctypes.c_void_p(x.ctypes.data) for x in (*state, out))]
        loop(*arguments)
        check_equal(robot.inverse_dynamics(*state), out)
        names = {"robot": robot, "state": state, "out": out, "loop": loop, "arguments": arguments}
        ours, theirs = seconds(["robot.inverse_dynamics(*state, out=out)", "loop(*arguments)"], names, ROUNDS)
        row.append(f"{theirs / ours:.1f}×")
    return row


def against_peer(peer, name):
    robot = load_both(name)[0].with_gravity([0, 0, -GRAVITY.get(peer, 9.81)])
    try:
        one, many, order = PEERS[peer](URDFS[name], robot.joint_names)
    except ImportError:
        return [peer, name, "not installed", "", ""]
    except Exception as error:  # a peer's reader may refuse a file in any way
        return [peer, name, f"does not load it ({type(error).__name__})", "", ""]
    columns = [robot.joint_names.index(joint) for joint in order]
    state = random_states(robot, 20 if QUICK else 1000)
    names = {"robot": robot, "one": one, "many": many, "state": state, "first": [x[0] for x in state]}
    names["theirs"] = [np.ascontiguousarray(x[:, columns]) for x in state]
    names["their_first"] = [x[0] for x in names["theirs"]]
    expected = robot.inverse_dynamics(*state)[:20, columns]
    error = np.abs(many(*(x[:20] for x in names["theirs"])) - expected).max() / np.abs(expected).max()
    if not error < 1e-5:
        return [peer, name, f"other torques, by {error:.0e}: not timed", "", ""]
    statements = [
        "robot.inverse_dynamics(*first)",
        "one(*their_first)",
        "robot.inverse_dynamics(*state)",
        "many(*theirs)",
    ]
    ours, theirs, our_batch, their_batch = seconds(statements, names, min(ROUNDS, 5))
    cells = (f"{duration(t)}, {t / o:,.1f}×" for o, t in ((ours, theirs), (our_batch, their_batch)))
    return [peer, name, f"{error:.0e}", *cells]


def in_fresh_process(setup, statement):
    code = (
        f"import time; {setup}; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    )
    command = [sys.executable, "-W", "ignore", "-c", code]
    return statistics.median(float(subprocess.check_output(command)) for _ in range(min(ROUNDS, 5)))


def start_up():
    yield ["`import torqline`, after NumPy", duration(in_fresh_process("import numpy", "import torqline"))]
    yield [
        "the same, and all that `load` needs",
        duration(in_fresh_process("import numpy", "from torqline import load")),
    ]
    for name, urdf in URDFS.items():
        for label, shape in (("one state", "r.nv"), ("a batch", "(64, r.nv)")):
            first = f"r = torqline.load({urdf!r}); x = numpy.ones({shape}); r.inverse_dynamics(x, x, x)"
            yield [
                f"{name}: load to first result, {label}",
                duration(in_fresh_process("import numpy, torqline", first)),
            ]
    for name in URDFS:
        robot = load_both(name)[0].warm_up()
        names = {"robot": robot, "row": [x[0] for x in random_states(robot, 1)]}
        statement = "robot.with_payload(robot.frame_names[-1], 2.0).inverse_dynamics(*row)"
        yield [f"{name}: `with_payload` to first result", duration(*seconds([statement], names, ROUNDS))]
    times = []
    for _ in range(min(ROUNDS, 5)):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "torqline", "--help"], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    yield ["`torqline --help`, whole process", duration(statistics.median(times))]


if __name__ == "__main__":
    print_machine()
    probe = np.ones((3, 10 * LARGE, 8))
    print(
        f"One core: {machine.multiply_adds_per_second(True) / 1e9:.1f} G multiply-adds/s in vectors, "
        f"{4 * probe[0].nbytes / machine.streaming_seconds(*probe) / 1e9:.1f} GB/s to and from memory"
    )
    print_table(
        "Against Pinocchio",
        ["Robot", "Work", "Torqline", "Pinocchio", "Ratio", "FMA limit", "Memory limit", "Share"],
        [row for name in URDFS for row in against_pinocchio(name)],
    )
    print_table(
        "The gain from two threads (and from two separate jobs), and from float32",
        ["Robot", f"2 threads, {LARGE:,} states", f"2 threads, {10 * LARGE:,}", "float32", "float32 error"],
        [threads_and_precision(name) for name in URDFS],
    )
    header = ["Robot", "Slices of one table", "Fortran order", "float32 arrays"]
    print_table("Time over that of plain arrays", header, map(layouts, URDFS))
    header = ["Robot", "With libm's sines", "With its own"]
    print_table("Times as fast as generated C", header, map(against_generated_c, URDFS))
    print_table("Start-up", ["Step", "Time"], start_up())
    if "--no-peers" not in sys.argv:
        header = ["Peer", "Robot", "Difference", "One call", "1,000 states"]
        print_table(
            "Other peers: their time, and our ratio",
            header,
            [against_peer(p, n) for p in PEERS for n in URDFS],
        )
