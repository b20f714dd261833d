"""The verdict on a fit, and what else a user should know."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from torqline._base.errors import Diagnostic, in_words
from torqline._base.numbers import Array
from torqline._base.options import either, option
from torqline._jobs.identification.constants import motors
from torqline._jobs.identification.dataset import Dataset, Mask, joint_list
from torqline._jobs.identification.estimation import Solution
from torqline._jobs.identification.nonlinear import Tilt
from torqline._jobs.identification.readout import Base, stands_alone
from torqline._jobs.identification.results import Estimate, PayloadFit
from torqline._jobs.identification.unknowns import Unknowns
from torqline._jobs.identification.validation import Errors
from torqline._model.model import Model
from torqline._robot.robot import Robot, model_of

Findings = Iterator[Diagnostic]
Factors = Mapping[str, Estimate] | None

_POOR_OVERALL, _POOR_JOINT = 0.15, 0.5  # RMS error over RMS torque
_NOTABLE = 0.03  # of the largest joint's torque; a smaller error makes no fit poor
_LIGHT = 0.2  # of the largest joint's torque; a joint with less makes no fit poor by itself
_MOST_NOISE = 0.3  # of a joint's torque; more noise excuses no error
_AT_NOISE = 1.3  # error over noise
_MOST_ROWS = 0.9  # if fewer count, the summary says so
_OVERFITTED = 2.5  # validation error over fit error
_TERM_WORDS = ("rotor inertia", "viscous friction", "Coulomb friction")
_note = partial(Diagnostic, severity="note")


def _share(error: Array, measured: Array) -> float:
    return float(np.sqrt(np.nansum(error**2) / np.nansum(measured**2)))


def _percent(error: Array, measured: Array) -> str:
    share = _share(error, measured)
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}" if share >= 0.0005 else "under 0.1%"


def summary(errors: Errors, poor: bool, payload: PayloadFit | None) -> str:
    before, after = (_percent(x, errors.rms_measured) for x in (errors.error_before, errors.error_after))
    figures = f"data left out of it, the error is {after} of the torque, against {before} before."
    if poor:
        return f"The fit is poor, so do not rely on it. On {figures}"
    if payload is None:
        return f"The fit is good. On {figures}"
    mass = payload.mass
    found = f"The payload at {payload.frame} is {mass.value:.4g} ± {mass.uncertainty:.2g} kg"
    if mass.value < 3 * mass.uncertainty:
        found = f"No payload shows at {payload.frame}, to within {3 * mass.uncertainty:.2g} kg"
    return f"{found}. The fit is good: on {figures}"


def coverage(robot: Robot, errors: Errors) -> str:
    """What the summary's error does not cover, to follow it."""
    judged, text = ~np.isnan(errors.error_after), ""
    noise, error = (np.sqrt(np.nansum(x[judged] ** 2)) for x in (errors.noise, errors.error_after))
    if noise / _AT_NOISE < error < _AT_NOISE * noise:
        text += " That is about the noise of the torques."
    elif noise < error < 100 * noise:
        text += f" That is {error / noise:.1f} times the noise of the torques."
    if (share := float(errors.share_used[judged].mean())) < _MOST_ROWS:
        text += (
            f" Only {share:.0%} of the rows count, as a joint does not while it rests or has no usable torque. "
            f"With the rows at rest, the error is {_percent(errors.error_all_rows, errors.measured_all_rows)}."
        )
    unknown = ~judged & np.isin(model_of(robot).velocity_names, robot.joint_names)
    return f"{text} The fit is untested on {joint_list(robot, unknown)}." if unknown.any() else text


def _gravity_text(tilt: Tilt) -> str:
    return ",".join(f"{round(x, 3) + 0.0:g}" for x in tilt.gravity)


def _misses(errors: Errors) -> tuple[Array, Mask, Mask]:
    """The error beyond the noise; the joints where it is notable and over half the torque; and the light joints."""
    measured, largest = errors.rms_measured, np.nanmax(errors.rms_measured)
    # No fit's error is below the noise, so the fit's own error bounds the estimate of it.
    noise = np.fmin(np.fmin(errors.noise, errors.fit_error), _MOST_NOISE * measured)
    error = np.sqrt(np.maximum(errors.error_after**2 - noise**2, 0.0))
    return error, (error > _NOTABLE * largest) & (error > _POOR_JOINT * measured), measured < _LIGHT * largest


def faults(
    unknowns: Unknowns,
    data: Dataset,
    errors: Errors,
    payload: PayloadFit | None,
    tilt: Tilt | None,
    factors: Factors,
) -> Findings:
    """Why the fit is poor; nothing if it is not. `tilt` is one that was found, but is no part of the fit."""
    if misfits := list(_misfits(data.robot, errors)):
        yield from misfits
        yield _likely_cause(unknowns)
    if tilt:
        gravity, angle = _gravity_text(tilt), np.degrees(tilt.angle)
        remedy = either(f"use robot.with_gravity([{gravity}])", f"pass --gravity {gravity}")
        cause = f"The base seems tilted by {angle:.1f}°, which {option('only')} does not fit."
        yield Diagnostic("unfitted-tilt", cause, f"Leave that out, or {remedy}.")
    for log in (x.log for x in data.trials):
        for fault in log.faults:
            yield Diagnostic("faulty-motion", f"The motion in {log.name} failed its check: {fault}")
    if payload and not payload.mass.determined:
        cause = "The motion does not determine the payload's mass."
        yield Diagnostic("undetermined-payload", cause, "Move the joints that lift it.")
    if factors is not None and not any(x.determined for x in factors.values()):
        fix = "Use a heavier payload, and move the joints that lift it."
        yield Diagnostic("undetermined-constants", "The logs determine no torque constant.", fix)


def _misfits(robot: Robot, errors: Errors) -> Findings:
    measured, (error, missed, light) = errors.rms_measured, _misses(errors)
    notable = (error > _NOTABLE * np.nanmax(measured)) & ~light
    if (missed & ~light).any():
        cause = f"On {joint_list(robot, missed)}, the error is over half of the measured torque."
        yield Diagnostic("large-error", cause)
    elif _share(error, measured) > _POOR_OVERALL:
        yield Diagnostic("large-error", f"The error is over {_POOR_OVERALL:.0%} of the measured torque.")
    if (overfitted := notable & (error > _OVERFITTED * errors.fit_error) & (error > 0.1 * measured)).any():
        yield Diagnostic(
            "overfitted",
            f"On {joint_list(robot, overfitted)}, the model fits its own data far better than other data. Either "
            "the motion was too narrow, or something changed: a payload, a contact, the temperature.",
        )
    if notable.any() and _share(errors.error_after, measured) > 1.1 * _share(errors.error_before, measured):
        cause = "The nominal model predicts the validation data better than the fitted one does."
        yield Diagnostic("worse-than-nominal", cause)


def _likely_cause(unknowns: Unknowns) -> Diagnostic:
    if not unknowns.shafts:
        fix = f"If the model lacks them, use {option('only', ['payload', 'drives'])}."
        return _note("unfitted-drives", "Friction and rotor inertia were not fitted.", fix)
    if not unknowns.bodies:
        fix = f"If they may be wrong, or there is a payload, leave out {option('only')}."
        return _note("unfitted-masses", "Masses were not fitted.", fix)
    cause = "Look for weak or noisy torques, torques that lag the positions, contacts, cables, flexing or backlash."
    return _note("unmodelled-torque", cause, "A larger, faster motion lifts the torque above them.")


def on_logs(data: Dataset, tilt: Tilt | None, past_gear: bool) -> Findings:
    """What was done about the logs' faults, and about a `tilt` that is part of the fit."""
    for trial in data.trials:
        for fault in trial.channels.faults:
            if not (tilt and fault.kind == "scale"):
                yield fault.text.at(trial.log.name) if len(data.trials) > 1 else fault.text
    if tilt:
        yield _note(
            "tilted-base",
            f"The base is tilted by {np.degrees(tilt.angle):.1f}°: the torques show a gravity of "
            f"{_gravity_text(tilt)} m/s², which the fitted robot has.",
        )
    if past_gear:
        yield _note(
            "past-gear",
            "The torques were measured past the gear, so they show nothing of the drives. The terms fitted are "
            "those of the links' side. In the fitted robot, they add to the robot file's.",
        )


def on_factors(model: Model, factors: Factors, from_current: bool) -> Findings:
    """Where the torque factors went, and how to use them on other logs."""
    if factors is None:
        if from_current:
            cause = "The torques come from motor currents, so a wrong torque constant scales the results."
            how = f"{option('loaded', 'LOG')} and {option('known_mass', 'KG')}"
            yield _note("unfitted-constants", cause, f"To fit them, add a run with a known payload: {how}.")
        return
    if unsure := in_words(name for name, x in factors.items() if not x.determined):
        cause = f"The payload shows too little on {unsure}, so the torques there stay as they were logged."
        yield Diagnostic("undetermined-constants", cause, "A heavier payload, off the last axis, shows more.")
    sure = [x for x in motors(model) if factors[x.name].determined]
    if sure and from_current:
        cause = "The fitted robot has the corrected torque constants. They apply to any log of currents."
        yield _note("corrected-constants", cause)
    elif sure:
        single = (x for x in sure if len(x.ratios) == 1)
        scale = {f"{x.ratios[0][0]}.effort": round(factors[x.name].value, 4) for x in single}
        coupled = in_words(x.name for x in sure if len(x.ratios) > 1)
        more = f", and scale the torque of {coupled} at the motor" if coupled else ""
        cause = "The fitted robot gives true torques, and these logs hold torques, not currents."
        fix = f"Correct the constants in the logger, or read its other logs with {option('scale', scale)}{more}."
        yield Diagnostic("wrong-constants", cause, fix)


def remarks(unknowns: Unknowns, data: Dataset, solution: Solution, errors: Errors, base: Base) -> Findings:
    """What limits the use of a fit, and does not make it poor."""
    _, missed, light = _misses(errors)
    if weak := joint_list(data.robot, missed & light):
        cause = f"On {weak}, the load is light, and the error is over half of it."
        yield Diagnostic("light-joint", cause, "Do not rely on the fit there.")
    yield from _on_couplings(data.robot, solution)
    yield from _on_excitation(unknowns, data, errors, base)
    rotors = (x for x in solution.shafts if x.owner == "joint")
    if merged := in_words(x.name for x in rotors if not stands_alone(x.parameter_names[0], base)):
        yield _note(
            "merged-inertia",
            f"On {merged}, no motion can tell rotor inertia from other inertia. Their sum is fitted, and how it is "
            "shared follows the nominal model.",
        )
    yield from _on_bounds(unknowns, solution)
    ratio = data.trials[0].channels.ratio
    has_payload = unknowns.payload or any(x.payload for x in data.trials)
    if ratio is not None and not 2 / 3 < ratio < 3 / 2 and not has_payload:
        fix = "Unless those masses are wrong or there is a payload, check the torque constants and the units."
        cause = f"The measured torques are {ratio:.2g} times what the nominal masses need."
        yield Diagnostic("torque-scale", cause, fix)
    yield from (_note("taken-as-stated", text) for text in _not_fitted(unknowns))
    if unknowns.robot.floating:
        cause = "The base floats: the fit holds only if nothing touched the robot but what the log's torques state."
        yield _note("floating-base", cause)


def _not_fitted(unknowns: Unknowns) -> Iterator[str]:
    closure, springs = model_of(unknowns.robot).closure, model_of(unknowns.robot).springs
    if closure and closure.spins and unknowns.bodies and not unknowns.payload:
        rods = in_words(spin.link for spin in closure.spins)
        yield f"The rods that spin idly ({rods}) keep their stated inertias, so that they stay symmetric."
    if closure and unknowns.shafts:
        yield "Friction in the passive joints is taken as stated. What the model lacks of it is put on the motors."
    if springs:
        yield (
            f"The springs ({in_words(x.name for x in springs)}) are taken as stated. An error in a balancer "
            "shows as an error in the masses that it carries."
        )


def _on_couplings(robot: Robot, solution: Solution) -> Findings:
    for shaft in (x for x in [*solution.shafts, *solution.ruled_out] if x.owner == "candidate"):
        how = "sum" if shaft.direction.min() >= 0 else "difference"
        seen = f"The torques show a motor that turns with the {how} of {joint_list(robot, shaft.direction != 0)}."
        if shaft in solution.ruled_out:
            cause = f"{seen} The robot file's drives do not say so, and were kept."
            yield Diagnostic("unstated-coupling", cause, "Check its transmission.")
        else:
            cause = f"{seen} It was added as the drive {shaft.name!r}, with ratios of one."
            yield _note("added-coupling", cause, "State the real ratios in the robot file if you know them.")


def _on_excitation(unknowns: Unknowns, data: Dataset, errors: Errors, base: Base) -> Findings:
    named, v, measured = partial(joint_list, data.robot), data.sample.state[1], data.torque != 0
    if still := named(~data.moves):
        yield _note("still-joint", f"{still} did not move, so the drives there stay as they were.")
    if (blind := named(data.moves & ~measured)) and not data.robot.floating:
        cause = f"No usable torque was measured on {blind}, so the drives there stay as they were."
        yield _note("unmeasured-joint", cause)
    least = 0.05 * data.sample.top_speed
    reverses = (v > least).any(axis=0) & (v < -least).any(axis=0)
    if (one_way := named(data.moves & measured & ~reverses)) and unknowns.shafts:
        cause = f"{one_way} moved one way only, so Coulomb friction cannot be told from an offset."
        yield Diagnostic("one-way-motion", cause)
    if untested := named(data.moves & ~errors.moves):
        cause = f"{untested} did not move in the validation data, so that part of the fit is untested."
        yield Diagnostic("untested-joint", cause)
    if weak := [name for name, parameter in base.items() if not parameter.determined]:
        owners = in_words(dict.fromkeys(name.rpartition(".")[0] for name in weak))
        yield _note(
            "weak-excitation",
            f"The motion did not excite {len(weak)} of the {len(base)} base parameters (of {owners}) enough to "
            "measure. There the fit leans on the nominal model, so unlike motions may be predicted less well.",
        )


def _on_bounds(unknowns: Unknowns, solution: Solution) -> Findings:
    """Where the fit without bounds is beyond one by three standard deviations."""
    highest, negative = solution.unconstrained + 3 * solution.uncertainty(np.eye(unknowns.size)), []
    for shaft in (x for x in solution.shafts if not x.gains):  # richer laws can trade one term for another
        shares = shaft.nominal / unknowns.scales[shaft] + highest[unknowns.place[shaft]]
        words = (word for word, x in zip(_TERM_WORDS, shares, strict=False) if x < -0.02)
        negative += [f"{word} on {shaft.name}" for word in words]
    if negative:
        yield Diagnostic(
            "negative-term",
            f"The data alone would give negative {in_words(negative)}, which cannot be. The fit keeps to possible "
            "values, but this points to something that the model lacks, or to torques that lag or are filtered.",
        )
    if unknowns.payload and highest[0] < 0:
        fix = "Check the robot file for a tool that is not there."
        yield Diagnostic("negative-payload", "The robot seems lighter than its model.", fix)
