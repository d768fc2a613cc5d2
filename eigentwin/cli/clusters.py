"""The commands that work with a Ray cluster."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from eigentwin.cli.common import Json, Overrides, ResultPrinter, build_summary, open_job, open_result_printer
from eigentwin.platform.console import print_status
from eigentwin.platform.errors import EigentwinError, InputError, suggest

if TYPE_CHECKING:
    from eigentwin.jobs.submit import Cluster, State

STUDY_COMMANDS = ("run", "simulate", "sensitivity", "tune", "train", "evaluate", "retrain", "inspect")


def _make_job_option(text: str) -> Any:
    return typer.Option(metavar="JOB", help=f"In place of STUDY: {text}")


def submit(
    address: Annotated[
        str, typer.Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The head's dashboard.")
    ],
    study: Annotated[
        str | None, typer.Argument(metavar="STUDY", help="A YAML file, or a built-in study's name.")
    ] = None,
    command: Annotated[
        str, typer.Option(metavar="NAME", help=f"One of {', '.join(STUDY_COMMANDS)}.")
    ] = "run",
    detach: Annotated[bool, typer.Option("--detach", help="Print the job's id, and do not wait.")] = False,
    status: Annotated[str | None, _make_job_option("show how far a job is, and its result.")] = None,
    follow: Annotated[str | None, _make_job_option("stream a job's log and wait for its result.")] = None,
    stop: Annotated[str | None, _make_job_option("end a job. What it has stored is kept.")] = None,
    overrides: Overrides = None,
    workspace: Annotated[
        str | None, typer.Option(metavar="DIR", help="A directory on the head, or a URI.")
    ] = None,
    json: Json = False,
) -> None:
    """Run a study on a Ray cluster, as a job."""
    if study is not None and (status, follow, stop) == (None, None, None):
        with open_job(study, overrides, None, json) as (job, print_result):
            from eigentwin.jobs.submit import Cluster, State

            if command not in STUDY_COMMANDS:
                raise InputError(
                    f"--command {command}: cannot be submitted. {suggest(command, STUDY_COMMANDS)}"
                )
            cluster = Cluster(address)
            name = cluster.submit(job.study, command, workspace=workspace)
            if detach:
                _print_state(cluster, State(name, "pending"), print_result)
            else:
                print_status(f"Submitted the job {name}. Ctrl-C leaves it running.")
                _follow_job(cluster, name, print_result)
        return
    with open_result_printer(json) as print_result:
        from eigentwin.jobs.submit import Cluster

        if len(list(filter(None, (study, status, follow, stop)))) != 1 or detach or overrides:
            raise InputError(
                "submit: give a STUDY with its options, or one of --status, --follow and --stop."
            )
        cluster = Cluster(address)
        if follow:
            _follow_job(cluster, follow, print_result)
        else:
            _print_state(cluster, cluster.stop(stop) if stop else cluster.state(str(status)), print_result)


def _follow_job(cluster: "Cluster", job: str, print_result: ResultPrinter) -> None:
    try:
        # The error's line is left out, as it is said again when this command fails with it.
        state = cluster.follow(job, lambda line: None if line.startswith("error: ") else print_status(line))
    except KeyboardInterrupt:
        raise EigentwinError(
            f"The job goes on. To end it: eigentwin submit --stop {job} --address {cluster.address}"
        ) from None
    result = state.get_result()
    print_result(
        result | {"job": job},
        [build_summary(f"The job {job} succeeded", _trim_result(result), "Paths are the head's.")],
    )


def _print_state(cluster: "Cluster", state: "State", print_result: ResultPrinter) -> None:
    hints = {
        f"to {verb} it": f"eigentwin submit --{verb} {state.job} --address {cluster.address}"
        for verb in ("follow", "stop")
    }
    title = f"The job {state.job}{'' if state.status in ('succeeded', 'failed') else ' is'} {state.status}"
    print_result(
        vars(state), [build_summary(title, _trim_result(state.result or {}) if state.ended else hints)]
    )


def _trim_result(result: dict[str, Any]) -> dict[str, Any]:
    """Return a result without its long blocks, which --json and the report have."""
    return {key: value for key, value in result.items() if key not in ("metrics", "gates") and value != {}}


COMMANDS = [submit]
