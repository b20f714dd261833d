"""The check of a motion from any source: t, q, v and a must agree, lie close enough, and be possible."""

from collections.abc import Iterator, Sequence

import numpy as np

from torqline._base.numbers import Array
from torqline._model.model import Joint
from torqline._trajectory.agreement import Agreement
from torqline._trajectory.rates import single_axes
from torqline._trajectory.runs import in_bursts, mean_step
from torqline._trajectory.trajectory import Trajectory

LONG_STEP = 0.06  # s; between rows further apart, a machine can do what the rows do not show

_NAMES = ("position", "velocity", "acceleration")
_FASTEST = {"revolute": 500.0, "prismatic": 200.0, "continuous": 2e4}  # rad/s or m/s
_HARDEST = 5e4  # rad/s² or m/s²
_NEGLIGIBLE = (0.005, 0.1, 0.5)  # an error in q, v and a that hardly changes a torque, in SI units
_MISFIT = 0.2  # of a rate's RMS
_RIPPLE = 8.0  # swings of a for each swing of v; a sinusoid has 1, and a trapezoidal move has 2
_BRIEF = 4.0  # a peak of a, over its mean in the next or last _SUSTAINED seconds
_SUSTAINED = 0.02
_AROUND = 0.1  # s on each side of a peak
_LONELY = (
    0.25  # of the largest a; after several repairs, a peak may stand this far above the median around it
)
_REFINE = "Sample the motion more finely."
_RESTAMP = "The stamps come in bursts: to go by the rows alone, give --column time= --rate HZ."


class MotionCheck:
    """Takes the chunks of one motion, and then names its faults. It looks at the joints that have one axis."""

    def __init__(self, joints: Sequence[Joint], *, automatic_cutoff: bool, repairs: int = 0) -> None:
        """Ripple below a cutoff that the user chose is no fault. `repairs` counts the kinds that the log needed."""
        self._automatic, self._repairs = automatic_cutoff, repairs
        self._joints, self._q, self._v = single_axes(joints)
        self._names = [name for joint in joints for name in joint.velocity_names]
        count = len(self._joints)
        turning = np.array([joint.kind != "prismatic" for joint in self._joints], bool)
        self._agreements = Agreement(turning), Agreement(np.zeros(count, bool))
        self._peaks = _Peak(count), _Peak(count)  # of v and of a
        self._between = _Peak(count), _Peak(count)  # the same, between rows far apart
        self._stride = _Peak(count)  # the largest change of position between such rows
        self._range = np.full(count, np.inf), np.full(count, -np.inf)
        self._swings = np.zeros((2, count))  # the total variation of v³ and of a³
        self._hardest = _Peak(len(self._names))  # of a, on every axis
        self._derived: tuple[str, ...] = ()
        self._bursts = False
        self._cutoff: float | None = None

    def add(self, chunk: Trajectory) -> None:
        t, gaps, self._derived = chunk.t, np.array(chunk.gaps, np.intp), chunk.derived
        self._cutoff = chunk.cutoff
        if len(self._joints) < len(self._names):
            self._hardest.add(t, chunk.a)
        if not self._joints:
            return
        q, v, a = chunk.q[:, self._q], chunk.v[:, self._v], chunk.a[:, self._v]
        self._peaks[0].add(t, v, q)
        self._peaks[1].add(t, a, v)
        self._agreements[0].add(t, q, v, gaps)
        if "a" in chunk.derived:
            # Eight rows in a period of the cutoff show every swing.
            skip = max(int(len(t) / (8 * chunk.cutoff * (chunk.duration or 1.0))), 1) if chunk.cutoff else 1
            for total, x in zip(self._swings, (v[::skip], a[::skip]), strict=True):
                total += np.einsum(
                    "ij->j", np.abs(np.diff(x * x * x, axis=0))
                )  # cubes leave out noise at rest
        else:
            self._agreements[1].add(t, v, a, gaps)
        long = np.flatnonzero(np.diff(t) > LONG_STEP)
        if len(long := long[~np.isin(long + 1, gaps)]):
            self._add_long_steps(t, q, v, long)

    def _add_long_steps(self, t: Array, q: Array, v: Array, left: np.ndarray) -> None:
        """The cubic through q and v on both sides has a peak speed and a peak acceleration of its own."""
        h = (t[left + 1] - t[left])[:, None]
        change, mean = q[left + 1] - q[left], (v[left] + v[left + 1]) / 2
        miss = change - h * mean
        miss -= np.clip(miss, -_NEGLIGIBLE[0], _NEGLIGIBLE[0])
        self._between[0].add(t[left], mean + 1.5 * miss / h)
        self._between[1].add(t[left], np.abs(v[left + 1] - v[left]) / h + 6 * np.abs(miss) / h**2)
        self._bursts |= in_bursts(t, mean_step(t))
        self._stride.add(t[left], change)
        self._range = np.minimum(self._range[0], q.min(axis=0)), np.maximum(self._range[1], q.max(axis=0))

    @property
    def sparse(self) -> str | None:
        """The fault of rows too far apart, if the motion has it."""
        measures = [
            (between, 1.2 * peak.size + floor)
            for between, peak, floor in zip(self._between, self._peaks, (0.01, 0.05), strict=True)
        ]
        if "v" in self._derived:  # derived rates agree with any positions, however few
            measures.append((self._stride, np.maximum(0.3 * (self._range[1] - self._range[0]), 0.05)))
        for found, allowed in measures:
            for i in np.flatnonzero(found.size > allowed):
                return (
                    f"the rows are too far apart to describe the motion: after {found.time[i]:g} s, "
                    f"{self._joints[i].name!r} moves in a way that their rates do not show. "
                    f"The torques between them may be higher. {_RESTAMP if self._bursts else _REFINE}"
                )
        return None

    def faults(self) -> list[str]:
        """One sentence for each kind of fault, with its first joint. Empty for a sound motion."""
        kinds = [self._impossible()]
        if not self.sparse:
            kinds += [self._disagreements(0), self._disagreements(1)]
        return [fault for fault in (self.sparse, *(next(kind, None) for kind in kinds), self.ripple) if fault]

    def _impossible(self) -> Iterator[str]:
        names = [joint.name for joint in self._joints]
        for quantity, peak, most, axes in (
            ("a velocity", self._peaks[0], [_FASTEST[joint.kind] for joint in self._joints], names),
            ("an acceleration", self._peaks[1], _HARDEST, names),
            ("an acceleration", self._hardest, _HARDEST, self._names),
        ):
            for i in np.flatnonzero(peak.size > most):
                yield (
                    f"{axes[i]!r} has {quantity} of {peak.size[i]:.3g} at {peak.time[i]:g} s, which no machine "
                    "reaches. Check that row, and the units of the log and of its time."
                )

    def _disagreements(self, order: int) -> Iterator[str]:
        """Between v and q (order 0), or between a and v (order 1)."""
        agreement, peak, floor = self._agreements[order], self._peaks[order], _NEGLIGIBLE[order + 1]
        base, rate = _NAMES[order : order + 2]
        given = "va"[order] not in self._derived
        fix = f"It is used as given: check the units and the time, or derive it with --column {rate}="
        fix = fix if given else "Check the time stamps and the cutoff."
        wrong = (agreement.misfit > _MISFIT) & (agreement.worst > floor)
        jumps = agreement.worst > np.maximum(0.5 * peak.size, 8 * agreement.typical) + 3 * floor
        spikes = peak.size > 1.5 * np.maximum(peak.slope, agreement.steepest) + 3 * floor
        for i, joint in enumerate(self._joints):
            subject = f"the {rate} of {joint.name!r}"
            if given and spikes[i] and not wrong[i]:
                yield (
                    f"{subject} reaches {peak.size[i]:.3g} at {peak.time[i]:g} s, but its {base} shows no such "
                    f"change. Correct that row, or derive it with --column {rate}="
                )
            elif given and wrong[i] and agreement.lag[i]:
                how = "lags" if agreement.lag[i] > 0 else "leads"
                yield f"{subject} {how} its {base} by {1e3 * abs(agreement.lag[i]):.0f} ms. {fix}"
            elif given and wrong[i] and abs(agreement.gain[i] - 1) > _MISFIT / 2:
                yield f"{subject} is {round(agreement.gain[i], 3) + 0.0:.3g} times the rate of its {base}. {fix}"
            elif wrong[i] or jumps[i]:
                yield f"{subject} is not the rate of its {base}, most of all at {agreement.worst_time[i]:g} s. {fix}"

    @property
    def ripple(self) -> str | None:
        """The fault of a derived acceleration that peaks in noise, if the motion has it."""
        if "a" not in self._derived or (self._cutoff and not self._automatic) or self.sparse:
            return None
        sharp = (self._cutoff or np.inf) > 0.5 / _SUSTAINED  # smoothed so little that a can spike
        speed, acceleration = (peak.size for peak in self._peaks)
        excess = acceleration - self._peaks[1].usual
        matters = acceleration > max(_NEGLIGIBLE[2], 0.3 * acceleration.max(initial=0))
        for i in np.flatnonzero(matters & (speed > 0)):
            swings = self._swings[1, i] / acceleration[i] ** 3
            brief = sharp and acceleration[i] > _BRIEF * self._peaks[1].sustained[i]
            if brief or swings > _RIPPLE * max(self._swings[0, i] / speed[i] ** 3, 1.0):
                return (
                    f"the derived acceleration of {self._joints[i].name!r} peaks in a spike or a ripple at "
                    f"{self._peaks[1].time[i]:g} s. Unless the joint did shake, the cause is noise, "
                    "bad rows or wrong time stamps: give a lower --cutoff."
                )
            if self._repairs > 1 and excess[i] > _LONELY * acceleration.max():
                return (
                    f"after {self._repairs} kinds of repair, the acceleration of {self._joints[i].name!r} is still "
                    f"rough at {self._peaks[1].time[i]:g} s, so its peak may be wrong. Log each sample once, with "
                    "the sensor's own stamp, or give a lower --cutoff."
                )
        return None


class _Peak:
    """The largest size in each column, and its time."""

    def __init__(self, columns: int) -> None:
        self.size, self.time = np.zeros(columns), np.zeros(columns)
        self.slope = np.full(columns, np.inf)  # the largest |Δintegral / Δt| next to the peak
        self.sustained = np.full(columns, np.inf)  # the same, over a longer time on either side
        self.usual = np.full(columns, np.inf)  # the size of the median around the peak

    def add(self, t: Array, values: Array, integral: Array | None = None) -> None:
        for column in np.flatnonzero(_largest(values) > self.size):
            row = int(np.abs(values[:, column]).argmax())
            self.size[column], self.time[column] = abs(values[row, column]), t[row]
            if integral is not None and len(t) > 2:
                start = max(min(t[row] - _AROUND, t[-1] - 2 * _AROUND), t[0])
                around = slice(*np.searchsorted(t, [start, start + 2.001 * _AROUND]))
                self.usual[column] = abs(np.median(values[around, column]))
                near = slice(max(row - 2, 0), row + 3)
                self.slope[column] = np.abs(np.diff(integral[near, column]) / np.diff(t[near])).max()
                first, last = np.searchsorted(t, t[row] + np.array([-_SUSTAINED, _SUSTAINED]))
                ends = np.unique(np.clip([min(first, row - 3), row, max(last, row + 3)], 0, len(t) - 1))
                self.sustained[column] = np.abs(np.diff(integral[ends, column]) / np.diff(t[ends])).max()


def _largest(values: Array) -> Array:
    """max |values| down each column. NumPy reduces wide rows much faster than narrow ones."""
    whole, columns = len(values) // 64 * 64, values.shape[1]
    wide = values[:whole].reshape(-1, 64 * columns)
    extremes = np.maximum(wide.max(axis=0, initial=0), -wide.min(axis=0, initial=0))
    return np.asarray(np.vstack([extremes.reshape(64, columns), np.abs(values[whole:])]).max(axis=0))
