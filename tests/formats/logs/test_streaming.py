"""Long logs in, and tables out."""

import resource
import signal
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support.logs import CASES, OWN, A, Q, T, V, arm, assert_known, lines, read, read_warned, state, write

import torqline as tq
from torqline._formats.logs import text
from torqline._formats.logs.options import LogOptions
from torqline._formats.logs.stream import open_log
from torqline._formats.tables import table_writer
from torqline._log import storage
from torqline._robot.robot import model_of

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")


@pytest.mark.parametrize("cutoff", [0, 25])
@pytest.mark.parametrize(("block_bytes", "chunk_rows", "kept_bytes"), [(5000, 97, 0), (50_000, 1000, 10**9)])
def test_streaming_gives_the_answer_of_one_pass(
    tmp_path, monkeypatch, cutoff, block_bytes, chunk_rows, kept_bytes
):
    rng = np.random.default_rng(0)
    steps = rng.uniform(1e-3, 3e-3, 5000)
    steps[[700, 702, 2500, 3100]], steps[rng.integers(5000, size=60)] = 0.3, 0
    t = np.cumsum(steps)
    q = (state(t)[0] + [4, 0] * t[:, None] + rng.normal(0, 1e-5, (5000, 2)) + np.pi) % (2 * np.pi) - np.pi
    table = np.c_[q, rng.normal(size=(5000, 2))]
    table[rng.random(table.shape) < 0.02] = table[4000:4100, 1] = np.nan
    path, robot = write(tmp_path, lines(["t", "q1", "q2", "tau1", "tau2"], t, table)), tq.load("two-link")
    whole = open_log(path, robot, LogOptions(cutoff=cutoff))
    expected = whole.read()

    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(storage, "MEMORY_BYTES", kept_bytes)
    stream, progress = open_log(path, robot, LogOptions(cutoff=cutoff), chunk_rows=chunk_rows), []
    stream.on_progress = progress.append
    assert max(map(len, stream)) <= chunk_rows
    assert progress == sorted(progress) and progress[-1] == 1
    found = stream.read()
    assert found.gaps == expected.gaps and len(found.gaps) >= 4
    assert sorted(stream.notes) == sorted(whole.notes)
    for name in ("t", "q", "v", "a", "tau"):
        np.testing.assert_allclose(
            getattr(found, name), getattr(expected, name), rtol=0, atol=1e-5 if cutoff else 1e-9
        )


def test_memory_does_not_grow_with_the_log(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1_000_000)
    monkeypatch.setattr(storage, "MEMORY_BYTES", 0)
    monkeypatch.setenv("TORQLINE_THREADS", "1")  # so that the peak does not depend on timing
    peaks = []
    for rows in (500, 200_000, 1_200_000):
        t = np.arange(rows) / 1000
        with table_writer(tmp_path / "log.csv", OWN[:3]) as table:
            table.write(t, state(t)[0].round(5))
        tracemalloc.start()
        assert sum(map(len, open_log(tmp_path / "log.csv", arm()))) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_a_full_temporary_folder_is_a_clear_error(tmp_path, monkeypatch):
    """A limit on the size of files fails a write just as a full disk does."""
    monkeypatch.setattr(storage, "MEMORY_BYTES", 0)
    path = write(tmp_path, lines(OWN, T, Q, V, A))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(tq.TorqlineError, match=r"log\.csv: .*temporary folder.*TMPDIR"):
            read(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_mapped_log_is_read_only_and_leaves_no_file(tmp_path, monkeypatch):
    path, folder = write(tmp_path, lines(OWN, T, Q, V, A)), tmp_path / "temporary"
    folder.mkdir()
    monkeypatch.setattr(storage, "MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    motion = open_log(path, arm()).read()
    assert_known(motion)
    assert not list(folder.iterdir())
    with pytest.raises(ValueError, match="WRITEABLE"):
        motion.q.flags.writeable = True


def test_a_trajectory_is_checked_against_the_robot():
    with pytest.raises(tq.TorqlineError, match="needs 6 and 6"):
        open_log(tq.Trajectory(T, Q, V, A), tq.load("ur5e"))
    wide = tq.Trajectory(T, np.c_[np.ones((101, 7)), Q], *(np.c_[np.ones((101, 6)), x] for x in (V, A)))
    assert_known(open_log(wide, model_of(arm()).with_floating_base(), joints_only=True).read())


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_tables_read_back_exactly(tmp_path, suffix):
    with table_writer(tmp_path / f"out.{suffix}", OWN) as table:
        for rows in (slice(40), slice(40, None)):
            table.write(T[rows], Q[rows], V[rows], A[rows])
    motion = read(tmp_path / f"out.{suffix}")
    np.testing.assert_array_equal(np.c_[motion.t, motion.q, motion.v, motion.a], np.c_[T, Q, V, A])
    assert [path.name for path in tmp_path.iterdir()] == [f"out.{suffix}"]


def test_odd_joint_names_stay_text_and_read_back(tmp_path):
    urdf = (CASES / "robots" / "clean.urdf").read_text()
    robot = tq.load(
        write(tmp_path, urdf.replace("shoulder", "=1+1").replace("elbow", "a, &quot;b&quot; [deg]"), "a.urdf")
    )
    with table_writer(tmp_path / "out.csv", ["time", *(f"{x}.position" for x in robot.joint_names)]) as table:
        table.write(T, Q)
    assert (tmp_path / "out.csv").read_text().startswith("time,'=1+1.position,")
    assert_known(read(tmp_path / "out.csv", robot))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_an_interrupted_run_leaves_the_earlier_table(tmp_path, suffix):
    path = write(tmp_path, "earlier", f"out.{suffix}")
    with pytest.raises(KeyboardInterrupt), table_writer(path, ["time"]) as table:
        table.write(T)
        raise KeyboardInterrupt
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("suffix", "blocks"), [("csv", 30), ("parquet", 30), ("parquet", 1)])
def test_a_full_disk_leaves_the_earlier_table(tmp_path, suffix, blocks):
    """A limit on the size of files fails a write just as a full disk does."""
    path, values = write(tmp_path, "earlier", f"out.{suffix}"), np.random.default_rng(0).random(3_000_000)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000, limits[1]))
    try:
        with (
            pytest.raises(tq.TorqlineError, match="earlier file is unchanged"),
            table_writer(path, ["x"]) as table,
        ):
            for block in np.split(values, blocks):
                table.write(block)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert path.read_text() == "earlier" and list(tmp_path.iterdir()) == [path]


def test_a_dask_cluster_gives_the_torques_of_one_process(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "fleet_dask.py"
    subprocess.run([sys.executable, example, tmp_path], check=True, capture_output=True, timeout=300)
    robot, logs = tq.load("ur5e").with_payload("tool", 3.0), sorted(tmp_path.glob("fleet/cell=*/log.parquet"))
    assert len(logs) == 4
    for log in logs:
        motion, _ = read_warned(log, robot)
        found = pl.read_parquet(log.with_name("torques.parquet"), hive_partitioning=False).to_numpy()[:, 1:]
        np.testing.assert_allclose(found, robot.inverse_dynamics(motion.q, motion.v, motion.a), atol=1e-8)
