"""Status lines on standard error."""

import re
import sys

from eigentwin.platform.credentials import redact_secrets

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def replace_control_characters(text: str) -> str:
    """Replace the characters that a terminal would interpret, except tab and newline, with `?`."""
    return _CONTROL_CHARACTERS.sub("?", text)


def print_status(text: str) -> None:
    """Print `text` to standard error, with credentials redacted."""
    print(replace_control_characters(redact_secrets(text)), file=sys.stderr, flush=True)
