"""A check in words, with its figures rounded as an engineer would."""

import math
from collections.abc import Iterable

from torqline._base.errors import Diagnostic, in_words
from torqline._limits.checks import (
    PRELOADED,
    RPM,
    SUSPECT,
    Check,
    RangeCheck,
    Verdict,
    failures,
    is_unknown,
    limit_text,
)
from torqline._report.tables import Cell, Mark, Status, Table, life_text, number_text, share_cell

FIGURES = 3  # a datasheet has no more
STATUS: dict[str, Status] = {"pass": "pass", "fail": "fail", "not checked": "info"}
ONLY_BY_SIZE = " Heat, life and stops are checked only by size."
_DOUBTS = {  # by a word in the name of a cautious check: its code, what is unknown, and the fix
    SUSPECT: (
        "suspect-torque",
        "That was logged, but may be a fault of the sensor, or of its unit or sign.",
        "`torqline torques` names the fault. Correct the channel, or leave it out.",
    ),
    PRELOADED: (
        "unknown-friction-state",
        "That depends on the way in which the joint last moved before the first row.",
        "Start the motion with the move that leads there.",
    ),
    "burst": (
        "unknown-heating",
        "The cycle is too long for its mean to tell how hot the motor gets.",
        "State its thermal_time_constant, thermal_resistance, resistance, torque_constant and max_temperature.",
    ),
    "cycles": (
        "too-many-cycles",
        "Its peak_torque holds only for fewer moves.",
        "Ask the maker for one that holds.",
    ),
    "motor_stop": ("unchecked-limit", "That is its continuous torque.", "State the motor's peak_torque."),
    "gear_stop": (
        "unchecked-limit",
        "That is its limit on repeated peaks.",
        "State the gear's momentary_torque.",
    ),
    "": ("unchecked-limit", "That is its limit on repeated peaks.", "State its static_load."),
}


def rounded(value: float | None) -> str:
    return number_text(None if value is None else float(value), FIGURES)


def rounded_down(value: float, figures: int = FIGURES) -> str:
    """On the side that still passes."""
    step = 10.0 ** (math.floor(math.log10(value)) - figures + 1) if 0 < value < math.inf else 1.0
    return number_text(value if value == math.inf else math.floor(value / step * (1 + 1e-12)) * step, figures)


def named(check: Check) -> str:
    return f"the {limit_text(check.name, check.unit == 'N')} of {check.part}"


def amounts(check: Check) -> tuple[str, str, str]:
    """The demand, the limit and their unit, with a drive's speeds in rpm as on its datasheet."""
    if check.unit == "h":
        return "-" if check.demand is None else f"{check.demand:,.0f}", life_text(check.limit), "h"
    scale, unit = (
        (RPM, "rpm")
        if check.unit == "rad/s" and not check.kind.startswith(("joint", "tool"))
        else (1.0, check.unit)
    )
    for figures in range(FIGURES, 8):  # a limit that is only just exceeded must not read as met
        demand, limit = (number_text(x and float(scale * x), figures) for x in (check.demand, check.limit))
        if demand != limit or check.verdict != "fail":
            break
    return demand, limit, unit


def described(check: Check) -> str:
    if isinstance(check, RangeCheck):
        digits = next((n for n in range(4, 12) if f"{check.demand:.{n}g}" != f"{check.limit:.{n}g}"), 4)
        reached, stated = (f"{x[0]:.{digits}g} to {x[1]:.{digits}g}" for x in (check.reached, check.range))
        how = "leaves" if check.verdict == "fail" else "stays in"
        return f"{named(check)}, which goes from {reached} and so {how} its range of {stated} {check.unit}".rstrip()
    demand, limit, unit = amounts(check)
    figures = f"{demand} against {limit} {unit}".rstrip()
    if check.unit == "h":
        figures = f"{limit} h L10, where {demand} are asked for"
    elif check.unit == "Hz":
        figures = f"{limit} Hz, where {demand} are asked for"
    elif check.demand == math.inf:
        return f"{named(check)}, which never settles"
    return f"{named(check)}, at {share_cell(check.usage).text} ({figures})"


def exceeded(checks: Iterable[Check]) -> str:
    """The sentence of a failure."""
    worst, *others = failures(checks)
    which = f"{len(others) + 1} limits are exceeded, and most of all" if others else "One limit is exceeded:"
    return f"{which} {described(worst)}."


def maybe_exceeded(checks: Iterable[Check]) -> list[Diagnostic]:
    """A sentence on each limit that is exceeded if something unknown is at its worst."""
    found = []
    for check in (x for x in checks if x.cautious and x.exceeds):
        code, why, fix = next(x for word, x in _DOUBTS.items() if word in check.name)
        found.append(Diagnostic(code, f"It may exceed {described(check)}. {why}", fix, severity="unknown"))
    return found


def unchecked(checks: Iterable[Check]) -> list[str]:
    """Sentences on the stated limits that could not be checked, if there are any."""
    checks = list(checks)
    names = [named(x) for x in checks if is_unknown(x) and not x.exceeds]
    cause = f"Not checked, for lack of figures: {in_words(names)}."
    return [
        *maybe_exceeded(checks),
        *([Diagnostic("unchecked-limit", cause, severity="unknown")] if names else []),
    ]


def also_exceeded(checks: Iterable[Check], told: Check | None) -> list[str]:
    """A sentence for each failure but the one that is told already."""
    return [
        Diagnostic("also-exceeded", f"Also exceeded: {described(x)}.") for x in failures(checks) if x != told
    ]


def checks_table(checks: Iterable[Check], note: str = "") -> Table:
    rows: list[list[Cell]] = [
        [x.part, limit_text(x.name, x.unit == "N"), *amounts(x), share_cell(x.usage)]
        for x in checks
        if x.usage is not None
    ]
    return Table("Every check", ("part", "check", "demand", "limit", "unit", "usage"), rows, note)


def outcome(worst: Check | None, verdict: Verdict) -> dict[str, Cell]:
    """The last cells of a part's row, by their headings."""
    limit = limit_text(worst.name, worst.unit == "N") if worst else None
    usage = share_cell(worst.usage) if worst else None
    return {"nearest\nlimit": limit, "usage": usage, "verdict": Mark(verdict, STATUS[verdict])}
