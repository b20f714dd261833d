"""The classical fourth-order Runge-Kutta step, over generic scalars."""

from collections.abc import Callable

from torqline._trace.scalar import Scalar, Vector


def stepped(start: Vector, rate: Vector, seconds: Scalar) -> list[Scalar]:
    return [x + change * seconds for x, change in zip(start, rate, strict=True)]


def runge_kutta(rate: Callable[[int, Vector], Vector], start: Vector, seconds: Scalar) -> list[Scalar]:
    """`rate(halves, y)` is dy/dt after 0, 1 or 2 halves of the step."""
    half = seconds * 0.5
    k1 = rate(0, start)
    k2 = rate(1, stepped(start, k1, half))
    k3 = rate(1, stepped(start, k2, half))
    k4 = rate(2, stepped(start, k3, seconds))
    sums = [a + (b + c) * 2.0 + d for a, b, c, d in zip(k1, k2, k3, k4, strict=True)]
    return stepped(start, sums, seconds * (1 / 6))
