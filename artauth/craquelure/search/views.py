"""The parts of a photograph with which to search, cheapest first."""

from collections.abc import Callable, Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np

from artauth.canvas.finder import find_canvases
from artauth.canvas.geometry import Points
from artauth.canvas.rectification import compute_canvas_transform, crop_to_canvas
from artauth.craquelure.filters import convert_to_gray
from artauth.features.homography import compute_overlap_fraction
from artauth.features.pictures import Matrix, Picture, compute_resize_matrix
from artauth.imaging.formats.memory import open_array
from artauth.imaging.reader import ImageReader, RgbArray

_DECODED_SIDE = 1280
_WHOLE_SIDES = (256, 128, 64)
"""The smaller sides give a detail the scale that it has in its reference."""
_CANVAS_SIDES = (160,)
_FINE_SIDE = 448
_MAX_CANVASES = 24
_MIN_COVERED_FRACTION = 0.2


class View(NamedTuple):
    """A `picture` of the photograph or of a part, and the map from its pixels to the photograph."""

    picture: Picture
    matrix: Matrix


def iterate_views(
    reader: ImageReader, get_found_outlines: Callable[[], list[Points]]
) -> Iterator[View]:
    """Yield the whole photograph, each canvas in it, and then the whole at a higher resolution.

    `get_found_outlines` returns those of the pictures found so far. Covered views are skipped.
    """
    pixels = reader.read_within(_DECODED_SIDE)
    to_photograph = compute_resize_matrix(pixels.shape, (reader.height, reader.width))
    scale = np.diag(to_photograph)[:2]

    def compute_covered_fraction(outline: Points) -> float:
        return sum(
            compute_overlap_fraction(outline * scale, found) for found in get_found_outlines()
        )

    yield _create_view(pixels, _WHOLE_SIDES, to_photograph)
    whole = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], float) * pixels.shape[1::-1]
    if compute_covered_fraction(whole) > 1 - _MIN_COVERED_FRACTION:
        return
    decoded = open_array(pixels)
    for corners in find_canvases(decoded)[:_MAX_CANVASES]:
        if compute_covered_fraction(np.array(corners)) < 0.5:
            canvas = crop_to_canvas(decoded, corners)
            size = canvas.compute_fit_size(2 * _CANVAS_SIDES[0])
            matrix = to_photograph @ compute_canvas_transform(corners, size)
            yield _create_view(canvas.read(*size), _CANVAS_SIDES, matrix)
    has_more_pixels = sqrt(pixels.size / 3) > _WHOLE_SIDES[0]
    if has_more_pixels and compute_covered_fraction(whole) < _MIN_COVERED_FRACTION:
        yield _create_view(pixels, (_FINE_SIDE,), to_photograph)


def _create_view(pixels: RgbArray, sides: tuple[int, ...], to_photograph: Matrix) -> View:
    picture = Picture.from_gray(convert_to_gray(pixels), sides)
    return View(picture, to_photograph @ compute_resize_matrix(picture.gray.shape, pixels.shape))
