"""From a file's spectra or time records to what a model's own spectra hold, sensor by sensor."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from eigentwin.formats import units
from eigentwin.formats.channels import Channels
from eigentwin.formats.signal import (
    Quantity,
    Signal,
    compute_power,
    estimate_spectrum,
    infer_spectrum_kind,
)
from eigentwin.formats.signals.files import (
    UNSTATED,
    find_force,
    get_only_response,
    reject_unknown_units,
    select_responses,
)
from eigentwin.formats.signals.spectra import Spectra, read_signals, validate_lines
from eigentwin.formats.signals.unitless import CHANNEL_NAME, require_acceleration_power
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.instruments.matching import match
from eigentwin.instruments.sensors import SensorLayout
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import FileFormat, suggest_column
from eigentwin.platform.reading import Identifiers

ACCELERANCE = Quantity("frf", "(m/s²)/N")
ACCELERATION = Quantity("psd", "(m/s²)²/Hz")
_NUMBERED_CHANNEL = re.compile(rf"{CHANNEL_NAME}|[a-z]_?\d+[xyz]?")
_OTHER_MOTION_NAME = re.compile(r"(^|_)(displacement|velocity|mobility|receptance)(_|$)")


@dataclass(frozen=True)
class SpectrumSpec:
    """What a model takes. Spectra made from `modes` are |accelerance|², the psd under a unit white force.

    Other spectra hold their `quantity`, if that is known. `noise` is the standard deviation of log10 of
    a psd.
    """

    sensors: SensorLayout
    step_hz: float
    modes: bool
    quantity: Quantity | None
    known_level: bool
    noise: float


def read_sensors(
    path: Path, spec: SpectrumSpec, file_format: FileFormat
) -> tuple[np.ndarray, np.ndarray, Identifiers]:
    """Return increasing frequencies (lines,), spectra (measurements, sensors, lines) and their
    identifiers.
    """
    names = spec.sensors.names
    signals = read_signals(path, names, file_format)
    if isinstance(signals, Spectra):
        if len(names) > 1:
            raise InputError(f"{path}: give the columns frequency_hz, {', '.join(names)}.")
        return signals.lines_hz, signals.values[:, None], signals.read_identifiers()
    selected = _select_signals(path, signals, spec.sensors)
    _reject_unused_imaginary_part(selected, signals)
    spectra = [_convert_signal(signal, signals, spec) for signal in selected]
    if len({(signal.kind, signal.reference) for signal in spectra if signal.kind != UNSTATED}) > 1:
        raise InputError(f"{path}: its sensors' spectra differ in kind or in reference. Give them all alike.")
    if not spec.known_level and len({signal.unit for signal in spectra}) > 1:
        raise InputError(
            f"{path}: only some of its sensors have a unit of motion. Give them all one, or none."
        )
    hz = validate_lines(path, spectra[0].x)
    if mismatched_signals := [
        s for s in spectra if s.x.shape != hz.shape or not np.allclose(s.x, hz, rtol=1e-5)
    ]:
        mismatched = mismatched_signals[0]
        raise InputError(
            f"{mismatched.location}: its frequencies are not the first sensor's. Export them alike."
        )
    values = np.array([signal.values for signal in spectra])
    is_finite = ~np.isnan(values).any(axis=0)  # 0 Hz, after a change between displacement and acceleration
    specimens = [signal.specimen for signal in spectra if signal.specimen]
    times = [signal.time for signal in spectra if signal.time]
    return hz[is_finite], values[None, :, is_finite], Identifiers(specimens[:1], times[:1])


def _select_signals(path: Path, signals: list[Signal], sensors: SensorLayout) -> list[Signal]:
    """Return each sensor's signal: by a name that the file gives it, or by its node.

    One sensor takes a lone one.
    """
    usable = select_responses(signals, path)
    by_name = [
        [s for s in usable if normalise_name(name) in map(normalise_name, s.names)] for name in sensors.names
    ]
    if not all(by_name):
        reject_unknown_units(signals)
    signal_channels = [signal.channel for signal in usable if signal.channel.points[0] != "0"]
    if len(sensors.names) == 1 and len(usable) == 1 and np.isnan(usable[0].channel.positions).any():
        return usable
    candidates = [signal for signal in usable if signal.channel.points[0] != "0"]
    channels = Channels(
        [channel.points[0] for channel in signal_channels],
        [channel.axes[0] for channel in signal_channels],
        np.reshape([channel.positions for channel in signal_channels], (-1, 3)),
        np.reshape([channel.directions for channel in signal_channels], (-1, 6)),
        all(channel.in_metres for channel in signal_channels),
    )
    matched = match(sensors, channels, None)
    selected = []
    for index, name in enumerate(sensors.names):
        channel_indices = matched.projections[index][0].tolist() if index in matched.projections else []
        # Powers along two axes do not add up to the power along a third.
        matches = by_name[index] or [candidates[channel] for channel in channel_indices]
        if not matches and len(sensors.names) == 1 and np.isnan(channels.positions).all():
            matches = [get_only_response(usable, path)]
        if len(matches) != 1:
            reason = matched.missing.get(index, "") if channels.points and any(channels.axes) else ""
            problem = "has several spectra for" if matches else "lacks"
            raise InputError(
                f"{path}: it {problem} {name}{f' ({reason})' * bool(reason)}. Give one along each of the "
                f"sensors {', '.join(sensors.names[:8])}, or train a model on the sensors that you have."
            )
        selected += matches
    return selected


def _reject_unused_imaginary_part(selected: list[Signal], signals: list[Signal]) -> None:
    """Raise InputError if a selected FRF is real and signed, and the next column is an unused one like it."""
    selected_ids = set(map(id, selected))
    for pair in pairwise(signals):
        is_signed = all(s.kind == "frf" and np.isrealobj(s.values) and (s.values < 0).any() for s in pair)
        signal, other = pair
        is_channel = not other.header or _NUMBERED_CHANNEL.fullmatch(normalise_name(other.names[0]))
        if is_signed and not is_channel and id(signal) in selected_ids and id(other) not in selected_ids:
            raise InputError(
                f"{other.location}: it may hold the imaginary part of {signal.names[0]}. "
                f"{suggest_column(other.header, f'{signal.names[0]} imag')} "
                f"If it does not, use '{other.header}=ignore'."
            )


def _convert_signal(signal: Signal, signals: Sequence[Signal], spec: SpectrumSpec) -> Signal:
    """Return the signal with the values that the model takes, and the unit that they have now, if it is
    known.
    """
    quantity = spec.quantity
    name = normalise_name(" ".join(signal.names))
    if spec.modes and not infer_spectrum_kind(signal.unit) and _OTHER_MOTION_NAME.search(name):
        raise InputError(
            f"{signal.location}: it is no acceleration, and has no unit to convert. "
            + suggest_column(signal.header or "HEADER", "[UNIT]")
        )
    if signal.kind != "time" and not np.isfinite(signal.values).all():
        frequency = signal.x[~np.isfinite(signal.values)][0]
        raise InputError(f"{signal.location}: no value at {frequency:g} Hz. Fill it in, or remove that line.")
    if signal.kind == UNSTATED:
        return _convert_unitless_signal(signal, spec)
    if signal.kind == "amplitude" and "psd" in name.split("_"):
        raise InputError(
            f"{signal.location}: its name says PSD, and {signal.unit} is the unit of an amplitude. "
            + suggest_column(signal.header, f"{spec.sensors.names[0]} [UNIT]")
        )
    if not spec.modes and quantity is None:
        raise InputError(
            f"{signal.location}: it is {signal.described}, and the model does not know what its own spectra "
            "hold. Train it with measurement.quantity, such as 'frf in dB re (m/s²)/N', or give a table like "
            "its own, without units."
        )
    if signal.kind == "time":
        force = find_force(signal, signals) if spec.modes or (quantity and quantity.kind == "frf") else None
        # With a quarter of the averages that the model's noise stands for, the scatter is twice that noise.
        averages = int((0.434 / spec.noise) ** 2 / 4) if spec.modes and spec.noise and not force else 1
        signal = estimate_spectrum(signal, spec.step_hz, force, max(averages, 1))
    if spec.modes or quantity is None:
        quantity = ACCELERANCE if signal.kind == "frf" else ACCELERATION
    values = compute_power(signal, quantity, spec.known_level)
    scaled = signal.calibrated and not units.can_convert(signal.unit, "V")
    return replace(
        signal, values=values if spec.modes else quantity.convert_power(values), unit="SI" * scaled
    )


def _convert_unitless_signal(signal: Signal, spec: SpectrumSpec) -> Signal:
    """Interpret a column without a unit as the model's own quantity, and one in dB as its level."""
    quantity = spec.quantity
    values = signal.values
    if spec.modes and not signal.unit and (smallest := values[signal.x > 0].min(initial=1)) <= 0:
        raise InputError(
            f"{signal.location}: it holds {smallest:g}. Give positive values, not decibels, or name the "
            f"column {normalise_name(signal.names[0])}_db."
        )
    if spec.modes:
        require_acceleration_power(signal, spec.sensors.names)
        values = 10 ** (values / 10) if signal.unit else values
    elif signal.unit and quantity and not quantity.decibels:
        values = quantity.convert_power(
            compute_power(replace(signal, kind=quantity.kind), quantity, spec.known_level)
        )
    return replace(signal, values=values, unit="")
