"""What the command line shows: progress and errors on standard error, and one result on standard output."""

from __future__ import annotations

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TextIO

from eigentwin.platform.console import print_status, replace_control_characters
from eigentwin.platform.credentials import create_redactor
from eigentwin.platform.strict_json import encode_json

if TYPE_CHECKING:
    from eigentwin.platform.method import Section

LINE_INTERVAL_S = 15.0
"""How often a step reports when standard error is no terminal."""


@contextmanager
def reserve_stdout() -> Iterator[TextIO]:
    """Yield standard output for the result alone. What libraries and solvers print goes to standard error."""
    sys.stdout.flush()
    with os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="replace") as output:
        os.dup2(2, 1)
        with redirect_stdout(sys.stderr):
            yield output


def format_json(value: Any) -> str:
    """Strict JSON: what is not a finite number is null."""
    return encode_json(value).decode()


def format_duration(seconds: float) -> str:
    return f"{seconds:.2g} s" if seconds < 10 else str(timedelta(seconds=math.ceil(seconds)))


@contextmanager
def show_progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """A `Progress`: a bar on a terminal, and otherwise a line now and then."""
    start_time = time.monotonic()
    with (_show_bar if sys.stderr.isatty() else _print_lines)(title, total) as advance:
        yield advance
    if (seconds := time.monotonic() - start_time) >= 1:
        print_status(f"{title}: done in {format_duration(seconds)}")


@contextmanager
def _show_bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("left"),
    )
    console = Console(stderr=True)
    with bars.Progress(*columns, console=console, transient=True, speed_estimate_period=600) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)


@contextmanager
def _print_lines(title: str, total: int) -> Iterator[Callable[[int], None]]:
    completed = 0
    last_print_time = time.monotonic()
    # The rate is taken from the first call on, past start-up and resumed work.
    baseline: tuple[float, int] | None = None

    def advance(count: int) -> None:
        nonlocal completed, last_print_time, baseline
        completed += count
        now = time.monotonic()
        baseline = baseline or (now, completed)
        baseline_time, baseline_count = baseline
        if now - last_print_time >= LINE_INTERVAL_S and baseline_count < completed < total:
            remaining_s = (now - baseline_time) / (completed - baseline_count) * (total - completed)
            print_status(f"{title}: {completed:,} of {total:,}, about {format_duration(remaining_s)} left")
            last_print_time = now

    yield advance


def show(sections: list[Section], file: TextIO) -> None:
    """Print text and tables. Nothing in them is read as markup, and no path or number is cut short.

    A table without column names is a list of named values.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Table as Grid
    from rich.text import Text

    from eigentwin.reports.parts import find_numeric_columns, format_cell

    redact = create_redactor()

    def make_text(value: Any, style: str = "") -> Text:
        return Text(replace_control_characters(redact(format_cell(value))), style)

    console = Console(file=file, width=None if file.isatty() else 240, highlight=False)
    for index, section in enumerate(sections):
        if section.title:
            console.print(make_text(("\n" if index else "") + section.title, "bold"))
        if section.text:
            console.print(make_text(section.text), soft_wrap=True)
        for table in section.tables:
            if table.caption and table.rows:
                console.print(make_text(f"\n{table.caption}", "italic"), soft_wrap=True)
            rows = [list(map(format_cell, row)) for row in table.rows]
            if not table.columns:
                width = max((len(name) for name, _ in rows), default=0)
                for name, value in rows:
                    console.print(make_text(f"  {name:{width}}  {value}"), soft_wrap=True)
            elif rows:
                grid = Grid(box=box.SIMPLE_HEAD, show_edge=False)
                for name, is_numeric in zip(table.columns, find_numeric_columns(rows), strict=False):
                    grid.add_column(
                        make_text(name), justify="right" if is_numeric else "left", overflow="fold"
                    )
                for row in rows:
                    grid.add_row(*map(make_text, row))
                console.print(grid)
