"""A pool on ray.cluster_utils.Cluster, whose nodes come and go. The test stands where an autoscaler does."""

import json
import os
import secrets
import subprocess
import sys
import time
from pathlib import Path

import pytest
from polling import wait_until
from simulation_checks import assert_equals_serial_solve, count_stored_rows, list_live_processes, run_simulate

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(tmp_path):
    """A function that asks the cluster, and the variables with which a command joins it."""
    (home := tmp_path / "home").mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # or the head asks cloud metadata addresses
    variables = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(home),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    line = [sys.executable, Path(__file__).with_name("local_cluster.py")]
    with subprocess.Popen(line, env=variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def send_request(words):
            time.sleep(0.2)
            process.stdin.write(f"{words}\n".encode())
            process.stdin.flush()
            return json.loads(process.stdout.readline())

        yield send_request, variables | {"RAY_ADDRESS": json.loads(process.stdout.readline())}


def test_the_pool_follows_the_nodes_and_a_killed_node_costs_no_row(make_python_study, tmp_path, cluster):
    send_request, variables = cluster
    (working := tmp_path / "working").mkdir()
    source = f"""
        import os, time
        def simulate(p, rng):
            if p["a"] != 0.5 and os.path.exists({str(working)!r}):
                os.makedirs({str(working)!r} + f"/{{os.getpid()}}", exist_ok=True)
                time.sleep(0.5)
            return {{"y": p["a"] + rng.normal(size=2)}}
    """
    study = make_python_study(
        source, design={"samples": 2000}, resources={"storage": str(tmp_path / "shared")}
    )
    line = [Path(sys.executable).with_name("eigentwin"), "simulate", "study/study.yaml", "--json"]
    driver = subprocess.Popen(line, cwd=tmp_path, env=variables, stdout=subprocess.PIPE)

    def wait_while_running(condition):
        wait_until(lambda: driver.poll() is not None or condition())
        assert driver.poll() is None, driver.communicate()

    try:
        wait_while_running(lambda: send_request("actors") == {"alive": 0, "pending": 1})
        send_request("add 1")
        wait_while_running(
            lambda: send_request("actors")["pending"] > 2
        )  # 1,000 s of work are worth more nodes
        send_request("add 2")
        wait_while_running(lambda: len(list_live_processes(working)) == 3)
        assert send_request("actors")["alive"] == 3
        send_request("kill 1")
        wait_while_running(lambda: send_request("actors")["alive"] == 1)
        before = count_stored_rows(tmp_path)
        wait_while_running(lambda: count_stored_rows(tmp_path) > before)
        send_request("kill 0")
        wait_while_running(lambda: send_request("actors")["alive"] == 0 and not list_live_processes(working))
        working.rename(tmp_path / "worked")
        send_request("add 1")
        printed = driver.communicate(timeout=300)[0]
    finally:
        driver.kill()
    assert driver.returncode == 0, printed
    wait_until(lambda: send_request("actors") == {"alive": 0, "pending": 0})
    result = run_simulate(study, tmp_path / "eigentwin-workspace")
    assert result.solved == 0
    assert_equals_serial_solve(result, study)
