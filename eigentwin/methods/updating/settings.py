"""The entry point of the `updating` method."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eigentwin.methods.updating.options import UpdatingOptions
from eigentwin.platform.method import Method, Problem, Services

if TYPE_CHECKING:
    from eigentwin.platform.study.definition import Study


class UpdatingSettings(UpdatingOptions):
    """The options, with the hooks that import the implementation, and so torch, only when they are called."""

    def fit(self, problem: Problem, services: Services) -> Method:
        from eigentwin.methods.updating.fitting import PosteriorTrainer

        return PosteriorTrainer(self, problem, services.progress).fit(services)

    def objective(self, problem: Problem) -> Callable[[Any, Services], float]:
        from eigentwin.methods.updating.fitting import PosteriorTrainer

        return PosteriorTrainer(self, problem).compute_validation_loss

    def load(self, study: Study, directory: Path) -> Method:
        from eigentwin.methods.updating.method import Updating
        from eigentwin.methods.updating.storage import load_method

        return load_method(Updating, self, study, directory)
