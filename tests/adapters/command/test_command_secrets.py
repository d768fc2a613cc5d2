"""Secrets reach a solver, and nothing that is stored."""

import json
import zipfile

import pytest
from shell_study import HIGH, SOLVE

from eigentwin import InputError, load_study
from eigentwin.jobs.submit.cluster import build_request
from eigentwin.platform.storage.shard import build_shard_schema
from eigentwin.platform.study.definition import Study
from eigentwin.platform.study.loader import check_settings

ENVIRONMENT = {"LICENSE_KEY": "first-secret", "DB_PASS": "2nd", "SITE": "third-secret", "LEVEL": "3"}


def test_only_the_names_of_variables_are_stored(shell, monkeypatch):
    study = shell.load(
        "echo ${#LICENSE_KEY} ${#DB_PASS} $LEVEL > out; echo FINISHED", environment=ENVIRONMENT
    )
    assert load_study(study, {"design.samples": 9}).nominal["y"].tolist() == [[12, 3, 3]]
    stored = study.settings.model_dump(mode="json")
    assert stored["simulator"]["environment"] == dict.fromkeys(ENVIRONMENT) | {"LEVEL": "3"}
    assert b"-secret" not in build_shard_schema(study).metadata[b"eigentwin"]
    with pytest.raises(InputError, match=r"simulator\.environment\.LICENSE_KEY: it holds a secret"):
        build_request(study, "run", [], None)

    restored = Study(check_settings(json.loads(json.dumps(stored))))
    with pytest.raises(InputError, match=r"environment\.LICENSE_KEY: the variable is not set"):
        restored.solve([0.5])
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    assert restored.solve([0.5])["y"].tolist() == [[12, 3, 3]]


def test_a_password_in_a_step_comes_from_the_environment(shell, monkeypatch):
    with pytest.raises(InputError, match=r"simulator\.steps\.0\.run: it holds a password") as raised:
        shell.load(steps=[["./solver.sh", "--password=unspoken"]])
    assert "unspoken" not in str(raised.value)
    script = f'[ "$1" = --password=unspoken ] || exit 1; {SOLVE}'
    study = shell.load(script, steps=[["./solver.sh", "--password={{ env.DB_PASS }}"]])
    with pytest.raises(InputError, match="DB_PASS is not set"):
        study.solve([0.2])
    monkeypatch.setenv("DB_PASS", "unspoken")
    assert study.solve([0.2]).ok.all()


def test_the_archive_holds_no_dotfile_and_no_printed_secret(shell, tmp_path):
    shell.write({".env": "SITE=hidden-value\n", "deck.inp": "source .env\n{{ a }}\n"})
    script = (
        f". ./.env; echo error $LICENSE_KEY; if {HIGH}; then exit 1; fi; echo ${{#SITE}} > out; echo FINISHED"
    )
    study = shell.load(script, environment={"LICENSE_KEY": "hidden-licence"})
    responses = study.solve([[0.2], [0.95]])
    assert responses["y"][0] == 12
    assert "error ***" in responses.status[1]
    assert ".env" not in [path.name for path in study.model_inputs]
    (results,) = tmp_path.glob("workspace/**/*.zip")
    assert b"error ***" in zipfile.ZipFile(results).read("solver.log")
    assert not any(
        b"hidden-" in path.read_bytes() for path in tmp_path.glob("workspace/**/*") if path.is_file()
    )
