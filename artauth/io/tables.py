"""CSV files that are safe to open in a spreadsheet."""

import csv
from collections.abc import Iterable, Sequence

from artauth.io.storage import StoragePath

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: StoragePath, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 CSV atomically, with an apostrophe before text that looks like a formula."""
    with (
        path.write_atomically() as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as stream,
    ):
        writer = csv.writer(stream)
        writer.writerow(map(_escape_formula, header))
        writer.writerows(map(_escape_formula, row) for row in rows)


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell
