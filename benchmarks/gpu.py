"""Inverse dynamics of 4 million float32 states of an arm on a GPU, against its memory bandwidth, GRiD and frax.

THE TIMED PART HAS NEVER RUN, nor has GRiD: no GPU has been to hand. With --check and no GPU, the rest runs on the CPU.
The bandwidth is that of a large copy on the same card. A task's traffic is its inputs and outputs, once each.
Gradients are by q and v, since GRiD has none by a.
Usage: python benchmarks/gpu.py [--check]. Needs PyTorch's CUDA build, and: pip install ".[test]"
A peer is left out unless it is installed: pip install grid-rbd (it needs nvcc, and minutes to build) "jax[cuda13]" frax
"""

import os
import sys
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import torch
from common import URDFS, check_equal, duration, load_both, print_table, random_states, seconds

CHECK = "--check" in sys.argv
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ARM = "xArm7"
ROWS = 300 if CHECK else 4_000_000
GRID_ROWS = 250_000  # in one call: GRiD sets aside memory for its largest batch
REPEATS = 10  # calls between two waits for the GPU
TRAFFIC = {"Forward": 4, "Forward and backward": 10}  # in arrays of the size of q


def wait_for_torch(_):
    torch.cuda.synchronize()


def in_torch(torques, arrays, rows):
    """The two tasks, which give a list of results for each piece of so many rows, and how to wait for them."""
    pieces = [
        [
            torch.tensor(x[first : first + rows], device=DEVICE, requires_grad=i < 2)
            for i, x in enumerate(arrays)
        ]
        for first in range(0, ROWS, rows)
    ]

    def with_gradients(q, v, a):
        tau = torques(q, v, a)
        return [tau, *torch.autograd.grad(tau, (q, v), a)]

    forward = torch.no_grad()(lambda: [[torques(*x)] for x in pieces])
    return (forward, lambda: [with_gradients(*x) for x in pieces]), wait_for_torch


def with_torqline(robot, arrays):
    model = robot.to_torch()
    return in_torch(lambda q, v, a: model.inverse_dynamics(q, v, a, friction=False), arrays, ROWS)


def with_grid(arrays):
    import grid_rbd

    peer = grid_rbd.load_robot(
        URDFS[ARM],
        backend="torch",
        max_batch_size=GRID_ROWS,
        algorithm_list=["inverse_dynamics", "inverse_dynamics_gradient"],
        enable_mujoco_kernels=False,
    )
    return in_torch(peer.inverse_dynamics, arrays, GRID_ROWS)


def with_frax(arrays):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the two frameworks share the card
    import frax
    import jax

    if DEVICE == "cuda" and jax.default_backend() != "gpu":
        sys.exit('JAX does not see the GPU. Install "jax[cuda13]", or uninstall frax.')
    jax.config.update("jax_default_matmul_precision", "highest")  # true float32, as ours is
    peer, lift = frax.Robot(URDFS[ARM]), np.array([0, 0, 9.81, 0, 0, 0], np.float32)
    placed, torques = jax.device_put(arrays), jax.vmap(lambda q, v, a: peer.rnea(q, v, a, lift, None))

    def with_gradients(q, v, a):
        tau, pull_back = jax.vjp(lambda q, v: torques(q, v, a), q, v)
        return [tau, *pull_back(a)]

    forward, both = jax.jit(torques), jax.jit(with_gradients)
    return (lambda: [[forward(*placed)]], lambda: [both(*placed)]), jax.block_until_ready


def joined(pieces):
    on_host = [[x.numpy(force=True) if torch.is_tensor(x) else x for x in piece] for piece in pieces]
    return [np.concatenate(x) for x in zip(*on_host, strict=True)]


def time_of(function, wait):
    def several():
        for _ in range(REPEATS):
            result = function()
        wait(result)

    return seconds(["several()"], {"several": several}, rounds=9)[0] / REPEATS


def copy_bandwidth():
    source = torch.ones(2**28, device=DEVICE)
    target = torch.empty_like(source)
    return 2 * source.nbytes / time_of(lambda: target.copy_(source), wait_for_torch)


def main():
    if not CHECK and DEVICE != "cuda":
        sys.exit("This needs a GPU that PyTorch can see. Without one, only --check runs.")
    robot, _ = load_both(ARM)
    arrays = [x.astype(np.float32) for x in random_states(robot, ROWS)]
    libraries = {"Torqline": with_torqline(robot, arrays)}
    if DEVICE == "cuda" and find_spec("grid_rbd"):
        libraries[f"GRiD {version('grid-rbd')}"] = with_grid(arrays)
    if find_spec("frax"):
        libraries[f"frax {version('frax')}"] = with_frax(arrays)

    # Every row is held against the CPU's float64.
    q, v, a = (torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays)
    tau = robot.to_torch().inverse_dynamics(q, v, a, friction=False)
    expected = joined([[tau, *torch.autograd.grad(tau, (q, v), a.detach())]])
    for tasks, _ in libraries.values():
        for task in tasks:
            for found, wanted in zip(joined(task()), expected, strict=False):
                check_equal(found, wanted, 1e-4)
    print(f"Values and gradients are right on {DEVICE}: {', '.join(libraries)}.")
    if CHECK:
        return

    bandwidth, rows = copy_bandwidth(), []
    for i, (task, count) in enumerate(TRAFFIC.items()):
        times = {name: time_of(tasks[i], wait) for name, (tasks, wait) in libraries.items()}
        for name, time in times.items():
            share = count * arrays[0].nbytes / time / bandwidth
            rows.append([task, name, duration(time), f"{share:.0%}", f"{time / times['Torqline']:.1f}×"])
    print(
        f"{torch.cuda.get_device_name()}, which copies at {bandwidth / 1e9:,.0f} GB/s. PyTorch {torch.__version__}"
    )
    header = ["Task", "Library", "Time", "Share of the bandwidth", "Over Torqline's time"]
    print_table(f"Inverse dynamics of {ARM} for {ROWS:,} states, in float32", header, rows)


if __name__ == "__main__":
    main()
