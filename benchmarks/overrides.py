"""4,096 seven-joint arms in one call, against a Python loop that changes Pinocchio's model. All is on one thread.

Each arm has its own placements, inertias and friction. The target is 20 times Pinocchio's speed. The gradient of
w · τ by all placements should take at most 4 times that call. Pinocchio's SE3 and Inertia objects are made beforehand.

python benchmarks/overrides.py [--check]
"""

import sys

import numpy as np
import pinocchio as pin
from common import check_equal, duration, load_both, print_machine, print_table, random_states, seconds

import torqline as tq

CHECK = "--check" in sys.argv
ROUNDS, ARMS = 11, 16 if CHECK else 4096

robot, model = load_both("xArm7")
data, rng = model.createData(), np.random.default_rng(1)
JOINTS = list(enumerate(zip(robot.joint_names, robot.body_names, strict=True), 1))


def random_arms():
    values = {}
    for _, (joint, link) in JOINTS:
        for key in (f"joints.{joint}.xyz", f"joints.{joint}.rpy", f"links.{link}.com"):
            values[key] = robot.parameter(key) + rng.normal(0, 0.01, (ARMS, 3))
        for key in (f"links.{link}.mass", f"joints.{joint}.viscous", f"joints.{joint}.coulomb"):
            values[key] = robot.parameter(key) * rng.uniform(0.8, 1.2, ARMS)
        key = f"links.{link}.inertia"
        values[key] = robot.parameter(key) * rng.uniform(0.8, 1.2, (ARMS, 1, 1))
    return values


def for_pinocchio(values):
    """For each arm: (index, placement, inertia) of each joint, then its viscous and Coulomb friction."""

    def part(index, joint, link, arm):
        xyz, rpy = (values[f"joints.{joint}.{x}"][arm] for x in ("xyz", "rpy"))
        inertia = pin.Inertia(*(values[f"links.{link}.{x}"][arm] for x in ("mass", "com", "inertia")))
        return index, pin.SE3(pin.rpy.rpyToMatrix(rpy), xyz), inertia

    parts = [[part(i, *names, arm) for i, names in JOINTS] for arm in range(ARMS)]
    friction = (
        np.transpose([values[f"joints.{x}.{y}"] for x in robot.joint_names]) for y in ("viscous", "coulomb")
    )
    return parts, *friction


def loop(q, v, a, parts, viscous, coulomb):
    tau, placements, inertias = np.empty_like(v), model.jointPlacements, model.inertias
    for arm, own in enumerate(parts):
        for index, placement, inertia in own:
            placements[index], inertias[index] = placement, inertia
        tau[arm] = pin.rnea(model, data, q[arm], v[arm], a[arm])
    return tau + viscous * v + coulomb * np.sign(v)


def gradient_by(keys, values):
    """Of w · τ, with the arguments q, v, a, w and then all the values."""
    names = {key: key.replace(".", "_") for key in values}

    def work(q, v, a, w, **named):
        return w @ robot.inverse_dynamics(q, v, a, overrides={key: named[x] for key, x in names.items()})

    shapes = dict.fromkeys("qvaw", 7) | {names[key]: x.shape[1:] for key, x in values.items()}
    return tq.compile(work, **shapes).gradient(*(names[key] for key in keys))


if __name__ == "__main__":
    print_machine()
    tq.set_threads(1)
    (q, v, a), w, values = random_states(robot, ARMS), rng.normal(size=(ARMS, 7)), random_arms()
    theirs, placements = for_pinocchio(values), [key for key in values if key.endswith(("xyz", "rpy"))]
    check_equal(robot.inverse_dynamics(q, v, a, overrides=values), loop(q, v, a, *theirs))

    gradient = gradient_by(placements, values)
    steps = {key: rng.normal(0, 1e-6, (ARMS, 3)) for key in placements}
    ahead, behind = (
        loop(q, v, a, *for_pinocchio(values | {key: values[key] + side * x for key, x in steps.items()}))
        for side in (1, -1)
    )
    slopes = gradient(q, v, a, w, *values.values())
    rates = sum((x * step).sum(axis=1) for x, step in zip(slopes, steps.values(), strict=True))
    check_equal(rates, (w * (ahead - behind)).sum(axis=1) / 2, 1e-6)

    if not CHECK:
        statements = {
            "Torqline": "robot.inverse_dynamics(q, v, a, overrides=values)",
            "A loop over Pinocchio": "loop(q, v, a, *theirs)",
            "The gradient by all 42 placements": "gradient(q, v, a, w, *values.values())",
            "One robot in all rows": "robot.inverse_dynamics(q, v, a, friction=True)",
        }
        times = seconds(statements.values(), globals(), ROUNDS)
        rows = [
            [name, duration(x), f"{x / times[0]:.3g}×"] for name, x in zip(statements, times, strict=True)
        ]
        print_table(f"{ARMS:,} different xArm7s", ["Call", "Time", "Over the first"], rows)
