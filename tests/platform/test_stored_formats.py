"""Models, data sets and workspaces of every format version open and give their recorded results.

`stored/README.md` describes the fixtures. They are never regenerated.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.dataset
import pytest

from eigentwin import load_model
from eigentwin.platform import model
from eigentwin.platform.storage import shard

STORED = Path(__file__).with_name("stored")
MODEL_DIRECTORIES = sorted(path.parent for path in STORED.glob("model-*/*/model.json"))
MODEL_ARCHIVES = sorted(STORED.glob("model-*/*.tar.xz"))


def format_fixture_id(path):
    return path.relative_to(STORED).as_posix().removesuffix(".tar.xz")


def parse_version(directory):
    """Return 1 for a directory named model-1."""
    return int(directory.name.rpartition("-")[2])


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def extract_archive(path, directory):
    with tarfile.open(path) as archive:
        archive.extractall(directory, filter="data")
    return directory


def flatten_json(value, path=""):
    """Yield (path, scalar) pairs. Strings with a space are messages, which may be reworded."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flatten_json(item, f"{path}/{key}")
    elif not isinstance(value, str) or " " not in value:
        yield path, value


def assert_results_match(results, expected_results):
    """Check every recorded value. A later release may add keys."""
    actual = dict(flatten_json(results))
    expected = dict(flatten_json(expected_results))
    assert len(expected) > 5
    assert not expected.keys() - actual.keys()
    for key, value in expected.items():
        assert actual[key] == (pytest.approx(value, rel=2e-3, abs=1e-4) if type(value) is float else value), (
            key
        )


def is_rejected(results):
    return not all(result.get("fits_model", True) and result.get("familiar", True) for result in results)


@pytest.mark.parametrize("directory", MODEL_DIRECTORIES, ids=format_fixture_id)
def test_model_directory_gives_recorded_results(directory):
    assert read_json(directory / "model.json")["format_version"] == parse_version(directory.parent)
    results = load_model(directory).predict(directory / "example.csv")["results"]
    assert_results_match(results, read_json(directory / "answer.json"))


@pytest.mark.parametrize("archive", MODEL_ARCHIVES, ids=format_fixture_id)
def test_archived_model_gives_recorded_results_and_samples(archive, tmp_path):
    directory = extract_archive(archive, tmp_path)
    assert read_json(directory / "model.json")["format_version"] == parse_version(archive.parent)
    stored_model = load_model(directory)
    for record in read_json(directory / "answers.json"):
        measurement = directory / record["file"]
        rejected = is_rejected(record["results"])  # its estimates are withheld by default
        options = record["options"] | ({"force": True} if rejected else {})
        assert_results_match(stored_model.predict(measurement, **options)["results"], record["results"])
        if "samples" in record:
            samples = stored_model.sample(measurement, draws=4, seed=1, check=not rejected)
            scale = np.abs(record["samples"]).max(axis=1, keepdims=True)
            np.testing.assert_allclose(samples / scale, record["samples"] / scale, atol=1e-3)


@pytest.mark.parametrize("directory", sorted(STORED.glob("dataset-*")), ids=format_fixture_id)
def test_data_set_holds_the_responses_of_its_rows(directory):
    table = pyarrow.dataset.dataset(directory).to_table()
    assert json.loads(table.schema.metadata[b"eigentwin"])["format_version"] == parse_version(directory)
    study = load_model(STORED / "model-1" / "updating").study
    x = np.column_stack([table[name] for name in study.parameters])
    responses = study.solve(x, table["seed"].to_numpy())
    assert table["row"].to_pylist() == list(range(20))
    np.testing.assert_allclose(table["frequencies_hz"].to_pylist(), responses["frequencies_hz"], rtol=1e-6)


def test_registered_model_of_a_workspace_gives_its_logged_prediction(tmp_path):
    project = extract_archive(STORED / "workspace-1.tar.xz", tmp_path)
    workspace = project / "eigentwin-workspace"
    (description,) = (workspace / "mlflow-artifacts").rglob("model.json")
    (log_entry,) = (workspace / "predictions" / "line").glob("*.json")
    results = load_model(description.parent).predict(project / "example.csv")["results"]
    assert_results_match(results, read_json(log_entry)["results"])


def test_every_format_version_has_fixtures():
    model_versions = {parse_version(path.parent) for path in MODEL_DIRECTORIES + MODEL_ARCHIVES}
    data_set_versions = {parse_version(path) for path in STORED.glob("dataset-*")}
    assert model_versions == set(range(1, model.FORMAT_VERSION + 1))
    assert data_set_versions == set(range(1, shard.FORMAT_VERSION + 1))
