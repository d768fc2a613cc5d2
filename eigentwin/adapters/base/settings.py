"""The settings that all external solvers share: a function reference, and the meaning of its output."""

import keyword
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator, SerializationInfo, model_validator

from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.keys import hash_file, hash_module_code, hash_values
from eigentwin.platform.parameters import Prior
from eigentwin.platform.protocols import Label, Responses, SimulatorSettings
from eigentwin.platform.settings import find_file, get_base_directory, write_file

HEALTHY = ("healthy", "undamaged", "intact")
_REFERENCE = re.compile(r"(?:(?P<file>.+\.py):)?(?:(?P<module>\w+(?:\.\w+)*):)?(?P<name>\w+)")


@dataclass(frozen=True)
class Function:
    """A function in a `file`, in an installed `module`, or, with both, in a package beside the study."""

    file: Path | None
    module: str | None
    name: str

    @property
    def directory(self) -> Path | None:
        """The directory in which the function's imports and relative paths are resolved."""
        return self.file.parents[(self.module or "").count(".")] if self.file else None

    def format(self, file: object = None) -> str:
        return ":".join(str(part) for part in (file or self.file, self.module, self.name) if part)


def _find_function(text: object) -> Function:
    if isinstance(text, Function):
        return text
    match = _REFERENCE.fullmatch(text) if isinstance(text, str) else None
    if not match or not (match["file"] or match["module"]) or keyword.iskeyword(match["name"]):
        raise ValueError(
            'give a file and a function, as in "model.py:simulate", or "package.module:function"'
        )
    file, module, name = match.groups()
    if file:
        return Function(find_file(file, written_in=text), module, name)
    local_file = get_base_directory(text).joinpath(*module.split(".")).with_suffix(".py")
    return Function(local_file.resolve() if local_file.is_file() else None, module, name)


def _write_function(function: Function, info: SerializationInfo) -> str:
    return function.format(function.file and write_file(function.file, info))


FunctionName = Annotated[Function, PlainValidator(_find_function), PlainSerializer(_write_function)]


class SolverSettings(SimulatorSettings):
    """units: of each response. directions: those in which each node of a mode shape moves.
    field: how to read the output's `field`, which becomes the response `stress_pa`.
    classes: of each label, which is a name in the output or a parameter that numbers them from 0.
    """

    external: ClassVar[bool] = True
    units: dict[str, str] = Field({})
    directions: list[Literal["x", "y", "z"]] = Field(["x", "y", "z"], min_length=1)
    field: FieldSettings | None = None
    classes: dict[str, Annotated[list[str], Field(min_length=2, max_length=50)]] = Field({})
    healthy: str | None = None

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        for name, listed in [("directions", list(map(str, self.directions))), *self.classes.items()]:
            if len(set(listed)) < len(listed):
                raise ValueError(f"{name} lists a value twice. Remove one")
        known = [label for classes in self.classes.values() for label in classes]
        if self.healthy is not None and self.healthy not in known:
            raise ValueError(f"healthy: there is no class '{self.healthy}'. {suggest(self.healthy, known)}")
        return self

    def check(self, priors: Mapping[str, Prior]) -> None:
        for name in self.classes.keys() & priors.keys():
            numbers = list(range(len(self.classes[name])))
            if not set(priors[name].values or [-1]) <= set(numbers):
                raise InputError(f"parameters.{name}: it numbers classes. Give it {{values: {numbers}}}.")

    def labels(self) -> dict[str, Label]:
        healthy_names = HEALTHY if self.healthy is None else (self.healthy.casefold(),)
        return {
            name: Label(
                tuple(classes), next((label for label in classes if label.casefold() in healthy_names), None)
            )
            for name, classes in self.classes.items()
        }

    def derive(self, parameters: Mapping[str, np.ndarray], responses: Responses) -> dict[str, np.ndarray]:
        known = {**parameters, **responses}
        if missing_labels := self.classes.keys() - known.keys():
            name = min(missing_labels)
            raise InputError(f"simulator.classes.{name}: the data set lacks this label. Add it to `store`.")
        return {name: np.nan_to_num(known[name], nan=-1).astype(int) for name in self.classes}

    def hash_function(self, function: Function) -> str:
        """Return the key of the function's file, and of the field reader if used. Its imports are inputs."""
        function_key = hash_file(function.file) if function.file else hash_values(function.format())
        return (
            hash_values(function_key, hash_module_code(FieldSettings.__module__))
            if self.field
            else function_key
        )
