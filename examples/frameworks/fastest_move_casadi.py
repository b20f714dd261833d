"""Finds a UR5e's fastest move within limits on torque and speed, with CasADi and IPOPT.

Accelerations are the unknowns, and inverse dynamics gives the torques to limit. The path between the two ends is
free, and nothing checks it for collisions. Usage: fastest_move_casadi.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import casadi
import numpy as np
from matplotlib.figure import Figure

import torqline as tq

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")

robot = tq.load("ur5e").with_payload("tool", 3.0)
start, end = np.array([-1.2, -0.4, 0.6, -1.8, -1.6, 0.0]), np.array([1.2, -0.6, 0.9, -1.2, -1.6, 1.0])
most_torque, most_speed = 0.6 * robot.limits.effort, robot.limits.velocity
steps = 30

# One column for each time. The acceleration is constant within a step.
problem = casadi.Opti()
q, v, a = (problem.variable(robot.nv, count) for count in (steps + 1, steps + 1, steps))
duration = problem.variable()
dt = duration / steps
problem.subject_to(v[:, 1:] == v[:, :-1] + dt * a)
problem.subject_to(q[:, 1:] == q[:, :-1] + dt * (v[:, :-1] + v[:, 1:]) / 2)
problem.subject_to([q[:, 0] == start, q[:, -1] == end, v[:, 0] == 0, v[:, -1] == 0, duration >= 0.1])
problem.subject_to(problem.bounded(-most_speed, v, most_speed))

inverse_dynamics = robot.to_casadi().function("inverse_dynamics").map(steps)
for side in (slice(None, -1), slice(1, None)):  # at both ends of each step
    problem.subject_to(
        problem.bounded(-most_torque, inverse_dynamics(q[:, side], v[:, side], a), most_torque)
    )

problem.minimize(
    duration + 1e-6 * casadi.sumsqr(a)
)  # the second term calms the joints that have time to spare
problem.set_initial(q, np.linspace(start, end, steps + 1).T)
problem.set_initial(duration, 2.0)
problem.solver("ipopt", {"print_time": False}, {"print_level": 0, "sb": "yes"})
solution = problem.solve()

# The plain robot checks the answer.
positions, speeds, accelerations = (solution.value(x).T for x in (q, v, a))
tau = robot.inverse_dynamics(positions[:-1], speeds[:-1], accelerations)
print(f"The move takes {solution.value(duration):.2f} s.")
print(f"The torques reach {np.abs(tau / most_torque).max():.1%} of their limits.")

t = np.linspace(0, solution.value(duration), steps + 1)
figure = Figure(figsize=(9, 6), layout="constrained")
figure.suptitle("UR5e with 3 kg: the fastest move")
above, below = figure.subplots(2, sharex=True)
above.plot(t, 100 * speeds / most_speed, label=robot.joint_names)
below.plot(t[:-1], 100 * tau / most_torque)
above.set(ylabel="speed (% of limit)")
below.set(xlabel="time (s)", ylabel="torque (% of limit)")
figure.legend(loc="outside lower center", ncols=3, frameon=False)
figure.savefig(folder / "fastest_move.png", dpi=130)
