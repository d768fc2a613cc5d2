"""What every stage is handed."""

from dataclasses import dataclass

from eigentwin.platform.method import Progress, discard_progress
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.platform.study.definition import Study


@dataclass(frozen=True)
class Job:
    study: Study
    workspace: Workspace
    progress: Progress = discard_progress

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "workspace", self.workspace.with_shared_storage(self.study.settings.resources.storage)
        )
        object.__setattr__(self, "study", self.study.with_store(self.workspace.storage / "solves"))
