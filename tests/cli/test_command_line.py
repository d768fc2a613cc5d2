import json
import re
from pathlib import Path

import pytest

from eigentwin.cli import terminal

HEAVY = {"ray", "mlflow", "torch", "numba"}


def list_imported_packages(process):
    """The packages that a command run with PYTHONPROFILEIMPORTTIME imported."""
    return set(re.findall(r"^import time:.*\| +(\w+)$", process.stderr, re.MULTILINE))


def test_help_names_every_command_and_imports_nothing_heavy(run_cli, tmp_path):
    process = run_cli(tmp_path, "--help", PYTHONPROFILEIMPORTTIME="1")
    for name in (
        "run",
        "new",
        "inspect",
        "simulate",
        "sensitivity",
        "tune",
        "train",
        "evaluate",
        "predict",
        "ui",
    ):
        assert f"\n  {name} " in process.stdout
    assert "typer" in list_imported_packages(process)
    assert not list_imported_packages(process) & (HEAVY | {"numpy", "pydantic"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run python --set design.sampels=5", "python.yaml: design.sampels: unknown key"),
        ("run python --set design.samples", "Write KEY=VALUE"),
        ("train python --set design.samples=4", "python.yaml: design: 4 rows are too few"),
        ("run python --set method.targets=[modulos]", "python.yaml: method.targets: 'modulos'"),
        ("tune python --set tuning.space.depht=null", "python.yaml: tuning.space.depht"),
        ("run [/bold]", "[/bold]: no such study"),
        ("run", "Missing argument"),
        ("new pyhton here", "Did you mean 'python'"),
        ("predict blade modes.csv", "Make it with `eigentwin run`"),
        ("predict blade/x' modes.csv", "Write NAME, NAME@ALIAS"),
        ("predict blade modes.csv --report none/a.html", "cannot be written"),
        ("predict blade modes.csv --draws many", "--draws"),
        ("predict blade modes.csv --output results.xlsx", "End the name in .csv or .parquet"),
        ("predict blade modes.csv --output a.csv --export a.csv", "two outputs"),
        ("ui", "no runs here"),
    ],
)
def test_bad_input_is_one_message_before_anything_heavy(run_cli, tmp_path, arguments, message):
    process = run_cli(tmp_path, *arguments.split(), "--json", status=2, PYTHONPROFILEIMPORTTIME="1")
    assert message in process.json_output["error"]
    stderr_lines = [line for line in process.stderr.splitlines() if not line.startswith("import time:")]
    assert stderr_lines == [f"error: {process.json_output['error']}"]
    assert not list_imported_packages(process) & HEAVY


def test_a_new_study_can_be_inspected_and_is_never_overwritten(run_cli, tmp_path):
    study = run_cli(tmp_path, "new", "python", "mine", "--json").json_output["study"]
    assert (tmp_path / study).read_text().startswith("#")
    process = run_cli(tmp_path, "inspect", study, "--json", PYTHONPROFILEIMPORTTIME="1")
    assert process.json_output["parameters"] == ["modulus", "spring", "tip_mass"]
    assert len(process.json_output["nominal"]["frequencies_hz"]) == 5
    assert process.json_output["estimate"]["disk_bytes"] == 8 * (3 + 5) * process.json_output["rows"]
    assert not list_imported_packages(process) & HEAVY
    assert not (tmp_path / "eigentwin-workspace").exists()
    assert "exists already" in run_cli(tmp_path, "new", "python", "mine", status=2).stderr


def test_run_registers_a_champion_and_reports_on_it(trained_twin):
    run_result = trained_twin.json_output
    assert (run_result["model"], run_result["version"], run_result["promoted"]) == ("line", 1, True)
    assert run_result["metrics"]["r2_mean"] > 0.9
    html = Path(run_result["report"]).read_text()
    order = [
        "passes all its gates",
        "simulated data",
        "<h2>Example: ",
        "<h2>Training",
        "<h2>Data",
        "<h2>Settings",
    ]
    assert [html.index(text) for text in order] == sorted(html.index(text) for text in order)
    assert run_result["failed"] > 0
    assert "no &lt;b&gt;licence" in html
    assert not list(trained_twin.workspace.glob("checkpoints/*"))


def test_a_second_run_does_nothing(trained_twin, run_cli):
    run_cli(trained_twin.directory, "run", "line.yaml")  # after whatever other tests did to the registry
    process = run_cli(trained_twin.directory, "run", "line.yaml", "--json", PYTHONPROFILEIMPORTTIME="1")
    assert process.json_output == trained_twin.json_output | {"reason": "line/1 is the champion."}
    assert not list_imported_packages(process) & HEAVY
    scores = run_cli(trained_twin.directory, "evaluate", "line.yaml", "--json").json_output
    assert (scores["metrics"], scores["report"]) == (
        trained_twin.json_output["metrics"],
        trained_twin.json_output["report"],
    )


def test_predict_recovers_the_example_without_ray(trained_twin, run_cli, tmp_path):
    example = Path(trained_twin.json_output["example"])
    page = tmp_path / "answer.html"
    arguments = [
        "predict",
        "line@champion",
        example,
        "--workspace",
        trained_twin.workspace,
        "--report",
        page,
        "--json",
    ]
    process = run_cli(tmp_path, *arguments, PYTHONPROFILEIMPORTTIME="1")
    (result,) = process.json_output["results"]
    assert (process.json_output["version"], result["fits_model"]) == (1, True)
    for name, value in json.loads(example.with_name("example-truth.json").read_text())["parameters"].items():
        posterior = result["parameters"][name]
        assert abs(posterior["mean"] - value) < 4 * posterior["std"] < 0.4
    assert "data:image/png" in page.read_text()
    assert "ray" not in list_imported_packages(process)


def test_printed_text_is_never_markup(tmp_path):
    from eigentwin.platform.method import Section, Table

    text = "[/bold] :smile: \x1b[2J"
    with (path := tmp_path / "out").open("w") as file:
        terminal.show([Section(text, text, [Table([text], [[text]], text), Table([], [[text, text]])])], file)
    assert path.read_text().count("[/bold] :smile: ?[2J") == 7


def test_progress_without_a_terminal_gives_the_time_left(capsys, monkeypatch):
    monkeypatch.setattr(terminal, "LINE_INTERVAL_S", 0)
    with terminal.show_progress("Solving", 3000) as advance:
        for _ in range(3):
            advance(1000)
    assert re.match(r"Solving: 2,000 of 3,000, about .* left\n", capsys.readouterr().err)
