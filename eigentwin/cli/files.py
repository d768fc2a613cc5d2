"""The command that shows what a measurement file holds."""

from pathlib import Path
from typing import Annotated

import typer

from eigentwin.cli import read_options
from eigentwin.cli.common import Json, open_result_printer


def read(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A table, a universal file or an FE result. A sheet: FILE#SHEET."
        ),
    ],
    json: Json = False,
    column: read_options.ColumnOption = None,
    separator: read_options.SeparatorOption = None,
    decimal: read_options.DecimalOption = None,
    encoding: read_options.EncodingOption = None,
    skip_lines: read_options.SkipLinesOption = None,
    date_order: read_options.DateOrderOption = None,
    axes: read_options.AxesOption = None,
) -> None:
    """Show what is read from a measurement file: its kind, points, units and first values."""
    with open_result_printer(json) as print_result:
        from eigentwin.cli.contents import build_sections, describe_file

        file_format = read_options.parse_file_format(
            column, separator, decimal, encoding, skip_lines, date_order, axes
        )
        description = describe_file(file, file_format)
        print_result(description, [] if json else build_sections(description))


COMMANDS = [read]
