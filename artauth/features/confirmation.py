"""Confirm that two registered pictures show the same content, from their pixels.

Keypoints also match on a shared frame, mount, caption or color chart, and on the outline of an
object against a plain background. The center of the textured area must therefore agree as well.
A caption that is on opposite sides of two pictures is their whole overlap, so that must be large.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.features.homography import Registration, register_features
from artauth.features.pictures import (
    Gray,
    Picture,
    compute_local_mean,
    compute_resize_matrix,
    resize_to_side,
    subtract_local_mean,
)

_MAX_SIDE = 112
_DETAIL_SIGMA = 2.5
_MIN_CONTRAST = 0.004
_GLARE_LEVEL = 250
_REGION_SCALES = (1, 0.6, 0.35)
_MIN_REGION_PIXELS = 30
_MIN_TEXTURED_PIXELS = 500
_MIN_OVERLAP_FRACTION = 0.4
_MIN_INLIER_COUNT = 3
_INLIER_COUNTS = (_MIN_INLIER_COUNT, 7, 16)
_MIN_CORRELATIONS = (0.85, 0.42, 0.3)
"""The correlation that each of `_INLIER_COUNTS` needs, with interpolation between them."""


class AlignedPair(NamedTuple):
    """Two images in the reference's frame, and the mask of the pixels that both cover.

    `overlap_fraction` is the area of that mask, relative to the smaller image.
    """

    query: Gray
    reference: Gray
    overlap: NDArray[np.bool_]
    overlap_fraction: float


class Agreement(NamedTuple):
    """Mean local correlations of two aligned images, from -1 to 1.

    Attributes:
        overall: Over the `pixel_count` pixels that have texture in either image.
        central: The lowest over concentric parts of that area.
    """

    overall: float
    central: float
    pixel_count: int


class PictureComparison(NamedTuple):
    """The registration of two pictures, their aligned thumbnails, and how well those agree."""

    registration: Registration
    pair: AlignedPair
    agreement: Agreement

    @property
    def is_same_picture(self) -> bool:
        """Whether the pixels confirm the registration. Fewer inliers need a higher correlation."""
        inlier_count = self.registration.inlier_count
        overall, central, pixel_count = self.agreement
        threshold = np.interp(inlier_count, _INLIER_COUNTS, _MIN_CORRELATIONS)
        has_evidence = inlier_count >= _MIN_INLIER_COUNT and pixel_count >= _MIN_TEXTURED_PIXELS
        has_overlap = self.pair.overlap_fraction >= _MIN_OVERLAP_FRACTION
        return has_evidence and has_overlap and bool(min(overall, central) >= threshold)


def compare_pictures(query: Picture, reference: Picture) -> PictureComparison | None:
    """Register and correlate two pictures. Return None if their features do not register."""
    registration = register_features(query.features, reference.features)
    if registration is None:
        return None
    pair = align_pair(query.gray, reference.gray, registration)
    return PictureComparison(registration, pair, measure_agreement(pair))


def align_pair(query: Gray, reference: Gray, registration: Registration) -> AlignedPair:
    """Warp `query` onto `reference`, at a resolution that both have."""
    query_side, reference_side = np.sqrt([query.size, reference.size])
    zoom = registration.zoom
    scale = min(1, 1 / zoom, _MAX_SIDE / min(reference_side, zoom * query_side))
    fixed = resize_to_side(reference, scale * reference_side)
    moving = resize_to_side(query, scale * zoom * query_side)
    matrix = (
        compute_resize_matrix(reference.shape, fixed.shape)
        @ registration.matrix
        @ compute_resize_matrix(moving.shape, query.shape)
    )
    size = fixed.shape[::-1]
    warped = cv2.warpPerspective(moving, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    overlap = cv2.warpPerspective(np.ones_like(moving), matrix, size, flags=cv2.INTER_NEAREST)
    x, y, width, height = cv2.boundingRect(overlap)
    box = np.s_[y : y + max(1, height), x : x + max(1, width)]
    fraction = int(np.count_nonzero(overlap)) / min(fixed.size, moving.size)
    return AlignedPair(np.asarray(warped[box], np.uint8), fixed[box], overlap[box] > 0, fraction)


def measure_agreement(pair: AlignedPair) -> Agreement:
    """Correlate the fine detail of `pair`. Areas that are plain in both images are ignored."""
    first, second = (
        cv2.GaussianBlur(subtract_local_mean(gray, _DETAIL_SIGMA), (3, 3), 0.7) for gray in pair[:2]
    )
    covariance, first_variance, second_variance = (
        compute_local_mean(np.asarray(a * b, np.float32), _DETAIL_SIGMA)
        for a, b in ((first, second), (first, first), (second, second))
    )
    correlation = covariance / np.sqrt(np.abs(first_variance * second_variance) + 1e-12)
    has_texture = np.maximum(first_variance, second_variance) > _MIN_CONTRAST**2
    mask = pair.overlap & has_texture & (np.maximum(pair.query, pair.reference) < _GLARE_LEVEL)
    pixel_count = int(mask.sum())
    if pixel_count < _MIN_REGION_PIXELS:
        return Agreement(0, 0, pixel_count)
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull(np.concatenate(contours))[:, 0]
    center = np.argwhere(mask).mean(axis=0)[::-1]
    means = []
    for scale in _REGION_SCALES:
        polygon = (center + scale * (hull - center)).round().astype(np.int32)
        region = mask & (cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), polygon, 1) > 0)
        if region.sum() >= _MIN_REGION_PIXELS:
            means.append(float(correlation[region].mean()))
    return Agreement(float(correlation[mask].mean()), min(means[1:], default=0), pixel_count)
