"""The value and the gradient of Σ τ² in PyTorch, against adam and against our own NumPy call.

adam has no inverse dynamics with accelerations, so it takes M a + h. The bias force h alone is the same algorithm
on both sides. PyTorch and Torqline get the same threads.
Usage: OPENBLAS_NUM_THREADS=1 python benchmarks/torch_gradients.py [--check]
Needs: pip install ".[torch]" adam-robotics
"""

import sys
import tempfile
from xml.etree import ElementTree

import numpy as np
import torch
from adam.pytorch import KinDynComputationsBatch
from common import URDFS, check_equal, duration, load_both, print_machine, print_table, random_states, seconds

import torqline as tq

CHECK = "--check" in sys.argv
ROWS = 16 if CHECK else 4096


def adam_torques(name, robot):
    gravity = torch.tensor([*robot.gravity, 0, 0, 0], dtype=torch.float64)
    tree = ElementTree.parse(URDFS[name])
    for joint in tree.findall("joint"):
        if joint.find("origin") is None:  # adam needs one
            ElementTree.SubElement(joint, "origin", xyz="0 0 0", rpy="0 0 0")
    with tempfile.TemporaryDirectory() as folder:
        tree.write(path := f"{folder}/robot.urdf")
        peer = KinDynComputationsBatch(
            path, list(robot.joint_names), torch.device("cpu"), torch.float64, gravity=gravity
        )
    base, rest = torch.eye(4, dtype=torch.float64).repeat(ROWS, 1, 1), gravity.new_zeros(ROWS, 6)

    def torques(q, v, a=None):
        bias = peer.bias_force(base, q, rest, v)[:, 6:]
        return bias if a is None else bias + (peer.mass_matrix(base, q)[:, 6:, 6:] @ a[..., None])[..., 0]

    return torques


def contenders(name, names):
    """Ours in PyTorch, adam, and ours in NumPy. Each gives the value, then the gradient by each of `names`."""
    robot, _ = load_both(name)
    arrays, rest = random_states(robot, ROWS)[: len(names)], np.zeros(robot.nv)
    tensors, model = [torch.tensor(x, requires_grad=True) for x in arrays], robot.to_torch()

    def with_autograd(torques):
        def run():
            value = torques(*tensors).square().sum()
            return value.detach(), *torch.autograd.grad(value, tensors)

        return run

    # The fastest way without PyTorch: one kernel for the value and the gradient.
    cost = tq.compile(
        lambda q, v, a=rest: np.sum(robot.inverse_dynamics(q, v, a) ** 2), **dict.fromkeys(names, robot.nv)
    )
    both, still = cost.gradient(*names, value=True), torch.tensor(rest)

    def in_numpy():
        values, *gradients = both(*arrays)
        return values.sum(), *gradients

    ours = with_autograd(lambda q, v, a=still: model.inverse_dynamics(q, v, a))
    return ours, with_autograd(adam_torques(name, robot)), in_numpy


def measure(name, quantity, names):
    ours, adam, numpy = contenders(name, names)
    for other in (adam, numpy):
        for found, expected in zip(ours(), other(), strict=True):
            check_equal(found.numpy(), np.asarray(expected), 1e-9)
    for threads in () if CHECK else (1, 2):
        tq.set_threads(threads)
        torch.set_num_threads(threads)
        mine, plain = seconds(["ours()", "numpy()"], {"ours": ours, "numpy": numpy}, rounds=15)
        (theirs,) = seconds(["adam()"], {"adam": adam}, rounds=3)
        times = map(duration, (mine, theirs, plain))
        yield [name, quantity, str(threads), *times, f"{theirs / mine:.0f}×", f"{mine / plain:.2f}"]


if __name__ == "__main__":
    print_machine()
    quantities = {"Inverse dynamics": "qva", "Bias force": "qv"}
    rows = [row for name in ("xArm7", "G1") for case in quantities.items() for row in measure(name, *case)]
    if CHECK:
        print("Values and gradients equal adam's and our NumPy call's.")
    else:
        header = "Robot, Function, Threads, Torqline in PyTorch, adam, Torqline in NumPy, Against adam, PyTorch ÷ NumPy"
        print_table(f"Value and gradient of {ROWS:,} states, in float64", header.split(", "), rows)
