"""Scalar parsers for the time and number formats that `ingest.parsers` accepts in columns.

Both use the same patterns. Calling the column parsers per value would cost milliseconds per live event.
"""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from reshelf.events.schema import SECOND, to_datetime

TIMEZONE_PATTERN = r"Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?"
DATETIME_PATTERN = (
    r"(?i)^(?:[a-z]{3}, )?(?P<date>.+?)(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>[0-5]\d)"
    rf"(?::(?P<second>[0-5]\d)(?:[.,](?P<fraction>\d+))?)? ?(?P<half>[ap]m)? ?(?P<zone>{TIMEZONE_PATTERN})?)?$"
)
UNAMBIGUOUS_DATE_FORMATS = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d %B %Y",
    "%d-%B-%y",
    "%d-%B-%Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%Y%m%d",
)
DAY_AND_MONTH_PATTERN = r"^(?P<first>\d\d?)(?P<mark>[-./])(?P<second>\d\d?)[-./](?P<year>\d{4}|\d\d)$"
# March 1973. A smaller number is more likely a day count, or not a timestamp.
MIN_EPOCH_SECONDS = 1e8

CURRENCY_CODE_PATTERN = r"^[A-Z]{3}\s|\s[A-Z]{3}$"
AMBIGUOUS_NUMBER_PATTERN = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
NUMBER_PATTERNS = {
    ".": r"^[-+]?(\d*|\d{1,3}([, '’]\d{3})+)(\.\d*)?([eE][-+]?\d+)?$",
    ",": r"^[-+]?(\d*|\d{1,3}([. '’]\d{3})+)(,\d*)?([eE][-+]?\d+)?$",
}

MAX_SCALAR_LENGTH = 64
# Polars' %B also matches abbreviated month names; Python's does not.
DATE_FORMATS = (
    *UNAMBIGUOUS_DATE_FORMATS,
    *(pattern.replace("%B", "%b") for pattern in UNAMBIGUOUS_DATE_FORMATS if "%B" in pattern),
)


def parse_time(value: str | float) -> datetime | None:
    """Parse an epoch number in any unit, or a formatted time (UTC by default). Return None if invalid or ambiguous."""
    with suppress(ValueError, OverflowError):
        if not isinstance(value, str):
            return _parse_numeric_time(value)
        if len(text := value.strip()) > MAX_SCALAR_LENGTH:
            return None
        if text.isdecimal():
            return _parse_numeric_time(int(text))
        if re.fullmatch(r"\d+([.,]\d*)?([eE]\+?\d+)?", text):
            return _parse_numeric_time(float(text.replace(",", ".")))
        return _parse_formatted_time(text)
    return None


def parse_number(text: str) -> float | None:
    """Parse a number with optional currency and separators. Return None if invalid or ambiguous, as "1,299" is."""
    if len(text) > MAX_SCALAR_LENGTH:
        return None
    text = "".join(char for char in unicodedata.normalize("NFKC", text) if unicodedata.category(char) != "Sc")
    text = re.sub(CURRENCY_CODE_PATTERN, "", text.strip()).strip().replace("−", "-")
    if "," in text and re.match(AMBIGUOUS_NUMBER_PATTERN, text):
        return None
    for decimal_mark, pattern in NUMBER_PATTERNS.items():
        if re.match(pattern, text):
            with suppress(ValueError):
                return float(re.sub(rf"[^-+\deE{decimal_mark}]", "", text).replace(",", "."))
    return None


def _parse_numeric_time(number: float) -> datetime | None:
    for pattern, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 10**6)):
        if 19700101 * scale <= number <= 21000101 * scale:
            return datetime.strptime(str(int(number)), pattern).replace(tzinfo=UTC)
    if number < MIN_EPOCH_SECONDS:
        return None
    scale = SECOND if number < 1e11 else 1000 if number < 1e14 else 1
    return to_datetime(round(number * scale if number < 1e17 else number // 1000))


def _parse_formatted_time(text: str) -> datetime | None:
    match = re.match(DATETIME_PATTERN, text)
    if match is None or (date := _parse_date(match["date"])) is None:
        return None
    hour, minute, second = (int(match[name] or 0) for name in ("hour", "minute", "second"))
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "pm")
    microsecond = int((match["fraction"] or "").ljust(6, "0")[:6])
    zone = match["zone"] or ""
    offset_hours, offset_minutes = divmod(int(re.sub(r"\D", "", zone).ljust(4, "0")), 100)
    offset = timedelta(hours=offset_hours, minutes=offset_minutes) * (-1 if "-" in zone else 1)
    return date.replace(hour=hour, minute=minute, second=second, microsecond=microsecond, tzinfo=UTC) - offset


@lru_cache(1024)
def _parse_date(text: str) -> datetime | None:
    if match := re.match(DAY_AND_MONTH_PATTERN, text):
        year = int(match["year"]) + 2000 * (len(match["year"]) == 2)
        day, month = int(match["first"]), int(match["second"])
        if month > 12:
            return datetime(year, day, month)
        is_ambiguous = day <= 12 and day != month and match["mark"] != "."
        may_start_with_year = re.fullmatch(r"\d\d-\d\d-\d\d", text)
        return None if is_ambiguous or may_start_with_year else datetime(year, month, day)
    # `strptime` caches five compiled patterns, so try only those with the same punctuation as `text`.
    for pattern in _get_date_formats(re.sub(r"\w", "", text)):
        with suppress(ValueError):
            return datetime.strptime(text, pattern)
    return None


@lru_cache(64)
def _get_date_formats(punctuation: str) -> list[str]:
    return [pattern for pattern in DATE_FORMATS if re.sub(r"%\w", "", pattern) == punctuation]
