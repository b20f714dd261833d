"""What can be wrong with a measured torque, in the words that every job uses.

A function that takes one channel returns only what its torque does ("is dead"). `grouped` adds the joints' names.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torqline._base.errors import Diagnostic, in_words
from torqline._base.numbers import Array
from torqline._base.options import option
from torqline._jobs.channels.screen import Stretch

_SPANS_SHOWN = 3
_CHECK_SENSOR = "Check the sensor and its driver."


@dataclass(frozen=True)
class ChannelFault:
    """One entry of the JSON's `channel_faults`: a diagnostic, and the joints that it is about."""

    kind: str  # dead, stuck, clipped, reversed, lagging, spiked, missing or scale
    joints: tuple[str, ...]
    text: Diagnostic  # its code is "torque-" and the kind
    is_fatal: bool = False  # whether it leaves no fit or estimate worth giving


def _fault(text: Diagnostic, joints: Sequence[str], is_fatal: bool = False) -> ChannelFault:
    return ChannelFault(text.code.removeprefix("torque-"), tuple(joints), text, is_fatal)


def grouped(found: Sequence[tuple[str, Diagnostic]], count: int) -> Iterator[ChannelFault]:
    """From (joint, what its torque does), of `count` joints. Joints with the same fault share one sentence."""
    joints: dict[Diagnostic, list[str]] = {}
    for joint, text in found:
        joints.setdefault(text, []).append(joint)
    for text, names in joints.items():
        subject = "Every torque" if len(names) == count > 1 else f"The torque of {in_words(names)}"
        yield _fault(Diagnostic(text.code, f"{subject} {text.cause}", text.fix), names)


def when(spans: Sequence[Sequence[float]]) -> str:
    """As in: from 6.4 to 8.8 s, at 9.1 s and 2 more times."""
    shown = [[f"{x:.3f}".rstrip("0").rstrip(".") for x in span[:2]] for span in spans[:_SPANS_SHOWN]]
    parts = [f"at {start} s" if start == end else f"from {start} to {end} s" for start, end in shown]
    more = len(spans) - len(parts)
    return in_words([*parts, f"{more:,} more time{'s' * (more > 1)}"] if more else parts)


def dead(evidence: str) -> Diagnostic:
    return Diagnostic("torque-dead", f"is dead: {evidence}. It is left out.", _CHECK_SENSOR)


def constant(value: float) -> Diagnostic:
    cause = f"is stuck: it reads {value:.4g} throughout. It is left out."
    return Diagnostic("torque-stuck", cause, _CHECK_SENSOR)


def absent() -> Diagnostic:
    cause = "is missing throughout: it was not logged, was left out, or has no torque constant."
    return Diagnostic("torque-missing", cause)


def in_stretches(kind: str, found: Sequence[Stretch]) -> Diagnostic:
    """A fault that comes and goes."""
    times = f"{when(found)}. Those rows are left out."
    if kind == "missing":
        return Diagnostic("torque-missing", f"is missing {when(found)}, so it is unknown there.")
    if kind == "spiked":
        largest = max((x.value for x in found), key=abs)
        causes = "A glitch looks like this, and so does an impact that lasts only a row or two."
        return Diagnostic("torque-spiked", f"has spikes, of up to {largest:.4g}, {times} {causes}")
    if kind == "clipped":
        levels = in_words(f"{x:.4g}" for x in sorted({x.value for x in found}))
        fix = "Widen the sensor's range, or move more gently."
        return Diagnostic("torque-clipped", f"is clipped at {levels} {times}", fix)
    if kind == "dead":
        return Diagnostic("torque-dead", f"is dead at zero {times}", _CHECK_SENSOR)
    level = f"{found[0].value:.4g}" if len(found) == 1 else "one value"
    return Diagnostic("torque-stuck", f"is stuck at {level} {times}", _CHECK_SENSOR)


def reversed_channel(joint: str, evidence: str, can_trust: bool) -> Diagnostic:
    keep = f"; to keep it, {option('trust_torques', True)}" * can_trust
    fix = f"To flip it, pass {option('scale', {f'{joint}.effort': -1})}{keep}."
    return Diagnostic("torque-reversed", f"looks reversed: {evidence}. It is left out.", fix)


def odd_scale(joint: str, ratio: float) -> Diagnostic:
    channel = f"{joint}.effort"
    return Diagnostic(
        "torque-scale",
        f"is {ratio:.2g} times what the masses need, unlike the others.",
        f"Unless a mass is wrong, check its unit. Correct it with {option('scale', {channel: 'FACTOR'})}, or "
        f"leave it out with {option('columns', {channel: ''})}",
    )


def lags(names: Sequence[str], delays: Array) -> Iterator[ChannelFault]:
    def lag(delay: float) -> Diagnostic:
        verb, size = "lags" if delay > 0 else "leads", abs(1000 * delay)
        return Diagnostic("torque-lagging", f"{verb} the motion by {size:.3g} ms. That delay was taken out.")

    return grouped([(name, lag(x)) for name, x in zip(names, delays, strict=True) if x], len(names))


def nothing_measured(names: Sequence[str]) -> ChannelFault:
    text = Diagnostic(
        "torque-dead",
        "Nothing was measured: every torque is zero or empty, or is dead, so the driver did not report them.",
        "Record a log with measured torques.",
    )
    return _fault(text, names, is_fatal=True)


def _ratios(ratios: Mapping[str, float]) -> str:
    found = ", ".join(f"{x:.2g} times on {joint}" for joint, x in list(ratios.items())[:4])
    return f"The torques are out of scale with what the robot's masses need ({found})."


def reversed_signs(ratios: Mapping[str, float], everywhere: bool) -> ChannelFault:
    channels = ["effort"] if everywhere else [f"{joint}.effort" for joint in ratios]
    ceiling = f" If the robot hangs upside down, say so with {option('gravity')}." * everywhere
    text = Diagnostic(
        "torque-reversed",
        f"{_ratios(ratios)} Their sign looks reversed: a joint's torque is positive in the direction of its "
        "position.",
        f"Flip them with {option('scale', dict.fromkeys(channels, -1))}.{ceiling}",
    )
    return _fault(text, list(ratios), is_fatal=True)


def out_of_scale(ratios: Mapping[str, float], has_constants: bool, from_current: bool) -> ChannelFault:
    if from_current:
        cause = "They come from motor currents."
        fix = "Check the gear ratios and torque constants in the robot file."
    else:
        cause = "They look like motor currents, motor-side torques, another unit, or torques with gravity taken out."
        first = "state the gear ratios and torque constants under [transmission] in the robot file, and "
        fix = (
            f"For currents, {'' if has_constants else first}pass {option('currents', True)}. For a whole log from "
            f"the motors' side, pass {option('side', 'motor')}; for another unit, "
            f"{option('scale', {'effort': 'FACTOR'})}."
        )
    return _fault(Diagnostic("torque-scale", f"{_ratios(ratios)} {cause}", fix), list(ratios), is_fatal=True)
