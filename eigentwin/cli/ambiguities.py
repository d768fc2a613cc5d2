"""The instruments' checks that depend on a model or an option, which `read` lists and does not raise."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from eigentwin.formats.modes.tables import parse_modes
from eigentwin.formats.signal import Signal
from eigentwin.formats.signals.files import UNSTATED, reject_unknown_units
from eigentwin.formats.signals.unitless import require_acceleration_power
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.formats.tables.table import TextTable
from eigentwin.formats.units import is_known_unit, split_any_unit
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import suggest_column


def collect_errors(*checks: Callable[[], object]) -> list[str]:
    """Run `checks`, and return the message of each InputError that they raise."""
    messages = []
    for check in checks:
        try:
            check()
        except InputError as error:
            messages.append(str(error))
    return messages


def list_unknown_units(table: TextTable) -> list[str]:
    """Return a message for each column of numbers whose unit is given and not known."""
    units = [unit or split_any_unit(name)[1] for name, unit in zip(table.names, table.units, strict=True)]
    return [
        f"{table.describe_column(column)}: the unit '{unit[:40]}' is not known, so it cannot be converted. "
        + suggest_column(table.get_column_key(column), "[UNIT]")
        for column, unit in enumerate(units)
        if unit and table.names[column] and not is_known_unit(unit) and table.has_numbers(column)
    ]


def list_spectrum_ambiguities(table: TextTable, signals: Sequence[Signal]) -> list[str]:
    """Return a message for each of `signals` whose unit is unknown, or whose quantity is not stated."""
    stated_names = [table.names[column] for column in sorted(table.stated_columns)]
    messages = collect_errors(*(partial(reject_unknown_units, [signal]) for signal in signals))
    for signal in signals:
        if signal.kind == UNSTATED:
            sensor_names = [name for name in stated_names if name in signal.names]
            errors = collect_errors(partial(require_acceleration_power, signal, sensor_names))
            messages += [
                f"{error} A column with the name of a model's sensor needs neither." for error in errors
            ]
    return messages


def list_mode_ambiguities(table: TextTable, channel_names: Sequence[str]) -> list[str]:
    """Return the modal instrument's error if a column such as `P1 j` is no sensor of its own beside `P1`."""
    names = set(map(normalise_name, channel_names))
    sensors = {
        name: name
        for name in names
        if not any(name[: separator.start()] in names for separator in re.finditer("_", name))
    }
    return collect_errors(partial(parse_modes, table, sensors, ())) if len(sensors) < len(names) else []
