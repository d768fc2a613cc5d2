"""Labelled measurements: a table of specimens, with their readings and their true values."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from eigentwin.formats.tables.cells import split_part
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.reader import read_table
from eigentwin.formats.tables.table import TextTable
from eigentwin.platform.designs import Split
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import AUTO_FORMAT
from eigentwin.platform.instrument import load_readings
from eigentwin.platform.keys import hash_file, hash_values
from eigentwin.platform.method import Cases
from eigentwin.platform.reading import ReadOptions
from eigentwin.platform.study.definition import Study

FIRST_GROUP = 10**9
"""Specimens are numbered from here, past every simulated group."""
VALIDATION_INTERVAL = 5
"""One in this many of the specimens that are learnt from goes to the validation rows."""
MAX_VALUES = 200_000_000
_KEY_COLUMNS = ("specimen", "file")
_SUMMARY_ROW_NAMES = ("total", "sum", "mean", "average")


@dataclass(frozen=True)
class LabelledMeasurements:
    """`readings` (rows, readings), their `specimens` by id, and `truths` (rows,): numbers or class names."""

    specimens: np.ndarray
    readings: np.ndarray
    truths: dict[str, np.ndarray]

    def take(self, rows: np.ndarray | slice) -> "LabelledMeasurements":
        truths = {name: values[rows] for name, values in self.truths.items()}
        return LabelledMeasurements(self.specimens[rows], self.readings[rows], truths)


def is_held_out(specimen: str, fraction: float) -> bool:
    """Decide by a hash of the id alone, so that no specimen changes its split as others arrive."""
    return int(hash_values(specimen)[:8], 16) < fraction * 16**8


def list_labelled_files(study: Study) -> list[Path]:
    """Return the table, and every file that it names."""
    table = _load_table(study)
    if table is None:
        return []
    paths = filter(None, (_get_file(table, row) for row in range(len(table.rows))))
    return [table.path, *(split_part(path)[0] for path in paths)]


def compute_labelled_key(study: Study, held_out: bool = False) -> str | None:
    """Return a key of the measurements that are learnt from, or of the held-out ones. It builds nothing."""
    table = _load_table(study)
    if table is None or not (rows := _select_rows(study, table, held_out)):
        return None
    file_keys = [hash_file(split_part(path)[0]) for row in rows if (path := _get_file(table, row))]
    # A table that holds the readings itself may say in its titles what they are.
    content = table.header, table.units, [table.rows[row] for row in rows], file_keys or table.titles
    return hash_values(content, held_out or study.settings.retraining.weight)


def read_labelled(study: Study, held_out: bool = False) -> LabelledMeasurements | None:
    """Return the measurements that are learnt from, or the held-out ones. Either way, all are validated."""
    table = _load_table(study)
    if table is None:
        return None
    names = study.settings.method.truths(study)
    if not names:
        raise InputError(
            f"retraining.measurements: {study.settings.method.kind} cannot learn from labelled "
            "measurements. Remove the key."
        )
    truths = {name: _read_truth(study, table, name) for name in names}
    readings = _read_readings(study, table)
    _validate_readings(study, table, readings)
    table_rows = _select_rows(study, table, held_out)
    if not table_rows:
        return None
    rows = np.repeat(table_rows, [len(readings[row]) for row in table_rows])
    return LabelledMeasurements(
        np.array(table.read_text("specimen"))[rows],
        np.concatenate([readings[row] for row in table_rows]),
        {name: values[rows] for name, values in truths.items()},
    )


def append_labelled(study: Study, solved: Cases, split: Split = Split.TRAIN) -> Cases:
    """Return a split's rows, then each of its measurements `weight` times. A specimen is one group.

    Some specimens validate. Simulated rows alone would stop a fit as soon as it learnt where they are wrong.
    """
    labelled = read_labelled(study)
    if labelled is None:
        return solved
    specimen_indices = np.unique(labelled.specimens, return_inverse=True)[1]
    validation_mask = specimen_indices % VALIDATION_INTERVAL == VALIDATION_INTERVAL - 1
    split_mask = validation_mask if split == Split.VALIDATION else ~validation_mask
    labelled = labelled.take(split_mask)
    weight = study.settings.retraining.weight
    labels = study.settings.simulator.labels()
    if labelled.readings.size * weight > MAX_VALUES:
        raise InputError(
            f"retraining.weight: {weight} copies of the measurements pass {MAX_VALUES:,} values. Lower it."
        )
    cases = solved.take(np.zeros(len(labelled.readings), int))
    cases.x[:] = np.nan  # the method reads only what the measurements give
    for name, values in labelled.truths.items():
        if name in labels:
            cases.quantities[name][:] = [labels[name].classes.index(text) if text else -1 for text in values]
        elif name in study.parameters:
            cases.x[:, study.parameters.index(name)] = values
        else:
            cases.quantities[name][:] = values
    groups = FIRST_GROUP + specimen_indices[split_mask]
    cases = replace(cases, clean=labelled.readings.astype(solved.clean.dtype), groups=groups)
    return Cases.join([solved, cases.take(np.tile(np.arange(len(cases)), weight))])


def _load_table(study: Study) -> TextTable | None:
    path = study.settings.retraining.measurements
    if path is None:
        return None
    table = _read_table(study, path)
    _require_column(table, "specimen")
    spellings: dict[str, str] = {}
    for row, specimen in enumerate(table.read_text("specimen")):
        first_spelling = spellings.setdefault(specimen.casefold(), specimen)
        if first_spelling != specimen:
            raise InputError(  # as two ids, one specimen could be both learnt from and scored on
                f"{table.format_location(row, 'specimen')}: {specimen} and {first_spelling} differ only in "
                "case. Spell them alike, or tell them apart."
            )
        if not specimen:
            raise InputError(
                f"{table.format_location(row, 'specimen')}: it is empty. Give the specimen's id."
            )
        if normalise_name(specimen) in _SUMMARY_ROW_NAMES:
            raise InputError(
                f"{table.format_location(row, 'specimen')}: '{specimen}' is no specimen. Remove the row."
            )
    return table


def _read_table(study: Study, path: Path) -> TextTable:
    """`measurement.file_format` describes the table only if that is itself the measurement file."""
    file_format = getattr(study.settings.measurement, "file_format", AUTO_FORMAT)
    if file_format != AUTO_FORMAT:
        with suppress(InputError):
            table = read_table(path, _KEY_COLUMNS)
            if "file" in table.columns:
                return table
    return read_table(path, _KEY_COLUMNS, file_format=file_format)


def _require_column(table: TextTable, column: str) -> None:
    if normalise_name(column) not in table.columns:
        raise InputError(f"{table.path}: the header lacks {column}. Add that column.")


def _select_rows(study: Study, table: TextTable, held_out: bool) -> list[int]:
    """Return row indices in the order of their content, so that sorting the table makes no new model."""
    settings = study.settings.retraining
    fraction = settings.held_out if settings.weight else 1
    specimens = table.read_text("specimen")
    rows = [row for row, specimen in enumerate(specimens) if is_held_out(specimen, fraction) == held_out]
    return sorted(rows, key=lambda row: table.rows[row])


def _get_file(table: TextTable, row: int) -> Path | None:
    if "file" not in table.columns:
        return None
    name = table.rows[row][table.columns.index("file")]
    path = table.path.parent / name
    if not name.isprintable() or not split_part(path)[0].is_file():
        raise InputError(
            f"{table.format_location(row, 'file')}: there is no file {name!r:.100}. Paths are relative to "
            "the table."
        )
    return path


def _read_readings(study: Study, table: TextTable) -> list[np.ndarray]:
    """Return each table row's measurements (rows, readings): those in its file, or that in its columns."""
    instrument = study.instrument
    if "file" not in table.columns:
        readings, _ = load_readings(instrument, table.path, ReadOptions())
        if len(readings) != len(table.rows):
            raise InputError(
                f"{table.path}: its {len(table.rows)} rows hold {len(readings)} measurements. "
                "Name files in a column `file`."
            )
        return list(readings[:, None])
    paths = filter(None, [_get_file(table, row) for row in range(len(table.rows))])
    given_names = [name for name in instrument.given if normalise_name(name) in table.columns]
    readings_by_row = []
    for path, values in zip(paths, table.read_numbers(given_names).tolist(), strict=True):
        given = {name: value for name, value in zip(given_names, values, strict=True) if not np.isnan(value)}
        readings_by_row.append(load_readings(instrument, path, ReadOptions(given=given))[0])
    return readings_by_row


def _validate_readings(study: Study, table: TextTable, readings_by_row: list[np.ndarray]) -> None:
    specimen_by_content: dict[bytes, str] = {}
    for line, specimen, readings in zip(
        table.lines, table.read_text("specimen"), readings_by_row, strict=True
    ):
        missing_columns = np.flatnonzero(np.isnan(readings).any(axis=0))
        if len(missing_columns):
            raise InputError(
                f"{table.path}, line {line}: the measurement lacks "
                f"{study.instrument.labels[missing_columns[0]]}. "
                "A labelled one needs every reading: complete it, or remove the row."
            )
        for row in readings:  # under two ids, it could be both learnt from and scored on
            first_specimen = specimen_by_content.setdefault(row.tobytes(), specimen)
            if first_specimen != specimen:
                raise InputError(
                    f"{table.path}, line {line}: {specimen} has the very readings of {first_specimen}. "
                    "Remove one."
                )


def _read_truth(study: Study, table: TextTable, name: str) -> np.ndarray:
    """Return the column `name` (rows,): class names, with "" where none applies, or numbers."""
    _require_column(table, name)
    if label := study.settings.simulator.labels().get(name):
        classes = {text.casefold(): text for text in label.classes} | {"": ""}
        cells = table.read_text(name)
        for row, cell in enumerate(cells):
            if cell.casefold() not in classes or (label.healthy and not cell):
                raise InputError(
                    f"{table.format_location(row, name)}: {cell!r:.40} is no class. "
                    f"{suggest(cell, label.classes)}"
                )
        return np.array([classes[cell.casefold()] for cell in cells])
    values = table.read_numbers([name])[:, 0]
    if np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        raise InputError(
            f"{table.format_location(row, name)}: it is empty. Give the true value, or remove the row."
        )
    prior = study.space.priors.get(name)
    if prior and not prior.scale:
        low, high = prior.extremes
        outside = (values < low) | (values > high)
        if outside.any():
            row = int(outside.argmax())
            raise InputError(
                f"{table.format_location(row, name)}: {values[row]:g} is outside the prior, {low:g} to "
                f"{high:g}. Check its unit, or widen the prior."
            )
    return values
