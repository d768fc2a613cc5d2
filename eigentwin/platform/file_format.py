"""What a user states about a file that the readers cannot determine from its content."""

import codecs
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, ValidationError, field_validator, model_validator

from eigentwin.platform.errors import InputError
from eigentwin.platform.settings import Settings

IGNORE = "ignore"
"""The role of a column that no reader uses."""
MAX_SKIPPED_LINES = 10_000_000
_SEPARATOR_NAMES = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " ", "bar": "|"}
_DECIMAL_NAMES = {"point": ".", "comma": ","}


class ColumnFormat(Settings):
    """role: the standard name under which the column is read, such as `time` or a sensor's, or `ignore`.
    unit: the unit of its values. It replaces the header's.
    """

    role: str | None = Field(None, min_length=1)
    unit: str | None = Field(None, min_length=1)


def _parse_column(value: Any) -> Any:
    """Expand the short forms `ROLE`, `ROLE [UNIT]` and `[UNIT]`. YAML parses the last as a list."""
    if isinstance(value, list) and len(value) == 1:
        return {"unit": str(value[0])}
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"([^\[\]]*?)\s*(?:\[([^\[\]]+)\])?", value.strip())
    if not match or not any(match.groups()):
        raise ValueError(f"expected ROLE, 'ROLE [UNIT]' or '[UNIT]'; got '{value}'")
    return {"role": match[1] or None, "unit": match[2]}


LineRange = Annotated[str, Field(coerce_numbers_to_str=True, pattern=r"^[1-9]\d*(-[1-9]\d*)?$")]


class FileFormat(Settings):
    """The `file_format` block of a study, and the options of `read` and `predict` with the same names.

    columns: role and unit by column header, or by `#N` for the Nth column.
    separator, decimal, encoding: of a text table.
    skip_lines: line numbers and ranges, from 1, that are not part of the table.
    date_order: the order of day and month in dates such as 03/04/2026.
    axes: whether a universal file's modes are in each node's `local` axes or in `global` axes.
    """

    columns: dict[
        Annotated[str, Field(coerce_numbers_to_str=True)],
        Annotated[ColumnFormat, BeforeValidator(_parse_column)],
    ] = Field({})
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skip_lines: list[LineRange] = Field([])
    date_order: Literal["day-first", "month-first"] | None = None
    axes: Literal["local", "global"] | None = None
    _optional_columns: frozenset[str] = PrivateAttr(frozenset())

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, value: str | None) -> str | None:
        separator = _SEPARATOR_NAMES.get(value or "", value)
        if separator is not None and not re.fullmatch(r"[\t ,;|:~^!$&*@_]", separator):
            raise ValueError(
                f"expected comma, semicolon, tab, space, bar or a punctuation mark; got '{value}'"
            )
        return separator

    @field_validator("decimal")
    @classmethod
    def _validate_decimal(cls, value: str | None) -> str | None:
        decimal = _DECIMAL_NAMES.get(value or "", value)
        if decimal not in (None, ".", ","):
            raise ValueError(f"expected point or comma; got '{value}'")
        return decimal

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError(f"expected a text encoding such as utf-8 or cp1251; got '{value}'") from None
        return codecs.lookup(value).name

    @model_validator(mode="after")
    def _validate_line_ranges(self) -> Self:
        for lines in self.get_skipped_ranges():
            if not lines or lines[-1] > MAX_SKIPPED_LINES:
                raise ValueError(
                    f"skip_lines needs increasing ranges up to {MAX_SKIPPED_LINES:,}; "
                    f"got {lines.start}-{lines.stop - 1}"
                )
        return self

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    def get_skipped_ranges(self) -> list[range]:
        """Return `skip_lines` as ranges of line numbers, which count from 1."""
        bounds = [[int(bound) for bound in text.split("-")] for text in self.skip_lines]
        return [range(pair[0], pair[-1] + 1) for pair in bounds]

    def merge(self, overrides: "FileFormat") -> "FileFormat":
        """Return this format with the stated keys of `overrides`. Columns are merged by header.

        This format's columns become optional, because a study's format serves many files.
        """
        stated = {key: value for key, value in overrides if value}
        merged = self.model_copy(update=stated | {"columns": self.columns | overrides.columns})
        merged._optional_columns = frozenset(self.columns.keys() - overrides.columns.keys())
        return merged

    def is_optional_column(self, key: str) -> bool:
        """Return whether a file may lack the column `key` of `columns`."""
        return key in self._optional_columns

    @classmethod
    def parse(cls, value: "FileFormat | Mapping[str, Any] | None") -> "FileFormat":
        """Validate a mapping with this class's keys. Raises InputError that names the invalid key."""
        if isinstance(value, FileFormat):
            return value
        try:
            return cls.model_validate(value or {})
        except ValidationError as error:
            details = error.errors()[0]
            key = ".".join(["file_format", *map(str, details["loc"])])
            if details["type"] == "value_error":
                raise InputError(f"{key}: {details['ctx']['error']}.") from None
            raise InputError(f"{key}: {details['msg']}; got {details['input']!r}.") from None


AUTO_FORMAT = FileFormat()
"""Nothing is stated, so everything is determined from the file."""


def suggest_column(header: str, example: str) -> str:
    """Return the remedy for a column that is not understood. `example` is a value of `--column`."""
    return f"State it with --column '{header}={example}', or under file_format.columns in the study."


def suggest_option(key: str, example: str) -> str:
    """Return the remedy that sets the `FileFormat` field `key` to `example`."""
    return f"State it with --{key.replace('_', '-')} {example}, or as file_format.{key} in the study."
