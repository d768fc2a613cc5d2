import csv
import json

import pyarrow.parquet as pq

from eigentwin.reports.result_table import write_result_table

FAULTS = [{"name": "sensor 2", "score": 9.0}]
PREDICTION = {
    "model": "beam",
    "version": 3,
    "results": [
        {"specimen": "=1+1", "faults": FAULTS, "parameters": None, "profiles": None, "caveats": ["a", "b"]},
        {
            "specimen": "007",
            "time": "2026-03-04",
            "faults": [],
            "parameters": {"k": {"mean": -1.25}},
            "profiles": {"mass": {"axis": "span", "mean": [1.0, 2.0, 3.0, 4.0]}},
            "position_m": [0.1, 0.2, 0.3],
            "caveats": [],
        },
    ],
}


def test_csv_has_a_row_for_each_measurement_and_no_formula(tmp_path):
    write_result_table(PREDICTION, tmp_path / "results.csv")
    withheld, accepted = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert list(withheld)[:5] == ["measurement", "specimen", "time", "model", "version"]
    assert (withheld["specimen"], withheld["parameters.k.mean"], withheld["caveats"]) == ("'=1+1", "", "a; b")
    assert json.loads(withheld["faults"]) == FAULTS
    assert (accepted["specimen"], accepted["parameters.k.mean"]) == ("007", "-1.25")
    assert accepted["position_m.3"] == "0.3"
    assert "parameters" not in accepted
    assert not any(name.startswith("profiles.") for name in accepted)


def test_parquet_has_typed_columns_and_verbatim_text(tmp_path):
    write_result_table(PREDICTION, tmp_path / "results.parquet")
    columns = pq.read_table(tmp_path / "results.parquet").to_pydict()
    assert columns["specimen"] == ["=1+1", "007"]
    assert columns["time"] == [None, "2026-03-04"]
    assert columns["parameters.k.mean"] == [None, -1.25]
