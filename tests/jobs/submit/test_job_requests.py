"""What crosses between machines, and what must not. No cluster is needed."""

import json
import shutil

import pytest

from eigentwin import InputError, load_study
from eigentwin.jobs.stages.cases import compute_problem_key
from eigentwin.jobs.submit.cluster import build_request, check_transport
from eigentwin.platform.settings import list_plugins
from eigentwin.platform.study.bundle import InputBundle


def copy_study(study, directory):
    bundle = InputBundle.from_settings(study.settings, study.inputs)
    for name in bundle.find_missing_files(str(directory)):
        (copy := directory / name[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(name, copy)
    assert bundle.find_missing_files(str(directory)) == []
    (directory / "sent.yaml").write_text(json.dumps(bundle.resolve(str(directory))))
    return load_study(directory / "sent.yaml")


@pytest.mark.parametrize("name", sorted(list_plugins("studies")))
def test_a_study_keeps_its_keys_on_another_machine(name, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    study = load_study(name)
    copy = copy_study(study, tmp_path / 'a "node"') if study.inputs else copy_study(study, tmp_path)
    assert all(path.is_relative_to(tmp_path) for path in copy.inputs)
    assert (copy.name, copy.solves_key, compute_problem_key(copy)) == (
        study.name,
        study.solves_key,
        compute_problem_key(study),
    )


@pytest.fixture
def study(make_python_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("MLFLOW_TRACKING_URI", "EIGENTWIN_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    return make_python_study("def simulate(p, rng): return {'y': p['a']}")


def test_a_request_has_no_relative_location(study, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///registry.db?timeout=9")
    request = build_request(load_study(study, {"resources.storage": "shared"}), "run", [], "results")
    assert request.defaults == {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/registry.db?timeout=9"}
    assert request.options == ["--workspace", str(tmp_path / "results")]
    assert json.loads(request.bundle.document)["resources"]["storage"] == str(tmp_path / "shared")


@pytest.mark.parametrize(
    "source", ["resources.storage", "--workspace", "MLFLOW_TRACKING_URI", "EIGENTWIN_WORKSPACE"]
)
@pytest.mark.parametrize("uri", ["s3://id:un/spo?ken@bucket/a", "abfs://twins/a?sig=un/spo?ken"])
def test_a_key_in_a_uri_is_not_submitted(study, monkeypatch, source, uri):
    if source.isupper():
        monkeypatch.setenv(source, uri)
    overrides = {source: uri} if source == "resources.storage" else {}
    with pytest.raises(InputError, match=f"^{source}: .* holds a password or a key") as raised:
        build_request(load_study(study, overrides), "run", [], uri if source == "--workspace" else None)
    assert "spo" not in str(raised.value)


def test_a_dotfile_that_the_solver_reads_is_not_submitted(study, make_python_study, tmp_path, capsys):
    (tmp_path / "study/.env").write_text("DB_PASS=unspoken")
    study = make_python_study("def simulate(p, rng): return {'y': len(open('.env').read())}")
    assert list(build_request(study, "run", [], None).bundle.files) == [str(tmp_path / "study/model.py")]
    assert ".env may hold a secret, and is not uploaded" in capsys.readouterr().err


def test_the_token_travels_unencrypted_only_on_loopback():
    """`check_transport` only parses its address."""
    for address in (
        "http://127.0.0.1:8265",
        "http://localhost:8265",
        "http://[::1]:8265",
        "https://head.invalid",
    ):
        check_transport(address, uses_token=True)
    check_transport("http://head.invalid:8265", uses_token=False)
    for address in ("http://head.invalid:8265", "http://127.0.0.1.invalid", "http://192.0.2.1"):
        with pytest.raises(InputError, match="plain HTTP would expose"):
            check_transport(address, uses_token=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["rotor", "--address", "head:6379"], "URL of the head's dashboard"),
        (["rotor", "--address", "ftp://me:unspoken@head"], "without a login"),
        (["rotor", "--address", "head", "--command", "tuen"], "Did you mean 'tune'"),
        (["rotor", "--address", "head", "--stop", "job"], "one of --status"),
        (["--address", "head"], "give a STUDY"),
    ],
)
def test_a_wrong_submission_is_rejected(arguments, cause, run_cli, tmp_path):
    completed_process = run_cli(tmp_path, "submit", *arguments, "--json", status=2)
    assert cause in completed_process.json_output["error"]
    assert "unspoken" not in completed_process.stdout + completed_process.stderr
