"""The documentation's commands and Python, run by the wheel that `make test-install` installs.

Each page starts in its own directory. All share one workspace and one Ray cluster, so each model is trained
once.
"""

import os
import secrets
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pages import PAGES, ROOT
from shell_session import ShellSession

from eigentwin import load_study

pytestmark = pytest.mark.install

RAY_SCRIPT = """
import sys, ray
from eigentwin.actors.connection import connect
connect()
print(ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
"""
MODAL_TEST_SCRIPT = """
import pathlib, eigentwin
study = eigentwin.load_study("blade")
study.instrument.record(study.measure(study.nominal), pathlib.Path({file_name!r}))
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The environment variables of every command, with the address of a running Ray cluster."""
    workspace = tmp_path_factory.mktemp("workspace")
    variables = {
        "HOME": os.environ["HOME"],
        "PATH": os.pathsep.join([f"{os.environ['EIGENTWIN_INSTALLED']}/bin", os.environ["PATH"]]),
        "EIGENTWIN_WORKSPACE": str(workspace),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    with subprocess.Popen(
        ["python", "-c", RAY_SCRIPT],
        cwd=workspace,
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as ray_process:
        yield variables | {"RAY_ADDRESS": ray_process.stdout.readline().strip()}


@pytest.fixture(scope="module")
def run_results():
    return {}


@pytest.fixture
def shell(environment, run_results, tmp_path):
    (tmp_path / ".venv").symlink_to(os.environ["EIGENTWIN_INSTALLED"])
    (tmp_path / "eigentwin-workspace").symlink_to(environment["EIGENTWIN_WORKSPACE"])
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    with ShellSession(tmp_path, environment, run_results) as session:
        yield session


# These functions create the files and models that a page assumes. Each may return Python to run before the
# page's blocks.


def prepare_blade(shell, page):
    from eigentwin.structures.blade.settings import get_packaged_turbine

    shell.ensure_model("blade", "blade")
    shell.run_script(MODAL_TEST_SCRIPT.format(file_name="modes.uff"))
    shutil.copy(get_packaged_turbine(), shell.directory / "my_blade.yaml")


def prepare_cantilever(shell, page):
    shell.run_json("new", "python", ".")
    (shell.directory / "python.yaml").rename(shell.directory / "study.yaml")
    shell.ensure_model("cantilever", "study.yaml")
    shell.copy_example("cantilever", "test.csv")


def prepare_data_set(shell, page):
    prepare_cantilever(shell, page)
    return f"directory = {shell.run_results['cantilever']['dataset']!r}"


def prepare_spectra(shell, page):
    table = (ROOT / "eigentwin/adapters/table/spectra.csv").read_text(encoding="utf-8")
    shell.write_file("beams.csv", table.replace("group,label,", "specimen,state,", 1))


def prepare_python_solver(shell, page):
    for file_name, language in {"model.py": "python", "cable.yaml": "yaml", "test.csv": "csv"}.items():
        shell.write_file(file_name, page.get_blocks(language)[0])


def prepare_field_study(shell, page):
    from solid_bar import solve_bar

    solve_bar(shell.directory, waist=0).rename(shell.directory / "bracket.frd")
    shell.write_file("bracket.yaml", page.get_blocks("yaml")[0])
    shell.overrides["bracket"] = {"gates": {}}
    zero_offset = 12
    bending_microstrain = np.array([280, 220, 120])  # beam theory's, at the page's gauge positions
    lines = ["time\tDMS_1\tDMS_2\tDMS_3", "s" + "\tµm/m" * 3]
    for time_s in range(140):
        readings = zero_offset + (time_s > 60) * bending_microstrain
        lines.append("\t".join(map(str, [time_s, *readings])))
    shell.write_file("log.txt", "\n".join(lines))


def prepare_measurement_files(shell, page):
    from xlsxwriter import Workbook

    shell.run_script(MODAL_TEST_SCRIPT.format(file_name="modal_test.uff"))
    with Workbook(shell.directory / "log.xlsx") as workbook:
        for sheet_name in ("Test 1", "Test 2"):
            sheet = workbook.add_worksheet(sheet_name)
            sheet.write_column("A1", ["time [s]", 0, 1, 2])
            sheet.write_column("B1", ["G1 [µm/m]", 3, 120, 245])


def prepare_frame(shell, page):
    """Write the nominal frame's modes. `--export` requires a measurement that the simulator can reproduce."""
    study_path = "examples/four-storey/four-storey.yaml"
    shell.ensure_model("four-storey", study_path)
    nominal = load_study(ROOT / study_path).nominal
    modes = np.column_stack([nominal["sway_hz"][0], nominal["sway_shapes"][0]]).tolist()
    rows = [",".join(map(str, [number, *values])) + "\n" for number, values in enumerate(modes, 1)]
    header = page.get_blocks("csv")[0]
    shell.write_file("modes.csv", header + "".join(rows))
    shell.write_file("two.csv", header + "".join(rows[:2]))


PAGE_SETUPS = {
    "README.md": prepare_blade,
    "docs/classification.md": prepare_spectra,
    "docs/data-sets.md": prepare_data_set,
    "docs/example-frame.md": prepare_frame,
    "docs/measurements.md": prepare_measurement_files,
    "docs/own-solver.md": prepare_python_solver,
    "docs/retraining.md": prepare_cantilever,
    "docs/serving.md": prepare_cantilever,
    "docs/strain-and-fields.md": prepare_field_study,
    "docs/tracking.md": prepare_cantilever,
    "docs/tuning.md": prepare_cantilever,
}
# Python to run after a page's blocks, in their namespace.
PAGE_ASSERTIONS = {
    "docs/data-sets.md": "assert 'modulus' in table.column_names",
    "docs/extending.md": "test_conformance()",
    "docs/own-solver.md": (
        "parameters = {'force': np.full(3, 5e4), 'bending': np.full(3, 8e3)}\n"
        "assert simulate(parameters, np.random.default_rng())['frequencies_hz'].shape == (3, 4)"
    ),
    "docs/python-api.md": "assert len(draws) == 500 and prediction['results']",
    "docs/tracking.md": "assert prediction['results'][0]['parameters']['modulus']['std'] > 0",
}


def list_runnable_commands(page):
    new_commands = [command for command in page.inline_commands if command.startswith("eigentwin new ")]
    return page.filter_runnable([*page.commands, *dict.fromkeys(new_commands)])


def list_runnable_python(page):
    return page.filter_runnable(page.get_blocks("python"))


@pytest.mark.parametrize(
    "name",
    [name for name, page in PAGES.items() if list_runnable_commands(page) or list_runnable_python(page)],
)
def test_commands_and_python_of_a_page_run(name, shell):
    page = PAGES[name]
    prelude = PAGE_SETUPS[name](shell, page) if name in PAGE_SETUPS else None
    for command in list_runnable_commands(page):
        shell.run_line(command)
    if blocks := list_runnable_python(page):
        shell.run_script("\n".join([prelude or "", *blocks, PAGE_ASSERTIONS.get(name, "")]))


@pytest.mark.parametrize(
    ("study", "key"),
    [("blade", "parameters"), ("plate", "field"), ("rotor", "labels"), ("column", "parameters")],
)
def test_each_built_in_structure_predicts_its_example_as_json(study, key, shell):
    shell.ensure_model(study, study)
    run_result = shell.run_results[study]
    assert "<img" in Path(run_result["report"]).read_text(encoding="utf-8")
    arguments = ("predict", study, run_result["example"])
    results = shell.run_json(*arguments)["results"]
    if not all(result.get("fits_model", True) and result.get("familiar", True) for result in results):
        # A model of so few rows may reject its own example, whose estimates are then withheld.
        results = shell.run_json(*arguments, "--force")["results"]
    assert results
    assert all(result[key] for result in results)


def test_calculix_updates_the_bracket_and_the_model_needs_no_solver(shell):
    shell.run_eigentwin("run", "examples/bracket/bracket.yaml")
    shutil.rmtree(shell.directory / "examples")
    prediction = shell.run_json("predict", "bracket", ROOT / "examples/bracket/test.csv", PATH=os.devnull)
    (result,) = prediction["results"]
    for name, true_value, max_relative_std in (("modulus", 68e9, 0.05), ("support", 6e7, 0.2)):
        estimate = result["parameters"][name]
        assert abs(estimate["mean"] - true_value) < 3 * estimate["std"]
        assert estimate["std"] < max_relative_std * true_value


def test_the_plugin_estimates_a_strings_tension(shell):
    if "string" not in shell.run_results:
        shell.run_line("pip install ./examples/plugin")
    shell.overrides["string"] = {}  # keeps its gates
    shell.run_eigentwin("run", "string")
    assert shell.run_results["string"]["promoted"]
    shell.write_file("test.csv", "frequencies_hz_1,frequencies_hz_2,frequencies_hz_3\n45,90,135\n")
    (result,) = shell.run_json("predict", "string", "test.csv")["results"]
    assert result["parameters"]["tension"] == pytest.approx(0.01 * (4 * 45) ** 2, rel=0.01)
