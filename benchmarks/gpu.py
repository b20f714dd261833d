"""Inverse dynamics of 4 million float32 states of an arm on a GPU, against its memory bandwidth and against frax.

THE TIMED PART HAS NEVER RUN: no GPU has been to hand. With --check and no GPU, both libraries run on the CPU.
The bandwidth is that of a large copy on the same card. A kernel's traffic is its inputs and outputs, once each.
Usage: python benchmarks/gpu.py [--check]. Needs PyTorch's CUDA build, and: pip install ".[test]" "jax[cuda13]" frax
"""

import os
import sys
import warnings

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the two frameworks share the card

import frax
import jax
import numpy as np
import torch
from common import URDFS, check_equal, duration, print_table, random_states, seconds

import torqline as tq

CHECK = "--check" in sys.argv
ROWS = 300 if CHECK else 4_000_000
REPEATS = 10  # calls between two waits for the GPU


def contenders(device):
    """For each task: ours, frax's, and the bytes that it must move."""
    peer, lift = frax.Robot(URDFS["xArm7"]), np.array([0, 0, 9.81, 0, 0, 0], np.float32)
    with warnings.catch_warnings(action="ignore", category=tq.TorqlineWarning):
        model = tq.load(URDFS["xArm7"], joints=list(peer.joint_names)).to_torch()
    arrays = [x.astype(np.float32) for x in random_states(model, ROWS)]
    tensors = [torch.tensor(x, device=device, requires_grad=True) for x in arrays]
    placed, seed, size = jax.device_put(arrays), tensors[1].detach().clone(), arrays[0].nbytes
    torques = jax.vmap(lambda q, v, a: peer.rnea(q, v, a, lift, None))

    def our_gradients():
        tau = model.inverse_dynamics(*tensors)
        return tau, *torch.autograd.grad(tau, tensors, seed)

    def their_gradients(q, v, a):
        tau, pull_back = jax.vjp(torques, q, v, a)
        return tau, *pull_back(v)

    forward, both = jax.jit(lambda *x: [torques(*x)]), jax.jit(their_gradients)
    return {
        "Forward": (lambda: [model.inverse_dynamics(*tensors)], lambda: forward(*placed), 4 * size),
        "Forward and backward": (our_gradients, lambda: both(*placed), 11 * size),
    }


def time_of(function, wait):
    def several():
        for _ in range(REPEATS):
            result = function()
        wait(result)

    return seconds(["several()"], {"several": several}, rounds=9)[0] / REPEATS


def wait_for_torch(_):
    torch.cuda.synchronize()


def copy_bandwidth():
    source = torch.ones(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / time_of(lambda: target.copy_(source), wait_for_torch)


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if not CHECK and (device != "cuda" or jax.default_backend() != "gpu"):
        sys.exit("This needs a GPU that both PyTorch and JAX can see. Without one, only --check runs.")
    jax.config.update("jax_default_matmul_precision", "highest")  # true float32, as ours is
    tasks = contenders(device)
    for ours, theirs, _ in tasks.values():
        for found, expected in zip(ours(), theirs(), strict=True):
            check_equal(found.detach().cpu().numpy(), np.asarray(expected), 1e-4)
    if CHECK:
        print(f"Values and gradients equal frax's, on the {'GPU' if device == 'cuda' else 'CPU alone'}.")
        return
    bandwidth, rows = copy_bandwidth(), []
    for task, (ours, theirs, traffic) in tasks.items():
        mine, peer = time_of(ours, wait_for_torch), time_of(theirs, jax.block_until_ready)
        share = traffic / mine / bandwidth
        rows.append([task, duration(mine), f"{share:.0%}", duration(peer), f"{peer / mine:.1f}×"])
    print(f"{torch.cuda.get_device_name()}, which copies at {bandwidth / 1e9:,.0f} GB/s")
    print(f"PyTorch {torch.__version__}, JAX {jax.__version__}")
    header = ["Task", "Torqline", "Share of the bandwidth", "frax", "Against frax"]
    print_table(f"Inverse dynamics of xArm7 for {ROWS:,} states, in float32", header, rows)


if __name__ == "__main__":
    main()
