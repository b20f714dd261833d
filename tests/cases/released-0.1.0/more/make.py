"""Wrote the pickles beside it, with release 0.1.0 on the path. `figures` says what each must still give."""

import json
import pickle
from pathlib import Path

import numpy as np

import torqline as tq

HERE = Path(__file__).parent
TREE = (
    HERE.parents[2] / "formats/robots/format_1/extending.flat.toml"
)  # every kind of joint, mimics and drives
STATE = [0.3, -0.7], [1.0, -2.0], [0.5, 4.0]


def torques(robot):
    v = np.linspace(-1, 2, robot.nv)
    return robot.inverse_dynamics(robot.integrate(robot.neutral, v, 0.4), v, -v, friction=True)


def figures(name, x):
    """Numbers that depend on all that matters in the object."""
    arm = tq.load("two-link")
    parts = {
        "robot": lambda: [torques(x)],
        "trajectory": lambda: [x.q, x.tau, x.gaps, x.cutoff, x[2:].gaps],
        "controller": lambda: [x.torque([0, 0], [0, 0], *STATE), x.rate],
        "observer": lambda: [x.step(*STATE), x.wrench("tool")],
        "loads": lambda: [arm.inverse_dynamics(*STATE, wrenches=[x[0]], base=x[1])],
        "terms": lambda: [x[0].gravity, x[1].mount, x[2].dq],
        "simulation": lambda: [x.q, x.tau, x.max_error],
        "sizing": lambda: [x.binding.usage, x.joints["shoulder_pan_joint"].rms_torque, torques(x.robot)],
        "identification": lambda: [x.joints["joint1"].viscous.value, torques(x.robot)],
        "sensing": lambda: [x.thresholds, x.events[0].start, x.events[0].wrench],
        "verification": lambda: [x.passed, x.largest_difference],
        "space": lambda: [x[0].attitude_drift, x[1].impulse, torques(x[1].robot)],
        "error": lambda: [isinstance(x, tq.TorqlineError), len(str(x))],
    }[name.partition("_")[0]]()
    return np.concatenate([np.ravel(part) for part in parts]).astype(float).tolist()


def objects():
    arm, satellite = tq.load("two-link"), tq.load("space-arm")
    m = tq.motions.sinusoids([0.5, 0.3], [0.5, 0.8], 4, rate=100)
    tau = arm.inverse_dynamics(m.q, m.v, m.a) + np.random.default_rng(0).normal(0, 0.01, m.q.shape)
    controller = tq.control.ComputedTorque(arm, kp=[100, 80], kd=20, rate=500, friction=True)
    observer = tq.MomentumObserver(arm, 0.01, thresholds=1.0)
    observer.step(*STATE), observer.step(*STATE), observer.wrench("tool")
    reach = tq.motions.waypoints([[0] * 7, [0.5] * 7], durations=1, rate=10)
    cycle = tq.motions.waypoints([[0] * 6, [0.5] * 6], durations=1, rate=20)
    pushed = tau + np.outer((m.t > 3) & (m.t < 3.5), [4, 2])
    for protocol in (0, 2, 5):
        yield f"robot_protocol_{protocol}", tq.load(TREE), protocol
    yield "robot_floating_locked", tq.load(TREE, floating=True, joints=["slide", "elbow"]), 4
    short = tq.Trajectory(m.t[:9], m.q[:9], m.v[:9], m.a[:9], tau[:9], gaps=[4], cutoff=8.0, derived=["a"])
    yield "trajectory_protocol_0", short, 0
    yield "trajectory_protocol_5", short, 5
    yield "controller", controller, 4
    yield "observer", observer, 4
    yield "loads", (tq.Wrench("tool", [1, 2, 0]), tq.BaseMotion(linear_acceleration=[3, 0, 0])), 4
    terms = arm.torque_terms(*STATE), arm.joint_loads(*STATE), arm.inverse_dynamics_derivatives(*STATE)
    yield "terms", terms, 4
    yield "simulation", tq.simulate(arm, controller, m[:3]), 4
    yield "sizing", tq.size(tq.load(HERE.parent / "sized.toml"), cycle), 4
    yield "identification", tq.identify(arm, tq.Trajectory(m.t, m.q, m.v, m.a, tau + 2 * m.v)), 4
    yield "sensing", tq.sense(arm, tq.Trajectory(m.t, m.q, m.v, m.a, pushed), "tool", free=(0, 2.5)), 4
    yield "verification", tq.verify(arm, samples=2), 4
    grasp = tq.space.capture(satellite, [0.5] * 7, np.ones(13), "tool", mass=30, inertia=[9, 11, 6])
    yield "space", (tq.space.free_motion(satellite, reach), grasp), 4
    yield "error", tq.TorqlineError("a message"), 4


if __name__ == "__main__":
    expected = {}
    for name, value, protocol in objects():
        (HERE / f"{name}.pickle").write_bytes(data := pickle.dumps(value, protocol))
        expected[name] = figures(name, pickle.loads(data))
    lines = (f" {json.dumps(name)}: {json.dumps(numbers)}" for name, numbers in expected.items())
    (HERE / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
