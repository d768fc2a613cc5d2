"""Rebuilding a wheel from an installed package, so that a model or a job can carry its code."""

import base64
import csv
import hashlib
import io
import json
import re
import zipfile
from dataclasses import dataclass
from importlib.metadata import Distribution
from importlib.util import find_spec
from pathlib import Path

from packaging.utils import canonicalize_name

_PURE_WHEEL = "Wheel-Version: 1.0\nGenerator: eigentwin\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_EXCLUDED_SUFFIXES = (".pyc", ".env", ".pem", ".lic")


@dataclass(frozen=True)
class Wheel:
    """A wheel's file, and the requirement that only this wheel satisfies."""

    path: Path
    requirement: str


def is_from_index(distribution: Distribution) -> bool:
    """Whether pip installed a package by name, and not from a directory, a file or a repository (PEP 610)."""
    return distribution.read_text("direct_url.json") is None


def list_package_files(distribution: Distribution) -> dict[str, Path]:
    """Return an installed package's code and data files, by their path relative to `site-packages`."""
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if distribution.read_text("RECORD") and not origin.get("dir_info", {}).get("editable"):
        return {
            file.as_posix(): Path(str(file.locate()))
            for file in distribution.files or ()
            if file.parts[0] != ".." and not file.parts[0].endswith(".dist-info") and file.suffix != ".pyc"
        }
    # An editable installation records only a link to its source tree.
    files: dict[str, Path] = {}
    for package in {point.module.partition(".")[0] for point in distribution.entry_points}:
        spec = find_spec(package)
        if spec is None:
            continue
        for location in map(Path, spec.submodule_search_locations or [str(spec.origin)]):
            members = filter(Path.is_file, [location, *location.rglob("*")])
            files |= {path.relative_to(location.parent).as_posix(): path for path in members}
    return {name: path for name, path in files.items() if _is_package_file(name)}


def _is_package_file(name: str) -> bool:
    return "/." not in name and "__pycache__" not in name and not name.endswith(_EXCLUDED_SUFFIXES)


def build_wheel(distribution: Distribution, output_directory: Path) -> Wheel:
    """Write a wheel of an installed package into `output_directory`.

    Its version has a local label that hashes the files, as in `0.1.0+g3fa4c1d2e5b6`. No public index may
    serve such a version (PEP 440), so pip cannot substitute other code of the same name.
    """
    contents = {name: path.read_bytes() for name, path in sorted(list_package_files(distribution).items())}
    code_hash = hashlib.sha256(_format_record(contents).encode()).hexdigest()[:12]
    version = f"{distribution.version.partition('+')[0]}+g{code_hash}"
    stem = f"{canonicalize_name(distribution.name).replace('-', '_')}-{version}"
    wheel_metadata = distribution.read_text("WHEEL") or _PURE_WHEEL
    metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    metadata_files = {
        "METADATA": re.sub(r"(?m)^Version: .*", f"Version: {version}", metadata, count=1),
        "WHEEL": wheel_metadata,
        "entry_points.txt": distribution.read_text("entry_points.txt") or "",
    }
    contents |= {f"{stem}.dist-info/{name}": text.encode() for name, text in metadata_files.items()}
    record_name = f"{stem}.dist-info/RECORD"
    contents[record_name] = f"{_format_record(contents)}{record_name},,\n".encode()
    tag = re.findall(r"(?m)^Tag: (\S+)", wheel_metadata)[-1]
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory / f"{stem}-{tag}.whl"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return Wheel(path, f"{distribution.name}=={version}")


def _format_record(contents: dict[str, bytes]) -> str:
    """Return the lines of a wheel's RECORD file: each file's name, hash and size."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for name, content in contents.items():
        content_hash = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        writer.writerow([name, f"sha256={content_hash}", len(content)])
    return text.getvalue()
