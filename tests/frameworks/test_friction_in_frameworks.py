"""The default of `friction=` is the robot's in every framework."""

import numpy as np
import pytest
from support import rod

import torqline as tq

STATE = [0.3], [2.0], [-1.0]


@pytest.mark.parametrize("name", ["torch", "jax", "casadi"])
def test_friction_counts_unless_the_robot_is_a_bare_urdf(tmp_path, name):
    pytest.importorskip(name)
    (tmp_path / "rod.urdf").write_text(rod.URDF, encoding="utf-8")
    (tmp_path / "rod.toml").write_text('format = 1\nextends = "rod.urdf"\n', encoding="utf-8")
    bare, stated = (getattr(tq.load(tmp_path / f"rod.{x}"), f"to_{name}")() for x in ("urdf", "toml"))
    for robot, options, torque in (
        (bare, {}, rod.rigid_torque),
        (stated, {}, rod.torque),
        (bare, {"friction": True}, rod.torque),
        (stated, {"friction": False}, rod.rigid_torque),
    ):
        found = np.asarray(robot.inverse_dynamics(*STATE, **options)).ravel()
        assert found == pytest.approx(torque(*STATE), rel=1e-5)
    with pytest.raises(tq.TorqlineError, match=r"friction is 0\.3"):
        stated.inverse_dynamics(*STATE, friction=0.3)
