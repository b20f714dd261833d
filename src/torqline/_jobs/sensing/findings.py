"""What a pass over a log showed, and how far to trust it, in plain words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from torqline._base.errors import in_words
from torqline._jobs.channels.faults import when
from torqline._jobs.left_out import left_out
from torqline._jobs.measurements import Span, root_mean_square
from torqline._jobs.sensing.events import Contact
from torqline._jobs.sensing.sensor import Outcome, Sensor
from torqline._jobs.sensing.wrenches import COMPONENTS
from torqline._model.coordinates import coordinates
from torqline._robot.robot import Robot, mechanism_of, model_of

_POOR_MODEL = 0.15  # RMS estimate in free motion, over RMS torque
_FASTER = 1.5  # peak speed over that of the free motion
_STILL = 0.02  # rad/s or m/s


def hardest_first(events: Iterable[Contact]) -> list[Contact]:
    """By their force. Those with no observable force come last, by their level."""
    return sorted(events, key=lambda x: (-np.nan_to_num(x.peak_force, nan=-1.0), -x.peak_level))


def unwatched(sensor: Sensor) -> list[str]:
    """The joints on which nothing is sensed anywhere: they have no torque, or no threshold could be learnt."""
    names = model_of(sensor.robot).velocity_names
    unlearnt = compress(names, np.isinf(sensor.free.thresholds)) if sensor.free else ()
    found = {*sensor.channels.unmeasured, *unlearnt}
    return [name for name in sensor.robot.joint_names if name in found]


def is_lower_bound(sensor: Sensor, span: Span = (-np.inf, np.inf)) -> bool:
    """Whether a torque is unknown somewhere in `span`, so that the force may have been larger than it seems."""
    margin = 2 / sensor.log.rate
    overlaps = (
        start - margin <= span[1] and span[0] <= end + margin for start, end in sensor.channels.unknown
    )
    return bool(sensor.channels.unmeasured) or any(overlaps)


def place(contact: Contact) -> str | None:
    """The link, or a choice of two. More than that tells too little."""
    return " or ".join(contact.links) if 0 < len(contact.links) <= 2 else None


def is_elsewhere(sensor: Sensor, contact: Contact) -> bool:
    """Whether it is on another body than the frame, so that its wrench at the frame means nothing."""
    body_of = model_of(sensor.robot).body_of
    return bool(contact.links) and body_of[sensor.solver.frame] not in {body_of[x] for x in contact.links}


def is_undecided(sensor: Sensor, outcome: Outcome) -> bool:
    """Whether no contact was seen, but the log or the model cannot rule one out."""
    return outcome.events == () and bool(
        sensor.channels.unknown or sensor.log.faults or left_out(sensor.robot)
    )


def summary(sensor: Sensor, outcome: Outcome) -> str:
    text = _what_was_seen(sensor, outcome)
    if outcome.events and outcome.drift.any():
        text += f" The estimate on {_drifting(sensor, outcome)} drifts slowly, which can pass for a contact."
    if unknown := sensor.channels.unknown:
        text += f" Contact and force are unknown {when(unknown)}, where torques are lacking."
    if joints := unwatched(sensor):
        text += f" What acts on {in_words(joints)} alone is unknown."
    if sensor.log.faults:
        text += " The motion failed its check, so none of this is sure: see the warnings."
    return " ".join([text, *left_out(sensor.robot)])


def _what_was_seen(sensor: Sensor, outcome: Outcome) -> str:
    frame, events = sensor.solver.frame, outcome.events
    if events is None:
        if np.isnan(outcome.peak_force):
            return f"No force at {frame} is observable along this log."
        force = _force_text(outcome.peak_force, is_lower_bound(sensor))
        return f"The force at {frame} peaks at {force}, at {outcome.peak_force_time:.3f} s."
    if is_undecided(sensor, outcome):
        return "A contact cannot be ruled out, though none was seen."
    if not events:
        if unwatched(sensor):
            return "The joints that are measured stay below their thresholds."
        if any(fault.kind == "spiked" for fault in sensor.channels.faults):
            return "Every joint stays below its threshold, but for spikes too brief to judge."
        return "No contact: every joint stays below its threshold."
    hardest = hardest_first(events)[0]
    opening = "One contact," if len(events) == 1 else f"{len(events):,} contacts. The hardest is"
    peak = _force_text(hardest.peak_force, is_lower_bound(sensor, (hardest.start, hardest.end)))
    force = "" if np.isnan(hardest.peak_force) else f", with a peak of {peak} at {frame}"
    if is_elsewhere(sensor, hardest):
        force = ""
    if where := place(hardest):
        force = f", on {where}{force}"
    return f"{opening} from {hardest.start:.3f} s to {hardest.end:.3f} s{force}."


def _force_text(force: float, bound: bool) -> str:
    return f"{force:.3g} N or more (a lower bound)" if bound else f"{force:.3g} N"


def _drifting(sensor: Sensor, outcome: Outcome) -> str:
    return in_words(compress(model_of(sensor.robot).velocity_names, outcome.drift))


def _on_torques(sensor: Sensor, outcome: Outcome) -> Iterator[str]:
    yield from (fault.text for fault in sensor.channels.faults)
    if free := sensor.free:
        if free.channels is not sensor.channels:
            yield from (f"{free.channels.name}: {fault.text}" for fault in free.channels.faults)
        if free.disturbances:
            peaks = when([[sum(span) / 2] * 2 for span in free.disturbances])
            yield f"The free motion has a brief disturbance {peaks}, which was left out of the thresholds."
    if outcome.drift.any():
        worst = int(np.abs(outcome.drift).argmax())
        unit = coordinates(model_of(sensor.robot))[worst].effort_unit
        yield (
            f"The estimate on {_drifting(sensor, outcome)} drifts one way over the log, by up to "
            f"{abs(outcome.drift[worst]):.2g} {unit}. A sensor or a gear that warms up does that, and so does a "
            "load that grows slowly. Warm the robot up, then calibrate it and learn the thresholds again."
        )


def _has_dry_friction(robot: Robot) -> NDArray[np.bool_]:
    """(nv,)"""
    mechanism = mechanism_of(robot)
    sources = zip(mechanism.tree.frictions, mechanism.dynamics.frictions, strict=True)
    columns = [column for coupling, law in sources if law.is_dry for column, _ in coupling]
    return np.isin(np.arange(robot.nv), columns)


def _on_tare(sensor: Sensor, outcome: Outcome, dry: NDArray[np.bool_]) -> Iterator[str]:
    assert sensor.tare is not None
    axes, worst = coordinates(model_of(sensor.robot)), int(np.nanargmax(np.abs(sensor.tare)))
    names, unit = [axis.name for axis in axes], axes[worst].effort_unit
    yield (
        f"The tare took out up to {abs(sensor.tare[worst]):.3g} {unit}, on {names[worst]}. An error in the "
        "robot's weight is taken out only near that pose."
    )
    if (missed := np.isnan(sensor.tare) & ~np.isnan(outcome.observer.peak)).any():
        yield f"Too few torques of {in_words(compress(names, missed))} were measured in that span for a tare."
    if (freed := dry & outcome.sample.moves).any():
        yield (
            f"The tare also holds any static friction that the model missed on {in_words(compress(names, freed))}. "
            "Once such a joint moves, that part reads as a torque, of up to its Coulomb friction."
        )


def findings(sensor: Sensor, outcome: Outcome) -> Iterator[str]:
    robot, solver, free = sensor.channels.robot, sensor.solver, sensor.free
    names, speeds = model_of(robot).velocity_names, outcome.sample.top_speed
    yield from _on_torques(sensor, outcome)
    if outcome.events is None:
        yield (
            "Contacts were not looked for, and the estimates include every error of the model. To learn "
            "thresholds, name a log or a span without contact with --free."
        )
    if solver.force_only:
        yield f"The contact is taken to be a pure force at the origin of {solver.frame}, so no moment is given."
    shares = dict(zip(COMPONENTS[: 3 if solver.force_only else 6], outcome.observed, strict=False))
    if never := [name for name, share in shares.items() if not share]:
        yield f"The joints cannot observe {in_words(never)} at {solver.frame} anywhere in this log."
    if partly := {name: share for name, share in shares.items() if 0 < share < 1}:
        cause = "with a joint's torque missing" if sensor.channels.unmeasured else "near a singularity"
        hidden = max(1 - min(partly.values()), 0.01)
        hint = (
            ""
            if solver.force_only
            else " If the contact is a pure force at the frame, --force-only sees more."
        )
        yield (
            f"The joints cannot observe {in_words(partly)} in up to {hidden:.0%} of the rows, as happens "
            f"{cause}. Those values are left as NaN.{hint}"
        )
    if (unmeasured := np.isnan(outcome.observer.peak)).any():
        yield f"No torque was measured on {in_words(compress(names, unmeasured))}, so nothing is sensed there."
    if elsewhere := [x for x in outcome.events or () if is_elsewhere(sensor, x)]:
        yield (
            f"The contact {when([(x.start, x.end) for x in elsewhere])} is not on the body of {solver.frame}, so its "
            "wrench there means nothing. Name a frame of the touched link with --frame."
        )
    dry = _has_dry_friction(robot)
    if sensor.tare is not None:
        yield from _on_tare(sensor, outcome, dry)
    if (held := dry & ~outcome.sample.moves).any():
        yield (
            f"{in_words(compress(names, held))} stood still. Static friction can then hide or mimic a torque up to "
            "the joint's Coulomb friction."
        )
    if not outcome.sample.moves.any() and sensor.tare is None:
        yield "The robot stands still throughout, so a steady force cannot be told from an error in its weight."
    if free:
        if np.isfinite(free.force.peak[0]):
            yield (
                f"Without contact, noise and the model's errors read as {free.force.rms[0]:.3g} N RMS, and at worst "
                f"{free.force.peak[0]:.3g} N."
            )
        torque = np.linalg.norm(root_mean_square(free.sample.tau))
        if np.sqrt(np.nansum(free.error**2)) > _POOR_MODEL * torque:
            yield (
                "The model misses much of the torque in free motion, so the thresholds are high and the forces "
                "are rough. Calibrate it with `torqline identify`."
            )
        if (faster := speeds > _FASTER * free.sample.peak_speed + _STILL).any():
            yield (
                f"{in_words(compress(names, faster))} moved much faster than in the free motion, so errors of the "
                "model may pass for contacts. Learn the thresholds from a motion like this one."
            )
    if "v" in sensor.log.motion.derived and outcome.events:
        yield "Velocities were derived with a filter that looks ahead, so a live loop would detect a little later."
