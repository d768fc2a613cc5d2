import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from polling import wait_until

import eigentwin
from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.stages.cases import build_training_problem, compute_problem_key, read_cases
from eigentwin.platform.designs import Split
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.tracking.registry import list_all_versions
from eigentwin.tracking.store import Store


def test_the_splits_share_no_row_and_lose_only_the_failed_ones(trained_twin):
    job = Job(eigentwin.load_study(trained_twin.directory / "line.yaml"), Workspace(trained_twin.workspace))
    inputs = prepare_inputs(job)
    problem, source = build_training_problem(job, inputs)
    (test,), _ = read_cases(job, inputs.dataset, Split.TEST)
    parts = [problem.train, problem.validation, test]
    x, clean = (np.concatenate([getattr(part, name) for part in parts]) for name in ("x", "clean"))
    assert len(np.unique(x, axis=0)) == len(x) == 600 - sum(source.failures.values())
    assert list(source.rows.values()) == list(map(len, parts))
    np.testing.assert_allclose(clean, x[:, :1] + x[:, 1:] * np.linspace(-1, 1, 6), rtol=1e-6)


@pytest.mark.parametrize(
    ("key", "value", "same"),
    [
        ("name", "other", True),
        ("gates.rmse.max", 1, True),
        ("resources.train_workers", 2, True),
        ("design.samples", 601, False),
        ("measurement.noise", 0.02, False),
        ("method.training.seed", 1, False),
        ("parameters.slope.nominal", 0.5, False),
    ],
)
def test_a_fit_is_reused_exactly_when_nothing_it_depends_on_has_changed(trained_twin, key, value, same):
    study = eigentwin.load_study(trained_twin.directory / "line.yaml")
    assert (
        compute_problem_key(eigentwin.load_study(study, {key: value})) == compute_problem_key(study)
    ) == same


def test_gates_decide_the_champion_and_make_no_new_version(trained_twin):
    def run(**gates):
        return eigentwin.run(
            trained_twin.directory / "line.yaml",
            {"name": "gated", "gates": gates},
            workspace=trained_twin.workspace,
        )

    failed = run(r2_mean={"min": 2})
    assert (failed["version"], failed["promoted"]) == (1, False)
    with pytest.raises(eigentwin.InputError, match=r"r2_mean is 0\.9\d* and must be at least 2.*gated/1"):
        eigentwin.load_model("gated", trained_twin.workspace)
    assert eigentwin.load_model("gated/1", trained_twin.workspace).study.name == "gated"
    assert (run()["version"], run()["promoted"]) == (1, True)
    assert eigentwin.load_model("gated", trained_twin.workspace).study.parameters == ["offset", "slope"]
    repeated = run(r2_mean={"min": 2})
    assert "no longer the champion" in repeated["reason"]
    assert repeated | {"reason": failed["reason"]} == failed
    with pytest.raises(eigentwin.InputError, match="no version is the champion"):
        eigentwin.load_model("gated", trained_twin.workspace)
    with pytest.raises(eigentwin.InputError, match=r"gates\.r2_maen.*Did you mean 'r2_mean'"):
        run(r2_maen={"min": 0})


@pytest.mark.slow
def test_the_best_settings_of_a_search_feed_a_later_run(trained_twin, run_cli, ray_session):
    from mlflow import MlflowClient

    study = ["line.yaml", "--set", "name=tuned", "--set", "tuning.seed=1", "--json"]
    search = run_cli(
        trained_twin.directory, "tune", *study, "--set", "tuning.trials=3", RAY_ADDRESS=ray_session
    ).json_output
    assert (search["trials"], search["ran"]) == (3, 3)
    assert search["loss"] <= search["default_loss"]
    assert run_cli(trained_twin.directory, "tune", *study).json_output == search | {"ran": 0}
    run_result = run_cli(trained_twin.directory, "run", *study, RAY_ADDRESS=ray_session).json_output
    assert run_result["tuned"] == search["best"]
    method = eigentwin.load_model("tuned", trained_twin.workspace).study.settings.method
    assert method.network.width == search["best"]["network.width"]
    client = MlflowClient(f"sqlite:///{trained_twin.workspace}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("tuned").experiment_id])
    (parent,) = [run for run in runs if "best_loss" in run.data.metrics]
    trials = [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]
    assert sorted(run.info.run_name for run in trials) == ["trial 1", "trial 2", "trial 3"]
    assert (
        min(run.data.metrics["loss"] for run in trials if run.data.tags["state"] == "finished")
        == search["loss"]
    )


@pytest.mark.slow
def test_a_run_keeps_to_loopback_and_ctrl_c_leaves_no_model(trained_twin, tmp_path):
    """Two training workers on the command's own Ray, with only the product's switches."""
    shutil.copytree(trained_twin.workspace / "datasets", tmp_path / "datasets")
    proxy = socket.create_server(("127.0.0.1", 0))
    proxy.setblocking(False)
    dropped = ("RAY_", "MLFLOW_", "DO_NOT_TRACK", "PYTEST_", "CI", "NO_PROXY", "GLOO_")
    environment = {name: value for name, value in os.environ.items() if not name.upper().startswith(dropped)}
    for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
        environment[name] = f"http://127.0.0.1:{proxy.getsockname()[1]}"
    environment["no_proxy"] = "127.0.0.1,localhost"
    line = [
        Path(sys.executable).with_name("eigentwin"),
        "run",
        trained_twin.directory / "line.yaml",
        "--workspace",
        tmp_path,
    ]
    endless = "method={emulate: false, training: {epochs: 100000, patience: 100000}}"
    for setting in ("resources.train_workers=2", endless):
        line += ["--set", setting]
    process = psutil.Popen(line, env=environment, stderr=subprocess.PIPE, text=True, start_new_session=True)
    try:
        wait_until(
            lambda: process.poll() is not None or any(tmp_path.glob("checkpoints/**/history.json")),
            timeout_s=600,
        )
        assert process.poll() is None, process.stderr.read()
        family = [process, *process.children(recursive=True)]
        addresses = set()
        for member in family:
            with suppress(psutil.NoSuchProcess):
                addresses |= {c.laddr.ip for c in member.net_connections() if c.status == psutil.CONN_LISTEN}
    finally:
        os.killpg(process.pid, signal.SIGINT)
        stderr_text = process.communicate()[1]
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    with proxy, pytest.raises(BlockingIOError):
        proxy.accept()
    assert (process.returncode, stderr_text.splitlines()[-1]) == (
        1,
        "error: Interrupted. The same command resumes the work.",
    )
    assert "Traceback" not in stderr_text
    assert not list(tmp_path.glob("models/*")) + list_all_versions(Store(Workspace(tmp_path)))
    assert list(tmp_path.glob("checkpoints/**/history.json"))
