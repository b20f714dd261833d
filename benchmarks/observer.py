"""One step of the live momentum observer, against the textbook observer on Pinocchio's M, C and g.

python benchmarks/observer.py [--quick]
"""

import sys

import numpy as np
import pinocchio as pin
from common import check_equal, duration, load_both, print_machine, print_table, random_states, seconds

import torqline as tq

QUICK = "--quick" in sys.argv


def observer_steps():
    """Seconds a tick: ours, and the textbook observer's."""
    robot, model = load_both("UR5")
    data, dt, gain = model.createData(), 0.001, 100.0
    q, _, tau = (x[0] for x in random_states(robot, 1))
    v, estimate, integral = np.zeros((3, robot.nv))

    def textbook(q, v, tau):
        nonlocal estimate, integral
        drift = pin.computeCoriolisMatrix(model, data, q, v).T @ v - pin.computeGeneralizedGravity(
            model, data, q
        )
        integral = integral + (tau + drift + estimate) * dt
        estimate = gain * (pin.crba(model, data, q) @ v - integral)
        return estimate

    ours = tq.MomentumObserver(robot, dt, gain=gain, thresholds=5.0).step
    check_equal(*([step(q, v, tau) for _ in range(500)][-1] for step in (ours, textbook)))
    names = {"ours": ours, "textbook": textbook, "q": q, "v": v, "tau": tau}
    return seconds(["ours(q, v, tau)", "textbook(q, v, tau)"], names, 1 if QUICK else 15)


if __name__ == "__main__":
    print_machine()
    times = tuple(map(duration, observer_steps()))
    print_table("UR5, one step of a momentum observer", ("Torqline", "Python on Pinocchio"), [times])
