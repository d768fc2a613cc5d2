"""Looking up registered models. While the workspace's own store is unchanged, this imports no MLflow."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import unquote

from eigentwin.platform.errors import EigentwinError, InputError, suggest
from eigentwin.platform.keys import hash_file, hash_values
from eigentwin.tracking.relocation import ARTIFACTS, to_local_path
from eigentwin.tracking.store import Store, iterate_pages

CHAMPION = "champion"
MODEL_DIRECTORY = "artifacts/model"
"""The directory inside a pyfunc that `Model.load` reads."""
_NAME = re.compile(r"(?:models:/)?([A-Za-z0-9][\w.-]*)(?:@([\w-]+)|/(\d{1,9}))?", re.ASCII)


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    aliases: list[str]
    source: str
    run_id: str
    tags: dict[str, str]
    created_ms: int = 0

    def __str__(self) -> str:
        return f"{self.name}/{self.number}"


def list_versions(store: Store, name: str) -> list[Version]:
    """Return every version of a model, oldest first."""
    if not store.embedded:
        return _fetch_versions(store, name)
    if not store.database.exists():
        return []
    # Importing MLflow's store takes seconds, so the result is cached under a key of the database's content.
    try:
        key = hash_values(name, [hash_file(path) for path in sorted(store.workspace.root.glob("mlflow.db*"))])
    except FileNotFoundError:  # the journal of another command's write
        return _fetch_versions(store, name)
    cache_path = store.workspace.root / "registry" / f"{name}.json"
    with suppress(OSError, ValueError):
        cached = json.loads(cache_path.read_text(encoding="utf-8"))
        if cached["key"] == key:
            return [Version(**fields) for fields in cached["versions"]]
    model_versions = _fetch_versions(store, name)
    if model_versions:
        with suppress(OSError):  # a read-only workspace
            cache_path.parent.mkdir(exist_ok=True)
            content = json.dumps({"key": key, "versions": list(map(asdict, model_versions))})
            cache_path.write_text(content, encoding="utf-8")
    return model_versions


def _fetch_versions(store: Store, name: str | None = None) -> list[Version]:
    """Return the versions of one model or of all models, sorted by name and number."""
    if store.embedded and not store.database.exists():
        return []
    query = f"name = '{name}'" if name else None
    with store.open_client() as client:
        aliases = {
            model.name: model.aliases for model in iterate_pages(client.search_registered_models, query)
        }
        records = list(
            iterate_pages(client.search_model_versions, query, order_by=["name ASC", "version_number ASC"])
        )
    return [
        Version(
            record.name,
            int(record.version),
            [alias for alias, number in aliases[record.name].items() if int(number) == int(record.version)],
            record.source,
            record.run_id,
            dict(record.tags),
            record.creation_timestamp,
        )
        for record in records
        if record.name in aliases and _NAME.fullmatch(record.name)
    ]


def list_all_versions(store: Store, name: str | None = None) -> list[Version]:
    """Return the versions of the model with this name, or of all models."""
    if name is None:
        return _fetch_versions(store)
    match = _NAME.fullmatch(name)
    model_versions = list_versions(store, match[1]) if match else []
    if not model_versions:
        raise InputError(f"{name}: no such model {_describe_missing_model(store, name)}")
    return model_versions


def resolve(store: Store, model: str) -> Version:
    """Return the version that `blade`, `blade@champion` or `blade/3` names."""
    if not (match := _NAME.fullmatch(model)):
        raise InputError(f"{model}: not a model's directory or name. Write NAME, NAME@ALIAS or NAME/VERSION.")
    name, alias, number = match.groups()
    model_versions = list_all_versions(store, name)
    for version in model_versions:
        if version.number == int(number) if number else (alias or CHAMPION) in version.aliases:
            return version
    newest = model_versions[-1]
    if not number and (alias or CHAMPION) == CHAMPION:
        reason = newest.tags.get("verdict", "")
        raise InputError(
            f"{name}: no version is the champion. {reason} To use it anyway, name it: {name}/{newest.number}"
        )
    names = [f"{name}@{alias}" for v in model_versions for alias in v.aliases] + [
        f"{name}/{v.number}" for v in model_versions[::-1]
    ]
    raise InputError(
        f"{model}: no such {'version' if number else 'alias'}. There are {', '.join(names[:12])}."
    )


def _describe_missing_model(store: Store, name: str) -> str:
    location = f"in {store.workspace.root}" if store.embedded else "at MLFLOW_TRACKING_URI"
    if names := dict.fromkeys(version.name for version in _fetch_versions(store)):
        return f"{location}. {suggest(name, names)}"
    return f"{location}. Make it with `eigentwin run`, or give the --workspace that holds it."


def fetch_model_directory(store: Store, version: Version) -> Path:
    """Return the directory of a version's files on this machine, for `Model.load`."""
    if version.source.startswith("file://") and not store.served:
        # MLflow's paths are absolute, and the workspace may have been moved.
        relative_path = unquote(version.source.rpartition(f"/{ARTIFACTS}/")[2])
        candidates = [store.workspace.root / ARTIFACTS / relative_path, to_local_path(version.source)]
        for candidate in candidates:
            if (candidate / MODEL_DIRECTORY).is_dir():
                return candidate / MODEL_DIRECTORY
        raise EigentwinError(f"{candidates[0] / MODEL_DIRECTORY}: the files of {version} are gone.")
    with store.cache.stage("downloads", hash_values(version.source, version.run_id)) as (
        result,
        staging_directory,
    ):
        if staging_directory:
            _download_model(store, version, staging_directory)
    return result / MODEL_DIRECTORY


def _download_model(store: Store, version: Version, output_directory: Path) -> None:
    if remote_directory := store.locate_remote_artifacts(version.source):
        try:
            (remote_directory / MODEL_DIRECTORY).download(output_directory / MODEL_DIRECTORY)
        except OSError as error:
            raise EigentwinError(
                f"{remote_directory.uri}: cannot read the files of {version} ({error})."
            ) from None
        return
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    try:
        with store.open_client():
            repository = get_artifact_repository(version.source, store.uri)
            repository.download_artifacts(MODEL_DIRECTORY, str(output_directory))
    except ImportError as error:
        raise InputError(
            f"{version}: MLflow needs {error.name} to read {version.source}. Install it, or give the "
            "--workspace that holds the model."
        ) from None
