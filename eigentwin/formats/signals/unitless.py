"""Deciding whether a spectrum without a unit, or in dB without a reference, is an acceleration's power."""

import re
from collections.abc import Sequence

from eigentwin.formats.signal import Signal
from eigentwin.formats.tables.headers import normalise_name
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import suggest_column

CHANNEL_NAME = (
    r"((ch|chan|channel|sensor|accelerometer|point|node|dof|ai|[xyz])_?\d+[xyz]?|[xyz]|value|signal|spectrum)"
)
"""Names that state no quantity. A1, V1 and H1 may be an amplitude, a velocity and an FRF."""
_POWER_WORD = r"psd|power(_spectral_density)?|auto_?(power|spectrum)"
_POWER_NAME = re.compile(
    rf"({CHANNEL_NAME}|(acc(el|eleration)?_)?({_POWER_WORD}))(_({_POWER_WORD}|{CHANNEL_NAME}))*"
)
_ACCELERATION_WORD = re.compile(r"acc(el|eleration|elerance)?|inertance")
_MAGNITUDE_WORD = re.compile(r"level|mag(nitude)?|amp(litude)?")
_RESPONSE_WORD = re.compile(r"frf|h[12v]?|response")
"""These name a receptance or a mobility as well as an accelerance."""
_OPERATOR = re.compile(r"[|‖√∠^*]")
"""`normalise_name` removes these, although |rim| is a magnitude and rim may be a power."""
_OTHER_MOTION_NOTE = re.compile(r"(?i)velocity|displacement|mobility|compliance|receptance|m/N|m/s(?![²^2/])")


def require_acceleration_power(signal: Signal, sensor_names: Sequence[str]) -> None:
    """Raise InputError unless a `signal` of the kind UNSTATED is an acceleration's power, or its level.

    Its name must be one of `sensor_names`, or a channel's, or state that quantity.
    """
    header_name = signal.names[0]
    name = normalise_name(header_name)
    sensor = next(iter(sensor_names), "SENSOR")
    role_remedy = f"If it is the acceleration's PSD, use '{signal.header}={sensor}'."
    note = signal.quantity_note
    is_power = signal.unit or re.search(_POWER_WORD, normalise_name(f"{name} {note}"))
    if note and (_OTHER_MOTION_NOTE.search(note) or not is_power):
        raise InputError(
            f"{signal.location}: it has no unit, and the note '{note[:60]}' may state its quantity. "
            f"{suggest_column(signal.header, '[UNIT]')} {role_remedy}"
        )
    if header_name in sensor_names:
        return
    sensor_words = {word for each in sensor_names for word in normalise_name(each).split("_")}
    words = [word for word in name.split("_") if word not in sensor_words]
    if signal.unit and not _is_acceleration_level(words, name):
        raise InputError(
            f"{signal.location}: its decibels have no reference, and its name does not say that it is an "
            f"acceleration. {suggest_column(signal.header, '[dB re UNIT]')} UNIT is one such as g/N, "
            "(m/s)/N, m/N or 1e-6 m/s²."
        )
    if not signal.unit and (_OPERATOR.search(header_name) or not _is_power_name(words)):
        raise InputError(
            f"{signal.location}: without a unit it may be a power or its root. Give one in brackets, such as "
            f"[m/s²], [g/N], [g²/Hz] or [dB]. {suggest_column(signal.header, '[UNIT]')} {role_remedy}"
        )


def _is_power_name(words: Sequence[str]) -> bool:
    return not words or bool(_POWER_NAME.fullmatch("_".join(words)))


def _is_acceleration_level(words: Sequence[str], name: str) -> bool:
    """Return whether a column in dB is an acceleration's. `words` are those of `name` that are no sensor's.

    A magnitude's level equals its power's, so `rim magnitude` is accepted. `Magnitude` alone names no motion.
    """
    if all(map(_MAGNITUDE_WORD.fullmatch, name.split("_"))):
        return False
    neutral_patterns = [_MAGNITUDE_WORD]
    if any(map(_ACCELERATION_WORD.fullmatch, words)):
        neutral_patterns += [_ACCELERATION_WORD, _RESPONSE_WORD]
    return _is_power_name([word for word in words if not any(p.fullmatch(word) for p in neutral_patterns)])
