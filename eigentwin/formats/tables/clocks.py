"""Finding and parsing a table's time columns: by stated role, by name, by unit or by content."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from eigentwin.formats.tables.headers import NO_READING, NUMBER, normalise_name, strip_unit
from eigentwin.formats.tables.table import TextTable
from eigentwin.formats.tables.timestamps import TimestampError, Timestamps, has_date, is_timestamp
from eigentwin.formats.units import can_convert, compute_conversion_factor, is_known_unit
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import suggest_column, suggest_option

ROW_UNIT = "(rows)"
_TIME_NAME = re.compile(
    r"(\w+_)?(time|zeit|uhrzeit|temps|tiempo|timestamp|zeitstempel|date|datum|datetime|seconds|elapsed)(_\w+)?"
    r"|t|x_value"
)
_PRIMARY_TIME_NAMES = ("time", "zeit", "temps", "tiempo")
_DURATION = re.compile(rf"(?P<number>{NUMBER.pattern}) ?(?P<unit>[^\W\d_]+)")
_SAMPLE_ROWS = 20
"""How many of a column's first cells decide what it holds."""


@dataclass(frozen=True)
class Clocks:
    """times: (rows, clocks), in `unit`. columns: the table's column of each clock, or none for row numbers.
    channel_clock: (channels,), the index of the nearest clock to each channel's left.
    """

    times: np.ndarray
    columns: list[int]
    channel_clock: np.ndarray
    unit: str
    timestamps: Timestamps | None = None


def is_time_name(name: str) -> bool:
    """Return whether a column's name means a time or a date."""
    return bool(_TIME_NAME.fullmatch(normalise_name(name)))


def parse_duration(text: str, unit: str) -> float:
    """Convert a number in `unit`, or a number with its own unit of time, to `unit`. Raises ValueError."""
    match = _DURATION.fullmatch(text)
    if match and can_convert(match["unit"], unit):
        return float(match["number"].replace(",", ".").replace(" ", "")) * compute_conversion_factor(
            match["unit"], unit, ""
        )
    return float(text)


def get_sample_cells(table: TextTable, column: int) -> list[str]:
    """Return those of a column's first cells that are not empty."""
    return [cell for cell in table.read_text(column, _SAMPLE_ROWS) if cell.casefold() not in NO_READING]


def has_timestamps(table: TextTable, column: int) -> bool:
    """Return whether most of a column's first cells are dates or times of day."""
    cells = get_sample_cells(table, column)
    if not cells or table.has_numbers(column):
        return False
    return 2 * sum(map(is_timestamp, cells)) > len(cells)


def find_timestamp_columns(table: TextTable, columns: Sequence[int]) -> list[int]:
    """Return the first of `columns` with a date and a time, or else those with a date and with a time."""
    samples = {
        column: get_sample_cells(table, column)[-1] for column in columns if has_timestamps(table, column)
    }
    with_time = [column for column, cell in samples.items() if ":" in cell][:1]
    if with_time and has_date(samples[with_time[0]]):
        return with_time
    return [column for column, cell in samples.items() if ":" not in cell][:1] + with_time


def find_time_columns(table: TextTable, excluded: Collection[int] = ()) -> list[int]:
    """Return the columns that give the time. The first of these rules that finds any applies:

    a stated role; a name such as `time`; a unit of time with increasing values; cells that are timestamps.
    """
    columns = [index for index, name in enumerate(table.names) if name and index not in excluded]
    named = [
        column
        for column in columns
        if is_time_name(table.names[column])
        and (can_convert(unit := table.get_unit(column), "s") or not is_known_unit(unit))
    ]
    if stated := [column for column in named if column in table.stated_columns]:
        return stated + [column for column in named if column not in stated and has_only_dates(table, column)]
    columns = [column for column in columns if column not in table.stated_columns]
    # A constant number is a setting, such as a hold time. Beside another clock, a bare T is a temperature.
    varying = [column for column in named if not (table.has_numbers(column) and is_constant(table, column))]
    unambiguous = [column for column in varying if table.names[column] != "T" or table.get_unit(column)]
    if any(get_sample_cells(table, column) and not has_only_dates(table, column) for column in unambiguous):
        return unambiguous
    by_unit = [
        column
        for column in columns
        if can_convert(table.get_unit(column), "s") and is_increasing(table, column)
    ]
    by_content = (
        column for column in columns if _get_duration_unit(table, column) or has_timestamps(table, column)
    )
    return by_unit or sorted({*named, *by_content})


def is_constant(table: TextTable, column: int) -> bool:
    """Return whether a column has the same cell in all of its two or more rows."""
    cells = get_sample_cells(table, column)
    return len(cells) > 1 and len(set(cells)) == 1 and len(set(table.read_text(column))) == 1


def is_increasing(table: TextTable, column: int) -> bool:
    """Return whether a column holds numbers that change and, apart from one restart, never decrease."""
    if not table.has_numbers(column):
        return False
    try:
        values = table.read_numbers([column])[:, 0]
    except InputError:
        return True  # a clock with an invalid cell, which is reported when the clock is read
    steps = np.diff(values[~np.isnan(values)])
    return bool((steps > 0).any() and (steps < 0).sum() <= min(1, len(steps) // 4))


def read_clocks(table: TextTable, channels: Sequence[int], values: np.ndarray) -> Clocks:
    """Read the times of the columns `channels`, whose numbers are `values` (rows, channels).

    Without a time column, the times are row numbers from 1. Raises InputError if a row with readings has no
    time, or if the time decreases.
    """
    columns = [
        column
        for column in find_time_columns(table, channels)
        if get_sample_cells(table, column) or table.rows.is_filled([column]).any()
    ]
    first_clock = np.zeros(len(channels), int)
    if not columns:
        return Clocks(np.arange(1.0, len(values) + 1)[:, None], [], first_clock, ROW_UNIT)
    if numeric := [column for column in columns if table.has_numbers(column)]:
        clocks = _read_numeric_clocks(table, numeric, channels)
    elif timestamp_columns := find_timestamp_columns(table, columns):
        timestamps = _read_timestamps(table, timestamp_columns)
        clocks = Clocks(timestamps.seconds[:, None], timestamp_columns[-1:], first_clock, "", timestamps)
    else:
        unit = _get_duration_unit(table, columns[0])
        clocks = Clocks(_read_durations(table, columns[0], unit)[:, None], columns[:1], first_clock, unit)
    _validate_times(table, clocks, values)
    return clocks


def has_only_dates(table: TextTable, column: int) -> bool:
    """Return whether a column holds dates without a time of day."""
    return has_timestamps(table, column) and ":" not in get_sample_cells(table, column)[-1]


def _get_duration_unit(table: TextTable, column: int) -> str:
    """Return the unit in cells such as `0.5 s`, or an empty string for any other column."""
    match = _DURATION.fullmatch("".join(get_sample_cells(table, column)[-1:]))
    return match["unit"] if match and can_convert(match["unit"], "s") else ""


def _select_among_adjacent_clocks(table: TextTable, columns: list[int]) -> list[int]:
    """Keep one of each run of adjacent clocks: the one named just `time`, or the last if all are equal."""
    selected = []
    for run in np.split(np.array(columns), np.flatnonzero(np.diff(columns) > 1) + 1):
        candidates = run.tolist()
        primary = [column for column in candidates if strip_unit(table.names[column]) in _PRIMARY_TIME_NAMES]
        candidates = primary or candidates
        if len(candidates) > 1 and len({tuple(table.read_text(column)) for column in candidates}) > 1:
            headers = [table.file_header[column] for column in candidates]
            raise InputError(
                f"{table.path}: the columns '{headers[0]}' and '{headers[1]}' may both be the clock. "
                + suggest_column(headers[0], "time")
            )
        selected.append(candidates[-1])
    return selected


def _read_numeric_clocks(table: TextTable, columns: list[int], channels: Sequence[int]) -> Clocks:
    columns = _select_among_adjacent_clocks(table, columns)
    nearest_left = (np.searchsorted(columns, channels) - 1).clip(0)
    used, channel_clock = np.unique(nearest_left, return_inverse=True)
    columns = [columns[index] for index in used]
    if len(units := set(map(table.get_unit, columns))) > 1:
        raise InputError(f"{table.path}: its clocks have the units {', '.join(sorted(units))}. Use one.")
    return Clocks(table.read_numbers(columns), columns, channel_clock, units.pop())


def _read_timestamps(table: TextTable, columns: list[int]) -> Timestamps:
    texts = list(map(" ".join, zip(*map(table.read_text, columns), strict=True)))
    try:
        return Timestamps.parse(texts, table.file_format.date_order)
    except TimestampError as error:
        raise InputError(
            f"{table.format_location(error.row, columns[-1])}: '{texts[error.row][:40]}' {error}. Correct "
            "it, or skip the line if it is not a reading. "
            f"{suggest_option('skip_lines', str(table.lines[error.row]))}"
        ) from None


def _read_durations(table: TextTable, column: int, unit: str) -> np.ndarray:
    times = []
    for row, cell in enumerate(table.read_text(column)):
        try:
            times.append(parse_duration(cell, unit) if cell else np.nan)
        except ValueError:
            raise InputError(
                f"{table.format_location(row, column)}: '{cell[:40]}' is not a time. Write numbers, or "
                "timestamps like 2026-03-12 10:15:00+01:00, or ignore the column to pick rows by number. "
                f"{suggest_column(table.file_header[column], 'ignore')}"
            ) from None
    return np.array(times)


def _validate_times(table: TextTable, clocks: Clocks, values: np.ndarray) -> None:
    """Raise InputError if a row of `values` has readings and no time, or if a clock decreases."""
    if (is_missing := np.isnan(clocks.times)).any():
        untimed = np.argwhere(is_missing[:, clocks.channel_clock] & ~np.isnan(values))
        if len(untimed):
            row, channel = untimed[0]
            location = table.format_location(row, clocks.columns[clocks.channel_clock[channel]])
            raise InputError(
                f"{location}: the row has values and no "
                f"time. Add the time, or skip the line. {suggest_option('skip_lines', str(table.lines[row]))}"
            )
    latest = np.fmax.accumulate(clocks.times) if is_missing.any() else clocks.times
    decreases = np.argwhere(clocks.times[1:] < latest[:-1])
    if len(decreases):
        row, clock = decreases[0]
        raise InputError(
            f"{table.format_location(row + 1, clocks.columns[clock])}: the time runs back. Save one run to a "
            "file, or skip the others. "
            f"{suggest_option('skip_lines', f'{table.lines[row + 1]}-{table.lines[-1]}')}"
        )
