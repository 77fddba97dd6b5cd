"""Distinguish craquelure from painted twigs, folds and outlines, which agree as well in a copy.

Cracks are thin, and the paint between them is smooth and uniform at their scale. A logistic
regression combines these features with the shipped model's log-odds.
A match needs both it and `line_classifier`, which accepts some enlarged brushwork.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from artauth.craquelure.filters import (
    FloatArray,
    Mask,
    Slices,
    apply_band_pass,
    apply_blur,
    compute_correlation,
    compute_log_brightness,
    dilate_mask,
)
from artauth.craquelure.matching.agreement import CrackMapPair
from artauth.craquelure.quality import MIN_CRACK_PIXEL_COUNT, compute_sharpness

MIN_CRACK_LOG_ODDS = -1
"""It assumes equal class priors. A higher threshold would reject 1% of genuine surfaces."""

_REGION_SIDE = 200
_CELL_SIZE = 4
"""The stride of the shipped model's log-odds, in pixels."""
_MAX_REGION_COUNT = 3
_CANDIDATES_PER_REGION = 3
"""A region can be at any offset, so there are more candidates than would fit side by side."""
_MIN_LINE_CORRELATION = 0.45


class LineFeatures(NamedTuple):
    """The features of one region: the model's log-odds, log contrasts, and the paint's texture."""

    mean_log_odds: float
    low_decile_log_odds: float
    fine_line_contrast: float
    coarse_line_contrast: float
    background_noise: float
    background_fine_contrast: float
    background_medium_contrast: float
    background_energy_std: float
    background_coherence: float


_WEIGHTS = LineFeatures(1.07, 1.18, 3.42, -1.74, 0.43, -4.35, -1.72, -6.25, 2.46)
_INTERCEPT = -15.21


def compute_crack_log_odds(pair: CrackMapPair, line_mask: Mask) -> float:
    """Return the log-odds that the lines of `line_mask` are cracks, in the best region.

    To correct for multiple comparisons, the odds are divided by the number of candidate regions.
    """
    extra_region_count = pair.aligned.valid_pixel_count // _REGION_SIDE**2 - 1
    candidate_count = max(1, _CANDIDATES_PER_REGION * extra_region_count)
    log_odds = (
        np.dot(features, _WEIGHTS) + _INTERCEPT
        for features in compute_line_features(pair, line_mask)
    )
    return float(max(log_odds, default=-np.inf) - np.log(candidate_count))


def compute_line_features(pair: CrackMapPair, line_mask: Mask) -> Iterator[LineFeatures]:
    """Yield the features of the model's best regions, where both images show the same lines."""
    for region in _find_best_regions(pair):
        reference_detail, query_detail = (
            detail[region][line_mask[region]] for detail in pair.details
        )
        if (
            len(reference_detail) >= MIN_CRACK_PIXEL_COUNT
            and compute_correlation(reference_detail, query_detail) >= _MIN_LINE_CORRELATION
        ):
            yield _compute_region_features(pair, region, line_mask[region])


def _compute_region_features(pair: CrackMapPair, region: Slices, line_mask: Mask) -> LineFeatures:
    """Measure `region` in the sharper of the two images. `line_mask` is cropped to it."""
    valid_mask = pair.aligned.valid_mask[region]
    crops = [gray[region] for gray in pair.aligned.grays]
    sharper_index = max((0, 1), key=lambda index: compute_sharpness(crops[index], line_mask))
    plane = compute_log_brightness(crops[sharper_index])
    fine, medium, coarse = (apply_band_pass(plane, sigma, 2 * sigma) for sigma in (0.7, 1.4, 2.8))
    cells = tuple(slice(axis.start // _CELL_SIZE, axis.stop // _CELL_SIZE) for axis in region)
    log_odds = pair.log_odds[sharper_index][cells][valid_mask[::_CELL_SIZE, ::_CELL_SIZE]]

    off_line_mask = valid_mask & ~dilate_mask(line_mask, 2)
    background_mask = valid_mask & ~dilate_mask(line_mask, 4)
    sample_mask = background_mask if background_mask.sum() >= 50 else valid_mask
    local_energy = apply_blur(fine**2 * off_line_mask, 6) / (apply_blur(off_line_mask, 6) + 1e-3)
    medium_energy = np.square(medium[background_mask]).sum() / valid_mask.sum()
    noise = np.abs(plane - apply_blur(plane, 0.7))
    return LineFeatures(
        mean_log_odds=float(log_odds.mean()),
        low_decile_log_odds=float(np.quantile(log_odds, 0.1)),
        fine_line_contrast=np.log(np.abs(fine[line_mask]).mean() + 1e-4),
        coarse_line_contrast=np.log(np.square(coarse[line_mask]).mean() + 1e-6) / 2,
        background_noise=np.log(noise[sample_mask].mean() + 1e-4),
        background_fine_contrast=np.log(np.median(np.abs(fine[sample_mask][::3])) + 1e-3),
        background_medium_contrast=np.log(medium_energy + 1e-6) / 2,
        background_energy_std=np.log(local_energy + 2e-6)[sample_mask].std(),
        background_coherence=_compute_coherence(plane, sample_mask),
    )


def _compute_coherence(plane: FloatArray, mask: Mask) -> float:
    """Return the structure tensor's coherence in `mask`: 0 if isotropic, 1 if one direction."""
    smoothed = apply_blur(plane, 0.8)
    x, y = (cv2.Sobel(smoothed, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    xx, yy, xy = (apply_blur(product, 2.5)[mask] for product in (x * x, y * y, x * y))
    return float(np.hypot(xx - yy, 2 * xy).sum() / ((xx + yy).sum() + 1e-9))


def _find_best_regions(pair: CrackMapPair) -> Iterator[Slices]:
    """Yield non-overlapping squares in order of decreasing mean log-odds."""
    valid_cells = pair.aligned.valid_mask[::_CELL_SIZE, ::_CELL_SIZE]
    row_count, column_count = valid_cells.shape
    log_odds = (pair.log_odds[0] + pair.log_odds[1])[:row_count, :column_count]
    height, width = (min(length, _REGION_SIDE // _CELL_SIZE) for length in valid_cells.shape)
    means = cv2.blur(np.where(valid_cells, log_odds, -2), (width, height), anchor=(0, 0))
    means = means[: row_count - height + 1, : column_count - width + 1]
    for _ in range(_MAX_REGION_COUNT):
        y, x = divmod(int(means.argmax()), means.shape[1])
        if np.isfinite(means[y, x]):
            rows = slice(_CELL_SIZE * y, _CELL_SIZE * (y + height))
            columns = slice(_CELL_SIZE * x, _CELL_SIZE * (x + width))
            yield rows, columns
            means[max(0, y - height + 1) : y + height, max(0, x - width + 1) : x + width] = -np.inf
