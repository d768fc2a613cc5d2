"""Wall time, and the peak memory of a process tree with shared pages counted once."""

import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

EXECUTABLE = str(Path(sys.executable).with_name("eigentwin"))
SEED = 20_271
"""No study, test or design decision has used the samples of this seed."""
MAX_POLL_INTERVAL_S = 2
"""Polling slows down to this interval, as reading a large process tree's memory costs CPU time."""


class CommandResult(NamedTuple):
    wall_s: float
    peak_mb: float
    stdout: bytes


def measure_command(command, expected_status=0):
    """Run `command` to completion. Exit with its standard error unless it returns `expected_status`."""
    arguments = [str(argument) for argument in command]
    peak_mb = 0
    poll_interval_s = 0.02
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=stdout, stderr=stderr)
        while True:
            with suppress(psutil.Error):
                peak_mb = max(peak_mb, measure_memory_mb(list_process_tree(process.pid)))
            with suppress(subprocess.TimeoutExpired):
                process.wait(poll_interval_s)
                break
            poll_interval_s = min(MAX_POLL_INTERVAL_S, poll_interval_s * 1.05)
        wall_s = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode != expected_status:
            sys.exit(
                f"{shlex.join(arguments)}: expected exit status {expected_status}; "
                f"got {process.returncode}.\n{stderr.read().decode()}"
            )
        return CommandResult(wall_s, peak_mb, stdout.read())


def measure_command_median(command, expected_status=0):
    """Run `command` three times, and return the result with the median wall time."""
    return sorted(measure_command(command, expected_status) for _ in range(3))[1]


def list_process_tree(pid):
    """Return the process `pid` and all its descendants."""
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def measure_memory_mb(processes):
    """Return the sum of the processes' proportional set sizes."""
    return sum(process.memory_full_info().pss for process in processes) / 1e6


def measure_median_s(function):
    """Return the median wall time of 3 to 30 calls of `function`, after one warm-up call."""
    function()
    durations_s = []
    while len(durations_s) < 3 or (sum(durations_s) < 1 and len(durations_s) < 30):
        start_time = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start_time)
    return statistics.median(durations_s)


def print_timing(study_name, size, label, wall_s, peak_mb=None):
    memory_text = f"{peak_mb:8,.0f} MB" if peak_mb else ""
    print(f"{study_name:8}{size:>16}  {label:38}{wall_s:10.4f} s{memory_text}", flush=True)


def print_command_result(study_name, size, label, result):
    print_timing(study_name, size, label, result.wall_s, result.peak_mb)
