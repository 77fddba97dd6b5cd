"""Parse the capture dates by which a work's references are ordered."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from dateutil.parser import parse

from artauth.errors import InputError


def normalize_capture_date(text: str) -> str:
    """Return `text` in ISO 8601 at its own precision: a year, month, day or timestamp.

    Raise `InputError` if it is invalid or ambiguous, has no four-digit year, or is in the future.
    """
    dashed_text = re.sub(r"^(\d{4}):(\d\d):", r"\1-\2-", text)  # EXIF separates dates by colons.
    with suppress(ValueError, OverflowError):
        earliest = _parse_unambiguous_date(dashed_text, default=datetime.min)
        latest = _parse_unambiguous_date(dashed_text, default=datetime(1, 12, 31))
        if f"{earliest.year:04}" in text and earliest.date() <= date.today() + timedelta(days=1):
            if earliest != latest:  # The day is missing, and possibly the month.
                has_month = earliest.month == latest.month
                return earliest.isoformat()[: len("YYYY-MM" if has_month else "YYYY")]
            return (earliest.date() if earliest.time() == time.min else earliest).isoformat()
    raise InputError(f"captured {text!r} is not an unambiguous past date; write it as 2026-03-14")


def _parse_unambiguous_date(text: str, default: datetime) -> datetime:
    """Parse `text`, with missing fields from `default`.

    Raise `ValueError` if the day-first and month-first readings differ.
    """
    parsed = parse(text, default=default, ignoretz=True)
    is_year_first = text[:4].isdigit()
    if not is_year_first and parsed != parse(text, default=default, dayfirst=True, ignoretz=True):
        raise ValueError(f"the order of day and month in {text!r} is ambiguous")
    return parsed
