"""MJCF to a draft, from the arrays of the model that MuJoCo compiles.

A hinge's or a slide's position is MuJoCo's `qpos`, `ref` included. Quaternions become xyzw, and a free
joint's linear velocity and force are in its body's axes, as for any floating joint.
"""

from __future__ import annotations

import math
import os
import re
import threading
import warnings
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, listed, located
from torqline._base.files import note_read
from torqline._base.units import LARGEST
from torqline._formats.robots.draft import Draft, check_joint_count
from torqline._formats.robots.markup import MAX_ELEMENTS, Element, parse_xml, tidied
from torqline._formats.robots.sources import check_regular, missing_extra, read_text
from torqline._model.drives import Drive, Motor
from torqline._model.geometry import ZERO3, Inertia, Transform, matrix3, unit_axis, vector3
from torqline._model.loops import JointCoupling, Length, Loop, Weights, polynomial_coupling, shifted, summed
from torqline._model.model import Joint, unused
from torqline._model.springs import Spring, Tendon
from torqline._model.transmission import reduced, untied

# The values of mjtJoint, mjtTrn, mjtWrap, mjtEq and mjtObj.
FREE, BALL, SLIDE, HINGE = range(4)
ON_JOINT, ON_TENDON, ON_CONTACTS = (0, 1), 3, 5
_WRAP_JOINT, _WRAP_SITE = 1, 3
_CONNECT, _WELD, _JOINT, _TENDON = range(4)
_SITE = 6
# A range with no more play than this, in rad at a hinge or else in m, is how files write a gear or a rod.
_PLAY = {"rad": 0.07, "m": 0.002}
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
            raise TorqlineError(f"the compiled model's {key} is not finite. Check it.", code="bad-number")
    gravity = ZERO3 if is_disabled(model, "GRAVITY") else vector3(model.opt.gravity)
    draft = Draft(root.get("model") or default_name, gravity=gravity)
    reader = Reader(model, draft)
    reader.read_tree()
    _add_tendons(reader, loops)
    if springs and not is_disabled(model, "SPRING"):
        _add_springs(reader)
    if loops:
        _add_equalities(reader)
    _Actuators(reader).read()
    _leave_out_forces(model, draft, springs)
    _leave_out_markup(_all_elements(path, root), draft)
    return draft


def name_of(model: Any, kind: str, number: int) -> str:
    """The name of a body, joint, tendon, equality or actuator; without one, its kind and number."""
    import mujoco

    code = getattr(mujoco.mjtObj, f"mjOBJ_{kind.upper()}")
    name: str = mujoco.mj_id2name(model, code, int(number)) or ""
    if not name:
        name = f"{kind}{number}"
        while mujoco.mj_name2id(model, code, name) >= 0:
            name += "_"
    return name


def numbers_of(chosen: Any) -> list[int]:
    """Those of the objects whose entry is not zero."""
    return [int(number) for number in np.flatnonzero(chosen)]


def is_disabled(model: Any, *flags: str) -> bool:
    import mujoco

    return any(model.opt.disableflags & int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{x}")) for x in flags)


def placement(position: Any, wxyz: Any = (1.0, 0.0, 0.0, 0.0)) -> Transform:
    w, x, y, z = map(float, wxyz)
    return Transform.from_quaternion((x, y, z, w), position)


def gear_of(model: Any, actuator: int) -> float:
    return float(model.actuator_gear[model.actuator_outadr[actuator], 0])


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


def _add_tendons(reader: Reader, loops: bool) -> None:
    """With the range of each ball joint, which is a limit on no one coordinate."""
    model = reader.model
    for number in range(model.ntendon):
        armature = reader.checked_armature(number, model.tendon_armature[number])
        friction = reader.friction(model.tendon_damping[number], model.tendon_frictionloss[number])
        reader.add_to_tendon(number, armature, *friction)
        if model.tendon_limited[number] and (path := reader.path(number, "range")):
            _add_range(reader, number, *path, loops and not is_disabled(model, "LIMIT", "CONSTRAINT"))
    for number in numbers_of(model.jnt_limited * (model.jnt_type == BALL)):
        name, upper = unused(joint := reader.joints[number], reader.tendons), model.jnt_range[number].max()
        reader.draft.tendons[name] = Tendon(name, ((joint, 1.0),), upper=float(upper))


def _add_range(reader: Reader, number: int, joints: Weights, frames: tuple[str, ...], may_tie: bool) -> None:
    model, draft = reader.model, reader.draft
    name, (low, high) = reader.tendons[number], model.tendon_range[number].tolist()
    play = max((abs(x) * _PLAY[draft.joints[joint].type.unit] for joint, x in joints), default=_PLAY["m"])
    driven = {reader.joints[x] for x in model.actuator_trnid[np.isin(model.actuator_trntype, ON_JOINT), 0]}
    if len(joints) == 1:
        joint = draft.joints[joints[0][0]]
        draft.joints[joint.name] = joint.with_travel(*sorted(end / joints[0][1] for end in (low, high)))
    elif may_tie and (frames or dict(joints).keys() - driven) and high - low <= play:
        if high - low > play / 4:
            draft.doubt("assumed", f"tendon {name!r} is taken as rigid, despite a play of {high - low:.3g}.")
        name = unused(name, reader.equalities)
        draft.closures.couplings[name] = JointCoupling(name, joints, (low + high) / 2, frames)
    else:
        old = draft.tendons.get(name, Tendon(name, joints, frames))
        draft.tendons[name] = replace(old, lower=low, upper=high)


def _add_springs(reader: Reader) -> None:
    model, springs = reader.model, reader.draft.springs
    for number in numbers_of(model.jnt_stiffness * (model.jnt_type != FREE)):
        name, is_ball = reader.joints[number], model.jnt_type[number] == BALL
        rest = 0.0 if is_ball else float(model.qpos_spring[model.jnt_qposadr[number]])
        springs[name] = Spring(name, ((name, 1.0),), (), float(model.jnt_stiffness[number]), (rest, rest))
    for number in numbers_of(model.tendon_stiffness):
        if path := reader.path(number, "spring"):
            name = unused(reader.tendons[number], springs)
            low, high = model.tendon_lengthspring[number].tolist()
            springs[name] = Spring(name, *path, float(model.tendon_stiffness[number]), (low, high))


def _add_equalities(reader: Reader) -> None:
    """Those of flexes are left out with the flexes. The assembly is the keyframe "home", or else the drawn pose."""
    model, closures = reader.model, reader.draft.closures
    for number in numbers_of(model.eq_active0 * (not is_disabled(model, "EQUALITY", "CONSTRAINT"))):
        objects = [int(model.eq_obj1id[number]), int(model.eq_obj2id[number])]
        if model.eq_type[number] in (_CONNECT, _WELD):
            _add_loop(reader, number, objects)
        elif model.eq_type[number] in (_JOINT, _TENDON):
            _add_coupling(reader, number, objects)
    if not closures:
        return
    qpos = next((key.qpos for key in map(model.key, range(model.nkey)) if key.name == "home"), model.qpos0)
    order = {FREE: [0, 1, 2, 4, 5, 6, 3], BALL: [1, 2, 3, 0]}  # w goes last
    for name, kind, start in zip(reader.joints, model.jnt_type, model.jnt_qposadr, strict=True):
        closures.assembly[name] = qpos[start + np.array(order.get(int(kind), [0]))].tolist()


def _add_loop(reader: Reader, number: int, objects: list[int]) -> None:
    model, draft, name = reader.model, reader.draft, reader.equalities[number]
    data = model.eq_data[number]
    is_weld, on_sites = model.eq_type[number] == _WELD, model.eq_objtype[number] == _SITE
    bodies = model.site_bodyid[objects] if on_sites else objects
    if (model.body_mocapid[model.body_rootid[bodies]] >= 0).any():
        cause = f"equality {name!r} holds the robot to a mocap body, whose motion is unknown."
        draft.leave_out(cause, 'Give it active="false".')
    elif len(set(model.body_weldid[bodies])) == 2:
        if on_sites:
            first, second = map(reader.site_frame, objects)
        else:  # a weld holds its second body's anchor first, then the pose of that in its first body
            near, far = placement(data[:3]), placement(data[3:6], data[6:10] if is_weld else (1, 0, 0, 0))
            links = [reader.bodies[body] for body in objects]
            ends = zip(links, (far, near) if is_weld else (near, far), strict=True)
            first, second = (draft.new_frame(f"{name}_{link}", link, anchor) for link, anchor in ends)
        holds_rotation = is_weld and data[10] != 0  # torquescale
        draft.closures.loops[name] = Loop(name, (first, second), "weld" if holds_rotation else "ball")


def _add_coupling(reader: Reader, number: int, objects: list[int]) -> None:
    """y − y₀ = a₀ + a₁ (x − x₀) + … + a₄ (x − x₀)⁴. There may be no x."""
    model, name, couplings = reader.model, reader.equalities[number], reader.draft.closures.couplings

    def side(item: int) -> tuple[Weights, tuple[str, ...], float] | None:
        """Its joints, its frames, and its value in the pose that the file draws."""
        if item < 0:
            return (), (), 0.0
        if model.eq_type[number] == _JOINT:
            return ((reader.joints[item], 1.0),), (), float(model.qpos0[model.jnt_qposadr[item]])
        path = reader.path(item, "equality")
        return path and (*path, float(model.tendon_length0[item]))

    y, x = map(side, objects)
    if y and x:
        offset, *slopes = shifted(model.eq_data[number, :5].tolist(), -x[2])
        couplings[name] = polynomial_coupling(name, y[:2], x[:2], [offset + y[2], *slopes])


# The actuators: which joints they drive, and the torques that they can give.

Range = tuple[float, float]

_UNLIMITED: Range = (-math.inf, math.inf)
# The values of mjtDyn. With none, or with a filter, the control itself is what the gain multiplies in the end.
_NO_DYNAMICS, _INTEGRATOR, _FILTER, _EXACT_FILTER = range(4)
_FIXED_GAIN, _CONTROLLER_GAINS, _AFFINE_BIAS, _SO3_BIAS = 0, (4, 5), 1, 4  # of mjtGain and mjtBias
_PRESSURE = 32  # of mjtCtrlInput
_GROUPS = range(31)  # those that can be disabled


class _Motor(NamedTuple):
    """All the enabled actuators of one hinge, slide or fixed tendon. Its speed is Σ ratio · joint speed."""

    name: str
    ratios: Weights
    force: Range
    speed: float | None
    tendon: int | None


class _Actuators:
    """Read them last, for their limits pass through the couplings."""

    def __init__(self, reader: Reader) -> None:
        self._reader, self._model, self._draft = reader, reader.model, reader.draft
        self._couplings = list(reader.draft.closures.couplings.values())

    def read(self) -> None:
        reader, model, draft = self._reader, self._model, self._draft
        enabled = [x for x in range(model.nactuator) if _is_enabled(model, x)]
        targets: dict[tuple[bool, int], list[int]] = {}
        for number in enabled:
            if self._has_a_known_law(number) and self._has_constant_ratios(number):
                on_tendon = bool(model.actuator_trntype[number] == ON_TENDON)
                targets.setdefault((on_tendon, int(model.actuator_trnid[number, 0])), []).append(number)
        actuated = untied((name for x in enabled for name in self._joints(x)), self._couplings)
        if draft.closures:
            draft.closures.actuate(actuated or None)
        drives = self._add_limits([self._motor(*target, own) for target, own in targets.items()], actuated)
        for tendon in range(model.ntendon):
            armature, damping = reader.reflected([ON_TENDON], tendon)
            armature, viscous = reader.checked_armature(tendon, armature), reader.friction(damping)[0]
            if tendon not in drives:
                reader.add_to_tendon(tendon, armature, viscous, 0.0)
                continue
            drive, square = draft.drives[drives[tendon]], self._gear(targets[True, tendon]) ** 2
            motor = replace(drive.motor, rotor_inertia=armature / square)
            draft.drives[drive.name] = replace(drive, motor=motor, viscous=viscous / square)

    def _joints(self, actuator: int) -> list[str]:
        model, target = self._model, self._model.actuator_trnid[actuator, 0]
        if model.actuator_trntype[actuator] == ON_TENDON:
            return [name for name, _ in self._reader.fixed_tendon(target)]
        on_joint = model.actuator_trntype[actuator] in ON_JOINT and model.jnt_type[target] != FREE
        return [self._reader.joints[target]] if on_joint else []

    def _leave_out(self, name: str, why: str, fix: str, what: str = "limit") -> None:
        self._draft.leave_out(f"the {what} of actuator {name!r} cannot be applied, because {why}.", fix)

    def _has_a_known_law(self, number: int) -> bool:
        """Whether it is a source of force or a controller. The others exert forces of their own."""
        model = self._model
        gain, bias = model.actuator_gaintype[number], model.actuator_biastype[number]
        is_known = gain in (_FIXED_GAIN, *_CONTROLLER_GAINS) and bias in (0, _AFFINE_BIAS, _SO3_BIAS)
        is_cylinder = model.actuator_ctrlspec[number] == _PRESSURE
        if is_known and not (is_cylinder and bias and model.actuator_biasprm[number, 1:3].any()):
            return True
        why = "it depends on the motion, as that of a muscle, a damper or a dcmotor does"
        fix = "Write it as a <motor>, and state its datasheet in a TOML robot file."
        self._leave_out(name_of(model, "actuator", number), why, fix, "force law")
        return False

    def _has_constant_ratios(self, number: int) -> bool:
        model = self._model
        kind, target = model.actuator_trntype[number], model.actuator_trnid[number, 0]
        if kind == ON_TENDON and self._reader.fixed_tendon(target):
            return True
        if kind in ON_JOINT and model.jnt_type[target] in (SLIDE, HINGE):
            return True
        is_limited = _force_range(model, number) != _UNLIMITED or _speed_limit(model, number)
        is_limited = is_limited or (kind == ON_TENDON and model.tendon_actfrclimited[target])
        if is_limited and kind != ON_CONTACTS:
            why = "it drives no hinge, slide or fixed tendon"
            self._leave_out(name_of(model, "actuator", number), why, "Put it on one, or remove its ranges.")
        return False

    def _gear(self, actuators: Sequence[int]) -> float:
        return gear_of(self._model, actuators[0]) or 1.0

    def _motor(self, on_tendon: bool, target: int, actuators: Sequence[int]) -> _Motor:
        """At the shaft of the first of them."""
        model, gear = self._model, self._gear(actuators)
        name, gears = name_of(model, "actuator", actuators[0]), {x: gear_of(model, x) for x in actuators}
        force = _total(_scaled(_force_range(model, x), own / gear) for x, own in gears.items())
        if not on_tendon:
            weights: Weights = ((self._reader.joints[target], 1.0),)
            force = _clamped(force, True, _scaled(_joint_range(model, target), 1 / gear))
        else:
            weights = self._reader.fixed_tendon(target)
            if model.tendon_actfrclimited[target] and len(set(gears.values())) > 1:
                self._leave_out(name, "the actuators of its tendon differ in gear", "Give them one gear.")
            else:  # MuJoCo clamps the sum of their forces before the gears
                force = _clamped(force, model.tendon_actfrclimited[target], model.tendon_actfrcrange[target])
        speeds = [_speed_limit(model, x) * abs(gear / (own or math.inf)) for x, own in gears.items()]
        ratios = tuple((joint, weight * gear) for joint, weight in weights)
        return _Motor(name, ratios, force, _fastest(speeds), target if on_tendon else None)

    def _add_limits(self, motors: Sequence[_Motor], actuated: Sequence[str]) -> dict[int, str]:
        """A motor that turns one coordinate limits that joint, and the others are drives. Returns those on tendons."""
        model, draft = self._model, self._draft
        axes, ranges = draft.axes(), {x: _joint_range(model, n) for n, x in enumerate(self._reader.joints)}
        kept = untied([*actuated, *axes], self._couplings)
        rows = [reduced(motor.ratios, self._couplings, kept) for motor in motors]
        shared = {name for row in rows if row and row[1:] for name, _ in row}
        alone, drives = dict[str, list[tuple[_Motor, float]]](), dict[int, str]()
        for motor, row in zip(motors, rows, strict=True):
            if row is None and (motor.force != _UNLIMITED or motor.speed):
                self._leave_out(motor.name, "its joint follows from a polynomial", "Put it on the leader.")
            elif row and row[0][0] not in shared:
                alone.setdefault(row[0][0], []).append((motor, row[0][1]))
            elif row:
                name = self._add_drive(motor._replace(ratios=row))
                drives |= {} if motor.tendon is None else {motor.tendon: name}
        for name, joint in axes.items():
            force = ranges[name]
            if own := alone.get(name):
                # The joints that its motors turn each pass on no more than their own range.
                turned = dict.fromkeys(x for motor, _ in own for x, _ in motor.ratios)
                gains = {x: dict(reduced(((x, 1.0),), self._couplings, kept) or ()) for x in turned}
                most = _total(_scaled(ranges[x], gain.get(name, 0.0)) for x, gain in gains.items())
                force = _clamped(_total(_scaled(x.force, ratio) for x, ratio in own), True, most)
                joint = replace(joint, velocity_limit=_fastest([(x.speed or 0.0) / abs(i) for x, i in own]))
            low, high = (x if abs(x) < LARGEST else math.copysign(math.inf, x) for x in force)
            draft.joints[name] = joint.with_effort_bounds(low, high) if low < high else joint
        return drives

    def _add_drive(self, motor: _Motor) -> str:
        name, (low, high) = unused(motor.name, self._draft.drives), motor.force
        if low != -high:
            why = "it shares its joints with a tendon, and its range is not the same both ways"
            self._leave_out(motor.name, why, "Make it so.")
        peak = high if low == -high and 0 < high < LARGEST else None
        self._draft.drives[name] = Drive(name, motor.ratios, Motor(peak_torque=peak, max_speed=motor.speed))
        self._draft.actuators.add(name)
        return name


def _is_enabled(model: Any, actuator: int) -> bool:
    group = int(model.actuator_group[actuator])
    in_disabled_group = group in _GROUPS and model.opt.disableactuator & (1 << group)
    return not in_disabled_group and not is_disabled(model, "ACTUATION")


def _force_range(model: Any, actuator: int) -> Range:
    """force = gain · input + bias, clamped. Only with a fixed gain and bias does the input limit it."""
    force = _UNLIMITED
    gain_type, bias_type = model.actuator_gaintype[actuator], model.actuator_biastype[actuator]
    bias, *feedback = model.actuator_biasprm[actuator, :3].tolist()
    has_fixed_bias = bias_type == 0 or (bias_type == _AFFINE_BIAS and not any(feedback))
    if gain_type == _FIXED_GAIN and has_fixed_bias and model.actuator_plugin[actuator] < 0:
        low, high = _scaled(_input_range(model, actuator), model.actuator_gainprm[actuator, 0])
        force = (low + bias, high + bias) if bias_type else (low, high)
    return _clamped(force, model.actuator_forcelimited[actuator], model.actuator_forcerange[actuator])


def _speed_limit(model: Any, actuator: int) -> float:
    """The most that a velocity servo can be told to go at, both ways. Zero if there is no such limit."""
    bias, stiffness, damping = model.actuator_biasprm[actuator, :3].tolist()
    types = model.actuator_gaintype[actuator], model.actuator_biastype[actuator]
    if types != (_FIXED_GAIN, _AFFINE_BIAS) or stiffness or not damping:
        return 0.0
    low, high = _scaled(_input_range(model, actuator), model.actuator_gainprm[actuator, 0])
    most: float = max(abs(low + bias), abs(high + bias)) / abs(damping)
    return most if most < LARGEST else 0.0


def _fastest(speeds: Sequence[float]) -> float | None:
    """Of several motors on one shaft. A zero is no limit, and then the shaft has none."""
    return max(speeds) if all(speeds) else None


def _joint_range(model: Any, joint: int) -> Range:
    return _clamped(_UNLIMITED, model.jnt_actfrclimited[joint], model.jnt_actfrcrange[joint])


def _total(ranges: Iterable[Range]) -> Range:
    low, high = map(sum, zip(*ranges, strict=True))
    return low, high


def _input_range(model: Any, actuator: int) -> Range:
    """Of the control, or of the activation if the actuator has one."""
    values, control = _UNLIMITED, model.actuator_ctrladr[actuator]
    follows_control = model.actuator_dyntype[actuator] in (_NO_DYNAMICS, _FILTER, _EXACT_FILTER)
    if follows_control and not is_disabled(model, "CLAMPCTRL"):
        values = _clamped(values, model.actuator_ctrllimited[control], model.actuator_ctrlrange[control])
    return _clamped(values, model.actuator_actlimited[actuator], model.actuator_actrange[actuator])


def _scaled(values: Range, factor: float) -> Range:
    low, high = sorted(float(factor) * value if factor else 0.0 for value in values)
    return low, high


def _clamped(values: Range, is_limited: bool, limits: Any) -> Range:
    low, high = np.clip(values, *limits).tolist() if is_limited else values
    return low, high


# The forces that MuJoCo would apply, and that Torqline cannot.

# Every attribute in MuJoCo 4.2 of the elements that can exert a force. One that a later MuJoCo adds is refused.
_APPLIED_OR_REFUSED = """
    gravity density viscosity actuatorgroupdisable actuation clampctrl constraint damper equality frictionloss spring
    name class childclass pos quat euler axisangle xyaxes zaxis mocap type axis ref align limited range armature damping
    stiffness springref springdamper springlength springyield actuatorfrclimited actuatorfrcrange joint coef site geom
    sidesite turns divisor capstan active anchor body1 body2 site1 site2 relpose torquescale joint1 joint2 tendon1
    tendon2 polycoef flex cell group gear jointinparent tendon body refsite cranksite slidersite cranklength ctrllimited
    ctrlrange forcelimited forcerange actlimited actrange dyntype gaintype biastype gainprm biasprm input area diameter
    bias gain force fpmax fvmax lmax lmin scale vmax lengthrange cogging controller inductance lugre motorconst nominal
    resistance saturation thermal plugin instance
"""
_OF_CONTROLLERS = """
    gravcomp actuatorgravcomp kp kv ki imax dampratio slewmax inheritrange posrange velrange ffrange dynprm timeconst
    tausmooth actdim actearly delay interp nsample key value
"""
_WITHOUT_A_FORCE = """
    timestep integrator solver iterations tolerance ls_iterations ls_tolerance noslip_iterations noslip_tolerance
    ccd_iterations ccd_tolerance sdf_initpoints sdf_iterations sleep sleep_tolerance jacobian cone impratio fricmix
    solmix o_friction o_margin o_solimp o_solref wind magnetic autoreset contact diagexact energy eulerdamp filterparent
    fwdinv invdiscrete ipc island limit midphase multiccd nativeccd override primalnoslip refsafe sensor speculative
    warmstart solref solimp solreflimit solimplimit solreffriction solimpfriction margin tensionref fuse simple user
    width material rgba file
"""
ATTRIBUTES = frozenset(f"{_APPLIED_OR_REFUSED} {_OF_CONTROLLERS} {_WITHOUT_A_FORCE}".split())
SECTIONS, IN_BODIES = ("option", "tendon", "equality", "actuator"), ("body", "joint", "freejoint", "general")
_HARMLESS_PLUGINS = ("mujoco.pid", "mujoco.sensor.", "mujoco.sdf.")  # a controller, sensors and shapes


def _leave_out_markup(elements: Iterable[Element], draft: Draft) -> None:
    for element in elements:
        for plugin in element.children if element.tag == "extension" else ():
            if not (name := plugin.get("plugin")).startswith(_HARMLESS_PLUGINS):
                draft.leave_out(f"the forces of plugin {name!r} are not known.", "Remove it.", plugin.place)
        parts = element.descendants() if element.tag in SECTIONS else [element] * (element.tag in IN_BODIES)
        for part in parts:
            for key in sorted(x for x in part.attributes.keys() - ATTRIBUTES if ":" not in x):
                draft.leave_out(f"what {key!r} in <{part.tag}> does is not known.", "Remove it.", part.place)


def _leave_out_forces(model: Any, draft: Draft, springs: bool) -> None:
    """Those that need no closer look. The readers of tendons, equalities and actuators add their own."""
    sprung, damped = springs and not is_disabled(model, "SPRING"), not is_disabled(model, "DAMPER")
    has_friction, dofs = not is_disabled(model, "FRICTIONLOSS", "CONSTRAINT"), model.jnt_dofadr
    free, linear = model.jnt_type == FREE, "Keep only its first number."
    wraps = zip(model.tendon_adr, model.tendon_num, strict=True)
    capstans = [model.wrap_capstan[first : first + count].any() for first, count in wraps]
    for what, kind, chosen, counts, fix in (
        ("nonlinear stiffness", "joint", model.jnt_stiffnesspoly.any(axis=1), sprung, linear),
        ("nonlinear stiffness", "tendon", model.tendon_stiffnesspoly.any(axis=1), sprung, linear),
        ("nonlinear damping", "joint", model.dof_dampingpoly[dofs].any(axis=1), damped, linear),
        ("nonlinear damping", "tendon", model.tendon_dampingpoly.any(axis=1), damped, linear),
        ("nonlinear damping", "actuator", model.actuator_dampingpoly.any(axis=1), damped, linear),
        ("springyield", "joint", model.jnt_springyield, sprung, "Remove it, for an elastic spring."),
        ("springyield", "tendon", model.tendon_springyield, sprung, "Remove it, for an elastic spring."),
        ("capstan friction", "tendon", capstans, has_friction, "State it as the tendon's frictionloss."),
        ("stiffness", "joint", free * model.jnt_stiffness, sprung, "It is free: write it as <freejoint>."),
    ):
        if counts and np.any(chosen):
            names = listed(name_of(model, kind, number) for number in numbers_of(chosen))
            draft.leave_out(f"the {what} of {kind} {names} cannot be applied.", fix)
    if model.opt.density or model.opt.viscosity:
        draft.leave_out("the fluid forces of density and viscosity cannot be applied.", "Set both to zero.")
    if model.nflex:
        draft.leave_out("the forces of a flex cannot be applied, because links are rigid.", "Remove it.")


# Compiling, within our limits and without the assets that dynamics does not need.

_NOT_A_NUMBER = re.compile(r"(?:[-+.\de]+\s+)*[-+]?nan(?:\s+[-+.\dena]+)*", re.IGNORECASE)
_WARNING_HOOK = threading.Lock()


def compiled(
    path: Path, text: str, root: Element, shown: Callable[[Any], Container[str]] = lambda _: ()
) -> Any:
    """The `mujoco.MjModel`. `shown` names the meshes of the `MjSpec` to keep though they give no mass."""
    try:
        import mujoco
    except ImportError:
        raise missing_extra("MJCF", "mujoco", "mjcf") from None

    _all_elements(path, root)
    # MuJoCo picks its parser by the suffix, and reads only tidy UTF-8.
    alias = os.path.abspath(path.with_suffix(".xml"))
    try:
        with _quiet(mujoco):
            spec = mujoco.MjSpec.from_file(alias, include={alias: tidied(text).encode()})
            check_joint_count(len(spec.joints))
            _drop_assets(mujoco, spec, shown(spec))
            spec.memory = spec.nstack = spec.njmax = spec.nconmax = -1
            spec.compiler.LRopt.mode = mujoco.mjtLRMode.mjLRMODE_NONE
            return spec.compile()
    except (ValueError, RuntimeError, mujoco.FatalError, mujoco.UnexpectedError) as error:
        cause = " ".join(str(error).split()).removeprefix("Error: ").rstrip(".")
        fix = "Correct the model there."
        if re.search(r"(?i)opening file.*\.(stl|obj|msh)", cause):
            fix = "A body takes its mass from this mesh: supply the mesh, or give the body an <inertial>."
        raise TorqlineError(f"MuJoCo cannot compile it: {cause}.", code="mujoco-failed", fix=fix) from None


@contextmanager
def _quiet(mujoco: Any) -> Iterator[None]:
    """Keeps MuJoCo from printing its warnings, and from writing MUJOCO_LOG.TXT into the current folder."""
    with _WARNING_HOOK, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        earlier = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)
        try:
            yield
        finally:
            mujoco.set_mju_user_warning(earlier)


def _all_elements(path: Path, root: Element) -> list[Element]:
    """Of the file and those it includes. It holds them to our limits, and refuses NaN, which MuJoCo takes as unset."""
    seen, total = {os.path.realpath(path)}, 0.0
    waiting = [(root, path, 1.0)]
    for element, file, copies in waiting:
        if element.tag in ("replicate", "composite", "flexcomp"):
            counts = re.findall(r"\d+", element.get("count"))[:3]
            copies *= math.prod(max(1.0, float(count)) for count in counts)
        total += copies
        if total > MAX_ELEMENTS:
            raise element.error(f"copies pass the limit of {MAX_ELEMENTS:,} XML elements.", code="too-large")
        for key, value in element.attributes.items():
            if key != "name" and "nan" in value.lower() and _NOT_A_NUMBER.fullmatch(value.strip()):
                raise element.error(f"<{element.tag}> {key} is NaN.", "Write the real value.", "bad-number")
        if element.tag in ("include", "model") and (name := element.get("file")):
            other = next(filter(os.path.isfile, (path.parent / name, file.parent / name)), None)
            if other and os.path.realpath(other) not in seen:
                seen.add(os.path.realpath(other))
                waiting.append((_included(other), other, copies))
            elif other and os.path.realpath(other) == os.path.realpath(path):
                raise element.error("the file includes itself.", f"Remove this <{element.tag}>.", "too-large")
        waiting += ((child, file, copies) for child in element.children)
    _check_named_files(path, [(element, file) for element, file, _ in waiting])
    return [element for element, _, _ in waiting]


def _check_named_files(path: Path, elements: list[tuple[Element, Path]]) -> None:
    """Refuses pipes among the files that MuJoCo may open, and notes the rest as inputs."""
    compilers = [element.attributes for element, _ in elements if element.tag == "compiler"]
    folders = {"", *(x.get(key, "") for x in compilers for key in ("meshdir", "assetdir"))}
    for element, file in elements:
        if name := element.get("file"):
            for other in {x.parent / folder / name for x in (path, file) for folder in folders}:
                with located(element.place):
                    check_regular(other)
                if os.path.isfile(other):
                    note_read(other)


def _included(path: Path) -> Element:
    if path.suffix.lower() in (".mjb", ".mjz", ".usd", ".usda", ".usdc", ".usdz"):
        return Element("", {}, 1)
    with located(f"included file {path}"):
        root = parse_xml(read_text(path))
    for element in root.descendants():
        element.file = path.name
    return root


def _drop_assets(mujoco: Any, spec: Any, shown: Container[str]) -> None:
    """Removes textures, skins, height fields and each mesh that gives no body its mass."""
    shapes = mujoco.mjtGeom
    for geom in spec.geoms:
        from_file = geom.meshname or geom.type in (shapes.mjGEOM_HFIELD, shapes.mjGEOM_SDF)
        if from_file and geom.meshname not in shown and not _gives_mass(mujoco, geom, spec.worldbody):
            # It stays, as a sphere, because pairs and sensors may name it.
            geom.type, geom.size, geom.meshname, geom.hfieldname = shapes.mjGEOM_SPHERE, (1e-3, 0, 0), "", ""
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for light in spec.lights:
        light.texture = ""
    meshes = {x.meshname for x in (*spec.geoms, *spec.sites)}
    fields = {geom.hfieldname for geom in spec.geoms}
    unneeded = [x for x in spec.meshes if (x.name or Path(x.file).stem) not in meshes]
    unneeded += [x for x in spec.hfields if (x.name or Path(x.file).stem) not in fields]
    for item in (*spec.sensors, *spec.skins, *spec.textures, *unneeded):
        spec.delete(item)


def _gives_mass(mujoco: Any, geom: Any, world: Any) -> bool:
    body, modes = geom.parent, mujoco.mjtInertiaFromGeom
    mode, (first, last) = body.compiler.inertiafromgeom, body.compiler.inertiagrouprange
    inferred = mode == modes.mjINERTIAFROMGEOM_TRUE or (
        mode == modes.mjINERTIAFROMGEOM_AUTO and not body.explicitinertial
    )
    weighs = geom.density if math.isnan(geom.mass) else geom.mass
    return bool(inferred and weighs and first <= geom.group <= last and body.name != world.name)
