"""Worked examples from makers' own pages and manuals. Each test gives the address."""

import numpy as np
import pytest
from support.drives import RPM, load, phases, slide, winding_rise

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")


def test_misumis_mean_load_and_life(tmp_path):
    """Sections 6-1 and 6-3 of https://jp.misumi-ec.com/tech-info/categories/technical_data/td03/a0013.html.

    A BSS1520 bears 343, 10 and 324 N at 1500, 3000 and 1500 rpm, for 29.4, 41.2 and 29.4% of the time. MISUMI
    takes all three in one direction, and rounds their mean up to 250 N before it finds the life.
    """
    screw = '[drives.axis]\nscrew = { lead = "20 mm", dynamic_load = 4400, load_factor = 1.2 }'
    duty = np.repeat([(343, 0.5), (10, 1.0), (324, 0.5)], [294, 412, 294], axis=0)  # N on 1 kg, and m/s
    t = np.arange(len(duty)) * 1e-3
    motion = tq.Trajectory(t, np.cumsum(duty[:, 1]) * 1e-3, duty[:, 1], duty[:, 0])
    drive = tq.size(slide(tmp_path, 1, screw), motion).drives["axis"]
    force, life = drive.figures["mean_force"], drive.figures["screw_life"]
    assert (force, drive.mean_speed) == pytest.approx((250, 2118 * RPM), rel=4e-3)
    assert life * (force / 250) ** 3 == pytest.approx(24_824, rel=1e-3)


@pytest.mark.parametrize(("supports", "allowed"), [("fixed-supported", 3630), ("fixed-fixed", 7225)])
def test_misumis_allowable_axial_load(tmp_path, supports, allowed):
    """MISUMI rounds the factors 9.98 and 19.96 to 10 and 19.9.

    https://th.c.misumi-ec.com/book/THA_EconomySeries_e-catalog2025/files/basic-html/page1676.html
    https://jp.misumi-ec.com/tech-info/categories/technical_data/td03/a0012.html
    """
    screw = f'lead = "5 mm", root_diameter = "12.5 mm", length = "820 mm", supports = "{supports}"'
    sizing = tq.size(slide(tmp_path, 1, f"[drives.axis]\nscrew = {{ {screw} }}"), phases((1, 0, 0.1)))
    assert sizing.drives["axis"].checks["screw_buckling"].limit == pytest.approx(allowed, rel=4e-3)


def test_yushins_disc_brake(tmp_path):
    """https://yushin-brake.co.jp/outline/howtochoise.html stops a drum in 0.3 s from a motor's 1450 rpm.

    The drum is a disc of 154 kg and a tube of 395 kg, 500 mm across with a bore of 300 mm. The page's drawing
    was not seen, so the ratio is inferred: 12 is the one that gives its 75.9 N·m. That it comes out as a whole
    number to 0.1% is all that this confirms.
    """
    inertia = (154 * 0.5**2 + 395 * (0.5**2 + 0.3**2)) / 8
    robot = load(
        tmp_path,
        f"links.drum = {{ mass = 549, inertia = {[inertia] * 3} }}\n"
        '[joints.axis]\ntype = "continuous"\nparent = "base"\nchild = "drum"\naxis = [0, 0, 1]\n'
        "[drives.axis]\nratio = 12",
    )
    sizing = tq.size(robot, phases((1, 1450 * RPM / 12, 0)), stop_time=0.3)
    assert sizing.drives["axis"].figures["brake_stop_torque"] == pytest.approx(75.9, rel=1e-3)


@pytest.mark.parametrize(("before", "seconds", "rounding"), [(0.0, 60, 0.5), (1.0, 7.6, 0.05)])
def test_control_techniques_time_to_the_thermal_limit(tmp_path, monkeypatch, before, seconds, rounding):
    """Examples 1 and 2 for the Powerdrive F300, https://www.easymanua.ls/emerson/powerdrive-f300/manual/663532?p=60.

    A motor with a time constant of 89 s settles at its limit on 105% of its rated current. It bears 150% for
    60 s from cold, and for 7.6 s after running at 100%. Their resistance does not grow with the temperature.
    """
    monkeypatch.setattr("torqline._limits.motor._COPPER", 0.0)
    motor = f"torque_constant = 1, resistance = 1, thermal_resistance = {100 / 1.05**2}, thermal_time_constant = 89"
    early, late = (
        winding_rise(tmp_path, motor, [1000, seconds + x], [before, 1.5]) for x in (-rounding, rounding)
    )
    assert early.max() < 100 < late.max()
