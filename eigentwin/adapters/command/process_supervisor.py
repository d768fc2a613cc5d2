"""Runs one solve's steps, and leaves none of their processes behind: python process_supervisor.py

It reads a request as a line of JSON, and replies likewise. Its caller holds its standard input open, so the
end of that input means that the caller is gone, however that came about. It is two processes, and if one
is killed the other ends the solver. On Linux both adopt orphans, so a daemon cannot escape.
"""

import ctypes
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

KILL_TIMEOUT_S = 60
"""A process that is stuck in the kernel, or is another user's, cannot be ended."""
_PR_SET_CHILD_SUBREAPER = 36


def register_subreaper() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_descendants() -> int:
    """Kill all descendants, and return how many were running."""
    running = set()
    deadline = time.monotonic() + KILL_TIMEOUT_S
    while (processes := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        for process in processes:
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE:
                    running.add(process.pid)
                process.kill()
        time.sleep(0.01)
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    return len(running)


def start_step(step: dict[str, Any], request: dict[str, Any]) -> subprocess.Popen[bytes]:
    directory = Path(request["directory"])
    with ExitStack() as files:
        log = files.enter_context((directory / request["log"]).open("ab"))
        return subprocess.Popen(
            step["run"],
            cwd=directory,
            env=request["environment"],
            stdin=files.enter_context((directory / (step["stdin"] or os.devnull)).open("rb")),
            stdout=files.enter_context((directory / step["stdout"]).open("wb")) if step["stdout"] else log,
            stderr=log,
            process_group=0,
        )


def run_steps(request: dict[str, Any], events: queue.SimpleQueue[int | str]) -> dict[str, Any]:
    """Return the last step that was started, and its exit status or `timeout`, `orphaned` or `unstarted`."""
    deadline = time.monotonic() + request["timeout_s"]
    for number, step in enumerate(request["steps"]):
        try:
            process = start_step(step, request)
        except OSError as error:
            details = {"errno": error.errno, "file": str(error.filename or step["run"][0])}
            return {"step": number, "end": "unstarted", **details}
        threading.Thread(target=lambda child: events.put(child.wait()), args=[process], daemon=True).start()
        try:
            end = events.get(timeout=min(max(deadline - time.monotonic(), 0), 1e9))
        except queue.Empty:
            end = "timeout"
        if end != 0:
            with suppress(OSError):  # where orphans are not adopted, this finds most of them
                os.killpg(process.pid, signal.SIGKILL)
            break
    return {"step": number, "end": end}


def main() -> None:
    request = json.loads(sys.stdin.buffer.readline())
    register_subreaper()
    if inner := os.fork():
        os.waitpid(inner, 0)
        kill_descendants()
        return
    register_subreaper()
    events: queue.SimpleQueue[int | str] = queue.SimpleQueue()

    def watch_caller() -> None:
        os.read(0, 1)
        events.put("orphaned")

    threading.Thread(target=watch_caller, daemon=True).start()
    reply = run_steps(request, events) | {"stray_count": kill_descendants()}
    if reply["end"] == "orphaned":
        shutil.rmtree(request["scratch"], ignore_errors=True)
    else:
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
