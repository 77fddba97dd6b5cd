"""Read the rows of a catalogue, and report the columns used and any doubtful values."""

import csv
import logging
from collections.abc import Mapping
from xml.etree.ElementTree import ParseError

import pyarrow as pa
from python_calamine import CalamineError

from artauth.datasets.catalog.columns import (
    CLASS_HEADERS,
    MULTI_COLUMN_FIELDS,
    ColumnMatcher,
    is_header_among,
)
from artauth.datasets.catalog.credits import merge_labels
from artauth.datasets.catalog.dates import resolve_dates
from artauth.datasets.catalog.layout import CatalogLayout, find_layout
from artauth.datasets.catalog.rows import CatalogRow, RowParser, omit_metadata
from artauth.datasets.catalog.sizes import discard_object_size
from artauth.datasets.catalog.tabular import SPREADSHEET_SUFFIXES
from artauth.datasets.labels import normalize_label
from artauth.errors import InputError
from artauth.io.storage import StoragePath

log = logging.getLogger(__name__)

CATALOG_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", *SPREADSHEET_SUFFIXES}


def read_catalog(
    file: StoragePath, *, encoding: str = "utf-8", columns: Mapping[str, str] | None = None
) -> dict[int, CatalogRow]:
    """Return the rows of `file` by row number, and log which columns were used.

    `columns` maps a field to the header to read it from, or to "" to ignore the field.
    """
    matcher = ColumnMatcher(columns or {})
    try:
        layout = find_layout(file, encoding, matcher)
        parser = RowParser(layout)
        rows = {
            row_number: parser.parse(row, f"{file}, row {row_number}")
            for row_number, row in layout.iterate_rows()
        }
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{file} cannot be read as {encoding} ({error}); pass its encoding with --encoding, "
            "such as cp1252 or utf-16"
        ) from None
    except (CalamineError, ParseError) as error:
        raise InputError(
            f"{file} cannot be read ({error}); save it as CSV, or name it .csv if it is text"
        ) from None
    except (csv.Error, pa.ArrowInvalid) as error:
        raise InputError(f"{file} is corrupt ({error}); export it again") from None
    parser.sizes.check_columns()

    dates = resolve_dates(row["captured"] for row in rows.values() if "captured" in row)
    for row in rows.values():
        if "captured" in row:
            row["captured"] = dates.get(row["captured"], row["captured"])
    _log_columns(file, layout)
    row_count = len(rows)
    shared_images = _merge_repeated_images(rows, layout)
    for problem, examples, hint in [
        (
            "no certain unframed size",
            parser.sizes.unread,
            "add a width_cm column if the scale is needed",
        ),
        (
            "a work id stored as a decimal number, which drops trailing zeros,",
            parser.numeric_work_ids,
            "format that column as text",
        ),
        (
            "an attribution that names another artist",
            parser.other_artists,
            "pass --column artist=HEADER to read that column instead",
        ),
        (
            "a second object for one image, which is ignored,",
            shared_images,
            "delete the row of the object that the image does not show",
        ),
        (
            "a work id that another artist's row has too",
            _find_shared_work_ids(rows, layout),
            "correct the ids, or pass --column work= to ignore them",
        ),
    ]:
        if examples:
            location, text = next(iter(examples.items()))
            log.warning(
                f"Warning: {problem} in {len(examples):,} of {row_count:,} rows, such as "
                f"{location}: {text[:80]!r}; {hint}"
            )
    return rows


def _merge_repeated_images(rows: dict[int, CatalogRow], layout: CatalogLayout) -> dict[str, str]:
    """Merge the rows that an export repeats for each constituent or object of one image.

    Return the work ids that are dropped, by location. Other differences are left in `rows`.
    """
    has_roles = not MULTI_COLUMN_FIELDS.isdisjoint(layout.columns)
    first_rows: dict[str, CatalogRow] = {}
    dropped_work_ids = {}
    for row_number, row in list(rows.items()):
        if "path" not in row or (first := first_rows.setdefault(row["path"], row)) is row:
            continue
        is_other_object = (
            "work" not in layout.explicit_fields
            and "work_id" in row
            and row["work_id"] != first.get("work_id")
        )
        if is_other_object and all(
            row.get(key) == first.get(key) for key in ("label", "split", "group")
        ):
            dropped_work_ids[f"row {row_number}"] = rows.pop(row_number)["work_id"]
            discard_object_size(first)
        elif (
            has_roles
            and "label" in row
            and "label" in first
            and omit_metadata(row) | {"label": ""} == omit_metadata(first) | {"label": ""}
        ):
            first["label"] = merge_labels(first["label"], rows.pop(row_number)["label"])
    return dropped_work_ids


def _find_shared_work_ids(rows: dict[int, CatalogRow], layout: CatalogLayout) -> dict[str, str]:
    """Return the object numbers that earlier rows give to another artist, by location."""
    # The slides of one specimen may well have different classes.
    if "work" in layout.explicit_fields or is_header_among(
        layout.get_header("artist"), CLASS_HEADERS
    ):
        return {}
    first_labels: dict[str, str] = {}
    return {
        f"row {row_number}": row["work_id"]
        for row_number, row in rows.items()
        if "work_id" in row
        and "label" in row
        and (first := first_labels.setdefault(row["work_id"], row["label"])) != row["label"]
        and normalize_label(first) != normalize_label(row["label"])
    }


def _log_columns(file: StoragePath, layout: CatalogLayout) -> None:
    names_by_index: dict[int, str] = {}
    for name, indices in layout.columns.items():
        for index in indices:
            names_by_index.setdefault(index, name)
    headers = [" ".join(header.split()) for header in layout.headers]
    used = [
        name if headers[index] == name else f"{name}={headers[index]!r}"
        for index, name in names_by_index.items()
    ]
    log.info(f"Columns used from {file.name}: {', '.join(used)}")
    unused = [text for index, text in enumerate(headers) if text and index not in names_by_index]
    if unused:
        log.info(
            "Other columns, which a registry keeps (--column FIELD=HEADER maps one): "
            + ", ".join(unused)
        )
