"""What the built-in instruments share: the study's `file_format`, and one entry point for reading."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat
from eigentwin.platform.instrument import Instrument, InstrumentSettings
from eigentwin.platform.reading import Measurements, ReadOptions

STANDARD_FORMAT_MARKER = b"# eigentwin standard format\n"
"""The first line of a table to which the study's `file_format` does not apply, such as example.csv."""


class FileInstrumentSettings(InstrumentSettings):
    """file_format: what holds for every measurement file. The options of `predict` override it."""

    file_format: FileFormat = AUTO_FORMAT


class FileInstrument(Instrument):
    """An instrument that implements the protocol's reading and writing with `parse_file` and `write_file`."""

    @property
    @abstractmethod
    def file_format(self) -> FileFormat:
        """The format that the study states."""

    @abstractmethod
    def parse_file(self, path: Path, options: ReadOptions) -> Measurements:
        """Read a file whose format is `options.file_format`, which already includes the study's."""

    @abstractmethod
    def write_file(self, measured: Mapping[str, np.ndarray], path: Path) -> None:
        """Write the last measurement of the named arrays `measured`, in the standard format."""

    def read_measurements(self, path: Path, options: ReadOptions) -> Measurements:
        if self.file_format == AUTO_FORMAT or _has_standard_format_marker(path):
            return self.parse_file(path, options)
        return self.parse_file(
            path, replace(options, file_format=self.file_format.merge(options.file_format))
        )

    def read(self, path: Path, partial: bool = False) -> dict[str, np.ndarray]:
        return self.read_measurements(path, ReadOptions(partial)).arrays

    def read_file(
        self, path: Path, partial: bool, at: Sequence[str], zero: str | None, given: Mapping[str, float]
    ) -> tuple[dict[str, np.ndarray], list[str]]:
        measurements = self.read_measurements(path, ReadOptions(partial, given, at, zero))
        return measurements.arrays, list(measurements.identifiers.moments)

    def read_given(self, path: Path, partial: bool, given: Mapping[str, float]) -> dict[str, np.ndarray]:
        return self.read_measurements(path, ReadOptions(partial, given)).arrays

    def write(self, readings: np.ndarray, path: Path) -> None:
        self.record(self.unpack(readings[None]), path)

    def record(self, measured: Mapping[str, np.ndarray], path: Path) -> None:
        from eigentwin.formats.uff.sets import is_universal

        self.write_file(measured, path)
        if self.file_format != AUTO_FORMAT and not is_universal(path):
            path.write_bytes(STANDARD_FORMAT_MARKER + path.read_bytes())


def _has_standard_format_marker(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(STANDARD_FORMAT_MARKER)) == STANDARD_FORMAT_MARKER
