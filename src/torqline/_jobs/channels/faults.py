"""What can be wrong with a measured torque, in the words that every job uses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from torqline._base.errors import in_words
from torqline._base.numbers import Array
from torqline._jobs.channels.screen import Stretch

Kind = Literal["dead", "stuck", "clipped", "reversed", "lagging", "spiked", "missing", "scale"]

_SPANS_SHOWN = 3
_CURRENTS = "state the gear ratios and torque constants under [transmission] in the robot file, and pass"


@dataclass(frozen=True)
class ChannelFault:
    """One fault of the torques of one or more joints."""

    kind: Kind
    joints: tuple[str, ...]
    text: str  # the cause, what was done about it, and the remedy
    is_fatal: bool = False  # whether it leaves no fit or estimate worth giving


def when(spans: Sequence[Sequence[float]]) -> str:
    """As in: from 6.4 to 8.8 s, at 9.1 s and 2 more times."""
    shown = [[f"{x:.3f}".rstrip("0").rstrip(".") for x in span[:2]] for span in spans[:_SPANS_SHOWN]]
    parts = [f"at {start} s" if start == end else f"from {start} to {end} s" for start, end in shown]
    more = len(spans) - len(parts)
    return in_words([*parts, f"{more:,} more time{'s' * (more > 1)}"] if more else parts)


def _subject(joints: Sequence[str], count: int) -> str:
    return "Every torque" if len(joints) == count > 1 else f"The torque of {in_words(joints)}"


def grouped(found: Sequence[tuple[Kind, str, str]], count: int) -> Iterator[ChannelFault]:
    """From (kind, joint, what its torque does), of `count` joints. Those with the same fault share one sentence."""
    joints: dict[tuple[Kind, str], list[str]] = {}
    for kind, joint, text in found:
        joints.setdefault((kind, text), []).append(joint)
    for (kind, text), names in joints.items():
        yield ChannelFault(kind, tuple(names), f"{_subject(names, count)} {text}")


def whole_channel(kind: Kind, evidence: str) -> str:
    return f"is {kind}: {evidence}. It is left out. Check the sensor and its driver."


def stretches(kind: Kind, found: Sequence[Stretch]) -> str:
    times, value = when(found), found[0].value
    if kind == "missing":
        return f"is missing {times}, so it is unknown there."
    if kind == "spiked":
        largest = max((x.value for x in found), key=abs)
        return (
            f"has spikes, of up to {largest:.4g}, {times}. Those rows are left out. A glitch looks like this, "
            "and so does an impact that lasts only a row or two."
        )
    if kind == "clipped":
        levels = in_words(f"{x:.4g}" for x in sorted({x.value for x in found}))
        return (
            f"is clipped at {levels} {times}. Those rows are left out. Widen the sensor's range, or move "
            "more gently."
        )
    level = "at zero" if kind == "dead" else f"at {value:.4g}" if len(found) == 1 else "at one value"
    return f"is {kind} {level} {times}. Those rows are left out. Check the sensor and its driver."


def _scale_flag(joint: str, factor: str) -> str:
    return f"--scale {joint}.effort={factor} (scale= in read_log)"


def reversed_channel(joint: str, evidence: str) -> str:
    return (
        f"looks reversed: {evidence}. It is left out. To flip it, pass {_scale_flag(joint, '-1')}; "
        "to keep it, --trust-torques."
    )


def odd_scale(joint: str, ratio: float) -> str:
    return (
        f"is {ratio:.2g} times what the masses need, unlike the others. Unless a mass is wrong, check its unit. "
        f"Correct it with {_scale_flag(joint, 'FACTOR')}, or leave it out with --column {joint}.effort="
    )


def lags(names: Sequence[str], delays: Array) -> Iterator[ChannelFault]:
    for delay in dict.fromkeys(delays[delays != 0].tolist()):
        joints = tuple(name for name, x in zip(names, delays, strict=True) if x == delay)
        subject = _subject(joints, len(names))
        verb = "lags" if delay > 0 else "leads"
        text = f"{subject} {verb} the motion by {abs(1000 * delay):.3g} ms. That delay was taken out."
        yield ChannelFault("lagging", joints, text)


def nothing_measured(names: Sequence[str]) -> ChannelFault:
    text = (
        "Nothing was measured: every torque is zero or empty, or is dead, so the driver did not report them. "
        "Record a log with measured torques."
    )
    return ChannelFault("dead", tuple(names), text, is_fatal=True)


def _ratios(ratios: Mapping[str, float]) -> str:
    found = ", ".join(f"{x:.2g} times on {joint}" for joint, x in list(ratios.items())[:4])
    return f"The torques are out of scale with what the robot's masses need ({found})."


def reversed_signs(ratios: Mapping[str, float], everywhere: bool) -> ChannelFault:
    flags = "--scale effort=-1" if everywhere else " ".join(f"--scale {joint}.effort=-1" for joint in ratios)
    ceiling = " If the robot hangs upside down, say so with --gravity." if everywhere else ""
    text = (
        f"{_ratios(ratios)} Their sign looks reversed: a joint's torque is positive in the direction of its "
        f"position. Flip them with {flags} (scale= in read_log).{ceiling}"
    )
    return ChannelFault("reversed", tuple(ratios), text, is_fatal=True)


def out_of_scale(ratios: Mapping[str, float], has_constants: bool, from_current: bool) -> ChannelFault:
    if from_current:
        cause = (
            "They come from motor currents, so check the gear ratios and torque constants in the robot file."
        )
    else:
        cause = (
            "They look like motor currents, motor-side torques, another unit, or torques with gravity taken "
            f"out. For currents, {'pass' if has_constants else _CURRENTS} --currents (currents=True in "
            "read_log). For a whole log from the motors' side, pass --side motor; for another unit, "
            "--scale effort=FACTOR."
        )
    return ChannelFault("scale", tuple(ratios), f"{_ratios(ratios)} {cause}", is_fatal=True)
