import numpy as np
import polars as pl
import pytest
from support.cli import torqline
from support.diagnostics import has, refused
from support.recordings import (
    HOME,
    PUSH,
    PUSH_SPAN,
    arm,
    arm_mjcf,
    recorded,
    simulated,
    with_torques,
    write_log,
)

import torqline as tq

WRENCH = np.array([5.0, -3.0, 8.0, 0.5, 0.2, -0.4])


def held(robot, q, wrench=WRENCH):
    """0.3 s of standing still under a wrench at the tool."""
    rows, still = np.tile(q, (300, 1)), np.zeros((300, robot.nv))
    tau = robot.inverse_dynamics(rows, still, still, [tq.Wrench("tool", wrench[:3], wrench[3:])])
    return tq.Trajectory(np.arange(300) / 1000, rows, still, still, tau)


def wrenches_of(robot, q, torque, **options):
    """The wrench for each row of external torques. The robot stands in each pose for two rows, with gaps between."""
    q, tau = (np.repeat(x, 2, axis=0) for x in (q, robot.gravity_torque(q) - torque))
    rest = np.zeros_like(tau)
    log = tq.Trajectory(np.arange(len(q)), q, rest, rest, tau, gaps=range(2, len(q), 2))
    return tq.sense(robot, log, "tool", trust_torques=True, **options).wrench[1::2]


@pytest.mark.parametrize("velocities", [True, False])
def test_a_20_newton_push_in_mujoco(velocities, tmp_path):
    def log(name, series):
        return write_log(tmp_path / name, arm(), **series | ({} if velocities else {"velocity": None}))

    free, pushed = log("free.csv", simulated(10)), log("push.csv", simulated(20, push=True))
    result = tq.sense(arm(), pushed, "tool", free=free)
    (contact,) = result.events
    assert PUSH_SPAN[0] <= contact.start <= PUSH_SPAN[0] + 0.02
    assert contact.end == pytest.approx(PUSH_SPAN[1], abs=0.04)
    assert np.linalg.norm(contact.wrench[:3] - PUSH) < 0.05 * 20
    during = (result.t > 2.1) & (result.t < 2.9)
    true = PUSH @ arm().jacobian(simulated(20, push=True)["position"][during], "tool")[:, :3]
    for estimate in (result.residual, result.observer):
        assert np.abs(np.mean(estimate[during] - true, axis=0)).max() < 0.15
    for seed in (30, 31):
        assert tq.sense(arm(), log("other.csv", simulated(seed)), "tool", free=free).events == ()


def test_the_observer_ignores_accelerations_and_the_residual_is_exact():
    robot = arm(0.0)
    wrenches = [tq.Wrench("tool", WRENCH[:3], WRENCH[3:])]
    motion = recorded(robot, np.random.default_rng(0), wrenches=wrenches, seconds=1.0, rate=1000.0)
    result = tq.sense(robot, motion)
    assert result.residual == pytest.approx(WRENCH @ robot.jacobian(motion.q, "tool"), abs=1e-10)
    blind = tq.sense(robot, tq.Trajectory(motion.t, motion.q, motion.v, 0 * motion.a, motion.tau))
    assert np.array_equal(blind.observer, result.observer)
    assert result.events is None and result.thresholds is None


def test_the_wrench_in_world_and_local_axes():
    motion, turn = held(arm(), HOME), arm().pose(HOME, "tool")[:3, :3]
    assert tq.sense(arm(), motion).wrench[-1] == pytest.approx(WRENCH)
    assert tq.sense(arm(), motion, axes="local").wrench[-1] == pytest.approx(
        (WRENCH.reshape(2, 3) @ turn).ravel()
    )


def test_what_a_singularity_hides_is_flagged_and_the_rest_is_right():
    robot = tq.load("two-link")
    force = np.array([3.0, 4.0, 5.0, 0, 0, 0])
    bent, straight = (tq.sense(robot, held(robot, q, force)) for q in ([0.0, 1.0], [0.0, 0.0]))
    assert bent.force_only and bent.observable[-1].tolist() == [True, True] + [False] * 4
    assert bent.wrench[-1, :2] == pytest.approx([3, 4])
    assert straight.observable[-1].tolist() == [False, True] + [False] * 4
    assert straight.wrench[-1, 1] == pytest.approx(4) and has(straight.findings, "unobservable", "fx", "fz")
    assert not tq.sense(robot, held(robot, [0.3, 1.0]), force_only=False).observable.any()


def test_every_observable_component_is_right_near_singularities():
    robot, rng = arm(0.0), np.random.default_rng(0)
    q = rng.uniform(-3, 3, (400, 6))
    q[::2, 4] = rng.normal(size=200) * 0.02
    found = wrenches_of(robot, q, WRENCH @ robot.jacobian(q, "tool"))
    assert 0.3 < np.isnan(found).any(axis=1).mean() < 0.8
    assert np.nanmax(np.abs(found - WRENCH)) < 0.05 * np.linalg.norm(WRENCH)


def test_what_is_hidden_stays_hidden_where_several_eigenvalues_are_zero():
    """Two joints and a whole wrench, against NumPy's pseudo-inverse. The lever's scale is left open, 1 to 2 m."""
    robot, q = tq.load("two-link"), np.random.default_rng(0).uniform([-0.1, 1], [0.1, 2], (1500, 2))
    observed = ~np.isnan(wrenches_of(robot, q, np.ones_like(q), force_only=False))[:, 1]
    scaled = [robot.jacobian(q, "tool") * np.repeat([1, lever], 3)[:, None] for lever in (1, 2)]
    leaks = np.array([1 - (x @ np.linalg.pinv(x))[:, 1, 1] for x in scaled])
    assert observed[leaks.max(axis=0) < 0.05**2].all() and not observed[leaks.min(axis=0) > 0.05**2].any()


def test_a_noisy_joint_counts_less_where_joints_outnumber_the_unknowns():
    robot, force = arm(0.0), WRENCH[:3]
    torque = force @ robot.jacobian(HOME, "tool")[:3] + [0, 5, 0, 0, 0, 0]
    noise = np.array([0.1, 10, 0.1, 0.1, 0.1, 0.1])
    found = wrenches_of(robot, HOME[None], torque[None], force_only=True, thresholds=noise)
    assert found[0, :3] == pytest.approx(force, abs=0.05)


def test_windows_change_nothing_and_a_gap_restarts(monkeypatch):
    robot, rng = tq.load("two-link"), np.random.default_rng(0)
    motion = recorded(robot, rng, noise=0.05, seconds=6.0, rate=500.0)
    t = motion.t
    pushes = ((t > 2) & (t < 2.5)) | ((t > 2.54) & (t < 2.8)) | ((t > 3.5) & (t < 5)) | (t > 5.8)
    kept = (t < 4) | (t >= 4.5)
    arrays = t, motion.q, motion.v, motion.a, motion.tau - pushes[:, None] * [2.0, 0.0]
    torn = tq.Trajectory(*(x[kept] for x in arrays), gaps=[2000])
    whole = tq.sense(robot, torn, free=(0, 1.9))
    spans = [(x.start, x.end) for x in whole.events]
    assert np.allclose(spans, [(2, 2.8), (3.5, 4), (4.5, 5), (5.8, 6)], atol=0.04)
    assert whole.events[0].joints == ("joint1",) and not whole.observer[2000].any()
    for rows in (7, 1000):
        monkeypatch.setattr("torqline._jobs.sensing.estimates._WINDOW_ROWS", rows)
        chunked = tq.sense(robot, torn, free=(0, 1.9))
        assert chunked.observer == pytest.approx(whole.observer, abs=1e-12)
        assert [(x.start, x.end) for x in chunked.events] == spans


def test_missing_torques():
    motion = held(arm(), HOME, WRENCH * [1, 1, 1, 0, 0, 0])
    tau = motion.tau.copy()
    tau[1:-1:2], tau[:, 5] = np.nan, np.nan
    result = tq.sense(arm(), with_torques(motion, tau), force_only=True, thresholds=0.5)
    assert result.wrench[-1, :3] == pytest.approx(WRENCH[:3]) and np.isnan(result.observer[:, 5]).all()
    assert len(result.events) == 1 and has(result.findings, "unmeasured-joint", "joint6")
    assert has(result.findings, "static-friction", "joint1")


def test_the_measured_tx40_touches_nothing_once_calibrated(measured):
    robot, log = tq.load(measured / "tx40/tx40.urdf"), measured / "tx40/log.csv"
    assert has(tq.sense(robot, log, free=(0, 5)).findings, "poor-model")
    assert tq.sense(tq.identify(robot, log, span=(0.1, 5)).robot, log, free=(0, 5)).events == ()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "arm.xml").write_text(arm_mjcf())
    write_log("push.csv", arm(), **simulated(20, push=True))
    return tmp_path


def test_the_command_writes_table_plot_report_and_json(folder):
    write_log("<i>free.csv", arm(), **simulated(10))
    outputs = "-o", "out.csv", "--plot", "p.svg", "--report", "r.html", "--json"
    result = torqline(
        "sense", "arm.xml", "push.csv", "--frame", "tool", "--free", "<i>free.csv", *outputs
    ).json
    (contact,) = result["events"]
    assert np.linalg.norm(contact["wrench"][:3] - PUSH) < 1 and result["observable_share"]["fz"] == 1
    table = pl.read_csv("out.csv")
    assert table.width == 26 and table.filter(pl.col("contact_level") >= 1)["time"][0] == contact["start"]
    assert table.filter(pl.col("time").is_between(2.1, 2.9))["tool.fz"].mean() == pytest.approx(-16, rel=0.05)
    page = (folder / "r.html").read_text(encoding="utf-8")
    assert (
        page.index(f"{contact['start']:.3f}") < page.index("<img") < page.index("Assumptions")
        and "<i>" not in page
    )
    assert "<svg" in (folder / "p.svg").read_text(encoding="utf-8")


def test_the_command_without_thresholds_claims_no_contacts(folder):
    run = torqline("sense", "arm.xml", "push.csv", "-o", "-", "--force-only")
    assert run.stdout.splitlines()[0].endswith("tool.mz")
    result = torqline("sense", "arm.xml", "push.csv", "--json").json
    assert result["events"] is None and has(result["diagnostics"], "no-thresholds", "--free")
    assert (result["verdict"], tq.sense(arm(), "push.csv", thresholds=50).verdict) == ("not checked", "pass")


def test_the_function_does_all_that_the_command_does(folder):
    stated = torqline("sense", "arm.xml", "push.csv", "--free", "0:1.8", "-o", "theirs.csv", "--json").json
    result = tq.sense(tq.load("arm.xml"), "push.csv", free=(0, 1.8))
    result.save("ours.csv"), result.plot("p.png"), result.report("r.html")
    assert pl.read_csv("ours.csv").equals(pl.read_csv("theirs.csv"))
    assert result.to_dict().keys() == stated.keys() and result.verdict == stated["verdict"] == "fail"
    assert str(result).startswith(stated["summary"]) and not any("--" in x for x in result.diagnostics)
    with refused("unknown-name", "cutof"):
        tq.sense(arm(), "push.csv", cutof=5)


def test_a_span_cuts_the_log_but_not_a_free_log_of_its_own(folder):
    write_log("free.csv", arm(), **simulated(10))
    before = tq.sense(arm(), "push.csv", free="free.csv", span=(0.5, 1.9))
    assert before.events == () and before.t[[0, -1]] == pytest.approx([0.5, 1.9], abs=0.0011)
    during = torqline(
        "sense", "arm.xml", "push.csv", "--free", "free.csv", "--span", "1.5:2.5", "--json"
    ).json
    assert [(x["start"], x["end"]) for x in during["events"]] == [pytest.approx((2, 2.5), abs=0.02)]
    assert [x["threshold"] for x in during["joints"].values()] == pytest.approx(before.thresholds)


@pytest.mark.parametrize(
    "arguments, scale, named",
    [
        ("", None, ".effort"),
        ("", 0.09, "[torque-scale]"),
        ("--frame tol", 1, "'tol'"),
        ("--frame world", 1, "[fixed-frame]"),
        ("--free 0:0.05", 1, "[too-few-rows]"),
        ("--free 20:30", 1, "[too-few-rows]"),
        ("--free 0:1 --thresholds 3", 1, "--thresholds"),
        ("--thresholds 1,2", 1, "thresholds"),
        ("--gain 0", 1, "gain"),
        ("--axes tool", 1, "[unknown-name]"),
    ],
)
def test_bad_input_writes_nothing(arguments, scale, named, folder):
    series = simulated(10)
    write_log("log.csv", arm(), **series | {"effort": scale and scale * series["effort"]})
    run = torqline("sense", "arm.xml", "log.csv", "-o", "out.csv", *arguments.split(), status=2)
    assert named in run.stderr and not run.stdout and not (folder / "out.csv").exists()


def test_the_wrench_is_that_of_least_squares_in_the_directions_that_the_joints_observe():
    """Against NumPy's pseudo-inverse. In half of the rows the elbow is nearly straight."""
    robot, rng = tq.load("two-link"), np.random.default_rng(0)
    q, torque = rng.uniform(-3, 3, (500, 2)), rng.normal(size=(500, 2))
    q[::2, 1] = rng.normal(0, 0.1, 250)
    found = wrenches_of(robot, q, torque, axes="local")[:, :3]
    transposed = robot.jacobian(q, "tool", axes="local")[:, :3].swapaxes(1, 2)
    inverse = np.linalg.pinv(transposed, rcond=0.02)
    hidden = 1 - np.einsum("nij,nji->ni", inverse, transposed) > 0.05**2
    assert set(hidden.sum(axis=1)) == {1, 2} and (np.isnan(found) == hidden).all()
    assert found[~hidden] == pytest.approx(
        np.einsum("nij,nj->ni", inverse, torque)[~hidden], rel=1e-6, abs=1e-8
    )


def test_a_contact_that_spans_two_windows_of_a_mapped_log_is_one(monkeypatch):
    monkeypatch.setattr("torqline._log.storage.MEMORY_BYTES", 0)
    robot = tq.load("two-link")
    motion = recorded(robot, np.random.default_rng(0), noise=0.05, seconds=140.0, rate=1000.0)
    pushes = ((motion.t > 65) & (motion.t < 66)) | ((motion.t > 130.9) & (motion.t < 131.05))
    result = tq.sense(robot, with_torques(motion, motion.tau - pushes[:, None] * [2.0, 0.0]), free=(0, 60))
    assert np.allclose([(x.start, x.end) for x in result.events], [(65, 66), (130.9, 131.05)], atol=0.04)
    assert result.observer[65_100:66_000] == pytest.approx(np.tile([2.0, 0.0], (900, 1)), abs=0.1)


def test_a_screw_feels_a_force_along_its_axis(tmp_path):
    """Its lead is a lever of 3 mm, beside links of 1 m."""
    (tmp_path / "scara.toml").write_text(
        'format = 1\nextends = "two-link"\nlinks.nut = { mass = 1, inertia = [0.02, 0.02, 0.001] }\n'
        'joints.screw = { type = "helical", parent = "tool", child = "nut", axis = [0, 0, 1], lead = "20 mm" }'
    )
    robot, q, rest = tq.load(tmp_path / "scara.toml"), np.tile([0.3, 1.2, 40.0], (300, 1)), np.zeros((300, 3))
    tau = robot.inverse_dynamics(q, rest, rest, [tq.Wrench("nut", WRENCH[:3])])
    result = tq.sense(robot, tq.Trajectory(np.arange(300) / 1000, q, rest, rest, tau), "nut")
    assert result.wrench[-1, :3] == pytest.approx(WRENCH[:3])
