"""A compiled model's bodies, joints and sites, and the paths of its tendons."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from torqline._base.units import LARGEST
from torqline._formats.robots.draft import Draft
from torqline._formats.robots.mjcf.objects import (
    BALL,
    FREE,
    ON_JOINT,
    SLIDE,
    gear_of,
    is_disabled,
    name_of,
    numbers_of,
    placement,
    qpos_addresses,
)
from torqline._model.geometry import ZERO3, Inertia, Transform, matrix3, unit_axis, vector3
from torqline._model.loops import Length, Weights, summed
from torqline._model.model import Joint, unused
from torqline._model.springs import Tendon

_WRAP_JOINT, _WRAP_SITE = 1, 3  # of mjtWrap
_MESHES = (7, 8)  # of mjtGeom: a mesh, and a signed distance field


class Reader:
    """A model, and the draft that it is read into. The lists hold the names of its objects, by their numbers."""

    def __init__(self, model: Any, draft: Draft) -> None:
        self.model, self.draft = model, draft
        self.bodies = [name_of(model, "body", number) for number in range(model.nbody)]
        self.joints = [name_of(model, "joint", number) for number in range(model.njnt)]
        self.tendons = [name_of(model, "tendon", number) for number in range(model.ntendon)]
        self.equalities = [name_of(model, "equality", number) for number in range(model.neq)]
        self._sites: dict[int, str] = {}

    def read_tree(self) -> None:
        # The bodies take their names first, so that no frame that we add can get one.
        self.draft.links = dict.fromkeys(self.bodies, Inertia())
        for body in range(1, self.model.nbody):
            self._add_body(body)
        for site in range(self.model.nsite):
            if self.model.site(site).name:
                self.site_frame(site)

    def add_markers(self) -> None:
        """At the named geoms and joints. They come last, so that they take no other frame's name."""
        model, draft = self.model, self.draft
        for geom in (x for x in map(model.geom, range(model.ngeom)) if x.name):
            origin = placement(geom.pos, geom.quat)
            if geom.type in _MESHES:  # MuJoCo has moved it to the mesh's principal axes, if it had the mesh
                origin @= placement(model.mesh_pos[geom.dataid[0]], model.mesh_quat[geom.dataid[0]]).inverse()
            name = geom.name + "_geom" * (geom.name in draft.links)
            draft.add_marker(name, self.bodies[geom.bodyid[0]], origin)
        for joint in (draft.joints[x.name] for x in map(model.joint, range(model.njnt)) if x.name):
            if joint.child != joint.name:
                draft.add_marker(
                    joint.name + "_joint" * (joint.name in draft.links), joint.child, Transform()
                )

    def positions(self, qpos: Any) -> dict[str, Sequence[float]]:
        """Each joint's entries of q."""
        return {x: qpos[list(qpos_addresses(self.model, n))].tolist() for n, x in enumerate(self.joints)}

    def site_frame(self, site: int) -> str:
        """Its name. The frame is added on first use."""
        if site not in self._sites:
            model, name = self.model, name_of(self.model, "site", site)
            wanted = f"{name}_site" if name in self.draft.links else name
            origin = placement(model.site_pos[site], model.site_quat[site])
            self._sites[site] = self.draft.new_frame(wanted, self.bodies[model.site_bodyid[site]], origin)
        return self._sites[site]

    def _add_body(self, body: int) -> None:
        """Each joint turns a frame at its own anchor; the body is the last of them, or is welded to it."""
        model, name = self.model, self.bodies[body]
        parent = self.bodies[model.body_parentid[body]]
        origin = placement(model.body_pos[body], model.body_quat[body])
        joints = range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body])
        for number in joints:
            free = model.jnt_type[number] == FREE  # its q is the body's whole pose
            anchor = Transform(translation=ZERO3 if free else vector3(model.jnt_pos[number]))
            is_body = number == joints[-1] and not any(anchor.translation)
            child = name if is_body else unused(f"{self.joints[number]}_axis", self.draft.links)
            place = Transform() if free else origin @ anchor
            joint = Joint(self.joints[number], "floating" if free else "spherical", parent, child, place)
            self.draft.joints[joint.name] = self._with_friction(self._with_axis(joint, number), number)
            self.draft.links[child] = Inertia()
            parent, origin = child, anchor.inverse()
        if parent != name:
            weld = unused(f"{name}_mount", self.joints)  # the file's later joints are not in the draft yet
            self.draft.joints[weld] = Joint(weld, "fixed", parent, name, origin)
        principal = Inertia(float(model.body_mass[body]), ZERO3, matrix3(np.diag(model.body_inertia[body])))
        self.draft.links[name] = principal.moved(placement(model.body_ipos[body], model.body_iquat[body]))

    def _with_axis(self, joint: Joint, number: int) -> Joint:
        model, kind = self.model, self.model.jnt_type[number]
        if kind in (FREE, BALL):
            return joint
        axis = unit_axis(model.jnt_axis[number].tolist())
        joint = replace(joint, kind="prismatic" if kind == SLIDE else "continuous", axis=axis)
        if model.jnt_limited[number]:
            lower, upper = (float(x) if abs(x) < LARGEST else None for x in model.jnt_range[number])
            joint = joint.with_travel(lower, upper)
        ref = float(model.qpos0[model.jnt_qposadr[number]])  # the body stands as the file draws it at q = ref
        return replace(joint, origin=joint.origin @ joint.motion(-ref))

    def _with_friction(self, joint: Joint, number: int) -> Joint:
        """And armature, its own and its actuators'."""
        model, dof = self.model, self.model.jnt_dofadr[number]
        armature, damping = self.reflected(ON_JOINT, number)
        armature += float(model.dof_armature[dof])
        viscous, coulomb = self.friction(damping + model.dof_damping[dof], model.dof_frictionloss[dof])
        if joint.kind == "floating" and (armature or coulomb):
            self.draft.leave_out(
                f"the armature and frictionloss of the free joint {joint.name!r} act along the world's axes.",
                "Write it as <freejoint>, which takes no defaults.",
            )
            armature = coulomb = 0.0
        return replace(joint, armature=armature, viscous=viscous, coulomb=coulomb)

    def friction(self, damping: float, frictionloss: float = 0.0) -> tuple[float, float]:
        """Viscous and Coulomb, unless a flag turns them off."""
        viscous = 0.0 if is_disabled(self.model, "DAMPER") else float(damping)
        return viscous, 0.0 if is_disabled(self.model, "FRICTIONLOSS", "CONSTRAINT") else float(frictionloss)

    def reflected(self, kinds: Sequence[int], target: int) -> tuple[float, float]:
        """The armature and damping of the actuators on a joint or tendon. They count gear² times, even if disabled."""
        model = self.model
        own = numbers_of(np.isin(model.actuator_trntype, kinds) & (model.actuator_trnid[:, 0] == target))
        squares = np.square([gear_of(model, x) for x in own])
        return float(squares @ model.actuator_armature[own]), float(squares @ model.actuator_damping[own])

    def _wraps(self, tendon: int, kind: int) -> list[tuple[int, float]]:
        """Each object that the tendon passes, with its coefficient. Empty unless all are of this kind."""
        model, first = self.model, self.model.tendon_adr[tendon]
        own = range(first, first + model.tendon_num[tendon])
        uniform = all(model.wrap_type[x] == kind for x in own)
        return [(int(model.wrap_objid[x]), float(model.wrap_prm[x])) for x in own] if uniform else []

    def fixed_tendon(self, tendon: int) -> Weights:
        """Empty for a spatial one."""
        return summed((self.joints[joint], x) for joint, x in self._wraps(tendon, _WRAP_JOINT))

    def path(self, tendon: int, what: str) -> Length | None:
        """The tendon's joints and its frames. Where it has neither, `what` is left out."""
        frames = tuple(self.site_frame(site) for site, _ in self._wraps(tendon, _WRAP_SITE))
        if frames or self._wraps(tendon, _WRAP_JOINT):
            return self.fixed_tendon(tendon), frames
        self.draft.leave_out(
            f"the {what} of tendon {self.tendons[tendon]!r} cannot be applied, as it passes a geom or a pulley.",
            "Lead it through sites alone, or make it a fixed tendon.",
        )
        return None

    def add_to_tendon(self, number: int, armature: float, viscous: float, coulomb: float) -> None:
        if (armature or viscous or coulomb) and (path := self.path(number, "armature or friction")):
            old = self.draft.tendons.get(name := self.tendons[number], Tendon(name, *path))
            sums = old.armature + armature, old.viscous + viscous, old.coulomb + coulomb
            self.draft.tendons[name] = Tendon(name, *path, *sums, old.lower, old.upper)

    def checked_armature(self, number: int, armature: float) -> float:
        """MuJoCo leaves out what a tendon's armature couples between two branches, so the file's meaning is unclear."""
        model, first = self.model, self.model.ten_J_rowadr[number]
        dofs = set(model.ten_J_colind[first : first + model.ten_J_rownnz[number]].tolist())
        dof = max(dofs, default=-1)
        while dof >= 0:
            dofs.discard(dof)
            dof = model.dof_parentid[dof]
        if not (armature and dofs):
            return float(armature)
        self.draft.leave_out(
            f"tendon {self.tendons[number]!r} spans two branches, so MuJoCo drops part of its armature.",
            "State it under [tendons] in a TOML robot file.",
        )
        return 0.0
