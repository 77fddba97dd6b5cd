"""Measure the residual shift between two roughly aligned images, and fit corrections to it."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.craquelure.filters import FloatArray, Mask
from artauth.craquelure.simulation.camera import Matrix

BLOCK_SIZE = 40

_MIN_BLOCK_STRIDE = 24
_MAX_BLOCK_COUNT = 450
_MIN_VALID_FRACTION = 0.6
_MIN_CORRELATION = 0.3
_MAX_INLIER_SHIFT = 3


class BlockShifts(NamedTuple):
    """The result of template matching on a (rows, columns) grid of blocks of the query.

    Attributes:
        centers: The (x, y) of each block.
        shifts: The (x, y) offset from each block to its best match in the reference.
        correlations: The correlation at that offset. It is 0 if the peak is on the border of the
            search area, and negative infinity if the block is outside the overlap.
    """

    centers: FloatArray
    shifts: FloatArray
    correlations: FloatArray

    @property
    def confident_mask(self) -> Mask:
        """The blocks whose correlation is high enough to trust their shift."""
        return self.correlations > _MIN_CORRELATION

    @property
    def inlier_ratio(self) -> float:
        """The fraction of the overlap's blocks that match confidently with a small shift."""
        is_inlier = self.confident_mask & (np.abs(self.shifts).max(axis=2) < _MAX_INLIER_SHIFT)
        return float(is_inlier.sum() / max(1, np.isfinite(self.correlations).sum()))


def match_blocks(
    reference: FloatArray, query: FloatArray, valid_mask: Mask, radius: int
) -> BlockShifts:
    """Search for each block of `query` within `radius` pixels of its position in `reference`."""
    stride = max(_MIN_BLOCK_STRIDE, int(np.sqrt(reference.size / _MAX_BLOCK_COUNT)))
    tops, lefts = (
        _compute_block_starts(length, max(2, length // stride)) for length in reference.shape
    )
    padded_reference, search_side = np.pad(reference, radius), BLOCK_SIZE + 2 * radius
    shifts = np.zeros((len(tops), len(lefts), 2), np.float32)
    correlations = np.full(shifts.shape[:2], -np.inf, np.float32)
    for (row, top), (column, left) in product(enumerate(tops), enumerate(lefts)):
        block = np.s_[top : top + BLOCK_SIZE, left : left + BLOCK_SIZE]
        if np.count_nonzero(valid_mask[block]) <= _MIN_VALID_FRACTION * BLOCK_SIZE**2:
            continue
        search_area = padded_reference[top : top + search_side, left : left + search_side]
        scores = cv2.matchTemplate(search_area, query[block], cv2.TM_CCORR_NORMED)
        _, peak, _, (x, y) = cv2.minMaxLoc(scores)
        correlations[row, column] = 0
        if 0 < x < 2 * radius and 0 < y < 2 * radius:
            shift_x = x + _interpolate_peak(*scores[y, x - 1 : x + 2].tolist()) - radius
            shift_y = y + _interpolate_peak(*scores[y - 1 : y + 2, x].tolist()) - radius
            shifts[row, column], correlations[row, column] = (shift_x, shift_y), peak
    centers = np.stack(np.meshgrid(lefts, tops), axis=2).astype(np.float32) + (BLOCK_SIZE - 1) / 2
    return BlockShifts(centers, shifts, correlations)


def fit_global_correction(blocks: BlockShifts) -> Matrix:
    """Fit a homography to the confident blocks, or else a similarity, or return the identity."""
    centers, is_confident = blocks.centers, blocks.confident_mask
    point_pairs = centers[is_confident], (centers + blocks.shifts)[is_confident]
    tolerance = 1.5 + float(centers.max()) / 500
    if is_confident.sum() >= 12:
        matrix, inliers = cv2.findHomography(*point_pairs, cv2.USAC_MAGSAC, tolerance)
        corners = centers[[0, 0, -1, -1], [0, -1, 0, -1]][None]
        if matrix is not None and inliers.sum() >= 10:
            max_corner_shift = np.abs(cv2.perspectiveTransform(corners, matrix) - corners).max()
            if max_corner_shift < 0.15 * centers.max():
                return np.asarray(matrix, float)
    if is_confident.sum() >= 3:
        matrix, _ = cv2.estimateAffinePartial2D(*point_pairs, ransacReprojThreshold=2 * tolerance)
        if matrix is not None:
            return np.vstack([matrix, (0, 0, 1)])
    return np.eye(3)


def smooth_shifts(blocks: BlockShifts) -> FloatArray:
    """Return, for each block, a robust mean of the shifts of the confident blocks around it."""

    def average_shifts(weights: FloatArray) -> FloatArray:
        sums = cv2.GaussianBlur(np.dstack([blocks.shifts * weights, weights]), (0, 0), 0.8)
        return np.asarray(sums[..., :2] / (sums[..., 2:] + 0.02), np.float32)

    weights = np.where(blocks.confident_mask, blocks.correlations, 0)[..., None] ** 2
    residuals = np.square(blocks.shifts - average_shifts(weights)).sum(axis=2, keepdims=True)
    return average_shifts(weights / (1 + residuals) ** 2)


def _compute_block_starts(length: int, block_count: int) -> NDArray[np.intp]:
    centers = (np.arange(block_count) + 0.5) * length / block_count
    return (centers - BLOCK_SIZE / 2).clip(0, length - BLOCK_SIZE).astype(np.intp)


def _interpolate_peak(previous: float, peak: float, following: float) -> float:
    """Return the subpixel offset of the vertex of the parabola through three adjacent scores."""
    return (previous - following) / (2 * (previous - 2 * peak + following) - 1e-9)
