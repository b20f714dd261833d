"""A closed-loop Panda at 1 kHz against the same loop in Python on Pinocchio; one controller call's latency; and
open-loop rollouts of an xArm7 against a Python loop on our own batched `forward_dynamics`.

Usage: simulation.py [--quick | --check]
"""

import gc
import importlib.metadata
import sys
import time
import warnings

import common
import numpy as np
import pinocchio as pin
from common import check_equal, duration, print_machine, print_table, seconds

import torqline as tq

CHECK = "--check" in sys.argv
QUICK = CHECK or "--quick" in sys.argv
SECONDS, CALLS, ROUNDS, ROLLOUTS = (0.2, 2_000, 1, 8) if QUICK else (10, 1_000_000, 7, 64)
KP, KD, PERIOD = 100.0, 20.0, 1e-3
_URDF = "cmeel.prefix/share/example-robot-data/robots/panda_description/urdf/panda.urdf"


def load_both():
    """The Panda with its hand, and its fingers locked."""
    path = str(importlib.metadata.distribution("example-robot-data").locate_file(_URDF))
    whole = pin.buildModelFromUrdf(path)
    fingers = [whole.getJointId(name) for name in whole.names if "finger" in name]
    model = pin.buildReducedModel(whole, fingers, pin.neutral(whole))
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        return tq.load(path, joints=list(model.names)[1:]), model


def python_law(model):
    """Computed torque with the half-period look-ahead."""
    data, rnea, half = model.createData(), pin.rnea, PERIOD / 2

    def torque(q, v, q_desired, v_desired, a_desired):
        u = a_desired + KD * (v_desired - v) + KP * (q_desired - q)
        return rnea(model, data, q + half * v, v + half * u, u)

    return torque


def python_loop(model, targets):
    """That law, the torque limits, and an RK4 step a tick. Its targets are ready; ours are sampled on the clock."""
    data, aba, law = model.createData(), pin.aba, python_law(model)
    upper, lower, half, sixth = model.effortLimit.copy(), -model.effortLimit, PERIOD / 2, PERIOD / 6
    q, v, record = targets[0][0], targets[1][0], []
    for target in zip(*targets, strict=True):
        tau = np.minimum(np.maximum(law(q, v, *target), lower), upper)
        a1 = aba(model, data, q, v, tau)
        record.append((q, v, a1, tau))
        v2 = v + half * a1
        a2 = aba(model, data, q + half * v, v2, tau)
        v3 = v + half * a2
        a3 = aba(model, data, q + half * v2, v3, tau)
        v4 = v + PERIOD * a3
        a4 = aba(model, data, q + PERIOD * v3, v4, tau)
        q, v = q + sixth * (v + 2 * (v2 + v3) + v4), v + sixth * (a1 + 2 * (a2 + a3) + a4)
    return record


def latencies(function, states):
    """Seconds for each of CALLS calls, one reading of the clock included. The collector stays on."""
    clock, times = time.perf_counter_ns, np.empty(CALLS)
    gc.collect()
    for call in range(CALLS):
        state = states[call % len(states)]
        start = clock()
        function(*state)
        times[call] = clock() - start
    return times * 1e-9


def batched_step(robot, integrator, q, v, tau):
    """The next q and v, and the acceleration at the start."""
    accelerate, half, sixth = robot.forward_dynamics, PERIOD / 2, PERIOD / 6
    a1 = accelerate(q, v, tau)
    if integrator != "rk4":
        faster = v + PERIOD * a1
        return q + PERIOD * (v if integrator == "euler" else faster), faster, a1
    v2 = v + half * a1
    a2 = accelerate(q + half * v, v2, tau)
    v3 = v + half * a2
    a3 = accelerate(q + half * v2, v3, tau)
    v4 = v + PERIOD * a3
    a4 = accelerate(q + PERIOD * v3, v4, tau)
    return q + sixth * (v + 2 * (v2 + v3) + v4), v + sixth * (a1 + 2 * (a2 + a3) + a4), a1


def batched_loop(robot, integrator, q, v, torques):
    """It does what `simulate` does: it limits the torques, and keeps q, v, a and tau of each step."""
    highest, record = robot.limits.effort, np.empty((4, torques.shape[1], *q.shape))
    for step in range(torques.shape[1]):
        tau = np.minimum(np.maximum(torques[:, step], -highest), highest, out=record[3, step])
        record[0, step], record[1, step] = q, v
        q, v, record[2, step] = batched_step(robot, integrator, q, v, tau)
    return record


def bare_loop(robot, integrator, q, v, torques):
    """It limits nothing, and keeps only the last state."""
    for step in range(torques.shape[1]):
        q, v, _ = batched_step(robot, integrator, q, v, torques[:, step])
    return q


def open_loop():
    robot, (runs, steps) = common.load_both("xArm7")[0], (300, 4) if QUICK else (1024, 32)
    q, v, _ = common.random_states(robot, runs)
    torques = np.random.default_rng(1).normal(size=(runs, steps, 7)) * robot.mass_matrix(q[0]).diagonal()
    names, rows = globals() | {"robot": robot, "q": q, "v": v, "torques": torques}, []
    for integrator in ("rk4", "semi-implicit", "euler"):
        statements = [f"tq.simulate(robot, torques, q0=q, v0=v, integrator={integrator!r}, friction=False)"]
        statements += [f"{kind}_loop(robot, {integrator!r}, q, v, torques)" for kind in ("batched", "bare")]
        run, record, last = (eval(statement, names) for statement in statements)
        check_equal(run.q[:, -1], last)
        for ours, theirs in zip((run.q, run.v, run.a, run.tau), record, strict=True):
            check_equal(ours[:, :-1], theirs.swapaxes(0, 1))
        if not CHECK:
            times = seconds(statements, names, ROUNDS)
            rows.append([integrator, *map(duration, times), *(f"{x / times[0]:.2f}×" for x in times[1:])])
    if rows:
        header = ["integrator", "simulate", "loop", "bare loop", "against the loop", "against the bare loop"]
        print_table(f"xArm7, {runs:,} open-loop rollouts of {steps} steps, one thread", header, rows)


def closed_loop():
    robot, model = load_both()
    center = [0, -0.5, 0, -2, 0, 1.6, 0.8]
    motion = tq.motions.sinusoids(0.4, np.linspace(0.2, 0.5, 7), SECONDS, center=center)
    start = time.perf_counter()
    controller = tq.control.ComputedTorque(robot, kp=KP, kd=KD, rate=1 / PERIOD)
    run = tq.simulate(robot, controller, motion, friction=False)
    first = time.perf_counter() - start
    targets = controller.targets(motion, run.t)
    theirs = np.array(python_loop(model, targets)).swapaxes(0, 1)
    for ours, reference in zip((run.q, run.v, run.a, run.tau), theirs, strict=True):
        check_equal(ours, reference, 1e-9)

    rows = list(zip(*targets, strict=True))
    names = {"tq": tq, "robot": robot, "controller": controller, "motion": motion, "model": model}
    names |= {"python_loop": python_loop, "targets": targets, "starts": np.tile(run.q[0], (ROLLOUTS, 1))}
    names["function"] = lambda t, q, v: controller.torque(q, v, *rows[round(t / PERIOD)])

    def tick(q, v, q_desired, v_desired, a_desired):
        """Its a_desired is for now, and not for half a period on, so it is held to a looser check."""
        return controller.torque(q, v, q_desired, v_desired, a_desired)

    names["compiled"] = tq.compile(tick, q=7, v=7, q_desired=7, v_desired=7, a_desired=7)
    # A motion whose rows are not the ticks must be interpolated at each.
    names["sparse"] = motion[::4]
    cases = {
        "Python on Pinocchio": ("python_loop(model, targets)", 1),
        "Torqline": ("tq.simulate(robot, controller, motion, friction=False)", 1),
        "Torqline, from a motion sampled at 250 Hz": (
            "tq.simulate(robot, controller, sparse, friction=False)",
            1,
        ),
        f"Torqline, each of {ROLLOUTS} rollouts": (
            "tq.simulate(robot, controller, motion, q0=starts, friction=False)",
            ROLLOUTS,
        ),
        "Torqline, with a user's compiled controller": (
            "tq.simulate(robot, compiled, motion, friction=False)",
            1,
        ),
        "Torqline, with a Python controller": ("tq.simulate(robot, function, motion, friction=False)", 1),
    }
    for statement, _ in list(cases.values())[1:]:
        check_equal(eval(statement, names).q, theirs[0], 1e-4 if "compiled" in statement else 1e-9)
    if CHECK:
        return
    found = seconds([statement for statement, _ in cases.values()], names, ROUNDS)
    each = [total / count for total, (_, count) in zip(found, cases.values(), strict=True)]
    print_machine()
    print_table(
        f"Panda under computed torque at 1 kHz, RK4, {SECONDS:g} s, one thread",
        ["loop", "a tick", "times real time", "against Pinocchio"],
        [
            [name, duration(x / len(run.t)), f"{SECONDS / x:,.0f}", f"{each[0] / x:.1f}×"]
            for name, x in zip(cases, each, strict=True)
        ],
    )
    print(f"\nThe first run took {duration(first)}, with compiling. The target is 20×.")

    states, law, table = list(zip(run.q, run.v, *targets, strict=True)), python_law(model), []
    check_equal([controller.torque(*x) for x in states], [law(*x) for x in states])
    for name, function in (("Torqline", controller.torque), ("Python on Pinocchio", law)):
        times = latencies(function, states)
        figures = np.percentile(times, [50, 99.9, 100])
        table.append(
            [name, *map(duration, figures), f"{figures[1] / PERIOD:.2%}", f"{(times > PERIOD).sum()}"]
        )
    header = ["controller", "median", "99.9th percentile", "longest", "99.9th of the period", "over 1 ms"]
    print_table(f"One controller call, over {CALLS:,} calls", header, table)


if __name__ == "__main__":
    tq.set_threads(1)
    closed_loop()
    open_loop()
