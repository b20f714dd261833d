"""The springs and tendons of a compiled MuJoCo model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from torqline._formats.robots.draft import Draft
from torqline._formats.robots.mjcf_model import (
    BALL,
    FREE,
    ON_JOINT,
    WRAP_JOINT,
    WRAP_SITE,
    fixed_tendon,
    friction,
    is_disabled,
    name_of,
    numbers_of,
    wraps,
)
from torqline._model.loops import JointCoupling, Weights
from torqline._model.model import unused
from torqline._model.springs import Spring
from torqline._model.tendons import Tendon

# A range with no more play than this, in rad at a hinge or else in m, is how files write a gear or a rod.
_PLAY = {"rad": 0.07, "m": 0.002}


class Tendons:
    """`site_frame` gives the frame of a site, named or not."""

    def __init__(self, model: Any, draft: Draft, site_frame: Callable[[int], str]) -> None:
        self._model, self._draft, self._site_frame = model, draft, site_frame

    def path(self, tendon: int, what: str) -> tuple[Weights, tuple[str, ...]] | None:
        """Its joints and its frames. Where it has neither, `what` is left out."""
        model = self._model
        frames = tuple(self._site_frame(site) for site, _ in wraps(model, tendon, WRAP_SITE))
        if frames or wraps(model, tendon, WRAP_JOINT):
            return fixed_tendon(model, tendon), frames
        self._draft.left_out.append(
            f"the {what} of tendon {name_of(model, 'tendon', tendon)!r} cannot be applied, because the tendon passes "
            "a geom or a pulley. Lead it through sites alone, or make it a fixed tendon."
        )
        return None

    def add_springs(self) -> None:
        model, springs = self._model, self._draft.springs
        if is_disabled(model, "SPRING"):
            return
        for number in numbers_of(model.jnt_stiffness * (model.jnt_type != FREE)):
            name, is_ball = name_of(model, "joint", number), model.jnt_type[number] == BALL
            rest = 0.0 if is_ball else float(model.qpos_spring[model.jnt_qposadr[number]])
            springs[name] = Spring(name, ((name, 1.0),), (), float(model.jnt_stiffness[number]), (rest, rest))
        for number in numbers_of(model.tendon_stiffness):
            if path := self.path(number, "spring"):
                name = unused(name_of(model, "tendon", number), springs)
                low, high = model.tendon_lengthspring[number].tolist()
                springs[name] = Spring(name, *path, float(model.tendon_stiffness[number]), (low, high))

    def add_inertia_and_friction(self, number: int, armature: float, viscous: float, coulomb: float) -> None:
        if (armature or viscous or coulomb) and (path := self.path(number, "armature or friction")):
            name = name_of(self._model, "tendon", number)
            old = self._draft.tendons.get(name, Tendon(name, *path))
            self._draft.tendons[name] = replace(
                old,
                armature=old.armature + armature,
                viscous=old.viscous + viscous,
                coulomb=old.coulomb + coulomb,
            )

    def checked_armature(self, number: int, armature: float) -> float:
        """MuJoCo leaves out what a tendon's armature couples between two branches, so the file's meaning is unclear."""
        model, first = self._model, self._model.ten_J_rowadr[number]
        dofs = set(model.ten_J_colind[first : first + model.ten_J_rownnz[number]].tolist())
        dof = max(dofs, default=-1)
        while dof >= 0:
            dofs.discard(dof)
            dof = model.dof_parentid[dof]
        if not (armature and dofs):
            return float(armature)
        self._draft.left_out.append(
            f"the armature on tendon {name_of(model, 'tendon', number)!r} cannot be applied as in MuJoCo, which drops "
            "part of it, because the tendon spans two branches. State it under [tendons] in a TOML robot file."
        )
        return 0.0

    def add_tendons(self, loops: bool) -> None:
        """With the range of each ball joint, which is a limit on no one coordinate."""
        model = self._model
        for number in range(model.ntendon):
            armature = self.checked_armature(number, model.tendon_armature[number])
            rubbing = friction(model, model.tendon_damping[number], model.tendon_frictionloss[number])
            self.add_inertia_and_friction(number, armature, **rubbing)
            if model.tendon_limited[number] and (path := self.path(number, "range")):
                self._add_range(number, *path, loops)
        for number in numbers_of(model.jnt_limited * (model.jnt_type == BALL)):
            joint = name_of(model, "joint", number)
            name = unused(joint, {name_of(model, "tendon", x) for x in range(model.ntendon)})
            self._draft.tendons[name] = Tendon(
                name, ((joint, 1.0),), upper=float(model.jnt_range[number].max())
            )

    def _add_range(self, number: int, joints: Weights, frames: tuple[str, ...], loops: bool) -> None:
        model, draft = self._model, self._draft
        name, (low, high) = name_of(model, "tendon", number), model.tendon_range[number].tolist()
        plays = (abs(ratio) * _PLAY[draft.joints[joint].type.unit] for joint, ratio in joints)
        play = max(plays, default=_PLAY["m"])
        driven = {
            name_of(model, "joint", x)
            for x in model.actuator_trnid[np.isin(model.actuator_trntype, ON_JOINT), 0]
        }
        may_tie = (
            loops
            and not is_disabled(model, "LIMIT", "CONSTRAINT")
            and (frames or dict(joints).keys() - driven)
        )
        if len(joints) == 1:
            joint = draft.joints[joints[0][0]]
            draft.joints[joint.name] = joint.with_travel(*sorted(end / joints[0][1] for end in (low, high)))
        elif may_tie and high - low <= play:
            if high - low > play / 4:
                draft.doubts.append(
                    f"tendon {name!r} is taken as rigid, without its play of {high - low:.3g}."
                )
            name = unused(name, {name_of(model, "equality", x) for x in range(model.neq)})
            draft.closures.couplings[name] = JointCoupling(name, joints, (low + high) / 2, frames)
        else:
            draft.tendons[name] = replace(
                draft.tendons.get(name, Tendon(name, joints, frames)), lower=low, upper=high
            )
