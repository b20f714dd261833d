"""Every key that a robot takes, in each kind of method, against a robot whose file states the same numbers."""

import inspect

import numpy as np
import pytest
from support import linkages
from support.friction import geared_arm
from support.overrides import assert_close, drawn, restated

import torqline as tq
from torqline._robot.robot import mechanism_of

BODY = """<inertial><origin xyz="0.1 0 0.02"/><mass value="2"/>
<inertia ixx="0.02" iyy="0.03" izz="0.04" ixy="0.001" ixz="0" iyz="0"/></inertial>"""
URDF = f"""<robot name="finger">
<link name="base">{BODY}</link><link name="a">{BODY}</link><link name="plate">{BODY}</link>
<link name="b">{BODY}</link><link name="tool"/>
<joint name="lead" type="continuous"><parent link="base"/><child link="a"/><axis xyz="0 1 0"/>
<origin xyz="0 0.1 0.3"/><dynamics damping="0.2"/></joint>
<joint name="weld" type="fixed"><parent link="a"/><child link="plate"/><origin xyz="0.3 0 0" rpy="0.4 0 0"/></joint>
<joint name="follow" type="continuous"><parent link="plate"/><child link="b"/><axis xyz="0 0 -1"/>
<origin xyz="0.1 0 0.1"/><mimic joint="lead" multiplier="-1.5" offset="0.2"/></joint>
<joint name="tip" type="fixed"><parent link="b"/><child link="tool"/><origin xyz="0.2 0 0"/></joint>
</robot>"""
MJCF = """<mujoco><worldbody><site name="hook" pos="0.2 0.1 0.5"/>
<body name="a"><joint name="swing" axis="0 1 0" stiffness="3" springref="20" armature="0.1"/>
<geom size="0.1" pos="0.2 0 0"/>
<body name="b" pos="0.4 0 0"><joint name="slide" type="slide" axis="1 0 0" pos="0 0.1 0" ref="0.1" damping="0.3"/>
<geom size="0.05"/><site name="tool" pos="0.1 0 0.1"/></body></body></worldbody>
<tendon><spatial name="rope" stiffness="20" springlength="0.1 0.2" damping="0.4"><site site="hook"/><site site="tool"/>
</spatial><fixed name="belt" frictionloss="0.2">
<joint joint="swing" coef="0.1"/><joint joint="slide" coef="-1"/></fixed>
</tendon></mujoco>"""
ROBOTS = {
    "dh": geared_arm,
    "urdf": lambda _: tq.load(URDF),
    "floating": lambda _: tq.load(URDF, floating=True),
    "mjcf": lambda _: tq.load(MJCF),
    "loop": lambda folder: linkages.loaded(folder, linkages.four_bar(kind="hinge")),
}
KINDS = {
    "dh": "forward_dynamics kinetic_energy",
    "urdf": "joint_loads regressor frame_acceleration",
    "floating": "contact_forward_dynamics impact",
    "mjcf": "inverse_dynamics_derivatives potential_energy",
    "loop": "loop_loads",
}


def every_key(robot):
    """But for those that are refused beside the rest."""
    keys = [key for key, x in mechanism_of(robot).numbers.items() if not (x.refusal or x.path[0] == "frames")]
    passive = [
        f"joints.{x}.{y}"
        for x in robot.passive_joint_names
        for y in ("load_coefficient", "dahl_displacement")
    ]
    return [key for key in keys if ".ratio" not in key and key not in passive]


def values_for(robot, keys, rng):
    """A loop stays in its plane."""
    values = drawn(robot, keys, rng, spread=0.01 if robot.loop_names else 0.03)
    for key in values if robot.loop_names else ():
        if key.endswith((".xyz", ".rpy", ".axis")):
            values[key] = values[key] * ([1, 0, 1] if key.endswith(".xyz") else [0, 1, 0])
    return values


def result(robot, method, **options):
    rng, frame = np.random.default_rng(0), robot.frame_names[-1]
    v, a = rng.normal(size=(2, robot.nv))
    q = robot.integrate(robot.neutral, a, 0.3)
    given = {
        "q": q,
        "v": v,
        "a": a,
        "tau": a,
        "q_start": q,
        "q_end": robot.neutral,
        "dt": 0.1,
        "friction": True,
    }
    given |= {"frame": frame, "target": np.eye(4), "contacts": [tq.Contact(frame)]}
    given |= {"wrenches": [tq.Wrench(frame, [1.0, 2, 3], point=[0.1, 0, 0])]}
    given |= {"base": None if robot.floating else tq.BaseMotion([0.6, 0, 0, 0.8], [0.3, 0.2, 0.1])}
    names = inspect.signature(getattr(tq.Robot, method)).parameters
    return getattr(robot, method)(**{x: given[x] for x in names if x in given}, **options)


@pytest.mark.filterwarnings("ignore::torqline.TorqlineWarning")
@pytest.mark.parametrize("name", ROBOTS)
def test_all_keys_at_once_equal_a_file_that_states_them(name, tmp_path):
    robot = ROBOTS[name](tmp_path)
    values = values_for(robot, every_key(robot), np.random.default_rng(0))
    stated, kept = restated(robot, values, tmp_path), robot.with_overrides(values)
    for method in KINDS[name].split():
        assert_close(result(robot, method, overrides=values), result(stated, method), 1e-9)
    for key in (x for x in values if not x.startswith(("links.", "payloads."))):
        assert_close(kept.parameter(key), stated.parameter(key))
