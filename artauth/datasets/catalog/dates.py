"""Resolve the dates of a catalogue column that cannot be read one at a time."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

_NUMERIC_DATE = re.compile(r"(\d\d?) ?([./-]) ?(\d\d?) ?\2 ?(\d{4})\.?((?:,? .*)?)")
_MONTH_AND_YEAR = re.compile(r"(0?[1-9]|1[0-2])\.(\d{4})")
_SERIAL_NUMBER = re.compile(r"[1-6]\d{4}(?:[.,]\d+)?")
_SERIAL_EPOCH = datetime(1899, 12, 30)
_SECONDS_PER_DAY = 86_400


def resolve_dates(column: Iterable[str]) -> dict[str, str]:
    """Map the serial numbers and day-month dates in `column` to ISO 8601 where that is certain.

    02/01/2025 has the order of the column's unambiguous dates with that separator. Without any,
    a dotted date is day first. Values that need no resolution, or have none, are omitted.
    """
    texts = set(column)
    matches = [match for text in texts if (match := _NUMERIC_DATE.fullmatch(text))]
    day_first_evidence = defaultdict(set)
    for match in matches:
        if (is_day_first := int(match[1]) > 12) != (int(match[3]) > 12):
            day_first_evidence[match[2]].add(is_day_first)

    resolved = {text: iso_date for text in texts if (iso_date := _convert_numeric_date(text))}
    for match in matches:
        first, separator, second, year, time = match.groups()
        orders = day_first_evidence[separator] or ({True} if separator == "." else set())
        is_ambiguous = int(first) != int(second) and max(int(first), int(second)) <= 12
        has_padding = f"{first}{separator}{second}{separator}{year}{time}" != match[0]
        if len(orders) == 1 and (is_ambiguous or has_padding):
            day, month = (first, second) if True in orders else (second, first)
            resolved[match[0]] = f"{year}-{month:0>2}-{day:0>2}{time.removeprefix(',')}"
    return resolved


def _convert_numeric_date(text: str) -> str | None:
    if match := _MONTH_AND_YEAR.fullmatch(text):
        return f"{match[2]}-{match[1]:0>2}"
    if not _SERIAL_NUMBER.fullmatch(text):
        return None
    seconds = round(float(text.replace(",", ".")) * _SECONDS_PER_DAY)
    return str(_SERIAL_EPOCH + timedelta(seconds=seconds)).removesuffix(" 00:00:00")
