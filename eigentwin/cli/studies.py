"""The commands that take a study through its stages."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from eigentwin.cli import terminal
from eigentwin.cli.common import (
    Json,
    Overrides,
    StudyName,
    WorkspaceOption,
    build_summary,
    open_job,
    open_result_printer,
    shorten_path,
)
from eigentwin.platform.credentials import redact_address


def run(
    study: StudyName, overrides: Overrides = None, workspace: WorkspaceOption = None, json: Json = False
) -> None:
    """Simulate, train, evaluate, report and register a model."""
    with open_job(study, overrides, workspace, json) as (job, print_result):
        from eigentwin.jobs.pipeline import run_job

        result = run_job(job)
        version = f"{result['model']}/{result['version']}"
        command = ["eigentwin", "predict", result["model"] if result["promoted"] else version]
        command += [
            shorten_path(result["example"]),
            *(["--workspace", redact_address(workspace)] if workspace else []),
        ]
        lines = {name: result["metrics"].get(name) for name in result["gates"]}
        lines |= {"failed solves": result["failed"], "tuned": result["tuned"] or "no"}
        example_label = "simulated example" if job.study.settings.simulator.simulated else "example"
        lines |= {"report": shorten_path(result["report"]), example_label: shlex.join(command)}
        title = f"{version} is {'the' if result['promoted'] else 'registered, but is not the'} champion"
        print_result(result, [build_summary(title, lines, result["reason"])])


def new(
    study: Annotated[
        str, typer.Argument(metavar="STUDY", help="A built-in study, or a template: python, command, field.")
    ],
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The directory to copy it to.")],
    workspace: Annotated[Path | None, typer.Option(hidden=True)] = None,
    json: Json = False,
) -> None:
    """Copy a built-in study or a template, to start your own from."""
    with open_result_printer(json) as print_result:
        from eigentwin.jobs.new import copy_study

        files = [str(path) for path in copy_study(study, directory)]
        lines = {"files": files, "next": shlex.join(["eigentwin", "inspect", files[0]])}
        print_result({"study": files[0], "files": files}, [build_summary(f"Copied {study}", lines)])


def inspect(
    study: StudyName, overrides: Overrides = None, workspace: WorkspaceOption = None, json: Json = False
) -> None:
    """Check a study, solve it once, and estimate time and disk."""
    with open_job(study, overrides, workspace, json) as (job, print_result):
        from eigentwin.jobs.inspection import inspect

        result = inspect(job.study)
        estimate = result["estimate"]
        names = result["parameters"]
        duration = terminal.format_duration(estimate["simulate_s"])
        lines = {
            "parameters": f"{len(names)}: {', '.join(names[:6])}{', ...' if names[6:] else ''}",
            "readings": result["readings"],
            "rows": result["rows"],
            "one solve": f"{1000 * estimate['solve_s']:,.3g} ms",
            "all solves": f"about {duration} on {estimate['actors']} actors",
            "disk": f"up to {estimate['disk_bytes'] / 1e6:,.1f} MB",
            "failed trial solves": f"{estimate['failed_share']:.0%}",
        }
        description = job.study.settings.description
        print_result(
            result,
            [build_summary(result["name"], lines, description), build_summary("Nominal", result["nominal"])],
        )


def simulate(
    study: StudyName, overrides: Overrides = None, workspace: WorkspaceOption = None, json: Json = False
) -> None:
    """Solve the design's rows on Ray, into Parquet."""
    with open_job(study, overrides, workspace, json) as (job, print_result):
        from eigentwin.jobs.stages.simulate import simulate

        result = simulate(job).summarise()
        print_result(result, [build_summary(f"Solves of {job.study.name}", result)])


def sensitivity(
    study: StudyName, overrides: Overrides = None, workspace: WorkspaceOption = None, json: Json = False
) -> None:
    """Find which parameters matter, by Sobol' indices."""
    with open_job(study, overrides, workspace, json) as (job, print_result):
        from eigentwin.jobs.preparation import run_sensitivity

        result = run_sensitivity(job)
        print_result(result.summarise(), [] if json else result.build_sections(figures=False))


def tune(
    study: StudyName, overrides: Overrides = None, workspace: WorkspaceOption = None, json: Json = False
) -> None:
    """Search the method's settings. Later commands on the study use the best."""
    with open_job(study, overrides, workspace, json) as (job, print_result):
        from eigentwin.jobs.preparation import prepare_inputs
        from eigentwin.jobs.stages.tune import tune

        tuned = tune(job, prepare_inputs(job))
        print_result(
            tuned.summarise(), [tuned.build_section(), build_summary("Best settings", tuned.best.values)]
        )


def train(
    study: StudyName, overrides: Overrides = None, workspace: WorkspaceOption = None, json: Json = False
) -> None:
    """Fit the method on Ray Train, and store the model in a directory."""
    with open_job(study, overrides, workspace, json) as (job, print_result):
        from eigentwin.jobs.pipeline import run_training

        result = run_training(job)
        print_result(
            result, [build_summary(f"Trained {job.study.name}", result, "`eigentwin run` registers it.")]
        )


def evaluate(
    study: StudyName, overrides: Overrides = None, workspace: WorkspaceOption = None, json: Json = False
) -> None:
    """Score the model on the test rows, and write its report."""
    with open_job(study, overrides, workspace, json) as (job, print_result):
        from eigentwin.jobs.pipeline import run_evaluation

        _, outcome, report = run_evaluation(job)
        result = outcome.scores.summarise() | {
            "model": str(outcome.fit.directory),
            "report": str(report.page),
        }
        lines = {**outcome.scores.metrics, "report": shorten_path(str(report.page))}
        data = "simulated data" if job.study.settings.simulator.simulated else "the study's table"
        print_result(
            result, [build_summary(f"Scores of {job.study.name}, on {data}", lines, result["verdict"])]
        )


COMMANDS = [run, new, inspect, simulate, sensitivity, tune, train, evaluate]
