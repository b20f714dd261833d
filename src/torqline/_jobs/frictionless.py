"""`friction=False` for the jobs whose every step reads the model: they run on a robot that states none."""

from dataclasses import replace
from typing import Any

from torqline._base.numbers import boolean
from torqline._dynamics.friction import Friction
from torqline._model.model import Model
from torqline._robot.robot import Robot, model_of


def _with_law(part: Any, law: Friction) -> Any:
    return replace(part, **law.stated_on(part))


def with_friction_if(friction: object, robot: Robot) -> Robot:
    """The robot, or else a copy with no friction and no torque offsets. A gear's efficiency stays."""
    model = model_of(robot)
    if boolean("friction", friction) or not model.has_friction:
        return robot
    joints = tuple(_with_law(x, Friction()) for x in model.joints)
    drives = tuple(_with_law(x, Friction()) for x in model.drives)
    tendons = tuple(replace(x, viscous=0.0, coulomb=0.0) for x in model.tendons)
    return Robot(replace(model, joints=joints, drives=drives, tendons=tendons))


def with_friction_of(model: Model, stated: Model) -> Model:
    """`model` with the friction of `stated` again. A drive with a new ratio has the same friction at its joints."""
    joints = tuple(_with_law(x, Friction.of(stated.joint_named[x.name])) for x in model.joints)
    drives = {x.name: x for x in model.drives}
    for old in stated.drives:
        new = drives[old.name]
        law = Friction.of(old).reflected(old.ratios[0][1] / new.ratios[0][1])
        drives[old.name] = _with_law(new, law)
    return replace(model, joints=joints, drives=tuple(drives.values()), tendons=stated.tendons)
