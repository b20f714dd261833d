"""From torques to MuJoCo's controls, and back.

An actuator's force is f = gain · ctrl + b₀ + b₁ length + b₂ speed, and the joints get τ = Bᵀ f. MuJoCo itself gives B,
in two poses. So any transmission will do whose B is constant in the robot's coordinates.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from torqline._base.errors import TorqlineError, listed
from torqline._base.numbers import Array
from torqline._dynamics.dynamics import Dynamics
from torqline._dynamics.tree import Coupling
from torqline._formats.robots.mjcf.actuators import Range, force_range, input_range, is_enabled, joint_range
from torqline._formats.robots.mjcf.objects import ON_TENDON, is_disabled, moments_of, name_of, numbers_of
from torqline._jobs.mujoco_adapter import conversions
from torqline._jobs.mujoco_adapter.matching import Layout
from torqline._robot.mechanism import Mechanism
from torqline._trace.faults import with_fault
from torqline._trace.scalar import INLINE, Scalar, Vector, maximum, minimum, reciprocal, recording_by, select

_STEP = 3e-3  # rad or m between the two poses: small enough for any loop, and its square is still far above `_NOISE`
_NOISE = 1e-9
_LAGS = (2, 3)  # of mjtDyn: the two filters
_APPLY_DIRECTLY = "Or apply the torques directly: data.qfrc_applied = adapter.mujoco_forces(q, tau)."


class Actuator(NamedTuple):
    address: int  # in ctrl
    speed: Coupling  # its row of B
    share: Coupling  # its force, from τ
    gain: float
    bias: float  # b₀, with b₁ times its length at q = 0
    stiffness: Coupling  # b₁ B, on q
    damping: float  # b₂
    inputs: Range
    forces: Range


class Actuation(NamedTuple):
    actuators: tuple[Actuator, ...]
    nu: int
    tendon_limits: tuple[tuple[tuple[int, ...], Range], ...]  # on the sum of these actuators' forces
    joint_limits: tuple[
        tuple[Coupling, Coupling, Range], ...
    ]  # its torque from the forces, and τ for a unit of that

    @property
    def has_servos(self) -> bool:
        return any(x.stiffness or x.damping for x in self.actuators)


def _weighted(weights: Coupling, values: Vector) -> Scalar:
    return sum((values[index] * weight for index, weight in weights), 0.0)


def _bias(actuator: Actuator, q: Vector, v: Vector) -> Scalar:
    damping = _weighted(actuator.speed, v) * actuator.damping if actuator.damping else 0.0
    return _weighted(actuator.stiffness, q) + damping + actuator.bias


def _clipped(x: Scalar, limits: Range) -> Scalar:
    x = maximum(x, limits[0]) if limits[0] > -math.inf else x
    return minimum(x, limits[1]) if limits[1] < math.inf else x


def controls(
    dynamics: Dynamics, tau: Vector, q: Vector = (), v: Vector = (), *, law: Actuation
) -> list[Vector]:
    whole, ctrl = [*[0.0] * (dynamics.tree.nv - len(tau)), *tau], [0.0] * law.nu
    for x in law.actuators:
        ctrl[x.address] = (_weighted(x.share, whole) - _bias(x, q, v)) * (1 / x.gain)
    return [ctrl]


def torques(
    dynamics: Dynamics, ctrl: Vector, q: Vector = (), v: Vector = (), *, law: Actuation
) -> list[Vector]:
    """With MuJoCo's limits, in its order: on controls, tendons, actuators and joints."""
    forces = [_clipped(ctrl[x.address], x.inputs) * x.gain + _bias(x, q, v) for x in law.actuators]
    for members, (low, high) in law.tendon_limits:
        total = sum((forces[i] for i in members), 0.0)
        scale = select(
            high, total, reciprocal(total) * high, select(total, low, reciprocal(total) * low, 1.0)
        )
        forces = [force * scale if i in members else force for i, force in enumerate(forces)]
    forces = [_clipped(force, x.forces) for force, x in zip(forces, law.actuators, strict=True)]
    parts = [(x.speed, force) for x, force in zip(law.actuators, forces, strict=True)]
    for weights, row, limits in law.joint_limits:
        parts.append((row, _clipped(total := _weighted(weights, forces), limits) - total))
    tau = [0.0] * dynamics.tree.nv
    for row, force in parts:
        for column, weight in row:
            tau[column] = tau[column] + force * weight
    return [tau]


class _Probe:
    """The actuators in one pose. `rows` is B, and `units` is τ for a unit force on each of the model's dofs."""

    def __init__(self, mechanism: Mechanism, model: Any, layout: Layout, step: float) -> None:
        import mujoco

        dynamics, data = mechanism.dynamics, mujoco.MjData(model)
        v = np.random.default_rng(0).uniform(0.5, 1.0, mechanism.tree.nv).tolist()
        self.q = np.array(_on_numbers(dynamics.integrate, mechanism.model.neutral, v, step))
        data.qpos, _ = _on_numbers(conversions.mujoco_state, dynamics, self.q.tolist(), v, layout=layout)
        self.moments, self.lengths = moments_of(model, data), data.actuator_length.copy()
        units = list(np.eye(model.nv))
        (columns,) = _on_numbers(conversions.forces, dynamics, data.qpos.tolist(), units, layout=layout)
        self.units = np.transpose(columns)
        self.rows = self.moments @ self.units


def _on_numbers(function: Callable[..., Any], *arguments: Any, **settings: Any) -> list[Any]:
    with recording_by(INLINE), np.errstate(all="ignore"):
        (*outputs, fault), causes = with_fault(lambda: function(*arguments, **settings))
    if fault:
        raise TorqlineError(causes.explain(int(fault)))
    return outputs


def _sparse(row: Array) -> Coupling:
    """What is only rounding must be zero, or a NaN in one torque would spread to every control."""
    return tuple((i, float(row[i])) for i in numbers_of(np.abs(row) > _NOISE * np.abs(row).max(initial=0)))


def _refusal(model: Any, actuators: Sequence[int], why: str, fix: str) -> TorqlineError:
    names = listed(name_of(model, "actuator", x) for x in actuators)
    cause = f"the controls of actuator {names} cannot be converted, because {why}."
    return TorqlineError(cause, code="unsupported-actuator", fix=f"{fix} {_APPLY_DIRECTLY}")


def actuation_of(mechanism: Mechanism, model: Any, layout: Layout) -> Actuation:
    """Of the enabled actuators that move the robot."""
    _check_gravity(model, layout)
    here, there = (_Probe(mechanism, model, layout, step) for step in (0.0, _STEP))
    moves = (np.abs(here.rows) + np.abs(there.rows)).max(axis=1) > _NOISE
    spans = zip(model.actuator_outadr, model.actuator_outnum, strict=True)
    own = [x for x, (at, count) in enumerate(spans) if moves[at : at + count].any() and is_enabled(model, x)]
    if not own:
        fix = f"Add a <motor> for each joint. {_APPLY_DIRECTLY}"
        raise TorqlineError("the model has no actuator that moves this robot.", code="no-actuators", fix=fix)
    outputs = model.actuator_outadr[own]
    rows, forces = here.rows[outputs], [force_range(model, x) for x in own]
    # On the joints with one axis, a length is B q plus a constant.
    on_q = np.zeros((len(own), mechanism.tree.nq))
    for body in (x for x in mechanism.tree.independent if x.type.single_axis):
        on_q[:, body.positions[0]] = rows[:, body.velocities[0]]
    constant, later = (x.lengths[outputs] - on_q @ x.q for x in (here, there))
    noise = _NOISE * np.abs(rows).max(axis=1)
    bias = model.actuator_biasprm[own, :3] * (model.actuator_biastype[own, None] != 0)
    lag, gain = model.actuator_dyntype[own], model.actuator_gainprm[own, 0]
    is_plain = (model.actuator_gaintype[own] == 0) & (model.actuator_biastype[own] <= 1) & (gain != 0)
    is_plain &= (model.actuator_plugin[own] < 0) & np.isin(lag, (0, *_LAGS))
    for wrong, why in (
        (~is_plain, "it is no motor, position servo or velocity servo"),
        (np.abs(there.rows[outputs] - rows).max(axis=1) > noise, "its leverage changes with the pose"),
        (bias[:, 1] * (np.abs(later - constant) > noise), "its length is no sum of hinges and slides"),
        (bias[:, 1:].any(axis=1) * (lag + model.actuator_delay[own]), "it is a servo whose setpoint lags"),
    ):
        if wrong.any():
            fix = "Make it a <motor> on a joint or a fixed tendon, or disable its group."
            raise _refusal(model, [own[i] for i in numbers_of(wrong)], why, fix)
    shares = _shares(model, own, rows, np.array(forces))
    actuators = tuple(
        Actuator(
            int(model.actuator_ctrladr[x]),
            _sparse(rows[i]),
            _sparse(shares[i]),
            float(gain[i]),
            float(bias[i, 0] + bias[i, 1] * constant[i]),
            _sparse(bias[i, 1] * on_q[i]),
            float(bias[i, 2]),
            input_range(model, x),
            _range(model.actuator_forcerange[x]) if model.actuator_forcelimited[x] else (-math.inf, math.inf),
        )
        for i, x in enumerate(own)
    )
    tendons = np.where(model.actuator_trntype[own] == ON_TENDON, model.actuator_trnid[own, 0], -1)
    tendon_limits = tuple(
        (tuple(numbers_of(tendons == x)), _range(model.tendon_actfrcrange[x]))
        for x in numbers_of(model.tendon_actfrclimited)
        if x in tendons
    )
    joint_limits = tuple(
        (weights, _sparse(here.units[model.jnt_dofadr[x]]), joint_range(model, x))
        for x in numbers_of(model.jnt_actfrclimited)
        if (weights := _sparse(here.moments[outputs, model.jnt_dofadr[x]]))
    )
    return Actuation(actuators, int(model.nu), tendon_limits, joint_limits)


def _range(limits: Array) -> Range:
    return float(limits[0]), float(limits[1])


def _shares(model: Any, own: Sequence[int], rows: Array, ranges: Array) -> Array:
    """(actuators, nv): the pseudoinverse of Bᵀ. Motors on one joint share by their strength, and saturate together."""
    lengths = np.linalg.norm(rows, axis=1)
    units = rows / lengths[:, None]
    redundant = np.diag(units @ np.linalg.pinv(units, _NOISE)) < 1 - 1e-6
    peaks = np.minimum(-ranges[:, 0], ranges[:, 1])
    if one_sided := [own[i] for i in numbers_of(redundant & (peaks <= 0))]:
        why = "it shares its joints with others, and can only push or only pull"
        raise _refusal(model, one_sided, why, "Share the torques among them yourself.")
    weights = np.sqrt(np.where(redundant & np.isfinite(peaks[redundant]).all(), peaks * lengths, 1.0))
    shares: Array = np.linalg.pinv(units.T * weights, _NOISE) * (weights / lengths)[:, None]
    return shares


def _check_gravity(model: Any, layout: Layout) -> None:
    """A robot's torques include its weight, which MuJoCo would then carry a second time."""
    roots = model.body_rootid[model.dof_bodyid[[place.dofs[0] for place in layout.places]]]
    lifted = model.body_gravcomp * np.isin(model.body_rootid, roots) * (model.body_weldid != 0)
    if lifted.any() and model.opt.gravity.any() and not is_disabled(model, "GRAVITY"):
        names = listed((name_of(model, "body", x) for x in numbers_of(lifted)), 3)
        cause = (
            f"MuJoCo carries the weight of body {names} itself, so with these torques it would count twice."
        )
        fix = "Set model.body_gravcomp[:] = 0 before you make the adapter."
        raise TorqlineError(cause, code="gravity-compensated", fix=fix)
