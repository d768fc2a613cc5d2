"""Sections with their figures drawn, so that they can be stored and shown without the code that made them."""

import io
import json
import math
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from eigentwin.platform.method import Section, Table

DOTS_PER_INCH = 130


@dataclass(frozen=True)
class Part:
    """A `Section` whose cells are text, and whose figures are PNG files' bytes."""

    title: str
    text: str = ""
    tables: list[Table] = field(default_factory=list)
    figures: dict[str, bytes] = field(default_factory=dict)


def draw(section: Section) -> Part:
    figures = {}
    for caption, figure in section.figures.items():
        figure.savefig(png := io.BytesIO(), format="png", dpi=DOTS_PER_INCH, metadata={"Software": None})
        figures[caption] = png.getvalue()
    tables = [
        Table(list(table.columns), [list(map(format_cell, row)) for row in table.rows], table.caption)
        for table in section.tables
    ]
    return Part(section.title, section.text, tables, figures)


def format_cell(value: Any) -> str:
    """Format a value for people: four significant digits, and a dash for nothing."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Integral):
        return f"{value:,}"
    if value is None or (isinstance(value, Real) and math.isnan(value)):
        return "–"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:.4g}"
    if isinstance(value, list | tuple):
        return ", ".join(
            f"[{format_cell(v)}]" if isinstance(v, list | tuple) else format_cell(v) for v in value
        )
    return str(value)


def find_numeric_columns(rows: list[list[str]]) -> list[bool]:
    """Return whether each column of text cells holds numbers, which are aligned right."""
    return [
        all(cell[:1] in "0123456789+-–±" and len(cell) < 32 for cell in column)
        for column in zip(*rows, strict=False)
    ]


def save_parts(parts: list[Part], directory: Path) -> None:
    """Write sections.json, and each figure in figures/ under a name made of its caption."""
    (directory / "figures").mkdir()
    stored = []
    count = 0
    for part in parts:
        files = {}
        for caption, png in part.figures.items():
            count += 1
            words = "".join(c if c.isascii() and c.isalnum() else " " for c in caption.lower()).split()
            files[caption] = f"figures/{count:02}-{'-'.join(words[:6]):.60}.png"
            (directory / files[caption]).write_bytes(png)
        stored.append(vars(part) | {"tables": list(map(vars, part.tables)), "figures": files})
    (directory / "sections.json").write_text(json.dumps(stored), encoding="utf-8")


def load_parts(directory: Path) -> list[Part]:
    return [
        Part(
            part["title"],
            part["text"],
            [Table(**table) for table in part["tables"]],
            {caption: (directory / name).read_bytes() for caption, name in part["figures"].items()},
        )
        for part in json.loads((directory / "sections.json").read_text(encoding="utf-8"))
    ]
