"""Read the visible sheets of an XLSX, XLS or ODS file as they are displayed."""

import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

from python_calamine import CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from artauth.datasets.catalog.ods import CellIndex, CellRange, read_sheet_layouts
from artauth.io.storage import StoragePath

Row = Sequence[object]


def open_visible_sheets(file: StoragePath) -> dict[str, Callable[[], Iterable[Row]]]:
    """Map the name of each visible sheet to a function that iterates over its rows."""
    content = file.read()
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
    ods_layouts = read_sheet_layouts(content) if _read_zip_member(content, "mimetype") else {}
    padded_numbers = _read_padded_numbers(content) if _has_padding_format(content) else {}
    sheets: dict[str, Callable[[], Iterable[Row]]] = {}
    for metadata in workbook.sheets_metadata:
        name, layout = metadata.name, ods_layouts.get(metadata.name)
        if layout.is_visible if layout else metadata.visible == SheetVisibleEnum.Visible:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=layout is None)
            ranges = layout.merged_ranges if layout else sheet.merged_cell_ranges
            sheets[name] = partial(_iterate_rows, sheet, ranges, padded_numbers.get(name, {}))
    return sheets


def _read_zip_member(content: bytes, name: str) -> bytes:
    """Return the member `name` of the ZIP archive `content`, or nothing if there is none."""
    if not zipfile.is_zipfile(stream := io.BytesIO(content)):
        return b""
    member = zipfile.Path(stream, name)
    return member.read_bytes() if member.exists() else b""


def _has_padding_format(content: bytes) -> bool:
    """Return whether `content` is XLSX with a number format such as 00000."""
    return bool(re.search(rb'formatCode="00+"', _read_zip_member(content, "xl/styles.xml")))


def _read_padded_numbers(content: bytes) -> dict[str, dict[CellIndex, str]]:
    """Return the numbers displayed with leading zeros, by sheet. Calamine reads no formats."""
    import openpyxl

    padded_numbers: dict[str, dict[CellIndex, str]] = defaultdict(dict)
    with warnings.catch_warnings(action="ignore"):  # About features that saving would drop.
        for sheet in openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True):
            sheet.reset_dimensions()  # Some writers store wrong dimensions.
            for cell in chain.from_iterable(sheet.iter_rows()):
                if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format):
                    text = str(cell.value).zfill(len(cell.number_format))
                    padded_numbers[sheet.title][cell.row - 1, cell.column - 1] = text
    return padded_numbers


def _iterate_rows(
    sheet: CalamineSheet,
    merged_ranges: Sequence[CellRange],
    padded_numbers: Mapping[CellIndex, str],
) -> Iterator[Row]:
    """Yield the rows of `sheet`, repeating a merged cell's value in each row that it spans."""
    if sheet.start is None:
        return
    first_column = sheet.start[1]
    last_rows: dict[int, dict[int, int]] = defaultdict(dict)
    for (top, left), (bottom, _) in merged_ranges:
        last_rows[top][left - first_column] = bottom
    open_merges: dict[int, tuple[object, int]] = {}
    for row_index, cells in enumerate(sheet.iter_rows()):
        row: list[object] = [
            padded_numbers.get((row_index, column), cell)
            for column, cell in enumerate(cells, first_column)
        ]
        open_merges = {
            column: merge for column, merge in open_merges.items() if merge[1] >= row_index
        }
        for column, last_row in last_rows.get(row_index, {}).items():
            if 0 <= column < len(row):
                open_merges[column] = row[column], last_row
        for column, (value, _) in open_merges.items():
            row[column] = value
        yield row
