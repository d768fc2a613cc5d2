"""Content keys: a stored result is reused exactly when its code, settings and inputs are unchanged."""

import hashlib
import json
import sys
from functools import cache
from pathlib import Path

from eigentwin.platform.imports import find_imported_files

KEY_LENGTH = 20
"""Hexadecimal digits of SHA-256: 80 bits."""


def hash_values(*values: object) -> str:
    """Return the key of JSON values."""
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:KEY_LENGTH]


def hash_file(path: Path) -> str:
    """Return the key of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:KEY_LENGTH]


@cache
def hash_module_code(module: str, platform: bool = True) -> str:
    """Return the key of an imported module's source and of all that it imports from its own package.

    Imports inside functions count. With `platform` false, `eigentwin.platform` is left out.
    """
    source = Path(str(sys.modules[module].__file__))
    root = source.parents[module.count(".") + (source.name == "__init__.py")]
    files = find_imported_files([source], root, package=module.partition(".")[0])
    if not platform:
        files = {path for path in files if not path.is_relative_to(Path(__file__).parent)}
    return hash_values(sorted(map(hash_file, files)))
