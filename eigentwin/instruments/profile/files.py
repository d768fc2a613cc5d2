"""A column test as a table: a flange profile at any spacing, beside the length, load and single gauges."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from eigentwin.formats.tables.identifiers import (
    read_file_identifiers,
)
from eigentwin.formats.tables.reader import read_table, write_table
from eigentwin.formats.tables.rows import (
    reject_labelled_rows,
)
from eigentwin.formats.tables.table import TextTable, reduce_by_group
from eigentwin.formats.units import split_ending
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import suggest_column
from eigentwin.platform.reading import Identifiers, ReadOptions, resolve_given_value

FILE_UNITS = {"m": ("mm", 1e-3), "N": ("kn", 1e3)}
"""For each SI unit, the one that is written, and its size."""
POSITION = "position_m"
FLANGE = "flange_m"
MAX_POINTS = 100_000
GAP = 0.42
"""The widest gap between readings, in half waves. A cubic spline then loses under 2 % of a wave."""
SMOOTHING = 1 / 20
"""In half waves: the length below which the spline does not follow the noise of close readings."""


def read_test(
    path: Path, scalars: Mapping[str, bool], options: ReadOptions, points: int, half_wave: float
) -> tuple[dict[str, float], Callable[[], np.ndarray], Identifiers]:
    """Return the `scalars`, each required or not, and a function giving the profile of each half that
    was read.

    Profiles are (halves, points), from an end to mid-span. They are made on demand, so that a length that is
    out of range can be rejected as such. The file must not contradict `options.given`.
    """
    spellings = (
        (name, _get_file_column(name)[0], split_ending(name)[0]) for name in [POSITION, FLANGE, *scalars]
    )
    table = read_table(path, [name for names in spellings for name in names], file_format=options.file_format)
    columns = [
        column
        for name in [POSITION, FLANGE, *scalars]
        if (column := table.find(split_ending(name)[0])) is not None
    ]
    reject_labelled_rows(table, columns)
    values = {}
    for name, is_required in scalars.items():
        values[name] = _read_scalar(table, name, is_required and name not in options.given)
        if name in options.given:
            values[name] = resolve_given_value(name, options.given[name], np.array([values[name]]), str(path))
    position = _read_column(table, POSITION, True)
    flange = _read_column(table, FLANGE, True)
    if len(invalid_rows := np.flatnonzero(np.isnan(position) & ~np.isnan(flange))):
        row = invalid_rows[0]
        raise InputError(f"{path}, line {table.lines[row]}: a flange reading has no position. Give it.")
    has_reading = ~np.isnan(flange)
    if has_reading.sum() > MAX_POINTS:
        raise InputError(f"{path}: a profile may have {MAX_POINTS:,} points. Thin it out.")
    make_profiles = partial(
        _extract_half_profiles,
        path,
        (position[has_reading], flange[has_reading]),
        values["length_m"],
        points,
        half_wave,
    )
    return values, make_profiles, read_file_identifiers(table, columns)


def write_test(path: Path, measured: Mapping[str, np.ndarray]) -> None:
    """Write one test's named arrays as a table. Scalars are in the first row."""
    points = len(measured[FLANGE])
    columns = {POSITION: np.linspace(0, measured["length_m"] / 2, points), FLANGE: measured[FLANGE]}
    columns |= {n: np.r_[v, np.full(points - 1, np.nan)] for n, v in measured.items() if n != FLANGE}
    names, factors = zip(*map(_get_file_column, columns), strict=True)
    write_table(path, names, (np.column_stack(list(columns.values())) / factors).tolist())


def _get_file_column(name: str) -> tuple[str, float]:
    stem, unit = split_ending(name)
    return f"{stem}_{FILE_UNITS[unit][0]}", FILE_UNITS[unit][1]


def _read_column(table: TextTable, name: str, required: bool) -> np.ndarray:
    """Return (rows,) in SI units."""
    stem, unit = split_ending(name)
    if (column := table.find(stem)) is not None:
        return table.read_converted([column], unit)[:, 0]
    if required:
        raise InputError(
            f"{table.path}: the header lacks {_get_file_column(name)[0]}. Add that column. "
            f"{suggest_column('HEADER', stem)}"
        )
    return np.full(len(table.rows), np.nan)


def _read_scalar(table: TextTable, name: str, required: bool) -> float:
    values = _read_column(table, name, required)
    display_name = split_ending(name)[0]
    value = reduce_by_group(table.path, display_name, values, table.lines, np.zeros(len(values), int)).item()
    if required and np.isnan(value):
        raise InputError(
            f"{table.path}: the {display_name} column is empty. Give its value in the first row."
        )
    return float(value)


def _extract_half_profiles(
    path: Path, readings: tuple[np.ndarray, np.ndarray], length: float, points: int, half_wave: float
) -> np.ndarray:
    """Return (halves, points): the profile from each end to mid-span, where the readings are dense enough."""
    position, flange = readings
    grid = np.linspace(0, length / 2, points)
    gap = GAP * half_wave
    if position.shape == grid.shape and np.allclose(position, grid, rtol=0, atol=1e-6):
        return flange[None]
    if len(outliers := position[np.abs(position - length / 2) > 0.505 * length]):
        outlier = outliers[0]
        raise InputError(
            f"{path}: the position {1e3 * outlier:g} mm is not on a column {1e3 * length:g} mm long. "
            "Measure positions from one end, and check the units in the header."
        )
    halves = []
    widest = []
    for along in (position, length - position):
        edges = np.r_[0, np.sort(along[(along > 0) & (along < length / 2)]), length / 2]
        start = np.diff(edges).argmax()
        widest.append((edges[start + 1] - edges[start], edges[start]))
        if widest[-1][0] <= gap:
            halves.append(_resample_profile(along, flange, grid, half_wave))
    if not halves:
        width, start = min(widest)
        raise InputError(
            f"{path}: no flange reading lies from {1e3 * start:.0f} to {1e3 * (start + width):.0f} mm from "
            "the end. Read it from one end to mid-span, or along the whole column, at most "
            f"{1e3 * gap:.0f} mm apart."
        )
    return np.array(halves)


def _resample_profile(
    along: np.ndarray, flange: np.ndarray, grid: np.ndarray, half_wave: float
) -> np.ndarray:
    """Fit a smoothing spline to the readings, averaged per grid cell, and evaluate it on `grid`."""
    from scipy.interpolate import make_smoothing_spline

    is_within = along <= grid[-1] + half_wave
    _, cell, counts = np.unique(np.round(along[is_within] / grid[1]), return_inverse=True, return_counts=True)
    x, y = (np.bincount(cell, values[is_within]) / counts for values in (along, flange))
    if x[-1] < grid[-1] - grid[1] / 2:  # the profile is even about mid-span
        x = np.r_[x, 2 * grid[-1] - x[::-1]]
        y = np.r_[y, y[::-1]]
    spline = make_smoothing_spline(x, y, np.gradient(x), lam=(SMOOTHING * half_wave) ** 4)
    return spline(grid.clip(x[0], x[-1]))
