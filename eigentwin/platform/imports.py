"""Finding the source files that a module imports, without importing it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

# Much faster than `ast`, which matters because every command keys its results by the code. A match
# inside a string can only add a file.
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+(?P<dots>\.*)[ \t]*(?P<module>[\w.]*)[ \t]+)?"
    r"import\b[ \t]*(?P<names>\((?:#.*|[^)#])*\)|(?:\\\n|[^\n;#])*)",
    re.MULTILINE,
)
_IMPORTED_NAME = re.compile(r"#.*|\bas\s+\w+|([\w.]+)")


def find_imported_files(sources: Iterable[Path], root: Path | None, package: str | None = None) -> set[Path]:
    """Return `sources` and the files that they import, transitively and in any branch or function.

    Args:
        sources: Python files to start from.
        root: The directory that absolute imports are resolved in. None follows only relative imports.
        package: If given, absolute imports are followed only into this top-level package, and
            `import a.b.c` does not add the `__init__.py` of `a` and `a.b`, which import other modules.
    """
    files = set(sources)
    pending = list(files)
    while pending:
        new_files = set(_iterate_direct_imports(pending.pop(), root, package)) - files
        files |= new_files
        pending += new_files
    return files


def _iterate_direct_imports(source: Path, root: Path | None, package: str | None) -> Iterator[Path]:
    if source.suffix != ".py":  # a compiled module
        return
    candidates: set[Path] = set()
    for statement in _IMPORT.finditer(source.read_text(encoding="utf-8-sig", errors="replace")):
        level = len(statement["dots"] or "")
        base = source.parents[min(level, len(source.parents)) - 1] if level else root
        if base is None:
            continue
        module = statement["module"] or ""
        names = filter(None, _IMPORTED_NAME.findall(statement["names"]))
        for dotted_name in [module, *(f"{module}.{name}" for name in names)]:
            parts = list(filter(None, dotted_name.split(".")))
            if package is None:
                candidates |= {base.joinpath(*parts[: index + 1]) for index in range(len(parts))}
            elif level or parts[:1] == [package]:
                candidates.add(base.joinpath(*parts))
    for stem in candidates:
        yield from filter(Path.is_file, (stem.with_suffix(".py"), stem / "__init__.py"))
