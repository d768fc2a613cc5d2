"""Logs of acquisition systems: their channels' units, and the samples at the moments that a user picks."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from eigentwin.formats.tables.clocks import (
    Clocks,
    find_time_columns,
    get_sample_cells,
    has_only_dates,
    is_constant,
    is_increasing,
    is_time_name,
    parse_duration,
    read_clocks,
)
from eigentwin.formats.tables.headers import NO_READING, Score, strip_unit
from eigentwin.formats.tables.identifiers import find_specimen_column
from eigentwin.formats.tables.reader import read_table
from eigentwin.formats.tables.rows import is_label_column, make_row_error
from eigentwin.formats.tables.table import TextTable
from eigentwin.formats.units import can_convert, is_known_unit
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat, suggest_column

_SHEET_NUMBER = re.compile(r"(?<=\(sheet)(\d+)(?=\)\.\w+$)", re.IGNORECASE)
_SAMPLING_NOTE = re.compile(
    r"(?i)(sampl\w*[\W_]*(rate|freq|period|interval|time)|interval|rate\b|delta|\b(dt|fs)\b|time[\W_]*step"
    r"|increment)\D*\d|\d ?(k?hz|k?s/s|sps)\b"
)
_OTHER_RATE_NOTE = re.compile(r"(?i)(load|strain|displacement|crosshead)\w*[\W_]*(rate|increment)|filter")
_QUANTITY_NAME = re.compile(
    r"(\w+_)?(load|force|temp|temperature|pressure|displacement|deflection|position|stroke|travel|distance"
    r"|length|height|[xyz])(_\d+)?"
)
_COUNTER_NAME = re.compile(
    r"(scan|sample|index|row|record|reading|point|frame)(_(no|nr|number|index))?|n|no|nr|"
)
"""pandas writes its index without a name."""
_POSSIBLE_TIME_UNITS = ("m", "-", "1")
"""Known units that a clock may have nevertheless: m also abbreviates minutes."""
_STEP_TOLERANCE = 1.01
"""A moment may lie this many sampling steps from a sample. The 1 % allows for rounded times."""


def read_log(
    path: Path,
    expected: Iterable[str] = (),
    score_header: Score | None = None,
    file_format: FileFormat = AUTO_FORMAT,
) -> TextTable:
    """Read a table like `read_table`, with units that end a strain's name or that a TDMS export lists.

    Such an export is NAME (SHEET1).csv, which lists the channels, and NAME (SHEET2).csv. Either opens both.
    """
    path, listed_units = _resolve_tdms_export(path)
    table = read_table(path, expected, score_header, file_format=file_format)
    names = list(table.names)
    units = list(table.units)
    for column, name in enumerate(table.names):
        stem, _, last_word = name.rpartition(" ")
        if not units[column] and stem and can_convert(last_word, "strain") and len(last_word) > 1:
            names[column] = stem
            units[column] = last_word
        elif not units[column] and listed_units.get(table.file_header[column], "none") != "none":
            units[column] = listed_units[table.file_header[column]]
    return replace(table, names=names, units=units)


def _resolve_tdms_export(path: Path) -> tuple[Path, dict[str, str]]:
    """Return the file with the samples, and each channel's unit if `path` is part of a TDMS export."""
    channel_path, sample_path = (path.with_name(_SHEET_NUMBER.sub(number, path.name)) for number in "12")
    if channel_path == sample_path or not channel_path.is_file():
        return path, {}
    if not channel_path.read_bytes().lstrip(b'\xef\xbb\xbf"').startswith(b"Root Name"):
        return path, {}
    if path == channel_path and not sample_path.is_file():
        raise InputError(
            f"{path}: it lists channels, and lacks their samples. Put {sample_path.name} beside it."
        )
    channels = read_table(channel_path, ["channel", "datatype", "unit"])
    units = dict(zip(channels.read_text("channel"), channels.read_text("unit"), strict=True))
    return sample_path if path == channel_path else path, units


def count_specimens(table: TextTable, channels: Sequence[int]) -> int:
    """Return the number of different values in the table's specimen column, or 0 without one."""
    column = find_specimen_column(table, channels, allow_ids=False)
    return 0 if column is None else len(set(table.read_text(column)) - {""})


def can_be_log(table: TextTable, channels: Sequence[int]) -> bool:
    """Return False for one row, for load steps, and for a table with one row for each specimen."""
    specimen_count = count_specimens(table, channels)
    if "step" in table.columns:  # a test machine logs many samples in each step
        return specimen_count <= 1 and 2 * len(set(table.read_text("step"))) < len(table.rows)
    return len(table.rows) > 1 and specimen_count < len(table.rows)


def has_clock(table: TextTable, channels: Sequence[int]) -> bool:
    """Return whether a column gives the time. A constant, or dates under another name, identify a test."""
    columns = [column for column in find_time_columns(table, channels) if not is_constant(table, column)]
    return any(is_time_name(table.names[column]) or not has_only_dates(table, column) for column in columns)


def find_possible_clocks(table: TextTable, channels: Sequence[int]) -> list[int]:
    """Return the unused columns that may be a clock, as neither their name nor their unit excludes it.

    They hold increasing numbers other than the row count, or different texts with several numbers in each.
    """

    def has_clock_header(column: int) -> bool:
        name = strip_unit(table.names[column])
        unit = table.get_unit(column)
        if not name and (table.file_header[column] or column in table.stated_columns):
            return False
        if is_label_column(table, column) or _QUANTITY_NAME.fullmatch(name):
            return False
        has_time_name = is_time_name(name) and name != "t"  # T is also a temperature
        return has_time_name or not is_known_unit(unit) or unit.casefold() in _POSSIBLE_TIME_UNITS

    def has_clock_values(column: int) -> bool:
        if is_increasing(table, column):
            starts = (0, 1) if _COUNTER_NAME.fullmatch(table.columns[column]) else (1,)
            cells = table.read_text(column)
            return all(cells != list(map(str, range(start, start + len(cells)))) for start in starts)
        texts = set(get_sample_cells(table, column))
        is_text = len(texts) > 2 and not table.has_numbers(column)
        return is_text and all(re.match(r"\d|.*\d\D+\d", text) for text in texts)

    return [
        column
        for column in range(len(table.columns))
        if column not in channels and has_clock_header(column) and has_clock_values(column)
    ]


def require_row_numbers(table: TextTable, channels: Sequence[int], option: str, moment: str) -> None:
    """Raise InputError if, in a log without a clock, `option`'s `moment` may be a time and not a row."""
    if suspects := find_possible_clocks(table, channels):
        raise make_clock_error(table, suspects[0])
    titles = [text for text in map(" ".join, table.titles) if not _OTHER_RATE_NOTE.search(text)]
    if notes := list(filter(_SAMPLING_NOTE.search, titles)):
        raise InputError(
            f"{table.path}: it has no time column, but its note '{notes[0][:60].strip()}' suggests one, so "
            f"{option} {moment} may be a time or a row. Add a time column, or pick rows like '#{moment}'."
        )


def _reject_unnumbered_first_row(table: TextTable) -> None:
    """Raise InputError if the first column counts all rows but the first, which then holds settings."""
    cells = table.read_text(0, 20)
    if (
        cells[0].casefold() in NO_READING
        and len(cells) > 2
        and cells[-1].isdigit()
        and is_increasing(table, 0)
    ):
        raise make_row_error(table, 0, "the row has values and no number. Number it, or skip it")


def make_clock_error(table: TextTable, column: int) -> InputError:
    """Return the error for a column that may be the clock."""
    header = table.get_column_key(column)
    role = "time [min]" if table.get_unit(column).casefold() == "m" else "time [s]"
    return InputError(
        f"{table.describe_column(column)}: its values increase like a clock's, and neither its name nor its "
        f"unit says whether it is one. {suggest_column(header, role)} If it is not, use '{header}=ignore'."
    )


@dataclass(frozen=True)
class Log:
    """The samples `values` (rows, channels) of the `channels` of a table, with their clocks."""

    table: TextTable
    channels: Sequence[int]
    values: np.ndarray
    clocks: Clocks

    @classmethod
    def from_table(cls, table: TextTable, channels: Sequence[int], values: np.ndarray) -> "Log":
        clocks = read_clocks(table, channels, values)
        if not clocks.columns and 0 not in channels:
            _reject_unnumbered_first_row(table)
        return cls(table, channels, values, clocks)

    @property
    def path(self) -> Path:
        return self.table.path

    @property
    def span(self) -> str:
        """The first and the last time, for messages."""
        start = self._format_time(np.nanmin(self.clocks.times))
        end = self._format_time(np.nanmax(self.clocks.times))
        return f"{start} to {end} {self.clocks.unit}".strip()

    @property
    def _first_channel_times(self) -> np.ndarray:
        return self.clocks.times[:, self.clocks.channel_clock[0]]

    def sample(self, moment: str, option: str) -> np.ndarray:
        """Return (channels,): the samples nearest to a time, or their means over a window. NaN for none.

        `option` is the name of the command-line option, for messages.
        """
        start, end = self._parse_window(moment, option)
        if start == end:
            return self._get_nearest_values(np.array([start]))[0]
        is_inside = (start <= self.clocks.times) & (self.clocks.times <= end)
        if not is_inside.any():
            raise InputError(f"{self.path}: no sample lies within {moment}. Widen {option}.")
        rows = is_inside.any(axis=1)
        values = np.where(is_inside[rows][:, self.clocks.channel_clock], self.values[rows], np.nan)
        counts = (~np.isnan(values)).sum(axis=0)
        return np.nansum(values, axis=0) / np.where(counts, counts, np.nan)

    def sample_all_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows (n,) that the first channel has a time for, and the samples (n, channels) then."""
        rows = np.flatnonzero(~np.isnan(self._first_channel_times))
        times = self._first_channel_times[rows]
        is_simultaneous = self.clocks.times[rows] == times[:, None]
        if is_simultaneous.all():
            return rows, self.values[rows]
        nearest = self._get_nearest_values(times)
        return rows, np.where(is_simultaneous[:, self.clocks.channel_clock], self.values[rows], nearest)

    def describe_row(self, row: int) -> str:
        """Return the time of a row, with its unit."""
        if self.clocks.timestamps:
            return self.clocks.timestamps.texts[row]
        return f"{self._first_channel_times[row]:.13g} {self.clocks.unit}".strip()

    def describe_moment(self, moment: str) -> tuple[int, str]:
        """Return the row nearest to the start of a moment, and the text of its time or of the window."""
        start, end = self._parse_window(moment, "--at")
        row = int(np.nanargmin(abs(self._first_channel_times - start)))
        if start == end:
            return row, self.describe_row(row)
        bounds = moment.split("..") if self.clocks.timestamps else map(self._format_time, (start, end))
        return row, f"the mean from {' to '.join(bounds)} {self.clocks.unit}".strip()

    def _format_time(self, time: float) -> str:
        if timestamps := self.clocks.timestamps:
            return timestamps.texts[int(np.searchsorted(timestamps.seconds, time))]
        return f"{time:.13g}"

    def _parse_window(self, moment: str, option: str) -> tuple[float, float]:
        """Return the start and the end of a moment on the clocks' scale. They are equal for one time."""
        if not self.clocks.columns and moment.startswith("#"):
            moment = moment.replace("#", "")
        elif not self.clocks.columns:
            require_row_numbers(self.table, self.channels, option, moment)
        try:
            start, end = self._parse_bounds(moment)
        except ValueError:
            timestamps = self.clocks.timestamps
            examples = (
                f"{timestamps.texts[0]}, or a window, START..END" if timestamps else "12, or a window, 10:14"
            )
            raise InputError(
                f"{option}: '{moment}' is no moment, or not a unique one, of a log that runs from "
                f"{self.span}. Write it as the file does, like {examples}."
            ) from None
        times = self.clocks.times
        margin = _STEP_TOLERANCE * np.fmax.reduce(np.diff(times, axis=0), axis=None, initial=0)
        if not np.nanmin(times) - margin <= start <= end <= np.nanmax(times) + margin:
            raise InputError(
                f"{self.path}: it runs from {self.span}, and {option} is {moment}. Pick within that."
            )
        if start == end and (self._find_nearest_rows(np.array([start])) < 0).all():
            raise InputError(f"{self.path}: it has no sample near {moment}. Give {option} another time.")
        return start, end

    def _parse_bounds(self, moment: str) -> tuple[float, float]:
        timestamps = self.clocks.timestamps
        texts = [text.strip() for text in moment.split(".." if timestamps or ".." in moment else ":")]
        # With a leading zero, as in 00:04, the text is a time of day and not a window.
        is_time_of_day = not timestamps and ":" in moment and any(re.match(r"0\d", text) for text in texts)
        if len(texts) > 2 or is_time_of_day:
            raise ValueError(moment)
        bounds = [
            timestamps.to_seconds(text) if timestamps else parse_duration(text, self.clocks.unit)
            for text in texts
        ]
        return bounds[0], bounds[-1]

    def _get_nearest_values(self, times: np.ndarray) -> np.ndarray:
        """Return (times, channels): each channel's nearest sample, or NaN if there is none."""
        rows = self._find_nearest_rows(times)[:, self.clocks.channel_clock]
        return np.where(rows < 0, np.nan, np.take_along_axis(self.values, rows, axis=0))

    def _find_nearest_rows(self, times: np.ndarray) -> np.ndarray:
        """Return (times, clocks): the nearest row, or -1 if that is more than a median step away."""
        nearest = []
        for clock in self.clocks.times.T:
            timed_rows = np.flatnonzero(~np.isnan(clock))
            midpoints = (clock[timed_rows[1:]] + clock[timed_rows[:-1]]) / 2
            rows = timed_rows[np.searchsorted(midpoints, times)]
            steps = np.diff(clock[timed_rows])
            steps = steps[steps > 0]
            tolerance = _STEP_TOLERANCE * np.median(steps) if len(steps) else 0
            nearest.append(np.where(abs(clock[rows] - times) <= tolerance, rows, -1))
        return np.column_stack(nearest)
