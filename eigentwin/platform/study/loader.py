"""Reading a study file: `extends`, overrides, and messages that name the location."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from importlib.resources import files
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, SafeConstructor, YAMLError

from eigentwin.platform.credentials import find_secret
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.mappings import KeyPath, merge_nested
from eigentwin.platform.settings import Text, list_plugins
from eigentwin.platform.study.definition import Study, StudySettings

MAX_BYTES = 2_000_000
MAX_VALUES = 200_000
MAX_DEPTH = 12
_BLOCKS = {"simulator": "simulators", "measurement": "instruments", "method": "methods"}


class _Constructor(SafeConstructor):
    """windIO replaces the shared class's list constructor, for the whole process."""


_Constructor.add_constructor("tag:yaml.org,2002:seq", SafeConstructor.construct_yaml_seq)


def load_study(study: str | Path | Study, overrides: Mapping[str, Any] | None = None) -> Study:
    """Load the study in a YAML file, or the built-in one of that name.

    `overrides` maps dotted keys to values, such as {"design.samples": 500}; paths in it are relative to
    the working directory.
    """
    if isinstance(study, Study):
        if not overrides:
            return study
        path = Path(study.name)
        document = study.settings.dump(with_secrets=True)
    else:
        path = resolve_study_path(study)
        document = _read_study_file(path, ())
    for key, value in (overrides or {}).items():
        document = _apply_override(document, key, value)
    with prefix_errors_with_path(path):
        settings = check_settings(document)
        _check_secrets(settings)
        loaded = Study(settings)
        _check_gates(loaded)
        return loaded


def _check_secrets(settings: StudySettings) -> None:
    """Reject a secret in the settings that are stored with data sets, models and reports."""
    if key := find_secret({block: getattr(settings, block).dump() for block in _BLOCKS}):
        raise InputError(
            f"{key}: it holds a password, a token or a key, which would be stored with every result. "
            "Let the solver read it from an environment variable. In a command's step, write {{ env.NAME }}."
        )


def _check_gates(study: Study) -> None:
    for name in study.settings.gates or ():
        scores = study.settings.method.scores(study)
        if not any(name == score or fnmatchcase(name, score) for score in scores):
            raise InputError(f"gates.{name}: the method gives no such score. {suggest(name, scores)}")


def resolve_study_path(study: str | Path, directory: Path = Path()) -> Path:
    """Return the file of a study that is given by path or by built-in name."""
    if (path := directory / study).is_file():
        return path.resolve()
    if point := list_plugins("studies").get(str(study)):
        return Path(str(files(point.value) / f"{study}.yaml"))
    raise InputError(
        f"{study}: no such study file or built-in study. {suggest(str(study), list_plugins('studies'))}"
    )


@contextmanager
def prefix_errors_with_path(path: Path | str) -> Iterator[None]:
    """Prefix `path` to each `InputError` that starts with a key of a study."""
    try:
        yield
    except InputError as error:
        if str(error).split(":")[0].split(".")[0] not in {*StudySettings.model_fields, "study"}:
            raise
        raise InputError(f"{path}: {error}") from None


def parse_value(text: str, source: str) -> Any:
    """Parse YAML text. `source` names it in error messages."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        return yaml.load(text)
    except (YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        raise InputError(
            f"{source}{line}: not valid YAML ({problem}). Check its indents and brackets."
        ) from None


def check_settings(document: Mapping[str, Any]) -> StudySettings:
    """Validate a study's values. Each plug-in validates its own block."""
    values = dict(document)
    if unknown_keys := values.keys() - StudySettings.model_fields.keys():
        key = min(unknown_keys)
        raise InputError(f"study: unknown key '{key}'. {suggest(key, StudySettings.model_fields)}")
    for block, group in _BLOCKS.items():
        kind = values[block].get("kind") if isinstance(values.get(block), dict) else None
        if not isinstance(kind, str) or kind not in list_plugins(group):
            problem = "missing" if kind is None else f"'{kind}' is not installed"
            raise InputError(f"{block}.kind: {problem}. {suggest(str(kind), list_plugins(group))}")
        model = list_plugins(group)[kind].load()
        model = model.variant(values[block]) if block == "simulator" else model
        values[block] = validate(model, values[block], (block,))
    return validate(StudySettings, values, ())


def validate(model: Any, values: Any, key_path: tuple[str, ...]) -> Any:
    """Return `values` as an instance of `model`, or raise an `InputError` for the first invalid one."""
    try:
        return model.model_validate(values)
    except ValidationError as failure:
        error = min(failure.errors(), key=lambda e: (e["type"] != "extra_forbidden", -len(e["loc"])))
    # A union adds the name of the alternative that was tried, which is no key of the file.
    keys = []
    parent = values
    for key in error["loc"]:
        if isinstance(parent, dict | list | tuple) and (
            key in parent if isinstance(parent, dict) else isinstance(key, int) and key < len(parent)
        ):
            keys.append(str(key))
            parent = parent[key]  # type: ignore[index]
    location = ".".join([*key_path, *keys]) or "study"
    if error["type"] == "extra_forbidden":
        raise InputError(
            f"{location}: unknown key. {suggest(keys[-1], _list_allowed_keys(model, keys[:-1]))}"
        )
    if error["type"] == "missing":
        raise InputError(f"{location}: '{error['loc'][-1]}' is missing. Add it.")
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    if error["type"] in ("model_type", "dict_type"):
        message = "give a block of keys and values"
    given = "" if error["type"] == "value_error" else f", not {error['input']!r:.60}"
    raise InputError(f"{location}: {message[0].lower()}{message[1:]}{given}.")


def _list_allowed_keys(annotation: Any, keys: list[str]) -> list[str]:
    """Return the keys that are allowed in the block at `keys` below a settings class."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = annotation.model_fields
        while keys and keys[0] not in fields:  # a name or an index in a collection of these blocks
            keys = keys[1:]
        return _list_allowed_keys(fields[keys[0]].annotation, keys[1:]) if keys else list(fields)
    return [key for inner in getattr(annotation, "__args__", ()) for key in _list_allowed_keys(inner, keys)]


def _read_study_file(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    if path in children:
        raise InputError(f"{path}: extends: the study extends itself. Name another one.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a study file may have {MAX_BYTES:,} bytes. Is this the right file?")
    try:
        document = parse_value(path.read_text(encoding="utf-8-sig"), str(path))
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it as UTF-8.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path}: not a study. Start from a template: eigentwin new python DIRECTORY")
    document = attach_directory(document, path)
    if (parent := document.pop("extends", None)) is None:
        return {"name": path.stem, **document}
    inherited = _read_study_file(resolve_study_path(str(parent), path.parent), (*children, path))
    return merge_nested(inherited, {"name": path.stem, **document}, _is_replaced_whole)


def attach_directory(document: Any, path: Path) -> Any:
    """Copy a file's values, with each string as a `Text` that is relative to the file's directory."""
    budget = iter(range(MAX_VALUES))

    def copy(value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH or next(budget, None) is None:
            raise InputError(
                f"{path}: past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values. Simplify it."
            )
        if isinstance(value, dict):
            return {str(key): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [copy(item, depth + 1) for item in value]
        if isinstance(value, str):
            value = Text(value)
            value.directory = path.parent
        return value

    return copy(document, 0)


def _is_replaced_whole(key_path: KeyPath, base: dict[str, Any], update: dict[str, Any]) -> bool:
    """Whether `update` is a new prior, or a plug-in's block of another kind, and so is not merged."""
    if len(key_path) == 1 and key_path[0] in _BLOCKS:
        return bool(update.get("kind", base.get("kind")) != base.get("kind"))
    is_prior = len(key_path) == 2 and key_path[0] == "parameters"
    return is_prior and bool(update.keys() - {"nominal", "unit", "scale"})


def _apply_override(document: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    parts = key.split(".", 2) if key.startswith("tuning.space.") else key.split(".")
    if not all(parts):
        raise InputError(f"'{key}' is not a key. Write one like design.samples=500.")
    for part in reversed(parts):
        value = {part: value}
    return dict(merge_nested(document, value, _is_replaced_whole))
