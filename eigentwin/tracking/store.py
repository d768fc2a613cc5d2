"""The MLflow store of runs and models: SQLite in the workspace, or the one at MLFLOW_TRACKING_URI."""

from __future__ import annotations

import atexit
import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from filelock import FileLock

from eigentwin.platform.credentials import redact_address, redact_secrets
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.storage.workspace import Workspace, resolve_local_path
from eigentwin.tracking.relocation import (
    ARTIFACTS,
    create_read_only_snapshot,
    get_artifact_root,
    relocate_database,
    replace_location_prefix,
    to_local_path,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient

    from eigentwin.platform.storage.directory import StorageDirectory

_SQLITE_PREFIX = "sqlite:///"


def resolve_tracking_uri(uri: str) -> str:
    """Return a tracking URI in which the path of an SQLite database is absolute."""
    if not uri.startswith(_SQLITE_PREFIX):
        return uri
    path, separator, query = uri.removeprefix(_SQLITE_PREFIX).partition("?")
    return f"{_SQLITE_PREFIX}{resolve_local_path(path)}{separator}{query}"


def iterate_pages(search: Callable[..., Any], *arguments: Any, **keywords: Any) -> Iterator[Any]:
    """Yield every result of one of `MlflowClient`'s search methods, each of which returns only one page."""
    page = search(*arguments, **keywords)
    yield from page
    while page.token:
        page = search(*arguments, **keywords, page_token=page.token)
        yield from page


@cache
def _create_process_directory() -> Path:
    """Return a temporary directory that is deleted when this process exits."""
    directory = tempfile.mkdtemp(prefix="eigentwin-store-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


class Store:
    """MLflow's global state is never changed, so several workspaces can be used in one process.

    Attributes:
        workspace: The workspace's directory on this machine.
        embedded: Whether the store is the workspace's own database.
        served: Whether the store is a server, which then decides where artifacts are stored.
    """

    def __init__(self, workspace: Workspace) -> None:
        configured_uri = os.environ.get("MLFLOW_TRACKING_URI")
        if workspace.remote and not configured_uri:
            raise InputError(
                "MLFLOW_TRACKING_URI: missing. A workspace at a URI cannot hold MLflow's database. "
                "Set it to the address of an MLflow server or of a database."
            )
        self.workspace = Workspace(workspace.root)
        self.database = workspace.root / "mlflow.db"
        embedded_uri = f"{_SQLITE_PREFIX}{self.database}"
        self._configured_uri = resolve_tracking_uri(configured_uri) if configured_uri else embedded_uri
        self.embedded = self._configured_uri == embedded_uri
        self.served = self._configured_uri.startswith(("http://", "https://", "databricks"))
        self._remote_workspace = Workspace(workspace.address) if workspace.remote else None

    @cached_property
    def cache(self) -> Workspace:
        """The directory for locks, downloads and logs: a temporary one if the workspace is read-only."""
        return self.workspace if self.workspace.is_writable else Workspace(_create_process_directory())

    @cached_property
    def uri(self) -> str:
        """The tracking URI. That of a read-only workspace names a snapshot of its database."""
        if not self._is_read_only:
            return self._configured_uri
        snapshot = Path(tempfile.mkdtemp(dir=_create_process_directory())) / self.database.name
        create_read_only_snapshot(self.database, snapshot, self.workspace.root / ARTIFACTS)
        return f"{_SQLITE_PREFIX}{snapshot}"

    @cached_property
    def _is_read_only(self) -> bool:
        if not (self.embedded and self.database.exists()):
            return False
        return not (self.workspace.is_writable and os.access(self.database, os.W_OK))

    @property
    def artifact_root(self) -> str:
        """The URI, without login or query, below which a database's new experiments store artifacts."""
        if self._remote_workspace:
            return (
                f"{redact_address(self._remote_workspace.address).partition('?')[0].rstrip('/')}/{ARTIFACTS}"
            )
        return (self.workspace.root / ARTIFACTS).as_uri()

    @property
    def s3_endpoint(self) -> str | None:
        """The URL of the S3-compatible server that a remote workspace's URI names, if any."""
        address = redact_address(self._remote_workspace.address) if self._remote_workspace else ""
        options = dict(parse_qsl(urlsplit(address).query))
        endpoint = options.get("endpoint_override")
        return (
            f"{options.get('scheme', 'https')}://{endpoint}"
            if endpoint and "://" not in endpoint
            else endpoint
        )

    def locate_remote_artifacts(self, location: str) -> StorageDirectory | None:
        """Return the directory of an artifact location, if that lies in a remote workspace."""
        if self._remote_workspace and location.startswith(f"{self.artifact_root}/"):
            return (
                self._remote_workspace.storage / ARTIFACTS / location.removeprefix(f"{self.artifact_root}/")
            )
        return None

    def relocate_artifacts(self) -> None:
        """Update the artifact locations in the existing database of a workspace that was moved or copied."""
        if self.embedded and not self._is_read_only:
            relocate_database(self.database, self.workspace.root / ARTIFACTS)

    @contextmanager
    def open_client(self) -> Iterator[MlflowClient]:
        """Yield a client. A failure of the store in the block becomes an `EigentwinError`."""
        from mlflow.exceptions import MlflowException
        from sqlalchemy.exc import SQLAlchemyError

        from eigentwin.tracking.client import WorkspaceClient

        logging.getLogger("mlflow").setLevel(logging.ERROR)
        try:
            # Two processes that create the tables at once would each leave half of them.
            with FileLock(self.cache.create_directory("locks") / "mlflow"):
                client = WorkspaceClient(self.uri, self.locate_remote_artifacts)
                client.search_registered_models(max_results=1)
                self.relocate_artifacts()
            yield client
        except (MlflowException, SQLAlchemyError) as error:
            source = self.database if self.embedded else "MLFLOW_TRACKING_URI"
            cause = redact_secrets(
                str(error).replace(self.uri.partition("://")[2].rstrip("/") or self.uri, "...")
            )
            cause = cause.partition("\n")[0]
            raise EigentwinError(
                f"{source}: MLflow failed ({cause:.300}). Fix that and repeat the command: no work is lost."
            ) from error

    def ensure_experiment(self, client: MlflowClient, name: str) -> str:
        """Return the id of a study's experiment, which is created or restored if necessary."""
        with FileLock(self.cache.create_directory("locks") / "mlflow"):
            experiment = client.get_experiment_by_name(name)
            if experiment is None:
                location = None if self.served else f"{self.artifact_root}/{name}"
                tags = {"mlflow.experimentKind": "custom_model_development"}
                return str(client.create_experiment(name, location, tags))
            if not (self.served or self.embedded):
                self._relocate_experiment(name, experiment.artifact_location)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return str(experiment.experiment_id)

    def _relocate_experiment(self, name: str, old_location: str) -> None:
        """Update an experiment of an external database whose artifacts belong in this workspace.

        That is so if the workspace has been moved, or if they lie in a remote workspace's local cache.
        """
        new_location = f"{self.artifact_root}/{name}"
        if old_location == new_location or not get_artifact_root(old_location):
            return
        old_directory = to_local_path(old_location)
        local_directory = self.workspace.root / ARTIFACTS / name
        if remote_directory := self.locate_remote_artifacts(new_location):
            if not old_directory.is_dir():
                raise InputError(
                    f"{name}: its MLflow experiment stores models in {old_directory} on another machine. "
                    "Run the study there once, which uploads them to the workspace, or give it another name."
                )
            remote_directory.upload(old_directory)
        elif old_directory.exists() or not local_directory.exists():
            return  # the experiment belongs to another workspace that shares the database
        from sqlalchemy import NullPool, create_engine, text

        with create_engine(self.uri, poolclass=NullPool).begin() as connection:
            replace_location_prefix(
                lambda statement, values: connection.execute(text(statement), values),
                old_location,
                new_location,
            )
