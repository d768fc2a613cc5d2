"""Many spectra on one grid: the rows of a table under a header of frequencies, or the files that it lists."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from eigentwin.formats.signal import (
    FREQUENCY_COLUMNS,
    MAX_LINES,
    MIN_LINES,
    Quantity,
    Signal,
    compute_power,
    estimate_spectrum,
    get_si_unit,
)
from eigentwin.formats.signals.files import (
    TIME_COLUMNS,
    UNSTATED,
    find_force,
    get_only_response,
    parse_signals,
)
from eigentwin.formats.tables.cells import split_part
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.identifiers import (
    read_identifiers,
)
from eigentwin.formats.tables.logs import read_log
from eigentwin.formats.tables.reader import NoHeaderError, read_table
from eigentwin.formats.tables.rows import (
    SUMMARY_LABEL,
    reject_labelled_rows,
)
from eigentwin.formats.tables.table import TextTable
from eigentwin.formats.uff.functions import read_functions
from eigentwin.formats.uff.sets import is_universal
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat
from eigentwin.platform.reading import Identifiers

MAX_SEGMENT = 2**14
_LINE = re.compile(r"(?:f_?|hz_?)?((?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)[ _]*(?:hz)?", re.IGNORECASE)
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)} | {0x3000: ord(" ")}


@dataclass(frozen=True)
class Spectra:
    """lines_hz: (lines,), increasing. values: (spectra, lines), one for each row of the table."""

    lines_hz: np.ndarray
    values: np.ndarray
    table: TextTable
    quantity: Quantity | None = None
    """What the values are, where their files say so."""
    files: tuple[Path, ...] = ()

    def read_identifiers(self) -> Identifiers:
        """Return each row's specimen and time, after rejecting rows that are settings or summaries."""
        line_columns = {column for column, name in enumerate(self.table.header) if _match_frequency(name)}
        reject_labelled_rows(self.table, line_columns)
        return read_identifiers(self.table, line_columns)

    def read_text(self, column: str) -> list[str]:
        """Return a column beside the spectra.

        No cell is empty or marks a total, and no value has two spellings.
        """
        table = self.table
        if normalise_name(column) not in table.columns:
            label_columns = [name for name in table.header if not _match_frequency(name)]
            remedy = suggest(column, label_columns) if label_columns else "Add it."
            raise InputError(f"{table.path}: the header has no column '{column}'. {remedy}")
        if "" in (cells := table.read_text(column)):
            raise InputError(
                f"{table.format_location(cells.index(''), column)}: empty. Fill it in, or remove the row."
            )
        spellings: dict[str, str] = {}
        for cell, count in Counter(cells).items():
            if count == 1 and SUMMARY_LABEL.fullmatch(normalise_name(cell)):
                raise InputError(
                    f"{table.format_location(cells.index(cell), column)}: the one row '{cell}' looks like a "
                    "summary of the others. Remove it, or rename it if it is a measurement."
                )
            first = spellings.setdefault(unicodedata.normalize("NFKC", cell).casefold().rstrip("."), cell)
            if first != cell:
                location = table.format_location(cells.index(cell), column)
                raise InputError(
                    f"{location}: '{cell}' looks like '{first}'. Spell them alike, or further apart."
                )
        return cells


def read_spectra(
    path: Path,
    names: Sequence[str] = (),
    file_format: FileFormat = AUTO_FORMAT,
    listed_file_format: FileFormat = AUTO_FORMAT,
) -> Spectra:
    """Return each row's spectrum: its values, or those of the file in its column `file`.

    `names` find the header.
    """
    table = read_table(path, [*FREQUENCY_COLUMNS, "file", *names], is_wide, file_format=file_format)
    if is_wide(table.header):
        return parse_row_spectra(table)
    if "file" not in table.columns:
        raise InputError(
            f"{path}: give one spectrum per row, under a header that holds at least {MIN_LINES} frequencies "
            "in Hz, or name each row's file in a column `file`."
        )
    return _read_listed_spectra(table, listed_file_format)


def read_signals(
    path: Path, sensors: Sequence[str] = (), file_format: FileFormat = AUTO_FORMAT
) -> list[Signal] | Spectra:
    """Return a universal file's functions, a table's columns, or else its rows."""
    if is_universal(path):
        return read_functions(path, file_format)
    try:
        table = read_log(path, [*FREQUENCY_COLUMNS, *TIME_COLUMNS, *sensors], is_wide, file_format)
    except NoHeaderError:  # a time column may be known by its unit alone
        table = read_log(path, file_format=file_format)
    return parse_row_spectra(table) if is_wide(table.header) else parse_signals(table, sensors)


def validate_lines(path: Path | str, lines: np.ndarray) -> np.ndarray:
    """Return the frequencies `lines`, or raise InputError unless they increase strictly from 0 or more."""
    if not MIN_LINES <= len(lines) <= MAX_LINES:
        raise InputError(f"{path}: {len(lines):,} frequencies. Give {MIN_LINES} to {MAX_LINES:,}.")
    if len(duplicates := lines[1:][np.diff(lines) == 0]):
        repeated = duplicates[0]
        raise InputError(f"{path}: {repeated:g} Hz is there twice. Give each frequency once.")
    if lines.min() < 0:
        raise InputError(f"{path}: {lines.min():g} Hz is negative. Give a one-sided spectrum.")
    if not (np.diff(lines) > 0).all():
        raise InputError(f"{path}: its frequencies are not in order. Give a header line, and sort them.")
    return lines


def is_wide(cells: list[str]) -> int:
    """Return one point, so that a header of frequencies does not lose to a row of values below it."""
    return int(len([*islice(filter(_match_frequency, cells), MIN_LINES)]) == MIN_LINES)


def _match_frequency(cell: str) -> re.Match[str] | None:
    """Return the frequency in a header's cell, also as East Asian keyboards type it."""
    return _LINE.fullmatch((cell if cell.isascii() else cell.translate(_FULL_WIDTH)).strip())


def parse_row_spectra(table: TextTable) -> Spectra:
    """Return the spectra of a table with one in each row, under a header of frequencies in Hz."""
    frequency_texts = {
        i: match[1] for i, name in enumerate(table.header) if (match := _match_frequency(name))
    }
    columns = list(frequency_texts)
    lines = np.array([float(text.replace(",", ".")) for text in frequency_texts.values()])
    if non_frequency_columns := sorted(set(range(columns[0], columns[-1])) - frequency_texts.keys()):
        index = non_frequency_columns[0]
        raise InputError(
            f"{table.path}, column {index + 1}: '{table.header[index][:40]}' stands among the header's "
            "frequencies. Give a header line with only frequencies in Hz there."
        )
    order = slice(None, None, 1 if lines[0] < lines[-1] else -1)
    lines = validate_lines(table.path, lines[order])
    columns = columns[order]
    numbered_table = replace(table, file_header=[str(index + 1) for index in range(len(table.header))])
    values = numbered_table.read_numbers(columns)
    if len(invalid_cells := np.argwhere(np.isnan(values))):
        row, column = invalid_cells[0]
        raise InputError(
            f"{numbered_table.format_location(row, columns[column])}: no value. Fill it in, or remove that "
            "line."
        )
    return Spectra(lines, values, table)


def _read_listed_spectra(table: TextTable, file_format: FileFormat) -> Spectra:
    """Return the first file sets the lines, and the quantity: its own kind, in decibels of SI units."""
    paths = [table.path.parent / name.replace("\\", "/") for name in table.read_text("file")]
    spectra: list[Signal] = []
    quantity = None
    step_hz = 0.0
    for row, path in enumerate(paths):
        if not split_part(path)[0].is_file():
            raise InputError(
                f"{table.format_location(row, 'file')}: there is no file {path}. Paths start at the table."
            )
        if isinstance(signals := read_signals(path, (), file_format), Spectra):
            raise InputError(
                f"{path}: its spectra are rows. Give a frequency or a time column, and a response."
            )
        signal = get_only_response(signals, path)
        if signal.kind == "time":
            step_hz = step_hz or (
                float(np.diff(spectra[0].x).min()) if spectra else _choose_resolution(signal)
            )
            signal = estimate_spectrum(signal, step_hz, find_force(signal, signals))
        if not spectra and signal.kind != UNSTATED:
            quantity = Quantity(signal.kind, get_si_unit(signal), decibels=True)
        first = spectra[0] if spectra else signal
        if signal.kind != first.kind or (quantity is None and signal.unit != first.unit):
            raise InputError(
                f"{signal.location}: it is not of the kind and unit of {paths[0].name}. Give all alike."
            )
        if signal.x.shape != first.x.shape or not np.allclose(signal.x, first.x, rtol=1e-4):
            raise InputError(
                f"{signal.location}: its frequencies are not those of {paths[0].name}. Give all alike."
            )
        if (
            quantity
            and not quantity.unit
            and (signal.unit, signal.calibrated) != (first.unit, first.calibrated)
        ):
            raise InputError(f"{paths[0]}: it has no unit, and {path.name} has one. Give all one, or none.")
        if quantity:
            signal = replace(
                signal, values=quantity.convert_power(compute_power(signal, quantity, level=True))
            )
        if np.isnan(signal.values[signal.x > 0]).any():
            raise InputError(f"{signal.location}: a line has no value. Fill it in.")
        spectra.append(signal)
    is_positive = validate_lines(paths[0], spectra[0].x) > 0
    values = np.array([s.values[is_positive] for s in spectra])
    files = (split_part(path)[0] for path in paths)
    return Spectra(spectra[0].x[is_positive], values, table, quantity, tuple(dict.fromkeys(files)))


def _choose_resolution(record: Signal) -> float:
    """Return the line spacing in Hz of the longest power-of-two segment that gives 15 averages."""
    segment = min(2 ** max(len(record.x).bit_length() - 4, 1), MAX_SEGMENT)
    return (len(record.x) - 1) / (float(np.ptp(record.x)) or 1.0) / segment or 1.0
