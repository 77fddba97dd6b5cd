"""Find the hairline cracks that only one of two images shows."""

from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np
from skimage.morphology import skeletonize

from artauth.craquelure.damage.difference import Difference
from artauth.craquelure.damage.labels import Label, LabelMap, apply_label
from artauth.craquelure.filters import (
    FloatArray,
    Mask,
    Slices,
    apply_band_pass,
    apply_blur,
    compute_ridge_response,
    dilate_mask,
    filter_long_components,
    find_components,
)

_RIDGE_SIGMA = 1.2
_MAX_NOISE_TO_MEDIAN_RATIO = 4
_EXISTING_CRACK_NOISE_FRACTION = 0.05
_MIN_DARKENING_FRACTION = 0.4

_MIN_SNR = 3.2
_CONFIDENT_SNR = 4.5
_MIN_CRACK_LENGTH = 22
_MIN_CONFIDENT_PIXELS = 15
_MIN_BRANCH_PIXELS = 60
_BRIDGE_RADIUS = 2
_MIN_FRAGMENT_LENGTH = 10
_MAX_FRAGMENT_GAP = 32
_MARGIN = 8
_SNR_PER_RELIEF = 150
_MAX_TRACE_FRACTION = 0.42
_MAX_CLUTTER_FRACTION = 0.22
_TRACE_SEARCH_SHIFTS = list(product(range(-2, 3), repeat=2))
_MIN_BLURRED_DEPTH_FRACTION = 0.2
"""A new hairline keeps about a quarter of its depth, and one that was only blurred far less."""
_SIDE_DISTANCE = 5
_MAX_STEP_FRACTION = 1


def label_cracks(difference: Difference, search_mask: Mask, label_map: LabelMap) -> None:
    """Add the new and the missing cracks in `search_mask` to `label_map`."""
    if not search_mask[::3, ::3].any():
        return
    ridges, snr = _compute_ridges_and_snr(difference, search_mask)
    roles = (Label.NEW_CRACK, -1, snr), (Label.MISSING_CRACK, 1, -snr)
    for (label, order, gain_snr), sign in product(roles, (1, -1)):  # Dark lines, then light ones.
        own, other = (sign * plane for plane in ridges[::order])
        grays = difference.log_grays[::order]
        crack_mask = _find_added_cracks(
            difference, sign * gain_snr, (own, other), (grays[0], grays[1])
        )
        for box, mask in find_components(crack_mask, 1, margin=1):
            apply_label(label_map[box], dilate_mask(skeletonize(mask), 1), label)


def _find_added_cracks(
    difference: Difference,
    snr: FloatArray,
    ridges: tuple[FloatArray, FloatArray],
    log_grays: tuple[FloatArray, FloatArray],
) -> Mask:
    """Return the lines of `snr` that the first image of each pair shows, and the second lacks."""
    own, other = ridges
    crack_mask, rejected_mask = np.zeros(snr.shape, bool), np.zeros(snr.shape, bool)

    def classify_lines(line_snr: FloatArray, min_pixel_count: int) -> None:
        for box, mask, center_mask in _find_lines(line_snr, difference, min_pixel_count):
            is_crack = (
                _is_added_line(own[box], other[box], mask, center_mask)
                and not _is_blurred_line(log_grays[0][box], log_grays[1][box], center_mask)
                and not _is_shading_edge(difference.residual[box][..., 0], center_mask)
            )
            (crack_mask if is_crack else rejected_mask)[box] |= mask

    classify_lines(snr, _MIN_CONFIDENT_PIXELS)
    if rejected_mask.any():
        # A new crack may branch from an older one that is lit differently.
        is_untraced = _compute_local_max(np.abs(other), 5) < own
        classify_lines(snr * (rejected_mask & is_untraced), _MIN_BRANCH_PIXELS)
    if crack_mask.any():
        is_untraced = other < _MAX_TRACE_FRACTION * np.abs(own - other)
        is_untraced &= ~filter_long_components(rejected_mask & ~crack_mask, _MIN_BRANCH_PIXELS)
        _add_fragments(crack_mask, is_untraced & (snr > _CONFIDENT_SNR))
    return crack_mask


def _add_fragments(crack_mask: Mask, line_mask: Mask) -> None:
    """Extend `crack_mask` by chains of lines in `line_mask` that are too short to stand alone."""
    fragment_mask = filter_long_components(line_mask, _MIN_FRAGMENT_LENGTH)
    chain_mask = dilate_mask(fragment_mask | crack_mask, _MAX_FRAGMENT_GAP // 2)
    chain_mask = filter_long_components(chain_mask, 0, crack_mask)
    crack_mask |= dilate_mask(fragment_mask & chain_mask, _BRIDGE_RADIUS)


def _find_lines(
    snr: FloatArray, difference: Difference, min_pixel_count: int
) -> Iterator[tuple[Slices, Mask, Mask]]:
    """Yield the box and the mask of each long line in `snr`, and its confident center pixels."""
    # Dilation bridges the gaps where a line crosses older cracks.
    line_mask = dilate_mask(snr > _MIN_SNR, _BRIDGE_RADIUS)
    for box, mask in find_components(line_mask, 4 * _MIN_CRACK_LENGTH, margin=_MARGIN):
        if np.count_nonzero(mask & (snr[box] > _CONFIDENT_SNR)) < min_pixel_count:
            continue
        min_snr = _CONFIDENT_SNR + _SNR_PER_RELIEF * difference.measure_noise(box).relief
        center_mask = skeletonize(mask & (snr[box] > _MIN_SNR)) & (snr[box] > min_snr)
        _, _, width, height = cv2.boundingRect(center_mask.view(np.uint8))
        if center_mask.sum() >= min_pixel_count and np.hypot(width, height) >= _MIN_CRACK_LENGTH:
            yield box, mask, center_mask


def _compute_ridges_and_snr(
    difference: Difference, mask: Mask
) -> tuple[list[FloatArray], FloatArray]:
    """Return each image's ridge response, and the signal-to-noise ratio of their difference's.

    The ratio is positive where the query has gained a dark line, and 0 away from any line's center.
    """
    reference, query = (apply_band_pass(gray, 0.3, 5) for gray in difference.log_grays)
    shared = np.maximum(reference * query, 0) * mask
    reference_contrast, query_contrast = (
        apply_blur(np.abs(plane) * shared, 60) + 1e-9 for plane in (reference, query)
    )
    reference *= (query_contrast / reference_contrast).clip(0.5, 2)

    response = compute_ridge_response(query - reference, _RIDGE_SIGMA)
    magnitude = np.abs(response)
    median = np.median(magnitude[::3, ::3][mask[::3, ::3]])
    noise = apply_blur(magnitude.clip(median, _MAX_NOISE_TO_MEDIAN_RATIO * median), 16) + 1e-4
    # The filter has side lobes of the opposite sign beside each line. These two tests reject them.
    is_center = magnitude > 0.55 * _compute_local_max(magnitude, 7)
    darkening = apply_blur(reference - query, _RIDGE_SIGMA)
    max_darkening = _compute_local_max(np.abs(darkening), 9)
    is_center &= np.sign(response) * darkening > _MIN_DARKENING_FRACTION * max_darkening
    ridges = [compute_ridge_response(plane, _RIDGE_SIGMA) for plane in (reference, query)]
    shared_response = np.minimum(np.abs(ridges[0]), np.abs(ridges[1]))
    noise += _EXISTING_CRACK_NOISE_FRACTION * _compute_local_max(shared_response, 3)
    return ridges, response / noise * (is_center & mask)


def _is_added_line(
    ridges: FloatArray, other_ridges: FloatArray, mask: Mask, center_mask: Mask
) -> bool:
    """Return whether `other_ridges` has no trace of the line, and agrees with `ridges` beside it.

    A crack that is only fainter, shifted or lit from the other side is not a change.
    """
    y, x = np.nonzero(center_mask)
    strength = ridges[y, x].mean()
    padded = np.pad(other_ridges, 2)
    trace = max(abs(padded[y + dy + 2, x + dx + 2].mean()) for dy, dx in _TRACE_SEARCH_SHIFTS)
    side_mask = dilate_mask(mask, _MARGIN) & ~dilate_mask(mask, 3)
    clutter = np.abs(ridges - other_ridges)[side_mask].sum() / max(1, int(side_mask.sum()))
    return bool(
        trace < _MAX_TRACE_FRACTION * strength and clutter < _MAX_CLUTTER_FRACTION * strength
    )


def _is_blurred_line(log_gray: FloatArray, other_log_gray: FloatArray, line_mask: Mask) -> bool:
    """Return whether `other_log_gray` shows the line too, once both images are blurred."""
    coarse, fine = (
        apply_band_pass(log_gray - other_log_gray, sigma, 8)[line_mask].mean() for sigma in (4, 1.6)
    )
    return bool(coarse / fine < _MIN_BLURRED_DEPTH_FRACTION)


def _is_shading_edge(residual: FloatArray, line_mask: Mask) -> bool:
    """Return whether the two sides of the line differ, as at a shadow's edge or a lit ridge."""
    y, x = np.nonzero(line_mask)
    padded = np.pad(residual, _SIDE_DISTANCE, "edge")
    angles = np.arange(8) * np.pi / 8
    offsets = np.round(_SIDE_DISTANCE * np.array([np.sin(angles), np.cos(angles)])).astype(int)
    first, second = (
        padded[y[:, None] + _SIDE_DISTANCE + dy, x[:, None] + _SIDE_DISTANCE + dx]
        for dy, dx in (offsets, -offsets)
    )
    depths = np.abs((first + second) / 2 - residual[y, x, None])
    steps = np.abs(first - second)
    return bool(np.median(steps.mean(axis=1)) > _MAX_STEP_FRACTION * np.median(depths.max(axis=1)))


def _compute_local_max(plane: FloatArray, kernel_size: int) -> FloatArray:
    return np.asarray(cv2.dilate(plane, np.ones((kernel_size, kernel_size))), np.float32)
