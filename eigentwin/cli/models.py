"""The commands that use registered models."""

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from eigentwin.cli import terminal
from eigentwin.cli.common import (
    Json,
    WorkspaceOption,
    build_summary,
    open_result_printer,
)
from eigentwin.cli.read_options import (
    AxesOption,
    ColumnOption,
    DateOrderOption,
    DecimalOption,
    EncodingOption,
    SeparatorOption,
    SkipLinesOption,
    parse_file_format,
)
from eigentwin.platform.errors import EigentwinError, InputError

ModelName = Annotated[
    str, typer.Argument(metavar="MODEL", help="NAME, NAME@ALIAS, NAME/VERSION or a directory.")
]


def predict(
    model: ModelName,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The measurement.")],
    draws: Annotated[int, typer.Option(help="Posterior draws for each measurement.")] = 1000,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the draws.")] = 0,
    partial: Annotated[
        bool, typer.Option("--partial", help="Accept a file that lacks some sensors.")
    ] = False,
    refine: Annotated[
        bool, typer.Option("--refine", help="Correct the answer against the simulator.")
    ] = False,
    resimulate: Annotated[
        bool, typer.Option("--resimulate", help="Solve the posterior's draws, and predict every reading.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Give estimates for a measurement that does not fit the model.")
    ] = False,
    given: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE", help="A known value that the file lacks, in SI units. Repeatable."
        ),
    ] = None,
    at: Annotated[
        list[str] | None,
        typer.Option(help="A moment of a strain log: 12.5 (s), 10:14 (their mean), peak or all. Repeatable."),
    ] = None,
    zero: Annotated[
        str | None, typer.Option(help="The log's unloaded moment or window, such as 0:2, or none.")
    ] = None,
    specimen: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Log the prediction under this id: one for all, or one for each."),
    ] = None,
    log: Annotated[
        bool, typer.Option("--log", help="Log the prediction under the file's specimen ids.")
    ] = False,
    export: Annotated[
        list[Path] | None, typer.Option(help="Write the updated structure to this file. Repeatable.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Write a table (.csv or .parquet) with a row for each measurement."
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write the results with figures.")
    ] = None,
    column: ColumnOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    skip_lines: SkipLinesOption = None,
    date_order: DateOrderOption = None,
    axes: AxesOption = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Predict from a measurement with a registered model."""
    with open_result_printer(json) as print_result:
        from eigentwin.platform.method import Request, Services
        from eigentwin.platform.storage.workspace import Workspace
        from eigentwin.reports.prediction import describe_results
        from eigentwin.serving.predictor import predict_file

        read_options = {
            "partial": partial,
            "given": _parse_given(given or ()),
            "at": at or (),
            "zero": zero,
            "specimen": specimen or (),
            "file_format": parse_file_format(
                column, separator, decimal, encoding, skip_lines, date_order, axes
            ),
        }
        loaded_model, prediction = predict_file(
            model,
            file,
            Workspace(workspace),
            Request(draws, seed, refine, resimulate, tuple(export or ()), force),
            read_options,
            log=log or bool(specimen),
            table_path=output,
            page_path=report,
            services=Services(progress=terminal.show_progress),
        )
        print_result(prediction, [] if json else describe_results(loaded_model, prediction["results"]))


def _parse_given(items: Iterable[str]) -> dict[str, float]:
    """Parse texts like `length=2.28` into values by name."""
    values: dict[str, float] = {}
    for item in items:
        name, _, text = item.partition("=")
        try:
            value = float(text)
        except ValueError:
            raise InputError(
                f"given: {item!r:.100} is not NAME=NUMBER. Write one like length=2.28."
            ) from None
        if name.strip() in values:
            raise InputError(f"given: {name.strip()} is given twice. Give it once.")
        values[name.strip()] = value
    return values


def serve(
    model: ModelName,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Beyond loopback, set $EIGENTWIN_SERVE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port, or 0 for any.")] = 5001,
    max_megabytes: Annotated[int, typer.Option(min=1, max=200, help="The largest request.")] = 16,
    column: ColumnOption = None,
    separator: SeparatorOption = None,
    decimal: DecimalOption = None,
    encoding: EncodingOption = None,
    skip_lines: SkipLinesOption = None,
    date_order: DateOrderOption = None,
    axes: AxesOption = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Predict over HTTP, with MLflow's scoring protocol, until Ctrl-C."""
    with open_result_printer(json) as print_result, suppress(KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        from eigentwin.platform.storage.workspace import Workspace
        from eigentwin.serving.authentication import load_token
        from eigentwin.serving.predictor import Predictor
        from eigentwin.serving.server import ServerSettings, open_listener, run_server

        file_format = parse_file_format(column, separator, decimal, encoding, skip_lines, date_order, axes)
        settings = ServerSettings(max_megabytes * 10**6, load_token(host), file_format)
        predictor = Predictor.load(model, Workspace(workspace))
        with open_listener(host, port) as (listener, url):
            inputs = predictor.model.study.instrument.layout
            lines = {
                "address": f"{url}/invocations",
                "version": predictor.origin["version"],
                "inputs": ", ".join(f"{name} {list(shape)}" for name, shape in inputs.items()),
                "token required": settings.token is not None,
            }
            section = build_summary(f"Serving {predictor.origin['model']}", lines, "Ctrl-C ends it.")
            print_result(predictor.origin | {"url": url, "inputs": inputs}, [section])
            run_server(predictor, listener, settings)


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1, or 0 for any.")] = 5000,
    browser: Annotated[bool, typer.Option(help="Open the address in a browser.")] = True,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Serve the MLflow UI on this machine, until Ctrl-C."""
    with open_result_printer(json) as print_result, suppress(KeyboardInterrupt):
        import webbrowser

        from eigentwin.platform.storage.workspace import Workspace
        from eigentwin.tracking.store import Store
        from eigentwin.tracking.ui import launch_ui_server

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with launch_ui_server(Store(Workspace(workspace)), port, terminal.show_progress) as (url, server):
            print_result(
                {"url": url}, [build_summary("The MLflow UI is running", {"address": url}, "Ctrl-C ends it.")]
            )
            if browser:
                os.environ.pop("TERM", None)  # or a text browser would take over the terminal
                webbrowser.open(url)
            if status := server.wait():
                raise EigentwinError(
                    f"The MLflow server ended with status {status}. See ui.log in the workspace."
                )


COMMANDS = [predict, serve, ui]
