"""Signals over time or frequency, and the conversions between their kinds that are defined.

With v the values, a signal's power is |v|² for an `frf` or an `amplitude`, and v for a `power` (an auto
spectrum) or a `psd`. A `time` record becomes a psd by Welch's method, or with its force an frf.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from eigentwin.formats import units
from eigentwin.formats.channels import Channels
from eigentwin.formats.units import Unit
from eigentwin.platform.errors import InputError

SPECTRA = ("frf", "psd", "power", "amplitude")
FREQUENCY_COLUMNS = ("frequency_hz", "frequency", "freq_hz", "freq", "f_hz", "hz", "f", "frequenz")
MIN_LINES = 8
MAX_LINES = 100_000
NAMES = {
    "frf": "a frequency response",
    "psd": "a power spectral density",
    "power": "an auto spectrum",
    "amplitude": "an amplitude spectrum",
    "time": "a time record",
    "linear or squared": "an auto spectrum whose unit is not squared, so it may be linear or squared",
}
_RESPONSES = ("m", "m/s", "m/s²", "N", "Pa", "V", "strain")
_QUANTITY = re.compile(r"(frf|psd|power|amplitude)(?: in (?:(dB)(?: re (?:1 )?|$))?(.*))?")


@dataclass(frozen=True)
class Signal:
    """values over x, in s for the kind `time` and in Hz for `SPECTRA`. `location` starts a message about it.

    `unit` is empty if the file gives none. Unless `calibrated`, it stands only for the dimension.
    """

    location: str
    kind: str
    x: np.ndarray
    values: np.ndarray
    unit: str
    calibrated: bool
    names: Sequence[str]
    channel: Channels
    reference: str = ""
    """What the values are relative to: an FRF's excitation, or an amplitude's scaling such as rms."""
    specimen: str = ""
    time: str = ""
    header: str = ""
    """That of its column, if it comes from a table."""
    quantity_note: str = ""
    """A title of that table that may state the quantity or the unit."""

    @property
    def described(self) -> str:
        return NAMES.get(self.kind, f"a {self.kind}")

    @property
    def is_force(self) -> bool:
        return self.kind != "frf" and "N" in _match_response_units(self.kind, self.unit)


@dataclass(frozen=True)
class Quantity:
    """What a model's spectra hold. It is written like `frf in dB re (m/s²)/N`, `psd in g²/Hz` or `psd`."""

    kind: str
    unit: str = ""
    decibels: bool = False

    @classmethod
    def parse(cls, text: str) -> "Quantity":
        match = _QUANTITY.fullmatch(text.strip())
        if not match or (match[3] and infer_spectrum_kind(match[3]) != match[1]):
            raise InputError(
                f"'{text[:60]}' is no quantity. Write frf, psd, power or amplitude and a unit that suits it, "
                "like 'psd in g²/Hz' or 'frf in dB re (m/s²)/N'"
            )
        return cls(match[1], match[3] or "", bool(match[2]))

    @staticmethod
    def state(text: str) -> dict[str, np.ndarray]:
        """Return what an instrument stores of a quantity: nothing, if the text is only a unit."""
        return (
            {"quantity": np.frombuffer(text.encode(), np.uint8)} if _QUANTITY.fullmatch(text.strip()) else {}
        )

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray]) -> "Quantity | None":
        return cls.parse(state["quantity"].tobytes().decode()) if "quantity" in state else None

    def __str__(self) -> str:
        unit = " re ".join(filter(None, ["dB" * self.decibels, self.unit]))
        return f"{self.kind} in {unit}" if unit else self.kind

    def convert_power(self, power: np.ndarray) -> np.ndarray:
        if self.decibels:
            return 10 * np.log10(np.maximum(power, 1e-30 * np.nanmax(power, initial=1e-270)))
        return np.sqrt(power) if self.kind in ("frf", "amplitude") else power


def split_amplitude_scaling(unit: str) -> tuple[str, str]:
    """Split an amplitude's unit such as `g rms` into the unit and the scaling, which is empty if it has
    none.
    """
    match = re.fullmatch(r"(?i)(.+?)[ _,]*\(?(rms|peak|0-pk|pk-pk|pk|p-p)\)?", unit)
    return (match[1], match[2].lower()) if match and units.is_known_unit(match[1]) else (unit, "")


def infer_spectrum_kind(unit: str) -> str:
    """Return the kind of spectrum that has such a unit, or "" if it is none's."""
    return next(
        (kind for kind in ("amplitude", "frf", "power", "psd") if _match_response_units(kind, unit)), ""
    )


def compute_power(signal: Signal, target_quantity: Quantity, level: bool) -> np.ndarray:
    """Return the power of a spectrum at its own lines, in the target unit. Without `level`, up to a factor.

    Displacement, velocity and acceleration convert by powers of ω. The result is NaN at 0 Hz if they must.
    """
    location = signal.location
    values = signal.values
    if signal.kind not in SPECTRA or (signal.kind == "frf") != (target_quantity.kind == "frf"):
        raise InputError(f"{location}: it is {signal.described}. Give {NAMES[target_quantity.kind]}.")
    if level and signal.kind != target_quantity.kind:
        raise InputError(
            f"{location}: it is {signal.described}, whose level depends on the window and the line spacing. "
            f"Give {NAMES[target_quantity.kind]}, or train with measurement.known_level: false."
        )
    if not np.isfinite(values).all():
        frequency = signal.x[~np.isfinite(values)][0]
        raise InputError(f"{location}: it has no value at {frequency:g} Hz. Fill it in, or remove that line.")
    if units.can_convert(signal.unit, "dB"):
        if level and target_quantity.unit:
            raise InputError(
                f"{location}: its decibels have no reference. Give values in {target_quantity.unit}."
            )
        return 10 ** (values.real / 10)
    squared = signal.kind in ("power", "psd")
    # A frequency response may be real and change its sign. A negative spectrum is one in decibels.
    must_be_positive = squared or (signal.kind != "frf" and not np.iscomplexobj(values))
    if must_be_positive and (values.real < 0).any():
        value = values.real[values.real < 0][0]
        raise InputError(f"{location}: it holds {value:g}. Give positive values, or the unit dB.")
    size, order = _compute_conversion(signal, target_quantity, level)
    omega = np.where(signal.x > 0, 2 * np.pi * signal.x, np.nan)
    return (
        (values.real if squared else np.abs(values) ** 2) * size**2 * (omega ** (2 * order) if order else 1)
    )


def estimate_spectrum(
    record: Signal, step_hz: float, force: Signal | None = None, averages: int = 1
) -> Signal:
    """Estimate a record's PSD, or with `force` its FRF H1, by Welch's method (Hann, 50 % overlap)."""
    from scipy.signal import csd, welch

    steps = np.diff(record.x)
    location = record.location
    if not len(steps) or not (step := float(np.mean(steps))) > 0 or np.abs(steps / step - 1).max() > 0.5:
        raise InputError(
            f"{location}: its samples are not evenly spaced in time. Give a record without gaps."
        )
    for signal in filter(None, (record, force)):
        if (
            not np.isfinite(signal.values).all()
            or np.iscomplexobj(signal.values)
            or not np.ptp(signal.values)
        ):
            raise InputError(
                f"{signal.location}: it is constant, complex, or lacks samples. Give a whole record."
            )
    segment = max(round(1 / (step * step_hz)), 2)
    if len(record.x) < (needed := segment * (averages + 1) // 2):
        raise InputError(
            f"{location}: it lasts {len(record.x) * step:.4g} s. Lines {step_hz:g} Hz apart with {averages} "
            f"average{'s' * (averages > 1)} need {needed * step:.4g} s. Record for longer."
        )
    unit = record.unit if units.is_known_unit(record.unit) else ""
    if force is None:
        hz, values = welch(record.values, 1 / step, nperseg=segment)
        return replace(record, kind="psd", x=hz, values=values, unit=f"({unit})²/Hz" * bool(unit))
    if force.x.shape != record.x.shape or np.abs(force.x - record.x).max() > step / 2:
        raise InputError(
            f"{force.location}: the force is not sampled with the response. Record them together."
        )
    energy = np.sort((force.values - np.median(force.values)) ** 2)
    if energy[-max(1, len(energy) // 50) :].sum() > 0.8 * energy.sum():
        raise InputError(f"{force.location}: these are impacts, which Hann windows distort. Export the FRF.")
    hz, cross = csd(force.values, record.values, 1 / step, nperseg=segment)
    values = cross / np.maximum(welch(force.values, 1 / step, nperseg=segment)[1], 1e-300)
    unit = units.format_quotient(unit, force.unit) * bool(unit)
    calibrated = record.calibrated and force.calibrated
    return replace(record, kind="frf", x=hz, values=values, unit=unit, calibrated=calibrated)


def get_si_unit(signal: Signal) -> str:
    """Return the SI unit of a calibrated spectrum, or "" for any other."""
    matches = _match_response_units(signal.kind, signal.unit) if signal.calibrated else {}
    return _format_spectrum_unit(signal.kind, next(iter(matches))) if matches else ""


def _format_spectrum_unit(kind: str, response: str) -> str:
    endings = {"frf": "/N", "psd": "²/Hz", "power": "²"}
    return f"({response}){endings[kind]}" if kind in endings else response


def _match_response_units(kind: str, unit: str) -> dict[str, float]:
    """Return the response, in SI units, that a spectrum with this unit is of, and the size of its unit."""
    matches: dict[str, float] = {}
    for response in _RESPONSES:
        if response == "strain" and (kind != "amplitude" or not re.search("[a-zεµμ]", unit, re.IGNORECASE)):
            continue  # a plain ratio is no strain, and the square of a strain is a plain ratio too
        if response == "N" and kind == "frf":
            continue
        expected_unit: Unit = units.parse_unit(_format_spectrum_unit(kind, response))[0]
        for candidate in (
            candidate for candidate in units.parse_unit(unit) if candidate.powers == expected_unit.powers
        ):
            matches.setdefault(response, candidate.size ** (0.5 if kind in ("power", "psd") else 1))
    return dict(list(matches.items())[:1])


def _compute_conversion(signal: Signal, target_quantity: Quantity, level: bool) -> tuple[float, int]:
    """Return the factor on the signal's amplitude, and how often it is to be differentiated."""
    source_units = _match_response_units(signal.kind, signal.unit)
    to = _match_response_units(target_quantity.kind, target_quantity.unit)
    if not to:
        if source_units and signal.calibrated:
            raise InputError(
                f"{signal.location}: it is in {signal.unit}, and the model's own spectra have no unit. "
                "Train it on files with units, or give the unit in measurement.quantity."
            )
        return 1.0, 0
    (target, target_size) = next(iter(to.items()))
    motions = _RESPONSES[:3]
    # A sensor's voltage, or its reading without a unit, is the model's response at an unknown scale.
    source, size = next(
        iter(source_units.items()), ("V", 1.0) if not units.is_known_unit(signal.unit) else ("", 1.0)
    )
    if level and (not signal.calibrated or not source_units or (source == "V" != target)):
        raise InputError(
            f"{signal.location}: its unit is not given, and the model uses the level of the spectrum. Give "
            f"it a unit such as {target_quantity.unit}, with --column if it is a table, or train with "
            "measurement.known_level: false."
        )
    if source in (target, "V"):
        return size / target_size, 0
    if source not in motions or target not in motions:
        raise InputError(
            f"{signal.location}: it is in {signal.unit}, and the model takes {target_quantity}. Give that."
        )
    return size / target_size, motions.index(target) - motions.index(source)
