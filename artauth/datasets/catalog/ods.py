"""Read the sheet visibility and merged cells of an ODS file, which Calamine does not report."""

import io
import zipfile
from typing import NamedTuple
from xml.etree import ElementTree

CellIndex = tuple[int, int]
CellRange = tuple[CellIndex, CellIndex]

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"


class SheetLayout(NamedTuple):
    """`merged_ranges` holds the first and last (row, column) of each merge that spans rows."""

    is_visible: bool
    merged_ranges: list[CellRange]


def read_sheet_layouts(content: bytes) -> dict[str, SheetLayout]:
    """Return the layout of each sheet of the ODS file `content`, by name."""
    layouts: dict[str, SheetLayout] = {}
    hidden_styles: set[str] = set()
    merged_ranges: list[CellRange] = []
    row_index = 0
    with zipfile.ZipFile(io.BytesIO(content)) as archive, archive.open("content.xml") as stream:
        for _, element in ElementTree.iterparse(stream):
            if element.tag == f"{_STYLE}style":
                if element.find(f"{_STYLE}table-properties[@{_TABLE}display='false']") is not None:
                    hidden_styles.add(element.get(f"{_STYLE}name", ""))
            elif element.tag == f"{_TABLE}table-row":
                merged_ranges += _find_merged_ranges(element, row_index)
                row_index += _get_cell_count(element, "rows-repeated")
                element.clear()
            elif element.tag == f"{_TABLE}table":
                is_visible = element.get(f"{_TABLE}style-name") not in hidden_styles
                layouts[element.get(f"{_TABLE}name", "")] = SheetLayout(is_visible, merged_ranges)
                merged_ranges, row_index = [], 0
    return layouts


def _find_merged_ranges(row: ElementTree.Element, row_index: int) -> list[CellRange]:
    ranges, column_index = [], 0
    for cell in row:
        if (row_span := _get_cell_count(cell, "rows-spanned")) > 1:
            last_column = column_index + _get_cell_count(cell, "columns-spanned") - 1
            ranges.append(((row_index, column_index), (row_index + row_span - 1, last_column)))
        column_index += _get_cell_count(cell, "columns-repeated")
    return ranges


def _get_cell_count(element: ElementTree.Element, attribute: str) -> int:
    return int(element.get(f"{_TABLE}number-{attribute}", "1"))
