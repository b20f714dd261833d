"""The example logs, and measured ones."""

import numpy as np
import pinocchio as pin
import pytest
from support.cli import torqline
from support.diagnostics import refused
from support.logs import CASES, arm, read, read_noted

import torqline as tq
from torqline._log.smoothing import low_pass

LOGS = CASES / "logs"
EXPECTED = np.loadtxt(LOGS / "expected_torques.csv", delimiter=",", skiprows=1)[:, 1:]
FAULTS = {
    "bad_missing_joint": ("missing-column", "'elbow'"),
    "bad_text_in_line_12": ("bad-number", "line 12", "'n/a?'", "'shoulder.position'"),
    "bad_time_goes_back_in_line_22": ("time-goes-back", "line 22"),
    "bad_unlabelled_degrees": ("impossible-position", "degrees=True"),
}
TX40_DRIVES = """
[transmission]
matrix = [
  [32, 0, 0, 0, 0, 0], [0, 32, 0, 0, 0, 0], [0, 0, 45, 0, 0, 0],
  [0, 0, 0, -48, 0, 0], [0, 0, 0, 0, 45, 0], [0, 0, 0, 0, 32, 32],
]
zero_offsets = [0, "-90 deg", "90 deg", 0, 0, 0]
"""


def named(pattern):
    return sorted(path.stem for path in LOGS.glob(f"{pattern}.csv"))


def torques(motion, robot=None):
    return (robot or arm()).inverse_dynamics(motion.q, motion.v, motion.a)


@pytest.mark.parametrize("name", ["clean", *named("same_*")])
def test_respelled_logs_give_the_same_torques(name):
    assert np.abs(torques(read(LOGS / f"{name}.csv")) - EXPECTED).max() < 1e-8


@pytest.mark.parametrize("name", named("near_*"))
def test_logs_without_accelerations_are_near_on_every_row(name):
    motion = read(LOGS / f"{name}.csv")
    assert motion.cutoff is None and "a" in motion.derived
    assert np.abs(torques(motion) - EXPECTED).max() < 1e-4 * np.abs(EXPECTED).max()


@pytest.mark.parametrize("name", named("bad_*"))
def test_bad_logs_name_the_file_and_the_cause(name):
    with refused(*FAULTS[name], f"{name}.csv"):
        read(LOGS / f"{name}.csv")


def test_the_flag_settles_degrees_and_the_command_says_what_it_understood(tmp_path):
    output = tmp_path / "torques.csv"
    robot, log = CASES / "robots" / "clean.urdf", LOGS / "bad_unlabelled_degrees.csv"
    assert "--degrees" in torqline("torques", robot, log, status=2).stderr
    run = torqline("torques", robot, log, "--degrees", "-o", output)
    assert all(x in run.stderr for x in ("CSV", "in deg", "50 Hz", "derived"))
    assert np.abs(np.loadtxt(output, delimiter=",", skiprows=1)[:, 1:] - EXPECTED).max() < 1e-3


@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")
class TestMeasured:
    def test_tx40_errors_are_those_of_the_urdf_alone(self, measured):
        robot = tq.load(measured / "tx40" / "tx40.urdf")
        motion = read(measured / "tx40" / "log.csv", robot)
        error = low_pass(motion.t, torques(motion, robot) - motion.tau, 20)[
            (motion.t >= 5) & (motion.t <= 7.4)
        ]
        assert 8 < motion.cutoff < 40
        assert read(measured / "tx40" / "log.csv", robot, cutoff=50).cutoff == 50
        np.testing.assert_allclose(
            np.sqrt(np.mean(error**2, axis=0)), [27.86, 21.31, 9.80, 6.08, 3.36, 3.57], 0.02
        )

    def test_tx40_motor_side_gives_the_joint_side(self, measured, tmp_path):
        folder = measured / "tx40"
        (tmp_path / "tx40.toml").write_text(f"format = 1\nextends = '{folder / 'tx40.urdf'}'\n{TX40_DRIVES}")
        robot = tq.load(tmp_path / "tx40.toml")
        with refused("no-time", "rate="):
            read(folder / "motor_log.csv", robot)
        with refused("impossible-position", "side='motor'"):
            read(folder / "motor_log.csv", robot, rate=1000)
        motors, joints = (
            read(folder / "motor_log.csv", robot, rate=1000, side="motor"),
            read(folder / "log.csv", robot),
        )
        assert motors.cutoff == joints.cutoff
        np.testing.assert_allclose(motors.q, joints.q, rtol=0, atol=1e-7)
        np.testing.assert_allclose(motors.tau, joints.tau, rtol=1e-5, atol=1e-5)
        np.testing.assert_allclose(torques(motors, robot), torques(joints, robot), rtol=0, atol=1e-3)

    @pytest.mark.parametrize("run", ["01", "04", "05"])
    def test_double_pendulum_agrees_with_scipy_and_pinocchio(self, measured, run):
        from scipy.signal import butter, sosfiltfilt

        folder = measured / "double_pendulum"
        robot = tq.load(folder / "double_pendulum.urdf")
        motion, _ = read_noted(folder / f"trajectory_{run}.csv", robot)
        raw = np.loadtxt(folder / f"trajectory_{run}.csv", delimiter=",", skiprows=1)
        changed = (np.column_stack([motion.t, motion.q, motion.v, motion.tau]) != raw).any(axis=1)
        assert np.flatnonzero(changed).tolist() == [2560] * (run == "04")  # both encoders are read late there

        grid = np.arange(0, motion.t[-1], 1e-3)
        even = [np.interp(grid, motion.t, v) for v in motion.v.T]
        rates = np.gradient(sosfiltfilt(butter(4, motion.cutoff, fs=1000, output="sos"), even), grid, axis=1)
        a = np.transpose([np.interp(motion.t, grid, x) for x in rates])
        text = (folder / "double_pendulum.urdf").read_text()
        if '<link name="world"' not in text:
            text = text.replace("</robot>", '<link name="world"/></robot>')
        model = pin.buildModelFromXML(text)
        data = model.createData()
        theirs = np.array(
            [pin.rnea(model, data, *row).copy() for row in zip(motion.q, motion.v, a, strict=True)]
        )
        assert np.abs(torques(motion, robot) - theirs)[150:-150].max() < 0.01 * np.abs(theirs).max()
