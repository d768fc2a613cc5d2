"""A head and a second node, an S3 server and an MLflow server, all real and on loopback.

The head has no cores, so all work runs on the second node. That node has its own mounts, in which the head's
directory and the user's are empty: it shares no disk with them.
"""

import io
import json
import os
import secrets
import shlex
import socket
import subprocess
import sys
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow.dataset
import pytest
import requests
from polling import wait_until
from pyarrow import fs

from eigentwin import load_study

pytestmark = pytest.mark.slow
BIN = Path(sys.executable).parent
MODEL = """
import os, sys, time
from importlib.metadata import distribution
import numpy as np
from shapes import grid
def simulate(p, rng, pause=0):
    if rng.random() < 0.03 and p["slope"]:
        locations = sys.modules["eigentwin"].__file__, distribution("eigentwin").locate_file("")
        sent = all("py_modules" in str(location) for location in locations)
        raise OSError(f"the licence server refused {os.environ.get('LICENCE_TOKEN')}; sent: {sent}")
    time.sleep(pause * bool(p["slope"]))
    return {"y": p["offset"] + p["slope"] * grid()}
"""
# What `ray.cluster_utils` does. `ray start --address` is not for a cluster that keeps to loopback.
JOIN = """
import signal, sys
from ray._private.node import Node
from ray._private.parameter import RayParams
node = Node(RayParams(
    gcs_address=sys.argv[1], temp_dir=sys.argv[2], dashboard_agent_listen_port=int(sys.argv[3]), num_cpus=2,
    object_store_memory=200_000_000, min_worker_port=0, max_worker_port=0, node_manager_port=0,
))
print("joined")
signal.pause()
"""
STUDY = """
simulator: {kind: python, function: 'model.py:simulate'}
parameters: {offset: {normal: [10, 1]}, slope: {uniform: [-1, 1]}}
design: {samples: 500}
measurement: {kind: vector, noise: 0.01}
method: {kind: updating, resimulate: 10, emulate: false, training: {epochs: 2}}
tuning: {trials: 1}
gates: {r2_mean: {min: 0.9}}
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def kill_process_tree(process):
    family = [*process.children(recursive=True), process] if process.poll() is None else []
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


@pytest.fixture(scope="module")
def site(run_cli):
    secret_values = {name: secrets.token_hex(16) for name in ("token", "storage", "tracking", "licence")}
    ports = {name: find_free_port() for name in ("s3", "mlflow", "gcs", "dashboard")}
    url = {name: f"http://127.0.0.1:{port}" for name, port in ports.items()}
    excluded_prefixes = ("RAY_", "MLFLOW_", "AWS_", "EIGENTWIN_")
    common_variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "someone",
        "AWS_SECRET_ACCESS_KEY": secret_values["storage"],
        "MLFLOW_TRACKING_USERNAME": "someone",
        "MLFLOW_TRACKING_PASSWORD": secret_values["tracking"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "RAY_AUTH_TOKEN": secret_values["token"],
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
    }
    with ExitStack() as stack:
        root = Path(stack.enter_context(TemporaryDirectory(prefix="et")))  # Ray's sockets need short paths
        for name in ("head", "node", "user", "mlflow", "elsewhere"):
            (root / name).mkdir()
            (root / name / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray asks which cloud this is

        servers = {}

        def start(name, line, **variables):
            home = str(root / name)
            inherited = {
                k: v for k, v in os.environ.items() if not k.startswith((*excluded_prefixes, "XDG_"))
            }
            log = stack.enter_context((root / f"{name}.log").open("a"))
            variables = (
                inherited
                | common_variables
                | {"HOME": home, "TMPDIR": home, "PYTHONUNBUFFERED": "1"}
                | variables
            )
            servers[name] = psutil.Popen(shlex.split(line), cwd=home, env=variables, stdout=log, stderr=log)
            stack.callback(kill_process_tree, servers[name])

        def is_ready(condition):
            for name, server in servers.items():
                assert server.poll() is None, (root / f"{name}.log").read_text()
            with suppress(requests.ConnectionError):
                return condition()
            return False

        start(
            "head",
            f"ray start --head --block --node-ip-address 127.0.0.1 --port {ports['gcs']} --num-cpus 0 "
            f"--dashboard-port {ports['dashboard']} --dashboard-agent-listen-port {find_free_port()} "
            f"--ray-client-server-port {find_free_port()} --min-worker-port 0 --max-worker-port 0 "
            f"--object-store-memory 200000000 --temp-dir {root / 'head/r'} "
            """--system-config '{"enable_metrics_collection": false}'""",
        )
        start("elsewhere", f"moto_server -H 127.0.0.1 -p {ports['s3']}")
        start("mlflow", f"mlflow server --host 127.0.0.1 --port {ports['mlflow']} --workers 1")
        bearer = {"Authorization": f"Bearer {secret_values['token']}"}

        def request_dashboard(path):
            return requests.get(f"{url['dashboard']}{path}", headers=bearer)

        wait_until(
            lambda: is_ready(lambda: request_dashboard("/api/version").ok), timeout_s=300, interval_s=0.3
        )
        apart = " && ".join(f"mount -t tmpfs none {root / name}" for name in ("head", "user", "mlflow"))
        (root / "node/join.py").write_text(JOIN)
        joining = f"python join.py 127.0.0.1:{ports['gcs']} {root / 'node/r'} {find_free_port()}"
        start(
            "node",
            f"unshare --map-root-user --mount sh -c '{apart} && exec {joining}'",
            LICENCE_TOKEN=secret_values["licence"],
        )
        wait_until(
            lambda: is_ready(lambda: "joined" in (root / "node.log").read_text()),
            timeout_s=300,
            interval_s=0.3,
        )
        wait_until(
            lambda: is_ready(lambda: requests.put(f"{url['s3']}/twins").ok), timeout_s=300, interval_s=0.3
        )
        wait_until(
            lambda: is_ready(lambda: requests.get(f"{url['mlflow']}/health").ok),
            timeout_s=300,
            interval_s=0.3,
        )

        user = root / "user"
        (user / "model.py").write_text(MODEL)
        (user / "shapes.py").write_text(
            "import numpy\nPOINTS = numpy.loadtxt('points.txt')\ngrid = POINTS.copy\n"
        )
        (root / "nearby.txt").write_text("read where it lies")
        with (user / "shapes.py").open("a") as file:
            file.write(f"open('{root}/nearby.txt').close()\n")
        (user / ".gitignore").write_text("*.txt\n")
        np.savetxt(user / "points.txt", np.linspace(-1, 1, 6))
        (user / "line.yaml").write_text(STUDY)
        query = f"region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{ports['s3']}"
        storage = f"s3://twins/all?{query}"
        tracking = url["mlflow"]
        # Ray itself would prefer RAY_ADDRESS, which here is no Ray at all, to --address.
        client = common_variables | {
            "HOME": str(user),
            "MLFLOW_TRACKING_URI": tracking,
            "RAY_ADDRESS": url["s3"],
        }
        outputs = []

        def submit(*arguments, status=0, **variables):
            words = ["submit", *arguments, "--address", url["dashboard"], "--json"]
            completed_process = run_cli(user, *words, status=status, **client | variables)
            outputs.append(completed_process.stdout + completed_process.stderr)
            return completed_process

        shared = ["--set", f"resources.storage={storage}"]
        yield SimpleNamespace(**locals())


@pytest.fixture(scope="module")
def first_job(site):
    return site.submit("line.yaml", *site.shared, "--workspace", site.root / "head/first")


def test_a_job_registers_a_model_that_another_machine_predicts_with(site, first_job, run_cli):
    job_result = first_job.json_output
    assert (job_result["model"], job_result["version"], job_result["promoted"]) == ("line", 1, True)
    assert "Training" in first_job.stderr  # the log was streamed
    assert "packaging.py" not in first_job.stderr
    directory = site.root / "elsewhere"
    (directory / "reading.csv").write_text(Path(job_result["example"]).read_text())
    truth = json.loads(Path(job_result["example"]).with_name("example-truth.json").read_text())["parameters"]
    (result,) = run_cli(directory, "predict", "line", "reading.csv", "--json", **site.client).json_output[
        "results"
    ]
    for name, value in truth.items():
        assert result["parameters"][name]["mean"] == pytest.approx(value, abs=0.03)


def test_the_other_node_solved_the_rows_that_this_one_would(site, first_job, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_CACHE_HOME", str(site.user / "cache"))
    system, path = fs.FileSystem.from_uri(first_job.json_output["dataset"].replace("//", "//someone:any@", 1))
    table = pyarrow.dataset.dataset(path, filesystem=system).to_table().sort_by("row")
    study = load_study(site.user / "line.yaml")
    expected = study.solve(*study.settings.design.rows(study.space, 0, study.rows))
    np.testing.assert_array_equal(table["y"].to_pylist(), expected["y"])
    assert any("sent: True" in status for status in table["status"].to_pylist())  # the submitter's package
    assert list((site.root / "node").glob("eigentwin-inputs-*/**/points.txt"))


def test_a_job_in_a_fresh_directory_computes_nothing_again(site, first_job):
    job = site.submit("line.yaml", "--workspace", site.storage, "--detach").json_output
    assert job["status"] == "pending"
    repeated = site.submit("--follow", job["job"])
    for key in ("version", "metrics", "run_id", "tuned"):
        assert repeated.json_output[key] == first_job.json_output[key]
    assert (
        Path(repeated.json_output["report"]).read_bytes()
        == Path(first_job.json_output["report"]).read_bytes()
    )
    assert (
        site.request_dashboard(f"/api/jobs/{job['job']}").json()["driver_info"] is None
    )  # it never needed Ray
    state = site.submit("--status", job["job"]).json_output
    assert (state["status"], state["exit_status"], state["result"]["version"]) == ("succeeded", 0, 1)


@pytest.mark.parametrize(
    ("storage", "cause"), [("null", "would run on several nodes"), ("head/own", "cannot read")]
)
def test_storage_on_one_node_is_refused_before_any_solve(site, storage, cause):
    location = storage if storage == "null" else site.root / storage
    completed_process = site.submit("line.yaml", "--set", f"resources.storage={location}", status=2)
    assert cause in completed_process.json_output["error"]
    assert completed_process.stderr.count(cause) == 1
    assert not list((site.root / "head").rglob("rows-*.parquet"))


def test_a_schedule_retrains_as_a_ray_job(site, first_job, run_cli):
    words = ["schedule", "line.yaml", "--cron", "@yearly", "--now", "--runs", "1", "--json", *site.shared]
    words += ["--address", site.url["dashboard"], "--workspace", site.root / "head/scheduled"]
    (run,) = run_cli(site.user, *words, **site.client).json_output["runs"]
    assert (run["status"], run["new"], run["champion"]) == ("done", False, 1)


def test_a_job_sees_the_predictions_that_another_machine_logged(site, first_job, run_cli):
    location = ["--workspace", site.storage]
    example = [first_job.json_output["example"], "--specimen", "A7"]
    run_cli(site.root / "elsewhere", "predict", "line", *example, *location, **site.client)
    assert site.submit("line.yaml", "--command", "retrain", *location).json_output["drift"]["specimens"] == 1


def test_a_job_is_stopped(site):
    slow = ["--command", "simulate", "--set", "simulator.options.pause=1000"]
    job = site.submit("line.yaml", *site.shared, *slow, "--detach").json_output["job"]
    wait_until(lambda: site.request_dashboard(f"/api/jobs/{job}").json()["status"] == "RUNNING")
    stopped = site.submit("--stop", job).json_output
    assert (stopped["status"], stopped["exit_status"]) == ("stopped", 1)
    assert "no such job" in site.submit("--status", "unheard-of", status=2).json_output["error"]


def test_the_token_is_required(site):
    assert requests.get(f"{site.url['dashboard']}/api/jobs/").status_code == 401
    assert "token" in site.submit("line.yaml", status=2, RAY_AUTH_TOKEN="wrong").json_output["error"]


def test_plain_ray_job_submit_finds_the_same_results(site, first_job):
    directory = site.root / "user/direct"
    directory.mkdir()
    for name in ("model.py", "shapes.py", "points.txt"):
        (directory / name).write_bytes((site.user / name).read_bytes())
    (directory / "line.yaml").write_text(f"{STUDY}resources: {{storage: '{site.storage}'}}\n")
    variables = json.dumps({"env_vars": {"MLFLOW_TRACKING_URI": site.url["mlflow"]}})
    line = [BIN / "ray", "job", "submit", "--working-dir", directory, "--runtime-env-json", variables, "--"]
    completed_process = subprocess.run(
        [*line, "eigentwin", "run", "line.yaml", "--json"],
        env=os.environ | site.client | {"RAY_ADDRESS": site.url["dashboard"]},
        capture_output=True,
        text=True,
    )
    assert completed_process.returncode == 0, completed_process.stdout + completed_process.stderr
    (job_result,) = (
        json.loads(line) for line in completed_process.stdout.splitlines() if line.startswith('{"model"')
    )
    assert job_result["run_id"] == first_job.json_output["run_id"]
    assert Path(job_result["report"]).is_relative_to(site.root / "head/eigentwin-workspace")


def test_no_secret_is_in_a_log_a_run_a_report_a_model_or_the_list_of_jobs(site, first_job, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    texts = {"outputs": "".join(site.outputs).encode()}
    texts |= {
        path: site.request_dashboard(path).content
        for path in ("/api/jobs/", "/api/v0/runtime_envs", "/api/v0/tasks")
    }
    for path in site.root.rglob("*"):
        if path.is_file() and not path.is_relative_to(site.user):
            texts[str(path)] = path.read_bytes()
    system, bucket = fs.FileSystem.from_uri(site.storage.replace("//", "//someone:any@", 1))
    for entry in system.get_file_info(fs.FileSelector(bucket, recursive=True)):
        if entry.is_file:
            texts[entry.path] = system.open_input_file(entry.path).read()
    assert any(zipfile.is_zipfile(io.BytesIO(content)) for content in texts.values())  # stored uncompressed
    for part in ("mlflow.db", "MLmodel", "model.json", "report.html", "job-driver-", "rows-"):
        assert any(part in name for name in texts), part
    assert "the licence server refused ***" in Path(first_job.json_output["report"]).read_text()
    leaks = [
        (what, name)
        for name, text in texts.items()
        for what, s in site.secret_values.items()
        if s.encode() in text
    ]
    assert leaks == []
