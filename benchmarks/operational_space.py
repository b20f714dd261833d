"""A Panda's operational-space tick, with Λ, J̇v and a null-space term: compiled, and on Pinocchio and NumPy.

Usage: operational_space.py [--check]

All compute τ = Jᵀ Λ (ẍ − J̇v) + (1 − Jᵀ Λ J M⁻¹) τ₀ + C v + g, by one solve and with no projector formed.
`--check` compares the torques and times nothing.
"""

import sys
import time
import warnings

import numpy as np
import pinocchio as pin
from common import check_equal, duration, example_urdf, print_machine, print_table, seconds
from scipy.linalg.lapack import dposv

import torqline as tq

URDF = str(example_urdf("panda_description/urdf/panda.urdf"))
FRAME = "panda_hand"
HOME = np.array([0, -0.785, 0, -2.356, 0, 1.571, 0.785])
ROWS = 10_000


def our_tick(robot):
    still = np.zeros(7)

    def tick(q, v, target):
        jacobian = robot.jacobian(q, FRAME)
        mobility = jacobian @ robot.inverse_mass_matrix(q)
        wanted = 400 * robot.pose_error(q, target, FRAME) - 40 * (jacobian @ v)
        posture = 10 * (HOME - q) - 2 * v
        drift = robot.frame_acceleration(q, v, still, FRAME)
        force = np.linalg.solve(mobility @ jacobian.T, wanted - drift - mobility @ posture)
        return jacobian.T @ force + posture + robot.inverse_dynamics(q, v, still)

    return tick


def their_tick(model, solve):
    """One pass of kinematics serves the pose and J̇v. `dot` has less overhead than `@`."""
    data, frame, axes = model.createData(), model.getFrameId(FRAME), pin.LOCAL_WORLD_ALIGNED
    still, error = np.zeros(7), np.empty(6)

    def tick(q, v, target):
        jacobian = pin.computeFrameJacobian(model, data, q, frame, axes)
        pin.forwardKinematics(model, data, q, v, still)
        pose = pin.updateFramePlacement(model, data, frame)
        drift = pin.getFrameClassicalAcceleration(model, data, frame, axes).vector
        error[:3] = target[:3, 3] - pose.translation
        error[3:] = pin.log3(target[:3, :3].dot(pose.rotation.T))
        mobility = jacobian.dot(pin.computeMinverse(model, data, q))
        wanted = 400 * error - 40 * jacobian.dot(v)
        posture = 10 * (HOME - q) - 2 * v
        force = solve(mobility.dot(jacobian.T), wanted - drift - mobility.dot(posture))
        return force.dot(jacobian) + posture + pin.nonLinearEffects(model, data, q, v)

    return tick


def main(check):
    whole = pin.buildModelFromUrdf(URDF)
    model = pin.buildReducedModel(whole, [8, 9], pin.neutral(whole))  # the fingers
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        robot = tq.load(URDF, joints=list(model.names)[1:])
    rng, rows = np.random.default_rng(0), 32 if check else ROWS
    qs, vs = HOME + rng.uniform(-0.5, 0.5, (rows, 7)), rng.normal(size=(rows, 7))
    q, v, target = qs[0], vs[0], robot.pose(HOME, FRAME)

    started = time.perf_counter()
    compiled = tq.compile(our_tick(robot), q=7, v=7, target=(4, 4))
    compiled(q, v, target)
    compile_time = time.perf_counter() - started

    ticks = {
        "Pinocchio and NumPy": their_tick(model, np.linalg.solve),
        "The same, with SciPy's bare LAPACK solver": their_tick(model, lambda a, b: dposv(a, b)[1]),
        "Torqline, not compiled": our_tick(robot),
        "Torqline, compiled": compiled,
    }
    expected = compiled(qs[:32], vs[:32], target)
    for tick in ticks.values():
        check_equal([tick(*x, target) for x in zip(qs[:32], vs[:32], strict=True)], expected, 1e-9)
    if check:
        print("The torques are equal.")
        return

    tq.set_threads(1)
    names = {f"tick{i}": x for i, x in enumerate(ticks.values())}
    statements = [*(f"{name}(q, v, target)" for name in names), "compiled(qs, vs, target)"]
    names |= {"q": q, "v": v, "target": target, "qs": qs, "vs": vs, "compiled": compiled}
    *single, batch = seconds(statements, names, 15)
    times = dict(zip(ticks, single, strict=True)) | {f"The same, {ROWS:,} rows on one thread": batch / ROWS}
    print_machine()
    print_table(
        "One operational-space tick of a Panda",
        ["", "Time", "Speed-up"],
        [[name, duration(x), f"{single[0] / x:.1f}×"] for name, x in times.items()],
    )
    print(f"\nTracing, compiling and the first call take {duration(compile_time)}.")


if __name__ == "__main__":
    main("--check" in sys.argv)
