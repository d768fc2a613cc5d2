"""The options with which `read` and `predict` state a file's format."""

from typing import TYPE_CHECKING, Annotated

import typer

from eigentwin.platform.errors import InputError

if TYPE_CHECKING:
    from eigentwin.platform.file_format import FileFormat


def _make_option(name: str, metavar: str, description: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(
        name, metavar=metavar, help=description, rich_help_panel="File format"
    )
    return option


ColumnOption = Annotated[
    list[str] | None,
    _make_option(
        "--column",
        "HEADER=ROLE",
        "A column's role, its unit in square brackets, or both; or HEADER=ignore. Repeatable.",
    ),
]
SeparatorOption = Annotated[
    str | None, _make_option("--separator", "MARK", "comma, semicolon, tab, space, bar, or the character.")
]
DecimalOption = Annotated[str | None, _make_option("--decimal", "MARK", "The decimal mark: point or comma.")]
EncodingOption = Annotated[str | None, _make_option("--encoding", "NAME", "A text encoding, such as cp1251.")]
SkipLinesOption = Annotated[
    str | None, _make_option("--skip-lines", "LINES", "Lines that are not part of the table, as in 2-4,9.")
]
DateOrderOption = Annotated[str | None, _make_option("--date-order", "ORDER", "day-first or month-first.")]
AxesOption = Annotated[
    str | None, _make_option("--axes", "AXES", "The axes of a universal file's modes: local or global.")
]


def parse_file_format(
    column: list[str] | None,
    separator: str | None,
    decimal: str | None,
    encoding: str | None,
    skip_lines: str | None,
    date_order: str | None,
    axes: str | None,
) -> "FileFormat":
    """Validate the values of the options above."""
    from eigentwin.platform.file_format import FileFormat

    columns = {}
    for text in column or ():
        header, _, role = text.rpartition("=")
        if not header:
            raise InputError(f"--column: expected HEADER=ROLE, as in 'Messzeit=time [s]'; got '{text}'.")
        columns[header.strip()] = role
    return FileFormat.parse(
        {
            "columns": columns,
            "separator": separator,
            "decimal": decimal,
            "encoding": encoding,
            "skip_lines": skip_lines.replace(" ", "").split(",") if skip_lines else [],
            "date_order": date_order,
            "axes": axes,
        }
    )
