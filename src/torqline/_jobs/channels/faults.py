"""What the check found in a log's torques, and the log without those faults."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from torqline._base.errors import Diagnostic, in_words
from torqline._base.numbers import Array
from torqline._jobs.channels.delay import LONGEST_DELAY, advanced, stated_delays
from torqline._jobs.measurements import Span, with_torques
from torqline._log.storage import stored
from torqline._log.windows import Window, walk, windows
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot, model_of


@dataclass(frozen=True)
class ChannelFault:
    """One entry of the JSON's `channel_faults`: a diagnostic, and the joints that it is about."""

    kind: str  # dead, stuck, clipped, reversed, lagging, spiked, missing or scale
    joints: tuple[str, ...]
    text: Diagnostic  # its code is "torque-" and the kind
    is_fatal: bool = False  # whether it leaves no fit or estimate worth giving

    @classmethod
    def of(cls, text: Diagnostic, joints: Iterable[str], is_fatal: bool = False) -> ChannelFault:
        return cls(text.code.removeprefix("torque-"), tuple(joints), text, is_fatal)


def grouped(found: Sequence[tuple[str, Diagnostic]], count: int) -> Iterator[ChannelFault]:
    """From (joint, what its torque does), as in "is dead", of `count` joints. Equal faults share one sentence."""
    joints: dict[Diagnostic, list[str]] = {}
    for joint, text in found:
        joints.setdefault(text, []).append(joint)
    for text, names in joints.items():
        subject = "Every torque" if len(names) == count > 1 else f"The torque of {in_words(names)}"
        yield ChannelFault.of(Diagnostic(text.code, f"{subject} {text.cause}", text.fix), names)


@dataclass(frozen=True, eq=False)
class Unusable:
    """The rows of one channel that are no measurement."""

    whole: bool = False
    spans: Array | None = None  # (n, 2) seconds, sorted and apart
    levels: tuple[float, ...] = ()  # at which it clips

    def __bool__(self) -> bool:
        return self.whole or self.spans is not None

    def rows(self, t: Array, tau: Array) -> np.ndarray:
        if self.spans is None:
            return np.full(len(t), self.whole)
        latest = np.searchsorted(self.spans[:, 0], t, "right") - 1
        return np.asarray((latest >= 0) & (t <= self.spans[latest, 1]) | np.isin(tau, self.levels))


def masked(unusable: Sequence[Unusable], t: Array, tau: Array) -> Array:
    """`tau` with NaN in the unusable cells."""
    if not any(unusable):
        return tau
    cells = np.column_stack([x.rows(t, column) for x, column in zip(unusable, tau.T, strict=True)])
    return np.where(cells, np.nan, tau)


@dataclass(frozen=True, eq=False)
class Channels:
    """The result of the check. Sequences have one entry for each entry of τ."""

    name: str  # of the log
    robot: Robot  # whose inverse dynamics, with friction, is what the sensors measure
    faults: tuple[ChannelFault, ...]
    unusable: tuple[Unusable, ...]
    unmeasured: tuple[str, ...]  # the joints with no usable torque at all
    unknown: tuple[Span, ...]  # where any other joint has none, or the log has a gap
    delays: Array  # s
    ratio: float | None  # measured over modelled torque on the most loaded joint, if the log tells

    @property
    def alters(self) -> bool:
        """Whether `cleaned` changes anything."""
        return any(self.unusable) or bool(self.delays.any())

    def cleaned(self, motion: Trajectory) -> Trajectory:
        """The motion with its torques masked, and with the delays taken out."""
        t, tau = motion.t, motion.tau
        if tau is None or not self.alters:
            return motion

        def torques(window: Window) -> list[Array]:
            usable = masked(self.unusable, t[window.rows], tau[window.rows])
            moved = advanced(t[window.rows], usable, self.delays) if self.delays.any() else usable
            return [moved[window.inner]]

        return with_torques(motion, *stored(walk(torques, windows(t, seconds=2 * LONGEST_DELAY, rows=40))))

    def with_delays(self, delays: Array) -> Channels:
        def lag(delay: float, stated: float) -> Diagnostic:
            cause = f"{'lags' if delay > 0 else 'leads'} the motion by {abs(1000 * delay):.3g} ms"
            if stated:
                cause += ", as the robot file states" if delay == stated else ", unlike the robot file's"
            return Diagnostic("torque-lagging", f"{cause}. That delay was taken out.")

        model = model_of(self.robot)
        joints = zip(model.velocity_names, delays, stated_delays(model), strict=True)
        lags = [(name, lag(x, stated)) for name, x, stated in joints if x]
        others = (x for x in self.faults if x.kind != "lagging")
        return replace(self, delays=delays, faults=(*others, *grouped(lags, len(delays))))
