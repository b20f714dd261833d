"""Every compiled method, with its options, against Pinocchio on one thread: one call, and a batch.

python benchmarks/methods.py [--check] [ROBOT or METHOD ...]

Pinocchio is timed on the least that it must do. Where it lacks an option, such as friction, it is timed without.
A batch is its parallel call where it has one, and else a Python loop that fills an array.
"""

import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
import pinocchio as pin
from common import check_equal, duration, example_urdf, print_machine, print_table, seconds

import torqline as tq

CHECK = "--check" in sys.argv
ROUNDS, ROWS = 7, 16 if CHECK else 256


def chain_urdf(joints):
    rng, parts = np.random.default_rng(0), ['<robot name="chain"><link name="link0"/>']
    for i in range(1, joints + 1):
        com, xyz, rpy = (" ".join(map(str, rng.uniform(-size, size, 3))) for size in (0.05, 0.1, 3))
        parts.append(
            f'<link name="link{i}"><inertial><origin xyz="{com}"/><mass value="1"/><inertia ixx="0.02" '
            'iyy="0.03" izz="0.04" ixy="0.001" ixz="0.002" iyz="0.003"/></inertial></link>'
            f'<joint name="joint{i}" type="revolute"><parent link="link{i - 1}"/><child link="link{i}"/>'
            f'<origin xyz="{xyz}" rpy="{rpy}"/><axis xyz="0 0 1"/><dynamics damping="0.5" friction="0.2"/>'
            '<limit lower="-3" upper="3" effort="100" velocity="3"/></joint>'
        )
    return "".join([*parts, "</robot>"])


# The URDF, whether it floats, and the link at which a wrench acts and a pose is asked for.
ROBOTS = {
    "xArm7": (example_urdf("xarm_description/urdf/xarm7.urdf").read_text(), False, "link7"),
    "Go2": (example_urdf("go2_description/urdf/go2.urdf").read_text(), True, "FL_calf"),
    "Talos": (example_urdf("talos_data/robots/talos_reduced.urdf").read_text(), True, "arm_left_7_link"),
    "Chain": (chain_urdf(80), False, "link80"),
}


class Case(NamedTuple):
    """Expressions for one state: ours, Pinocchio's that is timed, and what ours must equal after that has run."""

    ours: str
    theirs: str
    expected: str = "result"
    parallel: str = ""  # Pinocchio's own call for a batch
    tolerance: float = 1e-10


RNEA, ABA = "pin.rnea(model, data, q, v, a)", "pin.aba(model, data, q, v, a)"
RNEAS, ABAS = (f"pin.{name}InParallel(1, pool, q.T, v.T, a.T)" for name in ("rnea", "aba"))
FRICTION = "model.damping * v + model.friction * np.sign(v)"
PLACED = "(pin.forwardKinematics(model, data, q), pin.updateFramePlacement(model, data, frame_id))[1]"
WORLD = "frame_id, pin.LOCAL_WORLD_ALIGNED"
CASES = [
    Case("inverse_dynamics(q, v, a)", RNEA, parallel=RNEAS),
    Case("inverse_dynamics(q=q, v=v, a=a)", RNEA, parallel=RNEAS),
    Case("inverse_dynamics(q, v, a, friction=True)", RNEA, f"result + {FRICTION}", RNEAS),
    Case("inverse_dynamics(q, v, a, wrenches=[push])", "pin.rnea(model, data, q, v, a, forces)"),
    Case(
        "inverse_dynamics(q, v, a, [Wrench(frame, force, moment, 'local')])",
        "(forces.__setitem__(joint_id, pin.Force(force, moment)), pin.rnea(model, data, q, v, a, forces))[1]",
    ),
    Case("inverse_dynamics(q, v, a, base=lift)", RNEA, "pin.rnea(lifted, data, q, v, a)", RNEAS),
    Case("inverse_dynamics(q, v, a, inertias=inertias)", RNEA, parallel=RNEAS),
    Case("inverse_dynamics(q, v, a, out=out)", RNEA, parallel=RNEAS),
    Case("inverse_dynamics(q32, v32, a32, dtype='float32')", RNEA, parallel=RNEAS, tolerance=1e-4),
    Case("forward_dynamics(q, v, a)", ABA, parallel=ABAS, tolerance=1e-8),
    Case(
        "forward_dynamics(q, v, a, wrenches=[push])", "pin.aba(model, data, q, v, a, forces)", tolerance=1e-8
    ),
    Case(
        "torque_terms(q, v, a)",
        f"(pin.computeGeneralizedGravity(model, data, q), pin.nonLinearEffects(model, data, q, v), {RNEA})",
        "result[2] - result[1], result[1] - result[0], result[0], 0 * v, 0 * v, 0 * v",
    ),
    Case("joint_loads(q, v, a)", RNEA, "[[force.vector for force in data.f[1:]]]"),
    Case("gravity_torque(q)", "pin.computeGeneralizedGravity(model, data, q)"),
    Case(
        "friction_torque(v)",
        "viscous * v + coulomb * np.sign(v)",
        parallel="viscous * v + coulomb * np.sign(v)",
    ),
    Case("mass_matrix(q)", "pin.crba(model, data, q)"),
    Case("inverse_mass_matrix(q)", "pin.computeMinverse(model, data, q)", tolerance=1e-8),
    Case("coriolis_matrix(q, v)", "pin.computeCoriolisMatrix(model, data, q, v)"),
    Case("inverse_dynamics_derivatives(q, v, a)", "pin.computeRNEADerivatives(model, data, q, v, a)"),
    Case(
        "inverse_dynamics_derivatives(q, v, a, wrenches=[push])",
        "pin.computeRNEADerivatives(model, data, q, v, a, forces)",
    ),
    Case(
        "forward_dynamics_derivatives(q, v, a)",
        "pin.computeABADerivatives(model, data, q, v, a)",
        tolerance=1e-7,
    ),
    Case("regressor(q, v, a)", "pin.computeJointTorqueRegressor(model, data, q, v, a)"),
    Case("pose(q, frame)", f"{PLACED}.homogeneous"),
    Case("jacobian(q, frame)", f"pin.computeFrameJacobian(model, data, q, {WORLD})"),
    Case("jacobian(q, frame, axes='local')", "pin.computeFrameJacobian(model, data, q, frame_id)"),
    Case(
        "frame_velocity(q, v, frame)",
        f"(pin.forwardKinematics(model, data, q, v), pin.getFrameVelocity(model, data, {WORLD}))[1].vector",
    ),
    Case(
        "frame_acceleration(q, v, a, frame)",
        f"(pin.forwardKinematics(model, data, q, v, a), pin.getFrameClassicalAcceleration(model, data, {WORLD}))"
        "[1].vector",
    ),
    Case("integrate(q, v, 1.0)", "pin.integrate(model, q, v)", "same_turn(result, q, v)"),
    Case("difference(q, other)", "pin.difference(model, q, other)"),
    Case("kinetic_energy(q, v)", "pin.computeKineticEnergy(model, data, q, v)"),
    Case("potential_energy(q)", "pin.computePotentialEnergy(model, data, q)"),
    Case("center_of_mass(q)", "pin.centerOfMass(model, data, q, False)"),
    Case("center_of_mass_jacobian(q)", "pin.jacobianCenterOfMass(model, data, q, False)"),
    Case("momentum(q, v)", "pin.computeCentroidalMomentum(model, data, q, v).vector"),
]


def scope(name):
    """All that the cases name, but the states."""
    text, floating, frame = ROBOTS[name]
    model = pin.buildModelFromXML(text, *[pin.JointModelFreeFlyer()] * floating)
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        robot = tq.load(text, floating, joints=list(model.names)[1 + floating :], mimic=False)
    frame_id, force, moment = model.getFrameId(frame), np.array([1.0, 2, 3]), np.array([0.1, 0.2, 0.3])
    joint_id, forces, lifted = model.frames[frame_id].parentJoint, pin.StdVec_Force(), model.copy()
    forces.extend([pin.Force(force, moment) * float(i == joint_id) for i in range(model.njoints)])
    lifted.gravity.linear = model.gravity.linear - force

    def same_turn(result, q, v):
        """A quaternion and its negative are the same rotation."""
        flip = floating and result[3:7] @ robot.integrate(q, v, 1.0)[3:7] < 0
        return np.concatenate([result[:3], -result[3:7], result[7:]]) if flip else result

    data, pool = model.createData(), pin.ModelPool(model, 1)
    push, lift = tq.Wrench(frame, force, moment, "local"), tq.BaseMotion(linear_acceleration=force)
    viscous, coulomb, inertias = model.damping.copy(), model.friction.copy(), robot.inertial_parameters
    return locals() | {"pin": pin, "np": np, "Wrench": tq.Wrench}


def states(robot):
    rng = np.random.default_rng(0)
    q, other = robot.integrate(robot.neutral, rng.normal(size=(2, ROWS, robot.nv)), 1.0)
    v, a, out = rng.normal(size=(3, ROWS, robot.nv))
    narrow = {"q32": q.astype("f4"), "v32": v.astype("f4"), "a32": a.astype("f4")}
    return {"q": q, "other": other, "v": v, "a": a, "out": out, **narrow}


def looped(case, result):
    """Pinocchio reuses the memory of some results, so each is copied out."""
    shapes = [np.shape(x) for x in (result if isinstance(result, tuple) else [result])]
    used = [name for name in ("q", "other", "v", "a") if name in compile(case.theirs, "", "eval").co_names]
    return (
        f"def loop({', '.join(x + '_rows' for x in used)}):\n"
        + "".join(f"    out{i} = np.empty({(ROWS, *shape)})\n" for i, shape in enumerate(shapes))
        + f"    for row, ({', '.join(used)},) in enumerate(zip({', '.join(x + '_rows' for x in used)})):\n"
        + f"        {', '.join(f'out{i}[row]' for i in range(len(shapes)))} = {case.theirs}\n",
        f"loop({', '.join(used)})",
    )


def measure(case, names, batch):
    """The ratios for one call and for a batch, and the longer of the two first calls."""
    ours, first_calls = f"robot.{case.ours}", []
    rows = [names | {name: x[row] for name, x in batch.items()} for row in (0, ROWS - 1)]
    found = []
    for state in (rows[0], names | batch):
        start = time.perf_counter()
        found.append(eval(ours, state))
        first_calls.append(time.perf_counter() - start)
        found[-1] = [np.copy(x) for x in (found[-1] if isinstance(found[-1], tuple) else [found[-1]])]
    for state, results in zip(rows, (found[0], [x[-1] for x in found[1]]), strict=True):
        result = state["result"] = eval(case.theirs, state)
        expected = eval(case.expected, state)
        expected = expected if len(results) > 1 else [expected]
        for mine, theirs in zip(results, expected, strict=False):
            if np.any(theirs) or np.any(mine):
                check_equal(mine, theirs, case.tolerance)
    if CHECK:
        return None
    whole = names | batch
    definition, loop = looped(case, result)
    exec(definition, whole)
    one, many = (
        seconds([ours, case.theirs], rows[0], ROUNDS),
        seconds([ours, case.parallel or loop], whole, ROUNDS),
    )
    return one[1] / one[0], many[1] / many[0], max(first_calls)


if __name__ == "__main__":
    print_machine()
    tq.set_threads(1)
    words = [word for word in sys.argv[1:] if word != "--check"]
    robots = [name for name in ROBOTS if name in words] or list(ROBOTS)
    cases = [case for case in CASES if case.ours.split("(")[0] in words] or CASES
    measured = {}
    for name in robots:
        names = scope(name)
        for case in cases:
            if not (names["floating"] and "base=" in case.ours):
                measured[case, name] = measure(case, names, states(names["robot"]))
    if CHECK:
        raise SystemExit(print(f"All {len(measured)} cells equal Pinocchio's."))
    cells = {key: "{:.1f}× / {:.1f}×".format(*ratios) for key, ratios in measured.items()}
    rows = [[f"`{case.ours}`", *(cells.get((case, name), "") for name in robots)] for case in cases]
    slowest = [max(measured[key][2] for key in measured if key[1] == name) for name in robots]
    rows.append(["Longest first call", *map(duration, slowest)])
    print_table(f"Times as fast as Pinocchio: one call / {ROWS} states", ["Call", *robots], rows)
