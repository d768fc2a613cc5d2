"""The base of every block in a study file, its file paths, and the plug-ins that a `kind` names."""

from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, SerializationInfo


class Settings(BaseModel):
    """A block of a study file: unknown keys, infinities and later changes are rejected."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def dump(self, files: Callable[[Path], str] = str, with_secrets: bool = False) -> dict[str, Any]:
        """Return the settings as JSON values, with each input file written as `files(path)`.

        Values that may be secrets, as in a solver's `environment`, are null unless `with_secrets` is true.
        """
        return self.model_dump(mode="json", context=files, round_trip=with_secrets)


class Text(str):
    """A string from a study file, with the directory that a path in it is relative to."""

    directory: Path


def get_base_directory(text: object) -> Path:
    """Return the directory of the study file that holds `text`, or else the working directory."""
    return text.directory if isinstance(text, Text) else Path.cwd()


def find_file(name: object, written_in: object = None) -> Path:
    """Return the existing file `name`, relative to the study file that holds `written_in` or `name`."""
    if not isinstance(name, str | Path):
        raise ValueError(f"give the path of a file, not {name!r:.60}")
    directory = get_base_directory(name if written_in is None else written_in)
    path = (directory / Path(name).expanduser()).resolve()
    if not path.is_file():
        raise ValueError(f"there is no file {path}. Paths are relative to the file that names them")
    return path


def write_file(path: Path, info: SerializationInfo) -> str:
    """Serialise an input file with the `files` function that was passed to `Settings.dump`."""
    files: Any = info.context or str
    return str(files(path))


InputFile = Annotated[Path, BeforeValidator(find_file), PlainSerializer(write_file)]
"""A file that a simulator reads. Its content keys the solves, and a stored model holds a copy."""


@cache
def list_plugins(group: str) -> dict[str, EntryPoint]:
    """Return the installed `simulators`, `instruments`, `methods` or `studies`, by name."""
    return {point.name: point for point in entry_points(group=f"eigentwin.{group}")}


def flatten(document: Mapping[str, Any]) -> dict[str, Any]:
    """Return nested blocks as one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in document.items():
        inner = flatten(value) if isinstance(value, dict) and value else {}
        flat |= {f"{key}.{name}": item for name, item in inner.items()} or {key: value}
    return flat
