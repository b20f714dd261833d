"""MPPI's rollouts on an xArm7, with a cost on the tool's position, against Pinocchio's parallel calls and NumPy.

Both sides take the same torques, step by semi-implicit Euler, and give one cost for each rollout.

Usage: mppi.py [--check]
"""

import os
import sys

os.environ.setdefault("OMP_WAIT_POLICY", "passive")  # or Pinocchio's idle threads spin while ours work

import numpy as np
import pinocchio as pin
from common import check_equal, duration, load_both, print_machine, print_table, seconds

import torqline as tq

CHECK = "--check" in sys.argv
ROLLOUTS, STEPS = (8, 4) if CHECK else (1024, 32)
PERIOD, FRAME, ROUNDS = 0.005, "link_eef", 9


def compiled_costs(robot):
    def step(q, v, tau, goal):
        v = v + PERIOD * robot.forward_dynamics(q, v, tau)
        q = q + PERIOD * v
        return q, v, np.sum((robot.pose(q, FRAME)[:3, 3] - goal) ** 2)

    rollout = tq.compile(step, q=7, v=7, tau=7, goal=3).rollout(STEPS, state=("q", "v"), each="tau")
    return tq.compile(
        lambda q, v, tau, goal: rollout(q, v, tau, goal)[2].sum(), q=7, v=7, tau=(STEPS, 7), goal=3
    )


def numpy_positions(model, q):
    """(3, N) from (7, N). It carries the one point inward, which is the least work. Each joint turns about z."""
    point = np.repeat(
        model.frames[model.getFrameId(FRAME)].placement.translation[:, None], q.shape[1], axis=1
    )
    for joint in range(model.nv, 0, -1):
        sin, cos, placement = np.sin(q[joint - 1]), np.cos(q[joint - 1]), model.jointPlacements[joint]
        point[0], point[1] = cos * point[0] - sin * point[1], sin * point[0] + cos * point[1]
        point = placement.rotation @ point + placement.translation[:, None]
    return point


def pinocchio_positions(model, q):
    """Pinocchio has no parallel forward kinematics, so this is a call for each state."""
    data, frame, points = model.createData(), model.getFrameId(FRAME), []
    for state in q.T:
        pin.forwardKinematics(model, data, state)
        points.append(pin.updateFramePlacement(model, data, frame).translation)
    return np.array(points).T


def peer_costs(model, pool, threads, positions, q0, v0, torques, goal):
    """`torques` is (steps, rollouts, 7), so that Pinocchio reads each step's in place."""
    q, v = np.empty((STEPS + 1, ROLLOUTS, 7)), np.tile(v0, (ROLLOUTS, 1))
    q[0] = q0
    for step, tau in enumerate(torques):
        v += PERIOD * pin.abaInParallel(threads, pool, q[step].T, v.T, tau.T).T
        np.add(q[step], PERIOD * v, out=q[step + 1])
    misses = positions(model, q[1:].reshape(-1, 7).T) - goal[:, None]
    return np.einsum("isr,isr->r", *[misses.reshape(3, STEPS, ROLLOUTS)] * 2)


def main():
    robot, model = load_both("xArm7")
    q0, v0, goal = np.array([0, -0.4, 0, 0.9, 0, 1.2, 0]), np.zeros(7), np.array([0.4, 0.2, 0.4])
    noise = np.random.default_rng(0).normal(size=(ROLLOUTS, STEPS, 7))
    torques = robot.gravity_torque(q0) + 5 * robot.mass_matrix(q0).diagonal() * noise
    names = globals() | {"model": model, "q0": q0, "v0": v0, "goal": goal, "torques": torques}
    names |= {"costs": compiled_costs(robot), "by_step": torques.swapaxes(0, 1).copy()}
    rows = []
    for threads in (1, 2):
        tq.set_threads(threads)
        names["pool"] = pin.ModelPool(model, threads)
        statements = ["costs(q0, v0, torques, goal)"] + [
            f"peer_costs(model, pool, {threads}, {kind}_positions, q0, v0, by_step, goal)"
            for kind in ("numpy", "pinocchio")
        ]
        for statement in statements[1:]:
            check_equal(eval(statements[0], names), eval(statement, names))
        if not CHECK:
            ours, *theirs = seconds(statements, names, ROUNDS)
            rows.append([str(threads), *map(duration, (ours, *theirs)), f"{min(theirs) / ours:.1f}×"])
    if CHECK:
        print("The costs are equal.")
        return
    print_machine()
    header = [
        "threads",
        "Torqline",
        "abaInParallel, NumPy kinematics",
        "abaInParallel, Pinocchio's kinematics",
    ]
    print_table(
        f"{ROLLOUTS:,} rollouts of {STEPS} steps. The target is 20×", [*header, "against the best"], rows
    )


if __name__ == "__main__":
    main()
