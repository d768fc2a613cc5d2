"""The bearer token (RFC 6750) that the server requires unless it listens on loopback only."""

import os
import re
import secrets
from contextlib import suppress
from ipaddress import ip_address

from eigentwin.platform.errors import InputError

TOKEN_VARIABLE = "EIGENTWIN_SERVE_TOKEN"
MIN_TOKEN_LENGTH = 16
"""The server does not limit attempts, so a shorter token could be guessed."""
_REMEDY = f"Set {TOKEN_VARIABLE} to a random text, such as the output of `openssl rand -hex 32`."


def load_token(host: str) -> str | None:
    """Return the token in `TOKEN_VARIABLE`. Raises InputError if there is none and `host` is not loopback."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not token:
        if _is_loopback(host):
            return None
        raise InputError(f"--host {host}: other machines could connect, so a token is required. {_REMEDY}")
    if len(token) < MIN_TOKEN_LENGTH or not re.fullmatch(r"[!-~]+", token):
        raise InputError(
            f"{TOKEN_VARIABLE}: expected at least {MIN_TOKEN_LENGTH} ASCII characters without spaces; "
            f"got {len(token)} characters. {_REMEDY}"
        )
    return token


def is_authorised(header: str, token: str | None) -> bool:
    """Return whether the `Authorization` header holds `token`, or no token is required."""
    if token is None:
        return True
    scheme, _, credentials = header.partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(credentials.strip().encode(), token.encode())


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"
