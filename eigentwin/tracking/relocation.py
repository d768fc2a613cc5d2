"""Updating MLflow's absolute artifact locations after a workspace has been moved or copied.

MLflow has no API for this, so its tables are updated directly.
"""

import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

ARTIFACTS = "mlflow-artifacts"
_LOCATION_COLUMNS = (
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("experiments", "artifact_location"),
)
_EDITABLE_TABLES = (
    "experiments",
    "experiment_tags",
    "runs",
    "tags",
    "registered_models",
    "registered_model_aliases",
    "registered_model_tags",
    "model_versions",
    "model_version_tags",
)
Execute = Callable[[str, dict[str, Any]], Any]
"""Executes SQL with `:name` parameters, and returns its rows."""


def get_artifact_root(experiment_location: str) -> str | None:
    """Return the URI of the workspace's artifact directory that holds an experiment, if a local one does."""
    root = experiment_location.rpartition("/")[0]
    return root if root.startswith("file://") and root.endswith(f"/{ARTIFACTS}") else None


def to_local_path(file_uri: str) -> Path:
    return Path(unquote(urlsplit(file_uri).path))


def replace_location_prefix(execute: Execute, old_prefix: str, new_prefix: str) -> None:
    """Rewrite every artifact location that is `old_prefix` or lies below it."""
    for table, column in _LOCATION_COLUMNS:
        execute(
            f"UPDATE {table} SET {column} = REPLACE({column}, :old, :new) "
            f"WHERE {column} = :old OR {column} LIKE :pattern ESCAPE '!'",
            {"old": old_prefix, "new": new_prefix, "pattern": f"{_escape_pattern(old_prefix)}/%"},
        )


def _escape_pattern(text: str) -> str:
    return text.replace("!", "!!").replace("%", "!%").replace("_", "!_")


def relocate_database(database: Path, artifact_directory: Path, recover_files: bool = True) -> None:
    """Point a workspace's SQLite database at `artifact_directory`, in one transaction.

    With `recover_files`, runs and models whose files exist only at their former location are copied.
    """
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        locations = connection.execute("SELECT artifact_location FROM experiments").fetchall()
        roots = {get_artifact_root(location or "") for (location,) in locations}
        for old_root in filter(None, roots - {artifact_directory.as_uri()}):
            if recover_files:
                _recover_files(connection, old_root, artifact_directory)
            replace_location_prefix(connection.execute, old_root, artifact_directory.as_uri())


def _recover_files(connection: sqlite3.Connection, old_root: str, artifact_directory: Path) -> None:
    query = "SELECT artifact_uri FROM runs UNION SELECT artifact_location FROM logged_models"
    for (location,) in connection.execute(query).fetchall():
        if location and location.startswith(f"{old_root}/"):
            source = to_local_path(location)
            target = artifact_directory / source.relative_to(to_local_path(old_root))
            if not target.exists() and source.is_dir():
                staging_path = target.with_name(f".{target.name}-copy")
                shutil.copytree(source, staging_path, dirs_exist_ok=True)
                staging_path.rename(target)


def create_read_only_snapshot(database: Path, snapshot: Path, artifact_directory: Path) -> None:
    """Copy a read-only workspace's database to `snapshot`, relocated, and make it reject edits."""
    for source in database.parent.glob(f"{database.name}*"):  # with its journal, if a write was interrupted
        shutil.copyfile(source, f"{snapshot}{source.name.removeprefix(database.name)}")
    relocate_database(snapshot, artifact_directory, recover_files=False)
    with closing(sqlite3.connect(snapshot)) as connection, connection:
        for table in _EDITABLE_TABLES:
            for operation in ("INSERT", "UPDATE", "DELETE"):
                connection.execute(
                    f"CREATE TRIGGER reject_{operation}_{table} BEFORE {operation} ON {table} "
                    "BEGIN SELECT RAISE(ABORT, 'the workspace is read-only'); END"
                )
