"""Read the physical size and scale from a catalogue row's columns."""

import math
import re
from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import TypedDict

from artauth.datasets.catalog.measurements import (
    AmbiguousNumberError,
    Size,
    convert_to_cm,
    find_frame_sizes,
    is_painting_part,
    parse_dimensions,
    parse_number,
    parse_unit,
    split_length,
)
from artauth.errors import InputError

SIDE_FIELDS = ("width_cm", "height_cm")

_MPP_UNIT = re.compile(r"\s*(?:mpp|(?:[µμu]m|microns?)(?:\s*/\s*(?:px|pixel))?)$", re.IGNORECASE)
_UNKNOWN_SIZES = {"", "unknown", "variable", "various", "n.a.", "n.d.", "none", "–", "—"}
_TOLERANCE = 0.02


def is_unit_cell(text: str) -> bool:
    """Return whether `text` is only a unit, as in a units row under the header."""
    return bool(parse_unit(text) or _MPP_UNIT.match(text.strip("()[]")))


class SizeFields(TypedDict, total=False):
    """The fields of `ImageRecord` that give its scale."""

    width_cm: float
    height_cm: float
    mpp: float
    is_object_size: bool


def discard_object_size(fields: SizeFields) -> bool:
    """Remove the size from `fields` if it is the whole object's, and return whether it was."""
    if is_object_size := fields.pop("is_object_size", False):
        fields.pop("width_cm", None)
        fields.pop("height_cm", None)
    return is_object_size


@dataclass
class SizeParser:
    """Parses the size fields of rows.

    `column_units` has the unit of each side column that states one. `explicit_fields` are known to
    describe the image, and not the whole object. `unread` maps the location of each row whose size
    cannot be read to its text.
    """

    column_units: Mapping[str, str]
    dimensions_header: str
    explicit_fields: Set[str]
    unread: dict[str, str] = field(default_factory=dict)
    _first_errors: dict[str, InputError] = field(default_factory=dict)
    _valid_fields: set[str] = field(default_factory=set)

    def parse(self, texts: Mapping[str, str], location: str) -> SizeFields:
        """Return the scale that `texts`, the cells of one row by field, state."""
        width, height, mpp = (
            self._parse_value(name, texts, location) for name in (*SIDE_FIELDS, "mpp")
        )
        dimensions, is_object_size = texts.get("dimensions", ""), False
        if (width or height) and self.explicit_fields.isdisjoint(SIDE_FIELDS):
            size = parse_dimensions(dimensions, self.dimensions_header) if dimensions else None
            if size and _matches_size(height, width, size):
                is_object_size = True
            elif self._is_frame_size(height, width, dimensions):
                width = height = 0
            else:
                is_object_size = "units" in texts or "measured_part" in texts
        if dimensions and not (width or height or mpp):
            if size := parse_dimensions(dimensions, self.dimensions_header):
                height, width = size
                is_object_size = "dimensions" not in self.explicit_fields
            else:
                self.unread.setdefault(location, dimensions)
        if (part := texts.get("measured_part")) and not is_painting_part(part):
            self.unread.setdefault(location, part)
            width = height = 0

        fields: SizeFields = {"mpp": mpp} if mpp else {}
        if width:
            fields["width_cm"] = width
        if height:
            fields["height_cm"] = height
        if is_object_size and (width or height):
            fields["is_object_size"] = True
        return fields

    def check_columns(self) -> None:
        """Raise `InputError` if a side column has invalid values and no valid one."""
        for name, error in self._first_errors.items():
            if name not in self._valid_fields:
                raise error

    def _is_frame_size(self, height: float, width: float, dimensions: str) -> bool:
        frame_sizes = find_frame_sizes(dimensions, self.dimensions_header) if dimensions else []
        return any(_matches_size(height, width, size) for size in frame_sizes)

    def _parse_value(self, name: str, texts: Mapping[str, str], location: str) -> float:
        """Return the value of the field `name`, or 0 if it is unknown."""
        if (text := texts.get(name, "")).casefold() in _UNKNOWN_SIZES:
            return 0
        try:
            number, unit = split_length(_MPP_UNIT.sub("", text) if name == "mpp" else text)
            self._valid_fields.add(name)
            if name == "mpp":
                if unit:
                    raise ValueError("is not in micrometers per pixel; convert it")
                return float(parse_number(number))
            unit = unit or self.column_units.get(name) or parse_unit(texts.get("units", ""))
            if unit or not parse_number(number):
                return convert_to_cm(number, unit or "cm")
        except ValueError as cause:
            error = InputError(f"{location}: {name} {text!r} {cause}")
            if name == "mpp" or (
                name in self.column_units and isinstance(cause, AmbiguousNumberError)
            ):
                raise error from None
            if name in self.column_units:
                self._first_errors.setdefault(name, error)
        self.unread.setdefault(location, text)
        return 0


def _matches_size(height: float, width: float, size: Size) -> bool:
    """Return whether those of `height` and `width` that are not 0 equal the sides of `size`."""
    sides = zip((height, width), size, strict=True)
    return all(math.isclose(side, expected, rel_tol=_TOLERANCE) for side, expected in sides if side)
