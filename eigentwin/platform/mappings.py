"""Operations on nested and prefixed mappings, as used by settings and stored arrays."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Value = TypeVar("Value")
KeyPath = tuple[str, ...]


def add_prefix(prefix: str, values: Mapping[str, Value]) -> dict[str, Value]:
    """Return `values` with `prefix`, which includes its separator (as in `"flow."`), before each key."""
    return {f"{prefix}{key}": value for key, value in values.items()}


def select_prefixed(prefix: str, values: Mapping[str, Value]) -> dict[str, Value]:
    """Return the entries whose key starts with `prefix`, without it. This inverts `add_prefix`."""
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def merge_nested(
    base: Any,
    update: Any,
    should_replace: Callable[[KeyPath, dict[str, Any], dict[str, Any]], bool] | None = None,
    key_path: KeyPath = (),
) -> Any:
    """Merge `update` into `base` recursively, changing neither.

    Two dicts merge key by key, unless `should_replace(key_path, base, update)` is true. Any other value in
    `update` replaces the one in `base`.
    """
    if not (isinstance(base, dict) and isinstance(update, dict)):
        return update
    if should_replace and should_replace(key_path, base, update):
        return update
    return base | {
        key: merge_nested(base.get(key), value, should_replace, (*key_path, key))
        for key, value in update.items()
    }
