"""Functions at a node (data sets 58 and 58b): time records, spectra and frequency responses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from eigentwin.formats import units
from eigentwin.formats.signal import Signal, infer_spectrum_kind, split_amplitude_scaling
from eigentwin.formats.tables.cells import split_part
from eigentwin.formats.tables.identifiers import parse_notes
from eigentwin.formats.uff import geometry
from eigentwin.formats.uff.function_headers import Axis, Dof, FunctionHeader, parse_function_header
from eigentwin.formats.uff.sets import DataSet, read_function_values, read_sets
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat

_KINDS = {1: "time", 2: "power", 4: "frf", 9: "psd", 12: "amplitude"}
_UNUSED_KINDS = {
    3: "cross spectrum",
    5: "transmissibility",
    7: "correlation",
    8: "correlation",
    24: "shock spectrum",
}
_UNUSED_KINDS |= dict.fromkeys([6, 21, 26], "coherence") | {10: "energy spectrum", 18: "mode indicator"}
_QUANTITIES = {
    2: ("Pa", -2, 1),
    3: ("strain", 0, 0),
    8: ("m", 1, 0),
    9: ("N", 0, 1),
    11: ("m/s", 1, 0),
    12: ("m/s²", 1, 0),
    13: ("N", 0, 1),
    15: ("Pa", -2, 1),
}
"""For each specific data type, its SI unit and its powers of length and force."""
_TIME = 17
_FREQUENCY = 18


def read_functions(path: Path, file_format: FileFormat = AUTO_FORMAT) -> list[Signal]:
    """Return every function of a file, or the one that FILE#NUMBER picks, counting from 1."""
    sets = read_sets(path, file_format.encoding)
    signals = extract_functions(sets, geometry.read_geometry(sets, file_format.axes))
    if not signals:
        kinds = ", ".join(map(str, dict.fromkeys(data_set.kind for data_set in sets)))
        raise InputError(f"{path}: it holds no function, only the data sets {kinds}. Export data set 58.")
    if (part := split_part(path)[1]) is None:
        return signals
    if not (part.isdecimal() and 1 <= int(part) <= len(signals)):
        raise InputError(f"{path}: there is no function '{part}'. Give a number from 1 to {len(signals)}.")
    return [signals[int(part) - 1]]


def extract_functions(sets: Sequence[DataSet], model_geometry: geometry.Geometry) -> list[Signal]:
    """Return a signal for each data set 58, in SI units where the file states its units."""
    function_sets = [data_set for data_set in sets if data_set.kind == 58 and any(data_set.lines)]
    if not function_sets:
        return []
    headers = list(map(parse_function_header, function_sets))
    nodes = [header.response.node for header in headers]
    motions = [header.response.direction if abs(header.response.direction) <= 6 else 0 for header in headers]
    channels = model_geometry.build_channels(nodes, motions)
    signals = []
    for index, (data_set, header) in enumerate(zip(function_sets, headers, strict=True)):
        x, values = read_function_values(data_set)
        kind, unit, scale = _classify_ordinate(data_set, header)
        x, kind = _convert_abscissa(x, header.abscissa, kind)
        names = [
            name for name in (header.response.entity, header.id_lines[0], header.numerator.label) if name
        ]
        reference = header.reference
        reference_dof = f"{reference.node}:{reference.direction}" if reference.node else ""
        signals.append(
            Signal(
                f"{data_set.path}, function {index + 1}",
                kind,
                x,
                values * (scale or 1.0),
                unit,
                scale is not None,
                names,
                channels.select([index]),
                f"{reference.entity} {reference_dof}".strip(),
                *parse_notes([line] for line in header.id_lines),
            )
        )
    return signals


def _convert_abscissa(x: np.ndarray, axis: Axis, kind: str) -> tuple[np.ndarray, str]:
    """Return `x` in s or Hz, and the kind. If the abscissa is another quantity, the kind names it."""
    expected_unit, expected_type = ("s", _TIME) if kind == "time" else ("Hz", _FREQUENCY)
    has_expected_type = axis.data_type in (0, 1, expected_type)
    if has_expected_type and units.can_convert(axis.unit, expected_unit):
        return x * units.compute_conversion_factor(axis.unit, expected_unit, ""), kind
    if kind not in (*_KINDS.values(), "linear or squared") or (has_expected_type and not axis.unit):
        return x, kind
    return x, f"{kind} over {axis.unit or 'neither time nor frequency'}"


def _get_axis_unit(data_set: DataSet, axis: Axis, dof: Dof) -> tuple[str, float | None]:
    """Return the unit of the numerator or denominator and the factor to it: None if only its dimension
    is known.

    The axis's own unit label precedes the file's units, as the standard says.
    """
    if units.is_known_unit(axis.unit):
        return axis.unit, 1.0
    unscaled_unit, scaling = split_amplitude_scaling(axis.unit)
    if scaling:
        return unscaled_unit, None
    is_rotation = abs(dof.direction) > 3
    if axis.data_type not in _QUANTITIES or is_rotation:
        return axis.unit, None
    unit, length_power, force_power = _QUANTITIES[axis.data_type]
    if axis.unit or data_set.length is None or data_set.force is None:
        return unit, None
    return unit, data_set.length**length_power * data_set.force**force_power


def _classify_ordinate(data_set: DataSet, header: FunctionHeader) -> tuple[str, str, float | None]:
    """Return the function's kind, its unit, and the factor that takes its values to that unit, if known."""
    code = header.function_type
    unit, scale = _get_axis_unit(data_set, header.numerator, header.response)
    denominator, denominator_scale = _get_axis_unit(data_set, header.denominator, header.reference)
    kind = _KINDS.get(code) or _UNUSED_KINDS.get(code, f"function of type {code}")
    if code == 0:
        kind = "time" if header.abscissa.data_type == _TIME else infer_spectrum_kind(unit) or kind
    if units.can_convert(unit, "dB") and header.numerator.data_type not in (0, 1, 12):
        return "level in dB of something other than acceleration", unit, scale
    if not units.is_known_unit(unit) or units.can_convert(unit, "dB"):
        return kind, unit, scale
    if kind == "frf" and infer_spectrum_kind(unit) != "frf":
        if not units.is_known_unit(denominator):
            return kind, f"({unit})/N", None
        return (
            kind,
            units.format_quotient(unit, denominator),
            scale / denominator_scale if scale and denominator_scale else None,
        )
    is_density = kind == "psd" or units.can_convert(denominator, "Hz")
    if kind in ("power", "psd", "amplitude") and infer_spectrum_kind(unit) in ("power", "psd"):
        if infer_spectrum_kind(unit) == "power" and is_density:
            return "psd", f"({unit})/Hz", scale
        return infer_spectrum_kind(unit), unit, scale
    if kind in ("power", "psd") and infer_spectrum_kind(unit) == "amplitude":
        # An auto spectrum that is displayed on a linear scale is saved with such a unit.
        if kind == "power" and header.numerator.unit and not denominator:
            return "linear or squared", unit, scale
        return "psd" if is_density else "power", f"({unit})²{'/Hz' * is_density}", scale and scale**2
    return kind, unit, scale
