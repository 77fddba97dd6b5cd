"""Parse physical lengths, and the free-text dimensions of museum catalogues."""

import math
import re
import unicodedata
from fractions import Fraction
from functools import lru_cache

Size = tuple[float, float]
"""Height and width, in centimeters."""

CM_PER_UNIT = {
    **dict.fromkeys(["mm", "millimeters", "millimetres"], Fraction(1, 10)),
    **dict.fromkeys(["cm", "cms", "centimeters", "centimetres"], Fraction(1)),
    **dict.fromkeys(["m", "meters", "metres"], Fraction(100)),
    **dict.fromkeys(["in", "ins", "inch", "inches", '"'], Fraction(254, 100)),
    **dict.fromkeys(["ft", "feet"], Fraction(3048, 100)),
}
_IMPERIAL_UNITS = {"in", "ins", "inch", "inches", '"', "ft", "feet"}
_UNIT = rf"(?:{'|'.join(sorted(CM_PER_UNIT, key=len, reverse=True))})(?![a-wyz])"
_NUMBER = r"(?:(?:\d{1,4}[ -])?\d\d?/[1-9]\d?|(?:\d{0,20}[.,]\d{1,60}|\d{1,20})(?:e[+-]?\d\d?)?)"
# Digit grouping is certain if it uses spaces, or if the other mark follows as the decimal mark.
_GROUPED_DIGITS = re.compile(
    r"(?<![\d.,])([1-9]\d{0,2})(?:,(?=\d{3}\.\d)|\.(?=\d{3},\d)| (?=\d{3}\b))"
)
_LENGTH = re.compile(
    rf"(?:(?:ca?|circa|about|approx)\.? ?|~)?({_NUMBER}) ?({_UNIT})?\.?"
    rf"(?: ?\({_NUMBER} ?{_UNIT}\.?\))?"  # The same length in another unit.
)
_SIDE = rf"({_NUMBER}) ?(?:({_UNIT})\.?)?"
_PRODUCT = re.compile(rf"{_SIDE} ?x ?{_SIDE}(?: ?x ?{_SIDE})?")
_SIDE_IN_TWO_UNITS = rf"[.:]? ?({_NUMBER} ?{_UNIT})\.?(?: \(({_NUMBER} ?{_UNIT})\.?\))?"
_NAMED_SIDES = re.compile(
    rf"\b(?:h|height){_SIDE_IN_TWO_UNITS}[ ,;x]+(?:w|width){_SIDE_IN_TWO_UNITS}"
)
_LETTERED_SIDES = re.compile(
    rf"\b([hw])\.? ?({_NUMBER}(?: ?{_UNIT})?) ?x ?(?!\1)[hw]\.? ?({_NUMBER}) ?({_UNIT})"
)
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,/])([1-9]) (?=\d{3}\b)")
_SEGMENT_BOUNDARY = re.compile(
    r"[\r\n;|]+|(?:(?<=[mn).\"]), |(?<=[cm]m) |(?<=\)) )(?=[a-z][a-z ]*(?:\([^()]*\))?:)"
)
_AXIS_ORDER = re.compile(
    r"\b(?:h|height|(w|width)) ?x ?(?:w|width|h|height)(?: ?x ?(?:d|depth))?\b"
)
_FRAME = re.compile(
    r"\b(?:frame|framed|mount|mounted|mounting|mat|matted|rahmen|rahmenmass|lijst)\b"
)
_UNFRAMED = re.compile(r"\b(?:without|excluding|no|ohne|zonder) (?:frame|rahmen|lijst)\b")
_PAINTING_WORDS = {
    "approx", "bildmass", "board", "c", "ca", "canvas", "confirmed", "dimensions", "image",
    "original", "oval", "overall", "painted", "painting", "panel", "sheet", "sight", "size",
    "support", "surface", "unframed",
}  # fmt: skip
_CONVERSION_TOLERANCE = 0.05
_SIZE_TOLERANCE = 0.02
_CACHE_SIZE = 16_384


class AmbiguousNumberError(ValueError):
    """A number's separator may be a decimal mark or group thousands."""


def parse_unit(text: str) -> str | None:
    """Return the length unit that `text` consists of, as in "(cm)" or "in cm", or None."""
    unit = text.casefold().strip("()[]. ").removeprefix("in ")
    return unit if unit in CM_PER_UNIT else None


def find_header_unit(header: str) -> str | None:
    """Return the length unit that `header` ends with, as in "Width (mm)" or "WIDTHIN"."""
    match = re.search(rf"(?:[\W_]|width|height|in)({_UNIT})\W*$", header.casefold())
    return match[1] if match else None


@lru_cache(maxsize=_CACHE_SIZE)
def split_length(text: str) -> tuple[str, str | None]:
    """Return the number and the unit, if any, of `text`. Raise `ValueError` with the cause."""
    if not (match := _LENGTH.fullmatch(_GROUPED_DIGITS.sub(r"\1", _normalize_text(text)))):
        raise ValueError(
            "is not one positive length, such as 45.5 cm; correct it or leave it empty"
        )
    return match[1], match[2]


def parse_number(text: str) -> Fraction:
    """Parse a decimal or a mixed fraction. Raise `ValueError` if a comma is ambiguous."""
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise AmbiguousNumberError("may be a decimal or thousands; write it with a point")
    terms = re.split("[ -]", text) if "/" in text else [text.replace(",", ".")]
    return sum(map(Fraction, terms), Fraction())


@lru_cache(maxsize=_CACHE_SIZE)
def convert_to_cm(number: str, unit: str) -> float:
    """Return `number` of `unit` in centimeters. Raise `ValueError` if it is ambiguous."""
    if CM_PER_UNIT[unit] < 1 and re.fullmatch(r"[1-9]\.\d{3}", number):
        raise AmbiguousNumberError("may be a decimal or thousands of millimeters; write it in cm")
    return float(parse_number(number) * CM_PER_UNIT[unit])


def parse_dimensions(text: str, header: str = "") -> Size | None:
    """Return the unframed size that `text` states as height x width, or None if it is uncertain.

    It is uncertain without a unit, with only a frame's size, or with several different sizes.
    `header` may state the unit, or the order width x height.
    """
    header_unit, header_order = _parse_unit_and_axis_order(header)
    sizes = []
    for segment in _split_segments(text):
        products = list(_PRODUCT.finditer(segment))
        if _FRAME.search(segment) if products else re.search(r"\d", segment):
            continue
        if not is_painting_part(_AXIS_ORDER.sub(" ", _remove_matches(segment, products))):
            return None
        if not products:
            continue
        if not (size := _parse_size_matches(products, header_unit)):
            return None
        order = _AXIS_ORDER.search(segment) or header_order
        sizes.append((size[1], size[0]) if order and order[1] else size)
    return sizes[0] if sizes and _are_close(sizes, _SIZE_TOLERANCE) else None


def find_frame_sizes(text: str, header: str = "") -> list[Size]:
    """Return the sizes of frames and mounts in `text`, which is as for `parse_dimensions`."""
    segments = filter(_FRAME.search, _split_segments(text))
    products = filter(None, (list(_PRODUCT.finditer(segment)) for segment in segments))
    sizes = (
        _parse_size_matches(matches, _parse_unit_and_axis_order(header)[0]) for matches in products
    )
    return [size for size in sizes if size]


@lru_cache(maxsize=_CACHE_SIZE)
def is_painting_part(text: str) -> bool:
    """Return whether `text`, such as "support", names the whole painting without its frame."""
    return _PAINTING_WORDS.issuperset(re.findall(r"\w+", text.casefold()))


@lru_cache(maxsize=_CACHE_SIZE)
def _parse_unit_and_axis_order(header: str) -> tuple[str | None, re.Match[str] | None]:
    """Return the unit and the axis order that `header` states."""
    return find_header_unit(header), _AXIS_ORDER.search(_normalize_text(header))


def _split_segments(text: str) -> list[str]:
    """Return the normalized parts of `text`, each of which describes one measured part."""
    text = _SPACED_THOUSANDS.sub(r"\1", re.sub(r":\s+", ": ", _normalize_text(text)))
    if "w" in text:  # Each of these patterns needs one, and most texts have none.
        text = _NAMED_SIDES.sub(_format_named_sides, text)
        text = _LETTERED_SIDES.sub(_format_lettered_sides, text)
    return _SEGMENT_BOUNDARY.split(_UNFRAMED.sub("unframed", text))


def _remove_matches(text: str, matches: list[re.Match[str]]) -> str:
    for match in reversed(matches):
        text = f"{text[: match.start()]} {text[match.end() :]}"
    return text


def _parse_size_matches(products: list[re.Match[str]], default_unit: str | None) -> Size | None:
    """Return the one size that `products` state in different units. Metric is preferred."""
    sizes: list[Size] = []
    for match in products:
        height, height_unit, width, width_unit, _, depth_unit = match.groups()
        if not (unit := width_unit or depth_unit or height_unit or default_unit):
            return None
        try:
            size = (
                convert_to_cm(height, height_unit or unit),
                convert_to_cm(width, unit),
            )
        except ValueError:
            return None
        sizes.insert(len(sizes) if unit in _IMPERIAL_UNITS else 0, size)
    return sizes[0] if all(sizes[0]) and _are_close(sizes, _CONVERSION_TOLERANCE) else None


def _format_named_sides(named_sides: re.Match[str]) -> str:
    height, converted_height, width, converted_width = named_sides.groups()
    if converted_height and converted_width:
        return f"{height} x {width} ({converted_height} x {converted_width})"
    return f"{height} x {width}"


def _format_lettered_sides(lettered_sides: re.Match[str]) -> str:
    first_axis, first, second, unit = lettered_sides.groups()
    return f"{first} x {second} {unit}" + " (w x h)" * (first_axis == "w")


def _are_close(sizes: list[Size], tolerance: float) -> bool:
    sides = zip(*sizes, strict=True)
    return all(math.isclose(min(side), max(side), rel_tol=tolerance) for side in sides)


def _normalize_text(text: str) -> str:
    """Return `text` in lower case, with ASCII fractions, inch marks and multiplication signs."""
    if not text.isascii():
        text = re.sub("(?=[¼-¾⅐-⅞])", " ", text).replace("″", '"').replace("”", '"')
        text = unicodedata.normalize("NFKC", text).replace("×", "x").replace("⁄", "/")
    return re.sub(r"[ \t]{2,}|\t", " ", text.casefold()).strip()
