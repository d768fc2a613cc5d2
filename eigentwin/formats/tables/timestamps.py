"""Dates, times of day and time zones as loggers write them, parsed with dateutil.

dateutil takes tens of microseconds a call, so a log's dates and its minutes are parsed once each.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np

SECONDS_PER_DAY = 86_400
_TIME_OF_DAY = re.compile(r"(?<![\d:])(\d\d?) ?: ?(\d\d)(?: ?: ?(\d\d(?:[.,]\d+)?))?(?![\d:.,])")
_MINUTES_AND_SECONDS = re.compile(r"(\d+):(\d\d[.,]\d+)")
_NUMERIC_DATE = re.compile(r"(\d{1,4})([-./])(\d\d?)\2(\d{1,4})")
_UTC_NAMES = ("UTC", "GMT", "Z")


class _Timestamp(NamedTuple):
    """day: the ordinal, or 0 without a date. seconds: since local midnight. utc_offset: in s, or NaN."""

    day: int
    seconds: float
    utc_offset: float


def is_timestamp(text: str) -> bool:
    """Return whether `text` is a date, a time of day, both, or minutes and seconds such as 00:04.5."""
    for day_first in (True, False):
        with suppress(ValueError):
            _parse_timestamp(text, day_first)
            return True
    return False


def has_date(text: str) -> bool:
    """Return whether the timestamp `text` starts with a date."""
    return not re.match(r"\d+ ?:", text)


class TimestampError(ValueError):
    """The timestamp in row `row` is invalid."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


@dataclass(frozen=True)
class Timestamps:
    """A column of timestamps. seconds: (rows,), in UTC from the midnight that starts `first_day`.

    utc_offsets: (rows,), in s; NaN if the file states no time zone.
    is_order_ambiguous: whether day and month could be exchanged in every row.
    """

    texts: Sequence[str]
    seconds: np.ndarray
    utc_offsets: np.ndarray
    first_day: int
    day_first: bool
    is_order_ambiguous: bool = False

    @classmethod
    def parse(cls, texts: Sequence[str], date_order: str | None = None) -> "Timestamps":
        """Parse a column, or raise TimestampError. Times of day without a date may pass midnight.

        Without `date_order`, the order of day and month is the one under which time increases, and by the
        least. It only sorts the rows, because a moment is written like them.
        """
        orders = [date_order == "day-first"] if date_order else [True, False]
        if not _has_day_or_month_first(texts[0]):
            orders = orders[:1]
        candidates = []
        errors = []
        for day_first in orders:
            try:
                candidates.append(cls._parse_in_order(texts, day_first))
            except TimestampError as error:
                errors.append(error)
        if not candidates:
            raise max(errors, key=lambda error: error.row)
        best = min(
            candidates,
            key=lambda candidate: ((np.diff(candidate.seconds) < 0).any(), np.ptp(candidate.seconds)),
        )
        is_ambiguous = len({candidate.first_day for candidate in candidates}) > 1
        return cls(texts, best.seconds, best.utc_offsets, best.first_day, best.day_first, is_ambiguous)

    @classmethod
    def _parse_in_order(cls, texts: Sequence[str], day_first: bool) -> "Timestamps":
        parsed: list[_Timestamp] = []
        try:
            for text in texts:
                parsed.append(_parse_timestamp(text, day_first))
        except ValueError:
            raise TimestampError(len(parsed), "is not a date or time") from None
        days, seconds, offsets = np.array(parsed).T
        for name, is_absent in (("a date", days == 0), ("a time zone", np.isnan(offsets))):
            if (differs := is_absent != is_absent[0]).any():
                problem = f"{'has' if is_absent[0] else 'lacks'} {name}, unlike the first row"
                raise TimestampError(int(differs.argmax()), problem)
        if not days.any():
            seconds += SECONDS_PER_DAY * np.cumsum(np.diff(seconds, prepend=0) < -SECONDS_PER_DAY / 2)
        seconds += SECONDS_PER_DAY * (days - days[0]) - np.nan_to_num(offsets)
        return cls(texts, seconds, offsets, int(days[0]), day_first)

    def to_seconds(self, text: str) -> float:
        """Convert a moment to the scale of `seconds`, or raise ValueError if it is invalid or ambiguous.

        It may omit its date or its time zone if only one time within the log then matches.
        """
        day, seconds, offset = _parse_timestamp(text, self.day_first)
        file_offsets = np.nan_to_num(self.utc_offsets)
        if not np.isnan(offset) and np.isnan(self.utc_offsets[0]):
            raise ValueError(f"'{text}' has a time zone, and the log has none")
        if day and self.is_order_ambiguous and not _has_day_or_month_first(text):
            raise ValueError(
                f"the log's dates do not show the order of day and month, so '{text}' is unclear"
            )
        days = [day - self.first_day] if day else np.arange(-1, self.seconds[-1] // SECONDS_PER_DAY + 2)
        offsets = np.unique(file_offsets) if np.isnan(offset) else np.array([offset])
        candidates = seconds + SECONDS_PER_DAY * np.reshape(days, (-1, 1)) - offsets
        distances = abs(candidates - candidates.clip(self.seconds[0], self.seconds[-1]))
        if np.isnan(offset) and len(offsets) > 1:  # daylight saving time starts or ends within the log
            rows = np.searchsorted((self.seconds[1:] + self.seconds[:-1]) / 2, candidates)
            distances[file_offsets[rows] != offsets] = np.inf
        if (distances == 0).sum() > 1 or np.isinf(distances).all():
            raise ValueError(f"'{text}' does not occur exactly once in the log")
        return float(candidates.flat[distances.argmin()])


def _has_day_or_month_first(text: str) -> bool:
    match = _NUMERIC_DATE.search(text)
    return match is not None and int(match[1]) <= 31


def _parse_timestamp(text: str, day_first: bool) -> _Timestamp:
    if match := _TIME_OF_DAY.search(text):
        minute_start, utc_offset = _parse_minute(match[1], match[2], text[match.end() :])
        seconds = minute_start + float((match[3] or "0").replace(",", "."))
        return _Timestamp(_parse_date(text[: match.start()], day_first), seconds, utc_offset)
    if match := _MINUTES_AND_SECONDS.fullmatch(text):
        return _Timestamp(0, 60 * int(match[1]) + float(match[2].replace(",", ".")), np.nan)
    if not (day := _parse_date(text, day_first)):
        raise ValueError(text)
    return _Timestamp(day, 0.0, np.nan)


@lru_cache(maxsize=4096)
def _parse_minute(hour: str, minute: str, suffix: str) -> tuple[int, float]:
    """Return the seconds since midnight and the UTC offset. `suffix` holds AM or PM and the time zone."""
    if not suffix:  # also an elapsed time past 24 hours
        return 3600 * int(hour) + 60 * int(minute), np.nan
    from dateutil import parser

    if not re.fullmatch(r"(?i) ?([ap]m)? ?(z|utc|gmt)? ?([+-]\d\d?(:?\d\d)?)?", suffix):
        raise ValueError(suffix)
    # dateutil reads UTC+2 with the sign of POSIX, which is the opposite of the usual one.
    zone = re.sub(f"(?:{'|'.join(_UTC_NAMES)}) ?(?=[+-])", "", suffix.upper())
    parsed = parser.parse(f"{hour}:{minute} {zone}", tzinfos=dict.fromkeys(_UTC_NAMES, 0))
    offset = parsed.utcoffset()
    return 3600 * parsed.hour + 60 * parsed.minute, np.nan if offset is None else offset.total_seconds()


@lru_cache(maxsize=4096)
def _parse_date(text: str, day_first: bool) -> int:
    """Return the ordinal of a complete date, or 0 for an empty `text`."""
    if not (text := re.sub(r"(?<=\d)T$", "", text).strip(" ,-_")):
        return 0
    numeric = _NUMERIC_DATE.fullmatch(text)
    if len(text) > 40 or not (numeric or (re.search("[A-Za-z]{3}", text) and re.search(r"\d\D+\d", text))):
        raise ValueError(text)
    from dateutil import parser

    year_first = bool(re.match(r"\d{4}", text)) or (numeric is not None and int(numeric[1]) > 31)
    try:
        dates = {
            parser.parse(
                text,
                default=default,
                dayfirst=day_first and not year_first,
                yearfirst=year_first,
                ignoretz=True,
            )
            for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))  # they differ if a part is missing
        }
    except OverflowError:
        raise ValueError(text) from None
    date = dates.pop()
    # dateutil exchanges day and month where the requested order is impossible.
    if dates or (numeric and not year_first and int(numeric[1]) != (date.day if day_first else date.month)):
        raise ValueError(text)
    return date.toordinal()
