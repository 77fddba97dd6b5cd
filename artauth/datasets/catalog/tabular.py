"""Read a CSV, TSV, spreadsheet or Parquet file as rows of cells."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from artauth.datasets.catalog.spreadsheets import Row, open_visible_sheets
from artauth.errors import InputError
from artauth.io.storage import StoragePath

SPREADSHEET_SUFFIXES = {".xlsx", ".xls", ".ods"}
MAX_BYTES = 1_000_000_000
MAX_ROWS = 5_000_000

_DELIMITERS = "\t;,|"
_PARQUET_BATCH_SIZE = 256

csv.field_size_limit(MAX_BYTES)

Table = Callable[[], Iterable[Row]]
"""Each call iterates over the rows from the first."""


def open_tables(
    file: StoragePath, encoding: str, is_needed: Callable[[str], bool]
) -> dict[str, Table]:
    """Return the candidate tables of `file`: one per visible sheet, or one per delimiter.

    Of a Parquet file, only the columns whose header `is_needed` have cells.
    """
    _check_size_limits(file, byte_count=file.get_info().size)
    if file.suffix == ".parquet":
        return {file.name: partial(_read_parquet, file, is_needed)}
    if file.suffix in SPREADSHEET_SUFFIXES:
        return open_visible_sheets(file)
    text = file.read().decode(encoding).removeprefix("\ufeff")
    if "\0" in text[:2]:
        raise UnicodeError("it starts with a NUL")
    _check_size_limits(file, row_count=max(map(text.count, "\r\n")) - 1)
    return {delimiter: partial(_read_delimited, text, delimiter) for delimiter in _DELIMITERS}


def format_cell(cell: object) -> str:
    """Return `cell` as stripped text, which is empty for None and NaN."""
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, float) and cell.is_integer():  # Spreadsheets store 12 as 12.0.
        return str(int(cell))
    return str(cell).rstrip("\0").strip()  # Fixed-width exports pad with NUL.


def get_cell_text(row: Row, index: int) -> str:
    """Return the text of `row[index]`, which is empty if `row` is shorter."""
    return format_cell(row[index]) if index < len(row) else ""


def _check_size_limits(file: StoragePath, *, byte_count: int = 0, row_count: int = 0) -> None:
    if byte_count > MAX_BYTES:
        raise InputError(f"{file} is over {MAX_BYTES:,} bytes; remove the unused columns")
    if row_count > MAX_ROWS:
        raise InputError(f"{file} has over {MAX_ROWS:,} rows; split it")


def _read_parquet(file: StoragePath, is_needed: Callable[[str], bool]) -> Iterator[Row]:
    """Yield the header, needed columns first, then their rows. The decoded size is limited."""
    with file.open() as stream:
        table, byte_count = pq.ParquetFile(stream), 0
        _check_size_limits(file, row_count=table.metadata.num_rows)
        all_names = list(dict.fromkeys(table.schema_arrow.names))
        names = list(filter(is_needed, all_names))
        yield names + [name for name in all_names if name not in names]
        for batch in table.iter_batches(_PARQUET_BATCH_SIZE, columns=names) if names else ():
            stored = (batch.column(batch.schema.names.index(name)) for name in names)
            columns = [
                column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
                for column in stored
            ]
            byte_count += sum(column.nbytes for column in columns)
            _check_size_limits(file, byte_count=byte_count)
            yield from zip(*(column.to_pylist() for column in columns), strict=True)


def _read_delimited(text: str, delimiter: str) -> Iterator[Row]:
    """Parse in strict mode, because an unclosed quote would otherwise consume every later row."""
    lines = io.StringIO(text, newline="")
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number = 0
    try:
        for row in rows:
            line_number = rows.line_num
            yield row
    except csv.Error as error:
        raise csv.Error(f"check the quotes from line {line_number + 1}: {error}") from None
