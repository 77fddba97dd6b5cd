"""Parse the cells of a catalogue row into the fields of an `ImageRecord`."""

import posixpath
from typing import cast

from artauth.datasets.authorship import ARTIST_SEPARATOR
from artauth.datasets.catalog.columns import MULTI_COLUMN_FIELDS, normalize_header
from artauth.datasets.catalog.credits import (
    compose_label,
    extract_display_name,
    is_other_artist_name,
)
from artauth.datasets.catalog.layout import CatalogLayout
from artauth.datasets.catalog.sizes import SizeFields, SizeParser
from artauth.datasets.catalog.spreadsheets import Row
from artauth.datasets.catalog.tabular import format_cell, get_cell_text
from artauth.datasets.labels import normalize_label
from artauth.datasets.records import Split
from artauth.errors import InputError

_SPLITS: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_FORMULA_ERRORS = {"#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!"}
_NULL_VALUES = {"", "na", "n/a", "nan", "null", *_FORMULA_ERRORS}
_PLACEHOLDERS = {*_NULL_VALUES, "-", "?"}
_FREE_TEXT_FIELDS = {"artist", "title", *MULTI_COLUMN_FIELDS}
"""In these, "-" and "?" are values."""
_PLACEHOLDER_OBJECT_NUMBERS = {
    "0", "na", "nd", "nn", "sn", "no number", "none", "pending", "tbc", "tbd", "unknown",
    "unnumbered",
}  # fmt: skip
_SINGLE_LINE_FIELDS = ("path", "artist", "work", "group", "split", "captured", "regions")
_DISPLAY_HEADERS = {"attribution", "artistdisplay"}
_IMAGE_FIELDS = (
    "path", "directory", "work", "artist", "title", "captured", "area", "width_cm", "height_cm",
    "mpp", "regions", "split",
)  # fmt: skip
"""The columns of all other fields, and those of no field, are kept as metadata."""


class CatalogRow(SizeFields, total=False):
    """A row's non-empty fields. `path` and `regions` are as written in the catalogue."""

    path: str
    label: str
    work_id: str
    group: str
    split: Split
    split_text: str
    title: str
    captured: str
    regions: str
    area: str
    metadata: dict[str, str]


class RowParser:
    """Parses the rows of `layout`, and records the doubtful values by location.

    `numeric_work_ids` are decimals that may have lost a trailing zero. `other_artists` are
    attributions that name another artist than the artist column does.
    """

    def __init__(self, layout: CatalogLayout) -> None:
        self._layout = layout
        self._header_keys = list(map(normalize_header, layout.headers))
        self._display_indices = [
            index
            for index in layout.columns.get("attribution", ())
            if self._header_keys[index] in _DISPLAY_HEADERS
        ]
        self.sizes = SizeParser(
            layout.units, layout.get_header("dimensions"), layout.explicit_fields
        )
        self._metadata_indices = _select_metadata_columns(layout)
        self.numeric_work_ids: dict[str, str] = {}
        self.other_artists: dict[str, str] = {}

    def parse(self, row: Row, location: str) -> CatalogRow:
        """Return the fields of `row`. `location` names it in error messages."""
        if any(map(format_cell, row[len(self._header_keys) :])):
            raise InputError(
                f"{location} has more cells than the header; quote its text, or head every column"
            )
        values = {name: self._read_values(row, name) for name in self._layout.columns}
        texts = {name: cells[0] for name, cells in values.items() if cells}
        for name in _SINGLE_LINE_FIELDS:
            if name in texts and len(texts[name].splitlines()) > 1:
                raise InputError(
                    f"{location}: the {name} has a line break; remove it, or close its quotes"
                )

        fields = cast(CatalogRow, self.sizes.parse(texts, location))
        for key in "path", "group", "title", "captured", "regions", "area":
            if key in texts:
                fields[key] = texts[key]
        if "path" in texts and "directory" in texts:
            fields["path"] = posixpath.join(texts["directory"], texts["path"])
        if "work" in texts and self._is_work_id(texts["work"], row, location):
            fields["work_id"] = texts["work"]
        if "artist" in texts and (label := self._parse_label(values, row, location)):
            fields["label"] = label
        if split_text := texts.get("split"):
            fields |= {"split": _parse_split(split_text, location), "split_text": split_text}
        if metadata := {
            header: text
            for header, index in self._metadata_indices.items()
            if (text := get_cell_text(row, index)).casefold() not in _NULL_VALUES
        }:
            fields["metadata"] = metadata
        return fields

    def _is_work_id(self, text: str, row: Row, location: str) -> bool:
        """Return False for a placeholder. Reject or record an id that is stored as a decimal."""
        is_explicit = "work" in self._layout.explicit_fields
        if "." in text and isinstance(row[self._layout.columns["work"][0]], float):
            if is_explicit:
                raise InputError(
                    f"{location}: the work {text} is stored as a number, and so equals {text}0; "
                    "format that column as text and check its ids, or pass --column work="
                )
            self.numeric_work_ids[location] = text
        return is_explicit or text.casefold().replace(".", "") not in _PLACEHOLDER_OBJECT_NUMBERS

    def _parse_label(self, values: dict[str, list[str]], row: Row, location: str) -> str:
        artist = values["artist"][0]
        # MoMA separates both the artists and their ids with commas.
        if (id_count := "".join(values.get("artist_id", ())).count(",") + 1) > 1:
            names = [name.strip() for name in artist.split(",")]
            artist = (
                ARTIST_SEPARATOR.join(names) if len(names) == id_count else f"{artist} (and others)"
            )
        for index in self._display_indices:
            text = get_cell_text(row, index)
            if text and is_other_artist_name(extract_display_name(text), artist):
                self.other_artists[location] = text
        qualifiers, attributions = values.get("qualifier", ()), values.get("attribution", ())
        if not qualifiers and not attributions:
            return artist
        return compose_label(artist, tuple(qualifiers), tuple(attributions))

    def _read_values(self, row: Row, name: str) -> list[str]:
        """Return the non-empty cells of the field `name`."""
        empty_values = _NULL_VALUES if name in _FREE_TEXT_FIELDS else _PLACEHOLDERS
        values = []
        for index in self._layout.columns[name]:
            if (text := get_cell_text(row, index)).casefold() in empty_values:
                continue
            if self._header_keys[index] in _DISPLAY_HEADERS:
                text = extract_display_name(text)
            elif self._header_keys[index].endswith("tab"):  # EMu puts each value on its own line.
                text = ARTIST_SEPARATOR.join(str(row[index]).splitlines())
            values.append(text)
        return values


def omit_metadata(row: CatalogRow) -> dict[str, object]:
    """Return the fields on which two rows of one image must agree."""
    return {name: value for name, value in row.items() if name != "metadata"}


def _select_metadata_columns(layout: CatalogLayout) -> dict[str, int]:
    """Map a unique name to the index of each column of metadata."""
    field_indices = {index for name in _IMAGE_FIELDS for index in layout.columns.get(name, ())}
    indices: dict[str, int] = {}
    for index, header in enumerate(layout.headers):
        if index not in field_indices and (name := " ".join(header.split())):
            indices[f"{name} (column {index + 1})" if name in indices else name] = index
    return indices


def _parse_split(text: str, location: str) -> Split:
    if (split := _SPLITS.get(normalize_label(text))) is None:
        raise InputError(
            f"{location} has the split {text!r}; write train, validation or test, or pass "
            "--column split= to ignore the column"
        )
    return split
