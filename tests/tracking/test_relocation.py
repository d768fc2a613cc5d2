"""Workspaces that were moved or copied, are read-only, or are in an object store."""

import json
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from s3_server import serve_bucket

import eigentwin
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.tracking.registry import list_all_versions
from eigentwin.tracking.runs import open_run
from eigentwin.tracking.store import Store

RELEASED_WORKSPACE = Path(__file__).parents[1] / "platform/stored/workspace-1.tar.xz"


@pytest.fixture
def released(tmp_path):
    """A workspace of format 1 with the champion line/1, away from where it was made."""
    with tarfile.open(RELEASED_WORKSPACE) as archive:
        archive.extractall(tmp_path / "100% new_location", filter="data")
    return next(tmp_path.rglob("mlflow.db")).parent


def log_run(workspace, key):
    with open_run(Store(Workspace(workspace)), "line", key, key) as run:
        run.client.log_text(run.id, key, f"{key}.txt")
    return run.id


def list_files(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_mlflow_reads_and_writes_inside_a_moved_workspace(released):
    assert eigentwin.load_model("line", released).predict(released.parent / "example.csv")["results"]
    log_run(released, "later")
    assert list(released.rglob("later.txt"))
    with Store(Workspace(released)).open_client() as client:
        version = client.get_model_version_by_alias("line", "champion")
        assert "report.html" in [file.path for file in client.list_artifacts(version.run_id)]
        assert client.get_model_version_download_uri("line", "1").startswith(released.as_uri())
        assert client.get_logged_model(version.source.split("/")[-2]).artifact_location == version.source


def test_a_copy_leaves_the_original_unchanged(released, tmp_path):
    log_run(released, "first")
    original_files = list_files(released)
    copy = shutil.copytree(released, tmp_path / "copy")
    shutil.rmtree(next(copy.rglob("first.txt")).parent)  # as if it had been logged from the copy
    log_run(copy, "second")
    assert list_files(released) == original_files
    assert {"first.txt", "second.txt"} <= {path.name for path in copy.rglob("*.txt")}


def test_a_moved_workspace_with_an_external_database_is_not_recreated(tmp_path, monkeypatch, released):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(released / 'mlflow.db', tmp_path)}")
    log_run(released, "first")
    moved = released.rename(tmp_path / "moved")
    assert eigentwin.load_model("line", moved).study.name == "line"
    log_run(moved, "second")
    assert list(moved.rglob("second.txt"))
    assert not released.exists()


@pytest.mark.slow
def test_a_read_only_workspace_predicts_and_rejects_changes(released):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], check=False).returncode:
        pytest.skip("mounting is not allowed")
    shutil.rmtree(released / "registry", ignore_errors=True)
    script = (
        'mount --bind -o ro "$1" "$1" && "$0" predict line example.csv --json && "$0" promote line/1 --json'
    )
    result = subprocess.run(
        [*unshare, "sh", "-c", script, Path(sys.executable).with_name("eigentwin"), released],
        cwd=released.parent,
        capture_output=True,
        text=True,
        check=False,
    )
    prediction, promotion = map(json.loads, result.stdout.splitlines())
    assert (prediction["version"], len(prediction["results"])) == (1, 1)
    assert "Read-only file system" in promotion["error"]


def test_listing_goes_past_the_first_page(released):
    with closing(sqlite3.connect(released / "mlflow.db")) as connection, connection:
        names = [(f"model-{index:04}",) for index in range(1100)]
        connection.executemany("INSERT INTO registered_models (name) VALUES (?)", names)
        connection.executemany(
            "INSERT INTO model_versions (name, version, current_stage) VALUES (?, 1, 'None')",
            names,
        )
    assert [version.name for version in list_all_versions(Store(Workspace(released)))] == [
        "line",
        *(name for (name,) in names),
    ]


@pytest.mark.slow
def test_an_s3_workspace_with_a_database_stores_its_models_in_the_bucket(
    trained_twin, released, tmp_path, monkeypatch
):
    """The database has an experiment whose artifacts are on the local disk, as in an earlier release."""
    log_run(released, "earlier")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{released}/mlflow.db")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with serve_bucket(monkeypatch, "twins") as uri:
        shutil.copytree(trained_twin.workspace, Workspace(uri).root, ignore=shutil.ignore_patterns("mlflow*"))
        StorageDirectory.from_location(uri).upload(
            trained_twin.workspace, lambda path: "datasets" not in path.parts
        )
        assert eigentwin.run(trained_twin.directory / "line.yaml", workspace=uri)["version"] == 2
        assert not list((tmp_path / "cache").rglob("MLmodel"))
        shutil.rmtree(tmp_path / "cache")
        shutil.rmtree(released / "mlflow-artifacts")
        for version in list_all_versions(Store(Workspace(uri)), "line"):
            assert version.source.startswith("s3://twins/prefix/mlflow-artifacts/line/")
            assert eigentwin.load_model(str(version), uri).study.name == "line"
            assert (
                "report.html"
                in (
                    StorageDirectory.from_location(uri) / f"mlflow-artifacts/line/{version.run_id}/artifacts"
                ).list_names()
            )
