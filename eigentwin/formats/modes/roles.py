"""The roles of a modal table's columns.

An unused column that could change a frequency or a sign is rejected.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from eigentwin.formats import units
from eigentwin.formats.modes.columns import DAMPING, MODE
from eigentwin.formats.tables.clocks import is_constant, is_time_name
from eigentwin.formats.tables.headers import normalise_name, strip_unit
from eigentwin.formats.tables.identifiers import fill_down, find_specimen_column
from eigentwin.formats.tables.table import TextTable
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import suggest_column

MAGNITUDE = ("amplitude", "magnitude", "mag", "amp", "abs")
REAL_PART = ("real_part", "real", "re")
IMAGINARY_PART = ("imaginary", "imag", "im", "imaginary_part", "imag_part")
PHASE = ("phase", "phase_angle", "angle")
_PART_WORDS = "|".join((*REAL_PART, *MAGNITUDE))
_PART_AFFIX = re.compile(f"^({_PART_WORDS})_|_({_PART_WORDS})$")
_QUALITY_NAME = re.compile(
    r"(^|_)(e?mac|mpc|mpd|mcf|std|sigma|uncertainty|coherence|complexity|collinearity|damping|error)(_|$)"
)
_COMPUTED_NAME = re.compile(r"(^|_)(fe[am]?|model|predicted|simulated|analytical|numerical|calculated)(_|$)")
"""A column of such a name holds no measurement."""
_MEASURED_NAME = re.compile(r"measured|identified|exp|experiment(al)?|ema|oma")
_IMAGINARY_STEM = re.compile(r"im|imag|imagin\w+|quad(rature)?")
_MOTION_UNITS = ("m", "m/s", "m/s²", "m/N", "m/s/N", "1/kg", "V", "dB")
_NAMED_FREQUENCY_RATIO = 4.0
"""A column named or dimensioned like a frequency is a second one within this factor.

An uncertainty is smaller.
"""
_UNNAMED_FREQUENCY_RATIO = 1.25
"""Any other column is a second frequency if, for three modes or more, it is within this factor."""
_SECOND_SHAPE_MAC = 0.8
"""A simulated shape beside the measured one is at least this similar to it."""
_EQUAL_FREQUENCY_RATIO = 1.001
"""Within this factor two columns hold the same frequencies, as in Hz and in rad/s."""


@dataclass(frozen=True)
class ShapeColumns:
    """The columns of one channel: its value, which may be a real part or a magnitude, and the other part."""

    value: int
    imaginary: int | None = None
    phase: int | None = None

    def __iter__(self) -> Iterator[int]:
        return (column for column in (self.value, self.imaginary, self.phase) if column is not None)


def get_channel_name(table: TextTable, column: int) -> str:
    """Return a column's normalised name without its unit and without a word such as `mag` or `real`."""
    return _PART_AFFIX.sub("", strip_unit(table.names[column]))


def combine_names(name: str, words: Sequence[str]) -> list[str]:
    """Return NAME_WORD and WORD_NAME for each of `words`."""
    return [combined for word in words for combined in (f"{name}_{word}", f"{word}_{name}")]


def find_shape_columns(table: TextTable, column: int, is_only_value: bool = False) -> ShapeColumns:
    """Find the imaginary part or the phase of `column`: NAME_imag, or for a long table's only value
    just imag.
    """
    name = get_channel_name(table, column)
    imaginary = table.find(*combine_names(name, IMAGINARY_PART), *(IMAGINARY_PART if is_only_value else ()))
    if imaginary is not None:
        return ShapeColumns(column, imaginary=imaginary)
    is_magnitude = _has_word(table, column, MAGNITUDE)
    bare_names = PHASE if is_magnitude else PHASE[:2]  # beside signed values, an angle is no phase
    phase = table.find(*combine_names(name, PHASE), *(bare_names if is_only_value else ()))
    if phase is None and is_magnitude and name != strip_unit(table.names[column]):
        phase = table.find(f"{name}_deg", f"{name}_rad")
    return ShapeColumns(column, phase=phase)


def find_sensor_columns(table: TextTable, sensors: Mapping[str, str], frequency: int) -> dict[str, int]:
    """Return the value column of each sensor in a wide table. `sensors` maps column names to sensors."""
    sensor_names = set(map(normalise_name, sensors))
    columns: dict[str, int] = {}
    for name, sensor in sensors.items():
        column = (
            None if sensor in columns else table.find(name, *combine_names(name, (*REAL_PART, *MAGNITUDE)))
        )
        if column is not None and _is_angle(table, column):  # NAME_deg, beside NAME_mag
            magnitude = table.find(*combine_names(name, MAGNITUDE))
            column = column if magnitude is None else magnitude
        if column is None or column == frequency:
            continue
        if normalise_name(table.names[column]) not in sensor_names - {normalise_name(name)}:
            columns[sensor] = column
    return columns


def infer_sensor_columns(table: TextTable, frequency: int) -> dict[str, int]:
    """Return the value column of each channel in a wide table, where no model names the sensors."""
    labels = {frequency, find_specimen_column(table, allow_ids=False)}
    labels |= {table.find(*names) for names in (MODE, DAMPING, ["test"])}
    first_row = table.rows[0]
    candidates = [
        column
        for column, name in enumerate(table.names)
        if name
        and column not in labels
        and not is_time_name(name)
        and (table.has_numbers(column) or (not first_row[column] and column > frequency))
        and (column > frequency or not _is_key_column(table, column))
    ]
    motions = [column for column in candidates if _can_be_motion(table, column)] or candidates
    shapes = [find_shape_columns(table, column) for column in motions]
    other_parts = {column for shape in shapes for column in shape if column != shape.value}
    return {
        table.names[shape.value] if len([*shape]) == 1 else get_channel_name(table, shape.value): shape.value
        for shape in shapes
        if shape.value not in other_parts
    }


def reject_second_frequency(
    table: TextTable, frequency: int, hz: np.ndarray, used_columns: Collection[int | None]
) -> None:
    """Raise InputError if an unused column may hold the measured frequencies instead of `frequency`."""
    if frequency in table.stated_columns:
        return
    for column in _get_unused_numbers(table, used_columns):
        unit = table.get_unit(column)
        name = table.columns[column]
        is_setting = is_constant(table, column) and len(np.unique(hz)) > 1  # such as the sampling rate
        if is_setting or _COMPUTED_NAME.search(name) or name.startswith("damped_"):
            continue
        is_named = (
            units.can_convert(unit, "Hz")
            or re.search("freq|^fn?(_|$)", name)
            or _MEASURED_NAME.fullmatch(name)
        )
        if not is_named and (units.is_known_unit(unit) or len(np.unique(hz[~np.isnan(hz)])) < 3):
            continue
        scale = table.get_factor(column if units.can_convert(unit, "Hz") else frequency, "Hz")
        try:
            ratios = scale * table.read_numbers([column])[:, 0] / hz
        except InputError:  # text in a column that is not used
            continue
        ratios = ratios[ratios > 0]
        factors = np.maximum(ratios, 1 / ratios)
        if not len(factors) or factors.max() < _EQUAL_FREQUENCY_RATIO:
            continue
        if is_named:
            is_frequency = np.median(factors) < _NAMED_FREQUENCY_RATIO
        else:
            is_frequency = len(factors) >= 3 and factors.max() < _UNNAMED_FREQUENCY_RATIO
        if is_frequency:
            raise InputError(
                f"{table.path}: the columns '{table.file_header[frequency]}' and "
                f"'{table.file_header[column]}' may "
                f"both hold the measured frequencies. {suggest_column('HEADER', 'frequency')}"
            )


def reject_lost_signs(
    table: TextTable,
    shapes: Sequence[ShapeColumns],
    values: np.ndarray,
    mode_of_row: np.ndarray,
    used_columns: Collection[int | None],
) -> None:
    """Raise InputError if an unused column may hold the phase, the sign or the imaginary part of the shapes.

    values: (rows, shapes), as read. mode_of_row: (rows,), which differs in every row of a wide table.
    """
    incomplete = [shape.value for shape in shapes if len([*shape]) == 1]
    if not incomplete:
        return
    is_long = len(np.unique(mode_of_row)) < len(mode_of_row)
    is_unsigned = not (values[:, [len([*shape]) == 1 for shape in shapes]].real < 0).any()
    # Orthogonal modes change sign somewhere, so several modes without a negative value are suspect.
    lacks_signs = is_unsigned and len(np.unique(mode_of_row)) > 1
    unused_columns = _get_unused_numbers(table, used_columns, allow_signs=True)
    stems = {column: re.sub(r"[\d_]", "", strip_unit(table.names[column])) for column in unused_columns}
    for column in unused_columns:
        # Ph1, Ph2 and Ph3 beside three sensors pair with them by position, whatever their name.
        series = [other for other in unused_columns if stems[other] == stems[column]]
        if is_long:
            partners = incomplete[:1] if _is_shape_like(table, column, mode_of_row) else []
        else:
            partners = [
                value_column
                for value_column in incomplete
                if f"_{get_channel_name(table, value_column)}_" in f"_{table.columns[column]}_"
            ]
            if not partners and len(series) == len(incomplete) > 1:
                partners = [sorted(incomplete)[series.index(column)]]
        is_part = _IMAGINARY_STEM.fullmatch(stems[column]) or any(
            _has_word(table, value_column, (*REAL_PART, *MAGNITUDE[1:3], "abs")) for value_column in partners
        )
        is_quality = _QUALITY_NAME.search(table.columns[column])
        if (is_unsigned and _is_angle(table, column)) or (
            partners and not is_quality and (is_part or lacks_signs)
        ):
            header = table.get_column_key(column)
            channel = "" if is_long else f"{get_channel_name(table, (partners or incomplete)[0])} "
            if _is_angle(table, column):
                role = f"phase [{get_unit(table, column)}]"
            elif _IMAGINARY_STEM.fullmatch(stems[column]) or not is_unsigned:
                role = "imag"
            else:
                role = "phase [deg]"
            raise InputError(
                f"{table.describe_column(column)}: it may hold the phase, the sign or the imaginary part of "
                f"the shapes. {suggest_column(header, channel + role)} The roles are phase [deg], "
                f"phase [rad] and imag. If it has none of them, use '{header}=ignore'."
            )
    # With one point there is no change of sign to lose.
    magnitude_words = MAGNITUDE if is_long or len(shapes) > 1 else ()
    magnitudes = [
        column
        for column in incomplete
        if _has_word(table, column, magnitude_words) or re.fullmatch(r"\|.+\|", table.names[column])
    ]
    if magnitudes and lacks_signs and magnitudes[0] not in table.stated_columns:
        raise InputError(
            f"{table.describe_column(magnitudes[0])}: magnitudes without a phase lack the shapes' signs. "
            "Add the phase. If they are signed values, give the column the role `value` or its sensor's "
            f"name. {suggest_column(table.file_header[magnitudes[0]], 'value')}"
        )


def reject_second_shape(
    table: TextTable, shapes: Sequence[ShapeColumns], used_columns: Collection[int | None]
) -> None:
    """Raise InputError if an unused column is nearly proportional to a signed shape column.

    It must be named after that column, or be named `measured`.
    """
    for column in _get_unused_numbers(table, used_columns):
        if _COMPUTED_NAME.search(table.columns[column]):
            continue
        for shape in shapes:
            name = get_channel_name(table, shape.value)
            is_named = f"_{name}_" in f"_{table.columns[column]}_" or (
                len(shapes) == 1 and _MEASURED_NAME.match(table.columns[column])
            )
            if shape.value in table.stated_columns or not is_named:
                continue
            first, second = np.nan_to_num(table.read_numbers([shape.value, column]).T)
            is_similar = (first @ second) ** 2 > _SECOND_SHAPE_MAC * (first @ first) * (second @ second)
            if (
                is_similar
                and (second < 0).any()
                and not np.allclose(first * (second @ first), second * (first @ first))
            ):
                raise InputError(
                    f"{table.path}: the columns '{table.file_header[shape.value]}' and "
                    f"'{table.file_header[column]}' may both hold the measured shape. "
                    f"{suggest_column('HEADER', name)} If the second is the imaginary part, use "
                    f"'{table.get_column_key(column)}={name} imag'."
                )


def get_unit(table: TextTable, column: int) -> str:
    """Return a column's unit, which for an angle may also be the last word of its name."""
    last_word = table.columns[column].rpartition("_")[2]
    return table.get_unit(column) or (last_word if units.can_convert(last_word, "rad") else "")


def _is_angle(table: TextTable, column: int) -> bool:
    return units.can_convert(get_unit(table, column), "rad")


def _has_word(table: TextTable, column: int, words: Sequence[str]) -> bool:
    name = strip_unit(table.names[column])
    return any(name == word or name.startswith(f"{word}_") or name.endswith(f"_{word}") for word in words)


def _get_unused_numbers(
    table: TextTable, used_columns: Collection[int | None], allow_signs: bool = False
) -> list[int]:
    """Return the columns outside `used_columns` that hold numbers.

    `allow_signs` adds those without a header, and those that hold + or -, or any two different texts.
    """
    return [
        column
        for column, name in enumerate(table.names)
        if (name or (allow_signs and column and not table.file_header[column]))
        and column not in used_columns
        and column not in table.stated_columns
        and (table.has_numbers(column) or (allow_signs and _can_be_signs(table.read_text(column))))
    ]


def _can_be_signs(cells: Sequence[str]) -> bool:
    texts = set(cells) - {""}
    return len(texts) == 2 or texts in ({"+"}, {"-"})


def _is_shape_like(table: TextTable, column: int, mode_of_row: np.ndarray) -> bool:
    """Return whether a column differs between the points of a mode, and is not the same for every mode."""
    by_mode: dict[int, list[str]] = {}
    for mode, cell in zip(mode_of_row.tolist(), table.read_text(column), strict=True):
        by_mode.setdefault(mode, []).append(cell)
    varies_by_point = any(len(set(cells) - {""}) > 1 for cells in by_mode.values())
    is_row_count = table.read_text(column) == [str(row + 1) for row in range(len(mode_of_row))]
    return (
        varies_by_point
        and not is_row_count
        and (len(by_mode) == 1 or len(set(map(tuple, by_mode.values()))) > 1)
    )


def _can_be_motion(table: TextTable, column: int) -> bool:
    """Return False for a quality index, and for a unit that no mode shape has, such as Hz, % or kg."""
    unit = table.get_unit(column)
    if _QUALITY_NAME.search(table.columns[column]):
        return False
    if not units.is_known_unit(unit) or (
        not table.units[column] and len(unit) == 1
    ):  # as in deck_s, for south
        return True
    is_strain = units.can_convert(unit, "strain") and unit not in ("%", "percent")
    return is_strain or any(units.can_convert(unit, motion) for motion in (*_MOTION_UNITS, "rad"))


def _is_key_column(table: TextTable, column: int) -> bool:
    """Return whether a column before `mode` counts the rows, or has a value for each set of repeating
    modes.
    """
    mode = table.find(*MODE)
    if mode is None or column > mode:
        return False
    cells = fill_down(table, column)
    modes = fill_down(table, mode)
    return all(map(str.isdigit, cells)) or max(len(set(cells)), len(set(modes))) < len(cells)
