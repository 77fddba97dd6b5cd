"""Fit quadrilaterals to the network's canvas mask."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from artauth.canvas.geometry import (
    UNIT_SQUARE,
    Points,
    compute_area,
    compute_homography,
    compute_iou,
    order_corners,
    transform_points,
)

_MASK_SIZE = 160
_MIN_AREA = 0.002
_POINTS_PER_SIDE = 12
_MIN_QUADRILATERAL_IOU = 0.91
_MIN_GAIN_OVER_BOX = 0.12
_CORNER_LENGTH = 0.12
"""The fraction of a side at each end that is not fitted, because masks have rounded corners."""


class Region(NamedTuple):
    """A connected region of a mask. `corners` and `area` are fractions of the image.

    `fill` is the fraction of the quadrilateral that it covers, and `confidence` is its mean
    probability.
    """

    corners: Points
    area: float
    fill: float
    confidence: float


def find_regions(logits: NDArray[np.float32], threshold: float = 0) -> list[Region]:
    """Return the regions in which `logits` exceed `threshold`."""
    upsampled = cv2.resize(logits, (_MASK_SIZE, _MASK_SIZE))
    mask = (upsampled > threshold).astype(np.uint8)
    regions = []
    for contour in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]:
        if (area := cv2.contourArea(contour)) < _MIN_AREA * mask.size:
            continue
        x, y, width, height = cv2.boundingRect(contour)
        values = upsampled[y : y + height, x : x + width]
        confidence = float(np.mean(1 / (1 + np.exp(-values[values > threshold]))))
        corners = _fit_quadrilateral(contour[:, 0].astype(float) + 0.5)
        fill = min(1, area / compute_area(corners))
        regions.append(Region(corners / _MASK_SIZE, area / mask.size, fill, confidence))
    return regions


def intersect_sides(lines: NDArray[np.float64]) -> Points:
    """Return the corners of the top, right, bottom and left `lines`, each as ax + by + c = 0."""
    points = np.cross(np.roll(lines, 1, axis=0), lines)
    with np.errstate(all="ignore"):
        return np.asarray(points[:, :2] / points[:, 2:])


def _fit_quadrilateral(outline: Points) -> Points:
    """Fit a line to each side. An oval, an arch or an irregular shape gets its bounding box."""
    box = UNIT_SQUARE * np.ptp(outline, axis=0) + outline.min(axis=0)
    hull = cv2.convexHull(outline.astype(np.float32))
    if len(hull) <= 4:
        return order_corners(hull[:, 0].astype(float)) if len(hull) == 4 else box
    corners = order_corners(cv2.approxPolyN(hull, 4).reshape(4, 2).astype(float))
    x, y = transform_points(compute_homography(corners, UNIT_SQUARE), outline).T
    nearest_sides = np.argmin([y, 1 - x, 1 - y, x], axis=0)
    lines = []
    for side, position in enumerate([x, y, x, y]):
        points = outline[(nearest_sides == side) & (abs(position - 0.5) < 0.5 - _CORNER_LENGTH)]
        if len(points) < 2:
            return box
        points = points[:: max(1, len(points) // _POINTS_PER_SIDE)]
        dx, dy, x0, y0 = cv2.fitLine(points.astype(np.float32), cv2.DIST_L1, 0, 0.1, 0.01)[:, 0]
        lines.append([dy, -dx, dx * y0 - dy * x0])
    corners = intersect_sides(np.array(lines, float))
    is_valid = np.isfinite(corners).all() and cv2.isContourConvex(corners.astype(np.float32))
    if not is_valid:
        return box
    iou, box_iou = compute_iou(corners, hull), compute_iou(box, hull)
    return corners if iou > _MIN_QUADRILATERAL_IOU or iou > box_iou + _MIN_GAIN_OVER_BOX else box
