"""Refine a canvas estimate: segment rectified views of it, then align its sides with edges."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.canvas.geometry import (
    UNIT_SQUARE,
    Homography,
    Points,
    compute_homography,
    compute_iou,
    create_scaling,
    transform_points,
    warp_pixels,
)
from artauth.canvas.masks import find_regions, intersect_sides
from artauth.canvas.network import INPUT_SIZE, ZOOM_FILL, ZOOM_MARGIN, CanvasNetwork
from artauth.imaging.reader import RgbArray

_ZOOMED_CORNERS = UNIT_SQUARE * (1 - 2 * ZOOM_MARGIN) + ZOOM_MARGIN
_ZOOM_COUNT = 3
_CONVERGED_IOU = 0.95

_STRIP_COLUMN_COUNT = 40
_SAMPLES_PER_COLUMN = 4
_STRIP_STEP = 0.005
_SEARCH_STEP_COUNT = 20
"""Each end of a side moves by up to this many steps, which are fractions of the canvas's size."""
_EDGE_WEIGHT = 2.0


class Refinement(NamedTuple):
    """Corners as fractions of the image, and the mask's mean probability inside them."""

    corners: Points
    confidence: float


class _Mask(NamedTuple):
    """Canvas probabilities from 0 to 255, and the homography from the image's fractions to them."""

    probabilities: NDArray[np.uint8]
    from_image: Homography


def refine_corners(network: CanvasNetwork, pixels: RgbArray, corners: Points) -> Refinement | None:
    """Return a better estimate than `corners`, or None if a zoomed view shows no canvas there.

    Corners are fractions of the width and height of `pixels`.
    """
    masks = []
    for index in range(_ZOOM_COUNT):
        to_image = compute_homography(_ZOOMED_CORNERS, corners)
        flip = np.s_[:, :: (-1) ** (index + 1)]  # A mirrored view has different errors.
        logits = network.segment(_render_zoomed_view(pixels, to_image)[flip])[0][flip]
        regions = [(compute_iou(r.corners, _ZOOMED_CORNERS), r) for r in find_regions(logits)]
        if not regions:
            return None
        iou, region = max(regions, key=lambda pair: pair[0])
        upsampled = cv2.resize(logits, (INPUT_SIZE, INPUT_SIZE))
        probabilities = (127.5 + 127.5 * np.tanh(upsampled / 2)).astype(np.uint8)
        masks.append(
            _Mask(probabilities, compute_homography(corners, _ZOOMED_CORNERS * INPUT_SIZE))
        )
        corners = transform_points(to_image, region.corners)
        if not cv2.isContourConvex(corners.astype(np.float32)):
            return None
        if index and iou > _CONVERGED_IOU:
            break
    sides = [_align_side(pixels, masks[-2:], np.roll(corners, -side, axis=0)) for side in range(4)]
    return Refinement(intersect_sides(np.array(sides)), region.confidence * region.fill)


def _render_zoomed_view(pixels: RgbArray, to_image: Homography) -> RgbArray:
    side = 2 * INPUT_SIZE
    to_pixels = create_scaling(pixels.shape[1::-1]) @ to_image @ create_scaling(1 / side)
    view = warp_pixels(pixels, to_pixels, (side, side), fill=ZOOM_FILL)
    view_size = INPUT_SIZE, INPUT_SIZE
    return np.asarray(cv2.resize(view, view_size, interpolation=cv2.INTER_AREA), np.uint8)


def _align_side(pixels: RgbArray, masks: list[_Mask], corners: Points) -> NDArray[np.float64]:
    """Return the line near the first side that best separates `masks` and follows an edge."""
    row_count, column_count = 2 * _SEARCH_STEP_COUNT + 3, _STRIP_COLUMN_COUNT
    strip_size = column_count * _SAMPLES_PER_COLUMN, row_count
    from_strip = compute_homography(UNIT_SQUARE, corners) @ create_scaling(
        (0.9 / strip_size[0], _STRIP_STEP), (0.05, -row_count / 2 * _STRIP_STEP)
    )

    def sample_strip(image: NDArray[np.uint8], from_image: Homography) -> NDArray[np.float64]:
        strip = warp_pixels(image, from_image @ from_strip, strip_size)
        return np.asarray(strip.reshape(row_count, column_count, _SAMPLES_PER_COLUMN, -1).mean(2))

    colors = np.log(sample_strip(pixels, create_scaling(pixels.shape[1::-1])) + 40)
    edges = np.sqrt(np.linalg.norm(colors[2:] - colors[:-2], axis=2))
    votes = np.mean([sample_strip(*mask)[1:-1, :, 0] for mask in masks], axis=0) / 255 - 0.5
    scores = _EDGE_WEIGHT * edges - (votes.cumsum(axis=0) - votes / 2)
    cells = _list_line_cells(len(scores), column_count)
    start, stop = cells[np.argmax(scores.take(cells).sum(axis=1)), [0, -1]] // column_count
    ends = transform_points(from_strip, [[0, start + 1.5], [strip_size[0], stop + 1.5]])
    return np.asarray(np.cross(*np.c_[ends, [1, 1]]))


@cache
def _list_line_cells(row_count: int, column_count: int) -> NDArray[np.intp]:
    """Return the flat indices of every straight line from a grid's first column to its last."""
    starts, stops = np.indices((row_count, row_count)).reshape(2, -1)
    rows = np.linspace(starts, stops, column_count, axis=1).round()
    return np.ascontiguousarray(rows * column_count + np.arange(column_count), np.intp)
