"""The fields of a catalogue, and the headers that are recognized for each."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from artauth.datasets.labels import normalize_label
from artauth.errors import InputError


def _append_units(*names: str) -> list[str]:
    units = ["cm", "in cm", "mm", "in mm", "in", "inches", "in inches"]
    return [f"{name} {unit}" for name in names for unit in units]


ARTIST_HEADERS = [
    "artist", "artist name", "artist display name", "artist title", "artists", "painter", "maker",
    "artist/maker", "primary creator/maker", "primary maker", "principalOrFirstMaker",
    "CreCreatorLocal", "CreCreatorLocal_tab", "Künstler", "Künstler/in", "vervaardiger", "artiste",
    "artista",
]  # fmt: skip
"""The headers that can only mean the artist. An "author" may be whoever wrote the labels."""
CLASS_HEADERS = ["label", "class"]
"""In a museum's export, these may instead hold the wall text and the type of object."""

# In order of precedence.
HEADERS = {
    "path": [
        "path", "file path", "image path", "file name", "image file", "file", "image", "jpg link",
        "image file name", "image name", "media file", "media file name", "local path",
        "reproduction.reference", "MulIdentifier", "Dateiname", "bestandsnaam",
    ],
    "directory": [],
    "artist": [
        *ARTIST_HEADERS, "label", "author", "creator", "class", "creator name", "creators",
        "constituent", "constituents", "ObjPerAssociationRef", "auteur", "autore", "attribution",
        "artist display", "attribution inverted",
    ],
    "artist_id": ["constituent id"],
    "qualifier": [
        "qualifier", "artist role", "artist prefix", "artist qualifier", "attribution qualifier",
        "attribution type", "creator qualifier",
        "creator role", "maker role", "primary creator/maker role",
        "CreRole", "CreRole_tab", "CreCreatorAttribution_tab",
    ],
    "attribution": ["attribution", "artist display", "artist suffix", "role", "prefix", "suffix"],
    "work": [
        "work", "work id", "object number", "object no", "inventory number", "inventory no",
        "inv no", "main reference number", "ObjObjectNumberTxt", "ObjObjectNumberVrt",
        "objectnummer", "Inventarnummer", "Inv.-Nr.", "numéro d'inventaire", "accession number",
        "accession no", "accession num", "accession #", "TitAccessionNo", "object id",
    ],
    "group": ["group", "patient", "patient id"],
    "split": ["split"],
    "title": ["title", "name/title", "TitMainTitle", "ObjTitleTxt", "ObjObjectTitleVrt"],
    "captured": ["captured"],
    "area": ["area"],
    "width_cm": [
        *_append_units("width", "unframed width", "Breite", "breedte", "largeur"),
        "width", "PhyWidth", "PhyWidth_tab", "Breite", "breedte", "largeur",
    ],
    "height_cm": [
        *_append_units("height", "unframed height", "Höhe", "hoogte", "hauteur"),
        "height", "PhyHeight", "PhyHeight_tab", "Höhe", "hoogte", "hauteur",
    ],
    "units": ["units", "unit", "measurement unit", "PhyUnitLength", "PhyUnitLength_tab", "Einheit"],
    "measured_part": ["measured part", "PhyType", "PhyType_tab"],
    "dimensions": [
        *_append_units("dimensions"), "dimensions", "measurements", "measurement description",
        "dimension.free", "ObjDimensionTxt", "Maße", "afmetingen",
    ],
    "mpp": ["mpp"],
    "regions": ["regions", "mask", "annotations"],
}  # fmt: skip
MULTI_COLUMN_FIELDS = {"qualifier", "attribution"}
"""Every column that matches one of these is read. Any other field uses one column."""

_FIELD_ALIASES = {"label": "artist"}


@lru_cache(maxsize=1024)
def normalize_header(header: str) -> str:
    """Return the comparison key of `header`: without case, accents, spaces or punctuation."""
    return re.sub(r"[\s()\[\]*:/.-]", "", normalize_label(header))


def is_header_among(header: str, headers: Iterable[str]) -> bool:
    """Return whether `header` equals one of `headers`, once both are normalized."""
    return normalize_header(header) in map(normalize_header, headers)


_HEADER_KEYS = {field: list(map(normalize_header, names)) for field, names in HEADERS.items()}


class ColumnMatcher:
    """Matches headers to fields. `overrides` maps a field to its header, or to "" to ignore it."""

    def __init__(self, overrides: Mapping[str, str]) -> None:
        self.overrides = {
            _FIELD_ALIASES.get(field, field): header.strip() for field, header in overrides.items()
        }
        if unknown := sorted(self.overrides.keys() - HEADERS.keys()):
            raise InputError(
                f"--column has the unknown field {unknown[0]!r}; use one of {', '.join(HEADERS)}"
            )
        mapped = {
            field: [normalize_header(header)] if header else []
            for field, header in self.overrides.items()
        }
        reserved = {key for keys in mapped.values() for key in keys}
        self._keys = {
            field: mapped.get(field, [key for key in keys if key not in reserved])
            for field, keys in _HEADER_KEYS.items()
        }

    def is_candidate(self, header: str) -> bool:
        """Return whether `header` matches any field."""
        return bool(self.find_candidates([header]))

    def find_candidates(self, headers: Sequence[str]) -> dict[str, list[int]]:
        """Map each matched field to its indices in `headers`, in order of precedence."""
        indices: dict[str, list[int]] = {}
        for index, header in enumerate(headers):
            indices.setdefault(normalize_header(header), []).append(index)
        return {
            field: candidates
            for field, keys in self._keys.items()
            if (candidates := [index for key in keys for index in indices.get(key, ())])
        }


def format_column_hint(field: str) -> str:
    """Return the fix for a catalogue without a column for `field`, with the accepted headers."""
    return f"pass --column {field}=HEADER, or use one of these headers: {', '.join(HEADERS[field])}"
