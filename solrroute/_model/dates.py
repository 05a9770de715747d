"""Solr's dates as milliseconds since 1970, also in the years that Python lacks."""

import re
from datetime import UTC, datetime, timedelta

_YEAR = re.compile(r"([+-]?\d{4,})(-\d\d-\d\d.*)")
_LIKE_A_DATE = re.compile(
    r"(\d{4,})-(\d{1,9})-(\d{1,9})(?:[T ](\d{1,9}):(\d{1,9})(?::(\d{1,9}))?[\d.,]*\s?[\w:+/-]*)?",
    re.ASCII,
)
_EPOCH, _MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)

# The calendar repeats itself after so many years, which are so many milliseconds.
_CYCLE_YEARS, _CYCLE = 400, 146_097 * 86_400_000


def milliseconds(text: str) -> int:
    """For a date in ISO 8601, which is in UTC unless it says otherwise. Raises `ValueError`."""
    if not (parts := _YEAR.fullmatch(text)):
        raise ValueError(f"{text!r} is no date")
    cycles, years = divmod(int(parts[1]) - _EPOCH.year, _CYCLE_YEARS)
    moment = datetime.fromisoformat(f"{_EPOCH.year + years}{parts[2]}")
    return cycles * _CYCLE + (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND


def is_impossible(text: str) -> bool:
    """Whether it is like February 30, which Solr's default chain takes for a day in March."""
    try:
        datetime.fromisoformat(text)  # most are possible, and this is quick
    except ValueError:
        if parts := _LIKE_A_DATE.fullmatch(text):
            year, *rest = (int(each or 0) for each in parts.groups())
            try:
                datetime(_CYCLE_YEARS + year % _CYCLE_YEARS, *rest)  # type: ignore[arg-type]
            except ValueError:
                return True
    return False


def date_text(since_1970: int) -> str:
    cycles, rest = divmod(since_1970, _CYCLE)
    moment = (_EPOCH + rest * _MILLISECOND).replace(tzinfo=None)
    year = moment.year + cycles * _CYCLE_YEARS
    written = f"{year:04}" if 0 <= year <= 9999 else f"{year:+05}"
    return f"{written}{moment.isoformat(timespec='milliseconds')[4:]}Z"
