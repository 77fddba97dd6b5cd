"""Estimate the homography between two pictures from their features, allowing a mirror image."""

from typing import NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from artauth.features.matching import (
    count_distinct_matches,
    match_features,
    select_consistent_matches,
)
from artauth.features.pictures import Matrix, mirror_features
from artauth.features.sift import Features, Frames

_HYPOTHESIS_COUNT = 32
_MIN_MATCH_COUNT = 3
_MIN_AFFINE_MATCH_COUNT = 7
_MIN_PERSPECTIVE_MATCH_COUNT = 16
_TOLERANCE_PIXELS = 1.5
_MAX_ANISOTROPY = 3
_MIN_RELATIVE_DEPTH = 0.1
_MIRROR = np.diag([-1.0, 1, 1])


class Registration(NamedTuple):
    """A map from the query's pixels to the reference's, with its distinct inliers.

    `center` is the mean of the inliers in the query, around which `matrix` is most accurate.
    """

    matrix: Matrix
    inlier_count: int
    center: NDArray[np.float64]

    @property
    def jacobian(self) -> NDArray[np.float64]:
        """The 2 x 2 linear map that approximates `matrix` at `center`."""
        points = transform_points(self.matrix, self.center + np.eye(3, 2))
        return np.asarray((points[:2] - points[2]).T)

    @property
    def zoom(self) -> float:
        """The number of reference pixels per pixel of the query, along one axis."""
        return float(np.sqrt(abs(np.linalg.det(self.jacobian))))

    @property
    def is_mirrored(self) -> bool:
        return bool(np.linalg.det(self.jacobian) < 0)

    def invert(self) -> Self:
        """Return the registration from the reference to the query."""
        center = transform_points(self.matrix, [self.center])[0]
        return self._replace(matrix=np.asarray(np.linalg.inv(self.matrix), float), center=center)

    def change_coordinates(self, query_matrix: Matrix, reference_matrix: Matrix) -> Self:
        """Return the registration after each image is transformed by its matrix."""
        return self._replace(
            matrix=reference_matrix @ self.matrix @ np.linalg.inv(query_matrix),
            center=transform_points(query_matrix, [self.center])[0],
        )


def transform_points(matrix: Matrix, points: ArrayLike) -> NDArray[np.float64]:
    """Apply the homography `matrix` to (n, 2) `points`."""
    return np.asarray(cv2.perspectiveTransform(np.array(points, float)[None], matrix)[0], float)


def get_corners(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the outer corners of an image of (height, width) `shape`, clockwise from top left."""
    return np.asarray(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * shape[1::-1] - 0.5)


def project_points(registration: Registration, points: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the (n, 2) `points` of the query in the reference.

    A point near or beyond the horizon of the picture's plane is moved towards the inliers.
    """
    weights, offset, center = *np.split(registration.matrix[2], [2]), registration.center
    depths = (points @ weights + offset) / (center @ weights + offset)
    fractions = (1 - _MIN_RELATIVE_DEPTH) / (1 - depths.clip(max=_MIN_RELATIVE_DEPTH))
    return transform_points(registration.matrix, center + fractions[:, None] * (points - center))


def project_corners(registration: Registration, shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the corners of the query, of (height, width) `shape`, in the reference."""
    return project_points(registration, get_corners(shape))


def compute_overlap_fraction(outline: ArrayLike, other: ArrayLike) -> float:
    """Return the fraction of the convex polygon `outline` that the convex `other` covers."""
    first, second = (cv2.convexHull(np.array(points, np.float32)) for points in (outline, other))
    area, _ = cv2.intersectConvexConvex(first, second)
    return max(area, 0) / max(cv2.contourArea(first), 1)


def register_features(query: Features, reference: Features) -> Registration | None:
    """Return the map that most matches agree on, or None if no plausible one fits."""
    if min(len(query), len(reference)) < _MIN_MATCH_COUNT:
        return None
    hypotheses = []
    for features, flip in (reference, np.eye(3)), (mirror_features(reference), _MIRROR):
        frames = match_features(query, features)
        hypotheses.append((select_consistent_matches(*frames, _HYPOTHESIS_COUNT), frames, flip))
    is_consistent, frames, flip = max(hypotheses, key=lambda hypothesis: hypothesis[0].sum())
    registration = _fit_matches(*frames, is_consistent)
    return registration and registration._replace(matrix=flip @ registration.matrix)


def _fit_matches(
    query_frames: Frames, reference_frames: Frames, is_inlier: NDArray[np.bool_]
) -> Registration | None:
    """Fit the matches in `is_inlier`, then twice all those that the previous fit predicts."""
    if is_inlier.sum() < _MIN_MATCH_COUNT:
        return None
    source, target = query_frames[:, :2], reference_frames[:, :2]
    size_ratios = reference_frames[:, 2] / query_frames[:, 2]
    zoom = float(np.median(size_ratios[is_inlier]))
    tolerance = _TOLERANCE_PIXELS * max(1, zoom)
    has_plausible_size = np.abs(np.log(size_ratios / zoom)) < 0.6
    for margin in 3, 2, 1:
        matrix = _fit_points(source[is_inlier], target[is_inlier], tolerance)
        if matrix is None:
            return None
        errors = np.linalg.norm(transform_points(matrix, source) - target, axis=1)
        is_inlier = has_plausible_size & (errors < margin * tolerance)
        if is_inlier.sum() < _MIN_MATCH_COUNT:
            return None
    assert matrix is not None
    inlier_count = count_distinct_matches(query_frames[is_inlier], reference_frames[is_inlier])
    registration = Registration(matrix, inlier_count, source[is_inlier].mean(axis=0, dtype=float))
    max_scale, min_scale = np.linalg.svd(registration.jacobian, compute_uv=False)
    is_plausible = max_scale < _MAX_ANISOTROPY * min_scale and 0.5 < registration.zoom / zoom < 2
    return registration if is_plausible and not registration.is_mirrored else None


def _fit_points(source: Frames, target: Frames, tolerance: float) -> Matrix | None:
    """Fit a similarity, an affine map or a homography, as the number of points allows."""
    if len(source) >= _MIN_PERSPECTIVE_MATCH_COUNT:
        homography, _ = cv2.findHomography(source, target, cv2.RANSAC, tolerance, maxIters=200)
        return None if homography is None else np.asarray(homography, float)
    is_affine = len(source) >= _MIN_AFFINE_MATCH_COUNT
    fit_matrix = cv2.estimateAffine2D if is_affine else cv2.estimateAffinePartial2D
    matrix, _ = fit_matrix(source, target, ransacReprojThreshold=tolerance, maxIters=100)
    return None if matrix is None else np.vstack([matrix, (0, 0, 1)])
