"""The command template and a table of simulations, through the installed command."""

from pathlib import Path

import numpy as np
import pytest

from eigentwin.formats.tables.reader import write_table


def test_the_command_template_runs_with_nothing_but_python(run_cli, tmp_path):
    files = run_cli(tmp_path, "new", "command", "rod", "--json").json_output["files"]
    assert sorted(Path(file).name for file in files) == ["command.yaml", "parse.py", "rod.inp", "solver.py"]
    result = run_cli(tmp_path, "inspect", files[0], "--json", PATH="").json_output
    # A pinned rod: f² = T / (4 m L²) + π² EI / (4 m L⁴).
    assert result["nominal"]["frequencies_hz"][0] == pytest.approx(12.43415, rel=1e-5)


@pytest.mark.slow
def test_a_table_of_simulations_runs_and_its_report_places_the_failed_rows(run_cli, ray_session, tmp_path):
    rows = [[a, b, a + b if a < 0.9 else np.nan, a - b] for a, b in np.random.default_rng(0).random((200, 2))]
    write_table(tmp_path / "runs.csv", ["a", "b", "y_1", "y_2"], np.array(rows).tolist())
    (tmp_path / "runs.yaml").write_text(
        "simulator: {kind: table, file: runs.csv, responses: [y]}\n"
        "parameters: {a: {uniform: [0, 1]}, b: {uniform: [0, 1]}}\n"
        "measurement: {kind: vector, noise: 0.02}\n"
        "method: {kind: updating, training: {epochs: 1}}\n"
    )
    assert (
        run_cli(tmp_path, "inspect", "runs.yaml", "--json").json_output["nominal"]["rows_within_priors"]
        == 200
    )
    run = run_cli(tmp_path, "run", "runs.yaml", "--json", RAY_ADDRESS=ray_session).json_output
    assert run["failed"] == np.isnan(rows).sum()
    report = Path(run["report"]).read_text()
    assert "The failures depend on the parameters. Where a is 0.8" in report
    assert "a row of the data set, held out for the scores" in report
    rejected = run_cli(tmp_path, "sensitivity", "runs.yaml", status=2)
    assert "a table holds only its own rows" in " ".join(rejected.stderr.split())
