"""Files with °, µ and ², in the encodings in which people save them."""

import math

import numpy as np
import pytest
from support.diagnostics import refused

import torqline as tq

READ = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
NOT_READ = ["ascii", "cp850", "mac-roman", "shift-jis", "gbk"]


def log(tmp_path, encoding, time="µs", angle="°"):
    header = f"t [{time}],joint1 [{angle}],joint2 [{angle}]\r\n"
    text = header + "".join(f"{10_000 * i},{i / 40},0.5\r\n" for i in range(40))
    (path := tmp_path / "log.csv").write_bytes(text.encode(encoding, errors="replace"))
    return tq.read_log(path, tq.load("two-link"))


@pytest.mark.parametrize("encoding", READ)
def test_a_log_keeps_its_units(tmp_path, encoding):
    motion = log(tmp_path, encoding)
    np.testing.assert_allclose(motion.t, np.arange(40) / 100)
    np.testing.assert_allclose(motion.q[:, 1], math.radians(0.5))


@pytest.mark.parametrize("encoding", NOT_READ)
def test_a_lost_degree_sign_does_not_mean_radians(tmp_path, encoding):
    with refused("bad-unit", "joint1"):
        log(tmp_path, encoding, time="us")


@pytest.mark.parametrize("encoding", ["ascii", "cp850", "shift-jis"])
def test_a_lost_micro_sign_does_not_mean_seconds(tmp_path, encoding):
    with refused("unknown-time-unit"):
        log(tmp_path, encoding, angle="deg")


@pytest.mark.parametrize("encoding", READ)
@pytest.mark.parametrize("comment", ["", "# padding\n" * 30_000], ids=["at the start", "far into the file"])
def test_a_robot_file_keeps_its_units(tmp_path, encoding, comment):
    text = (
        f'format = 1\ndh_convention = "standard"\n{comment}dh = [{{ a = "5 µm", theta = "90°", mass = 1 }}]'
    )
    (path := tmp_path / "arm.toml").write_bytes(text.encode(encoding))
    np.testing.assert_allclose(tq.load(path).pose([0], "link1")[:3, 3], [0, 5e-6, 0], atol=1e-20)
