"""One attempt at a solve: running its steps under the process supervisor, and classifying the outcome."""

import errno
import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eigentwin.adapters.command.deck import get_stamp
from eigentwin.adapters.command.options import LOG, CommandOptions
from eigentwin.platform.credentials import REDACTION_MARK, list_known_secrets, redact_secrets
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.study.watchdog import DEFAULT_TIMEOUT_S

LOG_BYTES = 2**20
"""This much of each end of a log is searched."""
_LOG_SUFFIXES = (".log", ".out", ".err", ".msg")
_THREADS = ("OMP", "OPENBLAS", "MKL", "NUMBA")
_OUTSIDE_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
_MACHINE_FAULTS = ("No space left on device", "Disk quota exceeded")


@dataclass(frozen=True)
class Attempt:
    """`written` lists the files that the steps made or changed, and `failure` is empty if they succeeded.

    `transient` is the evidence, if any, that the parameters did not cause a failure. `killed` means that an
    external signal ended a step, which they may or may not have caused.
    """

    written: list[Path]
    seconds: float
    failure: str
    transient: str
    killed: bool


def run_attempt(settings: CommandOptions, steps: list[list[str]], directory: Path, scratch: Path) -> Attempt:
    """Run the steps in `directory`. If this process dies first, they end and `scratch` is removed."""
    before = _get_stamps(directory)
    request = {
        "steps": [step.dump() | {"run": words} for step, words in zip(settings.steps, steps, strict=True)],
        "directory": str(directory),
        "scratch": str(scratch),
        "log": LOG,
        "environment": _build_environment(settings, directory),
        "timeout_s": settings.time_limit_s or DEFAULT_TIMEOUT_S,
    }
    started = time.monotonic()
    reply = _call_supervisor(request)
    seconds = time.monotonic() - started
    if reply["end"] == "timeout" and not settings.time_limit_s:
        raise EigentwinError(
            f"A solve did not end within {DEFAULT_TIMEOUT_S:g} s, and was killed. Fix the solver, or set "
            "simulator.time_limit_s to the longest time that a solve may take."
        )
    _redact_log(directory / LOG)
    written = [path for path, now in _get_stamps(directory).items() if before.get(path) != now]
    logs = sorted((p for p in written if p.suffix in _LOG_SUFFIXES), key=lambda path: path.name != LOG)
    lines = [_read_log_lines(path, scratch) for path in logs]
    failure = _describe_failure(settings, reply, steps) or _check_success(settings, reply, directory, written)
    if failure and (error_line := _find_error_line(lines)):
        failure += f": {error_line}"
    return Attempt(
        written,
        seconds,
        redact_secrets(failure),
        redact_secrets(_find_transient_fault(settings, reply, [line for log in lines for line in log])),
        reply["end"] in [-number for number in _OUTSIDE_SIGNALS],
    )


def _redact_log(path: Path) -> None:
    """Remove known secrets from the steps' output, which is archived. Its other bytes stay as they are."""
    secrets = list_known_secrets()
    if not secrets or not path.is_file():
        return
    with path.open("rb") as source, tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as target:
        for line in source:
            for secret in secrets:
                line = line.replace(os.fsencode(secret), REDACTION_MARK.encode())
            target.write(line)
    Path(target.name).replace(path)


def resolve_environment(settings: CommandOptions) -> dict[str, str]:
    """Return the `environment` block, with each null replaced by this process's value of that variable."""
    environment = {}
    for name, value in settings.environment.items():
        if value is None and name not in os.environ:
            raise InputError(
                f"simulator.environment.{name}: the variable is not set on {socket.gethostname()}, and only "
                "its name is stored with a study or a model. Set it where the solver runs."
            )
        environment[name] = os.environ[name] if value is None else value
    return environment


def _call_supervisor(request: dict[str, Any]) -> dict[str, Any]:
    line = [sys.executable, "-P", str(Path(__file__).with_name("process_supervisor.py"))]
    supervisor: Any = subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    )
    with supervisor.stdout:
        try:
            supervisor.stdin.write(json.dumps(request).encode() + b"\n")
            supervisor.stdin.flush()
            return json.loads(supervisor.stdout.readline() or '{"step": 0, "end": "lost"}')
        finally:
            supervisor.stdin.close()
            supervisor.wait()


def _build_environment(settings: CommandOptions, directory: Path) -> dict[str, str]:
    """Return the user's environment without Ray's additions, and with one thread per reserved core."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    paths = [
        p
        for p in inherited.pop("PYTHONPATH", "").split(os.pathsep)
        if p and "ray" not in Path(p).parts[-2:-1]
    ]
    threads = [*(f"{library}_NUM_THREADS" for library in _THREADS), "VECLIB_MAXIMUM_THREADS"]
    inherited |= {"PYTHONPATH": os.pathsep.join(paths)} if paths else {}
    return (
        inherited
        | dict.fromkeys(threads, str(settings.cores))
        | {"PWD": str(directory)}
        | resolve_environment(settings)
    )


def _describe_failure(settings: CommandOptions, reply: dict[str, Any], steps: list[list[str]]) -> str:
    program = steps[reply["step"]][0]
    end = reply["end"]
    step = f"step {reply['step'] + 1} ({Path(program).name})"
    if end == "unstarted":
        cause = f"{reply['file']}: {os.strerror(reply['errno'])}"
        if reply["errno"] in (errno.ENOENT, errno.EACCES, errno.ENOEXEC, errno.ENOTDIR, errno.EISDIR):
            raise InputError(
                f"simulator.steps: {step} cannot be started ({cause}). Install it on this machine's PATH, or "
                "give its whole path. List your script under simulator.files, and write ./NAME."
            )
        return f"{step} could not be started ({cause})"
    if end == "lost":
        return "the process that supervised the solver was killed"
    if end == "timeout":
        return f"{step} passed the time limit of {settings.time_limit_s:g} s"
    if end < 0:
        return f"{step} was ended by a signal ({signal.strsignal(-end)})"
    return f"{step} ended with exit status {end}" if end else ""


def _check_success(
    settings: CommandOptions, reply: dict[str, Any], directory: Path, written: list[Path]
) -> str:
    """Return cause the `success` criterion is not met, or an empty string."""
    unfinished = "a step left work running in the background" if reply["stray_count"] else ""
    success = settings.success
    if (path := directory / success.file) not in written:
        return unfinished or f"the steps wrote no {success.file}"
    if success.text and success.text.encode() not in path.read_bytes():
        return unfinished or f"{success.file} lacks '{success.text}'"
    return ""


def _find_transient_fault(settings: CommandOptions, reply: dict[str, Any], lines: list[str]) -> str:
    for pattern in [*settings.transient.patterns, *_MACHINE_FAULTS]:
        if line := next(filter(re.compile(pattern, re.IGNORECASE).search, lines), ""):
            return line
    if reply["end"] in ("lost", "unstarted"):
        return "a fault of this machine"
    return f"exit status {reply['end']}" if reply["end"] in settings.transient.exit_statuses else ""


def _find_error_line(logs: list[list[str]]) -> str:
    """Return the first line that mentions an error, or else the last that the steps printed."""
    errors = (
        " ".join(
            log[index : index + 1 + line.startswith("*")]
        )  # CalculiX, Abaqus and ANSYS go on in the next line
        for log in logs
        for index, line in enumerate(log)
        if re.search(r"\b(error|fatal)\b", line, re.IGNORECASE)
    )
    return next(errors, logs[0][-1] if logs and logs[0] else "")[:160].rstrip(".")


def _read_log_lines(path: Path, scratch: Path) -> list[str]:
    with path.open("rb") as file:
        start = file.read(LOG_BYTES)
        file.seek(max(file.tell(), path.stat().st_size - LOG_BYTES))
        text = (start + file.read()).decode(errors="replace").replace(f"{scratch}/", "")
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def _get_stamps(directory: Path) -> dict[Path, tuple[int, int]]:
    return {path: get_stamp(path) for path in sorted(directory.rglob("*")) if path.is_file()}
