from urllib.parse import quote

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from eigentwin.platform.credentials import (
    find_secret,
    is_sensitive_file,
    redact_address,
    redact_secrets,
    register_secrets,
)


@given(st.text("abXY019/+=@:%?'\"#&[]", min_size=8, max_size=40), st.booleans())
@example("12345678/x", False)
@example("/starts-with-a-slash", False)
def test_a_password_is_redacted_however_it_is_written(password, is_encoded):
    password += "q"
    uri = f"s3://user:{quote(password, safe='') if is_encoded else password}@bucket/a?region=eu-west-1"
    assert redact_address(uri) == "s3://bucket/a?region=eu-west-1"
    assert redact_secrets(f"cannot open '{uri}'.") == "cannot open 's3://***@bucket/a?region=eu-west-1'."
    register_secrets(uri)
    assert redact_secrets(f"bad key {password}") == "bad key ***"


@pytest.mark.parametrize("password", ["a?b", "a'b", "a/b", "12?b", "/ab", "a#b"])
@pytest.mark.parametrize("scheme", ["https", "postgresql+psycopg2"])
def test_a_short_password_is_redacted_inside_its_uri(scheme, password):
    assert redact_secrets(f"{scheme}://me:{password}@host:5432/db") == f"{scheme}://***@host:5432/db"


def test_secrets_of_the_environment_are_redacted_and_nothing_else(monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the/first+one")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql://me:the?second@host/db")
    monkeypatch.setenv("DB_PASS", "the third")
    monkeypatch.setenv("RAY_AUTH_TOKEN_PATH", "/some/long/path")
    monkeypatch.setenv("PWD", "/some/long/path")
    assert redact_secrets("the/first+one, the?second, the third") == "***, ***, ***"
    assert redact_secrets("abfs://host/a?sv=1&sig=fourth") == "abfs://host/a?sv=1&sig=***"
    harmless = (
        "/some/long/path http://host:5000/models/blade@champion models:/blade@champion abfs://twins@account/a"
    )
    assert redact_secrets(harmless) == harmless


@pytest.mark.parametrize(
    "settings",
    [
        *({name: "abc"} for name in ("LICENSE_KEY", "DB_PASS", "PGPASSWORD", "apiKey", "db-pwd", "HF_TOKEN")),
        {"password": 1234},
        ["fetch", "https://me:word@host/mesh"],
        ["git", "clone", "https://a-token@host/mesh"],
        ["solver", "--password=abc"],
        ["solver", "--license-key", "abc"],
        ["solver", "job=a", "passwd=abc"],
        ["sh", "-c", "solver -v --db-pass 'abc' job"],
    ],
)
def test_a_secret_is_found_in_settings(settings):
    assert find_secret({"simulator": [settings]}).startswith("simulator.0")


def test_ordinary_settings_hold_no_secret():
    options = {"token": "GRID", "key": "a long name", "low_pass": "butterworth", "url": "https://host:80/a@b"}
    words = ["solver", "--password-file=a", "--pass=2", "--password={{ env.A }}", "--api-key", "$KEY"]
    assert find_secret({"options": options, "steps": [words]}) is None


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        *((name, "x", True) for name in (".env", "prod.env", ".aws/config", "id_rsa", "credentials.json")),
        *(
            (name, "x", True)
            for name in ("api_token.txt", "solver.lic", "license.dat", "site.key", "../.netrc")
        ),
        ("deploy.txt", "-----BEGIN OPENSSH PRIVATE KEY-----", True),
        ("mesh.key", "$ LS-DYNA\n*KEYWORD\n*NODE\n", False),
        *((name, "x", False) for name in ("mesh.inp", "second_pass.csv", "../meshes/keyway.inp")),
    ],
)
def test_dotfiles_and_key_files_are_sensitive(tmp_path, name, content, expected):
    study_directory = tmp_path / ".projects/study"
    path = (study_directory / name).resolve()
    path.parent.mkdir(parents=True)
    path.write_text(content)
    assert is_sensitive_file(path, study_directory) == expected


@pytest.mark.parametrize("password", ["a/b", "a?b", "a#b", "12/b", "a@b"])
def test_a_password_is_redacted_after_a_user_name_with_a_domain(password):
    assert redact_address(f"postgresql://me@site:{password}@host/db") == "postgresql://host/db"


def test_the_part_of_a_password_that_a_library_takes_for_the_host_is_redacted():
    register_secrets("postgresql://me:a@second-half@host/db")
    assert redact_secrets('unknown host "second-half@host"') == 'unknown host "***@host"'


@pytest.mark.parametrize("host", ["mlflow.example.org", "tracking:5000", "localhost"])
def test_a_password_that_starts_like_a_port_is_redacted(host):
    assert redact_secrets(f"https://me:123/abc@{host}/api") == f"https://***@{host}/api"
