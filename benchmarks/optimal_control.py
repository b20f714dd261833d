"""Optimal control beside Crocoddyl, on one thread: the same problems, from the same start, to the same tolerance.

Crocoddyl comes from conda-forge; docs/performance.md has the command. Its box solver can bound only torques, so in
the problems that both solve, the robots' limits on speed and travel are taken out.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import crocoddyl as cr
import numpy as np
import pinocchio as pin
from common import duration, example_urdf, print_machine, print_table, seconds

import torqline as tq

CHECK = "--check" in sys.argv
TOLERANCE, ITERATIONS = 1e-6, 200
HOME = np.array([0, -0.785, 0, -2.356, 0, 1.571, 0.785])
TOOL, FEET = "panda_link8", [f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR")]


def load(path, floating=False, locked=(), only_torques=True):
    text = example_urdf(path).read_text()
    model = pin.buildModelFromXML(text, *[pin.JointModelFreeFlyer()] * floating)
    if locked:
        model = pin.buildReducedModel(model, list(map(model.getJointId, locked)), pin.neutral(model))
    if only_torques:
        text = re.sub(r'\s(lower|upper|velocity)="[^"]*"|<safety_controller[^>]*>', "", text)
        text = text.replace('"revolute"', '"continuous"')
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        return tq.load(text, floating, joints=list(model.names)[1 + floating :], mimic=False), model


def costs_of(state, nu, *terms):
    """Each term is a residual, and the factor on it or on each of its entries."""
    costs = cr.CostModelSum(state, nu)
    for k, (residual, factor) in enumerate(terms):
        activation = cr.ActivationModelWeightedQuad(np.broadcast_to(factor, residual.nr) ** 2.0)
        costs.addCost(str(k), cr.CostModelResidual(state, activation, residual), 1.0)
    return costs


class Reach:
    """A Panda brings its flange to a point."""

    def __init__(self, steps=30, dt=0.01, only_torques=True):
        fingers = ["panda_finger_joint1", "panda_finger_joint2"]
        robot, self.model = load("panda_description/urdf/panda.urdf", False, fingers, only_torques)

        def running(q, v, tau, goal):
            return 10 * (robot.pose(q, TOOL)[:3, 3] - goal), 0.1 * v, 0.003 * tau

        def terminal(q, v, goal):
            return 30 * (robot.pose(q, TOOL)[:3, 3] - goal), v

        self.robot, self.q = robot, HOME
        self.ours = tq.control.OptimalControl(
            robot, steps=steps, dt=dt, running=running, terminal=terminal, parameters={"goal": 3}
        )

    def cases(self, count):
        poses = HOME + np.random.default_rng(2026).uniform(-1, 1, (count, 7))
        return [{"goal": x} for x in self.robot.pose(poses, TOOL)[:, :3, 3]]

    def theirs(self, goal):
        state = cr.StateMultibody(self.model)
        tool = cr.ResidualModelFrameTranslation(state, self.model.getFrameId(TOOL), goal)
        speed = cr.ResidualModelState(state, np.zeros(14))

        def node(dt, *terms):
            model = cr.DifferentialActionModelFreeFwdDynamics(
                state, cr.ActuationModelFull(state), costs_of(state, 7, *terms)
            )
            return cr.IntegratedActionModelEuler(model, dt)

        running = node(
            self.ours.dt, (tool, 10), (speed, np.repeat([0, 0.1], 7)), (cr.ResidualModelControl(state), 0.003)
        )
        last = node(0.0, (tool, 30), (speed, np.repeat([0, 1], 7)))
        return cr.ShootingProblem(np.r_[HOME, np.zeros(7)], [running] * self.ours.steps, last)


class Trot:
    """A Go2 trots at a given velocity. Crocoddyl has the friction cones as a penalty."""

    POSTURE, RATES = np.r_[0, 0, 30, 30, 30, 30, [2] * 12], np.r_[5, 5, [0.1] * 16]

    def __init__(self, steps=25, dt=0.02, only_torques=True):
        robot, self.model = load("go2_description/urdf/go2.urdf", True, (), only_torques)
        self.robot, self.q = robot, np.r_[0, 0, 0, 0, 0, 0, 1, [0, 0.8, -1.6] * 4]
        self.q[2] = -robot.pose(self.q, FEET[0])[2, 3]
        phases = (np.arange(steps + 1)[:, None] + [0, 10, 10, 0]) % 20
        self.schedule = {
            "active": (phases < 10) * 1.0,
            "lift": 0.05 * np.sin(np.pi * phases / 10) ** 2 * (phases >= 10),
        }

        def terminal(q, v, speed):
            return self.POSTURE * robot.difference(self.q, q), self.RATES * (
                v - np.concatenate([speed, np.zeros(16)])
            )

        def running(q, v, tau, speed, lift):
            return *terminal(q, v, speed), 0.03 * tau, 100 * (robot.pose(q, FEET)[:, 2, 3] - lift)

        self.ours = tq.control.OptimalControl(
            robot,
            steps=steps,
            dt=dt,
            running=running,
            terminal=terminal,
            contacts=[tq.Contact(x) for x in FEET],
            parameters={"speed": 2, "lift": 4},
            each="lift",
        )

    def cases(self, count):
        return [
            {"speed": x, **self.schedule} for x in np.random.default_rng(2026).uniform(-0.2, 0.2, (count, 2))
        ]

    def theirs(self, speed, active, lift):
        state, dt, frames = (
            cr.StateMultibody(self.model),
            self.ours.dt,
            list(map(self.model.getFrameId, FEET)),
        )
        posture = (
            cr.ResidualModelState(state, np.r_[self.q, speed, np.zeros(16)], 12),
            np.r_[self.POSTURE, self.RATES],
        )
        cone = cr.FrictionCone(np.eye(3), 1.0, 8, True)

        def node(seconds, active, *terms):
            contacts, costs = cr.ContactModelMultiple(state, 12), costs_of(state, 12, *terms)
            for frame in np.compress(active, frames).tolist():
                gains, axes = np.array([0, 1 / dt]), pin.LOCAL_WORLD_ALIGNED
                contacts.addContact(str(frame), cr.ContactModel3D(state, frame, np.zeros(3), axes, 12, gains))
                barrier = cr.ActivationModelQuadraticBarrier(cr.ActivationBounds(cone.lb, cone.ub))
                residual = cr.ResidualModelContactFrictionCone(state, frame, cone, 12)
                costs.addCost(f"cone {frame}", cr.CostModelResidual(state, barrier, residual), 10.0)
            actuation = cr.ActuationModelFloatingBase(state)
            return cr.IntegratedActionModelEuler(
                cr.DifferentialActionModelContactFwdDynamics(state, actuation, contacts, costs, 0.0, True),
                seconds,
            )

        def heights(lift):
            for frame, z in zip(frames, lift, strict=True):
                yield cr.ResidualModelFrameTranslation(state, frame, np.array([0, 0, z]), 12), [0, 0, 100]

        effort = cr.ResidualModelControl(state, 12), 0.03
        running = [
            node(dt, on, posture, effort, *heights(z)) for on, z in zip(active[:-1], lift, strict=False)
        ]
        return cr.ShootingProblem(np.r_[self.q, np.zeros(18)], running, node(0.0, [], posture))


def check_dynamics(problem, plan):
    """Pinocchio's inverse dynamics of the plan, less its contact forces, must be its torques."""
    model, data = problem.model, problem.model.createData()
    for q, v, later, tau, forces in zip(plan.q, plan.v, plan.v[1:], plan.tau, plan.forces, strict=False):
        needed = pin.rnea(model, data, q, v, (later - v) / plan.dt).copy()
        for foot, force in zip(FEET, forces, strict=False):
            needed -= force @ pin.computeFrameJacobian(
                model, data, q, model.getFrameId(foot), pin.LOCAL_WORLD_ALIGNED
            )
        np.testing.assert_allclose(needed, np.r_[np.zeros(len(v) - len(tau)), tau], atol=1e-5)


def compare(problem, count):
    """By case: whether each converged, its cost, its iterations and its time; then whether a torque is at its limit."""
    found = []
    for case in problem.cases(count):
        plan = problem.ours.solve(problem.q, iterations=ITERATIONS, tolerance=TOLERANCE, **case)
        shooting = problem.theirs(**case)
        solver = cr.SolverBoxFDDP(shooting)
        solver.th_stop = TOLERANCE * plan.cost  # its own default is far tighter
        states = [shooting.x0] * (shooting.T + 1)
        torques, times = shooting.quasiStatic(states[:-1]), []
        for _ in range(3):
            start = time.perf_counter()
            problem.ours.solve(problem.q, iterations=ITERATIONS, tolerance=TOLERANCE, **case)
            middle = time.perf_counter()
            converged = solver.solve(states, torques, ITERATIONS)
            times.append((middle - start, time.perf_counter() - middle))
        if plan.converged:
            check_dynamics(problem, plan)
        saturated = (abs(plan.tau) > 0.999 * problem.robot.limits.effort[-plan.tau.shape[1] :]).any()
        ours, theirs = np.median(times, axis=0)
        found.append(
            [
                plan.converged,
                plan.cost,
                plan.iterations,
                ours,
                converged,
                solver.cost,
                min(solver.iter + 1, ITERATIONS),
                theirs,
                saturated,
            ]
        )
    return np.array(found).T


def closed_loop(ticks):
    """Seconds of each tick at 1 kHz, with all of the Panda's limits, noise, and a new goal twice a second."""
    problem, rng = Reach(only_torques=False), np.random.default_rng(0)
    robot, mpc, goals = problem.robot, problem.ours.controller(rate=1000), problem.cases(ticks // 500 + 1)
    q, v, tau, times, fallbacks = HOME, np.zeros(7), np.empty(7), np.empty(ticks), 0
    for tick in range(ticks):
        sensed = q + rng.normal(0, 1e-4, 7), v + rng.normal(0, 3e-3, 7)
        start = time.perf_counter()
        mpc.torque(*sensed, out=tau, **goals[tick // 500])
        times[tick], fallbacks = time.perf_counter() - start, fallbacks + (mpc.status == "fallback")
        v = v + 1e-3 * robot.forward_dynamics(q, v, tau)
        q = q + 1e-3 * v
    return times, fallbacks


def whole_runs():
    """Seconds from Python's start to the guide's first solution: with an empty cache, and on the runs after it."""
    guide = (Path(__file__).parents[1] / "docs/optimal-control.md").read_text(encoding="utf-8")
    script, times = re.search(r"```python\n(.*?)plan\.plot", guide, re.DOTALL)[1], []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(6):
            start, environment = time.perf_counter(), os.environ | {"TORQLINE_CACHE": cache}
            subprocess.run(
                [sys.executable, "-c", script], env=environment, check=True, stdout=subprocess.PIPE
            )
            times.append(time.perf_counter() - start)
    return times[0], np.median(times[1:])


if __name__ == "__main__":
    print_machine()
    tq.set_threads(1)
    speeds, optima = [], []
    for name, make, count in [
        ("Panda, 30 nodes", Reach, 200),
        ("Panda, 64 nodes", lambda: Reach(64, 0.005), 20),
        ("Go2, 25 nodes", Trot, 10),
    ]:
        count = 3 if CHECK else count
        done, cost, steps, time_, their_done, their_cost, their_steps, their_time, saturated = compare(
            make(), count
        )
        both = (done * their_done) > 0
        each = np.median((time_ / steps)[both]), np.median((their_time / their_steps)[both])
        whole, excess = (np.median(time_[both]), np.median(their_time[both])), (cost / their_cost - 1)[both]
        speeds.append([name, *(y for x in (each, whole) for y in (*map(duration, x), f"{x[1] / x[0]:.1f}×"))])
        optima.append(
            [
                name,
                count,
                int(saturated.sum()),
                f"{done.sum():.0f} / {their_done.sum():.0f}",
                f"{np.median(steps[both]):.0f} / {np.median(their_steps[both]):.0f}",
                *(int(x.sum()) for x in (abs(excess) <= 1e-3, excess < -1e-3, excess > 1e-3)),
                f"{excess.max():+.3%}",
            ]
        )
    print_table(
        "Median times",
        ["Problem", "An iteration", "Crocoddyl's", "Ratio", "To the solution", "Crocoddyl's", "Ratio"],
        speeds,
    )
    header = [
        "Problem",
        "Goals",
        "At a torque limit",
        "Solved: ours / theirs",
        "Iterations",
        "Cost within 0.1%",
        "Ours lower",
        "Ours higher",
        "By at most",
    ]
    print_table("Optima", header, optima)
    problem = Reach(only_torques=False)
    names = {"solve": problem.ours.solve, "q": HOME, "goal": problem.cases(1)[0]["goal"]}
    (whole,), steps = (
        seconds(["solve(q, goal=goal)"], names, 7),
        problem.ours.solve(HOME, goal=names["goal"]).iterations,
    )
    print(
        f"\nWith its limits on speed and travel too, an iteration of the Panda takes {duration(whole / steps)}."
    )
    times, fallbacks = closed_loop(1000 if CHECK else 30_000)
    shares = (
        f"{share}% of ticks within {duration(np.percentile(times, share))}" for share in (50, 99, 99.9, 100)
    )
    print(f"In closed loop: {', '.join(shares)}; {fallbacks} fell back.")
    print(
        "The guide's script takes {} with an empty cache, and then {}.".format(*map(duration, whole_runs()))
    )
