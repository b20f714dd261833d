"""One tick of the momentum observer, over generic scalars: shared by the live observer, `sense` and C export.

With p = M v, the observer is ṙ = K (ṗ − Ṁ v + C v + g + friction − τ − r), so r follows the external torque
with time constant 1/K. Over a tick, Δp − ΔM v̄ = M̄ Δv. By the trapezoid rule, the momentum balance is then
the mean of two Newton-Euler passes, one at each end, and needs neither M, C nor a measured acceleration.
"""

from torqline._dynamics.dynamics import Dynamics
from torqline._trace.scalar import Scalar, Vector, reciprocal, select

DEFAULT_GAIN = 100.0  # 1/s


def state_size(nq: int, nv: int) -> int:
    """The state is [estimate (nv), last q (nq), last v (nv), 1 once started]. It begins as all zeros."""
    return nv + nq + nv + 1


def filter_weight(gain: Scalar, dt: Scalar) -> Scalar:
    """1 − exp(−K dt), from the series of exp(K dt): it stays between 0 and 1 for any gain."""
    x = gain * dt
    return 1.0 - reciprocal(1.0 + x * (1.0 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24)))))


def mean_external_torque(
    dynamics: Dynamics, last_q: Vector, last_v: Vector, q: Vector, v: Vector, tau: Vector, dt: Scalar
) -> list[Scalar]:
    """What balances the change of momentum over one tick, in which the joints gave `tau` on average."""
    rate = reciprocal(dt)
    change = [(now - last) * rate for now, last in zip(v, last_v, strict=True)]
    start = dynamics.inverse_dynamics(last_q, last_v, change, friction=True)
    end = dynamics.inverse_dynamics(q, v, change, friction=True)
    return [(first + second) * 0.5 - given for first, second, given in zip(start, end, tau, strict=True)]


def observer_step(
    dynamics: Dynamics, state: Vector, q: Vector, v: Vector, tau: Vector, dt: Scalar, gain: Scalar
) -> list[Scalar]:
    """The next state. Its first nv entries estimate the surroundings' torque on the joints, Jᵀ · wrench.

    `tau` acted during the `dt` > 0 seconds since the last step; `gain` is K in 1/s. The first step only
    notes q and v, and estimates zero. A NaN stays in the estimate until the state is zeroed.
    """
    nq, nv, started = len(q), len(v), state[-1]
    last = [select(0.0, started, old, new) for old, new in zip(state[nv:-1], [*q, *v], strict=True)]
    external = mean_external_torque(dynamics, last[:nq], last[nq:], q, v, tau, dt)
    share = filter_weight(gain, dt) * started
    estimate = [old + (new - old) * share for old, new in zip(state[:nv], external, strict=True)]
    return [*estimate, *q, *v, 1.0]
