"""A fit as users see it: its numbers, its verdict, and what else they should know."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import partial
from typing import Any

import numpy as np

from torqline._base.errors import Diagnostic, in_words
from torqline._base.numbers import Array
from torqline._base.options import either, option
from torqline._jobs.channels.delay import with_stated_delays
from torqline._jobs.identification.bodies import NAMES, carried, pseudo_inertia
from torqline._jobs.identification.dataset import Mask
from torqline._jobs.identification.drives import TERMS, Shaft, with_drives_of
from torqline._jobs.identification.fitting import Fit, Tilt, motors, with_constants
from torqline._jobs.identification.laws import CHOICES, with_loads
from torqline._jobs.identification.least_squares import Solution
from torqline._jobs.identification.results import (
    BaseParameter,
    DriveFit,
    Estimate,
    FrictionTerm,
    Identification,
    JointFit,
    PayloadFit,
)
from torqline._jobs.identification.unknowns import Unknowns, independent_columns
from torqline._jobs.identification.validation import validated
from torqline._jobs.left_out import left_out
from torqline._jobs.measurements import joint_list
from torqline._model.coordinates import BASE_AXES
from torqline._model.geometry import vector3
from torqline._report.result import by_name
from torqline._robot.robot import Robot, model_of

Findings = Iterator[Diagnostic]

_POOR_OVERALL, _POOR_JOINT = 0.15, 0.5  # RMS error over RMS torque
_NOTABLE = 0.03  # of the largest joint's torque; a smaller error makes no fit poor
_LIGHT = 0.2  # of the largest joint's torque; a joint with less makes no fit poor by itself
_MOST_NOISE = 0.3  # of a joint's torque; more noise excuses no error
_AT_NOISE = 1.3  # error over noise
_MOST_ROWS = 0.9  # if fewer count, the summary says so
_OVERFITTED = 2.5  # validation error over fit error
_TERM_WORDS = ("rotor inertia", "viscous friction", "Coulomb friction")
_note = partial(Diagnostic, severity="note")

# A value is determined if its uncertainty is below this share of it, or is negligible beside its
# prior scale. The scale of a drive term is the value that would give all of the torque.
_RELATIVE = 1 / 3
_NEGLIGIBLE, _NEGLIGIBLE_OFFSET = 0.02, 0.1  # the scale of an offset is a fifth as large
_MASS_RELATIVE, _MASS_NEGLIGIBLE = 0.1, 0.01

_RANK_TOLERANCE = 1e-3  # so that a right angle written as 1.5708 adds no parameter
_DETERMINED = 0.5  # the uncertainty after the fit, over that before it
# Pivoting prefers these, so masses regroup into moments and inertias, as is the custom.
_PREFERENCE = dict.fromkeys(NAMES[1:4], 0.5) | {"mass": 0.2, "Iyy": 0.7, "rotor_inertia": 0.3}
_PREFERENCE["motor_rotor_inertia"] = 0.3


class Assessment:
    """A fit of the `stated` robot, validated. With `only`, a tilt is no part of the fit, and makes it poor."""

    def __init__(self, fit: Fit, stated: Robot, only: bool) -> None:
        self.unknowns, self.data, self.solution, self.tilt, self.factors, self.bandwidth = fit
        unknowns, solution = self.unknowns, self.solution
        self.stated, self.only, self._names = stated, only, partial(joint_list, stated)
        self.fitted = unknowns.applied(solution.z, solution.shafts)
        laws = [x.law(unknowns.values(x, solution.z).tolist()) for x in solution.shafts]
        shafts = list(zip(with_loads(unknowns, solution), laws, strict=True))
        self.errors, self.validation = validated(self.fitted, self.data, shafts)
        self.payload = _payload_fit(unknowns, solution) if unknowns.payload else None
        self.base = _base_parameters(unknowns, solution)
        self.past_gear = self.data.robot is not stated
        self.from_current = all(x.log.motion.tau_from_current for x in self.data.trials)

    def result(self) -> Identification:
        trials, model = self.data.trials, model_of(self.fitted)
        if self.past_gear:
            model = with_drives_of(model, model_of(self.stated))
        if self.factors and self.from_current:
            model = with_constants(model, self.factors)
        if not self.data.on_feet:
            model = with_stated_delays(model, self.data.delays)
        if cutoff := self.data.cutoff:
            joints = (replace(x, least_cutoff=cutoff) if x in model.named_joints else x for x in model.joints)
            model = replace(model, joints=tuple(joints))
        faults = [*self._misfits(), *self._faults(), *left_out(self.stated)]
        spectra = np.linalg.eigvalsh([pseudo_inertia(x) for x in self.fitted.inertial_parameters])
        ratios = {drive.name: dict(drive.ratios) for drive in model.drives}
        coupled = (x for x in self.solution.shafts if x.owner != "joint")
        return Identification(
            verdict="poor" if faults else "good",
            summary=self._summary(poor=bool(faults)) + self._coverage(),
            findings=(*faults, *self._on_logs(), *self._on_factors(), *self._remarks()),
            joints=self._joints(),
            coupled_drives={x.name: DriveFit(ratios[x.name], **self._estimates(x)) for x in coupled},
            payload=self.payload,
            base_parameters=self.base,
            physically_consistent=bool((spectra[:, 0] >= -1e-12 * spectra[:, -1]).all()),
            fitted_on=tuple(x.text for x in self.data.fitted),
            validated_on=tuple(x.held_text for x in trials if x.held),
            bandwidth=self.data.bandwidth,
            robot=self.fitted if model is model_of(self.fitted) else Robot(model),
            cutoff=self.data.fitted[0].log.motion.cutoff,
            fit_bandwidth=self.bandwidth,
            torque_factors=self.factors,
            torque_constants=self._constants(),
            tilt=self.tilt.angle if self.tilt else 0.0,
            _validation=self.validation,
            _inputs=tuple(x.log.name for x in trials if os.path.exists(x.log.name)),
            _logs=tuple(x.log.summary for x in trials),
            _warnings=tuple(note.at(x.log.name) for x in trials for note in x.log.notes),
        )

    def _constants(self) -> dict[str, Estimate] | None:
        if not (self.factors and self.from_current):
            return None
        return {
            x.name: Estimate(
                k * y.value, abs(k) * y.uncertainty, np.nan if self.data.guessed else k, y.determined
            )
            for x in model_of(self.stated).drives
            if (k := x.motor.torque_constant) and (y := self.factors.get(x.name))
        }

    def _joints(self) -> dict[str, JointFit]:
        """Of every entry of τ."""
        columns = self.errors._asdict() | {"delay": self.data.delays}
        columns = {x.name: columns[x.name].tolist() for x in fields(JointFit) if x.name in columns}
        terms = {x.name: self._estimates(x) for x in self.solution.shafts if x.owner == "joint"}
        rows = by_name(model_of(self.fitted).velocity_names, columns)
        return {name: JointFit(**row, **terms.get(name, dict.fromkeys(TERMS))) for name, row in rows.items()}

    def _estimates(self, shaft: Shaft) -> dict[str, Any]:
        """The fields of a JointFit or a DriveFit that describe the shaft."""
        unknowns, solution = self.unknowns, self.solution
        uncertainties = solution.uncertainty(unknowns.basis[unknowns.place[shaft]])
        values, scales = unknowns.values(shaft, solution.z), unknowns.scales[shaft]
        negligible = np.where(shaft.signed, _NEGLIGIBLE_OFFSET, _NEGLIGIBLE) * scales
        enough = np.maximum(_RELATIVE * np.minimum(np.abs(values), scales), negligible)
        found = {}
        for k, (term, name) in enumerate(zip(shaft.terms, shaft.parameter_names, strict=True)):
            alone = term.name not in TERMS or self._stands_alone(name)
            value, uncertainty, sure = float(values[k]), float(uncertainties[k]), uncertainties[k] < enough[k]
            found[term.name] = Estimate(value, uncertainty, float(term.nominal), alone and bool(sure))
        law = shaft.law(values.tolist())
        kept = []
        for name, (coefficient, shape) in CHOICES.items():
            if (coefficient or shape) in law.extras:
                size = getattr(law, shape) if shape else None
                kept.append(FrictionTerm(name, found.get(coefficient or ""), size, shaft.gains[name]))
        return {name: found[name] for name in TERMS if name in found} | {"friction_terms": tuple(kept)}

    def _stands_alone(self, name: str) -> bool:
        """Whether some motion could tell this parameter from every other."""
        return name in self.base and len(self.base[name].terms) == 1

    def _summary(self, poor: bool) -> str:
        errors, payload = self.errors, self.payload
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

    def _coverage(self) -> str:
        """What the summary's error does not cover, to follow it."""
        errors, judged, text = self.errors, ~np.isnan(self.errors.error_after), ""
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
        unknown = ~judged & np.isin(model_of(self.stated).velocity_names, self.stated.joint_names)
        return f"{text} The fit is untested on {self._names(unknown)}." if unknown.any() else text

    def _misses(self) -> tuple[Array, Mask, Mask]:
        """The error beyond the noise; the joints where it is notable and over half the torque; and the light joints."""
        errors, measured, largest = self.errors, self.errors.rms_measured, np.nanmax(self.errors.rms_measured)
        # No fit's error is below the noise, so the fit's own error bounds the estimate of it.
        noise = np.fmin(np.fmin(errors.noise, errors.fit_error), _MOST_NOISE * measured)
        error = np.sqrt(np.maximum(errors.error_after**2 - noise**2, 0.0))
        return (
            error,
            error > np.maximum(_NOTABLE * largest, _POOR_JOINT * measured),
            measured < _LIGHT * largest,
        )

    def _misfits(self) -> list[Diagnostic]:
        """The errors that make the fit poor, and then their likely cause."""
        errors, measured, (error, missed, light) = self.errors, self.errors.rms_measured, self._misses()
        notable, found = (error > _NOTABLE * np.nanmax(measured)) & ~light, []
        if (missed & ~light).any():
            cause = f"On {self._names(missed)}, the error is over half of the measured torque."
            found.append(Diagnostic("large-error", cause))
        elif _share(error, measured) > _POOR_OVERALL:
            cause = f"The error is over {_POOR_OVERALL:.0%} of the measured torque."
            found.append(Diagnostic("large-error", cause))
        if joints := self._names(
            notable & (error > _OVERFITTED * errors.fit_error) & (error > 0.1 * measured)
        ):
            cause = f"On {joints}, the model fits its own data far better than other data. Either the motion was too "
            cause += "narrow, or something changed: a payload, a contact, the temperature."
            found.append(Diagnostic("overfitted", cause))
        if notable.any() and _share(errors.error_after, measured) > 1.1 * _share(
            errors.error_before, measured
        ):
            cause = "The nominal model predicts the validation data better than the fitted one does."
            found.append(Diagnostic("worse-than-nominal", cause))
        return [*found, self._likely_cause()] if found else []

    def _likely_cause(self) -> Diagnostic:
        if self.data.on_feet:
            cause = (
                "Look for a foot that counts as lifted but is not, other contacts, an IMU in another frame, "
            )
            return _note("unmodelled-torque", cause + "or torques that lag.")
        if not self.unknowns.shafts:
            fix = f"If the model lacks them, use {option('only', ['payload', 'drives'])}."
            return _note("unfitted-drives", "Friction and rotor inertia were not fitted.", fix)
        if not self.unknowns.bodies:
            fix = f"If they may be wrong, or there is a payload, leave out {option('only')}."
            return _note("unfitted-masses", "Masses were not fitted.", fix)
        cause = "Look for weak or noisy torques, torques that lag the positions, contacts, cables, flexing or backlash."
        return _note("unmodelled-torque", cause, "A larger, faster motion lifts the torque above them.")

    def _faults(self) -> Findings:
        """What else makes the fit poor."""
        if self.tilt and self.only:
            gravity, angle = _gravity_text(self.tilt), np.degrees(self.tilt.angle)
            remedy = either(f"use robot.with_gravity([{gravity}])", f"pass --gravity {gravity}")
            cause = f"The base seems tilted by {angle:.1f}°, which {option('only')} does not fit."
            yield Diagnostic("unfitted-tilt", cause, f"Leave that out, or {remedy}.")
        for log in (x.log for x in self.data.trials):
            for fault in log.faults:
                yield Diagnostic("faulty-motion", f"The motion in {log.name} failed its check: {fault}")
        if self.payload and not self.payload.mass.determined:
            cause = "The motion does not determine the payload's mass."
            yield Diagnostic("undetermined-payload", cause, "Move the joints that lift it.")
        if self.factors is not None and not any(x.determined for x in self.factors.values()):
            fix = "Use a heavier payload, and move the joints that lift it."
            yield Diagnostic("undetermined-constants", "The logs determine no torque constant.", fix)

    def _on_logs(self) -> Findings:
        """What was done about the logs' faults, and about a tilt."""
        trials, tilt = self.data.trials, None if self.only else self.tilt
        for trial in trials:
            for fault in (x for x in trial.channels.faults if not (tilt and x.kind == "scale")):
                yield fault.text.at(trial.log.name) if len(trials) > 1 else fault.text
        if cutoff := self.data.cutoff:
            cause = (
                f"Rates derived with a cutoff of {cutoff:g} Hz predict held-out torques best, and were used."
            )
            yield _note("chosen-cutoff", f"{cause} The fitted robot raises a lower automatic cutoff to that.")
        if self.bandwidth < self.data.bandwidth:
            cause = (
                f"A fit to what is below {self.bandwidth:g} Hz predicts held-out torques best, and was used."
            )
            yield _note("chosen-bandwidth", cause)
        if tilt:
            gravity = f"the torques show a gravity of {_gravity_text(tilt)} m/s², which the fitted robot has"
            yield _note("tilted-base", f"The base is tilted by {np.degrees(tilt.angle):.1f}°: {gravity}.")
        if self.past_gear:
            yield _note(
                "past-gear",
                "The torques were measured past the gear, so they show nothing of the drives. The terms fitted are "
                "those of the links' side. In the fitted robot, they add to the robot file's.",
            )

    def _on_factors(self) -> Findings:
        """Where the torque factors went, and how to use them on other logs."""
        if (factors := self.factors) is None:
            if self.from_current:
                cause = "The torques come from motor currents, so a wrong torque constant scales the results."
                how = f"{option('loaded', 'LOG')} and {option('known_mass', 'KG')}"
                yield _note(
                    "unfitted-constants", cause, f"To fit them, add a run with a known payload: {how}."
                )
            return
        if unsure := in_words(name for name, x in factors.items() if not x.determined):
            outcome = "the torques there stay as they were logged"
            if self.data.guessed:
                outcome = "the constants there are a guess, and so is the scale of every torque and drive term there"
            cause = f"The payload shows too little on {unsure}, so {outcome}."
            yield Diagnostic(
                "undetermined-constants", cause, "A heavier payload, off the last axis, shows more."
            )
        sure = [x for x in motors(model_of(self.data.robot)) if factors[x.name].determined]
        if sure and self.from_current:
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

    def _remarks(self) -> Findings:
        """What limits the use of a fit, and does not make it poor."""
        _, missed, light = self._misses()
        if weak := self._names(missed & light):
            cause = f"On {weak}, the load is light, and the error is over half of it."
            yield Diagnostic("light-joint", cause, "Do not rely on the fit there.")
        yield from self._on_couplings()
        yield from self._on_excitation()
        rotors = (x for x in self.solution.shafts if x.owner == "joint")
        if merged := in_words(x.name for x in rotors if not self._stands_alone(x.parameter_names[0])):
            cause = f"On {merged}, no motion can tell rotor inertia from other inertia."
            yield _note(
                "merged-inertia",
                f"{cause} Their sum is fitted, and how it is shared follows the nominal model.",
            )
        yield from _on_bounds(self.unknowns, self.solution)
        ratio = self.data.trials[0].channels.ratio
        has_payload = self.payload or any(x.payload for x in self.data.trials)
        if ratio is not None and not 2 / 3 < ratio < 3 / 2 and not has_payload:
            fix = "Unless those masses are wrong or there is a payload, check the torque constants and the units."
            cause = f"The measured torques are {ratio:.2g} times what the nominal masses need."
            yield Diagnostic("torque-scale", cause, fix)
        yield from (_note("taken-as-stated", text) for text in _not_fitted(self.unknowns))
        if self.data.on_feet:
            cause = (
                "The contact forces are those that fit best, so the errors are what no such force explains."
            )
            yield _note("on-contacts", cause, "Feet that swing show the most.")
        elif self.stated.floating:
            cause = "The base floats: the fit holds only if nothing touched the robot but what the log's torques state."
            yield _note("floating-base", cause)

    def _on_couplings(self) -> Findings:
        for shaft in (x for x in [*self.solution.shafts, *self.solution.ruled_out] if x.owner == "candidate"):
            how = "sum" if shaft.direction.min() >= 0 else "difference"
            seen = (
                f"The torques show a motor that turns with the {how} of {self._names(shaft.direction != 0)}."
            )
            if shaft in self.solution.ruled_out:
                cause = f"{seen} The robot file's drives do not say so, and were kept."
                yield Diagnostic("unstated-coupling", cause, "Check its transmission.")
            else:
                cause = f"{seen} It was added as the drive {shaft.name!r}, with ratios of one."
                yield _note(
                    "added-coupling", cause, "State the real ratios in the robot file if you know them."
                )

    def _on_excitation(self) -> Findings:
        data, base = self.data, self.base
        v, measured = data.sample.state[1], data.torque != 0
        if still := self._names(~data.moves & (np.arange(len(measured)) >= BASE_AXES * data.robot.floating)):
            yield _note("still-joint", f"{still} did not move, so the drives there stay as they were.")
        if (blind := self._names(data.moves & ~measured)) and not (data.robot.floating or data.on_feet):
            cause = f"No usable torque was measured on {blind}, so the drives there stay as they were."
            yield _note("unmeasured-joint", cause)
        least = 0.05 * data.sample.top_speed
        reverses = (v > least).any(axis=0) & (v < -least).any(axis=0)
        if (one_way := self._names(data.moves & measured & ~reverses)) and self.unknowns.shafts:
            cause = f"{one_way} moved one way only, so Coulomb friction cannot be told from an offset."
            yield Diagnostic("one-way-motion", cause)
        if untested := self._names(data.moves & ~self.errors.moves):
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


def _share(error: Array, measured: Array) -> float:
    return float(np.sqrt(np.nansum(error**2) / np.nansum(measured**2)))


def _percent(error: Array, measured: Array) -> str:
    share = _share(error, measured)
    return f"{share:.0%}" if share >= 0.095 else f"{share:.1%}" if share >= 0.0005 else "under 0.1%"


def _gravity_text(tilt: Tilt) -> str:
    return ",".join(f"{round(x, 3) + 0.0:g}" for x in tilt.gravity)


def _base_parameters(unknowns: Unknowns, solution: Solution) -> dict[str, BaseParameter]:
    """The sums of parameters that joint torques can reveal. Each is named after its leading term.

    Inertial parameters are in their link's frame, about its origin.
    """
    owners = ["payload" if unknowns.payload else body.name for body in unknowns.bodies]
    names = [f"{owner}.{term}" for owner in owners for term in NAMES]
    names += [name for shaft in solution.shafts for name in shaft.parameter_names]
    links = (carried(x.centre) @ x.nominal for x in unknowns.bodies)
    nominal = np.concatenate([*links, *(x.nominal for x in solution.shafts)])
    preference = np.array([_PREFERENCE.get(name.rpartition(".")[2], 1.0) for name in names])
    preference *= np.linspace(1, 0.9, len(names))
    generic = unknowns.generic_columns.reshape(-1, unknowns.size)[:, solution.free]
    leaders, grouping = independent_columns(generic, preference, _RANK_TOLERANCE)
    rows = grouping @ unknowns.basis[solution.free]
    before, uncertainties = grouping @ nominal, solution.uncertainty(rows)
    determined = uncertainties < _DETERMINED * np.sqrt(rows**2 @ solution.prior)
    return {
        names[leader]: BaseParameter(
            value=float(before[k] + rows[k] @ solution.z),
            uncertainty=float(uncertainties[k]),
            nominal=float(before[k]),
            determined=bool(determined[k]),
            terms={names[leader]: 1.0}
            | {names[i]: float(grouping[k, i]) for i in np.flatnonzero(grouping[k]) if i != leader},
        )
        for k, leader in enumerate(leaders)
    }


def _payload_fit(unknowns: Unknowns, solution: Solution) -> PayloadFit:
    body, load = unknowns.bodies[0], unknowns.payload_inertia(solution.z)
    moments = np.eye(4, unknowns.size) * body.scale[:4, None]
    uncertainty = float(solution.uncertainty(moments[0]))
    enough = max(_MASS_RELATIVE * min(load.mass, body.mass_scale), _MASS_NEGLIGIBLE * body.mass_scale)
    # c = h / m, so δc = (δh − c δm) / m.
    shifts = solution.uncertainty((moments[1:] - np.outer(load.com, moments[0])) / load.mass)
    mass = Estimate(load.mass, uncertainty, 0.0, uncertainty < enough)
    return PayloadFit(body.name, mass, load.com, vector3(shifts), load.about_com)
