"""Numbers as people type them: 0.5, "90 deg", "-pi/2", "3000 rpm". All come back in SI units."""

import math
import numbers
import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

from torqline._base.errors import TorqlineError

LARGEST = 1e30  # products of a few such numbers stay finite

DECIMAL = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_QUANTITY = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<number>{DECIMAL})? ?(?P<pi>\*? ?(?:pi|π))?"
    rf"(?: ?/ ?(?P<divisor>{DECIMAL}))?(?P<unit>.*)",
    re.IGNORECASE | re.DOTALL,
)
# Only these are dropped from a unit. Any other symbol makes it unknown: it may be a ° or a µ that was misread.
_PUNCTUATION = re.compile(r"[\s·⋅∙•×*^.,:;_#()\[\]{}<>−–-]")
_PREFIXES = {"milli": "m", "micro": "u", "nano": "n"}
_WIDE = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | str.maketrans("【】〔〕", "[][]")
_MEGA = re.compile(r"(?<![^\W\d_])M(?=[mnNsΩ]|A\b|rad|deg|[oO]hm)")
_MILLI_OR_MEGA = re.compile(r"MN[\W_]*M|MOHM|(?<![^\W\d_])Mn")  # mNm in capitals or in title case
_INVERSE = re.compile(r"[\s·⋅*.]*(s|min|V|A)\^?[-−](?:1|([23]))", re.IGNORECASE)  # s⁻¹, min^-1, s-2


def narrow(text: str) -> str:
    """With the full-width brackets, digits and letters of East Asian keyboards as plain ones."""
    return text.translate(_WIDE)


def _folded(unit: str) -> str:
    """A unit in plain lower-case characters, with s⁻¹ as /s. But an M that says mega stays a capital.

    So MM, NM and RPM are mm, nm and rpm, as they can be nothing else. MNM could be either, and matches none.
    """
    text = _INVERSE.sub(r"/\1\2", unicodedata.normalize("NFKC", unit.replace("º", "°")))
    text = re.sub(r"^\W*1\s*/", "/", text)
    return text.upper() if _MILLI_OR_MEGA.search(text) else "M".join(map(str.lower, _MEGA.split(text)))


def case_hint(unit: str) -> str:
    """A sentence for the message about a unit that is not read, if a capital may be the cause."""
    return " A small m is milli, and a capital M is mega." * ("M" in _folded(unit))


@lru_cache(maxsize=4096)
def unit_key(unit: str) -> str:
    """One spelling for each unit: "deg/s^2", "°/s²", "deg_s2" and "degrees per sec2" all give "deg/s2"."""
    text = _folded(unit).replace("°", "deg").replace("μ", "u")
    text = re.sub(r"(deg|rad)(?:rees?|ians?)", r"\1", re.sub(r"sec(?:ond)?s?", "s", text))
    text = re.sub(r"(milli|micro|nano)[\W_]*", lambda x: _PREFIXES[x[1]], text)
    text = re.sub(r"met(?:er|re)s?", "m", re.sub(r"per(?=[\W_]*(?:s|min|v|a))", "/", text))
    text = re.sub(r"(?<=[^\W_])[\W_]+(?=s[\W_]*[2s]?$)", "/", re.sub(r"s[\W_]+s$", "s2", text))
    return _PUNCTUATION.sub("", text)


@dataclass(frozen=True)
class Dimension:
    """A kind of quantity: its SI unit as shown, then the factor to it from each unit that is read."""

    unit: str
    factors: Mapping[str, float]

    @cached_property
    def by_key(self) -> dict[str, float]:
        """The factors by `unit_key`."""
        return {unit_key(name): factor for name, factor in self.factors.items()}

    def factor(self, unit: str) -> float:
        if not (key := unit_key(unit)):
            return 1.0
        if key in self.by_key:
            return self.by_key[key]
        if key == "/s" and "rpm" in self.factors:
            fix = "Write rev/s or rad/s."
            raise TorqlineError(f"{unit.strip()!r} may count turns or radians.", code="ambiguous", fix=fix)
        known = f"Use one of: {', '.join(list(self.factors)[:12])}." if self.factors else "It takes no unit."
        cause = f"{unit.strip()!r} is not a unit of this value.{case_hint(unit)}"
        raise TorqlineError(cause, code="bad-unit", fix=known)


def per(top: Mapping[str, float], bottom: Mapping[str, float]) -> dict[str, float]:
    return {f"{a}/{b}": x / y for b, y in bottom.items() for a, x in top.items()}


_DEGREE, _POUND, _INCH = math.pi / 180, 0.45359237, 0.0254
_POUND_FORCE = _POUND * 9.80665

NUMBER = Dimension("", {})
FRACTION = Dimension("", {"%": 0.01})
LENGTH = Dimension(
    "m", {"m": 1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "in": _INCH, "inch": _INCH, "ft": 12 * _INCH}
)
ANGLE = Dimension(
    "rad", {"rad": 1, "deg": _DEGREE, "rev": math.tau, "turn": math.tau, "mrad": 1e-3, "mdeg": _DEGREE / 1e3}
)
MASS = Dimension("kg", {"kg": 1, "g": 1e-3, "lb": _POUND})
_AREAS = {f"{x}^2": LENGTH.factors[x] ** 2 for x in ("m", "cm", "mm", "in")}
INERTIA = Dimension("kg·m²", {f"{m} {a}": x * y for m, x in MASS.factors.items() for a, y in _AREAS.items()})
FORCE = Dimension("N", {"N": 1, "kN": 1e3, "lbf": _POUND_FORCE, "kgf": 9.80665, "mN": 1e-3, "MN": 1e6})
TORQUE = Dimension(
    "N·m",
    {
        "Nm": 1,
        "mNm": 1e-3,
        "Ncm": 1e-2,
        "Nmm": 1e-3,
        "kNm": 1e3,
        "MNm": 1e6,
        "kgf cm": 0.0980665,
        "lbf in": _POUND_FORCE * _INCH,
        "lbf ft": _POUND_FORCE * _INCH * 12,
        "oz in": _POUND_FORCE * _INCH / 16,
    },
)
SPEED = Dimension("m/s", per(LENGTH.factors, {"s": 1, "min": 60}))
ACCELERATION = Dimension("m/s²", per(LENGTH.factors, {"s^2": 1}))
_TURNS = dict.fromkeys(("rev", "r", "U", "tr"), math.tau)  # U and tr are the German and the French
ANGULAR_SPEED = Dimension(
    "rad/s",
    {"rpm": math.tau / 60, "1/min": math.tau / 60, "krpm": math.tau / 0.06, "rps": math.tau, "dps": _DEGREE}
    | per({**ANGLE.factors, **_TURNS}, {"s": 1, "min": 60}),
)
ANGULAR_ACCELERATION = Dimension("rad/s²", per(ANGLE.factors, {"s^2": 1}) | {"rpm/s": math.tau / 60})
JERK = Dimension("m/s³", per(LENGTH.factors, {"s^3": 1}))
ANGULAR_JERK = Dimension("rad/s³", per(ANGLE.factors, {"s^3": 1}))
DAMPING = Dimension("N·s/m", {"N s/m": 1, "N s/mm": 1e3} | per(FORCE.factors, SPEED.factors))
ANGULAR_DAMPING = Dimension(
    "N·m·s/rad", {"Nm s/rad": 1, "Nm s": 1, "mNm s/rad": 1e-3} | per(TORQUE.factors, ANGULAR_SPEED.factors)
)
TORQUE_CONSTANT = Dimension("N·m/A", per(TORQUE.factors, {"A": 1}))
SPEED_CONSTANT = Dimension("rad/s/V", per(ANGULAR_SPEED.factors, {"V": 1}))
RESISTANCE = Dimension("Ω", {"ohm": 1, "mohm": 1e-3, "Ω": 1, "mΩ": 1e-3, "Mohm": 1e6, "MΩ": 1e6})
VOLTAGE = Dimension("V", {"V": 1})
THERMAL_RESISTANCE = Dimension("K/W", {"K/W": 1, "°C/W": 1, "C/W": 1})
TEMPERATURE = Dimension("°C", {"°C": 1, "degC": 1, "C": 1})
SECONDS = Dimension("s", {"s": 1, "ms": 1e-3, "min": 60})
HOURS = Dimension("h", {"h": 1})
_DIMENSIONS = [x for x in list(globals().values()) if isinstance(x, Dimension)]


def is_unit(text: str) -> bool:
    """Whether it is a unit of any of the dimensions above."""
    return any(unit_key(text) in x.by_key for x in _DIMENSIONS)


def split_heading(heading: str) -> Iterator[tuple[str, str, bool]]:
    """Each way to read a heading as a name and a unit, and whether brackets make it sure. Longest names first.

    These are all read: `mass (kg)`, `mass [kg]`, `mass in kg`, `mass / kg`, `mass, kg` and `mass_kg`.
    """
    heading = narrow(heading[:200]).strip()
    yield heading, "", False
    if match := re.fullmatch(r"(.*?)\s*[(\[](.*)[)\]]", heading, re.DOTALL):
        yield match[1], match[2].strip(), True
    for gap in reversed(list(re.finditer(r"[\s_,/]+(?:in (?=.))?", heading, re.IGNORECASE))):
        yield heading[: gap.start()], heading[gap.end() :], False


def quantity(value: object, dimension: Dimension) -> float:
    """A finite number in the dimension's own unit, from a number or from text with an optional unit."""
    if isinstance(value, str):
        number = _from_text(value, dimension)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = math.inf if isinstance(value, int) and abs(value) > LARGEST else float(value)
    else:
        raise _bad_number(value)
    if not abs(number) < LARGEST:
        raise _bad_number(value, f"is not a finite number below {LARGEST:g}", "Write the real value.")
    return number


def has_unit(value: object) -> bool:
    """Whether a valid quantity says its own unit; a multiple of π is in radians."""
    match = _match(value) if isinstance(value, str) else None
    return bool(match and (match["pi"] or match["unit"].strip()))


def shown(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _bad_number(
    value: object, fault: str = "is not a number", fix: str = "Write one, such as 2.5."
) -> Exception:
    return TorqlineError(f"{shown(value)} {fault}.", code="bad-number", fix=fix)


def _match(text: str) -> re.Match[str] | None:
    return _QUANTITY.fullmatch(" ".join(narrow(text).replace("−", "-").split()))


def _from_text(text: str, dimension: Dimension) -> float:
    match = _match(text)
    if match and re.match(r",[0-9]", match["unit"]):
        raise _bad_number(text, "has a comma", "Write decimals with a point, and no thousands mark.")
    if re.match(r"\W*[0-9]+[\s'’][0-9]{3}", text):
        raise _bad_number(text, "has a thousands mark", "Remove it.")
    # A unit starts with a letter or a symbol, or as 1/min does: "90-" and "1.5.2" have none.
    stray = match and match["unit"] and not re.match(r" ?\(?(?:(?:1? ?/ ?)?[^\W\d_]|[°%℃])", match["unit"])
    has_digits = match and (match["number"] or match["pi"])
    if not match or stray or not has_digits or float(match["divisor"] or 1) == 0:
        raise _bad_number(text)
    number = float(match["sign"] + (match["number"] or "1")) * (math.pi if match["pi"] else 1)
    return number / float(match["divisor"] or 1) * dimension.factor(match["unit"])
