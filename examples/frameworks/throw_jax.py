"""Learns the torques with which a two-link arm throws a ball into a basket, by gradients through a rollout.

JAX differentiates 60 steps of forward dynamics and then the ball's flight. Usage: throw_jax.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import minimize

import torqline as tq

jax.config.update("jax_enable_x64", True)
folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

robot = tq.planar_arm([0.4, 0.3], [2.0, 1.0]).with_payload("tool", 0.2).to_jax()
hanging, basket = jnp.array([-np.pi / 2, 0.0]), jnp.array([2.0, 0.0])
steps, dt, flight_time = 60, 0.01, 0.6


def step(state, tau):
    """Semi-implicit Euler."""
    q, v = state
    v = v + dt * robot.forward_dynamics(q, v, tau)
    q = robot.integrate(q, v, dt)
    return (q, v), q


def throw(torques):
    """The arm's positions, and the ball's path after the last of them."""
    (q, v), positions = jax.lax.scan(step, (hanging, jnp.zeros(2)), torques)
    start, velocity = robot.pose(q, "tool")[:3, 3], robot.frame_velocity(q, v, "tool")[:3]
    t = jnp.linspace(0, flight_time, 30)[:, None]
    return positions, (start + velocity * t + robot.gravity * t**2 / 2)[:, :2]


@jax.jit
@jax.value_and_grad
def cost(flat):
    miss = throw(flat.reshape(steps, 2))[1][-1] - basket
    return 1e3 * miss @ miss + dt * flat @ flat


best = minimize(cost, np.zeros(2 * steps), jac=True, method="L-BFGS-B", options={"maxiter": 300})
torques = best.x.reshape(steps, 2)
positions, ball = throw(torques)
print(f"The ball misses by {np.linalg.norm(ball[-1] - basket):.2f} m.")
print(f"The peak torque is {np.abs(torques).max():.0f} N·m.")

figure = Figure(figsize=(8, 3.8), layout="constrained")
axes = figure.add_subplot(xlabel="x (m)", ylabel="y (m)", aspect="equal", title="The learned throw")
joints = np.stack([robot.pose(positions, frame)[:, :2, 3] for frame in (*robot.body_names, "tool")], axis=1)
for i in range(4, steps, 5):
    axes.plot(*joints[i].T, "o-", color="C0", alpha=(i + 1) / steps)
axes.plot(*ball.T, ".", color="C1", label="ball")
axes.plot(*basket, "x", color="black", markersize=12, label="basket")
axes.legend(frameon=False)
figure.savefig(folder / "throw.png", dpi=130)
