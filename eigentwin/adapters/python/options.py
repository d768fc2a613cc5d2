"""The keys of a `python` simulator's block."""

from typing import Literal

from pydantic import Field, JsonValue

from eigentwin.adapters.base.settings import FunctionName, SolverSettings
from eigentwin.platform.settings import InputFile


class PythonOptions(SolverSettings):
    """`function(parameters, rng, **options)` returns one row's responses, or with `batched` many rows'.

    `files` lists inputs that cannot be found by tracing the nominal solve.
    """

    kind: Literal["python"] = "python"
    function: FunctionName
    batched: bool = False
    files: list[InputFile] = Field([])
    options: dict[str, JsonValue] = Field({})
