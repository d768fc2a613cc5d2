"""Retraining at set times, each run in a process of its own or as a Ray job. A failure ends only that run."""

import json
import logging
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Protocol

from apscheduler.events import EVENT_JOB_MAX_INSTANCES
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger
from filelock import FileLock, Timeout

from eigentwin.platform.batches import format_failure_reason
from eigentwin.platform.console import print_status
from eigentwin.platform.credentials import redact_secrets
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.keys import hash_values
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.tracking.store import Store

if TYPE_CHECKING:
    from eigentwin.jobs.submit import Cluster
    from eigentwin.platform.study.definition import Study

_LOGGED_KEYS = ("version", "promoted", "new", "champion", "reason", "drift")


class Runner(Protocol):
    def run(self) -> dict[str, Any]:
        """Return what one `retrain --json` prints, or raise its failure."""

    def stop(self) -> None:
        """Interrupt the run that is under way, from another thread."""


@dataclass
class LocalRetrainer:
    """Runs `retrain` in a new process, which reloads the study and its code, and isolates a crash."""

    arguments: Sequence[str]
    process: "subprocess.Popen[str] | None" = None

    def run(self) -> dict[str, Any]:
        self.process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "eigentwin", "retrain", "--json", *self.arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,  # or Ctrl-C would reach it twice
        )
        output = process.communicate()[0]
        result: dict[str, Any] = {}
        with suppress(ValueError):
            result = json.loads(output)
        if process.returncode or not result:
            raise EigentwinError(result.get("error", f"retrain ended with status {process.returncode}."))
        return result

    def stop(self) -> None:
        if self.process:
            self.process.send_signal(signal.SIGINT)


@dataclass
class RayRetrainer:
    """Submits `retrain` as a Ray job. `load` reloads the study. `workspace` is the head's."""

    cluster: "Cluster"
    load: Callable[[], "Study"]
    workspace: str | None = None
    job: str | None = None

    def run(self) -> dict[str, Any]:
        try:  # a job whose connection was lost may still run, and is followed before another is started
            self.job = self.job or self.cluster.submit(self.load(), "retrain", workspace=self.workspace)
            state = self.cluster.follow(self.job, print_status)
        except InputError:
            self.job = None
            raise
        self.job = None
        return state.get_result()

    def stop(self) -> None:
        if self.job:
            with suppress(EigentwinError):
                self.cluster.stop(self.job)


@dataclass
class RetrainingSchedule:
    """Every run, and every time that was skipped, is an entry of `history` and a line of `log`."""

    name: str
    workspace: Workspace
    trigger: BaseTrigger
    runner: Runner
    history: list[dict[str, Any]] = field(default_factory=list)
    ending: threading.Event = field(default_factory=threading.Event)
    scheduler: BackgroundScheduler = field(default_factory=BackgroundScheduler)

    def run(self, now: bool = False, runs: int | None = None) -> dict[str, Any]:
        """Run until `runs` runs have ended, or until Ctrl-C. With `now`, the first starts at once."""
        lock = FileLock(self.workspace.create_directory("locks") / f"schedule-{self.name}")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"{self.name}: it is scheduled in this workspace already. End that first."
            ) from None
        logging.getLogger("apscheduler").setLevel(logging.ERROR)
        scheduler = self.scheduler
        scheduler.add_listener(lambda _: self._record_skip(), EVENT_JOB_MAX_INSTANCES)
        first = {"next_run_time": datetime.now().astimezone()} if now else {}
        # However many times a sleeping machine has missed, it runs once when it wakes.
        scheduler.add_job(
            self._run_once,
            self.trigger,
            [runs],
            max_instances=1,
            coalesce=True,
            misfire_grace_time=None,
            **first,
        )
        print_status(
            f"{self.name}: first run {'now' if now else f'at {self._format_next_time()}'}. Ctrl-C ends it."
        )
        scheduler.start()
        try:
            with suppress(KeyboardInterrupt):
                self.ending.wait()
            self.ending.set()
            self.runner.stop()
        finally:
            scheduler.shutdown()
            lock.release()
        counts = {status: self._count(status) for status in ("done", "failed", "skipped")}
        return {"model": self.name, **counts, "log": self.log, "runs": self.history}

    @property
    def log(self) -> str:
        return str(self.workspace.create_directory("schedules") / f"{self.name}.jsonl")

    def _format_next_time(self) -> str:
        time = self.trigger.get_next_fire_time(None, datetime.now(self.scheduler.timezone))
        return str(time.isoformat(timespec="seconds"))

    def _count(self, *statuses: str) -> int:
        return sum(entry["status"] in statuses for entry in self.history)

    def _run_once(self, runs: int | None) -> None:
        if self.ending.is_set():
            return
        started = _format_current_time()
        try:
            result = self.runner.run()
        except Exception as error:
            reason = redact_secrets(
                str(error) if isinstance(error, EigentwinError) else format_failure_reason(error)
            )
            self._record(
                {"time": started, "status": "stopped" if self.ending.is_set() else "failed", "reason": reason}
            )
            if not self.ending.is_set():
                self._track_failure(started, reason)
        else:
            self._record({"time": started, "status": "done"} | {key: result.get(key) for key in _LOGGED_KEYS})
        if runs and self._count("done", "failed") >= runs:
            self.ending.set()
        elif not self.ending.is_set():
            print_status(f"{self.name}: next run at {self._format_next_time()}.")

    def _record_skip(self) -> None:
        self._record(
            {"time": _format_current_time(), "status": "skipped", "reason": "The run before has not ended."}
        )

    def _record(self, entry: dict[str, Any]) -> None:
        self.history.append(entry)
        drift = entry.get("drift") or {}
        message = f"{entry['time']} {self.name} {entry['status']}: {entry['reason']}"
        print_status(f"{message} {drift['text']}" if drift.get("drifted") else message)
        try:
            with open(self.log, "a", encoding="utf-8") as file:  # noqa: PTH123
                file.write(json.dumps(entry) + "\n")
        except OSError as error:
            print_status(f"{self.name}: that could not be logged: {error}")

    def _track_failure(self, started: str, reason: str) -> None:
        """Record a failed run in the study's MLflow experiment."""
        from eigentwin.tracking.runs import open_run

        try:
            name = f"{self.name} failed retraining"
            key = hash_values(started, len(self.history))
            with open_run(Store(self.workspace), self.name, name, key, failed=True) as run:
                run.set_tags({"reason": reason, "mlflow.note.content": reason})
        except (EigentwinError, OSError) as error:
            print_status(
                f"{self.name}: the failure could not be recorded in MLflow: {redact_secrets(str(error))}"
            )


def _format_current_time() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")
