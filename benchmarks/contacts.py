"""Go2 on its four feet: forward dynamics against Pinocchio's constraintDynamics, and inverse dynamics in the cones.

Then the derivatives of forward dynamics and of impacts, with their values, on Go2 and on G1.

Usage: contacts.py [ROWS] [ROUNDS]
"""

import sys
import warnings

import numpy as np
import pinocchio as pin
from common import check_equal, duration, example_urdf, print_machine, print_table, seconds

import torqline as tq
from torqline import Contact

ROWS = int(sys.argv[1]) if len(sys.argv) > 1 else 10_000
ROUNDS = int(sys.argv[2]) if len(sys.argv) > 2 else 9
FRAMES = ("FL_foot", "FR_foot", "RL_foot", "RR_foot")
GO2, G1 = "go2_description/urdf/go2.urdf", "g1_description/urdf/g1_29dof_rev_1_0.urdf"

tq.set_threads(1)


def load(path, frames, kind, axes):
    """Our robot, and Pinocchio's model and contacts. These are in its own vectors, so that no call converts a list."""
    urdf = str(example_urdf(path))
    model = pin.buildModelFromUrdf(urdf, pin.JointModelFreeFlyer())
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        robot = tq.load(urdf, floating=True, joints=list(model.names)[2:])
    data, models, datas = (
        model.createData(),
        pin.StdVec_RigidConstraintModel(),
        pin.StdVec_RigidConstraintData(),
    )
    for frame in (model.frames[model.getFrameId(name)] for name in frames):
        models.append(pin.RigidConstraintModel(kind, model, frame.parentJoint, frame.placement, axes))
        datas.append(models[-1].createData())
    pin.initConstraintDynamics(model, data, models, datas)
    return robot, model, data, models, datas


robot, model, data, models, datas = load(GO2, FRAMES, pin.ContactType.CONTACT_3D, pin.LOCAL_WORLD_ALIGNED)
feet, settings = [Contact(frame, friction=0.7) for frame in FRAMES], pin.ProximalSettings()

rng = np.random.default_rng(0)
standing = np.array([0, 0, 0.3, 0, 0, 0, 1, *[0.0, 0.8, -1.6] * 4])
q = robot.integrate(standing, rng.normal(size=(ROWS, robot.nv)), 0.05)
v, tau, a = rng.normal(size=(3, ROWS, robot.nv))


def loop():
    accelerations, forces = np.empty((ROWS, model.nv)), np.empty((ROWS, 12))
    for i in range(ROWS):
        accelerations[i] = pin.constraintDynamics(model, data, q[i], v[i], tau[i], models, datas, settings)
        forces[i] = data.lambda_c
    return accelerations, forces


ours, (accelerations, forces) = robot.contact_forward_dynamics(q, v, tau, feet), loop()
check_equal(ours.a, accelerations)
check_equal(ours.forces[..., :3].reshape(ROWS, 12), forces)

q0, v0, tau0 = q[0].copy(), v[0].copy(), tau[0].copy()
races = {
    "one call": (
        "robot.contact_forward_dynamics(q0, v0, tau0, feet)",
        "pin.constraintDynamics(model, data, q0, v0, tau0, models, datas, settings)",
    ),
    f"{ROWS:,} rows": ("robot.contact_forward_dynamics(q, v, tau, feet)", "loop()"),
}
print_machine()
rows = []
for name, statements in races.items():
    mine, theirs = seconds(statements, globals(), ROUNDS)
    rows.append([name, duration(mine), duration(theirs), f"{theirs / mine:.1f}×"])
print_table("Contact forward dynamics of Go2, on one thread", ["", "Torqline", "Pinocchio", "ratio"], rows)

rows = []
for name, scale in (("gentle", 0.3), ("brisk", 2.0), ("violent", 6.0)):
    asked = a * scale
    feasible = robot.contact_inverse_dynamics(q, v, asked, feet).feasible.mean()
    (time,) = seconds(["robot.contact_inverse_dynamics(q, v, asked, feet)"], globals(), ROUNDS)
    rows.append([name, f"{feasible:.0%}", duration(time / ROWS)])
print_table(f"Contact inverse dynamics of Go2, on {ROWS:,} rows", ["motion", "feasible", "a row"], rows)

rows = []
for name, path, frames, size in (
    ("Go2", GO2, FRAMES, None),
    ("G1", G1, ("left_ankle_roll_link", "right_ankle_roll_link"), (0.17, 0.06)),
):
    kind = pin.ContactType.CONTACT_6D if size else pin.ContactType.CONTACT_3D
    robot, model, data, models, datas = load(path, frames, kind, pin.LOCAL)
    feet = [Contact(frame, size=size) for frame in frames]
    q0 = robot.integrate(robot.neutral, rng.normal(size=robot.nv), 0.5)
    before, tau0 = rng.normal(size=(2, robot.nv))
    v0 = robot.impact_derivatives(q0, before, feet).v  # the feet are still
    races = {
        "forward dynamics": (
            "found = robot.contact_forward_dynamics_derivatives(q0, v0, tau0, feet)",
            "pin.constraintDynamics(model, data, q0, v0, tau0, models, datas, settings);"
            "pin.computeConstraintDynamicsDerivatives(model, data, models, datas, settings)",
        ),
        "impact": (
            "found = robot.impact_derivatives(q0, before, feet)",
            "pin.impulseDynamics(model, data, q0, before, models, datas, 0.0, settings);"
            "pin.computeImpulseDynamicsDerivatives(model, data, models, datas, 0.0, settings)",
        ),
    }
    for method, statements in races.items():
        results = {}
        exec(";".join(statements), globals(), results)
        check_equal(results["found"].dq, data.ddq_dq, 1e-8)
        check_equal(results["found"].dv - np.eye(robot.nv) * (method == "impact"), data.ddq_dv, 1e-8)
        mine, theirs = seconds(statements, globals(), ROUNDS)
        rows.append([f"{name}, {method}", duration(mine), duration(theirs), f"{theirs / mine:.1f}×"])
print_table("Derivatives with contacts, for one call", ["", "Torqline", "Pinocchio", "ratio"], rows)
