"""The simulator protocol: parameter rows in, named response arrays out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from eigentwin.platform.designs import Design
from eigentwin.platform.errors import InputError
from eigentwin.platform.keys import hash_file, hash_module_code
from eigentwin.platform.parameters import ParameterSpace, Prior
from eigentwin.platform.settings import Settings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from eigentwin.platform.fields import FieldMesh
    from eigentwin.platform.nodes import Nodes
    from eigentwin.platform.storage.directory import StorageDirectory

OK = "ok"


class Responses(Mapping[str, np.ndarray]):
    """Named arrays of shape (rows, ...), and a status per row: `OK`, or why it failed.

    A row with a value that is not finite has failed, and every value of a failed row is NaN. A study adds
    `x`, the free parameters that were solved, (rows, parameters).
    """

    def __init__(
        self,
        arrays: Mapping[str, np.ndarray],
        status: Sequence[str] | np.ndarray,
        x: np.ndarray | None = None,
    ) -> None:
        self._arrays = dict(arrays)
        self.x = x
        self.status = np.array(status, dtype=object)
        for name, values in self._arrays.items():
            finite = np.isfinite(values).all(axis=tuple(range(1, values.ndim)))
            self.status[self.ok & ~finite] = f"{name} is not finite"
        if (failed := ~self.ok).any():
            for values in self._arrays.values():
                values[failed] = np.nan

    @property
    def ok(self) -> np.ndarray:
        """The mask (rows,) of successful solves."""
        return np.asarray(self.status == OK, dtype=bool)

    def take(self, rows: np.ndarray | slice) -> Responses:
        """Return the rows selected by an index array, a mask or a slice."""
        x = None if self.x is None else self.x[rows]
        return Responses({name: values[rows] for name, values in self.items()}, self.status[rows], x)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


@dataclass(frozen=True)
class Profile:
    """A quantity along one coordinate of a structure: `position` (stations,), `values` (rows, stations)."""

    position: np.ndarray
    values: np.ndarray
    position_name: str = "span"


@dataclass(frozen=True)
class Label:
    """A derived quantity that is an index into `classes`, and is -1 where none applies.

    Any class but the `healthy` one raises the alarm.
    """

    classes: tuple[str, ...]
    healthy: str | None = None


@dataclass(frozen=True)
class Demand:
    """Resource requirements: the `cores` of one solve, and the limit `at_once` on concurrent solves."""

    cores: int = 1
    at_once: int | None = None
    singly: bool = False
    """Whether batching gives no speed-up, so that an actor may store finished rows and requeue the rest."""
    min_timeout_s: float = 120
    """The minimum timeout of a solve. A simulator that enforces a timeout itself gives `math.inf`."""


@dataclass(frozen=True)
class NominalSolution:
    """The solve of the nominal parameters, with the simulator's `geometry`, `solve_s` and `kept_bytes`."""

    responses: Responses
    geometry: Mapping[str, np.ndarray]
    duration_s: float
    archive_bytes: int = 0


@dataclass(frozen=True)
class SimulatorContext:
    """What a study passes to `SimulatorSettings.build_in_context`."""

    space: ParameterSpace
    """The study's priors. They may shape figures and instruments, never a solve."""
    store: StorageDirectory | None = None
    """A directory beside the data sets, for files that outlive a solve. None without a workspace."""
    nominal: NominalSolution | None = None
    """None until the nominal parameters have been solved."""

    @property
    def names(self) -> list[str]:
        """The columns of `x` in `Simulator.solve`."""
        return list(self.space.priors)


class Simulator(ABC):
    """Built once per actor, so it may hold meshes, factorisations and nominal modes.

    Every `x` has shape (rows, parameters), its columns being the `names` given to `build`. Only `solve`
    is required.
    """

    units: Mapping[str, str] = {}
    """The unit of each response."""
    axes: Mapping[str, np.ndarray] = {}
    """The coordinates along the last axis of a response, such as a spectrum's frequencies."""
    geometry: Mapping[str, np.ndarray] = {}
    """The nodes or mesh that a solve has reported. The study reads it after the nominal solve."""
    solve_s: float | None = None
    """The original duration of the last solve, if `solve` may have fetched its result from the store."""
    kept_bytes = 0
    """The size of the last solve's files in the store."""

    @abstractmethod
    def solve(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        """Solve each row independently, with randomness only from its seed. Report failures as a status."""

    def summary(self, nominal: Responses) -> dict[str, Any]:
        """Return the JSON values that `inspect` shows of the single nominal row."""
        return {name: values[0].tolist() for name, values in nominal.items() if values.size <= 100}

    def nodes(self) -> Nodes | None:
        """Return the nodes of the mode shapes, if they are translations at named points."""
        return None

    def locate(self, position: Mapping[str, float], direction: str | Sequence[float]) -> np.ndarray:
        """Return weights, shaped like one mode shape, whose inner product with it is a sensor's reading."""
        if nodes := self.nodes():
            return nodes.weights(nodes.find_nearest(position), direction)
        raise InputError("this simulator has no geometry. Give the sensor an `index` into the mode shape.")

    def field_mesh(self) -> FieldMesh:
        """Return the mesh on whose points the response `stress_pa` (rows, points, 3) is given."""
        raise InputError("measurement.kind: this simulator gives no stress field. Use another instrument.")

    def profiles(self, x: np.ndarray) -> dict[str, Profile]:
        """Return the profiles that follow from `x` without a solve. Their names carry their unit."""
        return {}

    def splines(self, x: np.ndarray) -> dict[str, Profile]:
        """Return the curves that groups of parameters describe."""
        return {}

    def figures(self) -> dict[str, Figure]:
        """Return figures of the nominal structure, by caption."""
        return {}

    def export(self, x: np.ndarray, path: Path) -> None:
        """Write the structure with the parameters `x`, (parameters,), in the format of the path's suffix."""
        raise InputError(f"{path}: this simulator has no file format to export to.")


@dataclass(frozen=True)
class DefectKind:
    """A local defect that multiplies the named `profiles` by one factor over a few adjacent stations.

    The factor's prior is uniform between 1 and `extreme_factor`. `weight` is the kind's relative prior
    probability.
    """

    profiles: tuple[str, ...]
    extreme_factor: float
    weight: float = 1.0


@runtime_checkable
class SupportsLocalDefects(Protocol):
    """An optional extension of a `Simulator` whose profiles share their stations.

    `factors` maps a profile's name to positive factors on it. A profile that is absent is unchanged.
    """

    def get_defect_kinds(self) -> list[DefectKind]:
        """Return the defects to search a measurement for."""

    def solve_with_defects(self, x: np.ndarray, factors: Mapping[str, np.ndarray]) -> Responses:
        """Solve `x` (rows, parameters) with `factors` of shape (rows, stations)."""

    def export_with_defects(self, x: np.ndarray, factors: Mapping[str, np.ndarray], path: Path) -> None:
        """Export `x` (parameters,) with `factors` of shape (stations,)."""


class SimulatorSettings(Settings):
    """The `simulator` block. Its module must import quickly: heavy imports belong inside `build`."""

    kind: str
    has_profiles: ClassVar[bool] = False
    """Whether the simulator has `profiles` or `splines`. Without them, a prediction need not build it."""
    caveat: ClassVar[str] = ""
    """The limitations of the physics, which every prediction and report states."""
    simulated: ClassVar[bool] = True
    """False for data that exists already, which may be measured."""
    solvable: ClassVar[bool] = True
    """False where only the design's own rows have responses, as in a table."""
    external: ClassVar[bool] = False
    """True for a user's own solver, which may take minutes. Its nominal solve is kept in the workspace."""
    group_by: ClassVar[tuple[str, ...]] = ()
    """Rows that share the values of these parameters are one group, where the design repeats values."""
    stored_defaults: ClassVar[Mapping[str, Any]] = {}
    """For each key added after a release, the value that reproduces models stored without that key."""

    def restore_stored_defaults(self) -> Self:
        """Return a stored model's settings, with `stored_defaults` for the keys that it does not state."""
        missing_keys = self.stored_defaults.keys() - self.model_fields_set
        return self.model_copy(update={key: self.stored_defaults[key] for key in missing_keys})

    @classmethod
    def variant(cls, values: Mapping[str, Any]) -> type[Settings]:
        """Return the class that validates the block `values`, where one kind has several forms."""
        return cls

    def build(self, names: Sequence[str]) -> Simulator:
        """Build the simulator for rows whose columns are `names`. Override this or `build_in_context`."""
        raise NotImplementedError(f"{type(self).__name__} must define `build` or `build_in_context`.")

    def build_in_context(self, context: SimulatorContext) -> Simulator:
        """Build the simulator. Override this if it needs the priors, the store or the nominal solution."""
        return self.build(context.names)

    def priors(self) -> dict[str, Prior]:
        """Return the default prior of every parameter, or none if the study names the parameters."""
        return {}

    def check(self, priors: Mapping[str, Prior]) -> None:
        """Reject priors that the physics rules out, with an InputError that starts `parameters.NAME:`."""

    def settle(self, priors: Mapping[str, Prior]) -> Mapping[str, Prior]:
        """Return `priors` with each nominal value moved to a value that can be solved."""
        return priors

    def derive(self, parameters: Mapping[str, np.ndarray], responses: Responses) -> dict[str, np.ndarray]:
        """Return derived quantities (rows, ...) of solved rows. They are computed when the data is read."""
        return {}

    def labels(self) -> dict[str, Label]:
        """Return the derived quantities that are class labels."""
        return {}

    def groups(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """Return each row's group index, or None to use `group_by`. No split or fold divides a group."""
        return None

    def states(self) -> int:
        """Return the length of the state axis (axis 1) of every response and derived quantity, or 0."""
        return 0

    def design(self, priors: Mapping[str, Prior]) -> Design | None:
        """Return the design if existing data determines it."""
        return None

    def demand(self) -> Demand:
        """Return the resource requirements of a solve."""
        return Demand()

    def found_inputs(self, nominal: Mapping[str, float]) -> list[Path]:
        """Return the files that a solve reads besides the `InputFile` settings."""
        return []

    def model_holds(self, path: Path) -> bool:
        """Return whether a stored model needs a copy of the input file `path`."""
        return True

    def identity(self) -> dict[str, Any]:
        """Return the settings that determine a solve's result."""
        return self.dump(hash_file)

    def code(self) -> str:
        """Return a hash of the code that computes a solve, excluding the platform package."""
        return hash_module_code(type(self).__module__, platform=False)
