"""Starting or joining Ray."""

import atexit
import logging
import os
import secrets
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import psutil

from eigentwin.platform.errors import EigentwinError

OBJECT_STORE_BYTES = 2**30
"""Larger objects still pass, through Ray's spill directory."""

_EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name: loopback only, on any system
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",  # the notice that reports are off is itself posted
}
_SYSTEM_CONFIG = {
    "enable_metrics_collection": False,
    # A worker that starts ahead of the job lacks the job's HOME, so it would never be used.
    "enable_worker_prestart": False,
    "prestart_worker_first_driver": False,
    "worker_niceness": 0,
}
_reapers: list[subprocess.Popen[bytes]] = []  # held, so that their pipes stay open
_embedded_addresses: set[str] = set()


def connect() -> None:
    """Use the Ray that is running here, or the one at RAY_ADDRESS, or else start an embedded one.

    The embedded one listens on loopback only, calls no other host and ends with this process.
    """
    import ray

    if ray.is_initialized():
        return
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        _start_embedded()
        return
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise EigentwinError(
            f"RAY_ADDRESS: no Ray responds at {address}. Start it, or unset RAY_ADDRESS to work here."
        ) from error
    if not ray.util.client.ray.is_connected():
        _filter_worker_notices()


def is_on_cluster() -> bool:
    """Whether work goes, or will go, to another Ray than the embedded one. This imports no Ray."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        return (
            ray.util.client.ray.is_connected()
            or ray.get_runtime_context().gcs_address not in _embedded_addresses
        )
    return (os.environ.get("RAY_ADDRESS") or "local") != "local"


def read_user_token() -> str | None:
    """Return the user's Ray token: RAY_AUTH_TOKEN, the file RAY_AUTH_TOKEN_PATH, or ~/.ray/auth_token."""
    if token := os.environ.get("RAY_AUTH_TOKEN"):
        return token.strip()
    path = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or Path.home() / ".ray" / "auth_token")
    try:
        return path.read_text(encoding="utf-8").strip() or None
    except FileNotFoundError:
        return None


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables for the duration of a block."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous_values)


def _filter_worker_notices() -> None:
    """Ray prints a notice of each dead worker on standard output. The caller gets an exception anyway.

    No public switch covers these notices: `log_to_driver` and the logging levels do not.
    """
    from ray._private.worker import global_worker

    global_worker.threads_stopped.set()
    global_worker.gcs_error_subscriber.close()


def _start_embedded() -> None:
    import ray
    from joblib import cpu_count
    from ray._private import ray_constants

    os.environ.update(_EMBEDDED_ENVIRONMENT)
    # Ray read that variable when it was imported, by anyone. Without it `init` takes no loopback address.
    ray_constants.ENABLE_RAY_CLUSTER = False
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    # A Ray head asks cloud metadata addresses where it runs, unless its home has this file.
    temporary_home = Path(tempfile.mkdtemp(prefix="eigentwin-ray-"))
    (temporary_home / "ray_bootstrap_config.yaml").write_text("{}", encoding="utf-8")
    home = str(Path.home())
    # Ray caches the first token that it loads for the whole process, so the user's is preferred. Without a
    # token in the environment, Ray would write one to ~/.ray.
    overrides = {"HOME": str(temporary_home), "RAY_AUTH_TOKEN": read_user_token() or secrets.token_hex(32)}
    earlier_children = set(psutil.Process().children(recursive=True))
    try:
        with override_environment(overrides):
            ray.init(
                "local",
                num_cpus=cpu_count(),  # heeds both a container's quota and the process's affinity
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                runtime_env={"env_vars": {"HOME": home}},
                _system_config=dict(_SYSTEM_CONFIG),
                _skip_env_hook=True,
            )
    finally:
        started = [
            str(child.pid) for child in set(psutil.Process().children(recursive=True)) - earlier_children
        ]
        _reapers.append(
            subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("reaper.py"), temporary_home, *started],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        )
    atexit.register(ray.shutdown)  # Ray's own hook first waits for logs, which nobody reads here
    _embedded_addresses.add(ray.get_runtime_context().gcs_address)
    _filter_worker_notices()
