"""What all commands share: their options, and how they print a result or an error."""

import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TextIO

import typer

from eigentwin.cli import terminal
from eigentwin.platform.console import print_status
from eigentwin.platform.credentials import redact_secrets
from eigentwin.platform.errors import EigentwinError, InputError

if TYPE_CHECKING:
    from eigentwin.jobs.job import Job
    from eigentwin.platform.method import Section
    from eigentwin.platform.study.definition import Study

ResultPrinter = Callable[[Mapping[str, Any], "list[Section]"], None]
StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="A YAML file, or a built-in study's name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a setting, as in design.samples=500. Repeatable."
    ),
]
WorkspaceOption = Annotated[
    str | None,
    typer.Option(
        metavar="DIR",
        help="A directory or URI for results. Default: $EIGENTWIN_WORKSPACE, or ./eigentwin-workspace.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]


@contextmanager
def open_result_printer(json: bool) -> Iterator[ResultPrinter]:
    """Yield `print_result(result, sections)`, which prints `result` if `json`, and otherwise `sections`.

    An exception in the block becomes one message and an exit status.
    """
    with terminal.reserve_stdout() as output:

        def print_result(result: Mapping[str, Any], sections: "list[Section]") -> None:
            if json:
                print(terminal.format_json(result), file=output)
            else:
                terminal.show(sections, output)
            output.flush()

        try:
            yield print_result
        except EigentwinError as error:
            exit_with_error(str(error), error.exit_status, output)
        except KeyboardInterrupt:
            exit_with_error("Interrupted. The same command resumes the work.", 1, output)
        except BrokenPipeError:
            raise
        except OSError as error:
            exit_with_error(str(error), 1, output)
        except Exception as error:
            print_status(traceback.format_exc().rstrip())
            exit_with_error(f"{type(error).__name__}: {error}", 1, output)


@contextmanager
def open_job(
    name: str, overrides: list[str] | None, workspace: str | None, json: bool
) -> Iterator["tuple[Job, ResultPrinter]"]:
    """Like `open_result_printer`, with the job of the study `name`. Errors name the study's file."""
    with open_result_printer(json) as print_result:
        from eigentwin.jobs.job import Job
        from eigentwin.platform.storage.workspace import Workspace
        from eigentwin.platform.study.loader import prefix_errors_with_path, resolve_study_path

        study = load_study_with_overrides(name, overrides)
        with prefix_errors_with_path(resolve_study_path(name)):
            yield Job(study, Workspace(workspace), terminal.show_progress), print_result


def load_study_with_overrides(name: str, overrides: list[str] | None) -> "Study":
    """Load a study with its `--set` options."""
    from eigentwin.platform.study.loader import load_study, parse_value

    values = {}
    for override in overrides or ():
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: no value. Write KEY=VALUE, as in design.samples=500.")
        values[key.strip()] = parse_value(text, f"--set {key}")
    return load_study(name, values)


def exit_with_error(message: str, status: int, output: TextIO) -> NoReturn:
    message = redact_secrets(message)
    print_status(f"error: {message}")
    if "--json" in sys.argv:  # also when the arguments could not be parsed
        print(terminal.format_json({"error": message, "exit_status": status}), file=output, flush=True)
    sys.exit(status)


def build_summary(title: str, values: Mapping[str, Any], text: str = "") -> "Section":
    """Return a section that lists `values` by dotted key."""
    from eigentwin.platform.method import Section, Table
    from eigentwin.platform.settings import flatten

    return Section(title, text, [Table([], [list(item) for item in flatten(values).items()])])


def shorten_path(path: str) -> str:
    """Return `path` or its relative form, whichever is shorter."""
    return min(path, os.path.relpath(path), key=len)
