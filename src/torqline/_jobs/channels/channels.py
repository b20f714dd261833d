"""What the check found in a log's torques, and the log without those faults."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.channels.delay import LONGEST_DELAY, advanced
from torqline._jobs.channels.faults import ChannelFault, lags
from torqline._jobs.measurements import Span, with_torques
from torqline._log.storage import stored
from torqline._log.windows import Window, walk, windows
from torqline._motion.trajectory import Trajectory
from torqline._robot.robot import Robot, model_of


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

    def refuse(self) -> None:
        """Raises the fatal fault, if there is one."""
        if fault := next((x for x in self.faults if x.is_fatal), None):
            cause, fix = fault.text.cause[0].lower() + fault.text.cause[1:], fault.text.fix
            if fault.kind != "dead":
                fix += f" If they are right as they stand, pass {option('trust_torques', True)}."
            raise TorqlineError(cause, code=fault.text.code, fix=fix, place=self.name)

    def masked(self, t: Array, tau: Array) -> Array:
        """`tau` with NaN in the unusable cells."""
        if not any(self.unusable):
            return tau
        cells = np.column_stack([x.rows(t, column) for x, column in zip(self.unusable, tau.T, strict=True)])
        return np.where(cells, np.nan, tau)

    def cleaned(self, motion: Trajectory) -> Trajectory:
        """The motion with its torques masked, and with the delays taken out."""
        t, tau = motion.t, motion.tau
        if tau is None or not self.alters:
            return motion

        def torques(window: Window) -> list[Array]:
            masked = self.masked(t[window.rows], tau[window.rows])
            moved = advanced(t[window.rows], masked, self.delays) if self.delays.any() else masked
            return [moved[window.inner]]

        return with_torques(motion, *stored(walk(torques, windows(t, seconds=2 * LONGEST_DELAY, rows=40))))

    def with_delays(self, delays: Array) -> Channels:
        names = model_of(self.robot).velocity_names
        others = (x for x in self.faults if x.kind != "lagging")
        return replace(self, delays=delays, faults=(*others, *lags(names, delays)))
