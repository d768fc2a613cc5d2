"""The method protocol: learn from solved rows, then predict from measurements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from eigentwin.platform.forecasts import Forecast
from eigentwin.platform.keys import hash_module_code
from eigentwin.platform.protocols import Responses
from eigentwin.platform.settings import Settings
from eigentwin.platform.storage import spill

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from eigentwin.platform.instrument import Instrument
    from eigentwin.platform.study.definition import Study

TEST_CASES = "test_cases"
"""The metric that counts the scored cases. The evaluate stage adds it for a method that holds rows out."""
MIN_TEST_CASES = 15
"""No model passes its gates on fewer. These are the test rows of 100 solves, and about the fewest on which
a 90 % interval can be told from a 50 % one."""

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""`with progress(title, total) as advance:` shows a long step, and `advance(count)` moves it on."""


@contextmanager
def discard_progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    yield lambda count: None


@dataclass(frozen=True)
class Cases:
    """Solved rows, or each of their states: `x` (rows, parameters) and `clean` readings (rows, readings)."""

    x: np.ndarray
    clean: np.ndarray
    quantities: dict[str, np.ndarray] = field(default_factory=dict)
    """The responses and derived quantities that `MethodSettings.quantities` names, (rows, ...)."""
    groups: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """Numbers (rows,) that cases share if they must stay in one fold. Empty unless read from a data set."""

    @classmethod
    def join(cls, parts: list[Cases]) -> Cases:
        quantities = {
            name: spill.concatenate([p.quantities[name] for p in parts]) for name in parts[0].quantities
        }
        columns = zip(*((part.x, part.clean, part.groups) for part in parts), strict=True)
        x, clean, groups = map(spill.concatenate, columns)
        return cls(x, clean, quantities, groups)

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: np.ndarray | slice) -> Cases:
        quantities = {name: values[rows] for name, values in self.quantities.items()}
        groups = self.groups[rows] if len(self.groups) else self.groups
        return Cases(self.x[rows], self.clean[rows], quantities, groups)


@dataclass(frozen=True)
class Problem:
    """All that a method may learn from. The test rows are not part of it."""

    study: Study
    train: Cases
    validation: Cases
    selected: list[str] | None = None
    """The parameters that the sensitivity analysis chose, if the method asked for it."""


@dataclass(frozen=True)
class Services:
    """How a method gets heavy work done. Where one is None, the work runs in this process."""

    trainer: Callable[[Any], Any] | None = None
    """Takes a `learning.training.Training` and gives its `TrainingResult`."""
    solve: Callable[[np.ndarray], Responses] | None = None
    map: Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]] = map
    progress: Progress = discard_progress


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Section:
    """A part of a report, or of a printed answer. Figures are keyed by their caption."""

    title: str
    text: str = ""
    tables: list[Table] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)


@dataclass(frozen=True)
class Evaluation:
    """Scores on the test rows, and the sections that show them, the verdict first."""

    metrics: dict[str, float]
    sections: list[Section]
    selected: list[str] | None = None
    """The parameters that the scores show to be worth inferring, to set beside a sensitivity analysis."""
    runs: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Runs to track under the model's, by name. Each has `settings`, `metrics` and `runs` of its own."""


@dataclass(frozen=True)
class Request:
    """What a prediction is asked for."""

    draws: int = 1000
    seed: int = 0
    refine: bool = False
    resimulate: bool = False
    export: tuple[Path, ...] = ()
    force: bool = False
    """Whether a measurement that does not fit the model, or is unfamiliar, still gets estimates."""


class Range(Settings):
    """The values that a search may give one setting. Exactly one is given."""

    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    integers: tuple[int, int] | None = None
    choice: list[Any] | None = None

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        bounds = self.uniform or self.loguniform or self.integers
        if sum(map(bool, (self.uniform, self.loguniform, self.integers, self.choice))) != 1:
            raise ValueError("give exactly one of uniform, loguniform, integers and choice")
        if bounds and (bounds[0] >= bounds[1] or (self.loguniform and bounds[0] <= 0)):
            raise ValueError("the lower bound must be below the upper one, and positive for loguniform")
        return self


class Gate(Settings):
    """The range that a metric must lie in for a model to become the champion."""

    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"no score is at least {self.min:g} and at most {self.max:g}. Swap them")
        return self

    def passes(self, value: float) -> bool:
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


class Method(ABC):
    """A fitted method. It knows array shapes, never a structure."""

    @abstractmethod
    def predict(self, readings: np.ndarray, request: Request, services: Services) -> list[dict[str, Any]]:
        """Return the result for each row of `readings` (rows, readings), as JSON values.

        For the rows that `find_rejected` marks, a result holds the diagnosis, and its estimates are None
        unless `request.force`.
        """

    @abstractmethod
    def describe(self, result: dict[str, Any], figures: bool = False) -> list[Section]:
        """Return one result of `predict` as text, tables and, if asked, figures. It may be a withheld one."""

    @abstractmethod
    def evaluate(self, test: Cases, services: Services) -> Evaluation:
        """Score on rows that took no part in fitting."""

    @abstractmethod
    def save(self, directory: Path) -> None:
        """Write what `MethodSettings.load` needs, without pickle."""

    def sample(self, readings: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Return posterior draws (rows, draws, targets), also for rejected measurements."""
        raise NotImplementedError("This model's method has no posterior to draw from.")

    def find_rejected(self, readings: np.ndarray, seed: int) -> np.ndarray:
        """Return a mask (rows,) of the measurements for which `predict` withholds its estimates."""
        return np.zeros(len(readings), bool)

    def forecast(self, readings: np.ndarray, rng: np.random.Generator) -> dict[str, Forecast]:
        """Return each target's predictive distribution, also for rejected measurements."""
        return {}


class MethodSettings(Settings):
    """The `method` block. Its module stays light: torch is imported inside the functions."""

    kind: str
    cross_validates: ClassVar[bool] = False
    """Whether `evaluate` refits in folds. It and the final `fit` are then given every row."""
    least_held_out: ClassVar[int] = 2
    """The solved rows that validation and test each need."""

    @abstractmethod
    def fit(self, problem: Problem, services: Services) -> Method:
        """Learn from the problem's rows."""

    @abstractmethod
    def load(self, study: Study, directory: Path) -> Method:
        """The method that `Method.save` wrote."""

    @abstractmethod
    def search_space(self) -> dict[str, Range]:
        """What `tune` varies unless the study says otherwise, by dotted key within this block."""

    @abstractmethod
    def objective(self, problem: Problem) -> Callable[[Any, Services], float]:
        """A function of (trial settings, services) that gives a validation loss, and can be sent to workers.

        Whatever no searched setting changes is prepared here, once.
        """

    def check(self, study: Study) -> None:
        """Raise InputError for a study that this method cannot learn from."""

    def quantities(self, study: Study) -> list[str]:
        """The responses and derived quantities that the method needs beside the readings."""
        return []

    def truths(self, study: Study) -> list[str]:
        """The parameters and quantities that a labelled measurement must give. Empty if none can be used."""
        return []

    def instrument(self, sensors: Instrument) -> Instrument:
        """The study's instrument: its `sensors`, with whatever else the method is given."""
        return sensors

    def scores(self, study: Study) -> list[str]:
        """Return the metrics that `evaluate` can give, to reject a misspelt gate early. `*` matches any."""
        return ["*"]

    def gates(self) -> dict[str, Gate]:
        """Return the gates that hold unless the study gives its own."""
        return {}

    def get_skill_gates(self) -> dict[str, Gate]:
        """Return the gates that an untrained model fails. They hold beside a study's own."""
        return {name: gate for name, gate in self.gates().items() if name.startswith("skill")}

    def caveat(self) -> str:
        """What the report says of its scores' data, if they are not all on the simulator's rows."""
        return ""

    def trains(self) -> bool:
        """Whether `fit` will call `Services.trainer`, whose workers then start while it prepares the data."""
        return False

    def needs_sensitivity(self) -> bool:
        """Whether `Problem.selected` must be filled."""
        return False

    def code(self) -> str:
        """A key of the code that fits and evaluates."""
        return hash_module_code(type(self).__module__)
