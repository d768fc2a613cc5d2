import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

import eigentwin
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.tracking.store import Store

LOAD = """
import json, sys, mlflow, numpy
model = mlflow.pyfunc.load_model("models:/line@champion")
print(json.dumps(model.predict({"y": numpy.load(sys.argv[1])}, params={"draws": 200, "seed": 4})))
"""


def test_the_run_holds_settings_curves_lineage_figures_and_the_report(trained_twin):
    with Store(Workspace(trained_twin.workspace)).open_client() as client:
        version = client.get_model_version_by_alias("line", "champion")
        run = client.get_run(version.run_id)
        curve = client.get_metric_history(version.run_id, "validation_loss")
        files = {file.path for file in client.list_artifacts(version.run_id)}
        figures = client.list_artifacts(version.run_id, "figures")
    assert run.info.status == "FINISHED"
    assert run.data.params["measurement.noise"] == "0.01"
    assert not any(key.startswith("resources") for key in run.data.params)
    assert run.data.metrics["r2_mean"] == trained_twin.json_output["metrics"]["r2_mean"]
    assert [point.step for point in curve] == [1, 2, 3]
    (data,) = run.inputs.dataset_inputs
    assert json.loads(data.dataset.source)["uri"] == trained_twin.json_output["dataset"]
    assert {"report.html", "example.csv"} <= files
    assert len(figures) == Path(trained_twin.json_output["report"]).read_text().count("<img")


def test_the_pyfunc_answers_in_a_fresh_process_as_the_model_does(trained_twin, tmp_path):
    model = eigentwin.load_model("line", trained_twin.workspace)
    y = np.array([10.2 + 0.3 * np.linspace(-1, 1, 6), 9 - 0.5 * np.linspace(-1, 1, 6)])
    y[1, 2] = np.nan
    np.save(tmp_path / "y.npy", y)
    switches = {"MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    environment = (
        os.environ | switches | {"MLFLOW_TRACKING_URI": Store(Workspace(trained_twin.workspace)).uri}
    )
    printed = subprocess.check_output([sys.executable, "-c", LOAD, "y.npy"], cwd=tmp_path, env=environment)
    assert json.loads(printed.splitlines()[-1]) == model.predict({"y": y}, draws=200, seed=4)


def test_a_model_is_found_by_alias_version_or_directory_also_in_a_moved_workspace(trained_twin, tmp_path):
    moved = shutil.copytree(trained_twin.workspace, tmp_path / "a b")
    directory = next(moved.glob("mlflow-artifacts/line/**/MLmodel")).parent
    draws = [
        eigentwin.load_model(name, workspace=moved).sample(trained_twin.json_output["example"], 10)
        for name in ("line", "line@champion", "line/1", directory, directory / "artifacts/model")
    ]
    assert all(np.array_equal(draws[0], other) for other in draws)
    for name, message in [
        ("lien", "Did you mean 'line'"),
        ("line/7", "line/1"),
        ("line@best", "no such alias"),
    ]:
        with pytest.raises(eigentwin.InputError, match=message):
            eigentwin.load_model(name, moved)
    with Store(Workspace(moved)).open_client() as client:  # as a click in the UI would
        client.delete_registered_model_alias("line", "champion")
    with pytest.raises(eigentwin.InputError, match="no version is the champion"):
        eigentwin.load_model("line", moved)


def test_a_failed_upload_registers_nothing_and_the_same_call_completes(trained_twin, tmp_path):
    def run():
        return eigentwin.run(
            trained_twin.directory / "line.yaml", {"name": "blocked"}, workspace=trained_twin.workspace
        )

    (
        obstacle := Workspace(trained_twin.workspace).create_directory("mlflow-artifacts", "blocked")
        / "models"
    ).touch()
    with pytest.raises((OSError, eigentwin.EigentwinError)):
        run()
    with pytest.raises(eigentwin.InputError, match="no such model"):
        eigentwin.load_model("blocked/1", trained_twin.workspace)
    obstacle.unlink()
    assert run()["version"] == 1
    with Store(Workspace(trained_twin.workspace)).open_client() as client:
        runs = client.search_runs([client.get_experiment_by_name("blocked").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"]


LOAD_INSTALLED = """
import json, sys, mlflow, numpy, eigentwin
prediction = mlflow.pyfunc.load_model(sys.argv[1]).predict({"y": numpy.array([json.loads(sys.argv[2])])})
print(json.dumps([eigentwin.__file__, prediction]))
"""


@pytest.mark.slow
def test_a_registered_model_installs_and_predicts_without_the_checkout(trained_twin, tmp_path):
    """The new environment has this one's libraries, so that pip needs no index, but nothing of eigentwin."""
    source = next(trained_twin.workspace.glob("mlflow-artifacts/line/**/MLmodel")).parent
    model_directory = shutil.copytree(source, tmp_path / "model")
    requirements = model_directory / "requirements.txt"
    assert "torch==" in requirements.read_text()
    assert "file:" not in requirements.read_text()
    libraries = tmp_path / "libraries"
    libraries.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "eigentwin" not in entry.name:
            (libraries / entry.name).symlink_to(entry)
    venv.create(tmp_path / "venv", symlinks=True)
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "libraries.pth").write_text(str(libraries))

    def run_python(*arguments):
        switches = {"MLFLOW_DISABLE_TELEMETRY": "true", "PIP_CONFIG_FILE": os.devnull}
        return subprocess.check_output([tmp_path / "venv/bin/python", *arguments], cwd=tmp_path, env=switches)

    run_python("-m", "pip", "install", "--no-index", "--no-compile", "-r", requirements)
    y = 10.2 + 0.3 * np.linspace(-1, 1, 6)
    output = run_python("-c", LOAD_INSTALLED, model_directory, json.dumps(y.tolist()))
    package_file, prediction = json.loads(output.splitlines()[-1])
    assert Path(package_file).is_relative_to(tmp_path / "venv")
    expected = eigentwin.load_model("line", trained_twin.workspace).predict({"y": y[None]})
    assert prediction["results"][0]["parameters"]["slope"]["mean"] == pytest.approx(
        expected["results"][0]["parameters"]["slope"]["mean"], rel=1e-4
    )


def test_the_pyfunc_withholds_a_misfit_unless_forced_and_returns_identifiers(trained_twin):
    import mlflow.pyfunc

    model_directory = next(trained_twin.workspace.glob("mlflow-artifacts/line/**/MLmodel")).parent
    pyfunc = mlflow.pyfunc.load_model(str(model_directory))
    measured = {"y": np.array([10.2 + 0.3 * np.linspace(-1, 1, 6), [9, 12, 7, 12, 7, 12]])}
    identifiers = {"specimen": ["A", "B"], "time": ["2026-01-05"]}
    fitting, misfit = pyfunc.predict(measured, params=identifiers)["results"]
    assert (fitting["specimen"], misfit["specimen"], misfit["time"]) == ("A", "B", "2026-01-05")
    assert fitting["parameters"]["slope"]["mean"] == pytest.approx(0.3, abs=0.05)
    assert misfit["parameters"] is None
    forced = pyfunc.predict(measured, params={"force": True})["results"][1]
    assert forced["fits_model"] is False
    assert set(forced["parameters"]) == {"offset", "slope"}
