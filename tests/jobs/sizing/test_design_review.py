"""Emergency stops, brakes, the output bearing, winding temperature and the supply."""

import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.diagnostics import has
from support.drives import RPM, load, phases, slide, winding_rise

import torqline as tq

pytestmark = pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")

G = 9.81
RADIUS, RATIO, ROTOR, MASS = 0.05, 20, 1e-3, 100  # of a hoist
LEVER = RADIUS / RATIO
LOWERING = phases((1, -0.4, 0))
ARM = """
extends = "two-link"
[drives]
joint1 = { ratio = 50, motor = { rotor_inertia = 1e-4, brake_torque = 2 }, gear = { %s } }
joint2 = { ratio = 30, motor = { rotor_inertia = 5e-5 %s }, gear = { momentary_torque = 500 } }
"""


def hoist(tmp_path, motor="", gear="momentary_torque = 500"):
    drive = f"ratio = {RATIO}\nbelt = {{ pitch_diameter = {2 * RADIUS}, static_load = 1e4 }}\n"
    drive += f"motor = {{ rotor_inertia = {ROTOR} {motor} }}\ngear = {{ {gear} }}"
    return slide(tmp_path, MASS, f"[drives.axis]\n{drive}", upright=True)


def state(q, v):
    return tq.Trajectory([0], [q], [v], np.zeros((1, len(q))))


def test_the_brake_torque_is_that_of_tsubakis_formula(tmp_path):
    """t = (I_M + I_L) n / (9.55 (T_b − T_L)) for a hanging load, from "Formula for brake life span and braking
    distance" at tt-net.tsubakimoto.co.jp/tecs/engd/gen/engd_gen_ggm_sen_jmy.asp. The numbers are ours."""
    brake, hanging = 5, MASS * G * LEVER
    seconds = (ROTOR + MASS * LEVER**2) * (0.4 / LEVER / RPM) / (9.55 * (brake - hanging))
    figures = tq.size(hoist(tmp_path), LOWERING, stop_time=seconds).drives["axis"].figures
    assert figures["brake_stop_torque"] == pytest.approx(brake, rel=1e-4)
    assert figures["brake_holding_torque"] == pytest.approx(hanging)
    assert figures["stop_force"] == pytest.approx(MASS * (G + 0.4 / seconds))
    # That brake, closing with the power cut, loads the gear just as the timed stop does.
    braked = tq.size(hoist(tmp_path, f", brake_torque = {brake}"), LOWERING).drives["axis"].figures
    assert braked["gear_stop_torque"] == pytest.approx(figures["gear_stop_torque"], rel=1e-4)


def test_a_gears_loss_helps_the_brake_and_loads_the_gear(tmp_path):
    eta, inertia, hanging = 0.7, MASS * LEVER**2, MASS * G * LEVER
    slowing = (5 - eta * hanging) / (ROTOR + eta * inertia)
    robot = hoist(tmp_path, ", brake_torque = 5", f"efficiency = {eta}, momentary_torque = 50")
    sizing = tq.size(robot, LOWERING)
    assert (sizing.verdict, sizing.binding.name) == ("fail", "gear_stop_torque")
    assert sizing.binding.demand == pytest.approx(RATIO * (hanging + inertia * slowing))


def test_a_weak_brake_fails_and_one_at_rest_only_holds(tmp_path):
    assert tq.size(hoist(tmp_path, ", brake_torque = 2"), LOWERING).binding.name == "brake_holding_torque"
    robot = hoist(tmp_path, ", brake_torque = 3")
    assert tq.size(robot, LOWERING, stop_time=0.1).binding.name == "brake_stop_torque"
    assert tq.size(robot, state([0], [0])).drives["axis"].figures["stop_force"] == pytest.approx(MASS * G)


@pytest.mark.parametrize(("peak", "verdict"), [(100, "pass"), (55, "not checked")])
def test_without_a_momentary_limit_a_stop_passes_only_within_the_repeated_one(tmp_path, peak, verdict):
    sizing = tq.size(hoist(tmp_path, gear=f"peak_torque = {peak}"), LOWERING, stop_time=0.1)
    assert sizing.verdict == verdict
    assert has(sizing.unknowns, "unchecked-limit", "momentary_torque") == (verdict != "pass")


def test_a_timed_stop_is_the_worse_of_its_two_ends(tmp_path):
    robot, plain = load(tmp_path, ARM.replace(", brake_torque = 2", "") % ("", "")), tq.load("two-link")
    q, v = np.array([0.9, 0.4]), np.array([-3.0, -1.0])
    ends = plain.inverse_dynamics([q, q + v * 0.2], [v, 0 * v], -v / 0.4)
    drives = tq.size(robot, state(q, v), stop_time=0.4).drives.values()
    assert abs(ends[1, 0]) > abs(ends[0, 0])
    assert [x.figures["gear_stop_torque"] for x in drives] == pytest.approx(np.abs(ends).max(axis=0))


@pytest.mark.parametrize("second_brake", [0, 1.5])
def test_braking_an_arm_agrees_with_forward_dynamics(tmp_path, second_brake):
    robot = load(tmp_path, ARM % ("", f", brake_torque = {second_brake}" if second_brake else ""))
    q, v = np.array([0.3, 0.8]), np.array([-2.0, 1.0])
    a = robot.forward_dynamics(q, v, -np.sign(v) * [2 * 50, second_brake * 30])
    expected = tq.load("two-link").inverse_dynamics(q, v, a)
    figures = tq.size(robot, state(q, v)).drives["joint1"].figures
    assert figures["gear_stop_torque"] == pytest.approx(abs(expected[0]))


@pytest.mark.parametrize("offset", [0, 0.1, -0.05])
def test_the_tilting_moment_of_a_mass_that_is_swung_round(tmp_path, offset):
    robot = load(
        tmp_path,
        "[links.arm]\nmass = 4\ncom = [0.5, 0, 0.2]\n"
        '[joints.axis]\ntype = "continuous"\nparent = "base"\nchild = "arm"\naxis = [0, 0, 1]\n'
        f"[drives.axis]\nratio = 50\ngear = {{ tilting_moment = 22, bearing_offset = {offset} }}",
    )
    sizing = tq.size(robot, phases((1, 3, 0)))
    moment = 4 * G * 0.5 + 4 * 0.5 * 3**2 * (0.2 - offset)
    assert (sizing.binding.name, sizing.binding.demand) == ("gear_tilting_moment", pytest.approx(moment))
    assert sizing.verdict == ("fail" if moment > 22 else "pass")


# maxon's RE 25, part 118743, as its datasheet is copied in the README of github.com/mahilab/Phantom.
RE_25 = (
    "torque_constant = 0.0234, resistance = 2.18, thermal_resistance = 17.1, winding_thermal_resistance = 3.1, "
    "winding_time_constant = 12, thermal_time_constant = 612, max_temperature = 100"
)


def test_maxons_rated_current_brings_the_winding_to_its_limit(tmp_path):
    assert 25 + winding_rise(tmp_path, RE_25, [10.0], [1.24 * 0.0234]) == pytest.approx(100, abs=1.5)


def test_two_time_constants_agree_with_integrating_many_cycles(tmp_path):
    lags, resistances, x = np.array([12.0, 612.0]), np.array([3.1, 14.0]), np.zeros(2)

    def rate(_, x, current):
        return (resistances * current**2 * 2.18 * (1 + 0.0039 * x.sum()) - x) / lags

    for _ in range(60):
        hottest = solve_ivp(rate, (0, 20), x, args=(2.5,), rtol=1e-9, method="LSODA").y[:, -1]
        x = solve_ivp(rate, (0, 180), hottest, args=(0.3,), rtol=1e-9, method="LSODA").y[:, -1]
    rise = winding_rise(tmp_path, RE_25, [20.0, 180.0], [2.5 * 0.0234, 0.3 * 0.0234])
    assert (rise.max(), rise[-1]) == pytest.approx((hottest.sum(), x.sum()), rel=1e-3)


def test_a_winding_that_runs_away_has_no_temperature(tmp_path):
    assert winding_rise(tmp_path, RE_25, [10.0], [0.1]).min() == math.inf


def test_a_burst_fails_on_its_peak_temperature_and_without_time_constants_is_unknown(tmp_path):
    motor = "torque_constant = 0.5, resistance = 2, thermal_resistance = 3, max_temperature = 90"
    drive = "[drives.axis]\nbelt = {{ pitch_diameter = 0.1 }}\nmotor = {{ {} }}"
    motion = phases((5, 0, 4), (5, 20, -4), (90, 0, 0))
    assert tq.size(slide(tmp_path, 15, drive.format(motor)), motion).verdict == "not checked"
    sizing = tq.size(slide(tmp_path, 15, drive.format(motor + ", thermal_time_constant = 30")), motion)
    # While on, τ ẋ = h (1 + α x) − x. While off, it decays.
    heat = 3 * 2 * (15 * 4 * 0.05 / 0.5) ** 2
    leak = 1 - 0.0039 * heat
    on, off = math.exp(-leak * 10 / 30), math.exp(-90 / 30)
    drive = sizing.drives["axis"]
    assert drive.figures["peak_temperature"] - 25 == pytest.approx(
        heat / leak * (1 - on) / (1 - on * off), rel=2e-3
    )
    assert (sizing.verdict, sizing.binding.name) == ("fail", "temperature_rise") and drive.temperature < 90
    assert drive.winding[0][drive.winding[1].argmax()] == pytest.approx(10, abs=0.05)


def test_the_supply_of_a_hoist(tmp_path):
    robot = hoist(tmp_path, ", torque_constant = 0.5, resistance = 1", "efficiency = 0.8")
    supply = tq.size(robot, phases((2, 0.4, 0), (1e-3, 0.4, 0), (2, -0.4, 0))).supply
    up, down = (MASS * G * 0.4 * x + (MASS * G * LEVER * x / 0.5) ** 2 for x in (1 / 0.8, -0.8))
    assert (supply.peak_power, supply.peak_regenerated_power) == pytest.approx((up, -down))
    assert (supply.energy, supply.regenerated_energy) == pytest.approx((2 * up, -2 * down), rel=1e-3)
    assert supply.mean_power == pytest.approx((up + down) / 2, rel=2e-3)
    assert tq.size(hoist(tmp_path), LOWERING).supply is None


def test_a_lossless_arm_gives_back_all_that_it_draws_and_its_motors_share_the_bus(tmp_path):
    motor = "motor = { rotor_inertia = 1e-4, torque_constant = 0.1, resistance = 0 }"
    drives = f"joint1 = {{ ratio = 50, {motor} }}\njoint2 = {{ ratio = -30, {motor} }}"
    motion = tq.motions.waypoints([[0, 0], [1.5, -2], [0, 0]], durations=1.0)
    sizing = tq.size(load(tmp_path, f'extends = "two-link"\n[drives]\n{drives}'), motion)
    assert sizing.supply.regenerated_energy == pytest.approx(sizing.supply.energy, rel=1e-6)
    assert sizing.supply.peak_power == pytest.approx((sizing.torque * sizing.speed).sum(axis=1).max())
    assert sizing.supply.energy < sum(joint.energy for joint in sizing.joints.values())


def test_a_cycle_in_pieces_gives_the_same_figures(tmp_path):
    thermal = "torque_constant = 0.5, resistance = 1, thermal_resistance = 2, thermal_time_constant = 5"
    robot = hoist(tmp_path, f", brake_torque = 9, {thermal}", "efficiency = 0.8, momentary_torque = 50")
    motion = tq.motions.waypoints([[0], [1], [0]], durations=[1.0, 0.7], pauses=0.2)
    fine = tq.motions.waypoints([[0], [1], [0]], durations=[1.0, 0.7], pauses=0.2, rate=35_000)  # two pieces
    whole, parted = (tq.size(robot, x, stop_time=0.2) for x in (motion, fine))
    assert len(whole.drives["axis"].figures) == 10
    assert parted.drives["axis"].figures == pytest.approx(whole.drives["axis"].figures, rel=1e-4)
    assert vars(parted.supply) == pytest.approx(vars(whole.supply), rel=1e-4)


def test_a_free_base_gives_way_in_a_stop(tmp_path):
    """Two discs on one axis feel their reduced inertia, 2 · 6 / (2 + 6)."""
    discs = "[links]\nbase = { mass = 9, inertia = [6, 6, 6] }\ndisc = { mass = 3, inertia = [2, 2, 2] }\n"
    discs += '[joints.axis]\ntype = "continuous"\nparent = "base"\nchild = "disc"\naxis = [0, 0, 1]\n'
    discs += "[drives.axis]\nratio = 10\nmotor = { rotor_inertia = 0.005 %s }"
    timed = tq.size(
        load(tmp_path, discs % "", floating=True), phases((1, 3, 0)), stop_time=0.5, free_floating=True
    )
    assert timed.drives["axis"].figures["gear_stop_torque"] == pytest.approx(1.5 * 3 / 0.5)
    braked = tq.size(
        load(tmp_path, discs % ", brake_torque = 1", floating=True), phases((1, 3, 0)), free_floating=True
    )
    assert braked.drives["axis"].figures["gear_stop_torque"] == pytest.approx(10 * 1.5 / (1.5 + 0.5))
