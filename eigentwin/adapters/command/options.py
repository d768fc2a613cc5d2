"""The keys of a `command` simulator's block."""

import re
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    SerializationInfo,
    field_serializer,
    model_validator,
)

from eigentwin.adapters.base.settings import FunctionName, SolverSettings
from eigentwin.platform.credentials import MIN_SECRET_LENGTH, is_secret_name
from eigentwin.platform.settings import Settings, find_file, get_base_directory, write_file

LOG = "solver.log"
LICENCE_FAULTS = [
    r"\b(no|unable to|cannot|could not|failed to|insufficient|not enough)\b.{0,40}\blicen[cs]e",
    r"\blicen[cs]e.{0,60}\b(not available|unavailable|denied|expired|fail|error|is down|already reached)",
    r"\bflex(lm|net)\b.{0,20}\berror",
]
_SHELL_OPERATOR = re.compile(r"\d?[<>]+(&\d)?|[|&;]+")


def _find_deck_file(name: Any) -> Path:
    """Like `find_file`, but a symbolic link keeps its name, by which the deck refers to it."""
    find_file(name)
    path = get_base_directory(name) / Path(name).expanduser()
    return path.parent.resolve() / path.name


def _convert_integer(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _validate_pattern(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(
            f"'{text}' is no regular expression ({error}). Put \\ before any of ()[]*+?"
        ) from None
    return text


def _validate_relative_path(name: str) -> str:
    if not PurePath(name).parts or PurePath(name).is_absolute() or ".." in PurePath(name).parts:
        raise ValueError(f"'{name}' lies outside the solve's directory. Name a file in it")
    return name


DeckFile = Annotated[Path, BeforeValidator(_find_deck_file), PlainSerializer(write_file)]
Word = Annotated[str, BeforeValidator(_convert_integer), Field(pattern=r"^[^\x00]*$")]
RelativePath = Annotated[str, AfterValidator(_validate_relative_path)]


class CommandStep(Settings):
    """A program and its arguments. `stdin` and `stdout` are files in the solve's directory."""

    run: list[Word] = Field(min_length=1)
    stdin: RelativePath | None = None
    stdout: RelativePath | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_list(cls, values: Any) -> Any:
        if isinstance(values, str):
            raise ValueError("give each step as a list of words, as in steps: [[ccx, -i, job]]")
        return {"run": values} if isinstance(values, list) else values

    @model_validator(mode="after")
    def _reject_shell_syntax(self) -> Self:
        if word := next(filter(_SHELL_OPERATOR.fullmatch, self.run), None):
            raise ValueError(
                f"no shell reads '{word}'. Use several steps, or {{run: [...], stdin: FILE, stdout: FILE}}"
            )
        return self


class Success(Settings):
    """A solve has succeeded only if it wrote `file`, with `text` in it."""

    file: RelativePath = LOG
    text: str = ""

    @model_validator(mode="after")
    def _require_criterion(self) -> Self:
        if self.file == LOG and not self.text:
            raise ValueError("give the `file` that a good solve writes, a `text` that it prints, or both")
        return self


class Transient(Settings):
    """Failures that are not caused by the parameters. The wait doubles with each attempt, up to 5 minutes."""

    patterns: list[Annotated[str, Field(min_length=1), AfterValidator(_validate_pattern)]] = Field(
        LICENCE_FAULTS
    )
    exit_statuses: list[Annotated[int, Field(ge=1, le=255)]] = Field([75])  # EX_TEMPFAIL
    attempts: int = Field(default=8, ge=1, le=10_000)
    wait_s: float = Field(default=5.0, ge=0)


class CommandOptions(SolverSettings):
    """`templates` are filled in and `files` copied into a private directory, where the `steps` run.

    `parser(directory)` then reads the files that match `results`, which are archived. `version` is any
    text that identifies the solver's release. A null in `environment` takes this process's variable.
    """

    kind: Literal["command"] = "command"
    templates: list[DeckFile] = Field([])
    files: list[DeckFile] = Field([])
    steps: list[CommandStep] = Field(min_length=1)
    success: Success
    results: list[RelativePath] = Field(["*"])
    parser: FunctionName
    environment: dict[Annotated[str, Field(pattern=r"^\w+$")], Word | None] = Field({})
    version: str | int | float = ""
    time_limit_s: float | None = Field(None, gt=0)
    transient: Transient = Transient()
    cores: int = Field(1, ge=1, le=1024)
    at_once: int | None = Field(None, ge=1)

    @field_serializer("environment")
    def _withhold_values(self, environment: dict[str, str | None], info: SerializationInfo) -> dict[str, Any]:
        """Store a variable's name, and its value only if that cannot be a secret. See `Settings.dump`."""
        return {
            name: value if info.round_trip or _is_storable(name, value or "") else None
            for name, value in environment.items()
        }


def _is_storable(name: str, value: str) -> bool:
    """Whether a variable is a switch or a small number, and so is no secret under an unusual name."""
    return len(value) < MIN_SECRET_LENGTH and not is_secret_name(name)
