"""Units as measurement files spell them: the one place that converts them. Factors follow NIST SP 811."""

import math
import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from eigentwin.platform.errors import InputError

GRAVITY = 9.80665
_POUND = 0.45359237
_INCH = 0.0254
_POUND_FORCE = _POUND * GRAVITY


class Unit(NamedTuple):
    """The size in SI units, and the powers of the base units, sorted by name."""

    size: float
    powers: tuple[tuple[str, float], ...] = ()

    def multiply(self, other: "Unit", power: float = 1) -> "Unit":
        powers = dict(self.powers)
        for base, exponent in other.powers:
            # A bridge's mV/V must not cancel to a plain ratio, which would pass for a strain.
            base = "excitation" if base == "V" and power < 0 else base
            powers[base] = powers.get(base, 0) + exponent * power
        return Unit(self.size * other.size**power, tuple(sorted((b, p) for b, p in powers.items() if p)))


_FAMILIES: list[tuple[dict[str, float], dict[str, float]]] = [
    ({}, {"1 - strain ε": 1, "% percent": 1e-2, "‰ mε millistrain mstrain": 1e-3}),
    ({}, {"microstrain microstrains με μe ue uε μstrain ustrain μeps ueps μst ust ppm": 1e-6}),
    ({"m": 1}, {"m meter meters metre metres": 1, "km": 1e3, "cm": 1e-2, "μm um micron microns": 1e-6}),
    ({"m": 1}, {"mm millimeter millimeters millimetre millimetres": 1e-3, "nm": 1e-9, "ft feet": 12 * _INCH}),
    ({"m": 1}, {"in inch inches": _INCH, "mil mils": 1e-3 * _INCH, "μin uin": 1e-6 * _INCH}),
    ({"kg": 1}, {"kg": 1, "gram grams": 1e-3, "t tonne": 1e3, "lbm": _POUND}),
    ({"s": 1}, {"s sec secs second seconds": 1, "ms msec": 1e-3, "μs us": 1e-6, "min": 60, "h": 3600}),
    ({"s": 1}, {"millisecond milliseconds": 1e-3, "minutes mins": 60, "hr hrs hours": 3600}),
    ({"s": -1}, {"Hz hertz cps": 1, "mHz": 1e-3, "kHz": 1e3, "MHz": 1e6, "rpm cpm": 1 / 60}),
    ({"m": 1, "s": -1}, {"ips": _INCH}),
    ({"m": 1, "s": -2}, {"gn gs g's": GRAVITY, "mg": 1e-3 * GRAVITY, "gal": 1e-2}),
    ({"kg": 1, "m": 1, "s": -2}, {"N newton newtons": 1, "mN": 1e-3, "daN": 10, "kN": 1e3, "MN": 1e6}),
    ({"kg": 1, "m": 1, "s": -2}, {"lbf": _POUND_FORCE, "kip kips": 1e3 * _POUND_FORCE, "kgf": GRAVITY}),
    ({"kg": 1, "m": 2, "s": -2}, {"Nm": 1, "Nmm": 1e-3, "kNm": 1e3}),
    ({"kg": 1, "m": -1, "s": -2}, {"Pa": 1, "hPa": 1e2, "kPa": 1e3, "MPa": 1e6, "GPa": 1e9, "bar": 1e5}),
    ({"kg": 1, "m": -1, "s": -2}, {"mPa": 1e-3, "mpa": 1e6}),  # names in lower case end in _mpa
    ({"kg": 1, "m": -1, "s": -2}, {"psi": _POUND_FORCE / _INCH**2, "ksi": 1e3 * _POUND_FORCE / _INCH**2}),
    ({"rad": 1}, {"rad radian radians": 1, "mrad": 1e-3, "deg ° degree degrees": math.pi / 180}),
    ({"V": 1}, {"V volt volts": 1, "mV": 1e-3, "μV uV": 1e-6}),
    # These have an offset or a reference, so each converts to itself only.
    ({"°C": 1}, {"°C degC celsius": 1}),
    ({"°F": 1}, {"°F degF": 1}),
    ({"K": 1}, {"K": 1}),
    ({"dB": 1}, {"dB": 1}),
]
_UNITS = {
    name: Unit(size, tuple(sorted(powers.items())))
    for powers, sizes in _FAMILIES
    for names, size in sizes.items()
    for name in names.split()
}
_FOLDED = [name.casefold() for name in _UNITS]
_UNITS |= {n.casefold(): u for n, u in _UNITS.items() if _FOLDED.count(n.casefold()) == 1}
_AMBIGUOUS_PREFIXES = ("Mm", "Ms", "Mg")
"""These may hold the prefix mega, or be capitalised spellings of mm, ms and mg."""
_CASED = {"mn", "nm"}
"""Only their case tells mN from MN, and nm from Nm."""
_AMBIGUOUS = {"g": ("gram", "gn"), "lb": ("lbm", "lbf"), "lbs": ("lbm", "lbf")}
_TOKEN = re.compile(r"\s*(?:\^?\s*(-?\d+(?:\.\d+)?)|([()/*·.])|([^\s\d()/*·.^-]+))")
_BRACKETED = re.compile(r"(.*?)\s*(?:\[([^\[\]]*)\]|\(((?:[^()]|\([^()]*\))*)\))")


def is_known_unit(unit: str) -> bool:
    """Return whether `unit` can be parsed."""
    return bool(parse_unit(unit))


def can_convert(unit: str, to: str) -> bool:
    """Return whether both are known, and measure the same kind of thing."""
    return bool(_compute_ratios(unit, to))


def compute_conversion_factor(unit: str, to: str, location: str) -> float:
    """Return what to multiply a value in `unit` by, to have it in `to`.

    `location` starts the message if that fails.

    `to` settles whether g is a gram or gravity, and lb a mass or a force. A strain's unit is "strain".
    """
    if ratios := _compute_ratios(unit, to):
        return ratios[0]
    if not unit.strip():
        raise InputError(
            f"{location}: no unit is given. State it in brackets or in a units row, such as [{to}]."
        )
    problem = f"does not convert to {to}" if is_known_unit(unit) else "is not known"
    raise InputError(f"{location}: the unit '{unit[:40]}' {problem}. Give the values in a unit such as {to}.")


def format_quotient(numerator: str, denominator: str) -> str:
    """Return the unit `numerator`/`denominator`, with brackets around compound parts."""
    return "/".join(unit if unit.isalpha() else f"({unit})" for unit in (numerator, denominator))


def split_unit(name: str) -> tuple[str, str]:
    """Return a column's name and its unit, or "": 'Load [kN]', 'Load (kN)', 'Load/kN' or 'Load in kN'.

    Square brackets always hold a unit. The other forms must hold a known one. COMSOL writes the unit
    before a parameter, as in 'solid.mises (MPa) @ t=1', and such a name is returned whole.
    """
    if (match := re.fullmatch(r".+? \((.+)\) @ [^()\[\]]+", name)) and is_known_unit(match[1]):
        return name, match[1]
    if (match := _BRACKETED.fullmatch(name)) and match[1]:
        unit = (match[2] or match[3] or "").strip()
        if not unit.isdigit() and (match[2] is not None or is_known_unit(unit)):
            return match[1].rstrip("/ "), unit
    elif ((match := re.fullmatch(r"(.+?)(?: / | in |, )(\D.*)", name)) and is_known_unit(match[2])) or (
        (match := re.fullmatch(r"(.+?) [-–] ([gsmV]|\D.+)", name)) and is_known_unit(match[2])
    ):
        return match[1], match[2]
    elif (match := re.fullmatch(r"([^/]+)/([^\d/].*)", name)) and is_known_unit(match[2]):
        last = re.split(r"[\s_\-(\[]", match[1])[-1]  # in G1 mm/m, the slash lies within the unit
        if not is_known_unit(last) or re.fullmatch(r"t|[A-Z]\d", last):
            return match[1], match[2]
    return name, ""


def split_any_unit(name: str) -> tuple[str, str]:
    """Like `split_unit`, but final round brackets count as a unit even if it is unknown: 'Acc (g rms)'."""
    stem, unit = split_unit(name)
    match = _BRACKETED.fullmatch(name)
    if unit or not match or not match[1] or not match[3] or match[3].isdigit():
        return stem, unit
    return match[1], match[3].strip()


def is_case_sensitive(unit: str) -> bool:
    """Return whether `unit` would have another prefix in lower case, as mPa would."""
    return can_convert(unit, unit.casefold()) and parse_unit(unit) != parse_unit(unit.casefold())


def split_ending(name: str) -> tuple[str, str]:
    """Return a name and the unit that ends it after an underscore: x_mm is x in mm, and g1_um_m is g1
    in um/m.
    """
    if (match := re.fullmatch(r"(.+?)_([^\W\d_]+2?)_((?:m|mm|s|n|v|hz)[23]?)", name, re.I)) and is_known_unit(
        match[2]
    ):
        return match[1], f"{match[2]}/{match[3]}"
    stem, _, unit = re.sub(r"[ -](?=([Hh]z|kHz|kg|kN|MPa|mm|ms|s)$)", "_", name).rpartition("_")
    unit = "N" if unit == "n" else unit
    return (stem, unit) if stem and unit.isalpha() and is_known_unit(unit) else (name, "")


@lru_cache(maxsize=4096)
def parse_unit(unit: str) -> tuple[Unit, ...]:
    """Return what a spelling may mean: nothing if it is unknown, and two things if it holds g or lb."""
    text = unicodedata.normalize("NFKC", unit.replace("º", "°")).replace("−", "-").replace("**", "^").strip()
    text = re.sub(r"(?i)\b(micro|deg) (?=strain|[CF]$)", r"\1", text.replace("ɛ", "ε"))
    if text in _UNITS:
        return (_UNITS[text],)
    if text.casefold() in ("rad/s", "rad/sec"):
        return (Unit(1 / math.tau, (("s", -1),)),)
    matches = list(_TOKEN.finditer(text[:60]))
    if not matches or "".join(match[0] for match in matches) != text:
        return ()
    interpretations = []
    for choice in (0, 1):
        tokens = [float(match[1]) if match[1] else match[2] or match[3] for match in reversed(matches)]
        try:
            parsed = _parse_product(tokens, choice)
        except (LookupError, OverflowError, ZeroDivisionError):
            return ()
        interpretations += [] if tokens else [parsed]
    return tuple(dict.fromkeys(interpretations))


def _compute_ratios(unit: str, to: str) -> list[float]:
    return [a.size / b.size for a in parse_unit(unit) for b in parse_unit(to) if a.powers == b.powers]


def _parse_product(tokens: list[str | float], choice: int) -> Unit:
    """Consume reversed tokens up to a closing bracket. Raises LookupError for what is not a unit."""
    unit = _parse_power(tokens, choice)
    sign = 1
    while tokens and tokens[-1] != ")":
        if tokens[-1] == "/":
            sign = -1
        elif sign < 0:
            raise LookupError  # m/N s may be read two ways
        if tokens[-1] in ("/", "*", "·", "."):
            tokens.pop()
        unit = unit.multiply(_parse_power(tokens, choice), sign)
    return unit


def _parse_power(tokens: list[str | float], choice: int) -> Unit:
    token = tokens.pop()
    if token == "(":
        unit = _parse_product(tokens, choice)
        tokens.pop()
    elif isinstance(token, float):
        unit = {1.0: Unit(1)}[token]
    elif token in _AMBIGUOUS_PREFIXES:
        raise LookupError(token)
    elif (folded := token.casefold()) in _AMBIGUOUS:
        unit = _UNITS[_AMBIGUOUS[folded][choice]]
    else:
        unit = _UNITS[token if token in _UNITS or folded in _CASED else folded]
    if tokens and isinstance(power := tokens[-1], float):
        tokens.pop()
        return Unit(1).multiply(unit, {abs(power) <= 4: power}[True])
    return unit
