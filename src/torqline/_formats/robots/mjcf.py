"""MJCF to a draft, from the arrays of the model that MuJoCo compiles.

A hinge's or a slide's position is MuJoCo's `qpos`, `ref` included. Quaternions become xyzw, and a free
joint's linear velocity and force are in its body's axes, as for any floating joint.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.units import LARGEST
from torqline._formats.robots.draft import Draft, unit_axis
from torqline._formats.robots.markup import Element
from torqline._formats.robots.mjcf_actuators import Actuators, actuators_on, reflected
from torqline._formats.robots.mjcf_compiling import all_elements, compiled
from torqline._formats.robots.mjcf_forces import left_out, unknown_markup
from torqline._formats.robots.mjcf_loops import Equalities
from torqline._formats.robots.mjcf_model import (
    BALL,
    FREE,
    ON_JOINT,
    SLIDE,
    friction,
    is_disabled,
    name_of,
    placement,
)
from torqline._formats.robots.mjcf_tendons import Tendons
from torqline._model.geometry import ZERO3, Inertia, Transform, matrix3, vector3
from torqline._model.model import Joint, unused

_MUST_BE_FINITE = (
    *("body_pos", "body_quat", "body_ipos", "body_iquat", "body_mass", "body_inertia"),
    *("jnt_pos", "jnt_axis", "qpos0", "dof_armature", "dof_damping", "dof_frictionloss"),
    *("actuator_gear", "actuator_armature", "actuator_damping", "site_pos", "site_quat"),
    *("tendon_armature", "tendon_damping", "tendon_frictionloss", "wrap_prm"),
)
_FINITE_IN_SPRINGS = ("jnt_stiffness", "qpos_spring", "tendon_stiffness", "tendon_lengthspring")
_FINITE_IN_LOOPS = ("eq_data", "key_qpos")


def read_mjcf(path: Path, text: str, root: Element, default_name: str, loops: bool, springs: bool) -> Draft:
    model = compiled(path, text, root)
    keys = (*_MUST_BE_FINITE, *_FINITE_IN_SPRINGS * springs, *_FINITE_IN_LOOPS * loops)
    for key, values in (("gravity", model.opt.gravity), *((x, getattr(model, x)) for x in keys)):
        if not (np.abs(values) < LARGEST).all():
            raise TorqlineError(f"the compiled model's {key} is not finite. Check the numbers that give it.")
    gravity = ZERO3 if is_disabled(model, "GRAVITY") else vector3(model.opt.gravity)
    draft = Draft(root.attributes.get("model") or default_name, gravity=gravity)
    reader = _Reader(model, draft)
    reader.read()
    tendons = Tendons(model, draft, reader.site_frame)
    tendons.add_tendons(loops)
    if springs:
        tendons.add_springs()
    if loops:
        Equalities(model, draft, reader.site_frame, tendons).add_loops()
    Actuators(model, draft, tendons).read()
    draft.left_out += [*left_out(model, springs), *unknown_markup(all_elements(path, root))]
    return draft


class _Reader:
    def __init__(self, model: Any, draft: Draft) -> None:
        self.model, self.draft = model, draft
        self.bodies = [name_of(model, "body", number) for number in range(model.nbody)]
        self.joints = [name_of(model, "joint", number) for number in range(model.njnt)]
        self.sites: dict[int, str] = {}
        # The file's own names are taken first, so that no frame or weld that we add can get one.
        self.link_names, self.joint_names = set(self.bodies), set(self.joints)

    def read(self) -> None:
        model = self.model
        self.draft.links[self.bodies[0]] = Inertia()
        for body in range(1, model.nbody):
            self.add_body(body)
        for site in range(model.nsite):
            if model.site(site).name:
                self.site_frame(site)

    def site_frame(self, site: int) -> str:
        """Its name. The frame is added on first use."""
        if site not in self.sites:
            model, name = self.model, name_of(self.model, "site", site)
            self.sites[site] = self.new_link(f"{name}_site" if name in self.link_names else name)
            origin = placement(model.site_pos[site], model.site_quat[site])
            self.weld(self.sites[site], self.bodies[model.site_bodyid[site]], origin)
        return self.sites[site]

    def add_body(self, body: int) -> None:
        """Each joint turns a frame at its own anchor; the body is the last of them, or is welded to it."""
        model, name = self.model, self.bodies[body]
        parent = self.bodies[model.body_parentid[body]]
        origin = placement(model.body_pos[body], model.body_quat[body])
        joints = range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])
        for number in joints:
            free = model.jnt_type[number] == FREE  # its q is the body's whole pose
            anchor = Transform(translation=ZERO3 if free else vector3(model.jnt_pos[number]))
            is_body = number == joints[-1] and not any(anchor.translation)
            child = name if is_body else self.new_link(f"{self.joints[number]}_axis")
            joint = Joint(
                self.joints[number], "floating", parent, child, Transform() if free else origin @ anchor
            )
            self.draft.joints[joint.name] = self.with_drive(self.with_motion(joint, number), number)
            self.draft.links[child] = Inertia()
            parent, origin = child, anchor.inverse()
        if parent != name:
            self.weld(name, parent, origin)
        principal = Inertia(float(model.body_mass[body]), ZERO3, matrix3(np.diag(model.body_inertia[body])))
        self.draft.links[name] = principal.moved(placement(model.body_ipos[body], model.body_iquat[body]))

    def with_motion(self, joint: Joint, number: int) -> Joint:
        model, kind = self.model, self.model.jnt_type[number]
        if kind in (FREE, BALL):
            return replace(joint, kind="floating" if kind == FREE else "spherical")
        limited = model.jnt_limited[number]
        lower, upper = map(_limit, model.jnt_range[number]) if limited else (None, None)
        joint = replace(joint, kind="prismatic" if kind == SLIDE else "revolute" if limited else "continuous")
        joint = replace(joint, axis=unit_axis(model.jnt_axis[number].tolist()), lower=lower, upper=upper)
        # The body stands as the file draws it when q = ref.
        ref = float(model.qpos0[model.jnt_qposadr[number]])
        return replace(joint, origin=joint.origin @ joint.motion(-ref))

    def with_drive(self, joint: Joint, number: int) -> Joint:
        """With its armature and friction, and those of its actuators."""
        model, dof = self.model, self.model.jnt_dofadr[number]
        armature, damping = reflected(model, actuators_on(model, ON_JOINT, number))
        rubbing = friction(model, damping + model.dof_damping[dof], model.dof_frictionloss[dof])
        joint = replace(joint, armature=armature + float(model.dof_armature[dof]), **rubbing)
        if joint.kind != "floating" or not (joint.armature or joint.coulomb):
            return joint
        self.draft.left_out.append(
            f"the armature and frictionloss of the free joint {joint.name!r} cannot be applied, because they act along "
            "the world's axes. Write it as <freejoint>, which takes no defaults."
        )
        return replace(joint, armature=0.0, coulomb=0.0)

    def new_link(self, wanted: str) -> str:
        self.link_names.add(name := unused(wanted, self.link_names))
        return name

    def weld(self, link: str, parent: str, origin: Transform) -> None:
        self.joint_names.add(name := unused(f"{link}_mount", self.joint_names))
        self.draft.links[link] = Inertia()
        self.draft.joints[name] = Joint(name, "fixed", parent, link, origin)


def _limit(value: float) -> float | None:
    return float(value) if abs(value) < LARGEST else None
