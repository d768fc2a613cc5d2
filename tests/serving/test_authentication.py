import pytest

from eigentwin import InputError
from eigentwin.serving.authentication import TOKEN_VARIABLE, is_authorised, load_token

TOKEN = "0123456789abcdef"


@pytest.mark.parametrize("host", ["127.0.0.1", "::1", "localhost"])
def test_loopback_needs_no_token(host, monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    assert load_token(host) is None


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "localhost.example"])
def test_any_other_host_needs_a_long_token(host, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "")
    with pytest.raises(InputError, match="a token is required"):
        load_token(host)
    monkeypatch.setenv(TOKEN_VARIABLE, "secret")
    with pytest.raises(InputError, match="got 6 characters"):
        load_token(host)
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    assert load_token(host) == TOKEN


def test_only_the_exact_bearer_token_is_authorised():
    assert is_authorised(f"bearer {TOKEN}", TOKEN)
    for header in ("", "Bearer", f"Basic {TOKEN}", f"Bearer {TOKEN}0", "Bearer ü"):
        assert not is_authorised(header, TOKEN)
