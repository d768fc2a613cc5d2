import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import requests
from hypothesis import given
from hypothesis import strategies as st

import eigentwin
from eigentwin.serving.authentication import TOKEN_VARIABLE
from eigentwin.serving.protocol import FORMS, JSON, parse_invocation

Y = [[9.9, 10.02, 10.14, 10.26, 10.38, 10.5], [9.5, 9.3, None, 8.9, 8.7, 8.5]]
TOKEN = "a-token-of-this-test"
COLUMNS = [f"y_{i}" for i in range(1, 7)]


@pytest.fixture(scope="module")
def url(trained_twin):
    line = [Path(sys.executable).with_name("eigentwin"), "serve", "line", "--port", "0", "--json"]
    with psutil.Popen(
        [*line, "--max-megabytes", "1"],
        cwd=trained_twin.directory,
        env=os.environ | {TOKEN_VARIABLE: TOKEN},
        stdout=subprocess.PIPE,
    ) as server:
        try:
            address = json.loads(server.stdout.readline())["url"]
            assert {c.laddr.ip for c in server.net_connections()} == {"127.0.0.1"}
            yield address
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0


@pytest.fixture(scope="module")
def post(url):
    with requests.Session() as session:
        session.trust_env = False

        def post(body, kind=JSON, query="", token=TOKEN):
            session.close()  # or the server might close an idle connection just as it is used again
            data = json.dumps(body) if isinstance(body, dict | list) else body
            return session.post(
                f"{url}/invocations{query}",
                data,
                headers={"Content-Type": kind, "Authorization": f"Bearer {token}"},
            )

        post.get = lambda path: session.get(url + path)
        yield post


@pytest.fixture(scope="module")
def model(trained_twin):
    return eigentwin.load_model("line", trained_twin.workspace)


@pytest.mark.parametrize(
    "body",
    [
        {"inputs": {"y": Y}},
        {"inputs": Y},
        {"instances": Y},
        {"instances": [{"y": row} for row in Y]},
        {"dataframe_records": [{"y": row} for row in Y]},
        {"dataframe_records": [dict(zip(COLUMNS, row, strict=True)) for row in Y]},
        {"dataframe_split": {"columns": ["y"], "data": [[row] for row in Y]}},
        {"dataframe_split": {"columns": COLUMNS[::-1], "data": [row[::-1] for row in Y], "index": [0, 1]}},
    ],
)
def test_every_form_gets_the_result_of_predict(post, model, body):
    response = post(body | {"params": {"draws": 200, "seed": 3}}).json()
    expected = model.predict({"y": np.array(Y, float)}, draws=200, seed=3)
    assert response == {"model": "line", "version": 1, "predictions": expected}


def test_a_file_gets_the_result_of_predict_and_can_be_logged(post, model, trained_twin):
    example = Path(trained_twin.json_output["example"])
    response = post(example.read_bytes(), "text/csv; charset=utf-8", "?seed=2&specimen=A7").json()
    assert response["predictions"] == model.predict(example, seed=2, specimen="A7")
    (logged,) = trained_twin.workspace.glob("predictions/line/*.json")
    assert json.loads(logged.read_text())["specimens"] == ["A7"]
    logged.unlink()


def test_a_wrong_token_gets_no_prediction(post):
    response = post({"inputs": Y}, token="another-token")
    assert (response.status_code, response.json()["error_code"]) == (401, "UNAUTHENTICATED")


def test_estimates_are_withheld_unless_forced_and_identifiers_are_returned(post):
    body = {"instances": [{"y": [9, 12, 7, 12, 7, 12], "specimen": "A7", "time": "2026-03-04"}]}
    (withheld,) = post(body).json()["predictions"]["results"]
    assert (withheld["specimen"], withheld["time"], withheld["parameters"]) == ("A7", "2026-03-04", None)
    (forced,) = post(body, query="?force=true").json()["predictions"]["results"]
    assert not forced["fits_model"]
    assert forced["parameters"]["offset"]["std"] > 0


def test_the_health_checks(post):
    assert [post.get(path).status_code for path in ("/ping", "/health", "/invocations", "/")] == [
        200,
        200,
        405,
        404,
    ]
    assert post.get("/version").text.startswith("3.")


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "no body"),
        (b'{"inputs": ', "not valid JSON"),
        (b"[" * 100_000, "not valid JSON"),
        (Y, "no JSON object"),
        ({"input": Y}, "unknown key 'input'"),
        ({"inputs": Y, "instances": Y}, "exactly one of"),
        ({"inputs": []}, "no measurement"),
        ({"inputs": {"z": Y}}, "'z' is no input of this model"),
        ({"inputs": [[1, 2, 3]]}, "shape (1, 3)"),
        ({"inputs": [Y[0], [1]]}, "no array of numbers"),
        ({"inputs": [["9"] * 6]}, "no array of numbers"),
        ({"inputs": [[True] * 6]}, "no array of numbers"),
        ({"inputs": [[10**400] * 6]}, "no array of numbers"),
        (b'{"inputs": [[1, 2, 3, 4, 5, Infinity]]}', "finite"),
        ({"inputs": [[1e308] * 6]}, "y_1 is past 1e+30"),
        ({"inputs": [[None] * 6]}, "no readings"),
        ({"inputs": Y * 501}, "1,002 measurements"),
        ({"inputs": Y, "params": {"draws": 600_000}}, "1,000,000 draws in all"),
        ({"inputs": Y, "params": {"draws": 0}}, "draws"),
        ({"inputs": Y, "params": {"seed": "x"}}, "params.seed"),
        ({"inputs": Y, "params": {"export": ["a.vtu"]}}, "params.export: unknown key"),
        ({"inputs": Y, "params": {"zero": "0:2"}}, "at and zero pick moments"),
        ({"inputs": Y, "params": {"specimen": ""}}, "specimen"),
        ({"dataframe_split": {"columns": COLUMNS, "data": [[1]]}}, "row 1"),
        ({"dataframe_records": [{"y_1": 1, "y_2": 2}]}, "The request: the header lacks y_3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_the_cause(post, body, cause):
    response = post(body)
    assert (response.status_code, response.json()["error_code"]) == (400, "BAD_REQUEST")
    assert cause in response.json()["message"]


def test_other_types_and_large_bodies_are_rejected(post):
    assert post(b"<y/>", "text/xml").status_code == 415
    assert "line 2, column y_6" in post(f"{','.join(COLUMNS)}\n1,2,3,4,5,six", "text/csv").json()["message"]
    for body in (b" " * 1_000_001, iter([b" " * 600_000] * 2)):
        assert "1,000,000 bytes" in (response := post(body)).json()["message"]
        assert response.status_code == 413
    assert post({"inputs": Y}).status_code == 200


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["y", "y_1", "columns", "data", ""]), inner)
    ),
)


@pytest.mark.parametrize("form", FORMS)
@given(VALUES)
def test_any_json_is_a_measurement_or_bad_input(form, value):
    with suppress(eigentwin.InputError):
        measured = parse_invocation(json.dumps({form: value}).encode(), JSON, [], {"y": (2,)}).measured
        assert isinstance(measured, bytes) or measured["y"].dtype == float
