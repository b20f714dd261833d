"""The equality constraints of a compiled MuJoCo model, as loops and couplings."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from torqline._formats.robots.draft import Draft
from torqline._formats.robots.mjcf_model import BALL, FREE, is_disabled, name_of, numbers_of, placement
from torqline._formats.robots.mjcf_tendons import Tendons
from torqline._model.loops import JointCoupling, Loop, Weights, polynomial_coupling, shifted

# The values of mjtEq and mjtObj.
_CONNECT, _WELD, _JOINT, _TENDON = range(4)
_SITE = 6


class Equalities:
    """`site_frame` gives the frame of a site, named or not."""

    def __init__(self, model: Any, draft: Draft, site_frame: Callable[[int], str], tendons: Tendons) -> None:
        self._model, self._draft, self._site_frame, self._tendons = model, draft, site_frame, tendons

    def add_loops(self) -> None:
        """Equalities of flexes are left out with the flexes."""
        model, closures = self._model, self._draft.closures
        for number in numbers_of(model.eq_active0 * (not is_disabled(model, "EQUALITY", "CONSTRAINT"))):
            name, kind = name_of(model, "equality", number), model.eq_type[number]
            if kind in (_CONNECT, _WELD) and self._joins_moving_bodies(name, number):
                closures.loops[name] = self._loop(name, number)
            elif kind in (_JOINT, _TENDON) and (coupling := self._coupling(name, number)):
                closures.couplings[name] = coupling
        if closures:
            closures.assembly = self._assembly()

    def _joins_moving_bodies(self, name: str, number: int) -> bool:
        model = self._model
        bodies = [model.eq_obj1id[number], model.eq_obj2id[number]]
        if model.eq_objtype[number] == _SITE:
            bodies = model.site_bodyid[bodies]
        if (model.body_mocapid[model.body_rootid[bodies]] >= 0).any():
            self._draft.left_out.append(
                f"equality {name!r} cannot be closed, because it holds the robot to a mocap body, whose motion is "
                'unknown. Give it active="false".'
            )
            return False
        return len(set(model.body_weldid[bodies])) == 2

    def _loop(self, name: str, number: int) -> Loop:
        model, data = self._model, self._model.eq_data[number]
        objects, is_weld = (model.eq_obj1id[number], model.eq_obj2id[number]), model.eq_type[number] == _WELD
        if model.eq_objtype[number] == _SITE:
            frames = [self._site_frame(int(site)) for site in objects]
        else:
            # A weld holds its second body's anchor first, then the pose of that in its first body.
            near, far = placement(data[:3]), placement(data[3:6], data[6:10] if is_weld else (1, 0, 0, 0))
            frames = []
            for body, anchor in zip(objects, (far, near) if is_weld else (near, far), strict=True):
                link = name_of(model, "body", int(body))
                frames.append(self._draft.new_frame(f"{name}_{link}", link, anchor))
        holds_rotation = is_weld and data[10] != 0  # torquescale
        return Loop(name, (frames[0], frames[1]), "weld" if holds_rotation else "ball")

    def _length(self, number: int, item: int) -> tuple[Weights, tuple[str, ...], float] | None:
        """One side of an equality: its joints, its frames, and its value in the pose that the file draws."""
        model = self._model
        if item < 0:
            return (), (), 0.0
        if model.eq_type[number] == _JOINT:
            return ((name_of(model, "joint", item), 1.0),), (), float(model.qpos0[model.jnt_qposadr[item]])
        path = self._tendons.path(item, "equality")
        return path and (*path, float(model.tendon_length0[item]))

    def _coupling(self, name: str, number: int) -> JointCoupling | None:
        """y − y₀ = a₀ + a₁ (x − x₀) + … + a₄ (x − x₀)⁴. There may be no x."""
        model = self._model
        y, x = (self._length(number, int(own[number])) for own in (model.eq_obj1id, model.eq_obj2id))
        if not (y and x):
            return None
        coefficients = shifted(model.eq_data[number, :5].tolist(), -x[2])
        return polynomial_coupling(name, y[:2], x[:2], [coefficients[0] + y[2], *coefficients[1:]])

    def _assembly(self) -> dict[str, Any]:
        """The keyframe "home", or else the pose that the file draws."""
        model = self._model
        keys = [model.key(number) for number in range(model.nkey)]
        qpos = next((key.qpos for key in keys if key.name == "home"), model.qpos0)
        order = {FREE: [0, 1, 2, 4, 5, 6, 3], BALL: [1, 2, 3, 0]}  # w goes last
        return {
            name_of(model, "joint", number): qpos[start + np.array(order.get(int(kind), [0]))].tolist()
            for number, (kind, start) in enumerate(zip(model.jnt_type, model.jnt_qposadr, strict=True))
        }
