"""One self-contained HTML file."""

from base64 import b64encode
from dataclasses import dataclass, field
from pathlib import Path

from eigentwin.reports.parts import Part, find_numeric_columns

TEMPLATE = Path(__file__).with_name("page.html")
OPEN_ROWS = 14
"""A longer table is folded."""


@dataclass(frozen=True)
class Page:
    """`good` colours the verdict, and None leaves it neutral. `tiles` are headline values by label."""

    title: str
    subtitle: str
    parts: list[Part]
    verdict: str = ""
    good: bool | None = None
    caveat: str = ""
    tiles: dict[str, str] = field(default_factory=dict)


def write_page(page: Page, path: Path) -> None:
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["base64"] = lambda png: b64encode(png).decode()
    template = environment.from_string(TEMPLATE.read_text(encoding="utf-8"))
    html = template.render(page=page, open_rows=OPEN_ROWS, numeric_columns=find_numeric_columns)
    path.write_text(html, encoding="utf-8")
