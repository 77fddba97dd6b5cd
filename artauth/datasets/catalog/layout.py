"""Locate a catalogue's table and header row, and select the column for each field."""

import csv
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from artauth.datasets.catalog.columns import (
    ARTIST_HEADERS,
    CLASS_HEADERS,
    MULTI_COLUMN_FIELDS,
    ColumnMatcher,
    format_column_hint,
    is_header_among,
    normalize_header,
)
from artauth.datasets.catalog.measurements import (
    CM_PER_UNIT,
    find_header_unit,
    parse_unit,
    split_length,
)
from artauth.datasets.catalog.sizes import SIDE_FIELDS, is_unit_cell
from artauth.datasets.catalog.spreadsheets import Row
from artauth.datasets.catalog.tabular import (
    SPREADSHEET_SUFFIXES,
    Table,
    format_cell,
    get_cell_text,
    open_tables,
)
from artauth.datasets.discovery import IMAGE_SUFFIXES
from artauth.errors import InputError
from artauth.io.storage import StoragePath

log = logging.getLogger(__name__)

URL_SCHEMES = ("http://", "https://")

_HEADER_SEARCH_ROWS = 30
_TATE_HEADERS = {"artistid", "artistrole", "datetext"}
_GENERIC_QUALIFIER_HEADERS = ["qualifier", "attribution", "role", "prefix", "suffix"]
_PIXEL_UNITS = ("px", "pixel", "pixels")


@dataclass
class CatalogLayout:
    """A table whose data follow row `start_row`, counted from 1.

    `columns` maps each field to its indices in `headers`, and `units` a side field to its unit.
    `explicit_fields` are those that `--column` maps, or that have artauth's own header.
    """

    table: Table
    start_row: int = 0
    headers: list[str] = field(default_factory=list)
    columns: dict[str, list[int]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    explicit_fields: set[str] = field(default_factory=set)

    def iterate_rows(self) -> Iterator[tuple[int, Row]]:
        """Yield the row number and cells of each data row."""
        path_index = self.columns["path"][0]
        for row_number, row in islice(enumerate(self.table(), start=1), self.start_row, None):
            # The header repeats if it is merged over two rows, or printed on each page.
            is_header = get_cell_text(row, path_index) == self.headers[path_index]
            if not is_header and any(map(format_cell, row)):
                yield row_number, row

    def has_value(self, index: int, predicate: Callable[[str], object] = bool) -> bool:
        """Return whether any cell of column `index` satisfies `predicate`."""
        return any(predicate(get_cell_text(row, index)) for _, row in self.iterate_rows())

    def count_values(self, index: int) -> int:
        """Return the number of non-empty cells in column `index`."""
        return sum(bool(get_cell_text(row, index)) for _, row in self.iterate_rows())

    def get_header(self, name: str) -> str:
        """Return the header of the field `name`, which is empty if it has no column."""
        return self.headers[self.columns[name][0]] if name in self.columns else ""


def find_layout(file: StoragePath, encoding: str, matcher: ColumnMatcher) -> CatalogLayout:
    """Return the layout of `file`. Raise `InputError` if a required column is missing."""
    tables = open_tables(file, encoding, matcher.is_candidate)
    layouts = {name: _detect_table_layout(table, matcher) for name, table in tables.items()}
    if file.suffix in SPREADSHEET_SUFFIXES:
        names = [name for name, layout in layouts.items() if _has_image_paths(layout)]
        if len(names) > 1:
            raise InputError(
                f"{file} lists images on the sheets {names[0]!r} and {names[1]!r}; "
                "merge them, or hide or delete all but one"
            )
        layouts = {name: layouts[name] for name in names} or layouts
    layout = max(layouts.values(), key=_compute_layout_sort_key, default=CatalogLayout(list))

    header_list = ", ".join(filter(None, layout.headers))[:2000]
    for name, header in matcher.overrides.items():
        if header and name not in layout.columns:
            raise InputError(
                f"{file} has no column {header!r} for --column {name}; it has {header_list}"
            )
    if "path" not in layout.columns:
        raise InputError(
            f"{file} has no column of image files among {header_list or 'its rows'}; "
            + format_column_hint("path")
        )
    _drop_redundant_columns(layout, file)
    layout.explicit_fields = {
        name
        for name in layout.columns
        if name in matcher.overrides or _is_explicit_header(name, layout.get_header(name))
    }
    _drop_class_qualifiers(layout, matcher)
    _assign_column_units(layout, matcher, file)
    _drop_unusable_size_columns(layout, matcher)
    return layout


def has_image_suffix(path: str) -> bool:
    """Return whether `path` ends with the suffix of a supported image format."""
    return f".{path.rpartition('.')[2].lower()}" in IMAGE_SUFFIXES


def _is_explicit_header(name: str, header: str) -> bool:
    if name == "work":
        return is_header_among(header, ["work", "work id"])
    return name in SIDE_FIELDS and header.casefold() == name


def _compute_layout_sort_key(layout: CatalogLayout) -> tuple[bool, int, int]:
    has_path = "path" in layout.columns
    return has_path, len(layout.columns), 0 if has_path else len(layout.headers)


def _detect_table_layout(table: Table, matcher: ColumnMatcher) -> CatalogLayout:
    """Return the layout for the first of the rows that match the most fields."""
    layouts = [CatalogLayout(table)]
    with suppress(csv.Error):  # Quoting is invalid under the wrong delimiter.
        for row_number, row in enumerate(islice(table(), _HEADER_SEARCH_ROWS), start=1):
            headers = list(map(format_cell, row))
            while headers and not headers[-1]:
                headers.pop()
            layouts.append(
                CatalogLayout(table, row_number, headers, matcher.find_candidates(headers))
            )
    return max(layouts, key=_compute_layout_sort_key)


def _has_image_paths(layout: CatalogLayout) -> bool:
    """Return whether `layout` names images. A sheet of notes may also have a "File" header."""
    if "path" not in layout.columns:
        return False
    return any(
        has_image_suffix(get_cell_text(row, index))
        for _, row in islice(layout.iterate_rows(), _HEADER_SEARCH_ROWS)
        for index in layout.columns["path"]
    )


def _drop_redundant_columns(layout: CatalogLayout, file: StoragePath) -> None:
    """Reduce the candidates of each single-column field to one column."""
    for name, candidates in list(layout.columns.items()):
        if name in MULTI_COLUMN_FIELDS or len(candidates) == 1:
            continue
        predicate = _is_local_path if name == "path" else bool
        indices = [index for index in candidates if layout.has_value(index, predicate)]
        indices = indices or candidates[:1]
        match name:
            case "path":
                index = _select_path_column(layout, indices)
            case "artist":
                index = _select_artist_column(layout, indices, file)
            case "work":
                index = _select_work_column(layout, indices)
            case _:
                index = indices[0]
        layout.columns[name] = [index]


def _select_path_column(layout: CatalogLayout, indices: list[int]) -> int:
    """Return the first column of image files. A path column without any is their directory."""
    first = indices[0]
    index = next((index for index in indices if layout.has_value(index, has_image_suffix)), first)
    if index != first and normalize_header(layout.headers[first]).endswith("path"):
        layout.columns.setdefault("directory", [first])
    return index


def _select_artist_column(layout: CatalogLayout, indices: list[int], file: StoragePath) -> int:
    """Return the fullest column that can only hold artists, or else the first of `indices`."""
    certain = [index for index in indices if is_header_among(layout.headers[index], ARTIST_HEADERS)]
    selected = max(certain, key=layout.count_values) if len(certain) > 1 else indices[0]
    header, others = layout.headers[selected], [layout.headers[i] for i in indices if i != selected]
    if not is_header_among(header, CLASS_HEADERS):
        others = [other for other in others if is_header_among(other, CLASS_HEADERS)]
    if others and not is_header_among(header, ["artist"]):
        log.warning(
            f"Warning: {file.name} has both {header!r} and {others[0]!r}, and labels are read from "
            f"{header!r}; pass --column artist=HEADER to choose"
        )
    return selected


def _select_work_column(layout: CatalogLayout, indices: list[int]) -> int:
    """Return an explicit `work` column, or else the fullest column of object numbers."""
    if _is_explicit_header("work", layout.headers[indices[0]]):
        return indices[0]
    # An object id is the database's key, which people do not use as the name of a work.
    numbers = [
        index for index in indices if not is_header_among(layout.headers[index], ["object id"])
    ]
    index = max(numbers or indices, key=layout.count_values)
    return indices[-1] if _is_accession_lot(layout, index, indices[-1]) else index


def _drop_class_qualifiers(layout: CatalogLayout, matcher: ColumnMatcher) -> None:
    """Drop columns such as "role" beside a "label" column, since a class has no attribution."""
    if not is_header_among(layout.get_header("artist"), CLASS_HEADERS):
        return
    for name in (MULTI_COLUMN_FIELDS & layout.columns.keys()) - matcher.overrides.keys():
        layout.columns[name] = [
            index
            for index in layout.columns[name]
            if not is_header_among(layout.headers[index], _GENERIC_QUALIFIER_HEADERS)
        ]
        if not layout.columns[name]:
            del layout.columns[name]


def _is_local_path(text: str) -> bool:
    return bool(text) and not text.startswith(URL_SCHEMES)


def _is_accession_lot(layout: CatalogLayout, index: int, object_id_index: int) -> bool:
    """Return whether column `index` gives one accession number to several object ids."""
    keys = [normalize_header(layout.headers[column]) for column in (index, object_id_index)]
    if not keys[0].startswith("accession") or keys[1] != "objectid":
        return False
    pairs = {
        (get_cell_text(row, index), get_cell_text(row, object_id_index))
        for _, row in layout.iterate_rows()
    }
    accession_numbers = [number for number, object_id in pairs if number and object_id]
    return len(set(accession_numbers)) < len(accession_numbers)


def _assign_column_units(layout: CatalogLayout, matcher: ColumnMatcher, file: StoragePath) -> None:
    """Set `layout.units` from the headers and a units row, and move the start past that row."""
    row_number, first_row = next(layout.iterate_rows(), (0, ()))
    cells = {name: get_cell_text(first_row, indices[0]) for name, indices in layout.columns.items()}
    has_unit_cell = any(is_unit_cell(cells.get(name, "")) for name in (*SIDE_FIELDS, "mpp"))
    is_units_row = has_unit_cell and "." not in cells["path"]
    if is_units_row:
        layout.start_row = row_number
    for name in layout.columns.keys() & SIDE_FIELDS:
        header = layout.get_header(name)
        header_unit = find_header_unit(header)
        row_unit = parse_unit(cells[name]) if is_units_row else None
        if header_unit and row_unit and CM_PER_UNIT[header_unit] != CM_PER_UNIT[row_unit]:
            raise InputError(
                f"{file}, row {row_number}: the unit {row_unit!r} contradicts the header "
                f"{header!r}; correct one of them"
            )
        if normalize_header(header).endswith(_PIXEL_UNITS):
            raise InputError(f"{file}: {header!r} is in pixels; map {name} to a physical length")
        default_unit = "cm" if name in matcher.overrides and "units" not in layout.columns else None
        if unit := header_unit or row_unit or default_unit:
            layout.units[name] = unit


def _drop_unusable_size_columns(layout: CatalogLayout, matcher: ColumnMatcher) -> None:
    """Drop the size columns that may be in pixels, or that a more specific column supersedes."""
    columns = layout.columns
    # In Tate's export, "width" is the first number of "dimensions", which is the height.
    is_tate = not _TATE_HEADERS.isdisjoint(map(normalize_header, layout.headers))
    has_units = "units" in columns and _is_unit_column(layout, columns["units"][0])
    for name in (columns.keys() & SIDE_FIELDS) - matcher.overrides.keys():
        if matcher.overrides.get("dimensions"):
            is_used = False
        elif name in layout.units:
            is_used = True
        elif is_tate and "dimensions" in columns:
            is_used = False
        else:
            is_used = has_units or layout.has_value(columns[name][0], _has_length_unit)
        if not is_used:
            del columns[name]
    sides = columns.keys() & SIDE_FIELDS
    unused = {
        "units": not has_units or sides <= layout.units.keys(),
        "measured_part": not sides and "dimensions" not in columns,
    }
    for name, is_unused in unused.items():
        if is_unused and name not in matcher.overrides:
            columns.pop(name, None)


def _is_unit_column(layout: CatalogLayout, index: int) -> bool:
    """Return whether column `index` holds only length units. A "unit" may be a hospital ward."""

    def is_non_unit_word(text: str) -> bool:
        return (
            text.isalpha() and not parse_unit(text) and text.casefold() not in (*_PIXEL_UNITS, "na")
        )

    return layout.has_value(index, parse_unit) and not layout.has_value(index, is_non_unit_word)


def _has_length_unit(text: str) -> bool:
    with suppress(ValueError):
        return not text.isdigit() and split_length(text)[1] is not None
    return False
