import base64
import math
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigentwin.platform.method import Section, Table
from eigentwin.reports.page import OPEN_ROWS, Page, write_page
from eigentwin.reports.parts import draw, format_cell, load_parts, save_parts
from eigentwin.reports.study import build_data_section, build_training_section

HISTORY = [{"epoch": e, "train_loss": 1 / e, "validation_loss": abs(e - 3) + 0.5} for e in range(1, 6)]


def render_html(tmp_path, *sections, **fields):
    write_page(Page("title", "", list(map(draw, sections)), **fields), tmp_path / "page.html")
    return (tmp_path / "page.html").read_text(encoding="utf-8")


@given(st.floats(allow_nan=False, allow_infinity=False, min_value=-1e300, max_value=1e300))
def test_a_cell_keeps_four_digits(value):
    assert float(format_cell(value).replace(",", "")) == pytest.approx(value, rel=5.1e-4, abs=0)


def test_cells_of_other_kinds():
    cells = [None, math.nan, np.True_, np.int64(30000), np.float32(0.25), np.array([1.5, 2.0]), 65250.4]
    assert list(map(format_cell, cells)) == ["–", "–", "yes", "30,000", "0.25", "1.5, 2", "65,250"]


def test_no_text_becomes_markup(tmp_path):
    text = '"><script>alert(1)</script>'
    figure = build_training_section([HISTORY]).figures["Loss by epoch"]
    section = Section(text, text, [Table([text], [[text]], text)], {text: figure})
    html = render_html(tmp_path, section, verdict=text, caveat=text, tiles={text: text})
    assert "<script" not in html
    assert html.count("&lt;script&gt;") == 12


def test_the_page_holds_its_figures_and_refers_to_nothing_outside(tmp_path):
    html = render_html(tmp_path, build_training_section([HISTORY]))
    assert "epoch 3 of 5 were kept" in html
    (image,) = [target for target in re.findall(r'(?:src|href)="([^"]*)"', html) if target[0] != "#"]
    assert base64.b64decode(image.removeprefix("data:image/png;base64,")).startswith(b"\x89PNG")


@pytest.mark.parametrize(("rows", "folded"), [(OPEN_ROWS, False), (OPEN_ROWS + 1, True)])
def test_long_tables_fold(tmp_path, rows, folded):
    html = render_html(tmp_path, Section("a", tables=[Table(["n"], [[n] for n in range(rows)])]))
    assert ("<details>" in html) == folded
    assert html.count("<td") == rows


def test_failed_solves_are_counted(tmp_path):
    html = render_html(
        tmp_path, build_data_section({"train": 70, "validation": 10, "test": 10}, {"singular": 10})
    )
    assert "10 more failed, 10.0% of all" in html


def test_stored_parts_come_back_as_they_were(tmp_path):
    sections = [
        build_training_section([HISTORY, HISTORY]),
        build_data_section({"train": 7, "validation": 2, "test": 2}, {}),
    ]
    save_parts(parts := list(map(draw, sections)), tmp_path)
    assert load_parts(tmp_path) == parts
