"""Modal tests in files: their points matched to the model's sensors, and their modes to its modes."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

from eigentwin.formats.channels import ModalTest, convert_to_real_shapes
from eigentwin.formats.modes.tables import read_mode_table
from eigentwin.formats.tables.cells import split_part
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.reader import write_table
from eigentwin.formats.tables.table import format_missing_columns, reduce_by_group
from eigentwin.formats.uff import modes as universal
from eigentwin.formats.uff.sets import SUFFIXES, is_universal
from eigentwin.instruments.matching import match
from eigentwin.instruments.modal.options import FILE_COLUMNS, ModalOptions
from eigentwin.instruments.modal.pairing import (
    ModeArrays,
    compute_mac,
    compute_pairing_costs,
    find_ambiguous_pairing,
)
from eigentwin.instruments.sensors import SensorLayout
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.reading import Measurements, ReadOptions

MAX_MODES = 1000
RIGID = 0.1
"""A universal file's mode below this fraction of the model's lowest frequency is a rigid motion."""
MIN_COST_MARGIN = 0.3
"""By how much the mean pairing cost must favour one test, for modes that do not name theirs."""


def read_modes(
    path: Path,
    nominal: Mapping[str, ModeArrays],
    sensors: SensorLayout,
    settings: ModalOptions,
    options: ReadOptions,
) -> Measurements:
    """Return named arrays with one row per specimen, each mode in the place of its nominal partner."""
    if is_universal(path):
        file = universal.read_modes(path, options.file_format)
    else:
        node_sensors = [
            (node, name) for node, name in zip(sensors.at.points, sensors.names, strict=True) if node
        ]
        nodes = {node: name for node, name in node_sensors if sensors.at.points.count(node) == 1}
        file = read_mode_table(
            path,
            {name: name for name in sensors.names} | nodes,
            list(settings.weighings),
            options.file_format,
        )
    shapes, collinearity = convert_to_real_shapes(
        _match_sensor_shapes(file, nominal, sensors, settings, options.partial)
    )
    modes = ModeArrays(file.hz, shapes)
    present = modes.present
    if file.groups is not None:
        present &= file.hz > RIGID * min(reference.hz.min() for reference in nominal.values())
        if not present.any():
            raise InputError(f"{path}: its modes lie far below the model's. Check their unit, and the model.")
    tests = (
        _parse_test_names(file, list(nominal), present)
        if file.groups is None
        else _assign_tests(file, modes, present, nominal)
    )
    if len(invalid_rows := np.flatnonzero(present & (modes.shapes == 0).all(axis=1))):
        row = invalid_rows[0]
        raise InputError(f"{path}, line {file.lines[row]}: the shape is zero. Leave unread cells empty.")
    specimens = np.array(file.specimens)
    measurements = []
    for specimen in dict.fromkeys(file.specimens):
        rows = np.flatnonzero(specimens == specimen)
        measured = {}
        for name in settings.weighings:
            weighed = file.weighings.get(name, np.nan * file.hz)[rows]
            measured[name] = reduce_by_group(path, name, weighed, file.lines[rows], 0 * rows)[0]
        for test, reference in nominal.items():
            paired = _pair(file, test, rows[present[rows] & (tests[rows] == test)], modes, reference)
            if len(
                invalid_rows := paired[(paired >= 0) & (collinearity[paired] < settings.min_collinearity)]
            ):
                row = invalid_rows[0]
                raise InputError(
                    f"{path}, line {file.lines[row]}: the mode at {file.hz[row]:.5g} Hz is too complex to "
                    f"stand for a real one. Its phase collinearity is {collinearity[row]:.2f}, and "
                    f"measurement.min_collinearity is {settings.min_collinearity:g}. Leave it out."
                )
            measured[f"{test}_hz"] = np.where(paired < 0, np.nan, modes.hz[paired])
            measured[f"{test}_shapes"] = np.where(paired[:, None] < 0, np.nan, modes.shapes[paired])
        measurements.append(measured)
    arrays = {name: np.stack([measured[name] for measured in measurements]) for name in measurements[0]}
    return Measurements(arrays, file.get_identifiers())


def write_modes(
    path: Path, tests: Mapping[str, ModeArrays], sensors: SensorLayout, weighings: Mapping[str, float]
) -> None:
    """Write each test's modes by increasing frequency, as a table or, by the suffix, as a universal file."""
    orders = {test: [m for m in np.argsort(modes.hz) if modes.present[m]] for test, modes in tests.items()}
    sorted_modes = {
        test: (modes.hz[orders[test]], modes.shapes[orders[test]]) for test, modes in tests.items()
    }
    if path.suffix.casefold() in SUFFIXES:
        has_positions = not np.isnan(np.c_[sensors.at.positions, sensors.at.directions]).any()
        nodes = [str(i + 1) for i in range(len(sensors.names))] if has_positions else sensors.numbers
        if not all(nodes) or len(set(nodes)) < len(nodes):
            raise InputError(f"{path}: the sensors have neither positions nor numbers. Write a .csv file.")
        notes = [f"{name}={value:.9g}" for name, value in weighings.items() if not np.isnan(value)]
        universal.write_modes(
            path, sorted_modes, replace(sensors.at, points=nodes, axes=sensors.names), notes
        )
        return
    rows: list[list[object]] = []
    for test, (hz, shapes) in sorted_modes.items():
        for number, (frequency, shape) in enumerate(zip(hz.tolist(), shapes.tolist(), strict=True), 1):
            rows.append(
                [test, number, frequency, *shape, *(np.nan if rows else v for v in weighings.values())]
            )
    only_weighed = [[*[np.nan] * (3 + len(sensors.names)), *weighings.values()]]
    write_table(path, [*FILE_COLUMNS[1:], *sensors.names, *weighings], rows or only_weighed)


def describe_ambiguity(test: str, first: int, second: int) -> str:
    """Return the message for a mode that fits the nominal modes `first` and `second`, counted from 0."""
    return (
        f"a mode fits the model's {test} modes {min(first, second) + 1} and {max(first, second) + 1} about "
        "equally well. Check its shape, add the other mode or more sensors, or leave it out."
    )


def _match_sensor_shapes(
    file: ModalTest,
    nominal: Mapping[str, ModeArrays],
    sensors: SensorLayout,
    settings: ModalOptions,
    partial: bool,
) -> np.ndarray:
    """Return (modes, sensors).

    Unless the test is `partial`, every sensor and a table's weighings must be there.
    """
    table = file.groups is None
    rules = (settings.tolerance_m, settings.match == "name")
    measured = np.arange(len(file.channels.points)) if table else np.flatnonzero(file.get_measured_mask())
    matched = match(sensors, file.channels.select(measured), *rules)
    shapes = matched.read(file.shapes[:, measured])
    missing = matched.missing
    # A universal file's zeros mean no reading, except where the model does not move either.
    is_motionless = np.all([np.abs(modes.shapes).max(axis=0) < 1e-6 for modes in nominal.values()], axis=0)
    if not table and (fixed_sensors := [sensor for sensor in missing if is_motionless[sensor]]):
        shapes[:, fixed_sensors] = match(sensors, file.channels, *rules).read(file.shapes)[:, fixed_sensors]
        missing = {sensor: reason for sensor, reason in missing.items() if np.isnan(shapes[:, sensor]).all()}
    is_wide = (
        table and np.isnan(file.channels.positions).all() and set(file.channels.labels) <= {*sensors.names}
    )
    if missing and not is_wide and (not partial or not matched.projections):
        sensor, reason = min(missing.items())
        more = f" {len(missing) - 1} more of {len(sensors.names)} are unmatched too." * (len(missing) > 1)
        raise InputError(
            f"{file.path}: nothing matches the sensor {sensors.names[sensor]}: {reason}.{more} Check the "
            "units and axes, take the study's sensors from this file, or pass --partial if some were unread."
        )
    absent_columns = [sensors.names[sensor] for sensor in sorted(missing)]
    absent_columns += [name for name in settings.weighings if table and name not in file.weighings]
    if absent_columns and not partial:
        raise InputError(format_missing_columns(file.path, absent_columns))
    return shapes


def _parse_test_names(file: ModalTest, test_names: list[str], present: np.ndarray) -> np.ndarray:
    """Return each row's test, from a table's column."""
    if len(test_names) > 1 and not any(file.tests) and present.any():
        raise InputError(f"{file.path}: the header needs test ({' or '.join(test_names)}). Add it.")
    names = {normalise_name(f"{test}{ending}"): test for test in test_names for ending in ("", f"-{test}")}
    if len(test_names) == 1:
        names[""] = test_names[0]
    for row in np.flatnonzero(present).tolist():
        if normalise_name(cell := file.tests[row]) not in names:
            raise InputError(
                f"{file.path}, line {file.lines[row]}, column test: '{cell[:40]}' is no test of the model. "
                f"{suggest(cell, test_names)}"
            )
    return np.array([names.get(normalise_name(cell), "") for cell in file.tests])


def _assign_tests(
    file: ModalTest, modes: ModeArrays, present: np.ndarray, nominal: Mapping[str, ModeArrays]
) -> np.ndarray:
    """Return each mode's test in a universal file: that of FILE#TEST, that in its ID lines, or the one
    it fits.
    """
    test_names = list(nominal)
    selected_test = split_part(file.path)[1]
    if selected_test is not None and selected_test not in test_names:
        raise InputError(
            f"{file.path}: '{selected_test[:40]}' is no test of the model. "
            f"{suggest(selected_test, test_names)}"
        )
    if selected_test or len(test_names) == 1:
        return np.full(len(present), selected_test or test_names[0])
    named_tests = [
        [test for test in test_names if f"_{normalise_name(test)}_" in f"_{normalise_name(title)}_"]
        for title in file.tests
    ]
    tests = np.array([matches[0] if len(matches) == 1 else "" for matches in named_tests], dtype=object)
    groups = np.where(present & (tests == ""), np.asarray(file.groups), -1)
    for group in np.unique(groups[groups >= 0]):
        rows = np.flatnonzero(groups == group)[:MAX_MODES]
        each = {
            test: compute_pairing_costs(ModeArrays(modes.hz[rows], modes.shapes[rows]), nominal[test])
            for test in test_names
        }
        (cost, best_test), (second_cost, _) = sorted(
            (c[linear_sum_assignment(c)].mean(), t) for t, c in each.items()
        )[:2]
        if cost > MIN_COST_MARGIN or second_cost - cost < MIN_COST_MARGIN:
            raise InputError(
                f"{file.path}, line {file.lines[rows[0]]}: the modes fit none of the model's tests clearly "
                f"({', '.join(test_names)}). Name theirs in their ID lines, or like "
                f"'{file.path.name}#{best_test}'."
            )
        tests[groups == group] = best_test
    return tests


def _pair(
    file: ModalTest, test: str, rows: np.ndarray, modes: ModeArrays, reference: ModeArrays
) -> np.ndarray:
    """Return the row of each of the reference's modes, or -1. Rows above the model's range are left out."""
    if len(rows) > MAX_MODES:
        raise InputError(f"{file.path}: a test may have {MAX_MODES} modes. Add a column named specimen.")
    measured = ModeArrays(modes.hz[rows], modes.shapes[rows])
    cost = compute_pairing_costs(measured, reference)
    paired, partner = linear_sum_assignment(cost)
    similarity = compute_mac(measured.shapes, reference.shapes)
    fitting = similarity[paired, partner] > 0.3
    highest = np.nanmax(measured.hz[paired[fitting]], initial=0)
    for extra in np.setdiff1d(np.arange(len(rows)), paired):
        best_mode = int(cost[extra].argmin())
        duplicate = paired[partner == best_mode][0]
        if np.sum(measured.hz[paired] > measured.hz[extra]) > 1 or similarity[extra, best_mode] > 0.9:
            lines = sorted(file.lines[rows[i]] for i in (duplicate, extra))
            raise InputError(
                f"{file.path}, lines {lines[0]} and {lines[1]}: both fit the model's {test} mode "
                f"{best_mode + 1} best. Remove the spurious or repeated one ({measured.hz[duplicate]:.5g} "
                f"or {measured.hz[extra]:.5g} Hz), or give the model more modes."
            )
    # A higher mode than the model holds must not stand in for one that the test missed.
    is_dissimilar = ~fitting & ~np.isnan(measured.shapes[paired]).all(axis=1)
    beyond = is_dissimilar & (highest > 0) & (measured.hz[paired] > max(highest, 1.07 * reference.hz.max()))
    paired = paired[~beyond]
    partner = partner[~beyond]
    if ambiguity := find_ambiguous_pairing(
        ModeArrays(measured.hz[paired], measured.shapes[paired]), reference
    ):
        line = file.lines[rows[paired[ambiguity[0]]]]
        raise InputError(f"{file.path}, line {line}: {describe_ambiguity(test, *ambiguity[1:])}")
    ordered = np.full(len(reference.hz), -1)
    ordered[partner] = rows[paired]
    return ordered
