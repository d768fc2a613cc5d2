"""The commands that keep a model current."""

import signal
import sys
from datetime import datetime
from typing import Annotated

import typer

from eigentwin.cli.common import (
    Json,
    Overrides,
    StudyName,
    WorkspaceOption,
    build_summary,
    load_study_with_overrides,
    open_job,
    open_result_printer,
    shorten_path,
)


def retrain(
    study: StudyName, overrides: Overrides = None, workspace: WorkspaceOption = None, json: Json = False
) -> None:
    """Train on what is new, and replace the champion if the new model is shown to be better."""
    with open_job(study, overrides, workspace, json) as (job, print_result):
        from eigentwin.jobs.retraining.retrain import retrain_job
        from eigentwin.platform.method import Section

        result = retrain_job(job)
        name = result["model"]
        drift = result["drift"]
        lines = {gate: result["metrics"].get(gate) for gate in result["gates"]}
        lines |= {"champion": f"{name}/{result['champion']}" if result["champion"] else "none"}
        sections = [
            build_summary(
                f"{name}/{result['version']}",
                lines | {"report": shorten_path(result["report"])},
                result["reason"],
            )
        ]
        if drift:
            sections.append(Section("Drift" if drift["drifted"] else "No drift", drift["text"]))
        print_result(result, sections)


def schedule(
    study: StudyName,
    cron: Annotated[str, typer.Option(help='When, in local time: "0 3 * * 1" is Mondays at 3:00.')],
    address: Annotated[
        str | None, typer.Option(metavar="URL", help="Submit each run to this Ray cluster's dashboard.")
    ] = None,
    now: Annotated[bool, typer.Option("--now", help="Run once at the start too.")] = False,
    runs: Annotated[int | None, typer.Option(min=1, help="End after this many runs.")] = None,
    overrides: Overrides = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Retrain at set times, until Ctrl-C."""
    with open_job(study, overrides, workspace, json) as (job, print_result):
        from eigentwin.jobs.retraining.cron import build_cron_trigger
        from eigentwin.jobs.retraining.schedule import (
            LocalRetrainer,
            RayRetrainer,
            RetrainingSchedule,
            Runner,
        )

        trigger = build_cron_trigger(cron)
        runner: Runner
        if address:
            from eigentwin.jobs.submit import Cluster

            runner = RayRetrainer(
                Cluster(address), lambda: load_study_with_overrides(study, overrides), workspace or None
            )
        else:
            options = [f"--set={override}" for override in overrides or ()]
            runner = LocalRetrainer(
                [*options, *([f"--workspace={workspace}"] if workspace else []), "--", study]
            )
        # A shell starts background jobs with SIGINT ignored.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, signal.default_int_handler)
        result = RetrainingSchedule(job.study.name, job.workspace, trigger, runner).run(now, runs)
        lines = {key: result[key] for key in ("done", "failed", "skipped")} | {
            "log": shorten_path(result["log"])
        }
        print_result(result, [build_summary(f"Scheduled runs of {job.study.name}", lines)])
        if runs and result["failed"]:
            sys.exit(1)


def promote(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="NAME/VERSION or NAME@ALIAS.")],
    hold: Annotated[
        bool | None,
        typer.Option(
            "--hold/--no-hold",
            show_default=False,
            help="Whether `run` and `retrain` must leave it the champion. By default, only after a rollback.",
        ),
    ] = None,
    reason: Annotated[str, typer.Option(help="Why, for the record in MLflow.")] = "",
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """Make a version the champion by hand: a newer one, or an older one to roll back."""
    with open_result_printer(json) as print_result:
        from eigentwin.platform.method import Section
        from eigentwin.platform.storage.workspace import Workspace
        from eigentwin.tracking.champion import promote
        from eigentwin.tracking.store import Store

        result = promote(Store(Workspace(workspace)), model, hold, reason)
        print_result(
            result, [Section(f"{result['model']}/{result['version']} is the champion", result["reason"])]
        )


def versions(
    model: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A model. By default, all.")] = None,
    workspace: WorkspaceOption = None,
    json: Json = False,
) -> None:
    """List registered versions, their aliases, and what was decided on each."""
    with open_result_printer(json) as print_result:
        from eigentwin.platform.method import Section, Table
        from eigentwin.platform.storage.workspace import Workspace
        from eigentwin.tracking.champion import summarise_versions
        from eigentwin.tracking.store import Store

        entries = summarise_versions(Store(Workspace(workspace)), model)
        rows = [
            [
                f"{entry['model']}/{entry['version']}",
                ", ".join(entry["aliases"]) + (" (held)" if entry["held"] else ""),
                f"{datetime.fromisoformat(entry['created']):%Y-%m-%d %H:%M}",
                entry["passed"],
                entry["reason"],
            ]
            for entry in entries
        ]
        table = Table(["Version", "Aliases", "Created", "Passed", "Last decision"], rows)
        print_result(
            {"versions": entries}, [Section("", "" if rows else "No model is registered here.", [table])]
        )


COMMANDS = [retrain, schedule, promote, versions]
