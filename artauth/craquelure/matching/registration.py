"""Estimate the affine map from a photograph to a reference, from their local features.

An estimate only starts the alignment. It is no evidence that the surfaces are the same.
"""

from typing import NamedTuple

import cv2
import numpy as np

from artauth.craquelure.model import Features
from artauth.craquelure.simulation.camera import Matrix
from artauth.features.matching import (
    count_distinct_matches,
    match_features,
    select_consistent_matches,
)

_MAX_ZOOM = 12
_MAX_ANISOTROPY = 1.8


class AffineEstimate(NamedTuple):
    """A 3 x 3 map from the photograph's pixels to the reference's, and its distinct inliers."""

    matrix: Matrix
    inlier_count: int

    @property
    def zoom(self) -> float:
        """The number of reference pixels per pixel of the photograph, along one axis."""
        return float(np.sqrt(abs(np.linalg.det(self.matrix[:2, :2]))))


def estimate_affine(query: Features, reference: Features) -> AffineEstimate | None:
    """Fit an affine map to the feature matches, or return None if no plausible one fits."""
    if min(len(query), len(reference)) < 3:
        return None
    query_frames, reference_frames = match_features(query, reference)
    is_consistent = select_consistent_matches(query_frames, reference_frames)
    if is_consistent.sum() < 3:
        return None

    query_frames, reference_frames = query_frames[is_consistent], reference_frames[is_consistent]
    zoom = float(np.median(reference_frames[:, 2] / query_frames[:, 2]))
    tolerance = 2.5 * max(1, zoom) + 0.015 * float(np.hypot(*reference_frames[:, :2].std(axis=0)))
    fit_matrix = cv2.estimateAffine2D if len(query_frames) >= 10 else cv2.estimateAffinePartial2D
    matrix, inliers = fit_matrix(
        query_frames[:, :2].copy(),
        reference_frames[:, :2].copy(),
        ransacReprojThreshold=tolerance,
        maxIters=200,
    )
    if matrix is None or not _is_plausible_transform(np.asarray(matrix[:, :2], float)):
        return None
    is_inlier = inliers[:, 0] > 0
    inlier_count = count_distinct_matches(query_frames[is_inlier], reference_frames[is_inlier])
    return AffineEstimate(np.vstack([matrix, (0, 0, 1)]), inlier_count)


def _is_plausible_transform(linear_map: Matrix) -> bool:
    """Return whether the 2 x 2 `linear_map` has no reflection and a limited zoom and anisotropy."""
    if np.linalg.det(linear_map) <= 0:
        return False
    max_scale, min_scale = np.linalg.svd(linear_map, compute_uv=False)
    is_limited = max_scale <= min(_MAX_ZOOM, _MAX_ANISOTROPY * min_scale)
    return bool(is_limited and min_scale >= 1 / _MAX_ZOOM)
