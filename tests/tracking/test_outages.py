"""A real MLflow server behind a relay, which lets a test act at an exact request."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from mlflow import MlflowClient

import eigentwin
from eigentwin.jobs.retraining.retrain import retrain
from eigentwin.jobs.stages.provenance import TrainingProvenance
from eigentwin.platform.model import Model
from eigentwin.tracking.ui import wait_until_ready

pytestmark = pytest.mark.slow


class Server:
    def __init__(self, directory):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.directory = directory
        self.uri = f"http://127.0.0.1:{self.port}"
        self.should_forward = lambda method, path, body: True

    def start(self):
        line = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(self.port)]
        line += ["--workers", "1", "--backend-store-uri", f"sqlite:///{self.directory}/server.db"]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        self.process = subprocess.Popen(line, cwd=self.directory, env=environment, stdout=subprocess.DEVNULL)
        assert wait_until_ready(self.process, self.port)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def list_complete_versions(self, name):
        """The aliases of each version, all of which must load and have their report."""
        client = MlflowClient(self.uri, self.uri)
        versions = client.search_model_versions(f"name = '{name}'")
        for version in versions:
            directory = self.directory / "mlartifacts" / version.source.partition(":/")[2] / "artifacts/model"
            assert Model.load(directory).study.name == name
            assert len(TrainingProvenance.load(directory).row_keys)
            assert client.get_logged_model(re.search(r"m-\w+", version.source)[0]).status == "READY"
            assert "report.html" in [file.path for file in client.list_artifacts(version.run_id)]
        return [list(client.get_model_version(name, version.version).aliases) for version in versions]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("server"))

    class Relay(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with (
                suppress(OSError, HTTPException),
                closing(HTTPConnection("127.0.0.1", server.port)) as connection,
            ):
                if server.should_forward(self.command, self.path, body):
                    connection.request(self.command, self.path, body, dict(self.headers))
                    content = (reply := connection.getresponse()).read()
                    self.send_response(reply.status)
                    self.send_header("Content-Length", str(len(content)))
                    self.end_headers()
                    self.wfile.write(content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = relay

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever).start()
        server.relay = f"http://127.0.0.1:{relay.server_port}"
        try:
            server.start()
            yield server
        finally:
            relay.shutdown()
            server.stop()


def test_a_connection_lost_after_any_write_leaves_no_half_made_model(server, trained_twin, monkeypatch):
    """To the server that is the same as a driver that dies there. Each attempt gets one new write further."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.relay.replace("//", "//ada:secret@"))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    written, lost, states = set(), threading.Event(), []

    def should_forward(method, path, body):
        if lost.is_set():
            return False
        if method != "GET" and "search" not in path:
            upload = "model" if "/models/" in path else "report"
            kind = (
                upload
                if method == "PUT"
                else (method, re.sub(r"m-\w+", "", path), json.loads(body or "{}").get("key"))
            )
            if kind not in written:
                written.add(kind)
                lost.set()
        return True

    monkeypatch.setattr(server, "should_forward", should_forward)
    for _ in range(60):
        try:
            result = retrain(
                trained_twin.directory / "line.yaml", {"name": "cut"}, workspace=trained_twin.workspace
            )
            break
        except eigentwin.EigentwinError as error:
            assert "secret" not in str(error)
        states.append(server.list_complete_versions("cut"))
        lost.clear()
    assert len(states) > 15
    assert [state for i, state in enumerate(states) if state not in states[:i]] == [[], [[]], [["champion"]]]
    assert (result["version"], result["champion"]) == (1, 1)
    client = MlflowClient(server.uri, server.uri)
    experiment = [client.get_experiment_by_name("cut").experiment_id]
    (run,) = client.search_runs(experiment)
    assert (run.info.status, run.info.run_name) == ("FINISHED", "cut version 1")
    assert run.data.tags["reason"].startswith("cut/1 is promoted")
    assert len(client.get_metric_history(run.info.run_id, "validation_loss")) == 3
    assert len(client.search_logged_models(experiment)) == 1


def test_a_killed_driver_registers_nothing_and_a_run_outlasts_a_stopped_server(
    server, trained_twin, monkeypatch
):
    line = [Path(sys.executable).with_name("eigentwin"), "run", "line.yaml", "--set", "name=away", "--json"]
    environment = os.environ | {"MLFLOW_TRACKING_URI": server.relay}
    uploading, done = threading.Event(), threading.Event()

    def should_forward(method, path, body):
        if path.endswith(".safetensors") and not done.is_set():
            uploading.set()
            done.wait()
        return True

    monkeypatch.setattr(server, "should_forward", should_forward)

    def start_until_uploading():
        uploading.clear()
        driver = subprocess.Popen(line, cwd=trained_twin.directory, env=environment, stdout=subprocess.PIPE)
        while not uploading.wait(0.2):
            assert driver.poll() is None
        return driver

    try:
        with start_until_uploading() as driver:
            driver.kill()
        assert server.list_complete_versions("away") == []
        driver = start_until_uploading()
        server.stop()
    finally:
        done.set()
    server.start()
    result = json.loads(driver.communicate()[0])
    assert (driver.returncode, result["version"], result["promoted"]) == (0, 1, True)
    assert server.list_complete_versions("away") == [["champion"]]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server.uri)
    model = eigentwin.load_model("away", server.directory / "elsewhere")
    assert model.predict(trained_twin.json_output["example"])["results"][0]["fits_model"]
