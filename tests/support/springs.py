"""A random robot with a spring of every kind."""

from dataclasses import replace

import numpy as np
from support.robots import ALL_KINDS, ONE_AXIS, random_model

from torqline._model.springs import Gas, Spring


def slopes(robot, function, q, step=1e-6):
    """Central differences along each entry of v, in the last axis."""
    ahead, behind = (function(robot.integrate(q, np.eye(robot.nv), dt)) for dt in (step, -step))
    return np.moveaxis((ahead - behind) / (2 * step), 0, -1)


def sprung_model(rng, joints=5):
    while True:
        model = random_model(rng, joints, ALL_KINDS, branching=0.4, mimics=1)
        balls = [x.name for x in model.joints if x.kind == "spherical"]
        plain = [x.name for x in model.joints if x.kind in ONE_AXIS]
        if balls:
            break
    follower = next(x.name for x in model.joints if x.mimic)
    springs = (
        Spring("torsion", ((follower, 1.0),), stiffness=7.0, rest=(0.3, 0.3), preload=-2.0),
        Spring("belt", ((plain[0], 0.5), (plain[-1], -2.0)), stiffness=3.0, rest=(-0.5, 0.7)),
        Spring("rubber", ((balls[0], 1.0),), stiffness=4.0),
        Spring("rope", frames=("root", "l2", "tool"), stiffness=5.0, rest=(1.0, 1.0)),
        Spring("strut", frames=("l3", "l1"), rest=(2.0, 2.0), gas=Gas(20.0, 1.2, 1.4, 1.3)),
        Spring("cylinder", frames=("l0", "l4"), rest=(0.5, 0.5), gas=Gas(10.0, 2.0, 1.6, pulls=True)),
    )
    return replace(model, springs=springs)
