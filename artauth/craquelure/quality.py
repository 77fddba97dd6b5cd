"""Detect what makes a photograph unusable: glare, blur, underexposure and too few cracks."""

from collections.abc import Sequence

import cv2
import numpy as np

from artauth.craquelure.filters import (
    GrayArray,
    Mask,
    apply_band_pass,
    apply_blur,
    compute_log_brightness,
    dilate_mask,
    filter_long_components,
)
from artauth.craquelure.line_classifier import LineArea, classify_lines
from artauth.craquelure.model import CrackModel
from artauth.craquelure.reasons import Reason

MAX_GLARE_FRACTION = 0.25
MIN_CRACK_PIXEL_COUNT = 220
"""The number of crack map pixels that about 100 pixels of crack length cover."""

_MIN_SIDE = 128
_UNDEREXPOSED_LEVEL = 16
_MIN_SHARPNESS = 0.55
_MIN_CRACK_DENSITY = 0.004


def detect_saturation(gray: GrayArray) -> Mask:
    """Return the mask of clipped highlights that are at least 5 pixels wide."""
    clipped = (gray >= 252).view(np.uint8)
    return np.asarray(cv2.morphologyEx(clipped, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8)) > 0)


def detect_glare(gray: GrayArray, other_gray: GrayArray) -> Mask:
    """Return the saturated patches of `gray` that hide content of the aligned `other_gray`.

    Glare has a halo. A patch with a sharp edge is exposed white ground, and is not returned.
    """
    saturated_mask = detect_saturation(gray)
    if not saturated_mask.any():
        return saturated_mask
    dark_mask = other_gray < 190
    hides_cracks = apply_blur(dark_mask & saturated_mask, 30) > 0.6 * apply_blur(dark_mask, 30)
    hides_paint = apply_blur(other_gray, 8) < 200
    candidate_mask = dilate_mask(saturated_mask & (hides_paint | hides_cracks), 6)
    label_count, labels = cv2.connectedComponents(candidate_mask.view(np.uint8))

    ring_mask = ~dilate_mask(saturated_mask, 3)
    ring_labels = labels[ring_mask].astype(np.intp)
    has_halo = np.bincount(ring_labels, gray[ring_mask] - 200.0, label_count) >= 0
    areas = np.bincount(labels[saturated_mask].astype(np.intp), minlength=label_count)
    is_large = areas > MAX_GLARE_FRACTION * gray.size
    return np.asarray(candidate_mask & (has_halo | is_large)[np.asarray(labels, np.intp)])


def detect_underexposure(first: GrayArray, second: GrayArray) -> Mask:
    """Return where one of two aligned images is too dark to show the other's content."""
    if min(first.min(), second.min()) >= _UNDEREXPOSED_LEVEL:
        return np.zeros(first.shape, bool)
    blurred = apply_blur(first, 8), apply_blur(second, 8)
    darker, lighter = np.minimum(*blurred), np.maximum(*blurred)
    return np.asarray((darker < _UNDEREXPOSED_LEVEL) & (lighter > 2 * darker + 6))


def threshold_crack_map(cracks: GrayArray) -> Mask:
    """Return the long, high-confidence lines of a crack map, by hysteresis thresholding."""
    return filter_long_components(cracks > 80, 16, cracks > 150)


def compute_min_crack_pixels(area: int) -> float:
    """Return the number of crack pixels that a verdict on `area` pixels requires."""
    return max(MIN_CRACK_PIXEL_COUNT, _MIN_CRACK_DENSITY * area)


def compute_sharpness(gray: GrayArray, crack_mask: Mask) -> float:
    """Return the regression slope of the finest frequency band on the next, along the cracks."""
    plane = compute_log_brightness(gray)
    fine = apply_band_pass(plane, 0.7, 1.4)[crack_mask]
    coarse = apply_band_pass(plane, 1.4, 2.8)[crack_mask]
    return float((fine @ coarse + 1e-9) / (coarse @ coarse + 1e-9))


def diagnose_image_quality(
    gray: GrayArray, areas: Sequence[LineArea], model: CrackModel
) -> Reason | None:
    """Return the defect that makes a failure to match uninformative, or None if there is none.

    `areas` are samples of `gray`, with the masks of their cracks.
    """
    if min(gray.shape) < _MIN_SIDE:
        return Reason.LOW_RESOLUTION
    if np.mean([detect_saturation(area.grays[0]).mean() for area in areas]) > MAX_GLARE_FRACTION:
        return Reason.GLARE
    crack_counts = [np.count_nonzero(area.line_mask) for area in areas]
    if sum(crack_counts) < 2 * compute_min_crack_pixels(sum(area.line_mask.size for area in areas)):
        return Reason.FEW_CRACKS
    sharpnesses = [compute_sharpness(area.grays[0], area.line_mask) for area in areas]
    if np.average(sharpnesses, weights=crack_counts) < _MIN_SHARPNESS:
        return Reason.BLURRED
    return None if classify_lines(areas, model).is_craquelure else Reason.FEW_CRACKS
