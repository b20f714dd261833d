"""Long logs in, and tables out."""

import gc
import os
import resource
import signal
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support.cli import torqline
from support.diagnostics import refused
from support.logs import (
    CASES,
    JOINTS,
    OWN,
    A,
    Q,
    T,
    V,
    arm,
    assert_known,
    lines,
    read,
    read_noted,
    small_blocks,
    state,
    write,
    write_bag,
)

import torqline as tq
from torqline._formats.tables import table_writer

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")


@pytest.fixture
def mapped(tmp_path, monkeypatch):
    """The temporary folder, in which even a short log is now kept."""
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr("torqline._log.storage.MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@contextmanager
def disk_of(size):
    """A limit on the size of files fails a write just as a full disk does."""
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def table(folder):
    return write(folder, lines(OWN, T, Q, V, A))


def pipe(folder):
    os.mkfifo(folder / "pipe")
    threading.Thread(target=write, args=(folder, lines(OWN, T, Q, V, A), "pipe"), daemon=True).start()
    return folder / "pipe"


def bag(folder):
    """It is compressed, so it is unpacked in the temporary folder."""
    sent = [("/js", t, t, JOINTS, q, [], []) for t, q in zip(range(10**9, 10**10, 10**7), Q, strict=False)]
    return write_bag(folder / "bag", "sqlite3", sent, "FILE")


@pytest.mark.parametrize("source", [table, pipe, bag])
def test_a_log_that_is_kept_on_disk_leaves_no_file(tmp_path, mapped, source):
    assert_known(read(source(tmp_path)))
    gc.collect()
    assert not list(mapped.iterdir())


@pytest.mark.parametrize("source", [table, pipe, bag])
def test_a_full_temporary_folder_is_a_clear_error(tmp_path, mapped, source):
    path = source(tmp_path)
    with disk_of(1000), refused("temporary-folder-full", path, mapped, "TMPDIR"):
        read(path)


def test_standard_input(tmp_path):
    command = [sys.executable, "-m", "torqline", "torques", CASES / "robots" / "clean.urdf", "-", "-o", "-"]
    run = subprocess.run(command, input=table(tmp_path).read_bytes(), capture_output=True, check=True)
    np.testing.assert_allclose(pl.read_csv(run.stdout).to_numpy()[:, 1:], arm().inverse_dynamics(Q, V, A))


@pytest.mark.parametrize("cutoff", [0, 25])
def test_a_long_log_gives_the_answer_of_its_parts(tmp_path, monkeypatch, mapped, cutoff):
    """The windows of 65,536 rows meet among wraps, gaps, repeated times and empty cells."""
    rng, rows = np.random.default_rng(0), 75_000
    steps = rng.uniform(1e-3, 3e-3, rows)
    steps[[62_700, 62_702, 65_000, 67_100]], steps[rng.integers(rows, size=900)] = 0.3, 0
    t = np.cumsum(steps)
    q = (state(t)[0] + [4, 0] * t[:, None] + rng.normal(0, 1e-5, (rows, 2)) + np.pi) % (2 * np.pi) - np.pi
    cells = np.c_[t, q, rng.normal(size=(rows, 2))]
    cells[:, 1:][rng.random((rows, 4)) < 0.02] = cells[68_000:68_100, 2] = np.nan
    frame, robot = (
        pl.DataFrame(cells, ["t", "q1", "q2", "tau1", "tau2"], nan_to_null=True),
        tq.load("two-link"),
    )
    frame.write_csv(tmp_path / "long.csv")
    frame[62_000:70_000].write_csv(tmp_path / "part.csv")
    expected = tq.read_log(tmp_path / "part.csv", robot, cutoff=cutoff)[600:-600]
    small_blocks(monkeypatch, 500_000)
    found = tq.read_log(tmp_path / "long.csv", robot, cutoff=cutoff)
    found = found[int(np.searchsorted(found.t, expected.t[0])) :][: len(expected)]
    assert found.gaps == expected.gaps and len(found.gaps) >= 3
    turns = np.round((found.q[0] - expected.q[0]) / (2 * np.pi)) * 2 * np.pi
    for name in ("t", "q", "v", "a", "tau"):
        np.testing.assert_allclose(
            getattr(found, name) - (turns if name == "q" else 0),
            getattr(expected, name),
            rtol=1e-6,
            atol=2e-4 if cutoff else 1e-5,
        )


def test_late_messages_are_sorted_in_across_windows(tmp_path):
    order = np.argsort(np.arange(70_000) + np.random.default_rng(0).integers(900, size=70_000))
    values = np.hstack(state(order / 1000)[:2]).tolist()
    rows = [
        f"{5 + i // 1000},{i % 1000 * 10**6},,shoulder,elbow,{','.join(map(str, x))},"
        for i, x in zip(order.tolist(), values, strict=True)
    ]
    motion, notes = read_noted(write(tmp_path, rows))
    assert_known(motion, np.arange(70_000) / 1000, start=motion.t[0])
    assert [note.code for note in notes] == ["late-messages"]


def test_memory_does_not_grow_with_the_log(tmp_path, monkeypatch, mapped):
    small_blocks(monkeypatch, 1_000_000)
    monkeypatch.setenv("TORQLINE_THREADS", "1")  # so that the peak does not depend on timing
    peaks = []
    for rows in (500, 200_000, 1_200_000):
        t = np.arange(rows) / 1000
        q = (state(t)[0] + [4, 0] * t[:, None]) % (2 * np.pi)
        pl.DataFrame(np.c_[t, q.round(5)], ["t", "q1", "q2"]).write_csv(tmp_path / "log.csv")
        tracemalloc.start()
        torqline("torques", "two-link", tmp_path / "log.csv", "--json")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_a_trajectory_is_checked_against_the_robot():
    with refused("bad-shape", "ur5e", "6 and 6"):
        tq.torques(tq.load("ur5e"), tq.Trajectory(T, Q, V, A))
    robot = tq.load("space-arm")
    arm_alone = tq.motions.sinusoids([0.3] * (robot.nv - 6), 0.5, 0.2, rate=100)
    base, rest = np.tile(robot.neutral[:7], (21, 1)), np.zeros((21, 6))
    wide = tq.Trajectory(
        arm_alone.t, np.c_[base, arm_alone.q], np.c_[rest, arm_alone.v], np.c_[rest, arm_alone.a]
    )
    np.testing.assert_array_equal(*(tq.torques(robot, x, free_floating=True).tau for x in (wide, arm_alone)))


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_tables_read_back_exactly(tmp_path, suffix):
    with table_writer(tmp_path / f"out.{suffix}", OWN) as writer:
        for rows in (slice(40), slice(40, None)):
            writer.write(T[rows], Q[rows], V[rows], A[rows])
    motion = read(tmp_path / f"out.{suffix}")
    np.testing.assert_array_equal(np.c_[motion.t, motion.q, motion.v, motion.a], np.c_[T, Q, V, A])
    assert [path.name for path in tmp_path.iterdir()] == [f"out.{suffix}"]


def test_odd_joint_names_stay_text_and_read_back(tmp_path):
    urdf = (CASES / "robots" / "clean.urdf").read_text()
    robot = tq.load(
        write(tmp_path, urdf.replace("shoulder", "=1+1").replace("elbow", "a, &quot;b&quot; [deg]"), "a.urdf")
    )
    with table_writer(
        tmp_path / "out.csv", ["time", *(f"{x}.position" for x in robot.joint_names)]
    ) as writer:
        writer.write(T, Q)
    assert (tmp_path / "out.csv").read_text().startswith("time,'=1+1.position,")
    assert_known(read(tmp_path / "out.csv", robot))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_interrupted_run_leaves_the_earlier_table(tmp_path, suffix):
    path = write(tmp_path, "earlier", f"out.{suffix}")
    with pytest.raises(KeyboardInterrupt), table_writer(path, ["time"]) as writer:
        writer.write(T)
        raise KeyboardInterrupt
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("suffix", "blocks"), [("csv", 30), ("parquet", 30), ("parquet", 1)])
def test_a_full_disk_leaves_the_earlier_table(tmp_path, suffix, blocks):
    path, values = write(tmp_path, "earlier", f"out.{suffix}"), np.random.default_rng(0).random(300_000)
    with disk_of(1_000_000), refused("unwritable-file", path), table_writer(path, ["x"]) as writer:
        for block in np.split(values, blocks):
            writer.write(block)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_a_dask_cluster_gives_the_torques_of_one_process(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "fleet_dask.py"
    subprocess.run([sys.executable, example, tmp_path], check=True, capture_output=True, timeout=300)
    robot, logs = tq.load("ur5e").with_payload("tool", 3.0), sorted(tmp_path.glob("fleet/cell=*/log.parquet"))
    assert len(logs) == 4
    for log in logs:
        motion, _ = read_noted(log, robot)
        found = pl.read_parquet(log.with_name("torques.parquet"), hive_partitioning=False).to_numpy()[:, 1:]
        np.testing.assert_allclose(found, robot.inverse_dynamics(motion.q, motion.v, motion.a), atol=1e-8)
