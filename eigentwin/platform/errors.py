"""The two ways a command ends without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class EigentwinError(Exception):
    """Work could not be finished. The message says why, and what to do. Exit status 1."""

    exit_status = 1


class InputError(EigentwinError, ValueError):
    """The user's input is wrong. The message names the file, the location and the remedy. Exit status 2."""

    exit_status = 2


def suggest(word: str, valid_names: Iterable[str]) -> str:
    """Return the remedy for an unknown name: the most similar known one, or a short list of them."""
    names = list(valid_names)
    if close := get_close_matches(word, names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Use one of: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}."
