"""The simulate stage: throughput against a serial loop on every core, the growth of time and driver memory
with the row count, and the driver's CPU time per shard.

    python benchmarks/throughput.py [--rows 40000] [--narrow] [--only run|driver]
    python benchmarks/throughput.py --rows 1000000 --narrow      # 2 GB in the temporary directory

`--narrow` stores only the blade's frequencies. Start-up is the time until shards have their full size.
"""

# ruff: noqa: E402
import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"  # for the baseline loop; actors set these themselves

import argparse
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from eigentwin import load_study
from eigentwin.actors import shards
from eigentwin.actors.capacity import Capacity
from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.simulate import simulate
from eigentwin.platform.designs import Design
from eigentwin.platform.storage.dataset import INDEX
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.platform.study.definition import Study

NARROW_OVERRIDES = {"store": ["clamped_hz", "free_hz"], "measurement": {"kind": "vector", "noise": 0.001}}
SOLVED_SHARD_COUNT = 3000
WARM_UP_SHARD_COUNT = 100
LISTED_SHARD_COUNT = 30_000


class ShardTrace(NamedTuple):
    """The driver's state after each shard, and at the end. Each array has the shape (shards + 1,)."""

    elapsed_s: np.ndarray
    row_counts: np.ndarray
    memory_bytes: np.ndarray
    cpu_s: np.ndarray


def measure_serial_rate(study: Study, duration_s: float = 3) -> float:
    """Return the rows per CPU second of `study.solve` alone, in batches of 256, with nothing stored."""
    x = study.sample(256)
    study.solve(x[:2])
    row_count = 0
    start_time = time.process_time()
    while time.process_time() - start_time < duration_s:
        row_count += len(study.solve(x).status)
    return row_count / (time.process_time() - start_time)


def trace_simulation(study: Study, row_count: int, workspace: str) -> ShardTrace:
    driver = psutil.Process()
    events = []

    def record_shard(shard_row_count: int) -> None:
        elapsed_s = time.perf_counter() - start_time
        events.append((elapsed_s, shard_row_count, driver.memory_info().rss, time.process_time()))

    @contextmanager
    def track_progress(title, total):
        yield record_shard

    start_time = time.perf_counter()
    simulate(Job(study.replace(design=Design(samples=row_count)), Workspace(workspace), track_progress))
    record_shard(0)
    return ShardTrace(*np.array(events).T)


def benchmark_run(study: Study, row_count: int, core_count: int, serial_rate: float) -> None:
    with tempfile.TemporaryDirectory() as workspace:
        trace = trace_simulation(study, row_count, workspace)
    completed_rows = trace.row_counts.cumsum()
    total_s = trace.elapsed_s[-1]
    # Start-up ends when every actor has completed a full-size shard. The other actors are then half way
    # through their next one on average, and those rows do not count towards the steady-state rate.
    is_full_size = trace.row_counts >= np.quantile(trace.row_counts, 0.9) / 2
    steady_index = int(np.argmax(is_full_size)) + core_count - 1
    startup_s = trace.elapsed_s[steady_index]
    in_flight_rows = trace.row_counts[steady_index] * (core_count - 1) / 2
    rate = (row_count - completed_rows[steady_index] - in_flight_rows) / (total_s - startup_s)
    efficiency = rate / (core_count * serial_rate)
    print(f"simulate         {rate:9,.0f} rows/s after start-up: {efficiency:.0%} of cores x serial loop")
    print(f"start-up         {startup_s:9.1f} s of {total_s:.1f} s, for {row_count:,} rows")

    decile_rows = np.linspace(completed_rows[steady_index], row_count, 11)
    decile_times_s = np.interp(decile_rows, completed_rows, trace.elapsed_s)
    memory_mb = trace.memory_bytes / 1e6
    decile_memory_mb = np.interp(decile_rows, completed_rows, memory_mb)
    print("each tenth, s    ", *(f"{value:6.1f}" for value in np.diff(decile_times_s)))
    print("driver's MB      ", *(f"{value:6.0f}" for value in decile_memory_mb[1:]))
    extrapolated_s = decile_times_s[0] + 5 * (decile_times_s[2] - decile_times_s[0])
    print(f"time             {total_s / extrapolated_s - 1:+9.1%} against extrapolating the first fifth")
    print(f"driver's memory  {memory_mb[steady_index]:9.0f} MB after start-up, peak {memory_mb.max():.0f} MB")


def benchmark_driver(study: Study, serial_rate: float) -> None:
    """Load the driver as thousands of cores would, by using shards of one row."""
    row_bytes = sum(values.nbytes for values in study.nominal.values()) + 8 * len(study.space.priors)
    shard_s = min(shards.SHARD_SECONDS, shards.SHARD_BYTES / row_bytes / serial_rate)
    shards.SHARD_ROWS = 1
    with tempfile.TemporaryDirectory() as workspace:
        cpu_s = trace_simulation(study, SOLVED_SHARD_COUNT, workspace).cpu_s
        shard_cpu_s = (cpu_s[-1] - cpu_s[WARM_UP_SHARD_COUNT]) / (SOLVED_SHARD_COUNT - WARM_UP_SHARD_COUNT)
        print(f"driver's CPU     {shard_cpu_s * 1e3:9.2f} ms a shard, in all its threads")
        print(f"actor capacity   {shard_s / shard_cpu_s:9,.0f} per driver core, at {shard_s:.1f} s a shard")
        benchmark_cached_run(study, workspace)


def benchmark_cached_run(study: Study, workspace: str) -> None:
    """Time the validation of a complete data set, whose shards are hard links to those in `workspace`."""
    shard_paths = sorted(Path(workspace).rglob("*.parquet"))
    linked_directory = shard_paths[0].parent.with_name(str(LISTED_SHARD_COUNT))
    linked_directory.mkdir()
    for row in range(LISTED_SHARD_COUNT):
        link_path = linked_directory / f"rows-{row:09}-{row + 1:09}.parquet"
        link_path.hardlink_to(shard_paths[row % len(shard_paths)])
    job = Job(study.replace(design=Design(samples=LISTED_SHARD_COUNT)), Workspace(workspace))
    for label in (f"without {INDEX}", f"with {INDEX}"):
        start_time = time.process_time()
        simulate(job).summarise()
        cpu_s = time.process_time() - start_time
        print(f"rerun            {cpu_s:9.2f} s of CPU for {LISTED_SHARD_COUNT:,} shards, {label}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("study", nargs="?", default="blade")
    parser.add_argument("--rows", type=int, default=40_000)
    parser.add_argument("--narrow", action="store_true")
    parser.add_argument("--only", choices=("run", "driver"))
    options = parser.parse_args()
    study = load_study(options.study, NARROW_OVERRIDES if options.narrow else None)
    serial_rate = measure_serial_rate(study)
    start_time = time.perf_counter()
    core_count = Capacity(study).size
    print(f"Ray starts in    {time.perf_counter() - start_time:9.1f} s, with {core_count} cores")
    print(f"serial loop      {serial_rate:9,.0f} rows/s on one core")
    if options.only != "driver":
        benchmark_run(study, options.rows, core_count, serial_rate)
    if options.only != "run":
        benchmark_driver(study, serial_rate)


if __name__ == "__main__":
    main()
