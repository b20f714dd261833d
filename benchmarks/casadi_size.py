"""Counts the instructions of our CasADi functions and of adam's, after checking that their results are equal.

Both have a fixed base and share common subexpressions. adam has no inverse dynamics with accelerations, so its
users write M a + h. Its bias force h is the like-for-like comparison of one algorithm.

Usage: python benchmarks/casadi_size.py [--check]. Needs: pip install ".[casadi]" "adam-robotics[casadi]"
"""

import sys
from xml.etree import ElementTree

import casadi
import numpy as np
from adam.casadi import KinDynComputations
from common import URDFS, check_equal, load_both, print_table, random_states


def with_origins(path):
    """The URDF's text. adam needs an origin in each joint, even where it is zero."""
    root = ElementTree.parse(path).getroot()
    for joint in root.findall("joint"):
        if joint.find("origin") is None:
            ElementTree.SubElement(joint, "origin", xyz="0 0 0", rpy="0 0 0")
    return ElementTree.tostring(root, "unicode")


def compare(name):
    robot, _ = load_both(name)
    ours = robot.to_casadi()
    adam = KinDynComputations(
        with_origins(URDFS[name]), list(robot.joint_names), gravity=np.array([*robot.gravity, 0, 0, 0])
    )
    q, v, a = symbols = [casadi.SX.sym(x, robot.nv) for x in "qva"]
    mass = adam.mass_matrix_fun()(np.eye(4), q)[6:, 6:]
    bias = adam.bias_force_fun()(np.eye(4), q, np.zeros(6), v)[6:]
    pairs = {
        "Inverse dynamics": (ours.inverse_dynamics(q, v, a), mass @ a + bias),
        "Bias force": (ours.inverse_dynamics(q, v, np.zeros(robot.nv)), bias),
        "Mass matrix": (ours.mass_matrix(q), mass),
    }
    state = [x[0] for x in random_states(robot, 1)]
    for quantity, pair in pairs.items():
        mine, theirs = (casadi.Function("f", symbols, [x], {"cse": True}) for x in pair)
        check_equal(mine(*state).full(), theirs(*state).full(), 1e-9)
        counts = mine.n_instructions(), theirs.n_instructions()
        yield [name, quantity, *(f"{x:,}" for x in counts), f"{counts[0] / counts[1]:.2f}"]


if __name__ == "__main__":
    rows = [row for name in (["UR5"] if "--check" in sys.argv else URDFS) for row in compare(name)]
    print_table(
        f"Instructions in CasADi {casadi.__version__}",
        ["Robot", "Function", "Torqline", "adam", "Share"],
        rows,
    )
