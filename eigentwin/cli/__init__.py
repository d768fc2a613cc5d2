"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import atexit
import gc
import sys

import typer

from eigentwin.cli import clusters, files, models, operation, studies
from eigentwin.cli.common import exit_with_error
from eigentwin.platform.errors import InputError

app = typer.Typer(
    help="Structural digital twins: solve a model many times, learn to invert it, and answer measurements.",
    epilog="Start with: eigentwin run blade. Exit status: 0 done, 2 bad input, 1 anything else.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for group in (studies, models, files, operation, clusters):
    for command in group.COMMANDS:
        app.command()(command)


def main() -> None:
    """Run a command. Bad input, Ctrl-C and a full disk each give one message and no traceback."""
    # Collecting the objects of torch and MLflow takes half a second while they load, and again at the end.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="eigentwin", standalone_mode=False))
    except typer.TyperException as error:
        exit_with_error(
            f"{error.format_message()} See `eigentwin --help`.", InputError.exit_status, sys.stdout
        )
