"""The MLflow UI of a workspace, on loopback."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException

from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.method import Progress
from eigentwin.tracking.store import Store

HOST = "127.0.0.1"


@contextmanager
def launch_ui_server(
    store: Store, port: int, progress: Progress
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Yield the URL and the process of a running server. Port 0 means any free one."""
    if store.served:
        raise InputError("MLFLOW_TRACKING_URI: it names a server, which has the UI. Open that in a browser.")
    if store.embedded and not store.database.exists():
        raise InputError(
            f"{store.workspace.root}: no runs here. Start with `eigentwin run`, or give another --workspace."
        )
    try:
        with socket.create_server((HOST, port)) as probe:
            port = probe.getsockname()[1]
    except OSError as error:
        raise InputError(
            f"--port {port}: {os.strerror(error.errno or 0)}. Give another, or 0 for any."
        ) from None
    store.relocate_artifacts()
    command = [
        sys.executable,
        "-m",
        "mlflow",
        "server",
        "--host",
        HOST,
        "--port",
        str(port),
        "--workers",
        "1",
    ]
    command += ["--default-artifact-root", store.artifact_root, "--no-serve-artifacts"]
    # The job runner is most of a default server's memory and start-up, and nothing here uses it.
    variables = {"MLFLOW_BACKEND_STORE_URI": store.uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    variables["MLFLOW_ENABLE_AI_GATEWAY"] = "false"
    if store.s3_endpoint:
        variables["MLFLOW_S3_ENDPOINT_URL"] = store.s3_endpoint
    log = store.cache.create_directory() / "ui.log"
    with log.open("wb") as output:
        server = subprocess.Popen(command, env=os.environ | variables, stdout=output, stderr=output)
    try:
        with progress("Starting MLflow", 1):
            if not wait_until_ready(server, port):
                raise EigentwinError(f"The MLflow server did not start. See {log}")
        yield f"http://{HOST}:{port}", server
    finally:
        server.terminate()
        server.wait()


def wait_until_ready(server: subprocess.Popen[bytes], port: int) -> bool:
    """Wait until a starting server responds. Return False if it exits first."""
    while server.poll() is None:
        with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return True
        time.sleep(0.2)
    return False
