"""What has no answer gives NaN and a status in C, never a plausible number."""

import numpy as np
import pytest
from support.c_code import Library, self_test
from support.diagnostics import refused, warned
from support.robots import random_model

import torqline as tq

PRECISIONS = pytest.mark.parametrize("float32", [False, True])


def point_mass_arm():
    """All its mass is at the tip, so M is singular when it is straight."""
    return (
        tq.planar_arm([0.7, 0.9], [0.0, 0.0001])
        .with_inertial_parameters(np.zeros((2, 10)))
        .with_payload("tool", 1.3)
    )


@PRECISIONS
@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")
def test_a_singular_position_is_reported_with_its_joint(tmp_path, float32):
    c = Library(tq.export_c(point_mass_arm(), tmp_path, also="forward_dynamics", float32=float32))
    assert np.isfinite(c("forward_dynamics", [0.3, 1.0], [0, 0], [1, 1])).all() and c.status == 0
    # So near to straight, the pivot is rounding noise, of either sign.
    for elbow in np.linspace(0, 3e-4 if float32 else 1e-8, 20):
        assert np.isnan(c("forward_dynamics", [0.3, elbow], [0, 0], [1, 1])).all() and c.status == 1


def test_float32_warns_of_what_it_cannot_resolve_and_keeps_its_self_test_sharp(tmp_path):
    with warned("float32-error", "forward_dynamics"):
        export = tq.export_c(point_mass_arm(), tmp_path, also="forward_dynamics", float32=True)
    assert "self-test passed" in self_test(export, "-O2", "-march=native", "-ffp-contract=fast")
    shift = export.functions["forward_dynamics"].error / 2
    export.source.write_text(export.source.read_text().replace("    a[0] = ", f"    a[0] = {shift:e}f + "))
    assert "FAILED" in self_test(export, status=1)


@PRECISIONS
def test_a_joint_that_never_moves_any_inertia_is_refused(tmp_path, float32):
    robot = tq.load("two-link")
    robot = robot.with_inertial_parameters(robot.inertial_parameters * [[1], [0]])
    with refused("no-answer", "forward_dynamics", "100.0%", "joint2"):
        tq.export_c(robot, tmp_path / "out", also="forward_dynamics", float32=float32)
    assert not (tmp_path / "out").exists()


@PRECISIONS
def test_a_zero_quaternion_spoils_every_result(tmp_path, float32):
    robot = tq.Robot(random_model(np.random.default_rng(0), 2).with_floating_base())
    c = Library(tq.export_c(robot, tmp_path, also=["mass_matrix", "forward_dynamics"], float32=float32))
    q, rest = np.zeros(robot.nq), np.zeros(robot.nv)
    assert np.isnan(c("inverse_dynamics", q, rest, rest)).all() and np.isnan(c("mass_matrix", q)).all()
    assert np.isnan(c("forward_dynamics", q, rest, rest)).all() and c.status > robot.nv
    np.testing.assert_allclose(
        c("inverse_dynamics", 3 * robot.neutral, rest, rest), robot.gravity_torque(robot.neutral), atol=1e-4
    )


@PRECISIONS
@pytest.mark.parametrize("angle", [4e6, -1e30, np.inf, np.nan])
def test_without_libm_an_angle_out_of_range_gives_nan(tmp_path, angle, float32):
    c = Library(tq.export_c(tq.load("two-link"), tmp_path, float32=float32, libm=False))
    assert np.isnan(c("inverse_dynamics", [angle, 0], [0, 0], [0, 0])).all()


def test_constants_beyond_float32_are_refused(tmp_path):
    heavy = tq.load("two-link").with_payload("tool", 1e39)
    with refused("overflow"):
        tq.export_c(heavy, tmp_path, float32=True)


@PRECISIONS
def test_every_function_of_a_robot_reports_a_nan(tmp_path, float32):
    c = Library(tq.export_c(tq.load("two-link"), tmp_path, also="mass_matrix", float32=float32))
    assert np.isfinite(c("inverse_dynamics", [0, 0], [0, 0], [0, 0])).all() and c.status == 0
    assert np.isnan(c("inverse_dynamics", [0, 0], [0, np.nan], [0, 0])).all() and c.status == 32767
    assert np.isnan(c("mass_matrix", [np.nan, 0])).all() and c.status == 32767  # M does not depend on it
