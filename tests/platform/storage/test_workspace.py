import pytest

from eigentwin import InputError
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.tracking.store import Store


def run_stage(workspace, text):
    with workspace.stage("models", "key") as (result, staging_directory):
        if staging_directory:
            (staging_directory / "inner/empty").mkdir(parents=True)
            (staging_directory / "inner/file").write_text(text)
    assert (result / "inner/empty").is_dir()
    return (result / "inner/file").read_text()


def test_a_result_is_computed_once_for_all_workspaces_of_a_storage(tmp_path):
    one, two, three, four = (Workspace(tmp_path / name, str(tmp_path / "shared")) for name in "abcd")
    assert two.find_result("models", "key") is None
    assert (run_stage(one, "first"), run_stage(two, "second")) == ("first", "first")
    assert three.find_result("models", "key") == three.root / "models/key"
    (copy := tmp_path / "shared/results/models/key.zip").write_bytes(
        copy.read_bytes().replace(b"first", b"worst")
    )
    assert run_stage(four, "again") == "again"
    assert b"again" in copy.read_bytes()


def test_an_unfinished_stage_is_not_shared(tmp_path):
    workspace = Workspace(tmp_path / "a", str(tmp_path / "shared"))
    with pytest.raises(ZeroDivisionError), workspace.stage("models", "key") as (_, staging_directory):
        (staging_directory / "half").write_text(str(1 / 0))
    assert Workspace(tmp_path / "b", workspace.shared).find_result("models", "key") is None


def test_a_workspace_may_be_a_uri(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    mounted = Workspace(f"file://{tmp_path}/mount")
    assert mounted.shared and mounted.root == tmp_path / "mount"
    assert run_stage(mounted, "here") == "here" and not (mounted.root / "results").exists()
    remote = Workspace("s3://one:first-secret@bucket/prefix")
    assert remote.root == Workspace("s3://two:other-secret@bucket/prefix").root
    assert remote.root.is_relative_to(tmp_path)
    with pytest.raises(InputError, match="MLFLOW_TRACKING_URI"):
        Store(remote)


def test_relative_paths_in_a_ray_job_outlive_its_working_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///registry.db")
    workspace = Workspace("results", "storage")
    assert workspace.root == tmp_path / "results"
    assert workspace.storage.uri == str(tmp_path / "storage")
    assert Store(workspace).uri == f"sqlite:///{tmp_path}/registry.db"
