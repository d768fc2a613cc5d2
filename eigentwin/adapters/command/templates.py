"""Filling a solver's input files and arguments with one row's parameters."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import StrictUndefined, Template, TemplateError, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import SandboxedEnvironment

from eigentwin.adapters.command.options import CommandOptions
from eigentwin.platform.errors import InputError, suggest

MAX_BYTES = 20_000_000
WIDTH = 20
"""CalculiX and Abaqus read this many characters of a number."""
MAX_ROUNDING = 1e-3
PROVIDED = ("cores", "python", "seed")
ENVIRONMENT = "env"
_MATH_NAMES = ("sqrt", "exp", "log", "sin", "cos", "tan", "radians", "pi")


def format_number(value: float, width: int = WIDTH) -> str:
    """Format `value` as accurately as `width` allows, with the decimal point that Fortran readers need."""
    if not math.isfinite(value):
        raise ArithmeticError(f"a placeholder is {value}")
    if len(exact := re.sub(r"^(-?\d)e", r"\1.0e", repr(value))) <= width:
        return exact
    forms = [f"{value:#.{digits}{form}}" for digits in range(17, -1, -1) for form in "ef"]
    fitting = [text for form in forms if len(text := re.sub(r"e\+?(-?)0*(?=\d)", r"e\1", form)) <= width]
    best = min(fitting, key=lambda text: abs(float(text) - value), default="nan")
    if not abs(float(best) - value) <= MAX_ROUNDING * abs(value):
        raise InputError(
            f"simulator.templates: {width} characters cannot hold {value:g} to {MAX_ROUNDING:.1%}. "
            "Use a wider field, or other units."
        )
    return best


def _format_field(value: Any, width: int) -> str:
    text = format_number(value, width) if isinstance(value, float) else str(value)
    if len(text) > width:
        raise InputError(f"simulator.templates: {text} is longer than {width} characters. Use a wider field.")
    return text.rjust(width)


def _format_placeholder(value: Any) -> Any:
    if isinstance(value, complex):
        raise ArithmeticError("a placeholder is complex")
    if callable(value):
        raise TypeError("a placeholder names a function, and gives it no argument")
    return format_number(float(value)) if isinstance(value, float) else value


class Templates:
    """Jinja templates, by the file or the word that each came from."""

    def __init__(self, settings: CommandOptions) -> None:
        self._used: dict[str, tuple[str, str]] = {}
        """Each placeholder's name, with the source and the text of the first template that has it."""
        self.variable_names: set[str] = set()
        """The environment variables that the steps use."""
        self.sources = {path: _read_template(path) for path in settings.templates}
        self._files = {path: self._compile(text, str(path)) for path, text in self.sources.items()}
        self._steps = [[self._compile(word, "simulator.steps") for word in s.run] for s in settings.steps]

    def _compile(self, text: str, source: str) -> Template:
        environment = SandboxedEnvironment(
            undefined=StrictUndefined,
            finalize=_format_placeholder,
            keep_trailing_newline=True,
            newline_sequence="\r\n" if "\r\n" in text else "\n",
            trim_blocks=True,
            lstrip_blocks=True,
            comment_start_string="{#{",  # a script's ${#list} is no comment
            comment_end_string="}#}",
        )
        environment.filters["width"] = _format_field
        environment.globals = {"range": range} | {name: getattr(math, name) for name in _MATH_NAMES}
        try:
            tree = environment.parse(text)
            for name in sorted(meta.find_undeclared_variables(tree)):
                self._used.setdefault(name, (source, text))
            self.variable_names |= {
                access.attr
                for access in tree.find_all(nodes.Getattr)
                if access.node == nodes.Name(ENVIRONMENT, "load")
            }
            return environment.from_string(tree)
        except TemplateSyntaxError as error:
            raise InputError(
                f"{_format_location(source, error.lineno)}: {str(error.message).rstrip('.')}. Write "
                "placeholders like {{ modulus }}, or {{ modulus | width(8) }} for a fixed field."
            ) from None

    def check(self, parameters: Sequence[str], indirect: Collection[str]) -> None:
        """Reject a placeholder that is no parameter, and a parameter that the solver would never see."""
        if reserved_names := set(parameters) & {*PROVIDED, *_MATH_NAMES, "range"}:
            name = min(reserved_names)
            raise InputError(f"parameters.{name}: templates use that name for something else. Rename it.")
        for name, (source, text) in self._used.items():
            is_environment = name == ENVIRONMENT and source == "simulator.steps"
            if name not in (*parameters, *PROVIDED) and not is_environment:
                match = re.search(rf"\{{[{{%][^}}]*\b{re.escape(name)}\b", text)
                line = text.count("\n", 0, match.end() if match else 0) + 1
                remedy = suggest(name, [*parameters, *PROVIDED])
                raise InputError(f"{_format_location(source, line)}: '{name}' is not a parameter. {remedy}")
        for name in parameters:
            if name not in self._used and name not in indirect:
                raise InputError(
                    f"parameters.{name}: no template or step has {{{{ {name} }}}}, so the solver would never "
                    "see it. Add that to a file under simulator.templates, or remove the parameter."
                )
        for path, text in self.sources.items():
            if "{{" not in text and "{%" not in text:
                raise InputError(f"{path}: this template has no placeholder. List it under simulator.files.")

    def fill(
        self, values: Mapping[str, Any], variables: Mapping[str, str]
    ) -> tuple[dict[Path, bytes], list[list[str]]]:
        """Render the files and each step's words. ArithmeticError and ValueError mean that the row fails.

        `variables` are the values of `{{ env.NAME }}`, which only steps can use because files are archived.
        """
        try:
            files = {path: template.render(values) for path, template in self._files.items()}
            steps = [
                [word.render({ENVIRONMENT: variables, **values}) for word in step] for step in self._steps
            ]
        except (TemplateError, TypeError) as error:
            raise InputError(f"simulator.templates: {error}. Fix that placeholder.") from None
        return {path: text.encode(errors="surrogateescape") for path, text in files.items()}, steps


def _format_location(source: str, line: int) -> str:
    return source if source == "simulator.steps" else f"{source}, line {line}"


def _read_template(path: Path) -> str:
    """Read a template so that bytes that are not UTF-8 are written back unchanged."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path}: a template may have {MAX_BYTES:,} bytes. Move the mesh to a file that it includes."
        )
    return path.read_bytes().decode(errors="surrogateescape")
