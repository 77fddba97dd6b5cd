"""The `canvas` option, and the result fields that report which part of an image was used."""

import math
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from artauth.errors import InputError

Point = tuple[float, float]
Corners = tuple[Point, Point, Point, Point]
"""Top left, top right, bottom right and bottom left, as (x, y) in pixels of the upright image."""

type CanvasOption = str | Iterable[Iterable[float]]
"""`"auto"`, `"off"`, `"x1,y1,x2,y2,x3,y3,x4,y4"` or four (x, y) pairs."""

type CanvasSetting = Literal["auto", "off"] | Corners
"""A validated `CanvasOption`. Coordinates that are all at most 1 are fractions of the image."""


class CanvasFields(BaseModel):
    """The fields that every result about a painting has."""

    canvas: Corners | None = Field(
        default=None,
        description="The canvas's top left, top right, bottom right and bottom left corners, as "
        "[x, y] in pixels of the upright image. Null if the whole image was used.",
    )
    painting_count: int = Field(
        default=1, description="The number of paintings in view. The result is for the main one."
    )

    @property
    def canvas_location(self) -> CanvasLocation:
        return CanvasLocation(self.canvas, self.painting_count)


class CanvasLocation(NamedTuple):
    """The values of `CanvasFields`. The default is the whole image."""

    canvas: Corners | None = None
    painting_count: int = 1

    def describe(self) -> str:
        """Return a clause that says how the image was cropped, or "" if it was not."""
        if self.canvas is None:
            return ""
        corners = format_corners(self.canvas)
        if self.painting_count == 1:
            return f"cropped to the canvas at {corners}"
        return f"{self.painting_count} paintings are in view; cropped to the main one at {corners}"


def format_corners(corners: Corners) -> str:
    """Return `corners` in the syntax of `--canvas`."""
    return ",".join(f"{value:.10g}" for point in corners for value in point)


def parse_canvas(option: CanvasOption) -> CanvasSetting:
    """Validate `option`. Raise `InputError` unless it is a mode or a convex, clockwise polygon."""
    if isinstance(option, str) and (mode := option.strip().lower()) in ("auto", "off"):
        return "auto" if mode == "auto" else "off"
    try:
        if isinstance(option, str):
            x1, y1, x2, y2, x3, y3, x4, y4 = map(float, re.findall(r"[^\s,;()\[\]]+", option))
        else:
            (x1, y1), (x2, y2), (x3, y3), (x4, y4) = (map(float, point) for point in option)
    except TypeError, ValueError:
        raise InputError(
            f"canvas={option!r:.80} is invalid; pass auto, off, or the four corners as "
            "x1,y1,x2,y2,x3,y3,x4,y4, clockwise from the top left"
        ) from None
    corners = (x1, y1), (x2, y2), (x3, y3), (x4, y4)
    if not all(0 <= value < math.inf for point in corners for value in point):
        raise InputError(
            f"canvas={format_corners(corners)} has a negative or non-finite coordinate; pass "
            "pixels, or fractions of the width and height"
        )
    if not is_convex_clockwise(corners):
        raise InputError(
            f"canvas={format_corners(corners)} is not a convex, clockwise quadrilateral; pass the "
            "top left, top right, bottom right and bottom left corners, in that order"
        )
    return corners


def is_convex_clockwise(corners: Corners) -> bool:
    """Return whether every turn of the polygon is clockwise, with y pointing down."""
    triples = ((corners[index - 2], corners[index - 1], corners[index]) for index in range(4))
    return all(
        (x2 - x1) * (y3 - y2) > (y2 - y1) * (x3 - x2) for (x1, y1), (x2, y2), (x3, y3) in triples
    )
