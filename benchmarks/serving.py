"""Latency and throughput of `eigentwin serve`, beside `mlflow models serve` on the same registered model.

    python benchmarks/serving.py [STUDY ...] [--workspace DIR] [--seconds 2.5]

A study is run first, unless the workspace has its champion. The servers alternate. Both get 1 and then 10
measurements simulated from new prior samples as `inputs`, and must return the same prediction.
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
from measuring import EXECUTABLE, list_process_tree

from eigentwin import InputError
from eigentwin.platform.model import Model
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.serving.predictor import find_model
from eigentwin.tracking.ui import wait_until_ready

HOST = "127.0.0.1"
CLIENT_COUNT = 4
ROUND_COUNT = 5
SEED = 77
BATCH_SIZES = (1, 10)
WARM_UP_S = 0.2
SHUTDOWN_TIMEOUT_S = 20


class Server:
    """A scoring server in a subprocess, on a free loopback port."""

    def __init__(self, command):
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]
        self.arguments = [*map(str, command), "--host", HOST, "--port", str(self.port)]
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.process = psutil.Popen(
            self.arguments,
            env=os.environ | {"PATH": search_path},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )

    def wait_until_ready(self):
        if not wait_until_ready(self.process, self.port):
            sys.exit(f"{' '.join(self.arguments)} exited with status {self.process.returncode} at start-up.")

    def measure_cpu_s(self):
        """Return the user and system time of the server's process tree so far."""
        return sum(sum(process.cpu_times()[:2]) for process in list_process_tree(self.process.pid))

    def measure_resident_mb(self):
        return sum(process.memory_info().rss for process in list_process_tree(self.process.pid)) / 1e6

    def send_requests(self, body, duration_s):
        """Post `body` on one connection, at least once. Return the last response and all latencies."""
        latencies_s = []
        deadline = time.perf_counter() + duration_s
        with closing(HTTPConnection(HOST, self.port)) as connection:
            while not latencies_s or time.perf_counter() < deadline:
                start_time = time.perf_counter()
                connection.request("POST", "/invocations", body, {"Content-Type": "application/json"})
                response = connection.getresponse()
                content = response.read()
                latencies_s.append(time.perf_counter() - start_time)
                if response.status != 200:
                    sys.exit(f"Expected HTTP status 200; got {response.status}: {content.decode()}")
        return content, latencies_s

    def measure_load(self, body, duration_s):
        """Return one client's latencies, concurrent clients' requests per second, and CPU s per request."""
        initial_cpu_s = self.measure_cpu_s()
        _, latencies_s = self.send_requests(body, duration_s)
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            start_time = time.perf_counter()
            futures = [pool.submit(self.send_requests, body, duration_s) for _ in range(CLIENT_COUNT)]
            concurrent_count = sum(len(future.result()[1]) for future in futures)
        request_rate = concurrent_count / (time.perf_counter() - start_time)
        request_cpu_s = (self.measure_cpu_s() - initial_cpu_s) / (len(latencies_s) + concurrent_count)
        return latencies_s, request_rate, request_cpu_s

    def close(self):
        if self.process.poll() is not None:
            return
        processes = list_process_tree(self.process.pid)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        psutil.wait_procs(processes, SHUTDOWN_TIMEOUT_S)


def ensure_model(study_name, workspace):
    """Return the directory of the study's champion, or else of the model of a new run."""
    try:
        return find_model(study_name, workspace)[0]
    except InputError:
        command = [EXECUTABLE, "run", study_name, "--workspace", str(workspace.root), "--json"]
        run_result = json.loads(subprocess.check_output(command))
        return find_model(f"{run_result['model']}/{run_result['version']}", workspace)[0]


def compare_servers(servers, model, batch, duration_s):
    body = json.dumps({"inputs": {name: values.tolist() for name, values in batch.items()}}).encode()
    expected = model.predict(batch)
    for name, server in servers.items():
        content, _ = server.send_requests(body, WARM_UP_S)
        if json.loads(content)["predictions"] != expected:
            sys.exit(f"The prediction of {name} differs from that of model.predict.")

    model_cpu_s = []
    load_results = {name: [] for name in servers}
    for _ in range(ROUND_COUNT):
        for _ in range(4):
            start_time = time.process_time()
            model.predict(batch)
            model_cpu_s.append(time.process_time() - start_time)
        for name, server in servers.items():
            load_results[name].append(server.measure_load(body, duration_s / ROUND_COUNT))

    response_bytes = len(json.dumps(expected))
    print(f"{response_bytes:,} bytes a response; model.predict takes {1e3 * np.median(model_cpu_s):.2f} ms")
    print(f"{'':22}  median ms   p99 ms  requests/s   CPU ms")
    for name, rounds in load_results.items():
        latencies_s, request_rates, request_cpu_s = zip(*rounds, strict=True)
        median_ms, p99_ms = 1e3 * np.quantile(np.concatenate(latencies_s), [0.5, 0.99])
        cpu_ms = 1e3 * np.median(request_cpu_s)
        print(f"  {name:20}{median_ms:11.2f}{p99_ms:9.2f}{np.median(request_rates):12.1f}{cpu_ms:9.2f}")


def benchmark_study(study_name, workspace, duration_s):
    model_directory = ensure_model(study_name, workspace)
    model = Model.load(model_directory)
    x = model.study.sample(max(BATCH_SIZES), SEED)
    measurements = model.study.measure(model.study.solve(x, SEED), SEED)
    arguments_by_command = {
        "eigentwin serve": [model_directory],
        "mlflow models serve": ["-m", model_directory.parents[1], "--env-manager", "local"],
    }
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(closing(Server([*name.split(), *arguments])))
            for name, arguments in arguments_by_command.items()
        }
        for server in servers.values():
            server.wait_until_ready()
        startup_cpu_s = {name: server.measure_cpu_s() for name, server in servers.items()}
        for batch_size in BATCH_SIZES:
            print(f"{study_name}, batch of {batch_size}:", end=" ")
            batch = {name: values[:batch_size] for name, values in measurements.items()}
            compare_servers(servers, model, batch, duration_s)
        for name, server in servers.items():
            resident_mb = server.measure_resident_mb()
            print(f"{name}: start-up {startup_cpu_s[name]:.1f} CPU s, {resident_mb:.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=["column", "plate"])
    parser.add_argument("--workspace")
    parser.add_argument("--seconds", type=float, default=2.5, help="duration of each server's load test")
    options = parser.parse_args()
    for study_name in options.studies:
        benchmark_study(study_name, Workspace(options.workspace), options.seconds)


if __name__ == "__main__":
    main()
