import csv
import io
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from eigentwin.formats.tables import cells
from eigentwin.formats.tables.reader import read_table
from eigentwin.platform.errors import InputError


def read_text_table(tmp_path, text, *expected, encoding="utf-8"):
    (path := tmp_path / "log.txt").write_bytes(text.encode(encoding))
    return read_table(path, expected)


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index + 1, 1, row)
    return path


@given(
    st.lists(st.tuples(*[st.floats(-1e30, 1e30)] * 2), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), ("|", "."), (" ", ".")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([0, 3, 150]),
    st.booleans(),
)
def test_every_dialect_gives_the_same_numbers(tmp_path_factory, rows, marks, encoding, end, titles, named):
    separator, decimal = marks
    lines = ["Prüfstand 7: Brücke"] * titles + [separator.join(p) for p in (["Zeit", "DMS"], ["ms", "µm/m"])]
    lines += [separator.join(f"{value:.17e}".replace(".", decimal) for value in row) for row in rows]
    table = read_text_table(
        tmp_path_factory.mktemp("t"), end.join(lines), *["dms"] * named, encoding=encoding
    )
    assert_array_equal(table.read_numbers([0, 1]), rows)
    assert_allclose(table.read_converted(["DMS"], "strain")[:, 0], np.array(rows)[:, 1] * 1e-6)
    assert (table.lines[0], len(table.titles)) == (titles + 3, titles)


@pytest.mark.parametrize(
    "text", ["mass_kg,n\n2.5,1", "Mass [g],n\n2500,1", "Mass,n\n(t),-\n0.0025,1", "mass_kg,n\nkg,\n2.5,1"]
)
def test_a_label_takes_any_unit_of_its_kind(tmp_path, text):
    assert_allclose(
        read_text_table(tmp_path, text, "mass_kg", "n").read_labelled(["mass_kg", "other"]), [[2.5, np.nan]]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mass,n\n2.5,1", "no unit is given"),
        ("mass [mm],n\n2.5,1", "does not convert to kg"),
        ("mass_kg,n\ng,-\n2.5,1", "its name says kg, and its unit g"),
        ("mass [kg],n\ng,-\n2.5,1", "another unit"),
        ("mass,n\nkg,-\n#DIV/0!,x\n2,1", "line 3.*not a number"),
        ("mass,n\nkg,-\n2O,1O\n2,1", "line 3.*not a number"),
        ("mass_kg;n\n1.250;0,5", "'1.250' may hold"),
        ("mass_kg,n\ninf,1", "not a number"),
    ],
)
def test_ambiguous_units_and_numbers_are_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=f"log.txt.*{message}"):
        read_text_table(tmp_path, text, "mass_kg", "n").read_labelled(["mass_kg"])


@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_point_that_may_part_thousands_is_rejected_unless_some_number_settles_it(tmp_path, separator):
    def read_loads(last, separator=separator):
        rows = ["load_n,other", "980,1", *["1.250,2"] * 12_000, f"3,{last}"]
        table = read_text_table(tmp_path, "\n".join(rows).replace(",", separator), "load_n")
        return table.select(np.arange(2)).read_numbers(["load_n"])[:, 0].tolist()

    for last in ("7", "12.500", "-1.250", "1.", "06.05.2025", "v1.2"):
        with pytest.raises(InputError, match=r"line 3, column load_n: '1.250' may .* 1250, or .* 1.2500"):
            read_loads(last)
    for last in ("0.125", "1.25", "1234.567", "1.2500", "1.250e3", "2E-3", ".5"):
        assert read_loads(last) == [980, 1.25]
    with pytest.raises(InputError, match="may hold"):
        read_text_table(
            tmp_path, "load_n|gauge|gap\n1.250|1.2|0,5".replace("|", separator), "load_n"
        ).read_numbers([0])
    assert read_loads("7", ",") == read_loads("7", " ") == [980, 1.25]


CELLS = st.sampled_from(["1", "-2.5", "", " 3 ", "a b", 'say "x"', "a,b;c", "two\nlines", "µ"])


@given(
    st.lists(st.tuples(st.lists(CELLS, min_size=2, max_size=2), st.integers(-1, 2)), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_ragged_rows_keep_their_cells_and_lines(tmp_path_factory, rows, separator, end, quoting):
    text = io.StringIO()
    expected = []
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerows([["n", "a", "b"], *[["0"] * 3] * 40])
    for written, spare in rows:  # a comment and an empty line, or empty cells past the header
        writer.writerows([["# note"], []] * (spare < 0) + [["7", *written, *[""] * spare]])
        expected.append((["7", *map(str.strip, written)], text.getvalue().count("\n")))
    table = read_text_table(tmp_path_factory.mktemp("t"), text.getvalue(), "n", "a")
    assert list(zip(table.rows, table.lines, strict=True))[40:] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n,a\n1,2\n3\n4,5\n", "line 3: 1 cells under a header of 2"),
        ("n,a\n1,2\n,,3\n4,5\n", "line 3: 3 cells"),
        ("n,a\n1,2,3\n4,5,6\n", "line 2: 3 cells"),
        ('n,a\n1,2\n3,"open\n4,5\n6,7\n', "line 3: a quote is never closed"),
        ('n,a\r1,2\r3,"open\r4,5\r', "line 3: a quote is never closed"),
        ('n,a\n1,2" pipe\n3,"open\n4,5\n', "line 3: a quote is never closed"),
        ('n,a\n1,2\n3,"4', "line 3: a quote is never closed"),
        ("n,a\n", "no rows below the header"),
    ],
)
def test_rows_that_do_not_fit_the_header_are_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_text_table(tmp_path, text, "n", "a")


@pytest.mark.parametrize("text", ['n, a\n1, "x, y"\n', '  n    a\n  1    "x, y"  \n'])
def test_cells_may_be_padded_before_their_quotes(tmp_path, text):
    assert list(read_text_table(tmp_path, text, "n", "a").rows) == [["1", "x, y"]]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_inch_mark_opens_no_quote(tmp_path, end):
    table = read_text_table(tmp_path, 'n,a\n1,2" pipe\n3,"x\ny"\n'.replace("\n", end), "n", "a")
    assert (list(table.rows), list(table.lines)) == ([["1", '2" pipe'], ["3", "x\ny"]], [2, 4])


def test_a_byte_that_windows_1252_lacks_spoils_no_unit(tmp_path):
    (path := tmp_path / "log.csv").write_bytes(b"Rig \x81\na [\xb5m],b\n1.5,+nan\n")
    assert_allclose(read_table(path).read_labelled(["a_m", "b"]), [[1.5e-6, np.nan]])


def test_a_row_may_be_longer_than_the_csv_modules_own_limit(tmp_path):
    table = read_text_table(tmp_path, f"n,note\n1,{'x' * 200_000}\n", "n")
    assert table.read_numbers(["n"]).tolist() == [[1]]


def test_a_plain_table_is_read_without_importing_pandas(tmp_path):
    (path := tmp_path / "test.csv").write_text("a,b\n1.5,\n-2,n/a\n")
    script = "import sys, pathlib, eigentwin.formats.tables.reader as t\n"
    script += (
        "print(t.read_table(pathlib.Path(sys.argv[1])).read_numbers([0, 1])[1, 0], 'pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "-2.0 False\n"


def test_a_row_of_dashes_under_the_header_is_skipped(tmp_path):
    table = read_text_table(tmp_path, "n,Load kN\n-,----\n1,2\n-,-\n", "n")
    assert_array_equal(table.read_converted(["load"], "N"), [[2000], [np.nan]])


def test_notes_below_the_units_are_skipped_and_empty_readings_are_not(tmp_path):
    table = read_text_table(
        tmp_path, '"TOA5","7"\n"t","a","b"\n"s","ue","ue"\n"","Avg","Smp"\n-,NAN,-\n1,9.91E37,-1e6\n'
    )
    assert_array_equal(table.read_numbers([0, 1, 2]), [[np.nan] * 3, [1, np.nan, -1e6]])


@pytest.mark.parametrize(
    "text",
    [
        "Time/s,G1/(µm/m)\n0,12.5\n1,-3\n\x1a",
        '"Time\n[s]","G1\n[micro strain]"\n0,12.5\n1,-3\n',
        "Model,GL840\nTime,G1\ns,uST\n0,+ 12.5\n1,-  3\n\0\0",
        '"TOA5","CR1000"\n"TIMESTAMP","RECORD","G1"\n"TS","RN","microstrain"\n"","","Smp"\n"a",0,12.5\n"b",1,-3\n',
    ],
)
def test_headers_and_numbers_as_spreadsheets_and_loggers_save_them(tmp_path, text):
    (path := tmp_path / "log.csv").write_text(text, encoding="utf-8")
    for table in (read_table(path), read_table(path, ["g1"])):
        assert_allclose(table.read_converted(["g1"], "strain")[:, 0], [12.5e-6, -3e-6])
        assert table.lines[-1] == text.count("\n")


def test_a_quoted_cell_may_run_over_lines_anywhere_in_a_long_file(tmp_path):
    rows = [f"{i},ok" for i in range(12_000)]
    rows[4998] = '4998,"two\nlines"'
    (path := tmp_path / "log.csv").write_text("\n".join(["n,note", *rows]))
    table = read_table(path, ["n"])
    assert_array_equal(table.read_numbers(["n"])[:, 0], np.arange(12_000))
    assert (table.read_text("note")[4998], table.lines[-1]) == ("two\nlines", 12_002)


def test_an_open_document_sheet(tmp_path):
    def format_cell(value):
        number = "" if isinstance(value, str) else f' office:value="{value}"'
        kind = f'office:value-type="{"float" if number else "string"}"{number}'
        return f"<table:table-cell {kind}><text:p>{value}</text:p></table:table-cell>"

    rows = (
        f"<table:table-row>{''.join(map(format_cell, row))}</table:table-row>"
        for row in [["x [mm]"], [1.125]]
    )
    with zipfile.ZipFile(path := tmp_path / "book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="a">{"".join(rows)}</table:table>')
    assert read_table(path).read_labelled(["x_m"]).tolist() == [[pytest.approx(1.125e-3)]]


def test_a_sheet_is_picked_or_the_only_one(tmp_path):
    rows = [["A title"], ["x", "load"], ["mm", "kN"], [0.1 + 0.2, 1.125], [2, "n/a"]]
    one = write_workbook(tmp_path / "one.xlsx", empty=[], data=rows)
    two = write_workbook(tmp_path / "two.xlsx", first=[["x"], [1]], data=rows)
    for table in (
        read_table(one),
        read_table(two, ["load"], sheet="data"),
        read_table(tmp_path / "two.xlsx#data"),
    ):
        assert_allclose(table.read_labelled(["x_m", "load_n"]), [[3e-4, 1125], [2e-3, np.nan]])
        assert list(table.lines) == [5, 6]
    with pytest.raises(InputError, match=r"sheets first, data. Pick one"):
        read_table(two)
    with pytest.raises(InputError, match="Did you mean 'data'"):
        read_table(two, sheet="dat")
    two.write_bytes(two.read_bytes()[:500])
    with pytest.raises(InputError, match="not a readable workbook"):
        read_table(two)


def test_parquet_keeps_every_digit_its_units_and_its_lists(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 2))
    fields = [
        pa.field("x", pa.float64(), metadata={"unit": "mm"}),
        ("hz", pa.list_(pa.float64())),
        ("id", pa.string()),
    ]
    columns = [[1.125, None, 3], values.tolist(), ["a", "b", "c"]]
    pq.write_table(pa.table(columns, schema=pa.schema(fields)), path := tmp_path / "runs.parquet")
    table = read_table(path)
    assert_array_equal(table.read_numbers(["hz_1", "hz_2"]), values)
    assert_allclose(table.read_converted(["x"], "m")[:, 0], [1.125e-3, np.nan, 3e-3])
    assert table.read_text("id") == ["a", "b", "c"]


def test_a_file_past_the_limit_is_rejected_unread(tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(cells.MAX_BYTES + 1)
    with pytest.raises(InputError, match="200,000,000 bytes"):
        read_table(path)


def test_catman_and_image_correlation_files(reference_data):
    log = read_table(reference_data / "measured/strain/MD_2025_05_06_12_05_10.txt")
    strain = log.read_converted(["DMS_1"], "µm/m")
    assert (len(log.rows), log.lines[0], strain.min(), strain.max()) == (10398, 38, -68.39, 1.61)
    assert log.read_converted(["F gesamt"], "N").max() == pytest.approx(213390)
    assert np.isnan(log.read_numbers([log.index("NMA_5")])).all()
    field = read_table(reference_data / "measured/dic/DIC_HollowBox_4000N.xlsx")
    assert (len(field.rows), np.sum(field.read_numbers(["sigma"]) != -1)) == (3360, 2328)
    assert field.read_numbers(["X", "x"])[0].tolist() == [44.0074, 47]
