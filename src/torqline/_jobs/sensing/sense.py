"""`sense`: what the estimates along a log show, and how far to trust them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from torqline._base.console import progress
from torqline._base.errors import Diagnostic, TorqlineError, in_words
from torqline._base.files import PathLike
from torqline._base.numbers import Array, boolean, positive
from torqline._base.options import either, option
from torqline._formats.logs.options import ALL_TIME, checked_span
from torqline._formats.logs.stream import LogSource
from torqline._jobs.channels.check import usable_channels
from torqline._jobs.channels.delay import with_stated_delays
from torqline._jobs.channels.faults import Channels
from torqline._jobs.frictionless import with_friction_if
from torqline._jobs.left_out import left_out
from torqline._jobs.measurements import (
    Sample,
    Span,
    is_span,
    joint_list,
    require_torques,
    root_mean_square,
    tallied,
    when,
    with_torques,
)
from torqline._jobs.opening import compiling_meanwhile, opened
from torqline._jobs.sensing.estimates import Baseline, Estimates, drift, learn, mean_residual, unsure_edge
from torqline._jobs.sensing.events import contacts_in, fits_frame
from torqline._jobs.sensing.learning import FreeMotion, learnt_errors
from torqline._jobs.sensing.observer import DEFAULT_GAIN, Detector, checked_thresholds
from torqline._jobs.sensing.result import Sensing, SensingDetails, force_text, hardest_first, place
from torqline._jobs.sensing.stored import stored_errors, unlisted
from torqline._jobs.sensing.wrenches import COMPONENTS, WrenchSolver, force_size
from torqline._log.log import Log
from torqline._log.smoothing import low_pass
from torqline._log.windows import Window, walk, windows
from torqline._model.coordinates import coordinates
from torqline._model.model import tip_frame
from torqline._motion.trajectory import Trajectory, refuse_payload
from torqline._report.result import by_name
from torqline._robot.arguments import checked_robot
from torqline._robot.robot import Robot, mechanism_of, model_of

_POOR_MODEL = 0.15  # RMS estimate in free motion, over RMS torque
_FASTER = 1.5  # peak speed over that of the free motion
_STILL = 0.02  # rad/s or m/s
_LASTING = 0.5  # of the log; contacts that fill more may be a changed robot
_ROUGH = 0.1  # of the largest external torque: the tolerance of the others, where no threshold tells

_note, _unknown = partial(Diagnostic, severity="note"), partial(Diagnostic, severity="unknown")


def sense(
    robot: Robot,
    log: LogSource | Sequence[PathLike],
    frame: str | None = None,
    *,
    free: LogSource | tuple[float | None, float | None] | None = None,
    thresholds: ArrayLike | None = None,
    gain: float | None = None,
    axes: Literal["world", "local"] = "world",
    force_only: bool | None = None,
    trust_torques: bool = False,
    tare: tuple[float | None, float | None] | None = None,
    friction: bool = True,
    span: tuple[float | None, float | None] | None = None,
    **reading: Any,
) -> Sensing:
    """The external joint torques along a log, the wrench at a frame that explains them, and the contacts.

    Args:
        log: a path or a Trajectory, with measured torques.
        frame: where the wrench acts; by default, the arm's tip.
        free: a log without contact, or such a span (start, end) of `log`, to learn the model's error from. By
            default, the error model that `identify` gave the robot counts. It aims at one false alarm an hour.
        thresholds: in its place, one torque or (nv,). With none of the three, contacts are not looked for.
        gain: the observer's, in 1/s. It lags by 1 / gain. Higher is quicker and noisier. By default, the error
            model's, which is chosen from the noise; or else 100.
        axes: those of the wrench: the world's or the frame's.
        force_only: take the moment about the frame's origin to be zero, which steadies the force. By default,
            only if fewer than six axes move the frame.
        trust_torques: accept torques that are far out of scale with the robot's masses.
        tare: a span (start, end) in which the robot stands untouched. What it reads there counts as zero.
        friction: False leaves out the model's friction, which then reads as external torque.
        span: use only these seconds of `log`. The spans of `free` and `tare` must lie in it.
        reading: the keywords of `read_log`, for paths.

    Rotor inertia is always included. The arrays of a long log are mapped from disk, so memory stays bounded.
    """
    robot = with_friction_if(friction, checked_robot(robot))
    gain = None if gain is None else positive("the gain", gain, "1/s")
    trusted = boolean("trust_torques", trust_torques)
    if free is not None and thresholds is not None:
        raise TorqlineError(f"{option('free')} and {option('thresholds')} both set the thresholds. Keep one.")
    limits = None if thresholds is None else checked_thresholds(thresholds, robot)
    free_span = checked_span(free, "free") if is_span(free) else ALL_TIME
    frame = tip_frame(model_of(robot), f"Name one with {option('frame')}.") if frame is None else frame
    force_only = None if force_only is None else boolean("force_only", force_only)
    solver = WrenchSolver(robot, frame, axes, force_only)

    stored = stored_errors(robot, gain) if free is None and limits is None else None
    plain = Detector(robot, gain or DEFAULT_GAIN, limits)
    first = Detector(stored[0], stored[1].gain, errors=stored[1]) if isinstance(stored, tuple) else plain

    with compiling_meanwhile(
        robot,
        lambda q, v, _: (
            solver.with_uncertainty(q, v * np.nan, v) if first.errors else solver.solve(q, v * np.nan)
        ),
        lambda q, v, tau: first.scanned(first.start, q, v, tau, np.ones((len(q), 1))),
        lambda q, v, a: [robot.inverse_dynamics(q, v, a, friction=x) for x in (False, True)],
        lambda q, *_: low_pass(np.arange(len(q), dtype=float), q, 0.1),
    ):
        rows = opened(log, robot, reading | {"span": span})
        channels = _checked(robot, rows, trusted, free_span)
    bias = None if tare is None else mean_residual(rows, channels, checked_span(tare, "tare"))
    detector, baseline = Detector(channels.robot, plain.gain, limits), None
    if is_span(free):
        baseline = learn(
            Estimates(rows, channels, solver, detector, tare=bias, until=free_span[1]), free_span
        )
    elif free is not None:
        other = opened(free, robot, {} if isinstance(free, Trajectory | Log) else reading)  # type: ignore[arg-type]
        theirs = _checked(robot, other, trusted, ALL_TIME)
        baseline = learn(Estimates(other, theirs, solver, Detector(theirs.robot, plain.gain)), ALL_TIME)
        if theirs.delays.any() and not channels.delays.any():  # a contact can hide a delay
            channels = channels.with_delays(theirs.delays)
    if baseline:
        errors = learnt_errors([FreeMotion(baseline.channels.robot, baseline.motion)], gain)
        if errors is None:
            cause, fix = "too few torques were measured to learn from.", "Choose other motion."
            raise TorqlineError(cause, code="too-few-rows", fix=fix, place=baseline.name)
        detector = Detector(channels.robot, errors.gain, errors=errors)
    elif first.errors and first.errors.past_gear == rows.motion.tau_past_gear:
        detector, channels = first, replace(channels, robot=first.robot)
    elif first.errors:
        cause = (
            "The robot's errors were learnt from torques on the other side of the gear, so they do not count."
        )
        stored = Diagnostic(
            "stale-errors", cause, f"Say where they were measured with {option('torque_at')}."
        )
    with progress(f"Sensing {rows.name}") as rows.on_progress:
        estimates = Estimates(rows, channels, solver, detector, tare=bias)
    return _Assessment(estimates, baseline, stored if isinstance(stored, Diagnostic) else None).result()


def _checked(robot: Robot, log: Log, trusted: bool, free_span: Span) -> Channels:
    require_torques(log)
    motion = log.read()
    refuse_payload(motion, "sense")
    if len(motion) < 2:
        cause = "one row shows no change of momentum."
        raise TorqlineError(cause, code="too-few-rows", fix="Give a longer log.", place=log.name)
    return usable_channels(robot, log, motion, trusted, free_span)


class _Assessment:
    """The contacts, the statistics and the sentences of one pass over a log."""

    def __init__(self, estimates: Estimates, baseline: Baseline | None, stale: Diagnostic | None) -> None:
        self.errors, self.stale = estimates.detector.errors, stale
        self.estimates, self.baseline, self.channels = estimates, baseline, estimates.channels
        self.robot, self.frame = estimates.solver.robot, estimates.solver.frame
        self.axes, self._names = coordinates(model_of(self.robot)), partial(joint_list, self.robot)
        motion = estimates.motion
        self.sample = Sample.of(self.robot, with_torques(motion, estimates.observer))
        self.usual = np.median(estimates.thresholds[self.sample.picked], axis=0)  # thresholds
        self.constants = baseline.thresholds if baseline else estimates.detector.thresholds
        self.events = contacts_in(estimates) if estimates.judges else None
        self.drift = drift(self.sample.tau, self.usual) if estimates.judges else np.zeros(self.robot.nv)
        touched = sum(x.end - x.start for x in self.events or ())
        self.is_lasting = bool(self.errors) and touched > _LASTING * (motion.t[-1] - motion.t[0])
        series = estimates.residual, estimates.observer, estimates.force[:, None]
        self.residual, self.observer, force = walk(lambda x: tallied(motion, x.__getitem__), series)
        self.peak_force, self.peak_time = float(force.peak[0]), float(force.peak_time[0])
        self.observable = dict(zip(COMPONENTS, self._observable_shares(), strict=True))
        # Nothing is sensed on a joint that has no torque, or for which no threshold could be learnt.
        unlearnt = [x.name for x in compress(self.axes, np.isinf(self.usual))] if self.errors else []
        self.unwatched = [x for x in self.robot.joint_names if x in (*self.channels.unmeasured, *unlearnt)]
        self.unknowns = tuple(self._unknowns())

    def result(self) -> Sensing:
        found, t, missed = self.estimates, self.estimates.motion.t, self.unknowns or self.unwatched
        is_clear = self.events == () and not (missed or self.channels.faults)
        inputs = {"Log": found.log.summary, "Observer gain": f"{found.gain:g} 1/s"}
        robot = None
        if self.errors:
            source = f"learnt from {self.baseline.name}" if self.baseline else "the robot's"
            inputs["Error model"] = (
                f"{source}; a contact starts at {self.errors.margin:g} standard deviations"
            )
            model = replace(
                with_stated_delays(model_of(self.robot), self.channels.delays), errors=self.errors
            )
            robot = Robot(model, mechanism_of(self.robot).kernels)
        elif found.judges:
            inputs["Thresholds"] = "given"
        details = SensingDetails(self._values(), inputs, (found.lower, found.upper))
        return Sensing(
            summary=self._summary(),
            findings=(*self._on_torques(), *self._on_detection(), *self._on_wrench(), *self._on_rest()),
            events=self.events,
            thresholds=self.constants,
            frame=self.frame,
            force_only=found.solver.force_only,
            t=t,
            residual=found.residual,
            observer=found.observer,
            wrench=found.wrench,
            unknown=((float(t[0]), float(t[-1])),) if left_out(self.robot) else self.channels.unknown,
            tare=found.tare,
            level=found.level if found.judges else None,
            verdict="fail" if self.events else "pass" if is_clear else "not checked",
            unknowns=self.unknowns,
            _details=details._replace(thresholds=found.thresholds) if self.errors else details,
            wrench_uncertainty=found.uncertainty,
            robot=robot,
            gain=found.gain,
        )

    def _values(self) -> dict[str, Any]:
        found = self.estimates
        columns: dict[str, Any] = {
            "unit": [x.effort_unit for x in self.axes],
            "peak_observer": self.observer.peak,
            "rms_observer": self.observer.rms,
            "peak_residual": self.residual.peak,
            "rms_residual": self.residual.rms,
            "threshold": [None] * len(self.axes) if self.constants is None else self.constants,
            "median_threshold": self.usual if found.judges else [None] * len(self.axes),
        }
        return {
            "robot": self.robot.name,
            "axes": found.solver.axes,
            "gain": found.gain,
            "margin": self.errors and self.errors.margin,
            "rows": len(found.motion),
            "duration": self.observer.duration,
            "peak_force": self.peak_force,
            "peak_force_time": self.peak_time,
            "peak_force_is_lower_bound": self._lacks_torques(ALL_TIME),
            "channel_faults": self.channels.faults,
            "warnings": [fault.text for fault in self.channels.faults],
            "observable_share": self.observable,
            "joints": by_name((x.name for x in self.axes), columns),
        }

    def _observable_shares(self) -> Array:
        """(6,): of the rows that have all torques, the share in which each component is observable."""
        found, names = self.estimates, model_of(self.robot).velocity_names
        never = ~np.isin(names, self.robot.joint_names) | np.isin(names, self.channels.unmeasured)

        def counted(window: Window) -> Array:
            complete = (~np.isnan(found.observer[window.core]) | never).T.copy().all(axis=0)
            observed = (~np.isnan(found.wrench[window.core])).T.copy() & complete
            return np.append(np.count_nonzero(observed, axis=1), complete.sum())

        counts = np.sum(list(walk(counted, windows(found.motion.t))), axis=0)
        return np.asarray(counts[:6] / max(counts[6], 1))

    def _largest(self, torques: Array) -> str:
        k = int(np.nanargmax(np.abs(torques)))
        return f"{abs(torques[k]):.3g} {self.axes[k].effort_unit}, on {self.axes[k].name}"

    def _lacks_torques(self, span: Span) -> bool:
        """Whether a torque is unknown somewhere in `span`. The force may then be larger than it seems."""
        margin = 2 / self.estimates.log.rate
        first, last = span[0] - margin, span[1] + margin
        overlaps = (start <= last and first <= end for start, end in self.channels.unknown)
        return bool(self.channels.unmeasured) or any(overlaps)

    def _force_text(self, force: float, span: Span, uncertainty: float = np.nan) -> str:
        return f"{force_text(force, uncertainty)} N" + " or more (a lower bound)" * self._lacks_torques(span)

    def _unknowns(self) -> Iterator[str]:
        if spans := self.channels.unknown:
            cause = f"Contact and force are unknown {when(spans)}, where torques are lacking."
            yield _unknown("contact-unknown", cause)
        if self.estimates.log.faults:
            cause = "The motion failed its check, so none of this is sure: see the warnings."
            yield _unknown("unsound-motion", cause)
        if not self.baseline:
            yield from filter(None, [unlisted(self.robot, self.errors, self.channels.unmeasured)])
        motion = self.estimates.motion
        duration, ends = motion.t[-1] - motion.t[0], 2 * unsure_edge(motion)
        if self.events == () and duration - ends < max(ends, 1 / self.estimates.gain):
            cause = "The log is too brief to judge: the filters take most of it to settle."
            yield _unknown("too-few-rows", cause, "Give a longer one.")
        yield from left_out(self.robot)

    def _summary(self) -> str:
        parts = [self._what_was_seen()]
        if self.events and (joints := self._names(self.drift)):
            parts += [f"The estimate on {joints} drifts slowly, which can pass for a contact."]
        if self.is_lasting:
            parts += [
                "Contact fills most of the log, as it would if the payload or the friction had changed."
            ]
        if self.stale:
            parts += ["Contacts were not looked for: the robot's error model does not fit."]
        if self.unwatched:
            parts += [f"What acts on {in_words(self.unwatched)} alone is unknown."]
        return " ".join([*parts, *self.unknowns])

    def _what_was_seen(self) -> str:
        if self.events is None:
            if np.isnan(self.peak_force):
                return f"No force at {self.frame} is observable along this log."
            row = int(np.searchsorted(self.estimates.motion.t, self.peak_time))
            q, torque = self.estimates.motion.q[row], self.estimates.observer[row]
            least = np.full(len(torque), _ROUGH * np.nanmax(np.abs(torque)) + 1e-12)
            if not fits_frame(self.robot, self.frame, q, torque, least, self.peak_force):
                largest = self._largest(self.observer.peak)
                return f"The external torque peaks at {largest}. It does not fit a force at {self.frame}."
            force = self._force_text(self.peak_force, ALL_TIME)
            return f"The force at {self.frame} peaks at {force}, at {self.peak_time:.3f} s."
        if self.events:
            x, count = hardest_first(self.events)[0], len(self.events)
            text = "One contact," if count == 1 else f"{count:,} contacts. The hardest is"
            text += f" from {x.start:.3f} s to {x.end:.3f} s" + (f", on {place(x)}" if place(x) else "")
            if not np.isnan(x.peak_force):
                force = self._force_text(x.peak_force, (x.start, x.end), x.force_uncertainty)
                text += f", with a peak of {force} at {self.frame}"
            elif not x.at_frame:
                text += f", felt by {in_words(x.joints)}. It does not fit a force at {self.frame}"
            return f"{text}."
        if self.unknowns:
            return "A contact cannot be ruled out, though none was seen."
        if self.unwatched:
            return "The joints that are measured stay below their thresholds."
        if any(fault.kind == "spiked" for fault in self.channels.faults):
            return "Every joint stays below its threshold, but for spikes too brief to judge."
        return "No contact: every joint stays below its threshold."

    def _on_torques(self) -> Iterator[Diagnostic]:
        yield from (fault.text for fault in self.channels.faults)
        if self.baseline and (other := self.baseline.channels) is not self.channels:
            yield from (fault.text.at(other.name) for fault in other.faults)
        if joints := self._names(np.isnan(self.observer.peak)):
            yield Diagnostic("unmeasured-joint", f"Nothing is sensed on {joints}: no torque was measured.")
        if self.drift.any():
            yield Diagnostic(
                "drift",
                f"The estimate on {self._names(self.drift)} drifts one way, by up to {self._largest(self.drift)}. A "
                "sensor or a gear that warms up does that, and so does a load that grows slowly.",
                "Warm the robot up, then calibrate it and learn the thresholds again.",
            )

    def _on_wrench(self) -> Iterator[Diagnostic]:
        frame, force_only = self.frame, self.estimates.solver.force_only
        if force_only:
            yield _note("force-only", f"The contact is taken to be a pure force at the origin of {frame}.")
        shares = {name: self.observable[name] for name in COMPONENTS[: 3 if force_only else 6]}
        if never := in_words(name for name, share in shares.items() if not share):
            yield _note("unobservable", f"The joints cannot observe {never} at {frame} anywhere in this log.")
        if partly := {name: share for name, share in shares.items() if 0 < share < 1}:
            why = "with a joint's torque missing" if self.channels.unmeasured else "near a singularity"
            fix = f"If the contact is a pure force at the frame, {option('force_only', True)} sees more."
            cause = (
                f"The joints cannot observe {in_words(partly)} in up to {max(1 - min(partly.values()), 0.01):.0%} "
                f"of the rows, as happens {why}. Those values are left as NaN."
            )
            yield _note("unobservable", cause, "" if force_only else fix)
        if spans := [(x.start, x.end) for x in self.events or () if not x.at_frame]:
            cause = (
                f"The contact {when(spans)} does not fit a contact at {frame}, so its wrench means nothing."
            )
            fix = f"Name a frame of the touched link with {option('frame')}."
            yield Diagnostic("contact-elsewhere", cause, fix)

    def _on_rest(self) -> Iterator[Diagnostic]:
        """What a tare and static friction hide."""
        mechanism, tare, moves = mechanism_of(self.channels.robot), self.estimates.tare, self.sample.moves
        sources = zip(mechanism.tree.frictions, mechanism.dynamics.frictions, strict=True)
        is_dry = np.isin(range(self.robot.nv), [k for row, law in sources if law.is_dry for k, _ in row])
        if tare is not None:
            cause = "An error in the robot's weight is taken out only near that pose."
            yield _note("tared", f"The tare took out up to {self._largest(tare)}. {cause}")
            if joints := self._names(np.isnan(tare) & ~np.isnan(self.observer.peak)):
                yield Diagnostic("not-tared", f"Too few torques of {joints} were measured there for a tare.")
            if joints := self._names(is_dry & moves):
                yield _note(
                    "friction-in-tare",
                    f"The tare also holds any static friction that the model missed on {joints}. Once such a joint "
                    "moves, that part reads as a torque, of up to its Coulomb friction.",
                )
        elif not moves.any():
            cause = "The robot stands still throughout, so a steady force cannot be told from an error in its weight."
            yield _note("robot-at-rest", cause)
        if joints := self._names(is_dry & ~moves):
            cause = "Static friction can then hide or mimic a torque up to the joint's Coulomb friction."
            yield _note("static-friction", f"{joints} stood still. {cause}")

    def _on_detection(self) -> Iterator[Diagnostic]:
        if self.stale:
            yield self.stale
        elif self.events is None:
            cause = "Contacts were not looked for, and the estimates include every error of the model."
            fix = f"Calibrate the robot, or name a log or a span without contact with {option('free')}."
            yield _note("no-thresholds", cause, fix)
        if self.events and "v" in self.estimates.motion.derived:
            cause = "The filter that derived the velocities looks ahead, so a live loop would detect a little later."
            yield _note("early-detection", cause)
        yield from self._on_errors()
        if not (free := self.baseline):
            return
        if free.disturbances:
            times = when([[sum(span) / 2] * 2 for span in free.disturbances])
            cause = f"The free motion has a brief disturbance {times}, which was left out of the thresholds."
            yield Diagnostic("free-motion-disturbed", cause)
        torque = np.linalg.norm(root_mean_square(free.sample.tau))
        if np.sqrt(np.nansum(free.error**2)) > _POOR_MODEL * torque:
            cause = "The model misses much of the torque in free motion, so thresholds are high and forces are rough."
            fix = f"Calibrate it with `{either('torqline.identify', 'torqline identify')}`."
            yield Diagnostic("poor-model", cause, fix)

    def _on_errors(self) -> Iterator[Diagnostic]:
        if not self.errors or (uncertainty := self.estimates.uncertainty) is None:
            return
        cause = "The thresholds follow the state, and aim at one false alarm an hour in motion like that learnt from."
        sizes = force_size(uncertainty[self.sample.picked])
        if len(sizes := sizes[~np.isnan(sizes)]):
            cause += f" The force is unsure by {np.median(sizes):.2g} N as a rule, and by up to {sizes.max():.2g} N."
        yield _note("noise-floor", cause)
        if self.is_lasting:
            cause = "Contact fills most of the log. A payload or friction unlike the calibration's looks the same."
            yield Diagnostic(
                "lasting-contact", cause, "If nothing touched the robot, calibrate it as it is now."
            )
        learnt = {x.name: x.top_speed for x in self.errors.joints}
        top = np.array([learnt.get(x.name, np.inf) for x in self.axes])
        if joints := self._names(self.sample.top_speed > _FASTER * top + _STILL):
            cause = f"{joints} moved much faster than when the errors were learnt, so the thresholds are extrapolated."
            yield Diagnostic("free-motion-too-slow", cause, "Learn them from a motion like this one.")
