"""Whole commands, each with its own Ray: what they leave behind, listen on and call."""

import json
import os
import signal
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import psutil
import pyarrow.dataset
import pytest
from polling import wait_until
from simulation_checks import count_stored_rows, is_alive

pytestmark = pytest.mark.slow
EIGENTWIN = Path(sys.executable).with_name("eigentwin")


@pytest.fixture
def start(tmp_path):
    """Starts a command as a new user would: an empty home, and none of the switches set."""
    switches = ("RAY_", "MLFLOW_", "AWS_", "DO_NOT_TRACK", "PYTEST_", "CI", "GITHUB_")
    inherited = {
        k: v for k, v in os.environ.items() if not k.startswith(switches) and "proxy" not in k.lower()
    }
    (tmp_path / "home").mkdir()
    started = []

    def start(*words, **variables):
        with (tmp_path / "out").open("w") as out, (tmp_path / "err").open("w") as err:
            process = psutil.Popen(
                [EIGENTWIN, *words, "--json", "--workspace", tmp_path / "workspace"],
                env=inherited | {"HOME": str(tmp_path / "home")} | variables,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@pytest.fixture
def proxy():
    """A proxy on loopback that notes each request's first line and passes nothing on."""
    requests = []

    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            requests.append(self.rfile.readline().decode(errors="replace"))
            self.wfile.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_address[1]}"
        variables = {f"{scheme}_proxy": address for scheme in ("http", "https", "all", "grpc")}
        variables["no_proxy"] = "127.0.0.1,localhost"
        yield variables | {name.upper(): value for name, value in variables.items()}, requests
        server.shutdown()


def is_loopback(host):
    address = ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def test_the_proxy_sees_requests(proxy):
    variables, requests = proxy
    script = "import requests; requests.get('http://nowhere.invalid/')"
    subprocess.run([sys.executable, "-c", script], env=os.environ | variables, check=True)
    assert requests == ["GET http://nowhere.invalid/ HTTP/1.1\r\n"]


def test_a_run_stays_on_loopback(start, proxy, tmp_path):
    variables, requests = proxy
    size_overrides = ("design.samples=1000", "method.training.epochs=2", "method.resimulate=20")
    run = start("run", "python", *(f"--set={text}" for text in size_overrides), **variables)
    listening = set()
    remote = set()
    family = set()
    while run.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family |= {run, *run.children(recursive=True)}
        ids = {process.pid for process in family}
        for socket in psutil.net_connections():
            if socket.pid in ids:
                listening |= {socket.laddr.ip} if socket.status == psutil.CONN_LISTEN else set()
                remote |= {socket.raddr.ip} if socket.raddr else set()
        time.sleep(0.3)
    assert run.returncode == 0, (tmp_path / "err").read_text()
    assert json.loads((tmp_path / "out").read_text())["model"] == "cantilever"
    assert requests == []
    assert listening
    assert all(map(is_loopback, listening | remote)), listening | remote
    assert {path.name for path in (tmp_path / "home").iterdir()} <= {".cache", ".config"}  # font lists
    wait_until(lambda: not any(map(is_alive, family)), 20)


def test_an_interrupted_run_resumes(start, make_python_study, tmp_path):
    source = """
        import os, time
        def simulate(p, rng):
            if os.environ.get("SLOWLY") and p["a"] != 0.5:
                time.sleep(0.01)
            return {"y": p["a"] + rng.normal(size=2)}
    """
    study = make_python_study(source, design={"samples": 20_000})
    command = ("simulate", tmp_path / "study/study.yaml")

    for number in (signal.SIGINT, signal.SIGKILL):
        enough, run = count_stored_rows(tmp_path) + 30, start(*command, SLOWLY="1")
        wait_until(lambda: count_stored_rows(tmp_path) > enough or run.poll() is not None)  # noqa: B023
        family = run.children(recursive=True)
        # A terminal sends Ctrl-C to the whole group, while `kill -9` hits the driver alone.
        (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
        assert run.wait(60) != 0
        wait_until(lambda: not any(map(is_alive, family)), 20)  # noqa: B023
        assert "Traceback" not in (tmp_path / "err").read_text()

    stored_count = count_stored_rows(tmp_path)
    assert start(*command).wait(120) == 0
    result = json.loads((tmp_path / "out").read_text())
    assert (result["rows"], result["solved"], result["failed"]) == (20_000, 20_000 - stored_count, 0)
    expected = study.solve(*study.settings.design.rows(study.space, 0, study.rows))
    np.testing.assert_array_equal(
        pyarrow.dataset.dataset(result["dataset"]).to_table()["y"].to_pylist(), expected["y"]
    )


def test_the_embedded_ray_leaves_the_users_token_in_effect(tmp_path):
    script = """
import os
from pathlib import Path
from eigentwin.actors.connection import connect, read_user_token
connect()
from ray._raylet import AuthenticationTokenLoader
print(AuthenticationTokenLoader.instance().get_token_for_http_header()["authorization"])
Path("~/.ray/auth_token").expanduser().write_text("rotated-token")
print(read_user_token(), os.environ.get("RAY_AUTH_TOKEN"))
"""
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray/auth_token").write_text("the-users-token\n")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    output = subprocess.check_output(
        [sys.executable, "-c", script], env=environment | {"HOME": str(tmp_path)}
    )
    assert output.decode().splitlines() == ["Bearer the-users-token", "rotated-token None"]
