"""Study commands as Ray jobs, through the Jobs API."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import secrets
import shutil
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from importlib.metadata import distribution
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from eigentwin.actors.connection import override_environment, read_user_token
from eigentwin.jobs.stages.labelled import list_labelled_files
from eigentwin.jobs.submit.driver import FILES, REQUEST, RESULT, JobRequest
from eigentwin.platform.console import print_status
from eigentwin.platform.credentials import find_secret, find_uri_secrets, redact_address
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.study.bundle import InputBundle
from eigentwin.platform.study.definition import Study
from eigentwin.tracking.store import resolve_tracking_uri
from eigentwin.tracking.wheels import list_package_files

MAX_BYTES = 100 * 2**20
"""The limit of Ray's Jobs API on one compressed upload."""
AGENT_RETRIES = 10
"""A new head responds before it can start jobs, and waits only 10 s for that at each request."""
Show = Callable[[str], None]


@dataclass(frozen=True)
class State:
    """`status` is pending, running, succeeded, failed or stopped. `result` is what the command printed."""

    job: str
    status: str
    exit_status: int | None = None
    result: dict[str, Any] | None = None

    @property
    def ended(self) -> bool:
        return self.status not in ("pending", "running")

    def get_result(self) -> dict[str, Any]:
        """Return the result of a job that has ended, or raise the error that it failed with."""
        result = self.result or {}
        if self.exit_status:
            raise (InputError if self.exit_status == InputError.exit_status else EigentwinError)(
                result["error"]
            )
        return result


class Cluster:
    """A Ray cluster, by its dashboard's URL. The token is the user's, as `read_user_token` finds it."""

    def __init__(self, address: str) -> None:
        self.address = _validate_address(address)
        from ray.job_submission import JobSubmissionClient

        for handler in logging.getLogger("ray").handlers:  # its modules set their own levels
            handler.setLevel(logging.ERROR)
        # The token is passed explicitly, because Ray may have cached that of an embedded cluster.
        uses_token = os.environ.get("RAY_AUTH_MODE", "").lower() != "disabled"
        token = read_user_token() if uses_token else None
        check_transport(self.address, uses_token)
        _bypass_proxy_for_loopback(self.address)
        headers = {"authorization": f"Bearer {token}"} if token else None
        # Ray prefers RAY_ADDRESS to the address that it is given, and this variable to both.
        with override_environment({"RAY_API_SERVER_ADDRESS": self.address}), self._translate_errors():
            self._client = JobSubmissionClient(self.address, headers=headers)

    def submit(
        self, study: Study, command: str = "run", options: Sequence[str] = (), workspace: str | None = None
    ) -> str:
        """Start `eigentwin COMMAND STUDY OPTIONS` on the cluster, and return the job's id.

        `workspace` is a URI or a path on the head.
        """
        request = build_request(study, command, options, workspace)
        with tempfile.TemporaryDirectory() as scratch:
            environment = {
                "working_dir": str(_write_upload(request, Path(scratch))),
                "py_modules": list(map(str, _copy_package(Path(scratch)))),
            }
            with self._translate_errors():
                return self._start(
                    entrypoint="python -P -m eigentwin.jobs.submit",
                    submission_id=f"{study.name}-{command}-{secrets.token_hex(4)}",
                    runtime_env=environment,
                    metadata={"study": study.name, "command": command},
                )

    def _start(self, **job: Any) -> str:
        for _ in range(AGENT_RETRIES):
            try:
                return str(self._client.submit_job(**job))
            except RuntimeError as error:
                if "No available agent" not in str(error):
                    raise
        return str(self._client.submit_job(**job))

    def state(self, job: str) -> State:
        with self._translate_errors(job):
            details = self._client.get_job_info(job)
            status = details.status.value.lower()
            if not details.status.is_terminal():
                return State(job, status)
            lines = self._client.get_job_logs(job).splitlines()
        if status == "stopped":
            cause = "was stopped. Submitting the study again resumes it."
        elif results := [line.removeprefix(RESULT) for line in lines if line.startswith(RESULT)]:
            return State(job, status, details.driver_exit_code, json.loads(results[-1]))
        elif status == "succeeded":  # it was submitted in another way
            return State(job, status, 0, {})
        else:
            cause = (
                f"ended without a result: {(details.message or status).strip().splitlines()[-1]:.300} "
                "(the cluster's `python` must be the one that runs Ray, with eigentwin's dependencies)."
            )
        return State(job, status, 1, {"error": f"The job {job} {cause}", "exit_status": 1})

    def follow(self, job: str, show: Show = lambda line: None) -> State:
        """Show each line of a job's log, from its start, until the job ends."""

        async def stream() -> None:
            partial_line = ""
            async for text in self._client.tail_job_logs(job):
                *lines, partial_line = (partial_line + text).split("\n")
                for line in lines:
                    if not line.startswith(RESULT):
                        show(line)

        with self._translate_errors(job):
            self._client.get_job_status(job)
            asyncio.run(stream())
        return self._wait(job)

    def stop(self, job: str) -> State:
        """End a job. What it has stored is kept."""
        with self._translate_errors(job):
            self._client.stop_job(job)
        return self._wait(job)

    def call(
        self, study: Study, command: str = "run", options: Sequence[str] = (), show: Show = lambda line: None
    ) -> dict[str, Any]:
        """Submit a command and follow it. It returns, or raises, what it would here."""
        return self.follow(self.submit(study, command, options), show).get_result()

    def _wait(self, job: str) -> State:
        while not (state := self.state(job)).ended:
            time.sleep(0.5)
        return state

    @contextmanager
    def _translate_errors(self, job: str = "") -> Iterator[None]:
        from aiohttp import ClientError
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"{self.address}: the cluster's token is missing or wrong. Put it in RAY_AUTH_TOKEN, or in "
                "~/.ray/auth_token. For a cluster without one, set RAY_AUTH_MODE=disabled."
            ) from None
        except (OSError, RuntimeError, ClientError, KeyError) as error:
            if job and "status code 404" in str(error):
                raise InputError(
                    f"{job}: {self.address} has no such job. `ray job list` shows those that it has."
                ) from None
            remedy = (
                f"The job may still run: eigentwin submit --follow {job} --address {self.address}"
                if job
                else "Give the URL of a running head's dashboard, such as http://127.0.0.1:8265."
            )
            cause = " ".join(str(error).split()).rstrip(".")
            raise EigentwinError(f"{self.address}: Ray's Jobs API failed ({cause:.300}). {remedy}") from None


def _validate_address(address: str) -> str:
    try:
        parts = urlsplit(address)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in address:
        raise InputError(
            f"--address {redact_address(address)}: give the URL of the head's dashboard, without a login, "
            "such as http://127.0.0.1:8265."
        )
    return address.rstrip("/")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def check_transport(address: str, uses_token: bool) -> None:
    """Reject a dashboard URL to which the token would travel unencrypted over a network."""
    parts = urlsplit(address)
    if uses_token and parts.scheme == "http" and not _is_loopback(parts.hostname or ""):
        raise InputError(
            f"--address {address}: plain HTTP would expose the cluster's token. Use https://, or a tunnel to "
            "http://127.0.0.1:8265 such as `ray dashboard cluster.yaml`. For a cluster without a token, set "
            "RAY_AUTH_MODE=disabled."
        )


def _bypass_proxy_for_loopback(address: str) -> None:
    """Ray's client obeys `http_proxy`, which would carry a tunnel's token off this machine."""
    host = urlsplit(address).hostname or ""
    exceptions = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if _is_loopback(host) and exceptions != "*" and host not in exceptions.split(","):
        os.environ["no_proxy"] = f"{exceptions},{host}".lstrip(",")


def build_request(study: Study, command: str, options: Sequence[str], workspace: str | None) -> JobRequest:
    """Return what a job needs, with absolute paths and without secrets.

    Ray unpacks a job's upload on every node, and deletes the job's working directory afterwards.
    """
    resources = study.settings.resources
    options = [*options, *(["--workspace", _make_absolute(workspace)] if workspace else [])]
    variables = {
        "MLFLOW_TRACKING_URI": _resolve_submitted_tracking_uri(os.environ.get("MLFLOW_TRACKING_URI", "")),
        "EIGENTWIN_WORKSPACE": "" if workspace else _make_absolute(os.environ.get("EIGENTWIN_WORKSPACE", "")),
    }
    addresses = {"resources.storage": resources.storage or "", "--workspace": workspace or "", **variables}
    _reject_secrets(study, options, addresses)
    resources = resources.model_copy(
        update={"storage": resources.storage and _make_absolute(resources.storage)}
    )
    settings = study.settings.model_copy(update={"resources": resources})
    portable_inputs = study.portable_inputs
    for path in sorted(set(study.inputs) - set(portable_inputs)):
        print_status(
            f"{path} may hold a secret, and is not uploaded. To upload it, list it in simulator.files."
        )
    bundle = InputBundle.from_settings(settings, [*portable_inputs, *list_labelled_files(study)])
    return JobRequest(
        command, study.name, options, bundle, {name: value for name, value in variables.items() if value}
    )


def _reject_secrets(study: Study, options: list[str], addresses: Mapping[str, str]) -> None:
    for source, address in addresses.items():
        if find_uri_secrets(address):
            raise InputError(
                f"{source}: {redact_address(address)} holds a password or a key, which every node would "
                "store. Remove it, and give the nodes their own access, by an instance profile or variables "
                "like AWS_SECRET_ACCESS_KEY and MLFLOW_TRACKING_PASSWORD."
            )
    if key := find_secret(
        {"simulator": study.settings.simulator.dump(with_secrets=True), "options": options}
    ):
        raise InputError(
            f"{key}: it holds a secret, which every node would store. Set the variable on the nodes, and "
            "give it the value null in simulator.environment."
        )


def _resolve_submitted_tracking_uri(uri: str) -> str:
    return (
        uri if uri.startswith("sqlite:///~") else resolve_tracking_uri(uri)
    )  # the head expands its own home


def _make_absolute(location: str) -> str:
    """Make a relative path absolute. An empty text, a URI and a path that starts with ~ stay as they are."""
    return location if "://" in location or location[:1] in "~" else str(Path(location).absolute())


def _write_upload(request: JobRequest, scratch: Path) -> Path:
    """Write the job's working directory as a zip file: of a directory, Ray omits what .gitignore lists."""
    path = scratch / "job.zip"
    names = request.bundle.files
    with zipfile.ZipFile(
        path, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        archive.writestr(zipfile.ZipInfo(REQUEST), json.dumps(asdict(request)))
        for name in names:
            archive.write(name, FILES + name)
            if path.stat().st_size > MAX_BYTES - 2**20:
                raise InputError(
                    f"{max(names, key=os.path.getsize)}: with it the study's files exceed the "
                    f"{MAX_BYTES // 2**20} MiB that Ray takes. Copy them to the head, and run it there."
                )
    return path


def _copy_package(scratch: Path) -> list[Path]:
    """Copy this package and its metadata, which holds the entry points. Return both directories."""
    package = distribution("eigentwin")
    for name, source in list_package_files(package).items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, scratch / name)
    metadata_directory = scratch / f"eigentwin-{package.version}.dist-info"
    metadata_directory.mkdir()
    for name in ("METADATA", "entry_points.txt"):
        (metadata_directory / name).write_text(package.read_text(name) or "", encoding="utf-8")
    return [scratch / "eigentwin", metadata_directory]
