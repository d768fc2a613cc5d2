"""The entry point of the `classification` method."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eigentwin.methods.classification.options import ClassificationOptions
from eigentwin.platform.method import Method, Problem, Services

if TYPE_CHECKING:
    from eigentwin.platform.study.definition import Study


class ClassificationSettings(ClassificationOptions):
    """The options, with the hooks that import the implementation only when they are called."""

    def fit(self, problem: Problem, services: Services) -> Method:
        from eigentwin.methods.classification.method import Classification

        return Classification.fit(self, problem, services)

    def objective(self, problem: Problem) -> Callable[[Any, Services], float]:
        from eigentwin.methods.classification.folds import build_objective

        return build_objective(self, problem)

    def load(self, study: Study, directory: Path) -> Method:
        from eigentwin.methods.classification.method import Classification

        return Classification.load(self, study, directory)
