"""CPU time and peak memory of reading each file format at two sizes, beside libraries given its layout.

    python benchmarks/readers.py [FILE_NAME ...]

Each read runs in a forked process. The sum of its values must equal the baseline's.
"""

import io
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from typing import NamedTuple

import meshio
import numpy as np
import pandas as pd
import pyarrow.csv
import pyuff

from eigentwin.formats.fields.files import open_field
from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.formats.signals.spectra import read_spectra
from eigentwin.formats.tables.reader import read_table
from eigentwin.formats.uff.functions import read_functions
from eigentwin.formats.uff.modes import read_modes
from eigentwin.instruments.gauges.files import Columns
from eigentwin.instruments.gauges.settings import GaugesSettings
from eigentwin.platform.reading import ReadOptions

GAUGE_NAMES = [f"G{index}" for index in range(20)]
STRESS_COMPONENTS = ["xx", "yy", "zz", "xy", "yz", "zx"]
STEEL_FIELD = FieldSettings(
    unit="MPa", length_unit="mm", components=STRESS_COMPONENTS, modulus_pa=210e9, poisson=0.3
)
GAUGE_SETTINGS = GaugesSettings(gauges={name: {"position": {"x": 0}} for name in GAUGE_NAMES}, noise=1)
LOG_COLUMNS = Columns(GAUGE_SETTINGS, GAUGE_NAMES, [])
REPEAT_COUNT = 4


class FileCase(NamedTuple):
    write: Callable[[Path, int], None]
    read: Callable[[Path], object]
    baselines: dict[str, Callable[[Path], object]]


def sample_values(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 300, shape)


def format_rows(values: np.ndarray, cell_format: str, separator: str = "") -> list[str]:
    row_format = separator.join([cell_format] * values.shape[1]) + "\n"
    return [row_format % tuple(row) for row in values.tolist()]


def write_table(path: Path, scale: int) -> None:
    """Write a CSV table with a row of units."""
    header = [",".join(row) + "\n" for row in (GAUGE_NAMES, ["µm/m"] * len(GAUGE_NAMES))]
    rows = format_rows(sample_values(5000, len(GAUGE_NAMES)), "%.5f", ",")
    path.write_text("".join(header + rows * 10 * scale), "utf-8")


def write_spectra(path: Path, scale: int) -> None:
    """Write a spectrum of 5,000 frequency lines in each row."""
    header = format_rows(np.arange(1, 5001)[None] / 5, "%g", ",")
    rows = format_rows(sample_values(10, 5000), "%.5f", ",")
    path.write_text("".join(header + rows * 10 * scale))


def write_strain_log(path: Path, scale: int) -> None:
    """Write a log in a German Windows locale, with a title line, decimal commas and missing values."""
    values = sample_values(5000, len(GAUGE_NAMES))
    values[::100, 3] = np.nan
    rows = [row.replace("nan", "n/a") for row in format_rows(values, "%.5f", ";")] * 5 * scale
    header = [
        "Prüfstand 3\n",
        ";".join(["Zeit", *GAUGE_NAMES]) + "\n",
        "s" + ";µm/m" * len(GAUGE_NAMES) + "\n",
    ]
    text = "".join(header + [f"{index / 100:.2f};{row}" for index, row in enumerate(rows)])
    path.write_text(text.replace(".", ","), "cp1252", newline="\r\n")


def write_uff_records(path: Path, scale: int) -> None:
    """Write time records of 12,000 samples as the universal file's ASCII data set 58."""
    axis_format = "{:10}    0    0    0 NONE                 {:20}\n"
    node = f" {'NONE':10}{1:10}{3:4}"
    header = "    -1\n    58\n" + "NONE\n" * 5 + f"{1:5}{0:10}{0:5}{0:10}{node}{node}\n"
    header += f"{2:10}{12_000:10}{1:10}{0:13.5e}{1e-3:13.5e}{0:13.5e}\n"
    header += axis_format.format(17, "s") + axis_format.format(12, "m/s^2")
    header += axis_format.format(0, "NONE") * 2
    record = "".join([header, *format_rows(sample_values(2000, 6), "%13.5e"), "    -1\n"])
    path.write_text(record * 25 * scale)


def write_uff_modes(path: Path, scale: int) -> None:
    """Write 20 mode shapes as the universal file's data sets 2411 and 55."""
    values = sample_values(2500 * scale, 3)
    node_text = "".join(
        f"{node:10}{0:10}{0:10}{11:10}\n{row}" for node, row in enumerate(format_rows(values, "%25.16e"), 1)
    )
    shape_text = "".join(f"{node:10}\n{row}" for node, row in enumerate(format_rows(values, "%13.5e"), 1))
    datasets = [f"  2411\n{node_text}"]
    for mode in range(1, 21):
        header = "    55\n" + "NONE\n" * 5
        header += "".join(f"{code:10}" for code in (1, 2, 2, 8, 2, 3)) + "\n"
        header += f"{2:10}{4:10}{1:10}{mode:10}\n"
        header += f"{mode:13.5e}" * 4 + "\n"
        datasets.append(header + shape_text)
    path.write_text("".join(f"    -1\n{dataset}    -1\n" for dataset in datasets))


def build_bar_mesh(scale: int) -> meshio.Mesh:
    """Return a bar of hexahedra, with six stress components at each node."""
    node_indices = np.arange(25 * 25 * 40 * scale).reshape(25, 25, -1)
    corners = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)]
    cells = np.column_stack(
        [np.roll(node_indices, np.negative(corner), (0, 1, 2))[:-1, :-1, :-1].ravel() for corner in corners]
    )
    points = np.indices(node_indices.shape, float).reshape(3, -1).T
    return meshio.Mesh(points, {"hexahedron": cells}, {"STRESS": sample_values(len(points), 6).round(1)})


def write_vtu(path: Path, scale: int) -> None:
    build_bar_mesh(scale).write(path)


def format_frd_nodal_block(values: np.ndarray) -> list[str]:
    rows = [f" -1{node:10}{row}" for node, row in enumerate(format_rows(values, "%12.5E"), 1)]
    return [*rows, " -3\n"]


def write_frd(path: Path, scale: int) -> None:
    """Write CalculiX's ASCII results, and the same data as ASCII .vtk for meshio, which cannot read them."""
    mesh = build_bar_mesh(scale)
    with redirect_stderr(io.StringIO()):  # meshio warns about ASCII output
        mesh.write(path.with_suffix(".vtk"), binary=False)
    node_count = len(mesh.points)
    cell_rows = format_rows(mesh.cells[0].data + 1, "%10d")
    lines = [
        f"    2C{node_count:30}{1:38}\n",
        *format_frd_nodal_block(mesh.points),
        f"    3C{len(cell_rows):30}{1:38}\n",
        *(f" -1{cell:10}    1    0    1\n -2{row}" for cell, row in enumerate(cell_rows, 1)),
        " -3\n",
        f"  100CL  101{1:12.5E}{node_count:12}{0:22}{1:5}{1:12}\n",
        " -4  STRESS      6    1\n",
        *(f" -5  S{component.upper()}\n" for component in STRESS_COMPONENTS),
        *format_frd_nodal_block(mesh.point_data["STRESS"]),
        " 9999\n",
    ]
    path.write_text("".join(lines))


def write_field_table(path: Path, scale: int) -> None:
    """Write a field as a table of coordinates and stresses."""
    mesh = build_bar_mesh(scale)
    header = ",".join(["x", "y", "z", *(f"S{component}" for component in STRESS_COMPONENTS)]) + "\n"
    rows = format_rows(np.c_[mesh.points, mesh.point_data["STRESS"]], "%.6e", ",")
    path.write_text("".join([header, *rows]))


def read_first_field(path: Path) -> np.ndarray:
    return next(iter(open_field(path).steps[0].arrays().values())).values


def sum_pyarrow_columns(path: Path) -> list[float]:
    table = pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(use_threads=False, skip_rows_after_names=1))
    return [column.to_numpy().sum() for column in table.columns]


def average_pandas_window(path: Path) -> pd.Series:
    frame = pd.read_csv(path, sep=";", decimal=",", skiprows=[0, 2], encoding="cp1252", index_col=0)
    return 1e-6 * (frame.loc[100:110].mean() - frame.loc[0:5].mean())


def sum_pyuff_arrays(path: Path, *keys: str) -> list[float]:
    datasets = pyuff.UFF(str(path)).read_sets()
    return [dataset[key].sum() for dataset in datasets for key in keys if key in dataset]


FILE_CASES = {
    "table.csv": FileCase(
        write_table,
        lambda path: read_table(path).read_numbers(range(len(GAUGE_NAMES))),
        {"pandas": lambda path: pd.read_csv(path, skiprows=[1]).to_numpy(), "pyarrow": sum_pyarrow_columns},
    ),
    "spectra.csv": FileCase(
        write_spectra,
        lambda path: read_spectra(path).values,
        {"pandas": lambda path: pd.read_csv(path).to_numpy()},
    ),
    "log.txt": FileCase(
        write_strain_log,
        lambda path: LOG_COLUMNS.read(path, ReadOptions(at=["100:110"], zero="0:5"))[0],
        {"pandas": average_pandas_window},
    ),
    "records.uff": FileCase(
        write_uff_records,
        lambda path: [signal.values.sum() for signal in read_functions(path)],
        {"pyuff": lambda path: sum_pyuff_arrays(path, "data")},
    ),
    "modes.uff": FileCase(
        write_uff_modes,
        lambda path: read_modes(path).shapes,
        {"pyuff": lambda path: sum_pyuff_arrays(path, "r1", "r2", "r3")},
    ),
    "field.vtu": FileCase(
        write_vtu, read_first_field, {"meshio": lambda path: meshio.read(path).point_data["STRESS"]}
    ),
    "field.frd": FileCase(
        write_frd,
        read_first_field,
        {"meshio": lambda path: meshio.read(path.with_suffix(".vtk")).point_data["STRESS"]},
    ),
    "field.csv": FileCase(
        write_field_table, read_first_field, {"pandas": lambda path: pd.read_csv(path).to_numpy()[:, 3:]}
    ),
    # This includes what a study adds: the conversion to Pa, and the extraction of the solid's surface.
    "surface.vtu": FileCase(write_vtu, lambda path: STEEL_FIELD.read(path).stress, {}),
}


def measure_in_subprocess(function: Callable[[], object]) -> list[float]:
    """Return the CPU seconds of `function`, the MB that it adds to the peak memory, and its result's sum."""
    shared_metrics = multiprocessing.Array("d", [np.nan] * 3)

    def measure_call() -> None:
        initial_kb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        start_time = time.process_time()
        result = function()
        cpu_s = time.process_time() - start_time
        added_mb = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - initial_kb) / 1e3
        shared_metrics[:] = [cpu_s, added_mb, np.sum(np.asarray(result, float))]

    process = multiprocessing.get_context("fork").Process(target=measure_call)
    process.start()
    process.join()
    return shared_metrics[:]


def benchmark_file(file_name: str, scale: int) -> None:
    case = FILE_CASES[file_name]
    checksums = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / file_name
        measure_in_subprocess(partial(case.write, path, scale))  # keeps this process's peak memory low
        cells = [f"{file_name:12}{path.stat().st_size / 1e6:6.1f} MB"]
        for library, read in ({"eigentwin": case.read} | case.baselines).items():
            repeats = [measure_in_subprocess(partial(read, path)) for _ in range(REPEAT_COUNT)]
            cpu_s, added_mb, checksum = min(repeats)
            cells.append(f"{library:7}{cpu_s:6.3f} s{added_mb:4.0f} MB")
            checksums.append(checksum)
    print(" | ".join(cells), flush=True)
    np.testing.assert_allclose(checksums, checksums[0], rtol=1e-6, equal_nan=False)


def main() -> None:
    for file_name in sys.argv[1:] or FILE_CASES:
        for scale in (1, 10):
            benchmark_file(file_name, scale)


if __name__ == "__main__":
    main()
