"""A stored model: its study, instrument, weights and simulator inputs in one directory."""

from __future__ import annotations

import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from eigentwin.platform.errors import InputError
from eigentwin.platform.failure_map import FailureMap
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.forecasts import Draws
from eigentwin.platform.identifiers import IDENTIFIER_KEYS, add_identifiers
from eigentwin.platform.instrument import load_readings
from eigentwin.platform.method import Method, Request, Services
from eigentwin.platform.outputs import guard_outputs
from eigentwin.platform.reading import Identifiers, ReadOptions
from eigentwin.platform.study.definition import Study
from eigentwin.platform.study.loader import attach_directory, check_settings

FORMAT_VERSION = 2
FAILURE_MAP_FILE = "failures.safetensors"
MAX_DRAWS = 1_000_000
NEAR_FAILURES_CAVEAT = (
    "This measurement lies in or near a region of the parameters where solves failed. The model has learnt "
    "from no structure there, so its estimates may be biased towards values that solve, and its intervals "
    "may miss the truth. The training report shows the region."
)
Measurement = Mapping[str, Any] | str | Path


@dataclass(frozen=True)
class Model:
    """A fitted study. A measurement is a file's path, or named arrays as `Study.measure` gives them.

    `failure_map` is None if it is unknown where solves failed. `directory` is where `load` read it from.
    """

    study: Study
    method: Method
    failure_map: FailureMap | None = None
    directory: Path | None = None

    def sample(
        self,
        measured: Measurement,
        draws: int = 1000,
        seed: int = 0,
        *,
        check: bool = True,
        file_format: FileFormat | Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """Return posterior draws (rows, draws, targets).

        The rows of measurements that do not fit the model are NaN, unless `check` is false.
        """
        _validate_sampling(draws, seed)
        readings, _ = self.read(measured, file_format=file_format)
        samples = self.method.sample(readings, draws, np.random.default_rng(seed))
        if check:
            samples[self.method.find_rejected(readings, seed)] = np.nan
        return samples

    def predict(
        self,
        measured: Measurement,
        *,
        draws: int = Request.draws,
        seed: int = Request.seed,
        refine: bool = False,
        resimulate: bool = False,
        force: bool = False,
        export: Sequence[str | Path] | str | Path = (),
        services: Services | None = None,
        **read_options: Any,
    ) -> dict[str, Any]:
        """Return {"results": [one for each measurement]}, as `eigentwin predict --json` prints it.

        The keywords are the fields of `Request`, and those of `read`.
        """
        export_paths = tuple(map(Path, [export] if isinstance(export, str | Path) else export))
        request = Request(draws, seed, refine, resimulate, export_paths, force)
        readings, identifiers = self.read(measured, **read_options)
        source = None if isinstance(measured, Mapping) else Path(measured)
        return {"results": self.predict_readings(readings, identifiers, request, services, source)}

    def predict_readings(
        self,
        readings: np.ndarray,
        identifiers: Identifiers,
        request: Request,
        services: Services | None = None,
        source: Path | None = None,
    ) -> list[dict[str, Any]]:
        """Return the method's result for each row that `read` gave, with its identifiers and caveats.

        `source` is the measurement's file, which no export may overwrite.
        """
        _validate_sampling(request.draws, request.seed)
        with guard_outputs(
            _list_export_paths(request.export, len(readings)), lambda: self.list_inputs(source)
        ):
            results = self.method.predict(readings, request, services or Services())
        return [
            identifiers.get_result_keys(row) | result | self._build_caveats(readings[row], request.seed)
            for row, result in enumerate(results)
        ]

    def readings(self, measured: Measurement) -> np.ndarray:
        """Return what `read` gives, without the identifiers."""
        return self.read(measured)[0]

    def read(
        self,
        measured: Measurement,
        *,
        partial: bool = False,
        given: Mapping[str, float] | None = None,
        at: Sequence[str] = (),
        zero: str | None = None,
        file_format: FileFormat | Mapping[str, Any] | None = None,
        specimen: Sequence[str] | str = (),
        time: Sequence[str] | str = (),
    ) -> tuple[np.ndarray, Identifiers]:
        """Return the readings (rows, readings) as the method takes them, and what identifies each row.

        `specimen` and `time` give one text for all rows or one for each, where the measurement has none.
        Named arrays may hold them too. The other keywords are the fields of `ReadOptions`.
        """
        instrument = self.study.instrument
        embedded = {}
        if isinstance(measured, Mapping):
            keys = [key for key in IDENTIFIER_KEYS if key in measured and key not in instrument.layout]
            embedded = {key: measured[key] for key in keys}
            measured = {name: values for name, values in measured.items() if name not in embedded}
        options = ReadOptions(partial, given or {}, at, zero, FileFormat.parse(file_format))
        readings, identifiers = load_readings(instrument, measured, options)
        identifiers = add_identifiers(identifiers, len(readings), **embedded)
        return readings, add_identifiers(identifiers, len(readings), specimen, time)

    def list_inputs(self, source: Path | None = None) -> list[Path]:
        """Return the files that a prediction depends on: the study's, and the measurement's `source`."""
        if self.directory is None:
            files = self.study.model_inputs
        else:  # the study would run its solver to list them, which may be absent
            paths = (self.directory / "inputs").rglob("*")
            files = [path for path in paths if path.is_file() and path.parent.name != "__pycache__"]
        return [*files, source] if source else files

    def _build_caveats(self, readings: np.ndarray, seed: int) -> dict[str, Any]:
        """Return the result keys that every method shares, for one measurement (readings,)."""
        near_failures = None
        if self.failure_map is not None:
            draws = self._draw_parameters(readings, seed) if self.failure_map.regions else {}
            near_failures = self.failure_map.is_near(readings, draws)
        caveats = [NEAR_FAILURES_CAVEAT if near_failures else "", self.study.settings.simulator.caveat]
        return {"near_failed_solves": near_failures, "caveats": [text for text in caveats if text]}

    def _draw_parameters(self, readings: np.ndarray, seed: int) -> dict[int, np.ndarray]:
        """Return posterior draws by parameter index, or nothing if the method has no posterior."""
        if type(self.method).sample is Method.sample:
            return {}
        forecasts = self.method.forecast(readings[None], np.random.default_rng(seed))
        return {
            index: forecast.values[0]
            for index, name in enumerate(self.study.parameters)
            if isinstance(forecast := forecasts.get(name), Draws)
        }

    def save(self, directory: Path) -> None:
        study = self.study
        root = study.input_root
        directory.mkdir(parents=True, exist_ok=True)
        for path in study.model_inputs:
            copy = directory / "inputs" / path.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
        # Resources describe a machine, and may hold a secret. Labelled measurements are no part of a model.
        settings = study.settings.model_dump(
            mode="json",
            exclude={"resources", "retraining"},
            context=lambda path: f"inputs/{path.relative_to(root).as_posix()}",
        )
        # The priors are written out, so that a later release's defaults cannot change the model.
        priors = {name: prior.model_dump(exclude_defaults=True) for name, prior in study.space.priors.items()}
        document = {"format_version": FORMAT_VERSION, "study": settings | {"parameters": priors}}
        (directory / "model.json").write_text(json.dumps(document, indent=1), encoding="utf-8")
        save_arrays(study.instrument.state(), directory / "instrument.safetensors")
        if self.failure_map is not None:
            save_arrays(self.failure_map.to_arrays(), directory / FAILURE_MAP_FILE)
        self.method.save(directory)

    @classmethod
    def load(cls, directory: Path) -> Model:
        path = directory.resolve() / "model.json"
        document = json.loads(path.read_text(encoding="utf-8"))
        if document["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path}: a later eigentwin stored this model. Upgrade eigentwin to open it.")
        settings = check_settings(attach_directory(document["study"], path))
        settings = settings.model_copy(update={"simulator": settings.simulator.restore_stored_defaults()})
        instrument = settings.measurement.restore(load_file(directory / "instrument.safetensors"))
        study = Study(settings, settings.method.instrument(instrument), priors=settings.parameters)
        return cls(study, settings.method.load(study, directory), load_failure_map(directory), path.parent)


def load_failure_map(directory: Path) -> FailureMap | None:
    """Return the failure map of the model in `directory`, or None if it was stored without one."""
    path = directory / FAILURE_MAP_FILE
    return FailureMap.from_arrays(load_file(path)) if path.is_file() else None


def save_arrays(arrays: Mapping[str, np.ndarray], path: Path) -> None:
    """Write arrays as safetensors, which silently scrambles any that are not in C order."""
    path.write_bytes(save({name: np.array(values, order="C") for name, values in arrays.items()}))


def _list_export_paths(paths: Sequence[Path], row_count: int) -> list[Path]:
    """Return `paths`, and the numbered names under which a method exports several measurements."""
    numbers = range(1, row_count + 1) if row_count > 1 else ()
    width = len(str(row_count))
    return [
        *paths,
        *(path.parent / f"{path.stem}-{n:0{width}}{path.suffix}" for path in paths for n in numbers),
    ]


def _validate_sampling(draws: int, seed: int) -> None:
    if seed < 0:
        raise InputError(f"seed: give 0 or more, not {seed}.")
    if not 1 <= draws <= MAX_DRAWS:
        raise InputError(f"draws: ask for 1 to {MAX_DRAWS:,}, not {draws}.")
