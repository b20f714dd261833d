"""The public face of the conversions."""
# mypy: disable-error-code="no-any-return"

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from torqline._base.errors import Diagnostic, TorqlineError
from torqline._base.numbers import Array, boolean
from torqline._jobs.mujoco_adapter import actuation, conversions
from torqline._jobs.mujoco_adapter.actuation import Actuation
from torqline._jobs.mujoco_adapter.matching import check_alike, layout_of, matched
from torqline._robot.arguments import checked_robot, joint_sizes
from torqline._robot.function import Function
from torqline._robot.methods import input_names
from torqline._robot.robot import Robot, mechanism_of

if TYPE_CHECKING:
    from mujoco import MjModel
    from numpy.typing import ArrayLike


class MuJoCoAdapter:
    """Converts between a robot's arrays and those of a MuJoCo model, whose joints it matches by name.

    Each method takes one row or a batch, and works inside `torqline.compile`. The model may be a scene with more in it.
    It is read once, here.

    Args:
        robot: loaded from this model, or from any file of the same robot.
        model: a `mujoco.MjModel`.
        prefix: what the model puts before each of the robot's names, as `MjSpec.attach` does.
        check: whether to refuse a model in which a joint's axis is over 2 cm or 3° from the robot's.

    Attributes:
        qpos_ids: the robot's entries of `qpos`. `mujoco_state` leaves the others as in `qpos0`.
        dof_ids: its entries of `qvel`, `qacc` and `qfrc_…`. The others come out as zero.
    """

    def __init__(self, robot: Robot, model: MjModel, *, prefix: str = "", check: bool = True) -> None:
        self._robot, mujoco = checked_robot(robot), sys.modules.get("mujoco")
        if not (mujoco and isinstance(model, mujoco.MjModel)):
            fix = "Get one from MjModel.from_xml_path, or from an MjSpec's compile()."
            raise TorqlineError(f"model must be a mujoco.MjModel, not {type(model).__name__}.", fix=fix)
        if not isinstance(prefix, str):
            raise TorqlineError(f"prefix is {prefix!r}. Give text, such as 'left/'.")
        mechanism = mechanism_of(robot)
        self._layout = layout = layout_of(
            mechanism.model, model, prefix, matched(mechanism.model, model, prefix)
        )
        if boolean("check", check):
            check_alike(mechanism.model, model, layout)
        self.qpos_ids = np.sort([x for place in layout.places for x in place.qpos])
        self.dof_ids = np.sort([x for place in layout.places for x in place.dofs])
        self._functions: dict[Any, Function] = {}
        self._law_or_refusal: Actuation | Diagnostic
        try:
            self._law_or_refusal = actuation.actuation_of(mechanism, model, layout)
        except TorqlineError as error:  # states and forces convert all the same
            self._law_or_refusal = error.diagnostic

    def __repr__(self) -> str:
        return f"<MuJoCoAdapter of {self._robot.name!r}: {len(self.dof_ids)} of the model's {self._layout.nv} dofs>"

    def state(self, qpos: ArrayLike, qvel: ArrayLike) -> tuple[Array, Array]:
        """q (..., nq) and v (..., nv)."""
        return self._converter(conversions.state, "q", "v")(qpos, qvel)

    def mujoco_state(self, q: ArrayLike, v: ArrayLike) -> tuple[Array, Array]:
        """`qpos` and `qvel`, with the passive, mimic and locked joints in their places."""
        return self._converter(conversions.mujoco_state, "qpos", "qvel")(q, v)

    def acceleration(self, qpos: ArrayLike, qvel: ArrayLike, qacc: ArrayLike) -> Array:
        """a (..., nv)."""
        return self._converter(conversions.acceleration, "a")(qpos, qvel, qacc)

    def mujoco_acceleration(self, q: ArrayLike, v: ArrayLike, a: ArrayLike) -> Array:
        """`qacc`, with that of the passive and mimic joints."""
        return self._converter(conversions.mujoco_acceleration, "qacc")(q, v, a)

    def forces(self, qpos: ArrayLike, qfrc: ArrayLike) -> Array:
        """tau (..., nv), from any of the `qfrc_…` arrays. Forces on passive and mimic joints count by their work."""
        return self._converter(conversions.forces, "tau")(qpos, qfrc)

    def mujoco_forces(self, q: ArrayLike, tau: ArrayLike) -> Array:
        """The `qfrc_applied` that exerts tau, on a floating base too."""
        return self._converter(conversions.mujoco_forces, "qfrc")(q, tau)

    def controls(self, tau: ArrayLike, q: ArrayLike | None = None, v: ArrayLike | None = None) -> Array:
        """The `ctrl` that asks the actuators for tau: in their order, through their gears and gains.

        tau is (..., nv), with or without the six entries of a floating base. What no actuator can exert is dropped.
        Position and velocity servos need q and v, and get the setpoints at which they exert tau in that state.
        """
        try:
            is_short = np.shape(tau)[-1:] == (self._joint_axes,)
        except ValueError:  # the call names what is wrong with it
            is_short = False
        return self._actuated(actuation.controls, "ctrl", "tau", tau, q, v, is_short)

    def torques(self, ctrl: ArrayLike, q: ArrayLike | None = None, v: ArrayLike | None = None) -> Array:
        """tau (..., nv) that the actuators exert at `ctrl`, within their limits. Servos need q and v."""
        return self._actuated(actuation.torques, "tau", "ctrl", ctrl, q, v)

    @property
    def ctrl_ids(self) -> Any:
        """The entries of `ctrl` that move the robot. `controls` leaves the others at zero."""
        return np.array([x.address for x in self._law.actuators])

    @cached_property
    def _law(self) -> Actuation:
        if isinstance(self._law_or_refusal, Diagnostic):
            raise TorqlineError(self._law_or_refusal)
        return self._law_or_refusal

    @cached_property
    def _has_servos(self) -> bool:
        return self._law.has_servos

    @cached_property
    def _joint_axes(self) -> int:
        return joint_sizes(self._robot)[1] or self._robot.nv

    def _shape(self, name: str) -> tuple[int]:
        """Of an array, by its name."""
        if name == "ctrl":
            return (self._law.nu,)
        sizes = {"q": self._robot.nq, "qpos": len(self._layout.rest)}
        return (sizes.get(name, self._layout.nv if name.startswith("q") else self._robot.nv),)

    def _converter(self, function: Callable[..., Any], *results: str) -> Function:
        if function not in self._functions:
            inputs = {name: self._shape(name) for name in input_names(function)}
            shapes, kind = list(map(self._shape, results)), tuple if results[1:] else None
            made = mechanism_of(self._robot).compile(function, inputs, shapes, (), kind, layout=self._layout)
            self._functions[function] = made
        return self._functions[function]

    def _actuated(
        self,
        function: Callable[..., Any],
        result: str,
        name: str,
        value: Any,
        q: Any,
        v: Any,
        is_short: bool = False,
    ) -> Any:
        if self._has_servos and (q is None or v is None):
            cause = "the model has position or velocity servos, whose torques depend on the state."
            raise TorqlineError(cause, code="needs-state", fix=f"Call {function.__name__}({name}, q, v).")
        if (function, is_short) not in self._functions:
            inputs = {x: self._shape(x) for x in (name, *("q", "v") * self._has_servos)}
            inputs |= {name: (self._joint_axes,)} if is_short else {}
            made = mechanism_of(self._robot).compile(function, inputs, [self._shape(result)], law=self._law)
            self._functions[function, is_short] = made
        return self._functions[function, is_short](value, *(q, v) * self._has_servos)
