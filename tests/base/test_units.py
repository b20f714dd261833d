"""Every unit that is read, against SciPy's table of constants."""

import math
import re

import pytest
from scipy import constants as c
from support.diagnostics import refused

from torqline._base import units

# The powers of the base units, then the size in SI of each word that has them.
LENGTH, MASS, TIME, ANGLE, KELVIN = ({base: 1} for base in ("m", "kg", "s", "rad", "K"))
FORCE, TORQUE = {"kg": 1, "m": 1, "s": -2}, {"kg": 1, "m": 2, "s": -2}
VOLT, OHM, SPIN = TORQUE | {"s": -3, "A": -1}, TORQUE | {"s": -3, "A": -2}, {"rad": 1, "s": -1}
GROUPS = [
    (LENGTH, {"m": 1, "cm": c.centi, "mm": c.milli, "in": c.inch, "inch": c.inch, "ft": c.foot}),
    (LENGTH, {"um": c.micro}),
    (ANGLE, {"rad": 1, "rev": 2 * c.pi, "mrad": c.milli, "deg": c.degree, "mdeg": c.milli * c.degree}),
    (ANGLE, dict.fromkeys(["1", "r", "U", "tr", "turn"], 2 * c.pi)),
    (SPIN, {"dps": c.degree}),
    (MASS, {"kg": 1, "g": c.gram, "lb": c.pound}),
    (FORCE, {"N": 1, "kN": c.kilo, "lbf": c.pound_force, "kgf": c.kilogram_force, "oz": c.ounce * c.g}),
    (TORQUE, {"Nm": 1, "mNm": c.milli, "Ncm": c.centi, "Nmm": c.milli, "kNm": c.kilo}),
    (FORCE, {"mN": c.milli, "MN": c.mega}),
    (TORQUE, {"MNm": c.mega}),
    (SPIN, {"rps": 2 * c.pi, "rpm": 2 * c.pi / c.minute, "krpm": c.kilo * 2 * c.pi / c.minute}),
    (OHM, {"ohm": 1, "Ω": 1, "mohm": c.milli, "mΩ": c.milli, "Mohm": c.mega, "MΩ": c.mega}),
    (KELVIN, {"K": 1, "°C": 1, "degC": 1, "C": 1}),
    (TIME, {"s": 1, "ms": c.milli, "min": c.minute, "h": c.hour}),
    (VOLT, {"V": 1}),
    (TORQUE | {"s": -3}, {"W": 1}),
    ({"A": 1}, {"A": 1}),
    ({}, {"%": c.centi}),
]
WORDS = {word: (size, powers) for powers, sizes in GROUPS for word, size in sizes.items()}
DIMENSIONS = {name: x for name, x in vars(units).items() if isinstance(x, units.Dimension) and x.factors}


def measure(unit, slashes):
    """Size and powers. `slashes` are the signs of the parts between slashes: a/(b/c) has 1, −1, 1."""
    size, powers = 1.0, {}
    for sign, part in zip(slashes, unit.replace("²", "^2").replace("³", "^3").split("/"), strict=False):
        for word, power in re.findall(r"([^ ·^]+)(?:\^(\d))?", part):
            size *= WORDS[word][0] ** (sign * int(power or 1))
            for base, count in WORDS[word][1].items():
                powers[base] = powers.get(base, 0) + count * sign * int(power or 1)
    # A radian may be left unsaid, as in N·m·s.
    return size, {base: count for base, count in powers.items() if count and base != "rad"}


@pytest.mark.parametrize("name", DIMENSIONS)
def test_every_unit(name):
    dimension = DIMENSIONS[name]
    slashes = (1, -1, 1) if "DAMPING" in name else (1, -1, -1)
    own_size, own_powers = measure(dimension.unit, slashes)
    for unit in dimension.factors:
        size, powers = measure(unit, slashes)
        assert powers == own_powers, unit
        assert math.isclose(units.quantity(f"3 {unit}", dimension), 3 * size / own_size, rel_tol=1e-14), unit


@pytest.mark.parametrize(
    ("dimension", "value", "texts"),
    [
        (units.TORQUE, 5e6, ["5 MNm", "5 MN·m", "5MN m"]),
        (units.TORQUE, 5e-3, ["5 mNm", "5 mN·m", "5 mnm", "5 mNM", "5 NMM"]),
        (units.TORQUE, 5, ["5 NM", "5 nm", "5 N-M", "５ Ｎｍ"]),
        (units.TORQUE_CONSTANT, 5e6, ["5 MNm/A", "5 MNm A⁻¹"]),
        (units.FORCE, 5e6, ["5 MN"]),
        (units.FORCE, 5e-3, ["5 mN"]),
        (units.RESISTANCE, 5e6, ["5 MΩ", "5 M\u2126", "5 MOhm", "5 Mohm"]),
        (units.RESISTANCE, 5e-3, ["5 mΩ", "5 mOhm"]),
        (units.LENGTH, 5e-3, ["5 MM", "0.005 M"]),
        (units.LENGTH, 5e-3, ["5 millimetres", "5000 µm"]),
        (units.ANGLE, c.pi, ["180°", "180 º", "180 degree", "180 degrees", f"{c.pi} radians"]),
        (units.ANGULAR_ACCELERATION, c.pi, ["180 °/s²", "180 deg_s2", "180 degrees per sec2", "30 rpm/s"]),
        (units.SECONDS, 300, ["5 Min", "5 MIN", "300000 MS"]),
        (units.SPEED, 0.5, ["0.5 M/s", "0.5 m s^-1", "0.5 ms⁻¹", "30 m/min"]),
        (units.ANGULAR_ACCELERATION, 5, ["5 rad·s⁻²"]),
        (units.ANGULAR_SPEED, 100 * c.pi, ["3000 RPM", "3000 1/min", "3000/min", "3000 1 / min", "50 r/s"]),
        (
            units.ANGULAR_SPEED,
            100 * c.pi,
            ["3000 min^-1", "3000 min⁻¹", "3000min-1", "3000 U/min", "3000 r/min"],
        ),
        (units.SPEED_CONSTANT, 10 * c.pi, ["300 min⁻¹/V", "300 1/min/V", "300 min^-1 V^-1"]),
    ],
)
def test_spellings(dimension, value, texts):
    assert [units.quantity(text, dimension) for text in texts] == pytest.approx([value] * len(texts))


@pytest.mark.parametrize(
    ("text", "dimension", "code", "named"),
    [
        ("5 MNM", units.TORQUE, "bad-unit", "mega"),
        ("5 Mnm", units.TORQUE, "bad-unit", "mega"),
        ("5 MOHM", units.RESISTANCE, "bad-unit", "mega"),
        ("5 Mm", units.LENGTH, "bad-unit", "mega"),
        ("5 Ms", units.SECONDS, "bad-unit", "mega"),
        ("50 1/s", units.ANGULAR_SPEED, "ambiguous", "rev/s"),
        ("50 s⁻¹", units.ANGULAR_SPEED, "ambiguous", "rev/s"),
        ("5 m\ufffd", units.LENGTH, "bad-unit", ""),
        ("3 1/2", units.LENGTH, "bad-number", "3 1/2"),
        ("3000 1/min", units.TORQUE, "bad-unit", ""),
    ],
)
def test_a_doubtful_unit_is_refused(text, dimension, code, named):
    with refused(code, named):
        units.quantity(text, dimension)


@pytest.mark.parametrize(
    ("text", "dimension", "value"),
    [
        ("-3pi/4", units.ANGLE, -0.75 * math.pi),
        ("−90°", units.ANGLE, -math.pi / 2),
        ("1/12", units.INERTIA, 1 / 12),
        ("181 gcm²", units.INERTIA, 1.81e-5),
        ("2 N·m", units.TORQUE, 2),
        ("1 lbf ft", units.TORQUE, 1.3558179483314),
        ("60 RPM", units.ANGULAR_SPEED, math.tau),
        ("1e3mm", units.LENGTH, 1),
    ],
)
def test_quantities(text, dimension, value):
    assert units.quantity(text, dimension) == pytest.approx(value, rel=1e-13)
