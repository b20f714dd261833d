"""Faulty torque channels: `torques`, `identify` and `sense` name the same cause, and sound ones get no fault."""

import re
import tracemalloc

import numpy as np
import pytest
from support.cli import torqline
from support.diagnostics import has
from support.recordings import arm, recorded, simulated, with_torques, write_log

import torqline as tq
from torqline._formats.logs.stream import open_log
from torqline._jobs.channels.check import ChannelCheck

DRIVES = "format = 1\nextends = 'two-link'\n" + "".join(
    f"[joints.joint{k}]\narmature = 0.1\nviscous = 0.8\ncoulomb = 0.5\n" for k in (1, 2)
)


CODES = [
    f"torque-{x}" for x in ("dead", "stuck", "clipped", "reversed", "lagging", "spiked", "missing", "scale")
]


def checked(robot, motion):
    return [x for x in tq.torques(robot, motion).diagnostics if x.code in CODES]


def found(faults):
    return [(x.code.removeprefix("torque-"), *re.findall(r"joint\d", x.cause)) for x in faults]


def spoilt(kind, t, column, rng):
    """One channel with one fault. Those that come and go last from 7 to 8 s."""
    during, middle = (t >= 7) & (t < 8), np.searchsorted(t, 7)
    return {
        "dead": lambda: 0 * column,
        "dead for a while": lambda: np.where(during, 0, column),
        "dead but for a flicker": lambda: 0.01 * (rng.random(len(t)) < 0.1),
        "stuck": lambda: np.where(during, column[middle], column),
        "stuck throughout": lambda: np.full(len(t), 1.5),
        "clipped": lambda: np.clip(column, *np.quantile(column, [0.1, 0.9])),
        "reversed": lambda: -column,
        "lagging": lambda: np.interp(t - 0.04, t, column),
        "spiked": lambda: np.where(np.arange(len(t)) == middle, 300, column),
        "missing": lambda: np.where(during, np.nan, column),
        "missing throughout": lambda: np.nan * column,
    }[kind]()


KINDS = ["dead", "dead for a while", "dead but for a flicker", "stuck", "stuck throughout", "clipped"]
KINDS += ["reversed", "lagging", "spiked", "missing", "missing throughout"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.toml").write_text(DRIVES)
    return tmp_path


def write(name, robot, motion, tau):
    return write_log(name, robot, motion.t, position=motion.q, velocity=motion.v, effort=tau)


@pytest.mark.parametrize("kind", KINDS)
def test_each_fault_is_named_on_any_joint_and_in_any_chunks(kind):
    for seed, joint in enumerate([0, 1, 2, 3, 5]):
        rng = np.random.default_rng(seed)
        motion = recorded(arm(), rng, noise=0.05, rate=rng.choice([100.0, 250.0, 500.0]))
        tau = motion.tau.copy()
        tau[:, joint] = spoilt(kind, motion.t, tau[:, joint], rng)
        motion = with_torques(motion, tau)
        whole, parts = (checked(arm(0.5), x) for x in (motion, open_log(motion, arm(), chunk_rows=333)))
        assert found(whole) == [(kind.split()[0], f"joint{joint + 1}")]
        assert parts == whole


@pytest.mark.parametrize("kind", [x for x in KINDS if x != "reversed"])
def test_the_three_jobs_name_the_same_cause_and_are_not_misled(kind, folder):
    robot, rng = tq.load("arm.toml"), np.random.default_rng(1)
    motion = recorded(robot, rng, noise=0.05)
    tau = np.column_stack([motion.tau[:, 0], spoilt(kind, motion.t, motion.tau[:, 1], rng)])
    log = write("log.csv", robot, motion, tau)
    torques = torqline("torques", "arm.toml", log, "--friction", "--json").json
    fit = torqline("identify", "two-link", log, "--json").json
    sensed = torqline("sense", "arm.toml", log, "--free", "0:5", "--json", status=None).json
    (fault,) = torques["channel_faults"]
    assert (fault["kind"], fault["joints"]) == (kind.split()[0], ["joint2"])
    for result in (torques, fit, sensed):
        assert has(result["diagnostics"], f"torque-{fault['kind']}", "joint2")
    errors = [joint["rms_error"] for joint in torques["joints"].values()]
    assert max(filter(None, errors)) < 0.1 and sensed["events"] == []
    assert ("No contact" in sensed["summary"]) == (kind == "lagging")
    joint = fit["joints"]["joint2"]
    if errors[1] is None:
        assert joint["viscous"] is None and "joint2" in fit["summary"]
    else:
        assert joint["viscous"]["value"] == pytest.approx(0.8, abs=0.03)


def test_a_light_joint_without_friction_that_mirrors_the_model_is_reversed():
    motion = recorded(arm(0.0), np.random.default_rng(0), noise=0.01)
    assert found(checked(arm(0.0), with_torques(motion, motion.tau * [1, 1, 1, 1, -1, 1]))) == [
        ("reversed", "joint5")
    ]


def test_a_channel_of_noise_is_dead():
    rng = np.random.default_rng(0)
    motion = recorded(arm(), rng, noise=0.05)
    tau = motion.tau.copy()
    tau[:, 2] = rng.normal(0.3, 0.05, len(tau))
    assert found(checked(arm(), with_torques(motion, tau))) == [("dead", "joint3")]


@pytest.mark.parametrize(
    "form", ["exact", "noisy", "coarse", "held", "sparse", "payload", "paused", "simulated"]
)
def test_sound_channels_get_no_fault(form):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        real = arm().with_payload("tool", 3.0, rng.normal(size=3) / 10) if form == "payload" else arm()
        motion = recorded(real, rng, noise=0.0 if form == "exact" else 0.03, rate=500.0, seconds=8.0)
        tau = motion.tau
        if form == "coarse":
            tau = np.round(tau / 0.25) * 0.25
        elif form == "held":
            tau = np.repeat(tau[1::3], 3, axis=0)[np.minimum(np.arange(len(tau)), len(tau) - 2)]
        elif form == "sparse":
            tau = np.where(np.arange(len(tau))[:, None] % 10, np.nan, tau)
        elif form == "paused":
            motion = tq.motions.waypoints(rng.uniform(-1, 1, (4, 6)), 1.5, pauses=3.0, rate=200)
            tau = real.inverse_dynamics(motion.q, motion.v, motion.a, friction=True)
        elif form == "simulated":
            t, q, v, tau = simulated((10, 20, 30, 31)[seed]).values()
            motion = tq.Trajectory(t, q, v, np.gradient(v, t, axis=0))
        assert found(checked(arm(0.0), with_torques(motion, tau))) == []


def test_a_passive_joint_is_not_dead():
    robot, state, rows = tq.load("two-link"), np.array([[-1.0, 0.8], [0, 0]]), []
    for step in range(4000):
        tau = np.array([3 * np.sin(step / 300), 0.0])
        a = robot.forward_dynamics(*state, tau)
        rows.append([*state, a, tau])
        state = state + 0.001 * np.array([state[1] + 0.001 * a, a])
    motion = tq.Trajectory(np.arange(4000) / 1000, *np.transpose(rows, (1, 0, 2)))
    assert found(checked(robot.with_payload("tool", 0.05), motion)) == []


def test_the_measured_logs_get_no_fault(measured):
    logs = [("tx40/tx40.urdf", "tx40/log.csv")]
    logs += [
        ("double_pendulum/double_pendulum.urdf", f"double_pendulum/trajectory_0{k}.csv") for k in (1, 4, 5)
    ]
    for robot, log in logs:
        assert torqline("torques", measured / robot, measured / log, "--json").json["channel_faults"] == []


def test_memory_stays_bounded_while_a_channel_is_stuck(monkeypatch):
    monkeypatch.setattr("torqline._log.storage.MEMORY_BYTES", 0)
    monkeypatch.setenv("TORQLINE_THREADS", "1")  # so that the peak does not depend on timing
    robot, peaks = tq.load("two-link"), []
    motion = recorded(robot, np.random.default_rng(0), noise=0.1, rate=1000.0, seconds=200.0)
    motion = with_torques(motion, np.where((motion.t > 5)[:, None] & [False, True], 1.0, motion.tau))
    for rows in (3000, 70_000, 200_000):
        log = open_log(motion[:rows], robot, chunk_rows=4096)
        tracemalloc.start()
        channels = ChannelCheck(robot, log, log.read()).channels()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert found(x.text for x in channels.faults) == [("stuck", "joint2")] and peaks[2] < 1.2 * peaks[1]


def still(folder, torques):
    rows = [f"{0.02 * k},0,0,{torques}" for k in range(5)]
    header = "time,joint1.position,joint2.position,joint1.effort,joint2.effort"
    (folder / "log.csv").write_text("\n".join([header, *rows]))
    return "log.csv"


def test_reversed_torques_are_not_blamed_on_friction_and_the_remedy_works(folder):
    log = still(folder, "-19.62,-4.905")
    text = torqline("torques", "two-link", log).stdout
    assert "--scale effort=-1" in text and "friction" not in text
    assert torqline("sense", "two-link", log, status=2).codes == ["torque-reversed"]
    flipped = torqline("torques", "two-link", log, "--scale", "effort=-1", "--json").json
    assert flipped["findings"] == [] and flipped["joints"]["joint1"]["rms_error"] < 1e-9


def test_zero_efforts_are_no_measurement(folder):
    result = torqline("torques", "two-link", still(folder, "0,0"), "--json").json
    assert has(result["diagnostics"], "torque-dead") and len(result["findings"]) == 1
    assert result["joints"]["joint1"]["rms_error"] is None


def test_amperes_in_effort_are_refused_with_a_remedy_that_works(folder):
    constants = "[transmission]\nmatrix = [101, 101]\ntorque_constants = [0.1089, 0.1089]\n"
    (folder / "geared.toml").write_text(f"format = 1\nextends = 'two-link'\n{constants}")
    robot = tq.load("two-link")
    motion = recorded(robot, np.random.default_rng(0), seconds=3.0)
    with open("echo.csv", "w") as file:  # as `ros2 topic echo --csv` writes it
        for t, *values in zip(motion.t, motion.q, motion.v, motion.tau / (101 * 0.1089), strict=True):
            stamp = divmod(1_700_000_000 * 10**9 + round(t * 1e9), 10**9)
            print(*stamp, "base", *robot.joint_names, *np.concatenate(values), sep=",", file=file)
    assert "--currents" in torqline("torques", "geared.toml", "echo.csv").stdout
    assert "--currents" in torqline("sense", "geared.toml", "echo.csv", status=2).stderr
    assert torqline("sense", "geared.toml", "echo.csv", "--currents", "--json").json["peak_force"] < 0.05


def test_torques_from_past_the_gear_hold_no_drive_terms(folder):
    robot = tq.load("two-link")
    motion = recorded(robot, np.random.default_rng(0), noise=0.01)
    header = ["time", "success_rate", *(f"state.{x}[{k}]" for x in ("q", "dq", "tau_J") for k in range(2))]
    table = np.column_stack([8e6 + 1000 * motion.t, 1 + 0 * motion.t, motion.q, motion.v, motion.tau])
    np.savetxt("franka.csv", table, "%.9g", ",", header=",".join(header), comments="")
    sense = "sense", "arm.toml", "franka.csv", "--thresholds", 0.3, "--json"
    assert torqline(*sense).json["events"] == [] and torqline(*sense, "--torque-at", "motor").json["events"]
    joint = torqline("torques", "arm.toml", "franka.csv", "--friction", "--json").json["joints"]["joint1"]
    needed = tq.load("arm.toml").inverse_dynamics(motion.q, motion.v, motion.a, friction=True)
    assert joint["rms_error"] < 0.05 and joint["peak_torque"] == pytest.approx(abs(needed[:, 0]).max(), 0.01)
    fit = torqline("identify", "arm.toml", "franka.csv", "-o", "fitted.toml", "--json").json
    assert fit["joints"]["joint1"]["error_before"] < 0.05
    assert tq.load("fitted.toml").friction_torque([1, 1]) == pytest.approx([1.3, 1.3], abs=0.02)


def test_friction_that_shows_past_the_gear_is_kept(folder):
    motion = recorded(tq.load("arm.toml"), np.random.default_rng(0), noise=0.01)
    log = tq.Trajectory(motion.t, motion.q, motion.v, motion.a, motion.tau, tau_past_gear=True)
    assert tq.sense(tq.identify(tq.load("two-link"), log).robot, log, thresholds=0.3).events == ()
