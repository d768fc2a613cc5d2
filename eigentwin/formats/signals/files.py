"""Spectra and time records as signals, from the columns of a table."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigentwin.formats import units
from eigentwin.formats.channels import Channels
from eigentwin.formats.signal import (
    FREQUENCY_COLUMNS,
    SPECTRA,
    Signal,
    infer_spectrum_kind,
    split_amplitude_scaling,
)
from eigentwin.formats.tables.clocks import find_time_columns, is_increasing
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.identifiers import find_specimen_column, read_file_identifiers
from eigentwin.formats.tables.table import TextTable
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import suggest_column

TIME_COLUMNS = ("time_s", "time", "t_s", "t", "zeit", "seconds", "x_value")
UNSTATED = "spectrum of no stated kind"
"""The kind of a column that has no unit, or only dB."""
UNKNOWN_UNIT = "quantity in an unknown unit"
_AUXILIARY_NAMES = {"coherence": r"coh|coherence|koh(ä|ae)renz|gamma2?", "phase": r"phase|angle"}
_COMPLEX_PART = re.compile(
    r"(.*?)_?(?:(?<![^_])(real|realteil|re)|(?<![^_])(imagin[^\W_]+|imag|im))(?![^_])_?(.*)"
)
_QUANTITY_NOTE = re.compile(
    r"(?i)^\W*((y|ordinate|engineering)\W*(axis)?\W*)?(unit|unité|einheit)(?!.*\b(k?hz|db)\W*$)"
    r"|(amplitude|linear|magnitude) spectr|\b(rms|velocity|displacement|mobility|compliance|receptance)\b"
)
"""A title that may give the quantity of a column without a unit."""
_UNCALIBRATED_DENSITY = re.compile(r"(?i)(eu|units?|counts?) ?\^?[2²] ?/ ?hz")
_ROOT_DENSITY = re.compile(
    r"(.+?) ?/ ?(?:√ ?\(?Hz\)?|sqrt ?\(?Hz\)?|rt ?Hz|Hz\^\(?(?:0\.5|1/2)\)?)", re.IGNORECASE
)
_REFERENCED_LEVEL = re.compile(
    r"dB,? ?(?:re|ref)\b\.? ?(?:(\d[\d.]*(?:e[+-]?\d+)?) ?(?![/\d]))?(.+)", re.IGNORECASE
)


def parse_signals(table: TextTable, sensors: Collection[str] = ()) -> list[Signal]:
    """Return a signal for each column of numbers beside a frequency or a time. NAME_re and NAME_im make one.

    The names of `sensors` are taken whole, even if they end like a unit.
    """
    axis, is_time = find_abscissa(table)
    if axis is None:
        raise InputError(
            f"{table.path}: found no frequencies. Give a column frequency_hz or time_s, or one spectrum per "
            f"row under a header of frequencies in Hz. {suggest_column('HEADER', 'frequency [Hz]')}"
        )
    if (
        is_time
        and not table.get_unit(axis)
        and normalise_name(table.names[axis]) not in ("seconds", "x_value")
    ):
        raise InputError(
            f"{table.path}: found no frequencies, and the time has no unit. Name it like time_s. "
            f"{suggest_column(table.file_header[axis], '[s]')}"
        )
    axis_unit = "s" if is_time else "Hz"
    x = table.read_converted([axis], axis_unit, axis_unit)[:, 0]
    if np.isnan(x).any():
        raise InputError(
            f"{table.format_location(np.isnan(x).argmax(), axis)}: no value. Fill it in, or remove that line."
        )
    sensor_names = set(map(normalise_name, sensors))
    excluded = {
        index for index, name in enumerate(table.names) if re.match(r"(time|zeit)(_|$)", normalise_name(name))
    }
    excluded_columns = {axis, find_specimen_column(table, allow_ids=False), *excluded}
    columns = [
        index
        for index, name in enumerate(table.names)
        if name
        and index not in excluded_columns
        and (normalise_name(name) in sensor_names or table.has_numbers(index))
    ]
    if not is_time and axis not in table.stated_columns:
        _reject_second_frequency_axis(table, axis, x, columns)
    note = next(filter(_QUANTITY_NOTE.search, map(" ".join, table.titles)), "")
    identifiers = read_file_identifiers(table, [axis, *columns]).get_result_keys(0)
    order = slice(None) if is_time else x.argsort(kind="stable")
    signals = []
    for column, values in zip(columns, table.read_numbers(columns)[order].T, strict=True):
        name, unit = _split_name(table, column, sensor_names)
        signal = Signal(
            table.describe_column(column),
            "time",
            x[order],
            values,
            unit,
            units.is_known_unit(unit),
            [name],
            Channels.from_names([name]),
            specimen=identifiers.get("specimen", ""),
            time=identifiers.get("time", ""),
            header=table.get_column_key(column),
            quantity_note="" if column in table.stated_columns else note.strip(),
        )
        signals.append(_check_record_unit(signal) if is_time else _classify_spectrum(signal, sensor_names))
    if is_time:
        return signals
    for column, signal in zip(columns, signals, strict=True):
        _reject_unnamed_imaginary_part(table, column + 1, signal)
    return _join_complex_parts(signals, sensor_names)


def _reject_unnamed_imaginary_part(table: TextTable, column: int, left_signal: Signal) -> None:
    """Raise InputError if `column` has numbers and no header, and `left_signal` may be a real part."""
    if column == len(table.names) or table.file_header[column] or column in table.stated_columns:
        return
    name = normalise_name(left_signal.names[0])
    part = _COMPLEX_PART.fullmatch(name)
    is_linear = left_signal.kind in ("frf", "amplitude") or (
        left_signal.kind == UNSTATED and not left_signal.unit
    )
    is_real_part = bool(part[2]) if part else (left_signal.values < 0).any()
    if is_linear and is_real_part and table.has_numbers(column):
        stem = normalise_name(f"{part[1]}_{part[4]}") if part else left_signal.names[0]
        role = f"{stem} imag [{left_signal.unit}]".removesuffix(" []").strip()
        key = table.get_column_key(column)
        raise InputError(
            f"{table.describe_column(column)}: it has no header, and may hold the imaginary part of "
            f"{left_signal.header}. {suggest_column(key, role)} If it does not, use '{key}=ignore'."
        )


def _reject_second_frequency_axis(table: TextTable, axis: int, hz: np.ndarray, columns: list[int]) -> None:
    """Raise InputError if one of `columns` holds increasing frequencies other than `hz`, those of `axis`."""
    for column in columns:
        is_frequency = units.can_convert(table.get_unit(column), "Hz") and is_increasing(table, column)
        if is_frequency and not np.allclose(table.read_converted([column], "Hz")[:, 0], hz, rtol=1e-3):
            raise InputError(
                f"{table.path}: the columns '{table.file_header[axis]}' and '{table.file_header[column]}' "
                f"hold different frequencies. {suggest_column('HEADER', 'frequency')}"
            )


def find_abscissa(table: TextTable) -> tuple[int | None, bool]:
    """Return the column of frequencies or of times, if there is one, and whether it holds times."""
    frequency = table.find(*FREQUENCY_COLUMNS)
    time = table.find(*TIME_COLUMNS)
    if frequency is None and time is None:
        clocks = [
            column for column in find_time_columns(table) if units.can_convert(table.get_unit(column), "s")
        ]
        time = next(iter(clocks), None)
    # Beside a time, a lone F is a force.
    is_time = time is not None and (frequency is None or units.can_convert(table.get_unit(frequency), "N"))
    return time if is_time else frequency, is_time


def select_responses(signals: Sequence[Signal], path: Path) -> list[Signal]:
    """Return the signals that a sensor's spectrum can come from: no coherence, no phase and no force."""
    usable = [
        signal for signal in signals if signal.kind in (*SPECTRA, "time", UNSTATED) and not signal.is_force
    ]
    if usable:
        return usable
    remedy = "Give the spectrum, the frequency response or the time record of a response."
    if not signals:
        raise InputError(f"{path}: it has no column of values. {remedy}")
    reject_unknown_units(signals)
    first = signals[0]
    raise InputError(f"{first.location}: it is {'a force' if first.is_force else first.described}. {remedy}")


def reject_unknown_units(signals: Sequence[Signal]) -> None:
    """Raise InputError for the first of `signals` whose unit is not understood."""
    if unknown := [signal for signal in signals if signal.kind == UNKNOWN_UNIT]:
        raise InputError(
            f"{unknown[0].location}: the unit '{unknown[0].unit[:40]}' is not known. Units such as g, "
            f"g²/Hz, g/√Hz, (m/s)/N and dB re m/N are. {suggest_column(unknown[0].header, '[UNIT]')}"
        )


def get_only_response(signals: Sequence[Signal], path: Path) -> Signal:
    """Return the one response of a file, or raise InputError."""
    reject_unknown_units(signals)
    usable = select_responses(signals, path)
    if len(usable) > 1:
        listed = "; ".join(signal.location.rpartition(", ")[2] for signal in usable[:4])
        remedy = f"Pick one, like '{path.name}#1'."
        if usable[0].header:
            remedy = (
                f"Name one as the sensor, or ignore the rest. {suggest_column(usable[-1].header, 'ignore')}"
            )
        raise InputError(f"{path}: it has {len(usable)} responses ({listed}). {remedy}")
    return usable[0]


def find_force(record: Signal, signals: Sequence[Signal]) -> Signal | None:
    """Return the force that was recorded with a time record, or None. Several forces raise InputError."""
    forces = [signal for signal in signals if signal.kind == record.kind == "time" and signal.is_force]
    if len(forces) > 1:
        raise InputError(f"{forces[1].location}: it is a second force. Give one, or export the FRFs.")
    return forces[0] if forces else None


def _split_name(table: TextTable, column: int, sensor_names: set[str]) -> tuple[str, str]:
    """Return a column's name and its unit. Text in final brackets is a unit, known or not."""
    name = table.names[column]
    unit = table.units[column]
    if not unit and normalise_name(name) not in sensor_names:
        stem, bracketed = units.split_any_unit(name)
        if _REFERENCED_LEVEL.fullmatch(bracketed) or not _COMPLEX_PART.fullmatch(normalise_name(bracketed)):
            name, unit = (stem, bracketed) if bracketed else units.split_ending(name)
    return name, "" if unit in ("-", "1") else unit


def _check_record_unit(record: Signal) -> Signal:
    """Mark a record whose unit is known only in part, as in `mm/s RMS`. One in counts is uncalibrated."""
    if record.calibrated or not any(map(infer_spectrum_kind, re.findall(r"[^\W\d_]+", record.unit))):
        return record
    return replace(record, kind=UNKNOWN_UNIT)


def _classify_spectrum(signal: Signal, sensor_names: set[str]) -> Signal:
    """Set the kind from the name and the unit.

    A level or a root density is converted to a linear or squared one.
    """
    name = normalise_name(signal.names[0])
    for kind, words in _AUXILIARY_NAMES.items():
        if name not in sensor_names and re.search(f"(^|_)({words})(_|$)", name):
            return replace(signal, kind=kind)
    unit = signal.unit
    values = signal.values
    if not unit or units.can_convert(unit, "dB"):
        return replace(signal, kind=UNSTATED)
    if units.can_convert(unit, "rad"):
        return replace(signal, kind="phase")
    if _UNCALIBRATED_DENSITY.fullmatch(unit):
        return replace(signal, kind="psd")
    if level := _REFERENCED_LEVEL.fullmatch(unit):
        unit = level[2]
        decibels_per_decade = 10 if infer_spectrum_kind(unit) in ("power", "psd") else 20
        values = float(level[1] or 1) * 10 ** (values / decibels_per_decade)
    if (root := _ROOT_DENSITY.fullmatch(unit)) and infer_spectrum_kind(root[1]) == "amplitude":
        unit = f"({root[1]})²/Hz"
        values = np.copysign(values**2, values)
    unit, scaling = split_amplitude_scaling(unit)
    if not units.is_known_unit(unit):
        return replace(signal, kind=UNKNOWN_UNIT)
    # RMS and peak amplitudes differ by a factor, so such a spectrum has no known level.
    kind = infer_spectrum_kind(unit) or f"quantity in {unit}"
    return replace(signal, kind=kind, unit=unit, values=values, calibrated=not scaling, reference=scaling)


def _join_complex_parts(signals: list[Signal], sensor_names: set[str]) -> list[Signal]:
    """Combine each pair NAME_re and NAME_im into one complex signal."""
    joined: list[Signal] = []
    parts: dict[tuple[str, str], dict[str, Signal]] = {}
    for signal in signals:
        name = normalise_name(signal.names[0])
        if name not in sensor_names and (match := _COMPLEX_PART.fullmatch(name)):
            key = (normalise_name(f"{match[1]}_{match[4]}"), signal.unit)
            parts.setdefault(key, {})["imaginary" if match[3] else "real"] = signal
        else:
            joined.append(signal)
    for (name, unit), pair in parts.items():
        unmarked = [
            i
            for i, signal in enumerate(joined)
            if (normalise_name(signal.names[0]), signal.unit) == (name, unit)
        ]
        if "real" not in pair and unmarked and (joined[unmarked[0]].values < 0).any():  # NAME and NAME_im
            pair["real"] = joined.pop(unmarked[0])
        if len(pair) < 2:
            joined += [replace(signal, kind="real or imaginary part alone") for signal in pair.values()]
            continue
        real = pair["real"]
        values = real.values + 1j * pair["imaginary"].values
        kind = "frf" if real.kind == UNSTATED else real.kind
        joined.append(
            replace(real, kind=kind, values=values, names=[name], channel=Channels.from_names([name]))
        )
    return joined
