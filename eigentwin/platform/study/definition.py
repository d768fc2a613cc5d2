"""A study: a simulator, an instrument and a method, with the parameters and the design."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np
from pydantic import Field, SerializeAsAny

from eigentwin.platform.batches import concatenate_responses
from eigentwin.platform.credentials import is_sensitive_file
from eigentwin.platform.designs import NOMINAL_SEEDS, Design, Stream, derive_row_seeds
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.instrument import Instrument, InstrumentSettings
from eigentwin.platform.keys import hash_file, hash_values
from eigentwin.platform.method import Cases, Gate, MethodSettings, Range
from eigentwin.platform.nominal import read_nominal, write_nominal
from eigentwin.platform.parameters import ParameterSpace, Prior, merge_priors
from eigentwin.platform.protocols import (
    NominalSolution,
    Responses,
    Simulator,
    SimulatorContext,
    SimulatorSettings,
)
from eigentwin.platform.settings import Settings
from eigentwin.platform.study.retraining import Retraining
from eigentwin.platform.study.watchdog import Watchdog

if TYPE_CHECKING:
    from eigentwin.platform.storage.directory import StorageDirectory

SLOW_S = 2.0
"""A user's solve that takes this long is never repeated for a check, an estimate or an example."""
MAX_PARAMETERS = 2000
RESERVED_COLUMNS = ("row", "seed", "status")
_SIMULATOR_CACHES = ("simulator", "_nominal_solution", "nominal", "instrument", "inputs")
"""The cached properties that depend only on the simulator, parameters, measurement and stored responses."""


class Tuning(Settings):
    """`space` replaces the method's ranges key by key, and null takes a key out of the search."""

    trials: int = Field(0, ge=0, le=10_000)
    space: dict[str, Range | None] = Field({})
    seed: int = Field(0, ge=0, lt=2**32)


class Sensitivity(Settings):
    samples: int = Field(512, ge=8, le=2**20)
    resamples: int = Field(100, ge=2, le=10_000)
    threshold: float = Field(0.1, gt=0, lt=1)
    energy: float = Field(0.99, gt=0, le=1)
    seed: int = Field(1, ge=1, lt=2**32)


class Resources(Settings):
    """Hardware, storage and time. Only the time limit, which can fail rows, is part of a key."""

    actors: int | None = Field(None, ge=1)
    train_workers: int = Field(1, ge=1)
    gpu: bool | Literal["auto"] = "auto"
    storage: str | None = None
    time_limit_s: float | None = Field(None, gt=0)


class StudySettings(Settings):
    """A checked study file."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,99}$")
    description: str = ""
    simulator: SerializeAsAny[SimulatorSettings]
    parameters: dict[str, Prior] = Field({}, max_length=MAX_PARAMETERS)
    design: Design = Design()
    store: list[str] | None = Field(None, min_length=1)
    measurement: SerializeAsAny[InstrumentSettings]
    method: SerializeAsAny[MethodSettings]
    tuning: Tuning = Tuning()
    sensitivity: Sensitivity = Sensitivity()
    gates: dict[str, Gate] | None = None
    retraining: Retraining = Retraining()
    resources: Resources = Resources()


class Study:
    """An immutable study, as `load_study` returns it. The simulator and instrument are built on first use.

    Attributes:
        parameters: The names of the free parameters.
        rows: The number of rows in the design.
        store: The directory for results that are costly to solve again, if there is a workspace.
    """

    settings: StudySettings
    name: str
    space: ParameterSpace
    parameters: list[str]
    rows: int
    store: StorageDirectory | None = None

    def __init__(
        self,
        settings: StudySettings,
        instrument: Instrument | None = None,
        priors: Mapping[str, Prior] | None = None,
    ) -> None:
        """A stored model passes its `instrument` and its complete `priors`."""
        priors = priors or merge_priors(settings.simulator.priors(), settings.parameters)
        priors = settings.simulator.settle(priors)
        if design := settings.simulator.design(priors):
            has_other_design = "design" in settings.model_fields_set and settings.design.kind != "given"
            if design.kind == "given" and has_other_design:
                raise InputError("design: the table's rows are the design. Remove this block.")
            settings = settings.model_copy(update={"design": design})
        settings.simulator.check(priors)
        if reserved_names := priors.keys() & set(RESERVED_COLUMNS):
            raise InputError(
                f"parameters.{min(reserved_names)}: the data set has a column of that name. Rename it."
            )
        space = ParameterSpace(priors)
        if not space.names:
            raise InputError("parameters: give at least one free one, such as k: {uniform: [1, 2]}.")
        rows = settings.design.size(space)
        vars(self).update(
            settings=settings, name=settings.name, space=space, parameters=space.names, rows=rows
        )
        if instrument is not None:
            vars(self)["instrument"] = instrument

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"Cannot set '{name}': a Study is immutable. Use `replace` or `load_study`.")

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the simulator and the store, which each process builds and opens for itself."""
        return {name: value for name, value in vars(self).items() if name not in ("simulator", "store")}

    def _copy(self, *stale_caches: str, **attributes: Any) -> Study:
        study = object.__new__(Study)
        vars(study).update({name: value for name, value in vars(self).items() if name not in stale_caches})
        vars(study).update(attributes)
        return study

    def with_store(self, store: StorageDirectory) -> Study:
        """Return this study with a directory for its nominal solution and its solver's result files."""
        if self.store and self.store.uri == store.uri:
            return self
        return self._copy(*(["simulator"] if self.settings.simulator.external else []), store=store)

    def reset_external_simulator(self) -> Study:
        """Return this study, with a user's simulator left to be built again on first use."""
        return self._copy("simulator") if self.settings.simulator.external else self

    def with_copied_inputs(self, simulator: SimulatorSettings, copy_directory: str = "") -> Study:
        """Return this study with `simulator` settings that name copies of its files in `copy_directory`.

        The inputs are found again and keep their order, so `solves_key` is equal if their content is.
        """
        settings = self.settings.model_copy(update={"simulator": simulator})
        study = self._copy("simulator", "inputs", settings=settings)
        inputs = sorted(study.inputs, key=lambda path: Path(str(path).removeprefix(copy_directory)))
        return study._copy(inputs=inputs)

    def has_stale_key(self) -> bool:
        """Whether `solves_key` has been computed, and the simulator's code or files no longer match it."""
        return "solves_key" in vars(self) and self._copy("solves_key").solves_key != self.solves_key

    def replace(self, **blocks: Any) -> Study:
        """Return this study with other settings for some blocks. Valid cached results are reused."""
        if "design" in blocks and not self.settings.simulator.solvable:
            raise InputError(
                "simulator: a table holds only its own rows, and this needs others to be solved. "
                "Use kind: python or command."
            )
        study = Study(self.settings.model_copy(update=blocks))
        caches = {}
        if not blocks.keys() & {"simulator", "parameters", "measurement", "store"}:
            caches = {name: vars(self)[name] for name in _SIMULATOR_CACHES if name in vars(self)}
        if getattr(study.settings.method, "given", None) != getattr(self.settings.method, "given", None):
            caches.pop("instrument", None)
        return study._copy(store=self.store, **caches)

    def sample(self, rows: int, seed: int = 0) -> np.ndarray:
        """Draw parameters (rows, parameters) from the prior, independently of the design's rows."""
        rng = np.random.default_rng([seed, Stream.SAMPLE])
        return self.space.from_unit(rng.random((rows, len(self.parameters))))

    def solve(self, x: np.ndarray, seed: int | np.ndarray = 0) -> Responses:
        """Solve `x` (rows, parameters) in this process. `seed` is one for all rows, or an array (rows,)."""
        x = np.atleast_2d(np.asarray(x, dtype=float))
        if x.shape[1:] != (len(self.parameters),):
            raise InputError(f"x has shape {x.shape}. Give (rows, {len(self.parameters)}), as `sample` does.")
        seeds = seed if isinstance(seed, np.ndarray) else derive_row_seeds(seed, Stream.SOLVES, 0, len(x))
        responses = self.simulator.solve(self.space.expand(x), seeds)
        if not responses:  # until a row has been solved, a simulator may not know its responses
            responses = concatenate_responses([responses], like=self._nominal_solution.responses)
        responses.x = x
        return responses

    def solve_with_timeout(self, x: np.ndarray, seed: int | np.ndarray = 0) -> Responses:
        """Like `solve`, but a user's solver that hangs or crashes gives an `EigentwinError`."""
        with Watchdog(self) as watchdog:
            solve = partial(Study.solve, x=x, seed=seed)
            return watchdog.call(solve, "the given parameters", len(np.atleast_2d(x)))

    def measure(self, responses: Mapping[str, np.ndarray], seed: int = 0) -> dict[str, np.ndarray]:
        """Simulate the sensors' readings, noise included, as named arrays (rows, ...). A failed row is NaN.

        Where rows have states, each state is one measurement: the first row's, then the second's.
        """
        observables = self.build_instrument_input(
            responses, responses.x if isinstance(responses, Responses) else None
        )
        measured = self.instrument.measure(observables, np.random.default_rng([seed, Stream.NOISE]))
        return {name: values.astype(float) for name, values in measured.items()}  # pyfunc rejects float32

    def build_instrument_input(
        self, responses: Mapping[str, np.ndarray], x: np.ndarray | None
    ) -> Mapping[str, np.ndarray]:
        """Return the instrument's input: the responses by state, and each given value that is not a response.

        `x` holds the parameters that were solved, (rows, parameters).
        """
        arrays = self.flatten_states(responses)
        if not (missing := [name for name in self.instrument.given if name not in arrays]):
            return arrays
        if x is None or not isinstance(responses, Responses):
            return arrays
        state_count = self.settings.simulator.states() or 1
        quantities = {
            name: values.repeat(state_count) for name, values in self.get_parameter_values(x).items()
        }
        quantities |= self.flatten_states(self.compute_quantities(x, responses))
        solved = responses.ok.repeat(state_count)
        return {**arrays, **{name: np.where(solved, quantities[name], np.nan) for name in missing}}

    def flatten_states(self, arrays: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Reshape arrays (rows, states, ...) to (rows × states, ...), if the simulator has states."""
        if not self.settings.simulator.states():
            return arrays
        return {name: values.reshape(-1, *values.shape[2:]) for name, values in arrays.items()}

    def get_parameter_values(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Return every parameter's values (rows,), fixed and tied ones included."""
        return dict(zip(self.space.priors, self.space.expand(x).T, strict=True))

    def assign_groups(self, x: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Return the group of each row, (rows,). By default that is the row's number."""
        simulator = self.settings.simulator
        if (groups := simulator.groups(self.get_parameter_values(x))) is None:
            return self.settings.design.groups(self.space, simulator.group_by, x, numbers)
        return np.asarray(groups, dtype=int)

    def build_cases(self, x: np.ndarray, responses: Responses, numbers: np.ndarray | None = None) -> Cases:
        """Return the successful rows as a method takes them. `numbers` are their indices in the design."""
        quantity_names = self.settings.method.quantities(self)
        all_quantities = self.compute_quantities(x, responses) if quantity_names else {}
        rows = np.arange(len(x)).repeat(self.settings.simulator.states() or 1)
        groups = self.assign_groups(x, np.arange(len(x)) if numbers is None else numbers)
        quantities = dict(self.flatten_states({name: all_quantities[name] for name in quantity_names}))
        clean = self.instrument.sense(self.build_instrument_input(responses, x))
        return Cases(x[rows], clean, quantities, groups[rows]).take(responses.ok[rows])

    def compute_quantities(self, x: np.ndarray, responses: Responses) -> dict[str, np.ndarray]:
        """Return the responses, and all that the simulator derives from them."""
        return {**responses, **self.settings.simulator.derive(self.get_parameter_values(x), responses)}

    @cached_property
    def simulator(self) -> Simulator:
        context = SimulatorContext(self.space, self.store, vars(self).get("_nominal_solution"))
        return self.settings.simulator.build_in_context(context)

    @cached_property
    def _nominal_solution(self) -> NominalSolution:
        """The solve of the nominal parameters, with all responses. A slow one is cached in `store`."""
        x = self.space.expand(self.space.nominal[None])
        cache = self.store / "nominal" if self.store and self.settings.simulator.external else None
        name = f"{hash_values(self.solves_key, x.tolist())}.npz" if cache else ""
        solution = read_nominal(cache, name) if cache else None
        if solution is None:
            with Watchdog(self) as watchdog:
                solution = watchdog.call(_solve_nominal, "the nominal parameters")
            if cache and solution.responses.ok[0] and solution.duration_s >= SLOW_S:
                write_nominal(cache, name, solution)
        if solution.geometry:
            vars(self).pop("simulator", None)  # it is built again, with this solution in its context
        return solution

    @cached_property
    def nominal(self) -> Responses:
        """The stored responses of the nominal parameters, with one row."""
        responses = self._nominal_solution.responses
        if not responses.ok[0]:
            raise InputError(
                f"simulator: the nominal parameters cannot be solved: {responses.status[0]}. "
                "Fix the simulator, or give the parameters a `nominal` value that solves."
            )
        if duplicates := responses.keys() & {*self.space.priors, *RESERVED_COLUMNS}:
            raise InputError(
                f"simulator: the response '{min(duplicates)}' has the name of another column. Rename it."
            )
        if unknown_names := set(self.settings.store or ()) - responses.keys():
            name = min(unknown_names)
            raise InputError(f"store: the simulator has no response '{name}'. {suggest(name, responses)}")
        stored = {name: responses[name] for name in self.settings.store or responses}
        return Responses(stored, responses.status, self.space.nominal[None])

    @property
    def nominal_s(self) -> float:
        """The duration of the nominal solve in seconds, or 0 if this study has not needed it yet."""
        return self._nominal_solution.duration_s if "_nominal_solution" in vars(self) else 0.0

    @property
    def slow(self) -> bool:
        """Whether the solver is the user's, and its nominal solve took at least `SLOW_S`."""
        return self.settings.simulator.external and bool(self.nominal) and self.nominal_s >= SLOW_S

    @cached_property
    def instrument(self) -> Instrument:
        labels = self.settings.simulator.labels()  # no sensor may read the class that is to be predicted
        states = self.flatten_states(self.nominal)
        first_state = {name: values[:1] for name, values in states.items() if name not in labels}
        sensors = self.settings.measurement.build(self.simulator, Responses(first_state, self.nominal.status))
        return self.settings.method.instrument(sensors)

    @property
    def _listed_inputs(self) -> list[Path]:
        """The files that the `simulator` block names."""
        paths: list[Path] = []

        def record_path(path: Path) -> str:
            paths.append(path)
            return ""

        self.settings.simulator.dump(record_path)
        return paths

    @cached_property
    def inputs(self) -> list[Path]:
        """Every file that a solve reads. Finding them may take a solve of the nominal parameters."""
        with Watchdog(self) as watchdog:
            discovered = watchdog.call(_discover_inputs, "the nominal parameters")
        return sorted({*self._listed_inputs, *discovered})

    @property
    def portable_inputs(self) -> list[Path]:
        """The `inputs` that may be copied: all but dotfiles and key files that the study does not list."""
        listed = self._listed_inputs
        base_directory = listed[0].parent if listed else Path.cwd()
        return [path for path in self.inputs if path in listed or not is_sensitive_file(path, base_directory)]

    @property
    def model_inputs(self) -> list[Path]:
        """The `inputs` that a stored model holds."""
        return [path for path in self.portable_inputs if self.settings.simulator.model_holds(path)]

    @property
    def input_root(self) -> Path:
        """The deepest directory that contains all `inputs`."""
        return Path(os.path.commonpath([path.parent for path in self.inputs] or [Path()]))

    @cached_property
    def solves_key(self) -> str:
        """The key of everything that determines row i of the data set. The name and row count do not."""
        simulator = self.settings.simulator
        return hash_values(
            simulator.code(),
            simulator.identity(),
            [hash_file(path) for path in self.inputs],
            {n: prior.model_dump(exclude={"nominal", "unit"}) for n, prior in self.space.priors.items()},
            self.settings.design.identity(),
            self.settings.store and sorted(self.settings.store),
        )


def _solve_nominal(study: Study) -> NominalSolution:
    simulator = study.reset_external_simulator().simulator  # it may hold the geometry of another row
    start_time = time.monotonic()
    responses = simulator.solve(study.space.expand(study.space.nominal[None]), NOMINAL_SEEDS)
    duration_s = simulator.solve_s or time.monotonic() - start_time
    return NominalSolution(responses, dict(simulator.geometry), duration_s, simulator.kept_bytes)


def _discover_inputs(study: Study) -> list[Path]:
    nominal = {
        name: values[0] for name, values in study.get_parameter_values(study.space.nominal[None]).items()
    }
    return list(study.settings.simulator.found_inputs(nominal))
