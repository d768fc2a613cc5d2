"""An MLflow client that writes artifacts to a remote workspace through the workspace's file system."""

from collections.abc import Callable
from pathlib import Path

from mlflow import MlflowClient

from eigentwin.platform.storage.directory import StorageDirectory


class WorkspaceClient(MlflowClient):
    """MLflow's own uploads would need a second client library, and ignore the endpoint in a workspace's URI.

    Args:
        uri: The tracking and registry URI.
        locate: Returns the workspace's directory at an artifact location, or None if it is elsewhere.
    """

    def __init__(self, uri: str, locate: Callable[[str], StorageDirectory | None]) -> None:
        super().__init__(uri, uri)
        self._locate = locate

    def _locate_run_artifacts(self, run_id: str, artifact_path: str | None) -> StorageDirectory | None:
        directory = self._locate(self.get_run(run_id).info.artifact_uri)
        return directory / artifact_path if directory and artifact_path else directory

    def log_artifact(self, run_id: str, local_path: str, artifact_path: str | None = None) -> None:
        if directory := self._locate_run_artifacts(run_id, artifact_path):
            directory.create()
            directory.write(Path(local_path).name, Path(local_path).read_bytes())
        else:
            super().log_artifact(run_id, local_path, artifact_path)

    def log_artifacts(self, run_id: str, local_dir: str, artifact_path: str | None = None) -> None:
        if directory := self._locate_run_artifacts(run_id, artifact_path):
            directory.upload(Path(local_dir))
        else:
            super().log_artifacts(run_id, local_dir, artifact_path)

    def log_model_artifacts(self, model_id: str, local_dir: str) -> None:
        if directory := self._locate(self.get_logged_model(model_id).artifact_location):
            directory.upload(Path(local_dir))
        else:
            super().log_model_artifacts(model_id, local_dir)
