"""Real robots, through the command line."""

import warnings

import numpy as np
import pinocchio as pin
import polars as pl
import pytest
from scipy import signal
from support.cli import torqline
from support.diagnostics import has, refused

import torqline as tq

# RMS errors on 5–7.4 s of reference fits made with Pinocchio and SciPy: the URDF alone, and the best for each joint.
URDF_ALONE = [27.86, 21.31, 9.80, 6.08, 3.36, 3.57]
BEST = np.array([1.96, 2.26, 1.35, 0.58, 1.00, 0.71])
SCRIPT = np.array([1.96, 2.46, 1.35, 0.58, 1.02, 0.71])  # the drive terms alone fitted
AUTHORS_VISCOUS = [8.11, 5.60, 1.98, 1.11]
SPLIT = ("--span", "0.1:5", "--validate", "5:7.4", "--cutoff", 50, "--bandwidth", 20, "--json")
TRANSMISSION = """
[transmission]
matrix = [
  [32, 0, 0, 0, 0, 0], [0, 32, 0, 0, 0, 0], [0, 0, 45, 0, 0, 0],
  [0, 0, 0, -48, 0, 0], [0, 0, 0, 0, 45, 0], [0, 0, 0, 0, 32, 32],
]
zero_offsets = [0, "-90 deg", "90 deg", 0, 0, 0]
"""


def reference_errors(robot, log):
    """With the reference's own filters, so that ours cannot flatter the fit."""
    table = np.loadtxt(log, delimiter=",", skiprows=1)
    t, q, tau = table[:, 0], table[:, 1:7], table[:, 7:]

    def low_pass(x, hertz):
        return signal.sosfiltfilt(signal.butter(4, hertz, fs=1000, output="sos"), x, axis=0)

    q = low_pass(q, 50)
    v = np.gradient(q, t, axis=0)
    error = low_pass(robot.inverse_dynamics(q, v, np.gradient(v, t, axis=0), friction=True) - tau, 20)
    return np.sqrt(np.mean(error[(t >= 5) & (t <= 7.4)] ** 2, axis=0))


@pytest.mark.parametrize("source", ["transmission", "motor log", "bare URDF"])
def test_tx40(source, measured, tmp_path):
    folder, fitted = measured / "tx40", tmp_path / "fitted.toml"
    robot, log = tmp_path / "tx40.toml", [folder / "log.csv"]
    robot.write_text(f"format = 1\nextends = '{folder.resolve() / 'tx40.urdf'}'\n{TRANSMISSION}")
    if source == "bare URDF":
        robot = folder / "tx40.urdf"
    if source == "motor log":
        log = [folder / "motor_log.csv", "--rate", 1000, "--side", "motor"]
    result = torqline("identify", robot, *log, *SPLIT, "--friction", "coulomb", "-o", fitted).json
    joints = list(result["joints"].values())
    assert result["verdict"] == "good" and result["physically_consistent"]
    assert [x["error_before"] for x in joints] == pytest.approx(URDF_ALONE, rel=0.02)
    assert (np.array([x["error_after"] for x in joints]) < 1.1 * BEST).all()
    assert [x["viscous"]["value"] for x in joints[:4]] == pytest.approx(AUTHORS_VISCOUS, rel=0.15)
    assert [list(x["ratios"]) for x in result["coupled_drives"].values()] == [["joint_5", "joint_6"]]
    assert len(result["base_parameters"]) == 61

    with warnings.catch_warnings(action="error"):  # no doubt about the file
        loaded = tq.load(fitted)
    assert (reference_errors(loaded, folder / "log.csv") < 1.1 * BEST).all()
    for parameters in loaded.inertial_parameters:
        assert np.linalg.eigvalsh(pin.PseudoInertia.FromDynamicParameters(parameters).toMatrix()).min() > 0


def test_tx40_is_predicted_a_fifth_better_than_by_the_script(measured, tmp_path):
    log, robot, fitted = measured / "tx40/log.csv", tmp_path / "tx40.toml", tmp_path / "fitted.toml"
    robot.write_text(f"format = 1\nextends = '{log.resolve().with_name('tx40.urdf')}'\n{TRANSMISSION}")
    torqline("identify", robot, log, *SPLIT, "-o", fitted)
    torqline("torques", fitted, log, "--friction", "--cutoff", 50, "-o", tmp_path / "torques.csv")
    predicted = (
        pl.read_csv(tmp_path / "torques.csv").select(f"joint_{k}.effort" for k in range(1, 7)).to_numpy()
    )
    table = np.loadtxt(log, delimiter=",", skiprows=1)
    error = signal.sosfiltfilt(signal.butter(4, 20, fs=1000, output="sos"), predicted - table[:, 7:], axis=0)
    shares = np.sqrt(np.mean(error[(table[:, 0] >= 5) & (table[:, 0] <= 7.4)] ** 2, axis=0)) / SCRIPT
    assert shares.max() < 1 and np.exp(np.log(shares).mean()) < 0.8


def test_tx40_needs_no_flags(measured):
    robot, log = tq.load(measured / "tx40/tx40.urdf"), measured / "tx40/log.csv"
    fitted = tq.identify(robot, log, span=(0.1, 5), validate=(5, 7.4)).robot
    table = np.loadtxt(log, delimiter=",", skiprows=1)
    result = tq.torques(fitted, log)
    assert not has(result.diagnostics, "faulty-motion")
    error = result.tau - table[:, 7:]
    error = signal.sosfiltfilt(signal.butter(4, 20, fs=1000, output="sos"), error, axis=0)
    assert (np.sqrt(np.mean(error[(table[:, 0] >= 5) & (table[:, 0] <= 7.4)] ** 2, axis=0)) < BEST).all()


def test_tx40_motor_torques_given_as_joint_torques_are_refused(measured):
    robot = tq.load(measured / "tx40/tx40.urdf")
    log = tq.read_log(measured / "tx40/log.csv", robot)
    with refused("torque-scale"):
        tq.identify(robot, tq.Trajectory(log.t, log.q, log.v, log.a, log.tau / [32, 32, 45, 48, 45, 32]))


def test_tiagos_files_go_in_as_saved_and_its_dead_wrists_are_left_out(measured, tmp_path):
    folder, robot = measured.resolve() / "tiago", tmp_path / "tiago.toml"
    arm = [f"arm_{k}_joint" for k in range(1, 8)]
    ratios, constants = [100] * 4 + [336] * 3, [0.136] * 2 + [-0.087] * 2 + [-0.0613] * 3
    drives = (
        f"[drives.{joint}]\nratios.{joint} = {ratio}\nmotor.torque_constant = {constant}\n"
        for joint, ratio, constant in zip(arm, ratios, constants, strict=True)
    )
    robot.write_text(f"format = 1\nextends = '{folder / 'tiago_48_schunk.urdf'}'\n{''.join(drives)}")
    logs = [folder / f"tiago_{quantity}.csv" for quantity in ("position", "velocity", "effort")]
    options = "--joints", ",".join(["torso_lift_joint", *arm]), "--currents", "--json"
    result = torqline("identify", robot, *logs, *options).json
    faults = [(x["kind"], x["joints"]) for x in result["channel_faults"]]
    assert faults == [("missing", ["torso_lift_joint"]), ("dead", arm[4:])]
    assert any("velocit" in text and "lag" in text for text in result["warnings"])
    assert all(name in result["summary"] for name in ("torso_lift_joint", *arm[4:]))
    joints = [result["joints"][name] for name in arm]
    assert all(x["viscous"] is None and x["error_after"] is None for x in joints[4:])
    assert all(x["error_after"] < 0.1 * x["rms_measured"] and x["friction_terms"] for x in joints[:4])


@pytest.mark.parametrize("fitted, tested", [("01", "05"), ("04", "01"), ("05", "04"), ("04", None)])
def test_the_double_pendulums_poor_fit_is_called_poor(fitted, tested, measured):
    folder = measured / "double_pendulum"
    validate = ["--validate", folder / f"trajectory_{tested}.csv"] if tested else []
    arguments = folder / "double_pendulum.urdf", folder / f"trajectory_{fitted}.csv", *validate
    result = torqline("identify", *arguments, "--json", status=1).json
    assert result["verdict"] == "poor" and any(
        has(result["diagnostics"], x) for x in ("large-error", "overfitted", "worse-than-nominal")
    )
    assert min(x[term]["value"] for x in result["joints"].values() for term in ("viscous", "coulomb")) >= 0


def test_kinovas_files_go_in_as_saved_and_torques_agrees_with_the_fit(measured, tmp_path):
    folder, fitted = measured / "kinova", tmp_path / "fitted.toml"
    runs, last = sorted(folder.glob("*_[123].csv")), sorted(folder.glob("*_4.csv"))
    validate = [x for file in last for x in ("--validate", file)]
    joints = torqline("identify", folder / "kinova.urdf", *runs, *validate, "-o", fitted, "--json").json[
        "joints"
    ]
    again = torqline("torques", fitted, *last, "--json", status=None).json["joints"]

    def share(table, error):
        return np.divide(*(np.linalg.norm([x[k] for x in table.values()]) for k in (error, "rms_measured")))

    assert [x["delay"] for x in joints.values()] == pytest.approx([0.09] * 7, abs=0.015)
    assert share(joints, "error_after") < 0.1
    assert share(again, "rms_error") == pytest.approx(share(joints, "error_after"), rel=0.03)
