"""Random robots, real robots, and the same robots as Pinocchio sees them."""

import importlib.metadata
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import torqline as tq
from torqline._model.geometry import Inertia, Transform, matrix3, vector3
from torqline._model.model import Joint, Link, Mimic, Model

ONE_AXIS = ("revolute", "continuous", "prismatic")
ALL_KINDS = (*ONE_AXIS, "spherical", "planar", "floating")

_EXAMPLES = {
    "ur5": "ur_description/urdf/ur5_robot.urdf",
    "xarm7": "xarm_description/urdf/xarm7.urdf",
    "z1": "z1_description/urdf/z1.urdf",
    "g1": "g1_description/urdf/g1_29dof_rev_1_0.urdf",
    "panda": "panda_description/urdf/panda.urdf",
}


def example_urdf(name):
    package = importlib.metadata.distribution("example-robot-data")
    return Path(package.locate_file("cmeel.prefix/share/example-robot-data/robots")) / _EXAMPLES[name]


def screw_arm(folder, lead, limits="", overhang=0.0):
    """A SCARA whose third joint is helical. The fourth can undo its turn, and has the tool `overhang` from its axis."""
    text = f"""format = 1
joints.shoulder = {{ type = "continuous", parent = "a", child = "b" }}
joints.elbow = {{ type = "continuous", parent = "b", child = "c", xyz = [0.3, 0, 0] }}
joints.screw = {{ type = "helical", parent = "c", child = "d", xyz = [0.3, 0, 0], lead = {lead}{limits} }}
joints.wrist = {{ type = "continuous", parent = "d", child = "e" }}
joints.flange = {{ type = "fixed", parent = "e", child = "tool", xyz = [{overhang}, 0, 0] }}
""".replace("parent =", "axis = [0, 0, 1], parent =", 4)
    text += "".join(f"links.{x} = {{ mass = 1, inertia = [0.01, 0.01, 0.01] }}\n" for x in "bcde")
    (folder / "screw.toml").write_text(text, encoding="utf-8")
    return tq.load(folder / "screw.toml")


def random_inertia(rng):
    spread = rng.normal(size=(3, 3)) * 0.15
    second = spread @ spread.T + 1e-3 * np.eye(3)
    tensor = np.trace(second) * np.eye(3) - second
    return Inertia(float(rng.uniform(0.3, 3)), vector3(rng.normal(size=3) * 0.15), matrix3(tensor))


def _random_origin(rng):
    """General half of the time; else with the right angles and zeros that the compiler folds away."""
    if rng.random() < 0.5:
        return Transform(
            matrix3(Rotation.from_quat(rng.normal(size=4)).as_matrix()), vector3(rng.normal(size=3) * 0.3)
        )
    shift = rng.normal(size=3) * 0.3 * rng.integers(0, 2, 3)
    return Transform.from_xyz_rpy(shift, rng.integers(-2, 3, 3) * np.pi / 2)


def _random_axis(rng):
    axis = rng.normal(size=3) if rng.random() < 0.5 else np.eye(3)[rng.integers(3)] * rng.choice([-1, 1])
    return vector3(axis / np.linalg.norm(axis))


def random_model(rng, joints, kinds=ONE_AXIS, *, branching=0.3, welds=0.25, mimics=0, drives=False):
    """A depth-first tree with `joints` moving joints j0… and links l0…, and a frame `tool` on the last.

    `mimics` of the joints follow others. With `drives`, joints have armature and friction.
    """
    links, made, path = [Link("root", random_inertia(rng))], [], ["root"]

    def add(name, kind, child, inertia, **more):
        made.append(Joint(name, kind, path[-1], child, _random_origin(rng), **more))
        links.append(Link(child, inertia))
        path.append(child)

    followers = set(rng.permutation(np.arange(1, joints))[:mimics].tolist())
    for number in range(joints):
        if rng.random() < branching:
            del path[rng.integers(1, len(path) + 1) :]
        if rng.random() < welds:
            add(f"weld{number}", "fixed", f"part{number}", random_inertia(rng))
        kind = str(rng.choice(ONE_AXIS if number in followers or (mimics and not number) else kinds))
        more = {"axis": (0.0, 0.0, 1.0) if kind == "planar" else _random_axis(rng)}
        if number in followers:
            leader = rng.choice([j.name for j in made if j.kind in ONE_AXIS and not j.mimic])
            more["mimic"] = Mimic(str(leader), float(rng.uniform(-2, 2)), float(rng.uniform(-0.5, 0.5)))
        if drives:
            more |= dict(
                zip(("armature", "viscous", "coulomb"), rng.uniform(0.01, 0.3, 3).tolist(), strict=True)
            )
        add(f"j{number}", kind, f"l{number}", random_inertia(rng), **more)
    add("tool_weld", "fixed", "tool", Inertia())
    return Model("random", tuple(links), tuple(made), gravity=vector3(rng.normal(size=3) * 5))


def floating_at(model, xyz, rpy):
    """A robot on a floating base, whose joint is not at the world's origin."""
    base, *others = (model := model.with_floating_base()).joints
    return tq.Robot(replace(model, joints=(replace(base, origin=Transform.from_xyz_rpy(xyz, rpy)), *others)))


def random_state(robot, rng, count=None):
    """(q, v, a), each with `count` rows, or one-dimensional. Quaternions have unit length."""
    rows = () if count is None else (count,)
    q = rng.uniform(-np.pi, np.pi, (*rows, robot.nq))
    for last in np.flatnonzero(robot.neutral):
        quaternion = q[..., last - 3 : last + 1]
        quaternion /= np.linalg.norm(quaternion, axis=-1, keepdims=True)
    return q, rng.normal(size=(*rows, robot.nv)), rng.normal(size=(*rows, robot.nv))


def _as_robot(robot):
    return robot if isinstance(robot, tq.Robot) else tq.Robot(robot)


def stated(robot, part):
    """The "links", "joints" or "drives" that `info` shows, by name."""
    return {x["name"]: x for x in tq.info(robot).to_dict()[part]}


def pinocchio_model(robot):
    """Of a robot or a random model, with a frame for each link.

    Mimic joints are free, and planar joints must have the normal z.
    """
    import pinocchio as pin

    robot, result = _as_robot(robot), pin.Model()
    links, joints = stated(robot, "links"), stated(robot, "joints")
    if any(x.get("armature") for x in joints.values()) and not hasattr(result, "armature"):
        import pytest

        pytest.skip("needs Pinocchio 3, for armature")
    result.gravity = pin.Motion(robot.gravity, np.zeros(3))
    homes = {next(iter(links)): (0, pin.SE3.Identity())}
    armature = []
    for name, joint in robot.joints.items():
        parent, place = homes[joint.parent]
        place = place * pin.SE3(joint.origin)
        if joint.type == "fixed":
            homes[joint.child] = parent, place
            continue
        if joint.type in ONE_AXIS:
            sliding = joint.type == "prismatic"
            kind = (pin.JointModelPrismaticUnaligned if sliding else pin.JointModelRevoluteUnaligned)(
                *joint.axis
            )
        else:
            kinds = {"spherical": pin.JointModelSpherical, "planar": pin.JointModelPlanar}
            kind = kinds.get(joint.type, pin.JointModelFreeFlyer)()
        homes[joint.child] = result.addJoint(parent, kind, place, name), pin.SE3.Identity()
        armature += [joints[name]["armature"]] * (result.nv - len(armature))
    for name, link in links.items():
        body, place = homes[name]
        inertia = pin.Inertia(link["mass"], np.array(link["com"]), np.array(link["inertia"]))
        result.appendBodyToJoint(body, inertia, place)
        result.addFrame(pin.Frame(name, body, 0, place, pin.FrameType.BODY), False)
    result.armature = np.array(armature)
    return result


def pinocchio_position(robot, q):
    """One q as Pinocchio has it: a planar joint's angle becomes its cosine and sine."""
    angles = {x.q.stop - 1 for x in _as_robot(robot).joints.values() if x.type == "planar"}
    return np.concatenate([[np.cos(x), np.sin(x)] if i in angles else [x] for i, x in enumerate(q)])
