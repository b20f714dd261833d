"""A five-bar whose elbows pass over each other, where its tip would leap to the other side."""

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has, refused
from support.linkages import five_bar, loaded

import torqline as tq

MEET = np.array([np.arccos(0.75), np.pi - np.arccos(0.75)])
T = np.arange(10) / 10


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("five-bar")


@pytest.fixture(scope="module")
def robot(folder):
    return loaded(folder, five_bar(["left", "right"]))


def passing(miss):
    q = MEET + np.outer(T - 0.45, [1.5, 1.5]) + [miss, -miss]
    return tq.Trajectory(T, q, np.zeros_like(q), np.zeros_like(q))


@pytest.mark.parametrize("before", [0, 65_531])
def test_a_step_over_a_singular_pose_is_refused(robot, before):
    """With rows at rest before it, the step falls between two blocks."""
    q = np.pad(passing(0.0).q, ((before, 10_000), (0, 0)), mode="edge")
    assert (robot.assembly_margin(q) > 0).all()
    with refused("assembly-jump", f"row {before + 5}", f"{(before + 5) / 10} s"):
        tq.torques(robot, tq.Trajectory(np.arange(len(q)) / 10, q, 0 * q, 0 * q))


@pytest.mark.parametrize(("unit", "sign", "warns"), [(1, 1, False), (180 / np.pi, 1, False), (1, -1, True)])
def test_a_log_of_the_other_assembly_gets_a_warning(robot, folder, unit, sign, warns):
    q = robot.neutral + np.outer(T, [0.1, 0.2])
    knee = sign * unit * robot.passive_motion(q).q[:, 0]
    header = "time,left.position,right.position,left_knee.position"
    np.savetxt(folder / "log.csv", np.c_[T, q, knee], delimiter=",", header=header, comments="")
    run = torqline("torques", *folder.glob("*.toml"), folder / "log.csv", "--json")
    assert has(run.json["diagnostics"], "other-assembly", "'left_knee'") == warns


@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")  # its velocities are zero
def test_a_quick_swing_past_it_is_not(robot):
    motion = passing(0.05)
    assert np.abs(np.diff(robot.passive_motion(motion.q).q, axis=0)).max() > 0.5
    assert np.isfinite(tq.torques(robot, motion).tau).all()
