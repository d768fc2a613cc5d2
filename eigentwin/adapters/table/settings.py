"""The `table` source: one labelled spectrum per row. Its only parameter is the number of the row."""

from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from eigentwin.adapters.base.settings import HEALTHY
from eigentwin.adapters.table.simulations import MIN_ROWS, SimulationsSettings
from eigentwin.formats.signals.spectra import Spectra, read_spectra
from eigentwin.platform.designs import Design
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat
from eigentwin.platform.keys import hash_file
from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import OK, Label, Responses, Simulator, SimulatorSettings
from eigentwin.platform.settings import InputFile, Settings

MAX_CLASSES = 50
NO_GROUPS = "none"


class TableSettings(SimulatorSettings):
    """`label` names one column or several. Rows with the same `group` stay in one fold.

    `group` is required unless a column has that name; `none` states that all rows are independent. By default
    the `healthy` class is one called healthy, undamaged or intact. `file_format` is that of the table, and
    `listed_file_format` that of the files in its column `file`.
    """

    kind: Literal["table"] = "table"
    simulated: ClassVar[bool] = False
    solvable: ClassVar[bool] = False
    file: InputFile
    label: str | list[str] = "label"
    group: str | None = None
    healthy: str | int | None = None
    file_format: FileFormat = AUTO_FORMAT
    listed_file_format: FileFormat = AUTO_FORMAT

    @classmethod
    def variant(cls, values: Mapping[str, Any]) -> type[Settings]:
        simulation_keys = SimulationsSettings.model_fields.keys() - cls.model_fields.keys()
        has_simulation_keys = any(get_close_matches(str(key), simulation_keys, cutoff=0.8) for key in values)
        return SimulationsSettings if has_simulation_keys else cls

    @property
    def _labels(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label

    def _load_spectra(self) -> Spectra:
        return _read(
            self.file, hash_file(self.file), tuple(self._labels), self.file_format, self.listed_file_format
        )

    def found_inputs(self, nominal: Mapping[str, float]) -> list[Path]:
        return [path.resolve() for path in self._load_spectra().files]

    def priors(self) -> dict[str, Prior]:
        self.labels()
        if self.group is None and "group" not in self._load_spectra().table.columns:
            raise InputError(
                f"simulator.group: {self.file.name} has no column named group. Name the column that "
                "identifies each specimen or set-up, because correlated spectra leak between folds and "
                f"inflate the scores. If every row is a separate specimen, set `group: {NO_GROUPS}`."
            )
        self.groups({"record": np.zeros(1)})
        return {"record": Prior(uniform=(0, len(self._load_spectra().values) - 1), nominal=0)}

    def check(self, priors: Mapping[str, Prior]) -> None:
        if priors["record"].uniform is None or priors["record"].uniform[0] != 0:
            raise InputError("parameters.record: a table has no parameters to set. Remove the block.")

    def design(self, priors: Mapping[str, Prior]) -> Design:
        self.check(priors)
        return Design(kind="factorial", levels=int(priors["record"].extremes[1]) + 1)

    def build(self, names: Sequence[str]) -> Simulator:
        return _Table(self._load_spectra())

    def labels(self) -> dict[str, Label]:
        labels = {}
        spectra = self._load_spectra()
        healthy_names = HEALTHY if self.healthy is None else (str(self.healthy).casefold(),)
        for name in self._labels:
            classes = tuple(dict.fromkeys(spectra.read_text(name)))
            if not 2 <= len(classes) <= MAX_CLASSES:
                raise InputError(
                    f"{self.file}: the column {name} has {len(classes)} different values. "
                    f"Give a label with 2 to {MAX_CLASSES} classes."
                )
            labels[name] = Label(
                classes,
                next((class_name for class_name in classes if class_name.casefold() in healthy_names), None),
            )
        if not labels:
            raise InputError("simulator.label: name at least one column.")
        if self.healthy is not None and not any(label.healthy for label in labels.values()):
            class_names = [class_name for label in labels.values() for class_name in label.classes]
            raise InputError(f"simulator.healthy: no such class. {suggest(str(self.healthy), class_names)}")
        return labels

    def groups(self, parameters: Mapping[str, np.ndarray]) -> np.ndarray | None:
        name = self.group or ("group" if "group" in self._load_spectra().table.columns else None)
        return None if name is None or name == NO_GROUPS else self._encode_column(name, parameters)

    def derive(self, parameters: Mapping[str, np.ndarray], responses: Responses) -> dict[str, np.ndarray]:
        return {name: self._encode_column(name, parameters) for name in self._labels}

    def _encode_column(self, column: str, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return a column's values, numbered as they first appear, so that rows added below change no
        number.
        """
        numbers: dict[str, int] = {}
        codes = np.array(
            [numbers.setdefault(cell, len(numbers)) for cell in self._load_spectra().read_text(column)]
        )
        return codes[np.rint(parameters["record"]).astype(int)]


class _Table(Simulator):
    def __init__(self, spectra: Spectra) -> None:
        self.values = spectra.values
        self.axes = {"spectrum": spectra.lines_hz}
        self.units = {"spectrum": str(spectra.quantity)} if spectra.quantity else {}

    def solve(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        return Responses({"spectrum": self.values[np.rint(x[:, 0]).astype(int)]}, [OK] * len(x))

    def summary(self, nominal: Responses) -> dict[str, Any]:
        lines = self.axes["spectrum"]
        return {"spectra": len(self.values), "lines": len(lines), "range_hz": lines[[0, -1]].tolist()}


@lru_cache(maxsize=1)
def _read(
    path: Path, content: str, labels: tuple[str, ...], file_format: FileFormat, listed_file_format: FileFormat
) -> Spectra:
    spectra = read_spectra(path, labels, file_format, listed_file_format)
    if len(spectra.values) < MIN_ROWS:
        raise InputError(f"{path}: {len(spectra.values)} spectra are too few. Give at least {MIN_ROWS}.")
    return spectra
