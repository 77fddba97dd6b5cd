"""Locate the paintings in an image with the shipped network. Imports neither Ray nor torch."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.canvas.geometry import (
    Points,
    compute_area,
    compute_iou,
    compute_side_lengths,
    round_corners,
)
from artauth.canvas.masks import Region, find_regions
from artauth.canvas.network import INPUT_SIZE, CanvasNetwork, load_shipped_network
from artauth.canvas.rectification import crop_to_canvas
from artauth.canvas.refinement import refine_corners
from artauth.canvas.schemas import (
    CanvasLocation,
    CanvasSetting,
    Corners,
    format_corners,
    is_convex_clockwise,
)
from artauth.errors import UnreadableImageError
from artauth.imaging.reader import ImageReader

_MIN_SIDE_PIXELS = 8
_MIN_IMAGE_SIDE = 64
_WORKING_SIZE = 480
_MIN_SURROUND_LOGIT = 0.0
_CERTAIN_SURROUND_LOGIT = 2.0
_CORE_LOGIT = 1.2
_MIN_OUTLINE_FILL = 0.85
_MIN_OUTLINE_IOU = 0.6
_MAX_ATTEMPTS = 2
_CENTRALITY_WEIGHT = 5
_MIN_OTHER_CONFIDENCE = 0.91
_MAX_OTHER_ELONGATION = 4
_MIN_OTHER_RELATIVE_AREA = 0.05


class _CropLimits(NamedTuple):
    min_confidence: float
    max_area: float
    min_mask_share: float


_LIMITS_IF_CERTAIN = _CropLimits(min_confidence=0.55, max_area=0.9, min_mask_share=0)
_LIMITS_IF_UNCERTAIN = _CropLimits(min_confidence=0.9, max_area=0.77, min_mask_share=0.7)
"""If a surround is only likely, a crop needs a sharply defined canvas with a wide margin,
which accounts for most of the mask."""


def read_canvas(
    reader: ImageReader, setting: CanvasSetting = "auto"
) -> tuple[ImageReader, CanvasLocation]:
    """Return a reader of the rectified main painting, and its location in `reader`."""
    location = locate_canvas(reader, setting)
    return crop_to_canvas(reader, location.canvas), location


def locate_canvas(reader: ImageReader, setting: CanvasSetting = "auto") -> CanvasLocation:
    """Return the location that `setting` specifies, or for "auto" that of the main painting.

    Raises `UnreadableImageError` if the corners in `setting` do not fit this image.
    """
    if setting == "off":
        return CanvasLocation()
    if setting == "auto":
        canvases = find_canvases(reader)
        return CanvasLocation(canvases[0], len(canvases)) if canvases else CanvasLocation()
    points, size = np.array(setting), (reader.width, reader.height)
    if points.max() <= 1:
        points = points * size
    if (points > size).any():
        raise UnreadableImageError(
            f"canvas={format_corners(setting)} extends outside its {size[0]} x {size[1]} pixels; "
            "pass corners inside the upright image"
        )
    if compute_side_lengths(points).min() < _MIN_SIDE_PIXELS:
        raise UnreadableImageError(
            f"canvas={format_corners(setting)} has a side shorter than {_MIN_SIDE_PIXELS} pixels; "
            "pass pixels, or fractions from 0 to 1"
        )
    return CanvasLocation(round_corners(points))


def find_canvases(reader: ImageReader, network: CanvasNetwork | None = None) -> list[Corners]:
    """Return every painting in view, the main one first, or [] for a slide or a clean image.

    Only the main painting's corners are refined. `network` replaces the shipped one.
    """
    size = reader.width, reader.height
    if reader.is_slide or reader.mpp or min(size) < _MIN_IMAGE_SIDE:
        return []
    network = network or load_shipped_network()
    pixels = reader.read_within(_WORKING_SIZE)
    thumbnail = cv2.resize(pixels, (INPUT_SIZE, INPUT_SIZE), interpolation=cv2.INTER_AREA)
    logits, surround_logit = network.segment(np.asarray(thumbnail, np.uint8))
    if surround_logit < _MIN_SURROUND_LOGIT:
        return []
    is_certain = surround_logit > _CERTAIN_SURROUND_LOGIT
    limits = _LIMITS_IF_CERTAIN if is_certain else _LIMITS_IF_UNCERTAIN
    regions = sorted(_find_separate_regions(logits), key=_compute_prominence, reverse=True)
    for index, region in enumerate(regions[:_MAX_ATTEMPTS]):
        refinement = refine_corners(network, pixels, region.corners)
        if refinement is None or refinement.confidence < limits.min_confidence:
            continue
        main = refinement.corners.clip(0, 1)
        min_area = limits.min_mask_share * np.mean(logits > 0)
        if not min_area <= compute_area(main) <= limits.max_area:
            return []
        others = [
            other.corners for other in regions[index + 1 :] if _is_other_painting(other, main)
        ]
        canvases = [round_corners(points.clip(0, 1) * size) for points in (main, *others)]
        if is_convex_clockwise(canvases[0]):
            return [*filter(is_convex_clockwise, canvases)]
    return []


def get_finder_checksum() -> str:
    """Return the checksum of the shipped network, for cache keys."""
    return load_shipped_network().checksum


def _find_separate_regions(logits: NDArray[np.float32]) -> list[Region]:
    """Return the mask's confident cores, each with its full outline if that is a quadrilateral.

    An irregular outline has usually merged with a neighboring painting or a shadow.
    """
    outlines = find_regions(logits)
    regular = [outline for outline in outlines if outline.fill > _MIN_OUTLINE_FILL]
    regions = []
    for core in find_regions(logits, _CORE_LOGIT):
        matches = (r for r in regular if compute_iou(r.corners, core.corners) > _MIN_OUTLINE_IOU)
        regions.append(next(matches, core)._replace(confidence=core.confidence))
    return regions or outlines


def _compute_prominence(region: Region) -> float:
    """Rank large and central regions first, and penalize those that the image's edge cuts."""
    is_cut = region.corners.min() < 0.01 or region.corners.max() > 0.99
    centrality = np.exp(-_CENTRALITY_WEIGHT * np.sum((region.corners.mean(axis=0) - 0.5) ** 2))
    return float(region.area * region.confidence * centrality * (0.6 if is_cut else 1))


def _is_other_painting(region: Region, main: Points) -> bool:
    side_lengths = compute_side_lengths(region.corners)
    return bool(
        region.confidence > _MIN_OTHER_CONFIDENCE
        and side_lengths.max() < _MAX_OTHER_ELONGATION * side_lengths.min()
        and region.area > _MIN_OTHER_RELATIVE_AREA * compute_area(main)
        and compute_iou(region.corners, main) < 0.01
    )
