"""JSON as RFC 8259 defines it, which has no NaN and no infinity."""

from typing import Any


def encode_json(value: Any) -> bytes:
    """Return `value` as UTF-8 JSON. A number that is not finite is null, and a NumPy array is a list."""
    from pydantic_core import to_json

    return to_json(value, inf_nan_mode="null", fallback=_convert_unknown_type)


def _convert_unknown_type(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
