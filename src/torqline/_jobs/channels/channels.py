"""What the check found in a log's torques, and the log without those faults."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from torqline._base.errors import TorqlineError
from torqline._base.numbers import Array
from torqline._jobs.channels.delay import advanced_stream
from torqline._jobs.channels.faults import ChannelFault, lags
from torqline._jobs.measurements import Span, with_torques
from torqline._robot.robot import Robot, model_of
from torqline._trajectory.trajectory import Trajectory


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
        if fault := next((x for x in self.faults if x.is_fatal), None):
            text = f"{self.name}: {fault.text[0].lower()}{fault.text[1:]}"
            trust = " If they are right as they stand, pass --trust-torques (trust_torques=True)."
            raise TorqlineError(text if fault.kind == "dead" else text + trust)

    def masked(self, t: Array, tau: Array) -> Array:
        """`tau` with NaN in the unusable cells."""
        if not any(self.unusable):
            return tau
        cells = np.column_stack([x.rows(t, column) for x, column in zip(self.unusable, tau.T, strict=True)])
        return np.where(cells, np.nan, tau)

    def cleaned(self, chunks: Iterable[Trajectory]) -> Iterator[Trajectory]:
        """The log's chunks, masked, and with the delays taken out."""
        masked = (with_torques(x, self.masked(x.t, x.tau)) for x in chunks if x.tau is not None)
        return advanced_stream(masked, self.delays) if self.delays.any() else masked

    def with_delays(self, delays: Array) -> Channels:
        names = model_of(self.robot).velocity_names
        others = (x for x in self.faults if x.kind != "lagging")
        return replace(self, delays=delays, faults=(*others, *lags(names, delays)))
