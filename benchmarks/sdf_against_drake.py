"""The torques of each SDF file in a folder, against Drake's: python benchmarks/sdf_against_drake.py FOLDER

It needs `pip install drake`. The tree is compared at one random state, with its springs and without friction, loops or
mimics. Drake gets the text without shapes, sensors and plugins, so that it needs no mesh.
"""

import logging
import re
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from pydrake.multibody.parsing import Parser
from pydrake.multibody.plant import MultibodyPlant
from pydrake.multibody.tree import MultibodyForces

import torqline as tq

TOLERANCE = 1e-9  # of the largest torque, or of 1 N·m


def plant_of(path):
    text = re.sub(r"(?s)<!--.*?-->", "", path.read_text(errors="replace"))
    unneeded = "visual|sensor|plugin|light" + "|collision" * ("auto=" not in text)
    text = re.sub(rf"(?s)<({unneeded})\b[^>]*?(/>|>.*?</\1>)", "", text)
    plant = MultibodyPlant(0.0)
    Parser(plant).AddModelsFromString(text.strip(), "sdf")
    plant.Finalize()
    return plant


def difference(robot, plant, joints):
    """`joints` are Drake's, in the order of q. Its other joints, and any free base, stand still."""
    q, v, a = np.random.default_rng(0).uniform(-1, 1, (3, robot.nv))
    plant.mutable_gravity_field().set_gravity_vector(robot.gravity)
    context, dofs = plant.CreateDefaultContext(), [x.velocity_start() for x in joints]
    positions, (rates, accelerations) = plant.GetPositions(context), np.zeros((2, plant.num_velocities()))
    positions[[x.position_start() for x in joints]], rates[dofs], accelerations[dofs] = q, v, a
    plant.SetPositions(context, positions)
    plant.SetVelocities(context, rates)
    plant.CalcForceElementsContribution(context, forces := MultibodyForces(plant))
    damping = np.array([x.default_damping() for x in joints])
    expected = plant.CalcInverseDynamics(context, accelerations, forces)[dofs] - damping * v
    return abs(robot.inverse_dynamics(q, v, a, friction=False) - expected).max() / max(1, *abs(expected))


def outcome(path):
    try:
        robot = tq.load(path, mimic=False, loops=False, strict=False)
    except tq.TorqlineError as error:
        return f"not loaded: {error.code}"
    try:
        plant = plant_of(path)
        joints = [plant.GetJointByName(name) for name in robot.joint_names]
    except RuntimeError:
        return "Drake refuses it, or names its joints in another way"
    if any(x.num_velocities() != 1 for x in joints):
        return "a joint has several axes"
    if (gap := difference(robot, plant, joints)) < TOLERANCE:
        return f"equal to {TOLERANCE:g}"
    print(f"{path}: {gap:.1e}", *tq.info(robot).doubts, sep="\n  ")
    return "different"


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    files = sorted(x for x in Path(sys.argv[1]).rglob("*") if x.suffix in (".sdf", ".world"))
    for text, count in Counter(map(outcome, files)).most_common():
        print(f"{count:5} {text}")
