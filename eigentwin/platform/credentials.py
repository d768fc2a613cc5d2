"""Detecting passwords, keys and tokens, and keeping them out of everything that is shown or stored."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

REDACTION_MARK = "***"
MIN_SECRET_LENGTH = 8
"""A shorter secret is redacted only inside a URI: elsewhere it would match ordinary words and numbers."""
_KEY_FILE_PREVIEW_BYTES = 2**14
_KEY_FILE_SUFFIXES = {".env", ".gpg", ".jks", ".kdbx", ".keystore", ".keytab", ".lic", ".p12", ".pem", ".pfx"}
_SSH_KEY_PREFIXES = ("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_CONTAINER_SCHEMES = ("abfs", "abfss", "wasb", "wasbs")
"""Azure's URIs name a container, not a user, before the `@`."""

_PASSWORD_NAME = re.compile(r"(?:password|passwd|passphrase|secret|credential)s?$|_pwd?$")
_TOKEN_NAME = re.compile(
    r"token$|(?:access|account|api|app|auth|client|encryption|licen[cs]e|lic|master|private|secret|signing|ssh)"
    r"_?key(?:_id)?$|connection_?string$|(?:^|_)(?:auth|authorization)$"
)
_PASS_NAME = re.compile(r"(?:^|_)pass$")
_SIGNAL_PASS_NAME = re.compile(
    r"(?:^|_)(?:low|high|band|all|first|second|last|single|multi|max|n|num|one|two)_pass$"
)
_SECRET_QUERY_NAME = re.compile(r"secret|token|pass|pwd|credential|signature|sig$|key", re.IGNORECASE)
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]{0,30}://(?:(?![A-Za-z][A-Za-z0-9+.-]{0,30}://)\S)*")
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+|:\d+)|localhost\b")
"""A host name that cannot be the alias in a path such as `/models/blade@champion`."""
_QUERY_PARAMETER = re.compile(r"(?<=[?&;])([\w.-]+)=([^&;\s]*[^&;\s'\").,])")
_ASSIGNMENT = re.compile(r"(?<![\w./?&-])(?:-{0,2}([A-Za-z][\w.-]*)=|--?([A-Za-z][\w.-]*) +(?!-))(\S+)")
_registered_secrets: set[str] = set()


class _Uri(NamedTuple):
    """A URI as `prefix + login + "@" + location`. `login` is empty if there is none."""

    prefix: str
    login: str
    location: str


def _split_login(uri: str) -> _Uri:
    """Separate a URI's login, even if its password holds an unescaped `/`, `?`, `#` or `@`.

    `urlsplit` ends the authority at the first of those characters. What it then takes for `host:port` is
    `user:password` unless the scheme is HTTP's, the port is valid, and no host name follows the `@`.
    """
    scheme, separator, remainder = uri.partition("://")
    login, _, location = remainder.rpartition("@")
    without_login = _Uri(scheme + separator, "", remainder)
    if not login:
        return without_login
    with suppress(ValueError):  # an invalid port or host
        parts = urlsplit(uri)
        if parts.username is not None and parts.password is None:
            if parts.port is not None and scheme not in ("http", "https") and "@" in parts.path + parts.query:
                return _Uri(scheme + separator, login, location)  # user@domain:digits/rest@host
            if scheme in _CONTAINER_SCHEMES:
                return without_login
            login = parts.netloc.rpartition("@")[0]
            location = remainder[len(login) + 1 :]
        elif parts.username is None:
            has_http_port = scheme in ("http", "https") and parts.path and parts.port is not None
            if (has_http_port and not _HOST.match(location)) or ":" not in parts.netloc:
                return without_login
    return _Uri(scheme + separator, login, location)


def _redact_query(text: str) -> str:
    def redact_parameter(match: re.Match[str]) -> str:
        return f"{match[1]}={REDACTION_MARK}" if _SECRET_QUERY_NAME.search(match[1]) else match[0]

    return _QUERY_PARAMETER.sub(redact_parameter, text)


def _redact_uri(match: re.Match[str]) -> str:
    uri = _split_login(match[0])
    login = f"{REDACTION_MARK}@" if uri.login else ""
    return uri.prefix + login + _redact_query(uri.location)


def redact_address(address: str) -> str:
    """Return a path or URI without its login, and with the secrets in its query redacted."""
    if "://" not in address:
        return address
    uri = _split_login(address)
    return uri.prefix + _redact_query(uri.location)


def find_uri_secrets(address: str) -> list[str]:
    """Return the passwords and keys in one URI, each as written, percent-decoded and percent-encoded."""
    if "://" not in address:
        return []
    uri = _split_login(address)
    user, separator, password = uri.login.partition(":")
    is_http = uri.prefix.endswith(("http://", "https://"))
    secrets = [password if separator or not is_http else user]  # HTTP services take a token as the user
    # A library that ends the login at an unescaped delimiter quotes the rest as a host or a port.
    secrets += re.split(r"[/?#@]", password)
    query = uri.location.partition("?")[2]
    secrets += [value for name, value in parse_qsl(query) if _SECRET_QUERY_NAME.search(name)]
    secrets += [value for name, value in _QUERY_PARAMETER.findall(address) if _SECRET_QUERY_NAME.search(name)]
    return [form for secret in filter(None, secrets) for form in (secret, unquote(secret), quote(secret, ""))]


def register_secrets(address: str) -> None:
    """Make `redact_secrets` hide this URI's passwords and keys wherever they appear from now on."""
    _registered_secrets.update(find_uri_secrets(address))


def register_variable(name: str, value: str) -> None:
    """Make `redact_secrets` hide the value of a solver's environment variable, if it is or holds a secret."""
    _registered_secrets.update(_find_variable_secrets(name, value))


def _find_variable_secrets(name: str, value: str) -> list[str]:
    return [value] if is_secret_name(name) else find_uri_secrets(value)


def _to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[-. ]", "_", name).lower()


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable, key or option such as `LICENSE_KEY`, `DB_PASS` or `apiToken` names a secret."""
    name = _to_snake_case(name)
    if _PASS_NAME.search(name):
        return not _SIGNAL_PASS_NAME.search(name)
    return bool(_PASSWORD_NAME.search(name) or _TOKEN_NAME.search(name))


def _is_secret_value(name: str, value: object) -> bool:
    if type(value) is bool or not isinstance(value, str | int) or not is_secret_name(name):
        return False
    text = str(value).strip("'\"")
    if not text or text.startswith(("$", "{{")):  # a reference to a variable
        return False
    # Solvers also use these two words for an iteration and a keyword, which are short.
    return name.lower() not in ("pass", "token") or len(text) >= MIN_SECRET_LENGTH


def find_secret(value: object, key_path: tuple[str, ...] = ()) -> str | None:
    """Return the dotted key of the first secret in nested settings, or None.

    A secret is a value under a name that `is_secret_name` accepts, a password or key in a URI, or the
    argument of such an option in a command line (`--password=X`, `--password X`).
    """
    if isinstance(value, dict):
        for key, item in value.items():
            item_path = (*key_path, str(key))
            if _is_secret_value(str(key), item):
                return ".".join(item_path)
            if secret_key := find_secret(item, item_path):
                return secret_key
    elif isinstance(value, list):
        if _has_secret_text(" ".join(str(item) for item in value if isinstance(item, str | int))):
            return ".".join(key_path)
        blocks = (find_secret(item, (*key_path, str(index))) for index, item in enumerate(value))
        return next(filter(None, blocks), None)
    elif isinstance(value, str) and _has_secret_text(value):
        return ".".join(key_path)
    return None


def _has_secret_text(text: str) -> bool:
    uri_secrets = (secret for uri in _URI.findall(text) for secret in find_uri_secrets(uri))
    if any(not unquote(secret).startswith(("$", "{{")) for secret in uri_secrets):
        return True
    return any(_is_secret_value(name, argument) for name, argument in _iterate_assignments(text))


def _iterate_assignments(text: str) -> Iterator[tuple[str, str]]:
    """Yield the name and value of each `name=value` and `--name value`. Matches may overlap."""
    position = 0
    while match := _ASSIGNMENT.search(text, position):
        yield match[1] or match[2], match[3]
        position = match.start(3)


def is_sensitive_file(path: Path, base_directory: Path) -> bool:
    """Whether a file is a dotfile or a key file, which is copied only if a study lists it.

    A hidden directory counts only below the part of `path` that `base_directory` shares, so a study may
    itself lie in one.
    """
    relative_path = path.relative_to(os.path.commonpath([path.parent, base_directory]))
    if any(part.startswith(".") for part in relative_path.parts):
        return True
    suffix = path.suffix.lower()
    stem = _to_snake_case(path.stem)
    if suffix in _KEY_FILE_SUFFIXES or stem.startswith(_SSH_KEY_PREFIXES) or stem in ("license", "licence"):
        return True
    if _PASSWORD_NAME.search(stem) or _TOKEN_NAME.search(stem):
        return True
    with path.open("rb") as file:
        preview = file.read(_KEY_FILE_PREVIEW_BYTES)
    if suffix == ".key":  # LS-DYNA's keyword decks have this suffix too
        return not re.search(rb"^\*[A-Za-z]", preview, re.MULTILINE)
    return re.search(rb"-----BEGIN [A-Z ]*PRIVATE KEY|^PuTTY-User-Key-File", preview) is not None


def list_known_secrets() -> list[str]:
    """Return the registered secrets and those in the environment, the longest first."""
    secrets = set(_registered_secrets)
    for name, value in os.environ.items():
        secrets.update(_find_variable_secrets(name, value))
    return sorted((secret for secret in secrets if len(secret) >= MIN_SECRET_LENGTH), key=len, reverse=True)


def redact_secrets(text: str) -> str:
    """Return `text` without the logins in its URIs, and without any secret that this process knows."""
    return create_redactor()(text)


def create_redactor() -> Callable[[str], str]:
    """Return a function like `redact_secrets` that scans the environment only once."""
    secrets = list_known_secrets()

    def redact(text: str) -> str:
        for secret in secrets:
            text = text.replace(secret, REDACTION_MARK)
        return _URI.sub(_redact_uri, text) if "://" in text else text

    return redact
